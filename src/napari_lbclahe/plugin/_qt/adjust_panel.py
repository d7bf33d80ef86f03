"""The Adjust panel: overrides of the content type, clip limit, tile count, window and steps."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox
from napari.layers import Image

from ..._estimation.ct import CT_PRESETS
from .._controllers.session import SessionController
from .._layers.pictures import get_value_metadata
from .._model.descriptions import CONTENT_TYPE_LABELS, describe_missing_map
from .._model.overrides import CONTRAST_LIMITS
from .._model.references import REFERENCE_LABELS
from .._model.steps import PROCESSING_STEPS, ProcessingStep
from .controls import (
    CollapsibleSection,
    NumberSlider,
    ValueComboBox,
    create_column,
    create_form,
    create_label,
    set_checked,
)
from .plots import QualityMap, WindowHistogram, clip_limit_to_log_slope, log_slope_to_clip_limit
from .reference_combo import ReferenceComboBox
from .window_editor import WindowEditor

CONTENT_TYPE_CHOICES = [
    ("Automatic", "auto"),
    *((label, name) for name, label in CONTENT_TYPE_LABELS.items()),
]
WINDOW_CHOICES = [
    ("Automatic", None),
    ("The layer's contrast limits", CONTRAST_LIMITS),
    ("The type's full range", "full"),
    ("The file's own", "file"),
    *(
        (f"CT {name.replace('-', ' ')} (W {width}, L {level})", name)
        for name, (width, level) in CT_PRESETS.items()
    ),
]


class AdjustPanel:
    """Displays the current channel's settings. Every control calls `set_overrides`."""

    def __init__(self, controller: SessionController) -> None:
        self._controller, self._session = controller, controller.session
        self.content_type_combo = ValueComboBox(
            "What the image shows, which selects the tone curve and the automatic steps.\n"
            "CT, PET, parameter maps and graphics get a window and no CLAHE."
        )
        self.quality_map = QualityMap()
        self.no_map_label = create_label()
        log_slopes = np.linspace(0, clip_limit_to_log_slope(0.25), 120)
        self.clip_limit = NumberSlider(
            list(map(log_slope_to_clip_limit, log_slopes)),
            maximum=1,
            decimals=4,
            tooltip="Clip limit (CL), 0 to 1: how far contrast may be raised. 0 is no CLAHE.",
        )
        self.tile_count = NumberSlider(
            np.arange(1, 33),
            maximum=64,
            decimals=0,
            tooltip="Number of tiles (NT) along a side: more tiles equalize smaller regions.",
        )
        self.histogram = WindowHistogram()
        self.window_combo = ValueComboBox(
            "Where the window comes from. Its limits can then be dragged or typed."
        )
        self.window_editor = WindowEditor(self._set_window_limits)
        self.step_checkboxes = {
            step.label: CheckBox(text=step.label, tooltip=step.tooltip) for step in PROCESSING_STEPS
        }
        self.reference_combos = {
            name: ReferenceComboBox(name, self._session.viewer, self._session.get_axes)
            for name in REFERENCE_LABELS
        }
        self.widget = CollapsibleSection(
            "Adjust",
            create_form(("Content", self.content_type_combo)),
            self.quality_map,
            self.no_map_label,
            create_form(("Clip limit", self.clip_limit), ("Tiles", self.tile_count)),
            self.histogram,
            create_form(("Window", self.window_combo)),
            self.window_editor.widget,
            create_form(*((combo.label, combo) for combo in self.reference_combos.values())),
            create_column(*self.step_checkboxes.values(), spacing=2),
        )
        self._connect_signals()

    def update_view(self) -> None:
        session, layer = self._session, self._session.current_layer
        has_prediction = layer in session.predictions
        for control in (
            self.quality_map,
            self.clip_limit,
            self.tile_count,
            self.histogram,
            self.window_editor.widget,
        ):
            control.setEnabled(has_prediction)
        # The window choice stays enabled, because it may be why the prediction failed.
        self.window_combo.setEnabled(layer is not None)
        self.content_type_combo.setEnabled(layer is not None)
        content_type = None if layer is None else session.get_overrides(layer).options.content_type
        self.content_type_combo.set_choices(CONTENT_TYPE_CHOICES, content_type)
        if layer is None:
            self.window_combo.set_choices(WINDOW_CHOICES[:1], None)
        else:
            window = session.get_overrides(layer).options.window
            self.window_combo.set_choices(_get_window_choices(layer, window), window)
        for name, combo in self.reference_combos.items():
            combo.setEnabled(layer is not None)
            source = None if layer is None else getattr(session.get_overrides(layer).options, name)
            combo.show_source(source, target_layer=layer)
        self._update_step_checkboxes()
        if has_prediction:
            self._display_settings(layer)
        else:
            self.quality_map.clear_plot()
            self.histogram.clear_plot()
            self.no_map_label.hide()

    def _connect_signals(self) -> None:
        set_overrides = self._controller.set_overrides
        self.content_type_combo.selected.connect(lambda name: set_overrides(content_type=name))
        self.window_combo.selected.connect(lambda window: set_overrides(window=window))
        self.clip_limit.edited.connect(lambda value: set_overrides(clip_limit=value))
        self.tile_count.edited.connect(lambda value: set_overrides(tile_count=value))
        self.quality_map.point_selected.connect(
            lambda clip_limit, count: set_overrides(clip_limit=clip_limit, tile_count=count)
        )
        self.histogram.window_edited.connect(self._set_window_limits)
        for name, combo in self.reference_combos.items():
            combo.source_selected.connect(partial(self._controller.set_reference, name))
        for step in PROCESSING_STEPS:
            self.step_checkboxes[step.label].changed.connect(partial(self._on_step_toggled, step))

    def _display_settings(self, layer: Image) -> None:
        session = self._session
        channel, tile_count = session.get_channel_settings(layer), session.get_tile_count(layer)
        evidence = session.predictions[layer].evidence[session.get_prediction_index(layer)]
        reason = describe_missing_map(evidence)
        self.no_map_label.setText(reason)
        self.quality_map.setVisible(not reason)
        self.no_map_label.setVisible(bool(reason))
        self.quality_map.set_prediction(evidence.choice, channel.clip_limit, tile_count)
        self.clip_limit.set_value(channel.clip_limit)
        self.tile_count.set_value(tile_count)
        window = channel.window
        self.histogram.set_window(evidence.values, window)
        self.window_editor.show_limits(window.main_range, evidence.is_ct)

    def _update_step_checkboxes(self) -> None:
        session, layer = self._session, self._session.current_layer
        for step in PROCESSING_STEPS:
            checkbox = self.step_checkboxes[step.label]
            checkbox.enabled = layer in session.predictions
            # Visibility is unchanged during a prediction, so that the layout does not shift.
            if layer in session.predictions:
                checkbox.native.setVisible(step.is_applicable(session, layer))
                set_checked(checkbox, step.is_enabled(session, layer))

    def _on_step_toggled(self, step: ProcessingStep, checked: bool) -> None:
        value = step.on_value if checked else step.off_value
        self._controller.set_overrides(**{step.override_name: value})

    def _set_window_limits(self, low: float, high: float) -> None:
        session, layer = self._session, self._session.current_layer
        if layer in session.predictions:
            window = session.get_channel_settings(layer).window
            linear = replace(window, low=low, high=high, knots=(), shoulder=False)
            self._controller.set_overrides(manual_window=linear)


def _get_window_choices(layer: Image, current_window: Any) -> list[tuple[str, str | None]]:
    """Return the `WINDOW_CHOICES` that apply to `layer`, always including `current_window`."""
    excluded = set() if get_value_metadata(layer).get("window") else {"file"}
    if layer.rgb or layer.dtype.itemsize == 1:
        excluded |= set(CT_PRESETS)
    excluded -= {current_window}
    return [(label, name) for label, name in WINDOW_CHOICES if name not in excluded]
