"""RGB processing: conversion to intensity, and reconstruction of color after enhancement."""

from typing import Any

import numpy as np
from numpy import float32

from .._image.dtypes import Array, as_kernel_array, get_exact_float_dtype, get_output_scale
from .._settings.schema import Window
from .._utils.jit import jit_kernel

MAX_CHROMA_GAIN = 1.25  # Beyond the gain that brings the input's white to white.
DARKENING_RESISTANCE = 1.4  # A pixel keeps at least 1.4 / 2.4 of its brightness.


def compute_rgb_mean(rgb: Array) -> Array:
    """Return (R + G + B) / 3 of a result of `as_kernel_array`, of shape (Y, X, 3 or 4)."""
    out = np.empty(rgb.shape[:2], get_exact_float_dtype(rgb.dtype))
    _compute_mean_kernel(rgb.reshape(-1), encode_sample_count(rgb), out.reshape(-1))
    return out


def restore_color(rgb: Array, enhanced: Array, window: Window, out: Array) -> None:
    """Write RGB with the `enhanced` intensity, the same hue, and the chroma that fits the gamut."""
    dark_level = window.low if window.colour_floor is None else window.colour_floor
    inverse_white = chroma_gain = 0.0
    if window.colour_white is not None:
        white = window.colour_white - dark_level
        inverse_white = 1 / white
        # A pale image gains some chroma with its contrast, or it would look washed out.
        stretch = window.colour_gain * white / (window.high - window.low)
        chroma_gain = min(max(stretch, 1) ** 0.5, MAX_CHROMA_GAIN) / white
    _restore_color_kernel(
        rgb.reshape(-1),
        encode_sample_count(rgb),
        enhanced.reshape(-1),
        float32(window.colour_gain),
        (float32(window.colour_weight), float32(inverse_white), float32(chroma_gain)),
        get_exact_float_dtype(rgb.dtype).type(dark_level),
        get_output_scale(out.dtype),
        out.reshape(-1),
    )


def divide_by_illumination(rgb: Array, illumination: Array, window: Window) -> Array:
    """Return `rgb` as floats, with its height above the dark level divided by `illumination`."""
    out = np.empty(rgb.shape, get_exact_float_dtype(rgb.dtype))
    dark_level = out.dtype.type(window.colour_floor)
    _divide_kernel(
        rgb.reshape(-1),
        encode_sample_count(rgb),
        illumination.reshape(-1),
        dark_level,
        out.reshape(-1),
    )
    return as_kernel_array(out)


def copy_alpha(rgb: Array, opaque_alpha: float, out: Array) -> None:
    """Copy any alpha samples of `rgb` to `out`."""
    if rgb.shape[2] == 4 and rgb.dtype == out.dtype:
        out[..., 3] = rgb[..., 3]
    elif rgb.shape[2] == 4:
        # The output has another range, so preserve the opacity rather than the raw value.
        white, rounding = get_output_scale(out.dtype)
        opacity = np.nan_to_num(rgb[..., 3] / opaque_alpha).clip(0, 1)
        out[..., 3] = opacity * white + rounding


def encode_sample_count(rgb: Array) -> tuple[int, ...]:
    """Encode the sample count as a tuple length: a compile-time stride lets loops vectorize."""
    return (0,) * rgb.shape[2]


@jit_kernel
def _compute_mean_kernel(rgb: Array, samples: tuple[int, ...], out: Array) -> None:
    float_type = out.dtype.type
    for pixel in range(len(out)):
        start = pixel * len(samples)
        total = float_type(rgb[start]) + float_type(rgb[start + 1]) + float_type(rgb[start + 2])
        out[pixel] = total / float_type(3)


@jit_kernel
def _divide_kernel(
    rgb: Array, samples: tuple[int, ...], illumination: Array, dark_level: Any, out: Array
) -> None:
    for pixel in range(len(illumination)):
        gain = float32(1) / illumination[pixel]
        for sample in range(len(samples)):
            index = pixel * len(samples) + sample
            out[index] = dark_level + (out.dtype.type(rgb[index]) - dark_level) * gain


@jit_kernel
def _compute_output_sample(
    target: Any, chroma: Any, has_chroma: bool, scale: tuple[float32, float32]
) -> Any:
    level = target + (float32(chroma) if has_chroma else float32(0))
    level = float32(0) if level < float32(0) else level  # Written so that NaN passes through.
    return (float32(1) if level > float32(1) else level) * scale[0] + scale[1]


@jit_kernel
def _restore_color_kernel(
    rgb: Array,
    samples: tuple[int, ...],
    enhanced: Array,
    gain: float32,
    preservation: tuple[float32, float32, float32],
    dark_level: Any,
    scale: tuple[float32, float32],
    out: Array,
) -> None:
    zero, one = float32(0), float32(1)
    float_type = type(dark_level)
    weight, inverse_white, constant_gain = preservation
    for pixel in range(len(enhanced)):
        start = pixel * len(samples)
        red, green, blue = (
            float_type(rgb[start]),
            float_type(rgb[start + 1]),
            float_type(rgb[start + 2]),
        )
        mean = (red + green + blue) / float32(3)
        min_sample, max_sample = red if red < green else green, red if red > green else green
        min_sample = min_sample if min_sample < blue else blue
        max_sample = max_sample if max_sample > blue else blue
        below, above = (
            mean - (dark_level if dark_level < min_sample else min_sample),
            max_sample - mean,
        )
        # The headroom is for saturated highlights, so a white background stays white.
        whiteness = float32(min_sample - dark_level) * inverse_white
        whiteness = whiteness * whiteness if whiteness < one else one
        target = enhanced[pixel] * (gain + weight * (one - gain) * whiteness * whiteness)
        # Darkening is compressed smoothly, so that tissue keeps about its lightness.
        brightness = float32(below) * inverse_white + float32(1e-12)
        deficit = brightness - target if brightness > target else zero
        resistance = float32(DARKENING_RESISTANCE) * deficit
        target += weight * deficit * resistance / (brightness + resistance)
        # Mixed colors keep their chroma. In a pure color it must scale with the brightness.
        saturation = float32((mean - min_sample) / below)
        blend = weight * (one - saturation * saturation * saturation)
        desired_gain = target / below + blend * (constant_gain - target / below)
        darkest_gain = target / (mean - min_sample)
        desired_gain = desired_gain if desired_gain < darkest_gain else darkest_gain
        gamut_gain = (one - target) / above
        chroma_gain = desired_gain if desired_gain < gamut_gain else gamut_gain
        has_chroma = (min_sample < max_sample) & (above > zero) & (below > zero)
        out[start] = _compute_output_sample(target, chroma_gain * (red - mean), has_chroma, scale)
        out[start + 1] = _compute_output_sample(
            target, chroma_gain * (green - mean), has_chroma, scale
        )
        out[start + 2] = _compute_output_sample(
            target, chroma_gain * (blue - mean), has_chroma, scale
        )
