"""What the widget says about a result, and the figure and DICOM files that it saves."""

from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._figure.planes import render_merge
from napari_lbclahe.plugin._model.figure import prepare_figure_rows


@pytest.fixture
def head_ct(tmp_path, save_dicom):
    radius = np.hypot(*(np.indices((128, 128)) - 64))
    noise = np.random.default_rng(0).normal(0, 5, radius.shape)
    pixels = (np.select([radius < 45, radius < 52], [35, 900], -1000) + noise).astype(np.int16)
    for z in range(3):
        fields = {"Modality": "CT", "WindowCenter": 35, "WindowWidth": 92}
        save_dicom(tmp_path / "ct" / f"{z}.dcm", np.roll(pixels, z, 0), z=z, **fields)
    return tmp_path / "ct"


def copy_methods(widget):
    from qtpy.QtWidgets import QApplication

    widget.reuse_panel.copy_methods_button.native.click()
    return QApplication.clipboard().text()


@pytest.mark.parametrize(
    "typed", [{"low": -160, "high": 240}, {"level": 40, "width": 400}, {"low": 300, "high": 900}]
)
def test_typed_ct_window_is_linear(
    widget, open_file, head_ct, wait_until_idle, click_enhance, typed
):
    (source,) = open_file(head_ct)
    wait_until_idle()
    edits = widget.adjust_panel.window_editor.edits
    assert [edit.text() for edit in edits.values()] == ["-11", "81", "92", "35"]
    assert "from -11 to 81" in copy_methods(widget)
    assert widget.adjust_panel.quality_map.isHidden()
    for name, value in typed.items():
        edits[name].selectAll()
        edits[name].insert(str(value))
        edits[name].editingFinished.emit()
    limits = typed.get("low", -160), typed.get("high", 240)
    assert_allclose(click_enhance()[0].data, np.interp(source.data, limits, (0, 65535)), atol=1)


def test_outdated_result_is_marked_and_described(
    widget, open_file, write_micrograph, click_enhance, wait_until_idle
):
    open_file(write_micrograph())
    results = click_enhance()
    names, text = [layer.name for layer in results], copy_methods(widget)
    assert all(f"{name}: " in text for name in ("DAPI", "GFP", "actin"))
    for strength, is_outdated in (2, True), (1, False), (3, True):
        widget.strength.spin_box.setValue(strength)
        wait_until_idle()
        assert [layer.name for layer in results] == ["(outdated) " * is_outdated + n for n in names]
        assert ("is outdated" in widget.status_panel.details_label.text()) == is_outdated
        assert copy_methods(widget) == text
    assert [layer.name for layer in click_enhance()] == names
    assert copy_methods(widget) != text


@pytest.mark.parametrize("projection", [False, True])
def test_figure_equals_that_of_function(
    viewer,
    widget,
    open_file,
    write_micrograph,
    click_enhance,
    wait_until_idle,
    set_dialog_path,
    tmp_path,
    projection,
):
    paths = [write_micrograph("control"), write_micrograph("treated", 0.4)]
    for path in paths:
        open_file(path)
    viewer.layers.select_all()
    viewer.dims.set_current_step(0, 3)
    click_enhance()
    panel = widget.figure_panel
    panel.labels_edit.setText('Control, "Drug, 5 µM"')
    panel.originals_checkbox.value, panel.projection_checkbox.value = True, projection
    set_dialog_path(tmp_path / "widget.svg")
    panel.save_button.native.click()
    wait_until_idle()
    set_dialog_path(tmp_path / "settings.json")
    widget.reuse_panel.save_button.native.click()
    pictures = list(map(lb.read, paths))
    lb.save_figure(
        tmp_path / "function.svg",
        pictures,
        labels=["Control", "Drug, 5 µM"],
        originals=True,
        settings=lb.load_settings(tmp_path / "settings.json"),
        **({"projection": True} if projection else {"plane": 3}),
    )
    contents = [
        [
            item.get("{http://www.w3.org/1999/xlink}href") or item.text
            for item in ElementTree.parse(tmp_path / name).iter()
            if item.tag.endswith(("}image", "}text"))
        ]
        for name in ("widget.svg", "function.svg")
    ]
    assert len(contents[0]) > 20 and contents[0] == contents[1]


