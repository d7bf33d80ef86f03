"""Run the paper's experiments, and train the bundled `paper` and `natural` models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._model.model import Model
from .._utils.imports import import_optional
from . import learners, natural, quality
from .datasets import Scene
from .labeling import LabeledDataset, check_search, label_dataset
from .learners import assign_dataset_folds, assign_folds
from .metrics import METRIC_NAMES
from .plan import ExperimentConfig
from .quality import FORESTS, evaluate_method, predict_forest_settings
from .recipes import BUNDLED_PAPER, predict_held_out_settings
from .tables import (
    ExperimentResults,
    Table,
    compute_standard_error,
    select_later_folds,
    write_table,
)


def reproduce_paper(
    pairs: Sequence[Scene], photographs: Sequence[Scene], config: ExperimentConfig
) -> Path:
    """Run every experiment on dataset 1 (`pairs`), dataset 2 (`photographs`) and their union.

    Returns the path of the HTML report.
    """
    import_optional("xgboost", extra="study")
    from .report import write_report

    datasets = {
        name: scenes
        for name, scenes in (("dataset 1", pairs), ("dataset 2", photographs))
        if scenes
    }
    _prepare_run(list(datasets.values()), config)
    if pairs and photographs:
        datasets["merged"] = [*pairs, *photographs]
    experiments = [
        _run_experiments(label_dataset(name, scenes, config), config)
        for name, scenes in datasets.items()
    ]
    model_names = ("paper", "natural") if photographs else ()
    return write_report(
        experiments, [build_model(name, photographs, config) for name in model_names], config
    )


def build_model(name: str, photographs: Sequence[Scene], config: ExperimentConfig) -> Table:
    """Train "paper" or "natural", and write NAME.npz and its held-out scores."""
    _prepare_run([photographs], config)
    if name == "paper":
        model, table = _train_paper_model(label_dataset("dataset 2", photographs, config), config)
    else:
        model, table = _train_natural_model(photographs, config)
    model.save(config.output_directory / f"{name}.npz")
    write_table(config.output_directory, table)
    return table


def _prepare_run(datasets: Sequence[Sequence[Scene]], config: ExperimentConfig) -> None:
    """Validate the datasets and the output directory before the slow work starts."""
    for scenes in datasets:
        assign_folds([scene.group for scene in scenes], config.folds)
    config.prepare_output_directory()


def _train_paper_model(dataset: LabeledDataset, config: ExperimentConfig) -> tuple[Model, Table]:
    """Train `paper`, and tabulate the held-out PSNR lost to its fewer trees and bounded input."""
    folds, psnr_column = (
        assign_dataset_folds(dataset, "grouped", config),
        METRIC_NAMES.index("PSNR"),
    )
    recipe = BUNDLED_PAPER.limit_trees(config)
    predictions = predict_held_out_settings(
        recipe, dataset.view_features, dataset.labels, folds, config
    )
    full_size_metrics = evaluate_method(
        dataset, FORESTS, predict_forest_settings(dataset, config), config
    ).metrics
    variants = {
        f"{config.trees} trees, whole image": full_size_metrics,
        f"{recipe.learner.trees} trees, {recipe.design.view_side} px view": evaluate_method(
            dataset, recipe.name, predictions, config
        ).metrics,
    }
    rows = []
    for name, metrics in variants.items():
        psnr_loss = (full_size_metrics - metrics)[:, psnr_column]
        rows.append(
            [
                name,
                *metrics.mean(axis=0),
                psnr_loss.mean(),
                compute_standard_error(psnr_loss, dataset.groups),
            ]
        )
    table = Table("paper-model", ["forests", *METRIC_NAMES, "dB lost", "standard error"], rows)
    metadata = _build_metadata(dataset.scenes, len(dataset.labels), table)
    return recipe.fit(dataset.view_features, dataset.labels, **metadata), table


def _train_natural_model(scenes: Sequence[Scene], config: ExperimentConfig) -> tuple[Model, Table]:
    """Train `natural`, and tabulate its held-out metrics beside those of the window alone."""
    examples = natural.build_examples(scenes, config)
    results = natural.evaluate_held_out(examples, config)
    in_later_folds = select_later_folds(assign_folds(examples.groups, config.folds))
    rows_by_kind = {kind: examples.kinds == kind for kind in dict.fromkeys(examples.kinds.tolist())}
    rows_by_kind["the four faults together"] = np.isin(
        examples.kinds, list(natural.COPIES_PER_DEGRADATION)
    )
    rows = []
    for fold_subset, fold_rows in (("all", True), ("later", in_later_folds)):
        for kind, kind_rows in rows_by_kind.items():
            selected = kind_rows & fold_rows
            means = np.column_stack(
                [results[key][selected].mean(axis=0) for key in ("window", "model")]
            )
            rows.append(
                [
                    kind,
                    fold_subset,
                    int(selected.sum()),
                    *means.flat,
                    results["levels"][selected].mean(),
                ]
            )
    header = [
        f"{name}, {method}"
        for name in natural.NATURAL_METRIC_NAMES
        for method in ("window", "natural")
    ]
    table = Table(
        "natural-model", ["images", "folds", "count", *header, "levels from window"], rows
    )
    metadata = _build_metadata(scenes, len(examples.kinds), table)
    return natural.fit_natural_model(
        examples, np.ones(len(examples.kinds), bool), config, **metadata
    ), table


def _build_metadata(scenes: Sequence[Scene], example_count: int, table: Table) -> dict[str, Any]:
    return {
        "data": {"photographs": len(scenes), "examples": example_count},
        "held_out": [dict(zip(table.header, row, strict=True)) for row in table.rows],
    }


def _run_experiments(dataset: LabeledDataset, config: ExperimentConfig) -> ExperimentResults:
    return ExperimentResults(
        dataset,
        config,
        learners.cross_validate(dataset, config),
        learners.compute_importance(dataset, config),
        learners.score_feature_groups(dataset, config),
        quality.compare_methods(dataset, config),
        check_search(dataset, config),
        quality.time_methods(dataset, config),
        quality.time_features(dataset, config),
    )
