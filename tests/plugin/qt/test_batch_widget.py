"""The batch widget runs the same batch as the command."""

from threading import Event

import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb


@pytest.fixture
def batch_widget(viewer, qtbot, error_messages, tmp_path):
    _, batch_widget = viewer.window.add_plugin_dock_widget("napari-lbclahe", "Enhance a folder")
    (tmp_path / "in").mkdir()
    batch_widget.input_edit.value, batch_widget.output_edit.value = (
        tmp_path / "in",
        tmp_path / "out",
    )
    yield batch_widget
    qtbot.waitUntil(lambda: not batch_widget.is_busy, timeout=120_000)


@pytest.fixture
def run_batch(batch_widget, qtbot):
    def click_start():
        batch_widget.start_button.native.click()
        qtbot.waitUntil(lambda: not batch_widget.is_busy, timeout=120_000)
        return batch_widget.status_label.text()

    return click_start


def test_batch_shares_prediction_and_reports_failure(
    batch_widget, run_batch, write_micrograph, tmp_path
):
    paths = [write_micrograph("in/control"), write_micrograph("in/treated", signal=0.4)]
    (tmp_path / "in" / "<b>.tif").write_bytes(b"II*\0 truncated")
    report = run_batch()
    assert report.startswith("2 enhanced") and "1 failed" in report and "\n<b>.tif: " in report
    shared_settings = lb.predict_together(map(lb.read, paths))
    for path in paths:
        expected = lb.apply(lb.read(path), shared_settings)
        assert_array_equal(lb.read(tmp_path / "out" / path.name).data, expected.data)
    batch_widget.source_combo.setCurrentText("Each image on its own")
    assert '"Replace other results" replaces it' in run_batch()
    batch_widget.overwrite_checkbox.value = True
    assert run_batch().startswith("2 enhanced")
    assert lb.read(tmp_path / "out" / paths[1].name).settings == lb.predict(lb.read(paths[1]))


def test_batch_uses_settings_of_hidden_widget(
    viewer, widget, batch_widget, run_batch, click_enhance, open_file, write_micrograph, tmp_path
):
    path = write_micrograph("in/cells")
    open_file(path)
    widget.strength.spin_box.setValue(1.7)
    results = click_enhance()
    viewer.window.show()
    widget.native.parent().hide()
    batch_widget.source_combo.setCurrentText("The settings in use")
    assert run_batch().startswith("1 enhanced")
    for channel, result in enumerate(results):
        assert_array_equal(lb.read(tmp_path / "out" / path.name).data[:, channel], result.data)


def test_batch_reports_missing_inputs(batch_widget, run_batch, error_messages):
    assert "no image" in run_batch().lower()
    batch_widget.source_combo.setCurrentText("The settings in use")
    run_batch()
    assert "No settings are in use" in error_messages.pop()
    batch_widget.output_edit.line_edit.value = ""
    run_batch()
    assert "Choose an input folder" in error_messages.pop()


def test_batch_reports_progress_and_cancels(
    batch_widget, qtbot, monkeypatch, make_test_image, tmp_path
):
    from napari_lbclahe._batch import job

    file_count, written, release, write = 200, [], Event(), job.write
    for index in range(file_count):
        lb.write(tmp_path / "in" / f"{index}.tif", make_test_image()[:32, :32])

    def write_after_release(*arguments, **keywords):
        written.append(True)
        assert len(written) <= 4 or release.wait(60)
        write(*arguments, **keywords)

    monkeypatch.setattr(job, "write", write_after_release)
    batch_widget.source_combo.setCurrentText("Each image on its own")
    batch_widget.start_button.native.click()
    qtbot.waitUntil(lambda: batch_widget.progress_bar.value() > 0, timeout=60_000)
    batch_widget.cancel_button.native.click()
    release.set()
    qtbot.waitUntil(lambda: not batch_widget.is_busy, timeout=120_000)
    assert "not started" in batch_widget.status_label.text() and batch_widget.start_button.enabled
    assert len(list((tmp_path / "out").glob("*.tif"))) == len(written) < file_count


def test_batch_never_overwrites_source_of_open_layer(
    viewer, batch_widget, run_batch, make_test_image, tmp_path
):
    for name in ("in/open.tif", "in/closed.tif", "out/open.tif", "out/closed.tif"):
        lb.write(tmp_path / name, make_test_image())
    expected = (tmp_path / "out/open.tif").read_bytes()
    viewer.open(tmp_path / "out/open.tif", plugin="napari")
    batch_widget.overwrite_checkbox.value = True
    report = run_batch()
    assert report.startswith("1 enhanced") and "an open layer's source" in report
    assert (tmp_path / "out/open.tif").read_bytes() == expected


def test_batch_counts_open_result_as_up_to_date(viewer, run_batch, make_test_image, tmp_path):
    lb.write(tmp_path / "in/a.tif", make_test_image())
    run_batch()
    viewer.open(tmp_path / "out/a.tif", plugin="napari")
    assert run_batch().startswith("0 enhanced, 1 up to date")


def test_batch_rejects_output_directory_in_open_store(
    viewer, batch_widget, run_batch, error_messages, make_test_image, tmp_path
):
    for name in ("in/a.tif", "open.zarr"):
        lb.write(tmp_path / name, make_test_image())
    viewer.open(tmp_path / "open.zarr", plugin="napari")
    batch_widget.output_edit.value = tmp_path / "open.zarr" / "results"
    run_batch()
    assert "the source of the open layer" in error_messages.pop()
    assert not batch_widget.output_edit.value.exists()


def test_batch_shows_and_uses_options_of_main_widget(
    viewer, widget, wait_until_idle, batch_widget, run_batch, make_test_image, tmp_path
):
    image = make_test_image()
    lb.write(tmp_path / "in" / "a.tif", image)
    viewer.add_image(image)
    wait_until_idle()
    assert lb.predict(image).flatten > 0
    for label in "Flat-field correction", "Limit noise amplification":
        widget.adjust_panel.step_checkboxes[label].value = False
        wait_until_idle()
    assert "flat-field correction off, noise limiting off" in batch_widget.options_label.text()
    assert run_batch().startswith("1 enhanced")
    expected = lb.enhance(image, flatten=0, hold_noise=False)
    assert_array_equal(lb.read(tmp_path / "out" / "a.tif").data, expected)
    assert "a.tif" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert not batch_widget.report_button.native.isHidden()
    widget.adjust_panel.clip_limit.spin_box.setValue(0.05)
    assert "only with" in batch_widget.options_label.text()
