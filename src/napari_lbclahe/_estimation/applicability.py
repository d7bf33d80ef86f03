"""How far a plane shows the illumination field and the margins of settings that it shares."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._image.dtypes import Array
from .._image.stack import ImageStack
from .._processing.illumination import get_sample_gain_increments
from .._processing.tiles import get_content_ranges
from .._settings.schema import ChannelSettings, LightField
from .._utils.parallel import parallel_map
from . import parameters
from .outliers import OutlierBounds
from .sampling import GRID_SIDE, PixelSample, select_region
from .sampling_grid import compute_intensity, gather_pixels, get_grid_indices
from .shading_features import BLOCK_COUNT, compute_shading_layers
from .shading_regression import regress_on_pattern, regress_shading

# Fraction of a mosaic's profiles that is the true pattern. The rest, mostly in settings of format
# 2, is noise, which lowers the slope in the very image that they were estimated from.
_MIN_PROFILE_RELIABILITY = 0.7
_LINE_COUNT = 8  # Sampled in each margin, and in the content next to it.


def estimate_applicability(stack: ImageStack, index: int, channel: ChannelSettings) -> Any:
    """Return the factors of `restrict_settings` for each plane, or each volume's middle plane.

    The result has shape (*series, 5), and is lazy if `stack` is. It is None if all of the settings
    apply to any plane.
    """
    if not (channel.flatten > 0 or any(channel.margins)):
        return None
    layout, shape = stack.layout, stack.layout.spatial_shape[-2:]
    rows, columns = _merge_lines(shape, channel.margins)
    measure = partial(_measure_plane, rows=rows, columns=columns, shape=shape, channel=channel)
    depth_index = tuple(length // 2 for length in layout.spatial_shape[:-2])
    mask = stack.broadcast_mask()
    if not stack.is_lazy:

        def measure_index(series_index: tuple[int, ...]) -> Array:
            key = index, *series_index, *depth_index
            valid = None if mask is None else gather_pixels(mask[key], rows, columns)
            return measure(gather_pixels(stack.get_pixels(key), rows, columns), valid)

        factors = parallel_map(measure_index, np.ndindex(layout.series_shape))
        return np.reshape(factors, (*layout.series_shape, 5))

    import dask.array as da

    series = (slice(None),) * len(layout.series_shape)
    arrays = [stack.get_pixels((index,)), *([] if mask is None else [mask[index]])]
    arrays = [array[*series, *depth_index][*series, rows][*series, :, columns] for array in arrays]
    return da.apply_gufunc(
        measure,
        f"(y,x{',s' * len(layout.sample_axes)}){',(y,x)' * (mask is not None)}->(k)",
        *(
            array.rechunk((1,) * len(series) + (-1,) * (array.ndim - len(series)))
            for array in arrays
        ),
        output_sizes={"k": 5},
        meta=np.empty(0),
        vectorize=True,
    )


def estimate_field_weight(grid: PixelSample, shape: tuple[int, ...], field: LightField) -> float:
    """Return the fraction of `field` to apply to a plane: 1, unless the plane clearly lacks it."""
    slope, error = regress_on_field(grid, shape, field)
    return round(parameters.evaluate_ramp(slope + error, parameters.FIELD_SLOPE_RAMP), 2)


def regress_on_field(
    grid: PixelSample, shape: tuple[int, ...], field: LightField
) -> tuple[float, float]:
    """Return the slope of a plane's log gradients on those of `field`, and its standard error."""
    sampled = grid.values[::4, ::4]
    height = float(np.fmax.reduce(sampled, None, initial=-np.inf)) - field.zero
    if min(grid.values.shape) < 2 * BLOCK_COUNT or not 0 < height < np.inf:
        return 1.0, np.inf
    gains = 1 + get_sample_gain_increments(field, 1.0, grid.rows, grid.columns, shape)
    if len(field.rows) > BLOCK_COUNT:  # Blocks cannot resolve the tiles of a mosaic.
        offsets = np.maximum(grid.values - field.zero, height / 100)
        slope, error = regress_on_pattern(np.log(offsets), -np.log(gains))
        return slope / _MIN_PROFILE_RELIABILITY, error
    observed = compute_shading_layers(grid.values, field.zero, height / 8)[:2]
    expected = compute_shading_layers(1 / gains, 0.0, 1.0)[:2].mean(axis=0)
    return regress_shading(observed, expected)


@lru_cache(maxsize=16)
def _select_lines(shape: tuple[int, ...], margins: tuple[float, ...]) -> list[list[Array]]:
    """For each axis: the sampling grid, then the margin and the adjacent content at either end."""
    result = []
    for axis, content in zip(select_region(shape), get_content_ranges(shape, margins), strict=True):
        indices = axis.indices[(axis.indices >= content.start) & (axis.indices < content.stop)]
        lines = [indices[get_grid_indices(len(indices), GRID_SIDE)]]
        for margin, adjacent in (
            (range(content.start), content[:_LINE_COUNT]),
            (range(content.stop, axis.full_length), content[-_LINE_COUNT:]),
        ):
            positions = margin.start + get_grid_indices(len(margin), _LINE_COUNT)
            lines += [positions, np.array(adjacent if margin else [], np.intp)]
        result.append(lines)
    return result


@lru_cache(maxsize=16)
def _merge_lines(shape: tuple[int, ...], margins: tuple[float, ...]) -> list[Array]:
    return [np.unique(np.concatenate(lines)) for lines in _select_lines(shape, margins)]


def _measure_plane(
    pixels: Array,
    mask: Array | None = None,
    *,
    rows: Array,
    columns: Array,
    shape: tuple[int, ...],
    channel: ChannelSettings,
) -> Array:
    """Measure the `pixels` at `rows` x `columns` of a plane of `shape`."""
    values, lines = compute_intensity(pixels, mask), _select_lines(shape, channel.margins)
    y_lines, x_lines = (
        [indices.searchsorted(line) for line in axis_lines]
        for indices, axis_lines in zip((rows, columns), lines, strict=True)
    )
    factors = np.ones(5)
    if channel.flatten > 0 and channel.field is not None:
        grid, window = gather_pixels(values, y_lines[0], x_lines[0]), channel.window
        grid = OutlierBounds(window.padding, window.ceiling, 0).mask_outliers(grid)
        sample = PixelSample(grid, lines[0][0], lines[1][0])
        factors[0] = estimate_field_weight(sample, shape, channel.field)
    for side in np.flatnonzero(channel.margins):
        plane, own, other = (values, y_lines, x_lines) if side < 2 else (values.T, x_lines, y_lines)
        margin, content = (plane[line][:, other[0]] for line in own[1 + 2 * (side % 2) :][:2])
        max_roughness = parameters.MAX_SHARED_MARGIN_ROUGHNESS * _compute_roughness(content)
        factors[1 + side] = not _compute_roughness(margin) > max_roughness
    return factors


def _compute_roughness(lines: Array) -> float:
    """Return the mean of the smaller half of the differences along `lines`, which omits text."""
    differences = np.sort(np.abs(np.diff(np.nan_to_num(lines, nan=0))), None)
    return float(differences[: len(differences) // 2 + 1].mean()) if len(differences) else 0.0
