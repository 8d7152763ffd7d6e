"""The top 100 rules by leverage, beside PyFIM listing all rules at the lowest support among those 100.

PyFIM is given that support, which a user would have to guess. Both start from baskets in memory.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

lazy import fim

import basketui
from basketui.jit.loader import load_kernels
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.rules.top_k import kernels
from basketui.rules.top_k.search import search_top_k_rules
from benchmarks.harness import (
    call_in_subprocess,
    find_public_file,
    format_seconds,
    format_verdict,
    is_selected,
    print_table,
    time_function,
)

FILE_NAMES = (
    "retail/BreadBasket_DMS.csv",
    "retail/Groceries_dataset.csv",
    "retail/Market_Basket_Optimisation.csv",
    "retail/groceries.csv",
    "retail/journey_transactions.parquet",
    "retail/online_retail.parquet",
    "retail/supermarket.arff",
    "fimi/BMS1.dat",
    "fimi/T10I4D100K.dat",
    "fimi/chess.dat",
    "fimi/mushroom.dat",
    "fimi/retail.dat",
)
MAX_RUNS = 15


def main() -> None:
    header = ["File", "Lowest count", "basketui", "PyFIM", "Its rules", "Speed-up"]
    print_table("The top 100 by leverage", header, _compare_speed())


def time_basketui(path: Path) -> tuple[float, int]:
    """Return the seconds, and the lowest count among the rules."""
    baskets = basketui.load(path)
    load_kernels([kernels.__name__], Job())
    # A copy of the baskets shares no cache with an earlier run.
    timing = time_function(lambda: search_top_k_rules(replace(baskets), Settings(), Job()), MAX_RUNS)
    return timing.seconds, timing.result.frame["count"].min()


def time_pyfim(path: Path, min_count: int) -> tuple[float, int]:
    """Return the seconds, and the number of rules."""
    baskets = basketui.load(path)
    transactions = list(map(baskets.get_basket_items, range(len(baskets))))
    options = {"supp": -min_count, "conf": 0, "zmin": 2, "mode": "o", "report": "abh"}
    timing = time_function(lambda: len(fim.arules(transactions, **options)), MAX_RUNS)
    return timing.seconds, timing.result


def _compare_speed() -> Iterator[list[str]]:
    for name in filter(is_selected, FILE_NAMES):
        if path := find_public_file(name):
            our_seconds, min_count = call_in_subprocess(time_basketui, path)
            peer_seconds, rule_count = call_in_subprocess(time_pyfim, path, min_count) or (math.inf, 0)
            durations = format_seconds(our_seconds), format_seconds(peer_seconds)
            verdict = format_verdict(peer_seconds / our_seconds, at_least=1)
            yield [path.name, f"{min_count:,}", *durations, f"{rule_count:,}", verdict]
