"""Running a batch, from paths to a summary. The command and the batch widget both call this.

Small files run in parallel, one per thread. Large files then run sequentially, on all threads.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any

import numpy as np

from .._utils.filesystem import remove_temp_files
from .._utils.parallel import get_thread_count, parallel_map
from ..io._registry import split_name
from .job import Job, make_failed_result, predict_source
from .masks import read_mask
from .options import BatchOptions
from .outputs import assign_candidate_names, make_input_guard
from .report import write_report
from .sources import Source, discover_inputs
from .table import ENHANCED, FAILED, LABEL_IMAGE, UP_TO_DATE, JobResult, update_table
from .thumbnails import select_thumbnail_side

# Each thread holds a few chunks of a lazy image, so the thread count bounds memory use.
_MAX_DASK_THREADS = 8

type BatchProgress = Callable[[int, int, JobResult | None], None]


@dataclass(frozen=True)
class BatchSummary:
    """The results of a batch. `str` gives a line such as "3 enhanced, 0 up to date, 1 failed".

    Attributes
    ----------
    results
        One result for each processed input, sorted by input name.
    remaining_count
        The number of inputs that remained when the batch was canceled.
    skipped_files
        The skipped files: those in the input directories that are not input images.
    table_path
        The path of the CSV file with the settings of every output.
    report_path
        The path of the HTML report, if one was requested.
    """

    results: Sequence[JobResult]
    remaining_count: int
    skipped_files: Sequence[Path]
    table_path: Path
    report_path: Path | None = None

    @property
    def failures(self) -> list[JobResult]:
        return [result for result in self.results if result.status == FAILED]

    def __str__(self) -> str:
        counts = Counter(result.status for result in self.results)
        parts = [f"{counts[status]} {status}" for status in (ENHANCED, UP_TO_DATE, FAILED)]
        optional = {
            "label image(s) skipped": counts[LABEL_IMAGE],
            "not started": self.remaining_count,
        }
        return ", ".join(parts + [f"{count} {label}" for label, count in optional.items() if count])


def enhance_files(
    inputs: Sequence[Path],
    output_directory: Path,
    options: BatchOptions,
    *,
    mask: Path | None = None,
    suffix: str | None = None,
    compression: str = "auto",
    overwrite: bool = False,
    protected: Sequence[Path] = (),
    reference_paths: Sequence[Path] = (),
    report: bool = False,
    scheduler: str | None = None,
    progress: BatchProgress = lambda done_count, total_count, result: None,
    is_canceled: Callable[[], bool] = lambda: False,
) -> BatchSummary:
    """Enhance files and directory trees into `output_directory`. A rerun resumes.

    An error in one input is recorded in its `JobResult`. An error that affects the whole batch
    raises ValueError or OSError before anything is written.

    Parameters
    ----------
    mask
        One mask image for all inputs, or a directory of masks named like them.
    suffix
        The output format, such as ``".ome.tif"``. By default it is selected for each input.
    overwrite
        Whether to replace outputs that are not up to date. An input is never replaced.
    protected
        Other files that must not be replaced, such as the settings file.
    reference_paths
        The files of the flat field and the dark frame, which are neither enhanced nor replaced.
    report
        Whether to write an HTML report of the inputs of this run.
    scheduler
        The address of a dask.distributed scheduler to run on.
    progress
        Called with ``(0, total_count, None)`` after input discovery, then with
        ``(done_count, total_count, result)`` after each input. Calls come from any thread, but
        never concurrently.
    is_canceled
        Polled before each input. Once it returns True, running jobs finish and no others start.
    """
    if output_directory.is_file() or (
        split_name(output_directory.name)[2] and not output_directory.is_dir()
    ):
        raise ValueError(f"output must be a directory; got the file name {output_directory.name}")
    directory = output_directory.resolve()
    discovered = discover_inputs(inputs, mask, directory, reference_paths)
    sources = discovered.sources
    modifies_input = make_input_guard([*discovered.files, *protected, *reference_paths])
    if modifies_input(directory / "any"):
        raise ValueError(f"the output directory {output_directory} is inside an input image")
    results: list[JobResult] = []
    results_lock = Lock()
    progress(0, len(sources), None)

    def record_result(result: JobResult) -> None:
        with results_lock:
            results.append(result)
            progress(len(results), len(sources), result)

    thumbnail_side = select_thumbnail_side(len(sources)) if report else 0
    options = replace(options, adds_default_colors=suffix == ".png")
    with _connect_optional_cluster(scheduler) as cluster:
        options = options.resolve_shared_settings(sources, is_canceled)
        _ = options.digest  # Cached before threads or cluster workers would each compute it.
        jobs = []
        for source, names in zip(sources, assign_candidate_names(sources, suffix), strict=True):
            protected_names = frozenset(name for name in names if modifies_input(directory / name))
            jobs.append(
                Job(
                    source,
                    directory,
                    names,
                    protected_names,
                    options,
                    compression,
                    overwrite,
                    thumbnail_side,
                )
            )
        directory.mkdir(parents=True, exist_ok=True)
        try:
            _run_jobs(jobs, record_result, is_canceled, cluster)
        finally:
            read_mask.cache_clear()
            table_path = update_table(directory, results)
    remove_temp_files(directory / result.output for result in results if result.has_output)
    results.sort(key=lambda result: result.input)
    remaining_count = len(sources) - len(results)
    summary = BatchSummary(
        results, remaining_count, discovered.skipped_files, output_directory / table_path.name
    )
    if not report:
        return summary
    report_path = write_report(directory, results, str(summary), thumbnail_side)
    return replace(summary, report_path=output_directory / report_path.name)


def predict_files(
    sources: Sequence[Source], options: BatchOptions, reference_pixels: bool = False
) -> list[JobResult]:
    """Return the settings, or the error, for every source. Saving needs `reference_pixels`."""
    options = options.resolve_shared_settings(sources)
    predict = partial(predict_source, options=options, reference_pixels=reference_pixels)
    if any(source.is_large() for source in sources):
        return list(map(predict, sources))
    return parallel_map(predict, sources)


def _run_jobs(
    jobs: Sequence[Job],
    record_result: Callable[[JobResult], None],
    is_canceled: Callable[[], bool],
    cluster: Executor | None,
) -> None:
    deferred_jobs: list[Job] = []

    def record_or_defer(job: Job, result: JobResult | None) -> None:
        if result is None:
            deferred_jobs.append(job)
        else:
            record_result(result)

    def run_local_job(job: Job, defer_large: bool = True) -> None:
        if not is_canceled():
            record_or_defer(job, job.run(defer_large=defer_large))

    if cluster is None:
        _raise_malloc_trim_threshold()
        parallel_map(run_local_job, jobs)
    elif not is_canceled():
        for job, result in _run_cluster_jobs(cluster, jobs, is_canceled):
            record_or_defer(job, result)
    for job in deferred_jobs:
        with nullcontext() if cluster else _limit_dask_threads():
            run_local_job(job, defer_large=False)


def _connect_optional_cluster(address: str | None) -> AbstractContextManager[Executor | None]:
    if address is None:  # Avoid importing joblib, which measurably slows a small batch.
        return nullcontext()
    from .._utils.cluster import connect_cluster

    return connect_cluster(address)


def _run_cluster_jobs(
    cluster: Executor, jobs: Sequence[Job], is_canceled: Callable[[], bool]
) -> Iterator[tuple[Job, JobResult | None]]:
    import joblib

    # Each submitted job holds a copy of the references, so only enough to occupy the workers are.
    max_pending = 2 * joblib.effective_n_jobs(None) if jobs[0].options.has_references else len(jobs)
    remaining = iter(jobs)
    pending: dict[Future[JobResult | None], Job] = {}
    finished: SimpleQueue[Future[JobResult | None]] = SimpleQueue()
    for _ in jobs:
        for job in islice(remaining, max_pending - len(pending)):
            future = cluster.submit(Job.run, job, defer_large=True)
            pending[future] = job
            future.add_done_callback(finished.put)
        future = finished.get()
        job, error = pending.pop(future), future.exception()
        yield job, make_failed_result(job.source, error) if error else future.result()
        if is_canceled():
            return


def _raise_malloc_trim_threshold() -> None:
    """Make glibc retain freed memory, so that each file does not page-fault it in again.

    Its trim threshold is twice the largest block freed so far, for blocks of up to 32 MiB.
    """
    np.empty(31 * 2**20, np.uint8)


def _limit_dask_threads() -> AbstractContextManager[Any]:
    import dask

    return dask.config.set(num_workers=min(get_thread_count(), _MAX_DASK_THREADS))
