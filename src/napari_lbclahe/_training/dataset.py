"""Collect training examples from arrays, paths, directories and training lists (CSV)."""

import csv
import io
import locale
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit

from ..io import Picture, find_images
from ..io._matching import match_by_name
from ..io._registry import is_plain_directory

_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_LIST_BYTES = 64 * 2**20
_COLUMN_ALIASES = {
    "image": ("image", "images", "file", "filename", "file name", "path"),
    "mask": ("mask", "masks"),
    "reference": ("reference", "references"),
    "group": ("group", "groups"),
}
_MAX_TITLE_ROWS = 100
# Tried in order, after a byte-order mark. Excel saves plain CSV in the system's code page.
_ENCODINGS = ("utf-8", locale.getencoding(), "cp1252")
_SAVE_AS_HINT = "Save the list as CSV UTF-8"


@dataclass(frozen=True, eq=False)
class Example:
    """An image and its optional mask or reference, each a path, a `Picture` or an array.

    Examples of one `group` are never split between training and testing. `illumination` is "even",
    "shaded", "anatomy" (a modality that never gets flat-field correction), or None if unknown.
    """

    name: str
    group: str
    image: Any
    target: Any = None
    axes: str | None = None
    illumination: str | None = None

    def get_cache_key(self) -> object:
        """Return the values on which a cached result for this example depends."""
        return (
            self.name,
            self.axes,
            self.illumination,
            _fingerprint_source(self.image),
            _fingerprint_source(self.target),
        )


def collect_examples(
    images: Any,
    masks: Any = None,
    references: Any = None,
    groups: Iterable[object] | None = None,
    axes: str | None = None,
    target_columns: tuple[str, ...] = ("mask", "reference"),
) -> tuple[list[Example], str | None]:
    """Return the examples and their target type: "mask", "reference" or None.

    `target_columns` names the columns of a training list that may supply targets.
    """
    if masks is not None and references is not None:
        raise ValueError("masks and references are mutually exclusive; got both.")
    target_type = "mask" if masks is not None else "reference" if references is not None else None
    targets = references if masks is None else masks

    if _is_path(images) and Path(images).suffix.lower() in LIST_SUFFIXES + _WORKBOOK_SUFFIXES:
        directory, rows = Path(images).parent, read_training_list(Path(images))
        names = [row["image"] for row in rows]
        sources = [_resolve_listed_path(directory, name) for name in names]
        if groups is None:
            groups = [
                row.get("group", str(source)) for row, source in zip(rows, sources, strict=True)
            ]
        if target_type is None:
            target_type = next(
                (
                    column_name
                    for column_name in target_columns
                    if any(column_name in row for row in rows)
                ),
                None,
            )
            targets = target_type and [
                _resolve_listed_path(directory, row[target_type]) if target_type in row else None
                for row in rows
            ]
    else:
        names, sources = _collect_images(images, excluded=targets)
    if not sources:
        raise ValueError(f"No images were found in {images}.")

    if _is_path(targets) and is_plain_directory(Path(targets)):
        targets = _match_targets(names, Path(targets))
    targets = [None] * len(sources) if targets is None else _to_source_list(targets)
    if isinstance(groups, str):
        if groups != "folders" or not all(map(_is_path, sources)):
            raise ValueError(
                f"groups must be one label per image or, for files, 'folders'; got {groups!r}."
            )
        groups = [source.parent for source in sources]
    groups = names if groups is None else list(groups)
    for parameter, values in ((f"{target_type}s", targets), ("groups", groups)):
        if len(values) != len(sources):
            raise ValueError(f"Got {len(values)} {parameter} for {len(sources)} images.")
    columns = zip(names, map(str, groups), sources, targets, strict=True)
    return [Example(*column, axes) for column in columns], target_type


def _collect_images(images: Any, excluded: Any) -> tuple[list[str], list[Any]]:
    """Return each image's name and source (array or path), omitting the directory `excluded`."""
    if _is_path(images):
        # Raise for a missing path; it must not be skipped as unreadable.
        Path(images).stat()
    excluded_path = Path(excluded).absolute() if _is_path(excluded) else None
    names, sources = [], []
    inputs = _to_source_list(images)
    for index, source in enumerate(inputs):
        if not (isinstance(source, Path) and is_plain_directory(source)):
            names.append(str(source) if isinstance(source, Path) else f"image {index}")
            sources.append(source)
            continue
        if source == excluded_path:
            raise ValueError(
                f"masks or references must not be the image directory; got {source} for both."
            )
        for path in find_images(source):
            if excluded_path not in path.parents or excluded_path in source.parents:
                names.append(path.relative_to(source).as_posix() if len(inputs) == 1 else str(path))
                sources.append(path)
    return names, sources


