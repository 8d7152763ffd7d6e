"""All frequent itemsets as a prefix tree, whose node numbers depend on the data alone.

Node 0 is the empty set. Nodes 1, 2, ... are the item nodes: the single items by descending count. The path to an
itemset runs from its rarest item to its most frequent. Nodes are numbered by size, then parent, then last item node.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from basketui.arrays import BoolArray, Int64Array, IntArray, UInt32Array, UInt64Array, compute_offsets, split_range
from basketui.job import Job
from basketui.mining.counting import BasketArrays, ItemRanking
from basketui.mining.itemsets import ItemsetArray, build_itemset_frame, get_item_dtype, should_use_kernels
from basketui.mining.kernels import transforms
from basketui.mining.kernels.search import SIZE_LIMIT
from basketui.results import LevelCounts
from basketui.sorting import argsort_descending

type NodeArray = UInt32Array
type Level = tuple[IntArray, IntArray]
"""The itemsets of one size: their (itemsets, size) item ids, ascending in each row, and their counts."""

_LINK_BATCH_SIZE = 1 << 15
_MAX_CALLING_THREAD_NODES = 1 << 22


def rank_frequent_items(baskets: BasketArrays, min_count: int = 0) -> UInt32Array:
    """Return the ids of the frequent items, by descending count."""
    return ItemRanking.from_mask(baskets, baskets.item_counts >= min_count).ids[::-1].astype(np.uint32)


def build_item_nodes(baskets: BasketArrays, ranked_items: UInt32Array) -> NodeArray:
    """Return the node of each item id, or 0 if it is not in `ranked_items`."""
    return (ItemRanking(baskets, ranked_items).ranks + 1).astype(np.uint32)


def count_records_by_size(record_batches: Sequence[Int64Array], job: Job) -> Int64Array:
    """Return a (batches, sizes) table of the number of records."""
    table = np.zeros((len(record_batches), SIZE_LIMIT), np.int64)
    for records, counts_by_size in zip(record_batches, table, strict=True):
        job.raise_if_cancelled()
        transforms.count_record_sizes(records, counts_by_size)
    return table


@dataclass(frozen=True, eq=False)
class ItemsetTrie(ItemsetArray):
    level_starts: list[int]  # the itemsets of size k are the nodes from `level_starts[k]` up to `level_starts[k + 1]`
    parents: NodeArray
    last_item_nodes: NodeArray  # the item node that each itemset adds to its parent
    counts: UInt32Array
    ranked_items: UInt32Array  # the item id of each item node, from node 1
    item_nodes: NodeArray  # the node of each item id, or 0
    _cache: dict[str, NodeArray] = field(default_factory=dict)

    @staticmethod
    def from_levels(baskets: BasketArrays, levels: Sequence[Level], job: Job) -> ItemsetTrie:
        """Build the trie from the frequent itemsets of size 1, 2, ..., each level in any order."""
        levels = [(item_ids, counts) for item_ids, counts in levels if len(counts)]
        level_starts = compute_offsets(np.array([1, *(len(counts) for _, counts in levels)])).tolist()
        item_count = len(levels[0][1]) if levels else 0
        trie = ItemsetTrie._allocate_nodes(baskets, level_starts, rank_frequent_items(baskets)[:item_count])
        trie.offsets[:] = compute_offsets(trie.sizes)
        keys = np.zeros(len(trie), np.uint64)
        for size, (item_ids, counts) in enumerate(levels, 1):
            job.raise_if_cancelled()
            nodes = trie.get_level_nodes(size)
            paths = trie._to_paths(item_ids)
            parents = np.zeros(len(item_ids), np.uint32)
            for step in paths.T[:-1]:
                job.raise_if_cancelled()
                parents = keys[: nodes.start].searchsorted(_pack_keys(parents, step)).astype(np.uint32)
            level_keys = _pack_keys(parents, paths[:, -1])
            order = np.argsort(level_keys)
            keys[nodes] = level_keys[order]
            trie.counts[nodes] = counts[order]
            trie.parents[nodes] = parents[order]
            trie.last_item_nodes[nodes] = paths[order, -1]
            trie.get_level(size, trie.items)[:] = item_ids[order]
        return trie

    @staticmethod
    def from_records(
        baskets: BasketArrays, record_batches: Sequence[Int64Array], ranked_items: UInt32Array, job: Job
    ) -> ItemsetTrie:
        """Build the trie from the records that a depth-first kernel wrote for consecutive ranges of roots."""
        record_counts = count_records_by_size(record_batches, job)
        level_sizes = np.trim_zeros(np.array([1, *record_counts.sum(axis=0)[1:]]), "b")
        level_starts = compute_offsets(level_sizes)
        record_counts = record_counts[:, : len(level_sizes)]
        node_starts = level_starts[:-1] + np.cumsum(record_counts, axis=0) - record_counts
        node_starts[:, 0] = 1
        sizes = np.arange(len(level_sizes))
        item_bases = compute_offsets(level_sizes * sizes)[:-1] - sizes * level_starts[:-1]
        item_count = record_counts[:, 1:2].sum()
        trie = ItemsetTrie._allocate_nodes(baskets, level_starts.tolist(), ranked_items[:item_count])
        trie_arrays = (trie.node_arrays, trie.items, ranked_items)

        def fill_batch(batch: int) -> None:
            starts = node_starts[batch]
            transforms.fill_trie_nodes(record_batches[batch], *trie_arrays, starts, starts.copy(), item_bases)

        largest_first = reversed(range(len(record_batches)))
        job.map(fill_batch, largest_first, use_calling_thread=len(trie) < _MAX_CALLING_THREAD_NODES)
        return trie

    @staticmethod
    def _allocate_nodes(baskets: BasketArrays, level_starts: list[int], ranked_items: UInt32Array) -> ItemsetTrie:
        """Return a trie in which only the root is initialized."""
        node_count = level_starts[-1]
        offsets = np.empty(node_count + 1, np.int64)
        parents, last_item_nodes, counts = np.empty((3, node_count), np.uint32)
        offsets[0] = parents[0] = last_item_nodes[0] = 0
        counts[0] = len(baskets)
        offsets[-1] = np.diff(level_starts) @ np.arange(len(level_starts) - 1)
        items = np.empty(offsets[-1], get_item_dtype(baskets))
        item_nodes = build_item_nodes(baskets, ranked_items)
        return ItemsetTrie(offsets, items, level_starts, parents, last_item_nodes, counts, ranked_items, item_nodes)

    @property
    def node_arrays(self) -> transforms.NodeArrays:
        return transforms.NodeArrays(self.offsets, self.parents, self.last_item_nodes, self.counts)

    @cached_property
    def sizes(self) -> UInt32Array:
        return np.repeat(np.arange(self.max_size + 1, dtype=np.uint32), np.diff(self.level_starts))

    @cached_property
    def max_size(self) -> int:
        return len(self.level_starts) - 2

    @cached_property
    def _keys(self) -> UInt64Array:
        return _pack_keys(self.parents, self.last_item_nodes)

    def get_level_nodes(self, size: int) -> slice:
        return slice(self.level_starts[size], self.level_starts[size + 1])

    def get_level[Value: np.generic](self, size: int, values: NDArray[Value]) -> NDArray[Value]:
        """Return a view of `values`, an array parallel to `items`, with a row for each itemset of this `size`."""
        nodes = self.get_level_nodes(size)
        return values[self.offsets[nodes.start] : self.offsets[nodes.stop]].reshape(-1, size)

    def find_children(self, nodes: IntArray, item_nodes: IntArray) -> NodeArray:
        """Return the child of each node by the corresponding item node, or 0."""
        keys = _pack_keys(nodes, item_nodes)
        children = self._keys.searchsorted(keys)
        return np.where(self._keys.take(children, mode="clip") == keys, children, 0).astype(np.uint32)

    def find_nodes(self, itemsets: ItemsetArray) -> NodeArray:
        """Return the node of each itemset, or 0."""
        nodes = np.zeros(len(itemsets), np.uint32)
        for size in range(1, self.max_size + 1):
            rows = np.flatnonzero(itemsets.sizes == size)
            reached, *steps = self._to_paths(itemsets.items[itemsets.offsets[rows, None] + np.arange(size)]).T
            for step in steps:
                reached = np.where(reached, self.find_children(reached, step), 0)
            nodes[rows] = reached
        return nodes

    def _to_paths(self, item_ids: IntArray) -> NodeArray:
        """Convert rows of item ids to rows of item nodes, in path order."""
        return np.sort(self.item_nodes[item_ids], axis=1)[:, ::-1]

    def get_subset_nodes(self, job: Job) -> NodeArray:
        """Return, for each element of `items`, the node of its itemset without that item. The result is cached."""
        if "subset_nodes" in self._cache:
            return self._cache["subset_nodes"]
        subset_nodes = np.zeros(len(self.items), np.uint32)
        fill_nodes: Callable[[int, int, int], object] = partial(self._fill_subset_nodes, subset_nodes)
        if should_use_kernels(len(self)):
            child_offsets = np.zeros(len(self) + 1, np.uint32)
            child_offsets[0] = 1
            transforms.fill_child_offsets(self.parents[1:], child_offsets)
            arrays = (self.node_arrays, self.items, self.ranked_items, child_offsets, subset_nodes)
            fill_nodes = partial(transforms.fill_subset_nodes, *arrays)
        for size, (start, stop) in enumerate(pairwise(self.level_starts[2:]), 2):
            job.report_progress("Linking itemsets to their subsets", start / len(self))
            tasks = [(size, batch.start, batch.stop) for batch in split_range(start, stop, _LINK_BATCH_SIZE)]
            job.map(lambda task: fill_nodes(*task), tasks, use_calling_thread=True)
        self._cache["subset_nodes"] = subset_nodes
        return subset_nodes

    def _fill_subset_nodes(self, subset_nodes: NodeArray, size: int, start: int, stop: int) -> None:
        """Without its last item an itemset is its parent. Without any other, it is a child of the parent's subset."""
        parents = self.parents[start:stop]
        last_nodes = self.last_item_nodes[start:stop, None]
        positions = slice(self.offsets[start], self.offsets[stop])
        is_last = (self.item_nodes[self.items[positions]].reshape(-1, size) == last_nodes).ravel()
        parent_subsets = self.get_level(size - 1, subset_nodes)[parents - self.level_starts[size - 1]]
        subset_nodes[positions][is_last] = parents
        subset_nodes[positions][~is_last] = self.find_children(parent_subsets.T, last_nodes.T).T.ravel()

    def build_frame(self) -> pl.DataFrame:
        """Return an itemset frame of all nodes but the root, by descending count and then by node."""
        if not should_use_kernels(len(self)):
            nodes = argsort_descending(self.counts)[1:]
            return build_itemset_frame(nodes, self.sizes.take(nodes), self.counts.take(nodes))
        nodes, sizes, counts = np.empty((3, len(self) - 1), np.uint32)
        next_rows = np.zeros(self.counts[1] + 1, np.uint32)
        transforms.sort_nodes_by_count(self.counts, np.array(self.level_starts), next_rows, nodes, sizes, counts)
        return build_itemset_frame(nodes, sizes, counts)

    def compute_flags(self, min_count: int, max_length: int, job: Job) -> dict[str, BoolArray]:
        """Return whether each node of up to `max_length` items is "closed" and "maximal" among the trie's itemsets."""
        is_closed = np.ones(len(self), np.bool_)
        is_maximal = np.ones(len(self), np.bool_)
        for size in range(2, min(self.max_size, max_length + 1) + 1):
            counts = self.counts[self.get_level_nodes(size)]
            for subsets in self.get_level(size, self.get_subset_nodes(job)).T:
                job.raise_if_cancelled()
                is_maximal[subsets[counts >= min_count]] = False
                is_closed[subsets[counts == self.counts[subsets]]] = False
        return {"closed": is_closed, "maximal": is_maximal}

    def has_size_at_most(self, ids: IntArray, size: int) -> BoolArray:
        return ids < self.level_starts[min(size, self.max_size) + 1]

    def contains_any(self, item_mask: BoolArray) -> BoolArray:
        matches = np.zeros(len(self), np.bool_)
        matches[self.item_nodes[item_mask]] = True
        matches[0] = False
        for nodes in map(self.get_level_nodes, range(2, self.max_size + 1)):
            matches[nodes] = matches.take(self.parents[nodes]) | matches.take(self.last_item_nodes[nodes])
        return matches


def _pack_keys(parents: IntArray, last_item_nodes: IntArray) -> UInt64Array:
    """Return keys that ascend with the node numbers."""
    keys: UInt64Array = parents.astype(np.uint64) << 32 | last_item_nodes.astype(np.uint64)
    return keys


class MinedTrie(NamedTuple):
    """What a miner returns, and publishes as its partial result."""

    trie: ItemsetTrie
    algorithm: str
    levels: tuple[LevelCounts, ...] = ()
