"""Frozen: rendering that only settings of format 2 with a stain's white point (`glass`) need."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy import float32

from .._image.dtypes import Array, get_output_scale
from .._settings.schema import Window
from .._utils.jit import jit_inline, jit_kernel
from .color import encode_sample_count

MIN_DENSITY_SCALE, MAX_DENSITY_SCALE = 0.9, 4.0  # Limits on scaling a pixel's optical density.
DENSITY_EPSILON = 0.01  # Slightly above the density of the noise on the bare slide.


def preserve_tile_means(luts: Array, histograms: Array, window: Window) -> Array:
    """Anchor each LUT at the white point, and warp it until its tile keeps its mean, in place.

    Plain CLAHE would darken pale tissue and overexpose the adjacent background.
    """
    bins = histograms.shape[-1]
    anchor = min(max(round(get_white_point_level(window) * bins), 1), bins)
    lower_luts = luts[..., : anchor + 1] / np.maximum(luts[..., anchor : anchor + 1], float32(1e-6))
    fractions = histograms[..., :anchor] + 1e-6
    fractions /= fractions.sum(axis=-1, keepdims=True)
    target_mean = fractions @ ((np.arange(anchor) + 0.5) / anchor)
    for _ in range(3):
        actual_mean = (
            (fractions * (lower_luts[..., 1:] + lower_luts[..., :-1])).sum(axis=-1) / 2
        ).clip(1e-3, 1 - 1e-3)
        odds = (actual_mean * (1 - target_mean) / (target_mean * (1 - actual_mean))).astype(
            float32
        )[..., None]
        lower_luts = lower_luts / (lower_luts + odds * (1 - lower_luts))
    luts[..., : anchor + 1] = lower_luts * float32(anchor / bins)
    luts[..., anchor:] = np.arange(anchor, bins + 1) / bins
    return luts


@lru_cache(maxsize=16)
def get_white_point_level(window: Window) -> float:
    """Return the level that `window` gives its white point, the bare slide."""
    assert window.glass is not None
    return max(float(window.levels_of(sum(window.glass) / 3)), 1e-3)


def restore_stain_color(
    rgb: Array, enhanced: Array, illumination: Array, window: Window, out: Array
) -> None:
    """Scale each pixel's optical density so that it reaches its `enhanced` intensity."""
    assert window.glass is not None
    white_point = np.array(window.glass)
    white_level = float32(get_white_point_level(window))
    tint = tuple((white_point / white_point.mean()).astype(float32))
    inverse_white = tuple((1 / white_point).astype(float32))
    _restore_stain_kernel(
        rgb.reshape(-1),
        enhanced.reshape(-1),
        illumination.reshape(-1),
        out.reshape(-1),
        encode_sample_count(rgb),
        inverse_white,
        tint,
        white_level,
        get_output_scale(out.dtype),
    )


@jit_inline
def _compute_density(transmittance: Any) -> Any:
    """Approximate -ln(transmittance), within 1 % down to 0.02. Unlike `log`, it vectorizes."""
    root = np.sqrt(
        np.sqrt(float32(0.004) if transmittance < float32(0.004) else transmittance)
    )  # NaN passes.
    ratio = (float32(1) - root) / (float32(1) + root)
    return ratio * (float32(8) + float32(3) * ratio * ratio)


@jit_inline
def _compute_transmittance(density: Any) -> Any:
    """Approximate exp(-density) with arithmetic that vectorizes."""
    x = density * float32(1 / 8)
    root = float32(1) + x * (float32(1) + x * (float32(0.5) + x * float32(1 / 6)))
    root *= root
    root *= root
    return float32(1) / (root * root)


@jit_kernel
def _restore_stain_kernel(
    rgb: Array,
    enhanced: Array,
    illumination: Array,
    out: Array,
    samples: tuple[int, ...],
    inverse_white: tuple[float32, ...],
    tint: tuple[float32, ...],
    white_level: float32,
    scale: tuple[float32, float32],
) -> None:
    for pixel in range(len(enhanced)):
        start, target, gain = (
            pixel * len(samples),
            enhanced[pixel],
            float32(1) / illumination[pixel],
        )
        red = float32(rgb[start]) * inverse_white[0] * gain
        green = float32(rgb[start + 1]) * inverse_white[1] * gain
        blue = float32(rgb[start + 2]) * inverse_white[2] * gain
        input_density = _compute_density(
            (tint[0] * red + tint[1] * green + tint[2] * blue) * float32(1 / 3)
        )
        target_density = _compute_density(target / white_level)
        density_scale = (abs(target_density) + float32(DENSITY_EPSILON)) / (
            abs(input_density) + float32(DENSITY_EPSILON)
        )
        density_scale = (
            density_scale
            if density_scale > float32(MIN_DENSITY_SCALE)
            else float32(MIN_DENSITY_SCALE)
        )
        density_scale = (
            density_scale
            if density_scale < float32(MAX_DENSITY_SCALE)
            else float32(MAX_DENSITY_SCALE)
        )
        red = tint[0] * _compute_transmittance(density_scale * _compute_density(red))
        green = tint[1] * _compute_transmittance(density_scale * _compute_density(green))
        blue = tint[2] * _compute_transmittance(density_scale * _compute_density(blue))
        # A neutral factor covers the remaining difference to the target, within the gamut.
        max_sample = red if red > green else green
        max_sample = max_sample if max_sample > blue else blue
        factor, max_factor = (
            white_level * _compute_transmittance(target_density - density_scale * input_density),
            float32(1) / max_sample,
        )
        factor = (max_factor if factor > max_factor else factor) * scale[0]  # NaN passes through.
        out[start] = red * factor + scale[1]
        out[start + 1] = green * factor + scale[1]
        out[start + 2] = blue * factor + scale[1]
