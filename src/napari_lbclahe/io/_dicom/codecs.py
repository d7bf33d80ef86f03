"""A pydicom decoder plugin for the JPEG variants that Pillow cannot read, or not in full."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

_DECODERS: dict[str, Any] = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLossless: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLosslessRPCL: imagecodecs.jpeg2k_decode,
    uid.HTJ2K: imagecodecs.jpeg2k_decode,
}


def is_available(syntax: str) -> bool:
    """Return whether `syntax` is supported. pydicom's plugin interface requires this name."""
    return syntax in _DECODERS


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    decode = _DECODERS[runner.transfer_syntax]
    is_jpeg = runner.transfer_syntax in uid.JPEGTransferSyntaxes
    # pydicom converts color by the DICOM header, so the decoder must leave it as stored.
    as_stored = {"colorspace": "RGB", "outcolorspace": "RGB"}
    frame = decode(encoded, **(as_stored if is_jpeg and runner.samples_per_pixel == 3 else {}))
    runner.set_option("planar_configuration", 0)
    return frame.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register_decoders() -> None:
    for syntax in _DECODERS:
        get_decoder(syntax).add_plugin("napari-lbclahe", (__name__, "decode_frame"))
