"""Outlier bounds and the quantization step."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_lbclahe._estimation.outliers import (
    OutlierBounds,
    estimate_outlier_bounds,
    estimate_quantization_step,
)
from napari_lbclahe._estimation.sampling import SamplingConfig, sample_plane


@pytest.fixture
def plane():
    return np.random.default_rng(0).normal(1000, 20, (128, 128)).astype(np.uint16)


def estimate_bounds(plane):
    sample = sample_plane(plane, config=SamplingConfig(excludes_annotations=False))
    return estimate_outlier_bounds([sample], sample.sorted_values)


def test_bounds_keep_gaussian_tails(plane):
    assert estimate_bounds(plane) == OutlierBounds(padding=None, ceiling=None, step=1)


def test_bounds_exclude_dead_and_hot_pixels(plane):
    plane[10, 10], plane[50, 50], plane[90, 90] = 3, 40000, 65535
    assert estimate_bounds(plane) == OutlierBounds(padding=3, ceiling=40000, step=1)


@pytest.mark.parametrize("row_count", [4, 64, 110])
@pytest.mark.parametrize("fill_value", [0, 900])
def test_bounds_exclude_fill_of_any_size(plane, fill_value, row_count):
    plane[:row_count] = fill_value
    assert estimate_bounds(plane) == OutlierBounds(padding=fill_value, ceiling=None, step=1)


def test_bounds_keep_small_textured_object(plane):
    plane[60:64, 60:64] += 20000
    assert estimate_bounds(plane).ceiling is None


def test_bounds_mark_step_wedge_as_synthetic():
    wedge = np.tile(np.repeat(np.array([0, 100, 200, 60000], np.uint16), 32), (128, 1))
    bounds = estimate_bounds(wedge)
    assert (bounds.is_synthetic, bounds.padding, bounds.ceiling) == (True, None, None)


def test_bounds_mark_small_plane_as_synthetic(plane):
    assert estimate_bounds(plane[:27, :37]).is_synthetic
    assert not estimate_bounds(plane[:25, :40]).is_synthetic


def test_mask_outliers_includes_thresholds():
    masked = OutlierBounds(padding=1, ceiling=4, step=1).mask_outliers(np.arange(6.0))
    assert_array_equal(masked, [np.nan, np.nan, 2, 3, np.nan, np.nan])


@pytest.mark.parametrize(
    ("sorted_values", "expected"),
    [([0, 0, 16, 32, 48, 4096], 16), ([5, 5, 5], 0), (range(2000), 0)],
    ids=["quantized", "constant", "continuous"],
)
def test_quantization_step_is_median_gap(sorted_values, expected):
    assert estimate_quantization_step(np.array(sorted_values, float)) == expected
