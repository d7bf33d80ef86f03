"""Labels and Shapes become masks through world coordinates."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from skimage.measure import points_in_poly

import napari_lbclahe as lb

layers = pytest.importorskip("napari.layers")

from napari_lbclahe.plugin import masks  # noqa: E402

SHAPE = (23, 31)
seeds = st.integers(0, 10_000)


def make_random_transform(rng):
    return {
        "scale": rng.uniform(0.6, 1.6, 2),
        "translate": rng.uniform(-3, 3, 2),
        "rotate": rng.uniform(-25, 25),
    }


def compute_pixel_centers(layer, image):
    return np.array(
        [layer.world_to_data(image.data_to_world(index)) for index in np.ndindex(SHAPE)]
    )


@pytest.mark.parametrize("seed", range(6))
def test_labels_mask_matches_napari_coordinates(seed):
    rng = np.random.default_rng(seed)
    image = layers.Image(np.zeros(SHAPE), **make_random_transform(rng))
    labels = layers.Labels(rng.integers(0, 3, (20, 20)), **make_random_transform(rng))
    indices = np.rint(compute_pixel_centers(labels, image)).astype(int).clip(-1, 20)
    expected = np.pad(labels.data, 1)[tuple(indices.T + 1)] > 0
    assert_array_equal(masks.layer_mask(labels, image).ravel(), expected)


@pytest.mark.parametrize("seed", range(6))
def test_shapes_mask_matches_napari_coordinates(seed):
    rng = np.random.default_rng(seed)
    image = layers.Image(np.zeros(SHAPE), **make_random_transform(rng))
    arrow = np.array([[-5, 2], [12, 40], [25, 1], [11, 9]]) + rng.random((4, 2))
    shapes = layers.Shapes([arrow], shape_type="polygon", **make_random_transform(rng))
    expected = points_in_poly(compute_pixel_centers(shapes, image), shapes.data[0])
    assert_array_equal(masks.layer_mask(shapes, image).ravel(), expected)


@given(seeds)
def test_fill_polygon_selects_pixel_centers(seed):
    rng = np.random.default_rng(seed)
    corners, plane = rng.uniform(-15, 45, (rng.integers(3, 9), 2)), np.zeros(SHAPE, bool)
    masks._fill_polygon(plane, corners)
    assert_array_equal(plane.ravel(), points_in_poly(list(np.ndindex(SHAPE)), corners))


def test_ellipse_mask_converts_units():
    image = layers.Image(np.zeros((60, 80)), scale=(0.5, 0.5), units="um")
    shapes = layers.Shapes([[[15e3, 20e3], [10.1e3, 5.1e3]]], shape_type="ellipse", units="nm")
    y, x = np.indices((60, 80)) / 2
    expected = ((y - 15) / 10.1) ** 2 + ((x - 20) / 5.1) ** 2 < 1
    assert_array_equal(masks.layer_mask(shapes, image), expected)


def test_shapes_mask_broadcasts_only_from_single_plane():
    def make_square(plane):
        return [[plane, y, x] for y, x in [(1.5, 1.5), (1.5, 5.5), (5.5, 5.5), (5.5, 1.5)]]

    def compute_plane_areas(*planes):
        mask = masks.layer_mask(layers.Shapes([make_square(plane) for plane in planes]), image)
        return list(np.broadcast_to(mask, (4, *SHAPE)).sum(axis=(1, 2)))

    image = layers.Image(np.zeros((4, *SHAPE)))
    assert compute_plane_areas(2) == [16, 16, 16, 16]
    assert compute_plane_areas(0, 2) == [16, 0, 16, 0]


def test_labels_mask_supports_other_ndim():
    labels = np.random.default_rng(0).integers(0, 2, (2, *SHAPE))
    image_2d, image_3d = layers.Image(np.zeros(SHAPE)), layers.Image(np.zeros((5, *SHAPE)))
    assert_array_equal(masks.layer_mask(layers.Labels(labels), image_2d), labels.any(axis=0))
    assert_array_equal(masks.layer_mask(layers.Labels(labels[0]), image_3d), labels[:1] > 0)


@pytest.mark.parametrize("mask_type", ["labels", "shapes"])
def test_mask_of_lazy_image_is_lazy(monkeypatch, mask_type):
    monkeypatch.setattr(masks, "LAZY_CHUNK_SIDE", 7)
    rng = np.random.default_rng(1)
    if mask_type == "labels":
        layer = layers.Labels(rng.integers(0, 2, (3, 14, 14)), scale=(1, 1.37, 1.21))
    else:
        layer = layers.Shapes([[[10, 12], [8.2, 9.2]]], shape_type="ellipse")
    lazy = masks.layer_mask(layer, layers.Image(da.zeros((3, *SHAPE))))
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy, masks.layer_mask(layer, layers.Image(np.zeros((3, *SHAPE)))))


def test_prediction_updates_on_mask_edit(
    viewer, widget, wait_until_idle, click_enhance, make_test_image
):
    image = make_test_image(6)
    viewer.add_image(image)
    labels = viewer.add_labels(np.zeros(image.shape[1:], np.uint8), name="cells")
    widget.axes_panel.mask_combo.setCurrentText("cells")
    wait_until_idle()
    assert "Draw on it" in widget.status_panel.details_label.text()
    labels.brush_size = 110
    labels.paint((70, 90), 1)
    wait_until_idle()
    expected, plane = lb.enhance(image, mask=labels.data), viewer.dims.current_step[0]
    assert_array_equal(viewer.layers[1].data[plane], expected[plane])
    assert_array_equal(click_enhance()[0].data, expected)
    labels.undo()
    wait_until_idle()
    assert "Draw on it" in widget.status_panel.details_label.text()
    viewer.layers.remove(labels)
    assert widget.axes_panel.mask_combo.currentText() == "None"
    assert_array_equal(click_enhance()[0].data, lb.enhance(image))


def test_prediction_rejects_empty_mask_on_lazy_image(
    viewer, widget, wait_until_idle, make_test_image
):
    viewer.add_image(da.from_array(make_test_image()))
    viewer.add_labels(np.zeros(make_test_image().shape, np.uint8), name="cells")
    widget.axes_panel.mask_combo.setCurrentText("cells")
    wait_until_idle()
    assert "Draw on it" in widget.status_panel.details_label.text()


def test_masked_pyramid_stays_in_memory(viewer, widget, click_enhance, make_test_image):
    levels = [make_test_image(), make_test_image()[::2, ::2]]
    viewer.add_image(levels, multiscale=True)
    labels = viewer.add_labels((make_test_image() > 900).astype(np.uint8), name="cells")
    widget.axes_panel.mask_combo.setCurrentText("cells")
    (result,) = click_enhance()
    for level, expected in zip(result.data, lb.enhance(levels, mask=labels.data), strict=True):
        assert isinstance(level, np.ndarray)
        assert_array_equal(level, expected)


def test_panning_pyramid_mask_keeps_prediction(viewer, widget, wait_until_idle, make_test_image):
    source = viewer.add_image(make_test_image())
    inside = (make_test_image() > 900).astype(np.uint8)
    labels = viewer.add_labels([inside, inside[::2, ::2]], multiscale=True, name="cells")
    widget.axes_panel.mask_combo.setCurrentText("cells")
    wait_until_idle()
    prediction = widget.session.predictions[source]
    labels.corner_pixels = np.array([[10, 10], [40, 40]])
    labels.refresh()
    wait_until_idle()
    assert widget.session.predictions[source] is prediction
