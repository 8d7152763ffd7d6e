"""Loading each format and layout, relative to polars reading the same file. The data is synthetic."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

import basketui
from benchmarks.harness import find_public_file, format_seconds, format_verdict, is_selected, print_table, time_function
from sample_data.generate import receipts
from tests.data.sample_files import LAYOUT_FORMAT_PAIRS, write_sample_file

LINE_COUNTS = {"1M": 1_000_000, "10M": 10_000_000}
MAX_RATIO = 2
PUBLIC_FILES = ("retail/online_retail.parquet", "retail/journey_transactions.parquet", "fimi/T10I4D100K.dat")

# polars cannot parse ARFF or ragged lines, so for those it reads the lines and splits them.
POLARS_READERS = {
    "parquet": pl.read_parquet,
    "hive": pl.read_parquet,
    "arrow": lambda path: pl.read_ipc(path.read_bytes()),
    "jsonl": pl.read_ndjson,
    "csv": pl.read_csv,
    "tsv": lambda path: pl.read_csv(path, separator="\t"),
    "csv.gz": pl.read_csv,
    "xlsx": pl.read_excel,
    "arff": lambda path: pl.read_lines(path)["line"].str.split(","),
    "ragged": lambda path: pl.read_lines(path)["line"].str.split(" " if path.suffix == ".dat" else ","),
}


def main() -> None:
    print_table("Loading public files, inference included", ["File", "Lines", "Load"], _time_public_files())
    for size in LINE_COUNTS:
        header = ["Layout", "Format", "Baskets", "polars reads", "Load", "Ratio"]
        print_table(f"Loading {size} lines", header, _time_synthetic_files(size))


def is_measured(size: str, layout: str, file_format: str) -> bool:
    """Select each format in the long layout, and each layout as Parquet and as text."""
    # A sheet has at most a million rows, and a one-hot table as text has about 40 cells for each line.
    if size != "1M" and (file_format == "xlsx" or (layout.startswith("one-hot") and file_format == "csv")):
        return False
    if layout == "long" or file_format in ("parquet", "csv", "dat"):
        return True
    return (layout, file_format) == ("real list", "jsonl")


def generate_cases(size: str) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Yield each selected layout and format, with the lines to write in it."""
    forms = [*LAYOUT_FORMAT_PAIRS, ("attribute table", "parquet"), ("attribute table", "csv")]
    forms = [form for form in forms if is_selected(" ".join([size, *form])) and is_measured(size, *form)]
    if not forms:
        return
    lines = receipts(LINE_COUNTS[size] // 6).head(LINE_COUNTS[size])
    for layout, file_format in forms:
        if layout == "attribute table":
            yield layout, file_format, lines.select("store", "department", "quantity", "price").gather_every(4)
            continue
        product = pl.col("product_code").str.extract(r"(\d+)") if file_format == "dat" else pl.col("product_name")
        yield layout, file_format, lines.select(order_id="receipt_id", product=product.str.replace_all("[,']", ""))


def _time_synthetic_files(size: str) -> Iterator[list[str]]:
    for layout, file_format, lines in generate_cases(size):
        read_file = POLARS_READERS[layout if layout == "ragged" else file_format]
        with tempfile.TemporaryDirectory() as directory:
            path = write_sample_file(
                lines, "long" if layout == "attribute table" else layout, file_format, Path(directory)
            )
            reading = time_function(partial(read_file, path), budget_seconds=0.7)
            loading = time_function(partial(basketui.load, path), budget_seconds=1.5)
        durations = format_seconds(reading.seconds), format_seconds(loading.seconds)
        verdict = format_verdict(loading.seconds / reading.seconds, at_most=MAX_RATIO)
        yield [layout, file_format, f"{len(loading.result):,}", *durations, verdict]


def _time_public_files() -> Iterator[list[str]]:
    for name in filter(is_selected, PUBLIC_FILES):
        if path := find_public_file(name):
            loading = time_function(partial(basketui.load, path))
            yield [name, f"{loading.result.source.report.line_count:,}", format_seconds(loading.seconds)]
