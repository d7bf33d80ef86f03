"""Draw the gallery, the README's strip, and the figures of the pipeline and the tutorial.

Run `python docs/images/make_figures.py`. It needs OpenCV, from the `dev` extra.
"""

import re
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import sample_images
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from skimage import color, data, img_as_ubyte

import napari_lbclahe as lb
from napari_lbclahe._estimation.plane_selection import estimate_plane_gains
from napari_lbclahe._image.phantoms import make_dim_cells
from napari_lbclahe._image.stack import build_stacks
from napari_lbclahe._processing.block import Block
from napari_lbclahe._processing.kernels import FIXED_WHITE
from napari_lbclahe._processing.pipeline import apply_tile_luts, compute_tile_luts
from napari_lbclahe._processing.preprocessing import preprocess_strip
from napari_lbclahe._processing.tiles import get_content_ranges

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
GALLERY = {
    "light": (sample_images.make_shaded_cells, {}),
    "noise": (sample_images.make_noisy_moon, {}),
    "data-bar": (sample_images.make_faint_sem_image, {}),
    "stain": (sample_images.make_faded_stain, {}),
    "ct": (sample_images.make_chest_ct, {}),
    "series": (sample_images.make_bleaching_series, {"even_series": True}),
    "fundus": (lambda: data.retina()[176:1234], {}),
}


def stretch_contrast(image, percent):
    """Convert to uint8, saturating `percent` % of the pixels at each end."""
    low, high = np.percentile(image, [percent, 100 - percent])
    return img_as_ubyte(((image - low) / (high - low)).clip(0, 1))


def convert_for_display(image):
    return image if image.dtype == np.uint8 else stretch_contrast(image, 0)


def apply_opencv_clahe(image):
    """Apply OpenCV's CLAHE at Fiji's default slope. For RGB, apply it to L* in L*a*b*."""
    equalize, image = cv2.createCLAHE(3.0, (8, 8)).apply, convert_for_display(image)
    if image.ndim == 2:
        return equalize(image)
    if image.shape[-1] != 3:
        return np.stack([equalize(frame) for frame in image])
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    lab[..., 0] = equalize(lab[..., 0].copy())
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def save_panel_grid(file_name, rows, panel_width):
    """Save `rows` of (title, image or drawing function) panels, `panel_width` pixels wide each."""
    height = round(panel_width * rows[0][0][1].shape[0] / rows[0][0][1].shape[1])
    gap, title_height = 6, 26
    size = np.array([len(rows[0]) * (panel_width + gap) - gap, len(rows) * (height + title_height)])
    figure = Figure(size / 100, dpi=100, facecolor="white")
    for row, panels in enumerate(reversed(rows)):
        for column, (label, content) in enumerate(panels):
            corner = np.array([column * (panel_width + gap), row * (height + title_height)])
            axes = figure.add_axes((*corner / size, *(panel_width, height) / size))
            axes.set_axis_off()
            axes.set_title(label, fontsize=10, pad=4, loc="left")
            if callable(content):
                content(axes)
            else:
                axes.imshow(content, cmap="gray", vmin=0, vmax=255)
    figure.savefig(path := OUTPUT_DIRECTORY / file_name)
    if path.suffix == ".png":  # The two lowest bits are invisible, and a third of the file size.
        Image.open(path).convert("RGB").point(lambda value: value | 3).save(path, optimize=True)


def draw_gallery():
    for name, (make_image, options) in GALLERY.items():
        image = make_image()
        settings = lb.predict(image, **options)
        print(f"{name}: {settings.describe()}")
        panels = {
            "Original": convert_for_display(image),
            "Auto-contrast": stretch_contrast(image, 0.175),
            "Fixed CLAHE": apply_opencv_clahe(image),
            "LB-CLAHE": lb.apply(image, settings, dtype="uint8"),
        }
        to_plane = sample_images.join_frame_bands if name == "series" else np.asarray
        titled_panels = [(title, to_plane(panel)) for title, panel in panels.items()]
        save_panel_grid(f"gallery-{name}.jpg", [titled_panels[:2], titled_panels[2:]], 420)


def draw_strip():
    images = {
        "Shading (simulated)": make_dim_cells(),
        "A faint image with a data bar (simulated)": sample_images.make_faint_sem_image(),
        "A fundus": GALLERY["fundus"][0](),
        "CT (a phantom)": sample_images.make_chest_ct(),
    }
    before = [(title, convert_for_display(image)) for title, image in images.items()]
    after = [("Enhanced", lb.enhance(image, dtype="uint8")) for image in images.values()]
    save_panel_grid("strip.png", [before, after], 300)


