"""`lbclahe fine-tune`."""

from pathlib import Path

import numpy as np
import pytest
from synthetic import compute_abs_difference, make_cells
from typer.testing import CliRunner

import napari_lbclahe as lb
from napari_lbclahe._cli import app


def invoke_command(arguments):
    return CliRunner().invoke(app, arguments.split())


def choose_settings(image):
    return lb.predict(image, window=tuple(np.percentile(image, [60, 99])))


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [make_cells((96, 120), 5 * i) * (i + 1) + 300 * i for i in range(5)]
    (tmp_path / "settings").mkdir()
    for index, image in enumerate(images):
        lb.write(f"images/{index}.ome.tif", image)
    for index, image in enumerate(images[:3]):
        choose_settings(image).save(f"settings/{index}.json")
    lb.write("references/0.png", lb.apply(images[0], choose_settings(images[0]), dtype="uint8"))
    return images


@pytest.mark.parametrize(
    ("source", "report"), [("settings", "Leave-one-out"), ("references", "1 ex")]
)
def test_fine_tuned_model_enhances_other_images(images, source, report):
    result = invoke_command(f"fine-tune images --{source} {source} -o ours.npz")
    assert result.exit_code == 0 and report in result.output, result.output
    assert invoke_command("enhance images --model ours.npz -o out --format tiff").exit_code == 0
    expected = lb.apply(images[4], choose_settings(images[4]))
    error = compute_abs_difference(lb.read(next(Path("out").glob("4.*"))).data, expected).mean()
    assert error < compute_abs_difference(lb.enhance(images[4]), expected).mean() / 3


def test_enhance_reports_images_unlike_examples(images):
    invoke_command("fine-tune images --settings settings -o ours.npz")
    lb.write("other/noise.tif", np.random.default_rng(0).integers(9, 900, (96, 120), np.uint16))
    assert "unlike" in invoke_command("enhance other --model ours.npz -o out").output
    assert "unlike" not in invoke_command("enhance images --model ours.npz -o out").output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o a.npz", "has a correction"),
        ("--settings settings --references references -o a.npz", "mutually exclusive"),
        ("--settings settings -o a.json", "ends in .npz"),
    ],
)
def test_fine_tune_rejects_invalid_options(images, options, message):
    result = invoke_command(f"fine-tune images {options}")
    assert result.exit_code == 1 and message in result.output
