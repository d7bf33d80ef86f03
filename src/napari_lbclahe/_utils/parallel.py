"""The thread pool that all kernels share. The calling thread works alongside the pool."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

ProgressCallback = Callable[[float], None] | None


class _ThreadState(threading.local):
    is_serial = False


_thread_state = _ThreadState()


@cache
def _get_process_thread_count() -> int:
    # joblib and dask set OMP_NUM_THREADS in their workers, which prevents oversubscription.
    for variable in ("LBCLAHE_THREADS", "OMP_NUM_THREADS"):
        if os.environ.get(variable, "").isdigit():
            return max(1, int(os.environ[variable]))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _get_job_queue() -> SimpleQueue[Callable[[], None]]:
    """Start the worker threads once, and return their job queue.

    A plain queue, because an executor's futures cost as much time as enhancing a small image.
    """
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def run_worker() -> None:
        _thread_state.is_serial = True
        while True:
            jobs.get()()

    for _ in range(_get_process_thread_count() - 1):
        threading.Thread(target=run_worker, name="lbclahe", daemon=True).start()
    return jobs


if hasattr(os, "register_at_fork"):  # A forked child inherits the queue but no threads.
    os.register_at_fork(after_in_child=_get_job_queue.cache_clear)


def get_thread_count() -> int:
    """Return the number of threads that `parallel_map` would use on the current thread."""
    return 1 if _thread_state.is_serial else _get_process_thread_count()


@contextmanager
def disable_threading() -> Iterator[None]:
    """Make `parallel_map` serial on the current thread, for callers that are already parallel."""
    was_serial, _thread_state.is_serial = _thread_state.is_serial, True
    try:
        yield
    finally:
        _thread_state.is_serial = was_serial


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    progress: ProgressCallback = None,
) -> list[Result]:
    """Call `function` on each item, in parallel, and return the results in order.

    `progress` receives the completed fraction, on the calling thread. An exception from `progress`
    or `function` cancels the items that have not started, and is re-raised.
    """
    pending = list(enumerate(items))[::-1]
    item_count = len(pending)
    if item_count == 1 and not progress:  # The setup below is measurable on a small image.
        return [function(pending[0][1])]
    results: list[Any] = [None] * item_count
    errors: list[BaseException] = []

    def process_pending(on_progress: ProgressCallback) -> None:
        try:
            while True:
                try:
                    index, item = pending.pop()  # Atomic, so it needs no lock.
                except IndexError:
                    return
                results[index] = function(item)
                if on_progress:
                    on_progress((index + 1) / item_count)
        except BaseException as error:
            pending.clear()
            errors.append(error)

    def run_helper(lock: Any) -> None:
        if lock.acquire(blocking=False):
            process_pending(None)
            lock.release()

    was_serial = _thread_state.is_serial
    helper_locks = [threading.Lock() for _ in range(min(get_thread_count(), item_count) - 1)]
    for lock in helper_locks:
        _get_job_queue().put(partial(run_helper, lock))
    _thread_state.is_serial = was_serial or bool(helper_locks)
    process_pending(progress)
    _thread_state.is_serial = was_serial
    for lock in helper_locks:
        lock.acquire()  # Waits for a running helper, and makes one that has not started a no-op.
    if errors:
        raise errors[0]
    return results


def scale_progress(progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps a step's progress in [0, 1] to [`start`, `end`]."""
    return progress and (lambda fraction: progress(start + (end - start) * fraction))
