"""The compared methods. Each maps a sample's image to levels in [0, 255]."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from samples import Sample
from scipy import ndimage
from skimage import exposure, restoration, transform, util

import napari_lbclahe as lb

LB_CLAHE_NAME, WINDOW_ONLY_NAME = "LB-CLAHE", "Window alone"
REDUCED_SIDE = 96  # For speed, peers estimate the illumination at this size in pixels.
N4_SIDE, N4_ITERATIONS = 40, 50
sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)  # The experiments run in parallel.
_load_model = cache(lb.load_model)


@dataclass(frozen=True)
class LbClaheMethod:
    """`lb.enhance`. `models` maps each corpus source to a model that was trained without it."""

    models: dict[str, Path]
    name: str = LB_CLAHE_NAME
    options: dict[str, Any] = field(default_factory=dict)
    setting: str = ""

    def __call__(self, image: np.ndarray, sample: Sample, **options: Any) -> np.ndarray:
        model = _load_model(self.models.get(sample.source, "detail"))
        return 255 * util.img_as_float32(lb.enhance(image, model=model, **options | self.options))

    def run_without_flattening(self, image: np.ndarray, sample: Sample) -> np.ndarray:
        return self(image, sample, flatten=0)


@dataclass(frozen=True)
class PeerMethod:
    """Another method at one setting. It processes a series plane by plane, and ignores options."""

    name: str
    setting: str
    function: Callable[..., np.ndarray]
    arguments: tuple[float, ...]
    corrects_shading: bool = False

    def __call__(self, image: np.ndarray, sample: Sample, **options: Any) -> np.ndarray:
        if image.ndim == 3:
            return np.array([self(plane, sample) for plane in image])
        result = self.function(image.astype(np.float32), *self.arguments)
        return 255 * (apply_auto_contrast(result) if self.corrects_shading else result).astype(
            np.float32
        )

    def run_without_flattening(self, image: np.ndarray, sample: Sample) -> np.ndarray:
        return 255 * apply_auto_contrast(image) if self.corrects_shading else self(image, sample)


Method = LbClaheMethod | PeerMethod


def apply_auto_contrast(image: np.ndarray, clipped_percent: float = 0.1) -> np.ndarray:
    low, high = np.percentile(image, [clipped_percent, 100 - clipped_percent])
    return ((image - low) / (high - low or 1)).clip(0, 1).astype(np.float32)


def apply_fixed_clahe(image: np.ndarray, clip_limit: float, tiles: int) -> np.ndarray:
    return lb.clahe(apply_auto_contrast(image), clip_limit, tiles, window="full")


def apply_skimage_clahe(image: np.ndarray, clip_limit: float) -> np.ndarray:
    return exposure.equalize_adapthist(apply_auto_contrast(image), clip_limit=clip_limit)


def divide_by_blur(image: np.ndarray, size_divisor: int) -> np.ndarray:
    image = _shift_to_positive(image)
    return image / _upsample_image(
        ndimage.gaussian_filter(_downsample_image(image), REDUCED_SIDE / size_divisor), image
    )


def subtract_rolling_ball(image: np.ndarray, size_divisor: int) -> np.ndarray:
    # Invert an image with dark objects (negative skew), so that the background is the lower side.
    small = _downsample_image(image)
    sign = (
        1 if np.mean((small - ndimage.gaussian_filter(small, REDUCED_SIDE / 16)) ** 3) >= 0 else -1
    )
    levels = sign * image * (255 / (np.ptp(np.percentile(image, [0.1, 99.9])) or 1))
    radius = max(image.shape) / size_divisor
    ball = restoration.ellipsoid_kernel((2 * REDUCED_SIDE // size_divisor + 1,) * 2, radius)
    background = restoration.rolling_ball(_downsample_image(levels), kernel=ball)
    return sign * (levels - _upsample_image(background, image))


def apply_n4(image: np.ndarray, level_count: int) -> np.ndarray:
    image = _shift_to_positive(image)
    small = sitk.GetImageFromArray(_downsample_image(image, N4_SIDE))
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    corrector.SetMaximumNumberOfIterations([N4_ITERATIONS] * level_count)
    corrector.Execute(small)
    log_bias_field = sitk.GetArrayFromImage(corrector.GetLogBiasFieldAsImage(small))
    return image / np.exp(_upsample_image(log_bias_field, image))


def _shift_to_positive(image: np.ndarray) -> np.ndarray:
    """Raise the minimum to at least 1 % of the range, to avoid division by a background of 0."""
    low, high = image.min(), np.percentile(image, 99.9)
    return image + np.float32(max(0.01 * (high - low) - low, 1e-6))


def _downsample_image(image: np.ndarray, side: int = REDUCED_SIDE) -> np.ndarray:
    shape = [max(round(length * side / max(image.shape)), 4) for length in image.shape]
    return transform.resize_local_mean(image, shape, preserve_range=True).astype(np.float32)


def _upsample_image(small: np.ndarray, like: np.ndarray) -> np.ndarray:
    return transform.resize(small, like.shape, order=1, mode="edge", preserve_range=True)


PEERS = [
    *(
        PeerMethod("Auto-contrast", f"{value} %", apply_auto_contrast, (value,))
        for value in (0.01, 0.1, 1)
    ),
    *(
        PeerMethod("Fixed CLAHE", f"{limit}, {tiles} tiles", apply_fixed_clahe, (limit, tiles))
        for limit in (0.003, 0.01, 0.03, 0.1)
        for tiles in (4, 8, 16)
    ),
    *(
        PeerMethod("scikit-image CLAHE", f"{value}", apply_skimage_clahe, (value,))
        for value in (0.005, 0.01, 0.03, 0.1)
    ),
    *(
        PeerMethod("Division by a blur", f"1/{n}", divide_by_blur, (n,), True)
        for n in (4, 8, 16, 32)
    ),
    *(
        PeerMethod("Rolling ball", f"1/{n}", subtract_rolling_ball, (n,), True)
        for n in (4, 8, 16, 32)
    ),
    *(PeerMethod("N4", f"{n} levels", apply_n4, (n,), True) for n in (3, 4)),
]
