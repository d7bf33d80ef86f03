"""The per-pixel kernels: tone curve, tile histograms and LUT interpolation, on rows of one plane.

numba compiles each for the dtypes that it is called with. They process `VECTOR_WIDTH` pixels per
iteration, and may overrun the end of a row or cell: the next iteration overwrites those pixels. A
cell is the region between four adjacent tile centers, whose LUTs it interpolates.

An `AxisGeometry` locates the pixels in their plane: ``(first index, axis length, tile count)``.

A `PackedWindow` is ``(origin, gain, padding, ceiling, bottom, top, below, above)``. The tone curve
is the line ``(value - origin) * gain`` between the levels `bottom` and `top`. `below` and `above`
continue it outward, with a row ``(start, length, slope)`` for each linear segment, and a last row
``(start, half_distance, remaining_range)`` for the hyperbolic roll-off. Starts and lengths are
measured along that line.

An `OutputScale` is ``(white level, rounding offset)``, from `get_output_scale`.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64

from .._image.dtypes import Array
from .._utils.jit import jit_inline, jit_inline_no_refcount, jit_kernel
from .._utils.simd import (
    VECTOR_WIDTH,
    cast_vector,
    gather_four_vectors,
    gather_vector,
    load_vector,
    multiply_add,
    prefetch_ahead,
    reduce_any,
    select_vector,
    store_vector,
)

AxisGeometry = tuple[int, int, int]
PackedWindow = tuple[Any, Any, Any, Any, float32, float32, Array, Array]
OutputScale = tuple[float32, float32]

FINITE_MAX = 1e30  # Replaces infinity, which would produce NaN.
FIXED_WHITE = 8 * 255  # White in the 16-bit fixed-point levels of the noise filter.
BATCH_PIXELS = 256  # Indices are computed this many pixels before their use, to hide latency.
# Neighboring pixels increment separate copies, so equal values do not serialize on a counter.
MAX_HISTOGRAM_COPIES = 8
MIN_PIXELS_PER_COPY = 512  # Per tile. With fewer, summing the copies costs more than they save.
# 256 bins and the excluded pixels; not a power of two, to avoid cache set conflicts.
HISTOGRAM_STRIDE = 272


@jit_inline
def _clip_max(values: Any, limit: Any) -> Any:
    return select_vector(values < limit, values, limit)


@jit_inline
def _clip_min(values: Any, limit: Any) -> Any:
    return select_vector(values > limit, values, limit)


@jit_inline_no_refcount
def _evaluate_segments(distance: Any, segments: Array) -> Any:
    """Return the change in level over `distance` beyond the tone curve's main segment."""
    last = len(segments) - 1
    half_distance = segments[last, 1]
    rise = segments[last, 2] * (
        1 - half_distance / (_clip_min(distance - segments[last, 0], 0) + half_distance)
    )
    for row in range(last):
        covered = _clip_max(_clip_min(distance - segments[row, 0], 0), segments[row, 1])
        rise = multiply_add(covered, segments[row, 2], rise)
    return rise


@jit_inline_no_refcount
def _evaluate_window(values: Any, window: PackedWindow) -> Any:
    """Return the levels of `values` in [0, 1]; 0 for NaN and padding."""
    floats = cast_vector(values, window[0])
    line = cast_vector((floats - window[0]) * window[1], float32)
    bottom, top = window[4], window[5]
    level = _clip_min(line, bottom)
    if reduce_any(level > top):
        level = _clip_max(_clip_max(level, top) + _evaluate_segments(level - top, window[7]), 1)
    if bottom > 0 and reduce_any(level == bottom):
        level = _clip_min(level - _evaluate_segments(bottom - line, window[6]), 0)
        level = select_vector(floats > window[2], level, select_vector(line > bottom, level, 0))
    return level


@jit_inline_no_refcount
def _is_valid_value(values: Any, window: PackedWindow) -> Any:
    floats = cast_vector(values, window[0])
    return (floats > window[2]) & (floats < window[3])


@jit_inline_no_refcount
def _compute_bin_indices(values: Any, window: PackedWindow, bins: int) -> Any:
    """Return bin indices. NaN, padding and values from the ceiling up get the unused `bins`."""
    # The epsilon puts a value on a bin edge in the upper bin, however the product was rounded.
    index = cast_vector(multiply_add(_evaluate_window(values, window), bins, 2**-14), int32)
    return select_vector(_is_valid_value(values, window), _clip_max(index, bins - 1), bins)


@jit_inline
def _propagate_nan(values: Any, levels: Any) -> Any:
    return select_vector(values == values, levels, np.nan)


