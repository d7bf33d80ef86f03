"""Series, channels, volumes and masks."""

import itertools

import numpy as np
import pytest
import tifffile
from synthetic import compute_abs_difference, convert_to_levels, make_12bit_image, make_texture

import napari_lbclahe as lb
from napari_lbclahe._image.axes import guess_axes


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((40, 3), "YX"),
        ((1, 1), "YX"),
        ((40, 50, 3), "YXS"),
        ((1, 50, 4), "YXS"),
        ((40, 3, 1), "YXQ"),
        ((40, 50, 3, 1), "YXSQ"),
        ((1, 1, 50), "QYX"),
        ((4, 40, 50), "CYX"),
        ((5, 40, 50), "ZYX"),
        ((9, 2, 40, 50), "ZCYX"),
        ((9, 40, 50, 3), "ZYXS"),
        ((3, 2, 9, 40, 50), "TCZYX"),
    ],
)
def test_axes_are_inferred_from_shape(shape, axes):
    assert guess_axes(shape) == lb.predict(make_texture(shape)).axes == axes


@pytest.mark.parametrize("volumetric", [False, True])
def test_enhance_is_invariant_to_axis_order(volumetric):
    image, mask = make_texture((2, 5, 24, 30)), make_texture((2, 5, 24, 30), seed=1) > 900
    expected = lb.enhance(image, axes="CZYX", mask=mask, volumetric=volumetric)
    for order in itertools.permutations(range(4)):
        axes = "".join("CZYX"[axis] for axis in order)
        transposed = np.ascontiguousarray(image.transpose(order))
        result = lb.enhance(
            transposed, axes=axes, mask=mask.transpose(order), volumetric=volumetric
        )
        np.testing.assert_array_equal(result, expected.transpose(order))


