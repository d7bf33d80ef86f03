"""Compare enhancement methods by their quality against the reference, and by CPU time."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from .._model.inputs import RANGE_NAMES, compute_model_features
from .._model.model import Model
from .._model.paper_features import (
    GROUP_FUNCTIONS,
    Image,
    compute_entropy,
    compute_level_fractions,
    compute_paper_features,
)
from .._model.preprocessing import build_plane_input, estimate_plane_window
from .._processing.block import Block
from .._processing.pipeline import ParameterSweep, render_block
from .._settings.clip_limits import slope_to_clip_limit
from .._settings.schema import ChannelSettings
from .._training.jobs import Arrays
from .._utils.parallel import disable_threading
from .datasets import Scene
from .labeling import LabeledDataset, concatenate_results
from .learners import TARGETS, Float64Array, assign_dataset_folds, cross_validate
from .metrics import Reference
from .plan import ExperimentConfig
from .recipes import (
    PAPER_FORESTS,
    SURFACE_LEARNER,
    SURFACE_ON_28,
    ModelRecipe,
    compute_psnr_surfaces,
    predict_held_out_settings,
)
from .search import BASE_SETTINGS, CLIP_LIMITS, FULL_WINDOW, NTS, GridEvaluator, search_grid

FORESTS, SURFACE, LABELS = "The paper's forests", "Surface learner", "The labels"
ENTROPY, WINDOW_ALONE = "Entropy method", "Window alone"
# The clip limit and NT of the methods that do not adapt them to the image.
CONSTANT_SETTINGS = {
    "No change": (0, 1),
    "Global equalisation": (1, 1),
    "Fixed CLAHE": (0.01, 8),
    WINDOW_ALONE: (0, 1),
}
SettingSelector = Callable[[Image, Scene], tuple[float, float]]

# Geometrically spaced slopes from 1 to 256: the entropy changes mostly at small clip limits.
SWEPT_CLIP_LIMITS = tuple(slope_to_clip_limit(np.geomspace(1, 256, 17)))
EXPONENTIAL_RATES = np.concatenate([-np.geomspace(0.25, 1000, 60), [0, 0.25, 0.5, 1, 2]])


@dataclass(frozen=True)
class MethodResult:
    """One method's results: per image, a row of (clip limit, NT) and a row of `METRIC_NAMES`."""

    settings: Float64Array
    metrics: Float64Array


def enhance_with_method(image: Image, method: str, clip_limit: float, nt: float) -> Image:
    window = estimate_plane_window(image, "auto" if method == WINDOW_ALONE else "full")
    return render_block(
        Block.from_plane(image), ChannelSettings(float(clip_limit), (round(nt),) * 2, window)
    )


def compare_methods(dataset: LabeledDataset, config: ExperimentConfig) -> dict[str, MethodResult]:
    """Evaluate every method. Learned methods predict only for held-out photographs."""
    image_count, folds = len(dataset.labels), assign_dataset_folds(dataset, "grouped", config)
    settings = {name: np.tile(pair, (image_count, 1)) for name, pair in CONSTANT_SETTINGS.items()}
    settings[ENTROPY] = concatenate_results(
        config.map_cached(_select_scene_by_entropy, dataset.scenes, "entropy_settings", ENTROPY)
    )["settings"]
    settings[FORESTS] = predict_forest_settings(dataset, config)
    for method, (recipe, features) in _build_surface_learners(dataset, config).items():
        settings[method] = predict_held_out_settings(
            recipe, features, compute_psnr_surfaces(dataset), folds, config
        )
    settings[LABELS] = dataset.labels
    return {
        method: evaluate_method(dataset, method, rows, config) for method, rows in settings.items()
    }


def _build_surface_learners(
    dataset: LabeledDataset, config: ExperimentConfig
) -> dict[str, tuple[ModelRecipe, Float64Array]]:
    ranges = concatenate_results(
        config.map_cached(_compute_range_features, dataset.scenes, "ranges", "Ranges")
    )["ranges"]
    return {
        "Surface, 28 features": (SURFACE_ON_28, dataset.features),
        SURFACE: (SURFACE_LEARNER, np.hstack([dataset.features, ranges])),
    }


def _compute_range_features(scene: Scene) -> Arrays:
    return {
        "ranges": np.array(
            [_compute_full_image_features(image, RANGE_NAMES) for image in scene.iter_images()]
        )
    }


def _compute_full_image_features(image: Image, names: tuple[str, ...]) -> Float64Array:
    return compute_model_features(build_plane_input(image, FULL_WINDOW, max(image.shape)), names)


def predict_forest_settings(dataset: LabeledDataset, config: ExperimentConfig) -> Float64Array:
    """Return the clip limit and NT that the paper's forests predict on grouped folds."""
    runs = [("grouped", target, "RF") for target in TARGETS]
    return np.column_stack(list(cross_validate(dataset, config, runs).values()))


def evaluate_method(
    dataset: LabeledDataset, method: str, settings: Float64Array, config: ExperimentConfig
) -> MethodResult:
    scene_settings = zip(dataset.scenes, dataset.split_by_scene(settings), strict=True)
    items = [(scene, method, rows) for scene, rows in scene_settings]
    results = config.map_cached(_measure_scene, items, "measure_scene", f"Measuring: {method}")
    return MethodResult(settings, concatenate_results(results)["measures"])


def _select_scene_by_entropy(scene: Scene) -> Arrays:
    return {"settings": np.array([select_by_entropy(image) for image in scene.iter_images()])}


