"""The selected model with its examples, and the edits that fine-tune it and store the result."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from ..._image.picture import Picture
from ..._model import library
from ..._model.library import BUNDLED_MODELS, ExampleLabel
from ..._model.model import Model, load_model
from ..._settings.schema import Settings
from ..._training.corrections import Correction
from ..._training.fine_tuning import (
    MAX_CORRECTIONS,
    describe_contradictions,
    describe_fine_tuning,
    fit_tuned_model,
    get_corrections,
    remove_preferences,
    summarize_example,
)

DEFAULT_MODEL_NAME = "My model"


class ExampleRequest(NamedTuple):
    """A snapshot of a layer with its effective settings."""

    image: Picture
    settings: Settings
    mask: Any
    label: ExampleLabel


class Example(NamedTuple):
    corrections: Sequence[Correction]
    label: ExampleLabel

    @property
    def digest(self) -> str:
        """Identifies the image by its statistics, so a reopened file has the same digest."""
        digest = hashlib.sha256()
        for correction in self.corrections:
            digest.update(repr(correction.key).encode())
            for array in correction.summary:
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class ModelSelection:
    """A model and its examples. `source` is a bundled or stored model's name, or a file's path.

    `warning` describes a problem that does not prevent the model's use.
    """

    source: str | Path
    model: str | Model
    examples: Sequence[Example] = field(default=(), repr=False)
    summary: str = ""
    contradictions: str = ""
    warning: str = ""

    @property
    def stored_name(self) -> str | None:
        is_stored = isinstance(self.source, str) and self.source not in BUNDLED_MODELS
        return str(self.source) if is_stored else None


DEFAULT_SELECTION = ModelSelection(BUNDLED_MODELS[0], BUNDLED_MODELS[0])


def load_selection(source: str | Path) -> ModelSelection:
    if isinstance(source, Path):
        return _build_selection(source, load_model(source), {})
    if source in BUNDLED_MODELS:
        return ModelSelection(source, source)
    if (path := library.find_stored_model(source)) is None:
        raise ValueError(f"No model named {source!r} is in {library.get_library_directory()}.")
    model = load_model(path)
    try:
        labels = library.read_example_labels(path)
    except (OSError, ValueError) as error:
        return replace(_build_selection(source, model, {}), warning=str(error))
    return _build_selection(source, model, labels)


def add_examples(selection: ModelSelection, requests: Sequence[ExampleRequest]) -> ModelSelection:
    """Fine-tune on `requests` too. Each replaces an earlier example of its layer or image."""
    selection = _reload_selection(selection)
    model, examples = load_model(selection.model), list(selection.examples)
    for image, settings, mask, label in requests:
        new = Example(summarize_example(image, settings, model, 0, image.axes, mask), label)
        matches = [
            index
            for index, old in enumerate(examples)
            if old.label.layer_id == label.layer_id or old.digest == new.digest
        ]
        examples = [old for index, old in enumerate(examples) if index not in matches]
        examples.insert(min(matches, default=len(examples)), new)
    return _fit_and_store(selection, examples)


def remove_example(selection: ModelSelection, example: Example) -> ModelSelection:
    """Fine-tune without `example`. Without examples, only a base that is not bundled is kept."""
    selection = _reload_selection(selection)
    examples = [other for other in selection.examples if other.digest != example.digest]
    if examples:
        return _fit_and_store(selection, examples)
    if selection.stored_name and not has_bundled_base(selection):
        return _store_selection(remove_preferences(load_model(selection.model)), [], True)
    return delete_model(selection)


def has_bundled_base(selection: ModelSelection) -> bool:
    return get_base_name(load_model(selection.model)) in BUNDLED_MODELS


def delete_model(selection: ModelSelection) -> ModelSelection:
    """Delete a stored model. Return its base model if that is bundled, or else the default."""
    if selection.stored_name and (path := library.find_stored_model(selection.stored_name)):
        library.delete_stored_model(path)
    base_name = get_base_name(load_model(selection.model))
    return load_selection(base_name) if base_name in BUNDLED_MODELS else DEFAULT_SELECTION


def rename_model(selection: ModelSelection, name: str, overwrite: bool) -> ModelSelection:
    """Store the model as `name`. Raise FileExistsError for another's name, unless `overwrite`."""
    selection, name = _reload_selection(selection), library.validate_model_name(name)
    model, old_path = (
        load_model(selection.model),
        library.find_stored_model(selection.stored_name or ""),
    )
    is_same_file = old_path is not None and old_path == library.find_stored_model(name)
    renamed = Model({**model.metadata, "name": name}, model.forests)
    result = _store_selection(renamed, selection.examples, overwrite or is_same_file)
    if old_path is not None and not is_same_file:
        library.delete_stored_model(old_path)
    return result


def get_base_name(model: Model) -> str:
    return str(model.metadata.get("fine_tuning", {}).get("base", "the base model"))


def _reload_selection(selection: ModelSelection) -> ModelSelection:
    """Read a stored model again, because another viewer may have changed it."""
    name = selection.stored_name
    return load_selection(name) if name and library.find_stored_model(name) else selection


def _fit_and_store(selection: ModelSelection, examples: Sequence[Example]) -> ModelSelection:
    corrections = [
        replace(correction, example_index=index)
        for index, example in enumerate(examples)
        for correction in example.corrections
    ]
    if len(corrections) > MAX_CORRECTIONS:
        raise ValueError(
            f"The examples may have {MAX_CORRECTIONS} channels in total; got {len(corrections)}."
        )
    name = selection.stored_name or library.find_unused_name(DEFAULT_MODEL_NAME)
    model = fit_tuned_model(corrections, load_model(selection.model), name)
    return _store_selection(model, examples, overwrite=selection.stored_name is not None)


def _store_selection(model: Model, examples: Sequence[Example], overwrite: bool) -> ModelSelection:
    labels = {example.digest: example.label for example in examples}
    library.store_model(model, labels, overwrite=overwrite)
    return _build_selection(model.name, model, labels)


def _build_selection(
    source: str | Path, model: Model, labels: Mapping[str, ExampleLabel]
) -> ModelSelection:
    examples = []
    for _, corrections in groupby(get_corrections(model), attrgetter("example_index")):
        example = Example(list(corrections), ExampleLabel("Unnamed image"))
        examples.append(example._replace(label=labels.get(example.digest, example.label)))
    if not examples:
        return ModelSelection(source, model)
    try:
        texts = describe_fine_tuning(model), describe_contradictions(model)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The examples of model {model.name!r} are corrupt: {error}") from error
    return ModelSelection(source, model, examples, *texts)
