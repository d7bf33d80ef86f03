"""The rendering pipeline: `compute_tile_luts`, then `apply_tile_luts`.

In-memory images, chunks, pyramids, the preview, training and the paper's experiments all use it. A
chunk carries its position, histograms are integers, and LUTs are applied per pixel, so chunked
results are bit-identical to in-memory results.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._image.dtypes import (
    FLOAT32,
    UINT8,
    Array,
    allocate_output,
    as_kernel_array,
    get_default_output_dtype,
    get_output_scale,
)
from .._settings.schema import ChannelSettings, Window
from .._utils.parallel import ProgressCallback, parallel_map, scale_progress
from . import color, kernels, legacy, legacy_noise, preprocessing
from .block import Block, Strip, split_into_strips
from .histograms import TileHistograms, compute_tile_histograms, get_histogram_grid
from .tiles import anchor_luts, compute_clipped_luts, get_content_ranges
from .tone_curve import pack_window


def render_block(
    block: Block,
    channel: ChannelSettings,
    out: Array | None = None,
    progress: ProgressCallback = None,
) -> Array:
    """Compute and apply the tile LUTs of a full plane or volume."""
    luts = compute_tile_luts(block, channel, scale_progress(progress, 0, 0.35))
    return apply_tile_luts(block, channel, luts, out, scale_progress(progress, 0.35, 1))


def compute_tile_luts(
    block: Block, channel: ChannelSettings, progress: ProgressCallback = None
) -> Array | None:
    """Return the LUTs (*tiles, bins + 1) of a full plane or volume; None if `clip_limit` is 0."""
    if channel.clip_limit == 0:
        return None
    histograms = compute_tile_histograms(block, channel, progress)
    return compute_luts_from_histograms([histograms], block.full_shape, channel)


def compute_luts_from_histograms(
    parts: Sequence[TileHistograms], full_shape: tuple[int, ...], channel: ChannelSettings
) -> Array:
    """Return the tile LUTs from the histograms of one or more chunks, which are summed."""
    grid, histograms = get_histogram_grid(full_shape, channel)[0], parts[0][1]
    if len(parts) > 1:
        histograms = np.zeros((*grid.tiles, channel.window.bins), np.int64)
        for tile_slices, partial_histograms in parts:
            histograms[tile_slices] += partial_histograms
    luts = compute_clipped_luts(histograms, grid, channel.clip_limit)
    if channel.plateau is not None:
        value, weight = channel.plateau
        luts = anchor_luts(luts, float(channel.window.levels_of(value)), weight, channel.clip_limit)
    if preprocessing.uses_legacy_filter(channel):
        luts = legacy_noise.add_headroom(luts, channel.noise)
    if channel.window.glass is not None:
        luts = legacy.preserve_tile_means(luts, histograms, channel.window)
    return luts


class ParameterSweep:
    """Renders one plane at many clip limits and tile counts, caching each grid's histograms."""

    def __init__(self, block: Block, channel: ChannelSettings) -> None:
        self._block, self._channel = block, channel
        self._histograms: dict[tuple[int, ...], TileHistograms] = {}

    def get_histograms(self, tiles: tuple[int, ...]) -> TileHistograms:
        if tiles not in self._histograms:
            self._histograms[tiles] = compute_tile_histograms(
                self._block, replace(self._channel, tiles=tiles)
            )
        return self._histograms[tiles]

    def compute_luts(self, clip_limit: float, tiles: tuple[int, ...]) -> Array | None:
        if clip_limit == 0:
            return None
        channel = replace(self._channel, clip_limit=clip_limit, tiles=tiles)
        return compute_luts_from_histograms(
            [self.get_histograms(tiles)], self._block.full_shape, channel
        )

    def render_plane(
        self, clip_limit: float, tiles: tuple[int, ...], out: Array | None = None
    ) -> Array:
        return apply_tile_luts(
            self._block, self._channel, self.compute_luts(clip_limit, tiles), out
        )


