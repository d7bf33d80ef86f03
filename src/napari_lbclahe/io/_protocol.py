"""The interfaces that a file format implements, and proxies that defer its import."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import override

from .._image.picture import Picture
from ._embedded_metadata import EmbeddedMetadata


class Reader(ABC):
    """Reads one file format. Instances hold no state."""

    @abstractmethod
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        """Return the images at `path`, which is absolute and exists.

        `lazy` requests dask arrays (True) or numpy arrays (False), or leaves the choice to
        `resolve_lazy_mode` (None). A format without partial reads always returns numpy arrays.
        Invalid content may raise any exception: `read_all` converts it to a ValueError that
        names the file.
        """


class Writer(ABC):
    """Writes one file format. Instances hold no state."""

    @abstractmethod
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        """Write `images`, each with its `EmbeddedMetadata`.

        `path` is in a temporary directory, which may also hold scratch files. Each level is a numpy
        or dask array of real numbers in native byte order. `images` has one item unless the format
        `supports_multiple_images`. Raises ValueError for axes or a dtype that it cannot store.
        """

    @abstractmethod
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        """Return the metadata that `write` embedded in each image, without decoding pixels."""


class DeferredReader(Reader):
    """A proxy that imports a reader class, and thus its library, on first use."""

    def __init__(self, import_class: Callable[[], type[Reader]]) -> None:
        self.import_class = import_class

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        reader_class = self.import_class()
        return reader_class().read(path, lazy)


class DeferredWriter(Writer):
    """A proxy that imports a writer class, and thus its library, on first use."""

    def __init__(self, import_class: Callable[[], type[Writer]]) -> None:
        self.import_class = import_class

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        writer_class = self.import_class()
        writer_class().write(path, images, compression)

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        writer_class = self.import_class()
        return writer_class().read_embedded_metadata(path)
