"""Fixtures for the batch tests."""

import numpy as np
import pytest

import napari_lbclahe as lb


@pytest.fixture
def shaded_planes(directories):
    """Three input images of spots, with the same illumination gradient."""
    rng, illumination = np.random.default_rng(0), np.linspace(0.3, 1, 192)
    spots = np.kron(rng.random((3, 32, 48)) > 0.9, np.ones((4, 4)))
    planes = rng.poisson((400 + 800 * spots) * illumination).astype(np.uint16)
    for index, plane in enumerate(planes):
        lb.write(directories[0] / f"{index}.tif", plane)
    return planes
