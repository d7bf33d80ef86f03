"""The photometric interpretation of TIFF samples."""

import numpy as np
import pytest
import skimage.data
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from vendor_checks import read_single_image

import napari_lbclahe as lb

GRAY = {"photometric": "minisblack"}
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}


@pytest.mark.parametrize(
    ("dtype", "metadata"), [("uint8", {}), ("uint16", None), ("uint16", {"axes": "SYX"})]
)
def test_read_planar_rgb(path, make_noise, dtype, metadata):
    data = make_noise(3, 20, 30, dtype=dtype)
    tifffile.imwrite(path, data, compression="zlib", metadata=metadata, **PLANAR)
    image = read_single_image(path)
    assert image.axes == "YXS"
    assert_array_equal(image.data, np.moveaxis(data, 0, -1))


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [((3,), "uint16", "CYX"), ((4,), "uint8", "CYX"), ((5, 3), "float32", "ZCYX")],
)
def test_read_default_planar_samples_as_channels(path, make_noise, shape, dtype, axes):
    data = make_noise(*shape, 20, 30, dtype=dtype)
    tifffile.imwrite(path, data, **PLANAR)  # tifffile's long-standing default.
    image = read_single_image(path)
    assert image.axes == axes
    assert_array_equal(image.data, data)


@pytest.mark.parametrize("count", [2, 3, 7])
def test_read_gray_samples_as_channels(path, make_noise, count):
    data = make_noise(20, 30, count)
    tifffile.imwrite(path, data, planarconfig="contig", **GRAY)
    assert read_single_image(path).axes == "YXC"


@pytest.mark.parametrize("mode", ["1", "LA", "P", "CMYK", "YCbCr", "LAB"])
def test_read_color_mode_matches_pillow(path, make_noise, mode):
    pil_image = Image.fromarray(make_noise(20, 30, 4, dtype="uint8") * 2)
    pil_image = pil_image.convert("LA") if mode == "LA" else pil_image.convert("RGB")
    pil_image = pil_image.quantize(200) if mode == "P" else pil_image.convert(mode)
    pil_image.save(path)
    expected = np.array(pil_image.convert({"1": "L", "LA": "RGBA"}.get(mode, "RGB")))
    data = read_single_image(path).data
    assert data.dtype == np.uint8
    np.testing.assert_allclose(data.astype(int), expected, atol=2)


@pytest.mark.parametrize("mode", ["P", "PA"])
def test_read_sorted_palette_as_rgb(path, mode):
    pil_image = Image.fromarray(skimage.data.coffee()[::4, ::4]).quantize(256).convert(mode)
    pil_image.save(path)
    assert_array_equal(read_single_image(path).data, pil_image.convert("RGB" + mode[1:]))


def test_read_imagej_mask_is_not_inverted(path, make_noise):
    mask = np.uint8(255) * (make_noise(20, 30) > 3000)
    inverting = {"photometric": "miniswhite", "description": "ImageJ=1.54f\n", "metadata": None}
    tifffile.imwrite(path, mask, **inverting)
    assert_array_equal(read_single_image(path).data, mask)


@pytest.mark.parametrize("orientation", [2, 5, 6, 8])
def test_read_cielab_applies_orientation_once(path, make_noise, orientation):
    pil_image = Image.fromarray(make_noise(20, 30, 3, dtype="uint8")).convert("LAB")
    pil_image.save(path, tiffinfo={274: orientation})
    expected = pil_image.convert("RGB")
    expected.getexif()[274] = orientation
    assert_array_equal(lb.read(path).data, ImageOps.exif_transpose(expected))


def test_read_ignores_display_colormap(path, make_noise):
    data, ramp = make_noise(20, 30, dtype="uint8"), np.arange(256, dtype=np.uint16) * 257
    tifffile.imwrite(path, data, colormap=np.stack([ramp // 2, ramp, 0 * ramp]))
    assert_array_equal(read_single_image(path).data, data)


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535)])
def test_read_inverts_miniswhite(path, make_noise, dtype, white):
    data = make_noise(20, 30, dtype=dtype)
    tifffile.imwrite(path, data, photometric="miniswhite")
    assert_array_equal(read_single_image(path).data, white - data)


def test_read_inverts_bilevel_miniswhite(path, make_noise):
    is_black = make_noise(20, 30) > 3000
    tifffile.imwrite(path, is_black, photometric="miniswhite")
    assert_array_equal(read_single_image(path).data, np.where(is_black, 0, 255))


@pytest.mark.parametrize(("extra_sample", "axes"), [("unspecified", "YXC"), ("unassalpha", "YXS")])
def test_read_fourth_sample_as_alpha_only_if_declared(
    path, tmp_path, make_noise, extra_sample, axes
):
    data = make_noise(8, 9, 4, dtype="uint8")
    tifffile.imwrite(path, data, photometric="rgb", extrasamples=[extra_sample], metadata=None)
    lb.write(tmp_path / "b.tif", lb.read(path))
    result = lb.read(tmp_path / "b.tif")
    assert result.axes == axes
    assert_array_equal(result.data, data)
