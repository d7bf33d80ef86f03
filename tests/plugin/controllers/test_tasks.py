"""`LatestTaskExecutor` delivers only results that are not stale."""

from threading import Event

import pytest


@pytest.mark.usefixtures("viewer", "error_messages")
@pytest.mark.parametrize(
    ("grace_seconds", "is_cancelled", "expected"),
    [(0, False, ["latest"]), (600, False, ["running", "latest"]), (600, True, [])],
)
def test_executor_drops_stale_tasks(qtbot, grace_seconds, is_cancelled, expected):
    from napari_lbclahe.plugin._controllers.tasks import LatestTaskExecutor

    executor, started, released = LatestTaskExecutor(grace_seconds), Event(), Event()
    results, superseded_calls = [], []

    def run_until_released(progress):
        started.set()
        assert released.wait(60)
        progress(1)
        return "running"

    executor.submit(run_until_released, results.append)
    assert started.wait(60)
    executor.submit(superseded_calls.append, results.append)
    executor.submit(lambda progress: "latest", results.append)
    if is_cancelled:
        executor.cancel()
    released.set()
    qtbot.waitUntil(lambda: not executor.is_busy, timeout=60_000)
    assert (results, superseded_calls) == (expected, [])
