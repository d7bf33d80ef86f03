"""Follow the view predicts and enhances the viewport without flicker."""

import dask.array as da
import numpy as np
import pytest
from mosaics import make_tile_grid
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import napari_lbclahe as lb

CORNER = np.s_[:300, :400]


@pytest.fixture
def dim_corner():
    image = np.tile(data.gravel(), (2, 3))[:900, :1200].astype(np.uint16) * 200
    image[CORNER] //= 25
    return image


@pytest.fixture
def set_viewport(viewer, wait_until_idle):
    """Center the camera on a world point, with at most `extent` visible on each axis."""

    def move_camera(center, extent, wait=True):
        camera = viewer.scene.camera
        camera.center, camera.zoom = (
            (0, *center),
            max(viewer.canvas.viewbox_size(viewer.layers)) / extent,
        )
        if wait:
            wait_until_idle()

    return move_camera


@pytest.fixture
def toggle_following(widget, wait_until_idle):
    def click_checkbox():
        widget.follow_checkbox.native.click()
        wait_until_idle()

    return click_checkbox


@pytest.fixture
def sample_preview(viewer, widget):
    """Sample the preview of a source layer at world points, scaled to [0, 255]."""

    def sample_points(source, rows, columns):
        preview = widget.preview.layers[source]
        matrix = np.linalg.inv(get_data_to_world(preview))
        points = np.zeros((len(rows), len(columns), preview.ndim + 1))
        points[...] = (*viewer.dims.point[-preview.ndim :], 1)
        row_axis, column_axis = np.array(viewer.dims.displayed) - viewer.dims.ndim - 1
        points[..., row_axis], points[..., column_axis] = np.meshgrid(rows, columns, indexing="ij")
        index = np.moveaxis(np.rint(points @ matrix.T).astype(int)[..., :-1], -1, 0)
        assert index.min() >= 0
        return np.asarray(preview.data)[tuple(index)] / preview.contrast_limits[1] * 255

    return sample_points


def get_data_to_world(layer):
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1, :-1] = np.transpose(
        [layer.data_to_world(unit_vector) - origin for unit_vector in np.eye(layer.ndim)]
    )
    matrix[:-1, -1] = origin
    return matrix


def compute_correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


CORNER_CENTER = np.arange(110, 190), np.arange(160, 240)


def test_viewport_enhances_dim_region_and_keeps_settings(
    viewer,
    widget,
    wait_until_idle,
    click_enhance,
    toggle_following,
    set_viewport,
    sample_preview,
    dim_corner,
):
    source = viewer.add_image(dim_corner)
    widget.strength.spin_box.setValue(1.5)
    toggle_following()
    assert widget.status_panel.heading_label.text().startswith("Predicted for the view")
    zoomed_out = sample_preview(source, *CORNER_CENTER)
    set_viewport((150, 200), extent=220)
    zoomed_in = sample_preview(source, *CORNER_CENTER)
    assert zoomed_in.std() > 1.5 * zoomed_out.std() and zoomed_in.mean() > 80
    assert compute_correlation(zoomed_in, dim_corner[np.ix_(*CORNER_CENTER)]) > 0.9
    assert widget.preview.layers[source].data.size < 300 * 300

    widget.keep_button.native.click()
    wait_until_idle()
    assert not widget.follow_checkbox.value
    assert widget.status_panel.heading_label.text().startswith("Kept from the view")
    assert np.abs(sample_preview(source, *CORNER_CENTER) - zoomed_in).mean() < 8
    previewed = widget.preview.layers[source].data.copy()
    (result,) = click_enhance()
    assert_array_equal(result.data, previewed)
    assert_allclose(get_data_to_world(result), get_data_to_world(source))
    widget.status_panel.reset_button.native.click()
    assert_array_equal(click_enhance()[0].data, lb.enhance(dim_corner))


