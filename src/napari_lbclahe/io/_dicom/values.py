"""DICOM's value transformations: modality LUT or rescale, inversion, padding and VOI."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray

from ..._image.picture import MAX_CURVE_KNOTS
from .frames import Frame, get_frame_count, get_value, to_list, to_numbers

type Range = tuple[float, float]
type Curve = tuple[tuple[float, ...], ...]

_VOI_GROUP = "FrameVOILUTSequence"
_KNOT_TOLERANCE = 0.25 / 255  # The polyline's maximum error, as a fraction of the output range.
_MIN_RISE = 1e-6  # Knots must rise strictly, also across a plateau.


def read_stored_frames(path: Path) -> NDArray[Any]:
    """Return a file's frames, as RGB or as stored gray values."""
    dataset = pydicom.dcmread(path, force=True)
    if not any(f"{prefix}PixelData" in dataset for prefix in ("", "Float", "DoubleFloat")):
        raise ValueError("it is truncated before the PixelData element")
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    stored = pydicom.pixels.pixel_array(dataset)
    stored = stored if get_frame_count(dataset) > 1 else stored[None]
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pydicom.pixels.apply_color_lut(stored, dataset)
    return stored


def convert_to_intensity(values: NDArray[Any], frame: Frame) -> NDArray[Any]:
    """Apply the modality transformation and any inversion, so that high values are bright."""
    if frame.modality_lut is not None:
        values = pydicom.pixels.apply_modality_lut(values, frame.header)
    if _is_inverted(frame):
        values = values.dtype.type(_get_stored_inversion_offset(frame)) - values
    slope, intercept = frame.rescale
    if (slope, intercept) == (1, 0):
        return values
    if slope.is_integer() and intercept.is_integer() and values.dtype.kind != "f":
        endpoints = [int(endpoint) * slope + intercept for endpoint in (values.min(), values.max())]
        for dtype in (np.int16, np.uint16):
            if np.iinfo(dtype).min <= min(endpoints) and max(endpoints) <= np.iinfo(dtype).max:
                # The steps may wrap around, but the result fits and so is exact.
                factor, shift = np.array([slope, intercept], np.int64).astype(dtype)
                return values.astype(dtype, copy=False) * factor + shift
    return (values * slope + intercept).astype(np.float32)


def get_common_padding(frames: Sequence[Frame]) -> tuple[float, float] | None:
    """Return the (min, max) of the padding values if all frames agree, else None."""
    ranges = set(map(_get_padding_range, frames))
    return ranges.pop() if len(ranges) == 1 else None


def get_inversion_offset(frame: Frame) -> float | None:
    """Return the sum of a rescaled value and its inverse; None if the frame is not inverted."""
    slope, intercept = frame.rescale
    return (
        _get_stored_inversion_offset(frame) * slope + 2 * intercept if _is_inverted(frame) else None
    )


def _get_padding_range(frame: Frame) -> tuple[float, float] | None:
    header = frame.header
    limits = [get_value(header, f"PixelPadding{part}") for part in ("Value", "RangeLimit")]
    endpoints = [endpoint for endpoint in limits if isinstance(endpoint, int)]
    if not endpoints:
        return None
    # Scanners often store a negative value as unsigned, which the cast undoes.
    stored = np.array(endpoints).astype(pydicom.pixels.utils.pixel_dtype(header))
    intensities = convert_to_intensity(stored, frame)
    return float(intensities.min()), float(intensities.max())


def _is_inverted(frame: Frame) -> bool:
    """Return whether high values are dark. Radiographs set both attributes for one inversion."""
    return (
        frame.header.PhotometricInterpretation == "MONOCHROME1"
        or get_value(frame.header, "PresentationLUTShape") == "INVERSE"
    )


