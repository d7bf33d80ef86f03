"""Detection of burned-in annotations: margins (data bars, borders), text and scale bars."""

import math

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_inline, jit_kernel
from . import parameters
from .block_extrema import BlockExtrema, get_block_edges
from .sampling_grid import compute_intensity, gather_intensity, get_grid_indices

# The most blocks that are tested, and the fraction of them that must look drawn. A model's
# `SamplingConfig` holds its own pair.
ANNOTATION_VOTE = 96, 0.8
_DECISIVE_LEAD = 3  # In blocks.
RECURRENCE_COUNT = 3  # The number of peaks that `_find_recurring_extreme` ranks.


def detect_margins(pixels: Array, grid: Array) -> tuple[int, ...]:
    """Return the widths of the margins in pixels, as (top, bottom, left, right).

    The outer lines of the sampling `grid` select the sides to measure.
    """
    if min(pixels.shape[:2]) < parameters.MIN_MARGIN_PLANE_SIDE:
        return 0, 0, 0, 0
    transposed = pixels.swapaxes(0, 1)
    sides = pixels, pixels[::-1], transposed, transposed[::-1]
    limits = (
        parameters.MAX_MARGIN_FRACTION,
        parameters.MIN_MARGIN_SCORE,
        *parameters.FLAT_FRACTIONS,
    )
    candidates = *_may_have_margins(grid, *limits), *_may_have_margins(grid.T, *limits)
    return tuple(
        _measure_margin(side) if is_candidate else 0
        for side, is_candidate in zip(sides, candidates, strict=True)
    )


