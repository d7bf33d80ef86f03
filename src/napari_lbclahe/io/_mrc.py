"""Reading and writing MRC: the maps, tomograms and tilt series of electron microscopy."""

from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np

from .._image import units
from .._image.picture import Picture
from .._utils.imports import import_optional
from ._arrays import RawArray, iter_bands, materialize_levels
from ._embedded_metadata import EmbeddedMetadata, apply_embedded_metadata
from ._geometry import compute_grid_matrix
from ._protocol import Reader, Writer

mrcfile = import_optional("mrcfile", extra="microscopy")

_STACK_SUFFIXES = (".mrcs", ".st", ".ali")  # Particles or tilts, regardless of the header.
_IMOD_STAMP = b"IMOD"
_DTYPE_CONVERSIONS = {"uint8": "uint16", "float64": "float32"}  # The closest MRC modes.
_TEXT_HEADER = b"MRCO"  # The extended header type for plain text.


class MrcReader(Reader):
    """Reads MRC, including files that predate MRC2014."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        # Many programs omit the map ID and machine stamp that MRC2014 requires.
        with mrcfile.open(path, header_only=True, permissive=True) as file:
            header, embedded_metadata = file.header, _parse_embedded_metadata(file)
        dtype = mrcfile.utils.data_dtype_from_header(header)
        shape = mrcfile.utils.data_shape_from_header(header)
        dtype = np.dtype("uint8") if dtype == "int8" and _has_unsigned_bytes(header) else dtype
        stored = RawArray(path, header.nbytes + int(header.nsymbt), shape, dtype)

        # Crystallographic maps may be stored in any order of X, Y and Z.
        order = [int(header[name]) for name in ("maps", "mapr", "mapc")]
        is_permuted = len(shape) > 2 and sorted(order) == [1, 2, 3]
        stored_axes = "".join("XYZ"[number - 1] for number in order) if is_permuted else "ZYX"
        image = Picture(stored.load_data(lazy), ("T" + stored_axes)[-len(shape) :])
        starts = dict(
            zip(stored_axes, (header.nzstart, header.nystart, header.nxstart), strict=True)
        )
        image = _apply_geometry(image.arranged("TZYX"[-len(shape) :]), header, starts)
        axes = _infer_axes(image, embedded_metadata, path, header)
        origin = (
            position if axis in "ZYX" else 0.0
            for axis, position in zip(axes, image.origin, strict=True)
        )
        return [
            apply_embedded_metadata(
                replace(image.relabelled(axes), origin=tuple(origin)), embedded_metadata
            )
        ]


def _infer_axes(
    image: Picture, embedded_metadata: EmbeddedMetadata | None, path: Path, header: Any
) -> str:
    """Return the axes. The header only distinguishes volumes from stacks, which default to T."""
    if embedded_metadata:
        sizes = embedded_metadata.sizes
        axes = _get_stored_axes(sizes)
        if tuple(map(sizes.get, axes)) == image.data.shape:
            return axes
    is_stack = path.suffix.lower() in _STACK_SUFFIXES or (header.ispg == 0 and header.mz <= 1)
    return "TYX" if is_stack and image.axes == "ZYX" else image.axes


def _get_stored_axes(sizes: dict[str, int]) -> str:
    series_axes = "".join(axis for axis, size in sizes.items() if axis not in "ZYX" and size > 1)
    return series_axes + ("ZYX" if sizes.get("Z", 1) > 1 else "YX")


def _has_unsigned_bytes(header: Any) -> bool:
    """Return whether mode 0 is unsigned, as older IMOD wrote it. The standard says signed."""
    content = header.tobytes()
    if content[152:156] == _IMOD_STAMP:
        return not content[156] & 1
    return bool(header.dmin >= 0 and header.dmax > 127)


def _apply_geometry(image: Picture, header: Any, starts: dict[str, Any]) -> Picture:
    steps, origin = {}, {}
    for axis in "XYZ":
        name = axis.lower()
        sample_count = int(header[f"m{name}"])
        steps[axis] = float(header.cella[name]) / sample_count if sample_count else 0.0
        origin[axis] = float(header.origin[name]) or int(starts[axis]) * steps[axis]
    image = image.calibrated({axis: (step, "Å") for axis, step in steps.items()})
    return replace(image, origin=tuple(origin.get(axis, 0.0) for axis in image.axes))


class MrcWriter(Writer):
    """Writes MRC2014, with the embedded metadata in the extended header."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        (original,) = images
        image = _convert_for_mrc(replace(original, smaller_levels=()))
        (data,) = materialize_levels(image, path.parent)
        text = np.frombuffer(EmbeddedMetadata.from_image(original).to_json().encode(), "V1")
        text = np.append(text, np.frombuffer(b" " * (-len(text) % 80), "V1"))
        mode = mrcfile.utils.mode_from_dtype(data.dtype)
        with mrcfile.new_mmap(
            path, data.shape, mode, extended_header=text, exttyp=_TEXT_HEADER
        ) as mrc_file:
            if len(data.shape) == 3 and "Z" not in image.axes:
                mrc_file.set_image_stack()
            _write_geometry(mrc_file, image)
            # With the memory map, a full disk would kill the process instead of raising OSError.
            with path.open("r+b") as file:
                file.seek(mrc_file.header.nbytes + len(text))
                _write_values(file, data, mrc_file.header)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        with mrcfile.open(path, header_only=True) as file:
            return [_parse_embedded_metadata(file)]


