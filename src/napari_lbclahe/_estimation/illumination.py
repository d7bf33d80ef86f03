"""Retrospective estimation of the illumination field, for flat-field correction (`flatten`).

1. The log intensity on the sampling grid is reduced to a dark and a bright layer of blocks.
2. The tile pattern of a mosaic, if present, is subtracted.
3. A smooth cosine surface is fitted to both layers by iteratively reweighted least squares.

Features of the fit let a model distinguish illumination from the specimen. Stored models depend on
the feature values, so a changed feature needs a new name.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from .._image.dtypes import Array
from .._processing.illumination import compute_gain_increments
from .._settings.schema import LightField
from . import parameters
from .color import compute_color_weight, pool_colors
from .dark_level import estimate_batch_evidence
from .mosaic import MosaicShading, estimate_mosaic_shading
from .mosaic_detection import detect_tile_period
from .noise import has_texture
from .plane_pooling import compute_plane_median, compute_robust_plane_mean
from .sampling import PixelSample, PlaneSample
from .shading_features import compute_shading_features, compute_shading_layers
from .shading_regression import regress_shading, select_smoother_layer
from .surface_fit import SurfaceFit, evaluate_cosine_basis, find_shortest_interval

MAX_BLOCKS_PER_AXIS, MIN_BLOCKS_PER_AXIS, FIELD_NODE_COUNT = 32, 8, 33
# Common dark levels of cameras and file formats. The highest one below the data is used.
COMMON_DARK_LEVELS = (32768, 0, -1024, -32768)


def estimate_illumination(samples: Sequence[PlaneSample]) -> IlluminationEstimate | None:
    """Estimate the illumination that `samples` of one plane shape have in common.

    Returns None if the samples are too small, too smooth or too heavily masked.
    """
    samples = [
        sample
        for sample in samples
        if sample.shape == samples[0].shape and len(sample.sorted_values)
    ]
    if not samples or min(samples[0].grid.values.shape) < 4 * MIN_BLOCKS_PER_AXIS:
        return None
    sorted_samples = [sample.sorted_values for sample in samples]
    low = min(float(values[len(values) // 500]) for values in sorted_samples)  # Percentile 0.2.
    high = max(float(values[-1 - len(values) // 100]) for values in sorted_samples)  # And 99.
    data_range = high - low
    # A ramp or a smooth blob without texture is image content, not illumination.
    if not data_range > 0 or not has_texture(samples[0].grid.values, data_range):
        return None
    pedestal = next(
        (
            level
            for level in COMMON_DARK_LEVELS
            if level <= low + parameters.PEDESTAL_TOLERANCE * data_range
        ),
        -np.inf,
    )
    dark_level = min(pedestal, low - parameters.MIN_DARK_LEVEL_DISTANCE * data_range)
    dark_level = max(dark_level, low - parameters.MAX_DARK_LEVEL_DISTANCE * data_range)
    estimate = IlluminationEstimate(samples, dark_level, data_range)
    valid_count = np.count_nonzero(estimate.shading_layers[0] == estimate.shading_layers[0])
    return estimate if valid_count >= parameters.MIN_VALID_SHADING_BLOCKS else None


class IlluminationEstimate:
    """The illumination of a plane. `features` is cheap; the fit runs only for `compute_field`."""

    def __init__(
        self, samples: Sequence[PlaneSample], dark_level: float, data_range: float
    ) -> None:
        self._samples, self._dark_level, self._data_range = samples, dark_level, data_range
        self._full_shape = samples[0].full_shape
        self.batch_confirmation = 0.0  # `compute_field` sets it; see `_refine_from_batch`.
        layers = [compute_shading_layers(s.grid.values, dark_level, data_range) for s in samples]
        if layers[1:]:  # An image that lacks the common shading would distort it.
            common = select_smoother_layer(compute_plane_median(np.stack(layers, 1)))
            fits = [regress_shading(own, common) for own in layers]
            is_shaded = [
                slope + 3 * error > np.mean(parameters.FIELD_SLOPE_RAMP) for slope, error in fits
            ]
            if any(is_shaded):
                self._samples, layers = (
                    [*compress(samples, is_shaded)],
                    [*compress(layers, is_shaded)],
                )
        self.shading_layers = compute_plane_median(np.stack(layers, 1)) if layers[1:] else layers[0]

    @property
    def features(self) -> Array:
        """The values of `SHADING_FEATURE_NAMES`."""
        return compute_shading_features(self.shading_layers)

    @cached_property
    def _log_grids(self) -> PixelSample:
        return self._compute_log_grids([sample.grid for sample in self._samples])

    def _compute_log_grids(self, grids: Sequence[PixelSample]) -> PixelSample:
        log_grids = np.empty((len(grids), *grids[0].values.shape), np.float32)
        for log_grid, grid in zip(log_grids, grids, strict=True):
            # Normalized by the data range, so that float32 suffices for any input.
            offsets = grid.values - self._dark_level
            np.multiply(offsets, 1 / self._data_range, out=log_grid, casting="same_kind")
        return grids[0]._replace(
            values=np.log(np.maximum(log_grids, 0.005, out=log_grids), out=log_grids)
        )

    @cached_property
    def mosaic(self) -> MosaicShading | None:
        """The tile pattern; None if the plane is not a stitched mosaic."""
        first = self._samples[0].mosaic_grid
        period = detect_tile_period(first.values, self._samples[0].shape)
        if period is None:
            return None
        # Of huge planes, only one has a grid over the whole frame.
        grids = self._compute_log_grids(
            [
                s.mosaic_grid
                for s in self._samples
                if s.mosaic_grid.values.shape == first.values.shape
            ]
        )
        log_grid = grids._replace(values=grids.values.mean(axis=0))
        return estimate_mosaic_shading(log_grid, self._samples[0], self._dark_level, period)

    @cached_property
    def _blocks(self) -> tuple[Array, list[Array]]:
        grids = self._log_grids
        if self.mosaic is not None:
            field = self.mosaic.field
            gains = compute_gain_increments(field, 1.0, grids.rows, grids.columns, self._full_shape)
            grids = grids._replace(values=grids.values + np.log1p(gains))
        return _compute_block_layers(grids)

    @cached_property
    def valid_blocks(self) -> Array:
        """A mask of the blocks that have enough valid pixels."""
        return np.isfinite(self._blocks[0][0])

    @cached_property
    def layers(self) -> Array:
        """The log of each block's dark and bright quartile; 0 in invalid blocks."""
        return np.where(self.valid_blocks, self._blocks[0], np.float64(0))

    @cached_property
    def initial_fit(self) -> SurfaceFit:
        variances = np.where(
            self.valid_blocks, 0.03 * np.square(self.layers[1] - self.layers[0]), np.inf
        )
        y_positions, x_positions = (
            (centers - centers[0]) / (centers[-1] - centers[0]) for centers in self._blocks[1]
        )
        surface = SurfaceFit(self.layers, variances, y_positions, x_positions)
        surface.fit_differences(2)
        return surface

    @cached_property
    def _refined_fit(self) -> SurfaceFit:
        self.initial_fit.fit_differences(3)
        self.initial_fit.fit_levels(3)
        return self.initial_fit

    def compute_field(self, smooth_fraction: float = 1.0) -> LightField:
        """Return the field, with its smooth component scaled by `smooth_fraction` in [0, 1]."""
        smooth, dark_level = (
            self._compute_smooth_field()
            if smooth_fraction
            else (np.zeros((2, 2)), self._dark_level)
        )
        nodes = np.round(smooth_fraction * smooth, 4).tolist()
        medians = [sample.sorted_values[len(sample.sorted_values) // 2] for sample in self._samples]
        median = float(np.mean(medians))
        if self.mosaic is None:
            return LightField(dark_level, nodes, median=median)
        return replace(self.mosaic.field, smooth=nodes, median=median)

    def _compute_smooth_field(self) -> tuple[Array, float]:
        """Return the smooth log illumination at the field's nodes, and the dark level."""
        surface = self._refined_fit
        fitted = surface.values[self.valid_blocks]
        y_basis, x_basis = (
            evaluate_cosine_basis(
                (
                    (np.linspace(0, length, FIELD_NODE_COUNT) - 0.5 - centers[0])
                    / (centers[-1] - centers[0])
                ).clip(-0.03, 1.03)
            )
            for centers, length in zip(self._blocks[1], self._full_shape, strict=True)
        )
        # Limit extrapolation into areas without valid blocks.
        overshoot = parameters.MAX_FIELD_OVERSHOOT * np.ptp(fitted)
        dimmest = max(
            fitted.min() - overshoot, fitted.max() - np.log(parameters.MAX_ILLUMINATION_RATIO)
        )
        nodes = (y_basis @ surface.coefficients @ x_basis.T).clip(dimmest, fitted.max() + overshoot)
        fitted = np.maximum(fitted, dimmest)
        level, shift = self._estimate_dark_shift(fitted, nodes.min())
        if self.mosaic is not None:  # Its profiles hold only for the unshifted dark level.
            shift = 0.0
        nodes, fitted = (np.log(level * np.exp(values) - shift) for values in (nodes, fitted))
        return nodes - fitted.mean(), self._dark_level + shift * self._data_range

    def _estimate_dark_shift(self, fitted: Array, min_node: float) -> tuple[float, float]:
        """Return the background level and a correction to the dark level, both in data ranges.

        Illumination scales a block's texture as much as its level. If the two disagree, the dark
        level is wrong: a camera offset hides part of the shading, and stray light is additive.
        `fitted` is the log surface at the valid blocks, and `min_node` its minimum over the field.
        """
        surface = self._refined_fit
        dark, bright = self.layers[:, self.valid_blocks]
        squared_slopes = np.square(np.gradient(surface.values)).sum(axis=0)[self.valid_blocks]
        # The part of a ramp that lies between the layers, squared. Large blocks are trimmed.
        ramp_weight = (
            0.5 if self._samples[0].grid.values.size >= 32 * self.valid_blocks.size else 0.65
        )
        contrast = np.sqrt(
            np.maximum(
                np.square(bright - dark) - ramp_weight * squared_slopes,
                0.1 * np.square(bright - dark),
            )
        )
        texture = np.log(np.exp((dark + bright) / 2) * contrast + 2e-3)
        # Compare only background blocks, such as the inside of a well and not its surroundings.
        residuals = dark - fitted
        background = find_shortest_interval(
            np.sort(residuals)[None], parameters.DARK_BACKGROUND_FRACTION
        )[0][0]
        order = np.argsort(np.abs(residuals - background))[: len(fitted) * 2 // 3]
        order, third = order[np.argsort(fitted[order])], len(order) // 3
        dim, well_lit = order[:third], order[-third:]
        level_log_ratio = fitted[well_lit].mean() - fitted[dim].mean()
        texture_log_ratio = (
            np.sort(texture[well_lit])[third // 3] - np.sort(texture[dim])[third // 3]
        )
        texture_offset, texture_slope = parameters.MIN_TEXTURE_RESPONSE
        log_ratio = min(
            max(level_log_ratio, texture_log_ratio - parameters.TEXTURE_RATIO_TOLERANCE),
            max(
                (texture_log_ratio + texture_offset) / texture_slope,
                parameters.MIN_MULTIPLICATIVE_FRACTION * level_log_ratio,
            ),
        )
        level = np.exp(background)
        low, high = (level * np.exp(fitted[indices].mean()) for indices in (dim, well_lit))
        shift = low - (high - low) / np.expm1(log_ratio) if log_ratio > 1e-4 else 0.0
        # A color camera's output has its dark level subtracted already.
        if (colors := pool_colors(self._samples[:1])) is not None:
            shift *= 1 - compute_color_weight(colors.mean(axis=0), colors.min(axis=0))
        dimmest = level * np.exp(min_node)
        shift = min(shift, parameters.MAX_DARK_FRACTION * dimmest)
        if len(self._samples) >= parameters.MIN_BATCH_IMAGES:
            level, shift = self._refine_from_batch(level, shift, min_node)
        return level, max(
            min(shift, 0.99 * level * np.exp(min_node)), -parameters.MAX_DARK_LEVEL_DISTANCE
        )

    def _refine_from_batch(
        self, level: float, shift: float, min_node: float
    ) -> tuple[float, float]:
        """Refine the results of `_estimate_dark_shift`, and set `batch_confirmation`."""
        surface = self._refined_fit
        residuals = np.sort((self.layers - surface.values)[:, self.valid_blocks])
        # Noise puts the dark layer below the background. The surface follows the smoother layer.
        backgrounds = find_shortest_interval(residuals, parameters.DARK_BACKGROUND_FRACTION)[0]
        batch_level = np.exp(np.average(backgrounds, weights=surface.scales**-2))
        dimmest = min(level, batch_level) * np.exp(min_node)
        # Independent images reveal additive shading themselves, so the default is not below 0.
        pedestal_shift = -self._dark_level / self._data_range
        default = max(
            shift,
            pedestal_shift if 0 < pedestal_shift < parameters.MAX_DARK_FRACTION * dimmest else 0,
        )
        evidence = estimate_batch_evidence(
            np.exp(self._log_grids.values), batch_level * np.exp(surface.values), default, dimmest
        )
        # Specimens that differ leave no smooth pattern in their median, but illumination does.
        smoothness = surface.values[self.valid_blocks].std() / surface.scales.min()
        confirmation = parameters.evaluate_ramp(smoothness, parameters.BATCH_SMOOTHNESS_RAMP)
        self.batch_confirmation = evidence.reliability * max(evidence.confirmation, confirmation)
        return (
            level + evidence.reliability * (batch_level - level),
            shift + evidence.reliability * (evidence.dark_level - shift),
        )


def _compute_block_layers(log_grids: PixelSample) -> tuple[Array, list[Array]]:
    """Reduce grids of shape (planes, rows, columns) to two layers of blocks.

    Returns the trimmed means of each block's darkest and brightest quarter, with shape (2, block
    rows, block columns), and the block centers along Y and X in pixels.
    """
    plane_count = len(log_grids.values)
    block_positions = [_get_block_positions(length) for length in log_grids.values.shape[1:]]
    (rows, height), (columns, width) = (positions.shape for positions in block_positions)
    blocks = log_grids.values
    for axis, positions in enumerate(block_positions, start=1):
        blocks = (
            blocks if positions.size == blocks.shape[axis] else blocks.take(positions.ravel(), axis)
        )
    blocks = blocks.reshape(plane_count, rows, height, columns, width).swapaxes(2, 3)
    sorted_blocks = np.sort(blocks.reshape(plane_count, rows, columns, -1))
    count = sorted_blocks.shape[-1]
    has_nan = np.isnan(sorted_blocks[..., -1])
    if has_nan.any():  # Resample the valid values of such a block to its full length.
        valid_counts = np.isfinite(sorted_blocks[has_nan]).sum(axis=1, keepdims=True)
        resampled = np.take_along_axis(
            sorted_blocks[has_nan], np.arange(count) * valid_counts // count, axis=1
        )
        sorted_blocks[has_nan] = np.where(valid_counts > count // 4, resampled, np.nan)
    quartile_count, trim_count = count // 4, count // 32
    mean_weights = np.full(quartile_count, 1 / quartile_count, np.float32)
    darkest = sorted_blocks[..., trim_count : trim_count + quartile_count]
    brightest = sorted_blocks[..., count - trim_count - quartile_count : count - trim_count]
    layers = np.array([darkest @ mean_weights, brightest @ mean_weights])
    y_centers = log_grids.rows[block_positions[0]].mean(axis=1)
    x_centers = log_grids.columns[block_positions[1]].mean(axis=1)
    return compute_robust_plane_mean(layers), [y_centers, x_centers]


@lru_cache(maxsize=16)
def _get_block_positions(length: int) -> Array:
    """Return grid positions of shape (blocks, block side). Any remainder falls between blocks."""
    count = min(MAX_BLOCKS_PER_AXIS, length // 4)
    side = length // count
    return np.rint(np.linspace(0, length - side, count)).astype(np.intp)[:, None] + np.arange(side)
