"""Arrays that are stored on disk: reading regions of them, and computing dask arrays to disk."""

import itertools
import math
import shutil
import uuid
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .._image.array_adapters import is_lazy
from .._image.picture import Picture
from ._limits import GIB, compute_byte_count, resolve_lazy_mode

BLOCK_SIDE = 2048  # Dask chunks have about BLOCK_SIDE**2 pixels.


class StoredArray(ABC):
    """A read-only array on disk that supports indexing by integers and slices."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @abstractmethod
    def read_region(self, out: NDArray[Any], ranges: Sequence[range]) -> None:
        """Copy the region given by `ranges`, one per axis, into the zero-filled array `out`."""

    def wrap_in_dask(self, chunks: Sequence[int], name: str | Literal[False] = False) -> Any:
        """Return a dask array. Arrays with the same `name` share their tasks in a computation."""
        import dask.array as da

        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=name, fancy=False, meta=meta, inline_array=True)

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        ranges, subindices = [], []
        for size, item in zip(self.shape, key, strict=True):
            selected = range(size)[item]
            if isinstance(selected, range):
                endpoints = (selected[0], selected[-1]) if selected else (0, -1)
                ranges.append(range(min(endpoints), max(endpoints) + 1) if selected else range(0))
                subindices.append(slice(None, None, selected.step))
            else:
                ranges.append(range(selected, selected + 1))
                subindices.append(0)  # type: ignore[arg-type]
        out = np.zeros([len(span) for span in ranges], self.dtype)
        if out.size:
            self.read_region(out, ranges)
        result = out[tuple(subindices)]
        return result if result.size == out.size else result.copy()


class RawArray(StoredArray):
    """An uncompressed, C-contiguous array that starts at byte `offset` of a file."""

    def __init__(self, path: Path, offset: int, shape: Sequence[int], dtype: Any) -> None:
        self.path, self.offset, self.stored_dtype = path, int(offset), np.dtype(dtype)
        self.shape, self.dtype = tuple(map(int, shape)), self.stored_dtype.newbyteorder("=")

    def load_data(self, lazy: bool | None) -> Any:
        """Return a dask or numpy array, as `resolve_lazy_mode` decides."""
        lazy = resolve_lazy_mode([self], lazy)
        check_file_size(self.path, self.offset + compute_byte_count(self.shape, self.dtype))
        if lazy:
            return self.wrap_in_dask(
                (*[1] * (self.ndim - 2), *compute_block_shape(1, self.shape[-1]))
            )
        values = np.fromfile(self.path, self.stored_dtype, math.prod(self.shape), "", self.offset)
        return values.reshape(self.shape).astype(self.dtype, copy=False)

    def read_region(self, out: NDArray[Any], ranges: Sequence[range]) -> None:
        memory_map = np.memmap(self.path, self.stored_dtype, "r", self.offset, self.shape)
        out[...] = memory_map[tuple(slice(span.start, span.stop) for span in ranges)]


def check_file_size(path: Path, expected: int) -> None:
    """Raise ValueError if the file is shorter than the `expected` bytes its header declares."""
    if (actual := path.stat().st_size) < expected:
        raise ValueError(
            f"{path.name} is truncated: expected at least {expected:,} bytes; found {actual:,}"
        )


def compute_overlap(block_ranges: Sequence[range], ranges: Sequence[range]) -> tuple[Any, Any]:
    """Return the intersection of two regions, as an index into each of them."""
    source_index, target_index = [], []
    for block_range, requested in zip(block_ranges, ranges, strict=True):
        start, stop = max(block_range.start, requested.start), min(block_range.stop, requested.stop)
        source_index.append(slice(start - block_range.start, stop - block_range.start))
        target_index.append(slice(start - requested.start, stop - requested.start))
    return tuple(source_index), tuple(target_index)


def compute_block_shape(row_count: int, column_count: int) -> tuple[int, int]:
    """Return a (height, width) that is a multiple of the stored tile, so none is decoded twice."""
    width = column_count * max(1, BLOCK_SIDE // column_count)
    return row_count * max(1, BLOCK_SIDE**2 // width // row_count), width


def iter_regions(
    height: int, width: int, row_count: int, column_count: int
) -> Iterator[tuple[slice, slice]]:
    """Yield the slices that tile a plane, in row-major order."""
    for top, left in itertools.product(range(0, height, row_count), range(0, width, column_count)):
        yield slice(top, min(top + row_count, height)), slice(left, min(left + column_count, width))


def iter_bands(level: Any, row_axis: int) -> Iterator[NDArray[Any]]:
    """Yield `level` in C order, as contiguous bands of rows of a few megapixels each."""
    height, width = level.shape[row_axis : row_axis + 2]
    for plane in np.ndindex(level.shape[:row_axis]):
        for region in iter_regions(height, width, max(1, BLOCK_SIDE**2 // width), width):
            yield np.ascontiguousarray(level[(*plane, *region)])


def materialize_levels(image: Picture, scratch_directory: Path) -> list[Any]:
    """Return the pyramid levels as arrays that allow fast random access.

    Dask levels are stored in `scratch_directory` by a single computation: the chunks of an enhanced
    plane share a pass over the whole plane, which separate computations would each repeat.
    """
    lazy_levels = [level for level in image.levels if is_lazy(level)]
    if not lazy_levels:
        return image.levels
    import dask.array as da

    required_bytes, free_bytes = (
        sum(level.nbytes for level in lazy_levels),
        shutil.disk_usage(scratch_directory).free,
    )
    if required_bytes > free_bytes:
        raise OSError(
            f"the output needs {required_bytes / GIB:,.1f} GiB, "
            f"but the disk has {free_bytes / GIB:,.1f} GiB free"
        )
    stores: Any = [
        _ChunkStore(scratch_directory / uuid.uuid4().hex, level) for level in lazy_levels
    ]
    da.store(lazy_levels, stores, lock=False)
    remaining_stores = iter(stores)
    return [next(remaining_stores) if is_lazy(level) else level for level in image.levels]


class _ChunkStore(StoredArray):
    """A `dask.array.store` target with one file per chunk, so workers never share a file."""

    def __init__(self, directory: Path, array: Any) -> None:
        directory.mkdir()
        self.directory = directory
        self.shape, self.dtype = array.shape, array.dtype
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in array.chunks]

    def __setitem__(self, key: Sequence[slice], block: NDArray[Any]) -> None:
        if math.prod(block.shape):
            with self._get_chunk_path([part.start for part in key]).open("wb") as file:
                file.write(np.ascontiguousarray(block, self.dtype).data)

    def read_region(self, out: NDArray[Any], ranges: Sequence[range]) -> None:
        spans = []
        for edges, requested in zip(self.edges, ranges, strict=True):
            nearby_edges = edges[
                bisect_right(edges, requested.start) - 1 : bisect_left(edges, requested.stop) + 1
            ]
            spans.append([range(a, b) for a, b in itertools.pairwise(nearby_edges) if a < b])
        for block_ranges in itertools.product(*spans):
            file = self._get_chunk_path([span.start for span in block_ranges])
            block = np.memmap(file, self.dtype, "r", shape=tuple(map(len, block_ranges)))
            source_index, target_index = compute_overlap(block_ranges, ranges)
            out[target_index] = block[source_index]

    def _get_chunk_path(self, start_index: Sequence[int]) -> Path:
        return self.directory / "-".join(map(str, start_index))
