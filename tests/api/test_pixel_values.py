"""Dtypes, value ranges and special values of the input, under default settings."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data, transform
from synthetic import compute_abs_difference, convert_to_levels, make_12bit_image

import napari_lbclahe as lb

SAMPLE_NAMES = ["coins", "moon", "cell", "camera", "immunohistochemistry"]
ENCODINGS = {
    "times 16": lambda x: x * 16,
    "plus 32768": lambda x: x + 32768,
    "signed": lambda x: x.astype(np.int16) - 1024,
    "tiny floats": lambda x: (x * 1e-5).astype(np.float32),
    "big-endian": lambda x: x.astype(">u2"),
    "big-endian floats": lambda x: x.astype(">f4"),
    "int32": lambda x: x.astype(np.int32) - 2**30,
    "uint32": lambda x: x.astype(np.uint32) + 2**31,
    "int64": lambda x: x.astype(np.int64) + 2**45,
    "float16": lambda x: x.astype(np.float16),
    "float64": lambda x: x + 1e9,
}


@pytest.mark.parametrize("sample_name", SAMPLE_NAMES)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_enhance_is_invariant_to_encoding(sample_name, encoding):
    image = make_12bit_image(sample_name)
    encoded = ENCODINGS[encoding](image)
    # An arbitrary offset hides the dark level, on which a partial flat-field correction depends.
    flatten = 0 if encoding in ("int32", "uint32", "int64", "float64") else "auto"
    result = lb.enhance(encoded, flatten=flatten)
    is_16bit = encoded.dtype.kind != "f" and encoded.itemsize == 2
    assert result.dtype == (np.uint16 if is_16bit else np.float32)
    assert compute_abs_difference(result, lb.enhance(image, flatten=flatten)).mean() < 1


def test_enhance_int8_matches_uint8():
    signed = (data.coins().astype(int) - 128).astype(np.int8)
    np.testing.assert_array_equal(
        lb.enhance(signed, flatten=0), lb.enhance(data.coins(), flatten=0), strict=True
    )


@pytest.mark.parametrize("image", [make_12bit_image(), data.coins(), data.chelsea()])
def test_enhance_accepts_any_memory_layout_and_preserves_input(image):
    expected, original = lb.enhance(image), image.copy()
    read_only = image.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"0" + image.tobytes(), image.dtype, offset=1).reshape(image.shape)
    strided = np.repeat(image, 2, axis=1)[:, ::2]
    for variant in (
        read_only,
        unaligned,
        strided,
        np.asfortranarray(image),
        image[::-1].copy()[::-1],
    ):
        np.testing.assert_array_equal(lb.enhance(variant), expected)
        np.testing.assert_array_equal(variant, original)


def test_enhance_keeps_12bit_ramp_smooth():
    result = lb.enhance(np.tile(np.arange(4096, dtype=np.uint16), (200, 1)))
    assert len(np.unique(result)) > 2000
    assert np.abs(np.diff(convert_to_levels(result))).max() < 1


@pytest.mark.parametrize("sample_name", SAMPLE_NAMES)
@pytest.mark.parametrize(("side", "value", "tolerance"), [(1, 65535, 1), (1, 0, 1), (4, 65535, 2)])
@pytest.mark.parametrize("crop", [250, None])
def test_outlier_does_not_affect_other_pixels(sample_name, side, value, tolerance, crop):
    image = make_12bit_image(sample_name)[:crop, :crop] + 3000
    corrupted = image.copy()
    corrupted[100 : 100 + side, 90 : 90 + side] = value
    assert (
        compute_abs_difference(lb.enhance(corrupted), lb.enhance(image))[corrupted == image].mean()
        < tolerance
    )


@pytest.mark.parametrize("gray_level_count", [20, 40, 64])
@pytest.mark.parametrize("sample_name", ["coins", "camera"])
def test_coarse_quantization_does_not_reduce_contrast(sample_name, gray_level_count):
    fine = make_12bit_image(sample_name)
    coarse = ((fine - fine.min()) / np.ptp(fine) * (gray_level_count - 1)).round().astype(np.uint8)

    def measure_local_contrast(result):
        smooth = ndimage.gaussian_filter(convert_to_levels(result), 1.5)
        return (smooth - ndimage.gaussian_filter(smooth, 10)).std()

    assert measure_local_contrast(lb.enhance(coarse)) > 0.9 * measure_local_contrast(
        lb.enhance(fine)
    )


@pytest.mark.parametrize("sigma", [1.5, 3])
def test_sparse_spots_keep_order_on_dark_background(sigma):
    rng = np.random.default_rng(0)
    spots = np.zeros((2048, 2048), np.float32)
    positions = tuple(rng.integers(20, 2028, (2, 20)))
    spots[positions] = np.geomspace(300, 6000, 20) * 2 * np.pi * sigma**2
    image = ndimage.gaussian_filter(spots, sigma) + rng.normal(100, 5, spots.shape)
    result = convert_to_levels(lb.enhance(image.round().astype(np.uint16)))
    background = result[~ndimage.maximum_filter(spots > 0, 31)]
    assert background.mean() < 40 and background.std() < 10
    assert (np.diff(result[positions]) > 0).all() and result[positions].min() > 120


def test_bright_structure_is_not_clipped_and_does_not_darken_image():
    image = make_12bit_image("camera")
    baseline = lb.enhance(image)
    image[200:214, 300:314] = np.linspace(6000, 40000, 196).reshape(14, 14)
    result = lb.enhance(image)
    assert len(np.unique(result[200:214, 300:314])) > 150
    assert convert_to_levels(result).mean() > 0.75 * convert_to_levels(baseline).mean()


def make_ct_slice(padding):
    """Return a CT phantom in Hounsfield units, and the tissue name of each pixel."""
    y, x = np.mgrid[-1:1:400j, -1:1:400j]
    tissues = {
        "air": np.hypot(y, x) < 1,
        "fat": np.hypot(y, x) < 0.8,
        "muscle": np.hypot(y, x) < 0.65,
        "lung": np.hypot(y, abs(x) - 0.3) < 0.22,
        "bone": np.hypot(y - 0.45, x) < 0.1,
    }
    values, names = np.full(y.shape, float(padding)), np.full(y.shape, "padding")
    noise = np.random.default_rng(0).normal(0, 12, y.shape)
    for (name, inside), hounsfield in zip(
        tissues.items(), (-1000, -100, 50, -820, 700), strict=True
    ):
        values[inside], names[inside] = hounsfield + noise[inside], name
    return values.round().astype(np.int16), names


def test_ct_padding_is_black_for_any_padding_value():
    image, names = make_ct_slice(-2000)
    result = lb.enhance(image)
    np.testing.assert_array_equal(result, lb.enhance(make_ct_slice(-3024)[0]))
    assert (result[names == "padding"] == 0).all()
    assert lb.predict(image).window.low > -1100
    mean_levels = [
        convert_to_levels(result)[names == name].mean() for name in ("air", "lung", "fat", "bone")
    ]
    assert np.diff(mean_levels).min() > 15


@pytest.mark.parametrize("border", ["stitched", "rotated"])
def test_zero_border_is_black_and_excluded_from_window(border):
    image = make_12bit_image() + 5000
    if border == "stitched":
        padded = np.pad(image, ((0, 60), (45, 0)))
    else:
        padded = transform.rotate(image, 20, resize=True, order=0, preserve_range=True)
    assert (lb.enhance(padded)[padded == 0] == 0).all()
    assert tuple(lb.predict(padded).window) == pytest.approx(tuple(lb.predict(image).window), 0.03)


def test_enhance_excludes_nonfinite_and_masked_pixels():
    image = make_12bit_image().astype(np.float32)
    invalid = np.random.default_rng(0).random(image.shape) < 0.01
    invalid[50:120, 60:150] = True
    expected = lb.enhance(image, mask=~invalid)
    for value, expected_value in (np.nan, np.nan), (np.inf, 1), (-np.inf, 0):
        result = lb.enhance(np.where(invalid, np.float32(value), image))
        np.testing.assert_array_equal(result[~invalid], expected[~invalid])
        np.testing.assert_allclose(result[invalid], expected_value, atol=1e-6)
    result = lb.enhance(
        np.ma.MaskedArray(np.where(invalid, 1e9, image).astype(np.float32), invalid)
    )
    np.testing.assert_array_equal(result.mask, invalid)
    np.testing.assert_array_equal(result.compressed(), expected[~invalid])


def test_nan_in_rgb_does_not_propagate():
    image = data.chelsea() / np.float32(255)
    image[10, 20] = np.nan
    np.testing.assert_array_equal(np.isnan(lb.enhance(image)), np.isnan(image))


@pytest.mark.parametrize("model", ["detail", "natural", "paper"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
@pytest.mark.parametrize("value", [0, 100])
def test_constant_image_stays_constant(model, dtype, value):
    result = lb.enhance(np.full((70, 90), value, dtype), model=model)
    assert np.ptp(result) == 0
    if value == 0 and (model, dtype) != ("paper", "int16"):  # That window is the int16 range.
        assert result.max() == 0


def test_all_nan_image_stays_nan():
    assert np.isnan(lb.enhance(np.full((70, 90), np.nan))).all()


def test_binary_image_stays_binary():
    image = np.where(data.horse(), 10, 200).astype(np.uint16)
    result = lb.enhance(image)
    assert set(result[image == 10]) == {0} and set(result[image == 200]) == {65535}


@pytest.mark.parametrize("shape", [(64, 64), (512, 512), (1500, 1100)])
@pytest.mark.parametrize("noise_type", ["read noise", "shot noise"])
def test_pure_noise_stays_dark_and_uniform(shape, noise_type):
    rng = np.random.default_rng(0)
    noise = rng.normal(500, 10, shape) if noise_type == "read noise" else rng.poisson(3, shape)
    result = convert_to_levels(lb.enhance(noise.astype(np.uint16)))
    assert result.mean() < 40 and result.std() < 10
    assert ndimage.uniform_filter(result, 32).std() < 1


def make_step_wedge(values):
    return np.tile(np.repeat(np.array(values, np.uint8), 30), (200, 1))


@pytest.mark.parametrize(
    "phantom",
    [
        data.shepp_logan_phantom(),
        make_step_wedge([40, 10, 90, 70]),
        make_step_wedge([0, *range(100, 220, 10)]),
    ],
)
def test_phantom_values_stay_distinct_and_ordered(phantom):
    result = convert_to_levels(lb.enhance(phantom))
    regions = [result[phantom == value] for value in np.unique(phantom)]
    for darker, brighter in zip(regions, regions[1:], strict=False):  # noqa: RUF007
        assert darker.max() < brighter.min()


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (np.ones((9, 9), bool), TypeError, "bool"),
        (np.ones((9, 9), complex), TypeError, "complex"),
        (np.ones((9, 9), object), TypeError, "object"),
        (np.ones((0, 9)), ValueError, "empty"),
        (np.ones(9), ValueError, "2 or more axes"),
        ("cells.tif", TypeError, "read"),
        ([np.ones((9, 9))] * 2, ValueError, "stack the planes"),
    ],
)
@pytest.mark.parametrize("function", [lb.enhance, lb.predict, lb.clahe])
def test_api_rejects_invalid_image(function, image, error, message):
    with pytest.raises(error, match=message):
        function(image)


def test_clahe_error_converts_opencv_clip_limit():
    with pytest.raises(ValueError, match=r"OpenCV.*clip_limit=0\.00392"):
        lb.clahe(data.coins(), clip_limit=2.0)


def test_window_excludes_interpolated_border_of_rotated_image():
    image = make_12bit_image() + 20000
    rotated = (
        transform.rotate(image, 20, resize=True, preserve_range=True).round().astype(np.uint16)
    )
    assert lb.predict(rotated).window.low == pytest.approx(lb.predict(image).window.low, abs=300)


@pytest.mark.parametrize("bands", [(512, 1), (1, 512)])
def test_banded_camera_noise_stays_dark(bands):
    rng = np.random.default_rng(0)
    noise = rng.normal(100, 2, (512, 512)) + rng.normal(0, 1.3, bands)
    assert convert_to_levels(lb.enhance(noise.round().astype(np.uint16))).mean() < 40


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_fine_grating_is_not_classified_as_noise(quarter_turns):
    grating = np.tile(1000 + 500 * np.sin(np.arange(300) * 1.57), (300, 1))
    assert convert_to_levels(lb.enhance(np.rot90(grating, quarter_turns))).max() > 200
