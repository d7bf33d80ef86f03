"""The latest results of the selected layers: whether they are outdated, and their methods text."""

from napari.layers import Image

from ..._settings.methods_text import merge_methods_texts
from .._layers.channels import merge_channel_settings
from .._layers.derived import get_source_layers
from .._layers.panes import get_specimen_name, group_layers_by_specimen
from .._layers.provenance import get_provenance
from .._layers.results import get_latest_result, get_result_settings, is_source_replaced
from .session import Session


def is_result_outdated(session: Session, layer: Image) -> bool:
    """Return whether Enhance would now give `layer` another result than it has."""
    result = get_latest_result(session.viewer, layer)
    if result is not None and is_source_replaced(result, layer):
        return True
    if result is None or layer not in session.predictions or session.is_following:
        return False
    return get_result_settings(result).channels != session.get_settings(layer).channels


def describe_methods(session: Session) -> str:
    """Return the methods text of the selected images, after their names if it differs."""
    named_texts = (
        (get_specimen_name(layers), _describe_channels(session, layers))
        for specimen in group_layers_by_specimen(get_source_layers(session.viewer))
        if (layers := [layer for layer in specimen if layer in session.layers])
    )
    return "\n".join(merge_methods_texts(named_texts))


def _describe_channels(session: Session, layers: list[Image]) -> str:
    """Return the methods text of the channel `layers`: of each one's result, if it has one."""
    settings = []
    names: list[str] = []
    for layer in layers:
        result = get_latest_result(session.viewer, layer)
        settings.append(
            session.get_settings(layer) if result is None else get_result_settings(result)
        )
        provenance = get_provenance(layer)
        name = (provenance and provenance.channel_name) or (layer.name if layers[1:] else "")
        names += [name] if len(settings[-1].channels) == 1 else [""] * len(settings[-1].channels)
    return merge_channel_settings(settings).describe(names)
