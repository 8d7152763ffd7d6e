"""The four sequence miners: PrefixSpan, SPADE, GSP and FreeSpan. All of them return the same tree."""

import threading
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from basketui.arrays import IntArray, split_by_cost, split_range
from basketui.errors import InputError
from basketui.formatting import format_quantity
from basketui.jit.loader import load_cached_kernels, load_kernels, run_with_fallback
from basketui.job import Job
from basketui.mining.thresholds import AUTO_MAX_LENGTH
from basketui.results import LevelCounts
from basketui.sequences import counting, kernels
from basketui.sequences.counting import CandidateCounter, IdLists, JoinPlan, mine_short_patterns
from basketui.sequences.database import SequenceDatabase, expand_ranges, mark_run_starts
from basketui.sequences.kernels import FRAME_WIDTH, PARENT, ROW_WIDTH, SearchInput, Workspace
from basketui.sequences.pattern_tree import PatternTree, drop_item, find_sorted_indices, stack_rows

# Beyond these numbers of positions, SPADE can take longer than the compiler.
_MAX_SHALLOW_FALLBACK_POSITIONS = 1_000_000  # for pairs, or at the automatic thresholds
_MAX_DEEP_FALLBACK_POSITIONS = 100  # otherwise even a few sequences can have millions of patterns
_TABLE_WORDS = 1 << 21
_INITIAL_CAPACITY = 1 << 15  # patterns
_PARTITIONS_PER_THREAD = 24
_SPADE_BATCH_ENTRIES = 1 << 22
_GSP_BATCH_CANDIDATES = 1 << 15
_FREESPAN_BATCH_CANDIDATES = 1 << 17


class MinedTree(NamedTuple):
    tree: PatternTree
    algorithm: str
    levels: tuple[LevelCounts, ...] = ()


def run_algorithm(
    algorithm: str, database: SequenceDatabase, min_count: int, max_length: int, job: Job, is_auto_count: bool = False
) -> MinedTree:
    """Mine every pattern of up to `max_length` items that at least `min_count` sequences contain."""
    if algorithm == "auto":
        run_compiled = partial(run_algorithm, "prefixspan", database, min_count, max_length)
        run_fallback = partial(run_algorithm, "spade", database, min_count, max_length)
        is_shallow = max_length <= (AUTO_MAX_LENGTH if is_auto_count else 2)
        max_positions = _MAX_SHALLOW_FALLBACK_POSITIONS if is_shallow else _MAX_DEEP_FALLBACK_POSITIONS
        is_fallback_slow = len(database.items) > max_positions
        return run_with_fallback([kernels.__name__], run_compiled, run_fallback, job, lambda: is_fallback_slow)
    if algorithm == "freespan" and database.has_max_gap:
        raise InputError(
            "FreeSpan does not support --max-gap, under which a frequent pattern can contain an infrequent one. "
            "Try --algorithm prefixspan, spade or gsp."
        )
    database = database.drop_infrequent_items(min_count)
    if algorithm == "gsp":
        return mine_gsp(database, min_count, max_length, job)
    miners = {"prefixspan": mine_prefixspan, "spade": mine_spade, "freespan": mine_freespan}
    return MinedTree(miners[algorithm](database, min_count, max_length, job), algorithm)


def select_ready_algorithm(excluded: str | None = None) -> str:
    """Return the fastest algorithm, other than `excluded`, that does not wait for the compiler."""
    if excluded != "prefixspan" and load_cached_kernels(kernels.__name__):
        return "prefixspan"
    return "gsp" if excluded == "spade" else "spade"


class _ThreadBuffers(threading.local):
    """Each thread runs `__init__` again on first use, and so has arrays of its own."""

    def __init__(self, data: SearchInput, prune_items: bool) -> None:
        self.workspace: Workspace | None = None
        self.projected = data
        if prune_items:
            items, visit_ids = np.empty((2, len(data.items)), np.int32)
            self.projected = data._replace(items=items, visit_ids=visit_ids, visit_offsets=data.visit_offsets.copy())


