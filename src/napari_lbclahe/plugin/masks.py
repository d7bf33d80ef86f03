"""Rasterization of a Labels or Shapes layer on an image layer's grid, via world coordinates."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from napari.layers import Image, Labels, Layer, Shapes
from numpy.typing import NDArray
from scipy import ndimage

from .._image.array_adapters import is_lazy
from ._layers.axes import get_base_level
from ._layers.geometry import FloatArray, embed_linear_transform, get_data_to_world, get_unit_ratio
from ._layers.patient_space import compute_relative_rotation
from ._layers.provenance import get_patient_transform
from ._layers.viewport import CropRegion

BoolArray = NDArray[np.bool_]
Box = list[tuple[int, int]]  # Start and stop on each axis, in the image's pixels.

LAZY_CHUNK_SIDE = 2048
ELLIPSE_VERTEX_COUNT = 256


def layer_mask(mask_layer: Labels | Shapes, image: Image) -> Any:
    """Return True where `mask_layer` covers `image`, broadcastable to its shape without RGB.

    A mask with fewer axes than the image applies to every plane, and one with more is the union of
    its planes. Shapes that are all on one plane also apply to every plane.
    """
    return prepare_layer_mask(mask_layer, image)()


def prepare_layer_mask(
    mask_layer: Labels | Shapes, image: Image, crop: CropRegion | None = None
) -> Callable[[], Any]:
    """Snapshot the layers, and return the slow part of `layer_mask` to run on any thread.

    With `crop`, the mask is on the sampling grid of that region.
    """
    shared_ndim = min(mask_layer.ndim, image.ndim)
    lengths = get_base_level(image).shape[: image.ndim] if crop is None else crop.shape
    shape = [1] * (image.ndim - shared_ndim) + list(lengths[-shared_ndim:])
    matrix, offset = _compute_data_to_data(image, mask_layer, shared_ndim)
    if crop is not None:
        matrix, offset = (
            matrix * crop.steps[-shared_ndim:],
            offset + matrix @ crop.origin[-shared_ndim:],
        )
    if isinstance(mask_layer, Labels):
        rasterize = partial(_resample_labels, get_base_level(mask_layer), matrix, offset)
    else:
        polygons = [
            np.linalg.solve(matrix, (polygon[:, -shared_ndim:] - offset).T).T
            for polygon in _extract_polygons(mask_layer)
        ]
        planes = np.rint([polygon[0, :-2] for polygon in polygons])
        for axis in range(shared_ndim - 2):
            if len({plane[axis] for plane in planes}) <= 1:
                shape[axis - shared_ndim] = 1
                for polygon in polygons:
                    polygon[:, axis] = 0
        rasterize = partial(_rasterize_polygons, polygons)
    as_dask = crop is None and is_lazy(get_base_level(image))
    return partial(_build_mask, rasterize, tuple(shape), shared_ndim, as_dask)


def _build_mask(
    rasterize: Callable[[Box], BoolArray], shape: tuple[int, ...], shared_ndim: int, as_dask: bool
) -> Any:
    def compute_block(block_info: Any = None) -> BoolArray:
        output_info = block_info[None]
        return rasterize(output_info["array-location"][-shared_ndim:]).reshape(
            output_info["chunk-shape"]
        )

    if as_dask:
        chunk_shape = (1,) * (len(shape) - 2) + (LAZY_CHUNK_SIDE,) * 2
        chunks = da.core.normalize_chunks(chunk_shape, shape)
        return da.map_blocks(compute_block, chunks=chunks, dtype=bool, meta=np.empty(0, bool))
    return rasterize([(0, length) for length in shape[-shared_ndim:]]).reshape(shape)


def _compute_data_to_data(source: Layer, target: Layer, ndim: int) -> tuple[FloatArray, FloatArray]:
    """Return the matrix and offset from `source` to `target` pixels on the last `ndim` axes."""
    units = zip(source.units[-ndim:], target.units[-ndim:], strict=True)
    world_to_world = np.diag([*(get_unit_ratio(*pair) for pair in units), 1])
    rotation = compute_relative_rotation(
        get_patient_transform(source), get_patient_transform(target)
    )
    # Each volume was axis-aligned by its own rotation.
    if rotation is not None and ndim >= len(rotation):
        world_to_world = embed_linear_transform(rotation, ndim) @ world_to_world
    trailing = slice(-ndim - 1, None)
    source_to_world = world_to_world @ get_data_to_world(source)[trailing, trailing]
    matrix = np.linalg.solve(get_data_to_world(target)[trailing, trailing], source_to_world)
    return matrix[:-1, :-1], matrix[:-1, -1]


def _resample_labels(labels: Any, matrix: FloatArray, offset: FloatArray, box: Box) -> BoolArray:
    shape = tuple(stop - start for start, stop in box)
    # Read only the labels within `box`, because they may be lazy and very large.
    corners = np.array(list(product(*[(start, stop - 1) for start, stop in box])))
    corners = corners @ matrix.T + offset
    first = np.maximum(np.floor(corners.min(axis=0) + 1e-6), 0).astype(int)
    stop = np.maximum(np.ceil(corners.max(axis=0) - 1e-6) + 1, 0).astype(int)
    extra_ndim = labels.ndim - len(box)
    covered = (
        np.asarray(labels[(*[slice(None)] * extra_ndim, *map(slice, first, stop, strict=True))])
        != 0
    )
    if extra_ndim:
        covered = covered.any(axis=tuple(range(extra_ndim)))
    if covered.size == 0:
        return np.zeros(shape, bool)
    shift = corners[0] - first
    if covered.shape == shape and np.allclose(matrix, np.eye(len(box))) and np.allclose(shift, 0):
        return covered
    return ndimage.affine_transform(covered, matrix, shift, shape, order=0, mode="grid-constant")


def _extract_polygons(shapes: Shapes) -> list[FloatArray]:
    """Return the vertices of each shape that encloses an area."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
    polygons = []
    for vertices, shape_type in zip(shapes.data, shapes.shape_type, strict=True):
        vertices = np.asarray(vertices, float)
        if shape_type == "ellipse":  # napari stores the corners of the bounding box.
            first_radius, second_radius = (
                (vertices[1] - vertices[0]) / 2,
                (vertices[3] - vertices[0]) / 2,
            )
            polygons.append(
                vertices.mean(axis=0)
                + np.cos(angles) * first_radius
                + np.sin(angles) * second_radius
            )
        elif shape_type in ("rectangle", "polygon"):
            polygons.append(vertices)
    return polygons


