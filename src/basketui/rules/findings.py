"""Findings: the rules that basket sizes, sub-rules and chance do not explain, grouped into families.

A finding is an itemset's most confident rule, with a high enough adjusted lift, whose Poisson tail against its expected
count passes Benjamini–Hochberg among all of Apriori's candidates of that size.

Items that share most of their baskets, such as the colours of one bag, form an item group. A rule's family is the set
of its items' groups.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import comb
from typing import ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Float64Array, Int64Array
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.lattice import Lattice
from basketui.mining.trie import ItemsetTrie, NodeArray
from basketui.options.groups import FindingOptions
from basketui.options.types import format_fraction
from basketui.rules.filters import HiddenCounts, SelectedRows
from basketui.rules.rule_counts import RULE_COLUMNS
from basketui.rules.rules import Rules
from basketui.rules.subrules import add_expected_counts
from basketui.sorting import sort_rows
from basketui.statistics.distributions import compute_poisson_tail
from basketui.statistics.multiple_testing import compute_benjamini_hochberg_cutoff

MIN_GROUP_JACCARD = 0.15  # the mean Jaccard index from which two item groups merge
_MIN_SIGNIFICANT_Z_SCORE = 1.6  # a count fewer standard deviations above its mean has a Poisson tail above 5%


@dataclass(frozen=True, eq=False)
class Findings(Rules):
    default_sort: ClassVar[str] = "extra_baskets"


class _LatticeAnalysis(NamedTuple):
    """Results over a whole lattice, which do not depend on the rules that confidence and lift have kept."""

    thresholds: tuple[int, int]  # the minimum count and the maximum length
    best_antecedents: NodeArray  # for each node, the antecedent of its most confident rule
    significant_rules: pl.DataFrame  # `itemset` (ascending), `expected` and `adjusted_lift` of those rules that pass
    p_value_cutoffs: Float64Array  # for each itemset size, the largest significant p-value
    item_groups: Int64Array


def select_findings(rules: Rules, options: FindingOptions, job: Job) -> SelectedRows:
    """Return the findings among `rules`, in order. `fold_families` is a separate step, after the user's filter."""
    analysis = _get_lattice_analysis(rules, job)
    hidden_counts: HiddenCounts = []

    def filter_rules(rules: Rules, mask: BoolArray, reason: str) -> Rules:
        if hidden_count := len(mask) - int(np.count_nonzero(mask)):
            hidden_counts.append((hidden_count, reason))
        return rules.filter_rows(mask)

    def meets_adjusted_lift(rules: Rules) -> BoolArray:
        return rules.get_column("adjusted_lift") >= float(options.min_adjusted_lift)

    def is_significant(rules: Rules) -> BoolArray:
        return _compute_poisson_p_values(rules) <= analysis.p_value_cutoffs[rules.get_sizes("itemset")]

    job.report_progress("Selecting findings")
    if not options.all_directions:
        is_best = analysis.best_antecedents.take(rules.get_column("itemset")) == rules.get_column("antecedent")
        rules = filter_rules(rules, is_best, "less confident directions")
    if options.keep_chance:
        rules = _add_expected_counts_where(meets_adjusted_lift, rules, job)
    elif options.all_directions:
        rules = _add_expected_counts_where(is_significant, rules, job)
        rules = filter_rules(rules, is_significant(rules), "not significant")
    else:
        itemsets = analysis.significant_rules["itemset"].to_numpy()
        rules = filter_rules(rules, np.isin(rules.get_column("itemset"), itemsets, kind="table"), "not significant")
        matches = analysis.significant_rules[itemsets.searchsorted(rules.get_column("itemset"))]
        rules = rules.with_columns(**matches.to_dict())
    reason = f"under adjusted lift {format_fraction(options.min_adjusted_lift)}"
    rules = filter_rules(rules, meets_adjusted_lift(rules), reason)
    if options.complements:
        rules = filter_rules(rules, _has_disjoint_groups(rules, analysis.item_groups), "within one item group")
    frame = rules.frame.with_columns(family=_rank_families(rules, analysis.item_groups, job))
    findings = Findings(rules.baskets, frame, rules.sets, rules.lattice, is_complete=rules.is_complete)
    return SelectedRows(findings, hidden_counts)


