"""Conversion of existing settings, from a file, a layer or the viewport, to `LayerOverrides`.

A settings file holds all the channels of an image, whereas napari has a layer for each channel.
"""

import math
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace

from napari.layers import Image

from ..._model.prediction import MAX_TILES_PER_AXIS
from ..._settings.schema import MAX_TILES, Settings
from .._layers.axes import (
    count_channels,
    find_depth_axis,
    get_base_level,
    get_declared_axes,
    validate_axes,
)
from .._layers.channels import compute_channel_keys, extract_channel_settings
from .._layers.derived import get_source_layers
from .._layers.provenance import get_provenance
from .overrides import NO_CHANNEL_OVERRIDES, LayerOverrides
from .plan import EnhancementPlan
from .references import extract_reference_options
from .session import Session


def select_channel_layers(session: Session) -> list[Image]:
    """Return one selected layer per distinct channel, preferably from the current layer's image."""
    channel_keys = compute_channel_keys(get_source_layers(session.viewer), session.layers)
    image_id = None if session.current_layer is None else _get_image_id(session.current_layer)
    layers: dict[Hashable, Image] = {}
    for layer, key in channel_keys.items():
        if key not in layers or _get_image_id(layer) == image_id:
            layers[key] = layer
    return list(layers.values())


def distribute_settings(settings: Settings, plan: EnhancementPlan) -> dict[Image, LayerOverrides]:
    """Return each selected layer's part of `settings`. Raise ValueError if they do not match."""
    channel_keys = compute_channel_keys(get_source_layers(plan.viewer), plan.layers)
    return {
        layer: build_loaded_overrides(
            _extract_layer_settings(layer, settings, channel_keys, plan), layer, plan
        )
        for layer in channel_keys
    }


def build_loaded_overrides(
    settings: Settings, layer: Image, plan: EnhancementPlan
) -> LayerOverrides:
    """Return overrides that apply `settings` to `layer`. Raise ValueError if they do not match."""
    axes = _resolve_axes(settings, layer, plan)
    if len(settings.channels) != (channel_count := count_channels(layer, axes)):
        raise ValueError(
            f"These settings are for {len(settings.channels)} channel(s), and {layer.name!r} has "
            f"{channel_count} with the axes {axes}. If each channel is a layer, select them all."
        )
    if settings.volumetric and find_depth_axis(layer, axes) is None:
        raise ValueError(f"These settings have 3D tiles, and {layer.name!r} is not a volume.")
    return LayerOverrides(axes, extract_reference_options(settings), loaded_settings=settings)


def build_viewport_overrides(session: Session, layer: Image) -> LayerOverrides:
    """Return overrides that apply the viewport's settings to the whole of `layer` at strength 1."""
    prediction, overrides = session.predictions[layer], session.get_overrides(layer)
    (channel,) = session.get_settings(layer).channels
    # The tile size is preserved, so that the visible region looks the same. A pyramid's LUTs are
    # computed on a small level, which has too few pixels for very many tiles.
    max_count = MAX_TILES_PER_AXIS if layer.multiscale else math.isqrt(MAX_TILES)
    axes, shape = session.get_axes(layer), get_base_level(layer).shape
    tiles = tuple(
        max(1, min(round(shape[axes.index(letter)] / side), max_count))
        for letter, side in zip("YX", prediction.compute_tile_size(channel.tiles), strict=True)
    )
    channel = replace(channel, tiles=tiles)
    index = prediction.request.first_channel
    return replace(
        overrides,
        viewport_settings={**session.stored_overrides[layer].viewport_settings, index: channel},
        channels={**overrides.channels, index: NO_CHANNEL_OVERRIDES},
    )


def _extract_layer_settings(
    layer: Image, settings: Settings, channel_keys: Mapping[Image, Hashable], plan: EnhancementPlan
) -> Settings:
    channel_count, provenance = len(settings.channels), get_provenance(layer)
    unique_keys = list(dict.fromkeys(channel_keys.values()))
    if channel_count == 1 and len(unique_keys) > 1:
        raise ValueError(
            f"These settings are for 1 channel, and the selected layers are {len(unique_keys)} "
            "different channels. Select only the layers of the matching channel."
        )
    if channel_count == 1 or count_channels(layer, _resolve_axes(settings, layer, plan)) > 1:
        return settings
    if provenance is not None and provenance.header.size("C") == channel_count:
        return extract_channel_settings(settings, provenance.channel)
    if len(unique_keys) == channel_count:
        return extract_channel_settings(settings, unique_keys.index(channel_keys[layer]))
    return settings


def _resolve_axes(settings: Settings, layer: Image, plan: EnhancementPlan) -> str:
    """Prefer declared axes, then those of `settings` if the shape is equal, then a guess."""
    declared_axes = plan.stored_overrides[layer].axes or get_declared_axes(layer)
    if get_base_level(layer).shape == settings.shape and not declared_axes:
        with suppress(ValueError):
            return validate_axes(settings.axes, layer)
    return plan.get_axes(layer)


def _get_image_id(layer: Image) -> Hashable:
    provenance = get_provenance(layer)
    return layer if provenance is None else provenance.image_id
