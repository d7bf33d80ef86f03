"""Settings in use: strength, prediction, and reuse on other images."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from synthetic import compute_abs_difference, make_12bit_image, make_texture

import napari_lbclahe as lb
from napari_lbclahe._settings.clip_limits import scale_clip_limit


def test_apply_accepts_other_shapes_and_dtypes():
    image = make_12bit_image()
    settings = lb.predict(image)
    assert lb.apply(image[:3, :200], settings).shape == (3, 200)
    expected = lb.apply(image, settings)
    np.testing.assert_array_equal(lb.apply(np.stack([image] * 5), settings)[3], expected)
    assert (
        compute_abs_difference(lb.apply(image.astype(np.float32), settings), expected).max() < 0.01
    )


def test_apply_reuses_named_axes_except_for_rgb():
    series = make_texture((2, 40, 50))
    settings = lb.predict(series, axes="TYX")
    np.testing.assert_array_equal(lb.apply(series, settings), lb.enhance(series, axes="TYX"))
    assert lb.apply(make_texture((3, 30, 30)), settings).shape == (3, 30, 30)
    rgb = make_texture((40, 50, 3))
    np.testing.assert_array_equal(lb.apply(rgb, settings), lb.apply(rgb, settings, axes="YXS"))


def test_apply_reports_incompatible_settings():
    settings = lb.predict(make_12bit_image())
    with pytest.raises(ValueError, match=r"for 1 channel.*has 2"):
        lb.apply(make_texture((2, 30, 30)), settings)
    with pytest.raises(ValueError, match=r"uint16.*float64.*miss the window"):
        lb.apply(make_12bit_image() / 4095, settings)
    with pytest.raises(TypeError, match="load_settings"):
        lb.apply(make_12bit_image(), "settings.json")


def test_strength_increases_clip_limit_from_zero():
    image = make_12bit_image()
    np.testing.assert_array_equal(lb.enhance(image, strength=0), lb.clahe(image, 0))
    limits = [lb.predict(image, strength=strength).clip_limit for strength in (0, 0.5, 1, 2, 1e9)]
    assert (np.diff(limits) > 0).all() and limits[-1] == 1
    assert scale_clip_limit(0, 1.5) > 0
    with pytest.raises(ValueError, match="0 or more"):
        lb.enhance(image, strength=-1)


@given(st.floats(0, 1), st.floats(0, 10), st.floats(0, 10))
def test_scale_clip_limit_is_monotonic(clip_limit, first, second):
    weaker, stronger = (
        scale_clip_limit(clip_limit, strength) for strength in sorted([first, second])
    )
    assert 0 <= weaker <= stronger + 1e-12 <= 1 + 1e-12


def test_predict_together_covers_all_images():
    images = [make_texture((40 + i, 50), seed=i, top=500 + 20 * i) for i in range(150)]
    window = lb.predict_together(((image, None) for image in images), flatten=0).window
    assert window.low < lb.predict(images[20], flatten=0).window.low
    assert window.high > lb.predict(images[75], flatten=0).window.high
    assert lb.predict_together([(make_12bit_image(), None)]) == lb.predict(make_12bit_image())
    with pytest.raises(ValueError, match=r"image 2 has 1 channel\(s\) of uint8"):
        lb.predict_together([(images[0], None), (data.coins(), None)])


def test_explain_returns_evidence_for_prediction():
    settings, (evidence,) = lb.explain(make_12bit_image(), flatten=0)
    assert settings == lb.predict(make_12bit_image(), flatten=0)
    assert evidence.features.shape == (28,)
    assert evidence.compute_tiles(evidence.choice.nt) == settings.tiles
    assert evidence.values[0] <= settings.window.low < settings.window.high <= evidence.values[-1]


def test_apply_ignores_singleton_axis_of_settings():
    image = make_12bit_image()
    settings, plain_settings = lb.predict(image[..., None]), lb.predict(image)
    for other in np.stack([image] * 6), np.dstack([image, image // 2, image // 3]):
        np.testing.assert_array_equal(lb.apply(other, settings), lb.apply(other, plain_settings))
