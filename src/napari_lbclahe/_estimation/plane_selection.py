"""Selection of the planes to sample in an image or a batch, and a search for missed extremes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from .._image.array_adapters import compute_arrays
from .._image.dtypes import Array, DType
from .._image.picture import Picture
from .._image.stack import (
    REFERENCE_LEVEL_PIXELS,
    ImageStack,
    get_plane_gains,
    select_reference_level,
)
from .._utils.parallel import disable_threading, parallel_map
from . import parameters
from .block_extrema import compute_block_extrema, get_block_edges
from .outliers import OutlierBounds, estimate_outlier_bounds, get_signal_range, pool_sorted_values
from .plane_gains import compute_gains_and_offsets, measure_plane, pool_measurements
from .sampling import (
    DEFAULT_SAMPLING,
    PixelSample,
    PlaneSample,
    Region,
    SamplingConfig,
    crop_to_region,
    gather_lines,
    get_mosaic_grid_side,
    is_fully_read,
    sample_plane,
    select_region,
)
from .sampling_grid import compute_intensity, get_grid_indices

MAX_BATCH_PLANES = 64  # Retained per channel of a batch.

MAX_PLANES = 8  # Sampled per channel of one image.
# If all sampled planes are blank, as around a thin object, more planes are searched for content.
MIN_SEARCH_PLANES, MAX_SEARCH_PLANES, SEARCH_BUDGET_BYTES = 32, 512, 2**28
MAX_POOLING_STRIDE = 16
# Spans cannot show a tile pattern, so one plane up to this size is read in full, chunk by chunk.
MAX_OVERVIEW_PIXELS = 250_000_000
PROBE_COUNT = 512  # Lines across the seams of a mosaic, per axis.


@dataclass(frozen=True)
class ChannelSample:
    """The sampled planes of one channel.

    Attributes
    ----------
    planes
        Evenly spaced over the series or batch.
    extra_planes
        What `planes` misses: a small pyramid level, or the regions with the most extreme values.
    is_partial
        Whether the channel has pixels outside `planes`.
    masked
        Whether a non-empty mask applies to the channel.
    picture
        The source of file metadata, if any.
    """

    planes: list[PlaneSample]
    dtype: DType
    extra_planes: list[PlaneSample] = field(default_factory=list)
    is_partial: bool = False
    is_masked: bool = False
    picture: Picture | None = None

    @classmethod
    def from_plane(cls, plane: Array, config: SamplingConfig = DEFAULT_SAMPLING) -> ChannelSample:
        return cls([sample_plane(plane, config=config)], plane.dtype)

    def release_image(self) -> ChannelSample:
        """Return a copy that does not keep the image in memory."""
        return replace(
            self,
            planes=[plane.release_image() for plane in self.planes],
            extra_planes=[plane.release_image() for plane in self.extra_planes],
        )

    @cached_property
    def sorted_values(self) -> Array:
        """The sampled intensities, sorted and without NaN."""
        return pool_sorted_values(self.planes + self.extra_planes)

    @cached_property
    def bounds(self) -> OutlierBounds:
        return estimate_outlier_bounds(self.planes + self.extra_planes, self.sorted_values)


def sample_channels(
    stacks: list[ImageStack],
    config: SamplingConfig = DEFAULT_SAMPLING,
    even_series: bool | str = False,
) -> list[ChannelSample]:
    """Sample every channel of an image, given as its pyramid levels.

    The samples hold copies, not views, of the pixels. Only `read_probes` refers to the image.
    """

    def sample_channel(channel: int) -> ChannelSample:
        planes = _ChannelPlanes(stacks[0], channel)
        plane_gains = (
            estimate_plane_gains(stacks, channel, even_series).reshape(-1, 2)
            if even_series
            else None
        )
        sample = planes.collect_sample(config, plane_gains)
        if is_fully_read(planes.region):
            return sample
        level = min(
            stacks[1:] or stacks,
            key=lambda stack: abs(
                math.log(math.prod(stack.layout.spatial_shape[-2:]) / REFERENCE_LEVEL_PIXELS)
            ),
        )
        overview = _ChannelPlanes(level, channel)
        if len(stacks) > 1:
            sample = replace(sample, extra_planes=overview.collect_sample(config, None).planes)
        if math.prod(level.layout.spatial_shape[-2:]) > MAX_OVERVIEW_PIXELS:
            return sample
        first, *others = sample.planes
        finest = next(
            _ChannelPlanes(stack, channel)
            for stack in stacks
            if math.prod(stack.layout.spatial_shape[-2:]) <= MAX_OVERVIEW_PIXELS
        )
        side, shape = get_mosaic_grid_side(first.full_shape), first.full_shape
        (mosaic_grid,) = overview.gather_grids(overview.middle_index, shape, (side, side))
        read_probes = partial(finest.gather_probes, finest.middle_index, shape)
        first = replace(first, mosaic_grid=mosaic_grid, read_probes=read_probes)
        return replace(sample, planes=[first, *others])

    channels = range(stacks[0].layout.channel_count)
    return (
        list(map(sample_channel, channels))
        if stacks[0].is_lazy
        else parallel_map(sample_channel, channels)
    )


def sample_batch(
    images: Iterable[list[ImageStack]],
    sample_image: Callable[[list[ImageStack]], list[ChannelSample]],
) -> tuple[list[ChannelSample], ImageStack]:
    """Return one sample per channel, spread evenly over `images`, and the first image's stack.

    Every image is sampled, and each channel's darkest and brightest planes are always retained.
    """
    retained: list[list[ChannelSample]] = []
    extreme_planes: dict[tuple[int, int], tuple[float, PlaneSample]] = {}
    first, stride = None, 1
    for index, stacks in enumerate(images):
        description = f"{stacks[0].layout.channel_count} channel(s) of {stacks[0].data.dtype.name}"
        first = first or (description, stacks[0])
        if description != first[0]:
            raise ValueError(
                "Images that share settings must have the same channel count and dtype; "
                f"image {index + 1} has {description}, and image 1 has {first[0]}."
            )
        channels = sample_image(stacks)
        if index:  # Only the first image stays in memory.
            channels = [sample.release_image() for sample in channels]
        if index % stride == 0:
            retained.append(channels)
        else:
            _update_extreme_planes(channels, extreme_planes)
        if sum(len(image[0].planes) for image in retained) > MAX_BATCH_PLANES:
            for dropped in retained[1::2]:
                _update_extreme_planes(dropped, extreme_planes)
            retained, stride = retained[::2], stride * 2
    if first is None:
        raise ValueError("images must contain at least one image; got none.")
    return [
        replace(
            channel[0],
            planes=[plane for sample in channel for plane in sample.planes],
            extra_planes=[plane for sample in channel for plane in sample.extra_planes]
            + [
                plane
                for (plane_channel, _), (_, plane) in extreme_planes.items()
                if plane_channel == channel_index
            ],
            is_partial=stride > 1 or any(sample.is_partial for sample in channel),
        )
        for channel_index, channel in enumerate(zip(*retained, strict=True))
    ], first[1]


def _update_extreme_planes(
    channels: list[ChannelSample], extreme_planes: dict[tuple[int, int], tuple[float, PlaneSample]]
) -> None:
    """Record the plane with the most extreme signal for each (channel index, sign)."""
    for channel_index, channel in enumerate(channels):
        for plane in channel.planes + channel.extra_planes:
            for sign, limit in zip((-1, 1), get_signal_range([plane]), strict=True):
                if sign * limit > extreme_planes.get((channel_index, sign), (-math.inf,))[0]:
                    extreme_planes[channel_index, sign] = sign * limit, plane


def estimate_plane_gains(stacks: list[ImageStack], channel: int, axes: bool | str) -> Array:
    """Return each plane's gain and offset for ``even_series=axes``, and cache them to render."""
    source = select_reference_level(stacks)
    layout = source.layout
    letters = [layout.axes[axis] for axis in (*layout.series_axes, *layout.spatial_axes[:-2])]
    if isinstance(axes, str) and letters and not set(axes) <= set(letters):
        raise ValueError(
            f"even_series={axes!r} names an axis that the image, with axes {layout.axes!r}, lacks. "
            "If those are wrong, pass axes; even_series=True normalizes all planes."
        )
    if channel not in source.plane_gains:
        planes = _ChannelPlanes(source, channel)
        sample = planes.collect_sample(DEFAULT_SAMPLING, None, search=False)
        measure = partial(
            measure_plane, bounds=sample.bounds, signal_range=get_signal_range(sample.planes)
        )
        measurements = np.array(planes.map_planes(measure, range(math.prod(planes.leading_shape))))
        pooled_axes = tuple(
            i for i, a in enumerate(letters) if isinstance(axes, str) and a not in axes
        )
        pooled = pool_measurements(measurements.reshape(*planes.leading_shape, 3), pooled_axes)
        gains = compute_gains_and_offsets(pooled.reshape(-1, 3)).reshape(*pooled.shape[:-1], 2)
        source.plane_gains[channel] = np.broadcast_to(gains, (*planes.leading_shape, 2)).copy()
    return get_plane_gains(stacks, channel, stacks[0])