def _rasterize_polygons(polygons: Sequence[FloatArray], box: Box) -> BoolArray:
    origin = np.array([start for start, _ in box])
    mask = np.zeros([stop - start for start, stop in box], bool)
    for polygon in polygons:
        polygon = polygon - origin
        plane = np.rint(polygon[0, :-2]).astype(int)
        if np.all((plane >= 0) & (plane < mask.shape[:-2])):
            _fill_polygon(mask[tuple(plane)], polygon[:, -2:])
    return mask


def _fill_polygon(plane: BoolArray, vertices: FloatArray) -> None:
    """Set the pixels of `plane` whose centers are inside the polygon, by the even-odd rule."""
    top, left = np.clip(np.ceil(vertices.min(axis=0)), 0, plane.shape).astype(int)
    bottom, right = np.clip(np.ceil(vertices.max(axis=0)), 0, plane.shape).astype(int)
    edge_parity = np.zeros((bottom - top, right - left + 1), bool)
    vertices = vertices - (top, left)
    for (y0, x0), (y1, x1) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
        rows = np.arange(*np.clip(np.ceil(sorted((y0, y1))), 0, bottom - top).astype(int))
        if rows.size:
            columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0))
            edge_parity[rows, np.clip(columns, 0, right - left).astype(int)] ^= True
    plane[top:bottom, left:right] |= np.logical_xor.accumulate(edge_parity, axis=1)[:, :-1]
