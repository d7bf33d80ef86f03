"""One run of Enhance, and the kernel warm-up that precedes the first."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from psygnal import Signal

from ..._operations import enhance_image
from ..._settings.options import EnhancementOptions
from ..._settings.schema import Settings
from .._layers.derived import (
    add_derived_layer,
    as_layer_data,
    can_replace_data,
    copy_attribute,
    get_result_layers,
    get_source_layer,
    hide_overlapping_versions,
    remove_derived_layer,
    select_layers,
)
from .._layers.geometry import GEOMETRY_ATTRIBUTES
from .._layers.pictures import SETTINGS_KEY
from .._layers.provenance import get_provenance, has_dicom_data, register_dicom_data
from .._layers.results import RESULT_SUFFIX, has_default_name, register_result
from .._layers.source_paths import SOURCE_PATHS_KEY, find_source_paths
from .._model.compositing import GainGroup, predict_output_gain
from .._model.overrides import LayerOverrides
from .._model.prediction import GroupRequest, LayerPrediction, ReportProgress
from .tasks import LatestTaskExecutor, show_error

WARM_UP_TYPES = (("uint16", ()), ("uint8", ()), ("uint8", (3,)), ("float32", ()))


class EnhancementRun:
    """Enhances layers in the background, and adds each result as soon as it is ready.

    It predicts again, because napari emits no event for an in-place edit. A layer that is removed
    or given new data meanwhile gets no result. A result replaces the layer's previous one, unless
    the user has renamed that. `take_preview` returns a source's preview layer for reuse, if any.
    """

    progressed = Signal(float)
    finished = Signal()

    def __init__(
        self,
        viewer: ViewerModel,
        requests: Iterable[GroupRequest],
        get_overrides: Callable[[Image], LayerOverrides],
        strength: float = 1,
        take_preview: Callable[[Image], Image | None] = lambda source: None,
        gain_groups: Mapping[Image, GainGroup] | None = None,
    ) -> None:
        self.predictions: dict[Image, LayerPrediction] = {}  # Of the layers that have a result.
        self._viewer = viewer
        self._strength = strength
        self._take_preview = take_preview
        self._gain_groups = gain_groups or {}
        self._pending = {layer: request for request in requests for layer in request.requests}
        self._overrides = {layer: get_overrides(layer) for layer in self._pending}
        # Other requests are released with their layer's result, but a gain needs all of its own.
        self._composite_requests = {
            request for layer, request in self._pending.items() if layer in self._gain_groups
        }
        self._layer_count = len(self._pending)
        self._executor = LatestTaskExecutor()
        self._current_layer: Image | None = None

    def start(self) -> None:
        self._viewer.layers.events.connect(self._on_layers_event)
        self._start_next_layer()

    def cancel(self) -> None:
        if self._current_layer is not None:
            self._pending.clear()
            self._start_next_layer()

    def _start_next_layer(self) -> None:
        self._executor.cancel()
        layer = self._current_layer = next(iter(self._pending), None)
        if layer is None:
            self._viewer.layers.events.disconnect(self._on_layers_event)
            self.finished.emit()
            return
        request = self._pending.pop(layer)
        layer_index = self._layer_count - len(self._pending) - 1

        def enhance_layer(
            progress: ReportProgress,
        ) -> tuple[LayerPrediction, list[Any], Settings, Any]:
            prediction = request.get_prediction(layer)
            progress(0)
            gain_group, overrides = self._gain_groups.get(layer), self._overrides
            gain = predict_output_gain(
                gain_group, self._composite_requests, overrides, self._strength
            )
            settings = prediction.resolve_settings(overrides[layer], self._strength, gain)
            # Encoding reference images is too slow for the main thread.
            return (
                prediction,
                prediction.render_levels(settings, progress),
                settings,
                settings.to_dict(),
            )

        self._executor.submit(
            enhance_layer,
            lambda result: self._on_layer_finished(layer, *result),
            self._on_layer_failed,
            lambda fraction: self.progressed.emit((layer_index + fraction) / self._layer_count),
        )

    def _on_layer_finished(
        self,
        source: Image,
        prediction: LayerPrediction,
        levels: list[Any],
        settings: Settings,
        stored_settings: Any,
    ) -> None:
        try:
            axes = prediction.request.image.axes
            metadata = {**source.metadata, "axes": axes, SETTINGS_KEY: stored_settings}
            metadata[SOURCE_PATHS_KEY] = tuple(sorted(map(str, find_source_paths(source))))
            if has_dicom_data(source):
                register_dicom_data(get_provenance(source), levels[0])
            self._display_result(source, levels, settings, metadata)
            self.predictions[source] = prediction
        finally:
            self._start_next_layer()

    def _on_layer_failed(self, error: BaseException) -> None:
        show_error(error)
        self._start_next_layer()

    def _display_result(
        self, source: Image, levels: list[Any], settings: Settings, metadata: dict[str, Any]
    ) -> None:
        viewer, preview = self._viewer, self._take_preview(source)
        obsolete_layers = [
            layer for layer in get_result_layers(viewer, source) if has_default_name(layer)
        ]
        obsolete_layers += [] if preview is None else [preview]
        # Reusing a layer is faster than removing one and adding another.
        result = next((layer for layer in obsolete_layers if can_replace_data(layer, levels)), None)
        if result is None:
            result = add_derived_layer(viewer, source, levels, RESULT_SUFFIX, metadata=metadata)
        else:
            result.data, result.metadata, result.visible = as_layer_data(levels), metadata, True
            for name in GEOMETRY_ATTRIBUTES:
                setattr(result, name, copy_attribute(source, name))
        # The contrast sliders and File > Save act on the selection, so it moves to the result.
        selection = [
            result if get_source_layer(viewer, layer) is source else layer
            for layer in viewer.layers.selection
        ]
        select_layers(viewer, selection)
        for layer in obsolete_layers:
            if layer is not result:
                remove_derived_layer(viewer, layer)
        register_result(result, source, settings)
        hide_overlapping_versions(viewer, source, result)

    def _on_layers_event(self, event: Any) -> None:
        if event.type not in ("removed", "data"):
            return
        layer = event.value if event.type == "removed" else event.sources[0]
        if layer is not self._current_layer and self._pending.pop(layer, None) is None:
            return
        if event.type == "data":
            message = f"{layer.name!r} changed while it was enhanced. Enhance it again."
            show_error(ValueError(message))
        if layer is self._current_layer:
            self._start_next_layer()


def warm_up_kernels(executor: LatestTaskExecutor) -> None:
    """Compile or load the kernels for common image types in the background."""

    def warm_up_all_types(progress: ReportProgress) -> None:
        for index, (dtype, sample_shape) in enumerate(WARM_UP_TYPES):
            progress(index / len(WARM_UP_TYPES))
            _warm_up_type(dtype, sample_shape)

    # An error here would recur on the user's first image, and is reported then.
    executor.submit(warm_up_all_types, on_result=lambda _: None, on_error=lambda _: None)


@cache
def _warm_up_type(dtype: str, sample_shape: tuple[int, ...]) -> None:
    image = np.random.default_rng(0).integers(0, 256, (256, 256, *sample_shape)).astype(dtype)
    enhance_image(image, EnhancementOptions(strength=2))  # Above 1, CLAHE always runs.
