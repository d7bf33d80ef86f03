"""DICOM's JPEG transfer syntaxes."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import encaps, uid

import napari_lbclahe as lb


@pytest.mark.parametrize("dtype", ["uint16", "int16"])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_decode_lossless_jpeg(tmp_path, make_noise, save_dicom, syntax, encode, dtype):
    stored = make_noise(20, 30, dtype=dtype) - (1000 if dtype == "int16" else 0)
    dataset = save_dicom(tmp_path / "a.dcm", stored)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encaps.encapsulate([bytes(encode(stored.view(np.uint16)))])
    dataset.save_as(tmp_path / "a.dcm")
    assert_array_equal(lb.read(tmp_path / "a.dcm").data, stored, strict=True)


def test_decode_16_bit_rgb_jpeg_2000(tmp_path, make_noise, save_dicom):
    stored = make_noise(40, 50, 3)
    dataset = save_dicom(tmp_path / "a.dcm", stored, colours="RGB")
    dataset.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    dataset.PhotometricInterpretation = "YBR_RCT"
    encoded = imagecodecs.jpeg2k_encode(stored, codecformat="j2k", reversible=True)
    dataset.PixelData = encaps.encapsulate([bytes(encoded)])
    dataset.save_as(tmp_path / "a.dcm")
    assert_array_equal(lb.read(tmp_path / "a.dcm").data, stored, strict=True)
