"""The package's public namespace."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "statement",
    [
        "lb.io.read_all",
        "from napari_lbclahe import *; assert callable(enhance) and 'io' not in globals()",
        "assert 'numba' not in sys.modules",
        # Deferred annotations are evaluated here, so each name in them must exist at run time.
        "[inspect.signature(getattr(lb, name)) for name in lb.__all__]",
        "assert not {'napari', 'qtpy', 'sklearn', 'dask', 'matplotlib'} & set(sys.modules)",
    ],
)
def test_fresh_import_supports_statement(statement):
    code = f"import inspect, sys, napari_lbclahe as lb; {statement}"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_cached_kernels_load_without_scipy_linalg():
    """It takes longer to import than they take to load. `np.partition` in a kernel requires it."""
    code = (
        "import sys, numpy as np, napari_lbclahe as lb;"
        "lb.enhance(np.random.default_rng(0).poisson(99, (200, 200)).astype('u2'), flatten=1);"
        "print('scipy.linalg' in sys.modules)"
    )
    for _ in range(2):  # The first run may have to compile.
        output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "False"
