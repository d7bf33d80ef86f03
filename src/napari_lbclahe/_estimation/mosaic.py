"""Estimation of the shading that repeats with each tile of a stitched mosaic.

The model is a row profile plus a column profile in log intensity, each sheared. All tiles share
one shape, so that the specimen's own edges stay, but each seam has its own position.
"""

from typing import NamedTuple

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import LightField
from . import parameters
from .mosaic_detection import Seams, TilePeriod
from .mosaic_field import MIN_TRACED_STEP, build_tile_field
from .mosaic_profile import ProfileFit
from .sampling import PixelSample, PlaneSample

# Per axis of a tile. Few bins are more sensitive, but a cubic fits any 4, as of a bar pattern.
_PHASE_BIN_COUNTS = 4, 6
_NO_SEAMS = Seams(3, 0, 0)  # These only divide an axis without a pattern into bands.


class MosaicShading(NamedTuple):
    """The tile pattern of a mosaic."""

    field: LightField
    residual: float  # The estimated fraction of the pattern that the profiles do not remove.


def estimate_mosaic_shading(
    log_grid: PixelSample, sample: PlaneSample, dark_level: float, period: TilePeriod
) -> MosaicShading | None:
    """Fit the tile pattern; return None if what repeats is the specimen, such as a well plate.

    `log_grid` is the log intensity above `dark_level`, on ``sample.mosaic_grid``.
    """
    values, full_shape = log_grid.values, sample.full_shape
    y, x = (log_grid.rows + 0.5) / full_shape[0], (log_grid.columns + 0.5) / full_shape[1]
    # A profile cannot be interpolated across the unread spans of a huge plane.
    has_gaps = any(np.diff(positions).max() > 4 * np.diff(positions).mean() for positions in (y, x))
    if has_gaps or np.isnan(values).mean() > 0.5:
        return None

    is_certain = period.score >= parameters.MIN_CERTAIN_MOSAIC_SCORE
    if not is_certain and _correlate_specimen(values) > parameters.MAX_MOSAIC_SELF_CORRELATION:
        return None

    y_seams, x_seams = period.seams
    fits = ProfileFit(y, x, y_seams or _NO_SEAMS), ProfileFit(x, y, x_seams or _NO_SEAMS)
    rows, columns = fits
    for remaining_steps in 2, 1, 0:
        if y_seams:
            rows.refine_fit(values - columns.evaluate_grid().T)
        if x_seams:
            columns.refine_fit(np.ascontiguousarray((values - rows.evaluate_grid()).T))
        removed_power = rows.power + columns.power + 1e-12
        disagreement = (rows.error_power + columns.error_power + 1e-12) / removed_power
        # A few tiles cannot score high, but bands that agree on the tile's shape make up for it.
        # Each step can reduce their disagreement by about an e-fold.
        agreement = remaining_steps - np.log(disagreement + 1e-6)
        evidence = period.score + parameters.MOSAIC_AGREEMENT_SCORE * agreement
        # Strong stripes raise the score of the other axis too, but leave nothing to fit there.
        balance = min(rows.power, columns.power) / removed_power
        needs_sharp_seams = (
            evidence < parameters.MIN_MOSAIC_EVIDENCE or balance < parameters.MIN_TILE_AXIS_FRACTION
        )
        if needs_sharp_seams and max(abs(rows.step), abs(columns.step)) <= MIN_TRACED_STEP:
            return None
        # Shading varies within a tile. Bars, a gel's lanes and step wedges are flat there.
        if any(
            fit.power > removed_power / 4
            and fit.regress_tile_slopes(lines) < parameters.MIN_TILE_SLOPE_FRACTION
            for fit, lines in ((rows, values), (columns, values.T))
        ):
            return None

    corrected = values - rows.evaluate_grid() - columns.evaluate_grid().T
    phases = rows.compute_grid_phases(), columns.compute_grid_phases().T
    for bin_count in _PHASE_BIN_COUNTS:
        power, total_power = _measure_repetition(corrected, phases, bin_count)
        if power > parameters.MAX_REMAINING_TILE_POWER * removed_power and (
            power > parameters.MAX_REPEATING_TILE_FRACTION * total_power or not is_certain
        ):
            return None
    field, sharpness = build_tile_field(fits, sample, dark_level)
    if needs_sharp_seams and max(sharpness) < parameters.MIN_SEAM_SHARPNESS:
        return None
    # Bright objects would hide what remains in the background.
    background = corrected.clip(*np.nanpercentile(corrected, [10, 90]))
    power = _measure_repetition(background, phases, _PHASE_BIN_COUNTS[0])[0]
    # The bands share some errors, so the true error is about 3 times their disagreement.
    residual = np.sqrt(min(3 * disagreement + power / (power + removed_power), 1))
    return MosaicShading(field, float(residual))


