"""Flat-field correction, limiting noise amplification, and bleach correction."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data
from synthetic import (
    compute_abs_difference,
    convert_to_levels,
    make_cells,
    make_correlated_noise,
    make_vignette,
)

import napari_lbclahe as lb
from napari_lbclahe._processing import chunked, histograms

SHAPE = 320, 400
Y, X = np.ix_(*(np.linspace(0, 1, n) for n in SHAPE))
ILLUMINATIONS = {
    "vignette": make_vignette(SHAPE),
    "gradient": 0.35 + 0.65 * (0.3 * Y + 0.7 * X),
    "shadow": 1 - 0.6 * np.exp(-((X - 0.8) ** 2) / 0.08) + 0 * Y,
}
ALL_CORRECTIONS = {"flatten": 1, "hold_noise": True, "even_series": True}


def compute_smoothed_error(first, second):
    """Return the mean difference in levels, after smoothing to suppress noise."""
    return np.abs(
        ndimage.gaussian_filter(convert_to_levels(first) - convert_to_levels(second), 3)
    ).mean()


@pytest.mark.parametrize("illumination", ILLUMINATIONS)
@pytest.mark.parametrize("seed", range(3))
def test_enhance_corrects_shading_by_default(illumination, seed):
    uniform = make_cells(seed=seed, peak=5000)
    shaded, expected = (
        (uniform * ILLUMINATIONS[illumination]).astype(np.uint16),
        lb.enhance(uniform),
    )
    assert compute_smoothed_error(lb.enhance(shaded), expected) < 5
    assert compute_smoothed_error(lb.enhance(shaded, flatten=0), expected) > 6.5
    assert lb.predict(uniform).flatten == 0


@pytest.mark.parametrize("offset", [32768, -1024])
def test_flatten_is_invariant_to_intensity_offset(offset):
    shaded = make_cells(light=ILLUMINATIONS["vignette"]).astype(np.int32)
    assert compute_abs_difference(lb.enhance(shaded + offset), lb.enhance(shaded)).mean() < 1


def test_flatten_subtracts_additive_background():
    spots = (make_correlated_noise(SHAPE, size=3) > 1.6) * 400.0
    image = 200 + spots + 900 * X**2 + np.random.default_rng(0).normal(0, 8, SHAPE)
    result = convert_to_levels(lb.clahe(image, 0, flatten=1))
    left, right = (
        result[:, columns][spots[:, columns] > 0].mean() for columns in (np.s_[:100], np.s_[300:])
    )
    assert right == pytest.approx(left, rel=0.3)


@pytest.mark.parametrize("radius", [0.15, 0.3])
def test_flatten_ignores_large_object_and_leaves_no_halo(radius):
    distance = np.hypot(Y - 0.45, X - 0.55)
    image = np.random.default_rng(0).poisson(2000 + 3000.0 * (distance < radius))
    assert lb.predict(image).flatten == 0
    result = convert_to_levels(lb.clahe(image * ILLUMINATIONS["gradient"], 0, flatten=1))
    near, far = abs(distance - radius - 0.04) < 0.02, distance > radius + 0.2
    assert abs(result[near].mean() - result[far].mean()) < 2


def test_predict_together_shares_illumination_field():
    bright, dim = (
        make_cells(seed=seed, light=gain * ILLUMINATIONS["vignette"], peak=5000)
        for seed, gain in ((0, 1), (9, 0.5))
    )
    shared = lb.predict_together([bright, dim])
    assert shared.flatten == 1
    assert lb.apply(dim, shared).mean() < 0.75 * lb.apply(bright, shared).mean()


def test_apply_reestimates_illumination_for_larger_image():
    shaded = make_cells(light=ILLUMINATIONS["gradient"], peak=5000)
    result = lb.apply(shaded, lb.predict(shaded[:, :200], flatten=1))
    left, right = (
        np.percentile(convert_to_levels(result[:, columns]), 20)
        for columns in (np.s_[:50], np.s_[-50:])
    )
    assert abs(left - right) < 5


@pytest.mark.parametrize(
    "model", ["paper", Path(__file__).parents[1] / "fixtures" / "model-v1.npz"]
)
def test_older_models_and_clahe_disable_corrections_by_default(model):
    image = make_cells(light=ILLUMINATIONS["vignette"], peak=40)
    for defaults in lb.predict(image, model=model), lb.clahe(lb.Picture(image, "YX")).settings:
        assert (defaults.flatten, defaults.hold_noise) == (0, False)
    requested = lb.predict(image, model=model, flatten=0.5, hold_noise=True)
    assert (requested.flatten, requested.hold_noise) == (0.5, True)


def test_strength_zero_applies_only_window():
    image = make_cells(light=ILLUMINATIONS["vignette"], peak=40)
    np.testing.assert_array_equal(lb.enhance(image, strength=0), lb.clahe(image, 0))


@pytest.mark.parametrize("photons", [20, 40])
def test_enhance_amplifies_structure_but_not_noise(photons):
    rng, clean = (
        np.random.default_rng(0),
        photons * (1 + 0.1 * make_correlated_noise(SHAPE, size=4)),
    )
    exposures = [rng.poisson(clean).astype(np.uint16) for _ in range(2)]

    def measure_structure_and_noise(predicted):
        first, second = (convert_to_levels(lb.apply(exposure, predicted)) for exposure in exposures)
        first_band, second_band = (
            ndimage.gaussian_filter(levels, 1.5) - ndimage.gaussian_filter(levels, 8)
            for levels in (first, second)
        )
        return np.array([np.sqrt((first_band * second_band).mean()), (first - second).std()])

    structure_gain, noise_gain = measure_structure_and_noise(
        lb.predict(exposures[0])
    ) / measure_structure_and_noise(lb.predict(exposures[0], strength=0))
    assert structure_gain > 1.5 and noise_gain < 1.25


@pytest.mark.parametrize("amplitude", [3, 6, 12])
def test_hold_noise_preserves_faint_spot_contrast(amplitude):
    image = make_cells(peak=60).astype(np.float32)
    clahe_settings = lb.clahe(lb.Picture(image, "YX"), hold_noise=True).settings
    spots = np.zeros(SHAPE, bool)
    spots[10::23, 10::23] = True
    spots &= ndimage.gaussian_filter(image, 2) < 12
    contrast = (
        lb.apply(image + spots * np.float32(amplitude), clahe_settings)
        - lb.apply(image, clahe_settings)
    )[spots]
    window_contrast = clahe_settings.window.levels_of(
        image + amplitude
    ) - clahe_settings.window.levels_of(image)
    assert contrast.mean() >= window_contrast[spots].mean()


@pytest.mark.parametrize("name", ["camera", "gravel", "moon"])
def test_hold_noise_preserves_fine_detail_of_clean_image(name):
    def measure_fine_detail(result):
        return (
            convert_to_levels(result) - ndimage.gaussian_filter(convert_to_levels(result), 1)
        ).std()

    image = getattr(data, name)()
    assert measure_fine_detail(
        lb.enhance(image, hold_noise=True, flatten=0)
    ) > 0.95 * measure_fine_detail(lb.clahe(image, 0))


def test_even_series_removes_brightness_jumps():
    rng = np.random.default_rng(0)
    uniform = 120 + 20 * make_correlated_noise((30, 128, 128), size=(1, 1.5, 1.5))
    stack = (uniform * rng.uniform(0.8, 1.2, (30, 1, 1)) + rng.uniform(-25, 25, (30, 1, 1))).astype(
        "u2"
    )
    uncorrected, corrected = (
        convert_to_levels(lb.enhance(stack, even_series=enabled, strength=0.5))
        .mean(axis=(1, 2))
        .std()
        for enabled in (False, True)
    )
    assert corrected < 0.1 * uncorrected and uncorrected > 10


def test_even_series_corrects_bleaching_and_keeps_empty_frame_dark():
    gains = [*np.geomspace(1, 0.2, 20), 0, 0]
    movie = np.array([100 + make_cells((128, 128), light=gain, peak=2000) for gain in gains])
    movie = (movie + np.random.default_rng(0).normal(0, 3, movie.shape)).astype(np.uint16)
    means = convert_to_levels(lb.enhance(movie, axes="TYX", even_series=True)).mean(axis=(1, 2))
    assert means[19] > 0.9 * means[0] and means[-1] < 0.2 * means[0]


@settings(max_examples=14)
@given(
    case=st.sampled_from([("TYX", (3, 70, 150)), ("YXS", (140, 90, 3)), ("ZYX", (5, 80, 70))]),
    masked=st.booleans(),
    sampled=st.booleans(),
    strategy_data=st.data(),
)
def test_corrections_are_bit_identical_for_any_chunks(case, masked, sampled, strategy_data):
    axes, shape = case
    plane_shape = [n for n, axis in zip(shape, axes, strict=True) if axis in "YX"]
    illumination = make_vignette(plane_shape).reshape(
        [n if axis in "YX" else 1 for n, axis in zip(shape, axes, strict=True)]
    )
    image = (
        np.random.default_rng(0)
        .poisson(illumination * (90 + 15 * make_correlated_noise(shape)))
        .astype(np.float32)
    )
    image.flat[::997] = np.nan
    mask = make_correlated_noise(plane_shape, 1, 9) > -0.7 if masked else None
    options = {"axes": axes, "mask": mask, "volumetric": "Z" in axes, **ALL_CORRECTIONS}
    chunks = tuple(strategy_data.draw(st.integers(n // 4 + 1, n)) for n in shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunked, "SINGLE_TASK_BYTES", 0)
        patch.setattr(histograms, "SAMPLED_TILE_PIXELS", 0 if sampled else 10**9)
        expected = lb.clahe(image, 0.01, 2, **options)
        result = lb.clahe(da.from_array(image, chunks), 0.01, 2, **options).compute()
    np.testing.assert_array_equal(result, expected)
    assert np.isnan(expected).mean() < 0.005


@pytest.mark.parametrize("hold_noise", [False, True])
def test_sampled_histograms_approximate_full_histograms(monkeypatch, hold_noise):
    image = make_cells((900, 1000), light=make_vignette((900, 1000)), peak=60)
    sampled = lb.clahe(image, 0.01, 3, flatten=1, hold_noise=hold_noise)
    monkeypatch.setattr(histograms, "SAMPLED_TILE_PIXELS", 10**9)
    assert (
        0
        < compute_abs_difference(
            sampled, lb.clahe(image, 0.01, 3, flatten=1, hold_noise=hold_noise)
        ).mean()
        < 2.5
    )


def test_corrections_ignore_pixels_outside_mask():
    image, mask = (
        make_cells(light=ILLUMINATIONS["vignette"], peak=60),
        np.hypot(Y - 0.5, X - 0.5) < 0.4,
    )
    corrupted = np.where(mask, image, np.random.default_rng(0).integers(0, 60000, SHAPE, "u2"))
    first, second = (
        lb.enhance(variant, mask=mask, strength=1.2, **ALL_CORRECTIONS)
        for variant in (image, corrupted)
    )
    np.testing.assert_array_equal(first[mask], second[mask])


def test_flatten_is_consistent_across_pyramid_levels():
    image = make_cells(light=ILLUMINATIONS["vignette"], peak=20000)[:318, :399]
    largest, smaller = lb.enhance([image, image[1::3, 1::3]])
    assert compute_abs_difference(smaller, largest[1::3, 1::3]).mean() < 1


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (3, 2), (40, 33), (2, 1, 40)])
def test_corrections_accept_any_shape(shape):
    image = np.random.default_rng(0).random(shape)
    assert np.isfinite(lb.enhance(image, strength=2, **ALL_CORRECTIONS)).all()


@pytest.mark.parametrize(
    "options", [{"flatten": 2}, {"flatten": "yes"}, {"hold_noise": 0.5}, {"even_series": "auto"}]
)
def test_enhance_error_names_invalid_correction(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        lb.enhance(make_cells(), **options)


def test_describe_lists_applied_corrections():
    text = lb.predict(
        make_cells(light=ILLUMINATIONS["vignette"], peak=40), strength=1.2, **ALL_CORRECTIONS
    ).describe()
    for phrase in (
        "LB-CLAHE",
        "estimated flat field",
        "noise estimate",
        "bleach correction",
        "tiles",
    ):
        assert phrase in text
    assert "flat field" not in lb.predict(make_cells()).describe()


@pytest.mark.parametrize("frame_index", [1, 2, 14])
def test_even_series_ignores_zero_fill_in_one_frame(frame_index):
    movie = (2000 + 100 * make_correlated_noise((30, 96, 96), size=(3, 2, 2))).astype(np.uint16)
    corrupted = movie.copy()
    corrupted[frame_index, 20:50, 20:50] = 0
    first, second = (
        lb.enhance(variant, even_series=True)[frame_index] for variant in (movie, corrupted)
    )
    assert compute_abs_difference(first, second)[corrupted[frame_index] > 0].mean() < 5


@pytest.mark.parametrize("width", [0.02, 0.04, 0.06])
def test_predict_does_not_flatten_large_smooth_spot(width):
    spot = 20 + 3000 * np.exp(-((Y - 0.5) ** 2 + (X - 0.5) ** 2) / width)
    assert lb.predict(np.random.default_rng(0).poisson(spot)).flatten == 0


def test_predict_flattens_radiograph_only_on_request():
    image = make_cells(light=ILLUMINATIONS["vignette"], peak=5000)
    radiograph = lb.Picture(image, "YX", modality="DX")
    assert [lb.predict(variant).flatten for variant in (image, radiograph)] == [1, 0]
    assert lb.predict(radiograph, flatten=1).flatten == 1
