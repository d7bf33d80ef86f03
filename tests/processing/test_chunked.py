"""Rendering of dask arrays, zarr arrays and pyramids."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.transform import downscale_local_mean
from synthetic import compute_abs_difference, make_12bit_image, make_texture

import napari_lbclahe as lb
from napari_lbclahe._image import stack
from napari_lbclahe._processing import chunked

CASES = [
    ("YX", (70, 300), "uint8"),
    ("YXS", (70, 90, 3), "uint16"),
    ("TCYX", (3, 2, 30, 40), "float32"),
    ("XCZY", (30, 2, 9, 40), "uint16"),
]


class RecordingArray:
    """A chunked array that records the index of each non-empty read."""

    def __init__(self, array, chunks):
        self.array, self.chunks, self.reads = array, chunks, []
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index):
        part = self.array[index]
        if part.size:
            self.reads.append(index)
        return part


@settings(max_examples=25)
@given(case=st.sampled_from(CASES), masked=st.booleans(), two_passes=st.booleans(), draw=st.data())
def test_chunked_result_is_bit_identical(case, masked, two_passes, draw):
    axes, shape, dtype = case
    image = make_texture(shape, dtype=dtype, top=250)
    mask = make_texture(shape, seed=1) > 900 if masked else None
    options = {"axes": axes, "volumetric": "Z" in axes, "strength": 1.3}
    chunks, mask_chunks = (
        tuple(draw.draw(st.integers(n // 4 + 1, n)) for n in shape) for _ in range(2)
    )
    lazy_mask = da.from_array(mask, mask_chunks) if masked else None
    with pytest.MonkeyPatch.context() as patch:
        if two_passes:
            patch.setattr(chunked, "SINGLE_TASK_BYTES", 0)
        result = lb.enhance(da.from_array(image, chunks), mask=lazy_mask, **options)
    assert isinstance(result, da.Array)
    expected = lb.enhance(image, mask=mask, **options)
    np.testing.assert_array_equal(result.compute(), expected, strict=True)


@pytest.mark.parametrize("strength", [0, 1.5])
def test_zarr_input_broadcasts_plane_mask(tmp_path, strength):
    image, mask = make_texture((6, 50, 60)), make_texture((50, 60), seed=1) > 900
    stored = zarr.create_array(tmp_path / "a.zarr", data=image, chunks=(4, 16, 32))
    result = lb.enhance(stored, mask=mask, strength=strength)
    assert isinstance(result, da.Array)
    np.testing.assert_array_equal(result, lb.enhance(image, mask=mask, strength=strength))


def test_lazy_masked_array_keeps_mask():
    image = np.ma.masked_greater(make_12bit_image(), 3000)
    result, expected = lb.enhance(da.from_array(image, 100)).compute(), lb.enhance(image)
    np.testing.assert_array_equal(result.data, expected.data)
    np.testing.assert_array_equal(result.mask, expected.mask)


@pytest.mark.parametrize("single_task_bytes", [0, 2**26])
def test_lazy_series_reads_only_requested_plane(monkeypatch, single_task_bytes):
    monkeypatch.setattr(chunked, "SINGLE_TASK_BYTES", single_task_bytes)
    source = RecordingArray(np.broadcast_to(make_texture((64, 64)), (2000, 64, 64)), (1, 32, 64))
    result = lb.enhance(source, strength=1.5)
    assert len({np.r_[index[0]][0] for index in source.reads}) <= 8
    source.reads.clear()
    result[1234].compute()
    assert {np.r_[index[0]][0] for index in source.reads} == {1234}


def test_fit_now_volume_reads_only_requested_plane():
    volume, fractions = make_texture((20, 40, 40)), []
    settings = lb.predict(volume, volumetric=True, strength=1.5)
    source = RecordingArray(volume, (1, 40, 40))
    result = lb.apply(source, settings, fit_now=True, progress=fractions.append)
    assert fractions == sorted(fractions) and fractions[0] < fractions[-1] == 1
    source.reads.clear()
    np.testing.assert_array_equal(result[7].compute(), lb.apply(volume, settings)[7])
    assert len(source.reads) == 1


def test_predict_reads_bounded_part_of_huge_plane():
    huge = np.broadcast_to(np.resize(make_12bit_image()[150], 60_000), (60_000, 60_000))
    source = RecordingArray(huge, (512, 512))
    assert lb.predict(source) == lb.predict(huge)
    assert len(source.reads) <= 81


@pytest.mark.parametrize("plane", [make_texture((64, 64)), make_texture((64, 64)).clip(0, 1500)])
def test_unsampled_bright_values_keep_order(plane):
    series = np.stack([plane] * 100)
    source = RecordingArray(series, (1, 64, 64))
    lb.predict(source)
    missed = min(set(range(100)) - {np.r_[index[0]][0] for index in source.reads})
    series[missed, :4, :4] = np.geomspace(5000, 60000, 16).reshape(4, 4)  # Within one tile LUT.
    flash = lb.enhance(source, hold_noise=False)[missed, :4, :4].compute().ravel()
    assert (np.diff(flash.astype(int)) > 0).all()


def make_pyramid(image, factors):
    return [downscale_local_mean(image, factor).round().astype(image.dtype) for factor in factors]


def test_averaged_pyramid_levels_are_consistent(monkeypatch):
    monkeypatch.setattr(stack, "REFERENCE_LEVEL_PIXELS", 256 * 256)
    pyramid = make_pyramid(make_12bit_image("camera"), [1, 2, 4, 128])
    result = lb.enhance(pyramid, strength=1.3, hold_noise=False)
    assert [level.shape for level in result] == [level.shape for level in pyramid]
    for level, downscaled in zip(result[1:3], make_pyramid(result[0], [2, 4]), strict=True):
        # Averaging does not commute with a nonlinear curve.
        assert compute_abs_difference(level, downscaled).mean() < 2
    alone = lb.enhance(pyramid[0], strength=1.3, hold_noise=False)
    assert compute_abs_difference(result[0], alone).mean() < 2.5


def test_noise_limited_pyramid_levels_match_in_brightness():
    result = lb.enhance(make_pyramid(make_12bit_image("camera"), [1, 2, 4]), hold_noise=True)
    for level, factor in zip(result[1:], (8, 4), strict=True):
        means = make_pyramid(level, [factor]) + make_pyramid(result[0], [16])
        assert compute_abs_difference(*means).mean() < 1.5


def test_subsampled_pyramid_levels_agree_within_one_gray_level(monkeypatch):
    monkeypatch.setattr(stack, "REFERENCE_LEVEL_PIXELS", 256 * 256)
    image = make_12bit_image("camera")[:510, :510]
    largest, smaller = lb.enhance([image, image[1::3, 1::3]], strength=1.3, hold_noise=False)
    assert compute_abs_difference(smaller, largest[1::3, 1::3]).mean() < 1


@pytest.mark.parametrize("volumetric", [False, True])
def test_lazy_pyramid_matches_in_memory_pyramid(monkeypatch, volumetric):
    monkeypatch.setattr(stack, "REFERENCE_LEVEL_PIXELS", 32 * 32 * (6 if volumetric else 1))
    pyramid = make_pyramid(make_texture((12, 64, 64)), [1, 2, 4])
    options = {"mask": make_texture((12, 64, 64), seed=1) > 900, "volumetric": volumetric}
    result = lb.clahe([da.from_array(level, 20) for level in pyramid], **options)
    for level, expected in zip(result, lb.clahe(pyramid, **options), strict=True):
        np.testing.assert_array_equal(level.compute(), expected, strict=True)


def test_pyramid_chunk_reads_only_itself_and_reference_level(monkeypatch):
    monkeypatch.setattr(stack, "REFERENCE_LEVEL_PIXELS", 128 * 128)
    sources = [
        RecordingArray(level, (64, 64))
        for level in make_pyramid(make_12bit_image("camera"), [1, 2, 4])
    ]
    result = lb.clahe(sources, window=(0, 4095))
    for source in sources:  # Discard the reads of pyramid validation.
        source.reads.clear()
    result[0][:64, :64].compute()
    assert [len(source.reads) for source in sources] == [1, 0, 4]


@pytest.mark.parametrize("clip_limit", [0, 0.01])
def test_clahe_accepts_zero_length_chunks(clip_limit):
    image = make_texture((3, 40, 50))
    sliced = da.from_array(image, ((1, 0, 2), (10, 30, 0), (0, 50)))
    mask, lazy_mask = image > 900, sliced > 900
    expected = lb.clahe([image, image[:, ::2, ::2]], clip_limit, mask=mask)
    results = lb.clahe([sliced, sliced[:, ::2, ::2]], clip_limit, mask=lazy_mask)
    for result, level in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.compute(), level)


@pytest.mark.parametrize("variant", ["plane", "masked", "fit_now", "pyramid"])
@pytest.mark.parametrize("hold_noise", [False, True])
@pytest.mark.parametrize("flatten", [0, 1])
def test_large_plane_is_never_held_in_memory(monkeypatch, flatten, hold_noise, variant):
    monkeypatch.setattr(chunked, "SINGLE_TASK_BYTES", 0)
    monkeypatch.setattr(stack, "REFERENCE_LEVEL_PIXELS", 128 * 128)
    image = np.tile(make_12bit_image("camera"), (2, 2)) * np.linspace(1, 3, 1024, dtype="f4")
    levels = make_pyramid(image, [1, 8] if variant == "pyramid" else [1])
    lazy_levels = [da.from_array(level, 128).map_blocks(np.copy) for level in levels]
    options = {"masked": {"mask": lazy_levels[0] > 300}, "fit_now": {"fit_now": True}}
    settings = lb.predict(levels, flatten=flatten, hold_noise=hold_noise, strength=2)
    sizes = []

    def record_size(key, result, graph, state, worker):
        computed = [state["cache"][key] for key in state["finished"] & state["cache"].keys()]
        # A view keeps its base alive. The input is in memory anyway.
        bases = [
            value if getattr(value, "base", None) is None else value.base for value in computed
        ]
        buffers = {id(base): base for base in bases if base is not image}
        sizes.append(sum(getattr(base, "nbytes", 0) for base in buffers.values()))

    with Callback(posttask=record_size), dask.config.set(scheduler="sync"):
        result = lb.apply(lazy_levels, settings, **options.get(variant, {}))
        result[0].max().compute()
    assert max(sizes) < 0.4 * image.nbytes
