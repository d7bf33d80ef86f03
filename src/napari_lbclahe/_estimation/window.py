"""Selecting a window: a named or given one, or the automatic tone curve."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._image.dtypes import Array, DType, get_dtype_range
from .._image.picture import Picture
from .._settings.schema import MAX_BINS, Window
from . import ct, parameters
from .noise import estimate_noise_sigma, estimate_structure
from .outliers import OutlierBounds, get_signal_range
from .plane_selection import MAX_PLANES, ChannelSample, select_evenly
from .sampling import PlaneSample, count_values_up_to
from .tone_curve import (
    Tail,
    compute_tail_fraction,
    compute_tone_curve,
    estimate_linear_range,
    get_bulk_range,
    limit_rare_extremes,
)

WINDOW_NAMES = ("auto", "full", "file", *ct.CT_PRESETS)
MIN_BINS = 32
_MIN_VALUE_COUNT = 16  # For quantiles.
_BULK_SIGMAS = 2.35  # The width of the bulk of Gaussian noise.


class AutoWindow(NamedTuple):
    window: Window
    structure: float = 1.0  # From 0 for pure noise to 1.
    tail_fraction: float = 0.0  # Of the output range, in the longer tail.


def resolve_window(choice: Any, dtype: DType, picture: Picture | None = None) -> Window | None:
    """Return the window that the `window` option `choice` specifies, or None for "auto"."""
    if isinstance(choice, Window):
        return choice
    if isinstance(choice, tuple | list | np.ndarray) and len(choice) == 2:
        return Window(choice[0], choice[1])
    if not isinstance(choice, str) or choice not in WINDOW_NAMES:
        names = ", ".join(map(repr, WINDOW_NAMES))
        raise ValueError(f"window must be {names}, (low, high) or a Window; got {choice!r}.")
    if choice == "file":
        if picture is None or picture.window is None:
            raise ValueError(
                "window='file' requires a Picture whose file states a window; this image has none."
            )
        return Window(*picture.window, knots=picture.window_curve)
    if choice in ct.CT_PRESETS:
        if dtype.kind == "u" and dtype.itemsize == 1:
            raise ValueError(f"window={choice!r} requires Hounsfield units; got dtype uint8.")
        return ct.get_ct_preset(choice)
    return None if choice == "auto" else Window(*get_dtype_range(dtype))


def estimate_auto_window(
    sample: ChannelSample,
    planes: Sequence[PlaneSample],
    sorted_values: Array,
    bounds: OutlierBounds,
    content_type: str,
) -> AutoWindow:
    """Return the tone curve for the preprocessed `planes`."""
    if bounds.is_synthetic or content_type == "graphic" or len(sorted_values) < _MIN_VALUE_COUNT:
        result = AutoWindow(_build_min_max_window(sample, planes, sorted_values, bounds))
    else:
        result = _estimate_tone_curve(sample, planes, sorted_values, bounds, content_type)
    picture = sample.picture
    if content_type == "ct" and len(sorted_values):
        file_window = picture.window if picture else None
        return AutoWindow(
            ct.estimate_ct_window(sorted_values, file_window, result.window, sample.is_masked)
        )
    if picture is not None and picture.window is not None and picture.window_curve:
        low, high = picture.window
        voi = replace(result.window, low=low, high=high, knots=picture.window_curve, shoulder=False)
        if _covers_foreground(voi, sorted_values):
            return AutoWindow(voi, result.structure)
    return result


def _estimate_tone_curve(
    sample: ChannelSample,
    planes: Sequence[PlaneSample],
    sorted_values: Array,
    bounds: OutlierBounds,
    content_type: str,
) -> AutoWindow:
    signal_min, signal_max = get_signal_range(planes)
    sigma = estimate_noise_sigma([plane.patches.values for plane in planes], bounds.step)
    low, high = estimate_linear_range(sorted_values)
    low = max(low, signal_min - parameters.MAX_NOISE_OVERSHOOT * sigma)
    high = max(min(high, signal_max + parameters.MAX_NOISE_OVERSHOOT * sigma), low)
    minimum, maximum = min(low, signal_min), max(high, signal_max)
    low, high = _limit_linear_range(low, high, sorted_values, content_type)
    if bounds.padding is not None and (
        minimum - bounds.padding < parameters.MAX_BACKGROUND_GAP_STEPS * bounds.step
    ):
        minimum = min(minimum, bounds.padding)  # The first step above a black background must show.
    if not maximum > minimum:
        maximum = high = minimum + (bounds.step or abs(minimum) or 1)

    empty_width = parameters.MIN_RANGE_SIGMAS_EMPTY * sigma
    structure, (bulk_low, bulk_high) = 1.0, get_bulk_range(sorted_values)
    is_quantitative = content_type in ("pet", "parameter_map")
    range_score = parameters.evaluate_ramp(
        (high - low) / empty_width if empty_width else math.inf, parameters.OBJECT_RANGE_RAMP
    )
    if range_score < 1 and not (is_quantitative or _is_overexposed(planes, sorted_values, bounds)):
        index = int(parameters.STRUCTURE_CLIP_FRACTION * len(sorted_values))
        clip_low, clip_high = float(sorted_values[index]), float(sorted_values[-1 - index])
        structure = estimate_structure(
            select_evenly(planes, MAX_PLANES),
            clip_low,
            max(clip_high, clip_low + bounds.step),
            bounds.step,
        )
        structure = max(structure, range_score)
        # Compression makes neighbors alike, so without structure all variation counts as noise.
        empty_width = max(
            empty_width, parameters.MIN_RANGE_SIGMAS_EMPTY * (bulk_high - bulk_low) / _BULK_SIGMAS
        )
    structured_width = max(
        min(parameters.MIN_RANGE_SIGMAS_STRUCTURED * sigma, maximum - minimum),
        parameters.MIN_RANGE_STEPS_STRUCTURED * bounds.step,
    )
    min_width = empty_width + structure * (structured_width - empty_width)

    median_position = (float(sorted_values[len(sorted_values) // 2]) - minimum) / (
        maximum - minimum
    )
    may_be_darker = parameters.evaluate_ramp(median_position, parameters.DARK_BACKGROUND_RAMP)
    tails = (
        Tail(low - minimum, sample.is_partial * may_be_darker),
        Tail(maximum - high, sample.is_partial),
    )
    knots, width = compute_tone_curve(low, high, tails, min_width or maximum - minimum, structure)
    relative_knots = tuple(
        ((value - minimum) / (maximum - minimum), min(max(level, 0.0), 1.0))
        for value, level in knots
    )
    bins = _compute_bin_count(width, bounds.step)
    window = Window(
        minimum, maximum, bins, padding=bounds.padding, ceiling=bounds.ceiling, knots=relative_knots
    )
    tail_fraction = compute_tail_fraction(max(tail.length for tail in tails) / width)
    return AutoWindow(window, structure, tail_fraction)


def _limit_linear_range(
    low: float, high: float, sorted_values: Array, content_type: str
) -> tuple[float, float]:
    """Move divergent fits, the bladder in PET, or debris from the linear range into the tails."""
    if content_type == "parameter_map":
        values = sorted_values[sorted_values != 0]
        bulk_low, bulk_high = get_bulk_range(values if len(values) else sorted_values)
        fence = parameters.MAP_FENCE_WIDTHS * (bulk_high - bulk_low)
        limits = max(low, bulk_low - fence), min(high, bulk_high + fence)
    elif content_type == "pet":
        body = sorted_values[count_values_up_to(sorted_values, sorted_values.mean() / 2) :]
        median = float(body[len(body) // 2]) if len(body) else high
        limits = low, min(high, parameters.PET_WHITE_MEDIANS * median)
    else:
        limits = limit_rare_extremes(sorted_values, low, high)
    return limits if limits[1] > limits[0] else (low, high)


def _covers_foreground(window: Window, sorted_values: Array) -> bool:
    """Return whether a file's curve suits the data, which may have been changed since."""
    levels = window.levels_of(sorted_values[::16])
    is_shown = np.minimum(levels, 1 - levels) > parameters.VOI_CLIPPED_FRACTION
    is_foreground = sorted_values[::16] > sorted_values[:1]
    return bool(is_shown.sum() > parameters.MIN_VOI_COVERAGE * is_foreground.sum())


