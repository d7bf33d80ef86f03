"""Running work on a dask.distributed cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any, override

import joblib

from .imports import import_optional


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Executor | None]:
    """Route `joblib.Parallel` calls and dask computations to the scheduler at `address`.

    Yields an executor for the same workers. If `address` is None, it has no effect and yields None.
    """
    if address is None:
        yield None
        return
    distributed = import_optional("distributed", extra="cluster")
    with distributed.Client(address) as client:
        executor = client.get_executor(pure=False)
        # Two tasks per thread keep the workers busy while results are transferred.
        job_count = max(2, 2 * sum(client.nthreads().values()))
        try:
            with joblib.parallel_config(
                backend=_ExecutorBackend(executor, job_count), n_jobs=job_count
            ):
                yield executor
        finally:
            executor.shutdown(wait=False)


class _ExecutorBackend(joblib.ParallelBackendBase):
    """Submits each call with its arguments, so the scheduler can retry it after a worker failure.

    joblib's own dask backend scatters large arguments to one worker, and loses them if it fails.
    """

    supports_retrieve_callback = True

    def __init__(self, executor: Executor, job_count: int) -> None:
        super().__init__()
        self.executor = executor
        self.job_count = job_count

    @override
    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return self.job_count

    @override
    def submit(
        self, func: Callable[[], Any], callback: Callable[[Future[Any]], None]
    ) -> Future[Any]:
        future = self.executor.submit(func)
        future.add_done_callback(callback)
        return future

    @override
    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    @override
    def get_nested_backend(self) -> tuple[Any, None]:
        return joblib.parallel.SequentialBackend(nesting_level=1), None
