"""The tile grid, and contrast-limited LUTs from tile histograms."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy import float32, int32

from .._image.dtypes import Array
from .._settings.clip_limits import clip_limit_to_slope
from .._settings.schema import MAX_TILES
from .._utils.jit import jit_inline, jit_kernel

MIN_TILE_SIDE = 8  # Pixels. A smaller predicted tile has too few samples for a histogram.
FIXED_POINT_ONE = 2**30  # Fractions are fixed-point: integer sums are exact, and vectorize.


@dataclass(frozen=True)
class TileGrid:
    """The shape of a plane or volume, and its tile count per axis, capped at one per pixel."""

    shape: tuple[int, ...]
    tiles: tuple[int, ...]

    def __post_init__(self) -> None:
        tiles = tuple(map(min, self.tiles, self.shape, strict=True))
        if math.prod(tiles) > MAX_TILES:
            raise ValueError(
                f"tiles={self.tiles} exceeds the limit of {MAX_TILES:,} tiles in total."
            )
        object.__setattr__(self, "tiles", tiles)

    def get_edges(self, axis: int) -> Array:
        return np.arange(self.tiles[axis] + 1) * self.shape[axis] // self.tiles[axis]

    def get_tile_index(self, axis: int, index: int) -> int:
        return ((index + 1) * self.tiles[axis] - 1) // self.shape[axis]

    def get_overlapping_tiles(
        self, origin: tuple[int, ...], shape: tuple[int, ...]
    ) -> tuple[slice, ...]:
        """Return the slices of the tiles that a block at `origin` with `shape` overlaps."""
        return tuple(
            slice(
                self.get_tile_index(axis, origin[axis]),
                self.get_tile_index(axis, origin[axis] + shape[axis] - 1) + 1,
            )
            for axis in range(len(self.shape))
        )

    def compute_areas(self) -> Array:
        """Return the pixel count of each tile."""
        sides = (np.diff(self.get_edges(axis)) for axis in range(len(self.shape)))
        return np.asarray(math.prod(np.ix_(*sides)))


@lru_cache(maxsize=256)
def get_content_ranges(
    full_shape: tuple[int, ...], margins: tuple[float, ...]
) -> tuple[range, range]:
    """Return the rows and the columns inside `margins`, with at least one of each."""
    (height, width), (top, bottom, left, right) = full_shape[-2:], margins
    row_start, column_start = (
        min(round(top * height), height - 1),
        min(round(left * width), width - 1),
    )
    row_stop, column_stop = height - round(bottom * height), width - round(right * width)
    return range(row_start, max(row_stop, row_start + 1)), range(
        column_start, max(column_stop, column_start + 1)
    )


def compute_square_tiles(shape: tuple[int, ...], nt: float) -> tuple[int, int]:
    """Return tile counts (y, x) for about ``nt * nt`` tiles that are as square as possible."""
    height, width = shape
    side = max(math.sqrt(height * width) / nt, max(height, width) / nt**2, MIN_TILE_SIDE)
    return max(1, min(height, round(height / side))), max(1, min(width, round(width / side)))


def compute_clipped_luts(histograms: Array, grid: TileGrid, clip_limit: float) -> Array:
    """Return each tile's LUT, ``bins + 1`` knots from 0 to 1, from `histograms` (*tiles, bins)."""
    bins = histograms.shape[-1]
    luts = np.empty((*grid.tiles, bins + 1), np.float32)
    limit = math.ceil(min(1, clip_limit_to_slope(clip_limit) / bins) * FIXED_POINT_ONE)
    if histograms.sum() < math.prod(grid.shape):
        layers = histograms.reshape(-1, *histograms.shape[-3:])
        _compute_luts_with_gaps(
            layers, grid.compute_areas().ravel(), limit, luts.reshape(-1, bins + 1)
        )
    else:
        _compute_luts(histograms.reshape(-1, bins), limit, luts.reshape(-1, bins + 1))
    return luts


