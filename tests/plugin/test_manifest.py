from importlib.resources import files

import numpy as np
import pytest
import tifffile
from npe2 import PluginManifest


def load_manifest():
    return PluginManifest.from_file(str(files("napari_lbclahe") / "napari.yaml"))


def test_manifest_commands_import(viewer):
    load_manifest().validate_imports()


def test_manifest_lists_reader_patterns():
    from napari_lbclahe.plugin._reader import _READABLE_FORMATS

    suffixes = [suffix for item in _READABLE_FORMATS for suffix in item.suffixes]
    expected = [f"*{suffix}" for suffix in suffixes if ".ome." not in suffix]
    (reader,) = load_manifest().contributions.readers
    assert sorted(reader.filename_patterns) == sorted(expected)


def test_manifest_lists_writer_suffixes():
    from napari_lbclahe.plugin._layers.export import WRITABLE_FORMATS

    expected = [suffix for item in WRITABLE_FORMATS for suffix in item.suffixes]
    (writer,) = load_manifest().contributions.writers
    assert sorted(writer.filename_extensions) == sorted(expected)


def test_check_napari_version_rejects_old_release():
    from napari_lbclahe.plugin import check_napari_version

    with pytest.raises(ImportError, match=r"0\.10 or later, and this is 0\.9\.2\. Upgrade"):
        check_napari_version("0.9.2")
    for version in ("0.10.0rc1", "0.10.0", "1.0.0", "not-installed"):
        check_napari_version(version)


def test_widget_displays_axes_from_reader(viewer, widget, tmp_path):
    frames = np.arange(3 * 40 * 50, dtype=np.uint16).reshape(3, 40, 50)
    tifffile.imwrite(tmp_path / "frames.tif", frames, imagej=True, metadata={"axes": "TYX"})
    viewer.open(tmp_path / "frames.tif", plugin="napari-lbclahe")
    assert widget.axes_panel.axes_edit.text() == "TYX"
