"""Loads a source into baskets: opens it, infers the missing options, scans it once, and validates the result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from basketui.arrays import Int64Array, UInt32Array, compute_offsets
from basketui.data.backend import LoadBackend, LocalBackend
from basketui.data.baskets import Baskets
from basketui.data.cleaning import ItemCleaner
from basketui.data.grouping import renumber_items
from basketui.data.inference.column_profile import TableSample
from basketui.data.inference.layout import infer_layout
from basketui.data.inference.roles import find_level_columns
from basketui.data.layouts import LAYOUT_PLANNERS
from basketui.data.lines import NO_BASKET, NO_ITEM, LayoutPlan, LineReader, LoadReport
from basketui.data.product_table import ProductTable, find_parent_level, open_product_table
from basketui.data.readers.registry import open_table
from basketui.data.source import Source, SourceIndex
from basketui.data.sql import parse_sql
from basketui.data.table import BASKET_LIMIT, BASKET_SIZE_LIMIT, SourceTable, find_column, make_missing_column_error
from basketui.data.validation import find_restart_scope, find_warnings, format_basket_flags
from basketui.data.values import EMPTY_BASKET_CODE, FIRST_VALUE_CODE, NULL_CODE, ValueEncoder
from basketui.errors import AmbiguousError, InputError
from basketui.formatting import format_quantity, join_words
from basketui.job import Job
from basketui.options.reading import ReadOptions
from basketui.options.roles import NO_COLUMN, ROLES


def load_source(source: object, options: ReadOptions, job: Job, backend: LoadBackend | None = None) -> Baskets:
    """Load a path, a glob, "-", a polars, pandas or Arrow table, or a list of lists.

    Given `Baskets`, it reads their source again with `options`.
    """
    source = source.source.origin if isinstance(source, Baskets) else source
    table = open_table(source, options, job)
    if table.head.is_empty():
        raise InputError(f"{table.name} has no rows. Give a table of baskets.")
    sample = TableSample.from_table(table)
    resolved = _resolve_options(options, table)
    layout = resolved.layout or infer_layout(sample, resolved)
    plan = LAYOUT_PLANNERS[layout](sample, replace(resolved, layout=layout), job)
    origin: str | SourceTable = table
    if table.files:
        origin = "-" if str(source) == "-" else str(Path(str(source)).expanduser().absolute())
    baskets = _Loader(sample, options, origin, backend or LocalBackend(), job).load_with_checked_key(plan)
    baskets.source.report.warnings += find_warnings(sample, baskets)
    return baskets


def preview_source(source: object, options: ReadOptions, row_count: int = 50) -> pl.DataFrame:
    """Return the first rows as text, without inferring a layout or roles."""
    source = source.source.origin if isinstance(source, Baskets) else source
    try:
        table = open_table(source, options, Job())
    except AmbiguousError as error:
        first_choice = next(iter(error.choices.values()))
        table = open_table(source, options.with_options(**first_choice), Job())
    return table.format_rows(table.collect_query(table.frame.head(row_count).select(table.columns)))


def _resolve_options(options: ReadOptions, table: SourceTable) -> ReadOptions:
    """Add the options that the reader inferred, and replace each column reference by the column's exact name."""
    if table.has_sequences:  # that layout creates the columns and assigns their roles
        return replace(options, layout="spmf")
    given = options.get_non_defaults()
    resolved = {name: value for name, value in table.reader_options.items() if name not in given}
    if options.label and options.items and not find_column(options.label, table.columns):
        options = replace(options, label=NO_COLUMN)  # it is looked up in the product table later
    for role in ROLES:
        references = dict.fromkeys(options.get_role_columns(role.name))
        if columns := [table.resolve_column(reference, role.name) for reference in references]:
            resolved[role.name] = columns if role.is_repeatable else columns[0]
    return options.with_options(**resolved)


class _Level(NamedTuple):
    """The category column that is mined in place of the items."""

    column: str | None = None
    parent_column: str | None = None
    is_in_source: bool = False


class _LoadResult(NamedTuple):
    baskets: Baskets
    has_basket_per_row: bool  # False if the basket key merged or dropped any row