def anchor_luts(luts: Array, level: float, weight: float, clip_limit: float) -> Array:
    """Return `luts`, moved by `weight` toward LUTs that map `level` in [0, 1] to itself.

    The ranges below and above `level` are equalized apart, as in bi-histogram equalization
    (Kim 1997). No slope exceeds the limit.
    """
    bins, max_slope = luts.shape[-1] - 1, clip_limit_to_slope(clip_limit)
    slopes, anchor_bin = np.diff(luts.astype(float)) * bins, int(level * bins)
    start, stop = max(anchor_bin - 1, 0), anchor_bin + 2
    slopes[..., start:stop] = 1
    for part in slopes[..., :start], slopes[..., stop:]:
        mean = part.sum(axis=-1, keepdims=True) / max(part.shape[-1], 1)
        part += (max_slope - part) * (1 - mean).clip(0) / (max_slope - mean).clip(1e-12)
        part /= mean.clip(1)
    anchored = luts.copy()
    anchored[..., 1:] += weight * (slopes.cumsum(axis=-1) / bins - luts[..., 1:])
    return anchored


@jit_kernel
def _compute_luts(histograms: Array, limit: int, luts: Array) -> None:
    fractions = np.empty(histograms.shape[1], np.int32)
    for tile in range(len(histograms)):
        _compute_clipped_cdf(histograms[tile], limit, fractions, luts[tile])


@jit_kernel
def _compute_luts_with_gaps(histograms: Array, areas: Array, limit: int, luts: Array) -> None:
    """Impute excluded pixels from the neighboring tiles' histograms, to avoid halos at edges."""
    layers, rows, columns, bins = histograms.shape
    filled, fractions = np.zeros(bins), np.empty(bins, np.int32)
    for tile in range(len(areas)):
        z, y, x = tile // (rows * columns), tile // columns % rows, tile % columns
        missing, neighbor_total = areas[tile], 0
        for index in range(bins):
            missing -= histograms[z, y, x, index]
            filled[index] = 0
        for neighbor_z in range(max(z - 1, 0), min(z + 2, layers) if missing else 0):
            for neighbor_y in range(max(y - 1, 0), min(y + 2, rows)):
                for neighbor_x in range(max(x - 1, 0), min(x + 2, columns)):
                    for index in range(bins):
                        filled[index] += histograms[neighbor_z, neighbor_y, neighbor_x, index]
                        neighbor_total += histograms[neighbor_z, neighbor_y, neighbor_x, index]
        for index in range(bins):
            # With no valid neighbors, a flat histogram gives the identity.
            imputed = (
                filled[index] * (missing / neighbor_total) if neighbor_total else missing / bins
            )
            filled[index] = histograms[z, y, x, index] + imputed
        _compute_clipped_cdf(filled, limit, fractions, luts[tile])


@jit_inline
def _compute_clipped_cdf(histogram: Array, limit: int, fractions: Array, knots: Array) -> None:
    """Write one tile's LUT to `knots`: the CDF of its clipped histogram.

    `limit` is the fixed-point maximum fraction per bin. `fractions` is scratch.
    """
    bins = len(histogram)
    area = 0
    for index in range(bins):
        area += histogram[index]
    to_fraction = FIXED_POINT_ONE / area
    for index in range(bins):
        fractions[index] = int32(histogram[index] * to_fraction)

    # Redistribute the clipped excess: add one increment to all bins, capped at `limit`, until they
    # sum to one. Each iteration divides the deficit among the unclipped bins, so it never
    # overshoots.
    increment = 0
    while True:
        cap, clipped_total, unclipped_count = int32(limit - increment), int32(0), int32(0)
        for index in range(bins):
            clipped_total = int32(clipped_total + min(fractions[index], cap))
            unclipped_count = int32(unclipped_count + (fractions[index] < cap))
        total = clipped_total + increment * bins
        if unclipped_count == 0 or FIXED_POINT_ONE - total < unclipped_count:
            break
        increment += int((FIXED_POINT_ONE - total) // unclipped_count)

    cumulative = int32(0)
    for index in range(bins):
        cumulative = int32(cumulative + min(fractions[index], cap) + increment)
        fractions[index] = cumulative
    knots[0] = 0
    for index in range(bins):
        knots[index + 1] = float32(fractions[index]) / float32(cumulative)
