"""Multi-file and renamed OME-TIFFs."""

import struct

import pytest
import tifffile
from numpy.testing import assert_array_equal
from vendor_checks import read_single_image

import napari_lbclahe as lb
from napari_lbclahe.io import read_all

PLAIN = {"photometric": "minisblack", "metadata": None}


def save_positions(path, data, old_name, root=""):
    """Write two positions with interleaved time points, as Micro-Manager stores them."""
    images = ""
    for position in range(2):
        planes = "".join(
            f'<TiffData FirstT="{t}" IFD="{2 * t + position}" PlaneCount="1">'
            f'<UUID FileName="{old_name}">urn:uuid:1</UUID></TiffData>'
            for t in range(3)
        )
        images += (
            '<Image><Pixels DimensionOrder="XYCZT" Type="uint16" PhysicalSizeX="0.25" SizeX="9" '
            f'SizeY="8" SizeZ="1" SizeC="1" SizeT="3">{planes}</Pixels></Image>'
        )
    space = 'xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
    xml = f'<?xml version="1.0"?><OME {space} {root}>{images}</OME>'
    tifffile.imwrite(path, data.reshape(6, 8, 9), description=xml, **PLAIN)


def test_read_multi_file_ome_tiff_as_one_image(directories, make_noise, run_command):
    input_directory, output_directory = directories
    data, names = make_noise(2, 20, 30), ["a.ome.tif", "b.ome.tif"]
    links = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(names)
    )
    for z, name in enumerate(names):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="30" SizeY="20" SizeZ="2" SizeC="1" SizeT="1">{links}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(input_directory / name, data[z], description=xml, metadata=None)
    assert_array_equal(read_single_image(input_directory / names[1]).data, data)
    run_command("enhance", input_directory, "-o", output_directory)
    assert [path.name for path in output_directory.glob("*.tif")] == names[:1]
    (input_directory / names[1]).unlink()
    with pytest.raises(ValueError, match="missing"):
        lb.read(input_directory / names[0])


@pytest.mark.parametrize("xml_name", ["set.companion.ome", "a.ome.tif"])
def test_read_ome_metadata_from_companion_file(directories, make_noise, run_command, xml_name):
    input_directory, output_directory = directories
    data, names = make_noise(2, 5, 20, 30), ["a.ome.tif", "b.ome.tif"]
    start = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
    links = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="5">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for c, name in enumerate(names)
    )
    full_content = (
        f'{start} UUID="urn:uuid:{xml_name}"><Image><Pixels DimensionOrder="XYTCZ" Type="uint16" '
        'SizeX="30" SizeY="20" SizeZ="1" SizeC="2" SizeT="5" PhysicalSizeX="0.5">'
        f'<Channel Name="DAPI"/><Channel Name="GFP"/>{links}</Pixels></Image></OME>'
    )
    (input_directory / xml_name).write_text(full_content)
    for name, planes in zip(names, data, strict=True):
        pointer = f'{start} UUID="urn:uuid:{name}"><BinaryOnly MetadataFile="{xml_name}"/></OME>'
        xml = full_content if name == xml_name else pointer
        tifffile.imwrite(input_directory / name, planes, description=xml, metadata=None)
    for name in names:
        image = read_single_image(input_directory / name)
        assert (image.axes, image.channel_names) == ("CTYX", ("DAPI", "GFP"))
        assert image.step("X") == 0.5
        assert_array_equal(image.data, data)
    run_command("enhance", input_directory, "-o", output_directory)
    assert [path.name for path in output_directory.glob("*.tif")] == names[:1]
    (input_directory / xml_name).unlink()
    with pytest.warns(UserWarning, match=f"without {xml_name}"):
        assert_array_equal(lb.read(input_directory / names[1]).data, data[1])


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("root", ["", 'UUID="urn:uuid:1"'])
@pytest.mark.parametrize("old_name_exists", [False, True])
def test_read_renamed_ome_tiff_keeps_axes(tmp_path, make_noise, old_name_exists, root, lazy):
    data = make_noise(3, 2, 8, 9)
    save_positions(tmp_path / "new.ome.tif", data, "old.ome.tif", root)
    if old_name_exists:
        save_positions(tmp_path / "old.ome.tif", make_noise(3, 2, 8, 9), "old.ome.tif", root)
    images = read_all(tmp_path / "new.ome.tif", lazy=lazy)
    assert [(image.axes, image.step("X", "µm")) for image in images] == [("TYX", 0.25)] * 2
    assert_array_equal([image.data for image in images], data.swapaxes(0, 1))


@pytest.mark.parametrize("lazy", [False, True])
def test_read_renamed_micro_manager_position(tmp_path, make_noise, lazy):
    path, data = tmp_path / "control.ome.tif", make_noise(3, 8, 9)
    save_positions(path, make_noise(3, 2, 8, 9), "run_MMStack_Pos.ome.tif")
    with tifffile.TiffFile(path) as tiff:
        xml = tiff.ome_metadata.replace("_Pos.", "_Pos0.", 3).encode() + b"\0"
    summary = b'{"MicroManagerVersion": "2", "Frames": 3, "Positions": 2}'.ljust(64)
    # Each page is 13 tags, then its pixels. The index of pages comes next, and the texts last.
    starts = [40 + len(summary) + t * (162 + data[0].nbytes) for t in range(4)]
    index = struct.pack("<II", 3453623, 3)
    index += b"".join(struct.pack("<5I", 0, 0, t, 1, starts[t]) for t in range(3))
    texts = starts[3] + len(index)
    content = b"II*\0" + struct.pack("<9I", starts[0], 54773648, starts[3], *[0] * 4, 2355492, 64)
    content += summary
    for t, plane in enumerate(data):
        tags = {256: 9, 257: 8, 258: 16, 259: 1, 262: 1, 273: starts[t] + 162, 277: 1, 278: 8}
        entries = [(code, 4, 1, value) for code, value in (tags | {279: 144, 284: 1}).items()]
        entries += [(296, 4, 1, 1), (270, 2, len(xml), texts), (51123, 2, 9, texts + len(xml))]
        content += b"\r\0" + b"".join(struct.pack("<HHII", *entry) for entry in sorted(entries))
        content += struct.pack("<I", starts[t + 1] if t < 2 else 0) + plane.tobytes()
    path.write_bytes(content + index + xml + b'{"a": 1}\0')
    (image,) = read_all(path, lazy=lazy)
    assert (image.axes, image.step("X", "µm")) == ("TYX", 0.25)
    assert_array_equal(image.data, data)


def test_read_warns_about_mismatched_ome_metadata(path, make_noise):
    xml = '<?xml version="1.0"?><OME UUID="urn:uuid:1"></OME>'
    tifffile.imwrite(path, make_noise(5, 8, 9), description=xml, **PLAIN)
    with pytest.warns(UserWarning, match="axes are unknown"):
        lb.read(path)
