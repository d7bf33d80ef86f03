"""Readers and assertions shared by the tests of the file formats."""

import pickle

import cloudpickle
import numpy as np
import zarr
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import read_all


def read_eager_and_lazy(path):
    """Return the images of `path`, after checking that a pickled lazy read gives equal pixels."""
    images = read_all(path, lazy=False)
    for image, lazy_image in zip(images, read_all(path, lazy=True), strict=True):
        assert lazy_image.is_lazy and not image.is_lazy
        assert (lazy_image.axes, lazy_image.spacing) == (image.axes, image.spacing)
        assert_array_equal(pickle.loads(pickle.dumps(lazy_image.data)).compute(), image.data)
    return images


def read_single_image(path):
    """Return the only image of `path`, after checking every level against a pickled lazy read."""
    image, lazy = lb.read(path, lazy=False), lb.read(path, lazy=True)
    assert isinstance(image.data, np.ndarray) and lazy.is_lazy
    assert (lazy.axes, lazy.data.dtype) == (image.axes, image.data.dtype)
    for level, lazy_level in zip(image.levels, lazy.levels, strict=True):
        assert_array_equal(cloudpickle.loads(cloudpickle.dumps(lazy_level)).compute(), level)
    return image


def read_ome_attributes(path):
    return zarr.open_group(path, mode="r").attrs["ome"]
