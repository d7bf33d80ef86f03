"""Matching masks to images, and aligning them."""

from itertools import permutations, product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe._batch.sources import discover_inputs
from napari_lbclahe._training.dataset import collect_examples
from napari_lbclahe._utils.parallel import disable_threading
from napari_lbclahe.io._matching import reorient_mask

OBLIQUE_AFFINE = np.array([[0.4, -0.6, 0, 12], [0.3, 0.8, 0, -7], [0, 0, 3, 40], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    "pairs",
    [
        {"a.tif": "a_mask.tif", "b.ome.tif": "b.png", "c.nii.gz": "c_labels.nii"},
        {"day1/a.tif": "day1/a_masks.png", "day2/a.tif": "a.png"},
        {"a.tif": "a.png", "day1/a.tif": None},
        {"a.tif": "a.png", "a_ref.tif": "a_ref.png"},
        {"a.tif": None, "a_ref.tif": "a_ref.png"},
        {"day1/a.tif": None, "day2/a.tif": "day2/a.tif"},
        {"v1.2.tif": "v1.2_mask.tif", "v1.tif": None},
    ],
)
def test_mask_matching_agrees_between_batch_and_training(tmp_path, pairs):
    images, masks = tmp_path / "images", tmp_path / "masks"
    for path in [
        *(images / name for name in pairs),
        *(masks / name for name in pairs.values() if name),
    ]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    expected = {Path(image): mask and masks / mask for image, mask in pairs.items()}
    sources = discover_inputs([images], masks, None).sources
    assert {
        source.name: source.masks[0] if source.masks else None for source in sources
    } == expected
    assert {
        Path(example.name): example.target for example in collect_examples(images, masks)[0]
    } == expected


@pytest.mark.parametrize("use_glob", [False, True])
def test_masks_in_input_directory_are_skipped(directories, sample_image, run_command, use_glob):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    lb.write(input_dir / "a_masks.png", sample_image > 900)
    inputs = sorted(input_dir.iterdir()) if use_glob else [input_dir]
    result = run_command("enhance", *inputs, "-o", output_dir, "--mask", input_dir, "--strength", 2)
    assert "a_masks.png" in result.stderr
    assert {path.name for path in output_dir.iterdir()} == {"a.tif", "settings.csv"}
    assert_array_equal(
        lb.read(output_dir / "a.tif").data,
        lb.enhance(sample_image, mask=sample_image > 900, strength=2),
    )


@pytest.mark.parametrize("sample_count", [3, 4])
def test_color_mask_is_binarized_and_read_once(
    directories, sample_image, run_command, monkeypatch, sample_count
):
    input_dir, output_dir = directories
    for name in "abcdef":
        lb.write(input_dir / f"{name}.tif", sample_image)
    rgba_mask = np.zeros((*sample_image.shape, 4), np.uint8)
    rgba_mask[:90, :, 2], rgba_mask[30:, :, 3] = 200, 255
    lb.write(output_dir / "m.png", rgba_mask[..., :sample_count])
    read_paths = []
    monkeypatch.setattr(
        "napari_lbclahe._batch.masks.read", lambda path: read_paths.append(path) or lb.read(path)
    )
    with disable_threading():
        run_command(
            "enhance", input_dir, "-o", output_dir, "--mask", output_dir / "m.png", "--strength", 2
        )
    foreground = np.zeros(sample_image.shape, bool)
    foreground[30 if sample_count == 4 else 0 : 90] = True
    assert_array_equal(
        lb.read(output_dir / "f.tif").data, lb.enhance(sample_image, mask=foreground, strength=2)
    )
    assert len(read_paths) == 1


def test_predict_rejects_two_masks_for_one_image(directories, sample_image, run_command):
    input_dir, masks = directories
    for path in (input_dir / "a.tif", masks / "a.tif", masks / "a_mask.tif"):
        lb.write(path, sample_image)
    assert (
        "a.tif and a_mask.tif"
        in run_command("predict", input_dir, "--mask", masks, status=1).stderr
    )


def test_reorient_mask_handles_all_48_orientations(make_noise):
    nibabel = pytest.importorskip("nibabel")
    values = make_noise(3, 4, 5)
    image, stored = (
        lb.Picture(values, "ZYX", affine=OBLIQUE_AFFINE),
        nibabel.Nifti1Image(values.T, OBLIQUE_AFFINE),
    )
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        reoriented = stored.as_reoriented(np.column_stack([order, signs]))
        mask = lb.Picture(np.asarray(reoriented.dataobj).T, "ZYX", affine=reoriented.affine)
        assert_array_equal(reorient_mask(mask, image).arranged("ZYX").data, values)


def test_mask_reoriented_by_itk_aligns_with_dicom_series(
    directories, sample_image, run_command, save_dicom
):
    itk = pytest.importorskip("SimpleITK")
    input_dir, output_dir = directories
    volume = np.stack([sample_image[:96] // (1 + z) for z in range(4)])
    for z, plane in enumerate(volume):
        save_dicom(input_dir / f"{z}.dcm", plane, z=2 * z)
    foreground = np.zeros(volume.shape, np.uint8)
    foreground[1:, 10:50, 20:120] = 1
    mask = itk.GetImageFromArray(foreground)
    mask.CopyInformation(itk.ReadImage([str(input_dir / f"{z}.dcm") for z in range(4)]))
    itk.WriteImage(itk.DICOMOrient(mask, "ASR"), str(input_dir.parent / "m.nii.gz"))
    fixed = ["--clip-limit", 0.05, "--tiles", 4]
    run_command(
        "enhance", input_dir, "-o", output_dir, "--mask", input_dir.parent / "m.nii.gz", *fixed
    )
    expected = lb.clahe(lb.read(input_dir), 0.05, 4, mask=foreground)
    assert_array_equal(lb.read(output_dir / "series-1.nii.gz").data, expected.data)


@pytest.mark.parametrize("mismatch", ["wrong origin", "one-voxel offset", "tilted", "cropped"])
def test_reorient_mask_rejects_mismatched_grid(make_noise, mismatch):
    image = lb.Picture(make_noise(3, 40, 50), "ZYX", affine=OBLIQUE_AFFINE)
    flip = np.diag([1.0, -1, 1, 1])
    flip[1, 3] = {"wrong origin": 0, "one-voxel offset": 40}.get(mismatch, 39)
    flip[0, 1] = 0.05 * (mismatch == "tilted")
    data = image.data[..., 1:] if mismatch == "cropped" else image.data
    with pytest.raises(ValueError, match="another grid"):
        reorient_mask(lb.Picture(data, "ZYX", affine=OBLIQUE_AFFINE @ flip), image)
