"""The itemset counter and the pair counter behind `BasketIndex`. They need numpy alone.

Items are identified by rank, from 0 for the rarest. The rarest item of an itemset is its pivot. Only the pivot's
baskets can contain the itemset, and in each of them only the suffix matters: the pivot and the higher ranks.
"""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import batched, pairwise
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from basketui.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    IntArray,
    UInt32Array,
    UInt64Array,
    build_bit_table,
    compute_offsets,
    concatenate_ranges,
    count_words,
    find_set_bits,
    split_by_cost,
    split_range,
)
from basketui.job import Job

BLOCK_LINES = 1 << 21  # baskets are processed in blocks of this size, which bounds memory and cancellation latency
_BATCH_LINES = 1 << 17  # the total suffix length of a batch of pivots, whose temporary arrays stay in the CPU cache
BATCH_CELLS = 1 << 18  # the maximum size of a batch's table of pivots by ranks
_CHUNK_WORDS = 1 << 17  # bitsets are intersected this many words at a time, which stay in the CPU cache
_MAX_TABLE_WORDS = 1 << 22  # the maximum size of a bit table of items by baskets
_COST_SAMPLE_BASKETS = 1 << 13
_WORDS_PER_SUFFIX_LINE = 10  # intersecting this many words takes as long as projecting one item of one suffix
_PAIR_BYTES = 48
_LARGE_BASKET_DIVISOR = 24  # a basket with over 1/24 of the frequent items is cheaper in bitsets than pair by pair
_PAIR_SCHEMA = pl.Schema({"first": pl.UInt32, "second": pl.UInt32, "count": pl.UInt32})


class BasketArrays:
    """The integer arrays of a `Baskets`, which are all that the counters read."""

    def __init__(self, offsets: Int64Array, item_ids: UInt32Array, item_counts: UInt32Array) -> None:
        self.offsets = offsets
        self.item_ids = item_ids
        self.item_counts = item_counts

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def split_into_blocks(self, max_baskets: int = sys.maxsize) -> list[slice]:
        """Split the basket ids into ranges of at most `max_baskets` baskets and about BLOCK_LINES lines."""
        line_boundaries = range(BLOCK_LINES, int(self.offsets[-1]), BLOCK_LINES)
        starts = {*np.searchsorted(self.offsets, line_boundaries).tolist(), *range(0, len(self), max_baskets)}
        return [slice(*bounds) for bounds in pairwise(sorted({*starts, len(self)}))]


class ItemRanking:
    """A subset of the items, numbered by rank. `ids` maps ranks to item ids; `ranks` maps item ids to ranks or -1."""

    def __init__(self, baskets: BasketArrays, ids: IntArray) -> None:
        self.baskets = baskets
        self.ids = ids
        self.ranks = np.full(len(baskets.item_counts), -1, dtype=np.int32)
        self.ranks[ids] = np.arange(len(ids))

    @classmethod
    def from_mask(cls, baskets: BasketArrays, item_mask: BoolArray) -> Self:
        """Rank the selected items from the rarest up, which is the order of the paths in an `ItemsetTrie`."""
        ids = np.flatnonzero(item_mask)[::-1].astype(np.uint32)
        return cls(baskets, ids[np.argsort(baskets.item_counts[ids], kind="stable")])

    @classmethod
    def from_occurrences(cls, baskets: BasketArrays, item_ids: IntArray) -> Self:
        """Rank the items that occur in `item_ids`."""
        return cls.from_mask(baskets, np.bincount(item_ids.ravel(), minlength=len(baskets.item_counts)) > 0)

    def __len__(self) -> int:
        return len(self.ids)

    def read_block(self, block: slice) -> tuple[IntArray, IntArray]:
        """Return the concatenated ranks of a range of baskets, and the number of ranked items in each basket."""
        offsets = self.baskets.offsets[block.start : block.stop + 1]
        ranks = self.ranks.take(self.baskets.item_ids[offsets[0] : offsets[-1]])
        ranked_lines = np.flatnonzero(ranks >= 0)
        return ranks.take(ranked_lines), np.diff(np.searchsorted(ranked_lines, offsets - offsets[0]))


