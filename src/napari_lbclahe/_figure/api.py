"""`save_figure`: enhancing images with shared settings, for a figure."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from .._image.array_adapters import as_array, compute_arrays
from .._image.colors import add_default_colors
from .._image.picture import Picture, guess_unique_axes
from .._image.stack import ImageLike, get_declared_axes, get_levels
from .._model.reuse import infer_axes_from_settings
from .._operations import apply_settings, explain_images
from .._settings.options import EnhancementOptions
from .._settings.schema import Settings
from .composition import FigureRow, check_figure_path, check_figure_size, write_figure
from .planes import PlaneChoice, extract_plane


def save_figure(
    path: str | PathLike[str],
    images: ImageLike | Sequence[ImageLike],
    *,
    labels: Sequence[str] | None = None,
    originals: bool = False,
    plane: int | Mapping[str, int] | None = None,
    projection: bool = False,
    settings: Settings | None = None,
    axes: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> str:
    """Enhance images, and save a figure with a row of channels and their merge for each.

    Images of one type, modality and set of channels share one prediction, so that they stay
    comparable. A `Picture` that is enhanced already is shown as it is.

    Parameters
    ----------
    path
        Ends in ``.pdf``, ``.svg`` or ``.png``. Pixels are not resampled, and text stays text in
        the first two.
    images
        An array or `Picture`, or a list of them. A `Picture` supplies channel names, colors, and
        the pixel size for a scale bar.
    labels
        One for each image.
    originals
        Whether each row starts with the image under a linear window.
    plane
        The index along Z, or by axis, such as ``{"T": 5, "Z": 12}``. By default Z is at its middle,
        and other axes at 0.
    projection
        Whether to show the maximum along Z, or along the only series axis.
    settings
        Applied to every image, in place of a prediction.
    axes
        As in `enhance`.
    overwrite
        Whether an existing file may be replaced.
    **options
        Enhancement options, as in `enhance`, such as `model`, `strength` and `window`.

    Returns
    -------
    str
        The methods text below the panels.
    """
    check_figure_path(Path(path))
    items: Sequence[Any] = images if isinstance(images, list | tuple) else [images]
    labels = (
        [labels] if isinstance(labels, str) else [""] * len(items) if labels is None else labels
    )
    if not items or len(labels) != len(items):
        raise ValueError(
            "A figure needs at least one image, and one label for each if any; "
            f"got {len(items)} image(s) and {len(labels)} label(s)."
        )
    if settings is not None and options:
        raise ValueError(f"settings cannot be combined with {', '.join(options)}.")
    enhancement, choice = EnhancementOptions(**options), PlaneChoice(plane, projection)
    pictures = [_convert_to_picture(item, axes, settings) for item in items]
    if (originals or options or settings) and any(picture.settings for picture in pictures):
        raise ValueError(
            "An image is enhanced already, so originals, settings and enhancement options cannot "
            "apply. Pass its original."
        )
    planes = [extract_plane(picture, choice) for picture in pictures]
    check_figure_size(planes, originals)
    planes = [replace(item, data=compute_arrays([item.data])[0]) for item in planes]
    if settings is None:
        results = _enhance_planes(planes, enhancement)
    else:  # They may depend on the other planes, through 3D tiles or bleach correction.
        results = [extract_plane(apply_settings(p, settings), choice) for p in pictures]
    rows = [
        FigureRow(str(label), result, original if originals else None, choice.describe(picture))
        for label, result, original, picture in zip(labels, results, planes, pictures, strict=True)
    ]
    return write_figure(Path(path), rows, overwrite)


def _convert_to_picture(image: Any, axes: str | None, settings: Settings | None) -> Picture:
    if isinstance(image, Picture):
        picture = image.relabelled(axes) if axes else image
    else:
        data = get_levels(image)[0]
        axes = axes or (
            infer_axes_from_settings(image, settings) if settings else get_declared_axes(image)
        )
        picture = Picture(data, axes or guess_unique_axes(data.shape))
    return add_default_colors(picture.mapped(as_array))


def _enhance_planes(planes: list[Picture], options: EnhancementOptions) -> list[Picture]:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, plane in enumerate(planes):
        if plane.settings is None:
            key = plane.data.dtype.name, plane.axes, plane.size("C"), plane.modality
            groups[*key, plane.channel_names].append(index)
    results = list(planes)
    for indices in groups.values():
        settings, _ = explain_images([planes[index] for index in indices], options)
        for index in indices:
            results[index] = apply_settings(planes[index], settings)
    return results
