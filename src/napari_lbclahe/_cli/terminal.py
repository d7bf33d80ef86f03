"""Terminal output: messages, warnings and the progress bar."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def print_to_stderr(text: str) -> None:
    """Print a line to stderr. File names are never interpreted as markup or escape sequences."""
    print(escape_unprintable(text), file=sys.stderr)


def escape_unprintable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def print_plain_warnings() -> Iterator[None]:
    """Print warnings without source locations. Ignore pydicom's, which quote patient data."""
    with warnings.catch_warnings():
        warnings.filterwarnings("default", category=UserWarning, module="napari_lbclahe")
        warnings.filterwarnings("ignore", module="pydicom")
        warnings.showwarning = lambda message, *_, **__: print_to_stderr(f"Warning: {message}")
        yield


@contextmanager
def open_progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a ``(done_count, total_count)`` callback, which draws only if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done_count, total_count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        task = progress.add_task("Enhancing", total=None)
        yield lambda done_count, total_count: progress.update(
            task, completed=done_count, total=total_count
        )