class ProjectedBlock(NamedTuple):
    """A range of baskets with their suffixes grouped by pivot."""

    first_basket_id: int
    ranks: IntArray  # the concatenated baskets, each in ascending order
    basket_ends: IntArray  # the end of each basket in `ranks`
    pivot_offsets: IntArray  # the offset of each pivot in `suffix_starts` and `suffix_lengths`
    suffix_starts: IntArray  # the start of each suffix in `ranks`
    suffix_lengths: IntArray

    @classmethod
    def from_ranks(cls, first_basket_id: int, ranks: IntArray, sizes: IntArray, rank_count: int) -> Self:
        """Project the result of `ItemRanking.read_block`."""
        rank_bits = rank_count.bit_length()
        key_dtype = np.min_scalar_type(len(sizes) << rank_bits | 1 << 16)  # at least 32 bits
        keys = np.repeat(np.arange(len(sizes), dtype=key_dtype), sizes) << rank_bits | ranks.astype(key_dtype)
        keys.sort()
        ranks = (keys & ((1 << rank_bits) - 1)).astype(np.min_scalar_type(rank_count))
        starts = np.argsort(ranks, kind="stable")
        basket_ends = np.cumsum(sizes)
        lengths = (np.repeat(basket_ends, sizes).take(starts) - starts).astype(ranks.dtype)
        pivot_offsets = compute_offsets(np.bincount(ranks, minlength=rank_count))
        return cls(first_basket_id, ranks, basket_ends, pivot_offsets, starts.astype(np.int32), lengths)


class Suffixes(NamedTuple):
    """The suffixes of a batch of pivots in one block."""

    block: ProjectedBlock
    counts_by_pivot: IntArray
    starts: IntArray
    lengths: IntArray
    cells: IntArray
    """For each item of each suffix, its flat index in a table of the pivots by the ranks from the first pivot up."""

    @property
    def basket_ids(self) -> IntArray:
        return self.block.first_basket_id + np.searchsorted(self.block.basket_ends, self.starts, side="right")


class Projection(NamedTuple):
    """All baskets, projected block by block."""

    rank_count: int
    blocks: list[ProjectedBlock]

    def split_pivots(self, job: Job) -> list[slice]:
        """Split the ranks into batches of pivots that are each a short task."""
        line_counts = np.zeros(self.rank_count)
        for block in self.blocks:
            job.raise_if_cancelled()
            line_counts += np.diff(compute_offsets(block.suffix_lengths)[block.pivot_offsets])
        cell_counts = np.arange(self.rank_count, 0, -1)
        return split_by_cost(line_counts / _BATCH_LINES + cell_counts / BATCH_CELLS, max(1, len(self.blocks) / 4))

    def iter_suffixes(self, pivots: slice, job: Job) -> Iterator[Suffixes]:
        """Yield the suffixes of `pivots` in each block."""
        row_starts = np.arange(pivots.stop - pivots.start) * (self.rank_count - pivots.start) - pivots.start
        for block in self.blocks:
            job.raise_if_cancelled()
            offsets = block.pivot_offsets[pivots.start : pivots.stop + 1]
            counts_by_pivot = np.diff(offsets)
            starts = block.suffix_starts[offsets[0] : offsets[-1]]
            lengths = block.suffix_lengths[offsets[0] : offsets[-1]]
            cells = np.repeat(np.repeat(row_starts.astype(np.int32), counts_by_pivot), lengths)
            cells += block.ranks.take(concatenate_ranges(starts, lengths))
            yield Suffixes(block, counts_by_pivot, starts, lengths, cells)


class _BitTable(NamedTuple):
    """A block of baskets as one bitset for each rank. The baskets of each group start at a new word."""

    words: UInt64Array
    groups: IntArray
    group_starts: IntArray


