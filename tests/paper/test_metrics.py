import numpy as np
import pytest
import sewar
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, measure, metrics

from napari_lbclahe._paper.datasets import (
    DEGRADATIONS,
    PAPER_DISTORTIONS,
    apply_degradation,
    distort_contrast,
)
from napari_lbclahe._paper.metrics import METRIC_NAMES, Reference

REFERENCE = data.camera()[100:220, 180:323].copy()


def compute_metrics(image, reference=REFERENCE):
    return dict(zip(METRIC_NAMES, Reference(reference).compute_all(image), strict=True))


@pytest.mark.parametrize(
    "image",
    [
        distort_contrast(REFERENCE, 70, -30),
        distort_contrast(REFERENCE, -50, 60),
        apply_degradation(REFERENCE, "photon noise", np.random.default_rng(0)),
        255 - REFERENCE,
    ],
    ids=["flat", "clipped", "noisy", "inverted"],
)
def test_metrics_match_independent_implementations(image):
    ssim = metrics.structural_similarity(
        REFERENCE, image, gaussian_weights=True, use_sample_covariance=False, data_range=255
    )
    expected = {
        "MSE": metrics.mean_squared_error(REFERENCE, image),
        "PSNR": metrics.peak_signal_noise_ratio(REFERENCE, image),
        "SSIM": ssim,
        "GLED": abs(measure.shannon_entropy(image) - measure.shannon_entropy(REFERENCE)),
        "AMBE": abs(image.mean() - REFERENCE.mean()),
        "VIF": sewar.vifp(REFERENCE, image),
    }
    assert compute_metrics(image) == pytest.approx(expected, abs=1e-4)


def test_metrics_match_worked_example():
    reference = np.zeros((44, 44), np.uint8)
    reference[22:] = 100  # One bit of entropy, mean 50.
    metrics = compute_metrics(np.full_like(reference, 40), reference)
    assert (metrics["MSE"], metrics["GLED"], metrics["AMBE"]) == ((40**2 + 60**2) / 2, 1, 10)


@pytest.mark.parametrize("reference", [REFERENCE, np.full((41, 41), 128, np.uint8)])
def test_metrics_are_optimal_and_finite_for_identical_images(reference):
    expected = {"MSE": 0, "PSNR": 58.92, "SSIM": 1, "GLED": 0, "AMBE": 0, "VIF": 1}
    assert compute_metrics(reference, reference) == pytest.approx(expected, abs=0.005)


def test_reference_rejects_invalid_shapes():
    with pytest.raises(ValueError, match="at least 41"):
        Reference(REFERENCE[:40])
    with pytest.raises(ValueError, match="its reference"):
        Reference(REFERENCE).compute_ssim(REFERENCE[1:])


def test_distort_contrast_compresses_shifts_and_clips():
    levels = np.array([[20, 120, 220]], np.uint8)
    assert len(set(PAPER_DISTORTIONS)) == 42
    assert distort_contrast(levels, 90, 0).tolist() == [[110, 120, 130]]
    assert distort_contrast(levels, 50, -30).tolist() == [[40, 90, 140]]
    assert distort_contrast(levels, -50, 10).tolist() == [[0, 130, 255]]


@given(st.sampled_from(DEGRADATIONS), st.integers(0, 1000))
def test_degradation_is_not_linearly_invertible(degradation, seed):
    degraded = apply_degradation(REFERENCE, degradation, np.random.default_rng(seed)).ravel()
    stretched = np.polyval(np.polyfit(degraded, REFERENCE.ravel(), 1), degraded)
    assert np.std(stretched - REFERENCE.ravel()) > 3
