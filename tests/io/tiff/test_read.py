"""TIFF series, pyramids and truncation."""

import struct

import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from vendor_checks import read_single_image

import napari_lbclahe as lb
from napari_lbclahe.io import read_all


@pytest.mark.parametrize("method", ["pillow", "appended"])
def test_read_plain_pages_as_stack(path, make_noise, method):
    data = make_noise(3, 20, 30)
    if method == "pillow":
        first, *others = map(Image.fromarray, data)
        first.save(path, save_all=True, append_images=others)
    else:
        for plane in data:
            tifffile.imwrite(path, plane, append=True)
    image = read_single_image(path)
    assert image.axes == "ZYX"
    assert_array_equal(image.data, data)


def test_read_guesses_missing_axes(path, make_noise):
    tifffile.imwrite(path, make_noise(6, 2, 20, 30))
    assert read_single_image(path).axes == "ZCYX"


def test_read_multiple_series(path, make_noise):
    arrays = [make_noise(2, 20, 30), make_noise(2, 9, 11, dtype="uint8")]
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for number, array in enumerate(arrays):
            metadata = {"axes": "CYX", "Name": f"well {number}", "PhysicalSizeX": number + 2}
            tiff.write(array, metadata=metadata | {"Channel": {"Name": ["α", "b"]}})  # noqa: RUF001
    images = read_all(path)
    assert [(p.name, p.step("X")) for p in images] == [("well 0", 2), ("well 1", 3)]
    assert images[1].channel_names == ("α", "b")  # noqa: RUF001
    assert_array_equal(lb.read(path, series=1, lazy=True).data, arrays[1])
    with pytest.warns(UserWarning, match="holds 2 images"):
        assert_array_equal(lb.read(path).data, arrays[0])
    with pytest.raises(ValueError, match="from 0 to 1"):
        lb.read(path, series=2)


@pytest.mark.parametrize("ome", [True, False])
def test_read_slide_pyramid_skips_thumbnail(path, make_noise, ome):
    data = make_noise(128, 160, 3, dtype="uint8")
    options = {"tile": (32, 32), "compression": "jpeg"}
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        tiff.write(data, subifds=2 if ome else None, metadata={} if ome else None, **options)
        for step in (2, 4):
            tiff.write(data[::step, ::step], subfiletype=1, metadata=None, **options)
        if ome:
            tiff.write(data[:10, :50], metadata={"Name": "thumbnail"})
    shapes = [level.shape for level in read_single_image(path).levels]
    assert shapes == [(128, 160, 3), (64, 80, 3), (32, 40, 3)]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_applies_orientation(path, make_noise, orientation):
    data = make_noise(20, 30, dtype="uint8")
    tifffile.imwrite(path, data, extratags=[(274, "H", 1, orientation, True)])
    pil_image = Image.fromarray(data)
    pil_image.getexif()[274] = orientation
    assert_array_equal(read_single_image(path).data, ImageOps.exif_transpose(pil_image))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "layout",
    [{}, {"metadata": None}, {"imagej": True}, {"ome": True}, {"compression": "zlib"}],
)
def test_read_never_returns_partial_data(path, make_noise, layout, lazy):
    data = make_noise(6, 20, 30)
    tifffile.imwrite(path, data, **layout)
    full_content = path.read_bytes()
    for length in range(0, len(full_content) - 40, 97):
        path.write_bytes(full_content[:length])
        try:
            image = lb.read(path, lazy=lazy)
        except ValueError as error:
            assert "image.tif cannot be read as TIFF" in str(error)
        else:  # ImageJ needs nothing that follows the pixels.
            assert "imagej" in layout
            assert_array_equal(image.data, data)


@pytest.mark.parametrize(
    ("side", "cause"), [(900_000, "limit is 1,024 GiB"), (50_000, "truncated")]
)
def test_read_rejects_oversized_header(path, make_noise, side, cause):
    tifffile.imwrite(path, make_noise(8, 8), metadata=None)
    with tifffile.TiffFile(path) as tiff:
        offsets = [tiff.pages[0].tags[code].valueoffset for code in (256, 257, 278)]
    content = bytearray(path.read_bytes())
    for offset in offsets:
        struct.pack_into("<I", content, offset, side)
    path.write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        lb.read(path)


@pytest.mark.parametrize("axes", ["ZYX", "HYX"])
@pytest.mark.parametrize("steps", [(1, 8), (1, 2, 16), (1, 3, 4, 8)])
def test_read_pyramid_with_irregular_factors(directories, make_noise, run_command, axes, steps):
    input_directory, output_directory = directories
    data = make_noise(2, 96, 144)
    levels = [data[:, ::step, ::step] for step in steps]
    lb.write(input_directory / "a.tif", levels, axes=axes)
    image = read_single_image(input_directory / "a.tif")
    assert image.axes == axes
    for level, expected in zip(image.levels, levels, strict=True):
        assert_array_equal(level, expected)
    run_command("enhance", input_directory, "-o", output_directory)
    assert "1 up to date" in run_command("enhance", input_directory, "-o", output_directory).output


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_read_keeps_written_image_with_associated_image_name(tmp_path, make_noise, name):
    lb.write(
        tmp_path / name, [lb.Picture(make_noise(8, 9), "YX", name=n) for n in ("a", "Overview")]
    )
    assert [image.name for image in read_all(tmp_path / name)] == ["a", "Overview"]
