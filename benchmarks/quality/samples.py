"""The benchmark's images, and the degradations that are applied to them."""

import csv
import os
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from build_detail import get_illumination
from skimage import data

import napari_lbclahe as lb

SHADING_PROFILES = ("cos^4", "band", "corner", "two lamps")
# scikit-image samples that are evenly illuminated, fill the frame, and are not in the corpus.
EXTERNAL_SAMPLE_NAMES = ("brick", "grass", "gravel", "hubble_deep_field", "microaneurysms", "moon")
SIGNED_DARK_LEVEL = 32768  # Some cameras store zero intensity as this value.


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its columns in the corpus manifest. `mask` is a path in the corpus."""

    name: str
    pixels: np.ndarray
    source: str = ""
    group: str = ""
    modality: str = ""
    domain: str = ""
    role: str = ""
    illumination: str = "even"
    mask: str = ""

    @property
    def gray(self) -> np.ndarray:
        gray = self.pixels.astype(np.float32)
        gray = gray.mean(axis=2) if gray.ndim == 3 else gray
        return gray - SIGNED_DARK_LEVEL if gray.min() >= SIGNED_DARK_LEVEL else gray

    def make_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator whose seed depends only on the sample's name and `purpose`."""
        return np.random.default_rng(zlib.crc32(f"{self.name} {purpose}".encode()))


def read_image(name: str) -> np.ndarray:
    return np.asarray(lb.read(Path(os.environ["LBCLAHE_CORPUS"], name)).data)


def read_manifest(subdirectory: str = "") -> list[dict[str, str]]:
    path = Path(os.environ["LBCLAHE_CORPUS"], subdirectory, "manifest.csv")
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def load_corpus() -> list[Sample]:
    """Load the microscopy and medical images."""
    columns = ("source", "group", "modality", "domain", "role", "mask")
    return [
        Sample(
            row["file"],
            read_image(row["file"]),
            illumination=get_illumination(row),
            **{column: row[column] for column in columns},
        )
        for row in read_manifest()
        if row["domain"] != "photo"
    ]


@cache
def load_external_samples() -> list[Sample]:
    return [Sample(name, getattr(data, name)()[:512, :512]) for name in EXTERNAL_SAMPLE_NAMES]


def select_micrographs(max_per_group: int) -> list[Sample]:
    """Return evenly illuminated micrographs, limited per specimen so that none dominates."""
    group_counts, selected = Counter(), []
    for sample in load_corpus():
        if sample.domain == "microscopy" and sample.illumination == "even":
            group_counts[sample.group] += 1
            if group_counts[sample.group] <= max_per_group:
                selected.append(sample)
    return selected


def add_shading(sample: Sample, profile: str) -> np.ndarray:
    """Apply a 2:1 to 4:1 illumination falloff, with a `profile` that no model was trained on."""
    gray, rng = sample.gray, sample.make_rng(profile)
    y, x = np.ix_(*(np.linspace(-1, 1, length) for length in gray.shape))
    y_offset, x_offset = rng.uniform(-0.4, 0.4, 2)
    angle = rng.uniform(0, 2 * np.pi)
    if profile == "cos^4":
        illumination = _compute_cos4_falloff(y - y_offset, x - x_offset)
    elif profile == "band":
        illumination = 1 / (1 + np.square((np.cos(angle) * x + np.sin(angle) * y - y_offset) / 0.7))
    elif profile == "corner":
        illumination = np.exp(-np.hypot(y - np.sign(y_offset), x - np.sign(x_offset)))
    else:
        y_offset, x_offset = 0.8 * np.sin(angle), 0.8 * np.cos(angle)
        illumination = _compute_cos4_falloff(
            y - y_offset, x - x_offset, 1
        ) + 0.7 * _compute_cos4_falloff(y + y_offset, x + x_offset, 1)
    return gray * _rescale_falloff(illumination, rng.uniform(2, 4))


def compute_expected_counts(sample: Sample, photons: float, side: int) -> np.ndarray:
    """Return the expected counts of the central crop, with `photons` at the 99th percentile."""
    top, left = (max(length - side, 0) // 2 for length in sample.pixels.shape[:2])
    gray = sample.gray[top : top + side, left : left + side].clip(0)
    return gray * (photons / np.percentile(gray, 99))


def _compute_cos4_falloff(y: np.ndarray, x: np.ndarray, distance: float = 1.5) -> np.ndarray:
    return np.cos(np.arctan(np.hypot(y, x) / distance)) ** 4


def _rescale_falloff(profile: np.ndarray, ratio: float) -> np.ndarray:
    return np.interp(profile, (profile.min(), profile.max()), (1 / ratio, 1)).astype(np.float32)
