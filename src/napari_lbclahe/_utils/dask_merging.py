"""Merging the chunks of dask arrays on all threads. dask itself concatenates on one.

This module imports dask, so import it only on code paths that handle lazy arrays.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten

from .parallel import parallel_map


def merge_chunks(array: da.Array, first_axis: int = 0) -> da.Array:
    """Return `array` with one chunk along each axis from `first_axis`."""
    if math.prod(array.numblocks[first_axis:]) == 1:
        return array
    axes, merged_axes = tuple(range(array.ndim)), tuple(range(-array.ndim, -first_axis))
    return da.blockwise(
        partial(_assemble_chunks, array.chunks[first_axis:]),
        axes[:first_axis] + merged_axes,
        array,
        axes,
        new_axes=dict(zip(merged_axes, array.shape[first_axis:], strict=True)),
        token="merge",
        meta=np.empty((0,) * array.ndim, array.dtype),
    )


def read_planes(arrays: Sequence[da.Array | None]) -> tuple[Any, ...]:
    """Compute `arrays`, without dask's copy of each result. They must not be written to."""
    tasks = [None if array is None else merge_chunks(array).to_delayed().item() for array in arrays]
    return tuple(None if result is None else np.asarray(result) for result in dask.compute(*tasks))


def _assemble_chunks(lengths: tuple[tuple[int, ...], ...], nested_chunks: list[Any]) -> Any:
    chunks = list(flatten(nested_chunks))
    shape = chunks[0].shape[: -len(lengths)] + tuple(map(sum, lengths))
    result: Any = np.empty(shape, np.result_type(*{chunk.dtype for chunk in chunks}))
    slices = ([slice(*ends) for ends in pairwise(accumulate(axis, initial=0))] for axis in lengths)
    pairs = zip(product(*slices), chunks, strict=True)
    parallel_map(lambda pair: np.copyto(result[..., *pair[0]], pair[1]), pairs)
    return result
