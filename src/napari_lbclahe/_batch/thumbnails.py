"""The before and after thumbnails of a batch report."""

from dataclasses import dataclass, replace
from io import BytesIO

import numpy as np
from PIL import Image

from .._figure.planes import (
    PlaneChoice,
    compute_aspect,
    compute_display_ranges,
    extract_plane,
    orient_plane,
    render_merge,
    stretch_plane,
)
from .._image.dtypes import Array
from .._image.picture import Picture

_OVERSAMPLING = 3  # Pixels are averaged from this multiple of the size, to reduce noise.


@dataclass(frozen=True)
class Thumbnails:
    """WebP files of one plane, and the mean level of the result from 0 to 255."""

    before: bytes
    after: bytes
    mean_level: float


def select_thumbnail_side(source_count: int) -> int:
    """Return a side in pixels that keeps a report of thousands of files to tens of megabytes."""
    return 256 if source_count <= 1000 else 160


def make_thumbnails(original: Picture, result: Picture, side: int) -> Thumbnails:
    before, after = (_read_small_plane(image, side) for image in (original, result))
    before_pixels = render_merge(stretch_plane(before, compute_display_ranges([before])))[..., :3]
    after_pixels, aspect = render_merge(after)[..., :3], compute_aspect(before)
    return Thumbnails(
        _encode_thumbnail(before_pixels, aspect, side),
        _encode_thumbnail(after_pixels, aspect, side),
        float(after_pixels.mean()),
    )


def _read_small_plane(image: Picture, side: int) -> Picture:
    sides = [max(level.shape[image.axes.index(axis)] for axis in "YX") for level in image.levels]
    level = max(sum(length >= side for length in sides) - 1, 0)
    plane = extract_plane(image, PlaneChoice(), level)
    step = max(sides[level] // (_OVERSAMPLING * side), 1)
    return orient_plane(replace(plane, data=np.asarray(plane.data[:, ::step, ::step])))


def _encode_thumbnail(pixels: Array, aspect: float, side: int) -> bytes:
    height, width = pixels.shape[0] * aspect, pixels.shape[1]
    scale = side / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    thumbnail = Image.fromarray(pixels).resize(size, Image.Resampling.BOX)
    thumbnail.save(stream := BytesIO(), "WEBP", quality=70, method=0)
    return stream.getvalue()
