"""`lb.train`, and the `--window` option of the train and evaluate commands."""

import os

import numpy as np
import pytest
from distributed import LocalCluster
from skimage import data
from typer.testing import CliRunner

import napari_lbclahe as lb
from napari_lbclahe._cli import app
from napari_lbclahe._training.dataset import Example
from napari_lbclahe._training.objectives import Objective
from napari_lbclahe._training.samples import load_samples
from napari_lbclahe._training.search import SearchSpace

WINDOW, FIXED, NEW_MODEL = "Window alone", "Fixed (CL 0.01, 8 x 8)", "The new model"


def train_quietly(images, *arguments, **keywords):
    return lb.train(images, *arguments, progress=False, **keywords)


def score_brightness(enhanced, original):
    return enhanced.mean()


def test_train_detail_improves_held_out_score(make_nuclei, capsys):
    model = lb.train([make_nuclei(seed)[0] for seed in range(10)], name="ours")
    held_out = model.metadata["held_out"]
    assert held_out["scores"][NEW_MODEL] > held_out["scores"][WINDOW]
    assert held_out["verdict"] in capsys.readouterr().err
    assert lb.predict(make_nuclei(99)[0], model=model).model == "ours"


def test_train_segmentation_improves_iou(make_nuclei):
    images, masks = zip(*map(make_nuclei, range(10)), strict=True)
    scores = train_quietly(images, "segmentation", masks=masks).metadata["held_out"]["scores"]
    assert scores[NEW_MODEL] > scores[WINDOW] + 0.05
    assert scores[NEW_MODEL] > scores[FIXED] - 0.01


def test_train_uses_custom_segmenter(make_nuclei):
    image, mask = make_nuclei(0)
    low, high = (
        train_quietly(image, "segmentation", masks=mask, segmenter=lambda y, level=level: y > level)
        for level in (0.15, 0.6)
    )
    # A high threshold detects the dim nuclei only after strong enhancement.
    assert lb.predict(image, model=high).clip_limit > 2 * lb.predict(image, model=low).clip_limit


def test_train_restore_recovers_reference_clip_limit(make_nuclei):
    images = [make_nuclei(seed)[0] for seed in range(4)]
    references = [lb.clahe(image, clip_limit=0.012, tiles=3) for image in images]
    model = train_quietly(images, "restore", references=references)
    assert 0.006 < lb.predict(make_nuclei(9)[0], model=model).clip_limit < 0.02


def test_train_restore_degrades_images_without_references(make_nuclei):
    image = make_nuclei(0)[0]
    ((degraded, reference, *_),) = load_samples(Example("a", "a", image), Objective("restore"))
    assert np.corrcoef(reference.ravel(), image.ravel())[0, 1] > 0.9999
    assert np.abs(SearchSpace(degraded).filled - SearchSpace(reference).filled).mean() > 3
    assert (
        train_quietly([image, make_nuclei(1)[0]], "restore").metadata["held_out"]["measure"]
        == "PSNR (dB)"
    )


def test_train_accepts_callable_objective(make_nuclei):
    images = [make_nuclei(seed)[0] for seed in range(2)]
    unchanged = train_quietly(
        images, lambda enhanced, original: -np.abs(enhanced - original).mean()
    )
    assert lb.predict(make_nuclei(5)[0], model=unchanged).clip_limit == 0
    assert (
        lb.predict(make_nuclei(5)[0], model=train_quietly(images, score_brightness)).clip_limit
        > 0.02
    )


def test_cross_validation_does_not_split_groups(make_nuclei):
    """The groups have opposite optima, so only data leakage gives a positive score."""
    images = [make_nuclei(0)[0]] * 2 + [make_nuclei(1)[0] ** 0.3] * 2
    masks = [np.ones((64, 80))] * 2 + [np.zeros((64, 80))] * 2

    def score_by_group(enhanced, original, mask):
        return np.abs(enhanced - original).mean() * (1 if mask.all() else -1)

    def get_held_out_score(groups):
        model = train_quietly(images, score_by_group, masks=masks, groups=list(groups))
        return model.metadata["held_out"]["scores"][NEW_MODEL]

    assert get_held_out_score("aabb") < 0 < get_held_out_score("abcd")


def test_train_reports_too_few_groups(make_nuclei):
    assert "too few" in train_quietly(make_nuclei(0)[0]).metadata["held_out"]["verdict"]


