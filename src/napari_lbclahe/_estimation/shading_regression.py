"""How strongly a plane shows a given shading, by regression of its log gradients."""

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_kernel
from .sampling import sort_valid_values
from .shading_features import BLOCK_COUNT

_DIFFERENCE_LAG = 3  # In blocks.
DIFFERENCE_LAGS = 1, 2, 4, 8  # In grid lines. Long lags see a faint pattern, and short ones a seam.


def regress_shading(layers: Array, shading: Array) -> tuple[float, float]:
    """Return the slope of the gradients of `layers` on those of `shading`, and its error.

    Both are blocks, as from `compute_shading_layers`.
    """
    xs, ys = _compute_differences(shading), _compute_differences(layers[:2])
    # Either layer may be the background, whose gradients are those of the illumination.
    return min((_fit_median_slope(xs, layer) for layer in ys), key=lambda fit: fit[1])


def regress_on_pattern(log_values: Array, pattern: Array) -> tuple[float, float]:
    """Like `regress_shading`, but on grid points, which resolve the tiles of a mosaic."""
    lag, slope = DIFFERENCE_LAGS[2], 0.5
    pairs = [
        [np.subtract(array[lag:], array[:-lag], dtype=np.float32, order="C") for array in pair]
        for pair in ((pattern, log_values), (pattern.T, log_values.T))
    ]
    for _ in range(4):  # Iteratively reweighted least squares.
        product, power = 0.0, 1e-12
        for xs, ys in pairs:
            weighted = compute_difference_weights(ys - slope * xs) * xs
            product, power = product + np.nansum(weighted * ys), power + np.nansum(weighted * xs)
        slope = float(product / power)
    return slope, float(power**-0.5)


def compute_difference_weights(errors: Array) -> Array:
    """Return inverse variances that discount texture and the edges of objects; 0 for NaN."""
    squares = sort_valid_values(np.square(errors.ravel()[:: errors.size // 1024 | 1]))
    floor = (squares[len(squares) * 2 // 5] if len(squares) else 0) + 1e-5
    return _invert_local_variances(errors, errors.dtype.type(floor))


@jit_kernel
def _invert_local_variances(errors: Array, floor: float) -> Array:
    width, three = errors.shape[1], errors.dtype.type(3)
    weights, squares = np.empty_like(errors), np.empty(width + 2, errors.dtype)
    for y, row in enumerate(errors):
        for x in range(width):
            squares[x + 1] = row[x] * row[x]
        squares[0], squares[-1] = squares[2], squares[-3]
        for x in range(width):
            weight = three / (three * floor + squares[x] + squares[x + 1] + squares[x + 2])
            weights[y, x] = weight if weight == weight else 0
    return weights


def select_smoother_layer(layers: Array) -> Array:
    """Return the background layer. Objects in a regressor would bias the slope toward 0."""
    roughness = [np.nansum(np.abs(np.diff(layer, 2))) for layer in layers[:2]]
    return layers[np.argmin(roughness)]


def _compute_differences(layers: Array) -> Array:
    along_y = layers[..., _DIFFERENCE_LAG:, :] - layers[..., :-_DIFFERENCE_LAG, :]
    along_x = layers[..., _DIFFERENCE_LAG:] - layers[..., :-_DIFFERENCE_LAG]
    return np.concatenate([a.reshape(*layers.shape[:-2], -1) for a in (along_y, along_x)], axis=-1)


def _fit_median_slope(xs: Array, ys: Array) -> tuple[float, float]:
    """Fit a line through 0 by least absolute deviations, which ignores the edges of objects."""
    is_valid = np.isfinite(ys) & (np.abs(xs) > 1e-6)
    if np.count_nonzero(is_valid) < BLOCK_COUNT:
        return 1.0, np.inf
    xs, ys = xs[is_valid], ys[is_valid]
    ratios = ys / xs
    order = ratios.argsort()
    weights = np.abs(xs)[order].cumsum()
    slope = float(ratios[order[weights.searchsorted(weights[-1] / 2)]])
    deviation = np.sort(np.abs(ys - slope * xs))[len(xs) // 2]
    # The differences overlap, so each is counted as a third.
    return slope, float(1.86 * deviation * np.sqrt(_DIFFERENCE_LAG / (xs @ xs)))
