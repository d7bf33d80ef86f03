"""Selection and orientation of newly inserted layers, which a reader plugin cannot control."""

from dataclasses import replace
from typing import Any

import napari
from napari.components import ViewerModel
from napari.layers import Labels, Layer

from .channels import group_layers_by_image
from .derived import get_source_layers, is_inserting
from .geometry import embed_linear_transform
from .patient_space import compute_relative_rotation
from .provenance import PROVENANCE_KEY, get_patient_transform


def watch_inserted_layers() -> None:
    """Post-process the layers that our reader adds to the current viewer, if there is one."""
    if (viewer := napari.current_viewer()) is not None:
        viewer.layers.events.inserted.connect(_on_inserted)  # napari ignores a repeat.


def select_other_channels(viewer: ViewerModel, layer: Layer) -> None:
    """Add the other channels of the image of `layer` to the selection."""
    for image in group_layers_by_image(get_source_layers(viewer)):
        if layer in image:
            viewer.layers.selection.update(image)


def select_all_channels_after_insertion(viewer: ViewerModel, layer: Layer) -> None:
    """Extend the selection to all channels once napari has selected the new `layer` alone."""

    def extend_selection(event: Any) -> None:
        if event.value is layer:
            viewer.layers.selection.events.active.disconnect(extend_selection)
            select_other_channels(viewer, layer)

    if not is_inserting():
        viewer.layers.selection.events.active.connect(extend_selection, position="last")


def _on_inserted(event: Any) -> None:
    viewer, layer = napari.current_viewer(), event.value
    if viewer is None or layer not in viewer.layers or is_inserting():
        return
    if PROVENANCE_KEY in layer.metadata:
        select_all_channels_after_insertion(viewer, layer)
        if get_patient_transform(layer) is not None:
            _align_to_first_volume(viewer, layer)
            _show_acquisition_plane(viewer, layer)


def _align_to_first_volume(viewer: ViewerModel, layer: Layer) -> None:
    """Rotate `layer` by its obliquity relative to the first volume, which was axis-aligned."""
    volumes = (
        other
        for other in viewer.layers
        if (transform := get_patient_transform(other)) is not None and transform.shape == (3, 4)
    )
    first_volume = next(volumes, layer)
    # Segmentations are often saved without a unit, and napari would then ignore all units.
    if (
        isinstance(layer, Labels)
        and set(map(str, layer.units[-3:])) == {"pixel"}
        and layer.ndim > 2
    ):
        layer.units = (*layer.units[:-3], *first_volume.units[-3:])
    to_patient = get_patient_transform(first_volume)
    rotation = compute_relative_rotation(get_patient_transform(layer), to_patient)
    if rotation is not None:
        layer.affine = embed_linear_transform(rotation, layer.ndim) @ layer.affine.affine_matrix
        layer.metadata[PROVENANCE_KEY] = replace(
            layer.metadata[PROVENANCE_KEY], to_patient=to_patient
        )


def _show_acquisition_plane(viewer: ViewerModel, layer: Layer) -> None:
    """Display the viewer's first volume in its file's slice plane, which may be sagittal."""
    axes = layer.metadata.get("axes", "").removesuffix("S")
    if len(viewer.layers) == 1 and len(axes) == layer.ndim:
        viewer.dims.ndim = layer.ndim
        viewer.dims.order = sorted(range(layer.ndim), key=lambda axis: axes[axis] in "YX")
