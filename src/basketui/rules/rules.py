"""Association rules as results: their measures, their sentence and exact threshold tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, Self

import numpy as np

from basketui.arrays import BoolArray, IntArray, split_range
from basketui.formatting import format_percent, format_quantity, format_ratio, join_words
from basketui.job import Job
from basketui.options.groups import Thresholds
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import Measure
from basketui.rules.measures import OPTIONAL_RULE_MEASURES, RULE_MEASURES, RULE_OUTPUT_FIELDS
from basketui.rules.rule_counts import COUNT_COLUMNS, RuleCounts

MIN_INDEPENDENT_LIFT = 0.95
MAX_INDEPENDENT_LIFT = 1.05
_CACHE_SIZED_BATCH = 1 << 16
_FLOAT_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Rules(RuleCounts):
    default_sort: ClassVar[str] = "lift"

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        present = {name: OPTIONAL_RULE_MEASURES[name] for name in self.frame.columns if name in OPTIONAL_RULE_MEASURES}
        return {**RULE_MEASURES, **present}

    @property
    def output_fields(self) -> Sequence[str]:
        return RULE_OUTPUT_FIELDS

    def describe_first_row(self, job: Job) -> str:
        """Return the first rule as a sentence, which claims co-occurrence and never causation."""
        rule = self.take_rows(slice(1))
        antecedent, consequent = (join_words(self.baskets.get_item_names(side)) for side in rule.to_entries()[0])
        values = rule.compute_measures([*COUNT_COLUMNS, "confidence", "lift"], job).row(0)
        count, antecedent_count, consequent_count, confidence, lift = values
        if not antecedent_count or not consequent_count:
            return f"No basket contains {consequent if antecedent_count else antecedent}."
        if lift > MAX_INDEPENDENT_LIFT:
            comparison = f"or {format_ratio(lift)} times the rate in all baskets. They attract each other"
        else:
            relation = "avoid each other" if lift < MIN_INDEPENDENT_LIFT else "are about independent"
            base_rate = format_percent(consequent_count / self.total_count)
            comparison = f"against {base_rate} of all baskets. They {relation}"
        quantity = f"{count:,}" if count else "None"
        verb = "contain" if count > 1 else "contains"
        return (
            f"{quantity} of the {format_quantity(antecedent_count, 'basket')} with {antecedent} also {verb} "
            f"{consequent}: {format_percent(confidence)}, {comparison}."
        )

    def filter_by_thresholds(self, thresholds: Thresholds) -> Self:
        """Return the rows that meet `thresholds`. For generated rules, this equals generating them again."""
        min_count = thresholds.resolve_min_count(self.total_count) or 0
        max_length = thresholds.max_length or UNLIMITED_LENGTH
        columns = [self.get_column(name) for name in ("consequent", "itemset", *COUNT_COLUMNS)]
        mask = np.empty(len(self), np.bool_)
        for rows in split_range(0, len(self), _CACHE_SIZED_BATCH):
            consequents, itemsets, counts, antecedent_counts, consequent_counts = (column[rows] for column in columns)
            mask[rows] = (
                (counts >= min_count)
                & meets_confidence_and_lift(counts, antecedent_counts, consequent_counts, self.total_count, thresholds)
                & self.sets.has_size_at_most(itemsets, max_length)
                & self.sets.has_size_at_most(consequents, thresholds.max_consequent)
            )
        lattice = None if self.lattice is None else self.lattice.filter_by_thresholds(min_count, max_length)
        return replace(self, frame=self.frame.filter(mask), lattice=lattice)


def meets_confidence_and_lift(
    counts: IntArray, antecedent_counts: IntArray, consequent_counts: IntArray, total: int, thresholds: Thresholds
) -> BoolArray:
    """Return whether each rule reaches the minimum confidence and lift, in exact arithmetic. Counts are uint32."""
    mask = np.ones(len(counts), np.bool_)
    if thresholds.min_confidence:
        mask &= _is_ratio_at_least(counts, antecedent_counts, thresholds.min_confidence, total)
    if thresholds.min_lift:
        products = np.multiply(antecedent_counts, consequent_counts, dtype=np.uint64)
        mask &= _is_ratio_at_least(counts * np.uint64(total), products, thresholds.min_lift, total * total)
    return mask


def _is_ratio_at_least(numerators: IntArray, denominators: IntArray, minimum: Fraction, max_value: int) -> BoolArray:
    """Return whether numerator / denominator ≥ `minimum`, for unsigned integers up to `max_value`."""
    max_product = max_value * max(minimum.numerator, minimum.denominator)
    if max_product < 2**64:
        dtype = np.uint32 if max_product < 2**32 else np.uint64
        return np.asarray(numerators * dtype(minimum.denominator) >= denominators * dtype(minimum.numerator))
    # Compare as floats, then decide near-ties with Python's unbounded integers.
    bounds = denominators * float(minimum)
    mask: BoolArray = numerators >= bounds
    ties = np.flatnonzero(abs(numerators - bounds) <= bounds * _FLOAT_TOLERANCE)
    scaled_numerators = numerators[ties].astype(object) * minimum.denominator
    mask[ties] = scaled_numerators >= denominators[ties].astype(object) * minimum.numerator
    return mask
