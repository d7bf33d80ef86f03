"""Timers that the benchmarks share."""

import contextlib
import io
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from napari_lbclahe._cli import app

MIN_ROUNDS, MAX_ROUNDS = 3, 301


@dataclass(frozen=True)
class Comparison:
    """The median time of one workload, in this package and in a peer library."""

    workload: str
    our_seconds: float
    peer_name: str
    peer_seconds: float
    image_count: int
    remark: str = ""

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.our_seconds


def time_interleaved(*functions: Callable[[], object], seconds: float = 1) -> list[float]:
    """Return the median seconds of each function, after one untimed warm-up call.

    The calls alternate for about `seconds`, so that background load affects all functions equally.
    """
    for function in functions:
        function()
    times: list[list[float]] = [[] for _ in functions]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < MIN_ROUNDS or (
        time.perf_counter() < deadline and len(times[0]) < MAX_ROUNDS
    ):
        for function, durations in zip(functions, times, strict=True):
            start = time.perf_counter()
            function()
            durations.append(time.perf_counter() - start)
    return [statistics.median(durations) for durations in times]


def time_command(*arguments: object) -> float:
    """Return the seconds that `lbclahe` takes in this process, which excludes startup."""
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        exit_status = app([str(argument) for argument in arguments], standalone_mode=False)
        seconds = time.perf_counter() - start
    if exit_status:
        raise RuntimeError(f"lbclahe {arguments} exited with status {exit_status}")
    return seconds
