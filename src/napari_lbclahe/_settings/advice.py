"""Advice to the user about what the predicted settings could not do for an image."""

from collections.abc import Iterable

from .schema import ChannelSettings


def get_advice(channels: Iterable[ChannelSettings]) -> list[str]:
    """Return each message that applies to any of `channels`, once."""
    messages = []
    for channel in channels:
        if channel.has_tile_pattern:
            messages.append(
                "Part of this mosaic's tile pattern remains. "
                "Apply flat-field correction to the tiles before stitching."
            )
        if (weight := channel.preference_weight) is not None and weight < 1:
            messages.append(
                f"This image is somewhat unlike the model's examples, so it gets {weight:.0%} of "
                "the preference."
                if weight
                else "This image is unlike the model's examples, so the base model decides."
            )
    return list(dict.fromkeys(messages))
