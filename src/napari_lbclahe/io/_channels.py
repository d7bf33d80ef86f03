"""Channel names and colors."""

from collections.abc import Sequence
from dataclasses import replace

from .._image.colors import WHITE
from .._image.picture import Picture


def add_channel_metadata(
    image: Picture, names: Sequence[str] = (), colors: Sequence[str] = ()
) -> Picture:
    """Set `names` and `colors`, if they have one item per channel and are not all defaults."""
    channel_count = image.size("C")
    if len(names) == channel_count and any(names):
        image = replace(image, channel_names=tuple(map(str, names)))
    # White is the default of most programs, and black would hide the channel.
    display_colors = tuple(WHITE if color in ("", "#000000") else color for color in colors)
    if (
        len(display_colors) == channel_count
        and set(display_colors) != {WHITE}
        and image.size("S") == 1
    ):
        image = replace(image, channel_colours=display_colors)
    return image


def format_hex_color(rgb: Sequence[int]) -> str:
    """Return "#rrggbb" for red, green and blue in [0, 255]."""
    return "#" + bytes(int(value) for value in rgb[:3]).hex()
