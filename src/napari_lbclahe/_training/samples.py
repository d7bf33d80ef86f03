"""Extract the planes to score from an example: a few per channel, and augmented copies."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._estimation.plane_selection import ChannelSample
from .._estimation.sampling_grid import compute_intensity
from .._image.multiscale import compute_nearest_indices
from .._image.stack import ImageStack, build_level_stacks, get_levels
from .._model.bands import Plane
from .._model.preprocessing import preprocess_channel
from .._settings.options import WINDOW_ONLY
from ..io import Picture, read_all
from ..io._matching import reorient_mask
from . import augmentation
from .dataset import Example
from .objectives import Objective

PLANES_PER_CHANNEL = 3
# Larger planes are cropped to their center.
MAX_PLANE_SIDE = 4096
READ_ERRORS = (ImportError, OSError, TypeError, ValueError)


class TrainingSample(NamedTuple):
    """A plane (YX or YXS) and its mask or reference.

    `shaded` says whether the illumination is uneven, or is None if unknown. `scaled` says whether
    the window has already mapped the values to [0, 1].
    """

    plane: Any
    target: Plane | None
    shaded: bool | None = None
    scaled: bool = False

    def get_window(self, source_window: Any) -> Any:
        """Convert `source_window`, in the source image's units, to this plane's units."""
        return (0, 1) if self.scaled and source_window != "auto" else source_window


def load_samples(example: Example, objective: Objective) -> list[TrainingSample]:
    """Read the example's planes and targets. Raises one of `READ_ERRORS`."""
    sources = _open_source(example.image)
    images = _build_stacks(sources, example.axes)
    if objective.target is None:
        planes = [
            _read_plane(stack, index) for stack in images for index in _select_plane_indices(stack)
        ]
        if objective.name != "restore":
            return [TrainingSample(plane, None) for plane in planes]
        # The images are the references, so the model's inputs are degraded versions of them.
        rng = make_rng(example, "spoil")
        return [
            TrainingSample(augmentation.degrade_image(reference, rng), reference, scaled=True)
            for reference in (_normalize_plane(plane, objective.window) for plane in planes)
        ]

    if example.target is None:
        raise ValueError(f"no {objective.target} was found for the image")
    target_sources = _open_source(example.target)
    if len(target_sources) == len(sources) and all(
        isinstance(source, Picture) for source in target_sources + sources
    ):
        target_sources = list(map(reorient_mask, target_sources, sources, strict=True))
    targets = _build_stacks(target_sources, None, images[0].layout.axes)
    if len(targets) != len(images) or not all(
        map(_is_compatible_target, images, targets, strict=True)
    ):
        shapes = [stacks[0].layout.shape for stacks in (images, targets)]
        raise ValueError(
            f"the image has shape {shapes[0]}, but the {objective.target} has shape {shapes[1]}"
        )
    samples = []
    for image, target in zip(images, targets, strict=True):
        for channel, *series_index in _select_plane_indices(image):
            target_index = series_index if target.layout.series_axes else []
            target_plane = _read_plane(target, (min(channel, len(target.data) - 1), *target_index))
            target_plane = (
                np.abs(compute_intensity(target_plane)) > 0
                if objective.target == "mask"
                else _normalize_plane(target_plane)
            )
            samples.append(
                TrainingSample(
                    _read_plane(image, (channel, *series_index)), target_plane.astype(np.float32)
                )
            )
    return samples


def augment_samples(
    example: Example, objective: Objective, samples: list[TrainingSample], count: int
) -> Iterator[TrainingSample]:
    """Yield `count` deterministic augmented copies, cycling through `samples`."""
    rng = make_rng(example, "copy")
    scaled = [
        _normalize_plane(sample.plane, sample.get_window(objective.window))
        for sample in samples[:count]
    ]
    for index in range(count):
        image, target = augmentation.augment_geometry(
            scaled[index % len(samples)], samples[index % len(samples)].target, rng
        )
        shaded = None
        if objective.name != "restore":
            if example.illumination != "anatomy" and rng.random() < 0.25:
                image, shaded = image * augmentation.generate_illumination(image.shape, rng), True
            image = augmentation.augment_acquisition(image, rng)
        elif objective.target is None and target is not None:
            # Leave 20 % undegraded, so that the model learns not to change a good image.
            image = augmentation.degrade_image(target, rng) if rng.random() < 0.8 else target
        yield TrainingSample(image, target, shaded, scaled=True)


