"""The output gain of layers that are blended additively."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data

import napari_lbclahe as lb

COLORMAPS = ["magenta", "cyan", "yellow"]


def get_output_gain(layer):
    return lb.Settings.from_dict(layer.metadata["lbclahe"]).channels[0].output_gain


def compute_clipped_fraction(layers):
    composite = sum(
        np.asarray(layer.data)[..., None] / layer.contrast_limits[1] * layer.colormap.colors[-1, :3]
        for layer in layers
    )
    return np.mean(composite.max(axis=-1) > 1)


@pytest.fixture
def add_channels(viewer):
    def add_layers(scale=1.0):
        planes = np.stack([data.camera(), data.moon(), data.gravel()]) * (8 * scale)
        layers = viewer.add_image(planes.astype(np.uint16), channel_axis=0, colormap=COLORMAPS)
        viewer.layers.select_all()
        return layers

    return add_layers


@pytest.mark.parametrize("strength", [1, 2])
def test_preview_and_result_share_one_gain(
    widget, wait_until_idle, click_enhance, add_channels, strength
):
    sources = add_channels()
    widget.strength.spin_box.setValue(strength)
    widget.preview.set_enabled(True)
    wait_until_idle()
    previews = [np.array(widget.preview.layers[source].data) for source in sources]
    assert "Dimmed to" in widget.status_panel.details_label.text()
    results = click_enhance()
    (gain,) = set(map(get_output_gain, results))
    assert gain < 1
    assert 0.002 < compute_clipped_fraction(results) < 0.02
    for source, preview, result in zip(sources, previews, results, strict=True):
        assert_array_equal(result.data, preview)
        settings = lb.Settings.from_dict(result.metadata["lbclahe"])
        assert_array_equal(result.data, lb.apply(source.data, settings))


def test_command_and_batch_use_gain_of_widget(viewer, widget, wait_until_idle, qtbot, add_channels):
    from napari_lbclahe.plugin._command import enhance_selected
    from napari_lbclahe.plugin._model.batch_options import prepare_settings_batch

    sources = add_channels()
    wait_until_idle()
    expected = [widget.session.get_output_gain(sources[0])] * 3
    options = prepare_settings_batch(widget.session)()
    assert [channel.output_gain for channel in options.settings.channels] == expected
    enhance_selected(viewer)
    qtbot.waitUntil(lambda: len(viewer.layers) == 6, timeout=120_000)
    assert [get_output_gain(layer) for layer in viewer.layers[1::2]] == expected


@pytest.mark.parametrize(
    ("attribute", "values"),
    [
        ("blending", ["translucent"] * 3),
        ("colormap", ["red", "green", "blue"]),
        ("opacity", [0.4] * 3),
        ("translate", [(0, 0), (0, 600), (0, 1200)]),
    ],
)
def test_no_gain_if_layers_cannot_clip(widget, wait_until_idle, add_channels, attribute, values):
    sources = add_channels()
    widget.preview.set_enabled(True)
    wait_until_idle()
    for source, value in zip(sources, values, strict=True):
        setattr(source, attribute, value)
    wait_until_idle()
    for source in sources:
        assert_array_equal(widget.preview.layers[source].data, lb.enhance(source.data))


def test_no_gain_with_given_window(widget, click_enhance, add_channels):
    add_channels()
    widget.adjust_panel.window_combo.setCurrentText("The layer's contrast limits")
    assert set(map(get_output_gain, click_enhance())) == {1}


def test_gain_survives_manual_window_and_loading(widget, click_enhance, add_channels):
    add_channels()
    (expected,) = set(map(get_output_gain, click_enhance()))
    widget.adjust_panel.histogram.window_edited.emit(0.0, 500.0)
    assert set(map(get_output_gain, click_enhance())) == {expected}
    widget.controller.load_settings(widget.reuse_panel._merge_selected_settings())
    assert set(map(get_output_gain, click_enhance())) == {expected}


def test_images_that_share_predictions_share_gain(click_enhance, add_channels):
    add_channels()
    add_channels(scale=0.3)
    results = click_enhance()
    (gain,) = set(map(get_output_gain, results))
    assert gain < 1
    assert 0.002 < compute_clipped_fraction(results[:3]) < 0.02


def test_follow_view_applies_and_keeps_gain(
    viewer, widget, wait_until_idle, click_enhance, add_channels
):
    sources = add_channels()
    viewer.scene.camera.zoom *= 3
    widget.follow_checkbox.native.click()
    wait_until_idle()
    expected = widget.session.get_output_gain(sources[0])
    assert expected < 1
    for source in sources:
        assert widget.preview.layers[source].data.max() <= round(255 * expected)
    assert set(map(get_output_gain, click_enhance())) == {expected}
