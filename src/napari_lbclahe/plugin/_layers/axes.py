"""The resolution levels and axis letters of a layer."""

from contextlib import suppress
from typing import Any

from napari.layers import Image, Layer

from ..._image.axes import get_layout, guess_axes

AXIS_LETTERS = {"time": "T", "frame": "T", "channel": "C", "depth": "Z", "slice": "Z"}


def get_levels(layer: Layer) -> list[Any]:
    """Return the resolution levels of `layer`, largest first; one unless it is multiscale."""
    return list(layer.data) if layer.multiscale else [layer.data]


def get_base_level(layer: Layer) -> Any:
    """Return the full-resolution array of `layer`."""
    return get_levels(layer)[0]


def get_declared_axes(layer: Image) -> str | None:
    """Return the axes from the layer's metadata, else from its axis labels, else None."""
    sample_axis = "S" if layer.rgb else ""
    labels = (label.lower().removesuffix("s") for label in layer.axis_labels)
    label_axes = "".join(AXIS_LETTERS.get(label, label.upper()) for label in labels)
    for axes in (str(layer.metadata.get("axes")), label_axes + sample_axis):
        with suppress(ValueError):
            return validate_axes(axes, layer)
    return None


def infer_axes(layer: Image) -> str:
    """Return the declared axes of `layer`, or else a guess from its shape."""
    # napari treats the last two axes as the plane, so only the leading axes are guessed.
    leading_shape = get_base_level(layer).shape[: layer.ndim - 2]
    return get_declared_axes(layer) or guess_axes((*leading_shape, 512, 512)) + (
        "S" if layer.rgb else ""
    )


def validate_axes(axes: str, layer: Image) -> str:
    """Return `axes` in upper case. Raise ValueError if they do not match `layer`."""
    axes = get_layout(tuple(get_base_level(layer).shape), axes.strip(), volumetric=False).axes
    if layer.rgb and not axes.endswith("S"):
        raise ValueError(f"axes must end in S for an RGB layer; got {axes!r}.")
    if not layer.rgb and "S" in axes:
        raise ValueError(
            f"axes may contain S only for an RGB layer; got {axes!r}. Use C for channels."
        )
    return axes


def find_depth_axis(layer: Image, axes: str) -> int | None:
    """Return the index of the depth axis for 3D tiles; None if it is absent or has length 1."""
    shape = tuple(get_base_level(layer).shape)
    if not get_layout(shape, axes, volumetric=False).series_axes:
        return None
    depth_index = get_layout(shape, axes, volumetric=True).spatial_axes[0]
    return depth_index if shape[depth_index] > 1 else None


def count_channels(layer: Image, axes: str) -> int:
    return get_base_level(layer).shape[axes.index("C")] if "C" in axes else 1
