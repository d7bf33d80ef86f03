"""Noise estimation, and a test for whether a sample contains anything but noise.

The estimators use the 2 x 2 checkerboard response (a - b - c + d), which cancels constant areas,
linear gradients and axis-aligned edges.

- `estimate_noise_levels`: signal-dependent noise after windowing, for `hold_noise`.
- `estimate_noise_sigma`: one standard deviation in the image's units, for the automatic window.
- `estimate_structure`: keeps the automatic window from stretching pure noise.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_kernel
from . import parameters
from .model_input import ModelInput
from .sampling import PixelSample, PlaneSample

BLOCK_SIDE = 16
BINNING_LEVELS = 4
# For Gaussian noise, the mean of the lowest 75 % of |a - b - c + d| / 4, in standard deviations.
TRIMMED_MEAN_PER_SIGMA = 0.26


def estimate_noise_levels(model_inputs: Sequence[ModelInput]) -> tuple[float, float]:
    """Return the noise standard deviation at black and at white, as fractions of the window.

    The variance is modeled as linear in intensity (read noise plus shot noise), and fitted to the
    darker and the brighter half of the blocks.
    """
    means, variances = np.concatenate(
        [_measure_blocks(item.patches, item.config.noise_lag) for item in model_inputs], axis=1
    )
    if len(means) < 2:
        return 0.0, 0.0
    order, middle = np.lexsort((variances, means)), (len(means) + 1) // 2
    # There are few blocks, so plain Python is faster than NumPy.
    means, variances = means[order].tolist(), variances[order].tolist()
    (dark_mean, dark_variance), (bright_mean, bright_variance) = [
        (sum(means[half]) / count, sorted(variances[half])[int(parameters.NOISE_QUANTILE * count)])
        for half, count in ((slice(middle), middle), (slice(middle, None), len(means) - middle))
    ]
    # Shot noise variance is at most proportional to intensity. Any excess is texture.
    slope = min(
        max((bright_variance - dark_variance) / max(bright_mean - dark_mean, 1e-6), 0),
        dark_variance / max(dark_mean, 255 * parameters.MIN_SHOT_NOISE_LEVEL),
    )
    black_variance = max(
        dark_variance - slope * dark_mean, parameters.MIN_READ_NOISE_FRACTION * dark_variance
    )
    black_sigma, white_sigma = (
        round(min(math.sqrt(variance) / 255, 1.0), 5)
        for variance in (black_variance, black_variance + 255 * slope)
    )
    return black_sigma, white_sigma


def estimate_noise_sigma(patches: Sequence[Array], step: float) -> float:
    """Return the noise standard deviation, which is at least half the quantization `step`."""
    responses = np.concatenate([_compute_checkerboard_responses(mosaic) for mosaic in patches])
    responses.sort()
    finite_count = int(responses.searchsorted(responses.dtype.type(np.inf)))
    # A trimmed mean ignores edges and, unlike a median, is not quantized to whole steps.
    trimmed_mean = _compute_mean(responses[: finite_count * 3 // 4]) if finite_count > 1 else 0.0
    return max(trimmed_mean / TRIMMED_MEAN_PER_SIGMA, step / 2)


def has_texture(grid: Array, data_range: float) -> bool:
    """Return False for a computed ramp, which has neither noise nor structure."""
    return _compute_mean_response(grid) > parameters.MIN_TEXTURE * data_range


def estimate_structure(
    samples: Sequence[PlaneSample], low: float, high: float, step: float = 0.0
) -> float:
    """Return a score from 0 (noise only) to 1 (structure).

    Binning attenuates white noise but not structure. Values are clipped to [low, high] so that rare
    values do not dominate.
    """
    if not high > low:
        return 0.0
    coarse_score = parameters.evaluate_ramp(
        min(_compute_coarse_variance_fraction(sample.grid.values, low, high) for sample in samples),
        parameters.COARSE_VARIANCE_RAMP,
    )
    if coarse_score == 1:
        return 1.0

    def normalize_values(pixels: PixelSample) -> Array:
        return (
            ((pixels.values - low) * (1 / (high - low))).astype(np.float32, copy=False).clip(0, 1)
        )

    patches = [normalize_values(sample.patches) for sample in samples]
    grids = [normalize_values(sample.grid) for sample in samples]
    ratio = max(_compute_energy_ratio(patches), _compute_energy_ratio(grids))
    is_faint = high - low < parameters.MAX_BLOCKY_NOISE_STEPS * step
    if is_faint and _has_jpeg_blocking(patches[0], samples[0].patches.columns):
        ratio /= parameters.JPEG_ENERGY_RATIO
    return max(parameters.evaluate_ramp(ratio, parameters.ENERGY_RATIO_RAMP), coarse_score)


@jit_kernel
def _compute_mean(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values)


@jit_kernel
def _compute_mean_response(grid: Array) -> float:
    """Return the mean of |a - b - c + d| between rows that are 16 apart; inf if there is none."""
    total = count = 0.0
    for y in range(16, len(grid), 16):
        for x in range(1, grid.shape[1]):
            response = abs(grid[y, x] - grid[y - 16, x] - (grid[y, x - 1] - grid[y - 16, x - 1]))
            if response == response:
                total, count = total + response, count + 1
    return total / count if count else np.inf


@jit_kernel
def _compute_checkerboard_responses(mosaic: Array) -> Array:
    """Return |a - b - c + d| / 4 along every fourth row."""
    responses = np.empty(((len(mosaic) + 2) // 4, mosaic.shape[1] - 1), mosaic.dtype)
    quarter = mosaic.dtype.type(0.25)  # Scaling first prevents an overflow.
    for row in range(len(responses)):
        upper, lower = mosaic[4 * row], mosaic[4 * row + 1]
        for x in range(responses.shape[1]):
            left = upper[x] * quarter - lower[x] * quarter
            responses[row, x] = abs(upper[x + 1] * quarter - lower[x + 1] * quarter - left)
    return responses.reshape(-1)


@jit_kernel
def _measure_blocks(patches: Array, lag: int) -> Array:
    """Return the means and checkerboard variances of the blocks, if not excluded or clipped."""
    statistics, block_count = np.empty((2, patches.size // BLOCK_SIDE**2)), 0
    for top in range(0, len(patches) - BLOCK_SIDE + 1, BLOCK_SIDE):
        for left in range(0, patches.shape[1] - BLOCK_SIDE + 1, BLOCK_SIDE):
            total = squares = count = 0.0
            for y in range(top, top + BLOCK_SIDE - lag, 2):
                upper, lower = patches[y, left:], patches[y + lag, left:]
                for x in range(0, BLOCK_SIDE - lag, 2):
                    response = upper[x] - upper[x + lag] - lower[x] + lower[x + lag]
                    if response == response:
                        total, squares, count = total + upper[x], squares + response**2, count + 1
            if count > BLOCK_SIDE // 2 and squares > 0:
                statistics[0, block_count] = total / count
                statistics[1, block_count] = squares / (4 * count)
                block_count += 1
    return statistics[:, :block_count]


def _compute_energy_ratio(planes: Sequence[Array]) -> float:
    """Return a lower confidence bound on the largest coarse-to-fine energy ratio.

    The planes are binned 2 x 2 repeatedly, and scaled so that white noise gives a ratio of 1. The
    energy is that of the checkerboard response, which ignores sensor banding, but also gratings.
    Those count through the total variance.
    """
    totals, variance = np.zeros((BINNING_LEVELS + 1, 2)), 0.0
    for plane in planes:
        variance += _accumulate_energies(plane, totals)
    counts = np.maximum(totals[:, 0], 1)
    energies, margin = totals[:, 1] / counts, parameters.ENERGY_CONFIDENCE_MARGIN
    coarse_energy = (energies * (1 - margin / np.sqrt(counts + margin**2)))[2:].max()
    grating_energy = variance / counts[0] / parameters.MAX_BANDING_VARIANCE_RATIO
    return float(max(coarse_energy, grating_energy) / max(energies[0], 1e-12))


@jit_kernel
def _accumulate_energies(plane: Array, totals: Array) -> float:
    """Add each binning level's response count and energy to `totals`; return the total variance."""
    (height, width), zero = plane.shape, np.float32(0)
    sums, counts = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for y in range(height):
        for x in range(width):
            is_valid = plane[y, x] == plane[y, x]
            sums[x] += plane[y, x] if is_valid else zero
            counts[x] += np.float32(is_valid)
    total = count = 0.0
    for x in range(width):
        total, count, sums[x], counts[x] = total + sums[x], count + counts[x], 0, 0
    bins, mean, variance = np.empty((height, width), np.float32), np.float32(total / count), 0.0
    for y in range(height):
        for x in range(width):  # Scattered NaNs would invalidate nearly every large bin.
            bins[y, x] = plane[y, x] - mean if plane[y, x] == plane[y, x] else zero
            counts[x] += bins[y, x] * bins[y, x]
    for x in range(width):
        variance += counts[x]
    for level in range(len(totals)):
        for y in range(height - 1):
            upper, lower = bins[y], bins[y + 1]
            for x in range(width - 1):
                response = lower[x + 1] - upper[x + 1] - (lower[x] - upper[x])
                sums[x] += response * response
        totals[level, 0] += max(height - 1, 0) * max(width - 1, 0) * count / plane.size
        for x in range(width):
            totals[level, 1], sums[x] = totals[level, 1] + sums[x] / 4, 0
        height, width = height // 2, width // 2
        for y in range(height):
            upper, lower = bins[2 * y], bins[2 * y + 1]
            for x in range(width):
                bins[y, x] = (upper[2 * x] + lower[2 * x] + upper[2 * x + 1] + lower[2 * x + 1]) / 2
    return variance


