"""The illumination field."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from synthetic import make_cells, make_vignette

from napari_lbclahe._estimation.illumination import (
    estimate_illumination,
)
from napari_lbclahe._estimation.sampling import sample_plane
from napari_lbclahe._estimation.shading_features import SHADING_FEATURE_NAMES

SHAPE = (320, 400)


def estimate_from_plane(plane):
    return estimate_illumination([sample_plane(plane)])


@pytest.fixture
def vignetted_plane():
    return make_cells(SHAPE, light=make_vignette(SHAPE, ratio=3))


def test_field_recovers_vignette(vignetted_plane):
    estimate = estimate_from_plane(vignetted_plane)
    field = estimate.compute_field()
    expected = np.log(make_vignette(np.shape(field.smooth), ratio=3))
    assert np.std(field.smooth - expected) < 0.1 * expected.std()
    assert field.ratio == pytest.approx(3, rel=0.1)
    assert estimate.mosaic is None


def test_field_is_flat_under_uniform_illumination():
    assert estimate_from_plane(make_cells(SHAPE)).compute_field().ratio == pytest.approx(1, abs=0.1)


def test_field_scales_smooth_component(vignetted_plane):
    estimate = estimate_from_plane(vignetted_plane)
    assert_allclose(
        estimate.compute_field(0.5).smooth, np.divide(estimate.compute_field().smooth, 2), atol=1e-4
    )
    assert estimate.compute_field(0).ratio == 1


def test_features_are_independent_of_call_order(vignetted_plane):
    refined = estimate_from_plane(vignetted_plane)
    refined.compute_field()
    expected = estimate_from_plane(vignetted_plane).features
    assert len(expected) == len(SHADING_FEATURE_NAMES)
    assert_allclose(refined.features, expected)


@pytest.mark.parametrize(
    "plane",
    [make_cells((31, 400)), np.full(SHAPE, 7.0), np.indices(SHAPE, float).sum(axis=0)],
    ids=["small", "constant", "ramp"],
)
def test_estimate_is_none_without_enough_information(plane):
    assert estimate_from_plane(plane) is None
