"""The experiments' datasets: references and their distorted versions, as 8-bit grayscale."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from skimage import data, transform, util

from .._model.bands import Plane
from .._model.paper_features import Image, convert_to_gray
from .._training.augmentation import apply_shading
from .._training.dataset import read_training_list
from ..io import find_images, read
from .metrics import MIN_SIDE

SAMPLE_NAMES = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins")
SAMPLE_SIDE = 64

COMPRESSIONS = (-50, 10, 30, 50, 70, 90)
SHIFTS = (0, 10, 30, 60, -10, -30, -60)
PAPER_DISTORTIONS = tuple(product(COMPRESSIONS, SHIFTS))
DEGRADATIONS = ("shading", "gamma", "veil", "photon noise")


@dataclass(frozen=True, eq=False)
class Scene:
    """A reference image and its distorted versions.

    Versions are either computed from `distortions`, as (compression, shift), or `given` as (name,
    image). Scenes of one `group` have the same content, and are never split between grouped folds.
    The class and field names are part of cache keys.
    """

    name: str
    group: str
    reference: Image
    distortions: tuple[tuple[int, int], ...] = ()
    given: tuple[tuple[str, Image], ...] = ()

    @property
    def versions(self) -> list[str]:
        computed_names = [
            f"{compression} %, shift {shift:+}" for compression, shift in self.distortions
        ]
        return computed_names + [name for name, _ in self.given]

    def get_image(self, version: int) -> Image:
        if version < len(self.distortions):
            return distort_contrast(self.reference, *self.distortions[version])
        return self.given[version - len(self.distortions)][1]

    def iter_images(self) -> Iterable[Image]:
        return map(self.get_image, range(len(self.versions)))


def load_photographs(directory: Path) -> list[Scene]:
    """Load dataset 2: the 42 distortions of each photograph in `directory`.

    If there is a `manifest.csv`, only its rows with domain "photo" and role "reference" are used.
    """
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a directory of photographs.")
    if (directory / "manifest.csv").is_file():
        with (directory / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        if rows and not {"file", "domain", "role", "group"} <= set(rows[0]):
            raise ValueError(f"{file.name} needs the columns file, domain, role and group.")
        reference_rows = (
            row for row in rows if (row["domain"], row["role"]) == ("photo", "reference")
        )
        groups = {row["file"]: row["group"] for row in reference_rows}
    else:
        names = (path.relative_to(directory).as_posix() for path in find_images(directory))
        groups = {name: name for name in names}
    if not groups:
        raise ValueError(f"There are no reference photographs in {directory}.")
    return [
        Scene(
            name,
            _find_kodak_name(name) or group or name,
            _read_grayscale(directory / name),
            PAPER_DISTORTIONS,
        )
        for name, group in groups.items()
    ]


def load_samples() -> list[Scene]:
    """Load downscaled scikit-image samples, with two distortions per compression."""
    scenes = []
    for index, name in enumerate(SAMPLE_NAMES):
        gray = convert_to_gray(getattr(data, name)())
        downscaled = util.img_as_ubyte(transform.rescale(gray, SAMPLE_SIDE / min(gray.shape)))
        distortions = PAPER_DISTORTIONS[index::7] + PAPER_DISTORTIONS[(index + 3) % 7 :: 7]
        scenes.append(Scene(name, name, downscaled, distortions))
    return scenes


def load_listed_pairs(path: Path) -> list[Scene]:
    """Load pairs from a CSV file with the columns image, reference and optionally group."""
    rows = read_training_list(path)
    if not rows or not all("reference" in row for row in rows):
        raise ValueError(f"{path} needs an image and a reference in every row.")
    return _build_scenes(
        (path.parent / row["image"], path.parent / row["reference"], row.get("group"))
        for row in rows
    )


def load_csiq(directory: Path) -> list[Scene]:
    """CSIQ's contrast images: `dst_imgs/contrast/NAME.contrast.N.png` and `src_imgs/NAME.png`."""
    pairs = _find_published_pairs(directory, r"(.+)\.contrast\.\d+\.png", "src_imgs/{}.png")
    return _build_scenes((image, reference, None) for image, reference in pairs)


