"""Validation and adaptation of existing settings for another image."""

import math
import operator
from dataclasses import replace
from typing import Any

from .._estimation import parameters
from .._estimation.applicability import estimate_applicability, regress_on_field
from .._estimation.mosaic_field import retrace_seams
from .._estimation.plane_selection import ChannelSample, sample_channels
from .._image.array_adapters import compute_arrays, infer_tensor_axes, is_tensor
from .._image.axes import UNKNOWN_AXIS, guess_axes
from .._image.stack import (
    ImageLike,
    ImageStack,
    get_declared_axes,
    get_shape,
    select_reference_level,
)
from .._settings.options import WINDOW_ONLY
from .._settings.schema import ChannelSettings, Settings
from .modalities import check_settings_modality
from .preprocessing import preprocess_channel
from .references import attach_references, get_references


def infer_axes_from_settings(image: ImageLike, settings: Settings) -> str | None:
    """Return the image's declared axes, else those that `settings` imply, else None."""
    axes = get_declared_axes(image) or get_compatible_axes(settings, get_shape(image))
    if axes is None and is_tensor(image):
        return _infer_batch_axes(image, len(settings.channels))
    return axes


def _infer_batch_axes(tensor: Any, channel_count: int) -> str:
    """Return a tensor's axes, treating any batch axis as a series that shares the settings."""
    shape = tuple(tensor.shape)
    if len(shape) in (4, 5) and shape[1] == channel_count:
        return UNKNOWN_AXIS + "C" + "ZYX"[5 - len(shape) :]
    axes = infer_tensor_axes(tensor)
    return axes.replace("C", UNKNOWN_AXIS) if channel_count == 1 and len(shape) > 3 else axes


def get_compatible_axes(settings: Settings, shape: tuple[int, ...]) -> str | None:
    """Return ``settings.axes`` if they are plausible for an image of `shape`, else None."""
    axes = settings.axes
    if len(axes) != len(shape):
        return None
    if shape == settings.shape:
        return axes
    lengths, guessed_axes = dict(zip(axes, shape, strict=True)), guess_axes(shape)
    channels_match = lengths.get("C", 1) == len(settings.channels)
    samples_match = lengths["S"] in (3, 4) if "S" in axes else True
    plane_matches = all(
        guessed_axes[axes.index(letter)] not in "SQ" for letter in "YX" if letter in axes
    )
    former_singleton_lengths = [
        length
        for length, original_length in zip(shape, settings.shape, strict=False)
        if original_length == 1
    ]
    if UNKNOWN_AXIS in axes and math.prod(former_singleton_lengths) > 1:
        return None
    return axes if channels_match and samples_match and plane_matches else None


def check_settings_compatible(settings: Settings, stack: ImageStack) -> None:
    """Raise ValueError for another channel count or modality, or values that miss the windows."""
    layout, dtype = stack.layout, stack.data.dtype.name
    if layout.channel_count != len(settings.channels):
        raise ValueError(
            f"The settings are for {len(settings.channels)} channel(s), but the image, of shape "
            f"{layout.shape} with axes {layout.axes}, has {layout.channel_count}. "
            "If these axes are wrong, specify axes."
        )
    check_settings_modality(settings, stack)
    if dtype == settings.dtype:
        return
    mismatches = []
    for channel, sample in zip(settings.channels, sample_channels([stack]), strict=True):
        values, (low, high) = sample.sorted_values, channel.window
        if ((values > low) & (values <= high)).any():
            return
        if len(values):
            mismatches.append(
                f"({values[0]:g} to {values[-1]:g}) all miss the window ({low:g} to {high:g})"
            )
    if mismatches:
        raise ValueError(
            f"The settings were made for {settings.dtype}, and the values of this {dtype} image "
            f"{mismatches[0]}. Convert it to the same scale, or predict new settings."
        )


