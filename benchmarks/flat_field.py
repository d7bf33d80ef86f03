"""Compare the flat field that `predict_together` estimates from a batch with BaSiCPy's.

    python benchmarks/flat_field.py CORPUS BASICPY_PYTHON --cache DIRECTORY [--split tuning]

Prints the tables of "Flat field from a batch" in docs/quality.md. Tune on `--split tuning` only.
"""

import os

# Read when the libraries are imported, and inherited by BaSiCPy's process.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import csv
import hashlib
import itertools
import subprocess
import time
import timeit
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import napari_lbclahe as lb
from napari_lbclahe._processing.illumination import compute_gain_increments
from napari_lbclahe._utils.parallel import disable_threading

FIELD_SIDE, FIELD_COUNT = 224, 24
TILE_SIDE, TILE_STRIDE, TILES_PER_AXIS = 288, 230, 4
PEAK_PHOTONS, BACKGROUND_PHOTONS, READ_NOISE = 1000, 20, 2
CAMERA_OFFSET = 105
SHADINGS = "vignette", "gradient", "off-center"
# A source is a count of drawn cells per field, a file of full_size, or a group of the manifest.
FIELD_SOURCES = {
    "tuning": {
        "Drawn cells": 60,
        "Sparse nuclei": "neubias_1.tif",
        "Spots": "cellprofiler_1.png",
        "Dense fluorescence": "ndpi-fluo/ndpi-tissue",
        "Dense SEM": "axondeepseg/axon-sem",
        "Histology": "openslide/os2-ki67",
    },
    "test": {
        "Drawn cells, sparse": 25,
        "Drawn cells, dense": 400,
        "Sparse nuclei": "bbbc039/u2os-bbbc022",
        "Dense fluorescence": "neubias_2.tif",
        "Dense SEM": "nasa-micronet/superalloy",
        "Histology": "histolytics/hgsc",
    },
}
TILE_SOURCES = {
    "tuning": ["cellprofiler_1.png", "neubias_1.tif"],
    "test": ["cellprofiler_2.tif", "cellprofiler_3.tif", "neubias_2.tif", "nasa-micronet_1.tif"],
}


class Estimate(NamedTuple):
    flat_field: np.ndarray
    dark_field: np.ndarray | float
    cpu_seconds: float

    def correct_images(self, images):
        return (images - self.dark_field) / self.flat_field


def estimate_with_lbclahe(images):
    """Return the field that the default settings apply, and the time of the whole prediction."""
    channel, shape = lb.predict_together(images).channels[0], images.shape[1:]
    seconds = timeit.timeit(lambda: lb.predict_together(images), timer=time.process_time, number=1)
    if not channel.flatten:
        return Estimate(np.ones(shape), 0.0, seconds)
    increments = compute_gain_increments(
        channel.field, channel.flatten, *map(np.arange, shape), shape
    )
    return Estimate(1 / (1 + increments), channel.field.zero, seconds)


def estimate_with_basicpy(batches, options):
    """Return BaSiCPy's estimates without and with its dark field, for each batch."""
    paths = [
        options.cache / f"{hashlib.sha1(batch.tobytes()).hexdigest()}.npz" for batch in batches
    ]
    missing = {
        path.with_suffix(".npy"): batch
        for path, batch in zip(paths, batches, strict=True)
        if not path.exists()
    }
    for path, batch in missing.items():
        np.save(path, batch)
    if missing:
        script = Path(__file__).with_name("fit_basicpy.py")
        subprocess.run([options.basicpy_python, "-W", "ignore", script, *missing], check=True)
    return [list(map(Estimate, *np.load(path).values(), strict=True)) for path in paths]


def read_photons(path):
    """Return an image as expected photon counts, without its own camera offset."""
    image = np.asarray(lb.read(path).data, float)
    image = image.mean(axis=2) if image.ndim == 3 else image
    low, high = np.percentile(image, [0.1, 99.5])
    # An image whose darkest part is far above 0 keeps that level, unless it is a stored offset.
    image = np.maximum(image - (low if low > 255 else 0), 0)
    return BACKGROUND_PHOTONS + image * PEAK_PHOTONS / (high - (low if low > 255 else 0))


