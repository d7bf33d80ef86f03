"""A parallel map with a progress bar and an on-disk cache, so that interrupted runs resume."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast
from zipfile import BadZipFile

import joblib
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .. import __version__
from .._utils.cluster import connect_cluster
from .._utils.parallel import disable_threading, get_thread_count
from ..io._api import open_output_path

Arrays = dict[str, NDArray[Any]]


def cached_map[Item](
    function: Callable[[Item], Arrays],
    items: Sequence[Item],
    *,
    description: str,
    cache: str | PathLike[str] | None = None,
    key: Callable[[Item], object] | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> list[Arrays]:
    """Call `function` on each item, on all cores or on the dask cluster at `scheduler`.

    Each result is stored in the directory `cache` under the hash of the item, or of ``key(item)``.
    The hash does not include `function`, so each function needs its own directory. Only this
    process accesses the cache, so workers need no access to it. A result that contains "error" is
    not stored.

    The hash of a dataclass includes its module, class name and field names.
    """
    paths: list[Path | None] = [None] * len(items)
    if cache is not None:
        Path(cache).mkdir(parents=True, exist_ok=True)
        hashes = (joblib.hash((__version__, key(item) if key else item)) for item in items)
        paths = [Path(cache, f"{digest}.npz") for digest in hashes]
    results = {
        index: cached for index, path in enumerate(paths) if (cached := _load_cached_result(path))
    }
    calls = [
        joblib.delayed(_run_job)(function, index, item)
        for index, item in enumerate(items)
        if index not in results
    ]
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with (
        joblib.parallel_config(n_jobs=min(get_thread_count(), max(len(calls), 1)), max_nbytes=None),
        connect_cluster(scheduler),
        Progress(*columns, console=Console(stderr=True), disable=not progress) as progress_bar,
    ):
        task = progress_bar.add_task(description, total=len(items), completed=len(results))
        for index, result in joblib.Parallel(return_as="generator_unordered")(calls):
            results[index], path = result, paths[index]
            if path and "error" not in result:
                with (
                    open_output_path(path, overwrite=True) as temp_path,
                    temp_path.open("wb") as stream,
                ):
                    np.savez(stream, **cast(dict[str, Any], result))
            progress_bar.advance(task)
    return [results[index] for index in range(len(items))]


def _run_job[Item](
    function: Callable[[Item], Arrays], index: int, item: Item
) -> tuple[int, Arrays]:
    with disable_threading():
        return index, {name: np.asarray(value) for name, value in function(item).items()}


def _load_cached_result(path: Path | None) -> Arrays | None:
    """Return the cached result, or None if it is missing or corrupt."""
    if path is None:
        return None
    try:
        with path.open("rb") as stream, np.load(stream) as stored:
            return dict(stored)
    except BadZipFile, EOFError, OSError, ValueError:
        return None
