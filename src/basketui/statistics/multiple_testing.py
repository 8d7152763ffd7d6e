"""Corrections for multiple testing."""

from math import comb

import numpy as np

from basketui.arrays import BoolArray, Float64Array

SIGNIFICANCE_LEVEL = 0.05  # the family-wise error rate or false discovery rate of every corrected test


def compute_bonferroni_level(item_count: int, antecedent_size: int, consequent_size: int) -> float:
    """Return the significance level for one of all the rules of this shape that `item_count` items can form."""
    rule_size = antecedent_size + consequent_size
    test_count = comb(item_count, rule_size) * comb(rule_size, consequent_size)
    return SIGNIFICANCE_LEVEL * (1 / max(test_count, 1))  # in this order, since the count can overflow a float


def compute_benjamini_hochberg_cutoff(p_values: Float64Array, test_count: int) -> float:
    """Return the largest significant p-value among `test_count` tests. Those not in `p_values` count as p = 1."""
    test_count = max(test_count, 1)
    ascending = np.sort(p_values[p_values <= SIGNIFICANCE_LEVEL])
    passing = np.flatnonzero(ascending <= SIGNIFICANCE_LEVEL * np.arange(1, len(ascending) + 1) / test_count)
    return SIGNIFICANCE_LEVEL * (int(passing.max(initial=0)) + 1) / test_count


def apply_holm_correction(p_values: Float64Array) -> BoolArray:
    """Return whether each p-value is significant by Holm's step-down procedure."""
    ascending = np.sort(p_values)
    is_failing = ascending * np.arange(len(p_values), 0, -1) > SIGNIFICANCE_LEVEL
    first_failure: float = ascending[is_failing].min(initial=np.inf)
    return p_values < first_failure
