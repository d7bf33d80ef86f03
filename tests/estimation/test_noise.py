"""Noise estimates, and the structure score."""

import numpy as np
import pytest
from synthetic import make_correlated_noise

from napari_lbclahe._estimation.model_input import build_model_input
from napari_lbclahe._estimation.noise import (
    estimate_noise_levels,
    estimate_noise_sigma,
    estimate_structure,
)
from napari_lbclahe._estimation.sampling import sample_plane
from napari_lbclahe._settings.schema import Window

SHAPE = (256, 256)
RAMP = np.broadcast_to(np.linspace(100, 900, SHAPE[1]), SHAPE)


@pytest.fixture
def unit_noise():
    return np.random.default_rng(0).normal(size=SHAPE)


def estimate_levels(plane):
    return estimate_noise_levels([build_model_input(sample_plane(plane), Window(0, 1000))])


@pytest.mark.parametrize("sigma", [0.01, 5, 300])
def test_noise_sigma_recovers_gaussian_sigma(unit_noise, sigma):
    plane = RAMP + sigma * unit_noise
    assert estimate_noise_sigma([plane], step=0) == pytest.approx(sigma, rel=0.03)


def test_noise_sigma_ignores_nan(unit_noise):
    unit_noise[:100] = np.nan
    assert estimate_noise_sigma([unit_noise], step=0) == pytest.approx(1, rel=0.04)


def test_noise_sigma_is_at_least_half_step():
    assert estimate_noise_sigma([np.zeros(SHAPE)], step=16) == 8


def test_noise_levels_are_equal_for_additive_noise(unit_noise):
    # The estimate uses a low quantile of the block variances, so it is about 5 % too small.
    assert estimate_levels(RAMP + 10 * unit_noise) == pytest.approx((0.01, 0.01), rel=0.1)


def test_noise_levels_recover_signal_dependent_variance(unit_noise):
    plane = RAMP + np.sqrt(10**2 + 0.3 * RAMP) * unit_noise
    black_sigma, white_sigma = estimate_levels(plane)
    # The true values are 0.01 and 0.02. The low quantile favors the darker blocks of each half.
    assert 0.008 < black_sigma < 0.01
    assert 0.018 < white_sigma < 0.02


def test_noise_levels_are_zero_for_constant_plane():
    assert estimate_levels(np.full(SHAPE, 500.0)) == (0, 0)


def test_structure_is_zero_for_white_noise(unit_noise):
    assert estimate_structure([sample_plane(unit_noise)], -2, 2) == 0


def test_structure_is_one_for_texture_weaker_than_noise(unit_noise):
    plane = unit_noise + 0.5 * make_correlated_noise(SHAPE, seed=1, size=5)
    assert estimate_structure([sample_plane(plane)], -2, 2) == 1
