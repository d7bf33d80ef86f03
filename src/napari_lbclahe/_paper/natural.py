"""The `natural` model, which restores degraded photographs after the automatic window.

Its training target is the windowed reference, so the optimum for an undegraded photograph is no
change. It is evaluated against the unmodified reference.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._estimation.illumination import estimate_illumination
from .._estimation.plane_selection import ChannelSample
from .._estimation.sampling import GRID_SIDE, SamplingConfig
from .._estimation.shading_features import SHADING_FEATURE_NAMES
from .._model.inputs import compute_model_features
from .._model.model import Model
from .._model.paper_features import FEATURE_NAMES, Image
from .._model.preprocessing import PreprocessedChannel, predict_clahe, preprocess_channel
from .._model.statistics import STATISTICS_NAMES
from .._processing.block import Block
from .._processing.pipeline import ParameterSweep, render_block
from .._processing.tiles import compute_square_tiles
from .._settings.clip_limits import slope_to_clip_limit
from .._settings.options import WINDOW_ONLY, Flatten
from .._training.fitting import Design, Learner, fit_regression_forest
from .._training.jobs import Arrays
from .datasets import Scene, apply_degradation
from .labeling import concatenate_results
from .learners import Float64Array, assign_folds
from .metrics import Reference, compute_mean_squared_error, compute_psnr
from .plan import ExperimentConfig
from .recipes import ModelRecipe

PAPER_KIND, UNDISTORTED = "the paper's distortions", "undistorted"
COPIES_PER_DEGRADATION = {"shading": 8, "gamma": 8, "veil": 8, "photon noise": 2}
NATURAL_METRIC_NAMES = ("MSE", "PSNR", "SSIM")
# An invisible MSE, added so that an exact match does not dominate the scores.
MSE_OFFSET = 2

NATURAL = ModelRecipe(
    "natural",
    "PSNR against the windowed reference",
    Design(
        FEATURE_NAMES + STATISTICS_NAMES,
        clip_limits=tuple(
            slope_to_clip_limit(slope) for slope in (1, 1.15, 1.35, 1.6, 2, 2.6, 3.5, 5, 8)
        ),
        nts=(1, 2, 3, 4, 6, 8),
        softness=0.1,
        least_gain=0.3,
        mirrored=True,
        view_side=GRID_SIDE,
        grid_side=GRID_SIDE,
    ),
    Learner(trees=80, feature_share=1.0, min_leaf=8, components=6),
)
SAMPLING = SamplingConfig(
    NATURAL.design.view_side, NATURAL.design.mirrored, excludes_annotations=True
)
ILLUMINATION_DEGRADATIONS = ("shading", "veil")
ILLUMINATION_LEARNER = Learner(trees=50, feature_share=0.5, min_leaf=5)
# The gain in dB that maps to probability 1. It is high, to preserve a scene's own lighting.
CERTAIN_CORRECTION_GAIN = 8.0


@dataclass(frozen=True)
class Examples:
    """One row per version of each photograph. The class and field names are part of cache keys."""

    scenes: Sequence[Scene]
    groups: NDArray[np.str_]
    kinds: NDArray[np.str_]
    features: Float64Array
    errors: Float64Array  # MSE at each clip limit and NT of the design.
    # The illumination features, or NaN if there is no estimate.
    shading_features: Float64Array
    # The score gain of flat-field correction, measured only for `ILLUMINATION_DEGRADATIONS`.
    correction_gain: Float64Array

    @property
    def scores(self) -> Float64Array:
        """PSNR, whose log scale weights errors in good images above those in bad ones."""
        return compute_psnr(self.errors + MSE_OFFSET)


def _generate_versions(scene: Scene) -> Iterator[tuple[str, Image]]:
    """Yield (kind, image) for the reference, the paper's distortions and each degradation."""
    rng = np.random.default_rng(zlib.crc32(scene.reference.tobytes()))
    yield UNDISTORTED, scene.reference
    for image in scene.iter_images():
        yield PAPER_KIND, image
    for degradation, copy_count in COPIES_PER_DEGRADATION.items():
        for _ in range(copy_count):
            yield degradation, apply_degradation(scene.reference, degradation, rng)


def build_examples(scenes: Sequence[Scene], config: ExperimentConfig) -> Examples:
    items = [(scene, NATURAL.design) for scene in scenes]
    return Examples(
        scenes,
        **concatenate_results(
            config.map_cached(_score_versions, items, "score_versions", "Scoring for natural")
        ),
    )


