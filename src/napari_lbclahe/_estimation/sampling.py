"""The fixed-size sample of a plane from which all its settings are estimated.

A grid of single pixels gives the histogram and the shading, native-resolution patches give noise
and texture, and block extrema over every pixel capture rare values. The sample positions depend
only on the plane's shape and mask, so chunking cannot change the sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._image.dtypes import Array
from .._processing.tiles import get_content_ranges
from .._settings.schema import NO_MARGINS
from .._utils.jit import jit_kernel
from .._utils.simd import VECTOR_WIDTH, store_vector
from .annotations import ANNOTATION_VOTE, detect_annotation_blocks, detect_margins
from .block_extrema import compute_block_extrema, get_block_centers, get_block_edges
from .sampling_grid import gather_intensity, gather_pixels, get_grid_indices, get_patch_indices

GRID_SIDE = 128  # Maximum rows and columns of the sampling grid.
# A plane above HUGE_PIXELS is read in SPAN_COUNT spans of SPAN_LENGTH pixels per axis, so that
# most chunks are never loaded.
HUGE_PIXELS, SPAN_COUNT, SPAN_LENGTH = 8192**2, 8, 512


class SamplingConfig(NamedTuple):
    """How a model samples a plane. Prediction must use the same values as training."""

    view_side: int = GRID_SIDE  # Maximum side of the thumbnail and of the patch mosaic.
    mirrored: bool = True  # Whether a flipped image gives the same sample.
    excludes_annotations: bool = True  # Whether margins and burned-in annotations are excluded.
    grid_side: int = GRID_SIDE
    annotation_vote: tuple[int, float] = ANNOTATION_VOTE
    feature_side: int | None = None  # Maximum side of the input of the 28 features; None for all.
    noise_lag: int = 2  # In pixels. At 1, speckle and resampled noise are underestimated.


DEFAULT_SAMPLING = SamplingConfig(feature_side=64)


class AxisSelection(NamedTuple):
    """The part of one axis of a plane that is sampled."""

    indices: Array  # The plane's indices that are read.
    occupied: Array | None  # The positions in `indices` that the mask includes; None for all.
    length: int  # The number of indices that the sample represents.
    full_length: int


Region = tuple[AxisSelection, AxisSelection]


class PixelSample(NamedTuple):
    """Intensities, NaN where excluded, with their row and column indices in the plane."""

    values: Array
    rows: Array
    columns: Array


@dataclass(frozen=True, eq=False)
class PlaneSample:
    """The sample of one plane.

    Attributes
    ----------
    grid, thumbnail
        Evenly spaced single pixels: for the estimators, and for the model.
    mosaic_grid
        Like `grid`, but evenly spaced across the gaps in a mask too, and denser in a large plane,
        where it must resolve many stitched tiles.
    patches
        A mosaic of native-resolution patches.
    block_minima, block_maxima
        The signal extrema of each block; see `BlockExtrema`.
    value_range
        The raw (min, max), including outliers.
    colors
        For RGB, shape (3, n): the colors at every second grid position. Otherwise None.
    shape, full_shape
        The shape of the region that the sample represents, and of the whole plane.
    margins
        The fractions of the plane that a data bar or border takes, as in `ChannelSettings`.
    margin_range
        The (min, max) within the margins.
    pooling_stride
        The row stride of `grid` when samples are pooled. It reduces this plane's weight.
    gain_offset
        The plane's normalization for `even_series`, or None.
    read_probes
        Returns evenly spaced whole columns and whole rows, on which a mosaic's seams are traced.
        None if the pixels are no longer available.
    """

    grid: PixelSample
    thumbnail: PixelSample
    mosaic_grid: PixelSample
    patches: PixelSample
    block_minima: PixelSample
    block_maxima: PixelSample
    value_range: tuple[float, float]
    colors: Array | None
    shape: tuple[int, int]
    full_shape: tuple[int, int]
    config: SamplingConfig
    margins: tuple[float, ...] = NO_MARGINS
    margin_range: tuple[float, float] = (np.inf, -np.inf)
    pooling_stride: int = 1
    gain_offset: tuple[float, float] | None = None
    read_probes: Callable[[], list[PixelSample]] | None = None

    @cached_property
    def sorted_values(self) -> Array:
        """The grid values, sorted and without NaN."""
        return sort_valid_values(self.grid.values)

    @cached_property
    def signal_range(self) -> tuple[float, float]:
        """The smallest of `block_minima` and the largest of `block_maxima`; NaN if all are."""
        return (
            float(np.fmin.reduce(self.block_minima.values, None)),
            float(np.fmax.reduce(self.block_maxima.values, None)),
        )

    def release_image(self) -> PlaneSample:
        """Return a copy that does not keep the image in memory."""
        return replace(self, read_probes=None)

    def get_colors(self) -> Array:
        """Return the valid colors, rescaled to the grid's current intensity."""
        assert self.colors is not None
        intensities = gather_pixels(
            self.grid.values, *map(_get_alternate_indices, self.grid.values.shape)
        ).ravel()
        is_valid = ~np.isnan(intensities)
        colors = self.colors if is_valid.all() else self.colors.compress(is_valid, axis=1)
        means = colors.sum(axis=0) / 3
        return colors * np.divide(
            intensities[is_valid], means, np.ones_like(means), where=means > 0
        )

    def map_values(self, transform: Callable[[PixelSample], Array]) -> PlaneSample:
        """Return a copy in which `transform` has replaced the values of each `PixelSample`."""
        fields: dict[str, Any] = {}
        for name in ("grid", "thumbnail", "mosaic_grid", "patches", "block_minima", "block_maxima"):
            pixels = getattr(self, name)
            is_grid_alias = name != "grid" and pixels is self.grid
            fields[name] = (
                fields["grid"] if is_grid_alias else pixels._replace(values=transform(pixels))
            )
        if (read := self.read_probes) is not None:
            fields["read_probes"] = lambda: [p._replace(values=transform(p)) for p in read()]
        return replace(self, **fields)


