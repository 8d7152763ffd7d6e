"""The k best rules, by branch and bound (after Webb's OPUS). docs/questions.md gives the optimistic bounds.

Each consequent is the root of a tree of antecedents. Nodes are expanded in batches, so all but the counting is numpy.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from basketui.arrays import BoolArray, Int64Array, compute_offsets, split_by_cost
from basketui.data.baskets import Baskets
from basketui.errors import OverBudgetError
from basketui.jit.loader import run_with_fallback
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.itemsets import ITEMSET_BYTES, get_item_dtype
from basketui.mining.lattice import Lattice
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.settings import Settings, format_arguments
from basketui.rules.rules import Rules, meets_confidence_and_lift
from basketui.rules.top_k import kernels
from basketui.rules.top_k.counting import ExtensionCounter, KernelCounter, Prefixes
from basketui.rules.top_k.pruning import ImprovementBounds, NodeBatch, RuleRanking, SearchConstraints, SubruleCounts

_MAX_CONSEQUENTS = 1_000_000
# Candidates counted per batch. Small batches come first, so that the k-th score rises before the large ones.
_DEPTH_FIRST_BATCH_SIZE = 1 << 8
_FIRST_BATCH_SIZE = 1 << 13
_BATCH_SIZE = 1 << 16
_MAX_QUEUED_NODES = 1 << 20  # breadth first raises the k-th score cheaply; beyond this the search is depth first
_NODE_BYTES = 400
_PUBLISH_SECONDS = 0.25
_HINT_SECONDS = 5
# Up to these sums of squared basket sizes, the best 100 rules take less time without kernels than compiling does.
_MAX_DENSE_FALLBACK_PAIRS = 10**5
_MAX_DEEP_FALLBACK_PAIRS = 10**6
_MAX_SHALLOW_FALLBACK_PAIRS = 5 * 10**8
_MIN_DENSE_OVERLAP = 5  # the mean number of items that two random baskets have in common


def search_top_k_rules(baskets: Baskets, settings: Settings, job: Job) -> Rules:
    """Return exactly the k best rules that pass the thresholds, filter and pruning options, best first."""

    def run_search(counter_type: type[ExtensionCounter], job: Job) -> Rules:
        return _OpusSearch(baskets, settings, counter_type, job).find_rules()

    if baskets.on_cluster:
        return run_search(ExtensionCounter, job)
    run_compiled, run_fallback = partial(run_search, KernelCounter), partial(run_search, ExtensionCounter)
    should_wait = partial(_is_fallback_slow, baskets, settings)
    return run_with_fallback([kernels.__name__], run_compiled, run_fallback, job, should_wait)


def _is_fallback_slow(baskets: Baskets, settings: Settings) -> bool:
    pair_count = int(baskets.sizes @ baskets.sizes) * max(settings.top.k / 100, 1)
    supports = baskets.item_counts / len(baskets)
    if supports @ supports >= _MIN_DENSE_OVERLAP:
        return pair_count > _MAX_DENSE_FALLBACK_PAIRS
    # The search goes deep if the best rules can have low counts, because its bounds then prune little.
    thresholds = settings.thresholds
    if settings.top.by == "lift" or settings.selection.filter or thresholds.min_confidence or thresholds.min_lift > 1:
        return pair_count > _MAX_DEEP_FALLBACK_PAIRS
    return pair_count > _MAX_SHALLOW_FALLBACK_PAIRS


class _OpusSearch:
    def __init__(self, baskets: Baskets, settings: Settings, counter_type: type[ExtensionCounter], job: Job) -> None:
        job.report_progress("Searching")
        self.baskets = baskets
        self.job = job
        self.silent_job = replace(job, on_progress=None, on_partial=None)
        self.constraints = SearchConstraints(baskets, settings, self.silent_job)
        self.ranking = RuleRanking(baskets, settings.top, self.constraints, self.silent_job)
        self.counter = counter_type(baskets, self.silent_job)
        needs_improvement = self.constraints.non_redundant or self.constraints.significant
        self.improvement = ImprovementBounds(self.counter, self.constraints) if needs_improvement else None
        self.candidate_count = 0
        self.started_at = self.published_at = time.monotonic()

    def find_rules(self) -> Rules:
        """Search the consequents of one item, then those of each larger size."""
        baskets, counts = self.baskets, self.counter.item_counts
        index = get_basket_index(baskets)
        # Only the baskets with an item of every required term can contain a rule.
        basket_mask, max_counts = None, counts
        if self.constraints.required_items and not baskets.on_cluster:
            masks = [index.find_baskets_with_any(item_mask) for _, item_mask in self.constraints.required_items]
            basket_mask = np.logical_and.reduce(masks)
            max_counts = index.count_items(np.flatnonzero(basket_mask))
        self._traverse_tree(self._iter_roots(np.arange(len(counts))[:, None], counts, max_counts))
        max_size = min(self.constraints.thresholds.max_consequent, self.constraints.max_length - 1)
        if max_size > 1:
            self._search_large_consequents(max_size, basket_mask)
        return self.ranking.build_rules(self.ranking.best_rules)

    def _search_large_consequents(self, max_size: int, basket_mask: BoolArray | None) -> None:
        baskets, kth_rule = self.baskets, self.ranking.kth_rule
        index = get_basket_index(baskets)
        if self.ranking.by_lift and kth_rule and -kth_rule.negated_score == len(baskets) and not baskets.on_cluster:
            # No lift exceeds N, so only an earlier antecedent can still enter, and few baskets contain one.
            has_early_item = index.find_baskets_with_any(np.arange(baskets.items.height) <= kth_rule.antecedent[0])
            basket_mask = has_early_item if basket_mask is None else basket_mask & has_early_item
        if basket_mask is not None:
            baskets = baskets.filter_baskets(basket_mask)
        lattice = self._mine_consequents(baskets, max_size)
        for size in range(2, max_size + 1):
            level = lattice.filter_rows(lattice.frame["size"] == size)
            if not len(level):
                break
            counts = max_counts = level.frame["count"].to_numpy().astype(np.int64)
            if basket_mask is not None:
                counts = index.count_itemsets(level.to_item_lists(), self.silent_job)
            consequents = level.itemsets.take(level.itemset_ids).items.reshape(-1, size).astype(np.int64)
            self._traverse_tree(self._iter_roots(consequents, counts, max_counts))

    def _mine_consequents(self, baskets: Baskets, max_size: int) -> Lattice:
        """Mine the possible consequents. Lift implies no minimum count, so without a support their number is capped."""
        min_count = int(self._compute_min_counts(np.ones(1, np.int64))[0])
        job = self.silent_job
        if self.ranking.by_lift and self.constraints.thresholds.resolve_min_count(len(baskets)) is None:
            job = replace(job, memory=min(job.memory_budget, _MAX_CONSEQUENTS * ITEMSET_BYTES))
        thresholds = Thresholds(min_count=min_count, max_length=max_size)
        try:
            return mine_frequent_itemsets(baskets, thresholds, MinerOptions(), job)
        except OverBudgetError as error:
            # A minimum count that fits a subset of the baskets may not fit the next run.
            suggestions = [(label, options) for label, options in error.ways_out if "min_count" in options]
            suggestions = suggestions if baskets is self.baskets else []
            higher_support = format_arguments(suggestions[0][1]) if suggestions else "a higher --min-count"
            raise OverBudgetError(
                f"There are too many consequents of several items that reach a count of {min_count:,}. "
                f"Try {higher_support}, or a lower --max-consequent.",
                [*suggestions, ("one item in a consequent", {"max_consequent": 1})],
            ) from error

    def _traverse_tree(self, roots: Iterator[NodeBatch]) -> None:
        """Expand `roots` and their descendants. A queue entry is an iterator of batches, and the nodes it retains."""
        max_queued_count = min(_MAX_QUEUED_NODES, (self.job.memory or math.inf) / _NODE_BYTES)
        queue = deque([(roots, 0)])
        queued_count = 0
        while queue:
            is_breadth_first = queued_count < max_queued_count
            position = 0 if is_breadth_first else -1
            batches, retained_count = queue[position]
            nodes = next(batches, None)
            if nodes is None:
                del queue[position]
                queued_count -= retained_count
            elif len(nodes):
                queued_count += len(nodes)
                # Where only ties remain, names decide, and the earliest antecedents are the deepest.
                can_tie = self.ranking.by_lift and not self.improvement
                if can_tie and (nodes.counts <= self._compute_min_counts(nodes.consequent_counts)).all():
                    children = self._iter_children(nodes, _DEPTH_FIRST_BATCH_SIZE)
                    queue.insert(0 if is_breadth_first else len(queue), (children, len(nodes)))
                else:
                    queue.append((self._iter_children(nodes, _BATCH_SIZE), len(nodes)))
            self._report_progress()

    def _report_progress(self) -> None:
        now = time.monotonic()
        hint = "; --min-count or --max-length would shorten it" if now - self.started_at > _HINT_SECONDS else ""
        self.job.report_progress(f"Searching, {self.candidate_count:,} rules tried{hint}")
        if now - self.published_at > _PUBLISH_SECONDS and (best_rules := self.ranking.best_rules):
            self.job.publish_partial(lambda: replace(self.ranking.build_rules(best_rules), is_complete=False))
            self.published_at = time.monotonic()

    def _compute_min_counts(self, consequent_counts: Int64Array) -> Int64Array:
        min_count = max(self.constraints.min_count, self.improvement.min_count if self.improvement else 1)
        return np.maximum(self.ranking.compute_min_counts(consequent_counts), min_count)

    def _meets_thresholds(self, counts: Int64Array, misses: Int64Array, consequent_counts: Int64Array) -> BoolArray:
        n, a, c = (column.view(np.uint64) for column in (counts, counts + misses, consequent_counts))
        return meets_confidence_and_lift(n, a, c, len(self.baskets), self.constraints.thresholds)

    def _iter_roots(self, consequents: Int64Array, counts: Int64Array, max_counts: Int64Array) -> Iterator[NodeBatch]:
        """Yield the rules with one antecedent item, in descending order of their consequent's optimistic bound.

        Each row of `consequents` has its count in `counts`, and the highest possible count of a rule in `max_counts`.
        """
        constraints, ranking = self.constraints, self.ranking
        misses = np.full(len(counts), constraints.min_misses)
        is_allowed = constraints.match_consequents(consequents, counts) & (max_counts > 0)
        rows = np.flatnonzero(is_allowed & self._meets_thresholds(max_counts, misses, counts))
        bounds = ranking.compute_scores(max_counts[rows], max_counts[rows], counts[rows])
        rows = rows[np.argsort(-bounds, kind="stable")]
        batch_size = _FIRST_BATCH_SIZE
        while constraints.max_length > consequents.shape[1]:
            rows = rows[ranking.can_enter(max_counts[rows], max_counts[rows] + misses[rows], counts[rows])]
            rows = rows[max_counts[rows] >= self._compute_min_counts(counts[rows])]
            if not len(rows):
                return
            min_counts = self._compute_min_counts(counts[rows[:batch_size]])
            costs = self.counter.bound_result_sizes(consequents[rows[:batch_size]], min_counts)
            stop = split_by_cost(costs, batch_size)[0].stop
            yield self._build_roots(consequents[rows[:stop]], counts[rows[:stop]], min_counts[:stop])
            rows = rows[stop:]
            batch_size = min(8 * batch_size, 4 * _BATCH_SIZE)

    def _build_roots(self, consequents: Int64Array, consequent_counts: Int64Array, min_counts: Int64Array) -> NodeBatch:
        prefix_ids, items, counts = self.counter.count_all_items(consequents, min_counts)
        self.candidate_count += len(counts)
        is_allowed = self.constraints.allowed_antecedent_items[items]
        for column in consequents.T:
            is_allowed &= items != column[prefix_ids]
        rule_counts = (counts, self.counter.item_counts[items], consequent_counts[prefix_ids])
        min_misses = np.full(len(counts), self.constraints.min_misses)
        roots = NodeBatch(consequents, consequents.shape[1], prefix_ids, items, *rule_counts, min_misses, is_allowed)
        return self._evaluate_nodes(roots, [(roots.consequent_counts, np.broadcast_to(len(self.baskets), len(counts)))])

    def _iter_children(self, nodes: NodeBatch, batch_size: int) -> Iterator[NodeBatch]:
        """Yield the children of the nodes whose optimistic bound can still enter the ranking, highest bound first."""
        while nodes.is_open.any():
            nodes = nodes.take_rows(np.flatnonzero(nodes.counts >= self._compute_min_counts(nodes.consequent_counts)))
            sibling_stops = np.cumsum(np.bincount(nodes.prefix_ids))[nodes.prefix_ids]
            sibling_counts = sibling_stops - np.arange(1, len(nodes) + 1)  # later siblings only
            best_case = (nodes.counts, nodes.counts + nodes.min_misses, nodes.consequent_counts)
            nodes.is_open &= sibling_counts > 0
            nodes.is_open &= self.ranking.can_enter(*best_case, nodes.bound_descendant_antecedents)
            rows = np.flatnonzero(nodes.is_open)
            if not len(rows):
                return
            if sibling_counts[rows].sum() > batch_size:
                bounds = self.ranking.compute_scores(*best_case)
                rows = rows[np.lexsort((nodes.last_items[rows], -nodes.counts[rows], -bounds[rows]))]
                rows = np.sort(rows[split_by_cost(sibling_counts[rows], batch_size)[0]])
            nodes.is_open[rows] = False
            batch_size = min(4 * batch_size, _BATCH_SIZE)
            yield self._build_children(nodes, rows, sibling_counts[rows])

    def _build_children(self, nodes: NodeBatch, rows: Int64Array, sibling_counts: Int64Array) -> NodeBatch:
        """Join each of `rows` with each of its later siblings."""
        prefixes = np.column_stack([nodes.prefixes[nodes.prefix_ids[rows]], nodes.last_items[rows]])
        min_counts = self._compute_min_counts(nodes.consequent_counts[rows])
        prefix_ids, siblings, counts = self.counter.count_candidates(
            Prefixes.from_matrix(prefixes), rows + 1, rows + 1 + sibling_counts, nodes.last_items, min_counts
        )
        self.candidate_count += int(sibling_counts.sum())
        misses = nodes.antecedent_counts - nodes.counts
        if self.improvement:
            keep = self.improvement.can_improve(nodes, counts, np.minimum(misses[rows][prefix_ids], misses[siblings]))
            prefix_ids, siblings, counts = prefix_ids[keep], siblings[keep], counts[keep]
        parents = rows[prefix_ids]
        items = nodes.last_items[siblings]
        # A child can have misses only if both of the joined nodes do.
        inexact = np.flatnonzero((misses > 0)[parents] & (misses > 0)[siblings])
        antecedents = Prefixes.from_matrix(prefixes[:, nodes.consequent_size :])
        antecedent_counts = counts.copy()
        antecedent_counts[inexact] = self.counter.count_extensions(antecedents, prefix_ids[inexact], items[inexact])
        rule_counts = (counts, antecedent_counts, nodes.consequent_counts[parents])
        state = (nodes.min_misses[parents], np.ones(len(counts), np.bool_))
        children = NodeBatch(prefixes, nodes.consequent_size, prefix_ids, items, *rule_counts, *state)
        subrules = [(nodes.counts[joined], nodes.antecedent_counts[joined]) for joined in (parents, siblings)]
        return self._evaluate_nodes(children, subrules)

    def _evaluate_nodes(self, nodes: NodeBatch, subrules: SubruleCounts) -> NodeBatch:
        """Insert the open `nodes` into the ranking. Return, in sibling order, those that a longer rule may need."""
        constraints, counts = self.constraints, nodes.counts
        misses = nodes.antecedent_counts - counts
        is_needed = nodes.is_open & (nodes.antecedent_counts >= constraints.min_antecedent_count)
        is_needed &= misses >= constraints.min_misses
        is_rule = is_needed & self.ranking.can_nodes_enter(nodes)
        is_rule &= self._meets_thresholds(counts, misses, nodes.consequent_counts)
        is_needed &= nodes.rule_length < constraints.max_length
        is_perfect = counts == subrules[0][0]  # a perfect extension has its parent's count
        if constraints.required_items:
            # Only an item that meets the parent's first unmet term starts a branch. The rest remain as later siblings.
            unmet_by_parent, unmet_by_node = constraints.find_unmet_terms(nodes)
            nodes.is_open = ~unmet_by_node[unmet_by_parent.argmax(axis=0), np.arange(len(nodes))]
            is_perfect &= ~unmet_by_parent.any(axis=0)
            is_rule &= ~unmet_by_node.any(axis=0)
            is_needed &= np.isin(nodes.prefix_ids, nodes.prefix_ids[is_needed & nodes.is_open], kind="table")
        if self.improvement:
            self.improvement.prune_nodes(nodes, subrules, is_rule, is_needed)
        self.ranking.insert_rules(nodes, np.flatnonzero(is_rule))

        rows = np.flatnonzero(is_needed & (counts >= self._compute_min_counts(nodes.consequent_counts)))
        # Siblings are ordered open first, then by ascending count, then by item.
        sort_keys = nodes.prefix_ids[rows] << 33 | (~nodes.is_open[rows]).astype(np.int64) << 32 | counts[rows]
        rows = rows[np.lexsort((nodes.last_items[rows].astype(get_item_dtype(self.baskets)), sort_keys))]
        nodes = nodes.take_rows(rows)
        self._tighten_min_misses(nodes, np.flatnonzero(is_perfect[rows]))
        nodes.is_open &= self._meets_thresholds(nodes.counts, nodes.min_misses, nodes.consequent_counts)
        return nodes

    def _tighten_min_misses(self, nodes: NodeBatch, rows: Int64Array) -> None:
        """Raise `min_misses` of the perfect extensions `rows`, which sort last among their siblings.

        Their descendants add only each other's items, so none has fewer misses than the rule with all of them.
        Without this bound, every subset of a basket that is contained in another basket would be searched.
        """
        group_sizes = np.bincount(nodes.prefix_ids[rows], minlength=len(nodes.prefixes))
        exact_rows = rows[nodes.antecedent_counts[rows] == nodes.counts[rows]]
        group_sizes[nodes.prefix_ids[exact_rows]] = 0
        groups = np.flatnonzero(group_sizes > 2)
        if not len(groups):
            return
        rows = rows[group_sizes[nodes.prefix_ids[rows]] > 2]
        group_sizes = group_sizes[groups]
        # Each group's full antecedent is one prefix. Extending it by one of its own items gives its count.
        antecedents = nodes.prefixes[groups, nodes.consequent_size :]
        group_starts = compute_offsets(group_sizes)[:-1]
        last_items = nodes.last_items[rows]
        items = np.insert(last_items, np.repeat(group_starts, antecedents.shape[1]), antecedents.ravel())
        prefixes = Prefixes(items, compute_offsets(group_sizes + antecedents.shape[1]))
        full_counts = self.counter.count_extensions(prefixes, np.arange(len(groups)), last_items[group_starts])
        full_misses = np.repeat(full_counts, group_sizes) - nodes.counts[rows]
        nodes.min_misses[rows] = np.maximum(nodes.min_misses[rows], full_misses)
