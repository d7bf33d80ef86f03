"""Supported input dtypes, their output dtypes and ranges, and array layouts for the kernels."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

UINT8, UINT16, FLOAT32, FLOAT64 = map(np.dtype, ("uint8", "uint16", "float32", "float64"))
PAGE_BYTES, HUGE_PAGE_BYTES = 2**12, 2**21
_STANDARD_MAXIMA = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
_RESAMPLING_OVERSHOOT = 1.5  # Cubic interpolation leaves values above the true maximum.


def check_dtype(dtype: DType) -> None:
    if dtype.kind not in "uif":
        raise TypeError(f"The image must contain integers or real numbers; got dtype {dtype.name}.")


@cache
def get_default_output_dtype(dtype: DType) -> DType:
    """Return uint8 for 8-bit input, uint16 for 16-bit integers, and float32 otherwise."""
    if dtype.kind == "f" or dtype.itemsize > 2:
        return FLOAT32
    return UINT8 if dtype.itemsize == 1 else UINT16


def resolve_output_dtype(requested: Any, input_dtype: DType) -> DType:
    """Return the output dtype for a `dtype` argument, where None selects the default."""
    if requested is None:
        return get_default_output_dtype(input_dtype)
    with suppress(TypeError):
        if np.dtype(requested) in (UINT8, UINT16, FLOAT32):
            return np.dtype(requested)
    raise ValueError(f"dtype must be None, uint8, uint16 or float32; got {requested!r}.")


def allocate_output(shape: tuple[int, ...], dtype: DType) -> Array:
    """Return an uninitialized, page-aligned array.

    A large array then uses only huge pages, which makes first access far cheaper. An unaligned
    small array often starts a few bytes later in its page than the input, which stalls the CPU (4K
    aliasing).
    """
    byte_count = math.prod(shape) * dtype.itemsize
    alignment = HUGE_PAGE_BYTES if byte_count >= 8 * HUGE_PAGE_BYTES else PAGE_BYTES
    buffer = np.empty(byte_count + alignment, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % alignment)


def get_exact_float_dtype(dtype: DType) -> DType:
    """Return the narrowest float dtype for kernels that preserves the precision of `dtype`."""
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else FLOAT64


@cache
def get_kernel_dtype(dtype: DType) -> DType:
    """Return the dtype that kernels read: native byte order, and float32 or float64 for floats."""
    return get_exact_float_dtype(dtype) if dtype.kind == "f" else dtype.newbyteorder("=")


def get_dtype_range(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "f":
        return 0.0, 1.0
    limits = np.iinfo(dtype)
    return float(limits.min), float(limits.max)


@cache
def get_output_scale(dtype: DType) -> tuple[np.float32, np.float32]:
    """Return the white level of `dtype`, and the offset that makes truncation round to nearest."""
    if dtype.kind == "f":
        return np.float32(1), np.float32(0)
    return np.float32(256**dtype.itemsize - 1), np.float32(0.5)


def as_kernel_array(pixels: Array) -> Array:
    """Return `pixels` as read-only, aligned, C-contiguous and in the kernel dtype.

    Kernels are compiled for this one layout. It copies only if necessary.
    """
    is_column_major = abs(pixels.strides[-1]) > abs(pixels.strides[0])
    if is_column_major and pixels.ndim == 2 and pixels.itemsize <= 8 and pixels.flags.aligned:
        from .._utils.transpose import copy_to_row_major  # Reading files must not load numba.

        pixels = copy_to_row_major(pixels)
    elif is_column_major and not pixels.flags.forc:
        pixels = pixels.copy("K")  # A strided Fortran view transposes faster once contiguous.
    pixels = np.asarray(pixels, get_kernel_dtype(pixels.dtype), order="C")
    pixels = pixels.view() if pixels.flags.aligned else pixels.copy()
    pixels.setflags(write=False)
    return pixels


def infer_full_scale(samples: Any) -> float:
    """Return the smallest standard maximum that holds `samples`, a numpy or dask array.

    The dtype alone does not say: 8-bit RGBA that was cast to int64 or float64 is opaque at 255.
    """
    dtype_max = get_dtype_range(samples.dtype)[1]
    if samples.dtype == UINT8:
        return dtype_max
    sample_max = float(np.where(np.isfinite(samples), samples, 0).max())
    maxima = [value for value in _STANDARD_MAXIMA if value < dtype_max or samples.dtype.kind == "f"]
    candidates = (value for value in maxima if sample_max <= _RESAMPLING_OVERSHOOT * value)
    return float(next(candidates, max(dtype_max, sample_max)))


def convert_levels(levels: Array, dtype: str) -> Array:
    """Rescale a result from the range of its dtype to that of the unsigned integer `dtype`."""
    if levels.dtype == dtype:
        return levels
    white = 1 if levels.dtype.kind == "f" else np.iinfo(levels.dtype).max
    fractions = np.nan_to_num(levels / np.float32(white)).clip(0, 1)
    return (fractions * np.iinfo(dtype).max + 0.5).astype(dtype)
