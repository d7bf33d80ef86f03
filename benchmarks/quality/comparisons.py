"""Experiments that run on every method. Each returns metrics with one value per image."""

from collections import defaultdict
from itertools import cycle, product

import numpy as np
from methods import Method
from mosaics import compute_pattern_ratio, make_tile_grid
from samples import (
    SHADING_PROFILES,
    Sample,
    add_shading,
    compute_expected_counts,
    load_corpus,
    load_external_samples,
    read_image,
    select_micrographs,
)
from scipy.ndimage import gaussian_filter as blur
from skimage import feature, filters, measure
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold

Metrics = dict[str, list[float]]
PLANE_COUNT = 6
SAMPLED_PIXELS = 1500  # Per image, to train or test the pixel classifier.


def compute_mean_error(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).mean())


def measure_shading(method: Method) -> Metrics:
    metrics = defaultdict(list)
    cases = {
        "": zip(select_micrographs(2), cycle(SHADING_PROFILES)),
        "outside ": product(load_external_samples(), SHADING_PROFILES),
    }
    for prefix, pairs in cases.items():
        for sample, profile in pairs:
            unshaded, truth = (
                method(sample.gray, sample),
                method.run_without_flattening(sample.gray, sample),
            )
            result = method(add_shading(sample, profile), sample)
            metrics[f"{prefix}shading"].append(compute_mean_error(result, truth))
            metrics[f"{prefix}shading, own"].append(compute_mean_error(result, unshaded))
            metrics[f"{prefix}even moved"].append(compute_mean_error(unshaded, truth))
    return metrics


def measure_anatomy_change(method: Method) -> Metrics:
    inputs = [
        (sample.gray, sample)
        for sample in load_corpus()
        if sample.modality in ("xray", "ct", "ultrasound")
    ]
    return {
        "anatomy moved": [
            compute_mean_error(method(*arguments), method.run_without_flattening(*arguments))
            for arguments in inputs
        ]
    }


def measure_mosaic_shading(method: Method) -> Metrics:
    ratios = []
    for sample in select_micrographs(1):
        if min(sample.gray.shape) < 400:
            continue
        rng = sample.make_rng("mosaic")
        tile_counts = np.multiply(sample.gray.shape, rng.integers(3, 9)) // min(sample.gray.shape)
        grid = make_tile_grid(
            sample.gray.shape,
            tile_counts,
            rng.uniform(0.05, 0.5),
            rng,
            one_sided=rng.random() < 0.5,
        )
        shaded = sample.gray * grid.shading
        result = method(shaded, sample) / 255
        # The method may choose another contrast for the unshaded image, which is no tile pattern.
        truth = method(sample.gray, sample) / 255
        truth = np.polyval(np.polyfit(truth.ravel(), result.ravel(), 1), truth)
        ratios.append(compute_pattern_ratio(result - truth, shaded, sample.gray, grid))
    return {"mosaic": ratios}


def _select_well_exposed() -> list[Sample]:
    return [sample for sample in select_micrographs(1) if sample.role == "reference"]


def measure_noise(method: Method) -> Metrics:
    metrics = defaultdict(list)
    for prefix, samples in ("", _select_well_exposed()), ("outside ", load_external_samples()):
        for sample in samples:
            rng = sample.make_rng("noise")
            expected = compute_expected_counts(sample, rng.uniform(20, 40), 320)
            first, second = (method(rng.poisson(expected).astype(np.uint16), sample) for _ in "12")
            bands = [(blur(result, 1.5) - blur(result, 8)).ravel() for result in (first, second)]
            structure, noise_std = np.sqrt(max(np.cov(bands)[0, 1], 0)), (first - second).std()
            metrics[f"{prefix}structure"].append(structure)
            metrics[f"{prefix}grain"].append(noise_std)
            metrics[f"{prefix}clarity"].append(structure / noise_std)
    return metrics


def measure_fine_detail(method: Method) -> Metrics:
    results = (method(sample.gray, sample) for sample in _select_well_exposed())
    return {"finest": [(result - blur(result, 1)).std() for result in results]}


