"""The detail objective, and the bundled model that was trained on it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data

import napari_lbclahe as lb
from napari_lbclahe._model.bands import apply_gaussian_blur, fill_gaps, measure_bands
from napari_lbclahe._model.inputs import INPUT_NAMES, compute_model_features
from napari_lbclahe._training.labeling import DESIGN
from napari_lbclahe._training.objectives import Objective
from napari_lbclahe._training.search import SearchSpace

SAMPLES = ["moon", "coins", "microaneurysms", "immunohistochemistry"]


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).normal(100, 10, shape).astype(np.float32)


def compute_gains(image, clip_limits=DESIGN.clip_limits, nts=DESIGN.nts, window="auto"):
    search_space = SearchSpace(image, window)
    scorer = Objective("detail").make_scorer(search_space, None)
    return search_space.score_grid(scorer, clip_limits, nts) - scorer(search_space.filled, 0, 2)


def predict_slope(image, **keywords):
    return 1 + 255 * lb.predict(image, **keywords).clip_limit


def test_measure_bands_matches_scipy():
    image = data.moon().astype(np.float32) + make_noise((512, 512))
    fine, wide = (ndimage.gaussian_filter(image, sigma) for sigma in (1.2, 5))
    bands = measure_bands(image)
    for actual, band in ((bands.structure, fine - wide), (bands.noise, image - fine)):
        expected = (band**2).reshape(32, 16, 32, 16).mean(axis=(1, 3))
        assert np.mean(np.abs(actual / expected - 1)[1:-1, 1:-1]) < 0.06


def test_gaussian_blur_stays_within_patches():
    mosaic = np.kron([[0, 200], [90, 10]], np.ones((32, 32))).astype(np.float32)
    np.testing.assert_allclose(apply_gaussian_blur(mosaic, 1.2, 32), mosaic, atol=1e-3)
    assert measure_bands(mosaic, 32).structure.max() < 1e-4 < measure_bands(mosaic).structure[1, 1]


def test_fill_gaps_mirrors_image():
    gap = np.nan
    image = np.array([[gap, gap, 1, 2, 3, gap, gap, gap, gap], [gap] * 9], np.float32)
    np.testing.assert_array_equal(fill_gaps(image), [[2, 1, 1, 2, 3, 3, 2, 1, 1]] * 2)
    assert np.isnan(image[0, 0])


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([0, 0.3, 0.99, 1]), st.booleans())
def test_features_and_scores_are_finite(height, width, missing, constant):
    image = np.ones((height, width)) if constant else make_noise((height, width)).cumsum(axis=1)
    image[np.random.default_rng(1).random(image.shape) < missing] = np.nan
    assert np.isfinite(compute_model_features(SearchSpace(image).model_input, INPUT_NAMES)).all()
    assert np.isfinite(compute_gains(image, [0.01], [8])).all()


def test_search_space_matches_public_clahe():
    image = data.moon().astype(np.uint16) * 9
    expected = lb.clahe(image, clip_limit=0.01, tiles=(4, 6)) / 257
    assert np.abs(SearchSpace(image).enhance(0.01, (4, 6)) - expected).mean() < 0.1


def test_detail_objective_rewards_structure_but_not_noise():
    structure = ndimage.gaussian_filter(make_noise((256, 256)), 3)
    assert compute_gains(structure, window=(90, 110)).max() > 0.1
    assert compute_gains(make_noise((256, 256)), window=(0, 200)).max() < 0.01


def test_detail_model_approaches_grid_search_gain():
    fractions = []
    for name in SAMPLES:
        image = getattr(data, name)()
        choice = lb.explain(image, flatten=0, hold_noise=False)[1][0].choice
        best = compute_gains(image, choice.clip_limits, choice.nts).max()
        fractions.append(compute_gains(image, [choice.clip_limit], [choice.nt])[0, 0] / best)
    assert np.mean(fractions) > 0.8
    assert min(fractions) > 0.5


@pytest.mark.parametrize("shape", [(100, 100), (512, 512), (300, 2000)])
def test_detail_model_does_not_enhance_empty_frames(shape):
    for image in (make_noise(shape, 5), np.full(shape, 7, np.uint8), np.indices(shape).sum(axis=0)):
        assert predict_slope(image) < 1.05


@pytest.mark.parametrize("name", SAMPLES)
def test_detail_model_ignores_nan_regions(name):
    image = getattr(data, name)().astype(np.float32)
    with_gaps = image.copy()
    with_gaps[np.random.default_rng(0).random(image.shape[:2]) < 0.05] = np.nan
    with_border = np.pad(image, [(0, 60), (90, 0), (0, 0)][: image.ndim], constant_values=np.nan)
    for variant in (with_gaps, with_border):
        assert predict_slope(variant) == pytest.approx(predict_slope(image), rel=0.2)


def test_predict_ignores_nan_plane_in_series():
    image = data.coins().astype(np.float32)
    series = np.stack([image, image * np.nan])
    assert predict_slope(series, axes="TYX", window=(0, 255)) == predict_slope(
        image, window=(0, 255)
    )


def test_segmentation_objective_is_invariant_to_inversion(make_nuclei):
    image, mask = make_nuclei(0)
    scores = []
    for search_space in (SearchSpace(image / 2000, "full"), SearchSpace(1 - image / 2000, "full")):
        scores.append(
            Objective("segmentation", "mask").make_scorer(search_space, mask)(
                search_space.filled, 0, 2
            )
        )
    assert scores[0] == pytest.approx(scores[1], abs=0.03)
    assert scores[0] > 0.2
