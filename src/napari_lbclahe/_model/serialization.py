"""The model file format: a NumPy ``.npz`` archive of forest arrays and JSON metadata.

Every stored key that prediction reads is named in this module, so renaming an attribute cannot
change the format. Other metadata, such as held-out scores, passes through unchanged. The file
contains no pickles, so loading it executes no code and needs no particular library version.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._estimation.window import WINDOW_NAMES
from .._utils.filesystem import write_atomically
from .._utils.validation import apply_migrations
from .forest import Forest
from .inputs import INPUT_NAMES
from .paper_features import FEATURE_NAMES

FORMAT = "lbclahe-model"

# Values of the metadata key "kind".
SURFACE_KIND = "surface"  # Predicts a score for every (clip limit, NT) of a grid.
DIRECT_KIND = "direct"  # Predicts the clip limit and NT themselves, as the paper does.

# Forest names. An array's key in the archive is "<forest name>.<array name>".
SURFACE_FOREST = "surface"
HELD_SURFACE_FOREST = "held_surface"  # The scores with `hold_noise` enabled.
FLATTEN_FOREST = "flatten"  # Classifies a field as illumination or specimen.
CLIP_LIMIT_FOREST = "clip_limit"
NT_FOREST = "nt"

PREFERENCES_KEY = "preferences"  # Of a fine-tuned model; `preferences.py` names the keys in it.

ModelContents = tuple[dict[str, Any], dict[str, NDArray[Any]]]  # The metadata and the arrays.


def _migrate_from_version_1(contents: ModelContents) -> ModelContents:
    """Version 2 only adds the optional `flatten` and `held_surface` forests."""
    return contents


def _migrate_from_version_2(contents: ModelContents) -> ModelContents:
    """Version 3 adds "feature_side" and "grid_side", without which a model is a `legacy` one."""
    return contents


MIGRATIONS = (_migrate_from_version_1, _migrate_from_version_2)
VERSION = len(MIGRATIONS) + 1
MAX_BYTES = 256 * 2**20
_MAX_METADATA_BYTES = 16 * 2**20
_MAX_CLIP_LIMIT_COUNT = 1024
_MAX_NT_COUNT = 64

# What zipfile, zlib, NumPy and json raise on malformed input.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    MemoryError,
    OverflowError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class ModelConfig:
    """The metadata that prediction depends on.

    Attributes
    ----------
    name, kind, window
        The model's name, `SURFACE_KIND` or `DIRECT_KIND`, and the window used in training.
    view_side, grid_side, feature_side, mirrored
        See `SamplingConfig`.
    feature_names
        The forests' inputs, starting with the paper's 28 features.
    clip_limits, nts
        The parameter grid, in increasing order.
    square_tiles
        Whether tiles are square. Otherwise NT is the tile count on both axes.
    softness, min_gain
        See `find_surface_peak`.
    objective, is_for_photographs
        The training objective, and whether the training images were photographs.
    """

    name: str
    kind: str
    window: Any
    view_side: int
    grid_side: int | None
    feature_side: int | None
    mirrored: bool
    feature_names: tuple[str, ...]
    clip_limits: tuple[float, ...]
    nts: tuple[float, ...]
    square_tiles: bool
    softness: float
    min_gain: float
    objective: str | None
    is_for_photographs: bool


def parse_metadata(metadata: Mapping[str, Any]) -> ModelConfig:
    """Read and validate the keys that prediction depends on."""
    config = ModelConfig(
        name=metadata["name"],
        kind=metadata["kind"],
        window=metadata["window"],
        view_side=metadata["view_side"],
        grid_side=metadata.get("grid_side"),
        feature_side=metadata.get("feature_side"),
        mirrored=bool(metadata.get("mirrored")),
        feature_names=tuple(metadata["features"]),
        clip_limits=tuple(float(value) for value in metadata["clip_limits"]),
        nts=tuple(float(value) for value in metadata["nts"]),
        square_tiles=bool(metadata["square_tiles"]),
        softness=float(metadata["softness"]),
        min_gain=float(metadata.get("least_gain", 0)),
        objective=metadata.get("objective"),
        is_for_photographs=bool(metadata.get("photographs")),
    )
    for name in config.feature_names:
        if name not in INPUT_NAMES:
            raise ValueError(f"the feature {name!r} is unknown to this release")
    validity_by_key = {
        "name": isinstance(config.name, str),
        "window": _is_valid_window(config.window),
        "view_side": isinstance(config.view_side, int) and 32 <= config.view_side <= 2048,
        "grid_side": config.grid_side is None
        or (isinstance(config.grid_side, int) and 64 <= config.grid_side <= 2048),
        "feature_side": config.feature_side is None
        or (isinstance(config.feature_side, int) and config.feature_side in range(32, 2049, 8)),
        "features": config.feature_names[: len(FEATURE_NAMES)] == FEATURE_NAMES,
        "clip_limits": _is_valid_grid(config.clip_limits, 0, 1, _MAX_CLIP_LIMIT_COUNT),
        "nts": _is_valid_grid(config.nts, 1, 256, _MAX_NT_COUNT),
        "softness": config.softness == 0 or 1e-6 <= config.softness <= 1,
        "least_gain": 0 <= config.min_gain < 1e30,
    }
    for key, is_valid in validity_by_key.items():
        if not is_valid:
            raise ValueError(
                f"the metadata key {key!r} has an invalid value: {metadata[key]!r:.80}"
            )
    return config


def encode_training_config(kind: str, design: Any, learner: Any) -> dict[str, Any]:
    """Return the metadata for the trainer's `Design` and `Learner`."""
    return {
        "features": design.features,
        "clip_limits": [float(value) for value in design.clip_limits],
        "nts": [float(value) for value in design.nts],
        "window": design.window,
        "view_side": design.view_side,
        **({"grid_side": design.grid_side} if design.grid_side else {}),
        **({"feature_side": design.feature_side} if design.feature_side else {}),
        "square_tiles": design.square_tiles,
        "softness": design.softness,
        "least_gain": design.least_gain,
        "mirrored": design.mirrored,
        "kind": kind,
        "learner": {
            "trees": learner.trees,
            "extra_trees": learner.extra_trees,
            "feature_share": learner.feature_share,
            "min_leaf": learner.min_leaf,
            "min_split": learner.min_split,
            "components": learner.components,
            "linear": learner.linear,
            "seed": learner.seed,
            "ridge": learner.ridge,
        },
    }


