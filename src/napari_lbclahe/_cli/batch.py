"""``lbclahe enhance`` and ``lbclahe predict``, and their terminal output."""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options
from .terminal import escape_unprintable, open_progress_bar, print_plain_warnings, print_to_stderr

if TYPE_CHECKING:
    from .._batch.table import ImageSettings, JobResult

_FORMAT_SUFFIXES = {
    "tiff": ".tif",
    "ome-tiff": ".ome.tif",
    "zarr": ".ome.zarr",
    "png": ".png",
    "nifti": ".nii.gz",
    "nrrd": ".nrrd",
    "mrc": ".mrc",
    "dicom": ".dcm",
}


class FileFormat(StrEnum):
    TIFF = "tiff"
    OME_TIFF = "ome-tiff"
    ZARR = "zarr"
    PNG = "png"
    NIFTI = "nifti"
    NRRD = "nrrd"
    MRC = "mrc"
    DICOM = "dicom"


class OutputDtype(StrEnum):
    UINT8 = "uint8"
    UINT16 = "uint16"
    FLOAT32 = "float32"


class Compression(StrEnum):
    AUTO = "auto"
    NONE = "none"
    ZLIB = "zlib"
    ZSTD = "zstd"
    LZW = "lzw"


def run_enhance(
    inputs: options.Inputs,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="The output directory.")
    ],
    model: options.ModelName = None,
    strength: options.Strength = None,
    window: options.WindowText = None,
    flatten: options.FlattenText = None,
    hold_noise: options.HoldNoise = None,
    even_series: options.EvenSeries = False,
    even_series_axes: options.EvenSeriesAxes = None,
    flat_field: options.FlatField = None,
    dark_frame: options.DarkFrame = None,
    content_type: options.ContentType = None,
    clip_limit: options.ClipLimit = None,
    tiles: options.Tiles = None,
    volumetric: options.Volumetric = False,
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    mask: options.Mask = None,
    together: options.Together = False,
    settings: options.SettingsFile = None,
    file_format: Annotated[
        FileFormat | None,
        typer.Option(
            "--format",
            help="By default the input's own, or NIfTI for DICOM slices, or TIFF. "
            "dicom keeps the patient's identity.",
        ),
    ] = None,
    dtype: Annotated[
        OutputDtype | None,
        typer.Option(help="The output data type. By default it follows the input's."),
    ] = None,
    compression: Annotated[
        Compression, typer.Option(help="For TIFF. auto compresses pyramids and very large planes.")
    ] = Compression.AUTO,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace outputs that are not up to date.")
    ] = False,
    report: Annotated[
        bool, typer.Option("--report", help="Write report.html, with thumbnails and settings.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")
    ] = None,
) -> None:
    """Enhance files and directory trees. A rerun resumes, and an input is never overwritten."""
    from .._batch import enhance_files

    batch_options = options.build_batch_options(
        model=model,
        strength=strength,
        window=window,
        flatten=flatten,
        hold_noise=hold_noise,
        even_series=even_series,
        even_series_axes=even_series_axes,
        flat_field=flat_field,
        dark_frame=dark_frame,
        content_type=content_type,
        clip_limit=clip_limit,
        tiles=tiles,
        volumetric=volumetric,
        spacing=spacing,
        axes=axes,
        together=together,
        dtype=dtype and dtype.value,
        settings=settings,
    )
    with print_plain_warnings(), open_progress_bar() as show_progress:

        def report_progress(done_count: int, total_count: int, result: JobResult | None) -> None:
            if result:
                _print_skip_or_failure(result)
                _print_advice(result)
            show_progress(done_count, total_count)

        summary = enhance_files(
            inputs,
            output,
            batch_options,
            mask=mask,
            suffix=file_format and _FORMAT_SUFFIXES[file_format],
            compression=compression.value,
            overwrite=overwrite,
            protected=[settings] if settings else [],
            reference_paths=[path for path in (flat_field, dark_frame) if path],
            report=report,
            scheduler=scheduler,
            progress=report_progress,
        )
    _print_skipped_files(summary.skipped_files)
    typer.echo(escape_unprintable(f"{summary}. Settings are in {summary.table_path}"))
    if summary.report_path:
        typer.echo(escape_unprintable(f"The report is {summary.report_path}"))
    if summary.failures:
        raise typer.Exit(1)


