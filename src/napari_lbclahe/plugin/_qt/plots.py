"""The window histogram and the map of predicted quality."""

from typing import Any

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QImage, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from ..._model.score_surface import ClahePrediction
from ..._settings.clip_limits import clip_limit_to_slope, slope_to_clip_limit
from ..._settings.schema import Window

ACCENT_COLOR = QColor("#2f8fe8")


def clip_limit_to_log_slope(clip_limit: Any) -> Any:
    """Return the log of the largest slope that `clip_limit` allows, a perceptually even scale."""
    return np.log(clip_limit_to_slope(np.asarray(clip_limit, float)))


def log_slope_to_clip_limit(slope: float) -> float:
    """Return the inverse of `clip_limit_to_log_slope`, at most 1."""
    return min(1.0, float(slope_to_clip_limit(np.exp(slope))))


class _Chart(QWidget):
    """A plot area with margins for axis labels, drawn in the theme's text color."""

    def __init__(self, height: int, left_margin: str = "") -> None:
        super().__init__()
        self._left_margin = left_margin
        self.setFixedHeight(height)
        self.setStyleSheet("font-size: 8pt")

    def get_plot_rect(self) -> QRectF:
        metrics = self.fontMetrics()
        left = metrics.horizontalAdvance(self._left_margin) + 4
        return QRectF(self.rect()).adjusted(left, 4, -4, -metrics.height() - 3)

    def get_text_color(self, alpha: int) -> QColor:
        color = self.palette().color(self.foregroundRole())
        color.setAlpha(alpha)
        return color

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        try:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.fillRect(self.get_plot_rect(), self.get_text_color(16))
            painter.setPen(self.get_text_color(170))
            self.draw_plot(painter, self.get_plot_rect())
        finally:
            painter.end()

    def draw_plot(self, painter: QPainter, plot_rect: QRectF) -> None:
        raise NotImplementedError

    def draw_x_label(self, painter: QPainter, x: float, text: str) -> None:
        metrics = self.fontMetrics()
        width = metrics.horizontalAdvance(text)
        left = min(max(x - width / 2, 0), self.width() - width)
        painter.drawText(QPointF(left, self.height() - metrics.descent() - 1), text)


class WindowHistogram(_Chart):
    """A histogram on a log count scale, with draggable window limits."""

    window_edited = Signal(float, float)
    BIN_COUNT = 128

    def __init__(self) -> None:
        super().__init__(height=76)
        self.setCursor(Qt.CursorShape.SizeHorCursor)
        self.setToolTip(
            "Drag a limit for a linear window. The line is the tone curve. Counts are log-scaled."
        )
        self._values: Any = None
        self._edges = self._heights = np.zeros(0)
        self._x_range = self._limits = (0.0, 1.0)
        self._window = Window(0, 1)
        self._dragged_index: int | None = None

    def set_window(self, values: Any, window: Window) -> None:
        """Display `window` over the histogram of `values`, a sorted sample of the image."""
        self._window, self._limits = window, window.main_range
        is_out_of_range = self._limits[0] < self._x_range[0] or self._limits[1] > self._x_range[1]
        if self._dragged_index is None and (values is not self._values or is_out_of_range):
            self._values = values
            self._compute_histogram()
        self.update()

    def clear_plot(self) -> None:
        self._values = None
        self.update()

    def _compute_histogram(self) -> None:
        low, high = self._limits
        values = np.asarray(self._values, float)
        if values.size:  # Extend beyond the window, but not as far as a hot pixel.
            padding = (high - low) / 2
            low, high = (
                np.clip(values[0], low - padding, low),
                np.clip(values[-1], high, high + padding),
            )
        self._x_range = float(low), float(high)
        if np.issubdtype(self._values.dtype, np.integer) or np.all(values == np.rint(values)):
            # An integer bin width gives every bin the same number of gray levels.
            step = np.ceil((high - low + 1) / self.BIN_COUNT)
            edges = np.arange(np.floor(low) - 0.5, high + step, step)
        else:
            edges = np.linspace(low, high, self.BIN_COUNT + 1)
        self._edges = edges
        counts = np.log1p(np.diff(np.searchsorted(values, edges)))
        self._heights = counts / max(counts.max(), 1)

    def value_to_x(self, value: float) -> float:
        first, last = self._x_range
        fraction = min(max((value - first) / (last - first), 0), 1)
        return self.get_plot_rect().left() + self.get_plot_rect().width() * fraction

    def draw_plot(self, painter: QPainter, plot_rect: QRectF) -> None:
        if self._values is None:
            return
        self.draw_x_label(painter, plot_rect.left(), f"{self._x_range[0]:.5g}")
        self.draw_x_label(painter, plot_rect.right(), f"{self._x_range[1]:.5g}")
        outline = [plot_rect.bottomLeft()]
        for bin_index, height in enumerate(self._heights):
            y = plot_rect.bottom() - height * (plot_rect.height() - 3)
            outline += [
                QPointF(self.value_to_x(edge), y) for edge in self._edges[bin_index : bin_index + 2]
            ]
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(self.get_text_color(120))
        painter.drawPolygon(QPolygonF([*outline, plot_rect.bottomRight()]))
        left, right = (self.value_to_x(limit) for limit in self._limits)
        tint = QColor(ACCENT_COLOR)
        tint.setAlpha(50)
        painter.fillRect(QRectF(left, plot_rect.top(), right - left, plot_rect.height()), tint)
        values = np.linspace(*self._x_range, self.BIN_COUNT)
        heights = plot_rect.bottom() - self._window.levels_of(values) * plot_rect.height()
        painter.setPen(QPen(ACCENT_COLOR, 1.2))
        painter.drawPolyline(
            QPolygonF(
                list(map(QPointF, map(self.value_to_x, values), heights.tolist(), strict=True))
            )
        )
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(ACCENT_COLOR)
        for x in (left, right):
            painter.drawRect(QRectF(x - 0.75, plot_rect.top(), 1.5, plot_rect.height()))
            painter.drawRoundedRect(QRectF(x - 3.5, plot_rect.center().y() - 9, 7, 18), 3, 3)

    def mousePressEvent(self, event: Any) -> None:
        distances = [abs(event.pos().x() - self.value_to_x(limit)) for limit in self._limits]
        self._dragged_index = int(np.argmin(distances))
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: Any) -> None:
        if self._dragged_index is None or self._values is None:
            return
        (first, last), (low, high), plot_rect = self._x_range, self._limits, self.get_plot_rect()
        value = float(
            np.interp(event.pos().x(), (plot_rect.left(), plot_rect.right()), (first, last))
        )
        min_width = (last - first) / 200
        if self._dragged_index == 0:
            self.window_edited.emit(min(value, high - min_width), high)
        else:
            self.window_edited.emit(low, max(value, low + min_width))

    def mouseReleaseEvent(self, event: Any) -> None:
        self._dragged_index = None


