"""Grouping and ordering DICOM files and frames."""

from functools import partial

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid
from vendor_files import make_dicom_sequence

import napari_lbclahe as lb
from napari_lbclahe.io import find_images, read_all


def save_frames(save_dicom, path, planes, groups):
    """Write a multi-frame file with shuffled frames."""
    order = np.random.default_rng(1).permutation(len(planes))
    save_dicom(
        path,
        planes[order],
        PerFrameFunctionalGroupsSequence=[groups[index] for index in order],
        SharedFunctionalGroupsSequence=make_dicom_sequence(
            PlaneOrientationSequence=make_dicom_sequence(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
        ),
    )


def make_frame_group(z, **groups):
    return make_dicom_sequence(
        PlanePositionSequence=make_dicom_sequence(ImagePositionPatient=[0, 0, z]), **groups
    )[0]


def test_read_sorts_slices_and_separates_series(tmp_path, make_noise, save_dicom):
    volumes = make_noise(2, 4, 20, 30)
    for series, volume in enumerate(volumes):
        for name, z in enumerate((2, 0, 3, 1)):
            path = tmp_path / f"IM{name}{series}"
            save_dicom(path, volume[z], z=3 * z - 5, series=series, InstanceNumber=name)
    images = read_all(tmp_path)
    assert [image.name for image in images] == ["series-0", "series-1"]
    for image, volume in zip(images, volumes, strict=True):
        assert_array_equal(image.data, volume)
        assert (image.axes, image.spacing) == ("ZYX", (3, 0.5, 0.25))
        assert_allclose(image.affine @ [4, 2, 1, 1], [-11, -21, -2, 1])


def test_read_repeated_positions_as_time(tmp_path, make_noise, save_dicom):
    data = make_noise(2, 3, 20, 30)
    for number, (t, z) in enumerate(np.ndindex(2, 3)):
        save_dicom(tmp_path / f"{9 - number}.dcm", data[t, z], z=z, InstanceNumber=number)
    image = lb.read(tmp_path)
    assert image.axes == "TZYX"
    assert_array_equal(image.data, data)


def test_enhance_writes_volume_per_series(directories, make_noise, save_dicom, run_command):
    input_directory, output_directory = directories
    for z in range(4):
        save_dicom(input_directory / "study" / f"IM{z}", make_noise(20, 30), z=z, series=2)
    save_dicom(input_directory / "study" / "XRAY", make_noise(40, 30), series=3)
    report = save_dicom(input_directory / "study" / "REPORT", make_noise(2, 2))
    del report.PixelData, report.Rows
    report.SOPClassUID = uid.BasicTextSRStorage
    report.save_as(input_directory / "study" / "REPORT", enforce_file_format=True)
    assert (
        "REPORT"
        in run_command(
            "enhance", input_directory, "-o", output_directory, "--format", "nifti"
        ).stderr
    )
    assert {path.name for path in (output_directory / "study").iterdir()} == {
        "XRAY.nii.gz",
        "series-2.nii.gz",
    }
    volume = nibabel.load(output_directory / "study" / "series-2.nii.gz")
    assert volume.shape == (30, 20, 4)
    assert nibabel.aff2axcodes(volume.affine) == ("L", "P", "S")


def test_temporal_position_index_orders_frames(tmp_path, make_noise, save_dicom):
    data = make_noise(4, 3, 8, 9)
    groups = [
        make_frame_group(z, FrameContentSequence=make_dicom_sequence(TemporalPositionIndex=t + 1))
        for t, z in np.ndindex(4, 3)
    ]
    save_frames(save_dicom, tmp_path / "a.dcm", data.reshape(-1, 8, 9), groups)
    assert_array_equal(lb.read(tmp_path / "a.dcm").data, data)


@pytest.mark.parametrize(
    ("group", "name", "values"),
    [
        ("MRImageFrameTypeSequence", "ComplexImageComponent", ("MAGNITUDE", "PHASE")),
        ("MREchoSequence", "EffectiveEchoTime", (2.5, 80.0)),
        ("FrameContentSequence", "StackID", ("1", "2")),
        ("SegmentIdentificationSequence", "ReferencedSegmentNumber", (1, 2)),
    ],
)
def test_read_splits_frames_by_content(tmp_path, make_noise, save_dicom, group, name, values):
    data = make_noise(2, 3, 8, 9)
    data[1] += 5000
    groups = [
        make_frame_group(z, **{group: make_dicom_sequence(**{name: value})})
        for value in values
        for z in range(3)
    ]
    save_frames(save_dicom, tmp_path / "a.dcm", data.reshape(-1, 8, 9), groups)
    for path in (tmp_path / "a.dcm", tmp_path):
        images = read_all(path)
        assert len({image.name for image in images}) == 2
        assert_array_equal(sorted((image.data for image in images), key=np.max), data)


def test_dimension_index_values_order_frames(tmp_path, make_noise, save_dicom):
    data = make_noise(4, 3, 8, 9)
    groups = [
        make_frame_group(
            z, FrameContentSequence=make_dicom_sequence(DimensionIndexValues=[z + 1, t + 1])
        )
        for t, z in np.ndindex(4, 3)
    ]
    save_frames(save_dicom, tmp_path / "a.dcm", data.reshape(-1, 8, 9), groups)
    assert_array_equal(lb.read(tmp_path / "a.dcm").data, data)


@pytest.mark.parametrize("keyword", ["ImageIndex", "FrameReferenceTime"])
def test_pet_time_order_overrides_instance_number(tmp_path, make_noise, save_dicom, keyword):
    data = make_noise(4, 3, 8, 9)
    instance_numbers = np.random.default_rng(0).permutation(12).reshape(4, 3)
    for t, z in np.ndindex(4, 3):
        fields = {keyword: 3 * t + z + 1, "InstanceNumber": int(instance_numbers[t, z])}
        save_dicom(tmp_path / f"{instance_numbers[t, z]}.dcm", data[t, z], z=z, **fields)
    assert_array_equal(lb.read(tmp_path).data, data)


@pytest.mark.parametrize("echo_count", [1, 2])
@pytest.mark.parametrize("has_time_index", [False, True])
def test_enhanced_volumes_form_time_series(
    directories, make_noise, save_dicom, run_command, echo_count, has_time_index
):
    input_directory, output_directory = directories
    data = make_noise(echo_count, 3, 4, 8, 9)
    data[1:] += 5000
    for t in range(3):
        content = (
            make_dicom_sequence(TemporalPositionIndex=t + 1)
            if has_time_index
            else make_dicom_sequence(StackID="1")
        )
        groups = [
            make_frame_group(
                z,
                FrameContentSequence=content,
                MREchoSequence=make_dicom_sequence(EffectiveEchoTime=echo),
            )
            for echo, z in np.ndindex(echo_count, 4)
        ]
        path, planes = input_directory / f"{9 - t}.dcm", data[:, t].reshape(-1, 8, 9)
        save_frames(partial(save_dicom, Modality="MR", InstanceNumber=t), path, planes, groups)
    images = read_all(input_directory)
    assert_array_equal(sorted((image.data for image in images), key=np.max), data)
    run_command("enhance", input_directory, "-o", output_directory)
    results = [result for path in find_images(output_directory) for result in read_all(path)]
    assert [result.axes for result in results] == ["TZYX"] * echo_count


@pytest.mark.parametrize(("concatenation", "expected"), [("1.2.3", [8]), (None, [4, 4])])
def test_enhanced_slabs_join_only_in_concatenation(
    tmp_path, make_noise, save_dicom, concatenation, expected
):
    for start in (0, 4):
        save = partial(save_dicom, Modality="MR", ConcatenationUID=concatenation)
        groups = [make_frame_group(start + z) for z in range(4)]
        save_frames(save, tmp_path / f"{start}.dcm", make_noise(4, 8, 9), groups)
    assert [image.size("Z") for image in read_all(tmp_path)] == expected
