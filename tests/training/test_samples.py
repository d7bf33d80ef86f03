"""Plane extraction and augmentation."""

import dask.array as da
import numpy as np

import napari_lbclahe as lb
from napari_lbclahe._training.dataset import Example
from napari_lbclahe._training.objectives import Objective
from napari_lbclahe._training.samples import augment_samples, load_samples


def test_load_samples_accepts_every_input_type(make_nuclei):
    image, mask = make_nuclei(0)
    stack = np.stack([np.stack([image + z, image * 2]) for z in range(9)])
    inputs = [
        (stack, None, 6),
        (da.from_array(stack), None, 6),
        (np.moveaxis(stack, 0, -1), "CYXZ", 6),
        ([image, image[::2, ::2]], None, 1),
        (np.dstack([image] * 3), None, 1),
        (np.ma.masked_greater(image, 900), None, 1),
        (lb.Picture(stack[:2, 0], "TYX"), None, 2),
    ]
    objective = Objective("segmentation", "mask")
    for data, axes, count in inputs:
        example = Example("a", "a", data, mask, axes)
        samples = load_samples(example, objective)
        assert len(samples) == count
        assert all(np.array_equal(sample.target, mask) for sample in samples)
        assert np.isnan(samples[0].plane).any() == np.ma.isMaskedArray(data)


def test_augment_samples_keeps_masks_aligned(make_nuclei):
    image, mask = make_nuclei(0, (200, 260))
    example, objective = (
        Example("a", "a", mask * 900 + image // 20, mask),
        Objective("segmentation", "mask"),
    )
    copies = list(augment_samples(example, objective, load_samples(example, objective), 20))
    assert len({copy.plane.shape for copy in copies}) > 10
    for plane, target, *_ in copies:
        is_finite = np.isfinite(plane)
        assert (
            not target[is_finite].any()
            or np.corrcoef(plane[is_finite], target[is_finite])[0, 1] > 0.5
        )


def test_load_samples_reorients_mask(make_nuclei):
    image, mask = make_nuclei(0)
    flipped = np.diag([-1.0, 1, 1, 1])
    flipped[0, 3] = image.shape[1] - 1
    pictures = (
        lb.Picture(image[None], "ZYX", affine=np.eye(4)),
        lb.Picture(mask[None, :, ::-1].astype("u1"), "ZYX", affine=flipped),
    )
    (sample,) = load_samples(Example("a", "a", *pictures), Objective("segmentation", "mask"))
    np.testing.assert_array_equal(sample.target, mask)
