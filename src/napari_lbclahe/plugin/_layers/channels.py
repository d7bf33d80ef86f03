"""Channels as layers: grouping layers into images, per-channel settings, and channel colors."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image

from ..._image.colors import WHITE
from ..._settings.schema import Settings
from .axes import get_base_level
from .provenance import get_channel_index, get_provenance

_COLORMAP_NAMES = {
    WHITE: "gray",
    "#00ff00": "green",
    "#ff00ff": "magenta",
    "#00ffff": "cyan",
    "#ffff00": "yellow",
    "#ff0000": "red",
    "#0000ff": "blue",
}

# Channel names that commonly appear in the name of a single-channel file.
_CHANNEL_NAME_PATTERN = re.compile(
    r"(?<![a-z])(dapi|hoechst|e?[gcyr]fp|fitc|tritc|mcherry|tdtomato|phalloidin|dic|brightfield"
    r"|(?:c|ch|channel|w|cy|af|alexa)[ _-]?\d+)(?![a-z])"
)


def group_layers_by_image(layers: Sequence[Image]) -> list[list[Image]]:
    """Group `layers`, ordered bottom to top, into a list of channel layers for each image."""
    images: list[list[Image]] = []
    for layer in layers:
        matching_image = next(
            (image for image in reversed(images) if _is_channel_of_image(layer, image)), None
        )
        if matching_image is None:
            images.append([layer])
        else:
            matching_image.append(layer)
    return [sorted(image, key=get_channel_index) for image in images]


def compute_channel_keys(
    layers: Sequence[Image], selected_layers: Sequence[Image]
) -> dict[Image, Hashable]:
    """Map each of `selected_layers` to a key that is equal for the same channel of any image.

    `layers` holds all the viewer's source layers, bottom to top. The result is ordered by image,
    then by channel.
    """
    channel_names = {layer: find_channel_name(layer) for layer in selected_layers}
    # A match in only some names, as in "GFP knock-in" and "wild type", is not a channel name.
    are_all_named = all(channel_names.values())
    keys: dict[Image, Hashable] = {}
    for image in group_layers_by_image(layers):
        label_counts: Counter[Hashable] = Counter()
        for layer in image:
            label = _get_channel_label(layer)
            label_counts[label] += 1
            if layer in channel_names:
                keys[layer] = (
                    label,
                    label_counts[label],
                    are_all_named and len(image) == 1 and channel_names[layer],
                )
    return keys


def find_channel_name(layer: Image) -> str:
    """Return the common channel name, such as "dapi", in the name of `layer`; "" if it has none."""
    return "".join(_CHANNEL_NAME_PATTERN.findall(layer.name.lower())[-1:])


def locate_channel(layers: Sequence[Image], layer: Image) -> tuple[int, int]:
    """Return the index of `layer` among the channels of its image, and their count."""
    if (provenance := get_provenance(layer)) is not None:
        return provenance.channel, provenance.header.size("C")
    image = next((image for image in group_layers_by_image(layers) if layer in image), [layer])
    return image.index(layer), len(image)


def _get_channel_label(layer: Image) -> Hashable:
    provenance = get_provenance(layer)
    if provenance is not None and provenance.header.size("C") > 1:
        return provenance.channel_name or provenance.channel
    return layer.colormap.name


def _is_channel_of_image(layer: Image, image: list[Image]) -> bool:
    provenance, image_provenance = get_provenance(layer), get_provenance(image[0])
    if provenance is not None or image_provenance is not None:
        return (
            provenance is not None
            and image_provenance is not None
            and provenance.image_id == image_provenance.image_id
        )
    # With `channel_axis`, napari blends every channel after the first additively, and restarts its
    # colormap cycle for each image.
    colormaps = [channel.colormap.name for channel in image]
    restarts_colormaps = len(set(colormaps)) > 1 and layer.colormap.name == colormaps[0]
    return (
        layer.blending == "additive"
        and not restarts_colormaps
        and get_base_level(layer).shape == get_base_level(image[0]).shape
        and _get_parent_key(layer) is not None
        and _get_parent_key(layer) == _get_parent_key(image[0])
    )


def _get_parent_key(layer: Image) -> Any:
    """Return a key for the file, NumPy array or dask array that the data was sliced from."""
    data = get_base_level(layer)
    if layer.source.path:
        return layer.source.path
    if hasattr(data, "dask"):
        return getattr(data.dask, "dependencies", {}).get(data.name) or None
    return None if getattr(data, "base", None) is None else id(data.base)


def extract_channel_settings(settings: Settings, index: int) -> Settings:
    """Return the single-channel settings for channel `index`."""
    return _normalize_channel_axis(replace(settings, channels=(settings.channels[index],)))


def merge_channel_settings(channel_settings: Sequence[Settings]) -> Settings:
    """Return one `Settings` with the channels of all `channel_settings`, in order."""
    if len(channel_settings) == 1:
        return channel_settings[0]
    channels = tuple(channel for settings in channel_settings for channel in settings.channels)
    return _normalize_channel_axis(replace(channel_settings[0], channels=channels))


def _normalize_channel_axis(settings: Settings) -> Settings:
    """Return `settings` with a leading C axis, or with none if it has one channel."""
    pairs = [pair for pair in zip(settings.axes, settings.shape, strict=False) if pair[0] != "C"]
    if len(settings.channels) > 1:
        pairs.insert(0, ("C", len(settings.channels)))
    return replace(
        settings,
        axes="".join(axis for axis, _ in pairs),
        shape=tuple(length for _, length in pairs),
    )


def create_colormap(color: str) -> Any:
    """Return a napari colormap that is linear from black to `color`, given as ``"#rrggbb"``."""
    color = color.lower()
    return _COLORMAP_NAMES.get(color) or {"colors": ["#000000", color], "name": color}


def get_colormap_color(colormap: Any) -> str:
    """Return the end color of a linear colormap from black; white for any other colormap."""
    start, middle, end = colormap.map(np.array([0, 0.5, 1]))[:, :3]
    if not np.allclose([start, 2 * middle], [0 * end, end], atol=0.1):
        return WHITE
    return "#" + "".join(f"{round(255 * float(component)):02x}" for component in end)
