"""Support counting for SPADE, GSP and FreeSpan: a pair counter, id-lists, and a containment test made of joins."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from basketui.arrays import BoolArray, IntArray, compute_offsets, concatenate_ranges, split_by_cost
from basketui.job import Job
from basketui.sequences.database import SequenceDatabase, expand_ranges, mark_run_starts
from basketui.sequences.pattern_tree import PatternTree, stack_rows

PATTERN_BYTES = 160  # the peak memory per pattern, from a miner's rows to a sorted table
_BATCH_SIZE = 1 << 17  # array elements per step, which stay in the CPU cache and keep cancellation prompt
_MAX_TRAVERSAL_ENTRIES = 1 << 20


def check_pattern_memory(pattern_count: int, job: Job) -> None:
    job.check_memory(pattern_count * PATTERN_BYTES, "The patterns")


def mine_short_patterns(database: SequenceDatabase, min_count: int, max_length: int, job: Job) -> PatternTree:
    """Return the frequent patterns of up to two items, in one pass. Testing every pair would dominate the run."""
    items = np.flatnonzero(database.sequence_counts >= min_count)
    rows = [stack_rows(-1, 2 * items, database.sequence_counts[items], 1)]
    # Without a maximum gap, an item follows a step if its last occurrence does, so the others need no scan.
    followers = database
    if not database.has_max_gap:
        positions = database.positions_by_item[::-1]
        is_last = np.empty(len(positions), dtype=np.bool_)
        is_last[positions] = database.mark_first_matches(database.items[positions], database.visit_ids[positions])
        followers = database.filter_positions(is_last)
    codes = np.concatenate([2 * followers.items, 2 * database.items + 1])
    itemset_base = len(followers.items)
    pattern_count = len(items)
    for row, item in enumerate(items if max_length > 1 else ()):
        job.report_progress("Counting pairs", row / len(items))
        positions = database.positions_by_item[database.item_offsets[item] : database.item_offsets[item + 1]]
        visits = database.visit_ids[positions]
        is_first = mark_run_starts(database.sequence_ids[visits])
        window_starts, window_stops = database.get_disjoint_windows(visits, ~is_first)
        # Each occurrence has two ranges of `codes`: its sequence extensions, and its itemset extensions.
        starts = np.column_stack([followers.visit_offsets[window_starts], itemset_base + positions + 1])
        visit_stops = database.visit_offsets[visits + 1]
        stops = np.column_stack([followers.visit_offsets[window_stops], itemset_base + visit_stops])
        range_offsets = 2 * np.append(np.flatnonzero(is_first), len(is_first))
        counts = _count_codes(codes, starts.ravel(), stops.ravel(), range_offsets, job)
        frequent_codes = np.flatnonzero(counts >= min_count)
        rows.append(stack_rows(row, frequent_codes, counts[frequent_codes], 2))
        pattern_count += len(frequent_codes)
        check_pattern_memory(pattern_count, job)
    return PatternTree.from_rows(np.concatenate(rows))


def _count_codes(codes: IntArray, starts: IntArray, stops: IntArray, range_offsets: IntArray, job: Job) -> IntArray:
    """Count the sequences with each code in one of their ranges of `codes`. `range_offsets` groups them by sequence."""
    counts: IntArray = np.zeros(0, dtype=np.int64)
    sequence_sizes = np.diff(compute_offsets(stops - starts)[range_offsets])
    for batch in split_by_cost(sequence_sizes, _BATCH_SIZE):
        job.raise_if_cancelled()
        ranges = slice(range_offsets[batch.start], range_offsets[batch.stop])
        keys = np.repeat(np.arange(batch.stop - batch.start) << 32, sequence_sizes[batch])
        keys |= codes[concatenate_ranges(starts[ranges], stops[ranges] - starts[ranges])]
        keys.sort()
        batch_counts = np.bincount(keys[mark_run_starts(keys)] & 0xFFFFFFFF, minlength=len(counts))
        batch_counts[: len(counts)] += counts
        counts = batch_counts
    return counts


class JoinPlan(NamedTuple):
    """The patterns that a join builds, and how much of each id-list. Their counts are always exact."""

    left_ids: IntArray  # the pattern to extend
    right_ids: IntArray  # the pattern whose last item is added
    itemset_bits: IntArray  # 1 for an itemset extension (equality join), 0 for a sequence extension (temporal join)
    min_counts: IntArray | int  # a pattern with a lower count gets an empty id-list
    keeps_all_matches: BoolArray | bool  # otherwise only the first visit in each window is kept


@dataclass(frozen=True, eq=False)
class IdLists:
    """For each of several patterns, the visits at which its last step can match, as entries sorted by both."""

    database: SequenceDatabase
    counts: IntArray  # by pattern
    pattern_ids: IntArray
    visits: IntArray
    previous_visits: IntArray  # the earliest visit that can match the step before

    @staticmethod
    def from_items(database: SequenceDatabase) -> IdLists:
        items = database.items[database.positions_by_item].astype(np.int64)
        visits = database.visit_ids[database.positions_by_item]
        return IdLists(database, database.sequence_counts, items, visits, visits)

    @cached_property
    def sizes(self) -> IntArray:
        return np.bincount(self.pattern_ids, minlength=len(self.counts))

    @cached_property
    def keys(self) -> IntArray:
        """Each entry's pattern and visit as one ascending int64, followed by a sentinel."""
        return np.append(self.pattern_ids << 32 | self.visits, 1 << 62)

    @cached_property
    def _extension_windows(self) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """The ranges of visits in which one more item can match: list offsets, starts, stops and previous visits.

        There is a list for the sequence extensions of each pattern, then one for the itemset extensions of each.
        """
        starts, stops = self.database.get_disjoint_windows(self.visits, ~mark_run_starts(self.pattern_ids))
        nonempty = np.flatnonzero(starts < stops)
        window_counts = np.bincount(self.pattern_ids[nonempty], minlength=len(self.counts))
        return (
            compute_offsets(np.concatenate([window_counts, self.sizes])),
            np.concatenate([starts[nonempty], self.visits]),
            np.concatenate([stops[nonempty], self.visits + 1]),
            np.concatenate([self.visits[nonempty], self.previous_visits]),
        )

    def join_lists(self, right: IdLists, plan: JoinPlan, job: Job) -> IdLists:
        """Return the id-lists of the patterns of `plan`, whose `left_ids` index these lists."""
        list_offsets, window_starts, window_stops, previous_visits = self._extension_windows
        list_ids = plan.left_ids + plan.itemset_bits * len(self.counts)
        list_starts, list_stops = list_offsets[list_ids], list_offsets[list_ids + 1]
        right_keys = right.keys  # cached before the threads start
        counts = np.zeros(len(list_ids), dtype=np.int64)
        min_counts = np.broadcast_to(plan.min_counts, len(list_ids))
        needs_whole_window = plan.keeps_all_matches & (plan.itemset_bits == 0)

        def join_batch(batch: slice) -> tuple[IntArray, IntArray, IntArray]:
            windows, pattern_ids = expand_ranges(list_starts[batch], list_stops[batch])
            bounds = (plan.right_ids[batch] << 32)[pattern_ids]
            first_entries = np.searchsorted(right_keys, bounds + window_starts[windows])
            bounds += window_stops[windows]
            matches = np.flatnonzero(right_keys[first_entries] < bounds)
            pattern_ids = pattern_ids[matches]
            is_first = self.database.mark_first_matches(pattern_ids, right.visits[first_entries[matches]])
            counts[batch] = np.bincount(pattern_ids[is_first], minlength=batch.stop - batch.start)
            is_kept = (counts[batch] >= min_counts[batch])[pattern_ids]
            matches, pattern_ids = matches[is_kept], pattern_ids[is_kept]
            entry_stops = first_entries[matches] + 1
            is_whole = needs_whole_window[batch][pattern_ids]
            entry_stops[is_whole] = np.searchsorted(right_keys, bounds[matches[is_whole]])
            entries, match_ids = expand_ranges(first_entries[matches], entry_stops)
            pattern_ids = pattern_ids[match_ids] + batch.start
            return pattern_ids, right.visits[entries], previous_visits[windows[matches]][match_ids]

        batches = split_by_cost(list_stops - list_starts, _BATCH_SIZE) or [slice(0, 0)]
        results = job.map(join_batch, batches, use_calling_thread=True)
        return IdLists(self.database, counts, *map(np.concatenate, zip(*results, strict=True)))


