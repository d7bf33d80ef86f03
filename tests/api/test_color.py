"""RGB(A) images: hue, alpha, and the color of brightfield stains."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import color, data
from synthetic import (
    compute_abs_difference,
    convert_to_levels,
    make_12bit_image,
    make_correlated_noise,
    make_vignette,
)

import napari_lbclahe as lb

RGB = data.astronaut()[::8, ::8]
OPACITY = np.tile(np.linspace(0, 1, 64)[:, None], (1, 64))
HEMATOXYLIN, EOSIN, DAB = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1e-20, 1e20, 1e30])
def test_enhance_rgb_is_independent_of_float_scale(scale):
    image = RGB.astype(np.float32)
    assert_allclose(lb.enhance(image * np.float32(scale)), lb.enhance(image * 1000), atol=0.02)


@pytest.mark.parametrize("gray", [data.coins(), make_12bit_image(), make_12bit_image() / 4095])
def test_enhance_gray_rgb_matches_grayscale(gray):
    result = lb.enhance(np.dstack([gray] * 3))
    assert np.ptp(result, axis=2).max() == 0
    assert compute_abs_difference(result[..., 0], lb.enhance(gray)).max() <= (
        1 if gray.itemsize == 1 else 0.1
    )


@pytest.mark.parametrize("component", [0, 1, 2])
@pytest.mark.parametrize("gray", [data.cell(), make_12bit_image()])
def test_enhance_single_rgb_component_matches_grayscale(gray, component):
    image = np.zeros((*gray.shape, 3), gray.dtype)
    image[..., component] = gray
    result = lb.enhance(image)
    assert compute_abs_difference(result[..., component], lb.enhance(gray)).mean() < 0.5
    assert convert_to_levels(np.delete(result, component, axis=2)).max() < 0.01


def compute_hue_shift(before, after):
    """Return the hue change in degrees, at pixels with enough chroma in both images."""
    has_hue = (np.ptp(convert_to_levels(before), axis=2) > 20) & (
        np.ptp(convert_to_levels(after), axis=2) > 20
    )
    hue_difference = (color.rgb2hsv(before) - color.rgb2hsv(after))[..., 0][has_hue]
    return np.abs((hue_difference + 0.5) % 1 - 0.5) * 360


def make_pale_section():
    return (255 - (255 - data.immunohistochemistry().astype(float)) * 0.45).astype(np.uint8)


@pytest.mark.parametrize("image", [data.retina()[::2, ::2], make_pale_section()])
def test_enhance_preserves_hue_and_highlights_without_oversaturation(image):
    result = lb.enhance(image)
    assert compute_hue_shift(image, result).max() < 4
    brightest = image.mean(axis=2) > np.percentile(image.mean(axis=2), 98)
    assert len(np.unique(result.mean(axis=2)[brightest])) > 20
    assert (result.max(axis=2) == 255).mean() < 0.1
    foreground = result.mean(axis=2) > 40
    assert (result.min(axis=2)[foreground] == 0).mean() < 0.1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_enhance_preserves_hue_and_alpha_of_saturated_rgba(dtype):
    max_value = 1 if dtype == np.float32 else np.iinfo(dtype).max
    rgb = (np.minimum(data.astronaut() / 180, 1) * max_value).astype(dtype)
    alpha = (np.random.default_rng(0).random((512, 512)) * max_value).astype(dtype)
    result = lb.enhance(np.dstack([rgb, alpha]))
    np.testing.assert_array_equal(result[..., 3], alpha)
    np.testing.assert_array_equal(result[..., :3], lb.enhance(rgb))
    assert compute_hue_shift(rgb, result[..., :3]).max() < 4
    assert convert_to_levels(result)[(rgb == max_value).all(axis=2)][:, :3].min() > 220


def test_enhance_rescales_alpha_to_output_dtype():
    image = np.dstack([data.chelsea().astype(np.int16), np.full((300, 451), 32767, np.int16)])
    assert (lb.enhance(image)[..., 3] == 65535).all()


@pytest.mark.parametrize(
    ("dtype", "opaque_alpha"),
    [
        *((dtype, 255) for dtype in ("int16", "int32", "uint32", "int64", "float64")),
        *((dtype, 65535) for dtype in ("int32", "int64", "float64")),
        ("int16", 4095),
        ("int16", 32767),
        ("int32", 2**31 - 1),
        ("float64", 1),
    ],
)
def test_enhance_preserves_opacity_in_wide_dtypes(dtype, opaque_alpha):
    image = np.dstack([RGB, OPACITY * opaque_alpha]).astype(dtype)
    alpha = lb.enhance(image, dtype="float32")[..., 3]
    assert_allclose(alpha, OPACITY, atol=1 / 255)
    lazy = lb.enhance(da.from_array(image, (10, 64, 4)), dtype="float32")
    assert_array_equal(lazy.compute()[..., 3], alpha)


def test_enhance_preserves_uniformly_faint_alpha():
    image = np.dstack([RGB, np.ones((64, 64), np.uint8)])
    assert_allclose(lb.enhance(image, dtype="float32")[..., 3], 1 / 255)


def make_section(counterstain, strength, white_point=(242, 240, 238)):
    nuclei = 0.9 * (make_correlated_noise((300, 360), 0, 3) - 1).clip(0, 1)
    tissue = (0.4 * make_correlated_noise((300, 360), 1, 12) + 0.2).clip(0) * (
        1 + 0.25 * make_correlated_noise((300, 360), 2)
    )
    density = nuclei[..., None] * HEMATOXYLIN + strength * tissue[..., None] * counterstain
    noise = np.random.default_rng(0).normal(0, 1, density.shape)
    return (white_point * np.exp(-density) + noise).clip(0, 255).astype(np.uint8)


def compute_optical_density(image):
    return -np.log(image.clip(1) / np.percentile(image, 99, axis=(0, 1)))


def assert_stain_preserved(image, result):
    """Assert that hue, lightness and chroma are preserved, and that contrast rises."""
    tissue = np.linalg.norm(compute_optical_density(image), axis=2) > 0.25
    assert np.median(compute_hue_shift(image, result)) < 2.5
    lab_before, lab_after = (color.rgb2lab(values) for values in (image, result))
    assert (lab_after - lab_before)[tissue][:, 0].mean() > -22
    assert (
        np.hypot(*lab_after[tissue][:, 1:].T).mean()
        > 0.9 * np.hypot(*lab_before[tissue][:, 1:].T).mean()
    )
    assert lab_after[..., 0].std() > 1.1 * lab_before[..., 0].std()


@pytest.mark.parametrize("counterstain", [EOSIN, DAB])
@pytest.mark.parametrize("strength", [0.3, 0.6, 1])
@pytest.mark.parametrize("white_point", [(242, 240, 238), (205, 200, 185)])
def test_enhance_preserves_stain_color_and_adds_contrast(counterstain, strength, white_point):
    image = make_section(counterstain, strength, white_point)
    assert_stain_preserved(image, lb.enhance(image))


def test_enhance_preserves_color_of_real_section():
    assert_stain_preserved(data.immunohistochemistry(), lb.enhance(data.immunohistochemistry()))


def test_enhance_preserves_stain_color_under_vignette():
    image = make_section(EOSIN, 0.6)
    shaded = (image * make_vignette(image.shape[:2], 2)[..., None]).astype(np.uint8)
    result = lb.enhance(shaded)
    background = np.linalg.norm(compute_optical_density(image), axis=2) < 0.05
    assert result[background].std(axis=0).max() < 0.5 * shaded[background].std(axis=0).max()
    evenly_lit = lb.enhance(image).astype(float)
    assert (
        np.abs(result - evenly_lit).mean()
        < 0.4 * np.abs(lb.enhance(shaded, flatten=0) - evenly_lit).mean()
    )


@pytest.mark.parametrize("image", [data.retina()[::4, ::4], data.hubble_deep_field()[:400, :400]])
def test_predict_finds_no_white_point_outside_brightfield(image):
    assert lb.predict(image).window.glass is None


@pytest.mark.parametrize("white_point", [(238, 236, 241), (205, 200, 190)])
def test_enhance_preserves_empty_brightfield_tile(white_point):
    tile = np.random.default_rng(0).normal(white_point, 1.5, (200, 200, 3)).astype(np.uint8)
    assert np.abs(lb.enhance(tile).mean(axis=(0, 1)) - white_point).max() < 8
