"""Prediction of per-channel settings for an image or a batch: sample, preprocess, run the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._estimation.outliers import detect_plateau
from .._estimation.plane_selection import ChannelSample, sample_batch, sample_channels
from .._estimation.window import resolve_window
from .._image.axes import Layout
from .._image.dtypes import Array
from .._image.stack import ImageStack
from .._processing.tiles import get_content_ranges
from .._settings.clip_limits import check_clip_limit, scale_clip_limit
from .._settings.options import EnhancementOptions
from .._settings.schema import MAX_TILES, ChannelSettings, Settings, check_tiles
from .._utils.parallel import parallel_map
from .compositing import compute_composite_gain
from .image_summary import ChannelKey
from .modalities import check_all_in_hounsfield_units, check_same_modality, get_modality
from .model import Model, load_model
from .preprocessing import PreprocessedChannel, predict_clahe, preprocess_channel
from .references import References, attach_references, resolve_references
from .score_surface import ClahePrediction
from .tuned_prediction import apply_preferences

MAX_TILES_PER_AXIS = 64  # A small mask in a large image would otherwise yield thousands.


@dataclass(frozen=True)
class PredictionEvidence:
    """The sample, model and model output behind one channel's predicted settings."""

    choice: ClahePrediction
    sample: ChannelSample
    model: Model
    layout: Layout
    spacing: tuple[float, ...]
    preprocessed: PreprocessedChannel

    @property
    def is_ct(self) -> bool:
        return self.preprocessed.settings.content_type == "ct"

    @property
    def features(self) -> Array:
        """The paper's 28 features, averaged over the sampled planes."""
        return self.choice.features

    @property
    def values(self) -> Array:
        """The sampled intensities, sorted, in the image's units."""
        return self.sample.sorted_values

    def release_image(self) -> PredictionEvidence:
        """Return a copy that does not keep the image in memory, and can be pickled."""
        planes = [plane.release_image() for plane in self.preprocessed.samples]
        preprocessed = replace(self.preprocessed, samples=planes)
        return replace(self, sample=self.sample.release_image(), preprocessed=preprocessed)

    def compute_tiles(self, nt: float) -> tuple[int, ...]:
        """Convert the model's `nt` to a tile count per spatial axis of this image."""
        shape = self.layout.spatial_shape
        content_shape = map(len, get_content_ranges(shape, self.sample.planes[0].margins))
        sampled_shape = self.sample.planes[0].shape
        tiles = tuple(
            min(
                round(count * content_length / sampled_length),
                content_length,
                max(count, MAX_TILES_PER_AXIS),
            )
            for count, content_length, sampled_length in zip(
                self.model.compute_tiles(sampled_shape, nt),
                content_shape,
                sampled_shape,
                strict=True,
            )
        )
        return tiles if len(shape) == 2 else compute_cubic_tiles(shape, self.spacing, tiles)


def compute_cubic_tiles(
    shape: tuple[int, ...], spacing: tuple[float, ...], per_plane: tuple[int, ...]
) -> tuple[int, ...]:
    """Return (z, y, x) counts of tiles that are nearly cubic in physical units.

    The tiles' area in Y and X matches that of the (y, x) counts `per_plane`.
    """
    extents = [length * size for length, size in zip(shape, spacing, strict=True)]
    side = math.sqrt(extents[1] * extents[2] / math.prod(per_plane))
    while True:
        tiles = tuple(
            max(1, min(length, round(extent / side)))
            for length, extent in zip(shape, extents, strict=True)
        )
        if math.prod(tiles) <= MAX_TILES:
            return tiles
        side *= 1.1


def split_options_by_channel(
    options: EnhancementOptions, channel_count: int
) -> list[EnhancementOptions]:
    """Return one options object per channel. ``options.window`` may list a window for each."""
    windows = options.window
    if not (isinstance(windows, tuple | list) and all(np.iterable(window) for window in windows)):
        return [options] * channel_count
    if len(windows) != channel_count:
        raise ValueError(
            "window must have one entry per channel; "
            f"got {len(windows)} windows for {channel_count} channel(s)."
        )
    return [replace(options, window=window) for window in windows]


