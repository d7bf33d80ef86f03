"""Jobs isolate failures, overwrite only on request, and resume."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import napari_lbclahe as lb
from napari_lbclahe.io import find_images

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs symlinks and resource limits")


def list_image_names(directory):
    return {path.relative_to(directory).as_posix() for path in find_images(directory)}


def read_file_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_invalid_files_are_reported_and_others_finish(
    directories, sample_image, run_command, read_table
):
    input_dir, output_dir = directories
    truncated_names = ["cut.tif", "cut.png", "cut.nii", "cut.nii.gz"]
    for name in ("good.tif", "is_png.png", *truncated_names):
        lb.write(input_dir / name, sample_image)
    Image.fromarray((sample_image // 16).astype("u1")).save(input_dir / "cut_photo.jpg")
    for name in (*truncated_names, "cut_photo.jpg"):
        os.truncate(input_dir / name, (input_dir / name).stat().st_size // 2)
    (input_dir / "is_png.png").rename(input_dir / "is_png.tif")
    (input_dir / "text.png").write_text("hello")
    (input_dir / "empty.tif").touch()
    (input_dir / "other.webp").write_text("ZISRAWFILE")
    expected_errors = dict.fromkeys((*truncated_names, "cut_photo.jpg"), "cannot be read")
    expected_errors |= {"is_png.tif": "is a PNG", "text.png": "not PNG", "empty.tif": "empty"}
    expected_errors |= {"other.webp": "none of the formats", "cut.tif": "truncated"}
    for options in ([], ["--together", "--overwrite"]):
        stderr = run_command("enhance", input_dir, "-o", output_dir, *options, status=1).stderr
        errors = {
            row["input"]: row["error"]
            for row in read_table(output_dir)
            if row["status"] == "failed"
        }
        assert errors.keys() == expected_errors.keys()
        for name, fragment in expected_errors.items():
            assert fragment in errors[name] and f"{name}: {errors[name]}" in stderr
        assert {path.name for path in output_dir.iterdir()} == {"good.tif", "settings.csv"}


def test_colliding_inputs_get_distinct_outputs(tmp_path, sample_image, run_command, read_table):
    names = ["x/a.png", "x/a.tif", "x/a.jpg", "x/a.bmp", "y/a.tif"]
    for index, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray((sample_image[: 50 + index] // 16).astype("u1")).save(tmp_path / name)
    for index, inputs in enumerate((names, ["x", "y", "x/a.tif"])):
        output_dir = tmp_path / f"out{index}"
        run_command(
            "enhance", *(tmp_path / name for name in inputs), "-o", output_dir, "--format", "tiff"
        )
        heights = [lb.read(output_dir / row["output"]).size("Y") for row in read_table(output_dir)]
        assert sorted(heights) == [50, 51, 52, 53, 54]
        assert {"x/a.tif", "x/a.jpg.tif", "y/a.tif"} < list_image_names(output_dir)


def test_existing_output_is_replaced_only_with_overwrite(
    directories, sample_image, run_command, read_table
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    lb.write(output_dir / "a.tif", sample_image)
    (output_dir / "settings.csv").write_text("my own notes")
    before = read_file_contents(output_dir)
    assert "--overwrite" in run_command("enhance", input_dir, "-o", output_dir, status=1).stderr
    assert before.items() <= read_file_contents(output_dir).items()
    run_command("enhance", input_dir, "-o", output_dir, "--overwrite")
    assert_array_equal(lb.read(output_dir / "a.tif").data, lb.enhance(sample_image))
    assert (output_dir / "settings.csv").read_text() == "my own notes"
    assert [row["status"] for row in read_table(output_dir, "settings-2.csv")] == ["enhanced"]


@needs_posix
@pytest.mark.parametrize(
    "scenario", ["same directory", "linked directory", "linked file", "mask", "store"]
)
def test_input_is_never_overwritten(directories, sample_image, run_command, scenario):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    options = []
    if scenario == "same directory":
        output_dir = input_dir
    elif scenario == "linked directory":
        output_dir.symlink_to(input_dir)
    elif scenario == "linked file":
        output_dir.mkdir()
        (input_dir / "a.tif").rename(output_dir / "a.tif")
        (input_dir / "a.tif").symlink_to(output_dir / "a.tif")
    elif scenario == "mask":
        lb.write(output_dir / "a.tif", sample_image > 99)
        options = ["--mask", output_dir]
    else:
        lb.write(input_dir / "b.zarr", sample_image)
        output_dir = input_dir / "b.zarr" / "0"
    before = read_file_contents(input_dir.parent)
    assert (
        "input"
        in run_command(
            "enhance", input_dir, "-o", output_dir, "--overwrite", *options, status=1
        ).stderr
    )
    assert before.items() <= read_file_contents(input_dir.parent).items()


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.png", "a.zarr", "a.nii.gz"])
def test_rerun_skips_up_to_date_outputs(directories, sample_image, run_command, read_table, name):
    input_dir, output_dir = directories
    lb.write(input_dir / name, sample_image)
    run_command("enhance", input_dir, "-o", output_dir)
    (first,), mtime = read_table(output_dir), (output_dir / name).stat().st_mtime_ns
    lb.write(input_dir / "b.tif", sample_image)
    assert "1 enhanced, 1 up to date" in run_command("enhance", input_dir, "-o", output_dir).stdout
    assert (output_dir / name).stat().st_mtime_ns == mtime
    run_command("enhance", input_dir / "b.tif", "-o", output_dir)
    assert read_table(output_dir)[0] == first | {"status": "up to date"}


@pytest.mark.parametrize("change", ["option", "input", "same mtime", "mask", "batch", "truncation"])
def test_stale_output_fails_without_overwrite(directories, sample_image, run_command, change):
    input_dir, output_dir = directories
    mask = input_dir.parent / "mask.png"
    tifffile.imwrite(input_dir / "a.tif", sample_image)
    lb.write(mask, sample_image > 99)
    command = ["enhance", input_dir, "-o", output_dir, "--mask", mask, "--together"]
    command = command if change == "batch" else command[:-1]
    run_command(*command)
    if change == "option":
        command += ["--strength", 2]
    elif change == "mask":
        lb.write(mask, sample_image > 500, overwrite=True)
    elif change == "batch":
        tifffile.imwrite(input_dir / "b.tif", sample_image * 4)
    elif change == "truncation":
        os.truncate(output_dir / "a.tif", 9000)
    else:
        mtime = (input_dir / "a.tif").stat().st_mtime_ns
        tifffile.imwrite(input_dir / "a.tif", sample_image.T)
        if change == "same mtime":
            os.utime(input_dir / "a.tif", ns=(mtime, mtime))
    stale = (output_dir / "a.tif").read_bytes()
    assert "--overwrite replaces it" in run_command(*command, status=1).stderr
    assert (output_dir / "a.tif").read_bytes() == stale
    run_command(*command, "--overwrite")
    assert (output_dir / "a.tif").read_bytes() != stale
    assert "0 enhanced" in run_command(*command).stdout


@needs_posix
def test_full_disk_leaves_no_partial_output(directories, sample_image, run_command):
    import resource

    input_dir, output_dir = directories
    for name in ("a.tif", "a.png", "a.nii", "a.zarr"):
        lb.write(input_dir / name, np.tile(sample_image, (2, 2)) + np.arange(256, dtype="u2"))
    lb.write(input_dir / "small.tif", sample_image[:20])
    run_command(
        "enhance", input_dir, "-o", output_dir.with_name("warm")
    )  # Fill numba's disk cache first.
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        run_command("enhance", input_dir, "-o", output_dir, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert {path.name for path in output_dir.iterdir()} == {"small.tif", "settings.csv"}
    assert "4 enhanced, 1 up to date" in run_command("enhance", input_dir, "-o", output_dir).stdout


EXIT_IN_SECOND_WRITE_SCRIPT = """
import os, tifffile
from napari_lbclahe._cli import main
write, calls = tifffile.TiffWriter.write, []
def write_and_exit(*args, **kwargs):
    calls.append(write(*args, **kwargs))
    if len(calls) == 2:
        os._exit(9)
tifffile.TiffWriter.write = write_and_exit
main()
"""


def test_killed_run_leaves_complete_outputs_and_resumes(directories, sample_image, run_command):
    input_dir, output_dir = directories
    for name in "abc":
        lb.write(input_dir / f"{name}.tif", sample_image)
    command = [
        sys.executable,
        "-c",
        EXIT_IN_SECOND_WRITE_SCRIPT,
        "enhance",
        input_dir,
        "-o",
        output_dir,
    ]
    environment = os.environ | {"LBCLAHE_THREADS": "1"}
    assert subprocess.run(command, env=environment, check=False).returncode == 9
    assert list_image_names(output_dir) == {"a.tif"} and len(list(output_dir.iterdir())) == 2
    assert "2 enhanced, 1 up to date" in run_command("enhance", input_dir, "-o", output_dir).stdout
    assert {path.name for path in output_dir.iterdir()} == {
        "a.tif",
        "b.tif",
        "c.tif",
        "settings.csv",
    }
