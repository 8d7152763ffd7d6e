"""Nodes of the OPUS search tree, and what prunes them: the options, the improvement bounds, and the k-th best rule.

A miss is a basket with a rule's antecedent but not its consequent. `n`, `a` and `c` are the counts of rules, of their
antecedents and of their consequents.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Float64Array, Int64Array
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.groups import TopKOptions
from basketui.options.settings import Settings
from basketui.options.types import UNLIMITED_LENGTH
from basketui.rules.filters import ComparisonTerm, parse_filter
from basketui.rules.rules import Rules
from basketui.rules.top_k.counting import UNCHECKED_BYTES, ExtensionCounter, Prefixes
from basketui.statistics.distributions import compute_fisher_tail
from basketui.statistics.multiple_testing import compute_bonferroni_level

_RULE_BYTES = 600
_ITEM_BYTES = 60
_MAX_CHUNK_RULES = 20_000
_PRECISION = 10**6  # bounds are loosened by 1 / _PRECISION, so that rounding never prunes a rule
_MAX_TABULATED_COUNT = 255

type _TieBreaker = Callable[[Int64Array], Antecedents] | None  # returns the antecedents of the tied rows
type SubruleCounts = list[tuple[Int64Array, Int64Array]]
"""Each node's (count, antecedent count) without its last item, then without the item before that, if it has one."""


class Antecedents(NamedTuple):
    """Itemsets as ascending item ids, which sort as names do. The common prefix can be long, so it is stored once."""

    common_prefix: tuple[int, ...]
    suffixes: Int64Array  # (itemsets, width), padded with -1

    def is_at_most(self, itemset: tuple[int, ...]) -> BoolArray:
        """Return whether each antecedent is lexicographically at most `itemset`."""
        row_count, width = self.suffixes.shape
        prefix_size = len(self.common_prefix)
        if self.common_prefix != itemset[:prefix_size]:
            return np.full(row_count, self.common_prefix < itemset[:prefix_size])
        padded_suffix = (itemset[prefix_size:] + (-1,) * width)[:width]
        differences = self.suffixes - np.array(padded_suffix)
        return np.asarray(differences[np.arange(row_count), (differences != 0).argmax(axis=1)] <= 0)


@dataclass
class NodeBatch:
    """Rules of one length, as parallel arrays. Siblings are adjacent, and differ only in their last item.

    A node's descendants add the last items of its later siblings, so each antecedent occurs once in the tree.
    """

    prefixes: Int64Array  # (sibling groups, rule_length - 1): the consequent, then all but the last antecedent item
    consequent_size: int
    prefix_ids: Int64Array
    last_items: Int64Array
    counts: Int64Array
    antecedent_counts: Int64Array
    consequent_counts: Int64Array
    min_misses: Int64Array  # a lower bound on the misses of every descendant
    is_open: BoolArray  # still to be expanded

    def __len__(self) -> int:
        return len(self.last_items)

    @property
    def rule_length(self) -> int:
        return int(self.prefixes.shape[1]) + 1

    def take_rows(self, rows: Int64Array) -> NodeBatch:
        items = (self.prefix_ids.take(rows), self.last_items.take(rows))
        counts = (self.counts.take(rows), self.antecedent_counts.take(rows), self.consequent_counts.take(rows))
        state = (self.min_misses.take(rows), self.is_open.take(rows))
        return NodeBatch(self.prefixes, self.consequent_size, *items, *counts, *state)

    def get_antecedents(self, rows: Int64Array, *extra_items: Int64Array) -> Antecedents:
        """Return the antecedents of `rows`, each extended by its element of every array in `extra_items`."""
        prefixes = np.sort(self.prefixes[:, self.consequent_size :])
        is_common = (prefixes == prefixes[0]).all(axis=0) & (prefixes[0] < self.last_items.min())
        common_size = int(np.append(is_common, False).argmin())
        suffixes = np.column_stack([prefixes[self.prefix_ids[rows], common_size:], self.last_items[rows], *extra_items])
        return Antecedents(tuple(prefixes[0, :common_size].tolist()), np.sort(suffixes))

    def bound_descendant_antecedents(self, rows: Int64Array) -> Antecedents:
        """Return, for each of `rows`, a lexicographic lower bound on the antecedents of its descendants."""
        radix = self.last_items.max() + 1
        suffix_minima = np.minimum.accumulate((self.prefix_ids * radix + self.last_items)[::-1])[::-1] % radix
        lowest_sibling_items = suffix_minima.take(rows + 1, mode="clip")
        common_prefix, suffixes = self.get_antecedents(rows, lowest_sibling_items)
        return Antecedents(common_prefix, np.where(suffixes <= lowest_sibling_items[:, None], suffixes, -1))


