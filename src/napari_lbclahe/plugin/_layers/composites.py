"""Finding the layers whose colors napari adds up on screen."""

from collections.abc import Hashable, Sequence

from napari.layers import Image

from .axes import get_base_level
from .channels import get_colormap_color
from .geometry import get_data_to_world
from .provenance import get_provenance

type Composite = dict[Image, str]  # Each layer's color at full intensity, as "#rrggbb".

COMPOSITE_ATTRIBUTES = ("blending", "colormap", "opacity")
_BASE_BLENDINGS = ("opaque", "translucent", "translucent_no_depth")


def find_composites(layers: Sequence[Image]) -> list[Composite]:
    """Return each set of coincident `layers`, ordered bottom to top, that is blended additively.

    The lowest layer of a set need not be additive, and with `channel_axis` it is not.
    """
    if len(layers) < 2:
        return []
    stacks: list[list[Image]] = []
    top_stacks: dict[Hashable, list[Image]] = {}
    for layer in layers:
        key = _get_coincidence_key(layer)
        if layer.blending == "additive" and key in top_stacks:
            top_stacks[key].append(layer)
        elif layer.blending in ("additive", *_BASE_BLENDINGS):
            top_stacks[key] = [layer]
            stacks.append(top_stacks[key])
    return [
        {layer: _get_displayed_color(layer) for layer in stack} for stack in stacks if stack[1:]
    ]


def _get_coincidence_key(layer: Image) -> Hashable:
    """Multichannel files have separate keys, because they are viewed one at a time."""
    provenance = get_provenance(layer)
    return (
        provenance.image_id if provenance is not None and provenance.header.size("C") > 1 else None,
        tuple(get_base_level(layer).shape),
        tuple(map(str, layer.units)),
        tuple(get_data_to_world(layer).round(9).flat),
    )


def _get_displayed_color(layer: Image) -> str:
    components = bytes.fromhex(get_colormap_color(layer.colormap)[1:])
    return "#" + bytes(round(component * layer.opacity) for component in components).hex()