def _is_overexposed(
    planes: Sequence[PlaneSample], sorted_values: Array, bounds: OutlierBounds
) -> bool:
    """Return whether the values run into a white background, which an empty frame never has."""
    if bounds.ceiling is None:
        return False
    max_gap = parameters.MAX_WHITE_GAP * float(sorted_values[-1] - sorted_values[0])
    excluded_fraction = 1 - len(sorted_values) / sum(plane.grid.values.size for plane in planes)
    is_adjacent = bounds.ceiling - float(sorted_values[-1]) < max_gap
    return is_adjacent and excluded_fraction > parameters.MIN_WHITE_FRACTION


def _build_min_max_window(
    sample: ChannelSample,
    planes: Sequence[PlaneSample],
    sorted_values: Array,
    bounds: OutlierBounds,
) -> Window:
    extremes = [*sorted_values[:1], *sorted_values[-1:]]
    if bounds.is_synthetic:
        extremes += [value for plane in planes for value in plane.value_range]
    else:
        extremes += get_signal_range(planes)
    extremes = [float(value) for value in extremes if math.isfinite(value)]
    if not extremes or min(extremes) == max(extremes):
        # The dtype's range, from 0 even if it is signed, so that black stays black.
        has_shoulder = sample.is_partial and sample.dtype.kind == "f"
        return Window(0, get_dtype_range(sample.dtype)[1], shoulder=has_shoulder)
    low, high = min(extremes), max(extremes)
    bins = _compute_bin_count(high - low, bounds.step)
    return Window(low, high, bins, sample.is_partial, bounds.padding, ceiling=bounds.ceiling)


def _compute_bin_count(width: float, step: float) -> int:
    """Return the number of quantization steps in `width`. With more bins, most would be empty."""
    return round(min(max(width / step + 1, MIN_BINS), MAX_BINS)) if step else MAX_BINS
