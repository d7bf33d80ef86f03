"""Size limits."""

import nibabel
import pytest
import zarr

import napari_lbclahe as lb


def test_read_rejects_oversized_headers(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    text = "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nencoding: gzip\n"
    (tmp_path / "a.nrrd").write_text(text + "endian: little\n\n")
    zarr.create_array(tmp_path / "a.zarr", shape=(10**7, 10**7), dtype="u2", chunks=(99, 99))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="the limit is"):
            lb.read(path)
