"""Brute force over Python sets, straight from the definitions. It shares no code with the product."""

from collections import Counter
from fractions import Fraction
from itertools import combinations

from hypothesis import strategies as st

small_baskets = st.lists(st.frozensets(st.sampled_from("abcdefg")), min_size=1, max_size=14).filter(any)


def iter_subsets(items, min_size=1):
    for size in range(min_size, len(items) + 1):
        yield from map(frozenset, combinations(sorted(items), size))


def count_baskets(baskets, items):
    return sum(set(items) <= set(basket) for basket in baskets)


def find_frequent(baskets, min_count, max_length=None):
    """Map each frequent itemset to its count."""
    counts = Counter(itemset for basket in baskets for itemset in iter_subsets(set(basket)))
    return {
        itemset: count
        for itemset, count in counts.items()
        if count >= min_count and (max_length is None or len(itemset) <= max_length)
    }


def find_closed(baskets, min_count):
    counts = find_frequent(baskets, min_count)
    return {
        itemset: count
        for itemset, count in counts.items()
        if not any(itemset < other and count == counts[other] for other in counts)
    }


def find_maximal(baskets, min_count):
    counts = find_frequent(baskets, min_count)
    return {itemset: count for itemset, count in counts.items() if not any(itemset < other for other in counts)}


def find_rules(baskets, min_count, min_confidence=0, min_lift=0, max_length=None, max_consequent=1):
    """Map each (antecedent, consequent) to (count, antecedent count, consequent count)."""
    counts = find_frequent(baskets, min_count, max_length)
    rules = {}
    for itemset, count in counts.items():
        for consequent in iter_subsets(itemset):
            antecedent = itemset - consequent
            if not antecedent or len(consequent) > max_consequent:
                continue
            confidence = Fraction(count, counts[antecedent])
            lift = confidence * len(baskets) / counts[consequent]
            if confidence >= min_confidence and lift >= min_lift:
                rules[antecedent, consequent] = (count, counts[antecedent], counts[consequent])
    return rules
