"""Formats measured values as the tables of docs/quality.md."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from methods import PEERS, WINDOW_ONLY_NAME

Measured = dict[str, np.ndarray]
Results = dict[str, dict[str, Measured]]  # By method, then by setting.


def format_levels(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ({np.median(values):.1f})"


def format_ratio(values: np.ndarray) -> str:
    return f"{values.mean():.2f} ({np.median(values):.2f})"


def format_iou(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ({np.median(values):.3f})"


def format_minimum(values: np.ndarray) -> str:
    return f"{values.min():.2f}"


def format_percent_under_3(values: np.ndarray) -> str:
    return f"{100 * np.mean(values < 3):.0f} %"


class Row(NamedTuple):
    """A metric. Each peer's setting is chosen by the mean of `selection_key`, or else of `key`."""

    title: str
    key: str
    format_values: Callable[[np.ndarray], str]
    selection_key: str = ""


LOWER_IS_BETTER = ("shading", "shading, own", "mosaic", "banding")
RELATIVE_TO_WINDOW = ("structure", "grain", "clarity", "finest", "spot", "banding")
TABLE_ROWS = {
    "light": [
        Row("Shaded: levels from the true image", "shading", format_levels),
        Row("Shaded: levels from its own evenly lit result", "shading, own", format_levels),
        Row(
            "Evenly lit micrographs moved under 3 levels",
            "even moved",
            format_percent_under_3,
            "shading",
        ),
        Row(
            "Radiographs, CT and ultrasound moved under 3",
            "anatomy moved",
            format_percent_under_3,
            "shading",
        ),
        Row("Stitched mosaic: tile pattern over a linear stretch's", "mosaic", format_ratio),
        Row(
            "Outside, shaded: levels from the true image",
            "outside shading",
            format_levels,
            "shading",
        ),
        Row(
            "Outside, evenly lit: moved under 3 levels",
            "outside even moved",
            format_percent_under_3,
            "shading",
        ),
    ],
    "noise": [
        Row("Structure", "structure", format_ratio, "clarity"),
        Row("Noise", "grain", format_ratio, "clarity"),
        Row("Structure over noise", "clarity", format_ratio),
        Row("Faint spot", "spot", format_ratio, "clarity"),
        Row("Faint spot, lowest", "spot", format_minimum, "clarity"),
        Row("Clean images: finest detail", "finest", format_ratio, "clarity"),
        Row("Clean images: finest detail, lowest", "finest", format_minimum, "clarity"),
        Row("Outside: structure", "outside structure", format_ratio, "clarity"),
        Row("Outside: noise", "outside grain", format_ratio, "clarity"),
    ],
    "nuclei": [
        Row("Otsu, evenly lit", "otsu even", format_iou, "otsu shaded"),
        Row("Otsu, shaded", "otsu shaded", format_iou),
        Row("Otsu, shaded less evenly lit", "otsu change", format_iou, "otsu shaded"),
        Row("Pixel classifier, evenly lit", "learned even", format_iou),
        Row("Pixel classifier, shaded", "learned shaded", format_iou),
    ],
    "series": [
        Row("Banding left", "banding", format_ratio),
        Row("Bleached frame's brightness", "bleached", format_ratio, "banding"),
        Row("Empty frame's mean level", "empty", format_levels, "banding"),
    ],
}
MIN_RELATIVE_GAIN = 0.85
# Each kind of harm: its row title, and the (minimum, maximum) of its measure in an unharmed image.
HARM_LIMITS = {
    "lost detail": ("lost detail", 0, 0.15),
    "growth": ("object growth", 0, 1.6),
    "darkened": ("darkening", 0, 0.04),
    "chroma": ("chroma change", 0.8, 1.6),
    "hue": ("hue shift", 0, 8),
}


