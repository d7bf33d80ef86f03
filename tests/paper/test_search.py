import numpy as np
import pytest
from skimage import data

import napari_lbclahe as lb
from napari_lbclahe._paper.datasets import distort_contrast
from napari_lbclahe._paper.metrics import Reference
from napari_lbclahe._paper.quality import find_knee, select_by_entropy
from napari_lbclahe._paper.search import (
    CLIP_LIMITS,
    NTS,
    GridEvaluator,
    compute_average_ranks,
    evaluate_full_grid,
    find_best_setting,
    search_grid,
)

REFERENCE = data.grass()[:128, :128].copy()


def test_grid_evaluator_matches_public_clahe():
    image, reference = distort_contrast(REFERENCE, 30, 10), Reference(REFERENCE)
    evaluator = GridEvaluator(image, reference)
    assert evaluator.max_steps[0] < 100
    for step, column in [(0, 5), (7, 0), (25, 3), (100, 0), (1000, 1), (1000, 15)]:
        enhanced = lb.clahe(image, clip_limit=CLIP_LIMITS[step], tiles=NTS[column], window="full")
        expected = (
            reference.compute_mse(enhanced),
            reference.compute_ssim(enhanced),
            reference.compute_entropy_difference(enhanced),
        )
        assert evaluator.evaluate_setting(step, column) == expected


def test_average_ranks_double_mse_and_ignore_entropy_sign():
    mse, ssim, entropy_difference = [[1, 2, 3]], [[0.1, 0.9, 0.9]], [[-3, 2, 1]]
    ranks = compute_average_ranks(np.array([mse, ssim, entropy_difference]))
    assert ranks.tolist() == [[(2 + 3 + 3) / 4, (4 + 1.5 + 2) / 4, (6 + 1.5 + 1) / 4]]


def test_find_best_setting_breaks_ties_by_clip_limit_then_tiles():
    ranks = np.ones((len(CLIP_LIMITS), len(NTS)))
    ranks[9, 0] = ranks[4, 7] = ranks[4, 3] = 0
    assert find_best_setting(ranks) == (4, 3)


def test_search_grid_matches_full_grid_with_fewer_evaluations():
    evaluator = GridEvaluator(distort_contrast(REFERENCE, 50, -30), Reference(REFERENCE))
    setting, estimate = search_grid(evaluator)
    search_evaluation_count, exact = evaluator.evaluation_count, evaluate_full_grid(evaluator)
    ranks = compute_average_ranks(exact)
    assert (ranks < ranks[setting]).mean() < 0.001
    assert search_evaluation_count < evaluator.evaluation_count / 20
    assert np.abs(estimate[0] / exact[0] - 1).mean() < 0.03


@pytest.mark.parametrize("image", [REFERENCE, np.zeros((41, 50), np.uint8)])
def test_search_grid_selects_zero_clip_limit_for_reference(image):
    assert search_grid(GridEvaluator(image, Reference(image)))[0] == (0, 0)


@pytest.mark.parametrize("rate", [10, 40])
def test_find_knee_matches_analytic_solution(rate):
    positions = np.linspace(0, 1, 30)
    knee_position = find_knee(tuple(2 + 30 * positions), list(7 - 3 * np.exp(-rate * positions)))
    assert (knee_position - 2) / 30 == pytest.approx(np.log(rate * np.sqrt(2)) / rate, rel=0.05)


def test_entropy_method_raises_clip_limit_for_lower_contrast():
    mild, flat = (
        select_by_entropy(distort_contrast(data.camera(), amount, 0)) for amount in (10, 90)
    )
    assert 0 < mild[0] < flat[0] < 1
    assert select_by_entropy(np.zeros((64, 64), np.uint8)) == (0, 2)
