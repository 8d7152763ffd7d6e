"""Itemsets and rules beside PyFIM, rusket, mlxtend and efficient-apriori.

Every miner loads the same file of numbered items, and is timed from its loaded form to the whole result in memory:
for basketui, the sorted and named frame. Rules have confidence 0.5 and a one-item consequent. Only basketui and PyFIM
can be restricted to those; the other results are filtered afterwards, untimed.
"""

import math
import random
import re
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import basketui
from basketui.formatting import format_bytes
from benchmarks.harness import (
    Timing,
    call_in_subprocess,
    compute_geometric_mean,
    find_public_file,
    format_seconds,
    format_verdict,
    get_timeout,
    is_selected,
    print_table,
    time_command,
)
from benchmarks.peers import MIN_CONFIDENCE, PEERS, Basketui, time_miner
from benchmarks.regression import compile_kernels
from sample_data.generate import receipts

PUBLIC_DATA_SETS = {
    "retail": ("fimi/retail.dat", (40, 9)),
    "T10I4D100K": ("fimi/T10I4D100K.dat", (100, 10)),
    "BMS1": ("fimi/BMS1.dat", (40, 36)),
    "mushroom": ("fimi/mushroom.dat", (812, 406)),
    "chess": ("fimi/chess.dat", (1_918, 1_598)),
    "Online Retail": ("retail/online_retail.parquet", (104, 60)),
    "Complete Journey": ("retail/journey_transactions.parquet", (20, 8)),
}
"""Each data set's file and minimum counts."""
ITEMSET_ONLY_CASES = re.compile(r"mushroom 406|Complete Journey 8|synthetic table .* 12000")
"""These would have over 12 million rules."""
TARGETS = {"frequent": (5, 2), "rules": (10, 3), "closed": (2, 0), "maximal": (2, 0)}
"""For each task, the minimum geometric mean of the speed-ups, and the minimum speed-up of any case."""
MIN_PEER_SECONDS = 0.1
"""A case in which the fastest peer takes less is left out of the mean."""
MIN_RULES_FOR_MEMORY = 1_000_000
NO_ANSWER = Timing(math.inf)

_failed_runs = defaultdict(set)
"""For each (adapter class, algorithm, path), the (task, minimum count) pairs that failed or timed out."""


class Case(NamedTuple):
    name: str
    path: Path
    min_count: int


def main():
    compile_kernels()
    with tempfile.TemporaryDirectory() as directory:
        cases = list(write_cases(Path(directory)))
        rule_cases = select_cases(cases, "rules")
        for task, (target_mean, target_minimum) in TARGETS.items():
            speedups = []
            peer_names = [name for name, adapter_class in PEERS.items() if task in adapter_class.tasks]
            header = ["Case", "Rows", "basketui", "One core", *peer_names, "Ratio", "Agree"]
            print_table(task.title(), header, _compare_speed(task, select_cases(cases, task), peer_names, speedups))
            print(f"\nGeometric mean: {format_verdict(compute_geometric_mean(speedups), target_mean)}.")
            if target_minimum:
                print(f"Worst case: {format_verdict(min(speedups, default=math.nan), target_minimum)}.")
        header = ["Case", "basketui", "Leanest peer", "Ratio"]
        print_table("Peak memory, at a million rules or more", header, _compare_memory(rule_cases))
        header = ["Case", "auto", "eclat", "fpgrowth", "Ratio to the best"]
        print_table("The choice of auto", header, _compare_algorithms(cases))
        header = ["Case", "basketui", "PyFIM", "Ratio"]
        print_table("Rules from file to CSV, whole process", header, _compare_file_to_file(rule_cases))


def write_cases(directory):
    """Write each selected data set as a FIMI file in `directory`, and yield its cases."""
    seed = random.randrange(10**6)
    data_sets = {
        name: (path, min_counts)
        for name, (file_name, min_counts) in PUBLIC_DATA_SETS.items()
        if (path := find_public_file(file_name))
    }
    data_sets[f"synthetic receipts (seed {seed})"] = (lambda: receipts(200_000, 3_000, seed), (60, 15))
    data_sets[f"synthetic table (seed {seed})"] = (lambda: _generate_attribute_table(seed), (30_000, 12_000))
    for index, (name, (source, min_counts)) in enumerate(data_sets.items()):
        path = directory / f"{index}.dat"
        cases = [Case(f"{name} {count}", path, count) for count in min_counts if is_selected(f"{name} {count}")]
        if cases:
            baskets = basketui.load(source() if callable(source) else source)
            rows = map(baskets.get_basket_items, range(len(baskets)))
            path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
            yield from cases


