"""Reading DICOM files and series. No patient information is copied to the image."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from ..._image.picture import DICOM_SOURCE_KEY, Picture
from .. import _registry as formats
from .._embedded_metadata import apply_embedded_metadata
from .._geometry import LPS_TO_RAS
from .._limits import check_size
from .._protocol import Reader
from .._provenance import DicomSource
from . import codecs
from .frames import (
    Frame,
    SliceGeometry,
    get_embedded_metadata,
    get_frame_count,
    get_value,
    read_header,
    to_list,
)
from .series import arrange_frames, group_series, split_images
from .values import convert_to_intensity, get_common_padding, read_stored_frames, read_voi

codecs.register_decoders()


class DicomReader(Reader):
    """Reads a file, or all series in a directory tree, always eagerly."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        if path.is_file():
            return read_files([path])
        files = [
            file
            for file in formats.find_images(path)
            if formats.detect_format(file) is formats.DICOM
        ]
        return read_series(files)


def read_series(files: Sequence[Path]) -> list[Picture]:
    """Group `files` into series, and return all of their images."""
    return [
        replace(image, name=f"{name or group[0].name} {image.name}".strip())
        for name, group in group_series(files)
        for image in read_files(group)
    ]


def read_files(paths: Sequence[Path]) -> list[Picture]:
    """Return the images of one file, or of one group from `group_series` in any order."""
    headers = {path: read_header(path) for path in paths}
    first = headers[paths[0]]
    _check_readable(first, sum(map(get_frame_count, headers.values())))
    planes = {}
    for path, header in headers.items():
        try:
            for index, stored in enumerate(read_stored_frames(path)):
                frame = Frame(path, header, index)
                planes[frame] = stored if stored.ndim == 3 else convert_to_intensity(stored, frame)
        except Exception as error:
            if len(paths) == 1:
                raise
            raise ValueError(f"slice {path.name}: {error}") from error
    frames = sorted(planes, key=lambda frame: frame.sort_key)
    frame_groups = split_images(frames)
    images = [_build_image(group, [planes[frame] for frame in group]) for group in frame_groups]
    if len(images) == 1:
        return images
    return [
        replace(image, name=_format_image_name(index, group[0]))
        for index, (image, group) in enumerate(zip(images, frame_groups, strict=True))
    ]


def _check_readable(header: Any, total_frame_count: int) -> None:
    if "Rows" not in header:
        raise ValueError("it has no Rows attribute, so it is truncated or is not an image")
    if "MOSAIC" in to_list(get_value(header, "ImageType")):
        raise ValueError(
            "it is a Siemens mosaic, whose slice positions are in private attributes; "
            "convert it to NIfTI with dcm2niix"
        )
    shape = (total_frame_count, header.Rows, header.Columns, header.get("SamplesPerPixel", 1))
    check_size(shape, f"u{max(1, header.BitsAllocated // 8)}")


def _format_image_name(index: int, frame: Frame) -> str:
    component = frame.get_value("MRImageFrameTypeSequence", "ComplexImageComponent")
    is_known = component in ("MAGNITUDE", "PHASE", "REAL", "IMAGINARY")
    return f"{index} {component.lower()}" if is_known else str(index)


def _build_image(frames: Sequence[Frame], planes: Sequence[NDArray[Any]]) -> Picture:
    header = frames[0].header
    if "TotalPixelMatrixRows" in header:
        image = _stitch_slide(header, planes).calibrated(frames[0].calibration)
        ordered_frames: Sequence[Frame] = ()
    else:
        image, ordered_frames = _build_volume(frames, planes)
    kept_axes = (axis for axis in image.axes if axis in "YXS" or image.size(axis) > 1)
    modality = str(get_value(header, "Modality") or "")
    image = replace(image, modality=modality, is_labels=modality == "SEG")
    if "S" not in image.axes:
        window, curve = read_voi(frames)
        image = replace(
            image, window=window, window_curve=curve, padding=get_common_padding(frames)
        )
    image = image.arranged("".join(kept_axes))
    if ordered_frames:
        locations = tuple(frame.location for frame in ordered_frames)
        has_positions = all(frame.geometry is not None for frame in frames)
        source = DicomSource(locations, image.axes, image.data.shape, has_positions)
        image = replace(image, native={DICOM_SOURCE_KEY: source})
    if (metadata := get_embedded_metadata(header)) is not None:
        # A result keeps its source's Modality attribute, but not the meaning of its values.
        image = apply_embedded_metadata(replace(image, modality="", window=None), metadata)
    return image


