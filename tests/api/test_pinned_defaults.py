"""The default settings and result for images of each kind, against recorded values.

After an intended change to the defaults, run this file as a script to record them again.
"""

import io
import json
import re
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

import napari_lbclahe as lb
from napari_lbclahe._estimation import ct, parameters
from napari_lbclahe._estimation.applicability import estimate_applicability
from napari_lbclahe._estimation.illumination import estimate_illumination
from napari_lbclahe._estimation.mosaic_detection import detect_tile_period
from napari_lbclahe._estimation.noise import estimate_structure
from napari_lbclahe._estimation.outliers import estimate_outlier_bounds
from napari_lbclahe._estimation.plane_gains import compute_gains_and_offsets, measure_plane
from napari_lbclahe._estimation.sampling import sample_plane
from napari_lbclahe._image.stack import build_stacks

FIXTURE_PATH = Path(__file__).parents[1] / "fixtures" / "pinned-defaults.json"
SHAPE = (300, 360)
ROWS, COLUMNS = np.indices(SHAPE)
RADIUS = np.hypot(2 * ROWS / SHAPE[0] - 1, 2 * COLUMNS / SHAPE[1] - 1)


@cache
def make_texture(sigma, seed=0):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), sigma)
    return texture / texture.std()


def add_shot_noise(photons):
    return (100 + np.random.default_rng(1).poisson(photons)).astype(np.uint16)


def make_cells(peak, illumination=1.0, threshold=0.3, seed=0):
    cells = (make_texture(5, seed) - threshold).clip(0) * (1 + 0.15 * make_texture(1.5, seed + 1))
    return add_shot_noise(peak * (0.15 + 0.4 * cells) * illumination)


def make_ct(lung_radius, tissue_value):
    regions = [lung_radius > RADIUS, RADIUS < 0.7, RADIUS < 0.75, RADIUS < 0.8, RADIUS < 1.2]
    values = np.select(regions, [-750, tissue_value, 900, -100, -1000], -2000)
    return (values + 8 * make_texture(0.6) * (RADIUS < 1.2)).astype(np.int16)


def make_sem(annotation):
    image = (110 + 14 * make_texture(2) + 2 * make_texture(0.1, 1)).astype(np.uint8)
    if annotation == "bar":
        image[-40:] = 0
    for column in range(20, 340, 30):
        image[-30:-10, column : column + 4] = 255
    return image


def make_outliers(fill_value):
    image = make_cells(700)
    image[:40, :90] = image[150, 200] = fill_value
    return image


def make_rare_object(background, amplitude, side):
    image = background.copy()
    image[100 : 100 + side, 100 : 100 + side] += amplitude * (4 + make_texture(2, 5)[:side, :side])
    return image


def make_map(amplitude=100, sparsity=0.3):
    """Return a fitted map within a mask, with clusters of fits that have diverged."""
    is_divergent = (make_texture(0.1, 7) > sparsity) & (make_texture(9, 3) > 1)
    excess = is_divergent * (8 + make_texture(0.1, 8)) / 4
    return np.where(RADIUS < 0.9, 10 + make_texture(2) + amplitude * excess, np.nan)


def make_spots_on_noise():
    spots = np.kron(make_texture(0.1, 4)[:150, :180] > 2.1, np.ones((2, 2)))
    return make_texture(0.1) + 25 * spots * (4 + make_texture(0.1, 5) / 9)


def make_jpeg_noise(amplitude):
    noise = 128 + amplitude * (make_texture(0.1) + 0.1 * make_texture(3, 2))
    Image.fromarray(noise.astype(np.uint8)).save(stream := io.BytesIO(), "JPEG", quality=30)
    return np.array(Image.open(stream))


def make_tinted(red, green, blue):
    return (100 + 10 * make_texture(2))[..., None] * [red, green, blue]


def make_lazy_series(plane):
    return da.from_array(np.stack([plane[:96, :96]] * 80), (1, 96, 96))


