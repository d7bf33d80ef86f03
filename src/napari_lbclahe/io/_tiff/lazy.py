"""Reading regions of a TIFF, decoding only the tiles or strips that they intersect."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import BLOCK_SIDE, StoredArray, compute_block_shape, compute_overlap
from .._limits import check_size
from .metadata import open_tiff


def supports_lazy_read(level: Any) -> bool:
    """Return whether `level` is a plain stack of its pages, which a few vendors' series are not."""
    page = level.keyframe
    return level.transform is None and level.shape[_get_row_axis(level) :] == _get_plane_shape(page)


def open_lazy_level(path: Path, series_index: int, level_index: int, level: Any) -> Any:
    """Return one level of a series as a dask array. It holds no file handle, so it is picklable."""
    from dask.base import tokenize

    page = level.keyframe
    if page.is_final:
        rows, columns = BLOCK_SIDE, BLOCK_SIDE
    else:
        check_size(page.chunks, page.dtype)
        rows, columns = compute_block_shape(*_get_segment_shape(page)[1:])
    array = _TiffArray((path, _get_file_version(path), series_index, level_index), level)
    chunks = ((1,) * array.row_axis + (rows, columns, -1))[: array.ndim]
    return array.wrap_in_dask(chunks, f"tiff-{tokenize(array.source_key)}")


def _get_plane_shape(page: Any) -> tuple[int, ...]:
    *_, height, width, samples = page.shaped
    return (height, width, samples) if samples > 1 else (height, width)


def _get_row_axis(level: Any) -> int:
    return len(level.shape) - len(_get_plane_shape(level.keyframe))


def _get_segment_shape(page: Any) -> tuple[int, int, int]:
    """Return the (depth, height, width) of a tile or strip."""
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


@dataclass(frozen=True)
class _Page:
    file: Path
    offsets: Sequence[int]
    byte_counts: Sequence[int]


@dataclass(frozen=True)
class _Layout:
    """A level's keyframe, its decoder, and the byte ranges of each page."""

    keyframe: Any
    decode: Any
    pages: list[_Page | None]


@lru_cache(maxsize=64)
def _read_layouts(path: Path, version: tuple[int, int]) -> list[list[_Layout]]:
    """Return the layouts by series and level. They are parsed once per process and file version."""
    if _get_file_version(path) != version:
        raise OSError(f"{path} has changed since it was opened")
    with open_tiff(path) as tiff:
        return [[_get_layout(level) for level in series.levels] for series in tiff.series]


def _get_file_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _get_layout(level: Any) -> _Layout:
    keyframe = level.keyframe
    pages: list[_Page | None]
    if level.dataoffset is not None:  # Contiguous data; only page 0 may have an IFD.
        file = Path(keyframe.parent.filehandle.path)
        starts = range(level.dataoffset, level.dataoffset + level.nbytes, keyframe.nbytes)
        pages = [_Page(file, [start], [keyframe.nbytes]) for start in starts]
    else:
        pages = [
            None
            if page is None
            else _Page(Path(page.parent.filehandle.path), page.dataoffsets, page.databytecounts)
            for page in level
        ]
    return _Layout(keyframe, keyframe.decode, pages)


class _TiffArray(StoredArray):
    def __init__(self, source_key: tuple[Path, tuple[int, int], int, int], level: Any) -> None:
        self.source_key = source_key
        self.shape, self.dtype = level.shape, np.dtype(level.dtype).newbyteorder("=")
        self.row_axis = _get_row_axis(level)

    def read_region(self, out: NDArray[Any], ranges: Sequence[range]) -> None:
        leading, (rows, columns, *samples) = ranges[: self.row_axis], ranges[self.row_axis :]
        for leading_index in np.ndindex(*map(len, leading)):
            plane = 0
            for size, span, index in zip(self.shape, leading, leading_index, strict=False):
                plane = plane * size + span[index]
            target = out[leading_index] if samples else out[leading_index][..., None]
            self._fill_plane(target, plane, (rows, columns, *(samples or [range(1)])))

    def _fill_plane(self, out: NDArray[Any], plane: int, ranges: Sequence[range]) -> None:
        path, version, series_index, level_index = self.source_key
        layout = _read_layouts(path, version)[series_index][level_index]
        page_index, plane_in_page = divmod(plane, math.prod(layout.keyframe.shaped[:2]))
        if page := layout.pages[page_index]:
            read_plane = _read_rows if layout.keyframe.is_final else _read_segments
            with page.file.open("rb") as file:
                read_plane(file, layout, page, plane_in_page, ranges, out)


def _read_rows(
    file: Any, layout: _Layout, page: _Page, plane: int, ranges: Sequence[range], out: NDArray[Any]
) -> None:
    """Read a region of uncompressed data, row by row."""
    *_, height, width, samples = layout.keyframe.shaped
    rows, columns, sample_range = ranges
    row_buffer = np.empty(
        (len(columns), samples), out.dtype.newbyteorder(layout.keyframe.parent.byteorder)
    )
    for row, target in zip(rows, out, strict=True):
        pixel = (plane * height + row) * width + columns.start
        file.seek(page.offsets[0] + pixel * samples * row_buffer.itemsize)
        if file.readinto(row_buffer.data) != row_buffer.nbytes:
            raise OSError(f"{page.file} is truncated: row {row} of plane {plane} is incomplete")
        target[:] = row_buffer[:, sample_range.start : sample_range.stop]


def _read_segments(
    file: Any, layout: _Layout, page: _Page, plane: int, ranges: Sequence[range], out: NDArray[Any]
) -> None:
    """Read a region of tiles or strips, each of which must be decoded in full."""
    rows, columns, _ = ranges
    extent, (segment_depth, segment_height, segment_width) = (
        layout.keyframe.shaped[1:4],
        _get_segment_shape(layout.keyframe),
    )
    slab_count, row_count, column_count = (
        -(-a // b)
        for a, b in zip(extent, (segment_depth, segment_height, segment_width), strict=True)
    )
    sample, z = divmod(plane, extent[0])
    for row, column in itertools.product(
        range(rows.start // segment_height, rows[-1] // segment_height + 1),
        range(columns.start // segment_width, columns[-1] // segment_width + 1),
    ):
        index = (
            (sample * slab_count + z // segment_depth) * row_count + row
        ) * column_count + column
        if not page.byte_counts[index]:  # Slide scanners omit empty tiles.
            continue
        file.seek(page.offsets[index])
        encoded = file.read(page.byte_counts[index])
        segment = layout.decode(encoded, index, jpegtables=layout.keyframe.jpegtables)[0][
            z % segment_depth
        ]
        start_index = (row * segment_height, column * segment_width, 0)
        segment_ranges = [range(a, a + n) for a, n in zip(start_index, segment.shape, strict=True)]
        source_index, target_index = compute_overlap(segment_ranges, ranges)
        out[target_index] = segment[source_index]