def test_series_uses_shared_settings_and_per_plane_luts():
    series = np.stack([make_12bit_image(seed=i) // (1 + i) for i in range(12)])
    settings = lb.predict(series)
    result = lb.enhance(series)
    for frame, enhanced in zip(series, result, strict=True):
        np.testing.assert_array_equal(lb.apply(frame, settings), enhanced)
    assert (np.diff(result.mean(axis=(1, 2))) < 0).all()


@pytest.mark.parametrize("frame_index", range(6))
def test_outlier_in_one_frame_causes_no_flicker(frame_index):
    series = np.stack([make_12bit_image(seed=i) for i in range(6)])
    corrupted = series.copy()
    corrupted[frame_index, 20:26, 20:26] = 65535
    change = compute_abs_difference(lb.enhance(corrupted), lb.enhance(series))
    assert change[frame_index, 200:, 250:].max() < 1
    assert np.delete(change, frame_index, axis=0).max() < 1


def test_enhance_processes_channels_independently():
    bright = make_12bit_image().astype(np.float32)
    image = np.stack([bright, bright[::-1] / 100, np.zeros_like(bright)])
    result = lb.enhance(image)
    for channel, enhanced in zip(image, result, strict=True):
        np.testing.assert_array_equal(enhanced, lb.enhance(channel))
    assert result[2].max() == 0
    windows = lb.predict(image).window
    assert windows[0].high == pytest.approx(100 * windows[1].high, rel=0.02)
    np.testing.assert_array_equal(lb.enhance(image, window=windows), result)


def test_volume_tiles_are_near_cubic_in_physical_units():
    volume = make_texture((40, 64, 64))
    for spacing in (1, 1, 1), (4, 0.5, 0.5), (2, 1, 2):
        tiles = lb.predict(volume, volumetric=True, spacing=spacing).tiles
        sides = np.multiply(volume.shape, spacing) / tiles
        assert sides.max() / sides.min() < 2
    np.testing.assert_array_equal(
        lb.clahe(volume, tiles=4, volumetric=True, spacing=(2, 1, 1)),
        lb.clahe(volume, tiles=(5, 4, 4), volumetric=True),
    )


@pytest.mark.parametrize("volumetric", [False, True])
def test_even_series_corrects_depth_attenuation(volumetric):
    uniform = np.stack([make_12bit_image("gravel")[:200, :200]] * 24)
    attenuated = (uniform * np.linspace(1, 0.35, 24)[:, None, None]).astype(np.uint16)
    options = {"volumetric": volumetric, "spacing": (3, 1, 1)}
    result, uncorrected = (
        lb.enhance(attenuated, even_series=True, **options),
        lb.enhance(attenuated, **options),
    )
    assert result[-1].mean() / result[0].mean() == pytest.approx(1, abs=0.02)
    assert uncorrected[-1].mean() / uncorrected[0].mean() < 0.7


def test_volumetric_clahe_reduces_depth_attenuation():
    volume = (make_texture((48, 48, 48)) * np.linspace(1, 0.3, 48)[:, None, None]).astype(np.uint16)

    def compute_depth_ratio(result):
        return result[-8:].mean() / result[:8].mean()

    enhanced = lb.clahe(volume, 0.03, 4, volumetric=True)
    assert compute_depth_ratio(enhanced) > 2 * compute_depth_ratio(lb.clahe(volume, 0))


@pytest.mark.parametrize("name", ["xyz_8bit__nucleus", "xyz_nuclear_envelope_drosophila"])
def test_even_series_reduces_plane_variation_in_real_stacks(corpus, name):
    volume = tifffile.imread(corpus / "files" / f"{name}.tif")

    def compute_plane_variation(result):
        means = result.mean(axis=(1, 2))
        return means.std() / means.mean()

    enhanced = lb.enhance(volume, even_series=True, volumetric=True, spacing=(8, 1, 1))
    assert compute_plane_variation(enhanced) < 0.9 * compute_plane_variation(
        lb.enhance(volume, strength=0)
    )


def make_ball_mask(shape, radius):
    return sum((i - n / 2) ** 2 for i, n in zip(np.indices(shape), shape, strict=True)) < radius**2


@pytest.mark.parametrize("image", [make_12bit_image(), make_texture((40, 60, 70))])
def test_pixels_outside_mask_are_ignored_and_only_windowed(image):
    mask, volumetric = make_ball_mask(image.shape, min(image.shape) * 0.4), image.ndim == 3
    corrupted = np.where(
        mask, image, np.random.default_rng(0).integers(0, 60000, image.shape, "u2")
    )
    options = {"mask": mask, "volumetric": volumetric, "strength": 1.5}
    result = lb.enhance(corrupted, **options)
    np.testing.assert_array_equal(result[mask], lb.enhance(image, **options)[mask])
    windowed = lb.clahe(corrupted, 0, window=lb.predict(corrupted, **options).window)
    np.testing.assert_array_equal(result[~mask], windowed[~mask])
    assert compute_abs_difference(result, windowed)[mask].mean() > 3


def test_mask_edge_has_no_halo():
    image = np.random.default_rng(0).normal(900, 100, (400, 400)).astype(np.uint16)
    mask = make_ball_mask(image.shape, 150)
    masked = lb.clahe(image, 0.02, window=(0, 4095), mask=mask)
    assert compute_abs_difference(masked, lb.clahe(image, 0.02, window=(0, 4095)))[mask].max() < 6


def test_predict_takes_window_from_small_mask_in_large_series():
    series = np.full((30, 700, 900), 50000, np.uint16)
    mask = np.zeros(series.shape, bool)
    series[13, 300:330, 500:540], mask[13, 300:330, 500:540] = make_texture((30, 40)), True
    assert lb.predict(series, mask=mask).window == lb.predict(make_texture((30, 40))).window


def test_mask_shapes_and_dtypes_give_same_result():
    image, plane = make_texture((5, 2, 30, 40, 3)), make_ball_mask((30, 40), 12)
    expected = lb.enhance(image, mask=plane)
    assert not np.array_equal(expected, lb.enhance(image))
    full = np.broadcast_to(plane, image.shape[:-1])
    for mask in plane * 7, plane[None, None], full, full[:, 0], np.stack([full] * 3, -1):
        np.testing.assert_array_equal(lb.enhance(image, mask=mask), expected)


def test_full_mask_has_no_effect_and_empty_mask_applies_only_window():
    image = make_12bit_image()
    np.testing.assert_array_equal(lb.enhance(image, mask=image > 0), lb.enhance(image))
    result = lb.clahe(image, window=(0, 4095), mask=image < 0)
    assert np.abs(convert_to_levels(result) - image / 4095 * 255).max() < 0.01


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axes": "YX"}, ValueError, "names 2 axes"),
        ({"axes": "YYX"}, ValueError, "no letter twice"),
        ({"axes": "SYX"}, ValueError, "3 or 4 samples"),
        ({"axes": 3}, TypeError, "text"),
        ({"axes": "CYX", "volumetric": True}, ValueError, "depth axis"),
        ({"mask": np.ones((3, 3))}, ValueError, r"\(3, 3\) does not fit"),
        ({"spacing": (1, 0, 1), "volumetric": True}, ValueError, "above 0"),
        ({"spacing": (1, 1), "volumetric": True}, ValueError, r"\(z, y, x\)"),
        ({"window": (5, 5)}, ValueError, "low < high"),
        ({"window": "wide"}, ValueError, "'auto', 'full'"),
        ({"window": [(0, 1), (0, 2)]}, ValueError, "2 windows for 1"),
        ({"tiles": 0}, ValueError, "1 or more"),
        ({"tiles": 2.5}, TypeError, "whole numbers"),
        ({"tiles": (2, 2, 2)}, ValueError, "volumetric=True"),
        ({"tiles": 300}, ValueError, "limit of 65,536"),
        ({"clip_limit": np.nan}, ValueError, "finite"),
    ],
)
def test_clahe_error_describes_invalid_argument(options, error, message):
    with pytest.raises(error, match=message):
        lb.clahe(np.ones((6, 300, 300), np.uint8), **options)


def test_empty_mask_uses_window_of_whole_image():
    image = make_12bit_image()
    np.testing.assert_array_equal(lb.enhance(image, mask=image < 0, flatten=0), lb.clahe(image, 0))


def test_predict_samples_all_of_sparse_mask_regions():
    image = np.tile(make_12bit_image(), (8, 8))
    mask = np.zeros(image.shape, np.int32)
    for label, corner in enumerate((50, 1100, 2300), start=1):
        mask[corner : corner + 8, corner : corner + 8] = label
    assert tuple(lb.predict(image, mask=mask).window) == (
        image[mask > 0].min(),
        image[mask > 0].max(),
    )


@pytest.mark.parametrize("shape", [(200, 64, 64), (64, 20000)])
def test_enhance_detects_small_object_in_blank_image(shape):
    image = np.zeros(shape, np.uint16)
    region = np.s_[20:30] if len(shape) == 3 else np.s_[:, 2000:3000]
    image[region] = make_texture(image[region].shape)
    assert convert_to_levels(lb.enhance(image)).max() > 200


def test_predict_uses_named_dimensions():
    class NamedArray(np.ndarray):
        dims = ("y", "x", "channel")

    assert lb.predict(make_texture((30, 40, 2)).view(NamedArray)).axes == "YXC"
