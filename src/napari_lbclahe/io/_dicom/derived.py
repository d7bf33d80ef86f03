"""The dataset of a derived instance: what it takes from its source, and what it replaces."""

import re
import warnings
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from pydicom import DataElement, Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.valuerep import DSfloat

from ... import __version__
from ..._image.dtypes import Array, convert_levels
from .frames import Frame, get_items, get_number, get_value, to_list
from .values import get_inversion_offset

_DIGITAL_XRAY_CLASSES = {
    source: presentation
    for presentation, processing in (
        (uid.DigitalXRayImageStorageForPresentation, uid.DigitalXRayImageStorageForProcessing),
        (
            uid.DigitalMammographyXRayImageStorageForPresentation,
            uid.DigitalMammographyXRayImageStorageForProcessing,
        ),
    )
    for source in (presentation, processing)
}
_ULTRASOUND_CLASSES = uid.UltrasoundImageStorage, uid.UltrasoundMultiFrameImageStorage
_MULTIFRAME_CAPTURE_CLASSES = (
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
_CAPTURE_CLASSES = uid.SecondaryCaptureImageStorage, *_MULTIFRAME_CAPTURE_CLASSES
_SLICE_CLASSES = uid.CTImageStorage, uid.MRImageStorage
# Tag ranges that describe the stored values, or hold a copy or a signature of them.
_OBSOLETE_TAGS = (
    *((0x00080012, 0x00080014), (0x00082111, 0x00082112), (0x00089215, 0x00089215)),
    *((0x0018A001, 0x0018A001), (0x00280002, 0x00280006), (0x00280100, 0x00280125)),
    *((0x00281050, 0x00281224), (0x00283000, 0x00283010), (0x00409096, 0x00409096)),
    *((0x00603000, 0x00603000), (0x00880200, 0x00880200), (0x20500020, 0x20500020)),
    *((0x4FFE0000, 0x4FFEFFFF), (0x7FE00000, 0xFFFFFFFF)),
)
# The calibration of an ultrasound region's pixel values, as velocities for example.
_PIXEL_COMPONENT_TAGS = slice(0x00186044, 0x00186061)
_PATIENT_GROUPS = 0x0010, 0x0012, 0x0032, 0x0038
# What a secondary capture takes besides those groups. The first ones are required, even if empty.
_REQUIRED_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime"),
    *("ReferringPhysicianName", "StudyID", "AccessionNumber", "PatientOrientation"),
)
_CAPTURE_KEYWORDS = (
    *_REQUIRED_KEYWORDS,
    *("SpecificCharacterSet", "StudyInstanceUID", "StudyDescription", "Modality"),
    *("BodyPartExamined", "Laterality", "ImageLaterality"),
    *("FrameOfReferenceUID", "PositionReferenceIndicator", "TimezoneOffsetFromUTC"),
    *("BurnedInAnnotation", "LossyImageCompression", "AcquisitionDate", "AcquisitionTime"),
)


@dataclass(frozen=True)
class DerivedSeries:
    """What the instances of one derived series share."""

    methods_text: str
    series_uid: str = field(default_factory=partial(uid.generate_uid, None))
    creation_time: datetime = field(default_factory=datetime.now)


def _select_sop_class(header: Any, pixels: Array, is_rgb: bool) -> uid.UID:
    """Return the source's class if it can hold display values, and else a secondary capture."""
    sop_class, is_multiframe = get_value(header, "SOPClassUID"), pixels.ndim > 2 + is_rgb
    if sop_class == _ULTRASOUND_CLASSES[is_multiframe]:
        return sop_class
    if is_multiframe:
        return _MULTIFRAME_CAPTURE_CLASSES[2 if is_rgb else pixels.dtype != np.uint8]
    if not is_rgb and (get_number(header, "NumberOfFrames") or 1) == 1:
        if sop_class in (*_SLICE_CLASSES, uid.ComputedRadiographyImageStorage):
            return sop_class
        if sop_class in _DIGITAL_XRAY_CLASSES:
            return _DIGITAL_XRAY_CLASSES[sop_class]
    return uid.SecondaryCaptureImageStorage