def load_tid2013(directory: Path) -> list[Scene]:
    """TID2013's type 17: `distorted_images/iNN_17_N.bmp` and `reference_images/INN.BMP`."""
    pairs = _find_published_pairs(directory, r"(i\d\d)_17_\d\.bmp", "reference_images/{}.bmp")
    # Its first 24 references are crops of the Kodak photographs of the same numbers.
    return _build_scenes(
        (image, reference, f"kodim{reference.stem[1:]}") for image, reference in pairs
    )


def _read_grayscale(path: Path) -> Image:
    """Read an image file as 8-bit (R + G + B) / 3."""
    picture = read(path, lazy=False)
    pixels = np.asarray(picture.data)
    if picture.axes not in ("YX", "YXS") or min(pixels.shape[:2]) < MIN_SIDE:
        raise ValueError(
            f"{path} must be a YX or YXS image of at least {MIN_SIDE} pixels per side; "
            f"got axes {picture.axes} with shape {pixels.shape}."
        )
    return convert_to_gray(util.img_as_ubyte(pixels))


def _find_kodak_name(name: str) -> str | None:
    match = re.search(r"kodim\d\d", name)
    return match[0] if match else None


def _find_published_pairs(
    directory: Path, distorted_pattern: str, reference_template: str
) -> list[tuple[Path, Path]]:
    """Return (distorted, reference) paths. Matching ignores case, which both datasets mix."""
    files = {
        f"{path.parent.name}/{path.name}".lower(): path for path in sorted(directory.rglob("*"))
    }
    pairs = []
    for path in files.values():
        match = re.fullmatch(distorted_pattern, path.name.lower())
        if match and not path.name.startswith("."):
            reference_name = reference_template.format(match[1])
            if reference_name not in files:
                raise ValueError(
                    f"{path} has no reference: {reference_name} is not in {directory}."
                )
            pairs.append((path, files[reference_name]))
    if not pairs:
        raise ValueError(
            f"There are no contrast images in {directory} that match {distorted_pattern!r}."
        )
    return pairs


def _build_scenes(pairs: Iterable[tuple[Path, Path, str | None]]) -> list[Scene]:
    versions: dict[Path, list[Path]] = defaultdict(list)
    groups: dict[Path, str] = {}
    for image, reference, group in pairs:
        versions[reference.resolve()].append(image)
        if group:
            groups[reference.resolve()] = group
    scenes = []
    for path, images in versions.items():
        pixels, given = (
            _read_grayscale(path),
            tuple((image_path.name, _read_grayscale(image_path)) for image_path in images),
        )
        for name, version in given:
            if version.shape != pixels.shape:
                raise ValueError(
                    f"{name} has shape {version.shape}, but {path.name} has shape {pixels.shape}."
                )
        group = groups.get(path) or _find_kodak_name(path.name) or str(path)
        scenes.append(Scene(path.name, group, pixels, given=given))
    return scenes


def distort_contrast(reference: Image, compression: int, shift: int) -> Image:
    """Compress the range about its midpoint by `compression` percent, then add `shift` levels."""
    midpoint = (int(reference.min()) + int(reference.max())) / 2
    lut = midpoint + (np.arange(256) - midpoint) * (100 - compression) / 100 + shift
    # Round half up: rounding half to even would leave a comb in the histogram at 50 percent.
    return np.floor(lut + 0.5).clip(0, 255).astype(np.uint8)[reference]


def apply_degradation(reference: Image, degradation: str, rng: np.random.Generator) -> Image:
    """Apply one of `DEGRADATIONS` at a random strength. No linear stretch inverts any of them."""
    intensity: Plane = (reference / 255).astype(np.float32)
    if degradation == "shading":
        intensity = apply_shading(intensity, rng, rng.uniform(2, 8))
    elif degradation == "gamma":
        intensity = intensity ** float(rng.uniform(1.4, 2.6) ** rng.choice([1, -1]))
    elif degradation == "veil":
        veil = apply_shading(np.ones_like(intensity), rng, rng.uniform(2, 8))
        intensity = intensity + veil * rng.uniform(0.3, 2) * intensity.max()
    else:
        # The expected photon count of a white pixel.
        photons = rng.uniform(30, 300)
        intensity = (rng.poisson(intensity * photons) / photons).astype(np.float32)
    return np.rint(intensity * (255 / max(intensity.max(), 1))).astype(np.uint8)