def _score_versions(item: tuple[Scene, Design]) -> Arrays:
    scene, design = item
    target = _render_windowed(scene.reference, _preprocess_image(scene.reference))
    rows = []
    for kind, image in _generate_versions(scene):
        preprocessed = _preprocess_image(image)
        errors = np.empty((len(design.clip_limits), len(design.nts)))
        errors[0] = corrected_error = compute_mean_squared_error(
            _render_windowed(image, preprocessed), target
        )
        sweep = ParameterSweep(Block.from_plane(image), preprocessed.settings)
        for column, nt in enumerate(design.nts):
            for row, clip_limit in enumerate(design.clip_limits[1:], start=1):
                enhanced = sweep.render_plane(clip_limit, compute_square_tiles(image.shape, nt))
                errors[row, column] = compute_mean_squared_error(enhanced, target)
        illumination = estimate_illumination(preprocessed.samples)
        if kind in ILLUMINATION_DEGRADATIONS:
            corrected_error = compute_mean_squared_error(
                _render_windowed(image, _preprocess_image(image, 1.0)), target
            )
        rows.append(
            {
                "groups": scene.group,
                "kinds": kind,
                "features": compute_model_features(preprocessed.model_inputs[0], design.features),
                "errors": errors,
                "shading_features": illumination.features
                if illumination
                else np.full(len(SHADING_FEATURE_NAMES), np.nan),
                "correction_gain": compute_psnr(corrected_error + MSE_OFFSET)
                - compute_psnr(errors[0, 0] + MSE_OFFSET),
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _preprocess_image(
    image: Image, flatten: Flatten = 0.0, model: Model | None = None
) -> PreprocessedChannel:
    return preprocess_channel(
        ChannelSample.from_plane(image, SAMPLING), replace(WINDOW_ONLY, flatten=flatten), model
    )


def _render_windowed(image: Image, preprocessed: PreprocessedChannel) -> Image:
    return render_block(Block.from_plane(image), preprocessed.settings)


def _enhance_with_model(image: Image, model: Model) -> Image:
    preprocessed = _preprocess_image(image, "auto", model)
    prediction = predict_clahe(preprocessed, WINDOW_ONLY, model)
    tiles = model.compute_tiles(image.shape, prediction.nt)
    return render_block(
        Block.from_plane(image), preprocessed.with_clahe(prediction.clip_limit, tiles, False)
    )


def fit_natural_model(
    examples: Examples, rows: NDArray[np.bool_], config: ExperimentConfig, **metadata: Any
) -> Model:
    """Fit the model to the selected `rows` of `examples`, and store `metadata` in it."""
    model = NATURAL.limit_trees(config).fit(
        examples.features[rows], examples.scores[rows], photographs=True, **metadata
    )
    illumination_rows = rows & np.isfinite(examples.shading_features).all(axis=1)
    probability = (examples.correction_gain[illumination_rows] / CERTAIN_CORRECTION_GAIN).clip(0, 1)
    flatten_forest = fit_regression_forest(
        examples.shading_features[illumination_rows], probability, ILLUMINATION_LEARNER
    )
    return Model(model.metadata, {**model.forests, "flatten": flatten_forest})


def evaluate_held_out(examples: Examples, config: ExperimentConfig) -> Arrays:
    """Return held-out results, with one row per example.

    "window" and "model" hold `NATURAL_METRIC_NAMES`, and "levels" the mean absolute difference
    between the two outputs.
    """
    folds = assign_folds(examples.groups, config.folds)
    items = [(examples, folds == fold, config) for fold in np.unique(folds)]
    results = concatenate_results(
        config.map_cached(_measure_fold, items, "measure_fold", "Cross-validating natural")
    )
    order = np.argsort(np.argsort(folds, kind="stable"))
    return {name: values[order] for name, values in results.items()}


def _measure_fold(item: tuple[Examples, NDArray[np.bool_], ExperimentConfig]) -> Arrays:
    examples, test_rows, config = item
    model = fit_natural_model(examples, ~test_rows, config)
    scenes = compress(examples.scenes, test_rows[examples.kinds == UNDISTORTED])
    return concatenate_results([_measure_versions(scene, model) for scene in scenes])


def _measure_versions(scene: Scene, model: Model) -> Arrays:
    reference = Reference(scene.reference)

    def compute_metrics(output: Image) -> tuple[float, float, float]:
        mse = reference.compute_mse(output)
        return mse, float(compute_psnr(mse)), reference.compute_ssim(output)

    rows = []
    for _, image in _generate_versions(scene):
        windowed, enhanced = (
            _render_windowed(image, _preprocess_image(image)),
            _enhance_with_model(image, model),
        )
        mean_difference = np.abs(enhanced.astype(np.int16) - windowed).mean()
        rows.append((compute_metrics(windowed), compute_metrics(enhanced), mean_difference))
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("window", "model", "levels"), columns, strict=True))
