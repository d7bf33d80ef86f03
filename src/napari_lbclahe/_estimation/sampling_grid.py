"""Sample positions, which depend only on a plane's shape, and gathering the pixels at them."""

from functools import lru_cache

import numpy as np

from .._image.dtypes import Array, as_kernel_array, get_exact_float_dtype
from .._processing import color
from .._utils.jit import jit_kernel
from .._utils.simd import prefetch_address

PATCH = 32  # Side of a native-resolution patch, in pixels.
_GOLDEN_RATIO_CONJUGATE = 0.6180339887498949  # Its multiples modulo 1 have low discrepancy.
# numba supports neither float16 nor big-endian data, but copying needs only the item size.
_DTYPE_BY_ITEMSIZE = {
    np.dtype(name).itemsize: np.dtype(name) for name in ("u1", "u2", "u4", "u8", "c16")
}


def compute_intensity(pixels: Array, mask: Array | None = None) -> Array:
    """Return one float per gray or RGB pixel; NaN outside `mask` and for non-finite values."""
    if pixels.ndim == 2:
        values = pixels.astype(get_exact_float_dtype(pixels.dtype), copy=False)
    else:
        values = color.compute_rgb_mean(as_kernel_array(pixels))
    if pixels.dtype.kind == "f":
        finite = np.isfinite(values)
        mask = finite if mask is None else np.logical_and(mask, finite)
    if mask is None or mask.all():
        return values
    return np.where(mask, values, values.dtype.type(np.nan))


def gather_intensity(pixels: Array, mask: Array | None, rows: Array, columns: Array) -> Array:
    """Return `compute_intensity` of the pixels at `rows` x `columns`."""
    sampled_mask = None if mask is None else gather_pixels(mask, rows, columns)
    return compute_intensity(gather_pixels(pixels, rows, columns), sampled_mask)


def gather_pixels(plane: Array, rows: Array, columns: Array) -> Array:
    """Return ``plane[np.ix_(rows, columns)]``, faster than NumPy's indexing."""
    if (len(rows), len(columns)) == plane.shape[:2]:  # Indices are unique and sorted.
        return plane.copy()
    bits = (plane if plane.ndim == 3 else plane[..., None]).view(_DTYPE_BY_ITEMSIZE[plane.itemsize])
    bits.setflags(write=False)  # So that one compiled kernel serves most planes.
    result = np.empty((len(rows), len(columns), bits.shape[2]), bits.dtype)
    _copy_pixels(bits, rows.astype(np.uintp), columns.astype(np.uintp), result)
    return result.view(plane.dtype).reshape(result.shape[: plane.ndim])


@jit_kernel
def _copy_pixels(plane: Array, rows: Array, columns: Array, result: Array) -> None:
    prefetch_stride = max(64 * len(columns) // (plane.shape[1] * abs(plane.strides[1]) + 1), 1)
    for y in range(len(rows)):
        # The hardware prefetcher cannot predict the irregular row stride.
        prefetch_offset = int(rows[min(y + 2, len(rows) - 1)]) * plane.strides[0]
        for x in range(0, len(columns), prefetch_stride):
            prefetch_address(plane, prefetch_offset + int(columns[x]) * plane.strides[1])
        for sample in range(plane.shape[2]):
            source, target = plane[rows[y], :, sample], result[y, :, sample]
            for x in range(len(columns)):
                target[x] = source[columns[x]]


@lru_cache(maxsize=256)
def get_grid_indices(length: int, max_count: int, mirrored: bool = True) -> Array:
    """Return at most `max_count` evenly spaced indices, jittered to avoid aliasing."""
    if length <= max_count:
        return _make_read_only(np.arange(length))
    edges = np.arange(max_count + 1) * length // max_count
    jitter = np.arange(max_count) * _GOLDEN_RATIO_CONJUGATE % 1
    indices = edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)
    return _make_read_only(_mirror_indices(indices, length) if mirrored else indices)


@lru_cache(maxsize=256)
def get_patch_indices(
    length: int, max_count: int, mirrored: bool = True, side: int = PATCH
) -> Array:
    """Return at most `max_count` indices, in evenly spaced runs of `side`."""
    if length <= max_count:
        return _make_read_only(np.arange(length))
    patch_count = max_count // side
    starts = (2 * np.arange(patch_count) + 1) * length // (2 * patch_count) - side // 2
    indices = (starts[:, None] + np.arange(side)).ravel()
    return _make_read_only(_mirror_indices(indices, length) if mirrored else indices)


def _mirror_indices(indices: Array, length: int) -> Array:
    """Make the second half mirror the first, so that a flipped image gives the same sample."""
    half = len(indices) // 2
    indices[len(indices) - half :] = length - 1 - indices[:half][::-1]
    return indices


def _make_read_only(array: Array) -> Array:
    """Protect a cached array, which all callers share."""
    array.flags.writeable = False
    return array