def iter_id_lists(
    database: SequenceDatabase, tree: PatternTree, job: Job, skip_leaf_lists: bool = False
) -> Iterator[tuple[slice, IdLists]]:
    """Yield the nodes of `tree` in batches, with their id-lists. Common prefixes are matched once.

    An id-list has at least the earliest match in each sequence. With `skip_leaf_lists`, leaves get only a count.
    """
    item_lists = IdLists.from_items(database)
    min_counts = np.where(skip_leaf_lists & (np.diff(tree.child_offsets) == 0), database.visit_count + 1, 0)
    # Without a maximum gap, any step that follows a later match also follows the first.
    keeps_all_matches = np.zeros(len(tree), dtype=np.bool_)
    keeps_all_matches[tree.parents[1:][database.has_max_gap | (tree.codes[1:] & 1 == 1)]] = True
    first_level = slice(1, int(tree.child_offsets[1]))
    stack: list[tuple[slice, IdLists, IntArray]] = [(first_level, item_lists, tree.codes[first_level] >> 1)]
    while stack:
        nodes, parent_lists, parent_ids = stack.pop()
        batches = split_by_cost(np.maximum(parent_lists.sizes[parent_ids], 1), _MAX_TRAVERSAL_ENTRIES)
        if len(batches) != 1:
            for batch in reversed(batches):
                batch_nodes = slice(nodes.start + batch.start, nodes.start + batch.stop)
                stack.append((batch_nodes, parent_lists, parent_ids[batch]))
            continue
        # The id-list of a single item is its equality join with itself.
        itemset_bits = (tree.codes[nodes] & 1) | (tree.parents[nodes] == 0)
        plan = JoinPlan(parent_ids, tree.codes[nodes] >> 1, itemset_bits, min_counts[nodes], keeps_all_matches[nodes])
        id_lists = parent_lists.join_lists(item_lists, plan, job)
        yield nodes, id_lists
        children = slice(int(tree.child_offsets[nodes.start]), int(tree.child_offsets[nodes.stop]))
        stack.append((children, id_lists, tree.parents[children] - nodes.start))


