"""Tracing of a mosaic's sharp seams to a fraction of a pixel, by dynamic programming.

A step that is corrected a few pixels off leaves a line, which is more visible than the step was.
Probes are lines of pixels that cross the seams. Scores and costs are log likelihood ratios.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from .._image.dtypes import Array
from .._utils.jit import jit_kernel

_SEARCH_RADIUS = 0.1  # In tiles.
_MOVE_COST, _JUMP_COST = 5.0, 10.0  # From one probe to the next: by one pixel, and by more.
_OFFSET_COST = 0.3  # Per probe at the search radius, which keeps a faint seam near its line.
_STEP_TOLERANCE = 0.2  # Relative. The step varies along a seam.


class TracedSeams(NamedTuple):
    paths: Array
    step: float  # In log intensity.
    sharpness: float  # The mean score of a seam at a probe.


def trace_seams(
    values: Array, dark_level: float, lines: Array, profile: Array
) -> TracedSeams | None:
    """Return None if the seams are blended or too faint.

    `values` has shape (probes, pixels). `lines` and the paths are in pixels, of shape (seams,
    probes). `profile` is the expected log shading from one seam to the next.
    """
    period, step = float(np.diff(lines, axis=0).mean()), float(profile[0] - profile[-1])
    radius = int(_SEARCH_RADIUS * period) + 2
    offset_costs = _OFFSET_COST * np.square(np.linspace(-1, 1, 2 * radius + 1, dtype=float32))
    slope_after, slope_before = np.diff(profile)[[0, -1]] * (len(profile) - 1) / period
    probes = np.arange(len(values))
    paths, total_score, step_sum, weight_sum = [], 0.0, 0.0, 0.0
    for line in lines:
        starts = np.rint(line).astype(np.intp) - radius
        ratios = _gather_ratios(values, dark_level, starts - 2, 2 * radius + 5)
        differences = np.log(ratios, out=ratios)
        variances = _estimate_variances(differences) + (_STEP_TOLERANCE * step) ** 2
        inner = differences[:, 2:-2]
        # The specimen's differences have heavy tails, as in a Cauchy distribution.
        scores = np.log((variances + np.square(inner)) / (variances + np.square(inner - step)))
        scores[np.isnan(scores)] = 0
        path, score = _find_best_path(scores - offset_costs, starts)
        total_score += score

        # In a downscaled mosaic, the differences next to a seam hold a part of its step.
        before, center, after = (differences[probes, path + offset] for offset in (1, 2, 3))
        steps = before + center + after - 1.5 * (slope_before + slope_after)
        weights = np.nan_to_num(1 / (variances[probes, path] + np.square(steps - step)))
        shifts = np.nan_to_num(after - slope_after - before + slope_before) / step
        paths.append(_refine_runs(starts + path, shifts, weights * step**2))
        step_sum, weight_sum = step_sum + np.nansum(weights * steps), weight_sum + weights.sum()
    if total_score <= 0 or weight_sum == 0:
        return None
    sharpness = total_score * period / values.size
    return TracedSeams(np.array(paths), float(step_sum / weight_sum), sharpness)


@jit_kernel
def _gather_ratios(values: Array, dark_level: float, starts: Array, count: int) -> Array:
    """Return the ratio of `count` pixels from each start to their predecessors; NaN if invalid."""
    ratios = np.full((len(values), count), np.nan, float32)
    for probe, start in enumerate(starts):
        for index in range(max(start, 1), min(start + count, values.shape[1])):
            near, far = values[probe, index - 1] - dark_level, values[probe, index] - dark_level
            if near > 0 and far > 0:
                ratios[probe, index - start] = min(max(far / near, 1e-3), 1e3)
    return ratios


def _estimate_variances(differences: Array) -> Array:
    """Return the specimen's variance at all but two `differences` at either end of each probe.

    The optics widen the specimen's edges, so those raise the variance at their own position.
    """
    magnitudes = np.fmax(np.abs(differences), 0)  # 0 for NaN, as beyond the border.
    flanks = np.square(magnitudes[:, :-4]) + np.square(magnitudes[:, 4:])
    return np.square(magnitudes.mean(axis=1, keepdims=True)) + flanks / 2


@jit_kernel
def _find_best_path(scores: Array, starts: Array) -> tuple[Array, float]:
    """Return the best index into each row of `scores`, which begins at the pixel in `starts`."""
    probe_count, width = scores.shape
    totals, previous = np.zeros(width), np.empty(width)
    sources, best = np.empty(scores.shape, np.int32), 0
    for probe in range(probe_count):
        totals, previous = previous, totals
        shift, jump_total = starts[probe] - starts[max(probe - 1, 0)], previous[best] - _JUMP_COST
        jump_source, best = best, 0
        for index in range(width):
            total, source = jump_total, jump_source
            for move in range(-1, 2):
                neighbor = index + shift + move
                if 0 <= neighbor < width and previous[neighbor] - _MOVE_COST * abs(move) > total:
                    total, source = previous[neighbor] - _MOVE_COST * abs(move), neighbor
            totals[index], sources[probe, index] = total + scores[probe, index], source
            best = index if totals[index] > totals[best] else best
    path = np.full(probe_count, best)
    for probe in range(probe_count - 1, 0, -1):
        path[probe - 1] = sources[probe, path[probe]]
    return path, totals[best]


def _refine_runs(positions: Array, shifts: Array, precisions: Array) -> Array:
    """Move each run of equal `positions` by its mean shift, shrunk by its standard error."""
    runs = np.cumsum(np.diff(positions, prepend=positions[0]) != 0)
    totals = np.bincount(runs, precisions) + 1e-9
    means = np.bincount(runs, precisions * shifts) / totals
    means *= np.maximum(1 - 1 / (totals * np.square(means) + 1e-9), 0)
    return positions + means.clip(-1, 1).round(1)[runs]
