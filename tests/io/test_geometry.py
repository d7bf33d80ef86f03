"""Each output voxel has the physical position that ITK gives it in the input."""

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import napari_lbclahe as lb

sitk = pytest.importorskip("SimpleITK")

OUTPUTS = ["out.nii", "out.nii.gz", "out.nrrd"]


def assert_same_geometry(path, source):
    result = sitk.ReadImage(path)
    assert_array_equal(
        *(sitk.GetArrayFromImage(itk_image).squeeze() for itk_image in (result, source))
    )
    for corner in np.ndindex((2,) * source.GetDimension()):
        index = (np.array(corner) * source.GetSize()).tolist()
        points = [itk_image.TransformIndexToPhysicalPoint(index) for itk_image in (result, source)]
        assert_allclose(*points, atol=1e-3)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("name", ["in.nii.gz", "in.nrrd"])
@pytest.mark.parametrize("seed", range(6))
def test_write_preserves_oblique_and_mirrored_volume(tmp_path, make_noise, seed, name, output):
    rng = np.random.default_rng(seed)
    source = sitk.GetImageFromArray(make_noise(5, 6, 7))
    source.SetSpacing(rng.uniform(0.2, 4, 3))
    source.SetOrigin(rng.uniform(-99, 99, 3))
    direction = Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * rng.choice([-1, 1], 3)
    source.SetDirection(direction.ravel())
    sitk.WriteImage(source, tmp_path / name)
    lb.write(tmp_path / output, lb.read(tmp_path / name))
    assert_same_geometry(tmp_path / output, source)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("direction", [(1, 0, 0, 1), (-1, 0, 0, 1), (0.6, -0.8, 0.8, 0.6)])
def test_write_preserves_plane_in_unnamed_space(tmp_path, make_noise, direction, output):
    source = sitk.GetImageFromArray(make_noise(6, 7))
    source.SetSpacing((0.5, 0.25))
    source.SetOrigin((3, 4))
    source.SetDirection(direction)
    sitk.WriteImage(source, tmp_path / "in.nrrd")
    image = lb.read(tmp_path / "in.nrrd")
    assert (image.origin, image.affine is None) == ((4, 3), direction == (1, 0, 0, 1))
    lb.write(tmp_path / output, image)
    assert_same_geometry(tmp_path / output, source)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("slice_count", [1, 4])
def test_write_preserves_sagittal_dicom_geometry(
    directories, make_noise, save_dicom, slice_count, output
):
    input_directory, output_directory = directories
    files = [str(input_directory / f"{number}.dcm") for number in range(slice_count)]
    for number in range(slice_count):
        geometry = {"ImagePositionPatient": [9 - 3 * number, -20, 30], "SpacingBetweenSlices": 3}
        geometry["ImageOrientationPatient"] = [0, 1, 0, 0, 0, -1]
        save_dicom(input_directory / f"{number}.dcm", make_noise(6, 7), **geometry)
    lb.write(output_directory / output, lb.read(input_directory))
    assert_same_geometry(
        output_directory / output, sitk.ReadImage(files if slice_count > 1 else files[0])
    )
    assert lb.read(output_directory / output).axes == ("ZYX" if slice_count > 1 else "YX")


def test_write_preserves_gantry_tilt(directories, make_noise, save_dicom):
    input_directory, output_directory = directories
    for z in range(4):
        tilted = {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, -0.28]}
        save_dicom(input_directory / f"{z}.dcm", make_noise(6, 7), z=2 * z, **tilted)
    for name in ("a.nii", "a.nrrd"):
        lb.write(output_directory / name, lb.read(input_directory))
    last = [10, 20 + 5 * 0.5 * 0.96, 6 - 5 * 0.5 * 0.28]
    assert_allclose(
        sitk.ReadImage(output_directory / "a.nrrd").TransformIndexToPhysicalPoint((0, 5, 3)), last
    )
    header = nibabel.load(output_directory / "a.nii").header
    assert_allclose((header.get_sform() @ [0, 5, 3, 1])[:3] * [-1, -1, 1], last, rtol=1e-6)
    assert header["qform_code"] == 0


def test_nifti_round_trip_keeps_qform_and_sform(tmp_path, make_noise):
    scanner, atlas = np.diag([2, 2, 3, 1.0]), np.diag([-2.5, 2.5, 4, 1])
    atlas[:3, 3] = 40, -30, 20
    reference = nibabel.Nifti1Image(make_noise(5, 6, 7), None)
    reference.set_qform(scanner, "scanner")
    reference.set_sform(atlas, "mni")
    reference.to_filename(tmp_path / "a.nii")
    lb.write(tmp_path / "b.nii", lb.read(tmp_path / "a.nii"))
    header = nibabel.load(tmp_path / "b.nii").header
    assert (header["qform_code"], header["sform_code"]) == (1, 4)
    assert_allclose([header.get_qform(), header.get_sform()], [scanner, atlas])


@pytest.mark.parametrize(("axes", "shape"), [("TZYX", (2, 5, 6, 7)), ("ZYXS", (5, 6, 7, 3))])
def test_nrrd_fourth_axis_becomes_itk_components(tmp_path, make_noise, axes, shape):
    steps = {"T": (2, "s"), "Z": (3, "µm"), "Y": (0.5, "µm"), "X": (0.25, "µm")}
    image = lb.Picture(make_noise(*shape, dtype="uint8"), axes).calibrated(steps)
    lb.write(tmp_path / "a.nrrd", image)
    reference = sitk.ReadImage(tmp_path / "a.nrrd")
    assert reference.GetSpacing() == (0.25, 0.5, 3)
    expected = image.data if "S" in axes else np.moveaxis(image.data, 0, -1)
    assert_array_equal(sitk.GetArrayFromImage(reference), expected)


def test_nrrd_settings_survive_itk_round_trip(tmp_path, sample_image):
    settings = lb.predict(sample_image)
    lb.write(tmp_path / "a.nrrd", lb.Picture(sample_image, "YX", name='µ "b"'), settings=settings)
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nrrd"), tmp_path / "b.nrrd")
    result = lb.read(tmp_path / "b.nrrd")
    assert (result.settings, result.name) == (settings, 'µ "b"')


def test_mrc_geometry_matches_itk(tmp_path, make_noise):
    pytest.importorskip("mrcfile")
    data = make_noise(5, 6, 7, dtype="int16")
    lb.write(tmp_path / "a.mrc", lb.Picture(data, "ZYX", (3, 2, 1), ("nm",) * 3, origin=(4, 5, 6)))
    reference = sitk.ReadImage(tmp_path / "a.mrc")
    assert (reference.GetSpacing(), reference.GetOrigin()) == ((10, 20, 30), (60, 50, 40))
    assert_array_equal(sitk.GetArrayFromImage(reference), data)
