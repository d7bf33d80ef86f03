"""The axes and coordinate transformations of a multiscale image, in OME-Zarr 0.1 to 0.6."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
MAX_VERSION = (0, 6)
_AXIS_ALIGNED_TYPES = ("identity", "scale", "translation")

type Metadata = dict[str, Any]


def check_version(metadata: Metadata) -> None:
    """Reject a group of a later version, whose fields may have other meanings."""
    for node in (metadata, *metadata.get("multiscales", [])[:1]):
        version = str(node.get("version", "")) if isinstance(node, dict) else ""
        if tuple(map(int, re.findall(r"\d+", version)[:2])) > MAX_VERSION:
            raise ValueError(
                f"it is OME-Zarr {version:.20}, and this release reads up to "
                f"{MAX_VERSION[0]}.{MAX_VERSION[1]}; upgrade napari-lbclahe"
            )


def get_axes(multiscale: Metadata, ndim: int) -> list[Metadata]:
    """Return the name, type and unit of each axis of the arrays."""
    if systems := multiscale.get("coordinateSystems"):
        # Since 0.6, the axes are those of the coordinate system to which the levels map.
        output = multiscale["datasets"][0]["coordinateTransformations"][0].get("output")
        name = output.get("name") if isinstance(output, dict) else output
        return next((system for system in systems if system["name"] == name), systems[0])["axes"]
    axes = multiscale.get("axes", "tczyx"[-ndim:])
    return [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]


def get_axis_letters(axes: Sequence[Metadata]) -> str:
    """Return a letter for each axis, from its name or else its type. Unknown axes get "?"."""
    spatial = list("ZYX")
    letters = ""
    for axis in reversed(axes):
        name, axis_type = axis["name"].upper(), axis.get("type")
        by_type = {"time": "T", "channel": "C"}.get(axis_type or "", "?")
        if axis_type == "space" and spatial:
            by_type = spatial.pop()
        letters = (name if name in AXIS_TYPES else by_type) + letters
    return letters


def compute_level_grid(
    dataset: Metadata, multiscale: Metadata, ndim: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a level's spacing and the position of its first pixel."""
    # Since 0.6, the image's own transformations lead to further coordinate systems, such as an
    # atlas. They say nothing about the pixel size.
    nodes = (dataset,) if "coordinateSystems" in multiscale else (dataset, multiscale)
    scale, origin = np.ones(ndim), np.zeros(ndim)
    for node in nodes:
        for step in _flatten_sequences(node.get("coordinateTransformations") or []):
            factor = np.array(step.get("scale", 1.0))
            scale, origin = scale * factor, origin * factor + step.get("translation", 0.0)
    return scale, origin


def _flatten_sequences(transformations: Sequence[Metadata]) -> Iterator[Metadata]:
    for transformation in transformations:
        transformation_type = transformation.get("type", "identity")
        if transformation_type == "sequence":
            yield from _flatten_sequences(transformation["transformations"])
        elif transformation_type in _AXIS_ALIGNED_TYPES:
            yield transformation
        else:
            raise ValueError(
                f"a level has a transformation of type {transformation_type!r:.40}; "
                f"the specification allows only {', '.join(_AXIS_ALIGNED_TYPES)}"
            )
