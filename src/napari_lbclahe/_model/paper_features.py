"""The 28 image features of Campos et al. (2019), computed on 2D uint8 images.

The six groups are intensity statistics, histogram shape, local binary patterns (LBP), the
gray-level co-occurrence matrix (GLCM), the Fourier spectrum, and three quality measures. Stored
models depend on the values. The kernels call each other, so they must stay in one file for numba's
cache to be invalidated correctly.
"""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from .._image.dtypes import Array
from .._utils.jit import jit_inline, jit_kernel

Image = NDArray[np.uint8]

_NAMES_BY_GROUP = {
    "spatial": ("mean", "std", "entropy"),
    "histogram": ("histogram_std", "histogram_kurtosis", "histogram_skewness"),
    "lbp": tuple(f"lbp_{code}" for code in range(10)),
    "glcm": (
        "glcm_entropy",
        "glcm_contrast",
        "glcm_energy",
        "glcm_correlation",
        "glcm_homogeneity",
    ),
    "fft": ("fft_energy", "fft_entropy", "fft_inertia", "fft_homogeneity"),
    "quality": ("snm", "eme", "gcf"),
}
_GROUP_BOUNDS = pairwise(accumulate(map(len, _NAMES_BY_GROUP.values()), initial=0))

FEATURE_NAMES: tuple[str, ...] = tuple(name for names in _NAMES_BY_GROUP.values() for name in names)
FEATURE_GROUPS: dict[str, slice] = {
    group: slice(*bounds) for group, bounds in zip(_NAMES_BY_GROUP, _GROUP_BOUNDS, strict=True)
}

LBP_DIAGONAL = 0.70711  # sqrt(1/2), rounded to five decimals as in scikit-image.

NATURALNESS_BLOCK_SIDE = 11
EME_BLOCK_SIDE = 8
LINEAR_LUMINANCE = ((np.arange(256) / 255) ** 2.2).astype(np.float32)
SUPERPIXEL_SIDES = (1, 2, 4, 8, 16, 25, 50, 100, 200)

_SQUARED_LEVELS = np.arange(256.0) ** 2


def compute_paper_features(image: Image) -> NDArray[np.float64]:
    """The 28 features of a non-empty 2D uint8 image, in the order of `FEATURE_NAMES`."""
    if image.dtype != np.uint8 or image.ndim != 2 or image.size == 0:
        raise ValueError(
            f"image must be a non-empty 2D uint8 array; got {image.dtype} of shape {image.shape}."
        )
    # numba would compile every kernel again for a strided or read-only array.
    image = np.require(image, requirements=["C", "W", "E"])
    fractions = compute_level_fractions(image)
    return np.array(
        [
            *_compute_spatial_features(fractions, image.size),
            *_compute_histogram_features(fractions),
            *_compute_lbp_features(image),
            *_compute_glcm_features(image),
            *_compute_fft_features(image, fractions),
            *_compute_quality_features(image),
        ]
    )


def convert_to_gray(image: Image) -> Image:
    """Convert a gray or RGB(A) image as the paper does: (R + G + B) / 3, rounded, in C order."""
    gray = (image[..., :3].sum(axis=2, dtype=np.uint16) + 1) // 3 if image.ndim == 3 else image
    return np.require(gray, np.uint8, ["C", "W", "E"])


@jit_kernel
def compute_level_fractions(image: Array) -> Array:
    """Return the 256-bin histogram, normalized to sum to 1."""
    values, counts, fractions = image.ravel(), np.zeros(4 * 256, np.int64), np.zeros(256)
    group_count = values.size // 4
    # Four interleaved histograms avoid store-to-load stalls on runs of one value.
    for i in range(group_count):
        for histogram_index in range(4):
            counts[256 * histogram_index + values[4 * i + histogram_index]] += 1
    for i in range(4 * group_count, values.size):
        counts[values[i]] += 1
    for i in range(256):
        fractions[i] = (
            counts[i] + counts[256 + i] + counts[512 + i] + counts[768 + i]
        ) / values.size
    return fractions


@jit_kernel
def compute_entropy(shares: Array) -> float:
    """Return the Shannon entropy, in bits, of the probabilities `shares`."""
    total = 0.0
    for probability in shares:
        total -= probability * math.log2(probability) if probability > 0 else 0.0
    return total


