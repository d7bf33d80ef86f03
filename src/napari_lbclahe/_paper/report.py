"""The experiments' report: CSV tables, and a self-contained HTML page with figures."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .. import __version__
from .._model.paper_features import FEATURE_NAMES
from .._utils import reports
from . import tables
from .learners import FOLD_TYPES, TARGETS, compute_rmse_and_r2
from .metrics import LOWER_IS_BETTER, METRIC_NAMES
from .plan import ExperimentConfig
from .quality import SURFACE, enhance_with_method
from .search import NTS
from .tables import ExperimentResults, Table, write_table

TITLE = "Machine learning hyperparameter selection for CLAHE, reproduced"
MODEL_NOTES = {
    "paper-model": "The saved model has fewer trees than the study's, and sees a bounded view.",
    "natural-model": (
        "Both pictures are scored against the untouched reference. The last column is the mean"
        " absolute difference between them. Most of the learner's options were chosen on the"
        " earlier folds."
    ),
}

BLUE, ORANGE = "#2a6fb0", "#d9822b"
CLIP_LIMIT_BINS = (0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
EXAMPLE_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)
EXAMPLE_SIDE = 300


def write_report(
    experiments: Sequence[ExperimentResults],
    model_tables: Sequence[Table],
    config: ExperimentConfig,
) -> Path:
    protocol = f"{config.folds} folds, and {config.trees} trees in the paper's forests"
    parts = [
        reports.render_tags(
            "p", f"Campos et al. (2019), as run by napari-lbclahe {__version__}: {protocol}."
        ),
    ]
    for experiment in experiments:
        parts += _render_dataset_section(
            experiment, config.output_directory / experiment.dataset.name.replace(" ", "-")
        )
    parts += [
        reports.render_tags("h2", "Friedman test"),
        reports.render_tags(
            "p",
            "Do the learners' RMSEs differ? The last five columns are mean ranks, 1 being best."
            " Folds share training data, so the tests over folds overstate significance.",
        ),
        _write_and_render_table(
            tables.tabulate_friedman_tests(experiments), config.output_directory
        ),
    ]
    for table in model_tables:
        name = table.name.removesuffix("-model")
        parts += [
            reports.render_tags("h2", f"The {name} model"),
            reports.render_tags("p", MODEL_NOTES[table.name]),
        ]
        parts.append(_write_and_render_table(table, config.output_directory))
    path = config.output_directory / "report.html"
    reports.write_html_page(path, TITLE, parts)
    return path


def _render_dataset_section(experiment: ExperimentResults, directory: Path) -> list[str]:
    dataset = experiment.dataset
    for build_table in (
        tables.tabulate_labels,
        tables.tabulate_importance,
        tables.tabulate_quality_by_image,
    ):
        write_table(directory, build_table(experiment))
    return [
        reports.render_tags("h2", dataset.name.capitalize()),
        reports.render_tags(
            "p", f"{len(dataset.labels):,} distorted images of {len(dataset.scenes)} references."
        ),
        reports.render_tags("h3", "Labels"),
        reports.render_tags(
            "p",
            "A label is the setting with the best average rank of MSE, PSNR, SSIM and GLED. The"
            " search interpolates most of the grid, so a random sample is also ranked in full.",
        ),
        _write_and_render_table(tables.tabulate_search(experiment), directory),
        _render_png(_plot_label_distributions(experiment), "Distributions of the labels"),
        reports.render_tags("h3", "Learners"),
        reports.render_tags(
            "p",
            "Random folds are the paper's: they train on other distortions of the photograph under"
            " test. Grouped folds keep each photograph whole, as a new picture would be.",
        ),
        _write_and_render_table(tables.tabulate_learners(experiment), directory),
        _render_png(_plot_predictions(experiment), "The forest's predictions against labels"),
        reports.render_tags("h3", "Features"),
        reports.render_tags("p", "The random forest's out-of-bag permutation importance."),
        _render_png(_plot_feature_importance(experiment), "Importance of each feature"),
        reports.render_tags(
            "p", "Each group's cost, and its worth to a smaller forest on grouped folds."
        ),
        _write_and_render_table(tables.tabulate_feature_groups(experiment), directory),
        reports.render_tags("h3", "Picture quality on unseen photographs"),
        reports.render_tags(
            "p",
            "Means against the reference. Only the window alone uses the automatic window; the"
            " rest use 0 to 255. Times are medians of processor time on one thread, choosing"
            " included, so that of the labels is the search's. The standard error counts each"
            " photograph once. The later folds played no part in tuning the surface learner.",
        ),
        _write_and_render_table(tables.tabulate_quality(experiment), directory),
        _render_png(
            _plot_metric_distributions(experiment), "Spread of each measure, without outliers"
        ),
        reports.render_tags(
            "p", "Examples, from among the surface learner's worst results to among its best."
        ),
        _render_png(_plot_examples(experiment, SURFACE), "Example images"),
    ]


def _write_and_render_table(table: Table, directory: Path) -> str:
    """Write `table` as CSV into `directory`, and return it as HTML."""
    write_table(directory, table)
    return reports.render_table(table.header, (map(_format_cell, row) for row in table.rows))


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 100 else f"{cell:.{4 if abs(cell) >= 10 else 3}g}"
    return str(cell)


def _render_png(png: bytes, description: str) -> str:
    return reports.render_image(
        f"data:image/png;base64,{base64.b64encode(png).decode()}", description
    )


def _create_figure(width: float, height: float) -> Figure:
    """Create a figure without pyplot, so that no display is needed."""
    return Figure((width, height), dpi=110, layout="constrained")


def _encode_png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", metadata={"Software": None})
    return stream.getvalue()


def _plot_label_distributions(experiment: ExperimentResults) -> bytes:
    figure = _create_figure(12, 3)
    left, right = figure.subplots(1, 2)
    clip_limits, nts = experiment.dataset.labels.T
    counts, _ = np.histogram(clip_limits, [*CLIP_LIMIT_BINS, np.inf])
    left.bar([f"{start:g}" for start in CLIP_LIMIT_BINS], counts, color=BLUE)
    left.set(xlabel="CL, from", ylabel="images")
    right.bar(NTS, [(nts == nt).sum() for nt in NTS], width=1.6, color=BLUE)
    right.set(xlabel="NT", xticks=NTS)
    return _encode_png(figure)


def _plot_predictions(experiment: ExperimentResults) -> bytes:
    figure = _create_figure(12, 3.3)
    panels = iter(figure.subplots(1, 4))
    for target, labels in zip(TARGETS, experiment.dataset.labels.T, strict=True):
        for fold_type in FOLD_TYPES:
            panel, predicted = next(panels), experiment.predictions[fold_type, target, "RF"]
            panel.scatter(labels, predicted, s=6, alpha=0.25, color=BLUE, linewidths=0)
            limits = (0, 1) if target == "CL" else (NTS[0], NTS[-1])
            panel.plot(limits, limits, color=ORANGE, linewidth=1)
            if target == "CL":
                panel.set_xscale("symlog", linthresh=0.001, linscale=0.6)
                panel.set_yscale("symlog", linthresh=0.001, linscale=0.6)
                panel.set(xlim=(-0.0003, 1.2), ylim=(-0.0003, 1.2))
            r_squared = compute_rmse_and_r2(experiment.dataset, target, predicted)[1]
            title = f"{target}, {fold_type} folds: R² {r_squared:.2f}"
            panel.set(title=title, xlabel="label", ylabel="predicted")
    return _encode_png(figure)


def _plot_feature_importance(experiment: ExperimentResults) -> bytes:
    figure = _create_figure(10, 6)
    names = [f"{number} {name}" for number, name in enumerate(FEATURE_NAMES, start=1)]
    for panel, target in zip(figure.subplots(1, 2, sharey=True), TARGETS, strict=True):
        panel.barh(names, experiment.importance[target], color=BLUE)
        panel.set(title=target, xlabel="rise in out-of-bag MSE, %", ylim=(len(names), -1))
    return _encode_png(figure)


def _plot_metric_distributions(experiment: ExperimentResults) -> bytes:
    figure = _create_figure(12, 6)
    methods = list(experiment.method_results)
    for column, panel in enumerate(figure.subplots(2, 3, sharey=True).flat):
        values = [
            method_result.metrics[:, column] for method_result in experiment.method_results.values()
        ]
        panel.boxplot(values, orientation="horizontal", showfliers=False, manage_ticks=False)
        direction = "lower" if METRIC_NAMES[column] in LOWER_IS_BETTER else "higher"
        panel.set(
            title=f"{METRIC_NAMES[column]} ({direction} is better)", ylim=(len(methods) + 0.6, 0.4)
        )
        panel.set_yticks(range(1, len(methods) + 1), methods)
    return _encode_png(figure)


def _plot_examples(experiment: ExperimentResults, method: str) -> bytes:
    """Plot examples at fixed quantiles of `method`'s PSNR, to avoid selection bias."""
    psnr_column = METRIC_NAMES.index("PSNR")
    order = np.argsort(experiment.method_results[method].metrics[:, psnr_column])
    rows = [order[round(quantile * (len(order) - 1))] for quantile in EXAMPLE_QUANTILES]
    figure, cases = _create_figure(15, 8.2), experiment.dataset.cases
    for panels, row in zip(
        figure.subplots(len(rows), len(experiment.method_results) + 1), rows, strict=True
    ):
        scene, version = cases[row]
        images = {"Reference": scene.reference}
        for name, method_result in experiment.method_results.items():
            title = f"{name}\n{method_result.metrics[row, psnr_column]:.1f} dB"
            images[title] = enhance_with_method(
                scene.get_image(version), name, *method_result.settings[row]
            )
        step = -(-max(scene.reference.shape) // EXAMPLE_SIDE)
        for panel, (title, image) in zip(panels, images.items(), strict=True):
            panel.imshow(image[::step, ::step], cmap="gray", vmin=0, vmax=255)
            panel.set_title(title, fontsize=9)
            panel.set_axis_off()
    return _encode_png(figure)
