"""`--flat-field` and `--dark-frame`, from the files to the results."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb


@pytest.fixture
def references(directories, sample_image):
    """Write two inputs, and beside them a flat field and five exposures of a dark frame."""
    rng, shape = np.random.default_rng(0), sample_image.shape
    references = {
        "flat_field": lb.Picture(rng.integers(2000, 3000, shape, np.uint16), "YX"),
        "dark_frame": lb.Picture(rng.integers(5, 20, (5, *shape), np.uint16), "TYX"),
    }
    for name, image in (references | {"a": sample_image, "b": sample_image // 2}).items():
        lb.write(directories[0] / f"{name}.tif", image)
    return references


@pytest.fixture
def options(directories, references):
    flat_path, dark_path = (directories[0] / f"{name}.tif" for name in references)
    return ["--flat-field", flat_path, "--dark-frame", dark_path]


@pytest.mark.parametrize("extra", ["", "--clip-limit 0.01 --tiles 8"])
@pytest.mark.parametrize("is_glob", [False, True])
def test_enhance_applies_and_skips_references(
    directories, references, options, run_command, sample_image, extra, is_glob
):
    input_dir, output_dir = directories
    inputs = sorted(input_dir.iterdir()) if is_glob else [input_dir]
    run_command("enhance", *inputs, "-o", output_dir, *options, *extra.split())
    assert {path.name for path in output_dir.glob("*.tif")} == {"a.tif", "b.tif"}
    expected = (lb.clahe if extra else lb.enhance)(sample_image, **references)
    assert_array_equal(lb.read(output_dir / "a.tif").data, expected)
    assert (output_dir / "settings.csv").stat().st_size < 5000


@pytest.mark.parametrize("extra", [[], ["--together"]])
def test_resume_depends_on_reference_pixels(directories, references, options, run_command, extra):
    command = ["enhance", directories[0], "-o", directories[1], "--overwrite", *options, *extra]
    run_command(*command)
    pixels = references["flat_field"].data
    lb.write(options[1], pixels, overwrite=True)
    assert "2 up to date" in run_command(*command).stdout
    pixels[7, 7] += 1
    lb.write(options[1], pixels, overwrite=True)
    assert "2 enhanced" in run_command(*command).stdout


def test_saved_settings_hold_pixels_and_json_does_not(
    directories, references, options, run_command, sample_image, tmp_path
):
    path, (input_dir, output_dir) = tmp_path / "settings.json", directories
    result = run_command("predict", input_dir, *options, "--together", "--json", "--save", path)
    assert ["references" in item["settings"] for item in json.loads(result.stdout)] == [False] * 2
    command = ["enhance", input_dir / "a.tif", "-o", output_dir, "--settings"]
    run_command(*command, path)
    shared = lb.predict_together([sample_image, sample_image // 2], **references)
    assert_array_equal(lb.read(output_dir / "a.tif").data, lb.apply(sample_image, shared))
    for conflict in options[:2], options[2:], ["--even-series-axes", "T"]:
        assert "fixes everything" in run_command(*command, path, *conflict, status=1).stderr
    assert "predict --save" in run_command(*command, output_dir / "a.tif", status=1).stderr


def test_reference_is_never_overwritten(directories, options, run_command, sample_image, tmp_path):
    before, source = options[1].read_bytes(), tmp_path / "flat_field.tif"
    lb.write(source, sample_image)
    for command in ["enhance", "-o", directories[0]], ["predict", "--save", options[1]]:
        assert "an input" in run_command(*command, source, *options, "--overwrite", status=1).stderr
    assert options[1].read_bytes() == before


@pytest.mark.parametrize("extra", [[], ["--together"]])
def test_reference_of_wrong_shape_fails(directories, options, run_command, extra):
    lb.write(options[1], np.full((20, 30), 900, np.uint16), overwrite=True)
    result = run_command(
        "enhance", directories[0], "-o", directories[1], *options, *extra, status=1
    )
    assert "a.tif: flat_field has planes of shape (20, 30)" in result.stderr
