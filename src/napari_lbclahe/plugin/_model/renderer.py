"""The interface between the preview controller and its two sources of pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from napari.layers import Image

from .._layers.viewport import CropRegion
from .prediction import PredictionResults, ReportProgress


@dataclass(frozen=True)
class PreviewFrame:
    """Pixels for the preview of `source`. They cover `crop`, or else the whole layer."""

    source: Image
    levels: list[Any]
    crop: CropRegion | None = None


class PreviewRenderer[Output](Protocol):
    """Decides what to render. Both methods run on the main thread, and the task on a worker."""

    def create_task(self) -> Callable[[ReportProgress], Output] | None:
        """Snapshot the session into a render task; return None if there is nothing new to do."""

    def collect_frames(self, output: Output) -> tuple[list[PreviewFrame], PredictionResults]:
        """Return the frames to display from a task's `output`, and any predictions that it made."""
