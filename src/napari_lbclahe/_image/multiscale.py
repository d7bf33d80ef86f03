"""Validation of pyramids: lists of arrays that hold one image at decreasing resolutions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .array_adapters import compute_arrays, is_lazy
from .dtypes import Array

MIN_DOWNSCALE_FACTOR = 1.2  # A level with a smaller factor is a crop or another image.
SAMPLE_COUNT = 24  # Positions compared, per axis.
TAP_COUNT = 7  # Pixels of the larger level read around each position, per axis.
MAX_LAZY_SPAN = 512  # Pixels of a lazy level that are compared, per axis.
# As a fraction of the smaller level's variance. Resampling leaves under a tenth of this.
MAX_RESIDUAL_VARIANCE = 0.02


def is_image_list(image: Any) -> bool:
    """Return whether `image` is a list of images, not one image or nested lists of numbers."""
    if not isinstance(image, Sequence) or len(image) == 0:
        return False
    return all(len(getattr(item, "shape", ())) >= 2 for item in image)


def compute_nearest_indices(length: int, source_length: int) -> Any:
    """Map each index of an axis of `length` to the nearest one on an axis of `source_length`."""
    return (2 * np.arange(length) + 1) * source_length // (2 * length)


def check_pyramid(levels: list[Any]) -> None:
    """Raise ValueError for unrelated images, where shared tile LUTs would create false shading."""
    for larger, smaller in pairwise(levels):
        if not _is_downscaled_shape(larger, smaller):
            reason = f"{larger.dtype} {larger.shape} is followed by {smaller.dtype} {smaller.shape}"
        elif not _has_same_content(larger, smaller):
            reason = f"{larger.shape} and {smaller.shape} have different content"
        else:
            continue
        raise ValueError(
            "A list is interpreted as a pyramid, whose levels must be successively downscaled "
            f"copies of one image with one dtype, but {reason}. For separate images use "
            "enhance_each; for a series, stack the planes into one array."
        )


def _is_downscaled_shape(larger: Any, smaller: Any) -> bool:
    if (smaller.ndim, smaller.dtype) != (larger.ndim, larger.dtype):
        return False
    factors = [
        larger_length / smaller_length
        for larger_length, smaller_length in zip(larger.shape, smaller.shape, strict=True)
    ]
    return min(factors) >= 1 and max(factors) >= MIN_DOWNSCALE_FACTOR


def _has_same_content(larger: Any, smaller: Any) -> bool:
    """Return whether sampled pixels of `smaller` lie in the range of their neighbors in `larger`.

    That holds for any resampling method.
    """
    span = MAX_LAZY_SPAN if is_lazy(larger) or is_lazy(smaller) else max(larger.shape)
    downscaled_axis_count = sum(a != b for a, b in zip(larger.shape, smaller.shape, strict=True))
    sample_count = SAMPLE_COUNT if downscaled_axis_count <= 2 else SAMPLE_COUNT // 3
    axis_samples = [
        _select_sample_indices(*pair, span, sample_count)
        for pair in zip(larger.shape, smaller.shape, strict=True)
    ]
    neighbors, samples = compute_arrays(
        [
            _take_grid(larger, [taps.ravel() for _, taps in axis_samples]),
            _take_grid(smaller, [indices for indices, _ in axis_samples]),
        ]
    )
    neighbors = np.asarray(neighbors, float).reshape(
        [n for _, taps in axis_samples for n in taps.shape]
    )
    samples, tap_axes = np.asarray(samples, float), tuple(range(1, neighbors.ndim, 2))
    low, high = np.fmin.reduce(neighbors, tap_axes), np.fmax.reduce(neighbors, tap_axes)
    is_finite = np.isfinite(samples) & np.isfinite(low) & np.isfinite(high)
    if is_finite.sum() < 4:
        return True
    samples, low, high = samples[is_finite], low[is_finite], high[is_finite]
    # Lossy compression and rounding shift values by a few gray levels.
    tolerance = max(
        0.03 * np.ptp(samples), 3 * (smaller.dtype.kind != "f"), 1e-6 * abs(samples).max()
    )
    residuals = np.maximum(np.maximum(low - samples, samples - high) - tolerance, 0)
    return bool(np.mean(residuals**2) <= MAX_RESIDUAL_VARIANCE * samples.var())


def _select_sample_indices(
    larger_length: int, smaller_length: int, span: int, sample_count: int
) -> tuple[Array, Array]:
    """Return sample indices (n,) on the smaller level, and their neighbors (n, taps) above it."""
    if larger_length == smaller_length:
        indices = (
            compute_nearest_indices(min(smaller_length, 4), smaller_length)
            if span >= larger_length
            else np.array([smaller_length // 2])
        )
        return indices, indices[:, None]
    factor = larger_length / smaller_length
    # The outermost pixels may have been averaged with padding.
    length = max(min(smaller_length - 2, int(span / factor)), 1)
    indices = (smaller_length - length) // 2 + compute_nearest_indices(
        min(length, sample_count), length
    )
    taps = (indices[:, None] + 0.5) * factor + np.linspace(-1.25, 1.25, TAP_COUNT) * factor
    return indices, taps.astype(np.intp).clip(0, larger_length - 1)


def _take_grid(level: Any, indices: list[Array]) -> Any:
    """Return ``level[np.ix_(*indices)]``. Of a lazy level, only the bounding box is read."""
    if not is_lazy(level):
        return level[np.ix_(*indices)]
    level = level[tuple(slice(index.min(), index.max() + 1) for index in indices)]
    for axis, index in enumerate(indices):
        level = level[(slice(None),) * axis + (index - index.min(),)]
    return level
