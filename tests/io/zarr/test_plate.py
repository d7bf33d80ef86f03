"""OME-Zarr plates."""

import itertools

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from vendor_checks import read_ome_attributes
from vendor_files import write_ome_zarr

import napari_lbclahe as lb
from napari_lbclahe.io import read_all


@pytest.fixture
def plate(directories, make_noise):
    path = directories[0] / "plate.zarr"
    root = zarr.create_group(path, zarr_format=2)
    wells = {"A/2": (0, 0), "A/10": (0, 1), "C/2": (2, 0)}
    root.attrs["plate"] = {
        "rows": [{"name": name} for name in "ABC"],
        "columns": [{"name": "2"}, {"name": "10"}],
        "wells": [{"path": p, "rowIndex": r, "columnIndex": c} for p, (r, c) in wells.items()],
    }
    for name in wells:
        well = root.create_group(name)
        well.attrs["well"] = {"images": [{"path": "0"}, {"path": "1"}]}
        for field in "01":
            write_ome_zarr(well.create_group(field), make_noise(2, 3, 16, 20), "0.4")
    return path


def test_enhance_processes_every_field(directories, make_noise, run_command):
    input_directory, output_directory = directories
    plate = zarr.create_group(input_directory / "plate.zarr", zarr_format=2)
    for name in ("A/1/0", "B/2/0"):
        write_ome_zarr(plate.create_group(name), make_noise(2, 3, 16, 20), "0.4")
    run_command("enhance", input_directory, "-o", output_directory)
    assert [image.name for image in read_all(output_directory / "plate.zarr")] == ["A/1/0", "B/2/0"]


def test_layout_has_no_overlapping_fields(plate):
    positions = {p.name: np.add(p.origin[-2:], p.plate_offset) for p in read_all(plate)}
    for first, second in itertools.combinations(positions.values(), 2):
        assert (np.abs(first - second) >= (8, 10)).any()
    assert_array_equal(np.sign(positions["A/10/0"] - positions["A/2/1"]), (0, 1))
    assert_array_equal(np.sign(positions["C/2/0"] - positions["A/2/0"]), (1, 0))


def test_enhance_keeps_plate_metadata(plate, directories, run_command):
    output_directory = directories[1] / "plate.zarr"
    run_command("enhance", directories[0], "-o", directories[1])
    original = zarr.open_group(plate, mode="r")
    assert read_ome_attributes(output_directory)["plate"] == original.attrs["plate"]
    assert (
        read_ome_attributes(output_directory / "C" / "2")["well"] == original["C/2"].attrs["well"]
    )
    assert all(image.settings for image in read_all(output_directory))
    assert "1 up to date" in run_command("enhance", directories[0], "-o", directories[1]).output


def test_write_partial_plate_lists_only_written_fields(plate, tmp_path):
    fields = read_all(plate)
    lb.write(tmp_path / "some.zarr", fields[1:3])
    assert len(read_ome_attributes(tmp_path / "some.zarr")["plate"]["wells"]) == 2
    assert read_ome_attributes(tmp_path / "some.zarr" / "A" / "2")["well"] == {
        "images": [{"path": "1"}]
    }
    lb.write(tmp_path / "one.zarr", fields[0])
    assert "multiscales" in read_ome_attributes(tmp_path / "one.zarr")