@jit_kernel
def _compute_mean_and_variance(counts: Array, total: float) -> tuple[float, float]:
    mean = variance = 0.0
    for level in range(256):
        mean += counts[level] / total * level
    for level in range(256):
        variance += counts[level] / total * (level - mean) * (level - mean)
    return mean, variance


@jit_kernel
def _compute_spatial_features(fractions: Array, pixel_count: int) -> tuple[float, ...]:
    """Mean, standard deviation and entropy of the intensities."""
    mean, variance = _compute_mean_and_variance(fractions, 1.0)
    return (
        mean,
        math.sqrt(variance * pixel_count / max(pixel_count - 1, 1)),
        compute_entropy(fractions),
    )


@jit_kernel
def _compute_histogram_features(fractions: Array) -> tuple[float, ...]:
    """Standard deviation, kurtosis and skewness of the 256 bin heights."""
    variance = third_moment = fourth_moment = 0.0
    for fraction in fractions:
        centered = fraction - 1 / 256
        variance += centered * centered / 256
        third_moment += centered * centered * centered / 256
        fourth_moment += centered * centered * centered * centered / 256
    if variance == 0:
        return 0.0, 0.0, 0.0
    deviation = math.sqrt(variance)
    return deviation, fourth_moment / (variance * variance), third_moment / (variance * deviation)


def _compute_uniform_code(pattern: int) -> int:
    """Return the number of set bits if they are circularly contiguous, and 9 otherwise."""
    rotated = (pattern >> 1) | ((pattern & 1) << 7)
    return pattern.bit_count() if (pattern ^ rotated).bit_count() <= 2 else 9


UNIFORM_CODES = np.array([_compute_uniform_code(pattern) for pattern in range(256)])


def _compute_lbp_features(image: Array) -> Array:
    """L2-normalized counts of the ten uniform local binary patterns (8 neighbors, radius 1)."""
    return _count_uniform_patterns(compute_level_fractions(_compute_binary_patterns(image)))


@jit_kernel
def _count_uniform_patterns(fractions: Array) -> Array:
    counts = np.zeros(10)
    for pattern in range(256):
        counts[UNIFORM_CODES[pattern]] += fractions[pattern]
    squares = 0.0
    for count in counts:
        squares += count * count
    for code in range(10):
        counts[code] /= math.sqrt(squares)
    return counts


@jit_kernel
def _compute_binary_patterns(image: Array) -> Array:
    """Set one bit for each point on the unit circle that is at least as bright as its center."""
    height, width = image.shape
    padded, patterns = np.zeros((height + 2, width + 2), np.uint8), np.zeros(image.shape, np.uint8)
    for y in range(height):
        for x in range(width):
            padded[y + 1, x + 1] = image[y, x]
    # Rounding in these interpolation weights breaks ties in constant areas, so they are computed as
    # in scikit-image.
    before, after = np.zeros(max(height, width)), np.zeros(max(height, width))
    for i in range(len(before)):
        before[i], after[i] = (i - LBP_DIAGONAL) - (i - 1), (i + LBP_DIAGONAL) - i
    # The last three rows, interpolated to the left (0-2) and to the right (3-5).
    scratch = np.zeros((6, width))
    # Rows are indexed from `y` upward only. With `y - 2`, the compiler's runtime alias check covers
    # the neighboring allocation, and the loops run unvectorized.
    for y in range(height):
        for new_row in range(y + 2 if y else 0, y + 3):
            row, left, right = padded[new_row], scratch[new_row % 3], scratch[3 + new_row % 3]
            for x in range(width):
                left[x] = (1 - before[x]) * row[x] + before[x] * row[x + 1]
                right[x] = (1 - after[x]) * row[x + 1] + after[x] * row[x + 2]
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        left_above, right_above = scratch[y % 3], scratch[3 + y % 3]
        left, right = scratch[(y + 1) % 3], scratch[3 + (y + 1) % 3]
        left_below, right_below = scratch[(y + 2) % 3], scratch[3 + (y + 2) % 3]
        up_weight, down_weight, out = before[y], after[y], patterns[y]
        for x in range(width):
            center = np.float64(row[x + 1])
            out[x] = (
                2 * ((1 - up_weight) * right_above[x] + up_weight * right[x] >= center)
                + 8 * ((1 - up_weight) * left_above[x] + up_weight * left[x] >= center)
                + 32 * ((1 - down_weight) * left[x] + down_weight * left_below[x] >= center)
                + 128 * ((1 - down_weight) * right[x] + down_weight * right_below[x] >= center)
            )
        for x in range(width):
            level = row[x + 1]
            out[x] |= (
                (row[x + 2] >= level)
                + 4 * (above[x + 1] >= level)
                + 16 * (row[x] >= level)
                + 64 * (below[x + 1] >= level)
            )
    return patterns


