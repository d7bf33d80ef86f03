"""Compute the features, labels and score surfaces of a dataset, and verify the search."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._model.inputs import compute_model_features
from .._model.paper_features import FEATURE_NAMES, Image, compute_paper_features
from .._model.preprocessing import build_plane_input
from .._training.jobs import Arrays
from .datasets import Scene
from .metrics import Reference
from .plan import ExperimentConfig
from .search import (
    CLIP_LIMITS,
    FULL_WINDOW,
    NTS,
    GridEvaluator,
    compute_average_ranks,
    evaluate_full_grid,
    search_grid,
)

PAPER_VIEW_SIDE = 512
# The clip limits, in thousandths, at which each image's surface is kept.
SURFACE_STEPS = (*range(7), 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 65, 85, 120, 200, 400, 1000)


@dataclass(frozen=True)
class LabeledDataset:
    """A dataset with one row per distorted image, in the order of `scenes`."""

    name: str
    scenes: Sequence[Scene]
    features: NDArray[np.float64]  # Of the whole image.
    # Of the size-limited input of the bundled model.
    view_features: NDArray[np.float64]
    labels: NDArray[np.float64]  # CL and NT.
    surfaces: NDArray[np.float32]  # `search.Scores` at SURFACE_STEPS.
    evaluation_counts: NDArray[np.int64]
    seconds: NDArray[np.float64]  # CPU time of the search.

    @property
    def cases(self) -> list[tuple[Scene, int]]:
        return [(scene, version) for scene in self.scenes for version in range(len(scene.versions))]

    @property
    def groups(self) -> NDArray[np.str_]:
        return np.array([scene.group for scene, _ in self.cases])

    def split_by_scene(self, rows: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(rows, np.cumsum([len(scene.versions) for scene in self.scenes])[:-1])

    def sample_rows(self, count: int) -> list[int]:
        """Return `count` random row indices. A smaller sample is a prefix of a larger one."""
        return np.random.default_rng(0).permutation(len(self.labels))[:count].tolist()


def label_dataset(name: str, scenes: Sequence[Scene], config: ExperimentConfig) -> LabeledDataset:
    arrays = concatenate_results(
        config.map_cached(_label_scene, scenes, "label_scene", f"Labeling {name}")
    )
    return LabeledDataset(name, scenes, evaluation_counts=arrays.pop("trials"), **arrays)


def concatenate_results(results: Sequence[Arrays]) -> Arrays:
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def _label_scene(scene: Scene) -> Arrays:
    reference = Reference(scene.reference)
    rows = [_label_image(image, reference) for image in scene.iter_images()]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _label_image(image: Image, reference: Reference) -> dict[str, Any]:
    start = time.thread_time()
    evaluator = GridEvaluator(image, reference)
    (step, column), scores = search_grid(evaluator)
    return {
        "seconds": time.thread_time() - start,
        "trials": evaluator.evaluation_count,
        "labels": (CLIP_LIMITS[step], NTS[column]),
        "surfaces": scores[:, SURFACE_STEPS].astype(np.float32),
        "features": compute_paper_features(image),
        "view_features": compute_model_features(
            build_plane_input(image, FULL_WINDOW, PAPER_VIEW_SIDE), FEATURE_NAMES
        ),
    }


def check_search(dataset: LabeledDataset, config: ExperimentConfig) -> Arrays:
    """Rank the full grid for a sample of images, and count the settings that beat each label."""
    rows, cases = dataset.sample_rows(config.checked_images), dataset.cases
    pairs = [
        (scene.get_image(version), scene.reference)
        for scene, version in (cases[row] for row in rows)
    ]
    results = config.map_cached(
        _rank_whole_grid, pairs, "rank_whole_grid", f"Brute force on {dataset.name}"
    )
    rankings, seconds = ([result[key][0] for result in results] for key in ("ranks", "seconds"))
    better_counts = [
        (ranks < ranks[round(clip_limit * 1000), NTS.index(nt)]).sum()
        for ranks, (clip_limit, nt) in zip(rankings, dataset.labels[rows], strict=True)
    ]
    return {"better": np.array(better_counts), "seconds": np.array(seconds)}


def _rank_whole_grid(pair: tuple[Image, Image]) -> Arrays:
    start = time.thread_time()
    ranks = compute_average_ranks(evaluate_full_grid(GridEvaluator(pair[0], Reference(pair[1]))))
    seconds = time.thread_time() - start
    return {"ranks": ranks[None].astype(np.float32), "seconds": np.array([seconds])}
