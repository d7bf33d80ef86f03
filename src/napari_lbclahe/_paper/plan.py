"""The size of an experiment run, and its output directory and cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._training.jobs import Arrays, cached_map

MARKER_FILENAME = ".lbclahe-study"


@dataclass(frozen=True)
class ExperimentConfig:
    """The parameters of a run. The defaults are the paper's protocol.

    `checked_images` is the number of labels verified by
    exhaustive search, and `timed_images` the number of images timed. The class and field names are
    part of cache keys.
    """

    output_directory: Path
    folds: int = 10
    trees: int = 500
    checked_images: int = 60
    timed_images: int = 42
    scheduler: str | None = None

    @classmethod
    def for_quick_run(
        cls, output_directory: Path, scheduler: str | None = None
    ) -> ExperimentConfig:
        return cls(
            output_directory,
            folds=3,
            trees=20,
            checked_images=1,
            timed_images=2,
            scheduler=scheduler,
        )

    def prepare_output_directory(self) -> None:
        """Create and mark the output directory. Reject one with files from another source."""
        marker = self.output_directory / MARKER_FILENAME
        if not marker.exists() and any(self.output_directory.glob("[!.]*")):
            raise ValueError(
                f"{self.output_directory} contains other files; the output directory must be "
                "new, empty or from an earlier run."
            )
        self.output_directory.mkdir(parents=True, exist_ok=True)
        marker.touch()

    def map_cached[Item](
        self,
        job: Callable[[Item], Arrays],
        items: Sequence[Item],
        cache_name: str,
        description: str,
    ) -> list[Arrays]:
        """Run `job` on each item in parallel, caching by content in ``cache/<cache_name>``."""
        cache = self.output_directory / "cache" / cache_name
        return cached_map(
            job, items, description=description, cache=cache, scheduler=self.scheduler
        )