@jit_kernel
def locate_cell(index: int, length: int, tile_count: int) -> tuple[int, Any]:
    """Return the index of the tile center before pixel `index`, and the next tile's weight."""
    position = min(max((index + 0.5) * tile_count / length - 0.5, 0.0), tile_count - 1.0)
    lower_tile = min(int(position), max(tile_count - 2, 0))
    return lower_tile, float32(position - lower_tile)


@jit_kernel
def _locate_column_cells(column_axis: AxisGeometry, width: int) -> tuple[Array, Array]:
    """Return `locate_cell` of each column, padded by `VECTOR_WIDTH` for the overrun."""
    cells = np.empty(width + VECTOR_WIDTH, np.int32)
    weights = np.empty(width + VECTOR_WIDTH, np.float32)
    for x in range(width + VECTOR_WIDTH):
        cells[x], weights[x] = locate_cell(column_axis[0] + x, column_axis[1], column_axis[2])
    return cells, weights


@jit_kernel
def render_window(
    pixels: Array, window: PackedWindow, scale: OutputScale, skip: Array | None, out: Array
) -> None:
    """Write the tone curve's output to `out`, except where the uint8 mask `skip` is non-zero."""
    for flat_index in range(0, pixels.size, VECTOR_WIDTH):
        if skip is not None:  # noqa: SIM102 (numba drops only a plain test for None)
            if not reduce_any(load_vector(skip, flat_index) == 0):
                continue
        prefetch_ahead(pixels, flat_index)
        values = load_vector(pixels, flat_index)
        levels = _propagate_nan(values, _evaluate_window(values, window) * scale[0] + scale[1])
        if skip is not None:
            levels = select_vector(
                load_vector(skip, flat_index) == 0, levels, load_vector(out, flat_index)
            )
        store_vector(out, flat_index, levels)


@jit_kernel
def quantize_levels(pixels: Array, valid: Array | None, window: PackedWindow, out: Array) -> None:
    """Write levels up to `FIXED_WHITE`, and minus that for NaN, padding and masked pixels."""
    for flat_index in range(0, pixels.size, VECTOR_WIDTH):
        prefetch_ahead(pixels, flat_index)
        values = cast_vector(load_vector(pixels, flat_index), window[0])
        level = multiply_add(_evaluate_window(values, window), FIXED_WHITE, 0.5)
        level = select_vector(values > window[2], level, -FIXED_WHITE)
        if valid is not None:
            level = select_vector(load_vector(valid, flat_index) == 0, -FIXED_WHITE, level)
        store_vector(out, flat_index, level)


@jit_kernel
def correct_and_window(
    pixels: Array,
    valid: Array | None,
    window: PackedWindow,
    gain_lines: Array | None,
    line_positions: Any,
    correction: tuple[float32, float32, float32],
    fixed_white: int | None,
    out: Array,
) -> bool:
    """Apply per-plane normalization, flat-field correction and the tone curve.

    Writes levels to `out`, with NaN for excluded pixels, and returns whether there are any.
    `correction` is the plane's gain, its offset and the dark level, the last two relative to the
    window's origin. Each pixel increases by its gain increment times its value above the dark
    level. Each row interpolates two of `gain_lines`, at its fractional index in `line_positions`.
    Both are None without flat-field correction. With `fixed_white`, the output is that of
    `quantize_levels`.
    """
    height, width = pixels.shape
    gain, offset, dark_level = correction
    origin = window[0]
    shifted_window = (
        float32(0),
        float32(window[1]),
        float32(-np.inf),
        float32(np.inf),
        *window[4:],
    )
    has_gaps = False
    for y in range(height):
        if gain_lines is not None:
            line = int(line_positions[y])
            y_weight = float32(line_positions[y] - line)
        for x in range(0, width, VECTOR_WIDTH):
            flat_index = y * width + x
            prefetch_ahead(pixels, flat_index)
            values = cast_vector(load_vector(pixels, flat_index), origin)
            corrected = multiply_add(cast_vector(values - origin, float32), gain, offset)
            if gain_lines is not None:
                upper = load_vector(gain_lines, line * width + x)
                increment = multiply_add(
                    load_vector(gain_lines, (line + 1) * width + x) - upper, y_weight, upper
                )
                corrected = multiply_add(corrected - dark_level, increment, corrected)
            level = _evaluate_window(corrected, shifted_window)
            level = select_vector(_is_valid_value(values, window), level, np.nan)
            if valid is not None:
                level = select_vector(load_vector(valid, flat_index) == 0, np.nan, level)
            has_gaps |= reduce_any(select_vector(level == level, level, -1) < 0)
            if fixed_white is not None:
                fixed = multiply_add(level, fixed_white, 0.5)
                level = select_vector(level == level, fixed, -fixed_white)
            store_vector(out, flat_index, level)
    return has_gaps


