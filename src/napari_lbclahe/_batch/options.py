"""`BatchOptions`: how each image of a batch gets its settings, and the digest used to resume."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from .. import __version__
from .._image.axes import get_layout
from .._image.colors import add_default_colors
from .._model.model import BUNDLED_MODELS, Model, find_model_file, load_model
from .._model.prediction import compute_cubic_tiles
from .._operations import apply_fixed_clahe, apply_settings, explain_images
from .._settings.clip_limits import check_clip_limit
from .._settings.options import EnhancementOptions
from .._settings.schema import Settings, check_tiles
from .._utils.parallel import get_thread_count, parallel_map
from ..io import Picture
from .masks import apply_mask, load_aligned_mask
from .references import (
    REFERENCE_NAMES,
    compute_reference_digest,
    drop_reference_pixels,
    has_references,
)
from .sources import Source


@dataclass(frozen=True)
class BatchOptions:
    """The options of a batch. They are validated once here, so that not every file fails.

    Attributes
    ----------
    enhancement
        The keywords of `enhance`. Its references come from `load_reference`.
    clip_limit, tiles
        Override the predicted values. With both, the result equals that of `clahe`: flat-field
        correction (`flatten`) and noise limiting (`hold_noise`) are off if left at ``"auto"``.
    together
        Whether all images of one modality share one prediction.
    settings
        Applied unchanged. Of the other options, only `axes` and `dtype` then have an effect.
    explicit_auto_flatten
        Whether the user passed ``flatten="auto"``, which `enhancement` cannot distinguish from
        its default. If so, it stays in effect with a fixed `clip_limit` and `tiles`.
    model_hash
        Set on construction, to detect a model file that changes during the batch.
    shared_settings
        By modality, the predictions for `together`. `resolve_shared_settings` sets them.
    adds_default_colors
        Whether channels without colors get the default ones, for an output that is a composite.
    """

    enhancement: EnhancementOptions = field(default_factory=EnhancementOptions)
    clip_limit: float | None = None
    tiles: tuple[int, ...] | None = None
    together: bool = False
    settings: Settings | None = None
    explicit_auto_flatten: bool = False
    model_hash: str = ""
    shared_settings: Mapping[str, Settings] = field(default_factory=dict)
    adds_default_colors: bool = False

    def __post_init__(self) -> None:
        if self.clip_limit is not None:
            check_clip_limit(self.clip_limit)
        if self.tiles is not None:
            check_tiles(self.tiles)
        is_predicted = self.settings is None and not self._is_clahe_fixed
        if not self.model_hash and (is_predicted or not self._has_default_model):
            model = self.enhancement.model
            object.__setattr__(self, "model_hash", load_model(model).hash)
            # Cluster workers receive the path, which is far smaller than the model.
            if isinstance(model, str) and model not in BUNDLED_MODELS:
                enhancement = replace(self.enhancement, model=str(find_model_file(model)))
                object.__setattr__(self, "enhancement", enhancement)

    @cached_property
    def digest(self) -> str:
        """A hash of every option that can change a result. Add any new option here.

        Output files store it in their fingerprint, so a change to the order or representation of
        the values makes existing outputs stale.
        """
        options = self.enhancement
        values: list[Any]
        if fixed := [self.settings] if self.settings else list(self.shared_settings.values()):
            texts = (drop_reference_pixels(settings).to_json() for settings in fixed)
            values = [*texts, options.axes, options.dtype]
        else:
            values = [
                options.strength,
                options.window,
                options.flatten if self._is_flatten_explicit else None,
                None if options.hold_noise == "auto" else options.hold_noise,
                options.even_series,
                options.volumetric,
                options.spacing,
                options.axes,
                options.dtype,
                self.clip_limit,
                self.tiles,
                self.together,
                self.settings,
                self._resolve_fixed_window() if self._is_clahe_fixed else self._load_model().hash,
            ]
            if options.content_type != "auto":
                values.append(options.content_type)
            values += [
                (name, compute_reference_digest(reference))
                for name in REFERENCE_NAMES
                if (reference := getattr(options, name)) is not None
            ]
        return hashlib.sha256(repr((__version__, values)).encode()).hexdigest()

    @property
    def has_references(self) -> bool:
        if self.settings is not None:
            return has_references(self.settings)
        return any(getattr(self.enhancement, name) is not None for name in REFERENCE_NAMES)

    def read_pictures(self, source: Source) -> list[Picture]:
        """Read `source`, and apply the `axes` option to all but its label images."""
        axes = self.enhancement.axes
        pictures = [
            picture.relabelled(axes) if axes and not picture.is_labels else picture
            for picture in source.read()
        ]
        return list(map(add_default_colors, pictures)) if self.adds_default_colors else pictures

    def resolve_settings(self, picture: Picture, mask: Any) -> Settings:
        """Return the settings that `enhance_picture` applies to `picture`."""
        if settings := self._get_fixed_settings(picture):
            return settings
        if self._is_clahe_fixed:
            return self._apply_fixed_clahe(picture, mask).settings
        predicted, _ = explain_images([picture], self._build_prediction_options(), mask)
        return self._override_prediction(predicted, picture)

    def enhance_picture(self, picture: Picture, mask: Any) -> Picture:
        if self._get_fixed_settings(picture) is None and self._is_clahe_fixed:
            return self._apply_fixed_clahe(picture, mask)
        settings = self.resolve_settings(picture, mask)
        return apply_settings(picture, settings, mask=mask, dtype=self.enhancement.dtype)

    def resolve_shared_settings(
        self, sources: Sequence[Source], is_canceled: Callable[[], bool] = lambda: False
    ) -> BatchOptions:
        """With `together`, return a copy with `shared_settings` from all readable sources.

        Otherwise return these options unchanged.
        """
        if not self.together or self.settings is not None:
            return self
        shared: dict[str, Settings] = {}
        # Only reading a file reveals its modality. So the first pass predicts the first modality,
        # and lists the sources of the others, which are then read again.
        sources_by_modality: dict[str, dict[Source, None]] = defaultdict(dict)

        def iter_items(
            candidates: Iterable[Source], modality: str | None
        ) -> Iterator[tuple[Source, Picture]]:
            remaining = itertools.takewhile(lambda _: not is_canceled(), candidates)
            for source, picture in self._iter_masked_pictures(remaining):
                sources_by_modality[picture.modality][source] = None
                modality = picture.modality if modality is None else modality
                if picture.modality == modality:
                    yield source, picture

        shared |= self._predict_shared(iter_items(sources, None))
        for modality, group in list(sources_by_modality.items())[1:]:
            shared |= self._predict_shared(iter_items(list(group), modality))
        return replace(self, shared_settings=shared)

    def _predict_shared(self, items: Iterator[tuple[Source, Picture]]) -> dict[str, Settings]:
        """Return the settings for `items` under their common modality; nothing if it is empty."""
        first_item = next(items, None)
        if first_item is None:
            return {}
        first_picture, prefix = first_item[1], ""

        def iter_pictures() -> Iterator[Picture]:
            nonlocal prefix
            for source, picture in itertools.chain([first_item], items):
                prefix = f"{source.name}: "
                yield picture
            prefix = ""  # A later error concerns all of the images.

        try:
            predicted, _ = explain_images(iter_pictures(), self._build_prediction_options())
        except Exception as error:  # Its message identifies the image by index only.
            raise ValueError(f"{prefix}{error}") from error
        return {first_picture.modality: self._override_prediction(predicted, first_picture)}

    def _get_fixed_settings(self, picture: Picture) -> Settings | None:
        return self.settings or self.shared_settings.get(picture.modality)

    def _iter_masked_pictures(self, sources: Iterable[Source]) -> Iterator[tuple[Source, Picture]]:
        def read_masked_pictures(source: Source) -> list[tuple[Source, Picture]]:
            try:
                return [
                    (source, apply_mask(picture, load_aligned_mask(picture, source)))
                    for picture in self.read_pictures(source)
                    if not picture.is_labels
                ]
            except ValueError, OSError, ImportError:  # The source's own job reports the error.
                return []

        # Decoding dominates the run time, so small files are read in parallel, one per thread.
        for is_large, group in itertools.groupby(sources, Source.is_large):
            while chunk := list(itertools.islice(group, 1 if is_large else get_thread_count())):
                yield from itertools.chain(*parallel_map(read_masked_pictures, chunk))

    @property
    def _is_clahe_fixed(self) -> bool:
        return self.clip_limit is not None and self.tiles is not None

    @property
    def _is_flatten_explicit(self) -> bool:
        return self.explicit_auto_flatten or self.enhancement.flatten != "auto"

    @property
    def _has_default_model(self) -> bool:
        return self.enhancement.model == EnhancementOptions.model

    def _load_model(self) -> Model:
        model = self.enhancement.model
        if isinstance(model, str) and self.model_hash:
            return _load_verified_model(model, self.model_hash)
        return load_model(model)

    def _resolve_fixed_window(self) -> Any:
        """Return the window for a fixed clip limit and tiles, without loading the default model."""
        if self.enhancement.window is not None:
            return self.enhancement.window
        return "auto" if self._has_default_model else self._load_model().window

    def _build_operation_options(self, **overrides: Any) -> EnhancementOptions:
        """Return `enhancement` as `_operations` takes it, with `overrides` applied."""
        if self._is_clahe_fixed:
            if not self._is_flatten_explicit:
                overrides["flatten"] = 0.0
            if self.enhancement.hold_noise == "auto":
                overrides["hold_noise"] = False
        # `read_pictures` has applied `axes` already.
        return replace(self.enhancement, axes=None, **overrides)

    def _build_prediction_options(self) -> EnhancementOptions:
        return self._build_operation_options(model=self._load_model())

    def _apply_fixed_clahe(self, picture: Picture, mask: Any) -> Any:
        assert self.clip_limit is not None and self.tiles is not None
        # `clahe` has no `strength`, which would otherwise scale the flat-field correction.
        options = self._build_operation_options(window=self._resolve_fixed_window(), strength=1.0)
        return apply_fixed_clahe(picture, self.clip_limit, self.tiles, options, mask)

    def _override_prediction(self, settings: Settings, picture: Picture) -> Settings:
        """Return `settings` with the fixed `clip_limit` and `tiles`, if any, in every channel."""
        overrides: dict[str, Any] = {}
        if self.clip_limit is not None:
            overrides["clip_limit"] = self.clip_limit
        if self.tiles is not None:
            overrides["tiles"] = self.tiles
            if len(self.tiles) == 2 and self.enhancement.volumetric:
                shape = get_layout(settings.shape, settings.axes, volumetric=True).spatial_shape
                spacing = tuple(self.enhancement.spacing or picture.voxel_size)
                overrides["tiles"] = compute_cubic_tiles(shape, spacing, self.tiles)
        if self._is_clahe_fixed:
            settings = replace(settings, model="none", model_hash="")
        channels = tuple(replace(channel, **overrides) for channel in settings.channels)
        return replace(settings, channels=channels)


@cache
def _load_verified_model(name: str, expected_hash: str) -> Model:
    model = load_model(name)
    if model.hash != expected_hash:
        raise ValueError(
            f"model {name} changed during the batch: "
            f"expected hash {expected_hash}; got {model.hash}"
        )
    return model
