from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.job import Job
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.types import UNLIMITED_LENGTH
from basketui.rules.generation import generate_rules
from basketui.rules.rules import Rules, meets_confidence_and_lift
from tests import oracle

threshold_strategy = st.builds(
    Thresholds,
    min_count=st.integers(1, 3),
    min_confidence=st.fractions(0, 1, max_denominator=4),
    min_lift=st.fractions(0, 2, max_denominator=3),
    max_length=st.sampled_from([None, 1, 2, 4]),
    max_consequent=st.sampled_from([1, 2, UNLIMITED_LENGTH]),
)


def mine_rules(baskets, thresholds):
    baskets = basketui.load([sorted(row) for row in baskets]) if isinstance(baskets, list) else baskets
    return generate_rules(mine_frequent_itemsets(baskets, thresholds, MinerOptions(), Job()), thresholds, Job())


@given(oracle.small_baskets, threshold_strategy)
def test_rules_equal_brute_force(basket_sets, thresholds):
    table = mine_rules(basket_sets, thresholds).to_table([], Job())
    expected = oracle.find_rules(
        basket_sets,
        thresholds.min_count,
        thresholds.min_confidence,
        thresholds.min_lift,
        thresholds.max_length,
        thresholds.max_consequent,
    )
    assert {(frozenset(row[0]), frozenset(row[1])): row[2:5] for row in table.rows()} == expected
    assert len(table) == len(expected)


@given(oracle.small_baskets, threshold_strategy)
def test_tightening_equals_generating_again(basket_sets, thresholds):
    filtered = mine_rules(basket_sets, Thresholds(min_count=1, max_consequent=UNLIMITED_LENGTH)).filter_by_thresholds(
        thresholds
    )
    regenerated = mine_rules(basket_sets, thresholds)
    assert filtered.to_table([], Job()).equals(regenerated.to_table([], Job()))
    assert filtered.lattice.to_entries() == regenerated.lattice.to_entries()


def test_row_lookup_is_the_same_with_and_without_a_lattice():
    rules = mine_rules(["abc", "abd", "cd"], Thresholds(min_count=1, max_consequent=2))
    entries = rules.to_entries()
    without_lattice = Rules.from_entries(
        rules.baskets, entries, rules.frame["count", "antecedent_count", "consequent_count"].rows()
    )
    assert without_lattice.to_table([], Job()).equals(rules.to_table([], Job()))
    for searched_rules in (rules, without_lattice):
        rows = searched_rules.find_rows([entries[5], ((0, 2), (3,)), ((0,), (0,)), entries[0]])
        assert rows.tolist() == [5, -1, -1, 0]
        assert searched_rules.sets.take_item_lists(searched_rules.get_column("itemset")).to_list() == [
            sorted(x + y) for x, y in entries
        ]
        for side, parts in (("if", [0]), ("then", [1]), ("any", [0, 1])):
            expected = [any(2 in entry[part] for part in parts) for entry in entries]
            assert searched_rules.contains_any(np.arange(4) == 2, side).tolist() == expected


@pytest.mark.parametrize("total", [10, 100_000, 4_000_000_000])
@pytest.mark.parametrize("offset", [0, Fraction(1, 10**29), Fraction(-1, 10**29)])
def test_thresholds_are_exact_at_any_size(total, offset):
    counts = [np.array([total // 10 * tenths], np.uint32) for tenths in (3, 4, 5)]
    assert meets_confidence_and_lift(*counts, total, Thresholds(min_confidence=Fraction(3, 4) + offset))[0] == (
        offset <= 0
    )
    assert meets_confidence_and_lift(*counts, total, Thresholds(min_lift=Fraction(3, 2) + offset))[0] == (offset <= 0)


def test_the_kernels_and_numpy_give_the_same_rules(sample_directory, compiled_backend, request):
    baskets = basketui.load(sample_directory / "receipts.parquet")
    thresholds = Thresholds(min_count=8, max_length=4, min_confidence=Fraction(1, 3), min_lift=Fraction(3))
    compiled = mine_rules(baskets, thresholds)
    table = compiled.to_table([], Job())
    assert min(len(compiled), len(compiled.lattice)) > 10_000
    request.getfixturevalue("fallback_backend")
    assert mine_rules(baskets, thresholds).to_table([], Job()).equals(table)


@pytest.mark.parametrize(
    ("name", "count", "confidence", "consequent", "rules"),
    [
        ("retail/groceries.csv", 10, "0.5", 1, 5_668),
        ("retail/groceries.csv", 10, "0.5", UNLIMITED_LENGTH, 5_829),
        ("retail/groceries.csv", 10, "0.8", UNLIMITED_LENGTH, 413),
        ("retail/online_retail.parquet", 60, "0.5", 1, 690_188),
        ("fimi/retail.dat", 9, "0.5", 1, 370_233),
        ("fimi/T10I4D100K.dat", 10, "0.5", 1, 657_871),
    ],
)
def test_rule_counts_of_public_data(get_public_data, name, count, confidence, consequent, rules):
    thresholds = Thresholds(min_count=count, min_confidence=Fraction(confidence), max_consequent=consequent)
    assert len(mine_rules(basketui.load(get_public_data(name)), thresholds)) == rules