@dataclass(frozen=True)
class _Loader:
    sample: TableSample
    given_options: ReadOptions
    origin: str | SourceTable
    backend: LoadBackend
    job: Job

    def load_with_checked_key(self, plan: LayoutPlan) -> Baskets:
        """Load the baskets. If the whole source refutes an inferred basket key, load them again with a better one."""

        def load_with_key(basket_columns: tuple[str, ...]) -> Baskets:
            return self._load_plan(replace(plan, options=replace(plan.options, basket=basket_columns))).baskets

        baskets, has_basket_per_row = self._load_plan(plan)
        is_key_given = bool(self.given_options.basket)
        if scope := find_restart_scope(self.sample, baskets.source):
            key = plan.options.basket
            hint = f"Try {format_basket_flags(key + scope)}."
            if not is_key_given:
                baskets = load_with_key(key + scope)
                hint = f"A basket is {join_words(key + scope)}."
            baskets.source.report.warnings.append(f"{join_words(key)} restarts for each {join_words(scope)}. {hint}")
        if is_key_given or has_basket_per_row or plan.options.layout == "long" or not plan.options.basket:
            return baskets
        is_key_named = self.sample[plan.options.basket[0]].has_keyword("basket")
        return baskets if is_key_named else load_with_key((NO_COLUMN,))  # it was a row index that restarts

    def _load_plan(self, plan: LayoutPlan) -> _LoadResult:
        product_table = self._open_product_table(plan) if plan.options.items else None
        source_levels = find_level_columns(self.sample, plan.options) if plan.options.layout == "long" else []
        label = self._resolve_label(plan, product_table) if product_table else plan.options.label
        level = _resolve_level(plan, product_table, source_levels)
        options = replace(plan.options, label=label, level=level.column)
        where = parse_sql(options.where, plan.table, options, product_table) if options.where else None
        category_columns = tuple(filter(None, (level.column, level.parent_column))) if level.is_in_source else ()
        reader = LineReader(replace(plan, options=options), where, category_columns)
        report = LoadReport(notes=[*plan.table.notes, *plan.notes], warnings=[*plan.warnings])
        levels = list(dict.fromkeys(product_table.levels + source_levels)) if product_table else source_levels
        return self._build_baskets(ItemCleaner(reader, product_table, level.parent_column, report), levels)

    def _open_product_table(self, plan: LayoutPlan) -> ProductTable:
        counts = plan.extract_items(plan.table.head).values.drop_nulls().alias("value").value_counts(sort=True)
        items = plan.spell_values(counts["value"], counts["count"], LoadReport())
        return open_product_table(plan.options, items, self.job)

    def _resolve_label(self, plan: LayoutPlan, product_table: ProductTable) -> str | None:
        """Return the label column, of the source or else of the product table."""
        given_label = self.given_options.label
        if given_label and not plan.options.label:
            if column := find_column(given_label, product_table.columns):
                return column
            columns = plan.table.columns + product_table.columns
            raise make_missing_column_error(plan.table.name, given_label, columns, "label")
        is_item_given = self.given_options.item and plan.options.layout == "long"
        return product_table.label_column if plan.options.label is None and not is_item_given else plan.options.label

    def _build_baskets(self, cleaner: ItemCleaner, levels: list[str]) -> _LoadResult:
        """Scan the source once, leaving only integer baskets in memory."""
        options = cleaner.options
        report = cleaner.report
        encoder = ValueEncoder()
        grouped, line_counts, labels, keyed_rows = self.backend.scan_lines(cleaner.reader, encoder, report, self.job)
        self.job.report_progress("Cleaning names")
        values = encoder.to_frame().with_columns(line_count=line_counts[FIRST_VALUE_CODE:])
        values = cleaner.clean_values(values.filter(pl.col("line_count") > 0), labels)
        no_item_count = line_counts[NULL_CODE] + int(values.filter(drop_reason=NO_ITEM)["line_count"].sum())
        report.record_dropped(no_item_count, NO_ITEM, "line" if options.layout == "long" else "cell")

        items = values.drop_nulls("key").group_by("key", "name").agg(count=pl.col("line_count").sum()).sort("name")
        values = values.join(items.with_row_index("item").select("key", "item"), on="key", how="left")
        item_id_by_code = _map_codes_to_items(values, len(line_counts), items.height)
        packed = self.backend.pack_lines(grouped, item_id_by_code, items.height, self.job)
        if not options.level and (repeat_count := int(packed.repeat_counts.sum())):
            report.notes.append(f"{format_quantity(repeat_count, 'repeat')} within a basket counted once.")
        items = items.with_columns((pl.col("count") - pl.Series(packed.repeat_counts)).cast(pl.UInt32))

        item_ids = packed.item_ids
        keep = packed.is_counted
        if options.max_basket_size and (is_too_large := packed.sizes > options.max_basket_size).any():
            excluded = format_quantity(int(is_too_large.sum()), "basket")
            report.notes.append(f"Excluded {excluded} of over {options.max_basket_size:,} items.")
            keep = keep & ~is_too_large
            item_ids, item_counts = self.backend.filter_baskets(packed, ~is_too_large, items.height, self.job)
            items, values = _drop_absent_items(items, values, item_counts)
        sizes = packed.sizes if keep.all() else packed.sizes[keep]
        _check_sizes(sizes, report, self.sample.table.name)
        is_unchanged = keep.all() and sizes.sum() == grouped.offsets[-1]
        offsets = grouped.offsets if is_unchanged else compute_offsets(sizes)

        row_ranges = None if grouped.row_offsets is None else sliding_window_view(grouped.row_offsets, 2)
        values = values.select("value", "product", "item", "drop_reason")
        index = SourceIndex(grouped.keys, values, row_ranges).filter_baskets(keep)
        inferred = options.get_non_defaults().keys() - self.given_options.get_non_defaults().keys()
        source = Source(cleaner.reader, cleaner.product_table, index, report, inferred, levels, self.origin)
        has_basket_per_row = NO_BASKET not in report.dropped and len(keep) >= keyed_rows
        return _LoadResult(Baskets(offsets, item_ids, items, source), has_basket_per_row)


