"""Per-plane normalization (`even_series`): a gain and an offset for each plane of a series."""

import numpy as np

from .._image.dtypes import Array
from . import parameters
from .outliers import OutlierBounds
from .sampling import sort_valid_values
from .sampling_grid import gather_intensity, get_grid_indices

CELL_SIDE = 4  # Statistics use the means of 4 x 4 pixel cells, which suppresses noise.
MAX_CELLS_PER_AXIS = 64
NOISE_CONTRAST = 4.84  # The contrast of Gaussian noise, in standard deviations.
SIGMA_PER_MEAN_DEVIATION = 1.25  # About sqrt(pi / 2), for Gaussian noise.


def measure_plane(
    pixels: Array, mask: Array | None, bounds: OutlierBounds, signal_range: tuple[float, float]
) -> tuple[float, float, float]:
    """Return a plane's (level, contrast, contrast expected from noise alone).

    The level is the interquartile mean of the cell means, or NaN with fewer than 4 valid cells.
    `bounds` and `signal_range` describe the whole series.
    """
    cell_shape = [min(CELL_SIDE, length) for length in pixels.shape[:2]]
    rows, columns = (
        (
            get_grid_indices(length // side, MAX_CELLS_PER_AXIS)[:, None] * side + np.arange(side)
        ).ravel()
        for length, side in zip(pixels.shape, cell_shape, strict=False)
    )
    values = bounds.mask_outliers(gather_intensity(pixels, mask, rows, columns)).astype(float)
    cells = values.reshape(
        -1, cell_shape[0], len(columns) // cell_shape[1], cell_shape[1]
    ).swapaxes(1, 2)
    # `bounds` comes from a few planes. A fill value in another plane shows as constant cells
    # outside `signal_range`.
    constant_values = cells[..., 0, 0][np.ptp(cells, axis=(2, 3)) == 0]
    tolerance = (
        parameters.PLANE_FILL_DISTANCE * (signal_range[1] - signal_range[0]) + 2 * bounds.step
    )
    fill_values = np.unique(
        constant_values[
            (constant_values < signal_range[0] - tolerance)
            | (constant_values > signal_range[1] + tolerance)
        ]
    )
    cells = (
        np.where(np.isin(cells, fill_values), np.nan, cells) if 0 < len(fill_values) < 4 else cells
    )
    is_finite = np.isfinite(cells)
    counts = is_finite.sum(axis=(2, 3))
    with np.errstate(invalid="ignore"):
        means = np.where(is_finite, cells, 0).sum(axis=(2, 3)) / np.where(
            counts > cells[0, 0].size / 2, counts, np.nan
        )
    sorted_means = sort_valid_values(means)
    if len(sorted_means) < 4:
        return np.nan, 0.0, 0.0
    tail_count, quartile_count = (
        max(int(parameters.PLANE_TAIL_FRACTION * len(sorted_means)), 1),
        len(sorted_means) // 4,
    )
    contrast = sorted_means[-tail_count:].mean() - sorted_means[:tail_count].mean()
    # A cell's checkerboard response is almost pure noise, with the variance of the cell's mean.
    signs = (-1) ** np.add.outer(np.arange(cell_shape[0]), np.arange(cell_shape[1]))
    responses = sort_valid_values(np.abs((cells * (signs - signs.mean())).mean(axis=(2, 3))))
    noise_sigma = SIGMA_PER_MEAN_DEVIATION * responses.mean() if len(responses) else 0.0
    return (
        float(sorted_means[quartile_count:-quartile_count].mean()),
        float(contrast),
        float(NOISE_CONTRAST * noise_sigma),
    )


def pool_measurements(measurements: Array, axes: tuple[int, ...]) -> Array:
    """Average results of `measure_plane` along `axes`, whose planes then share a gain."""
    is_valid = np.isfinite(measurements[..., :1])
    totals = np.where(is_valid, measurements, 0).sum(axis=axes, keepdims=True)
    return totals / np.maximum(is_valid.sum(axis=axes, keepdims=True), 1)


def compute_gains_and_offsets(measurements: Array) -> Array:
    """Map (planes, 3) results of `measure_plane` to (planes, 2) rows of gain and offset.

    ``gain * plane + offset`` has the level and the signal contrast of the reference plane.
    """
    levels, contrasts, noise_contrasts = measurements.T
    signals = np.sqrt(np.maximum(contrasts**2 - noise_contrasts**2, 0))
    weights = np.interp(
        contrasts / np.maximum(noise_contrasts, 1e-300), parameters.CONTRAST_TO_NOISE_RAMP, (0, 1)
    )
    if not (weights * signals).any():
        return np.tile([1.0, 0.0], (len(measurements), 1))
    candidates = np.flatnonzero(weights * signals)
    reference = candidates[
        np.argsort(signals[candidates])[
            int((1 - parameters.REFERENCE_PLANE_RANK) * len(candidates))
        ]
    ]
    weights *= np.interp(signals / signals[reference], parameters.RELATIVE_SIGNAL_RAMP, (0, 1))
    gains = signals[reference] / np.maximum(
        signals, parameters.RELATIVE_SIGNAL_RAMP[0] * signals[reference]
    )
    offsets = levels[reference] - gains * np.nan_to_num(levels)
    return np.column_stack([1 + weights * (gains - 1), weights * offsets])