def make_fields(source, corpus, rng):
    """Return evenly lit fields that do not overlap, in expected photon counts."""
    if isinstance(source, int):
        shape = FIELD_COUNT, FIELD_SIDE, FIELD_SIDE
        centers = (rng.random(shape) < source / FIELD_SIDE**2) * rng.uniform(0.4, 1, shape)
        cells = ndimage.gaussian_filter(ndimage.maximum_filter(centers, (1, 9, 9)), (0, 1.2, 1.2))
        backgrounds = 2 * BACKGROUND_PHOTONS * rng.lognormal(0, 0.1, (FIELD_COUNT, 1, 1))
        return backgrounds + PEAK_PHOTONS * cells
    with (corpus / "manifest.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if f"{row['source']}/{row['group']}" == source]
    paths = [corpus / row["file"] for row in rows] or [corpus / "full_size" / source]
    fields = [
        # Random rotations keep the source's own shading from being common to the fields.
        np.rot90(image[y : y + FIELD_SIDE, x : x + FIELD_SIDE], rng.integers(4))
        for image in map(read_photons, paths)
        for y in range(0, image.shape[0] - FIELD_SIDE + 1, FIELD_SIDE)
        for x in range(0, image.shape[1] - FIELD_SIDE + 1, FIELD_SIDE)
    ]
    return rng.permutation(fields)[:FIELD_COUNT]


def make_shading(name, side):
    """Return a flat field with a mean of 1, whose maximum is about twice its minimum."""
    y, x = np.indices((side, side)) / (side - 1) * 2 - 1
    shading = {
        "vignette": (1 + 0.2 * (y**2 + x**2)) ** -2,
        "gradient": 1 + 0.22 * x + 0.11 * y,
        "off-center": 0.45 + 0.55 * np.exp(-((y - 0.4) ** 2 + (x + 0.3) ** 2) / 1.2),
    }[name]
    return shading / shading.mean()


def measure_errors(estimate, images, shading, offset):
    """Return the mean absolute errors of the flat field and of the corrected images, in percent.

    The second is relative to the true images' standard deviation. One gain and offset are fitted
    for the whole batch, because neither method defines the scale of its result.
    """
    field_error = np.abs(estimate.flat_field / estimate.flat_field.mean() - shading).mean()
    actual, expected = (
        (values - values.mean()) / values.std()
        for values in (estimate.correct_images(images), (images - float(offset)) / shading)
    )
    return 100 * field_error, 100 * np.abs(actual - expected).mean()


def generate_known_cases(options):
    """Yield each source's name, and its (images, shading, offset) for each condition."""
    for name, source in FIELD_SOURCES[options.split].items():
        rng = np.random.default_rng(list(FIELD_SOURCES).index(options.split))
        cases = []
        for shading_name, offset in itertools.product(SHADINGS, (0, CAMERA_OFFSET)):
            shading = make_shading(shading_name, FIELD_SIDE)
            photons = rng.poisson(make_fields(source, options.corpus, rng) * shading)
            images = rng.normal(offset + photons, READ_NOISE).round().clip(0, 65535)
            cases.append((images.astype(np.uint16), shading, offset))
        yield name, cases


def print_row(*cells):
    texts = (cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def format_times(own, peers):
    """Return our median CPU time, and that of BaSiCPy's faster variant, in milliseconds."""
    own_seconds = [estimate.cpu_seconds for estimate in own]
    peer_seconds = [min(estimate.cpu_seconds for estimate in pair) for pair in peers]
    return f"{1000 * np.median(own_seconds):.0f} / {1000 * np.median(peer_seconds):.0f}"


def report_known_fields(options):
    sources = dict(generate_known_cases(options))
    batches = [images for cases in sources.values() for images, _, _ in cases]
    all_peers = iter(estimate_with_basicpy(batches, options))
    print_header(
        *("Fields", "Flat field, no offset", f"Flat field, offset {CAMERA_OFFSET}"),
        *("Images, no offset", f"Images, offset {CAMERA_OFFSET}", "CPU ms"),
    )
    for name, cases in sources.items():
        own = [estimate_with_lbclahe(images) for images, _, _ in cases]
        peers = list(itertools.islice(all_peers, len(cases)))
        errors = np.array(
            [
                [measure_errors(estimate, *case) for estimate in (ours, *pair)]
                for case, ours, pair in zip(cases, own, peers, strict=True)
            ]
        )
        own_means, peer_means = (
            values.reshape(len(SHADINGS), 2, 2).mean(axis=0).T.ravel()
            for values in (errors[:, 0], np.nanmin(errors[:, 1:], axis=1))
        )
        cells = map("{:.1f} / {:.1f}".format, own_means, peer_means, strict=True)
        print_row(name, *cells, format_times(own, peers))


def measure_residual_shading(images, percentile):
    """Return the spread of a percentile over 4 x 4 regions, in percent of the images' contrast."""
    count, height, width = images.shape
    regions = images.reshape(count, 4, height // 4, 4, width // 4)
    levels = np.percentile(regions, percentile, axis=(0, 2, 4))
    return 100 * levels.std() / np.ptp(np.percentile(images, [10, 90]))


def report_held_out_halves(options):
    path = options.corpus / "awkward/shading/transfluor_24_fields.tif"
    images = np.asarray(lb.read(path).data)
    rng = np.random.default_rng(list(FIELD_SOURCES).index(options.split))
    halves = [rng.permutation(images).reshape(2, -1, *images.shape[1:]) for _ in range(2)]
    pairs = [pair for first, second in halves for pair in ((first, second), (second, first))]
    *peers, whole_peers = estimate_with_basicpy([*(pair[0] for pair in pairs), images], options)
    own = [estimate_with_lbclahe(training) for training, _ in pairs]
    print_header("Transfluor, held-out half", "Uncorrected", "LB-CLAHE", "BaSiCPy")
    for name, percentile in ("Background", 10), ("Median", 50), ("Cells", 90):
        residuals = np.array(
            [
                [
                    measure_residual_shading(result, percentile)
                    for result in (held_out, *(e.correct_images(held_out) for e in (ours, *pair)))
                ]
                for (_, held_out), ours, pair in zip(pairs, own, peers, strict=True)
            ]
        )
        print_row(name, *residuals[:, :2].mean(axis=0), residuals[:, 2:].min(axis=1).mean())
    times = format_times([estimate_with_lbclahe(images)], [whole_peers])
    print_row("CPU ms, all 24 fields", "", *times.split(" / "))


def make_tiles(path):
    """Return overlapping tiles under a vignette and a camera offset, without added noise."""
    image, starts = read_photons(path), np.arange(TILES_PER_AXIS) * TILE_STRIDE
    tiles = np.array([image[y : y + TILE_SIDE, x : x + TILE_SIDE] for y in starts for x in starts])
    shaded = CAMERA_OFFSET + tiles * make_shading("vignette", TILE_SIDE)
    return shaded.round().clip(0, 65535).astype(np.uint16)


def measure_overlap_differences(tiles, **options):
    """Return the mean difference in the overlaps, in 8-bit levels, without and with CLAHE."""
    settings, differences = lb.predict_together(tiles, **options), []
    without_clahe = replace(settings, channels=(replace(settings.channels[0], clip_limit=0),))
    for variant in without_clahe, settings:
        results = np.array([lb.apply(tile, variant, dtype=np.uint8) for tile in tiles], float)
        grid = results.reshape(TILES_PER_AXIS, TILES_PER_AXIS, TILE_SIDE, TILE_SIDE)
        overlaps = [
            rows[:-1, :, TILE_STRIDE:] - rows[1:, :, :-TILE_STRIDE]
            for rows in (grid, grid.transpose(1, 0, 3, 2))
        ]
        differences.append(np.abs(overlaps).mean())
    return differences


def report_overlapping_tiles(options):
    names = TILE_SOURCES[options.split]
    batches = [make_tiles(options.corpus / "full_size" / name) for name in names]
    true_estimate = Estimate(make_shading("vignette", TILE_SIDE), float(CAMERA_OFFSET), 0)
    print_header("Tiles of", "`flatten=0`", "Default", "BaSiCPy first", "True field first")
    peers = estimate_with_basicpy(batches, options)
    for name, tiles, pair in zip(names, batches, peers, strict=True):
        *peer_results, true_result = (
            measure_overlap_differences(estimate.correct_images(tiles).astype("f4"), flatten=0)
            for estimate in (*pair, true_estimate)
        )
        own_results = [measure_overlap_differences(tiles, flatten=value) for value in (0, "auto")]
        results = *own_results, np.min(peer_results, axis=0), true_result
        print_row(f"`{name}`", *("{1:.1f} ({0:.1f})".format(*result) for result in results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the directory that contains manifest.csv")
    parser.add_argument("basicpy_python", help="the interpreter of an environment with BaSiCPy")
    parser.add_argument("--cache", type=Path, required=True, help="a directory for its results")
    parser.add_argument("--split", choices=FIELD_SOURCES, default="test")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    with disable_threading():
        report_known_fields(arguments)
        report_held_out_halves(arguments)
        report_overlapping_tiles(arguments)
