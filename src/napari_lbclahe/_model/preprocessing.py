"""Estimation of one channel's preprocessing, in the order in which the steps are applied.

The steps are outlier exclusion, per-plane normalization (`even_series`), flat-field correction
(`flatten`) and the window. Each is applied to the samples before the next is estimated, so that the
model receives what CLAHE will receive.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from .._estimation import parameters
from .._estimation.applicability import estimate_field_weight
from .._estimation.color import add_color_parameters, pool_colors
from .._estimation.content_type import classify_content
from .._estimation.ct import CT_PRESETS
from .._estimation.illumination import estimate_illumination
from .._estimation.model_input import ModelInput, build_model_input
from .._estimation.noise import estimate_noise_levels
from .._estimation.outliers import OutlierBounds, pool_sorted_values
from .._estimation.plane_selection import ChannelSample
from .._estimation.sampling import PixelSample, PlaneSample, SamplingConfig, sample_plane
from .._estimation.window import estimate_auto_window, resolve_window
from .._image.dtypes import Array
from .._image.picture import Picture
from .._processing.illumination import get_sample_gain_increments
from .._processing.tone_curve import get_main_line
from .._settings.clip_limits import scale_clip_limit, slope_to_clip_limit
from .._settings.content_types import CONTENT_POLICIES, ContentPolicy
from .._settings.options import WINDOW_ONLY, EnhancementOptions, WindowOption
from .._settings.schema import ChannelSettings, LightField, Window
from .._utils.jit import jit_kernel
from . import legacy
from .model import Model
from .score_surface import ClahePrediction


@dataclass(frozen=True)
class PreprocessedChannel:
    """A channel before CLAHE: its preprocessing settings, and its samples after correction."""

    settings: ChannelSettings
    samples: list[PlaneSample]
    sorted_values: Array
    bounds: OutlierBounds
    policy: ContentPolicy
    structure: float  # From 0 for pure noise to 1.
    tail_fraction: float  # Of the output range, in the longer tail of an automatic window.
    uses_legacy_filter: bool
    tile_pattern: float = 0.0  # A mosaic's, after the window, over that of a linear stretch.

    @cached_property
    def model_inputs(self) -> list[ModelInput]:
        """The model input for each sample."""
        return [build_model_input(sample, self.settings.window) for sample in self.samples]

    @cached_property
    def noise(self) -> tuple[float, float]:
        """The noise standard deviation at black and at white, as fractions of the window."""
        return estimate_noise_levels(self.model_inputs)

    def with_clahe(
        self,
        clip_limit: float,
        tiles: tuple[int, ...],
        hold_noise: bool,
        hold_fraction: float = 1.0,
        **changes: Any,
    ) -> ChannelSettings:
        """Return the complete settings, with any other `changes`."""
        if hold_noise:
            noise = self.noise
            if "window" in changes:  # The noise is a fraction of the window.
                (low, high), window = get_main_line(self.settings.window), changes["window"]
                ratio = (
                    1
                    if window is self.settings.window
                    else (high - low) / (window.high - window.low)
                )
                noise = min(noise[0] * ratio, 1.0), min(noise[1] * ratio, 1.0)
            changes.update(
                hold_noise=True,
                noise=noise,
                hold_fraction=hold_fraction,
                legacy_noise_filter=self.uses_legacy_filter,
            )
        return replace(self.settings, clip_limit=clip_limit, tiles=tiles, **changes)


def preprocess_channel(
    sample: ChannelSample, options: EnhancementOptions, model: Model | None = None
) -> PreprocessedChannel:
    """Estimate the outlier bounds, plane gains, illumination field and window of a channel."""
    window = resolve_window(options.window, sample.dtype, sample.picture)
    window_name = options.window if isinstance(options.window, str) else None
    # The published method, which uses the full range, excludes no outliers.
    bounds = OutlierBounds(padding=None, ceiling=None, step=0)
    if window_name != "full":
        bounds = _add_declared_padding(sample.bounds, sample.picture, sample.sorted_values)
    planes = [bounds.mask_sample(plane) for plane in sample.planes + sample.extra_planes]
    sorted_values = bounds.trim_sorted_values(sample.sorted_values)

    colors = pool_colors(planes)
    content_type = options.content_type
    if content_type == "auto":
        content_type = (
            "ct"
            if window_name in CT_PRESETS
            else classify_content(sample, sorted_values, bounds, colors)
        )
    policy = model.get_content_policy(content_type) if model else CONTENT_POLICIES[content_type]

    # Hounsfield units are already calibrated, and a gain would invalidate them.
    even_series = content_type != "ct" and options.even_series
    if even_series:
        planes = list(map(_apply_plane_gain, planes))
    flatten_fraction, field, tile_residual, uncorrected_values = 0.0, None, 0.0, sorted_values
    may_flatten = model is not None and model.flattens and policy.flatten
    may_flatten &= options.flat_field is None and not bounds.is_synthetic
    if options.strength > 0 and (may_flatten if options.flatten == "auto" else options.flatten):
        flatten_fraction, field, planes, tile_residual = _correct_illumination(
            planes, options, model
        )
    if even_series or flatten_fraction:
        sorted_values, colors = pool_sorted_values(planes), pool_colors(planes)

    structure, tail_fraction = 1.0, 0.0
    if window is None:
        window, structure, tail_fraction = estimate_auto_window(
            sample, planes, sorted_values, bounds, content_type
        )
        if colors is not None:
            window = add_color_parameters(window, colors, structure)
    # In other dtypes, a margin is a fill value.
    may_have_bar = window_name == "auto" and sample.dtype.kind == "u"
    margins = tuple(map(median, zip(*(plane.margins for plane in sample.planes), strict=True)))
    settings = ChannelSettings(
        clip_limit=0,
        tiles=(1, 1),
        window=window,
        flatten=flatten_fraction,
        field=field,
        even_series=even_series,
        margins=margins,
        bar=_select_bar_window(planes, window) if any(margins) and may_have_bar else None,
        content_type=content_type,
        has_tile_pattern=tile_residual > parameters.MIN_REPORTED_TILE_RESIDUAL,
    )
    if field is not None and tile_residual:
        tile_residual *= _compute_window_gain(window, sorted_values, uncorrected_values, field.zero)
    return PreprocessedChannel(
        settings,
        planes,
        sorted_values,
        bounds,
        policy,
        structure,
        tail_fraction,
        bool(model and model.is_legacy),
        tile_residual,
    )


def predict_clahe(
    channel: PreprocessedChannel, options: EnhancementOptions, model: Model
) -> ClahePrediction:
    """Run `model` on a preprocessed channel, within the policy of its content type."""
    hold_noise = (
        channel.policy.hold_noise and "auto" if options.hold_noise == "auto" else options.hold_noise
    )
    noise = channel.noise if model.holds_noise and hold_noise else None
    prediction = model.predict_clahe(channel.model_inputs, noise, hold_noise)
    clip_limit = prediction.clip_limit * channel.policy.clahe
    if model.is_for_display:
        # CLAHE would only amplify an image that is noise, apart from any rare objects.
        clip_limit = scale_clip_limit(clip_limit, channel.structure)
        clip_limit = min(clip_limit, _limit_clip_for_tails(channel))
        if channel.tile_pattern:
            max_slope = max(parameters.MAX_TILE_PATTERN_RATIO / channel.tile_pattern, 1)
            clip_limit = min(clip_limit, slope_to_clip_limit(max_slope))
    return replace(prediction, clip_limit=clip_limit)


def _compute_window_gain(
    window: Window, values: Array, uncorrected_values: Array, dark_level: float
) -> float:
    """Return the response of `window` to shading, over that of a stretch from 0.1 to 99.9 %."""
    steps = 0.05 * np.abs(values - dark_level)
    response = window.levels_of(values + steps) - window.levels_of(values - steps)
    linear_range = np.ptp(np.percentile(uncorrected_values, [0.1, 99.9]))
    return float(response.mean() * linear_range / (2 * steps.mean()))


def _limit_clip_for_tails(channel: PreprocessedChannel) -> float:
    """Return the largest clip limit at which rare objects in the window's tails keep contrast.

    They have almost no histogram counts, so their LUT slope is the fraction that is clipped.
    """
    min_clipped = parameters.MIN_TAIL_SLOPE * parameters.evaluate_ramp(
        channel.tail_fraction, parameters.TAIL_PROTECTION_RAMP
    )
    if min_clipped == 0:
        return 1.0
    counts = np.zeros(64, np.int64)
    for item in channel.model_inputs:
        _add_level_counts(item.thumbnail.ravel(), counts)
    densities = np.sort(counts)[::-1] * (len(counts) / max(int(counts.sum()), 1))
    clipped = np.cumsum(densities) - densities * np.arange(1, len(counts) + 1)
    slope = np.interp(min_clipped, clipped / len(counts), densities)
    return float(slope_to_clip_limit(max(float(slope), 1.0)))


@jit_kernel
def _add_level_counts(levels: Array, counts: Array) -> None:
    """Like `np.histogram` from 0 to 255, which takes about 6 times as long."""
    for level in levels:
        if 0 <= level <= 255:
            counts[min(int(level * len(counts) / 255), len(counts) - 1)] += 1


def correct_sample_illumination(
    plane: PlaneSample, field: LightField, fraction: float
) -> PlaneSample:
    """Return `plane` after flat-field correction by `fraction` of `field`."""

    def correct_values(pixels: PixelSample) -> Array:
        gain_increments = get_sample_gain_increments(
            field, fraction, pixels.rows, pixels.columns, plane.full_shape
        )
        return pixels.values + (pixels.values - field.zero) * gain_increments

    return plane.map_values(correct_values)


def estimate_plane_window(plane: Array, window: WindowOption = "auto") -> Window:
    """Return the window for a single plane, without any other preprocessing."""
    fixed_window = resolve_window(window, plane.dtype)
    return (
        fixed_window
        or preprocess_channel(ChannelSample.from_plane(plane), WINDOW_ONLY).settings.window
    )


def build_plane_input(plane: Array, window: Window, side: int) -> ModelInput:
    """Return a plane's model input without orientation normalization or annotation detection."""
    return build_model_input(
        sample_plane(plane, config=SamplingConfig(side, False, False, legacy.GRID_SIDE)),
        window,
    )