def format_fidelity_table(images: list[Measured], method_names: Sequence[str]) -> str:
    """Each measure of an image has one value per method, and is absent if it does not apply."""
    images = [image for image in images if image]

    def find_harm(image: Measured, key: str) -> np.ndarray:
        _, minimum, maximum = HARM_LIMITS[key]
        return (image[key] < minimum) | (image[key] > maximum)

    def build_count_row(title: str, flags: list[np.ndarray]) -> list:
        return [title, len(flags), *sum(flags, np.zeros(len(method_names), int))]

    def build_gain_row(title: str, key: str) -> list:
        gains = np.array([image[key] for image in images])
        return [title, len(images), *map(format_ratio, gains.T)]

    harmed = [
        np.any([find_harm(image, key) for key in HARM_LIMITS if key in image], axis=0)
        for image in images
    ]
    under_enhanced = [image["relative gain"] < MIN_RELATIVE_GAIN for image in images]
    rows = [
        build_gain_row("Detail gain", "gain"),
        build_gain_row("Detail gain relative to the OpenCV script", "relative gain"),
        build_count_row("Under-enhanced", under_enhanced),
        build_count_row("Harmed", harmed),
        *(
            build_count_row(
                f"Harmed: {title}", [find_harm(image, key) for image in images if key in image]
            )
            for key, (title, *_) in HARM_LIMITS.items()
        ),
    ]
    return format_table(["", "Images", *method_names], rows)


def _get_values(results: Results, method: str, setting: str, key: str) -> np.ndarray:
    values = results[method][setting][key]
    if key.removeprefix("outside ") in RELATIVE_TO_WINDOW:
        return values / results[WINDOW_ONLY_NAME][""][key]
    return values


def _select_best_setting(results: Results, method: str, row: Row) -> str:
    key = row.selection_key or row.key
    select = min if key in LOWER_IS_BETTER else max
    return select(results[method], key=lambda name: _get_values(results, method, name, key).mean())


def format_comparison_table(section: str, results: Results) -> str:
    def build_row(row: Row) -> list:
        columns = [
            _get_values(results, method, _select_best_setting(results, method, row), row.key)
            for method in results
        ]
        return [row.title, len(columns[0]), *map(row.format_values, columns)]

    return format_table(["", "Images", *results], map(build_row, TABLE_ROWS[section]))


def format_settings_table(results_by_section: dict[str, Results]) -> str:
    peers = list(dict.fromkeys(peer.name for peer in PEERS))
    return format_table(
        ["Best for", *peers],
        (
            [row.title, *(_select_best_setting(results, peer, row) for peer in peers)]
            for section, results in results_by_section.items()
            for row in TABLE_ROWS[section]
            if not row.selection_key
        ),
    )


def format_error_table(measured: Measured, threshold: int) -> str:
    return format_table(
        ["", "Trials", "Levels", f"Under {threshold}", "Over 10", "Most"],
        (
            [
                name,
                len(errors),
                format_levels(errors),
                f"{100 * np.mean(errors < threshold):.1f} %",
                (errors > 10).sum(),
                f"{errors.max():.1f}",
            ]
            for name, errors in measured.items()
            if len(errors)  # A small corpus can leave a category without trials.
        ),
    )


def format_file_table(measured: Measured) -> str:
    return format_table(
        ["File", "Levels"], ([f"`{name}`", f"{errors[0]:.1f}"] for name, errors in measured.items())
    )


def format_stain_table(measured: Measured) -> str:
    header = ["Source", "Images", "Turn, degrees", "Change of L\\* (worst)", "Chroma (lowest)"]
    rows = []
    for source, values in measured.items():
        angle, lightness, chroma, *spreads = np.median(values, axis=0)
        _, min_lightness, min_chroma, *_ = values.min(axis=0)
        cells = (
            f"{angle:.1f}",
            f"{lightness:.1f} ({min_lightness:.1f})",
            f"{chroma:.2f} ({min_chroma:.2f})",
        )
        rows.append([source, len(values), *cells, *(f"{value:.2f}" for value in spreads)])
    return format_table([*header, "Spread of L\\* in tissue", "In the whole image"], rows)


def format_range_table(measured: Measured) -> str:
    return format_table(
        ["", "Images", "Lowest", "Median", "Highest"],
        (
            [name, len(values), *(f"{value:.2f}" for value in np.percentile(values, [0, 50, 100]))]
            for name, values in measured.items()
        ),
    )


def format_table(header: Sequence[str], rows: Iterable[Sequence]) -> str:
    first, *body = (f"| {' | '.join(map(str, row))} |" for row in (header, *rows))
    return "\n".join([first, "|---|" + "--:|" * (len(header) - 1), *body])


def replace_table(page: str, section: str, table: str) -> str:
    """Return `page` with `table` between the markers of `section`."""
    page, count = re.subn(
        rf"(<!-- table: {section} -->).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n\n{table}\n\n{match[2]}",
        page,
        flags=re.S,
    )
    if count != 1:
        raise ValueError(f"page must have one table marker for {section!r}; got {count}.")
    return page
