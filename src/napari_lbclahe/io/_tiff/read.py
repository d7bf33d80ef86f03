"""Reading TIFF: plain, ImageJ, OME, pyramidal and with several series."""

import math
import struct
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
from tifffile import PHOTOMETRIC

from ..._image.picture import Picture, apply_orientation, name_unknown_axes
from ..._utils.parallel import get_thread_count
from .._channels import add_channel_metadata
from .._embedded_metadata import apply_embedded_metadata
from .._limits import check_size, resolve_lazy_mode
from .._protocol import Reader
from .._registry import is_associated_image_name
from .dialects import Description, describe_series
from .lazy import open_lazy_level, supports_lazy_read
from .metadata import get_metadata_file_name, open_tiff
from .photometric import apply_photometric

_TRUNCATED = "it is truncated"
_OFFSET_PAST_END = f"{_TRUNCATED}: the header has an offset past the end of the file"
_IMAGE_DESCRIPTION_TAG = 270


class TiffReader(Reader):
    """Reads each series as an image, except associated images such as thumbnails."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        with open_tiff(path) as tiff:
            check_complete(tiff)
            if name := get_metadata_file_name(tiff):
                message = f"its axes and pixel size are unknown without {name}, which is missing"
                warnings.warn(f"{path}: {message}", stacklevel=2)
            elif tiff.series[0].kind == "generic" and tiff.is_ome:
                message = "its OME metadata matches none of its pages, so its axes are unknown"
                warnings.warn(f"{path}: {message}", stacklevel=2)
            descriptions = describe_series(tiff)
            all_series = list(tiff.series)
            selected = {
                index: series
                for index, series in enumerate(all_series)
                if index == 0 or not _is_associated_image(series, descriptions[index])
            }
            lazy = resolve_lazy_mode(selected.values(), lazy)
            images = [_read_series(path, all_series, i, descriptions[i], lazy) for i in selected]
            if _are_appended_planes(list(selected.values()), descriptions):
                return [_stack_planes(images)]
            return images


def check_complete(tiff: Any) -> None:
    """Raise ValueError for a truncated file, of which tifffile would return the remaining pages."""
    file, layout = tiff.filehandle, tiff.tiff
    if not len(tiff.pages):
        raise ValueError(_OFFSET_PAST_END)
    file.seek(tiff.pages.next_page_offset)
    next_offset = file.read(layout.offsetsize)
    if (
        len(next_offset) < layout.offsetsize
        or struct.unpack(layout.offsetformat, next_offset)[0] >= file.size
    ):
        raise ValueError(_OFFSET_PAST_END)
    first_page = tiff.pages.first
    file.seek(first_page.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    for _ in range(tag_count):  # An OME description comes last, and holds the axes.
        (code,) = struct.unpack_from(tiff.byteorder + "H", file.read(layout.tagsize))
        if code == _IMAGE_DESCRIPTION_TAG and code not in first_page.tags:
            raise ValueError(_OFFSET_PAST_END)
    declared_count = (tiff.imagej_metadata or {}).get("images", 1)
    if (
        declared_count > 1
        and tiff.series[0].size < declared_count * first_page.imagelength * first_page.imagewidth
    ):
        raise ValueError(f"{_TRUNCATED}: it has fewer than the {declared_count} declared planes")
    for series in tiff.series:
        check_size(series.shape, series.dtype, lazy=True)
        for level in series.levels:
            _check_level(level)


def _check_level(level: Any) -> None:
    keyframe = level.keyframe
    if level.dataoffset is not None:
        if level.dataoffset + level.nbytes > keyframe.parent.filehandle.size:
            raise ValueError(_OFFSET_PAST_END)
        return
    segment_count = 1 if keyframe.is_contiguous else math.prod(keyframe.chunked)
    for page in level:
        if page is None:
            continue
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if len(page.dataoffsets) < segment_count or max(ends) > page.parent.filehandle.size:
            raise ValueError(_OFFSET_PAST_END)


def _is_associated_image(series: Any, description: Description) -> bool:
    return series.keyframe.is_reduced or (
        is_associated_image_name(series.name) and not description.embedded_metadata
    )


def _read_levels(path: Path, all_series: list[Any], first_index: int, lazy: bool) -> list[Any]:
    """Return a series' pyramid. tifffile lists levels at irregular factors as subsequent series."""
    end = first_index + 1
    while end < len(all_series) and _is_detached_level(all_series[end], all_series[first_index]):
        end += 1
    levels = []
    for index in range(first_index, end):
        for level_index, level in enumerate(all_series[index].levels):
            if lazy and supports_lazy_read(level):
                levels.append(open_lazy_level(path, index, level_index, level))
            else:
                check_size(level.shape, level.dtype)
                # In a batch each core has its own file, so more threads would only contend.
                levels.append(level.asarray(maxworkers=1 if get_thread_count() == 1 else None))
    return sorted(levels, key=lambda level: -level.size)


