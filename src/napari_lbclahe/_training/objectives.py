"""Training objectives: functions that score enhanced versions of a plane."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from skimage.filters import threshold_otsu

from .._estimation.window import resolve_window
from .._model.bands import (
    Plane,
    apply_gaussian_blur,
)
from .._settings.schema import Window
from .search import Scorer, SearchSpace

OBJECTIVES = ("detail", "restore", "segmentation")


@dataclass(frozen=True)
class Objective:
    """A scoring method for enhanced images.

    `name` is one of `OBJECTIVES`, or "custom". `target` is the type of each image's ground truth:
    "mask", "reference" or None. `function` is the user's score function or segmenter. `window` is
    the intensity window applied before CLAHE.
    """

    name: str
    target: str | None = None
    function: Callable[..., Any] | None = None
    window: Any = "auto"

    @property
    def metric_name(self) -> str:
        return {"restore": "PSNR (dB)", "segmentation": "IoU"}.get(self.name, f"{self.name} score")

    @property
    def baseline(self) -> str:
        """The name of the bundled model that a new model is compared with."""
        return "natural" if self.name == "restore" else "detail"

    def get_min_gain(self, score: float) -> float:
        """Return the smallest visible gain; for a custom objective, 1 % of `score`."""
        return {"detail": 0.005, "restore": 0.3, "segmentation": 0.005}.get(
            self.name, abs(score) / 100
        )

    def make_scorer(self, search_space: SearchSpace, target: Plane | None) -> Scorer:
        if self.name == "detail":
            return _make_detail_scorer(search_space)
        if self.name == "custom":
            assert self.function is not None
            if target is None:
                return _make_custom_scorer(search_space, None, self.function)
            custom_target = (
                target > 0.5 if self.target == "mask" else SearchSpace(target).filled / 255
            )
            return _make_custom_scorer(search_space, custom_target, self.function)
        assert target is not None
        if self.name == "restore":
            return _make_psnr_scorer(search_space, target)
        return _make_iou_scorer(search_space, target > 0.5, self.function)


def get_target_columns(objective: str | Callable[..., float]) -> tuple[str, ...]:
    """Return the columns of a training list that `objective` uses."""
    if callable(objective):
        return ("mask", "reference")
    return {"segmentation": ("mask",), "restore": ("reference",)}.get(str(objective), ())


def resolve_objective(
    objective: str | Callable[..., float],
    target: str | None,
    segmenter: Callable[..., Any] | None,
    window: Any = "auto",
) -> Objective:
    """Validate the arguments and build an `Objective`. Unused arguments are errors."""
    if isinstance(window, Window) or (isinstance(window, str) and window == "file"):
        raise ValueError(
            "For training, window must be 'auto', 'full', a CT preset or (low, high); "
            f"got {window!r}."
        )
    if not isinstance(window, str) or window not in ("auto", "full"):
        resolved_window = resolve_window(window, np.dtype(float))
        window = (
            window if isinstance(window, str) or resolved_window is None else tuple(resolved_window)
        )
    if not callable(objective) and objective not in OBJECTIVES:
        raise ValueError(f"objective must be one of {OBJECTIVES} or a function; got {objective!r}.")
    if segmenter is not None and (objective != "segmentation" or not callable(segmenter)):
        raise ValueError(
            "segmenter must be callable and requires objective='segmentation'; "
            f"got segmenter={segmenter!r}, objective={objective!r}."
        )
    if callable(objective):
        return Objective("custom", target, objective, window)
    if objective == "segmentation" and target != "mask":
        raise ValueError("The objective 'segmentation' needs a mask for each image.")
    expected_objective = {"mask": "segmentation", "reference": "restore", None: objective}[target]
    if objective != expected_objective:
        raise ValueError(
            f"The objective {objective!r} takes no {target}s; {expected_objective!r} does."
        )
    return Objective(objective, target, segmenter, window)


def _make_detail_scorer(search_space: SearchSpace) -> Scorer:
    score = search_space.make_detail_score()

    def score_detail(enhanced: Plane, clip_limit: float, nt: float) -> float:
        return score.compute_score(search_space.compute_result_intensity(enhanced), clip_limit)

    return score_detail


def _make_psnr_scorer(search_space: SearchSpace, reference: Plane) -> Scorer:
    expected = SearchSpace(reference).windowed
    valid = np.isfinite(expected + search_space.windowed)
    expected = expected[valid]

    def score_psnr(enhanced: Plane, clip_limit: float, nt: float) -> float:
        mse = float(np.square(enhanced[valid] - expected).sum()) / max(len(expected), 1)
        # Adding 1 keeps the score finite; an error below one level is invisible.
        return 10 * math.log10(255**2 / (mse + 1))

    return score_psnr


def _make_iou_scorer(
    search_space: SearchSpace, mask: Any, segmenter: Callable[..., Any] | None
) -> Scorer:
    valid = np.isfinite(search_space.windowed)
    foreground = mask & valid
    # Objects can be darker than the background, as stained nuclei are.
    is_dark = (
        foreground.any()
        and search_space.filled[foreground].mean() < search_space.filled[valid].mean()
    )

    def score_iou(enhanced: Plane, clip_limit: float, nt: float) -> float:
        if segmenter is None:
            predicted = _apply_otsu_threshold(apply_gaussian_blur(enhanced, 1.0), valid) != is_dark
        else:
            predicted = np.asarray(segmenter(enhanced / 255)) > 0
            if predicted.shape != mask.shape:
                raise ValueError(
                    f"segmenter must return shape {mask.shape}; got {predicted.shape}."
                )
        union = np.count_nonzero((predicted & valid) | foreground)
        return float(np.count_nonzero(predicted & foreground) / union) if union else 1.0

    return score_iou


def _apply_otsu_threshold(image: Plane, valid: Any) -> Any:
    levels = image.astype(np.uint8)
    counts = np.bincount(levels[valid], minlength=256)
    return levels > (threshold_otsu(hist=counts) if np.count_nonzero(counts) > 1 else 255)


def _make_custom_scorer(
    search_space: SearchSpace, target: Any, function: Callable[..., Any]
) -> Scorer:
    def score_custom(enhanced: Plane, clip_limit: float, nt: float) -> float:
        # Pass new arrays on each call, because `function` may modify them.
        target_arguments = () if target is None else (target.copy(),)
        score = function(enhanced / 255, search_space.filled / 255, *target_arguments)
        if np.ndim(score) or np.asarray(score).dtype.kind not in "buif" or not np.isfinite(score):
            raise ValueError(f"The objective must return one finite number; got {score!r:.80}.")
        return float(score)

    return score_custom
