"""The settings and the default names of result layers, and the mark on an outdated one."""

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from napari.components import ViewerModel
from napari.layers import Image

from ..._settings.schema import Settings
from .derived import get_result_layers

RESULT_SUFFIX = "LB-CLAHE"
OUTDATED_PREFIX = "(outdated) "  # A prefix, because the layer list truncates long names.

_default_names: WeakKeyDictionary[Image, str] = WeakKeyDictionary()
_settings: WeakKeyDictionary[Image, Settings] = WeakKeyDictionary()
_current_results: WeakKeyDictionary[Image, WeakSet[Image]] = WeakKeyDictionary()  # By source.


def register_result(result: Image, source: Image, settings: Settings) -> None:
    _settings[result] = settings
    _set_default_name(result, f"{source.name} {RESULT_SUFFIX}")
    _current_results.setdefault(source, WeakSet()).add(result)
    source.events.data.connect(_on_source_data)


def _on_source_data(event: Any) -> None:
    for result in _current_results.pop(event.source, ()):
        set_outdated(result, True)


def is_source_replaced(result: Image, source: Image) -> bool:
    """Return whether `source` was given new data after `result` was computed."""
    return result not in _current_results.get(source, ())


def has_default_name(result: Image) -> bool:
    """Return whether the user has not renamed `result`, so that the next one may replace it."""
    return bool(_default_names.get(result) == result.name)


def get_latest_result(viewer: ViewerModel, source: Image) -> Image | None:
    """Return the result that Enhance would replace, or else the topmost one."""
    results = [layer for layer in get_result_layers(viewer, source) if layer in _settings]
    return max(reversed(results), key=has_default_name, default=None)


def get_result_settings(result: Image) -> Settings:
    return _settings[result]


def set_outdated(result: Image, is_outdated: bool) -> None:
    """Add or remove the mark in the name of `result`, unless the user has renamed it."""
    if has_default_name(result) and result.name.startswith(OUTDATED_PREFIX) != is_outdated:
        name = result.name.removeprefix(OUTDATED_PREFIX)
        _set_default_name(result, OUTDATED_PREFIX * is_outdated + name)


def _set_default_name(result: Image, name: str) -> None:
    _default_names.pop(result, None)  # The name event must not rename the layer again.
    result.name = name
    _default_names[result] = result.name  # napari makes it unique.
