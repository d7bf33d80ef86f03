"""OME-Zarr versions and coordinate transformations."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import napari_lbclahe as lb

SCALE = {"type": "scale", "scale": [1, 0.5, 0.25]}
TRANSLATION = {"type": "translation", "translation": [0, 4, 8]}


def write_ome_zarr_06(path, data, transformation, version="0.6"):
    space = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    systems = [
        {"name": "atlas", "axes": [{"name": name, "type": "space"} for name in "zyx"]},
        {"name": "physical", "axes": [{"name": "c", "type": "channel"}, *space]},
    ]
    link = {"input": {"path": "s0"}, "output": {"name": "physical"}}
    to_atlas = {"type": "affine", "affine": np.eye(3, 4).tolist()}
    multiscale = {
        "coordinateSystems": systems,
        "datasets": [{"path": "s0", "coordinateTransformations": [transformation | link]}],
        "coordinateTransformations": [{"type": "scale", "scale": [9, 9, 9]}, to_atlas],
    }
    attributes = {"ome": {"version": version, "multiscales": [multiscale]}}
    zarr.create_group(path, attributes=attributes).create_array("s0", data=data)


@pytest.mark.parametrize("version", ["0.6", "0.6.dev4", "0.6rc0"])
@pytest.mark.parametrize(
    ("transformation", "spacing", "origin"),
    [
        ({"type": "identity"}, (1, 1, 1), (0, 0, 0)),
        (SCALE, (1, 0.5, 0.25), (0, 0, 0)),
        ({"type": "sequence", "transformations": [SCALE, TRANSLATION]}, (1, 0.5, 0.25), (0, 4, 8)),
        ({"type": "sequence", "transformations": [TRANSLATION, SCALE]}, (1, 0.5, 0.25), (0, 2, 2)),
    ],
)
def test_read_ome_zarr_06(tmp_path, make_noise, version, transformation, spacing, origin):
    data = make_noise(6, 8, 9)
    write_ome_zarr_06(tmp_path / "a.zarr", data, transformation, version)
    image = lb.read(tmp_path / "a.zarr")
    assert (image.axes, image.spacing, image.origin) == ("CYX", spacing, origin)
    assert image.units == (None, "µm", "µm")
    assert_array_equal(image.data, data)


@pytest.mark.parametrize("version", ["0.7", "0.10", "1.0"])
def test_read_rejects_newer_ome_zarr_by_version(tmp_path, make_noise, version):
    write_ome_zarr_06(tmp_path / "a.zarr", make_noise(2, 8, 9), SCALE, version)
    zarr.create_group(tmp_path / "b.zarr", attributes={"ome": {"version": version, "nodes": []}})
    for name in ("a.zarr", "b.zarr"):
        with pytest.raises(ValueError, match=rf"OME-Zarr {version}, .* up to 0\.6"):
            lb.read(tmp_path / name)


def test_read_rejects_rotated_level(tmp_path, make_noise):
    write_ome_zarr_06(tmp_path / "a.zarr", make_noise(2, 8, 9), {"type": "rotation"})
    with pytest.raises(ValueError, match="'rotation'"):
        lb.read(tmp_path / "a.zarr")
