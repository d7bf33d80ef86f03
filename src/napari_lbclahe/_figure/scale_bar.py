"""The length and the label of a scale bar."""

import math
from typing import NamedTuple

from .._image.picture import Picture
from .._image.units import MICROMETERS_PER_UNIT, convert_unit

_MAX_WIDTH_FRACTION = 0.3


class ScaleBar(NamedTuple):
    pixel_count: float
    label: str


def compute_scale_bar(plane: Picture) -> ScaleBar | None:
    """Return a bar of 1, 2 or 5 times a power of ten; None if the pixel size is unknown."""
    if (unit := plane.unit("X")) is None:
        return None
    max_length = _MAX_WIDTH_FRACTION * plane.size("X")
    if unit in MICROMETERS_PER_UNIT:
        fitting = (u for u in ("m", "mm", "µm") if max_length * plane.step("X", u) >= 1)
        unit = next(fitting, "nm")
    step = convert_unit(plane.step("X"), plane.unit("X"), unit)
    power = 10.0 ** math.floor(math.log10(max_length * step))
    length = next((k * power for k in (5, 2) if k * power <= max_length * step), power)
    return ScaleBar(length / step, f"{length:g} {unit}")