def _add_expected_counts_where(predicate: Callable[[Rules], BoolArray], rules: Rules, job: Job) -> Rules:
    """Add expected counts. A rule that fails `predicate` even at the lower bound of its count keeps that bound."""
    rules = add_expected_counts(rules, job, adjust_for_size=False)
    rows = np.flatnonzero(predicate(rules))
    exact = add_expected_counts(rules.take_rows(rows), job).frame
    columns = {name: rules.frame[name].clone().scatter(rows, exact[name]) for name in ("expected", "adjusted_lift")}
    return rules.with_columns(**columns)


def _create_analysis_cache(baskets: Baskets) -> WeakKeyDictionary[ItemsetTrie, _LatticeAnalysis]:
    return WeakKeyDictionary()


def _get_lattice_analysis(rules: Rules, job: Job) -> _LatticeAnalysis:
    """Return the analysis of `rules.lattice`. The latest one is cached for as long as its trie exists."""
    lattice = rules.lattice
    if lattice is None:
        raise InputError("Findings are selected from mined rules. Mine with a minimum support first.")
    cache = lattice.baskets.get_derived(_create_analysis_cache)
    analysis = cache.get(lattice.itemsets)
    if analysis is None or analysis.thresholds != (lattice.min_count, lattice.max_length):
        analysis = cache[lattice.itemsets] = _analyze_lattice(rules, lattice, job)
    return analysis


def _analyze_lattice(rules: Rules, lattice: Lattice, job: Job) -> _LatticeAnalysis:
    """Test every itemset's most confident rule.

    Baskets are counted only for the rules that pass at the lower bound of their expected count. The exact count can
    only raise a p-value, so the other rules can neither pass nor change the rank of one that does.
    """
    trie = lattice.itemsets
    best_antecedents = np.zeros(len(trie), dtype=np.uint32)
    test_counts: dict[int, int] = {}
    shortlists = [rules.frame.select(RULE_COLUMNS).clear()]
    for size in range(2, min(trie.max_size, lattice.max_length) + 1):
        job.report_progress("Testing itemsets", trie.level_starts[size] / len(trie))
        best_rules = _build_most_confident_rules(rules, lattice, size, job)
        best_antecedents[best_rules.get_column("itemset")] = best_rules.get_column("antecedent")
        p_values = _compute_poisson_p_values(add_expected_counts(best_rules, job, adjust_for_size=False))
        # There are at least as many candidates as frequent itemsets, which spares counting them at most levels.
        if (p_values <= compute_benjamini_hochberg_cutoff(p_values, len(p_values))).any():
            test_counts[size] = count_apriori_candidates(lattice, size, job)
            cutoff = compute_benjamini_hochberg_cutoff(p_values, test_counts[size])
            shortlists.append(best_rules.frame.filter(p_values <= cutoff))
    shortlist = add_expected_counts(replace(rules, frame=pl.concat(shortlists)), job)
    p_values = _compute_poisson_p_values(shortlist)
    sizes = shortlist.get_sizes("itemset")
    cutoffs = np.full(trie.max_size + 1, -1.0)
    for size, test_count in test_counts.items():
        cutoffs[size] = compute_benjamini_hochberg_cutoff(p_values[sizes == size], test_count)
    significant = shortlist.frame.filter(p_values <= cutoffs[sizes]).select("itemset", "expected", "adjusted_lift")
    thresholds = (lattice.min_count, lattice.max_length)
    return _LatticeAnalysis(thresholds, best_antecedents, significant, cutoffs, cluster_items(lattice, job))


