"""``lbclahe fine-tune``: learn a preference from corrected images."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .training import Axes, Images, ModelOutput, OverwriteModel, References, check_model_output

if TYPE_CHECKING:
    from .._training.dataset import Example


def run_fine_tune(
    images: Images,
    output: ModelOutput,
    references: References = None,
    settings: Annotated[
        Path | None,
        typer.Option(
            help="A directory of settings files (.json) named like the images, or one for all.",
            exists=True,
        ),
    ] = None,
    base: Annotated[
        str, typer.Option(help="The model to start from. A fine-tuned one keeps its examples.")
    ] = "detail",
    axes: Axes = None,
    overwrite: OverwriteModel = False,
) -> None:
    """Learn your preference from a few corrected images. Others in the inputs are ignored."""
    from .._model.model import load_model
    from .._training.dataset import collect_examples
    from .._training.fine_tuning import (
        count_examples,
        describe_contradictions,
        describe_fine_tuning,
        fine_tune_model,
        get_corrections,
    )

    check_model_output(output, overwrite)
    if references is not None and settings is not None:
        raise ValueError("--references and --settings are mutually exclusive; got both.")
    source = images[0] if len(images) == 1 else images
    examples, _ = collect_examples(source, None, references, None, axes, ("reference",))
    paths = [
        _find_settings(example, settings) if settings else example.target for example in examples
    ]
    pairs = [(item, path) for item, path in zip(examples, paths, strict=True) if path is not None]
    if not pairs:
        raise ValueError(
            f"None of the {len(examples)} images has a correction. Pass --references or "
            "--settings, with files that are named like the images."
        )
    base_model = load_model(base)

    def read_examples() -> Iterator[tuple[Any, Any]]:
        first_number = count_examples(get_corrections(base_model)) + 1
        for number, (example, path) in enumerate(pairs, first_number):
            typer.echo(f"Example {number}: {example.name}")
            yield _read_example(example.image, path, settings is not None)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Contradictory examples")  # It is printed below.
        model = fine_tune_model(read_examples(), base_model, name=output.stem, axes=axes)
    model.save(output)
    if message := describe_contradictions(model):
        typer.echo(message, err=True)
    typer.echo(f"{describe_fine_tuning(model)}\nWrote {output}")


def _find_settings(example: Example, settings: Path) -> Path | None:
    """Return `settings`, or its file for ``a.ome.tif``: ``a.ome.tif.json`` down to ``a.json``."""
    if not settings.is_dir():
        return settings
    relative = Path(example.name if not Path(example.name).is_absolute() else example.image.name)
    stems = [relative, relative.with_suffix("")]
    if stems[1].suffix.lower() in (".ome", ".nii"):
        stems.append(stems[1].with_suffix(""))
    candidates = (settings / f"{name}.json" for stem in stems for name in (stem, stem.name))
    return next((path for path in candidates if path.is_file()), None)


def _read_example(image_path: Path, path: Path, is_settings: bool) -> tuple[Any, Any]:
    from .._settings.serialization import load_settings
    from ..io import read

    return read(image_path), load_settings(path) if is_settings else read(path)
