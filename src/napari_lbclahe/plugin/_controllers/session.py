"""Applies user input and viewer events to the `Session`, and keeps its predictions current."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from napari.layers import Image, Labels, Shapes
from psygnal import Signal

from ..._model.model import Model
from ..._settings.schema import Settings
from .._layers.axes import validate_axes
from .._layers.composites import COMPOSITE_ATTRIBUTES
from .._layers.derived import is_inserting
from .._layers.geometry import GEOMETRY_ATTRIBUTES
from .._layers.insertion import select_all_channels_after_insertion
from .._layers.results import get_latest_result, set_outdated
from .._model.overrides import CHANNEL_FIELDS, CONTRAST_LIMITS, OPTION_FIELDS, LayerOverrides
from .._model.plan import SharingMode
from .._model.prediction import GroupRequest, LayerPrediction, PredictionResults, ReportProgress
from .._model.references import REFERENCE_LABELS, ReferenceSource
from .._model.results import is_result_outdated
from .._model.session import Session
from .._model.settings_transfer import build_viewport_overrides, distribute_settings
from .tasks import DebouncedCall, LatestTaskExecutor

DIMS_EVENTS = ("point", "order", "ndisplay", "margin_left", "margin_right")


class SessionController:
    """Tracks the selected image layers, and predicts for them in the background.

    While the session follows the view, `PreviewController` supplies the predictions instead.
    """

    adjusted = Signal()  # The user changed a setting, so a preview is useful.

    def __init__(self, session: Session) -> None:
        self.session = session
        self._executor = LatestTaskExecutor(grace_seconds=0.2)
        # napari emits `paint` before it modifies the labels, so the prediction is deferred.
        self._mask_update = DebouncedCall(self._update_predictions)
        self._mask_view_state: Any = None
        # Selecting fewer layers changes a shared prediction too, but must rename no result.
        self._adjusted_layers: set[Image] = set()
        self.adjusted.connect(self._on_adjusted)
        session.changed.connect(self._mark_outdated_results)

    @property
    def is_busy(self) -> bool:
        return self._executor.is_busy or self._mask_update.is_pending

    def start(self) -> None:
        for emitter, callback in self._get_connections():
            emitter.connect(callback)
        self._on_selection_changed()
        self._update_predictions()

    def stop(self) -> None:
        for emitter, callback in self._get_connections():
            emitter.disconnect(callback)
        self._mask_update.cancel()
        self._executor.cancel()
        self.session.predictions = {}
        self.session.follow_requested = self.session.is_following = False

    def set_overrides(self, **values: Any) -> None:
        """Override settings by name: see `LayerOverrides.with_values`.

        Fields of `ChannelOverrides` apply to the current channel of the current layer, and all
        other names to every selected layer.
        """
        session, layers = self.session, self.session.layers
        if values.keys() & CHANNEL_FIELDS:
            if session.current_layer is None or session.current_layer not in session.predictions:
                return
            layers = [session.current_layer]
        for layer in layers:
            channel_index = session.get_current_channel(layer)
            overrides = session.get_overrides(layer).with_values(channel_index, **values)
            session.set_overrides(layer, overrides)
        if values.keys() & OPTION_FIELDS:
            self._update_predictions(stale_layers=layers)
        else:
            session.changed.emit()
        self.adjusted.emit()

    def set_reference(self, name: str, source: ReferenceSource | None) -> None:
        """Set the option `name` of the selected layers. The layers of `source` leave them."""
        session, excluded = self.session, source.layers if source else ()
        session.group_layers([layer for layer in session.layers if layer not in excluded])
        self.set_overrides(**{name: source})

    def reset_overrides(self) -> None:
        session = self.session
        stale_layers = [
            layer for layer in session.layers if session.get_overrides(layer).affects_prediction
        ]
        self._replace_overrides(
            {
                layer: LayerOverrides(session.stored_overrides[layer].axes)
                for layer in session.layers
            }
        )
        self._update_predictions(stale_layers, only_missing=True)
        self._on_adjusted()

    def load_settings(self, settings: Settings) -> None:
        """Use `settings` on the selected layers instead of the prediction."""
        self._replace_overrides(distribute_settings(settings, self.session))
        self.session.follow_requested = False
        self._restart_predictions()

    def keep_viewport_settings(self) -> None:
        """Stop following the view, and use its settings on the whole of each layer."""
        session = self.session
        if session.is_following:
            self._replace_overrides(
                {layer: build_viewport_overrides(session, layer) for layer in session.predictions}
            )
            self.set_following(False)

    def set_current_layer(self, layer: Image) -> None:
        """Display the settings of `layer`, and select it if it is not selected."""
        if layer not in self.session.layers:
            self.session.viewer.layers.selection.active = layer
        self.session.current_layer = layer
        self.session.changed.emit()

    def set_model(self, model: str | Model) -> None:
        session = self.session
        session.options = replace(session.options, model=model)
        for layer in session.stored_overrides.get_layers():
            session.reset_to_axes(layer, session.stored_overrides[layer].axes)
        self._update_predictions()
        self.adjusted.emit()

    def update_model(
        self, model: str | Model, taught: Mapping[Image, LayerOverrides] | None = None
    ) -> None:
        """Use a new version of the model, which has learned the strength if it was `taught`.

        Unlike `set_model`, this keeps the adjustments of other layers.
        """
        self.session.options = replace(self.session.options, model=model)
        if taught is not None:
            self._replace_overrides(taught)
        self._update_predictions(stale_layers=taught or ())

    def set_strength(self, strength: float) -> None:
        """Scale the prediction by `strength`, and discard any clip limit override."""
        session = self.session
        session.options = replace(session.options, strength=strength)
        for layer in session.layers:
            overrides = session.get_overrides(layer).without_channel_value("clip_limit")
            session.set_overrides(layer, overrides)
        predictions = session.predictions.values()
        if self.is_busy or not all(prediction.is_scalable(strength) for prediction in predictions):
            self._update_predictions()
        else:
            session.changed.emit()
        self.adjusted.emit()

    def set_axes(self, text: str) -> None:
        """Set the axes of the current layer, and of the selected layers that had the same axes."""
        session = self.session
        if session.current_layer is None:
            return
        axes = validate_axes(text, session.current_layer)
        previous_axes = session.get_axes(session.current_layer)
        if axes != previous_axes:
            layers = [layer for layer in session.layers if session.get_axes(layer) == previous_axes]
            for layer in layers:
                session.reset_to_axes(layer, axes)
            self._update_predictions(stale_layers=layers)

    def set_volumetric(self, volumetric: bool) -> None:
        session = self.session
        session.options = replace(session.options, volumetric=volumetric)
        for layer in session.layers:
            overrides = replace(session.get_overrides(layer), loaded_settings=None, is_taught=False)
            session.set_overrides(layer, overrides)
        self._restart_predictions()

    def set_mask_layer(self, mask_layer: Labels | Shapes | None) -> None:
        self.session.mask_layer = mask_layer
        self._mask_view_state = self._get_mask_view_state()
        self._restart_predictions()

    def set_sharing_mode(self, sharing_mode: SharingMode) -> None:
        self.session.sharing_mode = sharing_mode
        self._update_predictions(only_missing=True)
        self.adjusted.emit()

    def set_following(self, enabled: bool) -> None:
        self.session.follow_requested = enabled
        self._update_predictions(only_missing=True)

    def synchronize_predictions(self, newer_predictions: Mapping[Image, LayerPrediction]) -> None:
        """Predict again if `newer_predictions` differ, as after an in-place edit of an array."""
        self.session.discard_reshaped_predictions()
        if any(
            layer in newer_predictions and newer_predictions[layer].settings != prediction.settings
            for layer, prediction in self.session.predictions.items()
        ):
            self._update_predictions()

    def _on_adjusted(self) -> None:
        self._adjusted_layers = set(self.session.layers)
        self._mark_outdated_results()

    def _mark_outdated_results(self) -> None:
        session = self.session
        self._adjusted_layers.intersection_update(session.layers)
        for layer in [] if session.is_following else list(session.predictions):
            if (result := get_latest_result(session.viewer, layer)) is None:
                continue
            is_outdated = is_result_outdated(session, layer)
            if layer in self._adjusted_layers or not is_outdated:
                set_outdated(result, is_outdated)

    def _replace_overrides(self, overrides: Mapping[Image, LayerOverrides]) -> None:
        """Store complete `overrides`, which are defined at strength 1."""
        for layer, layer_overrides in overrides.items():
            self.session.stored_overrides[layer] = layer_overrides
        self.session.options = replace(self.session.options, strength=1.0)

    def _restart_predictions(self) -> None:
        self._update_predictions(stale_layers=self.session.layers)
        self.adjusted.emit()

    def _update_predictions(
        self, stale_layers: Iterable[Image] = (), only_missing: bool = False
    ) -> None:
        """Predict in the background. Meanwhile, all but `stale_layers` keep their prediction."""
        session = self.session
        stale_layers = {*stale_layers, *session.group_layers(session.layers)}
        if session.is_following != session.should_follow:
            session.is_following, stale_layers = not session.is_following, set(session.layers)
        session.predictions = {
            layer: prediction
            for layer, prediction in session.predictions.items()
            if layer in session.layers and layer not in stale_layers
        }
        session.errors = {}
        session.revision += 1
        up_to_date = set(session.predictions) if only_missing and not self.is_busy else set()
        if stale_layers:
            self._executor.cancel()
        groups = [group for group in session.groups if not up_to_date.issuperset(group)]
        if groups and not session.is_following:
            predict = partial(_predict_groups, session.build_group_requests(groups))
            self._executor.submit(predict, session.store_results)
        session.changed.emit()

    def _get_connections(self) -> list[tuple[Any, Callable[[Any], None]]]:
        layers, dims_events = self.session.viewer.layers, self.session.viewer.dims.events
        return [
            (layers.events, self._on_layers_event),  # It also forwards each layer's events.
            (layers.selection.events.changed, self._on_selection_changed),
            *((dims_events[name], self._on_dims_changed) for name in DIMS_EVENTS),
        ]

    def _on_selection_changed(self, event: Any = None) -> None:
        if not is_inserting() and self.session.read_selection():
            self._update_predictions(only_missing=True)

    def _on_dims_changed(self, event: Any) -> None:
        if self.session.is_following != self.session.should_follow:
            self._update_predictions()
        else:
            self.session.discard_reshaped_predictions()
            self.session.changed.emit()

    def _on_layers_event(self, event: Any) -> None:
        session, layer = self.session, event.sources[0] if event.sources else None
        if event.type == "inserted":
            select_all_channels_after_insertion(session.viewer, event.value)
        if event.type in ("inserted", "removed", "moved", "name"):
            is_mask_removed = event.type == "removed" and event.value is session.mask_layer
            self._on_selection_changed()
            if is_mask_removed:
                self._update_predictions(stale_layers=session.layers)
            session.changed.emit()
        if event.type == "data":
            self._refresh_references(layer)
        if layer is session.mask_layer:
            self._on_mask_event(event.type)
        elif layer in session.layers:
            self._on_image_event(layer, event.type)

    def _refresh_references(self, changed_layer: Any) -> None:
        """Take a new snapshot of each reference that `changed_layer` is a part of."""
        session, layers = self.session, self.session.stored_overrides.get_layers()
        snapshots = {
            source: ReferenceSource.from_layers(source.layers, session.get_axes)
            for source in set(session.get_references(layers))
            if changed_layer in source.layers
        }
        for layer, name in product(layers if snapshots else (), REFERENCE_LABELS):
            overrides = session.stored_overrides[layer]
            if snapshot := snapshots.get(getattr(overrides.options, name)):
                session.stored_overrides[layer] = overrides.with_values(0, **{name: snapshot})
        if snapshots:
            self._update_predictions()

    def _on_image_event(self, layer: Image, event_type: str) -> None:
        session = self.session
        if event_type in ("data", "axis_labels"):
            self._update_predictions(stale_layers=[] if session.is_following else [layer])
        elif event_type in GEOMETRY_ATTRIBUTES:
            self._update_predictions()
        elif event_type in ("name", *COMPOSITE_ATTRIBUTES):
            if regrouped_layers := session.group_layers(session.layers):
                self._update_predictions(regrouped_layers, only_missing=True)
            elif len(session.layers) > 1:  # The output gain may have changed.
                session.changed.emit()
        elif (
            event_type == "contrast_limits"
            and session.get_overrides(layer).options.window == CONTRAST_LIMITS
        ):
            self._update_predictions()

    def _on_mask_event(self, event_type: str) -> None:
        if event_type in ("data", "paint", *GEOMETRY_ATTRIBUTES):
            self._mask_update.schedule_call()
        elif event_type == "set_data":
            # Undo has no event of its own: it appears as a redraw with an unchanged view.
            view_state = self._get_mask_view_state()
            if view_state == self._mask_view_state:
                self._mask_update.schedule_call()
            self._mask_view_state = view_state

    def _get_mask_view_state(self) -> Any:
        """Return what triggers a redraw of the mask: the sliders, and a pyramid's viewport."""
        layer = self.session.mask_layer
        corners = layer.corner_pixels.tolist() if layer is not None and layer.multiscale else None
        return self.session.viewer.dims.point, corners


def _predict_groups(requests: list[GroupRequest], progress: ReportProgress) -> PredictionResults:
    results: dict[Image, LayerPrediction | Exception] = {}
    for index, request in enumerate(requests):
        progress(index / len(requests))
        results.update(request.results)
    return results
