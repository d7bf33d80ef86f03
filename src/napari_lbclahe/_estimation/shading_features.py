"""Features that tell uneven illumination from a specimen that varies slowly.

Illumination is a low-order surface that both the dark and the bright parts of the image follow.
Stored models depend on these values, so a changed feature needs a new name.
"""

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_kernel

BLOCK_COUNT = 16  # Along each axis.
_FIT_ITERATIONS = 4
_LAYER_FEATURE_NAMES = (
    *("log_amplitude", "log_residual", "log_amplitude_to_residual", "log_amplitude_to_background"),
    *("high_order_fraction", "quadratic_term", "quartic_term", "residual_skew", "log_range"),
)
_PAIR_FEATURE_NAMES = (
    *(f"{layer}_{name}" for layer in ("dark", "bright") for name in _LAYER_FEATURE_NAMES),
    *("layer_correlation", "log_texture", "texture_spread", "texture_correlation"),
    *("log_amplitude_to_texture", "log_layer_ratio", "dark_fraction", "dark_spread", "coverage"),
)
SHADING_FEATURE_NAMES = (
    *_PAIR_FEATURE_NAMES,
    *(f"envelope_{name}" for name in _PAIR_FEATURE_NAMES),
)
# Orthonormal polynomials up to degree 4, one per row, with positive leading coefficients.
_BASIS = np.linalg.qr(np.vander(np.linspace(-1, 1, BLOCK_COUNT), 5, increasing=True))[0].T
_BASIS = np.ascontiguousarray(_BASIS * np.sign(_BASIS[:, -1:]))


def compute_shading_layers(grid: Array, dark_level: float, data_range: float) -> Array:
    """Return (3, blocks, blocks): the log dark mean, the log bright mean and the dark fraction."""
    normalized = ((grid - dark_level) * (1 / data_range)).astype(np.float32, order="C")
    layers = np.empty((3, BLOCK_COUNT, BLOCK_COUNT))
    _split_blocks(normalized, layers)
    return layers


def compute_shading_features(layers: Array) -> Array:
    features = np.empty(len(SHADING_FEATURE_NAMES))
    _compute_features(layers, _BASIS, features)
    _compute_features(_compute_envelopes(layers), _BASIS, features[len(_PAIR_FEATURE_NAMES) :])
    return features


@jit_kernel
def _compute_envelopes(layers: Array) -> Array:
    """Erode the dark layer and dilate the bright one, to find the background between objects."""
    envelopes = layers.copy()
    for y in range(BLOCK_COUNT):
        for x in range(BLOCK_COUNT):
            dark, bright = layers[0, y, x], layers[1, y, x]
            for row in range(max(y - 1, 0), min(y + 2, BLOCK_COUNT)):
                for column in range(max(x - 1, 0), min(x + 2, BLOCK_COUNT)):
                    dark = layers[0, row, column] if layers[0, row, column] < dark else dark
                    bright = layers[1, row, column] if layers[1, row, column] > bright else bright
            envelopes[0, y, x], envelopes[1, y, x] = dark, bright
    return envelopes


@jit_kernel
def _split_blocks(grid: Array, layers: Array) -> None:
    """Split each block at its mean. A block with under a quarter of valid pixels is NaN."""
    height, width = grid.shape[0] // BLOCK_COUNT, grid.shape[1] // BLOCK_COUNT
    span = grid.shape[1]
    sums, means = np.empty((2, span), np.float32), np.empty(span, np.float32)
    one, zero = np.float32(1), np.float32(0)
    for row in range(BLOCK_COUNT):
        top = row * (grid.shape[0] - height) // (BLOCK_COUNT - 1)
        for x in range(span):
            means[x] = np.inf
        # The first pass sums all valid pixels, and the second those up to the block's mean.
        for is_second_pass in range(2):
            for x in range(span):
                sums[0, x] = sums[1, x] = 0
            for y in range(top, top + height):
                line = grid[y]
                for x in range(span):
                    is_counted = line[x] <= means[x]
                    sums[0, x] += line[x] if is_counted else zero
                    sums[1, x] += one if is_counted else zero
            for column in range(BLOCK_COUNT):
                left = column * (span - width) // (BLOCK_COUNT - 1)
                total = count = 0.0
                for x in range(left, left + width):
                    total, count = total + sums[0, x], count + sums[1, x]
                if not is_second_pass:
                    layers[0, row, column], layers[1, row, column] = total, count
                    for x in range(left, left + width):
                        means[x] = total / count
                    continue
                block_total, block_count = layers[0, row, column], layers[1, row, column]
                dark = bright = block_total / block_count
                if 0 < count < block_count:
                    dark, bright = total / count, (block_total - total) / (block_count - count)
                gap = 0.0 if 4 * block_count >= height * width else np.nan
                layers[0, row, column] = np.log(max(dark, 0.005)) + gap
                layers[1, row, column] = np.log(max(bright, 0.005)) + gap
                layers[2, row, column] = count / block_count + gap


