"""The smaller panels. Each has a `widget`, and displays the session in `update_view`."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import CheckBox, PushButton
from napari.layers import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QApplication,
    QFileDialog,
    QHeaderView,
    QLineEdit,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
)
from superqt import QElidingLabel

from ..._batch.references import has_references
from ..._model.paper_features import FEATURE_NAMES
from ..._settings.schema import Settings
from ..._settings.serialization import load_settings
from .._controllers.session import SessionController
from .._controllers.tasks import show_info
from .._layers.axes import find_depth_axis, get_base_level
from .._layers.channels import merge_channel_settings
from .._layers.pictures import SETTINGS_KEY
from .._model.descriptions import (
    build_python_snippet,
    describe_axes,
    describe_sharing,
    describe_status,
)
from .._model.plan import SharingMode
from .._model.results import describe_methods
from .._model.session import Session
from .._model.settings_transfer import select_channel_layers
from .controls import (
    CollapsibleSection,
    ValueComboBox,
    create_button,
    create_column,
    create_form,
    create_label,
    create_row,
    set_checked,
    show_errors_as_notifications,
)

SETTINGS_FILE_FILTER = "LB-CLAHE settings (*.json)"


class StatusPanel:
    """The effective settings as text, and the sharing mode if several layers are selected."""

    def __init__(self, controller: SessionController, teach_button: PushButton) -> None:
        self._session = controller.session
        fixed = QSizePolicy.Policy.Fixed
        self.heading_label, self.details_label = QElidingLabel(), create_label()
        self.heading_label.setStyleSheet("font-weight: bold")
        self.heading_label.setSizePolicy(QSizePolicy.Policy.Ignored, fixed)  # Always one line.
        self.reset_button = create_button(
            "Reset", "Return to the prediction.", controller.reset_overrides
        )
        for button in (teach_button, self.reset_button):
            button.native.setSizePolicy(fixed, fixed)
        self.sharing_combo = ValueComboBox(
            "Layers that share a prediction keep their differences in brightness.\n"
            "With one per channel, the same channel of different images shares it."
        )
        self.sharing_combo.selected.connect(controller.set_sharing_mode)
        self.sharing_label = create_label()
        self._sharing_section = create_column(
            create_form(("Prediction", self.sharing_combo)), self.sharing_label, spacing=2
        )
        # In this row, Teach appears without shifting the control that is being dragged.
        settings_section = create_column(
            create_row(self.heading_label, teach_button, self.reset_button),
            self.details_label,
            spacing=0,
        )
        self.widget = create_column(settings_section, self._sharing_section)

    def update_view(self) -> None:
        session, layers = self._session, self._session.layers
        heading, details = describe_status(session)
        self.heading_label.setText(heading)
        self.details_label.setText(details)
        self.reset_button.visible = bool(layers)
        self.reset_button.enabled = session.options.strength != 1 or any(
            session.get_overrides(layer).is_adjusted for layer in layers
        )
        self._sharing_section.setVisible(len(layers) > 1)
        choices = [(mode.value, mode) for mode in SharingMode]
        self.sharing_combo.set_choices(choices, session.sharing_mode)
        self.sharing_label.setText(describe_sharing(session) if len(layers) > 1 else "")


class AxesPanel:
    """Axes and mask: the layer's axis letters, 3D tiles, and the mask layer."""

    def __init__(self, controller: SessionController) -> None:
        self._controller, self._session = controller, controller.session
        self.axes_edit = QLineEdit()
        self.axes_edit.setToolTip(
            "One letter per axis. Y and X are the image plane, and S its RGB samples.\n"
            "Each channel (C) has its own settings. A series (T, Z or another letter) shares one."
        )
        self.shape_label = create_label()
        self.volumetric_checkbox = CheckBox(
            text="3D tiles",
            tooltip="Divide Z into tiles too, near cubic by the layer's voxel size.\n"
            "This compensates for a signal that fades with depth.",
        )
        self.mask_combo = ValueComboBox(
            "A Labels or Shapes layer. Only the pixels that it covers get CLAHE."
        )
        form = create_form(
            ("Axes", self.axes_edit),
            ("", self.shape_label),
            ("", self.volumetric_checkbox),
            ("Mask", self.mask_combo),
        )
        self.widget = CollapsibleSection("Axes and mask", form)
        self.axes_edit.editingFinished.connect(self._on_axes_edited)
        self.volumetric_checkbox.changed.connect(controller.set_volumetric)
        self.mask_combo.selected.connect(controller.set_mask_layer)

    def update_view(self) -> None:
        session, layer = self._session, self._session.current_layer
        mask_choices = [(mask.name, mask) for mask in session.get_mask_layers()]
        self.mask_combo.set_choices([("None", None), *mask_choices], session.mask_layer)
        self.widget.content.setEnabled(layer is not None)
        axes = "" if layer is None else session.get_axes(layer)
        if not self.axes_edit.isModified():
            self.axes_edit.setText(axes)
        shape_text = "" if layer is None else describe_axes(axes, get_base_level(layer).shape)
        self.shape_label.setText(shape_text)
        has_depth = layer is not None and find_depth_axis(layer, axes) is not None
        self.volumetric_checkbox.enabled = has_depth and not session.is_following
        loaded_settings = None if layer is None else session.get_overrides(layer).loaded_settings
        set_checked(self.volumetric_checkbox, (loaded_settings or session.options).volumetric)

    def _on_axes_edited(self) -> None:
        if self.axes_edit.isModified():
            self.axes_edit.setModified(False)
            with show_errors_as_notifications():
                self._controller.set_axes(self.axes_edit.text())
            self.update_view()


