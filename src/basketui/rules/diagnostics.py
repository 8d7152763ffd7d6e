"""Diagnostics: advice on empty results, the support sweep, confidence against lift, and one rule's uncertainty."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import polars as pl

from basketui.data.baskets import Baskets
from basketui.errors import OverBudgetError
from basketui.formatting import format_percent, format_ratio, join_words
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.lattice import Lattice
from basketui.mining.miner import mine_frequent_itemsets, mine_lattice
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.types import format_fraction
from basketui.results import Entry, divide_exactly
from basketui.rules.generation import generate_rules
from basketui.rules.rule_counts import COUNT_COLUMNS
from basketui.rules.rules import Rules
from basketui.rules.subrules import compute_significance_levels, find_dominating_subrule
from basketui.sorting import sort_rows
from basketui.statistics.intervals import Interval, compute_lift_interval, compute_wilson_interval

# A sweep visits these supports, then those of each lower decade: 10%, 7%, 5%, 3%, 2%, 1.5%, 1%, 0.7% and so on.
_SWEEP_HIGH_PERCENTAGES = (100, 90, 80, 70, 60, 50, 40, 30, 20, 15)
_SWEEP_DECADE_STEPS = (100, 70, 50, 30, 20, 15)
_SWEEP_MAX_BYTES = 600_000_000
_SWEEP_MAX_ROWS = 2_000_000
_SWEEP_MAX_SECONDS = 5
_SWEEP_SCHEMA = frozendict(min_count=pl.Int64, itemsets=pl.Int64, rules=pl.Int64, seconds=pl.Float64)
_COMPARED_RULE_COUNT = 10
_MIN_POPULAR_SUPPORT = 0.1
_STRONG_LIFT = 2


@dataclass(frozen=True)
class ThresholdAdvice:
    reason: str
    suggestion: str | None = None  # such as "confidence 42%", or None if no thresholds give a result
    suggested_options: Mapping[str, object] = frozendict()  # the suggestion, as arguments for `Thresholds.with_options`


class MeasureComparison(NamedTuple):
    by_confidence: Rules
    by_lift: Rules
    notes: list[str]


def explain_no_itemsets(baskets: Baskets, min_count: int) -> ThresholdAdvice:
    max_count = int(baskets.item_counts.max(initial=0))
    if not max_count:
        return ThresholdAdvice("No basket contains an item.")
    return _suggest_lower_support(baskets, min_count, "item", max_count)


def explain_no_rules(baskets: Baskets, thresholds: Thresholds, lattice: Lattice, job: Job) -> ThresholdAdvice:
    """Explain why resolved `thresholds` give no rule from `lattice`, and suggest the nearest that give at least one."""
    advice = []
    if not (lattice.frame["size"] > 1).any():
        if not len(lattice):
            advice.append(ThresholdAdvice(explain_no_itemsets(baskets, lattice.min_count).reason))
        top_pairs = get_basket_index(baskets).find_top_pairs(1, 1, job)
        if top_pairs.frame.is_empty():
            return _merge_advice([*advice, ThresholdAdvice("No two items share a basket.")])
        if thresholds.max_length == 1:
            reason = "A rule needs two items, and the maximum length is 1."
            advice.append(ThresholdAdvice(reason, "length 2", {"max_length": 2}))
        if top_pairs.min_count < lattice.min_count:
            advice.append(_suggest_lower_support(baskets, lattice.min_count, "pair", top_pairs.min_count))
        lattice = mine_lattice(baskets, "apriori", min(top_pairs.min_count, lattice.min_count), 2, job)
        thresholds = thresholds.with_options(min_count=lattice.min_count, max_length=2)
    with suppress(OverBudgetError):
        advice += _suggest_lower_confidence_or_lift(lattice, thresholds, job)
    return _merge_advice(advice or [ThresholdAdvice("No rule reaches both the confidence and the lift.")])


def _merge_advice(parts: list[ThresholdAdvice]) -> ThresholdAdvice:
    return ThresholdAdvice(
        " ".join(part.reason for part in parts),
        join_words([part.suggestion for part in parts if part.suggestion]) or None,
        {name: value for part in parts for name, value in part.suggested_options.items()},
    )


def _suggest_lower_support(baskets: Baskets, min_count: int, noun: str, count: int) -> ThresholdAdvice:
    total = len(baskets)
    reason = f"No {noun} is in {min_count:,} or more baskets: the most frequent {noun} reaches {count:,}/{total:,}."
    return ThresholdAdvice(reason, f"support {format_percent(count / total)} = {count:,}", {"min_count": count})


def _suggest_lower_confidence_or_lift(lattice: Lattice, thresholds: Thresholds, job: Job) -> list[ThresholdAdvice]:
    """Lower the confidence, or else the lift, or else both, just enough for the best rule to pass."""
    all_rules = generate_rules(lattice, replace(thresholds, min_confidence=Fraction(0), min_lift=Fraction(0)), job)
    candidates = all_rules.filter_by_thresholds(replace(thresholds, min_confidence=Fraction(0)))
    failed_measure, passed_measure = "confidence", "lift"
    if not len(candidates):
        candidates = all_rules.filter_by_thresholds(replace(thresholds, min_lift=Fraction(0))) or all_rules
        failed_measure, passed_measure = "lift", "confidence"
    best_row = candidates.compute_measures([failed_measure], job).select(pl.all().arg_max()).item()
    count, antecedent_count, consequent_count = candidates.frame.select(*COUNT_COLUMNS).row(best_row)
    confidence = Fraction(count, antecedent_count)
    lift = confidence / Fraction(consequent_count, candidates.total_count)
    subject = "No rule" if len(candidates) == len(all_rules) else f"No rule with enough {passed_measure}"
    advice = []
    if lift < thresholds.min_lift:
        min_lift = _round_down(lift, significant_digits=3)
        required = format_fraction(thresholds.min_lift)
        reason = f"{subject} reaches lift {required}: the best has {format_ratio(float(lift))}."
        advice.append(ThresholdAdvice(reason, f"lift {format_fraction(min_lift)}", {"min_lift": min_lift}))
    if confidence < thresholds.min_confidence:
        min_confidence = _round_down(confidence, significant_digits=2)
        required = format_fraction(thresholds.min_confidence * 100)
        best_rule = "that one" if advice else "the best"
        reason = f"{subject} reaches confidence {required}%: {best_rule} has {format_percent(float(confidence))}."
        suggestion = f"confidence {format_fraction(min_confidence * 100)}%"
        advice.append(ThresholdAdvice(reason, suggestion, {"min_confidence": min_confidence}))
    return advice


def _round_down(value: Fraction, significant_digits: int) -> Fraction:
    unit = Fraction(10) ** (math.floor(math.log10(value)) + 1 - significant_digits)
    return value // unit * unit


def sweep_supports(baskets: Baskets, thresholds: Thresholds, miner: MinerOptions, job: Job) -> pl.DataFrame:
    """Mine at descending supports, and return a row of counts and time for each. Partial tables are published.

    A support in `thresholds` is the last step. With none, the sweep stops once a result is too large or too slow.
    """
    final_count = thresholds.resolve_min_count(len(baskets))
    budget = job.memory_budget if final_count else min(job.memory_budget, _SWEEP_MAX_BYTES)
    step_job = replace(job, memory=budget, on_progress=None, on_partial=None)
    min_counts = _list_sweep_counts(baskets, final_count or min(2, int(baskets.item_counts.max(initial=1))))
    rows: list[tuple[int, int, int, float]] = []

    def build_sweep_table() -> pl.DataFrame:
        frame = pl.DataFrame(rows, schema=dict(_SWEEP_SCHEMA), orient="row")
        return frame.insert_column(1, divide_exactly(pl.col("min_count"), max(len(baskets), 1)).alias("support"))

    if len(min_counts) > 1:  # an untimed warm-up, so that no step includes loading the miner
        mine_frequent_itemsets(baskets, thresholds.with_options(min_count=min_counts[0], max_length=2), miner, step_job)
    for min_count in min_counts:
        job.report_progress(f"Mining at a count of {min_count:,}", len(rows) / len(min_counts))
        step_thresholds = thresholds.with_options(min_count=min_count)
        start_time = time.perf_counter()
        try:
            lattice = mine_frequent_itemsets(baskets, step_thresholds, miner, step_job)
            rule_count = len(generate_rules(lattice, step_thresholds, step_job))
        except OverBudgetError:
            if final_count or not rows:
                raise
            break
        itemset_count = len(lattice)
        del lattice  # so that two lattices are never in memory
        seconds = time.perf_counter() - start_time
        rows.append((min_count, itemset_count, rule_count, seconds))
        job.publish_partial(build_sweep_table)
        if not final_count and (max(itemset_count, rule_count) > _SWEEP_MAX_ROWS or seconds > _SWEEP_MAX_SECONDS):
            break
    return build_sweep_table()


def _list_sweep_counts(baskets: Baskets, final_count: int) -> list[int]:
    """Return the counts of round supports, from the most frequent item's down to `final_count`."""
    supports = [Fraction(percentage, 100) for percentage in _SWEEP_HIGH_PERCENTAGES]
    denominator = 1000
    while supports[-1] * len(baskets) >= 1:
        supports += [Fraction(step, denominator) for step in _SWEEP_DECADE_STEPS]
        denominator *= 10
    counts = sorted({math.ceil(support * len(baskets)) for support in supports}, reverse=True)
    return [*(count for count in counts if final_count < count <= baskets.item_counts.max(initial=0)), final_count]


