"""Reading and writing NRRD, with conversion between its anatomical spaces and RAS."""

import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, override
from urllib.parse import quote, unquote

import numpy as np

from .._image import units
from .._image.picture import Picture, name_unknown_axes
from .._utils.imports import import_optional
from ._arrays import iter_bands, materialize_levels
from ._deflate import write_gzipped
from ._embedded_metadata import METADATA_KEY, EmbeddedMetadata, apply_embedded_metadata
from ._geometry import LPS_TO_RAS, compute_grid_matrix, get_spatial_axes
from ._limits import check_size
from ._protocol import Reader, Writer

nrrd = import_optional("nrrd", extra="medical")

_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), np.eye(4)),
    **dict.fromkeys(("left-anterior-superior", "las"), np.diag([-1, 1, 1, 1])),
    **dict.fromkeys(("left-posterior-superior", "lps"), LPS_TO_RAS),
}
_AXES_BY_KIND = {"rgb-color": "S", "rgba-color": "S", "time": "T", "list": "T"}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
# The item size in bytes, by a pattern that matches the type's aliases. The default is 4.
_ITEM_SIZES = {"char|int8": 1, "short|16": 2, "double|long|64": 8}
_ASCII_UNITS = {"µm": "microns", "Å": "angstrom"}
_UNESCAPED_CHARACTERS = ' "{}[]:,'


class NrrdReader(Reader):
    """Reads NRRD with an attached or detached header, always eagerly."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        header = nrrd.read_header(str(path))
        item_size = next(
            (n for pattern, n in _ITEM_SIZES.items() if re.search(pattern, header["type"])), 4
        )
        check_size(header["sizes"], f"u{item_size}")
        data, _ = nrrd.read(str(path), index_order="C")
        embedded_metadata = _parse_embedded_metadata(header)
        letters = (
            header["labels"]
            if embedded_metadata and "labels" in header
            else _infer_axis_letters(header)
        )
        axes = name_unknown_axes("".join(letters)[::-1], data.shape)
        # 3D Slicer marks a segmentation in both ways.
        is_labels = "Segment0_ID" in header or ".seg." in path.name.lower()
        image = _apply_geometry(Picture(data, axes, is_labels=is_labels), header)
        leading = "".join(axis for axis in axes if axis not in "ZYXS")
        return [
            apply_embedded_metadata(
                image.arranged(leading + "".join(a for a in "ZYXS" if a in axes)), embedded_metadata
            )
        ]


def _infer_axis_letters(header: dict[str, Any]) -> list[str]:
    """Return a letter for each axis, fastest first. Unknown axes get "?"."""
    ndim = header["dimension"]
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * ndim)]
    directions = header.get("space directions", np.ones((ndim, 1)))
    spatial = iter("XYZ")
    letters: list[str] = []
    for kind, direction, size in zip(kinds, directions, header["sizes"], strict=True):
        if kind in _SPATIAL_KINDS:
            letter = next(spatial, "T") if _is_direction(direction) else "?"
        elif kind == "vector" and size in (3, 4) and header["type"] in ("uint8", "unsigned char"):
            letter = "S"  # ITK and Slicer store RGB(A) as a vector.
        else:
            letter = _AXES_BY_KIND.get(kind, "C")
        letters.append("?" if letter in letters else letter)
    return letters


def _is_direction(direction: Any) -> bool:
    return direction is not None and bool(np.isfinite(direction).all())


def _apply_geometry(image: Picture, header: dict[str, Any]) -> Picture:
    """Set the spacing, origin and affine from `header`."""
    letters = image.axes[::-1]
    space = header.get("space", "").lower().removesuffix("-time").removesuffix("t")
    all_directions = zip(letters, header.get("space directions", []), strict=False)
    directions = {axis: step for axis, step in all_directions if _is_direction(step)}
    # The units are those of the world axes, of which the fourth is time.
    space_units = dict(zip("XYZT", header.get("space units", []), strict=False))
    default_units = dict.fromkeys("XYZ", "mm") if space in _TO_RAS else {}
    steps = {}
    for axis, step in directions.items():
        world_axis = "XYZT"[np.abs(step[:4]).argmax()]
        steps[axis] = (
            np.linalg.norm(step),
            space_units.get(world_axis, default_units.get(world_axis)),
        )
    if "spacings" in header:
        spacings = zip(letters, header["spacings"], header.get("units", [None] * 16), strict=False)
        steps |= {axis: (abs(step), unit) for axis, step, unit in spacings if np.isfinite(step)}
    image = image.calibrated(steps)
    if not {"X", "Y"} <= set(directions):
        return image

    matrix = np.eye(4)
    rank = min(3, len(directions["X"]))
    for column, axis in enumerate("XYZ"):
        if axis in directions:
            matrix[:rank, column] = directions[axis][:rank]
    if "Z" not in directions and rank == 3:
        normal = np.cross(matrix[:3, 0], matrix[:3, 1])
        matrix[:3, 2] = normal / np.linalg.norm(normal)
    matrix[:rank, 3] = np.nan_to_num(header.get("space origin", np.zeros(3))[:rank])
    if space in _TO_RAS:
        return replace(image, affine=_TO_RAS[space] @ matrix)
    origin = dict(zip("XYZ", matrix[:3, 3].tolist(), strict=True))
    image = replace(image, origin=tuple(origin.get(axis, 0.0) for axis in image.axes))
    if np.allclose(matrix, compute_grid_matrix(image), atol=0):
        return image
    return replace(image, affine=LPS_TO_RAS @ matrix)  # ITK treats an unnamed space as LPS.


class NrrdWriter(Writer):
    """Writes NRRD with an attached header."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        (original,) = images
        image = replace(original, smaller_levels=())
        if image.data.dtype == np.float16:
            image = image.mapped(lambda level: level.astype(np.float32))
        matrix = compute_grid_matrix(image) if image.affine is None else LPS_TO_RAS @ image.affine
        spatial = get_spatial_axes(image)
        leading = "".join(axis for axis in image.axes if axis not in "ZYXS")
        image = image.arranged(leading + spatial + "S" * (image.size("S") > 1))
        fields = _build_header_fields(image, matrix, spatial)
        fields["encoding"] = "raw" if compression == "none" else "gzip"
        lines = ["NRRD0005", *(f"{name}: {value}" for name, value in fields.items())]
        # Programs disagree on how to escape a backslash, so the JSON is percent-encoded.
        text = quote(EmbeddedMetadata.from_image(original).to_json(), safe=_UNESCAPED_CHARACTERS)
        lines.append(f"{METADATA_KEY}:={text}\n\n")
        (data,) = materialize_levels(image, path.parent)
        buffers = (band.data for band in iter_bands(data, image.axes.index("Y")))
        # pynrrd's own writer would load the whole volume.
        with path.open("wb") as file:
            file.write("\n".join(lines).encode("ascii"))
            if compression == "none":
                file.writelines(buffers)
            else:
                write_gzipped(file, buffers)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        return [_parse_embedded_metadata(nrrd.read_header(str(path)))]


