"""The automatic window covers the specimen, despite outliers, annotations and background."""

import io
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data
from synthetic import (
    compute_abs_difference,
    compute_level_range,
    convert_to_levels,
    make_cells,
    make_correlated_noise,
)

import napari_lbclahe as lb
from napari_lbclahe._estimation import sampling


def round_trip_jpeg(image, quality):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.array(Image.open(buffer))


def make_outlier_mask(pattern, fraction, shape, rng):
    if pattern == "scattered":
        return rng.random(shape) < min(fraction, 0.05)
    region = np.zeros(shape, bool)
    height, width = (fraction, 1) if pattern == "band" else (fraction**0.5,) * 2
    height, width = max(int(height * shape[0]), 1), max(int(width * shape[1]), 1)
    top, left = rng.integers(8, shape[0] - height - 8), rng.integers(shape[1] - width + 1)
    region[top : top + height, left : left + width] = True
    return region


@pytest.mark.parametrize("pattern", ["scattered", "patch", "band"])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("u2", 65535), ("u2", 0), ("i2", -9999), ("u4", 2**32 - 1), ("f4", -3e38), ("f4", 1e6)],
)
def test_outliers_of_any_fraction_do_not_affect_other_pixels(pattern, dtype, value):
    rng = np.random.default_rng(0)
    image = (make_cells() + 2000).astype(dtype)
    expected = lb.enhance(image)
    for fraction in np.geomspace(1e-5, 0.5, 9):
        region = make_outlier_mask(pattern, fraction, image.shape, rng)
        if fraction > 0.2:  # The remaining pixels have other statistics, so mask the reference.
            # A mask also changes the tile count, which is no effect of the outliers.
            settings = lb.predict(image, mask=~region)
            channel = replace(settings.channels[0], tiles=lb.predict(image).tiles)
            expected = lb.apply(image, replace(settings, channels=(channel,)), mask=~region)
        result = lb.enhance(np.where(region, image.dtype.type(value), image))
        assert compute_abs_difference(result, expected)[~region].mean() < 3, fraction


@pytest.mark.parametrize("fraction", [1e-4, 1e-3, 1e-2])
def test_window_excludes_hot_pixels_of_varying_value(fraction):
    rng, image = np.random.default_rng(1), make_cells().astype(np.float32)
    hot = rng.random(image.shape) < fraction
    result = lb.enhance(np.where(hot, rng.uniform(4000, 50000, image.shape).astype("f4"), image))
    assert compute_abs_difference(result, lb.enhance(image))[~hot].mean() < 1


def test_window_excludes_declared_padding_range():
    image = make_cells().astype(np.int16)
    padded = image.copy()
    padded[100:160, 100:200] = np.random.default_rng(0).integers(-2100, -1900, (60, 100))
    result = lb.enhance(lb.Picture(padded, "YX", padding=(-2100, -1900))).data
    assert compute_abs_difference(result, lb.enhance(image))[padded > 0].mean() < 3
    assert result[padded < 0].max() == 0


def make_specimen():
    return (
        90
        + 8 * make_correlated_noise((400, 520), size=4)
        + 3 * make_correlated_noise((400, 520), 1, 0.4)
    ).astype(np.uint8)


@pytest.mark.parametrize("quality", [None, 90, 70])
@pytest.mark.parametrize("quarter_turns", range(4))
@pytest.mark.parametrize(
    ("background", "foreground"), [(0, 255), (255, 0), (40, 230), (160, 255), (30, 0)]
)
def test_window_excludes_data_bar_on_any_side(quality, quarter_turns, background, foreground):
    bar = Image.new("L", (520, 48), background)
    ImageDraw.Draw(bar).text(
        (8, 10), "HV 5.00 kV   WD 4.2 mm", foreground, ImageFont.load_default(22)
    )
    encode = (lambda image: round_trip_jpeg(image, quality)) if quality else np.asarray
    whole, cropped = (
        np.rot90(lb.enhance(encode(np.rot90(image, quarter_turns).copy())), -quarter_turns)
        for image in (np.vstack([make_specimen(), bar]), make_specimen())
    )
    assert compute_abs_difference(whole[:400], cropped).mean() < 1.5
    assert compute_level_range(whole[400:]) > 200  # The text stays legible.


@pytest.mark.parametrize("quality", [None, 85])
@pytest.mark.parametrize("overlay", ["scale bar", "time stamp"])
def test_window_excludes_burned_in_annotation(quality, overlay):
    annotated = Image.fromarray(make_specimen())
    if overlay == "scale bar":
        ImageDraw.Draw(annotated).rectangle((21, 19, 140, 26), 255)
    else:
        ImageDraw.Draw(annotated).text((12, 12), "00:41:07", 255, ImageFont.load_default(26))
    encode = (lambda image: round_trip_jpeg(image, quality)) if quality else np.asarray
    change = compute_abs_difference(
        lb.enhance(encode(np.array(annotated))), lb.enhance(encode(make_specimen()))
    )
    assert change[80:].mean() < 3