IMAGES = {
    **{name: getattr(data, name) for name in ("moon", "coins", "cell", "text", "microaneurysms")},
    "photograph": lambda: data.chelsea(),
    "fundus": lambda: data.retina()[::3, ::3],
    "stain": lambda: data.immunohistochemistry(),
    "dim-stain": lambda: (data.immunohistochemistry() * 0.6).astype(np.uint8),
    "phantom": lambda: data.shepp_logan_phantom(),
    "cells": lambda: make_cells(700),
    "noisy-cells": lambda: make_cells(15),
    "sparse-cells": lambda: make_cells(3000, threshold=2.5),
    "vignette": lambda: make_cells(700, 1 - 0.35 * RADIUS**2),
    "gradient": lambda: make_cells(200, 1 - 0.001 * COLUMNS),
    "mosaic": lambda: make_cells(700, 1 + 0.2 * np.cos(ROWS / 8) + 0.2 * np.cos(COLUMNS / 8)),
    "noise": lambda: add_shot_noise(np.full(SHAPE, 50)),
    "faint-structure": lambda: (make_texture(0.1) + 0.15 * make_texture(4, 1)).astype(np.float32),
    "few-levels": lambda: data.coins() // 12,
    "head-ct": lambda: make_ct(0, 30),
    "chest-ct": lambda: make_ct(0.35, 60),
    "neck-ct": lambda: make_ct(0.26, 53),
    "face-ct": lambda: np.where((RADIUS < 0.14), -100, make_ct(0, 50)).astype(np.int16),
    "ct-with-window": lambda: lb.Picture(make_ct(0, 60), "YX", modality="CT", window=(-160, 240)),
    "data-bar": lambda: make_sem("bar"),
    "text-overlay": lambda: make_sem("text"),
    "zero-fill": lambda: make_outliers(0),
    "saturated": lambda: make_outliers(65535),
    "channels": lambda: np.stack([make_cells(700), make_cells(40, seed=3)]),
    "series": lambda: np.stack([make_cells(700 * 0.8**time) for time in range(10)]),
    "lazy-series": lambda: make_lazy_series(np.exp(0.12 * make_texture(2))),
    "debris": lambda: make_rare_object(make_texture(2), 100, 24),
    "speck": lambda: make_rare_object(make_texture(2), 6, 6),
    "object-on-noise": lambda: make_rare_object(make_texture(0.1), 20, 14),
    "specks-on-noise": lambda: make_rare_object(
        make_rare_object(make_texture(0.1), 20, 5)[::-1], -10, 5
    ),
    "spots-on-noise": make_spots_on_noise,
    "structure-under-noise": lambda: make_texture(0.1) + 2 * make_texture(4),
    "bands-between-patches": lambda: make_texture(0.1) + 1.1 * (abs(COLUMNS % 90 - 45) > 22),
    "hot-pixels": lambda: (
        make_texture(2) + 0.3 * make_texture(0.1) + 9 * (make_texture(0.1, 4) > 2.7)
    ),
    "jpeg-noise": lambda: make_jpeg_noise(10),
    "strong-jpeg-noise": lambda: make_jpeg_noise(12.5),
    "photon-counts": lambda: add_shot_noise(np.full(SHAPE, 0.02)),
    "three-levels": lambda: (make_texture(1) > 0).astype(np.uint8) + (make_texture(1, 1) > 2),
    "parameter-map": make_map,
    "pet": lambda: lb.Picture(make_rare_object(3 + make_texture(2), 20, 40), "YX", modality="PT"),
    "plateau": lambda: np.where(RADIUS < 0.3, 250, make_cells(700)),
    "faint-tint": lambda: make_tinted(1, 1, 1.006),
    "composite": lambda: lb.Picture(
        np.stack([make_cells(700), make_cells(300)]), "CYX", channel_colours=("#00ff00", "#00ffff")
    ),
}
# Families of images, and a range of their argument within which a discrete decision changes.
TRANSITIONS = {
    "map-fill": (lambda share: np.where(share > RADIUS**2, 0, make_texture(2)), 0.01, 0.2),
    "map-tail": (make_map, 1, 100),
    "map-roughness": (lambda sparsity: make_map(300, sparsity), -2, 0.3),
    "binary-adjacency": (lambda size: (make_texture(size) > 1).astype(np.uint8), 0.1, 1),
    "tissue-red": (lambda red: make_tinted(red, 1, 1), 1, 1.6),
    "tissue-blue": (lambda blue: make_tinted(1, 0.5, blue), 0, 0.3),
    "voi-coverage": (
        lambda low: lb.Picture(
            make_texture(2), "YX", window=(low, low + 8), window_curve=((0, 0), (0.4, 0.6), (1, 1))
        ),
        -4,
        3,
    ),
    "pixel-count": (lambda width: (make_texture(5)[:20, : int(width)] > 0).astype("u1"), 30, 90),
    "texture": (lambda noise: ROWS + COLUMNS + noise * make_texture(0.1), 0.01, 1),
    "map-zeros": (
        lambda sigma: (sigma * make_texture(0.1)).round() + (ROWS < 90) * (9 + make_texture(1)),
        0.25,
        0.6,
    ),
    "background-gap": (
        lambda gap: np.where(RADIUS < 0.8, (10 * make_texture(2)).clip(-15).round() + 15 + gap, 0),
        1.1,
        6,
    ),
}