def _build_header_fields(image: Picture, matrix: Any, spatial: str) -> dict[str, Any]:
    letters, rank, dtype = image.axes[::-1], len(spatial), image.data.dtype
    kinds = dict.fromkeys(spatial, "domain")
    kinds["S"] = {3: "RGB-color", 4: "RGBA-color"}.get(image.size("S"), "list")
    directions = [matrix[:rank, "XYZ".index(a)] if a in spatial else None for a in letters]
    is_anatomical = image.affine is not None and rank == 3
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name),
        "dimension": len(letters),
        **({"space": "left-posterior-superior"} if is_anatomical else {"space dimension": rank}),
        "sizes": " ".join(str(image.size(axis)) for axis in letters),
        "kinds": " ".join(kinds.get(axis, "list") for axis in letters),
        "labels": _quote_words(letters),
        "space directions": " ".join(map(nrrd.format_optional_vector, directions)),
        "space origin": nrrd.format_vector(matrix[:rank, 3]),
        "endian": sys.byteorder,
    }
    if (unit := image.unit("X")) in units.MICROMETERS_PER_UNIT:
        fields["space units"] = _quote_words([_ASCII_UNITS.get(unit, unit)] * rank)
    if image.unit("T") in units.SECONDS_PER_UNIT:
        steps = (image.step("T", "s") if axis == "T" else np.nan for axis in letters)
        fields["spacings"] = " ".join(map(str, steps))
        fields["units"] = _quote_words("s" if axis == "T" else "" for axis in letters)
    return fields


def _quote_words(words: Iterable[str]) -> str:
    return " ".join(f'"{word}"' for word in words)


def _parse_embedded_metadata(header: dict[str, Any]) -> EmbeddedMetadata | None:
    return EmbeddedMetadata.from_json(unquote(header.get(METADATA_KEY, "")))
