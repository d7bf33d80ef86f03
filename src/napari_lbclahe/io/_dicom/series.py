"""Grouping DICOM files into series, and frames into images and volumes."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .frames import (
    Frame,
    SliceGeometry,
    get_frame_count,
    get_number,
    get_value,
    read_header,
    to_list,
)

_POSITION_TOLERANCE = 1e-3  # In millimeters.
_ASSOCIATED_IMAGE_TYPES = {"LABEL", "OVERVIEW", "THUMBNAIL"}


def group_series(paths: Iterable[Path]) -> list[tuple[str, list[Path]]]:
    """Return (name, files) for each image. The name is empty for a single file.

    Slices of one series, size and orientation in one directory form a group, as do its volumes at
    one position. Any other image is its own group, as is a corrupt file, so that reading it reports
    the error. Reports, DICOMDIR files and a slide's associated images are skipped.
    """
    groups: dict[Any, list[Path]] = defaultdict(list)
    series_numbers = {}
    for path in paths:
        try:
            header = read_header(path)
            if _is_non_image(header) or _is_associated_image(header):
                continue
            key = _get_stack_key(path, header)
            series_numbers[key] = int(get_number(header, "SeriesNumber") or 0)
        except Exception:
            key = path
        groups[key].append(path)
    sorted_groups = sorted(
        groups.items(), key=lambda item: (series_numbers.get(item[0], 0), item[1][0])
    )
    # The number alone: a description or UID could identify the patient.
    return [
        (f"series-{series_numbers[key]}" if files[1:] else "", files)
        for key, files in sorted_groups
    ]


def _is_non_image(header: Any) -> bool:
    sop_class = header.file_meta.get("MediaStorageSOPClassUID")
    is_complete = "TransferSyntaxUID" in header.file_meta and len(header) > 0
    return (
        is_complete and bool(sop_class) and "Image" not in sop_class.name and "Rows" not in header
    )


def _is_associated_image(header: Any) -> bool:
    image_type = to_list(get_value(header, "ImageType"))
    return get_value(header, "Modality") == "SM" and bool(
        _ASSOCIATED_IMAGE_TYPES.intersection(image_type)
    )


def _get_stack_key(path: Path, header: Any) -> Any:
    frame = Frame(path, header, 0)
    if frame.geometry is None or "Rows" not in header:
        return path
    layout = (
        (frame.content_key, frame.geometry.direction)
        if get_frame_count(header) == 1
        else _get_layout(frame)
    )
    if layout is None:
        return path
    shared_keywords = (
        "SeriesInstanceUID",
        "Rows",
        "Columns",
        "PhotometricInterpretation",
        "EchoNumbers",
    )
    return (
        path.parent,
        *(str(get_value(header, keyword)) for keyword in shared_keywords),
        str(to_list(get_value(header, "ImageType"))[:3]),
        layout,
    )


def _get_layout(first: Frame) -> Hashable:
    """Return what the multi-frame files of one series share; None if this file stands alone.

    Siemens XA, among others, saves a time series as one enhanced file for each volume.
    """
    header = first.header
    if "PerFrameFunctionalGroupsSequence" not in header:
        return None
    if concatenation := get_value(header, "ConcatenationUID"):
        return str(concatenation)
    has_time_index = bool(first.get_numbers("FrameContentSequence", "TemporalPositionIndex"))
    if not has_time_index and get_value(header, "Modality") != "MR":
        return None
    frames = (Frame(first.path, header, index) for index in range(get_frame_count(header)))
    return frozenset(
        (
            frame.content_key,
            frame.geometry and (frame.geometry.direction, *frame.geometry.position.round(3)),
        )
        for frame in frames
    )


def split_images(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Split the frames of one series by content, such as magnitude and phase."""
    images = defaultdict(list)
    for frame in frames:
        images[frame.content_key].append(frame)
    return list(images.values())


def arrange_frames(geometries: Sequence[SliceGeometry]) -> list[list[int]] | None:
    """Return frame indices as [time][slice], or None if the frames form no such grid.

    `geometries` must be in acquisition order.
    """
    normal = geometries[0].normal
    if not all(np.allclose(geometry.normal, normal, atol=0.02) for geometry in geometries):
        return None
    depths = [float(geometry.position @ normal) for geometry in geometries]
    order = sorted(range(len(geometries)), key=depths.__getitem__)
    slices = [[order[0]]]
    for previous, index in itertools.pairwise(order):
        if depths[index] - depths[previous] > _POSITION_TOLERANCE:
            slices.append([])
        slices[-1].append(index)
    if len({len(frame_indices) for frame_indices in slices}) > 1:
        return None
    return [list(volume) for volume in zip(*map(sorted, slices), strict=True)]
