"""The rendering entry point: in-memory images and pyramids here, lazy ones through `chunked`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from .._image.dtypes import Array, DType, allocate_output, infer_full_scale
from .._image.multiscale import compute_nearest_indices
from .._image.stack import ImageStack, get_plane_gains, select_reference_level
from .._settings.schema import ChannelSettings
from .._utils.parallel import ProgressCallback, get_thread_count, parallel_map, scale_progress
from .block import Block
from .pipeline import apply_tile_luts, compute_tile_luts, render_block
from .preprocessing import adapt_to_level, restrict_settings
from .tiles import TileGrid

Index = tuple[int, ...]


def render_stacks(
    stacks: list[ImageStack],
    channels: Sequence[ChannelSettings],
    dtype: DType,
    progress: ProgressCallback,
    fit_now: bool = False,
) -> list[Any]:
    """Return the result for each level, in the image's own axis order."""
    for channel in channels:  # Reject too many tiles now, not inside a lazy computation.
        TileGrid(stacks[0].layout.spatial_shape, channel.tiles)
    smallest = stacks[-1].data
    if (
        stacks[0].layout.sample_axes
        and smallest.shape[-1] == 4
        and (smallest.dtype != dtype or stacks[0].corrections)
    ):
        opaque_alpha = infer_full_scale(smallest[..., 3])
        stacks = [replace(stack, opaque_alpha=opaque_alpha) for stack in stacks]
    if stacks[0].is_lazy:
        from .chunked import render_lazy_stacks

        return render_lazy_stacks(
            stacks, select_reference_level(stacks), channels, dtype, fit_now, progress
        )
    results = [_allocate_result(stack, dtype) for stack in stacks]
    if len(stacks) == 1:
        _render_single_level(stacks, channels, results[0], progress)
    else:
        _render_pyramid(stacks, channels, results, progress)
    results = [
        stack.layout.to_original_order(result)
        for stack, result in zip(stacks, results, strict=True)
    ]
    return [
        result if stack.input_mask is None else np.ma.MaskedArray(result, stack.input_mask.copy())
        for stack, result in zip(stacks, results, strict=True)
    ]


def _allocate_result(stack: ImageStack, dtype: DType) -> Array:
    if stack.data.flags.c_contiguous:
        return allocate_output(stack.data.shape, dtype)
    return stack.layout.to_canonical_order(allocate_output(stack.layout.shape, dtype))


def _list_block_indices(stack: ImageStack) -> list[Index]:
    """Return the (channel, *series) index of each plane or volume."""
    return list(product(range(stack.layout.channel_count), *map(range, stack.layout.series_shape)))


def _make_block_getter(
    stacks: list[ImageStack], stack: ImageStack, channels: Sequence[ChannelSettings]
) -> Callable[[Index], Block]:
    """Return a function from a (channel, *series) index to that `Block` of `stack`."""
    mask = stack.broadcast_mask()
    plane_gains = [
        get_plane_gains(stacks, i, stack) if channel.even_series else None
        for i, channel in enumerate(channels)
    ]

    def get_block(index: Index) -> Block:
        gains = plane_gains[index[0]]
        gains = None if gains is None else gains[index[1:]].reshape(-1, 2)
        valid = None if mask is None else mask[index]
        return Block(
            stack.get_pixels(index),
            stack.layout.spatial_shape,
            valid,
            plane_gains=gains,
            opaque_alpha=stack.opaque_alpha,
        )

    return get_block


def _get_block_settings(
    stack: ImageStack, channels: Sequence[ChannelSettings], index: Index
) -> ChannelSettings:
    factors = stack.applicability[index[0]] if stack.applicability else None
    return restrict_settings(channels[index[0]], None if factors is None else factors[index[1:]])


def _render_single_level(
    stacks: list[ImageStack],
    channels: Sequence[ChannelSettings],
    result: Array,
    progress: ProgressCallback,
) -> None:
    indices = _list_block_indices(stacks[0])
    get_block = _make_block_getter(stacks, stacks[0], channels)

    def render_index(index: Index, block_progress: ProgressCallback = None) -> None:
        channel = _get_block_settings(stacks[0], channels, index)
        render_block(get_block(index), channel, result[index], block_progress)

    # With enough blocks, one thread per block keeps its pixels in that core's cache.
    if len(indices) >= 4 * get_thread_count():
        parallel_map(render_index, indices, progress)
    else:
        for position, index in enumerate(indices):
            render_index(
                index,
                scale_progress(progress, position / len(indices), (position + 1) / len(indices)),
            )


def _render_pyramid(
    stacks: list[ImageStack],
    channels: Sequence[ChannelSettings],
    results: list[Array],
    progress: ProgressCallback,
) -> None:
    reference_level = select_reference_level(stacks)
    # Levels may be shorter along a series axis, so blocks are matched by relative position.
    targets: dict[Index, list[tuple[ImageStack, Index, Array]]] = {}
    for stack, result in zip(stacks, results, strict=True):
        shapes = stack.layout.series_shape, reference_level.layout.series_shape
        nearest_indices = list(map(compute_nearest_indices, *shapes, strict=True))
        for index in _list_block_indices(stack):
            reference_index = (
                index[0],
                *(nearest[i] for nearest, i in zip(nearest_indices, index[1:], strict=True)),
            )
            targets.setdefault(reference_index, []).append((stack, index, result[index]))

    getters = {id(stack): _make_block_getter(stacks, stack, channels) for stack in stacks}
    for position, (reference_index, level_blocks) in enumerate(targets.items()):
        channel = _get_block_settings(reference_level, channels, reference_index)
        luts = compute_tile_luts(
            getters[id(reference_level)](reference_index),
            adapt_to_level(channel, reference_level, stacks),
        )
        for stack, index, out in level_blocks:
            block = getters[id(stack)](index)
            apply_tile_luts(block, adapt_to_level(channel, stack, stacks), luts, out)
        if progress:
            progress((position + 1) / len(targets))
