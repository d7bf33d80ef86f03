"""Saved results keep their source's metadata, as checked with independent readers."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb


def save_selected(viewer, path):
    assert viewer.layers.save(str(path), selected=True, plugin="napari-lbclahe") == [str(path)]


@pytest.mark.parametrize("save_method", ["button", "menu"])
def test_save_merges_channels_into_hyperstack(
    viewer,
    widget,
    wait_until_idle,
    click_enhance,
    open_file,
    write_micrograph,
    set_dialog_path,
    tmp_path,
    save_method,
):
    source, path = write_micrograph(), tmp_path / "result.ome.tif"
    open_file(source)
    assert widget.save_action.button.native.isHidden()
    results = click_enhance()
    results[0].colormap = "cyan"
    if save_method == "button":
        set_dialog_path(path)
        widget.save_action.button.native.click()
        wait_until_idle()
    else:
        save_selected(viewer, path)
    expected = lb.enhance(lb.read(source))
    with tifffile.TiffFile(path) as file:
        assert file.series[0].axes == "ZCYX"
        assert_array_equal(file.asarray(), expected.data)
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeZ"], pixels["PhysicalSizeX"]) == (2, 0.25)
    assert [item["Name"] for item in pixels["Channel"]] == ["DAPI", "GFP", "actin"]
    colors = [f"{item['Color'] % 2**32 >> 8:06x}" for item in pixels["Channel"]]
    assert colors == ["00ffff", "00ff00", "ff8000"]
    assert lb.read(path).settings == expected.settings


def test_save_supports_every_writable_format(viewer, click_enhance, make_test_image, tmp_path):
    from napari_lbclahe.plugin._layers.export import WRITABLE_FORMATS

    viewer.add_image(make_test_image(), scale=(0.5, 0.5), units=("um", "um"))
    (result,) = click_enhance()
    for file_format in WRITABLE_FORMATS[:-1]:  # The last, DICOM, needs a DICOM source.
        path = tmp_path / f"result{file_format.suffixes[0]}"
        try:
            save_selected(viewer, path)
        except ImportError:  # Its library is an extra.
            continue
        saved = lb.read(path)
        assert_array_equal(np.squeeze(saved.data), result.data)
        assert saved.step("X", "µm") == pytest.approx(0.5, rel=1e-4), file_format.name
    assert len(list(tmp_path.glob("result*"))) >= 2


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("slices", ["axial", "sagittal"])
def test_save_preserves_patient_geometry(
    viewer, click_enhance, open_file, make_test_image, tmp_path, suffix, slices
):
    sitk = pytest.importorskip("SimpleITK")
    volume = sitk.GetImageFromArray(make_test_image(6))
    tilt = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.2, -0.1, 0.05).GetMatrix(), (3, 3))
    directions = np.eye(3) if slices == "axial" else [[0, 0, -1], [1, 0, 0], [0, -1, 0]]
    volume.SetDirection((tilt @ directions).ravel())
    volume.SetSpacing((0.5, 0.7, 3))
    volume.SetOrigin((-40, 12, 95))
    sitk.WriteImage(volume, tmp_path / "scan.nii")
    open_file(tmp_path / "scan.nii")
    click_enhance()
    save_selected(viewer, tmp_path / f"result{suffix}")
    saved = sitk.ReadImage(tmp_path / f"result{suffix}")
    assert_array_equal(
        sitk.GetArrayFromImage(saved), lb.enhance(lb.read(tmp_path / "scan.nii")).data
    )
    for getter in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert_allclose(getattr(saved, getter)(), getattr(volume, getter)(), atol=1e-4)


def test_napari_selects_writer_by_suffix(
    viewer, click_enhance, open_file, write_micrograph, tmp_path
):
    open_file(write_micrograph())
    click_enhance()
    for name in ("both.tif", "both.nii.gz"):
        assert viewer.layers.save(str(tmp_path / name), selected=True)
        saved = lb.read(tmp_path / name)
        assert (saved.size("C"), saved.step("Z", "µm")) == (3, 2)


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_save_preserves_sagittal_slices(viewer, open_file, make_test_image, tmp_path, suffix):
    affine = np.array([[0, 0, 3.0, -9], [-0.5, 0, 0, 40], [0, -0.7, 0, 30], [0, 0, 0, 1]])
    scan = lb.Picture(
        make_test_image(2, 4), "CZYX", (1, 3, 0.7, 0.5), (None, *["mm"] * 3), affine=affine
    )
    lb.write(tmp_path / "scan.ome.tif", scan)
    open_file(tmp_path / "scan.ome.tif")
    save_selected(viewer, tmp_path / f"saved{suffix}")
    saved = lb.read(tmp_path / f"saved{suffix}").arranged("CZYX")
    assert_array_equal(saved.data, scan.data)
    assert_allclose(saved.affine, affine)
    assert_allclose([saved.step(axis, "mm") for axis in "ZYX"], (3, 0.7, 0.5))


def test_save_uses_current_translation(viewer, open_file, make_test_image, tmp_path):
    nibabel = pytest.importorskip("nibabel")
    nibabel.save(
        nibabel.Nifti1Image(make_test_image(4).T, np.diag([1.0, 1, 2, 1])), tmp_path / "scan.nii"
    )
    (layer,) = open_file(tmp_path / "scan.nii")
    layer.translate = (0, 0, 7)
    save_selected(viewer, tmp_path / "moved.nii")
    assert_allclose(nibabel.load(tmp_path / "moved.nii").affine[:3, 3], (7, 0, 0))


def test_save_keeps_different_images_separate(
    viewer, click_enhance, open_file, write_micrograph, tmp_path
):
    for name in ("control", "treated"):
        open_file(write_micrograph(name))
    viewer.layers.select_all()
    click_enhance()
    save_selected(viewer, tmp_path / "both.ome.tif")
    with tifffile.TiffFile(tmp_path / "both.ome.tif") as file:
        assert [series.shape[:2] for series in file.series] == [(5, 3), (5, 3)]


@pytest.mark.parametrize(
    ("names", "expected_count"), [(("a_DAPI", "a_GFP"), 1), (("wt", "mutant"), 2)]
)
def test_save_groups_single_channel_files_by_name(
    viewer, open_file, make_test_image, tmp_path, names, expected_count
):
    for name in names:
        lb.write(tmp_path / f"{name}.tif", make_test_image())
        open_file(tmp_path / f"{name}.tif")
    viewer.layers.select_all()
    save_selected(viewer, tmp_path / "both.ome.tif")
    with tifffile.TiffFile(tmp_path / "both.ome.tif") as file:
        assert len(file.series) == expected_count


def test_save_preserves_pyramid_levels(viewer, click_enhance, make_test_image, tmp_path):
    viewer.add_image(
        [make_test_image(2), make_test_image(2)[:, ::2, ::2]], channel_axis=0, multiscale=True
    )
    results = click_enhance()
    save_selected(viewer, tmp_path / "slide.ome.tif")
    with tifffile.TiffFile(tmp_path / "slide.ome.tif") as file:
        assert_array_equal(file.series[0].levels[1].asarray(), [item.data[1] for item in results])


def test_save_rejects_source_unconfirmed_overwrite_and_preview(
    viewer,
    widget,
    wait_until_idle,
    click_enhance,
    error_messages,
    open_file,
    write_micrograph,
    set_dialog_path,
    tmp_path,
):
    source = write_micrograph()
    before = source.read_bytes()
    open_file(source)
    click_enhance()
    (tmp_path / "mine.ome.tif").write_text("The dialog did not confirm this path.")
    for entered_path, expected_message in [
        (source, "is the source"),
        (tmp_path / "mine", "exists"),
    ]:
        set_dialog_path(entered_path)
        widget.save_action.button.native.click()
        wait_until_idle()
        assert expected_message in error_messages.pop()
    assert source.read_bytes() == before
    widget.preview_checkbox.native.click()
    wait_until_idle()
    viewer.layers.selection.active = viewer.layers["cells GFP preview"]
    with pytest.raises(RuntimeError, match="Click Enhance"):
        save_selected(viewer, tmp_path / "preview.tif")
