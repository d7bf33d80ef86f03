"""Writing OME-Zarr 0.5."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from ..._image import units
from ..._image.colors import get_channel_colors
from ..._image.multiscale import compute_nearest_indices
from ..._image.picture import Picture
from .._arrays import iter_regions, materialize_levels
from .._embedded_metadata import EmbeddedMetadata
from .._protocol import Writer
from .coordinates import AXIS_TYPES
from .plate import build_plate_groups, strip_version
from .read import iter_image_groups

_VERSION = {"version": "0.5"}
_CHUNK_SIDE = 1024
_PIXELS_PER_WRITE = 8 * _CHUNK_SIDE**2  # zarr compresses one assignment's chunks in parallel.
_RGBA_CHANNELS = {"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff", "alpha": "#000000"}


class ZarrWriter(Writer):
    """Writes an image, a plate or a bioformats2raw collection."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        if parent_groups := build_plate_groups(images):
            paths = [image.native["path"] for image in images]
        elif len(images) > 1:
            parent_groups = {"": {"bioformats2raw.layout": 3}}
            paths = [str(index) for index in range(len(images))]
        else:
            paths = [""]
        for name, metadata in parent_groups.items():
            zarr.create_group(
                path, path=name, zarr_format=3, attributes={"ome": _VERSION | metadata}
            )
        for name, image in zip(paths, images, strict=True):
            _write_image(zarr.create_group(path, path=name, zarr_format=3), image, path.parent)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        return [
            EmbeddedMetadata.from_attributes(group.attrs)
            for group, _ in iter_image_groups(zarr.open_group(path, mode="r"))
        ]


def _write_image(group: Any, original: Picture, scratch_directory: Path) -> None:
    image = original
    if "S" in image.axes and "C" not in image.axes:  # OME-Zarr has no sample axis.
        axes = image.axes.replace("S", "C")
        image = replace(image, axes=axes, channel_names=(), channel_colours=())
    if any(axis not in AXIS_TYPES and image.size(axis) > 1 for axis in image.axes):
        raise ValueError(f"OME-Zarr supports axes T, C, Z, Y and X; got {original.axes}; use TIFF")
    image = image.arranged("".join(axis for axis in AXIS_TYPES if axis in image.axes))
    for index, level in enumerate(materialize_levels(image, scratch_directory)):
        _write_level(group, str(index), level, image.axes)
    metadata: dict[str, Any] = _VERSION | {"multiscales": [_build_multiscale(image)]}
    if image.is_labels:
        metadata["image-label"] = strip_version(image.native.get("image-label") or {})
    elif channels := _build_omero_channels(image, is_rgb=original.size("S") > 1):
        metadata["omero"] = {"channels": channels}
    group.attrs.update({"ome": metadata, **EmbeddedMetadata.from_image(original).to_attributes()})
    if image.label_images:
        names = [labels.name or str(index) for index, labels in enumerate(image.label_images)]
        labels_group = group.create_group(
            "labels", attributes={"ome": _VERSION | {"labels": names}}
        )
        for name, labels in zip(names, image.label_images, strict=True):
            labels = replace(_match_levels(labels, image), is_labels=True)
            _write_image(labels_group.create_group(name), labels, scratch_directory)


def _match_levels(labels: Picture, image: Picture) -> Picture:
    """Give `labels` as many levels as `image`, as the specification requires."""
    levels = labels.levels[: len(image.levels)]
    for index in range(len(levels), len(image.levels)):
        previous, current = image.levels[index - 1].shape, image.levels[index].shape
        factors = dict(zip(image.axes, np.divide(current, previous), strict=True))
        level = levels[-1]
        for position, axis in enumerate(labels.axes):
            length = level.shape[position]
            # Nearest-neighbor sampling, since an average of label values is no label.
            indices = compute_nearest_indices(max(1, round(length * factors.get(axis, 1))), length)
            level = level if len(indices) == length else np.take(level, indices, position)
        levels.append(level)
    return replace(labels, smaller_levels=tuple(levels[1:]))


