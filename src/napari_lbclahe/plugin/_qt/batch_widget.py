"""The Enhance a folder widget, which runs the same batch as the command."""

import re
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

import napari
from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, Container, FileEdit
from napari.layers import Image
from psygnal import SignalInstance
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QProgressBar, QSizePolicy

from ..._batch import BatchOptions, BatchSummary, enhance_files
from ..._settings.options import EnhancementOptions
from .._controllers.session import SessionController
from .._controllers.tasks import LatestTaskExecutor
from .._layers.axes import infer_axes
from .._layers.export import WRITABLE_FORMATS, get_default_suffix
from .._layers.napari_internals import unwrap_viewer
from .._layers.overwrite_guard import add_companion_files, check_output_directory, find_open_sources
from .._model.batch_options import (
    build_prediction_batch,
    describe_prediction_options,
    get_prediction_options,
    prepare_settings_batch,
)
from .._model.descriptions import describe_error
from .._model.prediction import ReportProgress
from .._model.references import REFERENCE_LABELS, ReferenceSource, get_reference_sources
from .._model.session import Session
from .._model.settings_transfer import select_channel_layers
from .._model.teaching import load_selection
from .controls import (
    LifecycleFilter,
    ValueComboBox,
    create_button,
    create_column,
    create_form,
    create_label,
    create_row,
    set_margins,
)
from .model_combo import ModelComboBox
from .reference_combo import ReferenceComboBox

MAX_LISTED_FAILURES = 10
NO_SETTINGS_MESSAGE = "No settings are in use. Open Enhance contrast, and select an image."

_open_controllers: list[SessionController] = []  # Of the open Enhance contrast widgets.
_session_changed = SignalInstance()  # Any of them changed, opened or closed.


class SettingsSource(Enum):
    """Where a batch gets its settings. The values are the widget's labels."""

    SHARED_PREDICTION = "One prediction for all"
    CURRENT_SETTINGS = "The settings in use"
    INDIVIDUAL_PREDICTION = "Each image on its own"


def register_controller(controller: SessionController) -> None:
    """Make the settings of `controller` available to batch widgets in the same viewer."""
    _open_controllers.append(controller)
    controller.session.changed.connect(_session_changed)


def unregister_controller(controller: SessionController) -> None:
    if controller in _open_controllers:
        _open_controllers.remove(controller)
        _session_changed.emit()


