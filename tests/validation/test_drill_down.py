import math
import statistics
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

import basketui
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining import basket_index, counting
from basketui.rules.diagnostics import estimate_uncertainty
from basketui.validation.breakdown import break_down_rule, list_breakdown_choices
from basketui.validation.concentration import find_likely_fees, measure_concentration
from basketui.validation.recount import recount_rule, resolve_rule_items
from sample_data.planted import FEE
from tests import oracle
from tests.rules import reference
from tests.rules.helpers import (
    generate_baskets,
    list_named_rules,
    load_baskets,
    load_cached,
    make_rule,
    measure_by_rule,
    mine_rules,
)


@pytest.fixture(scope="module")
def receipts(sample_directory):
    """The sample, and its baskets as plain Python values."""
    lines = pl.read_parquet(sample_directory / "receipts.parquet").filter(pl.col("quantity") > 0)
    receipt_rows = lines.group_by("receipt_id").agg(pl.first("time", "store", "customer_id"), items="product_name")
    return load_cached(sample_directory / "receipts.parquet"), [
        row | {"items": set(row["items"])} for row in receipt_rows.to_dicts()
    ]


def test_recount_fills_the_table_from_source_lines_alone():
    baskets = load_baskets([{"a", "b", "c"}, {"a", "b"}, {"a", "c"}, {"d"}, {"a", "b", "c", "d"}])
    without_item_ids = replace(baskets, item_ids=np.zeros_like(baskets.item_ids))
    recount = recount_rule(without_item_ids, resolve_rule_items(baskets, ["b", "a", "b"], ["c"]), Job())
    cells = {name: cell.tolist() for name, cell in recount.basket_ids_by_cell.items()}
    assert cells == {"both": [0, 4], "if_only": [1], "then_only": [2], "neither": [3]}
    assert recount.rules.compute_measures(["count", "antecedent_count", "consequent_count"], Job()).row(0) == (2, 3, 3)
    assert recount_rule(without_item_ids, ((0, 1), ()), Job()).basket_ids_by_cell["both"].tolist() == [0, 1, 4]


@pytest.mark.parametrize(
    ("antecedent", "consequent", "message"),
    [([], ["tea"], "each side"), (["tea"], ["tea"], "both sides"), (["tea"], ["jamm"], 'Try "jam"')],
)
def test_invalid_rule_items_are_rejected(antecedent, consequent, message):
    with pytest.raises(InputError, match=message):
        resolve_rule_items(load_baskets([{"tea", "jam"}]), antecedent, consequent)