def sample_plane(
    pixels: Array,
    mask: Array | None = None,
    region: Region | None = None,
    config: SamplingConfig = DEFAULT_SAMPLING,
    margins_removed: bool = False,
) -> PlaneSample:
    """Sample a gray or RGB plane.

    If `region` is given, `pixels` and `mask` must already be cropped with `crop_to_region`.
    `margins_removed` skips the detection of margins.
    """
    if region is None:
        region = select_region(pixels.shape)
        pixels = crop_to_region(pixels, region)
        mask = None if mask is None else crop_to_region(mask, region)

    def get_positions(get_indices: Callable[..., Array], side: int) -> list[Array]:
        return [
            get_indices(len(axis.indices), side, config.mirrored)
            if axis.occupied is None
            else axis.occupied[get_indices(len(axis.occupied), side, config.mirrored)]
            for axis in region
        ]

    def gather_positions(rows: Array, columns: Array) -> PixelSample:
        values = gather_intensity(pixels, mask, rows, columns)
        return PixelSample(values, region[0].indices[rows], region[1].indices[columns])

    def gather_sample(get_indices: Callable[..., Array], side: int) -> PixelSample:
        return gather_positions(*get_positions(get_indices, side))

    grid = gather_sample(get_grid_indices, config.grid_side)
    # A mask or NaN already defines the content area, so margins are not detected then.
    if (
        config.excludes_annotations
        and not margins_removed
        and is_fully_read(region)
        and not np.isnan(grid.values).any()
    ):
        margin_widths = detect_margins(pixels, grid.values)
        if any(margin_widths):
            return _sample_inside_margins(pixels, region, grid, margin_widths, config)

    shape = region[0].length, region[1].length
    fits_in_sample = max(shape) <= min(config.view_side, config.grid_side)
    extrema = compute_block_extrema(pixels, mask)
    annotation_blocks = (
        detect_annotation_blocks(extrema, pixels, grid.values, config.annotation_vote)
        if config.excludes_annotations
        else None
    )
    block_minima, block_maxima = (
        values if annotation_blocks is None else np.where(annotation_blocks, np.nan, values)
        for values in (extrema.signal_min, extrema.signal_max)
    )
    centers = [axis.indices[get_block_centers(len(axis.indices))] for axis in region]
    mosaic = grid if fits_in_sample else gather_sample(get_patch_indices, config.view_side)
    if annotation_blocks is not None:
        patch_positions = get_positions(get_patch_indices, config.view_side)
        grid_positions = get_positions(get_grid_indices, config.grid_side)
        mosaic = _mask_blocks(mosaic, patch_positions, annotation_blocks, pixels.shape)
        grid = _mask_blocks(grid, grid_positions, annotation_blocks, pixels.shape)
    thumbnail = grid
    if not fits_in_sample and config.view_side != config.grid_side:
        thumbnail = gather_sample(get_grid_indices, config.view_side)
    mosaic_grid, mosaic_side = grid, get_mosaic_grid_side(shape)
    has_gaps = any(axis.occupied is not None for axis in region)
    if is_fully_read(region) and (has_gaps or mosaic_side != config.grid_side):
        rows, columns = (get_grid_indices(len(axis.indices), mosaic_side) for axis in region)
        mosaic_grid = gather_positions(rows, columns)
    colors = None
    if pixels.ndim == 3:
        rows, columns = (
            positions[_get_alternate_indices(len(positions))]
            for positions in get_positions(get_grid_indices, config.grid_side)
        )
        rgb = gather_pixels(pixels, rows, columns)[..., :3].reshape(-1, 3)
        colors = rgb.T.astype(grid.values.dtype, order="C")
    raw_min, raw_max = np.fmin.reduce(extrema.raw_min, None), np.fmax.reduce(extrema.raw_max, None)
    return PlaneSample(
        grid=grid,
        thumbnail=thumbnail,
        mosaic_grid=mosaic_grid,
        patches=mosaic,
        block_minima=PixelSample(block_minima, *centers),
        block_maxima=PixelSample(block_maxima, *centers),
        value_range=(float(raw_min), float(raw_max)),
        colors=colors,
        shape=shape,
        full_shape=(region[0].full_length, region[1].full_length),
        config=config,
    )


