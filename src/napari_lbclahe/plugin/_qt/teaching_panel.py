"""The button that teaches the model, and the Examples section of a fine-tuned model."""

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QPixmap
from qtpy.QtWidgets import QFileDialog, QInputDialog, QListWidget, QListWidgetItem, QMessageBox

from ..._model.model import load_model
from .._controllers.tasks import show_info
from .._controllers.teaching import TeachingController
from .._model.teaching import ModelSelection, has_bundled_base
from .controls import CollapsibleSection, create_button, create_column, create_label, create_row
from .model_combo import MODEL_FILE_FILTER


class TeachingPanel:
    """`teach_button`, which `StatusPanel` lays out, is hidden until there is an adjustment."""

    def __init__(self, teaching: TeachingController) -> None:
        self._teaching = teaching
        self._displayed_selection: ModelSelection | None = None
        self.teach_button = create_button(
            "Teach",
            "Teach the model these settings, so that it enhances similar images in this way.",
            teaching.add_examples,
        )
        self.contradiction_label, self.summary_label = create_label(), create_label()
        self.example_list = QListWidget()
        self.example_list.setIconSize(QSize(32, 32))
        self.example_list.setFixedHeight(150)
        self.example_list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.example_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.remove_button = create_button(
            "Remove example", "Fit the model again without it.", self._remove_example
        )
        self.rename_button = create_button(
            "Name…", "The name in the Model list, and for --model.", self._rename_model
        )
        self.export_button = create_button(
            "Export…", "Save a file to share. It has no pixels or file names.", self._export_model
        )
        self.delete_button = create_button(
            "Delete…", "Delete this model and its examples.", self._delete_model
        )
        self.section = CollapsibleSection(
            "Examples",
            self.summary_label,
            self.example_list,
            self.remove_button,
            create_row(self.rename_button, self.export_button, self.delete_button),
        )
        self.widget = create_column(self.contradiction_label, self.section)
        self.example_list.currentRowChanged.connect(lambda _: self._update_buttons())

    def update_view(self) -> None:
        selection = self._teaching.selection
        self.widget.setVisible(bool(selection.examples or selection.stored_name))
        self.teach_button.native.setVisible(self._teaching.has_adjustments)
        if selection is not self._displayed_selection:
            self._displayed_selection = selection
            self.summary_label.setText(selection.summary)
            self.contradiction_label.setText(selection.contradictions)
            self.contradiction_label.setVisible(bool(selection.contradictions))
            self.example_list.clear()
            for number, (_, label) in enumerate(selection.examples, start=1):
                pixmap = QPixmap()
                pixmap.loadFromData(label.thumbnail)
                self.example_list.addItem(QListWidgetItem(QIcon(pixmap), f"{number}. {label.text}"))
        self._update_buttons()

    def _update_buttons(self) -> None:
        teaching = self._teaching
        self.teach_button.enabled = teaching.can_teach
        self.section.content.setEnabled(not teaching.is_busy)
        self.remove_button.enabled = self.example_list.currentRow() >= 0
        self.delete_button.enabled = teaching.selection.stored_name is not None

    def _remove_example(self) -> None:
        selection = self._teaching.selection
        if len(selection.examples) == 1 and selection.stored_name and has_bundled_base(selection):
            self._delete_model()
        else:
            self._teaching.remove_example(selection.examples[self.example_list.currentRow()])

    def _rename_model(self) -> None:
        name, is_accepted = QInputDialog.getText(
            self.widget, "Name the model", "Name:", text=self._teaching.selection.stored_name or ""
        )
        if not is_accepted:
            return
        try:
            self._teaching.rename_model(name)
        except FileExistsError as error:
            if self._ask_confirmation(f"{error} Replace it?"):
                self._teaching.rename_model(name, overwrite=True)

    def _export_model(self) -> None:
        path, _ = QFileDialog.getSaveFileName(
            self.widget, "Export the model", "lbclahe-model.npz", MODEL_FILE_FILTER
        )
        if path:
            load_model(self._teaching.selection.model).save(path)
            show_info(f"Saved {path}.")

    def _delete_model(self) -> None:
        name = self._teaching.selection.stored_name
        if self._ask_confirmation(f"Delete the model {name!r} and its examples?"):
            self._teaching.delete_model()

    def _ask_confirmation(self, question: str) -> bool:
        buttons = QMessageBox.StandardButton
        box = QMessageBox(
            QMessageBox.Icon.Question, "LB-CLAHE", question, buttons.Yes | buttons.No, self.widget
        )
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setDefaultButton(buttons.No)
        answer = box.exec()
        box.deleteLater()
        return bool(answer == buttons.Yes)
