"""SIMD intrinsics: agreement with numpy, memory bounds and portability."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from napari_lbclahe._utils.simd import (
    VECTOR_WIDTH,
    cast_vector,
    gather_four_vectors,
    gather_vector,
    load_vector,
    multiply_add,
    reduce_any,
    select_vector,
    store_vector,
)


@numba.njit
def copy_as_floats(source, target):
    for start in range(0, source.size, VECTOR_WIDTH):
        store_vector(target, start, cast_vector(load_vector(source, start), np.float64))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_cast_and_store_preserve_sign_and_stay_in_bounds(dtype):
    limits = np.iinfo(dtype)
    for length in range(1, 2 * VECTOR_WIDTH + 2):
        source = np.random.default_rng(length).integers(limits.min, limits.max, length, dtype)
        target = np.full(length + VECTOR_WIDTH, 0.5)
        copy_as_floats(source, target[:length])
        np.testing.assert_array_equal(target[:length], source.astype(float))
        assert (target[length:] == 0.5).all()


def test_operators_match_numpy_and_broadcast_scalars():
    @numba.njit
    def apply_operators(values, out):
        x = load_vector(values, 0)
        integers = cast_vector(select_vector(x == x, x, 0), np.int32)
        store_vector(out[0], 0, 0.1 / (x - 0.3) * 7 + x)
        store_vector(out[1], 0, select_vector((x > -20) & (x < 30), integers >> 2 & 5, -1))
        store_vector(out[2], 0, multiply_add(cast_vector(integers, np.float32), integers, 3))
        return reduce_any(x > 49), reduce_any(x > 50)

    x, out = (
        np.linspace(-50, 50, VECTOR_WIDTH, dtype=np.float32),
        np.empty((3, VECTOR_WIDTH), np.float32),
    )
    x[3] = np.nan
    assert apply_operators(x, out) == (True, False)
    integers = np.nan_to_num(x).astype(np.int32)
    np.testing.assert_array_equal(out[0], np.float32(0.1) / (x - np.float32(0.3)) * 7 + x)
    np.testing.assert_array_equal(out[1], np.where((x > -20) & (x < 30), integers >> 2 & 5, -1))
    np.testing.assert_array_equal(out[2], integers * integers + 3)


def test_gather_matches_numpy_indexing():
    @numba.njit
    def gather_all(table, indices, out):
        store_vector(out[0], 0, gather_vector(table, indices, 3))
        for offset, vector in enumerate(gather_four_vectors(table, indices, 3)):
            store_vector(out[1 + offset], 0, vector)

    rng = np.random.default_rng(0)
    table, indices = rng.permutation(300).astype(np.int32), rng.integers(0, 256, 20, np.uint8)
    out = np.empty((5, VECTOR_WIDTH), np.int32)
    gather_all(table, indices, out)
    np.testing.assert_array_equal(out, table[indices[3:19] + np.array([[0], [0], [1], [2], [3]])])


# A protected page follows each image and mask, so an out-of-bounds read kills the process.
GUARD_PAGE_SCRIPT = """
import ctypes, mmap, numpy as np, napari_lbclahe as lb
size = 16 * mmap.PAGESIZE

def add_guard_page(array):
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard_page = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard_page, mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy

rng = np.random.default_rng(0)
for dtype in "uint8", "uint16":
    for shape in (1, 1), (40, 1), (9, 5), (3, 16), (2, 17), (20, 47), (5, 257):
        image = rng.integers(0, 250, shape, dtype)
        for mask in None, image > 30:
            expected = lb.clahe(image, tiles=3, mask=mask)
            guarded_mask = None if mask is None else add_guard_page(mask)
            actual = lb.clahe(add_guard_page(image), tiles=3, mask=guarded_mask)
            assert (actual == expected).all()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_kernels_do_not_read_out_of_bounds():
    subprocess.run([sys.executable, "-c", GUARD_PAGE_SCRIPT], check=True, timeout=200)


def test_kernels_match_reference_on_generic_cpu(tmp_path):
    test_path = Path(__file__).parents[1] / "processing" / "test_kernels.py"
    command = [sys.executable, "-m", "pytest", "-p", "no:pytest-qt", test_path]
    command += ["-k", "multithreaded and uint"]
    generic_cpu = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run(command, env=os.environ | generic_cpu, check=True, timeout=200)
