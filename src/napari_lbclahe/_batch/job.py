"""Processing one source of a batch: the up-to-date check, enhancement, writing, error capture."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._settings.schema import Settings
from ..io import Picture, read_all, write
from ..io._api import read_embedded_metadata
from ..io._registry import split_name
from .masks import load_aligned_mask
from .options import BatchOptions
from .outputs import select_output_name
from .references import drop_reference_pixels
from .sources import Source
from .table import ENHANCED, FAILED, LABEL_IMAGE, PREDICTED, UP_TO_DATE, ImageSettings, JobResult
from .thumbnails import make_thumbnails


@dataclass(frozen=True)
class Job:
    """The enhancement of one source into one output file.

    Attributes
    ----------
    candidate_names
        Output paths relative to `output_directory`. The image contents select one of them.
    protected_names
        The `candidate_names` that would overwrite an input.
    thumbnail_side
        In pixels, for a report. With 0, no thumbnails are made.
    """

    source: Source
    output_directory: Path
    candidate_names: tuple[Path, ...]
    protected_names: frozenset[Path]
    options: BatchOptions
    compression: str
    overwrite: bool
    thumbnail_side: int = 0

    def run(self, *, defer_large: bool) -> JobResult | None:
        """Enhance the source. With `defer_large`, return None for a large or lazy source."""
        try:
            if defer_large and self.thumbnail_side and self.source.is_large():
                return None  # Even if it is up to date, it is read for its thumbnails.
            return self._resume_or_enhance(defer_large)
        except Exception as error:  # One file's failure must not stop the others.
            return make_failed_result(self.source, error)

    def _resume_or_enhance(self, defer_large: bool) -> JobResult | None:
        parts = (self.source.compute_digest(), self.options.digest, self.compression)
        fingerprint = hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32]
        try:
            result = self._find_up_to_date_result(fingerprint)
            return result or self._enhance_source(fingerprint, defer_large)
        except Exception:
            # A concurrent batch may have written the same output since the first check.
            if result := self._find_up_to_date_result(fingerprint):
                return result
            raise

    def _find_up_to_date_result(self, fingerprint: str) -> JobResult | None:
        for name in self.candidate_names:
            path = self.output_directory / name
            if name in self.protected_names or not path.exists():
                continue
            records = read_embedded_metadata(path)
            if records and all(record.fingerprint == fingerprint for record in records):
                images = {
                    index: ImageSettings(
                        Settings.from_dict(record.serialized_settings),
                        record.axes,
                        record.channel_names,
                    )
                    for index, record in enumerate(records)
                    if record.serialized_settings
                }
                return self._add_thumbnails(JobResult(self.source.name, name, UP_TO_DATE, images))
        return None

    def _enhance_source(self, fingerprint: str, defer_large: bool) -> JobResult | None:
        if len(self.candidate_names) == 1:  # Fail before the cost of reading the input.
            self._check_output_available(self.candidate_names[0])
        if defer_large and self.source.is_large():
            return None
        pictures = self.options.read_pictures(self.source)
        if all(picture.is_labels for picture in pictures):
            return JobResult(self.source.name, Path(), LABEL_IMAGE)
        if defer_large and any(picture.is_lazy for picture in pictures):
            return None
        name = select_output_name(pictures, self.candidate_names)
        self._check_output_available(name)
        outputs = [
            replace(self._enhance_picture(picture), fingerprint=fingerprint) for picture in pictures
        ]
        # `write` selects the format by suffix, which the directory of a DICOM series lacks.
        path = self.output_directory / (
            name if split_name(name.name)[2] else self.candidate_names[0]
        )
        write(path, outputs, compression=self.compression, overwrite=self.overwrite)
        images = {
            index: ImageSettings(
                drop_reference_pixels(output.settings), output.axes, output.channel_names
            )
            for index, output in enumerate(outputs)
            if output.settings
        }
        result = JobResult(self.source.name, name, ENHANCED, images)
        # Reading a lazy result back is cheaper than computing it again.
        return self._add_thumbnails(
            result, pictures, None if any(o.is_lazy for o in outputs) else outputs
        )

    def _add_thumbnails(
        self,
        result: JobResult,
        pictures: Sequence[Picture] | None = None,
        outputs: Sequence[Picture] | None = None,
    ) -> JobResult:
        if not self.thumbnail_side:
            return result
        pictures = pictures or self.options.read_pictures(self.source)
        outputs = outputs or read_all(self.output_directory / result.output)
        images = {
            index: replace(
                image,
                thumbnails=make_thumbnails(pictures[index], outputs[index], self.thumbnail_side),
            )
            for index, image in result.images.items()
        }
        return replace(result, images=images)

    def _enhance_picture(self, picture: Picture) -> Picture:
        if picture.is_labels:  # Label values are object IDs, which must not change.
            return picture
        return self.options.enhance_picture(picture, load_aligned_mask(picture, self.source))

    def _check_output_available(self, name: Path) -> None:
        # The batch widget substitutes text for "overwrite an input," and "--overwrite".
        if name in self.protected_names:
            raise FileExistsError(f"the output would overwrite an input, {name}")
        path = self.output_directory / name
        if not self.overwrite and os.path.lexists(path):
            metadata, reason = read_embedded_metadata(path), "exists"
            if metadata and all(item.fingerprint for item in metadata):
                reason = "was made with other settings or from another input"
            elif metadata:
                reason = "is incomplete, or was not made by a batch"
            raise FileExistsError(f"{name} {reason}; --overwrite replaces it")


def predict_source(source: Source, options: BatchOptions, reference_pixels: bool) -> JobResult:
    """Return the settings for each image of `source`, or the error that prevented them."""

    def resolve_settings(picture: Picture) -> Settings:
        settings = options.resolve_settings(picture, load_aligned_mask(picture, source))
        return settings if reference_pixels else drop_reference_pixels(settings)

    try:
        images = {
            index: ImageSettings(resolve_settings(picture), picture.axes, picture.channel_names)
            for index, picture in enumerate(options.read_pictures(source))
            if not picture.is_labels
        }
    except Exception as error:
        return make_failed_result(source, error)
    return JobResult(source.name, Path(), PREDICTED if images else LABEL_IMAGE, images)


def make_failed_result(source: Source, error: BaseException) -> JobResult:
    message = str(error) or type(error).__name__
    for path in (source.files[0], source.files[0].parent):
        message = message.removeprefix(f"{path} ")  # `JobResult.input` names the file already.
    return JobResult(source.name, Path(), FAILED, error=message)
