"""Which predictions of a batch are unusual, and why."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from .._settings.advice import get_advice
from .._settings.clip_limits import clip_limit_to_slope
from .._settings.schema import ChannelSettings
from .table import ImageSettings

MIN_GROUP_SIZE = 5  # Fewer images define no norm.
MAX_MINORITY_FRACTION = 0.2
# An outlier is this many median absolute deviations from the median, and visibly far from it.
MIN_DEVIATIONS = 5
MIN_WINDOW_RATIO, MIN_SLOPE_RATIO, MIN_LEVEL_DIFFERENCE = 2.5, 1.6, 40


def find_unusual_predictions(images: Sequence[ImageSettings]) -> list[list[str]]:
    """Return, for each image, how it differs from others of its type, modality and channels."""
    reasons = [get_advice(image.settings.channels) for image in images]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, image in enumerate(images):
        settings = image.settings
        groups[settings.dtype, settings.modality, len(settings.channels)].append(index)
    for indices in groups.values():
        if len(indices) >= MIN_GROUP_SIZE:
            for position, reason in _compare_images([images[index] for index in indices]):
                reasons[indices[position]].append(reason)
    return reasons


def _compare_images(images: Sequence[ImageSettings]) -> Iterator[tuple[int, str]]:
    channel_count = len(images[0].settings.channels)
    for channel in range(channel_count):
        for index, reason in _compare_channels([i.settings.channels[channel] for i in images]):
            name = images[index].get_channel_label(channel)
            yield index, f"{name}: {reason}" if channel_count > 1 else reason
    # Shared settings are equal for all, so only the result can reveal an unusual image.
    levels = [image.thumbnails.mean_level if image.thumbnails else np.nan for image in images]
    for index, excess in _find_outliers(levels, MIN_LEVEL_DIFFERENCE):
        yield index, f"The result is much {'brighter' if excess > 0 else 'darker'} than most."


def _compare_channels(channels: Sequence[ChannelSettings]) -> Iterator[tuple[int, str]]:
    widths = np.log([np.ptp(channel.window.main_range) for channel in channels])
    for index, excess in _find_outliers(widths.tolist(), np.log(MIN_WINDOW_RATIO)):
        yield index, f"The window is {np.exp(excess):.2g} times as wide as the median."
    slopes = np.log([clip_limit_to_slope(channel.clip_limit) for channel in channels])
    for index, excess in _find_outliers(slopes.tolist(), np.log(MIN_SLOPE_RATIO)):
        yield index, f"The clip limit is much {'higher' if excess > 0 else 'lower'} than most."
    for descriptions in (
        [f"Its content type is {channel.content_type}" for channel in channels],
        [
            f"It has {'a' if c.flatten > 0.5 else 'little or no'} flat-field correction"
            for c in channels
        ],
    ):
        counts = Counter(descriptions)
        for index, description in enumerate(descriptions):
            if counts[description] <= MAX_MINORITY_FRACTION * len(channels):
                yield index, f"{description}, unlike most."


def _find_outliers(values: Sequence[float], min_distance: float) -> list[tuple[int, float]]:
    """Return the index of each outlier, and its signed distance from the median. NaN is skipped."""
    array = np.array(values)
    if not (is_valid := np.isfinite(array)).any():
        return []
    excess = array - np.median(array[is_valid])
    limit = max(MIN_DEVIATIONS * np.median(np.abs(excess[is_valid])), min_distance)
    return [(int(index), float(excess[index])) for index in np.flatnonzero(np.abs(excess) > limit)]