class CandidateCounter:
    """Counts batches of candidates for GSP and FreeSpan, and collects the frequent ones after `short_patterns`."""

    def __init__(self, short_patterns: PatternTree, min_count: int, job: Job) -> None:
        self.pattern_count = len(short_patterns) - 1
        self._min_count = min_count
        self._job = job
        self._patterns = [short_patterns.get_patterns(np.arange(1, len(short_patterns)))]
        self._counts = [short_patterns.counts[1:]]

    def keep_frequent(self, database: SequenceDatabase, candidates: IntArray) -> IntArray:
        """Record and return the `candidates` that are frequent in `database`."""
        tree, nodes = PatternTree.from_patterns(candidates)
        for batch, id_lists in iter_id_lists(database, tree, self._job, skip_leaf_lists=True):
            tree.counts[batch] = id_lists.counts
        is_frequent = tree.counts[nodes] >= self._min_count
        self._patterns.append(candidates[is_frequent])
        self._counts.append(tree.counts[nodes[is_frequent]])
        self.pattern_count += len(self._counts[-1])
        check_pattern_memory(self.pattern_count, self._job)
        return self._patterns[-1]

    def build_tree(self) -> PatternTree:
        width = max(batch.shape[1] for batch in self._patterns)
        padded = [np.pad(batch, ((0, 0), (0, width - batch.shape[1])), constant_values=-1) for batch in self._patterns]
        tree, nodes = PatternTree.from_patterns(np.concatenate(padded))
        tree.counts[nodes] = np.concatenate(self._counts)
        return tree
