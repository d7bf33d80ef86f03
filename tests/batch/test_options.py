"""`BatchOptions`: shared and fixed settings, and the digest that detects changed options."""

from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._batch import BatchOptions, enhance_files
from napari_lbclahe._settings.options import EnhancementOptions


@pytest.mark.parametrize("fixed", [[], ["--clip-limit", 0.01, "--tiles", 4]])
def test_together_shares_flat_field_that_can_be_saved(
    directories, shaded_planes, run_command, tmp_path, fixed
):
    input_dir, output_dir = directories
    options, saved = ["--together", "--flatten", 1, *fixed], tmp_path / "s.json"
    run_command("enhance", input_dir, "-o", output_dir, *options)
    run_command("predict", input_dir, *options, "--save", saved)
    shared = lb.load_settings(saved)
    assert shared.flatten == 1
    for index, plane in enumerate(shaded_planes):
        result = lb.read(output_dir / f"{index}.tif")
        assert result.settings == shared
        assert_array_equal(result.data, lb.apply(plane, shared))
    assert (
        "3 up to date"
        in run_command("enhance", input_dir, "-o", output_dir, "--settings", saved).stdout
    )


def test_fixed_clahe_disables_steps_by_default_when_together(
    directories, shaded_planes, run_command, read_table
):
    input_dir, output_dir = directories
    run_command(
        "enhance", input_dir, "-o", output_dir, "--together", "--clip-limit", 0.01, "--tiles", 4
    )
    assert {(row["flatten"], row["hold_noise"]) for row in read_table(output_dir)} == {
        ("0.0", "False")
    }


@pytest.mark.parametrize("fixed", ["settings", "clip limit and tiles"])
def test_fixed_settings_do_not_run_model(directories, sample_image, monkeypatch, fixed):
    input_dir, output_dir = directories
    for index in range(4):
        lb.write(input_dir / f"{index}.tif", sample_image // (1 + index))
    settings = lb.predict(sample_image)
    options = (
        BatchOptions(settings=settings)
        if fixed == "settings"
        else BatchOptions(clip_limit=0.02, tiles=(3, 3))
    )
    monkeypatch.delattr(lb.Model, "predict_clahe")
    assert (
        str(enhance_files([input_dir], output_dir, options)) == "4 enhanced, 0 up to date, 0 failed"
    )


def test_file_window_comes_from_dicom_header(
    directories, sample_image, run_command, save_dicom, read_table
):
    input_dir, output_dir = directories
    save_dicom(input_dir / "a.dcm", sample_image, WindowCenter=1000, WindowWidth=800)
    lb.write(input_dir / "none.tif", sample_image)
    assert (
        "none.tif: "
        in run_command("enhance", input_dir, "-o", output_dir, "--window", "file", status=1).stderr
    )
    row = read_table(output_dir)[0]
    assert [float(row["window_low"]), float(row["window_high"])] == pytest.approx(
        [600, 1400], abs=1
    )


@pytest.mark.parametrize(
    "change", ["--flatten 0.3", "--hold-noise", "--no-hold-noise", "--even-series", "--window bone"]
)
def test_rerun_detects_changed_option(directories, shaded_planes, run_command, change):
    command = ["enhance", directories[0] / "0.tif", "-o", directories[1]]
    run_command(*command)
    assert "other settings" in run_command(*command, *change.split(), status=1).stderr


def test_rerun_detects_changed_flat_field(directories, shaded_planes, run_command, tmp_path):
    command = [
        "enhance",
        directories[0] / "0.tif",
        "-o",
        directories[1],
        "--settings",
        tmp_path / "s.json",
    ]
    for plane, status in ((shaded_planes[0], 0), (shaded_planes[0, :, ::-1], 1)):
        lb.clahe(lb.Picture(plane, "YX"), window=(0, 1500), flatten=1).settings.save(command[-1])
        run_command(*command, status=status)


@pytest.mark.parametrize("together", [[], ["--together"]])
def test_fixed_clahe_keeps_explicit_auto_flatten(directories, shaded_planes, run_command, together):
    input_dir, output_dir = directories
    options = ["--clip-limit", 0.01, "--tiles", 4, "--flatten", "auto", *together]
    run_command("enhance", input_dir, "-o", output_dir, *options)
    settings = lb.read(output_dir / "0.tif").settings
    assert settings.flatten > 0 and not settings.hold_noise


def test_fixed_clahe_ignores_strength(shaded_planes):
    options = BatchOptions(
        EnhancementOptions(strength=0.5, flatten=1), clip_limit=0.01, tiles=(4, 4)
    )
    result = options.enhance_picture(lb.Picture(shaded_planes[0], "YX"), None)
    assert_array_equal(result.data, lb.clahe(shaded_planes[0], 0.01, 4, flatten=1))


def test_digest_changes_with_every_enhancement_option():
    changes = {
        "model": "natural",
        "strength": 2.0,
        "window": "full",
        "flatten": 0.0,
        "hold_noise": False,
        "even_series": True,
        "flat_field": lb.Picture(np.ones((4, 4)), "YX"),
        "dark_frame": lb.Picture(np.ones((4, 4)), "YX"),
        "content_type": "pet",
        "volumetric": True,
        "spacing": (2.0, 1.0, 1.0),
        "axes": "TYX",
        "dtype": "uint8",
    }
    assert changes.keys() == {field.name for field in fields(EnhancementOptions)}
    digests = {
        BatchOptions(EnhancementOptions(**{name: value})).digest for name, value in changes.items()
    }
    assert len(digests | {BatchOptions().digest}) == len(changes) + 1


def test_digest_matches_release_0_2(monkeypatch):
    monkeypatch.setattr("napari_lbclahe._batch.options.__version__", "0.2.0")
    assert BatchOptions(clip_limit=0.02, tiles=(3, 3)).digest.startswith("f190c61803b37a41")
