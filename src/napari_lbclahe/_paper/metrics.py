"""The paper's six full-reference quality metrics, for 8-bit grayscale images.

GLED is the gray-level entropy difference, AMBE the absolute mean brightness error, and VIF the
visual information fidelity.
"""

from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._model.paper_features import Image, compute_entropy, compute_level_fractions
from .._utils.jit import jit_kernel

METRIC_NAMES = ("MSE", "PSNR", "SSIM", "GLED", "AMBE", "VIF")
LOWER_IS_BETTER = frozenset({"MSE", "GLED", "AMBE"})
# VIF's coarsest scale needs one complete window.
MIN_SIDE = 41
VIF_WINDOWS = (17, 9, 5, 3)
VIF_NOISE_VARIANCE = np.float32(2)
ROUNDING_ERROR = 1 / 12

Float32Array = NDArray[np.float32]
Weights = tuple[tuple[np.float32, ...], ...]

# Scores need not be bit-identical across platforms, so sums may be reordered.
scoring_kernel = partial(jit_kernel, fastmath={"contract", "reassoc", "nsz"})

# Subtracted from every image, so that float32 variances keep their precision.
MID_GRAY = np.float32(128)
SSIM_C1 = np.float32((0.01 * 255) ** 2)
SSIM_C2 = np.float32((0.03 * 255) ** 2)
TWO = np.float32(2)


def compute_psnr(mse: ArrayLike) -> NDArray[np.float64]:
    """Return PSNR in dB. MSE is clamped to the 8-bit rounding error, so the maximum is 58.9."""
    return 10 * np.log10(255**2 / np.maximum(mse, ROUNDING_ERROR))


def compute_mean_squared_error(image: Image, reference: Image) -> float:
    return _sum_squared_error(image.reshape(-1), reference.reshape(-1)) / image.size


