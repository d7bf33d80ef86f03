import csv
import os
from pathlib import Path

import numba
import numpy as np
import pytest
import skimage.data
from hypothesis import settings
from scipy import ndimage
from typer.testing import CliRunner

# On this threading layer, concurrent parallel kernels abort the process. Ours must be safe on it.
os.environ.setdefault("NUMBA_THREADING_LAYER", "workqueue")
numba.config.reload_config()  # napari's pytest plugin has imported numba already.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """The directory of real images, which is not part of the repository."""
    directory = os.environ.get("LBCLAHE_CORPUS")
    if not directory:
        pytest.skip("set LBCLAHE_CORPUS to the corpus directory")
    return Path(directory).resolve()


@pytest.fixture
def make_noise():
    """A factory for random arrays, in which any misplaced pixel is detectable."""
    rng = np.random.default_rng(0)

    def make_array(*shape, dtype="uint16"):
        return rng.integers(0, 127 if np.dtype(dtype).itemsize == 1 else 4096, shape).astype(dtype)

    return make_array


@pytest.fixture(scope="session")
def sample_image():
    """A 128 x 128 12-bit image with an illumination gradient."""
    return (skimage.data.camera()[::4, ::4] * np.linspace(2, 16, 128)).astype(np.uint16)


@pytest.fixture
def directories(tmp_path):
    """An existing input directory, and the path of an output directory that does not exist."""
    (tmp_path / "in").mkdir()
    return tmp_path / "in", tmp_path / "out"


@pytest.fixture
def run_command():
    """A function that runs `lbclahe` in this process and asserts its exit status."""
    from napari_lbclahe._cli import app

    def invoke_cli(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke_cli


@pytest.fixture
def read_table():
    """A function that reads a CSV file in a directory as a list of dicts."""

    def read_rows(directory, name="settings.csv"):
        with (directory / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return read_rows


@pytest.fixture
def save_dicom():
    """A function that writes a DICOM file of a fictitious patient. `z` makes it an axial slice."""
    from pydicom import Dataset, uid
    from pydicom.dataset import FileMetaDataset

    def write_dataset(
        path, pixels, *, z=None, series=1, colours="MONOCHROME2", bits=None, **fields
    ):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID = uid.CTImageStorage
        dataset.set_pixel_data(pixels, colours, bits or 8 * pixels.itemsize)
        dataset.PatientName, dataset.PatientID = "Secret^Name", "SECRET-ID"
        dataset.SeriesDescription, dataset.PatientBirthDate = "Secret scan", "19310415"
        dataset.SeriesInstanceUID, dataset.SeriesNumber = f"1.2.3.987654321.{series}", series
        dataset.PixelSpacing = [0.5, 0.25]
        if z is not None:
            dataset.ImagePositionPatient = [10, 20, z]
            dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.update(fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return dataset

    return write_dataset


@pytest.fixture(scope="session")
def make_nuclei():
    """A factory for an image of bright and dim nuclei on a shaded background, and its mask."""

    def make_image_and_mask(seed, shape=(64, 80)):
        rng = np.random.default_rng(seed)
        y, x = np.indices(shape)
        image = np.zeros(shape)
        for _ in range(8):
            inside = np.hypot(y - rng.uniform(0, shape[0]), x - rng.uniform(0, shape[1])) < 7
            image[inside] = rng.choice([250, 350, 1000])
        noisy = rng.poisson(ndimage.gaussian_filter(image, 1) + 100 + x)
        return noisy.astype(np.uint16), image > 0

    return make_image_and_mask


@pytest.fixture(autouse=True)
def library_directory(monkeypatch, tmp_path_factory):
    """An empty model library, in place of the user's."""
    directory = tmp_path_factory.getbasetemp() / f"library-{os.urandom(6).hex()}"
    monkeypatch.setenv("LBCLAHE_MODEL_DIRECTORY", str(directory))
    return directory


@pytest.fixture(autouse=True)
def train_in_process(monkeypatch):
    """Disable worker processes, which take longer to start than small images take to score."""
    monkeypatch.setattr("napari_lbclahe._training.jobs.get_thread_count", lambda: 1)
