"""`SensorCorrection`: flat-field correction by reference images, at full resolution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .array_adapters import is_lazy
from .dtypes import Array, get_exact_float_dtype

# Relative to the flat field's mean. A darker pixel is dead or unlit, and a gain would show noise.
MIN_RESPONSE = 0.05


@dataclass(frozen=True, eq=False)
class SensorCorrection:
    """``pixels * gain + offset``, with float32 arrays of shape (Y, X), or (Y, X, samples)."""

    gain: Array
    offset: Array

    @classmethod
    def from_references(
        cls, flat_field: Array | None, dark_frame: Array | None
    ) -> SensorCorrection:
        """Return ``(pixels - dark) / flat + mean(dark)``, with `flat` scaled to a mean of 1.

        The result keeps the units of the input, so a window means the same with or without it.
        """
        dark = np.zeros((1, 1), np.float32) if dark_frame is None else dark_frame.astype(np.float32)
        flat = np.ones((1, 1), np.float32) if flat_field is None else flat_field.astype(np.float32)
        if dark.ndim != flat.ndim:
            dark, flat = np.atleast_3d(dark, flat)
        is_finite = np.isfinite(dark)
        dark_level = _compute_plane_mean(dark, is_finite)
        dark = np.where(is_finite, dark, dark_level)
        # A computed flat field, such as BaSiC's, is relative to 1 and has no dark level.
        is_relative = flat_field is None or (
            flat_field.dtype.kind == "f" and _is_near_one(flat, dark_level)
        )
        response = flat if is_relative else flat - dark
        is_lit = np.isfinite(response) & (response > 0)
        if not is_lit.mean() > 0.25:
            raise ValueError(
                f"flat_field must be brighter than {'0' if dark_frame is None else 'dark_frame'}; "
                f"only {is_lit.mean():.0%} of its pixels are."
            )
        is_lit &= response > MIN_RESPONSE * _compute_plane_mean(response, is_lit)
        gain = np.ones_like(response)
        np.divide(_compute_plane_mean(response, is_lit), response, out=gain, where=is_lit)
        offset = dark_level - dark * gain
        return cls(np.broadcast_to(gain, offset.shape), offset)

    def resize(self, shape: tuple[int, ...]) -> SensorCorrection:
        """Return the correction for planes of `shape`: a pyramid level, with any RGB(A) samples."""
        gain, offset = self.gain, self.offset
        for axis, length in enumerate(shape[:2]):
            if length != gain.shape[axis]:
                # A level averages the response and the dark frame, not their reciprocals.
                response, shift = (_resize_axis(a / gain, length, axis) for a in (1, offset))
                gain, offset = 1 / response, shift / response
        if len(shape) == 3:
            gain, offset = (
                np.broadcast_to(np.atleast_3d(a), (*shape[:2], 3)) for a in (gain, offset)
            )
            alpha = (0, 0), (0, 0), (0, shape[2] - 3)
            gain, offset = np.pad(gain, alpha, constant_values=1), np.pad(offset, alpha)
        return SensorCorrection(gain, offset)

    def apply(self, pixels: Any) -> Any:
        """Correct a numpy or dask array whose last axes are those of `gain`."""
        gain: Any = self.gain
        offset: Any = self.offset
        if is_lazy(pixels):
            import dask.array as da

            chunks = pixels.chunks[-gain.ndim :]
            gain, offset = (da.from_array(array, chunks, name=False) for array in (gain, offset))
        corrected = pixels.astype(get_exact_float_dtype(pixels.dtype))
        corrected *= gain
        corrected += offset
        # A fill or a saturated area must stay constant, or it would count as specimen.
        corrected *= pixels != 0
        if pixels.dtype.kind != "f" and self.gain.ndim == 2:
            limits = np.iinfo(pixels.dtype)
            corrected[pixels == limits.max] = limits.max * self.max_gain
            if limits.min:
                corrected[pixels == limits.min] = limits.min * self.max_gain
        return corrected

    @cached_property
    def max_gain(self) -> float:
        return max(float(self.gain.max()), 1.0)


def _is_near_one(flat: Array, dark_level: Array) -> bool:
    # In data from 0 to 1, an acquired flat field is near 1 too, but stays below saturation.
    low, high = (0.5, 2) if dark_level.max() > 0.5 else (0.95, 1.05)
    return bool(low < _compute_plane_mean(flat, np.isfinite(flat)).mean() < high)


def _compute_plane_mean(values: Array, is_valid: Array) -> Array:
    """Return the mean over Y and X of each color sample; 0 where nothing is valid."""
    total = values.sum(axis=(0, 1), dtype=float, where=is_valid)
    return np.asarray(total / np.maximum(is_valid.sum(axis=(0, 1)), 1), np.float32)


def _resize_axis(values: Array, length: int, axis: int) -> Array:
    """Average the pixels that each pixel of a smaller level covers."""
    edges = np.arange(length + 1) * values.shape[axis] // length
    counts = np.diff(edges).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
    return np.add.reduceat(values, edges[:-1], axis) / counts
