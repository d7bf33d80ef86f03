"""Tensor input. A fake replaces torch if it is not installed; some tests need the real one."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import data
from synthetic import make_texture

import napari_lbclahe as lb

FUNDUS = data.retina()[::8, ::8]


class FakeTensor:
    """The subset of torch.Tensor that the package uses."""

    device = "cpu"

    def __init__(self, values):
        self.values, self.shape = values, values.shape

    def __getitem__(self, index):
        return FakeTensor(self.values[index])

    def __eq__(self, other):
        return self.values == other

    def numpy(self):
        return self.values

    def is_floating_point(self):
        return self.values.dtype.kind == "f"

    def element_size(self):
        return self.values.itemsize

    def return_self(self, *_):
        return self

    detach = cpu = to = as_subclass = return_self


@pytest.fixture
def make_tensor(monkeypatch):
    if find_spec("torch"):
        return lambda values: pytest.importorskip("torch").from_numpy(np.ascontiguousarray(values))
    monkeypatch.setitem(
        sys.modules, "torch", SimpleNamespace(Tensor=FakeTensor, from_numpy=FakeTensor)
    )
    return FakeTensor


def make_planes(count):
    return np.stack([make_texture((70, 90), n, np.float32, top=n + 1) for n in range(count)])


@pytest.mark.parametrize(
    ("input_dtype", "output_dtype"),
    [("uint8", "uint8"), ("int16", "float32"), ("float64", "float32")],
)
def test_tensor_input_returns_tensor_of_supported_dtype(make_tensor, input_dtype, output_dtype):
    image = data.coins().astype(input_dtype)
    settings = lb.predict(image)
    for function in (lb.enhance, lb.clahe, lambda x, **k: lb.apply(x, settings, **k)):
        result = function(make_tensor(image[None]))
        assert type(result) is type(make_tensor(image))
        assert_array_equal(result.numpy()[0], function(image, dtype=output_dtype), strict=True)


@pytest.mark.parametrize("samples", [3, 4])
def test_rgb_tensor_matches_rgb_array(make_tensor, samples):
    image = np.dstack([FUNDUS, np.full(FUNDUS.shape[:2], 255, np.uint8)])[..., :samples]
    channel_first, expected = image.transpose(2, 0, 1), lb.enhance(image).transpose(2, 0, 1)
    assert_array_equal(lb.enhance(make_tensor(channel_first)).numpy(), expected)
    batch = make_tensor(
        np.stack(
            [channel_first // 2, channel_first] if samples == 3 else [channel_first, channel_first]
        )
    )
    assert_array_equal(lb.enhance(batch).numpy()[1], expected)
    assert_array_equal(lb.enhance_each(batch).numpy()[1], expected)


@pytest.mark.parametrize("image", [FUNDUS, FUNDUS[..., :1]])
def test_channel_last_tensor_is_detected(make_tensor, image):
    assert_array_equal(lb.enhance(make_tensor(image)).numpy(), lb.enhance(image))
    assert_array_equal(
        lb.enhance(make_tensor(np.stack([image // 2, image]))).numpy()[1], lb.enhance(image)
    )


@pytest.mark.parametrize("count", [1, 3, 4, 5])
def test_batch_items_are_independent(make_tensor, count):
    batch = make_planes(count)[:, None]
    expected = np.stack([lb.enhance(image) for image in batch])
    for function in (lb.enhance, lb.enhance_each, lb.Enhancer()):
        assert_array_equal(function(make_tensor(batch)).numpy(), expected)


@pytest.mark.parametrize("count", [2, 4, 6])
def test_tensor_axes_default_to_channel_first(make_tensor, count):
    assert lb.predict(make_tensor(make_planes(count))).axes == "CYX"
    volume = make_planes(count)
    for volumetric in (False, True):
        result = lb.enhance(make_tensor(volume[None]), volumetric=volumetric).numpy()
        assert_array_equal(result[0], lb.enhance(volume, axes="ZYX", volumetric=volumetric))


def test_enhance_rejects_batch_of_multichannel_volumes(make_tensor):
    batch = np.stack([np.stack([make_planes(5), make_planes(5) * 9])] * 2)
    with pytest.raises(ValueError, match="enhance_each"):
        lb.enhance(make_tensor(batch))
    assert_array_equal(lb.enhance_each(make_tensor(batch)).numpy()[0], lb.enhance(batch[0]))


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_apply_broadcasts_settings_over_batch(make_tensor, channels):
    image = make_planes(channels)
    settings = lb.predict(make_tensor(image))
    result = lb.apply(make_tensor(np.stack([image] * 5)), settings).numpy()
    assert_array_equal(result[4], lb.apply(make_tensor(image), settings).numpy())


def test_enhance_accepts_tensor_mask(make_tensor):
    image, mask = data.coins(), data.coins() > 60
    result = lb.enhance(make_tensor(image[None]), mask=make_tensor(mask[None]))
    assert_array_equal(result.numpy()[0], lb.enhance(image, mask=mask))


def test_enhance_accepts_torch_dtypes_and_parameters():
    torch = pytest.importorskip("torch")
    image = torch.from_numpy(make_planes(1))
    for source in (image.bfloat16(), image.half(), torch.nn.Parameter(image)):
        result = lb.enhance(source)
        assert type(result) is torch.Tensor and not result.requires_grad
        assert_array_equal(result, lb.enhance(source.detach().float().numpy()), strict=True)
    assert lb.Enhancer(dtype=torch.uint8)(image).dtype == torch.uint8


@pytest.mark.parametrize(
    ("shape", "file_shape", "channel_axis", "expected"),
    [
        ((40, 50, 12), (40, 50, 12), np.nan, "YXZ"),
        ((40, 50, 3), (40, 50, 3), np.nan, "YXZ"),
        ((3, 50, 12), (3, 50, 12), "no_channel", "YXZ"),
        ((20, 50, 12), (40, 50, 12), np.nan, "YXZ"),  # Cropped since it was loaded.
        ((1, 40, 50, 12), (40, 50, 12), np.nan, "CYXZ"),  # After EnsureChannelFirst.
        ((1, 40, 50), (40, 50, 12), np.nan, "CYX"),  # One slice of that.
        ((1, 40, 50), (40, 50), np.nan, "CYX"),
        ((40, 50, 12, 2), (40, 50, 12), -1, "YXZC"),
        ((2, 40, 50, 12), (40, 50, 12), -1, "CYXZ"),
        ((40, 50, 3), (40, 50), -1, "YXS"),
    ],
)
def test_monai_axes_follow_load_image_metadata(
    make_tensor, shape, file_shape, channel_axis, expected
):
    scan = make_tensor(np.random.default_rng(0).random(shape, np.float32))
    scan.affine, scan.is_batch = make_tensor(np.diag([0.5, 0.5, 3, 1])), False
    scan.meta = {"original_channel_dim": channel_axis, "spatial_shape": np.array(file_shape)}
    assert lb.predict(scan).axes == expected


@pytest.mark.filterwarnings("ignore")
def test_monai_volume_keeps_affine_and_infers_slice_axis():
    monai = pytest.importorskip("monai")
    volume = make_planes(12).transpose(1, 2, 0)
    images = [
        monai.data.MetaTensor(volume[None], affine=np.diag([1, 1, step, 1.0]), meta={"case": step})
        for step in (5, 9)
    ]
    result = lb.enhance(images[0], volumetric=True)
    expected = lb.enhance(volume, axes="YXZ", spacing=(1, 1, 5), volumetric=True)
    assert_array_equal(result.numpy()[0], expected)
    assert_array_equal(result.affine, images[0].affine)
    assert result.meta["case"] == 5 and result.meta is not images[0].meta

    batch = lb.enhance_each(monai.data.list_data_collate(images), volumetric=True)
    first, second = monai.data.decollate_batch(batch)
    assert_array_equal(first.numpy()[0], expected)
    assert_array_equal(second.affine, images[1].affine)

    # Its shape is also that of a single volume.
    with pytest.raises(ValueError, match="enhance_each"):
        lb.enhance(monai.data.list_data_collate([monai.data.MetaTensor(make_planes(2))] * 2))
