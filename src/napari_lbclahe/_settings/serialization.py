"""The stored form of settings, and its migrations.

Every stored key is named here and nowhere else, so renaming an attribute cannot change a file.
"""

import base64
import json
import math
import operator
import re
import zlib
from collections.abc import Mapping
from dataclasses import MISSING, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from .._image.dtypes import Array, check_dtype
from .._utils.filesystem import write_atomically
from .._utils.validation import apply_migrations
from .references import ReferenceImage
from .schema import ChannelSettings, LightField, Settings, Window

FORMAT = "lbclahe-settings"
MAX_FILE_BYTES = 10**9  # Reference images are stored whole.
MAX_PLAIN_BYTES = 16_000_000
_LIMIT = f"{MAX_FILE_BYTES // 10**6} MB"

# For each class: its stored keys in file order, and the attribute that holds each.
_ATTRIBUTES: dict[type, Mapping[str, str]] = {
    Settings: {
        "channels": "channels",
        "axes": "axes",
        "shape": "shape",
        "dtype": "dtype",
        "model": "model",
        "model_hash": "model_hash",
        "modality": "modality",
        "has_mixed_shapes": "has_mixed_shapes",
    },
    ChannelSettings: {
        "clip_limit": "clip_limit",
        "tiles": "tiles",
        "window": "window",
        "flatten": "flatten",
        "field": "field",
        "hold_noise": "hold_noise",
        "noise": "noise",
        "even_series": "even_series",
        "margins": "margins",
        "bar": "bar",
        "hold_fraction": "hold_fraction",
        "output_gain": "output_gain",
        "content_type": "content_type",
        "legacy_noise_filter": "legacy_noise_filter",
        "flat_field": "flat_field",
        "dark_frame": "dark_frame",
        "preference_weight": "preference_weight",
        "has_tile_pattern": "has_tile_pattern",
        "plateau": "plateau",
        "subsample_histograms": "subsample_histograms",
    },
    Window: {
        "low": "low",
        "high": "high",
        "bins": "bins",
        "shoulder": "shoulder",
        "padding": "padding",
        "colour_floor": "colour_floor",
        "colour_gain": "colour_gain",
        "ceiling": "ceiling",
        "knots": "knots",
        "glass": "glass",
        "colour_white": "colour_white",
        "colour_weight": "colour_weight",
    },
    LightField: {
        "zero": "zero",
        "smooth": "smooth",
        "rows": "rows",
        "columns": "columns",
        "row_seams": "row_seams",
        "column_seams": "column_seams",
        "median": "median",
        "has_variable_seams": "has_variable_seams",
    },
}


def _migrate_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 2 adds preprocessing steps and tone curves. Each is off where it is not stored."""
    return stored


def _migrate_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 3 has a new noise filter. Its other keys have defaults that change no result."""
    if not isinstance(channels := stored.get("channels"), list):
        return stored  # Decoding reports it.
    channels = [
        channel | {"legacy_noise_filter": True}
        if isinstance(channel, dict) and channel.get("hold_noise")
        else channel
        for channel in channels
    ]
    return stored | {"channels": channels}


MIGRATIONS = (_migrate_version_1, _migrate_version_2)
FORMAT_VERSION = len(MIGRATIONS) + 1


def encode_settings(settings: Settings, reference_pixels: bool = True) -> dict[str, Any]:
    """A channel names its references by digest, so that shared pixels are stored once."""
    stored = {"format": FORMAT, "version": FORMAT_VERSION, **_encode_value(settings)}
    pixels_by_digest = {
        reference.digest: reference.pixels
        for channel in settings.channels
        for reference in (channel.flat_field, channel.dark_frame)
        if reference_pixels and reference is not None and reference.pixels is not None
    }
    if pixels_by_digest:
        stored["references"] = {key: _encode_pixels(a) for key, a in pixels_by_digest.items()}
    return stored


def _encode_pixels(pixels: Array) -> dict[str, Any]:
    data = base64.b64encode(zlib.compress(pixels.tobytes(), 1)).decode()
    return {"dtype": pixels.dtype.str, "shape": list(pixels.shape), "data": data}


