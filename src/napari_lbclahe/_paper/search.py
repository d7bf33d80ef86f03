"""Find the paper's label: the setting with the best average rank of MSE, PSNR, SSIM and GLED.

Ranks depend on the whole grid, so the search maintains an estimate of all of it. It evaluates a few
clip limits for each NT, interpolates the rest, and refines around the estimated optimum. A step is
an index into `CLIP_LIMITS`, and a column an index into `NTS`.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator
from scipy.stats import rankdata

from .._model.paper_features import Image
from .._processing.block import Block
from .._processing.pipeline import ParameterSweep
from .._settings.clip_limits import clip_limit_to_slope
from .._settings.schema import ChannelSettings, Window
from .metrics import Reference

CLIP_LIMITS = np.arange(1001) / 1000
NTS = tuple(range(2, 33, 2))
FULL_WINDOW = Window(0, 255)
BASE_SETTINGS = ChannelSettings(0, (1, 1), FULL_WINDOW)
# The metrics are closer to linear in the log slope than in the clip limit.
LOG_SLOPES = np.log(clip_limit_to_slope(CLIP_LIMITS))

INITIAL_STEPS = (3, 10, 30, 80, 250, 1000)
REFINED_COLUMN_COUNT = 4
MAX_LOG_SLOPE_GAP = 0.2
MAX_ROUNDS = 10

# MSE, SSIM and signed entropy difference, of shape (3, clip limits, NTs).
Scores = NDArray[np.float64]
Setting = tuple[int, int]  # Indices into CLIP_LIMITS and NTS.


class GridEvaluator:
    """Evaluates the paper's grid on one distorted image, and memoizes each distinct result."""

    def __init__(self, image: Image, reference: Reference) -> None:
        self._sweep, self._reference = (
            ParameterSweep(Block.from_plane(image), BASE_SETTINGS),
            reference,
        )
        self._output = np.empty_like(image)
        # From this step on, the limit exceeds the largest bin, so the output is constant.
        self.max_steps = [
            _find_first_unclipped_step(self._sweep.get_histograms((nt, nt))[1]) for nt in NTS
        ]
        input_scores = self._compute_scores(image)
        self.scores_by_step: list[dict[int, tuple[float, ...]]] = [{0: input_scores} for _ in NTS]
        self.evaluation_count = 1

    def evaluate_setting(self, step: int, column: int) -> tuple[float, ...]:
        step = min(step, self.max_steps[column])
        if step not in self.scores_by_step[column]:
            self._sweep.render_plane(CLIP_LIMITS[step], (NTS[column],) * 2, self._output)
            self.scores_by_step[column][step] = self._compute_scores(self._output)
            self.evaluation_count += 1
        return self.scores_by_step[column][step]

    def _compute_scores(self, image: Image) -> tuple[float, ...]:
        reference = self._reference
        return (
            reference.compute_mse(image),
            reference.compute_ssim(image),
            reference.compute_entropy_difference(image),
        )


def _find_first_unclipped_step(counts: NDArray[np.int64]) -> int:
    max_bin_fraction = float((counts.max(axis=-1) / counts.sum(axis=-1)).max())
    return min(max(math.ceil(1000 * (256 * max_bin_fraction - 1) / 255), 0), 1000)


def compute_average_ranks(scores: Scores) -> NDArray[np.float64]:
    """Return each setting's mean rank; lower is better. PSNR has MSE's rank, which counts twice."""
    mse, ssim, entropy_difference = scores
    ranks = 2 * rankdata(mse) + rankdata(-ssim) + rankdata(np.abs(entropy_difference))
    return ranks.reshape(mse.shape) / 4


def find_best_setting(ranks: NDArray[np.float64]) -> Setting:
    """Return the best setting. Ties go to the lowest clip limit, then to the fewest tiles."""
    return divmod(int(ranks.argmin()), len(NTS))


def evaluate_full_grid(evaluator: GridEvaluator) -> Scores:
    """Evaluate every setting of the grid."""
    steps, columns = range(len(CLIP_LIMITS)), range(len(NTS))
    return np.transpose(
        [[evaluator.evaluate_setting(step, column) for step in steps] for column in columns]
    )


def search_grid(evaluator: GridEvaluator) -> tuple[Setting, Scores]:
    """Return the best evaluated setting, and the estimated scores of the whole grid."""
    scores = np.empty((3, len(CLIP_LIMITS), len(NTS)))
    pending = [(step, column) for column in range(len(NTS)) for step in INITIAL_STEPS]
    for _ in range(MAX_ROUNDS):
        for step, column in pending:
            evaluator.evaluate_setting(step, column)
        for column in {column for _, column in pending}:
            scores[:, :, column] = _interpolate_scores(evaluator.scores_by_step[column])
        ranks = compute_average_ranks(scores)
        pending = _select_next_settings(ranks, evaluator)
        if not pending:
            break
    measured = np.full(ranks.shape, np.inf)
    for column, scores_by_step in enumerate(evaluator.scores_by_step):
        measured[list(scores_by_step), column] = ranks[list(scores_by_step), column]
    return find_best_setting(measured), scores


def _interpolate_scores(scores_by_step: dict[int, tuple[float, ...]]) -> NDArray[np.float64]:
    steps = sorted(scores_by_step)
    values = np.array([scores_by_step[step] for step in steps])
    result = np.repeat(values[-1:], len(CLIP_LIMITS), axis=0)
    if len(steps) > 1:
        result[: steps[-1]] = PchipInterpolator(LOG_SLOPES[steps], values)(LOG_SLOPES[: steps[-1]])
    return result.T


def _select_next_settings(ranks: NDArray[np.float64], evaluator: GridEvaluator) -> list[Setting]:
    """Return the settings to evaluate next in the best columns.

    These are the estimated best step or, if that is evaluated, the midpoints of wide gaps next to
    it.
    """
    pending = []
    for column in np.argsort(ranks.min(axis=0), kind="stable")[:REFINED_COLUMN_COUNT]:
        scores_by_step, best = evaluator.scores_by_step[column], int(ranks[:, column].argmin())
        if best not in scores_by_step:
            pending.append((best, column))
            continue
        before = max((step for step in scores_by_step if step < best), default=best)
        after = min((step for step in scores_by_step if step > best), default=best)
        for low, high in (before, best), (best, after):
            if high - low > 1 and LOG_SLOPES[high] - LOG_SLOPES[low] > MAX_LOG_SLOPE_GAP:
                middle = np.searchsorted(LOG_SLOPES, (LOG_SLOPES[low] + LOG_SLOPES[high]) / 2)
                pending.append((min(int(middle), high - 1), column))
    return pending
