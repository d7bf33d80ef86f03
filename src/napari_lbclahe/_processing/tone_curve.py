"""Applying a `Window` (the tone curve), and packing it for the kernels."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from .._image.dtypes import FLOAT32, FLOAT64, Array, DType, as_kernel_array, get_exact_float_dtype
from .._settings.schema import Window
from . import kernels

SHOULDER_KNOTS = ((0.0, 0.0), (0.85, 0.85))
IDENTITY_WINDOW = Window(0, 1)  # For values that are already levels in [0, 1].
# The value of each raw byte, for the fast path of 8-bit grayscale images.
BYTE_VALUES = {
    np.dtype(dtype): np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    for dtype in (np.uint8, np.int8)
}


def apply_window(values: Array, window: Window, white: float = 1.0) -> Array:
    """Return the levels of `values`, as float32 from 0 to `white`. NaN is preserved."""
    levels = np.empty(values.shape, np.float32)
    scale = np.float32(white), np.float32(0)
    packed_window = pack_window(window, values.dtype)
    kernels.render_window(as_kernel_array(values), packed_window, scale, None, levels)
    return levels


def get_main_line(window: Window) -> tuple[float, float]:
    """Return the values at which the segment that spans the most levels would reach 0 and 1."""
    origin, gain, *_ = pack_window(window, FLOAT32)
    return float(origin), float(origin) + 1 / float(gain)


@lru_cache(maxsize=64)
def pack_window(window: Window, dtype: DType) -> kernels.PackedWindow:
    """Return `window` as a `kernels.PackedWindow`, in a float type that can represent it."""
    knots = window.knots or (SHOULDER_KNOTS if window.shoulder else ((0, 0), (1, 1)))
    width = window.high - window.low
    # The main segment spans the most levels. Most pixels lie on it, so it is evaluated first.
    main_index = max(range(len(knots) - 1), key=lambda i: knots[i + 1][1] - knots[i][1])
    (position, level), (next_position, next_level) = knots[main_index : main_index + 2]
    slope = (next_level - level) / (next_position - position)
    line_knots = [
        (level + (knot_position - position) * slope, knot_level)
        for knot_position, knot_level in knots
    ]
    segments = (
        _pack_segments(line_knots[main_index::-1], 0),
        _pack_segments(line_knots[main_index + 1 :], 1),
    )

    origin, gain = window.low + (position - level / slope) * width, slope / width
    # Round `origin` to be exact in float32, so that an offset in the data changes no result.
    if window.knots:
        quantum = 2.0 ** (math.floor(-math.log2(gain)) - 14)
        origin = round(origin / quantum) * quantum
    padding = -math.inf if window.padding is None else window.padding
    ceiling = math.inf if window.ceiling is None else window.ceiling
    max_magnitude = max(
        abs(origin), abs(window.padding or 0), abs(window.ceiling or 0), gain, 1 / gain
    )
    float_type = (get_exact_float_dtype(dtype) if max_magnitude < 1e30 else FLOAT64).type
    main_levels = np.float32(level), np.float32(next_level)
    return (
        float_type(origin),
        float_type(gain),
        float_type(padding),
        float_type(ceiling),
        *main_levels,
        *segments,
    )


def _pack_segments(knots: list[tuple[float, float]], end_level: int) -> Array:
    """Pack the curve from one end of its main segment outward. `kernels` describes the rows."""
    rows: list[Any] = []
    slope = 1.0
    for (start, level), (end, next_level) in pairwise(knots):
        slope = (next_level - level) / (end - start) if end != start else slope
        rows.append((abs(start - knots[0][0]), abs(end - start), slope))
    remaining_range = abs(end_level - knots[-1][1])
    rows.append((abs(knots[-1][0] - knots[0][0]), remaining_range / slope or 1, remaining_range))
    return np.minimum(rows, kernels.FINITE_MAX).astype(np.float32)
