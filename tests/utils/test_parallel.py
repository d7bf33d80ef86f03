"""The shared thread pool: ordering, errors, progress, forking and thread counts."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from skimage import data

import napari_lbclahe as lb
from napari_lbclahe._utils.parallel import disable_threading, get_thread_count, parallel_map


def run_python(code, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")} | variables
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, text=True, timeout=200).strip()


def test_parallel_map_preserves_order_when_nested():
    assert parallel_map(lambda i: sum(parallel_map(abs, [i, -i])), range(50)) == list(
        range(0, 100, 2)
    )


def test_parallel_map_reraises_exception():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda i: 1 / (i - 7), range(20))


def test_enhance_is_independent_of_thread_count():
    image = np.tile(data.camera(), (2, 2))
    with disable_threading():
        assert get_thread_count() == 1
        expected = lb.enhance(image)
    with ThreadPoolExecutor(4) as callers:
        for result in callers.map(lb.enhance, [image] * 8):
            np.testing.assert_array_equal(result, expected)


def test_progress_increases_on_calling_thread_and_can_cancel():
    series, calls = np.stack([data.coins()] * 200), []
    lb.clahe(series, progress=lambda fraction: calls.append((threading.get_ident(), fraction)))
    thread_ids, fractions = zip(*calls, strict=True)
    assert set(thread_ids) == {threading.get_ident()}
    assert list(fractions) == sorted(fractions) and 0 < fractions[0] < fractions[-1] <= 1

    def cancel(fraction):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        lb.clahe(series, progress=cancel)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_parallel_map_works_after_fork():
    code = """
import os, threading, warnings
from napari_lbclahe._utils.parallel import parallel_map
warnings.simplefilter("ignore")
synchronize = lambda: parallel_map(lambda barrier: barrier.wait(20), [threading.Barrier(2)] * 2)
synchronize()
if os.fork() == 0:
    print(sorted(synchronize()), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code, LBCLAHE_THREADS="2") == "[0, 1]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_lazy_enhance_works_after_fork():
    code = """
import os, signal, warnings, dask.array as da, napari_lbclahe as lb
warnings.simplefilter("ignore")
enhance = lambda: lb.enhance(da.random.default_rng(0).random((200, 200), chunks=50)).compute()
expected = enhance()
if os.fork() == 0:
    signal.alarm(30)
    print((enhance() == expected).all(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code) == "True"


def test_get_thread_count_follows_environment():
    code = "from napari_lbclahe._utils.parallel import get_thread_count; print(get_thread_count())"
    assert run_python(code, OMP_NUM_THREADS="1") == "1"
    assert run_python(code, OMP_NUM_THREADS="1", LBCLAHE_THREADS="3") == "3"


def test_enhance_imports_no_heavy_dependencies():
    code = """
import sys, numpy, napari_lbclahe as lb
assert "numba" not in sys.modules
lb.enhance(numpy.arange(4096, dtype="uint16").reshape(64, 64))
print([m for m in ("napari", "qtpy", "sklearn", "dask", "matplotlib") if m in sys.modules])
"""
    assert run_python(code) == "[]"
