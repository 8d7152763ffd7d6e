"""A partition of the baskets into groups, and itemsets with their counts in each group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Float64Array, Int64Array, IntArray, compute_offsets
from basketui.data.baskets import Baskets
from basketui.data.table import find_column
from basketui.errors import InputError
from basketui.formatting import format_count, format_p_value, format_percent, format_quantity, join_words
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.itemsets import ItemsetArray, Itemsets, build_itemset_frame, get_item_dtype
from basketui.options.groups import Thresholds
from basketui.results import Measure, define_column_measure, divide_exactly, index_measures
from basketui.statistics.distributions import compute_homogeneity_p_values

MAX_GROUPS = 500
MIN_GROUP_SIZE = 30  # in a smaller group, one basket changes a support too much for the group to set a difference


@dataclass(frozen=True)
class Grouping:
    baskets: Baskets
    expression: str  # the column or SQL expression of --by
    names: tuple[str, ...]  # by descending size
    sizes: Int64Array
    group_ids: Int64Array  # by basket; `len(names)` where the expression has no value
    eligible_items: BoolArray  # false for the items that come from the columns of `expression`

    @staticmethod
    def from_expression(baskets: Baskets, expression: str | None, job: Job) -> Grouping:
        if not expression:
            raise InputError("--by must define the groups, as in --by store or --by \"country = 'France'\".")
        values = baskets.source.read_basket_values(expression, job).alias("value")
        groups = values.drop_nulls().value_counts().sort("count", "value", descending=[True, False])
        if groups.height < 2:
            problem = f'is "{groups[0, 0]}" for every basket that has a value' if groups.height else "has no values"
            raise InputError(f"{expression} {problem}, so there are no groups to compare.")
        if groups.height > MAX_GROUPS:
            raise InputError(
                f"{expression} has {groups.height:,} values, and at most {MAX_GROUPS} groups can be compared. "
                f"Try a SQL expression with fewer, such as --by \"{expression} = '{groups[0, 0]}'\"."
            )
        group_ids = values.cast(pl.Enum(groups["value"])).to_physical().cast(pl.Int64).fill_null(groups.height)
        eligible_items = np.ones(baskets.items.height, np.bool_)
        is_column = find_column(expression, baskets.source.columns)
        for column in [expression] if is_column else pl.sql_expr(expression).meta.root_names():
            eligible_items[baskets.source.find_column_items(column)] = False
        sizes = groups["count"].to_numpy().astype(np.int64)
        return Grouping(baskets, expression, tuple(groups["value"]), sizes, group_ids.to_numpy(), eligible_items)

    @property
    def compared_count(self) -> int:
        """How many of the leading groups set a difference: those of `MIN_GROUP_SIZE`, unless fewer than two are."""
        large_count = int(np.sum(self.sizes >= MIN_GROUP_SIZE))
        return large_count if large_count >= 2 else len(self.sizes)

    def list_notes(self) -> list[str]:
        ungrouped_count = len(self.baskets) - int(self.sizes.sum())
        ungrouped = format_quantity(ungrouped_count, "basket")
        return [f"Left out of the groups, with no value for {self.expression}: {ungrouped}."] if ungrouped_count else []

    def count_itemsets(self, item_ids: IntArray, job: Job) -> tuple[Int64Array, Int64Array]:
        """Return the counts of the rows of `item_ids`: in all baskets, and of shape (itemsets, groups)."""
        itemsets = ItemsetArray(np.arange(len(item_ids) + 1) * item_ids.shape[1], item_ids.astype(np.uint32).ravel())
        counts = get_basket_index(self.baskets).count_itemsets_by_group(itemsets.to_series(), self.group_ids, job)
        return counts.sum(axis=1, dtype=np.int64), counts[:, : len(self.names)].astype(np.int64)

    def compute_supports(self, group_counts: IntArray) -> Float64Array:
        """Return the supports in the groups that set a difference, of shape (itemsets, `compared_count`)."""
        return (group_counts / self.sizes)[:, : self.compared_count]

    def compute_differences(self, group_counts: Int64Array) -> Float64Array:
        """Return each row's highest support minus its lowest, by one division, so that a threshold is met exactly."""
        rows, supports = np.arange(len(group_counts)), self.compute_supports(group_counts)
        high, low = supports.argmax(axis=1), supports.argmin(axis=1)
        numerators = group_counts[rows, high] * self.sizes[low] - group_counts[rows, low] * self.sizes[high]
        return np.asarray(numerators / (self.sizes[high] * self.sizes[low]))


