"""The control that chooses a flat field or a dark frame, from the open layers or a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog

from .._layers.channels import group_layers_by_image
from .._layers.derived import get_source_layers
from .._model.references import REFERENCE_LABELS, ReferenceSource, describe_layers
from .controls import ValueComboBox, show_errors_as_notifications

OPEN_FILE = "Open a file…"
TOOLTIPS = {
    "flat_field": "An image of an empty, evenly lit field. It corrects shading and dust.",
    "dark_frame": "An image taken without light. It corrects the camera's fixed pattern.",
}


class ReferenceComboBox(ValueComboBox):
    """`source_selected` is emitted with the new `source`, for user changes only."""

    source_selected = Signal(object)

    def __init__(self, name: str, viewer: ViewerModel, get_axes: Callable[[Image], str]) -> None:
        super().__init__(TOOLTIPS[name])
        self.label = REFERENCE_LABELS[name]
        self.source: ReferenceSource | None = None
        self._viewer, self._get_axes = viewer, get_axes
        self._target_layer: Image | None = None
        self.selected.connect(self._on_selected)

    def show_source(
        self, source: ReferenceSource | None, target_layer: Image | None = None
    ) -> None:
        """Display `source`, and list every image but that of `target_layer`, and its channels."""
        self.source, self._target_layer = source, target_layer
        choices: list[tuple[str, Any]] = [("None", None)]
        for image in group_layers_by_image(get_source_layers(self._viewer)):
            if target_layer not in image:
                groups = dict.fromkeys([tuple(image), *((layer,) for layer in image)])
                choices += [(describe_layers(layers), layers) for layers in groups]
        current: Any = source and source.layers
        if source is not None and all(value != current for _, value in choices):
            current = source  # A file, loaded settings, or a layer that has been removed.
            choices.append((source.name, source))
        self.set_choices([*choices, (OPEN_FILE, OPEN_FILE)], current)

    def _on_selected(self, value: Any) -> None:
        previous = source = self.source
        with show_errors_as_notifications():
            if isinstance(value, tuple):
                source = ReferenceSource.from_layers(value, self._get_axes)
            elif value != OPEN_FILE:
                source = value
            elif path := QFileDialog.getOpenFileName(self, f"Open a {self.label.lower()}")[0]:
                source = ReferenceSource.from_file(Path(path))
        self.show_source(source, self._target_layer)
        if source is not previous:
            self.source_selected.emit(source)
