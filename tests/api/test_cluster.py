"""Lazy results on a dask.distributed cluster."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from synthetic import make_texture

import napari_lbclahe as lb
from napari_lbclahe._processing import chunked

distributed = pytest.importorskip("distributed")


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_lazy_result_survives_worker_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(chunked, "SINGLE_TASK_BYTES", 0)
    image, trigger_path = make_texture((3, 200, 240)), tmp_path / "kill-trigger"

    def read_block(block, block_id=None):
        if block_id == (1, 2, 1):  # Terminate the first worker that reads this chunk.
            try:
                trigger_path.unlink()
            except FileNotFoundError:
                return block
            os.kill(os.getpid(), signal.SIGTERM)
        return block

    source = da.from_array(image, (1, 50, 60)).map_blocks(read_block, meta=image[:0, :0, :0])
    with (
        distributed.LocalCluster(2, 1, host="127.0.0.1", dashboard_address=None) as cluster,
        distributed.Client(cluster.scheduler_address) as client,
    ):
        worker_pids = set(client.run(os.getpid).values())
        result = lb.enhance(source, axes="TYX", strength=1.5)
        trigger_path.touch()
        computed = result.compute()
        assert worker_pids - set(client.run(os.getpid).values())
    np.testing.assert_array_equal(computed, lb.enhance(image, axes="TYX", strength=1.5))
