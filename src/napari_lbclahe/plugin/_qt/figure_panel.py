"""The Figure section, which saves the selected layers' results as a figure."""

import csv
from pathlib import Path

from magicgui.widgets import CheckBox
from qtpy.QtWidgets import QFileDialog, QLineEdit

from ..._figure.composition import SUFFIXES, write_figure
from .._layers.overwrite_guard import check_output_path, find_open_sources
from .._layers.panes import get_specimen_name
from .._model.figure import find_figure_rows, prepare_figure_rows
from .._model.session import Session
from .controls import CollapsibleSection, create_button, create_form, create_row
from .save_action import SaveAction

SUFFIXES_BY_FILTER = {f"{suffix[1:].upper()} (*{suffix})": suffix for suffix in SUFFIXES}


class FigurePanel:
    def __init__(self, session: Session, save_action: SaveAction) -> None:
        self._session, self._save_action = session, save_action
        self.labels_edit = QLineEdit()
        self.labels_edit.setToolTip(
            "A label for each image, separated by commas. Put one that has a comma in quotes."
        )
        self.originals_checkbox = CheckBox(
            text="Originals", tooltip="Start each row with the image under a linear window."
        )
        self.projection_checkbox = CheckBox(
            text="Maximum projection",
            tooltip="Show a stack's maximum along Z, and not the plane at the sliders.",
        )
        self.save_button = create_button(
            "Save figure…",
            "The results' channels and merge, with a scale bar and the methods text.\n"
            "Click Enhance first.",
            self._save_figure,
        )
        self.widget = CollapsibleSection(
            "Figure",
            create_form(("Labels", self.labels_edit)),
            create_row(self.originals_checkbox, self.projection_checkbox),
            self.save_button,
        )

    def update_view(self) -> None:
        rows = find_figure_rows(self._session)
        self.labels_edit.setPlaceholderText(", ".join(get_specimen_name([*row]) for row in rows))
        self.save_button.enabled = bool(rows) and not self._save_action.is_busy

    def _save_figure(self) -> None:
        (labels,) = csv.reader([self.labels_edit.text()], skipinitialspace=True)
        builders = prepare_figure_rows(
            self._session, labels, self.originals_checkbox.value, self.projection_checkbox.value
        )
        entered_path, selected_filter = QFileDialog.getSaveFileName(
            self.widget, "Save figure", "figure.pdf", ";;".join(SUFFIXES_BY_FILTER)
        )
        if not entered_path:
            return
        # The dialog confirms an overwrite of `entered_path` only, not of one with a suffix added.
        has_suffix = Path(entered_path).suffix.lower() in SUFFIXES
        suffix = "" if has_suffix else SUFFIXES_BY_FILTER.get(selected_filter, SUFFIXES[0])
        path = Path(entered_path + suffix)
        check_output_path(path, find_open_sources())
        self._save_action.start_write(
            path, lambda: write_figure(path, [build() for build in builders], has_suffix)
        )
