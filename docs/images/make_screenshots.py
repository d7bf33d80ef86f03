"""Redraw the manual's screenshots in a real viewer, from images that scikit-image bundles.

    python docs/images/make_screenshots.py

With no screen, put `xvfb-run -a -s "-screen 0 1600x1200x24"` in front.
"""

import os
import tempfile
import time
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # Neither read nor change the user's preferences.
os.environ["LBCLAHE_MODEL_DIRECTORY"] = tempfile.mkdtemp()

import imageio.v3 as iio
import napari
import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication
from skimage import data

from napari_lbclahe.plugin._demo import open_widget

OUTPUT_DIRECTORY = Path(__file__).parent


def wait_until_idle(widget):
    """Process events until the widget has been idle for 0.5 s, so that Qt has drawn it."""
    deadline = time.monotonic() + 0.5
    while time.monotonic() < deadline:
        QApplication.processEvents()
        if widget.is_busy:
            deadline = time.monotonic() + 0.5
        time.sleep(0.01)


def create_viewer(sample, height):
    viewer = napari.Viewer()
    viewer.window.resize(1600, height)
    viewer.open_sample("napari-lbclahe", sample)
    widget = open_widget(viewer)
    dock = widget.native.parent()
    dock.parent().resizeDocks([dock], [320], Qt.Orientation.Horizontal)
    return viewer, widget


def capture_window():
    viewer, widget = create_viewer("retina", height=720)
    widget.adjust_panel.widget.set_expanded(True)
    widget.enhance()
    wait_until_idle(widget)
    widget.compare_combo.setCurrentText("Before and after")
    wait_until_idle(widget)
    viewer.reset_view()
    wait_until_idle(widget)
    viewer.screenshot(OUTPUT_DIRECTORY / "widget.png", canvas_only=False, flash=False)
    viewer.close()


def capture_panels():
    viewer, widget = create_viewer("cell", height=1100)
    image, circle = viewer.layers[0], [[370, 428], [120, 120]]
    viewer.add_shapes(
        [circle], shape_type="ellipse", name="around the cell", scale=image.scale, units=image.units
    )
    viewer.open_sample("napari-lbclahe", "cell")[0].name = "control"
    viewer.layers.selection.active = image
    wait_until_idle(widget)
    last_section = widget.features_panel.widget
    page = last_section.parent()
    bottom = last_section.geometry().bottom() + 6
    page.grab(page.rect().adjusted(0, 0, 0, bottom - page.height())).save(
        str(OUTPUT_DIRECTORY / "first-view.png")
    )
    widget.axes_panel.mask_combo.setCurrentText("around the cell")
    for name, panel in [
        ("adjust", widget.adjust_panel),
        ("axes", widget.axes_panel),
        ("reuse", widget.reuse_panel),
    ]:
        panel.widget.set_expanded(True)
        wait_until_idle(widget)
        page.grab(panel.widget.geometry().adjusted(-6, 0, 6, 0)).save(
            str(OUTPUT_DIRECTORY / f"{name}.png")
        )
    _, batch_widget = viewer.window.add_plugin_dock_widget("napari-lbclahe", "Enhance a folder")
    wait_until_idle(widget)
    batch_widget.native.grab().save(str(OUTPUT_DIRECTORY / "folder.png"))
    viewer.close()


def capture_following():
    """Capture one dim region with the whole image's settings, then with the viewport's."""
    viewer, widget = create_viewer("cell", height=520)
    viewer.window.resize(1150, 520)
    image = data.coins() * np.uint16(200)
    image[:150, :200] //= 12
    viewer.layers.clear()
    viewer.add_image(image, name="coins")
    widget.preview_checkbox.value = True
    wait_until_idle(widget)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 80, 100), 3.8
    screenshots = []
    for follow in (False, True):
        widget.follow_checkbox.value = follow
        wait_until_idle(widget)
        screenshots.append(viewer.screenshot(canvas_only=True, flash=False))
    iio.imwrite(OUTPUT_DIRECTORY / "follow.png", np.hstack(screenshots)[..., 0])
    viewer.close()


if __name__ == "__main__":
    capture_window()
    capture_panels()
    capture_following()