class QualityMap(_Chart):
    """Predicted quality over clip limit (x) and tile count (y). A click selects both."""

    point_selected = Signal(float, float)

    def __init__(self) -> None:
        super().__init__(height=128, left_margin="NT 32")
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setToolTip(
            "Predicted quality by clip limit (CL) and tiles (NT): yellow is best.\n"
            "The cross is the prediction, "
            "the ring is in use. Click or drag to try another."
        )
        self._prediction: ClahePrediction | None = None
        self._current_point = (0.0, 1.0)

    def set_prediction(
        self, prediction: ClahePrediction, clip_limit: float, tile_count: float
    ) -> None:
        self._prediction = prediction if prediction.surface is not None else None
        self._current_point = clip_limit, tile_count
        self.update()

    def clear_plot(self) -> None:
        self._prediction = None
        self.update()

    def _compute_axes(self, prediction: ClahePrediction) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        """Return, for x and y, the model's grid on a log scale and its widget coordinates."""
        plot_rect = self.get_plot_rect()
        slopes, tile_counts = (
            clip_limit_to_log_slope(prediction.clip_limits),
            np.log(np.asarray(prediction.nts, float)),
        )
        xs = plot_rect.left() + (np.arange(len(slopes)) + 0.5) * plot_rect.width() / len(slopes)
        ys = plot_rect.bottom() - (np.arange(len(tile_counts)) + 0.5) * plot_rect.height() / len(
            tile_counts
        )
        return (slopes, xs), (tile_counts, ys)

    def settings_to_point(
        self, prediction: ClahePrediction, clip_limit: float, tile_count: float
    ) -> QPointF:
        x_axis, y_axis = self._compute_axes(prediction)
        return QPointF(
            np.interp(clip_limit_to_log_slope(clip_limit), *x_axis),
            np.interp(np.log(tile_count), *y_axis),
        )

    def draw_plot(self, painter: QPainter, plot_rect: QRectF) -> None:
        prediction = self._prediction
        if prediction is None:
            return
        (_, xs), (_, ys) = self._compute_axes(prediction)
        last = len(xs) - 1
        for column in sorted({0, last // 3, 2 * last // 3, last}):
            prefix = "" if column else "CL "
            self.draw_x_label(painter, xs[column], f"{prefix}{prediction.clip_limits[column]:.2g}")
        right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        for row in sorted({0, len(ys) // 2, len(ys) - 1}):
            prefix = "NT " if row == len(ys) - 1 else ""
            box = QRectF(0, ys[row] - 10, plot_rect.left() - 4, 20)
            painter.drawText(box, right, f"{prefix}{prediction.nts[row]:.0f}")
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(plot_rect, _render_surface(prediction.surface))
        predicted = self.settings_to_point(prediction, prediction.clip_limit, prediction.nt)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for color, width in (("black", 3.2), ("white", 1.4)):  # Visible on any background.
            painter.setPen(QPen(QColor(color), width))
            for arm in (QPointF(3.5, 0), QPointF(0, 3.5)):
                painter.drawLine(predicted - arm, predicted + arm)
            painter.drawEllipse(self.settings_to_point(prediction, *self._current_point), 7.5, 7.5)

    def mousePressEvent(self, event: Any) -> None:
        if self._prediction is None:
            return
        (slopes, xs), (tile_counts, ys) = self._compute_axes(self._prediction)
        slope = float(np.interp(event.pos().x(), xs, slopes))
        tile_count = float(np.exp(np.interp(-event.pos().y(), -ys, tile_counts)))
        self.point_selected.emit(round(log_slope_to_clip_limit(slope), 4), round(tile_count))

    def mouseMoveEvent(self, event: Any) -> None:
        self.mousePressEvent(event)


def _render_surface(surface: Any) -> QImage:
    # Extreme settings score far below the rest, so the colormap spans the top 75 % of scores.
    max_score, min_score = surface.max(), np.percentile(surface, 25)
    normalized = np.clip((surface - min_score) / ((max_score - min_score) or 1), 0, 1).T[::-1]
    rgba = (ensure_colormap("viridis").map(normalized.ravel() ** 2) * 255).astype(np.uint8)
    rows, columns = normalized.shape
    return QImage(rgba.tobytes(), columns, rows, QImage.Format.Format_RGBA8888).copy()
