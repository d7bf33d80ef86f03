"""The serializer of the JSON metadata that is embedded in every written image.

The keys are a file format, and are named only in this module.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._image import units
from .._image.picture import Picture

METADATA_KEY = "napari-lbclahe"


class EmbeddedMetadata:
    """An image's settings, and the `Picture` attributes that not every format can store."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    @classmethod
    def from_image(cls, image: Picture) -> Self:
        fields = {
            "axes": image.axes,
            "shape": [int(size) for size in image.data.shape],
            "spacing": [float(step) for step in image.spacing],
            "units": list(image.units),
            "origin": [float(position) for position in image.origin],
            "channel_names": list(image.channel_names),
            "channel_colours": list(image.channel_colours),
            "modality": image.modality,
            "window": image.window and list(map(float, image.window)),
            "window_curve": [list(map(float, knot)) for knot in image.window_curve],
            "padding": image.padding and list(map(float, image.padding)),
            "is_labels": image.is_labels,
            "plate_offset": list(map(float, image.plate_offset)),
            "affine": None if image.affine is None else np.asarray(image.affine).tolist(),
            "space": image.space,
            "name": image.name,
            "settings": None
            if image.settings is None
            else image.settings.to_dict(reference_pixels=False),
            "fingerprint": image.fingerprint,
        }
        return cls(fields)

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self | None:
        """Return the metadata among a file's JSON `attributes`, or None if there is none."""
        fields = attributes.get(METADATA_KEY)
        return cls(fields) if fields else None

    @classmethod
    def from_json(cls, text: object) -> Self | None:
        """Parse a free-text field. Return None if `text` is not the output of `to_json`."""
        if not isinstance(text, str) or not text.startswith(f'{{"{METADATA_KEY}": '):
            return None
        # Other programs append their own text, which raw_decode ignores.
        return cls.from_attributes(json.JSONDecoder().raw_decode(text)[0])

    def to_dict(self) -> dict[str, Any]:
        return dict(self._fields)

    def to_attributes(self) -> dict[str, Any]:
        return {METADATA_KEY: self.to_dict()}

    def to_json(self) -> str:
        return json.dumps(self.to_attributes())

    @property
    def axes(self) -> str:
        return self._fields["axes"]

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each axis, as written."""
        return dict(zip(self.axes, self._fields["shape"], strict=True))

    @property
    def plane_count(self) -> int:
        return math.prod(size for axis, size in self.sizes.items() if axis not in "YXS")

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(self._fields["channel_names"])

    @property
    def name(self) -> str:
        return self._fields["name"]

    @property
    def fingerprint(self) -> str:
        return self._fields["fingerprint"]

    @property
    def serialized_settings(self) -> dict[str, Any] | None:
        """The argument for `Settings.from_dict`, or None if the image was not enhanced."""
        return self._fields["settings"]


def apply_embedded_metadata(image: Picture, metadata: EmbeddedMetadata | None) -> Picture:
    """Fill the unset attributes of `image` from `metadata`.

    The format's own fields take precedence, because other programs may have edited them.
    """
    if metadata is None:
        return image
    if metadata.serialized_settings is not None:
        from .._settings.schema import Settings

        image = replace(image, settings=Settings.from_dict(metadata.serialized_settings))
    stored_sizes = {axis: size for axis, size in metadata.sizes.items() if size > 1}
    if stored_sizes != {axis: image.size(axis) for axis in image.axes if image.size(axis) > 1}:
        return image  # It was cropped or restacked after writing, so the geometry is stale.
    axes, fields = metadata.axes, metadata.to_dict()
    image = image.arranged(axes)
    steps = zip(axes, fields["spacing"], fields["units"], strict=True)
    calibration = {
        axis: (step, unit)
        for axis, step, unit in steps
        if image.unit(axis) is None and image.step(axis) == 1
    }
    # Most formats have one unit for all spatial axes, even if Z was written uncalibrated.
    stored_units = dict(zip(axes, fields["units"], strict=True))
    if stored_units["X"] and not stored_units.get("Z") and image.step("Z") == 1:
        calibration["Z"] = (1.0, None)
    if image.affine is None and fields["affine"] is not None:
        # The affine is in the unit of X, which a format such as MRC does not keep.
        factor = units.convert_unit(1.0, stored_units["X"], image.unit("X"))
        affine = np.diag([factor, factor, factor, 1]) @ fields["affine"]
        image = replace(image, affine=affine, space=fields["space"])
    return replace(
        image.calibrated(calibration),
        origin=image.origin if any(image.origin) else tuple(fields["origin"]),
        channel_names=image.channel_names or metadata.channel_names,
        name=metadata.name,
        # Files from earlier releases lack some of the following keys.
        channel_colours=image.channel_colours or tuple(fields.get("channel_colours", ())),
        modality=image.modality or fields.get("modality", ""),
        window=image.window or _to_pair(fields.get("window")),
        window_curve=tuple(map(tuple, fields.get("window_curve", ()))),
        padding=_to_pair(fields.get("padding")),
        is_labels=image.is_labels or fields.get("is_labels", False),
        plate_offset=_to_pair(fields.get("plate_offset")) or image.plate_offset,
        fingerprint=metadata.fingerprint,
    )


def _to_pair(values: list[float] | None) -> tuple[float, float] | None:
    return None if values is None else (values[0], values[1])
