"""Time `lbclahe train` on 100 images of 1 megapixel, including startup.

python benchmarks/training.py CORPUS [--count 100] [--objective detail]
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import crop_or_mirror
from timing import time_command

import napari_lbclahe as lb
from napari_lbclahe._training.objectives import OBJECTIVES
from napari_lbclahe._utils.parallel import get_thread_count

SIDE = 1024


def write_inputs(
    corpus: Path,
    directory: Path,
    image_count: int,
    shape: tuple[int, int],
    with_masks: bool = False,
) -> None:
    """Write the corpus's microscopy and medical images, cropped or mirrored to `shape`."""
    with (corpus / "manifest.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["domain"] != "photo"]
    rows = [row for row in rows if row["mask"] or not with_masks]
    columns = {"images": "file", "masks": "mask"} if with_masks else {"images": "file"}
    for index in range(image_count):
        for name, column in columns.items():
            image = lb.read(corpus / rows[index * len(rows) // image_count][column]).data
            lb.write(directory / name / f"{index}.tif", crop_or_mirror(image, *shape, "reflect"))


def time_training_per_image(
    corpus: Path, shape: tuple[int, int], image_count: int = 20
) -> dict[str, float]:
    """Return the seconds per image to label, fit and evaluate, through the API and the command."""
    with tempfile.TemporaryDirectory() as temp_directory:
        write_inputs(corpus, Path(temp_directory), image_count, shape)
        directory = Path(temp_directory, "images")
        images = [lb.read(path).data for path in sorted(directory.iterdir())]
        lb.train(images[:4], progress=False)  # Loads the kernels and the libraries.
        start = time.perf_counter()
        lb.train(images, progress=False)
        api_seconds = time.perf_counter() - start
        command_seconds = time_command("train", directory, "-o", Path(temp_directory, "model.npz"))
    return {
        "`lb.train`": api_seconds / image_count,
        "`lbclahe train`": command_seconds / image_count,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--objective", choices=OBJECTIVES, default="detail")
    options = parser.parse_args()
    with_masks = options.objective == "segmentation"
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(options.corpus, Path(directory), options.count, (SIDE, SIDE), with_masks)
        command = [sys.executable, "-m", "napari_lbclahe", "train", "images", "-o", "model.npz"]
        command += ["--objective", options.objective, *(["--masks", "masks"] * with_masks)]
        start = time.perf_counter()
        subprocess.run(command, cwd=directory, check=True)
        seconds = time.perf_counter() - start
    print(
        f"{options.count} images of {SIDE} x {SIDE}, objective {options.objective}, "
        f"{get_thread_count()} cores: {seconds:.0f} s"
    )


if __name__ == "__main__":
    main()