def _write_level(group: Any, name: str, level: Any, axes: str) -> None:
    *leading, height, width = level.shape
    array = group.create_array(
        name,
        shape=level.shape,
        dtype=level.dtype,
        chunks=(*[1] * len(leading), min(height, _CHUNK_SIDE), min(width, _CHUNK_SIDE)),
        compressors=BloscCodec(cname="zstd", clevel=1, shuffle="shuffle"),
        dimension_names=list(axes.lower()),
    )
    for region in _iter_write_regions(level.shape):
        array[region] = level[region]


def _iter_write_regions(shape: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield chunk-aligned indices: bands of a large plane, or batches of small planes."""
    *leading, height, width = shape
    if leading and (plane_count := _PIXELS_PER_WRITE // (height * width)):
        starts = range(0, leading[-1], plane_count)
        for outer, start in itertools.product(np.ndindex(*leading[:-1]), starts):
            yield (*outer, slice(start, start + plane_count))
    else:
        plane_regions = iter_regions(height, width, _CHUNK_SIDE, _PIXELS_PER_WRITE // _CHUNK_SIDE)
        for plane, region in itertools.product(np.ndindex(*leading), plane_regions):
            yield (*plane, *region)


def _build_multiscale(image: Picture) -> dict[str, Any]:
    axes = [
        {"name": axis.lower(), "type": AXIS_TYPES[axis]}
        | ({"unit": units.get_long_name(unit)} if unit else {})
        for axis, unit in zip(image.axes, image.units, strict=True)
    ]
    grids = _compute_level_grids(image)
    origins = [image.origin + offset * image.spacing for _, offset in grids]
    datasets = []
    for index, ((factor, _), origin) in enumerate(zip(grids, origins, strict=True)):
        steps = [{"type": "scale", "scale": (factor * image.spacing).tolist()}]
        if np.any(origins):
            steps.append({"type": "translation", "translation": origin.tolist()})
        datasets.append({"path": str(index), "coordinateTransformations": steps})
    return {"name": image.name or "image", "axes": axes, "datasets": datasets}


def _compute_level_grids(image: Picture) -> list[Any]:
    """Return each level's (scale, offset) in level-0 pixels; the source's if they still apply."""
    full_shape = np.array(image.data.shape)
    source_grids = iter(image.native.get("level grids", ()))
    grids = []
    for level in image.levels:
        source_grid: dict[str, Any] = next(source_grids, {})
        factor, offset = np.array([source_grid.get(axis, (1.0, 0.0)) for axis in image.axes]).T
        if not source_grid or (np.abs(full_shape - factor * level.shape) > factor).any():
            ratio = full_shape / level.shape
            # Level shapes are rounded, so a ratio that is nearly an integer is that integer.
            is_integer = np.abs(full_shape / ratio.round().clip(1) - level.shape) < 1
            factor, offset = np.where(is_integer, ratio.round(), ratio), np.zeros(len(full_shape))
        grids.append((factor, offset))
    return grids


def _build_omero_channels(image: Picture, is_rgb: bool) -> list[dict[str, Any]]:
    channel_count = image.size("C")
    if is_rgb:
        names, colors = tuple(_RGBA_CHANNELS), tuple(_RGBA_CHANNELS.values())
    elif image.channel_names or image.channel_colours:
        names = image.channel_names or ("",) * channel_count
        # OME-Zarr requires a color for each channel.
        colors = get_channel_colors(image)
    else:
        return []
    dtype = image.data.dtype
    low, high = (0, 1) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    window = {"min": low, "max": high, "start": low, "end": high}
    return [
        {"label": name, "color": color[1:].upper(), "window": window, "active": True}
        for name, color in zip(names[:channel_count], itertools.cycle(colors))
    ]
