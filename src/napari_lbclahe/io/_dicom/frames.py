"""The attributes of one DICOM frame: its geometry, content, value transformation and pixel size.

A malformed optional attribute is treated as absent, so that it never fails a read.
"""

import hashlib
import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue

from ..._image.picture import Calibration
from .._embedded_metadata import METADATA_KEY, EmbeddedMetadata
from .._provenance import FrameLocation

PRIVATE_GROUP = 0x0099
_CENTIMETER_CODE = 3  # In the PhysicalUnits attributes of an ultrasound region.
# Most significant first. InstanceNumber is only a label, so the indices that the standard defines
# for time precede it; DimensionIndexValues then orders the frames of one file.
_ORDER_KEYWORDS = (
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "ImageIndex",
    "FrameReferenceTime",
    "AcquisitionNumber",
    "InstanceNumber",
    "DimensionIndexValues",
)


def read_header(path: Path) -> Any:
    return pydicom.dcmread(path, force=True, stop_before_pixels=True)


def get_embedded_metadata(header: Any) -> EmbeddedMetadata | None:
    """Return the metadata in the private block of a file that `DicomWriter` wrote."""
    if METADATA_KEY not in header.private_creators(PRIVATE_GROUP):
        return None
    block = header.private_block(PRIVATE_GROUP, METADATA_KEY)
    text = block[0].value if 0 in block else None
    # An archive that converts to implicit VR leaves private elements as bytes.
    return EmbeddedMetadata.from_json(text.decode() if isinstance(text, bytes) else text)


def get_frame_count(header: Any) -> int:
    return int(get_number(header, "NumberOfFrames") or 1)


@dataclass(frozen=True)
class SliceGeometry:
    """A frame's position and direction cosines, in LPS patient coordinates and millimeters."""

    position: NDArray[Any]
    along_row: NDArray[Any]
    along_column: NDArray[Any]

    @cached_property
    def normal(self) -> NDArray[Any]:
        return np.cross(self.along_row, self.along_column)

    @property
    def direction(self) -> tuple[float, ...]:
        """The orientation, rounded so that the slices of a volume agree."""
        return tuple(np.round([*self.along_row, *self.along_column], 2))


