"""A cache-blocked copy from column-major to row-major order."""

from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from .jit import jit_kernel
from .simd import prefetch_address

_BLOCK_COLUMNS, _CACHE_LINE_BYTES = 8, 64


def copy_to_row_major(plane: NDArray[Any]) -> NDArray[Any]:
    """Return a C-contiguous copy of a plane in column-major order, with items of up to 8 bytes."""
    result = np.empty(plane.shape, plane.dtype)
    bits = plane.view(f"u{plane.itemsize}")
    bits.setflags(write=False)  # So that one compiled kernel serves each item size.
    _copy_blocks(bits.T, result.view(bits.dtype))
    return result


@jit_kernel
def _copy_blocks(columns: NDArray[Any], result: NDArray[Any]) -> None:
    height, width = result.shape
    for left in range(0, width, _BLOCK_COLUMNS):
        # Each column of a strip lies in another page, which the hardware does not prefetch.
        for x in range(left + 2 * _BLOCK_COLUMNS, left + 3 * _BLOCK_COLUMNS):
            for offset in range(0, height * result.itemsize + _CACHE_LINE_BYTES, _CACHE_LINE_BYTES):
                prefetch_address(columns, x * columns.strides[0] + offset)
        if left + _BLOCK_COLUMNS > width:
            for y in range(height):
                for x in range(left, width):
                    result[y, x] = columns[x, y]
            break
        for y in range(height):
            row = result[y]
            for x in range(_BLOCK_COLUMNS):  # A constant count, so that the loop is unrolled.
                row[uint64(left + x)] = columns[uint64(left + x), y]
