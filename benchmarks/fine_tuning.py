"""Measure fine-tuning on simulated preferences: python benchmarks/fine_tuning.py CORPUS

Each preference sets the window and CLAHE by a form that the learner's rules do not contain. The
model learns it from a few images of one source, and is tested on the others. Every image gets its
own gain and offset.
"""

import argparse
import csv
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import filters

import napari_lbclahe as lb

EXAMPLE_COUNTS = (1, 3, 10)
MIN_SOURCE_SIZE = 13
REPEAT_COUNT = 3


def choose_by_foreground(image):
    """Black at the triangle threshold of a blurred copy; white high in the foreground."""
    threshold = filters.threshold_triangle(ndimage.gaussian_filter(image, 2))
    low = (threshold + np.percentile(image, 3)) / 2
    return low, max(np.percentile(image[image > threshold], 97), low + image.std()), 4.5, 6


def choose_by_trimmed_means(image):
    """The ends mix three statistics each, and the clip limit follows the skewness."""
    values = np.sort(image, None)
    dark, bright = values[: len(values) // 2].mean(), values[-len(values) // 25 :].mean()
    deviation = np.abs(values - np.median(values)).mean()
    skewness = (values.mean() - np.median(values)) / values.std()
    return dark + 0.15 * deviation, bright + 0.8 * deviation, 3.5 + 2 * skewness, 12


def choose_by_blocks(image):
    """The ends are medians of local extrema, with almost no equalization."""
    height, width = (length // 4 * 4 for length in image.shape)
    blocks = ndimage.gaussian_filter(image, 1)[:height, :width].reshape(4, height // 4, 4, -1)
    low, high = np.median(blocks.min(axis=(1, 3))), np.percentile(blocks.max(axis=(1, 3)), 75)
    return low + 0.1 * (high - low), high, 1.3, 4


def choose_by_brightness(image):
    """The white point is set so that the mean of the windowed image is 0.42."""
    low = np.percentile(image, 4) - 0.1 * image.std()
    widths = image.std() * np.geomspace(0.1, 20, 200)
    means = [((image[::4, ::4] - low) / width).clip(0, 1).mean() for width in widths]
    return low, low + np.interp(-0.42, -np.array(means), widths), 1.6, 8


PREFERENCES = {
    "Black point above the background": choose_by_foreground,
    "Strong, from trimmed means": choose_by_trimmed_means,
    "Gentle, from local extrema": choose_by_blocks,
    "A set mean brightness": choose_by_brightness,
}


def choose_settings(image, preference):
    low, high, slope, tile_count = preference(image.astype(float))
    settings = lb.predict(image, window=(low, high), flatten=0, hold_noise=False)
    channel = replace(settings.channels[0], clip_limit=(slope - 1) / 255, tiles=(tile_count,) * 2)
    return replace(settings, channels=(channel,))


def vary_exposure(image, rng):
    low, high = np.percentile(image, [0.1, 99.9])
    scaled = (image - low) * (rng.uniform(1000, 6000) / (high - low)) + rng.uniform(1000, 3000)
    return scaled.clip(1, 65534).astype(np.uint16)


def load_sources(corpus):
    """Return the gray images of each source and modality that has enough of them."""
    images = defaultdict(list)
    with (corpus / "manifest.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["modality"] not in ("photo", "ct"):
                data = np.asarray(lb.read(corpus / row["file"]).data)
                if data.ndim == 2:
                    images[f"{row['source']} {row['modality']}"].append(data.astype(float))
    fields = lb.read(corpus / "awkward/shading/transfluor_24_fields.tif").data
    images["transfluor fluorescence"] = list(np.asarray(fields, float))
    return {name: group for name, group in images.items() if len(group) >= MIN_SOURCE_SIZE}


def measure_trial(images, preference, rng):
    """Return the mean error of the default, of copied settings and after each example count."""
    images = [vary_exposure(images[index], rng) for index in rng.permutation(len(images))[:16]]
    examples = [(image, choose_settings(image, preference)) for image in images]
    models = [lb.fine_tune_model(examples[:count]) for count in EXAMPLE_COUNTS]
    errors = []
    for index, (image, settings) in enumerate(examples[max(EXAMPLE_COUNTS) :]):
        copied = replace(settings, channels=examples[index % 3][1].channels)
        results = [lb.enhance(image), lb.apply(image, copied)]
        results += [lb.enhance(image, model=model) for model in models]
        expected = lb.apply(image, settings).astype(float)
        errors.append([np.abs(result - expected).mean() / 257 for result in results])
    return np.mean(errors, axis=0)


def print_table(title, errors):
    header = [title, "Default", "Copied settings", *(f"After {n}" for n in EXAMPLE_COUNTS)]
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for name, rows in errors.items():
        print(f"| {name} | {' | '.join(f'{error:.1f}' for error in np.mean(rows, axis=0))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the directory that contains manifest.csv")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    by_preference, by_source = defaultdict(list), defaultdict(list)
    warnings.filterwarnings("ignore", "Contradictory examples")
    for source, images in load_sources(options.corpus).items():
        for name, preference in PREFERENCES.items():
            for _ in range(REPEAT_COUNT):
                by_preference[name].append(measure_trial(images, preference, rng))
                by_source[source].append(by_preference[name][-1])
    print_table("Preference", by_preference | {"All": np.concatenate([*by_preference.values()])})
    print_table("Source", by_source)
