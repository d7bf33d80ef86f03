"""Flat fields and dark frames from layers, files or settings.

A layer's overrides hold a `ReferenceSource`, and its request a `ChannelReference`. A background
task then loads the `Picture`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image

from ..._batch.references import REFERENCE_NAMES, load_reference
from ..._image.array_adapters import as_array
from ..._image.picture import Picture
from ..._settings.options import EnhancementOptions
from ..._settings.schema import Settings
from ...io import read
from .._layers.pictures import layer_to_picture
from .._layers.source_paths import find_source_paths

REFERENCE_LABELS = dict(zip(REFERENCE_NAMES, ("Flat field", "Dark frame"), strict=True))


@dataclass(frozen=True, eq=False)
class ReferenceSource:
    """A reference image, whose `parts` are one image, or one image for each channel."""

    name: str
    parts: tuple[Picture, ...]
    layers: tuple[Image, ...] = ()
    paths: tuple[Path, ...] = ()

    @classmethod
    def from_file(cls, path: Path) -> ReferenceSource:
        return cls(path.name, (read(path),), paths=(path,))

    @classmethod
    def from_layers(
        cls, layers: Sequence[Image], get_axes: Callable[[Image], str]
    ) -> ReferenceSource:
        parts = tuple(layer_to_picture(layer, get_axes(layer)) for layer in layers)
        paths = tuple(path for layer in layers for path in find_source_paths(layer))
        return cls(describe_layers(layers), parts, tuple(layers), paths)

    @property
    def channel_count(self) -> int:
        return sum(part.size("C") for part in self.parts)

    @cached_property
    def picture(self) -> Picture:
        """The pixels in memory. The first use may be slow."""
        pictures = [load_reference(part.mapped(as_array)) for part in self.parts]
        if len(pictures) == 1:
            return pictures[0]
        return Picture(np.stack([item.data for item in pictures]), "C" + pictures[0].axes)

    def refresh_snapshot(self, get_axes: Callable[[Image], str]) -> ReferenceSource:
        """Return a source with the current data of `layers`, if there are any."""
        return self.from_layers(self.layers, get_axes) if self.layers else self


@dataclass(frozen=True)
class ChannelReference:
    """The part of `source` for a layer at (channel index, channel count); None for all channels."""

    source: ReferenceSource
    position: tuple[int, int] | None

    def load_picture(self, name: str) -> Picture:
        picture, source_count = self.source.picture, self.source.channel_count
        if self.position is None or source_count == 1:
            return picture
        index, count = self.position
        if source_count != count:
            raise ValueError(
                f"{name} must have 1 channel or the image's {count}; {self.source.name!r} has "
                f"{source_count}."
            )
        return Picture(picture.data[index], picture.axes[1:])


def describe_layers(layers: Sequence[Image]) -> str:
    return str(layers[0].name) + (f" and {len(layers) - 1} more channel(s)" if layers[1:] else "")


def get_reference_sources(options: EnhancementOptions) -> list[ReferenceSource]:
    return [source for name in REFERENCE_NAMES if (source := getattr(options, name))]


def assign_references(
    options: EnhancementOptions, position: tuple[int, int] | None
) -> EnhancementOptions:
    """Replace each `ReferenceSource` by the `ChannelReference` for a layer at `position`."""
    return _map_references(options, lambda _, source: ChannelReference(source, position))


def load_references(options: EnhancementOptions) -> EnhancementOptions:
    """Replace each `ChannelReference` by its `Picture`."""
    return _map_references(options, lambda name, reference: reference.load_picture(name))


def extract_reference_options(settings: Settings) -> EnhancementOptions:
    """Return options with the references of `settings`, so that a new prediction keeps them."""
    sources: dict[str, Any] = {}
    for name in REFERENCE_NAMES:
        references = [getattr(channel, name) for channel in settings.channels]
        if all(item is not None and item.pixels is not None for item in references):
            parts = tuple(Picture(item.pixels, "YXS"[: item.pixels.ndim]) for item in references)
            sources[name] = ReferenceSource("From the loaded settings", parts)
    return EnhancementOptions(**sources)


def _map_references(
    options: EnhancementOptions, convert: Callable[[str, Any], Any]
) -> EnhancementOptions:
    values = {name: getattr(options, name) for name in REFERENCE_NAMES}
    return replace(options, **{name: convert(name, item) for name, item in values.items() if item})
