"""The `LightField` of a fitted tile pattern, with traced seams where they are sharp."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import LightField, Polyline
from .._utils.parallel import parallel_map
from .mosaic_profile import ProfileFit
from .sampling import PixelSample, PlaneSample
from .seam_tracing import TracedSeams, trace_seams

MIN_TRACED_STEP = 0.005  # In log intensity. Tracing reads the plane again.

type _Seams = tuple[Polyline, ...]


def build_tile_field(
    fits: Sequence[ProfileFit], sample: PlaneSample, dark_level: float
) -> tuple[LightField, list[float]]:
    """Return a field without a smooth component, and `TracedSeams.sharpness` along Y and X."""
    ends, sharpness = np.array([0.0, 1.0]), [0.0, 0.0]
    seams = [_build_polylines(ends, fit.compute_seam_lines(ends)) for fit in fits]
    profiles = [fit.compute_blended_profile() for fit in fits]
    sharp_profiles = [fit.compute_sharp_profile() for fit in fits]
    for axis, traced_seams, traced in _trace_axes(sample, dark_level, seams, sharp_profiles):
        ramp = np.linspace(0.5, -0.5, len(profiles[axis]))
        profiles[axis] = sharp_profiles[axis] + (traced.step - fits[axis].step) * ramp
        seams[axis], sharpness[axis] = traced_seams, traced.sharpness
    rows, columns = (profile.round(4).tolist() for profile in profiles)
    return LightField(dark_level, ((0, 0), (0, 0)), rows, columns, seams[0], seams[1]), sharpness


def retrace_seams(field: LightField, sample: PlaneSample) -> LightField:
    """Return `field` with the sharp seams of `sample`, whose tiles may be registered otherwise."""
    seams = [field.row_seams, field.column_seams]
    for axis, traced_seams, _ in _trace_axes(sample, field.zero, seams, field.node_arrays[1:]):
        seams[axis] = traced_seams
    return replace(field, row_seams=seams[0], column_seams=seams[1], has_variable_seams=False)


def _trace_axes(
    sample: PlaneSample, dark_level: float, seams: Sequence[_Seams], profiles: Sequence[Array]
) -> list[tuple[int, _Seams, TracedSeams]]:
    """Trace near `seams`. Returns the axes along which that succeeds, with their results."""
    axes = [axis for axis, p in enumerate(profiles) if abs(p[0] - p[-1]) > MIN_TRACED_STEP]
    if not axes or sample.read_probes is None:
        return []
    columns, rows = sample.read_probes()
    probes = columns, PixelSample(rows.values.T, rows.columns, rows.rows)

    def trace_axis(axis: int) -> tuple[int, _Seams, TracedSeams] | None:
        values, across, along = probes[axis]
        positions, length = (along + 0.5) / sample.full_shape[1 - axis], sample.full_shape[axis]
        lines = np.array([np.interp(positions, *np.transpose(seam)) for seam in seams[axis]])
        # The probes may cover a part of the plane, or come from a smaller pyramid level.
        origin, spacing = across[0] / length, np.ptp(across) / (len(across) - 1) / length
        traced = trace_seams(values.T, dark_level, (lines - origin) / spacing, profiles[axis])
        if traced is None:
            return None
        return axis, _build_polylines(positions, origin + spacing * traced.paths), traced

    return [result for result in parallel_map(trace_axis, axes) if result is not None]


def _build_polylines(positions: Array, paths: Array) -> _Seams:
    """Return the vertices of each path, without those inside a run of equal values."""
    is_change = np.pad(np.diff(paths) != 0, ((0, 0), (1, 1)), constant_values=True)
    return tuple(
        np.column_stack([positions, path])[is_vertex].round(7).tolist()
        for path, is_vertex in zip(paths, is_change[:, :-1] | is_change[:, 1:], strict=True)
    )
