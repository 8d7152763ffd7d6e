from hypothesis import given, settings
from hypothesis import strategies as st

import basketui
from basketui.job import Job
from basketui.mining.inspection import find_neighbors
from tests import oracle
from tests.mining.helpers import load_lists


@settings(max_examples=200)
@given(oracle.small_baskets, st.integers(1, 4), st.data())
def test_neighbors_equal_brute_force(lists, min_count, data):
    baskets = load_lists(lists)
    itemset = tuple(sorted(data.draw(st.frozensets(st.integers(0, baskets.items.height - 1), min_size=1, max_size=5))))
    names = frozenset(baskets.get_item_names(itemset))
    neighbors = find_neighbors(baskets, itemset, min_count, Job())

    assert {frozenset(baskets.get_item_names(subset)): count for subset, count in neighbors.subsets} == {
        names - {name}: oracle.count_baskets(lists, names - {name}) for name in names if len(names) > 1
    }
    assert sorted([*neighbors.supersets["item"], *itemset]) == list(range(baskets.items.height))
    assert neighbors.supersets["count"].is_sorted(descending=True)
    for item, count, pruned_by in neighbors.supersets.rows():
        superset = names | {baskets.item_names[item]}
        infrequent_subsets = [
            subset
            for subset in oracle.iter_subsets(superset)
            if subset != superset and oracle.count_baskets(lists, subset) < min_count
        ]
        assert count == oracle.count_baskets(lists, superset)
        assert (pruned_by is not None) == bool(infrequent_subsets)
        if pruned_by is not None:
            assert set(baskets.get_item_names(pruned_by)) in infrequent_subsets
            assert len(pruned_by) == min(map(len, infrequent_subsets))


def test_superset_of_a_long_itemset_has_an_infrequent_subset():
    names = [f"i{index:02}" for index in range(30)]
    baskets = load_lists([names, names, *([*names[:gap], *names[gap + 1 :], "x"] for gap in range(30))])
    neighbors = find_neighbors(baskets, tuple(range(30)), 2, Job())
    ((item, count, pruned_by),) = neighbors.supersets.rows()
    assert (baskets.item_names[item], count, len(pruned_by)) == ("x", 0, 30)


def test_neighbors_in_groceries(get_public_data):
    baskets = basketui.load(get_public_data("retail/groceries.csv"))
    itemset = (baskets.find_item_id("citrus fruit"), baskets.find_item_id("root vegetables"))
    neighbors = find_neighbors(baskets, itemset, 99, Job())
    assert [(baskets.item_names[item], *rest) for item, *rest in neighbors.supersets.head(2).rows()] == [
        ("other vegetables", 102, None),
        ("whole milk", 90, None),
    ]