def draw_pipeline():
    """Draw each stage for a series' last frame. Intermediate stages come from `_processing`."""
    series = sample_images.make_degraded_series()
    settings = lb.predict(series, axes="TYXS", even_series=True, flatten=1, hold_noise=True)
    print(f"pipeline: {settings.describe()}")
    (channel,), gray = settings.channels, series.mean(axis=-1, dtype=np.float32)
    plane_gains = estimate_plane_gains(build_stacks(series, "TYXS"), 0, True)[-1:]
    block = Block(gray[-1], gray.shape[1:], plane_gains=plane_gains)
    rows, columns = get_content_ranges(block.full_shape, channel.margins)
    excluded = np.ones(block.full_shape, bool)
    excluded[np.ix_(rows, columns)] = False

    def mark_excluded(levels):
        image = img_as_ubyte(np.nan_to_num(levels).clip(0, 1))
        return np.where(excluded[..., None], np.uint8([70, 130, 200]), image[..., None])

    linear_settings = replace(channel, window=lb.Window(0, 255), hold_noise=False)
    normalized = apply_tile_luts(block, replace(linear_settings, flatten=0), None)
    strip = preprocess_strip(block, channel, (0, 0, block.full_shape[0]), True, as_codes=True)
    signal, noise = strip.code_values[strip.values], strip.residual / FIXED_WHITE
    luts = compute_tile_luts(block, channel)
    lut_settings = lb.ChannelSettings(channel.clip_limit, channel.tiles, lb.Window(0, 1))
    blended = apply_tile_luts(
        Block(signal, block.full_shape), replace(lut_settings, margins=channel.margins), luts
    )

    def draw_tile_luts(axes):
        axes.imshow(mark_excluded(signal), alpha=0.55)
        axes.autoscale(False)
        height, width = np.divide((len(rows), len(columns)), channel.tiles)
        for row, column in np.ndindex(*channel.tiles):
            y, x, curve = rows[0] + row * height, columns[0] + column * width, luts[row, column]
            axes.add_patch(Rectangle((x, y), width, height, fill=False, color="white", lw=0.6))
            curve_x = np.linspace(x, x + width, len(curve))
            axes.plot(curve_x, y + height * (1 - curve / curve.max()), color="#b00020", lw=1)

    halves = np.where(np.arange(signal.shape[1]) < signal.shape[1] / 2, signal, 0.5 + noise)
    panels = [
        ("The last frame of a series", series[-1]),
        ("1  Exclude overlays (blue)", mark_excluded(gray[-1] / 255)),
        ("2  Normalise each plane", mark_excluded(normalized)),
        ("3  Flat-field correction", mark_excluded(apply_tile_luts(block, linear_settings, None))),
        (
            "4  Window",
            mark_excluded(apply_tile_luts(block, replace(channel, hold_noise=False), None)),
        ),
        ("5  Split: signal | residual", mark_excluded(halves)),
        ("6  A LUT for each tile", draw_tile_luts),
        ("7  Interpolate the LUTs", mark_excluded(blended)),
        ("8  Add the residual", mark_excluded(apply_tile_luts(block, channel, luts))),
        ("9  Color", lb.apply(series, settings)[-1]),
    ]
    save_panel_grid("pipeline.png", [panels[:5], panels[5:]], 230)


def draw_tutorial():
    """Run the tutorial's code blocks, and save the figure that they create."""
    page, namespace = (Path(__file__).parents[1] / "tutorial.md").read_text("utf-8"), {}
    with TemporaryDirectory() as directory, chdir(directory):
        exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), namespace)
        convert_to_jpeg("figure.png", "tutorial.jpg")


def draw_example_figure():
    """Make a figure of the two stains of a sample, as if they were fluorescence channels."""
    stains = color.rgb2hed(data.immunohistochemistry())[..., ::2].transpose(2, 0, 1)
    counts = 2000 * stains / stains.max(axis=(1, 2), keepdims=True)
    images = [
        lb.Picture(
            (100 + gain * pixels).astype(np.uint16),
            "CYX",
            spacing=(1, 0.5, 0.5),
            units=(None, "µm", "µm"),
            channel_names=("Hematoxylin", "DAB"),
        )
        for gain, pixels in ((1, counts[:, :256, :300]), (0.6, counts[:, 256:, 200:500]))
    ]
    with TemporaryDirectory() as directory:
        path = Path(directory, "figure.png")
        lb.save_figure(path, images, labels=["Field 1", "Field 2, dimmed"], originals=True)
        convert_to_jpeg(path, "figure.jpg")


def convert_to_jpeg(path, file_name):
    with Image.open(path) as image:
        image.convert("RGB").save(OUTPUT_DIRECTORY / file_name, quality=88)


def main():
    draw_gallery()
    draw_strip()
    draw_pipeline()
    draw_tutorial()
    draw_example_figure()


if __name__ == "__main__":
    main()
