"""A local cluster that loses a worker process gives the same results as a local run."""

import os
from pathlib import Path

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._utils.cluster import connect_cluster
from napari_lbclahe.io import _limits as limits
from napari_lbclahe.io import find_images


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def worker_crash_marker(cluster, tmp_path):
    """Kill the first worker that starts a second task. Return the marker file that it creates."""
    marker = str(tmp_path / "crashed")

    class CrashOnSecondTask(WorkerPlugin):
        started_count = 0

        def transition(self, key, start, finish, **_):
            self.started_count += finish == "executing"
            if self.started_count == 2:
                try:
                    os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
                except FileExistsError:
                    return
                os._exit(1)

    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        client.register_plugin(CrashOnSecondTask(), name="crash")
    return Path(marker)


def test_cluster_batch_applies_flat_field(cluster, directories, sample_image, run_command):
    input_dir, output_dir = directories
    flat_field = np.linspace(0.5, 1.5, sample_image.size, dtype="f4").reshape(sample_image.shape)
    lb.write(input_dir / "flat.tif", flat_field)
    for index in range(10):  # More than are submitted at once.
        lb.write(input_dir / f"{index}.tif", sample_image)
    options = ["--flat-field", input_dir / "flat.tif", "--scheduler", cluster.scheduler_address]
    assert "10 enhanced" in run_command("enhance", input_dir, "-o", output_dir, *options).stdout
    expected = lb.enhance(sample_image, flat_field=flat_field)
    assert_array_equal(lb.read(output_dir / "9.tif").data, expected)


def test_cluster_batch_matches_local_batch(
    cluster, worker_crash_marker, directories, sample_image, run_command, monkeypatch, read_table
):
    input_dir, output_dir = directories
    for index in range(8):
        lb.write(input_dir / f"{index}.tif", np.roll(sample_image, 9 * index) // (index + 1))
    lb.write(input_dir / "large.zarr", np.stack([sample_image, sample_image.T] * 3))
    (input_dir / "bad.tif").write_text("not an image")
    monkeypatch.setattr(limits, "LAZY_THRESHOLD_BYTES", 100_000)
    command = ["enhance", input_dir, "--strength", 2, "-o"]
    run_command(*command, output_dir / "remote", "--scheduler", cluster.scheduler_address, status=1)
    assert worker_crash_marker.exists()
    run_command(*command, output_dir / "local", status=1)
    assert len(find_images(output_dir / "remote")) == 9
    for path in find_images(output_dir / "local"):
        assert_array_equal(lb.read(output_dir / "remote" / path.name).data, lb.read(path).data)
    # A worker may crash after writing an output, which the retry reports as up to date.
    local, remote = (
        [row | {"status": ""} for row in read_table(output_dir / name)]
        for name in ("local", "remote")
    )
    assert local == remote


def test_cluster_writes_lazy_array(cluster, worker_crash_marker, tmp_path, sample_image):
    data = np.stack([np.roll(sample_image, 9 * index) for index in range(8)])
    lb.write(tmp_path / "a.tif", data)
    result = lb.clahe(lb.read(tmp_path / "a.tif", lazy=True).data)
    with connect_cluster(cluster.scheduler_address):
        lb.write(tmp_path / "b.tif", result)
    assert worker_crash_marker.exists()
    assert_array_equal(lb.read(tmp_path / "b.tif").data, lb.clahe(data))


def test_cluster_runs_joblib_calls_with_large_arguments(cluster, worker_crash_marker, make_noise):
    arrays = make_noise(12, 200, 200)
    with connect_cluster(cluster.scheduler_address):
        calls = (joblib.delayed(lambda data: (os.getpid(), data.sum()))(array) for array in arrays)
        process_ids, sums = zip(*joblib.Parallel()(calls), strict=True)
    assert worker_crash_marker.exists() and os.getpid() not in process_ids
    assert_array_equal(sums, arrays.sum(axis=(1, 2)))
