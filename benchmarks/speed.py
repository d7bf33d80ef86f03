"""Rerun the benchmark, and write its tables and chart into docs/speed.md.

    LBCLAHE_CORPUS=corpus xvfb-run -a -s "-screen 0 2700x1400x24" python benchmarks/speed.py

Pass section names to rerun only those. Omit xvfb-run if there is a display.
Run it on an otherwise idle machine.
"""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

import cv2
import llvmlite.binding
import peer_libraries
import scaling
import training
import widget
from batch import time_batch, time_command_per_file
from cases import Case, build_cases
from inputs import load_image
from matplotlib.figure import Figure
from timing import Comparison

THREAD_COUNT = 2
DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
SMALL_SHAPE, LARGE_SHAPE = (701, 533), (3001, 4507)


def format_milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def format_speedup(row: Comparison) -> str:
    """Format the speedup, in bold if the peer is faster."""
    return f"**{row.speedup:.2f}**" if row.speedup < 1 else f"{row.speedup:.2f}"


def format_table(header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [header.split(" | "), ["---"] * len(header.split(" | ")), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def compare_commands() -> Iterator[Comparison]:
    corpus = Path(os.environ["LBCLAHE_CORPUS"])
    for file_count, side, compression in (
        (100, 2000, "none"),
        (100, 2000, "zlib"),
        (1, 701, "none"),
        (1, 9001, "none"),
    ):
        seconds, size_ratio = time_batch(
            corpus, file_count, side, compression, THREAD_COUNT, repeat_count=3
        )
        files = f"{file_count} TIFF{'s' * (file_count > 1)}"
        compression_label = "uncompressed" if compression == "none" else compression
        workload = f"`lbclahe enhance`, {files}, {side} px, {compression_label}"
        remark = "" if compression == "none" else f" (our files: {size_ratio - 1:+.0%})"
        yield Comparison(
            workload,
            seconds["ours"],
            "OpenCV, script",
            seconds["opencv"],
            file_count,
            remark=remark,
        )


def format_comparison_table(rows: list[Comparison]) -> str:
    return format_table(
        "Work | Inputs | Ours, ms | Peer | Peer, ms | Times as fast",
        (
            [
                row.workload,
                row.image_count,
                format_milliseconds(row.our_seconds),
                row.peer_name + row.remark,
                format_milliseconds(row.peer_seconds),
                format_speedup(row),
            ]
            for row in rows
        ),
    )


def build_feature_table() -> str:
    def measure_cells(case: Case) -> list[str]:
        row = peer_libraries.compare_case(case)
        return [format_milliseconds(row.our_seconds), format_speedup(row)]

    return build_case_table(
        "Function | Small, ms | Times as fast | Large, ms | Times as fast", measure_cells
    )


def build_interface_table() -> str:
    def measure_cells(case: Case) -> list[str]:
        seconds = (*widget.time_case(case), time_command_per_file(case))
        return ["" if value is None else f"{value * 1e3:.0f}" for value in seconds]

    columns = "Enhance | Preview | Command"
    return build_case_table(f"Milliseconds | Small: {columns} | Large: {columns}", measure_cells)


def build_case_table(header: str, measure_cells: Callable[[Case], list[str]]) -> str:
    pairs = zip(build_cases(*SMALL_SHAPE), build_cases(*LARGE_SHAPE), strict=True)
    return format_table(
        header,
        ([small.name, *measure_cells(small), *measure_cells(large)] for small, large in pairs),
    )


def build_widget_table() -> str:
    shapes = SMALL_SHAPE, (2048, 2048), LARGE_SHAPE
    runs = [widget.time_actions(load_image("uint16", *shape)) for shape in shapes]
    rows = (
        [name, *(f"{run[name][0] * 1e3:.0f} ({run[name][1] * 1e3:.0f})" for run in runs)]
        for name in runs[0]
    )
    return format_table("Milliseconds (on screen) | Small | 2048 px | Large", rows)


def build_viewport_table() -> str:
    timings = widget.time_following(load_image("uint16", 4096))
    rows = (
        [name, f"{ready_seconds * 1e3:.0f}", f"{drawn_seconds * 1e3:.0f}"]
        for name, (ready_seconds, drawn_seconds) in timings.items()
    )
    return format_table("Milliseconds | New pixels | On screen", rows)


def build_training_table() -> str:
    corpus = Path(os.environ["LBCLAHE_CORPUS"])
    runs = [training.time_training_per_image(corpus, shape) for shape in (SMALL_SHAPE, LARGE_SHAPE)]
    rows = ([name, *(f"{run[name]:.2f}" for run in runs)] for name in runs[0])
    return format_table("Seconds an image | Small | Large", rows)


def build_startup_table() -> str:
    seconds = scaling.time_startup()
    labels = {
        "import": "`import napari_lbclahe`",
        "cached": "First result, kernels cached",
        "compiling": "First result, compiling",
    }
    rows = ([name, f"{seconds[key]:.2f}"] for key, name in labels.items())
    return format_table("Whole process | Seconds", rows)


def build_scaling_table() -> str:
    rows = (
        [name, f"{nanoseconds:.2f}", f"{memory:.1%}"]
        for name, nanoseconds, memory in scaling.measure_scaling()
    )
    return format_table("`enhance` | ns a pixel | Extra memory, of the input", rows)


def draw_chart(rows: list[Comparison]) -> None:
    rows = rows[::-1]
    figure = Figure(figsize=(8.5, 0.27 * len(rows) + 1), layout="constrained")
    axes, positions = figure.subplots(), range(len(rows))
    colors = ["#3b7dbf" if row.speedup >= 1 else "#d9822b" for row in rows]
    bars = axes.barh(positions, [row.speedup - 1 for row in rows], left=1, color=colors)
    for bar, row in zip(bars, rows, strict=True):
        end = max(row.speedup, 1) * 1.06
        axes.text(end, bar.get_center()[1], f"{row.speedup:.2g}", va="center", fontsize=8)
    axes.set_yticks(
        positions,
        [f"{row.workload.replace('`', '')} / {row.peer_name}" for row in rows],
        fontsize=8,
    )
    axes.set(xscale="log", xlim=(0.03, 200), ylim=(-0.7, len(rows) - 0.3))
    axes.set_xticks([0.1, 0.3, 1, 3, 10, 30, 100], ["0.1", "0.3", "1", "3", "10", "30", "100"])
    axes.set_xlabel("Times as fast as the peer. Orange is slower.")
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS_DIRECTORY / "images" / "speed.png", dpi=100)


def describe_machine() -> str:
    libraries = ("numpy", "numba", "opencv-python-headless", "scikit-image", "napari")
    return (
        f"Measured on {os.cpu_count()} cores ({llvmlite.binding.get_host_cpu_name()}), "
        f"{platform.system()}, Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in libraries)
        + "."
    )


def build_comparison_table() -> str:
    rows = list(peer_libraries.compare_main_workloads())
    draw_chart(rows)
    return format_comparison_table(rows)


def build_disk_table() -> str:
    # Use a separate process, because a child inherits its parent's peak memory.
    script = [sys.executable, Path(__file__).with_name("huge.py"), "--side", "12650", "40000"]
    return subprocess.check_output([*script, "--layout", "tiled", "zarr"], text=True).strip()


SECTIONS = {
    "machine": describe_machine,
    "races": build_comparison_table,
    "commands": lambda: format_comparison_table(list(compare_commands())),
    "features": build_feature_table,
    "growth": build_scaling_table,
    "start-up": build_startup_table,
    "disk": build_disk_table,
    "training": build_training_table,
    "widget": build_widget_table,
    "following": build_viewport_table,
    "interfaces": build_interface_table,
}


def main(section_names: Iterable[str]) -> None:
    os.environ["LBCLAHE_THREADS"] = str(THREAD_COUNT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed packages have their bytecode.
    cv2.setNumThreads(THREAD_COUNT)
    page = DOCS_DIRECTORY / "speed.md"
    for name in section_names:
        section = f"<!-- {name} -->\n\n{SECTIONS[name]()}\n\n<!-- end -->"
        print(section, flush=True)
        pattern = f"<!-- {name} -->.*?<!-- end -->"
        page.write_text(re.sub(pattern, section, page.read_text("utf-8"), flags=re.S), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:] or SECTIONS)
