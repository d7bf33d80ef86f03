"""zlib and gzip through ISA-L, which is several times as fast, on the platforms that have it."""

from collections.abc import Iterable
from typing import Any, BinaryIO

try:
    from isal import igzip as gzip
    from isal import isal_zlib as zlib
except ImportError:  # There is no wheel for Windows on ARM.
    import gzip  # type: ignore[no-redef]
    import zlib  # type: ignore[no-redef]

COMPRESSION_LEVEL = 2  # The ISA-L level that compresses images best.


def compress_zlib(content: Any) -> bytes:
    return zlib.compress(content, COMPRESSION_LEVEL)


def write_gzipped(file: BinaryIO, buffers: Iterable[Any]) -> None:
    # Omitting the name and date makes the output reproducible.
    with gzip.GzipFile("", "wb", COMPRESSION_LEVEL, file, mtime=0) as gzip_file:
        for buffer in buffers:
            gzip_file.write(buffer)
