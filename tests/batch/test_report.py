"""The HTML report of a batch."""

import base64
import io

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import napari_lbclahe as lb


def read_sections(path):
    page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    return {h.text: h.find_next("section").find_all("article") for h in page.find_all("h2")}


def decode_thumbnails(card):
    files = (base64.b64decode(image["src"].partition(",")[2]) for image in card.find_all("img"))
    return [np.array(Image.open(io.BytesIO(data)).convert("L"), float) for data in files]


@pytest.mark.parametrize("sharing", [(), ("--together",)])
def test_report_lists_failures_and_unusual_images_first(
    directories, sample_image, run_command, sharing
):
    input_dir, output_dir = directories
    for index in range(6):
        lb.write(input_dir / f"a{index}.tif", np.roll(sample_image, index, 0))
    lb.write(input_dir / "z-dim.tif", sample_image // 30)
    (input_dir / "z&amp;'.tif").write_bytes(b"II*\0 truncated")
    for _ in "enhanced", "up to date":
        run_command("enhance", input_dir, "-o", output_dir, "--report", *sharing, status=1)
        sections = read_sections(output_dir / "report.html")
        assert list(sections) == ["Failed (1)", "Unusual predictions (1)", "Results (6)"]
        (failure,), (unusual,), (first, *_) = sections.values()
        assert (failure.h3.text, unusual.h3.text) == ("z&amp;'.tif", "z-dim.tif")
        result = lb.read(output_dir / "a0.tif")
        assert f"clip limit {result.settings.clip_limit:.3g}" in first.text
        before, after = (image[::2, ::2] for image in decode_thumbnails(first))
        assert np.corrcoef(before.ravel(), sample_image.ravel())[0, 1] > 0.99
        assert np.abs(after - result.data / 257).mean() < 6


@pytest.mark.parametrize("file_format", ["tiff", "zarr"])
def test_report_shows_pyramids_and_hyperstacks(directories, sample_image, run_command, file_format):
    input_dir, output_dir = directories
    large = np.tile(sample_image, (8, 8))
    lb.write(input_dir / "pyramid.tif", [large, large[::2, ::2], large[::4, ::4]])
    stack = np.broadcast_to(sample_image, (2, 3, 2, 128, 128))
    lb.write(input_dir / "stack.tif", lb.Picture(stack, "TZCYX", channel_names=("<i>", "GFP")))
    for _ in "enhanced", "up to date":
        run_command("enhance", input_dir, "-o", output_dir, "--report", "--format", file_format)
        (cards,) = read_sections(output_dir / "report.html").values()
        assert all(image.std() > 10 for card in cards for image in decode_thumbnails(card))
        assert "<i>: a tone curve" in cards[1].text


def test_report_never_replaces_another_file(directories, sample_image, run_command):
    input_dir, output_dir = directories
    lb.write(input_dir / "a.tif", sample_image)
    output_dir.mkdir()
    (output_dir / "report.html").write_text("mine")
    for _ in range(2):
        assert (
            "report-2.html"
            in run_command("enhance", input_dir, "-o", output_dir, "--report").output
        )
    assert (output_dir / "report.html").read_text() == "mine"


def test_report_omits_patient_identity(directories, sample_image, run_command, save_dicom):
    input_dir, output_dir = directories
    save_dicom(input_dir / "a.dcm", sample_image)
    run_command("enhance", input_dir, "-o", output_dir, "--report")
    text = (output_dir / "report.html").read_text("utf-8")
    assert "a.dcm" in text and "secret" not in text.lower()
