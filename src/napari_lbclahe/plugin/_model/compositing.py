"""The `output_gain` of layers that are blended additively, so that their sum hardly clips."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import ref

from napari.layers import Image

from ..._model.compositing import compute_composite_gain
from .._layers.composites import Composite
from .overrides import LayerOverrides
from .prediction import GroupRequest, LayerPrediction, PredictionResults


@dataclass(eq=False)
class GainGroup:
    """The `layers` that get one gain: those of `composites`, and any that share their settings."""

    layers: frozenset[Image]
    composites: list[Composite]
    _cached_gain: tuple[Any, float | None] = field(default=(None, None), init=False)

    def compute_gain(
        self,
        results: PredictionResults,
        overrides: Mapping[Image, LayerOverrides],
        strength: float,
    ) -> float | None:
        """Return the lowest gain of `composites`, or None if the settings keep their own."""
        predictions = {
            layer: result
            for layer in self.layers
            if isinstance(result := results.get(layer), LayerPrediction)
        }
        # Manual window limits are ignored, or the gain would counteract a deliberate saturation.
        overrides = {
            layer: overrides[layer].without_channel_value("manual_window") for layer in predictions
        }
        key = [ref(prediction) for prediction in predictions.values()], overrides, strength
        cached_key, gain = self._cached_gain
        if key != cached_key:
            gain = self._compute_lowest_gain(predictions, overrides, strength)
            self._cached_gain = key, gain
        return gain

    def _compute_lowest_gain(
        self,
        predictions: Mapping[Image, LayerPrediction],
        overrides: Mapping[Image, LayerOverrides],
        strength: float,
    ) -> float | None:
        if not all(_has_auto_window(item, overrides[layer]) for layer, item in predictions.items()):
            return None
        channels = {
            layer: (
                prediction.resolve_settings(overrides[layer], strength).channels[0],
                prediction.evidence[0].preprocessed,
            )
            for layer, prediction in predictions.items()
        }
        gains = [
            compute_composite_gain(
                [channels[layer] for layer in layers], [composite[layer] for layer in layers]
            )
            for composite in self.composites
            if len(layers := [layer for layer in composite if layer in channels]) > 1
        ]
        return min(gains, default=None)


def build_gain_groups(
    composites: Iterable[Composite], layer_groups: Sequence[Sequence[Image]]
) -> dict[Image, GainGroup]:
    """Merge the `composites` that `layer_groups` connect, so that those images stay comparable."""
    gain_groups: dict[Image, GainGroup] = {}
    for composite in composites:
        layers = [layer for group in layer_groups if composite.keys() & group for layer in group]
        connected = {gain_groups[layer] for layer in layers if layer in gain_groups}
        merged = GainGroup(
            frozenset(layers).union(*(group.layers for group in connected)),
            [composite, *(item for group in connected for item in group.composites)],
        )
        gain_groups |= dict.fromkeys(merged.layers, merged)
    return gain_groups


def predict_output_gain(
    gain_group: GainGroup | None,
    requests: Iterable[GroupRequest],
    overrides: Mapping[Image, LayerOverrides],
    strength: float,
) -> float | None:
    """Run the `requests` for the layers of `gain_group`, and return its gain."""
    if gain_group is None:
        return None
    results = {
        layer: result
        for request in requests
        if request.requests.keys() & gain_group.layers
        for layer, result in request.results.items()
    }
    return gain_group.compute_gain(results, overrides, strength)


def _has_auto_window(prediction: LayerPrediction, overrides: LayerOverrides) -> bool:
    """As in `predict`, a given window gets no gain. Stored settings include theirs."""
    window = prediction.request.options.window or prediction.evidence[0].model.window
    return window == "auto" and not (overrides.loaded_settings or overrides.viewport_settings)