def _build_most_confident_rules(rules: Rules, lattice: Lattice, size: int, job: Job) -> Rules:
    """Return, for each itemset of `size`, the rule with the rarest antecedent, or of those the first by name."""
    trie = lattice.itemsets
    nodes = _find_frequent_nodes(lattice, size)
    subsets = trie.get_subset_nodes(job)
    # Dropping a later item leaves an antecedent that is earlier by name, so search from the end.
    consequent_positions = size - 1 - trie.counts.take(trie.get_level(size, subsets))[:, ::-1].argmin(axis=1)
    item_indices = trie.offsets[nodes] + consequent_positions[nodes - trie.level_starts[size]]
    return rules.with_nodes(subsets[item_indices], trie.item_nodes[trie.items[item_indices]], nodes)


def _find_frequent_nodes(lattice: Lattice, size: int) -> NodeArray:
    start, stop = lattice.itemsets.level_starts[size : size + 2]
    return (start + np.flatnonzero(lattice.itemsets.counts[start:stop] >= lattice.min_count)).astype(np.uint32)


def _compute_poisson_p_values(rules: Rules) -> Float64Array:
    """Return each count's Poisson tail, or 1 where it is certainly above 5%: those are the most and the slowest."""
    counts, expected = rules.get_column("count"), rules.get_column("expected")
    rows = np.flatnonzero(counts - expected >= _MIN_SIGNIFICANT_Z_SCORE * np.sqrt(expected))
    p_values = np.ones(len(rules))
    p_values[rows] = compute_poisson_tail(counts[rows], expected[rows])
    return p_values


def count_apriori_candidates(lattice: Lattice, size: int, job: Job) -> int:
    """Count the itemsets of `size` whose subsets are all frequent.

    A frequent itemset and a more frequent item form a candidate if that item extends each of the itemset's subsets.
    The extensions of a subset are a bitset, intersected for one block of 64 items at a time.
    """
    trie = lattice.itemsets
    nodes = _find_frequent_nodes(lattice, size - 1)
    if size == 2:
        return comb(len(nodes), 2)
    nodes = nodes[np.argsort(trie.last_item_nodes[nodes].astype(trie.items.dtype), kind="stable")]
    last_items, parents = trie.last_item_nodes[nodes], trie.parents[nodes]
    level_subsets = trie.get_level(size - 1, trie.get_subset_nodes(job))
    subsets = level_subsets[nodes - trie.level_starts[size - 1]].T.astype(np.intp, order="C")  # (size − 1, nodes)
    last_item_bits = np.uint64(1) << (last_items & 63).astype(np.uint64)
    _, block_starts = np.unique(last_items >> 6, return_index=True)
    extensions = np.zeros(trie.level_starts[size - 1], dtype=np.uint64)
    candidate_count = 0
    for start, stop in pairwise([*block_starts, len(nodes)]):
        job.raise_if_cancelled()
        np.add.at(extensions, parents[start:stop], last_item_bits[start:stop])
        bits = extensions.take(subsets[0, start:])
        bits[: stop - start] &= last_item_bits[start:stop] - np.uint64(1)  # only the more frequent items
        for subset_nodes in subsets[1:, start:]:
            bits &= extensions.take(subset_nodes)
        candidate_count += int(np.bitwise_count(bits).sum())
        extensions[parents[start:stop]] = 0
    return candidate_count


