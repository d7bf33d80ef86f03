"""DICOM's modality and VOI transformations, inversion and padding."""

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import DataElement

import napari_lbclahe as lb
from napari_lbclahe.io import find_images

RAMP = np.arange(4096).reshape(64, 64)
POSITIONS = np.linspace(0, 1, 2000)
CURVES = {
    "gamma": POSITIONS**0.5,
    "s-shaped": (1 - np.cos(np.pi * POSITIONS)) / 2,
    "plateaus": np.interp(POSITIONS, [0.1, 0.4, 0.6, 0.9], [0, 0.5, 0.5, 1]),
}


def make_lut_sequence(entries, first_value, bits, value_representation="OW"):
    item = pydicom.Dataset()
    item.add_new(
        "LUTDescriptor", "SS" if first_value < 0 else "US", [len(entries), first_value, bits]
    )
    entries = np.round(entries).astype("<u2")
    data = entries.tobytes() if value_representation == "OW" else entries.tolist()
    item.add_new("LUTData", value_representation, data)
    return [item]


def apply_file_window(path):
    return lb.clahe(lb.read(path), 0, window="file", dtype="float32").data


@pytest.mark.parametrize(
    ("slope", "intercept", "dtype"), [(1, -1024, "int16"), (0.5, 3, "float32"), (99, 0, "float32")]
)
def test_read_applies_rescale(tmp_path, make_noise, save_dicom, slope, intercept, dtype):
    stored = make_noise(20, 30)
    save_dicom(tmp_path / "a.dcm", stored, RescaleSlope=slope, RescaleIntercept=intercept)
    image = lb.read(tmp_path / "a.dcm")
    assert (image.data.dtype, image.spacing) == (dtype, (0.5, 0.25))
    assert_array_equal(image.data, stored.astype(float) * slope + intercept)


def test_read_inverts_monochrome1_without_suffix(tmp_path, make_noise, save_dicom):
    stored = make_noise(20, 30)
    save_dicom(tmp_path / "1.2.840.7", stored, colours="MONOCHROME1", bits=12)
    (path,) = find_images(tmp_path)
    assert_array_equal(lb.read(path).data, 4095 - stored)


def test_read_applies_color_palette(tmp_path, make_noise, save_dicom):
    indices, palette = make_noise(20, 30, dtype="uint8"), make_noise(3, 256) * 16
    fields = {}
    for color, values in zip(("Red", "Green", "Blue"), palette, strict=True):
        fields[f"{color}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        fields[f"{color}PaletteColorLookupTableData"] = values.tobytes()
    save_dicom(tmp_path / "a.dcm", indices, colours="PALETTE COLOR", **fields)
    assert_array_equal(lb.read(tmp_path / "a.dcm").data, palette.T[indices])


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (1, -1024), (2, 40000), (0.3, 7)])
@pytest.mark.parametrize("dtype", ["uint16", "int16"])
@pytest.mark.parametrize(
    ("photometric", "shape", "is_inverted"),
    [
        ("MONOCHROME2", "IDENTITY", False),
        ("MONOCHROME2", "INVERSE", True),
        ("MONOCHROME1", "", True),
        ("MONOCHROME1", "INVERSE", True),
    ],
)
def test_window_and_padding_follow_value_transformation(
    tmp_path, save_dicom, photometric, shape, is_inverted, dtype, slope, intercept
):
    stored = np.arange(1000, dtype=dtype).reshape(20, 50)
    fields = {"RescaleSlope": slope, "RescaleIntercept": intercept, "PresentationLUTShape": shape}
    fields |= {"WindowCenter": [500 * slope + intercept, 1], "WindowWidth": [200 * slope, 9]}
    dataset = save_dicom(tmp_path / "a.dcm", stored, colours=photometric, bits=12, **fields)
    dataset.add(DataElement("PixelPaddingValue", "US", 7))
    dataset.add(DataElement("PixelPaddingRangeLimit", "US", 3))
    dataset.save_as(tmp_path / "a.dcm")
    image = lb.read(tmp_path / "a.dcm")
    values = image.data.ravel()
    assert_allclose(np.diff(values.astype(float)), -slope if is_inverted else slope, atol=1e-3)
    assert_allclose(image.window, sorted(values[[400, 600]]), atol=1e-3)
    assert image.padding == tuple(sorted(values[[3, 7]]))


def test_read_negative_padding_stored_as_unsigned(tmp_path, save_dicom):
    dataset = save_dicom(tmp_path / "a.dcm", np.int16([[-2000, 5]]), RescaleIntercept=-1024)
    dataset.add(DataElement("PixelPaddingValue", "US", 2**16 - 2000))
    dataset.save_as(tmp_path / "a.dcm")
    image = lb.read(tmp_path / "a.dcm")
    assert (image.padding, image.window) == ((-3024, -3024), None)


