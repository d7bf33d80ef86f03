"""Detection of outlier values: fill, no-data, and dead, hot or saturated pixels.

The block extrema give the signal range. An outlier lies outside it, and is either far outside, or
one exact value that forms a histogram spike or fills whole areas. The fraction of pixels that it
takes plays no part.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import Window
from .._utils.jit import jit_kernel
from . import parameters
from .sampling import PlaneSample, count_values_up_to, sort_valid_values


@dataclass(frozen=True)
class OutlierBounds:
    """The thresholds that exclude outliers, and the quantization step of the other values.

    Attributes
    ----------
    padding, ceiling
        Values <= `padding` or >= `ceiling` are excluded, as in `Window`. None excludes nothing.
    step
        The typical gap between distinct values; 0 for continuous data.
    is_synthetic
        Whether the image is too small to test, or is piecewise constant like a phantom.
    """

    padding: float | None
    ceiling: float | None
    step: float
    is_synthetic: bool = False

    def mask_outliers(self, values: Array) -> Array:
        """Return `values` with NaN in place of outliers."""
        if self.padding is not None:
            values = np.where(values > self.padding, values, values.dtype.type(np.nan))
        if self.ceiling is not None:
            values = np.where(values < self.ceiling, values, values.dtype.type(np.nan))
        return values

    def mask_sample(self, sample: PlaneSample) -> PlaneSample:
        """Return `sample` with NaN in place of outliers; the same object if there are no bounds."""
        if self.padding is None and self.ceiling is None:
            return sample
        masked = sample.map_values(lambda pixels: self.mask_outliers(pixels.values))
        # This fills the cache without another sort.
        vars(masked)["sorted_values"] = self.trim_sorted_values(sample.sorted_values)
        return masked

    def trim_sorted_values(self, values: Array) -> Array:
        """Return the slice of the sorted `values` that holds no outliers."""
        start = 0 if self.padding is None else count_values_up_to(values, self.padding)
        stop = (
            None if self.ceiling is None else values.searchsorted(values.dtype.type(self.ceiling))
        )
        return values[start:stop]


def pool_sorted_values(samples: Sequence[PlaneSample]) -> Array:
    """Return the grid values of all `samples`, sorted and without NaN."""
    if len(samples) == 1:
        return samples[0].sorted_values
    return sort_valid_values(
        np.concatenate([sample.grid.values[:: sample.pooling_stride].ravel() for sample in samples])
    )


def get_signal_range(samples: Sequence[PlaneSample]) -> tuple[float, float]:
    """Return the (min, max) of the samples' signal extrema; NaN if there is no signal."""
    ranges = [sample.signal_range for sample in samples if not math.isnan(sample.signal_range[0])]
    low, high = (min(ranges)[0], max(item[1] for item in ranges)) if ranges else (math.nan,) * 2
    # In sparse photon counts, the signal minimum can exceed the signal maximum.
    return (high, low) if high < low else (low, high)


