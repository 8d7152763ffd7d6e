import math
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from scipy import stats

import basketui
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.results import define_column_measure
from basketui.rules import subrules
from basketui.rules.diagnostics import compare_confidence_and_lift
from basketui.rules.measures import COUNT_BASED_MEASURES, RULE_MEASURES
from basketui.rules.rules import Rules
from tests import oracle
from tests.rules import reference
from tests.rules.helpers import (
    copy_without_lattice,
    generate_baskets,
    list_named_rules,
    load_baskets,
    load_cached,
    make_rule,
    measure_by_rule,
    mine_rules,
)


def test_count_based_measures_equal_their_definitions_and_formulas():
    rules = mine_rules(load_baskets([{"a", "b"}] * 3 + [{"a"}] * 2 + [{"b"}] * 4 + [{"c"}] * 11), min_count=1)
    values = {name: measure_by_rule(rules, name)[make_rule("a", "b")] for name in [*COUNT_BASED_MEASURES, "fisher_p"]}
    x, y, joint_support = 5 / 20, 7 / 20, 3 / 20
    assert values == pytest.approx({
        "count": 3, "antecedent_count": 5, "consequent_count": 7, "support": joint_support, "confidence": 0.6,
        "lift": 0.6 / y, "leverage": joint_support - x * y, "conviction": (1 - y) / 0.4,
        "jaccard": 3 / 9, "cosine": 3 / 35**0.5,
        "kulczynski": (3 / 5 + 3 / 7) / 2, "zhang": (0.6 - 4 / 15) / 0.6, "certainty": (0.6 - y) / (1 - y),
        "odds_ratio": 3 * 11 / (2 * 4), "fisher_p": stats.fisher_exact([[3, 2], [4, 11]], "greater").pvalue,
    })  # fmt: skip
    for name, measure in COUNT_BASED_MEASURES.items():
        if formula := measure.formula.format(n=3, a=5, c=7, N=20):
            expression = formula.replace("×", "*").replace("−", "-").replace("√", "sqrt")
            assert eval(expression, {"sqrt": math.sqrt}) == pytest.approx(values[name])


def test_products_of_counts_do_not_overflow():
    frame = pl.DataFrame({"count": [3e6], "antecedent_count": [4e6], "consequent_count": [5e6]}).cast(pl.UInt32)
    values = frame.select(
        **{name: COUNT_BASED_MEASURES[name].build_expression(10**7) for name in ("lift", "leverage", "odds_ratio")}
    )
    assert values.row(0) == (1.5, 0.1, 6.0)


def test_every_measure_handles_full_confidence_zero_counts_and_no_rows():
    baskets = load_baskets([{"a", "b"}, {"b", "c"}, {"b", "d"}])
    rules = Rules.from_entries(baskets, [((0,), (1,)), ((0,), (2,)), ((0, 2), (3,))], [(1, 1, 3), (0, 1, 1), (0, 0, 1)])
    values = rules.compute_measures(list(RULE_MEASURES), Job())
    assert values["conviction"].to_list() == [math.inf, 2 / 3, None]
    assert values["confidence"].to_list() == [1, 0, None]
    for name, measure in RULE_MEASURES.items():
        assert "nan" not in [measure.format_value(value) for value in values[name].drop_nulls()]
    for empty_rules in (rules.take_rows(slice(0)), mine_rules(baskets, min_count=9)):
        assert empty_rules.compute_measures(list(RULE_MEASURES), Job()).shape == (0, len(RULE_MEASURES))


@settings(max_examples=15)
@given(oracle.small_baskets)
def test_redundancy_equals_its_definition_with_and_without_a_lattice(basket_lists):
    rules = mine_rules(load_baskets(basket_lists), min_count=2, max_consequent=2, min_lift=1)
    expected = {(x, y): reference.is_redundant(basket_lists, x, y) for x, y in list_named_rules(rules)}
    assert measure_by_rule(rules, "redundant") == measure_by_rule(copy_without_lattice(rules), "redundant") == expected


def test_a_rule_can_be_dominated_only_by_an_indirect_subrule():
    basket_lists = [set("abcy"), set("abc"), set("ab"), set("ac"), set("bc"), *[set("ay")] * 3]
    rules = mine_rules(load_baskets(basket_lists), min_count=1)
    row = rules.take_rows(rules.find_rows([((0, 1, 2), (3,))]))
    assert measure_by_rule(row, "redundant") == {make_rule("a + b + c", "y"): True}
    assert list_named_rules(subrules.find_dominating_subrule(row, Job())) == [make_rule("a", "y")]


