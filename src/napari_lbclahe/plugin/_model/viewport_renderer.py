"""Follow the view: prediction and rendering of the viewport, for every pan, zoom and frame."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Image

from ... import _operations
from ..._estimation.ct import CT_PRESETS
from ..._image.array_adapters import is_lazy
from ..._image.picture import Picture
from ..._model.image_summary import CHANNEL_INDEX_KEY
from ..._settings.options import EnhancementOptions
from ..._settings.schema import Settings
from .._layers.axes import get_base_level
from .._layers.pictures import layer_to_picture
from .._layers.viewport import CropRegion, compute_crop_region, is_single_plane_view
from .crop_correction import CropCorrector
from .crossfade import Crossfade, Plane
from .overrides import LayerOverrides
from .plan import LayerGroup
from .prediction import (
    GroupRequest,
    LayerPrediction,
    PredictionRequest,
    PredictionResults,
    ReportProgress,
)
from .renderer import PreviewFrame
from .session import Session

THUMBNAIL_PIXEL_COUNT = 2**16  # Enough to compare the effect of two predictions.
MIN_CROSSFADE_FRAME_SECONDS = 1 / 60  # Otherwise a fast machine would display no transition.

# The next crossfade state, a plane for each layer, and whether the planes are final.
type GroupOutput = tuple[Crossfade[LayerPrediction], list[Plane], bool]
type ViewportOutput = dict[LayerGroup, GroupOutput | Exception]


@dataclass(frozen=True, eq=False)
class ContentClassifier:
    """Classifies a group's whole layers on first use, and again only if `data_key` changes.

    A crop may lack the evidence for its type, such as the air around a body in CT.
    """

    images: tuple[Picture, ...]
    data_key: Any

    @cached_property
    def content_types(self) -> list[str]:
        """The content type of each channel."""
        options = EnhancementOptions(flatten=0.0, hold_noise=False)
        settings, _ = _operations.explain_images(self.images, options)
        return [channel.content_type for channel in settings.channels]


@dataclass(frozen=True, eq=False)
class ViewportCrop:
    """One layer's pixels in `region`. They are read once, and may serve several frames."""

    layer_request: PredictionRequest
    region: CropRegion
    channel_index: int
    revision: int
    corrector: CropCorrector
    _plane_cache: dict[Settings, Plane] = field(default_factory=dict)

    @cached_property
    def image(self) -> Picture:
        source, plane_axes = self.layer_request.image, self.region.plane_axes
        sample_ndim = int("S" in source.axes)
        is_transposed = [source.axes[axis] for axis in plane_axes] == ["X", "Y"]
        spacing = (source.spacing[axis] * self.region.steps[axis] for axis in plane_axes)
        pixels = self.region.read_plane(source.levels)
        return Picture(
            self.corrector.correct_crop(pixels, self.region, self.channel_index),
            ("XY" if is_transposed else "YX") + "S" * sample_ndim,
            spacing=(*spacing, *[1] * sample_ndim),
            units=(*(source.units[axis] for axis in plane_axes), *[None] * sample_ndim),
            modality=source.modality,
            window=source.window,
            window_curve=source.window_curve,
            padding=source.padding,
        )

    @cached_property
    def mask(self) -> Any:
        if self.layer_request.compute_mask is None:
            return None
        mask = np.broadcast_to(self.layer_request.compute_mask(), self.region.shape)
        return mask.reshape(self.region.plane_shape)

    def build_request(self, classifier: ContentClassifier) -> PredictionRequest:
        options = replace(self.layer_request.options, even_series=False, volumetric=False)
        if options.flat_field is not None and options.flatten == "auto":
            options = replace(options, flatten=0.0)
        options = replace(options, flat_field=None, dark_frame=None)  # `image` is corrected.
        if options.content_type == "auto" and options.window not in CT_PRESETS:
            options = replace(options, content_type=classifier.content_types[self.channel_index])
        if not self.region.is_full_frame:  # In a crop, an object could be mistaken for shading.
            options = replace(options, flatten=0.0)
        source = self.layer_request.image  # A fine-tuned model needs to know the channel.
        native = {CHANNEL_INDEX_KEY: self.channel_index} if source.size("C") > 1 else source.native
        return replace(
            self.layer_request,
            image=replace(self.image, channel_names=source.channel_names, native=native),
            options=options,
            compute_mask=self._compute_prediction_mask,
            crop=self.region,
            first_channel=self.channel_index,
        )

    def render_plane(self, settings: Settings) -> Plane:
        """Cache the last two planes, because a crossfade blends one pair for several frames."""
        if settings not in self._plane_cache:
            if len(self._plane_cache) == 2:
                del self._plane_cache[next(iter(self._plane_cache))]
            self._plane_cache[settings] = self._apply_settings(settings, step=1)
        return self._plane_cache[settings]

    def render_thumbnail(self, settings: Settings) -> Plane:
        step = math.ceil(math.sqrt(self.image.data.size / THUMBNAIL_PIXEL_COUNT))
        return self._apply_settings(settings, step)

    def broadcast_plane(self, plane: Plane) -> Any:
        """Repeat `plane` along the layer's other axes, so that it stays visible until the next."""
        shape = list(self.layer_request.image.data.shape)
        index: list[Any] = [None] * len(self.region.indices)
        for axis, length in zip(self.region.plane_axes, plane.shape, strict=False):
            shape[axis], index[axis] = length, slice(None)
        return np.broadcast_to(np.asarray(plane)[tuple(index)], shape)

    def _apply_settings(self, settings: Settings, step: int) -> Plane:
        pixels = self.image.data[::step, ::step]
        mask = None if self.mask is None else self.mask[::step, ::step]
        # Matching the shape reuses an earlier viewport's flat field. A new one would flicker.
        settings = replace(settings, axes=self.image.axes, shape=pixels.shape)
        return _operations.apply_settings(
            pixels, settings, axes=settings.axes, mask=mask, dtype=np.uint8
        )

    def _compute_prediction_mask(self) -> Any:
        """Select the visible pixels, intersected with the mask unless that leaves none."""
        is_visible = np.full(self.region.plane_shape, self.region.is_full_frame)
        is_visible[self.region.visible_slices] = True
        if self.mask is not None and (intersection := is_visible & self.mask).any():
            return intersection
        return None if is_visible.all() else is_visible


