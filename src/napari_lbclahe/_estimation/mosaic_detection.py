"""Detection of a stitched mosaic, by a matched filter for its seams along each axis.

Vignetting leaves a cusp at each seam, and one-sided illumination leaves a step. Their harmonics
have known relative phases, so the filter adds amplitudes, and not powers.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import float32

from .._image.dtypes import Array
from .._utils.jit import jit_inline, jit_kernel
from . import parameters

MIN_GRID_SIDE = 96
BAND_COUNT = 8  # Bands run across the seams, and each measures the same profile.
_LAG = 2  # In grid lines, for the slopes.
_MIN_LINES_PER_TILE = 8.5
_BINS_PER_CYCLE = 8  # Of the zero-padded spectrum. Bin i stands for i / 8 tiles.
_FIRST_BIN = 22  # 2.75 tiles.
_PEAK_BINS = 7  # The half width of a harmonic's peak.
_NOISE_BINS = 96  # The half width over which the bands' power is averaged.
_MAX_SHEAR = 0.04  # Pixels per pixel, or 2.3 degrees: a camera's rotation against its stage.
_SHEAR_STEP_LINES = 1.7  # From one side of the grid to the other.
_FEW_TILES_ALLOWANCE = 3.0  # Of score.
_HARMONICS = np.arange(1, 7)
# Irregular seams lose their higher harmonics.
_COHERENCES = np.exp(-np.square(_HARMONICS / 4.5) / 2).astype(float32)
_SEAM_ANGLES = 2 * np.pi * np.outer(_HARMONICS, np.arange(24) / 24)
_SEAM_PHASES = np.stack([np.cos(_SEAM_ANGLES), np.sin(_SEAM_ANGLES)], axis=1).astype(float32)


class Seams(NamedTuple):
    """The regular seams across one axis of a grid."""

    tile_count: float
    phase: float  # From the grid's center to a seam, in tiles.
    shear: float  # As in `LightField`, in fractions of the grid.


class TilePeriod(NamedTuple):
    seams: tuple[Seams | None, Seams | None]  # Along Y and X; None if that axis shows none.
    score: float  # In the unit of `MIN_MOSAIC_SCORE`; -inf if only one axis shows seams.


def detect_tile_period(grid: Array, shape: tuple[int, int]) -> TilePeriod | None:
    """Return the period if `grid` repeats along both axes, or strongly along one. It is cheap.

    `shape` is that of the region that `grid` samples.
    """
    if min(grid.shape) < MIN_GRID_SIDE or min(shape) < 3 * parameters.MIN_TILE_SIDE:
        return None
    y_matches = _match_axis(grid, shape[0])
    x_matches = _match_axis(np.ascontiguousarray(grid.T), shape[1])
    if len(y_matches) and len(x_matches) and (period := _pair_matches(y_matches, x_matches, shape)):
        return period
    y_best, x_best = (max(matches.tolist(), default=[0]) for matches in (y_matches, x_matches))
    if max(y_best[0], x_best[0]) < parameters.MIN_SINGLE_AXIS_SCORE:
        return None
    seams = (Seams(*y_best[1:]), None) if y_best > x_best else (None, Seams(*x_best[1:]))
    return TilePeriod(seams, -np.inf)


def _pair_matches(y_matches: Array, x_matches: Array, shape: tuple[int, int]) -> TilePeriod | None:
    (y_scores, y_counts), (x_scores, x_counts) = y_matches.T[:2, :, None], x_matches.T[:2]
    # Stripes along one axis cannot raise a harmonic mean far.
    scores = 2 / (1 / y_scores + 1 / x_scores)
    aspects = shape[0] * x_counts / (shape[1] * y_counts)
    scores[np.maximum(aspects, 1 / aspects) > parameters.MAX_TILE_ASPECT] = 0
    # A few seams cannot score high, so the fit, which takes longer, judges them from less.
    allowance = np.interp((y_counts + x_counts) / 2, (3, 6), (_FEW_TILES_ALLOWANCE, 0))
    scores[scores + allowance < parameters.MIN_MOSAIC_SCORE] = 0
    if not scores.any():
        return None
    y_index, x_index = np.unravel_index(scores.argmax(), scores.shape)
    seams = Seams(*y_matches[y_index, 1:].tolist()), Seams(*x_matches[x_index, 1:].tolist())
    return TilePeriod(seams, float(scores.max()))


def _match_axis(grid: Array, length: int) -> Array:
    """Return a row of a score and `Seams` for each match along axis 0, of `length` pixels."""
    trends, shears, shear_phases = _get_axis_tables(len(grid))
    slopes = _sum_band_slopes(grid, trends)
    # With a `norm`, NumPy stays in single precision.
    spectra = np.fft.rfft(slopes, _BINS_PER_CYCLE * len(grid), norm="forward")
    max_tile_count = min(len(grid) / _MIN_LINES_PER_TILE, length / parameters.MIN_TILE_SIDE)
    stop_bin = int(max_tile_count * _BINS_PER_CYCLE) + 1
    matches = _match_seams(spectra, shears, shear_phases, stop_bin, parameters.MIN_SEAM_SCORE)
    return matches[matches[:, 0] > 0]


@lru_cache(maxsize=16)
def _get_axis_tables(line_count: int) -> tuple[Array, Array, Array]:
    """Return orthonormal polynomials of degrees 0 to 2, the shears, and the phases that undo them.

    The phases have shape (shears, bands, 2, bins), with the real and imaginary parts apart.
    """
    powers = np.vander(np.linspace(-1, 1, line_count - _LAG), 3, increasing=True)
    step_count = round(_MAX_SHEAR * line_count / _SHEAR_STEP_LINES)
    shears = np.arange(-step_count, step_count + 1) * _SHEAR_STEP_LINES / line_count
    frequencies = np.fft.rfftfreq(_BINS_PER_CYCLE * line_count, 1 / line_count)
    band_centers = (np.arange(BAND_COUNT) + 0.5) / BAND_COUNT - 0.5
    # The offset moves the origin of the phases to the grid's center.
    shifts = (line_count - _LAG - 1) / 2 / line_count - np.outer(shears, band_centers)
    angles = 2 * np.pi * np.multiply.outer(shifts, frequencies)
    phases = np.stack([np.cos(angles), np.sin(angles)], axis=2).astype(float32)
    return np.linalg.qr(powers)[0].T.astype(float32, order="C"), shears, phases


@jit_kernel
def _sum_band_slopes(grid: Array, trends: Array) -> Array:
    """Return each band's sum of slopes along axis 0, without `trends`, of shape (bands, lines).

    Each slope is divided by the energy around it, which discounts texture and objects' edges.
    """
    line_count, width = len(grid) - _LAG, grid.shape[1]
    inverse_scale = grid.dtype.type(1) / _estimate_slope_scale(grid)
    slopes = np.empty((line_count + 4, width), float32)
    for y in range(line_count):
        near, far, row = grid[y], grid[y + _LAG], slopes[y + 2]
        for x in range(width):
            slope = float32((far[x] - near[x]) * inverse_scale)
            row[x] = slope if abs(slope) < float32(1e9) else float32(0)
    for x in range(width):
        slopes[0, x], slopes[1, x] = slopes[3, x], slopes[2, x]
        slopes[-1, x], slopes[-2, x] = slopes[-4, x], slopes[-3, x]
    sums, weighted = np.empty((BAND_COUNT, line_count), float32), np.empty(width, np.int32)
    for y in range(line_count):
        for x in range(width):
            energy = float32(5)
            for offset in range(5):
                energy += slopes[y + offset, x] * slopes[y + offset, x]
            # Integer sums vectorize.
            weighted[x] = np.int32(float32(2**14) * slopes[y + 2, x] / energy)
        for band in range(BAND_COUNT):
            total = 0
            for x in range(band * width // BAND_COUNT, (band + 1) * width // BAND_COUNT):
                total += weighted[np.uint64(x)]
            sums[band, y] = total / 2**10
    for profile in sums:
        for trend in trends:
            amplitude = float32(0)
            for y in range(line_count):
                amplitude += profile[y] * trend[y]
            for y in range(line_count):
                profile[y] -= amplitude * trend[y]
    return sums


@jit_inline
def _estimate_slope_scale(grid: Array) -> float:
    """Return the first quintile of the nonzero slopes, from a subsample."""
    magnitudes, count = np.empty(grid.size // 25 + sum(grid.shape), grid.dtype), 0
    for y in range(0, len(grid) - _LAG, len(grid) // 16):
        for x in range(y % 5, grid.shape[1], grid.shape[1] // 16):
            magnitudes[count] = abs(grid[y + _LAG, x] - grid[y, x])
            count += magnitudes[count] > 0
    return np.sort(magnitudes[:count])[count // 5] if count else grid.dtype.type(1)


@jit_kernel
def _match_seams(
    spectra: Array, shears: Array, shear_phases: Array, stop_bin: int, min_score: float
) -> Array:
    """Return a row of a score and `Seams` for each bin from `_FIRST_BIN`; 0 below `min_score`.

    The score is the filter's best output power over the noise.
    """
    bin_count, count = spectra.shape[1], stop_bin - _FIRST_BIN
    bands, scale = np.empty((BAND_COUNT, 2, bin_count), float32), float32(2 * bin_count - 2)
    cumulative = np.zeros(bin_count + 1)
    for index in range(bin_count):
        power = float32(0)
        for band in range(BAND_COUNT):
            real, imaginary = scale * spectra[band, index].real, scale * spectra[band, index].imag
            bands[band, 0, index], bands[band, 1, index] = real, imaginary
            power += real * real + imaginary * imaginary
        cumulative[index + 1] = cumulative[index] + power
    band_noise = np.empty(bin_count, float32)  # What the sum of independent bands would have.
    for index in range(bin_count):
        start, stop = max(index - _NOISE_BINS, 0), min(index + _NOISE_BINS + 1, bin_count)
        band_noise[index] = (cumulative[stop] - cumulative[start]) / (stop - start)

    matches, total = np.zeros((count, 4)), np.empty((2, bin_count), float32)
    powers = np.empty(bin_count, float32)
    weights, bounds = np.zeros((len(_HARMONICS), count), float32), np.empty(count, float32)
    for shear_index, phases in enumerate(shear_phases):
        total[:] = 0
        for band in range(BAND_COUNT):
            for index in range(bin_count):
                real, imaginary = bands[band, 0, index], bands[band, 1, index]
                cosine, sine = phases[band, 0, index], phases[band, 1, index]
                total[0, index] += real * cosine - imaginary * sine
                total[1, index] += real * sine + imaginary * cosine
        for index in range(bin_count):
            powers[index] = total[0, index] ** 2 + total[1, index] ** 2
        _weigh_harmonics(powers, band_noise, weights, bounds)
        for index in range(count):
            best, spacing = max(min_score, matches[index, 0]), _FIRST_BIN + index
            if bounds[index] > best:
                score, phase = _match_harmonics(total, spacing, weights[:, index])
                if score > best:
                    matches[index] = score, spacing / _BINS_PER_CYCLE, phase, shears[shear_index]
    return matches


@jit_inline
def _weigh_harmonics(powers: Array, band_noise: Array, weights: Array, bounds: Array) -> None:
    """Write each tile count's inverse noise at its harmonics, and an upper bound of its score.

    The noise includes the power between the harmonics, which a single long edge raises too.
    """
    cumulative, total, last_bin = np.empty(len(powers)), 0.0, len(powers) - 1
    for index, power in enumerate(powers):
        cumulative[index] = total = total + power
    bounds[:] = 0
    for order in range(1, len(_HARMONICS) + 1):
        for index in range(min(len(bounds), (last_bin - 2 * _PEAK_BINS) // order - _FIRST_BIN)):
            spacing = _FIRST_BIN + index
            peak, reach = order * spacing, spacing - _PEAK_BINS - 1
            start, stop = np.uint64(peak - reach - 1), np.uint64(min(peak + reach, last_bin))
            between = cumulative[stop] - cumulative[start]
            between -= cumulative[np.uint64(peak + _PEAK_BINS - 1)]
            between += cumulative[np.uint64(peak - _PEAK_BINS)]
            between = float32(between) / float32(np.int64(stop - start) - 2 * _PEAK_BINS + 1)
            noise = float32(0.6) * between + float32(0.4) * band_noise[np.uint64(peak)]
            weights[order - 1, index] = float32(1) / (noise + float32(1))
            bounds[index] += powers[np.uint64(peak)] * weights[order - 1, index]


@jit_inline
def _match_harmonics(spectrum: Array, spacing: int, weights: Array) -> tuple[float, float]:
    """Return the greatest power of a cusp plus that of a step, and its `Seams.phase`."""
    cusps, steps = np.zeros((2, _SEAM_PHASES.shape[2]), float32)
    cusp_variance = step_variance = 0.0
    for order in range(1, len(weights) + 1):
        if weights[order - 1] == 0:  # It lies beyond the spectrum.
            break
        coherence = _COHERENCES[order - 1]
        weight = coherence * weights[order - 1]
        real, imaginary = (
            weight * spectrum[0, order * spacing],
            weight * spectrum[1, order * spacing],
        )
        cusp_variance += weight * coherence / order**2
        step_variance += weight * coherence
        for phase in range(len(steps)):
            cosine, sine = _SEAM_PHASES[order - 1, 0, phase], _SEAM_PHASES[order - 1, 1, phase]
            cusps[phase] += (real * sine + imaginary * cosine) / float32(order)
            steps[phase] += real * cosine - imaginary * sine
    best = 0.0, 0.0
    for phase in range(len(steps)):
        cusp = min(cusps[phase], 0)  # A tile is brighter at its center.
        score = cusp**2 / cusp_variance + steps[phase] ** 2 / step_variance
        if score > best[0]:
            best = score, phase / len(steps)
    return best
