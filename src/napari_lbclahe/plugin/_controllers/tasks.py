"""Background tasks on `concurrent.futures`, main-thread callbacks, and notifications."""

import math
import re
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from queue import SimpleQueue
from threading import Event
from typing import Any

from napari.utils import notifications
from qtpy.QtCore import QObject, Qt, Signal, Slot

from .._model.descriptions import describe_error
from .._model.prediction import ReportProgress


def show_error(error: BaseException) -> None:
    notifications.show_error(_format_notification(describe_error(error)))


def show_info(message: str) -> None:
    notifications.show_info(_format_notification(message))


def _format_notification(message: str) -> str:
    # napari renders any message that looks like HTML. An invisible word joiner after < and &
    # keeps a file name such as "<b>.tif" as plain text.
    return "LB-CLAHE: " + re.sub("([<&])", "\\1\u2060", message)


@dataclass(eq=False)
class _Task:
    start_time: float = math.inf
    timeout: float = math.inf  # Seconds from `start_time` until the task is stale.

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.start_time >= self.timeout


class LatestTaskExecutor:
    """Runs one task at a time on a worker thread. A new task cancels the pending futures.

    A running task cannot be cancelled through its future, so its progress callback raises
    `CancelledError` once it is stale. A superseded task becomes stale `grace_seconds` after it
    started: without that, dragging a slider would display nothing until it stopped.
    """

    def __init__(self, grace_seconds: float = 0.0) -> None:
        self._grace_seconds = grace_seconds
        self._dispatcher = _get_dispatcher()
        self._pool = ThreadPoolExecutor(max_workers=1, thread_name_prefix="lbclahe-widget")
        self._futures: dict[_Task, Future[Any]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._futures)

    def submit[Result](
        self,
        function: Callable[[ReportProgress], Result],
        on_result: Callable[[Result], None],
        on_error: Callable[[BaseException], None] = show_error,
        on_progress: ReportProgress | None = None,
    ) -> None:
        """Run `function`. The callbacks run on the main thread, and never for a stale task."""
        self._expire_tasks(self._grace_seconds)
        task, started, is_idle = _Task(), Event(), not self.is_busy

        def report_progress(fraction: float) -> None:
            if task.is_stale:
                raise CancelledError
            if on_progress is not None:
                self._dispatcher.post_call(lambda: None if task.is_stale else on_progress(fraction))

        def run_task() -> Result:
            task.start_time = time.monotonic()
            started.set()
            return function(report_progress)

        future = self._futures[task] = self._pool.submit(run_task)
        finish_task = partial(self._finish_task, task, on_result, on_error)
        future.add_done_callback(lambda _: self._dispatcher.post_call(finish_task))
        if is_idle:  # Yield the GIL, so that the task overlaps with the caller's view update.
            started.wait()

    def cancel(self) -> None:
        self._expire_tasks(timeout=-math.inf)

    def _expire_tasks(self, timeout: float) -> None:
        self._futures = {task: item for task, item in self._futures.items() if not item.cancel()}
        for task in self._futures:
            task.timeout = min(task.timeout, timeout)

    def _finish_task(
        self,
        task: _Task,
        on_result: Callable[[Any], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        future = self._futures.pop(task, None)  # None if it was cancelled before it started.
        if future is None or task.is_stale:
            return
        if (error := future.exception()) is not None:
            on_error(error)
        else:
            on_result(future.result())


class DebouncedCall:
    """Coalesces `schedule_call` into one call of `function` after the current event.

    superqt's throttlers use a timer, which fires after pending paint events. This runs before
    them, so that rendering a viewport frame overlaps with the repaint.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self.is_pending = False
        self._function = function

    def schedule_call(self) -> None:
        if not self.is_pending:
            self.is_pending = True
            _get_dispatcher().post_call(self._call_if_pending)

    def cancel(self) -> None:
        self.is_pending = False

    def _call_if_pending(self) -> None:
        if self.is_pending:
            self.is_pending = False
            self._function()


class _MainThreadDispatcher(QObject):
    """Runs calls from any thread on the main thread, and shows their errors as notifications.

    The single instance outlives every widget. superqt's `ensure_main_thread` creates a `QObject`
    per call, and creating or destroying one on a worker thread can crash PySide.
    """

    _posted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._posted.connect(self._run_next_call, Qt.ConnectionType.QueuedConnection)

    def post_call(self, function: Callable[[], None]) -> None:
        self._calls.put(function)
        self._posted.emit()

    @Slot()
    def _run_next_call(self) -> None:
        try:
            self._calls.get_nowait()()
        except Exception as error:
            show_error(error)


_get_dispatcher = cache(_MainThreadDispatcher)
