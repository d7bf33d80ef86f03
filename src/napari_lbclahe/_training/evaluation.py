"""Evaluate a model on a set of images, and write an HTML report with previews."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .._model.model import Model, load_model
from .._utils import reports
from .._utils.reports import write_csv
from ..io._api import open_output_path
from .comparison import FIXED, SEARCH, WINDOW, Comparison, score_models
from .dataset import Example
from .jobs import cached_map
from .labeling import split_unreadable
from .objectives import Objective

REPORT_NAMES = ("index.html", "scores.csv", "pictures")


def write_evaluation(
    examples: Sequence[Example],
    objective: Objective,
    model: Model,
    output_directory: Path,
    scheduler: str | None = None,
) -> tuple[Comparison, list[str]]:
    """Write `REPORT_NAMES` into `output_directory`.

    Returns the comparison, and one message per skipped example.
    """
    baseline = load_model(objective.baseline)
    models: dict[str, Model | str] = {f"bundled {baseline.name}": baseline.name}
    if model.hash != baseline.hash:
        models[f"Model {model.name}"] = model
    methods = [WINDOW, FIXED, *models]
    results = cached_map(
        partial(score_models, objective=objective, for_report=True),
        [(example, tuple(models.values())) for example in examples],
        description="Scoring",
        scheduler=scheduler,
    )
    valid_results, skipped = split_unreadable(examples, results)

    rows, groups = [], []
    figures: list[str] = []
    for index, result in valid_results.items():
        for plane_index, (scores, settings) in enumerate(
            zip(result["scores"], result["settings"], strict=True)
        ):
            name, preview_path = examples[index].name, f"pictures/{len(figures) + 1:05}.png"
            with open_output_path(output_directory / preview_path, overwrite=True) as temp_path:
                temp_path.write_bytes(result[f"picture {plane_index}"].tobytes())
            captions = []
            for method, score, (clip_limit, _, tile_rows, tile_columns) in zip(
                methods, scores, settings, strict=True
            ):
                rows.append(
                    (
                        name,
                        plane_index,
                        method,
                        score,
                        clip_limit,
                        int(tile_rows),
                        int(tile_columns),
                        preview_path,
                    )
                )
                settings_text = (
                    f", CL {clip_limit:.4f}, {tile_rows:.0f} x {tile_columns:.0f}"
                    if method in models
                    else ""
                )
                captions.append(f"{method}{settings_text}: {score:.3f}")
            title = name if len(result["scores"]) == 1 else f"{name}, sampled plane {plane_index}"
            figures.append(_render_figure(title, captions, preview_path))
            groups.append(examples[index].group)

    columns, best_scores = (
        np.concatenate([arrays[key] for arrays in valid_results.values()])
        for key in ("scores", "search")
    )
    scores_by_method = dict(zip(methods, columns.T, strict=True)) | {SEARCH: best_scores}
    comparison = Comparison(objective, scores_by_method, np.array(groups), methods[-1], methods[-2])
    header = ("image", "plane", "method", "score", "clip_limit", "tiles_y", "tiles_x", "picture")
    write_csv(output_directory / "scores.csv", header, rows)
    table_header, *table_rows = comparison.build_table()
    notes = reports.render_tags(
        "p",
        comparison.format_verdict(),
        "The scores are a fair test only if the model was not trained on these specimens.",
        *(f"Passed over {message}" for message in skipped.values()),
        "Each picture shows the whole plane and, if it is large, its centre pixel for pixel.",
    )
    parts = [reports.render_table(table_header, table_rows), notes, *figures]
    reports.write_html_page(output_directory / "index.html", f"Evaluation of {model.name}", parts)
    return comparison, list(skipped.values())


def _render_figure(title: str, captions: list[str], preview_path: str) -> str:
    columns = f'<div class="columns">{reports.render_tags("span", *captions)}</div>'
    return (
        reports.render_tags("h3", title)
        + columns
        + reports.render_image(preview_path, "The image under each method")
    )
