"""Measures that compare a rule with its sub-rules, which lack some of its antecedent items.

Sub-rules are counted from the lattice or the baskets, so no result depends on what a threshold or a filter has kept.

Significance: each antecedent item gets a one-sided Fisher test among the baskets that contain the other antecedent
items. Bonferroni's correction covers all possible rules of the same shape, a number that no threshold changes.

Expected count: large baskets contain many items, so in real receipts nearly all pairs have a high lift. The null model
is that an item x of the antecedent X predicts nothing but the size of the basket. With R the rest of X, each basket of
size s that contains X contributes the frequency of the consequent among the baskets of size s − 1 that contain R but
not x. The sum has the lower bound count(X) × confidence(R → consequent). The expected count is the maximum over x.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from basketui.arrays import BoolArray, Float64Array, IntArray, concatenate_ranges, split_by_cost, split_range
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.trie import ItemsetTrie
from basketui.rules.rule_counts import COUNT_COLUMNS, RuleCounts
from basketui.statistics.distributions import compute_fisher_tail
from basketui.statistics.multiple_testing import compute_bonferroni_level

MAX_REDUNDANCY_ANTECEDENT = 16  # for rules with no lattice, where every subset may have to be counted
MAX_EXACT_BASKET_SIZE = 8
_MAX_BATCH_SUBRULES = 1 << 17
_BYTES_PER_SUBRULE = 4096  # an upper bound on the memory of one sub-rule's counts by basket size
_FISHER_BATCH = 1 << 15
_ITEMSET_BATCH = 4096  # this and the next fit the CPU cache
_SUBRULE_BATCH = 1024


@dataclass(frozen=True)
class Subrules[R: RuleCounts]:
    """Row i of `children` is row `parent_rows[i]` of `parents` without the antecedent item at `dropped_positions[i]`.

    Both share one `sets`. The children of a parent are consecutive.
    """

    parents: R
    children: R
    parent_rows: IntArray
    dropped_positions: IntArray

    def gather_counts(self) -> tuple[Float64Array, Float64Array, Float64Array, Float64Array]:
        """Return, for each child, its parent's count and antecedent count, then its own count and antecedent count."""
        return (
            self.parents.get_column("count").astype(np.float64).take(self.parent_rows),
            self.parents.get_column("antecedent_count").astype(np.float64).take(self.parent_rows),
            self.children.get_column("count").astype(np.float64),
            self.children.get_column("antecedent_count").astype(np.float64),
        )

    def reduce_max[T: np.generic](self, child_values: NDArray[T]) -> NDArray[T]:
        """Return, for each parent, the maximum of its children's values."""
        return np.maximum.reduceat(child_values, np.flatnonzero(self.dropped_positions == 0))

    def count_in(self, baskets: Baskets, job: Job) -> Subrules[R]:
        """Return the same parents and children, with their counts in `baskets`."""
        columns = [rules.get_column(name) for rules in (self.parents, self.children) for name in COUNT_COLUMNS.values()]
        set_ids = np.unique(np.concatenate(columns))
        itemsets = self.parents.sets.take_item_lists(set_ids)
        counts = get_basket_index(baskets).count_itemsets(itemsets, job).astype(np.uint32)

        def replace_counts(rules: R) -> R:
            columns = {name: counts[set_ids.searchsorted(rules.get_column(ids))] for name, ids in COUNT_COLUMNS.items()}
            return replace(rules.with_columns(**columns), baskets=baskets)

        return replace(self, parents=replace_counts(self.parents), children=replace_counts(self.children))


def build_subrules[R: RuleCounts](rules: R, job: Job) -> Subrules[R]:
    """Drop each antecedent item in turn. A one-item antecedent leaves the empty set, which every basket contains."""
    antecedent_sizes = rules.get_sizes("antecedent").astype(np.int64)
    parent_rows = np.repeat(np.arange(len(rules)), antecedent_sizes)
    positions = concatenate_ranges(np.zeros_like(antecedent_sizes), antecedent_sizes)
    trie = rules.sets
    if not isinstance(trie, ItemsetTrie):
        entries = rules.to_entries()
        for antecedent, consequent in entries.copy():
            entries += [(antecedent[:i] + antecedent[i + 1 :], consequent) for i in range(len(antecedent))]
        uncounted = rules.from_entries(rules.baskets, entries, [(0, 0, 0)] * len(entries))
        parents, children = uncounted.take_rows(slice(len(rules))), uncounted.take_rows(slice(len(rules), None))
        return Subrules(parents, children, parent_rows, positions).count_in(rules.baskets, job)
    # The indices into `trie.items` of each dropped item, within the antecedent and within the whole itemset.
    antecedent_indices = trie.offsets.take(rules.get_column("antecedent")).take(parent_rows) + positions
    itemset_indices = trie.offsets.take(rules.get_column("itemset")).take(parent_rows) + positions
    dropped_items = trie.items.take(antecedent_indices)
    consequents = rules.get_column("consequent")
    # Within the itemset, the dropped item is shifted by each consequent item with a lower id.
    for position in range(trie.sizes[consequents].max(initial=0)):
        consequent_items = trie.items.take(trie.offsets[consequents] + position, mode="clip")
        consequent_items[trie.sizes[consequents] <= position] = np.iinfo(consequent_items.dtype).max
        itemset_indices += consequent_items.take(parent_rows) < dropped_items
    subsets = trie.get_subset_nodes(job)
    antecedents, itemsets = subsets.take(antecedent_indices), subsets.take(itemset_indices)
    children = rules.with_nodes(antecedents, consequents.take(parent_rows), itemsets)
    return Subrules(rules, children, parent_rows, positions)


