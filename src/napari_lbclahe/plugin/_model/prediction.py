"""Prediction requests and their results, as immutable values that threads can share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from napari.layers import Image

from ... import _operations
from ..._batch.masks import apply_mask
from ..._image.picture import Picture
from ..._image.stack import build_stacks
from ..._model.prediction import PredictionEvidence, compute_cubic_tiles
from ..._model.references import attach_references, get_references
from ..._model.reuse import adapt_settings, check_settings_compatible
from ..._settings.options import EnhancementOptions
from ..._settings.schema import NO_MARGINS, ChannelSettings, Settings, apply_strength
from .._layers.viewport import CropRegion
from .overrides import LayerOverrides
from .references import load_references

# Receives the completed fraction, and raises `CancelledError` once the task is stale.
type ReportProgress = Callable[[float], None]
type PredictionResults = Mapping[Image, LayerPrediction | Exception]

MAX_EAGER_FIT_COUNT = 4  # Planes per channel, or volumes with 3D tiles.


@dataclass(frozen=True, eq=False)
class PredictionRequest:
    """A snapshot of a layer. Background tasks read this, because the layer may change.

    Attributes
    ----------
    loaded_settings
        Settings that replace the predicted ones, and must be compatible with `image`.
    crop, first_channel
        The region and the channel of the layer that `image` holds, if it is a viewport crop.
    """

    image: Picture
    options: EnhancementOptions
    compute_mask: Callable[[], Any] | None = None
    loaded_settings: Settings | None = None
    crop: CropRegion | None = None
    first_channel: int = 0

    @property
    def base_options(self) -> EnhancementOptions:
        """`options` at strength 1, from which other strengths can usually be scaled."""
        return replace(self.options, strength=1.0)

    @property
    def is_full_frame(self) -> bool:
        return self.crop is None or self.crop.is_full_frame

    def predict(self) -> LayerPrediction:
        mask = None if self.compute_mask is None else self.compute_mask()
        options = load_references(self.base_options)
        settings, evidence = _operations.explain_images([self.image], options, mask)
        if mask is not None and not any(channel.sample.is_masked for channel in evidence):
            raise ValueError("The mask covers none of this image. Draw on it, or choose no mask.")
        prediction = LayerPrediction(self, mask, settings, evidence)
        if self.loaded_settings is None:
            return prediction
        return prediction.with_settings(self.loaded_settings)


@dataclass(frozen=True, eq=False)
class LayerPrediction:
    """One layer's `settings` at strength 1, with the `evidence` for each channel.

    `exact_settings` are those at the request's strength, if scaling cannot produce them.
    """

    request: PredictionRequest
    mask: Any
    settings: Settings
    evidence: tuple[PredictionEvidence, ...]
    exact_settings: Settings | None = None

    def with_settings(
        self, settings: Settings, exact_settings: Settings | None = None
    ) -> LayerPrediction:
        """Return a copy with other settings. Raise ValueError if they do not match the image."""
        stacks = build_stacks(self.request.image, None, self.mask, settings.volumetric)
        check_settings_compatible(settings, stacks[0])
        attach_references(stacks, get_references(settings))  # Raises for missing or unfit pixels.
        return replace(
            self,
            settings=adapt_settings(settings, stacks),
            exact_settings=exact_settings and adapt_settings(exact_settings, stacks),
        )

    def is_scalable(self, strength: float) -> bool:
        """Return whether scaling `settings` by `strength` can replace a new prediction."""
        request, channels = self.request, self.settings.channels
        if request.loaded_settings is not None or request.crop is not None or strength == 1:
            return True
        if strength > 1:  # At clip limit 0, noise limiting was left undecided.
            return all(channel.clip_limit > 0 for channel in channels)
        # The window depends on the amount of flat-field correction.
        return not any(
            channel.flatten or (channel.hold_noise and strength == 0) for channel in channels
        )

    def resolve_settings(
        self, overrides: LayerOverrides, strength: float, output_gain: float | None = None
    ) -> Settings:
        """Return the settings at `strength`, with `overrides` and any `output_gain` applied."""
        channels = tuple(
            self._resolve_channel(index, overrides, strength)
            for index in range(len(self.settings.channels))
        )
        if output_gain is not None:
            channels = tuple(replace(channel, output_gain=output_gain) for channel in channels)
        return replace(self.settings, channels=channels)

    def compute_tile_count(self, index: int, tiles: tuple[int, ...]) -> float:
        """Return the NT equivalent to `tiles` in channel `index`. It is lower under a mask."""
        evidence = self.evidence[index]
        predicted = evidence.compute_tiles(evidence.choice.nt)
        return evidence.choice.nt * math.sqrt(math.prod(tiles[-2:]) / math.prod(predicted[-2:]))

    def compute_tile_size(self, tiles: tuple[int, ...]) -> list[float]:
        """Return the side lengths of a tile in the layer's pixels, in the order of `tiles`."""
        crop, layout = self.request.crop, self.evidence[0].layout
        steps = [
            1.0 if crop is None else crop.steps[crop.plane_axes[axis]]
            for axis in layout.spatial_axes
        ]
        return [
            length * step / count
            for length, step, count in zip(layout.spatial_shape, steps, tiles, strict=True)
        ]

    def render_levels(
        self, settings: Settings, progress: ReportProgress, image: Picture | None = None
    ) -> list[Any]:
        """Return the enhanced levels. `image` is the request's image in another array type."""
        # napari reads a lazy result on its main thread, so compute the tile LUTs here if few.
        fit_now = math.prod(self.evidence[0].layout.series_shape) <= MAX_EAGER_FIT_COUNT
        return _operations.apply_settings(
            image or self.request.image,
            settings,
            mask=self.mask,
            progress=progress,
            fit_now=fit_now,
        ).levels

    def _resolve_channel(
        self, index: int, overrides: LayerOverrides, strength: float
    ) -> ChannelSettings:
        layer_channel = self.request.first_channel + index
        if layer_channel in overrides.viewport_settings:
            channel = self._add_depth_tiles(overrides.viewport_settings[layer_channel], index)
            predicted = self.settings.channels[index]  # A crop is corrected before its prediction.
            channel = replace(
                apply_strength(channel, strength),
                flat_field=predicted.flat_field,
                dark_frame=predicted.dark_frame,
                # The view may lack the data bar, whose text its window could hide.
                margins=predicted.margins,
                bar=(predicted.bar or predicted.window.main_range)
                if any(predicted.margins)
                else None,
            )
        elif self.exact_settings is not None and strength == self.request.options.strength:
            channel = self.exact_settings.channels[index]
        else:
            channel = apply_strength(self.settings.channels[index], strength)
        if not overrides.exclude_margins:
            channel = replace(channel, margins=NO_MARGINS)
        manual = overrides.get_channel(layer_channel)
        if manual.clip_limit is not None:
            channel = replace(channel, clip_limit=manual.clip_limit)
        if manual.tile_count is not None:
            channel = replace(channel, tiles=self.evidence[index].compute_tiles(manual.tile_count))
        return replace(channel, window=manual.manual_window or channel.window)

    def _add_depth_tiles(self, channel: ChannelSettings, index: int) -> ChannelSettings:
        if not self.request.options.volumetric:
            return channel
        shape, spacing = self.evidence[index].layout.spatial_shape, self.evidence[index].spacing
        return replace(channel, tiles=compute_cubic_tiles(shape, spacing, channel.tiles))


