"""Reading OME-Zarr 0.1 to 0.6, with its plates and label images, and plain Zarr arrays."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
import zarr

from ..._image.array_adapters import get_named_axes
from ..._image.axes import UNKNOWN_AXIS
from ..._image.picture import Picture, guess_unique_axes, name_unknown_axes
from .._arrays import compute_block_shape
from .._channels import add_channel_metadata
from .._embedded_metadata import METADATA_KEY, EmbeddedMetadata, apply_embedded_metadata
from .._limits import check_size, resolve_lazy_mode
from .._protocol import Reader
from .._registry import is_associated_image_name
from .coordinates import check_version, compute_level_grid, get_axes, get_axis_letters
from .plate import apply_plate_layout


class ZarrReader(Reader):
    """Reads every image of a Zarr store."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        root = zarr.open(path, mode="r")
        if isinstance(root, zarr.Array):
            return [
                _load_levels(Picture(root, _get_array_axes(root)), resolve_lazy_mode([root], lazy))
            ]
        groups = list(iter_image_groups(root))
        unloaded_images = [_open_image(group) for group, _ in groups]
        lazy = resolve_lazy_mode([image.data for image in unloaded_images], lazy)
        images = []
        for image, (group, parent) in zip(unloaded_images, groups, strict=True):
            image = _load_image(image, group, lazy)
            parent_metadata = {} if parent is None else _get_ome_metadata(parent)
            native = {
                "plate": _get_ome_metadata(root).get("plate"),
                "well": parent_metadata.get("well"),
                "path": group.path,
            }
            images.append(
                replace(
                    image,
                    is_labels=image.is_labels or "labels" in parent_metadata,
                    label_images=tuple(_iter_label_images(group)),
                    native={**image.native, **native},
                )
            )
        return apply_plate_layout(images)


def _get_ome_metadata(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    metadata = attributes.get("ome", attributes)  # Nested since 0.5.
    if "ome" in attributes or "multiscales" in attributes:
        check_version(metadata if "ome" in attributes else {"multiscales": metadata["multiscales"]})
    return metadata


def _get_array_axes(array: Any) -> str:
    """Return the axes of a plain array: those that it names, or else a guess from its shape."""
    axes = get_named_axes(array)
    if axes is None:
        return guess_unique_axes(array.shape)
    return name_unknown_axes(axes.replace(UNKNOWN_AXIS, "?"), array.shape)


def iter_image_groups(group: Any, parent: Any = None) -> Iterator[tuple[Any, Any]]:
    """Yield (group, parent) for each image in an image, collection, plate or well group."""
    if "multiscales" not in _get_ome_metadata(group):
        for _, child in sorted(group.groups(), key=lambda item: (len(item[0]), item[0])):
            yield from iter_image_groups(child, group)
    elif parent is None or not _is_associated_image(group, parent):
        yield group, parent


def _is_associated_image(group: Any, parent: Any) -> bool:
    """Return whether `group` is a slide's label, macro or thumbnail from bioformats2raw."""
    is_converted = (
        "bioformats2raw.layout" in _get_ome_metadata(parent) and METADATA_KEY not in group.attrs
    )
    name = _get_ome_metadata(group)["multiscales"][0].get("name")
    return is_converted and group.basename != "0" and is_associated_image_name(name)


def _iter_label_images(group: Any) -> Iterator[Picture]:
    labels_group = group.get("labels")
    for labels, _ in (
        iter_image_groups(labels_group) if isinstance(labels_group, zarr.Group) else ()
    ):
        image = _load_image(_open_image(labels), labels, lazy=True)
        yield replace(image, name=labels.path[len(labels_group.path) + 1 :], is_labels=True)


def _open_image(group: Any) -> Picture:
    """Return an image whose levels are zarr arrays."""
    metadata = _get_ome_metadata(group)
    multiscale = metadata["multiscales"][0]
    data, *smaller_levels = (group[dataset["path"]] for dataset in multiscale["datasets"])
    axes = get_axes(multiscale, data.ndim)
    letters = name_unknown_axes(get_axis_letters(axes), data.shape)
    grids = [
        compute_level_grid(dataset, multiscale, data.ndim) for dataset in multiscale["datasets"]
    ]
    scale, origin = grids[0]
    pixel_size = np.where(scale == 0, 1, scale)
    # Each level's scale and offset, in level-0 pixels, so that they survive recalibration.
    level_grids = [
        dict(
            zip(
                letters,
                zip(step / pixel_size, (level_origin - origin) / pixel_size, strict=True),
                strict=True,
            )
        )
        for step, level_origin in grids
    ]
    image = Picture(
        data,
        letters,
        origin=tuple(origin.tolist()),
        smaller_levels=tuple(smaller_levels),
        name=group.path,
        is_labels="image-label" in metadata,
        native={"level grids": level_grids, "image-label": metadata.get("image-label")},
    ).calibrated(
        {
            letter: (step, axis.get("unit"))
            for letter, step, axis in zip(letters, scale, axes, strict=True)
        }
    )
    channels = (metadata.get("omero") or {}).get("channels", [])
    names = [channel.get("label") or "" for channel in channels]
    return add_channel_metadata(image, names, [_parse_color(channel) for channel in channels])


def _parse_color(channel: dict[str, Any]) -> str:
    match = re.match("#?([0-9a-f]{6})", str(channel.get("color")).lower())
    return f"#{match[1]}" if match else ""


def _load_levels(image: Picture, lazy: bool) -> Picture:
    """Convert the zarr arrays of `image` to dask or numpy arrays."""

    def load_level(array: Any) -> Any:
        check_size(array.chunks, array.dtype)
        if not lazy:
            return array[...]
        import dask.array as da

        chunks = dict(zip(image.axes, array.chunks, strict=True))
        # Chunks that span several planes are large enough already.
        if all(size == 1 for axis, size in chunks.items() if axis not in "YXCS"):
            chunks["Y"], chunks["X"] = compute_block_shape(chunks["Y"], chunks["X"])
        return da.from_array(array, tuple(chunks.values()), name=False, inline_array=True)

    return image.mapped(load_level)


def _load_image(image: Picture, group: Any, lazy: bool) -> Picture:
    """Load the levels and apply the embedded metadata, which restores an RGB(A) axis."""
    image, embedded_metadata = (
        _load_levels(image, lazy),
        EmbeddedMetadata.from_attributes(group.attrs),
    )
    if (
        embedded_metadata is not None
        and "S" in embedded_metadata.axes
        and "C" not in embedded_metadata.axes
    ):
        axes = image.axes.replace("C", "S")
        image = replace(image, axes=axes, channel_names=(), channel_colours=())
    return apply_embedded_metadata(image, embedded_metadata)
