"""The live preview, of planes and of the viewport: a temporary layer above each selected one."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from napari.layers import Image
from psygnal import Signal

from .._layers.derived import (
    INHERITED_ATTRIBUTES,
    PREVIEW_KEY,
    add_derived_layer,
    as_layer_data,
    can_replace_data,
    copy_attribute,
    get_layer_versions,
    hide_overlapping_versions,
    hide_versions_under_result,
    remove_derived_layer,
)
from .._layers.geometry import FloatArray, get_data_to_physical, get_data_to_world
from .._layers.napari_internals import get_viewport_emitters
from .._model.plane_renderer import PlaneRenderer
from .._model.renderer import PreviewFrame, PreviewRenderer
from .._model.viewport_renderer import ViewportRenderer
from .session import SessionController
from .tasks import DebouncedCall, LatestTaskExecutor, show_error


class PreviewController:
    """Runs the renderer that the session calls for, and displays its frames in preview layers."""

    toggled = Signal()
    rendered = Signal()

    def __init__(self, session_controller: SessionController) -> None:
        self.is_enabled = False
        self.is_paused = False  # True while previews are being converted to results.
        self.layers: dict[Image, Image] = {}  # Maps each source to its preview.
        self._session_controller = session_controller
        self._session = session_controller.session
        self._viewer = self._session.viewer
        self._executor = LatestTaskExecutor(grace_seconds=0.25)
        self._renderer: PreviewRenderer[Any] | None = None
        self._viewport_emitters: list[Any] = []
        self._hidden_layers: dict[Image, list[Image]] = {}  # By source, those its preview hides.
        self._saved_visibility: dict[Image, bool] = {}  # Filled while the originals are shown.
        # One zoom emits several events, and needs one frame.
        self._deferred_render = DebouncedCall(self._submit_render)
        # These two are deferred because napari may be in the middle of removing several layers.
        self._deferred_cleanup = DebouncedCall(self._remove_obsolete_previews)
        self._deferred_disable = DebouncedCall(lambda: self.set_enabled(False))
        self._session.changed.connect(self._on_session_changed)

    @property
    def is_busy(self) -> bool:
        calls = self._deferred_render, self._deferred_cleanup, self._deferred_disable
        return self._executor.is_busy or any(call.is_pending for call in calls)

    def set_enabled(self, enabled: bool) -> None:
        if enabled == self.is_enabled:
            return
        self.is_enabled, self.is_paused = enabled, False
        if enabled:
            self._viewer.layers.events.connect(self._on_layers_event)
            self._on_session_changed()
        else:
            self._viewer.layers.events.disconnect(self._on_layers_event)
            self._stop_rendering()
            self._remove_obsolete_previews()
            if self._session.follow_requested:
                self._session_controller.set_following(False)
        self.toggled.emit()

    def show_originals(self, enabled: bool) -> None:
        """Show the selected sources and hide their derived layers, or restore their visibility."""
        for layer, visible in self._saved_visibility.items():
            layer.visible = visible
        self._saved_visibility = {}
        for source in self._session.layers if enabled else []:
            for layer in get_layer_versions(self._viewer, source):
                self._saved_visibility[layer] = layer.visible
                layer.visible = layer is source

    def hide_overlapping_layers(self) -> None:
        for source in self.layers:
            self._hide_overlapping_layers(source)

    def take_preview(self, source: Image) -> Image | None:
        """Pause, and pass ownership of the preview of `source`, if any, to the caller."""
        if source not in self.layers:
            return None
        self.is_paused = True
        self._stop_rendering()
        return self._detach_preview(source)

    def _on_session_changed(self) -> None:
        if not self.is_enabled or self.is_paused:
            return
        is_following = self._session.is_following
        renderer_type = ViewportRenderer if is_following else PlaneRenderer
        if not isinstance(self._renderer, renderer_type):
            self._stop_rendering()
            self._renderer = renderer_type(self._session)
            self._viewport_emitters = get_viewport_emitters(self._viewer) if is_following else []
            for emitter in self._viewport_emitters:
                emitter.connect(self._on_viewport_changed)
        if is_following:
            self._deferred_render.schedule_call()
        else:
            self._submit_render()
        if not all(map(self._needs_preview, self.layers)):
            self._deferred_cleanup.schedule_call()

    def _on_viewport_changed(self, event: Any) -> None:
        self._deferred_render.schedule_call()

    def _on_layers_event(self, event: Any) -> None:
        source: Any = event.sources[0] if event.sources else None
        if event.type == "removed" and event.value in self.layers.values():
            self._deferred_disable.schedule_call()  # The user deleted a preview layer.
        elif source not in self.layers or source.ndim != self.layers[source].ndim:
            return
        elif event.type in INHERITED_ATTRIBUTES:
            setattr(self.layers[source], event.type, copy_attribute(source, event.type))
            self._hide_overlapping_layers(source)
        elif (
            event.type == "set_data"
            and isinstance(self._renderer, ViewportRenderer)
            and not source.multiscale
        ):
            self._renderer.invalidate_crops()  # A camera may write into the same array.
            self._deferred_render.schedule_call()

    def _submit_render(self) -> None:
        if self._renderer is not None and (task := self._renderer.create_task()) is not None:
            self._executor.submit(task, self._on_render_finished, self._on_render_failed)

    def _stop_rendering(self) -> None:
        for emitter in self._viewport_emitters:
            emitter.disconnect(self._on_viewport_changed)
        self._deferred_render.cancel()
        self._executor.cancel()
        self._renderer, self._viewport_emitters = None, []

    def _on_render_finished(self, output: Any) -> None:
        assert self._renderer is not None  # `_stop_rendering` cancels the renderer's tasks.
        frames, results = self._renderer.collect_frames(output)
        for frame in frames:
            self._display_frame(frame)
        self.rendered.emit()
        if results:
            self._session.store_results(results)
        if self._session.is_following:  # The viewport may have moved, or a crossfade may continue.
            self._deferred_render.schedule_call()

    def _on_render_failed(self, error: BaseException) -> None:
        self.set_enabled(False)
        show_error(error)

    def _display_frame(self, frame: PreviewFrame) -> None:
        source = frame.source
        affine = copy_attribute(source, "affine")
        if frame.crop is not None:
            physical_to_data = np.linalg.inv(get_data_to_physical(source))
            affine = get_data_to_world(source) @ frame.crop.get_crop_to_data() @ physical_to_data
        if source in self.layers and not can_replace_data(self.layers[source], frame.levels):
            self._remove_preview(source)
        if source in self.layers:
            _update_preview_layer(self.layers[source], frame, affine)
        else:
            self.show_originals(False)
            options = {"metadata": {PREVIEW_KEY: True}, "affine": affine}
            preview = add_derived_layer(self._viewer, source, frame.levels, "preview", **options)
            self.layers[source], self._hidden_layers[source] = preview, []
        self._hide_overlapping_layers(source)

    def _needs_preview(self, source: Image) -> bool:
        session = self._session
        return self.is_enabled and source in session.layers and source not in session.errors

    def _hide_overlapping_layers(self, source: Image) -> None:
        if not self._saved_visibility:
            preview = self.layers[source]
            self._hidden_layers[source] += hide_overlapping_versions(self._viewer, source, preview)

    def _remove_obsolete_previews(self) -> None:
        for source in [source for source in self.layers if not self._needs_preview(source)]:
            self._remove_preview(source)

    def _remove_preview(self, source: Image) -> None:
        remove_derived_layer(self._viewer, self._detach_preview(source))
        hide_versions_under_result(self._viewer, source)

    def _detach_preview(self, source: Image) -> Image:
        self.show_originals(False)
        for layer in self._hidden_layers.pop(source):
            layer.visible = True
        return self.layers.pop(source)


def _update_preview_layer(preview: Image, frame: PreviewFrame, affine: FloatArray) -> None:
    """Set the data and the affine of `preview` with as few napari events as possible."""
    lengths = enumerate(zip(preview.data.shape, frame.levels[0].shape, strict=True))
    with ExitStack() as blockers:
        if frame.crop is not None and all(
            old == new or axis in frame.crop.plane_axes for axis, (old, new) in lengths
        ):
            # The slider ranges are unchanged, and updating them would take most of a frame.
            blockers.enter_context(preview.events.data.blocker())
            blockers.enter_context(preview.events.affine.blocker())
        if not np.array_equal(preview.affine.affine_matrix, affine):
            with preview.events.set_data.blocker():
                preview.affine = affine
        preview.data = as_layer_data(frame.levels)
