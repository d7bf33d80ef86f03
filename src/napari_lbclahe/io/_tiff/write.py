"""Writing TIFF: in ImageJ's dialect if it can store the image, and otherwise as OME-TIFF."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, override

import numpy as np
import tifffile
from numpy.typing import NDArray

from ..._image import units
from ..._image.colors import parse_hex_color
from ..._image.picture import Picture
from ..._utils.parallel import get_thread_count, parallel_map
from .._arrays import StoredArray, iter_regions, materialize_levels
from .._deflate import compress_zlib
from .._embedded_metadata import EmbeddedMetadata
from .._limits import GIB
from .._protocol import Writer
from .dialects import describe_series
from .metadata import open_tiff
from .read import check_complete

_MAX_UNTILED_PIXELS = 8192**2  # Pixels in a plane.
_MAX_CLASSIC_TIFF_BYTES = 3 * GIB  # Offsets have 32 bits, and LZW can make noise larger.
# XML 1.0 cannot hold these, even escaped, and one of them makes the whole OME header unreadable.
_INVALID_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_OME_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")
_TILE_SIDE = 512
_STRIP_BYTES = 2**18


class TiffWriter(Writer):
    """Writes each image as a series, with its pyramid in SubIFDs."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        total_bytes = sum(level.nbytes for image in images for level in image.levels)
        is_bigtiff = total_bytes > _MAX_CLASSIC_TIFF_BYTES
        dialect = _select_dialect(path, images, is_bigtiff)
        with tifffile.TiffWriter(
            path, bigtiff=is_bigtiff, imagej=dialect == "imagej", ome=dialect == "ome"
        ) as tiff:
            for image in images:
                _write_series(tiff, image, dialect, compression, path.parent)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        with open_tiff(path) as tiff:
            check_complete(tiff)
            described_series = zip(tiff.series, describe_series(tiff), strict=True)
            return [
                description.embedded_metadata
                for series, description in described_series
                if not series.keyframe.is_subifd
            ]


def _select_dialect(path: Path, images: list[Picture], is_bigtiff: bool) -> str:
    fits_ome = all(
        set(image.axes) <= set("TZCYXS") and image.data.dtype in _OME_DTYPES for image in images
    )
    if not fits_ome:
        return "shaped"  # tifffile's own dialect, which supports any axes and dtype.
    first = images[0]
    imagej_types = ("uint8",) if "S" in first.axes else ("uint8", "uint16", "float32")
    fits_imagej = (
        len(images) == 1
        and first.data.dtype in imagej_types
        and first.size("S") != 4
        and first.size("X") > 1  # tifffile would take a last axis of 1 for samples.
        and not (is_bigtiff or _is_tiled(first))
    )
    return "imagej" if fits_imagej and ".ome." not in path.name.lower() else "ome"


def _is_tiled(image: Picture) -> bool:
    return bool(image.smaller_levels) or image.size("Y") * image.size("X") > _MAX_UNTILED_PIXELS


def _write_series(
    tiff: Any, original: Picture, dialect: str, compression: str, scratch_directory: Path
) -> None:
    if original.size("S") not in (1, 3, 4):
        raise ValueError(f"axis S must hold 3 or 4 samples; got {original.size('S')}")
    is_rgb = original.size("S") > 1
    order = "TZC" if dialect == "imagej" else original.axes
    leading = "".join(axis for axis in order if axis in original.axes and axis not in "YXS")
    image = original.arranged(leading + ("YXS" if is_rgb else "YX"))
    if len({level.shape[: len(leading)] for level in image.levels}) > 1:
        raise ValueError(
            "TIFF pyramid levels may differ only in Y and X; "
            f"got shapes {[level.shape for level in image.levels]}; use OME-Zarr"
        )
    is_tiled = _is_tiled(image)
    if compression == "auto":
        compression = "zlib" if is_tiled else "none"
    options: dict[str, Any] = {
        "photometric": "rgb" if is_rgb else "minisblack",
        # Without this, tifffile would interpret a last axis of length 1 as samples.
        "planarconfig": "contig" if is_rgb or dialect == "shaped" else None,
        "extrasamples": ["unassalpha"] if image.size("S") == 4 else (),
        "iccprofile": image.icc_profile if is_rgb else None,
        "tile": (_TILE_SIDE, _TILE_SIDE) if is_tiled else None,
        "compression": None if compression == "none" else compression,
        "buffersize": 2**25,
    }
    reduced_fields: dict[str, Any] = {"subfiletype": 1, "metadata": None}
    if dialect == "imagej":
        base_fields = _build_imagej_fields(image, original)
    elif dialect == "ome":
        base_fields = _build_ome_fields(image, original)
    else:
        base_fields = {
            "metadata": {
                "axes": image.axes,
                **EmbeddedMetadata.from_image(original).to_attributes(),
            }
        }
        reduced_fields["metadata"] = {"axes": image.axes}
    base_fields["subifds"] = len(image.smaller_levels) or None
    for level_index, level in enumerate(materialize_levels(image, scratch_directory)):
        fields = base_fields if level_index == 0 else reduced_fields
        if compression == "zlib":
            data: Any = _iter_compressed_segments(level, len(leading), is_tiled)
            options["rowsperstrip"] = _compute_rows_per_strip(level, len(leading))
        else:
            data = (
                _iter_planes_or_tiles(level, len(leading), is_tiled)
                if isinstance(level, StoredArray)
                else level
            )
        tiff.write(data, shape=level.shape, dtype=level.dtype, **options | fields)