def _is_valid_window(window: Any) -> bool:
    if isinstance(window, list):
        return len(window) == 2 and window[0] < window[1]
    return window in WINDOW_NAMES and window != "file"


def _is_valid_grid(values: tuple[float, ...], low: float, high: float, max_count: int) -> bool:
    is_increasing = all(first < second for first, second in pairwise(values))
    return (
        0 < len(values) <= max_count and is_increasing and low <= values[0] and values[-1] <= high
    )


def serialize_forests(forests: Mapping[str, Forest]) -> dict[str, NDArray[Any]]:
    """Return the forests' arrays by archive key."""
    arrays: dict[str, NDArray[Any]] = {}
    for name, forest in forests.items():
        arrays |= {
            f"{name}.roots": forest.roots,
            f"{name}.feature": forest.feature,
            f"{name}.threshold": forest.threshold,
            f"{name}.target": forest.target,
            f"{name}.leaves": forest.leaves,
            f"{name}.basis": forest.basis,
            f"{name}.linear": forest.linear,
            f"{name}.offset": forest.offset,
        }
    return arrays


def deserialize_forests(arrays: Mapping[str, NDArray[Any]]) -> dict[str, Forest]:
    """Invert `serialize_forests`. Raises KeyError for a missing array."""
    names = dict.fromkeys(key.partition(".")[0] for key in arrays)
    return {
        name: Forest(
            roots=arrays[f"{name}.roots"],
            feature=arrays[f"{name}.feature"],
            threshold=arrays[f"{name}.threshold"],
            target=arrays[f"{name}.target"],
            leaves=arrays[f"{name}.leaves"],
            basis=arrays[f"{name}.basis"],
            linear=arrays[f"{name}.linear"],
            offset=arrays[f"{name}.offset"],
        )
        for name in names
    }


def write_model_file(
    path: Path,
    metadata: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    compress: bool = True,
) -> None:
    """Write the file atomically, so that an interruption leaves no partial model."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **metadata}, allow_nan=False)
    members: dict[str, Any] = {**arrays, "metadata": np.frombuffer(text.encode(), np.uint8)}
    _check_size(sum(array.nbytes for array in members.values()), path)
    with write_atomically(path) as temp_path, temp_path.open("wb") as stream:
        (np.savez_compressed if compress else np.savez)(stream, **members)


def read_model_file(path: Path) -> ModelContents:
    """Return the metadata and arrays, migrated to `VERSION`; raise ValueError if invalid."""
    _check_size(path.stat().st_size, path)
    stream = io.BytesIO(path.read_bytes())
    try:
        archive = zipfile.ZipFile(stream)
        uncompressed_size = sum(member.file_size for member in archive.infolist())
    except _CORRUPTION_ERRORS as error:
        raise make_corrupt_file_error(path, error) from error
    _check_size(uncompressed_size, path)
    try:
        if archive.getinfo("metadata.npy").file_size > _MAX_METADATA_BYTES:
            raise ValueError(f"the metadata exceeds {_MAX_METADATA_BYTES >> 20} MB")
        metadata = json.loads(_read_array(archive, "metadata.npy").tobytes())
        if not isinstance(metadata, dict) or metadata.pop("format", None) != FORMAT:
            raise ValueError(f"the metadata key 'format' must be {FORMAT!r}")
        version = metadata.pop("version")
        # A newer version's arrays may be unreadable. Skip them, so that the version error is
        # raised.
        names = set(archive.namelist()) - {"metadata.npy"} if version in range(VERSION + 1) else ()
        arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in sorted(names)}
    except (*_CORRUPTION_ERRORS, OSError) as error:
        raise make_corrupt_file_error(path, error) from error
    return apply_migrations((metadata, arrays), version, MIGRATIONS, f"{path} has model")


def make_corrupt_file_error(path: Path, cause: Exception) -> ValueError:
    reason = f"missing {cause}" if isinstance(cause, KeyError) else str(cause)
    return ValueError(f"{path} is corrupt or is not a model file: {reason[:200]}")


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{path} has a size of {size >> 20} MB; the limit for a model is {MAX_BYTES >> 20} MB."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    method = archive.getinfo(name).compress_type
    if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} must be stored or deflated; got ZIP method {method}")
    # Decompressing first verifies the checksum before NumPy parses the header.
    with archive.open(name) as member:
        content = member.read(MAX_BYTES)
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
