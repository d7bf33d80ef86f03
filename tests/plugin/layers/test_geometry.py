"""Pixel size and origin come from a layer's whole transform."""

from itertools import product

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose

import napari_lbclahe as lb

AFFINE = np.array([[4, 0, 0, 10], [0, 0.5, 0, -20], [0, 0, 0.25, 30], [0, 0, 0, 1]])
TRANSFORMS = {
    "affine": {"affine": AFFINE},
    "scale and translate": {"scale": (3, 0.5, 0.2), "translate": (1, 2, 3)},
    "reflection": {"affine": AFFINE @ np.diag([1, -1, 1, 1])},
    "axis swap": {"affine": AFFINE[[0, 2, 1, 3]]},
    "combined": {"scale": (3, 2, 5), "translate": (1, 2, 3), "rotate": 30, "affine": AFFINE},
}


def save_layer(layer, path):
    assert layer.save(str(path), plugin="napari-lbclahe") == [str(path)]
    return path


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_saved_spacing_and_origin_match_world(
    viewer, click_enhance, make_test_image, tmp_path, transform
):
    sitk = pytest.importorskip("SimpleITK")
    options = {"units": ("mm",) * 3, "axis_labels": tuple("ZYX"), **TRANSFORMS[transform]}
    source = viewer.add_image(make_test_image(5), **options)
    origin = np.array(source.data_to_world((0, 0, 0)))
    spacing = [np.linalg.norm(source.data_to_world(step) - origin) for step in np.eye(3)]
    for layer in (source, *click_enhance()):
        for name in ("a.nii", "a.nrrd"):
            volume = sitk.ReadImage(save_layer(layer, tmp_path / name))
            assert_allclose(volume.GetSpacing()[::-1], spacing, rtol=1e-5)
            assert_allclose(volume.GetOrigin()[::-1], origin, rtol=1e-5)
        with tifffile.TiffFile(save_layer(layer, tmp_path / "a.ome.tif")) as file:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert_allclose([pixels[f"PhysicalSize{axis}"] for axis in "ZYX"], spacing)
        metadata = zarr.open(save_layer(layer, tmp_path / "a.zarr"), mode="r").attrs["ome"]
        scale, translation = metadata["multiscales"][0]["datasets"][0]["coordinateTransformations"]
        assert_allclose([scale["scale"], translation["translation"]], [spacing, origin])


@pytest.mark.parametrize(
    ("suffix", "patient_affine"),
    list(product([".ome.tif", ".nii", ".nrrd", ".mrc"], [None, np.diag([0.5, 0.5, 2, 1])])),
)
def test_affine_scales_layer_from_file(
    open_file, make_test_image, tmp_path, suffix, patient_affine
):
    image = lb.Picture(make_test_image(5), "ZYX", (2, 0.5, 0.5), ("mm",) * 3, affine=patient_affine)
    lb.write(tmp_path / f"input{suffix}", image)
    (layer,) = open_file(tmp_path / f"input{suffix}")
    layer.affine = np.diag([3, 2, 4, 1]) @ layer.affine.affine_matrix
    saved = lb.read(save_layer(layer, tmp_path / f"output{suffix}"))
    assert_allclose([saved.step(axis, "mm") for axis in "ZYX"], (6, 1, 2), rtol=1e-5)


@pytest.mark.filterwarnings("ignore:Non-orthogonal slicing")
def test_drift_correction_keeps_time_step(viewer, make_test_image, tmp_path):
    drift = np.eye(4)
    drift[2, 0] = 5
    options = {"scale": (2, 1, 1), "units": ("s", "um", "um"), "axis_labels": tuple("TYX")}
    layer = viewer.add_image(make_test_image(5), affine=drift, **options)
    assert lb.read(save_layer(layer, tmp_path / "a.ome.tif")).step("T", "s") == 2


def test_volumetric_prediction_uses_affine_voxel_size(
    viewer, widget, click_enhance, make_test_image
):
    source = viewer.add_image(
        make_test_image(24), affine=np.diag([8, 1, 1, 1]), axis_labels=tuple("ZYX")
    )
    widget.axes_panel.volumetric_checkbox.native.click()
    (result,) = click_enhance()
    expected = lb.predict(lb.Picture(source.data, "ZYX", (8, 1, 1)), volumetric=True)
    assert expected.tiles != lb.predict(source.data, axes="ZYX", volumetric=True).tiles
    assert lb.Settings.from_dict(result.metadata["lbclahe"]).tiles == expected.tiles
