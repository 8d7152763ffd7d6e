from collections import Counter
from fractions import Fraction
from itertools import combinations

import pytest

import basketui
from basketui.job import Job
from basketui.mining import counting
from basketui.mining.thresholds import resolve_thresholds
from basketui.options.groups import Thresholds
from basketui.options.types import UNLIMITED_LENGTH
from tests.mining.helpers import generate_skewed_lists, load_lists, mine_with_apriori, to_count_dict


@pytest.mark.parametrize("pair_count", [1, 7, 150, 100_000])
def test_min_count_is_the_count_of_the_nth_most_frequent_pair(monkeypatch, pair_count):
    monkeypatch.setattr("basketui.mining.thresholds.AUTO_PAIR_COUNT", pair_count)
    monkeypatch.setattr(counting, "_BATCH_LINES", 500)
    lists = generate_skewed_lists(3, basket_count=1000)
    pair_counts = Counter(pair for basket in lists for pair in combinations(sorted(basket), 2))
    descending_counts = sorted(pair_counts.values(), reverse=True)
    baskets = load_lists(lists)
    thresholds = resolve_thresholds(baskets, Thresholds(), Job())
    assert thresholds.min_count == max([10, *descending_counts[pair_count - 1 : pair_count]])
    assert thresholds.max_length == 3
    for min_count in range(thresholds.min_count - 1, thresholds.min_count + 2):
        with_cached_pairs = mine_with_apriori(baskets, min_count, 2)
        assert to_count_dict(with_cached_pairs) == to_count_dict(mine_with_apriori(load_lists(lists), min_count, 2))


@pytest.mark.parametrize(("basket_count", "min_count"), [(1, 1), (2, 2), (10, 2), (100, 5), (200, 10), (1000, 10)])
def test_small_data_has_a_lower_floor(basket_count, min_count):
    assert resolve_thresholds(load_lists(["ab"] * basket_count), Thresholds(), Job()).min_count == min_count


def test_explicit_support_adds_no_length_limit_and_an_explicit_limit_is_kept():
    baskets = load_lists(["ab"] * 100)
    resolved = resolve_thresholds(baskets, Thresholds(min_support=Fraction(7, 100)), Job())
    assert resolved == Thresholds(min_count=7, max_length=UNLIMITED_LENGTH)
    assert resolve_thresholds(baskets, Thresholds(max_length=5), Job()).max_length == 5


@pytest.mark.parametrize(("name", "min_count"), [("online_retail.parquet", 118), ("groceries.csv", 10)])
def test_min_count_of_public_data(get_public_data, name, min_count):
    baskets = basketui.load(get_public_data(f"retail/{name}"))
    assert resolve_thresholds(baskets, Thresholds(), Job()).min_count == min_count
