"""Which layers belong in one pane of a comparison, or in one row of a figure."""

import re
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import takewhile

from napari.layers import Image

from ...io._registry import split_name
from .channels import compute_channel_keys, find_channel_name, group_layers_by_image
from .geometry import get_grid_key
from .provenance import get_provenance


def group_layers_by_specimen(layers: Sequence[Image]) -> list[list[Image]]:
    """Group `layers`, ordered bottom to top, into the channels of each specimen.

    A single-channel layer joins the most similarly named group that lacks its channel, unless
    another layer of that channel is named more like it.
    """
    keys = compute_channel_keys(layers, layers)
    groups: list[list[Image]] = []
    open_groups: dict[Hashable, list[list[Image]]] = {}
    for image in group_layers_by_image(layers):
        layer = image[0]
        peers = [] if image[1:] else open_groups.setdefault(get_grid_key(layer), [])
        candidates = [
            group
            for group in peers
            if all(keys[layer] != keys[other] for other in group) and _is_overlay(layer, group[0])
        ]
        group = max(candidates, key=lambda g: _compare_names(layer.name, g[0].name), default=None)
        if group and all(
            _compare_names(other.name, group[0].name) <= _compare_names(layer.name, group[0].name)
            for other in layers
            if keys[other] == keys[layer]
        ):
            group.append(layer)
        else:
            groups.append(image)
            peers.append(image)
    return groups


def _is_overlay(layer: Image, lower_layer: Image) -> bool:
    is_named = find_channel_name(layer) and find_channel_name(lower_layer)
    return bool(is_named or layer.blending in ("additive", "minimum"))


@lru_cache(maxsize=2**16)
def _compare_names(name: str, other_name: str) -> float:
    return SequenceMatcher(None, name, other_name).ratio()


def get_specimen_name(layers: Sequence[Image]) -> str:
    """Return what the names of `layers` share; the file's name if it holds just their channels."""
    names = [str(layer.name) for layer in layers]
    provenance = get_provenance(layers[0])
    if provenance is not None and provenance.header.size("C") > 1:
        return f"{split_name(provenance.paths[0].name)[0]} {provenance.header.name}".strip()
    words = zip(*(re.split(r"(?=[ _-])", name) for name in names), strict=False)
    return "".join(group[0] for group in takewhile(lambda g: len(set(g)) == 1, words)) or names[0]
