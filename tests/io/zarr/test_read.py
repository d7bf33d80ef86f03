"""Reading OME-Zarr and plain Zarr arrays."""

import pytest
import zarr
from numpy.testing import assert_array_equal
from vendor_files import write_ome_zarr

import napari_lbclahe as lb
from napari_lbclahe.io import read_all


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("version", "zarr_format"), [("0.4", 2), ("0.5", 3)])
def test_read_ome_zarr_pyramid(tmp_path, make_noise, version, zarr_format, lazy):
    data = make_noise(2, 3, 16, 20)
    write_ome_zarr(zarr.create_group(tmp_path / "a.zarr", zarr_format=zarr_format), data, version)
    image = lb.read(tmp_path / "a.zarr", lazy=lazy)
    assert (image.axes, image.channel_names) == ("CZYX", ("DAPI", "GFP"))
    assert (image.spacing, image.origin) == ((1, 2, 0.5, 0.5), (0, 0, 10, 20))
    assert (image.units, image.is_lazy) == ((None, "µm", "µm", "µm"), lazy)
    assert_array_equal(image.data, data)
    assert_array_equal(image.smaller_levels[0], data[..., ::2, ::2])


def test_read_skips_associated_images(tmp_path, make_noise):
    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    root.attrs["bioformats2raw.layout"] = 3
    for number, name in enumerate(["", "label image", "macro image", "region 2"]):
        group = root.create_group(str(number))
        write_ome_zarr(group, make_noise(2, 3, 16, 20), "0.4")
        group.attrs["multiscales"] = [group.attrs["multiscales"][0] | {"name": name}]
    assert [image.name for image in read_all(tmp_path / "a.zarr")] == ["0", "3"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("names", "shape", "dtype", "expected"),
    [
        ("c y x", (6, 20, 30), "uint16", "CYX"),
        ("Z Y X", (3, 20, 30), "uint16", "ZYX"),
        ("time y x channel", (2, 20, 30, 5), "uint16", "TYXC"),
        ("x y z", (20, 30, 3), "uint8", "XYZ"),
        ("y x c", (20, 30, 3), "uint8", "YXS"),
        ("y x c", (20, 30, 3), "uint16", "YXC"),
        ("dim_0 dim_1 dim_2", (6, 20, 30), "uint16", "ZYX"),
    ],
)
def test_dimension_names_give_axes(
    tmp_path, make_noise, zarr_format, names, shape, dtype, expected
):
    named = {"dimension_names": names.split()}
    if zarr_format == 2:
        named = {"attributes": {"_ARRAY_DIMENSIONS": names.split()}}
    data = make_noise(*shape, dtype=dtype)
    array = zarr.create_array(tmp_path / "a.zarr", data=data, zarr_format=zarr_format, **named)
    assert lb.read(tmp_path / "a.zarr").axes == expected
    assert lb.predict(array).axes == expected
