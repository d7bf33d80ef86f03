import imageio.v3 as iio
import numpy as np
import pytest
from skimage import data

from napari_lbclahe._paper import datasets

COLOR = data.astronaut()[:48, :56]
GRAY = np.rint(COLOR.sum(axis=-1) / 3)


def save_image(path, image=COLOR):
    path.parent.mkdir(parents=True, exist_ok=True)
    iio.imwrite(path, image, plugin="pillow", extension=path.suffix.lower())


def test_load_photographs_gives_42_grayscale_versions(tmp_path):
    save_image(tmp_path / "sub" / "color.png")
    save_image(tmp_path / "deep.png", GRAY.astype(np.uint16) * 257)
    (tmp_path / "notes.txt").write_text("not an image")
    scenes = datasets.load_photographs(tmp_path)
    assert sorted(scene.name for scene in scenes) == ["deep.png", "sub/color.png"]
    for scene in scenes:
        np.testing.assert_array_equal(scene.reference, GRAY)
        assert len({image.tobytes() for image in scene.iter_images()}) == len(scene.versions) == 42


def test_load_photographs_filters_by_manifest(tmp_path):
    save_image(tmp_path / "a.png")
    rows = (
        "file,domain,role,group\na.png,photo,reference,g\n"
        "b.png,photo,wild,g\nc.png,medical,reference,g"
    )
    (tmp_path / "manifest.csv").write_text(rows)
    assert [(scene.name, scene.group) for scene in datasets.load_photographs(tmp_path)] == [
        ("a.png", "g")
    ]


def test_load_csiq_selects_contrast_images(tmp_path):
    save_image(tmp_path / "src_imgs" / "log_seaside.png")
    save_image(tmp_path / "dst_imgs" / "blur" / "log_seaside.BLUR.1.png")
    for level in 1, 2:
        save_image(
            tmp_path / "dst_imgs" / "contrast" / f"log_seaside.contrast.{level}.png", COLOR // 2
        )
    (scene,) = datasets.load_csiq(tmp_path)
    assert scene.versions == ["log_seaside.contrast.1.png", "log_seaside.contrast.2.png"]
    np.testing.assert_array_equal(scene.reference, GRAY)
    np.testing.assert_allclose(scene.get_image(1), GRAY / 2, atol=1)


def test_load_tid2013_selects_type_17_with_kodak_groups(tmp_path):
    for name in "I01.BMP", "i25.bmp":
        save_image(tmp_path / "tid" / "reference_images" / name)
    for name in "I01_17_1.bmp", "i01_17_2.bmp", "i01_16_1.bmp", "i25_17_5.BMP":
        save_image(tmp_path / "tid" / "distorted_images" / name)
    save_image(tmp_path / "photos" / "kodim01.png")
    first, last = datasets.load_tid2013(tmp_path / "tid")
    assert (len(first.versions), last.versions) == (2, ["i25_17_5.BMP"])
    assert first.group == datasets.load_photographs(tmp_path / "photos")[0].group != last.group


def test_loaders_reject_empty_directory_and_missing_reference(tmp_path):
    for load_dataset in datasets.load_photographs, datasets.load_csiq, datasets.load_tid2013:
        with pytest.raises(ValueError, match="There are no"):
            load_dataset(tmp_path)
    save_image(tmp_path / "dst_imgs" / "contrast" / "lake.contrast.1.png")
    with pytest.raises(ValueError, match=r"src_imgs/lake\.png"):
        datasets.load_csiq(tmp_path)


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("image,reference\na.png,wide.png", "but wide.png has shape"),
        ("image,reference\na.png,", "a reference in every row"),
        ("image,reference\ntiny.png,tiny.png", "at least 41 pixels"),
    ],
)
def test_load_listed_pairs_rejects_invalid_pairs(tmp_path, listing, message):
    save_image(tmp_path / "a.png")
    save_image(tmp_path / "wide.png", np.hstack([COLOR, COLOR]))
    save_image(tmp_path / "tiny.png", COLOR[:9])
    (tmp_path / "pairs.csv").write_text(listing)
    with pytest.raises(ValueError, match=message):
        datasets.load_listed_pairs(tmp_path / "pairs.csv")


def test_load_photographs_finds_132_corpus_references(corpus):
    assert len({scene.group for scene in datasets.load_photographs(corpus)}) == 132
