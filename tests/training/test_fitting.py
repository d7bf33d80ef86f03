import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from napari_lbclahe._model.paper_features import FEATURE_NAMES
from napari_lbclahe._model.score_surface import find_surface_peak
from napari_lbclahe._training.fitting import (
    Design,
    Learner,
    export_forest,
    fit_direct_model,
    fit_surface_model,
)

SLOPES = np.geomspace(1, 12, 9)
DESIGN = Design(FEATURE_NAMES, tuple((SLOPES - 1) / 255), (2, 4, 8, 16), softness=0.1)


def make_gain_surface(slope, nt):
    """Return a gain surface that starts at 0 and peaks at `slope` and `nt`."""
    position = np.log(SLOPES)[:, None] / np.log(slope)
    return (
        position * (2 - position)
        - 0.3 * np.minimum(position, 1) * np.log(np.divide(DESIGN.nts, nt)) ** 2
    )


@pytest.mark.parametrize("estimator_class", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("output_count", [1, 3])
def test_export_forest_matches_scikit_learn(estimator_class, output_count):
    rng = np.random.default_rng(0)
    # Adjacent float32 values, between which a threshold must not be rounded up.
    inputs = 1 + rng.integers(0, 40, (300, 5)) * 2.0**-23
    estimator = estimator_class(8, random_state=0).fit(
        inputs[:200], rng.random((200, output_count)).squeeze()
    )
    predicted = export_forest(estimator).predict(inputs).squeeze()
    np.testing.assert_allclose(predicted, estimator.predict(inputs), rtol=1e-6)


def test_forest_rejects_wrong_feature_count():
    forest = export_forest(RandomForestRegressor(2).fit(np.eye(4), np.arange(4)))
    with pytest.raises(ValueError, match="4 features"):
        forest.predict(np.zeros((1, 3)))


@given(st.floats(2, 7), st.floats(4, 8))
def test_find_surface_peak_interpolates_between_grid_points(slope, nt):
    clip_limit, peak_nt = find_surface_peak(
        make_gain_surface(slope, nt), DESIGN.clip_limits, DESIGN.nts, 0.1
    )
    assert 1 + 255 * clip_limit == pytest.approx(slope, rel=0.04)
    assert abs(np.log2(peak_nt / nt)) < 0.55


def test_find_surface_peak_is_continuous_at_tied_peaks():
    two_peaks = np.outer([0, 0.7, 1, 0.93, 0.9, 0.93, 1, 0.7, 0], [0.8, 1, 0.8, 0.5])
    tilt = np.linspace(0.9999, 1.0001, 9)[:, None]
    left, right = (
        find_surface_peak(surface, DESIGN.clip_limits, DESIGN.nts, 0.1)
        for surface in (two_peaks * tilt, two_peaks / tilt)
    )
    assert left == pytest.approx(right, rel=0.02)


@pytest.mark.parametrize("softness", [0, 0.1])
def test_find_surface_peak_returns_zero_without_gain(softness):
    for surface in (np.zeros((9, 4)), -np.log(SLOPES)[:, None] * np.ones(4)):
        assert find_surface_peak(surface, DESIGN.clip_limits, DESIGN.nts, softness)[0] == 0


def test_find_surface_peak_attenuates_small_gains_smoothly():
    clip_limits = [
        find_surface_peak(
            make_gain_surface(3, 4) * gain, DESIGN.clip_limits, DESIGN.nts, 0.1, min_gain=1
        )[0]
        for gain in np.linspace(0.9, 2.1, 25)
    ]
    assert clip_limits[0] == 0
    assert clip_limits[-1] == pytest.approx(2 / 255, rel=0.05)
    assert -1e-12 <= np.diff(clip_limits).min() <= np.diff(clip_limits).max() < 0.2 / 255


@pytest.mark.parametrize("kind", ["surface", "direct"])
def test_fitted_model_generalizes_to_held_out_rows(kind):
    features = np.random.default_rng(0).random((340, 28))
    slopes, nts = 2 + 4 * features[:, 0], 4 + 4 * features[:, 1]
    learner, metadata = Learner(trees=30, feature_share=1.0), {"name": "rule"}
    if kind == "surface":
        scores = [
            7 * row[2] + make_gain_surface(s, n)
            for row, s, n in zip(features, slopes, nts, strict=True)
        ]
        model = fit_surface_model(features[:300], scores[:300], DESIGN, learner, metadata)
    else:
        labels = np.column_stack([(slopes - 1) / 255, nts])
        model = fit_direct_model(features[:300], labels[:300], DESIGN, learner, metadata)
    choices = [model.predict_from_features(row) for row in features[300:]]
    assert np.mean(np.abs([1 + 255 * c.clip_limit for c in choices] / slopes[300:] - 1)) < 0.06
    assert np.corrcoef([c.nt for c in choices], nts[300:])[0, 1] > 0.7
    assert (choices[0].surface is None) == (kind == "direct")
