"""The configurations of the experiments' models, and their held-out predictions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._model.inputs import RANGE_NAMES
from .._model.model import Model
from .._model.paper_features import FEATURE_NAMES
from .._training.fitting import Design, Learner, fit_direct_model, fit_surface_model
from .._training.jobs import Arrays
from .labeling import PAPER_VIEW_SIDE, SURFACE_STEPS, LabeledDataset
from .learners import Float64Array, Folds
from .metrics import compute_psnr
from .plan import ExperimentConfig
from .search import NTS


@dataclass(frozen=True)
class ModelRecipe:
    """A model's configuration. The class and field names are part of cache keys.

    A `direct` model regresses the labels; any other regresses the score surface.
    """

    name: str
    objective: str
    design: Design
    learner: Learner
    direct: bool = False

    def limit_trees(self, config: ExperimentConfig) -> ModelRecipe:
        tree_count = min(self.learner.trees, config.trees)
        return replace(self, learner=replace(self.learner, trees=tree_count))

    def fit(self, features: Float64Array, targets: NDArray[Any], **metadata: Any) -> Model:
        metadata = {"name": self.name, "objective": self.objective, **metadata}
        fit_function = fit_direct_model if self.direct else fit_surface_model
        return fit_function(features, targets, self.design, self.learner, metadata)


_PAPER_DESIGN = Design(
    FEATURE_NAMES,
    clip_limits=tuple(step / 1000 for step in SURFACE_STEPS),
    nts=NTS,
    window="full",
    view_side=PAPER_VIEW_SIDE,
    square_tiles=False,
)
PAPER_FORESTS = ModelRecipe(
    "paper",
    "best average rank of MSE, PSNR, SSIM and GLED",
    _PAPER_DESIGN,
    Learner(trees=500, extra_trees=False, min_leaf=1, min_split=6),
    direct=True,
)
BUNDLED_PAPER = replace(PAPER_FORESTS, learner=replace(PAPER_FORESTS.learner, trees=70))
# The minimum and maximum level best predict the distortion, but the paper's features omit them.
# The second recipe is the ablation without them.
SURFACE_LEARNER = ModelRecipe(
    "surface",
    "PSNR against the reference",
    replace(_PAPER_DESIGN, features=FEATURE_NAMES + RANGE_NAMES),
    Learner(trees=200, feature_share=0.5, min_leaf=2, components=16),
)
SURFACE_ON_28 = replace(SURFACE_LEARNER, design=_PAPER_DESIGN)


def compute_psnr_surfaces(dataset: LabeledDataset) -> Float64Array:
    return compute_psnr(dataset.surfaces[:, 0])


def predict_held_out_settings(
    recipe: ModelRecipe,
    features: Float64Array,
    targets: NDArray[Any],
    folds: Folds,
    config: ExperimentConfig,
) -> Float64Array:
    """Return each row's clip limit and NT, from a model trained on the other folds."""
    items = [
        (recipe.limit_trees(config), features, targets, folds == fold) for fold in np.unique(folds)
    ]
    results = config.map_cached(
        _predict_fold, items, "choose_for_fold", f"Cross-validating {recipe.name}"
    )
    predictions = np.empty((len(features), 2))
    for (*_, test_rows), result in zip(items, results, strict=True):
        predictions[test_rows] = result["choices"]
    return predictions


def _predict_fold(
    item: tuple[ModelRecipe, Float64Array, NDArray[Any], NDArray[np.bool_]],
) -> Arrays:
    recipe, features, targets, test_rows = item
    model = recipe.fit(features[~test_rows], targets[~test_rows])
    predictions = map(model.predict_from_features, features[test_rows])
    return {
        "choices": np.array([(prediction.clip_limit, prediction.nt) for prediction in predictions])
    }
