"""One set of baskets written in every layout and format. The tests and the loading benchmark share it."""

import gzip

import numpy as np
import polars as pl

from basketui.data.loader import load_source
from basketui.job import Job
from basketui.options.reading import ReadOptions


def load_with_options(source, **options):
    return load_source(source, ReadOptions().with_options(**options), Job())


def list_basket_names(baskets):
    """Return the item names of each basket."""
    return [baskets.get_item_names(baskets.get_basket_items(number)) for number in range(len(baskets))]


def _group_items(lines):
    return lines.group_by("order_id", maintain_order=True).agg(items="product")


def _pad_items(lines):
    lists = _group_items(lines)
    width = max(lists["items"].list.len().max(), 2)
    cells = {f"Item {index + 1}": pl.col("items").list.get(index, null_on_oob=True) for index in range(width)}
    return lists.select("order_id", **cells)


def _encode_onehot(lines):
    orders = lines["order_id"].unique(maintain_order=True)
    names = lines["product"].cast(pl.String).unique().sort()
    matrix = np.zeros((len(names), len(orders)), bool)
    columns = lines["product"].cast(pl.String).replace_strict(names, range(len(names)))
    matrix[columns, lines["order_id"].replace_strict(orders, range(len(orders)))] = True
    return pl.DataFrame({"order_id": orders, **dict(zip(names, matrix, strict=True))})


def _join_items(lines, separator, template="{}"):
    return _group_items(lines).with_columns(
        items=pl.format(template, pl.col("items").cast(pl.List(pl.String)).list.join(separator))
    )


LAYOUT_BUILDERS = {
    "long": lambda lines: lines,
    "padded": _pad_items,
    "real list": _group_items,
    "joined list": lambda lines: _join_items(lines, "|"),
    "Python list": lambda lines: _join_items(lines, "', '", "['{}']"),
    "one-hot": _encode_onehot,
    "one-hot 0/1": lambda lines: _encode_onehot(lines).with_columns(pl.col(pl.Boolean).cast(pl.Int8)),
}


def _write_partitioned(frame, path):
    partition = pl.col("order_id").rank("dense") * 3 // (pl.col("order_id").n_unique() + 1)
    frame.with_columns(week=partition).write_parquet(path, partition_by="week")


def _write_gzip(frame, path):
    path.write_bytes(gzip.compress(frame.write_csv().encode(), 1))


def _write_arff(frame, path):
    attributes = "".join(f"@attribute '{name}' string\n" for name in frame.columns)
    path.write_text(f"@relation shop\n{attributes}@data\n{frame.write_csv(include_header=False, null_value='?')}")


FILE_WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "hive": _write_partitioned,
    "arrow": pl.DataFrame.write_ipc,
    "jsonl": pl.DataFrame.write_ndjson,
    "csv": pl.DataFrame.write_csv,
    "tsv": lambda frame, path: frame.write_csv(path, separator="\t"),
    "csv.gz": _write_gzip,
    "xlsx": pl.DataFrame.write_excel,
    "arff": _write_arff,
}
_NESTED_FORMATS = ("parquet", "hive", "arrow", "jsonl")

LAYOUT_FORMAT_PAIRS = [
    *(
        (layout, file_format)
        for layout in LAYOUT_BUILDERS
        for file_format in (_NESTED_FORMATS if layout == "real list" else FILE_WRITERS)
    ),
    ("ragged", "csv"),
    ("ragged", "dat"),
]


def write_sample_file(lines, layout, file_format, directory):
    """Write `lines`, which have an `order_id` and a `product`, and return the path."""
    path = directory / f"shop.{file_format}"
    if layout == "ragged":
        joined = _join_items(lines, " " if file_format == "dat" else ",").select("items")
        joined.write_csv(path, include_header=False, quote_style="never")
    else:
        FILE_WRITERS[file_format](LAYOUT_BUILDERS[layout](lines), path)
    return path
