"""Correcting the steps between stitched tiles to the pixel, so that no lines remain."""

import gc
import json
import pickle
import weakref
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from mosaics import stitch_tiles
from scipy import ndimage
from skimage import data, transform

import napari_lbclahe as lb
from napari_lbclahe._estimation import plane_selection, sampling
from napari_lbclahe._processing.illumination import compute_gain_increments

SHAPE = 600, 640


def make_shading(seed, shape=SHAPE, pitch=100, blend_width=0):
    """Return overlapping tiles, with a gradient across each that raises the steps."""
    rng = np.random.default_rng(seed)
    return stitch_tiles(shape, pitch, 0.4, rng, blend_width, center=(0.3, 0.75)).shading


def make_image(shading):
    specimen = 1500 + 2 * transform.resize(data.cell(), shading.shape, preserve_range=True)
    return np.random.default_rng(0).poisson(specimen * shading).astype(np.uint16)


def get_field(image, **options):
    return lb.predict(image, **options).channels[0].field


def measure_detail(values):
    return np.abs(values - ndimage.uniform_filter(values, 5)).mean()


def measure_lines(field, shading):
    """Return the fine detail of the shading that `field` leaves, over that of `shading`."""
    field = replace(field, smooth=((0, 0), (0, 0)))
    increments = compute_gain_increments(field, 1.0, *map(np.arange, shading.shape), shading.shape)
    return measure_detail(np.log(shading * (1 + increments))) / measure_detail(np.log(shading))


@pytest.mark.parametrize("seed", range(6))
def test_sharp_seams_leave_no_lines(seed):
    shading = make_shading(seed, pitch=70 + 15 * seed)
    assert measure_lines(get_field(make_image(shading)), shading) < 0.3


def test_seams_are_traced_between_probes():
    shading = make_shading(0, (1900, 2300), 330)
    assert measure_lines(get_field(make_image(shading)), shading) < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_downscaled_seams_leave_no_lines(seed):
    large_shading = make_shading(seed, (3 * SHAPE[0], 3 * SHAPE[1]), 320)
    shading = transform.downscale_local_mean(large_shading, 3)
    assert measure_lines(get_field(make_image(shading)), shading) < 0.4
    assert measure_lines(get_field(make_image(large_shading)), shading) < 0.4


@pytest.mark.parametrize("blend_width", [1, 2, 3, 5, 8, 11])
def test_blended_seams_are_not_sharpened(blend_width):
    shading = make_shading(blend_width, blend_width=blend_width)
    assert measure_lines(get_field(make_image(shading)), shading) < 1


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("count", [4, 5, 7, 10])
def test_steps_along_one_axis_are_removed(count, axis):
    shading = 1 - 0.2 * (np.indices(SHAPE)[axis] * count / SHAPE[axis] % 1)
    assert measure_lines(get_field(make_image(shading)), shading) < 0.2


@pytest.mark.parametrize("offset", range(-3, 4))
def test_seam_at_border_leaves_no_line(offset):
    y, x = (np.indices(SHAPE) - offset) / np.reshape([100, 80], (2, 1, 1)) % 1
    shading = (1 - 0.2 * y) * (0.8 + 0.2 * x)
    field = replace(get_field(make_image(shading)), smooth=((0, 0), (0, 0)))
    gains = 1 + compute_gain_increments(field, 1.0, *map(np.arange, SHAPE), SHAPE)
    assert max(np.ptp(np.log(shading * gains).mean(axis)) for axis in (0, 1)) < 0.05


def test_seam_does_not_follow_edge_of_specimen():
    shading = make_shading(1)
    y, x = np.indices(SHAPE)
    objects = ndimage.gaussian_filter(1.0 * (np.hypot(y % 83 - 40, x % 131 - 60) < 25), 1)
    image = make_image(shading * (1 - 0.3 * objects))
    assert measure_lines(get_field(image), shading) < 0.35


