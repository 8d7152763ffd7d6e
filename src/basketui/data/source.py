"""Reads the source lines behind baskets. It never uses the baskets' arrays, so its counts are independent."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, compute_offsets
from basketui.data.datetimes import join_time_columns, parse_column_times
from basketui.data.lines import BLANK_ROW, NO_BASKET, NO_ITEM, LineReader, LoadReport
from basketui.data.product_table import ProductTable
from basketui.data.sql import parse_sql
from basketui.data.table import CELL_LIST, ROW_INDEX, SourceTable, find_column, make_missing_column_error
from basketui.data.values import MISSING_VALUES, cast_to_key, cast_to_text, unify_spellings
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions

_MAX_CACHED_LINES = 8_000_000  # up to this many lines, their keys and values stay in memory after the first recount
_MAX_PREFILTER_RATIO = 0.25  # lines per basket key, below which filtering the keys beats hashing them all
_PLAIN_NAME = re.compile(r" *(\w+( +\w+)? *)?")  # a misspelled column name, as opposed to SQL
_ANONYMOUS = ("guest", "Guest", "GUEST", "anonymous", "Anonymous", "ANONYMOUS", "unknown", "Unknown", "UNKNOWN")


class Receipt(NamedTuple):
    """The source rows of one basket, dropped rows included. Each list has one entry per row."""

    lines: pl.DataFrame
    locations: list[str]
    item_ids: list[tuple[int, ...]]
    drop_reasons: list[str | None]


@dataclass(frozen=True)
class SourceIndex:
    """Maps baskets and items back to the source."""

    keys: pl.DataFrame  # each `key` as the source spells it, with its `basket`, sorted by basket
    values: pl.DataFrame
    """Each `value` as the source spells it, with its `product`, and its `item` or else a `drop_reason`."""
    row_ranges: Int64Array | None
    """Shape (baskets, 2): the start and stop rows of each basket. None if baskets are scattered."""

    def filter_baskets(self, keep: BoolArray) -> Self:
        if keep.all():
            return self
        old_ids = self.keys["basket"].to_numpy()
        new_ids = (np.cumsum(keep, dtype=np.uint32) - 1)[old_ids]
        keys = self.keys.with_columns(basket=pl.Series(new_ids)).filter(keep[old_ids])
        return replace(self, keys=keys, row_ranges=None if self.row_ranges is None else self.row_ranges[keep])

    def find_items(self, predicate: pl.Expr) -> list[int]:
        return self.values.filter(predicate)["item"].drop_nulls().unique().sort().to_list()

    def join_basket_ids(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Add the `basket` of each line's `key`, and drop the lines that have none."""
        lines = lines.with_columns(cast_to_key(lines["key"]))
        keys = self.keys
        if lines.height < _MAX_PREFILTER_RATIO * keys.height:
            keys = keys.filter(pl.col("key").is_in(lines["key"].implode()))
        return lines.join(keys, on="key", maintain_order="left")

    def align_to_baskets(self, pairs: pl.DataFrame) -> pl.Series:
        """Turn distinct (`basket`, `value`) pairs into one value per basket, null where there is no pair."""
        basket_count = self.keys["basket"][-1] + 1 if self.keys.height else 0
        pair_indices = np.full(basket_count, pairs.height, np.uint32)
        pair_indices[pairs["basket"].to_numpy()] = np.arange(pairs.height)
        return pairs["value"].extend_constant(None, 1).gather(pair_indices)


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    reader: LineReader
    product_table: ProductTable | None
    index: SourceIndex
    report: LoadReport
    inferred_options: set[str]
    levels: list[str]  # the category columns, finest first
    origin: str | SourceTable  # what to open in order to read the source again
    _cached_lines: list[pl.DataFrame] = field(default_factory=list)
    _cached_basket_values: dict[tuple[str, str], pl.Series] = field(default_factory=dict)
    """Keyed by ("role", its name) or ("expression", its text)."""

    @property
    def table(self) -> SourceTable:
        return self.reader.plan.table

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def format(self) -> str:
        return self.table.format

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    @property
    def read_options(self) -> ReadOptions:
        """The options, with the inferred values filled in."""
        return self.reader.plan.options

    @property
    def fingerprint(self) -> str:
        return self.table.fingerprint

    @property
    def file_paths(self) -> list[Path]:
        return [file.path for file in self.table.files if file.path]

    @property
    def location(self) -> str | None:
        """The absolute path or glob, or None for a pipe or a table in memory."""
        return str(self.origin) if self.file_paths else None

    def filter_baskets(self, keep: BoolArray) -> Self:
        cached = {key: values.filter(keep) for key, values in self._cached_basket_values.items()}
        return replace(self, index=self.index.filter_baskets(keep), _cached_basket_values=cached)

    def read_basket_items(self, item_ids: Sequence[int], job: Job) -> pl.DataFrame:
        """Recount from the source: return the distinct, sorted (`basket`, `item`) pairs of `item_ids`."""
        pair = pl.col("basket").cast(pl.UInt64) * 2**32 + pl.col("item")  # one column sorts several times as fast
        pairs = self.read_line_items(job, item_ids).select(pair.sort()).to_series().unique(maintain_order=True)
        return pl.DataFrame({"basket": pairs // 2**32, "item": pairs % 2**32}).cast(pl.UInt32)

    def read_line_items(self, job: Job, item_ids: Sequence[int] | None = None) -> pl.DataFrame:
        """Return the `basket` and the `item` of every line that is not dropped, in source order and with repeats."""
        values = self.index.values.select("value", "item").drop_nulls()
        if item_ids is not None:
            values = values.filter(pl.col("item").is_in(list(item_ids)))
        batches = [pl.DataFrame(schema={"key": self.index.keys["key"].dtype, "item": pl.UInt32})]
        for lines in self._scan_lines(values["value"], job):
            lines = lines.with_columns(cast_to_key(lines["value"]))
            lines = lines.filter(pl.col("value").is_in(values["value"].implode()))
            lines = lines.join(values, on="value", maintain_order="left")
            batches.append(lines.select(cast_to_key(lines["key"]), "item"))
        return self.index.join_basket_ids(pl.concat(batches)).select("basket", "item")

    def _scan_lines(self, values: pl.Series, job: Job) -> Iterator[pl.DataFrame]:
        """Yield batches of (`key`, `value`) that include at least the lines with these `values`."""
        if self.table.height > _MAX_CACHED_LINES and (reader := self.reader.with_value_filter(values)):
            yield from (batch.get_lines() for batch in reader.scan_batches(job, "Recounting"))
            return
        if self._cached_lines:
            yield from self._cached_lines
            return
        scanned: list[pl.DataFrame] = []
        line_count = 0
        for batch in self.reader.scan_batches(job, "Recounting"):
            lines = batch.get_lines()
            yield lines
            line_count += lines.height
            scanned = [*scanned, lines] if line_count <= _MAX_CACHED_LINES else []
        self._cached_lines[:] = scanned

    def get_basket_labels(self, basket_ids: Sequence[int]) -> list[str]:
        """Return the first spelling of each basket's key, or its location if there is no basket column."""
        indices = self.index.keys["basket"].search_sorted(pl.Series(np.asarray(basket_ids), dtype=pl.UInt32), "left")
        return self.reader.format_keys(self.index.keys["key"].gather(indices))

    def read_receipt(self, basket_id: int, job: Job) -> Receipt:
        frame = pl.concat(self._fetch_rows([basket_id], job))
        batch = self.reader.read_batch(frame)
        values = cast_to_key(batch.items.values).to_frame("value")
        lines = values.join(self.index.values, on="value", how="left", maintain_order="left")
        line_items = lines["item"].to_list()
        sizes = np.ones(frame.height, np.int64) if batch.items.sizes is None else batch.items.sizes
        locations = list(map(self.table.format_location, frame[ROW_INDEX]))
        receipt = Receipt(self.table.format_rows(frame), locations, item_ids=[], drop_reasons=[])
        for row, (start, stop) in enumerate(pairwise(compute_offsets(sizes).tolist())):
            reason = next((reason for reason, mask in batch.drop_masks.items() if mask[row]), None)
            item_ids = set() if reason else set(line_items[start:stop]) - {None}
            if reason == BLANK_ROW:
                reason = NO_BASKET
            elif not reason and not item_ids and stop > start:
                reason = lines["drop_reason"][start] or NO_ITEM
            receipt.item_ids.append(tuple(sorted(item_ids)))
            receipt.drop_reasons.append(reason)
        return receipt

    def read_basket_rows(self, basket_ids: Sequence[int], job: Job) -> Iterator[pl.DataFrame]:
        """Return the rows of many baskets as text, in one pass and in source order. All batches have one schema."""
        width = None
        if CELL_LIST in self.reader.plan.columns:
            width = self.table.collect_query(self.table.frame.select(pl.col(CELL_LIST).list.len().max())).item()
        return (self.table.format_rows(frame, width) for frame in self._fetch_rows(basket_ids, job))

    def _fetch_rows(self, basket_ids: Sequence[int], job: Job) -> Iterator[pl.DataFrame]:
        """Yield the rows of the baskets, each with its `ROW_INDEX`."""
        table = self.table
        key_columns = self.reader.basket_columns
        is_requested = pl.col("basket").is_in(pl.Series(np.asarray(basket_ids), dtype=pl.UInt32).implode())
        keys = self.index.keys.filter(is_requested)["key"].implode()
        display_columns = [] if CELL_LIST in self.reader.plan.columns else self.columns
        columns = list(dict.fromkeys([*display_columns, *self.reader.columns]))
        batches: Iterable[tuple[int, pl.DataFrame]]
        if len(basket_ids) == 1 and self.index.row_ranges is not None:
            start, stop = self.index.row_ranges[basket_ids[0]].tolist()
            batches = [(start, table.collect_query(table.frame.slice(start, stop - start).select(columns)))]
        elif len(basket_ids) == len(key_columns) == 1 and table.schema[key_columns[0]] in (pl.String, pl.Int64):
            rows = table.frame.with_row_index(ROW_INDEX).filter(pl.col(key_columns[0]).is_in(keys))
            yield table.collect_query(rows.select(ROW_INDEX, *columns))
            return
        else:
            batches = table.iter_batches(columns, job, "Fetching lines")
        for first_row, frame in batches:
            frame = frame.with_row_index(ROW_INDEX, first_row)
            yield frame.filter(cast_to_key(self.reader.read_keys(frame)).is_in(keys))

    def read_basket_values(self, column_or_sql: str, job: Job) -> pl.Series:
        """Return one text value per basket, from a column or a SQL expression. Blank cells are ignored."""
        cache_key = ("expression", column_or_sql)
        if cache_key in self._cached_basket_values:
            return self._cached_basket_values[cache_key]
        if column := find_column(column_or_sql, self.columns):
            pairs = self._read_pairs([column], lambda frame: frame[column], job)
        elif _PLAIN_NAME.fullmatch(column_or_sql):
            raise make_missing_column_error(self.name, column_or_sql, self.columns)
        else:
            expression = parse_sql(column_or_sql, self.table, self.read_options, self.product_table)
            pairs = self._read_pairs(expression.columns, expression.evaluate_batch, job)
        missing_values = ("?",) if self.read_options.layout == "table" else MISSING_VALUES
        pairs = _unify_pair_values(pairs, missing_values).unique(maintain_order=True)
        if len(conflicts := pairs.filter(pl.col("basket").is_duplicated())):
            basket_id = conflicts["basket"][0]
            values = conflicts.filter(basket=basket_id)["value"]
            raise InputError(
                f"{column_or_sql} varies within a basket: {self.get_basket_labels([basket_id])[0]} has "
                f'"{values[0]}" and "{values[1]}". Choose a column that describes whole baskets.'
            )
        self._cached_basket_values[cache_key] = self.index.align_to_baskets(pairs).alias(column or column_or_sql)
        return self._cached_basket_values[cache_key]

    def read_customers(self, job: Job) -> pl.Series | None:
        """Return the customer of each basket, null if it is anonymous, or None without a customer column."""
        cache_key = ("role", "customer")
        if (column := self.read_options.customer) and cache_key not in self._cached_basket_values:
            pairs = self._read_pairs([column], lambda frame: frame[column], job)
            pairs = _unify_pair_values(pairs, (*MISSING_VALUES, "?", *_ANONYMOUS)).unique("basket", keep="first")
            self._cached_basket_values[cache_key] = self.index.align_to_baskets(pairs).alias(column)
        return self._cached_basket_values.get(cache_key)

    def read_times(self, job: Job) -> pl.Series | None:
        """Return the earliest time of each basket, as a datetime or a number, or None without a time column."""
        cache_key = ("role", "time")
        if (columns := self.read_options.get_role_columns("time")) and cache_key not in self._cached_basket_values:
            pairs = self._read_pairs(columns, lambda frame: join_time_columns([frame[name] for name in columns]), job)
            times = parse_column_times(pairs["value"].alias(columns[0]), self.table, self.read_options.date_order)
            pairs = pairs.with_columns(value=times).group_by("basket").agg(pl.col("value").min())
            self._cached_basket_values[cache_key] = self.index.align_to_baskets(pairs).alias(columns[0])
        return self._cached_basket_values.get(cache_key)

    def _read_pairs(self, columns: list[str], evaluate: Callable[[pl.DataFrame], pl.Series], job: Job) -> pl.DataFrame:
        """Return each `basket` with each `value` that `evaluate` gives for its rows, possibly with repeats."""
        differs_from_previous = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        batches = []
        for batch in self.reader.scan_batches(job, "Reading", columns):
            pairs = pl.DataFrame({"key": batch.keys, "value": evaluate(batch.frame)})
            if (keep := batch.get_keep_mask()) is not None:
                pairs = pairs.filter(keep)
            batches.append(pairs.filter(differs_from_previous).drop_nulls())
        return self.index.join_basket_ids(pl.concat(batches)).select("basket", "value")

    def find_column_items(self, column_name: str) -> list[int]:
        """Return the items that were made from one column of an attribute table or a one-hot table."""
        column = find_column(column_name, self.columns)
        product = pl.col("product").str.to_lowercase()
        if column and self.read_options.layout == "table":
            return self.index.find_items(product.str.starts_with(f"{column.lower()}="))
        if column and self.read_options.layout == "onehot":
            return self.index.find_items(product == column.lower())
        return []


def _unify_pair_values(pairs: pl.DataFrame, missing_values: tuple[str, ...]) -> pl.DataFrame:
    counts = pairs["value"].value_counts()
    names = unify_spellings(cast_to_text(counts["value"]), counts["count"], missing_values)
    pairs = pairs.join(counts.with_columns(name=names), on="value", maintain_order="left")
    return pairs.select("basket", value="name").drop_nulls()