def estimate_outlier_bounds(samples: Sequence[PlaneSample], sorted_values: Array) -> OutlierBounds:
    """Return the outlier bounds of `samples`, whose pooled grid values are `sorted_values`."""
    low, high = get_signal_range(samples)
    start, stop = count_values_up_to(sorted_values, low), count_values_up_to(sorted_values, high)
    step = estimate_quantization_step(sorted_values[max(start - 1, 0) : stop + 1])
    if (
        len(sorted_values) < parameters.MIN_PIXEL_COUNT
        or math.isnan(low)
        or _is_piecewise_constant(samples, sorted_values)
    ):
        return OutlierBounds(None, None, step, is_synthetic=True)
    grids = [sample.grid.values for sample in samples]
    below = sorted_values[:start][::-1]
    above = sorted_values[int(sorted_values.searchsorted(sorted_values.dtype.type(high))) :]
    # Clipped noise and photon counts also form a spike at the minimum, but only in dark images.
    median = sorted_values[len(sorted_values) // 2]
    is_dark = median - low <= parameters.MAX_DARK_MEDIAN * (high - low)
    min_gap = parameters.MAX_BACKGROUND_GAP_STEPS * step
    distance = high - low + min_gap
    padding = _find_nearest_outlier(below, low, distance, min_gap if is_dark else 0, grids)
    ceiling = _find_nearest_outlier(above, high, parameters.MAX_PEAK_RANGES * distance, 0, grids)
    margin_min = min(sample.margin_range[0] for sample in samples)
    margin_max = max(sample.margin_range[1] for sample in samples)
    padding = margin_min if padding is None and margin_min < sorted_values[0] else padding
    ceiling = margin_max if ceiling is None and margin_max > sorted_values[-1] else ceiling
    return OutlierBounds(padding, ceiling, step)


def estimate_quantization_step(sorted_values: Array) -> float:
    """Return the median gap between distinct values, or 0 if the data counts as continuous."""
    subsample = sorted_values[
        :: max(len(sorted_values) // (4 * parameters.MAX_QUANTIZED_VALUES), 1)
    ]
    if np.count_nonzero(subsample[1:] != subsample[:-1]) > parameters.MAX_QUANTIZED_VALUES:
        return 0.0
    values, _ = _find_runs(sorted_values)
    gaps = values[1:] - values[:-1]
    gaps.sort()
    return float(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 0.0


def detect_plateau(sorted_values: Array, window: Window) -> tuple[float, float] | None:
    """Return `ChannelSettings.plateau`: a histogram spike inside the range, and its weight."""
    subsample = sorted_values[:: max(len(sorted_values) // parameters.MIN_PIXEL_COUNT, 1)].copy()
    values, counts = _find_runs(subsample)
    if len(values) < 3:
        return None
    # Quantized noise has about as many pixels at the adjacent values.
    excess = counts[1:-1] - counts[:-2] - counts[2:]
    value = float(values[excess.argmax() + 1])
    weight = parameters.evaluate_ramp(int(excess.max()) / len(subsample), parameters.PLATEAU_RAMP)
    if weight:
        distance = 0.5 - abs(float(window.levels_of(value)) - 0.5)
        weight = round(
            weight * parameters.evaluate_ramp(distance, parameters.PLATEAU_LEVEL_RAMP), 2
        )
    return (value, weight) if weight else None


@jit_kernel
def _find_runs(values: Array) -> tuple[Array, Array]:
    """Return the value and the length of each run in monotonic `values`."""
    distinct, counts = np.empty(len(values), values.dtype), np.empty(len(values), np.intp)
    run_count = start = 0
    while start < len(values):
        stop, stride = start + 1, 1  # Galloping, because runs are long.
        while stride:
            if stop + stride <= len(values) and values[stop + stride - 1] == values[start]:
                stop, stride = stop + stride, 2 * stride
            else:
                stride //= 2
        distinct[run_count], counts[run_count] = values[start], stop - start
        run_count, start = run_count + 1, stop
    return distinct[:run_count], counts[:run_count]


def _find_nearest_outlier(
    outer_values: Array,
    signal_limit: float,
    max_distance: float,
    min_gap: float,
    grids: Sequence[Array],
) -> float | None:
    """Return the outlier closest to `signal_limit`, or None if there is none.

    `outer_values` is sorted from `signal_limit` outward. Values beyond `max_distance` are outliers.
    So are the outermost remaining values, while each is a fill value or a histogram spike more than
    `min_gap` from the limit.
    """
    # The signal limit itself is an outlier only next to a more distant one.
    if not len(outer_values) or outer_values[-1] == signal_limit:
        return None
    values, counts = (array.tolist() for array in _find_runs(outer_values.copy()))
    distances = [abs(value - signal_limit) for value in values]
    inlier_count = bisect_right(distances, max_distance)
    # Next to a more distant outlier, a constant area appears textured, so its value can equal
    # `signal_limit`.
    while inlier_count and (distances[inlier_count - 1] > 0 or inlier_count < len(values)):
        index = inlier_count - 1
        excess = counts[index] - parameters.MIN_SPIKE_COUNT
        min_excess = parameters.MIN_SPIKE_RATIO * counts[index - 1] if index else 0
        is_spike = excess > min_excess and distances[index] > min_gap
        if not (is_spike or (excess > 0 and _is_fill_value(values[index], grids))):
            break
        inlier_count -= 1
    return float(values[inlier_count]) if inlier_count < len(values) else None


def _is_fill_value(value: float, grids: Sequence[Array]) -> bool:
    """Return whether `value` neighbors itself far more often than it neighbors other values."""
    masks = [grid == value for grid in grids]
    count, total = sum(map(np.count_nonzero, masks)), sum(mask.size for mask in masks)
    pair_count = sum(
        max(np.count_nonzero(mask[1:] & mask[:-1]), np.count_nonzero(mask[:, 1:] & mask[:, :-1]))
        for mask in masks
    )
    adjacency = pair_count / count - (count - pair_count) / max(total - count, 1)
    return bool(adjacency > parameters.MIN_FILL_ADJACENCY)


def _is_piecewise_constant(samples: Sequence[PlaneSample], sorted_values: Array) -> bool:
    """Return whether the image consists of constant areas, as a phantom or a step wedge does.

    The extremes of such an image are ordinary members of its value set, not outliers.
    """
    subsample = sorted_values[:: len(sorted_values) // parameters.MIN_PIXEL_COUNT]
    if np.count_nonzero(subsample[1:] != subsample[:-1]) >= parameters.MAX_SYNTHETIC_VALUES:
        return False
    jumps = np.abs(np.diff(samples[0].grid.values))
    is_jump = jumps > 0
    if np.count_nonzero(is_jump) > parameters.MAX_SYNTHETIC_EDGE_FRACTION * jumps.size:
        return False
    isolated_count, edge_count = np.intp(0), np.intp(0)
    for sample in samples:
        values = sample.grid.values
        x_changes, y_changes = (
            np.abs(np.diff(values[:-1])) > 0,
            np.abs(np.diff(values, axis=0)[:, :-1]) > 0,
        )
        edge_count += np.count_nonzero(x_changes | y_changes)
        isolated_count += np.count_nonzero(x_changes[:, 1:] & x_changes[:, :-1]) + np.count_nonzero(
            y_changes[1:] & y_changes[:-1]
        )
    # JPEG also turns faint noise into constant blocks, but they are small and few levels apart.
    is_faint = sorted_values[-1] - sorted_values[0] < parameters.MAX_BLOCKY_NOISE_STEPS and np.all(
        subsample == np.round(subsample)
    )
    if is_faint and edge_count > parameters.MIN_BLOCKY_EDGE_FRACTION * len(sorted_values):
        return False
    if isolated_count <= parameters.MAX_ISOLATED_EDGE_FRACTION * edge_count:
        return True
    # Thin lines are isolated changes too, but span many of the steps that sparse noise takes.
    min_jump = parameters.MIN_LINE_STEPS * np.diff(np.unique(sorted_values)).min()
    return bool(is_jump.any() and np.median(jumps[is_jump]) > min_jump)