def test_train_skips_unreadable_file_with_warning(make_nuclei, tmp_path):
    lb.write(tmp_path / "good.tif", make_nuclei(0)[0])
    (tmp_path / "bad.tif").write_text("no image")
    (tmp_path / "notes.txt").write_text("no image either")
    with pytest.warns(UserWarning, match=r"Skipped bad\.tif"):
        model = train_quietly(tmp_path)
    assert model.metadata["data"]["images"] == 1
    assert "good" not in str(model.metadata)


def test_train_cache_is_invalidated_by_image_or_objective(make_nuclei, tmp_path, monkeypatch):
    path, cache = tmp_path / "a.tif", tmp_path / "cache"
    lb.write(path, make_nuclei(0)[0])
    first = train_quietly(path, score_brightness, cache=cache)
    with monkeypatch.context() as patch:
        patch.setattr(SearchSpace, "score_grid", None)
        assert train_quietly(path, score_brightness, cache=cache).hash == first.hash
    assert train_quietly(path, lambda y, x: -y.mean(), cache=cache).hash != first.hash
    lb.write(path, make_nuclei(1)[0], overwrite=True)
    assert train_quietly(path, score_brightness, cache=cache).hash != first.hash


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"objective": "sharp"}, "'detail', 'restore', 'segmentation'"),
        ({"objective": "segmentation"}, "needs a mask"),
        ({"objective": "segmentation", "masks": [np.eye(3)]}, r"mask has shape \(3, 3\)"),
        ({"objective": "segmentation", "masks": [np.eye(9)] * 2}, "2 masks for 1 images"),
        ({"masks": [np.eye(9)]}, "takes no masks"),
        ({"segmenter": np.isfinite}, "requires objective='segmentation'"),
        ({"groups": [1, 2]}, "2 groups"),
        ({"groups": "folders"}, "for files"),
        ({"objective": lambda y, x: np.nan}, "one finite number"),
        ({"objective": lambda y, x: y}, "one finite number"),
        ({"images": []}, "No images"),
        ({"images": [np.eye(9, dtype=bool)]}, "None of the 1 images.*bool"),
    ],
)
def test_train_rejects_invalid_arguments(keywords, message):
    with pytest.raises(ValueError, match=message):
        train_quietly(**{"images": [np.eye(9)], **keywords})


def test_train_gives_same_model_with_worker_processes(make_nuclei, monkeypatch):
    images = [make_nuclei(seed)[0] for seed in range(2)]
    expected = train_quietly(images).hash
    monkeypatch.setattr("napari_lbclahe._training.jobs.get_thread_count", lambda: 2)
    assert train_quietly(images).hash == expected


def test_train_gives_same_model_after_cluster_worker_crash(make_nuclei, tmp_path):
    images, crash_marker = [make_nuclei(seed)[0] for seed in range(4)], tmp_path / "crash_marker"
    calls = []

    def score_or_crash(enhanced, original):
        calls.append(None)
        if len(calls) == 100:
            try:
                crash_marker.unlink()
            except FileNotFoundError:
                pass
            else:
                os._exit(1)
        return enhanced.std() - np.abs(enhanced - original).mean()

    expected = train_quietly(images, score_or_crash).hash
    calls.clear()
    crash_marker.touch()
    with LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None, silence_logs=50) as cluster:
        assert (
            train_quietly(images, score_or_crash, scheduler=cluster.scheduler_address).hash
            == expected
        )
    assert not crash_marker.exists()


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def ct_directory(tmp_path):
    for index in range(2):
        plane = data.camera()[index * 200 :: 3, ::4][:96].astype(np.int16) * 5 - 1000
        lb.write(tmp_path / "slices" / f"{index}.tif", plane)
    return tmp_path / "slices"


@pytest.mark.parametrize(("text", "window"), [("lung", "lung"), ("-900,100", (-900, 100))])
def test_train_command_stores_window_and_evaluate_uses_it(ct_directory, tmp_path, text, window):
    model, image = tmp_path / "m.npz", lb.read(ct_directory / "0.tif")
    assert run_cli("train", ct_directory, "-o", model, "--window", text).exit_code == 0
    assert (
        lb.predict(image, model=model).window
        == lb.predict(image, model=model, window=window).window
    )
    scores = []
    for index, options in enumerate([[], ["--window", text], ["--window", "bone"]]):
        run_cli("evaluate", ct_directory, "--model", model, "-o", tmp_path / str(index), *options)
        scores.append((tmp_path / str(index) / "scores.csv").read_bytes())
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("text", ["file", "liver"])
def test_train_command_rejects_unsupported_window(ct_directory, tmp_path, text):
    result = run_cli("train", ct_directory, "-o", tmp_path / "m.npz", "--window", text)
    assert result.exit_code == 1 and "window" in result.stderr
