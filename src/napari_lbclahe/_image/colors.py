"""Channel colors, and the additive RGB composite of a multichannel image."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from .dtypes import Array
from .picture import Picture

WHITE = "#ffffff"
DEFAULT_COLORS = "#00ff00", "#ff00ff", "#00ffff", "#ffff00", "#ff0000", "#0000ff"


def get_channel_colors(image: Picture) -> tuple[str, ...]:
    """Return the file's colors; without any, white for one channel and defaults for several."""
    count = image.size("C")
    defaults = DEFAULT_COLORS if count > 1 else (WHITE,)
    return image.channel_colours or tuple(islice(cycle(defaults), count))


def add_default_colors(image: Picture) -> Picture:
    """Return `image` with colors, so that a prediction leaves headroom for its composite."""
    is_multichannel = image.size("C") > 1 and "S" not in image.axes
    return replace(image, channel_colours=get_channel_colors(image)) if is_multichannel else image


def parse_hex_color(color: str) -> bytes:
    """Return the red, green and blue bytes of "#rrggbb"."""
    return bytes.fromhex(color[1:])


def compute_composite(image: Picture) -> Picture:
    """Return the sum of the channels of an unsigned integer `image` in their colors, as RGB."""
    axes = image.axes.replace("C", "")
    channels = np.asarray(image.arranged("C" + axes).data)
    white = np.iinfo(channels.dtype).max
    result: Array = np.empty((*channels.shape[1:], 3), channels.dtype)
    weights = np.array([list(parse_hex_color(c)) for c in get_channel_colors(image)], np.float32)
    for index in np.ndindex(channels.shape[1:-2]):
        total = np.tensordot(channels[:, *index].astype(np.float32), weights / 255, (0, 0))
        result[index] = np.minimum(total + 0.5, white)
    calibration = {axis: (image.step(axis), image.unit(axis)) for axis in axes}
    return Picture(result, axes + "S").calibrated(calibration)
