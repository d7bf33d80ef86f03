"""The dark level of a batch, like the dark field of BaSiC (Peng et al. 2017).

Illumination scales how much independent images differ at a position, and a camera offset does not.
So where that spread falls faster than the background does, the rest of the background is offset.
"""

from typing import NamedTuple

import numpy as np

from .._image.dtypes import Array
from . import parameters
from .noise import estimate_noise_sigma
from .parameters import evaluate_ramp

_REGION_COUNT = 8  # Along each axis.
_PRIOR_SAMPLE_COUNT = 256


class BatchEvidence(NamedTuple):
    """What a batch shows of its illumination, in the units of its pixel values."""

    dark_level: float
    reliability: float  # From 0, for noise or frames of one scene, to 1.
    confirmation: float  # From 0 to 1: how clearly the objects dim with the background.


def estimate_batch_evidence(
    grids: Array, background: Array, default: float, max_dark_level: float
) -> BatchEvidence:
    """Estimate the dark level, which is `default` unless the batch contradicts that.

    `grids` has shape (images, rows, columns), and `background` is their smooth common background,
    at any resolution.
    """
    rows, columns = (
        np.arange(length // _REGION_COUNT * _REGION_COUNT) * size // length
        for length, size in zip(grids.shape[1:], background.shape, strict=True)
    )
    background = background[np.ix_(rows, columns)].astype(np.float32)
    residuals = grids[:, : len(rows), : len(columns)] - background
    deviations = _split_regions(np.abs(residuals))
    counts = np.isfinite(deviations).sum(axis=1)
    regions = np.flatnonzero(counts > deviations.shape[1] // 2)
    levels = _split_regions(background[None]).mean(axis=1)[regions].astype(float)
    if len(regions) < _REGION_COUNT**2 // 4 or not np.ptp(levels) > 0:
        return BatchEvidence(default, 0.0, 0.0)
    image_spreads = _measure_spreads(deviations[regions], counts[regions], len(grids))
    mean_level, mean_spread = float(levels.mean()), max(float(image_spreads.mean()), 1e-12)
    # The slope is the mean level over its part above the dark level.
    slope, error = _fit_slope(levels / mean_level - 1, image_spreads / mean_spread - 1)
    sigma = estimate_noise_sigma(list(residuals[:, ::4]), 0)
    reliability = evaluate_ramp(mean_spread / max(sigma, 1e-9), parameters.BATCH_OBJECT_RAMP)
    reliability *= 1 - evaluate_ramp(_correlate_images(residuals), parameters.SAME_SCENE_RAMP)
    default_slope, max_slope = (
        mean_level / max(mean_level - level, 1e-3 * mean_level)
        for level in (default, max_dark_level)
    )
    posterior_slope = _compute_posterior_slope(slope, error, len(grids), default_slope, max_slope)
    confirmation = evaluate_ramp(slope / error, parameters.CONFIRMATION_RAMP)
    return BatchEvidence(mean_level * (1 - 1 / posterior_slope), reliability, confirmation)


def _measure_spreads(deviations: Array, counts: Array, image_count: int) -> Array:
    """Return (regions, images), whose row means are the means of the largest `deviations`."""
    ranks = ((1 - parameters.BATCH_OBJECT_FRACTION) * counts).astype(np.intp)
    # The result is stationary in the threshold, so a subsample suffices for that.
    subsample = np.sort(deviations[:, ::5])
    indices = np.isfinite(subsample).sum(axis=1) * ranks // counts
    thresholds = np.take_along_axis(subsample, indices[:, None], axis=1)
    excess = np.fmax(deviations - thresholds, 0).reshape(len(counts), image_count, -1).sum(axis=2)
    return thresholds + excess * (image_count / (counts - ranks))[:, None]


def _fit_slope(xs: Array, ys: Array) -> tuple[float, float]:
    """Return the slope of `ys` (regions, images) on `xs` (regions), and its standard error."""
    slopes = xs @ ys / (xs @ xs)
    region_variance = np.var(ys.mean(axis=1) - slopes.mean() * xs) / (xs @ xs)
    # Large objects correlate neighboring regions, which only the spread between images reveals.
    image_variance = np.var(slopes, ddof=1) / len(slopes)
    return float(slopes.mean()), float(np.sqrt(max(region_variance, image_variance))) + 1e-9


def _compute_posterior_slope(
    slope: float, error: float, image_count: int, default: float, maximum: float
) -> float:
    """Return the posterior mean of a `slope` that was measured with a standard `error`.

    The prior is a point mass at `default`, a log-uniform range up to `maximum` for a camera offset,
    and a uniform range down to 0 for shading that is partly additive.
    """
    quantiles = np.linspace(0, 1, _PRIOR_SAMPLE_COUNT + 1)[1:]
    candidates = default * np.array(
        [np.ones_like(quantiles), max(maximum / default, 1) ** quantiles, quantiles]
    )
    squared_scores = np.square((candidates - slope) / error)
    # Student's t likelihood, because `error` is itself an estimate from the images.
    log_likelihoods = -image_count / 2 * np.log1p(squared_scores / (image_count - 1))
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    weights *= np.array([1, *parameters.DARK_LEVEL_ODDS])[:, None]
    return float(np.average(candidates, weights=weights))


def _split_regions(planes: Array) -> Array:
    """Return the values of all `planes` in each region, with shape (regions, values)."""
    count, height, width = planes.shape
    shape = count, _REGION_COUNT, height // _REGION_COUNT, _REGION_COUNT, width // _REGION_COUNT
    return planes.reshape(shape).transpose(1, 3, 0, 2, 4).reshape(_REGION_COUNT**2, -1)


def _correlate_images(residuals: Array) -> float:
    """Return the correlation of successive images, which is high if they show one scene."""
    values = np.nan_to_num(residuals[:, ::2, ::2]).reshape(len(residuals), -1)
    values -= values.mean(axis=1, keepdims=True)
    return float(np.vdot(values[1:], values[:-1]) / (np.vdot(values[1:], values[1:]) + 1e-12))
