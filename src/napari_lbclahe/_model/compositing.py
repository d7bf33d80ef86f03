"""Headroom for channels that are shown additively."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._estimation import parameters
from .._image.colors import parse_hex_color
from .._processing.block import Block
from .._processing.pipeline import render_block
from .._settings.schema import NO_MARGINS, ChannelSettings
from .preprocessing import PreprocessedChannel


def compute_composite_gain(
    channels: Sequence[tuple[ChannelSettings, PreprocessedChannel]], colors: Sequence[str]
) -> float:
    """Return the `output_gain` with which the sum of `channels` in their `colors` hardly clips.

    `colors` are "#rrggbb". All channels get one gain, so their balance does not change.
    """
    weights = np.array([list(parse_hex_color(color)) for color in colors], np.float32) / 255
    if weights.sum(axis=0).max() <= 1:
        return 1.0
    levels = [_render_grids(*channel) for channel in channels]
    count = min(map(len, levels))
    peaks = (weights.T @ np.array([channel[:count] for channel in levels])).max(axis=0)
    return round(1 / max(float(np.quantile(peaks, 1 - parameters.MAX_COMPOSITE_CLIPPING)), 1), 3)


def _render_grids(settings: ChannelSettings, channel: PreprocessedChannel) -> np.ndarray:
    """Return the enhanced levels of the sampling grids, which are already preprocessed."""
    clahe_only = replace(
        settings,
        tiles=settings.tiles[-2:],
        flatten=0.0,
        hold_noise=False,
        even_series=False,
        margins=NO_MARGINS,
        output_gain=1.0,
    )
    grids = (sample.grid.values for sample in channel.samples)
    levels = [render_block(Block.from_plane(grid), clahe_only).ravel() for grid in grids]
    return np.nan_to_num(np.concatenate(levels))
