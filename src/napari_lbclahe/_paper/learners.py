"""The paper's five learners at their R defaults, cross-validated on CL and on NT."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from scipy.stats import friedmanchisquare, rankdata
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from .._model.paper_features import FEATURE_GROUPS
from .._training.jobs import Arrays
from .._utils.jit import jit_kernel
from .labeling import LabeledDataset
from .plan import ExperimentConfig

Float64Array = NDArray[np.float64]
# The index of the fold in which each row is held out.
Folds = NDArray[np.int64]
# Fold type, target, learner.
CrossValidationRun = tuple[str, str, str]

LEARNERS = ("CART", "MLP", "SVM", "RF", "XGBoost")
TARGETS = ("CL", "NT")
FOLD_TYPES = ("random", "grouped")
RUNS = tuple(product(FOLD_TYPES, TARGETS, LEARNERS))

HIDDEN_UNITS = 5
EPOCHS = 100
LEARNING_RATE = 0.2
INITIAL_WEIGHT = 0.3


def make_learner(name: str, tree_count: int = 500) -> Any:
    """Return a pipeline that scales the features to [0, 1] and then fits the learner `name`."""
    learner: Any
    if name == "CART":  # rpart's cp is a fraction of the target's variance.
        tree = DecisionTreeRegressor(
            min_samples_split=20, min_samples_leaf=7, max_depth=30, ccp_alpha=0.01, random_state=0
        )
        learner = TransformedTargetRegressor(tree, transformer=StandardScaler())
    elif name == "MLP":
        learner = TransformedTargetRegressor(Perceptron(), transformer=MinMaxScaler())
    elif name == "SVM":  # e1071 standardizes both the features and the target.
        svr = make_pipeline(StandardScaler(), SVR(gamma="auto"))
        learner = TransformedTargetRegressor(svr, transformer=StandardScaler())
    elif name == "RF":
        learner = _make_random_forest(tree_count)
    else:
        from xgboost import XGBRegressor

        learner = XGBRegressor(n_estimators=100, learning_rate=0.3, max_depth=6, n_jobs=1)
    return make_pipeline(MinMaxScaler(), learner)


def _make_random_forest(tree_count: int) -> Any:
    return RandomForestRegressor(
        tree_count, max_features=1 / 3, min_samples_split=6, random_state=0
    )


def assign_folds(groups: ArrayLike, fold_count: int) -> Folds:
    """Assign shuffled groups to folds in round-robin order, and return each row's fold.

    With fewer groups than `fold_count`, each group is one fold.
    """
    names, group_of_row = np.unique(groups, return_inverse=True)
    if len(names) < 3:
        raise ValueError(f"Cross-validation needs at least 3 references, got {len(names)}.")
    return np.random.default_rng(0).permutation(len(names))[group_of_row] % fold_count


def assign_dataset_folds(
    dataset: LabeledDataset, fold_type: str, config: ExperimentConfig
) -> Folds:
    groups = dataset.groups if fold_type == "grouped" else np.arange(len(dataset.labels))
    return assign_folds(groups, config.folds)


def cross_validate(
    dataset: LabeledDataset, config: ExperimentConfig, runs: Sequence[CrossValidationRun] = RUNS
) -> dict[CrossValidationRun, Float64Array]:
    """Return the held-out prediction for every image, for each of `runs`."""
    folds = {
        fold_type: assign_dataset_folds(dataset, fold_type, config) for fold_type in FOLD_TYPES
    }
    items = [
        (
            name,
            config.trees,
            dataset.features,
            _get_target_column(dataset, target),
            folds[fold_type],
        )
        for fold_type, target, name in runs
    ]
    results = config.map_cached(
        _predict_held_out, items, "predict_held_out", f"Learners on {dataset.name}"
    )
    return {run: result["predicted"] for run, result in zip(runs, results, strict=True)}


def _get_target_column(dataset: LabeledDataset, target: str) -> Float64Array:
    return dataset.labels[:, TARGETS.index(target)].copy()


def _predict_held_out(item: tuple[str, int, Float64Array, Float64Array, Folds]) -> Arrays:
    name, tree_count, features, targets, folds = item
    predicted = np.empty(len(targets))
    for fold in np.unique(folds):
        test_rows = folds == fold
        learner = make_learner(name, tree_count).fit(features[~test_rows], targets[~test_rows])
        predicted[test_rows] = learner.predict(features[test_rows])
    return {"predicted": predicted}


def compute_rmse_and_r2(
    dataset: LabeledDataset, target: str, predicted: Float64Array
) -> tuple[float, float]:
    """Return RMSE and R^2 over the pooled held-out predictions of all folds."""
    expected = _get_target_column(dataset, target)
    return root_mean_squared_error(expected, predicted), r2_score(expected, predicted)


def compute_fold_errors(
    dataset: LabeledDataset, target: str, predicted: Float64Array, folds: Folds
) -> Float64Array:
    """Return the RMSE of each fold."""
    squared = (predicted - _get_target_column(dataset, target)) ** 2
    return np.sqrt(np.bincount(folds, squared) / np.bincount(folds))


def run_friedman_test(
    errors: Sequence[Sequence[float]] | Float64Array,
) -> tuple[float, float, Float64Array]:
    """Return the statistic, p-value and mean ranks, for `errors` of shape (blocks, learners)."""
    ranks = rankdata(errors, axis=1)
    if np.ptp(ranks) == 0:
        return 0.0, 1.0, ranks.mean(axis=0)
    statistic, p_value = friedmanchisquare(*ranks.T)
    return float(statistic), float(p_value), ranks.mean(axis=0)


def compute_importance(
    dataset: LabeledDataset, config: ExperimentConfig
) -> dict[str, Float64Array]:
    """Return, per target, each feature's permutation importance: percent increase in OOB MSE."""
    items = [
        (config.trees, dataset.features, _get_target_column(dataset, target)) for target in TARGETS
    ]
    results = config.map_cached(
        compute_out_of_bag_importance,
        items,
        "out_of_bag_importance",
        f"Importance on {dataset.name}",
    )
    return {target: result["rise"] for target, result in zip(TARGETS, results, strict=True)}


