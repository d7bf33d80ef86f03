"""The axes along which the widget's bleach correction normalizes a layer."""

from collections.abc import Iterable

from napari.layers import Image

from .._layers.axes import get_base_level


def has_time_and_other_series(layer: Image, axes: str) -> bool:
    lengths = zip(axes, get_base_level(layer).shape, strict=True)
    series_axes = {axis for axis, length in lengths if axis not in "CYXS" and length > 1}
    return series_axes > {"T"}


def resolve_series_axes(even_series: bool | str, layers: Iterable[tuple[Image, str]]) -> bool | str:
    """Replace "T" by True unless one of the (layer, axes) has a depth profile to preserve."""
    if even_series == "T" and not any(has_time_and_other_series(*pair) for pair in layers):
        return True
    return even_series