def test_enhance_uses_viewport_settings(
    viewer, click_enhance, toggle_following, set_viewport, sample_preview, dim_corner
):
    source = viewer.add_image((dim_corner // 256).astype(np.uint8))
    set_viewport((150, 200), extent=220)
    toggle_following()
    zoomed_in = sample_preview(source, *CORNER_CENTER)
    (result,) = click_enhance()
    assert list(viewer.layers) == [source, result]
    assert_allclose(get_data_to_world(result), get_data_to_world(source))
    assert np.abs(result.data[np.ix_(*CORNER_CENTER)] - zoomed_in).mean() < 6


@pytest.mark.parametrize("seed", range(4))
def test_viewport_aligns_with_source_under_any_transform(
    viewer, widget, toggle_following, set_viewport, seed
):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 4096, (1500, 2100), np.uint16)  # Noise reveals a one-pixel offset.
    source = viewer.add_image(
        image,
        scale=rng.uniform(0.5, 2, 2) * [1, (-1) ** seed],
        translate=rng.uniform(-50, 50, 2),
        rotate=rng.uniform(-40, 40),
        affine=[[1, 0.1, 7], [0, 0.9, -3], [0, 0, 1]],
    )
    toggle_following()
    for extent in (30, 900, 6000):
        center = rng.uniform((0, 0), image.shape)
        set_viewport(source.data_to_world(center), extent)
        preview = widget.preview.layers[source]
        samples = rng.integers(0, preview.data.shape, (300, 2))
        to_pixels = np.linalg.solve(get_data_to_world(source), get_data_to_world(preview))
        source_pixels = samples @ to_pixels[:2, :2].T + to_pixels[:2, 2]
        assert_allclose(source_pixels, np.rint(source_pixels), atol=1e-6)
        assert (
            compute_correlation(
                preview.data[*samples.T], image[*np.rint(source_pixels).astype(int).T]
            )
            > 0.9
        )
        middle = preview.world_to_data(source.data_to_world(center))
        assert all(
            -2 <= position <= length + 1
            for position, length in zip(middle, preview.data.shape, strict=True)
        )
    assert preview.data.size < image.size / 4


def test_viewport_pan_does_not_flicker(
    viewer, widget, toggle_following, set_viewport, sample_preview, dim_corner
):
    source = viewer.add_image(dim_corner)
    set_viewport((150, 250), extent=220)
    toggle_following()
    frames, probe_points = [], (CORNER_CENTER[0], np.arange(250, 330))
    widget.preview.rendered.connect(lambda: frames.append(sample_preview(source, *probe_points)))
    for x in range(252, 270, 2):
        set_viewport((150, x), extent=220)
    # The tiles move with the crop, which alone changes this texture by about 2.5 levels per step.
    assert np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2)).max() < 3.5
    del frames[:-1]
    set_viewport((150, 345), extent=220)  # A region 25 times brighter enters the view.
    steps = np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2))
    assert steps.max() <= max(2.5, np.abs(frames[-1] - frames[0]).mean() / 3)


