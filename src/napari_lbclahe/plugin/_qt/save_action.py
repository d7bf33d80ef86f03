"""The Save result button, which writes the selected layers' results in the background."""

from collections.abc import Callable
from pathlib import Path

from napari.layers import Image
from qtpy.QtWidgets import QFileDialog

from ...io import _registry as formats
from ...io import write
from ...io._api import resolve_dicom_path
from .._controllers.tasks import LatestTaskExecutor, show_error, show_info
from .._layers.export import (
    WRITABLE_FORMATS,
    build_channel_pictures,
    get_default_suffix,
    merge_channels,
)
from .._layers.overwrite_guard import check_output_path, find_open_sources
from .._layers.provenance import get_patient_transform, get_provenance
from .._layers.results import get_latest_result
from .._model.session import Session
from .controls import create_button

FORMATS_BY_FILTER = {
    f"{file_format.name} (*{' *'.join(file_format.suffixes)})": file_format
    for file_format in WRITABLE_FORMATS
}


class SaveAction:
    """Owns `button`, which is visible once a selected layer has a result."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._executor = LatestTaskExecutor()
        self.button = create_button(
            "Save result…",
            "Write the results as one file, with axes, pixel size, colors, geometry and settings.",
            self._save_results,
        )

    @property
    def is_busy(self) -> bool:
        return self._executor.is_busy

    def update_view(self) -> None:
        result_count = len(self._get_latest_results())
        self.button.visible, self.button.enabled = result_count > 0, not self.is_busy
        text = f"Save {result_count} results…" if result_count > 1 else "Save result…"
        self.button.text = "Saving…" if self.is_busy else text

    def _get_latest_results(self) -> list[Image]:
        viewer, sources = self._session.viewer, self._session.layers[::-1]
        return [result for source in sources if (result := get_latest_result(viewer, source))]

    def _save_results(self) -> None:
        results = self._get_latest_results()
        default_path = _build_default_path(results)
        default_filter = next(
            text
            for text, file_format in FORMATS_BY_FILTER.items()
            if file_format is _get_format(default_path)
        )
        filters = ";;".join(FORMATS_BY_FILTER)
        entered_path, selected_filter = QFileDialog.getSaveFileName(
            self.button.native, "Save result", str(default_path), filters, default_filter
        )
        if not entered_path:
            return
        # The dialog confirms an overwrite of `entered_path` only, not of one with a suffix added.
        path = Path(entered_path)
        has_suffix = _get_format(path) is not None
        if not has_suffix:
            file_format = FORMATS_BY_FILTER.get(selected_filter, formats.TIFF)
            path = Path(entered_path + get_default_suffix(file_format))
        images = build_channel_pictures(results)
        target, note = path, ""
        if _get_format(path) is formats.DICOM:
            target = resolve_dicom_path(path, [channels[0] for channels in images])
            note = " It has the patient's identity."
        check_output_path(target, find_open_sources())
        overwrite = has_suffix and target == path
        self.start_write(
            target, lambda: write(path, merge_channels(images), overwrite=overwrite), note
        )

    def start_write(self, path: Path, write_file: Callable[[], object], note: str = "") -> None:
        """Call `write_file` in the background, and report that `path` was saved or why not."""
        self._executor.submit(
            lambda _: write_file(),
            lambda _: self._on_save_finished(f"Saved {path.name}.{note}"),
            self._on_save_failed,
        )
        self._session.changed.emit()

    def _on_save_finished(self, message: str) -> None:
        show_info(message)
        self._session.changed.emit()

    def _on_save_failed(self, error: BaseException) -> None:
        show_error(error)
        self._session.changed.emit()


def _get_format(path: Path) -> formats.Format | None:
    return formats.split_name(path.name)[2]


def _build_default_path(results: list[Image]) -> Path:
    """Return a path next to the source file, in a format that preserves the results' geometry."""
    first = results[0]
    is_in_patient = get_patient_transform(first) is not None
    suffix = ".nii.gz" if is_in_patient and len(results) == 1 else ".ome.tif"
    if (provenance := get_provenance(first)) is None:
        return Path(f"enhanced{suffix}")
    source_path = provenance.paths[0]
    return source_path.with_name(f"{formats.split_name(source_path.name)[0]}-lbclahe{suffix}")
