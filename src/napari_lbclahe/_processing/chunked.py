"""Lazy rendering: dask graphs that run each chunk through the in-memory pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .._image.dtypes import Array, DType, allocate_output
from .._image.multiscale import compute_nearest_indices
from .._image.stack import ImageStack, get_plane_gains
from .._settings.schema import ChannelSettings
from .._utils.dask_halos import reread_with_halos
from .._utils.dask_internals import persist_with_progress
from .._utils.dask_merging import merge_chunks
from .._utils.parallel import ProgressCallback, disable_threading, scale_progress
from .block import Block
from .histograms import compute_tile_histograms, get_histogram_grid
from .pipeline import apply_tile_luts, compute_luts_from_histograms, render_block
from .preprocessing import adapt_to_level, get_overlap_depth, restrict_settings

# A plane or volume up to this size is one task, which reads it once. A larger one is read anew
# for each pass, chunk by chunk: for the halos, for the tile histograms, and to apply the LUTs.
SINGLE_TASK_BYTES = 2**26


@dataclass(frozen=True)
class _ChunkedChannel:
    """One channel of a pyramid level, with chunks of length 1 along the series axes."""

    data: da.Array
    mask: da.Array | None
    settings: ChannelSettings
    full_shape: tuple[int, ...]
    series_ndim: int
    plane_gains: da.Array | None
    applicability: da.Array | None
    opaque_alpha: float
    is_large: bool

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        return tuple(range(self.series_ndim, self.series_ndim + len(self.full_shape)))


def render_lazy_stacks(
    stacks: list[ImageStack],
    reference_level: ImageStack,
    channels: Sequence[ChannelSettings],
    dtype: DType,
    fit_now: bool,
    progress: ProgressCallback,
) -> list[da.Array]:
    """Return a dask array for each level, all rendered with the tile LUTs of `reference_level`.

    With `fit_now`, the LUTs are computed immediately instead of as part of the graph.
    """
    levels: list[list[da.Array]] = [[] for _ in stacks]
    is_large = reference_level.block_bytes > SINGLE_TASK_BYTES
    is_single_pass = len(stacks) == 1 and not is_large and not fit_now
    for index, settings in enumerate(channels):
        if is_single_pass and settings.clip_limit > 0:
            channel = _build_chunked_channel(
                stacks, reference_level, index, settings, single_chunk=True
            )
            levels[0].append(_map_blocks(partial(_render_full_block, dtype), channel, dtype))
            continue
        luts = None
        if settings.clip_limit > 0:
            channel = _build_chunked_channel(stacks, reference_level, index, settings)
            luts = _build_lazy_luts(channel)
        if fit_now and luts is not None:
            channel_progress = scale_progress(
                progress, index / len(channels), (index + 1) / len(channels)
            )
            luts = persist_with_progress(luts, channel_progress)
        for level, stack in zip(levels, stacks, strict=True):
            channel = _build_chunked_channel(stacks, stack, index, settings)
            level.append(_map_blocks(partial(_render_chunk, dtype), channel, dtype, luts))
    results = []
    for stack, level in zip(stacks, levels, strict=True):
        result = stack.layout.to_original_order(da.stack(level))
        results.append(
            result if stack.input_mask is None else da.ma.masked_array(result, stack.input_mask)
        )
    return results


def _build_chunked_channel(
    stacks: list[ImageStack],
    stack: ImageStack,
    index: int,
    settings: ChannelSettings,
    single_chunk: bool = False,
) -> _ChunkedChannel:
    """Rechunk channel `index` of `stack`. With `single_chunk`, a plane or volume is one chunk."""
    layout, data = stack.layout, stack.get_pixels((index,))
    settings = adapt_to_level(settings, stack, stacks)
    series_ndim, spatial_ndim = len(layout.series_axes), len(layout.spatial_axes)
    spatial_chunks: tuple[Any, ...] = data.chunks[series_ndim : series_ndim + spatial_ndim]
    if single_chunk:
        spatial_chunks = (-1,) * spatial_ndim
    else:
        overlap_depth = get_overlap_depth(settings)
        plane_chunks = (
            _merge_short_chunks(lengths, overlap_depth) for lengths in spatial_chunks[-2:]
        )
        spatial_chunks = (*spatial_chunks[:-2], *plane_chunks)
    chunks = (1,) * series_ndim + spatial_chunks
    if single_chunk:
        data = merge_chunks(data.rechunk(dict.fromkeys(range(series_ndim), 1)), series_ndim)
    data = data.rechunk(chunks + (-1,) * len(layout.sample_axes))
    mask = None
    if stack.mask is not None:
        # Rechunk before broadcasting, so that a mask of one plane stays one plane in the graph.
        mask = stack.mask[min(index, len(stack.mask) - 1)]
        mask = mask.rechunk([c if n > 1 else 1 for c, n in zip(chunks, mask.shape, strict=True)])
        mask = da.broadcast_to(mask, data.shape[: mask.ndim], data.chunks[: mask.ndim])
    plane_gains = None
    if settings.even_series:
        gains = get_plane_gains(stacks, index, stack).reshape(*layout.series_shape, -1, 2)
        plane_gains = da.from_array(gains, (1,) * series_ndim + (-1, -1))
    factors = stack.applicability[index] if stack.applicability else None
    if factors is not None:
        factors = _match_series_shape(da.asarray(factors), layout.series_shape)
    return _ChunkedChannel(
        data,
        mask,
        settings,
        layout.spatial_shape,
        series_ndim,
        plane_gains,
        factors,
        stack.opaque_alpha,
        stack.block_bytes > SINGLE_TASK_BYTES,
    )


def _match_series_shape(array: da.Array, series_shape: tuple[int, ...]) -> da.Array:
    """Resample the leading axes of a reference level's `array`, for a level that is shorter."""
    for axis, length in enumerate(series_shape):
        if length != array.shape[axis]:
            array = da.take(array, compute_nearest_indices(length, array.shape[axis]), axis)
    return array.rechunk(dict.fromkeys(range(len(series_shape)), 1))


