"""Per-block signal and raw extrema."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from napari_lbclahe._estimation.block_extrema import compute_block_extrema, get_block_edges


def compute_reference_extrema(plane):
    """Evaluate the definition directly. A 2 x 2 cell belongs to its top left pixel's block."""
    cells = sliding_window_view(plane.astype(float), (2, 2))
    cell_min, cell_max = cells.min(axis=(2, 3)), cells.max(axis=(2, 3))
    is_signal = cell_min < cell_max
    row_starts, column_starts = (get_block_edges(length)[:-1] for length in plane.shape)
    return [
        ufunc.reduceat(ufunc.reduceat(values, row_starts), column_starts, axis=1)
        for ufunc, values in [
            (np.fmin, np.where(is_signal, cell_max, np.nan)),
            (np.fmax, np.where(is_signal, cell_min, np.nan)),
            (np.fmin, cell_min),
            (np.fmax, cell_max),
        ]
    ]


@pytest.mark.parametrize(
    ("length", "expected"), [(5, [0, 5]), (25, [0, 8, 16, 25]), (3200, range(0, 3201, 100))]
)
def test_block_edges_partition_axis(length, expected):
    assert_array_equal(get_block_edges(length), expected)


# The last shape exceeds the thresholds for strips and for threads.
@pytest.mark.parametrize("shape", [(7, 5), (45, 70), (700, 800)])
@pytest.mark.parametrize("dtype", ["u2", ">u2", "f4"])
def test_extrema_match_definition(make_noise, shape, dtype):
    plane = make_noise(*shape, dtype=dtype)
    assert_array_equal(compute_block_extrema(plane, None), compute_reference_extrema(plane))


def test_extrema_exclude_masked_pixels(make_noise):
    plane, mask = make_noise(32, 32), np.ones((32, 32), bool)
    mask[:12, :20] = False
    expected = compute_reference_extrema(np.where(mask, plane, np.nan))
    assert_array_equal(compute_block_extrema(plane, mask), expected)


def test_signal_max_ignores_hot_pixel_but_keeps_textured_spot():
    plane = np.full((8, 16), 100, np.uint16)
    plane[3, 3] = 60000
    plane[3:5, 11:13] = [[900, 910], [920, 930]]
    extrema = compute_block_extrema(plane, None)
    assert_array_equal(extrema.signal_max, [[100, 900]])
    assert_array_equal(extrema.raw_max, [[60000, 930]])


def test_constant_plane_has_no_signal():
    extrema = compute_block_extrema(np.full((8, 8), 7, np.uint16), None)
    assert_array_equal(np.ravel(extrema), [np.nan, np.nan, 7, 7])
