"""The time to select findings, relative to mining their rules, and the time to filter millions of rules."""

from dataclasses import replace

import basketui
from basketui.job import Job
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import FindingOptions, MinerOptions, Thresholds
from basketui.rules.filters import parse_filter
from basketui.rules.findings import fold_families, select_findings
from basketui.rules.generation import generate_rules
from benchmarks.harness import (
    ROOT,
    find_public_file,
    format_seconds,
    format_verdict,
    is_selected,
    print_table,
    time_function,
)

ONLINE_RETAIL = find_public_file("retail/online_retail.parquet")
JOURNEY = find_public_file("retail/journey_transactions.parquet")
JOURNEY_CATEGORIES = {"items": find_public_file("retail/journey_products.parquet"), "level": "product_category"}
CASES = [
    ("sample", ROOT / "sample_data/receipts.parquet", {}, {}),
    ("Groceries", find_public_file("retail/groceries.csv"), {}, {}),
    ("Online Retail", ONLINE_RETAIL, {}, {}),
    ("Online Retail, count 60", ONLINE_RETAIL, {}, {"min_count": 60, "min_confidence": 0.5}),
    ("Journey categories", JOURNEY, JOURNEY_CATEGORIES, {}),
    ("Journey products", JOURNEY, {}, {}),
    ("retail.dat, count 9", find_public_file("fimi/retail.dat"), {}, {"min_count": 9, "min_confidence": 0.5}),
    ("T10I4D100K, count 10", find_public_file("fimi/T10I4D100K.dat"), {}, {"min_count": 10, "min_confidence": 0.5}),
]
"""Each case's name, file, reading options and thresholds."""
FILTERS = ["5", "if:5 then:6 -7", "lift>1.02", "if:5 then:6 -7 lift>1.02 conf>=90%"]
ACCEPTABLE_SECONDS = 0.2
"""Findings that take less than this meet the target, whatever the ratio."""


def main():
    header = ["Data", "Rules", "Families", "Mining rules", "Findings, on top", "Both against rules"]
    cases = [(name, path, *options) for name, path, *options in CASES if path and is_selected(name)]
    print_table("Findings", header, (_time_findings(*case) for case in cases))
    if (path := find_public_file("fimi/chess.dat")) and is_selected("filter"):
        rules = _mine_rules(basketui.load(path), {"min_count": 1700, "min_confidence": 0.5})
        header = ["Filter", "Rules left", "Pasted", "The last key"]
        rows = (_time_filter(rules, text) for text in FILTERS)
        print_table(f"The filter over {len(rules):,} rules of chess", header, rows)


def _mine_rules(baskets, threshold_options):
    """Mine a copy of `baskets`, which shares no cache with an earlier run."""
    thresholds = Thresholds().with_options(**threshold_options)
    lattice = mine_frequent_itemsets(replace(baskets), thresholds, MinerOptions(), Job())
    return generate_rules(lattice, thresholds, Job())


def _time_findings(name, path, read_options, threshold_options):
    baskets = basketui.load(path, **read_options)

    def time_both_steps():
        mining = time_function(lambda: _mine_rules(baskets, threshold_options), max_runs=1)
        selection = time_function(
            lambda: fold_families(select_findings(mining.result, FindingOptions(), Job()).results), max_runs=1
        )
        return mining, selection

    mining, selection = (
        min(timings, key=lambda timing: timing.seconds)
        for timings in zip(*(time_both_steps() for _ in range(3)), strict=True)
    )
    if selection.seconds < ACCEPTABLE_SECONDS:
        verdict = f"under {format_seconds(ACCEPTABLE_SECONDS)} more: met"
    else:
        verdict = format_verdict((mining.seconds + selection.seconds) / mining.seconds, at_most=2)
    counts = f"{len(mining.result):,}", f"{len(selection.result):,}"
    return name, *counts, format_seconds(mining.seconds), format_seconds(selection.seconds), verdict


def _time_filter(rules, text):
    """Time the whole filter with no term cached, and then with all but its last term cached."""
    pasted = time_function(lambda: parse_filter(text).match_rows(replace(rules), Job()))
    rules = replace(rules)
    parse_filter(text.rpartition(" ")[0]).match_rows(rules, Job())
    last_key = time_function(lambda: parse_filter(text).match_rows(rules, Job()), max_runs=1)
    return f"`{text}`", f"{pasted.result.sum():,}", format_seconds(pasted.seconds), format_seconds(last_key.seconds)
