"""Transforms between a layer's data coordinates and the viewer's world coordinates."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils.transforms import CompositeAffine
from numpy.typing import NDArray

from .axes import get_base_level

FloatArray = NDArray[np.floating[Any]]
GEOMETRY_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "units")


def get_data_to_physical(layer: Layer) -> FloatArray:
    """Return the homogeneous matrix of the layer's scale, rotation, shear and translation."""
    transform = CompositeAffine(
        layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear
    )
    return transform.affine_matrix


def get_data_to_world(layer: Layer) -> FloatArray:
    """Return the homogeneous matrix of the layer's full transform, in the layer's units."""
    return layer.affine.affine_matrix @ get_data_to_physical(layer)


def get_grid_key(layer: Layer) -> Hashable:
    """Return a key that is equal for layers whose pixels coincide."""
    transform = tuple(get_data_to_world(layer).round(9).flat)
    return get_base_level(layer).shape, tuple(map(str, layer.units)), transform


def compute_pixel_spacing(layer: Layer) -> tuple[float, ...]:
    """Return the world distance between adjacent pixels along each axis, in that axis's unit."""
    linear, units, spacing = get_data_to_world(layer)[:-1, :-1], layer.units, []
    for axis, scale in enumerate(np.abs(layer.scale)):
        step, unit = linear[:, axis], units[axis]
        # A shear between time and space, such as a drift correction, is not part of either step.
        components = [
            step[row] * get_unit_ratio(units[row], unit)
            for row in np.flatnonzero(step)
            if units[row] == unit or units[row].is_compatible_with(unit)
        ]
        length = math.hypot(*components) or math.hypot(*step)
        # Keep `scale` exact under a rotation or a file's single-precision affine.
        spacing.append(float(scale) if math.isclose(length, scale, rel_tol=1e-6) else length)
    return tuple(spacing)


def compute_world_origin(layer: Layer) -> tuple[float, ...]:
    """Return the world coordinates of the pixel at index 0."""
    return tuple(get_data_to_world(layer)[:-1, -1].tolist())


def embed_linear_transform(linear: FloatArray, ndim: int) -> FloatArray:
    """Return a homogeneous matrix for `ndim` axes that applies `linear` to the trailing ones."""
    matrix = np.eye(ndim + 1)
    matrix[ndim - len(linear) : ndim, ndim - len(linear) : ndim] = linear
    return matrix


def get_unit_ratio(unit: Any, target_unit: Any) -> float:
    """Return the factor from `unit` to `target_unit`; 1 if they are incompatible."""
    if unit == target_unit or not unit.is_compatible_with(target_unit):
        return 1.0
    return float((1.0 * unit).m_as(target_unit))


def get_world_unit_ratios(viewer: ViewerModel, layer: Layer) -> FloatArray:
    """Return the factor from the viewer's unit to the layer's unit on each axis of `layer`."""
    ratios, units = np.ones(layer.ndim), viewer.dims.units or ()
    for axis in range(-min(layer.ndim, len(units)), 0):
        ratios[axis] = get_unit_ratio(units[axis], layer.units[axis])
    return ratios


def to_layer_axes(viewer: ViewerModel, layer: Layer, world_axes: Any) -> list[int]:
    """Convert `world_axes` to axis indices of `layer`. An axis that it lacks becomes negative."""
    return [axis - (viewer.dims.ndim - layer.ndim) for axis in world_axes]


def get_slider_position(
    viewer: ViewerModel, layer: Layer, plane_axes: Sequence[int] | None = None
) -> tuple[int, ...]:
    """Return the index in `layer` that is nearest to the position of the dims sliders.

    It is not meaningful on the layer's `plane_axes`, by default the displayed ones.
    """
    point = np.array([0.0] * layer.ndim + list(viewer.dims.point))[-layer.ndim :]
    if plane_axes is None:
        plane_axes = to_layer_axes(viewer, layer, viewer.dims.displayed)
    # napari slices an oblique volume at the origin of the displayed axes.
    point[[axis for axis in plane_axes if axis >= 0]] = 0
    pixel = layer.world_to_data(point * get_world_unit_ratios(viewer, layer))
    pairs = zip(pixel, get_base_level(layer).shape, strict=False)
    return tuple(min(max(round(index), 0), length - 1) for index, length in pairs)


def get_projected_axes(viewer: ViewerModel) -> list[int]:
    """Return the world axes along which a thick slice projects several planes."""
    return [axis for axis in viewer.dims.not_displayed if viewer.dims.thickness[axis] > 0]
