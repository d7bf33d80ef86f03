"""The kernels against the reference implementation and OpenCV, and their invariants."""

import cv2
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from synthetic import compute_abs_difference, convert_to_levels, make_12bit_image, make_texture

import napari_lbclahe as lb

CLIP_LIMITS = st.sampled_from([0, 0.002, 0.01, 0.1, 1])
DTYPES = st.sampled_from(["uint8", "uint16", "float32"])


def get_tolerance(result):
    return 1 if result.dtype == np.uint8 else 0.1


@given(
    shape=st.lists(st.integers(1, 40), min_size=2, max_size=3).map(tuple),
    tiles=st.tuples(st.integers(1, 3), st.integers(1, 6), st.integers(1, 9)),
    clip_limit=CLIP_LIMITS,
    dtype=DTYPES,
    bins=st.sampled_from([32, 100, 256]),
    shoulder=st.booleans(),
    masked=st.booleans(),
    seed=st.integers(0, 99),
)
def test_clahe_matches_reference_in_2d_and_3d(
    shape, tiles, clip_limit, dtype, bins, shoulder, masked, seed
):
    image, tiles = make_texture(shape, seed, dtype, top=250), tiles[-len(shape) :]
    mask = make_texture(shape, seed + 1) > 1200 if masked else None
    window = lb.Window(20, 170, bins, shoulder, padding=15 if seed % 2 else None)
    axes, volumetric = "ZYX"[-len(shape) :], len(shape) == 3
    result = lb.clahe(
        image, clip_limit, tiles, window=window, mask=mask, axes=axes, volumetric=volumetric
    )
    expected = 255 * reference.apply_clahe(image, window, clip_limit, tiles, mask)
    assert np.abs(convert_to_levels(result) - expected).max() <= get_tolerance(result)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "int32", "float64"])
def test_clahe_matches_reference_when_multithreaded(dtype):
    signed = np.dtype(dtype).kind != "u"
    image = (np.tile(data.camera()[:300], (1, 3))[:, :1301].astype(int) - 128 * signed).astype(
        dtype
    )
    window = lb.Window(-128 * signed, 255 - 128 * signed)
    result = lb.clahe(image, 0.02, (5, 11), window=window)
    expected = 255 * reference.apply_clahe(image, window, 0.02, (5, 11))
    assert np.abs(convert_to_levels(result) - expected).max() <= get_tolerance(result)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_clahe_matches_reference_for_rgb(dtype):
    image = data.astronaut()[:200, 100:401].astype(dtype)
    window = lb.Window(6, 240, 256, True, colour_floor=2, colour_gain=0.9)
    result = lb.clahe(image, 0.01, 4, window=window)
    enhanced = reference.apply_clahe(image.mean(-1, np.float64), window, 0.01, (4, 4))
    expected = 255 * reference.apply_color(image, enhanced, window)
    assert np.abs(convert_to_levels(result) - expected).max() <= get_tolerance(result)


# OpenCV redistributes only once, so it exceeds the clip limit at tall histogram peaks.
@pytest.mark.parametrize(
    ("image", "clip_limit", "max_difference"),
    [
        (data.camera(), 1, 1),
        (data.moon(), 1, 1),
        (data.gravel(), 0.01, 1),
        (data.camera(), 0.01, 3),
    ],
)
def test_clahe_matches_opencv_after_bin_offset(image, clip_limit, max_difference):
    opencv_result = cv2.createCLAHE(1 + 255 * clip_limit, (8, 8)).apply(image)
    # OpenCV maps a value to the top of its bin, so compare with inputs just below the top.
    at_bin_top = (image + np.float32(0.999)) / 256
    assert (
        compute_abs_difference(
            lb.clahe(at_bin_top, clip_limit, 8, window="full"), opencv_result
        ).mean()
        < max_difference
    )
    slope = 1 + 255 * clip_limit
    assert (
        compute_abs_difference(lb.clahe(image, clip_limit, 8, window="full"), opencv_result).mean()
        < slope
    )
    assert compute_abs_difference(image, opencv_result).mean() > 10


@pytest.mark.parametrize(
    "image", [data.camera(), make_12bit_image(), data.camera() / np.float32(255)]
)
def test_clahe_is_identity_with_zero_clip_limit_and_full_window(image):
    np.testing.assert_array_equal(lb.clahe(image, 0, window="full"), image)


@given(clip_limit=CLIP_LIMITS, seed=st.integers(0, 99))
def test_single_tile_is_monotonic_and_slope_limited(clip_limit, seed):
    image = make_texture((40, 50), seed, np.float32, top=1)
    order = np.argsort(image, axis=None)
    increments = np.diff(lb.clahe(image, clip_limit, 1, window="full").ravel()[order])
    assert increments.min() >= 0
    assert (increments <= (1 + 255 * clip_limit) * np.diff(image.ravel()[order]) + 1e-4).all()


@given(clip_limit=CLIP_LIMITS, dtype=DTYPES)
def test_clahe_preserves_black_and_white(clip_limit, dtype):
    image = make_texture((30, 40), dtype=dtype, top=250)
    result = convert_to_levels(lb.clahe(image, clip_limit, 3, window=(40, 120)))
    assert (result[image <= 40] == 0).all()
    assert result[image >= 120] == pytest.approx(255, abs=1e-4)
    assert result.max() <= 255


@pytest.mark.parametrize("scale", [1e-38, 1e34])
def test_clahe_is_invariant_to_extreme_float_scale(scale):
    image = make_12bit_image()
    assert (
        compute_abs_difference(lb.clahe((image * scale).astype(np.float32)), lb.clahe(image)).mean()
        < 0.1
    )
