"""Itemsets in flat arrays, and the result rows that refer to them."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
lazy import pyarrow as pa

from basketui.arrays import (
    BoolArray,
    Int64Array,
    IntArray,
    UInt32Array,
    compute_offsets,
    concatenate_ranges,
    split_range,
)
from basketui.data.baskets import Baskets
from basketui.formatting import format_count
from basketui.jit.intrinsics import BLOCK_SIZE
from basketui.jit.loader import load_cached_kernels
from basketui.job import Job
from basketui.mining.counting import BasketArrays
from basketui.mining.kernels import transforms
from basketui.results import Entry, Measure, MinedResults, Results, Side, define_column_measure

type ItemIds = tuple[int, ...]

ITEMSET_BYTES = 160  # what the memory budget allows for one itemset, from mining to the sorted and named table
SIZE_MEASURE: Measure[Results] = define_column_measure("size", "Items", "The number of items.", format_count)

_MIN_KERNEL_ROWS = 10_000
_MAX_ROWS_WITHOUT_PYARROW = 30_000  # polars builds this many lists in less time than importing pyarrow takes
_MAX_OVERALLOCATED_SIZE = 32  # up to this itemset size, allocating for the worst case is cheaper than summing sizes
_MIN_NAME_BATCH = 1 << 16
_MAX_NAME_BATCH = 1 << 21


def should_use_kernels(row_count: int) -> bool:
    """Return whether `row_count` rows justify loading the `transforms` kernels, and they are cached."""
    return row_count >= _MIN_KERNEL_ROWS and load_cached_kernels(transforms.__name__)


def get_item_dtype(baskets: Baskets | BasketArrays) -> np.dtype[np.unsignedinteger]:
    """Return the physical dtype of `Baskets.item_name_dtype`. Item ids of this dtype become names without a copy."""
    return np.min_scalar_type(len(baskets.item_counts))


@dataclass(frozen=True, eq=False)
class ItemsetArray:
    """A ragged array: itemset `i` is `items[offsets[i]:offsets[i + 1]]`, ascending, usually of `get_item_dtype`."""

    offsets: Int64Array
    items: NDArray[np.unsignedinteger]

    @staticmethod
    def from_lists(baskets: Baskets, itemsets: Sequence[Sequence[int]]) -> ItemsetArray:
        items = np.fromiter(chain.from_iterable(map(sorted, itemsets)), get_item_dtype(baskets))
        return ItemsetArray(compute_offsets(np.fromiter(map(len, itemsets), np.int64)), items)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> UInt32Array:
        return np.diff(self.offsets).astype(np.uint32)

    @cached_property
    def max_size(self) -> int:
        return int(self.sizes.max(initial=0))

    def take(self, ids: IntArray) -> ItemsetArray:
        """Return a copy of the itemsets `ids`."""
        if not should_use_kernels(len(ids)):
            starts = self.offsets.take(ids)
            sizes = self.offsets[1:].take(ids) - starts
            return ItemsetArray(compute_offsets(sizes), self.items.take(concatenate_ranges(starts, sizes)))
        is_short = self.max_size <= _MAX_OVERALLOCATED_SIZE
        capacity = len(ids) * self.max_size if is_short else int(self.sizes.take(ids).sum())
        offsets = np.empty(len(ids) + 1, np.int64)
        items = np.empty(capacity + BLOCK_SIZE, self.items.dtype)
        size = transforms.copy_itemsets(self.offsets, self.items, np.ascontiguousarray(ids, np.uint32), offsets, items)
        items.resize(size, refcheck=False)
        return ItemsetArray(offsets, items)

    def to_tuples(self) -> list[ItemIds]:
        items = self.items.tolist()
        return [tuple(items[start:end]) for start, end in pairwise(self.offsets.tolist())]

    def to_series(self) -> pl.Series:
        """Return a list column. polars cannot build one from offsets, so a long one shares memory through pyarrow."""
        if "pyarrow" not in sys.modules and 0 < len(self) <= _MAX_ROWS_WITHOUT_PYARROW and self.sizes.all():
            lines = pl.DataFrame({"id": np.repeat(np.arange(len(self)), self.sizes), "item": self.items})
            return lines.set_sorted("id").group_by("id", maintain_order=True).agg("item")["item"].alias("")
        item_type = pa.from_numpy_dtype(self.items.dtype)
        items = pa.Array.from_buffers(item_type, len(self.items), [None, pa.py_buffer(self.items)])
        buffers = [None, pa.py_buffer(self.offsets)]
        return pl.Series(pa.Array.from_buffers(pa.large_list(item_type), len(self), buffers, children=[items]))

    def take_item_lists(self, ids: IntArray) -> pl.Series:
        """Return the itemsets `ids` as lists of item ids."""
        return self.take(ids).to_series().cast(pl.List(pl.UInt32))

    def take_name_lists(self, ids: IntArray, baskets: Baskets) -> pl.Series:
        """Return the itemsets `ids` as lists of item names."""
        job = Job()
        to_name = baskets.item_name_expression

        def convert_batch(batch: slice) -> pl.Series:
            return self.take(ids[batch]).to_series().list.eval(to_name)

        batch_size = min(max(len(ids) // job.thread_count + 1, _MIN_NAME_BATCH), _MAX_NAME_BATCH)
        return pl.concat(job.map(convert_batch, split_range(0, len(ids), batch_size), use_calling_thread=True))

    def has_size_at_most(self, ids: IntArray, size: int) -> BoolArray:
        return self.sizes.take(ids) <= size

    def contains_any(self, item_mask: BoolArray) -> BoolArray:
        """Return whether each itemset contains an item that `item_mask` selects."""
        return np.diff(compute_offsets(item_mask.take(self.items))[self.offsets]) > 0


@dataclass(frozen=True, eq=False)
class Itemsets(MinedResults):
    """Rows of frequent, closed or maximal itemsets. `frame` has each row's `id` in `itemsets`, `size` and `count`."""

    itemsets: ItemsetArray

    kind: ClassVar[str] = "itemset"

    @property
    def itemset_ids(self) -> UInt32Array:
        return self.frame["id"].to_numpy()

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        return {**super().measures, "size": SIZE_MEASURE}

    def to_item_lists(self) -> pl.Series:
        """Return the ascending item ids of each row."""
        return self.itemsets.take_item_lists(self.itemset_ids)

    def build_name_columns(self) -> dict[str, pl.Series]:
        return {"items": self.itemsets.take_name_lists(self.itemset_ids, self.baskets)}

    def to_entries(self) -> list[Entry]:
        return [(items,) for items in self.itemsets.take(self.itemset_ids).to_tuples()]

    def contains_any(self, item_mask: BoolArray, side: Side = "any") -> BoolArray:
        return self.itemsets.contains_any(item_mask).take(self.itemset_ids)


def build_itemset_frame(ids: ArrayLike, sizes: ArrayLike, counts: ArrayLike) -> pl.DataFrame:
    """Return the `frame` of an `Itemsets`."""
    columns = {"id": ids, "size": sizes, "count": counts}
    return pl.DataFrame({name: np.asarray(values, np.uint32) for name, values in columns.items()})
