"""Train a model on the user's images, and cross-validate it."""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold

from .._image.stack import ImageLike
from .._model.model import Model
from .comparison import FIXED, SEARCH, WINDOW, Comparison, format_too_few_groups, score_models
from .dataset import Example, collect_examples
from .jobs import cached_map
from .labeling import Labels, fit_model, label_examples, split_unreadable
from .objectives import Objective, get_target_columns, resolve_objective

type Sources = str | PathLike[str] | ImageLike | Iterable[str | PathLike[str] | ImageLike]

FOLD_COUNT = 5
NEW_MODEL = "The new model"


@dataclass(frozen=True)
class TrainingResult:
    """A trained model, its held-out scores as text, and one message per skipped example."""

    model: Model
    report: str
    skipped: list[str]


def train(
    images: Sources,
    objective: str | Callable[..., float] = "detail",
    *,
    masks: Sources | None = None,
    references: Sources | None = None,
    segmenter: Callable[..., Any] | None = None,
    groups: Iterable[object] | None = None,
    axes: str | None = None,
    window: str | Sequence[float] = "auto",
    name: str = "trained",
    cache: str | PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Model:
    """Train a model that chooses CLAHE's settings for images like these.

    Parameters
    ----------
    images
        A list of arrays or paths, a directory, or a training list (CSV). Every channel is used,
        and up to three planes of a series. An unreadable file is skipped with a warning.
    objective
        ``"detail"``, ``"restore"``, ``"segmentation"``, or a function ``(enhanced, original)``
        that returns a score, higher being better. Both are 2D float32 from 0 to 1. With `masks`
        or `references`, the image's mask or reference is the third argument.
    masks, references
        One array or path for each image, or a directory of files named like the images. Without
        references, ``"restore"`` uses the images as references, and degrades copies of them.
    segmenter
        Takes an enhanced plane and returns a mask or labels. By default, blur and Otsu.
    groups
        A label for each image, such as its specimen, or ``"folders"`` for each file's directory.
        Cross-validation never splits a group. By default each image is a group.
    axes
        The images' axes, such as ``"ZCYX"``. By default the file's, or guessed.
    window
        ``"auto"``, ``"full"``, a CT preset such as ``"brain"``, or ``(low, high)``. The model is
        trained with this window, and uses it by default.
    name
        Recorded in the model and in its predictions.
    cache
        A directory that stores each image's scores, so that an interrupted run resumes.
    scheduler
        The address of a dask.distributed scheduler, whose workers can read the same paths.
    progress
        Whether to show progress bars and print the held-out scores.

    Returns
    -------
    Model
        Its ``metadata["held_out"]`` has the held-out scores and the verdict.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> model = lb.train(data.coins()[:96, :96], name="coins", progress=False)
    >>> lb.predict(data.coins(), model=model).model
    'coins'
    """
    examples, target_type = collect_examples(
        images, masks, references, groups, axes, get_target_columns(objective)
    )
    resolved_objective = resolve_objective(objective, target_type, segmenter, window)
    result = run_training(examples, resolved_objective, name, cache, scheduler, progress)
    for message in result.skipped:
        warnings.warn(f"Skipped {message}", stacklevel=2)
    if progress:
        print(result.report, file=sys.stderr)
    return result.model


def run_training(
    examples: Sequence[Example],
    objective: Objective,
    name: str,
    cache: str | PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> TrainingResult:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str; got {name!r}.")
    # Smaller datasets need more augmented copies to cover the inputs seen in use.
    copy_count = 16 if len(examples) < 60 else 5 if len(examples) < 500 else 1
    labels, skipped = label_examples(
        examples, objective, copy_count, cache=cache, scheduler=scheduler, progress=progress
    )
    groups = np.array([example.group for example in examples])[labels.example_indices]
    # Store counts only: file names can identify patients, and model files are shared.
    counts = {
        "images": len(examples) - len(skipped),
        "groups": len(set(groups)),
        "planes": len(groups),
    }
    held_out: dict[str, Any] = {"verdict": format_too_few_groups(counts["groups"])}
    report = held_out["verdict"]
    if counts["groups"] > 1:
        comparison = _cross_validate(examples, objective, labels, groups, scheduler, progress)
        means = {method: float(scores.mean()) for method, scores in comparison.scores.items()}
        held_out = {
            "measure": objective.metric_name,
            "scores": means,
            "verdict": comparison.format_verdict(),
        }
        report = f"Scores on held-out images:\n{comparison}"
    metadata = {"name": name, "data": counts, "held_out": held_out}
    model = fit_model(labels, slice(None), objective, metadata)
    return TrainingResult(model, report, list(skipped.values()))


def _cross_validate(
    examples: Sequence[Example],
    objective: Objective,
    labels: Labels,
    groups: Any,
    scheduler: str | None,
    progress: bool,
) -> Comparison:
    """Score each example's original planes with a model trained without its group."""
    model_by_example: dict[int, Model] = {}
    for train_rows, test_rows in GroupKFold(min(FOLD_COUNT, len(set(groups)))).split(
        groups, groups=groups
    ):
        model = fit_model(labels, train_rows, objective, {"name": "fold"})
        model_by_example |= dict.fromkeys(labels.example_indices[test_rows].tolist(), model)
    example_indices = sorted(model_by_example)
    results = cached_map(
        partial(score_models, objective=objective),
        [
            (examples[index], (objective.baseline, model_by_example[index]))
            for index in example_indices
        ],
        description="Scoring held-out images",
        scheduler=scheduler,
        progress=progress,
    )
    valid_results, _ = split_unreadable([examples[index] for index in example_indices], results)
    scored_rows = labels.is_original & np.isin(
        labels.example_indices, [example_indices[index] for index in valid_results]
    )
    baseline_name = f"bundled {objective.baseline}"
    columns = np.concatenate([result["scores"] for result in valid_results.values()]).T
    scores_by_method = dict(zip((WINDOW, FIXED, baseline_name, NEW_MODEL), columns, strict=True))
    scores_by_method[SEARCH] = np.maximum(labels.scores, labels.noise_limited_scores)[
        scored_rows
    ].max(axis=(1, 2))
    return Comparison(objective, scores_by_method, groups[scored_rows], NEW_MODEL, baseline_name)
