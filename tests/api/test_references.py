"""Flat-field correction by reference images."""

import dask.array as da
import numpy as np
import pytest
from synthetic import compute_abs_difference, make_cells, make_vignette

import napari_lbclahe as lb

SHAPE = (120, 150)


def make_camera(seed=0):
    """Return a sensor's response, with dust and a column pattern, and its dark frame."""
    rng = np.random.default_rng(seed)
    response = make_vignette(SHAPE, 2 + seed) * rng.normal(1, 0.03, SHAPE[1])
    response[40:46, 60 + seed : 66] *= 0.5
    return response, 105 + rng.normal(0, 6, SHAPE[1]) + np.zeros(SHAPE)


def simulate_acquisition(scene, seed=0):
    """Return the image of `scene`, and the references as keywords."""
    response, dark = make_camera(seed)
    image, flat = (np.rint(dark + response * a).astype(np.uint16) for a in (scene, 20_000))
    return image, {"flat_field": flat, "dark_frame": np.rint(dark).astype(np.uint16)}


SCENE = make_cells(SHAPE, peak=3000)


@pytest.mark.parametrize("function", [lb.enhance, lb.clahe, lambda a, **k: lb.Enhancer(**k)(a)])
@pytest.mark.parametrize("seed", range(2))
def test_references_undo_known_shading(function, seed):
    image, references = simulate_acquisition(SCENE, seed)
    expected = function(SCENE, flatten=0)
    assert compute_abs_difference(function(image, **references), expected).mean() < 1
    assert compute_abs_difference(function(image), expected).mean() > 3


@pytest.mark.parametrize("value", [0, 65535])
@pytest.mark.parametrize("region", [np.s_[20:27, 30:37], np.s_[:, :30]])
def test_fill_and_saturation_stay_outliers(value, region):
    image, references = simulate_acquisition(SCENE)
    expected = lb.predict(image, **references).window
    image[region] = value
    settings = lb.predict(image, **references)
    assert tuple(settings.window) == pytest.approx(tuple(expected), rel=0.1)
    np.testing.assert_array_equal(
        lb.apply(da.from_array(image, 50), settings), lb.apply(image, settings)
    )


def test_relative_flat_field_suits_data_from_0_to_1():
    response = make_camera()[0] / make_camera()[0].mean()
    references = {"flat_field": response, "dark_frame": np.full(SHAPE, 0.2)}
    assert np.ptp(lb.clahe(0.2 + 0.3 * response, 0, window="full", **references)) < 1e-5


def test_references_keep_units_of_image():
    image, references = simulate_acquisition(SCENE)
    result = lb.clahe(image, 0, window=(0, 65535), **references)
    np.testing.assert_allclose(result, 105 + SCENE * make_camera()[0].mean(), atol=8)


@pytest.mark.parametrize("axes", ["CYX", "YXC", "TCYX"])
def test_references_apply_per_channel(axes):
    pairs = [simulate_acquisition(SCENE, seed) for seed in range(2)]

    def stack_channels(planes):
        return lb.Picture(np.stack(planes), "CYX").arranged(axes).data

    references = {name: stack_channels([pair[1][name] for pair in pairs]) for name in pairs[0][1]}
    result = lb.enhance(stack_channels([pair[0] for pair in pairs]), axes=axes, **references)
    assert (
        compute_abs_difference(result, stack_channels([lb.enhance(SCENE, flatten=0)] * 2)).mean()
        < 1
    )


def test_references_accept_repeats_pictures_and_relative_flat_field():
    image, references = simulate_acquisition(SCENE)
    expected, response = lb.enhance(image, **references), make_camera()[0]
    repeats = np.stack([references["flat_field"] + change for change in (-50.0, 0, 50)])
    for flat in repeats, lb.Picture(da.from_array(repeats), "TYX"), response / response.mean():
        result = lb.enhance(image, flat_field=flat, dark_frame=references["dark_frame"])
        assert compute_abs_difference(result, expected).mean() < 0.3


