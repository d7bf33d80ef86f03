"""``lbclahe figure``."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from . import options
from .terminal import escape_unprintable, print_plain_warnings


def run_figure(
    inputs: options.Inputs,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .pdf, .svg or .png file.")
    ],
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="TEXT", help="Once for each image. By default its name."),
    ] = None,
    originals: Annotated[
        bool, typer.Option("--originals", help="Start each row with the unenhanced image.")
    ] = False,
    plane: Annotated[
        str | None,
        typer.Option(metavar="INDEX", help="Of a stack: such as 12, or T=5,Z=12. Counts from 0."),
    ] = None,
    projection: Annotated[
        bool, typer.Option("--projection", help="Show a stack's maximum along Z.")
    ] = False,
    model: options.ModelName = None,
    strength: options.Strength = None,
    window: options.WindowText = None,
    content_type: options.ContentType = None,
    axes: options.Axes = None,
    settings: options.SettingsFile = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the figure.")] = False,
) -> None:
    """Make a figure: each image's channels and merge, a scale bar and the methods text."""
    from .._batch.outputs import make_input_guard
    from .._batch.sources import find_sources
    from .._figure.api import save_figure
    from ..io._matching import strip_format_suffix

    with print_plain_warnings():
        discovered = find_sources(inputs, lambda path: False)
        if make_input_guard([*discovered.files, *filter(None, [settings])])(output):
            raise FileExistsError(f"{output} is an input, and is never overwritten")
        if output.exists() and not overwrite:
            raise FileExistsError(f"{output} exists; --overwrite replaces it")
        named_images = [
            (
                f"{strip_format_suffix(source.name).as_posix()} {image.name if images[1:] else ''}",
                image,
            )
            for source in discovered.sources
            for images in [source.read()]
            for image in images
        ]
        keywords: dict[str, Any] = {
            "model": model,
            "strength": strength,
            "window": options.parse_window(window),
            "content_type": content_type,
            "settings": settings and options.load_saved_settings(settings),
        }
        save_figure(
            output,
            [image for _, image in named_images],
            labels=labels or [name.strip() for name, _ in named_images],
            originals=originals,
            plane=_parse_plane(plane),
            projection=projection,
            axes=axes and axes.upper(),
            overwrite=overwrite,
            **{name: value for name, value in keywords.items() if value is not None},
        )
    typer.echo(escape_unprintable(f"Saved {output}"))


def _parse_plane(text: str | None) -> int | dict[str, int] | None:
    if text is None or text.isdecimal():
        return None if text is None else int(text)
    if not re.fullmatch(r"[A-Z]=\d+(,[A-Z]=\d+)*", text.upper()):
        raise ValueError(f"--plane takes an index, or indices such as T=5,Z=12; got {text!r}")
    return {part[0]: int(part[2:]) for part in text.upper().split(",")}