class _ChannelPlanes:
    """The planes of one channel that intersect the mask, addressed by flat index."""

    def __init__(self, stack: ImageStack, channel: int) -> None:
        *self.leading_shape, height, width = stack.layout.series_shape + stack.layout.spatial_shape
        self.stack, self.channel = stack, channel
        self.candidate_indices: Any = range(math.prod(self.leading_shape))
        self.mask, self.region = None, select_region((height, width))
        if stack.mask is not None:
            mask = stack.mask[min(channel, len(stack.mask) - 1)]
            rows, columns = compute_arrays(
                parallel_map(mask.any, [-1, tuple(range(mask.ndim - 1))])
            )
            if rows.any():  # An empty mask is ignored here, because a window is still required.
                self.mask = stack.broadcast_mask()
                self.region = select_region(
                    (height, width), rows.reshape(-1, height).any(axis=0), columns
                )
                self.candidate_indices = np.flatnonzero(
                    np.broadcast_to(rows.any(axis=-1), self.leading_shape)
                )

    def get_plane(self, flat_index: int, region: Region | None) -> list[Any]:
        """Return [pixels, mask] of a plane, cropped to `region` if that is given."""
        leading = np.unravel_index(flat_index, self.leading_shape) if self.leading_shape else ()
        index = (self.channel, *map(int, leading))
        arrays = self.stack.get_pixels(index), None if self.mask is None else self.mask[index]
        return [
            array if array is None or region is None else crop_to_region(array, region)
            for array in arrays
        ]

    def map_planes[T](self, function: Callable[[Array, Any], T], indices: Sequence[int]) -> list[T]:
        """Return ``function(pixels, mask)`` for each plane. Lazy planes are not kept in memory."""
        if not self.stack.is_lazy:
            return parallel_map(
                lambda index: function(*self.get_plane(index, self.region)), indices
            )
        if len(indices) == 1:
            from .._utils.dask_merging import read_planes

            return [function(*read_planes(self.get_plane(indices[0], self.region)))]
        import dask

        task = dask.delayed(partial(_call_single_threaded, function))
        return list(dask.compute(*(task(*self.get_plane(index, self.region)) for index in indices)))

    @property
    def middle_index(self) -> int:
        return int(self.candidate_indices[len(self.candidate_indices) // 2])

    def gather_grids(
        self, flat_index: int, full_shape: tuple[int, int], *grid_shapes: tuple[int, int]
    ) -> list[PixelSample]:
        """Return grids over the mask's extent, with the positions of `full_shape`, in one read."""
        shape, plane = self.stack.layout.spatial_shape[-2:], self.get_plane(flat_index, None)
        extents = [
            axis.indices if is_fully_read(self.region) else np.arange(axis.full_length)
            for axis in self.region
        ]
        lines = [
            [a[get_grid_indices(len(a), count)] for a, count in zip(extents, counts, strict=True)]
            for counts in grid_shapes
        ]
        grids = compute_arrays(
            [[None if a is None else gather_lines(a, *pair) for a in plane] for pair in lines]
        )
        return [
            PixelSample(
                compute_intensity(*grid),
                rows * full_shape[0] // shape[0],
                columns * full_shape[1] // shape[1],
            )
            for grid, (rows, columns) in zip(grids, lines, strict=True)
        ]

    def gather_probes(self, flat_index: int, full_shape: tuple[int, int]) -> list[PixelSample]:
        grid_shapes = (full_shape[0], PROBE_COUNT), (PROBE_COUNT, full_shape[1])
        return self.gather_grids(flat_index, full_shape, *grid_shapes)

    def collect_sample(
        self, config: SamplingConfig, plane_gains: Array | None, search: bool = True
    ) -> ChannelSample:
        """Sample evenly spaced planes and, with `search`, the extremes that those miss.

        `plane_gains` has one row of gain and offset per flat index.
        """

        def sample_planes(indices: Sequence[int]) -> list[PlaneSample]:
            samples = self.map_planes(
                partial(sample_plane, region=self.region, config=config), indices
            )
            return [
                replace(
                    sample,
                    gain_offset=None if plane_gains is None else tuple(plane_gains[index].tolist()),
                    read_probes=partial(self.gather_probes, index, sample.full_shape)
                    if is_fully_read(self.region)
                    else None,
                )
                for sample, index in zip(samples, indices, strict=True)
            ]

        indices = select_evenly(self.candidate_indices, MAX_PLANES)
        planes, extra_planes = sample_planes(indices), []
        is_partial = len(indices) < len(self.candidate_indices) or not is_fully_read(self.region)
        if len(indices) < len(self.candidate_indices) and all(map(_is_blank, planes)):
            plane_bytes = (
                math.prod(len(axis.indices) for axis in self.region)
                * self.stack.data.dtype.itemsize
            )
            search_count = min(
                max(SEARCH_BUDGET_BYTES // plane_bytes, MIN_SEARCH_PLANES), MAX_SEARCH_PLANES
            )
            search_indices = select_evenly(self.candidate_indices, search_count)
            has_content = self.map_planes(_has_content, search_indices)
            nonblank_planes = sample_planes(
                select_evenly(list(compress(search_indices, has_content)), MAX_PLANES)
            )
            planes = nonblank_planes or planes
        if is_partial and search and not self.stack.is_lazy:
            # These planes were selected for their extremes, so each is weighted as one plane of the
            # series.
            stride = min(len(self.candidate_indices) // len(planes), MAX_POOLING_STRIDE)
            for index, region in self._find_missed_extremes(planes, indices, plane_gains):
                pixels, mask = self.get_plane(index, region)
                pair = None if plane_gains is None else tuple(plane_gains[index].tolist())
                extra = sample_plane(pixels, mask, region, config)
                extra_planes.append(replace(extra, pooling_stride=stride, gain_offset=pair))
        return ChannelSample(
            planes,
            self.stack.data.dtype,
            extra_planes,
            is_partial,
            self.mask is not None,
            self.stack.picture,
        )

    def _find_missed_extremes(
        self, planes: list[PlaneSample], sampled_indices: Sequence[int], plane_gains: Array | None
    ) -> list[tuple[int, Region]]:
        """Return (flat index, region) of the signal extremes that lie well outside the sample."""
        is_complete = is_fully_read(self.region)
        search_indices = [
            index
            for index in self.candidate_indices
            if not (is_complete and index in sampled_indices)
        ]
        extrema = parallel_map(
            lambda index: compute_block_extrema(*self.get_plane(index, None)), search_indices
        )
        low, high = get_signal_range(planes)
        tolerance = parameters.MISSED_RANGE_FRACTION * (high - low) if plane_gains is None else 0
        missed = {}
        for sign, limit, blocks in (
            (-1, low, [plane_extrema.signal_min for plane_extrema in extrema]),
            (1, high, [plane_extrema.signal_max for plane_extrema in extrema]),
        ):
            signed_values = np.nan_to_num(sign * np.array(blocks, float), nan=-np.inf)
            plane, *block = np.unravel_index(signed_values.argmax(), signed_values.shape)
            if (
                np.isfinite(signed_values.max())
                and not signed_values.max() <= sign * limit + tolerance
            ):
                block_index = () if is_complete else tuple(block)
                missed[search_indices[plane], block_index] = (
                    self.region if is_complete else self._select_block_region(block_index)
                )
        return [(index, region) for (index, _), region in missed.items()]

    def _select_block_region(self, block: tuple[Any, ...]) -> Region:
        """Return the region of one `BlockExtrema` block of a huge plane."""
        shape = self.stack.layout.spatial_shape[-2:]
        axis_masks = [np.zeros(length, bool) for length in shape]
        for axis_mask, index in zip(axis_masks, block, strict=True):
            edges = get_block_edges(len(axis_mask))
            axis_mask[edges[index] : edges[index + 1] + 1] = True
        return select_region(shape, *axis_masks)


def select_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced items, including the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(i * (len(items) - 1) / (count - 1))] for i in range(count)]


def _is_blank(sample: PlaneSample) -> bool:
    return not sample.value_range[0] < sample.value_range[1]


def _has_content(pixels: Array, mask: Array | None) -> bool:
    extrema = compute_block_extrema(pixels, mask)
    return bool(np.fmin.reduce(extrema.raw_min, None) < np.fmax.reduce(extrema.raw_max, None))


def _call_single_threaded[T](function: Callable[..., T], *arguments: Any) -> T:
    with disable_threading():  # dask already runs a plane on every core.
        return function(*arguments)