def _build_imagej_fields(image: Picture, original: Picture) -> dict[str, Any]:
    unit = image.unit("X")
    metadata: dict[str, Any] = {
        "axes": image.axes,
        "Info": EmbeddedMetadata.from_image(original).to_json(),
    }
    if unit is not None or image.step("X") != 1 or image.step("Y") != 1:
        metadata["unit"] = _format_imagej_unit(unit)
    if "Z" in image.axes:
        metadata["spacing"] = image.step("Z", unit)
        if image.unit("Z") is None or unit is None:
            metadata["zunit"] = _format_imagej_unit(image.unit("Z"))
    if image.unit("T") is not None:
        metadata |= {"finterval": image.step("T"), "tunit": _format_imagej_unit(image.unit("T"))}
    if image.size("C") > 1:
        metadata["mode"] = "composite"
    if image.channel_names:
        repeat_count = math.prod(map(image.size, "TZ"))
        metadata["Labels"] = list(image.channel_names) * repeat_count
    for axis, position in zip(image.axes, image.origin, strict=True):
        if position and axis in "ZYX":
            metadata[f"{axis.lower()}origin"] = -position / image.step(axis)
    resolution = (1 / image.step("X"), 1 / image.step("Y", unit))
    fields = {"metadata": metadata, "resolution": resolution}
    luts = [_make_linear_lut(color) for color in image.channel_colours]
    if len(luts) > 1:
        metadata["LUTs"] = luts
    elif luts and "S" not in image.axes:  # ImageJ reads a single LUT from the TIFF tag.
        fields["colormap"] = luts[0].astype(np.uint16) * 257
        if image.data.dtype == np.uint8:
            fields["photometric"] = "palette"
    return fields


def _make_linear_lut(color: str) -> Any:
    return (
        np.linspace(0, list(parse_hex_color(color)), 256, axis=1)
        .round()
        .astype(np.uint8, order="C")
    )


def _format_imagej_unit(unit: str | None) -> str:
    name = {None: "pixel", "µm": "micron", "s": "sec", "in": "inch"}.get(unit) or str(unit)
    return "".join(
        character if character.isascii() else f"\\u{ord(character):04X}" for character in name
    )


def _build_ome_fields(image: Picture, original: Picture) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "axes": image.axes,
        "Description": EmbeddedMetadata.from_image(original).to_json(),
    }
    if image.name:
        metadata["Name"] = _INVALID_IN_XML.sub("", image.name)
    for axis in "ZYX":
        if image.unit(axis) in units.MICROMETERS_PER_UNIT:
            metadata[f"PhysicalSize{axis}"] = image.step(axis)
            metadata[f"PhysicalSize{axis}Unit"] = image.unit(axis)
    if image.unit("T") in units.SECONDS_PER_UNIT:
        metadata |= {"TimeIncrement": image.step("T"), "TimeIncrementUnit": image.unit("T")}
    rgba = (parse_hex_color(color) + b"\xff" for color in image.channel_colours)
    channels = {
        "Name": [_INVALID_IN_XML.sub("", name) for name in image.channel_names],
        "Color": [int.from_bytes(color, signed=True) for color in rgba],
    }
    metadata["Channel"] = {field: values for field, values in channels.items() if values}
    return {"metadata": metadata}


def _iter_planes_or_tiles(level: Any, row_axis: int, is_tiled: bool) -> Iterator[NDArray[Any]]:
    """Yield the planes of `level`, or their tiles, in file order."""
    height, width = level.shape[row_axis : row_axis + 2]
    for plane in np.ndindex(level.shape[:row_axis]):
        if not is_tiled:
            yield level[plane]
            continue
        for region in iter_regions(height, width, _TILE_SIDE, 16 * _TILE_SIDE):
            band = level[(*plane, *region)]
            yield from (
                band[:, left : left + _TILE_SIDE] for left in range(0, band.shape[1], _TILE_SIDE)
            )


def _compute_rows_per_strip(level: Any, row_axis: int) -> int:
    return max(1, _STRIP_BYTES // (level.dtype.itemsize * math.prod(level.shape[row_axis + 1 :])))


def _iter_compressed_segments(level: Any, row_axis: int, is_tiled: bool) -> Iterator[bytes]:
    """Yield zlib-compressed tiles or strips in file order, compressing batches in parallel."""
    segments = _iter_planes_or_tiles(level, row_axis, is_tiled)
    if is_tiled:
        segments = map(_pad_tile, segments)
    else:
        row_count = _compute_rows_per_strip(level, row_axis)
        segments = (
            plane[top : top + row_count]
            for plane in segments
            for top in range(0, len(plane), row_count)
        )
    while batch := list(islice(segments, 8 * get_thread_count())):
        yield from parallel_map(_compress_segment, batch)


def _compress_segment(segment: NDArray[Any]) -> bytes:
    return compress_zlib(np.ascontiguousarray(segment).data)


def _pad_tile(tile: NDArray[Any]) -> NDArray[Any]:
    if tile.shape[:2] == (_TILE_SIDE, _TILE_SIDE):
        return tile
    padded = np.zeros((_TILE_SIDE, _TILE_SIDE, *tile.shape[2:]), tile.dtype)
    padded[: tile.shape[0], : tile.shape[1]] = tile
    return padded
