"""The Enhance contrast widget, which owns the session and its controllers."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import napari
import numpy as np
from magicgui.widgets import CheckBox, Container
from napari.layers import Image
from napari.utils.key_bindings import coerce_keybinding
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog, QProgressBar, QSizePolicy, QStackedWidget

from ..._settings.schema import Settings
from .._controllers.comparison import ComparisonController, ComparisonMode
from .._controllers.enhancement import EnhancementRun, warm_up_kernels
from .._controllers.preview import PreviewController
from .._controllers.session import SessionController
from .._controllers.tasks import LatestTaskExecutor
from .._controllers.teaching import TeachingController
from .._layers.insertion import select_other_channels
from .._layers.napari_internals import get_canvas_widget, install_gl_context_guard, unwrap_viewer
from .._layers.source_paths import track_source_paths
from .._model.compositing import GainGroup
from .._model.overrides import LayerOverrides
from .._model.prediction import GroupRequest
from .._model.session import Session
from .._model.settings_transfer import build_loaded_overrides
from .._model.teaching import ModelSelection
from .adjust_panel import AdjustPanel
from .batch_widget import register_controller, unregister_controller
from .controls import (
    LifecycleFilter,
    NumberSlider,
    ValueComboBox,
    VerticalScrollArea,
    create_button,
    create_column,
    create_form,
    create_row,
    set_checked,
    set_margins,
    show_errors_as_notifications,
)
from .figure_panel import FigurePanel
from .model_combo import MODEL_FILE_FILTER, ModelComboBox
from .pane_titles import PaneTitles
from .panels import AxesPanel, FeaturesPanel, ReusePanel, StatusPanel
from .save_action import SaveAction
from .teaching_panel import TeachingPanel

SHOW_ORIGINAL_KEY = coerce_keybinding("H")
PRIMARY_BUTTON_STYLE = """
    QPushButton { font-weight: bold; padding: 7px; border-radius: 3px }
    QPushButton:enabled { background: #1f6fc4; color: white }
    QPushButton:enabled:hover { background: #2f83dc }
    QPushButton:enabled:pressed { background: #185a9f }
"""
PROGRESS_DELAY_MS = 200  # A shorter run displays no progress bar.


class EnhanceWidget(Container):  # type: ignore[type-arg]
    """Choose a layer, a model and a strength, and click Enhance."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(labels=False)
        viewer = unwrap_viewer(napari_viewer)
        install_gl_context_guard(viewer)
        track_source_paths(viewer)
        self.session = Session(viewer)
        self.controller = SessionController(self.session)
        self.teaching = TeachingController(self.controller)
        self.preview = PreviewController(self.controller)
        self.comparison = ComparisonController(self.controller, self.preview)
        if (canvas := get_canvas_widget(viewer)) is not None:
            self.pane_titles = PaneTitles(canvas, viewer, self.comparison)
        self.run: EnhancementRun | None = None
        self.warm_up_executor = LatestTaskExecutor()
        self._displayed_selection: ModelSelection | None = None
        self._is_preview_declined = False
        self._had_preview_before_following = False
        self._is_active = False
        self._create_controls()
        self._create_layout()
        self._connect_signals()
        register_controller(self.controller)
        active_layer = viewer.layers.selection.active
        if active_layer is not None and active_layer is viewer.layers[-1]:
            # After opening a file, napari selects only its last channel.
            select_other_channels(viewer, active_layer)
        self._on_show()

    @property
    def is_busy(self) -> bool:
        """Whether a prediction, a preview, an enhancement, teaching or a save is in progress."""
        workers = self.controller, self.preview, self.comparison, self.save_action, self.teaching
        return self.run is not None or any(worker.is_busy for worker in workers)

    def enhance(self) -> None:
        """Add a result for each selected layer, with the displayed settings."""
        session = self.session
        self.controller.keep_viewport_settings()
        requests = session.build_group_requests()
        self._start_run(
            requests, session.get_overrides, session.options.strength, session.gain_groups
        )

    def apply_settings(self, layer: Image, settings: Settings) -> None:
        overrides = build_loaded_overrides(settings, layer, self.session)
        request = GroupRequest({layer: self.session.build_request(layer, overrides)})
        self._start_run([request], lambda _: overrides, strength=1)

    def cancel(self) -> None:
        if self.run is not None:
            self.run.cancel()

    def _create_controls(self) -> None:
        self.layer_combo = ValueComboBox(
            "Follows the layer list. Select several to enhance them all."
        )
        self.model_combo = ModelComboBox(
            "Detail reveals structure in microscopy and medical images without lifting noise.\n"
            "Natural restores photographs. Paper is the method as published.",
            [("Load a model…", None)],
        )
        self.strength = NumberSlider(
            np.linspace(0, 3, 61),
            maximum=10,
            decimals=2,
            tooltip="1 is the prediction, and 0 the window alone. Higher values add contrast.",
        )
        self.preview_checkbox = CheckBox(
            text="Preview", tooltip="Show the plane in view as you adjust it."
        )
        self.follow_checkbox = CheckBox(
            text="Follow the view",
            tooltip="Predict and enhance just what is on screen, as you pan, zoom and scroll.",
        )
        self.keep_button = create_button(
            "Keep these settings",
            "Use them on the whole layer.",
            self.controller.keep_viewport_settings,
        )
        self.original_button = create_button(
            "Hold for original", f"Or hold the {SHOW_ORIGINAL_KEY} key."
        )
        self.compare_combo = ValueComboBox(
            "Linked views that pan and zoom together: the original beside the result,\n"
            "or each image, such as control and treated, in a pane of its own."
        )
        self.enhance_button = create_button(
            "Enhance", "Add the result as a new layer.", self.enhance
        )
        self.enhance_button.native.setStyleSheet(PRIMARY_BUTTON_STYLE)
        self.progress_bar = QProgressBar()
        self.cancel_button = create_button("Cancel", "Stop enhancing.", self.cancel)
        self.save_action = SaveAction(self.session)
        self.teaching_panel = TeachingPanel(self.teaching)
        self.status_panel = StatusPanel(self.controller, self.teaching_panel.teach_button)
        self.adjust_panel = AdjustPanel(self.controller)
        self.axes_panel = AxesPanel(self.controller)
        self.reuse_panel = ReusePanel(self.controller, self.apply_settings)
        self.figure_panel = FigurePanel(self.session, self.save_action)
        self.features_panel = FeaturesPanel(self.session)
        self._panels = (
            self.status_panel,
            self.teaching_panel,
            self.adjust_panel,
            self.axes_panel,
            self.reuse_panel,
            self.figure_panel,
            self.features_panel,
        )

    def _create_layout(self) -> None:
        size_policy = self.keep_button.native.sizePolicy()
        size_policy.setRetainSizeWhenHidden(True)
        self.keep_button.native.setSizePolicy(size_policy)
        # The progress bar replaces the button, so that the layout does not shift.
        self._action_stack = QStackedWidget()
        self._action_stack.addWidget(self.enhance_button.native)
        self._action_stack.addWidget(create_row(self.progress_bar, self.cancel_button))
        self._action_stack.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        page = create_column(
            create_form(
                ("Layer", self.layer_combo),
                ("Model", self.model_combo),
                ("Strength", self.strength),
                ("Compare", self.compare_combo),
            ),
            create_row(self.preview_checkbox, self.original_button),
            create_row(self.follow_checkbox, self.keep_button),
            self._action_stack,
            self.save_action.button,
            *(panel.widget for panel in self._panels),
            stretch=True,
        )
        set_margins(page, 6, 6, 6, 6)
        set_margins(self.native, 0, 0, 0, 0)
        self.native.layout().addWidget(VerticalScrollArea(page))

    def _connect_signals(self) -> None:
        controller, preview = self.controller, self.preview
        self.session.changed.connect(self._update_view)
        controller.adjusted.connect(self._on_settings_adjusted)
        preview.toggled.connect(self._update_view)
        self.layer_combo.selected.connect(controller.set_current_layer)
        self.model_combo.selected.connect(self._on_model_selected)
        self.compare_combo.selected.connect(self.comparison.choose_mode)
        self.comparison.changed.connect(self._update_view)
        self.strength.edited.connect(controller.set_strength)
        self.preview_checkbox.changed.connect(self._on_preview_toggled)
        self.follow_checkbox.changed.connect(self._on_follow_toggled)
        self.original_button.native.pressed.connect(lambda: preview.show_originals(True))
        self.original_button.native.released.connect(lambda: preview.show_originals(False))
        self._progress_timer = QTimer(self.native)
        self._progress_timer.setSingleShot(True)
        self._progress_timer.setInterval(PROGRESS_DELAY_MS)
        self._progress_timer.timeout.connect(lambda: self._action_stack.setCurrentIndex(1))
        LifecycleFilter(self.native, self._on_show, self._on_hide, self._on_close)

    def _update_view(self) -> None:
        if not self._is_active:
            return
        session, layer_count = self.session, len(self.session.layers)
        layer_choices = [(layer.name, layer) for layer in session.get_image_layers()]
        self.layer_combo.set_choices(layer_choices or [("No image", None)], session.current_layer)
        if self.teaching.selection is not self._displayed_selection:  # It lists a directory.
            self._displayed_selection = self.teaching.selection
            self.model_combo.show_model(self.teaching.selection.source)
        self.model_combo.setEnabled(not self.teaching.is_busy)
        self.strength.set_value(session.options.strength)
        modes = [(mode.value, mode) for mode in ComparisonMode]
        self.compare_combo.set_choices(modes, self.comparison.mode)
        set_checked(self.preview_checkbox, self.preview.is_enabled)
        set_checked(self.follow_checkbox, session.follow_requested)
        self.keep_button.visible = session.is_following
        self.keep_button.enabled = bool(session.predictions)
        for qt_control in (self.layer_combo, self.strength, self.compare_combo):
            qt_control.setEnabled(layer_count > 0)
        for control in (self.preview_checkbox, self.follow_checkbox, self.original_button):
            control.enabled = layer_count > 0
        self.enhance_button.enabled = layer_count > 0 and self.run is None
        self.enhance_button.text = f"Enhance {layer_count} layers" if layer_count > 1 else "Enhance"
        self.save_action.update_view()
        for panel in self._panels:
            panel.update_view()
        if self.run is None:
            self._progress_timer.stop()
            self._action_stack.setCurrentIndex(0)

    def _on_model_selected(self, source: str | Path | None) -> None:
        with show_errors_as_notifications():
            if source is not None:
                self.teaching.select_model(source)
            else:
                self._open_model_file()
        self.model_combo.show_model(self.teaching.selection.source)

    def _open_model_file(self) -> None:
        text, _ = QFileDialog.getOpenFileName(self.native, "Load a model", "", MODEL_FILE_FILTER)
        if text:
            path = Path(text)
            self.teaching.select_model(path)
            if (path.name, path) not in self.model_combo.extra_choices:
                self.model_combo.extra_choices.insert(-1, (path.name, path))

    def _on_preview_toggled(self, enabled: bool) -> None:
        self._is_preview_declined = not enabled
        self.preview.set_enabled(enabled)

    def _on_follow_toggled(self, enabled: bool) -> None:
        if enabled:
            self._had_preview_before_following = self.preview.is_enabled
        elif not self._had_preview_before_following:
            self.preview.set_enabled(False)
        self.controller.set_following(enabled)
        if enabled:
            self.preview.set_enabled(True)

    def _on_settings_adjusted(self) -> None:
        if self.session.layers and not self._is_preview_declined:
            self.preview.set_enabled(True)

    def _show_originals_while_pressed(self, viewer: Any) -> Iterator[None]:
        self.preview.show_originals(True)
        yield
        self.preview.show_originals(False)

    def _start_run(
        self,
        requests: list[GroupRequest],
        get_overrides: Callable[[Image], LayerOverrides],
        strength: float,
        gain_groups: Mapping[Image, GainGroup] | None = None,
    ) -> None:
        if self.run is not None:
            raise ValueError("An enhancement is in progress. Wait for it, or cancel it.")
        self.run = EnhancementRun(
            self.session.viewer,
            requests,
            get_overrides,
            strength,
            self.preview.take_preview,
            gain_groups,
        )
        self.run.progressed.connect(self._on_run_progressed)
        self.run.finished.connect(self._on_run_finished)
        self.progress_bar.setRange(0, 0)  # Indeterminate until the first report.
        self._progress_timer.start()
        self.run.start()
        self._update_view()

    def _on_run_progressed(self, fraction: float) -> None:
        self.progress_bar.setRange(0, 100)
        self.progress_bar.setValue(int(100 * fraction))

    def _on_run_finished(self) -> None:
        predictions = self.run.predictions if self.run else {}
        if self.preview.is_paused or set(predictions) & set(self.session.layers):
            self.preview.set_enabled(False)
        self.run = None
        self.controller.synchronize_predictions(predictions)
        if self._is_active:
            self.comparison.separate_summed_images()
        self._update_view()

    def _on_show(self) -> None:
        if not self._is_active:
            self._is_active = True
            keymap = self.session.viewer.keymap  # The user's own binding takes precedence.
            keymap.setdefault(SHOW_ORIGINAL_KEY, self._show_originals_while_pressed)
            self.controller.start()
            warm_up_kernels(self.warm_up_executor)

    def _on_hide(self) -> None:
        """Disconnect from the viewer. An enhancement in progress continues."""
        if self._is_active:
            self._is_active = False
            keymap = self.session.viewer.keymap
            if keymap.get(SHOW_ORIGINAL_KEY) == self._show_originals_while_pressed:
                del keymap[SHOW_ORIGINAL_KEY]
            self.controller.stop()
            self.preview.show_originals(False)
            self.preview.set_enabled(False)
            self.comparison.set_mode(ComparisonMode.OFF)
            self.warm_up_executor.cancel()

    def _on_close(self) -> None:
        self._on_hide()
        self.cancel()
        self.teaching.close()
        unregister_controller(self.controller)