def _add_declared_padding(
    bounds: OutlierBounds, picture: Picture | None, sorted_values: Array
) -> OutlierBounds:
    """Extend `bounds` to exclude the file's padding range, at the nearer end of the values."""
    if picture is None or picture.padding is None or not len(sorted_values):
        return bounds
    padding_min, padding_max = picture.padding
    if padding_max - sorted_values[0] < sorted_values[-1] - padding_min:
        return replace(
            bounds, padding=max(padding_max, -np.inf if bounds.padding is None else bounds.padding)
        )
    return replace(
        bounds, ceiling=min(padding_min, np.inf if bounds.ceiling is None else bounds.ceiling)
    )


def _apply_plane_gain(plane: PlaneSample) -> PlaneSample:
    if plane.gain_offset is None:
        return plane
    gain, offset = plane.gain_offset
    return plane.map_values(lambda part: part.values * gain + offset)


def _select_bar_window(planes: list[PlaneSample], window: Window) -> tuple[float, float] | None:
    """Return the data bar's value range if `window` would leave its text illegible, else None."""
    plane = next(plane for plane in planes if any(plane.margins))
    margin_min, margin_max = plane.margin_range
    # A much wider range indicates a fill value in the margin.
    has_text = 0.25 < (margin_max - margin_min) / (window.high - window.low) < 8
    return (
        plane.margin_range
        if has_text and np.ptp(window.levels_of(plane.margin_range)) < 0.3
        else None
    )