@jit_kernel
def _compute_glcm_features(image: Array) -> tuple[float, ...]:
    """Entropy, contrast, energy, correlation and homogeneity of right-hand neighbors."""
    pair_count = float(image.shape[0] * (image.shape[1] - 1))
    if pair_count == 0:
        return 0.0, 0.0, 0.0, 1.0, 0.0
    # The matrix is sparse, so its totals by row, column and diagonal are counted with it.
    matrix, totals = np.zeros(256 * 256, np.uint32), np.zeros(1023, np.uint32)
    left, right, diagonals = totals[:256], totals[256:512], totals[512:]
    nonzero_count = squares = 0
    for y in range(image.shape[0]):
        row = image[y]
        for x in range(1, row.size):
            i, j = row[np.uint64(x - 1)], row[x]
            count = int(matrix[np.uint64(256 * i + j)])
            matrix[np.uint64(256 * i + j)] = count + 1
            nonzero_count += count == 0
            squares += 2 * count + 1
            left[i] += 1
            right[j] += 1
            diagonals[np.uint64(255 - i + j)] += 1
    contrast = homogeneity = 0.0
    for distance in range(-255, 256):
        fraction = diagonals[255 + distance] / pair_count
        contrast += fraction * distance * distance
        homogeneity += fraction / (1 + abs(distance))

    left_mean, left_variance = _compute_mean_and_variance(left, pair_count)
    right_mean, right_variance = _compute_mean_and_variance(right, pair_count)
    # The contrast is the mean squared difference, from which the covariance follows.
    mean_difference = left_mean - right_mean
    covariance = (left_variance + right_variance + mean_difference * mean_difference - contrast) / 2
    sigma_product = math.sqrt(left_variance * right_variance)
    correlation = covariance / sigma_product if sigma_product > 0 else 1.0
    occupancy = np.zeros(2)
    occupancy[0], occupancy[1] = nonzero_count / matrix.size, 1 - nonzero_count / matrix.size
    return (
        compute_entropy(occupancy),
        contrast,
        squares / (pair_count * pair_count),
        correlation,
        homogeneity,
    )


def _compute_fft_features(image: Array, fractions: Array) -> tuple[float, ...]:
    """Energy, entropy, inertia and homogeneity of the real part of the spectrum."""
    norm = math.sqrt(fractions @ _SQUARED_LEVELS)
    if norm == 0:
        return 0.0, 0.0, 0.0, 0.0
    # Without `norm`, NumPy computes in double precision, which takes 1.5 times as long.
    spectrum = np.fft.rfft(image.astype(np.float32), norm="ortho")
    np.fft.fft(spectrum, axis=0, norm="ortho", out=spectrum)
    magnitudes = _compute_real_magnitudes(spectrum, np.float32(1 / norm))
    # NumPy's log is faster than numba's.
    return _compute_spectrum_means(magnitudes, np.log(magnitudes), image.shape[1])


@jit_kernel
def _compute_real_magnitudes(spectrum: Array, scale: np.float32) -> Array:
    """Return the scaled magnitude of each real part, clamped above 0 for the logarithm."""
    magnitudes = np.empty(spectrum.shape, np.float32)
    for u in range(spectrum.shape[0]):
        for v in range(spectrum.shape[1]):
            magnitude = abs(spectrum[u, v].real * scale)
            magnitudes[u, v] = magnitude if magnitude > np.float32(1e-30) else np.float32(1e-30)
    return magnitudes


