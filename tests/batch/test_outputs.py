"""The name, format, data type and geometry of an output."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._batch.outputs import assign_candidate_names
from napari_lbclahe._batch.sources import Source
from napari_lbclahe._cli.batch import FileFormat

itk = pytest.importorskip("SimpleITK")


def assert_same_geometry(result, original):
    assert result.GetSize() == original.GetSize()
    for getter in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert_allclose(getattr(result, getter)(), getattr(original, getter)(), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_dicom_series_output_keeps_geometry(
    directories, sample_image, run_command, save_dicom, read_table, seed
):
    input_dir, output_dir = directories
    rng = np.random.default_rng(seed)
    row_direction, column_direction, _ = (
        np.linalg.qr(rng.normal(size=(3, 3)))[0] if seed else np.eye(3)
    )
    files = [input_dir / f"{name}.dcm" for name in rng.permutation(4)]
    for z, path in enumerate(files):
        geometry = {
            "ImagePositionPatient": (7 + 2.5 * z * np.cross(row_direction, column_direction))
            .round(7)
            .tolist(),
            "ImageOrientationPatient": np.r_[row_direction, column_direction].round(9).tolist(),
        }
        save_dicom(path, sample_image[:40, :60] + z, **geometry)
    run_command("enhance", input_dir, "-o", output_dir)
    result = itk.ReadImage(str(output_dir / "series-1.nii.gz"))
    assert_same_geometry(result, itk.ReadImage(list(map(str, files))))
    assert_array_equal(itk.GetArrayFromImage(result), lb.enhance(lb.read(input_dir)).data)
    assert "0 enhanced, 1 up to date" in run_command("enhance", input_dir, "-o", output_dir).stdout
    assert (
        "other settings"
        in run_command("enhance", input_dir, "-o", output_dir, "--strength", 2, status=1).stderr
    )
    run_command("enhance", input_dir, "-o", output_dir / "as", "--format", "tiff")
    assert [row["output"] for row in read_table(output_dir / "as")] == ["series-1.tif"]


@pytest.mark.parametrize("shear", [0, 1e-6, 3e-5, 9e-5, 2e-4, 1e-3, 0.02, 0.4])
def test_gantry_tilt_output_opens_in_itk(
    directories, sample_image, run_command, save_dicom, read_table, shear
):
    input_dir, output_dir = directories
    for z in range(4):
        position = [10, round(20 + 5 * z * shear, 9), 5 * z]
        save_dicom(
            input_dir / f"{z}.dcm", sample_image[:20, :30], z=0, ImagePositionPatient=position
        )
    run_command("enhance", input_dir, "-o", output_dir)
    result = itk.ReadImage(str(output_dir / read_table(output_dir)[0]["output"]))
    last_position = result.TransformIndexToPhysicalPoint((0, 0, 3))
    assert_allclose(last_position, position, atol=0.01)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.nii", "a.nii.gz"])
def test_volume_output_keeps_geometry(directories, make_noise, run_command, read_table, name):
    input_dir, output_dir = directories
    original = itk.GetImageFromArray(make_noise(4, 20, 30))
    original.SetSpacing((0.5, 0.7, 3))
    original.SetOrigin((-11, 22, 33))
    original.SetDirection((0, 0.6, 0.8, 0, -0.8, 0.6, 1, 0, 0))
    itk.WriteImage(original, str(input_dir / name))
    run_command("enhance", input_dir, "-o", output_dir)
    (row,) = read_table(output_dir)
    assert_same_geometry(itk.ReadImage(str(output_dir / row["output"])), original)


def test_radiograph_becomes_tiff_and_single_slice_keeps_geometry(
    directories, sample_image, run_command, save_dicom
):
    input_dir, output_dir = directories
    save_dicom(input_dir / "chest.dcm", sample_image)
    save_dicom(input_dir / "slice.dcm", sample_image, z=3, series=2)
    run_command("enhance", input_dir, "-o", output_dir)
    assert {path.name for path in output_dir.iterdir()} == {
        "chest.tif",
        "slice.nii.gz",
        "settings.csv",
    }
    image = pytest.importorskip("SimpleITK").ReadImage(output_dir / "slice.nii.gz")
    assert (image.GetSpacing()[:2], image.GetOrigin()) == ((0.25, 0.5), (10, 20, 3))


def test_unevenly_spaced_slices_need_explicit_format(
    directories, sample_image, run_command, save_dicom
):
    input_dir, output_dir = directories
    for z in 0, 1, 5:
        save_dicom(input_dir / f"{z}.dcm", sample_image, z=z)
    output = run_command("enhance", input_dir, "-o", output_dir, status=1).output
    assert "series-1: its slices are unevenly spaced" in output and "--format dicom" in output
    run_command("enhance", input_dir, "-o", output_dir, "--format", "tiff")
    assert lb.read(output_dir / "series-1.tif").size("Z") == 3


@pytest.mark.parametrize("axes", ["CYX", "ZCYX", "TCYX"])
@pytest.mark.parametrize("colors", [(), ("#0000ff", "#ff8000")])
def test_png_of_multichannel_image_is_composite(
    directories, sample_image, run_command, axes, colors
):
    input_dir, output_dir = directories
    planes = np.stack([sample_image, sample_image.T])
    pixels = planes if axes == "CYX" else np.stack([planes, planes // 2, planes // 3])
    lb.write(input_dir / "a.tif", lb.Picture(pixels, axes, channel_colours=colors))
    for summary in "1 enhanced", "1 up to date":
        arguments = "-o", output_dir, "--format", "png", "--dtype", "uint8"
        assert summary in run_command("enhance", input_dir, *arguments).output
    result = lb.read(output_dir / "a.png")
    weights = [[0, 0, 1], [1, 128 / 255, 0]] if colors else [[0, 1, 0], [1, 0, 1]]
    channels = lb.apply(pixels, result.settings, axes=axes, dtype="uint8")
    assert result.axes == axes.replace("C", "") + "S"
    assert np.abs(result.data - np.moveaxis(channels, -3, -1) @ weights).max() <= 0.51


def test_assign_candidate_names_returns_distinct_names(tmp_path):
    rng = np.random.default_rng(0)
    suffixes = (".dcm", ".DCM", ".tif", ".nii.gz", ".dcm.tif", ".dcm.nii.gz", ".nrrd", "")
    pool = [
        tmp_path / directory / f"a{suffix}" for directory in ("", "x", "y") for suffix in suffixes
    ]
    for _ in range(300):
        files = rng.choice(pool, rng.integers(2, 9), replace=False)
        candidates = assign_candidate_names(
            [Source(path.relative_to(path.parent), (path,)) for path in files], None
        )
        names = [str(name).lower() for group in candidates for name in group]
        assert len(set(names)) == len(names) >= len(files)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("mode", ["predicted", "fixed", "saved"])
def test_output_has_requested_dtype(directories, sample_image, run_command, dtype, mode):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    lb.predict(sample_image).save(input_dir / "s.json")
    options = {
        "fixed": ["--clip-limit", 0.01, "--tiles", 8],
        "saved": ["--settings", input_dir / "s.json"],
    }
    command = ["enhance", input_dir, "-o", output_dir, *options.get(mode, [])]
    run_command(*command, "--dtype", dtype)
    expected = (lb.clahe if mode == "fixed" else lb.enhance)(sample_image, dtype=dtype)
    assert_array_equal(lb.read(output_dir / "a.tif").data, expected, strict=True)
    other = "uint8" if dtype == "uint16" else "uint16"
    assert "other settings" in run_command(*command, "--dtype", other, status=1).stderr


@pytest.mark.parametrize("options", [[], ["--dtype", "uint8", "--together"]])
def test_ome_zarr_output_keeps_label_images(directories, sample_image, run_command, options):
    input_dir, output_dir = directories
    cells = lb.Picture((sample_image // 500).astype("uint32"), "YX", name="cells", is_labels=True)
    lb.write(input_dir / "a.zarr", lb.Picture(sample_image, "YX", label_images=(cells,)))
    run_command("enhance", input_dir, "-o", output_dir, *options)
    (labels,) = lb.read(output_dir / "a.zarr").label_images
    assert_array_equal(np.asarray(labels.data), cells.data, strict=True)
    assert labels.name == "cells"
    assert "1 up to date" in run_command("enhance", input_dir, "-o", output_dir, *options).stdout


@pytest.mark.parametrize("name", [name for name in FileFormat if name != "dicom"])
def test_every_output_format_is_written_and_resumes(
    directories, sample_image, run_command, read_table, name
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    for status in ("enhanced", "up to date"):
        run_command("enhance", input_dir, "-o", output_dir, "--format", name.value)
        (row,) = read_table(output_dir)
        assert row["status"] == status
    assert_array_equal(lb.read(output_dir / row["output"]).data.squeeze(), lb.enhance(sample_image))
