"""Reusable controls, layout helpers and dock support."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, PushButton
from qtpy.QtCore import QEvent, QObject, QSignalBlocker, QSize, Qt, Signal
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSlider,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QVBoxLayout,
    QWidget,
)

from .._controllers.tasks import show_error

COMBO_BOX_PADDING = 40  # The width of the arrow and the padding, in pixels.
SCROLL_BAR_WIDTH = 20
Callback = Callable[[], None]


@contextmanager
def show_errors_as_notifications() -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, ValueError) as error:
        show_error(error)


def create_button(
    text: str, tooltip: str, action: Callable[[], object] | None = None
) -> PushButton:
    push_button = PushButton(text=text, tooltip=tooltip)
    if action is not None:
        push_button.clicked.connect(show_errors_as_notifications()(lambda: action()))
    return push_button


def set_checked(checkbox: CheckBox, checked: bool) -> None:
    """Set the state of `checkbox` without emitting `changed`."""
    with checkbox.changed.blocked():
        checkbox.value = checked


def create_label() -> QLabel:
    """Return a word-wrapping label that never renders HTML or widens the dock."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(60)
    return label


def _get_native(child: Any) -> Any:
    return getattr(child, "native", child)


def set_margins(widget: Any, *left_top_right_bottom: int) -> None:
    widget.layout().setContentsMargins(*left_top_right_bottom)


def _wrap_layout(layout: QLayout, spacing: int = 6) -> QWidget:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    container = QWidget()
    container.setLayout(layout)
    return container


def create_row(*children: Any) -> QWidget:
    layout = QHBoxLayout()
    for child in children:
        layout.addWidget(_get_native(child))
    return _wrap_layout(layout)


def create_column(*children: Any, spacing: int = 6, stretch: bool = False) -> QWidget:
    layout = QVBoxLayout()
    for child in children:
        layout.addWidget(_get_native(child))
    if stretch:
        layout.addStretch()
    return _wrap_layout(layout, spacing)


def create_form(*rows: tuple[str, Any]) -> QWidget:
    layout = QFormLayout()
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for text, child in rows:
        label = QLabel(text)
        label.setToolTip(_get_native(child).toolTip())
        label.setMinimumWidth(label.fontMetrics().horizontalAdvance("Min / Max") + 6)
        label.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        layout.addRow(label, _get_native(child))
    container = _wrap_layout(layout)
    container.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
    return container


class CollapsibleSection(QWidget):
    """A titled section that starts collapsed.

    superqt's `QCollapsible` draws its arrow in the color at construction, so it misses napari's
    theme, and it caps the height of content that changes later.
    """

    def __init__(self, title: str, *children: Any) -> None:
        super().__init__()
        self._title = title
        self._header = QPushButton()
        self._header.setStyleSheet(
            "text-align: left; background: transparent; font-weight: bold; padding: 3px 0"
        )
        self._header.clicked.connect(lambda: self.set_expanded(self.content.isHidden()))
        self.content = create_column(*children)
        set_margins(self.content, 2, 2, 2, 6)
        QVBoxLayout(self).addWidget(create_column(self._header, self.content, spacing=2))
        set_margins(self, 0, 0, 0, 0)
        self.set_expanded(False)

    def set_expanded(self, expanded: bool) -> None:
        # The arrow is text, because an icon would not follow the theme's color.
        self._header.setText(f"{'▾' if expanded else '▸'} {self._title}")
        self.content.setVisible(expanded)


