import math
import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from skimage import data


def _get_viewer_skip_reason():
    if not find_spec("napari") or not any(map(find_spec, ["PyQt6", "PySide6"])):
        return "needs napari with a Qt binding"
    if sys.platform == "linux" and not any(map(os.environ.get, ["DISPLAY", "WAYLAND_DISPLAY"])):
        return "needs a display: run under xvfb-run"
    return None


def pytest_runtest_setup(item):
    # Before any fixture runs, because Qt aborts the process when it finds no display.
    if "viewer" in item.fixturenames and (reason := _get_viewer_skip_reason()):
        pytest.skip(reason)


@pytest.fixture
def viewer(request, monkeypatch, tmp_path):
    """A real viewer with temporary preferences."""
    from napari import settings

    temporary_settings = settings.NapariSettings(config_path=tmp_path / "napari" / "settings.yaml")
    monkeypatch.setattr(settings, "_SETTINGS", temporary_settings)
    return request.getfixturevalue("make_napari_viewer")(strict_qt="raise")


@pytest.fixture
def error_messages(monkeypatch):
    """The error notifications shown. A test must pop each one that it expects."""
    from napari.utils.notifications import notification_manager

    messages = []
    monkeypatch.setattr(
        notification_manager,
        "dispatch",
        lambda notification: (
            messages.append(notification.message) if str(notification.severity) == "error" else None
        ),
    )
    yield messages
    assert messages == []


@pytest.fixture
def widget(viewer, qtbot, error_messages):
    """The widget, opened through the manifest."""
    from qtpy.QtCore import QEvent
    from qtpy.QtWidgets import QApplication

    _, widget = viewer.window.add_plugin_dock_widget("napari-lbclahe", "Enhance contrast")
    deleted = []
    widget.native.destroyed.connect(lambda: deleted.append(True))
    yield widget
    if not deleted:
        widget.native.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    qtbot.waitUntil(
        lambda: not widget.is_busy and not widget.warm_up_executor.is_busy, timeout=120_000
    )


@pytest.fixture
def wait_until_idle(widget, qtbot):
    """Wait until the widget has no pending task. The first call may compile kernels."""

    def wait_for_tasks():
        qtbot.waitUntil(lambda: not widget.is_busy, timeout=120_000)
        qtbot.wait(1)  # Pending events may start more tasks.
        qtbot.waitUntil(lambda: not widget.is_busy, timeout=120_000)

    return wait_for_tasks


@pytest.fixture
def click_enhance(viewer, widget, wait_until_idle):
    """Click Enhance, and return the result layers that it created or updated."""

    def get_recorded_settings():
        return {
            layer: layer.metadata["lbclahe"]
            for layer in viewer.layers
            if "lbclahe" in layer.metadata
        }

    def click_button():
        wait_until_idle()
        before = get_recorded_settings()
        widget.enhance_button.native.click()
        wait_until_idle()
        return [
            layer
            for layer, record in get_recorded_settings().items()
            if record is not before.get(layer)
        ]

    return click_button


@pytest.fixture
def set_dialog_path(monkeypatch):
    """Set the path that file dialogs return."""
    from qtpy.QtWidgets import QFileDialog

    def set_path(path):
        for dialog in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))

    return set_path


@pytest.fixture
def open_file(viewer):
    return lambda path: viewer.open(str(path), plugin="napari-lbclahe")


@pytest.fixture
def write_micrograph(tmp_path, make_test_image):
    """Write a file with three channels of very different brightness."""
    import napari_lbclahe as lb

    def write_file(name="cells", signal=1.0):
        planes = make_test_image(5, 3) * signal * np.reshape([0.05, 1, 12], (3, 1, 1))
        image = lb.Picture(
            planes.astype(np.uint16),
            "ZCYX",
            spacing=(2, 1, 0.25, 0.25),
            units=("um", None, "um", "um"),
            channel_names=("DAPI", "GFP", "actin"),
            channel_colours=("#0000ff", "#00ff00", "#ff8000"),
        )
        lb.write(tmp_path / f"{name}.ome.tif", image)
        return tmp_path / f"{name}.ome.tif"

    return write_file


@pytest.fixture
def render_gate(monkeypatch):
    """Block every `apply_settings` at 50 % progress until `render_gate.open()`."""
    from threading import Event
    from types import SimpleNamespace

    from napari_lbclahe import _operations

    apply, open_event = _operations.apply_settings, Event()
    render_gate = SimpleNamespace(open=open_event.set, started=[], finished=[])

    def apply_after_gate(image, settings, *, progress, **keywords):
        render_gate.started.append(settings)
        progress(0.5)
        assert open_event.wait(60)
        result = apply(image, settings, progress=progress, **keywords)
        progress(1)
        render_gate.finished.append(settings)
        return result

    monkeypatch.setattr(_operations, "apply_settings", apply_after_gate)
    yield render_gate
    open_event.set()


@pytest.fixture
def make_test_image():
    """Make 12-bit images of coins. Each plane of a stack has its own shift and gain."""

    def make_image(*leading_shape):
        coins = data.coins()[::2, ::2].astype(np.uint16) * 12
        planes = [
            np.roll(coins, 9 * index, axis=1) // (1 + index % 3)
            for index in range(math.prod(leading_shape))
        ]
        return np.stack(planes).reshape(*leading_shape, *coins.shape)

    return make_image
