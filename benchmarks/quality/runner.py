"""Run the experiments of each section, and write its table."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import fidelity
import preservation
import robustness
import tables
from comparisons import COMPARISONS
from measure_detail import build_held_out_models
from methods import PEERS, WINDOW_ONLY_NAME, LbClaheMethod, Method
from samples import read_manifest

from napari_lbclahe._training.jobs import cached_map

PAGE_PATH = Path(__file__).parents[2] / "docs" / "quality.md"
# Sections with peers: each table's marker in the page, and its keys in `COMPARISONS`.
PEER_SECTIONS = {
    "light": ("shading", "anatomy", "tile_pattern"),
    "noise": ("noise", "finest_detail", "spots"),
    "nuclei": ("nuclei",),
    "series": ("series",),
}
# Sections without peers: each table's marker in the page, its experiment and its formatter.
LB_CLAHE_SECTIONS = {
    "intruders": (robustness.measure_outliers, partial(tables.format_error_table, threshold=3)),
    "overlays": (robustness.measure_overlays, partial(tables.format_error_table, threshold=3)),
    "real_overlays": (robustness.measure_real_overlays, tables.format_file_table),
    "stability": (robustness.measure_stability, partial(tables.format_error_table, threshold=2)),
    "stains": (preservation.measure_stains, tables.format_stain_table),
    "bright_anatomy": (preservation.measure_bright_anatomy, tables.format_range_table),
    "ct": (preservation.measure_ct, tables.format_range_table),
}
# The sections with peers are the slowest, so they run last.
SECTION_NAMES = ("fidelity", *LB_CLAHE_SECTIONS, *PEER_SECTIONS, "settings")


def run_experiment(job: tuple[Callable, Method]) -> dict:
    experiment, method = job
    return experiment(method)


def compare_methods(
    methods: list[Method], section: str, cache_directory: Path | None = None
) -> tables.Results:
    names = {COMPARISONS[name]: name for name in PEER_SECTIONS[section]}
    jobs = [(experiment, method) for method in methods for experiment in names]
    metrics = cached_map(
        run_experiment,
        jobs,
        description=section,
        cache=cache_directory,
        key=lambda job: (names[job[0]], job[1].name, job[1].setting),
    )
    results = defaultdict(lambda: defaultdict(dict))
    for (_, method), measured in zip(jobs, metrics, strict=True):
        results[method.name][method.setting] |= measured
    return results


@dataclass
class Benchmark:
    """Builds tables on demand, so that a section computes only what it needs."""

    corpus_directory: Path
    cache_directory: Path
    _comparisons: dict[str, tables.Results] = field(default_factory=dict, init=False)

    @cached_property
    def lb_clahe(self) -> LbClaheMethod:
        return LbClaheMethod(build_held_out_models(self.corpus_directory, self.cache_directory))

    def build_table(self, section: str) -> str:
        if section == "fidelity":
            names = [f"validation/{row['file']}" for row in read_manifest("validation")]
            metrics = cached_map(fidelity.measure_fidelity, names, description=section)
            return tables.format_fidelity_table(metrics, fidelity.METHOD_NAMES)
        if section == "settings":
            return tables.format_settings_table(
                {name: self._compare_with_peers(name) for name in PEER_SECTIONS}
            )
        if section in PEER_SECTIONS:
            return tables.format_comparison_table(section, self._compare_with_peers(section))
        experiment, format_table = LB_CLAHE_SECTIONS[section]
        (measured,) = cached_map(run_experiment, [(experiment, self.lb_clahe)], description=section)
        return format_table(measured)

    def _compare_with_peers(self, section: str) -> tables.Results:
        if section not in self._comparisons:
            window_only = LbClaheMethod(
                self.lb_clahe.models, WINDOW_ONLY_NAME, {"strength": 0, "even_series": False}
            )
            results = compare_methods([self.lb_clahe, window_only], section)
            results |= compare_methods(PEERS, section, self.cache_directory / "peers")
            self._comparisons[section] = results
        return self._comparisons[section]


def run_benchmark(corpus_directory: Path, cache_directory: Path, sections: Iterable[str]) -> None:
    benchmark = Benchmark(corpus_directory, cache_directory)
    for section in sections:
        table = benchmark.build_table(section)
        print(f"{section}\n\n{table}\n", flush=True)
        page = tables.replace_table(PAGE_PATH.read_text("utf-8"), section, table)
        PAGE_PATH.write_text(page, "utf-8")
