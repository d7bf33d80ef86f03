"""Reading PNG, JPEG and BMP, and writing PNG."""

import struct
import zlib
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any, override

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, ExifTags, ImageSequence, JpegImagePlugin, PngImagePlugin

from .._image import units
from .._image.colors import compute_composite
from .._image.picture import Picture, apply_orientation
from . import _registry as formats
from ._embedded_metadata import METADATA_KEY, EmbeddedMetadata, apply_embedded_metadata
from ._limits import check_size
from ._protocol import Reader, Writer

# Opened by class, because `Image.open` refuses large images that are within our own limits.
_IMAGE_CLASSES: dict[Any, Any] = {
    formats.PNG: PngImagePlugin.PngImageFile,
    formats.JPEG: JpegImagePlugin.JpegImageFile,
    formats.BMP: BmpImagePlugin.BmpImageFile,
}
_PNG_HEADER_BYTES = 33


class BitmapReader(Reader):
    """Reads PNG, JPEG and BMP, always eagerly."""

    @override
    def read(self, path: Path, lazy: bool | None) -> list[Picture]:
        file_format = formats.detect_format(path)
        with _IMAGE_CLASSES[file_format](path) as pil_image:
            frame_count = pil_image.n_frames if file_format is formats.PNG else 1
            is_16_bit = file_format is formats.PNG and ";16" in str(pil_image.tile[0][3])
            shape = (frame_count, pil_image.height, pil_image.width, len(pil_image.getbands()))
            check_size([size for size in shape if size > 1], np.uint16 if is_16_bit else np.uint8)
            if frame_count > 1:
                data = _decode_animation(path, pil_image, is_16_bit)
            elif is_16_bit and pil_image.mode != "I;16":  # Pillow would keep only 8 bits of these.
                data = imagecodecs.png_decode(path.read_bytes())
                data = data[..., [0, 0, 0, 1]] if data.shape[-1] == 2 else data
            else:
                data = _decode_pixels(pil_image)
            # A PNG's EXIF may follow its pixels, which Pillow would decode again to reach it.
            has_exif = "exif" in pil_image.info or "xmp" in pil_image.info
            orientation = pil_image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
            info = pil_image.info
            profile = info.get("icc_profile") if pil_image.mode != "CMYK" else None
        axes = ("TYXS" if frame_count > 1 else "YXS")[: data.ndim]
        embedded_metadata = EmbeddedMetadata.from_json(info.get(METADATA_KEY))
        for axis, size in embedded_metadata.sizes.items() if embedded_metadata else ():
            if size == frame_count and axis not in "CYXS":
                axes = axes.replace("T", axis)
        image = Picture(data, axes, icc_profile=profile if "S" in axes else None)
        if embedded_metadata is None and "dpi" in info:
            x, y = map(float, info["dpi"])
            image = image.calibrated(units.convert_dpi_to_spacing(y, x))
        return [apply_embedded_metadata(apply_orientation(image, orientation), embedded_metadata)]


def _decode_animation(path: Path, pil_image: Any, is_16_bit: bool) -> Any:
    """Return the frames of an APNG, without a default image that is outside the animation."""
    frame_count = pil_image.n_frames - pil_image.default_image
    if is_16_bit:
        return imagecodecs.apng_decode(path.read_bytes())[-frame_count:]
    return np.stack(
        [_decode_pixels(frame) for frame in ImageSequence.Iterator(pil_image)][-frame_count:]
    )


def _decode_pixels(pil_image: Any) -> Any:
    if pil_image.mode == "CMYK" and pil_image.info.get("icc_profile"):
        from PIL import ImageCms

        source_profile = BytesIO(pil_image.info["icc_profile"])
        srgb_profile = ImageCms.createProfile("sRGB")
        pil_image = ImageCms.profileToProfile(
            pil_image, source_profile, srgb_profile, outputMode="RGB"
        )
    elif pil_image.mode == "1":
        pil_image = pil_image.convert("L")
    elif pil_image.mode not in ("L", "I;16", "RGB", "RGBA"):
        pil_image = pil_image.convert("RGBA" if pil_image.has_transparency_data else "RGB")
    return np.array(pil_image)


