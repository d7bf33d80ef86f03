"""MRC."""

import io

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb

mrcfile = pytest.importorskip("mrcfile")

# Raised inside mrcfile from NumPy 2.5 on.
pytestmark = pytest.mark.filterwarnings("ignore:Setting the (dtype|shape):DeprecationWarning")


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "int16", ">u2", "float16", "float32"])
def test_read_volume_with_calibration(tmp_path, make_noise, dtype, lazy):
    data = make_noise(4, 5, 6, dtype=dtype) // np.array(64, dtype)
    with mrcfile.new(tmp_path / "a.mrc", data.astype(dtype)) as file:
        file.voxel_size, file.header.nxstart = (1.5, 2, 3), -4
    image = lb.read(tmp_path / "a.mrc", lazy=lazy)
    assert (image.axes, image.spacing, image.unit("Z")) == ("ZYX", (3, 2, 1.5), "Å")
    assert (image.origin, image.is_lazy) == ((0, 0, -6), lazy)
    assert_array_equal(image.data, data)


def test_read_permuted_axis_order(tmp_path, make_noise):
    data = make_noise(4, 5, 6)
    with mrcfile.new(tmp_path / "a.mrc", data.transpose(1, 2, 0).copy()) as file:
        header = file.header
        header.maps, header.mapr, header.mapc = 2, 1, 3
        header.mx, header.my, header.mz, header.cella = 6, 5, 4, (6, 10, 12)
    image = lb.read(tmp_path / "a.mrc")
    assert image.spacing == (3, 2, 1)
    assert_array_equal(image.data, data)


@pytest.mark.parametrize("name", ["stack.mrc", "particles.mrcs", "tilts.st"])
def test_read_stack_as_time_series(tmp_path, make_noise, name):
    with mrcfile.new(tmp_path / name, make_noise(4, 5, 6)) as file:
        if name == "stack.mrc":
            file.set_image_stack()
    image = lb.read(tmp_path / name)
    assert (image.axes, image.units) == ("TYX", (None,) * 3)


@pytest.mark.parametrize(("flags", "expected"), [(0, 200), (1, -56)])
def test_read_follows_imod_signed_flag(tmp_path, flags, expected):
    mrcfile.write(tmp_path / "a.mrc", np.full((5, 6), -56, np.int8))
    with (tmp_path / "a.mrc").open("r+b") as file:
        file.seek(152)
        file.write(np.int32([1146047817, flags]).tobytes())
    assert lb.read(tmp_path / "a.mrc").data[0, 0] == expected


@pytest.mark.parametrize("lazy", [False, True])
def test_read_rejects_truncated_file(tmp_path, make_noise, lazy):
    mrcfile.write(tmp_path / "a.mrc", make_noise(4, 5, 6))
    (tmp_path / "a.mrc").write_bytes((tmp_path / "a.mrc").read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        lb.read(tmp_path / "a.mrc", lazy=lazy)


@pytest.mark.parametrize("name", ["a.mrc", "a.mrcs"])
@pytest.mark.parametrize("axes", ["YX", "ZYX", "TYX", "YXC", "ZTYX"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_write_is_valid_and_round_trips(tmp_path, make_noise, dtype, axes, name):
    data = make_noise(*(2, 3, 5, 6)[-len(axes) :], dtype=dtype)
    steps = {"T": (2, "s"), "Z": (3, "nm"), "Y": (2, "nm"), "X": (1, "nm")}
    image = lb.Picture(da.from_array(data, 2), axes, fingerprint="abc").calibrated(steps)
    lb.write(tmp_path / name, image)
    report = io.StringIO()
    assert mrcfile.validate(tmp_path / name, report), report.getvalue()
    result = lb.read(tmp_path / name)
    assert (result.axes, result.fingerprint) == (axes, "abc")
    assert_allclose([result.step(axis, image.unit(axis)) for axis in axes], image.spacing)
    assert_array_equal(result.data, data)


def test_write_embeds_settings(tmp_path, sample_image):
    settings = lb.predict(sample_image)
    lb.write(tmp_path / "a.mrc", sample_image, settings=settings)
    assert lb.read(tmp_path / "a.mrc").settings == settings


@pytest.mark.parametrize(("axes", "dtype"), [("YXS", "uint8"), ("ZYX", "int32")])
def test_write_rejects_unsupported_image(tmp_path, make_noise, axes, dtype):
    with pytest.raises(ValueError, match="use TIFF"):
        lb.write(tmp_path / "a.mrc", make_noise(4, 5, 3, dtype=dtype), axes=axes)
