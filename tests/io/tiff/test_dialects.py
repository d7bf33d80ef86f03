"""The metadata of ImageJ, OME and vendor TIFFs."""

import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from vendor_checks import read_single_image

import napari_lbclahe as lb
from napari_lbclahe.io import read_all

PLAIN = {"photometric": "minisblack", "metadata": None}
PRINT_RESOLUTION = {"resolution": (120, 120), "resolutionunit": "inch"}
MAGENTA, GREEN = "#ff00ff", "#00ff00"


SERIES_XML = """<MetaData><PlaneInfo>
<prop id="spatial-calibration-state" type="bool" value="{}"/>
<prop id="spatial-calibration-x" type="float" value="0.16"/>
<prop id="spatial-calibration-y" type="float" value="0.32"/>
<prop id="spatial-calibration-units" type="string" value="um"/>
</PlaneInfo></MetaData>"""


def make_linear_lut(*rgb):
    return np.outer(rgb, np.arange(256)).astype(np.uint8)


def save_as_imagej(path, data, *lines, **options):
    description = "\n".join(["ImageJ=1.54f", *lines, ""])
    tifffile.imwrite(path, data, description=description, **PLAIN | options)


def make_text_tag(code, *lines):
    return {"extratags": [(code, "s", 0, "\r\n".join([*lines, ""]), True)]}


def append_bytes(path, content):
    """Append `content` to a file, and return its offset."""
    with path.open("ab") as file:
        offset = file.tell()
        file.write(content)
    return offset


def replace_placeholder_tag(path, code, type_code, count, content):
    """Give a placeholder tag a value of a type that tifffile does not write."""
    with tifffile.TiffFile(path, is_stk=False, is_lsm=False) as tiff:
        entry_offset = tiff.pages.first.tags[65000].offset
    entry = struct.pack("<HHII", code, type_code, count, append_bytes(path, content))
    with path.open("r+b") as file:
        file.seek(entry_offset)
        file.write(entry)


def test_read_imagej_calibration(path, make_noise):
    metadata = {"axes": "TZCYX", "unit": "\\u00B5m", "spacing": 2.5, "finterval": 3, "tunit": "min"}
    metadata["Labels"] = ["DAPI", "GFP"] * 6
    tifffile.imwrite(
        path, make_noise(2, 3, 2, 8, 9), imagej=True, resolution=(4, 2), metadata=metadata
    )
    image = read_single_image(path)
    assert image.spacing == (3, 2.5, 1, 0.5, 0.25)
    assert image.units == ("min", "µm", None, "µm", "µm")
    assert image.channel_names == ("DAPI", "GFP")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.bmp"])
@pytest.mark.parametrize("dpi", [1, 25.4, 72, 120, 254, 300, 317.5, 600, 1200, 2400])
def test_read_ignores_print_resolution(tmp_path, make_noise, name, dpi):
    Image.fromarray(make_noise(8, 9, dtype="uint8")).save(tmp_path / name, dpi=(dpi, dpi))
    image = lb.read(tmp_path / name)
    assert (image.spacing, image.units) == ((1, 1), (None, None))


def test_read_high_resolution_as_pixel_size(path, make_noise):
    tifffile.imwrite(path, make_noise(8, 9), resolution=(1000, 2000), resolutionunit="centimeter")
    image = lb.read(path)
    assert (image.spacing, image.units) == (pytest.approx((5, 10)), ("µm", "µm"))


@pytest.mark.parametrize(("dpi", "unit"), [(300, None), (41.7, "in"), (50_800, "in")])
def test_read_ignores_imagej_print_resolution(path, make_noise, dpi, unit):
    save_as_imagej(
        path, make_noise(8, 9), "unit=inch", resolution=(dpi, dpi), resolutionunit="inch"
    )
    assert lb.read(path).unit("X") == unit


@pytest.mark.parametrize(
    ("fields", "spacing", "unit"),
    [
        (make_text_tag(34682, "[Scan]", "PixelWidth=1e-9", "PixelHeight=2e-9"), (2, 1), "nm"),
        (make_text_tag(34682, "[User]", "User=a"), (1, 1), None),
        (
            make_text_tag(34118, "0", "AP_IMAGE_PIXEL_SIZE", "Image Pixel Size = 3.5 nm"),
            (3.5, 3.5),
            "nm",
        ),
        ({"software": "MetaSeries", "description": SERIES_XML.format("on")}, (0.32, 0.16), "µm"),
        ({"software": "MetaSeries", "description": SERIES_XML.format("off")}, (1, 1), None),
    ],
)
def test_read_vendor_pixel_size(path, make_noise, fields, spacing, unit):
    tifffile.imwrite(path, make_noise(8, 9), **PLAIN, **PRINT_RESOLUTION, **fields)
    image = lb.read(path)
    assert (image.spacing, image.unit("X")) == (pytest.approx(spacing), unit)


