"""zlib and gzip compression."""

import subprocess
import sys


def test_write_compresses_without_isal(tmp_path):
    script = """
import sys
sys.modules["isal"] = None
import numpy as np
from napari_lbclahe.io import read, write
data = np.arange(600, dtype="u2").reshape(20, 30)
for name in ("a.tif", "a.nii.gz", "a.nrrd"):
    write(f"{sys.argv[1]}/{name}", data, compression="zlib")
    assert (read(f"{sys.argv[1]}/{name}").data == data).all()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
