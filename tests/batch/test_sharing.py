"""`--together` on a directory whose images differ in modality, size, shading or data bar."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb


def test_each_modality_shares_its_own_prediction(
    directories, sample_image, save_dicom, run_command
):
    input_dir, output_dir = directories
    paths = [input_dir / f"{index}.dcm" for index in range(4)]
    for index, path in enumerate(paths):
        fields = {"Modality": "MR"} if index % 2 else {"Modality": "CT", "RescaleIntercept": -1024}
        save_dicom(path, sample_image // (1 + index), series=index + 1, RescaleSlope=1, **fields)
    command = ["enhance", *paths, "-o", output_dir, "--together", "--format", "tiff"]
    assert "4 enhanced" in run_command(*command).stdout
    for group in paths[::2], paths[1::2]:
        shared = lb.predict_together(map(lb.read, group))
        for path in group:
            assert lb.read(output_dir / f"{path.stem}.tif").settings == shared
    assert "4 up to date" in run_command(*command).stdout
    result = run_command("predict", *paths, "--together", "--save", output_dir / "a.json", status=1)
    assert "one modality" in result.stderr


@pytest.mark.parametrize("name", ["!first.tif", "last.tif"])
def test_smaller_image_is_not_rejected_as_crop(directories, shaded_planes, run_command, name):
    lb.write(directories[0] / name, shaded_planes[0, :70, :90])
    result = run_command(
        "enhance", directories[0], "-o", directories[1], "--together", "--flatten", 1
    )
    assert "4 enhanced" in result.stdout


def test_evenly_lit_image_gets_no_inverse_shading(directories, shaded_planes, run_command):
    even = (shaded_planes[0] / np.linspace(0.3, 1, 192) * 0.65).astype(np.uint16)
    lb.write(directories[0] / "even.tif", even)
    run_command("enhance", directories[0], "-o", directories[1], "--together", "--flatten", 1)
    for name in "0.tif", "even.tif":
        result = lb.read(directories[1] / name).data
        assert abs(np.median(result[:, :40]) - np.median(result[:, -40:])) < 0.05 * 65535


def test_data_bar_applies_only_to_images_that_have_one(directories, run_command):
    rng = np.random.default_rng(0)
    images = rng.normal(90, 12, (4, 256, 256)).astype(np.uint8)
    images[:3, -32:] = 0
    images[:3, -22:-12, 20:120:4] = 255
    for index, image in enumerate(images):
        lb.write(directories[0] / f"{index}.tif", image)
    run_command("enhance", directories[0], "-o", directories[1], "--together")
    with_bar, without_bar = (lb.read(directories[1] / f"{index}.tif") for index in (0, 3))
    assert any(with_bar.settings.channels[0].margins)
    assert_array_equal(with_bar.data[-8:], 0)
    for measure in np.mean, np.std:
        assert abs(measure(without_bar.data[-32:]) - measure(without_bar.data[:-32])) < 5