def _get_stored_inversion_offset(frame: Frame) -> int:
    """Return the sum of a value and its inverse, before rescaling."""
    if frame.modality_lut is not None:
        return 2 ** frame.modality_lut.LUTDescriptor[2] - 1
    is_unsigned = frame.header.get("PixelRepresentation") == 0
    return 2**frame.header.BitsStored - 1 if is_unsigned else -1


def read_voi(frames: Sequence[Frame]) -> tuple[Range | None, Curve]:
    """Return `Picture.window` and `Picture.window_curve`, from the file's first transformation.

    MR often has a window for each slice, of which this is the median.
    """
    middle = frames[len(frames) // 2]
    if lut := _read_lut(middle):
        return lut
    windows = [window for frame in frames if (window := _read_window(frame))]
    if not windows:
        return None, ()
    low, high = map(float, np.median(windows, axis=0))
    if middle.get_value(_VOI_GROUP, "VOILUTFunction") != "SIGMOID":
        return (low, high), ()
    positions = np.linspace(-1.5, 2.5, 401)
    return (low, high), _select_knots(positions, 1 / (1 + np.exp(-4 * (positions - 0.5))))


def _read_window(frame: Frame) -> Range | None:
    centers, widths = (
        frame.get_numbers(_VOI_GROUP, f"Window{part}") for part in ("Center", "Width")
    )
    if not centers or not widths or widths[0] <= 0:
        return None
    offset = get_inversion_offset(frame)
    center = centers[0] if offset is None else offset - centers[0]
    return center - widths[0] / 2, center + widths[0] / 2


def _read_lut(frame: Frame) -> tuple[Range, Curve] | None:
    """Return None if there is no VOI LUT, or if it is malformed or does not rise."""
    items = to_list(frame.get_value(_VOI_GROUP, "VOILUTSequence"))
    descriptor = to_numbers(get_value(items[0], "LUTDescriptor"), 3) if items else ()
    if not descriptor:
        return None
    entry_count, first_value = int(descriptor[0]) % 2**16 or 2**16, descriptor[1]
    entries = _read_entries(frame, get_value(items[0], "LUTData"), entry_count)
    if len(entries) != entry_count or entries[-1] <= entries[0]:
        return None
    if first_value >= 2**15 and frame.may_be_negative:  # A signed value, stored as unsigned.
        first_value -= 2**16
    # Many files declare 16 bits and use 12.
    levels = np.maximum.accumulate(entries) / (2 ** int(entries.max()).bit_length() - 1)
    rising = np.flatnonzero(np.diff(levels))
    indices = np.arange(rising[0], rising[-1] + 2)
    values, levels = first_value + indices, levels[indices]
    if (offset := get_inversion_offset(frame)) is not None:
        values, levels = offset - values[::-1], 1 - levels[::-1]
    window = float(values[0]), float(values[-1])
    return window, _select_knots(np.linspace(0, 1, len(levels)), levels)


def _read_entries(frame: Frame, data: Any, entry_count: int) -> NDArray[Any]:
    if not isinstance(data, bytes):
        return np.array(to_numbers(data)) % 2**16
    if len(data) < 2 * entry_count:
        return np.frombuffer(data, np.uint8)[:entry_count]
    is_big_endian = frame.header.original_encoding[1] is False
    return np.frombuffer(data, ">u2" if is_big_endian else "<u2", entry_count)


def _select_knots(positions: NDArray[Any], levels: NDArray[Any]) -> Curve:
    """Approximate a rising curve by a polyline, adding a knot where the error is largest."""
    indices = [0, len(levels) - 1]
    while len(indices) < MAX_CURVE_KNOTS:
        errors = np.abs(np.interp(positions, positions[indices], levels[indices]) - levels)
        if errors.max() <= _KNOT_TOLERANCE:
            break
        indices = sorted([*indices, int(errors.argmax())])
    rise = _MIN_RISE * np.arange(len(indices))
    knot_levels = np.minimum((levels[indices] + rise) / (1 + rise[-1]), 1)
    return tuple(zip(positions[indices].tolist(), knot_levels.tolist(), strict=True))