def test_significance_and_expected_counts_equal_their_definitions(monkeypatch):
    monkeypatch.setattr(subrules, "_MAX_BATCH_SUBRULES", 500)
    basket_lists = generate_baskets(1)
    rules = mine_rules(load_baskets(basket_lists), min_count=12, max_consequent=2)
    names = ["p_value", "significant", "expected", "adjusted_lift", "extra_baskets", "redundant"]
    values = rules.compute_measures(names, Job())
    rows = np.union1d(np.arange(0, len(rules), len(rules) // 30), values["significant"].arg_true())
    assert values["significant"].any()
    assert copy_without_lattice(rules.take_rows(rows)).compute_measures(names, Job()).equals(values[rows])
    for (x, y), row in zip(list_named_rules(rules.take_rows(rows)), values[rows].rows(), strict=True):
        p = reference.compute_max_p_value(basket_lists, x, y)
        expected_count = reference.compute_expected_count(basket_lists, x, y)
        n = oracle.count_baskets(basket_lists, x | y)
        test_count = math.comb(16, len(x)) * math.comb(16 - len(x), len(y))
        expected = (
            p,
            bool(p <= 0.05 / test_count),
            float(expected_count),
            float(n / expected_count),
            float(n - expected_count),
            reference.is_redundant(basket_lists, x, y),
        )
        assert row == pytest.approx(expected)


def test_expected_count_of_a_rule_longer_than_the_exact_sizes():
    items = [f"i{index:02}" for index in range(16)]
    basket_lists = [set(items[:size]) for size in range(9, 17)] * 2 + [set(items[1:size]) for size in range(10, 17)]
    x, y = frozenset(items[:10]), frozenset(items[10:11])
    rules = Rules.from_entries(load_baskets(basket_lists), [(tuple(range(10)), (10,))], [(12, 14, 18)])
    assert measure_by_rule(rules, "expected")[x, y] == pytest.approx(
        float(reference.compute_expected_count(basket_lists, x, y))
    )


def test_published_redundancy_on_groceries(get_public_data):
    rules = mine_rules(load_cached(get_public_data("retail/groceries.csv")), min_support=0.001, min_confidence=0.8)
    assert (len(rules), rules.compute_measures(["redundant"], Job())["redundant"].not_().sum()) == (410, 392)


def test_measures_of_the_weather_sample(sample_directory):
    rules = mine_rules(load_cached(sample_directory / "weather.csv"), min_count=2)
    cold_rain = make_rule("Temperature=Cold + Humidity=Raining", "Play=No")
    values = [measure_by_rule(rules, name)[cold_rain] for name in ("support", "confidence", "lift", "redundant")]
    assert values == [0.4, 1, float(Fraction(5, 3)), True]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((4, 5, 6), "4 of the 5 baskets with jam and oil also contain tea: 80.0%, or 1.33 times"),
        ((4, 5, 6), "the rate in all baskets. They attract each other."),
        ((3, 5, 6), "60.0%, against 60.0% of all baskets. They are about independent."),
        ((1, 5, 6), "also contains tea: 20.0%, against 60.0% of all baskets. They avoid each other."),
        ((0, 5, 5), "None of the 5 baskets with jam and oil also contains tea"),
        ((0, 0, 5), "No basket contains jam and oil."),
    ],
)  # fmt: skip
def test_sentence_interprets_the_lift(counts, expected):
    rules = Rules.from_entries(load_baskets([{"jam", "oil", "tea"}] * 10), [((0, 1), (2,))], [counts])
    assert expected in rules.describe_first_row(Job())


def test_measure_comparison_names_the_popular_consequent(get_public_data):
    rules = mine_rules(load_cached(get_public_data("retail/BreadBasket_DMS.csv")), min_count=50)
    by_confidence, by_lift, notes = compare_confidence_and_lift(rules, Job())
    assert (
        list(measure_by_rule(by_confidence, "confidence").values())
        == sorted(measure_by_rule(rules, "confidence").values())[:-11:-1]
    )
    assert list(measure_by_rule(by_lift, "lift").values()) == sorted(measure_by_rule(rules, "lift").values())[:-11:-1]
    assert notes[0].startswith("47.8% of all baskets contain Coffee anyway. That inflates 10 of the 10")
    assert compare_confidence_and_lift(rules.take_rows(slice(0)), Job()).notes == []


def test_a_measure_that_reads_the_baskets_needs_only_its_table_entry(monkeypatch, tmp_path):
    def add_mean_size(rules, job):
        index = get_basket_index(rules.baskets)
        means = [rules.baskets.sizes[index.find_basket_ids(x + y)].mean() for x, y in rules.to_entries()]
        return rules.with_columns(mean_size=np.array(means, np.float64))

    measure = define_column_measure("mean_size", "Mean size", "Mean items per basket.", "{:.1f}".format, add_mean_size)
    monkeypatch.setitem(RULE_MEASURES, measure.name, measure)
    baskets = [["a", "b"], ["a", "b", "c", "d"], ["c", "d"], ["c", "d"], ["e", "f"]]
    options = {"sort": "mean_size", "filter": "mean_size>2 mean_size<4", "output": tmp_path / "rules.html"}
    table = basketui.find_rules(baskets, min_count=1, max_length=2, **options)
    assert table["mean_size"].to_list() == pytest.approx([3, 3, 8 / 3, 8 / 3])
    assert measure.help in (tmp_path / "rules.html").read_text()
