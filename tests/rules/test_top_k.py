"""The top-k search, compared with an exhaustive list of rules."""

import random
from bisect import bisect_left
from fractions import Fraction
from functools import cache
from itertools import combinations
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketui.commands.targeted_queries import TOP_COMMAND
from basketui.data.loader import load_source
from basketui.errors import CancelledError, InputError, OverBudgetError
from basketui.jit import loader
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions
from basketui.options.reading import ReadOptions
from basketui.options.settings import Settings
from basketui.rules.filters import select_rows
from basketui.rules.generation import generate_rules
from basketui.rules.top_k import counting, search
from basketui.rules.top_k.search import search_top_k_rules
from tests import oracle

# Each filter as a predicate over the rule x → y, its counts (n, a, c), and the total number of baskets.
FILTERS = {
    None: lambda x, y, n, a, c, total: True,
    "then:a": lambda x, y, n, a, c, total: "a" in y,
    "if:c|e": lambda x, y, n, a, c, total: bool(x & set("ce")),
    "b if:d -g": lambda x, y, n, a, c, total: "b" in x | y and "d" in x and "g" not in x | y,
    "-then:a -if:b count>1": lambda x, y, n, a, c, total: "a" not in y and "b" not in x and n > 1,
    "conf<1 length<=3": lambda x, y, n, a, c, total: n < a and len(x | y) <= 3,
    "conf>=50% antecedent_count>2 consequent_count<9": lambda x, y, n, a, c, total: 2 * n >= a > 2 and c < 9,
    "-support<0.2 lift>1": lambda x, y, n, a, c, total: 5 * n >= total and n * total > a * c,
    "jaccard<0.5": lambda x, y, n, a, c, total: 2 * n < a + c - n,
}
FILTER_ITEM_BASKETS = [frozenset(item) for item in "abcd"]  # a filter that requires an unknown item is an error

search_options = st.fixed_dictionaries(
    {"k": st.sampled_from([1, 2, 5, 20, 1000]), "by": st.sampled_from(["lift", "leverage"])},
    optional={
        "filter": st.sampled_from(list(FILTERS)),
        "non_redundant": st.booleans(),
        "min_count": st.integers(1, 3),
        "min_confidence": st.sampled_from([Fraction(1, 2), Fraction(3, 4)]),
        "min_lift": st.sampled_from([1, Fraction(3, 2)]),
        "max_length": st.integers(1, 4),
        "max_consequent": st.integers(1, 4),
    },
)


def load_baskets(rows):
    return load_source([sorted(row) for row in rows], ReadOptions(), Job())


def make_settings(**options):
    return TOP_COMMAND.update_settings(Settings(), **options)


def list_rules(rules):
    """Return (antecedent names, consequent names, n, a, c) for each rule."""
    counts = rules.frame.select("count", "antecedent_count", "consequent_count").rows()
    names = [map(rules.baskets.get_item_names, entry) for entry in rules.to_entries()]
    return [(*sides, *rule_counts) for sides, rule_counts in zip(names, counts, strict=True)]


def search_rules(baskets, **options):
    return list_rules(search_top_k_rules(baskets, make_settings(**options), Job()))


def select_best(rules, total, k, by):
    def get_rank(rule):
        x, y, n, a, c = rule
        return -(Fraction(n, a * c) if by == "lift" else n * total - a * c), -n, x, y

    return sorted(rules, key=get_rank)[:k]


def search_exhaustively(rows, k, by, filter=None, non_redundant=False, significant=False, min_count=1, **thresholds):
    count = cache(lambda items: oracle.count_baskets(rows, items))
    item_count = len(set().union(*rows))

    def is_redundant(x, y, n, a):
        return any(count(subset | y) * a >= n * count(subset) for subset in oracle.iter_subsets(x) if subset != x)

    def compute_p_value(subset, y, n, a):
        subrule_n, subrule_a = count(subset | y), count(subset)
        tail = sum(comb(subrule_n, hits) * comb(subrule_a - subrule_n, a - hits) for hits in range(n, a + 1))
        return Fraction(tail, comb(subrule_a, a))

    def is_selected(x, y, n, a, c):
        level = Fraction(1, 20 * comb(item_count, len(x | y)) * comb(len(x | y), len(y)))
        return (
            FILTERS[filter](x, y, n, a, c, len(rows))
            and not (non_redundant and is_redundant(x, y, n, a))
            and not (significant and any(compute_p_value(x - {item}, y, n, a) > level for item in x))
        )

    all_rules = oracle.find_rules(rows, min_count, **thresholds).items()
    selected = [(sorted(x), sorted(y), *counts) for (x, y), counts in all_rules if is_selected(x, y, *counts)]
    return select_best(selected, len(rows), k, by)


