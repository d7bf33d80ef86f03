"""The division of blocks into strips."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import convert_to_levels, make_texture

import napari_lbclahe as lb
from napari_lbclahe._processing import block


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((224, 224), "float64"), ((224, 224), "int64"), ((1, 55000), "float64"), ((9000, 6), "int64")],
)
def test_small_64_bit_image_matches_reference_on_two_threads(monkeypatch, shape, dtype):
    monkeypatch.setattr(block, "get_thread_count", lambda: 2)
    monkeypatch.setattr(block, "MIN_THREAD_BYTES", 1000)
    image, window = make_texture(shape, dtype=dtype, top=250), lb.Window(20, 170)
    expected = 255 * reference.apply_clahe(image, window, 0.01, (1, 4))
    assert (
        np.abs(convert_to_levels(lb.clahe(image, 0.01, (1, 4), window=window)) - expected).max()
        < 0.1
    )


@settings(max_examples=600)
@given(
    depth=st.sampled_from([1, 1, 3]),
    sides=st.tuples(st.floats(0, 13), st.floats(0, 13)),
    samples=st.sampled_from([(), (3,), (4,)]),
    dtype=st.sampled_from(["uint8", "uint16", "float32", "float64", ">u2"]),
    thread_count=st.sampled_from([1, 2, 3, 8, 128]),
)
def test_split_into_strips_covers_each_row_once(depth, sides, samples, dtype, thread_count):
    height, width = (round(2**side) for side in sides)
    planes = np.broadcast_to(np.zeros((), dtype), (depth, height, width, *samples))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(block, "get_thread_count", lambda: thread_count)
        strips = block.split_into_strips(planes, None)
    coverage = np.zeros((depth, height), int)
    for z, top, bottom in strips:
        assert 0 <= top < bottom <= height
        coverage[z, top:bottom] += 1
    assert (coverage == 1).all()