def _is_detached_level(series: Any, base: Any) -> bool:
    is_smaller = series.keyframe.is_subifd and series.keyframe.is_reduced
    return is_smaller and (series.kind, series.axes, series.dtype) == (
        "shaped",
        base.axes,
        base.dtype,
    )


def _read_series(
    path: Path, all_series: list[Any], index: int, description: Description, lazy: bool
) -> Picture:
    series = all_series[index]
    page = series.keyframe
    if series.dataoffset is None and (
        missing_count := sum(series_page is None for series_page in series)
    ):
        if series.kind == "ome" and not series.parent.is_micromanager:
            raise ValueError(
                f"{missing_count} of its planes are missing, or in files that are missing"
            )
        warnings.warn(
            f"{path}: {missing_count} planes were never acquired, and are black", stacklevel=2
        )
    data, *smaller_levels = _read_levels(path, all_series, index, lazy)
    image = Picture(
        data, _infer_axes(series), smaller_levels=tuple(smaller_levels), name=description.name
    )
    image = apply_photometric(path, image, series).calibrated(description.calibration)
    image = add_channel_metadata(image, description.channel_names, description.channel_colors)
    origin = (0.0 - description.origin_pixel.get(axis, 0) * image.step(axis) for axis in image.axes)
    image = replace(image, origin=tuple(origin))
    if "S" in image.axes and page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        image = replace(image, icc_profile=page.iccprofile)
    return apply_embedded_metadata(
        apply_orientation(image, page.tags.valueof("Orientation", 1)), description.embedded_metadata
    )


def _infer_axes(series: Any) -> str:
    axes = series.axes.upper()
    if "Z" not in axes and axes.count("I") == 1:  # Plain pages are slices, as they are in Fiji.
        axes = axes.replace("I", "Z")
    is_bare_array = series.kind == "shaped" and '"axes"' not in series.keyframe.description
    if series.kind != "shaped" or is_bare_array:
        axes = axes.replace("Q", "?")
    if is_bare_array and axes.endswith("SYX") and (series.dtype, series.shape[-3]) != ("uint8", 3):
        axes = axes.replace("S", "C")  # tifffile labels any 3 or 4 planes as RGB(A) by default.
    axes = "".join(a if axes.count(a) == 1 and a != "I" else "?" for a in axes)
    return name_unknown_axes(axes, series.shape)


def _are_appended_planes(all_series: list[Any], descriptions: list[Description]) -> bool:
    """Return whether a stack was saved plane by plane, which gives one series per plane."""
    first = all_series[0]
    return (
        len(all_series) > 1
        and first.kind == "shaped"
        and first.axes in ("YX", "YXS")
        and all((series.shape, series.dtype) == (first.shape, first.dtype) for series in all_series)
        and not any(description.embedded_metadata for description in descriptions)
    )


def _stack_planes(planes: list[Picture]) -> Picture:
    first = planes[0].arranged("Z" + planes[0].axes)
    return replace(first, data=np.stack([plane.data for plane in planes]), smaller_levels=())