def run_predict(
    inputs: options.Inputs,
    model: options.ModelName = None,
    strength: options.Strength = None,
    window: options.WindowText = None,
    flatten: options.FlattenText = None,
    hold_noise: options.HoldNoise = None,
    even_series: options.EvenSeries = False,
    even_series_axes: options.EvenSeriesAxes = None,
    flat_field: options.FlatField = None,
    dark_frame: options.DarkFrame = None,
    content_type: options.ContentType = None,
    clip_limit: options.ClipLimit = None,
    tiles: options.Tiles = None,
    volumetric: options.Volumetric = False,
    spacing: options.Spacing = None,
    axes: options.Axes = None,
    mask: options.Mask = None,
    together: options.Together = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the settings, for enhance --settings."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let --save replace a file.")
    ] = False,
) -> None:
    """Print the settings that enhance would use."""
    from .._batch.outputs import make_input_guard
    from .._batch.runner import predict_files
    from .._batch.sources import discover_inputs

    batch_options = options.build_batch_options(
        model=model,
        strength=strength,
        window=window,
        flatten=flatten,
        hold_noise=hold_noise,
        even_series=even_series,
        even_series_axes=even_series_axes,
        flat_field=flat_field,
        dark_frame=dark_frame,
        content_type=content_type,
        clip_limit=clip_limit,
        tiles=tiles,
        volumetric=volumetric,
        spacing=spacing,
        axes=axes,
        together=together,
    )
    if save and save.exists() and not overwrite:
        raise FileExistsError(f"{save} exists; --overwrite replaces it")
    with print_plain_warnings():
        reference_paths = [path for path in (flat_field, dark_frame) if path]
        discovered = discover_inputs(inputs, mask, None, reference_paths)
        if save and make_input_guard([*discovered.files, *reference_paths])(save):
            raise FileExistsError(f"{save} is an input, and is never overwritten")
        _print_skipped_files(discovered.skipped_files)
        results = predict_files(discovered.sources, batch_options, reference_pixels=bool(save))
    predictions = [(result.input.as_posix(), result.images) for result in results if result.images]
    if as_json:
        entries = [
            {
                "input": name,
                "image": index,
                "settings": image.settings.to_dict(reference_pixels=False),
            }
            for name, images in predictions
            for index, image in images.items()
        ]
        typer.echo(json.dumps(entries, indent=2))
    elif predictions:
        _print_table(predictions)
    for result in results:
        _print_skip_or_failure(result)
        _print_advice(result)
    if save and predictions:
        first, *others = (image.settings for _, images in predictions for image in images.values())
        if any(other != first for other in others):
            advice = "pass one modality" if together else "pass one image, or add --together"
            raise ValueError(f"--save needs a single prediction; {advice}")
        first.save(save)
    if any(result.error for result in results):
        raise typer.Exit(1)


def _print_table(predictions: list[tuple[str, Mapping[int, ImageSettings]]]) -> None:
    from .._batch.table import format_settings_rows

    header = ("input", "axes", "channel", "content type", "clip limit", "tiles", "window")
    lines: list[tuple[Any, ...]] = [(*header, "flatten", "hold noise", "even series")]
    for name, images in predictions:
        lines += [
            (
                name if len(images) == 1 else f"{name} (image {row['image']})",
                row["axes"],
                row["channel_name"] or str(row["channel"]),
                row["content_type"],
                f"{row['clip_limit']:.4g}",
                row["tiles"],
                f"{row['window_low']:.6g} to {row['window_high']:.6g}",
                f"{row['flatten']:.2g}",
                *(
                    {True: "yes", False: "no"}.get(row[step], row[step])
                    for step in ("hold_noise", "even_series")
                ),
            )
            for row in format_settings_rows(images)
        ]
    cells = [list(map(escape_unprintable, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        typer.echo("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def _print_skip_or_failure(result: JobResult) -> None:
    """If `result` has no settings, print its input and the reason."""
    if not result.images:
        print_to_stderr(
            f"{result.input}: {result.error or f'skipped, because it is a {result.status}'}"
        )


def _print_advice(result: JobResult) -> None:
    from .._settings.advice import get_advice

    channels = (channel for image in result.images.values() for channel in image.settings.channels)
    for advice in get_advice(channels):
        print_to_stderr(f"{result.input.as_posix()}: {advice}")


def _print_skipped_files(paths: Sequence[Path]) -> None:
    if paths:
        names = ", ".join(path.name for path in paths[:5]) + (", ..." if paths[5:] else "")
        print_to_stderr(f"Skipped {len(paths)} file(s) that are not input images: {names}")
