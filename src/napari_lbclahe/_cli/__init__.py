"""The ``lbclahe`` command. Subcommands import heavy modules lazily, to keep startup fast."""

import atexit
import gc
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .. import __version__
from .batch import run_enhance, run_predict
from .demo import run_demo
from .figure import run_figure
from .fine_tuning import run_fine_tune
from .reproduce import run_reproduce
from .training import run_evaluate, run_train


class _ErrorReportingGroup(TyperGroup):
    """Prints a message instead of a traceback for invalid input, a missing extra or an OS error."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # The pipe's reader, such as `head`, closed it; typer exits silently.
        except (ValueError, TypeError, OSError, ImportError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from error


# A traceback with local variables could print patient details from a DICOM header.
app = typer.Typer(
    cls=_ErrorReportingGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(run_demo)
app.command("enhance")(run_enhance)
app.command("predict")(run_predict)
app.command("figure")(run_figure)
app.command("fine-tune")(run_fine_tune)
app.command("train")(run_train)
app.command("evaluate")(run_evaluate)
app.command("reproduce")(run_reproduce)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Enhance local contrast with CLAHE, its settings predicted from each image."""


def main() -> None:
    # Importing numba creates so many objects that garbage collection, during the import and at
    # exit, would take a quarter of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="lbclahe")
