"""Shared by all suites: child processes, timing, peak memory, and tables of ratios with their targets."""

import gc
import math
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
DEFAULT_DATA_DIRECTORY = ROOT.parent / "shared" / "data"
DEFAULT_TIMEOUT_SECONDS = 60
COMMAND_BUDGET_SECONDS = 10
"""A command is not repeated once its runs have taken this long in total."""


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int = 0
    """Peak resident memory of the first run, above the process's usage before it."""
    result: Any = None


def find_public_file(name: str) -> Path | None:
    """Return the path of a public data file, or None if it is absent."""
    path = Path(os.environ.get("BENCH_DATA", DEFAULT_DATA_DIRECTORY)) / name
    return path if path.exists() else None


def is_selected(case_name: str) -> bool:
    """Return whether `case_name` matches `--only`."""
    return bool(re.search(os.environ.get("BENCH_ONLY", ""), case_name))


def get_timeout() -> float:
    return float(os.environ.get("BENCH_TIMEOUT", DEFAULT_TIMEOUT_SECONDS))


def time_function(function: Callable[[], Any], max_runs: int = 5, budget_seconds: float = 3.0) -> Timing:
    """Return the fastest of up to `max_runs` calls, with the last result. No call starts after `budget_seconds`."""
    durations: list[float] = []
    peak_bytes = 0
    result = None
    while len(durations) < max_runs and sum(durations) < budget_seconds:
        result = None  # free the previous result before the next run
        gc.collect()
        resident_bytes = _reset_peak_memory()
        start = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start)
        peak_bytes = peak_bytes or _read_memory_status("VmHWM") - resident_bytes
    return Timing(min(durations), peak_bytes, result)


def call_in_subprocess(
    function: Callable[..., Any], *arguments: Any, core_count: int | None = None, python: str = sys.executable
) -> Any:
    """Call a module-level function in a new `python` process. Return None if it fails or times out."""
    with tempfile.TemporaryDirectory() as directory:
        exchange_path = Path(directory, "call")
        exchange_path.write_bytes(pickle.dumps((function, arguments)))
        seconds = _time_process([python, "-m", __name__, exchange_path], core_count)
        return pickle.loads(exchange_path.read_bytes()) if math.isfinite(seconds) else None


def time_command(command: Sequence[Any], max_runs: int = 3) -> float:
    """Return the fastest wall time of a whole process, or infinity if it fails or times out."""
    durations: list[float] = []
    while len(durations) < max_runs and sum(durations) < COMMAND_BUDGET_SECONDS:
        durations.append(_time_process(command))
    return min(durations)


def compute_geometric_mean(ratios: Sequence[float]) -> float:
    return statistics.geometric_mean(ratios) if ratios else math.nan


def format_seconds(seconds: float) -> str:
    if math.isinf(seconds):
        return "no answer"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def format_verdict(ratio: float, at_least: float = 0, at_most: float = math.inf) -> str:
    """Format a ratio with its target, such as "6.1× (≥ 5×: met)"."""
    if math.isnan(ratio):
        return "no case counts"
    target = f"≥ {at_least:g}×" if at_least else f"≤ {at_most:g}×"
    return f"{ratio:.3g}× ({target}: {'met' if at_least <= ratio <= at_most else 'MISSED'})"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _time_process(command: Sequence[Any], core_count: int | None = None) -> float:
    def restrict_cores() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:core_count])

    start = time.perf_counter()
    try:
        process = subprocess.run(
            list(map(str, command)),
            cwd=ROOT,
            capture_output=True,
            timeout=get_timeout(),
            preexec_fn=restrict_cores if core_count else None,
        )
    except subprocess.TimeoutExpired:
        return math.inf
    if process.returncode:
        print(f"Exit {process.returncode}:", *process.stderr.decode().splitlines()[-1:], file=sys.stderr)
        return math.inf
    return time.perf_counter() - start


def _read_memory_status(field: str) -> int:
    """Return a field of /proc/self/status in bytes, or 0 on a system without /proc."""
    path = Path("/proc/self/status")
    return int(re.search(rf"{field}:\s*(\d+)", path.read_text())[1]) * 1024 if path.exists() else 0


def _reset_peak_memory() -> int:
    """Reset the peak resident size to the current one, and return that in bytes."""
    if os.access("/proc/self/clear_refs", os.W_OK):
        Path("/proc/self/clear_refs").write_text("5")
    return _read_memory_status("VmRSS")


def _serve_call(exchange_path: Path) -> None:
    """The child's side of `call_in_subprocess`: replace the pickled call in the file with its result."""
    function, arguments = pickle.loads(exchange_path.read_bytes())
    exchange_path.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _serve_call(Path(sys.argv[1]))
