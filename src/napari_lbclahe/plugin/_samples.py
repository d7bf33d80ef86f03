"""File > Open Sample: a synthetic image and some of scikit-image's. Nothing is downloaded."""

from skimage import data

from .._image import phantoms
from ._layers.layer_data import LayerData


def load_dim_cells() -> list[LayerData]:
    return [(phantoms.make_dim_cells(), {"name": "dim cells (simulated)"}, "image")]


def load_retina() -> list[LayerData]:
    return [(data.retina(), {"name": "retina", "rgb": True}, "image")]


def load_moon() -> list[LayerData]:
    return [(data.moon(), {"name": "moon"}, "image")]


def load_cell() -> list[LayerData]:
    pixel_size = {"scale": (0.107, 0.107), "units": ("um", "um")}
    return [(data.cell(), {"name": "cell", **pixel_size}, "image")]


def load_histology() -> list[LayerData]:
    return [(data.immunohistochemistry(), {"name": "colon glands", "rgb": True}, "image")]