class ValueComboBox(QComboBox):
    """A combo box of named values. `selected` is emitted for user changes only."""

    selected = Signal(object)

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self.setToolTip(tooltip)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        # Click focus would capture napari's shortcuts.
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._choices: list[tuple[str, Any]] = []
        self.currentIndexChanged.connect(self._emit_selected)

    @property
    def value(self) -> Any:
        return self._choices[self.currentIndex()][1] if self._choices else None

    def set_choices(self, choices: Sequence[tuple[str, Any]], current_value: Any) -> None:
        values = [value for _, value in choices]
        with QSignalBlocker(self):
            if list(choices) != self._choices:
                self._choices = list(choices)
                self.clear()
                self.addItems([name for name, _ in choices])
            self.setCurrentIndex(values.index(current_value) if current_value in values else 0)

    def paintEvent(self, event: Any) -> None:
        """Elide a long name in the middle, because layer names tend to differ at their ends."""
        painter, option = QStylePainter(self), QStyleOptionComboBox()
        self.initStyleOption(option)
        painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
        option.currentText = self.get_elided_text()
        painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)
        painter.end()

    def get_elided_text(self) -> str:
        text_width = self.width() - COMBO_BOX_PADDING
        return self.fontMetrics().elidedText(
            self.currentText(), Qt.TextElideMode.ElideMiddle, text_width
        )

    def wheelEvent(self, event: Any) -> None:
        event.ignore()  # The wheel scrolls the dock.

    def _emit_selected(self) -> None:
        self.selected.emit(self.value)


class NumberSlider(QWidget):
    """A slider with a spin box for the exact value. `edited` is emitted for user changes only.

    `slider_values` need not be evenly spaced. The spin box accepts any value from the first of them
    to `maximum`.
    """

    edited = Signal(float)

    def __init__(self, slider_values: Any, maximum: float, decimals: int, tooltip: str) -> None:
        super().__init__()
        self.setToolTip(tooltip)
        self._slider_values = np.unique(np.round(slider_values, decimals))
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(0, len(self._slider_values) - 1)
        self.slider.setMinimumHeight(20)
        self.spin_box = QDoubleSpinBox()
        self.spin_box.setDecimals(decimals)
        self.spin_box.setRange(self._slider_values[0], maximum)
        self.spin_box.setSingleStep(self._slider_values[1] - self._slider_values[0])
        self.spin_box.setKeyboardTracking(False)
        self.spin_box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        self.spin_box.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.spin_box.setStyleSheet(
            "QAbstractSpinBox { min-width: 3.6em; max-width: 3.6em; padding: 1px }"
        )
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.slider)
        layout.addWidget(self.spin_box)
        self.slider.valueChanged.connect(self._emit_slider_value)
        self.spin_box.valueChanged.connect(self.edited)

    def set_value(self, value: float) -> None:
        with QSignalBlocker(self.slider), QSignalBlocker(self.spin_box):
            self.slider.setValue(int(np.abs(self._slider_values - value).argmin()))
            # Preserve text being typed.
            if self.spin_box.value() != round(value, self.spin_box.decimals()):
                self.spin_box.setValue(value)

    def _emit_slider_value(self, position: int) -> None:
        self.edited.emit(float(self._slider_values[position]))


class VerticalScrollArea(QScrollArea):
    """A scroll area whose `page` always has the dock's width."""

    def __init__(self, page: QWidget) -> None:
        super().__init__()
        self._page = page
        self.setWidget(page)
        self.setWidgetResizable(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def sizeHint(self) -> QSize:
        return QSize(300, 480)

    def minimumSizeHint(self) -> QSize:
        return QSize(self._page.minimumSizeHint().width() + SCROLL_BAR_WIDTH, 120)


class LifecycleFilter(QObject):
    """Call back when `widget` is shown, hidden or closed. napari closes it by unparenting it."""

    def __init__(
        self, widget: QWidget, on_show: Callback, on_hide: Callback, on_close: Callback
    ) -> None:
        super().__init__(widget)
        self._callbacks = on_show, on_hide, on_close
        widget.installEventFilter(self)
        # The garbage collector may clear the owner's attributes before Qt destroys the widget.
        owner = getattr(on_close, "__self__", on_close)
        widget.destroyed.connect(lambda: on_close() if vars(owner) else None)

    def eventFilter(self, widget: Any, event: Any) -> bool:
        on_show, on_hide, on_close = self._callbacks
        event_type = event.type()
        if event_type == QEvent.Type.Show:
            on_show()
        # A spontaneous hide is the window being minimized.
        elif event_type == QEvent.Type.Hide and not event.spontaneous():
            on_hide()
        elif event_type == QEvent.Type.Close or (
            event_type == QEvent.Type.ParentChange and not widget.parent()
        ):
            on_close()
        return False