def test_read_series_has_median_window(tmp_path, make_noise, save_dicom):
    for z, center in enumerate((20, 900, 50)):
        fields = {"Modality": "MR", "WindowCenter": center, "WindowWidth": 40}
        save_dicom(tmp_path / f"{z}.dcm", make_noise(8, 9), z=z, **fields)
    image = lb.read(tmp_path)
    assert (image.modality, image.window, image.is_labels) == ("MR", (30, 70), False)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("dtype", "intercept"), [("uint16", 0), ("int16", -1024)])
@pytest.mark.parametrize(
    ("bits", "declared_bits", "value_representation"),
    [(16, 16, "OW"), (12, 12, "US"), (12, 16, "OW")],
)
@pytest.mark.parametrize("curve", CURVES)
def test_file_window_applies_voi_lut(
    tmp_path,
    save_dicom,
    curve,
    bits,
    declared_bits,
    value_representation,
    dtype,
    intercept,
    photometric,
):
    white = 2**bits - 1
    lut = make_lut_sequence(
        CURVES[curve] * white, 700 + intercept, declared_bits, value_representation
    )
    fields = {"VOILUTSequence": lut, "RescaleIntercept": intercept, "RescaleSlope": 1}
    fields |= {"WindowCenter": 10, "WindowWidth": 5}
    dataset = save_dicom(tmp_path / "a.dcm", RAMP.astype(dtype), colours=photometric, **fields)
    expected = pydicom.pixels.apply_voi_lut(RAMP + intercept, dataset) / white
    expected = 1 - expected if photometric == "MONOCHROME1" else expected
    assert_allclose(apply_file_window(tmp_path / "a.dcm"), expected, atol=0.5 / 255)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("center", "width"), [(2600, 900), (300, 40), (2000, 8000)])
def test_file_window_applies_sigmoid(tmp_path, save_dicom, center, width, photometric):
    fields = {"WindowCenter": center, "WindowWidth": width, "VOILUTFunction": "SIGMOID"}
    pixels = RAMP.astype("uint16")
    dataset = save_dicom(tmp_path / "a.dcm", pixels, colours=photometric, bits=12, **fields)
    expected = pydicom.pixels.apply_windowing(pixels, dataset) / 4095
    expected = 1 - expected if photometric == "MONOCHROME1" else expected
    assert_allclose(apply_file_window(tmp_path / "a.dcm"), expected, atol=0.5 / 255)


@pytest.mark.parametrize("name", ["a.tif", "a.nii", "a.zarr"])
def test_window_curve_survives_conversion_but_not_enhancement(tmp_path, save_dicom, name):
    lut = make_lut_sequence(CURVES["gamma"] * 4095, 0, 12)
    save_dicom(tmp_path / "a.dcm", RAMP.astype("uint16"), VOILUTSequence=lut)
    image = lb.read(tmp_path / "a.dcm")
    lb.write(tmp_path / name, image)
    assert_array_equal(apply_file_window(tmp_path / name), apply_file_window(tmp_path / "a.dcm"))
    result = lb.enhance(image, window="file")
    assert result.window_curve == ()
    assert lb.Settings.from_json(result.settings.to_json()).window.knots == image.window_curve


@pytest.mark.parametrize("entries", [np.zeros(50), np.arange(50)[::-1]])
def test_unusable_voi_lut_leaves_linear_window(tmp_path, save_dicom, entries):
    fields = {"WindowCenter": 100, "WindowWidth": 50}
    lut = make_lut_sequence(entries, 0, 16)
    save_dicom(tmp_path / "a.dcm", RAMP.astype("uint16"), VOILUTSequence=lut, **fields)
    image = lb.read(tmp_path / "a.dcm")
    assert (image.window, image.window_curve) == ((75, 125), ())


@pytest.mark.parametrize(("modality", "is_applied"), [("XA", False), ("RF", False), ("CR", True)])
def test_modality_lut_is_skipped_for_angiography(tmp_path, save_dicom, modality, is_applied):
    entries = np.round(65535 * np.linspace(0, 1, 4096) ** 3)
    fields = {"Modality": modality, "ModalityLUTSequence": make_lut_sequence(entries, 0, 16)}
    save_dicom(tmp_path / "a.dcm", RAMP.astype("uint16"), **fields)
    assert_array_equal(lb.read(tmp_path / "a.dcm").data, entries[RAMP] if is_applied else RAMP)
