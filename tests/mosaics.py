"""Simulated stitched mosaics, and the strength of their tile pattern against ground truth."""

from typing import NamedTuple

import numpy as np

PHASE_BIN_COUNT = 8  # Per axis of a tile.


class TileGrid(NamedTuple):
    shading: np.ndarray  # The relative illumination of each pixel, with a mean of 1.
    phase_bins: np.ndarray  # Each pixel's position within its tile, as a bin index.


def make_tile_grid(shape, tile_counts, falloff, rng, max_shear=2.0, jitter=0.02, one_sided=False):
    """Return a grid that is sheared by up to `max_shear` degrees along each axis.

    Row heights, the stagger of alternate rows and each seam vary by up to `jitter` tile sides.
    The darkest point of a tile is `falloff` below the brightest.
    """
    (height, width), (row_count, column_count) = shape, tile_counts
    y, x = np.ogrid[:height, :width]
    y_shear, x_shear = np.tan(np.radians(rng.uniform(-max_shear, max_shear, 2)))
    rows = (y + y_shear * (x - width / 2)) * (row_count / height) + 2
    columns = (x + x_shear * (y - height / 2)) * (column_count / width) + 2
    row_edges = np.arange(row_count + 5)
    rows = np.interp(rows, row_edges + rng.uniform(-2, 2, row_count + 5) * jitter, row_edges)
    columns += rng.uniform(-jitter, jitter) * (rows.astype(int) % 2)
    offsets = rng.uniform(-jitter, jitter, (2, row_count + 5, column_count + 5)) / 2
    y_offsets, x_offsets = offsets[:, rows.astype(int), columns.astype(int)]
    y_phase, x_phase = (rows + y_offsets) % 1, (columns + x_offsets) % 1
    y_center, x_center = rng.uniform(0.45, 0.55, 2) + one_sided * rng.uniform(-0.6, 0.6, 2)
    distance = np.square(y_phase - y_center) + np.square(x_phase - x_center)
    shading = 1 - falloff * (distance - distance.min()) / np.ptp(distance)
    y_bin, x_bin = ((phase * PHASE_BIN_COUNT).astype(int) for phase in (y_phase, x_phase))
    return TileGrid(shading / shading.mean(), y_bin * PHASE_BIN_COUNT + x_bin)


def measure_pattern(difference, grid):
    """Return the standard deviation of the mean `difference` over the positions in a tile."""
    bins = grid.phase_bins.ravel()
    return np.std(np.bincount(bins, difference.ravel()) / np.bincount(bins))


def compute_pattern_ratio(result_difference, shaded, uniform, grid):
    """Return a result's tile pattern over that of a linear stretch from 0.1 to 99.9 %.

    `result_difference` is the result for `shaded` minus that for `uniform`, on a scale of 0 to 1.
    """
    limits = np.percentile(shaded, [0.1, 99.9])
    stretched = np.interp(shaded, limits, (0, 1)) - np.interp(uniform, limits, (0, 1))
    return measure_pattern(result_difference, grid) / measure_pattern(stretched, grid)


def stitch_tiles(shape, pitch, falloff, rng, blend_width=0, center=None):
    """Return the grid of overlapping camera frames, pasted at whole-pixel positions.

    The stage is rotated against the camera by up to 1.5 degrees, so each seam is a staircase.
    A tile covers the earlier ones, and fades in over `blend_width` pixels. `center` is its
    brightest point, in tile sides.
    """
    side, rotation = round(1.12 * pitch), np.radians(rng.uniform(-1.5, 1.5))
    y, x = np.ogrid[:side, :side]
    y_center, x_center = np.multiply(center or rng.uniform(0.3, 0.7, 2), side)
    distance = np.square(y - y_center) + np.square(x - x_center)
    frame = 1 - falloff * distance / distance.max()
    opacity = np.minimum((np.minimum(y, x) + 1) / (blend_width + 1), 1)
    y_bin, x_bin = ((index * PHASE_BIN_COUNT // pitch).clip(0, 7) for index in (y, x))
    margin, origin = 3 * side, rng.uniform(1, 2, 2) * side
    shading = np.ones(np.add(shape, 3 * margin))
    bins = np.zeros(shading.shape, int)
    for row, column in np.ndindex(*(np.add(shape, margin) // pitch)):
        position = np.array([row + rotation * column, column - rotation * row]) * pitch
        top, left = (origin + position + rng.normal(0, 0.008 * pitch, 2)).astype(int)
        box = np.s_[top : top + side, left : left + side]
        shading[box] += opacity * (frame - shading[box])
        bins[box] = y_bin * PHASE_BIN_COUNT + x_bin
    box = np.s_[margin : margin + shape[0], margin : margin + shape[1]]
    return TileGrid(shading[box] / shading[box].mean(), bins[box])
