"""The files and directories that a layer was read from or is backed by, for any reader."""

import gc
import os
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer

from ...io._registry import is_zarr_store
from .axes import get_levels
from .provenance import get_provenance

# In a result's metadata: the paths of its source layer, which may be removed before the result.
SOURCE_PATHS_KEY = "lbclahe_source_paths"

# Instances from these packages reference process-wide state, not the array's storage.
_EXCLUDED_PACKAGES = frozenset(
    {"asyncio", "concurrent", "distributed", "logging", "napari", "numba", "threading"}
)
_MAX_PATH_LENGTH = 4096

_reader_paths: WeakKeyDictionary[Layer, set[Path]] = WeakKeyDictionary()


def find_source_paths(layer: Layer) -> set[Path]:
    """Return the absolute paths that `layer` was read from, is backed by or was derived from."""
    paths = _get_reader_paths(layer) | set(map(Path, layer.metadata.get(SOURCE_PATHS_KEY, ())))
    if (provenance := get_provenance(layer)) is not None:
        paths.update(provenance.paths)
    if isinstance(layer, Image | Labels):
        paths |= find_backing_paths(get_levels(layer))
    return paths


def track_source_paths(viewer: ViewerModel) -> None:
    """Cache each layer's reader path on insertion.

    `layer.source.path` may be relative to a working directory that later changes, and
    `layer.source.parent` is a weak reference.
    """
    viewer.layers.events.inserted.connect(_cache_reader_paths)  # napari ignores a repeat.
    for layer in viewer.layers:
        _get_reader_paths(layer)


def _cache_reader_paths(event: Any) -> None:
    _get_reader_paths(event.value)


def _get_reader_paths(layer: Layer) -> set[Path]:
    if layer not in _reader_paths:
        source: Any = layer.source
        paths = {Path(source.path).absolute()} if source.path else set()
        if source.parent is not None and (parent := source.parent()) is not None:
            paths |= find_source_paths(parent)
        _reader_paths[layer] = paths
    return _reader_paths[layer]


def find_backing_paths(arrays: Iterable[Any]) -> set[Path]:
    """Return the existing files and Zarr stores that `arrays` reference. No pixel is read.

    Array libraries share no API for this, and a dask task may hold a path as a plain argument.
    So this traverses the object graph, which also leaves dask's lazy layers unmaterialized.
    """
    pending, candidates = list(arrays), set[str]()
    visited: dict[int, Any] = {}  # Holds each object, so that its id is not reused.
    while pending:
        node = pending.pop()
        if issubclass(type(node), str | PurePath):
            candidates.add(str(node))
        elif type(node) not in (int, float, slice) and id(node) not in visited:
            visited[id(node)] = node
            pending.extend(_get_references(node))
    return {Path(candidate).absolute() for candidate in candidates if _is_dataset_path(candidate)}


def _get_references(node: Any) -> list[Any]:
    node_type = type(node)  # `isinstance` would trigger the attribute hooks of proxy objects.
    package = str(node_type.__module__).partition(".")[0]
    if package in _EXCLUDED_PACKAGES or issubclass(node_type, type | ModuleType):
        return []
    if issubclass(node_type, np.ndarray):
        return [node.base, getattr(node, "filename", None)]
    if node_type is FunctionType:  # Omits the function's globals.
        return [node.__closure__, node.__defaults__, node.__kwdefaults__]
    if package == "h5py":
        return [node.file.filename] if hasattr(node, "file") and node.id.valid else []
    if package == "zarr":
        storage = sys.modules["zarr.storage"]
        if node_type is storage.StorePath and isinstance(node.store, storage.LocalStore):
            return [node.store.root / node.path]
    return gc.get_referents(node)


def _is_dataset_path(candidate: str) -> bool:
    # Dask keys and Zarr's chunk key separators are strings too, and need no system call.
    has_path_syntax = "." in candidate or os.sep in candidate
    if not has_path_syntax or not candidate.strip("./") or len(candidate) > _MAX_PATH_LENGTH:
        return False
    return Path(candidate).is_file() or is_zarr_store(Path(candidate))
