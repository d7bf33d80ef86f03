"""The rows of a figure, from the results of the selected layers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from napari.layers import Image

from ..._figure.composition import FigureRow, check_figure_size
from ..._figure.planes import PlaneChoice, extract_plane
from ..._image.array_adapters import as_array
from ..._image.dtypes import Array
from ..._image.picture import Picture
from .._layers.axes import get_base_level
from .._layers.derived import get_source_layers
from .._layers.export import build_channel_picture, merge_channels
from .._layers.geometry import compute_pixel_spacing, get_grid_key, get_slider_position
from .._layers.panes import get_specimen_name, group_layers_by_specimen
from .._layers.pictures import get_value_metadata
from .._layers.results import get_latest_result, is_source_replaced
from .session import Session


def find_figure_rows(session: Session) -> list[dict[Image, Image]]:
    """Return, for each row, its selected source layers and their results."""
    rows: dict[object, dict[Image, Image]] = {}
    for index, specimen in enumerate(group_layers_by_specimen(get_source_layers(session.viewer))):
        for layer in specimen:
            if layer in session.layers and (result := get_latest_result(session.viewer, layer)):
                # Only coincident planes can be merged, and only if each is a single channel.
                is_channel = not layer.rgb and "C" not in session.get_axes(layer)
                key = get_grid_key(layer), layer.dtype, is_channel or layer
                rows.setdefault((index, key), {})[layer] = result
    return list(rows.values())


def prepare_figure_rows(
    session: Session, labels: Sequence[str], originals: bool, projection: bool
) -> list[Callable[[], FigureRow]]:
    """Snapshot the layers at the sliders' plane, and return the slow part to run on a worker."""
    rows = find_figure_rows(session)
    if labels and len(labels) != len(rows):
        raise ValueError(f"The figure has {len(rows)} row(s); got {len(labels)} label(s).")
    builders: list[Callable[[], FigureRow]] = []
    for index, row in enumerate(rows):
        for source, result in row.items():
            _check_result_current(result, source)
        results = [
            build_channel_picture(result, len(row) == 1, source.name)
            for source, result in row.items()
        ]
        axes, first = results[0].axes, next(iter(row))
        point = get_slider_position(session.viewer, first, [axes.index("Y"), axes.index("X")])
        position = dict(zip(axes, point, strict=False))
        defaults = PlaneChoice(projection=projection).resolve_indices(results[0])
        indices = {axis: position[axis] for axis, value in defaults.items() if value is not None}
        sources = [
            replace(result, data=as_array(get_base_level(source)), **get_value_metadata(source))
            for source, result in zip(row, results, strict=True)
        ]
        label = labels[index] if labels else get_specimen_name(list(row))
        choice = PlaneChoice(indices, projection)
        colormaps = tuple(map(_sample_colormap, row.values()))
        builders.append(
            partial(_build_row, label, results, sources if originals else [], choice, colormaps)
        )
    return builders


def _check_result_current(result: Image, source: Image) -> None:
    if is_source_replaced(result, source):
        raise ValueError(f"{source.name!r} changed after it was enhanced. Enhance it again.")
    spacings = compute_pixel_spacing(source), compute_pixel_spacing(result)
    if not np.allclose(*spacings, atol=0) or source.units != result.units:
        raise ValueError(
            f"{source.name!r} and its result differ in scale or units, so the scale bar is "
            "ambiguous. Set them on the original, and Enhance it again."
        )


def _sample_colormap(layer: Image) -> Array:
    return np.rint(255 * layer.colormap.map(np.linspace(0, 1, 256))[:, :3]).astype(np.uint8)


def _build_row(
    label: str,
    results: list[Picture],
    sources: list[Picture],
    choice: PlaneChoice,
    colormaps: tuple[Array, ...],
) -> FigureRow:
    def merge_planes(channels: list[Picture]) -> Picture:
        planes = [extract_plane(channel, choice) for channel in channels]
        check_figure_size(planes, False)
        return (
            planes[0]
            if len(planes) == 1
            else merge_channels([[p.arranged("YX") for p in planes]])[0]
        )

    original = merge_planes(sources) if sources else None
    result = merge_planes(results)
    colormaps = colormaps if len(colormaps) == result.size("C") else ()
    return FigureRow(label, result, original, choice.describe(results[0]), colormaps)
