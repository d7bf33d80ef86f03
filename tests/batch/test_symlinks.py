"""A symlink loop fails at most one file, and never aborts the run."""

import os

import pytest

import napari_lbclahe as lb

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs symlinks")


def create_symlink_loops(directory):
    directory.mkdir(exist_ok=True)
    for name, target in {"loop.tif": "loop.tif", "x": "y", "y": "x", "again": "."}.items():
        (directory / name).symlink_to(target)


@pytest.mark.parametrize("options", [[], ["--together"], ["--overwrite"]])
@pytest.mark.parametrize("location", ["inputs", "named inputs", "masks", "outputs", "all"])
def test_enhance_continues_past_symlink_loops(
    directories, sample_image, run_command, read_table, location, options
):
    input_dir, output_dir = directories
    masks = input_dir.with_name("masks")
    names = ["a.tif", "x/b.tif", "loop.tif"] if location in ("masks", "outputs") else ["a.tif"]
    for name in names:
        lb.write(input_dir / name, sample_image)
        if name == "a.tif" or location != "masks":
            lb.write(masks / name, sample_image > 99)
    loop_directories = {
        "masks": [masks],
        "outputs": [output_dir],
        "all": [input_dir, masks, output_dir],
    }
    for directory in loop_directories.get(location, [input_dir]):
        create_symlink_loops(directory)
    inputs = sorted(input_dir.glob("*.tif")) if location == "named inputs" else [input_dir]
    result = run_command("enhance", *inputs, "-o", output_dir, "--mask", masks, *options, status=1)
    rows = {row["input"]: row["status"] for row in read_table(output_dir)}
    assert rows.pop("a.tif") == "enhanced"
    assert all(f"{name}: " in result.stderr for name in rows if rows[name] == "failed")
    assert rows.keys() == {"loop.tif", *names[1:]}


@pytest.mark.parametrize("option", ["-o", "--mask", "--model", "--settings"])
def test_enhance_names_symlink_loop_passed_as_option(
    directories, sample_image, run_command, option
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    loop = output_dir.with_name("cyclic")
    loop.symlink_to(loop)
    assert (
        "cyclic"
        in run_command("enhance", input_dir, "-o", output_dir, option, loop, status=1).stderr
    )


def test_table_is_renamed_if_its_path_is_symlink_loop(
    directories, sample_image, run_command, read_table
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    output_dir.mkdir()
    (output_dir / "settings.csv").symlink_to("settings.csv")
    run_command("enhance", input_dir, "-o", output_dir)
    assert len(read_table(output_dir, "settings-2.csv")) == 1


def test_evaluate_skips_symlink_loops(directories, sample_image, run_command, monkeypatch):
    monkeypatch.setattr("napari_lbclahe._training.jobs.get_thread_count", lambda: 1)
    input_dir, output_dir = directories
    masks = input_dir.with_name("masks")
    lb.write(input_dir / "a.tif", sample_image)
    lb.write(masks / "a.tif", sample_image > 900)
    create_symlink_loops(input_dir)
    create_symlink_loops(masks)
    result = run_command(
        "evaluate", input_dir, "--masks", masks, "--objective", "segmentation", "-o", output_dir
    )
    assert "Skipped loop.tif" in result.stderr
