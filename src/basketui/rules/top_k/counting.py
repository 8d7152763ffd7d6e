"""Counting the one-item extensions of itemsets for the top-k search: by kernels, or by the `BasketIndex`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basketui.arrays import Int64Array, UInt64Array, compute_offsets, concatenate_ranges, count_words, split_by_cost
from basketui.data.baskets import Baskets
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.itemsets import ItemsetArray
from basketui.rules.top_k import kernels

UNCHECKED_BYTES = 1 << 20  # less skips the memory check, since reading the budget takes longer than a small search
_DENSE_DIVISOR = 256  # an item has a bitset if its support exceeds 1 / _DENSE_DIVISOR
_CACHE_LINE_WORDS = 8
_BASKET_SEEK_COST = 12  # in lookups
_MIN_THREADED_WORDS = 30_000_000  # intersecting fewer words takes less time than starting threads

type _KernelCall = Callable[[kernels.CountingTask, slice], int]


class Prefixes(NamedTuple):
    """The itemsets to extend: prefix `p` is `items[offsets[p]:offsets[p + 1]]`, in any order."""

    items: Int64Array
    offsets: Int64Array

    @staticmethod
    def from_matrix(matrix: Int64Array) -> Prefixes:
        return Prefixes(matrix.ravel(), np.arange(len(matrix) + 1) * matrix.shape[1])


class ExtensionCounter:
    """Counts through the `BasketIndex`, which needs no compiler and works on a cluster.

    Results have the shape (3, extensions): the prefix, the extension, and a count that reaches `min_counts`.
    """

    def __init__(self, baskets: Baskets, job: Job) -> None:
        self.baskets = baskets
        self.job = job
        self.item_counts = baskets.item_counts.astype(np.int64)
        self._items_by_count = np.argsort(-self.item_counts, kind="stable")

    def count_candidates(
        self, prefixes: Prefixes, starts: Int64Array, stops: Int64Array, candidates: Int64Array, min_counts: Int64Array
    ) -> Int64Array:
        """Count prefix `p` with each item of `candidates[starts[p]:stops[p]]`. Extensions index `candidates`."""
        prefix_ids = np.repeat(np.arange(len(starts)), stops - starts)
        extensions = concatenate_ranges(starts, stops - starts)
        sizes = np.diff(prefixes.offsets)[prefix_ids]
        items = prefixes.items[concatenate_ranges(prefixes.offsets[prefix_ids], sizes)]
        items = np.insert(items, np.cumsum(sizes), candidates[extensions])
        itemsets = ItemsetArray(compute_offsets(sizes + 1), items.astype(np.uint32))
        counts = get_basket_index(self.baskets).count_itemsets(itemsets.to_series(), self.job)
        return np.compress(counts >= min_counts[prefix_ids], [prefix_ids, extensions, counts], axis=1)

    def count_all_items(self, prefixes: Int64Array, min_counts: Int64Array) -> Int64Array:
        """Count each row of `prefixes` with every item. Extensions are item ids."""
        results = []
        for prefix_id, prefix in enumerate(prefixes.tolist()):
            self.job.raise_if_cancelled()
            counts = get_basket_index(self.baskets).count_extensions(prefix)
            items = np.flatnonzero(counts >= min_counts[prefix_id])
            results.append(np.array([np.full(len(items), prefix_id), items, counts[items]]))
        return np.hstack(results)

    def count_extensions(self, prefixes: Prefixes, prefix_ids: Int64Array, items: Int64Array) -> Int64Array:
        """Return the count of each of `items` with its prefix. `prefix_ids` is ascending."""
        if not len(prefixes.items) or not len(items):
            return self.item_counts[items]
        offsets = prefix_ids.searchsorted(np.arange(len(prefixes.offsets)))
        min_counts = np.zeros(len(offsets) - 1, np.int64)
        return np.asarray(self.count_candidates(prefixes, offsets[:-1], offsets[1:], items, min_counts)[2])

    def bound_result_sizes(self, prefixes: Int64Array, min_counts: Int64Array) -> Int64Array:
        """Return an upper bound on the number of results of `count_all_items` for each prefix."""
        max_lines = self.item_counts[prefixes].min(axis=1) * self.baskets.sizes.max()
        return np.asarray(np.minimum(self._count_frequent_items(min_counts), max_lines))

    def _count_frequent_items(self, min_counts: Int64Array) -> Int64Array:
        return (-self.item_counts[self._items_by_count]).searchsorted(-min_counts, side="right")


class KernelCounter(ExtensionCounter):
    """Counts in a vertical index of its own. The kernels must be loaded."""

    def __init__(self, baskets: Baskets, job: Job) -> None:
        super().__init__(baskets, job)
        word_count = -(-count_words(len(baskets)) // _CACHE_LINE_WORDS) * _CACHE_LINE_WORDS
        min_dense_count = len(baskets) // _DENSE_DIVISOR + 1
        is_dense = self.item_counts >= min_dense_count
        bitset_offsets = compute_offsets(np.where(is_dense, word_count, 0))
        tid_list_offsets = compute_offsets(np.where(is_dense, 0, self.item_counts))
        if (byte_count := 8 * bitset_offsets[-1] + 4 * tid_list_offsets[-1]) > UNCHECKED_BYTES:
            job.check_memory(byte_count, "The index of the baskets")
        line_weighted_basket_size = int(baskets.sizes @ baskets.sizes) // max(int(baskets.offsets[-1]), 1)
        self._index = kernels.VerticalIndex(
            baskets.offsets,
            baskets.item_ids,
            self.item_counts,
            item_starts=np.where(is_dense, bitset_offsets[:-1], tid_list_offsets[:-1]),
            tid_lists=np.empty(tid_list_offsets[-1], np.uint32),
            bitsets=_allocate_aligned_words(bitset_offsets[-1]),
            word_count=word_count,
            min_dense_count=min_dense_count,
            basket_scan_cost=line_weighted_basket_size + _BASKET_SEEK_COST,
            cancel_flag=np.frombuffer(job.cancel_flag, np.uint8),
        )
        kernels.fill_vertical_index(self._index, self._index.item_starts.copy())
        job.raise_if_cancelled()

    def count_candidates(
        self, prefixes: Prefixes, starts: Int64Array, stops: Int64Array, candidates: Int64Array, min_counts: Int64Array
    ) -> Int64Array:
        items = candidates.astype(np.uint32)

        def run_kernel(task: kernels.CountingTask, chunk: slice) -> int:
            return kernels.count_candidates(self._index, task, starts[chunk], stops[chunk], items)

        return self._run_in_chunks(run_kernel, prefixes, min_counts, stops - starts)

    def count_all_items(self, prefixes: Int64Array, min_counts: Int64Array) -> Int64Array:
        def scan_baskets(task: kernels.CountingTask, _chunk: slice) -> int:
            return kernels.count_cooccurring_items(self._index, task, np.empty(len(self.item_counts) + 1, np.uint32))

        flat_prefixes = Prefixes.from_matrix(prefixes)
        stops = self._count_frequent_items(min_counts)
        scan_cost = self.item_counts[prefixes].min(axis=1).sum() * self._index.basket_scan_cost
        if scan_cost < stops.sum():
            max_results = self.bound_result_sizes(prefixes, min_counts)
            return self._run_in_chunks(scan_baskets, flat_prefixes, min_counts, max_results)
        results = self.count_candidates(flat_prefixes, np.zeros_like(stops), stops, self._items_by_count, min_counts)
        results[1] = self._items_by_count[results[1]]
        return results

    def _run_in_chunks(
        self, run_kernel: _KernelCall, prefixes: Prefixes, min_counts: Int64Array, max_results: Int64Array
    ) -> Int64Array:
        """Run a kernel that writes at most `max_results[p]` results for prefix `p`, in threads if the task is large."""
        word_count = self._index.word_count

        def count_chunk(chunk: slice) -> Int64Array:
            results = np.empty((3, max_results[chunk].sum() + 1), np.int64)
            inputs = (prefixes.items, prefixes.offsets[chunk.start :], min_counts[chunk])
            cover_buffers = (_allocate_aligned_words(word_count), np.empty(word_count + 1, np.uint32))
            counts_by_item = np.zeros(len(self.item_counts), np.uint32)
            task = kernels.CountingTask(*inputs, results[0], results[1], results[2], *cover_buffers, counts_by_item)
            results = results[:, : run_kernel(task, chunk)]
            results[0] += chunk.start
            self.job.raise_if_cancelled()
            return results

        total = max_results.sum()
        if total * word_count < _MIN_THREADED_WORDS or self.job.thread_count == 1:
            return count_chunk(slice(0, len(max_results)))
        return np.hstack(self.job.map(count_chunk, split_by_cost(max_results, total / self.job.thread_count / 2)))


def _allocate_aligned_words(word_count: int) -> UInt64Array:
    """Return zeros that start on a cache line, because a vector load across two lines costs double."""
    words = np.zeros(word_count + _CACHE_LINE_WORDS, np.uint64)
    return words[-words.ctypes.data // 8 % _CACHE_LINE_WORDS :][:word_count]
