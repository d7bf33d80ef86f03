"""`Picture`: an image with its file metadata, and helpers for its axes and orientation."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from .array_adapters import is_lazy
from .axes import guess_axes
from .units import VoxelSize, compute_voxel_size, convert_unit, normalize_unit

if TYPE_CHECKING:
    from .._settings.schema import Settings

# Per axis letter: the step from one index to the next, and its unit.
Calibration = Mapping[str, tuple[Any, Any]]
MAX_CURVE_KNOTS = 64
DICOM_SOURCE_KEY = "dicom source"  # In `Picture.native`.


@dataclass(frozen=True, eq=False)
class Picture:
    """Pixels, with their axes and calibration.

    Attributes
    ----------
    data
        A numpy array, or a dask array if it was read lazily. For a pyramid, the largest level.
    axes
        A letter per axis, such as ``"TZCYX"``. ``S`` is RGB(A) samples.
    spacing, units, origin
        Per axis: the step, its unit (``"µm"``, ``"s"``) and the position of index 0.
        If the file does not specify them, they are 1, None and 0.
    channel_names
        One per index of ``C``, or empty.
    smaller_levels
        The rest of a pyramid, largest first.
    affine, space
        A 4 x 4 matrix from (x, y, z) indices to right-anterior-superior coordinates, in the unit
        of ``X``, and NIfTI's name for that space.
    name
        Identifies this image within a file that holds several.
    icc_profile
        The color profile of an RGB image.
    channel_colours
        One ``"#rrggbb"`` per index of ``C``, or empty.
    modality
        DICOM's name for the imaging modality, such as ``"CT"``, or empty.
    window
        The file's display range ``(low, high)``, in the units of `data`.
    window_curve
        For a file whose window is not linear: ``(position, level)`` pairs, where position 0 is
        the window's low end and 1 its high end, and levels run from 0 to 1.
    padding
        The ``(min, max)`` of the values that the file declares as padding, in the units of `data`.
    is_labels
        Whether the file declares the values to be object labels rather than intensities.
    label_images
        The label images that the file stores with this one, each a `Picture`.
    plate_offset
        The ``(y, x)`` to add to `origin` so that the wells of a plate lie side by side.
    native
        Format-specific metadata, which the writer of the same format restores.
    settings
        The settings that this image was enhanced with, if it was.
    fingerprint
        A digest of the input and options that produced this image, used to resume a batch.
    """

    data: Any
    axes: str
    spacing: tuple[float, ...] = ()
    units: tuple[str | None, ...] = ()
    channel_names: tuple[str, ...] = ()
    origin: tuple[float, ...] = ()
    smaller_levels: tuple[Any, ...] = field(default=(), repr=False)
    affine: Any = None
    space: str = "scanner"
    name: str = ""
    icc_profile: bytes | None = field(default=None, repr=False)
    # Quoted, so that `inspect.signature` need not import the settings.
    settings: "Settings | None" = None  # noqa: UP037
    fingerprint: str = ""
    channel_colours: tuple[str, ...] = ()
    modality: str = ""
    window: tuple[float, float] | None = None
    padding: tuple[float, float] | None = None
    is_labels: bool = False
    label_images: tuple[Picture, ...] = field(default=(), repr=False)
    plate_offset: tuple[float, float] = (0.0, 0.0)
    native: Mapping[str, Any] = field(default_factory=dict, repr=False)
    window_curve: tuple[tuple[float, ...], ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        ndim = len(self.data.shape)
        letters = set(self.axes)
        if len(self.axes) != ndim or len(letters) != ndim or not letters >= {"Y", "X"}:
            raise ValueError(
                "axes must give a different letter, with Y and X among them, to each axis of "
                f"shape {self.data.shape}; got {self.axes!r}."
            )
        for name, default in (("spacing", 1.0), ("units", None), ("origin", 0.0)):
            values = tuple(getattr(self, name)) or (default,) * ndim
            if len(values) != ndim:
                raise ValueError(
                    f"{name} must have one value for each of {self.axes}; got {values}."
                )
            object.__setattr__(self, name, values)
        object.__setattr__(self, "units", tuple(map(normalize_unit, self.units)))
        for name in ("channel_names", "channel_colours"):
            values = tuple(getattr(self, name))
            if values and len(values) != self.size("C"):
                raise ValueError(
                    f"{name} must have one value for each of {self.size('C')} channel(s); got "
                    f"{values}."
                )
            object.__setattr__(self, name, values)
        if not all(re.fullmatch("#[0-9a-fA-F]{6}", color) for color in self.channel_colours):
            raise ValueError(f'channel_colours must be like "#00ff00"; got {self.channel_colours}')

    @property
    def levels(self) -> list[Any]:
        """`data` followed by any smaller pyramid levels."""
        return [self.data, *self.smaller_levels]

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.data)

    @property
    def voxel_size(self) -> VoxelSize:
        """(z, y, x), all in the unit of X."""
        depth_axis = "Z" if "Z" in self.axes else "X"
        axes = depth_axis + "YX"
        return compute_voxel_size(
            [self.step(axis) for axis in axes], [self.unit(axis) for axis in axes]
        )

    def size(self, axis: str) -> int:
        """Return the length of `axis`, or 1 if the image has no such axis."""
        return self.data.shape[self.axes.index(axis)] if axis in self.axes else 1

    def unit(self, axis: str) -> str | None:
        """Return the unit of `axis`, or None if it has none."""
        return self.units[self.axes.index(axis)] if axis in self.axes else None

    def step(self, axis: str, unit: str | None = None) -> float:
        """Return the spacing of `axis`, converted to `unit` if that is given."""
        if axis not in self.axes:
            return 1.0
        return convert_unit(float(self.spacing[self.axes.index(axis)]), self.unit(axis), unit)

    def calibrated(self, calibration: Calibration) -> Picture:
        """Return a copy with these steps and units. Absent axes and invalid steps are ignored."""
        spacing, units = list(self.spacing), list(self.units)
        for axis, (step, unit) in calibration.items():
            if axis in self.axes and step is not None and 0 < float(step) < math.inf:
                spacing[self.axes.index(axis)], units[self.axes.index(axis)] = float(step), unit
        return replace(self, spacing=tuple(spacing), units=tuple(units))

    def mapped(self, function: Callable[[Any], Any], **changes: Any) -> Picture:
        """Return a copy with `function` applied to every pyramid level.

        The copy cannot be written as DICOM, because `function` may have flipped the patient.
        """
        data, *smaller = map(function, self.levels)
        changes.setdefault("native", drop_dicom_source(self.native))
        return replace(self, data=data, smaller_levels=tuple(smaller), **changes)

    def arranged(self, axes: str) -> Picture:
        """Return a copy transposed to `axes`. Axes of length 1 may be added or dropped."""
        if axes == self.axes:
            return self
        if missing := [axis for axis in self.axes if axis not in axes and self.size(axis) > 1]:
            raise ValueError(
                f"Cannot reorder axes {self.axes!r} to {axes!r}: axis {missing[0]!r} is missing "
                "from the target."
            )
        kept_axes = [axis for axis in self.axes if axis in axes]
        drop_index = tuple(slice(None) if axis in axes else 0 for axis in self.axes)
        order = [kept_axes.index(axis) for axis in axes if axis in kept_axes]
        expand_index = tuple(slice(None) if axis in kept_axes else None for axis in axes)

        def reorder_values(values: tuple[Any, ...], default: Any) -> tuple[Any, ...]:
            return tuple(values[self.axes.index(a)] if a in kept_axes else default for a in axes)

        return self.mapped(
            lambda level: level[drop_index].transpose(order)[expand_index],
            axes=axes,
            native=self.native,
            spacing=reorder_values(self.spacing, 1.0),
            units=reorder_values(self.units, None),
            origin=reorder_values(self.origin, 0.0),
        )

    def relabelled(self, axes: str) -> Picture:
        """Return a copy with new axis letters, without the metadata that they invalidate."""
        same_channels = Picture(self.data, axes).size("C") == self.size("C")
        is_unchanged = [old == new for old, new in zip(self.axes, axes, strict=True)]
        return replace(
            self,
            axes=axes,
            spacing=tuple(
                s if keep else 1.0 for s, keep in zip(self.spacing, is_unchanged, strict=True)
            ),
            units=tuple(
                u if keep else None for u, keep in zip(self.units, is_unchanged, strict=True)
            ),
            channel_names=self.channel_names if same_channels else (),
            channel_colours=self.channel_colours if same_channels else (),
        )


def drop_dicom_source(native: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in native.items() if key != DICOM_SOURCE_KEY}


def guess_unique_axes(shape: tuple[int, ...]) -> str:
    """Return the axes that `enhance` would guess, with no repeated letter."""
    return name_unknown_axes(guess_axes(shape).replace("Q", "?"), shape)


def name_unknown_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Assign letters to the axes marked "?": C to a short one, then Z, T, ... from the right."""
    letters = list(axes)
    unknown = [index for index, letter in enumerate(letters) if letter == "?"]
    short_axes = [index for index in unknown if 1 < shape[index] <= 4]
    if short_axes and not {"C", "S"} & set(letters):
        letters[min(short_axes, key=lambda index: shape[index])] = "C"
    unused_letters = (letter for letter in "ZTQPRAEHL" if letter not in axes)
    for index in reversed(unknown):
        if letters[index] == "?":
            letters[index] = next(unused_letters)
    return "".join(letters)


def apply_orientation(picture: Picture, orientation: int) -> Picture:
    """Rotate and flip `picture` according to its EXIF or TIFF `orientation` (1 to 8)."""
    if orientation in (5, 6, 7, 8):
        swapped = picture.axes.translate(str.maketrans("YX", "XY"))
        picture = replace(picture.arranged(swapped), axes=picture.axes)
    flipped_axes = {2: "X", 3: "YX", 4: "Y", 6: "X", 7: "YX", 8: "Y"}.get(orientation)
    if flipped_axes is None:
        return picture
    index = tuple(slice(None, None, -1 if axis in flipped_axes else 1) for axis in picture.axes)
    return picture.mapped(lambda level: level[index])
