"""The `flat_field` and `dark_frame` options: matching them to an image, and attaching them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from .._image.calibration import SensorCorrection
from .._image.dtypes import Array
from .._image.stack import ImageStack, get_declared_axes, get_levels
from .._settings.options import EnhancementOptions
from .._settings.references import ReferenceImage
from .._settings.schema import Settings

_SHARED_LENGTHS = ("C", 1), ("S", 3), ("S", 4)  # These suit an image with any such axis.

type References = tuple[ReferenceImage | None, ReferenceImage | None]  # Flat field, dark frame.


def resolve_references(options: EnhancementOptions, stack: ImageStack) -> list[References]:
    """Return the references of each channel of `stack`."""
    flat_fields = _split_reference("flat_field", options.flat_field, stack)
    dark_frames = _split_reference("dark_frame", options.dark_frame, stack)
    return list(zip(flat_fields, dark_frames, strict=True))


def get_references(settings: Settings) -> list[References]:
    return [(channel.flat_field, channel.dark_frame) for channel in settings.channels]


def attach_references(
    stacks: list[ImageStack], references: Sequence[References]
) -> list[ImageStack]:
    """Return `stacks`, whose `get_pixels` then corrects each channel by its references."""
    if not any(map(any, references)):
        return stacks
    shapes = [stack.data.shape[-2 - len(stack.layout.sample_axes) :] for stack in stacks]
    for pair in references:
        for name, reference in zip(("flat_field", "dark_frame"), pair, strict=True):
            shape = shapes[0][:2] if reference is None else reference.get_pixels().shape
            if shape[:2] != shapes[0][:2] or len(shape) > len(shapes[0]):
                raise ValueError(
                    f"{name} has planes of shape {shape}, and the image of {shapes[0]}. A "
                    "reference needs the same binning and region of the sensor as the image."
                )
    return [
        replace(
            stack,
            corrections=tuple(
                _get_correction(*pair, shape) if any(pair) else None for pair in references
            ),
        )
        for stack, shape in zip(stacks, shapes, strict=True)
    ]


@lru_cache(maxsize=4)  # A batch uses the same few for every image.
def _get_correction(
    flat_field: ReferenceImage | None, dark_frame: ReferenceImage | None, shape: tuple[int, ...]
) -> SensorCorrection:
    arrays = (None if item is None else item.get_pixels() for item in (flat_field, dark_frame))
    return SensorCorrection.from_references(*arrays).resize(shape)


def average_exposures(pixels: Any, axes: str) -> tuple[Array, str]:
    """Return the mean over all series axes, and its axes, which are in the order CYXS."""
    if repeats := tuple(index for index, axis in enumerate(axes) if axis not in "CYXS"):
        pixels = pixels.mean(axis=repeats, dtype=np.float64).astype(np.float32)
        axes = "".join(axis for axis in axes if axis in "CYXS")
    sorted_axes = "".join(axis for axis in "CYXS" if axis in axes)
    return np.asarray(pixels).transpose([axes.index(axis) for axis in sorted_axes]), sorted_axes


def _split_reference(name: str, image: Any, stack: ImageStack) -> list[ReferenceImage | None]:
    """Return one reference per channel of `stack`. Repeated exposures are averaged."""
    layout = stack.layout
    if image is None:
        return [None] * layout.channel_count
    try:
        pixels = get_levels(image)[0]
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be an image: {error}") from error
    axes = get_declared_axes(image) or _infer_axes(name, pixels.shape, stack)
    pixels, axes = average_exposures(pixels, axes)
    planes = pixels if "C" in axes else pixels[None]
    if len(planes) not in (1, layout.channel_count):
        raise ValueError(
            f"{name} must have 1 channel or the image's {layout.channel_count}; got {len(planes)}."
        )
    references = [ReferenceImage.from_pixels(p[..., :3] if "S" in axes else p) for p in planes]
    return [*references * (layout.channel_count // len(planes))]


def _infer_axes(name: str, shape: tuple[int, ...], stack: ImageStack) -> str:
    """Return the axes of a bare array: the image's own or some of them, or a series of those."""
    layout = stack.layout
    plane_axes = dict(zip(layout.spatial_axes[-2:], "YX", strict=True))
    letters = [plane_axes.get(index, axis) for index, axis in enumerate(layout.axes)]
    lengths = dict(zip(letters, layout.shape, strict=True))
    own_order = [
        "".join(axis for axis in letters if axis in kept) for kept in ("YX", "YXS", "CYXS")
    ]
    candidates = [*own_order, "CYX", "".join(letters)]
    # Leading frames must not be taken for channels of which some are missing.
    candidates += ["T" + axes for axes in own_order if "C" in axes or layout.channel_count == 1]
    for axes in candidates:
        if len(axes) == len(shape) and all(
            length == lengths.get(axis) or axis not in "CYXS" or (axis, length) in _SHARED_LENGTHS
            for axis, length in zip(axes, shape, strict=True)
        ):
            return axes
    raise ValueError(
        f"{name} of shape {shape} does not fit an image of shape {layout.shape} ({layout.axes}). "
        "Give it the shape of one plane, or of one plane for each channel."
    )
