"""The optional processing steps that the widget reports and offers as checkboxes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from napari.layers import Image

from ..._estimation.ct import AIR_HU, BONE_HU, STORAGE_OFFSETS
from ..._settings.schema import ChannelSettings
from .overrides import CONTRAST_LIMITS
from .series import has_time_and_other_series
from .session import Session

type LayerPredicate = Callable[[Session, Image], bool]


@dataclass(frozen=True, kw_only=True)
class ProcessingStep:
    """One checkbox. Its predicates require a layer that is in `Session.predictions`.

    Checking it sets the override `override_name` to `on_value`, and unchecking it to `off_value`.
    """

    label: str
    status_text: str
    tooltip: str
    is_applicable: LayerPredicate
    is_enabled: LayerPredicate
    override_name: str
    on_value: Any = True
    off_value: Any = False


def has_ct_curve(session: Session, layer: Image) -> bool:
    window = session.get_channel_settings(layer).window
    return (
        bool(window.knots)
        and (window.low - AIR_HU in STORAGE_OFFSETS or window.high - BONE_HU in STORAGE_OFFSETS)
        and _is_ct(session, layer)
    )


def _is_ct(session: Session, layer: Image) -> bool:
    return session.predictions[layer].evidence[session.get_prediction_index(layer)].is_ct


def _is_series(session: Session, layer: Image) -> bool:
    image = session.predictions[layer].request.image
    return any(image.size(axis) > 1 for axis in image.axes if axis not in "CYXS")


def _has_series_choice(session: Session, layer: Image) -> bool:
    is_normalized = bool(session.get_channel_settings(layer).even_series)
    return is_normalized and has_time_and_other_series(layer, session.get_axes(layer))


def _get_all_steps_settings(session: Session, layer: Image) -> ChannelSettings:
    """Return the current channel's settings as if no predicted step were disabled."""
    overrides = replace(session.get_overrides(layer), exclude_margins=True)
    settings = session.predictions[layer].resolve_settings(overrides, session.options.strength)
    return settings.channels[session.get_prediction_index(layer)]


PROCESSING_STEPS = (
    ProcessingStep(
        label="Flat-field correction",
        status_text="flat-field correction",
        tooltip="Estimate and remove uneven illumination: a vignette, gradient or bias field.",
        is_applicable=lambda session, layer: session.predictions[layer].request.is_full_frame,
        is_enabled=lambda session, layer: session.get_channel_settings(layer).flatten > 0,
        override_name="flatten",
        on_value=1.0,
        off_value=0.0,
    ),
    ProcessingStep(
        label="Limit noise amplification",
        status_text="noise limiting",
        tooltip="Raise the contrast of the signal only. The noise stays, and is not amplified.",
        is_applicable=lambda session, layer: True,
        is_enabled=lambda session, layer: session.get_channel_settings(layer).hold_noise,
        override_name="hold_noise",
    ),
    ProcessingStep(
        label="Bleach correction",
        status_text="bleach correction",
        tooltip="One brightness and contrast for all time points or planes.\n"
        "It is never automatic, as a change of brightness may be the finding.",
        is_applicable=_is_series,
        is_enabled=lambda session, layer: bool(session.get_channel_settings(layer).even_series),
        override_name="even_series",
        on_value="T",
    ),
    ProcessingStep(
        label="Across all planes, not only time",
        status_text="across all planes",
        tooltip="Normalize every plane on its own. This removes the depth profile too.",
        is_applicable=_has_series_choice,
        is_enabled=lambda session, layer: (
            _has_series_choice(session, layer)
            and session.get_channel_settings(layer).even_series is True
        ),
        override_name="even_series",
        off_value="T",
    ),
    ProcessingStep(
        label="CT tone curve",
        status_text="CT tone curve",
        tooltip="One curve for Hounsfield units, so that equal values look alike.\n"
        "Without it the window is the layer's contrast limits.",
        is_applicable=_is_ct,
        is_enabled=has_ct_curve,
        override_name="window",
        on_value=None,
        off_value=CONTRAST_LIMITS,
    ),
    ProcessingStep(
        label="Exclude the data bar",
        status_text="data bar or border excluded",
        tooltip="Place the tiles on the specimen only, and not on a data bar or a border.",
        is_applicable=lambda session, layer: any(_get_all_steps_settings(session, layer).margins),
        is_enabled=lambda session, layer: any(session.get_channel_settings(layer).margins),
        override_name="exclude_margins",
    ),
)
