"""The numbers that describe one channel to a fine-tuned model. They hold no pixels or names.

Stored models depend on their order and definition.
"""

import hashlib
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._estimation.outliers import get_signal_range
from .._image.dtypes import Array
from .._image.picture import Picture
from .._processing.tone_curve import get_main_line
from .._settings.clip_limits import clip_limit_to_slope
from .._utils.jit import jit_kernel
from .score_surface import ClahePrediction
from .statistics import STATISTICS_NAMES, compute_statistics

if TYPE_CHECKING:  # It imports the model, which imports this module.
    from .preprocessing import PreprocessedChannel

PROBABILITIES = (
    np.array(
        [0, 0.1, 0.5, 1, 2, 5, 10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 95, 98, 99, 99.5, 99.9, 100]
    )
    / 100
)
# Locations follow the gain and the offset of an image, and spreads its gain only.
LOCATION_NAMES = (
    *(f"quantile_{probability:g}" for probability in PROBABILITIES),
    *("mean", "mode", "threshold", "foreground", "background"),
    *("minimum", "maximum", "signal_min", "signal_max"),
    *("base_low", "base_high", "base_black", "base_white"),
)
INTENSITY_NAMES = (*LOCATION_NAMES, "std", "noise", "one")
STEP_NAMES = ("log_gamma", "log_slope", "log_nt", "flatten", "hold_fraction")
# Features that gain and offset do not change, with their spread among images of one kind.
_DESCRIPTOR_SCALES = {
    **{f"level_quantile_{probability}": 0.2 for probability in (0.25, 0.5, 0.75, 0.9)},
    "log_bright_area": 1.6,
    "coarse_mean": 0.55,
    "coarse_spread": 0.3,
    "fine_mean": 0.5,
    "ratio_mean": 0.35,
    "color_weight": 0.15,
    "valid_fraction": 0.5,
}
DESCRIPTOR_LENGTH = len(_DESCRIPTOR_SCALES) + 1
COVARIATE_COUNT = 2 + len(STEP_NAMES) + DESCRIPTOR_LENGTH
_INDICES = np.array([STATISTICS_NAMES.index(name) for name in _DESCRIPTOR_SCALES])
_FACTORS = 1 / np.array(list(_DESCRIPTOR_SCALES.values()))
_WINDOW_ONLY_DISTANCE = 6.0  # Between a quantitative image, such as CT, and any other.
# In `Picture.native`: the index of a single channel within the image that it was split from.
CHANNEL_INDEX_KEY = "lbclahe_channel_index"


class ChannelKey(NamedTuple):
    """Identifies a channel: by a hash of its name if it has one, and by its index among several."""

    name_hash: str
    channel_index: int | None

    @classmethod
    def from_channel(cls, picture: Picture | None, index: int, count: int) -> ChannelKey:
        names = picture.channel_names if picture is not None else ()
        name = names[index].encode(errors="replace") if len(names) == count else b""
        source_index = picture.native.get(CHANNEL_INDEX_KEY) if picture is not None else None
        return cls(
            hashlib.sha256(name).hexdigest()[:8] if name else "",
            index if count > 1 else source_index,
        )


class ImageSummary(NamedTuple):
    """One channel, as the base model has seen it.

    Attributes
    ----------
    intensities
        The values of `INTENSITY_NAMES`, of which a window's ends are linear functions.
    covariates
        1, the log of the image's side, the base model's `STEP_NAMES`, and the descriptor. The other
        settings are linear functions of these.
    """

    intensities: Array
    covariates: Array

    @property
    def base_steps(self) -> Array:
        return self.covariates[2 : 2 + len(STEP_NAMES)]

    @property
    def descriptor(self) -> Array:
        return self.covariates[-DESCRIPTOR_LENGTH:]


def compute_covariates(channel: PreprocessedChannel, prediction: ClahePrediction) -> Array:
    """Return `ImageSummary.covariates`."""
    inputs = channel.model_inputs
    statistics = sum(map(compute_statistics, inputs[1:]), compute_statistics(inputs[0]))
    covariates = np.empty(COVARIATE_COUNT)
    covariates[: 2 + len(STEP_NAMES)] = (
        1,
        math.log(math.prod(inputs[0].shape)) / 2,
        0,
        math.log(clip_limit_to_slope(prediction.clip_limit)),
        math.log(prediction.nt),
        channel.settings.flatten,
        prediction.hold_noise * prediction.hold_fraction,
    )
    covariates[-DESCRIPTOR_LENGTH:-1] = statistics[_INDICES] * (_FACTORS / len(inputs))
    covariates[-1] = _WINDOW_ONLY_DISTANCE * (not channel.policy.clahe)
    return covariates


def compute_intensities(channel: PreprocessedChannel) -> Array:
    """Return `ImageSummary.intensities`."""
    window, intensities = channel.settings.window, np.empty(len(INTENSITY_NAMES))
    values = channel.sorted_values if len(channel.sorted_values) else np.array([*window])
    intensities[-3] = _measure_distribution(values, PROBABILITIES, intensities)
    signal_range = get_signal_range(channel.samples)
    black, white = get_main_line(window)
    extremes = [v for plane in channel.samples for v in plane.value_range if math.isfinite(v)] or [
        *window
    ]
    intensities[-11:-3] = (
        min(extremes),
        max(extremes),
        *(window if math.isnan(signal_range[0]) else signal_range),
        *window,
        black,
        white,
    )
    intensities[-2:] = (white - black) * sum(channel.noise) / 2, 1
    return intensities


@jit_kernel
def _measure_distribution(sorted_values: Array, probabilities: Array, out: Array) -> float:
    """Write the quantiles and the next five of `LOCATION_NAMES`; return the standard deviation."""
    last, count = len(sorted_values) - 1, 1024
    for index in range(len(probabilities)):
        out[index] = sorted_values[int(probabilities[index] * last + 0.5)]
    values, mean, variance = np.empty(count), 0.0, 0.0
    for index in range(count):
        values[index] = sorted_values[int((index + 0.5) / count * (last + 1))]
        mean += values[index] / count
    # Otsu's threshold maximizes the variance between the two classes.
    best_score, total, threshold, foreground, background = 0.0, 0.0, mean, mean, mean
    for index in range(1, count):
        total += values[index - 1] - mean
        variance += (values[index] - mean) ** 2 / count
        score = total * total / (index * (count - index))
        if score > best_score:
            background, foreground = mean + total / index, mean - total / (count - index)
            best_score, threshold = score, (background + foreground) / 2
    # The mode is the middle of the shortest interval that holds a quarter of the values.
    shortest, mode = np.inf, mean
    for index in range(count - count // 4):
        width = values[index + count // 4] - values[index]
        if width < shortest:
            shortest, mode = width, values[index] + width / 2
    for index, value in enumerate((mean, mode, threshold, foreground, background)):
        out[len(probabilities) + index] = value
    return math.sqrt(variance)
