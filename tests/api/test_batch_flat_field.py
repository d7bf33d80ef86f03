"""A batch's flat field and dark level, where the objects are too few to measure them precisely."""

import numpy as np
import pytest
from scipy import ndimage
from synthetic import make_vignette

import napari_lbclahe as lb

SHAPE = (160, 160)


def make_batch(seed, background, contrast, offset):
    """Return 12 vignetted fields, each with a few large objects of very different contrast."""
    rng = np.random.default_rng(seed)
    centers = (rng.random((12, *SHAPE)) < 3e-4) * rng.uniform(0.1, 1, (12, *SHAPE))
    objects = ndimage.gaussian_filter(ndimage.maximum_filter(centers, (1, 15, 15)), (0, 1, 1))
    photons = (background + contrast * objects) * make_vignette(SHAPE)
    return (offset + rng.poisson(photons)).astype(np.uint16)


@pytest.mark.parametrize("seed", range(8))
def test_bright_field_batch_is_fully_corrected_by_division(seed):
    channel = lb.predict_together(make_batch(seed, 1000, -700, 0)).channels[0]
    assert channel.flatten == 1
    assert abs(channel.field.zero) < 150


@pytest.mark.parametrize("offset", [0, 105])
def test_sparse_batch_gives_dark_level_near_offset(offset):
    batches = [make_batch(seed, 40, 1000, offset) for seed in range(6)]
    levels = [lb.predict_together(batch, flatten=1).channels[0].field.zero for batch in batches]
    assert np.abs(np.subtract(levels, offset)).mean() < 12