class BatchWidget(Container):  # type: ignore[type-arg]
    """Choose an input and an output directory, and click Enhance folder."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(labels=False)
        self._viewer = unwrap_viewer(napari_viewer)
        self._executor = LatestTaskExecutor()
        self._cancel_event = Event()
        self.input_edit = _create_directory_edit(
            "The images to enhance, including those in subfolders."
        )
        self.output_edit = _create_directory_edit(
            "It receives the results, settings.csv and the report."
        )
        self.source_combo = ValueComboBox(
            "Images stay comparable if they share one prediction, or the settings that\n"
            "Enhance contrast has for the selected layers. Predictions use its options."
        )
        source_choices = [(source.value, source) for source in SettingsSource]
        self.source_combo.set_choices(source_choices, SettingsSource.SHARED_PREDICTION)
        self.model_combo = ModelComboBox(
            "The model that predicts. If Enhance contrast is closed, its model is Detail.",
            [("As in Enhance contrast", None)],
        )
        self.model_combo.show_model(None)
        self.reference_combos = {
            name: ReferenceComboBox(name, self._viewer, self._get_axes) for name in REFERENCE_LABELS
        }
        self.source_combo.selected.connect(self._on_source_selected)
        self.format_combo = ValueComboBox(
            "The format of the results. Only DICOM keeps the patient's identity."
        )
        format_choices = [(item.name, get_default_suffix(item)) for item in WRITABLE_FORMATS]
        self.format_combo.set_choices([("To suit each input", None), *format_choices], None)
        self.overwrite_checkbox = CheckBox(
            text="Replace other results",
            tooltip="Inputs and the sources of open layers are never replaced.",
        )
        self.start_button = create_button(
            "Enhance folder", "Results that are up to date are kept.", self.start
        )
        self.cancel_button = create_button(
            "Cancel", "Stop after the files in progress.", self.cancel
        )
        self.report_checkbox = CheckBox(
            text="Write a report",
            value=True,
            tooltip="One page of thumbnails and settings, with failures and unusual images first.",
        )
        self.report_button = create_button(
            "Open report", "Show it in the browser.", self._open_report
        )
        self._report_path: Path | None = None
        self.options_label = create_label()
        for combo in (self.source_combo, self.model_combo):
            combo.selected.connect(self._update_options_label)
        for reference_combo in self.reference_combos.values():
            reference_combo.source_selected.connect(self._update_options_label)
        self.progress_bar = QProgressBar()
        self.status_label = create_label()
        page = create_column(
            create_form(
                ("Input", self.input_edit),
                ("Output", self.output_edit),
                ("Settings", self.source_combo),
                ("Model", self.model_combo),
                *((combo.label, combo) for combo in self.reference_combos.values()),
                ("Format", self.format_combo),
                ("", self.overwrite_checkbox),
                ("", self.report_checkbox),
            ),
            self.options_label,
            create_row(self.start_button, self.cancel_button),
            self.progress_bar,
            self.status_label,
            self.report_button,
        )
        set_margins(page, 6, 6, 6, 6)
        set_margins(self.native, 0, 0, 0, 0)
        self.native.layout().addWidget(page)
        # Leave any spare height to the other docked widgets.
        self.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        LifecycleFilter(self.native, self._on_show, self._on_hide, self._on_close)
        self._on_show()
        self._set_status("")

    @property
    def is_busy(self) -> bool:
        return self._executor.is_busy

    def start(self) -> None:
        texts = [edit.line_edit.value.strip() for edit in (self.input_edit, self.output_edit)]
        if not all(texts):
            raise ValueError("Choose an input folder and an output folder.")
        input_directory, output_directory = (Path(text).expanduser() for text in texts)
        build_options, sources = self._prepare_options()
        reference_paths = [path for source in sources for path in source.paths]
        suffix, overwrite = self.format_combo.value, self.overwrite_checkbox.value
        report, self._report_path = self.report_checkbox.value, None
        open_sources = find_open_sources()
        check_output_directory(output_directory, open_sources)
        cancel_event = self._cancel_event = Event()

        def run_batch(progress: ReportProgress) -> BatchSummary:
            def report_progress(finished_count: int, total_count: int, _: object) -> None:
                if not cancel_event.is_set():
                    progress(finished_count / max(total_count, 1))

            # Without `overwrite` no image is replaced, and an open result can count as up to date.
            protected = list(add_companion_files(open_sources)) if overwrite else []
            return enhance_files(
                [input_directory],
                output_directory,
                build_options(),
                suffix=suffix,
                overwrite=overwrite,
                protected=protected,
                reference_paths=reference_paths,
                report=report,
                progress=report_progress,
                is_canceled=cancel_event.is_set,
            )

        self._executor.submit(
            run_batch,
            self._on_batch_finished,
            lambda error: self._set_status(describe_error(error)),
            self._on_batch_progressed,
        )
        self.progress_bar.setRange(0, 0)  # Indeterminate until the first report.
        self._set_status("Working…")

    def cancel(self) -> None:
        self._cancel_event.set()
        self._set_status("Stopping after the files in progress…")

    def _get_prediction_options(self) -> EnhancementOptions:
        """Return the options of Enhance contrast, with the model and references chosen here."""
        options = get_prediction_options(self._find_session())
        chosen: dict[str, Any] = {name: c.source for name, c in self.reference_combos.items()}
        chosen["model"] = self.model_combo.value
        return replace(options, **{name: value for name, value in chosen.items() if value})

    def _prepare_options(self) -> tuple[Callable[[], BatchOptions], list[ReferenceSource]]:
        """Return a function that builds the options on a worker, and the references they use."""
        source, controller = self.source_combo.value, self._find_controller()
        if source is not SettingsSource.CURRENT_SETTINGS:
            options = self._get_prediction_options()
            changes: dict[str, Any] = {
                name: reference.refresh_snapshot(self._get_axes)
                for name in REFERENCE_LABELS
                if (reference := getattr(options, name)) is not None
            }
            if self.model_combo.value is not None:
                changes["model"] = load_selection(self.model_combo.value).model
            options, together = (
                replace(options, **changes),
                source is SettingsSource.SHARED_PREDICTION,
            )
            return partial(build_prediction_batch, options, together), get_reference_sources(
                options
            )
        if controller is not None and controller.session.read_selection():
            controller.session.group_layers(controller.session.layers)
        if controller is None or not controller.session.layers:
            raise ValueError(NO_SETTINGS_MESSAGE)
        controller.keep_viewport_settings()
        session = controller.session
        return prepare_settings_batch(session), session.get_references(session.layers)

    def _update_options_label(self) -> None:
        session = self._find_session()
        if self.source_combo.value is not SettingsSource.CURRENT_SETTINGS:
            text = describe_prediction_options(self._get_prediction_options(), session)
        elif session is not None and session.layers:
            names = ", ".join(layer.name for layer in select_channel_layers(session))
            text = f"In force: the settings of {names}, without any mask."
        else:
            text = NO_SETTINGS_MESSAGE
        self.options_label.setText(text)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._report_path)))

    def _find_controller(self) -> SessionController | None:
        controllers = reversed(_open_controllers)
        return next((item for item in controllers if item.session.viewer is self._viewer), None)

    def _find_session(self) -> Session | None:
        controller = self._find_controller()
        return None if controller is None else controller.session

    def _get_axes(self, layer: Image) -> str:
        session = self._find_session()
        return infer_axes(layer) if session is None else session.get_axes(layer)

    def _on_source_selected(self, source: SettingsSource) -> None:
        # Settings have their own model and references.
        for combo in (self.model_combo, *self.reference_combos.values()):
            combo.setEnabled(source is not SettingsSource.CURRENT_SETTINGS)

    def _on_layers_event(self, event: Any = None) -> None:
        if event is None or event.type in ("inserted", "removed", "moved", "name"):
            for combo in self.reference_combos.values():
                combo.show_source(combo.source)

    def _on_show(self) -> None:
        self._viewer.layers.events.connect(self._on_layers_event)
        _session_changed.connect(self._update_options_label, unique=True)
        self._on_layers_event()
        self._update_options_label()

    def _on_hide(self) -> None:
        self._viewer.layers.events.disconnect(self._on_layers_event)
        _session_changed.disconnect(self._update_options_label)

    def _on_batch_progressed(self, fraction: float) -> None:
        self.progress_bar.setRange(0, 100)
        self.progress_bar.setValue(int(100 * fraction))

    def _on_batch_finished(self, summary: BatchSummary) -> None:
        self._report_path = summary.report_path and summary.report_path.absolute()
        failures = [f"{failure.input}: {failure.error}" for failure in summary.failures]
        if len(failures) > MAX_LISTED_FAILURES:
            failures[MAX_LISTED_FAILURES:] = ["The rest are in settings.csv."]
        text = "\n".join([str(summary), *failures])
        text = text.replace("overwrite an input,", "overwrite an input or an open layer's source,")
        text = re.sub(r"--format (\w+)", lambda match: f"the format {match[1].upper()}", text)
        self._set_status(text.replace("--overwrite", f'"{self.overwrite_checkbox.text}"'))

    def _set_status(self, text: str) -> None:
        self.status_label.setText(text)
        self.progress_bar.setVisible(self.is_busy)
        self.report_button.visible = self._report_path is not None
        self.start_button.enabled = not self.is_busy
        self.cancel_button.enabled = self.is_busy and not self._cancel_event.is_set()

    def _on_close(self) -> None:
        self._on_hide()
        self._cancel_event.set()
        self._executor.cancel()


def _create_directory_edit(tooltip: str) -> FileEdit:
    edit = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, nullable=True, tooltip=tooltip)
    edit.choose_btn.text = "Choose…"
    return edit
