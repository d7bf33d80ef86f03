from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from napari_lbclahe._paper import learners
from napari_lbclahe._paper.plan import ExperimentConfig
from napari_lbclahe._paper.recipes import SURFACE_ON_28, predict_held_out_settings
from napari_lbclahe._paper.tables import compute_standard_error


@pytest.mark.parametrize("name", learners.LEARNERS)
def test_learner_fits_small_magnitude_target(name):
    features = np.random.default_rng(0).random((400, 6)) * 1000
    targets = features[:, 2] * 1e-4
    learner = learners.make_learner(name, tree_count=30).fit(features[:300], targets[:300])
    assert r2_score(targets[300:], learner.predict(features[300:])) > 0.8


@given(st.lists(st.integers(0, 30), min_size=3).filter(lambda groups: len(set(groups)) > 2))
def test_assign_folds_keeps_groups_and_fills_every_fold(groups):
    folds = learners.assign_folds(groups, 10)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(10, len(set(groups)))))


@pytest.fixture
def memorizable_dataset():
    """Features that identify the photograph, but carry no other information on its label."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    features, labels = rng.random((40, 28))[groups], rng.random((40, 2))[groups]
    return SimpleNamespace(name="test", groups=groups, features=features, labels=labels)


def test_cross_validate_leaks_only_with_random_folds(memorizable_dataset, tmp_path):
    runs = [("random", "CL", "RF"), ("grouped", "CL", "RF")]
    predicted = learners.cross_validate(
        memorizable_dataset, ExperimentConfig.for_quick_run(tmp_path), runs
    )
    random_r2, grouped_r2 = (
        learners.compute_rmse_and_r2(memorizable_dataset, "CL", predicted[run])[1] for run in runs
    )
    assert random_r2 > 0.8
    assert grouped_r2 < 0.2


def test_held_out_settings_ignore_test_fold_scores(memorizable_dataset, tmp_path):
    design, folds = SURFACE_ON_28.design, learners.assign_folds(memorizable_dataset.groups, 3)
    scores = np.random.default_rng(1).random((400, len(design.clip_limits), len(design.nts)))
    changed = np.where((folds == 0)[:, None, None], -scores, scores)
    before, after = (
        predict_held_out_settings(
            SURFACE_ON_28,
            memorizable_dataset.features,
            targets,
            folds,
            ExperimentConfig.for_quick_run(tmp_path),
        )
        for targets in (scores, changed)
    )
    np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
    assert not np.array_equal(before, after)


def test_importance_identifies_informative_feature():
    rng = np.random.default_rng(0)
    features = rng.random((300, 6))
    importance = learners.compute_out_of_bag_importance(
        (30, features, features[:, 4] + rng.normal(0, 0.2, 300))
    )
    assert importance["rise"][4] > 50
    assert np.abs(np.delete(importance["rise"], 4)).max() < 10


def test_friedman_test_matches_worked_example():
    # Rank sums 2, 5, 5, 9, 9 over two blocks give 12 / 60 * 216 - 36.
    statistic, p_value, ranks = learners.run_friedman_test(
        [[1, 2, 3, 4, 5], [0.1, 0.3, 0.2, 0.5, 0.4]]
    )
    assert statistic == pytest.approx(7.2)
    assert p_value == pytest.approx(np.exp(-3.6) * (1 + 3.6))
    assert ranks.tolist() == [1, 2.5, 2.5, 4.5, 4.5]
    assert learners.run_friedman_test(np.ones((2, 5)))[1] == 1


def test_standard_error_is_invariant_to_replication():
    values = np.array([1.0, 2, 4, 9])
    replicated_error = compute_standard_error(values.repeat(42), np.arange(4).repeat(42))
    assert replicated_error == pytest.approx(values.std(ddof=1) / 2)
