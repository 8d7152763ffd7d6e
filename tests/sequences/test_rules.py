"""Sequential rules: their measures, filters, sentences and notes."""

from fractions import Fraction
from statistics import median

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.job import Job
from basketui.options.groups import Thresholds
from basketui.rules.filters import parse_filter
from basketui.sequences.patterns import compute_reorder_mask, generate_sequence_rules
from tests.sequences import oracle
from tests.sequences.helpers import get_step_names, load_database, load_test_sequences, mine_patterns

LINES = [["tea", "oil", "jam"], ["tea", "jam", "tea"], ["tea", "jam"], ["tea"], ["oil"]]


def generate_rules(patterns, **thresholds):
    return generate_sequence_rules(patterns, Thresholds().with_options(**thresholds), Job())


@given(
    oracle.small_databases,
    st.integers(1, 2),
    oracle.gap_options,
    st.sampled_from(["0", "1/2", "2/3"]),
    st.integers(1, 3),
)
def test_rules_equal_the_oracle(database, min_count, gaps, min_confidence, max_consequent):
    counts = oracle.count_patterns(database, **gaps)
    expected = {}
    for pattern, n in oracle.find_frequent_patterns(database, min_count, 4, **gaps).items():
        a, c = counts[pattern[:-1]], counts[pattern[-1:]]
        if a and Fraction(n, a) >= Fraction(min_confidence) and len(pattern[-1]) <= max_consequent:
            matches = filter(None, (oracle.find_earliest_match(sequence, pattern, **gaps) for sequence in database))
            median_time = median(times[-1] - times[-2] for times in matches)
            is_reorder = not set(pattern[-1]).isdisjoint(item for step in pattern[:-1] for item in step)
            expected[pattern] = (n, a, c, n / a, n * len(database) / (a * c), median_time, is_reorder)
    patterns = mine_patterns(load_database(database), min_count=min_count, max_length=4, **gaps)
    rules = generate_rules(patterns, min_confidence=min_confidence, max_consequent=max_consequent)
    rows = rules.to_table(["reorder"], Job()).drop("support", "leverage", "conviction").rows()
    actual = {(*map(tuple, antecedent), tuple(consequent)): tuple(values) for antecedent, consequent, *values in rows}
    assert actual == expected
    assert [get_step_names(rules.baskets, entry) for entry in rules.to_entries()] == list(actual)
    assert rules.find_rows(rules.to_entries()).tolist() == list(range(len(rules)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if:oil", {"oil → jam"}),
        ("then:tea", {"tea → tea", "jam → tea"}),
        ("oil median_time<2", {"tea → oil", "oil → jam"}),
    ],
)
def test_filters_distinguish_antecedent_and_consequent(text, expected):
    rules = generate_rules(mine_patterns(load_test_sequences(LINES), min_count=1, max_length=2))
    entries = rules.filter_rows(parse_filter(text).match_rows(rules, Job())).to_entries()
    assert {" → ".join(map(" + ".join, get_step_names(rules.baskets, entry))) for entry in entries} == expected


def test_absent_pattern_has_no_row():
    patterns = mine_patterns(load_test_sequences(LINES), min_count=2)
    tea, jam = map(patterns.baskets.find_item_id, ("tea", "jam"))
    assert patterns.find_rows([((tea,),), ((jam,), (tea,)), ((jam, tea),)]).tolist() == [0, -1, -1]


def test_reorder_mask_without_reorders_or_rows():
    patterns = mine_patterns(load_test_sequences(LINES), min_count=2)
    assert not compute_reorder_mask(patterns).any()
    assert not compute_reorder_mask(patterns.take_rows(np.arange(0))).size


def test_first_row_descriptions():
    patterns = mine_patterns(load_test_sequences(LINES), min_count=3)
    third_row = patterns.take_rows(slice(2, 3))
    assert third_row.describe_first_row(Job()) == "3 of the 5 sequences have tea, then jam: 60.0%."
    assert generate_rules(patterns).describe_first_row(Job()) == (
        "3 of the 4 sequences with tea have jam later: 75.0%, or 1.25 times its rate among all sequences. "
        "The median wait is 1 position."
    )


def test_notes_explain_missing_rules():
    sequences = load_test_sequences([[["tea"], ["jam", "oil"]], [["tea"]]])
    patterns = mine_patterns(sequences, min_count=1)
    assert "1 rule with more items" in generate_rules(patterns).notes[0]
    assert "None of the 3 rules" in generate_rules(patterns, min_confidence=0.6).notes[0]
    assert "two steps" in generate_rules(mine_patterns(sequences, min_count=2)).notes[0]


def test_item_introduced_late_gets_a_warning():
    visits = [("2024-01-01", "tea"), ("2024-02-01", "jam"), ("2024-03-01", "advent calendar")]
    rows = [(customer, day, item) for customer in "abc" for day, item in visits]
    lines = pl.DataFrame(rows, ["customer", "date", "item"], orient="row").with_row_index("order")
    rules = basketui.find_sequences(lines, rules=True, min_count=3, measures="warning", layout="long", basket="order")
    assert {(consequent[0], warning) for consequent, warning in rules["consequent", "warning"].rows()} == {
        ("jam", ""),
        ("advent calendar", "new item"),
    }
