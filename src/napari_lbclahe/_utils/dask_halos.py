"""Halos for the chunks of a large dask array, in bounded memory. This module imports dask."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import dask.array as da
import numpy as np

from .dask_internals import defer_reads


def reread_with_halos(
    arrays: Sequence[Any], depths: Mapping[int, int], prerequisites: Sequence[Any]
) -> list[da.Array]:
    """Return `arrays` with halos of `depths`, each chunk read in turn after `prerequisites`.

    dask's `overlap` keeps a chunk until all its neighbors are done, which in dask's task order is
    nearly half of the array. Here one read keeps only the edges, and another gives the interior.
    """
    halos = [_build_halos(array, depths) for array in arrays]
    prerequisites, results = [*prerequisites, *chain.from_iterable(halos)], []
    for array, array_halos in zip(arrays, halos, strict=True):
        array = defer_reads(array, prerequisites) if prerequisites else array
        results.append(_attach_halos(depths, array, array_halos) if depths else array)
        prerequisites.append(results[-1])  # Or dask may read all of one array before the other.
    return results


def _build_halos(array: Any, depths: Mapping[int, int]) -> list[da.Array]:
    """Return, for each axis, every chunk's two edges between those of its neighbors."""
    halos = []
    for index, (axis, depth) in enumerate(depths.items()):
        chunks = list(array.chunks)
        chunks[axis] = (2 * depth,) * array.numblocks[axis]
        edges = array.map_blocks(_copy_edges, axis, depth, chunks=chunks, meta=array._meta)
        # The corners go with the earlier axis.
        halos.append(da.overlap.overlap(edges, dict(list(depths.items())[index:]), "none"))
    return halos


def _copy_edges(chunk: Any, axis: int, depth: int) -> Any:
    return np.take(chunk, np.r_[:depth, -depth:0], axis)


def _attach_halos(depths: Mapping[int, int], array: Any, halos: list[da.Array]) -> da.Array:
    indices, chunks, arguments = tuple(range(array.ndim)), dict(enumerate(array.chunks)), []
    for (axis, depth), halo in zip(depths.items(), halos, strict=True):
        lengths = np.array(chunks[axis]) + 2 * depth
        lengths[[0, -1]] -= depth
        chunks[axis] = tuple(lengths.tolist())
        arguments += [halo, indices, da.from_array(np.arange(len(lengths)), 1), (axis,)]
    return da.blockwise(
        partial(_join_chunk, depths),
        indices,
        array,
        indices,
        *arguments,
        align_arrays=False,
        adjust_chunks=chunks,
        meta=array._meta,
    )


def _join_chunk(depths: Mapping[int, int], chunk: Any, *arrays: Any) -> Any:
    """`arrays` holds, for each axis, the chunk's halo and its index along that axis."""
    parts = zip(depths.items(), arrays[::2], arrays[1::2], strict=True)
    for (axis, depth), halo, chunk_index in reversed(list(parts)):
        start = depth if chunk_index[0] else 0
        before, _, after = np.split(halo, [start, start + 2 * depth], axis)
        chunk = np.concatenate([before, chunk, after], axis)
    return chunk
