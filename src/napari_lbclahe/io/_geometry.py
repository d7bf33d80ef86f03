"""Conversions between an image's geometry and the coordinate conventions of medical formats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._image import units
from .._image.picture import Picture

# DICOM and ITK use left-posterior-superior coordinates; `Picture.affine` uses RAS.
# The matrix is its own inverse.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def compute_grid_matrix(image: Picture) -> NDArray[Any]:
    """Return the 4 x 4 matrix of spacing and origin for (x, y, z) indices, in the unit of X."""
    unit = image.unit("X")
    grid = np.diag([*(image.step(axis, unit) for axis in "XYZ"), 1.0])
    origin = dict(zip(image.axes, image.origin, strict=True))
    grid[:3, 3] = [units.convert_unit(origin.get(a, 0.0), image.unit(a), unit) for a in "XYZ"]
    return grid


def get_spatial_axes(image: Picture) -> str:
    """Return the axes that ITK needs to position `image`: "ZYX" for a slice outside z = 0."""
    is_out_of_plane = image.affine is not None and np.array(image.affine)[2, [0, 1, 3]].any()
    return "ZYX" if "Z" in image.axes or is_out_of_plane else "YX"


def compute_affine(image: Picture) -> NDArray[Any] | None:
    """Return `image.affine`, or else a RAS affine that preserves a nonzero origin, or None."""
    if image.affine is not None:
        return np.array(image.affine, float)
    grid = compute_grid_matrix(image)
    return LPS_TO_RAS @ grid if grid[:3, 3].any() else None
