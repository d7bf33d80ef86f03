"""Robust fit of a smooth cosine surface to layers of blocks."""

from functools import lru_cache, partial

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_kernel
from . import parameters

BASIS_SIZE = 8  # Cosine functions per axis.
DIFFERENCE_LAG = 2  # In blocks.
# A coefficient's prior standard deviation falls by this factor per frequency step. Noisy data thus
# gets a smoother surface, while clean data can resolve a narrow shadow.
PRIOR_DECAY = 0.4
MIN_RESIDUAL_SCALE = 1e-3

# A system of normal equations is its matrix, with its right-hand side as an additional row.
_PRIOR_SYSTEM = np.eye(BASIS_SIZE**2 + 1, BASIS_SIZE**2) * (
    PRIOR_DECAY ** (-2 * np.hypot(*np.ogrid[:BASIS_SIZE, :BASIS_SIZE]).ravel())
)
_PRIOR_SYSTEM[0, 0] = 1e-3


class SurfaceFit:
    """A robust fit of one smooth surface to log-intensity `layers` (layers, rows, columns).

    `variances` holds each block's variance, and is infinite for excluded blocks. Positions are in
    [0, 1]. After a fit, `values` is the surface at the blocks and `scales` is each layer's residual
    scale.
    """

    def __init__(
        self, layers: Array, variances: Array, y_positions: Array, x_positions: Array
    ) -> None:
        self.layers, self.variances = map(np.ascontiguousarray, (layers, variances))
        self.values = np.zeros(variances.shape)
        self.coefficients = np.zeros((BASIS_SIZE, BASIS_SIZE))
        self.scales = np.zeros(len(layers))
        self._y_bases = _get_axis_bases(tuple(y_positions.tolist()))
        self._x_bases = _get_axis_bases(tuple(x_positions.tolist()))
        self._system = _PRIOR_SYSTEM

    def fit_differences(self, iteration_count: int) -> None:
        """Fit the surface's gradients, treating the edges of objects as outliers."""
        (y_levels, y_differences), (x_levels, x_differences) = self._y_bases, self._x_bases
        for _ in range(iteration_count):
            self._system = _PRIOR_SYSTEM.copy()
            for lags, bases in (
                ((DIFFERENCE_LAG, 0), (y_differences, x_levels)),
                ((0, DIFFERENCE_LAG), (y_levels, x_differences)),
            ):
                errors, variances = _compute_difference_errors(
                    self.layers, self.variances, self.values, *lags
                )
                squares = np.square(errors.reshape(len(errors), -1)[:, variances.ravel() < np.inf])
                if squares.size:
                    rank = squares.shape[1] * 35 // 100
                    squares.partition(rank)
                    self.scales = 1.2 * np.sqrt(squares[:, rank]) + MIN_RESIDUAL_SCALE
                factors = 1 / (1 + parameters.CORRELATION_PENALTY * self.scales)
                self._add_terms(self._system, errors, variances, self.scales, factors, 1, bases)
            self._solve_system(self._system)

    def fit_levels(self, iteration_count: int) -> None:
        """Refine the result of `fit_differences` so that the background becomes uniform."""
        bases = self._y_bases[0], self._x_bases[0]
        for _ in range(iteration_count):
            residuals = self.layers - self.values
            background, widths = find_shortest_interval(
                np.sort(residuals[:, self.variances < np.inf]), parameters.BACKGROUND_FRACTION
            )
            scales = 1.3 * widths + MIN_RESIDUAL_SCALE
            factors = parameters.LEVEL_WEIGHT * scales**2
            factors /= 1 + parameters.CORRELATION_PENALTY * scales
            system, errors = self._system.copy(), residuals - background[:, None, None]
            self._add_terms(system, errors, self.variances, scales, factors, 2, bases)
            self._solve_system(system)

    def _add_terms(
        self,
        system: Array,
        errors: Array,
        variances: Array,
        scales: Array,
        factors: Array,
        exponent: int,
        bases: tuple[Array, Array],
    ) -> None:
        """Add the normal equations for `errors` from the current surface, which `bases` span."""
        fitted = bases[0] @ self.coefficients @ bases[1].T
        weights, targets = _sum_layer_weights(errors, variances, fitted, scales, factors, exponent)
        _add_normal_equations(weights, targets, *bases, system)

    def _solve_system(self, system: Array) -> None:
        self.coefficients = _solve_cholesky(system).reshape(BASIS_SIZE, BASIS_SIZE)
        self.values = self._y_bases[0] @ self.coefficients @ self._x_bases[0].T


