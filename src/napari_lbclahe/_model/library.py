"""The user's model library: model files by name, their examples' labels, and the selected model."""

import base64
import json
import ntpath
import os
import re
import unicodedata
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from .._utils.filesystem import write_atomically
from .serialization import serialize_forests, write_model_file

if TYPE_CHECKING:  # It imports this module.
    from .model import Model

BUNDLED_MODELS = ("detail", "natural", "paper")
DIRECTORY_VARIABLE = "LBCLAHE_MODEL_DIRECTORY"
MAX_FILE_STEM_BYTES = 220
_MODEL_SUFFIX, _LABELS_SUFFIX, _SELECTION_NAME = ".npz", ".examples", "selection.json"


class ExampleLabel(NamedTuple):
    """What identifies an example to the user. It is stored outside the model, which is shared."""

    text: str
    layer_id: str = ""
    thumbnail: bytes = b""  # PNG.


def get_library_directory() -> Path:
    if directory := os.environ.get(DIRECTORY_VARIABLE):
        return Path(directory).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("napari-lbclahe", appauthor=False) / "models"


def list_stored_models() -> dict[str, Path]:
    """Return the path of each stored model by name, without reading the files."""
    paths = sorted(get_library_directory().glob(f"*{_MODEL_SUFFIX}"))
    models = {_normalize_name(unquote(path.stem)): path for path in paths if path.is_file()}
    return {name: path for name, path in models.items() if name not in BUNDLED_MODELS}


def find_stored_model(name: str) -> Path | None:
    """Return the path of the model `name`. Case is ignored, as some file systems ignore it."""
    paths = {stored.casefold(): path for stored, path in list_stored_models().items()}
    return paths.get(_normalize_name(name).casefold())


def validate_model_name(name: str) -> str:
    """Return `name` in its stored form, or raise ValueError."""
    name = _normalize_name(name)
    if not name or any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in name):
        raise ValueError(f"name must be one line of text; got {name!r}.")
    if name.casefold() in BUNDLED_MODELS:
        raise ValueError(f"name must differ from those of the bundled models; got {name!r}.")
    if (size := len(_encode_name(name).encode())) > MAX_FILE_STEM_BYTES:
        raise ValueError(f"name must take at most {MAX_FILE_STEM_BYTES} bytes; got {size}.")
    return name


def find_unused_name(stem: str) -> str:
    names = (stem if number == 1 else f"{stem} {number}" for number in count(1))
    return next(name for name in names if find_stored_model(name) is None)


def store_model(
    model: Model, labels: Mapping[str, ExampleLabel], *, overwrite: bool = False
) -> Path:
    """Save `model` under its name, with the `labels` of its examples by digest."""
    name = validate_model_name(model.name)
    existing_path = find_stored_model(name)
    if existing_path is not None and not overwrite:
        raise FileExistsError(f"A model named {name!r} exists already.")
    path = get_library_directory() / (_encode_name(name) + _MODEL_SUFFIX)
    stored_labels = {
        digest: [label.text, label.layer_id, base64.b64encode(label.thumbnail).decode()]
        for digest, label in labels.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    # Compression would take most of the time that teaching takes.
    write_model_file(path, model.metadata, serialize_forests(model.forests), compress=False)
    _write_json(path.with_suffix(_LABELS_SUFFIX), stored_labels)
    if existing_path is not None and not existing_path.samefile(path):  # They differ in case.
        delete_stored_model(existing_path)
    return path


def delete_stored_model(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(_LABELS_SUFFIX).unlink(missing_ok=True)


def read_example_labels(model_path: Path) -> dict[str, ExampleLabel]:
    """Return the labels that `store_model` saved; none if the model was copied in."""
    path = model_path.with_suffix(_LABELS_SUFFIX)
    try:
        return {
            digest: ExampleLabel(str(text), str(layer_id), base64.b64decode(thumbnail))
            for digest, (text, layer_id, thumbnail) in json.loads(path.read_bytes()).items()
        }
    except FileNotFoundError:
        return {}
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is corrupt, so the examples have no labels: {error}") from error


def read_selection() -> str | Path:
    """Return the name or the file of the model that the widget last used."""
    path = get_library_directory() / _SELECTION_NAME
    try:
        stored = json.loads(path.read_bytes())
        return Path(stored["path"]) if "path" in stored else str(stored["name"])
    except FileNotFoundError:
        return BUNDLED_MODELS[0]
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is corrupt: {error}") from error


def write_selection(selection: str | Path) -> None:
    directory = get_library_directory()
    directory.mkdir(parents=True, exist_ok=True)
    key = "path" if isinstance(selection, Path) else "name"
    _write_json(directory / _SELECTION_NAME, {key: str(selection)})


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _encode_name(name: str) -> str:
    """Percent-encode whatever is not valid in one file name on every platform."""
    pattern = r'[%/\\:*?"<>|]|^\.' + "|^[A-Za-z]" * ntpath.isreserved(name)
    return re.sub(pattern, lambda match: f"%{ord(match[0]):02X}", name)


def _write_json(path: Path, value: Any) -> None:
    with write_atomically(path) as temp_path:
        temp_path.write_text(json.dumps(value), encoding="ascii")
