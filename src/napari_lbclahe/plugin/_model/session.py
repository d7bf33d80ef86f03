"""The state that the widget displays: a plan, and the predictions for its layers."""

from napari.components import ViewerModel
from napari.layers import Image, Labels, Shapes
from psygnal import Signal

from ..._settings.schema import ChannelSettings, Settings
from .._layers.axes import get_base_level
from .._layers.derived import get_source_layer, get_source_layers
from .._layers.geometry import get_slider_position
from .._layers.viewport import is_single_plane_view
from .overrides import LayerOverrides
from .plan import EnhancementPlan
from .prediction import LayerPrediction, PredictionResults


class Session(EnhancementPlan):
    """Views read this and refresh on `changed`. `SessionController` modifies it.

    Attributes
    ----------
    current_layer
        The member of `layers` whose settings the controls display.
    follow_requested, is_following
        Whether Follow the view is checked, and whether it is active, which needs a 2D slice.
        While it is active, `predictions` are those of the viewport.
    revision
        Incremented whenever pixels, masks or options change.
    """

    changed = Signal()

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__(viewer)
        self.current_layer: Image | None = None
        self.predictions: dict[Image, LayerPrediction] = {}
        self.errors: dict[Image, Exception] = {}
        self.follow_requested = False
        self.is_following = False
        self.revision = 0

    @property
    def should_follow(self) -> bool:
        return self.follow_requested and all(
            is_single_plane_view(self.viewer, layer) for layer in self.layers
        )

    def get_image_layers(self) -> list[Image]:
        """Return the layers that can be enhanced, top to bottom as napari lists them."""
        layers = get_source_layers(self.viewer)[::-1]
        references = {layer for source in self.get_references(layers) for layer in source.layers}
        return [layer for layer in layers if layer not in references]

    def get_mask_layers(self) -> list[Labels | Shapes]:
        layers = reversed(self.viewer.layers)
        return [layer for layer in layers if isinstance(layer, Labels | Shapes)]

    def get_overrides(self, layer: Image) -> LayerOverrides:
        overrides = super().get_overrides(layer)
        return overrides.without_stored_settings() if self.is_following else overrides

    def get_current_channel(self, layer: Image) -> int:
        """Return the index of the channel of `layer` that the dims sliders select."""
        axes = self.get_axes(layer)
        return get_slider_position(self.viewer, layer)[axes.index("C")] if "C" in axes else 0

    def get_prediction_index(self, layer: Image) -> int:
        """Return the current channel's index in the prediction, which is 0 for a viewport crop."""
        return 0 if self.is_following else self.get_current_channel(layer)

    def get_settings(self, layer: Image) -> Settings:
        """Return the effective settings of `layer`, which must be in `predictions`."""
        overrides, gain = self.get_overrides(layer), self.get_output_gain(layer)
        return self.predictions[layer].resolve_settings(overrides, self.options.strength, gain)

    def get_output_gain(self, layer: Image) -> float | None:
        """Return the gain of the composite that `layer` belongs to, if any."""
        if (gain_group := self.gain_groups.get(layer)) is None:
            return None
        overrides = {member: self.get_overrides(member) for member in gain_group.layers}
        return gain_group.compute_gain(self.predictions, overrides, self.options.strength)

    def get_channel_settings(self, layer: Image) -> ChannelSettings:
        """Return the current channel of `get_settings`."""
        return self.get_settings(layer).channels[self.get_prediction_index(layer)]

    def get_tile_count(self, layer: Image) -> int:
        """Return the NT of `get_channel_settings`."""
        manual = self.get_overrides(layer).get_channel(self.get_current_channel(layer))
        tile_count = manual.tile_count or self.predictions[layer].compute_tile_count(
            self.get_prediction_index(layer), self.get_channel_settings(layer).tiles
        )
        return max(1, round(tile_count))

    def store_results(self, results: PredictionResults) -> None:
        """Store the results of the layers that are still selected, and emit `changed`."""
        for layer in set(results) & set(self.layers):
            result = results[layer]
            if isinstance(result, Exception):  # Selecting a layer must not raise a notification.
                self.predictions.pop(layer, None)
                self.errors[layer] = result
            else:
                self.errors.pop(layer, None)
                self.predictions[layer] = result
        self.changed.emit()

    def read_selection(self) -> bool:
        """Set `layers` from the viewer's selection, and return whether they changed."""
        images, viewer = self.get_image_layers(), self.viewer
        if self.mask_layer not in self.get_mask_layers():
            self.mask_layer = None
        # A selected result represents its source. If no image is selected, as while a mask is
        # drawn, the previous layers stay.
        selected = {get_source_layer(viewer, layer) for layer in viewer.layers.selection}
        layers = [layer for layer in images if layer in selected]
        layers = layers or [layer for layer in images if layer in self.layers] or images[:1]
        if self.current_layer not in layers:
            self.current_layer = layers[0] if layers else None
        previous_layers, self.layers = self.layers, layers
        return layers != previous_layers

    def discard_reshaped_predictions(self) -> None:
        """When data changes shape, napari emits dims events before the layer's `data` event."""
        self.predictions = {
            layer: prediction
            for layer, prediction in self.predictions.items()
            if self.is_following
            or prediction.request.image.data.shape == get_base_level(layer).shape
        }
