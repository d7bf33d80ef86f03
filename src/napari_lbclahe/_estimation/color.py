"""The color parameters of an RGB image's window. They vary continuously with the colors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import Window
from . import parameters
from .sampling import PlaneSample

_FULL_SCALES = (1.0, 255.0, 4095.0, 65535.0)


def pool_colors(samples: Sequence[PlaneSample]) -> Array | None:
    """Return the sampled colors, of shape (3, n); None for a gray image."""
    colors = [sample.get_colors() for sample in samples if sample.colors is not None]
    return np.concatenate(colors, axis=1) if any(part.size for part in colors) else None


def add_color_parameters(window: Window, colors: Array, structure: float) -> Window:
    """Return `window` with what `restore_color` needs.

    A colored image without `structure`, such as an empty slide, keeps its brightness.
    """
    mean, brightest, darkest = colors.mean(axis=0), colors.max(axis=0), colors.min(axis=0)
    floor = min(window.low, _compute_quantile(darkest, parameters.LINEAR_RANGE_BAND[0]))
    black = min(floor, 0.0)
    weight = compute_color_weight(mean - black, darkest - black)
    floor += weight * (black - floor)
    is_lit = mean > floor
    if not is_lit.any():
        return window
    top_quantile = 1 - parameters.LINEAR_RANGE_BAND[1]
    white = _compute_quantile(brightest, top_quantile)
    levels = window.levels_of(mean[is_lit])
    peak_levels = levels * (brightest[is_lit] - floor) / (mean[is_lit] - floor)
    peak_level = _compute_quantile(peak_levels, top_quantile)
    gain = min(_compute_quantile(levels, top_quantile) / peak_level, 1) if peak_level > 0 else 1
    gain = max(gain, 1 / len(colors)) ** (1 + weight * (parameters.COLOR_HEADROOM_EXPONENT - 1))
    if weight == 0 or not white > floor:
        return replace(window, colour_floor=floor, colour_gain=gain)
    identity_weight = weight * (1 - structure)
    if identity_weight > 0 and window.knots:
        full_scale = next((scale for scale in _FULL_SCALES if white <= scale), white)
        window = _blend_with_identity(window, floor, full_scale, identity_weight)
        white += identity_weight * (full_scale - white)
        gain += identity_weight * (1 - gain)
    return replace(
        window, colour_floor=floor, colour_gain=gain, colour_white=white, colour_weight=weight
    )


def compute_color_weight(mean: Array, darkest: Array) -> float:
    """Return 0 for gray and for fully saturated colors, and 1 for mixed colors."""
    mixture = np.multiply(darkest, mean - darkest, dtype=np.float64) / np.maximum(mean, 1e-30)
    total = float(mean.sum())
    ratio = float(mixture.sum()) / total if total > 0 else 0.0
    return parameters.evaluate_ramp(ratio, parameters.COLOR_WEIGHT_RAMP)


def _blend_with_identity(window: Window, black: float, white: float, weight: float) -> Window:
    knots = []
    for position, level in window.knots:
        value = window.low + position * (window.high - window.low)
        knots.append((position, level + weight * ((value - black) / (white - black) - level)))
    # Knots reserved for unread planes can lie outside the type's range.
    knots = [knot for knot in knots if 0 <= knot[1] <= 1]
    return replace(window, knots=tuple(knots)) if len(knots) > 1 else window


def _compute_quantile(values: Array, fraction: float) -> float:
    index = int(fraction * (len(values) - 1))
    return float(np.partition(values, index)[index])
