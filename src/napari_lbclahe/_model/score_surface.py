"""Selection of one clip limit and one tile count (NT) from a surface of predicted scores."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._settings.clip_limits import clip_limit_to_slope, slope_to_clip_limit
from .._utils.jit import jit_kernel

_UPSAMPLED_SHAPE = (96, 24)
_LOG_NT_STEP = math.log(3) / 3  # NT 3, 4.33, 6.24, 9, 12.98.


@dataclass(frozen=True, eq=False)
class ClahePrediction:
    """A model's recommended CLAHE parameters, and the data behind them.

    `surface` is the predicted score gain over the window alone for each of `clip_limits` x `nts`,
    or None for a model that predicts the parameters directly. `features` holds the paper's 28
    features.
    """

    clip_limit: float
    nt: float
    features: NDArray[np.float64]
    surface: NDArray[np.float64] | None
    clip_limits: tuple[float, ...]
    nts: tuple[float, ...]
    hold_noise: bool = False
    hold_fraction: float = 1.0


def find_surface_peak(
    surface: NDArray[np.float64],
    clip_limits: tuple[float, ...],
    nts: tuple[float, ...],
    softness: float,
    min_gain: float = 0.0,
    snap_nt: bool = False,
) -> tuple[float, float]:
    """Return the (clip limit, NT) at the peak of a surface of score gains.

    With `softness` 0 this is the best grid point. Otherwise it is the centroid of the part of the
    spline-interpolated surface that is within the fraction `softness` of the maximum. Peaks are
    broad, so the argmax is unstable under small changes to the image; the centroid is not.

    Every change in tile count is visible, so NT is rounded to steps that double the tile area, or
    with `snap_nt` to the nearest of `nts`. The clip limit falls to 0 as the maximum falls from
    ``2 * min_gain`` to `min_gain`.
    """
    if softness == 0:
        row, column = np.unravel_index(surface.argmax(), surface.shape)
        return clip_limits[row], nts[column]
    slopes = tuple(map(clip_limit_to_slope, clip_limits))
    log_slopes, slope_matrix = _build_log_spline(slopes, _UPSAMPLED_SHAPE[0])
    log_nts, nt_matrix = _build_log_spline(nts, _UPSAMPLED_SHAPE[1])
    upsampled = slope_matrix.dot(surface).dot(nt_matrix.T)
    max_gain, log_slope, log_nt = _compute_peak_centroid(upsampled, log_slopes, log_nts, softness)
    if max_gain <= max(min_gain, 1e-9):
        return clip_limits[0], nts[0]
    confidence = 1 if max_gain >= 2 * min_gain else max_gain / min_gain - 1
    clip_limit = slope_to_clip_limit(math.exp(confidence * log_slope))
    if snap_nt:
        nt = nts[np.abs(np.log(nts) - log_nt).argmin()]
    else:
        nt = min(
            max(round(math.exp(round(log_nt / _LOG_NT_STEP) * _LOG_NT_STEP), 2), nts[0]), nts[-1]
        )
    return min(max(clip_limit, 0.0), 1.0), nt


@jit_kernel
def _compute_peak_centroid(
    surface: NDArray[np.float64], ys: NDArray[np.float64], xs: NDArray[np.float64], softness: float
) -> tuple[float, float, float]:
    """Return the maximum, and the centroid of the part within the fraction `softness` of it."""
    maximum = -np.inf
    for value in surface.ravel():
        maximum = value if value > maximum else maximum
    total = y_total = x_total = 0.0
    for y in range(len(ys)):
        for x in range(len(xs)):
            weight = surface[y, x] - maximum * (1 - softness)
            if weight > 0:
                total += weight
                y_total, x_total = y_total + weight * ys[y], x_total + weight * xs[x]
    return maximum, y_total / total, x_total / total


@lru_cache(maxsize=32)
def _build_log_spline(
    knots: tuple[float, ...], point_count: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return evenly spaced points along log(knots), and the matrix that interpolates to them.

    The interpolant is the natural cubic spline, written as a line plus a sum of |distance|^3.
    """
    log_knots = np.log(knots)
    log_points = np.linspace(log_knots[0], log_knots[-1], point_count)

    def evaluate_basis(points: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.column_stack(
            [np.abs(points[:, None] - log_knots) ** 3, np.ones_like(points), points]
        )

    system = np.vstack(
        [evaluate_basis(log_knots), np.pad(evaluate_basis(log_knots)[:, -2:].T, ((0, 0), (0, 2)))]
    )
    return log_points, evaluate_basis(log_points) @ np.linalg.pinv(system)[:, : len(log_knots)]
