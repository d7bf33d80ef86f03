"""A combo box of the bundled and the stored models, for both widgets."""

from collections.abc import Sequence
from typing import Any

from ..._model.library import list_stored_models
from .controls import ValueComboBox

MODEL_FILE_FILTER = "LB-CLAHE models (*.npz);;All files (*)"
BUNDLED_MODEL_CHOICES = [
    ("Detail (scientific)", "detail"),
    ("Natural (photos)", "natural"),
    ("Paper (2019)", "paper"),
]


class ModelComboBox(ValueComboBox):
    """Lists the library again whenever it opens, because other widgets add to it."""

    def __init__(self, tooltip: str, extra_choices: Sequence[tuple[str, Any]]) -> None:
        super().__init__(tooltip)
        self.extra_choices = list(extra_choices)

    def show_model(self, source: Any) -> None:
        stored_choices = [(name, name) for name in list_stored_models()]
        choices = [*BUNDLED_MODEL_CHOICES, *stored_choices, *self.extra_choices]
        if source not in (value for _, value in choices):  # A file, or a model deleted elsewhere.
            choices.insert(-1, (getattr(source, "name", source), source))
        self.set_choices(choices, source)

    def showPopup(self) -> None:
        self.show_model(self.value)
        super().showPopup()
