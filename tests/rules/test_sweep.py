import pytest

from basketui.data.loader import load_source
from basketui.errors import CancelledError, OverBudgetError
from basketui.job import Job
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.reading import ReadOptions
from basketui.rules import diagnostics
from basketui.rules.diagnostics import sweep_supports
from tests import oracle
from tests.rules.helpers import (
    load_baskets,
)

APRIORI = MinerOptions("apriori")
BASKET_LISTS = ["abcd", "abc", "abc", "ab", "ab", "acd", "bd", "a", "e", "abcde"]


def test_every_step_equals_brute_force():
    partial_tables = []
    table = sweep_supports(
        load_baskets(BASKET_LISTS),
        Thresholds().with_options(min_confidence=0.7),
        APRIORI,
        Job(on_partial=partial_tables.append),
    )
    assert table.drop("seconds").rows() == [
        (
            count,
            count / 10,
            len(oracle.find_frequent(BASKET_LISTS, count)),
            len(oracle.find_rules(BASKET_LISTS, count, 0.7)),
        )
        for count in range(8, 1, -1)
    ]
    assert [partial.height for partial in partial_tables] == list(range(1, 8))


def test_sweep_ends_at_a_given_support(get_public_data):
    baskets = load_source(get_public_data("retail/groceries.csv"), ReadOptions(), Job())
    table = sweep_supports(baskets, Thresholds().with_options(min_support=0.005, min_confidence=0.25), APRIORI, Job())
    rows = table.select("min_count", "itemsets", "rules").rows()
    assert {(492, 31, 4), (197, 122, 49), (99, 333, 170)} < set(rows)
    assert rows[-1] == (50, 1001, 662)


def test_sweep_stops_before_exceeding_the_memory_budget():
    baskets = load_baskets([[f"i{index}" for index in range(40)]] * 3 + [["tea", "jam"]] * 7)
    assert sweep_supports(baskets, Thresholds(), APRIORI, Job())["min_count"].to_list() == [7, 6, 5, 4]
    with pytest.raises(OverBudgetError):
        sweep_supports(baskets, Thresholds(min_count=3), APRIORI, Job())


def test_sweep_stops_at_the_row_limit(monkeypatch):
    monkeypatch.setattr(diagnostics, "_SWEEP_MAX_ROWS", 2)
    assert sweep_supports(load_baskets(BASKET_LISTS), Thresholds(), APRIORI, Job())["itemsets"].to_list() == [1, 2, 3]


def test_sweep_can_be_cancelled():
    job = Job(on_partial=lambda _: job.cancel())
    with pytest.raises(CancelledError):
        sweep_supports(load_baskets(BASKET_LISTS), Thresholds(), APRIORI, job)
