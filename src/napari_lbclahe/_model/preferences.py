"""What a fine-tuned model has learned: rules for each kind of image, and their stored form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._image.dtypes import Array
from .image_summary import (
    COVARIATE_COUNT,
    DESCRIPTOR_LENGTH,
    INTENSITY_NAMES,
    STEP_NAMES,
    ChannelKey,
    ImageSummary,
)

# Distances are root mean squares of descriptor differences. Within the first, an image is like an
# example; from the second it is unlike it, and gets the base model's settings.
SIMILARITY_RAMP = 1.1, 1.55
# A preference whose nearest example is this much further than another's has 1 / e of its weight.
BLEND_DISTANCE = 0.05
_MAX_MAGNITUDE = 1e100


@dataclass(frozen=True, eq=False)
class Preference:
    """The rules for one kind of image in one channel.

    Attributes
    ----------
    descriptors
        Those of its examples, one per row.
    window_rules
        Of shape (2, intensities): the weights that give the values shown as black and as white.
    step_rules
        Of shape (steps, covariates): the weights that give the `STEP_NAMES`.
    keeps_curve
        Whether the examples left the base model's tone curve unchanged.
    is_plain
        Whether their windows were bare limits, without the base's bin count and color handling.
    """

    key: ChannelKey
    descriptors: Array
    window_rules: Array
    step_rules: Array
    keeps_curve: bool
    is_plain: bool


class Match(NamedTuple):
    """The preferences that suit an image, with weights whose sum is `confidence`."""

    preferences: list[tuple[float, Preference]]
    confidence: float

    def predict_steps(self, summary: ImageSummary) -> Array:
        steps = (1 - self.confidence) * summary.base_steps
        for weight, preference in self.preferences:
            steps += weight * preference.step_rules.dot(summary.covariates)
        return steps


@dataclass(frozen=True, eq=False)
class PreferenceSet:
    preferences: tuple[Preference, ...]

    def find_match(self, key: ChannelKey, descriptor: Array) -> Match:
        candidates = _select_channel(self.preferences, key)
        distances = [compute_distances(p.descriptors, descriptor).min() for p in candidates]
        nearest = float(min(distances, default=np.inf))
        near, far = SIMILARITY_RAMP
        confidence = round(min(max((far - nearest) / (far - near), 0.0), 1.0), 2)
        if not confidence:
            return Match([], 0.0)
        weights = [round(math.exp((nearest - d) / BLEND_DISTANCE), 2) for d in distances]
        scale = confidence / sum(weights)
        return Match(
            [(w * scale, p) for w, p in zip(weights, candidates, strict=True) if w], confidence
        )


def compute_distances(descriptors: Array, descriptor: Array) -> Array:
    differences = descriptors - descriptor
    return np.sqrt(np.vecdot(differences, differences) / DESCRIPTOR_LENGTH)


def _select_channel(preferences: Sequence[Preference], key: ChannelKey) -> list[Preference]:
    """Return the preferences of the channel with this name or, failing that, this index."""
    if named := [p for p in preferences if key.name_hash and p.key.name_hash == key.name_hash]:
        return named
    return [
        preference
        for preference in preferences
        # Channels with different names differ, even if each is a layer of its own.
        if not (key.name_hash and preference.key.name_hash)
        and len({preference.key.channel_index, key.channel_index} - {None}) < 2
    ]


def encode_preferences(preferences: Sequence[Preference]) -> list[dict[str, Any]]:
    return [
        {
            "channel": list(preference.key),
            "descriptors": preference.descriptors.tolist(),
            "window_rules": preference.window_rules.tolist(),
            "step_rules": preference.step_rules.tolist(),
            "keeps_curve": preference.keeps_curve,
            "is_plain": preference.is_plain,
        }
        for preference in preferences
    ]


def decode_preferences(stored: Sequence[Mapping[str, Any]]) -> PreferenceSet:
    return PreferenceSet(
        tuple(
            Preference(
                decode_channel_key(item["channel"]),
                decode_array(item, "descriptors", (len(item["descriptors"]), DESCRIPTOR_LENGTH)),
                decode_array(item, "window_rules", (2, len(INTENSITY_NAMES))),
                decode_array(item, "step_rules", (len(STEP_NAMES), COVARIATE_COUNT)),
                bool(item["keeps_curve"]),
                bool(item["is_plain"]),
            )
            for item in stored
        )
    )


def decode_channel_key(stored: Sequence[Any]) -> ChannelKey:
    name_hash, index = stored
    return ChannelKey(str(name_hash), None if index is None else int(index))


def decode_array(stored: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    array = np.array(stored[key], float)
    if array.shape != shape or not (np.abs(array) < _MAX_MAGNITUDE).all():
        raise ValueError(f"{key} must be finite, of shape {shape}; got shape {array.shape}")
    return array
