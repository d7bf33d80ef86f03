"""Content checks for the suffixes that other programs use too."""

import gzip
import math
import struct
from pathlib import Path

_MRC_HEADER_BYTES = 1024
_MRC_BYTES_PER_VALUE = {0: 1, 1: 2, 2: 4, 3: 4, 4: 8, 6: 2, 12: 2, 16: 3, 101: 0.5}  # By mode.
_NIFTI_HEADER_SIZES = (348, 540)  # Analyze and NIfTI-1, and NIfTI-2.


def has_mrc_header(path: Path) -> bool:
    """Return whether the file starts with an MRC header, even a truncated or unstamped one."""
    header = _read_header(path, _MRC_HEADER_BYTES)
    for byte_order in "<>":
        words = struct.unpack_from(f"{byte_order}24i", header)
        sizes, mode, axis_order, extended_size = words[:3], words[3], words[16:19], words[23]
        if min(sizes) > 0 and mode in _MRC_BYTES_PER_VALUE:
            data_size = math.prod(sizes) * _MRC_BYTES_PER_VALUE[mode]
            if (
                header[208:211] == b"MAP"
                or sorted(axis_order) == [1, 2, 3]
                or _MRC_HEADER_BYTES + extended_size + data_size == path.stat().st_size
            ):
                return True
    return False


def has_nifti_header(path: Path) -> bool:
    """Return whether the file starts with an Analyze or NIfTI header."""
    header = _read_header(path, _NIFTI_HEADER_SIZES[0])
    sizes = (struct.unpack_from(f"{byte_order}i", header)[0] for byte_order in "<>")
    return any(size in _NIFTI_HEADER_SIZES for size in sizes) or header[344:] == b"ni1\0"


def _read_header(path: Path, size: int) -> bytes:
    """Return the first `size` bytes, decompressed if needed and padded with zeros."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return file.read(size).ljust(size, b"\0")