def build_derived_dataset(
    frame: Frame, pixels: Array, is_rgb: bool, series: DerivedSeries, instance_number: int
) -> Dataset:
    """Return the instance for `pixels`, the result for `frame` or for all frames of its file."""
    source, sop_class = frame.header, _select_sop_class(frame.header, pixels, is_rgb)
    if sop_class in _CAPTURE_CLASSES:
        dataset = _build_secondary_capture(frame)
        if sop_class in _MULTIFRAME_CAPTURE_CLASSES:
            _describe_frames(dataset, source, len(pixels), is_rgb)
    else:
        dataset = _copy_elements(source, partial(_is_valid_for_result, source))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SOPInstanceUID = sop_class, uid.generate_uid(None)
    dataset.InstanceNumber = instance_number
    _describe_derivation(dataset, source, series)
    _set_pixels(dataset, pixels, is_rgb)
    if sop_class in _DIGITAL_XRAY_CLASSES:
        dataset.PresentationIntentType = "FOR PRESENTATION"
        dataset.PresentationLUTShape = "IDENTITY"
        if get_inversion_offset(frame) is not None and (
            sign := get_number(source, "PixelIntensityRelationshipSign")
        ):
            dataset.PixelIntensityRelationshipSign = -int(sign)
    for region in get_items(dataset, "SequenceOfUltrasoundRegions"):
        del region[_PIXEL_COMPONENT_TAGS]
    return dataset


def _is_valid_for_result(source: Any, tag: Any) -> bool:
    if tag.is_private or tag.element == 0:  # Private elements may hold scale factors.
        return False
    if tag.group >> 8 == 0x60:  # An overlay without its own data lay in the pixels' high bits.
        return (tag.group, 0x3000) in source
    return not any(first <= tag <= last for first, last in _OBSOLETE_TAGS)


def _copy_elements(source: Any, is_kept: Callable[[Any], bool]) -> Dataset:
    """Copy the elements whose tags are kept, except those that pydicom cannot parse."""
    dataset = Dataset()
    for tag in filter(is_kept, list(source.keys())):
        if isinstance(element := get_value(source, tag), DataElement):
            dataset.add(deepcopy(element))
    with warnings.catch_warnings(action="ignore"):  # pydicom quotes each invalid nested value.
        dataset.remove_private_tags()
    return dataset


def _build_secondary_capture(frame: Frame) -> Dataset:
    kept_tags = set(map(Tag, _CAPTURE_KEYWORDS))
    dataset = _copy_elements(
        frame.header, lambda tag: tag.element and (tag.group in _PATIENT_GROUPS or tag in kept_tags)
    )
    for keyword in _REQUIRED_KEYWORDS:
        dataset.setdefault(keyword, None)
    dataset.ConversionType = "WSD"
    dataset.setdefault("Modality", "OT")
    if not {"Laterality", "ImageLaterality", "BodyPartExamined"} & set(dataset.dir()):
        dataset.Laterality = None
    y_size, x_size = (frame.calibration[axis] for axis in "YX")
    if x_size[1] == "mm":
        dataset.PixelSpacing = _format_decimals((y_size[0], x_size[0]))
    if (geometry := frame.geometry) is None:
        return dataset
    dataset.ImagePositionPatient = _format_decimals(geometry.position)
    dataset.ImageOrientationPatient = _format_decimals(
        (*geometry.along_row, *geometry.along_column)
    )
    thickness = frame.get_numbers("PixelMeasuresSequence", "SliceThickness", 1)
    dataset.SliceThickness = _format_decimals(thickness) or None
    return dataset


