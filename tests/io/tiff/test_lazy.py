"""Lazy reading of TIFF regions."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from vendor_checks import read_single_image

import napari_lbclahe as lb
from napari_lbclahe.io import _limits as limits

GRAY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">"},
        {"rowsperstrip": 7},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"tile": (16, 32)},
        {"tile": (16, 32), "compression": "zlib", "byteorder": ">", "bigtiff": True},
        {"tile": (2, 16, 16), "volumetric": True, "compression": "zlib"},
        {"imagej": True, "truncate": True},
    ],
)
def test_lazy_read_returns_any_region_of_any_layout(path, make_noise, layout):
    data = make_noise(2, 5, 45, 70)
    tifffile.imwrite(path, data, metadata={"axes": "TZYX"}, **GRAY, **layout)
    assert read_single_image(path).axes == "TZYX"
    lazy = lb.read(path, lazy=True).data
    for key in (np.s_[:], np.s_[1, 3], np.s_[1, 1:4, 13:40:3, 33:], np.s_[0, 4, ::-2, 69]):
        assert_array_equal(lazy[key].compute(), data[key])


def test_read_large_file_lazily_by_default(path, make_noise, monkeypatch):
    tifffile.imwrite(path, make_noise(64, 64))
    assert not lb.read(path).is_lazy
    monkeypatch.setattr(limits, "LAZY_THRESHOLD_BYTES", 1000)
    assert lb.read(path).is_lazy
