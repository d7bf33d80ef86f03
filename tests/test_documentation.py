"""The examples in the manual and in docstrings, and the script that draws the manual's figures."""

import doctest
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

import napari_lbclahe

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
PACKAGE_DIRECTORY = Path(napari_lbclahe.__file__).parent
CODE_BLOCKS = {
    page.name: blocks
    for page in [DOCS_DIRECTORY.parent / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}
DOCTEST_MODULES = [
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


def test_manual_examples_are_collected():
    assert {"README.md", "scripting.md"} <= set(CODE_BLOCKS)


@pytest.mark.parametrize("page", CODE_BLOCKS)
def test_manual_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in CODE_BLOCKS[page]:
        exec(compile(block, page, "exec"), namespace)


def test_doctests_are_collected():
    assert DOCTEST_MODULES


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_doctests_pass(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(import_module(module_name), optionflags=flags)
    assert attempted and not failed


def test_make_figures_writes_all_referenced_images(tmp_path, monkeypatch):
    """The script calls private functions of `_processing`, so a refactoring can break it."""
    pytest.importorskip("cv2")
    monkeypatch.syspath_prepend(DOCS_DIRECTORY / "images")
    script = import_module("make_figures")
    monkeypatch.delitem(sys.modules, "make_figures")
    monkeypatch.setattr(script, "OUTPUT_DIRECTORY", tmp_path)
    script.main()
    pages = "".join(
        (DOCS_DIRECTORY / name).read_text("utf-8")
        for name in ("gallery.md", "tutorial.md", "outputs.md")
    )
    expected = {"strip.png", "pipeline.png", *re.findall(r"\(images/(.+?)\)", pages)}
    assert {path.name for path in tmp_path.iterdir()} == expected