@pytest.mark.parametrize("width", [512, 1024, 3072])
def test_zeiss_sem_pixel_size_scales_with_width(path, make_noise, width):
    legacy = ("AP_PIXEL_SIZE", "Pixel Size = 6 nm")
    tifffile.imwrite(path, make_noise(8, width), **PLAIN, **make_text_tag(34118, "0", *legacy))
    assert lb.read(path).step("X", "nm") == pytest.approx(6 * 1024 / width)
    current = ("AP_IMAGE_PIXEL_SIZE", "Image Pixel Size = 1.5 um")
    tifffile.imwrite(
        path, make_noise(8, width), **PLAIN, **make_text_tag(34118, "0", *legacy, *current)
    )
    assert lb.read(path).step("X", "nm") == pytest.approx(1500)


@pytest.mark.parametrize("period", [3, 9, 40])
def test_zeiss_sem_annotation_palette_is_ignored(path, make_noise, period):
    colormap = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    colormap[:, period::period] = [[65535], [0], [0]]
    pixels = make_noise(8, 9, dtype="uint8")
    tifffile.imwrite(
        path, pixels, colormap=colormap, metadata=None, **make_text_tag(34118, "0", "0", "0")
    )
    assert_array_equal(lb.read(path).data, pixels)


def test_corrupt_vendor_metadata_drops_only_pixel_size(path, make_noise):
    tifffile.imwrite(
        path, make_noise(8, 9), **PLAIN, **make_text_tag(34682, "[Scan]", "PixelWidth=?")
    )
    with pytest.warns(UserWarning, match="no pixel size"):
        assert lb.read(path).unit("X") is None


@pytest.mark.parametrize("lazy", [False, True])
def test_read_metamorph_stack(tmp_path, make_noise, lazy):
    path, data = tmp_path / "a.stk", make_noise(3, 8, 9)
    placeholder_tags = [(65000, "I", 1, 0, True)]
    tifffile.imwrite(path, data[0], extratags=placeholder_tags * 2, **PLAIN)
    append_bytes(path, data[1:].tobytes())
    replace_placeholder_tag(path, 33629, 5, 3, struct.pack("<6I", 3, 4, 2460000, 0, 2460000, 0) * 3)
    x, y = (append_bytes(path, struct.pack("<II", 1, n)) for n in (8, 4))
    unit = append_bytes(path, struct.pack("<I", 3) + b"um\0")
    replace_placeholder_tag(path, 33628, 4, 4, struct.pack("<8I", 3, 1, 4, x, 5, y, 6, unit))
    image = lb.read(path, lazy=lazy)
    assert (image.axes, image.spacing, image.unit("Z")) == ("ZYX", (0.75, 0.25, 0.125), "µm")
    assert_array_equal(image.data, data)


@pytest.mark.parametrize("lazy", [False, True])
def test_read_zeiss_lsm(tmp_path, make_noise, lazy):
    path, data = tmp_path / "a.lsm", make_noise(4, 3, 16, 20)
    planar = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(path) as tiff:
        for plane in data:
            tiff.write(plane, extratags=[(65000, "I", 1, 0, True)], **planar)
            tiff.write(make_noise(3, 4, 5, dtype="uint8"), subfiletype=1, **planar)
    colors = bytes([255, 0, 255, 0, 0, 255, 0, 0, 0, 0, 255, 0])
    names = b"".join(struct.pack("<I", 4) + f"Ch{n}\0".encode() for n in range(3))
    channels = struct.pack("<6I", 36 + len(names), 3, 3, 24, 36, 0) + colors + names
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    fields = {"MagicNumber": 67127628, "StructureSize": info.nbytes, "DataType": 2}
    fields |= {"DimensionX": 20, "DimensionY": 16, "DimensionZ": 4, "DimensionChannels": 3}
    fields |= {"DimensionTime": 1, "VoxelSizeX": 2e-7, "VoxelSizeY": 3e-7, "VoxelSizeZ": 1e-6}
    for name, value in (fields | {"OffsetChannelColors": append_bytes(path, channels)}).items():
        info[name] = value
    replace_placeholder_tag(path, 34412, 1, info.nbytes, info.tobytes())
    (image,) = read_all(path, lazy=lazy)
    assert (image.axes, image.channel_names) == ("ZCYX", ("Ch0", "Ch1", "Ch2"))
    assert image.channel_colours == (MAGENTA, GREEN, "#0000ff")
    assert_allclose(image.spacing, (1, 1, 0.3, 0.2))
    assert_array_equal(image.data, data)


@pytest.mark.parametrize("lazy", [False, True])
def test_read_aperio_slide(tmp_path, make_noise, lazy):
    path, data = tmp_path / "a.svs", make_noise(128, 192, 3, dtype="uint8")
    start = "Aperio Image Library v12\r\n"
    with tifffile.TiffWriter(path) as tiff:
        options = {"metadata": None, "description": f"{start}192x128|AppMag = 20|MPP = 0.4990"}
        tiff.write(data, tile=(32, 32), **options)
        tiff.write(data[::10, ::10], **options)
        tiff.write(data[::4, ::4], tile=(32, 32), **options)
        for type_code, name in ((1, "label"), (9, "macro")):
            tiff.write(
                data[:20], subfiletype=type_code, metadata=None, description=f"{start}{name} 1x1"
            )
    (image,) = read_all(path, lazy=lazy)
    assert (image.axes, image.step("X", "µm"), len(image.levels)) == ("YXS", 0.499, 2)
    assert_array_equal(image.smaller_levels[0], data[::4, ::4])