@jit_kernel
def accumulate_histograms(
    pixels: Array,
    byte_values: Array | None,
    valid: Array | None,
    window: PackedWindow,
    row_axis: AxisGeometry,
    column_axis: AxisGeometry,
    histograms: Array,
) -> None:
    """Add `pixels` to `histograms` (tile row, tile column, bin), for the tiles that they overlap.

    With `byte_values`, `pixels` holds uint8 indices into it. The raw bytes are then counted, and
    only the 256 totals go through the tone curve.
    """
    height, width = pixels.shape
    _, tile_count, bins = histograms.shape
    copy_count = MAX_HISTOGRAM_COPIES
    while (
        copy_count > 1
        and copy_count * MIN_PIXELS_PER_COPY * len(histograms) * tile_count > pixels.size
    ):
        copy_count //= 2
    offsets = _compute_counter_offsets(column_axis, width, tile_count, copy_count)
    discard_offset = offsets[width]  # A histogram that is never read.
    counters, pending = (
        np.zeros(discard_offset + HISTOGRAM_STRIDE, np.uint32),
        np.empty(BATCH_PIXELS, np.uint32),
    )
    for cursor in range(BATCH_PIXELS):
        pending[cursor] = discard_offset + cursor
    bin_of_slot = np.empty(256, np.uint32)
    if byte_values is None:
        for slot in range(256):
            bin_of_slot[slot] = slot
    else:
        for slot in range(0, 256, VECTOR_WIDTH):
            store_vector(
                bin_of_slot,
                slot,
                _compute_bin_indices(load_vector(byte_values, slot), window, bins),
            )

    first_tile = tile_row = _get_tile_index(row_axis[0], row_axis)
    cursor = 0
    for y in range(height):
        for x in range(0, width, VECTOR_WIDTH):
            flat_index = y * width + x
            prefetch_ahead(pixels, flat_index)
            if byte_values is None:
                slots = _compute_bin_indices(load_vector(pixels, flat_index), window, bins)
            else:
                slots = cast_vector(load_vector(pixels, flat_index), int32)
            if valid is not None:
                # Slot 256 is beyond every bin and every byte value.
                slots = select_vector(load_vector(valid, flat_index) == 0, 256, slots)
            # Incrementing the slots of the previous batch overlaps with computing these.
            for lane in range(VECTOR_WIDTH):
                counters[pending[uint64(cursor + lane)]] += uint32(1)
            store_vector(pending, cursor, load_vector(offsets, x) + slots)
            cursor = (cursor + VECTOR_WIDTH) & (BATCH_PIXELS - 1)
        if y + 1 == height or (row_axis[0] + y + 2) * row_axis[2] > (tile_row + 1) * row_axis[1]:
            for index in range(BATCH_PIXELS):
                counters[pending[index]] += uint32(1)
                pending[index] = discard_offset + index
            _flush_counters(counters, copy_count, bin_of_slot, histograms[tile_row - first_tile])
            tile_row += 1


@jit_inline
def _get_tile_index(index: int, axis: AxisGeometry) -> int:
    return ((index + 1) * axis[2] - 1) // axis[1]


@jit_kernel
def _compute_counter_offsets(
    column_axis: AxisGeometry, width: int, tile_count: int, copy_count: int
) -> Array:
    """Return each column's offset in the counters. Overrun columns share a discard histogram."""
    offsets = np.empty(width + VECTOR_WIDTH, np.int32)
    first_tile, left = _get_tile_index(column_axis[0], column_axis), 0
    for tile in range(tile_count):
        right = min(
            (first_tile + tile + 1) * column_axis[1] // column_axis[2] - column_axis[0], width
        )
        for x in range(uint64(left), uint64(right)):
            offsets[x] = (tile * copy_count + (x & (copy_count - 1))) * HISTOGRAM_STRIDE
        left = right
    for x in range(width, width + VECTOR_WIDTH):
        offsets[x] = tile_count * copy_count * HISTOGRAM_STRIDE
    return offsets


