"""Axis letters: guessing and validating them, and transposing arrays to the canonical order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from .._utils.validation import check_number

UNKNOWN_AXIS = "Q"  # An axis with no known meaning. It is the one letter that may repeat.
MAX_GUESSED_CHANNELS = 4


@lru_cache(maxsize=256)
def guess_axes(shape: tuple[int, ...]) -> str:
    """Guess the axis letters of an array from its shape alone."""
    letters = [UNKNOWN_AXIS] * len(shape)
    unassigned = list(range(len(shape)))
    non_singleton = [axis for axis in unassigned if shape[axis] > 1]
    if len(shape) > 2 and non_singleton and shape[non_singleton[-1]] in (3, 4):  # noqa: SIM102
        if len(non_singleton) > 2 or non_singleton[-1] == unassigned[-1]:
            letters[non_singleton[-1]] = "S"
            unassigned.remove(non_singleton.pop())
    # Axes of length 1 serve as Y or X only if nothing else is left.
    y, x = sorted(sorted(unassigned, key=lambda axis: axis in non_singleton)[-2:])
    letters[y], letters[x] = "Y", "X"
    remaining = [axis for axis in non_singleton if axis not in (y, x)]
    shortest = min(remaining, key=lambda axis: shape[axis], default=None)
    if shortest is not None and shape[shortest] <= MAX_GUESSED_CHANNELS:
        letters[shortest] = "C"
        remaining.remove(shortest)
    for axis, letter in zip(reversed(remaining), "ZT", strict=False):
        letters[axis] = letter
    return "".join(letters)


@dataclass(frozen=True)
class Layout:
    """An image's axes, grouped in canonical order: channel, series, spatial, samples.

    Attributes
    ----------
    axes, shape
        The axis letters and lengths, in the image's own order.
    channel_axes, sample_axes
        The index of the C axis and of the RGB(A) axis. Each holds one index or none.
    series_axes
        The indices of the axes along which planes or volumes are enhanced separately.
    spatial_axes
        The indices of the axes that one set of tile LUTs covers: (Y, X), or (Z, Y, X).
    """

    axes: str
    shape: tuple[int, ...]
    channel_axes: tuple[int, ...]  # Like `sample_axes`, it holds one axis or none.
    series_axes: tuple[int, ...]
    spatial_axes: tuple[int, ...]
    sample_axes: tuple[int, ...]

    @cached_property
    def channel_count(self) -> int:
        return self.shape[self.channel_axes[0]] if self.channel_axes else 1

    @cached_property
    def series_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.series_axes)

    @cached_property
    def spatial_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.spatial_axes)

    @cached_property
    def _canonical_order(self) -> tuple[int, ...]:
        return self.channel_axes + self.series_axes + self.spatial_axes + self.sample_axes

    def sort_axes(self, array: Any) -> Any:
        """Return a view in canonical order, without adding a channel axis."""
        return _permute_axes(array, self._canonical_order)

    def to_canonical_order(self, array: Any) -> Any:
        """Return a view in canonical order, which always starts with a channel axis."""
        array = self.sort_axes(array)
        return array if self.channel_axes else array[None]

    def to_original_order(self, array: Any) -> Any:
        """Return a view in the image's own axis order: the inverse of `to_canonical_order`."""
        array = array if self.channel_axes else array[0]
        return _permute_axes(array, tuple(map(self._canonical_order.index, range(array.ndim))))

    def get_spatial_spacing(self, spacing: Sequence[float] | None) -> tuple[float, ...]:
        """Validate `spacing`, and return the pixel size along each of `spatial_axes`."""
        if spacing is None:
            return (1.0,) * len(self.spatial_axes)
        all_axes = range(len(self.axes))
        without_samples = [axis for axis in all_axes if axis not in self.sample_axes]
        count = len(spacing) if hasattr(spacing, "__len__") else 0
        if count == len(all_axes):
            spacing = [spacing[axis] for axis in self.spatial_axes]
        elif count == len(without_samples):
            spacing = [spacing[without_samples.index(axis)] for axis in self.spatial_axes]
        elif not len(self.spatial_axes) <= count <= 3:
            raise ValueError(
                f"spacing must be (z, y, x) or one size for each of {self.axes}; got {spacing!r}."
            )
        sizes = tuple(check_number("spacing", size) for size in spacing[-len(self.spatial_axes) :])
        if min(sizes) <= 0:
            raise ValueError(f"spacing must be above 0; got {sizes}.")
        return sizes


def _permute_axes(array: Any, order: tuple[int, ...]) -> Any:
    # dask would add a layer of tasks even for the identity.
    return array if order == tuple(range(len(order))) else array.transpose(order)


def get_layout(shape: tuple[int, ...], axes: str | None, volumetric: bool) -> Layout:
    if axes is not None and not isinstance(axes, str):
        raise TypeError(f"axes must be text such as 'TCZYX'; got {axes!r}.")
    return _build_layout(
        shape, guess_axes(shape) if axes is None else axes.upper(), bool(volumetric)
    )


@lru_cache(maxsize=256)
def _build_layout(shape: tuple[int, ...], axes: str, volumetric: bool) -> Layout:
    known_letters = axes.replace(UNKNOWN_AXIS, "")
    if len(axes) != len(shape):
        raise ValueError(f"axes={axes!r} names {len(axes)} axes, but the shape is {shape}.")
    if (
        not axes.isalpha()
        or len(set(known_letters)) < len(known_letters)
        or not {"Y", "X"} <= set(axes)
    ):
        raise ValueError(f"axes must have Y, X and no letter twice, such as 'TCZYX'; got {axes!r}.")
    if "S" in axes and shape[axes.index("S")] not in (1, 3, 4):
        raise ValueError(
            f"Axis S is RGB or RGBA, and must have 3 or 4 samples; got {shape[axes.index('S')]}. "
            "Name the axis C to treat it as channels."
        )
    channel = tuple(axis for axis, letter in enumerate(axes) if letter == "C")
    samples = tuple(axis for axis, letter in enumerate(axes) if letter == "S" and shape[axis] > 1)
    spatial_axes: tuple[int, ...] = (axes.index("Y"), axes.index("X"))
    series = [axis for axis in range(len(axes)) if axis not in channel + spatial_axes + samples]
    if volumetric:
        if not series:
            raise ValueError(
                f"volumetric=True requires a depth axis, but shape {shape} was interpreted as "
                f"{axes}. If there is one, name it with axes, such as axes='ZYX'."
            )
        depth_axis = max(series, key=lambda axis: (axes[axis] == "Z", shape[axis] > 1, axis))
        series.remove(depth_axis)
        spatial_axes = (depth_axis, *spatial_axes)
    return Layout(axes, shape, channel, tuple(series), spatial_axes, samples)
