"""Detection of CT data, and tone curves defined in Hounsfield units (HU).

HU are calibrated, so a value denotes the same tissue in every scan.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._image.dtypes import Array
from .._settings.schema import Window
from . import parameters
from .parameters import evaluate_ramp

# Width and level, in Hounsfield units.
CT_PRESETS = {
    "brain": (80, 40),
    "soft-tissue": (400, 40),
    "lung": (1500, -600),
    "bone": (1800, 400),
}

STORAGE_OFFSETS = (0, 1024, 32768)  # What programs add to HU, to store them as unsigned.
AIR_HU, BONE_HU = -1024.0, 2000.0
# Ranges of materials. The cores hold the peaks of a histogram.
AIR, AIR_CORE, BELOW_AIR = (-1100, -800), (-1030, -970), (-1900, -1150)
LUNG, FAT, FAT_CORE, WATER = (-930, -500), (-150, -30), (-130, -70), (-50, 10)
SOFT_TISSUE, SOFT_TISSUE_CORE = (-150, 150), (0, 100)
BRAIN, BRAIN_CORE, ORGANS = (10, 60), (10, 50), (20, 80)
# As wide as `SOFT_TISSUE`, on either side of it. A body has little there.
FLANKS = (-550, -250), (200, 500)
BONE, SKULL = (500, np.inf), (600, 2500)
MIN_TISSUE_HU, MAX_SOFT_TISSUE_HU = -950, 200
# The input knots, and their output levels (0 to 255) for three body regions.
KNOTS_HU = (AIR_HU, -800, -500, -110, 0, 70, 200, 500, 1500, BONE_HU)
HEAD_LEVELS = (0, 10, 16, 34, 56, 164, 174, 184, 247, 253)
BODY_LEVELS = (0, 19, 26, 36, 74, 134, 218, 230, 250, 253)
CHEST_LEVELS = (0, 60, 96, 106, 120, 152, 190, 214, 250, 253)
# The output range that a file's window maps to. Air and bone take the remainder.
FILE_WINDOW_OUTPUT_RANGE = 0.04, 0.96


def get_ct_preset(name: str) -> Window:
    width, level = CT_PRESETS[name]
    return Window(level - width / 2, level + width / 2)


def detect_hounsfield_offset(sorted_values: Array, may_lack_air: bool = False) -> float | None:
    """Return the stored value of 0 HU if the histogram is that of a body scan, else None.

    It must have a soft-tissue peak, and air or fat below it. With `may_lack_air` (masked images),
    a narrow brain peak plus bone also suffices.
    """
    for offset in STORAGE_OFFSETS:
        may_be_scan = sorted_values[-1] >= offset + ORGANS[0] and (
            sorted_values[0] <= offset + WATER[0] or (may_lack_air and not offset)
        )
        if may_be_scan and _is_body_scan(
            partial(_compute_fraction, sorted_values, offset), offset, may_lack_air
        ):
            return offset
    return None


def _is_body_scan(
    get_fraction: Callable[[float, float], float], offset: float, may_lack_air: bool
) -> bool:
    min_trace, min_tissue = parameters.MIN_CT_TRACE_FRACTION, parameters.MIN_CT_TISSUE_FRACTION
    soft_tissue, min_core = get_fraction(*SOFT_TISSUE), parameters.MIN_CT_CORE_FRACTION
    flank = max(get_fraction(*hu) for hu in FLANKS)
    if soft_tissue <= max(min_trace, parameters.MIN_CT_PEAK_RATIO * flank, get_fraction(*BONE)):
        return False
    air = get_fraction(*AIR)
    has_air = air > max(min_trace, parameters.MIN_CT_AIR_RATIO * get_fraction(*BELOW_AIR))
    # Bright cells on a dark camera frame also have two peaks, but not these narrow ones.
    if offset:
        has_air &= get_fraction(*AIR_CORE) > min_core * air
        has_air &= get_fraction(*SOFT_TISSUE_CORE) > min_core * soft_tissue
    fat, water, organs = (get_fraction(*hu) for hu in (FAT_CORE, WATER, ORGANS))
    has_fat = min(fat, organs) > max(parameters.MIN_CT_FAT_RATIO * water, min_tissue)
    has_fat &= get_fraction(MAX_SOFT_TISSUE_HU, np.inf) > 0
    has_skull = (
        (may_lack_air or offset > 0)
        and get_fraction(*BRAIN) > min_core * soft_tissue
        and get_fraction(*SKULL) > min_tissue
        and (not offset or get_fraction(AIR_CORE[0], WATER[0]) > min_tissue)
    )
    return has_air or has_fat or has_skull


def _infer_declared_offset(
    sorted_values: Array, has_file_window: bool, is_masked: bool
) -> float | None:
    """Return the stored value of 0 HU in an image known to be CT; None if it is rescaled."""
    # Air stored as HU + 1024 resembles a masked brain, so that comes last without a mask.
    for may_lack_air in is_masked, True:
        if (offset := detect_hounsfield_offset(sorted_values, may_lack_air)) is not None:
            return offset
    if sorted_values[0] < WATER[0] or has_file_window:
        return 0
    # Phantoms and limbs lack the peaks of a body, but still have air, and water or plastic.
    for offset in STORAGE_OFFSETS[1:]:
        fractions = [_compute_fraction(sorted_values, offset, *hu) for hu in (AIR, SOFT_TISSUE)]
        if (
            min(fractions) > parameters.MIN_CT_TRACE_FRACTION
            and sum(fractions) > parameters.MIN_CT_CORE_FRACTION
        ):
            return offset
    return None


def estimate_ct_window(
    sorted_values: Array,
    file_window: tuple[float, float] | None,
    base_window: Window,
    is_masked: bool,
) -> Window:
    """Return `base_window` with a CT curve, or unchanged if the values are not HU.

    The curve follows `file_window` if that is usable. Otherwise it blends the body, chest and head
    curves according to the histogram.
    """
    get_fraction = partial(_compute_fraction, sorted_values, 0)
    is_usable = file_window is not None and _is_usable_window(get_fraction, file_window)
    offset = _infer_declared_offset(sorted_values, is_usable, is_masked)
    if offset is None:
        return base_window
    if file_window is not None and is_usable:
        low, high = (value - offset for value in file_window)
        knots = [(low, FILE_WINDOW_OUTPUT_RANGE[0]), (high, FILE_WINDOW_OUTPUT_RANGE[1])]
        knots = [(AIR_HU, 0.0)] * (low > AIR_HU) + knots + [(BONE_HU, 0.995)] * (high < BONE_HU)
        return _replace_curve(knots, offset, base_window)
    get_fraction = partial(_compute_fraction, sorted_values, offset)
    soft_tissue = max(get_fraction(SOFT_TISSUE[0], MAX_SOFT_TISSUE_HU), 1e-9)
    head_weight = evaluate_ramp(get_fraction(*BRAIN_CORE) / soft_tissue, parameters.HEAD_BRAIN_RAMP)
    head_weight *= evaluate_ramp(get_fraction(*FAT) / soft_tissue, parameters.HEAD_FAT_RAMP)
    chest_weight = evaluate_ramp(get_fraction(*LUNG) / soft_tissue, parameters.CHEST_LUNG_RAMP)
    levels = np.array(BODY_LEVELS, float) + chest_weight * np.subtract(CHEST_LEVELS, BODY_LEVELS)
    levels += head_weight * (HEAD_LEVELS - levels)
    return _replace_curve(list(zip(KNOTS_HU, levels / 255, strict=True)), offset, base_window)


def _is_usable_window(
    get_fraction: Callable[[float, float], float], window: tuple[float, float]
) -> bool:
    """Return whether `window` covers the scan's tissue and is not merely the detector's range."""
    covered = get_fraction(max(window[0], MIN_TISSUE_HU), window[1])
    min_covered = parameters.MIN_CT_WINDOW_COVERAGE * get_fraction(MIN_TISSUE_HU, np.inf)
    min_width, max_width = parameters.CT_WINDOW_WIDTHS
    return min_width <= window[1] - window[0] <= max_width and covered > min_covered


def _replace_curve(knots: list[tuple[float, float]], offset: float, window: Window) -> Window:
    """Return `window` with the curve through `knots`, given as (HU, output fraction)."""
    low, high = knots[0][0], knots[-1][0]
    relative_knots = tuple(((value - low) / (high - low), float(level)) for value, level in knots)
    return replace(
        window, low=low + offset, high=high + offset, bins=256, knots=relative_knots, shoulder=False
    )


def _compute_fraction(sorted_values: Array, offset: float, low: float, high: float) -> float:
    """Return the fraction of `sorted_values` from `low` up to `high` HU."""
    edges = np.array([low + offset, high + offset], sorted_values.dtype)
    start, stop = sorted_values.searchsorted(edges).tolist()
    return max(stop - start, 0) / len(sorted_values)
