"""What enhancement must preserve: stain colors, bright anatomy, and the meaning of CT values."""

from collections import defaultdict

import numpy as np
from comparisons import Metrics
from methods import LbClaheMethod
from samples import Sample, load_corpus
from scipy.ndimage import gaussian_filter as blur
from skimage.color import rgb2lab

MIN_TISSUE_DENSITY = 0.25  # Pixels of lower optical density are background.


def measure_stains(method: LbClaheMethod) -> dict[str, list[list[float]]]:
    """Per source and image: stain angle, L* change, chroma ratio, and L* spread (tissue, all)."""
    metrics = defaultdict(list)
    for sample in load_corpus():
        if sample.modality == "histology" or sample.source == "bccd":
            images = sample.pixels.astype(np.float32), method(sample.pixels, sample)
            tissue = (
                np.linalg.norm(_compute_optical_density(images[0]), axis=2) > MIN_TISSUE_DENSITY
            )
            density_before, density_after = (
                _compute_optical_density(image)[tissue] for image in images
            )
            angle = np.arctan2(
                np.linalg.norm(np.cross(density_before, density_after), axis=1),
                (density_before * density_after).sum(axis=1),
            )
            before, after = (rgb2lab(image / 255) for image in images)
            chromas = [np.hypot(*image[tissue, 1:].T).mean() for image in (after, before)]
            row = [
                np.degrees(np.median(angle)),
                (after - before)[tissue, 0].mean(),
                np.divide(*chromas),
                after[tissue, 0].std() / before[tissue, 0].std(),
                after[..., 0].std() / before[..., 0].std(),
            ]
            for name in "All", sample.source:
                metrics[name].append(row)
    return metrics


def _compute_optical_density(rgb: np.ndarray) -> np.ndarray:
    return -np.log(rgb.clip(1) / np.percentile(rgb, 99, axis=(0, 1)))


def measure_bright_anatomy(method: LbClaheMethod) -> Metrics:
    metrics = defaultdict(list)
    for sample in load_corpus():
        if sample.modality != "fundus" and sample.source != "nih_cxr14":
            continue
        before, after = sample.pixels.astype(np.float32), method(sample.pixels, sample)
        if sample.modality == "fundus":
            before, after = (rgb2lab(image / 255)[..., 0] for image in (before, after))
            smooth = blur(before, 4)
            name, region = "Optic disc", smooth > np.percentile(smooth, 98.5)
            cup = smooth > np.percentile(smooth, 99.5)
            spread = after[cup].std() / before[cup].std()
            metrics["Optic disc's brightest part: spread against the original's"].append(spread)
        else:
            height, width = before.shape
            name = "Spine behind the heart"
            region = np.s_[height // 2 : height * 7 // 10, width * 9 // 20 : width * 11 // 20]
        contrasts = [(blur(image, 1) - blur(image, 6))[region].std() for image in (after, before)]
        metrics[f"{name}: contrast against the original's"].append(np.divide(*contrasts))
    return metrics


def measure_ct(method: LbClaheMethod) -> Metrics:
    """Each slice is passed without metadata, so Hounsfield units must be detected."""
    metrics = defaultdict(list)
    for seed in range(10):
        head, lesion = _make_head_phantom(np.random.default_rng(seed))
        result = method(head, Sample("head", head))
        contrast = result[lesion].mean() - result[lesion[:, ::-1]].mean()
        metrics["Drawn head: levels between a 20 HU lesion and the brain"].append(contrast)
    for sample in load_corpus():
        if sample.modality == "ct":
            hounsfield, result = sample.pixels, method(sample.pixels, sample)
            organs = (hounsfield >= 0) & (hounsfield <= 150)
            slope = np.polyfit(hounsfield[organs], result[organs], 1)[0]
            metrics["CT: slope from 0 to 150 HU against W400/L40's"].append(slope * 400 / 255)
            spread = np.ptp(result[hounsfield == np.median(hounsfield[organs]).round()])
            metrics["CT: levels between pixels of one soft-tissue value"].append(spread)
    return metrics


def _make_head_phantom(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a CT slice of air, scalp, skull and brain, and the mask of a lesion on one side."""
    y, x = np.ix_(*[np.linspace(-1, 1, 384)] * 2)
    radius = np.hypot(y, x / 0.8) / rng.uniform(0.6, 0.9)
    hounsfield = np.select([radius < 0.86, radius < 0.94, radius < 1], [32.0, 1200, 20], -1000)
    lesion = np.hypot(y, x - 0.2) < rng.uniform(0.04, 0.12)
    hounsfield += lesion * 20 + rng.normal(0, 4, hounsfield.shape)
    return np.rint(blur(hounsfield, 0.7)).astype(np.int16), lesion
