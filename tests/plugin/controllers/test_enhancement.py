"""Enhance gives the same result as the Python API for every layer type."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import napari_lbclahe as lb


def enter_text(line_edit, text):
    line_edit.selectAll()
    line_edit.insert(text)
    line_edit.editingFinished.emit()


def test_result_inherits_geometry_and_records_settings(
    viewer, widget, click_enhance, make_test_image
):
    image = make_test_image()
    source = viewer.add_image(
        image.copy(),
        name="<b>coins",
        colormap="magma",
        scale=(0.5, 0.25),
        translate=(3, -7),
        rotate=20,
        shear=[0.1],
        affine=[[1, 0.2, 5], [0, 1, 1], [0, 0, 1]],
        units="um",
        axis_labels=("row", "column"),
        metadata={"objective": "63x"},
    )
    (result,) = click_enhance()
    settings = lb.predict(image)
    assert_array_equal(result.data, lb.enhance(image))
    assert_array_equal(source.data, image)
    for pixel in [(0, 0), (100, 3), (7, 150)]:
        assert_allclose(result.data_to_world(pixel), source.data_to_world(pixel))
    assert (result.units, result.axis_labels) == (source.units, source.axis_labels)
    assert (result.name, result.colormap.name) == ("<b>coins LB-CLAHE", "magma")
    assert list(result.contrast_limits) == [0, 65535]
    assert lb.Settings.from_dict(result.metadata["lbclahe"]) == settings
    assert result.metadata["objective"] == "63x"
    assert source.metadata == {"objective": "63x"}
    assert f"Clip limit {settings.clip_limit:.3g}" in widget.status_panel.details_label.text()
    assert viewer.layers.selection.active is result
    assert source.visible


def test_widget_tracks_layer_selection(viewer, widget, wait_until_idle, make_test_image):
    assert "Drop an image" in widget.status_panel.details_label.text()
    assert not widget.enhance_button.enabled
    first, second = viewer.add_image(make_test_image(), name="first"), viewer.add_image(data.moon())
    assert widget.layer_combo.value is second
    widget.layer_combo.setCurrentText("first")
    assert viewer.layers.selection.active is first
    viewer.add_points()
    first.name = "renamed"
    assert widget.layer_combo.currentText() == "renamed"
    viewer.layers.clear()
    wait_until_idle()
    assert "Drop an image" in widget.status_panel.details_label.text()


@pytest.mark.parametrize("key", ["retina", "moon", "cell", "histology"])
def test_samples_open_and_enhance(viewer, click_enhance, key):
    (source,) = viewer.open_sample("napari-lbclahe", key)
    (result,) = click_enhance()
    assert result.rgb == source.rgb
    assert_array_equal(result.data, lb.enhance(source.data))


def test_enhance_hides_additive_source_channels(viewer, widget, click_enhance, make_test_image):
    image = make_test_image(2)
    sources = viewer.add_image(image, channel_axis=0, blending="additive")
    viewer.layers.select_all()
    assert widget.enhance_button.text == "Enhance 2 layers"
    results = click_enhance()
    for source, result, channel in zip(sources, results, image, strict=True):
        assert_array_equal(result.data, lb.enhance(channel))
        assert (result.colormap, result.blending) == (source.colormap, "additive")
    widget.original_button.native.pressed.emit()
    assert [layer for layer in viewer.layers if layer.visible] == sources
    widget.original_button.native.released.emit()
    assert [layer for layer in viewer.layers if layer.visible] == results


def test_axes_edit_overrides_inferred_axes(
    viewer, widget, click_enhance, error_messages, make_test_image
):
    image = make_test_image(3)
    viewer.add_image(image)
    assert widget.axes_panel.axes_edit.text() == "CYX"
    assert widget.axes_panel.shape_label.text().startswith("3 channels")
    enter_text(widget.axes_panel.axes_edit, "TZYX")
    assert "4 axes" in error_messages.pop()
    assert widget.axes_panel.axes_edit.text() == "CYX"
    enter_text(widget.axes_panel.axes_edit, "tyx")
    (result,) = click_enhance()
    assert_array_equal(result.data, lb.enhance(image, axes="TYX"))
    assert not np.array_equal(result.data, lb.enhance(image))


@pytest.mark.parametrize(
    ("shape", "keywords", "axes"),
    [
        ((3, 40, 50), {"metadata": {"axes": "ZYX"}}, "ZYX"),
        ((3, 40, 50), {"metadata": {"axes": "TCYX"}}, "CYX"),
        ((2, 9, 40, 50), {"axis_labels": ["time", "channel", "y", "x"]}, "TCYX"),
        ((40, 50, 3), {"rgb": False}, "ZYX"),
        ((9, 40, 50, 3), {"rgb": True}, "ZYXS"),
        ((1, 1, 40, 50), {}, "QQYX"),
    ],
)
def test_infer_axes_uses_layer_metadata(shape, keywords, axes):
    layers = pytest.importorskip("napari.layers")
    from napari_lbclahe.plugin._layers.axes import infer_axes

    assert infer_axes(layers.Image(np.zeros(shape), **keywords)) == axes


def test_volumetric_tiles_use_layer_scale_and_units(viewer, widget, click_enhance, make_test_image):
    volume = make_test_image(12)
    viewer.add_image(volume, scale=(2, 100, 100), units=("um", "nm", "nm"))
    widget.axes_panel.volumetric_checkbox.native.click()
    (result,) = click_enhance()
    settings = lb.predict(volume, volumetric=True, spacing=(20, 1, 1))
    assert settings != lb.predict(volume, volumetric=True)
    assert lb.Settings.from_dict(result.metadata["lbclahe"]) == settings
    assert_array_equal(result.data, lb.apply(volume, settings))


def test_enhance_keeps_lazy_layer_lazy(viewer, click_enhance, make_test_image):
    series, planes_read = make_test_image(200), set()

    def record_read(block, block_id=None):
        planes_read.add(block_id[0])
        return block

    lazy = da.from_array(series, chunks=(1, -1, -1)).map_blocks(record_read, meta=series[:0])
    viewer.add_image(lazy, contrast_limits=(0, 4095))
    (result,) = click_enhance()
    assert isinstance(result.data, da.Array)
    assert len(planes_read) < 100
    assert_array_equal(result.data[7], lb.enhance(series)[7])


def test_enhance_keeps_pyramid_levels(viewer, click_enhance):
    levels = [data.moon()[::step, ::step] for step in (1, 2, 4)]
    viewer.add_image(levels, multiscale=True)
    (result,) = click_enhance()
    assert result.multiscale
    for actual, expected in zip(result.data, lb.enhance(levels), strict=True):
        assert_array_equal(actual, expected)


def test_enhance_detects_in_place_edit(viewer, wait_until_idle, click_enhance, make_test_image):
    source = viewer.add_image(make_test_image())
    wait_until_idle()
    source.data //= 8
    source.data[...] += 9000
    (result,) = click_enhance()
    assert_array_equal(result.data, lb.enhance(source.data))


def test_command_enhances_selected_layer(viewer, qtbot, error_messages, make_test_image):
    from napari._app_model import get_app_model

    app, command = get_app_model(), "napari-lbclahe.enhance_selected"
    menu = app.menus.get_menu("napari/layers/filter")
    (item,) = [
        item for item in menu if getattr(item, "command", None) and item.command.id == command
    ]
    assert not item.command.enablement.eval({"num_selected_image_layers": 0})
    assert item.command.enablement.eval({"num_selected_image_layers": 2})
    source = viewer.add_image(make_test_image(), scale=(2, 3))
    app.commands.execute_command(command)
    qtbot.waitUntil(lambda: len(viewer.layers) == 2, timeout=120_000)
    qtbot.wait(10)
    assert_array_equal(viewer.layers[1].data, lb.enhance(source.data))
    assert_array_equal(viewer.layers[1].scale, (2, 3))


def test_enhance_replaces_result_unless_renamed(viewer, widget, click_enhance, make_test_image):
    source = viewer.add_image(make_test_image(), name="coins")
    (first,) = click_enhance()
    widget.strength.spin_box.setValue(2)
    assert click_enhance() == [first]
    assert list(viewer.layers) == [source, first]
    assert_array_equal(first.data, lb.enhance(source.data, strength=2))
    assert widget.reuse_panel.target_combo.currentText() == "No other image"
    first.name = "strong"
    widget.strength.spin_box.setValue(1)
    (second,) = click_enhance()
    assert list(viewer.layers) == [source, first, second]
    assert_array_equal(first.data, lb.enhance(source.data, strength=2))
    assert viewer.layers.selection.active is second


def test_status_reports_tile_size_in_layer_units(viewer, widget, wait_until_idle):
    viewer.add_image(data.moon(), scale=(0.5, 0.5), units=("um", "um"))
    wait_until_idle()
    widget.adjust_panel.clip_limit.spin_box.setValue(0.02)
    widget.adjust_panel.tile_count.spin_box.setValue(8)
    assert (
        "Clip limit 0.02: largest slope 6.1\nTiles 8: each 32 \u00d7 32 µm"
        in widget.status_panel.details_label.text()
    )
    viewer.add_shapes(
        [[[-0.2, -0.2], [63.8, 63.8]]], shape_type="rectangle", name="part", units=("um", "um")
    )
    widget.axes_panel.mask_combo.setCurrentText("part")
    wait_until_idle()
    assert "Tiles 8: each 8 \u00d7 8 µm" in widget.status_panel.details_label.text()
    widget.status_panel.reset_button.native.click()
    widget.strength.spin_box.setValue(2)
    wait_until_idle()
    assert (
        f"Tiles {widget.adjust_panel.tile_count.spin_box.value():.0f}:"
        in widget.status_panel.details_label.text()
    )


def test_layer_combo_elides_middle_of_long_name(viewer, widget, make_test_image):
    viewer.add_image(make_test_image(), name="2026-03-14 " + "long description " * 9 + "GFP")
    widget.layer_combo.resize(200, 24)
    elided_text = widget.layer_combo.get_elided_text()
    assert elided_text.startswith("2026") and elided_text.endswith("GFP") and len(elided_text) < 60


def test_volumetric_tiles_match_api_without_z_spacing(
    widget, click_enhance, open_file, make_test_image, tmp_path
):
    image = lb.Picture(make_test_image(40), "ZYX", (1, 0.1, 0.1), (None, "um", "um"))
    lb.write(tmp_path / "stack.tif", image)
    open_file(tmp_path / "stack.tif")
    widget.axes_panel.volumetric_checkbox.native.click()
    settings = lb.Settings.from_dict(click_enhance()[0].metadata["lbclahe"])
    assert settings == lb.predict(lb.read(tmp_path / "stack.tif"), volumetric=True)
    assert settings.tiles == lb.predict(image.data, volumetric=True).tiles
