"""Baskets in partitions on the workers: storing, counting and mining them.

Baskets are assigned to partitions round-robin, so no partition is tiny, and each is a uniform sample of the source.
The client keeps the item table and a few numbers for each basket.

Mining takes two passes (SON: Savasere, Omiecinski and Navathe, 1995). An itemset that is frequent overall is frequent,
in proportion, in some partition. So each partition is mined alone, and the union of the results is recounted in all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, cast

import numpy as np
import polars as pl

from basketui.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    IntArray,
    UInt32Array,
    compute_offsets,
    concatenate_ranges,
)
from basketui.cluster.client import ClusterClient, Future
from basketui.data.grouping import count_codes, renumber_items
from basketui.errors import InputError, OverBudgetError
from basketui.job import Job
from basketui.mining.apriori import run_apriori
from basketui.mining.basket_index import BasketIndex
from basketui.mining.counting import FrequentPairs, ItemRanking, find_kth_largest
from basketui.mining.itemsets import ItemIds, ItemsetArray
from basketui.mining.miner import run_algorithm
from basketui.mining.trie import ItemsetTrie, Level, MinedTrie

_MAX_FETCHED_LINES = 1 << 24
_MERGE_MEMORY_FACTOR = 4


class Partition(BasketIndex):
    """The baskets on one worker."""

    @staticmethod
    def from_sizes(sizes: IntArray, item_ids: UInt32Array, item_count: int, job: Job) -> Partition:
        return Partition(compute_offsets(sizes), item_ids, count_codes(item_ids, item_count, job).astype(np.uint32))

    def __sizeof__(self) -> int:  # Dask uses this to move tasks to the data
        return self.offsets.nbytes + self.item_ids.nbytes

    def filter_baskets(self, keep: BoolArray, job: Job) -> Partition:
        sizes = np.diff(self.offsets)
        return Partition.from_sizes(sizes[keep], self.item_ids[np.repeat(keep, sizes)], len(self.item_counts), job)

    def drop_unused_items(self, total_counts: Int64Array, job: Job) -> Partition:
        """Renumber the items, skipping those whose count over all partitions is 0."""
        item_ids = renumber_items(total_counts)[self.item_ids]
        return Partition.from_sizes(np.diff(self.offsets), item_ids, int(np.count_nonzero(total_counts)), job)


@dataclass(frozen=True, eq=False)
class PartitionedLines:
    """Replaces the array `Baskets.item_ids`. A short slice is fetched from the workers, and other access is refused."""

    client: ClusterClient
    partitions: list[Future]
    partition_by_basket: IntArray
    offsets: Int64Array

    @staticmethod
    def from_partitions(client: ClusterClient, partitions: list[Future], offsets: Int64Array) -> PartitionedLines:
        """Wrap `partitions` to which the baskets were assigned round-robin."""
        indices = np.arange(len(partitions), dtype=np.min_scalar_type(len(partitions)))
        return PartitionedLines(client, partitions, np.resize(indices, len(offsets) - 1), offsets)

    @staticmethod
    def from_index(client: ClusterClient, index: BasketIndex, job: Job) -> PartitionedLines:
        """Send baskets from this process to the workers."""
        partition_count = max(1, min(client.wait_for_workers(job), len(index)))
        partitions = []
        for partition in range(partition_count):
            basket_ids = np.arange(partition, len(index), partition_count)
            arguments = (index.get_sizes(basket_ids), index.get_items(basket_ids), len(index.item_counts))
            partitions.append(client.submit_task(Partition.from_sizes, *arguments, job=job))
        return PartitionedLines.from_partitions(client, partitions, index.offsets)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InputError("This needs all the lines on one machine. Open the source without --cluster.")

    def __getitem__(self, lines: slice) -> UInt32Array:
        if not isinstance(lines, slice) or len(range(len(self))[lines]) > _MAX_FETCHED_LINES:
            self.__array__()
        start, stop, _ = lines.indices(len(self))
        first_basket = int(np.searchsorted(self.offsets, start, side="right")) - 1
        item_ids = self.fetch_items(np.arange(first_basket, np.searchsorted(self.offsets, stop)))
        return item_ids[start - self.offsets[first_basket] : stop - self.offsets[first_basket]]

    @cached_property
    def basket_ids(self) -> list[UInt32Array]:
        """The global ids of each partition's baskets."""
        order = np.argsort(self.partition_by_basket, kind="stable").astype(np.uint32)
        return np.split(order, np.cumsum(np.bincount(self.partition_by_basket, minlength=len(self.partitions)))[:-1])

    def to_local_ids(self, basket_ids: IntArray) -> list[IntArray]:
        """Split global `basket_ids` by partition, as ids within each."""
        partitions = self.partition_by_basket[basket_ids]
        basket_ids = basket_ids.astype(np.uint32)
        return [np.searchsorted(ids, basket_ids[partitions == index]) for index, ids in enumerate(self.basket_ids)]

    def submit_tasks(self, function: Callable[..., object], *columns: Sequence[object], job: Job) -> list[Future]:
        """Start `function(partition, *arguments, job)` on each partition, with one argument from each of `columns`."""
        tasks = zip(self.partitions, *columns, strict=True)
        return [self.client.submit_task(function, *arguments, job=job) for arguments in tasks]

    def map_partitions[Result](
        self, function: Callable[..., Result], *columns: Sequence[object], job: Job, description: str = ""
    ) -> Iterator[Result]:
        """Yield the results of `submit_tasks`."""
        return self.client.iter_results(self.submit_tasks(function, *columns, job=job), description, job)

    def filter_baskets(self, keep: BoolArray, job: Job) -> PartitionedLines:
        if keep.all():
            return self
        partitions = self.submit_tasks(Partition.filter_baskets, [keep[ids] for ids in self.basket_ids], job=job)
        offsets = compute_offsets(np.diff(self.offsets)[keep])
        return PartitionedLines(self.client, partitions, self.partition_by_basket[keep], offsets)

    def count_items(self, job: Job) -> Int64Array:
        counts = self.map_partitions(lambda part, _: part.count_extensions(()), job=job, description="Counting items")
        return np.asarray(sum(counts))

    def fetch_items(self, basket_ids: IntArray) -> UInt32Array:
        """Return the concatenated item ids of these baskets."""
        sizes = self.offsets[basket_ids + 1] - self.offsets[basket_ids]
        starts = compute_offsets(sizes)[:-1]
        item_ids = np.empty(sizes.sum(), dtype=np.uint32)
        pieces = self.map_partitions(lambda part, ids, _: part.get_items(ids), self.to_local_ids(basket_ids), job=Job())
        for index, items in enumerate(pieces):
            is_in_partition = self.partition_by_basket[basket_ids] == index
            item_ids[concatenate_ranges(starts[is_in_partition], sizes[is_in_partition])] = items
        return item_ids


