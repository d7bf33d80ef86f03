"""Fit BaSiCPy to each ``.npy`` stack, and write an ``.npz`` of its results next to it.

`flat_field.py` runs this with the interpreter of an environment that has BaSiCPy.
"""

import gc
import sys
import time
from pathlib import Path

import numpy as np
import torch
from basicpy import BaSiC

torch.set_num_threads(1)
BaSiC(max_iterations=2).fit(np.load(sys.argv[1]))  # Untimed: lazy imports and initialization.
gc.freeze()  # `fit` collects garbage, which would otherwise traverse all of PyTorch.
for path in map(Path, sys.argv[1:]):
    images, results = np.load(path), []
    for get_darkfield in False, True:
        model, start = BaSiC(get_darkfield=get_darkfield), time.process_time()
        model.fit(images)
        results.append((model.flatfield, model.darkfield, time.process_time() - start))
    flat_fields, dark_fields, seconds = zip(*results, strict=True)
    np.savez(path.with_suffix(".npz"), flat=flat_fields, dark=dark_fields, seconds=seconds)
    path.unlink()
