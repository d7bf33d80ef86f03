"""Model features beyond the paper's 28: tile histograms, sparsity, structure and noise.

Stored models depend on these values, so a changed feature needs a new name.
"""

import math

import numpy as np

from .._estimation.model_input import ModelInput
from .._image.dtypes import Array
from .._utils.jit import jit_kernel

_TILE_COUNT, _BIN_COUNT, _BLOCK_SIDE = 8, 32, 16
_SLOPES = (2.0, 3.0, 5.0)
_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.9, 0.98)
STATISTICS_NAMES = (
    *(f"log_gain_at_slope_{slope:g}" for slope in _SLOPES),
    *(f"level_quantile_{quantile:g}" for quantile in _QUANTILES),
    *("log_bright_area", "log_dark_area", "valid_fraction"),
    *(f"{band}_{moment}" for band in ("coarse", "fine", "ratio") for moment in ("mean", "spread")),
    *("coarse_rms", "fine_rms", "log_pixel_count", "bin_count", "color_weight"),
)


def compute_statistics(model_input: ModelInput) -> Array:
    features = np.empty(len(STATISTICS_NAMES))
    _measure_histograms(model_input.thumbnail, features)
    _measure_blocks(model_input.patches, features[12:])
    log_pixel_count = math.log2(math.prod(model_input.shape))
    features[-3:] = log_pixel_count, model_input.bins, model_input.color_weight
    return features


@jit_kernel
def _measure_histograms(thumbnail: Array, features: Array) -> None:
    """Write the mean log slope that CLAHE would apply, the quantiles and the object areas."""
    height, width = thumbnail.shape
    counts = np.zeros((_TILE_COUNT**2, _BIN_COUNT + 1), np.int32)
    slots, flat_counts = np.empty(width, np.uint32), counts.reshape(-1)
    tile_starts = np.empty(width, np.int32)
    for x in range(width):
        tile_starts[x] = x * _TILE_COUNT // width * (_BIN_COUNT + 1)
    for y in range(height):
        row, start = thumbnail[y], y * _TILE_COUNT // height * _TILE_COUNT * (_BIN_COUNT + 1)
        for x in range(width):
            position = row[x] * np.float32(_BIN_COUNT / 256)
            position = position if position == position else np.float32(_BIN_COUNT)
            slots[x] = start + tile_starts[x] + np.int32(position)
        for x in range(width):
            flat_counts[slots[x]] += 1

    histogram, total = np.zeros(_BIN_COUNT), 1e-9
    gains = np.zeros(len(_SLOPES))
    for tile in counts:
        area = 0
        for index in range(_BIN_COUNT):
            area += tile[index]
            histogram[index] += tile[index]
        total += area
        for number in range(len(_SLOPES) if area else 0):
            limit, kept, squares = _SLOPES[number] * area / _BIN_COUNT, 0.0, 0.0
            for index in range(_BIN_COUNT):
                kept += min(tile[index], limit)
                squares += min(tile[index], limit) * tile[index]
            slope = (squares * _BIN_COUNT / area + area - kept) / area
            gains[number] += area * np.log(slope)
    for number in range(len(_SLOPES)):
        features[number] = gains[number] / total

    for number in range(len(_QUANTILES)):
        remaining, level = _QUANTILES[number] * total, 0.0
        for count in histogram:
            level += min(max(remaining / (count + 1e-9), 0.0), 1.0)
            remaining -= count
        features[3 + number] = level / _BIN_COUNT
    median, bright, dark = features[5] * _BIN_COUNT, 0.0, 0.0
    for index in range(_BIN_COUNT):  # The areas beyond half maximum, on either side of the median.
        bright += histogram[index] * min(max(index + 1 - (median + _BIN_COUNT) / 2, 0.0), 1.0)
        dark += histogram[index] * min(max(median / 2 - index, 0.0), 1.0)
    features[9], features[10] = np.log(bright / total + 1e-3), np.log(dark / total + 1e-3)
    features[11] = total / thumbnail.size


@jit_kernel
def _measure_blocks(patches: Array, features: Array) -> None:
    """Write moments, over blocks, of the deviation of 2 x 2 means and of their checkerboards."""
    moments, total = np.zeros(8), 1e-9
    for top in range(0, patches.shape[0] - 1, _BLOCK_SIDE):
        for left in range(0, patches.shape[1] - 1, _BLOCK_SIDE):
            count = sums = squares = checks = 0.0
            for y in range(top, min(top + _BLOCK_SIDE, patches.shape[0] - 1), 2):
                upper, lower = patches[y], patches[y + 1]
                for x in range(left, min(left + _BLOCK_SIDE, patches.shape[1] - 1), 2):
                    diagonal, antidiagonal = upper[x] + lower[x + 1], upper[x + 1] + lower[x]
                    mean = (diagonal + antidiagonal) / 4
                    if mean == mean:
                        count, sums, squares = count + 1, sums + mean, squares + mean * mean
                        checks += (diagonal - antidiagonal) ** 2 / 4
            if count == 0:
                continue
            coarse_variance = max(squares / count - (sums / count) ** 2, 0.0)
            coarse, fine = np.log(np.sqrt(coarse_variance) + 2), np.log(np.sqrt(checks / count) + 1)
            for index, value in enumerate((coarse, fine, coarse - fine)):
                moments[2 * index] += count * value
                moments[2 * index + 1] += count * value * value
            moments[6], moments[7] = moments[6] + count * coarse_variance, moments[7] + checks
            total += count
    for index in range(0, 6, 2):
        features[index] = moments[index] / total
        features[index + 1] = np.sqrt(max(moments[index + 1] / total - features[index] ** 2, 0.0))
    features[6], features[7] = np.sqrt(moments[6] / total), np.sqrt(moments[7] / total)
