"""PNG, JPEG and BMP."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageOps

import napari_lbclahe as lb


def iter_png_chunks(content):
    offset = 8
    while offset < len(content):
        (size,) = struct.unpack_from(">I", content, offset)
        yield content[offset + 4 : offset + 8], content[offset + 8 : offset + 8 + size]
        offset += size + 12


@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
def test_read_16_bit_png_keeps_bit_depth(tmp_path, make_noise, samples):
    data = make_noise(20, 30, *samples)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(data))
    expected = data[..., [0, 0, 0, 1]] if samples == (2,) else data
    assert_array_equal(lb.read(tmp_path / "a.png").data, expected, strict=True)


@pytest.mark.parametrize(
    ("name", "mode", "expected_mode"),
    [
        ("a.png", "P", "RGB"),
        ("a.png", "1", "L"),
        ("a.png", "LA", "RGBA"),
        ("a.bmp", "L", "L"),
        ("a.bmp", "RGB", "RGB"),
        ("a.JPG", "CMYK", "RGB"),
    ],
)
def test_read_color_mode_matches_pillow(tmp_path, make_noise, name, mode, expected_mode):
    Image.fromarray(make_noise(20, 30, 3, dtype="uint8")).convert(mode).save(tmp_path / name)
    with Image.open(tmp_path / name) as pil_image:
        assert_array_equal(lb.read(tmp_path / name).data, pil_image.convert(expected_mode))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_read_applies_exif_orientation(tmp_path, make_noise, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(make_noise(20, 30, 3, dtype="uint8")).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as pil_image:
        expected = np.array(ImageOps.exif_transpose(pil_image))
    assert expected.shape == (30, 20, 3)
    assert_array_equal(lb.read(tmp_path / name).data, expected)


def test_read_apng_returns_all_frames(tmp_path, make_noise):
    data = make_noise(3, 20, 30, dtype="uint8")
    first, *others = map(Image.fromarray, data)
    first.save(tmp_path / "a.png", save_all=True, append_images=others)
    image = lb.read(tmp_path / "a.png")
    assert image.axes == "TYX"
    assert_array_equal(image.data, data)


@pytest.mark.parametrize("name", ["b.png", "b.tif"])
def test_write_keeps_icc_profile(tmp_path, make_noise, name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(make_noise(20, 30, 3, dtype="uint8")).save(
        tmp_path / "a.jpg", icc_profile=profile
    )
    lb.write(tmp_path / name, lb.read(tmp_path / "a.jpg"))
    with Image.open(tmp_path / name) as pil_image:
        assert pil_image.info["icc_profile"] == profile


def test_read_rejects_oversized_header(tmp_path, make_noise):
    content = bytearray(imagecodecs.png_encode(make_noise(8, 8)))
    struct.pack_into(">II", content, 16, 200_000, 200_000)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(ValueError, match="limit is 8 GiB"):
        lb.read(tmp_path / "a.png")


@pytest.mark.parametrize("frame_count", [1, 2])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_read_apng_skips_default_image(tmp_path, make_noise, dtype, frame_count):
    data = make_noise(frame_count + 1, 20, 30, dtype=dtype)
    encoded = imagecodecs.apng_encode(data, photometric="GRAY")
    # Without the control chunk of its first frame, an animation starts at the second.
    chunks = list(iter_png_chunks(encoded))
    chunks.remove(next(chunk for chunk in chunks if chunk[0] == b"fcTL"))
    content = encoded[:8]
    for chunk_type, body in chunks:
        if chunk_type in (
            b"acTL",
            b"fcTL",
            b"fdAT",
        ):  # These start with a count or a sequence number.
            body = (int.from_bytes(body[:4]) - 1).to_bytes(4) + body[4:]
        content += (
            len(body).to_bytes(4) + chunk_type + body + zlib.crc32(chunk_type + body).to_bytes(4)
        )
    (tmp_path / "a.png").write_bytes(content)
    assert_array_equal(lb.read(tmp_path / "a.png").data, data[1:], strict=True)
