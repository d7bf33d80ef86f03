"""Every key of the stored formats. A change here is a new format version."""

import json

import numpy as np
import tifffile
from skimage import data

import napari_lbclahe as lb


def test_settings_keys():
    stored = lb.predict(data.coins(), flatten=1).to_dict()
    (channel,) = stored["channels"]
    assert (stored["format"], stored["version"]) == ("lbclahe-settings", 3)
    assert (
        " ".join(stored)
        == "format version channels axes shape dtype model model_hash modality has_mixed_shapes"
    )
    assert " ".join(channel) == (
        "clip_limit tiles window flatten field hold_noise noise even_series margins bar "
        "hold_fraction output_gain content_type legacy_noise_filter flat_field dark_frame "
        "preference_weight "
        "has_tile_pattern plateau"
        " subsample_histograms"
    )
    assert " ".join(channel["window"]) == (
        "low high bins shoulder padding colour_floor colour_gain ceiling knots glass "
        "colour_white colour_weight"
    )
    assert (
        " ".join(channel["field"])
        == "zero smooth rows columns row_seams column_seams median has_variable_seams"
    )


def test_model_keys(tmp_path):
    lb.load_model("detail").save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        names, metadata = set(archive), json.loads(archive["metadata"].tobytes())
    arrays = ("roots", "feature", "threshold", "target", "leaves", "basis", "linear", "offset")
    forests = ("surface", "held_surface", "flatten")
    assert names == {"metadata"} | {f"{forest}.{array}" for forest in forests for array in arrays}
    assert (metadata["format"], metadata["version"]) == ("lbclahe-model", 3)
    assert set(metadata) >= {
        *("name", "kind", "window", "view_side", "features", "clip_limits", "nts"),
        *("square_tiles", "softness", "least_gain", "mirrored", "objective", "grid_side"),
    }


def test_embedded_metadata_keys(tmp_path):
    lb.write(tmp_path / "a.tif", data.coins())
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        stored = json.loads(tiff.imagej_metadata["Info"])
    assert " ".join(stored["napari-lbclahe"]) == (
        "axes shape spacing units origin channel_names channel_colours modality window "
        "window_curve padding is_labels plate_offset affine space name settings fingerprint"
    )
