"""Each package imports only from itself and from the layers listed before it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import napari_lbclahe

PACKAGE_DIRECTORY = Path(napari_lbclahe.__file__).parent
LAYERS = [
    *("_utils", "_image", "_settings", "_processing", "_estimation", "_model"),
    *("_operations", "api", "_transforms", "io", "_figure", "_training", "_paper"),
    *("_batch", "_cli", "plugin"),
]
ALLOWED_IMPORTS = {
    ("_settings/schema.py", "_processing"),  # Lazy, in `Window.levels_of`.
    ("_cli/demo.py", "plugin"),  # Lazy, to open the demo in napari.
}


def walk_runtime_nodes(node):
    """Yield the descendants of `node`, except those under ``if TYPE_CHECKING``."""
    is_type_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_type_only else ast.iter_child_nodes(node):
        yield child
        yield from walk_runtime_nodes(child)


def find_imported_layers(path):
    """Yield the top-level subpackage or module of each import from the package in `path`."""
    package = ".".join(path.parent.relative_to(PACKAGE_DIRECTORY.parent).parts)
    for node in walk_runtime_nodes(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names:
                root, _, name = (prefix + alias.name).partition(".")
                if root == "napari_lbclahe" and name != "__version__":
                    yield name.partition(".")[0]


def test_imports_follow_layer_order():
    violations = set()
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        layer = relative_path.parts[0].removesuffix(".py")
        if layer not in ("__init__", "__main__"):
            allowed_layers = LAYERS[: LAYERS.index(layer) + 1]
            violations |= {
                (relative_path.as_posix(), name)
                for name in find_imported_layers(path)
                if name not in allowed_layers
            }
    assert violations == ALLOWED_IMPORTS
