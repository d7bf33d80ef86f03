"""Job results, and the settings table (``settings.csv``) that lists them."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._settings.schema import Settings
from .._utils.filesystem import find_own_path, lock_directory
from .._utils.reports import escape_cell, write_csv
from .thumbnails import Thumbnails

TABLE_NAME = "settings.csv"
# Every release's table starts with these columns, which identify a file as a settings table.
_SIGNATURE_COLUMNS = (
    *("input", "output", "status", "image", "axes", "channel", "channel_name", "clip_limit"),
    *("tiles", "window_low", "window_high", "model", "model_hash", "error"),
)
COLUMNS = (*_SIGNATURE_COLUMNS, "flatten", "hold_noise", "even_series", "content_type", "methods")

ENHANCED, UP_TO_DATE, PREDICTED, FAILED = "enhanced", "up to date", "predicted", "failed"
LABEL_IMAGE = "label image"


@dataclass(frozen=True)
class ImageSettings:
    """The settings of one of a source's images."""

    settings: Settings
    axes: str
    channel_names: Sequence[str]
    thumbnails: Thumbnails | None = None

    def get_channel_label(self, index: int) -> str:
        return (self.channel_names[index] if self.channel_names else "") or f"Channel {index}"


@dataclass(frozen=True)
class JobResult:
    """The result for one source. Its paths are relative to the input and output directories.

    `images` are keyed by their index in the file. Label images have no settings, and no entry.
    """

    input: Path
    output: Path
    status: str
    images: Mapping[int, ImageSettings] = field(default_factory=dict)
    error: str = ""

    @property
    def has_output(self) -> bool:
        return self.status in (ENHANCED, UP_TO_DATE)


def format_settings_rows(images: Mapping[int, ImageSettings]) -> Iterator[dict[str, Any]]:
    """Yield the settings columns of one row for each channel of each image."""
    for image_index, image in images.items():
        settings = image.settings
        for channel_index, channel in enumerate(settings.channels):
            yield {
                "image": image_index,
                "axes": image.axes,
                "channel": channel_index,
                "channel_name": image.channel_names[channel_index] if image.channel_names else "",
                "clip_limit": channel.clip_limit,
                "tiles": "x".join(map(str, channel.tiles)),
                "window_low": channel.window.low,
                "window_high": channel.window.high,
                "model": settings.model,
                "model_hash": settings.model_hash,
                "flatten": channel.flatten,
                "hold_noise": channel.hold_noise,
                "even_series": channel.even_series,
                "content_type": channel.content_type,
                "methods": replace(settings, channels=(channel,)).describe(),
            }


def is_settings_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(1000).startswith(",".join(_SIGNATURE_COLUMNS).encode("utf-8-sig"))


def update_table(directory: Path, results: Sequence[JobResult]) -> Path:
    """Write the table and return its path. Earlier rows are kept if their outputs still exist.

    If an unrelated file has the table's name, the table becomes ``settings-2.csv``, and so on.
    """
    rows = [row for result in results for row in _format_result_rows(result)]
    updated_outputs = {
        escape_cell(result.output.as_posix()) for result in results if result.has_output
    }
    with lock_directory(directory):
        path = find_own_path(directory / TABLE_NAME, is_settings_table)
        if path.exists():
            with path.open(newline="", encoding="utf-8-sig") as file:
                rows[:0] = [
                    row
                    for row in csv.DictReader(file)
                    if row["output"]
                    and row["output"] not in updated_outputs
                    and _output_exists(directory, row["output"])
                ]
        rows.sort(key=lambda row: row["input"])
        write_csv(path, COLUMNS, ([row.get(column, "") for column in COLUMNS] for row in rows))
    return path


def _format_result_rows(result: JobResult) -> list[dict[str, Any]]:
    common_cells = {
        "input": result.input.as_posix(),
        "status": result.status,
        "error": result.error,
    }
    if not result.has_output:
        return [common_cells]
    common_cells["output"] = result.output.as_posix()
    return [common_cells | row for row in format_settings_rows(result.images)]


def _output_exists(directory: Path, cell: str) -> bool:
    # `escape_cell` may have prefixed the name with an apostrophe.
    return any((directory / name).exists() for name in (cell, cell.lstrip("'")))
