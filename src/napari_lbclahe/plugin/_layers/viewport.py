"""The region of a layer that is in the viewport, at about the screen's resolution."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from .axes import get_levels
from .geometry import (
    FloatArray,
    get_data_to_world,
    get_projected_axes,
    get_slider_position,
    get_world_unit_ratios,
    to_layer_axes,
)
from .napari_internals import get_pixel_ratio

# Of the viewport, on each side. It covers one zoom step until the next frame.
MARGIN_FRACTION = 1 / 10
MIN_SAMPLE_COUNT = 64  # Per axis. Fewer samples give an unreliable prediction.
MAX_SCREEN_PIXELS_PER_SAMPLE = math.sqrt(2)  # Applies unless the view is magnified.


@dataclass(frozen=True)
class CropRegion:
    """One plane of one level, cropped and subsampled to slightly more than the viewport.

    Attributes
    ----------
    level, indices
        The pyramid level, and the indices to read on each axis of the layer.
    factors
        The level's downsampling factor on each axis.
    plane_axes
        The two displayed axes of the layer, in ascending order.
    visible_indices
        The rows and columns of the crop that are in the viewport, which excludes the margin.
    is_full_frame
        Whether `plane_axes` are the image's Y and X, and the crop covers both entirely.
    """

    level: int
    indices: tuple[range, ...]
    factors: tuple[float, ...]
    plane_axes: tuple[int, ...]
    visible_indices: tuple[range, ...]
    is_full_frame: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.indices))

    @property
    def plane_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.plane_axes)

    @property
    def visible_slices(self) -> tuple[slice, ...]:
        return tuple(
            slice(visible_range.start, visible_range.stop) for visible_range in self.visible_indices
        )

    @property
    def steps(self) -> FloatArray:
        """The sample spacing on each axis, in full-resolution pixels."""
        return np.array([index_range.step for index_range in self.indices]) * np.array(self.factors)

    @property
    def origin(self) -> FloatArray:
        """The center of the first sample, in full-resolution pixels."""
        starts = np.array([index_range.start for index_range in self.indices])
        return (starts + 0.5) * np.array(self.factors) - 0.5

    def read_plane(self, levels: list[Any]) -> Any:
        """Return a copy of the cropped plane, because a camera may reuse its buffer."""
        index = tuple(
            slice(index_range.start, index_range.stop, index_range.step)
            if axis in self.plane_axes
            else index_range.start
            for axis, index_range in enumerate(self.indices)
        )
        block = levels[self.level][index]
        return np.array(getattr(block, "compute", lambda: block)(), order="C", subok=True)

    def get_crop_to_data(self) -> FloatArray:
        """Return the homogeneous matrix from crop coordinates to the layer's data coordinates."""
        matrix = np.eye(len(self.indices) + 1)
        for axis in self.plane_axes:
            matrix[axis, axis], matrix[axis, -1] = self.steps[axis], self.origin[axis]
        return matrix


def is_single_plane_view(viewer: ViewerModel, layer: Image) -> bool:
    """Return whether the view is a 2D slice of `layer`, with no projection or missing axis."""
    displayed_axes = to_layer_axes(viewer, layer, viewer.dims.displayed)
    return len(displayed_axes) == 2 and min(displayed_axes) >= 0 and not get_projected_axes(viewer)


def compute_crop_region(viewer: ViewerModel, layer: Image, axes: str) -> CropRegion | None:
    """Return None if `layer` is outside the viewport. Requires `is_single_plane_view`."""
    bounds, density = _compute_visible_bounds(viewer, layer)
    shapes = [level.shape[: layer.ndim] for level in get_levels(layer)]
    if any(high < 0 or low > shapes[0][axis] for axis, (low, high) in bounds.items()):
        return None
    factors = np.divide(shapes[0], shapes)
    plane_axes = sorted(bounds)
    # The 1 % tolerance allows for levels whose sizes were rounded.
    max_factors = [
        1.01 * max(1, MAX_SCREEN_PIXELS_PER_SAMPLE * density[axis]) for axis in plane_axes
    ]
    level = int(np.flatnonzero((factors[:, plane_axes] <= max_factors).all(axis=1))[-1])
    indices, visible_indices = [], []
    for axis, position in enumerate(get_slider_position(viewer, layer)):
        length, factor = shapes[level][axis], factors[level, axis]
        if axis in bounds:
            low, high = (bound / factor for bound in bounds[axis])
            index_range, visible_range = _compute_sample_indices(
                length, low, high, density[axis] / factor
            )
            visible_indices.append(visible_range)
        else:
            position = min(round(position / factor), length - 1)
            index_range = range(position, position + 1)
        indices.append(index_range)
    is_full_frame = all(
        axes[axis] in "YX" and (len(indices[axis]) + 1) * indices[axis].step > shapes[level][axis]
        for axis in plane_axes
    )
    return CropRegion(
        level,
        tuple(indices),
        tuple(factors[level]),
        tuple(plane_axes),
        tuple(visible_indices),
        is_full_frame,
    )


def _compute_visible_bounds(
    viewer: ViewerModel, layer: Image
) -> tuple[dict[int, tuple[float, float]], dict[int, float]]:
    """Return, by displayed axis, the viewport's bounds and the pixels per screen pixel."""
    camera = viewer.scene.camera
    displayed_axes = to_layer_axes(viewer, layer, viewer.dims.displayed)
    matrix = (
        get_data_to_world(layer)[displayed_axes]
        / get_world_unit_ratios(viewer, layer)[displayed_axes, None]
    )
    half_extent = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    signs = np.array(list(product((-1, 1), repeat=2)))
    corners = np.array(camera.center[-2:]) + half_extent * signs
    pixels = np.linalg.pinv(matrix[:, displayed_axes]) @ (corners - matrix[:, -1]).T + 0.5
    zooms = (
        camera.zoom * get_pixel_ratio(viewer) * np.linalg.norm(matrix[:, displayed_axes], axis=0)
    )
    return (
        {
            axis: (coordinates.min(), coordinates.max())
            for axis, coordinates in zip(displayed_axes, pixels, strict=True)
        },
        {axis: 1 / zoom for axis, zoom in zip(displayed_axes, zooms, strict=True)},
    )


def _compute_sample_indices(
    length: int, low: float, high: float, density: float
) -> tuple[range, range]:
    """Return the indices to read on one axis, and the visible positions among them.

    `low` and `high` are the viewport's bounds, and `density` is pixels per screen pixel.
    """
    step = max(1, min(int(density + 2 - MAX_SCREEN_PIXELS_PER_SAMPLE), length // MIN_SAMPLE_COUNT))
    # The grid is anchored to the image, so that subsampled pixels do not flicker during a pan.
    grid = range(step // 2, length, step)
    first, stop = max(math.floor(low / step), 0), min(math.ceil(high / step), len(grid))
    if stop - first < MIN_SAMPLE_COUNT:
        first = max(min((first + stop - MIN_SAMPLE_COUNT) // 2, len(grid) - MIN_SAMPLE_COUNT), 0)
        stop = min(first + MIN_SAMPLE_COUNT, len(grid))
    margin = math.ceil(MARGIN_FRACTION * (high - low) / step)
    start = max(first - margin, 0)
    return grid[start : stop + margin], range(first - start, stop - start)