def test_basket_statistics_equal_brute_force(receipts, monkeypatch):
    monkeypatch.setattr(basket_index, "_MAX_TABLE_WORDS", 10_000)
    monkeypatch.setattr(basket_index, "_BASKET_IDS_PER_BATCH", 1_000)
    baskets, rows = receipts
    rules = mine_rules(baskets)
    monkeypatch.setattr(counting, "BLOCK_LINES", 50_000)
    rules = rules.take_rows(np.arange(0, len(rules), len(rules) // 30))
    values = rules.compute_measures(["customers", "top_two_share", "anonymous_share", "median_basket_size"], Job())
    for (x, y), entry, row in zip(list_named_rules(rules), rules.to_entries(), values.rows(), strict=True):
        items = x | y
        matching_rows = [receipt for receipt in rows if items <= receipt["items"]]
        customer_counts = Counter(receipt["customer_id"] for receipt in matching_rows)
        anonymous = customer_counts.pop(None, 0)
        top_two = sum(count for _, count in customer_counts.most_common(2))
        size = statistics.median(len(receipt["items"]) for receipt in matching_rows)
        assert row == (len(customer_counts), top_two / len(matching_rows), anonymous / len(matching_rows), size)
        concentration = measure_concentration(baskets, entry, Job())
        assert (
            concentration.customer_count,
            concentration.top_two_share,
            concentration.anonymous_share,
            concentration.median_basket_size,
        ) == row
        weeks = Counter(receipt["time"].date() - timedelta(receipt["time"].weekday()) for receipt in matching_rows)
        assert {period.date(): count for period, count, _ in concentration.counts_by_period.rows() if count} == weeks


def test_each_concentration_warning_is_triggered():
    def make_lines(basket_id, items, customer=True, day=None):
        customer = f"c{basket_id % 100}" if customer is True else customer
        return [(basket_id, item, customer, datetime(2024, 1, 1) + timedelta(day or basket_id % 300)) for item in items]

    lines = [line for basket_id in range(600) for line in make_lines(basket_id, ["tea", "jam"])]
    for i in range(12):
        lines += make_lines(1000 + 20 * i, ["a1", "a2"], "ann")
        lines += make_lines(1001 + 20 * i, ["b1", "b2"], f"b{i % 2}")
        lines += make_lines(1002 + 20 * i, ["c1", "c2"], f"c{max(i - 6, 0)}")
        lines += make_lines(2000 + i, ["d1", "d2"], day=100 + i % 7)
        lines += make_lines(3000 + i, ["e1", "e2"], day=100 + i)
        lines += make_lines(1003 + 20 * i, ["f1", "f2", *(f"x{i}-{j}" for j in range(30))], None)
    table = pl.DataFrame(lines, ["basket", "item", "customer", "time"], orient="row")
    baskets = load_baskets(table, basket="basket", item="item", customer="customer", time="time")
    warnings = measure_by_rule(mine_rules(baskets, min_count=10), "warning")
    expected = ["1 customer", "2 customers", "few customers", "one week", "", "anonymous, huge baskets"]
    assert [warnings[make_rule(f"{letter}1", f"{letter}2")] for letter in "abcdef"] == expected
    assert warnings[make_rule("tea", "jam")] == ""
    concentration = measure_concentration(baskets, resolve_rule_items(baskets, ["c1"], ["c2"]), Job())
    assert concentration.warnings == ["Two customers have 66.7% of its 12 baskets."]
    assert measure_concentration(baskets, resolve_rule_items(baskets, ["a1"], ["b1"]), Job()).warnings == []
    assert baskets.get_item_names(find_likely_fees(baskets, Job())) == ["f1", "f2"]


def test_no_warning_for_a_property_of_all_baskets():
    table = pl.DataFrame({"basket": np.arange(40) // 2, "item": ["a", "b"] * 20, "customer": "ann"})
    baskets = load_baskets(table.with_columns(time=datetime(2024, 1, 1)), item="item", customer="customer", time="time")
    assert set(measure_by_rule(mine_rules(baskets, min_count=1), "warning").values()) == {""}


def test_with_no_customers_or_times_only_sizes_are_known():
    concentration = measure_concentration(load_baskets([{"a", "b"}, {"a", "b", "c"}]), ((0,), (1,)), Job())
    assert (concentration.customer_count, concentration.median_basket_size, concentration.counts_by_period.height) == (
        None,
        2.5,
        0,
    )


def test_the_planted_fee_is_found(receipts):
    assert receipts[0].get_item_names(find_likely_fees(receipts[0], Job())) == [FEE]


def test_the_fees_of_online_retail(get_public_data):
    baskets = load_cached(get_public_data("retail/online_retail.parquet"))
    reasons = {baskets.item_names[item]: reason for item, reason in find_likely_fees(baskets, Job()).items()}
    assert "anonymous" in reasons["DOTCOM POSTAGE"] and "POSTAGE" in reasons
    assert not any("HEART" in name or "CLOCK" in name for name in reasons)


@pytest.mark.parametrize(
    ("by", "get_group"),
    [
        ("store", lambda row: row["store"]),
        ("hour", lambda row: f"{row['time']:%H}:00"),
        ("weekday", lambda row: f"{row['time']:%A}"),
        ("month", lambda row: f"{row['time']:%Y-%m}"),
    ],
)
def test_breakdown_equals_brute_force(receipts, by, get_group):
    baskets, rows = receipts
    groups = {}
    for row in rows:
        groups.setdefault(get_group(row), []).append(("Chicken sandwich" in row["items"], "Smoothie" in row["items"]))
    table = break_down_rule(baskets, resolve_rule_items(baskets, ["Chicken sandwich"], ["Smoothie"]), by, Job())
    assert table.height == len(groups)
    for group, *values in table.rows():
        total = len(groups[group])
        n = sum(map(all, groups[group]))
        (a, c) = map(sum, zip(*groups[group], strict=True))
        assert values == [total, n, a, n / a, n * total / (a * c)]
    assert by != "weekday" or table["group"][0] == "Monday"


def test_breakdown_offers_only_per_basket_columns(receipts):
    assert list_breakdown_choices(receipts[0], Job()) == ["hour", "weekday", "month", "store", "customer_id"]
    simple = load_baskets([{"a", "b"}, {"a"}])
    assert list_breakdown_choices(simple, Job()) == []
    with pytest.raises(InputError, match="--time"):
        break_down_rule(simple, ((0,), (1,)), "hour", Job())


def test_breakdown_choices_ignore_dropped_lines_and_nulls():
    lines = {"basket": [1, 1, 1, 2, 3], "item": [*"abcab"], "quantity": [1, 1, -1, 1, 1], "price": [1, 2, 3, 4, 4]}
    frame = pl.DataFrame(lines | {"till": [7, None, 8, 9, 9]})
    assert list_breakdown_choices(basketui.load(frame, basket="basket", item="item", quantity="quantity"), Job()) == [
        "till"
    ]


def test_uncertainty_equals_its_definitions():
    basket_lists = generate_baskets(2)
    baskets = load_baskets(basket_lists)
    simple, with_extra_item = (
        estimate_uncertainty(baskets, resolve_rule_items(baskets, items, ["b"]), Job()) for items in (["a"], ["a", "h"])
    )
    x, y = make_rule("a", "b")
    n = oracle.count_baskets(basket_lists, x | y)
    a = oracle.count_baskets(basket_lists, x)
    assert simple.p_value == pytest.approx(reference.compute_max_p_value(basket_lists, x, y))
    assert (simple.significance_level, simple.is_significant, simple.dominating_subrule) == (
        pytest.approx(0.05 / (16 * 15)),
        True,
        None,
    )
    assert simple.confidence_interval == pytest.approx(stats.binomtest(n, a).proportion_ci(method="wilson"))
    assert simple.expected_count == pytest.approx(float(reference.compute_expected_count(basket_lists, x, y)))
    assert not with_extra_item.is_significant


def test_the_lift_interval_agrees_with_a_bootstrap():
    cells = np.array([120, 180, 280, 1420])
    baskets = load_baskets([*[{"a", "b"}] * 120, *[{"a"}] * 180, *[{"b"}] * 280, *[{"c"}] * 1420])
    n, only_a, only_c, _ = np.random.default_rng(0).multinomial(2000, cells / 2000, 20_000).T
    expected = np.quantile(n * 2000 / ((n + only_a) * (n + only_c)), [0.025, 0.975])
    assert estimate_uncertainty(baskets, ((0,), (1,)), Job()).lift_interval == pytest.approx(expected, rel=0.01)


def test_uncertainty_names_the_dominating_subrule_and_handles_zero_counts(sample_directory):
    weather = load_cached(sample_directory / "weather.csv")

    def estimate_for(*antecedent):
        return estimate_uncertainty(weather, resolve_rule_items(weather, antecedent, ["Play=No"]), Job())

    assert list_named_rules(estimate_for("Temperature=Cold", "Humidity=Raining").dominating_subrule) == [
        make_rule("Humidity=Raining", "Play=No")
    ]
    zero_count = estimate_for("Temperature=Warm")
    absent_antecedent = estimate_for("Temperature=Warm", "Wind=Gale")
    assert zero_count.confidence_interval[0] == zero_count.lift_interval[0] == 0 and math.isfinite(
        zero_count.lift_interval[1]
    )
    assert (
        absent_antecedent.p_value,
        absent_antecedent.confidence_interval,
        absent_antecedent.lift_interval,
        absent_antecedent.dominating_subrule,
    ) == (
        1,
        None,
        None,
        None,
    )
