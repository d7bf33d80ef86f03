"""No output replaces, contains or enters the source of an open layer."""

import gc
import shutil
from pathlib import Path

import dask.array as da
import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import napari_lbclahe as lb

pytest.importorskip("napari")

PLUGIN = "napari-lbclahe"
PIXELS = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
REJECTION = "the source of the open layer"


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """Change to an empty directory, so that tests open and save relative paths."""
    directory = tmp_path / "data"
    directory.mkdir()
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def viewer_model(npe2pm):
    from napari.components import ViewerModel

    with npe2pm.tmp_plugin(package=PLUGIN), npe2pm.tmp_plugin(package="napari"):
        model = ViewerModel()
        yield model
        model.layers.clear()


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def write_image(path):
    Path(path).parent.mkdir(exist_ok=True)
    lb.write(path, PIXELS)
    return path


def write_zarr_group(path="all.zarr"):
    group = zarr.open_group(path, mode="w")
    for index in range(3):  # napari opens a group as a pyramid, so the sizes decrease.
        group.create_array(str(index), data=PIXELS[: 48 - 8 * index])
    return path


def save_unrelated_layer(output_path):
    from napari.layers import Image

    return Image(PIXELS[::-1]).save(str(output_path), plugin=PLUGIN)


def assert_save_rejected(output_path, save=save_unrelated_layer):
    expected = read_files()
    with pytest.raises(RuntimeError, match=REJECTION):
        save(str(output_path))
    assert read_files() == expected


@pytest.mark.parametrize(
    ("name", "reader", "layer_type"),
    [
        ("a.png", "napari", "image"),
        ("a.tif", "napari", "image"),
        ("a.tif", "napari", "labels"),
        ("a.zarr", "napari", "image"),
        *[(f"a{suffix}", PLUGIN, None) for suffix in (".ome.tif", ".zarr", ".nii.gz", ".mrc")],
    ],
)
def test_save_rejects_source_of_any_reader(viewer_model, name, reader, layer_type):
    viewer_model.open(write_image(name), plugin=reader, layer_type=layer_type)
    assert_save_rejected(name)
    for _ in range(2):  # A new name, then an earlier output that is not open.
        assert save_unrelated_layer(f"new-{name}") == [f"new-{name}"]
    viewer_model.layers.clear()
    assert save_unrelated_layer(name) == [name]


def test_save_rejects_source_of_points_layer(viewer_model):
    from napari.layers import Points

    Points([[1, 2]]).save(f"{write_zarr_group()}/points.csv", plugin="napari")
    viewer_model.open("all.zarr/points.csv", plugin="napari")
    assert_save_rejected("all.zarr")


def test_save_rejects_aliases_of_source(viewer_model, data_directory):
    viewer_model.open(write_image("images/a.tif"), plugin="napari")
    Path("symlink.tif").symlink_to("images/a.tif")
    Path("hardlink.tif").hardlink_to("images/a.tif")
    Path("linked").symlink_to("images", target_is_directory=True)
    aliases = ["symlink.tif", "hardlink.tif", "linked/a.tif", "missing/../images/a.tif"]
    aliases.append(data_directory / "images" / "a.tif")
    if Path("IMAGES/A.TIF").exists():  # A case-insensitive file system.
        aliases.append("IMAGES/A.TIF")
    for alias in aliases:
        assert_save_rejected(alias)


@pytest.mark.parametrize("opened_path", ["all.zarr", "all.zarr/1", "link.zarr"])
def test_save_rejects_parent_and_child_of_store(viewer_model, opened_path):
    Path("link.zarr").symlink_to(f"{write_zarr_group()}/1", target_is_directory=True)
    (layer,) = viewer_model.open(opened_path, plugin="napari")
    for output_path in ("all.zarr", "all.zarr/1/new.tif", "link.zarr/sub/new.zarr"):
        assert_save_rejected(output_path)
    assert_array_equal(layer.data[1] if layer.multiscale else layer.data, PIXELS[:40])


