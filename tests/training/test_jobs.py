"""The cached parallel map."""

import pytest

from napari_lbclahe._training.jobs import cached_map


def test_cached_map_resumes_after_interruption(tmp_path):
    calls, interrupted_items = [], [3]

    def compute_square(item):
        if item in interrupted_items:
            raise KeyboardInterrupt
        calls.append(item)
        return {"square": item**2}

    def run_map():
        return cached_map(compute_square, range(5), description="", cache=tmp_path, progress=False)

    with pytest.raises(KeyboardInterrupt):
        run_map()
    interrupted_items.clear()
    assert [result["square"] for result in run_map()] == [0, 1, 4, 9, 16]
    assert calls == [0, 1, 2, 3, 4]

    next(tmp_path.glob("*.npz")).write_bytes(b"PK\x03\x04 truncated")
    assert [result["square"] for result in run_map()] == [0, 1, 4, 9, 16]
    assert len(calls) == 6
