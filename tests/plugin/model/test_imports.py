"""The model and the layer helpers import without Qt."""

import subprocess
import sys

import pytest

pytest.importorskip("napari")

IMPORT_SCRIPT = """
import importlib, pkgutil, sys

package = importlib.import_module(sys.argv[1])
for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


@pytest.mark.parametrize("package", ["_model", "_layers"])
def test_package_imports_no_qt(package):
    command = [sys.executable, "-c", IMPORT_SCRIPT, f"napari_lbclahe.plugin.{package}"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    module_names = process.stdout.split()
    assert "napari.layers" in module_names
    assert [name for name in module_names if name.startswith(("qtpy", "PyQt", "PySide"))] == []