def _has_jpeg_blocking(patches: Array, columns: Array) -> bool:
    """Return whether horizontal differences peak at every eighth column."""
    is_adjacent = np.diff(columns) == 1
    differences = np.nan_to_num(np.abs(np.diff(patches))).sum(axis=0)[is_adjacent]
    phases = columns[1:][is_adjacent] % 8
    means = np.bincount(phases, differences, 8) / np.maximum(np.bincount(phases, None, 8), 1)
    return bool(means.max() > parameters.JPEG_BLOCKING_RATIO * np.median(means))


@jit_kernel
def _compute_coarse_variance_fraction(grid: Array, low: float, high: float) -> float:
    """Return the fraction of the clipped grid's variance between blocks of 8 x 8 values."""
    height, width = grid.shape
    sums, counts = np.empty(width, np.float32), np.empty(width, np.float32)
    squares = np.zeros(width, np.float32)
    total = count = between = 0.0
    origin, gain = grid.dtype.type(low), grid.dtype.type(1 / (high - low))
    for top in range(0, height, 8):
        for x in range(width):
            sums[x] = counts[x] = 0
        for y in range(top, min(top + 8, height)):
            for x in range(width):
                value = np.float32((grid[y, x] - origin) * gain)
                is_valid = value == value
                value = value if value > np.float32(0) else np.float32(0)
                value = value if value < np.float32(1) else np.float32(1)
                sums[x] += value
                squares[x] += value * value
                counts[x] += np.float32(1) if is_valid else np.float32(0)
        for left in range(0, width, 8):
            block_total = block_count = 0.0
            for x in range(left, min(left + 8, width)):
                block_total, block_count = block_total + sums[x], block_count + counts[x]
            between += block_total**2 / max(block_count, 1.0)
            total, count = total + block_total, count + block_count
    energy = 0.0
    for x in range(width):
        energy += squares[x]
    fraction = (between - total**2 / count) / (energy - total**2 / count)
    return fraction if 0 <= fraction < np.inf else 0.0
