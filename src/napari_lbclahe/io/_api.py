"""The public `read` and `write` functions, and the validation that all formats share."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._image.array_adapters import is_lazy
from .._image.picture import Picture, guess_unique_axes, name_unknown_axes
from .._utils.filesystem import write_atomically
from . import _registry as formats
from ._embedded_metadata import EmbeddedMetadata
from ._registry import is_zarr_store

if TYPE_CHECKING:
    from .._settings.schema import Settings

COMPRESSIONS = ("auto", "none", "zlib", "zstd", "lzw")


def read(
    path: str | PathLike[str], *, lazy: bool | None = None, series: int | None = None
) -> Picture:
    """Read an image with its axes, pixel size and channel names.

    Parameters
    ----------
    path
        A TIFF, PNG, JPEG, BMP, DICOM, NIfTI, NRRD or MRC file, a vendor file such as
        CZI, ND2 or LIF, an OME-Zarr, or a directory of DICOM files.
    lazy
        True gives a dask array and False a numpy array. By default an image above 256 MiB is
        lazy, if its format supports partial reads.
    series
        The zero-based index of the image, if `path` contains several. `read_all` returns all.
    """
    images = read_all(path, lazy=lazy)
    image_count = len(images)
    if series is None and image_count > 1:
        warnings.warn(
            f"{path} holds {image_count} images, and this is the first. "
            f"Pass series=0 to {image_count - 1}, or use read_all.",
            stacklevel=2,
        )
    if not 0 <= (series or 0) < image_count:
        raise ValueError(f"series must be from 0 to {image_count - 1} for {path}; got {series}")
    return images[series or 0]


def read_all(path: str | PathLike[str], *, lazy: bool | None = None) -> list[Picture]:
    """Read every image of a file or DICOM directory, such as the positions of an OME-TIFF."""
    path = Path(path)
    path.stat()  # Raises the usual error for a missing file.
    file_format = formats.detect_format(path) or _detect_fallback_format(path)
    with wrap_read_errors(path, file_format):
        formats.check_signature(path, file_format)
        images = file_format.reader.read(path.absolute(), lazy)
        if not images:
            raise ValueError("it contains no image")
    if lazy:
        import dask.array as da

        return [
            image if image.is_lazy else image.mapped(da.from_array, native=image.native)
            for image in images
        ]
    return images


def _detect_fallback_format(path: Path) -> formats.Format:
    """Return the format of an explicitly given path that `detect_format` does not identify."""
    if path.is_dir():
        return formats.DICOM
    if path.name.lower().endswith((".img", ".img.gz")):
        return formats.NIFTI_PAIR
    from ._vendor.bioio import find_readers

    reader_classes, import_failures = find_readers(path)
    if reader_classes:
        return formats.BIOIO
    _, suffix, named_format = formats.split_name(path.name)
    if named_format is not None:
        raise ValueError(
            f"{path} has no {named_format.name} header; other uses of {suffix} are not supported"
        )
    format_names = ", ".join(
        dict.fromkeys(
            file_format.name for file_format in formats.FORMATS if file_format is not formats.BIOIO
        )
    )
    raise ValueError(
        f"{path} is in none of the formats that can be read: {format_names}, and those of the "
        f"installed bioio readers{import_failures}"
    )


@contextmanager
def wrap_read_errors(path: Path, file_format: formats.Format) -> Iterator[None]:
    """Convert a decoder's exceptions on corrupt input to a ValueError that names `path`."""
    try:
        yield
    except ImportError, PermissionError:
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise ValueError(f"{path} cannot be read as {file_format.name}: {cause}") from error


def read_embedded_metadata(path: Path) -> list[EmbeddedMetadata]:
    """Return the metadata of each image in a file that `write` created; [] for any other file."""
    is_directory = formats.is_plain_directory(path)
    file_format = formats.DICOM if is_directory else formats.split_name(path.name)[2]
    if file_format is None or file_format.writer is None:
        return []
    try:
        with wrap_read_errors(path, file_format):
            all_metadata = file_format.writer.read_embedded_metadata(path)
    except ValueError, ImportError:
        return []
    return [item for item in all_metadata if item is not None] if all(all_metadata) else []