class DistributedBasketIndex(BasketIndex):
    """Answers queries by combining the answers of the partitions. It does not support `find_baskets_with_any`."""

    def __init__(self, lines: PartitionedLines, item_counts: UInt32Array) -> None:
        super().__init__(lines.offsets, cast(UInt32Array, lines), item_counts)
        self.lines = lines

    def get_items(self, basket_ids: IntArray) -> UInt32Array:
        return self.lines.fetch_items(basket_ids)

    def find_basket_ids(self, items: Sequence[int]) -> Int64Array:
        local_ids = self.lines.map_partitions(lambda part, _: part.find_basket_ids(items), job=Job())
        pieces = [global_ids[ids] for global_ids, ids in zip(self.lines.basket_ids, local_ids, strict=True)]
        return np.sort(np.concatenate(pieces)).astype(np.int64)

    def filter_basket_ids(self, basket_ids: Int64Array, item: int) -> Int64Array:
        return basket_ids[self.find_basket_mask([item])[basket_ids]]

    def count_items(self, basket_ids: IntArray) -> Int64Array:
        local_ids = self.lines.to_local_ids(basket_ids)
        counts = self.lines.map_partitions(lambda part, ids, _: part.count_items(ids), local_ids, job=Job())
        return np.asarray(sum(counts))

    def count_extension_table(self, itemsets: Sequence[ItemIds], added_items: IntArray, job: Job) -> Int32Array:
        def count_partition(partition: Partition, job: Job) -> Int32Array:
            return partition.count_extension_table(itemsets, added_items, job)

        return np.asarray(sum(self.lines.map_partitions(count_partition, job=job, description="Counting subsets")))

    def count_ranked_itemsets(
        self, ranked_items: IntArray, itemsets: IntArray, groups: IntArray | None, description: str, job: Job
    ) -> Int32Array:
        def count_partition(partition: Partition, local_groups: IntArray | None, job: Job) -> Int32Array:
            return partition.count_ranked_itemsets(ranked_items, itemsets, local_groups, description, job)

        counts = np.zeros((len(itemsets), 1 if groups is None else int(groups.max()) + 1), dtype=np.int32)
        local_groups = [None if groups is None else groups[ids] for ids in self.lines.basket_ids]
        for local_counts in self.lines.map_partitions(count_partition, local_groups, job=job, description=description):
            counts[:, : local_counts.shape[1]] += local_counts
        return counts

    def count_pairs(self, min_count: int, top_k: int | None, job: Job) -> FrequentPairs:
        if top_k:  # The top pairs of each partition give a lower bound on the threshold.
            _, counts = self._recount_local_pairs(min_count, top_k, job)
            min_count = find_kth_largest(counts, top_k, min_count)
        item_ids, counts = self._recount_local_pairs(min_count, None, job)
        min_count = find_kth_largest(counts, top_k, min_count)
        ranking = ItemRanking.from_mask(self, self.item_counts >= min_count)
        is_frequent = counts >= min_count
        ranks = np.sort(ranking.ranks[item_ids[is_frequent]], axis=1)
        order = np.lexsort(ranks.T[::-1])
        first, second = ranking.ids[ranks[order].T]
        frame = pl.DataFrame({"first": first, "second": second, "count": counts[is_frequent][order]})
        return FrequentPairs(min_count, frame)

    def _recount_local_pairs(self, min_count: int, top_k: int | None, job: Job) -> Level:
        def count_partition(partition: Partition, local_min_count: int, job: Job) -> Level:
            pairs = partition.count_pairs(local_min_count, top_k, job).frame
            return np.sort(pairs.drop("count").to_numpy(), axis=1), pairs["count"].to_numpy()

        candidates = _Candidates()
        thresholds = self.scale_min_count(min_count)
        for level in self.lines.map_partitions(count_partition, thresholds, job=job, description="Counting pairs"):
            candidates.add_level(level, job)
        return candidates.recount_frequent(self, min_count, job)

    def scale_min_count(self, min_count: int) -> list[int]:
        """Return each partition's proportion of `min_count`, rounded up."""
        basket_count = max(len(self), 1)
        return [max(1, (min_count * len(ids) + basket_count - 1) // basket_count) for ids in self.lines.basket_ids]


def run_son(index: DistributedBasketIndex, algorithm: str, min_count: int, max_length: int, job: Job) -> MinedTrie:
    """Mine all frequent itemsets, with `algorithm` on each partition."""
    # A partition's low threshold can give too many itemsets where the global one does not. Apriori has no such risk.
    if min(index.scale_min_count(min_count)) > 1 or algorithm in ("eclat", "fpgrowth"):
        with suppress(OverBudgetError):
            return _mine_and_recount(index, algorithm, min_count, max_length, job)
    return run_apriori(index, min_count, max_length, job)


def _mine_and_recount(
    index: DistributedBasketIndex, algorithm: str, min_count: int, max_length: int, job: Job
) -> MinedTrie:
    def mine_partition(partition: Partition, local_min_count: int, job: Job) -> tuple[str, list[Level]]:
        trie, used_algorithm, _ = run_algorithm(partition, algorithm, local_min_count, max_length, job)
        return used_algorithm, [
            (trie.get_level(size, trie.items), trie.counts[trie.get_level_nodes(size)])
            for size in range(2, trie.max_size + 1)
        ]

    candidates_by_size: dict[int, _Candidates] = defaultdict(_Candidates)
    used_algorithms = set()
    thresholds = index.scale_min_count(min_count)
    results = index.lines.map_partitions(mine_partition, thresholds, job=job, description="Mining the partitions")
    for used_algorithm, local_levels in results:
        used_algorithms.add(used_algorithm)
        for size, level in enumerate(local_levels, 2):
            candidates_by_size[size].add_level(level, job)
        used_bytes = sum(candidates.frame.estimated_size() for candidates in candidates_by_size.values())
        job.check_memory(_MERGE_MEMORY_FACTOR * used_bytes, "The itemsets of all the partitions")
    frequent_items = np.flatnonzero(index.item_counts >= min_count)
    levels: list[Level] = [(frequent_items[:, None], index.item_counts[frequent_items])]
    levels += [candidates.recount_frequent(index, min_count, job) for candidates in candidates_by_size.values()]
    return MinedTrie(ItemsetTrie.from_levels(index, levels, job), " and ".join(sorted(used_algorithms)))


class _Candidates:
    """The itemsets of one size that any partition has reported, with their `count` in those `partitions`."""

    def __init__(self) -> None:
        self.frame = pl.DataFrame()

    def add_level(self, level: Level, job: Job) -> None:
        job.raise_if_cancelled()
        item_ids, counts = level
        items = pl.DataFrame({str(position): column for position, column in enumerate(item_ids.T)})
        rows = items.with_columns(count=pl.Series(counts, dtype=pl.UInt32), partitions=pl.lit(1, pl.UInt32))
        self.frame = pl.concat([self.frame, rows], how="diagonal").group_by(items.columns).sum()

    def recount_frequent(self, index: DistributedBasketIndex, min_count: int, job: Job) -> Level:
        """Run the second pass. An itemset that every partition has reported has its exact count already."""
        item_ids = self.frame.drop("count", "partitions").to_numpy(order="c").astype(np.uint32)
        counts = self.frame["count"].to_numpy(writable=True)
        is_partial = self.frame["partitions"].to_numpy() < len(index.lines.partitions)
        offsets = np.arange(np.count_nonzero(is_partial) + 1) * item_ids.shape[1]
        counts[is_partial] = index.count_itemsets(ItemsetArray(offsets, item_ids[is_partial].ravel()).to_series(), job)
        return item_ids[counts >= min_count], counts[counts >= min_count]
