from dataclasses import replace

import numpy as np
import pytest
from skimage import data

import napari_lbclahe as lb
from napari_lbclahe._model import library

pytest.importorskip("napari")


@pytest.fixture
def viewer(qtbot):
    """A `ViewerModel`, which opens far faster than a window."""
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def open_widget(viewer, qtbot, error_messages):
    from qtpy.QtCore import QEvent
    from qtpy.QtWidgets import QApplication

    from napari_lbclahe.plugin._qt import enhance_widget

    widgets = []

    def create_widget():
        widgets.append(enhance_widget.EnhanceWidget(viewer))
        return widgets[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(enhance_widget, "install_gl_context_guard", lambda _: None)
        patch.setattr(enhance_widget, "warm_up_kernels", lambda _: None)
        yield create_widget
    for widget in widgets:
        widget.native.close()
        qtbot.waitUntil(lambda widget=widget: not widget.is_busy, timeout=120_000)
        widget.native.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def widget(open_widget):
    widget = open_widget()
    widget.controller.adjusted.disconnect()  # No preview, which needs a canvas.
    return widget


@pytest.fixture
def teach(widget, wait_until_idle):
    def adjust_and_teach(**overrides):
        wait_until_idle()
        widget.controller.set_overrides(**overrides)
        wait_until_idle()
        widget.teaching_panel.teach_button.native.click()
        wait_until_idle()

    return adjust_and_teach


def get_channel(widget):
    return widget.session.get_channel_settings(widget.session.current_layer)


def list_examples(widget):
    examples = widget.teaching_panel.example_list
    return [examples.item(row).text() for row in range(examples.count())]


@pytest.mark.parametrize("base", ["detail", "natural", "paper"])
def test_strength_is_learned_once(base, viewer, widget, teach, wait_until_idle, make_test_image):
    layer, panel = viewer.add_image(make_test_image()), widget.teaching_panel
    widget.teaching.select_model(base)
    wait_until_idle()
    assert panel.widget.isHidden()
    assert panel.teach_button.native.isHidden()
    widget.controller.set_strength(2)
    wait_until_idle()
    assert not panel.teach_button.native.isHidden()
    expected = widget.session.get_settings(layer)
    teach()
    assert widget.session.get_settings(layer).channels == expected.channels
    assert widget.session.options.strength == 1
    assert panel.teach_button.native.isHidden()
    assert panel.section.content.isHidden()
    next_image = viewer.add_image(np.roll(layer.data, 5, axis=0)).data
    model = lb.fine_tune_model([(layer.data, expected)], base)
    wait_until_idle()
    assert get_channel(widget).clip_limit == lb.predict(next_image, model=model).clip_limit
    assert "Your preference is applied" in widget.status_panel.details_label.text()


def test_examples_are_replaced_validated_and_removed(
    viewer, widget, teach, wait_until_idle, make_test_image
):
    panel, planes = widget.teaching_panel, make_test_image(3)
    for name, plane in zip(["a", "<b>b</b>", "c"], planes, strict=True):
        viewer.add_image(plane.copy(), name=name)
        teach(clip_limit=0.02)
    assert "Leave-one-out error" in panel.summary_label.text()
    assert not panel.contradiction_label.text()
    teach(manual_window=replace(get_channel(widget).window, low=600, high=700))
    assert list_examples(widget) == ["1. a", "2. <b>b</b>", "3. c"]
    assert "Contradictory examples" in panel.contradiction_label.text()
    panel.example_list.setCurrentRow(2)
    panel.remove_button.native.click()
    wait_until_idle()
    assert list_examples(widget) == ["1. a", "2. <b>b</b>"]
    assert not panel.contradiction_label.text()
    assert not panel.teach_button.native.isHidden()
    viewer.add_image(data.hubble_deep_field()[:300, :300, 0].copy())
    wait_until_idle()
    assert "Unlike every example" in widget.status_panel.details_label.text()


@pytest.mark.parametrize("names", [("DAPI", "GFP"), ()])
def test_channel_layers_match_channels_of_file(
    names, viewer, widget, teach, wait_until_idle, make_test_image, tmp_path
):
    from napari_lbclahe.plugin._reader import read_layers

    path = tmp_path / "cells.tif"
    lb.write(path, lb.Picture(np.stack([make_test_image()] * 2), "CYX", channel_names=names))
    layers = [
        viewer.add_image(pixels, **keywords) for pixels, keywords, _ in read_layers(str(path))
    ]
    wait_until_idle()
    viewer.layers.selection.active = layers[1]
    teach(clip_limit=0.05)
    channels = lb.predict(lb.read(path), model="My model").channels
    assert [channel.preference_weight for channel in channels] == [0, 1]
    widget.controller.reset_overrides()
    for layer, channel in zip(layers, channels, strict=True):
        viewer.layers.selection.active = layer
        wait_until_idle()
        assert get_channel(widget).clip_limit == channel.clip_limit


def test_model_is_named_exported_restored_and_deleted(
    viewer, widget, teach, open_widget, make_test_image, monkeypatch, set_dialog_path, tmp_path
):
    from qtpy.QtWidgets import QInputDialog, QMessageBox

    viewer.add_image(make_test_image(), name="patient 7")
    panel = widget.teaching_panel
    for _ in range(2):
        widget.teaching.select_model("detail")
        teach(clip_limit=0.03)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("my MODEL", True))
    for answer, expected in [("No", ["My model 2", "My model"]), ("Yes", ["my MODEL"])]:
        monkeypatch.setattr(QMessageBox, "exec", lambda _, a=answer: QMessageBox.StandardButton[a])
        panel.rename_button.native.click()
        assert [name.lower() for name in library.list_stored_models()] == [
            name.lower() for name in expected
        ]
    set_dialog_path(tmp_path / "shared.npz")
    panel.export_button.native.click()
    exported = lb.load_model(tmp_path / "shared.npz")
    assert exported.hash == lb.load_model("my model").hash
    assert "patient" not in str(exported.metadata)
    restarted = open_widget()
    assert restarted.model_combo.currentText() == "my MODEL"
    assert restarted.session.options.model.hash == exported.hash
    assert list_examples(restarted) == ["1. patient 7"]
    assert not restarted.teaching_panel.example_list.item(0).icon().isNull()
    panel.example_list.setCurrentRow(0)
    panel.remove_button.native.click()
    assert library.list_stored_models() == {}
    assert widget.model_combo.value == library.read_selection() == "detail"


