"""The implementation of the public functions, in terms of one `EnhancementOptions`.

The transforms, batch processing and the plugin call these directly.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._estimation.plane_selection import estimate_plane_gains
from ._image.array_adapters import is_tensor, resolve_tensor_dtype, to_tensor_like
from ._image.dtypes import resolve_output_dtype
from ._image.multiscale import is_image_list
from ._image.picture import Picture
from ._image.stack import ImageLike, ImageStack, build_stacks, get_largest_level
from ._model.prediction import PredictionEvidence, build_fixed_settings, predict_settings
from ._model.references import attach_references, get_references
from ._model.reuse import (
    adapt_settings,
    attach_applicability,
    check_settings_compatible,
    infer_axes_from_settings,
)
from ._processing.rendering import render_stacks
from ._settings.options import EnhancementOptions
from ._settings.schema import Settings
from ._utils.parallel import ProgressCallback


def explain_images(
    images: Iterable[ImageLike | tuple[ImageLike, str | None]],
    options: EnhancementOptions,
    mask: ImageLike | None = None,
) -> tuple[Settings, tuple[PredictionEvidence, ...]]:
    """Predict one set of settings for `images`. An ``(image, axes)`` pair states its own axes."""

    def build_item_stacks(item: Any) -> list[ImageStack]:
        is_pair = isinstance(item, tuple | list) and len(item) == 2
        image, axes = item if is_pair and isinstance(item[1], str | None) else (item, options.axes)
        return build_stacks(image, axes, mask, options.volumetric)

    return predict_settings(map(build_item_stacks, images), options)


def enhance_image(
    image: ImageLike,
    options: EnhancementOptions,
    mask: ImageLike | None = None,
    progress: ProgressCallback = None,
) -> Any:
    """Predict the settings for `image` and apply them. Implements `api.enhance`."""
    stacks = build_stacks(image, options.axes, mask, options.volumetric)
    settings, _ = predict_settings([stacks], options)
    return _render_image(image, stacks, settings, options.dtype, progress)


def apply_fixed_clahe(
    image: ImageLike,
    clip_limit: float,
    tiles: int | Sequence[int],
    options: EnhancementOptions,
    mask: ImageLike | None = None,
    progress: ProgressCallback = None,
) -> Any:
    """Apply CLAHE with the given `clip_limit` and `tiles`. Implements `api.clahe`."""
    stacks = build_stacks(image, options.axes, mask, options.volumetric)
    settings = build_fixed_settings(stacks, clip_limit, tiles, options)
    return _render_image(image, stacks, settings, options.dtype, progress)


def apply_settings(
    image: ImageLike,
    settings: Settings,
    axes: str | None = None,
    mask: ImageLike | None = None,
    dtype: DTypeLike | None = None,
    progress: ProgressCallback = None,
    fit_now: bool = False,
) -> Any:
    """Adapt `settings` to the shape of `image` and apply them. Implements `api.apply`."""
    if not isinstance(settings, Settings):
        raise TypeError(
            f"settings must come from predict or load_settings; got {type(settings).__name__}."
        )
    axes = infer_axes_from_settings(image, settings) if axes is None else axes
    stacks = build_stacks(image, axes, mask, settings.volumetric)
    check_settings_compatible(settings, stacks[0])
    return _render_image(image, stacks, adapt_settings(settings, stacks), dtype, progress, fit_now)


def _render_image(
    image: ImageLike,
    stacks: list[ImageStack],
    settings: Settings,
    dtype: DTypeLike | None,
    progress: ProgressCallback,
    fit_now: bool = False,
) -> Any:
    """Apply `settings` to `stacks`, one per pyramid level, in the container type of `image`."""
    has_tensors = is_tensor(get_largest_level(image))
    resolve_dtype = resolve_tensor_dtype if has_tensors else resolve_output_dtype
    output_dtype = resolve_dtype(dtype, stacks[0].data.dtype)
    stacks = attach_references(stacks, get_references(settings))
    for channel_index, channel in enumerate(settings.channels):
        if channel.even_series:
            estimate_plane_gains(stacks, channel_index, channel.even_series)
    stacks = attach_applicability(stacks, settings, fit_now)
    levels = render_stacks(stacks, settings.channels, output_dtype, progress, fit_now)
    if has_tensors:  # A lazy mask makes the result lazy, so compute it for the tensor.
        sources: Any = image if is_image_list(image) else [image]
        levels = list(map(to_tensor_like, sources, map(np.asarray, levels), strict=True))
    if not isinstance(image, Picture):
        return levels if is_image_list(image) else levels[0]
    # The file's window, padding and labels describe the input, and do not apply to the result.
    return replace(
        image,
        data=levels[0],
        smaller_levels=tuple(levels[1:]),
        settings=settings,
        window=None,
        window_curve=(),
        padding=None,
        is_labels=False,
        fingerprint="",
    )