class PngWriter(Writer):
    """Writes PNG, or APNG for a series. The channels of a result become their composite."""

    @override
    def write(self, path: Path, images: list[Picture], compression: str) -> None:
        (original,) = images
        image = _convert_to_frames(original)
        encoded = _encode_png(image)
        chunks = [
            _encode_chunk(
                b"tEXt",
                f"{METADATA_KEY}\0{EmbeddedMetadata.from_image(original).to_json()}".encode(),
            )
        ]
        if image.unit("X") in units.MICROMETERS_PER_UNIT:
            pixels_per_meter = [round(1 / image.step(axis, "m")) for axis in "XY"]
            if max(pixels_per_meter) < 2**31:
                chunks.append(_encode_chunk(b"pHYs", struct.pack(">IIB", *pixels_per_meter, 1)))
        if image.icc_profile and "S" in image.axes:
            chunks.append(_encode_chunk(b"iCCP", b"ICC\0\0" + zlib.compress(image.icc_profile)))
        with path.open("wb") as file:
            file.writelines([encoded[:_PNG_HEADER_BYTES], *chunks, encoded[_PNG_HEADER_BYTES:]])

    @override
    def read_embedded_metadata(self, path: Path) -> list[EmbeddedMetadata | None]:
        with PngImagePlugin.PngImageFile(path) as pil_image:
            embedded_metadata = EmbeddedMetadata.from_json(pil_image.info.get(METADATA_KEY))
            pil_image.verify()
        return [embedded_metadata]


def _convert_to_frames(image: Picture) -> Picture:
    """Return `image` with the axes TYXS, or fewer. T stands for any one series axis."""
    axes = "".join(a for a in image.axes if a in "YX" or image.size(a) > 1)
    series_axes = "".join(axis for axis in axes if axis not in "CYXS")
    # The channels of an image that is not enhanced have no common display range.
    has_composite = "C" in axes and "S" not in axes and image.settings is not None
    if (
        len(series_axes) > 1
        or ("C" in axes and not has_composite)
        or image.data.dtype not in ("uint8", "uint16")
    ):
        raise ValueError(
            "PNG stores one series of gray, RGB(A) or enhanced multichannel frames of uint8 or "
            f"uint16; got axes {image.axes} and dtype {image.data.dtype}; use TIFF, or a figure"
        )
    check_size(image.data.shape, image.data.dtype)
    image = replace(image, smaller_levels=()).arranged(
        series_axes + "".join(axis for axis in "CYXS" if axis in axes)
    )
    image = compute_composite(image) if has_composite else image
    return image.relabelled("T" + image.axes[1:]) if series_axes else image


def _encode_png(image: Picture) -> memoryview:
    pixels = np.ascontiguousarray(image.data)
    is_rgb, png = "S" in image.axes, imagecodecs.PNG
    options: dict[str, Any] = {
        "level": 2,
        "filter": png.FILTER.PAETH,
        # String matching doubles the time, and helps only where R, G and B are correlated.
        "strategy": png.STRATEGY.DEFAULT if is_rgb else png.STRATEGY.RLE,
        # The worst case is noise one pixel wide: each row adds a byte, and each frame a header.
        "out": 3 * pixels.nbytes + 1024 * image.size("T"),
    }
    if "T" not in image.axes:
        return memoryview(imagecodecs.png_encode(pixels, **options))
    photometric: Any = None if is_rgb else "GRAY"  # Else a narrow frame is taken for RGB.
    return memoryview(imagecodecs.apng_encode(pixels, photometric=photometric, **options))


def _encode_chunk(chunk_type: bytes, content: bytes) -> bytes:
    """Return a PNG chunk. imagecodecs, which is needed for 16-bit RGB, writes no metadata."""
    body = chunk_type + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))
