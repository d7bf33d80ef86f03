"""Sample positions, and the sample of a plane."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from napari_lbclahe._estimation.sampling import (
    SPAN_COUNT,
    SPAN_LENGTH,
    SamplingConfig,
    crop_to_region,
    is_fully_read,
    sample_plane,
    select_region,
)
from napari_lbclahe._estimation.sampling_grid import (
    gather_pixels,
    get_grid_indices,
    get_patch_indices,
)


@pytest.mark.parametrize("get_indices", [get_grid_indices, get_patch_indices])
def test_indices_cover_short_axis(get_indices):
    assert_array_equal(get_indices(100, 256), np.arange(100))


def test_grid_indices_take_one_pixel_per_interval():
    indices = get_grid_indices(1024, 256)
    assert_array_equal(indices // 4, np.arange(256))
    assert set(indices % 4) == {0, 1, 2, 3}


def test_patch_indices_form_centered_runs():
    assert_array_equal(get_patch_indices(200, 64), [*range(34, 66), *range(134, 166)])


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f2", "f8"])
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_gather_pixels_matches_numpy_indexing(make_noise, shape, dtype):
    plane = make_noise(*shape, dtype=dtype)
    rows, columns = np.array([0, 7, 19]), np.array([1, 2, 29])
    assert_array_equal(gather_pixels(plane, rows, columns), plane[np.ix_(rows, columns)])


def test_sample_plane_records_source_positions(make_noise):
    plane = make_noise(300, 500)
    sample = sample_plane(plane, config=SamplingConfig(view_side=64))
    assert sample.grid.values.shape == (128, 128)
    assert sample.thumbnail.values.shape == sample.patches.values.shape == (64, 64)
    for values, rows, columns in (sample.grid, sample.thumbnail, sample.patches):
        assert_array_equal(values, plane[np.ix_(rows, columns)])
    assert sample.value_range == (plane.min(), plane.max())


def test_sample_plane_commutes_with_flip(make_noise):
    plane = make_noise(301, 500)
    sample, flipped = sample_plane(plane), sample_plane(plane[::-1, ::-1])
    assert_array_equal(flipped.grid.values[::-1, ::-1], sample.grid.values)
    assert_array_equal(flipped.patches.values[::-1, ::-1], sample.patches.values)


def test_sample_plane_averages_rgb(make_noise):
    plane = make_noise(20, 30, 3)
    sample = sample_plane(plane)
    assert_allclose(sample.grid.values, plane.mean(axis=2), rtol=1e-6)
    assert_array_equal(sample.colors, plane.reshape(-1, 3).T)


def test_sample_plane_excludes_masked_and_non_finite_pixels():
    plane = np.arange(16, dtype=np.float32).reshape(4, 4)
    plane[0, :2] = np.nan, np.inf
    sample = sample_plane(plane, mask=plane != 15)
    assert_array_equal(sample.sorted_values, np.arange(2, 15))


def test_sample_plane_excludes_data_bar():
    plane = np.random.default_rng(0).normal(150, 10, (200, 200)).astype(np.uint8)
    plane[180:] = 5
    sample = sample_plane(plane)
    assert (sample.shape, sample.full_shape) == ((180, 200), (200, 200))
    assert (sample.margins, sample.margin_range) == ((0, 0.1, 0, 0), (5, 5))
    assert sample_plane(plane, config=SamplingConfig(excludes_annotations=False)).shape == (
        200,
        200,
    )


def test_select_region_crops_to_mask_bounds(make_noise):
    plane = make_noise(50, 60)
    region = select_region(plane.shape, np.isin(np.arange(50), [10, 11, 14]))
    assert_array_equal(crop_to_region(plane, region), plane[10:15])
    assert_array_equal(region[0].occupied, [0, 1, 4])
    assert is_fully_read(region)


def test_select_region_reads_only_spans_of_huge_plane():
    region = select_region((100_000, 100_000))
    assert [len(axis.indices) for axis in region] == [SPAN_COUNT * SPAN_LENGTH] * 2
    assert not is_fully_read(region)
