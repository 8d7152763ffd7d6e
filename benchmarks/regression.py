"""This version beside another, which is installed for the interpreter that `--baseline` names.

It covers mining, start-up, key latency and bytes per key, through the public interfaces only. The two versions take
turns, so that drift in the machine's speed affects both. Install both from wheels, so that both have bytecode.
"""

import os
import statistics
import sys
from collections import defaultdict
from functools import partial

import psutil

from benchmarks import interface, output_bytes
from benchmarks.harness import (
    call_in_subprocess,
    compute_geometric_mean,
    find_public_file,
    format_seconds,
    format_verdict,
    is_selected,
    print_table,
    time_command,
    time_function,
)
lazy import basketui

MAX_RATIO = 1.1
API_CASES = [
    ("fimi/retail.dat", "find_itemsets", {"min_count": 9}),
    ("fimi/T10I4D100K.dat", "find_itemsets", {"min_count": 100}),
    ("fimi/mushroom.dat", "find_itemsets", {"min_count": 406}),
    ("fimi/chess.dat", "find_itemsets", {"min_count": 1598, "algorithm": "fpgrowth"}),
    ("retail/groceries.csv", "find_itemsets", {"min_count": 10, "algorithm": "apriori"}),
    ("retail/online_retail.parquet", "find_itemsets", {"min_count": 60, "kind": "closed"}),
    ("retail/journey_transactions.parquet", "find_itemsets", {"min_count": 20, "kind": "maximal"}),
    ("retail/groceries.csv", "find_rules", {"min_count": 10}),
    ("retail/online_retail.parquet", "find_rules", {"min_count": 60, "min_confidence": 0.5}),
    ("fimi/BMS1.dat", "find_rules", {"min_count": 36, "min_confidence": 0.5}),
    ("retail/online_retail.parquet", "find_findings", {}),
    ("retail/journey_transactions.parquet", "find_findings", {"holdout": "25%"}),
    ("retail/online_retail.parquet", "top", {}),
    ("tables/adult.csv", "contrast", {"by": "sex", "max_length": 3}),
    ("sequences/SIGN.txt", "find_sequences", {"min_count": 73}),
    ("retail/online_retail.parquet", "load", {}),
    ("retail/journey_transactions.parquet", "load", {}),
    ("retail/groceries.csv", "load", {}),
]
"""Each case's file, function and keyword arguments."""
COMMANDS = {
    "--help": ["--help"],
    "rules --demo": ["rules", "--demo", "--min-support=1%"],
    "findings --demo, as a table": ["findings", "--demo", "--format=table"],
}


def main():
    interpreters = os.environ["BENCH_BASELINE"], sys.executable
    for python in interpreters:
        interface.prepare_timing(python)
        call_in_subprocess(compile_kernels, python=python)
    api_timers = [partial(_time_api_case, *case) for case in API_CASES if find_public_file(case[0])]
    command_timers = [partial(_time_command_case, *case) for case in COMMANDS.items()]
    for title, measures, round_count, summarize, format_value in [
        ("mining", api_timers, 6, min, format_seconds),
        ("start", [*command_timers, interface.time_start], 7, min, format_seconds),
        ("keys", [interface.time_keys], 3, statistics.median, format_seconds),
        ("bytes", [_measure_mean_bytes], 1, statistics.median, "{:,.0f}".format),
    ]:
        if is_selected(title):
            summaries = {}
            for measure in measures:
                summaries |= _take_turns(measure, interpreters, round_count, summarize)
            _print_comparison(title, summaries, format_value)


def compile_kernels():
    baskets = [["a", "b"], ["a"]] * 5_000  # too many for the interpreted search, which starts no compiler
    for options in ({"algorithm": "eclat"}, {"algorithm": "fpgrowth"}, {"algorithm": "eclat", "kind": "closed"}):
        basketui.find_itemsets(baskets, min_count=1, **options)
    basketui.find_sequences(baskets, min_count=1, algorithm="prefixspan")
    basketui.top(baskets)
    psutil.wait_procs(psutil.Process().children())  # a compiler that is filling the cache in the background


def time_api_call(path, function_name, options):
    function = getattr(basketui, function_name)
    data = path if function_name == "load" else basketui.load(path)
    function(data, **options)  # resolves the lazy imports, which the start-up cases cover
    return time_function(lambda: function(data, **options), max_runs=15, budget_seconds=0.4).seconds


def _take_turns(measure, interpreters, round_count, summarize):
    """Return each measurement's summary over the rounds, as [baseline, this version]."""
    samples = defaultdict(lambda: defaultdict(list))
    for _ in range(round_count):
        for python in interpreters:
            for name, value in measure(python).items():
                samples[name][python].append(value)
    return {name: [summarize(values[python]) for python in interpreters] for name, values in samples.items()}


def _print_comparison(title, summaries, format_value):
    ratios = {name: current / baseline for name, (baseline, current) in summaries.items() if baseline}
    rows = (
        (name, *map(format_value, values), format_verdict(ratios[name], at_most=MAX_RATIO) if name in ratios else "")
        for name, values in summaries.items()
    )
    print_table(f"Against the baseline: {title}", ("Work", "Baseline", "This version", "Ratio"), rows)
    print(f"\nGeometric mean: {format_verdict(compute_geometric_mean(list(ratios.values())), at_most=MAX_RATIO)}.")


def _time_api_case(file_name, function_name, options, python):
    path = find_public_file(file_name)
    name = " ".join([function_name, path.stem, *map(str, options.values())])
    return {name: call_in_subprocess(time_api_call, path, function_name, options, python=python)}


def _time_command_case(name, arguments, python):
    return {name: time_command([python, "-m", "basketui", *arguments], max_runs=1)}


def _measure_mean_bytes(python):
    return {action: statistics.mean(sizes) for action, sizes in output_bytes.measure_bytes(python)}
