"""`ReferenceImage`: a flat field or a dark frame, as settings hold it."""

import hashlib
from dataclasses import dataclass, field

import numpy as np

from .._image.dtypes import Array


@dataclass(frozen=True)
class ReferenceImage:
    """One channel of a flat field or a dark frame.

    Attributes
    ----------
    digest
        A hash of the pixels, by which references are compared.
    pixels
        Read-only, of shape (Y, X) or (Y, X, 3). None in the settings that an image file embeds,
        which would otherwise outweigh the image.
    """

    digest: str
    pixels: Array | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_pixels(cls, pixels: Array) -> ReferenceImage:
        pixels = np.array(pixels, pixels.dtype.newbyteorder("<"), order="C")
        pixels.setflags(write=False)
        digest = hashlib.sha256(f"{pixels.dtype.str}{pixels.shape}".encode())
        digest.update(pixels.data)
        return cls(digest.hexdigest()[:16], pixels)

    def get_pixels(self) -> Array:
        if self.pixels is None:
            raise ValueError(
                f"These settings only name their reference image, {self.digest}, as those in an "
                "image file do. Use a saved settings file, or pass flat_field and dark_frame again."
            )
        return self.pixels