def _merge_short_chunks(lengths: tuple[int, ...], min_length: int) -> tuple[int, ...]:
    """Merge each chunk that is shorter than `min_length` with a neighbor."""
    merged = [lengths[0]]
    for length in lengths[1:]:
        if min(merged[-1], length) < min_length:
            merged[-1] += length
        else:
            merged.append(length)
    return tuple(merged)


def _build_lazy_luts(channel: _ChunkedChannel) -> da.Array:
    """Return the lazy tile LUTs, of shape (*series, *tiles, knots)."""
    grid = get_histogram_grid(channel.full_shape, channel.settings)[0]
    bins = channel.settings.window.bins
    histograms = _map_blocks(_compute_chunk_histograms, channel, np.dtype(object))
    axes = tuple(range(histograms.ndim))
    lut_axes = tuple(range(histograms.ndim, histograms.ndim + len(grid.tiles) + 1))
    return da.blockwise(
        partial(_reduce_histograms_to_luts, channel.full_shape),
        axes[: channel.series_ndim] + lut_axes,
        histograms,
        axes,
        new_axes=dict(zip(lut_axes, (*grid.tiles, bins + 1), strict=True)),
        concatenate=True,
        meta=np.empty((0,) * (histograms.ndim + 1), np.float32),
    )


def _map_blocks(
    function: Callable[..., Array],
    channel: _ChunkedChannel,
    dtype: DType,
    luts: da.Array | None = None,
) -> da.Array:
    """Call ``function(block, settings, luts)`` on each chunk, without its series axes.

    `function` returns the block's result or, if `dtype` is object, an array of one object.
    """
    data, series_ndim = channel.data, channel.series_ndim
    axes = tuple(range(data.ndim))
    mask_axes = axes[:series_ndim] + channel.spatial_axes
    lut_axes = tuple(range(data.ndim, data.ndim + len(channel.spatial_axes) + 1))
    # Filters read a halo of pixels from the neighboring chunks.
    overlap_depth = get_overlap_depth(channel.settings)
    overlaps = {
        axis: overlap_depth
        for axis in channel.spatial_axes[-2:]
        if overlap_depth and data.numblocks[axis] > 1
    }
    factors = channel.applicability
    luts = None if luts is None else _match_series_shape(luts, data.shape[:series_ndim])
    arrays = [data] if channel.mask is None else [channel.mask, data]
    if channel.is_large:
        arrays = reread_with_halos(arrays, overlaps, [a for a in (luts, factors) if a is not None])
    elif overlaps:
        arrays = [da.overlap.overlap(array, overlaps, "none") for array in arrays]
    pixels, mask = arrays[-1], None if channel.mask is None else arrays[0]
    arguments: list[Any] = [pixels, axes, mask, None if mask is None else mask_axes]
    gain_axes = (*axes[:series_ndim], -2, -1)  # Labels that no other axis has.
    arguments += [channel.plane_gains, None if channel.plane_gains is None else gain_axes]
    arguments += [factors, None if factors is None else (*axes[:series_ndim], -3)]
    arguments += [luts, None if luts is None else axes[:series_ndim] + lut_axes]
    for axis in channel.spatial_axes:
        # Stored, not computed: a task that is scheduled late would hold up the chunks in memory.
        arguments += [da.from_array(np.arange(data.shape[axis]), (data.chunks[axis],)), (axis,)]

    chunks: dict[int, Any]
    out_axes, chunks = axes, {axis: data.chunks[axis] for axis in overlaps}
    if dtype.kind == "O":
        out_axes, chunks = mask_axes, dict.fromkeys(channel.spatial_axes, 1)
    return da.blockwise(
        partial(
            _call_on_block,
            function,
            channel.settings,
            channel.full_shape,
            channel.opaque_alpha,
            overlap_depth,
            series_ndim,
            len(out_axes),
        ),
        out_axes,
        *arguments,
        token="lbclahe",
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(out_axes), dtype),
        adjust_chunks=chunks,
    )


