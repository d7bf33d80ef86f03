"""Single planes with degenerate or unusual shapes."""

import numpy as np
import pytest
import reference
from synthetic import convert_to_levels, make_12bit_image, make_texture

import napari_lbclahe as lb

SHAPES = [(1, 1), (1, 300), (300, 1), (5, 5), (101, 103), (1000, 236)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tiles", [(1, 1), (8, 16), (7, 400)])
def test_clahe_matches_reference_for_any_shape_and_grid(shape, tiles):
    image, window = make_texture(shape), lb.Window(0, 4096)
    expected = 255 * reference.apply_clahe(image, window, 0.02, tiles)
    assert (
        np.abs(convert_to_levels(lb.clahe(image, 0.02, tiles, window=window)) - expected).max()
        < 0.1
    )


@pytest.mark.parametrize("shape", [*SHAPES, (2, 20000)])
@pytest.mark.parametrize("model", ["detail", "natural", "paper"])
def test_bundled_models_accept_any_shape(shape, model):
    image = make_texture(shape)
    settings = lb.predict(image, model=model)
    assert all(1 <= count <= length for count, length in zip(settings.tiles, shape, strict=True))
    np.testing.assert_array_equal(lb.enhance(image, model=model), lb.apply(image, settings))


def test_predict_returns_near_square_tiles():
    rows, columns = lb.predict(np.tile(make_12bit_image(), (1, 3))).tiles
    assert 0.6 < (303 / rows) / (1152 / columns) < 1.6


@pytest.mark.parametrize("shape", [(40, 50, 1), (1, 40, 50), (1, 40, 1, 50, 1)])
def test_enhance_ignores_singleton_axes(shape):
    plane = make_texture((40, 50))
    np.testing.assert_array_equal(
        lb.enhance(plane.reshape(shape)), lb.enhance(plane).reshape(shape)
    )