@cache
def _make_gaussian_weights(size: int, sigma: float) -> Weights:
    """Return normalized Gaussian weights as tuples, so that the kernels' loops are unrolled.

    The compiler unrolls about a dozen iterations, so a longer window is split into two segments
    that share the center tap.
    """
    weights = np.exp(-((np.arange(size) - size // 2) ** 2) / (2 * sigma**2))
    weights = (weights / weights.sum()).astype(np.float32)
    if size <= 11:
        return (tuple(weights),)
    weights[size // 2] /= 2
    return tuple(weights[: size // 2 + 1]), tuple(weights[size // 2 :])


def _subtract_mid_gray(image: Image, out: Float32Array | None = None) -> Float32Array:
    return np.subtract(image, MID_GRAY, dtype=np.float32, out=out)


def _compute_moments(
    image: Float32Array, reference: Float32Array, weights: Weights
) -> Float32Array:
    rows, columns = (length - len(weights) * (len(weights[0]) - 1) for length in image.shape)
    moments = np.empty((rows, 3, columns), np.float32)
    _compute_local_moments(image, reference, weights, moments)
    return moments


def _build_vif_pyramid(image: Image) -> list[tuple[Float32Array, Weights]]:
    level, scales = _subtract_mid_gray(image), []
    for size in VIF_WINDOWS:
        weights = _make_gaussian_weights(size, size / 5)
        if size != VIF_WINDOWS[0]:
            level = _compute_moments(level, level, weights)[::2, 0, ::2].copy()
        scales.append((level, weights))
    return scales


def _compute_information(moments: Float32Array, reference_moments: Float32Array) -> float:
    ratios = np.empty((reference_moments.shape[0], reference_moments.shape[2]), np.float32)
    _compute_local_snr(moments, reference_moments, VIF_NOISE_VARIANCE, ratios)
    ratios += 1
    return float(np.log(ratios, out=ratios).sum())


class Reference:
    """A reference image and its precomputed statistics.

    Not thread-safe: it reuses a work buffer.
    """

    def __init__(self, pixels: Image) -> None:
        if min(pixels.shape) < MIN_SIDE:
            raise ValueError(
                f"The reference must be at least {MIN_SIDE} pixels per side; "
                f"got shape {pixels.shape}."
            )
        self.pixels = np.ascontiguousarray(pixels)
        self._entropy = compute_entropy(compute_level_fractions(self.pixels))
        self._centered = _subtract_mid_gray(self.pixels)
        self._buffer = np.empty_like(self._centered)
        self._ssim_weights = _make_gaussian_weights(11, 1.5)
        self._ssim_moments = _compute_moments(self._centered, self._centered, self._ssim_weights)

    def _check_shape(self, image: Image) -> Image:
        if image.shape != self.pixels.shape:
            raise ValueError(
                f"The image has shape {image.shape}, but its reference has {self.pixels.shape}."
            )
        return image

    def compute_mse(self, image: Image) -> float:
        return compute_mean_squared_error(self._check_shape(image), self.pixels)

    def compute_ssim(self, image: Image) -> float:
        """Wang et al. (2004): an 11 x 11 Gaussian window of sigma 1.5, at full resolution."""
        centered = _subtract_mid_gray(self._check_shape(image), self._buffer)
        return _compute_mean_ssim(centered, self._centered, self._ssim_weights, self._ssim_moments)

    def compute_entropy_difference(self, image: Image) -> float:
        """Return the signed GLED, which unlike GLED is a smooth function of the clip limit."""
        return compute_entropy(compute_level_fractions(image)) - self._entropy

    def compute_ambe(self, image: Image) -> float:
        return abs(
            float(
                (compute_level_fractions(image) - compute_level_fractions(self.pixels))
                @ np.arange(256)
            )
        )

    @cached_property
    def _vif_reference(self) -> tuple[list[tuple[Float32Array, Float32Array]], float]:
        scales = [
            (level, _compute_moments(level, level, weights))
            for level, weights in _build_vif_pyramid(self.pixels)
        ]
        return scales, sum(
            _compute_information(reference_moments, reference_moments)
            for _, reference_moments in scales
        )

    def compute_vif(self, image: Image) -> float:
        """Sheikh and Bovik (2006), in the pixel domain. Added contrast can take it above 1."""
        references, reference_information = self._vif_reference
        scales = zip(_build_vif_pyramid(self._check_shape(image)), references, strict=True)
        preserved_information = sum(
            _compute_information(_compute_moments(level, reference, weights), reference_moments)
            for (level, weights), (reference, reference_moments) in scales
        )
        return preserved_information / reference_information if reference_information else 1.0

    def compute_all(self, image: Image) -> list[float]:
        """Return every metric, in the order of `METRIC_NAMES`."""
        mse, gled = self.compute_mse(image), abs(self.compute_entropy_difference(image))
        return [
            mse,
            float(compute_psnr(mse)),
            self.compute_ssim(image),
            gled,
            self.compute_ambe(image),
            self.compute_vif(image),
        ]


@scoring_kernel
def _sum_squared_error(image: NDArray[np.uint8], reference: NDArray[np.uint8]) -> int:
    total = 0
    for i in range(image.size):
        total += (int(image[i]) - int(reference[i])) * (int(image[i]) - int(reference[i]))
    return total


@scoring_kernel
def _compute_row_moments(
    image: Float32Array,
    reference: Float32Array,
    y: int,
    weights: Weights,
    column_sums: Float32Array,
    out: Float32Array,
) -> None:
    """Write the weighted means of image, image^2 and image * reference into `out[moment, x]`.

    The windows have their top row at `y`. `column_sums` is a work buffer of shape (3, width).
    """
    for segment_index in range(len(weights)):
        segment, start = weights[segment_index], segment_index * (len(weights[0]) - 1)
        image_rows, reference_rows = image[y + start :], reference[y + start :]
        for x in range(image.shape[1]):
            mean = square = product = np.float32(0)
            if segment_index:
                mean, square, product = column_sums[0, x], column_sums[1, x], column_sums[2, x]
            for tap in range(len(segment)):
                weighted = segment[tap] * image_rows[tap, x]
                mean += weighted
                square += weighted * image_rows[tap, x]
                product += weighted * reference_rows[tap, x]
            column_sums[0, x], column_sums[1, x], column_sums[2, x] = mean, square, product
    for segment_index in range(len(weights)):
        segment, start = weights[segment_index], segment_index * (len(weights[0]) - 1)
        for moment in range(3):
            source, target = column_sums[moment, start:], out[moment]
            for x in range(target.size):
                total = target[x] if segment_index else np.float32(0)
                for tap in range(len(segment)):
                    total += segment[tap] * source[x + tap]
                target[x] = total


@scoring_kernel
def _compute_local_moments(
    image: Float32Array, reference: Float32Array, weights: Weights, out: Float32Array
) -> None:
    """Run `_compute_row_moments` for every complete window, into `out[y, moment, x]`."""
    column_sums = np.empty((3, image.shape[1]), np.float32)
    for y in range(out.shape[0]):
        _compute_row_moments(image, reference, y, weights, column_sums, out[y])


@scoring_kernel
def _compute_mean_ssim(
    image: Float32Array, reference: Float32Array, weights: Weights, reference_moments: Float32Array
) -> float:
    """Return the mean SSIM, given the reference's local moments."""
    rows, _, width = reference_moments.shape
    column_sums = np.empty((3, image.shape[1]), np.float32)
    moments = np.empty((3, width), np.float32)
    totals = np.zeros(width, np.float32)
    for y in range(rows):
        _compute_row_moments(image, reference, y, weights, column_sums, moments)
        for x in range(width):
            image_mean, reference_mean = moments[0, x], reference_moments[y, 0, x]
            variances = (moments[1, x] - image_mean * image_mean) + (
                reference_moments[y, 1, x] - reference_mean * reference_mean
            )
            covariance = moments[2, x] - image_mean * reference_mean
            image_mean, reference_mean = image_mean + MID_GRAY, reference_mean + MID_GRAY
            totals[x] += (
                (TWO * image_mean * reference_mean + SSIM_C1) * (TWO * covariance + SSIM_C2)
            ) / (
                (image_mean * image_mean + reference_mean * reference_mean + SSIM_C1)
                * (variances + SSIM_C2)
            )
    return float(totals.astype(np.float64).sum()) / (rows * width)


@scoring_kernel
def _compute_local_snr(
    moments: Float32Array, reference_moments: Float32Array, noise: np.float32, out: Float32Array
) -> None:
    """Write each window's explained variance over its residual variance plus `noise`."""
    zero = np.float32(0)
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            image_mean, reference_mean = moments[y, 0, x], reference_moments[y, 0, x]
            variance = max(moments[y, 1, x] - image_mean * image_mean, zero)
            reference_variance = max(
                reference_moments[y, 1, x] - reference_mean * reference_mean, np.float32(1e-10)
            )
            covariance = max(moments[y, 2, x] - image_mean * reference_mean, zero)
            explained = min(covariance * covariance / reference_variance, variance)
            out[y, x] = explained / (variance - explained + noise)