def _decode_reference(digest: str, stored: dict[str, Any]) -> ReferenceImage:
    dtype, shape = np.dtype(stored["dtype"]), stored["shape"]
    check_dtype(dtype)
    byte_count = math.prod(map(operator.index, shape)) * dtype.itemsize
    if shape[2:] not in ([], [3]) or len(shape) < 2 or not 0 < byte_count <= MAX_FILE_BYTES:
        raise ValueError(f"a reference must be a plane of at most {_LIMIT}; got {shape!r:.40}.")
    data = zlib.decompressobj().decompress(base64.b64decode(stored["data"]), byte_count)
    reference = ReferenceImage.from_pixels(np.frombuffer(data, dtype).reshape(shape))
    if reference.digest != digest:
        raise ValueError(f"the reference {digest!r:.40} does not match its digest.")
    return reference


def _encode_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encode_value(item) for item in value]
    if isinstance(value, ReferenceImage):
        return value.digest
    if attributes := _ATTRIBUTES.get(type(value)):
        return {key: _encode_value(getattr(value, name)) for key, name in attributes.items()}
    return value


def decode_settings(stored: Any) -> Settings:
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(f"These are not LB-CLAHE settings: expected format={FORMAT!r}.")
    stored = apply_migrations(stored, stored.get("version"), MIGRATIONS, "The settings have")
    try:
        arguments = _decode_arguments(Settings, stored, ("format", "version", "references"))
        references = {
            digest: _decode_reference(digest, pixels)
            for digest, pixels in dict(stored.get("references", {})).items()
        }
        arguments["channels"] = [_decode_channel(c, references) for c in arguments["channels"]]
        return Settings(**arguments)
    except KeyError as error:
        raise ValueError(f"The settings are corrupt: {error} is missing.") from error
    except (TypeError, ValueError, OverflowError, zlib.error) as error:
        raise ValueError(f"The settings are corrupt: {error}") from error


def _decode_channel(stored: Any, references: Mapping[str, ReferenceImage]) -> ChannelSettings:
    arguments = _decode_arguments(ChannelSettings, stored)
    arguments["window"] = Window(**_decode_arguments(Window, arguments["window"]))
    if arguments.get("field") is not None:
        arguments["field"] = LightField(**_decode_arguments(LightField, arguments["field"]))
    for name in "flat_field", "dark_frame":
        if (digest := arguments.get(name)) is not None:
            arguments[name] = references.get(digest) or ReferenceImage(str(digest))
    return ChannelSettings(**arguments)


def _decode_arguments(cls: type, stored: Any, ignored_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the constructor arguments of `cls`. Ignoring an unknown key could change a result."""
    attributes = _ATTRIBUTES[cls]
    required = {field.name for field in fields(cls) if field.default is MISSING}
    arguments = {
        name: stored[key] for key, name in attributes.items() if name in required or key in stored
    }
    if unknown := [key for key in stored if key not in attributes and key not in ignored_keys]:
        raise ValueError(f"the key {unknown[0]!r:.40} is unknown to this release.")
    return arguments


def format_json(settings: Settings) -> str:
    # Collapse each list of numbers to one line; an illumination field would take a thousand.
    text = json.dumps(encode_settings(settings), indent=2)
    return re.sub(r"\[\n[-+.,e\d\s]+\]", lambda match: json.dumps(json.loads(match[0])), text)


def parse_json(text: str | bytes) -> Settings:
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The settings are corrupt, or not JSON: {error}") from error
    return decode_settings(stored)


def save_settings(settings: Settings, path: str | PathLike[str]) -> None:
    with write_atomically(path) as temp_path:
        temp_path.write_text(format_json(settings) + "\n", encoding="utf-8")


def load_settings(path: str | PathLike[str]) -> Settings:
    """Read a file that `Settings.save` wrote, in this or any earlier release.

    Returns
    -------
    Settings
        For `apply`.

    Examples
    --------
    >>> import tempfile
    >>> import napari_lbclahe as lb
    >>> from skimage import data
    >>> settings = lb.predict(data.moon())
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     settings.save(f"{directory}/moon.json")
    ...     lb.load_settings(f"{directory}/moon.json") == settings
    True
    """
    try:
        with Path(path).open("rb") as file:
            text = file.read(MAX_PLAIN_BYTES + 1)
            if len(text) > MAX_PLAIN_BYTES:
                if b'"references": {' not in text or Path(path).stat().st_size > MAX_FILE_BYTES:
                    raise ValueError(
                        f"The limit for a settings file is {MAX_PLAIN_BYTES // 10**6} MB, or "
                        f"{_LIMIT} with reference images."
                    )
                text += file.read(MAX_FILE_BYTES)
        return parse_json(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
