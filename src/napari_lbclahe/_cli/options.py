"""Options that several subcommands share: their declarations, parsing and validation."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._settings.content_types import CONTENT_POLICIES

if TYPE_CHECKING:
    from .._batch import BatchOptions
    from .._settings.schema import Settings


def _make_option(help_text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help_text, metavar=metavar, show_default=False)


Inputs = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="Files and directory trees.")
]
ModelName = Annotated[
    str | None, _make_option("detail (the default), natural, paper, or a model file.", "NAME")
]
Strength = Annotated[
    float | None, _make_option("1 is the prediction (the default), 0 windowing only, 2 stronger.")
]
# Duplicated from `WINDOW_NAMES`, because importing that loads numba and would delay --help.
CT_PRESETS = "brain, soft-tissue, lung, bone"
WindowText = Annotated[
    str | None, _make_option(f"auto, full, file, a CT preset ({CT_PRESETS}), or LOW,HIGH.", "RANGE")
]
FlattenText = Annotated[
    str | None,
    _make_option(
        "Flat-field correction: the fraction of uneven illumination to remove, 0 to 1, or auto.",
        "FRACTION",
    ),
]
HoldNoise = Annotated[
    bool | None,
    _make_option(
        "Limit noise amplification: enhance only the signal. By default the model decides.",
        None,
        "--hold-noise/--no-hold-noise",
    ),
]
EvenSeries = Annotated[
    bool,
    _make_option(
        "Normalize brightness and contrast across a series' planes (bleach correction).",
        None,
        "--even-series",
    ),
]
EvenSeriesAxes = Annotated[
    str | None, _make_option("Bleach correction along these axes only, such as T.", "LETTERS")
]
FlatField = Annotated[
    Path | None,
    _make_option("An image of an empty, evenly lit field, which corrects every input.", "PATH"),
]
DarkFrame = Annotated[
    Path | None,
    _make_option("An image taken without light, which corrects every input.", "PATH"),
]
ContentType = Annotated[
    str | None,
    _make_option(
        f"What the images show: auto (the default), {', '.join(CONTENT_POLICIES)}. "
        "It selects the tone curve and the automatic steps.",
        "TYPE",
    ),
]
ClipLimit = Annotated[float | None, _make_option("Fix the clip limit, from 0 to 1.")]
Tiles = Annotated[str | None, _make_option("Fix the tile count: N, or Y,X, or Z,Y,X.", "COUNTS")]
Volumetric = Annotated[bool, _make_option("Use 3D tiles, along Z as well.", None, "--volumetric")]
Spacing = Annotated[str | None, _make_option("The voxel size, overriding the file's.", "Z,Y,X")]
Axes = Annotated[
    str | None, _make_option("The axes, such as TYX, overriding the file's.", "LETTERS")
]
Mask = Annotated[
    Path | None,
    _make_option("A mask image, or a directory of masks named like the inputs.", "PATH"),
]
SettingsFile = Annotated[
    Path | None, _make_option("Apply saved settings, or those of an earlier output.", "FILE")
]
Together = Annotated[
    bool,
    _make_option(
        "One prediction for all inputs of a modality, so that they stay comparable.",
        None,
        "--together",
    ),
]


def build_batch_options(
    *,
    model: str | None,
    strength: float | None,
    window: str | None,
    flatten: str | None,
    hold_noise: bool | None,
    even_series: bool,
    even_series_axes: str | None,
    flat_field: Path | None,
    dark_frame: Path | None,
    content_type: str | None,
    clip_limit: float | None,
    tiles: str | None,
    volumetric: bool,
    spacing: str | None,
    axes: str | None,
    together: bool,
    dtype: str | None = None,
    settings: Path | None = None,
) -> BatchOptions:
    """Parse the command options into `BatchOptions`. Raise ValueError if they conflict."""
    from .._batch import BatchOptions
    from .._batch.references import read_reference
    from .._settings.options import EnhancementOptions

    prediction_options = (
        *(model, strength, window, flatten, hold_noise, content_type),
        *(clip_limit, tiles, spacing, even_series_axes, flat_field, dark_frame),
    )
    if settings and together:
        raise ValueError("--settings and --together are mutually exclusive")
    if settings and (
        volumetric or even_series or any(option is not None for option in prediction_options)
    ):
        raise ValueError(
            "--settings fixes everything; only --axes, --mask and --dtype can be combined with it"
        )
    if clip_limit is not None and strength is not None:
        raise ValueError("--strength changes the predicted clip limit, which --clip-limit replaces")
    flatten_value: Any = "auto"
    if flatten is not None and flatten != "auto":
        (flatten_value,) = _parse_numbers(
            "--flatten", flatten, float, (1,), "auto or a number from 0 to 1"
        )
    tile_counts = voxel_size = None
    if tiles is not None:
        tile_counts = _parse_numbers("--tiles", tiles, int, (1, 2, 3), "N, Y,X or Z,Y,X")
        tile_counts = tile_counts * 2 if len(tile_counts) == 1 else tile_counts
    if spacing is not None:
        voxel_size = _parse_numbers("--spacing", spacing, float, (3,), "Z,Y,X")
        if not all(size > 0 for size in voxel_size):
            raise ValueError(f"--spacing takes positive values; got {spacing!r}")
    if not volumetric and (voxel_size or len(tile_counts or ()) == 3):
        raise ValueError("--spacing, and --tiles with a count for Z, need --volumetric")
    enhancement = EnhancementOptions(
        model=EnhancementOptions.model if model is None else model,
        strength=EnhancementOptions.strength if strength is None else strength,
        window=parse_window(window),
        flatten=flatten_value,
        hold_noise="auto" if hold_noise is None else hold_noise,
        even_series=even_series if even_series_axes is None else even_series_axes.upper(),
        flat_field=flat_field and read_reference(flat_field),
        dark_frame=dark_frame and read_reference(dark_frame),
        content_type="auto" if content_type is None else content_type,
        volumetric=volumetric,
        spacing=voxel_size,
        axes=axes and axes.upper(),
        dtype=dtype,
    )
    return BatchOptions(
        enhancement,
        clip_limit=clip_limit,
        tiles=tile_counts,
        together=together,
        settings=None if settings is None else load_saved_settings(settings),
        explicit_auto_flatten=flatten == "auto",
    )


def parse_window(text: str | None) -> str | tuple[float, ...] | None:
    """Parse ``--window`` into the `window` keyword: a name, or ``(low, high)``."""
    from .._estimation.window import WINDOW_NAMES
    from .._settings.schema import Window

    if text is None or text in WINDOW_NAMES:
        return text
    expected = f"{', '.join(WINDOW_NAMES)} or LOW,HIGH"
    return tuple(Window(*_parse_numbers("--window", text, float, (2,), expected)))


def _parse_numbers(
    option: str, text: str, convert: Callable[[str], Any], lengths: Sequence[int], expected: str
) -> tuple[Any, ...]:
    """Parse numbers separated by "," or "x". `lengths` lists how many are valid."""
    try:
        numbers = tuple(map(convert, re.split("[,x]", text)))
    except ValueError:
        numbers = ()
    if len(numbers) not in lengths:
        raise ValueError(f"{option} takes {expected}; got {text!r}")
    return numbers


def load_saved_settings(path: Path) -> Settings:
    """Load a settings file, or the settings embedded in an enhanced image."""
    from .._batch.references import has_references
    from .._settings.schema import Settings
    from .._settings.serialization import load_settings
    from ..io._api import read_embedded_metadata
    from ..io._registry import is_image

    path.stat()  # Raise FileNotFoundError for a missing path.
    if not is_image(path):
        return load_settings(path)
    records = read_embedded_metadata(path)
    if len(records) != 1 or records[0].serialized_settings is None:
        raise ValueError(f"{path} is neither a settings file nor one image with embedded settings")
    settings = Settings.from_dict(records[0].serialized_settings)
    if has_references(settings):
        raise ValueError(
            f"{path} only names its flat field or dark frame; --settings needs their pixels, "
            "which a file from predict --save has"
        )
    return settings