class GroupedLevel(NamedTuple):
    """The result rows of one itemset size."""

    item_ids: IntArray  # (itemsets, size)
    counts: Int64Array
    group_counts: Int64Array  # (itemsets, groups)
    improvements: Float64Array


def merge_levels(grouping: Grouping, levels: Sequence[GroupedLevel]) -> tuple[pl.DataFrame, ItemsetArray]:
    """Return the frame and the itemsets of a `GroupedItemsets`, ordered by size and then by name."""
    parts = []
    for item_ids, *columns in levels:
        item_ids = np.sort(item_ids)
        order = np.lexsort(item_ids.T[::-1])
        sizes = np.full(len(item_ids), item_ids.shape[1])
        parts.append([item_ids[order].ravel(), sizes, *(column[order] for column in columns)])
    items, sizes, counts, group_counts, improvements = map(np.concatenate, zip(*parts, strict=True))
    frame = build_itemset_frame(np.arange(len(sizes)), sizes, counts).with_columns(
        *(pl.Series(f"in_{group_id}", column, pl.UInt32) for group_id, column in enumerate(group_counts.T)),
        p_value=compute_homogeneity_p_values(group_counts, grouping.sizes),
        difference=grouping.compute_differences(group_counts),
        improvement=improvements,
    )
    return frame, ItemsetArray(compute_offsets(sizes), items.astype(get_item_dtype(grouping.baskets)))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedItemsets(Itemsets):
    """`frame` also has `p_value`, `difference`, `improvement`, and the counts by group: `in_0`, `in_1`, ..."""

    grouping: Grouping
    thresholds: Thresholds = field(default_factory=Thresholds)  # as resolved
    notes: tuple[str, ...] = ()

    @cached_property
    def measures(self) -> Mapping[str, Measure]:
        group_ids = range(len(self.grouping.names))
        group_measures = [measure for group_id in group_ids for measure in self._define_group_measures(group_id)]
        return {**super().measures, **index_measures(*group_measures, *self._define_overall_measures())}

    @property
    def output_fields(self) -> Sequence[str]:
        return (*(f"{field}_{name}" for name in self.grouping.names for field in ("count", "support")), "p_value")

    @property
    def group_measures(self) -> Sequence[str]:
        return [f"support_{name}" for name in self.grouping.names]

    def _define_group_measures(self, group_id: int) -> list[Measure]:
        name = self.grouping.names[group_id]
        count = pl.col(f"in_{group_id}")
        support = divide_exactly(count, int(self.grouping.sizes[group_id]))
        count_help = f"The number of baskets of the group {name} that contain every item."
        support_help = f"The fraction of baskets of the group {name} that contain every item."
        return [
            Measure(f"count_{name}", f"Baskets {name}", count_help, lambda _: count, format_count),
            Measure(f"support_{name}", f"Support {name}", support_help, lambda _: support, format_percent),
        ]

    def _define_overall_measures(self) -> list[Measure]:
        p_value_help = "Pearson's chi-square test that the support is the same in every group."
        difference_help = "The highest support in a group, minus the lowest."
        return [
            define_column_measure("p_value", "p", p_value_help, format_p_value, smaller_is_better=True),
            define_column_measure("difference", "Difference", difference_help, format_percent),
        ]

    def _get_first_row(self) -> tuple[str, list[int]]:
        """Return the item names of the first row, joined, and its count in each group."""
        row = self.take_rows(slice(1))
        item_names = join_words(self.baskets.get_item_names(row.to_entries()[0][0]))
        return item_names, [row.frame[f"in_{group_id}"][0] for group_id in range(len(self.grouping.names))]
