"""Robustness to changes that should not affect the result: outliers, overlays and perturbations."""

import io
from collections import defaultdict
from itertools import product

import numpy as np
from comparisons import Metrics, compute_mean_error
from methods import LbClaheMethod
from PIL import Image, ImageDraw, ImageFont
from samples import Sample, load_corpus, read_image, read_manifest

TRIALS_PER_IMAGE = 3
REFERENCE_LABELS = ("Against the undegraded image", "Against the same pixels masked")
SIZE_LABELS = ("under 1 % of the frame", "1 to 10 %", "10 to 50 %")
VALUE_LABELS = ("a value beyond the image's range", "a value within it")
OVERLAY_TYPES = ("Data bar", "Scale bar", "Text", "Frame")
# The region of each real file without its overlay. Model-labelled.
CROPS = {
    "clones_braces.jpg": np.s_[:, 45:622],
    "hela_black_box.png": np.s_[:472],
    "sem_diatom_a.jpg": np.s_[:688],
    "sem_diatom_b.jpg": np.s_[:688],
    "sem_insect_thin_bar.png": np.s_[:314],
    "sem_zeiss_flat.png": np.s_[:688],
    "sem_zeiss_small.png": np.s_[:349],
    "us_echo_furniture.png": np.s_[135:680, 100:930],
    "us_sector_text.png": np.s_[125:440, 85:580],
    "xray_chest_a.png": np.s_[200:],
    "xray_chest_b.png": np.s_[200:],
    "xray_chest_c.png": np.s_[210:, :980],
    "xray_leg_collimator.png": np.s_[:, 490:1230],
}


def measure_outliers(method: LbClaheMethod) -> Metrics:
    categories = ("all", *SIZE_LABELS, *VALUE_LABELS)
    metrics = {
        f"{name}: {category}": [] for name, category in product(REFERENCE_LABELS, categories)
    }
    for sample, trial in product(load_corpus(), range(TRIALS_PER_IMAGE)):
        rng = sample.make_rng(f"intruder {trial}")
        image = sample.pixels
        if trial and image.ndim == 2:
            image = image.astype(rng.choice([np.promote_types(image.dtype, "u2"), "i4", "f4"]))
        outlier_mask = _make_outlier_mask(image.shape[:2], rng)
        value = rng.choice(_list_outlier_values(image))
        corrupted = image.copy()
        corrupted[outlier_mask] = value
        result = method(corrupted, sample)[~outlier_mask]
        size_label = SIZE_LABELS[np.searchsorted((0.01, 0.1), outlier_mask.mean())]
        # A value within the range leaves no histogram gap, so it cannot be told from the specimen.
        value_label = VALUE_LABELS[bool(image.min() <= value <= image.max())]
        for name, mask in zip(REFERENCE_LABELS, (None, ~outlier_mask), strict=True):
            error = compute_mean_error(result, method(image, sample, mask=mask)[~outlier_mask])
            for category in "all", size_label, value_label:
                metrics[f"{name}: {category}"].append(error)
    return metrics


def _list_outlier_values(image: np.ndarray) -> list[float]:
    if image.dtype.kind == "f":
        return [-9999, 1e6, np.nan]
    limits = np.iinfo(image.dtype)
    return [limits.min, limits.max, min(4 * int(image.max()), limits.max)]