def compute_out_of_bag_importance(item: tuple[int, Float64Array, Float64Array]) -> Arrays:
    tree_count, features, targets = item
    inputs = MinMaxScaler().fit_transform(features).astype(np.float32)
    forest, rng = _make_random_forest(tree_count).fit(inputs, targets), np.random.default_rng(0)
    feature_count = inputs.shape[1]
    # One entry per shuffled feature, then the unshuffled baseline.
    errors = np.zeros(feature_count + 1)
    for tree, in_bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        rows = np.setdiff1d(np.arange(len(inputs)), in_bag)
        if len(rows):
            copies = np.repeat(inputs[None, rows], feature_count + 1, axis=0)
            for feature in range(feature_count):
                rng.shuffle(copies[feature, :, feature])
            predicted = tree.predict(copies.reshape(-1, feature_count)).reshape(
                feature_count + 1, -1
            )
            errors += ((predicted - targets[rows]) ** 2).mean(axis=1)
    return {"rise": 100 * (errors[:-1] - errors[-1]) / (errors[-1] or 1)}


def score_feature_groups(
    dataset: LabeledDataset, config: ExperimentConfig
) -> dict[tuple[str, str], float]:
    """Return R^2 on grouped folds, keyed by (feature subset, target).

    The subsets are "all", "GROUP alone" and "without GROUP". These 26 cross-validations use a tenth
    of the trees.
    """
    all_columns = np.arange(dataset.features.shape[1])
    columns = {"all": all_columns}
    for group, span in FEATURE_GROUPS.items():
        columns[f"{group} alone"] = all_columns[span]
        columns[f"without {group}"] = np.delete(all_columns, span)
    runs, folds = list(product(columns, TARGETS)), assign_dataset_folds(dataset, "grouped", config)
    items = [
        (
            "RF",
            config.trees // 10,
            dataset.features[:, columns[name]],
            _get_target_column(dataset, target),
            folds,
        )
        for name, target in runs
    ]
    results = config.map_cached(
        _predict_held_out, items, "predict_held_out", f"Feature groups on {dataset.name}"
    )
    return {
        run: compute_rmse_and_r2(dataset, run[1], result["predicted"])[1]
        for run, result in zip(runs, results, strict=True)
    }


class Perceptron(RegressorMixin, BaseEstimator):
    """The default multilayer perceptron of R's RSNNS, which scikit-learn cannot express.

    It has five logistic hidden units and a logistic output, and is trained one sample at a time.
    The output is in [0, 1], so targets must be too.
    """

    def fit(self, features: Float64Array, targets: Float64Array) -> Self:
        rng = np.random.default_rng(0)
        inputs = _append_bias(features)
        self.hidden_ = rng.uniform(-1, 1, (HIDDEN_UNITS, inputs.shape[1])) * INITIAL_WEIGHT
        self.output_ = rng.uniform(-1, 1, HIDDEN_UNITS + 1) * INITIAL_WEIGHT
        for _ in range(EPOCHS):
            order = rng.permutation(len(inputs))
            _back_propagate(inputs[order], targets[order], self.hidden_, self.output_)
        return self

    def predict(self, features: Float64Array) -> Float64Array:
        return expit(_append_bias(expit(_append_bias(features) @ self.hidden_.T)) @ self.output_)


def _append_bias(rows: Float64Array) -> Float64Array:
    return np.column_stack([rows, np.ones(len(rows))])


@jit_kernel
def _back_propagate(
    inputs: Float64Array, targets: Float64Array, hidden: Float64Array, output: Float64Array
) -> None:
    activations = np.empty(HIDDEN_UNITS)
    for row in range(len(inputs)):
        total = output[-1]
        for unit in range(HIDDEN_UNITS):
            net_input = 0.0
            for i in range(inputs.shape[1]):
                net_input += hidden[unit, i] * inputs[row, i]
            activations[unit] = 1 / (1 + math.exp(-net_input))
            total += output[unit] * activations[unit]
        predicted = 1 / (1 + math.exp(-total))
        step = LEARNING_RATE * (targets[row] - predicted) * predicted * (1 - predicted)
        for unit in range(HIDDEN_UNITS):
            unit_step = step * output[unit] * activations[unit] * (1 - activations[unit])
            output[unit] += step * activations[unit]
            for i in range(inputs.shape[1]):
                hidden[unit, i] += unit_step * inputs[row, i]
        output[-1] += step