@jit_kernel
def _flush_counters(
    counters: Array, copy_count: int, bin_of_slot: Array, histograms: Array
) -> None:
    """Add all copies in `counters` to one tile row of `histograms`, and reset them to zero."""
    for tile in range(histograms.shape[0]):
        first = tile * copy_count * HISTOGRAM_STRIDE
        for slot in range(first, first + 256, VECTOR_WIDTH):
            total = load_vector(counters, slot)
            for copy in range(1, copy_count):
                total = total + load_vector(counters, slot + copy * HISTOGRAM_STRIDE)
            if not reduce_any(total > 0):  # Dim images leave most slots empty.
                continue
            store_vector(counters, slot, total)
            for counter in range(uint64(slot), uint64(slot + VECTOR_WIDTH)):
                index = bin_of_slot[counter - uint64(first)]
                if index < histograms.shape[1]:
                    histograms[tile, index] += counters[counter]
            for copy in range(copy_count):
                store_vector(counters, slot + copy * HISTOGRAM_STRIDE, 0)


@jit_inline
def _interpolate_bilinear(a: Any, b: Any, c: Any, d: Any, x_weight: Any, y_weight: Any) -> Any:
    """Interpolate the corners top left (a), top right (b), bottom left (c) and bottom right (d)."""
    top = multiply_add(cast_vector(b, float32) - cast_vector(a, float32), x_weight, a)
    bottom = multiply_add(cast_vector(d, float32) - cast_vector(c, float32), x_weight, c)
    return multiply_add(bottom - top, y_weight, top)


@jit_inline_no_refcount
def _load_residual(residual: Array, flat_index: int) -> Any:
    return cast_vector(load_vector(residual, flat_index), float32) * (1 / FIXED_WHITE)


@jit_kernel
def apply_luts_uint8(
    codes: Array,
    code_values: Array,
    window: PackedWindow,
    luts: Array,
    row_axis: AxisGeometry,
    column_axis: AxisGeometry,
    white: float32,
    residual: Array | None,
    out: Array,
) -> None:
    """Interpolate the tile LUTs to 8-bit output, and add any noise `residual`.

    `codes` are indices into `code_values`. One 32-bit table entry holds the outputs of a cell's
    four LUTs for one code.
    """
    (height, width), code_count = codes.shape, len(code_values)
    bins = luts.shape[2] - 1
    cells, weights = _locate_column_cells(column_axis, width)
    first_cell, last_cell = int(cells[0]), int(cells[width - 1])
    cell_stops = np.zeros(column_axis[2], np.int64)
    for x in range(width):
        cell_stops[uint32(cells[x])] = x + 1
    knots, fractions = np.empty(code_count, np.uint32), np.empty(code_count, np.float32)
    for code in range(0, code_count, VECTOR_WIDTH):
        position = _evaluate_window(load_vector(code_values, code), window) * bins
        knot = _clip_max(cast_vector(position, int32), bins - 1)
        store_vector(knots, code, knot)
        store_vector(fractions, code, position - knot)
    table = np.zeros((column_axis[2], code_count), np.int32)
    levels = np.empty((column_axis[2], code_count), np.int32)
    padded_row = np.zeros(width + VECTOR_WIDTH, codes.dtype)

    newest_row = -2
    for y in range(height):
        upper_row, y_weight = locate_cell(row_axis[0] + y, row_axis[1], row_axis[2])
        # A new tile row enters the high half of each word, and shifts the previous one down.
        for newest_row in range(max(newest_row + 1, upper_row), upper_row + 2):  # noqa: B020
            for tile in range(first_cell, min(last_cell + 2, column_axis[2])):
                lut = luts[min(newest_row, row_axis[2] - 1), tile]
                for code in range(0, code_count, VECTOR_WIDTH):
                    start = gather_vector(lut, knots, code)
                    end = gather_vector(lut[1:], knots, code)
                    level = start + (end - start) * load_vector(fractions, code)
                    store_vector(levels, tile * code_count + code, level * white + 0.5)
            for cell in range(first_cell, last_cell + 1):
                right = min(cell + 1, column_axis[2] - 1)
                for code in range(code_count):
                    pair = levels[cell, code] | levels[right, code] << 8
                    table[cell, code] = table[cell, code] >> 16 & 0xFFFF | pair << 16
        row = codes[y]
        # The gather must not read past the last pixel.
        if (y + 1) * width + VECTOR_WIDTH > codes.size:
            for x in range(width):
                padded_row[x] = codes[y, x]
            row = padded_row
        left = 0
        for cell in range(first_cell, last_cell + 1):
            cell_table = table[cell]
            for x in range(left, cell_stops[cell], VECTOR_WIDTH):
                words = gather_vector(cell_table, row, x)
                a, b, c, d = words & 255, words >> 8 & 255, words >> 16 & 255, words >> 24 & 255
                level = _interpolate_bilinear(a, b, c, d, load_vector(weights, x), y_weight)
                if residual is not None:
                    level = multiply_add(_load_residual(residual, y * width + x), white, level)
                    level = _clip_max(_clip_min(level, 0), white)
                store_vector(out, y * width + x, level + 0.5)
            left = max(left, cell_stops[cell])


