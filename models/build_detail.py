"""Rebuild the bundled `detail` model: python models/build_detail.py CORPUS"""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import napari_lbclahe
from napari_lbclahe._model.model import Model
from napari_lbclahe._training.dataset import Example
from napari_lbclahe._training.labeling import Labels, fit_model, label_examples
from napari_lbclahe._training.objectives import Objective

COPY_COUNT = 5
# Model-labeled from contact sheets: the corpus images with clearly uneven illumination.
SHADED_NAMES = (
    "colloids-bf",
    "coloc-spots",
    "dsb-260x347",
    "embryo-lowlight",
    "ht29",
    "illum-cherry",
    "polyp",
    "transfluor",
    "worms-",
)
DETAIL = Objective("detail")
SYNTHETIC = "synthetic"
SYNTHETIC_SHAPES = (
    *((side, side) for side in (64, 128, 512, 2048, 32, 100, 256, 700)),
    *((24, 60), (64, 1400), (200, 400), (80, 48)),
)
BUNDLED_MODEL_PATH = Path(napari_lbclahe.__file__).parent / "bundled" / "detail.npz"


@dataclass(frozen=True)
class Corpus:
    """The manifest row and the example of each image, and the labels of all images."""

    rows: list[dict[str, str]]
    examples: list[Example]
    labels: Labels

    def get_column(self, name: str) -> NDArray[np.str_]:
        return np.array([row.get(name, "") for row in self.rows])

    def fit(self, held_out: tuple[str, ...] = ()) -> Model:
        """Train without the sources in `held_out`, and without any group that occurs in them."""
        groups = self.get_column("group")
        is_held_out = np.isin(groups, groups[np.isin(self.get_column("source"), held_out)])
        train_rows = ~is_held_out[self.labels.example_indices]
        sources = self.get_column("source")[~is_held_out]
        data = {
            "images": int((sources != SYNTHETIC).sum()),
            "synthetic_images": int((sources == SYNTHETIC).sum()),
            "planes": int(train_rows.sum()),
            "sources": sorted(set(sources.tolist())),
        }
        return fit_model(self.labels, train_rows, DETAIL, {"name": "detail", "data": data})


def label_corpus(directory: Path, cache: Path | None, objective: Objective = DETAIL) -> Corpus:
    rows, examples = [], []
    for manifest in (directory / "manifest.csv", directory / "full_size" / "manifest.csv"):
        with manifest.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if row["modality"] != "photo":
                    rows.append({"source": row["file"].rpartition("_")[0], **row})
                    path = manifest.parent / row["file"]
                    examples.append(
                        Example(row["file"], row["group"], path, illumination=get_illumination(row))
                    )
    for name, image in generate_synthetic_images():
        rows.append({"file": name, "source": SYNTHETIC, "group": name})
        examples.append(
            Example(
                name,
                name,
                image,
                illumination="even" if name.startswith(("noise", "spots")) else "anatomy",
            )
        )
    labels, skipped = label_examples(examples, objective, COPY_COUNT, cache=cache)
    if skipped:
        raise ValueError("\n".join(skipped.values()))
    return Corpus(rows, examples, labels)


def get_illumination(row: dict[str, str]) -> str:
    """Return `Example.illumination` for a manifest row.

    Micrographs and MRI can be unevenly illuminated. In the other medical modalities, slow intensity
    variation is anatomy.
    """
    if row["modality"] in ("ct", "derm", "fundus", "mammo", "ultrasound", "xray"):
        return "anatomy"
    return "shaded" if any(name in row["file"] for name in SHADED_NAMES) else "even"


def generate_synthetic_images() -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield empty and nearly empty frames, which occur in practice but not in public datasets."""
    rng = np.random.default_rng(0)
    yield "black", np.zeros((300, 300), np.uint16)
    for index, shape in enumerate(SYNTHETIC_SHAPES):
        y, x = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij")
        noise = rng.normal(size=y.shape) if index % 4 else rng.poisson(index / 2 + 0.5, y.shape)
        spots = np.zeros(y.shape)
        spots.flat[rng.integers(y.size, size=1 + y.size // 100_000)] = rng.uniform(500, 20_000)
        angle = rng.uniform(0, np.pi) * (index % 3 > 0)
        ramp = np.cos(angle) * x + np.sin(angle) * y + 1
        phantom = np.zeros(y.shape)
        for level in rng.uniform(0, 1, 2 + index):
            center_y, center_x, radius = rng.uniform(0.1, 0.9, 3)
            phantom[np.hypot(y - center_y, x - center_x) < radius / 3] = level
        images = {
            "constant": np.full(y.shape, rng.uniform(0, 65_535)),
            "noise": 500 + 10 * noise,
            "spots": 500 + 10 * (noise + ndimage.gaussian_filter(spots, rng.uniform(1, 3))),
            "ramp": 2047 * ramp,
            "steps": 300 * np.round(ramp * (1 + index)),
            "phantom": 4000 * phantom,
        }
        for image_type, image in images.items():
            yield f"{image_type} {index}", image.astype(np.uint16)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="the directory that contains manifest.csv")
    parser.add_argument("--cache", type=Path, help="a directory that caches scores between runs")
    return parser


if __name__ == "__main__":
    options = build_parser(__doc__).parse_args()
    label_corpus(options.corpus.resolve(), options.cache).fit().save(BUNDLED_MODEL_PATH)
    print(f"Wrote {BUNDLED_MODEL_PATH}, {BUNDLED_MODEL_PATH.stat().st_size / 1e6:.2f} MB")
