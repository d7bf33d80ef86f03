"""Flat fields, dark frames and bleach correction in both widgets."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb

OPEN_FILE = "Open a file…"


def make_flat_field(*shape):
    noise = np.random.default_rng(0).uniform(0.8, 1.2, shape)
    return (2000 * noise * np.linspace(0.5, 1, shape[-1])).astype(np.uint16)


@pytest.fixture
def choose_reference(widget, wait_until_idle):
    def select_text(text, name="flat_field"):
        combo = widget.adjust_panel.reference_combos[name]
        assert combo.findText(text) >= 0
        combo.setCurrentText(text)
        wait_until_idle()

    return select_text


@pytest.mark.parametrize("container", ["numpy", "dask", "pyramid"])
def test_reference_layer_corrects_preview_result_and_code(
    viewer,
    widget,
    choose_reference,
    click_enhance,
    make_test_image,
    set_dialog_path,
    tmp_path,
    container,
):
    from qtpy.QtWidgets import QApplication

    image = make_test_image(5)
    flat_field = make_flat_field(*image.shape[1:])
    data = {
        "numpy": image,
        "dask": da.from_array(image, 64),
        "pyramid": [image, image[:, ::2, ::2]],
    }[container]
    viewer.add_image(flat_field, name="blank")
    layer = viewer.add_image(data, colormap="green")
    viewer.layers.select_all()
    choose_reference("blank")
    assert "Flat field: blank" in widget.status_panel.details_label.text()
    expected = lb.enhance(data, flat_field=flat_field)

    def get_plane(levels):
        return np.asarray(
            (levels[0] if container == "pyramid" else levels)[viewer.dims.current_step[0]]
        )

    assert_array_equal(get_plane(widget.preview.layers[layer].data), get_plane(expected))
    (result,) = click_enhance()
    assert_array_equal(get_plane(result.data), get_plane(expected))
    set_dialog_path(tmp_path / "settings.json")
    widget.reuse_panel.copy_python_button.native.click()
    code, namespace = QApplication.clipboard().text(), {"viewer": viewer}
    exec(code, namespace)
    assert len(code) < 500
    assert_array_equal(get_plane(namespace["result"]), get_plane(expected))


@pytest.mark.parametrize("is_layer", [False, True])
def test_each_channel_layer_gets_its_own_reference_channel(
    viewer,
    widget,
    choose_reference,
    click_enhance,
    open_file,
    write_micrograph,
    set_dialog_path,
    tmp_path,
    is_layer,
):
    path = write_micrograph()
    image = lb.read(path)
    flat_field = lb.Picture(make_flat_field(3, *image.data.shape[2:]), "CYX")
    lb.write(tmp_path / "flat.ome.tif", flat_field)
    set_dialog_path(tmp_path / "flat.ome.tif")
    text = OPEN_FILE
    if is_layer:
        text = f"{open_file(tmp_path / 'flat.ome.tif')[0].name} and 2 more channel(s)"
    viewer.layers.selection = open_file(path)
    choose_reference(text)
    results = click_enhance()
    expected = lb.enhance(image, flat_field=flat_field)
    assert_array_equal(np.stack([layer.data for layer in results], 1), expected.data)
    viewer.layers.save(str(tmp_path / "out.ome.tif"), selected=True, plugin="napari-lbclahe")
    assert lb.read(tmp_path / "out.ome.tif").settings.channels == expected.settings.channels
    set_dialog_path(tmp_path / "settings.json")
    for button in (
        widget.reuse_panel.save_button,
        widget.status_panel.reset_button,
        widget.reuse_panel.load_button,
    ):
        button.native.click()
    assert_array_equal(np.stack([layer.data for layer in click_enhance()], 1), expected.data)
    assert (
        widget.adjust_panel.reference_combos["flat_field"].currentText()
        == "From the loaded settings"
    )


@pytest.mark.parametrize("is_pyramid", [False, True])
@pytest.mark.parametrize("zoom", [0.3, 8])
def test_following_corrects_crop_and_keeps_references(
    viewer, widget, wait_until_idle, click_enhance, zoom, is_pyramid
):
    flat_field = make_flat_field(256, 320).repeat(2, 0).repeat(2, 1)
    image = flat_field // 2  # An empty field, which the correction makes constant.
    levels = [image, image[::2, ::2]]
    layer = viewer.add_image(levels if is_pyramid else image)
    settings = lb.predict(image, flat_field=flat_field)
    widget.controller.load_settings(settings)
    widget.follow_checkbox.native.click()
    viewer.scene.camera.center, viewer.scene.camera.zoom = (0, 100, 90), zoom
    wait_until_idle()
    crop = widget.session.predictions[layer].request.image.data
    assert crop.size < image.size
    assert_allclose(crop, image.mean(), atol=3)
    (result,) = click_enhance()
    (channel,) = lb.Settings.from_dict(result.metadata["lbclahe"]).channels
    assert channel.flat_field == settings.channels[0].flat_field


@pytest.mark.parametrize(("shape", "order"), [((80, 90, 3), (0, 1)), ((70, 80, 90), (1, 0, 2))])
def test_following_corrects_shared_rgb_and_rolled_views(
    viewer, widget, choose_reference, shape, order
):
    flat_field, is_rgb = make_flat_field(80, 90), shape[-1] == 3
    image = np.broadcast_to(flat_field[..., None] if is_rgb else flat_field, shape) // 2
    viewer.add_image(flat_field, name="blank", visible=False)
    layers = [viewer.add_image(image.copy(), rgb=is_rgb) for _ in range(2)]
    viewer.layers.selection, viewer.dims.order = layers, order
    widget.follow_checkbox.native.click()
    choose_reference("blank")
    assert widget.session.is_following and len(widget.session.groups) == 1
    assert_allclose(widget.session.predictions[layers[0]].request.image.data, image.mean(), atol=3)


def test_status_reports_unfit_reference_until_its_data_is_replaced(
    viewer, widget, choose_reference, wait_until_idle, make_test_image
):
    image = make_test_image()
    dark_layer = viewer.add_image(np.ones((20, 30), np.uint16), name="dark")
    layer = viewer.add_image(image)
    choose_reference("dark", "dark_frame")
    for _ in "following", "not following":
        widget.follow_checkbox.native.click()
        wait_until_idle()
        assert "dark_frame has planes of shape (20, 30)" in widget.status_panel.details_label.text()
    dark_layer.data = np.ones_like(image)
    wait_until_idle()
    assert widget.session.get_settings(layer) == lb.predict(image, dark_frame=dark_layer.data)


@pytest.mark.parametrize("message", ["If it is a crop", "different modalities", "only name"])
def test_status_reports_unusable_settings_and_following_ignores_them(
    widget, wait_until_idle, open_file, make_test_image, save_dicom, tmp_path, message
):
    image = make_test_image()
    image = (image * np.linspace(0.2, 1, image.shape[1])).astype(np.uint16)
    crop = image[:70, :60]
    save_dicom(tmp_path / "scan.dcm", crop, Modality="MR")
    (layer,) = open_file(tmp_path / "scan.dcm")
    with_reference = lb.predict(crop, flat_field=make_flat_field(*crop.shape))
    settings = {
        "If it is a crop": lb.predict(image, flatten=1),
        "different modalities": replace(lb.predict(crop), modality="CT"),
        "only name": lb.Settings.from_dict(with_reference.to_dict(reference_pixels=False)),
    }
    widget.controller.load_settings(settings[message])
    wait_until_idle()
    assert message in widget.status_panel.details_label.text()
    widget.follow_checkbox.native.click()
    wait_until_idle()
    assert layer in widget.preview.layers and not widget.session.errors


def test_preview_equals_result_if_only_some_planes_are_shaded(
    viewer, widget, wait_until_idle, click_enhance
):
    illumination = np.ones((6, 128, 160))
    illumination[:4] = np.linspace(0.3, 1, 160)
    layer = viewer.add_image(np.random.default_rng(0).poisson(900 * illumination).astype("u2"))
    widget.controller.set_overrides(flatten=1.0)
    previews = {}
    for index in 0, 5:
        viewer.dims.set_current_step(0, index)
        wait_until_idle()
        previews[index] = widget.preview.layers[layer].data[index]
    (result,) = click_enhance()
    assert_array_equal(list(previews.values()), result.data[list(previews)])


def test_bleach_correction_is_along_time_unless_all_planes_are_chosen(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    image, checkboxes = make_test_image(2, 2), widget.adjust_panel.step_checkboxes
    viewer.add_image(image, axis_labels=tuple("TZYX"))
    for label, expected in ("Bleach correction", "T"), ("Across all planes, not only time", True):
        wait_until_idle()
        assert not checkboxes[label].native.isHidden()
        checkboxes[label].native.click()
        (result,) = click_enhance()
        assert_array_equal(result.data, lb.enhance(image, axes="TZYX", even_series=expected))


def test_batch_widget_uses_layer_and_file_and_skips_them(
    viewer, qtbot, error_messages, open_file, make_test_image, set_dialog_path, tmp_path
):
    _, batch_widget = viewer.window.add_plugin_dock_widget("napari-lbclahe", "Enhance a folder")
    image, input_dir = make_test_image(), tmp_path / "in"
    flat_field = make_flat_field(*image.shape)
    references = {"flat_field": flat_field, "dark_frame": flat_field[::-1] // 100}
    input_dir.mkdir()
    for name, pixels in (references | {"cells": image}).items():
        lb.write(input_dir / f"{name}.tif", pixels)
    batch_widget.input_edit.value, batch_widget.output_edit.value = input_dir, tmp_path / "out"
    (flat_layer,) = open_file(input_dir / "flat_field.tif")
    set_dialog_path(input_dir / "dark_frame.tif")
    batch_widget.reference_combos["flat_field"].setCurrentText(flat_layer.name)
    batch_widget.reference_combos["dark_frame"].setCurrentText(OPEN_FILE)
    batch_widget.start_button.native.click()
    qtbot.waitUntil(lambda: not batch_widget.is_busy, timeout=120_000)
    assert batch_widget.status_label.text() == "1 enhanced, 0 up to date, 0 failed"
    assert_array_equal(lb.read(tmp_path / "out/cells.tif").data, lb.enhance(image, **references))