@pytest.mark.parametrize("side", [12, 30, 70])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("background", ["noise", "texture"])
def test_rare_object_and_background_both_keep_contrast(side, sign, background):
    image = 30000 + 150 * make_correlated_noise(
        (1500, 1300), size=0.1 if background == "noise" else 3
    )
    baseline = lb.enhance(image.astype(np.uint16))
    region = np.s_[703 : 703 + side, 411 : 411 + side]
    image[region] += sign * (9000 + 2000 * make_correlated_noise((side, side), 1, 1.5))
    result = lb.enhance(image.astype(np.uint16))
    assert compute_level_range(result[region]) > (40 if background == "noise" else 5)
    # From about 0.1 % of the pixels, the object takes part of the linear range.
    kept_contrast = compute_level_range(result[:600]) / compute_level_range(baseline[:600])
    assert background == "noise" or kept_contrast > (0.7 if side < 70 else 0.25)


@pytest.mark.parametrize("plane_index", [1, 17, 38])
@pytest.mark.parametrize("offset", [-90, 700])
def test_window_covers_atypical_plane_in_memory(plane_index, offset):
    series = 200 + 12 * make_correlated_noise((40, 64, 64), size=(0, 2, 2))
    series[plane_index] += offset
    assert compute_level_range(lb.enhance(series.astype(np.uint16))[plane_index]) > 15


@pytest.mark.parametrize("plane_index", [0, -1])
def test_window_covers_first_and_last_lazy_planes(plane_index):
    series = np.random.default_rng(0).poisson(120, (200, 64, 64)).astype(np.uint16)
    series[plane_index] = make_cells((64, 64), peak=3000)
    assert compute_level_range(lb.enhance(da.from_array(series, (1, 64, 64)))[plane_index]) > 150


def test_values_below_lazy_sample_keep_their_order():
    series = (2000 + 120 * make_correlated_noise((100, 32, 32), size=(0, 2, 2))).astype(np.uint16)
    series[5, 0] = np.linspace(200, 1400, 32)
    result = lb.clahe(da.from_array(series, (1, 32, 32)), 0)[5, 0].compute()
    assert (np.diff(result.astype(int)) > 0).all()


@pytest.mark.parametrize("lazy", [False, True])
def test_window_covers_tissue_between_sampled_spans(monkeypatch, lazy):
    monkeypatch.setattr(sampling, "HUGE_PIXELS", 1000**2)
    monkeypatch.setattr(sampling, "SPAN_LENGTH", 32)
    slide = np.random.default_rng(0).normal(240, 2, (2048, 2048))
    slide[1000:1060] = 130 + 25 * make_correlated_noise((60, 2048), size=6)
    slide = slide.astype(np.uint8)
    result = (
        lb.enhance([da.from_array(slide, 256), slide[::4, ::4]])[0] if lazy else lb.enhance(slide)
    )
    assert compute_level_range(result[1000:1060]) > 80


@pytest.mark.parametrize("mean", [0.003, 0.03, 0.3, 0.9])
def test_sparse_photon_counts_stay_dark(mean):
    counts = np.random.default_rng(0).poisson(mean, (400, 400)).astype(np.uint16)
    assert convert_to_levels(lb.enhance(counts))[counts == 1].mean() < 40


@pytest.mark.parametrize("quality", [60, 75, 90])
@pytest.mark.parametrize("mean", [8, 30])
def test_empty_jpeg_channel_stays_dark(quality, mean):
    noise = np.random.default_rng(0).poisson(mean, (400, 400)).astype(np.uint8)
    assert lb.enhance(round_trip_jpeg(noise, quality)).mean() < 50


@pytest.mark.parametrize("size", [2, 4, 10])
@pytest.mark.parametrize("side", [400, 1500])
def test_structure_under_noise_maps_to_mid_gray(size, side):
    structure = make_correlated_noise((side, side), size=size)
    noise = np.random.default_rng(1).normal(size=structure.shape)
    result = convert_to_levels(lb.enhance((0.3 * structure + noise).astype(np.float32)))
    assert 100 < result.mean() < 155 and (result * structure).mean() > 10


@pytest.mark.parametrize("name", ["cell", "coins", "moon", "camera", "immunohistochemistry"])
def test_enhance_is_stable_under_flip_and_extra_row(name):
    image = getattr(data, name)()
    expected = lb.enhance(image)
    assert compute_abs_difference(lb.enhance(image[::-1])[::-1], expected).mean() < 2
    assert compute_abs_difference(lb.enhance(image[:, ::-1])[:, ::-1], expected).mean() < 2
    assert (
        compute_abs_difference(
            lb.enhance(np.concatenate([image, image[-2:-1]]))[:-1], expected
        ).mean()
        < 2
    )


def make_ct_phantom(anatomy, seed=0):
    """Return a CT slice, masks of two tissues 20 HU apart, and each pixel's radius."""
    y, x = np.mgrid[-1:1:320j, -1:1:320j]
    radius, spot = np.hypot(y, x), np.hypot(y, abs(x) - 0.35)
    tissue, shell = (35, 1100) if anatomy == "head" else (110, -100)
    hounsfield = np.select(
        [(spot < 0.13) & (x > 0), radius < 0.7, radius < 0.8], [tissue - 20, tissue, shell], -1000
    )
    hounsfield = ndimage.gaussian_filter(hounsfield.astype(float), 1) + 4 * make_correlated_noise(
        y.shape, seed, 0.8
    )
    return (
        hounsfield.round().astype(np.int16),
        (spot < 0.1) & (x > 0),
        (spot < 0.1) & (x < 0),
        radius,
    )


