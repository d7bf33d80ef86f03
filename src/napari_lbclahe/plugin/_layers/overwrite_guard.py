"""Rejection of output paths that would modify the source files of an open layer."""

import gc
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from napari.components import ViewerModel
from napari.layers import Layer

from ...io import _registry as formats
from .source_paths import find_source_paths

_ANALYZE_SUFFIXES = (".hdr", ".img", ".hdr.gz", ".img.gz")
_DETACHED_HEADER_SUFFIXES = (".nhdr", ".mhd")
_DATA_FILE_FIELD = re.compile(r"^(?:data ?file *:|ElementDataFile *=) *(.*)$", re.I | re.M)
_MAX_HEADER_LENGTH = 2**20


# Maps each source path to the name of a layer that uses it.
OpenSources = Mapping[Path, str]


def find_open_sources(extra_layers: Iterable[Layer] = ()) -> OpenSources:
    """Return the source paths of `extra_layers` and of every layer in every viewer."""
    gc.collect()  # A discarded `ViewerModel` stays in a reference cycle, but is not open.
    layers = [layer for viewer in _find_viewers(ViewerModel) for layer in viewer.layers]
    sources: dict[Path, str] = {}
    for layer in (*layers, *extra_layers):
        for path in find_source_paths(layer):
            sources.setdefault(path, layer.name)
    return sources


def add_companion_files(sources: OpenSources) -> OpenSources:
    """Return `sources` extended by the files that are read together with them."""
    companions = {
        companion: layer_name
        for path, layer_name in sources.items()
        for companion in find_companion_files(path)
    }
    return {**companions, **sources}


def check_output_path(output_path: Path, sources: OpenSources) -> None:
    """Raise ValueError if `output_path` is, contains or is inside one of `sources`."""
    check_output_directory(output_path.parent, sources)
    resolved_path = output_path.resolve()
    if (output_id := _get_file_id(resolved_path)) is None:
        return
    check_output_directory(resolved_path.parent, sources)
    is_directory = resolved_path.is_dir()
    for path, layer_name in add_companion_files(sources).items():
        if (source_id := _get_file_id(path)) == output_id:
            raise _make_error(output_path, "is", path, layer_name)
        if is_directory and source_id is not None and output_id in _get_ancestor_ids(path):
            raise _make_error(output_path, "contains", path, layer_name)


def check_output_directory(output_directory: Path, sources: OpenSources) -> None:
    """Raise ValueError if `output_directory` is or is inside one of `sources`."""
    resolved_path = output_directory.resolve()
    directory_ids = set(map(_get_file_id, (resolved_path, *resolved_path.parents))) - {None}
    for path, layer_name in sources.items():
        if _get_file_id(path) in directory_ids:
            raise _make_error(output_directory, "is part of", path, layer_name)


def _make_error(output_path: Path, relation: str, source_path: Path, layer_name: str) -> ValueError:
    return ValueError(
        f"Cannot write to {output_path}: it {relation} the source of the open layer "
        f"{layer_name!r} ({source_path}). Choose another output path."
    )


def _find_viewers(viewer_type: type[ViewerModel]) -> Iterator[ViewerModel]:
    """napari has no public registry of viewers, and its private one omits `ViewerModel`."""
    yield from (node for node in gc.get_referrers(viewer_type) if type(node) is viewer_type)
    for subclass in viewer_type.__subclasses__():
        yield from _find_viewers(subclass)


def _get_ancestor_ids(path: Path) -> set[Hashable]:
    """Include the ancestors of both a symbolic link and its target."""
    link_path = Path(os.path.normpath(path))
    return set(map(_get_file_id, {*link_path.parents, *path.resolve().parents}))


def _get_file_id(path: Path) -> Hashable:
    """Return a key that is equal for all links to and spellings of a file; None if it is absent."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    # Some network file systems report inode 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else str(path.resolve()).casefold()


def find_companion_files(path: Path) -> list[Path]:
    """Return a directory's files, a header's data files, or the parts of a multi-file OME-TIFF.

    Some of the returned paths may not exist. An unreadable `path` has no companions.
    """
    name = path.name.lower()
    with suppress(OSError, ValueError):
        if path.is_dir():
            return list(formats.walk_directory(path))  # They may be links to files elsewhere.
        if suffix := next(filter(name.endswith, _ANALYZE_SUFFIXES), None):
            stem = path.name[: -len(suffix)]
            suffixes = (*_ANALYZE_SUFFIXES, *map(str.upper, _ANALYZE_SUFFIXES))
            return [path.with_name(stem + companion_suffix) for companion_suffix in suffixes]
        if name.endswith(_DETACHED_HEADER_SUFFIXES):
            return _read_data_file_paths(path)
        if formats.split_name(name)[2] is formats.TIFF:
            return _read_ome_part_paths(path)
    return []


def _read_data_file_paths(header_path: Path) -> list[Path]:
    with header_path.open(encoding="utf-8", errors="replace") as file:
        header = file.read(_MAX_HEADER_LENGTH)
    if (match := _DATA_FILE_FIELD.search(header)) is None:
        return []
    value = match[1].strip()
    if value.split()[:1] == ["LIST"]:
        names = header[match.end() :].splitlines()
    elif "%" in value:  # A printf pattern, followed by an index range.
        return list(header_path.parent.glob(re.sub(r"%\d*d", "*", Path(value.split()[0]).name)))
    else:
        names = [value]
    return [header_path.parent / name.strip() for name in names if name.strip()]


def _read_ome_part_paths(path: Path) -> list[Path]:
    from ...io._api import wrap_read_errors
    from ...io._tiff.metadata import find_linked_files

    with wrap_read_errors(path, formats.TIFF):
        names = find_linked_files(path)
    # A renamed single file still lists its former name, which is not one of its parts.
    return [path.parent / name for name in names] if len(names) > 1 else []
