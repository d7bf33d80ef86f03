"""Input discovery: from command-line paths to sources, each with its files and its mask."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ..io import Picture, find_images, read_all
from ..io import _registry as formats
from ..io._api import read_embedded_metadata, wrap_read_errors
from ..io._limits import LAZY_THRESHOLD_BYTES
from ..io._matching import MASK_NAME_SUFFIXES, match_by_name, strip_format_suffix
from .table import TABLE_NAME, is_settings_table

_DIGEST_SAMPLE_BYTES = 2**14
_DETACHED_DATA_SUFFIXES = (".img", ".img.gz", ".raw", ".raw.gz")


@dataclass(frozen=True)
class Source:
    """One input: a file, a Zarr store, or the files of one image, such as a DICOM series.

    Attributes
    ----------
    name
        The path relative to the input directory. The output directory mirrors it.
    masks
        The matching mask files, of which there must be exactly one. None in a batch without masks.
    """

    name: Path
    files: tuple[Path, ...]
    masks: tuple[Path, ...] | None = None

    @property
    def files_and_masks(self) -> tuple[Path, ...]:
        return (*self.files, *(self.masks or ()))

    def read(self) -> list[Picture]:
        first_path = self.files[0]
        if len(self.files) == 1 or formats.detect_format(first_path) is not formats.DICOM:
            return read_all(first_path)
        from ..io._dicom.read import read_files

        with wrap_read_errors(first_path.parent, formats.DICOM):
            return read_files(self.files)

    def is_large(self) -> bool:
        """Return whether the source is too large to keep in memory together with others."""
        byte_count = sum(path.stat().st_size for path in self.files if path.exists())
        return byte_count > LAZY_THRESHOLD_BYTES

    def compute_digest(self) -> str:
        """Return a hash that changes when the input or its mask does."""
        return compute_file_digest(self.files_and_masks)


@dataclass
class DiscoveredInputs:
    """The sources of a batch, and the skipped files."""

    sources: list[Source] = field(default_factory=list)
    skipped_files: list[Path] = field(default_factory=list)

    @property
    def files(self) -> set[Path]:
        """Every file that the batch reads."""
        return {path for source in self.sources for path in source.files_and_masks}


def discover_inputs(
    inputs: Sequence[Path],
    mask: Path | None,
    output_directory: Path | None,
    reference_paths: Sequence[Path] = (),
) -> DiscoveredInputs:
    """Find the sources in `inputs` and match their masks. Outputs of earlier batches are skipped.

    `mask` is one image for all inputs, or a directory of masks named like them. The files
    of `reference_paths` are skipped too.
    """
    is_previous_output = _make_previous_output_predicate(inputs, output_directory)
    references = [path.resolve() for path in reference_paths]

    def is_reference(path: Path) -> bool:
        return bool(references) and any(map(path.resolve().is_relative_to, references))

    other_inputs = [path for path in inputs if not is_reference(path)]
    if not other_inputs:
        raise ValueError(f"no images other than references in {', '.join(map(str, inputs))}")
    discovered = _find_masked_sources(
        other_inputs, mask, lambda path: is_reference(path) or is_previous_output(path)
    )
    discovered.skipped_files += sorted(set(inputs) - set(other_inputs))
    return discovered


def _find_masked_sources(
    inputs: Sequence[Path], mask: Path | None, skip: Callable[[Path], bool]
) -> DiscoveredInputs:
    if mask is None:
        return find_sources(inputs, skip)
    mask.stat()  # Raise for a missing path before the batch starts.
    mask = mask.resolve()
    is_mask_directory = formats.is_plain_directory(mask)
    mask_files = _find_mask_files(mask, inputs) if is_mask_directory else [mask]
    resolved_mask_files = set(map(Path.resolve, mask_files))

    def is_mask(path: Path) -> bool:
        return path.resolve() in resolved_mask_files

    # A shell glob such as *.tif matches the masks too. A single image may be its own mask.
    image_paths = [path for path in inputs if not is_mask(path)] or list(inputs)
    discovered = find_sources(image_paths, lambda path: is_mask(path) or skip(path))
    discovered.skipped_files += sorted(set(inputs) - set(image_paths))
    if is_mask_directory:
        matches = match_by_name((source.name for source in discovered.sources), mask, mask_files)
    else:
        matches = [mask_files] * len(discovered.sources)
    discovered.sources = [
        replace(source, masks=tuple(masks))
        for source, masks in zip(discovered.sources, matches, strict=True)
    ]
    return discovered


def find_sources(inputs: Sequence[Path], skip: Callable[[Path], bool]) -> DiscoveredInputs:
    """Find the images in files and directory trees. `skip` excludes images inside a directory."""
    discovered, seen_file_sets = DiscoveredInputs(), set()
    for path in inputs:
        path.lstat()  # Raise for a missing path before the batch starts.
    for input_path in inputs:
        path = Path(os.path.abspath(input_path))  # noqa: PTH100 (`resolve` follows symlinks)
        if formats.is_plain_directory(path):
            root = path if len(inputs) == 1 else path.parent
            sources = _scan_directory(path, root, skip, discovered.skipped_files)
        else:
            sources = [Source(Path(path.name), _find_image_files(path))]
        for source in sources:
            if (file_set := frozenset(source.files)) not in seen_file_sets:
                seen_file_sets.add(file_set)
                discovered.sources.append(source)
    if not discovered.sources:
        raise ValueError(f"no images found in {', '.join(map(str, inputs))}")
    source_files = discovered.files
    discovered.skipped_files = [
        path for path in discovered.skipped_files if path not in source_files
    ]
    return discovered


def _find_mask_files(directory: Path, inputs: Sequence[Path]) -> list[Path]:
    """Return the images in `directory`. Those among `inputs` need a suffix such as ``_mask``."""
    contained_inputs = {
        path for path in map(Path.resolve, inputs) if path.is_relative_to(directory)
    }
    return [
        path
        for path in find_images(directory)
        if contained_inputs.isdisjoint((path, *path.parents))
        or strip_format_suffix(path).name.endswith(MASK_NAME_SUFFIXES)
    ]


def _make_previous_output_predicate(
    inputs: Sequence[Path], output_directory: Path | None
) -> Callable[[Path], bool]:
    """Return a predicate for images in an input directory that an earlier batch wrote.

    Such an image has a fingerprint, and is in `output_directory` or in a subdirectory with a
    settings table. Any other image there is an original, and therefore an input.
    """
    input_roots = {path.resolve() for path in inputs}
    output_directory = output_directory and output_directory.resolve()

    @cache
    def is_in_output_tree(directory: Path) -> bool:
        resolved = directory.resolve()
        if resolved == output_directory:
            return True
        if resolved in input_roots or directory == directory.parent:
            return False
        return is_settings_table(directory / TABLE_NAME) or is_in_output_tree(directory.parent)

    def is_previous_output(path: Path) -> bool:
        records = read_embedded_metadata(path) if is_in_output_tree(path.parent) else []
        return any(record.fingerprint for record in records)

    return is_previous_output


def _scan_directory(
    directory: Path, root: Path, skip: Callable[[Path], bool], skipped: list[Path]
) -> list[Source]:
    """Return the sources below `directory`, named relative to `root`. Extends `skipped`."""
    sources, dicom_paths_by_directory = [], defaultdict(list)
    assigned_files: set[Path] = set()
    for path in formats.walk_directory(directory):
        is_unsupported_image = path.suffix.lower() in formats.UNSUPPORTED_SUFFIXES
        if not (formats.is_image(path) or is_unsupported_image):
            skipped.append(path)
            if formats.is_philips_rec(path):  # The summary would list it as a non-image file.
                message = "Philips REC images are not supported; convert them with dcm2niix"
                warnings.warn(f"Skipped {path}: {message}", stacklevel=2)
        elif skip(path):
            skipped.append(path)
        elif not is_unsupported_image and formats.detect_format(path) is formats.DICOM:
            dicom_paths_by_directory[path.parent].append(path)
        elif path not in assigned_files:
            files = _find_image_files(path)
            assigned_files.update(files)
            sources.append(Source(path.relative_to(root), files))
    for parent, paths in dicom_paths_by_directory.items():
        series = list(_group_dicom_series(paths))
        skipped += sorted(set(paths).difference(*(files for _, files in series)))
        sources += [Source((parent / name).relative_to(root), files) for name, files in series]
    return sorted(sources, key=lambda source: source.name)


def _group_dicom_series(paths: Iterable[Path]) -> Iterator[tuple[str, tuple[Path, ...]]]:
    """Yield the name and the files of each series."""
    try:
        from ..io._dicom.series import group_series
    except ImportError:  # Each DICOM file then fails with an install hint, and the others finish.
        yield from ((path.name, (path,)) for path in paths)
    else:
        yield from ((name or files[0].name, tuple(files)) for name, files in group_series(paths))


def _find_image_files(path: Path) -> tuple[Path, ...]:
    """Return `path` and its companion files: detached voxel data, or a multi-file image's parts."""
    stem, _, file_format = formats.split_name(path.name)
    if file_format in (formats.NIFTI_PAIR, formats.NRRD_PAIR):
        data_paths = (path.with_name(stem + suffix) for suffix in _DETACHED_DATA_SUFFIXES)
        return (path, *filter(Path.is_file, data_paths))
    if file_format is formats.OLYMPUS:
        return (path, *formats.find_oir_companions(path))
    if file_format is not formats.TIFF or ".ome." not in path.name.lower():
        return (path,)
    from ..io._tiff.metadata import find_linked_files

    try:
        with wrap_read_errors(path, formats.TIFF):
            names = find_linked_files(path)
    except ValueError, OSError:  # The source's own job reports the error.
        return (path,)
    companions = (path.parent / name for name in sorted(names - {path.name}))
    return (path, *filter(Path.is_file, companions)) if path.name in names else (path,)


def compute_file_digest(paths: Iterable[Path]) -> str:
    """Hash files or stores by size and mtime, and files also by a sample of their contents."""
    digest = hashlib.sha256()
    for path in paths:
        for member in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if member.is_file():
                status = member.stat()
                digest.update(f"{status.st_size} {status.st_mtime_ns} ".encode())
                # Archives and copies can give different files the same mtime.
                if member == path:
                    digest.update(_sample_contents(path, status.st_size))
    return digest.hexdigest()


def _sample_contents(path: Path, file_size: int) -> bytes:
    """Return five evenly spaced blocks of the file, including its first and last bytes."""
    with path.open("rb") as file:
        blocks = []
        for index in range(5):
            file.seek(max(0, file_size - _DIGEST_SAMPLE_BYTES) * index // 4)
            blocks.append(file.read(_DIGEST_SAMPLE_BYTES))
    return b"".join(blocks)