def adapt_settings(settings: Settings, stacks: list[ImageStack]) -> Settings:
    """Return `settings`, with the field and margins estimated again if the plane shape differs.

    A mosaic also gets its own seams, unless the settings are those of one image of its shape.
    """
    lengths = dict(zip(settings.axes, settings.shape, strict=False))
    own_shape, layout = (lengths.get("Y", 0), lengths.get("X", 0)), stacks[0].layout
    shape = layout.spatial_shape[-2:]
    if own_shape == shape:
        return _adapt_seams(settings, stacks)
    if not any(c.flatten or any(c.margins) for c in settings.channels):
        return settings
    may_be_crop = not settings.has_mixed_shapes and all(
        map(operator.le, shape, own_shape, strict=True)
    )
    channels, stacks = [], attach_references(stacks, get_references(settings))
    for channel, sample in zip(settings.channels, sample_channels(stacks), strict=True):
        is_smaller = may_be_crop and channel.flatten > 0
        keeps_field = is_smaller and _shows_whole_field(sample, channel)
        if is_smaller and not keeps_field and _is_misplaced_crop(sample, channel):
            raise ValueError(
                f"The settings correct the illumination of planes of shape {own_shape}, which "
                f"cannot be located in a smaller image of shape {shape}. If it is a crop, enhance "
                "the whole image and crop the result. Otherwise include it in predict_together."
            )
        flatten = 0.0 if keeps_field else channel.flatten
        options = replace(WINDOW_ONLY, window=channel.window, flatten=flatten)
        estimated = preprocess_channel(sample, options).settings
        if keeps_field:
            channel = _retrace_channel(channel, sample)
        else:
            channel = replace(channel, flatten=estimated.flatten, field=estimated.field)
        channels.append(replace(channel, margins=estimated.margins))
    dtype = stacks[0].data.dtype.name
    return replace(
        settings, channels=tuple(channels), axes=layout.axes, shape=layout.shape, dtype=dtype
    )


def _adapt_seams(settings: Settings, stacks: list[ImageStack]) -> Settings:
    if not any(c.flatten and c.field and c.field.has_variable_seams for c in settings.channels):
        return settings
    samples = sample_channels(attach_references(stacks, get_references(settings)))
    channels = tuple(map(_retrace_channel, settings.channels, samples, strict=True))
    return replace(settings, channels=channels)


def _retrace_channel(channel: ChannelSettings, sample: ChannelSample) -> ChannelSettings:
    if channel.field is None or not channel.field.row_seams:
        return channel
    plane = sample.bounds.mask_sample(sample.planes[0])
    return replace(channel, field=retrace_seams(channel.field, plane))


def _shows_whole_field(sample: ChannelSample, channel: ChannelSettings) -> bool:
    """Return whether the image is a resized copy of the field of view, or nearly all of it."""
    assert channel.field is not None
    plane = sample.bounds.mask_sample(sample.planes[0])
    slope, error = regress_on_field(plane.grid, plane.full_shape, channel.field)
    return slope >= parameters.FIELD_SLOPE_RAMP[1] and error <= parameters.MAX_RESIZED_SLOPE_ERROR


def _is_misplaced_crop(sample: ChannelSample, channel: ChannelSettings) -> bool:
    """Return whether the image is as bright as some part of the field of view, but not the whole.

    A field estimated from such a crop would leave it darker or brighter than in the whole result.
    """
    field, values = channel.field, sample.planes[0].sorted_values
    if field is None or field.median is None or len(values) < parameters.MIN_PIXEL_COUNT:
        return False
    ratio = (values[len(values) // 2] - field.zero) / (field.median - field.zero or 1)
    change = abs(math.log(ratio)) if ratio > 0 else math.inf
    return (
        change < math.log(field.ratio) and change * channel.flatten > parameters.MAX_CROP_LOG_GAIN
    )


def attach_applicability(
    stacks: list[ImageStack], settings: Settings, compute_now: bool
) -> list[ImageStack]:
    """Return `stacks` with the parts of `settings` that each plane shows, alike in all levels."""
    level = select_reference_level(stacks)
    factors = [estimate_applicability(level, *pair) for pair in enumerate(settings.channels)]
    if all(array is None for array in factors):
        return stacks
    if compute_now:
        factors = compute_arrays(factors)
    return [replace(stack, applicability=tuple(factors)) for stack in stacks]
