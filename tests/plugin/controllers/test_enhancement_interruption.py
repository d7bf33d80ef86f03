"""An enhancement run can be cancelled, and tolerates viewer changes while it is in progress."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb


@pytest.fixture
def running_source(viewer, widget, wait_until_idle, render_gate, qtbot, make_test_image):
    """A source layer whose enhancement is blocked at 50 % progress."""
    source = viewer.add_image(make_test_image(8))
    wait_until_idle()
    widget.enhance_button.native.click()
    qtbot.waitUntil(lambda: widget.progress_bar.value() == 50, timeout=60_000)
    return source


def test_run_reports_progress_and_cancels(
    viewer, widget, running_source, render_gate, click_enhance, qtbot
):
    qtbot.waitUntil(lambda: widget.cancel_button.native.isVisibleTo(widget.native))
    assert not widget.enhance_button.enabled
    widget.cancel_button.native.click()
    assert widget.enhance_button.enabled
    assert not widget.cancel_button.native.isVisibleTo(widget.native)
    render_gate.open()
    click_enhance()
    assert (len(render_gate.started), len(render_gate.finished), len(viewer.layers)) == (2, 1, 2)


@pytest.mark.parametrize("closed_object", ["layer", "widget", "viewer"])
def test_closing_during_run_adds_no_result(
    viewer, widget, running_source, render_gate, qtbot, closed_object
):
    if closed_object == "layer":
        viewer.layers.remove(running_source)
    elif closed_object == "widget":
        viewer.window.remove_dock_widget(widget.native)
    else:
        viewer.close()
    assert widget.run is None
    render_gate.open()
    qtbot.wait(100)
    assert list(viewer.layers) == ([running_source] if closed_object == "widget" else [])
    assert render_gate.finished == []


@pytest.mark.parametrize("exit_action", ["cancel", "close the viewer"])
def test_command_can_be_cancelled(
    viewer, render_gate, qtbot, error_messages, make_test_image, exit_action
):
    from napari._app_model import get_app_model
    from qtpy.QtWidgets import QApplication, QProgressDialog, QPushButton

    def find_dialogs():
        windows = QApplication.topLevelWidgets()
        return [
            window
            for window in windows
            if isinstance(window, QProgressDialog) and window.isVisible()
        ]

    viewer.add_image(make_test_image())
    get_app_model().commands.execute_command("napari-lbclahe.enhance_selected")
    qtbot.waitUntil(lambda: bool(render_gate.started and find_dialogs()), timeout=120_000)
    if exit_action == "cancel":
        find_dialogs()[0].findChild(QPushButton).click()
    else:
        viewer.close()
    render_gate.open()
    qtbot.wait(100)
    assert (render_gate.finished, find_dialogs()) == ([], [])
    assert len(viewer.layers) == (exit_action == "cancel")


def test_run_reports_replaced_data(
    viewer, running_source, render_gate, wait_until_idle, error_messages, make_test_image
):
    running_source.data = make_test_image()
    render_gate.open()
    wait_until_idle()
    assert "changed while" in error_messages.pop()
    assert list(viewer.layers) == [running_source]


def test_result_uses_geometry_changed_during_run(
    viewer, running_source, render_gate, wait_until_idle
):
    running_source.translate, running_source.name = (1, 2, 3), "moved"
    render_gate.open()
    wait_until_idle()
    assert tuple(viewer.layers["moved LB-CLAHE"].translate) == (1, 2, 3)


def test_run_continues_after_invalid_layer(
    viewer, widget, wait_until_idle, click_enhance, error_messages, make_test_image
):
    valid_layer = viewer.add_image(make_test_image())
    viewer.add_image(make_test_image() > 1000)
    wait_until_idle()
    assert "bool" in widget.status_panel.details_label.text()
    assert error_messages == []
    viewer.layers.select_all()
    (result,) = click_enhance()
    assert "bool" in error_messages.pop()
    assert_array_equal(result.data, lb.enhance(valid_layer.data))


def test_run_is_safe_during_label_painting(viewer, widget, click_enhance, qtbot, make_test_image):
    """On numba's workqueue layer, a parallel kernel beside napari's own aborts the process."""
    import numba

    source = viewer.add_image(np.tile(make_test_image(6), (1, 2, 2)))
    labels = viewer.add_labels(np.zeros(source.data.shape[1:], np.int32))
    viewer.window.show()
    for stroke in range(1, 13):
        widget.strength.slider.setValue(20 + stroke)
        if widget.run is None and len(viewer.layers) < 5:
            widget.enhance()
        labels.paint((20 * stroke, 25 * stroke), stroke)
        labels.refresh()
        qtbot.wait(5)
    (result,) = click_enhance()
    assert numba.threading_layer() == "workqueue"
    assert_array_equal(result.data, lb.enhance(source.data, strength=1.6))
    assert viewer.layers.selection.active is labels
