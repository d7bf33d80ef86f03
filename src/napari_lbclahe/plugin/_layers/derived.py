"""Result and preview layers, which are derived from a source layer and share its geometry."""

from collections.abc import Iterable
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from .axes import get_base_level
from .geometry import GEOMETRY_ATTRIBUTES
from .napari_internals import install_gl_context_guard

# The attributes that a derived layer copies from its source. Its values differ, so contrast limits
# and gamma are excluded.
INHERITED_ATTRIBUTES = (
    *GEOMETRY_ATTRIBUTES,
    *("axis_labels", "colormap", "blending", "opacity", "interpolation2d", "interpolation3d"),
    *("rendering", "depiction", "attenuation", "projection_mode"),
)
PREVIEW_KEY = "lbclahe_preview"

# Viewers that show sources in panes of their own, where they overlap no derived layer.
split_viewers: WeakSet[ViewerModel] = WeakSet()
_source_refs: WeakKeyDictionary[Image, ref[Image]] = WeakKeyDictionary()
_inserting_layers: list[Image] = []


def add_derived_layer(
    viewer: ViewerModel, source: Image, levels: list[Any], suffix: str, **options: Any
) -> Image:
    """Add a layer above `source` and its derived layers, and preserve the selection."""
    install_gl_context_guard(viewer)
    dtype = levels[0].dtype
    layer = Image(
        as_layer_data(levels),
        name=f"{source.name} {suffix}",
        rgb=source.rgb,
        multiscale=len(levels) > 1,
        # Without limits, napari would compute them from lazy data.
        contrast_limits=(0, 1 if dtype.kind == "f" else np.iinfo(dtype).max),
        plane=source.plane.model_dump(),
        experimental_clipping_planes=[
            plane.model_dump() for plane in source.experimental_clipping_planes
        ],
        **{name: copy_attribute(source, name) for name in INHERITED_ATTRIBUTES} | options,
    )
    selection = viewer.layers.selection
    selected, active = set(selection), selection.active
    _source_refs[layer] = ref(source)
    _inserting_layers.append(layer)
    try:
        viewer.layers.insert(viewer.layers.index(get_layer_versions(viewer, source)[-1]) + 1, layer)
        selection.active = active
        selection.update(selected)
    finally:
        _inserting_layers.pop()
    return layer


def remove_derived_layer(viewer: ViewerModel, layer: Image) -> None:
    if layer in viewer.layers:
        viewer.layers.remove(layer)


def select_layers(viewer: ViewerModel, layers: Iterable[Layer]) -> None:
    """Replace the selection with `layers`, without passing through an empty selection."""
    target_layers = set(layers)
    viewer.layers.selection.update(target_layers)
    viewer.layers.selection.intersection_update(target_layers)


def as_layer_data(levels: list[Any]) -> Any:
    return levels if len(levels) > 1 else levels[0]


def can_replace_data(layer: Image, levels: list[Any]) -> bool:
    """Return whether `levels` can replace the data of `layer` with its contrast limits valid."""
    data = get_base_level(layer)
    is_compatible = (len(data.shape), data.dtype) == (levels[0].ndim, levels[0].dtype)
    if layer.multiscale:  # napari keeps slicing the region that was in view.
        return is_compatible and [level.shape for level in layer.data] == [
            level.shape for level in levels
        ]
    return is_compatible and len(levels) == 1


def is_inserting() -> bool:
    """Return whether `add_derived_layer` is running, so that selection events are transient."""
    return bool(_inserting_layers)


def is_preview(layer: Layer) -> bool:
    return bool(layer.metadata.get(PREVIEW_KEY))


def copy_attribute(source: Image, name: str) -> Any:
    if name == "affine":
        return source.affine.affine_matrix.copy()
    value = getattr(source, name)
    return copy(value) if isinstance(value, np.ndarray) else value


def get_source_layer(viewer: ViewerModel, layer: Layer) -> Layer:
    """Return the source of a derived `layer` if it is in `viewer`; otherwise `layer` itself."""
    source = _source_refs[layer]() if layer in _source_refs else None
    return source if source is not None and source in viewer.layers else layer


def get_source_layers(viewer: ViewerModel) -> list[Image]:
    """Return the image layers that are not derived from another one, bottom to top."""
    images = [
        layer for layer in viewer.layers if isinstance(layer, Image) and not is_preview(layer)
    ]
    return [layer for layer in images if get_source_layer(viewer, layer) is layer]


def get_layer_versions(viewer: ViewerModel, source: Image) -> list[Image]:
    """Return `source` and the layers derived from it, bottom to top."""
    return [
        layer
        for layer in viewer.layers
        if layer is source or (layer in _source_refs and _source_refs[layer]() is source)
    ]


def get_result_layers(viewer: ViewerModel, source: Image) -> list[Image]:
    other_layers = [layer for layer in get_layer_versions(viewer, source) if layer is not source]
    return [layer for layer in other_layers if not is_preview(layer)]


def hide_overlapping_versions(viewer: ViewerModel, source: Image, top_layer: Image) -> list[Image]:
    """Hide and return the versions of `source` that would blend with or occlude `top_layer`."""
    is_opaque = (
        top_layer.blending in ("opaque", "translucent", "translucent_no_depth")
        and top_layer.opacity == 1
    )
    other_layers = get_layer_versions(viewer, source)
    if viewer in split_viewers:
        other_layers.remove(source)
    if is_opaque and viewer.dims.ndisplay == 2 and top_layer in other_layers:
        other_layers = other_layers[other_layers.index(top_layer) :]
    other_layers = [layer for layer in other_layers if layer.visible and layer is not top_layer]
    for layer in other_layers:
        layer.visible = False
    return other_layers


def hide_versions_under_result(viewer: ViewerModel, source: Image) -> None:
    """Hide what would blend with the topmost visible result of `source`, if there is one."""
    if shown := [layer for layer in get_result_layers(viewer, source) if layer.visible]:
        hide_overlapping_versions(viewer, source, shown[-1])