def mine_prefixspan(database: SequenceDatabase, min_count: int, max_length: int, job: Job) -> PatternTree:
    """PrefixSpan (Pei and others, 2001) with pseudo-projection. The first items are partitioned among threads."""
    load_kernels([kernels.__name__], job)
    has_min_gap = (database.window_starts != np.arange(1, database.visit_count + 1, dtype=np.int32)).any()
    is_simple = not (has_min_gap or database.has_max_gap) and bool(mark_run_starts(database.visit_ids).all())
    layout = (database.items, database.visit_ids, database.visit_offsets, database.sequence_ids)
    windows = (database.window_starts, database.window_stops)
    data = SearchInput(*layout, *windows, min_count, max_length, is_simple, np.frombuffer(job.cancel_flag, np.uint8))
    prune_items = max_length > 2 and not is_simple and not database.has_max_gap
    item_index = (database.positions_by_item, database.item_offsets)
    buffers = _ThreadBuffers(data, prune_items)
    # The most frequent items take longest, so they go first.
    items = np.argsort(-database.sequence_counts, kind="stable")[: (database.sequence_counts >= min_count).sum()]
    partition_count = min(len(items), _PARTITIONS_PER_THREAD * job.thread_count)
    row_counts = [0] * partition_count
    finished_partitions: list[int] = []
    max_capacity = job.memory_budget // counting.PATTERN_BYTES + 1

    def record_row_count(partition: int, row_count: int) -> None:
        row_counts[partition] = row_count
        counting.check_pattern_memory(sum(row_counts), job)
        description = f"PrefixSpan: {format_quantity(sum(row_counts), 'pattern')}"
        job.report_progress(description, len(finished_partitions) / partition_count)

    def mine_partition(partition: int) -> IntArray:
        """Run the kernel, with a larger workspace each time that it is full."""
        record_row_count(partition, 0)
        first_items = items[partition::partition_count].copy()
        workspace = buffers.workspace or _allocate_workspace(database, min(_INITIAL_CAPACITY, max_capacity))
        while True:
            buffers.workspace = workspace
            row_count = kernels.mine_prefixes(data, buffers.projected, prune_items, workspace, first_items, *item_index)
            rows = workspace.rows.reshape(-1, ROW_WIDTH)
            if row_count >= 0:
                finished_partitions.append(partition)
                record_row_count(partition, row_count)
                return rows[:row_count].copy()
            # Other partitions have some of the implied patterns too, so these count only if they alone are too many.
            implied_count = _count_implied_patterns(rows[:~row_count], database.has_max_gap)
            record_row_count(partition, max_capacity if implied_count >= max_capacity else len(rows))
            spare_capacity = max(max_capacity - sum(row_counts), 1)
            workspace = _allocate_workspace(database, min(4 * len(rows), len(rows) + spare_capacity))

    partitions = job.map(mine_partition, range(partition_count))
    for rows, first_row in zip(partitions, accumulate(row_counts, initial=0), strict=False):
        rows[:, PARENT] += first_row * (rows[:, PARENT] >= 0)
    return PatternTree.from_rows(np.concatenate([np.empty((0, ROW_WIDTH), np.int32), *partitions]))


def _count_implied_patterns(rows: IntArray, has_max_gap: bool) -> int:
    """Count the subpatterns of the longest pattern in `rows` that must be frequent, to refuse an explosion early."""
    parents, codes, _, sizes = rows.T
    row = sizes.argmax()
    counts_by_first_item: dict[int, int] = {}
    count = 1
    while row >= 0 and count < 1 << 64:
        if has_max_gap:  # only the items of itemset extensions can always be dropped
            count <<= int(codes[row] & 1)
        else:  # the recurrence for distinct subsequences
            item = int(codes[row] >> 1)
            duplicate_count = counts_by_first_item.get(item, 0)
            counts_by_first_item[item] = count
            count = 2 * count - duplicate_count
        row = parents[row]
    return count - 1


def _allocate_workspace(database: SequenceDatabase, capacity: int) -> Workspace:
    """Allocate for `capacity` patterns. Most of the pages are never touched, and so cost nothing."""
    codes, counts, stamps, occurrences = np.zeros((4, 2 * database.item_count), np.int32)
    table = np.empty(_TABLE_WORDS, np.int64)
    rows = np.empty(ROW_WIDTH * capacity, np.int32)
    stack = np.empty(FRAME_WIDTH * capacity, np.int64)
    arena = np.empty(4 * len(database.items) + 16 * capacity, np.int32)
    slots = np.zeros(len(codes), np.int64)
    return Workspace(rows, stack, arena, table.view(np.uint16), table, codes, counts, stamps, occurrences, slots)


class _EquivalenceClasses(NamedTuple):
    """The members of several complete classes, all of one `size`. They are the output rows from `first_row`."""

    id_lists: IdLists
    list_ids: IntArray
    prefix_rows: IntArray
    codes: IntArray
    first_row: int
    size: int


