"""The product table of --items: one row per item, with its name and its categories."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from basketui.data.inference.column_profile import ColumnProfile
from basketui.data.inference.keywords import score_keywords
from basketui.data.readers.registry import open_table
from basketui.data.table import find_column
from basketui.data.values import cast_frame_to_text, choose_case_folding, normalize_text, unify_spellings
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions

_SAMPLE_ROWS = 300
_MIN_LABEL_DISTINCT_RATIO = 0.6
_MAX_PARENT_ERROR_RATIO = 2 / 3  # one minus Goodman and Kruskal's lambda
_BRAND_NAME = re.compile("brand|manufact|vendor|supplier|marke|marca", re.IGNORECASE)
_PARENT_NAME = re.compile("depart|dept|categ|group|parent", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class ProductTable:
    name: str
    frame: pl.DataFrame
    key_column: str
    exact_names: bool

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def _normalize_keys(self, keys: pl.Series) -> pl.Series:
        return keys if self.exact_names else choose_case_folding(self.frame[self.key_column])(normalize_text(keys))

    @cached_property
    def _keys(self) -> pl.Series:
        return self._normalize_keys(self.frame[self.key_column])

    def find_rows(self, items: pl.Series) -> pl.Series:
        """Return the index of each item's first row, or null."""
        first_rows = self._keys.to_frame("key").with_row_index("row").unique("key", keep="first")
        keys = self._normalize_keys(items).to_frame("key")
        return keys.join(first_rows, on="key", how="left", maintain_order="left")["row"]

    def look_up(self, items: pl.Series, column: str) -> pl.Series:
        cells = self.frame[column].gather(self.find_rows(items))
        return cells if self.exact_names else unify_spellings(cells)

    def count_conflicts(self, column: str) -> int:
        """Count the rows that give an item a second, different value in `column`."""
        pairs = pl.DataFrame({"item": self._keys, "value": self.frame[column]}).drop_nulls().unique()
        return pairs.height - pairs["item"].n_unique()

    @cached_property
    def _distinct_counts(self) -> dict[ColumnProfile, int]:
        return {_profile_column(column): column.n_unique() for column in self.frame.drop(self.key_column)}

    @cached_property
    def label_column(self) -> str | None:
        """The column that names items whose keys are codes: a description, or else the finest category."""
        if not _profile_column(self.frame[self.key_column].alias("")).is_code:
            return None
        counts = self._distinct_counts
        for column in sorted(counts, key=lambda column: not column.has_keyword("label", "item")):
            is_specific = counts[column] > _MIN_LABEL_DISTINCT_RATIO * self.frame.height
            if is_specific and not (column.is_number or column.is_time or column.has_keyword("level")):
                return column.name
        categories = [column for column in counts if column.has_keyword("level") and column.is_text]
        categories = [column for column in categories if not _BRAND_NAME.search(column.name)]
        return max(categories, key=lambda column: counts[column]).name if categories else None

    @cached_property
    def levels(self) -> list[str]:
        """The category columns, finest first. Brands cut across the others, so they come last."""

        def is_category(column: ColumnProfile) -> bool:
            is_attribute = column.is_number or column.is_time or column.has_keyword("measure")
            return column.has_keyword("level") or not (is_attribute or column.name == self.label_column)

        categories = list(filter(is_category, self._distinct_counts))
        categories.sort(key=lambda column: (bool(_BRAND_NAME.search(column.name)), -self._distinct_counts[column]))
        return [column.name for column in categories]


def _profile_column(column: pl.Series) -> ColumnProfile:
    return ColumnProfile.from_cells(column.name, column.head(_SAMPLE_ROWS).to_list())


def open_product_table(options: ReadOptions, items: pl.Series, job: Job) -> ProductTable:
    """Read `options.items`. Its key is the column that matches the most of `items`, a sample from the source."""
    table = open_table(options.items, ReadOptions(header="yes", encoding=options.encoding), job)
    batches = (batch for _, batch in table.iter_batches(table.columns, job, "Reading products"))
    frame = cast_frame_to_text(pl.concat(batches).select(table.columns))
    folded_items = normalize_text(items.drop_nulls().unique()).str.to_lowercase()

    def count_matches(column: str) -> int:
        cells = normalize_text(frame[column].drop_nulls().unique()).str.to_lowercase()
        return int(folded_items.is_in(cells.implode()).sum())

    def rank_key_column(column: str) -> tuple[int, bool, int]:
        return count_matches(column), column == options.item, score_keywords(column, "item")

    same_name = find_column(options.item or "", table.columns)
    key_column = same_name if same_name and count_matches(same_name) else max(table.columns, key=rank_key_column)
    if len(folded_items) and key_column != same_name and not count_matches(key_column):
        message = f'No column of {table.name} has items such as "{items.drop_nulls()[0]}". Check --items and --item.'
        raise InputError(message, option="items")
    return ProductTable(table.name, frame, key_column, options.exact_names)


def find_parent_level(level: str, levels: list[str], products: pl.DataFrame) -> str | None:
    """Return the finest of `levels` (finest first) that `level` subdivides, allowing for a few exceptions."""
    coarser_levels = levels[levels.index(level) + 1 :] if level in levels else []
    count = pl.col(" count")
    for parent in coarser_levels:
        pairs = products.select(level, parent).drop_nulls().group_by(level, parent).len(" count")
        if pairs.is_empty() or pairs[parent].n_unique() > pairs[level].n_unique():
            continue
        # The errors in predicting a product's parent, without and with knowing its level.
        total = int(pairs[" count"].sum())
        baseline_errors = total - pairs.group_by(parent).agg(count.sum()).select(count.max()).item()
        errors = total - pairs.group_by(level).agg(count.max()).select(count.sum()).item()
        if baseline_errors and (errors / baseline_errors <= _MAX_PARENT_ERROR_RATIO or _PARENT_NAME.search(parent)):
            return parent
    return None