def make_rng(example: Example, purpose: str) -> np.random.Generator:
    """Return a generator seeded by `purpose` and the file name. Models depend on both strings."""
    seed_text = f"{purpose} {Path(example.name).name}"
    return np.random.default_rng(zlib.crc32(seed_text.encode(errors="replace")))


def _open_source(source: Any) -> list[Any]:
    return read_all(source) if isinstance(source, Path) else [source]


def _build_stacks(sources: list[Any], axes: str | None, default_axes: str = "") -> list[ImageStack]:
    """Return one stack per source, at full resolution.

    An array without axes takes `default_axes`, dropping S and then C to match its dimensions.
    """
    stacks = []
    for source in sources:
        data, source_axes = (
            (source.data, axes or source.axes) if isinstance(source, Picture) else (source, axes)
        )
        if default_axes and getattr(data, "dtype", None) == np.bool_:
            data = data.astype(np.uint8)
        full_resolution = get_levels(data)[:1]
        axes_candidates = (
            default_axes,
            default_axes.replace("S", ""),
            default_axes.replace("S", "").replace("C", ""),
        )
        source_axes = source_axes or next(
            (
                candidate
                for candidate in axes_candidates
                if len(candidate) == full_resolution[0].ndim
            ),
            None,
        )
        stacks += build_level_stacks(full_resolution, source_axes, None, False)
    return stacks


def _is_compatible_target(image: ImageStack, target: ImageStack) -> bool:
    """Return whether the shapes match. A target may be broadcast over channels or planes."""
    image_layout, target_layout = image.layout, target.layout
    return (
        target_layout.spatial_shape == image_layout.spatial_shape
        and target_layout.channel_count in (1, image_layout.channel_count)
        and target_layout.series_shape in ((), image_layout.series_shape)
    )


def _select_plane_indices(stack: ImageStack) -> list[tuple[int, ...]]:
    """Return (channel, *series index) for up to `PLANES_PER_CHANNEL` evenly spaced planes."""
    shape = stack.layout.series_shape
    plane_count = math.prod(shape)
    sample_count = min(plane_count, PLANES_PER_CHANNEL)
    flat_indices = compute_nearest_indices(sample_count, plane_count)
    series_indices = [
        tuple(map(int, np.unravel_index(flat_index, shape or 1)))[: len(shape)]
        for flat_index in flat_indices
    ]
    return [
        (channel, *series_index)
        for channel in range(len(stack.data))
        for series_index in series_indices
    ]


def _read_plane(stack: ImageStack, index: tuple[int, ...]) -> Any:
    margins = [max(0, length - MAX_PLANE_SIDE) // 2 for length in stack.layout.spatial_shape]
    selection = (*index, *(slice(margin, margin + MAX_PLANE_SIDE) for margin in margins))
    plane = np.asarray(stack.data[selection])
    if stack.mask is None:
        return plane
    return np.where(np.asarray(stack.broadcast_mask()[selection]), compute_intensity(plane), np.nan)


def _normalize_plane(plane: Any, window: Any = "auto") -> Plane:
    """Return the intensity with `window` mapped to [0, 1], unclipped, and NaN at outliers."""
    preprocessed = preprocess_channel(
        ChannelSample.from_plane(plane), replace(WINDOW_ONLY, window=window)
    )
    values, (low, high) = (
        preprocessed.bounds.mask_outliers(compute_intensity(plane)),
        preprocessed.settings.window,
    )
    return np.clip((values - low) / (high - low), -1e6, 1e6).astype(np.float32)