def measure_spot_contrast(method: Method) -> Metrics:
    """Measure the output contrast of 16 single pixels, each 3 noise sigmas above its background."""
    contrasts = []
    for sample in _select_well_exposed():
        rng = sample.make_rng("spots")
        expected = compute_expected_counts(sample, rng.uniform(20, 40), 320)
        y, x = np.ix_(*(np.linspace(0, n, 6)[1:-1].astype(int) for n in expected.shape))
        baseline = rng.poisson(expected).astype(np.uint16)
        spotted = baseline.copy()
        spotted[y, x] += np.rint(3 * np.sqrt(expected[y, x] + 1)).astype(np.uint16)
        difference = method(spotted, sample, hold_noise=True) - method(
            baseline, sample, hold_noise=True
        )
        surround = (
            difference[y - 3, x]
            + difference[y + 3, x]
            + difference[y, x - 3]
            + difference[y, x + 3]
        ) / 4
        contrasts.append((difference[y, x] - surround).mean())
    return {"spot": contrasts}


def measure_series(method: Method) -> Metrics:
    """Measure two series of a static image: with random gains, and bleaching to an empty frame."""
    metrics = defaultdict(list)
    for sample in [
        sample for sample in _select_well_exposed() if sample.modality == "fluorescence"
    ][::2]:
        rng, expected = sample.make_rng("series"), compute_expected_counts(sample, 500, 192)
        random_gains, bleaching_gains = (
            rng.uniform(0.7, 1.3, PLANE_COUNT),
            [*np.geomspace(1, 0.2, PLANE_COUNT - 1), 0],
        )
        banded, bleached = (
            method(_simulate_series(expected, gains, rng), sample, even_series=True, axes="TYX")
            for gains in (random_gains, bleaching_gains)
        )
        bright = expected >= np.percentile(expected, 95)
        metrics["banding"].append(banded.mean(axis=(1, 2)).std())
        metrics["bleached"].append(bleached[-2][bright].mean() / bleached[0][bright].mean())
        metrics["empty"].append(bleached[-1].mean())
    return metrics


def _simulate_series(
    expected: np.ndarray, gains: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    counts = rng.poisson(np.multiply.outer(gains, expected))
    return np.rint(counts + rng.normal(100, 2, counts.shape)).astype(np.uint16)


def measure_nuclei_segmentation(method: Method) -> Metrics:
    """Measure the IoU of Otsu's threshold and of a classifier trained on other unshaded assays."""
    samples = [
        sample
        for sample in load_corpus()
        if sample.mask and sample.modality == "fluorescence" and sample.illumination == "even"
    ]
    metrics, pixels = defaultdict(list), defaultdict(list)
    for sample, profile in zip(samples, cycle(SHADING_PROFILES)):
        mask = read_image(sample.mask) > 0
        pixels["truth"].append(_sample_pixels(_downsample_by_two(mask) > 0.5, sample))
        for illumination, image in ("even", sample.gray), ("shaded", add_shading(sample, profile)):
            result = method(image, sample)
            smooth = blur(result, 1)
            metrics[f"otsu {illumination}"].append(
                _compute_iou(smooth > filters.threshold_otsu(smooth), mask)
            )
            features = feature.multiscale_basic_features(
                _downsample_by_two(result), sigma_min=1, sigma_max=8
            )
            pixels[illumination].append(_sample_pixels(features, sample))
        metrics["otsu change"].append(metrics["otsu shaded"][-1] - metrics["otsu even"][-1])

    even_features, truth = np.array(pixels["even"]), np.array(pixels["truth"])
    for train, test in GroupKFold(3).split(samples, groups=[sample.group for sample in samples]):
        forest = RandomForestClassifier(30, max_depth=10, max_samples=0.2, random_state=0)
        forest.fit(np.concatenate(even_features[train]), truth[train].ravel())
        for illumination, index in product(("even", "shaded"), test):
            metrics[f"learned {illumination}"].append(
                _compute_iou(forest.predict(pixels[illumination][index]), truth[index])
            )
    return metrics


def _downsample_by_two(image: np.ndarray) -> np.ndarray:
    height, width = (length // 2 * 2 for length in image.shape)
    return measure.block_reduce(image[:height, :width], 2, np.mean).astype(np.float32)


def _sample_pixels(image: np.ndarray, sample: Sample) -> np.ndarray:
    rng = sample.make_rng("pixels")
    return image[tuple(rng.integers(length, size=SAMPLED_PIXELS) for length in image.shape[:2])]


def _compute_iou(predicted: np.ndarray, truth: np.ndarray) -> float:
    return float((predicted & truth).sum() / max((predicted | truth).sum(), 1))


# The keys identify cached results.
COMPARISONS = {
    "shading": measure_shading,
    "anatomy": measure_anatomy_change,
    "tile_pattern": measure_mosaic_shading,
    "noise": measure_noise,
    "finest_detail": measure_fine_detail,
    "spots": measure_spot_contrast,
    "series": measure_series,
    "nuclei": measure_nuclei_segmentation,
}