def mine_spade(database: SequenceDatabase, min_count: int, max_length: int, job: Job) -> PatternTree:
    """SPADE (Zaki, 2001): patterns with one prefix form an equivalence class, whose id-lists are joined in pairs."""
    pairs = mine_short_patterns(database, min_count, max_length, job)
    if max_length <= 2:
        return pairs
    item_lists = IdLists.from_items(database)
    item_codes = pairs.codes[pairs.sizes == 1]
    rows = [stack_rows(-1, item_codes, database.sequence_counts[item_codes >> 1], 1)]
    row_count = len(item_codes)
    progress = 0.0
    root_class = _EquivalenceClasses(item_lists, item_codes >> 1, np.zeros_like(item_codes), item_codes, 0, 1)
    stack = _split_members(root_class, pairs)
    while stack:
        classes, batch = stack.pop()
        if classes.size == 1:
            progress = 1 - batch.stop / len(item_codes)
        job.report_progress(f"SPADE: {format_quantity(row_count, 'pattern')}", progress)
        pair_nodes, members = expand_ranges(*_find_frequent_pairs(classes.codes[batch], pairs))
        members += batch.start
        codes = pairs.codes[pair_nodes]
        right_ids: IntArray
        if classes.size == 1 or database.has_max_gap:
            # Under a maximum gap the sibling may be infrequent, so the item's id-list replaces it (cSPADE).
            right_lists, right_ids = item_lists, codes >> 1
        else:
            sibling_keys = classes.prefix_rows[members] << 32 | codes & (classes.codes[members] | ~1)
            siblings = find_sorted_indices(classes.prefix_rows << 32 | classes.codes, sibling_keys)
            members, codes = members[siblings >= 0], codes[siblings >= 0]
            right_lists, right_ids = classes.id_lists, classes.list_ids[siblings[siblings >= 0]]
        size = classes.size + 1
        min_list_count = min_count if size < max_length else database.visit_count + 1  # the last level needs no lists
        plan = JoinPlan(classes.list_ids[members], right_ids, codes & 1, min_list_count, keeps_all_matches=True)
        id_lists = classes.id_lists.join_lists(right_lists, plan, job)
        frequent = np.flatnonzero(id_lists.counts >= min_count)
        prefix_rows = classes.first_row + members[frequent]
        rows.append(stack_rows(prefix_rows, codes[frequent], id_lists.counts[frequent], size))
        if size < max_length:
            children = _EquivalenceClasses(id_lists, frequent, prefix_rows, codes[frequent], row_count, size)
            stack += _split_members(children, pairs)
        row_count += len(frequent)
        counting.check_pattern_memory(row_count, job)
    return PatternTree.from_rows(np.concatenate(rows))


def _find_frequent_pairs(codes: IntArray, pairs: PatternTree) -> tuple[IntArray, IntArray]:
    """Return the range of nodes of `pairs` that start with the item of each code. No other item can follow it."""
    nodes = pairs.find_children(np.zeros_like(codes), codes & ~1)
    return pairs.child_offsets[nodes], pairs.child_offsets[nodes + 1]


def _split_members(classes: _EquivalenceClasses, pairs: PatternTree) -> list[tuple[_EquivalenceClasses, slice]]:
    """Split the members of `classes` into batches whose joins read about `_SPADE_BATCH_ENTRIES` entries."""
    starts, stops = _find_frequent_pairs(classes.codes, pairs)
    costs = (stops - starts) * classes.id_lists.sizes[classes.list_ids]
    return [(classes, batch) for batch in split_by_cost(costs, _SPADE_BATCH_ENTRIES)]


def mine_gsp(database: SequenceDatabase, min_count: int, max_length: int, job: Job) -> MinedTree:
    """GSP (Srikant and Agrawal, 1996): level by level, join the frequent patterns, prune, and count the candidates."""
    short_patterns = mine_short_patterns(database, min_count, max_length, job)
    item_count = int((short_patterns.sizes == 1).sum())
    levels = [LevelCounts(database.item_count, 0, database.item_count, item_count)]
    if max_length == 1 or not item_count:
        return MinedTree(short_patterns, "gsp", tuple(levels))
    frequent = short_patterns.get_patterns(np.flatnonzero(short_patterns.sizes == 2))
    pair_count = item_count * item_count + item_count * (item_count - 1) // 2
    levels.append(LevelCounts(pair_count, 0, pair_count, len(frequent)))
    counter = CandidateCounter(short_patterns, min_count, job)
    while len(frequent) and frequent.shape[1] < max_length:
        tree, _ = PatternTree.from_patterns(frequent)
        # The join step: a pattern's partners are the children of the pattern without its first item.
        suffixes = tree.find_nodes(drop_item(frequent, 0))
        starts = tree.child_offsets[suffixes]
        stops = np.where(suffixes >= 0, tree.child_offsets[suffixes + 1], starts)
        joined_count = int((stops - starts).sum())
        candidate_count = 0
        survivors = []
        for batch in split_by_cost(stops - starts, _GSP_BATCH_CANDIDATES):
            job.report_progress(f"GSP: level {frequent.shape[1] + 1}", batch.start / len(frequent))
            partners, rows = expand_ranges(starts[batch], stops[batch])
            candidates = np.column_stack([frequent[batch][rows], tree.codes[partners].astype(np.int32)])
            # The prune step drops each middle item in turn. Under a maximum gap it must not drop a whole step.
            for column in range(1, candidates.shape[1] - 1):
                is_exempt = database.has_max_gap & ((candidates[:, column] | candidates[:, column + 1]) & 1 == 0)
                candidates = candidates[is_exempt | (tree.find_nodes(drop_item(candidates, column)) >= 0)]
            candidate_count += len(candidates)
            survivors.append(counter.keep_frequent(database, candidates))
        frequent = np.concatenate(survivors)
        if joined_count:
            levels.append(LevelCounts(joined_count, joined_count - candidate_count, candidate_count, len(frequent)))
    return MinedTree(counter.build_tree(), "gsp", tuple(levels))


