"""Kernels are cached on disk where possible, and still run where the cache fails."""

import errno
import runpy
import tempfile

import pytest
from numba.core.caching import IndexDataCacheFile


@pytest.fixture
def make_kernel(tmp_path, monkeypatch):
    """Return a function that redefines a kernel, as each new process does."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def define_kernel(step=1):
        text = "from napari_lbclahe._utils.jit import jit_kernel\n"
        text += f"@jit_kernel\ndef add(x):\n    return x + {step}\n"
        path = tmp_path / "kernels.py"
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        return runpy.run_path(path, run_name=__name__)["add"]

    return define_kernel


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_jit_kernel_loads_from_cache(make_kernel):
    first, second = make_kernel(), make_kernel()
    assert first(1) == second(1) == 2
    assert not first.stats.cache_hits and second.stats.cache_hits


def test_jit_kernel_runs_without_writable_cache_directory(make_kernel, monkeypatch, tmp_path):
    # numba's test for write access.
    monkeypatch.setattr(tempfile, "TemporaryFile", raise_disk_full)
    assert make_kernel()(1) == 2
    assert not list(tmp_path.rglob("*.nbi"))


def test_jit_kernel_ignores_stale_code_after_failed_save(make_kernel, monkeypatch):
    assert make_kernel(step=1)(1) == 2
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", raise_disk_full)
        assert make_kernel(step=10)(1) == 11
    assert make_kernel(step=10)(1) == 11


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_jit_kernel_rebuilds_corrupt_cache(make_kernel, tmp_path, pattern, kept_bytes):
    make_kernel()(1)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    kernels = [make_kernel() for _ in range(3)]
    assert [add(1) for add in kernels] == [2, 2, 2]
    assert kernels[-1].stats.cache_hits
