import gc
import subprocess
import sys
import weakref
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings

from basketui.job import Job
from basketui.options.groups import FindingOptions, Thresholds
from basketui.rules.filters import parse_filter
from basketui.rules.findings import cluster_items, count_apriori_candidates, fold_families, select_findings
from basketui.sorting import sort_rows
from sample_data.planted import FLAVOURS, PLANTED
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
    shuffle_baskets,
)


def select_with_options(rules, **options):
    return select_findings(rules, FindingOptions().with_options(**options), Job())


def load_retail_data(get_public_data, name):
    if name == "journey_transactions.parquet":
        products = get_public_data("retail/journey_products.parquet")
        return load_cached(get_public_data(f"retail/{name}"), items=products, level="product_category")
    return load_cached(get_public_data(f"retail/{name}"))


@pytest.mark.parametrize("seed", range(2))
def test_findings_equal_their_definition(seed):
    basket_lists = generate_baskets(seed)
    rules = mine_rules(load_baskets(basket_lists), min_count=14, max_length=3)
    result = select_with_options(rules)
    expected = reference.find_findings(basket_lists, 14, 3)
    assert set(list_named_rules(result.results)) == expected != set()
    assert len(expected) + sum(count for count, _ in result.hidden_counts) == len(rules)


@settings(max_examples=20)
@given(oracle.small_baskets)
def test_candidates_are_the_sets_whose_subsets_are_all_frequent(basket_lists):
    lattice = mine_rules(load_baskets(basket_lists), min_count=1).lattice.filter_by_thresholds(2, 9)
    frequent = oracle.find_frequent(basket_lists, 2)
    for size in range(2, lattice.itemsets.max_size + 1):
        assert count_apriori_candidates(lattice, size, Job()) == reference.count_candidates(frequent, size)


def test_candidate_counts_equal_apriori_with_over_64_items(sample_directory):
    lattice = mine_rules(load_cached(sample_directory / "receipts.parquet"), min_count=15, max_length=4).lattice
    assert [count_apriori_candidates(lattice, size, Job()) for size in (2, 3, 4)] == [
        level.counted for level in lattice.levels[1:]
    ]


def test_findings_do_not_depend_on_the_confidence_threshold(sample_directory):
    baskets = load_cached(sample_directory / "receipts.parquet")
    rules = mine_rules(baskets, min_count=20, max_length=3)
    all_findings = measure_by_rule(select_with_options(rules).results, "confidence")
    confident = select_with_options(
        mine_rules(baskets, min_count=20, max_length=3, min_confidence=0.5, max_consequent=2)
    ).results
    assert measure_by_rule(confident, "confidence") == {
        rule: value for rule, value in all_findings.items() if value >= 0.5
    }
    narrowed = select_with_options(rules.filter_by_thresholds(Thresholds(min_count=90))).results
    assert list_named_rules(narrowed) == list_named_rules(
        select_with_options(mine_rules(baskets, min_count=90, max_length=3)).results
    )


def test_each_criterion_can_be_disabled():
    rules = mine_rules(load_baskets(generate_baskets(0)), min_count=14, max_length=3)
    default_findings = set(list_named_rules(select_with_options(rules).results))
    lifts = measure_by_rule(rules, "adjusted_lift")
    assert select_with_options(rules, keep_chance=True, all_directions=True, min_adjusted_lift=0).hidden_counts == []
    assert (
        set(list_named_rules(select_with_options(rules, min_adjusted_lift=2).results))
        == {rule for rule in default_findings if lifts[rule] >= 2}
        < default_findings
    )
    both_directions = measure_by_rule(select_with_options(rules, all_directions=True).results, "adjusted_lift")
    assert default_findings | {make_rule("a", "b"), make_rule("b", "a")} <= set(both_directions)
    assert both_directions == {rule: lifts[rule] for rule in both_directions}
    assert set(list_named_rules(select_with_options(rules, keep_chance=True, all_directions=True).results)) == {
        rule for rule, lift in lifts.items() if lift >= 1.5
    }


def test_a_small_memory_budget_changes_no_finding():
    unlimited, limited = (
        select_findings(
            mine_rules(load_baskets(generate_baskets(0)), min_count=14), FindingOptions(), Job(memory)
        ).results.frame
        for memory in (None, 200_000)
    )
    assert unlimited.equals(limited) and unlimited.height


def test_no_rules_give_no_findings():
    for count in (1, 9):
        result = select_with_options(mine_rules(load_baskets([{"a"}, {"b"}]), min_count=count), complements=True)
        assert (len(fold_families(result.results)), result.hidden_counts) == (0, [])


def test_item_groups_equal_brute_force_average_linkage():
    basket_lists = generate_baskets(5, 60)
    baskets = load_baskets(basket_lists + [{item} for item in "abcdefghijklmnop"] * 12)
    counts = dict(zip(baskets.item_names, baskets.item_counts.tolist(), strict=True))
    pairs = {(x, y): oracle.count_baskets(basket_lists, {x, y}) for x in counts for y in counts if x < y}
    jaccard = {(x, y): Fraction(n, counts[x] + counts[y] - n) for (x, y), n in pairs.items()}
    groups = {item: frozenset(item) for item in counts}
    for x, y in sorted(jaccard, key=lambda pair: -jaccard[pair]):
        similarities = [jaccard[min(i, j), max(i, j)] for i in groups[x] for j in groups[y] if groups[x] != groups[y]]
        if similarities and sum(similarities) / len(similarities) >= Fraction(15, 100):
            groups.update(dict.fromkeys(groups[x] | groups[y], groups[x] | groups[y]))
    actual = cluster_items(mine_rules(baskets, min_count=1, max_length=2).lattice, Job())
    assert {frozenset(baskets.get_item_names(np.flatnonzero(actual == group))) for group in actual} == set(
        groups.values()
    )
    assert 2 < max(map(len, groups.values())) < 16


