"""Interpolating an illumination field to per-pixel gains."""

from functools import lru_cache

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import LightField
from .mosaic_shading import include_tile_gains


def get_gain_table(
    field: LightField, fraction: float, rows: range, columns: range, full_shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the field in the form that `kernels.correct_and_window` takes.

    That is the gain minus 1 on evenly spaced horizontal lines, of shape (lines, columns), and the
    fractional line index of each of `rows`. `fraction` is `ChannelSettings.flatten`.
    """
    if field.row_seams:  # Each row is a line. The kernel reads the next one too.
        rows = range(rows.start, rows.stop + rows.step, rows.step)
        lines = compute_strip_increments(field, fraction, rows, columns, full_shape)
        return lines, np.arange(len(rows) - 1.0)
    lines = _get_gain_lines(field, fraction, columns, full_shape[-1])
    row_centers = np.arange(rows.start, rows.stop, rows.step) + 0.5
    return lines, row_centers * ((len(lines) - 1) / full_shape[-2])


def compute_strip_increments(
    field: LightField, fraction: float, rows: range, columns: range, full_shape: tuple[int, ...]
) -> Array:
    """Like `compute_gain_increments`, from the cached lines that all strips of a plane share."""
    lines = _get_gain_lines(field, fraction, columns, full_shape[-1])
    y, x = (np.arange(axis.start, axis.stop, axis.step) for axis in (rows, columns))
    return _interpolate_increments(lines, field, fraction, y, x, full_shape)


@lru_cache(maxsize=4)
def _get_gain_lines(field: LightField, fraction: float, columns: range, width: int) -> Array:
    indices = np.arange(columns.start, columns.stop, columns.step)
    return _compute_gain_lines(field, fraction, indices, width)


def compute_gain_increments(
    field: LightField, fraction: float, rows: Array, columns: Array, full_shape: tuple[int, ...]
) -> Array:
    """Return the flat-field gain minus 1 at each combination of `rows` and `columns`."""
    lines = _compute_gain_lines(field, fraction, columns, full_shape[-1])
    return _interpolate_increments(lines, field, fraction, rows, columns, full_shape)


def _interpolate_increments(
    lines: Array,
    field: LightField,
    fraction: float,
    rows: Array,
    columns: Array,
    full_shape: tuple[int, ...],
) -> Array:
    increments = _interpolate_nodes(lines, (rows + 0.5) / full_shape[-2])
    if field.row_seams:
        include_tile_gains(increments, field, fraction, rows, columns, full_shape)
    return increments


def get_sample_gain_increments(
    field: LightField, fraction: float, rows: Array, columns: Array, full_shape: tuple[int, ...]
) -> Array:
    """Like `compute_gain_increments`, but cached: the planes of a batch share sample positions."""
    row_key, column_key = (indices.astype(np.intp).tobytes() for indices in (rows, columns))
    return _get_cached_increments(field, fraction, row_key, column_key, full_shape)


@lru_cache(maxsize=8)
def _get_cached_increments(
    field: LightField, fraction: float, rows: bytes, columns: bytes, full_shape: tuple[int, ...]
) -> Array:
    row_indices, column_indices = np.frombuffer(rows, np.intp), np.frombuffer(columns, np.intp)
    return compute_gain_increments(field, fraction, row_indices, column_indices, full_shape)


def _compute_gain_lines(field: LightField, fraction: float, columns: Array, width: int) -> Array:
    """Return the gain minus 1 at `columns`, on evenly spaced lines from top to bottom."""
    smooth, row_profile, column_profile = field.node_arrays
    x_positions = (columns + 0.5) / width
    if row_profile.any() and not field.row_seams:  # It needs more lines than `smooth` does.
        lines = np.linspace(0, 1, max(len(row_profile), len(smooth)))
        smooth = _interpolate_nodes(smooth, lines) + _interpolate_nodes(row_profile, lines)[:, None]
    gains = _interpolate_nodes(np.exp(-fraction * smooth).T.astype(np.float32), x_positions).T
    if column_profile.any() and not field.column_seams:
        gains *= np.exp(-fraction * _interpolate_nodes(column_profile, x_positions))
    return np.subtract(gains, 1, order="C")


def _interpolate_nodes(nodes: Array, positions: Array) -> Array:
    """Interpolate linearly along the first axis, whose ends are at `positions` 0 and 1."""
    node_position = positions * (len(nodes) - 1)
    lower_index = np.minimum(node_position.astype(np.intp), len(nodes) - 2)
    weight = (node_position - lower_index).astype(nodes.dtype).reshape(-1, *[1] * (nodes.ndim - 1))
    result = np.diff(nodes, axis=0).take(lower_index, axis=0)
    result *= weight
    result += nodes.take(lower_index, axis=0)
    return result