def _describe_frames(dataset: Dataset, source: Any, frame_count: int, is_rgb: bool) -> None:
    if frame_time := get_number(source, "FrameTime"):
        dataset.FrameTime = DSfloat(frame_time, auto_format=True)
        dataset.FrameIncrementPointer = Tag("FrameTime")
    else:
        dataset.PageNumberVector = list(range(1, frame_count + 1))
        dataset.FrameIncrementPointer = Tag("PageNumberVector")
    # The attribute is required here, and "NO" would claim what the source does not.
    dataset.BurnedInAnnotation = dataset.get("BurnedInAnnotation") or "YES"
    if not is_rgb:
        dataset.PresentationLUTShape = "IDENTITY"


def _describe_derivation(dataset: Dataset, source: Any, series: DerivedSeries) -> None:
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    if dataset.SOPClassUID not in _CAPTURE_CLASSES:  # The class defines the others.
        with warnings.catch_warnings(action="ignore"):
            values = [*dataset.ImageType, *to_list(get_value(source, "ImageType"))[2:]]
            dataset.add(DataElement("ImageType", "CS", values, validation_mode=0))
    dataset.SeriesInstanceUID = series.series_uid
    dataset.SeriesNumber = 9000 + int(get_number(source, "SeriesNumber") or 0) % 1000
    description = str(get_value(source, "SeriesDescription") or "")
    # Worklists truncate descriptions, so the warning comes first.
    dataset.SeriesDescription = f"LB-CLAHE enhanced {description}"[:64].strip()
    text = f"Not for measurement. {series.methods_text}"
    dataset.DerivationDescription = text.encode("ascii", "replace").decode()[:1024]
    for name in "Series", "InstanceCreation":
        setattr(dataset, f"{name}Date", f"{series.creation_time:%Y%m%d}")
        setattr(dataset, f"{name}Time", f"{series.creation_time:%H%M%S}")
    equipment = _build_reference("109102", "Processing Equipment")
    equipment.Manufacturer, equipment.SoftwareVersions = "napari-lbclahe", __version__
    dataset.ContributingEquipmentSequence = [equipment]
    uids = [str(get_value(source, name)) for name in ("SOPClassUID", "SOPInstanceUID")]
    # Some anonymizers write invalid UIDs.
    if all(re.fullmatch(r"(?=.{,64}$)[12](\.(0|[1-9]\d*))+", value) for value in uids):
        image = _build_reference("121322", "Source image for image processing operation")
        image.ReferencedSOPClassUID, image.ReferencedSOPInstanceUID = uids
        image.SpatialLocationsPreserved = "YES"
        dataset.SourceImageSequence = [image]


def _build_reference(code: str, meaning: str) -> Dataset:
    purpose, item = Dataset(), Dataset()
    purpose.CodeValue, purpose.CodingSchemeDesignator, purpose.CodeMeaning = code, "DCM", meaning
    item.PurposeOfReferenceCodeSequence = [purpose]
    return item


def _set_pixels(dataset: Dataset, pixels: Array, is_rgb: bool) -> None:
    """Store `pixels` in a depth that the class allows, with a window over their whole range."""
    sop_class = dataset.SOPClassUID
    has_8_bits = is_rgb or sop_class in _ULTRASOUND_CLASSES or pixels.dtype == np.uint8
    bits = 8 if has_8_bits and sop_class not in _SLICE_CLASSES else 16
    stored = convert_levels(pixels[..., :3] if is_rgb else pixels, f"uint{bits}")
    dataset.set_pixel_data(
        stored, "RGB" if is_rgb else "MONOCHROME2", bits, generate_instance_uid=False
    )
    if is_rgb:
        return
    dataset.WindowCenter, dataset.WindowWidth = 2 ** (bits - 1), 2**bits
    if sop_class not in (*_ULTRASOUND_CLASSES, uid.MRImageStorage):
        # Without the type "US" (unspecified), a CT image's values are Hounsfield units.
        dataset.RescaleIntercept, dataset.RescaleSlope, dataset.RescaleType = 0, 1, "US"


def _format_decimals(values: Iterable[float]) -> list[DSfloat]:
    return [DSfloat(float(value), auto_format=True) for value in values]
