"""The one plane of an image that a figure or a thumbnail shows, and its 8-bit panels."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._image.colors import compute_composite, get_channel_colors
from .._image.dtypes import Array, convert_levels
from .._image.picture import Picture
from .._image.units import convert_unit

_STRETCH_PERCENTILES = 0.1, 99.9
_STRETCH_SAMPLE_COUNT = 2**18


@dataclass(frozen=True)
class PlaneChoice:
    """An index for any series axis, or one for the innermost; or a maximum projection along it.

    By default Z is at its middle, and every other axis at 0.
    """

    indices: int | Mapping[str, int] | None = None
    projection: bool = False

    def resolve_indices(self, image: Picture) -> dict[str, int | None]:
        """Return the index along each series axis of `image`; None for the projected one."""
        axes = [a for a in image.axes if a not in "CYXS" and image.size(a) > 1]
        if not axes:  # One choice serves all rows of a figure, of which some may be planes.
            return {}
        inner_axis = "Z" if "Z" in axes else axes[-1]
        chosen: Any = self.indices
        if not isinstance(chosen, Mapping):
            chosen = {} if chosen is None else {inner_axis: chosen}
        for axis, index in chosen.items():
            if (
                axis not in image.axes
                or axis in "CYXS"
                or not 0 <= operator.index(index) < image.size(axis)
            ):
                sizes = ", ".join(f"{name}=0 to {image.size(name) - 1}" for name in axes)
                raise ValueError(f"plane must be within {sizes}; got {axis}={index}.")
        if self.projection and inner_axis in chosen:
            raise ValueError(
                f"projection is along {inner_axis}, so plane cannot select an index on it."
            )
        indices = {a: chosen.get(a, image.size(a) // 2 if a == "Z" else 0) for a in axes}
        return indices | ({inner_axis: None} if self.projection else {})

    def describe(self, image: Picture) -> str:
        return ", ".join(
            f"maximum projection along {axis}" if index is None else f"{axis} index {index}"
            for axis, index in self.resolve_indices(image).items()
        )


def extract_plane(image: Picture, choice: PlaneChoice, level: int = 0) -> Picture:
    """Return a plane of pyramid `level`, with axes CYX or CYXS. It is lazy if `image` is."""
    indices = choice.resolve_indices(image)
    plane_axes = "CYXS" if image.size("S") > 1 else "CYX"
    arranged = image.arranged("".join(indices) + plane_axes)
    data, full_shape = arranged.levels[level], arranged.data.shape
    data = data[
        tuple(
            slice(None) if index is None else index * data.shape[axis] // full_shape[axis]
            for axis, index in enumerate(indices.values())
        )
    ]
    if None in indices.values():
        with warnings.catch_warnings(action="ignore"):  # A column of NaN stays NaN.
            data = np.nanmax(data, axis=0)
    plane = replace(
        image, data=data, axes=plane_axes, spacing=(), units=(), origin=(), smaller_levels=()
    )
    return plane.calibrated(
        {a: (image.step(a) * image.size(a) / plane.size(a), image.unit(a)) for a in "YX"}
    )


def orient_plane(plane: Picture) -> Picture:
    """Flip and transpose a plane in patient space as radiologists read it, and drop its affine."""
    if plane.affine is None:
        return plane
    # The directions of X and Y toward the left, the back and the feet.
    directions = -np.asarray(plane.affine)[:3, :2].T
    x_axis, y_axis = np.abs(directions).argmax(axis=1)
    x_step, y_step = (int(np.sign(d[np.abs(d).argmax()])) or 1 for d in directions)
    plane = replace(plane, data=plane.data[:, ::y_step, ::x_step], affine=None)
    if x_axis <= y_axis:
        return plane
    return replace(plane.arranged(plane.axes.replace("YX", "XY")), axes=plane.axes)


def compute_display_ranges(planes: Sequence[Picture]) -> list[tuple[float, float]]:
    """Return the linear range in which to show each channel of unenhanced `planes`."""
    first = planes[0]
    if first.data.dtype == np.uint8:
        return [(0, 255)] * first.size("C")
    if first.window is not None and first.window[0] < first.window[1]:
        return [first.window] * first.size("C")
    ranges = []
    for channel in range(first.size("C")):
        samples = []
        for plane in planes:
            step = int((plane.data[channel].size / _STRETCH_SAMPLE_COUNT) ** 0.5) + 1
            pixels = np.asarray(plane.data[channel, ::step, ::step], float)
            samples.append((pixels[..., :3] if "S" in plane.axes else pixels).ravel())
        values = np.concatenate(samples)
        values = values[np.isfinite(values)]
        low, high = np.percentile(values, _STRETCH_PERCENTILES) if len(values) else (0, 1)
        ranges.append((float(low), float(high if high > low else low + max(abs(low), 1))))
    return ranges


def stretch_plane(plane: Picture, ranges: Sequence[tuple[float, float]]) -> Picture:
    """Return `plane` as uint8, each channel linear over its range. Alpha is not stretched."""
    channels = [
        convert_levels((np.asarray(channel, float) - low) / (high - low), "uint8")
        for channel, (low, high) in zip(plane.data, ranges, strict=True)
    ]
    data = np.stack(channels)
    if plane.size("S") > 3:
        data[..., 3] = convert_levels(np.asarray(plane.data[..., 3]), "uint8")
    return replace(plane, data=data)


def render_channel(plane: Picture, index: int, colormaps: Sequence[Array] = ()) -> Array:
    """Return one channel of an enhanced `plane` as 8-bit RGB(A), in its colormap or color."""
    levels = convert_levels(np.asarray(plane.data[index]), "uint8")
    if "S" in plane.axes:
        return levels
    if colormaps:
        return colormaps[index][levels]
    color = get_channel_colors(plane)[index]
    return compute_composite(Picture(levels, "YX", channel_colours=(color,))).data


def render_merge(plane: Picture, colormaps: Sequence[Array] = ()) -> Array:
    """Return the sum of the channels of an enhanced `plane` as 8-bit RGB(A)."""
    if "S" in plane.axes:
        return render_channel(plane, 0)
    if colormaps:
        channels = [render_channel(plane, index, colormaps) for index in range(plane.size("C"))]
        return np.sum(channels, axis=0, dtype=np.uint16).clip(max=255).astype(np.uint8)
    return compute_composite(
        replace(plane, data=convert_levels(np.asarray(plane.data), "uint8"))
    ).data


def compute_aspect(plane: Picture) -> float:
    """Return a pixel's height over its width."""
    return convert_unit(plane.step("Y"), plane.unit("Y"), plane.unit("X")) / plane.step("X")