def test_removing_last_example_keeps_trained_base(
    viewer, widget, teach, wait_until_idle, make_test_image, tmp_path
):
    natural, image = lb.load_model("natural"), make_test_image()
    base = lb.Model({**natural.metadata, "name": "trained"}, natural.forests)
    base.save(tmp_path / "trained.npz")
    viewer.add_image(image)
    widget.teaching.select_model(tmp_path / "trained.npz")
    teach(clip_limit=0.03)
    widget.teaching_panel.example_list.setCurrentRow(0)
    widget.teaching_panel.remove_button.native.click()
    wait_until_idle()
    assert list_examples(widget) == []
    expected = lb.enhance(image, model=base)
    np.testing.assert_array_equal(lb.enhance(image, model="My model"), expected)


@pytest.mark.parametrize("content", [b"", b"[1]"])
@pytest.mark.parametrize("name", ["My model.npz", "My model.examples", "selection.json"])
def test_corrupt_file_does_not_prevent_opening(
    name, content, viewer, teach, open_widget, make_test_image, library_directory, error_messages
):
    viewer.add_image(make_test_image())
    teach(clip_limit=0.03)
    (library_directory / name).write_bytes(content)
    expected = "My model" if name.endswith(".examples") else "detail"
    assert open_widget().model_combo.value == expected
    assert f"{name} is corrupt" in error_messages.pop()


def test_batch_widget_uses_stored_model(viewer, teach, widget, qtbot, make_test_image, directories):
    from napari_lbclahe.plugin._qt.batch_widget import BatchWidget

    viewer.add_image(make_test_image())
    teach(clip_limit=0.03)
    widget.teaching.select_model("detail")
    lb.write(directories[0] / "a.tif", lb.Picture(make_test_image(), "YX"))
    batch = BatchWidget(viewer)
    batch.input_edit.value, batch.output_edit.value = directories
    batch.model_combo.setCurrentText("My model")
    batch.start()
    qtbot.waitUntil(lambda: not batch.is_busy, timeout=120_000)
    batch.native.close()
    (path,) = directories[1].glob("*.tif")
    assert lb.read(path).settings.model_hash == lb.load_model("My model").hash
