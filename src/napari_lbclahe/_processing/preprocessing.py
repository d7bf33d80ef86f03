"""The steps before the tile LUTs.

In order: per-plane normalization, flat-field correction, the tone curve, and noise separation.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._image.dtypes import FLOAT32, UINT8, Array, as_kernel_array
from .._image.stack import ImageStack
from .._settings.schema import ChannelSettings
from . import color, kernels, legacy_noise, noise
from .block import Block, Strip
from .illumination import compute_strip_increments, get_gain_table
from .tiles import get_content_ranges
from .tone_curve import BYTE_VALUES, IDENTITY_WINDOW, pack_window

SAMPLING_STEP = 4


class PreprocessedStrip(NamedTuple):
    """The input of the tile LUTs.

    Attributes
    ----------
    values, window
        The pixels or their corrected levels, and the tone curve that is still to be applied.
    code_values
        If `values` has at most 10 bits, the value of each bit pattern. Otherwise None.
    valid
        As uint8, zero at pixels that get the tone curve only; None if there are none.
    residual
        The noise that bypasses the LUTs, or None.
    """

    values: Array
    window: kernels.PackedWindow
    code_values: Array | None
    valid: Array | None
    residual: Array | None


def needs_preprocessing(channel: ChannelSettings) -> bool:
    """Return whether any step is enabled. If not, kernels read the input without a copy."""
    return needs_float_levels(channel) or channel.hold_noise


def uses_legacy_filter(channel: ChannelSettings) -> bool:
    return channel.hold_noise and channel.legacy_noise_filter


def needs_float_levels(channel: ChannelSettings) -> bool:
    """Return whether the tile histograms and LUTs take corrected levels, and not the pixels."""
    return channel.flatten > 0 or bool(channel.even_series) or uses_legacy_filter(channel)


def get_overlap_depth(channel: ChannelSettings) -> int:
    """Return the number of neighboring pixels that preprocessing reads on each side."""
    if not channel.hold_noise:
        return 0
    return legacy_noise.FILTER_RADIUS if channel.legacy_noise_filter else noise.FILTER_RADIUS


def preprocess_strip(
    block: Block, channel: ChannelSettings, strip: Strip, split: bool, as_codes: bool = False
) -> PreprocessedStrip:
    """Preprocess one strip. With `split`, noise is separated, for 8-bit output if `as_codes`."""
    z, top, bottom = strip
    planes, radius = block.as_planes(block.pixels), get_overlap_depth(channel) if split else 0
    start, stop = max(top - radius, 0), min(bottom + radius, planes.shape[1])
    values = convert_to_gray(as_kernel_array(planes[z, start:stop]))
    valid, residual, has_gaps = get_strip_mask(block, (z, start, stop)), None, False
    window, code_values = pack_window(channel.window, values.dtype), BYTE_VALUES.get(values.dtype)
    ranges = range(start, stop), range(planes.shape[2])
    has_new_filter = split and not channel.legacy_noise_filter
    # Codes replace the float levels, so those need not be computed.
    is_quantized = has_new_filter and as_codes and needs_float_levels(channel)
    if needs_float_levels(channel):
        values, has_gaps = _compute_levels(block, channel, z, ranges, values, valid, is_quantized)
        window, code_values = pack_window(IDENTITY_WINDOW, FLOAT32), None
        valid = convert_mask_to_bytes(values >= 0) if has_gaps else None
    if has_new_filter:
        levels = values if is_quantized else np.empty(values.shape, np.int16)
        if not is_quantized:
            kernels.quantize_levels(as_kernel_array(values), valid, window, levels)
        signal, residual = noise.split_noise(levels, channel.noise, channel.hold_fraction, as_codes)
        if signal is not None:
            values, code_values = signal, noise.SIGNAL_LEVELS
            window = pack_window(IDENTITY_WINDOW, FLOAT32)
    elif split:
        values, residual = legacy_noise.split_signal(values, has_gaps, channel.noise)
    rows = slice(top - start, bottom - start)
    valid, residual = (None if array is None else array[rows] for array in (valid, residual))
    return PreprocessedStrip(as_kernel_array(values[rows]), window, code_values, valid, residual)


def preprocess_subsampled(
    block: Block, channel: ChannelSettings, z: int, rows: range, columns: range
) -> Array:
    """Return the levels at every `SAMPLING_STEP`th row and column, for histograms."""
    side = SAMPLING_STEP if uses_legacy_filter(channel) else 1
    region = z, slice(rows.start, rows[-1] + side), slice(columns.start, columns[-1] + side)
    if side == 1:
        region = (
            z,
            slice(rows.start, rows.stop, SAMPLING_STEP),
            slice(columns.start, columns.stop, SAMPLING_STEP),
        )
    valid = (
        None if block.mask is None else convert_mask_to_bytes(block.as_planes(block.mask)[region])
    )
    gray = convert_to_gray(as_kernel_array(block.as_planes(block.pixels)[region]))
    if side > 1:
        packed_window = pack_window(channel.window, gray.dtype)
        means = np.empty((len(rows), len(columns)), type(packed_window[0]))
        legacy_noise.compute_cell_means(
            gray, valid, packed_window[2], packed_window[3], side, means
        )
        gray, valid = as_kernel_array(means), None
    return _compute_levels(block, channel, z, (rows, columns), gray, valid)[0]


def compute_strip_illumination(block: Block, channel: ChannelSettings, strip: Strip) -> Array:
    """Return each pixel's illumination, relative to that after flat-field correction."""
    width = block.pixels.shape[len(block.full_shape) - 1]
    rows, columns = _offset_ranges(block, (range(*strip[1:]), range(width)))
    if channel.field is None or channel.flatten == 0:
        return np.ones((len(rows), len(columns)), np.float32)
    increments = compute_strip_increments(
        channel.field, channel.flatten, rows, columns, block.full_shape
    )
    return 1 / (1 + increments)