def cluster_items(lattice: Lattice, job: Job) -> Int64Array:
    """Return a group for each item id, by average linkage over the frequent pairs in descending Jaccard order.

    An infrequent pair counts as 0. Single linkage would let a chain of similar items merge everything.
    """
    item_counts = lattice.baskets.item_counts.astype(np.int64)
    frequent_pairs = lattice.filter_rows(pl.col("size") == 2)
    pairs = lattice.itemsets.take(frequent_pairs.itemset_ids).items.reshape(-1, 2)
    pair_counts = frequent_pairs.frame["count"].to_numpy()
    jaccard = pair_counts / (item_counts[pairs].sum(axis=1) - pair_counts)
    # Two groups whose mean reaches the threshold have an unvisited pair that does too, so only such pairs are visited.
    rows = np.flatnonzero(jaccard >= MIN_GROUP_JACCARD)
    similar_pairs = pairs[rows[np.lexsort((pairs[rows, 1], pairs[rows, 0], -jaccard[rows]))]]
    is_relevant = np.isin(pairs, similar_pairs).all(axis=1)
    jaccard_sums: defaultdict[int, dict[int, float]] = defaultdict(dict)  # by pair of groups, symmetric
    for first, second, value in zip(*pairs[is_relevant].T.tolist(), jaccard[is_relevant].tolist(), strict=True):
        jaccard_sums[first][second] = jaccard_sums[second][first] = value

    groups = list(range(len(item_counts)))
    members = {item: [item] for item in jaccard_sums}
    for first, second in similar_pairs.tolist():
        target, source = groups[first], groups[second]
        pair_count = len(members[target]) * len(members[source])
        if target == source or jaccard_sums[target][source] / pair_count < MIN_GROUP_JACCARD:
            continue
        job.raise_if_cancelled()
        if len(jaccard_sums[target]) < len(jaccard_sums[source]):
            target, source = source, target
        for other, value in jaccard_sums.pop(source).items():
            del jaccard_sums[other][source]
            if other != target:
                jaccard_sums[target][other] = jaccard_sums[other][target] = jaccard_sums[target].get(other, 0) + value
        for item in members[source]:
            groups[item] = target
        members[target] += members.pop(source)
    return np.array(groups, dtype=np.int64)


def fold_families(findings: Rules) -> Rules:
    """Keep the finding with the most extra baskets from each family, and add `family_size`."""
    order = sort_rows(findings, "extra_baskets", False, Job())
    _, first_indices, sizes = np.unique(findings.get_column("family")[order], return_index=True, return_counts=True)
    best_rows = order[first_indices]
    row_order = np.argsort(best_rows)
    return findings.take_rows(best_rows[row_order]).with_columns(family_size=sizes[row_order].astype(np.uint32))


def _rank_families(rules: Rules, item_groups: Int64Array, job: Job) -> pl.Series:
    """Return each rule's family, numbered from 1 in the order of the families' best rules by extra baskets."""
    # Replace repeated groups with −1 and sort again, so that equal sets of groups give equal rows.
    groups = np.sort(_gather_item_groups(rules, "itemset", item_groups), axis=1)
    groups[:, 1:][groups[:, 1:] == groups[:, :-1]] = -1
    groups.sort(axis=1)
    ranks = np.empty(len(rules), dtype=np.int64)
    ranks[sort_rows(rules, "extra_baskets", False, job)] = np.arange(len(rules))
    frame = pl.DataFrame(groups, orient="row")
    return frame.with_columns(rank=ranks).select(pl.col("rank").min().over(frame.columns).rank("dense")).to_series()


def _has_disjoint_groups(rules: Rules, item_groups: Int64Array) -> BoolArray:
    """Return whether no item group is on both sides, so that the rule relates complements and not variants."""
    antecedent_groups = _gather_item_groups(rules, "antecedent", item_groups)
    is_disjoint = np.ones(len(rules), np.bool_)
    for consequent_group in _gather_item_groups(rules, "consequent", item_groups).T:
        is_disjoint &= (antecedent_groups != consequent_group[:, None]).all(axis=1)
    return is_disjoint


def _gather_item_groups(rules: Rules, id_column: str, item_groups: Int64Array) -> Int64Array:
    """Return the group of each item in `id_column`, with shape (rules, largest size). A short row repeats its last."""
    last_positions = rules.get_sizes(id_column).astype(np.int64)[:, None] - 1
    positions = np.minimum(np.arange(last_positions.max(initial=0) + 1), last_positions)
    return item_groups.take(rules.sets.items.take(rules.sets.offsets[rules.get_column(id_column), None] + positions))
