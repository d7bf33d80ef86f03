"""Per-plane normalization (`even_series`)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from synthetic import make_correlated_noise

from napari_lbclahe._estimation.outliers import OutlierBounds
from napari_lbclahe._estimation.plane_gains import compute_gains_and_offsets, measure_plane

NO_BOUNDS = OutlierBounds(padding=None, ceiling=None, step=0)


def measure_unmasked(plane):
    return measure_plane(plane, None, NO_BOUNDS, signal_range=(0, 1000))


@pytest.fixture
def two_level_plane():
    plane = np.full((64, 64), 100.0)
    plane[:, 32:] = 300
    return plane


def test_measure_plane_returns_level_and_contrast(two_level_plane):
    assert measure_unmasked(two_level_plane) == (200, 200, 0)


def test_measure_plane_excludes_fill_outside_signal_range(two_level_plane):
    two_level_plane[:16] = 65535
    assert measure_unmasked(two_level_plane) == (200, 200, 0)


def test_measure_plane_attributes_noise_contrast_to_noise():
    _, contrast, noise_contrast = measure_unmasked(
        np.random.default_rng(0).normal(500, 8, (256, 256))
    )
    # The mean of a 4 x 4 cell has sigma 2, and the Gaussian 2 % tails average +-2.42 sigma.
    assert (contrast, noise_contrast) == pytest.approx((9.68, 9.68), rel=0.05)


def test_measure_plane_returns_nan_level_for_empty_mask(two_level_plane):
    result = measure_plane(two_level_plane, np.zeros((64, 64), bool), NO_BOUNDS, (0, 1000))
    assert_array_equal(result, [np.nan, 0, 0])


def test_gains_invert_bleaching():
    signal = 500 + 100 * make_correlated_noise((128, 128), size=4)
    measurements = [measure_unmasked(100 + decay * signal) for decay in (1, 0.5, 0.25)]
    expected = [[1, 0], [2, -100], [4, -300]]
    assert_allclose(compute_gains_and_offsets(np.array(measurements)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "measurement", [(50, 45, 30), (50, 5, 0), (np.nan, 0, 0)], ids=["noise", "faint", "masked"]
)
def test_gains_leave_empty_plane_unchanged(measurement):
    gains = compute_gains_and_offsets(np.array([(200, 100, 0), measurement], float))
    assert_array_equal(gains, [[1, 0], [1, 0]])