@pytest.mark.parametrize("reader", ["napari", PLUGIN])
def test_save_rejects_every_file_of_stack(viewer_model, reader):
    paths = [write_image(f"{index}.tif") for index in range(3)]
    viewer_model.open(paths, stack=True, plugin=reader)
    for path in paths:
        assert_save_rejected(path)
    assert save_unrelated_layer("3.tif") == ["3.tif"]


def test_save_rejects_contents_of_directory_stack(viewer_model):
    write_image("stack/0.png")
    Path("stack/1.png").symlink_to(Path(write_image("elsewhere.png")).absolute())
    viewer_model.open("stack", plugin="napari")
    for output_path in ("stack/0.png", "stack/2.png", "elsewhere.png"):
        assert_save_rejected(output_path)
    assert save_unrelated_layer("stack.tif") == ["stack.tif"]


def test_save_rejects_path_inside_dicom_directory(viewer_model):
    pydicom = pytest.importorskip("pydicom")
    Path("series").mkdir()
    shutil.copy(pydicom.examples.get_path("ct"), "series/0.dcm")
    viewer_model.open("series", plugin=PLUGIN)
    assert_save_rejected("series/new.tif")


def test_save_rejects_other_part_of_ome_tiff(viewer_model):
    references = "".join(
        f'<TiffData FirstZ="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{index}.ome.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(2)
    )
    for index in range(2):
        description = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{index}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            'DimensionOrder="XYZCT" SizeX="64" SizeY="48" SizeZ="2" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0" SamplesPerPixel="1"/>{references}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{index}.ome.tif", PIXELS, description=description, metadata=None)
    (layer,) = viewer_model.open("0.ome.tif", plugin=PLUGIN)
    assert layer.data.shape == (2, *PIXELS.shape)
    assert_save_rejected("1.ome.tif")


@pytest.mark.parametrize(
    ("header_name", "header", "data_name"),
    [
        ("a.hdr", "", "a.img"),
        ("a.img", "", "a.hdr"),
        ("a.nhdr", "NRRD0004\ndata file: voxel data.raw\n", "voxel data.raw"),
        ("a.nhdr", "NRRD0004\ndatafile: LIST\n0.raw\n1.raw\n", "1.raw"),
        ("a.nhdr", "NRRD0004\ndata file: z%03d.raw 0 9 1\n", "z004.raw"),
        ("a.mhd", "NDims = 2\nElementDataFile = b.raw\n", "b.raw"),
    ],
)
def test_save_rejects_companion_file(viewer_model, npe2pm, header_name, header, data_name):
    Path(header_name).write_text(header)
    PIXELS.tofile(data_name)
    Path("link.tif").hardlink_to(data_name)
    with npe2pm.tmp_plugin(name="other-reader") as plugin:

        @plugin.contribute.reader(filename_patterns=["*"])
        def get_reader(path):
            return lambda path: [(PIXELS,)]

        viewer_model.open(header_name, plugin="other-reader")
    assert_save_rejected("link.tif")


ARRAY_FACTORIES = {
    "zarr": ("all.zarr", lambda: zarr.open("all.zarr")["1"]),
    "dask from zarr": ("all.zarr", lambda: da.from_zarr("all.zarr", component="1")[2:].T + 1),
    "zarr pyramid": ("all.zarr", lambda: [np.tile(PIXELS, (2, 2)), zarr.open("all.zarr/1")]),
    "memmap": ("a.tif", lambda: tifffile.memmap("a.tif", mode="r")),
    "memmap view": ("a.tif", lambda: np.asarray(tifffile.memmap("a.tif", mode="r"))[2:]),
    "lazy tiff": ("a.tif", lambda: lb.read("a.tif", lazy=True).data),
    "lazy mrc": ("a.mrc", lambda: lb.read("a.mrc", lazy=True).data),
    "lazy result": ("a.zarr", lambda: lb.enhance(lb.read("a.zarr", lazy=True).data)),
}


