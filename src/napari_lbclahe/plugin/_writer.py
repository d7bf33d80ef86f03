"""The npe2 writer: layers as one file, with axes, pixel size, colors, geometry and settings."""

from collections.abc import Sequence
from pathlib import Path

from napari.layers import Image

from ..io import write
from ._layers.export import build_channel_pictures, merge_channels
from ._layers.layer_data import LayerData
from ._layers.overwrite_guard import check_output_path, find_open_sources


def write_layers(path: str, layer_data: Sequence[LayerData]) -> list[str]:
    """Write the layers to `path`. napari's File > Save dialog has confirmed any overwrite."""
    # A hidden layer reads none of its pixels.
    layers = [Image(data, **{**state, "visible": False}) for data, state, _ in layer_data]
    try:
        check_output_path(Path(path), find_open_sources(layers))
        write(path, merge_channels(build_channel_pictures(layers)), overwrite=True)
    except ValueError as error:  # napari would report a missing writer, and drop the cause.
        raise RuntimeError(str(error)) from error
    return [path]
