"""Orientation of medical volumes in patient space.

napari's three axes point inferior, posterior and to the patient's left. Slices in all three
directions then follow the radiological convention, and the 3D view is not mirrored. The data keeps
the file's direction on every axis: only the layer's transform reorients it.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ..._image.picture import Picture
from .geometry import FloatArray

FROM_RAS = -np.eye(3)[::-1]
FILE_AXES = "XYZ"  # In the order of an affine's columns.


@dataclass(frozen=True)
class PatientOrientation:
    """The orientation of an image's spatial axes in the viewer.

    Attributes
    ----------
    axes
        The axis letters in the viewer's order, such as "XZY" for sagittal slices.
    steps, origin
        The signed spacing and the position of index 0 on each of `axes`.
    to_patient
        The matrix from homogeneous world coordinates on `axes` to RAS coordinates.
    """

    axes: str
    steps: FloatArray
    origin: FloatArray
    to_patient: FloatArray


def compute_orientation(image: Picture) -> PatientOrientation | None:
    """Return None if `image` has no valid patient affine.

    napari cannot slice obliquely, so an oblique volume is rotated onto the nearest axes. The
    rotation is about the origin, which keeps volumes of equal obliquity registered.
    """
    if image.affine is None:
        return None
    affine = np.asarray(image.affine, float)[:3]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:, :3]) < 3:
        return None
    lengths = np.linalg.norm(affine[:, :3], axis=0)
    directions, rows = FROM_RAS @ affine[:, :3] / lengths, np.arange(3)
    columns = list(
        max(permutations(range(3)), key=lambda order: abs(directions[rows, order]).sum())
    )
    steps = np.copysign(lengths[columns], directions[rows, columns])
    to_patient = affine[:, columns] / steps
    origin = np.linalg.solve(to_patient, affine[:, 3])
    # A single slice has two of the axes. Its position on the third is kept for saving.
    is_present = np.array([FILE_AXES[column] in image.axes for column in columns])
    return PatientOrientation(
        "".join(FILE_AXES[column] for column in np.array(columns)[is_present]),
        steps[is_present],
        origin[is_present],
        np.column_stack(
            [to_patient[:, is_present], to_patient[:, ~is_present] @ origin[~is_present]]
        ),
    )


def compute_patient_affine(
    file_affine: FloatArray, to_patient: FloatArray, to_world: FloatArray, axes: str
) -> FloatArray:
    """Return `file_affine` updated to the layer's transform `to_world` on the spatial `axes`."""
    trailing = slice(-len(axes) - 1, None)
    affine = np.array(file_affine, float)
    affine[:3, [*map(FILE_AXES.index, axes), 3]] = to_patient @ to_world[trailing, trailing]
    return affine


def compute_relative_rotation(
    source: FloatArray | None, target: FloatArray | None
) -> FloatArray | None:
    """Return the 3 x 3 rotation between two `to_patient` matrices; None if there is none."""
    if source is None or target is None or not source.shape == target.shape == (3, 4):
        return None
    rotation = np.linalg.solve(target[:, :3], source[:, :3])
    # Files round their direction cosines, and napari treats any nonzero angle as oblique.
    return None if np.allclose(rotation, np.eye(3), atol=1e-4) else rotation
