from hypothesis import given
from hypothesis import strategies as st

from basketui.job import Job
from basketui.mining.inspection import MAX_LISTED, explain_count
from tests import oracle
from tests.mining.helpers import load_lists


def test_pattern_base_of_a_worked_example():
    baskets = load_lists(["abcz", "abc", "ac", "c", "ab", "ab", "a", "b"])
    explanation = explain_count(baskets, (1, 2), 2, Job())
    paths = [("".join(baskets.get_item_names(items)), *rest) for items, *rest in explanation.paths]
    assert baskets.item_names[explanation.suffix_item] == "c"
    assert paths == [("ab", 2, True), ("a", 1, False), ("", 1, False)]


@given(oracle.small_baskets, st.integers(1, 4), st.data())
def test_every_algorithm_gives_the_true_count(lists, min_count, data):
    baskets = load_lists(lists)
    itemset = tuple(sorted(data.draw(st.frozensets(st.integers(0, baskets.items.height - 1), min_size=1))))
    explanation = explain_count(baskets, itemset, min_count, Job())
    assert explanation.count == oracle.count_baskets(lists, baskets.get_item_names(itemset))
    assert explanation.count == sum(path.basket_count for path in explanation.paths if path.contains_itemset)
    assert sum(path.basket_count for path in explanation.paths) == baskets.item_counts[list(itemset)].min()
    assert sorted((explanation.intersections or explanation.tid_sets)[-1].items) == list(itemset)
    for items, basket_count, basket_ids in explanation.tid_sets + explanation.intersections:
        names = set(baskets.get_item_names(items))
        assert basket_ids == [basket_id for basket_id, basket in enumerate(lists) if basket >= names]
        assert basket_count == len(basket_ids)


def test_long_lists_are_truncated_and_report_their_length():
    lists = [["a", *(f"b{bit}" for bit in range(7) if bits >> bit & 1)] for bits in range(128)]
    explanation = explain_count(load_lists(lists + [[f"b{bit}" for bit in range(7)]] * 100), (0,), 1, Job())
    [tid_set] = explanation.tid_sets
    assert (tid_set.basket_count, len(tid_set.first_basket_ids)) == (128, MAX_LISTED)
    assert (explanation.path_count, len(explanation.paths)) == (128, MAX_LISTED)
