"""Fit forests with scikit-learn, and export them as models that do not depend on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge

from .._model.forest import LEAF, Forest
from .._model.model import Model
from .._model.serialization import encode_training_config
from .._utils.parallel import get_thread_count


@dataclass(frozen=True)
class Design:
    """A model's input features and its grid of CLAHE settings.

    `features` starts with the paper's 28. `clip_limits` starts at 0, the window alone. Without
    `square_tiles`, NT is the tile count on both axes. `find_surface_peak` documents `softness` and
    `least_gain` (the minimum gain), and `SamplingConfig` documents `mirrored`.

    The field names are keys of the model file, and part of the label cache key.
    """

    features: tuple[str, ...]
    clip_limits: tuple[float, ...]
    nts: tuple[float, ...]
    window: str | tuple[float, ...] = "auto"
    view_side: int = 256
    square_tiles: bool = True
    softness: float = 0.0
    least_gain: float = 0.0
    mirrored: bool = False
    grid_side: int | None = None  # None samples as the published method was reproduced, at 256.
    feature_side: int | None = None


@dataclass(frozen=True)
class Learner:
    """The hyperparameters of a forest. The field names are keys of the model file.

    `extra_trees` draws thresholds at random, which gives smoother predictions than a random forest.
    `feature_share` is the fraction of features tried at a split. A leaf holds the first
    `components` principal components of a score surface. The features named in `linear` are fitted
    first by ridge regression, with a penalty of `ridge` times their variance, and the trees fit the
    residuals.
    """

    trees: int = 100
    extra_trees: bool = True
    feature_share: float = 1 / 3
    min_leaf: int = 3
    min_split: int = 2
    components: int = 8
    linear: tuple[str, ...] = ()
    seed: int = 0
    ridge: float = 1.0


def fit_surface_model(
    features: ArrayLike,
    scores: ArrayLike,
    design: Design,
    learner: Learner,
    metadata: Mapping[str, Any],
) -> Model:
    """Fit a model that predicts the score of every setting; higher is better.

    `features` has shape (images, features), and `scores` (images, clip limits, NTs). `metadata`
    must contain "name".
    """
    return make_model(
        "surface",
        {"surface": fit_surface_forest(features, scores, design, learner)},
        design,
        learner,
        metadata,
    )


def fit_surface_forest(
    features: ArrayLike, scores: ArrayLike, design: Design, learner: Learner
) -> Forest:
    """Fit a linear term and a forest to `scores` of shape (images, clip limits, NTs)."""
    inputs = np.asarray(features, dtype=np.float32).astype(np.float64)
    surfaces = np.asarray(scores, dtype=np.float64)
    # Subtract the score at clip limit 0, which does not affect the best setting.
    gains = (surfaces - surfaces[:, :1]).reshape(len(surfaces), -1)

    linear = np.zeros((inputs.shape[1], gains.shape[1]))
    offset = gains.mean(axis=0)
    if learner.linear:
        columns = [design.features.index(name) for name in learner.linear]
        ridge = Ridge(alpha=max(learner.ridge * inputs[:, columns].var(axis=0).mean(), 1e-9))
        ridge.fit(inputs[:, columns], gains)
        linear[columns], offset = ridge.coef_.T, ridge.intercept_
    residuals = gains - inputs @ linear - offset

    basis = np.linalg.svd(residuals, full_matrices=False)[2][: learner.components]
    scale = float(np.abs(residuals).max()) or 1.0
    trees = _export_tree_arrays(_fit_estimator(inputs, residuals @ basis.T / scale, learner))
    # float16 is far more precise than the predictions, and halves the compressed file.
    trees["leaves"] = trees["leaves"].astype(np.float16)
    return Forest.from_arrays({**trees, "basis": basis * scale, "linear": linear, "offset": offset})


def fit_regression_forest(features: ArrayLike, targets: NDArray[Any], learner: Learner) -> Forest:
    return export_forest(_fit_estimator(features, targets, learner))


def fit_direct_model(
    features: ArrayLike,
    labels: ArrayLike,
    design: Design,
    learner: Learner,
    metadata: Mapping[str, Any],
) -> Model:
    """Fit a model that regresses the best setting directly, as the paper does.

    `labels` has shape (images, 2): clip limit, then NT.
    """
    forests = {
        name: fit_regression_forest(features, column, learner)
        for name, column in zip(("clip_limit", "nt"), np.transpose(labels), strict=True)
    }
    return make_model("direct", forests, design, learner, metadata)


def export_forest(estimator: Any) -> Forest:
    """Convert a fitted scikit-learn forest regressor to a `Forest` with equal predictions."""
    output_count = estimator.n_outputs_
    return Forest.from_arrays(
        {
            **_export_tree_arrays(estimator),
            "basis": np.eye(output_count),
            "linear": np.zeros((estimator.n_features_in_, output_count)),
            "offset": np.zeros(output_count),
        }
    )


def _fit_estimator(inputs: ArrayLike, targets: NDArray[Any], learner: Learner) -> Any:
    estimator = (ExtraTreesRegressor if learner.extra_trees else RandomForestRegressor)(
        n_estimators=learner.trees,
        max_features=learner.feature_share,
        min_samples_leaf=learner.min_leaf,
        min_samples_split=learner.min_split,
        random_state=learner.seed,
        n_jobs=get_thread_count(),
    )
    is_single_output = targets.size == len(targets)
    return estimator.fit(inputs, targets.ravel() if is_single_output else targets)


def _export_tree_arrays(estimator: Any) -> dict[str, NDArray[Any]]:
    """Concatenate the nodes of all trees into the arrays of `Forest.from_arrays`."""
    trees: Sequence[Any] = [member.tree_ for member in estimator.estimators_]
    node_counts = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]])

    def concatenate_attribute(attribute: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, attribute) for tree in trees])

    is_leaf = concatenate_attribute("children_left") < 0
    left, right = (
        concatenate_attribute(f"children_{side}") + roots.repeat(node_counts)
        for side in ("left", "right")
    )
    if np.any(left[~is_leaf] != np.flatnonzero(~is_leaf) + 1):
        raise ValueError("Only depth-first trees can be exported; max_leaf_nodes must be None.")
    # Inputs are float32, so rounding each threshold down preserves every comparison.
    float64_threshold = concatenate_attribute("threshold")
    threshold = float64_threshold.astype(np.float32)
    threshold = np.where(
        threshold > float64_threshold, np.nextafter(threshold, np.float32("-inf")), threshold
    )
    return {
        "roots": roots.astype(np.int32),
        "feature": np.where(is_leaf, LEAF, concatenate_attribute("feature")).astype(np.int16),
        "threshold": threshold,
        "target": np.where(is_leaf, np.cumsum(is_leaf) - 1, right).astype(np.int32),
        "leaves": concatenate_attribute("value")[is_leaf, :, 0].astype(np.float32),
    }


def make_model(
    kind: str,
    forests: Mapping[str, Forest],
    design: Design,
    learner: Learner,
    metadata: Mapping[str, Any],
) -> Model:
    return Model({**metadata, **encode_training_config(kind, design, learner)}, forests)
