"""Figures, read back with libraries that did not write them."""

import base64
import io
from dataclasses import replace
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import napari_lbclahe as lb
from napari_lbclahe._figure.scale_bar import compute_scale_bar

SVG = "{http://www.w3.org/2000/svg}"
LABEL = r"<b>$5 & $\alpha$ µ"


@pytest.fixture
def pictures(sample_image):
    control = lb.Picture(
        np.stack([sample_image[:101], sample_image.T[:101]]),
        "CYX",
        spacing=(1, 0.3, 0.3),
        units=(None, "um", "um"),
        channel_names=("DAPI", "GFP"),
        channel_colours=("#0000ff", "#00ff00"),
    )
    return [control, replace(control, data=control.data // 2)]


def compute_panels(pictures):
    settings, panels = lb.predict_together(pictures), []
    for picture in pictures:
        blue, green = (lb.apply(picture, settings).data / 257).round().astype(np.uint8)
        zero = np.zeros_like(blue)
        panels += [
            np.dstack(rgb) for rgb in ((zero, zero, blue), (zero, green, zero), (zero, green, blue))
        ]
    return panels


def read_svg(path):
    root = ElementTree.parse(path).getroot()
    links = (item.get("{http://www.w3.org/1999/xlink}href") for item in root.iter(f"{SVG}image"))
    images = [Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2]))) for link in links]
    texts = [item.text for item in root.iter(f"{SVG}text")]
    return [np.array(image.convert("RGB")) for image in images], " ".join(texts)


def read_pdf(path):
    (page,) = pytest.importorskip("pypdf").PdfReader(path).pages
    # The rows are stored bottom up, and the page's transform flips them.
    return [np.array(item.image.convert("RGB"))[::-1] for item in page.images], page.extract_text()


def contains_block(image, block):
    row = block[len(block) // 2].tobytes()
    for y, line in enumerate(image):
        if (offset := line.tobytes().find(row)) >= 0:
            top, left = y - len(block) // 2, offset // 3
            if np.array_equal(image[top : top + len(block), left : left + block.shape[1]], block):
                return True
    return False


@pytest.mark.parametrize(("name", "read_figure"), [("a.svg", read_svg), ("a.PDF", read_pdf)])
def test_vector_figure_keeps_pixels_and_text(tmp_path, pictures, name, read_figure):
    caption = lb.save_figure(tmp_path / name, pictures, labels=["Control", LABEL])
    images, text = read_figure(tmp_path / name)
    assert_array_equal(images, compute_panels(pictures))
    assert all(part in text for part in ("Control", LABEL, "DAPI", "Merge", "10 µm", "Campos"))
    assert "GFP: a tone curve" in caption and "same settings" in caption


@pytest.mark.parametrize("repeats", [1, 3, 7])
def test_png_figure_contains_panels_unresampled(tmp_path, pictures, repeats):
    pictures = [replace(p, data=np.tile(p.data, (1, repeats, repeats))) for p in pictures]
    lb.save_figure(tmp_path / "a.png", pictures)
    figure = np.array(Image.open(tmp_path / "a.png").convert("RGB"))
    assert all(contains_block(figure, panel) for panel in compute_panels(pictures))


def test_scale_bar_has_its_stated_length(tmp_path, pictures):
    lb.save_figure(tmp_path / "a.png", pictures[0])
    figure = np.array(Image.open(tmp_path / "a.png").convert("RGB"))
    below = figure[np.flatnonzero(np.ptp(figure, axis=2).any(axis=1))[-1] + 1 :, :, 0]
    bar_row = next(row for row in below if row[10] == 0)
    assert np.argmax(bar_row[6:] > 128) == pytest.approx(10 / 0.3, abs=1)


@pytest.mark.parametrize("step", np.geomspace(1e-4, 1e5, 19))
def test_scale_bar_is_round_and_fits(step):
    plane = lb.Picture(np.zeros((9, 500)), "YX", spacing=(step, step), units=("um", "um"))
    pixel_count, label = compute_scale_bar(plane)
    number, unit = label.split()
    assert number.rstrip("0") in ("1", "2", "5") and 60 <= pixel_count <= 150
    assert pixel_count * plane.step("X", unit) == pytest.approx(float(number))


@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("options", "select", "text"),
    [
        ({}, lambda a: a[0, 2], "T index 0, Z index 2"),
        ({"plane": 4}, lambda a: a[0, 4], "Z index 4"),
        ({"plane": {"T": 1}, "projection": True}, lambda a: a[1].max(axis=0), "maximum projection"),
    ],
)
def test_stack_gives_plane_or_projection(tmp_path, sample_image, convert, options, select, text):
    stack = np.reshape([np.roll(sample_image, 9 * i, 1) for i in range(10)], (2, 5, 128, 128))
    assert text in lb.save_figure(tmp_path / "a.svg", convert(stack), axes="TZYX", **options)
    (image,) = read_svg(tmp_path / "a.svg")[0]
    assert_array_equal(image[..., 0], (lb.enhance(select(stack)) / 257).round())