@dataclass(frozen=True, eq=False)
class GroupRequest:
    """The requests of the layers that share one prediction. Most groups have one layer."""

    requests: Mapping[Image, PredictionRequest]

    @cached_property
    def results(self) -> PredictionResults:
        """Each layer's prediction or error. An error in one layer does not stop the others."""
        results: dict[Image, LayerPrediction | Exception] = {}
        predictions: dict[Image, LayerPrediction] = {}
        for layer, request in self.requests.items():
            try:
                results[layer] = predictions[layer] = request.predict()
            except Exception as error:
                results[layer] = error
        try:
            return results | _share_predictions(predictions) if predictions else results
        except Exception as error:
            return results | dict.fromkeys(predictions, error)

    def get_prediction(self, layer: Image) -> LayerPrediction:
        """Return the prediction for `layer`, or raise its error. The first call predicts."""
        result = self.results[layer]
        if isinstance(result, Exception):
            raise result
        return result


def _share_predictions(predictions: dict[Image, LayerPrediction]) -> dict[Image, LayerPrediction]:
    """Give all `predictions` the same settings, exact for the requested strength."""
    first = next(iter(predictions.values()))
    request, is_single = first.request, len(predictions) == 1
    strength = request.options.strength
    if request.loaded_settings is not None or (is_single and first.is_scalable(strength)):
        return predictions

    def predict_shared(options: EnhancementOptions) -> Settings:
        options = load_references(options)
        if is_single:
            return _operations.explain_images([request.image], options, first.mask)[0]
        images = [apply_mask(item.request.image, item.mask) for item in predictions.values()]
        return _operations.explain_images(images, options)[0]

    settings = first.settings if is_single else predict_shared(request.base_options)
    is_scalable = replace(first, settings=settings).is_scalable(strength)
    exact_settings = None if is_scalable else predict_shared(request.options)
    return {
        layer: prediction.with_settings(settings, exact_settings)
        for layer, prediction in predictions.items()
    }
