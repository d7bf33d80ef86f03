"""Compute the training labels: each example's features, and the score of every setting.

This is the expensive stage of training, so it runs in parallel and is cached.
"""

import marshal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .._estimation.illumination import (
    COMMON_DARK_LEVELS,
    IlluminationEstimate,
    estimate_illumination,
)
from .._estimation.plane_selection import ChannelSample
from .._estimation.sampling import DEFAULT_SAMPLING, GRID_SIDE, PlaneSample
from .._estimation.sampling_grid import compute_intensity
from .._estimation.shading_features import SHADING_FEATURE_NAMES
from .._image.dtypes import Array
from .._model.inputs import compute_model_features, compute_noise_features
from .._model.model import Model, load_model
from .._model.paper_features import FEATURE_NAMES
from .._model.preprocessing import correct_sample_illumination
from .._model.statistics import STATISTICS_NAMES
from .._processing.tiles import compute_square_tiles
from .._settings.clip_limits import slope_to_clip_limit
from . import augmentation
from .dataset import Example
from .fitting import Design, Learner, fit_regression_forest, fit_surface_forest, make_model
from .jobs import Arrays, cached_map
from .objectives import Objective
from .samples import READ_ERRORS, TrainingSample, augment_samples, load_samples, make_rng
from .search import Scorer, SearchSpace

SLOPES = (1, 1.25, 1.55, 1.9, 2.4, 3, 3.8, 5, 7, 11)
DESIGN = Design(
    features=FEATURE_NAMES + STATISTICS_NAMES,
    view_side=GRID_SIDE,
    grid_side=GRID_SIDE,
    feature_side=DEFAULT_SAMPLING.feature_side,
    clip_limits=tuple(slope_to_clip_limit(slope) for slope in SLOPES),
    nts=(2, 3, 5, 8, 12, 16),
    softness=0.1,
    mirrored=True,
)
LEARNER = Learner(trees=60, feature_share=0.5, min_leaf=6, components=6)
ILLUMINATION_LEARNER = Learner(trees=160, feature_share=0.35, min_leaf=5)
# The detail objective never selects the steepest LUTs, or tiles so large that objects swell.
DETAIL_SLOPES, DETAIL_NTS = (1, 1.4, 1.8, 2.25, 2.8, 3.5), (6, 8, 11)
MAX_DETAIL_LOSS = 0.05  # In units of the score, relative to the window alone.
# Illumination copies per scored copy; they are much cheaper to label.
ILLUMINATION_COPY_RATIO = 4
# Below this noise level, limiting noise amplification has no effect.
MIN_VISIBLE_NOISE = 1 / 255

# In 8-bit levels. A smaller shading error does not justify the risk of flat-field correction.
MIN_SHADING_ERROR = 2.0
# The fraction of the shading error that the correction must remove.
MIN_ERROR_REDUCTION = 0.25


@dataclass(frozen=True)
class Labels:
    """The training data of a model's forests.

    The first six fields have one row per scored plane. `scores` and `noise_limited_scores` have
    shape (planes, clip limits, NTs), without and with `hold_noise`. `is_original` is False for
    augmented copies. The last three fields have one row per illumination estimate, and
    `should_flatten` is 1 where flat-field correction helps.
    """

    features: NDArray[np.float64]
    noise_features: NDArray[np.float64]
    scores: NDArray[np.float64]
    noise_limited_scores: NDArray[np.float64]
    is_original: NDArray[np.bool_]
    example_indices: NDArray[np.intp]
    illumination_features: NDArray[np.float64]
    should_flatten: NDArray[np.float64]
    illumination_example_indices: NDArray[np.intp]


def build_design(objective: Objective) -> Design:
    design = replace(DESIGN, window=objective.window)
    if objective.name != "detail":
        return design
    clip_limits = tuple(map(slope_to_clip_limit, DETAIL_SLOPES))
    return replace(
        design, clip_limits=clip_limits, nts=DETAIL_NTS, least_gain=objective.get_min_gain(0)
    )


def fit_model(
    labels: Labels, rows: Any, objective: Objective, metadata: Mapping[str, Any]
) -> Model:
    """Fit a model to the `rows` (an index or mask) of `labels`. `metadata` must contain "name"."""
    design, learner = build_design(objective), LEARNER
    if objective.name == "detail":
        # Leaves average the scores, so a few very bad results would make all predictions timid.
        floor = labels.scores[:, :1] - MAX_DETAIL_LOSS
        scores, limited = (
            np.maximum(s, floor) for s in (labels.scores, labels.noise_limited_scores)
        )
        labels = replace(labels, scores=scores, noise_limited_scores=limited)
    features = labels.features[rows]
    features_with_noise = np.column_stack([features, labels.noise_features[rows]])
    forests = {
        "surface": fit_surface_forest(features, labels.scores[rows], design, learner),
        "held_surface": fit_surface_forest(
            features_with_noise, labels.noise_limited_scores[rows], design, learner
        ),
    }
    illumination_rows = np.isin(labels.illumination_example_indices, labels.example_indices[rows])
    if illumination_rows.any():
        forests["flatten"] = fit_regression_forest(
            labels.illumination_features[illumination_rows],
            labels.should_flatten[illumination_rows],
            ILLUMINATION_LEARNER,
        )
    metadata = {**metadata, "objective": objective.name}
    return make_model("surface", forests, design, learner, metadata)


