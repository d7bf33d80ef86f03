import csv
import re

import imageio.v3 as iio
import numpy as np
import pytest
from skimage import data
from typer.testing import CliRunner

import napari_lbclahe as lb
from napari_lbclahe._cli import app
from napari_lbclahe._paper import datasets, labeling
from napari_lbclahe._paper.datasets import apply_degradation, distort_contrast
from napari_lbclahe._paper.metrics import compute_mean_squared_error
from napari_lbclahe._paper.plan import ExperimentConfig
from napari_lbclahe._paper.run import reproduce_paper
from napari_lbclahe._utils.parallel import disable_threading


def run_reproduce(*arguments):
    with disable_threading():  # Starting workers would take longer than the work.
        return CliRunner().invoke(app, ["reproduce", *map(str, arguments)])


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    result = run_reproduce("--quick", "-o", directory)
    assert result.exit_code == 0, result.output
    return directory


def test_report_is_self_contained(output_directory):
    page = (output_directory / "report.html").read_text("utf-8")
    sources = re.findall(r'(?:src|href)="([^"]{22})', page)
    assert sources == ["data:image/png;base64,"] * 5
    assert not re.search(r">-?(nan|inf)<", page)


def test_tables_have_expected_ranking_and_counts(output_directory):
    psnr = {
        row["method"]: float(row["PSNR"])
        for row in read_table(output_directory / "dataset-2/quality.csv")
    }
    assert len(psnr) == 9
    assert psnr["The labels"] > psnr["Fixed CLAHE"] > psnr["Global equalisation"]
    assert max(psnr, key=psnr.get) == "Window alone"
    search = {
        row[""]: float(row["value"])
        for row in read_table(output_directory / "dataset-2/search.csv")
    }
    assert (
        search["Images labelled"]
        == len(read_table(output_directory / "dataset-2/labels.csv"))
        == 72
    )
    assert search["Labels in the top 1 % of the grid"] == search["Images checked by brute force"]
    assert len(read_table(output_directory / "dataset-2/learners.csv")) == 5


@pytest.mark.parametrize(("name", "window"), [("paper", "full"), ("natural", "auto")])
def test_reproduce_rebuilds_same_model_from_cache(output_directory, name, window, monkeypatch):
    before = lb.load_model(output_directory / f"{name}.npz")
    (output_directory / f"{name}.npz").unlink()
    monkeypatch.setattr(labeling, "search_grid", None)
    assert run_reproduce("--quick", "--only", name, "-o", output_directory).exit_code == 0
    assert lb.load_model(output_directory / f"{name}.npz").hash == before.hash
    assert before.window == window


def test_reproduce_reports_separate_and_merged_datasets(tmp_path):
    samples, rows = datasets.load_samples(), ["image,reference"]
    for scene in samples[:3]:
        iio.imwrite(tmp_path / f"={scene.name}.png", scene.reference)
        for version in 1, 3, 5:
            iio.imwrite(tmp_path / f"{scene.name}{version}.png", scene.get_image(version))
            rows.append(f"{scene.name}{version}.png,={scene.name}.png")
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    config = ExperimentConfig(tmp_path / "out", folds=2, trees=10, checked_images=0, timed_images=1)
    with disable_threading():
        report = reproduce_paper(
            datasets.load_listed_pairs(tmp_path / "pairs.csv"), samples[3:], config
        )
    sections = re.findall("<h2>(.*?)</h2>", report.read_text("utf-8"))
    assert sections[:3] == ["Dataset 1", "Dataset 2", "Merged"]
    merged = read_table(config.output_directory / "merged/labels.csv")
    assert len(merged) == 9 + 36
    assert merged[0]["reference"] == "'=astronaut.png"


def test_reproduce_rejects_missing_input_and_nonempty_directory(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "Pass a directory" in run_reproduce("-o", tmp_path).output
    assert "contains other files" in run_reproduce("--quick", "-o", tmp_path).output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_paper_model_raises_clip_limit_for_lower_contrast():
    predictions = [
        lb.predict(distort_contrast(data.grass(), compression, 0), model="paper")
        for compression in (10, 50, 90)
    ]
    assert predictions[0].clip_limit < predictions[1].clip_limit < predictions[2].clip_limit
    assert tuple(predictions[0].window) == (0, 255)


def test_natural_model_corrects_shading_better_than_window():
    reference, rng = data.gravel(), np.random.default_rng(0)
    images = [apply_degradation(reference, "shading", rng) for _ in range(4)]
    natural, window = (
        sum(
            compute_mean_squared_error(
                lb.enhance(image, model="natural", strength=strength), reference
            )
            for image in images
        )
        for strength in (1, 0)
    )
    assert natural < 0.8 * window
