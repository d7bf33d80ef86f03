"""Measure image quality, and rewrite the tables of docs/quality.md."""

import argparse
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # Worker processes inherit the corpus path and the import paths of `build_detail` and `mosaics`.
    sys.path += [str(Path(__file__).resolve().parents[2] / name) for name in ("models", "tests")]
    from runner import SECTION_NAMES, run_benchmark

    parser = argparse.ArgumentParser("python benchmarks/quality", description=__doc__)
    parser.add_argument("corpus", type=Path, help="the directory that contains manifest.csv")
    parser.add_argument(
        "sections",
        nargs="*",
        choices=SECTION_NAMES,
        metavar="section",
        help="the tables to rewrite (default: all): %(choices)s",
    )
    parser.add_argument(
        "--cache", type=Path, required=True, help="a directory for labels, models and peer results"
    )
    options = parser.parse_intermixed_args()
    os.environ["LBCLAHE_CORPUS"] = str(options.corpus.resolve())
    run_benchmark(options.corpus.resolve(), options.cache, options.sections or SECTION_NAMES)