@jit_kernel
def _fit_polynomial(layer: Array, basis: Array, fit: Array, coefficients: Array) -> None:
    """Fit with Huber's loss. Clipped residuals replace weights, so each step is a projection."""
    degrees, size = basis.shape
    partial = np.empty((degrees, size))
    total = count = 0.0
    for y in range(size):
        for x in range(size):
            if layer[y, x] == layer[y, x]:
                total, count = total + layer[y, x], count + 1
    for y in range(size):
        for x in range(size):
            fit[y, x] = total / count
    limit = np.inf
    for _ in range(_FIT_ITERATIONS):
        for y in range(size):
            for x in range(size):
                residual = layer[y, x] - fit[y, x]
                fit[y, x] += min(max(residual, -limit), limit) if residual == residual else 0.0
        _multiply_matrices(basis, fit, partial)
        _multiply_matrices(partial, basis.T, coefficients)
        _multiply_matrices(coefficients, basis, partial)
        _multiply_matrices(basis.T, partial, fit)
        total = 0.0
        for y in range(size):
            for x in range(size):
                residual = abs(layer[y, x] - fit[y, x])
                total += residual if residual == residual else 0.0
        limit = 1.5 * total / count


@jit_kernel
def _multiply_matrices(left: Array, right: Array, out: Array) -> None:
    """numba's own product would import SciPy's BLAS, which takes longer than a prediction."""
    for row in range(left.shape[0]):
        for column in range(right.shape[1]):
            total = 0.0
            for index in range(left.shape[1]):
                total += left[row, index] * right[index, column]
            out[row, column] = total


@jit_kernel
def _compute_moments(first: Array, second: Array, count: int) -> tuple[float, float, float]:
    """Return the mean and standard deviation of `first`, and its covariance with `second`."""
    mean = other_mean = variance = covariance = 0.0
    for index in range(count):
        mean, other_mean = mean + first[index] / count, other_mean + second[index] / count
    for index in range(count):
        variance += (first[index] - mean) ** 2 / count
        covariance += (first[index] - mean) * (second[index] - other_mean) / count
    return mean, np.sqrt(variance), covariance


@jit_kernel
def _compute_features(layers: Array, basis: Array, features: Array) -> None:
    fit, coefficients = np.empty((BLOCK_COUNT, BLOCK_COUNT)), np.empty((len(basis), len(basis)))
    # Rows, over the valid blocks: both fits, the residual, the log texture and the dark fraction.
    columns = np.empty((5, BLOCK_COUNT**2))
    amplitudes, count = np.empty(2), 0
    for layer in range(2):
        _fit_polynomial(layers[layer], basis, fit, coefficients)
        count, level, absolute, signed = 0, 0.0, 0.0, 0.0
        for y in range(BLOCK_COUNT):
            for x in range(BLOCK_COUNT):
                if layers[0, y, x] == layers[0, y, x]:
                    residual = layers[layer, y, x] - fit[y, x]
                    columns[layer, count], columns[2, count] = fit[y, x], abs(residual)
                    columns[3, count] = np.log(layers[1, y, x] - layers[0, y, x] + 1e-3)
                    columns[4, count] = layers[2, y, x]
                    level, signed = level + layers[layer, y, x], signed + residual
                    absolute, count = absolute + abs(residual), count + 1
        residual = absolute / count + 1e-3
        background, background_count = 0.0, 0
        for index in range(count):
            if columns[2, index] <= residual:
                background, background_count = background + columns[2, index], background_count + 1
        amplitude = _compute_moments(columns[layer], columns[layer], count)[1] + 1e-4
        energy = high_order_energy = 0.0
        for i in range(len(basis)):
            for j in range(len(basis)):
                energy += coefficients[i, j] ** 2 if i + j > 0 else 0.0
                high_order_energy += coefficients[i, j] ** 2 if i + j > 2 else 0.0
        own, scale = features[9 * layer :], BLOCK_COUNT * amplitude
        own[0], own[1], own[2] = np.log(amplitude), np.log(residual), np.log(amplitude / residual)
        own[3] = np.log(amplitude / (background / background_count + 1e-3))
        own[4] = high_order_energy / (energy + 1e-9)
        own[5] = (coefficients[2, 0] + coefficients[0, 2]) / scale
        own[6] = (coefficients[2, 2] + coefficients[4, 0] + coefficients[0, 4]) / scale
        own[7], own[8] = signed / count / residual, np.log(amplitude) + level / count
        amplitudes[layer] = amplitude
    texture, texture_spread, texture_covariance = _compute_moments(columns[3], columns[0], count)
    covariance = _compute_moments(columns[0], columns[1], count)[2]
    shared = features[18:]
    shared[0], shared[1] = covariance / (amplitudes[0] * amplitudes[1]), texture
    shared[2], shared[3] = texture_spread, texture_covariance / amplitudes[0]
    shared[4], shared[5] = features[0] - texture, features[9] - features[0]
    shared[6], shared[7], _ = _compute_moments(columns[4], columns[4], count)
    shared[8] = count / BLOCK_COUNT**2
