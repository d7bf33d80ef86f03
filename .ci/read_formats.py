"""Write one small file of each format, and check that the installed package reads its pixels."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

import napari_lbclahe as lb

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import vendor_files

PIXELS = np.add.outer(np.arange(24), 2 * np.arange(32)).astype(np.uint16)
MAX_JPEG_ERROR = 2


def write_bitmap(path: Path, pixels: np.ndarray) -> None:
    Image.fromarray(pixels.astype(np.uint8)).save(path, quality=100)


def write_dicom(path: Path, pixels: np.ndarray) -> None:
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)


WRITERS: dict[str, Callable[[Path, np.ndarray], object]] = {
    **dict.fromkeys([".tif", ".ome.tif", ".zarr", ".png", ".nii", ".nii.gz"], lb.write),
    **dict.fromkeys([".nrrd", ".mrc"], lb.write),
    **dict.fromkeys([".jpg", ".bmp"], write_bitmap),
    **dict.fromkeys([".dm3", ".dm4"], vendor_files.write_dm),
    ".dcm": write_dicom,
    ".nd2": vendor_files.write_nd2,
    ".czi": vendor_files.write_czi,
    ".lif": vendor_files.write_lif,
    ".oir": vendor_files.write_oir,
    ".ims": vendor_files.write_ims,
}

with tempfile.TemporaryDirectory() as directory:
    for suffix, write_file in WRITERS.items():
        path = Path(directory, f"image{suffix}")
        write_file(path, PIXELS)
        for lazy in (False, True):
            actual = np.asarray(lb.read(path, lazy=lazy).data, int)
            tolerance = MAX_JPEG_ERROR if suffix == ".jpg" else 0
            np.testing.assert_allclose(actual, PIXELS, atol=tolerance, err_msg=suffix)
        print(f"{suffix}: ok")
