"""The npe2 reader for microscopy and medical files, which sets each layer's axes and scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..io import Picture, read_all
from ..io import _registry as formats
from ._layers.insertion import watch_inserted_layers
from ._layers.layer_data import LayerData, create_layer_data

# napari's built-in reader handles PNG, JPEG and BMP.
_READABLE_FORMATS = [
    file_format
    for file_format in formats.FORMATS
    if file_format not in (formats.PNG, formats.JPEG, formats.BMP)
]


def get_reader(path: str | Sequence[str]) -> Callable[[Any], list[LayerData]] | None:
    """Return `read_layers` if every path has a supported format, else None."""
    return read_layers if all(map(_is_supported, _normalize_paths(path))) else None


def read_layers(path: str | Sequence[str]) -> list[LayerData]:
    """Return layer data for each channel of each image. Several paths are read as one stack."""
    paths = _normalize_paths(path)
    images = read_all(paths[0]) if len(paths) == 1 else _read_stack(paths)
    stem, source_paths = formats.split_name(paths[0].name)[0], tuple(map(Path.resolve, paths))
    layers = []
    for index, image in enumerate(images):
        name = stem if len(images) == 1 else f"{stem} {image.name or index}"
        layers += create_layer_data(image, name, source_paths)
    watch_inserted_layers()
    return layers


def _normalize_paths(path: str | Sequence[str]) -> list[Path]:
    return [Path(path)] if isinstance(path, str | Path) else [Path(item) for item in path]


def _is_supported(path: Path) -> bool:
    if path.is_dir():
        return formats.is_readable_directory(path) and _contains_image(path)
    return path.exists() and formats.detect_format(path) in _READABLE_FORMATS


def _contains_image(directory: Path) -> bool:
    """Return False for a Zarr store of tables or for DICOM reports, left to other readers."""
    try:
        if formats.is_zarr_store(directory):
            return bool(read_all(directory, lazy=True))
        from ..io._dicom.series import group_series

        files = (
            file
            for file in formats.walk_directory(directory)
            if formats.detect_format(file) is formats.DICOM
        )
        return any(group_series([file]) for file in files)
    except ImportError:  # Reading it raises an error that names the missing library.
        return True
    except OSError, ValueError:
        return False


def _read_stack(paths: list[Path]) -> list[Picture]:
    if all(formats.detect_format(path) is formats.DICOM for path in paths):
        from ..io._dicom.read import read_series

        return read_series(paths)
    images = [image for path in paths for image in read_all(path, lazy=True)]
    first = images[0]
    if any((image.axes, image.data.shape) != (first.axes, first.data.shape) for image in images):
        return images
    letter = next(letter for letter in "ZTQPR" if letter not in first.axes)
    data, *smaller_levels = map(np.stack, zip(*(image.levels for image in images), strict=False))
    stacked = first.arranged(letter + first.axes)
    return [replace(stacked, data=data, smaller_levels=tuple(smaller_levels), settings=None)]