@jit_kernel
def _compute_spectrum_means(magnitudes: Array, logs: Array, width: int) -> tuple[float, ...]:
    """The four FFT features from half a spectrum: the real part at (u, v) recurs at (-u, -v)."""
    height, columns = magnitudes.shape
    # `weights[height - 1 - u + v]` is 1 / (1 + |u - v|).
    weights, reversed_weights = np.zeros(height + width), np.zeros(height + width)
    for i in range(height + width):
        weights[i] = reversed_weights[-1 - i] = 1 / (1 + abs(i + 1 - height))
    # Sums are accumulated per column, because a scalar reduction is not vectorized.
    sums = np.zeros((4, columns))
    energy, entropy, inertia, homogeneity = sums[0], sums[1], sums[2], sums[3]
    for u in range(height):
        conjugate_u = (height - u) % height
        row, row_logs = magnitudes[u], logs[u]
        row_weights, conjugate_weights = weights[height - 1 - u :], reversed_weights[conjugate_u:]
        for v in range(columns):
            value = np.float64(row[v])
            conjugate_value = value if v > 0 and 2 * v < width else 0.0
            energy[v] += (value + conjugate_value) * value
            entropy[v] += (value + conjugate_value) * row_logs[v]
        for v in range(columns):
            value = np.float64(row[v])
            conjugate_value = value if v > 0 and 2 * v < width else 0.0
            inertia[v] += value * (u - v) + conjugate_value * (conjugate_u - width + v)
            homogeneity[v] += value * row_weights[v] + conjugate_value * conjugate_weights[v]
    for feature in range(4):
        for v in range(1, columns):
            sums[feature, 0] += sums[feature, v]
        sums[feature, 0] /= height * width
    return energy[0], entropy[0], inertia[0], homogeneity[0]


def _compute_quality_features(image: Image) -> tuple[float, ...]:
    return (
        _compute_naturalness(image),
        _compute_enhancement_measure(image),
        _compute_global_contrast(image),
    )


@jit_kernel
def _compute_naturalness(image: Array) -> float:
    """The statistical naturalness measure of Yeganeh and Wang (2013)."""
    height, width = image.shape
    side, area = NATURALNESS_BLOCK_SIDE, NATURALNESS_BLOCK_SIDE * NATURALNESS_BLOCK_SIDE
    sums, squares = np.zeros(width, np.uint32), np.zeros(width, np.uint32)
    brightness = deviation = 0.0
    for top in range(0, height, side):
        bottom = min(top + side, height)
        for y in range(top, bottom):
            row = image[y]
            for x in range(width):
                sums[x] += row[x]
                squares[x] += row[x] * row[x]
        for left in range(0, width, side):
            right = min(left + side, width)
            total = total_squares = 0
            for x in range(left, right):
                total, total_squares = total + int(sums[x]), total_squares + int(squares[x])
                sums[x] = squares[x] = 0
            variance = (total_squares * area - total * total) / (area * (area - 1))
            deviation += math.sqrt(variance) * (bottom - top) * (right - left)
            brightness += total
    # The constants are the measure's Gaussian model of brightness and beta model of contrast.
    contrast = deviation / image.size / 64.29
    if contrast >= 1:
        return 0.0
    brightness_z_score = (brightness / image.size - 115.94) / 27.99
    return (
        math.exp(-brightness_z_score * brightness_z_score / 2)
        * (contrast / 0.272) ** 3.4
        * ((1 - contrast) / 0.728) ** 9.1
    )


@jit_kernel
def _compute_enhancement_measure(image: Array) -> float:
    """EME of Agaian et al. (2000), on the whole blocks of the centered square."""
    height, width = image.shape
    half = min(height, width) // 2
    block_count = 2 * half // EME_BLOCK_SIDE
    top, left = round(height / 2) - half, round(width / 2) - half
    column_min, column_max = np.zeros(2 * half, np.uint32), np.zeros(2 * half, np.uint32)
    total = 0.0
    for y in range(block_count * EME_BLOCK_SIDE):
        row, is_first = image[top + y, left:], y % EME_BLOCK_SIDE == 0
        for x in range(2 * half):
            column_min[x] = row[x] if is_first or row[x] < column_min[x] else column_min[x]
            column_max[x] = row[x] if is_first or row[x] > column_max[x] else column_max[x]
        if y % EME_BLOCK_SIDE == EME_BLOCK_SIDE - 1:
            for block in range(block_count):
                low, high = 255, 0
                for x in range(block * EME_BLOCK_SIDE, (block + 1) * EME_BLOCK_SIDE):
                    low, high = min(low, int(column_min[x])), max(high, int(column_max[x]))
                total += math.log(high / low) if low > 0 else 0.0
    return 20 * total / max(block_count * block_count, 1)


