"""Conversion of an image layer to a `Picture`, the image type of the rest of the package."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.layers import Image

from ..._image.axes import UNKNOWN_AXIS
from ..._image.picture import Picture, drop_dicom_source
from .axes import get_base_level, get_levels, infer_axes
from .geometry import compute_pixel_spacing, compute_world_origin, get_data_to_world
from .patient_space import FILE_AXES, compute_patient_affine
from .provenance import get_provenance, has_dicom_data

SETTINGS_KEY = "lbclahe"
SPARE_LETTERS = UNKNOWN_AXIS + "PRAEHLBDFG"


def layer_to_picture(layer: Image, axes: str | None = None) -> Picture:
    """Return the data, calibration and value metadata of `layer`."""
    axes = _make_axes_unique(axes or infer_axes(layer))
    data, *smaller_levels = get_levels(layer)
    return Picture(
        data,
        axes,
        spacing=(*compute_pixel_spacing(layer), *[1.0] * layer.rgb),
        units=(*map(str, layer.units), *[None] * layer.rgb),
        origin=(*compute_world_origin(layer), *[0.0] * layer.rgb),
        smaller_levels=tuple(smaller_levels),
        **get_value_metadata(layer),
    )


def get_value_metadata(layer: Image) -> dict[str, Any]:
    """Return the `Picture` fields that describe the layer's values, as read from its file."""
    provenance = get_provenance(layer)
    # The file's metadata does not describe a result, or data converted to another dtype.
    if provenance is None or SETTINGS_KEY in layer.metadata:
        return {}
    if provenance.header.data.dtype != get_base_level(layer).dtype:
        return {}
    names = ("modality", "window", "window_curve", "padding")
    return {name: getattr(provenance.header, name) for name in names}


def build_export_picture(layer: Image) -> Picture:
    """Return `layer_to_picture` plus the position, name and ICC profile that a file stores."""
    image, provenance = layer_to_picture(layer), get_provenance(layer)
    if provenance is None:
        return image
    header = provenance.header
    image = replace(image, name=header.name, icc_profile=header.icc_profile)
    if not set(image.axes) <= set(header.axes):  # The axes were corrected, or the data replaced.
        return image
    spatial_axes = "".join(axis for axis in image.axes if axis in FILE_AXES)
    to_patient = provenance.to_patient
    if to_patient is not None and len(spatial_axes) != to_patient.shape[1] - 1:
        to_patient = None
    if to_patient is None:
        scale, translate = image.spacing[: layer.ndim], image.origin[: layer.ndim]
    else:
        # The patient affine stores the position, and the viewer's origin is in another frame.
        scale, translate = tuple(layer.scale), tuple(map(float, layer.translate))
        image = replace(image, origin=(*translate, *[0.0] * layer.rgb))
    # The plate offset is for display only.
    offsets = dict(zip("YX", header.plate_offset, strict=True))
    origin = tuple(
        position - offsets.get(axis, 0)
        for axis, position in zip(image.axes, image.origin, strict=True)
    )
    image = replace(image, origin=origin, plate_offset=header.plate_offset)
    if (image.data.shape, scale, translate) == provenance.initial_geometry:
        native = header.native if has_dicom_data(layer) else drop_dicom_source(header.native)
        image = replace(image, native=native)
    if to_patient is not None:
        current_affine = compute_patient_affine(
            header.affine, to_patient, get_data_to_world(layer), spatial_axes
        )
        if not np.allclose(current_affine, header.affine, rtol=0, atol=1e-6):
            return replace(image, affine=current_affine, space=header.space, native={})
        image = replace(image, affine=header.affine, space=header.space)
    return image


def _make_axes_unique(axes: str) -> str:
    """Give each unknown axis its own letter, because a `Picture` requires unique letters."""
    spare_letters = (
        letter for letter in SPARE_LETTERS if letter == UNKNOWN_AXIS or letter not in axes
    )
    return "".join(next(spare_letters) if letter == UNKNOWN_AXIS else letter for letter in axes)
