"""Shared predictions across layers, and settings files shared with the command."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import napari_lbclahe as lb
from napari_lbclahe._cli import app


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output


def test_shared_prediction_preserves_brightness_difference(
    viewer, widget, click_enhance, make_test_image
):
    images = [make_test_image(), (make_test_image() * 0.4).astype(np.uint16)]
    for image in images:
        viewer.add_image(image)
    viewer.layers.select_all()
    control, treated = click_enhance()
    assert "share one prediction" in widget.status_panel.sharing_label.text()
    assert treated.data.mean() < 0.75 * control.data.mean()
    assert_array_equal(treated.data, lb.apply(images[1], lb.predict_together(images)))
    widget.adjust_panel.clip_limit.spin_box.setValue(0.07)
    assert [item.metadata["lbclahe"]["channels"][0]["clip_limit"] for item in click_enhance()] == [
        0.07
    ] * 2
    widget.status_panel.reset_button.native.click()
    widget.status_panel.sharing_combo.setCurrentText("One per layer")
    assert "its own prediction" in widget.status_panel.sharing_label.text()
    for result, image in zip(click_enhance(), images, strict=True):
        assert_array_equal(result.data, lb.enhance(image))


def test_shared_prediction_groups_files_by_channel(
    viewer, widget, click_enhance, open_file, write_micrograph
):
    paths = [write_micrograph("control"), write_micrograph("treated", signal=0.4)]
    for path in paths:
        open_file(path)
    viewer.layers.select_all()
    results = click_enhance()
    assert widget.status_panel.sharing_label.text().startswith("3 predictions for 6 layers")
    shared_settings = lb.predict_together(map(lb.read, paths))
    # `predict_together` limits the clipping of all pixels, and the widget that of each image.
    gain = lb.Settings.from_dict(results[0].metadata["lbclahe"]).channels[0].output_gain
    assert 0.9 < gain / shared_settings.channels[0].output_gain <= 1
    channels = tuple(replace(channel, output_gain=gain) for channel in shared_settings.channels)
    shared_settings = replace(shared_settings, channels=channels)
    expected = [
        lb.apply(lb.read(path), shared_settings).data[:, c] for path in paths for c in range(3)
    ]
    for result, pixels in zip(results, expected, strict=True):
        assert_array_equal(result.data, pixels)


def test_command_shares_prediction(viewer, qtbot, error_messages, make_test_image):
    from napari._app_model import get_app_model

    viewer.add_image(make_test_image(), name="control")
    viewer.add_image(make_test_image() // 3, name="treated")
    viewer.layers.select_all()
    get_app_model().commands.execute_command("napari-lbclahe.enhance_selected")
    qtbot.waitUntil(lambda: len(viewer.layers) == 4, timeout=120_000)
    qtbot.wait(10)
    control, treated = (viewer.layers[f"{name} LB-CLAHE"].data for name in ("control", "treated"))
    assert treated.mean() < 0.75 * control.mean()


BLANK = np.zeros((2, 2, 8, 8), np.uint16)


@pytest.mark.parametrize(
    ("layer_arguments", "expected_groups"),
    [
        ([(BLANK[0], {"channel_axis": 0}), (BLANK[1], {"channel_axis": 0})], [[0, 2], [1, 3]]),
        ([(item, {"channel_axis": 0, "blending": "additive"}) for item in BLANK], [[0, 2], [1, 3]]),
        ([(BLANK[0], {"channel_axis": 0, "colormap": "gray"})], [[0], [1]]),
        ([(da.asarray(BLANK[0]), {"channel_axis": 0, "colormap": "gray"})], [[0], [1]]),
        ([(BLANK[0, 0], {}), (BLANK[0, 1], {})], [[0, 1]]),
        ([(BLANK[0, 0], {}), (BLANK[0, 0].astype("uint8"), {})], [[0], [1]]),
        ([(BLANK[0, 0], {"name": n}) for n in ("a_DAPI", "a_GFP", "b_dapi")], [[0, 2], [1]]),
        ([(BLANK[0, 0], {"name": n}) for n in ("A1_w1", "A1_w2", "B1_w2")], [[0], [1, 2]]),
        ([(BLANK[0, 0], {"name": n}) for n in ("GFP knock-in", "wild type")], [[0, 1]]),
    ],
)
def test_group_layers_matches_same_channel(layer_arguments, expected_groups):
    components = pytest.importorskip("napari.components")
    from napari_lbclahe.plugin._model.plan import EnhancementPlan

    viewer = components.ViewerModel()
    for image, options in layer_arguments:
        viewer.add_image(image, **options)
    plan = EnhancementPlan(viewer)
    plan.group_layers(list(viewer.layers))
    assert [list(map(viewer.layers.index, group)) for group in plan.groups] == expected_groups


def test_opening_file_selects_all_channels(
    viewer, widget, click_enhance, open_file, write_micrograph
):
    sources = open_file(write_micrograph())
    assert set(viewer.layers.selection) == set(sources)
    results = click_enhance()
    assert "different channels" in widget.status_panel.sharing_label.text()
    assert len(results) == 3 and set(viewer.layers.selection) == set(results)
    viewer.layers.selection.active = sources[-1]
    assert click_enhance() == results[-1:]


def test_opening_widget_selects_all_channels(viewer, request, make_test_image):
    sources = viewer.add_image(make_test_image(3), channel_axis=0)
    assert set(request.getfixturevalue("widget").session.layers) == set(sources)


def test_saved_settings_match_in_cli(
    viewer, widget, click_enhance, open_file, write_micrograph, set_dialog_path, tmp_path
):
    from qtpy.QtWidgets import QApplication

    path, saved = write_micrograph(), tmp_path / "settings.json"
    open_file(path)
    viewer.layers.move(0, 3)  # The file's channel order applies.
    viewer.layers.select_all()
    widget.strength.spin_box.setValue(1.4)
    click_enhance()
    set_dialog_path(saved)
    widget.reuse_panel.save_button.native.click()
    run_cli("enhance", path, "--settings", saved, "-o", tmp_path / "out")
    written = lb.read(tmp_path / "out" / path.name)
    for channel, name in enumerate(written.channel_names):
        assert_array_equal(viewer.layers[f"cells {name} LB-CLAHE"].data, written.data[:, channel])
    widget.reuse_panel.copy_methods_button.native.click()
    assert QApplication.clipboard().text() == lb.load_settings(saved).describe(
        written.channel_names
    )


@pytest.mark.parametrize("open_method", ["by our reader", "as an array", "one channel"])
def test_cli_settings_load_in_widget(
    viewer,
    widget,
    click_enhance,
    open_file,
    write_micrograph,
    set_dialog_path,
    tmp_path,
    open_method,
):
    saved, path = tmp_path / "settings.json", write_micrograph("other", signal=0.6)
    run_cli("predict", write_micrograph(), "--strength", 1.4, "--save", saved)
    if open_method == "as an array":
        viewer.add_image(lb.read(path).data, channel_axis=1)
    else:
        open_file(path)
    channels = [1] if open_method == "one channel" else [0, 1, 2]
    if open_method == "one channel":
        viewer.layers.selection.active = viewer.layers[1]
    set_dialog_path(saved)
    widget.reuse_panel.load_button.native.click()
    expected = lb.apply(lb.read(path), lb.load_settings(saved)).data
    for result, channel in zip(click_enhance(), channels, strict=True):
        assert_array_equal(result.data, expected[:, channel])


def test_load_settings_rejects_one_channel_for_three(
    widget, open_file, write_micrograph, make_test_image
):
    open_file(write_micrograph())
    with pytest.raises(ValueError, match=r"for 1 channel.*3 different channels"):
        widget.controller.load_settings(lb.predict(make_test_image()))
