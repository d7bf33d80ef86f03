"""Per-block band energies, used by both the detail objective and the probe features.

Structure is the difference-of-Gaussians band between sigmas of 1.2 and 5 pixels. Noise is
everything finer.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._estimation.sampling_grid import PATCH
from .._utils.jit import jit_kernel
from .._utils.simd import VECTOR_WIDTH, load_vector, store_vector

Plane = NDArray[np.float32]

BLOCK = 16
OVERVIEW_SIDE = 128
_FINE_SIGMA = 1.2
# The rest of the way to 5 pixels, on every second pixel: nothing finer is left by then.
_WIDE_SIGMA = (5**2 - _FINE_SIGMA**2) ** 0.5 / 2


class BandEnergies(NamedTuple):
    """Each block's mean square in the two bands, and the finely blurred image at half size."""

    structure: Plane
    noise: Plane
    smooth: Plane


def measure_bands(image: Plane, patch: int | None = None) -> BandEnergies:
    """Measure an image without NaN. In a mosaic, no blur crosses from one `patch` to the next."""
    fine = apply_gaussian_blur(image, _FINE_SIGMA, patch)
    smooth = fine[::2, ::2].copy()
    wide = apply_gaussian_blur(smooth, _WIDE_SIGMA, patch and patch // 2)
    return BandEnergies(
        compute_block_error(smooth, wide, BLOCK // 2),
        compute_block_error(image, fine, BLOCK),
        smooth,
    )


def resample_nearest(image: Plane, side: int) -> Plane:
    """The pixels nearest to an even `side` x `side` lattice."""
    for axis, length in enumerate(image.shape):
        if length != side:
            image = image.take((2 * np.arange(side) + 1) * length // (2 * side), axis)
    return image


def compute_overview(image: Plane) -> Plane:
    """The whole frame at a fixed small size, where objects too large for the bands fall in them."""
    return bin_pixels(resample_nearest(image, 2 * OVERVIEW_SIDE))


def bin_pixels(image: Plane) -> Plane:
    """The mean of each 2 x 2 pixels, for an image with even sides."""
    rows = image[::2] + image[1::2]
    return (rows[:, ::2] + rows[:, 1::2]) * np.float32(0.25)


def apply_gaussian_blur(image: Plane, sigma: float, patch: int | None = None) -> Plane:
    """A Gaussian blur."""
    result = np.empty(image.shape, np.float32)
    row_weights, column_weights = (
        _get_blur_weights(length, sigma, patch or length) for length in image.shape
    )
    padded = np.zeros(image.shape[1] + len(column_weights) + VECTOR_WIDTH, np.float32)
    _convolve_separable(np.ascontiguousarray(image), row_weights, column_weights, padded, result)
    return result


def compute_block_error(first: Plane, second: Plane, side: int) -> Plane:
    """Each block's mean squared difference. Blocks at the far edges may be smaller."""
    result = np.zeros(_get_block_counts(first, side), np.float32)
    _accumulate_block_error(first, second, side, np.zeros(first.shape[1], np.float32), result)
    return result


def compute_valid_fractions(image: Plane) -> Plane:
    """The share of each block that is not NaN."""
    missing = np.isnan(image)
    if not missing.any():
        return np.ones(_get_block_counts(image, BLOCK), np.float32)
    return 1 - _compute_block_fractions(missing)


def compute_texture_fraction(image: Plane) -> float:
    """The share of pixels that differ from a neighbour, in the parts where any do.

    It is near 1 in an acquired image. In a drawing or a phantom only outlines differ.
    """
    differs = np.zeros(image.shape, bool)
    differs[:-1, :-1] = image[1:, 1:] != image[:-1, :-1]
    differs[PATCH - 1 :: PATCH] = differs[:, PATCH - 1 :: PATCH] = False  # A mosaic's seams.
    shares = _compute_block_fractions(differs).ravel()
    return float(shares @ shares / (shares.sum() or 1))


def fill_gaps(image: Plane) -> Plane:
    """Mirror the picture into its NaN areas, so that they add no edge and no flat expanse."""
    if not np.isnan(image).any():
        return image
    for _ in range(2):  # rows, then columns for the rows that held nothing
        image = image.T.copy()
        _mirror_into_gaps(image, np.empty(image.shape[1], np.float32))
    return np.zeros_like(image) if np.isnan(image[0, 0]) else image


def _get_block_counts(image: Plane, side: int) -> list[int]:
    return [-(-length // side) for length in image.shape]


def _compute_block_fractions(marked: NDArray[np.bool_]) -> Plane:
    return compute_block_error(marked.astype(np.float32), np.zeros(marked.shape, np.float32), BLOCK)


@lru_cache(maxsize=32)
def _get_blur_weights(length: int, sigma: float, patch: int) -> Plane:
    """Weights of shape (taps, length): each pixel has its own, as edges cut the Gaussian short."""
    radius = round(3 * sigma)
    offset = np.arange(-radius, radius + 1)[:, None]
    pixel = np.arange(length)
    source = pixel + offset
    inside = (source < length) & (source // patch == pixel // patch)
    weights = np.exp(-0.5 * (offset / sigma) ** 2) * inside
    weights /= weights.sum(axis=0)
    if sigma == _WIDE_SIGMA:
        # Fit a line, not a mean: otherwise plain shading shows as structure along each edge.
        centre = (weights * offset).sum(axis=0)
        variance = (weights * (offset - centre) ** 2).sum(axis=0)
        weights *= 1 - centre * (offset - centre) / np.maximum(variance, 1e-9)
    return weights.astype(np.float32)


@jit_kernel
def _convolve_separable(
    image: Plane, row_weights: Plane, column_weights: Plane, padded: Plane, result: Plane
) -> None:
    height, width = image.shape
    taps = row_weights.shape[0]
    middle = taps // 2
    for row in range(height):
        first, end = max(middle - row, 0), min(middle + height - row, taps)
        for x in range(0, width, VECTOR_WIDTH):
            at = (row - middle) * width + x
            total = row_weights[first, row] * load_vector(image, at + first * width)
            for tap in range(first + 1, end):
                total = total + row_weights[tap, row] * load_vector(image, at + tap * width)
            store_vector(padded, middle + x, total)
        for x in range(0, width, VECTOR_WIDTH):
            total = load_vector(column_weights, x) * load_vector(padded, x)
            for tap in range(1, taps):
                total = total + load_vector(column_weights, tap * width + x) * load_vector(
                    padded, x + tap
                )
            store_vector(result, row * width + x, total)


@jit_kernel
def _accumulate_block_error(
    first: Plane, second: Plane, side: int, sums: Plane, result: Plane
) -> None:
    height, width = first.shape
    rows = 0
    for row in range(height):
        for column in range(width):
            difference = first[row, column] - second[row, column]
            sums[column] += difference * difference
        rows += 1
        if rows == side or row == height - 1:
            for block in range(result.shape[1]):
                part = sums[block * side : (block + 1) * side]
                total = 0.0
                for column in range(len(part)):
                    total += part[column]
                    part[column] = 0
                result[row // side, block] = total / (rows * len(part))
            rows = 0


@jit_kernel
def _mirror_into_gaps(image: Plane, known: Plane) -> None:
    for row in range(image.shape[0]):
        line = image[row]
        count = leading = 0
        for value in line:
            if value == value:
                known[count] = value
                count += 1
            elif count == 0:
                leading += 1
        if count == 0:
            continue
        # Walk back from the last known pixel, and turn round at either end of the known ones.
        seen, source = 0, leading - 1
        for column in range(len(line)):
            if line[column] == line[column]:
                source = seen
                seen += 1
            else:
                turn = source % (2 * count)
                line[column] = known[turn if turn < count else 2 * count - 1 - turn]
                source -= 1
