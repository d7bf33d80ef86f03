"""The windowed sample of a plane that a model receives, in both training and prediction."""

from dataclasses import dataclass

import numpy as np

from .._image.dtypes import Array
from .._processing.tone_curve import apply_window
from .._settings.schema import Window
from .._utils.jit import jit_kernel
from .sampling import PlaneSample, SamplingConfig
from .sampling_grid import get_patch_indices


@dataclass(frozen=True)
class ModelInput:
    """Windowed intensity, as float32 from 0 to 255 and NaN at excluded pixels.

    Attributes
    ----------
    patches
        A mosaic of patches at native resolution. An axis within `view_side` is complete.
    thumbnail
        Single pixels on the sampling grid.
    shape
        The shape of the plane, or of the rows and columns that its mask occupies.
    patch_rows, patch_columns
        The position within `shape` of each row and column of `patches`.
    bins
        The window's histogram bin count.
    """

    patches: Array
    thumbnail: Array
    shape: tuple[int, int]
    patch_rows: Array
    patch_columns: Array
    bins: int
    config: SamplingConfig
    color_weight: float = 0.0


def build_model_input(sample: PlaneSample, window: Window) -> ModelInput:
    """Apply `window` to the sample, and normalize its orientation if the config is `mirrored`."""
    mosaic = thumbnail = apply_window(sample.patches.values, window, 255)
    if sample.thumbnail is not sample.patches:
        thumbnail = apply_window(sample.thumbnail.values, window, 255)
    if sample.config.mirrored:
        flips = _get_canonical_flips(thumbnail)
        mosaic, thumbnail = (np.ascontiguousarray(image[flips]) for image in (mosaic, thumbnail))
    rows, columns = (
        get_patch_indices(length, sample.config.view_side, sample.config.mirrored)
        for length in sample.shape
    )
    return ModelInput(
        mosaic,
        thumbnail,
        sample.shape,
        rows,
        columns,
        window.bins,
        sample.config,
        window.colour_weight,
    )


def _get_canonical_flips(thumbnail: Array) -> tuple[slice, ...]:
    """Return slices that put the brighter half of each axis first.

    Some features depend on orientation, and a flipped image must give the same prediction.
    """
    return tuple(
        slice(None, None, -1 if excess < 0 else 1) for excess in _compare_halves(thumbnail)
    )


@jit_kernel
def _compare_halves(image: Array) -> tuple[float, float]:
    """Return the sums of top minus bottom and of left minus right, over every fourth line."""
    height, width = image.shape
    vertical = horizontal = 0.0
    for y in range(0, height // 2, 4):
        for x in range(width):
            difference = image[y, x] - image[height - 1 - y, x]
            vertical += difference if difference == difference else 0.0
    for y in range(height):
        for x in range(0, width // 2, 4):
            difference = image[y, x] - image[y, width - 1 - x]
            horizontal += difference if difference == difference else 0.0
    return vertical, horizontal