def compare_confidence_and_lift(rules: Rules, job: Job) -> MeasureComparison:
    """Return the top rules by each measure, and a note on each popular consequent that inflates confidence."""
    by_confidence = rules.take_rows(sort_rows(rules, "confidence", False, job)[:_COMPARED_RULE_COUNT])
    by_lift = rules.take_rows(sort_rows(rules, "lift", False, job)[:_COMPARED_RULE_COUNT])
    top_lifts = by_lift.compute_measures(["lift"], job).to_series().drop_nulls().to_list() or [0]
    # A lift is weak if it is below all of the top lifts, or below both their median and `_STRONG_LIFT`.
    weak_lift_limit = max(top_lifts[-1], min(_STRONG_LIFT, top_lifts[len(top_lifts) // 2]))
    weak_lifts: defaultdict[tuple[tuple[int, ...], int], list[float]] = defaultdict(list)
    values = by_confidence.compute_measures(["consequent_count", "lift"], job).rows()
    for (_, consequent), (count, lift) in zip(by_confidence.to_entries(), values, strict=True):
        if count >= _MIN_POPULAR_SUPPORT * rules.total_count and lift < weak_lift_limit:
            weak_lifts[consequent, count].append(lift)
    notes = []
    for (consequent, count), lifts in sorted(weak_lifts.items(), key=lambda pair: -len(pair[1])):
        names = join_words(rules.baskets.get_item_names(consequent))
        notes.append(
            f"{format_percent(count / rules.total_count)} of all baskets contain {names} anyway. That inflates "
            f"{len(lifts)} of the {len(by_confidence)} most confident, with lift at most {format_ratio(max(lifts))}."
        )
    return MeasureComparison(by_confidence, by_lift, notes)


@dataclass(frozen=True)
class RuleUncertainty:
    """The intervals are at 95% and uncorrected. A value is None where its measure is undefined."""

    p_value: float
    significance_level: float
    confidence_interval: Interval | None
    lift_interval: Interval | None
    expected_count: float
    adjusted_lift: float | None
    dominating_subrule: Rules | None  # for a redundant rule, a sub-rule that is at least as confident

    @property
    def is_significant(self) -> bool:
        return self.p_value <= self.significance_level


def estimate_uncertainty(baskets: Baskets, rule: Entry, job: Job) -> RuleUncertainty:
    antecedent, consequent = rule
    counts = [get_basket_index(baskets).count_itemset(items) for items in (antecedent + consequent, *rule)]
    count, antecedent_count, consequent_count = counts
    rules = Rules.from_entries(baskets, [rule], [counts])
    p_value, expected, adjusted_lift = rules.compute_measures(["p_value", "expected", "adjusted_lift"], job).row(0)
    confidence_interval = compute_wilson_interval(count, antecedent_count) if antecedent_count else None
    lift_interval = None
    if antecedent_count and consequent_count:
        lift_interval = compute_lift_interval(count, antecedent_count, consequent_count, len(baskets))
    level = float(compute_significance_levels(rules)[0])
    subrule = find_dominating_subrule(rules, job)
    return RuleUncertainty(p_value, level, confidence_interval, lift_interval, expected, adjusted_lift, subrule)
