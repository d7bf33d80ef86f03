"""The preview of the current plane with the whole layer's settings, identical to the result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from napari.layers import Image

from ... import _operations
from ..._image.array_adapters import as_array, compute_arrays, is_lazy
from ..._image.picture import Picture
from ..._settings.schema import Settings
from .._layers.geometry import get_projected_axes, get_slider_position, to_layer_axes
from .prediction import LayerPrediction, PredictionResults, ReportProgress
from .renderer import PreviewFrame
from .session import Session

MAX_LOADED_PIXELS = 2**28  # A larger slice of a lazy layer or a series is previewed lazily.
LAZY_CHUNK_SIDE = 1024

type PlaneOutput = list[tuple[LayerPrediction, PreviewFrame]]


@dataclass(frozen=True)
class LayerSlice:
    """The displayed slice of a layer. Its pixels are cached across changes of the settings."""

    prediction: LayerPrediction
    position: tuple[int | None, ...]  # None selects the whole axis.

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(
            slice(None) if start is None else slice(start, start + 1) for start in self.position
        )

    @cached_property
    def pixels(self) -> Any:
        return compute_arrays(as_array(self.prediction.request.image.data[self.index]))

    @cached_property
    def mask(self) -> Any:
        if self.prediction.mask is None:
            return None
        shape = self.prediction.request.image.data.shape[: len(self.position)]
        return np.asarray(np.broadcast_to(self.prediction.mask, shape)[self.index])


@dataclass(frozen=True)
class PlaneRequest:
    """All the inputs of one layer's preview. Equal requests give equal pixels."""

    prediction: LayerPrediction
    settings: Settings
    layer_slice: LayerSlice | None  # None for a lazy preview, which napari slices on demand.

    def render_levels(self, progress: ReportProgress) -> list[Any]:
        image, settings, layer_slice = (
            self.prediction.request.image,
            self.settings,
            self.layer_slice,
        )
        if layer_slice is None:
            return self.prediction.render_levels(settings, progress, _convert_to_dask(image))
        if "C" in image.axes:
            channels = settings.channels[layer_slice.index[image.axes.index("C")]]
            settings = replace(settings, channels=channels)
        # Skip the compatibility check: the whole layer has passed it, and this plane may be blank.
        settings = replace(settings, dtype=layer_slice.pixels.dtype.name)
        result = _operations.apply_settings(
            layer_slice.pixels, settings, axes=image.axes, mask=layer_slice.mask, progress=progress
        )
        # Broadcasting costs no memory and gives the preview its source's shape. It then aligns
        # under any transform, and stays visible while the next plane is rendered.
        return [np.broadcast_to(np.asarray(result), image.data.shape)]


class PlaneRenderer:
    """The `PreviewRenderer` for the session's own predictions."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._requests: dict[Image, PlaneRequest] = {}

    def create_task(self) -> Callable[[ReportProgress], PlaneOutput] | None:
        requests = {layer: self._build_request(layer) for layer in self._session.predictions}
        if requests == self._requests:
            return None
        self._requests = requests
        return lambda progress: [
            (request.prediction, PreviewFrame(layer, request.render_levels(progress)))
            for layer, request in requests.items()
        ]

    def collect_frames(self, output: PlaneOutput) -> tuple[list[PreviewFrame], PredictionResults]:
        current = self._session.predictions
        return [
            frame for prediction, frame in output if prediction is current.get(frame.source)
        ], {}

    def _build_request(self, layer: Image) -> PlaneRequest:
        prediction, viewer = self._session.predictions[layer], self._session.viewer
        image, layout = prediction.request.image, prediction.evidence[0].layout
        settings = self._session.get_settings(layer)
        # A thick slice projects several planes, so it needs all of them.
        world_axes = (*viewer.dims.displayed, *get_projected_axes(viewer))
        full_axes = {*to_layer_axes(viewer, layer, world_axes), *layout.spatial_axes}
        normalizes_series = any(channel.even_series for channel in settings.channels)
        if normalizes_series:  # Each plane then depends on all the others.
            full_axes |= set(layout.series_axes)
        pixel_count = math.prod(
            length for axis, length in enumerate(image.data.shape) if axis in full_axes
        )
        is_too_large = (image.is_lazy or normalizes_series) and pixel_count > MAX_LOADED_PIXELS
        if layer.multiscale or is_too_large:
            return PlaneRequest(prediction, settings, None)
        position = tuple(
            None if axis in full_axes else index
            for axis, index in enumerate(get_slider_position(viewer, layer))
        )
        layer_slice, previous = LayerSlice(prediction, position), self._requests.get(layer)
        if previous is not None and previous.layer_slice == layer_slice:
            return PlaneRequest(prediction, settings, previous.layer_slice)
        return PlaneRequest(prediction, settings, layer_slice)


def _convert_to_dask(image: Picture) -> Picture:
    chunks = tuple(LAZY_CHUNK_SIDE if axis in "YXS" else 1 for axis in image.axes)
    return image.mapped(
        lambda level: level if is_lazy(level) else da.from_array(level, chunks, name=False)
    )
