"""A synthetic micrograph for the demo and the manual.

No bundled sample image combines uneven illumination, low contrast and shot noise.
"""

import numpy as np
from scipy import ndimage

from .dtypes import Array

SHAPE = 600, 800
CAMERA_OFFSET, READ_NOISE = 100, 2.0


def make_cells(seed: int = 0) -> Array:
    """Return cells of varied brightness, in about [0, 1]: textured nuclei in faint cytoplasm."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(SHAPE, dtype=np.float32)
    chromatin, fibers = (
        ndimage.gaussian_filter(rng.normal(size=SHAPE), sigma) for sigma in (1.6, 2.5)
    )
    chromatin = 1 + 0.16 * chromatin / chromatin.std()
    fibers = 0.7 + 0.6 * np.exp(-8 * (fibers / fibers.std()) ** 2)
    image = np.zeros(SHAPE)
    for row, column in np.ndindex(6, 8):
        if rng.random() < 0.15:
            continue
        center_y, center_x = (np.array([row, column]) + rng.uniform(0.25, 0.75, 2)) * 100
        rotated = (x - center_x + 1j * (y - center_y)) * np.exp(1j * rng.uniform(0, np.pi))
        radius = np.hypot(rotated.real, rng.uniform(1.1, 1.5) * rotated.imag) / rng.uniform(18, 24)
        outline = 2.1 + 0.2 * np.sin(3 * np.angle(rotated) + rng.uniform(0, 6))
        cell = np.where(radius < 1, chromatin, 0.25 * fibers * (radius < outline))
        image = np.maximum(image, rng.uniform(0.35, 0.8) * cell)
    return 0.15 + ndimage.gaussian_filter(image, 1)


def make_illumination(shape: tuple[int, ...], min_intensity: float = 0.2) -> Array:
    """Return off-center vignetting: 1 at its peak, and `min_intensity` in the farthest corner."""
    y, x = np.meshgrid(np.linspace(0, 1, shape[0]), np.linspace(0, 1, shape[1]), indexing="ij")
    squared_distance = (y - 0.4) ** 2 + (x - 0.35) ** 2
    return min_intensity ** (squared_distance / squared_distance.max())


def simulate_exposure(image: Array, photons: float, seed: int = 0) -> Array:
    """Simulate a 16-bit camera with shot and read noise, at `photons` per unit of `image`."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(photons * image) + rng.normal(CAMERA_OFFSET, READ_NOISE, image.shape)
    return counts.round().astype(np.uint16)


def make_dim_cells() -> Array:
    """Return the cells under uneven illumination, at a low photon count."""
    return simulate_exposure(make_cells() * make_illumination(SHAPE), photons=300)
