"""Sequential patterns as integer codes, and the prefix tree that stores a set of them.

A pattern has one code per item: `2 * item + 1` for an itemset extension, which adds the item to the current step,
and `2 * item` for a sequence extension, which starts a new step. So `code >> 1` is the item and `code & 1` the itemset
bit. The items of a step ascend. Several patterns are the rows of an int32 matrix, padded with -1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise, zip_longest

import numpy as np
from numpy.typing import DTypeLike

from basketui.arrays import IntArray
from basketui.mining.itemsets import ItemsetArray
from basketui.results import Entry


@dataclass(frozen=True, eq=False)
class PatternTree:
    """Each node is its parent's pattern plus one code. Node 0 is the empty pattern. Every array is indexed by node.

    Nodes are ordered by size, then parent, then code, so the same patterns always give the same tree.
    """

    parents: IntArray
    codes: IntArray
    counts: IntArray
    sizes: IntArray

    @staticmethod
    def from_rows(rows: IntArray) -> PatternTree:
        """Build a tree from (parent row, code, count, size) rows in any order. A single item has the parent -1."""
        parents, codes, counts, sizes = rows.T
        order = np.argsort(sizes.astype(np.min_scalar_type(sizes.max(initial=0))), kind="stable")
        node_by_row = np.zeros(len(rows) + 1, dtype=np.int64)  # the extra element maps the parent -1 to the root
        for start, stop in pairwise(np.cumsum(np.bincount(sizes))):
            level = order[start:stop]
            level[:] = level[np.argsort(node_by_row[parents[level]] << 32 | codes[level])]
            node_by_row[level] = np.arange(start, stop) + 1
        columns = (np.concatenate([[0], column[order]]) for column in (codes, counts, sizes))
        return PatternTree(np.concatenate([[-1], node_by_row[parents[order]]]), *columns)

    @staticmethod
    def from_patterns(patterns: IntArray) -> tuple[PatternTree, IntArray]:
        """Return the tree of `patterns` and their prefixes, with counts of 0, and the node of each pattern."""
        nodes = np.zeros(len(patterns), dtype=np.int64)
        level_keys = [np.array([-1 << 32])]
        node_count = 1
        for codes in patterns.T:
            has_code = codes >= 0
            keys, key_indices = np.unique(nodes[has_code] << 32 | codes[has_code], return_inverse=True)
            nodes[has_code] = node_count + key_indices
            level_keys.append(keys)
            node_count += len(keys)
        keys = np.concatenate(level_keys)
        sizes = np.repeat(np.arange(len(level_keys)), [len(level) for level in level_keys])
        return PatternTree(keys >> 32, keys & 0xFFFFFFFF, np.zeros_like(keys), sizes), nodes

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def keys(self) -> IntArray:
        """Each node's parent and code as one ascending int64."""
        return self.parents << 32 | self.codes

    @cached_property
    def child_offsets(self) -> IntArray:
        """The children of node `n` are the nodes from `child_offsets[n]` up to `child_offsets[n + 1]`."""
        return np.cumsum(np.bincount(self.parents + 1, minlength=len(self) + 1))

    @cached_property
    def levels(self) -> list[slice]:
        """The nodes of each size, from 1."""
        return [slice(start, stop) for start, stop in pairwise(np.cumsum(np.bincount(self.sizes)))]

    @cached_property
    def antecedent_nodes(self) -> IntArray:
        """The node of each pattern without its last step."""
        nodes = np.maximum(self.parents, 0)
        for level in self.levels:
            nodes[level] = np.where(self.codes[level] & 1, nodes[self.parents[level]], self.parents[level])
        return nodes

    @cached_property
    def step_counts(self) -> IntArray:
        counts = np.zeros_like(self.sizes)
        for level in self.levels:
            counts[level] = counts[self.parents[level]] + 1 - (self.codes[level] & 1)
        return counts

    def is_equal(self, other: PatternTree) -> bool:
        return np.array_equal(self.keys, other.keys) and np.array_equal(self.counts, other.counts)

    def find_children(self, parents: IntArray, codes: IntArray) -> IntArray:
        """Return the node for each parent and code, or -1."""
        return np.where(parents < 0, -1, find_sorted_indices(self.keys, parents << 32 | codes))

    def find_nodes(self, patterns: IntArray) -> IntArray:
        """Return the node of each pattern, or -1."""
        nodes: IntArray = np.zeros(len(patterns), dtype=np.int64)
        for codes in patterns.T:
            nodes = np.where(codes < 0, nodes, self.find_children(nodes, codes))
        return nodes

    def get_patterns(self, nodes: IntArray, skipped_sizes: IntArray | int = 0) -> IntArray:
        """Return the patterns of `nodes`, without the first `skipped_sizes` items of each."""
        remaining = self.sizes[nodes] - skipped_sizes
        patterns = np.full((len(nodes), remaining.max(initial=0)), -1, dtype=np.int32)
        rows = np.arange(len(nodes))
        while (is_unfinished := remaining > 0).any():
            rows, nodes, remaining = rows[is_unfinished], nodes[is_unfinished], remaining[is_unfinished] - 1
            patterns[rows, remaining] = self.codes[nodes]
            nodes = self.parents[nodes]
        return patterns

    def filter_by_thresholds(self, min_count: int, max_length: int) -> PatternTree:
        keep = (self.counts >= min_count) & (self.sizes <= max_length)
        keep[0] = True  # the root has a count of 0
        parents = (np.cumsum(keep) - 1)[self.parents[keep]]
        parents[0] = -1
        return PatternTree(parents, self.codes[keep], self.counts[keep], self.sizes[keep])


def stack_rows(parents: IntArray | int, codes: IntArray, counts: IntArray, size: int) -> IntArray:
    """Return rows for `PatternTree.from_rows`."""
    return np.column_stack(np.broadcast_arrays(parents, codes, counts, size))


def find_sorted_indices(sorted_values: IntArray, values: IntArray) -> IntArray:
    """Return the index of each of `values` in `sorted_values`, or -1."""
    indices = np.minimum(np.searchsorted(sorted_values, values), len(sorted_values) - 1)
    return np.where(sorted_values[indices] == values, indices, -1)


def drop_item(patterns: IntArray, column: int) -> IntArray:
    """Return `patterns`, which are all of one size, without the item in `column`."""
    subpatterns = np.delete(patterns, column, axis=1)
    if column < subpatterns.shape[1]:  # the next item starts a step if the dropped item did
        subpatterns[:, column] &= patterns[:, column] | ~1
    return subpatterns


def flatten_steps(patterns: IntArray, item_dtype: DTypeLike = np.uint32) -> tuple[ItemsetArray, IntArray]:
    """Return the concatenated steps of `patterns`, and the number of steps in each pattern."""
    codes = patterns[patterns >= 0]
    offsets = np.append(np.flatnonzero(codes & 1 == 0), len(codes))
    return ItemsetArray(offsets, (codes >> 1).astype(item_dtype)), (patterns & 1 == 0).sum(axis=1)


def encode_patterns(entries: Sequence[Entry]) -> IntArray:
    rows = [[2 * item + (index > 0) for step in entry for index, item in enumerate(step)] for entry in entries]
    columns = list(zip_longest(*rows, fillvalue=-1))
    return np.array(columns, np.int32).reshape(len(columns), len(rows)).T


def decode_patterns(patterns: IntArray) -> list[Entry]:
    steps, step_counts = flatten_steps(patterns)
    remaining_steps = iter(steps.to_tuples())
    return [tuple(islice(remaining_steps, step_count)) for step_count in step_counts.tolist()]
