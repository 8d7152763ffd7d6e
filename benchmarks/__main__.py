"""Run benchmark suites: `python -m benchmarks [SUITE ...]`."""

import argparse
import os
from importlib import import_module

from benchmarks.harness import DEFAULT_DATA_DIRECTORY, DEFAULT_TIMEOUT_SECONDS

DEFAULT_SUITES = ("mining", "interface", "output_bytes", "findings", "sequences", "top_k", "loading", "scale")
SUITES = (*DEFAULT_SUITES, "regression")
"""Each is a module of this package with a `main()`."""

parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time basketui beside its peers.")
parser.add_argument("suites", nargs="*", metavar="SUITE", choices=SUITES, help=f"{', '.join(SUITES)} (default: all)")
parser.add_argument("--data", default=DEFAULT_DATA_DIRECTORY, metavar="DIRECTORY", help="the public data files")
parser.add_argument("--timeout", default=DEFAULT_TIMEOUT_SECONDS, metavar="SECONDS", help="for each process")
parser.add_argument("--only", default="", metavar="PATTERN", help="run only the cases whose names match")
parser.add_argument("--baseline", default="", metavar="PYTHON", help="an interpreter with another version installed")
arguments = parser.parse_args()
if "regression" in arguments.suites and not arguments.baseline:
    parser.error("the regression suite needs --baseline")

# Child processes inherit the options through the environment.
os.environ.update(
    BENCH_DATA=str(arguments.data),
    BENCH_TIMEOUT=str(arguments.timeout),
    BENCH_ONLY=arguments.only,
    BENCH_BASELINE=arguments.baseline,
)
for suite in arguments.suites or (SUITES if arguments.baseline else DEFAULT_SUITES):
    import_module(f"benchmarks.{suite}").main()
