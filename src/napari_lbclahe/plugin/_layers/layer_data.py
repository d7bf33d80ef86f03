"""Conversion of a `Picture` to the layer data tuples that a napari reader returns."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from ..._image import units
from ..._image.colors import get_channel_colors
from ..._image.picture import Picture
from .channels import create_colormap, extract_channel_settings
from .derived import as_layer_data
from .patient_space import PatientOrientation, compute_orientation
from .pictures import SETTINGS_KEY
from .provenance import PROVENANCE_KEY, Provenance, register_dicom_data

LayerData = tuple[Any, dict[str, Any], str]

MAX_PREFIX_LENGTH = 16  # napari's layer list shows about twice as many characters.
_LABELS_NAME_PATTERN = re.compile(
    r"seg|label|mask|atlas|annot|(?<![a-z])(roi|gt)s?(?![a-z])", re.IGNORECASE
)


def create_layer_data(image: Picture, name: str, paths: tuple[Path, ...]) -> list[LayerData]:
    """Return layer data for each channel of `image`, then for each of its label images."""
    orientation, is_rgb = compute_orientation(image), image.size("S") > 1
    spatial_axes = "YX" if orientation is None else orientation.axes
    layer_axes = (
        "".join(axis for axis in image.axes if axis not in "CS" + spatial_axes) + spatial_axes
    )
    axes = layer_axes + "S" * is_rgb
    arranged = image.arranged("C" + axes)
    geometry = _build_geometry_options(arranged, layer_axes, orientation)
    initial_geometry = arranged.data.shape[1:], geometry["scale"], geometry["translate"]
    to_patient = None if orientation is None else orientation.to_patient
    provenance = Provenance(
        paths, uuid4().hex, _build_header(image), 0, initial_geometry, to_patient
    )
    channel_count, is_labels = image.size("C"), not is_rgb and _is_label_image(arranged, name)
    layers: list[LayerData] = []
    for channel in range(channel_count):
        levels = [level[channel] for level in arranged.levels]
        register_dicom_data(provenance, levels[0])
        metadata = {"axes": axes, PROVENANCE_KEY: replace(provenance, channel=channel)}
        options = {
            **geometry,
            "name": _build_layer_name(image, name, channel),
            "metadata": metadata,
        }
        if is_labels:
            levels = [
                level if level.dtype.kind in "biu" else level.astype("int32") for level in levels
            ]
            layers.append((as_layer_data(levels), options, "labels"))
            continue
        if image.settings is not None and len(image.settings.channels) == channel_count:
            metadata[SETTINGS_KEY] = extract_channel_settings(image.settings, channel).to_dict()
        options |= _build_display_options(image, channel, levels[-1], is_rgb)
        layers.append((as_layer_data(levels), options, "image"))
    for index, labels in enumerate(image.label_images):
        layers += create_layer_data(labels, f"{name} {labels.name or f'labels {index}'}", paths)
    return layers


def _build_geometry_options(
    image: Picture, layer_axes: str, orientation: PatientOrientation | None
) -> dict[str, Any]:
    offsets = dict(zip("YX", image.plate_offset, strict=True))
    scale = np.array([image.step(axis) for axis in layer_axes])
    translate = np.array(
        [image.origin[image.axes.index(axis)] + offsets.get(axis, 0) for axis in layer_axes]
    )
    known_units = units.MICROMETERS_PER_UNIT | units.SECONDS_PER_UNIT
    options: dict[str, Any] = {
        "multiscale": bool(image.smaller_levels),
        "axis_labels": tuple(layer_axes),
        "units": tuple(
            units.get_long_name(unit) if unit in known_units else "pixel"
            for unit in map(image.unit, layer_axes)
        ),
    }
    if orientation is not None:
        # `scale` stays the voxel size, and `affine` holds the directions and the position.
        first_spatial = len(layer_axes) - len(orientation.axes)
        translate[first_spatial:] = 0
        options["affine"] = np.diag(
            [*[1.0] * first_spatial, *orientation.steps / scale[first_spatial:], 1]
        )
        options["affine"][first_spatial:-1, -1] = orientation.origin
        options["axis_labels"] = (*layer_axes[:first_spatial], *"ZYX"[-len(orientation.axes) :])
    return options | {"scale": tuple(scale.tolist()), "translate": tuple(translate.tolist())}


def _build_header(image: Picture) -> Picture:
    shape = [image.size("C") if axis == "C" else 1 for axis in image.axes]
    placeholder = np.zeros(shape, image.data.dtype)
    return replace(image, data=placeholder, smaller_levels=(), label_images=())


def _build_layer_name(image: Picture, name: str, channel: int) -> str:
    if image.size("C") == 1:
        return name
    label = (image.channel_names and image.channel_names[channel]) or f"channel {channel}"
    # napari truncates a long name, so the channel goes first.
    return f"{name} {label}" if len(name) <= MAX_PREFIX_LENGTH else f"{label}: {name}"


def _build_display_options(
    image: Picture, channel: int, level: Any, is_rgb: bool
) -> dict[str, Any]:
    options: dict[str, Any] = {"rgb": is_rgb}
    is_multichannel = image.size("C") > 1
    if is_multichannel:
        options["blending"] = "additive"
    if is_rgb:
        return options
    if image.channel_colours or is_multichannel:
        options["colormap"] = create_colormap(get_channel_colors(image)[channel])
    if image.window is not None and image.window[0] < image.window[1]:
        options["contrast_limits"] = image.window
    elif image.is_lazy:  # Without limits, napari would compute them from the data.
        values = _read_central_region(level)
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        options["contrast_limits"] = low, high if high > low else low + 1
    return options


def _read_central_region(level: Any) -> Any:
    """Return at most 2048 x 2048 pixels from the center of the middle plane."""
    *leading, height, width = level.shape
    region = (slice(max(0, length // 2 - 1024), length // 2 + 1024) for length in (height, width))
    return np.asarray(level[(*(length // 2 for length in leading), *region)])


def _is_label_image(image: Picture, name: str) -> bool:
    """Use the file's flag, or else `name` and piecewise constant, positive integer values."""
    if image.is_labels or image.settings is not None or not _LABELS_NAME_PATTERN.search(name):
        return image.is_labels
    smallest_level = image.levels[-1]
    values = _read_central_region(smallest_level) if image.is_lazy else smallest_level
    is_foreground = values != 0
    equal_neighbor_count = max(
        (values == np.roll(values, 1, axis))[is_foreground].sum() for axis in (-1, -2)
    )
    foreground = values[is_foreground]
    return bool(
        equal_neighbor_count >= 0.7 * foreground.size
        and np.all((foreground > 0) & (foreground == foreground.round()))
    )
