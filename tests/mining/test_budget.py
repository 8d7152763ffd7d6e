"""A result that does not fit is refused, with suggested settings that do fit."""

import numpy as np
import pytest

import basketui
from basketui.errors import OverBudgetError
from basketui.job import Job
from basketui.mining.apriori import estimate_level_sizes, is_slow_for_apriori
from basketui.mining.basket_index import get_basket_index
from basketui.mining.miner import mine_frequent_itemsets, mine_itemsets, mine_lattice
from basketui.mining.thresholds import resolve_thresholds
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.types import UNLIMITED_LENGTH
from basketui.rules.generation import generate_rules, make_rule_memory_estimator
from tests.mining.helpers import generate_dense_baskets, load_lists

pytestmark = pytest.mark.usefixtures("compiled_backend")


@pytest.fixture(scope="module")
def dense_baskets():
    return generate_dense_baskets()


def collect_suggested_options(function, *arguments, **keywords):
    with pytest.raises(OverBudgetError) as raised:
        function(*arguments, **keywords)
    return {name: value for _, options in raised.value.ways_out for name, value in options.items()}


@pytest.mark.parametrize("algorithm", ["auto", "apriori", "eclat", "fpgrowth"])
def test_two_long_baskets_are_refused_but_have_one_maximal_itemset(algorithm):
    baskets = load_lists([[f"i{item}" for item in range(40)]] * 2)
    thresholds = Thresholds(min_count=2)
    with pytest.raises(OverBudgetError, match=r"20 MB\. Try --max-length \d or more .* --kind maximal"):
        mine_frequent_itemsets(baskets, thresholds, MinerOptions(algorithm), Job(memory=20_000_000))
    maximal = mine_itemsets(baskets, thresholds, "maximal", MinerOptions(), Job())
    assert maximal.frame["size", "count"].rows() == [(40, 2)]


@pytest.mark.parametrize("kind", ["frequent", "closed"])
def test_suggested_thresholds_are_the_loosest_that_fit(dense_baskets, kind):
    def mine_with(**options):
        thresholds = Thresholds(**{"min_count": 2, **options})
        return mine_itemsets(dense_baskets, thresholds, kind, MinerOptions(), Job(memory=1_000_000))

    suggested = collect_suggested_options(mine_with)
    assert suggested["kind"] == "maximal"
    for name, looser_step in (("min_count", -1), ("max_length", 1)):
        assert len(mine_with(**{name: suggested[name]}))
        assert collect_suggested_options(mine_with, **{name: suggested[name] + looser_step})


def test_suggested_count_allows_for_the_rules(dense_baskets):
    job = Job(memory=1_000_000)
    thresholds = Thresholds(min_count=2)
    suggested = collect_suggested_options(
        mine_frequent_itemsets, dense_baskets, thresholds, MinerOptions(), job, make_rule_memory_estimator(thresholds)
    )
    thresholds = Thresholds(min_count=suggested["min_count"])
    lattice = mine_frequent_itemsets(dense_baskets, thresholds, MinerOptions(), job)
    assert len(generate_rules(lattice, thresholds, job)) > 1_000


@pytest.mark.parametrize("max_consequent", [1, 9])
def test_too_many_rules_are_refused_with_thresholds_that_fit(dense_baskets, max_consequent):
    lattice = mine_frequent_itemsets(dense_baskets, Thresholds(min_count=40), MinerOptions(), Job())

    def generate_with(**options):
        return generate_rules(lattice, Thresholds(max_consequent=max_consequent, **options), Job(memory=1_000_000))

    suggested = collect_suggested_options(generate_with)
    assert len(generate_with(min_count=suggested["min_count"]))
    assert len(generate_with(max_length=suggested["max_length"]))
    assert collect_suggested_options(generate_with, min_count=suggested["min_count"] - 1)


@pytest.mark.parametrize(
    ("name", "min_count"),
    [("retail/groceries.csv", 10), ("fimi/mushroom.dat", 1_625), ("fimi/retail.dat", 9), ("fimi/chess.dat", 1_900)],
)
def test_estimated_itemset_count_has_the_right_magnitude(get_public_data, name, min_count):
    baskets = basketui.load(get_public_data(name))
    levels = estimate_level_sizes(get_basket_index(baskets), min_count, UNLIMITED_LENGTH, Job())
    estimate = sum(itemset_count for itemset_count, _ in levels)
    actual = len(mine_lattice(baskets, "eclat", min_count, UNLIMITED_LENGTH, Job()))
    assert abs(np.log10(estimate / actual)) < 1


def test_only_a_large_result_is_slow_for_apriori(dense_baskets):
    index = get_basket_index(dense_baskets)
    assert not is_slow_for_apriori(index, 40, UNLIMITED_LENGTH, Job())
    assert not is_slow_for_apriori(index, 1 << 32, UNLIMITED_LENGTH, Job())
    long_baskets = get_basket_index(load_lists([[f"i{item}" for item in range(40)], []] * 2))
    assert is_slow_for_apriori(long_baskets, 2, UNLIMITED_LENGTH, Job())
    assert not is_slow_for_apriori(long_baskets, 2, 4, Job())


def test_many_infrequent_candidates_are_slow_for_apriori():
    # Nearly all 320,000 pairs are frequent, so Apriori would count 80 million triples, of which almost none is.
    rng = np.random.default_rng(0)
    index = get_basket_index(load_lists(map(str, rng.choice(800, 80, replace=False)) for _ in range(3_000)))
    assert is_slow_for_apriori(index, 20, UNLIMITED_LENGTH, Job())
    assert not is_slow_for_apriori(index, 20, 2, Job())


def test_automatic_thresholds_are_never_slow_for_apriori(monkeypatch):
    monkeypatch.setattr("basketui.mining.apriori._COMPILE_SECONDS", 0)
    baskets = generate_dense_baskets()
    thresholds = resolve_thresholds(baskets, Thresholds(), Job())
    assert not is_slow_for_apriori(get_basket_index(baskets), thresholds.min_count, thresholds.max_length, Job())
