"""NIfTI and Analyze."""

import gzip
import re
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import find_images

SAGITTAL = np.array([[0, 0, 3, -9], [-0.5, 0, 0, 8], [0, 0.75, 0, 7], [0, 0, 0, 1]])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "A.NII"])
def test_read_4d_volume_with_scaling(tmp_path, make_noise, name, lazy):
    stored = make_noise(9, 8, 7, 6, dtype="int16")
    nifti_image = nibabel.Nifti1Image(stored, SAGITTAL)
    nifti_image.header.set_slope_inter(0.5, -10)
    nifti_image.header.set_xyzt_units("mm", "sec")
    nifti_image.header.set_zooms((0.5, 0.75, 3, 2))
    nifti_image.to_filename(tmp_path / name)
    image = lb.read(tmp_path / name, lazy=lazy)
    assert (image.axes, image.spacing) == ("TZYX", (2, 3, 0.75, 0.5))
    assert image.units == ("s", "mm", "mm", "mm")
    assert_array_equal(image.data, stored.T * 0.5 - 10)


def test_enhance_keeps_affine_and_space(directories, make_noise, run_command):
    input_directory, output_directory = directories
    nifti_image = nibabel.Nifti1Image(make_noise(30, 20, 5), SAGITTAL)
    nifti_image.set_sform(SAGITTAL, "mni")
    nifti_image.to_filename(input_directory / "a.nii.gz")
    run_command("enhance", input_directory, "-o", output_directory)
    result = nibabel.load(output_directory / "a.nii.gz")
    assert_allclose(result.affine, SAGITTAL)
    assert_allclose(result.get_qform(), SAGITTAL, atol=1e-6)
    assert result.header.get_value_label("sform_code") == "mni"
    assert_array_equal(result.get_fdata().T, lb.enhance(nifti_image.dataobj.T, axes="ZYX"))


@pytest.mark.parametrize("padding", [0, 100_000])
def test_read_gzip_ignores_trailing_bytes_and_checks_crc(tmp_path, make_noise, padding):
    path, data = tmp_path / "a.nii.gz", make_noise(4, 128, 128)
    lb.write(path, data, axes="ZYX")
    content = bytearray(gzip.compress(gzip.decompress(path.read_bytes()) + bytes(padding)))
    path.write_bytes(content + b"left from a longer file")
    assert_array_equal(lb.read(path).data, data)
    content[-8] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="CRC"):
        lb.read(path)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.hdr.gz"])
@pytest.mark.parametrize("variant", [nibabel.Nifti1Pair, nibabel.AnalyzeImage])
# nibabel's gzip class fails in its finalizer after looking for SPM's optional .mat.gz file.
@pytest.mark.filterwarnings("ignore:.*GzipFile.__del__:pytest.PytestUnraisableExceptionWarning")
def test_read_header_and_image_pair(tmp_path, make_noise, variant, name, lazy):
    data = make_noise(9, 8, 7, dtype="int16")
    variant(data, np.diag([1, 2, 3, 1])).to_filename(tmp_path / name)
    image = lb.read(tmp_path / name, lazy=lazy)
    assert (image.spacing, image.affine is None) == ((3, 2, 1), variant is nibabel.AnalyzeImage)
    assert_array_equal(image.data, data.T)
    assert len(find_images(tmp_path)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_read_rejects_oversized_gzip_header_without_allocation(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1900, 1900, 1000))
    header.set_data_dtype(np.int16)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(10_000)))
    code = (
        "import sys, napari_lbclahe as lb\n"
        "try: lb.read(sys.argv[1])\n"
        "except ValueError as error: print(error, open('/proc/self/status').read())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.nii.gz"], text=True)
    assert "declares 7,220,000,000 bytes" in output
    assert int(re.search(r"VmHWM:\s*(\d+) kB", output)[1]) < 500_000


@pytest.mark.parametrize("byte_order", "<>")
def test_read_gzip_applies_scaling(tmp_path, make_noise, byte_order):
    data = make_noise(9, 8, 7, dtype="int16")
    nifti_image = nibabel.Nifti1Image(data, np.eye(4), nibabel.Nifti1Header(endianness=byte_order))
    nifti_image.set_data_dtype(np.int16)
    nifti_image.header.set_slope_inter(0.5, -3)
    nifti_image.to_filename(tmp_path / "a.nii.gz")
    assert_array_equal(lb.read(tmp_path / "a.nii.gz").data, data.T * 0.5 - 3)


def test_read_accepts_any_unit_code(tmp_path, make_noise):
    nifti_image = nibabel.Nifti1Image(make_noise(3, 3, 3, 2), np.eye(4))
    for code in range(256):
        nifti_image.header["xyzt_units"] = code
        nifti_image.to_filename(tmp_path / "a.nii")
        image = lb.read(tmp_path / "a.nii")
        assert (image.unit("X") == "mm") == (code % 8 == 2)
        assert (image.unit("T") == "s") == (code // 8 % 8 == 1)


def test_round_trip_keeps_window_and_label_intent(tmp_path, make_noise):
    nifti_image = nibabel.Nifti1Image(make_noise(9, 8, 7), SAGITTAL)
    nifti_image.header["cal_min"], nifti_image.header["cal_max"] = -5, 80
    nifti_image.header.set_intent("label")
    nifti_image.to_filename(tmp_path / "a.nii")
    image = lb.read(tmp_path / "a.nii")
    assert (image.window, image.is_labels) == ((-5, 80), True)
    lb.write(tmp_path / "b.nii", image)
    header = nibabel.load(tmp_path / "b.nii").header
    assert (header["cal_max"], header.get_intent()[0]) == (80, "label")


def test_write_declares_channels_as_vector(tmp_path, make_noise):
    lb.write(tmp_path / "a.nii", make_noise(2, 5, 6, 7), axes="CZYX")
    nifti_image = nibabel.load(tmp_path / "a.nii")
    assert (nifti_image.shape, nifti_image.header.get_intent()[0]) == ((7, 6, 5, 1, 2), "vector")
