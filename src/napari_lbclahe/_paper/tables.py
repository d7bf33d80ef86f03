"""The experiments' results, and the tables that are written as CSV files."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .._model.paper_features import FEATURE_GROUPS, FEATURE_NAMES
from .._training.jobs import Arrays
from .._utils.reports import write_csv
from . import quality
from .labeling import LabeledDataset
from .learners import (
    FOLD_TYPES,
    LEARNERS,
    TARGETS,
    CrossValidationRun,
    Float64Array,
    assign_dataset_folds,
    compute_fold_errors,
    compute_rmse_and_r2,
    run_friedman_test,
)
from .metrics import METRIC_NAMES
from .plan import ExperimentConfig
from .quality import FORESTS
from .search import CLIP_LIMITS, NTS

GRID_SIZE = len(CLIP_LIMITS) * len(NTS)


@dataclass(frozen=True)
class Table:
    name: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def write_table(directory: Path, table: Table) -> None:
    write_csv(directory / f"{table.name}.csv", table.header, table.rows)


def compute_standard_error(values: Float64Array, groups: NDArray[np.str_]) -> float:
    """Return the cluster-robust standard error of the mean; versions of a group are correlated."""
    _, group_indices = np.unique(groups, return_inverse=True)
    totals = np.bincount(group_indices, values - values.mean())
    return float(np.sqrt(totals @ totals * len(totals) / max(len(totals) - 1, 1)) / len(values))


def tabulate_labels(experiment: ExperimentResults) -> Table:
    dataset = experiment.dataset
    folds = assign_dataset_folds(dataset, "grouped", experiment.config)
    values = np.column_stack([folds, dataset.labels, dataset.features]).tolist()
    rows = [
        [scene.name, scene.versions[version], *row]
        for (scene, version), row in zip(dataset.cases, values, strict=True)
    ]
    return Table("labels", ["reference", "version", "grouped fold", *TARGETS, *FEATURE_NAMES], rows)


def tabulate_search(experiment: ExperimentResults) -> Table:
    dataset, better_counts = experiment.dataset, experiment.search_check["better"]
    rows: list[tuple[str, object]] = [
        ("Images labelled", len(dataset.labels)),
        ("Pictures measured for one image, mean", dataset.evaluation_counts.mean()),
        ("Processor seconds for one image, mean", dataset.seconds.mean()),
        ("Processor minutes for all", dataset.seconds.sum() / 60),
        ("Images checked by brute force", len(better_counts)),
    ]
    if len(better_counts):
        rows += [
            (
                "Processor seconds of brute force for one image, mean",
                experiment.search_check["seconds"].mean(),
            ),
            ("Labels in the top 1 % of the grid", int((better_counts < GRID_SIZE / 100).sum())),
            ("Labels that nothing in the grid beats", int((better_counts == 0).sum())),
            (f"Most settings, of {GRID_SIZE:,}, that beat a label", int(better_counts.max())),
        ]
    return Table("search", ["", "value"], rows)


def tabulate_learners(experiment: ExperimentResults) -> Table:
    runs = list(product(TARGETS, FOLD_TYPES))
    header = [
        f"{target} {score}, {fold_type}" for target, fold_type in runs for score in ("RMSE", "R²")
    ]

    def compute_scores(name: str) -> list[float]:
        predicted = [
            (target, experiment.predictions[fold_type, target, name]) for target, fold_type in runs
        ]
        return [
            score
            for prediction in predicted
            for score in compute_rmse_and_r2(experiment.dataset, *prediction)
        ]

    return Table(
        "learners", ["learner", *header], [[name, *compute_scores(name)] for name in LEARNERS]
    )


def tabulate_friedman_tests(experiments: Sequence[ExperimentResults]) -> Table:
    """Test over datasets and targets, as in the paper, and over the folds within each."""
    rows = []
    for fold_type in FOLD_TYPES:
        blocks = {}
        for experiment, target in product(experiments, TARGETS):
            dataset = experiment.dataset
            folds = assign_dataset_folds(dataset, fold_type, experiment.config)
            predicted = (experiment.predictions[fold_type, target, name] for name in LEARNERS)
            errors = [
                compute_fold_errors(dataset, target, prediction, folds) for prediction in predicted
            ]
            blocks[f"folds of {dataset.name}, {target}"] = np.transpose(errors)
        means = np.array([errors.mean(axis=0) for errors in blocks.values()])
        for name, table in {"data sets and targets": means, **blocks}.items():
            statistic, p_value, ranks = run_friedman_test(table)
            rows.append([fold_type, name, len(table), statistic, p_value, *ranks])
    return Table("friedman", ["folds", "blocks", "count", "chi²", "p", *LEARNERS], rows)


def tabulate_importance(experiment: ExperimentResults) -> Table:
    rows = list(
        zip(FEATURE_NAMES, *(experiment.importance[target] for target in TARGETS), strict=True)
    )
    return Table("importance", ["feature", *(f"{target}, %" for target in TARGETS)], rows)


def tabulate_feature_groups(experiment: ExperimentResults) -> Table:
    scores, times = experiment.group_r2_scores, experiment.feature_times
    rows = [["all", times["all"], *(scores["all", target] for target in TARGETS), "", ""]]
    for group in FEATURE_GROUPS:
        r2_alone = [scores[f"{group} alone", target] for target in TARGETS]
        r2_loss = [scores["all", target] - scores[f"without {group}", target] for target in TARGETS]
        rows.append([group, times[group], *r2_alone, *r2_loss])
    header = [
        f"{target} R² {condition}"
        for condition in ("alone", "lost without it")
        for target in TARGETS
    ]
    return Table("feature-groups", ["group", "ms", *header], rows)


def tabulate_quality(experiment: ExperimentResults) -> Table:
    dataset, psnr_column = experiment.dataset, METRIC_NAMES.index("PSNR")
    in_later_folds = select_later_folds(assign_dataset_folds(dataset, "grouped", experiment.config))
    rows = []
    for method, method_result in experiment.method_results.items():
        psnr_gain = (method_result.metrics - experiment.method_results[FORESTS].metrics)[
            :, psnr_column
        ]
        gain_statistics = [
            psnr_gain.mean(),
            compute_standard_error(psnr_gain, dataset.groups),
            psnr_gain[in_later_folds].mean(),
        ]
        rows.append(
            [
                method,
                *method_result.metrics.mean(axis=0),
                experiment.method_times[method],
                *gain_statistics,
            ]
        )
    header = ["ms", "dB over the forests", "standard error", "dB, later folds"]
    return Table("quality", ["method", *METRIC_NAMES, *header], rows)


def select_later_folds(folds: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Select the second half of the folds. Hyperparameters were tuned on the first half."""
    return folds >= (folds.max() + 1) // 2


def tabulate_quality_by_image(experiment: ExperimentResults) -> Table:
    cases = [(scene.name, scene.versions[version]) for scene, version in experiment.dataset.cases]
    rows = [
        [*case, method, *values]
        for method, method_result in experiment.method_results.items()
        for case, values in zip(
            cases, np.hstack([method_result.settings, method_result.metrics]), strict=True
        )
    ]
    return Table(
        "quality-by-image", ["reference", "version", "method", *TARGETS, *METRIC_NAMES], rows
    )


@dataclass(frozen=True)
class ExperimentResults:
    """The results of every experiment on one dataset."""

    dataset: LabeledDataset
    config: ExperimentConfig
    predictions: dict[CrossValidationRun, Float64Array]
    importance: dict[str, Float64Array]
    group_r2_scores: dict[tuple[str, str], float]
    method_results: dict[str, quality.MethodResult]
    search_check: Arrays
    method_times: dict[str, float]
    feature_times: dict[str, float]