def generate_repeated_baskets(rng):
    """Repeat baskets, so that there are ties and significant rules of every length."""
    distinct_rows = [frozenset(rng.sample("abcdefg", rng.randint(1, 6))) for _ in range(rng.randint(3, 12))]
    return [row for row in distinct_rows for _ in range(rng.choice([1, 1, 2, 15, 30]))] + FILTER_ITEM_BASKETS


@given(oracle.small_baskets, search_options)
def test_equals_exhaustive_search(backend, rows, options):
    if options.get("filter"):
        rows = [*rows, *FILTER_ITEM_BASKETS]
    assert search_rules(load_baskets(rows), **options) == search_exhaustively(rows, **options)


@pytest.mark.parametrize("seed", range(48))
def test_equals_exhaustive_search_in_tiny_batches(seed, monkeypatch, request):
    """Tiny batches raise the k-th score early, so that every bound prunes."""
    request.getfixturevalue("fallback_backend" if seed % 6 == 0 else "compiled_backend")
    rng = random.Random(seed)
    monkeypatch.setattr(search, "_DEPTH_FIRST_BATCH_SIZE", 1)
    monkeypatch.setattr(search, "_FIRST_BATCH_SIZE", 1)
    monkeypatch.setattr(search, "_BATCH_SIZE", 4)
    monkeypatch.setattr(search, "_MAX_QUEUED_NODES", rng.choice([3, 1000]))
    monkeypatch.setattr(counting, "_DENSE_DIVISOR", rng.choice([1, 3, 256]))
    rows = generate_repeated_baskets(rng)
    options = {
        "k": rng.choice([1, 3, 8, 30]),
        "by": rng.choice(["lift", "leverage"]),
        "filter": rng.choice([None] * 5 + list(FILTERS)),
        "non_redundant": rng.random() < 0.3,
        "significant": rng.random() < 0.4,
        "max_consequent": rng.choice([1, 1, 1, 3]),
    }
    assert search_rules(load_baskets(rows), **options) == search_exhaustively(rows, **options)


def test_threaded_counting_equals_exhaustive_search(compiled_backend, monkeypatch):
    monkeypatch.setattr(counting, "_MIN_THREADED_WORDS", 1)
    rows = generate_repeated_baskets(random.Random(3))
    rules = search_top_k_rules(load_baskets(rows), make_settings(k=30), Job(threads=3))
    assert list_rules(rules) == search_exhaustively(rows, k=30, by="leverage")


@pytest.mark.parametrize(
    ("distinct_count", "options", "expected_wait"),
    [
        (20, {"by": "leverage"}, False),
        (20, {"non_redundant": True, "significant": True}, False),
        (20, {"by": "lift"}, True),
        (20, {"min_confidence": 0.95}, True),
        (20, {"min_lift": 3}, True),
        (20, {"filter": "conf>0.95"}, True),
        (2, {"by": "leverage"}, True),  # dense data
    ],
)
def test_cold_cache_is_awaited_only_for_a_slow_search(monkeypatch, distinct_count, options, expected_wait):
    awaited_modules = []
    monkeypatch.setattr(loader, "load_cached_kernels", lambda *_: False)
    monkeypatch.setattr(loader, "compile_in_background", lambda *_: None)
    monkeypatch.setattr(loader, "load_kernels", lambda modules, _: awaited_modules.extend(modules))
    baskets = load_baskets([f"i{row % distinct_count}-{index}" for index in range(40)] for row in range(700))
    assert len(search_rules(baskets, k=3, max_length=2, **options)) == 3
    assert bool(awaited_modules) == expected_wait


def test_ties_at_count_one_are_broken_by_name_in_a_large_basket(backend):
    items = [f"i{index:02}" for index in range(60)]
    baskets = load_baskets([[*items, "only"], ["i00", "i01"], ["other"]])
    rules = search_rules(baskets, k=5, by="lift", filter="then:only")
    assert [rule[0] for rule in rules] == [items[:size] for size in range(3, 8)]


def test_subsets_of_a_contained_basket_are_not_enumerated(backend):
    items = [f"i{index:02}" for index in range(60)]
    rules = search_rules(load_baskets([[*items, "x"], [*items, "y"], ["z"], ["z"]]), k=3, by="lift")
    assert rules == [(["i00"], ["i01"], 2, 2, 2), (["i00"], ["i02"], 2, 2, 2), (["i00"], ["i03"], 2, 2, 2)]