def evaluate_cosine_basis(positions: Array) -> Array:
    """Return the basis at `positions` in [0, 1], with shape (positions, BASIS_SIZE).

    The cosines span [-0.25, 1.25], so that the surface can have a slope at its edges.
    """
    return np.cos(np.pi * np.outer((positions + 0.25) / 1.5, np.arange(BASIS_SIZE)))


@lru_cache(maxsize=64)
def _get_axis_bases(positions: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the basis at the block `positions` of one axis, and its lagged differences."""
    values = evaluate_cosine_basis(np.array(positions))
    return values, values[DIFFERENCE_LAG:] - values[:-DIFFERENCE_LAG]


def find_shortest_interval(sorted_rows: Array, fraction: float) -> tuple[Array, Array]:
    """Return the center and width of the shortest interval that holds `fraction` of each row."""
    count = max(int(fraction * sorted_rows.shape[1]), 1)
    widths = sorted_rows[:, count:] - sorted_rows[:, :-count]
    index = np.arange(len(sorted_rows)), widths.argmin(axis=1)
    return sorted_rows[index] + widths[index] / 2, widths[index]


@jit_kernel
def _compute_difference_errors(
    layers: Array, variances: Array, surface: Array, y_lag: int, x_lag: int
) -> tuple[Array, Array]:
    """Return the differences of the residuals at the given lags, and their variances."""
    height, width = surface.shape[0] - y_lag, surface.shape[1] - x_lag
    errors, sums = np.empty((len(layers), height, width)), np.empty((height, width))
    for y in range(height):
        for x in range(width):
            sums[y, x] = variances[y + y_lag, x + x_lag] + variances[y, x]
            fitted = surface[y + y_lag, x + x_lag] - surface[y, x]
            for index, layer in enumerate(layers):
                errors[index, y, x] = layer[y + y_lag, x + x_lag] - layer[y, x] - fitted
    return errors, sums


@jit_kernel
def _sum_layer_weights(
    errors: Array, variances: Array, fitted: Array, scales: Array, factors: Array, exponent: int
) -> tuple[Array, Array]:
    """Return the means over the layers of each block's robust weight and its weighted target."""
    weights, targets = np.zeros(fitted.shape), np.zeros(fitted.shape)
    for index, layer in enumerate(errors):
        floor, factor = scales[index] ** 2, factors[index] / len(errors)
        for y in range(layer.shape[0]):
            for x in range(layer.shape[1]):
                variance = floor + variances[y, x] + layer[y, x] ** 2
                weight = factor / (variance if exponent == 1 else variance * variance)
                weights[y, x] += weight
                targets[y, x] += weight * (layer[y, x] + fitted[y, x])
    return weights, targets


@jit_kernel
def _add_normal_equations(
    weights: Array, targets: Array, y_basis: Array, x_basis: Array, system: Array
) -> None:
    """Add to the upper triangle of `system`. The separable basis keeps this cheap."""
    size = BASIS_SIZE
    x_products, products = np.empty((len(x_basis), size * size)), np.empty(size * size)
    for x in range(len(x_basis)):
        for index in range(size * size):
            x_products[x, index] = x_basis[x, index // size] * x_basis[x, index % size]
    blocks, projections = np.zeros((size, size, size * size)), np.empty(size)
    for y in range(len(y_basis)):
        products[:], projections[:] = 0, 0
        for x in range(len(x_basis)):
            weight, target = weights[y, x], targets[y, x]
            for index in range(size * size):
                products[index] += weight * x_products[x, index]
            for index in range(size):
                projections[index] += target * x_basis[x, index]
        for i in range(size):
            for index in range(size):
                system[-1, i * size + index] += y_basis[y, i] * projections[index]
            for j in range(i, size):
                block, product = blocks[i, j], y_basis[y, i] * y_basis[y, j]
                for index in range(size * size):
                    block[index] += product * products[index]
    for row in range(size * size):
        for column in range(row, size * size):
            system[row, column] += blocks[
                row // size, column // size, row % size * size + column % size
            ]


@partial(jit_kernel, fastmath={"reassoc"})
def _solve_cholesky(system: Array) -> Array:
    """Solve from the upper triangle of `system`. NumPy has no solver that exploits symmetry."""
    count = system.shape[1]
    lower = np.empty(system.shape)  # Its last row becomes the result of forward substitution.
    for column in range(count):
        pivot_row, scale = lower[column], 1.0
        for row in range(column, count + 1):
            own, total = lower[row], system[column, row] if row < count else system[row, column]
            for index in range(column):
                total -= own[index] * pivot_row[index]
            if row == column:
                scale = 1 / np.sqrt(total)
            own[column] = total * scale
    solution = lower[count].copy()
    for row in range(count - 1, -1, -1):
        value = solution[row] = solution[row] / lower[row, row]
        for index in range(row):
            solution[index] -= value * lower[row, index]
    return solution
