"""Writing results as derived DICOM series, which keep the patient's identity and the study."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import override

import numpy as np
from pydicom import Dataset

from ..._image.picture import Picture
from .._embedded_metadata import METADATA_KEY, EmbeddedMetadata
from .._protocol import Writer
from .._provenance import DicomSource, get_dicom_source
from .derived import DerivedSeries, build_derived_dataset
from .frames import PRIVATE_GROUP, Frame, get_embedded_metadata, get_frame_count, read_header


class DicomWriter(Writer):
    """Writes a series for each image: one instance as a file, and several as a directory."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        is_directory = needs_directory(images)
        if is_directory:
            path.mkdir()
        for index, image in enumerate(images, start=1):
            prefix = f"{index}-" * (len(images) > 1)
            for dataset in _iter_datasets(image):
                name = f"{prefix}{dataset.InstanceNumber:05}.dcm"
                dataset.save_as(path / name if is_directory else path, enforce_file_format=True)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        """A directory with any other file has no metadata, and an incomplete one no fingerprint."""
        if path.is_file():
            return [get_embedded_metadata(read_header(path))]
        metadata_by_series, frame_counts = {}, Counter[str]()
        for file in sorted(path.iterdir()):
            header = read_header(file)
            if (metadata := get_embedded_metadata(header)) is None:
                return []
            metadata_by_series[header.SeriesInstanceUID] = metadata
            frame_counts[header.SeriesInstanceUID] += get_frame_count(header)
        return [
            metadata
            if frame_counts[series] == metadata.plane_count
            else EmbeddedMetadata(metadata.to_dict() | {"fingerprint": ""})
            for series, metadata in metadata_by_series.items()
        ]


def needs_directory(images: list[Picture]) -> bool:
    """Return whether `images` become more than one file."""
    source = _get_source(images[0])
    return len(images) > 1 or not (len(source.frames) == 1 or _is_cine(source))


def check_not_source(path: Path, images: list[Picture]) -> None:
    """Raise FileExistsError if writing to `path` would replace a file that `images` derive from."""
    if not path.exists():
        return
    sources = {frame.path for image in images for frame in _get_source(image).frames}
    if any(path.samefile(item) for item in sources | {source.parent for source in sources}):
        raise FileExistsError(f"{path} is the source of this result; choose another name")


def _is_cine(source: DicomSource) -> bool:
    """Return whether the image is several frames of one file, without positions to keep."""
    paths = {frame.path for frame in source.frames}
    return len(source.frames) > len(paths) == 1 and not source.has_positions


def _get_source(image: Picture) -> DicomSource:
    if (source := get_dicom_source(image)) is None:
        raise ValueError(
            "DICOM output needs an image that was read from DICOM slices or frames, and not moved, "
            "cropped or edited since; use TIFF or NIfTI"
        )
    return source


def _iter_datasets(image: Picture) -> Iterator[Dataset]:
    source = _get_source(image)
    if image.settings is None:
        raise ValueError("DICOM output is only for enhanced images; this one has no settings")
    series, is_rgb = DerivedSeries(image.settings.describe()), "S" in source.axes
    if set(image.axes) == set(source.axes):
        image = image.arranged(source.axes)
    if image.data.shape != source.shape:
        raise ValueError(
            f"DICOM output needs the shape of its source, {source.shape}; got {image.data.shape}"
        )
    metadata = EmbeddedMetadata.from_image(image).to_json()
    pixels = np.asarray(image.data)
    instances = (
        pixels[None] if _is_cine(source) else pixels.reshape(-1, *pixels.shape[-2 - is_rgb :])
    )
    load_header = lru_cache(maxsize=1)(read_header)
    for index, (location, instance) in enumerate(zip(source.frames, instances, strict=False)):
        frame = Frame(location.path, load_header(location.path), location.frame_index)
        if frame.location != location:
            raise ValueError(f"{location.path.name} was replaced after it was read; read it again")
        dataset = build_derived_dataset(frame, instance, is_rgb, series, index + 1)
        dataset.private_block(PRIVATE_GROUP, METADATA_KEY, create=True).add_new(0, "UT", metadata)
        yield dataset
