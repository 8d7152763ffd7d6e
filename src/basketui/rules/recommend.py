"""Suggestions for a basket, each with the rule that supports it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from basketui.data.baskets import Baskets
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.thresholds import resolve_thresholds
from basketui.options.groups import Thresholds
from basketui.options.settings import Settings
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import Entry
from basketui.rules.rules import Rules
from basketui.sorting import sort_rows

CAUSALITY_NOTE = "A suggestion is a hypothesis for an experiment: bought together does not mean one sells the other."
_FALLBACK_SUGGESTIONS = 10  # an automatic minimum count that gives no suggestion is lowered until it gives this many
_RULE_BYTES = 700


class CandidateRules(NamedTuple):
    rules: Rules
    thresholds: Thresholds  # with `min_count` and `max_length` resolved
    notes: list[str]


def generate_candidate_rules(baskets: Baskets, item_ids: Sequence[int], settings: Settings, job: Job) -> CandidateRules:
    """Return every rule from a subset of `item_ids` to one other item, reading only the baskets that overlap it."""
    item_ids = sorted(set(item_ids))
    thresholds = resolve_thresholds(baskets, settings.thresholds, job)
    is_automatic = settings.thresholds.resolve_min_count(len(baskets)) is None
    if is_automatic and settings.selection.marked not in (None, "none"):
        thresholds = replace(thresholds, min_count=1)  # a rule may have been marked at any support
    rules = _count_rules(baskets, item_ids, thresholds, job)
    if is_automatic and not len(rules):
        rules = _count_rules(baskets, item_ids, replace(thresholds, min_count=1), job)
        if len(rules):
            counts = rules.frame.group_by("consequent").agg(pl.max("count"))["count"]
            best_counts = counts.top_k(_FALLBACK_SUGGESTIONS).to_numpy()
            min_count = int(max(best_counts.min(), min(best_counts.max(), 2)))  # 1 only if no rule has a count of 2
            note = f"The automatic --min-count {thresholds.min_count:,} gives no suggestion, so {min_count:,} is used."
            thresholds = replace(thresholds, min_count=min_count)
            return CandidateRules(rules.filter_by_thresholds(thresholds), thresholds, [note, CAUSALITY_NOTE])
    return CandidateRules(rules, thresholds, [CAUSALITY_NOTE])


def select_suggestions(rules: Rules, item_ids: Sequence[int], job: Job, sort_measure: str | None = None) -> Rules:
    """Return the best rule from within `item_ids` to each other item, ranked by `sort_measure` or else confidence."""
    in_basket = np.zeros(rules.baskets.items.height, np.bool_)
    in_basket[list(item_ids)] = True
    applies = ~rules.contains_any(~in_basket, "if") & ~rules.contains_any(in_basket, "then")
    rules = rules.filter_rows(applies & (rules.get_sizes("consequent") == 1))
    # The stable sort below then breaks ties by the shorter antecedent, and by name.
    first_items = (
        rules.sets.items[rules.sets.offsets[rules.get_column(side)]] for side in ("antecedent", "consequent")
    )
    rules = rules.take_rows(np.lexsort((*first_items, rules.get_sizes("antecedent"))))
    rules = rules.take_rows(sort_rows(rules, sort_measure or "confidence", False, job))
    return rules.filter_rows(pl.col("consequent").is_first_distinct())


def _count_rules(baskets: Baskets, item_ids: list[int], thresholds: Thresholds, job: Job) -> Rules:
    """Search the subsets of `item_ids` depth first, pruning each antecedent that has no frequent consequent."""
    index = get_basket_index(baskets)
    min_count = thresholds.min_count or 1
    max_antecedent_size = (thresholds.max_length or UNLIMITED_LENGTH) - 1
    entries: list[Entry] = []
    rule_counts: list[tuple[int, int, int]] = []
    stack = [([item], index.find_basket_ids([item])) for item in reversed(item_ids)] if max_antecedent_size else []
    while stack:
        job.report_progress("Counting the rules for the basket")
        antecedent, basket_ids = stack.pop()
        counts = index.count_items(basket_ids)
        counts[item_ids] = 0
        consequents = np.flatnonzero(counts >= min_count).tolist()
        # Every subset of the antecedent has these rules too, so an exponential search is refused early.
        rule_count = max(len(entries) + len(consequents), (2 ** len(antecedent) - 1) * len(consequents))
        job.check_memory(rule_count * _RULE_BYTES, "The rules for this basket (try a lower --max-length)")
        entries += [(tuple(antecedent), (item,)) for item in consequents]
        rule_counts += zip(counts[consequents], repeat(len(basket_ids)), baskets.item_counts[consequents])
        if consequents and len(antecedent) < max_antecedent_size:
            for item in reversed(item_ids[item_ids.index(antecedent[-1]) + 1 :]):
                extended_ids = index.filter_basket_ids(basket_ids, item)
                if len(extended_ids) >= min_count:
                    stack.append(([*antecedent, item], extended_ids))
    return Rules.from_entries(baskets, entries, rule_counts).filter_by_thresholds(thresholds)
