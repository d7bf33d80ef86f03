"""The clip limit: its range, its equivalent slope, and its response to `strength`."""

import math
from typing import Any

from .._utils.validation import check_number

STRENGTH_FACTOR = 3.0  # Each unit of strength above 1 multiplies the largest slope by this.


def clip_limit_to_slope(clip_limit: Any) -> Any:
    """Return the maximum LUT slope that `clip_limit` allows, which is OpenCV's clipLimit."""
    return 1 + 255 * clip_limit


def slope_to_clip_limit(slope: Any) -> Any:
    return (slope - 1) / 255


def scale_clip_limit(clip_limit: float, strength: float) -> float:
    """Scale `clip_limit` by `strength`: 0 disables CLAHE, 1 is the identity, above 1 raises it."""
    if check_number("strength", strength) < 0:
        raise ValueError(f"strength must be 0 or more; got {strength!r}.")
    if strength == 1:
        return clip_limit
    # Perceived contrast follows the logarithm of the maximum slope, so strength scales that.
    log_slope = math.log(clip_limit_to_slope(clip_limit)) * min(strength, 1)
    log_slope += math.log(STRENGTH_FACTOR) * max(strength - 1, 0)
    return 1.0 if log_slope >= math.log(256) else slope_to_clip_limit(math.exp(log_slope))


def check_clip_limit(value: Any) -> float:
    clip_limit = check_number("clip_limit", value)
    if 0 <= clip_limit <= 1:
        return clip_limit
    message = f"clip_limit must be from 0 to 1; got {clip_limit:g}."
    if clip_limit > 1:
        message += (
            f" If {clip_limit:g} is OpenCV's clipLimit or Fiji's maximum slope, the equivalent is"
            f" clip_limit={min(1, slope_to_clip_limit(clip_limit)):.3g}."
        )
    raise ValueError(message)
