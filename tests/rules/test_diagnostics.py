import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from basketui.job import Job
from basketui.mining.miner import mine_lattice
from basketui.mining.thresholds import resolve_thresholds
from basketui.options.groups import Thresholds
from basketui.rules.diagnostics import explain_no_itemsets, explain_no_rules
from tests import oracle
from tests.rules.helpers import (
    load_baskets,
)


def explain_thresholds(basket_lists, **options):
    baskets = load_baskets(basket_lists)
    thresholds = resolve_thresholds(baskets, Thresholds().with_options(**options), Job())
    return explain_no_rules(
        baskets, thresholds, mine_lattice(baskets, "apriori", thresholds.min_count, thresholds.max_length, Job()), Job()
    )


def find_reference_rules(basket_lists, **options):
    thresholds = Thresholds().with_options(**options)
    return oracle.find_rules(
        basket_lists,
        thresholds.min_count,
        thresholds.min_confidence,
        thresholds.min_lift,
        thresholds.max_length,
        thresholds.max_consequent,
    )


@settings(max_examples=80)
@given(
    oracle.small_baskets,
    st.fixed_dictionaries(
        {
            "min_count": st.integers(1, 8),
            "min_confidence": st.sampled_from([0, 0.8, 1]),
            "min_lift": st.sampled_from([0, 1.5, 9]),
            "max_length": st.sampled_from([1, 2, None]),
            "max_consequent": st.sampled_from([1, "any"]),
        }
    ),
)
def test_suggested_thresholds_always_give_a_rule(basket_lists, options):
    assume(not find_reference_rules(basket_lists, **options))
    advice = explain_thresholds(basket_lists, **options)
    assert bool(advice.suggestion) == any(len(basket) > 1 for basket in basket_lists)
    assert bool(find_reference_rules(basket_lists, **options | advice.suggested_options)) == bool(advice.suggestion)


@pytest.mark.parametrize(
    ("options", "suggestion", "reason"),
    [
        ({"min_count": 3, "min_confidence": 0.5}, "confidence 42%", "the best has 42.9%"),
        ({"min_count": 3, "min_lift": 1}, "lift 0.673", "No rule reaches lift 1"),
        ({"min_count": 4}, "support 27.3% = 3", "the most frequent pair reaches 3/11"),
        ({"min_count": 8}, "support 27.3% = 3", "the most frequent item reaches 7/11"),
        ({"min_count": 3, "max_length": 1}, "length 2", "needs two items"),
        ({"min_count": 3, "min_confidence": 1, "min_lift": 2}, "lift 0.673 and confidence 42%", "confidence 100%"),
    ],
)
def test_advice_names_the_limiting_threshold_and_its_nearest_value(options, suggestion, reason):
    advice = explain_thresholds(["ab"] * 3 + ["a"] * 4 + ["b"] * 4, **options)
    assert advice.suggestion == suggestion
    assert reason in advice.reason


def test_single_item_baskets_give_itemsets_but_no_rule():
    basket_lists = [["tea"], ["jam"], ["oil"]]
    advice = explain_thresholds(basket_lists, min_support=0.5)
    assert "the most frequent item reaches 1/3" in advice.reason
    assert advice.suggestion is None
    assert explain_no_itemsets(load_baskets(basket_lists), 2).suggested_options == {"min_count": 1}
