"""Turns the rows of any layout into lines. A line is one occurrence of an item in a basket."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, IntArray
from basketui.data.sql import SqlExpression
from basketui.data.table import ROW_INDEX, SourceTable
from basketui.data.values import MISSING_VALUES, UNIT_SEPARATOR, cast_to_text, join_columns, normalize_text
from basketui.errors import InputError
from basketui.formatting import format_quantity, join_words
from basketui.job import Job
from basketui.options.reading import ReadOptions

# Reasons for dropping a line. They are keys of the report that `info` prints.
BLANK_ROW = "blank row"
NOT_SELECTED = "not selected by --where"
RETURNED = "quantity of zero or less"
NO_BASKET = "no basket id"
NO_ITEM = "no item"

_NOT_POSITIVE = r"^\s*(\(.*\d.*\)|[-−].*\d.*|.*\d\s*-|0+([.,]0*)?|[.,]0+)\s*$"


@dataclass
class LoadReport:
    """What was dropped, merged or excluded while loading."""

    line_count: int = 0  # the rows of the source, without its header and blank rows
    dropped: dict[str, int] = field(default_factory=dict)  # the number of dropped lines for each reason
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def record_dropped(self, count: int, reason: str, noun: str = "line") -> None:
        if count:
            self.dropped[reason] = int(count)
            self.notes.append(f"{format_quantity(count, noun)} dropped: {reason}.")

    def to_dict(self) -> dict[str, object]:
        fields = asdict(self)
        return {"lines": fields.pop("line_count"), **fields}


def abbreviate_names(names: Sequence[str], limit: int = 5) -> str:
    """Join the first `limit` names, and count the rest."""
    return join_words(names if len(names) <= limit + 1 else [*names[:limit], f"{len(names) - limit:,} more"])


class RowItems(NamedTuple):
    """The item values of a batch of rows, flattened in row order."""

    values: pl.Series
    sizes: Int64Array | None = None  # The number of values in each row. None means one per row.
    is_empty_basket: BoolArray | None = None
    """The rows that state an empty basket. Any other row without values is blank."""

    @classmethod
    def from_lists(cls, lists: pl.Series) -> Self:
        """Flatten a list column. An empty list is an empty basket, and a null is a blank row."""
        sizes = lists.list.len()
        values = lists.explode(empty_as_null=False, keep_nulls=False)
        return cls(values, sizes.fill_null(0).to_numpy().astype(np.int64), (sizes == 0).fill_null(False).to_numpy())

    @classmethod
    def from_columns(cls, columns: Sequence[pl.Series], row_indices: Sequence[IntArray], row_count: int) -> Self:
        """Put values that were selected column by column, each with its row index, in row order."""
        rows = np.concatenate(row_indices)
        order = np.sort(rows.astype(np.uint64) << 32 | np.arange(len(rows), dtype=np.uint64)).astype(np.uint32)
        return cls(pl.concat(columns, rechunk=True).gather(order), np.bincount(rows, minlength=row_count))

    def filter_values(self, keep: BoolArray) -> Self:
        if self.sizes is None or keep.all():
            return self
        row_ends = np.searchsorted(np.flatnonzero(keep), np.cumsum(self.sizes))
        return self._replace(values=self.values.filter(keep), sizes=np.diff(row_ends, prepend=0))

    def drop_padding(self, batch: pl.DataFrame, id_columns: Sequence[str]) -> Self:
        """Drop blank values. A row without values is an empty basket if the first of `id_columns` is filled."""
        items = self.filter_values((self.values != "").fill_null(False).to_numpy())
        if not id_columns or items.sizes is None:
            return items._replace(is_empty_basket=None)
        has_id = (cast_to_text(batch[id_columns[0]]).str.strip_chars() != "").fill_null(False).to_numpy()
        return items._replace(is_empty_basket=has_id & (items.sizes == 0))


@dataclass(frozen=True)
class LayoutPlan:
    """How to extract the items of a table. Everything after that is the same for all layouts."""

    table: SourceTable
    options: ReadOptions  # The options with the inferred roles. Without a basket column, each row is a basket.
    columns: Sequence[str]  # the columns that `extract_items` reads
    extract_items: Callable[[pl.DataFrame], RowItems]
    spell_values: Callable[[pl.Series, pl.Series, LoadReport], pl.Series] = lambda values, *_: cast_to_text(values)
    """Maps distinct values, given their line counts, to item spellings. Null drops a value."""
    missing_values: tuple[str, ...] = MISSING_VALUES
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


class RowBatch(NamedTuple):
    frame: pl.DataFrame
    keys: pl.Series  # the basket key of each row
    items: RowItems
    drop_masks: dict[str, BoolArray]  # for each reason, the rows that are dropped for it and for no earlier reason

    def get_keep_mask(self) -> BoolArray | None:
        """Return the rows that are not dropped, or None if that is all of them."""
        return ~np.logical_or.reduce(list(self.drop_masks.values())) if self.drop_masks else None

    def get_lines(self) -> pl.DataFrame:
        """Return the `key` and the `value` of each line that is not dropped."""
        keys = self.keys
        keep = self.get_keep_mask()
        if (sizes := self.items.sizes) is not None:
            keys = keys.gather(np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes))
            keep = None if keep is None else np.repeat(keep, sizes)
        lines = pl.DataFrame({"key": keys, "value": self.items.values})
        return lines if keep is None else lines.filter(keep)


@dataclass(frozen=True, eq=False)
class LineReader:
    """Applies a layout and the row filters to a table."""

    plan: LayoutPlan
    where: SqlExpression | None
    category_columns: tuple[str, ...]
    """Source columns whose cells are appended to each item's value, for mining at their level."""

    @property
    def basket_columns(self) -> list[str]:
        return self.plan.options.get_role_columns("basket")

    @property
    def columns(self) -> list[str]:
        """The columns that `read_batch` needs."""
        quantity_columns = [] if self.plan.options.keep_returns else self.plan.options.get_role_columns("quantity")
        where_columns = self.where.columns if self.where else []
        return [*self.basket_columns, *self.plan.columns, *self.category_columns, *quantity_columns, *where_columns]

    def scan_batches(self, job: Job, description: str, extra_columns: Iterable[str] = ()) -> Iterator[RowBatch]:
        for first_row, frame in self.plan.table.iter_batches([*self.columns, *extra_columns], job, description):
            if frame.height:
                yield self.read_batch(frame if self.basket_columns else frame.with_row_index(ROW_INDEX, first_row))

    def with_table(self, table: SourceTable) -> Self:
        return replace(self, plan=replace(self.plan, table=table))

    def with_value_filter(self, values: pl.Series) -> Self | None:
        """Return a reader whose scan skips the lines of other values, or None if no raw column has the values."""
        if self.plan.options.layout != "long" or self.category_columns:
            return None
        table = self.plan.table
        item_column = self.plan.options.item or ""
        dtype = table.schema[item_column]
        if dtype != pl.String and not (dtype.is_integer() and values.dtype.is_integer()):
            return None
        frame = table.frame.filter(pl.col(item_column).is_in(values.cast(dtype).implode()))
        return self.with_table(replace(table, frame=frame))

    def read_keys(self, frame: pl.DataFrame) -> pl.Series:
        """Return the basket key of each row. Without a basket column, that is its `ROW_INDEX`."""
        columns = [frame[name] for name in self.basket_columns or [ROW_INDEX]]
        return columns[0] if len(columns) == 1 else join_columns(columns)

    def format_keys(self, keys: pl.Series) -> list[str]:
        if not self.basket_columns:
            return [self.plan.table.format_location(row_index) for row_index in keys]
        labels = normalize_text(cast_to_text(keys)).str.replace_all(" 00:00:00", "")
        return labels.str.replace_all(UNIT_SEPARATOR, " · ").to_list()

    def read_batch(self, frame: pl.DataFrame) -> RowBatch:
        keys = self.read_keys(frame)
        items = self.plan.extract_items(frame)
        if self.category_columns:
            products = cast_to_text(items.values).str.replace_all(UNIT_SEPARATOR, " ", literal=True)
            categories = (cast_to_text(frame[name]).fill_null("") for name in self.category_columns)
            items = items._replace(values=join_columns([products, *categories]))
        drop_masks: dict[str, BoolArray] = {}
        for reason, mask in self._find_drops(frame, keys, items):
            if mask.any():
                drop_masks[reason] = np.logical_and.reduce([mask.to_numpy(), *map(np.invert, drop_masks.values())])
        return RowBatch(frame, keys, items, drop_masks)

    def _find_drops(self, frame: pl.DataFrame, keys: pl.Series, items: RowItems) -> Iterator[tuple[str, pl.Series]]:
        """Yield each reason for dropping rows and its mask, in order of precedence."""
        if keys.has_nulls():
            has_no_items = items.values.is_null() if items.sizes is None else pl.Series(items.sizes == 0)
            yield BLANK_ROW, keys.is_null() & has_no_items
        if self.where:
            is_selected = self.where.evaluate_batch(frame)
            if is_selected.dtype != pl.Boolean:
                raise InputError(f"--where {self.where.text} is not a condition, such as Quantity > 1.", option="where")
            yield NOT_SELECTED, ~is_selected.fill_null(False)
        if self.plan.options.quantity and not self.plan.options.keep_returns:
            yield RETURNED, _is_not_positive(frame[self.plan.options.quantity])
        if keys.has_nulls():
            yield NO_BASKET, keys.is_null()


def _is_not_positive(quantities: pl.Series) -> pl.Series:
    """Only the sign is read, so neither a decimal comma nor a unit can mislead."""
    if quantities.dtype.is_numeric():
        return (quantities <= 0).fill_null(False)
    text = cast_to_text(quantities)
    mask = text.cast(pl.Float64, strict=False) <= 0
    unparsed = (mask.is_null() & text.is_not_null()).arg_true()
    return mask.scatter(unparsed, text.gather(unparsed).str.contains(_NOT_POSITIVE)).fill_null(False)
