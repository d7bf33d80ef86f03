"""The embedded metadata."""

import tifffile

import napari_lbclahe as lb


def test_read_metadata_of_version_0_1(tmp_path, make_noise):
    record = {"axes": "YX", "shape": [8, 9], "spacing": [2, 3], "units": ["nm", "nm"]}
    record |= {"origin": [0, 0], "channel_names": [], "affine": None, "space": "scanner"}
    record |= {"name": "well", "settings": None, "fingerprint": "abc"}
    tifffile.imwrite(tmp_path / "a.tif", make_noise(8, 9), metadata={"napari-lbclahe": record})
    image = lb.read(tmp_path / "a.tif")
    assert (image.spacing, image.name, image.fingerprint) == ((2, 3), "well", "abc")