@jit_kernel
def _compute_global_contrast(image: Array) -> float:
    """The global contrast factor of Matkovic et al. (2005); edge superpixels may be partial."""
    height, width = image.shape
    luminance, scratch = np.empty(image.shape, np.float32), np.empty((5, width + 2), np.float32)
    for y in range(height):
        for x in range(width):
            luminance[y, x] = LINEAR_LUMINANCE[image[y, x]]
    sums, previous_side, total = luminance, 1, 0.0
    for scale in range(1, 10):
        side = SUPERPIXEL_SIDES[scale - 1]
        if side % previous_side:  # Otherwise the previous scale's sums can be reused.
            sums, previous_side = luminance, 1
        if side > 1:
            sums, previous_side = _sum_blocks(sums, side // previous_side, scratch[0]), side
        weight = (-0.406385 * scale / 9 + 0.334573) * scale / 9 + 0.0877526
        total += weight * _compute_local_contrast(sums, side, height, width, scratch)
    return total


@jit_inline
def _sum_blocks(values: Array, side: int, column_sums: Array) -> Array:
    """Sum square blocks; those at the bottom and right may be partial."""
    height, width = values.shape
    sums = np.empty((-(-height // side), -(-width // side)), np.float32)
    for i in range(sums.shape[0]):
        for x in range(width):
            column_sums[x] = 0
        for y in range(i * side, min(height, (i + 1) * side)):
            row = values[y]
            for x in range(width):
                column_sums[x] += row[x]
        out = sums[i]
        for j in range(out.size):
            out[j] = 0
        for offset in range(min(side, width)):
            for j in range((width - offset + side - 1) // side):
                out[j] += column_sums[np.uint64(j * side + offset)]
    return sums


@jit_inline
def _compute_local_contrast(
    sums: Array, side: int, height: int, width: int, scratch: Array
) -> float:
    """Mean absolute difference in lightness between superpixels and their neighbors.

    `scratch` holds the last three rows of lightness, the column totals and the neighbor weights. A
    missing neighbor is replaced by the superpixel itself, which contributes 0.
    """
    rows, columns = sums.shape
    totals, neighbor_weights = scratch[3], scratch[4]
    last_width = width - (columns - 1) * side
    result = 0.0
    for y in range(rows + 1):
        if y < rows:
            newest, source = scratch[y % 3], sums[y]
            scale = np.float32(1e4 / (min(side, height - y * side) * side))
            for x in range(columns):
                newest[x + 1] = np.sqrt(source[x] * scale)
            newest[columns] = np.sqrt(source[columns - 1] * scale * np.float32(side / last_width))
            newest[0], newest[columns + 1] = newest[1], newest[columns]
        if y == 0:
            continue
        above, row, below = (
            scratch[max(y - 2, 0) % 3],
            scratch[(y - 1) % 3],
            scratch[min(y, rows - 1) % 3],
        )
        if y <= 2 or y == rows:  # The neighbor count changes only at the top and bottom.
            for x in range(columns):
                neighbor_weights[x] = 1 / max(1, (y > 1) + (y < rows) + (x > 0) + (x < columns - 1))
                totals[x] = totals[x] if y > 1 else 0
        for x in range(columns):
            center = row[x + 1]
            horizontal = abs(center - row[x]) + abs(center - row[x + 2])
            totals[x] += neighbor_weights[x] * (
                horizontal + abs(center - above[x + 1]) + abs(center - below[x + 1])
            )
    for x in range(columns):
        result += totals[x]
    return result / sums.size


# One function per group, for timing the groups separately.
GROUP_FUNCTIONS: dict[str, Callable[[Image], Iterable[float]]] = {
    "spatial": lambda image: _compute_spatial_features(compute_level_fractions(image), image.size),
    "histogram": lambda image: _compute_histogram_features(compute_level_fractions(image)),
    "lbp": _compute_lbp_features,
    "glcm": _compute_glcm_features,
    "fft": lambda image: _compute_fft_features(image, compute_level_fractions(image)),
    "quality": _compute_quality_features,
}
