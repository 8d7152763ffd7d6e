"""Brute-force sequence mining over Python tuples, straight from the definitions. It shares nothing with the product.

A sequence is a list of (time, items), and a pattern is a tuple of steps, each a sorted tuple of items.
"""

import math
from collections import Counter
from itertools import combinations, pairwise, product

from hypothesis import strategies as st

from tests import oracle


def _make_database_strategy(max_items, max_visits):
    visit = st.frozensets(st.sampled_from("abcd"), min_size=1, max_size=max_items)
    visits_by_time = st.dictionaries(st.integers(0, 9), visit, min_size=1, max_size=max_visits)
    return st.lists(visits_by_time.map(lambda visits: sorted(visits.items())), min_size=1, max_size=5)


small_databases = _make_database_strategy(3, 4) | _make_database_strategy(1, 7)
gap_options = st.one_of(
    st.fixed_dictionaries({}, optional={"min_gap": st.integers(0, 3), "max_gap": st.integers(3, 5)}),
    st.fixed_dictionaries({"max_gap": st.integers(0, 2)}),
)


def iter_visit_choices(sequence, step_count, min_gap=0, max_gap=math.inf):
    """Yield every choice of `step_count` visits that satisfies the gaps, earliest first."""
    for visits in combinations(sequence, step_count):
        if all(min_gap <= later - earlier <= max_gap for (earlier, _), (later, _) in pairwise(visits)):
            yield visits


def find_earliest_match(sequence, pattern, **gaps):
    """Return the times of the earliest match, or None."""
    for visits in iter_visit_choices(sequence, len(pattern), **gaps):
        if all(set(step) <= set(items) for step, (_, items) in zip(pattern, visits, strict=True)):
            return [time for time, _ in visits]
    return None


def count_patterns(database, **gaps):
    """Return the count of every pattern that occurs."""
    counts = Counter()
    for sequence in database:
        patterns = {
            tuple(tuple(sorted(step)) for step in steps)
            for step_count in range(1, len(sequence) + 1)
            for visits in iter_visit_choices(sequence, step_count, **gaps)
            for steps in product(*(oracle.iter_subsets(items) for _, items in visits))
        }
        counts.update(patterns)
    return counts


def count_items(pattern):
    return sum(map(len, pattern))


def find_frequent_patterns(database, min_count, max_length=None, **gaps):
    return {
        pattern: count
        for pattern, count in count_patterns(database, **gaps).items()
        if count >= min_count and count_items(pattern) <= (max_length or math.inf)
    }


def is_proper_subpattern(subpattern, pattern):
    remaining_steps = iter(pattern)
    is_contained = all(any(set(step) <= set(other) for other in remaining_steps) for step in subpattern)
    return is_contained and subpattern != pattern
