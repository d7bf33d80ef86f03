"""The format registry and its deferred imports."""

import subprocess
import sys

import pytest
import vendor_files
from numpy.testing import assert_array_equal

import napari_lbclahe as lb
from napari_lbclahe.io import _registry as formats
from napari_lbclahe.io._protocol import Reader, Writer

# By suffix: our module and the library that it imports.
READERS = {
    ".nd2": ("nd2", "nd2"),
    ".czi": ("czi", "czifile"),
    ".lif": ("lif", "liffile"),
    ".oir": ("oir", "oirfile"),
    ".ims": ("imaris", "h5py"),
    ".dm3": ("gatan", "ncempy.io.dm"),
    ".dm4": ("gatan", "ncempy.io.dm"),
}


@pytest.fixture(params=READERS)
def stack_file(request, tmp_path, make_noise):
    """Return the path and the pixels of a ZYX stack, in each format."""
    pytest.importorskip(READERS[request.param][1])
    path, data = tmp_path / f"stack{request.param.upper()}", make_noise(6, 20, 30)
    if request.param.startswith(".dm"):
        vendor_files.write_dm(path, data)
    else:
        getattr(vendor_files, f"write_{request.param[1:]}")(path, data, "ZYX")
    return path, data


@pytest.mark.parametrize(
    ("name", "library", "module", "extra"),
    [("a.nii", "nibabel", "_nifti", "medical"), ("a.zarr", "zarr", "_zarr", "zarr")],
)
def test_read_names_missing_extra(tmp_path, make_noise, monkeypatch, name, library, module, extra):
    lb.write(tmp_path / name, make_noise(8, 8))
    monkeypatch.setitem(sys.modules, library, None)
    for loaded in [name for name in sys.modules if name.startswith(f"napari_lbclahe.io.{module}")]:
        monkeypatch.delitem(sys.modules, loaded)
    with pytest.raises(ImportError, match=rf'pip install "napari-lbclahe\[{extra}\]"'):
        lb.read(tmp_path / name)


@pytest.mark.parametrize(
    "statement", ["import absent_dependency", "raise AttributeError('absent')"]
)
def test_broken_library_affects_only_its_format(tmp_path, make_noise, monkeypatch, statement):
    pytest.importorskip("liffile")
    (tmp_path / "nd2.py").write_text(statement)
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("nd2", "napari_lbclahe.io._vendor.nd2"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    data = make_noise(8, 9)
    vendor_files.write_nd2(tmp_path / "a.nd2", data)
    vendor_files.write_lif(tmp_path / "a.lif", data)
    with pytest.raises(ImportError, match=r"nd2 is installed but failed to import .*absent"):
        lb.read(tmp_path / "a.nd2")
    assert_array_equal(lb.read(tmp_path / "a.lif").data, data)


@pytest.mark.parametrize("file_format", formats.FORMATS, ids=lambda item: item.suffixes[-1])
def test_format_entry_imports_concrete_classes(file_format):
    if file_format is formats.GATAN:
        pytest.importorskip("ncempy")
    assert isinstance(file_format.reader.import_class()(), Reader)
    if file_format.writer is not None:
        assert isinstance(file_format.writer.import_class()(), Writer)


def test_registry_import_loads_no_format_library():
    libraries = {"PIL", "tifffile", "imagecodecs", "zarr", "pydicom", "nibabel", "nrrd", "mrcfile"}
    libraries |= {"nd2", "czifile", "liffile", "oirfile", "h5py", "ncempy"}
    code = (
        "import sys; from napari_lbclahe.io._registry import FORMATS; "
        "assert any([entry.writer for entry in FORMATS]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert libraries.isdisjoint(modules)
