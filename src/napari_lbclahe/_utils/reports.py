"""HTML and CSV report output.

Text is escaped, so that a file name cannot become HTML markup or a spreadsheet formula.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from html import escape
from os import PathLike
from pathlib import Path

from .filesystem import write_atomically

_FORMULA_PATTERN = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_NEGATIVE_NUMBER_PATTERN = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
p { max-width: 50rem } img { max-width: 100% } table { border-collapse: collapse; margin: 1rem 0 }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #ccc; text-align: right }
th:first-child, td:first-child { text-align: left }
.columns { display: flex } .columns span { flex: 1 }
"""


def render_tags(tag: str, *texts: str) -> str:
    """Return one `tag` element for each text."""
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def render_table(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [render_tags("th", *header), *(render_tags("td", *row) for row in rows)]
    return "<table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def render_image(source: str, description: str) -> str:
    return f'<img alt="{escape(description)}" src="{escape(source)}" loading="lazy">'


def write_html_page(path: Path, title: str, fragments: Iterable[str]) -> None:
    """Atomically write a page from `title` and `fragments`, which must already be escaped HTML."""
    head = f'<!doctype html><html lang="en"><meta charset="utf-8">{render_tags("title", title)}'
    page = "\n".join(
        [head, f"<style>{_STYLE}</style>", render_tags("h1", title), *fragments, "</html>\n"]
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(page.encode(errors="backslashreplace"))


def escape_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = str(value) if isinstance(value, PathLike) else value
    if (
        isinstance(text, str)
        and _FORMULA_PATTERN.match(text)
        and not _NEGATIVE_NUMBER_PATTERN.fullmatch(text)
    ):
        return f"'{text}"
    return text


def write_csv(
    path: str | PathLike[str], header: Sequence[str], rows: Iterable[Iterable[object]]
) -> None:
    """Atomically write a CSV file with escaped cells, replacing any file at `path`."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (
        write_atomically(path) as temp_path,
        # Excel reads UTF-8 only after a byte-order mark.
        temp_path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(escape_cell, header))
        writer.writerows(map(escape_cell, row) for row in rows)
