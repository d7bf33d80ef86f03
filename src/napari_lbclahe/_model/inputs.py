"""The feature vector of a `ModelInput`, computed identically in training and prediction.

Feature names are stored in model files, so a changed feature needs a new name.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._estimation.model_input import ModelInput
from .._estimation.sampling_grid import gather_pixels, get_patch_indices
from .._image.dtypes import Array
from . import legacy
from .bands import fill_gaps
from .paper_features import FEATURE_NAMES, compute_paper_features
from .statistics import STATISTICS_NAMES, compute_statistics

RANGE_NAMES = ("lowest", "highest", "range")
INPUT_NAMES = (
    *FEATURE_NAMES,
    *STATISTICS_NAMES,
    *legacy.SUMMARY_NAMES,
    *legacy.PROBE_NAMES,
    *RANGE_NAMES,
)
NOISE_NAMES = ("log_noise_at_black", "log_noise_at_white")


def compute_noise_features(noise: Sequence[float]) -> NDArray[np.float64]:
    """Return the `NOISE_NAMES` features, which the `hold_noise` forest takes after the others."""
    return np.log(np.asarray(noise) + 1e-3)


def compute_model_features(model_input: ModelInput, names: Sequence[str]) -> NDArray[np.float64]:
    """Return the features of `model_input` that `names` selects from `INPUT_NAMES`."""
    functions, indices = _plan_feature_groups(tuple(names))
    return np.concatenate([function(model_input) for function in functions], dtype=float)[indices]


@lru_cache(maxsize=16)
def _plan_feature_groups(
    names: tuple[str, ...],
) -> tuple[list[Callable[[ModelInput], Array]], Array]:
    """Return the group functions to call, and each name's index in their concatenated output."""
    groups: dict[tuple[str, ...], Callable[[ModelInput], Array]] = {
        legacy.PROBE_NAMES: legacy.compute_probe_features,
        FEATURE_NAMES: _compute_paper_group,
        STATISTICS_NAMES: compute_statistics,
        legacy.SUMMARY_NAMES: legacy.compute_summary_features,
        RANGE_NAMES: _compute_range_group,
    }
    required_groups = [group for group in groups if not set(group).isdisjoint(names)]
    concatenated_names = [name for group in required_groups for name in group]
    return [groups[group] for group in required_groups], np.array(
        [concatenated_names.index(name) for name in names]
    )


def _compute_paper_group(model_input: ModelInput) -> NDArray[np.float64]:
    levels, side = model_input.patches, model_input.config.feature_side
    if side is not None:  # The center of each patch.
        indices = [get_patch_indices(length, side, True, side // 4) for length in levels.shape]
        levels = gather_pixels(levels, *indices)
    return compute_paper_features(np.rint(fill_gaps(levels)).astype(np.uint8))


def _compute_range_group(model_input: ModelInput) -> NDArray[np.float64]:
    levels = fill_gaps(model_input.patches)
    min_level, max_level = np.rint([levels.min(), levels.max()])
    return np.array([min_level, max_level, max_level - min_level])
