"""Linked views side by side, in a real viewer."""

import numpy as np
import pytest


@pytest.fixture
def open_pair(viewer, open_file, write_micrograph, wait_until_idle):
    def open_files():
        images = [open_file(write_micrograph(*item)) for item in (("control", 1), ("treated", 0.3))]
        viewer.layers.select_all()
        wait_until_idle()
        return images

    return open_files


@pytest.fixture
def choose_mode(widget, wait_until_idle):
    def select_text(text):
        widget.compare_combo.setCurrentText(text)
        wait_until_idle()

    return select_text


def get_panes(viewer):
    cells = viewer.canvas.grid.iter_viewboxes(viewer.layers)
    return [[viewer.layers[index] for index in indices] for _, indices in cells]


def test_control_and_treated_get_own_panes(viewer, widget, open_pair, click_enhance, choose_mode):
    control, treated = open_pair()
    results = click_enhance()
    order = list(viewer.layers)
    assert get_panes(viewer) == [results[:3], results[3:]]
    assert [label.text() for label in widget.pane_titles.labels] == ["control", "treated"]
    viewer.window.show()
    left, right = np.array_split(viewer.screenshot(flash=False)[..., :3], 2, axis=1)
    assert left.mean() > 1.5 * right.mean() > 1
    choose_mode("Before and after")
    assert get_panes(viewer) == [control, results[:3], treated, results[3:]]
    results[0].visible = False
    choose_mode("Before and after")
    assert get_panes(viewer)[:2] == [control[1:], results[1:3]]
    results[0].visible = True
    choose_mode("Off")
    assert not viewer.canvas.grid.enabled and not widget.pane_titles.labels
    assert list(viewer.layers) == order
    assert [layer for layer in viewer.layers if layer.visible] == results
    click_enhance()
    assert not viewer.canvas.grid.enabled


def test_before_and_after_follows_preview(viewer, widget, open_pair, click_enhance, choose_mode):
    sources = open_pair()[0]
    choose_mode("Before and after")
    assert get_panes(viewer)[:2] == [sources, [widget.preview.layers[s] for s in sources]]
    results = click_enhance()
    assert get_panes(viewer)[:2] == [sources, results[:3]]
    widget.strength.spin_box.setValue(2)
    choose_mode("Off")
    widget.preview_checkbox.value = False
    assert [layer for layer in viewer.layers if layer.visible] == results


def test_napari_grid_returns_to_normal(
    viewer, widget, make_test_image, choose_mode, wait_until_idle
):
    layers = [viewer.add_image(make_test_image()) for _ in range(2)]
    choose_mode("Before and after")
    viewer.layers.remove(layers.pop())
    wait_until_idle()
    viewer.canvas.grid.enabled = False
    assert widget.compare_combo.currentText() == "Off"
    viewer.canvas.grid.enabled = True
    assert all(len(pane) <= 1 for pane in get_panes(viewer))


def test_single_channel_files_are_grouped_by_specimen(viewer, make_test_image, choose_mode):
    names = "wt DAPI", "wt GFP", "ko DAPI", "ko GFP"
    layers = [viewer.add_image(make_test_image(), name=n, blending="additive") for n in names]
    choose_mode("Images side by side")
    assert get_panes(viewer) == [layers[:2], layers[2:]]