def _measure_scene(item: tuple[Scene, str, Float64Array]) -> Arrays:
    scene, method, settings = item
    reference = Reference(scene.reference)
    pairs = zip(scene.iter_images(), settings, strict=True)
    outputs = (enhance_with_method(image, method, *setting) for image, setting in pairs)
    return {"measures": np.array([reference.compute_all(output) for output in outputs])}


def time_methods(dataset: LabeledDataset, config: ExperimentConfig) -> dict[str, float]:
    """Return each method's milliseconds per image, including parameter selection."""
    forests = PAPER_FORESTS.limit_trees(config).fit(dataset.features, dataset.labels)
    surfaces = {
        method: recipe.limit_trees(config).fit(features, compute_psnr_surfaces(dataset))
        for method, (recipe, features) in _build_surface_learners(dataset, config).items()
    }
    selectors: dict[str, SettingSelector] = {
        **{name: partial(_select_constant, name) for name in CONSTANT_SETTINGS},
        ENTROPY: lambda image, _: select_by_entropy(image),
        FORESTS: partial(_select_by_model, forests),
        **{method: partial(_select_by_model, model) for method, model in surfaces.items()},
        LABELS: _select_by_search,
    }

    def run_method(method: str, image: Image, scene: Scene) -> Image:
        return enhance_with_method(image, method, *selectors[method](image, scene))

    return {
        method: _measure_cpu_time(partial(run_method, method), dataset, config)
        for method in selectors
    }


def time_features(dataset: LabeledDataset, config: ExperimentConfig) -> dict[str, float]:
    """Return the milliseconds for each feature group alone, and for "all" groups."""

    def compute_features(name: str, image: Image, _: Scene) -> object:
        return compute_paper_features(image) if name == "all" else GROUP_FUNCTIONS[name](image)

    names = ("all", *GROUP_FUNCTIONS)
    return {
        name: _measure_cpu_time(partial(compute_features, name), dataset, config) for name in names
    }


def _select_constant(method: str, image: Image, scene: Scene) -> tuple[float, float]:
    return CONSTANT_SETTINGS[method]


def _select_by_model(model: Model, image: Image, scene: Scene) -> tuple[float, float]:
    prediction = model.predict_from_features(
        _compute_full_image_features(image, model.feature_names)
    )
    return prediction.clip_limit, prediction.nt


def _select_by_search(image: Image, scene: Scene) -> tuple[float, float]:
    (step, column), _ = search_grid(GridEvaluator(image, Reference(scene.reference)))
    return CLIP_LIMITS[step], NTS[column]


def _measure_cpu_time(
    function: Callable[[Image, Scene], object], dataset: LabeledDataset, config: ExperimentConfig
) -> float:
    """Return the median single-thread CPU time in ms, which JIT and system load do not affect."""
    cases, times = dataset.cases, []
    with disable_threading():
        for scene, version in (cases[row] for row in dataset.sample_rows(config.timed_images)):
            image, start = scene.get_image(version), time.thread_time()
            function(image, scene)
            times.append(time.thread_time() - start)
    return 1000 * float(np.median(times))


def select_by_entropy(image: Image) -> tuple[float, int]:
    """Return the clip limit and NT of Min et al. (2013): the knees of the entropy curves.

    The clip limit is swept on 8 x 8 tiles, and then NT at that clip limit.
    """
    clip_limit = find_knee(SWEPT_CLIP_LIMITS, _compute_entropies(image, 8, SWEPT_CLIP_LIMITS))
    entropies_by_nt = [_compute_entropies(image, nt, (clip_limit,))[0] for nt in NTS]
    return clip_limit, round(find_knee(NTS, entropies_by_nt))


def _compute_entropies(image: Image, nt: int, clip_limits: tuple[float, ...]) -> list[float]:
    sweep = ParameterSweep(Block.from_plane(image), BASE_SETTINGS)
    return [
        compute_entropy(compute_level_fractions(sweep.render_plane(clip_limit, (nt, nt))))
        for clip_limit in clip_limits
    ]


def find_knee(positions: tuple[float, ...], values: list[float]) -> float:
    """Return the position of maximum curvature of the best-fitting sum of two exponentials.

    Curvature depends on the units of the axes, so both are scaled to a range of 1.
    """
    if np.ptp(values) == 0:
        return positions[0]
    # Scaled but not shifted: the curvature is the same, and the fit is the published one.
    scaled_values = np.array(values) / np.ptp(values)
    rates, terms, pseudoinverses = _build_candidate_curves(positions)
    weights = pseudoinverses @ scaled_values
    errors = (np.einsum("cpt,ct->cp", terms, weights) - scaled_values) ** 2
    best = errors.sum(axis=1).argmin()
    unit_positions = np.linspace(0, 1, 1001)
    components = weights[best] * np.exp(unit_positions[:, None] * rates[best])
    curvature = np.abs(components @ rates[best] ** 2) / (1 + (components @ rates[best]) ** 2) ** 1.5
    return float(positions[0] + unit_positions[curvature.argmax()] * (positions[-1] - positions[0]))


@cache
def _build_candidate_curves(
    positions: tuple[float, ...],
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the rates, basis functions and pseudoinverses for every pair of rates.

    For fixed rates the fit is linear, so an exhaustive search has no convergence failures.
    """
    unit_positions = (np.array(positions) - positions[0]) / (positions[-1] - positions[0])
    rates = EXPONENTIAL_RATES[np.transpose(np.triu_indices(len(EXPONENTIAL_RATES), 1))]
    terms = np.exp(unit_positions[None, :, None] * rates[:, None, :])
    return rates, terms, np.linalg.pinv(terms)
