"""The content type in the status, and its override."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

import napari_lbclahe as lb
from napari_lbclahe._settings.content_types import CONTENT_POLICIES


def get_status_details(widget):
    return widget.status_panel.details_label.text()


def test_every_content_type_is_described(widget):
    from napari_lbclahe.plugin._model.descriptions import CONTENT_TYPE_LABELS, NO_CLAHE_REASONS

    assert list(CONTENT_TYPE_LABELS) == list(CONTENT_POLICIES)
    expected = {name for name, policy in CONTENT_POLICIES.items() if not policy.clahe}
    assert set(NO_CLAHE_REASONS) == expected


def test_override_affects_preview_result_and_snippet(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    from qtpy.QtWidgets import QApplication

    source = viewer.add_image(make_test_image())
    wait_until_idle()
    assert "Content: General image (detected)" in get_status_details(widget)
    widget.controller.set_overrides(clip_limit=0.05)  # The content type must discard it.
    widget.adjust_panel.content_type_combo.setCurrentText("PET or SPECT")
    wait_until_idle()
    assert "Content: PET or SPECT (chosen)" in get_status_details(widget)
    assert "Equal uptake" in get_status_details(widget)
    expected = lb.enhance(source.data, content_type="pet")
    assert_array_equal(widget.preview.layers[source].data, expected)
    widget.reuse_panel.copy_python_button.native.click()
    console = {"viewer": viewer}
    exec(QApplication.clipboard().text(), console)
    assert_array_equal(console["result"], expected)
    assert console["settings"].content_type == "pet"
    (result,) = click_enhance()
    assert_array_equal(result.data, expected)
    widget.status_panel.reset_button.native.click()
    wait_until_idle()
    assert widget.adjust_panel.content_type_combo.value == "auto"
    assert "(detected)" in get_status_details(widget)


@pytest.mark.parametrize("is_predicted", [True, False])
def test_override_affects_batch_options(viewer, widget, make_test_image, is_predicted):
    from napari_lbclahe.plugin._model import batch_options

    image = make_test_image()
    viewer.add_image(image)
    widget.adjust_panel.content_type_combo.setCurrentText("Parameter map")
    if is_predicted:
        options = batch_options.get_prediction_options(widget.session)
        options = batch_options.build_prediction_batch(options, together=True)
    else:
        options = batch_options.prepare_settings_batch(widget.session)()
    assert options.resolve_settings(lb.Picture(image, "YX"), None).content_type == "parameter_map"


def test_follow_view_uses_content_type_of_whole_layer(viewer, widget, wait_until_idle):
    image = np.zeros((1024, 1024), np.float32)
    image[256:768, 256:768] = data.camera() + np.random.default_rng(0).random((512, 512)) + 1
    image[256:300, 256:768] *= -1
    assert lb.predict(image).content_type == "parameter_map"
    assert lb.predict(image[400:624, 400:624]).content_type == "general"
    source = viewer.add_image(image)
    viewer.scene.camera.zoom *= 10
    widget.follow_checkbox.native.click()
    wait_until_idle()
    assert widget.session.predictions[source].request.image.data.min() > 0
    assert widget.session.get_settings(source).content_type == "parameter_map"
    assert "measurements" in get_status_details(widget)
    widget.adjust_panel.content_type_combo.setCurrentText("Radiograph")
    wait_until_idle()
    assert widget.session.get_settings(source).content_type == "radiograph"
    widget.adjust_panel.content_type_combo.setCurrentText("Automatic")
    source.data = np.abs(image) + np.tile(data.camera(), (2, 2))
    wait_until_idle()
    assert widget.session.get_settings(source).content_type == "general"
