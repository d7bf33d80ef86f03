"""Operations on dask arrays that depend on dask's internals: task graphs and scheduler state.

This module imports dask, so import it only on code paths that handle lazy arrays.
"""

import os
import threading
from collections.abc import Sequence
from typing import Any

import dask.array as da
import dask.threaded
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef

from .parallel import ProgressCallback


def _reset_thread_pools() -> None:
    """A forked child inherits dask's pools but not their threads, and would wait for them."""
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_thread_pools)


def has_masked_chunks(array: Any) -> bool:
    """Return whether the chunks of `array` are numpy masked arrays, without computing any."""
    return np.ma.isMaskedArray(meta_from_array(array))


def persist_with_progress(array: da.Array, progress: ProgressCallback) -> da.Array:
    """Compute `array`, and return it as a dask array with the same chunks, backed by memory."""

    def report_progress(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        if progress:
            remaining = sum(len(state[stage]) for stage in ("waiting", "ready", "running"))
            progress(len(state["finished"]) / (len(state["finished"]) + remaining))

    # Passed per call: a registered callback would also fire for other threads' computations.
    values = array.compute(callbacks=[(None, None, None, report_progress, None)])
    return da.from_array(values, array.chunks, name=False)


def defer_reads(array: Any, prerequisites: Sequence[Any]) -> da.Array:
    """Return an equal array that reads each chunk anew, after its chunk of each prerequisite.

    Without the dependency, dask reads ahead, and holds the chunks until they can be used. On each
    leading axis, a prerequisite has one chunk or as many as `array`; on any further axis, one.
    """
    name = f"reread-{tokenize(array.name, [item.name for item in prerequisites])}"
    keys = list(flatten(array.__dask_keys__()))
    graph = convert_legacy_graph(dict(array.dask.cull(set(keys))))
    # Stored data is shared, not copied.
    new_keys = {key: (name, repr(key)) for key in graph if not isinstance(graph[key], DataNode)}
    tasks: dict[Any, Any] = {
        new: graph[key].substitute(new_keys, key=new) for key, new in new_keys.items()
    }
    for key, index in _find_chunk_indices(graph, keys).items():
        if key in new_keys and new_keys.keys().isdisjoint(graph[key].dependencies):
            dependencies: list[Any] = [
                (item.name, *(index[axis] if n > 1 else 0 for axis, n in enumerate(item.numblocks)))
                for item in prerequisites
            ]
            references = [TaskRef(item) for item in dependencies if None not in item]
            new_key = new_keys[key]
            tasks[new_key] = Task(new_key, _get_first, tasks[new_key], *references)
    tasks |= {(name, *key[1:]): Alias((name, *key[1:]), new_keys.get(key, key)) for key in keys}
    layers = HighLevelGraph.from_collections(name, tasks, dependencies=[array, *prerequisites])
    return da.Array(layers, name, array.chunks, meta=array)


def _find_chunk_indices(graph: Any, keys: list[Any]) -> dict[Any, tuple[int | None, ...]]:
    """Map each task to the index of the chunks that need it; None on axes where they differ."""
    indices: dict[Any, tuple[int | None, ...]] = {}
    pending = [(key, key[1:]) for key in keys]
    while pending:
        key, index = pending.pop()
        pairs = zip(index, indices.get(key, index), strict=True)
        index = tuple(new if new == old else None for new, old in pairs)
        if index != indices.get(key):
            indices[key] = index
            pending += [(dependency, index) for dependency in graph[key].dependencies]
    return indices


def _get_first(value: Any, *_: Any) -> Any:
    return value