@pytest.mark.parametrize("lazy", [False, True])
def test_read_akoya_slide(tmp_path, make_noise, lazy):
    path, data = tmp_path / "a.qptiff", make_noise(2, 64, 96)
    channels = ["<Name>DAPI</Name>", "<Name>Cy5</Name><Biomarker>CD8</Biomarker>"]
    options = {"software": "PerkinElmer-QPI", "tile": (32, 32), **PLAIN}
    options |= {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 2):
            for plane, name, rgb in zip(data, channels, ("255,0,255", "0,255,0"), strict=True):
                xml = f'<?xml version="1.0" encoding="utf-16"?><A>{name}<Color>{rgb}</Color></A>'
                tiff.write(plane[::step, ::step], description=xml, **options)
            tiff.write(
                make_noise(8, 9, 3, dtype="uint8"), metadata=None
            )  # A thumbnail, then a macro.
    (image,) = read_all(path, lazy=lazy)
    assert (image.channel_names, image.channel_colours) == (("DAPI", "CD8"), (MAGENTA, GREEN))
    assert image.step("X", "µm") == pytest.approx(0.5)
    assert_array_equal(image.smaller_levels[0], data[:, ::2, ::2])


def test_imagej_colors_round_trip(path, tmp_path, make_noise):
    luts = [make_linear_lut(1, 0, 1), make_linear_lut(0, 1, 0)]
    metadata = {"axes": "CYX", "mode": "composite", "LUTs": luts}
    tifffile.imwrite(path, make_noise(2, 8, 9), imagej=True, metadata=metadata)
    image = lb.read(path)
    assert image.channel_colours == (MAGENTA, GREEN)
    for name in ("b.tif", "b.ome.tif"):
        lb.write(tmp_path / name, image)
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert_array_equal(tiff.imagej_metadata["LUTs"], luts)
    with tifffile.TiffFile(tmp_path / "b.ome.tif") as tiff:
        channels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert [channel["Color"] for channel in channels] == [-16711681, 16711935]


def test_read_ome_colors(path, make_noise):
    metadata = {"axes": "CYX", "Channel": {"Color": [-16711681, 65535]}}
    tifffile.imwrite(path, make_noise(2, 8, 9), ome=True, metadata=metadata)
    assert lb.read(path).channel_colours == (MAGENTA, "#0000ff")


def test_read_composite_without_luts_has_default_colors(path, make_noise):
    save_as_imagej(path, make_noise(2, 8, 9), "images=2", "channels=2", "mode=composite")
    assert lb.read(path).channel_colours == ("#ff0000", GREEN)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_single_channel_color_round_trips(path, make_noise, dtype):
    data = make_noise(8, 9, dtype=dtype)
    lb.write(path, lb.Picture(data, "YX", channel_colours=(GREEN,)))
    with tifffile.TiffFile(path) as tiff:
        assert_array_equal(tiff.pages.first.colormap >> 8, make_linear_lut(0, 1, 0))
    assert_array_equal(lb.read(path).data, data, strict=True)


def test_imagej_origin_round_trips(path, tmp_path, make_noise):
    save_as_imagej(path, make_noise(8, 9), "unit=um", "xorigin=8", "yorigin=-6", resolution=(4, 2))
    image = lb.read(path)
    assert image.origin == (3, -2)
    lb.write(tmp_path / "b.tif", image)
    with tifffile.TiffFile(tmp_path / "b.tif") as tiff:
        assert (tiff.imagej_metadata["xorigin"], tiff.imagej_metadata["yorigin"]) == (8, -6)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("offset", "slope", "dtype"),
    [(-32768, 1, "int16"), (-33792, 1, "float32"), (3, 0.5, "float32")],
)
def test_read_applies_imagej_value_calibration(path, make_noise, offset, slope, dtype, lazy):
    stored = make_noise(8, 9) * 16
    save_as_imagej(path, stored, "cf=0", f"c0={offset:.1f}", f"c1={slope:.1f}")
    expected = (stored.astype(float) * slope + offset).astype(dtype)
    assert_array_equal(np.asarray(lb.read(path, lazy=lazy).data), expected, strict=True)


@pytest.mark.parametrize("is_color", [False, True])
def test_read_imagej_8_bit_color(path, make_noise, is_color):
    indices, palette = make_noise(8, 9, dtype="uint8"), make_noise(3, 256, dtype="uint8") * 2
    lines = ["8bitcolor=true"] * is_color
    save_as_imagej(path, indices, *lines, photometric="palette", colormap=palette * np.uint16(256))
    assert_array_equal(lb.read(path).data, palette.T[indices] if is_color else indices)
