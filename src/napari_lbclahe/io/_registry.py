"""The registry of file formats, format detection, and the search for images in a directory.

To add a format, implement `Reader` (and `Writer`) in a new module, define its `Format` here and
list it in `FORMATS`. The module is imported inside a function, so that its library is loaded on
first use and an import error affects only that format.
"""

import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from ._protocol import DeferredReader, DeferredWriter, Reader, Writer
from ._sniffing import has_mrc_header, has_nifti_header

_HEADER_BYTES = 132  # Up to the end of DICOM's signature, which has the largest offset.


@dataclass(frozen=True, eq=False)
class Format:
    """A registry entry.

    Attributes
    ----------
    suffixes
        In lowercase. A compound suffix such as ".ome.tif" precedes its last part.
    writer
        None if the format is read-only.
    signatures, signature_offset
        The magic numbers, one of which a valid file has at that byte offset.
    header_checks
        For each suffix that other programs use too, a predicate that identifies this format.
    supports_multiple_images
        Whether `writer` can store several images at one path.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: Reader
    writer: Writer | None = None
    _: KW_ONLY
    signatures: tuple[bytes, ...] = ()
    signature_offset: int = 0
    header_checks: Mapping[str, Callable[[Path], bool]] = field(default_factory=dict)
    supports_multiple_images: bool = False

    def matches_signature(self, header: bytes) -> bool:
        return header.startswith(self.signatures, self.signature_offset)


def _import_tiff_reader() -> type[Reader]:
    from ._tiff.read import TiffReader

    return TiffReader


def _import_tiff_writer() -> type[Writer]:
    from ._tiff.write import TiffWriter

    return TiffWriter


TIFF = Format(
    "TIFF",
    (".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf"),
    DeferredReader(_import_tiff_reader),
    DeferredWriter(_import_tiff_writer),
    signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    supports_multiple_images=True,
)
VENDOR_TIFF = Format(
    "TIFF", (".lsm", ".stk", ".svs", ".qptiff"), TIFF.reader, signatures=TIFF.signatures
)


def _import_zarr_reader() -> type[Reader]:
    from ._zarr.read import ZarrReader

    return ZarrReader


def _import_zarr_writer() -> type[Writer]:
    from ._zarr.write import ZarrWriter

    return ZarrWriter


ZARR = Format(
    "OME-Zarr",
    (".ome.zarr", ".zarr"),
    DeferredReader(_import_zarr_reader),
    DeferredWriter(_import_zarr_writer),
    supports_multiple_images=True,
)


def _import_bitmap_reader() -> type[Reader]:
    from ._bitmap import BitmapReader

    return BitmapReader


def _import_png_writer() -> type[Writer]:
    from ._bitmap import PngWriter

    return PngWriter


PNG = Format(
    "PNG",
    (".png",),
    DeferredReader(_import_bitmap_reader),
    DeferredWriter(_import_png_writer),
    signatures=(b"\x89PNG",),
)
JPEG = Format("JPEG", (".jpg", ".jpeg"), PNG.reader, signatures=(b"\xff\xd8\xff",))
BMP = Format("BMP", (".bmp",), PNG.reader, signatures=(b"BM",))


def _import_dicom_reader() -> type[Reader]:
    from ._dicom.read import DicomReader

    return DicomReader


def _import_dicom_writer() -> type[Writer]:
    from ._dicom.write import DicomWriter

    return DicomWriter


DICOM = Format(
    "DICOM",
    (".dcm", ".dicom", ".ima"),
    DeferredReader(_import_dicom_reader),
    DeferredWriter(_import_dicom_writer),
    supports_multiple_images=True,
    signatures=(b"DICM",),
    signature_offset=128,
)


def _import_nifti_reader() -> type[Reader]:
    from ._nifti import NiftiReader

    return NiftiReader


def _import_nifti_writer() -> type[Writer]:
    from ._nifti import NiftiWriter

    return NiftiWriter


NIFTI = Format(
    "NIfTI",
    (".nii.gz", ".nii"),
    DeferredReader(_import_nifti_reader),
    DeferredWriter(_import_nifti_writer),
)
NIFTI_PAIR = Format(
    "NIfTI",
    (".hdr.gz", ".hdr"),
    NIFTI.reader,
    header_checks=dict.fromkeys((".hdr.gz", ".hdr"), has_nifti_header),  # Radiance and ENVI.
)


def _import_nrrd_reader() -> type[Reader]:
    from ._nrrd import NrrdReader

    return NrrdReader


def _import_nrrd_writer() -> type[Writer]:
    from ._nrrd import NrrdWriter

    return NrrdWriter


NRRD = Format(
    "NRRD",
    (".nrrd",),
    DeferredReader(_import_nrrd_reader),
    DeferredWriter(_import_nrrd_writer),
    signatures=(b"NRRD",),
)
NRRD_PAIR = Format("NRRD", (".nhdr",), NRRD.reader, signatures=NRRD.signatures)


def _import_mrc_reader() -> type[Reader]:
    from ._mrc import MrcReader

    return MrcReader


def _import_mrc_writer() -> type[Writer]:
    from ._mrc import MrcWriter

    return MrcWriter


MRC = Format(
    "MRC",
    (".mrc", ".mrcs", ".st", ".ali", ".rec", ".map"),
    DeferredReader(_import_mrc_reader),
    DeferredWriter(_import_mrc_writer),
    header_checks=dict.fromkeys((".rec", ".map"), has_mrc_header),  # Philips PAR/REC and linkers.
)


def _import_lif_reader() -> type[Reader]:
    from ._vendor.lif import LifReader

    return LifReader


LEICA = Format("LIF", (".lif",), DeferredReader(_import_lif_reader))


def _import_imaris_reader() -> type[Reader]:
    from ._vendor.imaris import ImarisReader

    return ImarisReader


IMARIS = Format(
    "Imaris", (".ims",), DeferredReader(_import_imaris_reader), signatures=(b"\x89HDF",)
)


def _import_gatan_reader() -> type[Reader]:
    from ._vendor.gatan import GatanReader

    return GatanReader


GATAN = Format("DM3 or DM4", (".dm3", ".dm4"), DeferredReader(_import_gatan_reader))


def _import_nd2_reader() -> type[Reader]:
    from ._vendor.nd2 import Nd2Reader

    return Nd2Reader


NIKON = Format("ND2", (".nd2",), DeferredReader(_import_nd2_reader))


def _import_czi_reader() -> type[Reader]:
    from ._vendor.czi import CziReader

    return CziReader


ZEISS = Format("CZI", (".czi",), DeferredReader(_import_czi_reader), signatures=(b"ZISRAWFILE",))


def _import_oir_reader() -> type[Reader]:
    from ._vendor.oir import OirReader

    return OirReader


OLYMPUS = Format(
    "OIR", (".oir",), DeferredReader(_import_oir_reader), signatures=(b"OLYMPUSRAWFORMAT",)
)


def _import_bioio_reader() -> type[Reader]:
    from ._vendor.bioio import BioioReader

    return BioioReader


BIOIO = Format(
    "a microscope's file", (".dv", ".r3d", ".oib", ".vsi"), DeferredReader(_import_bioio_reader)
)


# In order of precedence. DICOM is first because its preamble may hold a TIFF header.
FORMATS = (
    *(DICOM, TIFF, VENDOR_TIFF, ZARR, PNG, JPEG, BMP, NIFTI, NIFTI_PAIR, NRRD, NRRD_PAIR),
    *(MRC, LEICA, IMARIS, GATAN, NIKON, ZEISS, OLYMPUS, BIOIO),
)

# Unsupported image formats. A batch reports these files as errors instead of skipping them.
UNSUPPORTED_SUFFIXES = (".ndpi", ".mha", ".mhd", ".gif", ".webp", ".heic", ".jp2", ".pgm", ".ppm")
# The images that scanners store with a whole-slide image.
_ASSOCIATED_IMAGE_NAMES = ("thumbnail", "label", "macro", "overview")


def split_name(name: str) -> tuple[str, str, Format | None]:
    """Split "a.OME.tif" into "a", ".OME.tif" and its format. Other suffixes stay in the stem."""
    for candidate in FORMATS:
        for suffix in candidate.suffixes:
            if name.lower().endswith(suffix):
                return name[: -len(suffix)], name[-len(suffix) :], candidate
    return name, "", None


def is_zarr_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def detect_format(path: Path) -> Format | None:
    """Return the format of `path`, from its content if the suffix is ambiguous or unknown."""
    if path.is_dir():
        return ZARR if is_zarr_store(path) else None
    _, suffix, named_format = split_name(path.name)
    if named_format is not None and not _has_foreign_content(path, named_format, suffix.lower()):
        return named_format
    return DICOM if path.is_file() and DICOM.matches_signature(_read_header(path)) else None


def _has_foreign_content(path: Path, named_format: Format, suffix: str) -> bool:
    """Return whether a file with an ambiguous `suffix` belongs to another program."""
    if suffix not in named_format.header_checks or not path.is_file():
        return False
    try:
        header = _read_header(path)
        # A misnamed image is kept, so that reading it reports its actual format.
        is_misnamed = any(
            other.matches_signature(header) for other in FORMATS if other not in (BMP, DICOM)
        )
        return not (is_misnamed or named_format.header_checks[suffix](path))
    except OSError, EOFError, zlib.error:  # It may be an image, so reading it reports the cause.
        return False


def is_philips_rec(path: Path) -> bool:
    """Return whether `path` is the headerless pixel file of a Philips PAR/REC or XML/REC pair."""
    headers = map(path.with_suffix, (".par", ".PAR", ".xml", ".XML"))
    return path.suffix.lower() == ".rec" and any(map(Path.is_file, headers))


def find_oir_companions(path: Path) -> list[Path]:
    """Return the files in which a large OIR acquisition continues: name_00001, name_00002, ..."""
    candidates = (path.with_name(f"{path.stem}_{number:05}") for number in itertools.count(1))
    return list(itertools.takewhile(Path.is_file, candidates))


def is_plain_directory(path: Path) -> bool:
    """Return whether `path` is a directory other than a Zarr store, which is one image."""
    return path.is_dir() and not is_zarr_store(path)


def is_readable_directory(path: Path) -> bool:
    """Return whether `path` is a Zarr store or a directory that contains DICOM files."""
    return path.is_dir() and (
        is_zarr_store(path) or DICOM in map(detect_format, walk_directory(path))
    )


def is_associated_image_name(name: str | None) -> bool:
    """Return whether `name` denotes a slide's thumbnail, label, macro or overview image."""
    return (name or "").lower().removesuffix(" image") in _ASSOCIATED_IMAGE_NAMES


