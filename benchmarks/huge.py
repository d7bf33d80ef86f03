"""Enhance a huge uint16 image from disk to disk under a memory limit; print time and memory.

    python benchmarks/huge.py [--side 40000] [--layout tiled striped raw zarr] [--directory PATH]

It needs Linux, for RLIMIT_DATA, and about 10 GB of temporary disk space at the full size.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEMORY_LIMIT_BYTES = 1_500_000_000
LAYOUTS = {
    "tiled": "TIFF, 512 px tiles, zlib",
    "striped": "TIFF, 16-row strips, zlib",
    "raw": "TIFF, one uncompressed strip",
    "zarr": "OME-Zarr, 1024 px chunks",
}


def write_image(path: Path, side: int, layout: str) -> None:
    """Write a 12-bit mosaic of a real micrograph, with a horizontal brightness gradient."""
    import dask.array as da
    import numpy as np
    import skimage.data
    import tifffile

    import napari_lbclahe as lb

    micrograph = skimage.data.immunohistochemistry().sum(axis=2, dtype=np.float32)
    band = np.tile(micrograph, (1, side // 512 + 1))[:, :side] * np.linspace(1, 5, side)
    band = band.astype(np.uint16)
    if layout in ("tiled", "zarr"):
        bands = [da.from_array(band)] * (side // 512 + 1)
        lb.write(path, da.concatenate(bands)[:side])
        return
    strips = (band[top % 512 :][: min(16, side - top)] for top in range(0, side, 16))
    options = {"shape": (side, side), "dtype": "uint16", "bigtiff": True}
    if layout == "raw":
        tifffile.imwrite(path, (strip.tobytes() for strip in strips), **options)
    else:
        import zlib

        compressed = (zlib.compress(strip.tobytes(), 1) for strip in strips)
        tifffile.imwrite(path, compressed, compression="zlib", rowsperstrip=16, **options)


def measure_command(side: int, layout: str, directory: Path | None = None) -> dict[str, float]:
    """Return the wall seconds, CPU seconds and peak resident bytes of `lbclahe enhance`."""
    with tempfile.TemporaryDirectory(dir=directory) as temp_directory:
        input_path = Path(temp_directory, "huge.ome.zarr" if layout == "zarr" else "huge.tif")
        # Use a separate process, because a child inherits its parent's peak memory.
        writer = multiprocessing.Process(target=write_image, args=(input_path, side, layout))
        writer.start()
        writer.join()
        # At strength 2 the clip limit is never 0, so the histogram pass always runs.
        command = ["-m", "napari_lbclahe", "enhance", input_path, "--strength", "2"]
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, *command, "-o", Path(temp_directory, "out")],
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: resource.setrlimit(
                resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES)
            ),
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"lbclahe enhance failed on {LAYOUTS[layout]}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_bytes": usage.ru_maxrss * 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, nargs="+", default=[40_000])
    parser.add_argument("--layout", choices=LAYOUTS, nargs="+", default=list(LAYOUTS))
    parser.add_argument("--directory", type=Path, help="directory for temporary files")
    arguments = parser.parse_args()
    print("| Input | Side | Time | CPU time | Peak memory |\n|---|---|---|---|---|")
    for layout in arguments.layout:
        for side in arguments.side:
            result = measure_command(side, layout, arguments.directory)
            print(
                f"| {LAYOUTS[layout]} | {side:,} | {result['seconds']:.0f} s "
                f"| {result['cpu_seconds']:.0f} s | {result['peak_bytes'] / 1e9:.2f} GB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
