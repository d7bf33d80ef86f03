"""Input containers (Pictures, pyramids and lists) and output dtypes."""

import dask.array as da
import numpy as np
import pytest
from PIL import Image
from skimage import data, transform
from synthetic import compute_abs_difference, make_12bit_image, make_texture

import napari_lbclahe as lb

SAMPLE_NAMES = ["camera", "moon", "gravel", "brick", "grass"]


@pytest.mark.parametrize("function", [lb.enhance, lb.clahe])
def test_picture_input_returns_picture_with_settings(function):
    picture = lb.Picture(make_texture((2, 40, 50)), "TYX", (3, 0.5, 0.5), ("s", "µm", "µm"))
    result = function(picture)
    assert (result.axes, result.spacing, result.units) == ("TYX", (3, 0.5, 0.5), picture.units)
    np.testing.assert_array_equal(result.data, function(picture.data, axes="TYX"))
    np.testing.assert_array_equal(lb.apply(picture, result.settings).data, result.data)


def test_clahe_uses_picture_levels_and_spacing():
    volume = make_texture((40, 64, 64))
    picture = lb.Picture(volume, "ZYX", (4, 1, 1), smaller_levels=(volume[:, ::2, ::2],))
    result = lb.clahe(picture, tiles=4, volumetric=True)
    assert result.settings.tiles == (10, 4, 4)
    assert result.smaller_levels[0].shape == (40, 32, 32)


def test_clahe_uses_x_spacing_when_z_unit_is_unknown():
    picture = lb.Picture(make_texture((16, 64, 64)), "ZYX", (1, 0.1, 0.1), (None, "µm", "µm"))
    assert lb.clahe(picture, tiles=8, volumetric=True).settings.tiles == (2, 8, 8)


def test_predict_together_accepts_arrays_pictures_and_pairs():
    first, second = make_12bit_image(), make_12bit_image("moon")
    expected = lb.predict_together([(first, None), (second, "YX")])
    assert lb.predict_together([first, second]) == expected
    assert lb.predict_together([lb.Picture(first, "YX"), second]) == expected


@pytest.mark.parametrize("dtype", [np.uint8, "uint16", np.float32])
@pytest.mark.parametrize(
    "image", [data.coins(), make_12bit_image(), data.logo(), data.logo() / 255]
)
@pytest.mark.parametrize("wrap", [np.asarray, lambda image: da.from_array(image, 200)])
def test_enhance_returns_requested_dtype(image, dtype, wrap):
    result = lb.enhance(wrap(image), dtype=dtype)
    assert result.dtype == np.asarray(result).dtype == dtype
    assert compute_abs_difference(result, lb.enhance(image)).max() < 1.5


@pytest.mark.parametrize("dtype", [np.int16, float, "nonsense"])
def test_enhance_rejects_unsupported_output_dtype(dtype):
    with pytest.raises(ValueError, match="uint8, uint16 or float32"):
        lb.enhance(data.coins(), dtype=dtype)


@pytest.mark.parametrize("factor", [1.05, 1.5, 2, 4])
@pytest.mark.parametrize("wrap", [np.asarray, lambda image: da.from_array(image, 200)])
def test_enhance_rejects_list_of_unrelated_images(factor, wrap):
    for name, other_name in zip(SAMPLE_NAMES[:2], SAMPLE_NAMES[1::-1], strict=True):
        side = round(512 / factor)
        unrelated = np.array(Image.fromarray(getattr(data, other_name)()).resize((side, side)))
        with pytest.raises(ValueError, match="enhance_each"):
            lb.enhance([wrap(getattr(data, name)()), wrap(unrelated)])


def test_predict_rejects_radiographs_of_two_patients_as_pyramid(corpus):
    radiographs = [lb.read(path).data for path in sorted((corpus / "medical/nih_cxr14").iterdir())]
    for first, second in zip(radiographs, radiographs[1:], strict=False):  # noqa: RUF007
        with pytest.raises(ValueError, match="enhance_each"):
            lb.predict([first, second[::2, ::2]])


@pytest.mark.parametrize("sample_name", SAMPLE_NAMES)
@pytest.mark.parametrize("factor", [1.5, 2, 3, 8])
def test_clahe_accepts_pyramid_from_any_resampling_filter(sample_name, factor):
    image = getattr(data, sample_name)()[:501, :403]
    size = [int(length / factor) for length in image.shape]
    levels = [
        np.array(Image.fromarray(image).resize(size[::-1], resampling))
        for resampling in Image.Resampling
    ] + [transform.resize(image, size, preserve_range=True).astype(np.uint8)]
    for level in [*levels, image[:: round(factor), :: round(factor)]]:
        assert lb.clahe([image, level])[1].shape == level.shape


def test_enhance_clears_is_labels():
    labels = lb.Picture(np.arange(64, dtype=np.uint8).reshape(8, 8), "YX", is_labels=True)
    assert not lb.enhance(labels).is_labels
