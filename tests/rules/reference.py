"""Brute-force definitions of redundancy, significance, expected counts and findings, for a rule x → y."""

import math
from fractions import Fraction
from itertools import combinations

from scipy import stats

from tests.oracle import count_baskets, iter_subsets


def compute_confidence(baskets, x, y):
    return Fraction(count_baskets(baskets, x | y), count_baskets(baskets, x) or 1)


def is_redundant(baskets, x, y):
    confidence = compute_confidence(baskets, x, y)
    return any(compute_confidence(baskets, subset, y) >= confidence for subset in iter_subsets(x) if subset != x)


def compute_max_p_value(baskets, x, y):
    def compute_p_value(subset):
        n, a, c, total = (count_baskets(baskets, items) for items in (x | y, x, subset | y, subset))
        return stats.fisher_exact([[n, a - n], [c - n, total - a - c + n]], "greater").pvalue

    return max(compute_p_value(x - {item}) for item in x)


def compute_expected_count(baskets, x, y):
    def compute_band(size):
        return size if size <= 8 else math.ceil(4 * math.log2(size)) - 4

    def compute_without(item):
        subset = x - {item}
        baseline = compute_confidence(baskets, subset, y)
        peers_by_band = {}
        for basket in baskets:
            if subset <= basket and item not in basket:
                peers_by_band.setdefault(compute_band(len(basket)), []).append(y <= basket)
        total = 0
        for basket in baskets:
            if x <= basket and len(basket) >= len(x | y):
                peers = peers_by_band.get(compute_band(len(basket) - 1))
                total += Fraction(sum(peers), len(peers)) if peers else baseline
        return max(total, count_baskets(baskets, x) * baseline)

    return max(map(compute_without, x))


def count_candidates(frequent, size):
    items = sorted({item for itemset in frequent for item in itemset})
    return sum(
        all(frozenset(subset) in frequent for subset in combinations(itemset, size - 1))
        for itemset in combinations(items, size)
    )


def find_findings(baskets, min_count, max_length):
    items = sorted(set().union(*baskets))
    itemsets = (frozenset(itemset) for size in range(1, max_length + 1) for itemset in combinations(items, size))
    frequent = {itemset: count for itemset in itemsets if (count := count_baskets(baskets, itemset)) >= min_count}
    findings = set()
    for size in range(2, max_length + 1):
        rules = []
        for itemset in (itemset for itemset in frequent if len(itemset) == size):
            x = min((itemset - {item} for item in itemset), key=lambda subset: (frequent[subset], sorted(subset)))
            rules.append((x, itemset - x, frequent[itemset], compute_expected_count(baskets, x, itemset - x)))
        p_values = [stats.poisson.sf(count - 1, float(expected)) for *_, count, expected in rules]
        q_values = stats.false_discovery_control(p_values + [1] * (count_candidates(frequent, size) - len(p_values)))
        for (x, y, count, expected), q_value in zip(rules, q_values, strict=False):
            if q_value <= 0.05 and count >= expected * 3 / 2:
                findings.add((x, y))
    return findings
