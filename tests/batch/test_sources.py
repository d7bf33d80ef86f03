"""Input discovery: which files become sources, and which are skipped."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import find_images


def list_image_names(directory):
    return {path.relative_to(directory).as_posix() for path in find_images(directory)}


def test_discovery_finds_images_and_skips_other_files(directories, sample_image, run_command):
    input_dir, output_dir = directories
    images = {
        "A.TIF",
        "with space.tiff",
        "été/细胞 v1.2.png",
        "deep/er/[b].zarr",
        "n" * 240 + ".tif",
    }
    for name in images:
        lb.write(input_dir / name, sample_image)
    for name in (".hidden.tif", "._A.TIF", ".git/a.png", "notes.txt", "Thumbs.db", "README"):
        (input_dir / name).parent.mkdir(exist_ok=True)
        (input_dir / name).write_text("not an image")
    assert "notes.txt" in run_command("enhance", input_dir, "-o", output_dir).stderr
    assert list_image_names(output_dir) == images


def test_discovery_skips_previous_outputs_inside_input_directory(
    directories, sample_image, run_command
):
    input_dir = directories[0]
    lb.write(input_dir / "a.tif", sample_image)
    for name in ("first", "first", "second", "first"):
        run_command("enhance", input_dir, "-o", input_dir / name)
    assert list_image_names(input_dir) == {"a.tif", "first/a.tif", "second/a.tif"}
    lb.write(input_dir / "raw" / "a.tif", sample_image // 2)
    run_command("enhance", input_dir, "-o", input_dir / "raw", "--overwrite", status=1)
    assert_array_equal(lb.read(input_dir / "raw" / "a.tif").data, sample_image // 2)


@pytest.mark.parametrize("options", [[], ["--together"], ["--clip-limit", 0.01, "--tiles", 2]])
def test_label_image_is_skipped(directories, make_noise, run_command, read_table, options):
    nibabel = pytest.importorskip("nibabel")
    input_dir, output_dir = directories
    lb.write(input_dir / "scan.nii", lb.Picture(make_noise(4, 20, 30), "ZYX", affine=np.eye(4)))
    organs = nibabel.Nifti1Image(make_noise(30, 20, 4, dtype="uint8") % 5, np.eye(4))
    organs.header.set_intent("label")
    organs.to_filename(input_dir / "organs.nii.gz")
    for _ in range(2):
        result = run_command("enhance", input_dir, "-o", output_dir, *options)
        assert "organs.nii.gz: skipped" in result.stderr and "1 label image" in result.stdout
        assert {path.name for path in output_dir.iterdir()} == {"scan.nii", "settings.csv"}
        assert [row["status"] == "label image" for row in read_table(output_dir)] == [True, False]
    assert "organs" not in run_command("predict", input_dir, *options).stdout


@pytest.mark.parametrize(("header", "voxels"), [("a.nhdr", "a.raw"), ("a.hdr", "a.img")])
def test_detached_voxel_data_is_part_of_source(
    directories, make_noise, run_command, header, voxels
):
    input_dir, output_dir = directories
    itk = pytest.importorskip("SimpleITK")
    itk.WriteImage(itk.GetImageFromArray(make_noise(4, 20, 30)), str(input_dir / header))
    assert voxels not in run_command("enhance", input_dir, "-o", output_dir).stderr
    (input_dir / voxels).write_bytes(make_noise(4, 20, 30).tobytes())
    assert "another input" in run_command("enhance", input_dir, "-o", output_dir, status=1).stderr