def iter_subrule_batches[R: RuleCounts](rules: R, progress_label: str, job: Job) -> Iterator[Subrules[R]]:
    """Yield the sub-rules of consecutive slices of `rules`, within the memory budget. No rules give one empty batch."""
    batch_size = min(_MAX_BATCH_SUBRULES, job.memory_budget // _BYTES_PER_SUBRULE + 1)
    for rows in split_by_cost(rules.get_sizes("antecedent"), batch_size) or [slice(0, 0)]:
        job.report_progress(progress_label, rows.start / max(len(rules), 1))
        yield build_subrules(rules.take_rows(rows), job)


def add_redundancy(rules: RuleCounts, job: Job) -> RuleCounts:
    """Add `redundant`: whether a sub-rule with a non-empty antecedent dominates, by being at least as confident."""
    is_redundant = np.zeros(len(rules), dtype=np.bool_)
    for _ in _iter_dominating_subrules(rules, is_redundant, job):
        pass
    return rules.with_columns(redundant=is_redundant)


def find_dominating_subrule[R: RuleCounts](rule: R, job: Job) -> R | None:
    """For one rule, return a non-redundant sub-rule that is at least as confident, if there is one."""
    subrules = next(_iter_dominating_subrules(rule, np.zeros(1, dtype=np.bool_), job), None)
    if subrules is None:
        return None
    confidences = subrules.get_column("count") / subrules.get_column("antecedent_count")
    most_confident = subrules.take_rows(np.argmax(confidences, keepdims=True))
    return find_dominating_subrule(most_confident, job) or most_confident


def _iter_dominating_subrules[R: RuleCounts](rules: R, is_redundant: BoolArray, job: Job) -> Iterator[R]:
    """Search each rule's sub-rules depth-first until one dominates it. Yield those, and set `is_redundant` in place."""
    counts = rules.get_column("count").astype(np.uint64)
    antecedent_counts = rules.get_column("antecedent_count").astype(np.uint64)
    max_rows = _MAX_BATCH_SUBRULES // 4
    # Each stack entry has row indices into `rules`, a sub-rule of each, and the first position that may still be
    # dropped from it. Dropping positions in ascending order visits each subset once.
    stack: list[tuple[IntArray, R, IntArray]] = [(np.arange(len(rules)), rules, np.zeros(len(rules), np.int64))]
    while stack:
        rows, frontier, first_positions = stack.pop()
        if len(rows) > max_rows:
            for part in (slice(max_rows, None), slice(max_rows)):
                stack.append((rows[part], frontier.take_rows(part), first_positions[part]))
            continue
        sizes = frontier.get_sizes("antecedent")
        is_open = (sizes > 1) & (first_positions < sizes) & ~is_redundant[rows] & (antecedent_counts[rows] > 0)
        if not is_open.any():
            continue
        job.report_progress("Checking redundancy", rows[0] / len(rules))
        if rules.lattice is None and (sizes[is_open & (first_positions > 0)] >= MAX_REDUNDANCY_ANTECEDENT).any():
            raise InputError(f"Redundancy is limited to {MAX_REDUNDANCY_ANTECEDENT} antecedent items. Use fewer.")
        subrules = build_subrules(frontier.filter_rows(is_open), job)
        children = subrules.children
        rows = rows[is_open].take(subrules.parent_rows)
        count, antecedent_count = counts.take(rows), antecedent_counts.take(rows)
        dominates = children.get_column("count") * antecedent_count >= count * children.get_column("antecedent_count")
        if dominates.any():
            is_redundant[rows[dominates]] = True
            yield children.filter_rows(dominates)
        is_unvisited = subrules.dropped_positions >= first_positions[is_open].take(subrules.parent_rows)
        # Adding items preserves a confidence of 100%, so one step decides a rule with that confidence.
        descend = is_unvisited & (count < antecedent_count) & ~is_redundant.take(rows)
        stack.append((rows[descend], children.filter_rows(descend), subrules.dropped_positions[descend]))


def add_fisher_p(rules: RuleCounts, job: Job) -> RuleCounts:
    batches = [np.zeros(0)]
    for frame in rules.frame.select(*COUNT_COLUMNS).iter_slices(_FISHER_BATCH):
        job.raise_if_cancelled()
        counts, antecedent_counts, consequent_counts = frame.to_numpy().T
        batches.append(compute_fisher_tail(counts, antecedent_counts, consequent_counts, rules.total_count))
    return rules.with_columns(fisher_p=np.concatenate(batches))


def add_p_values(rules: RuleCounts, job: Job) -> RuleCounts:
    batches = iter_subrule_batches(rules, "Testing significance", job)
    return rules.with_columns(p_value=np.concatenate([_compute_max_p_values(batch, slice(None)) for batch in batches]))


def add_significance(rules: RuleCounts, job: Job) -> RuleCounts:
    """Add `significant`: whether `p_value` is within the rule's Bonferroni level."""
    batches = []
    for subrules in iter_subrule_batches(rules, "Testing significance", job):
        count, antecedent_count, child_count, child_antecedent_count = subrules.gather_counts()
        # A rule with an item that adds no confidence cannot be significant, which spares testing most long rules.
        has_useless_item = subrules.reduce_max(count * child_antecedent_count <= child_count * antecedent_count)
        p_values = _compute_max_p_values(subrules, ~has_useless_item[subrules.parent_rows])
        batches.append(p_values <= compute_significance_levels(subrules.parents))
    return rules.with_columns(significant=np.concatenate(batches))


def compute_significance_levels(rules: RuleCounts) -> Float64Array:
    antecedent_sizes, consequent_sizes = rules.get_sizes("antecedent"), rules.get_sizes("consequent")
    levels = np.zeros((antecedent_sizes.max(initial=0) + 1, consequent_sizes.max(initial=0) + 1))
    for sizes in np.ndindex(levels.shape):
        levels[sizes] = compute_bonferroni_level(rules.baskets.items.height, *sizes)
    return levels[antecedent_sizes, consequent_sizes]


def _compute_max_p_values(subrules: Subrules[RuleCounts], tested: BoolArray | slice) -> Float64Array:
    """Return each parent's largest p-value. Children outside `tested` have p = 1."""
    p_values = np.ones(len(subrules.children))
    p_values[tested] = compute_fisher_tail(*(counts[tested] for counts in subrules.gather_counts()))
    return subrules.reduce_max(p_values)


def add_expected_counts[R: RuleCounts](rules: R, job: Job, adjust_for_size: bool = True) -> R:
    batches = iter_subrule_batches(rules, "Computing expected counts", job)
    columns = [compute_expected_counts(batch, job, adjust_for_size) for batch in batches]
    expected, adjusted_lift = map(np.concatenate, zip(*columns, strict=True))
    return rules.with_columns(expected=expected, adjusted_lift=pl.Series(adjusted_lift, nan_to_null=True))


def compute_expected_counts(
    subrules: Subrules[RuleCounts], job: Job, adjust_for_size: bool = True
) -> tuple[Float64Array, Float64Array]:
    """Return each parent's expected count and adjusted lift.

    Without `adjust_for_size` no baskets are counted, and the results are a lower and an upper bound respectively.
    """
    rules = subrules.parents
    count, antecedent_count, baseline_count, baseline_total = subrules.gather_counts()
    is_attribute_table = rules.baskets.source.read_options.layout == "table"
    if is_attribute_table:
        # Its rows have no size to adjust for. The consequent's support is a second lower bound on the baseline, so
        # that a rule cannot rank high merely by being less negative than its sub-rules.
        consequent_count = subrules.children.get_column("consequent_count")
        is_below_support = baseline_count * rules.total_count < consequent_count * baseline_total
        baseline_count = np.where(is_below_support, consequent_count, baseline_count)
        baseline_total = np.where(is_below_support, rules.total_count, baseline_total)
    with np.errstate(divide="ignore", invalid="ignore"):
        # One division each, so that an adjusted lift that equals the lift or a threshold is the same float.
        expected = subrules.reduce_max(antecedent_count * baseline_count / baseline_total.clip(1))
        adjusted_lift = -subrules.reduce_max(-(count * baseline_total) / (antecedent_count * baseline_count))
        if adjust_for_size and not is_attribute_table and len(rules):
            size_adjusted = subrules.reduce_max(_sum_over_sizes(subrules, baseline_count / baseline_total.clip(1), job))
            is_higher = size_adjusted > expected * (1 + 1e-12)  # by more than a rounding error
            expected[is_higher] = size_adjusted[is_higher]
            adjusted_lift[is_higher] = (rules.get_column("count") / size_adjusted)[is_higher]
    return expected, adjusted_lift


def _sum_over_sizes(subrules: Subrules[RuleCounts], fallback_rates: Float64Array, job: Job) -> Float64Array:
    """Return each child's sum from the module's docstring. A size with no peer baskets contributes `fallback_rates`."""
    parents, children = subrules.parents, subrules.children
    rule_sizes = parents.get_sizes("itemset")[subrules.parent_rows]
    max_rule_size = int(rule_sizes.max())
    basket_groups, group_sizes = _group_by_size(parents.baskets, max_rule_size)
    id_columns = [parents.get_column(name)[subrules.parent_rows] for name in ("antecedent", "itemset")]
    id_columns += [children.get_column(name) for name in ("antecedent", "itemset")]
    set_ids, set_rows = np.unique(id_columns, return_inverse=True)  # set_rows: (4, children)
    itemsets = parents.sets.take_item_lists(set_ids)
    counts = get_basket_index(parents.baskets).count_itemsets_by_group(itemsets, basket_groups, job)
    peer_counts = _count_in_peer_bands(counts, group_sizes, job)

    def sum_batch(batch: slice) -> Float64Array:
        antecedent, itemset, child_antecedent, child_itemset = peer_counts.take(set_rows[:, batch], axis=0)
        peers = child_antecedent - antecedent
        rates = (child_itemset - itemset) / np.maximum(peers, 1)
        np.copyto(rates, fallback_rates[batch, None], where=peers == 0)
        # A basket smaller than the rule cannot contain the consequent.
        rates[:, :max_rule_size] *= group_sizes[:max_rule_size] >= rule_sizes[batch, None]
        antecedent_counts = counts.take(set_rows[0, batch], axis=0).astype(np.float64)
        return np.asarray(np.einsum("ij,ij->i", rates, antecedent_counts))

    return np.concatenate(job.map(sum_batch, split_range(0, len(children), _SUBRULE_BATCH)))


def _count_in_peer_bands(counts: IntArray, group_sizes: IntArray, job: Job) -> IntArray:
    """Replace each of `counts` (itemsets, size groups) with its total over the band of baskets one item smaller."""
    bands, peer_bands = _compute_size_bands(group_sizes), _compute_size_bands(group_sizes - 1)
    starts, stops = bands.searchsorted(peer_bands, "left"), bands.searchsorted(peer_bands, "right")
    peer_counts = np.empty(counts.shape, dtype=np.uint32)

    def fill_batch(batch: slice) -> None:
        prefix_sums = np.zeros((len(group_sizes) + 1, len(counts[batch])), dtype=np.uint32)
        for group, group_counts in enumerate(np.array(counts[batch].T, dtype=np.uint32, order="C")):
            np.add(prefix_sums[group], group_counts, out=prefix_sums[group + 1])
        peer_counts[batch] = (prefix_sums[stops] - prefix_sums[starts]).T

    job.map(fill_batch, split_range(0, len(counts), _ITEMSET_BATCH))
    return peer_counts


def _compute_size_bands(sizes: IntArray) -> Float64Array:
    """Map basket sizes to bands: one per size up to `MAX_EXACT_BASKET_SIZE`, then four per doubling."""
    return np.where(sizes <= MAX_EXACT_BASKET_SIZE, sizes, np.ceil(4 * np.log2(sizes.clip(1))) - 4)


def _group_by_size(baskets: Baskets, max_rule_size: int) -> tuple[IntArray, IntArray]:
    """Group the basket sizes that the sum treats alike. Return each basket's group, and each group's smallest size."""
    sizes = np.flatnonzero(np.bincount(baskets.sizes))
    # Each term is non-decreasing, so two sizes have the same key only if they agree in all three.
    keys = _compute_size_bands(sizes) + _compute_size_bands(sizes - 1)
    keys += np.minimum(sizes, max(max_rule_size, MAX_EXACT_BASKET_SIZE))
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    group_by_size = np.zeros(sizes.max(initial=0) + 1, np.min_scalar_type(len(first_indices)))
    group_by_size[sizes] = groups
    return group_by_size[baskets.sizes], sizes[first_indices]
