"""The flat field and the dark frame of a batch: read once, and identified by their content."""

from pathlib import Path

from .._model.references import average_exposures
from .._settings.references import ReferenceImage
from .._settings.schema import Settings
from ..io import Picture, read

REFERENCE_NAMES = ("flat_field", "dark_frame")


def read_reference(path: Path) -> Picture:
    return load_reference(read(path))


def load_reference(picture: Picture) -> Picture:
    """Return one in-memory plane per channel, so that no use reads or averages it again."""
    return Picture(*average_exposures(picture.data, picture.axes))


def compute_reference_digest(picture: Picture) -> str:
    return picture.axes + ReferenceImage.from_pixels(picture.data).digest


def drop_reference_pixels(settings: Settings) -> Settings:
    """Return `settings` that only name their references, so that results take little memory."""
    if not has_references(settings):
        return settings
    return Settings.from_dict(settings.to_dict(reference_pixels=False))


def has_references(settings: Settings) -> bool:
    return any(channel.flat_field or channel.dark_frame for channel in settings.channels)
