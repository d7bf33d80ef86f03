"""The processing step checkboxes and the window presets."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter
from skimage import data

import napari_lbclahe as lb


def get_recorded_settings(layer):
    return lb.Settings.from_dict(layer.metadata["lbclahe"])


def add_vignette(image):
    y, x = np.ogrid[-1 : 1 : image.shape[-2] * 1j, -1 : 1 : image.shape[-1] * 1j]
    return (image * np.exp(-0.7 * (y**2 + x**2))).astype(np.uint16)


@pytest.fixture
def set_step(widget, wait_until_idle):
    def set_checked(name, checked):
        wait_until_idle()
        checkbox = widget.adjust_panel.step_checkboxes[name]
        assert not checkbox.native.isHidden()
        for _ in range(2 if checkbox.value == checked else 1):  # Always click.
            checkbox.native.click()
            wait_until_idle()
        assert checkbox.value == checked

    return set_checked


@pytest.fixture
def head_ct(tmp_path):
    """A CT image with its own window, and padding that only its metadata identifies."""
    y, x = np.ogrid[-64:64, -64:64]
    radius = np.hypot(y, x)
    tissue = np.select([radius < 12, radius < 44, radius < 50], [55.0, 30, 900], -1000)
    tissue = gaussian_filter(tissue, 1.5)
    hounsfield_units = (tissue + np.random.default_rng(0).normal(0, 4, (3, 128, 128))).astype(
        np.int16
    )
    hounsfield_units[:, radius > 62] = -1030
    metadata = {"modality": "CT", "window": (-10, 90), "padding": (-1030, -1030)}
    return lb.Picture(hounsfield_units, "ZYX", **metadata)


@pytest.fixture
def add_picture(viewer):
    from napari.layers import Layer

    from napari_lbclahe.plugin._layers.layer_data import create_layer_data

    return lambda image: viewer.add_layer(Layer.create(*create_layer_data(image, "scan", ())[0]))


@pytest.mark.parametrize(
    ("name", "keyword", "status_text"),
    [
        ("Flat-field correction", "flatten", "flat-field correction"),
        ("Limit noise amplification", "hold_noise", "noise limiting"),
        ("Bleach correction", "even_series", "bleach correction"),
    ],
)
def test_step_affects_preview_result_and_snippet(
    viewer, widget, set_step, click_enhance, make_test_image, name, keyword, status_text
):
    from qtpy.QtWidgets import QApplication

    series = (
        np.random.default_rng(0).poisson(add_vignette(make_test_image(6)) / 20).astype(np.uint16)
    )
    source = viewer.add_image(series)
    mask = viewer.add_labels(np.pad(np.ones((132, 172), np.uint8), 10), name="inside").data
    widget.axes_panel.mask_combo.setCurrentText("inside")
    widget.strength.spin_box.setValue(1.5)
    results = []
    for checked in (True, False):
        set_step(name, checked)
        assert (status_text in widget.status_panel.details_label.text()) == checked
        expected = lb.enhance(series, mask=mask, strength=1.5, **{keyword: checked})
        plane = viewer.dims.current_step[0]
        assert_array_equal(widget.preview.layers[source].data[plane], expected[plane])
        widget.reuse_panel.copy_python_button.native.click()
        console = {"viewer": viewer}
        exec(QApplication.clipboard().text(), console)
        assert_array_equal(console["result"], expected)
        (result,) = click_enhance()
        assert_array_equal(result.data, expected)
        assert bool(getattr(get_recorded_settings(result), keyword)) == checked
        results.append(expected)
    assert not np.array_equal(*results)


@pytest.mark.parametrize("strength", [0, 0.5])
def test_low_strength_flat_field_matches_api(viewer, widget, wait_until_idle, set_step, strength):
    image = add_vignette(data.gravel() * 9.0)
    source = viewer.add_image(image)
    set_step("Flat-field correction", True)
    widget.strength.spin_box.setValue(strength)
    wait_until_idle()
    expected = lb.enhance(image, flatten=1, strength=strength)
    assert_array_equal(widget.preview.layers[source].data, expected)


def test_preview_adapts_settings_from_other_shape(viewer, widget, wait_until_idle, make_test_image):
    settings = lb.predict(add_vignette(data.gravel() * 9.0), flatten=1)
    source = viewer.add_image(add_vignette(make_test_image(6)))
    widget.controller.load_settings(settings)
    wait_until_idle()
    plane = viewer.dims.current_step[0]
    expected = lb.apply(source.data, settings, axes="ZYX")
    assert_array_equal(widget.preview.layers[source].data[plane], expected[plane])


def test_loaded_settings_with_glass_are_applied(viewer, widget, click_enhance):
    image = data.immunohistochemistry()
    settings = lb.predict(image)
    window = lb.Window(40, 240, glass=(240, 238, 242))
    settings = replace(settings, channels=(replace(settings.channels[0], window=window),))
    viewer.add_image(image)
    widget.controller.load_settings(settings)
    (result,) = click_enhance()
    assert get_recorded_settings(result).window == window
    assert_array_equal(result.data, lb.apply(image, settings))
    assert "stain" not in widget.status_panel.details_label.text()


def test_manual_window_keeps_color_parameters(viewer, widget, wait_until_idle, click_enhance):
    image = data.immunohistochemistry()
    viewer.add_image(image)
    wait_until_idle()
    widget.adjust_panel.histogram.window_edited.emit(30.0, 220.0)
    expected = replace(lb.predict(image).window, low=30, high=220, knots=())
    assert expected.colour_weight > 0
    assert get_recorded_settings(*click_enhance()).window == expected


def test_hold_noise_step_resets_hold_fraction(viewer, widget, set_step, click_enhance):
    image = np.random.default_rng(0).poisson(data.camera() / 8).astype(np.uint16)
    settings = lb.predict(image, hold_noise=True)
    channel = replace(settings.channels[0], hold_fraction=0.4)
    viewer.add_image(image)
    widget.controller.load_settings(replace(settings, channels=(channel,)))
    widget.strength.spin_box.setValue(1.5)
    assert get_recorded_settings(*click_enhance()).channels[0].hold_fraction == 0.4
    set_step("Limit noise amplification", True)
    assert get_recorded_settings(*click_enhance()).channels[0].hold_fraction == 1


def test_ct_curve_is_reported_with_storage_offset(widget, wait_until_idle, add_picture, head_ct):
    add_picture(lb.Picture((head_ct.data + 1024).clip(0).astype(np.uint16), "ZYX", modality="CT"))
    wait_until_idle()
    assert "CT tone curve" in widget.status_panel.details_label.text()


def test_data_bar_step_is_reported_and_toggles(viewer, widget, set_step, click_enhance):
    image = data.gravel() // 3 + 60
    image[-60:] = 0
    image[-40:-20, 30:400] = 255 * (np.arange(370) % 9 < 3)
    viewer.add_image(image)
    for checked in (True, False):
        set_step("Exclude the data bar", checked)
        assert ("data bar" in widget.status_panel.details_label.text()) == checked
        assert any(get_recorded_settings(*click_enhance()).channels[0].margins) == checked
    assert widget.adjust_panel.step_checkboxes["Bleach correction"].native.isHidden()


def test_prediction_uses_file_metadata(widget, set_step, click_enhance, add_picture, head_ct):
    source = add_picture(head_ct)
    assert tuple(source.contrast_limits) == head_ct.window
    settings = get_recorded_settings(*click_enhance())
    assert settings == lb.predict(head_ct) != lb.predict(head_ct.data, axes="ZYX")
    assert "CT tone curve" in widget.status_panel.details_label.text()
    assert "try a window" in widget.status_panel.details_label.text()
    set_step("CT tone curve", False)
    window = get_recorded_settings(*click_enhance()).window
    assert (tuple(window), window.knots) == (head_ct.window, ())


def test_window_combo_applies_presets(
    viewer, widget, wait_until_idle, click_enhance, add_picture, head_ct
):
    source = add_picture(head_ct)
    source.contrast_limits = 10, 70
    for text, expected_limits in [
        ("The file's own", (-10, 90)),
        ("CT brain (W 80, L 40)", (0, 80)),
        ("CT lung (W 1500, L -600)", (-1350, 150)),
        ("The layer's contrast limits", (10, 70)),
    ]:
        widget.adjust_panel.window_combo.setCurrentText(text)
        assert tuple(get_recorded_settings(*click_enhance()).window) == expected_limits
    source.contrast_limits = 20, 60
    wait_until_idle()
    assert (
        widget.adjust_panel.window_editor.edits["low"].text(),
        widget.adjust_panel.window_editor.edits["high"].text(),
    ) == (
        "20",
        "60",
    )
    viewer.add_image(data.moon())
    labels = [
        widget.adjust_panel.window_combo.itemText(index)
        for index in range(widget.adjust_panel.window_combo.count())
    ]
    assert labels == ["Automatic", "The layer's contrast limits", "The type's full range"]