@pytest.mark.parametrize("kind", ["rgb", "masked", "nan", "series", "offset"])
def test_seams_are_traced_in_any_input(kind):
    shading = make_shading(2)
    image, y = make_image(shading), np.indices(SHAPE)[0]
    is_valid = (y < 330) | (y > 345)
    image, options = {
        "rgb": (np.dstack([image, image // 2, image]), {}),
        "masked": (image, {"mask": is_valid}),
        "nan": (np.where(is_valid, image * 1e-20, np.nan), {}),
        "series": (np.stack([image // 2, image, image]), {"axes": "TYX", "even_series": True}),
        "offset": (image + np.uint16(32768), {}),
    }[kind]
    assert measure_lines(get_field(image, **options), shading) < 0.35


def test_lazy_image_gives_same_result():
    image = make_image(make_shading(3))
    lazy = da.from_array(image, 170)
    assert lb.predict(lazy) == lb.predict(image)
    np.testing.assert_array_equal(lb.enhance(lazy), lb.enhance(image))


@pytest.mark.parametrize(("max_pixels", "max_ratio"), [(10**7, 0.3), (10**6, 0.9)])
def test_huge_plane_is_traced_on_finest_readable_level(monkeypatch, max_pixels, max_ratio):
    monkeypatch.setattr(sampling, "HUGE_PIXELS", 700**2)
    monkeypatch.setattr(sampling, "SPAN_LENGTH", 32)
    monkeypatch.setattr(plane_selection, "MAX_OVERVIEW_PIXELS", max_pixels)
    shading = make_shading(4, (1200, 1280), 200)
    image = make_image(shading)
    levels = [image, transform.downscale_local_mean(image, 2).astype(np.uint16)]
    assert measure_lines(get_field([da.from_array(a, 300) for a in levels]), shading) < max_ratio


def test_only_extent_of_mask_is_read_and_traced():
    shading, chunk_indices = make_shading(4), set()
    box = np.s_[1000 : 1000 + SHAPE[0], 2000 : 2000 + SHAPE[1]]
    image, mask = np.ones((3000, 3000), np.uint16), np.zeros((3000, 3000), bool)
    image[box], mask[box] = make_image(shading), True

    def record_read(chunk, block_id):
        chunk_indices.add(block_id)
        return chunk

    lazy = da.from_array(image, 1000).map_blocks(record_read, meta=image[:0, :0])
    field = get_field(lazy, mask=mask)
    assert chunk_indices == {(1, 2)}
    indices = (np.arange(axis.start, axis.stop) for axis in box)
    field = replace(field, smooth=((0, 0), (0, 0)))
    remaining = np.log(shading * (1 + compute_gain_increments(field, 1.0, *indices, image.shape)))
    assert measure_detail(remaining) < 0.3 * measure_detail(np.log(shading))


def measure_result_lines(result, shading):
    """Return the mean contrast across the seams of `shading`, over the noise of a difference."""
    differences, steps = np.diff(result.astype(float)), np.diff(np.log(shading))
    return abs(differences[np.abs(steps) > 0.05].mean()) / differences.std()


def test_batch_traces_seams_of_each_mosaic():
    large_shading = make_shading(1, (640, 680))
    shadings = [large_shading[n : n + SHAPE[0], n : n + SHAPE[1]] for n in (0, 2, 3)]
    images = list(map(make_image, shadings))
    settings = lb.Settings.from_json(lb.predict_together(images).to_json())
    for image, shading in zip(images, shadings, strict=True):
        result = lb.apply(image, settings)
        assert measure_result_lines(result, shading) < 0.2 * measure_result_lines(image, shading)
        np.testing.assert_array_equal(lb.apply(da.from_array(image, 250), settings), result)


def test_slightly_smaller_mosaic_gets_its_own_seams():
    shading = make_shading(1)
    image, box = make_image(shading), np.s_[:-3, :-4]
    result = lb.apply(image[box], lb.predict(image))
    assert measure_result_lines(result, shading[box]) < 0.2 * measure_result_lines(image, shading)


def test_evidence_does_not_retain_image():
    reference = weakref.ref(image := make_image(make_shading(5)))
    evidence = lb.explain(image)[1][0]
    del image
    gc.collect()
    assert reference() is None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(evidence)).values, evidence.values)


@pytest.mark.parametrize("has_pyramid", [False, True])
def test_batch_retains_only_its_first_image(monkeypatch, has_pyramid):
    if has_pyramid:
        monkeypatch.setattr(sampling, "HUGE_PIXELS", 500**2)
        monkeypatch.setattr(sampling, "SPAN_LENGTH", 16)
    shading, references, alive_counts = make_shading(5), [], []

    def generate_images():
        for _ in range(6):
            gc.collect()
            alive_counts.append(sum(reference() is not None for reference in references))
            references.append(weakref.ref(image := make_image(shading)))
            yield [image, image[::2, ::2]] if has_pyramid else image

    field = lb.predict_together(generate_images()).channels[0].field
    assert max(alive_counts) <= 2
    assert measure_lines(field, shading) < 0.3


@pytest.mark.parametrize(
    "seams",
    [
        [],
        [[[0, 0], [1, 0]]],
        [[[0, 0], [1, 0]], [[0, 1]]],
        [[[0, 0], [1, 0]], [[1, 1], [0, 1]]],
        [[[0, 0], [1, 0]], [[0, 1], [1, 1e30]]],
        [[[0, 0], [1, 0]], [[0, 1], [1, None]]],
        [[[0, 0], [1, 0]]] * 1000,
        [1, 2],
    ],
)
def test_corrupt_seams_are_rejected(seams):
    stored = json.loads(lb.predict(make_image(make_shading(0))).to_json())
    stored["channels"][0]["field"]["row_seams"] = seams
    with pytest.raises(ValueError, match=r"field\.row_seams"):
        lb.Settings.from_json(json.dumps(stored))


@pytest.mark.parametrize("seed", range(5))
def test_crossing_seams_give_finite_gains(seed):
    rng = np.random.default_rng(seed)
    seams = [[(0, rng.uniform(-1, 2)), (1, rng.uniform(-1, 2))] for _ in range(6)]
    field = get_field(make_image(make_shading(0)))
    field = replace(field, row_seams=seams, column_seams=[seams[0], *seams])
    assert np.isfinite(compute_gain_increments(field, 1.0, *map(np.arange, SHAPE), SHAPE)).all()
