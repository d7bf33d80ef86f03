"""NRRD."""

import nibabel
import nrrd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb

# Raised by pynrrd's writer from Python 3.12 on. Only these tests use it.
pytestmark = pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow:DeprecationWarning")

SAGITTAL = np.array([[0, 0, 3, -9], [-0.5, 0, 0, 8], [0, 0.75, 0, 7], [0, 0, 0, 1]])


def test_lps_affine_survives_tiff_conversion(tmp_path, make_noise):
    data = make_noise(9, 8, 7)
    in_lps = np.diag([-1, -1, 1]) @ SAGITTAL[:3]
    header = {"space": "LPS", "space directions": in_lps[:, :3].T, "space origin": in_lps[:, 3]}
    nrrd.write(str(tmp_path / "a.nrrd"), data, header)
    image = lb.read(tmp_path / "a.nrrd")
    assert (image.axes, image.spacing, image.unit("Z")) == ("ZYX", (3, 0.75, 0.5), "mm")
    lb.write(tmp_path / "a.tif", image)
    lb.write(tmp_path / "a.nii", lb.read(tmp_path / "a.tif"))
    result = nibabel.load(tmp_path / "a.nii")
    assert_allclose(result.affine, SAGITTAL)
    assert_array_equal(result.get_fdata(), data)


@pytest.mark.parametrize(("variant", "axes"), [("RGB-color", "ZYXS"), ("list", "TZYX")])
def test_read_leading_non_spatial_axis(tmp_path, make_noise, variant, axes):
    data = make_noise(3, 9, 8, 7)
    directions = np.vstack([np.full(3, np.nan), np.diag([1, 2, 3])])
    header = {"kinds": [variant, *["domain"] * 3], "space": "RAS", "space directions": directions}
    nrrd.write(str(tmp_path / "a.nhdr"), data, header)
    image = lb.read(tmp_path / "a.nhdr")
    assert (image.axes, image.step("Z")) == (axes, 3)
    assert_array_equal(image.data, data.T if "S" in axes else data.transpose(0, 3, 2, 1))


@pytest.mark.parametrize(
    ("name", "header", "is_labels"),
    [("a.seg.nrrd", {}, True), ("a.nrrd", {"Segment0_ID": "a"}, True), ("a.nrrd", {}, False)],
)
def test_read_slicer_segmentation_as_labels(tmp_path, make_noise, name, header, is_labels):
    nrrd.write(str(tmp_path / name), make_noise(9, 8, 7), header)
    assert lb.read(tmp_path / name).is_labels == is_labels


def test_read_space_with_time_axis(tmp_path, make_noise):
    header = {"space": "RAST", "space directions": np.diag([1, 2, 3, 40.0])}
    header |= {"space units": ["mm", "mm", "mm", "ms"], "space origin": np.array([5, 6, 7, 0])}
    nrrd.write(str(tmp_path / "a.nrrd"), make_noise(9, 8, 7, 2), header)
    image = lb.read(tmp_path / "a.nrrd")
    assert (image.axes, image.step("T", "s"), image.unit("Z")) == ("TZYX", 0.04, "mm")
    assert_allclose(image.affine[:3, 3], (5, 6, 7))


def test_read_unnamed_space_has_origin_and_no_affine(tmp_path, make_noise):
    header = {"space dimension": 3, "space directions": np.diag([1, 2, 3.0])}
    header |= {"space units": ["microns"] * 3, "space origin": np.array([5, 6, 7])}
    nrrd.write(str(tmp_path / "a.nrrd"), make_noise(9, 8, 7), header)
    image = lb.read(tmp_path / "a.nrrd")
    assert (image.origin, image.unit("Z"), image.affine) == ((7, 6, 5), "µm", None)