def _call_on_block(
    function: Callable[..., Array],
    settings: ChannelSettings,
    full_shape: tuple[int, ...],
    opaque_alpha: float,
    overlap_depth: int,
    series_ndim: int,
    out_ndim: int,
    *arrays: Any,
) -> Array:
    """Build a `Block` from one chunk, call `function`, and trim the halo from its result.

    `arrays` holds the pixels, mask, plane gains, applicability and LUTs, then the indices along
    each spatial axis.
    """
    series_index = (0,) * series_ndim
    pixels = np.asarray(arrays[0])[series_index]
    mask, plane_gains, factors, luts = (
        None if a is None else np.asarray(a)[series_index] for a in arrays[1:5]
    )
    *z_indices, rows, columns = arrays[5:]
    halo = tuple(
        overlap_depth * has_neighbor
        for indices, length in zip((rows, columns), full_shape[-2:], strict=True)
        for has_neighbor in (int(indices[0]) > 0, int(indices[-1]) < length - 1)
    )
    origin = (*(int(z[0]) for z in z_indices), int(rows[0]) - halo[0], int(columns[0]) - halo[2])
    result = function(
        Block(pixels, full_shape, mask, origin, halo, plane_gains, opaque_alpha),
        restrict_settings(settings, factors),
        luts,
    )
    if result.dtype.kind != "O":
        interior = slice(halo[0], halo[0] + len(rows)), slice(halo[2], halo[2] + len(columns))
        result = result[(slice(None),) * len(z_indices) + interior]
    return result[(None,) * (out_ndim - result.ndim)]


def _render_full_block(dtype: DType, block: Block, settings: ChannelSettings, _: None) -> Array:
    return render_block(block, settings, allocate_output(block.pixels.shape, dtype))


def _compute_chunk_histograms(chunk: Block, settings: ChannelSettings, _: None) -> Array:
    """Return `settings` and the histograms of the tiles that `chunk` overlaps, as one object.

    A table for all tiles could cost more than the chunk itself.
    """
    histograms = np.empty(1, object)
    with disable_threading():  # dask already runs a chunk on every core.
        histograms[0] = settings, compute_tile_histograms(chunk, settings)
    return histograms


def _reduce_histograms_to_luts(full_shape: tuple[int, ...], histograms: Array) -> Array:
    settings, parts = zip(*histograms.flat, strict=True)
    luts = compute_luts_from_histograms(parts, full_shape, settings[0])
    return luts[(None,) * (histograms.ndim - len(full_shape))]


def _render_chunk(
    dtype: DType, chunk: Block, settings: ChannelSettings, luts: Array | None
) -> Array:
    with disable_threading():
        return apply_tile_luts(chunk, settings, luts, allocate_output(chunk.pixels.shape, dtype))
