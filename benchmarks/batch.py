"""Time `lbclahe enhance` on a directory of TIFFs, against a tifffile and OpenCV loop.

    python benchmarks/batch.py CORPUS [--count 200] [--compression none]

Both run as separate processes, including startup, and alternate on the same files and thread count.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from cases import Case
from inputs import crop_or_mirror
from timing import time_command

import napari_lbclahe as lb
from napari_lbclahe.io import find_images

COOLDOWN_SECONDS = 2
CASE_FILE_COUNT, CASE_REPEAT_COUNT = 8, 5

# A clip limit of 0.01 on 8 x 8 tiles. zlib is at its fastest level, the nearest to our own.
OPENCV_LOOP = """
import sys, pathlib, cv2, tifffile
source, target, compression, threads = sys.argv[1:]
cv2.setNumThreads(int(threads))
clahe = cv2.createCLAHE(1 + 255 * 0.01, (8, 8))
options = {"compressionargs": {"level": 1}} if compression == "zlib" else {}
pathlib.Path(target).mkdir()
for path in sorted(pathlib.Path(source).iterdir()):
    result = clahe.apply(tifffile.imread(path))
    tifffile.imwrite(pathlib.Path(target, path.name), result, compression=compression, **options)
"""


def write_inputs(
    corpus: Path, directory: Path, file_count: int, side: int, compression: str
) -> None:
    """Write the corpus's 16-bit frames at `side` x `side`, shifted so that all files differ."""
    frames = (lb.read(path).data for path in find_images(corpus / "full_size"))
    frames = [frame for frame in frames if frame.ndim == 2 and frame.dtype == np.uint16]
    frames = [crop_or_mirror(frame, side, side) for frame in frames]
    # A clip limit of 0 skips CLAHE, which would bias the comparison.
    frames = [frame for frame in frames if lb.predict(frame).clip_limit > 0]
    directory.mkdir()
    for index in range(file_count):
        frame = np.roll(frames[index % len(frames)], 7 * index, axis=1)
        tifffile.imwrite(directory / f"{index:03}.tif", frame, compression=compression)


def time_batch(
    corpus: Path,
    file_count: int = 200,
    side: int = 2048,
    compression: str = "none",
    thread_count: int = 2,
    repeat_count: int = 5,
) -> tuple[dict[str, float], float]:
    """Return the median wall seconds of "ours" and "opencv", and the ratio of their output sizes.

    `compression` applies to both inputs and outputs.
    """
    environment = os.environ | {
        "LBCLAHE_THREADS": str(thread_count),
        "TIFFFILE_NUM_THREADS": str(thread_count),
    }
    with tempfile.TemporaryDirectory() as temp_directory:
        input_directory, output_directory = Path(temp_directory, "in"), Path(temp_directory, "out")
        # Both may cache their bytecode, as an ordinary installation does.
        environment |= {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": f"{temp_directory}/pyc",
        }
        write_inputs(corpus, input_directory, file_count, side, compression)
        enhance_command = [
            "-m",
            "napari_lbclahe",
            "enhance",
            input_directory,
            "-o",
            output_directory,
        ]
        commands = {
            "ours": [*enhance_command, "--compression", compression],
            "opencv": [
                "-c",
                OPENCV_LOOP,
                input_directory,
                output_directory,
                compression,
                str(thread_count),
            ],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        sizes = {}
        for _ in range(1 + repeat_count):  # The first round only warms the caches.
            for name, command in commands.items():
                # Isolate the runs: flush the previous run's writes, and wait until a virtual
                # machine has returned its freed pages to the host.
                os.sync()
                time.sleep(COOLDOWN_SECONDS)
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, *command],
                    env=environment,
                    check=True,
                    stdout=subprocess.DEVNULL,
                )
                times[name].append(time.perf_counter() - start)
                if len(list(output_directory.glob("*.tif"))) != file_count:
                    raise RuntimeError(f"{name} did not write {file_count} files")
                sizes[name] = sum(path.stat().st_size for path in output_directory.glob("*.tif"))
                shutil.rmtree(output_directory)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    return medians, sizes["ours"] / sizes["opencv"]


def time_command_per_file(case: Case) -> float | None:
    """Return the seconds per TIFF for `lbclahe enhance` to read, enhance and write, in process."""
    if not case.is_writable:
        return None
    with tempfile.TemporaryDirectory() as temp_directory:
        input_directory, output_directory, mask_path = (
            Path(temp_directory, name) for name in ("in", "out", "mask.tif")
        )
        input_directory.mkdir()
        for index in range(CASE_FILE_COUNT):
            # `lb.write` would convert big-endian pixels to native byte order.
            write = tifffile.imwrite if isinstance(case.data, np.ndarray) else lb.write
            write(input_directory / f"{index}.tif", case.data)
        options = ["--model", case.model]
        if case.tiles:
            options = ["--clip-limit", 0.01, "--tiles", case.tiles]
        if case.mask is not None:
            lb.write(mask_path, case.mask)
            options += ["--mask", mask_path]
        times = []
        for _ in range(1 + CASE_REPEAT_COUNT):  # The first run is a warm-up.
            times.append(time_command("enhance", input_directory, "-o", output_directory, *options))
            shutil.rmtree(output_directory)
    return statistics.median(times[1:]) / CASE_FILE_COUNT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--compression", choices=("none", "zlib", "zstd", "lzw"), default="none")
    arguments = parser.parse_args()
    times, size_ratio = time_batch(
        arguments.corpus, arguments.count, compression=arguments.compression
    )
    print(
        f"lbclahe enhance {times['ours']:.2f} s, OpenCV loop {times['opencv']:.2f} s: "
        f"{times['opencv'] / times['ours']:.2f} times as fast, "
        f"with files {size_ratio:.2f} times the size"
    )


if __name__ == "__main__":
    main()