@dataclass(frozen=True)
class RenderRequest:
    """All the inputs of one frame, for the layers that share a prediction."""

    crops: Mapping[Image, ViewportCrop]
    classifier: ContentClassifier
    overrides: LayerOverrides
    strength: float
    output_gain: float | None  # From the latest predictions, because it depends on other groups.
    crossfade_key: Any  # A change, such as another model, cuts to the new prediction.

    def render_frame(self, crossfade: Crossfade[LayerPrediction] | None) -> GroupOutput:
        render_planes = partial(self._render_crops, ViewportCrop.render_plane)
        if crossfade is None or any(map(self._is_misplaced, (crossfade.current, crossfade.latest))):
            prediction = self._predict()
            return Crossfade(prediction), render_planes(prediction), True
        render_thumbnails = partial(self._render_crops, ViewportCrop.render_thumbnail)
        return crossfade.render_next_frame(self._predict, render_thumbnails, render_planes)

    def _is_misplaced(self, prediction: LayerPrediction) -> bool:
        """Return whether `prediction` would draw the whole frame's field or margins on a crop."""
        channel = prediction.settings.channels[0]
        return (
            prediction.request.is_full_frame
            and (channel.flatten > 0 or any(channel.margins))
            and not all(crop.region.is_full_frame for crop in self.crops.values())
        )

    def _predict(self) -> LayerPrediction:
        requests = {
            layer: crop.build_request(self.classifier) for layer, crop in self.crops.items()
        }
        return GroupRequest(requests).get_prediction(next(iter(self.crops)))

    def _render_crops(
        self, render: Callable[[ViewportCrop, Settings], Plane], prediction: LayerPrediction
    ) -> list[Plane]:
        settings = prediction.resolve_settings(self.overrides, self.strength, self.output_gain)
        return [render(crop, settings) for crop in self.crops.values()]


