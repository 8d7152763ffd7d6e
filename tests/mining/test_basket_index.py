import gc
import weakref
from collections import Counter
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketui.errors import CancelledError, OverBudgetError
from basketui.job import Job
from basketui.mining import basket_index, counting
from basketui.mining.basket_index import get_basket_index
from basketui.mining.itemsets import ItemsetArray
from tests import oracle
from tests.mining.helpers import generate_skewed_lists, load_lists


def to_series(itemsets):
    return pl.Series([list(itemset) for itemset in itemsets], dtype=pl.List(pl.UInt32))


@pytest.fixture
def small_batches(monkeypatch):
    """Use blocks, batches and chunks so small that every kind of boundary is crossed."""
    monkeypatch.setattr(counting, "_CHUNK_WORDS", 200)
    monkeypatch.setattr(counting, "BLOCK_LINES", 700)
    monkeypatch.setattr(counting, "_BATCH_LINES", 500)


@pytest.fixture(params=["table", "projection"])
def counting_method(request, monkeypatch, small_batches):
    monkeypatch.setattr(counting, "_WORDS_PER_SUFFIX_LINE", 1e9 if request.param == "table" else -1e9)


@given(oracle.small_baskets, st.data())
def test_queries_equal_brute_force(counting_method, lists, data):
    baskets = load_lists(lists)
    index = get_basket_index(baskets)
    itemsets = data.draw(st.lists(st.frozensets(st.integers(0, baskets.items.height - 1)).map(list)))
    expected_counts = [oracle.count_baskets(lists, baskets.get_item_names(itemset)) for itemset in itemsets]
    assert index.count_itemsets(to_series(itemsets), Job()).tolist() == expected_counts
    assert [index.count_itemset(itemset) for itemset in itemsets] == expected_counts
    for itemset in itemsets:
        names = set(baskets.get_item_names(itemset))
        item_mask = np.isin(np.arange(baskets.items.height), itemset)
        assert index.find_basket_mask(itemset).tolist() == [names <= basket for basket in lists]
        assert index.find_baskets_with_any(item_mask).tolist() == [bool(names & basket) for basket in lists]
        expected_extensions = [oracle.count_baskets(lists, names | {name}) for name in baskets.item_names]
        assert index.count_extensions(itemset).tolist() == expected_extensions


@pytest.mark.parametrize("group_count", [1, 3, 150])
def test_counts_by_group_equal_brute_force(counting_method, group_count):
    lists = generate_skewed_lists(group_count)
    baskets = load_lists(lists)
    rng = np.random.default_rng(0)
    groups = rng.integers(0, group_count, len(lists)) * 2  # odd groups are empty
    itemsets = [rng.permutation(baskets.get_basket_items(row))[: rng.integers(0, 5)].tolist() for row in range(400)]
    expected = np.zeros((len(itemsets), groups.max() + 1), dtype=int)
    for row, itemset in enumerate(itemsets):
        names = set(baskets.get_item_names(itemset))
        np.add.at(expected[row], groups[[names <= basket for basket in lists]], 1)
    index = get_basket_index(baskets)
    assert np.array_equal(index.count_itemsets_by_group(to_series(itemsets), groups, Job()), expected)
    assert np.array_equal(index.count_itemsets(to_series(itemsets), Job()), expected.sum(axis=1))


@pytest.mark.parametrize("max_table_words", [50, 1 << 24])
def test_batched_basket_ids_equal_brute_force(monkeypatch, small_batches, max_table_words):
    monkeypatch.setattr(basket_index, "_MAX_TABLE_WORDS", max_table_words)
    monkeypatch.setattr(basket_index, "_BASKET_IDS_PER_BATCH", 100)
    lists = generate_skewed_lists(4)
    baskets = load_lists(lists)
    itemsets = [baskets.get_basket_items(row)[: 1 + row % 3] for row in range(100) if lists[row]]
    expected = [
        [basket_id for basket_id, basket in enumerate(lists) if basket >= set(baskets.get_item_names(itemset))]
        for itemset in itemsets
    ]
    counts = np.array([len(basket_ids) for basket_ids in expected])
    actual = []
    batches = get_basket_index(baskets).iter_basket_ids(ItemsetArray.from_lists(baskets, itemsets), counts, Job())
    for itemset_count, itemset_indices, basket_ids in batches:
        actual += [basket_ids[itemset_indices == index].tolist() for index in range(itemset_count)]
    assert actual == expected


@pytest.mark.parametrize(
    ("keep", "expected"),
    [([False, True, True], [0, 0, 1, 1, 2]), ([False, True, False], [0, 0]), ([False] * 3, [0] * 5)],
)
def test_items_that_no_remaining_basket_contains(counting_method, keep, expected):
    baskets = load_lists([["jam", "tea"], ["oil"], ["tea"]]).filter_baskets(np.array(keep))
    itemsets = to_series([[0], [0, 2], [1], [2], []])[: len(expected)]
    assert get_basket_index(baskets).count_itemsets(itemsets, Job()).tolist() == expected


@pytest.mark.parametrize("large_basket_divisor", [1, 24, 10_000])
@pytest.mark.parametrize("min_count", [1, 4, 10_000])
def test_pairs_equal_brute_force(monkeypatch, small_batches, large_basket_divisor, min_count):
    monkeypatch.setattr(counting, "_LARGE_BASKET_DIVISOR", large_basket_divisor)
    lists = generate_skewed_lists(1)
    baskets = load_lists(lists)
    counts = Counter(frozenset(pair) for basket in lists for pair in combinations(basket, 2))
    expected = {pair: count for pair, count in counts.items() if count >= min_count}
    frame = get_basket_index(baskets).count_pairs(min_count, None, Job()).frame
    assert frame.height == len(expected)
    assert {frozenset(baskets.get_item_names(pair)): count for *pair, count in frame.rows()} == expected


def test_counting_obeys_cancellation_and_the_memory_budget():
    index = get_basket_index(load_lists(generate_skewed_lists(2)))
    itemsets = to_series([[0, 1]] * 1000)
    with pytest.raises(CancelledError):
        index.count_itemsets(itemsets, Job(cancel_flag=bytearray([1])))
    with pytest.raises(OverBudgetError):
        index.count_itemsets_by_group(itemsets, np.arange(len(index)), Job(memory=100_000))
    with pytest.raises(OverBudgetError):
        index.count_pairs(1, None, Job(memory=10_000))


def test_index_is_cached_and_freed_without_a_garbage_collection():
    baskets = load_lists(["ab", "b"]).filter_baskets(np.array([True, True]))
    gc.disable()
    try:
        index = weakref.ref(get_basket_index(baskets))
        assert index() is get_basket_index(baskets)
        assert index().count_itemset([0]) == index().find_top_pairs(1, 1, Job()).min_count == 1
        del baskets
        assert index() is None
    finally:
        gc.enable()
