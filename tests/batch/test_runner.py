"""`enhance_files`: progress, cancellation, and concurrent batches with one output directory."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._batch import BatchOptions, enhance_files, job
from napari_lbclahe._settings.options import EnhancementOptions
from napari_lbclahe._utils import filesystem
from napari_lbclahe._utils.parallel import disable_threading


@pytest.fixture
def planes(directories, sample_image):
    planes = [sample_image // (1 + index) for index in range(4)]
    for index, plane in enumerate(planes):
        lb.write(directories[0] / f"{index}.tif", plane)
    return planes


def run_concurrent_batches(*batches):
    """Each batch is ``(inputs, output directory, keyword arguments)``."""
    barrier = Barrier(len(batches))

    def run_batch(batch):
        inputs, output_dir, kwargs = batch
        barrier.wait()
        return enhance_files(inputs, output_dir, BatchOptions(), **kwargs)

    with ThreadPoolExecutor(len(batches)) as pool:
        return list(pool.map(run_batch, batches))


@pytest.mark.parametrize("mode", ["individual", "together", "saved"])
def test_enhance_files_uses_individual_shared_or_saved_settings(directories, planes, mode):
    input_dir, output_dir = directories
    kwargs = {"model": lb.load_model("natural"), "strength": 1.5}
    shared = lb.predict_together(planes, **kwargs)
    options = (
        BatchOptions(settings=shared)
        if mode == "saved"
        else BatchOptions(EnhancementOptions(**kwargs), together=mode != "individual")
    )
    summary = enhance_files([input_dir], output_dir, options)
    assert str(summary) == "4 enhanced, 0 up to date, 0 failed" and summary.table_path.is_file()
    for plane, result in zip(planes, summary.results, strict=True):
        expected = lb.enhance(plane, **kwargs) if mode == "individual" else lb.apply(plane, shared)
        assert_array_equal(lb.read(output_dir / result.output).data, expected)


def test_enhance_files_reports_progress_and_lists_failures(directories, planes):
    input_dir, output_dir = directories
    (input_dir / "bad.tif").write_text("not an image")
    calls = []
    summary = enhance_files(
        [input_dir], output_dir, BatchOptions(), progress=lambda *call: calls.append(call)
    )
    assert [call[:2] for call in calls] == [(done_count, 5) for done_count in range(6)]
    assert {call[2].input for call in calls[1:]} == {result.input for result in summary.results}
    assert [result.input.name for result in summary.failures] == ["bad.tif"]


def test_canceled_batch_stops_between_files_and_resumes(directories, planes, read_table):
    input_dir, output_dir = directories
    with disable_threading():
        summary = enhance_files(
            [input_dir], output_dir, BatchOptions(), is_canceled=(output_dir / "1.tif").exists
        )
    assert str(summary) == "2 enhanced, 0 up to date, 0 failed, 2 not started"
    assert [row["output"] for row in read_table(output_dir)] == ["0.tif", "1.tif"]
    assert (
        str(enhance_files([input_dir], output_dir, BatchOptions()))
        == "2 enhanced, 2 up to date, 0 failed"
    )


def test_canceled_batch_discards_partial_shared_prediction(directories, planes):
    input_dir, output_dir = directories
    cancel_flags = iter([False, False])
    options = BatchOptions(together=True)
    summary = enhance_files(
        [input_dir], output_dir, options, is_canceled=lambda: next(cancel_flags, True)
    )
    assert summary.remaining_count == 4 and not list(output_dir.glob("*.tif"))


def test_batch_package_imports_no_terminal_library_or_joblib():
    code = "import sys, napari_lbclahe._batch; print({'typer', 'rich', 'joblib'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_identical_concurrent_batches_all_succeed(
    directories, sample_image, read_table, suffix, overwrite
):
    input_dir, output_dir = directories
    for index in range(8):
        lb.write(input_dir / f"{index}.tif", sample_image + index)
    summaries = run_concurrent_batches(
        *[([input_dir], output_dir, {"suffix": suffix, "overwrite": overwrite})] * 3
    )
    assert [summary.failures for summary in summaries] == [[], [], []]
    names = [f"{index}{suffix}" for index in range(8)]
    assert [row["output"] for row in read_table(output_dir)] == names
    assert {path.name for path in output_dir.iterdir()} == {*names, "settings.csv"}
    for index, name in enumerate(names):
        assert_array_equal(lb.read(output_dir / name).data, lb.enhance(sample_image + index))


def test_concurrent_batches_keep_all_table_rows(directories, sample_image, read_table):
    input_dir, output_dir = directories
    names = [f"{index}.tif" for index in range(10)]
    for name in names:
        lb.write(input_dir / name, sample_image[:16, :16])
    run_concurrent_batches(*[([input_dir / name], output_dir, {}) for name in names])
    assert [row["output"] for row in read_table(output_dir)] == names


def test_output_written_by_concurrent_batch_is_up_to_date(
    directories, sample_image, read_table, monkeypatch
):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)

    def write_after_other_batch(*args, **kwargs):
        monkeypatch.undo()
        enhance_files([input_dir], output_dir, BatchOptions())
        lb.write(*args, **kwargs)

    monkeypatch.setattr(job, "write", write_after_other_batch)
    assert (
        str(enhance_files([input_dir], output_dir, BatchOptions()))
        == "0 enhanced, 1 up to date, 0 failed"
    )
    assert len(read_table(output_dir)) == 1


def test_write_atomically_keeps_output_if_temp_path_was_deleted(tmp_path):
    output_path = tmp_path / "a.zarr"
    (output_path / "complete").mkdir(parents=True)
    with (
        pytest.raises(FileNotFoundError, match="deleted the temporary directory"),
        filesystem.write_atomically(output_path) as temp_path,
    ):
        (temp_path / "first").mkdir(parents=True)
        filesystem.remove_temp_files([output_path])
        (temp_path / "second").mkdir(parents=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zarr", "complete"]


def test_enhance_files_breaks_stale_lock(directories, sample_image, read_table, monkeypatch):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    (output_dir / filesystem._LOCK_NAME).mkdir(parents=True)
    monkeypatch.setattr(filesystem, "LOCK_TIMEOUT", 0)
    enhance_files([input_dir], output_dir, BatchOptions())
    assert {path.name for path in output_dir.iterdir()} == {"a.tif", "settings.csv"}