def _make_outlier_mask(shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return a mask of scattered pixels, a patch or a band, over 0.001 % to 50 % of `shape`."""
    fraction, pattern = np.exp(rng.uniform(np.log(1e-5), np.log(0.5))), rng.integers(3)
    mask = np.zeros(shape, bool)
    if pattern == 0:
        mask.flat[rng.choice(mask.size, 1 + int(min(fraction, 0.1) * mask.size))] = True
        return mask
    fractions = (fraction**0.5, fraction**0.5) if pattern == 1 else (fraction, 1)
    height, width = (
        max(int(length * side_fraction), 1)
        for length, side_fraction in zip(shape, fractions, strict=True)
    )
    top, left = rng.integers(shape[0] - height + 1), rng.integers(shape[1] - width + 1)
    mask[top : top + height, left : left + width] = True
    return mask


def measure_overlays(method: LbClaheMethod) -> Metrics:
    metrics = defaultdict(list)
    samples = [
        sample
        for sample in load_corpus()
        if sample.pixels.dtype == np.uint8 and min(sample.pixels.shape[:2]) >= 256
    ]
    for sample in samples[::3]:
        rng = sample.make_rng("overlays")
        # Instruments that burn in overlays seldom fill the range with the specimen.
        image = (sample.pixels * rng.uniform(0.3, 0.8) + rng.uniform(10, 40)).astype(np.uint8)
        encoders = {"": np.asarray, ", through JPEG": _round_trip_jpeg}
        expected = {name: method(encode(image), sample) for name, encode in encoders.items()}
        for overlay_type in OVERLAY_TYPES:
            annotated, crop, clear_mask = _add_overlay(image, overlay_type, rng)
            for name, encode in encoders.items():
                result = method(encode(annotated), sample)[crop]
                metrics[overlay_type + name].append(
                    compute_mean_error(result[clear_mask], expected[name][clear_mask])
                )
    return metrics


def _add_overlay(image: np.ndarray, overlay_type: str, rng: np.random.Generator) -> tuple:
    """Return the annotated image, the slices of the original in it, and a mask of clear pixels."""
    height, width = image.shape[:2]
    crop, clear_mask, foreground, padding = (
        np.s_[:height, :width],
        np.ones((height, width), bool),
        "white",
        0,
    )
    if overlay_type in ("Data bar", "Frame"):
        padding = [(0, 48), (0, 0)] if overlay_type == "Data bar" else [(16, 16), (16, 16)]
        background = rng.choice([0, 30, 255])
        image = np.pad(image, [*padding, (0, 0)][: image.ndim], constant_values=background)
        foreground = "black" if background == 255 else "white"
    canvas = Image.fromarray(image.copy())  # Pillow would draw into the array itself.
    draw, font = ImageDraw.Draw(canvas), ImageFont.load_default(22)
    if overlay_type == "Data bar":
        draw.text((10, height + 10), "HV 15.0 kV   WD 9.8 mm   x 2,500   SE", foreground, font)
    elif overlay_type == "Frame":
        crop = np.s_[16:-16, 16:-16]
    elif overlay_type == "Scale bar":
        draw.rectangle((width - 120, height - 28, width - 20, height - 21), foreground)
        clear_mask[-40:, -130:] = False
    else:
        draw.text((10, 10), "t = 42 min", foreground, font)
        clear_mask[:48, :150] = False
    return np.array(canvas), crop, clear_mask


def _round_trip_jpeg(image: np.ndarray) -> np.ndarray:
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=80)
    return np.array(Image.open(stream))


def measure_real_overlays(method: LbClaheMethod) -> Metrics:
    metrics = {}
    for row in read_manifest("awkward"):
        if crop := CROPS.get(name := row["file"].removeprefix("overlays/")):
            sample = Sample(name, read_image(f"awkward/{row['file']}"), row["source"])
            whole, cropped = method(sample.pixels, sample), method(sample.pixels[crop], sample)
            metrics[name] = [compute_mean_error(whole[crop], cropped)]
    return metrics


def measure_stability(method: LbClaheMethod) -> Metrics:
    metrics = defaultdict(list)
    for sample in load_corpus():
        image, with_hot_pixel = sample.pixels, sample.pixels.copy()
        result = method(image, sample)
        hot_value = 100 * image.max() if image.dtype.kind == "f" else np.iinfo(image.dtype).max
        with_hot_pixel[tuple(map(sample.make_rng("hot").integers, image.shape[:2]))] = hot_value
        metrics["A flip"].append(
            compute_mean_error(method(image[:, ::-1], sample)[:, ::-1], result)
        )
        metrics["A hot pixel"].append(compute_mean_error(method(with_hot_pixel, sample), result))
        metrics["One more row"].append(compute_mean_error(method(image[:-1], sample), result[:-1]))
    return metrics
