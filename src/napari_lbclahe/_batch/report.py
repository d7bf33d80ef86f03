"""The batch report: one self-contained HTML page, with failures and unusual predictions first."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from .. import __version__
from .._settings.methods_text import describe_channel
from .._utils.filesystem import find_own_path, write_atomically
from .review import find_unusual_predictions
from .table import FAILED, ImageSettings, JobResult

REPORT_NAME = "report.html"
_DATA_PREFIX = "data:image/webp;base64,"
_SIGNATURE = "<!doctype html><!-- napari-lbclahe batch report -->"
# A browser neither lays out nor decodes the cards that are off screen.
_HEAD = """<html lang="en"><meta charset="utf-8"><title>LB-CLAHE batch report</title>
<meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<style>
body { font: 14px/1.4 system-ui, sans-serif; margin: 1.5em }
input { font: inherit; padding: .3em; width: min(24em, 90%) }
section { display: grid; gap: 1em;
  grid-template-columns: repeat(auto-fill, calc(2 * var(--side) + 24px)) }
article { border: 1px solid #8886; border-radius: 4px; padding: 8px; overflow-wrap: anywhere;
  content-visibility: auto; contain-intrinsic-height: auto 320px }
h3 { font-size: 1em; margin: 0 0 .4em }
p { margin: .4em 0 0 }
img { width: var(--side); height: var(--side); object-fit: contain; background: #8882 }
img + img { margin-left: 4px }
.alert { color: light-dark(#a33000, #ffab80); font-weight: 600 }
</style>
<script>
function filterCards(text) {
  for (const card of document.querySelectorAll("article"))
    card.hidden = !card.textContent.toLowerCase().includes(text.toLowerCase());
}
</script>"""


def write_report(directory: Path, results: Sequence[JobResult], summary: str, side: int) -> Path:
    """Write the report and return its path, which is numbered if another file has its name."""
    path = find_own_path(directory / REPORT_NAME, _is_report)
    with (
        write_atomically(path) as temp_path,
        temp_path.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(f"{line}\n" for line in _iter_lines(results, summary, side))
    return path


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE.encode()


def _iter_lines(results: Sequence[JobResult], summary: str, side: int) -> Iterator[str]:
    yield from (_SIGNATURE, _HEAD, f'<body style="--side: {side}px"><h1>Batch report</h1>')
    yield (
        f"<p>{escape(summary)}. Left: the original under a linear window. Right: the result of "
        f"napari-lbclahe {__version__}. A stack shows its middle slice and first time point.</p>"
        '<p><input type="search" placeholder="Filter by name or setting" aria-label="Filter" '
        'oninput="filterCards(this.value)"></p>'
    )
    images = [
        (result.input.as_posix() + f" (image {index})" * (len(result.images) > 1), image)
        for result in results
        for index, image in result.images.items()
    ]
    reviewed = list(zip(images, find_unusual_predictions([i for _, i in images]), strict=True))
    sections: dict[str, list[tuple[str, ImageSettings | None, list[str]]]] = {
        "Failed": [(r.input.as_posix(), None, [r.error]) for r in results if r.status == FAILED],
        "Unusual predictions": [(*item, reasons) for item, reasons in reviewed if reasons],
        "Results": [(*item, reasons) for item, reasons in reviewed if not reasons],
        "Skipped": [
            (result.input.as_posix(), None, [f"It is a {result.status}."])
            for result in results
            if not result.images and result.status != FAILED
        ],
    }
    for title, cards in sections.items():
        if cards:
            yield f"<h2>{title} ({len(cards)})</h2><section>"
            yield from (_format_card(*card) for card in cards)
            yield "</section>"


def _format_card(name: str, image: ImageSettings | None, alerts: Sequence[str]) -> str:
    parts = [f"<h3>{escape(name)}</h3>"]
    if image is not None and (thumbnails := image.thumbnails) is not None:
        parts += [
            f'<img alt="{label}" loading="lazy" src="{_DATA_PREFIX}{b64encode(data).decode()}">'
            for label, data in (("Before", thumbnails.before), ("After", thumbnails.after))
        ]
    parts += [f'<p class="alert">{escape(alert)}</p>' for alert in alerts]
    for index, channel in enumerate(image.settings.channels if image else ()):
        assert image is not None
        label = image.get_channel_label(index) if image.settings.channels[1:] else "Settings"
        parts.append(f"<p><b>{escape(label)}:</b> {escape(describe_channel(channel))}.</p>")
    return f"<article>{''.join(parts)}</article>"