@pytest.mark.parametrize("data_type", ["pyramid", "lazy plane"])
def test_viewport_reads_only_visible_chunks(
    viewer, widget, toggle_following, set_viewport, sample_preview, data_type
):
    tile, reads = data.gravel()[:256, :256], []

    def create_level(side):
        def read_chunk(block_id=None):
            reads.append(side)
            return tile

        return da.map_blocks(read_chunk, chunks=((256,) * (side // 256),) * 2, meta=tile[:0])

    levels = [create_level(2**power) for power in (15, 13, 11, 9)]
    # The layer is hidden, so that napari itself reads no chunk.
    options = {"contrast_limits": (0, 255), "visible": False}
    source = viewer.add_image(levels if data_type == "pyramid" else create_level(2**13), **options)
    set_viewport((5000, 5000), extent=500)
    toggle_following()
    reads.clear()
    set_viewport((6000, 7000), extent=500)
    assert 0 < len(reads) <= 16
    rows, columns = np.arange(5950, 6050), np.arange(6950, 7050)
    assert (
        compute_correlation(
            sample_preview(source, rows, columns), tile[np.ix_(rows % 256, columns % 256)]
        )
        > 0.9
    )
    if data_type == "pyramid":
        reads.clear()
        set_viewport((2**14, 2**14), extent=2**16)
        assert 0 < len(reads) <= 64 and max(reads) <= 2**11
        assert_allclose(widget.preview.layers[source].extent.world, source.extent.world, atol=128)


def test_viewport_tracks_dims_slider_on_all_channels(
    viewer, wait_until_idle, toggle_following, set_viewport, sample_preview, make_test_image
):
    stack = make_test_image(4, 2) // np.array([1, 30], np.uint16)[:, None, None]
    sources = viewer.add_image(stack, channel_axis=1)
    set_viewport((75, 95), extent=200)
    toggle_following()
    rows, columns = np.arange(40, 110), np.arange(50, 140)
    for time in (0, 3, 1):
        viewer.dims.set_current_step(0, time)
        wait_until_idle()
        for channel, source in enumerate(sources):
            displayed = sample_preview(source, rows, columns)
            assert (
                compute_correlation(displayed, stack[time, channel][np.ix_(rows, columns)]) > 0.85
            )
            assert displayed.max() > 150


@pytest.mark.parametrize("update_method", ["replaced", "refreshed"])
def test_viewport_tracks_data_updates(
    viewer, wait_until_idle, toggle_following, sample_preview, update_method
):
    source = viewer.add_image(data.gravel().astype(np.uint16))
    toggle_following()
    for frame in (data.grass().astype(np.uint16) * 9, data.camera().astype(np.uint16) * 70):
        if update_method == "replaced":
            source.data = frame
        else:
            source.data[:] = frame
            source.refresh()
        wait_until_idle()
        assert (
            compute_correlation(
                sample_preview(source, *CORNER_CENTER), frame[np.ix_(*CORNER_CENTER)]
            )
            > 0.8
        )


def test_viewport_renders_during_continuous_updates(viewer, widget, toggle_following, qtbot):
    source = viewer.add_image(data.gravel())
    toggle_following()
    render_events = []
    widget.preview.rendered.connect(lambda: render_events.append(True))

    def push_frame():
        source.data = np.roll(source.data, 5)
        return len(render_events) >= 3

    qtbot.waitUntil(push_frame, timeout=120_000)
    assert len(viewer.layers) == 2


def test_viewport_shares_prediction_between_layers(
    viewer, toggle_following, set_viewport, sample_preview, dim_corner
):
    control = viewer.add_image(dim_corner, name="control")
    treated = viewer.add_image((dim_corner * 0.4).astype(np.uint16), name="treated")
    viewer.layers.select_all()
    set_viewport((150, 200), extent=220)
    toggle_following()
    assert (
        sample_preview(treated, *CORNER_CENTER).mean()
        < 0.75 * sample_preview(control, *CORNER_CENTER).mean()
    )


def test_viewport_prediction_respects_mask(
    viewer, widget, toggle_following, set_viewport, sample_preview, dim_corner
):
    source = viewer.add_image(dim_corner)
    set_viewport((250, 350), extent=500)
    toggle_following()
    unmasked = sample_preview(source, *CORNER_CENTER)
    viewer.add_shapes([[[0, 0], [299, 399]]], shape_type="rectangle", name="corner")
    widget.axes_panel.mask_combo.setCurrentText("corner")
    set_viewport((250, 350), extent=500)
    assert sample_preview(source, *CORNER_CENTER).std() > 1.5 * unmasked.std()
    set_viewport((700, 900), extent=200)  # No part of the mask is in view.
    assert sample_preview(source, [690, 700, 710], [890, 900, 910]).mean() > 30


def test_viewport_handles_axis_order_and_3d_display(
    viewer, widget, wait_until_idle, toggle_following, set_viewport, sample_preview, make_test_image
):
    volume = np.moveaxis(make_test_image(70), 0, 1)
    source = viewer.add_image(volume)
    toggle_following()
    viewer.dims.order = (1, 0, 2)
    set_viewport((75, 95), extent=400)
    rows, columns = np.arange(152), np.arange(192)
    assert (
        compute_correlation(
            sample_preview(source, rows, columns), volume[:, viewer.dims.current_step[1]]
        )
        > 0.85
    )
    set_viewport((9000, 9000), extent=100)  # The layer is outside the viewport.
    viewer.dims.ndisplay = 3
    wait_until_idle()
    assert "flat plane" in widget.status_panel.details_label.text()
    assert_array_equal(widget.preview.layers[source].data, lb.enhance(volume))
    viewer.dims.ndisplay = 2
    set_viewport((75, 95), extent=100)
    assert widget.session.is_following
    toggle_following()
    assert list(viewer.layers) == [source]


def test_crossfade_ignores_small_changes_and_blends_large_ones():
    pytest.importorskip("napari")
    from napari_lbclahe.plugin._model.crossfade import Crossfade

    def render_planes(gray_level):
        return [np.full((9, 9), gray_level, np.uint8)]

    def render_transition(target_level):
        crossfade, gray_levels, is_final = Crossfade(100), [], False
        while not is_final:
            crossfade, (plane,), is_final = crossfade.render_next_frame(
                lambda: target_level, render_planes, render_planes
            )
            gray_levels.append(int(plane[0, 0]))
        return gray_levels

    assert render_transition(102) == [100]
    assert render_transition(106) == [102, 104, 106, 106]
    assert render_transition(220) == [120, 140, 160, 180, 200, 220, 220]


def test_viewport_keeps_window_curve_of_file(viewer, widget, toggle_following, make_test_image):
    from napari_lbclahe.plugin._layers.layer_data import create_layer_data

    curve = ((0.0, 0.0), (0.25, 0.75), (1.0, 1.0))
    image = lb.Picture(make_test_image(), "YX", window=(100, 2500), window_curve=curve)
    ((pixels, options, _),) = create_layer_data(image, "radiograph", ())
    layer = viewer.add_image(pixels, **options)
    toggle_following()
    request = widget.session.predictions[layer].request
    assert request.crop is not None
    assert (request.image.window, request.image.window_curve) == (image.window, curve)


def test_zooming_in_never_draws_field_of_whole_frame(
    viewer, widget, toggle_following, set_viewport
):
    shading = make_tile_grid((900, 1000), (4, 4), 0.4, np.random.default_rng(0)).shading
    source = viewer.add_image(np.random.default_rng(0).poisson(2000 * shading).astype(np.uint16))
    set_viewport((450, 500), 2000)
    toggle_following()
    assert widget.session.get_channel_settings(source).flatten > 0
    frames = []
    widget.preview.rendered.connect(
        lambda: frames.append(np.array(widget.preview.layers[source].data))
    )
    set_viewport((450, 450), 200)
    assert frames[0].shape[0] < 900
    assert all(np.array_equal(frame, frames[-1]) for frame in frames)


def test_kept_view_settings_leave_data_bar_legible(
    viewer, widget, toggle_following, set_viewport, click_enhance, dim_corner
):
    image = 20_000 + dim_corner[:, ::-1] // 2
    image[-100:] = 0
    image[-70:-30, 100:1000:20] = image[-70:-30, 101:1000:20] = 15_000
    viewer.add_image(image)
    set_viewport((500, 300), 200)
    toggle_following()
    (result,) = click_enhance()
    assert int(result.data[-50, 100]) - int(result.data[-50, 110]) > 0.3 * 65535
