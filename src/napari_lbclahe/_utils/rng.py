"""A random number generator for objects that are copied into worker processes."""

import os
from typing import Any
from weakref import WeakSet

import numpy as np


class ForkSafeRng:
    """A seeded generator that spawns an independent child stream for each new process.

    A data loader forks or pickles the same object for every worker of every epoch, so plain copies
    would all produce the same numbers. Child streams are numbered in creation order, so one seed
    reproduces a whole run.
    """

    def __init__(self, seed: int | None) -> None:
        self._reset_stream(np.random.SeedSequence(seed))

    def sample_uniform(self, low: float, high: float) -> float:
        return float(self._generator.uniform(low, high))

    def _reset_stream(self, seed_sequence: np.random.SeedSequence) -> None:
        self._seed_sequence, self._generator = seed_sequence, np.random.default_rng(seed_sequence)
        _INSTANCES.add(self)

    def _spawn_sequence(self) -> np.random.SeedSequence:
        return self._seed_sequence.spawn(1)[0]

    def __getstate__(self) -> tuple[Any, ...]:
        return os.getpid(), self._spawn_sequence(), self._generator

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        source_pid, child_sequence, generator = state
        self._reset_stream(child_sequence)
        if source_pid == os.getpid():  # A copy within one process continues the same stream.
            self._generator = generator


_INSTANCES: WeakSet[ForkSafeRng] = WeakSet()


def _skip_child_streams() -> None:
    """In the parent: discard the streams that the child took, so the next fork gets new ones."""
    for rng in list(_INSTANCES):
        rng._spawn_sequence()


def _adopt_child_streams() -> None:
    for rng in list(_INSTANCES):
        rng._reset_stream(rng._spawn_sequence())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_skip_child_streams, after_in_child=_adopt_child_streams)
