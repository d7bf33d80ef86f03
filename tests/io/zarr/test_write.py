"""Writing OME-Zarr levels, channels and label images."""

import dask.array as da
import numpy as np
import pytest
import yaozarrs
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from vendor_checks import read_ome_attributes
from vendor_files import add_zarr_array, write_ome_zarr

import napari_lbclahe as lb
from napari_lbclahe.io import read_all


def test_write_stores_transform_of_each_level(tmp_path, make_noise):
    data = make_noise(2, 3, 16, 21)
    write_ome_zarr(zarr.create_group(tmp_path / "a.zarr"), data, "0.5")
    lb.write(tmp_path / "b.zarr", lb.read(tmp_path / "a.zarr"))
    original, written = (
        zarr.open_group(tmp_path / name, mode="r").attrs["ome"] for name in ("a.zarr", "b.zarr")
    )
    assert written["version"] == "0.5"
    assert [channel["label"] for channel in written["omero"]["channels"]] == ["DAPI", "GFP"]
    original, written = original["multiscales"][0], written["multiscales"][0]
    assert written["axes"] == original["axes"]
    for actual, expected in zip(written["datasets"], original["datasets"], strict=True):
        assert actual["coordinateTransformations"] == expected["coordinateTransformations"]


@pytest.mark.parametrize("seed", range(8))
def test_write_keeps_source_transforms(tmp_path, make_noise, seed):
    rng = np.random.default_rng(seed)
    data, size = make_noise(*rng.integers(9, 30, 3)), rng.uniform(0.1, 3, 3)
    group, datasets = zarr.create_group(tmp_path / "a.zarr", zarr_format=2), []
    for step in (1, 2, 4, 8):
        first = (step - 1) * (seed % 2)  # Some programs round a level's size down, and some up.
        add_zarr_array(group, str(step), data[first::step, first::step, first::step])
        scale = {"type": "scale", "scale": (size * step).tolist()}
        shift = {"type": "translation", "translation": (seed + size * (step - 1) / 2).tolist()}
        datasets.append({"path": str(step), "coordinateTransformations": [scale, shift]})
    group.attrs["multiscales"] = [{"axes": list("zyx"), "datasets": datasets}]
    lb.write(tmp_path / "b.zarr", lb.read(tmp_path / "a.zarr"))
    written = read_ome_attributes(tmp_path / "b.zarr")["multiscales"][0]["datasets"]
    for pair in zip(written, datasets, strict=True):
        assert_allclose(*([t[t["type"]] for t in d["coordinateTransformations"]] for d in pair))


def test_write_recomputes_transforms_for_new_pyramid(tmp_path, make_noise):
    data = make_noise(2, 3, 16, 20)
    write_ome_zarr(zarr.create_group(tmp_path / "a.zarr"), data, "0.5")
    lb.write(tmp_path / "b.zarr", [data, data[..., ::4, ::4]], like=lb.read(tmp_path / "a.zarr"))
    smaller = read_ome_attributes(tmp_path / "b.zarr")["multiscales"][0]["datasets"][1]
    assert smaller["coordinateTransformations"][0]["scale"] == [1, 2, 2, 2]


def test_channel_colors_round_trip(tmp_path, make_noise):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    write_ome_zarr(group, make_noise(2, 3, 16, 20), "0.4")
    group.attrs["omero"] = {"channels": [{"color": "0000FF"}, {"color": "ff8000"}]}
    image = lb.read(tmp_path / "a.zarr")
    assert image.channel_colours == ("#0000ff", "#ff8000")
    lb.write(tmp_path / "b.zarr", image)
    channels = read_ome_attributes(tmp_path / "b.zarr")["omero"]["channels"]
    assert [channel["color"] for channel in channels] == ["0000FF", "FF8000"]


def test_enhance_copies_label_images(directories, make_noise, run_command):
    input_directory, output_directory = directories
    root, cells = (
        zarr.create_group(input_directory / "a.zarr", zarr_format=2),
        make_noise(1, 3, 16, 20) // 999,
    )
    write_ome_zarr(root, make_noise(2, 3, 16, 20), "0.4")
    group = root.create_group("labels", attributes={"labels": ["cells"]}).create_group("cells")
    write_ome_zarr(group, cells, "0.4")
    label_metadata = {"colors": [{"label-value": 1, "rgba": [1, 2, 3, 4]}]}
    group.attrs["image-label"] = label_metadata | {"version": "0.4"}
    run_command("enhance", input_directory, "-o", output_directory)
    (image,) = read_all(output_directory / "a.zarr")
    (labels,) = image.label_images
    assert (labels.name, labels.is_labels, image.is_labels) == ("cells", True, False)
    assert (labels.spacing, len(labels.levels)) == (image.spacing, 2)
    assert_array_equal(labels.data, cells)
    assert read_ome_attributes(output_directory / "a.zarr" / "labels")["labels"] == ["cells"]
    assert (
        read_ome_attributes(output_directory / "a.zarr" / "labels" / "cells")["image-label"]
        == label_metadata
    )
    assert lb.read(input_directory / "a.zarr" / "labels" / "cells").is_labels


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("image_level_count", "label_level_count"), [(3, 1), (3, 2), (1, 3), (2, 2)]
)
def test_written_labels_have_image_level_count(
    tmp_path, make_noise, convert, image_level_count, label_level_count
):
    def make_pyramid(data, axes, level_count, **fields):
        data, *smaller = (convert(data[..., :: 2**n, :: 2**n]) for n in range(level_count))
        return lb.Picture(data, axes, smaller_levels=tuple(smaller), **fields)

    values = 100 * (make_noise(5, 37, 50) % 3)
    labels = make_pyramid(values, "ZYX", label_level_count, name="cells", is_labels=True)
    image = make_pyramid(
        make_noise(2, 5, 37, 50), "CZYX", image_level_count, label_images=(labels,)
    )
    lb.write(tmp_path / "a.zarr", image)
    yaozarrs.validate_zarr_store(tmp_path / "a.zarr")
    (written,) = lb.read(tmp_path / "a.zarr").label_images
    assert [level.shape for level in written.levels] == [level.shape[1:] for level in image.levels]
    assert_array_equal(written.data, values)
    assert set(np.unique(np.asarray(written.levels[-1]))) == {0, 100, 200}