def apply_tile_luts(
    block: Block,
    channel: ChannelSettings,
    luts: Array | None,
    out: Array | None = None,
    progress: ProgressCallback = None,
) -> Array:
    """Preprocess each pixel, and interpolate the LUTs of its surrounding tiles unless None.

    `out` may be uint8, uint16, or float32 for unrounded levels in [0, 1], for any input dtype.
    """
    if out is None:
        out = allocate_output(block.pixels.shape, get_default_output_dtype(block.pixels.dtype))
    planes, out_planes = block.as_planes(block.pixels), block.as_planes(out)
    masks = None if block.mask is None else block.as_planes(block.mask)

    def render_strip(strip: Strip) -> None:
        z, top, bottom = strip
        target = out_planes[z, top:bottom]
        result = target if target.flags.c_contiguous else np.empty(target.shape, out.dtype)
        if planes.ndim == 3:
            _render_gray_strip(block, channel, luts, strip, result)
        else:
            pixels = as_kernel_array(planes[z, top:bottom])
            enhanced = np.empty(pixels.shape[:2], FLOAT32)
            _render_gray_strip(block, channel, luts, strip, enhanced)
            if channel.window.glass is None:
                source = preprocessing.correct_strip_color(block, channel, strip, pixels)
                color.restore_color(source, enhanced, channel.window, result)
            else:
                illumination = preprocessing.compute_strip_illumination(block, channel, strip)
                legacy.restore_stain_color(pixels, enhanced, illumination, channel.window, result)
            color.copy_alpha(pixels, block.opaque_alpha, result)
        if result is not target:
            target[...] = result

    has_floats = preprocessing.needs_float_levels(channel) or planes.ndim == 4
    itemsize = (4 if has_floats else 2) if preprocessing.needs_preprocessing(channel) else 0
    if planes.ndim == 4 and channel.flatten > 0:
        itemsize = 12  # A corrected copy of R, G and B.
    parallel_map(render_strip, split_into_strips(planes, masks, out_planes, itemsize), progress)
    return out


def _render_gray_strip(
    block: Block,
    channel: ChannelSettings,
    luts: Array | None,
    strip: Strip,
    out: Array,
) -> None:
    """Render the intensity of one strip to `out`, which is C-contiguous."""
    white, rounding = get_output_scale(out.dtype)
    scale = white * np.float32(channel.output_gain), rounding
    values, values_window, code_values, valid, residual = preprocessing.preprocess_strip(
        block, channel, strip, channel.hold_noise and luts is not None, out.dtype == UINT8
    )
    if luts is None:
        kernels.render_window(values, values_window, scale, None, out)
    else:
        # Take the tile counts from `luts`, which may come from a larger pyramid level.
        content_rows, content_columns = get_content_ranges(block.full_shape, channel.margins)
        row_axis = (
            block.origin[-2] + strip[1] - content_rows.start,
            len(content_rows),
            luts.shape[-3],
        )
        column_axis = (
            block.origin[-1] - content_columns.start,
            len(content_columns),
            luts.shape[-2],
        )
        plane_luts = as_kernel_array(
            _interpolate_luts_in_depth(luts, block.origin[0] + strip[0], block.full_shape[0])
        )
        geometry = values_window, plane_luts, row_axis, column_axis
        if residual is not None and channel.legacy_noise_filter:
            enhanced = np.empty(out.shape, FLOAT32)
            kernels.apply_luts(values, *geometry, (scale[0], np.float32(0)), None, enhanced)
            legacy_noise.add_residual(values, enhanced, residual, scale, out)
        elif out.dtype == UINT8 and code_values is not None:
            codes = values.view(f"u{values.itemsize}")
            kernels.apply_luts_uint8(codes, code_values, *geometry, scale[0], residual, out)
        else:
            kernels.apply_luts(values, *geometry, scale, residual, out)
    has_bar = channel.bar is not None and any(channel.margins)
    if valid is None and not has_bar:
        return
    pixels = block.as_planes(block.pixels)[strip[0], strip[1] : strip[2]]
    gray = preprocessing.convert_to_gray(as_kernel_array(pixels))
    if valid is not None:  # Excluded pixels get only the tone curve.
        kernels.render_window(gray, pack_window(channel.window, gray.dtype), scale, valid, out)
    if channel.bar is not None and has_bar:
        bar_window = pack_window(Window(channel.bar[0], channel.bar[1]), gray.dtype)
        kernels.render_window(
            gray, bar_window, scale, preprocessing.compute_content_mask(block, channel, strip), out
        )


def _interpolate_luts_in_depth(luts: Array, z: int, depth: int) -> Array:
    """Return the 2D tile LUTs of plane `z`. Interpolation is linear, so Z can be done first."""
    if luts.ndim == 3:
        return luts
    lower, weight = kernels.locate_cell(z, depth, len(luts))
    weight = np.float32(weight)
    upper = min(lower + 1, len(luts) - 1)
    return luts[lower] * (1 - weight) + luts[upper] * weight
