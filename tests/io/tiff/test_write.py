"""TIFF compression, tiles and pyramids."""

import cv2
import dask.array as da
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io._tiff import write as tiff_write


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("shape", [(701, 533), (601, 533, 3)])
def test_write_zlib_is_readable_by_libtiff(tmp_path, monkeypatch, shape, tiled):
    monkeypatch.setattr(tiff_write, "_MAX_UNTILED_PIXELS", 0 if tiled else 10**9)
    data = (np.indices(shape).sum(axis=0) * 7).astype(np.uint16)
    lb.write(tmp_path / "a.tif", data, compression="zlib")
    assert (tmp_path / "a.tif").stat().st_size < data.nbytes / 4
    result = cv2.imread(str(tmp_path / "a.tif"), cv2.IMREAD_UNCHANGED)
    assert_array_equal(result[..., ::-1] if result.ndim == 3 else result, data)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("compression", ["auto", "none"])
@pytest.mark.parametrize(
    ("axes", "shape"), [("ZYX", (3, 1200, 2)), ("QYX", (3, 600, 4)), ("QZYX", (1, 1, 3, 3))]
)
def test_write_pyramid_down_to_one_column(tmp_path, make_noise, axes, shape, compression, lazy):
    levels = [make_noise(*shape).astype(np.int64)[..., ::step, ::step] for step in (1, 2, 4)]
    inputs = [da.from_array(level) for level in levels] if lazy else levels
    lb.write(tmp_path / "a.tif", inputs, axes=axes, compression=compression)
    result = lb.read(tmp_path / "a.tif")
    assert result.axes == axes
    for actual, level in zip(result.levels, levels, strict=True):
        assert_array_equal(actual, level, strict=True)


@pytest.mark.parametrize(
    ("axes", "factors"), [("ZYX", (4, 16)), ("ZYX", (3, 9)), ("ZYX", (8,)), ("HYX", (2, 4))]
)
def test_write_pyramid_with_any_factors(tmp_path, make_noise, factors, axes):
    data = make_noise(2, 301, 415)
    lb.write(tmp_path / "a.tif", [data, *(data[:, ::f, ::f] for f in factors)], axes=axes)
    levels = lb.read(tmp_path / "a.tif").smaller_levels
    for level, factor in zip(levels, factors, strict=True):
        assert_array_equal(level, data[:, ::factor, ::factor])


@pytest.mark.parametrize("compression", ["auto", "none", "zstd", "lzw"])
def test_write_tiles_large_planes(tmp_path, make_noise, monkeypatch, compression):
    monkeypatch.setattr(tiff_write, "_MAX_UNTILED_PIXELS", 100)
    monkeypatch.setattr(tiff_write, "_TILE_SIDE", 16)
    data = make_noise(40, 600, 3)
    lb.write(tmp_path / "a.tif", da.from_array(data, 25), compression=compression)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.pages[0].is_tiled
        assert (tiff.pages[0].compression == 1) == (compression == "none")
        assert_array_equal(tiff.asarray(), data)
