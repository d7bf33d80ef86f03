"""Evaluate many CLAHE settings on one preprocessed plane."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._estimation.model_input import ModelInput
from .._estimation.noise import estimate_noise_levels
from .._estimation.plane_selection import ChannelSample
from .._estimation.sampling import DEFAULT_SAMPLING
from .._estimation.sampling_grid import compute_intensity
from .._image.dtypes import Array, as_kernel_array
from .._model.bands import Plane, fill_gaps
from .._model.model import Model
from .._model.preprocessing import preprocess_channel
from .._processing.block import Block
from .._processing.color import compute_rgb_mean, restore_color
from .._processing.pipeline import ParameterSweep, apply_tile_luts
from .._processing.tiles import compute_square_tiles, get_content_ranges
from .._settings.options import EnhancementOptions, Flatten, WindowOption
from .._settings.schema import ChannelSettings, Window
from .detail import DetailScore

# Takes the enhanced plane (0-255), its clip limit and its NT. Higher is better.
Scorer = Callable[[Plane, float, float], float]


class SearchSpace:
    """A plane's preprocessed intensity in [0, 255], which can be enhanced at any setting.

    `windowed` is NaN at excluded pixels. `filled` mirrors the image into those pixels, so that
    filters see no edge there; they are still excluded from histograms. If `flatten` is "auto",
    `model` decides on flat-field correction.
    """

    def __init__(
        self,
        plane: Array,
        window: WindowOption = "auto",
        flatten: Flatten = 0,
        model: Model | None = None,
    ) -> None:
        self.plane, self.options = plane, EnhancementOptions(window=window, flatten=flatten)
        sampling_config = DEFAULT_SAMPLING if model is None else model.sampling
        self.preprocessed = preprocess_channel(
            ChannelSample.from_plane(plane, sampling_config), self.options, model
        )
        settings, gray = self.preprocessed.settings, compute_intensity(plane)
        self.window = settings.window

        self.windowed: Plane = 255 * apply_tile_luts(
            Block.from_plane(gray), settings, None, np.empty(gray.shape, np.float32)
        )
        is_included = np.zeros(gray.shape, bool)
        rows, columns = get_content_ranges(gray.shape, settings.margins)
        is_included[rows.start : rows.stop, columns.start : columns.stop] = True
        is_included &= ~np.isnan(self.preprocessed.bounds.mask_outliers(gray))
        self.windowed[~is_included] = np.nan
        self.filled = fill_gaps(self.windowed)

    @property
    def model_input(self) -> ModelInput:
        return self.preprocessed.model_inputs[0]

    @cached_property
    def _settings(self) -> ChannelSettings:
        window = Window(0, 255, self.window.bins)
        return ChannelSettings(0, (1, 1), window, margins=self.preprocessed.settings.margins)

    @cached_property
    def _sweep(self) -> ParameterSweep:
        return ParameterSweep(Block.from_plane(self.windowed), self._settings)

    def make_detail_score(self) -> DetailScore:
        """Return the `detail` objective, whose reference is the input under a linear stretch."""
        gray, is_valid = compute_intensity(self.plane), np.isfinite(self.windowed)
        reference, brightness, window = self.filled, None, self.window
        if (
            isinstance(self.options.window, str)
            and self.options.window == "auto"
            and is_valid.any()
        ):
            low, high = np.percentile(gray[is_valid], [0.1, 99.9])
            if high > low:
                stretched = (255 * (gray - low) / (high - low)).clip(0, 255)
                reference = fill_gaps(np.where(is_valid, stretched, np.nan).astype(np.float32))
        if window.colour_white is not None:
            brightness = 255 * gray / window.colour_white / window.colour_gain
        sigma = math.sqrt(np.mean(np.square(estimate_noise_levels([self._build_input(reference)]))))
        return DetailScore(reference, self.windowed, 255 * sigma, brightness, window.bins)

    def _build_input(self, levels: Plane) -> ModelInput:
        masked = np.where(np.isfinite(self.windowed), levels, np.float32(np.nan))
        return replace(self.model_input, patches=masked)

    def compute_result_intensity(self, enhanced: Plane) -> Plane:
        """Return the intensity of the final result, which for color is not `enhanced` itself."""
        if not self.window.colour_weight:
            return enhanced
        rgb = as_kernel_array(self.plane[..., :3])
        result = np.empty(rgb.shape, np.float32)
        restore_color(rgb, enhanced / np.float32(255), self.window, result)
        intensity = compute_rgb_mean(as_kernel_array(result)) * np.float32(
            255 / self.window.colour_gain
        )
        return np.where(np.isfinite(self.windowed), intensity, enhanced)

    def enhance(self, clip_limit: float, tiles: tuple[int, int], hold_fraction: float = 0) -> Plane:
        if clip_limit == 0:
            return self.filled
        settings, luts = self._settings, self._sweep.compute_luts(clip_limit, tiles)
        if hold_fraction:
            noise = self.preprocessed.noise
            settings = replace(settings, hold_noise=True, noise=noise, hold_fraction=hold_fraction)
        result = apply_tile_luts(Block.from_plane(self.filled), settings, luts)
        result *= 255
        return result

    def score_grid(
        self,
        scorer: Scorer,
        clip_limits: Sequence[float],
        nts: Sequence[float],
        hold_noise: bool = False,
    ) -> NDArray[np.float64]:
        """Return the score of every clip limit (rows) and NT (columns)."""
        scores = np.full((len(clip_limits), len(nts)), scorer(self.filled, 0.0, nts[0]))
        for column, nt in enumerate(nts):
            tiles = compute_square_tiles(self.filled.shape, nt)
            for row, clip_limit in enumerate(clip_limits):
                if clip_limit > 0:
                    scores[row, column] = scorer(
                        self.enhance(clip_limit, tiles, float(hold_noise)), clip_limit, nt
                    )
        return scores
