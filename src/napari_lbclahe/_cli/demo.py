"""``lbclahe demo``: show an enhanced sample in napari, or write it to an image file."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer


def run_demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write a before-and-after image, without napari."),
    ] = None,
) -> None:
    """Open napari with an enhanced sample. Without a display or napari, write an image file."""
    if output is None and _can_open_napari():
        import napari

        from ..plugin._demo import open_demo

        open_demo(napari.Viewer())
        napari.run()
        return
    if output is None:
        typer.echo("napari cannot open a window here, so the demo is written to an image file.")
        output = _find_unused_path("lbclahe-demo")
    _write_before_and_after(output)


def _can_open_napari() -> bool:
    from importlib.util import find_spec

    # napari needs OpenGL, which these two Qt platform plugins lack.
    if find_spec("napari") is None or os.environ.get("QT_QPA_PLATFORM") in ("offscreen", "minimal"):
        return False
    # Qt aborts the process when it finds no display, so test in a subprocess.
    script = "from qtpy.QtWidgets import QApplication; QApplication([])"
    return subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def _find_unused_path(stem: str) -> Path:
    path, number = Path(f"{stem}.png"), 1
    while path.exists():
        number += 1
        path = Path(f"{stem}-{number}.png")
    return path


def _write_before_and_after(path: Path) -> None:
    import imageio.v3 as iio
    import numpy as np
    from skimage import color, data, exposure

    from .._image.phantoms import make_dim_cells
    from .._image.picture import Picture
    from ..api import enhance

    if path.exists():
        raise FileExistsError(f"{path} already exists; pass another --output.")
    samples = {
        "Top, synthetic cells with uneven illumination and noise": Picture(make_dim_cells(), "YX"),
        "Bottom, a fundus photograph": Picture(data.retina()[305:1105, :800], "YXS"),
    }
    rows = []
    for title, picture in samples.items():
        result = enhance(picture, dtype=np.uint8)
        before = exposure.rescale_intensity(picture.data, out_range=np.uint8)
        pair = np.hstack([before, result.data])
        rows.append(pair if pair.ndim == 3 else color.gray2rgb(pair))
        assert result.settings is not None
        typer.echo(f"{title}. {result.settings.describe()}\n")
    iio.imwrite(path, np.vstack(rows))
    typer.echo(f"Wrote {path}: the originals on the left, enhanced on the right.")
