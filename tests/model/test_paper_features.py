"""The paper's 28 features, against recorded values and reference implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats
from skimage import data, feature, measure

from napari_lbclahe._model.paper_features import (
    FEATURE_GROUPS,
    FEATURE_NAMES,
    GROUP_FUNCTIONS,
    compute_paper_features,
)

# Features 1 to 27 by the definitions of a co-author's extractor.
EXPECTED_FEATURES = {
    "camera": [
        129.060726, 73.644987, 7.23169501, 0.0043249223, 4.13077722, 1.4036864, 0.195971031,
        0.240087655, 0.105036988, 0.211631289, 0.273793147, 0.300615968, 0.18126912, 0.280893626,
        0.573777477, 0.491751703, 0.875550318, 237.278395, 0.00174076098, 0.978128719, 0.445418049,
        0.842737333, -0.0931185877, 0.129609039, 0.00441158184, 0.831320907, 11.2948758,
    ],
    "coins": [
        96.855516, 52.8800459, 7.52441224, 0.00290767676, 2.33605242, 0.370740909, 0.224014316,
        0.298372119, 0.164920118, 0.275738074, 0.370482199, 0.315465266, 0.24155178, 0.305977785,
        0.344032253, 0.500458071, 0.824055263, 351.845453, 0.000386598337, 0.93716846, 0.309765314,
        0.900278395, -0.123870045, -3.84212961, 0.00616831083, 0.694272577, 16.1685604,
    ],
}  # fmt: skip

images = st.one_of(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=30)),
    st.builds(
        lambda seed, height, width, levels: np.random.default_rng(seed).integers(
            256 - levels, 256, (height, width), np.uint8
        ),
        st.integers(0, 99),
        st.integers(1, 230),
        st.integers(1, 70),
        st.sampled_from([2, 5, 256]),
    ),
)


def compute_group(image, name):
    return compute_paper_features(image)[FEATURE_GROUPS[name]]


@pytest.mark.parametrize("name", EXPECTED_FEATURES)
def test_features_match_reference_values(name):
    np.testing.assert_allclose(
        compute_paper_features(getattr(data, name)())[:27], EXPECTED_FEATURES[name], rtol=1e-4
    )


def test_group_functions_match_full_feature_vector():
    image = data.coins()
    assert len(set(FEATURE_NAMES)) == 28
    for name, function in GROUP_FUNCTIONS.items():
        assert list(function(image)) == list(compute_group(image, name))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (16, 16), (201, 13)])
@pytest.mark.parametrize("level", [0, 1, 255])
def test_features_are_finite_for_constant_image(shape, level):
    assert np.isfinite(compute_paper_features(np.full(shape, level, np.uint8))).all()


def test_features_are_finite_for_uniform_histogram():
    assert np.isfinite(compute_paper_features(np.arange(256, dtype=np.uint8).reshape(16, 16))).all()


def test_features_are_independent_of_memory_layout():
    image = data.coins()[::2, ::-3]
    read_only = np.asfortranarray(image)
    read_only.flags.writeable = False
    np.testing.assert_array_equal(compute_paper_features(read_only), compute_paper_features(image))


@pytest.mark.parametrize(
    "image", [np.zeros((4, 4)), np.zeros((4, 4, 3), np.uint8), np.zeros((0, 4), np.uint8)]
)
def test_features_reject_invalid_dtype_or_shape(image):
    with pytest.raises(ValueError, match="2D uint8"):
        compute_paper_features(image)


@given(images)
def test_moments_match_scipy(image):
    fractions = np.bincount(image.ravel(), minlength=256) / image.size
    deviation = image.std(ddof=1) if image.size > 1 else 0
    expected = [image.mean(), deviation, measure.shannon_entropy(image)]
    expected += [fractions.std(), stats.kurtosis(fractions, fisher=False), stats.skew(fractions)]
    np.testing.assert_allclose(compute_paper_features(image)[:6], expected, atol=1e-9)


@given(images)
def test_lbp_features_match_scikit_image(image):
    codes = feature.local_binary_pattern(image, 8, 1, "uniform").astype(int)
    counts = np.bincount(codes.ravel(), minlength=10)
    np.testing.assert_allclose(compute_group(image, "lbp"), counts / np.linalg.norm(counts))


@given(images.filter(lambda image: image.shape[1] > 1))
def test_glcm_features_match_scikit_image(image):
    matrix = feature.graycomatrix(image, [1], [0], normed=True)
    expected = [feature.graycoprops(matrix, name)[0, 0] for name in ("contrast", "ASM")]
    np.testing.assert_allclose(compute_group(image, "glcm")[1:3], expected)
    if np.ptp(image[:, 1:]) and np.ptp(image[:, :-1]):
        correlation = feature.graycoprops(matrix, "correlation")[0, 0]
        assert compute_group(image, "glcm")[3] == pytest.approx(correlation, abs=1e-8)


@given(images.filter(np.any))
def test_fft_features_match_full_spectrum(image):
    q = np.abs(np.fft.fft2(image).real) / np.linalg.norm(image.astype(float))
    u, v = np.indices(image.shape)
    terms = [q**2, q * np.log(np.where(q > 0, q, 1)), (u - v) * q, q / (1 + abs(u - v))]
    np.testing.assert_allclose(
        compute_group(image, "fft"), np.mean(terms, (1, 2)), rtol=1e-4, atol=1e-5
    )


@given(images)
def test_global_contrast_matches_definition(image):
    expected = 0
    for scale, side in enumerate([1, 2, 4, 8, 16, 25, 50, 100, 200], start=1):
        luminance = measure.block_reduce((image / 255) ** 2.2, side, np.nanmean, cval=np.nan)
        if luminance.size == 1:
            continue
        padded = np.pad(100 * np.sqrt(luminance), 1, constant_values=np.nan)
        neighbors = [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
        contrast = np.nanmean(np.abs(neighbors - padded[1:-1, 1:-1]), axis=0).mean()
        expected += ((-0.406385 * scale / 9 + 0.334573) * scale / 9 + 0.0877526) * contrast
    assert compute_paper_features(image)[27] == pytest.approx(expected, rel=1e-4, abs=1e-4)