class ViewportRenderer:
    """The `PreviewRenderer` for Follow the view, which makes its own predictions.

    A frame continues the crossfade of the previous one, so only one task exists at a time.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._is_rendering = False
        self._requests: dict[LayerGroup, RenderRequest] = {}
        self._crossfades: dict[LayerGroup, Crossfade[LayerPrediction]] = {}
        self._classifiers: dict[LayerGroup, ContentClassifier] = {}
        self._fading_groups: set[LayerGroup] = set()
        self._displayed_planes: WeakKeyDictionary[Image, Plane] = WeakKeyDictionary()
        self._invalidation_count = 0

    def invalidate_crops(self) -> None:
        """Read the pixels again for the next frame, as after an in-place edit."""
        self._invalidation_count += 1

    def create_task(self) -> Callable[[ReportProgress], ViewportOutput] | None:
        if self._is_rendering:
            return None
        previous = self._requests
        self._classifiers = {group: self._get_classifier(group) for group in self._session.groups}
        requests = {group: self._build_request(group) for group in self._session.groups}
        requests = self._requests = {group: item for group, item in requests.items() if item.crops}
        self._crossfades = {
            group: crossfade
            for group, crossfade in self._crossfades.items()
            if group in requests and requests[group].crossfade_key == previous[group].crossfade_key
        }
        changed_groups = {group for group in requests if requests[group] != previous.get(group)}
        pending = {
            group: request
            for group, request in requests.items()
            if group in changed_groups or group in self._fading_groups
        }
        if not pending:
            return None
        self._is_rendering = True
        min_seconds = 0 if changed_groups else MIN_CROSSFADE_FRAME_SECONDS
        return partial(_render_groups, pending, dict(self._crossfades), min_seconds)

    def collect_frames(
        self, output: ViewportOutput
    ) -> tuple[list[PreviewFrame], PredictionResults]:
        session, self._is_rendering = self._session, False
        frames: list[PreviewFrame] = []
        results: dict[Image, LayerPrediction | Exception] = {}
        for group, group_output in output.items():
            self._fading_groups.discard(group)
            if group not in session.groups:
                continue
            if isinstance(group_output, Exception):
                results |= {layer: group_output for layer in group if layer not in session.errors}
                continue
            self._crossfades[group], planes, is_final = group_output
            if not is_final:
                self._fading_groups.add(group)
            for (layer, crop), plane in zip(
                self._requests[group].crops.items(), planes, strict=True
            ):
                is_new = plane is not self._displayed_planes.get(layer)
                if is_new and layer.ndim == len(crop.region.indices):
                    self._displayed_planes[layer] = plane
                    frames.append(PreviewFrame(layer, [crop.broadcast_plane(plane)], crop.region))
            latest = self._crossfades[group].latest
            results |= {
                layer: latest for layer in group if session.predictions.get(layer) is not latest
            }
        return frames, results

    def _build_request(self, group: LayerGroup) -> RenderRequest:
        session, crops = self._session, {}
        revision = session.revision + self._invalidation_count
        previous_crops = self._requests[group].crops if group in self._requests else {}
        for layer in group:
            if not is_single_plane_view(session.viewer, layer):
                continue
            region = compute_crop_region(session.viewer, layer, session.get_axes(layer))
            if region is None:
                continue
            crop = previous_crops.get(layer)
            if crop is None or (crop.region, crop.revision) != (region, revision):
                request = session.build_request(layer, session.get_overrides(layer), region)
                corrector = CropCorrector(request.image, request.options)
                if crop is not None and crop.corrector.key == corrector.key:
                    corrector = crop.corrector
                channel_index = session.get_current_channel(layer)
                crop = ViewportCrop(request, region, channel_index, revision, corrector)
            crops[layer] = crop
        first = next(iter(crops.values()), None)
        crossfade_key = first and (
            first.channel_index,
            first.region.plane_axes,
            first.layer_request.base_options,
            session.mask_layer,
            get_base_level(group[0]).dtype,
        )
        overrides = session.get_overrides(group[0])
        classifier, strength = self._classifiers[group], session.options.strength
        gain = session.get_output_gain(group[0])
        return RenderRequest(crops, classifier, overrides, strength, gain, crossfade_key)

    def _get_classifier(self, group: LayerGroup) -> ContentClassifier:
        """Return the previous classifier of `group`, or a new one if its pixels may differ."""
        data_key = tuple(map(self._get_data_key, group))
        classifier = self._classifiers.get(group)
        if classifier is not None and classifier.data_key == data_key:
            return classifier
        images = tuple(layer_to_picture(layer, self._session.get_axes(layer)) for layer in group)
        return ContentClassifier(images, data_key)

    def _get_data_key(self, layer: Image) -> Any:
        session, data = self._session, get_base_level(layer)
        if is_lazy(data):  # Too slow to sample again for each change of an option.
            return id(layer.data), data.shape, session.get_axes(layer)
        # In a stack, each move of a slider also invalidates the crops.
        return session.revision, self._invalidation_count if layer.ndim == 2 else 0


def _render_groups(
    requests: dict[LayerGroup, RenderRequest],
    crossfades: dict[LayerGroup, Crossfade[LayerPrediction]],
    min_seconds: float,
    progress: ReportProgress,
) -> ViewportOutput:
    output: ViewportOutput = {}
    end_time = time.monotonic() + min_seconds
    for group, request in requests.items():
        progress(len(output) / len(requests))
        try:
            output[group] = request.render_frame(crossfades.get(group))
        except Exception as error:
            output[group] = error
    time.sleep(max(0, end_time - time.monotonic()))
    return output
