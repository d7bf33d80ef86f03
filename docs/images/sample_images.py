"""Input images for the manual's figures: scikit-image samples and synthetic phantoms."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import color, data

from napari_lbclahe._image.phantoms import make_cells, make_illumination, simulate_exposure


def make_shaded_cells():
    image = make_cells()
    return simulate_exposure(image * make_illumination(image.shape, 0.12), photons=3000)


def make_noisy_moon():
    return simulate_exposure(data.moon()[64:448] / 255, photons=1200)


def add_data_bar(image, text="15.0 kV    x2,500    WD 10.1 mm"):
    """Append a black bar with white text to an 8-bit image, as electron microscopes do."""
    width = image.shape[1]
    bar = Image.new("L" if image.ndim == 2 else "RGB", (width, width // 11))
    draw, middle = ImageDraw.Draw(bar), bar.height // 2
    draw.text((10, middle), text, "white", ImageFont.load_default(width // 28), anchor="lm")
    draw.rectangle((0.78 * width, middle - 3, 0.97 * width, middle + 3), "white")
    return np.concatenate([image, np.asarray(bar)])


def make_faint_sem_image():
    return add_data_bar(
        (simulate_exposure(data.gravel()[:338] / 255, 4000) / 100 + 85).astype(np.uint8)
    )


def make_faded_stain():
    """Halve the stain: by the Beer-Lambert law, take the square root of the transmittance."""
    return (255 * np.sqrt(data.immunohistochemistry()[:384] / 255)).astype(np.uint8)


def make_chest_ct():
    """Return ellipses in Hounsfield units, with scanner noise and padding in the corners."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-0.75:0.75:384j, -1:1:512j]
    hounsfield = np.full(y.shape, -1000.0)

    def fill_ellipse(value, row, column, height, width, within=True):
        inside = (np.hypot((y - row) / height, (x - column) / width) < 1) & within
        hounsfield[inside] = value
        return inside

    fill_ellipse(-100, 0, 0, 0.64, 0.9)  # Fat.
    fill_ellipse(45, 0, 0, 0.56, 0.8)  # Muscle.
    lungs = fill_ellipse(-840, 0, -0.37, 0.42, 0.29) | fill_ellipse(-840, 0, 0.37, 0.42, 0.29)
    for _ in range(260):  # Vessels.
        size = rng.uniform(0.004, 0.012)
        fill_ellipse(rng.uniform(-600, -100), *rng.uniform(-0.7, 0.7, 2), size, size, lungs)
    fill_ellipse(-700, 0.18, -0.45, 0.07, 0.08)  # A faint patch in the lung.
    fill_ellipse(-90, -0.14, 0.06, 0.27, 0.28)
    fill_ellipse(55, -0.14, 0.06, 0.24, 0.25)  # The heart, its chambers, and the aorta.
    fill_ellipse(150, -0.1, 0.15, 0.13, 0.1)
    fill_ellipse(110, -0.19, -0.06, 0.11, 0.08)
    fill_ellipse(170, 0.2, 0.1, 0.06, 0.06)
    bones = [
        (0.49 * np.sin(angle), 0.73 * np.cos(angle), 0.035)
        for angle in np.linspace(0.3, 6.58, 11)[:-1]
    ]
    for row, column, size in [*bones, (0.37, 0, 0.1)]:
        fill_ellipse(900, row, column, size, size)
        fill_ellipse(250, row, column, size - 0.016, size - 0.016)
    noise = ndimage.gaussian_filter(rng.normal(0, 28, y.shape), 0.7)
    hounsfield = (ndimage.gaussian_filter(hounsfield, 0.9) + noise).clip(-1024)
    return np.where(np.hypot(y, x) < 1, hounsfield, -3024).round().astype(np.int16)


def make_bleaching_series():
    """Return eight frames that bleach to a fifth of the initial intensity."""
    image = make_cells(seed=1)
    return np.stack([simulate_exposure(image, 3000 * 0.2 ** (t / 7), seed=t) for t in range(8)])


def join_frame_bands(series):
    """Return one image that consists of a vertical band from each frame."""
    bands = np.array_split(np.arange(series.shape[2]), len(series))
    return np.hstack([frame[:, band] for frame, band in zip(series, bands, strict=True)])


def make_degraded_series():
    """Return three RGB frames that need every correction: bleaching, noise and shading."""
    stains = color.rgb2hed(data.immunohistochemistry()[:338])[..., [0, 2]]
    emission = (stains / np.percentile(stains, 99.5, axis=(0, 1))) @ [
        [0.3, 0.1, 0.9],
        [0.1, 1, 0.2],
    ]
    shaded = (0.2 + 0.6 * emission) * make_illumination(emission.shape, 0.3)[..., None]
    frames = (
        simulate_exposure(shaded, 200 * gain, seed) - 100.0
        for seed, gain in enumerate((1, 0.8, 0.55))
    )
    return np.stack(
        [add_data_bar(frame.clip(0, 255).astype(np.uint8), "40x    t = 3") for frame in frames]
    )
