"""Volumes in patient space, in a real viewer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import napari_lbclahe as lb

nibabel = pytest.importorskip("nibabel")

SAGITTAL = np.array([[0, 0, 3.0, -9], [-0.5, 0, 0, 40], [0, -0.5, 0, 30], [0, 0, 0, 1]])


def write_nifti(path, volume, affine, unit="mm"):
    image = nibabel.Nifti1Image(volume.T, affine)
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)
    return path


def rotate_affine(affine, rotation_vector):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    return matrix @ affine


def test_oblique_sagittal_volume_aligns_with_segmentation(
    viewer, widget, wait_until_idle, click_enhance, open_file, make_test_image, tmp_path
):
    volume, affine = make_test_image(6), rotate_affine(SAGITTAL, (0.1, 0.15, -0.1))
    inside = np.zeros(volume.shape, np.uint8)
    inside[1:5, 10:90, 20:120] = 1
    segmentation = nibabel.as_closest_canonical(nibabel.Nifti1Image(inside.T, affine))
    nibabel.save(segmentation, tmp_path / "seg.nii.gz")
    (source,) = open_file(write_nifti(tmp_path / "scan.nii", volume, affine))
    (labels,) = open_file(tmp_path / "seg.nii.gz")
    assert viewer.dims.not_displayed == (2,)
    assert labels.units == source.units
    widget.axes_panel.mask_combo.setCurrentText("seg")
    expected = np.moveaxis(lb.enhance(volume, mask=inside), 0, -1)
    for step in range(6):
        viewer.dims.set_current_step(2, step)
        wait_until_idle()
        plane = round(source.world_to_data(viewer.dims.point)[2])
        assert_array_equal(widget.preview.layers[source].data[..., plane], expected[..., plane])
    assert_array_equal(click_enhance()[0].data, expected)


@pytest.mark.filterwarnings("ignore:Non-orthogonal slicing")
def test_volumes_of_different_obliquity_share_world(viewer, open_file, make_test_image, tmp_path):
    affines = (
        rotate_affine(np.eye(4), (0.2, 0, 0)),
        rotate_affine(np.diag([1, -1, 2, 1]), (0, 0.1, 0.1)),
    )
    layers = [
        open_file(write_nifti(tmp_path / f"{index}.nii", make_test_image(6), affine))[0]
        for index, affine in enumerate(affines)
    ]
    pixels = [np.linalg.solve(affine, (30, -20, 5, 1))[2::-1] for affine in affines]
    assert_allclose(
        *(layer.data_to_world(pixel) for layer, pixel in zip(layers, pixels, strict=True)),
        atol=1e-4,
    )
    viewer.layers.save(str(tmp_path / "saved.nii"), selected=True, plugin="napari-lbclahe")
    assert_allclose(nibabel.load(tmp_path / "saved.nii").affine, affines[1], atol=1e-5)
