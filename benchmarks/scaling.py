"""Startup time, and how time and memory scale with the image size."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

from inputs import add_shading_and_noise, load_image, make_series
from timing import time_interleaved

import napari_lbclahe as lb

ALL_CORRECTIONS = {"flatten": 1, "hold_noise": True, "even_series": True}
FIRST_CALL_SCRIPT = """
import napari_lbclahe as lb, numpy as np
lb.enhance((np.add.outer(np.arange(512), np.arange(512)) ** 2 % 4096).astype("uint16"), strength=2)
"""


def time_startup() -> dict[str, float]:
    """Return the seconds of a whole Python process, including interpreter startup."""

    def time_process(code: str, cache_directory: str) -> float:
        start = time.perf_counter()
        subprocess.check_call(
            [sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        )
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as cache_directory:
        compile_seconds = time_process(FIRST_CALL_SCRIPT, cache_directory)
        return {
            "import": statistics.median(
                time_process("import napari_lbclahe", cache_directory) for _ in range(5)
            ),
            "cached": statistics.median(
                time_process(FIRST_CALL_SCRIPT, cache_directory) for _ in range(5)
            ),
            "compiling": compile_seconds,
        }


def measure_scaling() -> Iterator[tuple[str, float, float]]:
    """Yield each input's name, nanoseconds per pixel, and peak temporary memory / input size."""
    inputs = {
        "uint8, 4100 px": (partial(load_image, "uint8", 4100), {}),
        "uint16, 4100 px": (partial(load_image, "uint16", 4100), {}),
        "uint16, 12,953 px": (partial(load_image, "uint16", 12953), {}),
        "every step, uint8, 6000 px": (
            lambda: add_shading_and_noise(load_image("uint8", 6000)),
            ALL_CORRECTIONS,
        ),
        "every step, uint16, 4100 px": (
            lambda: add_shading_and_noise(load_image("uint16", 4100)),
            ALL_CORRECTIONS,
        ),
        "every step, uint16, 12,953 px": (partial(load_image, "uint16", 12953), ALL_CORRECTIONS),
        "RGB, 3000 x 4000": (partial(load_image, "rgb", 3000, 4000), {}),
        "RGB, 9487 x 12,649": (partial(load_image, "rgb", 9487, 12649), {}),
        "series, 20 x 1000 x 1000": (partial(make_series, 20, 1000), {}),
        "series, 200 x 1000 x 1000": (partial(make_series, 200, 1000), {}),
        "every step, series, 200 x 1000 x 1000": (partial(make_series, 200, 1000), ALL_CORRECTIONS),
        "volume, 120 x 500 x 500": (partial(make_series, 120, 500), {"volumetric": True}),
    }
    for name, (make_image, options) in inputs.items():
        image = make_image()
        (seconds,) = time_interleaved(partial(lb.enhance, image, **options), seconds=0.3)
        tracemalloc.start()
        result_bytes = lb.enhance(image, **options).nbytes
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        pixel_count = image.size / (3 if name.startswith("RGB") else 1)
        yield name, seconds * 1e9 / pixel_count, (peak_bytes - result_bytes) / image.nbytes
