"""One benchmark case per feature, for timing through the API, the widget and the command line."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from inputs import add_shading_and_noise, add_tile_pattern, crop_or_mirror, load_image
from numpy.typing import NDArray
from skimage import data


@dataclass(frozen=True)
class Case:
    """An input and its options.

    `peer_input` is the same image in a form that OpenCV accepts. `tiles` fixes the tile count and
    the clip limit. `is_writable` is False if a file cannot preserve the layout of `data`.
    """

    name: str
    data: Any
    peer_input: NDArray
    model: str = "detail"
    mask: NDArray | None = None
    tiles: int | None = None
    is_writable: bool = True


def build_cases(height: int, width: int) -> list[Case]:
    image, gray, rgb = (
        load_image(pixel_type, height, width) for pixel_type in ("uint16", "uint8", "rgb")
    )
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    disk_mask = np.hypot(y, x) < 0.9
    degraded, mosaic = add_shading_and_noise(image), add_tile_pattern(image)
    stain = np.ascontiguousarray(crop_or_mirror(data.immunohistochemistry(), height, width))
    return [
        Case("Default", image, image),
        Case("Shaded and noisy", degraded, degraded),
        Case("Stitched mosaic", mosaic, mosaic),
        Case("`natural`", image, image, model="natural"),
        Case("`paper`", image, image, model="paper"),
        Case("Mask", image, image, mask=disk_mask),
        Case("float32 with NaN", np.where(disk_mask, image, np.float32(np.nan)), image),
        Case("Big-endian", image.astype(">u2"), image),
        Case("Strided", np.repeat(image, 2, axis=1)[:, ::2], image, is_writable=False),
        Case("Fortran order", np.asfortranarray(image), image, is_writable=False),
        Case("dask", da.from_array(image, 1024), image, is_writable=False),
        Case("Pyramid of 3", [image[::step, ::step].copy() for step in (1, 2, 4)], image),
        Case("Fixed, 2 x 2 tiles", image, image, tiles=2),
        Case("Fixed, 32 x 32 tiles", image, image, tiles=32),
        Case("uint8", gray, gray),
        Case("RGB", rgb, rgb),
        Case("RGB, stained", stain, stain),
    ]
