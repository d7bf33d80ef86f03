"""From enhanced planes to a figure file: its panels, titles and caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._image.dtypes import Array
from .._image.picture import Picture
from .._settings.methods_text import merge_methods_texts
from ..io._api import open_output_path
from .planes import (
    compute_aspect,
    compute_display_ranges,
    orient_plane,
    render_channel,
    render_merge,
    stretch_plane,
)
from .scale_bar import compute_scale_bar

SUFFIXES = ".pdf", ".svg", ".png"
MAX_FIGURE_PIXELS = 200_000_000


@dataclass(frozen=True)
class FigureRow:
    """Planes from `extract_plane`. `result` has its settings, and `plane_text` says which it is.

    `colormaps` are 256 x 3 LUTs that replace the channels' colors.
    """

    label: str
    result: Picture
    original: Picture | None = None
    plane_text: str = ""
    colormaps: tuple[Array, ...] = ()


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"A figure's path must end in {', '.join(SUFFIXES)}; got {path.name}.")


def check_figure_size(planes: Sequence[Picture], has_originals: bool) -> None:
    count = sum(
        p.size("Y") * p.size("X") * (p.size("C") + (p.size("C") > 1) + has_originals)
        for p in planes
    )
    if count > MAX_FIGURE_PIXELS:
        raise ValueError(
            f"A figure may have {MAX_FIGURE_PIXELS // 10**6} megapixels; its panels would have "
            f"{count // 10**6}. Crop the images, or use fewer."
        )


def write_figure(path: Path, rows: Sequence[FigureRow], overwrite: bool) -> str:
    """Write the figure, and return its caption."""
    from .drawing import PanelRow, draw_figure

    check_figure_path(path)
    check_figure_size([row.result for row in rows], any(row.original for row in rows))
    with open_output_path(path.absolute(), overwrite=overwrite) as temp_path:
        panel_rows = []
        for row in rows:
            result = orient_plane(row.result)
            names = result.channel_names or ("",) * result.size("C")
            titles = [name or f"Channel {index}" for index, name in enumerate(names)]
            if len(names) == 1:
                titles = [names[0] or ("Enhanced" if row.original else "")]
            panels = [
                (title, render_channel(result, index, row.colormaps))
                for index, title in enumerate(titles)
            ]
            if len(names) > 1 and "S" not in result.axes:
                panels.append(("Merge", render_merge(result, row.colormaps)))
            if row.original is not None:
                # Rows that share settings must also share the range of their originals.
                peers = [r.original for r in rows if _has_same_settings(r, row) and r.original]
                original = stretch_plane(orient_plane(row.original), compute_display_ranges(peers))
                panels.insert(0, ("Original", render_merge(original, row.colormaps)))
            panel_rows.append(
                PanelRow(
                    _make_printable(row.label),
                    [(_make_printable(t), p) for t, p in panels],
                    compute_scale_bar(result),
                    compute_aspect(result),
                )
            )
        sentences = [*_describe_methods(rows), *_describe_planes(rows)]
        if any(row.original for row in rows):
            sentences.append("Originals are shown with a linear window.")
        if path.suffix.lower() == ".png" and any(abs(r.aspect - 1) > 0.02 for r in panel_rows):
            sentences.append(
                "Pixels are not square in the specimen; scale bars apply horizontally."
            )
        caption = _make_printable(" ".join(sentences))
        draw_figure(temp_path, panel_rows, caption)
    return caption


def _has_same_settings(row: FigureRow, other: FigureRow) -> bool:
    first, second = row.result.settings, other.result.settings
    return first is not None and second is not None and first.channels == second.channels


def _describe_methods(rows: Sequence[FigureRow]) -> list[str]:
    named_texts = []
    for number, row in enumerate(rows, start=1):
        assert row.result.settings is not None
        text = row.result.settings.describe(row.result.channel_names)
        named_texts.append((row.label or f"Row {number}", text))
    texts = merge_methods_texts(named_texts)
    return texts + ["All rows have the same settings."] * (len(texts) == 1 and len(rows) > 1)


def _describe_planes(rows: Sequence[FigureRow]) -> list[str]:
    return [
        f"{(row.label or f'Row {number}') if rows[1:] else 'Shown'}: {row.plane_text}."
        for number, row in enumerate(rows, start=1)
        if row.plane_text
    ]


def _make_printable(text: str) -> str:
    """Replace control characters, which make an SVG file invalid."""
    return "".join(character if character.isprintable() else " " for character in text)