def correct_strip_color(block: Block, channel: ChannelSettings, strip: Strip, rgb: Array) -> Array:
    """Return `rgb` after flat-field correction, which must restore chroma as well as intensity."""
    if channel.field is None or channel.flatten == 0 or channel.window.colour_weight == 0:
        return rgb
    illumination = compute_strip_illumination(block, channel, strip)
    return color.divide_by_illumination(rgb, illumination, channel.window)


def convert_to_gray(pixels: Array) -> Array:
    return pixels if pixels.ndim == 2 else as_kernel_array(color.compute_rgb_mean(pixels))


def get_strip_mask(block: Block, strip: Strip) -> Array | None:
    """Return the mask of `strip` as uint8, or None if there is no mask."""
    z, top, bottom = strip
    return (
        None
        if block.mask is None
        else convert_mask_to_bytes(block.as_planes(block.mask)[z, top:bottom])
    )


def compute_content_mask(block: Block, channel: ChannelSettings, strip: Strip) -> Array:
    """Return a uint8 mask of `strip` that is non-zero on image content, and zero on the margins."""
    width = block.pixels.shape[len(block.full_shape) - 1]
    ranges = _offset_ranges(block, (range(*strip[1:]), range(width)))
    content_ranges = get_content_ranges(block.full_shape, channel.margins)
    return convert_mask_to_bytes(np.outer(*map(np.isin, ranges, content_ranges, strict=True)))


def convert_mask_to_bytes(mask: Array) -> Array:
    return as_kernel_array(mask.astype(bool, copy=False)).view(UINT8)


def _compute_levels(
    block: Block,
    channel: ChannelSettings,
    z: int,
    ranges: tuple[range, range],
    gray: Array,
    valid: Array | None,
    is_quantized: bool = False,
) -> tuple[Array, bool]:
    """Run the steps up to the tone curve on `gray`, the pixels at the block's `ranges`.

    Returns float32 levels, or those of `kernels.quantize_levels`, and whether any is excluded.
    """
    packed_window = pack_window(channel.window, gray.dtype)
    origin = dark_level = float(packed_window[0])
    gain_lines = line_positions = None
    if channel.field is not None and channel.flatten > 0:
        gain_lines, line_positions = get_gain_table(
            channel.field, channel.flatten, *_offset_ranges(block, ranges), block.full_shape
        )
        dark_level = channel.field.zero
    gain, offset = 1.0, 0.0
    if block.plane_gains is not None:
        gain, offset = block.plane_gains[block.origin[0] + z if len(block.full_shape) == 3 else 0]
    shift = offset + (gain - 1) * origin
    correction = np.float32(gain), np.float32(shift), np.float32(dark_level - origin)
    levels = np.empty(gray.shape, np.int16 if is_quantized else np.float32)
    fixed_white = kernels.FIXED_WHITE if is_quantized else None
    return levels, kernels.correct_and_window(
        gray, valid, packed_window, gain_lines, line_positions, correction, fixed_white, levels
    )


def _offset_ranges(block: Block, ranges: tuple[range, range]) -> tuple[range, range]:
    """Convert row and column `ranges` from block coordinates to full-image coordinates."""
    rows, columns = (
        range(indices.start + start, indices.stop + start, indices.step)
        for indices, start in zip(ranges, block.origin[-2:], strict=True)
    )
    return rows, columns


def restrict_settings(channel: ChannelSettings, factors: Array | None) -> ChannelSettings:
    """Keep what one plane or volume shows: `factors` scale `flatten` and the four `margins`."""
    if factors is None or (factors == 1).all():
        return channel
    margins = tuple((factors[1:] * channel.margins).tolist())
    return replace(channel, flatten=channel.flatten * float(factors[0]), margins=margins)


def adapt_to_level(
    channel: ChannelSettings, level: ImageStack, stacks: list[ImageStack]
) -> ChannelSettings:
    """Disable `hold_noise` on downscaled levels, where it would suppress detail, not noise."""
    is_finest = level.layout.spatial_shape[-2:] == stacks[0].layout.spatial_shape[-2:]
    return channel if is_finest else replace(channel, hold_noise=False)
