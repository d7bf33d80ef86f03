"""Display, overriding and reuse of predicted settings."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import napari_lbclahe as lb


def get_recorded_settings(layer):
    return lb.Settings.from_dict(layer.metadata["lbclahe"])


def click_plot(qtbot, plot, x, y):
    from qtpy.QtCore import QPoint, Qt

    qtbot.mouseClick(plot, Qt.MouseButton.LeftButton, pos=QPoint(round(x), round(y)))


def test_overrides_apply_until_reset(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    image = make_test_image()
    viewer.add_image(image)
    wait_until_idle()
    assert not widget.status_panel.reset_button.enabled
    widget.adjust_panel.clip_limit.spin_box.setValue(0.05)
    widget.adjust_panel.tile_count.spin_box.setValue(10)
    widget.adjust_panel.window_editor.edits["high"].selectAll()
    widget.adjust_panel.window_editor.edits["high"].insert("2000")
    widget.adjust_panel.window_editor.edits["high"].editingFinished.emit()
    assert widget.status_panel.heading_label.text() == "Set manually"
    (result,) = click_enhance()
    settings = get_recorded_settings(result)
    assert (settings.clip_limit, settings.tiles, settings.window.high) == (0.05, (9, 11), 2000)
    assert_array_equal(result.data, lb.apply(image, settings))
    widget.status_panel.reset_button.native.click()
    (result,) = click_enhance()
    assert get_recorded_settings(result) == lb.predict(image)


def test_override_affects_only_current_channel(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    image = make_test_image(2)
    viewer.add_image(image)
    viewer.dims.set_current_step(0, 1)
    wait_until_idle()
    widget.adjust_panel.clip_limit.spin_box.setValue(0.2)
    (result,) = click_enhance()
    assert get_recorded_settings(result).clip_limit == (lb.predict(image).clip_limit[0], 0.2)


def test_plots_set_overrides_on_click(viewer, widget, wait_until_idle, qtbot, make_test_image):
    layer = viewer.add_image(make_test_image())
    widget.adjust_panel.widget.set_expanded(True)
    viewer.window.show()
    wait_until_idle()
    predicted, (evidence,) = lb.explain(layer.data)
    choice, panel = evidence.choice, widget.adjust_panel
    point = panel.quality_map.settings_to_point(choice, choice.clip_limits[-3], choice.nts[-2])
    click_plot(qtbot, panel.quality_map, point.x(), point.y())
    low, middle = predicted.window.main_range[0], np.mean(predicted.window.main_range)
    click_plot(qtbot, panel.histogram, panel.histogram.value_to_x(1.2 * middle), 20)
    wait_until_idle()
    settings = widget.session.get_settings(layer)
    assert settings.clip_limit == pytest.approx(choice.clip_limits[-3], rel=0.05)
    assert panel.tile_count.spin_box.value() == pytest.approx(choice.nts[-2], abs=1)
    assert tuple(settings.window) == pytest.approx((low, 1.2 * middle), rel=0.02)
    assert_array_equal(viewer.layers[-1].data, lb.apply(layer.data, settings))


@pytest.mark.parametrize(
    ("text", "expected_message"), [("dark", "needs a number"), ("nan", "finite")]
)
def test_window_edit_rejects_invalid_limit(
    viewer, widget, wait_until_idle, error_messages, make_test_image, text, expected_message
):
    viewer.add_image(make_test_image())
    wait_until_idle()
    before = widget.adjust_panel.window_editor.edits["low"].text()
    widget.adjust_panel.window_editor.edits["low"].selectAll()
    widget.adjust_panel.window_editor.edits["low"].insert(text)
    widget.adjust_panel.window_editor.edits["low"].editingFinished.emit()
    assert expected_message in error_messages.pop().replace("\u2060", "")
    assert widget.adjust_panel.window_editor.edits["low"].text() == before


def test_features_panel_lists_features(viewer, widget, wait_until_idle, make_test_image):
    layer = viewer.add_image(make_test_image())
    wait_until_idle()
    displayed = [float(widget.features_panel.table.item(row, 1).text()) for row in range(28)]
    assert_allclose(displayed, lb.explain(layer.data)[1][0].features, rtol=1e-3)


def test_status_gives_hint_at_zero_clip_limit(
    viewer, widget, wait_until_idle, monkeypatch, make_test_image
):
    predict_clahe = lb.Model.predict_clahe
    monkeypatch.setattr(
        lb.Model,
        "predict_clahe",
        lambda *arguments: replace(predict_clahe(*arguments), clip_limit=0.0),
    )
    source = viewer.add_image(make_test_image())
    wait_until_idle()
    assert widget.status_panel.heading_label.text() == "No CLAHE advised"
    assert "raise Strength" in widget.status_panel.details_label.text()
    widget.strength.spin_box.setValue(2)
    wait_until_idle()
    assert widget.session.get_settings(source) == lb.predict(source.data, strength=2)
    assert widget.session.get_settings(source).clip_limit > 0


def test_settings_round_trip_through_file(
    viewer, widget, wait_until_idle, click_enhance, set_dialog_path, tmp_path
):
    set_dialog_path(tmp_path / "settings.json")
    viewer.add_image(data.coins())
    widget.strength.spin_box.setValue(1.5)
    wait_until_idle()
    widget.reuse_panel.save_button.native.click()
    saved = lb.load_settings(tmp_path / "settings.json")
    assert saved == lb.predict(data.coins(), strength=1.5)
    viewer.add_image(data.moon())
    widget.reuse_panel.load_button.native.click()
    (result,) = click_enhance()
    assert widget.status_panel.heading_label.text() == "Loaded settings"
    assert_array_equal(result.data, lb.apply(data.moon(), saved))


def test_load_settings_rejects_incompatible_file(
    viewer, widget, error_messages, set_dialog_path, tmp_path, make_test_image
):
    from qtpy.QtCore import Qt
    from qtpy.QtWidgets import QLabel

    path = tmp_path / "settings.json"
    set_dialog_path(path)
    viewer.add_image(make_test_image(), name="<b>coins")
    lb.predict(make_test_image(2)).save(path)
    widget.reuse_panel.load_button.native.click()
    message = error_messages.pop()
    assert "2 channel(s), and '<b>coins' has 1" in message.replace("\u2060", "")
    # napari's label auto-detects HTML, and must treat this message as plain text.
    auto_format_label, plain = QLabel(message, widget.native), QLabel(message, widget.native)
    plain.setTextFormat(Qt.TextFormat.PlainText)
    assert auto_format_label.sizeHint() == plain.sizeHint()
    path.write_text("{")
    widget.reuse_panel.load_button.native.click()
    assert "corrupt" in error_messages.pop()
    assert not widget.status_panel.reset_button.enabled


def test_apply_button_enhances_other_layer(viewer, widget, wait_until_idle):
    viewer.add_image(data.moon(), name="moon")
    viewer.add_image(data.coins())
    wait_until_idle()
    widget.reuse_panel.apply_button.native.click()
    wait_until_idle()
    expected = lb.apply(data.moon(), lb.predict(data.coins()))
    assert_array_equal(viewer.layers["moon LB-CLAHE"].data, expected)


def test_model_combo_selects_and_loads_models(
    viewer, widget, click_enhance, error_messages, set_dialog_path, tmp_path
):
    image, path = viewer.add_image(data.coins()).data, tmp_path / "lab.npz"
    widget.model_combo.setCurrentText("Paper (2019)")
    assert get_recorded_settings(*click_enhance()) == lb.predict(image, model="paper")
    assert widget.adjust_panel.quality_map.isHidden()
    set_dialog_path(path)
    path.write_bytes(b"not a model")
    widget.model_combo.setCurrentText("Load a model…")
    assert "lab.npz" in error_messages.pop()
    assert widget.model_combo.value == "paper"
    lb.load_model("natural").save(path)
    widget.model_combo.setCurrentText("Load a model…")
    assert widget.model_combo.currentText() == "lab.npz"
    assert get_recorded_settings(*click_enhance()) == lb.predict(image, model=path)


@pytest.mark.parametrize("image_type", ["plane", "masked volume", "pyramid"])
def test_python_snippet_reproduces_result(
    viewer, widget, wait_until_idle, click_enhance, make_test_image, image_type
):
    from qtpy.QtWidgets import QApplication

    image = {
        "plane": make_test_image(),
        "masked volume": make_test_image(6),
        "pyramid": [make_test_image(), make_test_image()[::2, ::2]],
    }
    viewer.add_image(image[image_type], name='it\'s a "name" \\\n', scale=(2, 2))
    if image_type == "masked volume":
        viewer.add_shapes([[[20, 30], [250, 300]]], shape_type="rectangle", name="region")
        widget.axes_panel.mask_combo.setCurrentText("region")
        widget.axes_panel.volumetric_checkbox.native.click()
    wait_until_idle()
    widget.adjust_panel.clip_limit.spin_box.setValue(0.0321)
    widget.reuse_panel.copy_python_button.native.click()
    console = {"viewer": viewer}
    exec(QApplication.clipboard().text(), console)
    (result,) = click_enhance()
    for copied, clicked in zip(console["result"], result.data, strict=True):
        assert_array_equal(copied, clicked)


def test_loaded_settings_are_validated_on_whole_layer(
    viewer, widget, wait_until_idle, make_test_image
):
    series = make_test_image(6).astype("float32")
    series[2] = 0
    viewer.add_image(series)
    viewer.dims.set_current_step(0, 2)
    widget.controller.load_settings(lb.predict(make_test_image()))
    wait_until_idle()
    assert widget.status_panel.heading_label.text() == "Loaded settings"
    assert not viewer.layers[-1].data[2].any()  # A blank plane is not an error.

    viewer.add_image(series / 4095)
    widget.controller.load_settings(lb.predict(make_test_image()))
    wait_until_idle()
    assert widget.status_panel.heading_label.text() == "Cannot enhance"
    assert "miss the window" in widget.status_panel.details_label.text()
    widget.status_panel.reset_button.native.click()
    wait_until_idle()
    assert widget.status_panel.heading_label.text() != "Cannot enhance"


def test_enhance_updates_prediction_after_in_place_edit(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    source = viewer.add_image(make_test_image())
    wait_until_idle()
    source.data[:] *= 3
    (result,) = click_enhance()
    assert widget.session.get_settings(source).to_dict() == result.metadata["lbclahe"]


def test_loaded_settings_set_axes_for_equal_shape(viewer, widget, click_enhance, make_test_image):
    series = make_test_image(3)
    settings = lb.predict(series, axes="TYX")
    viewer.add_image(series, axis_labels=("channel", "y", "x"))
    with pytest.raises(ValueError, match="1 channel"):
        widget.controller.load_settings(settings)
    viewer.add_image(series)
    widget.controller.load_settings(settings)
    assert widget.axes_panel.axes_edit.text() == "TYX"
    assert_array_equal(click_enhance()[0].data, lb.apply(series, settings))
