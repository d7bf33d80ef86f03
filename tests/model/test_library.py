import numpy as np
import pytest

import napari_lbclahe as lb
from napari_lbclahe._model import library


def make_model(name):
    base = lb.load_model("paper")
    return lb.Model({**base.metadata, "name": name}, base.forests)


@pytest.mark.parametrize(
    "name", ["核 染色", "../up", "a\\b:c", "..", ".hidden", "CON", "<b>5%41</b>", "v1.2.npz"]
)
def test_any_name_is_stored_inside_library(name, library_directory):
    labels = {"digest": library.ExampleLabel("<i>é</i>", "id", b"\x00\xff")}
    path = library.store_model(make_model(name), labels)
    assert path.parent == library_directory
    assert library.list_stored_models() == {name: path}
    assert lb.load_model(name).name == name
    assert library.read_example_labels(path) == labels


@pytest.mark.parametrize("name", ["", "  ", "Detail", "paper ", "a\nb", "a\0", "\ud800", "核" * 80])
def test_invalid_name_is_rejected(name):
    with pytest.raises(ValueError, match="name must"):
        library.validate_model_name(name)


def test_equivalent_name_needs_overwrite():
    library.store_model(make_model("Café"), {})
    with pytest.raises(FileExistsError, match="exists already"):
        library.store_model(make_model("cafe\u0301"), {})
    library.store_model(make_model("CAFÉ"), {}, overwrite=True)
    assert len(library.list_stored_models()) == 1
    assert lb.load_model("café").name == "CAFÉ"


def test_file_takes_precedence_over_stored_model(tmp_path, monkeypatch):
    library.store_model(make_model("lab"), {})
    make_model("from the file").save(tmp_path / "lab")
    monkeypatch.chdir(tmp_path)
    assert lb.load_model("lab").name == "from the file"


def test_command_finds_stored_model(directories, run_command, sample_image):
    library.store_model(make_model("my lab"), {})
    lb.write(directories[0] / "a.tif", lb.Picture(sample_image, "YX"))
    run_command("enhance", directories[0], "-o", directories[1], "--model", "my lab")
    (path,) = directories[1].glob("*.tif")
    np.testing.assert_array_equal(lb.read(path).data, lb.enhance(sample_image, model="paper"))