class BitsetCounter:
    """Counts itemsets in each group of baskets, by intersecting bitsets.

    Args:
        itemsets: (itemsets, size) ranks of `ranking`, ascending in each row, with the rows in lexicographic order.
        groups: The group of each basket, numbered from 0, or None for a single group.
        description: The text of the progress reports.
    """

    def __init__(
        self, ranking: ItemRanking, itemsets: IntArray, groups: IntArray | None, description: str, job: Job
    ) -> None:
        self._ranking = ranking
        self._itemsets = itemsets
        self._groups = groups
        self._description = description
        self._job = job
        self._group_count = 1 if groups is None else int(groups.max(initial=0)) + 1
        self._counts = np.zeros((len(itemsets), self._group_count), dtype=np.int32)

    def count_itemsets(self) -> Int32Array:
        """Return the (itemsets, groups) counts, by the method with the lower estimated cost."""
        baskets, itemsets = self._ranking.baskets, self._itemsets
        if not len(baskets) or not len(itemsets):
            return self._counts
        _, sizes = self._ranking.read_block(slice(0, min(len(baskets), _COST_SAMPLE_BASKETS)))
        suffix_lines = np.mean(sizes * (sizes + 5) / 2) * len(baskets)
        pivot_baskets = baskets.item_counts[self._ranking.ids].take(itemsets[:, 0]).sum()
        baskets_per_word = 64 if self._groups is None else 4  # grouping has to visit each set bit
        projection_cost = _WORDS_PER_SUFFIX_LINE * suffix_lines + pivot_baskets / baskets_per_word
        table_cost = (len(itemsets) + len(self._ranking)) * (len(baskets) / 64 + self._group_count)
        if table_cost <= projection_cost:
            self._count_in_tables()
        else:
            self._count_in_projection()
        return self._counts

    def _count_in_tables(self) -> None:
        """Intersect bitsets that cover all baskets."""
        blocks = self._ranking.baskets.split_into_blocks(64 * (_MAX_TABLE_WORDS // len(self._ranking) + 1))
        itemset_count = len(self._itemsets)

        def count_batch(block_index: int, table: _BitTable, batch: slice) -> None:
            columns = slice(None) if len(table.groups) == self._group_count else table.groups
            for chunk in _split_into_chunks(batch, table.words.shape[1]):
                self._job.raise_if_cancelled()
                bit_counts = np.bitwise_count(_intersect_rows(table.words, self._itemsets[chunk]))
                self._counts[chunk, columns] += np.add.reduceat(bit_counts, table.group_starts, axis=1, dtype=np.int32)
            self._job.report_progress(self._description, (block_index + batch.stop / itemset_count) / len(blocks))

        for block_indices in batched(range(len(blocks)), self._job.thread_count, strict=False):
            tables = self._job.map(self._build_table, [blocks[index] for index in block_indices])
            for block_index, table in zip(block_indices, tables, strict=True):
                if table.words.size:
                    batches = _split_into_chunks(slice(0, itemset_count), table.words.shape[1] // 16)
                    self._job.map(partial(count_batch, block_index, table), batches)

    def _build_table(self, block: slice) -> _BitTable:
        ranks, sizes = self._ranking.read_block(block)
        if self._groups is None:
            included = np.flatnonzero(sizes)
            basket_groups: IntArray = np.zeros(len(included), dtype=np.uint8)
        else:
            included = np.arange(len(sizes))
            basket_groups = self._groups[block]
        groups, group_sizes = np.unique(basket_groups, return_counts=True)
        word_counts = count_words(group_sizes)
        group_starts = np.cumsum(word_counts) - word_counts
        bit_indices = np.zeros(len(sizes), dtype=np.int64)
        by_group = included[np.argsort(basket_groups, kind="stable")]
        bit_indices[by_group] = concatenate_ranges(group_starts * 64, group_sizes)
        words = build_bit_table((len(self._ranking), int(word_counts.sum())), ranks, np.repeat(bit_indices, sizes))
        return _BitTable(words, groups, group_starts)

    def _count_in_projection(self) -> None:
        """Intersect bitsets that cover only the baskets of each itemset's pivot."""
        ranking = self._ranking

        def project_block(block: slice) -> ProjectedBlock:
            return ProjectedBlock.from_ranks(block.start, *ranking.read_block(block), len(ranking))

        self._job.report_progress(self._description, 0)
        blocks = self._job.map(project_block, ranking.baskets.split_into_blocks())
        projection = Projection(len(ranking), blocks)
        pivot_offsets = np.searchsorted(self._itemsets[:, 0], np.arange(len(ranking) + 1))
        self._job.map(partial(self._count_pivots, projection, pivot_offsets), projection.split_pivots(self._job))

    def _count_pivots(self, projection: Projection, pivot_offsets: IntArray, pivots: slice) -> None:
        """Count the itemsets with these pivots. `pivot_offsets` has the first itemset of each pivot."""
        rows = slice(pivot_offsets[pivots.start], pivot_offsets[pivots.stop])
        suffix_counts = sum(np.diff(block.pivot_offsets[pivots.start : pivots.stop + 1]) for block in projection.blocks)
        word_count = count_words(int(np.max(suffix_counts)))
        if rows.start == rows.stop or not word_count:
            return
        pivot_count = pivots.stop - pivots.start
        table_width = projection.rank_count - pivots.start
        ranks = self._itemsets[rows] - pivots.start
        cells = ranks[:, :1] * table_width + ranks

        # Each (pivot, rank) cell that an itemset uses gets a bitset over the pivot's baskets.
        is_used = np.zeros(pivot_count * table_width, dtype=np.bool_)
        is_used[cells] = True
        used_cells = np.flatnonzero(is_used)
        row_by_cell = np.empty(len(is_used), dtype=np.int32)
        row_by_cell[used_cells] = np.arange(len(used_cells))
        table = np.zeros((len(used_cells), word_count), dtype=np.uint64)
        next_bits = np.zeros(pivot_count, dtype=np.int64)
        group_by_bit = np.zeros((pivot_count, 0 if self._groups is None else word_count * 64), dtype=np.int64)
        for suffixes in projection.iter_suffixes(pivots, self._job):
            bit_indices = concatenate_ranges(next_bits, suffixes.counts_by_pivot)
            next_bits += suffixes.counts_by_pivot
            lines = np.flatnonzero(is_used.take(suffixes.cells))
            line_bits = np.repeat(bit_indices, suffixes.lengths)[lines]
            table |= build_bit_table(table.shape, row_by_cell.take(suffixes.cells[lines]), line_bits)
            if self._groups is not None:
                suffix_pivots = np.repeat(np.arange(pivot_count), suffixes.counts_by_pivot)
                group_by_bit[suffix_pivots, bit_indices] = self._groups[suffixes.basket_ids]

        for chunk in _split_into_chunks(slice(0, len(cells)), word_count):
            self._job.report_progress(self._description, (rows.start + chunk.start) / len(self._itemsets))
            bitsets = _intersect_rows(table, row_by_cell.take(cells[chunk]))
            counts = self._counts[rows][chunk]
            if self._groups is None:
                counts[:, 0] = np.einsum("ij->i", np.bitwise_count(bitsets), dtype=np.uint32)
            else:
                itemset_rows, bit_indices = np.divmod(find_set_bits(bitsets), word_count * 64)
                groups = group_by_bit[ranks[chunk, 0][itemset_rows], bit_indices]
                np.add.at(counts.reshape(-1), itemset_rows * self._group_count + groups, np.int32(1))


def _intersect_rows(table: UInt64Array, itemsets: IntArray) -> UInt64Array:
    """AND the `table` rows that each row of `itemsets` lists. Adjacent itemsets share the work on a common prefix."""
    *prefix_columns, last_column = itemsets.T
    is_new_prefix = np.zeros(len(itemsets), dtype=np.bool_)
    is_new_prefix[0] = True
    bitsets = np.full((1, table.shape[1]), ~np.uint64(0))
    prefixes = np.zeros(len(itemsets), dtype=np.int64)
    for column in prefix_columns:
        is_new_prefix[1:] |= column[1:] != column[:-1]
        rows = is_new_prefix.nonzero()[0]
        bitsets = bitsets.take(prefixes.take(rows), axis=0) & table.take(column.take(rows), axis=0)
        prefixes = is_new_prefix.cumsum() - 1
    bitsets = bitsets.take(prefixes, axis=0)
    bitsets &= table.take(last_column, axis=0)
    return bitsets


def _split_into_chunks(rows: slice, words_per_row: int) -> list[slice]:
    return split_range(rows.start, rows.stop, _CHUNK_WORDS // max(words_per_row, 8) + 1)


class FrequentPairs(NamedTuple):
    """Every pair that reaches `min_count`. In `frame`, `first` is the rarer item, and rows are sorted by rank."""

    min_count: int
    frame: pl.DataFrame


def find_kth_largest(counts: IntArray, k: int | None, default: int) -> int:
    """Return the `k`th largest of `counts`, or `default` if `k` is None or exceeds their number."""
    return int(np.partition(counts, -k)[-k]) if k and len(counts) >= k else default


def count_frequent_pairs(baskets: BasketArrays, min_count: int, top_k: int | None, job: Job) -> FrequentPairs:
    """Count the pairs that reach `min_count`, starting with the most frequent pivots.

    With `top_k`, the threshold rises to the count of the kth pair on the way, so that rare pivots are skipped.
    """
    ranking = ItemRanking.from_mask(baskets, baskets.item_counts >= min_count)
    if len(ranking) < 2:
        return FrequentPairs(min_count, pl.DataFrame(schema=_PAIR_SCHEMA))
    small_baskets, large_baskets = _split_by_size(ranking, job)
    batches = small_baskets.split_pivots(job)
    columns_by_batch: dict[int, tuple[IntArray, ...]] = {}
    threshold = min_count

    def count_batch(pivots: slice) -> None:
        nonlocal threshold
        if baskets.item_counts[ranking.ids[pivots.stop - 1]] < threshold:
            return
        job.report_progress("Counting pairs", len(columns_by_batch) / len(batches))
        cells, counts = _count_cells(small_baskets, large_baskets, pivots, threshold, job)
        first, second = np.divmod(cells, len(ranking) - pivots.start)
        is_pair = first < second
        item_ids = ranking.ids[pivots.start + np.stack([first[is_pair], second[is_pair]])]
        columns_by_batch[pivots.start] = (*item_ids, counts[is_pair])
        all_counts = [columns[-1] for columns in list(columns_by_batch.values())]
        if top_k:
            threshold = max(find_kth_largest(np.concatenate(all_counts), top_k, min_count), threshold)
        job.check_memory(sum(map(len, all_counts)) * _PAIR_BYTES, f"The pairs that reach a count of {threshold:,}")

    job.map(count_batch, batches[::-1])
    ordered_batches = [columns_by_batch[start] for start in sorted(columns_by_batch)]
    columns = [np.concatenate(column) for column in zip(*ordered_batches, strict=True)]
    threshold = find_kth_largest(columns[-1], top_k, threshold)
    frame = pl.DataFrame(columns, schema=_PAIR_SCHEMA, orient="col")
    return FrequentPairs(threshold, frame.filter(pl.col("count") >= threshold))


def _split_by_size(ranking: ItemRanking, job: Job) -> tuple[Projection, UInt64Array]:
    """Return the small baskets projected, and the large ones as a (words, ranks) bit table."""

    def split_block(block: slice) -> tuple[ProjectedBlock, UInt64Array]:
        ranks, sizes = ranking.read_block(block)
        is_large = sizes > len(ranking) // _LARGE_BASKET_DIVISOR + 1
        is_small = ~is_large & (sizes > 1)
        large_count = int(np.count_nonzero(is_large))
        bit_indices = np.repeat(np.arange(large_count), sizes[is_large])
        table_shape = (len(ranking), count_words(large_count))
        table = build_bit_table(table_shape, ranks[np.repeat(is_large, sizes)], bit_indices)
        small_ranks = ranks[np.repeat(is_small, sizes)]
        return ProjectedBlock.from_ranks(block.start, small_ranks, np.where(is_small, sizes, 0), len(ranking)), table.T

    job.report_progress("Counting pairs", 0)
    blocks, tables = zip(*job.map(split_block, ranking.baskets.split_into_blocks()), strict=True)
    return Projection(len(ranking), list(blocks)), np.ascontiguousarray(np.concatenate(tables))


def _count_cells(
    small_baskets: Projection, large_baskets: UInt64Array, pivots: slice, min_count: int, job: Job
) -> tuple[IntArray, IntArray]:
    """Return the flat indices and the counts of the cells that reach `min_count` in the table of `pivots` by ranks."""
    shape = (pivots.stop - pivots.start, small_baskets.rank_count - pivots.start)
    cell_count = shape[0] * shape[1]
    cells = np.concatenate([suffixes.cells for suffixes in small_baskets.iter_suffixes(pivots, job)])
    is_sparse = len(cells) * 4 < cell_count
    if is_sparse and not len(large_baskets):
        cells, counts = np.unique(cells, return_counts=True)
        return cells[counts >= min_count], counts[counts >= min_count]
    counts = np.bincount(cells, minlength=cell_count).reshape(shape)
    if len(large_baskets):
        _add_large_baskets(counts, large_baskets[:, pivots.start :], min_count, job)
    cells = np.flatnonzero(counts >= min_count)
    return cells, counts.take(cells)


def _add_large_baskets(counts: IntArray, table: UInt64Array, min_count: int, job: Job) -> None:
    """Add the baskets of `table` to the (pivots, ranks) `counts`, at least wherever they could reach `min_count`."""
    max_increments = np.bitwise_count(table[:, : len(counts)]).sum(axis=0, dtype=np.int64)
    is_candidate = counts >= min_count - max_increments[:, None]
    is_sparse = np.count_nonzero(is_candidate) * 3 < counts.size
    rows, columns = np.nonzero(is_candidate) if is_sparse else np.ogrid[: len(counts), : counts.shape[1]]
    increments = np.zeros(np.broadcast(rows, columns).shape, dtype=np.min_scalar_type(max_increments.max()))
    step = _CHUNK_WORDS // (increments.size + 1) + 1
    for start in range(0, len(table), step):
        job.raise_if_cancelled()
        words = table[start : start + step]
        bit_counts = np.bitwise_count(words.take(rows, axis=1) & words.take(columns, axis=1))
        increments += bit_counts[0] if len(words) == 1 else bit_counts.sum(axis=0, dtype=increments.dtype)
    if is_sparse:
        counts[rows, columns] += increments
    else:
        counts += increments