def test_original_is_linear_and_enhanced_picture_is_unchanged(tmp_path, sample_image):
    picture = lb.Picture(sample_image, "YX")
    lb.save_figure(tmp_path / "a.svg", picture, originals=True, strength=2)
    lb.save_figure(tmp_path / "b.svg", lb.enhance(picture, strength=2))
    lb.save_figure(tmp_path / "c.svg", sample_image, settings=lb.predict(picture, strength=2))
    original, result = read_svg(tmp_path / "a.svg")[0]
    assert np.corrcoef(original[..., 0].ravel(), sample_image.ravel())[0, 1] > 0.999
    assert all(np.array_equal(read_svg(tmp_path / f"{n}.svg")[0], [result]) for n in "bc")


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_slice_is_shown_alike_however_it_is_stored(tmp_path, sample_image, signs, is_transposed):
    image = (sample_image[:90] // 16).astype(np.uint8)
    pixels, affine = image[:: signs[1], :: signs[0]], np.diag([-signs[0], -signs[1], 1, 1])
    if is_transposed:
        pixels, affine = pixels.T, affine[:, [1, 0, 2, 3]]
    lb.save_figure(tmp_path / "a.svg", lb.Picture(pixels, "YX", affine=affine), originals=True)
    assert_array_equal(read_svg(tmp_path / "a.svg")[0][0][..., 0], image)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.jpg", {}, "must end in"),
        ("a.png", {"labels": ["a", "b"]}, "2 label"),
        ("a.png", {"plane": 5}, "Z=0 to 4"),
        ("a.png", {"plane": 1, "projection": True}, "projection is along Z"),
    ],
)
def test_invalid_request_writes_nothing(tmp_path, make_noise, name, options, message):
    with pytest.raises(ValueError, match=message):
        lb.save_figure(tmp_path / name, make_noise(5, 40, 40), axes="ZYX", **options)
    assert not list(tmp_path.iterdir())


def test_oversized_figure_is_refused_before_reading(tmp_path):
    with pytest.raises(ValueError, match="200 megapixels"):
        lb.save_figure(tmp_path / "a.png", da.zeros((10**5, 10**5), dtype="u1"))


def test_command_labels_rows_and_never_replaces_an_input(tmp_path, pictures, run_command):
    paths = [tmp_path / "control.tif", tmp_path / "treated.tif"]
    for path, picture in zip(paths, pictures, strict=True):
        lb.write(path, picture)
    run_command("figure", *paths, "-o", tmp_path / "a.svg")
    images, text = read_svg(tmp_path / "a.svg")
    assert_array_equal(images, compute_panels(pictures))
    assert "control" in text and "treated" in text
    assert "--overwrite" in run_command("figure", *paths, "-o", tmp_path / "a.svg", status=1).output
    lb.write(png_path := tmp_path / "b.png", pictures[0].data[0])
    assert (
        "an input"
        in run_command("figure", png_path, "-o", png_path, "--overwrite", status=1).output
    )