class ReusePanel:
    """Reuse settings: in a JSON file, on another layer, as Python code or as methods text."""

    def __init__(
        self, controller: SessionController, apply_settings: Callable[[Image, Settings], None]
    ) -> None:
        session = controller.session
        self._controller, self._session = controller, session
        self.save_button = create_button(
            "Save…", "Write the selected channels' settings to a JSON file.", self._save_settings
        )
        self.load_button = create_button(
            "Load…", "Use saved settings in place of the prediction.", self._load_settings
        )
        self.target_combo = ValueComboBox("The layer to enhance with exactly these settings.")
        self.apply_button = create_button(
            "Apply to",
            "Enhance another layer with exactly these settings, so that the two stay comparable.",
            lambda: apply_settings(
                self.target_combo.value, session.get_settings(session.current_layer)
            ),
        )
        self.copy_python_button = create_button(
            "Copy as Python",
            "Code for napari's console that gives the same array.",
            self._copy_python,
        )
        self.copy_methods_button = create_button(
            "Copy methods text",
            "A description of the result, or without one of the current settings.",
            self._copy_methods,
        )
        self.widget = CollapsibleSection(
            "Reuse settings",
            create_row(self.save_button, self.load_button),
            create_row(self.apply_button, self.target_combo),
            create_row(self.copy_python_button, self.copy_methods_button),
        )

    def update_view(self) -> None:
        session, current_layer = self._session, self._session.current_layer
        # A result is listed, last, if it was read from a file or its source was removed.
        layers = sorted(session.get_image_layers(), key=lambda item: SETTINGS_KEY in item.metadata)
        targets = [(layer.name, layer) for layer in layers if layer is not current_layer]
        self.target_combo.set_choices(
            targets or [("No other image", None)], self.target_combo.value
        )
        # Viewport settings do not apply to a whole layer until they are kept.
        is_ready = current_layer in session.predictions and not session.is_following
        are_all_ready = is_ready and session.predictions.keys() >= set(session.layers)
        self.copy_python_button.enabled = is_ready
        self.save_button.enabled = self.copy_methods_button.enabled = are_all_ready
        self.load_button.enabled = current_layer is not None
        self.apply_button.enabled = is_ready and bool(targets)
        self.target_combo.setEnabled(bool(targets))

    def _save_settings(self) -> None:
        self._save_with_dialog(self._merge_selected_settings(), "Save settings")

    def _save_with_dialog(self, settings: Settings, title: str) -> str:
        """Return the chosen path, which is empty if the dialog was canceled."""
        path, _ = QFileDialog.getSaveFileName(
            self.widget, title, "lbclahe-settings.json", SETTINGS_FILE_FILTER
        )
        if path:
            settings.save(path)
        return path

    def _load_settings(self) -> None:
        file_filter = f"{SETTINGS_FILE_FILTER};;All files (*)"
        path, _ = QFileDialog.getOpenFileName(self.widget, "Load settings", "", file_filter)
        if path:
            self._controller.load_settings(load_settings(path))

    def _copy_python(self) -> None:
        layer, path = self._session.current_layer, None
        settings = self._session.get_settings(layer)
        if has_references(settings):  # Their pixels are too large for code.
            path = self._save_with_dialog(settings, "Save the settings and references for the code")
            if not path:
                return
        clipboard: Any = QApplication.clipboard()
        clipboard.setText(build_python_snippet(self._session, layer, path))
        show_info("Copied. Paste it into napari's console.")

    def _copy_methods(self) -> None:
        clipboard: Any = QApplication.clipboard()
        clipboard.setText(describe_methods(self._session))
        show_info("Copied the methods text.")

    def _merge_selected_settings(self) -> Settings:
        layers = select_channel_layers(self._session)
        return merge_channel_settings(list(map(self._session.get_settings, layers)))


class FeaturesPanel:
    """Image features: the paper's 28 features of the current channel."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.table = QTableWidget(len(FEATURE_NAMES), 2)
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setShowGrid(False)
        self.table.setWordWrap(False)
        self.table.setFixedHeight(200)
        font_metrics = self.table.fontMetrics()
        column_header: Any = self.table.horizontalHeader()
        column_header.hide()
        column_header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        column_header.resizeSection(1, font_metrics.horizontalAdvance("-0.000e-000") + 8)
        row_header: Any = self.table.verticalHeader()
        row_header.hide()
        row_header.setDefaultSectionSize(font_metrics.height() + 4)
        self._value_items = [QTableWidgetItem() for _ in FEATURE_NAMES]
        for row, (name, item) in enumerate(zip(FEATURE_NAMES, self._value_items, strict=True)):
            item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            self.table.setItem(row, 0, QTableWidgetItem(f"{row + 1}. {name}"))
            self.table.setItem(row, 1, item)
        self.widget = CollapsibleSection("Image features", self.table)

    def update_view(self) -> None:
        session, layer = self._session, self._session.current_layer
        texts = [""] * len(FEATURE_NAMES)
        if layer in session.predictions:
            evidence = session.predictions[layer].evidence[session.get_prediction_index(layer)]
            texts = [f"{value:.4g}" for value in evidence.features]
        for item, text in zip(self._value_items, texts, strict=True):
            item.setText(text)
