"""Generation of association rules from the lattice of frequent itemsets."""

from collections.abc import Callable
from itertools import batched
from math import comb

import numpy as np
import polars as pl

from basketui.arrays import UInt32Array, concatenate_ranges, split_by_cost
from basketui.job import Job
from basketui.mining.itemsets import should_use_kernels
from basketui.mining.kernels import transforms
from basketui.mining.lattice import Lattice
from basketui.mining.thresholds import build_budget_error, suggest_max_length, suggest_min_count
from basketui.mining.trie import ItemsetTrie, NodeArray
from basketui.options.groups import Thresholds
from basketui.options.types import UNLIMITED_LENGTH
from basketui.rules.rule_counts import RULE_COLUMNS
from basketui.rules.rules import Rules, meets_confidence_and_lift

BYTES_PER_RULE = 160  # the memory that one rule takes at its peak, from generation to the sorted and named frame
_BATCH_RULES = 1 << 16
_BATCH_OVERFLOW = 128  # a batch can exceed `_BATCH_RULES` by the rules of one itemset
_BATCHES_PER_THREAD = 8

type _RuleColumns = list[UInt32Array]  # one array for each of `RULE_COLUMNS`


def generate_rules(lattice: Lattice, thresholds: Thresholds, job: Job) -> Rules:
    """Return the rules that meet `thresholds`, in the order of their itemsets, with smaller consequents first."""
    min_count = thresholds.resolve_min_count(lattice.total_count) or 0
    lattice = lattice.filter_by_thresholds(min_count, thresholds.max_length or UNLIMITED_LENGTH)
    trie, itemsets = lattice.itemsets, lattice.itemset_ids
    subsets = trie.get_subset_nodes(job)
    rules_by_size = np.array([_count_possible_rules(thresholds, size) for size in range(trie.max_size + 1)])
    batches = split_by_cost(rules_by_size.take(lattice.frame["size"].to_numpy()) + 1, _BATCH_RULES) or [slice(0, 0)]
    # Space is reserved for every possible rule, but pages that are never written take no memory.
    capacity = min(len(itemsets) * rules_by_size.max(), job.memory_budget // BYTES_PER_RULE)
    table = np.empty((len(RULE_COLUMNS), capacity), np.uint32)

    def generate_batch(batch: slice) -> _RuleColumns:
        job.report_progress("Generating rules", batch.start / max(len(itemsets), 1))
        return _generate_columns(trie, subsets, itemsets[batch], thresholds, job)

    def copy_batch(task: tuple[int, _RuleColumns]) -> None:
        start, columns = task
        for destination, values in zip(table, columns, strict=True):
            destination[start : start + len(values)] = values

    rule_count = 0
    for concurrent_batches in batched(batches, _BATCHES_PER_THREAD * job.thread_count, strict=False):
        copy_tasks = []
        for columns in job.map(generate_batch, concurrent_batches, use_calling_thread=True):
            counts = columns[RULE_COLUMNS.index("count")]
            if rule_count + len(counts) > capacity:
                # Counts descend, so the first rule past the capacity gives the lowest minimum count that fits.
                raise _build_rule_budget_error(lattice, thresholds, int(counts[capacity - rule_count]) + 1, job)
            copy_tasks.append((rule_count, columns))
            rule_count += len(counts)
        job.map(copy_batch, copy_tasks, use_calling_thread=True)
    frame = pl.DataFrame(dict(zip(RULE_COLUMNS, table[:, :rule_count], strict=True)))
    return Rules(lattice.baskets, frame, trie, lattice, is_complete=lattice.is_complete)


def make_rule_memory_estimator(thresholds: Thresholds) -> Callable[[int], int]:
    """Return a function from an itemset's size to the maximum number of bytes that its rules take."""
    return lambda size: _count_possible_rules(thresholds, size) * BYTES_PER_RULE


def _count_possible_rules(thresholds: Thresholds, itemset_size: int) -> int:
    consequent_sizes = range(1, min(itemset_size, thresholds.max_consequent + 1))
    return sum(comb(itemset_size, consequent_size) for consequent_size in consequent_sizes)


def _build_rule_budget_error(lattice: Lattice, thresholds: Thresholds, fitting_min_count: int, job: Job) -> Exception:
    suggestions = []
    if fitting_min_count <= lattice.frame["count"][0]:
        suggestions.append(suggest_min_count(fitting_min_count, lattice.total_count))
    estimate_bytes = make_rule_memory_estimator(thresholds)
    itemsets_by_size = np.bincount(lattice.frame["size"].to_numpy())
    cumulative_bytes = np.cumsum([float(count) * estimate_bytes(size) for size, count in enumerate(itemsets_by_size)])
    fitting_length = int(cumulative_bytes.searchsorted(job.memory_budget, "right")) - 1
    if fitting_length > 1:
        suggestions.append(suggest_max_length(fitting_length))
    if thresholds.max_consequent > 1:
        suggestions.append(("one item in a consequent", {"max_consequent": 1}))
    return build_budget_error("rules", lattice.min_count, suggestions, job)


def _generate_columns(
    trie: ItemsetTrie, subsets: NodeArray, itemsets: NodeArray, thresholds: Thresholds, job: Job
) -> _RuleColumns:
    """Return the rules of `itemsets` that meet the confidence and lift. `subsets` is `trie.get_subset_nodes()`."""
    numerator, denominator = thresholds.min_confidence.as_integer_ratio()
    if thresholds.max_consequent == 1 and denominator < 2**32 and should_use_kernels(len(trie)):
        table = np.empty((len(RULE_COLUMNS), _BATCH_RULES + _BATCH_OVERFLOW), np.uint32)
        rule_count = transforms.generate_single_consequent_rules(
            trie.node_arrays, trie.items, trie.item_nodes, subsets, itemsets, numerator, denominator, table.ravel()
        )
        columns = list(table[:, :rule_count])
    else:
        columns = _grow_consequents(trie, subsets, itemsets, thresholds, job)
    if not thresholds.min_lift:
        return columns
    *_, counts, antecedent_counts, consequent_counts = columns
    lift_only = Thresholds(min_lift=thresholds.min_lift)
    mask = meets_confidence_and_lift(counts, antecedent_counts, consequent_counts, int(trie.counts[0]), lift_only)
    rows = np.flatnonzero(mask)
    return [column.take(rows) for column in columns]


def _grow_consequents(
    trie: ItemsetTrie, subsets: NodeArray, itemsets: NodeArray, thresholds: Thresholds, job: Job
) -> _RuleColumns:
    """Move items from the antecedent to the consequent one at a time, while the rule meets the confidence."""
    confidence_only = Thresholds(min_confidence=thresholds.min_confidence)
    rows = np.arange(len(itemsets))
    antecedents = itemsets
    consequents = np.zeros_like(itemsets)
    levels = []
    for consequent_size in range(1, thresholds.max_consequent + 1):
        job.raise_if_cancelled()
        sizes = trie.sizes[antecedents]
        item_indices = concatenate_ranges(trie.offsets[antecedents], sizes)
        rows = np.repeat(rows, sizes)
        antecedents = subsets[item_indices]
        moved = trie.item_nodes[trie.items[item_indices]]
        # The trie has one path to each consequent, so each rule is generated once. Node 0 means empty or absent.
        consequents = trie.find_children(np.repeat(consequents, sizes), moved) if consequent_size > 1 else moved
        counts = (trie.counts[itemsets][rows], trie.counts[antecedents], trie.counts[consequents])
        is_confident = meets_confidence_and_lift(*counts, int(trie.counts[0]), confidence_only)
        kept = np.flatnonzero((antecedents > 0) & (consequents > 0) & is_confident)
        rows, antecedents, consequents = rows[kept], antecedents[kept], consequents[kept]
        levels.append([rows, antecedents, consequents, itemsets[rows], *(column[kept] for column in counts)])
        if not len(rows):
            break
    rows, *columns = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(rows, kind="stable")
    return [column[order] for column in columns]
