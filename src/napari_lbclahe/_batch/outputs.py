"""Output naming: no two outputs collide, and none overwrites an input."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ..io import Picture
from ..io import _registry as formats
from ..io._api import resolve_dicom_path
from ..io._matching import strip_format_suffix
from ..io._provenance import get_dicom_source
from .sources import Source

_MAX_SHEAR = 1e-4  # The cosine of the angle between two axes.


def assign_candidate_names(sources: Sequence[Source], suffix: str | None) -> list[tuple[Path, ...]]:
    """Return each source's candidate paths, relative to the output directory. All are distinct."""
    suffix_groups = [(suffix,) if suffix else _get_default_suffixes(source) for source in sources]
    repeated_sources = [
        source for source, group in zip(sources, suffix_groups, strict=True) for _ in group
    ]
    names = iter(_make_unique_names(repeated_sources, list(itertools.chain(*suffix_groups))))
    groups = [tuple(itertools.islice(names, len(group))) for group in suffix_groups]
    if suffix in formats.DICOM.suffixes:  # Several instances go in a directory.
        return [(name, name.with_suffix("")) for (name,) in groups]
    return groups


def select_output_name(pictures: Sequence[Picture], candidate_names: Sequence[Path]) -> Path:
    """Return the candidate whose format suits `pictures`.

    Other programs read neither a position nor a slice spacing from a TIFF. An image in
    patient space is therefore written as NIfTI, or as NRRD if NIfTI cannot represent it.
    """
    if len(candidate_names) == 1:
        return candidate_names[0]
    if candidate_names[0].suffix in formats.DICOM.suffixes:
        return resolve_dicom_path(candidate_names[0], list(pictures))
    tiff_name, nifti_name, nrrd_name = candidate_names
    picture, *other_pictures = pictures
    source = get_dicom_source(picture)
    if picture.affine is None and "Z" in picture.axes and source and source.has_positions:
        raise ValueError(
            "its slices are unevenly spaced or not parallel, which only DICOM can store; "
            "use --format dicom, or --format tiff to discard their positions"
        )
    if other_pictures or picture.affine is None:
        return tiff_name
    directions = picture.affine[:3, :3] / np.linalg.norm(picture.affine[:3, :3], axis=0)
    # Gantry tilt shears the grid, and ITK rejects a NIfTI file with a sheared affine.
    is_orthogonal = np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=_MAX_SHEAR)
    return nifti_name if is_orthogonal and set(picture.axes) <= set("TCZYX") else nrrd_name


def make_input_guard(inputs: Iterable[Path]) -> Callable[[Path], bool]:
    """Return a predicate for paths at which a write would modify an input, even through a link."""
    input_ids: set[object] = set()
    ancestors: set[Path] = set()
    for path in inputs:
        input_ids.add(_get_file_id(path))
        ancestors.update(path.resolve().parents)
    input_ids.discard(None)
    ancestor_ids = set(map(_get_file_id, ancestors)) - {None}

    def modifies_input(path: Path) -> bool:
        if any(_get_file_id(parent) in input_ids for parent in path.parents):
            return True
        file_id = _get_file_id(path)
        return file_id in input_ids or file_id in ancestor_ids

    return modifies_input


def _get_default_suffixes(source: Source) -> tuple[str, ...]:
    """Return the source's suffix if its format is writable; else those of `select_output_name`."""
    _, suffix, file_format = formats.split_name(source.name.name)
    # DICOM keeps the patient's identity, so it is written only on request.
    is_writable = file_format and file_format.writer and file_format is not formats.DICOM
    return (suffix,) if is_writable else (".tif", ".nii.gz", ".nrrd")


def _make_unique_names(sources: Sequence[Source], suffixes: Sequence[str]) -> list[Path]:
    names = [
        Path(f"{strip_format_suffix(source.name)}{suffix}")
        for source, suffix in zip(sources, suffixes, strict=True)
    ]
    # x/a.tif and y/a.tif: keep the directories after their common prefix.
    for indices in _find_collisions(names):
        directories = [sources[index].files[0].parent.parts for index in indices]
        if len(set(directories)) > 1:
            prefix_length = _get_common_prefix_length(directories)
            for index, parts in zip(indices, directories, strict=True):
                names[index] = Path(*parts[max(prefix_length, 1) :], names[index].name)
    # a.jpg and a.tif: keep the input's suffix, as in a.jpg.tif.
    for indices in _find_collisions(names):
        for index in indices:
            input_name, name = sources[index].name.name, names[index]
            if formats.split_name(input_name)[1] and input_name != name.name:
                names[index] = name.with_name(input_name + formats.split_name(name.name)[1])
    # Any remaining collision: append a counter.
    used_keys = set(map(_normalize_name, names))
    for indices in _find_collisions(names):
        for index in indices[1:]:
            stem, suffix, _ = formats.split_name(names[index].name)
            numbered = (names[index].with_name(f"{stem}-{n}{suffix}") for n in itertools.count(2))
            names[index] = next(name for name in numbered if _normalize_name(name) not in used_keys)
            used_keys.add(_normalize_name(names[index]))
    return names


def _normalize_name(name: Path) -> str:
    # File systems on Windows and macOS may ignore case and Unicode normalization.
    return unicodedata.normalize("NFC", str(name)).casefold()


def _find_collisions(names: Sequence[Path]) -> list[list[int]]:
    """Return the indices of each group of `names` that refer to one file."""
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[_normalize_name(name)].append(index)
    return [indices for indices in groups.values() if len(indices) > 1]


def _get_common_prefix_length(directories: Sequence[tuple[str, ...]]) -> int:
    levels = zip(*directories, strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))


def _get_file_id(path: Path) -> object:
    """Return a key that is equal for all links to one file, or None if `stat` fails."""
    try:
        status = path.stat()
    except OSError:
        return None
    # Some network file systems report inode 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