def _match_targets(names: list[str], directory: Path) -> list[Path | None]:
    """Return for each name the matching file in `directory`, of any format, or None."""
    matches = match_by_name(map(Path, names), directory.absolute())
    for name, files in zip(names, matches, strict=True):
        if len(files) > 1:
            raise ValueError(f"Both {files[0]} and {files[1]} could belong to {name}.")
    return [files[0] if files else None for files in matches]


def _to_source_list(sources: Any) -> list[Any]:
    is_single = _is_path(sources) or isinstance(sources, Picture) or hasattr(sources, "shape")
    if not is_single and not isinstance(sources, Iterable):
        raise TypeError(f"Expected arrays, paths or a directory; got {type(sources).__name__}.")
    items = [sources] if is_single else sources
    return [Path(item).absolute() if _is_path(item) else item for item in items]


def _resolve_listed_path(directory: Path, cell: str) -> Path:
    # Accept the path separators of a list written on Windows.
    return (directory / cell.replace("\\", "/")).absolute()


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _fingerprint_source(source: Any) -> object:
    """Return the name, size and modification time of a path's files; other sources as is."""
    if not isinstance(source, Path):
        return source
    files = sorted(source.rglob("*")) if source.is_dir() else [source]
    return [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns)
        for file in files
        if file.is_file()
    ]


def read_training_list(path: Path) -> list[dict[str, str]]:
    """Parse a training list into one dict per row.

    The keys are "image", "mask", "reference" and "group". Empty cells are omitted.
    """
    if path.suffix.lower() not in LIST_SUFFIXES:
        raise ValueError(f"{path} is a workbook. {_SAVE_AS_HINT}.")
    if path.stat().st_size > MAX_LIST_BYTES:
        raise ValueError(
            f"{path} exceeds the size limit for a training list, {MAX_LIST_BYTES >> 20} MB."
        )
    text = UnicodeDammit(path.read_bytes(), user_encodings=_ENCODINGS).unicode_markup or ""
    try:
        # The header is the row with the most recognized columns; earlier rows are titles.
        tables = [_parse_rows(text, delimiter) for delimiter in ",;\t"]
    except csv.Error as error:
        raise ValueError(f"{path} cannot be read ({error}). {_SAVE_AS_HINT}.") from error
    header_candidates = [
        (sum(map(bool, names)), sum(map(bool, cells)), -start, -index)
        for index, table in enumerate(tables)
        for start, (_, cells) in enumerate(table[:_MAX_TITLE_ROWS])
        if "image" in (names := _resolve_column_names(cells))
    ]
    if not header_candidates:
        raise ValueError(f"{path} needs a header row with a column named 'image'. {_SAVE_AS_HINT}.")
    *_, start, index = max(header_candidates)
    return _parse_entries(path, tables[-index][-start:])


def _parse_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the stripped cells of each row."""
    rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    return [(rows.line_num, [cell.strip() for cell in row]) for row in rows]


def _resolve_column_names(cells: list[str]) -> list[str | None]:
    name_by_alias = {alias: name for name, aliases in _COLUMN_ALIASES.items() for alias in aliases}
    return [name_by_alias.get(cell.lower()) for cell in cells]


def _parse_entries(path: Path, table: list[tuple[int, list[str]]]) -> list[dict[str, str]]:
    """Validate and convert the rows of `table`, whose first row is the header."""
    header = table[0][1]
    names = _resolve_column_names(header)
    for name in _COLUMN_ALIASES:
        if names.count(name) > 1:
            raise ValueError(f"{path} has more than one column that matches {name!r}.")
    entries = []
    for line_number, cells in table[1:]:
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise ValueError(f"{path}, line {line_number}: more cells than the header has.")
        entry = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        if "image" not in entry:
            raise ValueError(f"{path}, line {line_number}: the image cell is empty.")
        if any("\n" in cell for cell in entry.values()):
            raise ValueError(
                f"{path}, up to line {line_number}: a cell spans lines; "
                "check for an unclosed quote."
            )
        # Normalize whitespace, so that a non-breaking space does not create a second group.
        if "group" in entry:
            entry["group"] = " ".join(entry["group"].split())
        entries.append(entry)
    return entries
