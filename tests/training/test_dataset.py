import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_lbclahe._training.dataset import collect_examples, read_training_list

CANONICAL_LIST = "image,mask,group\ncells/a 1.tif,masks/a.png,007\ncells/é.tif,masks/b.png,NA\n"
EXPECTED_ROWS = [
    {"image": "cells/a 1.tif", "mask": "masks/a.png", "group": "007"},
    {"image": "cells/é.tif", "mask": "masks/b.png", "group": "NA"},
]


def write_list(tmp_path, text, name="list.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_LIST,
        "\ufeff" + CANONICAL_LIST.replace("\n", "\r\n"),
        CANONICAL_LIST.replace("\n", "\r"),
        "sep=;\n" + CANONICAL_LIST.replace(",", ";"),
        CANONICAL_LIST.replace(",", "\t"),
        CANONICAL_LIST.replace(",", " , "),
        CANONICAL_LIST.replace("\n", ",,\n,,,,\n"),
        "Images,,\nMy list; March,,\n\n" + CANONICAL_LIST,
        "Images\n" + CANONICAL_LIST,
        CANONICAL_LIST.replace("image,mask,group", '"File Name","MASK",Group'),
        "".join(f'"a, b; c",{line}\n' for line in CANONICAL_LIST.splitlines()),
    ],
)
def test_read_list_accepts_spreadsheet_dialects(tmp_path, text):
    assert read_training_list(write_list(tmp_path, text)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    "name", ["é", "Müller", "größe 5µm", "año", "cœur à côté", "Åsa", "37°C ±1", "€", "a"]
)
@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ";"), ("utf-16", "\t")])
def test_read_list_decodes_excel_encodings(tmp_path, name, encoding, delimiter):
    text = f"image{delimiter}group\r\n{name}.tif{delimiter}1\r\n"
    rows = read_training_list(write_list(tmp_path, text, encoding=encoding))
    assert rows == [{"image": f"{name}.tif", "group": "1"}]


@given(st.text(st.characters(categories=["L", "N", "So", "Sm"]), min_size=1, max_size=30))
@settings(max_examples=300)
def test_read_list_preserves_any_unicode_name(tmp_path_factory, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path = write_list(tmp_path_factory.getbasetemp(), f"image\n{name}.tif\n", encoding=encoding)
        assert read_training_list(path) == [{"image": f"{name}.tif"}]


def test_read_list_normalizes_group_whitespace(tmp_path):
    rows = read_training_list(
        write_list(tmp_path, "image,group\na,mouse 2\nb,mouse\xa02\nc,mouse  2\n")
    )
    assert {row["group"] for row in rows} == {"mouse 2"}


def test_read_list_accepts_single_column(tmp_path):
    rows = read_training_list(write_list(tmp_path, 'image\na.tif\n"b, c.tif"\nd;e.tif\n'))
    assert [row["image"] for row in rows] == ["a.tif", "b, c.tif", "d;e.tif"]


@pytest.mark.parametrize(
    ("text", "name", "encoding", "cause"),
    [
        (CANONICAL_LIST, "list.xlsx", "utf-8", "workbook"),
        ("a.tif,b.png\n", "list.csv", "utf-8", "header"),
        ("image,file\na,b\n", "list.csv", "utf-8", "more than one column"),
        (CANONICAL_LIST + "c, d.tif,c.png,1\n", "list.csv", "utf-8", "line 4: more cells"),
        (CANONICAL_LIST + ",c.png,1\n", "list.csv", "utf-8", "line 4: the image"),
        (CANONICAL_LIST + '"c.tif,c.png,1\nd.tif,d.png,1\n', "list.csv", "utf-8", "quote"),
    ],
)
def test_collect_examples_rejects_malformed_list(tmp_path, text, name, encoding, cause):
    with pytest.raises(ValueError, match=cause):
        collect_examples(write_list(tmp_path, text, name, encoding))


def test_collect_examples_resolves_windows_paths_relative_to_list(tmp_path):
    (first, _), target_type = collect_examples(
        write_list(tmp_path, CANONICAL_LIST.replace("/", "\\"))
    )
    assert (first.image, first.target) == (tmp_path / "cells/a 1.tif", tmp_path / "masks/a.png")
    assert (first.group, target_type) == ("007", "mask")


def test_collect_examples_matches_masks_and_excludes_them_from_images(tmp_path):
    images = ["a.ome.tif", "day1/b.tif", "day2/b.tif", "day3/b.tif"]
    masks = ["masks/a_mask.png", "masks/day1/b.png", "masks/day2/b.TIF"]
    for name in images + masks:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    examples, _ = collect_examples(tmp_path, masks=tmp_path / "masks")
    assert [example.name for example in examples] == images
    assert [example.target for example in examples] == [*(tmp_path / m for m in masks), None]

    assert (
        len(
            {example.group for example in collect_examples(tmp_path / "masks", groups="folders")[0]}
        )
        == 3
    )

    (tmp_path / "masks/a.png").touch()
    with pytest.raises(ValueError, match=r"could belong to a\.ome\.tif"):
        collect_examples(tmp_path, masks=tmp_path / "masks")
