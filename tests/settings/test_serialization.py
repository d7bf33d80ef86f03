"""Saving and loading settings, in every format version."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import reference
from skimage import data
from synthetic import convert_to_levels, make_12bit_image, make_texture

import napari_lbclahe as lb
from napari_lbclahe._settings.serialization import MAX_FILE_BYTES

VERSION_1_PATH = Path(__file__).parent.parent / "fixtures" / "settings-v1.json"


@pytest.mark.parametrize(
    "image", [make_12bit_image(), data.chelsea(), make_texture((2, 6, 30, 40))]
)
def test_saved_settings_reproduce_result(tmp_path, image):
    settings = lb.predict(image, volumetric=image.ndim == 4)
    settings.save(tmp_path / "réglages.json")
    loaded = lb.load_settings(tmp_path / "réglages.json")
    assert loaded == settings and loaded.model_hash == lb.load_model("detail").hash
    expected = lb.enhance(image, volumetric=image.ndim == 4)
    np.testing.assert_array_equal(lb.apply(image, loaded), expected)
    with pytest.raises(dataclasses.FrozenInstanceError):
        loaded.axes = "YX"


def is_nested_subset(stored, actual):
    """Return whether every value in `stored` is present and equal in `actual`."""
    if isinstance(stored, dict):
        return all(is_nested_subset(value, actual[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return all(is_nested_subset(*pair) for pair in zip(stored, actual, strict=True))
    return stored == actual


def test_load_settings_preserves_version_1_values_and_result():
    settings = lb.load_settings(VERSION_1_PATH)
    stored = json.loads(VERSION_1_PATH.read_text(encoding="utf-8"))
    assert is_nested_subset(stored | {"version": 3}, settings.to_dict())
    assert not any(c.flatten or c.hold_noise or c.even_series for c in settings.channels)
    image = np.stack([data.coins(), data.coins()[::-1]]).astype(np.uint16)
    expected = [
        reference.apply_clahe(image[0], lb.Window(20, 230, 211, True, 10), 0.0125, (4, 5)),
        reference.apply_clahe(image[1], lb.Window(0, 255), 0.004, (8, 10)),
    ]
    assert (
        np.abs(convert_to_levels(lb.apply(image, settings)) - 255 * np.array(expected)).max() < 0.1
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 4', "version 4.*Upgrade"),
        ('"version": 1', '"version": 4.0', "version 4.*Upgrade"),
        *(
            ('"version": 1', f'"version": {v}', "invalid")
            for v in ("0", "1.5", "true", '"1"', "NaN")
        ),
        ("lbclahe-settings", "other", "not LB-CLAHE settings"),
        ('"axes"', '"axis"', "'axes' is missing"),
        ('"axes"', '"gamma": 2, "axes"', "'gamma' is unknown"),
        ('"clip_limit"', '"cliplimit": 1, "clip_limit"', "'cliplimit' is unknown"),
        ('"bins"', '"bin"', "'bin' is unknown"),
        ("0.0125", "NaN", "corrupt.*finite"),
        ("0.0125", '"high"', "corrupt.*number"),
        ('"bins": 211', '"bins": 99999999', "corrupt.*bins"),
        ("}", "", "not JSON"),
        ("{", "[" * 100_000, "not JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_load_settings_rejects_corrupt_or_newer_file(tmp_path, old, new, cause):
    path = tmp_path / "settings.json"
    path.write_text(
        VERSION_1_PATH.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8"
    )
    with pytest.raises(ValueError, match=cause):
        lb.load_settings(path)


def test_load_settings_rejects_oversized_file(tmp_path):
    (tmp_path / "big.json").write_bytes(b" " * (MAX_FILE_BYTES + 1))
    with pytest.raises(ValueError, match="16 MB"):
        lb.load_settings(tmp_path / "big.json")


def test_from_dict_accepts_integral_float_version():
    settings = lb.load_settings(VERSION_1_PATH)
    assert lb.Settings.from_dict(settings.to_dict() | {"version": 3.0}) == settings


def test_load_settings_preserves_version_3_values_and_result():
    path = VERSION_1_PATH.with_name("settings-v3.json")
    settings = lb.load_settings(path)
    assert is_nested_subset(json.loads(path.read_text(encoding="utf-8")), settings.to_dict())
    result = lb.apply(np.stack([data.coins()[:240:8, :320:8]] * 2), settings)
    first = [0, 130, 130, 114, 68, 67, 68, 58, 90, 61, 47, 56]
    second = [1, 205, 205, 175, 104, 96, 95, 80, 154, 101, 55, 83]
    assert result[:, ::10, ::10].ravel().tolist() == pytest.approx(first + second, abs=1)


def test_load_settings_preserves_version_2_values_and_result():
    path = VERSION_1_PATH.with_name("settings-v2.json")
    settings = lb.load_settings(path)
    stored = json.loads(path.read_text(encoding="utf-8"))
    assert is_nested_subset(stored | {"version": 3}, settings.to_dict())
    result = convert_to_levels(lb.apply(np.stack([data.coins(), data.coins() // 2]), settings))
    first = [18, 155, 157, 92, 75, 180, 127, 53, 208, 119, 73, 76]
    second = [18, 155, 155, 92, 74, 180, 126, 53, 207, 119, 72, 75]
    assert result[:, ::100, ::130].ravel() == pytest.approx(first + second, abs=1)
