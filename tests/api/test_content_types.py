"""Content types: how each is recognized, what it allows, and the `content_type` override."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from synthetic import (
    compute_abs_difference,
    compute_level_range,
    convert_to_levels,
    make_cells,
    make_correlated_noise,
    make_vignette,
)

import napari_lbclahe as lb

SHAPE = 256, 256
RADIUS = np.hypot(*np.ogrid[-1:1:256j, -1:1:256j])


def make_body_ct():
    hounsfield = np.select([RADIUS < 0.1, RADIUS < 0.7, RADIUS < 0.8], [700, 45, -100], -1000)
    return (hounsfield + 8 * make_correlated_noise(SHAPE, size=0.7)).round().astype(np.int32)


def assert_equal_values_stay_equal(image, result):
    order = np.argsort(image, axis=None)
    assert (np.diff(np.ravel(result)[order].astype(float)) >= 0).all()


@pytest.mark.parametrize(
    ("modality", "expected"),
    [("CT", "ct"), ("PT", "pet"), ("DX", "radiograph"), ("US", "ultrasound"), ("MR", "general")],
)
def test_modality_selects_content_type(modality, expected):
    assert lb.predict(lb.Picture(make_cells(), "YX", modality=modality)).content_type == expected


@pytest.mark.parametrize("content_type", ["ct", "pet", "parameter_map", "graphic"])
def test_quantitative_content_gets_only_tone_curve(content_type):
    image = make_cells(light=make_vignette((320, 400)), peak=60)
    assert_equal_values_stay_equal(image, lb.enhance(image, content_type=content_type))


@pytest.mark.parametrize("content_type", ["radiograph", "ultrasound", "photograph"])
def test_anatomy_is_flattened_only_on_request(content_type):
    image = make_cells(light=make_vignette((320, 400)), peak=5000)
    assert lb.predict(image).flatten > 0.9
    settings = lb.predict(image, content_type=content_type)
    assert settings.flatten == 0 < settings.clip_limit
    assert lb.predict(image, content_type=content_type, flatten=1).flatten == 1


def test_content_type_overrides_metadata():
    picture = lb.Picture(data.moon(), "YX", modality="PT")
    assert lb.predict(picture).clip_limit == 0
    assert lb.predict(picture, content_type="general").clip_limit > 0
    assert lb.clahe(picture, window="full", content_type="pet").settings.content_type == "pet"
    with pytest.raises(ValueError, match=r"content_type must be one of .*'mri'"):
        lb.predict(picture, content_type="mri")


@pytest.mark.parametrize("modality", ["", "CT"])
@pytest.mark.parametrize("offset", [1024, 32768])
def test_ct_is_invariant_to_storage_offset(offset, modality):
    hounsfield = make_body_ct().clip(-1024)
    stored = lb.Picture((hounsfield + offset).astype(np.uint16), "YX", modality=modality)
    expected = lb.enhance(hounsfield.astype(np.int16))
    assert compute_abs_difference(lb.enhance(stored).data, expected).max() < 1


@pytest.mark.parametrize("ratio", [2, 4, 7])
def test_pet_lesion_keeps_its_ratio_to_tissue(ratio):
    uptake = (RADIUS < 0.7) + (ratio - 1.0) * (RADIUS < 0.06)
    uptake[200:215, 120:135] = 80  # The bladder.
    noisy = np.random.default_rng(0).poisson(40 * uptake + 0.01) / 40
    picture = lb.Picture(ndimage.gaussian_filter(noisy, 1), "YX", modality="PT")
    result = lb.enhance(picture).data
    tissue = result[(RADIUS > 0.2) & (RADIUS < 0.4)].mean()
    assert result[RADIUS < 0.03].mean() / tissue == pytest.approx(ratio, rel=0.1)


@pytest.mark.parametrize("fraction", [0.005, 0.02, 0.05, 0.1])
def test_parameter_map_keeps_contrast_despite_divergent_fits(fraction):
    rng = np.random.default_rng(0)
    is_divergent = rng.random(SHAPE) < fraction
    values = 1000 + 100 * make_correlated_noise(SHAPE)
    values[is_divergent] = 10 ** rng.uniform(3.5, 6, is_divergent.sum())
    result = lb.enhance(np.where(RADIUS < 0.8, values, 0).astype(np.float32))
    assert compute_level_range(result[(RADIUS < 0.8) & ~is_divergent]) > 80


@pytest.mark.parametrize("mask_radius", [0.4, 0.8, 1.1])
def test_signed_map_shows_its_zeros_as_one_level(mask_radius):
    image = np.where(mask_radius > RADIUS, make_correlated_noise(SHAPE), 0).astype(np.float32)
    assert np.ptp(lb.enhance(image)[image == 0]) == 0


@pytest.mark.parametrize("thickness", [0.008, 0.02, 0.2])
def test_binary_outline_is_black_and_white(thickness):
    outline = (abs(RADIUS - 0.5) < thickness / 2).astype(np.uint8)
    result = lb.enhance(outline)
    assert result[outline == 1].min() > 230 and result[outline == 0].max() == 0


@pytest.mark.parametrize(("window", "is_used"), [((0, 2000), True), ((5000, 9000), False)])
def test_voi_curve_is_base_curve_only_where_it_fits(window, is_used):
    curve = ((0.0, 0.0), (0.2, 0.5), (1.0, 1.0))
    picture = lb.Picture(make_cells(), "YX", window=window, window_curve=curve)
    assert (lb.predict(picture).window.knots == curve) == is_used


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
def test_additive_channels_hardly_clip(correlation):
    first, second = make_cells(seed=0), make_cells(seed=5)
    channels = np.stack([first, correlation * first + (1 - correlation) * second])
    result = lb.enhance(lb.Picture(channels, "CYX", channel_colours=("#00ff00", "#00ffff")))
    green = convert_to_levels(result.data).sum(axis=0)
    assert 0.002 < (green > 255).mean() < 0.02


def test_channels_in_separate_primaries_keep_full_range():
    channels = np.stack([make_cells()] * 2)
    picture = lb.Picture(channels, "CYX", channel_colours=("#00ff00", "#ff00ff"))
    assert [channel.output_gain for channel in lb.predict(picture).channels] == [1, 1]


@pytest.mark.parametrize("name", ["immunohistochemistry", "chelsea"])
def test_color_result_is_continuous_in_exposure(name):
    image = getattr(data, name)()[::2, ::2]
    results = [
        lb.enhance((image * exposure).round().astype(np.uint8))
        for exposure in 0.98 ** np.arange(60)
    ]
    assert max(compute_abs_difference(*pair).mean() for pair in pairwise(results)) < 6


@pytest.mark.parametrize(
    "options", [{"window": "soft-tissue"}, {"window": (-160, 240), "content_type": "ct"}]
)
def test_clahe_applies_no_bleach_correction_to_ct(sample_image, options):
    volume = np.stack([sample_image // divisor for divisor in (8, 16, 32)]).astype(np.int16) - 100
    results = [lb.clahe(volume, axes="ZYX", even_series=flag, **options) for flag in (False, True)]
    assert np.array_equal(*results)