def _correlate_specimen(values: Array) -> float:
    """Return the highest correlation of the specimen with a shifted copy, as in a montage."""
    y_step, x_step = (max(length // 64, 1) for length in values.shape)
    blocks = np.nan_to_num(
        values[: len(values) // y_step * y_step, : values.shape[1] // x_step * x_step]
    )
    blocks = blocks.reshape(-1, y_step, blocks.shape[1] // x_step, x_step).sum(axis=(1, 3))
    # A difference along both axes cancels the tile pattern.
    signs = np.sign(blocks[2:, 2:] - blocks[:-2, 2:] - blocks[2:, :-2] + blocks[:-2, :-2])
    correlations = []
    for lines in signs, signs.T:
        length = lines.shape[1]
        spectrum = np.square(np.abs(np.fft.rfft(lines, 2 * length))).sum(axis=0)
        products = np.fft.irfft(spectrum)[:length] / np.arange(length, 0, -1)
        correlations.append(products[5 : 2 * length // 3].max() / (products[0] + 1e-12))
    return float(max(correlations))


def _measure_repetition(
    values: Array, phases: tuple[Array, Array], bin_count: int
) -> tuple[float, float]:
    """Return the variance that all tiles share beyond chance, and the variance within a tile.

    The phases count tiles: their integer parts index a tile.
    """
    y_bins, x_bins = (
        np.floor((axis - np.floor(axis.min())) * bin_count).astype(np.intp) for axis in phases
    )
    row_count, column_count = (bins.max() // bin_count + 1 for bins in (y_bins, x_bins))
    shape = row_count, bin_count, column_count, bin_count
    is_valid = np.isfinite(values)
    cells = (y_bins * column_count * bin_count + x_bins)[is_valid]
    sums, counts = (
        np.bincount(cells, weights, np.prod(shape)).reshape(shape).swapaxes(1, 2)
        for weights in (values[is_valid], None)
    )
    is_whole = (counts > 0).all(axis=(2, 3))
    if is_whole.sum() < 2:
        return 0.0, 0.0
    tiles = sums / counts.clip(1)
    tiles -= tiles.mean(axis=(2, 3), keepdims=True)
    shared = tiles[is_whole].mean(axis=0)
    errors = (tiles - shared) * is_whole[..., None, None]
    # A long edge of the specimen runs through a row or a column of tiles, which then err alike.
    chance = max(
        np.square(errors.sum(axis=axis)).sum() / (1 - 1 / np.maximum(is_whole.any(axis).sum(), 2))
        for axis in ((), 0, 1)
    ) / (shared.size * is_whole.sum() ** 2)
    # Such edges do not affect the part that is no sum of two profiles, so less of it suffices.
    whole = tiles[is_whole]
    interactions = whole - whole.mean(axis=1, keepdims=True) - whole.mean(axis=2, keepdims=True)
    interaction_chance = interactions.var(axis=0, ddof=1).mean() / len(whole)
    power = shared.var() - parameters.CHANCE_POWER_FACTOR * chance
    interaction = interactions.mean(axis=0).var()
    interaction -= 1.5 * parameters.CHANCE_POWER_FACTOR * interaction_chance
    return max(power, interaction, 0), whole.var()
