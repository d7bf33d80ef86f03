"""The link from an image to its DICOM files, which holds none of their attributes."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._image.picture import DICOM_SOURCE_KEY, Picture


class FrameLocation(NamedTuple):
    path: Path
    frame_index: int
    uid_digest: str  # Detects a file that was replaced, which may be another patient's.


@dataclass(frozen=True)
class DicomSource:
    """The `frames` of an image, in the order of its planes, and its `axes` and `shape` as read."""

    frames: tuple[FrameLocation, ...]
    axes: str
    shape: tuple[int, ...]
    has_positions: bool


def get_dicom_source(image: Picture) -> DicomSource | None:
    return image.native.get(DICOM_SOURCE_KEY)
