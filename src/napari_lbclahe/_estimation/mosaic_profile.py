"""The fit of a mosaic's shading along one axis: a tile's shape, its seams and their shear."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal, NamedTuple

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_kernel
from . import parameters
from .mosaic_detection import Seams
from .sampling import sort_valid_values
from .shading_regression import DIFFERENCE_LAGS, compute_difference_weights

_NODE_PHASES = np.linspace(0, 1, 129)  # Of a stored profile.
_BAND_COUNT, _GROUP_COUNT = 16, 4  # Bands run across the seams. Groups of them show the error.
_PHASE_COUNT = 512  # Entries of a tile's lookup table; a power of 2.
_TABLE_PHASES = (np.arange(_PHASE_COUNT) + 0.5) / _PHASE_COUNT
_POSITION_COUNT, _MARGIN = 2**13, 0.25  # Of a lookup table over the plane, and beyond its sides.
_DEGREE = 3  # Of the polynomial within a tile.
_SEAM_WIDTHS = 1, 2, 4  # In grid lines. Blending and staggered tiles widen a seam.
_SEAM_PRIOR_LINES = 4  # The cost of the largest shift, in lines' errors.
_SHIFTS = np.linspace(-1, 1, 25)  # Fractions of the search range.


class _ShapeFit(NamedTuple):
    gain: float  # The decrease of the weighted squared error.
    seam_width: int
    coefficients: Array
    basis: Array
    matrices: Array  # With `vectors`, the normal equations of each group of bands.
    vectors: Array


class ProfileFit:
    """A profile along axis 0 of a grid. `y` and `x` are fractions of the plane's sides."""

    def __init__(self, y: Array, x: Array, seams: Seams) -> None:
        self._y, self._x = y, x - 0.5
        self._line_spacing = np.ptp(y) / (len(y) - 1)
        self._period = len(y) * self._line_spacing / seams.tile_count
        self.shear = float(seams.shear * np.ptp(y) / np.ptp(x))
        center = y.mean() + seams.phase * self._period + self.shear * self._x.mean()
        reach = int(1 / self._period) + 3
        self._regular_seams = center + self._period * np.arange(-reach, reach + 1)
        self._seams = self._regular_seams.copy()
        edges = np.arange(_BAND_COUNT + 1) * len(x) // _BAND_COUNT
        self._band_x = np.add.reduceat(self._x, edges[:-1]) / np.diff(edges)
        self._table, self._seam_width = np.zeros(_PHASE_COUNT), _SEAM_WIDTHS[1]
        self._coefficients = np.zeros(_DEGREE)
        self._means, self._weights = np.zeros((2, _BAND_COUNT, len(DIFFERENCE_LAGS), len(y)))
        self.power = self.error_power = 0.0  # Of the profile, and of the bands' disagreement.

    def compute_grid_phases(self) -> Array:
        """Return each grid point's position, counted in tiles."""
        return self._compute_phases(self._y[:, None] + self.shear * self._x)

    def evaluate_grid(self) -> Array:
        positions = np.linspace(-_MARGIN, 1 + _MARGIN, _POSITION_COUNT)
        profile = _evaluate_table(self._table, self._compute_phases(positions))
        return _shear_profile(profile, self._y, self.shear * self._x)

    @property
    def step(self) -> float:
        """The increase of the log shading across a seam."""
        return float(-2 * self._coefficients[::2].sum())  # Those of the odd polynomials.

    def compute_seam_lines(self, x: Array) -> Array:
        """Return the position at `x` of each seam around the grid's tiles, of shape (seams, x)."""
        margin = abs(self.shear) / 2 + parameters.MAX_SEAM_SHIFT * self._period
        first, last = self._seams.searchsorted([self._y[0] - margin, self._y[-1] + margin])
        return self._seams[first - 1 : last + 1, None] - self.shear * (x - 0.5)

    def compute_sharp_profile(self) -> Array:
        """Return the profile from one seam to the next, for tiles that are not blended."""
        return np.polynomial.legendre.legval(2 * _NODE_PHASES - 1, [0, *self._coefficients])

    def compute_blended_profile(self) -> Array:
        return np.interp(_NODE_PHASES, _TABLE_PHASES, self._table, period=1)

    def refine_fit(self, values: Array) -> None:
        """Take one step of iteratively reweighted least squares on the differences of `values`."""
        self._measure_differences(values)
        if not self.power:
            self._align_seams()
        self._fit_table([self._seam_width])
        self._move_seams()
        self._fit_table(_SEAM_WIDTHS)

    def regress_tile_slopes(self, values: Array) -> float:
        """Return the slopes of `values` in the middle half of the tiles, over the profile's."""
        lag = max(round(self._period / self._line_spacing / 8), 1)
        phases, profile = self.compute_grid_phases()[:, ::2], self.evaluate_grid()[:, ::2]
        differences, slopes = values[lag:, ::2] - values[:-lag, ::2], profile[lag:] - profile[:-lag]
        zones = np.floor(((phases[lag:] + phases[:-lag]) / 2 % 1 - 0.26) / 0.12)
        products, power = np.zeros(2), 1e-30
        for is_inside in (zones == zone for zone in range(4)):
            if count := len(observed := sort_valid_values(differences[is_inside])):
                expected = float(slopes[is_inside].mean())
                # The median ignores objects, but is 0 for a pattern of a few gray levels.
                mean = observed.clip(observed[count // 10], observed[count * 9 // 10]).mean()
                products += expected * np.array([observed[count // 2], mean])
                power += expected**2
        return float(products.max() / power)

    def _measure_differences(self, values: Array) -> None:
        """Set each band's weighted mean difference at each lag and line, and its weight."""
        values = values - self._estimate_trend(values)
        residuals = values - self.evaluate_grid()
        if not self.power:  # Without a model, a seam must not count as an object's edge.
            residuals -= _average_neighbors(np.nan_to_num(residuals), 4, "reflect")
        values[np.isnan(values)] = 0  # These get no weight.
        for index, lag in enumerate(DIFFERENCE_LAGS):
            weights = compute_difference_weights(residuals[lag:] - residuals[:-lag])
            _average_bands(values, lag, weights, self._means[:, index], self._weights[:, index])

    def _estimate_trend(self, values: Array) -> Array:
        """Return a parabola along the lines. It is left to the smooth field, and biases no tile."""
        lag = round(self._period / self._line_spacing)  # The pattern cancels at this lag.
        slopes = (values[lag:, ::8] - values[:-lag, ::8]) / self._period
        halves = map(sort_valid_values, np.array_split(slopes, 2))
        first, second = (half[len(half) // 2] if len(half) else 0 for half in halves)
        y = self._y - self._y.mean()
        curvature = 2 * (second - first) / (len(slopes) * self._line_spacing)
        return np.asarray((first + second) / 2 * y + curvature / 2 * y**2, np.float32)[:, None]

    def _compute_phases(self, positions: Array) -> Array:
        return np.interp(positions, self._seams, np.arange(len(self._seams)))

    def _compute_band_phases(self) -> Array:
        return self._compute_phases(self._y + self.shear * self._band_x[:, None])

    def _align_seams(self) -> None:
        """Move all seams together. Detection discounts a high step, and so misplaces it."""
        phases, shifts = self._compute_band_phases(), _SHIFTS[::2] * 2.5 * parameters.MAX_SEAM_SHIFT
        gains = [self._solve_shape(phases - shift, self._seam_width).gain for shift in shifts]
        self._regular_seams += self._period * shifts[np.argmax(gains)]
        self._seams = self._regular_seams.copy()

    def _solve_shape(self, phases: Array, seam_width: int) -> _ShapeFit:
        basis = _get_basis(round(seam_width * _PHASE_COUNT * self._line_spacing / self._period))
        matrices, vectors = _sum_normal_equations(basis, phases, self._weights, self._means)
        coefficients = np.linalg.solve(matrices.sum(axis=0), vectors.sum(axis=0))
        return _ShapeFit(
            coefficients @ vectors.sum(axis=0), seam_width, coefficients, basis, matrices, vectors
        )

    def _fit_table(self, seam_widths: Sequence[int]) -> None:
        """Fit the tile's shape, at the seam width that fits best, and shrink it if uncertain."""
        phases = self._compute_band_phases()
        fits = (self._solve_shape(phases, width) for width in seam_widths)
        _, self._seam_width, coefficients, basis, matrices, vectors = max(
            fits, key=lambda fit: fit.gain
        )
        errors = (np.linalg.solve(matrices, vectors[..., None])[..., 0] - coefficients) @ basis
        table, shares = coefficients @ basis, np.trace(matrices, axis1=1, axis2=2)
        self.power = float(table.var())
        self.error_power = float(errors.var(axis=1) @ shares / shares.sum())
        noise_power = 2 * self.error_power / (_GROUP_COUNT - 1)
        self._coefficients = coefficients * self.power / (self.power + noise_power + 1e-30)
        self._table = self._coefficients @ basis

    def _move_seams(self) -> None:
        """Search for the position of each seam, and then for their shear."""
        shifts = _SHIFTS * parameters.MAX_SEAM_SHIFT
        errors = self._compute_errors(np.outer(-shifts, np.ones(_BAND_COUNT)))
        nearest = np.rint(self._compute_phases(self._y + self._line_spacing)).astype(np.intp)
        costs = np.array([np.bincount(nearest, row, len(self._seams)) for row in errors])
        candidates = self._seams + self._period * shifts[:, None]
        # A faint seam stays near its regular position.
        deviations = (candidates - self._regular_seams) / (parameters.MAX_SEAM_SHIFT * self._period)
        costs += _SEAM_PRIOR_LINES * np.median(errors[len(shifts) // 2]) * np.square(deviations)
        costs[np.abs(deviations) > 2] = np.inf
        self._seams = candidates[costs.argmin(axis=0), np.arange(len(self._seams))]

        changes = _SHIFTS[::3] * 1.25 * self._line_spacing
        errors = self._compute_errors(np.outer(changes, self._band_x / self._period)).sum(axis=1)
        self.shear += float(changes[errors.argmin()])

    def _compute_errors(self, shifts: Array) -> Array:
        """Return each line's weighted squared error, for each row of the bands' phase `shifts`."""
        phases = self._compute_band_phases()
        return _sum_errors(self._table, phases, shifts, self._weights, self._means)


@lru_cache(maxsize=32)
def _get_basis(seam_width: int) -> Array:
    """Return polynomials over one tile, repeated, and blended over `seam_width` table entries."""
    polynomials = np.polynomial.legendre.legvander(2 * _TABLE_PHASES - 1, _DEGREE).T[1:]
    return _average_neighbors(np.ascontiguousarray(polynomials), seam_width // 2, "wrap")


def _average_neighbors(rows: Array, radius: int, mode: Literal["reflect", "wrap"]) -> Array:
    """Return a moving average along each row. Importing SciPy's would slow the command's start."""
    sums, width = np.pad(rows, ((0, 0), (radius + 1, radius)), mode).cumsum(axis=1), 2 * radius + 1
    return (sums[:, width:] - sums[:, :-width]) / width


@jit_kernel
def _evaluate_table(table: Array, phases: Array) -> Array:
    result = np.empty(phases.size)
    for index, phase in enumerate(phases.ravel()):
        result[index] = table[int(phase * _PHASE_COUNT) & (_PHASE_COUNT - 1)]
    return result.reshape(phases.shape)


@jit_kernel
def _shear_profile(profile: Array, y: Array, offsets: Array) -> Array:
    result, scale = np.empty((len(y), len(offsets)), np.float32), len(profile) / (1 + 2 * _MARGIN)
    for row in range(len(y)):
        for column, offset in enumerate(offsets):
            index = min(max(int((y[row] + offset + _MARGIN) * scale), 0), len(profile) - 1)
            result[row, column] = profile[np.uint64(index)]
    return result


@partial(jit_kernel, fastmath={"reassoc"})
def _average_bands(values: Array, lag: int, weights: Array, means: Array, totals: Array) -> None:
    """Write each band's weighted mean difference at `lag`, and its total weight."""
    width = values.shape[1]
    for y, weight in enumerate(weights):
        near, far = values[y], values[y + lag]
        for band in range(_BAND_COUNT):
            start, stop = band * width // _BAND_COUNT, (band + 1) * width // _BAND_COUNT
            product = total = np.float32(0)
            for x in range(np.uint64(start), np.uint64(stop)):
                product += weight[x] * (far[x] - near[x])
                total += weight[x]
            means[band, y], totals[band, y] = product / (total + 1e-30), total


@partial(jit_kernel, fastmath={"reassoc"})
def _sum_normal_equations(
    basis: Array, phases: Array, weights: Array, means: Array
) -> tuple[Array, Array]:
    """Return each group's matrix and vector, for the `basis` at `phases` of (bands, lines)."""
    matrices, vectors = (
        np.zeros((_GROUP_COUNT, _DEGREE, _DEGREE)),
        np.zeros((_GROUP_COUNT, _DEGREE)),
    )
    terms = [_evaluate_table(table, phases) for table in basis]
    for band in range(_BAND_COUNT):
        group = band * _GROUP_COUNT // _BAND_COUNT
        for index, lag in enumerate(DIFFERENCE_LAGS):
            weight, mean = weights[band, index], means[band, index]
            for i in range(_DEGREE):
                first, first_ahead = terms[i][band], terms[i][band, lag:]
                for j in range(i + 1):
                    second, second_ahead = terms[j][band], terms[j][band, lag:]
                    product, projection = 1e-12 * (i == j), 0.0
                    for y in range(len(first_ahead)):
                        weighted = weight[y] * (first_ahead[y] - first[y])
                        product += weighted * (second_ahead[y] - second[y])
                        projection += weighted * mean[y]
                    matrices[group, j, i] = matrices[group, i, j] = matrices[group, i, j] + product
                    vectors[group, i] += projection * (i == j)
    return matrices, vectors


@jit_kernel
def _sum_errors(table: Array, phases: Array, shifts: Array, weights: Array, means: Array) -> Array:
    errors = np.zeros((len(shifts), phases.shape[1]))
    for shift_index, total in enumerate(errors):
        for band in range(_BAND_COUNT):
            profile = _evaluate_table(table, phases[band] + shifts[shift_index, band])
            for index, lag in enumerate(DIFFERENCE_LAGS):
                ahead, weight, mean = profile[lag:], weights[band, index], means[band, index]
                for y in range(len(ahead)):
                    total[y] += weight[y] * (ahead[y] - profile[y] - mean[y]) ** 2
    return errors
