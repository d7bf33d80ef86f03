"""Assembly of layers into multichannel `Picture` objects for writing."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from napari.layers import Image

from ..._image.array_adapters import as_array
from ..._image.colors import WHITE
from ..._settings.schema import Settings
from ...io import Picture
from ...io import _registry as formats
from .axes import get_base_level
from .channels import compute_channel_keys, get_colormap_color, merge_channel_settings
from .derived import is_preview
from .geometry import get_grid_key
from .pictures import SETTINGS_KEY, build_export_picture
from .provenance import get_channel_index, get_provenance

# DICOM is last, so that no dialog offers it by default: it keeps the patient's identity.
WRITABLE_FORMATS = sorted(
    (file_format for file_format in formats.FORMATS if file_format.writer),
    key=lambda file_format: file_format is formats.DICOM,
)


def get_default_suffix(file_format: formats.Format) -> str:
    return ".ome.tif" if file_format is formats.TIFF else file_format.suffixes[0]


def build_channel_pictures(layers: Sequence[Image]) -> list[list[Picture]]:
    """Return a `Picture` for each channel of each image in `layers`. No pixel is read."""
    layers = [layer for layer in layers if not is_preview(layer)]
    if not layers:
        raise ValueError("A preview layer cannot be saved. Click Enhance, and save the result.")
    images: dict[Hashable, list[Image]] = {}
    for layer in layers:
        images.setdefault(_get_image_key(layer), []).append(layer)
    return [
        [
            build_channel_picture(layer, len(channel_layers) == 1, layer.name)
            for layer in sorted(channel_layers, key=get_channel_index)
        ]
        for matching_layers in images.values()
        for channel_layers in _split_unrelated_layers(matching_layers)
    ]


def merge_channels(images: list[list[Picture]]) -> list[Picture]:
    return [channels[0] if len(channels) == 1 else _stack_channels(channels) for channels in images]


def _get_image_key(layer: Image) -> Hashable:
    """Return a key that is equal for coincident layers, unless they are from different images."""
    provenance, image = get_provenance(layer), build_export_picture(layer)
    has_channels = provenance is not None and provenance.header.size("C") > 1
    return (
        provenance.image_id if provenance is not None and has_channels else None,
        layer if "C" in image.axes or layer.rgb else None,
        SETTINGS_KEY in layer.metadata,
        (image.axes, tuple(level.shape for level in image.levels), get_base_level(layer).dtype),
        get_grid_key(layer),
    )


def _split_unrelated_layers(layers: list[Image]) -> list[list[Image]]:
    """Treat single-channel files as separate images, unless their channel keys all differ."""
    image_ids = {provenance.image_id for provenance in filter(None, map(get_provenance, layers))}
    if len(image_ids) > 1 and len(set(compute_channel_keys(layers, layers).values())) < len(layers):
        return [[layer] for layer in layers]
    return [layers]


def build_channel_picture(layer: Image, is_only_channel: bool, default_name: str) -> Picture:
    """Return `layer` with its settings, color and channel name. No pixel is read."""
    image, provenance = build_export_picture(layer), get_provenance(layer)
    image = image.mapped(as_array, native=image.native)
    if SETTINGS_KEY in layer.metadata:
        image = replace(image, settings=Settings.from_dict(layer.metadata[SETTINGS_KEY]))
    if "C" in image.axes or layer.rgb:
        return image
    name = (provenance and provenance.channel_name) or ("" if is_only_channel else default_name)
    color = get_colormap_color(layer.colormap)
    return replace(
        image,
        channel_names=(name,) if name else (),
        channel_colours=() if is_only_channel and color == WHITE else (color,),
    )


def _stack_channels(channels: list[Picture]) -> Picture:
    first = channels[0]
    # ImageJ's order, in which the channels of a plane are adjacent.
    channel_axis = min(first.axes.index("Y"), first.axes.index("X"))
    levels = zip(*(channel.levels for channel in channels), strict=True)
    data, *smaller_levels = (np.stack(level, axis=channel_axis) for level in levels)
    settings = [channel.settings for channel in channels if channel.settings is not None]
    stacked = replace(
        first.arranged(f"{first.axes[:channel_axis]}C{first.axes[channel_axis:]}"),
        data=data,
        smaller_levels=tuple(smaller_levels),
        channel_names=tuple(channel.channel_names[0] for channel in channels),
        channel_colours=tuple(channel.channel_colours[0] for channel in channels),
    )
    if not settings:
        return stacked
    return replace(
        stacked,
        settings=replace(merge_channel_settings(settings), axes=stacked.axes, shape=data.shape),
    )
