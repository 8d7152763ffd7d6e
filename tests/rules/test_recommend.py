"""Suggestions for a basket, compared with an exhaustive list of rules."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.commands.targeted_queries import RECOMMEND_COMMAND
from basketui.data.loader import load_source
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions
from basketui.options.reading import ReadOptions
from basketui.options.settings import Settings
from basketui.rules.generation import generate_rules
from basketui.rules.recommend import CAUSALITY_NOTE, generate_candidate_rules, select_suggestions
from tests import oracle

SHOP = [["bread", "milk"]] * 150 + [["milk"]] * 100 + [["saffron", "rice", "milk"]] * 3 + [["saffron", "milk", "foil"]]


def compute_suggestions(rows, item_names, **options):
    """Return the candidate rules and the table of suggestions."""
    baskets = load_source([sorted(row) for row in rows], ReadOptions(), Job())
    item_ids = [baskets.find_item_id(name) for name in item_names]
    candidates = generate_candidate_rules(
        baskets, item_ids, RECOMMEND_COMMAND.update_settings(Settings(), **options), Job()
    )
    return candidates, select_suggestions(candidates.rules, item_ids, Job(), options.get("sort")).to_table([], Job())


def list_suggested_items(item_names, **options):
    _, table = compute_suggestions(SHOP, item_names, **options)
    return [item for (item,) in table["consequent"].to_list()]


@given(oracle.small_baskets, st.data(), st.integers(1, 3), st.sampled_from([0, Fraction(1, 2)]), st.integers(1, 4))
def test_each_item_is_suggested_once_with_its_best_rule(rows, data, min_count, min_confidence, max_length):
    basket = data.draw(st.frozensets(st.sampled_from(sorted(set().union(*rows))), min_size=1))
    options = {"min_count": min_count, "min_confidence": min_confidence, "max_length": max_length}
    candidates, table = compute_suggestions(rows, basket, **options)
    all_rules = oracle.find_rules(rows, **options)
    best_ranks = {}
    for (x, (y,)), (n, a, _) in all_rules.items():
        if x <= basket and y not in basket:
            best_ranks[y] = min(best_ranks.get(y, (0,)), (-n / a, -n, len(x), y))
    actual = table.select("antecedent", "consequent", "count", "antecedent_count", "consequent_count").rows()
    assert [(-n / a, -n, len(x), *y) for x, y, n, a, _ in actual] == sorted(best_ranks.values())
    assert all(set(x) <= basket and all_rules[frozenset(x), frozenset(y)] == tuple(counts) for x, y, *counts in actual)

    baskets = candidates.rules.baskets
    thresholds = candidates.thresholds.with_options(max_consequent="any")
    mined_rules = generate_rules(mine_frequent_itemsets(baskets, thresholds, MinerOptions(), Job()), thresholds, Job())
    item_ids = [baskets.find_item_id(name) for name in basket]
    assert select_suggestions(mined_rules, item_ids, Job()).to_table([], Job()).equals(table)


def test_automatic_min_count_is_lowered_for_a_rare_item_with_a_note():
    candidates, _ = compute_suggestions(SHOP, ["saffron"])
    assert candidates.thresholds.min_count == 2
    assert "automatic --min-count 10" in candidates.notes[0]
    assert list_suggested_items(["saffron"]) == ["milk", "rice"]
    assert list_suggested_items(["saffron"], sort="lift") == ["rice", "milk"]


def test_explicit_min_count_is_not_lowered():
    candidates, table = compute_suggestions(SHOP, ["saffron"], min_count=10)
    assert table.is_empty()
    assert candidates.notes == [CAUSALITY_NOTE]


def test_marked_rules_are_candidates_at_any_support():
    assert "foil" in list_suggested_items(["milk"], marked="keep")
    assert list_suggested_items(["milk"]) == ["bread"]


def test_empty_basket_is_refused():
    with pytest.raises(InputError, match="--have"):
        basketui.recommend(SHOP, [])


def test_subsets_of_a_large_basket_are_not_enumerated():
    items = [f"i{index}" for index in range(40)]
    assert basketui.recommend([items, items], items, min_count=2).is_empty()
    with pytest.raises(basketui.OverBudgetError, match="--max-length"):
        basketui.recommend([items, items], items[1:], min_count=2, memory="100GB")
