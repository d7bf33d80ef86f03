"""A trained model, which predicts the clip limit, the tile count and preprocessing decisions."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._estimation import parameters
from .._estimation.illumination import IlluminationEstimate
from .._estimation.model_input import ModelInput
from .._estimation.parameters import evaluate_ramp
from .._estimation.sampling import SamplingConfig
from .._estimation.shading_features import SHADING_FEATURE_NAMES
from .._processing.tiles import compute_square_tiles
from .._settings.content_types import CONTENT_POLICIES, ContentPolicy
from .._utils.parallel import parallel_map
from . import legacy
from .forest import Forest
from .inputs import NOISE_NAMES, compute_model_features, compute_noise_features
from .library import BUNDLED_MODELS as BUNDLED_MODELS
from .library import find_stored_model
from .paper_features import FEATURE_NAMES
from .preferences import decode_preferences
from .score_surface import ClahePrediction, find_surface_peak
from .serialization import (
    CLIP_LIMIT_FOREST,
    DIRECT_KIND,
    FLATTEN_FOREST,
    HELD_SURFACE_FOREST,
    NT_FOREST,
    PREFERENCES_KEY,
    SURFACE_FOREST,
    SURFACE_KIND,
    deserialize_forests,
    make_corrupt_file_error,
    parse_metadata,
    read_model_file,
    serialize_forests,
    write_model_file,
)

_REQUIRED_FORESTS = {SURFACE_KIND: (SURFACE_FOREST,), DIRECT_KIND: (CLIP_LIMIT_FOREST, NT_FOREST)}
# Optional forests of a surface model, which decide on `hold_noise` and `flatten`.
_PREPROCESSING_FORESTS = (HELD_SURFACE_FOREST, FLATTEN_FOREST)
_STD_INDEX = FEATURE_NAMES.index("std")


class Model:
    """Predicts settings. Get one from `load_model`, `train` or `fine_tune_model`.

    Attributes
    ----------
    name : str
        Recorded, with `hash`, in every prediction.
    window : str or list
        The window that the model was trained with: "auto", "full", a CT preset or [low, high].
    metadata : dict
        The feature names, sample size, grid, learner, objective, training data and held-out scores.
    """

    def __init__(self, metadata: Mapping[str, Any], forests: Mapping[str, Forest]) -> None:
        self.metadata: dict[str, Any] = json.loads(json.dumps(dict(metadata), allow_nan=False))
        self.forests = dict(forests)
        self._config = parse_metadata(self.metadata)
        self.name = self._config.name
        self.kind = self._config.kind
        self.window = self._config.window
        self.view_side = self._config.view_side
        self.feature_names = self._config.feature_names
        self.clip_limits = self._config.clip_limits
        self.nts = self._config.nts
        self.is_legacy = self._config.grid_side is None
        stored = self.metadata.get(PREFERENCES_KEY)
        self.preferences = decode_preferences(stored) if stored else None
        self._check_forests()

    def __repr__(self) -> str:
        return f"Model({self.name!r}, hash={self.hash!r})"

    @cached_property
    def hash(self) -> str:
        """A digest of the metadata and arrays, independent of the file's compression."""
        digest = hashlib.sha256(json.dumps(self.metadata, sort_keys=True).encode())
        for _, array in sorted(serialize_forests(self.forests).items()):
            digest.update(array.data)
        return digest.hexdigest()[:16]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, by convention named ``*.npz``."""
        write_model_file(Path(path), self.metadata, serialize_forests(self.forests))

    @cached_property
    def sampling(self) -> SamplingConfig:
        # A full-range model reproduces the published method, which keeps margins and annotations.
        config = SamplingConfig(self.view_side, self._config.mirrored, self.window != "full")
        if self._config.grid_side is None:
            return legacy.adapt_sampling(config)
        return config._replace(
            grid_side=self._config.grid_side, feature_side=self._config.feature_side
        )

    @property
    def flattens(self) -> bool:
        return FLATTEN_FOREST in self.forests

    @property
    def holds_noise(self) -> bool:
        return HELD_SURFACE_FOREST in self.forests

    @property
    def is_for_photographs(self) -> bool:
        return self._config.is_for_photographs

    @property
    def is_for_display(self) -> bool:
        """Whether the objective is visual quality, not segmentation or a custom score."""
        return self._config.objective == "detail" or self.is_for_photographs

    def get_content_policy(self, content_type: str) -> ContentPolicy:
        """Return the steps that this model may choose. Other objectives decide on CLAHE alone."""
        if self.is_for_photographs and content_type == "photograph":
            content_type = "general"  # Its training data are photographs, so it can judge them.
        policy = (
            legacy.get_content_policy(content_type)
            if self.is_legacy
            else CONTENT_POLICIES[content_type]
        )
        return policy if self.is_for_display else policy._replace(clahe=True)

    def predict_flatten_fraction(self, estimate: IlluminationEstimate) -> float:
        """Return the fraction of a field to correct: 0 if it is specimen, 1 if illumination."""
        forest = self.forests[FLATTEN_FOREST]
        if self.is_legacy:
            return legacy.compute_flatten_fraction(forest, estimate)
        score = float(forest.predict(estimate.features[None])[0, 0])
        return round(evaluate_ramp(score, parameters.FLATTEN_RAMP), 3)

    def predict_clahe(
        self,
        model_inputs: Sequence[ModelInput],
        noise: Sequence[float] | None = None,
        hold_noise: bool | str = False,
    ) -> ClahePrediction:
        """Predict one set of parameters for all planes of a series or images of a batch.

        `hold_noise` is the `hold_noise` option: True, False or "auto". If the model `holds_noise`,
        `noise` must give the standard deviations at black and at white.
        """
        # Fully excluded planes carry no information and must not affect the mean.
        model_inputs = [
            model_input for model_input in model_inputs if not np.isnan(model_input.patches).all()
        ] or model_inputs[:1]
        rows = parallel_map(
            lambda model_input: compute_model_features(model_input, self.feature_names),
            model_inputs,
        )
        return self.predict_from_features(rows, noise, hold_noise)

    def predict_from_features(
        self,
        features: ArrayLike,
        noise: Sequence[float] | None = None,
        hold_noise: bool | str = False,
    ) -> ClahePrediction:
        """Like `predict_clahe`, given one row of `compute_model_features` per plane."""
        rows = np.atleast_2d(np.asarray(features, dtype=np.float64))
        paper_features = rows[:, : len(FEATURE_NAMES)].mean(axis=0)
        grid = self.clip_limits, self.nts
        if self.kind == DIRECT_KIND:
            clip_limit, nt = (
                _clamp_to_grid(self.forests[name].predict(rows).mean(), values)
                for name, values in zip(_REQUIRED_FORESTS[DIRECT_KIND], grid, strict=True)
            )
            return ClahePrediction(clip_limit, nt, paper_features, None, *grid, hold_noise is True)

        # Dim planes ask for steep LUTs, which would erase their difference from the bright ones.
        weights = np.ones(len(rows)) if self.is_legacy else rows[:, _STD_INDEX] ** 2 + 1e-9
        weights /= weights.sum()
        surface, hold_fraction = weights @ self.forests[SURFACE_FOREST].predict(rows), 1.0
        if self.holds_noise and hold_noise is not False and noise is not None:
            inputs = np.empty((len(rows), rows.shape[1] + len(NOISE_NAMES)))
            inputs[:, : rows.shape[1]], inputs[:, rows.shape[1] :] = (
                rows,
                compute_noise_features(noise),
            )
            held_surface = weights @ self.forests[HELD_SURFACE_FOREST].predict(inputs)
            if hold_noise is True:
                weight = 1.0
            elif self.is_legacy:
                weight = legacy.compute_hold_weight(
                    self._config.min_gain, surface, held_surface, noise
                )
            else:
                advantage = float(held_surface.max() - surface.max())
                unit = self._config.min_gain or 0.01 * abs(float(surface.max())) + 1e-12
                weight = hold_fraction = _compute_hold_fraction(advantage / unit, noise)
            hold_noise, surface = bool(weight > 0), surface + weight * (held_surface - surface)
        surface = surface.reshape(len(self.clip_limits), len(self.nts))
        clip_limit, nt = find_surface_peak(
            surface, *grid, self._config.softness, self._config.min_gain, self.is_legacy
        )
        return ClahePrediction(
            clip_limit, nt, paper_features, surface, *grid, hold_noise is True, hold_fraction or 1.0
        )

    def compute_tiles(self, shape: Sequence[int], nt: float) -> tuple[int, int]:
        """Convert `nt` to (y, x) tile counts for a plane of the given `shape`."""
        if self._config.square_tiles:
            return compute_square_tiles(tuple(shape), nt)
        return round(nt), round(nt)

    def _check_forests(self) -> None:
        required = set(_REQUIRED_FORESTS.get(self.kind, [None]))
        allowed = required | set(_PREPROCESSING_FORESTS if self.kind == SURFACE_KIND else ())
        if not required <= set(self.forests) <= allowed:
            raise ValueError(
                f"the forests {sorted(self.forests)} are invalid for model kind {self.kind!r}"
            )
        input_count = len(self.feature_names)
        output_count = len(self.clip_limits) * len(self.nts) if self.kind == SURFACE_KIND else 1
        shapes = {
            HELD_SURFACE_FOREST: (input_count + len(NOISE_NAMES), output_count),
            FLATTEN_FOREST: (
                len(legacy.ILLUMINATION_FEATURE_NAMES if self.is_legacy else SHADING_FEATURE_NAMES),
                1,
            ),
        }
        for name, forest in self.forests.items():
            expected_shape = shapes.get(name, (input_count, output_count))
            if forest.linear.shape != expected_shape:
                raise ValueError(
                    f"the model's features and grid require forest {name!r} to have "
                    f"(inputs, outputs) = {expected_shape}; got {forest.linear.shape}"
                )


def load_model(model: str | os.PathLike[str] | Model) -> Model:
    """Open a model.

    Parameters
    ----------
    model : str, path or Model
        ``"detail"``, ``"natural"``, ``"paper"``, a model file, or else the name of a model that
        you taught in the widget. A `Model` is returned as it is.

    Returns
    -------
    Model
        For the `model` keyword of `enhance` and `predict`.

    Examples
    --------
    >>> import napari_lbclahe as lb
    >>> lb.load_model("paper").window
    'full'
    """
    if isinstance(model, Model):
        return model
    accepted = f"{', '.join(map(repr, BUNDLED_MODELS))}, a Model or the path of a model file"
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be {accepted}; got {type(model).__name__}.")
    if model in BUNDLED_MODELS:
        return _load_bundled_model(model)
    if (path := find_model_file(model)) is None:
        raise ValueError(
            f"model must be {accepted}; got {os.fspath(model)!r}, which is not a file "
            "or the name of a stored model."
        )
    return _read_model(path)


def find_model_file(model: str | os.PathLike[str]) -> Path | None:
    """Return the file `model` or, failing that, the file of the stored model of that name."""
    if Path(model).is_file():
        return Path(model).resolve()
    return find_stored_model(model) if isinstance(model, str) else None


@cache
def _load_bundled_model(name: str) -> Model:
    return _read_model(Path(__file__).parents[1] / "bundled" / f"{name}.npz")


def _read_model(path: Path) -> Model:
    metadata, arrays = read_model_file(path)
    try:
        return Model(metadata, deserialize_forests(arrays))
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise make_corrupt_file_error(path, error) from error


def _compute_hold_fraction(advantage: float, noise: Sequence[float]) -> float:
    low, high = parameters.HOLD_FRACTIONS
    limit = low + (high - low) * evaluate_ramp(sum(noise) / 2, parameters.HOLD_NOISE_RAMP)
    return round(limit * evaluate_ramp(advantage, parameters.HOLD_RAMP), 2)


def _clamp_to_grid(value: float, grid: tuple[float, ...]) -> float:
    return min(max(float(value), grid[0]), grid[-1])
