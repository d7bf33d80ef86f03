"""The shading that planes have in common. Objects move between planes; illumination does not.

All functions take log-intensity layers of shape (2, planes, rows, columns), NaN where invalid.
"""

import numpy as np

from .._image.dtypes import Array


def compute_plane_median(layers: Array) -> Array:
    """Return the median over the planes, after equalizing their mean levels."""
    if layers.shape[1] == 1:
        return layers[:, 0]
    valid_counts = np.isfinite(layers[0]).sum(axis=(1, 2))
    levels = np.nansum(layers[0], axis=(1, 2)) / np.maximum(valid_counts, 1)
    return _compute_median(layers - (levels - levels.mean())[:, None, None], axis=1)[:, 0]


def compute_robust_plane_mean(layers: Array) -> Array:
    """Refine the median by reweighted least squares, in which an empty plane counts most."""
    median = compute_plane_median(layers)
    if layers.shape[1] == 1:
        return median
    values, common = layers.reshape(*layers.shape[:2], -1), median.reshape(2, 1, -1)
    texture_variances = 0.02 * np.square(values[1] - values[0]) + 1e-6
    for _ in range(4):
        aligned = values - _compute_median(values - common, axis=2)
        squared_errors = np.square(aligned - common)
        variances = 3 * _compute_median(squared_errors, axis=2) + squared_errors + texture_variances
        weighted_sum, weight = (np.nansum(a / variances, 1, keepdims=True) for a in (aligned, 1))
        common = weighted_sum / np.where(weight > 0, weight, np.nan)
    return common.reshape(median.shape)


def _compute_median(values: Array, axis: int) -> Array:
    """Like ``np.nanmedian(values, axis, keepdims=True)``, which is far slower."""
    sorted_values, counts = np.sort(values, axis), np.isfinite(values).sum(axis, keepdims=True)
    lower, upper = (
        np.take_along_axis(sorted_values, index, axis)
        for index in (np.maximum(counts - 1, 0) // 2, counts // 2)
    )
    return (lower + upper) / 2