@pytest.mark.parametrize("is_color", [False, True])
def test_references_correct_rgba_and_keep_alpha(is_color):
    rgba = np.dstack([SCENE // 40 * factor for factor in (1, 0.8, 0.6)] + [SCENE % 256])
    response = make_camera()[0]
    shaded = np.rint(rgba * np.dstack([response] * 3 + [response**0])).astype(np.uint8)
    flat = np.dstack([response] * 3) if is_color else response
    result = lb.clahe(shaded, 0, window=(0, 255), flat_field=200 * flat)
    np.testing.assert_array_equal(result[..., 3], shaded[..., 3])
    assert np.abs(result - rgba * response.mean())[..., :3].mean() < 1


@pytest.mark.parametrize("volumetric", [False, True])
def test_references_give_equal_results_lazily_and_from_saved_settings(tmp_path, volumetric):
    image, references = simulate_acquisition(np.stack([SCENE, SCENE[::-1]] * 4))
    settings = lb.predict(image, axes="ZYX", volumetric=volumetric, **references)
    expected = lb.enhance(image, axes="ZYX", volumetric=volumetric, **references)
    settings.save(tmp_path / "settings.json")
    loaded = lb.load_settings(tmp_path / "settings.json")
    assert loaded == settings and "flat-field image" in loaded.describe()
    for fit_now in False, True:
        lazy = lb.apply(da.from_array(image, (3, 50, 70)), loaded, fit_now=fit_now)
        np.testing.assert_array_equal(lazy, expected, strict=True)


def test_references_are_resized_for_pyramid_levels():
    image, references = simulate_acquisition(SCENE)
    sensitivity = np.random.default_rng(0).uniform(0.6, 1.4, SHAPE)
    image, references["flat_field"] = (
        (references["dark_frame"] + sensitivity * (a - references["dark_frame"])).astype(np.uint16)
        for a in (image, references["flat_field"])
    )
    small = image.reshape(60, 2, 75, 2).mean(axis=(1, 3)).astype(np.uint16)
    full, half = lb.enhance([image, small], strength=0, **references)
    binned = full.reshape(60, 2, 75, 2).mean(axis=(1, 3)).astype(np.uint16)
    assert compute_abs_difference(half, binned).mean() < 1


def test_image_file_names_references_without_storing_them(tmp_path):
    image, references = simulate_acquisition(SCENE)
    result = lb.enhance(lb.Picture(image, "YX"), **references)
    lb.write(tmp_path / "result.tif", result)
    settings = lb.read(tmp_path / "result.tif").settings
    assert settings == result.settings
    assert (tmp_path / "result.tif").stat().st_size < 1.5 * image.nbytes
    with pytest.raises(ValueError, match="only name their reference"):
        lb.apply(image, settings)


@pytest.mark.parametrize("value", [0, -5, np.nan, np.inf, 106])
def test_dead_pixels_of_flat_field_are_not_amplified(value):
    image, references = simulate_acquisition(SCENE)
    references["window"] = 0, 4000
    expected, flat = lb.clahe(image, 0, **references), references["flat_field"].astype(float)
    flat[::9, ::7] = value
    result = lb.clahe(image, 0, **references | {"flat_field": flat})
    assert np.median(compute_abs_difference(result, expected)) < 0.2
    assert (result[::9, ::7] < 2 * expected[::9, ::7].astype(int)).all()


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ({"flat_field": np.ones((60, 75))}, r"flat_field of shape \(60, 75\)"),
        ({"dark_frame": lb.Picture(np.ones((60, 75)), "YX")}, "dark_frame has planes"),
        ({"flat_field": lb.Picture(np.ones((3, *SHAPE)), "CYX")}, "1 channel"),
        ({"flat_field": np.zeros(SHAPE)}, "brighter than 0"),
        ({"flat_field": np.full(SHAPE, 100), "dark_frame": np.full(SHAPE, 900)}, "than dark_frame"),
        ({"flat_field": np.ones(5)}, "flat_field must be an image"),
    ],
)
def test_invalid_references_are_rejected(references, message):
    with pytest.raises(ValueError, match=message):
        lb.enhance(SCENE, **references)


@pytest.mark.parametrize(
    "change", [{"data": "AAAA"}, {"shape": [10**9, 10**9]}, {"dtype": "O"}, {"dtype": "<i2"}]
)
def test_corrupt_stored_reference_is_rejected(change):
    stored = lb.predict(SCENE, dark_frame=np.ones(SHAPE, np.uint16)).to_dict()
    next(iter(stored["references"].values())).update(change)
    with pytest.raises(ValueError, match="corrupt"):
        lb.Settings.from_dict(stored)
