"""The model file format: compatibility with stored models, and rejection of invalid files."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from synthetic import make_cells, make_vignette

import napari_lbclahe as lb
from napari_lbclahe._estimation.illumination import estimate_illumination
from napari_lbclahe._estimation.sampling import sample_plane
from napari_lbclahe._model import serialization
from napari_lbclahe._model.forest import LEAF
from napari_lbclahe._model.inputs import compute_model_features
from napari_lbclahe._model.legacy import compute_illumination_features
from napari_lbclahe._model.model import BUNDLED_MODELS
from napari_lbclahe._model.preprocessing import build_plane_input

MODEL_V1_PATH = Path(__file__).parents[1] / "fixtures" / "model-v1.npz"


def make_test_pattern():
    """Return an image built without an RNG, so that it is independent of library versions."""
    y, x = np.mgrid[:300, :420]
    noise = (y * 7919 + x * 104_729 + y * x * 31) % 17
    return (200 + 3 * x + (40 + y) * (np.sin(y / 3.1) * np.cos(x / 4.3)) / 2 + noise).astype("u2")


def save_modified_model(tmp_path, metadata=None, **arrays):
    """Save the version 1 fixture with `metadata` merged in and the named `arrays` transformed."""
    with np.load(MODEL_V1_PATH) as stored:
        members = dict(stored)
    text = json.dumps(json.loads(members["metadata"].tobytes()) | (metadata or {}))
    members["metadata"] = np.frombuffer(text.encode(), np.uint8)
    for name, transform in arrays.items():
        members[f"surface.{name}"] = transform(members[f"surface.{name}"])
    np.savez(tmp_path / "model.npz", **members)
    return tmp_path / "model.npz"


def make_first_element_setter(value):
    return lambda array: np.concatenate([np.full_like(array[:1], value), array[1:]])


def test_version_1_model_loads_and_predicts_same_settings():
    """Never regenerate the fixture: it represents the models that users have saved."""
    model = lb.load_model(MODEL_V1_PATH)
    settings = lb.predict(make_test_pattern(), model=model, window=(100, 1700))
    assert (model.name, model.hash) == ("fixture", "b1387fde51630919")
    assert settings.clip_limit == pytest.approx(0.006261, rel=0.02)
    assert settings.tiles == (7, 9)


def test_save_round_trips_hash_and_metadata(tmp_path):
    model = lb.load_model(MODEL_V1_PATH)
    model.save(tmp_path / "any name")
    reloaded = lb.load_model(tmp_path / "any name")
    assert (reloaded.hash, reloaded.metadata) == (model.hash, model.metadata)
    assert [path.name for path in tmp_path.iterdir()] == ["any name"]
    assert (
        lb.load_model(save_modified_model(tmp_path, offset=make_first_element_setter(1))).hash
        != model.hash
    )


def test_predict_imports_no_training_library():
    script = (
        "import sys, numpy, napari_lbclahe as lb; lb.predict(numpy.eye(40));"
        "print({'sklearn', 'joblib', 'skimage'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"


def test_bundled_models_are_small():
    directory = Path(lb.__file__).parent / "bundled"
    sizes = {name: (directory / f"{name}.npz").stat().st_size for name in BUNDLED_MODELS}
    assert sizes["detail"] < 3e6
    assert sum(sizes.values()) < 8e6


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"target": make_first_element_setter(0)}, "loops"),
        ({"target": make_first_element_setter(-5)}, "out of bounds"),
        ({"target": make_first_element_setter(2**31 - 1)}, "out of bounds"),
        ({"target": lambda a: a[:-1]}, "inconsistent"),
        ({"target": lambda a: a.astype(np.int64) + 2**32}, "got int64"),
        ({"leaves": lambda a: a[:-1]}, "out of bounds"),
        ({"leaves": make_first_element_setter(np.nan)}, "not finite"),
        ({"feature": make_first_element_setter(999)}, "feature"),
        ({"feature": make_first_element_setter(-2)}, "feature"),
        ({"feature": lambda a: np.where(a == LEAF, 0, a)}, "out of bounds"),
        ({"roots": lambda a: a[::-1]}, "roots"),
        ({"roots": lambda a: a * 1000}, "roots"),
        ({"roots": lambda a: a[:0]}, "roots"),
        ({"offset": lambda a: a.astype(object)}, "pickle"),
    ],
)
def test_load_model_rejects_invalid_forest(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=f"corrupt.*{message}"):
        lb.load_model(save_modified_model(tmp_path, **arrays))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"version": 4}, "version 4.*reads up to version 3"),
        ({"format": "other"}, "not a model"),
        ({"view_side": 10**9}, "view_side"),
        ({"window": None}, "window"),
        ({"kind": "unknown"}, "kind"),
        ({"kind": []}, "corrupt"),
        ({"nts": [2, 4]}, "grid"),
        ({"nts": [0, 1, 2, 3, 4, 5]}, "nts"),
        ({"clip_limits": "abc"}, "corrupt"),
        ({"softness": float("nan")}, "corrupt"),
        ({"features": ["unknown_feature"]}, "unknown_feature"),
    ],
)
def test_load_model_rejects_invalid_metadata(tmp_path, metadata, message):
    with pytest.raises(ValueError, match=message):
        lb.load_model(save_modified_model(tmp_path, metadata))


def test_load_model_rejects_oversized_file(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "MAX_BYTES", 2**20)
    np.savez(tmp_path / "large.npz", zeros=np.zeros(2**18))
    np.savez_compressed(tmp_path / "compressed.npz", zeros=np.zeros(2**18))
    for name in ("large.npz", "compressed.npz"):
        with pytest.raises(ValueError, match="limit for a model is 1 MB"):
            lb.load_model(tmp_path / name)


def test_load_model_rejects_oversized_array_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    )
    with zipfile.ZipFile(save_modified_model(tmp_path), "a") as archive:
        archive.writestr("surface.more.npy", header.getvalue())
    with pytest.raises(ValueError, match="corrupt"):
        lb.load_model(tmp_path / "model.npz")


@given(st.floats(0, 0.9999), st.integers(0, 255))
def test_load_model_detects_corruption_or_returns_same_model(
    tmp_path_factory, relative_position, xor_mask
):
    content = bytearray(MODEL_V1_PATH.read_bytes())
    position = int(relative_position * len(content))
    content[position] ^= xor_mask
    path = tmp_path_factory.getbasetemp() / "corrupt.npz"
    path.write_bytes(content if xor_mask else content[:position])
    try:
        hash_or_error = lb.load_model(path).hash
    except ValueError as error:
        hash_or_error = str(error)
    assert hash_or_error == lb.load_model(MODEL_V1_PATH).hash or hash_or_error.startswith(str(path))


def test_load_model_error_lists_accepted_values():
    with pytest.raises(ValueError, match=r"'detail', 'natural', 'paper'.*'detial'"):
        lb.load_model("detial")
    with pytest.raises(TypeError, match="got int"):
        lb.load_model(3)


def test_model_features_match_first_release():
    """Users' models were trained on these feature values, so they must not change."""
    expected = json.loads((MODEL_V1_PATH.parent / "inputs-v1.json").read_text(encoding="utf-8"))
    model_input = build_plane_input(data.coins()[:256, :256], lb.Window(0, 255), 256)
    actual = compute_model_features(model_input, list(expected))
    np.testing.assert_allclose(actual, list(expected.values()), rtol=1e-4, atol=1e-6)