def get_mosaic_grid_side(shape: tuple[int, ...]) -> int:
    """Return a side with about one line per 16 pixels, which costs little beside rendering."""
    return min(max(max(shape) // 1024 * 64, GRID_SIDE), 3 * GRID_SIDE)


def _sample_inside_margins(
    pixels: Array,
    region: Region,
    grid: PixelSample,
    margin_widths: tuple[int, ...],
    config: SamplingConfig,
) -> PlaneSample:
    """Sample the plane without its margins, given in pixels as (top, bottom, left, right)."""
    box = [
        slice(before, length - after)
        for before, after, length in zip(
            margin_widths[::2], margin_widths[1::2], pixels.shape, strict=False
        )
    ]
    rows, columns = (
        AxisSelection(
            axis.indices[axis_slice], None, axis_slice.stop - axis_slice.start, axis.full_length
        )
        for axis, axis_slice in zip(region, box, strict=True)
    )
    inner_sample = sample_plane(
        pixels[tuple(box)], None, (rows, columns), config, margins_removed=True
    )
    margins = tuple(
        int(width) / axis.full_length
        for axis in (rows, columns)
        for width in (axis.indices[0], axis.full_length - 1 - axis.indices[-1])
    )
    content_rows, content_columns = get_content_ranges(inner_sample.full_shape, margins)
    is_content = np.outer(np.isin(grid.rows, content_rows), np.isin(grid.columns, content_columns))
    values = grid.values[~is_content]
    margin_range = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
    return replace(inner_sample, margins=margins, margin_range=margin_range)


def _mask_blocks(
    sample: PixelSample, positions: list[Array], block_mask: Array, shape: tuple[int, ...]
) -> PixelSample:
    """Return `sample`, taken at `positions`, with NaN in the blocks where `block_mask` is set."""
    block_indices = (
        get_block_edges(length).searchsorted(indices, side="right") - 1
        for indices, length in zip(positions, shape, strict=False)
    )
    is_masked, values = block_mask[np.ix_(*block_indices)], sample.values
    return sample._replace(values=np.where(is_masked, values.dtype.type(np.nan), values))


def _get_alternate_indices(count: int) -> Array:
    """Return every second index, symmetric under a flip; all indices if `count` < 128."""
    first_half = np.arange(0, count // 2, 2)
    return (
        np.arange(count)
        if count < 128
        else np.concatenate([first_half, count - 1 - first_half[::-1]])
    )


def select_region(shape: tuple[int, ...], row_mask: Any = None, column_mask: Any = None) -> Region:
    """Select the whole plane, or the rows and columns that the boolean masks include.

    A small mask thus gets the full sample size. A region above `HUGE_PIXELS` is reduced to spans.
    """
    included = [
        np.arange(length) if axis_mask is None else np.flatnonzero(axis_mask)
        for length, axis_mask in zip(shape, (row_mask, column_mask), strict=False)
    ]
    extents = [int(indices[-1] - indices[0]) + 1 for indices in included]

    def select_axis(indices: Array, extent: int, full_length: int) -> AxisSelection:
        count = len(indices)
        if extents[0] * extents[1] <= HUGE_PIXELS:
            read = np.arange(indices[0], indices[-1] + 1)
            return AxisSelection(
                read, None if count == extent else indices - indices[0], count, full_length
            )
        if count > SPAN_COUNT * SPAN_LENGTH * (
            2 if min(extents) < SPAN_COUNT * SPAN_LENGTH else 1.5
        ):
            starts = (
                (2 * np.arange(SPAN_COUNT) + 1)
                * count
                // (2 * SPAN_COUNT)
                // SPAN_LENGTH
                * SPAN_LENGTH
            )
            indices = indices[(starts[:, None] + np.arange(SPAN_LENGTH)).ravel()]
        return AxisSelection(indices, None, count, full_length)

    return select_axis(included[0], extents[0], shape[0]), select_axis(
        included[1], extents[1], shape[1]
    )


def is_fully_read(region: Region) -> bool:
    """Return whether every pixel that `region` represents is read, and not only spans."""
    return all(len(axis.indices) >= axis.length for axis in region)


def crop_to_region(plane: Any, region: Region) -> Any:
    """Return the pixels of an in-memory or lazy plane that `region` reads."""
    return gather_lines(plane, region[0].indices, region[1].indices)


def gather_lines(plane: Any, rows: Array, columns: Array) -> Any:
    """Return the pixels of an in-memory or lazy plane at `rows` x `columns`."""
    if rows[-1] - rows[0] < len(rows) and columns[-1] - columns[0] < len(columns):
        return plane[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return (
        gather_pixels(plane, rows, columns)
        if isinstance(plane, np.ndarray)
        else plane[rows][:, columns]
    )


def sort_valid_values(values: Array) -> Array:
    """Return `values` flattened and sorted, without NaN."""
    sorted_values = values.flatten()
    if (count := _sort_small_integers(sorted_values)) < 0:
        sorted_values.sort()
        count = count_values_up_to(sorted_values, np.inf)
    return sorted_values[:count]


@jit_kernel
def _sort_small_integers(values: Array) -> int:
    """Counting sort in place, without NaN. Returns the count, or -1 for unsuitable values."""
    integers = np.empty(len(values), np.int32)
    low, high, fraction_count = np.int32(2**30), np.int32(-(2**30)), np.int32(0)
    for index in range(len(values)):
        value = values[index]
        is_small = abs(value) < values.dtype.type(2**24)
        integer = np.int32(value if is_small else values.dtype.type(0))
        is_fraction = (values.dtype.type(integer) != value) & (value == value)
        fraction_count = np.int32(fraction_count + is_fraction)
        integers[index] = integer if is_small else np.int32(2**30)
        low, high = min(low, integers[index]), max(high, integer if is_small else high)
    if fraction_count or not 0 <= high - low < len(values):
        return -1
    starts = np.zeros(high - low + 2, np.uint32)
    for integer in integers:
        starts[np.uint32(min(integer, high + 1) - low)] += 1
    count = 0
    for offset in range(high - low + 1):
        stop, value = count + starts[offset], values.dtype.type(low + offset)
        # Short runs overrun by a fixed length, which avoids a mispredicted branch for each.
        store_vector(values, count, value)
        for start in range(count + VECTOR_WIDTH, stop, VECTOR_WIDTH):
            store_vector(values, start, value)
        count = stop
    return count


def count_values_up_to(sorted_values: Array, value: float) -> int:
    """Return the number of elements <= `value`."""
    # A Python float would make numpy convert the whole array first.
    return int(sorted_values.searchsorted(sorted_values.dtype.type(value), side="right"))
