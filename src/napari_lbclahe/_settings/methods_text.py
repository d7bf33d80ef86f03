"""A description of settings in prose, for the methods section of a paper."""

import math
from collections.abc import Iterable, Sequence

from .. import __version__
from .clip_limits import clip_limit_to_slope
from .schema import ChannelSettings, Settings, Window


def format_methods_text(settings: Settings, channel_names: Sequence[str] = ()) -> str:
    if channel_names and len(channel_names) != len(settings.channels):
        raise ValueError(
            f"channel_names must name {len(settings.channels)} channel(s); got {channel_names!r}."
        )
    method = (
        "CLAHE"
        if settings.model == "none"
        else f"LB-CLAHE (Campos et al. 2019; model {settings.model}, {settings.model_hash})"
    )
    steps = list(map(describe_channel, settings.channels))
    if len(steps) > 1 or any(channel_names):
        names = enumerate(channel_names or [""] * len(steps))
        steps = [f"{name or f'channel {index}'}: {steps[index]}" for index, name in names]
    return (
        f"Contrast was enhanced for display with {method} in napari-lbclahe {__version__}: "
        f"{'; '.join(steps)}."
    )


def merge_methods_texts(named_texts: Iterable[tuple[str, str]]) -> list[str]:
    """Return each distinct text once. If there are several, each follows its images' names."""
    names_by_text: dict[str, list[str]] = {}
    for name, text in named_texts:
        names_by_text.setdefault(text, []).append(name)
    if len(names_by_text) == 1:
        return list(names_by_text)
    return [f"{', '.join(names)}: {text}" for text, names in names_by_text.items()]


def describe_channel(channel: ChannelSettings) -> str:
    window, steps = channel.window, []
    if channel.dark_frame is not None:
        steps.append("a dark frame subtracted")
    if channel.flat_field is not None:
        steps.append("divided by a flat-field image")
    if any(channel.margins):
        steps.append("a data bar or border excluded where present")
    if channel.even_series:
        along = f" along {channel.even_series}" * isinstance(channel.even_series, str)
        steps.append(f"brightness and contrast normalized per plane{along} (bleach correction)")
    if channel.flatten > 0 and channel.field is not None:
        power = f" to the power {channel.flatten:.2f}" * (channel.flatten < 1)
        steps.append(f"divided by an estimated flat field{power} where the image shows it")
    steps.append(_describe_window(window))
    if channel.clip_limit == 0:
        steps.append("no local equalization")
    else:
        tiles = " x ".join(map(str, channel.tiles))
        slope = clip_limit_to_slope(channel.clip_limit)
        steps.append(f"clip limit {channel.clip_limit:.3g} (largest slope {slope:.3g})")
        steps.append(f"{tiles} tiles")
        if channel.plateau is not None:
            steps.append(f"tile LUTs anchored at the value {channel.plateau[0]:g}")
        if channel.hold_noise:
            steps.append(f"a noise estimate bypassing CLAHE at weight {channel.hold_fraction:.2g}")
    if channel.output_gain < 1:
        steps.append(f"scaled by {channel.output_gain:.2f} for the composite")
    if channel.preference_weight is not None and channel.preference_weight < 1:
        steps.append(
            f"the fine-tuned preference at weight {channel.preference_weight:.2g}, as the image is "
            "unlike its examples, and otherwise the base model"
        )
    if window.glass is not None:
        steps.append("stain colors kept in optical density")
    return ", ".join(steps)


def _describe_window(window: Window) -> str:
    low, high = window.main_range
    digits = 3 - math.floor(math.log10(high - low))
    limits = f"from {round(low, digits) + 0.0:.12g} to {round(high, digits) + 0.0:.12g}"
    if window.knots or window.shoulder:
        return f"a tone curve {limits} with compressed tails"
    return f"a linear window {limits}"
