import imageio.v3 as iio
import numpy as np
from numpy.testing import assert_array_equal
from skimage import data
from typer.testing import CliRunner

import napari_lbclahe as lb
from napari_lbclahe._cli import app
from napari_lbclahe._image.phantoms import make_dim_cells


def test_demo_sample_triggers_flat_field_and_noise_limiting():
    settings = lb.predict(make_dim_cells())
    assert settings.flatten > 0.7 and settings.hold_noise and settings.clip_limit > 0


def test_demo_without_display_writes_image_without_overwriting(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")  # xcb cannot start without DISPLAY.
    monkeypatch.delenv("DISPLAY", raising=False)
    (tmp_path / "lbclahe-demo.png").write_text("mine")
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0, result.output
    before, after = np.hsplit(iio.imread(tmp_path / "lbclahe-demo-2.png"), 2)
    split = len(make_dim_cells())
    assert_array_equal(after[:split, :, 0], lb.enhance(make_dim_cells(), dtype="uint8"))
    assert_array_equal(before[split:], data.retina()[305:1105, :800])
    assert_array_equal(after[split:], lb.enhance(before[split:]))
    assert CliRunner().invoke(app, ["demo", "-o", "lbclahe-demo.png"]).exit_code == 1
    assert (tmp_path / "lbclahe-demo.png").read_text() == "mine"


def test_demo_with_display_enhances_sample(viewer, monkeypatch, qtbot, error_messages):
    import napari

    def wait_for_result():
        qtbot.waitUntil(lambda: len(viewer.layers) == 2, timeout=120_000)

    monkeypatch.setattr(napari, "Viewer", lambda: viewer)
    monkeypatch.setattr(napari, "run", wait_for_result)
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0, result.output
    assert_array_equal(viewer.layers[1].data, lb.enhance(make_dim_cells()))
