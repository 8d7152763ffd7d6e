"""Counting given itemsets, frequent or not, and finding their baskets. It needs no compiler."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from basketui.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    IntArray,
    UInt32Array,
    build_bit_table,
    concatenate_ranges,
    count_words,
    find_set_bits,
    split_by_cost,
)
from basketui.data.baskets import Baskets
from basketui.job import Job
from basketui.mining.counting import (
    BATCH_CELLS,
    BLOCK_LINES,
    BasketArrays,
    BitsetCounter,
    FrequentPairs,
    ItemRanking,
    count_frequent_pairs,
)
from basketui.mining.itemsets import ItemIds, ItemsetArray

_MAX_CACHED_TID_LISTS = 32
_BASKET_IDS_PER_BATCH = 1 << 19
_MAX_TABLE_WORDS = 1 << 24


def get_basket_index(baskets: Baskets) -> BasketIndex:
    """Return the index of `baskets`, which lives as long as they do."""
    return baskets.get_derived(BasketIndex.from_baskets)


class BasketIndex(BasketArrays):
    """Counting queries over the arrays of a `Baskets`, with their caches. It is safe to share between threads.

    It has no reference to the `Baskets`, because that cycle would keep the arrays alive until a garbage collection.
    """

    def __init__(self, offsets: Int64Array, item_ids: UInt32Array, item_counts: UInt32Array) -> None:
        super().__init__(offsets, item_ids, item_counts)
        self._tid_lists: dict[int, UInt32Array] = {}
        self._top_pairs: dict[tuple[int, int], FrequentPairs] = {}

    @classmethod
    def from_baskets(cls, baskets: Baskets) -> Self:
        return cls(baskets.offsets, baskets.item_ids, baskets.item_counts)

    def get_sizes(self, basket_ids: IntArray) -> Int64Array:
        return self.offsets[1:].take(basket_ids) - self.offsets.take(basket_ids)

    def get_items(self, basket_ids: IntArray) -> UInt32Array:
        """Return the concatenated item ids of these baskets."""
        return self.item_ids.take(concatenate_ranges(self.offsets.take(basket_ids), self.get_sizes(basket_ids)))

    # Finding baskets

    def find_basket_ids(self, items: Sequence[int]) -> Int64Array:
        """Return the ascending ids of the baskets that contain all `items`."""
        if not len(items):
            return np.arange(len(self))
        rarest_item, *other_items = sorted(items, key=lambda item: self.item_counts[item])
        basket_ids = self._get_tid_list(int(rarest_item)).astype(np.int64)
        for item in other_items:
            basket_ids = self.filter_basket_ids(basket_ids, item)
        return basket_ids

    def find_basket_mask(self, items: Sequence[int]) -> BoolArray:
        """Return whether each basket contains all `items`."""
        mask = np.zeros(len(self), dtype=np.bool_)
        mask[self.find_basket_ids(items)] = True
        return mask

    def find_baskets_with_any(self, item_mask: BoolArray) -> BoolArray:
        """Return whether each basket contains an item that `item_mask` selects."""
        return ItemsetArray(self.offsets, self.item_ids).contains_any(item_mask)

    def filter_basket_ids(self, basket_ids: Int64Array, item: int) -> Int64Array:
        """Keep the baskets that contain `item`, by a binary search in all of them at once. None may be empty."""
        positions = self.offsets.take(basket_ids)
        remaining = self.offsets[1:].take(basket_ids) - positions
        for _ in range(int(remaining.max(initial=1) - 1).bit_length()):
            half = remaining >> 1
            positions += half * (self.item_ids[positions + half] <= item)
            remaining -= half
        return basket_ids.compress(self.item_ids[positions] == item)

    def iter_basket_ids(
        self, itemsets: ItemsetArray, counts: IntArray, job: Job
    ) -> Iterator[tuple[int, Int64Array, Int64Array]]:
        """Find the baskets of many non-empty `itemsets`, in consecutive batches sized by their known `counts`.

        Yields:
            The number of itemsets in the batch, and two parallel sorted arrays: the index of an itemset within the
            batch, and the id of a basket that contains it.
        """
        ranking = ItemRanking.from_occurrences(self, itemsets.items)
        word_count = count_words(len(self))
        if len(ranking) * word_count > _MAX_TABLE_WORDS and len(itemsets) > 1:
            for half in np.array_split(np.arange(len(itemsets)), 2):
                yield from self.iter_basket_ids(itemsets.take(half), counts[half], job)
            return
        table = np.zeros((len(ranking), word_count), dtype=np.uint64)
        for block in self.split_into_blocks():
            job.raise_if_cancelled()
            ranks, sizes = ranking.read_block(block)
            words = table[:, block.start // 64 : count_words(block.stop)]
            words |= build_bit_table(words.shape, ranks, np.repeat(np.arange(len(sizes)) + block.start % 64, sizes))
        for batch in split_by_cost(counts.astype(np.int64) + word_count // 4 + 1, _BASKET_IDS_PER_BATCH):
            starts = itemsets.offsets[batch]
            last_positions = itemsets.sizes[batch] - 1
            bitsets = table[ranking.ranks[itemsets.items[starts]]]
            for position in range(1, last_positions.max() + 1):
                bitsets &= table[ranking.ranks[itemsets.items[starts + np.minimum(position, last_positions)]]]
            nonzero_words = np.flatnonzero(bitsets)
            set_bits = find_set_bits(bitsets.ravel()[nonzero_words])
            itemset_indices, word_indices = np.divmod(nonzero_words, word_count)
            yield len(bitsets), itemset_indices[set_bits >> 6], word_indices[set_bits >> 6] * 64 + (set_bits & 63)

    def _get_tid_list(self, item: int) -> UInt32Array:
        """Scan for the baskets of `item`. Browsing asks for the same few items repeatedly, so the latest are cached."""
        tid_list = self._tid_lists.get(item)
        if tid_list is None:
            lines = np.flatnonzero(self.item_ids == item)
            tid_list = (np.searchsorted(self.offsets, lines, side="right") - 1).astype(np.uint32)
            self._tid_lists = dict([*self._tid_lists.items(), (item, tid_list)][-_MAX_CACHED_TID_LISTS:])
        return tid_list

    # Counting one itemset and its neighbors

    def count_itemset(self, items: Sequence[int]) -> int:
        return len(self.find_basket_ids(items))

    def count_items(self, basket_ids: IntArray) -> Int64Array:
        """Return, for each item id, how many of these baskets contain it."""
        counts = np.zeros(len(self.item_counts), dtype=np.int64)
        for batch in split_by_cost(self.get_sizes(basket_ids), BLOCK_LINES):
            counts += np.bincount(self.get_items(basket_ids[batch]), minlength=len(counts))
        return counts

    def count_extensions(self, items: Sequence[int]) -> Int64Array:
        """Return, for each item id, the count of `items` with that item added."""
        return self.count_items(self.find_basket_ids(items)) if len(items) else self.item_counts.astype(np.int64)

    def count_extension_table(self, itemsets: Sequence[ItemIds], added_items: IntArray, job: Job) -> Int32Array:
        """Return the (itemsets, added items) counts of each itemset plus each item. `itemsets[0]` must be empty.

        Baskets with the same signature (the items of `itemsets` that they contain) are counted together, once.
        """
        items = sorted(set(chain(*itemsets)))
        counts = np.zeros((len(itemsets), len(added_items)), dtype=np.int32)
        counts[0] = self.item_counts[added_items]
        if not items:
            return counts
        signatures = np.zeros((len(items) // 8 + 1, len(self)), dtype=np.uint8)
        for bit, item in enumerate(items):
            job.raise_if_cancelled()
            signatures[bit // 8, self.find_basket_ids([item])] |= 1 << (bit % 8)
        sorted_ids = np.flatnonzero(signatures.any(axis=0))
        sorted_ids = sorted_ids[np.lexsort(signatures[:, sorted_ids])]
        starts_group = np.asarray(np.diff(signatures[:, sorted_ids], prepend=0).any(axis=0))
        required = np.array([[item in itemset for item in items] for itemset in itemsets[1:]], dtype=np.float32)
        width = len(added_items) + 1  # the last column collects all other items
        column_by_item = np.full(len(self.item_counts), width - 1)
        column_by_item[added_items] = np.arange(len(added_items))
        sizes = self.get_sizes(sorted_ids)
        for batch in split_by_cost(sizes + starts_group * width, 4 * BATCH_CELLS):
            job.raise_if_cancelled()
            basket_ids = sorted_ids[batch]
            starts_group[batch.start] = True
            row_starts = (np.cumsum(starts_group[batch]) - 1) * width
            cells = np.repeat(row_starts, sizes[batch]) + column_by_item.take(self.get_items(basket_ids))
            group_signatures = signatures[:, basket_ids[starts_group[batch]]]
            missing = np.unpackbits(~group_signatures, axis=0, count=len(items), bitorder="little")
            group_counts = np.bincount(cells, minlength=missing.shape[1] * width).reshape(-1, width)[:, :-1]
            is_contained = required @ missing == 0
            # A batch has far fewer than 2**24 baskets, so float32 sums are exact.
            counts[1:] += (is_contained.astype(np.float32) @ group_counts.astype(np.float32)).astype(np.int32)
        return counts

    # Counting many itemsets

    def count_itemsets(self, itemsets: pl.Series, job: Job) -> Int64Array:
        """Return the count of each list of item ids."""
        return self.count_itemsets_by_group(itemsets, None, job)[:, 0].astype(np.int64)

    def count_itemsets_by_group(self, itemsets: pl.Series, groups: IntArray | None, job: Job) -> Int32Array:
        """Return the (itemsets, groups) counts of lists of item ids. `groups` has each basket's group, from 0."""
        sizes = itemsets.list.len().to_numpy().astype(np.int64)
        group_sizes = np.array([len(self)]) if groups is None else np.bincount(groups)
        bytes_per_itemset = 16 * (len(group_sizes) + int(sizes.max(initial=0)))
        job.check_memory(len(itemsets) * bytes_per_itemset, f"Counts of {len(itemsets):,} itemsets")
        nonempty_rows = np.flatnonzero(sizes)
        if not len(nonempty_rows) or not len(self):
            return np.tile(group_sizes.astype(np.int32), (len(itemsets), 1))
        items = itemsets.filter(sizes > 0).explode().to_numpy()
        ranking = ItemRanking.from_occurrences(self, items)
        ranks = _pad_with_pivots(ranking.ranks[items], sizes[nonempty_rows])
        order = np.lexsort(ranks.T[::-1].astype(np.min_scalar_type(len(ranking))))
        sorted_rows = np.zeros(len(itemsets), dtype=np.int64)
        sorted_rows[nonempty_rows[order]] = np.arange(len(order))
        counts = self.count_ranked_itemsets(ranking.ids, ranks.take(order, axis=0), groups, "Counting itemsets", job)
        counts = counts.take(sorted_rows, axis=0)
        counts[sizes == 0] = group_sizes
        return counts

    def count_ranked_itemsets(
        self, ranked_items: IntArray, itemsets: IntArray, groups: IntArray | None, description: str, job: Job
    ) -> Int32Array:
        """Count sorted rows of indices into `ranked_items`. See `BitsetCounter` for the arguments."""
        return BitsetCounter(ItemRanking(self, ranked_items), itemsets, groups, description, job).count_itemsets()

    # Counting pairs

    def count_pairs(self, min_count: int, top_k: int | None, job: Job) -> FrequentPairs:
        """Count the pairs that reach `min_count`, or only the `top_k` of them and their ties, without caching."""
        return count_frequent_pairs(self, min_count, top_k, job)

    def find_top_pairs(self, pair_count: int, min_count: int, job: Job) -> FrequentPairs:
        """Return the `pair_count` most frequent pairs and their ties, or fewer if fewer reach `min_count`."""
        if (pair_count, min_count) not in self._top_pairs:
            self._top_pairs[pair_count, min_count] = self.count_pairs(min_count, pair_count, job)
        return self._top_pairs[pair_count, min_count]

    def get_cached_pairs(self, min_count: int) -> FrequentPairs | None:
        """Return the pairs that reach `min_count` if `find_top_pairs` has already counted them all."""
        for pairs in list(self._top_pairs.values()):
            if pairs.min_count <= min_count:
                return FrequentPairs(min_count, pairs.frame.filter(pl.col("count") >= min(min_count, len(self) + 1)))
        return None


def _pad_with_pivots(ranks: IntArray, sizes: IntArray) -> IntArray:
    """Turn ragged rows of ranks into ascending rows of equal length. Repeating the pivot changes no count."""
    rows = np.full((len(sizes), sizes.max()), -1, dtype=np.int32)
    rows[np.arange(rows.shape[1]) < sizes[:, None]] = ranks
    rows.sort(axis=1)
    pivots = rows[np.arange(len(rows)), rows.shape[1] - sizes]
    return np.where(rows < 0, pivots[:, None], rows)