class RankedRule(NamedTuple):
    """A rule as a tuple that sorts best first: by score, count, then item ids, which sort as names do."""

    negated_score: float
    negated_count: int
    antecedent: tuple[int, ...]
    consequent: tuple[int, ...]
    antecedent_count: int
    consequent_count: int


class RuleRanking:
    """The k best rules so far. The k-th is the bound that any other rule must reach."""

    def __init__(self, baskets: Baskets, options: TopKOptions, constraints: SearchConstraints, job: Job) -> None:
        self.baskets = baskets
        self.constraints = constraints
        self.job = job
        self.k = options.k
        self.by_lift = options.by == "lift"
        self.best_rules: list[RankedRule] = []

    @property
    def kth_rule(self) -> RankedRule | None:
        return self.best_rules[-1] if len(self.best_rules) == self.k else None

    def compute_scores(self, n: Int64Array, a: Int64Array, c: Int64Array) -> Float64Array | Int64Array:
        """Return lift, or leverage × N². Equal fractions tie, and neither falls as `n` rises with `a - n` fixed."""
        basket_count = len(self.baskets)
        return n * basket_count / (a * c) if self.by_lift else n * basket_count - a * c

    def compute_min_counts(self, c: Int64Array) -> Int64Array:
        """Return, for each consequent count, a count below which no rule can enter the ranking."""
        if (kth_rule := self.kth_rule) is None:
            return np.ones_like(c)
        if self.by_lift:
            return np.where(len(self.baskets) / c > -kth_rule.negated_score, 1, -kth_rule.negated_count)
        return -(int(kth_rule.negated_score) // np.maximum(len(self.baskets) - c, 1))

    def can_enter(self, n: Int64Array, a: Int64Array, c: Int64Array, break_ties: _TieBreaker = None) -> BoolArray:
        """Return whether each rule ranks at or above the k-th. Ties pass, unless `break_ties` is given."""
        if (kth_rule := self.kth_rule) is None:
            return np.ones(len(n), np.bool_)
        scores = self.compute_scores(n, a, c)
        has_equal_score = scores == -kth_rule.negated_score
        enters: BoolArray = (scores > -kth_rule.negated_score) | (has_equal_score & (n >= -kth_rule.negated_count))
        if break_ties and len(tied_rows := np.flatnonzero(has_equal_score & (n == -kth_rule.negated_count))):
            enters[tied_rows] = break_ties(tied_rows).is_at_most(kth_rule.antecedent)
        return enters

    def can_nodes_enter(self, nodes: NodeBatch) -> BoolArray:
        return self.can_enter(nodes.counts, nodes.antecedent_counts, nodes.consequent_counts, nodes.get_antecedents)

    def insert_rules(self, nodes: NodeBatch, pending_rows: Int64Array) -> None:
        """Insert the rules in `pending_rows` that pass the filter, in chunks, best first, until no more can enter."""
        chunk_size = self.k
        while len(pending_rows):
            rows, rules = self._select_best(nodes, pending_rows, chunk_size)
            rules = self._filter_rules(rules)
            self.best_rules = sorted(self.best_rules + rules)[: self.k]
            if len(rules) >= self.k or len(rows) == len(pending_rows):
                return
            pending_rows = np.setdiff1d(pending_rows, rows, assume_unique=True)
            pending_rows = pending_rows[self.can_nodes_enter(nodes.take_rows(pending_rows))]
            chunk_size = max(self.k, min(4 * chunk_size, _MAX_CHUNK_RULES))

    def _select_best(self, nodes: NodeBatch, rows: Int64Array, limit: int) -> tuple[Int64Array, list[RankedRule]]:
        """Return the best `limit` of `rows`, and their rules."""
        scores = self.compute_scores(nodes.counts[rows], nodes.antecedent_counts[rows], nodes.consequent_counts[rows])
        # Sorting by items is slow, so only the rows that reach the cut-off score are sorted.
        cutoff_index = max(len(rows) - limit, 0)
        reaches_cutoff = scores >= np.partition(scores, cutoff_index)[cutoff_index]
        rows, scores = rows[reaches_cutoff], scores[reaches_cutoff]
        common_prefix, suffixes = nodes.get_antecedents(rows)
        consequents = nodes.prefixes[nodes.prefix_ids[rows], : nodes.consequent_size]
        order = np.lexsort((*consequents.T[::-1], *suffixes.T[::-1], -nodes.counts[rows], -scores))[:limit]
        rows = rows[order]
        byte_count = (len(self.best_rules) + len(rows)) * (_RULE_BYTES + _ITEM_BYTES * nodes.rule_length)
        if byte_count > UNCHECKED_BYTES:
            self.job.check_memory(byte_count, f"The best {self.k:,} rules")
        ranks = ((-scores[order]).tolist(), (-nodes.counts[rows]).tolist())
        antecedents = [(*common_prefix, *suffix) for suffix in suffixes[order].tolist()]
        sides = (antecedents, map(tuple, consequents[order].tolist()))
        side_counts = (nodes.antecedent_counts[rows].tolist(), nodes.consequent_counts[rows].tolist())
        return rows, list(map(RankedRule, *ranks, *sides, *side_counts, strict=True))

    def _filter_rules(self, rules: list[RankedRule]) -> list[RankedRule]:
        row_filter = self.constraints.row_filter
        if row_filter.list_comparisons(self.baskets):
            rules = list(compress(rules, row_filter.match_rows(self.build_rules(rules), self.job)))
        # The search compares each rule with those one item shorter, which suffices for short rules and exact ones.
        unchecked = [rule for rule in rules if len(rule.antecedent) > 2 and rule.antecedent_count > -rule.negated_count]
        if not (self.constraints.non_redundant and unchecked):
            return rules
        is_redundant = self.build_rules(unchecked).compute_measures(["redundant"], self.job).to_series()
        redundant_rules = set(compress(unchecked, is_redundant))
        return [rule for rule in rules if rule not in redundant_rules]

    def build_rules(self, rules: list[RankedRule]) -> Rules:
        counts = [(-rule.negated_count, rule.antecedent_count, rule.consequent_count) for rule in rules]
        return Rules.from_entries(self.baskets, [(rule.antecedent, rule.consequent) for rule in rules], counts)


class SearchConstraints:
    """Necessary conditions on a rule. They are not sufficient, so `row_filter` is still applied to each rule."""

    def __init__(self, baskets: Baskets, settings: Settings, job: Job) -> None:
        self.row_filter = parse_filter(settings.selection.filter or "")
        if problem := self.row_filter.describe_unmatched_term(baskets):
            raise InputError(f"No rule can pass the filter: {problem}.")
        self.thresholds = settings.thresholds
        self.non_redundant = settings.pruning.non_redundant
        self.significant = settings.pruning.significant
        self.min_count = self.thresholds.resolve_min_count(len(baskets)) or 1
        self.min_antecedent_count = 1
        self.min_misses = 0
        self.max_length = min(self.thresholds.max_length or UNLIMITED_LENGTH, int(baskets.sizes.max(initial=0)))
        self.required_items = self.row_filter.list_required_items(baskets)
        self.allowed_antecedent_items, self._allowed_consequent_items = np.ones((2, baskets.items.height), np.bool_)
        for side, item_mask in self.row_filter.list_forbidden_items(baskets):
            if side != "then":
                self.allowed_antecedent_items &= ~item_mask
            if side != "if":
                self._allowed_consequent_items &= ~item_mask
        self._allowed_consequent_counts = np.ones(baskets.item_counts.max(initial=0) + 1, np.bool_)
        if comparisons := self.row_filter.list_comparisons(baskets):
            no_rules = Rules.from_entries(baskets, [], [])
            self.row_filter.match_rows(no_rules, job)  # raises for an invalid term before the search starts
            for term in comparisons:
                self._apply_comparison(term, no_rules, job)

    def match_consequents(self, consequents: Int64Array, counts: Int64Array) -> BoolArray:
        """Return whether each row of item ids, with its count, is allowed as a consequent."""
        is_allowed = self._allowed_consequent_items[consequents].all(axis=1) & self._allowed_consequent_counts[counts]
        for side, item_mask in self.required_items:
            if side == "then":
                is_allowed &= item_mask[consequents].any(axis=1)
        return np.asarray(is_allowed)

    def find_unmet_terms(self, nodes: NodeBatch) -> tuple[BoolArray, BoolArray]:
        """Return the required terms that each node's parent, and the node itself, fail. Both are (terms, nodes)."""
        consequents, antecedents = np.hsplit(nodes.prefixes, [nodes.consequent_size])
        sides = {"any": nodes.prefixes, "if": antecedents, "then": consequents}
        unmet_by_prefix = np.array([~item_mask[sides[side]].any(axis=1) for side, item_mask in self.required_items])
        met_by_last_item = np.array([item_mask[nodes.last_items] for _, item_mask in self.required_items])
        unmet_by_parent = unmet_by_prefix[:, nodes.prefix_ids]
        return unmet_by_parent, unmet_by_parent & ~met_by_last_item

    def _apply_comparison(self, term: ComparisonTerm, no_rules: Rules, job: Job) -> None:
        """Tighten the constraints by one comparison of the filter, if it implies a bound."""
        measure = no_rules.resolve_measure(term.measure_name)
        counts = np.arange(len(self._allowed_consequent_counts))
        match measure.name:
            case "count" | "support":
                values = counts / no_rules.total_count if measure.name == "support" else counts
                self.min_count = max(self.min_count, _find_first(term.match_values(measure, values)))
            case "antecedent_count":
                min_count = _find_first(term.match_values(measure, counts))
                self.min_antecedent_count = max(self.min_antecedent_count, min_count)
            case "consequent_count":
                self._allowed_consequent_counts &= term.match_values(measure, counts)
            case "redundant" | "significant":
                both_values = replace(no_rules, frame=pl.DataFrame({measure.name: [False, True]}))
                accepts_no, accepts_yes = term.match_rows(both_values, job)
                self.non_redundant |= measure.name == "redundant" and not accepts_yes
                self.significant |= measure.name == "significant" and not accepts_no
            case "length":
                self.max_length -= _find_first(term.match_values(measure, np.arange(self.max_length, 0, -1)))
            case "confidence" | "lift":
                accepts_zero, accepts_one, accepts_infinity = term.match_values(measure, np.array([0, 1, np.inf]))
                if measure.name == "confidence" and not accepts_one:
                    self.min_misses = 1
                if accepts_zero or not accepts_infinity:
                    return
                bound = Fraction(max(int(term.parse_number(measure) * _PRECISION) - 1, 0), _PRECISION)
                if measure.name == "lift":
                    self.thresholds = replace(self.thresholds, min_lift=max(self.thresholds.min_lift, bound))
                elif bound > self.thresholds.min_confidence:
                    self.thresholds = replace(self.thresholds, min_confidence=bound)


class ImprovementBounds:
    """Optimistic bounds for a search for non-redundant or significant rules.

    Both require each antecedent item to improve confidence, by excluding misses of the rule without it. In a longer
    rule the item can only exclude fewer misses, and the rule can only have a lower count.
    """

    def __init__(self, counter: ExtensionCounter, constraints: SearchConstraints) -> None:
        self._counter = counter
        self._constraints = constraints
        self._item_count = len(counter.item_counts)
        self._min_excluded_by_shape: dict[tuple[int, int], Int64Array] = {}
        basket_count = len(counter.baskets)
        self.min_count = _find_first(self._get_min_excluded(2, 1) <= basket_count) if constraints.significant else 1

    def can_improve(self, parents: NodeBatch, counts: Int64Array, excluded_misses: Int64Array) -> BoolArray:
        """Return whether an item that excludes `excluded_misses` could pass in a rule longer than `parents`."""
        if not self._constraints.significant:
            return excluded_misses >= 1
        min_excluded = self._get_min_excluded(parents.rule_length + 1, parents.consequent_size)
        return excluded_misses >= min_excluded.take(counts, mode="clip")

    def prune_nodes(self, nodes: NodeBatch, subrules: SubruleCounts, is_rule: BoolArray, is_needed: BoolArray) -> None:
        """Clear `is_rule` where a node fails against a subrule, and `is_needed` where all its descendants would."""
        significant = self._constraints.significant
        antecedent_size = nodes.rule_length - nodes.consequent_size
        is_needed &= self.can_improve(nodes, nodes.counts, nodes.antecedent_counts - nodes.counts)
        for index in range(antecedent_size):
            rows = np.flatnonzero(is_rule | is_needed)
            if index < len(subrules):
                subrule_n, subrule_a = (counts[rows] for counts in subrules[index])
            else:
                prefixes = np.delete(nodes.prefixes, nodes.consequent_size + index - len(subrules), axis=1)
                extensions = (nodes.prefix_ids[rows], nodes.last_items[rows])
                subrule_n = self._counter.count_extensions(Prefixes.from_matrix(prefixes), *extensions)
                antecedents = Prefixes.from_matrix(prefixes[:, nodes.consequent_size :])
                subrule_a = self._counter.count_extensions(antecedents, *extensions)
            n, a = nodes.counts[rows], nodes.antecedent_counts[rows]
            is_needed[rows] &= self.can_improve(nodes, n, (subrule_a - subrule_n) - (a - n))
            if antecedent_size > 1 or significant:
                is_rule[rows] &= n * subrule_a > subrule_n * a
            if significant and (to_test := is_rule[rows]).any():
                p_values = compute_fisher_tail(n[to_test], a[to_test], subrule_n[to_test], subrule_a[to_test])
                level = compute_bonferroni_level(self._item_count, antecedent_size, nodes.consequent_size)
                is_rule[rows[to_test]] = p_values <= level

    def _get_min_excluded(self, rule_length: int, consequent_size: int) -> Int64Array:
        """Return, for each count n, the least d for which 1 / C(n + d, n), Fisher's least p-value, could pass.

        The last element is a lower bound for every larger n.
        """
        shape = (rule_length, consequent_size)
        if shape not in self._min_excluded_by_shape:
            # The number of possible rules rises with their length and then falls, so an extreme is the most lenient.
            level = max(
                compute_bonferroni_level(self._item_count, length - consequent_size, consequent_size)
                for length in (rule_length, max(rule_length, self._constraints.max_length))
            )
            target = -math.log(max(level * (1 + 1 / _PRECISION), 1e-300))
            all_counts = range(len(self._counter.baskets) + 1)
            counts = [*all_counts[: _MAX_TABULATED_COUNT + 1], all_counts[-1]]
            table = [bisect_left(all_counts, target, key=partial(_compute_log_binomial, n)) for n in counts]
            self._min_excluded_by_shape[shape] = np.maximum(table, 1)
        return self._min_excluded_by_shape[shape]


def _compute_log_binomial(n: int, d: int) -> float:
    return math.lgamma(n + d + 1) - math.lgamma(n + 1) - math.lgamma(d + 1)


def _find_first(mask: BoolArray) -> int:
    """Return the index of the first true element, or `len(mask)`."""
    return int(np.append(mask, True).argmax())