def test_the_planted_rules_are_found_and_the_flavours_fold(sample_directory):
    rules = mine_rules(load_cached(sample_directory / "receipts.parquet"))
    result = select_with_options(rules).results
    itemsets = {x | y for x, y in list_named_rules(result)}
    for planted in PLANTED:
        assert planted.kind in ("next visit", "weak") or {*planted.antecedent, planted.consequent} in itemsets, planted

    def list_flavour_rules(rules):
        return [(x, y) for x, y in list_named_rules(rules) if x | y <= set(FLAVOURS)]

    extra, folded = measure_by_rule(result, "extra_baskets"), fold_families(result)
    assert list_flavour_rules(folded) == [max(list_flavour_rules(result), key=extra.get)]
    assert measure_by_rule(folded, "family_size")[list_flavour_rules(folded)[0]] == len(list_flavour_rules(result)) >= 6
    assert folded.frame["family"].gather(sort_rows(folded, None, False, Job())).to_list() == [
        *range(1, len(folded) + 1)
    ]
    assert list_flavour_rules(select_with_options(rules, complements=True).results) == []


@pytest.mark.parametrize(
    ("name", "count", "pairs", "triples"),
    [
        ("online_retail.parquet", 118, 2254, 192),
        ("journey_transactions.parquet", 421, 276, 1),
        ("groceries.csv", 10, 47, 0),
        ("BreadBasket_DMS.csv", 10, 26, 0),
        ("Groceries_dataset.csv", 10, 0, 0),
    ],
)
def test_findings_in_public_receipts(get_public_data, name, count, pairs, triples):
    rules = select_with_options(mine_rules(load_retail_data(get_public_data, name))).results
    sizes = rules.get_sizes("itemset").tolist()
    assert (rules.lattice.min_count, sizes.count(2), sizes.count(3)) == (count, pairs, triples)


@pytest.mark.parametrize(
    "name",
    [
        "online_retail.parquet",
        "journey_transactions.parquet",
        "groceries.csv",
        "BreadBasket_DMS.csv",
        "Groceries_dataset.csv",
        "Market_Basket_Optimisation.csv",
        "supermarket.arff",
    ],
)
def test_shuffled_receipts_give_at_most_two_findings(get_public_data, name):
    baskets = load_retail_data(get_public_data, name)
    shuffled = shuffle_baskets(baskets)
    assert (shuffled.sizes == baskets.sizes).all() and (shuffled.item_counts == baskets.item_counts).all()
    assert len(select_with_options(mine_rules(shuffled)).results) <= 2


def test_known_expected_counts(get_public_data):
    assert measure_by_rule(
        mine_rules(load_retail_data(get_public_data, "BreadBasket_DMS.csv"), min_count=200), "expected"
    )[make_rule("Cake", "Tea")] == pytest.approx(140.206, abs=5e-4)
    baskets = load_retail_data(get_public_data, "online_retail.parquet")
    bags = make_rule(*baskets.get_item_names(map(baskets.find_item_id, ("22386", "85099B"))))
    assert measure_by_rule(mine_rules(baskets, min_count=800), "expected")[bags] == pytest.approx(183.295, abs=5e-4)


def test_the_first_findings_of_online_retail_are_different_product_lines(get_public_data):
    folded = fold_families(
        select_with_options(mine_rules(load_retail_data(get_public_data, "online_retail.parquet"))).results
    )
    top_names = [
        " ".join(x | y) for x, y in list_named_rules(folded.take_rows(sort_rows(folded, None, False, Job())[:12]))
    ]
    # Product lines, model-labelled by a word in their names.
    product_lines = (
        "TEACUP",
        "JUMBO",
        "CLOCK",
        "KNEELING",
        "LUNCH BAG",
        "LUNCH BOX",
        "PAPER CHAIN",
        "FRAME",
        "CHARLOTTE",
    )
    product_lines += ("WICKER", "T-LIGHT")
    assert len({next((line for line in product_lines if line in names), product_lines[0]) for names in top_names}) >= 10


def test_an_attribute_table_has_no_adjusted_lift_above_its_lift(get_public_data):
    values = mine_rules(load_cached(get_public_data("tables/titanic_train.csv"))).compute_measures(
        ["lift", "adjusted_lift", "length"], Job()
    )
    assert (values["adjusted_lift"] <= values["lift"]).all()
    assert (values["adjusted_lift"] == values["lift"]).filter(values["length"] == 2).all()


def test_findings_need_neither_numba_nor_scipy(sample_directory):
    code = f"""
import sys
import weakref
sys.modules.update(numba=None, scipy=None)
import basketui
assert len(basketui.find_findings(basketui.load({str(sample_directory / "receipts.parquet")!r}), holdout="25%")) > 10
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_cached_analyses_do_not_keep_the_baskets_alive():
    baskets = load_baskets(generate_baskets(0))
    findings = select_with_options(mine_rules(baskets, min_count=14)).results
    assert parse_filter("a lift>1 warning=none").match_rows(findings, Job()).any()
    references = [weakref.ref(baskets), weakref.ref(findings.sets)]
    gc.disable()
    try:
        del baskets, findings
        assert [weak_reference() for weak_reference in references] == [None, None]
    finally:
        gc.enable()
