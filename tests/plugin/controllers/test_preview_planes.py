"""The preview matches the result of Enhance, and is removed cleanly."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

import napari_lbclahe as lb


def test_preview_tracks_strength_and_dims_slider(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    series = make_test_image(6, 2)
    source = viewer.add_image(series, scale=(3, 1, 2, 2), translate=(30, 0, 5, 5))
    wait_until_idle()
    assert len(viewer.layers) == 1
    widget.strength.spin_box.setValue(1.5)
    expected = lb.enhance(series, strength=1.5)
    for time, channel in [(0, 0), (4, 1), (5, 0)]:
        viewer.dims.current_step = (time, channel, 0, 0)
        wait_until_idle()
        assert_array_equal(viewer.layers[-1].data[time, channel], expected[time, channel])
        assert widget.status_panel.heading_label.text().endswith(f"channel {channel}")
    assert viewer.layers.selection.active is source
    (result,) = click_enhance()
    assert list(viewer.layers) == [source, result]
    assert_array_equal(result.data, expected)
    assert not widget.preview_checkbox.value


@pytest.mark.parametrize("view", ["rolled", "3D", "volumetric", "lazy", "rgb"])
def test_preview_matches_api_in_other_views(viewer, widget, wait_until_idle, make_test_image, view):
    volume = np.moveaxis(make_test_image(3, 6), 0, -1) if view == "rgb" else make_test_image(6)
    viewer.add_image(da.from_array(volume, chunks=50) if view == "lazy" else volume)
    viewer.dims.order = (1, 0, 2) if view == "rolled" else (0, 1, 2)
    viewer.dims.ndisplay = 3 if view == "3D" else 2
    widget.axes_panel.volumetric_checkbox.value = view == "volumetric"
    widget.strength.spin_box.setValue(2)
    viewer.dims.set_current_step(0, 4)
    wait_until_idle()
    in_view = 4 if view in ("lazy", "rgb") else slice(None)
    expected = lb.enhance(volume, strength=2, volumetric=view == "volumetric")
    assert_array_equal(viewer.layers[-1].data[in_view], expected[in_view])


def test_preview_of_pyramid_is_lazy(viewer, widget, wait_until_idle):
    levels = [data.moon()[::step, ::step] for step in (1, 2)]
    viewer.add_image(levels, multiscale=True)
    for strength in (1.5, 2):
        widget.strength.spin_box.setValue(strength)
        wait_until_idle()
        assert isinstance(viewer.layers[-1].data[0], da.Array)
        assert_array_equal(viewer.layers[-1].data[0], lb.enhance(levels, strength=strength)[0])


def test_enhance_converts_previews_to_results(viewer, widget, click_enhance, make_test_image):
    image = make_test_image(2, 6)
    sources = viewer.add_image(image, channel_axis=0, name=["a", "b"], blending="additive")
    viewer.layers.select_all()
    widget.strength.spin_box.setValue(2)
    results = click_enhance()
    assert [layer.name for layer in viewer.layers] == ["a", "a LB-CLAHE", "b", "b LB-CLAHE"]
    assert [layer for layer in viewer.layers if layer.visible] == results
    for result, source in zip(results, sources, strict=True):
        assert_array_equal(result.data, lb.enhance(source.data, strength=2))
    viewer.window.remove_dock_widget(widget.native)
    assert len(viewer.layers) == 4


def test_preview_cancels_stale_tasks(
    viewer, qtbot, widget, wait_until_idle, render_gate, make_test_image
):
    source = viewer.add_image(make_test_image())
    wait_until_idle()
    widget.strength.slider.setValue(21)
    qtbot.waitUntil(lambda: bool(render_gate.started), timeout=60_000)
    for position in range(22, 41):
        widget.strength.slider.setValue(position)
    render_gate.open()
    wait_until_idle()
    assert len(render_gate.started) == 2
    assert_array_equal(viewer.layers[-1].data, lb.enhance(source.data, strength=2))


def test_key_shows_original_while_pressed(viewer, widget, wait_until_idle, make_test_image):
    source = viewer.add_image(make_test_image(), blending="additive")
    widget.preview_checkbox.native.click()
    wait_until_idle()
    preview = viewer.layers[-1]
    handler = viewer.window._qt_viewer._key_map_handler
    assert (source.visible, preview.visible) == (False, True)
    handler.press_key("H")
    assert (source.visible, preview.visible) == (True, False)
    handler.release_key("H")
    assert (source.visible, preview.visible) == (False, True)


def test_preview_tracks_source_changes(viewer, widget, wait_until_idle, make_test_image):
    source = viewer.add_image(make_test_image())
    widget.preview_checkbox.native.click()
    wait_until_idle()
    source.colormap, source.translate = "green", (4, 5)
    assert viewer.layers[-1].colormap.name == "green"
    assert tuple(viewer.layers[-1].translate) == (4, 5)
    source.data = data.moon()
    wait_until_idle()
    assert len(viewer.layers) == 2
    assert_array_equal(viewer.layers[-1].data, lb.enhance(data.moon()))


def test_preview_tracks_selection_and_is_never_input(
    viewer, widget, wait_until_idle, make_test_image
):
    first, second = (
        viewer.add_image(make_test_image(), name="a"),
        viewer.add_image(make_test_image(), name="b"),
    )
    widget.preview_checkbox.native.click()
    wait_until_idle()
    viewer.layers.selection.active = viewer.layers["b preview"]
    assert widget.session.layers == [second]
    viewer.layers.selection.active = first
    wait_until_idle()
    assert [layer.name for layer in viewer.layers] == ["a", "a preview", "b"]


@pytest.mark.parametrize("exit_action", ["uncheck", "close", "hide", "delete preview"])
def test_preview_cleanup_restores_viewer(
    viewer, widget, wait_until_idle, make_test_image, exit_action
):
    source = viewer.add_image(make_test_image(), blending="additive")
    widget.preview_checkbox.native.click()
    wait_until_idle()
    assert len(viewer.layers) == 2
    if exit_action == "uncheck":
        widget.preview_checkbox.native.click()
        widget.strength.spin_box.setValue(2)  # The preview stays disabled.
    elif exit_action == "close":
        viewer.window.remove_dock_widget(widget.native)
    elif exit_action == "hide":
        viewer.window.show()
        widget.native.parent().hide()
    else:
        viewer.layers.pop()
    wait_until_idle()
    assert list(viewer.layers) == [source]
    assert source.visible
    assert bool(viewer.keymap) == (exit_action not in ("close", "hide"))


def test_preview_survives_removal_with_source(viewer, widget, wait_until_idle, make_test_image):
    viewer.add_image(make_test_image())
    widget.preview_checkbox.native.click()
    wait_until_idle()
    viewer.layers.select_all()
    viewer.layers.remove_selected()
    wait_until_idle()
    assert len(viewer.layers) == 0


def test_preview_selects_plane_across_units(viewer, widget, wait_until_idle, make_test_image):
    volume = make_test_image(8)
    viewer.add_image(volume, scale=(2000, 1000, 1000), units=("nm",) * 3)
    viewer.add_image(volume, scale=(2, 1, 1), units=("um",) * 3)
    viewer.dims.set_current_step(0, 3)
    viewer.layers.select_all()
    widget.status_panel.sharing_combo.setCurrentText("One per layer")
    widget.strength.spin_box.setValue(2)
    wait_until_idle()
    assert len(widget.preview.layers) == 2
    for preview in widget.preview.layers.values():
        assert_array_equal(preview.data[3], lb.enhance(volume, strength=2)[3])


def test_preview_covers_thick_slice(viewer, widget, wait_until_idle, make_test_image):
    source = viewer.add_image(make_test_image(6), projection_mode="max")
    widget.strength.spin_box.setValue(2)
    wait_until_idle()
    viewer.dims.thickness = (4, 0, 0)
    wait_until_idle()
    assert_array_equal(viewer.layers[-1].data, lb.enhance(source.data, strength=2))


def test_preview_survives_change_of_ndim(viewer, widget, wait_until_idle, make_test_image):
    source = viewer.add_image(make_test_image())
    widget.strength.spin_box.setValue(2)
    for image in (make_test_image(6), make_test_image()):
        wait_until_idle()
        source.data = image
        wait_until_idle()
        plane = viewer.dims.current_step[: image.ndim - 2]
        preview = widget.preview.layers[source]
        assert_array_equal(preview.data[plane], lb.enhance(image, strength=2)[plane])


def test_original_button_works_with_result_selected(viewer, widget, click_enhance, make_test_image):
    source = viewer.add_image(make_test_image(), blending="additive")
    (result,) = click_enhance()
    viewer.layers.selection.active = result
    widget.original_button.native.pressed.emit()
    assert (source.visible, result.visible) == (True, False)
    widget.original_button.native.released.emit()
    assert (source.visible, result.visible) == (False, True)


def test_preview_removal_uses_canvas_gl_context(
    viewer, widget, wait_until_idle, qtbot, make_test_image
):
    from qtpy.QtGui import QOpenGLContext

    viewer.window.show()
    viewer.add_image(make_test_image(), name="a")
    source = viewer.add_image(make_test_image(), name="b")
    widget.preview_checkbox.native.click()
    wait_until_idle()
    canvas, in_context = viewer.window._qt_viewer.canvas.native, []
    qtbot.waitUntil(canvas.isValid)
    viewer.layers.events.removed.connect(
        lambda _: in_context.append(QOpenGLContext.currentContext() is canvas.context()),
        position="first",
    )
    canvas.doneCurrent()
    viewer.layers.remove(source)
    canvas.doneCurrent()
    wait_until_idle()
    canvas.repaint()  # In another context, this crashes the process.
    assert in_context == [True, True]
    assert [layer.name for layer in viewer.layers] == ["a", "a preview"]
