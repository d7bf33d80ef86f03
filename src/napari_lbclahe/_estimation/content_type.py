"""Classifying a channel once: from the file's modality first, and then from its pixels."""

from collections.abc import Sequence

import numpy as np

from .._image.dtypes import Array
from .._utils.jit import jit_kernel
from . import ct, parameters
from .noise import has_texture
from .outliers import OutlierBounds
from .plane_selection import ChannelSample
from .sampling import PlaneSample, count_values_up_to
from .tone_curve import estimate_linear_range, get_bulk_range

_TYPES_BY_MODALITY = {
    "CT": "ct",
    **dict.fromkeys(("PT", "NM"), "pet"),
    **dict.fromkeys(("CR", "DX", "IO", "MG", "PX", "RF", "RG", "XA"), "radiograph"),
    **dict.fromkeys(("US", "IVUS"), "ultrasound"),
    **dict.fromkeys(("DMS", "ES", "OP", "XC"), "photograph"),
}


def classify_content(
    sample: ChannelSample, sorted_values: Array, bounds: OutlierBounds, colors: Array | None
) -> str:
    """Return a key of `CONTENT_POLICIES`. `sorted_values` excludes outliers."""
    modality = "" if sample.picture is None else sample.picture.modality
    if modality in _TYPES_BY_MODALITY:
        return _TYPES_BY_MODALITY[modality]
    if not len(sorted_values):
        return "general"
    if colors is None and not modality:
        may_lack_air = sample.is_masked and sample.dtype.name == "int16"
        if ct.detect_hounsfield_offset(sorted_values, may_lack_air) is not None:
            return "ct"
    if len(sorted_values) < parameters.MIN_PIXEL_COUNT:
        return "general"
    if bounds.is_synthetic or _is_binary(sample.planes, sorted_values):
        return "graphic"
    bulk_low, bulk_high = get_bulk_range(sorted_values)
    if bulk_high > bulk_low and not any(
        has_texture(plane.grid.values, bulk_high - bulk_low) for plane in sample.planes
    ):
        return "graphic"
    if colors is not None and _shows_tissue_surface(colors):
        return "photograph"
    return "parameter_map" if _is_parameter_map(sample.planes, sorted_values) else "general"


def _is_binary(planes: Sequence[PlaneSample], sorted_values: Array) -> bool:
    """Return whether there are two values, in connected shapes and not as single photons."""
    low, high = float(sorted_values[0]), float(sorted_values[-1])
    low_count = count_values_up_to(sorted_values, low)
    if low == high or sorted_values[low_count] != high:
        return False
    rare_value = high if 2 * low_count > len(sorted_values) else low
    is_set = np.concatenate([plane.patches.values.ravel() == rare_value for plane in planes])
    if not is_set.any():
        return True
    width = planes[0].patches.values.shape[1]
    pair_count = max(
        np.count_nonzero(is_set[shift:] & is_set[:-shift]) for shift in (1, width, width + 1)
    )
    return bool(pair_count / is_set.sum() - is_set.mean() > parameters.MIN_BINARY_ADJACENCY)


def _shows_tissue_surface(colors: Array) -> bool:
    """Return whether even the brighter pixels are reddish, as skin, mucosa and the retina are."""
    brightness = colors.sum(axis=0)
    red, green, blue = colors @ (brightness > brightness.mean()).astype(colors.dtype)
    is_reddish = red > parameters.MIN_TISSUE_RED_RATIO * max(green, blue)
    return bool(is_reddish and min(green, blue) > parameters.MIN_TISSUE_BLUE_RATIO * red)


def _is_parameter_map(planes: Sequence[PlaneSample], sorted_values: Array) -> bool:
    """Return whether values were computed within a mask: signed ones, or fits that diverged."""
    count = len(sorted_values)
    min_fill_count = parameters.MIN_MAP_FILL_FRACTION * count
    if sorted_values[0] < 0 < sorted_values[-1]:
        negative_count = int(sorted_values.searchsorted(sorted_values.dtype.type(0)))
        zero_count = count_values_up_to(sorted_values, 0) - negative_count
        # Rounded noise around 0 has about as many pixels at the next value.
        above = sorted_values[negative_count + zero_count]
        next_count = count_values_up_to(sorted_values, above) - negative_count - zero_count
        if zero_count > max(min_fill_count, parameters.MIN_MAP_ZERO_RATIO * next_count):
            return True
    bulk_low, bulk_high = get_bulk_range(sorted_values)
    tail_start = bulk_high + parameters.MIN_DIVERGENT_TAIL_WIDTHS * (bulk_high - bulk_low)
    fill_count = sum(plane.grid.values.size for plane in planes) - count
    if fill_count < min_fill_count or not estimate_linear_range(sorted_values)[1] > tail_start:
        return False
    sums = np.zeros(2)
    for plane in planes:
        _sum_tail_roughness(plane.patches.values - bulk_low, tail_start - bulk_low, sums)
    return bool(bulk_high > bulk_low and sums[0] > parameters.MIN_DIVERGENT_ROUGHNESS * sums[1])


@jit_kernel
def _sum_tail_roughness(values: Array, tail_start: float, sums: Array) -> None:
    """Add the relative differences of neighbors of which one exceeds `tail_start`, and count."""
    for y in range(values.shape[0]):
        for x in range(values.shape[1] - 1):
            left, right = values[y, x], values[y, x + 1]
            if left + right == left + right and max(left, right) > tail_start:
                sums[0] += min(abs(left - right) / max(left, right), 1.0)
                sums[1] += 1
