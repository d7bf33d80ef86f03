"""Compare a model's scores with those of the baseline methods, and test the difference."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._model.model import Model, load_model
from .._model.preprocessing import predict_clahe
from .._processing.block import Block
from .._processing.pipeline import render_block
from .._settings.schema import ChannelSettings
from .dataset import Example
from .jobs import Arrays
from .labeling import build_design
from .objectives import Objective
from .samples import READ_ERRORS, load_samples
from .search import SearchSpace

WINDOW, FIXED, SEARCH = "Window alone", "Fixed (CL 0.01, 8 x 8)", "Best of a search"
FIXED_CLIP_LIMIT, FIXED_NT = 0.01, 8
MIN_GROUP_COUNT = 10
PANEL_SIZE = 320  # The side of one preview panel, in pixels.


@dataclass(frozen=True)
class Comparison:
    """The score of each method on each plane.

    `groups` has one label per plane. `model` and `baseline` are keys of `scores`.
    """

    objective: Objective
    scores: Mapping[str, NDArray[np.float64]]
    groups: NDArray[np.str_]
    model: str
    baseline: str

    def build_table(self) -> list[tuple[str, str, str, str]]:
        """Return a header row followed by one row per method."""
        rows = [
            (
                "Method",
                f"Mean {self.objective.metric_name}",
                "Gain over the window",
                "Worse than the window",
            )
        ]
        window_scores = self.scores[WINDOW]
        for method, scores in self.scores.items():
            worse_fraction = np.mean(scores < window_scores - 0.002)
            gain = np.mean(scores - window_scores)
            rows.append((method, f"{scores.mean():.4f}", f"{gain:+.4f}", f"{worse_fraction:.0%}"))
        return rows

    def format_verdict(self) -> str:
        """State whether `model` beats `baseline` by two standard errors and by a visible gain."""
        differences = self.scores[self.model] - self.scores[self.baseline]
        # Planes of one group are correlated, so the group is the statistical unit.
        _, group_indices = np.unique(self.groups, return_inverse=True)
        group_means = np.bincount(group_indices, differences) / np.bincount(group_indices)
        group_count = len(group_means)
        if group_count < MIN_GROUP_COUNT:
            return format_too_few_groups(group_count)
        mean, standard_error = group_means.mean(), group_means.std(ddof=1) / math.sqrt(group_count)
        min_gain = self.objective.get_min_gain(float(self.scores[self.baseline].mean()))
        outcome, reason = "no better", f"A gain under {min_gain:.3g} cannot be seen."
        if mean > max(2 * standard_error, min_gain):
            outcome, reason = "better", "That is visible, and over twice its standard error."
        elif mean > min_gain:
            reason = "That is within twice its standard error, so it may be chance."
        elif mean <= 0:
            reason = "That is no gain."
        return (
            f"{self.model} is {outcome} than {self.baseline}: "
            f"{mean:+.4f} {self.objective.metric_name} per group, "
            f"with a standard error of {standard_error:.4f} over {group_count} groups. "
            f"{reason}"
        )

    def __str__(self) -> str:
        rows = self.build_table()
        name_width, *cell_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths, strict=True)])
            for name, *cells in rows
        ]
        return "\n".join([*lines, self.format_verdict()])


def format_too_few_groups(group_count: int) -> str:
    return (
        f"The images are too few to judge a model by: "
        f"{group_count} independent image(s) or group(s), "
        f"where it takes {MIN_GROUP_COUNT} or more."
    )


def score_models(
    job: tuple[Example, tuple[Model | str, ...]], objective: Objective, for_report: bool = False
) -> Arrays:
    """Score the window alone, the fixed setting and each model on an example's planes.

    The result has "scores" of shape (planes, methods), and "settings" of shape (planes, methods,
    4): clip limit, NT, tile rows and tile columns. `for_report` adds the best grid score of each
    plane as "search", and its PNG preview as "picture 0", "picture 1" and so on. An unreadable
    example gives only "error".
    """
    example, models = job
    try:
        samples = load_samples(example, objective)
    except READ_ERRORS as error:
        return {"error": np.array(str(error))}
    scores, settings, best_scores, previews = [], [], [], {}
    for index, sample in enumerate(samples):
        plane, search_space = (
            sample.plane,
            SearchSpace(sample.plane, sample.get_window(objective.window)),
        )
        fixed_tiles = FIXED_NT, FIXED_NT
        candidates = [
            (
                search_space,
                float(FIXED_NT),
                search_space.preprocessed.with_clahe(clip_limit, fixed_tiles, False),
            )
            for clip_limit in (0.0, FIXED_CLIP_LIMIT)
        ]
        for model in map(load_model, models):
            window = model.window if objective.window == "auto" else objective.window
            model_space = SearchSpace(
                plane, window if window == "full" else sample.get_window(window), "auto", model
            )
            prediction = predict_clahe(model_space.preprocessed, model_space.options, model)
            tiles = model.compute_tiles(plane.shape[:2], prediction.nt)
            candidates.append(
                (
                    model_space,
                    prediction.nt,
                    model_space.preprocessed.with_clahe(
                        prediction.clip_limit, tiles, prediction.hold_noise
                    ),
                )
            )
        scorer = objective.make_scorer(search_space, sample.target)
        plane_scores = []
        for model_space, nt, channel_settings in candidates:
            # The detail score is relative to the input of CLAHE. Use the flat-field corrected
            # input, so that the correction is not penalized as distortion.
            candidate_scorer = (
                objective.make_scorer(model_space, None)
                if objective.name == "detail" and channel_settings.flatten
                else scorer
            )
            enhanced = model_space.enhance(
                channel_settings.clip_limit,
                (channel_settings.tiles[0], channel_settings.tiles[1]),
                channel_settings.hold_noise * channel_settings.hold_fraction,
            )
            plane_scores.append(candidate_scorer(enhanced, channel_settings.clip_limit, nt))
        scores.append(plane_scores)
        settings.append(
            [
                (channel_settings.clip_limit, nt, *channel_settings.tiles)
                for _, nt, channel_settings in candidates
            ]
        )
        if for_report:
            design = build_design(objective)
            best_scores.append(
                max(
                    search_space.score_grid(
                        scorer, design.clip_limits, design.nts, hold_noise
                    ).max()
                    for hold_noise in (False, True)
                )
            )
            png = _render_preview(plane, [channel_settings for *_, channel_settings in candidates])
            previews[f"picture {index}"] = np.frombuffer(png, np.uint8)
    columns = {"scores": scores, "settings": settings, "search": best_scores}
    return {name: np.array(values) for name, values in columns.items()} | previews


def _render_preview(plane: Any, settings: Sequence[ChannelSettings]) -> bytes:
    """Return a PNG with one column per entry of `settings`.

    The first row shows the whole plane. If it is larger than `PANEL_SIZE`, a second row shows its
    center at full resolution.
    """
    height, width = plane.shape[:2]
    row_count = 2 if max(height, width) > PANEL_SIZE else 1
    montage = Image.new(
        "RGB" if plane.ndim == 3 else "L", (PANEL_SIZE * len(settings), PANEL_SIZE * row_count)
    )
    left, top = max(0, width - PANEL_SIZE) // 2, max(0, height - PANEL_SIZE) // 2
    for column, channel in enumerate(settings):
        result = render_block(
            Block.from_plane(plane), channel, out=np.empty(plane.shape, np.float32)
        )
        pixels = np.nan_to_num(result[..., :3] if plane.ndim == 3 else result)
        panel = Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
        montage.paste(
            panel.crop((left, top, left + PANEL_SIZE - 2, top + PANEL_SIZE)),
            (column * PANEL_SIZE, PANEL_SIZE),
        )
        panel.thumbnail((PANEL_SIZE - 2, PANEL_SIZE - 2))
        montage.paste(panel, (column * PANEL_SIZE, 0))
    stream = io.BytesIO()
    montage.save(stream, "PNG", compress_level=3)
    return stream.getvalue()
