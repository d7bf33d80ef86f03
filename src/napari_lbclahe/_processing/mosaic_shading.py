"""The gain that removes a stitched mosaic's tile pattern, exact to the pixel at its seams."""

from functools import lru_cache
from typing import Any

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import LightField
from .._utils.jit import jit_inline_no_refcount, jit_kernel

_TABLE_SIZE = 2**12


def include_tile_gains(
    increments: Array,
    field: LightField,
    fraction: float,
    rows: Array,
    columns: Array,
    full_shape: tuple[int, ...],
) -> None:
    """Update the float32 gains minus 1, at `rows` x `columns`, with the tile profiles."""
    height, width = full_shape[-2:]
    y, x = (np.add(indices, 0.5, dtype=np.float32) for indices in (rows, columns))
    row_seams, row_limits = _get_row_seams(field, x.tobytes(), height, width)
    column_seams = _evaluate_seams(field, 1, y, width, height)
    column_limits = x.searchsorted([column_seams[:-1, 0] - 1, column_seams[1:, 0] + 1])
    tables = _get_increment_tables(field, fraction)
    _multiply_gains(increments, tables, y, x, row_seams, row_limits, column_seams, column_limits)


@lru_cache(maxsize=4)
def _get_increment_tables(field: LightField, fraction: float) -> Array:
    phases = (np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE
    profiles = [np.interp(phases, np.linspace(0, 1, len(n)), n) for n in field.node_arrays[1:]]
    return np.expm1(-fraction * np.array(profiles), dtype=np.float32)


@lru_cache(maxsize=4)
def _get_row_seams(field: LightField, x: bytes, height: int, width: int) -> tuple[Array, Array]:
    """Return what all strips share: the seams, and the range of Y that each row of tiles spans."""
    seams = _evaluate_seams(field, 0, np.frombuffer(x, np.float32), height, width)
    return seams, np.array([seams[:-1, 0].min(axis=1) - 1, seams[1:, 0].max(axis=1) + 1])


def _evaluate_seams(field: LightField, axis: int, centers: Array, across: int, along: int) -> Array:
    """Return the pixel positions of each seam and of its straight line, of shape (seams, 2, n)."""
    positions = centers / np.float64(along)
    seams, lines = _fit_seam_lines(field, axis)
    paths = [np.interp(positions, *vertices) for vertices in seams]
    straight_paths = lines[:, :1] * positions + lines[:, 1:]
    return (np.stack([paths, straight_paths], axis=1) * across).astype(np.float32)


@lru_cache(maxsize=4)
def _fit_seam_lines(field: LightField, axis: int) -> tuple[list[Array], Array]:
    """The profiles span these lines, so that a step in a seam leaves no edge within a tile."""
    positions = np.linspace(0, 1, 64)
    seams = [np.transpose(seam) for seam in (field.row_seams, field.column_seams)[axis]]
    samples = np.transpose([np.interp(positions, *vertices) for vertices in seams])
    return seams, np.polyfit(positions, samples, 1).T


@jit_inline_no_refcount
def _locate_pixel(seams: Array, tile: int, index: int, center: float) -> tuple[Any, Any]:
    """Return the fraction of a pixel that `tile` covers, and the pixel's table entry."""
    half, zero = np.float32(0.5), np.float32(0)
    start, stop = seams[tile, 0, index], seams[tile + 1, 0, index]
    coverage = max(min(center + half, stop) - max(center - half, start), zero)
    start, stop = seams[tile, 1, index], seams[tile + 1, 1, index]
    entry = (center - start) * (np.float32(_TABLE_SIZE) / max(stop - start, half))
    return coverage, np.int32(min(max(entry, zero), np.float32(_TABLE_SIZE - 1)))


@jit_kernel
def _multiply_gains(
    increments: Array,
    tables: Array,
    y: Array,
    x: Array,
    row_seams: Array,
    row_limits: Array,
    column_seams: Array,
    column_limits: Array,
) -> None:
    width, one = len(x), np.float32(1)
    gains = np.empty((2, width), np.float32)
    # The table lookups have their own loops, so that the others vectorize.
    coverages, entries = np.empty(width, np.float32), np.empty(width, np.uint32)
    for row, center in enumerate(y):
        gains[:] = 1
        for tile in range(len(row_seams) - 1):
            if row_limits[0, tile] < center < row_limits[1, tile]:
                for i in range(width):
                    coverages[i], entries[i] = _locate_pixel(row_seams, tile, i, center)
                for i in range(width):
                    gains[0, i] += coverages[i] * tables[0, entries[i]]
        for tile in range(len(column_seams) - 1):
            start, stop = (
                np.uint64(column_limits[0, tile, row]),
                np.uint64(column_limits[1, tile, row]),
            )
            for j in range(start, stop):
                coverages[j], entries[j] = _locate_pixel(column_seams, tile, row, x[j])
            for j in range(start, stop):
                gains[1, j] += coverages[j] * tables[1, entries[j]]
        for i in range(width):
            increments[row, i] = (increments[row, i] + one) * gains[0, i] * gains[1, i] - one
