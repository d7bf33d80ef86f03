"""`Block`, the pipeline's input, and its division into strips of rows for the threads."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from .._image.dtypes import Array, get_kernel_dtype
from .._utils.parallel import get_thread_count


@dataclass(frozen=True, eq=False)
class Block:
    """A plane (Y, X), a volume (Z, Y, X), or a chunk of either, with optional RGB(A) samples.

    Attributes
    ----------
    full_shape
        The shape of the full plane or volume. With `origin`, it locates the block in anything that
        spans the full image, such as the tile grid or the illumination field.
    mask
        Non-zero at valid pixels.
    origin
        The index of the block's first pixel in the full plane or volume.
    halo
        The rows at the top and bottom, and columns at the left and right, that belong to other
        chunks. Filters read them; histograms exclude them.
    plane_gains
        The per-plane normalization: a gain and an offset for each plane, of shape (planes, 2).
    opaque_alpha
        For RGBA: the alpha value of full opacity.
    """

    pixels: Array
    full_shape: tuple[int, ...]
    mask: Array | None = None
    origin: tuple[int, ...] = (0, 0, 0)
    halo: tuple[int, ...] = (0, 0, 0, 0)
    plane_gains: Array | None = None
    opaque_alpha: float = 1.0

    @classmethod
    def from_plane(cls, pixels: Array) -> Block:
        """Return a block that covers a full plane."""
        return cls(pixels, pixels.shape[:2])

    def as_planes(self, array: Array) -> Array:
        """Return a view of one of the block's arrays with a Z axis, of length 1 for a plane."""
        return array if len(self.full_shape) == 3 else array[None]


Strip = tuple[int, int, int]  # Plane index, start row, stop row (exclusive).

MIN_THREAD_BYTES = 300_000  # Waking a thread for less costs more than it saves.
STRIP_PIXELS = 2**22
SCRATCH_BYTES = 2**20  # For each temporary array of a strip, so that they stay in the cache.


def split_into_strips(
    planes: Array, masks: Array | None, out: Array | None = None, scratch_itemsize: int = 0
) -> list[Strip]:
    """Partition the rows of `planes` (Z, Y, X, optional samples) into strips.

    `scratch_itemsize` is that of the temporary arrays that processing allocates; 0 for none.
    """
    depth, height, width = planes.shape[:3]
    work_bytes = planes.nbytes * (4 if scratch_itemsize else 1)
    thread_count = min(get_thread_count(), work_bytes // MIN_THREAD_BYTES) if depth == 1 else 1
    max_pixels = SCRATCH_BYTES // (scratch_itemsize or 4)
    if height * width > max_pixels and not scratch_itemsize and _is_zero_copy(planes, masks, out):
        max_pixels = STRIP_PIXELS
    return [
        (z, *rows)
        for z in range(depth)
        for rows in _split_rows(height, width, max_pixels, thread_count)
    ]


def _is_zero_copy(planes: Array, masks: Array | None, out: Array | None) -> bool:
    return (
        planes.ndim == 3
        and planes.dtype == get_kernel_dtype(planes.dtype)
        and (masks is None or masks.dtype == bool)
        and all(array is None or array[0].flags.c_contiguous for array in (planes, masks, out))
    )


@lru_cache(maxsize=64)
def _split_rows(
    height: int, width: int, max_pixels: int, thread_count: int
) -> tuple[tuple[int, int], ...]:
    strip_count = math.ceil(height * width / max_pixels)
    if thread_count > 1:
        strip_count = math.ceil(strip_count / thread_count) * thread_count
    strip_count = min(strip_count, height)
    return tuple(pairwise(i * height // strip_count for i in range(strip_count + 1)))
