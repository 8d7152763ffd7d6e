"""The steps of a load that touch every line, behind an interface that a cluster implements too."""

from collections import Counter
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, UInt32Array
from basketui.data.grouping import GroupedLines, LineGrouper, PackedBaskets, count_codes, pack_baskets, renumber_items
from basketui.data.lines import BLANK_ROW, NO_BASKET, LineReader, LoadReport, RowBatch
from basketui.data.table import ITEM_LIMIT, LINE_LIMIT
from basketui.data.values import DROPPED_CODE, EMPTY_BASKET_CODE, FIRST_VALUE_CODE, ValueEncoder, cast_to_text
from basketui.errors import InputError
from basketui.job import Job

_BYTES_PER_LINE = 4

type _IdsAndCounts = tuple[UInt32Array, Int64Array]


class ScannedLines(NamedTuple):
    grouped: GroupedLines
    line_counts: Int64Array  # the number of lines with each code
    label_counts: pl.DataFrame | None
    """Each `code` and `label` with its number of lines, as `weight`. None without a label column."""
    keyed_row_count: int  # the number of rows that have a basket key


class LoadBackend(Protocol):
    def scan_lines(self, reader: LineReader, encoder: ValueEncoder, report: LoadReport, job: Job, /) -> ScannedLines:
        """Read the source once. Encode item values with `encoder`, and record the line counts in `report`."""

    def pack_lines(self, grouped: GroupedLines, item_ids: UInt32Array, item_count: int, job: Job, /) -> PackedBaskets:
        """Do what `pack_baskets` does. `item_ids` has the item id of each code."""

    def filter_baskets(self, packed: PackedBaskets, keep: BoolArray, item_count: int, job: Job, /) -> _IdsAndCounts:
        """Return the item ids of the kept baskets after `renumber_items`, and the count of each old item id."""


class LocalBackend:
    """The `LoadBackend` that keeps the lines in this process."""

    pack_lines = staticmethod(pack_baskets)

    def scan_lines(self, reader: LineReader, encoder: ValueEncoder, report: LoadReport, job: Job) -> ScannedLines:
        table = reader.plan.table
        label_columns = [name for name in reader.plan.options.get_role_columns("label") if name in table.columns]
        LINE_LIMIT.check_count(table.height, table.name)
        job.check_memory(table.height * _BYTES_PER_LINE, f"The baskets of {table.name}")
        grouper = LineGrouper(reader.basket_columns)
        drop_counts = Counter[str]()
        keyed_row_count = 0
        label_counts = None
        for batch in reader.scan_batches(job, "Reading", label_columns):
            codes, sizes = _encode_batch(batch, encoder)
            ITEM_LIMIT.check_count(encoder.value_count, table.name)
            is_filled = np.ones(len(codes), bool) if sizes is None else sizes > 0
            if BLANK_ROW in batch.drop_masks:
                is_filled &= ~batch.drop_masks[BLANK_ROW]
            filled_count = int(np.count_nonzero(is_filled))
            report.line_count += filled_count
            keyed_row_count += batch.keys.count() if sizes is None else filled_count
            for reason, mask in batch.drop_masks.items():
                drop_counts[reason] += int(np.count_nonzero(mask & is_filled))
            grouper.add_rows(batch.keys, sizes, codes)
            job.check_memory(grouper.line_count * _BYTES_PER_LINE, f"The baskets of {table.name}")
            if label_columns:
                label_counts = _add_label_counts(label_counts, codes, batch.frame[label_columns[0]])
        if not grouper.line_count:
            raise InputError(f"{table.name} has no rows of items. Give a table of baskets.")
        grouped = grouper.group_lines(job)
        drop_counts[NO_BASKET] += grouped.missing_key_count
        for reason, count in drop_counts.items():
            report.record_dropped(count, reason)
        if label_counts is not None:
            label_counts = label_counts.with_columns(cast_to_text(label_counts["label"]))
        line_counts = count_codes(grouped.codes, encoder.value_count + FIRST_VALUE_CODE, job)
        return ScannedLines(grouped, line_counts, label_counts, keyed_row_count)

    def filter_baskets(self, packed: PackedBaskets, keep: BoolArray, item_count: int, job: Job) -> _IdsAndCounts:
        item_ids = packed.item_ids[np.repeat(keep, packed.sizes)]
        item_counts = count_codes(item_ids, item_count, job)
        return renumber_items(item_counts)[item_ids], item_counts


def _encode_batch(batch: RowBatch, encoder: ValueEncoder) -> tuple[UInt32Array, Int64Array | None]:
    """Return the code of each line and the line count of each row. An empty basket gets a placeholder line."""
    values, sizes, is_empty_basket = batch.items
    codes = encoder.encode_values(values)
    if sizes is not None and is_empty_basket is not None and is_empty_basket.any():
        codes = np.insert(codes, np.cumsum(sizes)[is_empty_basket], EMPTY_BASKET_CODE)
        sizes = sizes + is_empty_basket
    if (keep := batch.get_keep_mask()) is not None:
        codes[~keep if sizes is None else np.repeat(~keep, sizes)] = DROPPED_CODE
    return codes, sizes


def _add_label_counts(totals: pl.DataFrame | None, codes: UInt32Array, labels: pl.Series) -> pl.DataFrame:
    lines = pl.LazyFrame({"code": codes, "label": labels})
    counts = lines.group_by("code", "label").agg(weight=pl.len()).collect(engine="streaming")
    return counts if totals is None else pl.concat([totals, counts]).group_by("code", "label").sum()
