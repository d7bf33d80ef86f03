"""Bayesian model averaging over simple rules, such as "the mean plus k standard deviations".

Each rule has at most one free parameter, so three examples can tell them apart. A Gaussian process
on the residuals takes over as examples accumulate. The average is one linear function.
"""

from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from .._image.dtypes import Array
from .._model.image_summary import (
    COVARIATE_COUNT,
    DESCRIPTOR_LENGTH,
    INTENSITY_NAMES,
    LOCATION_NAMES,
    STEP_NAMES,
)

# Candidates for the user's inconsistency, and for the residual process, in units of the target.
_NOISE_SIGMAS = (0.005, 0.02, 0.045, 0.1, 0.25)
_NOISE_LOG_PRIORS = (-1, 0, 0, -0.5, -3)  # A correction is deliberate, so it is seldom far off.
_PROCESS_SIGMAS = (0.0, 0.04, 0.2)
_PROCESS_LOG_PRIOR = -2.0
_MIN_EXCLUSIVE_PROBABILITY = 0.9
_LOG_SLOPE_UNIT = 3.0  # A step that changes by this much is as visible as a whole window width.


class RuleFamily(NamedTuple):
    """Rules ``anchor + t * direction``, one per row, where t has a standard normal prior."""

    anchors: Array
    directions: Array
    log_priors: Array
    exclusive_groups: tuple[slice, ...] = ()  # Each is used alone if it is near certain, or not.


class FittedRule(NamedTuple):
    weights: Array
    log_evidence: float


def fit_window_rule(intensities: Array, targets: Array, widths: Array) -> FittedRule:
    """Fit one end of the window. `intensities` has one row per example."""
    family, count = _build_window_family(), len(LOCATION_NAMES)
    # The last rule is a constant, whose scale is that of the values.
    directions = family.directions.copy()
    directions[-1] *= np.abs(targets).mean() + widths.mean()
    # Differences between locations do not change with the offset.
    contrasts = np.eye(len(INTENSITY_NAMES))[:count]
    contrasts[:, :count] -= 1 / count
    spreads = np.sqrt(np.square(intensities @ contrasts.T / widths[:, None]).mean(axis=0))
    contrasts /= np.maximum(spreads, 0.5)[:, None]
    family = family._replace(directions=directions)
    return _average_rules(family, intensities / widths[:, None], targets / widths, contrasts)


def fit_step_rule(covariates: Array, targets: Array, step_index: int) -> FittedRule:
    """Fit one of `STEP_NAMES`: the base model's value, a shift of it, or a constant."""
    one, log_side, base = np.eye(COVARIATE_COUNT)[[0, 1, 2 + step_index]]
    anchors = [base, base, covariates[:, 2 + step_index].mean() * one]
    directions = [0 * one, one, one]
    if STEP_NAMES[step_index] == "log_nt":  # Tiles of one size in pixels.
        anchors.append(anchors[2] + log_side - covariates[:, 1].mean() * one)
        directions.append(one)
    family = RuleFamily(
        np.array(anchors), np.array(directions), -np.array([0, 1.5, 1, 2])[: len(anchors)]
    )
    contrasts = np.eye(COVARIATE_COUNT)[[2 + step_index, *range(-DESCRIPTOR_LENGTH, 0)]]
    contrasts[:, 0] = -contrasts @ covariates.mean(axis=0)
    return _average_rules(
        family, covariates / _LOG_SLOPE_UNIT, targets / _LOG_SLOPE_UNIT, contrasts
    )


@cache
def _build_window_family() -> RuleFamily:
    unit = dict(zip(INTENSITY_NAMES, np.eye(len(INTENSITY_NAMES)), strict=True))
    locations, zero = [unit[name] for name in LOCATION_NAMES], 0 * unit["one"]
    centers = [unit[name] for name in ("mean", "mode", "quantile_0.5", "background")]
    # Each group of rules has the given log prior in total.
    groups = [
        (-1.0, [(unit[name], zero) for name in LOCATION_NAMES[-4:]]),
        (0.0, [((a + b) / 2, (b - a) / 2) for a, b in combinations(locations, 2)]),
        (-1.0, [(center, 3 * unit["std"]) for center in centers]),
        (-2.0, [(location, unit["std"]) for location in locations]),
        (-2.0, [(center, 8 * unit["noise"]) for center in centers]),
        # These do not follow the offset, and the last not the gain either.
        (-5.0, [(location, location / 2) for location in locations]),
        (-2.0, [(zero, unit["one"])]),
    ]
    anchors, directions = np.array([rule for _, rules in groups for rule in rules]).swapaxes(0, 1)
    log_priors = [prior - np.log(len(rules)) for prior, rules in groups for _ in rules]
    # At another offset, even a small weight on either of those would move the window far away.
    exclusive_groups = slice(-1 - len(locations), -1), slice(-1, None)
    return RuleFamily(anchors, directions, np.array(log_priors), exclusive_groups)


def _average_rules(
    family: RuleFamily, inputs: Array, targets: Array, contrasts: Array
) -> FittedRule:
    """Return the posterior mean of the weights w in ``inputs @ w = targets``.

    The rows of `contrasts` span the residual process.
    """
    features = inputs @ contrasts.T
    # In the eigenvectors of its kernel, every covariance of the residuals is diagonal.
    eigenvalues, basis = np.linalg.eigh(features @ features.T)
    residuals = (targets - family.anchors @ inputs.T) @ basis
    slopes = family.directions @ inputs.T @ basis
    noise, process = np.square(list(product(_NOISE_SIGMAS, _PROCESS_SIGMAS))).T
    precisions = 1 / (noise + np.outer(eigenvalues.clip(0), process))  # (examples, hypotheses)
    covariance, variance = (slopes * residuals) @ precisions, 1 + slopes**2 @ precisions
    parameters = covariance / variance
    log_evidence = 0.5 * (
        parameters * covariance
        - residuals**2 @ precisions
        - np.log(variance)
        + np.log(precisions).sum(axis=0)
    )
    log_evidence += family.log_priors[:, None] + _PROCESS_LOG_PRIOR * (process > 0)
    log_evidence += np.repeat(_NOISE_LOG_PRIORS, len(_PROCESS_SIGMAS))
    posterior = np.exp(log_evidence - log_evidence.max()) + 1e-300
    total = posterior.sum()
    for group in family.exclusive_groups:
        is_member = np.zeros(len(posterior), bool)
        is_member[group] = True
        is_certain = posterior[group].sum() > _MIN_EXCLUSIVE_PROBABILITY * total
        posterior[is_member != is_certain] = 0
    posterior /= posterior.sum()
    weights = posterior.sum(axis=1) @ family.anchors
    weights += (posterior * parameters).sum(axis=1) @ family.directions
    unexplained = residuals.T @ posterior - slopes.T @ (posterior * parameters)
    weights += basis @ ((unexplained * precisions) @ process) @ features @ contrasts
    return FittedRule(weights, float(log_evidence.max() + np.log(total / len(noise))))
