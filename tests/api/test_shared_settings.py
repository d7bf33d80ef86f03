"""Settings that images share apply an estimated field or a data bar only where it is shown."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from synthetic import compute_abs_difference, make_cells, make_correlated_noise, make_vignette

import napari_lbclahe as lb

SHAPE = (320, 400)
VIGNETTE = make_vignette(SHAPE)


def measure_falloff(result):
    """Return the background in the darkest corner minus that in the center, in levels."""
    levels = np.asarray(result) * (255 / 65535)
    return np.percentile(levels[:70, -70:], 25) - np.percentile(levels[125:195, 165:235], 25)


def make_sem(seed, side=None):
    image = 120 + 14 * make_correlated_noise(SHAPE, seed, 2) + make_correlated_noise(SHAPE, 9, 0.1)
    if side is not None:
        bar = np.rot90(image, side)[:40]
        bar[:] = 0
        bar[10:30, 20:-20:15] = bar[10:30, 21:-20:15] = 40
    return image.astype(np.uint8)


def make_plate(count, offset, seed=0, background=20):
    """Return fields of sparse cells under one vignette, and their masks."""
    rng, shape = np.random.default_rng(seed), (192, 192)
    seeds = rng.random((count, *shape)) < 1.2e-3
    cells = ndimage.maximum_filter(seeds * rng.uniform(0.7, 1, seeds.shape), (1, 9, 9))
    photons = (background + 600 * ndimage.gaussian_filter(cells, (0, 1, 1))) * make_vignette(
        shape, 2
    )
    return (offset + rng.poisson(photons)).astype(np.uint16), cells > 0


@pytest.mark.parametrize("side", range(4))
def test_bar_window_is_not_applied_to_specimen(side):
    frames = [make_sem(0, side), make_sem(1), make_sem(2, side)]
    settings = lb.predict_together(frames)
    assert settings.channels[0].bar is not None
    series = lb.enhance(np.stack(frames), axes="TYX")
    for with_bar, without in (series[:2], [lb.apply(frame, settings) for frame in frames[:2]]):
        assert np.rot90(without, side)[:40].std() > 0.8 * without.std()
        assert np.ptp(np.rot90(with_bar, side)[:40]) > 200


@pytest.mark.parametrize("even_index", range(4))
def test_shared_field_is_not_applied_to_evenly_lit_image(even_index):
    images = [make_cells(seed=i, light=1 if i == even_index else VIGNETTE) for i in range(4)]
    settings = lb.predict_together(images, flatten=1)
    series = lb.enhance(np.stack(images), axes="TYX", flatten=1)
    for result in [*series, *(lb.apply(image, settings) for image in images)]:
        assert abs(measure_falloff(result)) < 8
    assert measure_falloff(lb.enhance(images[even_index - 1], flatten=0)) < -12


def test_applied_fraction_of_field_rises_with_shading():
    settings = lb.predict(make_cells(light=VIGNETTE), flatten=1)
    for power in np.linspace(0, 1, 11):
        image = make_cells(seed=3, light=VIGNETTE**power * VIGNETTE.mean() ** (1 - power))
        assert abs(measure_falloff(lb.apply(image, settings))) < 16, power


@pytest.mark.parametrize("chunks", [(1, 320, 400), (2, 77, 130)])
@pytest.mark.parametrize("volumetric", [False, True])
def test_lazy_series_with_differing_planes_matches_memory(chunks, volumetric):
    planes = [(make_sem(i, 2 if i else None) * VIGNETTE ** (i < 3)) for i in range(4)]
    series, mask = np.stack(planes).astype(np.uint8), make_correlated_noise(SHAPE, 1, 9) < 2
    settings = lb.predict(series, axes="ZYX", flatten=1, volumetric=volumetric)
    assert any(settings.channels[0].margins)
    for options in {}, {"mask": mask}, {"fit_now": True}:
        result = lb.apply(da.from_array(series, chunks), settings, **options)
        np.testing.assert_array_equal(result, lb.apply(series, settings, **options))


def test_crop_of_flattened_image_matches_whole_result_or_is_rejected():
    image, rng, errors = make_cells(light=VIGNETTE), np.random.default_rng(0), []
    settings = lb.predict(image)
    whole = lb.apply(image, settings)
    for top, left, height, width in rng.integers((0, 0, 100, 100), (160, 200, 161, 201), (30, 4)):
        crop = np.s_[top : top + height, left : left + width]
        try:
            errors.append(
                compute_abs_difference(lb.apply(image[crop], settings), whole[crop]).mean()
            )
        except ValueError as error:
            assert "crop the result" in str(error)
            assert lb.apply(image[crop], lb.predict_together([image, image[crop]])).std() > 0
    assert 0 < len(errors) < 30
    assert max(errors) < 12


@pytest.mark.parametrize("crop", [np.s_[::2, ::2], np.s_[2:-3, 4:]])
def test_apply_keeps_field_for_resized_or_trimmed_image(crop):
    image = make_cells(light=VIGNETTE)
    settings = lb.predict(image)
    result, expected = lb.apply(image[crop], settings), lb.apply(image, settings)[crop]
    assert compute_abs_difference(result, expected).mean() < 4


def test_modalities_do_not_share_settings():
    radius = np.hypot(*(np.indices((128, 128)) - 64))
    noise = make_correlated_noise(radius.shape, 0, 1)
    ct = (np.select([radius < 45, radius < 52], [40, -100], -1000) + 8 * noise).astype("i2")
    mr = ((ct + 1000) * (0.6 + 0.05 * noise)).clip(0).astype("i2")
    pictures = [lb.Picture(a, "YX", modality=m) for a, m in ((ct, "CT"), (mr, "MR"))]
    for images in pictures, pictures[::-1], [ct, ct, ct, ct, mr]:
        with pytest.raises(ValueError, match="different modalities"):
            lb.predict_together(images)
    for source, target in (pictures, pictures[::-1], (ct, pictures[1])):
        with pytest.raises(ValueError, match="CT and MR"):
            lb.apply(target, lb.predict(source))
    assert lb.predict_together([ct, pictures[0], ct[40:80, 40:80]]).modality == "CT"


@pytest.mark.parametrize(("offset", "count"), [(0, 12), (105, 12), (105, 24), (500, 24)])
def test_batch_gives_flat_field_and_dark_level(offset, count):
    images, is_cell = make_plate(count, offset, background=20 + offset / 10)
    settings = lb.predict_together(images)
    result = np.stack([lb.apply(image, settings) for image in images])
    vignette = make_vignette(images.shape[1:], 2)
    dim, bright = (result[is_cell & region].mean() for region in (vignette < 0.65, vignette > 0.9))
    assert 0.95 < dim / bright < 1.06
    assert settings.channels[0].field.zero == pytest.approx(offset, abs=12 + offset / 20)


def test_bleach_correction_along_time_keeps_depth_profile():
    depth_profile, bleaching = np.array([0.3, 0.6, 1, 0.5]), 0.7 ** np.arange(5)
    gains = np.multiply.outer(bleaching, depth_profile)[..., None, None]
    stack = (100 + gains * make_cells((96, 96), peak=3000)).astype(np.uint16)
    options = {"axes": "TZYX", "strength": 0}
    spreads = lb.enhance(stack, even_series="T", **options).std(axis=(2, 3))
    np.testing.assert_allclose(spreads / spreads[0, 2], [depth_profile] * 5, rtol=0.06)
    spreads = lb.enhance(stack, even_series="Z", **options).std(axis=(2, 3))
    np.testing.assert_allclose((spreads / spreads[0, 2]).T, [bleaching] * 4, rtol=0.06)
    settings = lb.Settings.from_json(lb.predict(stack, axes="TZYX", even_series="T").to_json())
    assert "along T" in settings.describe()
    lazy = lb.apply(da.from_array(stack, (2, 3, 50, 50)), settings)
    np.testing.assert_array_equal(lazy, lb.apply(stack, settings))


@pytest.mark.parametrize("letters", ["", "t", "C", "TY", "T"])
def test_even_series_rejects_invalid_or_missing_axis(letters):
    with pytest.raises(ValueError, match="even_series"):
        lb.enhance(np.stack([make_cells((64, 64))] * 9), axes="ZYX", even_series=letters)
