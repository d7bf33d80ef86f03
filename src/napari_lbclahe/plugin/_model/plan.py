"""The selected layers, their grouping and the user's choices: all the inputs of a prediction."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from enum import Enum

from napari.components import ViewerModel
from napari.layers import Image, Labels, Shapes

from ..._image.picture import Picture
from ..._model.image_summary import CHANNEL_INDEX_KEY
from .._layers.axes import count_channels, find_depth_axis, get_base_level, infer_axes
from .._layers.channels import compute_channel_keys, locate_channel
from .._layers.composites import find_composites
from .._layers.derived import get_source_layers
from .._layers.pictures import get_value_metadata, layer_to_picture
from .._layers.provenance import get_provenance
from .._layers.viewport import CropRegion
from ..masks import prepare_layer_mask
from .compositing import GainGroup, build_gain_groups
from .overrides import CONTRAST_LIMITS, DEFAULT_OPTIONS, LayerOverrides, OverridesStore
from .prediction import GroupRequest, PredictionRequest
from .references import ReferenceSource, assign_references, get_reference_sources
from .series import resolve_series_axes

type LayerGroup = tuple[Image, ...]


class SharingMode(Enum):
    """Which selected layers share one prediction. The values are the widget's labels."""

    SAME_CHANNEL = "One per channel"
    NONE = "One per layer"
    ALL = "One for all layers"


class EnhancementPlan:
    """The inputs that Enhance would use now. A new plan has the defaults."""

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
        self.layers: list[Image] = []
        self.groups: list[LayerGroup] = []  # `layers`, partitioned by shared prediction.
        self.gain_groups: dict[Image, GainGroup] = {}  # For additively blended layers.
        self.sharing_mode = SharingMode.SAME_CHANNEL
        self.options = DEFAULT_OPTIONS  # The model, strength and `volumetric` for all layers.
        self.mask_layer: Labels | Shapes | None = None
        self.stored_overrides = OverridesStore()

    def group_layers(self, layers: list[Image]) -> list[Image]:
        """Set `layers`, `groups` and `gain_groups`, and return the regrouped layers."""
        groups: dict[Hashable, LayerGroup] = {}
        channel_keys = compute_channel_keys(get_source_layers(self.viewer), layers)
        has_channel_references = any(
            source.channel_count > 1 for source in self.get_references(layers)
        )
        for layer, channel_key in channel_keys.items():
            sharing_key = {
                SharingMode.SAME_CHANNEL: channel_key,
                SharingMode.NONE: layer,
                SharingMode.ALL: None,
            }[self.sharing_mode]
            # Shared settings hold one reference, so it must be the same channel of it.
            position = self._locate_channel(layer) if has_channel_references else None
            key = sharing_key, position, _get_value_scale_key(layer, self.get_axes(layer))
            groups[key] = (*groups.get(key, ()), layer)
        previous_groups, self.groups, self.layers = self.groups, list(groups.values()), layers
        self.update_gain_groups()
        return [layer for group in self.groups if group not in previous_groups for layer in group]

    def update_gain_groups(self) -> None:
        channel_layers = [
            layer
            for layer in get_source_layers(self.viewer)
            if layer in self.layers
            and not layer.rgb
            and count_channels(layer, self.get_axes(layer)) == 1
        ]
        self.gain_groups = build_gain_groups(find_composites(channel_layers), self.groups)

    def get_group(self, layer: Image) -> LayerGroup:
        return next((group for group in self.groups if layer in group), (layer,))

    def get_axes(self, layer: Image) -> str:
        return self.stored_overrides[layer].axes or infer_axes(layer)

    def get_references(self, layers: Iterable[Image]) -> list[ReferenceSource]:
        """Return the flat fields and dark frames that are chosen for `layers`."""
        options = (self.stored_overrides[layer].options for layer in layers)
        return [source for item in options for source in get_reference_sources(item)]

    def get_overrides(self, layer: Image) -> LayerOverrides:
        """Return the overrides of the first adjusted layer in the group, with the layer's axes."""
        own_overrides = self.stored_overrides[layer]
        candidates = (self.stored_overrides[member] for member in self.get_group(layer))
        shared = next((item for item in candidates if item.is_adjusted), own_overrides)
        return replace(shared, axes=own_overrides.axes)

    def set_overrides(self, layer: Image, overrides: LayerOverrides) -> None:
        """Store `overrides` for the whole group of `layer`. Each member keeps its own axes."""
        for member in self.get_group(layer):
            axes = self.stored_overrides[member].axes
            self.stored_overrides[member] = replace(overrides, axes=axes)

    def reset_to_axes(self, layer: Image, axes: str | None) -> None:
        """Set the axes, and keep only the options: the other overrides depend on the channels."""
        self.stored_overrides[layer] = LayerOverrides(axes, self.stored_overrides[layer].options)

    def build_request(
        self, layer: Image, overrides: LayerOverrides, crop: CropRegion | None = None
    ) -> PredictionRequest:
        """Snapshot the whole of `layer`. With `crop`, the mask covers only that region."""
        group, mask_layer = self.get_group(layer), self.mask_layer
        if overrides.loaded_settings is not None:
            volumetric = overrides.loaded_settings.volumetric
        else:
            volumetric = self.options.volumetric and all(
                find_depth_axis(member, self.get_axes(member)) is not None for member in group
            )
        window = overrides.options.window
        if window == CONTRAST_LIMITS:
            lows, highs = zip(*(member.contrast_limits for member in group), strict=True)
            window = float(min(lows)), float(max(highs))
        options = replace(
            overrides.options,
            model=self.options.model,
            strength=self.options.strength,
            volumetric=volumetric,
            window=window,
            even_series=resolve_series_axes(
                overrides.options.even_series, [(member, self.get_axes(member)) for member in group]
            ),
        )
        if get_reference_sources(options):
            options = assign_references(options, self._locate_channel(layer))
        image = layer_to_picture(layer, overrides.axes)
        if getattr(options.model, "preferences", None) is not None:
            image = self.identify_channels(layer, image)
        return PredictionRequest(
            image,
            options,
            None if mask_layer is None else prepare_layer_mask(mask_layer, layer, crop),
            overrides.loaded_settings,
        )

    def build_group_requests(
        self, groups: Iterable[LayerGroup] | None = None
    ) -> list[GroupRequest]:
        return [
            GroupRequest(
                {layer: self.build_request(layer, self.get_overrides(layer)) for layer in group}
            )
            for group in (self.groups if groups is None else groups)
        ]

    def identify_channels(self, layer: Image, image: Picture) -> Picture:
        """Return `image` with the channel name and index that `layer` has in its file or array."""
        if (position := self._locate_channel(layer)) is None:
            return image
        name = provenance.channel_name if (provenance := get_provenance(layer)) else ""
        native = {CHANNEL_INDEX_KEY: position[0]} if position[1] > 1 else {}
        return replace(image, channel_names=(name,) if name else (), native=native)

    def _locate_channel(self, layer: Image) -> tuple[int, int] | None:
        if count_channels(layer, self.get_axes(layer)) > 1:
            return None
        return locate_channel(get_source_layers(self.viewer), layer)


def _get_value_scale_key(layer: Image, axes: str) -> Hashable:
    """Layers with different keys have values on different scales, and cannot share a window."""
    modality = get_value_metadata(layer).get("modality", "")
    return get_base_level(layer).dtype.name, layer.rgb, count_channels(layer, axes), modality
