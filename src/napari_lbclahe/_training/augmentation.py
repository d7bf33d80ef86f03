"""Data augmentation: random geometry, illumination and noise.

Images are float planes scaled to about [0, 1], with NaN at excluded pixels.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from .._model.bands import Plane, bin_pixels, fill_gaps

_MIN_SIDE = 96
# Bounds the cost of scoring an augmented copy, whatever the size of the original.
_MAX_SIDE = 768


def augment_geometry(
    image: Plane, target: Plane | None, rng: Generator
) -> tuple[Plane, Plane | None]:
    """Apply one random crop, rotation, flip and rescaling to both `image` and `target`."""
    scale = float(rng.choice([1, 1 / 2, 1.5, 2, 3], p=[0.56, 0.14, 0.12, 0.12, 0.06]))
    if min(image.shape) * scale < _MIN_SIDE:
        scale = 1
    crop = []
    for length in image.shape:
        requested_length = min(length * rng.uniform(0.55, 1.15), _MAX_SIDE / scale)
        crop_length = min(length, round(max(requested_length, _MIN_SIDE / scale)))
        start = rng.integers(length - crop_length + 1)
        crop.append(slice(start, start + crop_length))
    rotation_count, flip_step = int(rng.integers(4)), rng.choice([1, -1])

    def transform_plane(plane: Plane) -> Plane:
        return _rescale_plane(
            np.rot90(plane[tuple(crop)], rotation_count)[:, ::flip_step].copy(), scale
        )

    return transform_plane(image), None if target is None else transform_plane(target)


def augment_acquisition(image: Plane, rng: Generator) -> Plane:
    """Randomly add noise, quantize, and exclude a region; each step may be skipped."""
    if rng.random() < 0.45:
        image = add_noise(image, rng, _sample_log_uniform(rng, 0.004, 0.3))
    if rng.random() < 0.3:
        level_count = np.float32(round(_sample_log_uniform(rng, 14, 150)))
        image = np.divide(np.round(image * level_count), level_count, dtype=np.float32)
    if rng.random() < 0.12:
        image = np.where(
            _generate_smooth_field(image.shape, rng) > rng.uniform(0.3, 0.6), image, np.nan
        )
    return image.astype(np.float32)


def degrade_image(image: Plane, rng: Generator) -> Plane:
    """Apply random shading, gamma or additive background, which no linear stretch inverts."""
    image = np.maximum(image, 0)
    degradation_index = rng.integers(3)
    if degradation_index == 0:
        image = apply_shading(image, rng, rng.uniform(2, 8))
    elif degradation_index == 1:
        image = image ** float(rng.uniform(1.4, 2.6) ** rng.choice([1, -1]))
    else:
        image = image + (rng.uniform(0.3, 2) * _generate_smooth_field(image.shape, rng)).astype(
            np.float32
        )
    return image.astype(np.float32)


def apply_shading(image: Plane, rng: Generator, ratio: float) -> Plane:
    """Multiply by a smooth field whose maximum is 1 and whose minimum is ``1 / ratio``."""
    return (image * ratio ** (_generate_smooth_field(image.shape, rng) - 1)).astype(np.float32)


def generate_illumination(shape: tuple[int, ...], rng: Generator) -> Plane:
    """Return a random gain field in [0.1, 1]: a quadratic, gradient, edge, shadow or vignette."""
    y, x = np.ix_(*(np.linspace(-1, 1, length) for length in shape))
    (center_y, center_x), angle = rng.uniform(-0.5, 0.5, 2), rng.uniform(0, 2 * np.pi)
    gradient, squared_radius = (
        np.cos(angle) * x + np.sin(angle) * y,
        (y - center_y) ** 2 + (x - center_x) ** 2,
    )
    profile_index = rng.choice([0, 1, 2, 3, 3, 4, 5, 6])
    if profile_index == 0:
        profile = _generate_smooth_field(shape, rng)
    elif profile_index == 1:
        profile = gradient
    elif profile_index == 2:
        profile = np.tanh(rng.uniform(1, 3) * (gradient - center_y))
    elif profile_index == 3:
        # A shadow enters from an edge, as a band or a blob. A blob inside is an object.
        is_blob = rng.random() < 0.3
        distance = gradient - rng.uniform(0.7 if is_blob else 0.4, 1.2)
        lateral = (np.cos(angle) * y - np.sin(angle) * x) * is_blob
        profile = -np.exp(-(distance**2 + lateral**2) / _sample_log_uniform(rng, 0.2, 1.2))
    elif profile_index == 6:  # An aperture, which darkens the corners steeply.
        profile = -(((y - center_y / 2) ** 2 + (x - center_x / 2) ** 2) ** rng.uniform(1.3, 3))
    else:
        profile = (
            -squared_radius if profile_index == 4 else np.exp(-squared_radius / rng.uniform(1.3, 3))
        )
    min_gain = 1 / _sample_log_uniform(rng, 1.3, 10 if profile_index == 6 else 5)
    profile = (profile - profile.min()) / max(np.ptp(profile), 1e-9)
    return (min_gain + (1 - min_gain) * profile).astype(np.float32)


def generate_smooth_object(shape: tuple[int, ...], rng: Generator) -> Plane:
    """Return the gain of a large bright or dark object, such as a spheroid, near the center."""
    y, x = np.ix_(*(np.linspace(-1, 1, length) - rng.uniform(-0.3, 0.3) for length in shape))
    squared_radius = (y**2 + x**2 * rng.uniform(0.7, 1.4)) / rng.uniform(0.1, 0.75)
    gain = 1 + (_sample_log_uniform(rng, 1.3, 8) - 1) * np.exp(
        -(squared_radius ** rng.choice([1, 1, 2]))
    )
    gain = gain / gain.max() if rng.random() < 0.65 else 1 / gain
    return gain.astype(np.float32)


def add_noise(image: Plane, rng: Generator, sigma: float) -> Plane:
    """Add shot and read noise whose combined standard deviation is `sigma` at intensity 1."""
    read_noise_fraction = rng.uniform(0.05, 1)
    pixel_sigma = sigma * np.sqrt(
        read_noise_fraction + (1 - read_noise_fraction) * np.clip(image, 0, 4)
    )
    return (image + pixel_sigma * rng.standard_normal(image.shape, np.float32)).astype(np.float32)


def _rescale_plane(image: Plane, scale: float) -> Plane:
    """Upsample by `scale`, preserving NaN regions, or bin 2 x 2 if `scale` is below 1."""
    if scale == 1:
        return image
    if scale < 1:
        return bin_pixels(image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2])
    upsampled = ndimage.zoom(fill_gaps(image), scale, order=1)
    if np.isnan(image).any():
        upsampled[ndimage.zoom(np.isnan(image), scale, order=0)] = np.nan
    return upsampled


def _generate_smooth_field(shape: tuple[int, ...], rng: Generator) -> NDArray[np.float64]:
    """Return a random tilted paraboloid, normalized to [0, 1]."""
    y, x = (np.linspace(-1, 1, length) for length in shape)
    tilt_y, tilt_x, curvature = rng.normal(size=3)
    field = (tilt_y * y + curvature * y**2)[:, None] + (tilt_x * x + curvature * x**2)
    return (field - field.min()) / max(np.ptp(field), 1e-9)


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