@pytest.mark.parametrize("array_type", ARRAY_FACTORIES)
def test_save_rejects_backing_file_of_array(viewer_model, array_type):
    path, create_array = ARRAY_FACTORIES[array_type]
    (write_zarr_group if path == "all.zarr" else write_image)(path)
    layer = viewer_model.add_image(create_array())
    assert_save_rejected(path)
    for _ in range(2):
        assert layer.save("new.tif", plugin=PLUGIN) == ["new.tif"]
    viewer_model.layers.clear()
    assert_save_rejected(path, lambda output_path: layer.save(output_path, plugin=PLUGIN))


def test_save_rejects_tiff_opened_as_zarr(viewer_model):
    with tifffile.imread(write_image("a.tif"), aszarr=True) as store:
        viewer_model.add_image(zarr.open(store, mode="r"))
        assert_save_rejected("a.tif")


def test_save_ignores_discarded_viewer_model(viewer_model):
    type(viewer_model)().open(write_image("a.tif"), plugin="napari")
    assert save_unrelated_layer("a.tif") == ["a.tif"]


def test_save_checks_suffix_that_napari_appends(viewer_model):
    viewer_model.open(write_image("a.ome.tiff"), plugin="napari")
    assert_save_rejected("a")


def test_napari_does_not_fall_back_to_builtin_writer(viewer_model):
    (layer,) = viewer_model.open(write_image("a.ome.tif"), plugin="napari")
    assert_save_rejected("a.ome.tif", layer.save)
    assert_save_rejected("a.ome.tif", viewer_model.layers.save)


def test_file_menu_rejects_source(viewer, monkeypatch):
    from qtpy.QtWidgets import QFileDialog

    def select_plugin_filter(*_, filter, **__):
        return "a.png", next(entry for entry in filter.split(";;") if "pixel size" in entry)

    monkeypatch.setattr(QFileDialog, "getSaveFileName", select_plugin_filter)
    iio.imwrite("a.png", PIXELS)
    viewer.open("a.png", plugin="napari")
    assert_save_rejected("a.png", lambda _: viewer.window._qt_viewer._save_layers_dialog(True))


@pytest.mark.parametrize(
    ("opened_path", "typed_path"),
    [("a.png", "a.png"), ("a.ome.tif", "a"), ("all.zarr/1", "all.zarr")],
)
def test_save_button_rejects_source(
    viewer,
    widget,
    click_enhance,
    wait_until_idle,
    set_dialog_path,
    error_messages,
    opened_path,
    typed_path,
):
    write_zarr_group() if "zarr" in opened_path else write_image(opened_path)
    viewer.open(opened_path, plugin="napari")
    (result,) = click_enhance()
    expected = read_files()
    set_dialog_path(typed_path)
    widget.save_action.button.native.click()
    wait_until_idle()
    assert REJECTION in error_messages.pop()
    assert read_files() == expected
    set_dialog_path("new.tif")
    for _ in range(2):
        widget.save_action.button.native.click()
        wait_until_idle()
    assert_array_equal(tifffile.imread("new.tif"), result.data)


@pytest.mark.parametrize("name", ["a.png", "a.zarr"])
@pytest.mark.parametrize("remaining_layer", ["result", "duplicate", "duplicate of result"])
def test_derived_layer_protects_removed_source(
    viewer, click_enhance, wait_until_idle, monkeypatch, data_directory, name, remaining_layer
):
    from napari.layers._layer_actions import _duplicate_layer

    viewer.open(write_image(name), plugin="napari")
    if "result" in remaining_layer:
        click_enhance()
    if "duplicate" in remaining_layer:
        _duplicate_layer(viewer.layers)
    del viewer.layers[:-1]
    wait_until_idle()
    gc.collect()
    monkeypatch.chdir(data_directory.parent)
    assert_save_rejected(data_directory / name)
