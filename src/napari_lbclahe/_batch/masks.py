"""Loading a source's mask, and aligning it with the source's images."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from .._image.stack import build_level_stacks
from ..io import Picture, read
from ..io._matching import reorient_mask, strip_format_suffix
from .sources import Source, compute_file_digest


def load_aligned_mask(picture: Picture, source: Source) -> Any:
    """Return the source's mask as an array in the orientation of `picture`, or None."""
    if source.masks is None:
        return None
    if len(source.masks) != 1:
        name = strip_format_suffix(source.name).as_posix()
        raise ValueError(
            f"the mask directory must contain one image named {name} or {name}_mask; "
            f"found {' and '.join(path.name for path in source.masks) or 'none'}"
        )
    mask = reorient_mask(read_mask(source.masks[0], compute_file_digest(source.masks)), picture)
    return (mask.arranged(picture.axes) if set(mask.axes) <= set(picture.axes) else mask).data


@lru_cache(maxsize=1)
def read_mask(path: Path, digest: str) -> Picture:
    """Read a mask. A batch often shares one, so the last is cached until its `digest` changes."""
    mask = read(path)
    if "S" not in mask.axes:
        return mask
    # In an RGB(A) mask, the foreground is every pixel that is neither black nor transparent.
    samples = np.moveaxis(mask.data, mask.axes.index("S"), 0)
    foreground = samples[:3].any(axis=0)
    if len(samples) == 4:
        foreground &= samples[3] > 0
    axes = mask.axes.replace("S", "")
    return Picture(foreground, axes, units=tuple(map(mask.unit, axes)), affine=mask.affine)


def apply_mask(picture: Picture, mask: Any) -> Picture:
    """Return `picture` with masked-array data.

    A shared prediction takes only one `mask` argument, so per-image masks must be in the data.
    """
    if mask is None:
        return picture
    stack = build_level_stacks([picture.data], picture.axes, mask, volumetric=False)[0]
    included = stack.broadcast_mask()
    excluded = (included[..., None] if stack.layout.sample_axes else included) == 0
    excluded = stack.layout.to_original_order(np.broadcast_to(excluded, stack.data.shape))
    if stack.is_lazy:
        import dask.array as da

        data = da.ma.masked_array(da.asarray(picture.data), excluded)
    else:
        data = np.ma.masked_array(picture.data, excluded)
    return replace(picture, data=data, smaller_levels=())
