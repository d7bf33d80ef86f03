"""`Correction`: one channel of one fine-tuning example, reduced to numbers, and its stored form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._estimation.plane_selection import ChannelSample
from .._image.dtypes import Array
from .._model.image_summary import (
    COVARIATE_COUNT,
    INTENSITY_NAMES,
    PROBABILITIES,
    STEP_NAMES,
    ChannelKey,
    ImageSummary,
    compute_covariates,
    compute_intensities,
)
from .._model.model import Model
from .._model.preferences import decode_array, decode_channel_key
from .._model.preprocessing import preprocess_channel
from .._model.tuned_prediction import MAX_LOG_GAMMA, predict_base
from .._processing.tiles import TileGrid, compute_clipped_luts, get_content_ranges
from .._processing.tone_curve import get_main_line
from .._settings.clip_limits import clip_limit_to_slope, slope_to_clip_limit
from .._settings.options import EnhancementOptions
from .._settings.schema import MAX_BINS, ChannelSettings, Window

_BIN_COUNT = 32
_PROBABILITY_WEIGHTS = np.convolve(np.diff(PROBABILITIES), [0.5, 0.5])
_MAX_CURVE_DIFFERENCE = 0.5 / 255  # Up to this, a tone curve counts as the base model's.


@dataclass(frozen=True, eq=False)
class Correction:
    """What the user chose for one channel of the example numbered `example_index`.

    Attributes
    ----------
    ends, steps
        The values shown as black and as white, and the values of `STEP_NAMES`.
    keeps_curve, is_plain
        As in `Preference`. `is_plain` is None if the base model's window is plain too.
    levels, base_levels
        The result at each of `PROBABILITIES`, with the chosen and with the base model's settings.
    """

    example_index: int
    key: ChannelKey
    summary: ImageSummary
    ends: Array
    steps: Array
    keeps_curve: bool
    is_plain: bool | None
    levels: Array
    base_levels: Array

    @property
    def quantiles(self) -> Array:
        return self.summary.intensities[: len(PROBABILITIES)]

    @property
    def base_error(self) -> float:
        return self.measure_error(self.base_levels)

    def measure_error(self, levels: Array) -> float:
        """Return the mean distance of `levels` from the chosen ones, from 0 to 255."""
        return float(255 * np.abs(levels - self.levels) @ _PROBABILITY_WEIGHTS)


def build_correction(
    example_index: int,
    key: ChannelKey,
    sample: ChannelSample,
    chosen: ChannelSettings,
    options: EnhancementOptions,
    model: Model,
) -> Correction:
    channel, prediction = predict_base(sample, options, model)
    covariates = compute_covariates(channel, prediction)
    if chosen.flatten != channel.settings.flatten:  # The window applies to the corrected values.
        options = replace(options, window=model.window, flatten=chosen.flatten)
        channel = preprocess_channel(sample, options, model)
    summary, base, window = (
        ImageSummary(compute_intensities(channel), covariates),
        channel.settings.window,
        chosen.window,
    )
    quantiles = summary.intensities[: len(PROBABILITIES)]
    differences = window.levels_of(quantiles) - base.levels_of(quantiles)
    keeps_curve = bool(np.abs(differences).max() < _MAX_CURVE_DIFFERENCE)
    low, high, log_gamma = (
        (*get_main_line(base), 0) if keeps_curve else _fit_curve(window, quantiles)
    )
    # NT counts the tiles on the sampled area, which a mask or margins make smaller.
    plane = channel.samples[0]
    rows, columns = get_content_ranges(plane.full_shape, plane.margins)
    tile_count = math.prod(chosen.tiles[-2:]) * math.prod(plane.shape) / len(rows) / len(columns)
    log_nt, hold_fraction = summary.base_steps[[2, 4]]
    log_slope = math.log(clip_limit_to_slope(chosen.clip_limit))
    if chosen.clip_limit > 0:  # Otherwise these two have no effect, and show no preference.
        hold_fraction = chosen.hold_noise * chosen.hold_fraction
        base_tiles = model.compute_tiles(plane.shape, prediction.nt)
        is_unchanged = math.isclose(tile_count, math.prod(base_tiles), rel_tol=0.03)
        log_nt = log_nt if is_unchanged else math.log(tile_count) / 2
    return Correction(
        example_index,
        key,
        summary,
        np.array([low, high]),
        np.array([log_gamma, log_slope, log_nt, chosen.flatten, hold_fraction]),
        keeps_curve,
        None if _is_plain(base) else _is_plain(window),
        compute_result_levels(window, quantiles, log_slope),
        compute_result_levels(base, quantiles, summary.base_steps[1]),
    )


def compute_result_levels(window: Window, quantiles: Array, log_slope: float) -> Array:
    """Return the output at `quantiles`, with one tile, since only the histogram is known."""
    levels, edges = window.levels_of(quantiles), np.linspace(0, 1, _BIN_COUNT + 1)
    cumulative = np.round(2**20 * np.interp(edges[1:-1], levels, PROBABILITIES)).astype(np.int64)
    histogram = np.diff(cumulative, prepend=0, append=2**20).reshape(1, 1, -1)
    clip_limit = slope_to_clip_limit(math.exp(min(max(log_slope, 0), math.log(256))))
    lut = compute_clipped_luts(histogram, TileGrid((1, 2**20), (1, 1)), clip_limit)
    return np.interp(levels, edges, lut[0, 0])


def _is_plain(window: Window) -> bool:
    return window.bins == MAX_BINS and window.colour_floor is None


def _fit_curve(window: Window, quantiles: Array) -> tuple[float, float, float]:
    """Return the ends and the log gamma of the curve that is closest to `window` on this image."""
    if not (window.knots or window.shoulder):
        return window.low, window.high, 0.0
    from scipy.optimize import least_squares

    black, white = get_main_line(window)
    values = np.interp(np.linspace(0, 1, 200), PROBABILITIES, quantiles)
    positions, levels = (values - black) / (white - black), window.levels_of(values)

    def compute_residuals(x: Array) -> Array:
        fitted = ((positions - x[0]) / np.exp(x[1])).clip(1e-9, 1) ** np.exp(x[2])
        return np.append(fitted - levels, 0.01 * x)

    bounds = np.array([10, 5, MAX_LOG_GAMMA])
    start, log_width, log_gamma = least_squares(
        compute_residuals, np.zeros(3), bounds=(-bounds, bounds)
    ).x
    low = black + start * (white - black)
    return low, low + math.exp(log_width) * (white - black), log_gamma


def encode_correction(correction: Correction) -> dict[str, Any]:
    return {
        "example": correction.example_index,
        "channel": list(correction.key),
        "intensities": correction.summary.intensities.tolist(),
        "covariates": correction.summary.covariates.tolist(),
        "ends": correction.ends.tolist(),
        "steps": correction.steps.tolist(),
        "keeps_curve": correction.keeps_curve,
        "is_plain": correction.is_plain,
        "levels": correction.levels.tolist(),
        "base_levels": correction.base_levels.tolist(),
    }


def decode_correction(stored: Mapping[str, Any]) -> Correction:
    return Correction(
        int(stored["example"]),
        decode_channel_key(stored["channel"]),
        ImageSummary(
            decode_array(stored, "intensities", (len(INTENSITY_NAMES),)),
            decode_array(stored, "covariates", (COVARIATE_COUNT,)),
        ),
        decode_array(stored, "ends", (2,)),
        decode_array(stored, "steps", (len(STEP_NAMES),)),
        bool(stored["keeps_curve"]),
        stored["is_plain"],
        decode_array(stored, "levels", PROBABILITIES.shape),
        decode_array(stored, "base_levels", PROBABILITIES.shape),
    )
