"""Linked views side by side: before and after, and one pane for each specimen."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from psygnal import Signal

from .._layers.derived import (
    get_layer_versions,
    get_source_layer,
    hide_versions_under_result,
    split_viewers,
)
from .._layers.napari_internals import set_grid_grouping
from .._layers.panes import get_specimen_name, group_layers_by_specimen
from .preview import PreviewController
from .session import SessionController
from .tasks import DebouncedCall

MAX_AUTOMATIC_PANES = 4
_GRID_ATTRIBUTES = "shape", "stride", "spacing", "enabled"


class ComparisonMode(Enum):
    """The values are the widget's labels."""

    OFF = "Off"
    BEFORE_AND_AFTER = "Before and after"
    IMAGES = "Images side by side"


class ComparisonController:
    """Assigns the layers to the cells of napari's grid, whose cameras are linked.

    No layer is moved, reordered or copied. `titles` has one for each pane, in reading order.
    """

    changed = Signal()

    def __init__(self, controller: SessionController, preview: PreviewController) -> None:
        self.mode = ComparisonMode.OFF
        self.titles: list[str] = []
        self._session, self._preview = controller.session, preview
        self._viewer = self._session.viewer
        self._saved_grid: dict[str, Any] = {}
        self._is_mode_chosen = False
        self._panes: dict[Layer, int] = {}
        # Deferred, because napari may be in the middle of changing several layers.
        self._deferred_update = DebouncedCall(self._refresh_view)

    @property
    def is_busy(self) -> bool:
        return self._deferred_update.is_pending

    def choose_mode(self, mode: ComparisonMode) -> None:
        self._is_mode_chosen = True
        if mode is ComparisonMode.BEFORE_AND_AFTER and not all(
            get_layer_versions(self._viewer, layer)[1:] for layer in self._session.layers
        ):
            self._preview.set_enabled(True)
        self.set_mode(mode)

    def separate_summed_images(self) -> None:
        """Show additive images that share a prediction side by side, unless a mode was chosen."""
        is_summed = any(
            layer.blending == "additive" for group in self._session.groups for layer in group[1:]
        )
        is_unchosen = not (self._is_mode_chosen or self._viewer.canvas.grid.enabled)
        if is_summed and is_unchosen and 1 < len(self._get_specimens()) <= MAX_AUTOMATIC_PANES:
            self.set_mode(ComparisonMode.IMAGES)

    def set_mode(self, mode: ComparisonMode) -> None:
        if mode is self.mode:
            return
        with self._keep_whole_in_view():
            self._stop_comparing()
            self.mode = mode
            self._start_comparing()
        self.changed.emit()

    def _start_comparing(self) -> None:
        mode, viewer = self.mode, self._viewer
        if mode is not ComparisonMode.OFF:
            grid = viewer.canvas.grid
            set_grid_grouping(viewer, self._get_pane)
            self._saved_grid = {name: getattr(grid, name) for name in _GRID_ATTRIBUTES}
            if mode is ComparisonMode.BEFORE_AND_AFTER:
                split_viewers.add(viewer)
            self._update_panes()
            grid.stride, grid.spacing, grid.enabled = 1, 4, True
            viewer.layers.events.connect(self._on_layers_event)
            grid.events.enabled.connect(self._on_grid_toggled)

    @contextmanager
    def _keep_whole_in_view(self) -> Iterator[None]:
        """Fit the layers to resized panes. A detail that the user zoomed in on keeps its scale."""
        viewer = self._viewer
        sides = np.ptp(viewer.layers.extent.world, axis=0)[list(viewer.dims.displayed[-2:])]
        pane_sides = viewer.canvas.viewbox_size(viewer.layers)
        was_in_view = np.all(sides * viewer.scene.camera.zoom <= pane_sides)
        yield
        if was_in_view and viewer.canvas.viewbox_size(viewer.layers) != pane_sides:
            viewer.fit_to_view()

    def _stop_comparing(self) -> None:
        if self.mode is ComparisonMode.OFF:
            return
        viewer, grid = self._viewer, self._viewer.canvas.grid
        self._deferred_update.cancel()
        viewer.layers.events.disconnect(self._on_layers_event)
        grid.events.enabled.disconnect(self._on_grid_toggled)
        grid.enabled = False
        set_grid_grouping(viewer, None)
        for name, value in self._saved_grid.items():
            setattr(grid, name, value)
        self.titles, self._panes = [], {}
        if viewer in split_viewers:
            split_viewers.remove(viewer)
            self._preview.hide_overlapping_layers()
            for source in self._session.get_image_layers():
                if source not in self._preview.layers:
                    hide_versions_under_result(viewer, source)

    def _get_specimens(self) -> list[list[Image]]:
        return group_layers_by_specimen(self._session.get_image_layers()[::-1])

    def _get_pane(self, layer: Layer) -> int:
        """A new layer is with its source until the next update, and a mask in the first pane."""
        return self._panes.get(layer, self._panes.get(get_source_layer(self._viewer, layer), 0))

    def _refresh_view(self) -> None:
        with self._keep_whole_in_view():
            self._update_panes()

    def _update_panes(self) -> None:
        is_split = self.mode is ComparisonMode.BEFORE_AND_AFTER
        pairs: list[tuple[str, list[Image]]] = []
        singles: list[tuple[str, list[Image]]] = []
        for sources in self._get_specimens():
            versions = [get_layer_versions(self._viewer, source) for source in sources]
            derived = [layer for layers in versions for layer in layers[1:]]
            name = get_specimen_name(sources)
            if not (is_split and any(layer.visible for layer in derived)):
                singles.append((name, sources + derived))
                continue
            for source, *others in versions:  # Hiding a channel's result hides it on both sides.
                if others and source.visible != (is_shown := any(o.visible for o in others)):
                    source.visible = is_shown
            pairs += [(f"{name}: before", sources), (f"{name}: after", derived)]
        panes = [pane for pane in pairs + singles if any(layer.visible for layer in pane[1])]
        self.titles = [title for title, _ in panes]
        assignment = {layer: index for index, (_, layers) in enumerate(panes) for layer in layers}
        grid = self._viewer.canvas.grid
        if assignment != self._panes:
            self._panes = assignment
            grid.events.stride(value=grid.stride)  # Makes napari lay out the grid again.
        grid.shape = (-1, 2) if pairs else (1, -1) if len(panes) <= 3 else (-1, -1)
        self.changed.emit()

    def _on_layers_event(self, event: Any) -> None:
        if event.type in ("inserted", "removed", "moved", "name", "visible", "colormap"):
            self._deferred_update.schedule_call()

    def _on_grid_toggled(self, event: Any) -> None:
        self._saved_grid["enabled"] = False
        self.choose_mode(ComparisonMode.OFF)
