"""Derived DICOM series."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_lbclahe as lb

pydicom = pytest.importorskip("pydicom")
uid = pydicom.uid
SAMPLE_DIRECTORY = Path(pydicom.__file__).parent / "data" / "test_files"
XRAY_FIELDS = {
    "colours": "MONOCHROME1",
    "ImageType": ["ORIGINAL", "PRIMARY", ""],
    "PresentationLUTShape": "INVERSE",
    "PresentationIntentType": "FOR PROCESSING",
    "PixelIntensityRelationshipSign": 1,
}
DRAWN_SOURCES = {
    "DX": {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing, **XRAY_FIELDS},
    "MG": {"SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing, **XRAY_FIELDS},
    "PT": {
        "SOPClassUID": uid.PositronEmissionTomographyImageStorage,
        "z": 3,
        "RescaleSlope": 0.3,
        "Units": "BQML",
    },
}


def list_validator_errors(path):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    output = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    return {line for line in output.stderr.splitlines() if "Error" in line or "Abort" in line}


@pytest.fixture
def save_series(directories, sample_image, save_dicom):
    def write_slices(positions=(0, 2, 4), **fields):
        fields = {"Modality": "CT", "StudyInstanceUID": "1.2.3", "RescaleIntercept": -1024} | fields
        return [
            save_dicom(directories[0] / f"{9 - i}.dcm", np.roll(sample_image, 9 * i), z=z, **fields)
            for i, z in enumerate(positions)
        ]

    return write_slices


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [None, "uint8", "float32"])
@pytest.mark.parametrize(
    "name",
    [
        *(
            "CT_small.dcm",
            "MR_small_bigendian.dcm",
            "MR_small_implicit.dcm",
            "examples_overlay.dcm",
        ),
        *("dicomdirtests/77654033/CR1/6154", "examples_palette.dcm", "examples_ybr_color.dcm"),
        *("examples_rgb_color.dcm", "SC_rgb_rle_2frame.dcm", *DRAWN_SOURCES),
    ],
)
def test_result_adds_no_validator_error(tmp_path, sample_image, save_dicom, name, dtype):
    path = SAMPLE_DIRECTORY / name
    if name in DRAWN_SOURCES:
        save_dicom(path := tmp_path / "a.dcm", sample_image, Modality=name, **DRAWN_SOURCES[name])
    result = lb.enhance(lb.read(path), dtype=dtype)
    lb.write(tmp_path / "result.dcm", result)
    assert list_validator_errors(tmp_path / "result.dcm") <= list_validator_errors(path)
    source, derived = map(pydicom.dcmread, (path, tmp_path / "result.dcm"))
    assert (derived.PatientID, derived.Modality) == (source.PatientID, source.Modality)
    assert derived.PhotometricInterpretation in ("MONOCHROME2", "RGB") and "Units" not in derived
    white = 1 if result.data.dtype.kind == "f" else np.iinfo(result.data.dtype).max
    levels = derived.pixel_array / (2**derived.BitsStored - 1)
    assert_allclose(levels, result.data / white, atol=0.51 / 255)


@pytest.mark.parametrize("positions", [(0, 2, 4), (9, 1, 0, 4)])
def test_series_keeps_study_and_geometry(directories, run_command, save_series, positions):
    (input_dir, output_dir), sources = directories, save_series(positions, PixelPaddingValue=0)
    for summary in "1 enhanced", "1 up to date":
        output = run_command(
            "enhance", input_dir, "-o", output_dir, "--format", "dicom", "--report"
        ).output
        assert summary in output
    derived = list(map(pydicom.dcmread, sorted((output_dir / "series-1").iterdir())))
    sources.sort(key=lambda dataset: dataset.ImagePositionPatient[2])
    settings = lb.read(output_dir / "series-1" / "00001.dcm").settings
    assert len({dataset.SeriesInstanceUID for dataset in derived + sources}) == 2
    assert len({dataset.SOPInstanceUID for dataset in derived + sources}) == 2 * len(positions)
    for source, result in zip(sources, derived, strict=True):
        for keyword in "PatientName", "StudyInstanceUID", "ImagePositionPatient", "PixelSpacing":
            assert result[keyword] == source[keyword]
        assert result.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        assert result.ImageType[0] == "DERIVED" and "enhanced" in result.SeriesDescription
        assert (result.RescaleType, result.RescaleIntercept) == ("US", 0)
        assert (result.WindowCenter, result.WindowWidth) == (32768, 65536)
        assert "PixelPaddingValue" not in result
        expected = lb.apply(source.pixel_array.astype(np.int16) - 1024, settings)
        assert_array_equal(result.pixel_array, expected)


def test_itk_reads_series_where_its_source_is(directories, save_series):
    sitk, (input_dir, output_dir) = pytest.importorskip("SimpleITK"), directories
    save_series()
    lb.write(output_dir / "scan.dcm", lb.enhance(lb.read(input_dir)))
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(output_dir / "scan")))
    assert (image.GetSpacing(), image.GetOrigin()) == ((0.25, 0.5, 2), (10, 20, 0))
    assert lb.read(output_dir / "scan").modality == ""


def test_only_own_directory_is_replaced(directories, run_command, save_series):
    input_dir, _ = directories
    save_series()
    arguments = "enhance", input_dir, "-o", input_dir / "out", "--format", "dicom", "--overwrite"
    run_command(*arguments)
    (input_dir / "out" / "series-1" / "00002.dcm").unlink()
    assert run_command(*arguments).output.count("1 enhanced, 0 up to date, 0 failed") == 1
    (notes := input_dir / "out" / "series-1" / "notes.txt").write_text("mine")
    assert "cannot be replaced" in run_command(*arguments, status=1).output
    assert notes.read_text() == "mine"


def test_default_output_is_never_dicom(directories, run_command, sample_image, save_dicom):
    input_dir, output_dir = directories
    save_dicom(input_dir / "a.dcm", sample_image)
    run_command("enhance", input_dir, "-o", output_dir)
    assert {path.name for path in output_dir.iterdir()} == {"a.tif", "settings.csv"}


def test_result_that_no_longer_matches_its_source_is_refused(directories, save_series):
    input_dir, output_dir = directories
    save_series()
    original = lb.read(input_dir)
    result = lb.enhance(original)
    save_series(PatientID="OTHER")
    cropped = replace(result, data=result.data[:, :64])
    for image, message in (original, "only for enhanced"), (cropped, "shape"), (result, "replaced"):
        with pytest.raises(ValueError, match=message):
            lb.write(output_dir / "scan.dcm", image)
    assert not list(output_dir.iterdir())


def test_source_file_is_not_overwritten(directories, save_series):
    save_series([0])
    (path,) = directories[0].iterdir()
    content = path.read_bytes()
    with pytest.raises(FileExistsError, match="source of this result"):
        lb.write(path, lb.enhance(lb.read(path)), overwrite=True)
    assert path.read_bytes() == content


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_flipped_image_is_refused(tmp_path, directories, save_series, axis, lazy):
    save_series()
    image = lb.read(directories[0], lazy=lazy)
    lb.write(tmp_path / "result.dcm", lb.enhance(image))
    with pytest.raises(ValueError, match="edited since"):
        lb.write(tmp_path / "flipped.dcm", lb.enhance(image.mapped(lambda a: np.flip(a, axis))))
