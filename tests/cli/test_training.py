"""`lbclahe train` and `lbclahe evaluate`."""

import csv
import os

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import napari_lbclahe as lb
from napari_lbclahe._cli import app
from napari_lbclahe._training.comparison import WINDOW, Comparison
from napari_lbclahe._training.objectives import Objective


def invoke_command(*args):
    return CliRunner().invoke(app, list(map(str, args)))


@pytest.fixture
def working_directory(tmp_path, make_nuclei, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["=1+1", "&amp;" if os.name == "nt" else "<b>"]):
        image, mask = make_nuclei(seed)
        lb.write(f"images/{name}.tif", image)
        lb.write(f"masks/{name}.png", mask)
    (tmp_path / "images/truncated.png").write_bytes(b"\x89PNG")
    return tmp_path


def test_evaluate_reports_on_trained_model(working_directory):
    options = ["images", "--masks", "masks"]
    trained = invoke_command("train", *options, "--objective", "segmentation", "-o", "new/ours.npz")
    assert trained.exit_code == 0, trained.output
    assert all(
        part in trained.output for part in ("truncated.png", "bundled detail", "IoU", "too few")
    )
    assert [path.name for path in (working_directory / "new").iterdir()] == ["ours.npz"]

    evaluated = invoke_command("evaluate", *options, "--model", "new/ours.npz", "-o", "report")
    assert evaluated.exit_code == 0, evaluated.output
    page = (working_directory / "report/index.html").read_text(encoding="utf-8")
    assert "truncated.png" in page
    assert "<b>" not in page
    with (working_directory / "report/scores.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["image"] == "'=1+1.tif"]
    settings = lb.predict(lb.read("images/=1+1.tif").data, model="new/ours.npz")
    assert float(rows[-1]["clip_limit"]) == settings.clip_limit
    with Image.open(working_directory / "report" / rows[-1]["picture"]) as figure:
        panel = np.asarray(figure)[:64, 3 * 320 : 3 * 320 + 80]
    expected = lb.apply(lb.read("images/=1+1.tif").data, settings) / 257
    assert np.abs(panel - expected).max() < 1


@pytest.mark.parametrize("model", ["detail", "natural", "paper"])
def test_evaluate_accepts_every_bundled_model(working_directory, model):
    result = invoke_command("evaluate", "images", "--model", model, "-o", "report")
    assert result.exit_code == 0, result.output
    assert model in result.output


def test_train_accepts_objective_from_python_file(working_directory):
    (working_directory / "score.py").write_text("def same(y, x):\n    return -abs(y - x).mean()\n")
    assert (
        invoke_command("train", "images", "--objective", "score.py:same", "-o", "m.npz").exit_code
        == 0
    )
    assert lb.predict(lb.read("images/=1+1.tif").data, model="m.npz").clip_limit == 0
    result = invoke_command("train", "images", "--objective", "score.py:other", "-o", "n.npz")
    assert "no function named 'other'" in result.output


def test_commands_need_overwrite_and_never_replace_inputs(working_directory):
    for name in ("m.npz", "index.html"):
        (working_directory / name).write_text("mine")
    assert "--overwrite" in invoke_command("train", "images", "-o", "m.npz").output
    assert "--overwrite" in invoke_command("evaluate", "images", "-o", ".").output
    assert invoke_command("train", "images", "-o", "images/=1+1.tif", "--overwrite").exit_code == 1
    (working_directory / "masks").rename("pictures")
    assert (
        "contains inputs" in invoke_command("evaluate", "pictures", "-o", ".", "--overwrite").output
    )
    assert (
        (working_directory / "m.npz").read_text()
        == (working_directory / "index.html").read_text()
        == "mine"
    )


@pytest.mark.parametrize(
    ("gain", "group_count", "verdict"),
    [
        (0.1, 20, "is better"),
        (0.002, 20, "no better"),
        (-0.1, 20, "no better"),
        (0.1, 3, "too few"),
    ],
)
def test_verdict_depends_on_gain_and_group_count(gain, group_count, verdict):
    jitter = np.resize([0.02, -0.02], 40)
    scores = {WINDOW: np.zeros(40), "old": np.ones(40), "new": 1 + gain + jitter}
    comparison = Comparison(
        Objective("segmentation"), scores, (np.arange(40) % group_count).astype(str), "new", "old"
    )
    assert verdict in comparison.format_verdict()


@pytest.mark.parametrize(("gain", "verdict"), [(0.0008, "no better"), (0.008, "is better")])
def test_verdict_requires_minimum_effect_size(gain, verdict):
    scores = {WINDOW: np.zeros(40), "old": np.ones(40), "new": np.full(40, 1 + gain)}
    comparison = Comparison(Objective("detail"), scores, np.arange(40).astype(str), "new", "old")
    assert verdict in comparison.format_verdict()
