"""Layout and drawing of a figure. Lengths are in image pixels, from the top left."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from .._image.dtypes import Array
from .scale_bar import ScaleBar

FONT_POINTS = 8
_MAX_PAGE_POINTS = 490  # With the margins, a journal's full width of 180 mm.
_MIN_FONT_PIXELS = 12
_MIN_PAGE_EMS, _MIN_CELL_EMS = 32, 7
_LINE_EMS = 1.35
_DEFAULT_FONT = "DejaVu Sans"
# Text stays text, and each panel stays an image of its own.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "image.composite_image": False,
}
_style_lock = Lock()  # matplotlib's settings are global.


@dataclass(frozen=True)
class PanelRow:
    """The (title, RGB pixels) of panels of one shape. `aspect` is a pixel's height over width."""

    label: str
    panels: Sequence[tuple[str, Array]]
    scale_bar: ScaleBar | None
    aspect: float


def draw_figure(path: Path, rows: Sequence[PanelRow], caption: str) -> None:
    """Write `rows` above `caption`, in the format of the suffix of `path`."""
    file_format = path.suffix.lower()[1:]
    texts = [caption, *(row.label for row in rows), *(t for row in rows for t, _ in row.panels)]
    with _style_lock, matplotlib.rc_context():
        matplotlib.rcdefaults()  # The user's own style could crop the page, or typeset with TeX.
        matplotlib.rcParams.update(_STYLE)
        page = _Page(rows, _select_fonts("".join(texts)))
        for index, row in enumerate(rows):
            titles = [title for title, _ in row.panels]
            has_new_titles = not index or titles != [title for title, _ in rows[index - 1].panels]
            # A bitmap cannot stretch pixels without resampling them.
            page.add_row(row, has_new_titles, 1 if file_format == "png" else row.aspect)
        page.add_caption(caption)
        metadata = {"Subject" if file_format == "pdf" else "Description": caption}
        page.finish().savefig(path, format=file_format, metadata=metadata)


class _Page:
    """Places items from the top down. The page's height is known only in `finish`."""

    def __init__(self, rows: Sequence[PanelRow], fonts: list[str]) -> None:
        panel_width = max(len(row.panels) * row.panels[0][1].shape[1] for row in rows)
        self._em = max(round(panel_width * FONT_POINTS / _MAX_PAGE_POINTS), _MIN_FONT_PIXELS)
        self._gap, self._fonts = self._em // 2, fonts
        row_widths = (len(row.panels) * self._get_pitch(row) - self._gap for row in rows)
        self._width = max(*row_widths, _MIN_PAGE_EMS * self._em)
        self._figure = Figure(dpi=self._em * 72 / FONT_POINTS)
        self._axes = self._figure.add_axes((0, 0, 1, 1))
        self._axes.set_axis_off()
        self._panels: list[tuple[Array, int, int, float]] = []
        self._top = 0

    def add_row(self, row: PanelRow, has_titles: bool, aspect: float) -> None:
        pitch, height = self._get_pitch(row), len(row.panels[0][1])
        self._top += self._add_text(row.label, 0, self._width, "bold")
        if has_titles:
            self._top += max(
                self._add_text(title, index * pitch, pitch - self._gap)
                for index, (title, _) in enumerate(row.panels)
            )
        for index, (_, pixels) in enumerate(row.panels):
            self._panels.append((pixels, index * pitch, self._top, height * aspect))
        self._top += round(height * aspect) + self._gap
        if row.scale_bar is not None:  # Below the panels, where it hides no pixel.
            length, label = row.scale_bar
            corner = 0, self._top + self._em // 3
            self._axes.add_patch(Rectangle(corner, length, self._em // 3, fc="black", lw=0))
            self._top += self._add_text(label, length + self._gap, self._width - length)
        self._top += self._gap

    def add_caption(self, caption: str) -> None:
        self._top += self._add_text(caption, 0, self._width)

    def finish(self) -> Figure:
        margin, figure = self._gap, self._figure
        width, height = self._width + 2 * margin, self._top + 2 * margin
        # The excess keeps a rounding error from truncating the bitmap by one pixel.
        figure.set_size_inches((width + 1e-6) / figure.dpi, (height + 1e-6) / figure.dpi)
        self._axes.set(xlim=(-margin, width - margin), ylim=(height - margin, -margin))
        for pixels, left, top, panel_height in self._panels:
            box = margin + left, height - margin - top - panel_height, pixels.shape[1], panel_height
            axes = figure.add_axes(tuple(np.divide(box, (width, height) * 2)))
            axes.set_axis_off()
            axes.imshow(pixels, interpolation="none", aspect="auto")
        return figure

    def _get_pitch(self, row: PanelRow) -> int:
        return max(row.panels[0][1].shape[1], _MIN_CELL_EMS * self._em) + self._gap

    def _add_text(self, text: str, left: float, width: float, weight: str = "normal") -> int:
        """Draw `text` at the current top, wrapped to `width`, and return its height."""
        font = font_manager.FontProperties(family=self._fonts, size=FONT_POINTS, weight=weight)
        max_points = 0.98 * width * FONT_POINTS / self._em
        column_count = int(2.2 * width / self._em)
        while (
            lines := textwrap.wrap(text, column_count, break_on_hyphens=False)
        ) and column_count > 1:
            widths = (text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines)
            if max(widths) <= max_points:
                break
            column_count = int(0.95 * column_count)
        for index, line in enumerate(lines):
            baseline = self._top + (index * _LINE_EMS + 0.9) * self._em
            self._axes.text(left, baseline, line, fontproperties=font, parse_math=False)
        return round(len(lines) * _LINE_EMS * self._em)


def _select_fonts(text: str) -> list[str]:
    """Return the default font, and installed ones for the characters that it lacks."""
    default_path = font_manager.findfont(_DEFAULT_FONT)
    missing = set(map(ord, text)) - font_manager.get_font(default_path).get_charmap().keys()
    fonts = [_DEFAULT_FONT]
    for entry in font_manager.fontManager.ttflist:
        if missing and not entry.name.startswith("Last Resort") and Path(entry.fname).exists():
            covered = missing & font_manager.get_font(entry.fname).get_charmap().keys()
            fonts, missing = fonts + [entry.name] * bool(covered), missing - covered
    return [*fonts, "sans-serif"]  # The last is for SVG viewers that lack the others.
