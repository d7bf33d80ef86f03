"""Detail gain and harm on the validation images, against a linear stretch and OpenCV's CLAHE."""

from dataclasses import dataclass

import cv2
import numpy as np
from methods import LB_CLAHE_NAME, WINDOW_ONLY_NAME, LbClaheMethod
from samples import Sample, read_image
from scipy import ndimage
from skimage import color, transform

OPENCV_NAME = "OpenCV script"
# No held-out models: the bundled one was not trained on the validation images.
METHODS = LbClaheMethod({}), LbClaheMethod({}, WINDOW_ONLY_NAME, {"strength": 0})
METHOD_NAMES = LB_CLAHE_NAME, WINDOW_ONLY_NAME, OPENCV_NAME
STRETCH_PERCENTILES = 0.1, 99.9
MAX_AIR_HOUNSFIELD = -900

# Contrast is in levels of 0-255, lengths in pixels, and lightness and chroma in CIELAB units.
BLOCK_SIDE, BAND_SIGMAS = 16, (1.2, 5)
CONTRAST_OFFSET = 2  # Keeps the gain of a featureless block near 1.
MIN_VISIBLE_CONTRAST, MIN_RETAINED_CONTRAST = 3, 0.6
MAX_SPARSE_FRACTION = 0.05
MIN_LIT_LIGHTNESS, MAX_DARK_LIGHTNESS = 25, 15
MIN_CHROMA, MIN_COLORED_FRACTION = 8, 0.02


@dataclass(frozen=True)
class Appearance:
    """An 8-bit image as CIELAB, as L* scaled to 0-255, and as the contrast of each block."""

    lab: np.ndarray
    levels: np.ndarray
    contrast: np.ndarray


def measure_fidelity(name: str) -> dict[str, list[float]]:
    """Return each measure in the order of `METHOD_NAMES`; nothing for CT in Hounsfield units."""
    image = read_image(name)
    if image.min() < MAX_AIR_HOUNSFIELD:  # A tissue window clips most of the range by design.
        return {}
    stretched = _stretch_to_uint8(image)
    outputs = [_quantize_levels(method(image, Sample(name, image))) for method in METHODS]
    results = [_analyze_image(output) for output in (*outputs, _run_opencv(stretched))]
    reference = _analyze_image(stretched)
    gains = np.array([_compute_detail_gain(reference, result) for result in results])
    growths = np.array(_compute_object_growths(reference, results))
    metrics = {
        "gain": gains.tolist(),
        "relative gain": (gains / gains[-1]).tolist(),
        "lost detail": [_compute_lost_fraction(reference, result) for result in results],
        "growth": (growths / max(growths[-1], 1)).tolist(),
    }
    # Deeper color images have no defined white, so their own colors are no reference.
    if image.ndim == 3 and image.dtype == np.uint8:
        original_lab = color.rgb2lab(image)
        changes = [_measure_color_change(original_lab, result.lab) for result in results]
        metrics |= {key: [change[key] for change in changes] for key in changes[0]}
    return metrics


def _quantize_levels(levels: np.ndarray) -> np.ndarray:
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)


def _stretch_to_uint8(image: np.ndarray) -> np.ndarray:
    return _quantize_levels(
        np.interp(image, np.nanpercentile(image, STRETCH_PERCENTILES), (0, 255))
    )


def _run_opencv(image: np.ndarray) -> np.ndarray:
    equalize = cv2.createCLAHE(clipLimit=2, tileGridSize=(8, 8)).apply
    if image.ndim == 2:
        return equalize(image)
    lightness, *chromaticity = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2LAB))
    return cv2.cvtColor(cv2.merge([equalize(lightness), *chromaticity]), cv2.COLOR_LAB2RGB)


def _blur_levels(levels: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(levels, sigma, mode="mirror")


def _analyze_image(image: np.ndarray) -> Appearance:
    if image.ndim == 2:  # A lookup is much faster than converting every pixel.
        lab = color.rgb2lab(color.gray2rgb(np.arange(256, dtype=np.uint8)))[image]
    else:
        lab = color.rgb2lab(image)
    levels = lab[..., 0] * (255 / 100)
    fine, coarse = (_blur_levels(levels, sigma) for sigma in BAND_SIGMAS)
    block_counts = np.maximum(np.array(levels.shape) // BLOCK_SIDE, 1)
    energy = transform.resize_local_mean(np.square(fine - coarse), block_counts)
    return Appearance(lab, levels, np.sqrt(energy))


def _compute_detail_gain(reference: Appearance, result: Appearance) -> float:
    before, after = (np.log(item.contrast + CONTRAST_OFFSET).mean() for item in (reference, result))
    return float(np.exp(after - before))


def _compute_lost_fraction(reference: Appearance, result: Appearance) -> float:
    """Return the fraction of the visible contrast that lies in blocks which lose much of it."""
    is_visible = reference.contrast > MIN_VISIBLE_CONTRAST
    before, after = reference.contrast[is_visible], result.contrast[is_visible]
    return float(before[after < MIN_RETAINED_CONTRAST * before].sum() / (before.sum() or 1))


def _compute_object_growths(reference: Appearance, results: list[Appearance]) -> list[float]:
    """Return each result's area ratio of sparse objects at half maximum; 1 if there are none."""
    smooth = _blur_levels(reference.levels, 1)
    darkest, background, brightest = np.percentile(smooth, [0.1, 50, 99.9])
    polarity = 1 if brightest - background >= background - darkest else -1
    peak_mask = polarity * smooth >= polarity * (brightest if polarity > 0 else darkest)

    def segment_objects(appearance: Appearance) -> np.ndarray:
        signal = polarity * _blur_levels(appearance.levels, 1)
        return signal > np.mean([np.median(signal), np.median(signal[peak_mask])])

    object_mask = segment_objects(reference)
    if not 0 < object_mask.mean() < MAX_SPARSE_FRACTION:
        return [1.0] * len(results)
    # Revealing a faint object elsewhere is not growth, so count only the objects' surroundings.
    radius = np.percentile(ndimage.distance_transform_edt(object_mask)[object_mask], 90)
    neighborhood = ndimage.distance_transform_edt(~object_mask) <= 2 * (radius + 1)
    return [segment_objects(result)[neighborhood].sum() / object_mask.sum() for result in results]


def _measure_color_change(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """Compare two CIELAB images. Chroma and hue are omitted if `before` is nearly gray."""
    was_lit = before[..., 0] > MIN_LIT_LIGHTNESS
    change = {"darkened": float(np.mean(was_lit & (after[..., 0] < MAX_DARK_LIGHTNESS)))}
    colored_mask = np.hypot(before[..., 1], before[..., 2]) > MIN_CHROMA
    if colored_mask.mean() > MIN_COLORED_FRACTION:
        (_, old_chroma, old_hue), (_, new_chroma, new_hue) = (
            color.lab2lch(lab[colored_mask]).T for lab in (before, after)
        )
        change["chroma"] = float(new_chroma.sum() / old_chroma.sum())
        change["hue"] = float(np.degrees(np.arccos(np.cos(new_hue - old_hue))).mean())
    return change
