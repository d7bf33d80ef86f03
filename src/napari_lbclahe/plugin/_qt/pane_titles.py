"""The title in the corner of each pane of a comparison."""

from typing import Any

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QLabel, QWidget

from .._controllers.comparison import ComparisonController

_STYLE = "background: rgba(0, 0, 0, 170); color: white; padding: 2px 6px; border-radius: 3px"
_INSET = 6


class PaneTitles(QObject):
    """Keeps a label over each cell of the grid on `canvas`."""

    def __init__(self, canvas: QWidget, viewer: Any, comparison: ComparisonController) -> None:
        super().__init__(canvas)
        self.labels: list[QLabel] = []
        self._canvas, self._viewer, self._comparison = canvas, viewer, comparison
        comparison.changed.connect(self._update_labels)

    def eventFilter(self, widget: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._move_labels()
        return False

    def _update_labels(self) -> None:
        for label in self.labels:
            label.hide()
            label.deleteLater()
        self.labels = [QLabel(self._canvas) for _ in self._comparison.titles]
        for label, title in zip(self.labels, self._comparison.titles, strict=True):
            label.setTextFormat(Qt.TextFormat.PlainText)
            label.setText(title)
            label.setStyleSheet(_STYLE)
            label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            label.show()
        if self.labels:
            self._canvas.installEventFilter(self)
            self._move_labels()
        else:
            self._canvas.removeEventFilter(self)

    def _move_labels(self) -> None:
        row_count, column_count = self._viewer.canvas.grid.actual_shape(self._viewer.layers)
        width, height = self._canvas.width() // column_count, self._canvas.height() // row_count
        for index, label in enumerate(self.labels):
            row, column = divmod(index, column_count)
            label.setMaximumWidth(max(width - 2 * _INSET, 0))
            label.adjustSize()
            label.move(column * width + _INSET, row * height + _INSET)