def label_examples(
    examples: Sequence[Example],
    objective: Objective,
    copy_count: int,
    *,
    cache: str | PathLike[str] | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> tuple[Labels, dict[int, str]]:
    """Label each example and `copy_count` augmented copies of it.

    Also returns an error message for each unreadable example, by index.
    """
    config_key = cache and (
        build_design(objective),
        copy_count,
        objective.name,
        objective.target,
        _serialize_function(objective),
    )
    results = cached_map(
        partial(_label_example, objective=objective, copy_count=copy_count),
        examples,
        description="Scoring settings",
        cache=cache,
        key=lambda item: (config_key, item.get_cache_key()),
        scheduler=scheduler,
        progress=progress,
    )
    valid_results, skipped = split_unreadable(examples, results)
    arrays = {
        name: np.concatenate([result[name] for result in valid_results.values()])
        for name in next(iter(valid_results.values()))
    }
    example_indices, illumination_example_indices = (
        np.repeat(list(valid_results), [len(result[name]) for result in valid_results.values()])
        for name in ("original", "flatten")
    )
    labels = Labels(
        features=arrays["features"],
        noise_features=arrays["noise"],
        scores=arrays["scores"],
        noise_limited_scores=arrays["held"],
        is_original=arrays["original"],
        example_indices=example_indices,
        illumination_features=arrays["light"],
        should_flatten=arrays["flatten"],
        illumination_example_indices=illumination_example_indices,
    )
    return labels, skipped


def split_unreadable(
    examples: Sequence[Example], results: Sequence[Arrays]
) -> tuple[dict[int, Arrays], dict[int, str]]:
    """Split `results` into valid results and error messages, each keyed by example index."""
    valid_results = {index: result for index, result in enumerate(results) if "error" not in result}
    skipped = {
        index: f"{examples[index].name}: {result['error']}"
        for index, result in enumerate(results)
        if index not in valid_results
    }
    if not valid_results:
        raise ValueError(f"None of the {len(examples)} images can be used. {skipped[0]}")
    return valid_results, skipped


def _label_example(example: Example, objective: Objective, copy_count: int) -> Arrays:
    """Return the fields of `Labels` for one example, under their keys in the cache files."""
    try:
        samples = load_samples(example, objective)
    except READ_ERRORS as error:
        return {"error": np.array(str(error))}
    design, illumination = build_design(objective), _classify_illumination(example, samples[0])
    columns: dict[str, list[Any]] = {"features": [], "noise": [], "scores": [], "held": []}
    illumination_rows = []
    for sample in (*samples, *augment_samples(example, objective, samples, copy_count)):
        if objective.name == "detail":
            search_space = SearchSpace(
                sample.plane,
                sample.get_window(objective.window),
                float(sample.shaded or illumination == "shaded"),
            )
            scorer = objective.make_scorer(search_space, None)
        else:
            search_space, scorer = _select_flat_field_correction(sample, objective)
            if (estimate := _estimate_plane_illumination(sample.plane)[1]) is not None:
                illumination_rows.append(
                    (estimate.features, search_space.preprocessed.settings.flatten)
                )
        scores = search_space.score_grid(scorer, design.clip_limits, design.nts)
        is_noisy = max(search_space.preprocessed.noise) > MIN_VISIBLE_NOISE
        columns["features"].append(
            compute_model_features(search_space.model_input, design.features)
        )
        columns["noise"].append(compute_noise_features(search_space.preprocessed.noise))
        columns["scores"].append(scores)
        columns["held"].append(
            search_space.score_grid(scorer, design.clip_limits, design.nts, True)
            if is_noisy
            else scores
        )
    if objective.name == "detail":
        rng, shaded_copy_count = (
            make_rng(example, "light"),
            -(-ILLUMINATION_COPY_RATIO * copy_count // len(samples)) + 1,
        )
        illumination_rows = [
            row
            for sample in samples
            for row in _label_shaded_copies(sample.plane, illumination, shaded_copy_count, rng)
        ]
    return {name: np.array(rows) for name, rows in columns.items()} | {
        "original": np.arange(len(columns["scores"])) < len(samples),
        "light": np.array([row[0] for row in illumination_rows]).reshape(
            -1, len(SHADING_FEATURE_NAMES)
        ),
        "flatten": np.array([row[1] for row in illumination_rows], float),
    }


def _classify_illumination(example: Example, sample: TrainingSample) -> str:
    """Return `example.illumination`, or if it is None, the bundled model's classification."""
    if example.illumination is not None:
        return example.illumination
    preprocessed = SearchSpace(
        sample.plane, flatten="auto", model=load_model("detail")
    ).preprocessed
    return (
        "anatomy"
        if not preprocessed.policy.flatten
        else "shaded"
        if preprocessed.settings.flatten > 0.5
        else "even"
    )


def _select_flat_field_correction(
    sample: TrainingSample, objective: Objective
) -> tuple[SearchSpace, Scorer]:
    """Return the search space with or without flat-field correction, and the scorer.

    The correction is used only if it improves the score by the objective's minimum gain.
    """
    search_spaces = [
        SearchSpace(sample.plane, sample.get_window(objective.window), strength)
        for strength in (0, 1)
    ]
    scorer, tiles = (
        objective.make_scorer(search_spaces[0], sample.target),
        compute_square_tiles(sample.plane.shape[:2], 4),
    )
    uncorrected_score, corrected_score = (
        max(
            scorer(search_space.enhance(clip_limit, tiles), clip_limit, 4)
            for clip_limit in (0, 0.004, 0.012, 0.03)
        )
        for search_space in search_spaces
    )
    return search_spaces[
        corrected_score > uncorrected_score + objective.get_min_gain(uncorrected_score)
    ], scorer


def _serialize_function(objective: Objective) -> Any:
    """Serialize the user's function for the cache key, so that an edit invalidates its scores."""
    import cloudpickle

    code = getattr(objective.function, "__code__", None)
    return cloudpickle.dumps(objective.function), marshal.dumps(code, 2)


def _estimate_plane_illumination(plane: Array) -> tuple[PlaneSample, IlluminationEstimate | None]:
    """Return the plane's sample without outliers, and its illumination estimate, if any."""
    sample = ChannelSample.from_plane(plane)
    masked_sample = sample.bounds.mask_sample(sample.planes[0])
    return masked_sample, None if sample.bounds.is_synthetic else estimate_illumination(
        [masked_sample]
    )


def _label_shaded_copies(
    plane: Array, illumination: str, count: int, rng: Generator
) -> Iterator[tuple[Array, float]]:
    """Yield the illumination features and the label of up to `count` augmented copies.

    The label is 1 if flat-field correction brings the copy closer to its evenly illuminated
    version. Every second copy is shaded, and some others get a large smooth object.
    If `illumination` is "shaded", every label is 1.
    """
    gray = compute_intensity(plane).astype(np.float32)
    if not np.isfinite(gray).any():
        return
    min_value = np.nanmin(gray)
    gray = gray - next((level for level in COMMON_DARK_LEVELS if level <= min_value), min_value)
    for index in range(count):
        # Do not crop: the crop might contain none of the shading.
        if illumination == "shaded":
            unshaded = np.rot90(gray, index)[:, :: rng.choice([1, -1])]
        else:
            unshaded = augmentation.augment_geometry(gray, None, rng)[0]
        gain_field = augmentation.generate_illumination(unshaded.shape, rng)
        if not index % 2 or illumination == "anatomy":
            gain_field = np.ones_like(gain_field)
        if index % 6 == 2 and illumination != "shaded":
            unshaded = unshaded * augmentation.generate_smooth_object(unshaded.shape, rng)
        max_value = float(np.nanmax(unshaded, initial=0)) or 1
        noise_sigma = rng.choice([0, 0, 0.01, 0.05]) * rng.random()
        observed = augmentation.add_noise(unshaded * gain_field / max_value, rng, noise_sigma)
        if plane.dtype.kind != "f":
            observed = np.round(observed * max_value)
        sample, estimate = _estimate_plane_illumination(observed)
        if estimate is None:
            continue
        should_correct = illumination == "shaded"
        if not should_correct and gain_field.min() < 1:
            values, rows, columns = sample.grid
            ground_truth = values / gain_field[np.ix_(rows, columns)]
            corrected = correct_sample_illumination(sample, estimate.compute_field(), 1).grid.values
            error_before, error_after = (
                _compute_level_error(version, ground_truth) for version in (values, corrected)
            )
            should_correct = (
                error_before > MIN_SHADING_ERROR
                and error_after < (1 - MIN_ERROR_REDUCTION) * error_before
            )
        yield estimate.features, float(should_correct)


def _compute_level_error(first: Array, second: Array) -> float:
    """Return the mean absolute difference in 8-bit levels, after a percentile stretch of each."""
    is_finite = np.isfinite(first)
    stretched = []
    for values in first[is_finite][::3], second[is_finite][::3]:
        low, high = np.percentile(values, [0.1, 99.9])
        stretched.append(((values - low) / ((high - low) or 1)).clip(0, 1))
    return 255 * float(np.abs(stretched[0] - stretched[1]).mean())
