"""The options that the folder widget takes from Enhance contrast, and their description."""

from collections.abc import Callable
from dataclasses import replace

from ..._batch import BatchOptions
from ..._model.model import Model
from ..._settings.options import EnhancementOptions
from .._layers.channels import merge_channel_settings
from .compositing import predict_output_gain
from .descriptions import CONTENT_TYPE_LABELS
from .overrides import CONTRAST_LIMITS, DEFAULT_OPTIONS, NO_CHANNEL_OVERRIDES
from .references import REFERENCE_LABELS, get_reference_sources
from .session import Session
from .settings_transfer import select_channel_layers


def get_prediction_options(session: Session | None) -> EnhancementOptions:
    """Return the options of the current layer. Its references are `ReferenceSource` objects."""
    if session is None:
        return DEFAULT_OPTIONS
    shared, layer = session.options, session.current_layer
    if layer not in session.get_image_layers():
        return shared
    overrides = session.get_overrides(layer)
    options = overrides.options if overrides.loaded_settings is None else DEFAULT_OPTIONS
    if options.window == CONTRAST_LIMITS:
        layers = select_channel_layers(session) or [layer]
        limits = [tuple(map(float, item.contrast_limits)) for item in layers]
        options = replace(options, window=limits if limits[1:] else limits[0])
    if options.even_series == "T" and "T" not in session.get_axes(layer):
        options = replace(options, even_series=True)
    return replace(
        options, model=shared.model, strength=shared.strength, volumetric=shared.volumetric
    )


def describe_prediction_options(options: EnhancementOptions, session: Session | None) -> str:
    model = options.model.name if isinstance(options.model, Model) else options.model
    parts = [f"model {model}", f"strength {options.strength:g}"]
    if options.content_type != "auto":
        parts.append(f"content {CONTENT_TYPE_LABELS[options.content_type]}")
    if options.window is not None:
        parts.append(f"window {options.window}")
    for name, value in (
        ("flat-field correction", options.flatten),
        ("noise limiting", options.hold_noise),
    ):
        parts.append(f"{name} {'automatic' if value == 'auto' else 'on' if value else 'off'}")
    parts += ["bleach correction"] * bool(options.even_series) + ["3D tiles"] * options.volumetric
    parts += [
        f"{label.lower()} {source.name}"
        for name, label in REFERENCE_LABELS.items()
        if (source := getattr(options, name)) is not None
    ]
    text = f"In force: {', '.join(parts)}."
    if session is not None and _has_fixed_values(session):
        text += ' Values that you set or loaded apply only with "The settings in use".'
    return text


def _has_fixed_values(session: Session) -> bool:
    return any(
        overrides.loaded_settings is not None
        or overrides.viewport_settings
        or not overrides.exclude_margins
        or set(overrides.channels.values()) - {NO_CHANNEL_OVERRIDES}
        for overrides in map(session.get_overrides, session.layers)
    )


def build_prediction_batch(options: EnhancementOptions, together: bool) -> BatchOptions:
    """Read the references of `options`, which may be slow."""
    if get_reference_sources(options):
        sources = {name: getattr(options, name) for name in REFERENCE_LABELS}
        options = replace(options, **{name: s and s.picture for name, s in sources.items()})
    return BatchOptions(options, together=together)


def prepare_settings_batch(session: Session) -> Callable[[], BatchOptions]:
    """Snapshot the settings in use, and return the slow part to run on a worker."""
    # The session has no predictions while its widget is hidden, as in an inactive tab.
    requests = {layer: item for item in session.build_group_requests() for layer in item.requests}
    overrides = {layer: session.get_overrides(layer) for layer in requests}
    gain_groups = {
        layer: session.gain_groups.get(layer) for layer in select_channel_layers(session)
    }
    strength = session.options.strength

    def build_options() -> BatchOptions:
        channels = []
        for layer, gain_group in gain_groups.items():
            prediction = requests[layer].get_prediction(layer)
            gain = predict_output_gain(gain_group, requests.values(), overrides, strength)
            channels.append(prediction.resolve_settings(overrides[layer], strength, gain))
        return BatchOptions(settings=merge_channel_settings(channels))

    return build_options