@jit_inline
def _interpolate_in_bin(entries: Any, fractions: Any) -> Any:
    """Interpolate in a bin. An entry has the knot in its high 16 bits, and the rise in its low."""
    return entries + (entries & 0xFFFF) * fractions


@jit_kernel
def apply_luts(
    pixels: Array,
    window: PackedWindow,
    luts: Array,
    row_axis: AxisGeometry,
    column_axis: AxisGeometry,
    scale: OutputScale,
    residual: Array | None,
    out: Array,
) -> None:
    """Interpolate the tile LUTs at 16-bit precision. Any noise `residual` bypasses them.

    Sixteen consecutive bytes of the table hold one bin of a cell's four LUTs.
    """
    height, width = pixels.shape
    knot_count = luts.shape[2]
    cells, weights = _locate_column_cells(column_axis, width)
    table = np.empty(column_axis[2] * knot_count * 4, np.int32)
    slots, fractions = np.empty(BATCH_PIXELS, np.uint32), np.empty(BATCH_PIXELS, np.int32)
    to_fixed = float32((knot_count - 1) * 65536)
    to_level = scale[0] / float32(65535 * 65536)

    packed_row = -1
    for y in range(height):
        upper_row, y_weight = locate_cell(row_axis[0] + y, row_axis[1], row_axis[2])
        if upper_row != packed_row:
            _pack_cells(luts, upper_row, cells[0], cells[width - 1], table)
            packed_row = upper_row
        for left in range(0, width, BATCH_PIXELS):
            length, batch_start = min(BATCH_PIXELS, width - left), y * width + left
            for i in range(0, length, VECTOR_WIDTH):
                windowed = _evaluate_window(load_vector(pixels, batch_start + i), window)
                if residual is not None:
                    windowed = _clip_max(windowed - _load_residual(residual, batch_start + i), 1)
                    windowed = _clip_min(windowed, 0)
                fixed = cast_vector(windowed * to_fixed, int32)
                store_vector(
                    slots, i, (load_vector(cells, left + i) * knot_count + (fixed >> 16)) * 4
                )
                # Subtract 1, because the entry already includes the rise once.
                store_vector(fractions, i, (fixed & 0xFFFF) - 1)
            for i in range(0, length, VECTOR_WIDTH):
                prefetch_ahead(pixels, batch_start + i)
                prefetch_ahead(out, batch_start + i)
                a, b, c, d = gather_four_vectors(table, slots, i)
                fraction = load_vector(fractions, i)
                a, b = _interpolate_in_bin(a, fraction), _interpolate_in_bin(b, fraction)
                c, d = _interpolate_in_bin(c, fraction), _interpolate_in_bin(d, fraction)
                centered = _interpolate_bilinear(
                    a, b, c, d, load_vector(weights, left + i), y_weight
                )
                levels = (centered + 2**31) * to_level
                if residual is not None:
                    noise = _load_residual(residual, batch_start + i)
                    levels = _clip_min(multiply_add(noise, scale[0], levels), 0)
                levels = _clip_max(levels, scale[0]) + scale[1]
                store_vector(
                    out,
                    batch_start + i,
                    _propagate_nan(load_vector(pixels, batch_start + i), levels),
                )


@jit_kernel
def _pack_cells(luts: Array, upper_row: int, first_cell: int, last_cell: int, table: Array) -> None:
    """Fill `table` for one row of cells.

    Knots have 16 bits, and are centered on zero because signed integers convert to float faster.
    """
    tile_rows, tile_columns, knot_count = luts.shape
    for cell in range(first_cell, last_cell + 1):
        for corner in range(4):
            row = min(upper_row + corner // 2, tile_rows - 1)
            lut = luts[row, min(cell + corner % 2, tile_columns - 1)]
            start = cell * knot_count * 4 + corner
            knot = 0
            for index in range(knot_count - 1):
                next_knot = int(lut[index + 1] * float32(65535) + float32(0.5))
                table[uint64(start + 4 * index)] = (knot - 32768) << 16 | (next_knot - knot)
                knot = next_knot
            table[uint64(start + 4 * (knot_count - 1))] = (knot - 32768) << 16