@dataclass(frozen=True, eq=False)
class Frame:
    """The frame at `index` of the file at `path`, whose dataset without pixels is `header`."""

    path: Path
    header: Any
    index: int

    @property
    def location(self) -> FrameLocation:
        uid = str(get_value(self.header, "SOPInstanceUID"))
        return FrameLocation(self.path, self.index, hashlib.sha256(uid.encode()).hexdigest())

    @cached_property
    def _groups(self) -> list[Any]:
        per_frame = get_value(self.header, "PerFrameFunctionalGroupsSequence") or []
        shared = get_items(self.header, "SharedFunctionalGroupsSequence")
        return [*per_frame[self.index : self.index + 1], *shared]

    def get_value(self, group: str, keyword: str) -> Any:
        """Return an attribute of this frame. Multi-frame files keep them in functional groups."""
        for functional_group in self._groups:
            for item in get_items(functional_group, group):
                if (value := get_value(item, keyword)) is not None:
                    return value
        return get_value(self.header, keyword)

    def get_numbers(self, group: str, keyword: str, count: int | None = None) -> tuple[float, ...]:
        return to_numbers(self.get_value(group, keyword), count)

    @cached_property
    def content_key(self) -> tuple[str, ...]:
        """A key that is equal for frames that hold the same quantity."""
        return (
            str(self.get_value("MRImageFrameTypeSequence", "ComplexImageComponent")),
            str(self.get_value("MRImageFrameTypeSequence", "FrameType")),
            str(self.get_value("MREchoSequence", "EffectiveEchoTime")),
            str(self.get_value("SegmentIdentificationSequence", "ReferencedSegmentNumber")),
            # Separate files of several stacks, such as whole-body stations, form one volume.
            str(
                get_frame_count(self.header) > 1
                and self.get_value("FrameContentSequence", "StackID")
            ),
        )

    @property
    def sort_key(self) -> tuple[tuple[float, ...], ...]:
        """A key that sorts the frames of one position by time."""
        if "TotalPixelMatrixRows" in self.header:  # A slide's tiles are positioned by their index.
            return ((self.index,),)
        keys = (self.get_numbers("FrameContentSequence", keyword) for keyword in _ORDER_KEYWORDS)
        return (*keys, (self.index,))

    @cached_property
    def modality_lut(self) -> Any:
        """The item of the Modality LUT that applies for display, or None."""
        # An angiogram's table undoes the detector's logarithm, for quantitative analysis only.
        if get_value(self.header, "Modality") in ("XA", "RF"):
            return None
        return next(iter(get_items(self.header, "ModalityLUTSequence")), None)

    @cached_property
    def rescale(self) -> tuple[float, float]:
        """The slope and intercept from stored values to the modality's unit."""
        if self.modality_lut is not None:
            return 1.0, 0.0
        slopes, intercepts = (
            self.get_numbers("PixelValueTransformationSequence", f"Rescale{part}")
            for part in ("Slope", "Intercept")
        )
        return (*slopes, 1.0)[0] or 1.0, (*intercepts, 0.0)[0]

    @property
    def may_be_negative(self) -> bool:
        """Whether values in the modality's unit are signed."""
        is_signed = self.header.get("PixelRepresentation") == 1 or min(self.rescale) < 0
        return is_signed and self.modality_lut is None

    @cached_property
    def geometry(self) -> SliceGeometry | None:
        position = self.get_numbers("PlanePositionSequence", "ImagePositionPatient", 3)
        cosines = self.get_numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
        if not position or not cosines:
            return None
        row, column = np.reshape(cosines, (2, 3))
        geometry = SliceGeometry(np.array(position), row, column)
        if not geometry.normal.any():
            return None
        if self.index == 0 or "PerFrameFunctionalGroupsSequence" in self.header:
            return geometry
        # Older multi-frame files give only the first frame's position.
        offsets = get_value(self.header, "GridFrameOffsetVector")
        if len(to_list(offsets)) > self.index and (
            ends := to_numbers([offsets[0], offsets[self.index]])
        ):
            shift = ends[1] - ends[0]
        else:
            shift = self.index * (get_number(self.header, "SpacingBetweenSlices") or 0)
        return SliceGeometry(geometry.position + shift * geometry.normal, row, column)

    @property
    def calibration(self) -> Calibration:
        depths = (*self._get_measure("SpacingBetweenSlices"), *self._get_measure("SliceThickness"))
        y, x, unit = self._get_pixel_size()
        return {
            "T": (get_number(self.header, "FrameTime"), "ms"),
            "Z": (abs(next(filter(None, depths), 0)), "mm"),
            "Y": (y, unit),
            "X": (x, unit),
        }

    def _get_measure(self, keyword: str, count: int = 1) -> tuple[float, ...]:
        return self.get_numbers("PixelMeasuresSequence", keyword, count)

    def _get_pixel_size(self) -> tuple[float, float, str | None]:
        for size in (
            self._get_measure("PixelSpacing", 2),
            self._get_measure("ImagerPixelSpacing", 2),
            _get_ultrasound_pixel_size(self.header),
        ):
            if size and min(size) > 0:
                return size[0], size[1], "mm"
        height, width = self._get_measure("PixelAspectRatio", 2) or (1, 1)
        return height / width if width else 1, 1, None


def _get_ultrasound_pixel_size(header: Any) -> tuple[float, ...]:
    """Return (y, x) in millimeters if all regions agree, else (). A Doppler trace has no length."""
    sizes = set()
    for region in get_items(header, "SequenceOfUltrasoundRegions"):
        units = {get_number(region, f"PhysicalUnits{axis}Direction") for axis in "YX"}
        # Scanners count from 0 or from 1, and some give the column after the last.
        if (get_number(region, "RegionLocationMaxX1") or 0) > header.Columns + 1:
            return ()  # The image was shrunk or cropped after the regions were stored.
        if units == {_CENTIMETER_CODE}:
            deltas = (get_number(region, f"PhysicalDelta{axis}") or 0 for axis in "YX")
            sizes.add(tuple(10 * abs(delta) for delta in deltas))
        elif any(units):
            return ()
    return sizes.pop() if len(sizes) == 1 else ()


def get_value(dataset: Dataset, keyword: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom reports each invalid value.
            return dataset.get(keyword)
    except Exception:  # pydicom parses on access, and each value type fails in its own way.
        return None


def get_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence attribute."""
    return [item for item in to_list(get_value(dataset, keyword)) if isinstance(item, Dataset)]


def get_number(dataset: Dataset, keyword: str) -> float | None:
    """Return the first value of a numeric attribute."""
    return next(iter(to_numbers(get_value(dataset, keyword))), None)


def to_list(value: Any) -> list[Any]:
    """Return an attribute's values. pydicom gives a single value without a list."""
    if isinstance(value, MultiValue | list | Sequence):
        return list(value)
    return [] if value is None else [value]


def to_numbers(value: Any, count: int | None = None) -> tuple[float, ...]:
    """Return an attribute's values if all are finite numbers and there are `count`; else ()."""
    try:
        # Some programs format decimals in the user's locale.
        numbers = tuple(float(str(item).replace(",", ".")) for item in to_list(value))
    except ValueError:
        return ()
    return numbers if count in (None, len(numbers)) and all(map(math.isfinite, numbers)) else ()
