"""Frozen: the noise filter of settings and models of format 2. Their results depend on every value.

The signal is a slight blur that fades to the original at edges whose gradient is well above the
noise. The tile histograms count the signal too.
"""

from typing import Any

import numpy as np
from numpy import float32, uint64

from .._image.dtypes import Array
from .._utils.jit import jit_inline, jit_kernel
from .._utils.simd import VECTOR_WIDTH, load_vector, reduce_any, select_vector, store_vector

HEADROOM_SIGMAS = 0.4  # In standard deviations of the noise.
MAX_HEADROOM = 0.06  # As a fraction of the output range.
BLUR_WEIGHTS = np.array([1, 6, 15, 20, 15, 6, 1])
FILTER_RADIUS = 4  # Three pixels for the blur, and one for the gradient.
EDGE_THRESHOLD = 3.0  # The squared difference over two pixels, in noise variances.
RESIDUAL_KNEE = 0.75  # Fraction of the headroom within which the noise residual is unchanged.


def split_signal(levels: Array, has_gaps: bool, noise: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the signal and the residual of `levels` in [0, 1], which the residual overwrites."""
    blurred = np.empty_like(levels)
    _blur_binomial(levels, np.zeros(levels.shape[1] + 6 + VECTOR_WIDTH, float32), blurred)
    if has_gaps:
        _blur_near_nan(levels, blurred)
    dark, bright = (float32(EDGE_THRESHOLD * sigma**2 + 1e-12) for sigma in noise)
    signal = np.empty_like(levels)
    _extract_signal(levels, blurred, dark, bright, signal)
    return signal, levels


def add_headroom(luts: Array, noise: tuple[float, ...]) -> Array:
    """Return LUTs that leave headroom at black and white for the residual.

    Each LUT is compressed into the reduced range, but stays between the original and the identity.
    """
    black, white = (float32(min(HEADROOM_SIGMAS * sigma, MAX_HEADROOM)) for sigma in noise)
    compressed = black + luts * (1 - black - white)
    identity = np.linspace(0, 1, luts.shape[-1], dtype=float32)
    return np.clip(compressed, np.minimum(luts, identity), np.maximum(luts, identity))


@jit_inline
def _select_larger(values: Any, limit: Any) -> Any:
    return select_vector(values > limit, values, limit)


@jit_kernel
def add_residual(
    signals: Array, enhanced: Array, residuals: Array, scale: tuple[float32, float32], out: Array
) -> None:
    """Add `residuals` to `enhanced`. Peaks that exceed the headroom are compressed, not clipped."""
    for index in range(0, out.size, VECTOR_WIDTH):
        signal, residual = load_vector(signals, index), load_vector(residuals, index)
        mapped = load_vector(enhanced, index) * (float32(1) / scale[0])
        is_positive = residual > 0
        magnitude = select_vector(is_positive, residual, 0 - residual)
        headroom = select_vector(is_positive, 1 - mapped, mapped)
        knee = _select_larger(headroom, 0) * RESIDUAL_KNEE
        reach = _select_larger(select_vector(is_positive, 1 - signal, signal), headroom)
        limit = knee + (magnitude - knee) * (headroom - knee) / (reach - knee + 1e-9)
        magnitude = select_vector(magnitude < limit, magnitude, limit)
        level = _select_larger(mapped + select_vector(is_positive, magnitude, 0 - magnitude), 0)
        level = level * scale[0]
        level = select_vector(level < scale[0], level, scale[0]) + scale[1]
        store_vector(out, index, select_vector(signal == signal, level, np.nan))


@jit_kernel
def compute_cell_means(
    pixels: Array, valid: Array | None, padding: Any, ceiling: Any, side: int, out: Array
) -> None:
    """Write the mean of the valid pixels in each `side` x `side` cell, or NaN if it has none."""
    height, width = pixels.shape
    float_type = out.dtype.type
    sums, counts = np.empty(width, out.dtype), np.empty(width, out.dtype)
    for cell_row in range(out.shape[0]):
        for x in range(width):
            sums[x] = counts[x] = 0
        for y in range(cell_row * side, min(cell_row * side + side, height)):
            for x in range(width):
                value = float_type(pixels[y, x])
                is_valid = (value > padding) & (value < ceiling)
                if valid is not None:
                    is_valid &= valid[y, x] != 0
                sums[x] += value if is_valid else float_type(0)
                counts[x] += float_type(1) if is_valid else float_type(0)
        for cell in range(out.shape[1]):
            total = count = float_type(0)
            for x in range(uint64(cell * side), uint64(min(cell * side + side, width))):
                total, count = total + sums[x], count + counts[x]
            out[cell_row, cell] = total / count


@jit_kernel
def _blur_binomial(image: Array, line: Array, result: Array) -> None:
    """Apply a 7 x 7 binomial blur (sigma about 1.2) with edge padding. `line` is scratch."""
    height, width = image.shape
    for y in range(height):
        a, b, c = max(y - 3, 0) * width, max(y - 2, 0) * width, max(y - 1, 0) * width
        d, last = y * width, (height - 1) * width
        e, f, g = min(d + width, last), min(d + 2 * width, last), min(d + 3 * width, last)
        for x in range(0, width, VECTOR_WIDTH):
            total = (
                load_vector(image, a + x)
                + load_vector(image, g + x)
                + 20 * load_vector(image, d + x)
            )
            total = total + 6 * (load_vector(image, b + x) + load_vector(image, f + x))
            store_vector(
                line, x + 3, total + 15 * (load_vector(image, c + x) + load_vector(image, e + x))
            )
        for x in range(3):
            line[x], line[width + 3 + x] = line[3], line[width + 2]
        for x in range(0, width, VECTOR_WIDTH):
            total = load_vector(line, x) + load_vector(line, x + 6) + 20 * load_vector(line, x + 3)
            total = total + 6 * (load_vector(line, x + 1) + load_vector(line, x + 5))
            total = total + 15 * (load_vector(line, x + 2) + load_vector(line, x + 4))
            store_vector(result, d + x, total * (1 / 4096))


@jit_kernel
def _blur_near_nan(image: Array, result: Array) -> None:
    """Recompute the blur from valid pixels only, wherever NaN has spread into `result`."""
    height, width = image.shape
    for start in range(0, image.size, VECTOR_WIDTH):
        blurred = load_vector(result, start)
        if not reduce_any(
            select_vector(blurred == blurred, blurred * 0 - 1, load_vector(image, start)) > -1
        ):
            continue
        for flat_index in range(start, min(start + VECTOR_WIDTH, image.size)):
            y, x = divmod(flat_index, width)
            if result[y, x] == result[y, x] or image[y, x] != image[y, x]:
                continue
            total = weight = 0.0
            for dy in range(7):
                row = image[min(max(y + dy - 3, 0), height - 1)]
                for dx in range(7):
                    value = row[min(max(x + dx - 3, 0), width - 1)]
                    if value == value:
                        total += BLUR_WEIGHTS[dy] * BLUR_WEIGHTS[dx] * value
                        weight += BLUR_WEIGHTS[dy] * BLUR_WEIGHTS[dx]
            result[y, x] = total / weight


@jit_kernel
def _extract_signal(
    levels: Array,
    blurred: Array,
    dark: float32,
    bright: float32,
    signal: Array,
) -> None:
    """Write `signal`, and subtract it from `levels`.

    `dark` and `bright` are the squared-gradient thresholds of an edge at black and at white.
    """
    height, width = levels.shape
    line = np.zeros(width + 2 + VECTOR_WIDTH, float32)
    for y in range(height):
        row_start, above, below = y * width, max(y - 1, 0) * width, min(y + 1, height - 1) * width
        for x in range(0, width, VECTOR_WIDTH):
            store_vector(line, x + 1, load_vector(blurred, row_start + x))
        line[0], line[width + 1] = line[1], line[width]
        for x in range(0, width, VECTOR_WIDTH):
            mean = load_vector(line, x + 1)
            dx = load_vector(line, x + 2) - load_vector(line, x)
            dy = load_vector(blurred, below + x) - load_vector(blurred, above + x)
            edge_weight = 1 - (dark + (bright - dark) * mean) / (dx * dx + dy * dy)
            store_vector(
                signal,
                row_start + x,
                mean
                + select_vector(edge_weight > 0, edge_weight, 0)
                * (load_vector(levels, row_start + x) - mean),
            )
        row, row_signal = levels[y], signal[y]
        for x in range(width):
            row[x] -= row_signal[x]
