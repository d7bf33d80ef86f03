"""Real images at any size, from the corpus directory in LBCLAHE_CORPUS."""

import os
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import napari_lbclahe as lb

FILE_NAMES = {
    "uint8": ("cellprofiler_3.tif", "nih_cxr14_1.png", "nih_cxr14_2.png", "nyu_mammo_1.png"),
    "uint16": ("neubias_1.tif", "neubias_2.tif", "cellprofiler_1.png", "cellprofiler_2.tif"),
    "rgb": ("clic2025_1.png",),
}


@cache
def _read_original(name: str) -> NDArray:
    return np.asarray(lb.read(Path(os.environ["LBCLAHE_CORPUS"], "full_size", name)).data)


def crop_or_mirror(image: NDArray, height: int, width: int, mode: str = "symmetric") -> NDArray:
    """Crop `image`, or extend it by reflection, to `height` x `width`."""
    image = image[:height, :width]
    padding = [(0, height - image.shape[0]), (0, width - image.shape[1]), (0, 0)]
    return np.pad(image, padding[: image.ndim], mode)


def load_image(pixel_type: str, height: int, width: int | None = None, index: int = 0) -> NDArray:
    """Load a corpus image at the given size. A float `pixel_type` gives uint16 data in [0, 1]."""
    image = crop_or_mirror(
        _read_original(FILE_NAMES.get(pixel_type, FILE_NAMES["uint16"])[index]),
        height,
        width or height,
    )
    if pixel_type not in FILE_NAMES:
        return np.ascontiguousarray(image / image.max(), pixel_type)  # As scikit-image requires.
    if pixel_type != "rgb" and image.dtype != pixel_type:  # Dither an 8-bit image to 12 bits.
        noise = np.random.default_rng(0).integers(16, size=image.shape, dtype=pixel_type)
        return image.astype(pixel_type) * 16 + noise
    return np.ascontiguousarray(image)


def load_images(pixel_type: str, height: int, width: int) -> list[NDArray]:
    """Load every corpus image of `pixel_type` at the given size."""
    count = len(FILE_NAMES.get(pixel_type, FILE_NAMES["uint16"]))
    return [load_image(pixel_type, height, width, index) for index in range(count)]


def add_shading_and_noise(image: NDArray) -> NDArray:
    """Apply a 3:1 vignette, and shot noise for a peak of 200 photons."""
    y, x = np.ogrid[-1 : 1 : len(image) * 1j, -1 : 1 : image.shape[1] * 1j]
    signal = (image - image.min()) / np.ptp(image) * 0.8 + 0.2
    counts = np.random.default_rng(0).poisson(200 * signal * (1 - (y**2 + x**2) / 3))
    return counts.clip(max=np.iinfo(image.dtype).max).astype(image.dtype)


def add_tile_pattern(image: NDArray) -> NDArray:
    """Apply the shading of 6 square tiles across the short side, which meet in steps."""
    phases = (np.arange(length) * 6 / min(image.shape) % 1 for length in image.shape)
    shading = np.outer(*(1 - 0.4 * np.square(phase - 0.3) for phase in phases))
    signal = (image - image.min()) / np.ptp(image) * 0.8 + 0.2
    return np.random.default_rng(0).poisson(2000 * signal * shading).astype(image.dtype)


def make_series(depth: int, side: int) -> NDArray:
    """Return a uint16 series that drifts by one pixel per plane."""
    wide = load_image("uint16", side, side + depth)
    return np.stack([wide[:, shift : shift + side] for shift in range(depth)])