def _convert_for_mrc(image: Picture) -> Picture:
    """Return `image` with the axis order and a dtype that MRC supports, or raise ValueError."""
    axes = _get_stored_axes(dict(zip(image.axes, image.data.shape, strict=True)))
    dtype = _DTYPE_CONVERSIONS.get(image.data.dtype.name, image.data.dtype.name)
    is_supported = dtype in ("int8", "int16", "uint16", "float16", "float32")
    if len(set(axes) - set("ZYX")) > 1 or "S" in axes or not is_supported:
        raise ValueError(
            "MRC stores one series of gray planes or volumes, of 8-bit or 16-bit integers or "
            f"floats; got axes {image.axes} and dtype {image.data.dtype}; use TIFF"
        )
    return image.arranged(axes).mapped(lambda level: level.astype(dtype, copy=False))


def _write_geometry(file: Any, image: Picture) -> None:
    file.header.nlabl, file.header.label = 0, b""  # Drop the date, for reproducible output.
    if image.unit("X") not in units.MICROMETERS_PER_UNIT:
        return
    grid = compute_grid_matrix(image) * units.convert_unit(1.0, image.unit("X"), "Å")
    x, y, z = np.diag(grid)[:3]
    # By convention, the Z step of a plane equals its X step, and an unknown Z step is 0.
    depth = x if "Z" not in image.axes else z if image.unit("Z") else 0
    file.voxel_size = (x, y, depth)
    file.header.origin = tuple(grid[:3, 3])


def _write_values(file: Any, data: Any, header: Any) -> None:
    """Write the pixels, and set the header statistics that viewers use for contrast limits."""
    moments = []
    for band in iter_bands(data, len(data.shape) - 2):
        file.write(band.data)
        values = band[np.isfinite(band)] if band.dtype.kind == "f" else band
        if values.size:
            values = values.astype(np.float32, copy=False)
            moments.append((values.size, values.min(), values.max(), values.mean(), values.var()))
    if moments:
        counts, minima, maxima, means, variances = np.array(moments, float).T
        mean = np.average(means, weights=counts)
        header.dmin, header.dmax, header.dmean = minima.min(), maxima.max(), mean
        header.rms = np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts))


def _parse_embedded_metadata(file: Any) -> EmbeddedMetadata | None:
    if file.header.exttyp != _TEXT_HEADER or file.extended_header is None:
        return None
    return EmbeddedMetadata.from_json(file.extended_header.tobytes().decode("latin-1"))
