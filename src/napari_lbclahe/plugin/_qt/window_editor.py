"""The fields for typing a window: by its limits, and for CT by its width and level."""

from collections.abc import Callable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit

from .controls import create_column, create_form, create_row, show_errors_as_notifications


class WindowEditor:
    """Calls `set_limits` with (low, high) when the user has changed one of `edits`."""

    def __init__(self, set_limits: Callable[[float, float], None]) -> None:
        self._set_limits, self._limits = set_limits, (0.0, 1.0)
        self.edits = {name: QLineEdit() for name in ("low", "high", "width", "level")}
        for name, edit in self.edits.items():
            edit.setAlignment(Qt.AlignmentFlag.AlignCenter)
            edit.editingFinished.connect(partial(self._on_edited, name))
        limits_row = create_row(self.edits["low"], self.edits["high"])
        limits_row.setToolTip(
            "The values that are shown black and white. Typing one makes the window linear."
        )
        level_row = create_row(self.edits["width"], self.edits["level"])
        level_row.setToolTip(
            "Window width and level (center), in the layer's values. Typing one makes it linear."
        )
        self._level_form = create_form(("W / L", level_row))
        self.widget = create_column(create_form(("Min / Max", limits_row)), self._level_form)

    def show_limits(self, limits: tuple[float, float], is_ct: bool) -> None:
        self._limits = low, high = limits
        self._level_form.setVisible(is_ct)
        values = low, high, high - low, (low + high) / 2
        for edit, value in zip(self.edits.values(), values, strict=True):
            if not edit.isModified():
                edit.setText(f"{value:.6g}")

    def _on_edited(self, name: str) -> None:
        edit, (low, high) = self.edits[name], self._limits
        if not edit.isModified():
            return
        edit.setModified(False)
        with show_errors_as_notifications():
            try:
                value = float(edit.text().replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                raise ValueError(f"The window needs a number; got {edit.text()!r}.") from None
            width, level = high - low, (low + high) / 2
            # A limit typed past the other takes that along, so either may be typed first.
            self._set_limits(
                *{
                    "low": (value, high if value < high else value + width),
                    "high": (low if value > low else value - width, value),
                    "width": (level - value / 2, level + value / 2),
                    "level": (value - width / 2, value + width / 2),
                }[name]
            )
        self.show_limits(self._limits, not self._level_form.isHidden())
