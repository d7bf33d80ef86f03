"""Tile histograms: a block's contribution to the histogram of each tile that it overlaps."""

import math
from functools import lru_cache
from threading import Lock

import numpy as np

from .._image.dtypes import FLOAT32, UINT8, Array, as_kernel_array
from .._settings.schema import ChannelSettings
from .._utils.parallel import ProgressCallback, parallel_map
from . import kernels, preprocessing
from .block import Block, Strip, split_into_strips
from .tiles import TileGrid, get_content_ranges
from .tone_curve import BYTE_VALUES, IDENTITY_WINDOW, pack_window

# Slices of the tile grid, and the histograms of those tiles, of shape (*tiles, bins).
TileHistograms = tuple[tuple[slice, ...], Array]

# Tiles of at least this many pixels may be subsampled to 1 pixel in 16.
SAMPLED_TILE_PIXELS = 3072 * preprocessing.SAMPLING_STEP**2


def get_histogram_grid(
    full_shape: tuple[int, ...], channel: ChannelSettings
) -> tuple[TileGrid, range, range]:
    """Return the tile grid, and the rows and columns of the full image that histograms sample."""
    may_subsample = channel.subsample_histograms or preprocessing.needs_preprocessing(channel)
    min_sampled_pixels = SAMPLED_TILE_PIXELS if may_subsample else math.inf
    return _get_grid(full_shape, channel.margins, channel.tiles, min_sampled_pixels)


@lru_cache(maxsize=256)
def _get_grid(
    full_shape: tuple[int, ...],
    margins: tuple[float, ...],
    tiles: tuple[int, ...],
    min_sampled_pixels: float,
) -> tuple[TileGrid, range, range]:
    rows, columns = get_content_ranges(full_shape, margins)
    step = preprocessing.SAMPLING_STEP
    tile_pixels = len(rows) * len(columns) // (tiles[-2] * tiles[-1])
    min_side = min(len(rows) // tiles[-2], len(columns) // tiles[-1])
    if min_side > 8 * step and tile_pixels >= min_sampled_pixels:
        rows, columns = rows[::step], columns[::step]
    return TileGrid((*full_shape[:-2], len(rows), len(columns)), tiles), rows, columns


def compute_tile_histograms(
    block: Block, channel: ChannelSettings, progress: ProgressCallback = None
) -> TileHistograms:
    """Return the slices of the tiles that `block` overlaps, and its counts in those tiles."""
    grid, sampled_rows, sampled_columns = get_histogram_grid(block.full_shape, channel)
    planes, window, ndim = block.as_planes(block.pixels), channel.window, len(block.full_shape)
    y0, rows = _intersect_interior(sampled_rows, block.origin[-2], planes.shape[1], block.halo[:2])
    x0, columns = _intersect_interior(
        sampled_columns, block.origin[-1], planes.shape[2], block.halo[2:]
    )
    if not rows or not columns:
        return (slice(0, 0),) * ndim, np.zeros((0,) * ndim + (window.bins,), np.int64)
    origin, shape = (block.origin[0], y0, x0), (len(planes), len(rows), len(columns))
    tile_slices = grid.get_overlapping_tiles(origin[-ndim:], shape[-ndim:])
    histograms = np.zeros(
        [span.stop - span.start for span in tile_slices] + [window.bins], np.int64
    )

    is_filtered = preprocessing.uses_legacy_filter(channel)
    is_preprocessed = rows.step > 1 or preprocessing.needs_float_levels(channel)
    packed_window = (
        pack_window(IDENTITY_WINDOW, FLOAT32)
        if is_preprocessed
        else pack_window(window, planes.dtype)
    )
    byte_values = (
        BYTE_VALUES.get(planes.dtype) if planes.ndim == 3 and not is_preprocessed else None
    )
    column_slice, column_axis = (
        slice(columns.start, columns.stop),
        (x0, grid.shape[-1], grid.tiles[-1]),
    )
    masks = None if block.mask is None else block.as_planes(block.mask)
    strips = split_into_strips(
        planes[:, rows.start : rows.stop : rows.step, column_slice],
        masks,
        None,
        4 * is_preprocessed,
    )
    layers, lock = block.as_planes(histograms), Lock()

    def count_strip(strip: Strip) -> None:
        z, start, stop = strip
        strip_rows, valid = rows[start:stop], None
        if rows.step > 1:
            gray = preprocessing.preprocess_subsampled(block, channel, z, strip_rows, columns)
        elif is_preprocessed:
            signal = preprocessing.preprocess_strip(
                block, channel, (z, strip_rows.start, strip_rows.stop), is_filtered
            )[0]
            gray = signal[:, column_slice]
        else:
            pixels = as_kernel_array(planes[z, strip_rows.start : strip_rows.stop, column_slice])
            gray = (
                preprocessing.convert_to_gray(pixels) if byte_values is None else pixels.view(UINT8)
            )
            if masks is not None:
                valid = preprocessing.convert_mask_to_bytes(
                    masks[z, strip_rows.start : strip_rows.stop, column_slice]
                )
        layer = grid.get_tile_index(0, origin[0] + z) - tile_slices[0].start if ndim == 3 else 0
        first_tile, last_tile = (
            grid.get_tile_index(-2, y0 + row) - tile_slices[-2].start for row in (start, stop - 1)
        )
        target = layers[layer, first_tile : last_tile + 1]
        strip_histograms = target if len(strips) == 1 else np.zeros(target.shape, np.int64)
        row_axis = y0 + start, grid.shape[-2], grid.tiles[-2]
        gray = as_kernel_array(gray) if is_preprocessed else gray
        kernels.accumulate_histograms(
            gray, byte_values, valid, packed_window, row_axis, column_axis, strip_histograms
        )
        if strip_histograms is not target:
            with lock:
                target += strip_histograms

    parallel_map(count_strip, strips, progress)
    return tile_slices, histograms


def _intersect_interior(
    sampled: range, origin: int, length: int, halo: tuple[int, ...]
) -> tuple[int, range]:
    """Intersect `sampled`, the histogram's indices on one axis, with a block's interior.

    Returns the position in `sampled` of the first common index, and the common indices relative to
    the block's `origin`.
    """
    start, stop = (
        max(-((sampled.start - index) // sampled.step), 0)
        for index in (origin + halo[0], origin + length - halo[1])
    )
    interior = sampled[start:stop]
    return start, range(interior.start - origin, interior.stop - origin, interior.step)