def select_cases(cases, task):
    return [case for case in cases if task != "rules" or not ITEMSET_ONLY_CASES.match(case.name)]


def _generate_attribute_table(seed):
    """Generate dense data: 100,000 rows of 24 attributes, each row a noisy copy of one of four prototypes."""
    rng = random.Random(seed)
    prototypes = [[int(rng.random() < 0.2) for _ in range(24)] for _ in range(4)]
    return [
        [f"{column}={value if rng.random() < 0.9 else rng.randrange(4)}" for column, value in enumerate(prototype)]
        for prototype in rng.choices(prototypes, k=100_000)
    ]


@cache
def _time_algorithm(adapter_class, case, task, algorithm, core_count):
    """Time one algorithm. After a failure, it is not run at a lower count, or for a task that includes that one."""
    failures = _failed_runs[adapter_class, algorithm, case.path]
    if any(case.min_count <= count and failed_task in (task, "frequent") for failed_task, count in failures):
        return NO_ANSWER
    arguments = adapter_class, case.path, task, case.min_count, algorithm
    timing = call_in_subprocess(time_miner, *arguments, core_count=core_count)
    if timing is None:
        failures.add((task, case.min_count))
    return timing or NO_ANSWER


def _time_each_algorithm(adapter_class, case, task, core_count=None):
    return [_time_algorithm(adapter_class, case, task, name, core_count) for name in adapter_class.algorithms]


def _compare_speed(task, cases, peer_names, speedups):
    """Yield a table row for each case, and append to `speedups` the ratios that count towards the mean."""
    for case in cases:
        ours = min(_time_each_algorithm(Basketui, case, task))
        one_core = min(_time_each_algorithm(Basketui, case, task, core_count=1))
        peers = {name: min(_time_each_algorithm(PEERS[name], case, task)) for name in peer_names}
        peer_seconds = min(peers.values()).seconds
        is_counted = MIN_PEER_SECONDS <= peer_seconds < math.inf
        if is_counted:
            speedups.append(peer_seconds / min(ours.seconds, get_timeout()))  # our failure counts as the timeout
        if ours.result and math.isfinite(peer_seconds):
            ratio = f"{peer_seconds / ours.seconds:.1f}×{'' if is_counted else ' (not counted)'}"
            differing = [name for name, timing in peers.items() if timing.result not in (None, ours.result)]
            agreement = f"NOT {', '.join(differing)}" if differing else "yes"
        else:
            ratio, agreement = "–", "not compared"
        durations = [format_seconds(timing.seconds) for timing in (ours, one_core, *peers.values())]
        yield case.name, f"{ours.result.row_count:,}" if ours.result else "–", *durations, ratio, agreement


def _compare_memory(cases):
    for case in cases:
        ours = min(_time_each_algorithm(Basketui, case, "rules"))
        if not ours.result or ours.result.row_count < MIN_RULES_FOR_MEMORY:
            continue
        timings = [timing for peer in PEERS.values() for timing in _time_each_algorithm(peer, case, "rules")]
        if peer_bytes := min((timing.peak_bytes for timing in timings if timing.result), default=0):
            verdict = format_verdict(ours.peak_bytes / peer_bytes, at_most=0.5)
            yield case.name, format_bytes(ours.peak_bytes), format_bytes(peer_bytes), verdict


def _compare_algorithms(cases):
    for case in cases:
        algorithms = ("auto", "eclat", "fpgrowth")
        durations = [_time_algorithm(Basketui, case, "frequent", name, None).seconds for name in algorithms]
        yield case.name, *map(format_seconds, durations), format_verdict(durations[0] / min(durations), at_most=1.3)


def _compare_file_to_file(cases):
    for name, path, min_count in cases:
        output_path = path.with_suffix(".csv")
        options = ["--min-count", min_count, "--min-confidence", MIN_CONFIDENCE, "-o", output_path]
        our_seconds = time_command([sys.executable, "-m", "basketui", "rules", path, *options])
        peer_seconds = time_command([sys.executable, "-m", "benchmarks.peers", path, min_count, output_path])
        output_path.unlink(missing_ok=True)
        yield name, format_seconds(our_seconds), format_seconds(peer_seconds), f"{peer_seconds / our_seconds:.1f}×"