def check_signature(path: Path, expected: Format) -> None:
    """Raise ValueError if the file is empty, or its signature contradicts the `expected` format."""
    if path.is_dir():
        return
    header = _read_header(path)
    if not header:
        raise ValueError("the file is empty")
    if expected is BIOIO or expected.matches_signature(
        header
    ):  # Many of bioio's formats are TIFF variants.
        return
    actual = next((other for other in FORMATS if other.matches_signature(header)), None)
    # A format without a signature may start with any two bytes, even those of a BMP.
    if actual is not None and (expected.signatures or actual is not BMP):
        raise ValueError(f"it is a {actual.name} file; rename it to end in {actual.suffixes[-1]}")
    if expected.signatures and expected is not DICOM:  # Old DICOM files have no signature.
        raise ValueError(f"its contents are not {expected.name}")


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the images in a directory tree, in sorted order. Hidden files are skipped."""
    return [path for path in walk_directory(Path(folder)) if is_image(path)]


def is_image(path: Path) -> bool:
    try:
        return detect_format(path) is not None
    except OSError:  # It has no image suffix, and its header is unreadable.
        return False


def walk_directory(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the non-hidden files and Zarr stores in a directory tree.

    Symbolic links are followed. `ancestors` holds the resolved parent directories, to detect
    cycles.
    """
    if is_zarr_store(directory):
        yield directory
    elif (resolved := directory.resolve()) not in ancestors:
        for path in sorted(directory.iterdir()):
            if path.name.startswith(".") or path.name in ("__MACOSX", "lost+found"):
                continue
            if path.is_dir():
                yield from walk_directory(path, ancestors | {resolved})
            else:
                yield path


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
