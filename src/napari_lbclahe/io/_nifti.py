"""Reading and writing NIfTI. Voxels keep their stored order: Z, Y, X are NIfTI's k, j, i."""

import gzip
import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import NDArray

from .._image import units
from .._image.picture import Picture
from .._utils.imports import import_optional
from ._arrays import BLOCK_SIDE, StoredArray, iter_bands, materialize_levels
from ._deflate import gzip as fast_gzip
from ._deflate import write_gzipped
from ._embedded_metadata import EmbeddedMetadata, apply_embedded_metadata
from ._geometry import compute_affine, get_spatial_axes
from ._limits import check_size, compute_byte_count, resolve_lazy_mode
from ._protocol import Reader, Writer

nibabel = import_optional("nibabel", extra="medical")

_AXES = "XYZTCQP"  # In the order of the header.
_LENGTH_CODES = {"m": 1, "mm": 2, "µm": 3}
_TIME_CODES = {"s": 8, "ms": 16, "µs": 24}
_UNITS = {code: unit for unit, code in (_LENGTH_CODES | _TIME_CODES).items()}
_LABEL_INTENTS = (1002, 1003)
_READ_BYTES = 2**22
_COMMENT_CODE = 6  # The code of the extension for the embedded metadata.


class NiftiReader(Reader):
    """Reads NIfTI-1, NIfTI-2 and Analyze, as one file or a header and image pair."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        nifti_image = nibabel.load(path, mmap=False)
        if isinstance(nifti_image, nibabel.Cifti2Image):
            raise ValueError("it is CIFTI, which stores surface data and no image")
        header = nifti_image.header
        if not isinstance(header, nibabel.Nifti1Header):  # Analyze, which has no orientation.
            header = nibabel.Nifti1Header.from_header(header, check=False)
            header["qform_code"], header["sform_code"], header["intent_code"] = 0, 0, 0
            header["xyzt_units"] = _LENGTH_CODES["mm"]
        data = _load_data(nifti_image.dataobj, Path(nifti_image.file_map["image"].filename), lazy)
        ndim = len(nifti_image.shape)
        low, high = float(header["cal_min"]), float(header["cal_max"])
        image = Picture(
            data,
            _AXES[:ndim][::-1] + "S" * (data.ndim - ndim),
            window=(low, high) if -np.inf < low < high < np.inf else None,
            is_labels=int(header["intent_code"]) in _LABEL_INTENTS,
        )
        image = image.calibrated(_read_calibration(header))
        if "C" in image.axes and image.size("T") == 1:
            image = image.arranged(image.axes.replace("T", ""))
        code = "sform_code" if header["sform_code"] else "qform_code"
        if header[code]:
            affine = header.get_best_affine()
            image = replace(image, affine=affine, space=header.get_value_label(code))
        if header["sform_code"] and header["qform_code"]:
            # A registered volume keeps the scanner coordinates in its qform.
            forms = {"sform": image.affine, "qform": header.get_qform(coded=True)}
            image = replace(image, native=forms)
        return [apply_embedded_metadata(image, _parse_embedded_metadata(header))]


def _load_data(proxy: Any, file: Path, lazy: bool | None) -> Any:
    voxels = _VoxelArray(proxy)
    # gzip has no random access, so a compressed file is always read eagerly.
    is_gzipped = _is_gzipped(file)
    lazy = resolve_lazy_mode([voxels], False if is_gzipped else lazy)
    if not is_gzipped:
        _check_length(proxy, file.stat().st_size)
    if lazy:
        return voxels.wrap_in_dask(
            ((1,) * (len(proxy.shape) - 2) + (BLOCK_SIDE, -1, -1))[: voxels.ndim]
        )
    check_size(voxels.shape, voxels.dtype)
    return voxels.convert_values(_read_gzipped(proxy, file) if is_gzipped else np.asarray(proxy))


def _check_length(proxy: Any, file_size: int) -> None:
    expected = compute_byte_count(proxy.shape, proxy.dtype)
    if (actual := max(0, file_size - proxy.offset)) < expected:
        raise ValueError(
            f"it is truncated: the header declares {expected:,} bytes of pixel data; "
            f"found {actual:,}"
        )


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_gzipped(proxy: Any, path: Path) -> NDArray[Any]:
    """Decompress the voxels and verify the CRC, which nibabel would not reach."""
    try:
        return _read_verified(proxy, fast_gzip.open(path))
    except gzip.BadGzipFile:  # ISA-L reads ahead, so it fails on trailing bytes.
        return _read_verified(proxy, gzip.open(path))


def _read_verified(proxy: Any, file: Any) -> NDArray[Any]:
    with file:
        # nibabel would fill a buffer of the declared size first. Untouched pages cost no memory.
        buffer = np.empty(proxy.offset + compute_byte_count(proxy.shape, proxy.dtype), np.uint8)
        size = 0
        while count := file.readinto(buffer[size : size + _READ_BYTES].data):
            size += count
        _check_length(proxy, size)
        try:
            file.seek(0, os.SEEK_END)
        except gzip.BadGzipFile as error:
            if "CRC" in str(error):  # Trailing bytes after a complete stream are harmless.
                raise
    values = buffer[proxy.offset :].view(proxy.dtype).reshape(proxy.shape, order="F")
    return nibabel.volumeutils.apply_read_scaling(values, proxy.slope, proxy.inter)


def _read_calibration(header: Any) -> dict[str, tuple[float, str | None]]:
    # nibabel's own method raises on the undefined codes that some programs leave here.
    length_unit, time_unit = (_UNITS.get(int(header["xyzt_units"]) & bits) for bits in (0o7, 0o70))
    steps = zip(
        _AXES, header.get_zooms(), (length_unit, length_unit, length_unit, time_unit), strict=False
    )
    return {axis: (step, unit) for axis, step, unit in steps}


class _VoxelArray(StoredArray):
    """nibabel's array with its axes reversed, its scaling applied, and RGB on a last axis."""

    def __init__(self, proxy: Any) -> None:
        self.proxy = proxy
        fields = proxy.dtype.names
        self.shape = proxy.shape[::-1] + ((len(fields),) if fields else ())
        is_scaled = (proxy.slope, proxy.inter) != (1, 0)
        scalar_dtype = np.float32 if is_scaled else proxy.dtype.newbyteorder("=")
        self.dtype = np.dtype(np.uint8 if fields else scalar_dtype)

    def convert_values(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype.names:
            return recfunctions.structured_to_unstructured(values.T)
        return values.T.astype(self.dtype, copy=False)

    def read_region(self, out: NDArray[Any], ranges: Sequence[range]) -> None:
        index: list[Any] = [slice(span.start, span.stop) for span in ranges]
        ndim = len(self.proxy.shape)
        out[...] = self.convert_values(self.proxy[tuple(index[:ndim][::-1])])[(..., *index[ndim:])]


class NiftiWriter(Writer):
    """Writes single-file NIfTI-1, or NIfTI-2 if an axis is too long for it."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        (original,) = images
        is_rgb = original.size("S") > 1
        if is_rgb and original.data.dtype != np.uint8:
            raise ValueError(f"NIfTI stores RGB(A) as uint8; got {original.data.dtype}; use TIFF")
        ndim = max(_AXES.find(axis) for axis in original.axes + get_spatial_axes(original)) + 1
        image = replace(original, smaller_levels=()).arranged(_AXES[:ndim][::-1] + "S" * is_rgb)
        if image.affine is not None and "Z" not in original.axes:  # A slice has a thickness too.
            thickness = np.linalg.norm(np.array(image.affine)[:3, 2])
            image = image.calibrated({"Z": (thickness, image.unit("X"))})
        if image.data.dtype == np.float16:
            image = image.mapped(lambda level: level.astype(np.float32))
        header = _build_header(image, ndim)
        header.extensions.append(
            nibabel.nifti1.Nifti1Extension(
                _COMMENT_CODE, EmbeddedMetadata.from_image(original).to_json().encode()
            )
        )
        (data,) = materialize_levels(image, path.parent)
        header_buffer = BytesIO()
        header.write_to(header_buffer)
        # nibabel's own writer would load the whole volume.
        buffers: Any = itertools.chain(
            [header_buffer.getvalue().ljust(header.get_data_offset(), b"\0")],
            (band.data for band in iter_bands(data, ndim - 2)),
        )
        with path.open("wb") as file:
            if _is_gzipped(path):
                write_gzipped(file, buffers)
            else:
                file.writelines(buffers)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        return [_parse_embedded_metadata(nibabel.load(path, mmap=False).header)]


def _build_header(image: Picture, ndim: int) -> Any:
    shape = [image.size(axis) for axis in _AXES[:ndim]]
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_shape(shape)
    header.set_data_dtype({3: "RGB", 4: "RGBA"}.get(image.size("S"), image.data.dtype))
    if ndim == _AXES.index("C") + 1:  # Without this, ITK takes channels for a fifth dimension.
        header.set_intent("vector")
    elif image.is_labels:
        header.set_intent("label")
    header["cal_min"], header["cal_max"] = image.window or (0, 0)
    length_unit = _select_unit(image.unit("X"), units.MICROMETERS_PER_UNIT, _LENGTH_CODES, "µm")
    time_unit = _select_unit(image.unit("T"), units.SECONDS_PER_UNIT, _TIME_CODES, "s")
    header["xyzt_units"] = _LENGTH_CODES.get(length_unit or "", 0) | _TIME_CODES.get(
        time_unit or "", 0
    )
    header.set_zooms([image.step(a, time_unit if a == "T" else length_unit) for a in _AXES[:ndim]])
    if (affine := compute_affine(image)) is not None:
        _set_forms(header, image, affine, units.convert_unit(1.0, image.unit("X"), length_unit))
    return header


def _set_forms(header: Any, image: Picture, affine: NDArray[Any], factor: float) -> None:
    to_unit = np.diag([factor, factor, factor, 1])
    header.set_sform(to_unit @ affine, image.space)
    qform, space = affine, image.space
    if np.array_equal(image.native.get("sform", ()), affine):
        qform, space = image.native["qform"]
    steps = header.get_zooms()
    header.set_qform(to_unit @ qform, space)
    header.set_zooms(steps)
    # A qform cannot represent shear (gantry tilt), or a scale other than the voxel size.
    if not np.allclose(header.get_qform(), to_unit @ qform, atol=2e-3 * max(steps[:3])):
        header["qform_code"] = 0


def _select_unit(
    unit: str | None, convertible: dict[str, float], codes: dict[str, int], default: str
) -> str | None:
    """Return `unit` if NIfTI has a code for it, `default` if it is convertible, else None."""
    if unit not in convertible:
        return None
    return unit if unit in codes else default


def _parse_embedded_metadata(header: Any) -> EmbeddedMetadata | None:
    comments = (
        extension.get_content()
        for extension in header.extensions
        if extension.get_code() == _COMMENT_CODE
    )
    return next(
        filter(None, (EmbeddedMetadata.from_json(text.decode("latin-1")) for text in comments)),
        None,
    )