@pytest.mark.parametrize(("anatomy", "min_contrast"), [("head", 20), ("body", 20 * 255 / 400)])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_ct_separates_soft_tissues_and_maps_equal_values_equally(anatomy, min_contrast, dtype):
    hounsfield, lesion, healthy, radius = make_ct_phantom(anatomy)
    result = convert_to_levels(lb.enhance(hounsfield.astype(dtype)))
    assert result[healthy].mean() - result[lesion].mean() > min_contrast
    assert np.ptp(result[(hounsfield == np.median(hounsfield[healthy])) & (radius < 0.7)]) < 1


@pytest.mark.parametrize(
    ("window", "is_used"), [((0, 80), True), ((3000, 4000), False), ((-32768, 32767), False)]
)
def test_file_window_is_used_unless_implausible(window, is_used):
    hounsfield = make_ct_phantom("head")[0]
    result = lb.enhance(lb.Picture(hounsfield, "YX", modality="CT", window=window))
    assert np.array_equal(result.data, lb.enhance(hounsfield)) != is_used
    if is_used:
        assert np.ptp(result.settings.window.levels_of([0, 80])) > 0.9


def test_window_accepts_presets_and_file():
    hounsfield = make_ct_phantom("head")[0]
    assert tuple(lb.predict(hounsfield, window="brain").window) == (0, 80)
    assert tuple(lb.predict(hounsfield, window="soft-tissue").window) == (-160, 240)
    assert tuple(
        lb.predict(lb.Picture(hounsfield, "YX", window=(5, 70)), window="file").window
    ) == (
        5,
        70,
    )
    with pytest.raises(ValueError, match="states a window"):
        lb.enhance(hounsfield, window="file")
    with pytest.raises(ValueError, match="Hounsfield"):
        lb.enhance(data.moon(), window="lung")


@pytest.mark.parametrize("noise", [1, 4, 15])
@pytest.mark.parametrize("seed", range(4))
def test_noisy_sharp_object_is_not_classified_as_annotation(noise, seed):
    radius = np.hypot(*np.ogrid[-64:64, -64:64])
    clean = np.select([radius < 12, radius < 44, radius < 50], [2055, 2030, 2900], 1000)
    image = np.random.default_rng(seed).normal(clean, noise).astype(np.uint16)
    low, high = lb.predict(image).window
    assert low < 1010 and high > 2880


@pytest.mark.parametrize("case", ["masked", "small", "even_series"])
def test_ct_is_detected_with_mask_wide_field_or_even_series(case):
    hounsfield, lesion, healthy, radius = make_ct_phantom("head")
    if case == "masked":
        result = lb.enhance(hounsfield, mask=radius < 0.78)
    elif case == "small":
        air = np.random.default_rng(0).normal(-1000, 4, (1400, 1400)).astype(np.int16)
        air[:320, :320] = hounsfield
        result = lb.enhance(air)[:320, :320]
    else:
        result = lb.enhance(
            np.stack([hounsfield, make_ct_phantom("body")[0], *[hounsfield] * 4]), even_series=True
        )[0]
    assert convert_to_levels(result)[healthy].mean() - convert_to_levels(result)[lesion].mean() > 20


@pytest.mark.parametrize("sigma", [0.4, 0.8])
@pytest.mark.parametrize("background", [0, 255])
def test_antialiased_drawing_keeps_black_and_white(sigma, background):
    shapes = ndimage.gaussian_filter(
        255.0 * (make_correlated_noise((300, 300), size=5) > 1.3), sigma
    )
    image = np.abs(background - shapes).round().astype(np.uint8)
    result = lb.enhance(image)
    assert result[image == 255].mean() > 230 and result[image == 0].mean() < 10


@pytest.mark.parametrize("index", [1, 40, 69])
def test_predict_together_covers_atypical_image(index):
    rng = np.random.default_rng(0)
    tiles = list(rng.normal(238, 2, (72, 64, 64)).astype(np.uint8))
    tiles[index] = (130 + 25 * make_correlated_noise((64, 64))).astype(np.uint8)
    assert compute_level_range(lb.apply(tiles[index], lb.predict_together(tiles))) > 50


def test_window_covers_only_finite_plane_of_lazy_stack():
    stack = np.full((100, 48, 48), np.nan, np.float32)
    stack[41] = 500 + 80 * make_correlated_noise((48, 48))
    assert compute_level_range(lb.enhance(da.from_array(stack, (10, 48, 48)))[41]) > 150


@pytest.mark.parametrize("value", [-9999, -(2**31)])
def test_fill_value_in_black_border_keeps_border_black(value):
    padded = np.pad(make_cells().astype(np.int32), 30)
    padded[:3] = value
    assert lb.enhance(padded)[5:28].max() < 1e-6
