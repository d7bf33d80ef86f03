"""The viewer contents for `lbclahe demo`: the widget and an enhanced sample."""

from typing import Any

import napari
from qtpy.QtCore import QTimer


def open_widget(viewer: napari.Viewer) -> Any:
    """Dock the widget, as the Plugins menu does, and return it."""
    _, widget = viewer.window.add_plugin_dock_widget("napari-lbclahe", "Enhance contrast")
    return widget


def open_demo(viewer: napari.Viewer) -> Any:
    viewer.open_sample("napari-lbclahe", "dim-cells")
    widget = open_widget(viewer)
    widget.adjust_panel.widget.set_expanded(True)
    widget.enhance()
    QTimer.singleShot(0, viewer.reset_view)  # Deferred until the dock has been laid out.
    return widget
