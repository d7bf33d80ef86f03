"""Clustering corrections, fitting a preference to each cluster, and cross-validating."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree

from .._image.dtypes import Array
from .._model.image_summary import DESCRIPTOR_LENGTH, STEP_NAMES
from .._model.preferences import SIMILARITY_RAMP, Preference, PreferenceSet
from .._model.tuned_prediction import predict_window
from .._settings.schema import Window
from .corrections import Correction, compute_result_levels
from .rules import fit_step_rule, fit_window_rule

# Groups of examples that are closer than this cannot be told apart, whatever was chosen for them.
MIN_CLUSTER_DISTANCE = 0.55
# The log evidence that two preferences need over one: this much for groups at that distance, and
# none for groups that are unlike each other.
SPLIT_PENALTY = 12.0
# An example contradicts the others of its cluster if they miss it by this many levels and by this
# fraction of the base model's error, and no rule fits it together with them.
MIN_CONTRADICTION_LEVELS, MIN_CONTRADICTION_RATIO = 12.0, 0.9
MAX_VALIDATED_COUNT = 16  # Of the corrections, spread evenly.


class Cluster(NamedTuple):
    corrections: list[Correction]
    preference: Preference
    log_evidence: float


def fit_clusters(corrections: Sequence[Correction]) -> list[Cluster]:
    """Fit each channel apart, and split it wherever unlike images have unlike preferences."""
    clusters = []
    for key in dict.fromkeys(correction.key for correction in corrections):
        own = [correction for correction in corrections if correction.key == key]
        descriptors = np.array([correction.summary.descriptor for correction in own])
        if len(own) == 1:
            clusters.append(_fit_cluster(own))
        else:
            tree = to_tree(linkage(descriptors / DESCRIPTOR_LENGTH**0.5, "average"))
            clusters += _split_tree(tree, own)[0]
    return clusters


def _split_tree(node: ClusterNode, corrections: list[Correction]) -> tuple[list[Cluster], float]:
    """Return the most probable partition of the corrections under `node`, and its log evidence."""
    cluster = _fit_cluster([corrections[index] for index in node.pre_order()])
    if node.dist < MIN_CLUSTER_DISTANCE:
        return [cluster], cluster.log_evidence
    (left, left_evidence), (right, right_evidence) = (
        _split_tree(child, corrections) for child in (node.left, node.right)
    )
    penalty = np.interp(node.dist, (MIN_CLUSTER_DISTANCE, SIMILARITY_RAMP[1]), (SPLIT_PENALTY, 0))
    log_evidence = left_evidence + right_evidence - float(penalty)
    return (
        (left + right, log_evidence)
        if log_evidence > cluster.log_evidence
        else ([cluster], cluster.log_evidence)
    )


def _fit_cluster(corrections: list[Correction]) -> Cluster:
    intensities, covariates = map(np.array, zip(*(c.summary for c in corrections), strict=True))
    ends, steps = np.array([c.ends for c in corrections]), np.array([c.steps for c in corrections])
    window_rules = [fit_window_rule(intensities, end, ends[:, 1] - ends[:, 0]) for end in ends.T]
    step_rules = [fit_step_rule(covariates, steps[:, i], i) for i in range(len(STEP_NAMES))]
    votes = [correction.is_plain for correction in corrections]
    preference = Preference(
        corrections[0].key,
        covariates[:, -DESCRIPTOR_LENGTH:],
        np.array([rule.weights for rule in window_rules]),
        np.array([rule.weights for rule in step_rules]),
        all(correction.keeps_curve for correction in corrections),
        votes.count(True) > votes.count(False),
    )
    return Cluster(
        corrections, preference, sum(rule.log_evidence for rule in window_rules + step_rules)
    )


def cross_validate(clusters: Sequence[Cluster]) -> list[tuple[Correction, float, bool]]:
    """Predict corrections, each from all the others.

    Returns each with its error in levels, and whether it contradicts the others of its cluster.
    """
    pairs = [(cluster, correction) for cluster in clusters for correction in cluster.corrections]
    results = []
    for cluster, correction in pairs[:: -(-len(pairs) // MAX_VALIDATED_COUNT)]:
        others = [item for item in cluster.corrections if item is not correction]
        preferences = [other.preference for other in clusters if other is not cluster]
        preferences += [_fit_cluster(others).preference] if others else []
        levels = _predict_levels(PreferenceSet(tuple(preferences)), correction)
        error = correction.measure_error(levels)
        fitted_levels = _predict_levels(PreferenceSet((cluster.preference,)), correction)
        is_contradictory = (
            error > max(MIN_CONTRADICTION_LEVELS, MIN_CONTRADICTION_RATIO * correction.base_error)
            and correction.measure_error(fitted_levels) > MIN_CONTRADICTION_LEVELS / 3
        )
        results.append((correction, error, is_contradictory and bool(others)))
    return results


def _predict_levels(preferences: PreferenceSet, correction: Correction) -> Array:
    summary = correction.summary
    match = preferences.find_match(correction.key, summary.descriptor)
    if not match.confidence:
        return correction.base_levels
    log_gamma, log_slope, *_ = match.predict_steps(summary)
    base = Window(*summary.intensities[-5:-3])  # Its main line.
    window = predict_window(match, summary.intensities, log_gamma, base)
    return compute_result_levels(window, correction.quantiles, log_slope)
