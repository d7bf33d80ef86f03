"""Removing layers flushes OpenGL commands into the canvas's own context."""

import subprocess
import sys

import pytest

CRASH_SCRIPT = """
import napari
from qtpy.QtTest import QTest
from skimage import data

viewer = napari.Viewer()
_, widget = viewer.window.add_plugin_dock_widget("napari-lbclahe", "Enhance contrast")

def wait_until_idle():
    QTest.qWait(150)
    while widget.is_busy:
        QTest.qWait(20)
    QTest.qWait(150)

for image in (data.retina(), data.camera()):
    viewer.add_image(image)
    wait_until_idle()
    widget.follow_checkbox.native.click()
    wait_until_idle()
    viewer.scene.camera.zoom *= 3
    wait_until_idle()
    widget.enhance_button.native.click()
    wait_until_idle()
    assert len(viewer.layers) == 2
    viewer.layers.clear()
viewer.close()
"""

REMOVALS = {
    "clear": lambda layers: layers.clear(),
    "remove": lambda layers: layers.remove(layers[0]),
    "pop": lambda layers: layers.pop(),
    "delete slice": lambda layers: layers.__delitem__(slice(None)),
    "remove selected": lambda layers: layers.remove_selected(),
}


@pytest.mark.usefixtures("viewer")  # Skips the test if there is no display.
def test_follow_after_clear_does_not_crash(monkeypatch, tmp_path):
    monkeypatch.setenv("NAPARI_CONFIG", str(tmp_path / "settings.yaml"))
    command = [sys.executable, "-X", "faulthandler", "-c", CRASH_SCRIPT]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("is_widget_open", [True, False])
def test_removal_flushes_into_canvas_context(
    viewer, widget, click_enhance, qtbot, monkeypatch, make_test_image, is_widget_open
):
    from qtpy.QtGui import QOpenGLContext
    from vispy.gloo import GLContext

    viewer.window.show()
    canvas = viewer.window._qt_viewer.canvas.native
    qtbot.waitUntil(canvas.isValid)
    viewer.add_image(make_test_image())
    click_enhance()
    if not is_widget_open:
        viewer.window.remove_dock_widget(widget.native)
    contexts, finish = [], GLContext.finish

    def record_context(self):
        contexts.append(QOpenGLContext.currentContext())
        canvas.makeCurrent()  # A failure must not crash the test process.
        finish(self)

    monkeypatch.setattr(GLContext, "finish", record_context)
    for name, remove_layers in REMOVALS.items():
        viewer.add_image(make_test_image())
        contexts.clear()
        canvas.doneCurrent()
        remove_layers(viewer.layers)
        assert set(contexts) == {canvas.context()}, name
