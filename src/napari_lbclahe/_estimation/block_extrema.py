"""Per-block minima and maxima of a plane, from one pass over every pixel.

Optical blur spreads a real feature over several pixels and gives it some texture. A value therefore
counts as signal only if all of a non-constant 2 x 2 cell reaches it. This excludes hot and dead
pixels, thin lines and constant areas, regardless of how many there are.
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from .._image.dtypes import Array, DType, as_kernel_array, get_exact_float_dtype, get_kernel_dtype
from .._processing.preprocessing import convert_mask_to_bytes, convert_to_gray
from .._utils.jit import jit_kernel
from .._utils.parallel import get_thread_count, parallel_map

MAX_BLOCKS_PER_AXIS, MIN_BLOCK_SIDE = 32, 8
# Pixels that need conversion are processed in strips of this size, to stay in the CPU cache.
STRIP_PIXELS = 2**18
MIN_PARALLEL_BYTES = 2**20  # Below this, waking a thread costs more than it saves.


class BlockExtrema(NamedTuple):
    """Extrema of each block, as arrays of shape (block rows, block columns).

    Attributes
    ----------
    signal_min, signal_max
        The extrema that a whole non-constant 2 x 2 cell reaches; NaN if there is no such cell.
    raw_min, raw_max
        The extrema of single pixels; NaN if the block has no finite, unmasked 2 x 2 cell.
    """

    signal_min: Array
    signal_max: Array
    raw_min: Array
    raw_max: Array


@lru_cache(maxsize=64)
def get_block_edges(length: int) -> Array:
    """Return the block boundaries along an axis, from 0 to `length` inclusive."""
    block_count = min(max(length // MIN_BLOCK_SIDE, 1), MAX_BLOCKS_PER_AXIS)
    return np.arange(block_count + 1) * length // block_count


@lru_cache(maxsize=64)
def get_block_centers(length: int) -> Array:
    edges = get_block_edges(length)
    return (edges[:-1] + edges[1:]) // 2


def compute_block_extrema(pixels: Array, mask: Array | None) -> BlockExtrema:
    """Return the intensity extrema of each block of a gray or RGB plane, within `mask`."""
    height, width = pixels.shape[:2]
    row_edges, column_edges = get_block_edges(height), get_block_edges(width)
    if pixels.ndim == 2 and abs(pixels.strides[1]) > abs(pixels.strides[0]):
        transposed = compute_block_extrema(pixels.T, None if mask is None else mask.T)
        return BlockExtrema(*(np.ascontiguousarray(array.T) for array in transposed))
    float_dtype = get_exact_float_dtype(pixels.dtype)
    dtype = get_kernel_dtype(pixels.dtype) if pixels.ndim == 2 else float_dtype
    limits = _get_limits(dtype)
    extrema = np.empty((4, len(row_edges) - 1, len(column_edges) - 1), dtype)
    extrema[1::2], extrema[::2] = limits
    needs_no_copy = (
        pixels.ndim == 2 and pixels.flags.c_contiguous and pixels.dtype == dtype and mask is None
    )

    def scan_block_rows(task: int) -> None:
        start = int(row_edges[task * extrema.shape[1] // task_count])
        stop = int(row_edges[(task + 1) * extrema.shape[1] // task_count])
        strip_height = stop - start if needs_no_copy else max(STRIP_PIXELS // width, 1)
        for top in range(start, stop, strip_height):
            rows = slice(top, min(top + strip_height, stop) + 1)
            strip = convert_to_gray(as_kernel_array(pixels[rows]))
            valid = None if mask is None else convert_mask_to_bytes(mask[rows])
            _accumulate_extrema(strip, valid, top, row_edges, column_edges, limits, extrema)

    task_count = min(
        get_thread_count() if pixels.nbytes > MIN_PARALLEL_BYTES else 1, len(row_edges) - 1
    )
    parallel_map(scan_block_rows, range(task_count))
    result = np.empty(extrema.shape, float_dtype)
    _replace_limits_with_nan(extrema, limits, result)
    return BlockExtrema(result[0], result[1], result[2], result[3])


@cache
def _get_limits(dtype: DType) -> tuple[Any, Any]:
    low, high = (
        (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return dtype.type(low), dtype.type(high)


@jit_kernel
def _replace_limits_with_nan(extrema: Array, limits: tuple[Any, Any], result: Array) -> None:
    for index in range(0, 4, 2):
        for y in range(extrema.shape[1]):
            for x in range(extrema.shape[2]):
                low, high = extrema[index, y, x], extrema[index + 1, y, x]
                is_empty = (low == limits[1]) & (high == limits[0])
                result[index, y, x] = np.nan if is_empty else low
                result[index + 1, y, x] = np.nan if is_empty else high


@jit_kernel
def _accumulate_extrema(
    pixels: Array,
    valid: Array | None,
    top: int,
    row_edges: Array,
    column_edges: Array,
    limits: tuple[Any, Any],
    extrema: Array,
) -> None:
    """Merge a strip of rows, which starts at plane row `top`, into `extrema`.

    `extrema` has shape (4, block rows, block columns), in the field order of `BlockExtrema`. Each
    row of blocks is reduced per pixel column first, and then per block.
    """
    height, width = pixels.shape
    (type_min, type_max), zero = limits, pixels.dtype.type(0)
    column_extrema = np.empty((4, width), pixels.dtype)
    signal_min, signal_max, raw_min, raw_max = (
        column_extrema[0],
        column_extrema[1],
        column_extrema[2],
        column_extrema[3],
    )
    for block_row in range(len(row_edges) - 1):
        start, stop = (
            max(row_edges[block_row] - top, 0),
            min(row_edges[block_row + 1] - top, height - 1),
        )
        if start >= stop:
            continue
        for x in range(width):
            signal_min[x], signal_max[x], raw_min[x], raw_max[x] = (
                type_max,
                type_min,
                type_max,
                type_min,
            )
        for y in range(start, stop):
            upper, lower = pixels[y], pixels[y + 1]
            if valid is not None:
                upper_valid, lower_valid = valid[y], valid[y + 1]
            for x in range(width - 1):
                a, b, c, d = upper[x], upper[x + 1], lower[x], lower[x + 1]
                ab, cd = a if a < b else b, c if c < d else d
                low = ab if ab < cd else cd
                ab, cd = a if a > b else b, c if c > d else d
                high = ab if ab > cd else cd
                # x - x is NaN unless x is finite.
                is_valid = (a - a) + (b - b) + (c - c) + (d - d) == 0
                if valid is not None:
                    left, right = (
                        upper_valid[x] & lower_valid[x],
                        upper_valid[x + 1] & lower_valid[x + 1],
                    )
                    is_valid &= (left & right) != 0
                low, high = low if is_valid else type_max, high if is_valid else type_min
                is_signal = low < high
                # Adding 0 keeps LLVM from masked float stores, which are 5 times as slow on AMD.
                signal_min[x] = min(signal_min[x], high if is_signal else type_max) + zero
                signal_max[x] = max(signal_max[x], low if is_signal else type_min) + zero
                raw_min[x], raw_max[x] = min(raw_min[x], low) + zero, max(raw_max[x], high) + zero
        for column in range(len(column_edges) - 1):
            a, b = extrema[0, block_row, column], extrema[1, block_row, column]
            c, d = extrema[2, block_row, column], extrema[3, block_row, column]
            for x in range(uint64(column_edges[column]), uint64(column_edges[column + 1])):
                a = signal_min[x] if signal_min[x] < a else a
                b = signal_max[x] if signal_max[x] > b else b
                c = raw_min[x] if raw_min[x] < c else c
                d = raw_max[x] if raw_max[x] > d else d
            extrema[0, block_row, column], extrema[1, block_row, column] = a, b
            extrema[2, block_row, column], extrema[3, block_row, column] = c, d
