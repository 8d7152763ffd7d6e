from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from basketui.commands.frequent_patterns import RULES_COMMAND
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.rules.filters import format_exact_term, parse_filter, select_rows
from tests import oracle
from tests.rules import reference
from tests.rules.helpers import (
    list_named_rules,
    load_baskets,
    load_cached,
    make_rule,
    mine_rules,
)

BASKET_LISTS = (
    [{"whole milk", "bread"}] * 7
    + [{"bread", "Café crème"}] * 90
    + [{"bread", "milk", '12" plate'}] * 3
    + [{"milk", "lift>2"}] * 2
)


@pytest.fixture(scope="module")
def rules():
    return mine_rules(load_baskets(BASKET_LISTS), min_count=1)


def filter_named_rules(results, text):
    return set(list_named_rules(results.filter_rows(parse_filter(text).match_rows(results, Job()))))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  ", lambda x, y, n, a, c: True),
        ("MILK", lambda x, y, n, a, c: {"milk", "whole milk"} & (x | y)),
        ("=milk", lambda x, y, n, a, c: "milk" in x | y),
        ("=MILK", lambda x, y, n, a, c: "milk" in x | y),
        ("if:bread then:milk -plate", lambda x, y, n, a, c: x == {"bread"} and y <= {"milk", "whole milk"}),
        ('then:"whole m"', lambda x, y, n, a, c: y == {"whole milk"}),
        ("-IF:='whole milk'|cafe", lambda x, y, n, a, c: not x & {"whole milk", "Café crème"}),
        ('12"', lambda x, y, n, a, c: '12" plate' in x | y),
        ("bread =milk", lambda x, y, n, a, c: {"bread", "milk"} <= x | y),
        ("conf>=7%", lambda x, y, n, a, c: 100 * n >= 7 * a),
        ("conf > 0.07", lambda x, y, n, a, c: 100 * n > 7 * a),
        ("confidence=3/5", lambda x, y, n, a, c: 5 * n == 3 * a),
        ("lift<=1.02 count!=3", lambda x, y, n, a, c: n * 102 * 100 <= 102 * a * c and n != 3),
        ("-leverage>-0.01", lambda x, y, n, a, c: n / 102 - a * c / 102**2 <= -0.01),
        ("count<1,000 conviction=inf", lambda x, y, n, a, c: n == a),
        ("length=3 redundant=no", lambda x, y, n, a, c: len(x) == 2 and not reference.is_redundant(BASKET_LISTS, x, y)),
        ("warning=none", lambda x, y, n, a, c: True),
        ("customers>0", lambda x, y, n, a, c: False),
        ('"lift>2"', lambda x, y, n, a, c: "lift>2" in x | y),
        ("nothing", lambda x, y, n, a, c: False),
    ],
)
def test_filter_terms_equal_their_predicates(rules, text, expected):
    assert filter_named_rules(rules, text) == {
        rule for rule, counts in oracle.find_rules(BASKET_LISTS, 1).items() if expected(*rule, *counts)
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("milk then:", "then: needs an item"),
        ("-", "- needs an item"),
        ("if:=", "if:= needs an item"),
        ("milk|", "needs an item"),
        ("milk | bread", "between two items"),
        ('if:"whole m', "is not closed"),
        ('"a"b', "Put a space"),
        ("conf>", "needs a value"),
        ("conf>=x", "needs a number"),
        ("conf>nan", "needs a number"),
        ("conf>50", "is a fraction"),
        ("count>5%", "is a count"),
        ("lfit>2", "Try lift"),
        ("con>2", "confidence"),
        ("redundant>1", "with = or !="),
        ("redundant=maybe", "yes or no"),
        ("=mikl", 'Try "milk"'),
    ],
)
def test_invalid_filters_name_the_problem(rules, text, message):
    with pytest.raises(InputError, match=message):
        filter_named_rules(rules, text)


FRAGMENTS = [
    *"\"'\\|=<>!-%,./ \n\x00\ud800é1²",
    "if:",
    "then:",
    "lift",
    "count",
    "warning",
    "milk",
    "1e999",
    "\\u",
    "\\x",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join))
def test_any_text_gives_a_mask_or_an_input_error(rules, text):
    with suppress(InputError):
        assert parse_filter(text).match_rows(rules, Job()).shape == (len(rules),)


@given(st.lists(st.text("\"'\\|=-: \n\x1b\u202eaAnx1é", min_size=1, max_size=5), min_size=2, max_size=5))
def test_exact_terms_match_only_their_items(names):
    baskets = load_baskets([[name, "other"] for name in names], exact_names=True)
    expected = baskets.item_names[::2]
    text = format_exact_term("then", expected)
    [(side, items)] = parse_filter(text).list_required_items(baskets)
    assert (side, baskets.get_item_names(items.nonzero()[0]), text.isprintable()) == ("then", expected, True)


def test_filters_match_item_keys_and_apply_to_itemsets(sample_directory):
    baskets = load_cached(sample_directory / "receipts.parquet")
    lattice = mine_rules(baskets, min_count=100).lattice
    key = baskets.item_keys[baskets.find_item_id("Gin")]
    assert filter_named_rules(lattice, f"{key} size=2 tonic") == {(frozenset({"Gin", "Tonic water"}),)}


def test_attribute_values_are_items_not_comparisons(sample_directory):
    rules = mine_rules(load_cached(sample_directory / "weather.csv"), min_count=2)
    expected = {make_rule("Humidity=Raining", "Play=No")}
    assert filter_named_rules(rules, "if:Humidity=Raining play=no -Temperature=Cold") == expected
    assert filter_named_rules(rules, "Play=Maybe") == set()


def test_selection_accounts_for_every_hidden_row():
    rules = mine_rules(load_baskets([{"tea", "jam", "oil"}] * 2 + [{"tea", "jam"}] + [{"oil"}] * 2), min_count=1)
    marks = {((2,), (0,)): "keep", ((1, 2), (0,)): "keep", ((1,), (0,)): "reject"}

    def select_with_options(**options):
        selected = select_rows(rules, RULES_COMMAND.update_settings(Settings(), **options), marks, Job())
        return list_named_rules(selected.results), selected.hidden_counts

    assert select_with_options(filter="then:jam", marked="keep", non_redundant=True) == (
        [make_rule("tea", "jam")],
        [(6, "filtered out"), (1, "not marked keep"), (1, "redundant")],
    )
    assert [len(select_with_options(marked=mark)[0]) for mark in ("any", "none", "flag")] == [3, 6, 0]
    assert select_with_options(significant=True) == ([], [(9, "not significant by Fisher's test")])
    assert 'no item has "tae" in its name; try "tea"' in select_with_options(filter="tae")[1][0][1]
    with pytest.raises(InputError, match="--holdout"):
        select_with_options(holds=True)
