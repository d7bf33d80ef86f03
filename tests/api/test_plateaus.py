"""An area of one value stays uniform, and the rest is still enhanced."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_lbclahe as lb
from napari_lbclahe._processing.tiles import TileGrid, anchor_luts, compute_clipped_luts


def make_image(seed, level, area_fraction, dtype):
    rng = np.random.default_rng(seed)
    coarse, fine, shape = (
        (field := ndimage.gaussian_filter(rng.normal(size=(256, 320)), sigma)) / field.std()
        for sigma in (30, 1.5, 20)
    )
    values = (0.5 + 0.15 * coarse + 0.04 * fine).clip(0.02, 0.98)
    is_plateau = shape < np.quantile(shape, area_fraction)
    values[is_plateau] = np.quantile(values, level)
    scale = np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1
    return (values * scale).astype(dtype), ndimage.binary_erosion(is_plateau, iterations=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("area_fraction", [0.2, 0.4, 0.7])
@pytest.mark.parametrize(("seed", "level"), [(0, 0.2), (1, 0.5), (2, 0.8)])
def test_uniform_area_stays_uniform(seed, level, area_fraction, dtype):
    image, is_plateau = make_image(seed, level, area_fraction, dtype)
    settings = lb.predict(image, flatten=0)
    result = lb.apply(image, settings, dtype=np.uint8)
    unanchored = replace(settings, channels=(replace(settings.channels[0], plateau=None),))
    assert np.ptp(result[is_plateau]) <= 1
    assert np.ptp(lb.apply(image, unanchored, dtype=np.uint8)[is_plateau]) > 15


def test_anchored_settings_survive_saving_and_chunking():
    image = make_image(0, 0.5, 0.4, np.uint16)[0]
    settings = lb.Settings.from_json(lb.predict(image).to_json())
    assert settings.channels[0].plateau is not None
    np.testing.assert_array_equal(lb.apply(da.from_array(image, 100), settings), lb.enhance(image))


@pytest.mark.parametrize("seed", range(20))
def test_anchored_luts_are_monotonic_and_slope_limited(seed):
    rng = np.random.default_rng(seed)
    bins, clip_limit, level = rng.integers(2, 257), rng.uniform(0.001, 0.05), rng.choice(11) / 10
    histograms = rng.multinomial(1024, rng.dirichlet(np.full(bins, 0.1), (2, 2)))
    luts = compute_clipped_luts(histograms, TileGrid((64, 64), (2, 2)), clip_limit)
    anchored = anchor_luts(luts, level, 1.0, clip_limit)
    slopes = np.diff(anchored) * bins
    assert -1e-4 < slopes.min() <= slopes.max() < 1 + 255 * clip_limit + 1e-3
    np.testing.assert_allclose(anchored[..., -1], 1, atol=1e-5)
    assert np.interp(level, np.linspace(0, 1, bins + 1), anchored[0, 0]) == pytest.approx(
        level, abs=1e-5
    )
