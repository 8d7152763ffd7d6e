"""Reads Python objects: polars, pandas and Arrow tables, one-hot arrays, records, and lists of baskets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl
lazy import pandas as pd  # type: ignore[import-untyped]  # optional, and loaded only for a pandas source

from basketui.data.inference.keywords import get_numbered_stem, score_keywords
from basketui.data.table import SourceTable, make_column_names
from basketui.data.values import cast_to_text
from basketui.errors import InputError

_LIST_SAMPLE_SIZE = 100


@runtime_checkable
class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def read_object(source: object) -> SourceTable:
    library = type(source).__module__.partition(".")[0]  # an isinstance check would have to import pandas
    if library == "pandas":
        return SourceTable.from_frame("the table", "pandas", _convert_pandas(source).lazy())
    if isinstance(source, pl.LazyFrame | _ArrowStream):
        frame = source if isinstance(source, pl.LazyFrame) else pl.DataFrame(source).lazy()
        return SourceTable.from_frame("the table", "polars" if library == "polars" else "arrow", frame)
    if isinstance(source, np.ndarray) and source.ndim == 2 and source.shape[1] > 2 and np.isin(source, (0, 1)).all():
        matrix = pl.DataFrame(source.astype(bool), list(map(str, range(source.shape[1]))), orient="row")
        return SourceTable.from_frame("the array", "numpy", matrix.lazy())
    if isinstance(source, Mapping) and any(map(_is_item_column_name, map(str, source))):
        return SourceTable.from_frame("the table", "python", pl.LazyFrame(dict(source), strict=False))
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"Cannot read baskets from {type(source).__name__}. Give a path, a table or a list of lists.")
    rows = list(source.values() if isinstance(source, Mapping) else source)
    if rows and all(isinstance(row, Mapping) for row in rows):
        records = pl.DataFrame(rows, infer_schema_length=None, strict=False)
        return SourceTable.from_frame("the list", "python", records.lazy())
    rows = [list(row) if type(row) is not list and _is_collection(row) else row for row in rows]
    if _are_sequences(rows):
        return _read_sequences(rows, source if isinstance(source, Mapping) else range(1, len(rows) + 1))
    id_column = {"basket": _make_text_series(source)} if isinstance(source, Mapping) else {}
    table = SourceTable.from_frame("the list", "python", pl.LazyFrame({**id_column, "items": _make_list_series(rows)}))
    return replace(table, reader_options={"layout": "list"})


def _is_item_column_name(name: str) -> bool:
    return score_keywords(name, "item") > 0 and not get_numbered_stem(name)


def _is_collection(value: object) -> bool:
    return type(value) is list or (isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping))


def _are_sequences(rows: Sequence[Any]) -> bool:
    """Whether each row is a list of itemsets. Tuples that are all pairs are items, such as ("colour", "red")."""
    if not all(isinstance(row, list) for row in rows):
        return False
    element_types = set(map(type, chain.from_iterable(rows))) & {list, set, frozenset, tuple}
    if element_types == {tuple}:
        return any(isinstance(element, tuple) and len(element) != 2 for element in chain.from_iterable(rows))
    return bool(element_types)


def _read_sequences(sequences: Sequence[Any], sequence_ids: Iterable[object]) -> SourceTable:
    """Return one row per element, as in the spmf layout. An empty sequence still counts, so it gets an empty one."""
    rows = [
        (sequence_id, time, list(element) if _is_collection(element) else [element])
        for sequence_id, sequence in zip(sequence_ids, sequences, strict=True)
        for time, element in enumerate(sequence or [[]], 1)
    ]
    ids, times, itemsets = zip(*rows, strict=True)
    frame = pl.LazyFrame({"sequence": _make_text_series(ids), "time": times, "items": _make_list_series(itemsets)})
    table = SourceTable.from_frame("the list", "python", frame)
    return replace(table, row_noun="step", reader_options={"layout": "spmf"})


def _make_text_series(cells: Iterable[object]) -> pl.Series:
    """Convert Python values to text, with the spellings that `cast_to_text` gives."""
    cells = list(cells)
    if not set(map(type, cells)) <= {str, type(None)}:
        cells = [cell if cell is None or isinstance(cell, str) else _format_cell(cell) for cell in cells]
    return pl.Series(cells, dtype=pl.String)


def _format_cell(cell: object) -> str | None:
    text = str(cell)
    return None if text in ("nan", "<NA>", "NaT") else text.removesuffix(".0")


def _make_list_series(rows: Sequence[Any]) -> pl.Series:
    for number, row in enumerate(rows, 1):
        if row is not None and not _is_collection(row):
            raise InputError(f'Basket {number} is {row!r:.40}, not a list of items. Give [["tea", "jam"], ...].')
    items = list(chain.from_iterable(row for row in rows if row is not None))
    are_int64 = set(map(type, items)) == {int} and min(items) >= -(2**63) and max(items) < 2**63
    flat_items = pl.Series(items, dtype=pl.Int64) if are_int64 else _make_text_series(items)
    sizes = pl.Series("size", [None if row is None else len(row) for row in rows], pl.Int64)
    size = pl.col("size").fill_null(0)
    lists = pl.lit(flat_items.implode()).list.slice(size.cum_sum() - size, size)
    return sizes.to_frame().select(pl.when(pl.col("size").is_not_null()).then(lists)).to_series()


def _convert_pandas(source: Any) -> pl.DataFrame:
    frame = source.to_frame() if source.ndim == 1 else source
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    header = (name[-1] if isinstance(name, tuple) else name for name in frame.columns)
    columns = []
    for index, name in enumerate(make_column_names(map(str, header), "the table")):
        cells = frame.iloc[:, index]
        if isinstance(cells.dtype, pd.SparseDtype | pd.IntervalDtype):
            cells = cells.to_numpy()
        if cells.dtype != object:
            column = pl.Series(cells)
        elif any(map(_is_collection, cells[:_LIST_SAMPLE_SIZE])):
            column = _make_list_series([list(cell) if _is_collection(cell) else None for cell in cells])
        else:
            column = _make_text_series(cells)
        columns.append((cast_to_text(column) if column.dtype == pl.Object else column).alias(name))
    return pl.DataFrame(columns)