def make_patch(rng, sigma, side=96):
    """Return a random crop of a texture."""
    top, left = rng.integers(0, SHAPE[0] - side, 2)
    return make_texture(sigma)[top : top + side, left : left + side]


def classify_random_margin(rng):
    image = 100 + 10 * make_patch(rng, 1, rng.integers(30, 128))
    depth = rng.integers(2, len(image) // 2)
    bar, is_noisy = image[:depth], rng.random(image.shape)[:depth] < rng.uniform(0, 0.7)
    bar[:] = rng.uniform(40, 100) + is_noisy * rng.normal(0, 10 ** rng.uniform(0, 1.5), bar.shape)
    return sample_plane(image.round()).shape == image.shape


def classify_random_annotation(rng):
    shapes = (make_patch(rng, 3, 128) > rng.uniform(0, 1.5)) & (ROWS[:128, :1] < rng.uniform(8, 50))
    alpha = ndimage.gaussian_filter(shapes * 1.0, rng.uniform(0.2, 0.9))
    background = 60 + rng.uniform(10, 120) * (1 + make_patch(rng, 1, 128).clip(-2, 2) / 4)
    value = 255 - np.abs(rng.normal(0, 10 ** rng.uniform(0, 1.5), shapes.shape))
    image = (background + alpha * (value - background)).clip(0, 255).astype(np.uint8)
    sample = sample_plane(255 - image if rng.random() < 0.3 else image)
    return int(np.isnan(sample.grid.values).sum())


def classify_random_outliers(rng):
    scale = 10 ** rng.uniform(0, 2.5)
    image = scale * make_patch(rng, rng.choice([0.1, 1, 4])).clip(rng.uniform(-3, 0))
    extreme = image.max() * rng.choice([1, rng.uniform(1, 7)])
    is_set = make_patch(rng, rng.choice([0.6, 2, 3, 4])) > rng.uniform(1.5, 3.2)
    return classify_outliers(np.where(is_set, extreme, image))


def classify_random_drawing(rng):
    levels = (10 ** rng.uniform(-0.3, 1.4) * make_patch(rng, rng.choice([4, 9, 20, 40]))).round()
    is_set = rng.random(levels.shape) < 10 ** rng.uniform(-3, -0.3)
    return classify_outliers(levels + is_set * rng.integers(4, 9))


def classify_outliers(image):
    sample = sample_plane(image.round().astype(np.int16))
    bounds = estimate_outlier_bounds([sample], sample.sorted_values)
    return bounds.is_synthetic, bounds.padding is None, bounds.ceiling is None, bounds.step > 0


def classify_random_histogram(rng):
    materials = np.array([-1500, -1000, -900, -400, -100, -20, 30, 70, 120, 300, 900])
    counts = (4000 * rng.dirichlet(np.full(len(materials), 0.3))).astype(int)
    return ct.detect_hounsfield_offset(np.repeat(materials + rng.choice([0.0, 1024.0]), counts))


def classify_random_file_window(rng):
    low, width = rng.uniform(-300, 150), 10 ** rng.uniform(1, 3.6)
    values = np.linspace(-100, rng.choice([50, 3000]), 500)
    window = ct.estimate_ct_window(values, (low, low + width), lb.Window(0, 1), False)
    return len(window.knots)


def classify_random_noise(rng):
    image = make_patch(rng, 0.1) + rng.uniform(0, 0.3) * make_patch(rng, 2)
    image += rng.uniform(0, 2.2) * np.sin(COLUMNS[0, :96])
    if rng.random() < 0.4:
        image = make_patch(rng, rng.choice([1.5, 2])) + rng.uniform(0, 0.3) * make_patch(rng, 0.1)
        image += rng.uniform(0, 1) * np.kron(make_patch(rng, 0.1, 12), np.ones((8, 8)))
    return round(4 * estimate_structure([sample_plane(image)], -4, 4, rng.uniform(0.1, 1)))


def classify_random_overexposure(rng):
    noise = (100 + 10 * make_patch(rng, 0.1)).round()
    noise[make_patch(rng, 4) > rng.uniform(0.9, 1.6)] = noise.max() + rng.uniform(5, 25)
    return bool(np.median(lb.enhance(noise.astype(np.uint8))) > 70)


def classify_random_tiles(rng):
    indices = (ROWS // 12 * 10 + COLUMNS // 12)[:120, :120].astype(float)
    indices[0, 0] = np.nan  # Disables margin detection.
    sample = sample_plane(indices % rng.integers(45, 90))
    return estimate_outlier_bounds([sample], sample.sorted_values).is_synthetic


def classify_random_dots(rng):
    image = (rng.random((64, 64)) < rng.uniform(0.1, 0.4)) * rng.integers(45, 80)
    image[0, 0] = 10  # Sets the quantization step.
    return classify_outliers(image)


def classify_random_noisy_margin(rng):
    image = 100 + 10 * make_patch(rng, 1)
    image[:20] = 20
    image[:3] += make_patch(rng, 0.1)[:3] * (rng.random(96) < rng.uniform(0, 0.7))
    image[3:18] += rng.uniform(0.3, 1.1) * make_patch(rng, 0.1)[:15]
    return sample_plane(image).shape == image.shape


def classify_random_dark_annotation(rng):
    is_set = (ROWS[:128, :128] // 10 == 5) & (COLUMNS[:128, :128] // 5 % 4 == 1)
    alpha = ndimage.gaussian_filter(is_set * 1.0, 0.37)
    background = rng.uniform(15, 45) + 0.8 * ROWS[:128, :128] + make_patch(rng, 0.1, 128)
    return np.isnan(sample_plane(((1 - alpha) * background).round()).grid.values).any()


def classify_random_blocks(rng):
    blocks = rng.uniform(0, 0.5) * np.kron(make_patch(rng, 0.1, 12), np.ones((8, 8)))
    image = make_patch(rng, rng.choice([0.9, 1.0, 1.1, 1.2])) + blocks
    return round(4 * estimate_structure([sample_plane(image)], -4, 4, 1))


def classify_random_small_phantom(rng):
    return ct.detect_hounsfield_offset(np.repeat([-1000.0, 40.0], [1000, rng.integers(5, 16)]))


# Decisions with many thresholds, each on this number of random inputs near those thresholds.
def classify_random_batch(rng):
    """Return the correction of 3 to 6 fields, which may be faint, alike or hardly shaded."""
    shape, count = (64, 64), rng.integers(3, 7)
    shading = 1 - rng.uniform(0.02, 0.3) * RADIUS[::4, ::5][5:69, 4:68] ** 2
    similarity, peak = rng.uniform(0, 0.7), rng.choice([15, 30, 300])
    scenes = rng.random((count + 1, *shape)) < 0.01
    scenes = np.where(rng.random(shape) < similarity, scenes[0], scenes[1:])
    photons = 20 + peak * ndimage.maximum_filter(scenes, (1, 3, 3))
    photons = photons * shading if rng.random() < 0.6 else photons + 60 * shading
    channel = lb.predict_together(100 + rng.poisson(photons)).channels[0]
    return round(channel.flatten, 2), channel.field and round(channel.field.zero)


def classify_random_glow(rng):
    """Return the correction of 8 fields on a faint additive glow, which objects do not confirm."""
    glow = rng.uniform(5, 40) * (1 - RADIUS[::4, ::5][5:69, 4:68] ** 2)
    objects = 300 * ndimage.maximum_filter(rng.random((8, 64, 64)) < 0.01, (1, 3, 3))
    estimate = estimate_illumination(list(map(sample_plane, rng.poisson(100 + glow + objects))))
    estimate.compute_field()
    return round(estimate.batch_confirmation, 1)


def classify_random_periodic_grid(rng):
    phases = np.indices((128, 128)) * rng.uniform(3, 6) / 128 % 1
    pattern = rng.uniform(1, 6) * np.square(phases - 0.5).sum(axis=0)
    specimen = make_texture(2, rng.integers(4))[:128, :128] + make_texture(0.1)[:128, :128] / 4
    return detect_tile_period((specimen - 2 * pattern).astype(np.float32), (2000, 2000)) is None


def classify_random_crop(rng):
    top, left = rng.integers(140, size=2)
    try:
        lb.apply(get_image("vignette")[top : top + 160, left : left + 200], get_vignette_settings())
    except ValueError:
        return "rejected"
    return "accepted"


def classify_random_reuse(rng):
    """Return what a plane with part of the shading, and a rough margin, takes from settings."""
    image = make_cells(700, (1 - 0.35 * RADIUS**2) ** rng.uniform(0, 1), rng.uniform(-1, 0.3))
    image[-40:] = 200 + rng.uniform(0, 12) * make_texture(0.1)[-40:]
    channel = replace(get_vignette_settings().channels[0], margins=(0, 40 / SHAPE[0], 0, 0))
    factors = estimate_applicability(build_stacks(image)[0], 0, channel)
    gain = np.exp(rng.uniform(0.04, 0.12) * make_texture(9, 2))
    try:
        lb.apply((0.85 * get_image("vignette") * gain)[::2, ::2], get_vignette_settings())
    except ValueError:
        return *factors.round(1).tolist(), "crop"
    return tuple(factors.round(1).tolist())


@cache
def get_vignette_settings():
    return lb.predict(get_image("vignette"), flatten=1)


RANDOM_SWEEPS = {
    "batches": (classify_random_batch, 50),
    "glows": (classify_random_glow, 40),
    "periodic-grids": (classify_random_periodic_grid, 200),
    "crops": (classify_random_crop, 60),
    "reuse": (classify_random_reuse, 24),
    "tiles": (classify_random_tiles, 30),
    "dots": (classify_random_dots, 80),
    "noisy-margins": (classify_random_noisy_margin, 100),
    "dark-annotations": (classify_random_dark_annotation, 40),
    "jpeg-blocks": (classify_random_blocks, 150),
    "small-phantoms": (classify_random_small_phantom, 30),
    "margins": (classify_random_margin, 500),
    "annotations": (classify_random_annotation, 400),
    "outliers": (classify_random_outliers, 500),
    "drawings": (classify_random_drawing, 400),
    "ct-histograms": (classify_random_histogram, 2000),
    "ct-file-windows": (classify_random_file_window, 300),
    "noise-types": (classify_random_noise, 150),
    "overexposure": (classify_random_overexposure, 40),
}


def measure_fields():
    """Return the dark level and ratio of fields, for shading that is multiplied or added."""
    rng, falloff = np.random.default_rng(0), np.exp(-0.5 * RADIUS**2)
    texture = 1 + 0.1 * make_texture(0.7)
    images = [
        300 * texture * falloff ** rng.uniform(0, 3.5)
        + rng.choice([0, 100, 600]) * falloff
        + rng.choice([0, 100, 1000])
        for _ in range(40)
    ]
    cells = (make_cells(700) - 100.0) * falloff
    images += [cells + offset for offset in (-76, -84, -92, -100, 1e6)]
    images += [np.where(RADIUS < 0.7, cells * falloff, np.nan)]
    images += [30 * texture * falloff**power + 400 * falloff**2 for power in (-1, -0.3, 0.2, 0.4)]
    images += [30 * texture / falloff + 400 * falloff]
    images += [100 * texture * falloff**power + 1000 * (1 + falloff / 9) for power in (3, 5)]
    fields = [estimate_illumination([sample_plane(image)]).compute_field() for image in images]
    return [[field.zero, field.ratio] for field in fields]


def measure_masked_field_support():
    images = (np.where(radius > RADIUS, make_cells(700), np.nan) for radius in np.r_[0.25:0.5:0.02])
    return [estimate_illumination([sample_plane(image)]) is None for image in images]


def measure_plane_gains():
    """Return the gains of planes that fade into noise, and the levels of planes with a fill."""
    sample = sample_plane(make_cells(700))
    bounds = estimate_outlier_bounds([sample], sample.sorted_values)
    planes = [
        100 + 50 * 0.9**time * make_texture(2) + 4 * make_texture(0.1, 1) for time in range(50)
    ]
    planes += [np.where(ROWS < 99, value, make_cells(700)) for value in (1090, 1115)]
    measurements = np.array([measure_plane(plane, None, bounds, (0, 1000)) for plane in planes])
    return [compute_gains_and_offsets(measurements[:50]).tolist(), measurements[50:].tolist()]


def measure_unsampled_extremes():
    """Return the top of the window, where one plane of many is slightly brighter."""
    series, limits = np.stack([make_texture(2)[:96, :96].clip(-1, 1)] * 40), []
    for excess in np.r_[0.2:0.42:0.03]:
        series[1] = series[0] + excess
        limits.append(lb.predict(series, axes="TYX").window.high)
    return limits


def measure_mosaic_fits():
    """Return the residual and depth of tile patterns with irregular rows and dark corners."""
    y = (ROWS / 50 + 0.14 * np.sin(ROWS / 37)) % 1 - 0.45
    x, fits = (COLUMNS + ROWS / 50) / 50 % 1 - 0.5, []
    for interaction in 0, 0.5, 0.8:
        image = make_cells(3000, 1 - y**2 - x**2 - interaction * y * x, 0.8)
        mosaic = estimate_illumination([sample_plane(image)]).mosaic
        fits.append(mosaic and [mosaic.residual, np.ptp(mosaic.field.rows)])
    return fits


# Estimates that the default settings of `IMAGES` do not show.
MEASUREMENTS = {
    "fields": measure_fields,
    "masked-field-support": measure_masked_field_support,
    "mosaic-fits": measure_mosaic_fits,
    "plane-gains": measure_plane_gains,
    "unsampled-extremes": measure_unsampled_extremes,
}


@cache
def get_image(name):
    return IMAGES[name]()


def get_decisions(image):
    """Return the content type and whether the window starts at the padding or the file's limit."""
    channel = lb.predict(image).channels[0]
    file_low = image.window[0] if isinstance(image, lb.Picture) else None
    return channel.content_type, channel.window.low in (channel.window.padding, file_low)


def find_transition(name):
    make_image, low, high = TRANSITIONS[name]
    first = get_decisions(make_image(low))
    for _ in range(9):
        middle = (low + high) / 2
        low, high = (middle, high) if get_decisions(make_image(middle)) == first else (low, middle)
    return high


def compute_summary(name):
    if name in RANDOM_SWEEPS:
        classify, count = RANDOM_SWEEPS[name]
        decisions = Counter(str(classify(np.random.default_rng(seed))) for seed in range(count))
        return {"channels": {key: str(decisions[key]) for key in sorted(decisions)}, "levels": []}
    if name in MEASUREMENTS:
        return {"channels": MEASUREMENTS[name](), "levels": []}
    if name in TRANSITIONS:
        return {"channels": {"transition": find_transition(name)}, "levels": []}
    image = get_image(name)
    settings = lb.predict(image)
    result = lb.apply(image, settings, dtype="float32")
    pixels = np.asarray(result.data if isinstance(result, lb.Picture) else result).ravel()
    channels = settings.to_dict()["channels"]
    for channel, stored in zip(settings.channels, channels, strict=True):
        stored["field"] = channel.field and [channel.field.zero, channel.field.ratio]
    levels = 255 * pixels[np.linspace(0, pixels.size - 1, 25).astype(int)].astype(float)
    return {"channels": channels, "levels": np.nan_to_num(levels, nan=-1).round(2).tolist()}


def flatten_nested_values(value, path=""):
    if isinstance(value, str):
        return {f"{path}={value}": 1.0}
    if not isinstance(value, dict | list):
        return {} if value is None else {path: float(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        k: v for key, item in items for k, v in flatten_nested_values(item, f"{path}/{key}").items()
    }


NAMES = (*MEASUREMENTS, *IMAGES, *TRANSITIONS, *RANDOM_SWEEPS)
# test_mosaics.py pins the other parameters of mosaics.
MOSAIC_PARAMETERS = re.compile("MOSAIC|TILE_|SEAM_|SINGLE_AXIS")
MUTATIONS = [
    (name, factor)
    for name in vars(parameters)
    if name.isupper() and not MOSAIC_PARAMETERS.search(name)
    for factor in (0.8, 1.25)
]


@pytest.mark.parametrize("name", NAMES)
def test_defaults_match_recorded_values(name):
    assert_matches_recorded_values(name)


@pytest.mark.parametrize(("parameter", "factor"), MUTATIONS)
def test_changed_parameter_changes_recorded_values(parameter, factor):
    assert find_detecting_case(parameter, factor) is not None


@cache
def load_fixture():
    return json.loads(FIXTURE_PATH.read_text())


def find_detecting_case(parameter, factor):
    """Return a case that fails with `parameter` times `factor`. The recorded one is tried first."""
    recorded = load_fixture().get("detecting-cases", {}).get(f"{parameter}*{factor}")
    value = getattr(parameters, parameter)
    scaled = np.multiply(value, factor).astype(np.asarray(value).dtype).tolist()
    with patch.object(parameters, parameter, scaled):
        for name in sorted(NAMES, key=lambda name: name != recorded):
            try:
                assert_matches_recorded_values(name)
            except AssertionError:
                return name
    return None


def assert_matches_recorded_values(name):
    expected, actual = load_fixture()[name], compute_summary(name)
    # The tolerances allow for another platform's floating-point library.
    expected_channels = pytest.approx(
        flatten_nested_values(expected["channels"]), rel=2e-3, abs=2e-5
    )
    assert flatten_nested_values(actual["channels"]) == expected_channels
    assert actual["levels"] == pytest.approx(expected["levels"], abs=0.25)


if __name__ == "__main__":
    fixture = load_fixture()
    fixture.update({name: compute_summary(name) for name in NAMES})
    fixture["detecting-cases"] = {
        f"{parameter}*{factor}": find_detecting_case(parameter, factor)
        for parameter, factor in MUTATIONS
    }
    lines = (
        f"{json.dumps(key)}: {json.dumps(fixture[key])}" for key in (*NAMES, "detecting-cases")
    )
    FIXTURE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    sys.stdout.write(f"Recorded {len(NAMES)} cases in {FIXTURE_PATH}\n")
