"""The automatic tone curve: linear over nearly all pixels, with a bounded share for each tail."""

import math
from typing import NamedTuple

from .._image.dtypes import Array
from . import parameters

type Knots = list[tuple[float, float]]  # (value, level) pairs.


class Tail(NamedTuple):
    """The values beyond one end of the linear range, as distances from that end."""

    length: float  # To the signal extreme.
    unsampled: float  # From 0 to 1: how likely it is that planes which were not read go further.


def estimate_linear_range(sorted_values: Array) -> tuple[float, float]:
    """Return the (low, high) that hold all but the outermost pixels."""
    count = len(sorted_values)
    start, stop = (int(fraction * count) for fraction in parameters.LINEAR_RANGE_BAND)
    stop += 1
    low, high = sorted_values[start:stop], sorted_values[count - stop : count - start]
    return float(low.sum(dtype=float)) / len(low), float(high.sum(dtype=float)) / len(high)


def limit_rare_extremes(sorted_values: Array, low: float, high: float) -> tuple[float, float]:
    """Narrow (`low`, `high`), so that a few extreme pixels cannot flatten all the others."""
    index = int(parameters.RARE_PIXEL_FRACTION * len(sorted_values))
    common_low, common_high = float(sorted_values[index]), float(sorted_values[-1 - index])
    max_extension = parameters.MAX_RARE_RANGE_WIDTHS * (common_high - common_low) or math.inf
    return max(low, common_low - max_extension), min(high, common_high + max_extension)


def get_bulk_range(sorted_values: Array) -> tuple[float, float]:
    index = int(parameters.BULK_TAIL_FRACTION * len(sorted_values))
    return float(sorted_values[index]), float(sorted_values[-1 - index])


def compute_tone_curve(
    low: float, high: float, tails: tuple[Tail, Tail], min_width: float, structure: float
) -> tuple[Knots, float]:
    """Return the knots, and the value range that would fill the output at the linear part's gain.

    That range is at least `min_width`. The output that the linear part then leaves goes to the
    tails, so rare objects on a quiet background stay bright. So does a larger share of the output
    if the rest has no `structure`.
    """
    linear_width = max(high - low, 1e-9 * min_width)
    unsampled_length = parameters.UNSAMPLED_RANGES * (high - low + sum(t.length for t in tails))
    reserved = [parameters.UNSAMPLED_FRACTION * tail.unsampled for tail in tails]
    available = 1 - parameters.PEAK_FRACTION - sum(reserved)
    fractions = [compute_tail_fraction(tail.length / linear_width) for tail in tails]
    max_boost = parameters.MAX_EMPTY_TAILS_FRACTION * available / (sum(fractions) or 1)
    boost = min(parameters.EMPTY_TAIL_FACTOR, max_boost)
    fractions = [fraction * (boost + structure * (1 - boost)) for fraction in fractions]
    width = max(linear_width / (available - sum(fractions)), min_width)
    # No tail is steeper than the linear part.
    demands = [tail.length / width for tail in tails]
    spare = max(
        available - linear_width / width - sum(map(min, fractions, demands, strict=True)), 0
    )
    unmet = [max(demand - fraction, 0) for demand, fraction in zip(demands, fractions, strict=True)]
    granted = min(spare / sum(unmet), 1) if sum(unmet) else 0
    rises = [min(f, d) + granted * u for f, d, u in zip(fractions, demands, unmet, strict=True)]

    sides = []
    for tail, rise, reserve in zip(tails, rises, reserved, strict=True):
        # Half of the rise continues the line, so that objects just beyond it keep their contrast.
        side = [(0.0, 0.0), (rise / 2 * width, rise / 2), (tail.length, rise)]
        # The curve rolls off into the rest of the reserve, so that all values keep their order.
        extension = [(tail.length + unsampled_length, rise + reserve / 2)] if reserve > 1e-5 else []
        sides.append(side + extension)
    bottom = rises[0] + reserved[0]
    top = bottom + (high - low) / width
    knots = [(low - distance, bottom - rise) for distance, rise in reversed(sides[0][1:])]
    knots += [(high + distance, top + rise) for distance, rise in sides[1][1:]]
    return _drop_flat_segments(knots), width


def compute_tail_fraction(relative_length: float) -> float:
    fraction = parameters.TAIL_FRACTION_PER_E_FOLD * math.log1p(relative_length)
    return min(fraction, parameters.MAX_TAIL_FRACTION)


def _drop_flat_segments(knots: Knots) -> Knots:
    kept = knots[:1]
    for value, level in knots[1:]:
        if value > kept[-1][0] and level - kept[-1][1] > 1e-6:
            kept.append((value, level))
    return kept
