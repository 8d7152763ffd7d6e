"""Loading, mining and drill-down on synthetic Parquet files of 1M, 10M and 100M lines with 50,000 items.

The largest case writes several GB of temporary files: python -m benchmarks scale --timeout 300 [--only '^10M']
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import basketui
from basketui.formatting import format_bytes
from basketui.job import Job
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions, Thresholds
from basketui.rules.generation import generate_rules
from benchmarks.harness import (
    Timing,
    call_in_subprocess,
    format_seconds,
    format_verdict,
    is_selected,
    print_table,
    time_function,
)
from sample_data.generate import iter_receipt_chunks

BASKET_COUNTS = {"1M": 100_000, "10M": 1_000_000, "100M": 10_000_000}
MAX_LOAD_RATIOS = {"in order": 2.5, "shuffled": 5, "text ids": None, "CSV": None}
"""Each variant of the file, and its target at 100M lines relative to reading it with polars."""
COLUMNS = ["receipt_id", "product_id"]


def main() -> None:
    rule_rows: list[list[str]] = []
    header = ["Case", "Lines", "polars reads", "Load", "Ratio", "To a repeated read", "Memory", "Recount", "Receipt"]
    print_table("Large data on one machine (target: 2 GB at 100M lines)", header, _measure_cases(rule_rows))
    header = ["Size", "Rules", "Time", "Peak memory"]
    print_table("From the file to rules at 0.01% support (target: 4 GB)", header, rule_rows)


def write_variant(directory: Path, basket_count: int, variant: str) -> Path:
    ordered_path = directory / "in order.parquet"
    path = directory / f"{variant}.{'csv' if variant == 'CSV' else 'parquet'}"
    if not ordered_path.exists():
        product_id = pl.col("product_code").str.extract(r"(\d+)").cast(pl.Int64)
        chunks = iter_receipt_chunks(basket_count, 50_000, mean_size=10)
        pl.concat(chunk.select("receipt_id", product_id=product_id) for chunk in chunks).write_parquet(ordered_path)
    if variant == "shuffled":
        pl.read_parquet(ordered_path).sample(fraction=1, shuffle=True, seed=1).write_parquet(path)
    elif variant == "text ids":
        pl.scan_parquet(ordered_path).with_columns(receipt_id=pl.format("R-{}", "receipt_id")).sink_parquet(path)
    elif variant == "CSV":
        pl.scan_parquet(ordered_path).sink_csv(path)
    return path


def time_polars_reads(path: Path) -> tuple[Timing, Timing]:
    """Time a first read, and the fastest of three more, which reuse the memory that the first one allocated."""
    read_file = pl.read_csv if path.suffix == ".csv" else pl.read_parquet
    first, repeated = (time_function(lambda: read_file(path, columns=COLUMNS).height, runs) for runs in (1, 3))
    return first, repeated


def time_load_and_drill_down(path: Path) -> tuple[Timing, Timing, Timing]:
    """Time a first load, a recount of the two most frequent items from the source, and reading one receipt."""
    load_baskets = basketui.load  # resolve the lazy import before the timing
    loading = time_function(lambda: load_baskets(path), max_runs=1)
    baskets = loading.result
    top_items = np.argsort(baskets.item_counts)[-2:].tolist()
    recount = time_function(lambda: baskets.source.read_basket_items(top_items, Job()).height, max_runs=2)
    receipt = time_function(lambda: baskets.source.read_receipt(len(baskets) // 2, Job()).lines.height, max_runs=2)
    return loading._replace(result=None), recount, receipt


def time_rules(path: Path) -> Timing:
    def count_rules() -> int:
        thresholds = Thresholds().with_options(min_support="0.01%")
        lattice = mine_frequent_itemsets(basketui.load(path), thresholds, MinerOptions(), Job())
        return len(generate_rules(lattice, thresholds, Job()))

    return time_function(count_rules, max_runs=1)


def _measure_cases(rule_rows: list[list[str]]) -> Iterator[list[str]]:
    """Yield a row on loading for each case, and append a row on mining for each size to `rule_rows`."""
    for size, basket_count in BASKET_COUNTS.items():
        with tempfile.TemporaryDirectory() as directory:
            for variant, max_ratio in MAX_LOAD_RATIOS.items():
                if not is_selected(case_name := f"{size} {variant}"):
                    continue
                path = write_variant(Path(directory), basket_count, variant)
                yield [case_name, *_measure_loading(path, max_ratio if size == "100M" else None)]
                if variant == "in order" and (rules := call_in_subprocess(time_rules, path)):
                    cells = f"{rules.result:,}", format_seconds(rules.seconds), format_bytes(rules.peak_bytes)
                    rule_rows.append([size, *cells])


def _measure_loading(path: Path, max_ratio: float | None) -> list[str]:
    reads = call_in_subprocess(time_polars_reads, path)
    timings = call_in_subprocess(time_load_and_drill_down, path)
    if not reads or not timings:
        return ["no answer"]
    loading, recount, receipt = timings
    ratios = [loading.seconds / read.seconds for read in reads]
    return [
        f"{reads[0].result:,}",
        format_seconds(reads[0].seconds),
        format_seconds(loading.seconds),
        *(format_verdict(ratio, at_most=max_ratio) if max_ratio else f"{ratio:.3g}×" for ratio in ratios),
        format_bytes(loading.peak_bytes),
        format_seconds(recount.seconds),
        format_seconds(receipt.seconds),
    ]