def _resolve_level(plan: LayoutPlan, product_table: ProductTable | None, source_levels: list[str]) -> _Level:
    """Find --level in the product table, or else in the source. The item column itself is no level."""
    if not (level := plan.options.level):
        return _Level()
    product_columns = product_table.columns if product_table else []
    source_columns = plan.table.columns if plan.options.layout == "long" else []
    if product_table and (column := find_column(level, product_columns)):
        if column == product_table.key_column:
            return _Level()
        return _Level(column, find_parent_level(column, product_table.levels, product_table.frame))
    if column := find_column(level, source_columns):
        if column == plan.options.item:
            return _Level()
        products = plan.table.head.unique(plan.options.item, keep="first")
        return _Level(column, find_parent_level(column, source_levels, products), is_in_source=True)
    if columns := list(dict.fromkeys(product_columns + source_columns)):
        raise make_missing_column_error(plan.table.name, level, columns, "level")
    raise InputError(f"{plan.table.name} has no categories. Give a product table with --items.", option="items")


def _map_codes_to_items(values: pl.DataFrame, code_count: int, item_count: int) -> UInt32Array:
    """Return the item id of each code, with the two special ids that `pack_baskets` defines."""
    no_item_id = item_count
    dropped_id = item_count + 1
    item_id_by_code = np.full(code_count, dropped_id, np.uint32)
    item_id_by_code[EMPTY_BASKET_CODE] = no_item_id
    counted = values.filter(pl.col("drop_reason").ne_missing(NO_ITEM))
    item_id_by_code[counted["code"].to_numpy()] = counted["item"].fill_null(no_item_id).to_numpy()
    return item_id_by_code


def _drop_absent_items(items: pl.DataFrame, values: pl.DataFrame, counts: Int64Array) -> tuple[pl.DataFrame, ...]:
    """Return `items` with the new `counts` and without those of count 0, and `values` with the new item ids."""
    new_ids = pl.Series(renumber_items(counts)).set(pl.Series(counts == 0), None)
    items = items.with_columns(count=pl.Series(counts, dtype=pl.UInt32)).filter(counts > 0)
    return items, values.with_columns(item=new_ids.gather(values["item"]))


def _check_sizes(sizes: Int64Array, report: LoadReport, source_name: str) -> None:
    if not len(sizes):
        causes = " ".join(report.notes) or "It has no rows of items."
        raise InputError(f"No baskets are left in {source_name}. {causes} Check the options and the column roles.")
    BASKET_LIMIT.check_count(len(sizes), source_name)
    BASKET_SIZE_LIMIT.check_count(int(sizes.max()), source_name)
    if empty_count := len(sizes) - int(np.count_nonzero(sizes)):
        report.notes.append(f"{format_quantity(empty_count, 'empty basket')} counted.")
