"""Size limits, checked against a file's header before any pixel is read."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

GIB = 2**30
LAZY_THRESHOLD_BYTES = 2**28  # Larger pixel data is read lazily by default.
MAX_EAGER_BYTES = 8 * GIB
MAX_LAZY_BYTES = 1024 * GIB
MAX_AXIS_LENGTH = 1_000_000
MAX_PLANE_COUNT = 1_000_000


def check_size(shape: Sequence[int], dtype: DTypeLike, *, lazy: bool = False) -> None:
    """Raise ValueError if an array of this `shape` and `dtype` exceeds a limit."""
    sizes = sorted(int(size) for size in shape)
    description = f"the header declares {' x '.join(map(str, shape))} {np.dtype(dtype).name} values"
    total_bytes = compute_byte_count(shape, dtype)
    limit, mode = (MAX_LAZY_BYTES, "lazy") if lazy else (MAX_EAGER_BYTES, "eager")
    if total_bytes > limit:
        raise ValueError(
            f"{description} ({total_bytes / GIB:,.0f} GiB); "
            f"the limit is {limit // GIB:,} GiB for {mode} reading"
        )
    if sizes and sizes[-1] > MAX_AXIS_LENGTH:
        raise ValueError(f"{description}; the limit is {MAX_AXIS_LENGTH:,} along an axis")
    if math.prod(sizes[:-2]) > MAX_PLANE_COUNT:
        raise ValueError(f"{description}; the limit is {MAX_PLANE_COUNT:,} planes")


def resolve_lazy_mode(arrays: Collection[Any], lazy: bool | None) -> bool:
    """Return whether to read a file's `arrays` lazily, and check their size limits.

    For `lazy=None`, their total size decides.
    """
    if lazy is None:
        lazy = (
            sum(compute_byte_count(array.shape, array.dtype) for array in arrays)
            > LAZY_THRESHOLD_BYTES
        )
    for array in arrays:
        check_size(array.shape, array.dtype, lazy=lazy)
    return lazy


def compute_byte_count(shape: Sequence[int], dtype: DTypeLike) -> int:
    return math.prod(int(size) for size in shape) * np.dtype(dtype).itemsize