def mine_freespan(database: SequenceDatabase, min_count: int, max_length: int, job: Job) -> PatternTree:
    """FreeSpan (Han and others, 2000): project the database by frequent items, and grow patterns at any position.

    A pivot's projected database has the sequences that contain it, reduced to the more frequent items that the item
    matrix pairs it with, and yields the patterns whose rarest item it is. Growing in the middle needs downward closure.
    """
    item_matrix = mine_short_patterns(database, min_count, max_length, job)
    if max_length <= 2 or len(item_matrix.levels) < 2:
        return item_matrix
    counter = CandidateCounter(item_matrix, min_count, job)
    pairs = item_matrix.get_patterns(np.flatnonzero(item_matrix.sizes == 2))
    items_by_count = np.argsort(-database.sequence_counts, kind="stable")  # the paper's f-list
    rarest_items = items_by_count[np.argsort(items_by_count)[pairs >> 1].max(axis=1)]
    pivots = np.unique(rarest_items)
    for index, pivot in enumerate(pivots):
        frequent = pairs[rarest_items == pivot]
        has_pivot = np.isin(database.sequence_ids, database.sequence_ids[database.find_visits(pivot)], kind="table")
        projected = database.filter_visits(has_pivot).select_items(np.unique(frequent >> 1))
        while len(frequent) and frequent.shape[1] < max_length:
            survivors = []
            for candidates in _iter_freespan_candidates(frequent, pivot, item_matrix):
                description = f"FreeSpan: {format_quantity(counter.pattern_count, 'pattern')}"
                job.report_progress(description, index / len(pivots))
                survivors.append(counter.keep_frequent(projected, candidates))
            frequent = np.concatenate(survivors)
    return counter.build_tree()


def _iter_freespan_candidates(frequent: IntArray, pivot: int, item_matrix: PatternTree) -> Iterator[IntArray]:
    """Yield batches of patterns with one more item: appended, or inserted before a last item that is the only `pivot`.

    So each pattern is generated once: from its prefix, unless the prefix lacks `pivot`.
    """
    tree, _ = PatternTree.from_patterns(frequent)
    items = np.unique(frequent >> 1)
    codes = np.concatenate([2 * items, 2 * items + 1])
    for batch in split_range(0, len(frequent), _FREESPAN_BATCH_CANDIDATES // len(codes) + 1):
        patterns = np.repeat(frequent[batch], len(codes), axis=0)
        new_codes = np.tile(codes, batch.stop - batch.start)
        parts = [np.column_stack([patterns, new_codes])]
        can_insert = (patterns[:, :-1] >> 1 != pivot).all(axis=1) & (new_codes >> 1 != pivot)
        prefixes, last_codes = patterns[can_insert, :-1], patterns[can_insert, -1]
        inserted_codes = new_codes[can_insert]
        for itemset_bit in (0, 1):
            # Dropping the inserted item must restore the pattern, whose last bit is then the AND of the last two.
            restores_pattern = inserted_codes & itemset_bit == last_codes & 1
            parts.append(np.column_stack([prefixes, inserted_codes, last_codes & ~1 | itemset_bit])[restores_pattern])
        candidates = np.concatenate(parts)
        for column in (-3, -2):
            adjacent_pairs = np.column_stack([candidates[:, column] & ~1, candidates[:, column + 1]])
            candidates = candidates[item_matrix.find_nodes(adjacent_pairs) >= 0]
        for column in range(candidates.shape[1]):
            subpatterns = drop_item(candidates, column)
            candidates = candidates[(tree.find_nodes(subpatterns) >= 0) | (subpatterns >> 1 != pivot).all(axis=1)]
        yield candidates