def test_version_2_model_loads_and_predicts_same_settings():
    """Never regenerate the fixture: it represents the models that users have saved."""
    model = lb.load_model(MODEL_V1_PATH.with_name("model-v2.npz"))
    assert (model.hash, model.flattens, model.holds_noise) == ("e3e48a93c7960076", True, True)
    image = make_cells(light=make_vignette((320, 400)), peak=60)
    settings = lb.predict(image, model=model, window=(0, 60), flatten=0, hold_noise=True)
    assert settings.clip_limit == pytest.approx(0.01354, rel=0.02)
    estimate = estimate_illumination([sample_plane(image, config=model.sampling)])
    features = compute_illumination_features(estimate)
    assert features[:10] == pytest.approx(
        [0.256, 0.054, 0.188, 0.264, 0.165, 0.104, 0.329, -0.225, 1.529, 1.293], abs=0.005
    )
    assert features[10:] == pytest.approx(
        [-1.828, -1.302, -0.077, 0.247, -0.611, 0.467, 0.039, -1.128, 2.474, 1.0], abs=0.005
    )


def test_version_3_model_loads_and_predicts_same_settings():
    """The fixture is a trained model with a fine-tuned preference. Never regenerate it."""
    model = lb.load_model(MODEL_V1_PATH.with_name("model-v3.npz"))
    settings = lb.predict(data.coins()[:128, :128] // 2 + 20, model=model)
    assert (model.hash, settings.tiles) == ("69b7589e08271886", (6, 6))
    assert settings.clip_limit == pytest.approx(0.01079, rel=0.02)
    assert settings.window.main_range == pytest.approx((65.6, 128.4), abs=0.5)


def test_load_model_names_missing_array(tmp_path):
    with np.load(MODEL_V1_PATH) as archive:
        members = {key: array for key, array in archive.items() if key != "surface.basis"}
    np.savez(tmp_path / "model.npz", **members)
    with pytest.raises(ValueError, match=r"corrupt.*missing 'surface\.basis'"):
        lb.load_model(tmp_path / "model.npz")
