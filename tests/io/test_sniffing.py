"""The content decides the format of .rec, .map and .hdr files."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._batch.sources import find_sources
from napari_lbclahe.io import find_images
from napari_lbclahe.plugin._reader import get_reader

mrcfile = pytest.importorskip("mrcfile")
nibabel = pytest.importorskip("nibabel")

# Raised inside mrcfile from NumPy 2.5 on.
pytestmark = pytest.mark.filterwarnings("ignore:Setting the (dtype|shape):DeprecationWarning")

RADIANCE = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 16 +X 16\n" + bytes(range(256)) * 4
FOREIGN_FILES = {
    "linker.map": b"Memory Configuration".ljust(208) + b"MAP of sections\n" * 100,
    "empty.map": b"",
    "raw.rec": np.tile(np.int32([1, 1, 1, 0]), 500).tobytes(),
    "zeros.REC": bytes(4096),
    "radiance.hdr": RADIANCE,
    "radiance.hdr.gz": gzip.compress(RADIANCE, mtime=0),
    "envi.HDR": b"ENVI\nsamples = 16\nlines = 16\nbands = 3\n",
}


@pytest.mark.parametrize("name", ["a.rec", "a.map", "a.REC"])
@pytest.mark.parametrize("dtype", ["<i2", ">f4"])
def test_detect_mrc_with_ambiguous_suffix(tmp_path, make_noise, name, dtype):
    path, data = tmp_path / name, make_noise(4, 5, 6, dtype=dtype)
    mrcfile.write(path, data)
    assert find_images(tmp_path) == [path]
    assert_array_equal(lb.read(path).data, data)
    ((layer_data, *_),) = get_reader(str(path))(str(path))
    assert_array_equal(layer_data, data)


@pytest.mark.filterwarnings("ignore:Map ID string:RuntimeWarning")
@pytest.mark.parametrize("cleared_offsets", [[208], [208, 64]])  # The stamp, and the axis order.
def test_detect_mrc_without_map_id(tmp_path, make_noise, cleared_offsets):
    path, data = tmp_path / "a.rec", make_noise(4, 5, 6)
    mrcfile.write(path, data)
    with path.open("r+b") as file:
        for offset in cleared_offsets:
            file.seek(offset)
            file.write(bytes(4))
    assert find_images(tmp_path) == [path]
    assert_array_equal(lb.read(path).data, data)


@pytest.mark.parametrize("name", ["a.hdr", "a.hdr.gz"])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("class_name", ["AnalyzeImage", "Nifti1Pair", "Nifti2Pair"])
def test_detect_analyze_and_nifti_headers(tmp_path, make_noise, name, byte_order, class_name):
    image_class = getattr(nibabel, class_name)
    header = image_class.header_class(endianness=byte_order)
    image_class(make_noise(4, 5, 6, dtype="int16"), np.eye(4), header).to_filename(tmp_path / name)
    assert find_images(tmp_path) == [tmp_path / name]
    assert get_reader(str(tmp_path / name)) is not None


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_detect_ignores_foreign_file(tmp_path, name):
    (tmp_path / name).write_bytes(FOREIGN_FILES[name])
    assert find_images(tmp_path) == []
    assert get_reader(str(tmp_path / name)) is None
    with pytest.raises(ValueError, match=r"has no (MRC|NIfTI) header"):
        lb.read(tmp_path / name)


def test_batch_enhances_mrc_and_skips_foreign_files(directories, sample_image, run_command):
    input_directory, output_directory = directories
    for name, content in FOREIGN_FILES.items():
        (input_directory / name).write_bytes(content)
    for name in ("tomogram.rec", "density.map"):
        mrcfile.write(input_directory / name, sample_image)
    result = run_command("enhance", input_directory, "-o", output_directory)
    assert f"{len(FOREIGN_FILES)} file(s)" in result.stderr
    outputs = find_images(output_directory)
    assert [path.name for path in outputs] == ["density.map", "tomogram.rec"]
    assert all(lb.read(path).settings for path in outputs)


def test_batch_reports_truncated_and_misnamed_images(
    directories, sample_image, run_command, read_table
):
    input_directory, output_directory = directories
    truncated = input_directory / "a.rec"
    mrcfile.write(truncated, sample_image)
    truncated.write_bytes(truncated.read_bytes()[:2000])
    lb.write(input_directory / "b.tif", sample_image)
    (input_directory / "b.tif").rename(input_directory / "b.map")
    run_command("enhance", input_directory, "-o", output_directory, status=1)
    errors = {row["input"]: row["error"] for row in read_table(output_directory)}
    assert "truncated" in errors["a.rec"] and "is a TIFF" in errors["b.map"]


def test_search_warns_about_philips_rec(tmp_path, make_noise):
    (tmp_path / "scan.PAR").write_text("# header")
    (tmp_path / "scan.REC").write_bytes(make_noise(64, 64).tobytes())
    lb.write(tmp_path / "a.tif", make_noise(8, 8))
    with pytest.warns(UserWarning, match=r"scan\.REC: Philips"):
        inputs = find_sources([tmp_path], lambda path: False)
    assert [source.name.name for source in inputs.sources] == ["a.tif"]
