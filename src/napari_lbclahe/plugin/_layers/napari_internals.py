"""The only module that uses napari's private names: the plugin proxy, the grid and the canvas."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet, ref

from napari.components import ViewerModel
from napari.layers import Layer

_guarded_viewers: WeakSet[ViewerModel] = WeakSet()


def unwrap_viewer(viewer: Any) -> Any:
    """Return the viewer behind napari's plugin proxy, which wraps each layer in a new object."""
    return getattr(viewer, "__wrapped__", viewer)


def get_pixel_ratio(viewer: ViewerModel) -> float:
    """Return the number of device pixels per logical pixel."""
    canvas = _get_canvas(viewer)
    return 1.0 if canvas is None else canvas.native.devicePixelRatioF()


def get_viewport_emitters(viewer: ViewerModel) -> list[Any]:
    """Return the event emitters for pan, zoom and canvas resize."""
    camera_events, canvas = viewer.scene.camera.events, _get_canvas(viewer)
    resize_emitters = [] if canvas is None else [canvas.events.resize]
    return [camera_events.center, camera_events.zoom, *resize_emitters]


def install_gl_context_guard(viewer: ViewerModel) -> None:
    """Make the canvas's OpenGL context current whenever a layer is removed from `viewer`.

    After a removal, napari flushes its queued OpenGL commands into whichever context is current.
    If that is Qt's compositing context, the next draw can crash in `glDrawArrays`. The guard lasts
    as long as the viewer, because results outlive the widget.
    """
    if viewer in _guarded_viewers:
        return
    _guarded_viewers.add(viewer)
    viewer_ref = ref(viewer)

    def make_context_current(event: Any) -> None:
        if (canvas := _get_canvas(viewer_ref())) is not None:
            canvas.native.makeCurrent()

    # napari flushes on `removed` and `end_batch`, before any plugin's callback for that event.
    # These are the events that can immediately precede those two.
    events = viewer.layers.events
    for emitter in (events.begin_batch, events.removing, events.removed):
        emitter.connect(make_context_current, position="last")


def get_canvas_widget(viewer: ViewerModel) -> Any:
    """Return the Qt widget that displays the layers, or None without a window."""
    canvas = _get_canvas(viewer)
    return None if canvas is None else canvas.native


def set_grid_grouping(viewer: ViewerModel, get_cell: Callable[[Layer], int] | None) -> None:
    """Make the grid show each layer in the cell `get_cell(layer)`; with None, by its index again.

    napari's own `stride` can only group adjacent layers, in equal numbers.
    """
    grid = viewer.canvas.grid
    if get_cell is None:
        vars(grid).pop("_viewbox_groups", None)
        return

    def group_layers(layers: Sequence[Layer]) -> tuple[dict[int, int], list[int]]:
        cells = dict(enumerate(map(get_cell, layers)))
        return cells, sorted({cells[index] for index, layer in enumerate(layers) if layer.visible})

    vars(grid)["_viewbox_groups"] = group_layers


def _get_canvas(viewer: Any) -> Any:
    with suppress(AttributeError):  # A `ViewerModel` or a closed viewer has no window.
        return viewer.window._qt_viewer.canvas
    return None
