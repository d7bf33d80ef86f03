"""Applying a fine-tuned model's preferences to what its base model has predicted."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._estimation.plane_selection import ChannelSample
from .._estimation.window import MIN_BINS
from .._image.dtypes import Array
from .._processing.tone_curve import get_main_line
from .._settings.clip_limits import slope_to_clip_limit
from .._settings.options import EnhancementOptions
from .._settings.schema import MAX_BINS, Window
from .image_summary import ChannelKey, ImageSummary, compute_covariates, compute_intensities
from .model import Model
from .preferences import Match
from .preprocessing import PreprocessedChannel, predict_clahe, preprocess_channel
from .score_surface import ClahePrediction

# A rule may extrapolate, so a window is kept above this fraction of the base model's width.
MIN_RELATIVE_WIDTH = 0.004
MAX_LOG_GAMMA, MAX_LOG_SLOPE, MAX_NT = 1.6, math.log(256), 64
STEP_TOLERANCE = 0.08  # A fraction this close to the base model's, 0 or 1 is taken as that.
_GAMMA_POSITIONS = np.linspace(0, 1, 17) ** 2


class TunedPrediction(NamedTuple):
    """`channel` has the preferred steps, and still the base model's window."""

    channel: PreprocessedChannel
    prediction: ClahePrediction
    window: Window
    confidence: float


def apply_preferences(
    sample: ChannelSample,
    options: EnhancementOptions,
    model: Model,
    key: ChannelKey,
    channel: PreprocessedChannel,
    prediction: ClahePrediction,
) -> TunedPrediction:
    """Return the preferred settings, wherever `options` leave the choice to the model."""
    assert model.preferences is not None
    has_own_window = isinstance(options.window, str) and options.window == model.window
    base = channel, prediction
    if not (has_own_window and options.flatten == options.hold_noise == "auto"):
        base = predict_base(sample, options, model)
    summary = ImageSummary(np.empty(0), compute_covariates(*base))
    match = model.preferences.find_match(key, summary.descriptor)
    if not match.confidence:
        return TunedPrediction(channel, prediction, channel.settings.window, 0.0)
    log_gamma, log_slope, log_nt, flatten, hold_fraction = match.predict_steps(summary).tolist()
    flatten = _snap_fraction(flatten, base[0].settings.flatten)
    may_flatten = options.flatten == "auto" and options.flat_field is None
    if may_flatten and flatten != base[0].settings.flatten:
        channel = preprocess_channel(sample, replace(options, flatten=flatten), model)
    if options.hold_noise == "auto":
        hold_fraction = _snap_fraction(hold_fraction, float(summary.base_steps[-1]))
    else:
        hold_fraction = float(options.hold_noise is True)
    prediction = replace(
        prediction,
        clip_limit=min(slope_to_clip_limit(math.exp(min(max(log_slope, 0), MAX_LOG_SLOPE))), 1.0),
        nt=math.exp(min(max(log_nt, 0), math.log(MAX_NT))),
        hold_noise=hold_fraction > 0,
        hold_fraction=hold_fraction or 1.0,
    )
    window = channel.settings.window
    if has_own_window:
        window = predict_window(match, compute_intensities(channel), log_gamma, window)
    return TunedPrediction(channel, prediction, window, match.confidence)


def predict_base(
    sample: ChannelSample, options: EnhancementOptions, model: Model
) -> tuple[PreprocessedChannel, ClahePrediction]:
    """Return the base model's own choices, by which images are compared."""
    options = replace(options, window=model.window, flatten="auto", hold_noise="auto", strength=1)
    channel = preprocess_channel(sample, options, model)
    return channel, predict_clahe(channel, options, model)


def predict_window(match: Match, intensities: Array, log_gamma: float, base: Window) -> Window:
    """Return the preferred tone curve. It turns into `base` as the confidence falls to 0."""
    changes = [pair for pair in match.preferences if not pair[1].keeps_curve]
    if not changes:
        return base
    weight = sum(weight for weight, _ in changes)
    base_low, base_high = get_main_line(base)
    low, high = (1 - weight) * base_low, (1 - weight) * base_high
    for own_weight, preference in changes:
        own_low, own_high = preference.window_rules.dot(intensities).tolist()
        low, high = low + own_weight * own_low, high + own_weight * own_high
    high = max(high, low + MIN_RELATIVE_WIDTH * (base_high - base_low))
    knots: tuple[tuple[float, ...], ...] = ()
    if weight < 0.995 or abs(log_gamma) > 0.02:
        knots = _blend_curves(base, min(weight, 1), log_gamma)
    if max(changes, key=lambda pair: pair[0])[1].is_plain and weight > 0.5:
        return Window(low, high, padding=base.padding, ceiling=base.ceiling, knots=knots)
    return move_window(base, low, high, knots)


def move_window(
    base: Window, low: float, high: float, knots: tuple[tuple[float, ...], ...]
) -> Window:
    """Return `base` with another curve. Its bins still follow the gray levels in the window."""
    black, white = get_main_line(base)
    bins = base.bins * (high - low) / (white - black) if base.bins < MAX_BINS else MAX_BINS
    bins = round(min(max(bins, min(base.bins, MIN_BINS)), MAX_BINS))
    return replace(base, low=low, high=high, knots=knots, bins=bins, shoulder=False)


def build_gamma_knots(log_gamma: float) -> tuple[tuple[float, ...], ...]:
    levels = _GAMMA_POSITIONS ** math.exp(min(max(log_gamma, -MAX_LOG_GAMMA), MAX_LOG_GAMMA))
    return tuple(zip(_GAMMA_POSITIONS.tolist(), levels.tolist(), strict=True))


def _blend_curves(base: Window, weight: float, log_gamma: float) -> tuple[tuple[float, ...], ...]:
    """Mix a gamma curve with the shape of `base`, both in units of their main line."""
    gamma_knots = build_gamma_knots(log_gamma)
    if weight >= 0.995:
        return gamma_knots
    black, white = get_main_line(base)
    base_positions, base_levels = np.transpose(base.knots or ((0, 0), (1, 1)))
    base_positions = (base.low + base_positions * (base.high - base.low) - black) / (white - black)
    positions = np.unique(np.round([*base_positions[:40], *_GAMMA_POSITIONS], 4))
    levels = (1 - weight) * np.interp(positions, base_positions, base_levels)
    levels += weight * np.interp(positions, *np.transpose(gamma_knots))
    levels, indices = np.unique(levels.round(6).clip(0, 1), return_index=True)
    return tuple(zip(positions[indices].tolist(), levels.tolist(), strict=True))


def _snap_fraction(value: float, base: float) -> float:
    value = min(max(value, 0.0), 1.0)
    nearest = min((base, 0.0, 1.0), key=lambda anchor: abs(anchor - value))
    return nearest if abs(nearest - value) < STEP_TOLERANCE else round(value, 2)
