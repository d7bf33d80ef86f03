"""Synthetic test images, and comparisons in levels. One level is 1/255 of the output range."""

import numpy as np
from scipy import ndimage
from skimage import data


def convert_to_levels(result):
    result = np.asarray(result)
    max_value = 1 if result.dtype.kind == "f" else np.iinfo(result.dtype).max
    return result.astype(np.float64) * 255 / max_value


def compute_abs_difference(first, second):
    return np.abs(convert_to_levels(first) - convert_to_levels(second))


def make_12bit_image(name="coins", seed=0):
    """Return the scikit-image sample `name` with a 12-bit camera's offset, gain and read noise."""
    image = getattr(data, name)().astype(np.float64)
    image = image.mean(axis=2) if image.ndim == 3 else image
    noise = np.random.default_rng(seed).normal(0, 6, image.shape)
    return (200 + 14 * image + noise).round().astype(np.uint16)


def make_texture(shape, seed=0, dtype=np.uint16, top=4000):
    """Return smooth blobs under an illumination gradient, with values up to `top`."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.random(shape), [2 * (n > 8) for n in shape])
    field = (field - field.min()) / (np.ptp(field) or 1) * np.linspace(0.3, 1, shape[-1])
    return (top * (0.05 + 0.9 * field + 0.01 * rng.random(shape))).astype(dtype)


def make_correlated_noise(shape, seed=0, size=2):
    """Return noise smoothed by a Gaussian of sigma `size`, with mean 0 and standard deviation 1."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), size)
    return (field - field.mean()) / field.std()


def make_cells(shape=(320, 400), seed=0, light=1, peak=700):
    """Return photon counts of fluorescent cells on a background, under illumination `light`."""
    clean = 0.15 + 0.4 * (make_correlated_noise(shape, seed, 5) - 0.3).clip(0) * (
        1 + 0.15 * make_correlated_noise(shape, seed + 1)
    )
    return np.random.default_rng(seed + 2).poisson(peak * clean * light).astype(np.uint16)


def make_vignette(shape, ratio=3, center=(0.1, -0.2)):
    """Return a cos^4 illumination field that falls from 1 to 1 / `ratio`."""
    y, x = np.ix_(
        *(np.linspace(-1, 1, n) - offset for n, offset in zip(shape, center, strict=True))
    )
    falloff = np.cos(np.arctan(0.6 * np.hypot(y, x))) ** 4
    return 1 / ratio + (1 - 1 / ratio) * (falloff - falloff.min()) / np.ptp(falloff)


def compute_level_range(values):
    """Return the range between the 1st and 99th percentiles, in levels."""
    return np.ptp(np.percentile(convert_to_levels(values), [1, 99]))