def write(
    path: str | PathLike[str],
    image: Any,
    *,
    like: Picture | None = None,
    axes: str | None = None,
    settings: "Settings | None" = None,  # noqa: UP037
    compression: str = "auto",
    overwrite: bool = False,
) -> None:
    """Write an image atomically, in the format given by the suffix of `path`.

    Parameters
    ----------
    path
        Ends in ``.tif``, ``.ome.tif``, ``.zarr``, ``.png``, ``.nii``, ``.nii.gz``, ``.nrrd``
        ``.mrc`` or ``.dcm``. DICOM needs a result of an image that was read from DICOM, and keeps
        the patient's identity. Several instances go in a directory named without the suffix.
    image
        A `Picture`, an array, a list of pyramid levels, or a list of `Picture` objects.
        Lazy data is computed once and never fully loaded into memory.
    like
        A `Picture` whose axes, calibration and orientation are applied to an array.
    axes
        An array's axes. By default those of `like` or `settings`, or else guessed.
    settings
        Embedded in the file, and returned by `read`.
    compression
        For TIFF: "none", "zlib", "zstd" or "lzw". "auto" compresses only pyramids and huge planes.
        NRRD is gzipped unless this is "none".
    overwrite
        Whether an existing file may be replaced.
    """
    path = Path(path).absolute()
    file_format = formats.split_name(path.name)[2]
    if file_format is None or file_format.writer is None:
        writable_formats = (other for other in formats.FORMATS if other.writer)
        suffixes = ", ".join(suffix for other in writable_formats for suffix in other.suffixes)
        raise ValueError(f"path must end in one of {suffixes}; got {path.name}")
    if compression not in COMPRESSIONS:
        raise ValueError(f"compression must be one of {COMPRESSIONS}; got {compression!r}")
    items = list(image) if isinstance(image, list | tuple) else [image]
    if items and all(isinstance(item, Picture) for item in items):
        images = [item.relabelled(axes) if axes else item for item in items]
    else:
        images = [_create_image(items, like, axes, settings)]
    if settings is not None:
        images = [replace(item, settings=settings) for item in images]
    images = [item if item.settings is None else _clear_value_metadata(item) for item in images]
    if len(images) > 1 and not file_format.supports_multiple_images:
        raise ValueError(
            f"{file_format.name} stores one image; got {len(images)}. Use TIFF or OME-Zarr."
        )
    if file_format is formats.DICOM:
        from ._dicom.write import check_not_source

        path = resolve_dicom_path(path, images)
        check_not_source(path, images)
    images = [item.mapped(_prepare_level, native=item.native) for item in images]
    with open_output_path(path, overwrite=overwrite) as temp_path:
        try:
            file_format.writer.write(temp_path, images, compression)
        except OSError as error:
            if str(error).endswith(" written"):  # numpy's message for a short write.
                raise OSError(f"not enough disk space to write {path.name}: {error}") from error
            raise


def resolve_dicom_path(path: Path, images: list[Picture]) -> Path:
    """Return `path`, or without its suffix if `images` become a directory of DICOM files."""
    from ._dicom.write import needs_directory

    return (
        path.with_name(formats.split_name(path.name)[0] or "series")
        if needs_directory(images)
        else path
    )


def _create_image(
    levels: Sequence[Any], like: Picture | None, axes: str | None, settings: Settings | None
) -> Picture:
    if not levels or not all(hasattr(level, "shape") for level in levels):
        raise TypeError("image must be a Picture, an array, or a list of either")
    data, *smaller_levels = levels
    if len(data.shape) < 2:
        raise ValueError(f"image must have 2 or more axes; got shape {data.shape}")
    if like is not None:
        if data.shape != like.data.shape:
            raise ValueError(
                f"image must have the shape of like, {like.data.shape}; got {data.shape}"
            )
        # The settings and fingerprint of `like` do not describe these pixels.
        template = replace(_clear_value_metadata(like), settings=None, fingerprint="")
        image = replace(template, data=data, smaller_levels=tuple(smaller_levels))
        return image.relabelled(axes) if axes else image
    if axes is None and settings is not None and settings.shape == data.shape:
        axes = name_unknown_axes(settings.axes.replace("Q", "?"), data.shape)
    return Picture(
        data, axes or guess_unique_axes(data.shape), smaller_levels=tuple(smaller_levels)
    )


def _clear_value_metadata(image: Picture) -> Picture:
    """Drop the attributes that describe pixel values: an enhanced CT has no Hounsfield units."""
    return replace(image, modality="", window=None, window_curve=(), padding=None, is_labels=False)


def _prepare_level(level: Any) -> Any:
    """Return a numpy or dask array in native byte order. Booleans become 0 and 255."""
    if level.dtype.kind not in "buif" or 0 in level.shape:
        raise ValueError(
            f"image must be a non-empty array of real numbers; "
            f"got {level.dtype} of shape {level.shape}"
        )
    if is_lazy(level):
        import dask.array as da

        level = da.asarray(level)
    else:
        level = np.asarray(level)
    if level.dtype == bool:
        return level.astype(np.uint8) * np.uint8(255)
    return level if level.dtype.isnative else level.astype(level.dtype.newbyteorder("="))


@contextmanager
def open_output_path(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` on success.

    Creates the parent directories. Raises FileExistsError if `path` exists, unless `overwrite`.
    """
    _check_output_path(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temp_path:
        yield temp_path
        _check_output_path(path, overwrite)  # Another process may have created it meanwhile.


def _check_output_path(path: Path, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
    if path.is_dir() and not (is_zarr_store(path) or read_embedded_metadata(path)):
        raise FileExistsError(
            f"{path} is a directory other than a Zarr store or DICOM result, and cannot be replaced"
        )
