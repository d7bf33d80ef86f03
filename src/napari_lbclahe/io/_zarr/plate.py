"""The wells and fields of a plate: their display layout, and the metadata that lists them."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._image.picture import Picture

_WELL_PITCH = 1.05  # The distance between wells, as a multiple of the largest well's extent.


def apply_plate_layout(images: list[Picture]) -> list[Picture]:
    """Set `plate_offset` on the fields of a plate. Other images are returned unchanged."""
    if not _is_plate(images):
        return images
    wells = defaultdict(list)
    for image in images:
        wells[_get_well_path(image)].append(image)
    positions = {
        field: position
        for fields in wells.values()
        for field, position in zip(fields, _compute_field_positions(fields), strict=True)
    }
    pitch = _WELL_PITCH * np.max(
        [positions[field] + _compute_extent(field) for field in images], axis=0
    )
    positioned_fields = []
    for field in images:
        y, x = (pitch * _get_well_indices(field) + positions[field] - _get_origin(field)).tolist()
        labels = tuple(
            replace(label_image, plate_offset=(y, x)) for label_image in field.label_images
        )
        positioned_fields.append(replace(field, plate_offset=(y, x), label_images=labels))
    return positioned_fields


def build_plate_groups(images: list[Picture]) -> dict[str, dict[str, Any]]:
    """Return the metadata of the plate and each well, by group path, listing only `images`.

    The result is empty unless `images` are distinct fields of one plate. A single field out of
    several is written as a plain image.
    """
    paths = {image.native.get("path") for image in images}
    if not _is_plate(images) or len(paths) < len(images):
        return {}
    plate = strip_version(images[0].native["plate"])
    wells = {_get_well_path(image): strip_version(image.native["well"]) for image in images}
    if len(images) == 1 and (plate["wells"][1:] or images[0].native["well"]["images"][1:]):
        return {}
    well_indices = {_get_well_path(image): _get_well_indices(image) for image in images}
    well_entries = [
        {"path": path, "rowIndex": row, "columnIndex": column}
        for path, (row, column) in well_indices.items()
    ]
    groups = {"": {"plate": plate | {"wells": well_entries}}}
    for path, well in wells.items():
        fields = [field for field in well["images"] if f"{path}/{field['path']}" in paths]
        groups[path] = {"well": well | {"images": fields}}
    return groups


def strip_version(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `metadata` without "version", which since 0.5 is stored once per group."""
    return {key: value for key, value in metadata.items() if key != "version"}


def _is_plate(images: list[Picture]) -> bool:
    plate = images[0].native.get("plate") if images else None
    return bool(plate) and all(
        image.native.get("plate") == plate
        and image.native["well"]
        and _get_well_indices(image) is not None
        for image in images
    )


def _get_well_path(field: Picture) -> str:
    return field.native["path"].rpartition("/")[0]


def _get_well_indices(field: Picture) -> Any:
    """Return the well's (row, column), or None if the plate does not list them."""
    plate = field.native["plate"]
    rows, columns = (
        [str(entry["name"]) for entry in plate.get(key, [])] for key in ("rows", "columns")
    )
    row, _, column = _get_well_path(field).partition("/")
    return (rows.index(row), columns.index(column)) if row in rows and column in columns else None


def _compute_field_positions(fields: list[Picture]) -> NDArray[Any]:
    """Return each field's (y, x) in its well: from the stage positions, or else a square grid."""
    origins = np.array([_get_origin(field) for field in fields])
    if len(np.unique(origins, axis=0)) == len(fields):
        return origins - origins.min(axis=0)
    column_count = math.ceil(math.sqrt(len(fields)))
    cells = [divmod(index, column_count) for index in range(len(fields))]
    return np.array(cells) * np.max([_compute_extent(field) for field in fields], axis=0)


def _get_origin(field: Picture) -> NDArray[Any]:
    return np.array([field.origin[field.axes.index(axis)] for axis in "YX"])


def _compute_extent(field: Picture) -> NDArray[Any]:
    return np.array([field.size(axis) * field.step(axis) for axis in "YX"])
