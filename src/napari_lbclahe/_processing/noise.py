"""Limiting noise amplification (`hold_noise`).

The image is split into a signal, which goes through the tile LUTs, and a residual, which is added
back unamplified. The signal is a 5 x 5 blur, along Y and then along X. Each pass leaves a pixel
unchanged if it would move by much more than the noise, so edges and spots stay in the signal.
"""

import math

import numpy as np
from numpy import float32, int16

from .._image.dtypes import UINT16, Array
from .._utils.jit import jit_inline, jit_kernel
from .kernels import FIXED_WHITE

FILTER_RADIUS = 2
EDGE_SIGMAS = 2.5  # A pixel this far from its blurred value is all signal.
SIGNAL_LEVELS = np.arange(1024, dtype=float32) * float32(2 / FIXED_WHITE)
_MAX_EDGE = 6000  # In eighths of a fixed-point level. Larger changes would overflow 16 bits.


def split_noise(
    levels: Array, noise: tuple[float, ...], fraction: float, as_codes: bool
) -> tuple[Array | None, Array]:
    """Return the signal and the residual of `levels`, from `kernels.quantize_levels`.

    `noise` is the standard deviation at black and at white, and the residual holds `fraction` of
    it. The signal is returned only with `as_codes`, as indices into `SIGNAL_LEVELS`.
    """
    sigma = FIXED_WHITE * math.hypot(*noise) / math.sqrt(2)
    edge, weight = int16(min(8 * EDGE_SIGMAS * sigma, _MAX_EDGE)), int16(round(32 * fraction))
    signal, residual = np.empty(levels.shape, UINT16) if as_codes else None, np.empty_like(levels)
    _split_levels(levels, edge, weight, signal, residual)
    return signal, residual


@jit_inline
def _smooth_pixel(center: int16, near: int16, far: int16, edge: int16) -> int16:
    """Blur with weights (1, 2, 2, 2, 1) / 8, given the sums of the neighbors at 1 and 2 pixels.

    Every cast keeps the compiler to 16-bit lanes, which is three times as fast as float32.
    """
    change = int16(int16(int16(near << 1) + far) - int16(center * int16(6)))
    limit = int16(max(int16(edge - int16(abs(change))), int16(0)) << 1)
    return int16(center + int16(int16(min(max(change, int16(-limit)), limit) + int16(4)) >> 3))


@jit_kernel
def _split_levels(
    levels: Array, edge: int16, weight: int16, signal: Array | None, residual: Array
) -> None:
    height, width = levels.shape
    line = np.empty(width + 4, int16)
    for y in range(height):
        top, above, row = levels[max(y - 2, 0)], levels[max(y - 1, 0)], levels[y]
        below, bottom = levels[min(y + 1, height - 1)], levels[min(y + 2, height - 1)]
        for x in range(width):
            near, far = int16(above[x] + below[x]), int16(top[x] + bottom[x])
            line[x + 2] = _smooth_pixel(row[x], near, far, edge)
        line[0] = line[1] = line[2]
        line[width + 2] = line[width + 3] = line[width + 1]
        for x in range(width):
            near, far = int16(line[x + 1] + line[x + 3]), int16(line[x] + line[x + 4])
            change = int16(_smooth_pixel(line[x + 2], near, far, edge) - row[x])
            level = max(row[x], int16(0))  # An excluded pixel is black, and has no residual.
            smooth = int16(row[x] + int16(int16(int16(change * weight) + int16(16)) >> 5))
            smooth = max(smooth, int16(0))
            if signal is not None:
                signal[y, x] = int16(smooth >> 1)
                smooth = int16(smooth & int16(-2))
            residual[y, x] = int16(level - smooth)
