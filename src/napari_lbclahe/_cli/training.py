"""``lbclahe train`` and ``lbclahe evaluate``: fit and score a model on the user's images."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import CT_PRESETS, parse_window

if TYPE_CHECKING:
    from .._training.dataset import Example
    from .._training.objectives import Objective

Images = Annotated[
    list[Path],
    typer.Argument(help="A directory, image files, or a training list (CSV).", exists=True),
]
Masks = Annotated[
    Path | None,
    typer.Option(help="A directory of masks named like the images.", exists=True, file_okay=False),
]
References = Annotated[
    Path | None,
    typer.Option(
        help="A directory of reference images named like the images.", exists=True, file_okay=False
    ),
]
Segmenter = Annotated[
    str | None,
    typer.Option(help="A segmenter as FILE.py:FUNCTION, instead of blur and Otsu's threshold."),
]
GroupByFolder = Annotated[
    bool, typer.Option(help="Treat the images of one directory as one specimen in the evaluation.")
]
Axes = Annotated[str | None, typer.Option(help="The images' axes, overriding the files' metadata.")]
Scheduler = Annotated[str | None, typer.Option(help="The address of a dask scheduler to run on.")]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", help="The model file (.npz) to write.")
]
OverwriteModel = Annotated[bool, typer.Option(help="Replace the model file if it exists.")]
WINDOW_HELP = f"auto, full, a CT preset ({CT_PRESETS}), or LOW,HIGH."
OBJECTIVE_HELP = "detail, restore, segmentation, or your own score as FILE.py:FUNCTION."


def run_train(
    images: Images,
    output: ModelOutput,
    objective: Annotated[str, typer.Option(help=OBJECTIVE_HELP)] = "detail",
    window: Annotated[
        str, typer.Option(metavar="RANGE", help=f"The window that the model uses: {WINDOW_HELP}")
    ] = "auto",
    masks: Masks = None,
    references: References = None,
    segmenter: Segmenter = None,
    group_by_folder: GroupByFolder = False,
    axes: Axes = None,
    scheduler: Scheduler = None,
    overwrite: OverwriteModel = False,
) -> None:
    """Train a model on your own images. An interrupted run resumes when repeated."""
    from .._training.trainer import run_training

    check_model_output(output, overwrite)
    examples, resolved_objective = _load_examples_and_objective(
        images, objective, masks, references, segmenter, group_by_folder, axes, parse_window(window)
    )
    cache_directory = output.with_name(f".{output.name}.scores")
    training = run_training(examples, resolved_objective, output.stem, cache_directory, scheduler)
    training.model.save(output)
    shutil.rmtree(cache_directory, ignore_errors=True)
    for message in training.skipped:
        typer.echo(f"Skipped {message}", err=True)
    typer.echo(f"{training.report}\nWrote {output}")


def run_evaluate(
    images: Images,
    output: Annotated[Path, typer.Option("--output", "-o", help="The report directory.")],
    model: Annotated[str, typer.Option(help="detail, natural, paper or a model file.")] = "detail",
    objective: Annotated[
        str | None, typer.Option(help=f"{OBJECTIVE_HELP} By default the model's own.")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(
            metavar="RANGE", help=f"{WINDOW_HELP} By default the one it was trained with."
        ),
    ] = None,
    masks: Masks = None,
    references: References = None,
    segmenter: Segmenter = None,
    group_by_folder: GroupByFolder = False,
    axes: Axes = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[bool, typer.Option(help="Replace an existing report.")] = False,
) -> None:
    """Compare a model with windowing alone, a fixed setting and the bundled model."""
    from .._model.model import load_model
    from .._training.evaluation import REPORT_NAMES, write_evaluation
    from .._training.objectives import OBJECTIVES

    existing_paths = [output / name for name in REPORT_NAMES if (output / name).exists()]
    if existing_paths and not overwrite:
        raise FileExistsError(
            f"{existing_paths[0]} exists. Pass --overwrite to replace the report."
        )
    loaded_model = load_model(model)
    model_objective = str(loaded_model.metadata.get("objective"))
    # The photograph models store a free-text objective, and are scored with "restore".
    is_photograph_model = model_objective not in (*OBJECTIVES, "custom")
    resolved_window = parse_window(window) or (
        "auto" if is_photograph_model else loaded_model.window
    )
    if objective is None:
        objective = "restore" if is_photograph_model else model_objective
        if objective == "custom":
            raise ValueError("The model has a custom objective; pass it with --objective.")
    examples, resolved_objective = _load_examples_and_objective(
        images, objective, masks, references, segmenter, group_by_folder, axes, resolved_window
    )
    figure_directory = (output / "pictures").resolve()
    inputs = [path for example in examples for path in (example.image, example.target) if path]
    if any(figure_directory in path.resolve().parents for path in inputs):
        raise ValueError(f"The report's image directory {figure_directory} contains inputs.")
    comparison, skipped = write_evaluation(
        examples, resolved_objective, loaded_model, output, scheduler
    )
    for message in skipped:
        typer.echo(f"Skipped {message}", err=True)
    typer.echo(f"{comparison}\nWrote {output / 'index.html'}")


def check_model_output(output: Path, overwrite: bool) -> None:
    if output.suffix.lower() != ".npz" or output.is_dir():
        raise ValueError(f"--output must be a file name that ends in .npz; got {output}.")
    if output.exists() and not overwrite:
        raise FileExistsError(f"{output} exists. Pass --overwrite to replace it.")


def _load_examples_and_objective(
    images: list[Path],
    objective: str,
    masks: Path | None,
    references: Path | None,
    segmenter: str | None,
    group_by_folder: bool,
    axes: str | None,
    window: Any,
) -> tuple[list[Example], Objective]:
    """Return the examples and the objective that the command options describe."""
    from .._training.dataset import collect_examples
    from .._training.functions import FileFunction
    from .._training.objectives import get_target_columns, resolve_objective

    scorer = FileFunction.from_spec(objective) if ":" in objective else objective
    groups = "folders" if group_by_folder else None
    source = images[0] if len(images) == 1 else images
    examples, target = collect_examples(
        source, masks, references, groups, axes, get_target_columns(scorer)
    )
    return examples, resolve_objective(
        scorer, target, FileFunction.from_spec(segmenter) if segmenter else None, window
    )
