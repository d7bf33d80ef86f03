"""DICOM frame attributes, including malformed ones."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from vendor_files import make_dicom_sequence

import napari_lbclahe as lb
from napari_lbclahe.io import read_all

KEYWORDS = """
    PixelAspectRatio PixelSpacing ImagerPixelSpacing SliceThickness SpacingBetweenSlices FrameTime
    ImagePositionPatient ImageOrientationPatient GridFrameOffsetVector ImageType Modality
    InstanceNumber AcquisitionNumber SeriesNumber TemporalPositionIdentifier ImageIndex EchoNumbers
    FrameReferenceTime WindowCenter WindowWidth VOILUTFunction PixelPaddingValue
    PixelPaddingRangeLimit PresentationLUTShape VOILUTSequence ModalityLUTSequence
    SequenceOfUltrasoundRegions SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
""".split()  # noqa: SIM905
VALUES = [b"", b"1 ", b"0\\0 ", b"abc ", b"nan ", b"1\\", b"1.5 ", b"\\".join([b"0"] * 6) + b" "]


def set_raw_value(dataset, keyword, value, value_representation):
    tag = Tag(keyword)
    dataset[tag] = RawDataElement(tag, value_representation, len(value), value, 0, False, True)


def write_unvalidated(dataset, path):
    dataset.set_original_encoding(False, True, dataset._character_set)
    dataset.save_as(path)


def make_ultrasound_region(step, x_unit=3, y_unit=3, right=8):
    units = {"PhysicalUnitsXDirection": x_unit, "PhysicalUnitsYDirection": y_unit}
    return make_dicom_sequence(
        PhysicalDeltaX=step, PhysicalDeltaY=2 * step, RegionLocationMaxX1=right, **units
    )


def test_read_enhanced_multi_frame_groups(tmp_path, make_noise, save_dicom):
    stored, z_positions = make_noise(3, 20, 30), (6, 2, 4)
    per_frame = [
        make_dicom_sequence(
            PlanePositionSequence=make_dicom_sequence(ImagePositionPatient=[0, 0, z]),
            PixelValueTransformationSequence=make_dicom_sequence(
                RescaleSlope=1, RescaleIntercept=-z
            ),
        )[0]
        for z in z_positions
    ]
    shared = make_dicom_sequence(
        PlaneOrientationSequence=make_dicom_sequence(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=make_dicom_sequence(PixelSpacing=[0.7, 0.8]),
    )
    groups = {"PerFrameFunctionalGroupsSequence": per_frame}
    save_dicom(tmp_path / "a.dcm", stored, SharedFunctionalGroupsSequence=shared, **groups)
    image = lb.read(tmp_path / "a.dcm")
    assert (image.axes, image.spacing) == ("ZYX", (2, 0.7, 0.8))
    assert_array_equal(image.data, [stored[i].astype(int) - z_positions[i] for i in (1, 2, 0)])


@pytest.mark.parametrize("keyword", KEYWORDS)
@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.filterwarnings("ignore:.*no regular volume")
def test_malformed_attribute_leaves_pixels_readable(
    tmp_path, make_noise, save_dicom, keyword, frame_count
):
    pixels = make_noise(frame_count, 8, 9).squeeze()
    declared = dictionary_VR(keyword)[:2]
    for value in VALUES:
        spacing = {} if keyword == "PixelSpacing" else {"PixelSpacing": None}
        dataset = save_dicom(
            tmp_path / "a.dcm", pixels, z=0, WindowCenter=5, WindowWidth=9, **spacing
        )
        set_raw_value(dataset, keyword, value, "LO" if declared == "SQ" else declared)
        write_unvalidated(dataset, tmp_path / "a.dcm")
        for path in (tmp_path / "a.dcm", tmp_path):
            (image,) = read_all(path)
            assert_array_equal(image.data, pixels)
            assert np.isfinite(image.spacing).all() and min(image.spacing) > 0


def test_decimal_commas_are_read(tmp_path, make_noise, save_dicom):
    pixels = make_noise(8, 9)
    dataset = save_dicom(tmp_path / "a.dcm", pixels)
    set_raw_value(dataset, "PixelSpacing", b"0,5\\0,25", "DS")
    set_raw_value(dataset, "RescaleSlope", b"1,5 ", "DS")
    write_unvalidated(dataset, tmp_path / "a.dcm")
    image = lb.read(tmp_path / "a.dcm")
    assert image.spacing == (0.5, 0.25)
    assert_array_equal(image.data, 1.5 * pixels)


@pytest.mark.parametrize(
    ("fields", "spacing", "unit"),
    [
        ({"SequenceOfUltrasoundRegions": make_ultrasound_region(0.01)}, (0.2, 0.1), "mm"),
        (
            {
                "SequenceOfUltrasoundRegions": make_ultrasound_region(0.01)
                + make_ultrasound_region(0.0, 0, 0)
            },
            (0.2, 0.1),
            "mm",
        ),
        (
            {
                "SequenceOfUltrasoundRegions": make_ultrasound_region(0.01)
                + make_ultrasound_region(0.03)
            },
            (1, 1),
            None,
        ),
        (
            {
                "SequenceOfUltrasoundRegions": make_ultrasound_region(0.01)
                + make_ultrasound_region(0.01, 4, 7)
            },
            (1, 1),
            None,
        ),
        ({"SequenceOfUltrasoundRegions": make_ultrasound_region(0.01, right=17)}, (1, 1), None),
        ({"SequenceOfUltrasoundRegions": make_ultrasound_region(0.01, right=9)}, (0.2, 0.1), "mm"),
        ({"SequenceOfUltrasoundRegions": make_ultrasound_region(0.01, right=10)}, (0.2, 0.1), "mm"),
        ({"PixelAspectRatio": [5, 4]}, (1.25, 1), None),
    ],
)
def test_read_pixel_size_without_pixel_spacing(
    tmp_path, make_noise, save_dicom, fields, spacing, unit
):
    save_dicom(tmp_path / "a.dcm", make_noise(8, 9), PixelSpacing=None, **fields)
    image = lb.read(tmp_path / "a.dcm")
    assert (image.spacing, image.unit("X")) == (pytest.approx(spacing), unit)