@pytest.mark.parametrize(
    "options",
    [
        {"by": "leverage"},
        {"by": "leverage", "max_consequent": "any", "filter": "yogurt"},
        {"by": "lift", "min_count": 12},
        {"by": "lift", "min_count": 12, "non_redundant": True, "significant": True},
        {"by": "lift", "min_count": 12, "non_redundant": True, "filter": "then:'whole milk'"},
    ],
)
def test_groceries_equal_mining_and_sorting(backend, get_public_data, options):
    baskets = load_source(get_public_data("retail/groceries.csv"), ReadOptions(), Job())
    settings = make_settings(**{**options, "min_count": 12})
    lattice = mine_frequent_itemsets(baskets, settings.thresholds, MinerOptions(), Job())
    rules = generate_rules(lattice, settings.thresholds, Job())
    all_rules = list_rules(select_rows(rules, settings, {}, Job()).results)
    assert search_rules(baskets, **options) == select_best(all_rules, len(baskets), 100, options["by"])


def test_online_retail_by_lift_breaks_ties_by_name(compiled_backend, get_public_data):
    baskets = load_source(get_public_data("retail/online_retail.parquet"), ReadOptions(), Job())
    index = get_basket_index(baskets)
    rules = search_top_k_rules(baskets, make_settings(by="lift"), Job())
    entries = rules.to_entries()
    assert len(set(entries)) == 100
    assert entries == sorted(entries)
    assert {rule[2:] for rule in list_rules(rules)} == {(1, 1, 1)}
    # The earliest antecedent is the shortest prefix of a basket, minus one unique item, that is in no other basket.
    candidates = []
    for unique_item in (baskets.item_counts == 1).nonzero()[0]:
        basket = baskets.get_basket_items(index.find_basket_ids([unique_item])[0])
        candidates.append(([item for item in basket if item != unique_item], unique_item))
    items, unique_item = next(pair for pair in sorted(candidates) if index.count_itemset(pair[0]) == 1)
    size = bisect_left(range(len(items)), True, key=lambda size: index.count_itemset(items[:size]) == 1)
    assert entries[0] <= (tuple(items[:size]), (unique_item,))
    antecedent, consequent = entries[0]
    assert index.count_itemset([*antecedent, *consequent]) == index.count_itemset(antecedent) == 1


def test_partial_results_are_published_and_the_search_can_be_cancelled(backend, monkeypatch):
    monkeypatch.setattr(search, "_PUBLISH_SECONDS", -1)
    partial_results = []

    def record_and_cancel(rules):
        partial_results.append(rules)
        job.cancel()

    job = Job(on_partial=record_and_cancel)
    with pytest.raises(CancelledError):
        search_top_k_rules(load_baskets(combinations("abcdef", 4)), make_settings(k=3), job)
    assert [len(rules) for rules in partial_results] == [3]
    assert not partial_results[0].is_complete


@pytest.mark.parametrize(("text", "suggestion"), [("then:teaa", '"tea"'), ("=teaa", '"tea"'), ("lifft>2", "lift")])
def test_unknown_item_or_measure_suggests_the_closest_name(text, suggestion):
    with pytest.raises(InputError, match=suggestion):
        search_rules(load_baskets([["tea", "jam"], ["tea"]]), filter=text)


def test_at_maximum_lift_only_baskets_with_an_early_item_supply_consequents(backend):
    rows = [set("abcd"), set("df")]
    expected = search_exhaustively([*rows, {"z"}], k=4, by="lift", max_consequent=3)
    assert any(len(consequent) > 1 for _, consequent, *_ in expected)
    large_basket = [f"z{index}" for index in range(60)]
    assert search_rules(load_baskets([*rows, large_basket]), k=4, by="lift", max_consequent="any") == expected


def test_too_many_consequents_are_refused_with_suggested_settings(compiled_backend):
    baskets = load_baskets([[f"i{index}" for index in range(60)], ["i1"]])
    with pytest.raises(OverBudgetError, match="--max-consequent"):
        search_rules(baskets, by="lift", max_consequent="any")


def test_filter_terms_enable_pruning(backend):
    baskets = load_baskets(generate_repeated_baskets(random.Random(1)))
    expected = search_rules(baskets, by="lift", non_redundant=True, significant=True)
    assert expected
    assert search_rules(baskets, by="lift", filter="redundant=no significant=yes") == expected