def test_save_writes_dicom_series_but_never_over_its_source(
    widget, open_file, head_ct, click_enhance, wait_until_idle, set_dialog_path, error_messages
):
    open_file(head_ct)
    (result,) = click_enhance()
    for name in "enhanced.dcm", "ct.dcm":
        set_dialog_path(head_ct.with_name(name))
        widget.save_action.button.native.click()
        wait_until_idle()
    saved = lb.read(head_ct.with_name("enhanced"))
    assert_array_equal(saved.data, result.data)
    assert_allclose(saved.affine, lb.read(head_ct).affine)
    assert error_messages.pop() and lb.read(head_ct).settings is None


@pytest.mark.parametrize("edited", ["source", "result"])
def test_flipped_layer_is_not_saved_as_dicom(
    widget,
    open_file,
    head_ct,
    click_enhance,
    wait_until_idle,
    set_dialog_path,
    error_messages,
    edited,
):
    (layer,) = open_file(head_ct)
    if edited == "result":
        (layer,) = click_enhance()
    layer.data = layer.data[..., ::-1]
    if edited == "source":
        click_enhance()
    set_dialog_path(head_ct.with_name("enhanced.dcm"))
    widget.save_action.button.native.click()
    wait_until_idle()
    assert "edited since" in error_messages.pop()
    assert not head_ct.with_name("enhanced").exists()


@pytest.mark.parametrize("attribute", ["data", "scale"])
def test_figure_refuses_result_of_changed_source(
    viewer, widget, sample_image, click_enhance, wait_until_idle, attribute
):
    source = viewer.add_image(sample_image)
    (result,) = click_enhance()
    setattr(source, attribute, {"data": sample_image[::-1], "scale": (0.1, 0.1)}[attribute])
    wait_until_idle()
    assert result.name.startswith("(outdated)") == (attribute == "data")
    with pytest.raises(ValueError, match="Enhance it again"):
        prepare_figure_rows(widget.session, [], True, False)
    (result,) = click_enhance()
    (build_row,) = prepare_figure_rows(widget.session, [], True, False)
    assert_array_equal(build_row().result.data[0], result.data)


@pytest.mark.parametrize("view", [{}, {"order": (1, 0, 2)}, {"ndisplay": 3}])
@pytest.mark.parametrize("colormap", ["gray_r", "viridis"])
def test_figure_has_slider_plane_and_colormap(
    viewer, widget, sample_image, click_enhance, view, colormap
):
    viewer.add_image(np.stack([np.roll(sample_image, 9 * z) for z in range(6)]), colormap=colormap)
    viewer.dims.set_current_step(0, 4)
    (result,) = click_enhance()
    viewer.dims.update(view)
    row = prepare_figure_rows(widget.session, [], False, False)[0]()
    plane = np.asarray(result.data[4]) / np.iinfo(result.dtype).max
    expected = 255 * result.colormap.map(plane.ravel())[:, :3].reshape(*plane.shape, 3)
    assert_allclose(render_merge(row.result, row.colormaps), expected, atol=2)


def test_methods_text_covers_each_selected_image(viewer, widget, sample_image, click_enhance):
    viewer.add_image(sample_image, name="first")
    viewer.add_image(sample_image.astype(np.float32) / 7, name="second")
    viewer.layers.select_all()
    click_enhance()
    assert [line.partition(":")[0] for line in copy_methods(widget).splitlines()] == [
        "first",
        "second",
    ]


def test_lifecycle_filter_skips_owner_without_attributes(viewer):
    from qtpy.QtCore import QEvent
    from qtpy.QtWidgets import QApplication, QWidget

    from napari_lbclahe.plugin._qt.controls import LifecycleFilter

    class Owner:
        def record_close(self):
            closed.append(self)

    closed, owners = [], [Owner(), Owner()]
    owners[0].state = "The garbage collector has cleared the attributes of the other."
    for owner in owners:
        LifecycleFilter(native := QWidget(), print, print, owner.record_close)
        native.deleteLater()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert closed == owners[:1]
