"""Print the held-out figures of the `detail` model card.

    python models/measure_detail.py CORPUS --cache DIRECTORY

Each image is scored with a model trained without its source and without that source's groups.
"""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from build_detail import DETAIL, build_parser, get_illumination, label_corpus

import napari_lbclahe as lb
from napari_lbclahe._model.preprocessing import predict_clahe
from napari_lbclahe._settings.clip_limits import clip_limit_to_slope, slope_to_clip_limit
from napari_lbclahe._training.comparison import FIXED_CLIP_LIMIT, FIXED_NT
from napari_lbclahe._training.jobs import Arrays, cached_map
from napari_lbclahe._training.search import SearchSpace

FOLD_COUNT = 5
# A finer and wider grid than the model learns from.
CLIP_LIMITS = tuple(slope_to_clip_limit(float(slope)) for slope in np.geomspace(1, 6.5, 12))
NTS = (3, 6, 8, 11, 16)
HARM_THRESHOLD = -0.002


def read_scientific_rows(corpus: Path) -> list[dict[str, str]]:
    with (corpus / "manifest.csv").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if row["domain"] != "photo"]


def build_held_out_models(corpus: Path, cache: Path) -> dict[str, Path]:
    """Return, for each source, the path of a model trained without that source's fold."""
    directory = cache / "held-out" / lb.load_model("detail").hash
    directory.mkdir(parents=True, exist_ok=True)
    source_counts = Counter(row["source"] for row in read_scientific_rows(corpus)).most_common()
    models: dict[str, Path] = {}
    labeled_corpus = None
    for fold in range(FOLD_COUNT):
        sources, path = (
            tuple(source for source, _ in source_counts[fold::FOLD_COUNT]),
            directory / f"{fold}.npz",
        )
        if not path.exists():
            labeled_corpus = labeled_corpus or label_corpus(corpus, cache)
            labeled_corpus.fit(sources).save(path)
        models |= dict.fromkeys(sources, path)
    return models


def measure_fold(job: tuple[Path, list[Path]]) -> Arrays:
    model = lb.load_model(job[0])
    rows = [measure_image(lb.read(path).data, model) for path in job[1]]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def measure_image(image: Any, model: lb.Model) -> dict[str, Any]:
    """Score every setting after the model's flat-field correction, so that only LUTs differ."""
    search_space = SearchSpace(image, flatten="auto", model=model)
    scorer, prediction = (
        DETAIL.make_scorer(search_space, None),
        predict_clahe(search_space.preprocessed, search_space.options, model),
    )
    surfaces = np.array(
        [
            search_space.score_grid(scorer, CLIP_LIMITS, NTS, hold_noise)
            for hold_noise in (False, True)
        ]
    )
    tiles = model.compute_tiles(image.shape[:2], prediction.nt)
    model_output = search_space.enhance(
        prediction.clip_limit, tiles, prediction.hold_noise * prediction.hold_fraction
    )
    fixed_output = search_space.enhance(FIXED_CLIP_LIMIT, (FIXED_NT, FIXED_NT))
    window_score = surfaces[0, 0, 0]
    return {
        "surfaces": surfaces - window_score,
        "fixed": scorer(fixed_output, FIXED_CLIP_LIMIT, FIXED_NT) - window_score,
        "model": scorer(model_output, prediction.clip_limit, prediction.nt) - window_score,
        "slope": clip_limit_to_slope(prediction.clip_limit),
        "held": prediction.hold_noise and prediction.clip_limit > 0,
        "flattened": search_space.preprocessed.settings.flatten > 0,
    }


def print_table(*rows: Any) -> None:
    header, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    print("", header, "|---" * len(rows[0]) + "|", *body, sep="\n")


def print_gains(metrics: Arrays, modalities: Any) -> None:
    surfaces = metrics["surfaces"]
    methods = {"Fixed setting": metrics["fixed"]}
    for hold_noise, name in enumerate(("unlimited", "limited")):
        means = surfaces[:, hold_noise].mean(axis=0)
        row, column = np.unravel_index(means.argmax(), means.shape)
        setting = f"CL {CLIP_LIMITS[row]:.4f}, NT {NTS[column]}"
        methods[f"Best single setting with noise {name}: {setting}"] = surfaces[
            :, hold_noise, row, column
        ]
    methods["`detail`"] = metrics["model"]
    # The search score includes the model's prediction, which can beat every grid point.
    methods["Search"] = best_gains = np.max(
        [surfaces.max(axis=(1, 2, 3)), *methods.values()], axis=0
    )
    print_table(
        ("", "Mean gain", "Share", "Harmed"),
        *(
            (
                name,
                f"{method_gains.mean():.4f}",
                f"{method_gains.sum() / best_gains.sum():.1%}",
                f"{np.mean(method_gains < HARM_THRESHOLD):.1%}",
            )
            for name, method_gains in methods.items()
        ),
    )
    print_table(
        (
            "Modality",
            "Images",
            "Fixed",
            "Single, noise unlimited",
            "Single, noise limited",
            "`detail`",
            "Search",
        ),
        *(
            (
                modality,
                selected.sum(),
                *(f"{gains[selected].mean():.4f}" for gains in methods.values()),
            )
            for modality in sorted(set(modalities))
            for selected in [modalities == modality]
        ),
    )


def print_predictions(metrics: Arrays, illuminations: Any) -> None:
    slopes = metrics["slope"]
    print(
        f"\nLargest slope: median {np.median(slopes):.1f}, at most {slopes.max():.1f}. "
        f"CL = 0 on {np.mean(slopes == 1):.0%}; noise limited on {metrics['held'].mean():.0%}."
    )
    for illumination in sorted(set(illuminations)):
        flattened = metrics["flattened"][illuminations == illumination]
        print(f"Listed as {illumination}: {flattened.sum()} of {len(flattened)} flattened")


def measure_corpus(corpus: Path, cache: Path) -> None:
    models = build_held_out_models(corpus, cache)
    rows = sorted(read_scientific_rows(corpus), key=lambda row: models[row["source"]])
    jobs = [
        (model, [corpus / row["file"] for row in rows if models[row["source"]] == model])
        for model in sorted(set(models.values()))
    ]
    results = cached_map(measure_fold, jobs, description="Measuring")
    metrics = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
    print(f"{len(rows)} images from {len(models)} sources")
    modalities = np.array([row["modality"] for row in rows])
    # Prediction disables CLAHE for CT, whatever its score.
    uses_clahe = modalities != "ct"
    print_gains(
        {name: values[uses_clahe] for name, values in metrics.items()}, modalities[uses_clahe]
    )
    print_predictions(metrics, np.array([get_illumination(row) for row in rows]))


if __name__ == "__main__":
    parser = build_parser(__doc__)
    options = parser.parse_args()
    if options.cache is None:
        parser.error("--cache is required: it stores the held-out models.")
    measure_corpus(options.corpus.resolve(), options.cache)
