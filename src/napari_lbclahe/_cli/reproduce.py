"""``lbclahe reproduce``: the paper's experiments."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class StudyModel(StrEnum):
    PAPER = "paper"
    NATURAL = "natural"


def run_reproduce(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Output directory. A rerun resumes in it.")
    ],
    photographs: Annotated[
        Path | None,
        typer.Argument(help="Directory of reference photographs to distort (dataset 2)."),
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(help="CSV with the columns image and reference (dataset 1).")
    ] = None,
    csiq: Annotated[Path | None, typer.Option(help="The CSIQ directory (dataset 1).")] = None,
    tid2013: Annotated[Path | None, typer.Option(help="The TID2013 directory (dataset 1).")] = None,
    quick: Annotated[
        bool,
        typer.Option(
            "--quick", help="Use few folds and trees, and small samples if no images are given."
        ),
    ] = False,
    only: Annotated[
        StudyModel | None, typer.Option(help="Only cross-validate and train this model.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Address of a dask scheduler to run on.")
    ] = None,
) -> None:
    """Run the experiments of the LB-CLAHE paper, and write tables and an HTML report."""
    from .._paper import datasets, run
    from .._paper.plan import ExperimentConfig

    loaders = (
        (datasets.load_listed_pairs, pairs),
        (datasets.load_csiq, csiq),
        (datasets.load_tid2013, tid2013),
    )
    dataset_1 = [scene for load, path in loaders if path for scene in load(path)]
    dataset_2 = datasets.load_photographs(photographs) if photographs else []
    if not dataset_1 and not dataset_2:
        if not quick:
            raise ValueError(
                "Pass a directory of photographs, --pairs, --csiq, --tid2013 or --quick."
            )
        dataset_2 = datasets.load_samples()
    config = (
        ExperimentConfig.for_quick_run(output, scheduler)
        if quick
        else ExperimentConfig(output, scheduler=scheduler)
    )
    if only is None:
        typer.echo(run.reproduce_paper(dataset_1, dataset_2, config))
        return
    if dataset_1:
        raise ValueError(
            "--only needs a directory of photographs; omit --pairs, --csiq and --tid2013."
        )
    run.build_model(only.value, dataset_2, config)
    typer.echo(output / f"{only.value}.npz")
