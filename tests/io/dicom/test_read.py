"""Reading DICOM files, volumes and slides."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import read_all


def save_slide(save_dicom, path, tiles, organization="TILED_FULL", **fields):
    fields |= {"TotalPixelMatrixRows": 30, "TotalPixelMatrixColumns": 21, "Modality": "SM"}
    save_dicom(path, tiles, colours="RGB", DimensionOrganizationType=organization, **fields)


def test_read_rgb_cine_loop(tmp_path, make_noise, save_dicom):
    frames = make_noise(5, 20, 30, 3, dtype="uint8")
    save_dicom(tmp_path / "a.dcm", frames, colours="RGB", FrameTime=40)
    image = lb.read(tmp_path / "a.dcm")
    assert (image.axes, image.step("T", "s")) == ("TYXS", 0.04)
    assert_array_equal(image.data, frames)


def test_read_warns_about_missing_slice(tmp_path, make_noise, save_dicom):
    for z in (0, 1, 2, 4):
        save_dicom(tmp_path / f"{z}.dcm", make_noise(20, 30), z=z)
    with pytest.warns(UserWarning, match="1 to 2 mm apart"):
        assert lb.read(tmp_path).affine is None


def test_read_names_truncated_slice(directories, make_noise, save_dicom, run_command):
    input_directory = directories[0]
    for z in range(3):
        save_dicom(input_directory / f"{z}.dcm", make_noise(20, 30), z=z)
    content = (input_directory / "2.dcm").read_bytes()
    for length in range(0, len(content) - 1, 41):
        (input_directory / "2.dcm").write_bytes(content[:length])
        assert "2.dcm" in run_command("predict", input_directory, status=1).stderr, length


def test_read_rejects_oversized_header(tmp_path, make_noise, save_dicom):
    save_dicom(tmp_path / "a.dcm", make_noise(8, 8), Rows=60000, Columns=60000, NumberOfFrames=99)
    with pytest.raises(ValueError, match="limit is 8 GiB"):
        lb.read(tmp_path / "a.dcm")


@pytest.mark.parametrize("output_format", ["tiff", "ome-tiff", "zarr", "nifti"])
def test_outputs_contain_no_patient_information(
    directories, make_noise, save_dicom, run_command, output_format
):
    input_directory, output_directory = directories
    for z in range(3):
        save_dicom(input_directory / f"{z}.dcm", make_noise(20, 30), z=z)
    save_dicom(input_directory / "single.dcm", make_noise(20, 30), series=5)
    written = run_command(
        "enhance", input_directory, "-o", output_directory, "--format", output_format
    ).output.encode()
    written += run_command("predict", input_directory, "--json").output.encode()
    for path in output_directory.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        written += path.name.encode() + content.replace(b"\0", b"")  # ImageJ's text is UTF-16.
    assert b"clip_limit" in written
    for detail in (b"secret", b"19310415", b"987654321"):
        assert detail not in written.lower()


def test_read_segmentation_as_labels(tmp_path, make_noise, save_dicom):
    save_dicom(tmp_path / "a.dcm", make_noise(8, 9, dtype="uint8"), Modality="SEG")
    assert lb.read(tmp_path / "a.dcm").is_labels


def test_read_stitches_slide_and_skips_label(tmp_path, make_noise, save_dicom):
    expected = make_noise(32, 24, 3, dtype="uint8")
    tiles = np.stack([expected[y : y + 16, x : x + 8] for y in (0, 16) for x in (0, 8, 16)])
    for image_type in ("VOLUME", "LABEL"):
        save_slide(
            save_dicom, tmp_path / image_type, tiles, ImageType=["ORIGINAL", "PRIMARY", image_type]
        )
    (image,) = read_all(tmp_path)
    assert image.axes == "YXS"
    assert_array_equal(image.data, expected[:30, :21])


def test_read_rejects_sparse_slide_and_mosaic(tmp_path, make_noise, save_dicom):
    save_slide(
        save_dicom, tmp_path / "a.dcm", make_noise(6, 16, 8, 3, dtype="uint8"), "TILED_SPARSE"
    )
    with pytest.raises(ValueError, match=r"whole-slide.*bioformats2raw"):
        lb.read(tmp_path / "a.dcm")
    save_dicom(
        tmp_path / "b.dcm", make_noise(8, 8), z=0, ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"]
    )
    with pytest.raises(ValueError, match=r"mosaic.*dcm2niix"):
        lb.read(tmp_path / "b.dcm")
