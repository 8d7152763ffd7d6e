from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.errors import CancelledError, OverBudgetError
from basketui.job import Job
from basketui.mining import apriori
from basketui.options.types import UNLIMITED_LENGTH
from tests import oracle
from tests.mining.helpers import load_lists, mine_with_apriori, to_count_dict

FORTY_ITEMS = [f"item {index}" for index in range(40)]


def iter_textbook_level_counts(lists, min_count):
    """Yield (joined, pruned, counted, frequent) for each level, following the paper."""
    joined = counted = [(item,) for item in sorted(set().union(*lists))]
    while joined:
        frequent = [itemset for itemset in counted if oracle.count_baskets(lists, itemset) >= min_count]
        yield len(joined), len(joined) - len(counted), len(counted), len(frequent)
        joined = [left + right[-1:] for left, right in combinations(frequent, 2) if left[:-1] == right[:-1]]
        counted = [itemset for itemset in joined if set(combinations(itemset, len(itemset) - 1)) <= set(frequent)]


@pytest.mark.parametrize("max_join_rows", [3, 1000])
@given(oracle.small_baskets, st.integers(1, 5), st.sampled_from([1, 2, 3, UNLIMITED_LENGTH]))
def test_itemsets_and_candidates_equal_brute_force(monkeypatch, max_join_rows, lists, min_count, max_length):
    monkeypatch.setattr(apriori, "_MAX_JOIN_ROWS", max_join_rows)
    lattice = mine_with_apriori(load_lists(lists), min_count, max_length)
    assert to_count_dict(lattice) == oracle.find_frequent(lists, min_count, max_length)
    assert list(lattice.levels) == list(iter_textbook_level_counts(lists, min_count))[:max_length]
    assert lattice.is_complete


def test_level_counts_of_groceries(get_public_data):
    lattice = mine_with_apriori(basketui.load(get_public_data("retail/groceries.csv")), 99)
    assert list(lattice.levels) == [(169, 0, 169, 88), (3828, 0, 3828, 213), (668, 92, 576, 32), (9, 3, 6, 0)]


@pytest.mark.parametrize(
    ("name", "min_count", "itemset_count"),
    [
        ("retail/online_retail.parquet", 104, 16_771),
        ("fimi/BMS1.dat", 60, 3_991),
        ("fimi/mushroom.dat", 1625, 53_583),
        ("fimi/chess.dat", 2500, 11_493),
    ],
)
def test_itemset_counts_of_public_data(get_public_data, name, min_count, itemset_count):
    assert len(mine_with_apriori(basketui.load(get_public_data(name)), min_count)) == itemset_count


def test_each_level_is_published_as_incomplete():
    partials = []
    mine_with_apriori(load_lists(["abc", "abc"]), 2, job=Job(on_partial=partials.append))
    summaries = [(len(lattice), len(lattice.levels), lattice.is_complete) for lattice in partials]
    assert summaries == [(3, 1, False), (6, 2, False), (7, 3, False)]


def test_cancellation_stops_mining():
    job = Job(on_partial=lambda _: job.cancel())
    with pytest.raises(CancelledError):
        mine_with_apriori(load_lists(["abc", "abc"]), 2, job=job)


def test_min_count_beyond_int64_gives_no_rows():
    assert len(mine_with_apriori(load_lists(["ab"]), 10**25)) == 0


def test_many_rare_items_need_no_pair_table():
    baskets = load_lists([["milk", f"item {index}"] for index in range(100_000)])
    assert to_count_dict(mine_with_apriori(baskets, 1000, job=Job(memory=10**6))) == {frozenset(["milk"]): 100_000}


def test_oversized_result_is_refused_at_an_early_level():
    baskets = load_lists([FORTY_ITEMS, FORTY_ITEMS, *([item] for item in FORTY_ITEMS)])
    partials = []
    with pytest.raises(OverBudgetError):
        mine_with_apriori(baskets, 2, job=Job(memory=4 * 10**9, on_partial=partials.append))
    assert len(partials) <= 4


def test_early_estimate_accepts_a_result_that_fits():
    lattice = mine_with_apriori(load_lists([FORTY_ITEMS] * 2), 2, 5, Job(memory=10**8))
    assert len(lattice) == 40 + 780 + 9_880 + 91_390 + 658_008
