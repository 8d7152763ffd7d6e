import importlib
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.itemsets import ItemsetArray, Itemsets, build_itemset_frame, get_item_dtype
from basketui.options.types import UNLIMITED_LENGTH
from tests import oracle
from tests.mining.helpers import generate_dense_baskets, list_name_sets, load_lists, mine_with_apriori

min_counts = st.integers(1, 4)
max_lengths = st.sampled_from([1, 2, 3, UNLIMITED_LENGTH])


@given(oracle.small_baskets, min_counts, max_lengths)
def test_filtering_equals_mining_again(backend, lists, min_count, max_length):
    filtered = mine_with_apriori(load_lists(lists), 1).with_flags(Job()).filter_by_thresholds(min_count, max_length)
    mined = mine_with_apriori(load_lists(lists), min_count, max_length)
    measures = ["size", "closed", "maximal"]
    assert filtered.to_table(measures, Job()).equals(mined.to_table(measures, Job()))
    for kind, find_expected in (("closed", oracle.find_closed), ("maximal", oracle.find_maximal)):
        expected = find_expected(lists, min_count)
        flags = mined.compute_measures([kind], Job())[kind].to_list()
        assert flags == [itemset in expected for itemset in list_name_sets(mined)]


def test_large_lattice_is_equal_on_both_backends(request):
    def build_table():
        return mine_with_apriori(generate_dense_baskets(), 25).to_table(["closed", "maximal"], Job())

    request.getfixturevalue("compiled_backend")
    compiled = build_table()
    request.getfixturevalue("fallback_backend")
    assert compiled.height > 10_000
    assert build_table().equals(compiled)


@given(oracle.small_baskets, min_counts, max_lengths)
def test_find_rows_of_present_and_absent_itemsets(lists, min_count, max_length):
    lattice = mine_with_apriori(load_lists(lists), 1).filter_by_thresholds(min_count, max_length)
    frequent = oracle.find_frequent(lists, min_count, max_length)
    queries = list(oracle.iter_subsets(lattice.baskets.item_names))
    entries = [(tuple(sorted(map(lattice.baskets.find_item_id, names))),) for names in queries]
    rows = list_name_sets(lattice)
    assert lattice.find_rows(entries).tolist() == [rows.index(names) if names in frequent else -1 for names in queries]


@given(oracle.small_baskets, min_counts, st.frozensets(st.sampled_from("abcdefg")))
def test_trie_and_plain_array_answer_alike(lists, min_count, selected_names):
    lattice = mine_with_apriori(load_lists(lists), min_count)
    item_lists = [list(items) for (items,) in lattice.to_entries()]
    array = ItemsetArray.from_lists(lattice.baskets, item_lists)
    copy = Itemsets(lattice.baskets, build_itemset_frame(range(len(array)), array.sizes, lattice.frame["count"]), array)
    item_mask = np.array([name in selected_names for name in lattice.baskets.item_names])
    for itemsets in (lattice, copy):
        expected = [bool(names & selected_names) for names in list_name_sets(lattice)]
        assert itemsets.contains_any(item_mask).tolist() == expected
        assert itemsets.to_item_lists().to_list() == item_lists


def test_list_column_is_equal_with_and_without_pyarrow(monkeypatch):
    itemsets = ItemsetArray(np.array([0, 2, 3, 6]), np.array([4, 7, 1, 0, 1, 9], np.uint8))
    monkeypatch.setitem(sys.modules, "pyarrow", importlib.import_module("pyarrow"))
    with_pyarrow = itemsets.to_series()
    monkeypatch.delitem(sys.modules, "pyarrow")
    assert itemsets.to_series().equals(with_pyarrow, check_dtypes=True, check_names=True)
    assert with_pyarrow.to_list() == [[4, 7], [1], [0, 1, 9]]


def test_incomplete_lattice_refuses_flags():
    partials = []
    mine_with_apriori(load_lists(["abc", "abc"]), 1, job=Job(on_partial=partials.append))
    with pytest.raises(InputError, match="not finished"):
        partials[0].with_flags(Job())


@pytest.mark.parametrize("item_count", [255, 256, 65_535, 65_536])
def test_item_dtype_is_the_physical_dtype_of_names(item_count):
    baskets = load_lists([[f"i{item}" for item in range(item_count)]])
    assert pl.Series([], dtype=baskets.item_name_dtype).to_physical().to_numpy().dtype == get_item_dtype(baskets)