def _stitch_slide(header: Any, tiles: Sequence[NDArray[Any]]) -> Picture:
    """Stitch tiles that are ordered by column (fastest), row, focal plane and channel."""
    height, width = header.TotalPixelMatrixRows, header.TotalPixelMatrixColumns
    tile_height, tile_width, *samples = tiles[0].shape
    row_count, column_count = -(-height // tile_height), -(-width // tile_width)
    depth = header.get("TotalPixelMatrixFocalPlanes") or 1
    channel_count = header.get("NumberOfOpticalPaths") or 1
    is_ordered = header.get("DimensionOrganizationType") == "TILED_FULL" or len(tiles) == 1
    if not is_ordered or len(tiles) != channel_count * depth * row_count * column_count:
        raise ValueError(
            "it is a whole-slide image whose tiles are sparse or spread over files; "
            "convert it to OME-Zarr with bioformats2raw"
        )
    grid = np.stack(tiles).reshape(
        channel_count, depth, row_count, column_count, tile_height, tile_width, *samples
    )
    data = grid.swapaxes(3, 4).reshape(
        channel_count, depth, row_count * tile_height, column_count * tile_width, *samples
    )
    return Picture(data[:, :, :height, :width], "CZYXS"[: data.ndim])


def _build_volume(
    frames: Sequence[Frame], planes: Sequence[NDArray[Any]]
) -> tuple[Picture, Sequence[Frame]]:
    """Return the image, and `frames` in the order of its planes."""
    first = frames[0]
    plane_axes = "YXS"[: planes[0].ndim]
    geometries = [frame.geometry for frame in frames if frame.geometry is not None]
    grid = arrange_frames(geometries) if len(geometries) == len(frames) else None
    if grid is None:
        header = first.header
        if frames[-1].path != first.path:
            message = "the slices form no regular volume, so they are in acquisition order"
            warnings.warn(f"{first.path.parent}: {message}", stacklevel=2)
        modality = get_value(header, "Modality")
        is_depth = "SpacingBetweenSlices" in header or modality in ("CT", "MG", "OPT")
        image = Picture(_stack_planes(planes), ("Z" if is_depth else "T") + plane_axes)
        return image.calibrated(first.calibration), frames
    order = [index for volume in grid for index in volume]
    data = _stack_planes([planes[index] for index in order])
    image = Picture(data.reshape(len(grid), -1, *data.shape[1:]), "TZ" + plane_axes)
    slices = [geometries[index] for index in grid[0]]
    image = _apply_geometry(image.calibrated(first.calibration), slices, first.path.parent)
    return image, [frames[index] for index in order]


def _stack_planes(planes: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.stack(planes) if len(planes) > 1 else planes[0][None]


def _apply_geometry(image: Picture, slices: Sequence[SliceGeometry], directory: Path) -> Picture:
    """Set the slice spacing and the affine from the slice positions."""
    first = slices[0]
    z_step = first.normal * image.step("Z")
    if len(slices) > 1:
        steps = np.diff([geometry.position for geometry in slices], axis=0)
        gaps = steps @ first.normal
        image = image.calibrated({"Z": (np.median(gaps), "mm")})
        if np.ptp(gaps) > 0.1 * np.median(gaps):
            warnings.warn(
                f"{directory}: slices are {gaps.min():g} to {gaps.max():g} mm apart, so some may "
                "be missing. The spacing is the median, and the volume has no orientation.",
                stacklevel=2,
            )
            return image
        z_step = steps.mean(axis=0)
    x_step, y_step = first.along_row * image.step("X"), first.along_column * image.step("Y")
    affine = np.eye(4)
    affine[:3] = np.column_stack([x_step, y_step, z_step, first.position])
    return replace(image, affine=LPS_TO_RAS @ affine)
