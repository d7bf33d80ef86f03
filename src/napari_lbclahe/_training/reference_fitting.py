"""Fitting settings to a reference image that was made in another program."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from .._estimation.plane_selection import ChannelSample
from .._estimation.sampling_grid import compute_intensity, gather_pixels, get_grid_indices
from .._image.dtypes import FLOAT32, Array, infer_full_scale
from .._model.model import Model
from .._model.preprocessing import preprocess_channel
from .._model.tuned_prediction import MAX_LOG_GAMMA, build_gamma_knots, move_window, predict_base
from .._processing.block import Block
from .._processing.pipeline import render_block
from .._processing.tone_curve import get_main_line
from .._settings.clip_limits import slope_to_clip_limit
from .._settings.options import EnhancementOptions
from .._settings.schema import ChannelSettings, Window

NTS = (2, 3, 4, 6, 8, 9, 12, 16, 24)
SEARCH_SIDE = 128  # The search renders this many rows and columns at most.
MAX_FIT_ERROR = 25.0  # In levels. Beyond it, the reference is no enhancement of the image.
MAX_REFINED_PIXELS = 2**22
# An option must lower the error by this factor, so that ties keep the simpler settings.
_MIN_IMPROVEMENT = 0.9


def fit_reference(
    plane: Array, reference: Array, sample: ChannelSample, options: EnhancementOptions, model: Model
) -> ChannelSettings:
    """Return the settings that bring `plane`, from the channel `sample`, closest to `reference`."""
    target = compute_intensity(reference) / infer_full_scale(reference)
    lines = [get_grid_indices(length, SEARCH_SIDE) for length in target.shape]
    small_plane, small_target = gather_pixels(plane, *lines), gather_pixels(target, *lines)
    channel, prediction = predict_base(sample, options, model)
    base = channel.with_clahe(
        prediction.clip_limit, model.compute_tiles(target.shape, prediction.nt), False
    )

    best, best_error = base, _measure_error(small_plane, small_target, base)
    for flatten in dict.fromkeys((0.0, base.flatten, 1.0)):
        flatten_options = replace(options, window=model.window, flatten=flatten)
        start = preprocess_channel(sample, flatten_options, model).settings
        windows = [start.window]
        if start.window.colour_weight:  # Other programs stretch each of R, G and B alike.
            windows.append(Window(*get_main_line(start.window)))
        for window in windows:
            fitted, error = _fit_tiles(
                small_plane, small_target, replace(start, window=window), target.shape, model
            )
            if error < _MIN_IMPROVEMENT * best_error:
                best, best_error = fitted, error
    if not best_error < MAX_FIT_ERROR:
        raise ValueError(
            f"no settings come closer to the reference than {best_error:.0f} levels of 255. It "
            "must be the same image, with its contrast adjusted and not inverted"
        )
    if target.size > MAX_REFINED_PIXELS:
        return best
    # Noise limiting shows only at full resolution.
    held = channel.with_clahe(best.clip_limit, best.tiles, True, window=best.window)
    held = replace(held, flatten=best.flatten, field=best.field)
    candidates = [best, *(replace(held, hold_fraction=f) for f in (prediction.hold_fraction, 1.0))]
    errors = [_measure_error(plane, target, candidate) for candidate in candidates]
    best = candidates[int(np.argmin(errors))]
    if not best.hold_noise or target.size > MAX_REFINED_PIXELS // 8:
        return best
    refitted, error = _fit_tiles(plane, target, best, target.shape, model)
    return refitted if error < min(errors) else best


def _fit_tiles(
    plane: Array, target: Array, start: ChannelSettings, shape: tuple[int, ...], model: Model
) -> tuple[ChannelSettings, float]:
    """Alternate between the continuous parameters and the tile count."""
    low, high = get_main_line(start.window)
    width = high - low

    def build_settings(x: Array, nt: float) -> ChannelSettings:
        own_low = low + x[0] * width
        knots = build_gamma_knots(x[3]) if x[3:].any() else ()
        window = move_window(start.window, own_low, own_low + math.exp(x[1]) * width, knots)
        clip_limit = slope_to_clip_limit(math.exp(max(x[2], 0)))
        return replace(
            start, window=window, clip_limit=clip_limit, tiles=model.compute_tiles(shape, nt)
        )

    def fit_parameters(x: Array, nt: float, max_log_slope: float = 4.0) -> Array:
        lower = np.array([-20, -6, 0, -MAX_LOG_GAMMA])[: len(x)]
        upper = np.array([20, 4, max_log_slope, MAX_LOG_GAMMA])[: len(x)]
        # With this offset, the relative `diff_step` is an absolute step of 0.005.
        fit = least_squares(
            lambda y: _compute_residuals(plane, target, build_settings(y - 100, nt)),
            x.clip(lower + 1e-3, upper - 1e-3) + 100,
            bounds=(lower + 100, upper + 100),
            diff_step=5e-5,
            method="dogbox",
            xtol=1e-5,
            ftol=1e-3,
            max_nfev=15,
        )
        return fit.x - 100

    def measure_candidate(x: Array, nt: float) -> float:
        return _measure_error(plane, target, build_settings(x, nt))

    # A narrow window and a steep LUT have similar effects, so the error has a minimum near each.
    values = (compute_intensity(plane) - low) / width
    full_range = np.nanmin(values), math.log(np.nanmax(values) - np.nanmin(values) + 1e-3)
    starts = np.array([[*_guess_window(values, target), 0.5], [*full_range, 2.0]])
    x = min((fit_parameters(x, 8) for x in starts), key=lambda x: measure_candidate(x, 8))
    nt = min(NTS, key=lambda nt: measure_candidate(x, nt))
    x = fit_parameters(x, nt)
    curve_only = fit_parameters(np.array([*full_range, 0, -0.3]), nt, max_log_slope=0.02)
    with_gamma = min(
        curve_only, fit_parameters(np.append(x, 0.05), nt), key=lambda x: measure_candidate(x, nt)
    )
    x = (
        with_gamma
        if measure_candidate(with_gamma, nt) < _MIN_IMPROVEMENT**2 * measure_candidate(x, nt) - 0.1
        else x
    )
    x[2] *= x[2] > 0.03  # The reference has no local equalization.
    return build_settings(x, nt), measure_candidate(x, nt)


def _guess_window(values: Array, target: Array) -> tuple[float, float]:
    """Return the start and log width of a window whose line fits the midtones."""
    is_midtone = (target > 0.03) & (target < 0.97) & np.isfinite(values)
    if is_midtone.sum() < 16 or not np.ptp(target[is_midtone]) > 0:
        return 0.0, 0.0
    slope, start = np.polyfit(target[is_midtone], values[is_midtone], 1)
    return (start, math.log(slope)) if slope > 0 else (0.0, 0.0)


def _compute_residuals(plane: Array, target: Array, settings: ChannelSettings) -> Array:
    result = render_block(Block.from_plane(plane), settings, np.empty(plane.shape, FLOAT32))
    return np.nan_to_num(compute_intensity(result) - target).ravel().astype(float)


def _measure_error(plane: Array, target: Array, settings: ChannelSettings) -> float:
    return float(255 * np.abs(_compute_residuals(plane, target, settings)).mean())