def _correct_illumination(
    planes: list[PlaneSample], options: EnhancementOptions, model: Model | None
) -> tuple[float, LightField | None, list[PlaneSample], float]:
    """Return the correction fraction, the first plane's field, and the corrected samples.

    The last item is the fraction of a mosaic's tile pattern that remains, or 0 for other images.
    Planes of the same shape share one field.
    """
    estimate = estimate_illumination(
        [plane for plane in planes if plane.full_shape == planes[0].full_shape]
    )
    if estimate is None:
        return 0.0, None, planes, 0.0
    smooth_fraction = 1.0
    if not isinstance(options.flatten, str):
        fraction = options.flatten
    else:
        assert model is not None
        fraction = model.predict_flatten_fraction(estimate)
        # A tile pattern is always corrected; the model decides only on the smooth component.
        if estimate.mosaic is not None:
            fraction, smooth_fraction = 1.0, fraction
    if fraction == 0:
        return 0.0, None, planes, 0.0
    fields = {planes[0].full_shape: estimate.compute_field(smooth_fraction)}
    if options.flatten == "auto":  # A batch settles the model's doubt, but cannot overrule it.
        fraction = round(fraction ** (1 - estimate.batch_confirmation), 3)
    fraction *= min(options.strength, 1)
    for shape in {plane.full_shape for plane in planes} - set(fields):
        shape_estimate = estimate_illumination(
            [plane for plane in planes if plane.full_shape == shape]
        )
        fields[shape] = (
            shape_estimate.compute_field(smooth_fraction)
            if shape_estimate
            else fields[planes[0].full_shape]
        )

    def correct_plane(plane: PlaneSample) -> PlaneSample:
        field = fields[plane.full_shape]
        weight = estimate_field_weight(plane.grid, plane.full_shape, field) if planes[1:] else 1
        return correct_sample_illumination(plane, field, fraction * weight)

    return (
        fraction,
        fields[planes[0].full_shape],
        list(map(correct_plane, planes)),
        1 - fraction * (1 - estimate.mosaic.residual) if estimate.mosaic else 0.0,
    )