def predict_settings(
    images: Iterable[list[ImageStack]], options: EnhancementOptions
) -> tuple[Settings, tuple[PredictionEvidence, ...]]:
    """Predict shared settings for `images`, each given as its pyramid levels."""
    model = load_model(options.model)
    if options.window is None:
        options = replace(options, window=model.window)
    references: list[References] = []
    plane_shapes, modalities, image_count = set(), set(), 0

    def sample_image(stacks: list[ImageStack]) -> list[ChannelSample]:
        nonlocal image_count
        image_count += 1
        references[:] = references or resolve_references(options, stacks[0])
        plane_shapes.add(stacks[0].layout.spatial_shape[-2:])
        modalities.add(get_modality(stacks[0]))
        check_same_modality(modalities)
        stacks = attach_references(stacks, references)
        return sample_channels(stacks, model.sampling, options.even_series)

    samples, stack = sample_batch(images, sample_image)
    spacing = stack.get_spatial_spacing(options.spacing)

    channel_options = split_options_by_channel(options, len(samples))

    def predict_channel(index: int) -> tuple[ChannelSettings, PredictionEvidence]:
        sample, options = samples[index], channel_options[index]
        channel = preprocess_channel(sample, options, model)
        if options.content_type == "auto" and image_count > 1:
            check_all_in_hounsfield_units(channel)
        prediction = predict_clahe(channel, options, model)
        changes: dict[str, Any] = {}
        if model.preferences is not None:
            key = ChannelKey.from_channel(stack.picture, index, len(samples))
            channel, prediction, window, confidence = apply_preferences(
                sample, options, model, key, channel, prediction
            )
            changes.update(window=window, preference_weight=confidence)
        if model.is_for_display and not model.is_legacy:
            changes["subsample_histograms"] = True
            changes["plateau"] = detect_plateau(channel.sorted_values, channel.settings.window)
        if image_count > 1 and (field := channel.settings.field) and field.row_seams:
            changes["field"] = replace(field, has_variable_seams=True)
        evidence = PredictionEvidence(prediction, sample, model, stack.layout, spacing, channel)
        clip_limit = scale_clip_limit(prediction.clip_limit, options.strength)
        hold_noise = prediction.hold_noise and (clip_limit > 0 or options.hold_noise is True)
        tiles = evidence.compute_tiles(prediction.nt)
        return channel.with_clahe(
            clip_limit, tiles, hold_noise, prediction.hold_fraction, **changes
        ), evidence

    channels, evidence = zip(*parallel_map(predict_channel, range(len(samples))), strict=True)
    colors = stack.picture.channel_colours if stack.picture else ()
    if (
        len(colors) == len(channels) > 1
        and isinstance(options.window, str)
        and options.window == "auto"
    ):
        pairs = list(zip(channels, (item.preprocessed for item in evidence), strict=True))
        gain = compute_composite_gain(pairs, colors)
        channels = tuple(replace(channel, output_gain=gain) for channel in channels)
    settings = build_settings(stack, channels, references, model.name, model.hash)
    if len(plane_shapes) > 1 or len(modalities) > 1:
        settings = replace(
            settings, modality=max(modalities), has_mixed_shapes=len(plane_shapes) > 1
        )
    return settings, evidence


def build_fixed_settings(
    stacks: list[ImageStack],
    clip_limit: float,
    tile_counts: int | Sequence[int],
    options: EnhancementOptions,
) -> Settings:
    """Build settings with a given clip limit and tiles, sampling the image only if required."""
    stack, clip_limit = stacks[0], check_clip_limit(clip_limit)
    tiles = check_tiles(
        tuple(tile_counts) if isinstance(tile_counts, Iterable) else (tile_counts,) * 2
    )
    if len(tiles) == 3 and not options.volumetric:
        raise ValueError(f"tiles={tiles} includes a Z count, which requires volumetric=True.")
    spacing = stack.get_spatial_spacing(options.spacing)
    if len(tiles) < len(stack.layout.spatial_axes):
        tiles = compute_cubic_tiles(stack.layout.spatial_shape, spacing, tiles)
    channel_options = split_options_by_channel(options, stack.layout.channel_count)
    windows = [
        resolve_window(channel_option.window, stack.data.dtype, stack.picture)
        for channel_option in channel_options
    ]
    references = resolve_references(options, stack)
    stacks = attach_references(stacks, references)
    if all(windows) and not (options.flatten or options.hold_noise or options.even_series):
        content_type = "general" if options.content_type == "auto" else options.content_type
        return build_settings(
            stack,
            [
                ChannelSettings(
                    clip_limit,
                    tiles,
                    window,
                    content_type=content_type,
                )
                for window in windows
                if window
            ],
            references,
        )
    # The default model decides each step that is set to "auto".
    model = load_model("detail") if "auto" in (options.flatten, options.hold_noise) else None

    def build_channel(job: tuple[ChannelSample, EnhancementOptions]) -> ChannelSettings:
        channel = preprocess_channel(*job, model)
        if model is None:
            return channel.with_clahe(clip_limit, tiles, options.hold_noise is True)
        prediction = predict_clahe(channel, job[1], model)
        return channel.with_clahe(
            clip_limit, tiles, prediction.hold_noise, prediction.hold_fraction
        )

    samples = sample_channels(stacks, even_series=options.even_series)
    return build_settings(
        stack, parallel_map(build_channel, zip(samples, channel_options, strict=True)), references
    )


def build_settings(
    stack: ImageStack,
    channels: Sequence[ChannelSettings],
    references: Sequence[References],
    model: str = "none",
    model_hash: str = "",
) -> Settings:
    return Settings(
        tuple(
            replace(channel, flat_field=pair[0], dark_frame=pair[1]) if any(pair) else channel
            for channel, pair in zip(channels, references, strict=True)
        ),
        stack.layout.axes,
        stack.layout.shape,
        stack.data.dtype.name,
        model,
        model_hash,
        get_modality(stack),
    )