@jit_kernel
def _may_have_margins(
    grid: Array,
    max_depth: float,
    min_score: float,
    min_flat_fraction: float,
    max_flat_fraction: float,
) -> tuple[bool, bool]:
    """Return, for top and bottom, whether a flat row near it is followed by a dissimilar row."""
    count, stride = grid.shape[0], max(grid.shape[1] // 32, 1)
    length = -(-grid.shape[1] // stride)
    flat, changed = np.zeros(count), np.zeros(count)
    total = 0.0
    for y in range(count):
        equal_count = changed_count = 0
        for x in range(0, grid.shape[1], stride):
            equal_count += x > 0 and grid[y, x] == grid[y, max(x - stride, 0)]
            changed_count += grid[y, x] != grid[min(y + 1, count - 1), x]
        flat[y], changed[y] = equal_count / (length - 1), changed_count / length
        total += flat[y]
    if total > max_flat_fraction * count:  # The whole image is a graphic.
        return False, False
    top = bottom = False
    for y in range(int(max_depth * count) + 1):
        top |= flat[y] + changed[y] > min_score
        bottom |= flat[count - 1 - y] + changed[count - 2 - y] > min_score
    top &= max(flat[0], flat[1], flat[2]) > min_flat_fraction
    bottom &= max(flat[count - 1], flat[count - 2], flat[count - 3]) > min_flat_fraction
    return top, bottom


def _measure_margin(pixels: Array) -> int:
    """Return the row count up to the last straight, sharp edge with only graphics before it."""
    depth = int(parameters.MAX_MARGIN_FRACTION * len(pixels)) + 6
    columns = get_grid_indices(pixels.shape[1], 64)
    rows = np.nan_to_num(gather_intensity(pixels, None, np.arange(depth), columns))
    # The rise over two rows allows for an edge that scaling or JPEG has softened.
    rise = np.abs(rows[2:-3] - rows[:-5])
    inner = np.abs(rows[5:] - rows[3:-2]).mean(axis=1, keepdims=True)
    roughness = np.abs(np.diff(rows[:-5], axis=1))
    mean_rise, min_rise = rise.mean(axis=1), parameters.MIN_MARGIN_EDGE_RATIO * inner[:, 0]
    is_smooth = roughness <= parameters.MAX_MARGIN_ROUGHNESS * mean_rise[:, None]
    coverage = np.minimum((rise > inner).mean(axis=1), is_smooth.mean(axis=1))
    is_edge = (mean_rise > min_rise) & (coverage > parameters.MIN_MARGIN_EDGE_COVERAGE)
    for last in np.flatnonzero(is_edge)[::-1]:
        # The row after `last` may be margin or a blend. The next one is content.
        half = np.abs(rows[last + 2] - rows[last + 1]).mean() > min_rise[last]
        end = int(last + 1 + half)
        margin_roughness = np.median(roughness[: last + 1])
        content_roughness = np.median(np.abs(np.diff(rows[end : end + 4], axis=1)))
        if margin_roughness <= parameters.MAX_MARGIN_ROUGHNESS * content_roughness:
            return end
    return 0


def detect_annotation_blocks(
    extrema: BlockExtrema, pixels: Array, grid: Array, vote: tuple[int, float]
) -> Array | None:
    """Return a mask of the blocks around text, a scale bar or a fill's blended edge; or None.

    Antialiasing or JPEG gives these some texture, so the block extrema count them as signal.
    """
    dark = _detect_signed_annotation(extrema, pixels, grid, -1, vote)
    # The black around a fundus or an endoscope's view is its true dark level.
    if dark is not None and pixels.ndim == 3 and dark.mean() > parameters.MAX_ANNOTATION_AREA:
        dark = None
    bright = _detect_signed_annotation(extrema, pixels, grid, 1, vote)
    if dark is None or bright is None:
        return bright if dark is None else dark
    return None if np.isnan(extrema.signal_max[~(dark | bright)]).all() else dark | bright


@jit_inline
def _find_recurring_extreme(peaks: Array, lows: Array, sign: int) -> tuple[float, float]:
    """Return the third highest of `peaks`, as higher ones may be hot pixels, and the lowest low."""
    first = second = third = -np.inf
    floor = np.inf
    for index in range(len(peaks)):
        peak = sign * peaks[index]
        if peak > third:
            first, second, third = (
                max(first, peak),
                max(second, min(first, peak)),
                min(second, peak),
            )
        floor = sign * lows[index] if sign * lows[index] < floor else floor
    return third, floor


@jit_kernel
def _mark_candidates(
    peaks: Array,
    highs: Array,
    lows: Array,
    sign: int,
    is_marked: Array,
    is_near: Array,
    jpeg_error: float,
    band_fraction: float,
    max_area: float,
    peak_depth: float,
    min_gap: float,
) -> tuple[float, float, float, float]:
    """Mark the blocks that reach a recurring extreme value, and their neighborhoods.

    Returns, times `sign`: the least value of solid annotation (NaN if there is none), the recurring
    value, and the minimum and maximum of the specimen.
    """
    height, width = peaks.shape
    value, floor = _find_recurring_extreme(peaks.ravel(), lows.ravel(), sign)
    # An annotation has one value. Only JPEG makes it vary, which matters near the ends of 8 bits.
    is_near_limit = 0 <= (255 - value if sign > 0 else -value) <= jpeg_error < value - floor
    tolerance, band = jpeg_error if is_near_limit else 0, band_fraction * (value - floor)
    solid_count = marked_count = 0
    for peak in peaks.ravel():
        solid_count += abs(sign * peak - value) <= tolerance
        marked_count += sign * peak >= value - band
    if not value > floor or solid_count < RECURRENCE_COUNT:
        return np.nan, value, floor, value
    for y in range(height):
        for x in range(width):
            # Hot pixels may be in any block, but they never raise its signal maximum.
            if sign * peaks[y, x] >= value - band and (
                marked_count <= max_area * peaks.size
                or value - sign * highs[y, x] < max(peak_depth * (value - sign * lows[y, x]), band)
            ):
                is_marked[y, x] = True
                for row in range(max(y - 1, 0), min(y + 2, height)):
                    for column in range(max(x - 1, 0), min(x + 2, width)):
                        is_near[row, column] = True
    outside = overall = -np.inf
    for y in range(height):
        for x in range(width):
            high = sign * highs[y, x]
            overall = high if high > overall else overall
            outside = high if high > outside and not is_near[y, x] else outside
    is_apart = outside > -np.inf and overall - outside > min_gap * (outside - floor)
    return value - tolerance if is_apart else np.nan, value, floor, outside


def _detect_signed_annotation(
    extrema: BlockExtrema, pixels: Array, grid: Array, sign: int, vote: tuple[int, float]
) -> Array | None:
    """Return the blocks around a bright annotation, or a dark one if `sign` is -1."""
    peaks = extrema.raw_max if sign > 0 else extrema.raw_min
    highs, lows = (extrema.signal_max, extrema.signal_min)[::sign]
    is_marked, is_near = np.zeros(peaks.shape, bool), np.zeros(peaks.shape, bool)
    limits = (
        parameters.MAX_JPEG_ERROR,
        parameters.ANNOTATION_TOLERANCE,
        parameters.MAX_ANNOTATION_AREA,
        parameters.MAX_ANNOTATION_PEAK_DEPTH,
        parameters.MIN_BRIGHT_GAP if sign > 0 else parameters.MIN_DARK_GAP,
    )
    min_solid_value, annotation_value, floor, specimen_max = _mark_candidates(
        peaks, highs, lows, sign, is_marked, is_near, *limits
    )
    if math.isnan(min_solid_value):
        return None
    values, gap = sign * grid[::2, ::2], annotation_value - specimen_max
    fringe = values > specimen_max + parameters.MIN_BRIGHT_GAP * (specimen_max - floor)
    fringe &= values < annotation_value - parameters.MIN_BRIGHT_GAP * gap
    if np.count_nonzero(fringe) > parameters.MAX_FRINGE_FRACTION * values.size:
        return None
    max_low = annotation_value - parameters.MIN_ANNOTATION_EDGE_HEIGHT * gap
    is_edge = (sign * highs > specimen_max) & (sign * lows < max_low)
    edge_blocks = np.argwhere(is_marked & is_edge)
    max_block_count, min_pass_fraction = vote
    tested = edge_blocks[get_grid_indices(len(edge_blocks), max_block_count)]
    row_edges, column_edges = (get_block_edges(length) for length in pixels.shape[:2])
    # Real annotations pass in nearly all blocks, and saturated specimens in fewer.
    # A sequential test decides clear cases early.
    lead = 0.0
    for y, x in np.concatenate([tested[start::4] for start in range(4)]):
        block = pixels[
            max(row_edges[y] - 2, 0) : row_edges[y + 1] + 2,
            max(column_edges[x] - 2, 0) : column_edges[x + 1] + 2,
        ]
        lead += _is_annotation(sign * compute_intensity(block), min_solid_value) - min_pass_fraction
        if abs(lead) > _DECISIVE_LEAD:
            break
    return is_near if lead > 0 else None


def _is_annotation(block: Array, min_solid_value: float) -> bool:
    """Return whether the brightest pixels are constant, and sharper than optics allow."""
    sorted_values = np.sort(block[block == block])
    top = float(sorted_values[-1])
    height = top - float(
        sorted_values[int(parameters.ANNOTATION_BASE_QUANTILE * len(sorted_values))]
    )
    min_step = parameters.MIN_ANNOTATION_EDGE_HEIGHT * height
    bright_count = np.count_nonzero(block > top - parameters.ANNOTATION_PLATEAU_HEIGHT * height)
    transition_count = np.count_nonzero(block > top - min_step) - bright_count
    return bool(
        transition_count < bright_count
        and np.count_nonzero(block >= min_solid_value)
        >= parameters.MIN_SOLID_FRACTION * bright_count
        and any((np.abs(np.diff(block, axis=axis)) > min_step).any() for axis in (0, 1))
    )
