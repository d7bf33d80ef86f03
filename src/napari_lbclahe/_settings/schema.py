"""The immutable settings that fully determine a result, and their validation.

`Settings` holds one `ChannelSettings` per channel, which holds a `Window` (the tone curve) and
optionally a `LightField` (the illumination field).
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _settings
from .._image.dtypes import Array
from .._image.picture import MAX_CURVE_KNOTS
from .._utils.validation import (
    check_boolean,
    check_fraction,
    check_number,
    check_numbers,
)
from .clip_limits import check_clip_limit, scale_clip_limit
from .content_types import check_content_type
from .references import ReferenceImage

MAX_BINS = 256
MAX_FIELD_NODES = 4096  # Per axis.
MAX_LOG_ILLUMINATION = 10
MAX_SEAMS = 128  # Per axis.
MAX_TILES = 65_536
NO_MARGINS = (0.0, 0.0, 0.0, 0.0)

type Polyline = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Window:
    """The tone curve, which maps a channel's values to [0, 1]. It unpacks as ``low, high``.

    Attributes
    ----------
    low, high
        The range limits. Without `knots` or a `shoulder`, the curve is linear between them.
    bins
        The histogram bin count: under 256 for data with few gray levels.
    shoulder
        Whether the top 15 % of a linear window rolls off, so that higher values keep their order.
    padding, ceiling
        Values up to `padding` and from `ceiling` up are not specimen, and are excluded from all
        histograms. Padding is rendered black.
    colour_floor, colour_gain
        For RGB: the dark level (`low` if None), and the intensity factor that leaves headroom for
        the brightest of the three samples.
    knots
        ``(position, level)`` control points of a piecewise linear curve, with `low` at position 0
        and `high` at 1. Beyond the first and the last, it rolls off into the remaining levels.
    glass
        Only in settings of format 2: the white point of a stain, the R, G and B of the bare slide.
    colour_white, colour_weight
        For RGB: the input's white level, and from 0 to 1 how far pixels keep their chroma and
        most of their brightness. At 0, chroma scales with brightness.
    """

    low: float
    high: float
    bins: int = MAX_BINS
    shoulder: bool = False
    padding: float | None = None
    colour_floor: float | None = None
    colour_gain: float = 1.0
    ceiling: float | None = None
    knots: tuple[tuple[float, ...], ...] = ()
    glass: tuple[float, ...] | None = None
    colour_white: float | None = None
    colour_weight: float = 0.0

    def __post_init__(self) -> None:
        _check_fields(self, _WINDOW_CHECKS, "window.")
        if not 0 < self.high - self.low < math.inf:
            raise ValueError(f"window must have low < high; got ({self.low}, {self.high}).")
        if not isinstance(self.bins, int) or not 2 <= self.bins <= MAX_BINS:
            raise ValueError(
                f"window.bins must be an integer from 2 to {MAX_BINS}; got {self.bins!r}."
            )
        if not isinstance(self.shoulder, bool):
            raise TypeError(f"window.shoulder must be True or False; got {self.shoulder!r}.")
        if not 0 < self.colour_gain <= 1:
            raise ValueError(
                f"window.colour_gain must be above 0 and at most 1; got {self.colour_gain}."
            )
        if check_fraction("window.colour_weight", self.colour_weight) > 0 and not (
            self.colour_white is not None
            and self.colour_floor is not None
            and self.colour_white > self.colour_floor
        ):
            raise ValueError(
                "window.colour_weight requires colour_floor < colour_white; "
                f"got {self.colour_floor} and {self.colour_white}."
            )
        if self.glass is not None:
            object.__setattr__(self, "glass", check_numbers("window.glass", self.glass, 3))
            if min(self.glass) <= 0:
                raise ValueError(f"window.glass must be above 0; got {self.glass}.")
        knots = tuple([check_numbers("Each of window.knots", knot, 2) for knot in self.knots])
        object.__setattr__(self, "knots", knots)
        if knots and not _is_valid_curve(knots):
            raise ValueError(
                f"window.knots must be 2 to {MAX_CURVE_KNOTS} strictly increasing points with "
                f"levels in [0, 1]; got {knots!r:.200}."
            )

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    @property
    def main_range(self) -> tuple[float, float]:
        """The values that get most of the gray range. The curve compresses those beyond them."""
        if not self.knots:
            return self.low, self.high
        positions, levels = np.transpose(self.knots)
        index = int(np.diff(levels).argmax())
        limits = positions[index : index + 2]
        if levels[index + 1] - levels[index] < 1 / 3:  # A smooth curve has no main segment.
            limits = np.interp((0.05, 0.95), levels, positions)
        low, high = self.low + limits * (self.high - self.low)
        return float(low), float(high)

    def levels_of(self, values: ArrayLike) -> Array:
        """Return the level in [0, 1] of each value under the tone curve alone."""
        # A public convenience method, and the only import from a later layer.
        from .._processing.tone_curve import apply_window

        return apply_window(np.atleast_1d(values), self).reshape(np.shape(values))


@dataclass(frozen=True)
class LightField:
    """The illumination field, for flat-field (shading) correction.

    Attributes
    ----------
    zero
        The dark level. The further it lies below the data, the closer the correction is to a
        subtraction rather than a division, which suits additive background.
    smooth
        The natural logarithm of the relative illumination, on a regular corner-to-corner grid.
    rows, columns
        The profiles that a stitched mosaic adds to that logarithm, from one seam to the next.
        Without seams, they span the whole of Y and X.
    row_seams, column_seams
        The boundaries of the rows of tiles from top to bottom, and of the columns from left to
        right. Each is a polyline of (along, across) vertices, in fractions of the image's sides.
    median
        Of the image that it was estimated from, by which a crop is recognized.
    has_variable_seams
        Whether the seams are traced again in each image, as for the mosaics of a batch.
    """

    zero: float
    smooth: tuple[tuple[float, ...], ...]
    rows: tuple[float, ...] = (0.0, 0.0)
    columns: tuple[float, ...] = (0.0, 0.0)
    row_seams: tuple[Polyline, ...] = ()
    column_seams: tuple[Polyline, ...] = ()
    median: float | None = None
    has_variable_seams: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "zero", check_number("field.zero", self.zero))
        if self.median is not None:
            check_number("field.median", self.median)
        check_boolean("field.has_variable_seams", self.has_variable_seams)
        if bool(len(self.row_seams)) != bool(len(self.column_seams)):
            raise ValueError("field.row_seams and field.column_seams must both be set, or neither.")
        for name in "row_seams", "column_seams":
            object.__setattr__(self, name, _check_seams(f"field.{name}", getattr(self, name)))
        for name, ndim in ("smooth", 2), ("rows", 1), ("columns", 1):
            nodes = np.array(getattr(self, name), np.float64)
            if (
                nodes.ndim != ndim
                or not 2 <= min(nodes.shape) <= max(nodes.shape) <= MAX_FIELD_NODES
            ):
                raise ValueError(
                    f"field.{name} must be {ndim}D, with 2 to {MAX_FIELD_NODES} nodes per axis; "
                    f"got shape {nodes.shape}."
                )
            if not np.abs(nodes).max() <= MAX_LOG_ILLUMINATION:
                raise ValueError(
                    f"field.{name} must be within {MAX_LOG_ILLUMINATION} of 0; got a magnitude of "
                    f"{np.abs(nodes).max():g}."
                )
            values = nodes.tolist()
            object.__setattr__(self, name, tuple(map(tuple, values) if ndim == 2 else values))

    def __repr__(self) -> str:
        return f"LightField(zero={self.zero!r}, ratio={self.ratio:.3f}, id={hash(self):x})"

    @cached_property
    def node_arrays(self) -> tuple[Array, Array, Array]:
        return np.array(self.smooth), np.array(self.rows), np.array(self.columns)

    @property
    def ratio(self) -> float:
        """The ratio of the maximum to the minimum illumination."""
        return float(np.exp(sum(np.ptp(nodes) for nodes in self.node_arrays)))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        seams = self.row_seams, self.column_seams
        return hash((self.zero, self.smooth, self.rows, self.columns, seams))


def _check_seams(name: str, seams: Sequence[ArrayLike]) -> tuple[Polyline, ...]:
    if len(seams) == 1 or len(seams) > MAX_SEAMS:
        raise ValueError(f"{name} must have 0, or 2 to {MAX_SEAMS} seams; got {len(seams)}.")
    arrays = [np.array(seam, np.float64) for seam in seams]
    for index, vertices in enumerate(arrays):
        if not (
            vertices.shape[1:] == (2,)
            and 2 <= len(vertices) <= MAX_FIELD_NODES
            and np.abs(vertices - 0.5).max() <= 2
            and np.diff(vertices[:, 0]).min() > 0
        ):
            raise ValueError(
                f"{name}[{index}] must have 2 to {MAX_FIELD_NODES} (along, across) vertices from "
                "-1.5 to 2.5, in increasing order along the seam."
            )
    return tuple(tuple(map(tuple, vertices.tolist())) for vertices in arrays)


@dataclass(frozen=True)
class ChannelSettings:
    """The processing parameters of one channel.

    Attributes
    ----------
    clip_limit, tiles
        The CLAHE parameters. `tiles` holds the tile counts (y, x), or (z, y, x) for a volume.
    window
        The tone curve.
    flatten, field
        The fraction of flat-field correction to apply, and the illumination field.
    hold_noise, noise
        Whether to limit noise amplification by applying the tile LUTs to the denoised signal only,
        and the noise's standard deviation at black and at white, as fractions of the window.
    even_series
        Whether to normalize the brightness and contrast of each plane (bleach correction), or the
        letters of the axes along which to do so.
    margins
        The fractions of the image at the top, bottom, left and right that a data bar or a border
        occupies. The tiles cover the rest.
    bar
        The ``(low, high)`` display range of the margins, if `window` would hide their text.
    hold_fraction
        The fraction of the noise that bypasses the tile LUTs, with `hold_noise`.
    output_gain
        A factor of at most 1 on the result, which leaves room for channels shown additively.
    content_type
        The content type that the settings were predicted for. It does not affect rendering.
    legacy_noise_filter
        Whether `hold_noise` uses the filter of settings and models of format 2.
    flat_field, dark_frame
        The reference images, which are applied before all else.
    preference_weight
        From a fine-tuned model: 1 for an image like its examples, down to 0 for one that is unlike
        them all and has the base model's settings. It does not affect rendering.
    has_tile_pattern
        Whether the image is a stitched mosaic whose tile pattern could not be removed in full. It
        does not affect rendering.
    plateau
        ``(value, weight)`` of a value that fills large areas. At weight 1, every tile LUT leaves
        it at the window's level, so that those areas stay uniform.
    subsample_histograms
        Whether the histograms of large tiles come from a sixteenth of their pixels, as they always
        do with any preprocessing step.
    """

    clip_limit: float
    tiles: tuple[int, ...]
    window: Window
    flatten: float = 0.0
    field: LightField | None = None
    hold_noise: bool = False
    noise: tuple[float, ...] = (0.0, 0.0)
    even_series: bool | str = False
    margins: tuple[float, ...] = NO_MARGINS
    bar: tuple[float, ...] | None = None
    hold_fraction: float = 1.0
    output_gain: float = 1.0
    content_type: str = "general"
    legacy_noise_filter: bool = False
    flat_field: ReferenceImage | None = None
    dark_frame: ReferenceImage | None = None
    preference_weight: float | None = None
    has_tile_pattern: bool = False
    plateau: tuple[float, ...] | None = None
    subsample_histograms: bool = False

    def __post_init__(self) -> None:
        _check_fields(self, _CHANNEL_CHECKS)
        check_content_type(self.content_type)
        if self.plateau is not None:
            check_fraction("plateau weight", self.plateau[1])
        if self.preference_weight is not None:
            check_fraction("preference_weight", self.preference_weight)
        for name, fractions in ("noise", self.noise), ("margins", self.margins):
            if min(fractions) < 0 or max(fractions) > 1:
                raise ValueError(f"{name} must be fractions in [0, 1]; got {fractions}.")
        if self.flatten > 0 and self.field is None:
            raise ValueError(
                f"flatten={self.flatten} requires a field. Pass flatten to predict, which "
                "estimates one."
            )


@dataclass(frozen=True)
class Settings:
    """What `predict` returns and `apply` takes.

    `clip_limit`, `tiles`, `window`, `flatten`, `hold_noise`, `even_series` and `content_type`
    give the value of a single channel, or a tuple with one value for each of several channels.

    Attributes
    ----------
    channels
        The settings of each channel.
    axes, shape, dtype
        Of the image that the settings were predicted for.
    model, model_hash
        The name and hash of the model that predicted them.
    modality
        Of the images, if their files state it.
    has_mixed_shapes
        Whether they were predicted for planes of several shapes, so that a smaller one is no crop.
    """

    channels: tuple[ChannelSettings, ...]
    axes: str
    shape: tuple[int, ...]
    dtype: str
    model: str
    model_hash: str
    modality: str = ""
    has_mixed_shapes: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        check_boolean("has_mixed_shapes", self.has_mixed_shapes)
        object.__setattr__(self, "shape", tuple(int(length) for length in self.shape))
        if len({len(channel.tiles) for channel in self.channels}) != 1:
            raise ValueError(
                "channels must be non-empty, with tiles that are all 2D or all 3D; got tiles "
                f"{[channel.tiles for channel in self.channels]}."
            )
        for name in ("axes", "dtype", "model", "model_hash", "modality"):
            if not isinstance(getattr(self, name), str):
                raise TypeError(f"settings.{name} must be text; got {getattr(self, name)!r:.40}.")

    def _get_channel_values(self, name: str) -> Any:
        values = tuple(getattr(channel, name) for channel in self.channels)
        return values[0] if len(values) == 1 else values

    @property
    def clip_limit(self) -> Any:
        return self._get_channel_values("clip_limit")

    @property
    def tiles(self) -> Any:
        return self._get_channel_values("tiles")

    @property
    def window(self) -> Any:
        return self._get_channel_values("window")

    @property
    def flatten(self) -> Any:
        return self._get_channel_values("flatten")

    @property
    def hold_noise(self) -> Any:
        return self._get_channel_values("hold_noise")

    @property
    def even_series(self) -> Any:
        return self._get_channel_values("even_series")

    @property
    def content_type(self) -> Any:
        return self._get_channel_values("content_type")

    @property
    def volumetric(self) -> bool:
        return len(self.channels[0].tiles) == 3

    def describe(self, channel_names: Sequence[str] = ()) -> str:
        """Return a description of the processing, for the methods section of a paper.

        Channels without a name are numbered from 0.
        """
        return _settings.methods_text.format_methods_text(self, channel_names)

    def to_dict(self, reference_pixels: bool = True) -> dict[str, Any]:
        """Return the JSON form. Without `reference_pixels`, references are only named."""
        return _settings.serialization.encode_settings(self, reference_pixels)

    def to_json(self) -> str:
        return _settings.serialization.format_json(self)

    def save(self, path: str | PathLike[str]) -> None:
        _settings.serialization.save_settings(self, path)

    @classmethod
    def from_dict(cls, stored: Any) -> Settings:
        return _settings.serialization.decode_settings(stored)

    @classmethod
    def from_json(cls, text: str | bytes) -> Settings:
        return _settings.serialization.parse_json(text)


def apply_strength(channel: ChannelSettings, strength: float) -> ChannelSettings:
    """Scale `channel` by `strength`: 0 gives the tone curve only, and 1 is the identity.

    A `strength` under 1 also reduces flat-field correction. The window was estimated on the
    corrected image, so if ``channel.flatten > 0``, pass such a strength to `predict` instead, which
    estimates a matching window.
    """
    if strength == 1 and not isinstance(strength, bool):
        return channel
    clip_limit = scale_clip_limit(channel.clip_limit, strength)
    return replace(channel, clip_limit=clip_limit, flatten=channel.flatten * min(strength, 1))


def check_even_series(value: Any) -> bool | str:
    if not isinstance(value, str):
        return check_boolean("even_series, if not axis letters,", value)
    if not re.fullmatch("[A-Z]+", value) or set(value) & set("CYXS"):
        raise ValueError(
            f"even_series must be True, False or letters of series axes, like 'T'; got {value!r}."
        )
    return value


def check_tiles(tiles: Any) -> tuple[int, ...]:
    if not all(type(count) is int or isinstance(count, np.integer) for count in tiles):
        raise TypeError(f"tiles must be whole numbers; got {tiles!r}.")
    if len(tiles) not in (2, 3) or min(tiles) < 1:
        raise ValueError(f"tiles must be 1 or more on each of 2 or 3 axes; got {tiles!r}.")
    return tuple(map(int, tiles))


def _check_range(name: str, limits: Any) -> tuple[float, ...]:
    low, high = check_numbers(name, limits, 2)
    return tuple(Window(low, high))


type _FieldChecks = dict[str, Callable[[str, Any], Any]]

_WINDOW_CHECKS: _FieldChecks = dict.fromkeys(
    ("low", "high", "colour_gain", "padding", "ceiling", "colour_floor", "colour_white"),
    check_number,
)
_CHANNEL_CHECKS: _FieldChecks = {
    "clip_limit": lambda _, value: check_clip_limit(value),
    "tiles": lambda _, value: check_tiles(value),
    "even_series": lambda _, value: check_even_series(value),
    "margins": partial(check_numbers, count=4),
    "bar": _check_range,
    **dict.fromkeys(("noise", "plateau"), partial(check_numbers, count=2)),
    **dict.fromkeys(("flatten", "hold_fraction", "output_gain"), check_fraction),
    **dict.fromkeys(
        ("hold_noise", "legacy_noise_filter", "has_tile_pattern", "subsample_histograms"),
        check_boolean,
    ),
}


def _check_fields(instance: Any, checks: _FieldChecks, prefix: str = "") -> None:
    """Validate and convert the fields of a frozen dataclass. Defaults are skipped, for speed."""
    values, defaults = vars(instance), vars(type(instance))
    for name, check in checks.items():
        if values[name] is not defaults.get(name, MISSING):
            values[name] = check(prefix + name, values[name])


def _is_valid_curve(knots: tuple[tuple[float, ...], ...]) -> bool:
    is_increasing = all(a[0] < b[0] and a[1] < b[1] for a, b in pairwise(knots))
    return (
        2 <= len(knots) <= MAX_CURVE_KNOTS
        and is_increasing
        and knots[0][1] >= 0
        and knots[-1][1] <= 1
    )
