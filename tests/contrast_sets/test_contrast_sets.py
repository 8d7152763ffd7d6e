"""Contrast sets and treatments, compared with scipy and with an exhaustive list of itemsets."""

from fractions import Fraction
from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from basketui.commands.targeted_queries import CONTRAST_COMMAND
from basketui.contrast_sets import algorithms
from basketui.contrast_sets.algorithms import mine_contrast_sets, mine_treatments
from basketui.data.loader import load_source
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions
from basketui.options.settings import Settings
from basketui.statistics.distributions import bound_g_statistics, compute_g_statistics
from basketui.validation.recount import recount_rule
from tests import oracle


def load_grouped_baskets(rows, groups):
    lines = [(basket_id, item, groups[basket_id]) for basket_id, row in enumerate(rows) for item in sorted(row)]
    frame = pl.DataFrame(lines, ["basket", "item", "group"], orient="row")
    return load_source(frame, ReadOptions().with_options(layout="long", basket="basket", item="item"), Job())


def run_contrast(baskets, by="group", job=None, **options):
    miner = mine_treatments if "class_weight" in options else mine_contrast_sets
    return miner(baskets, CONTRAST_COMMAND.update_settings(Settings(), by=by, **options), job or Job())


def list_rows(results, *extra_measures):
    return results.to_table(extra_measures, Job()).to_dicts()


def compute_p_value(counts, sizes, **options):
    return chi2_contingency([counts, np.subtract(sizes, counts)], correction=False, **options).pvalue


@pytest.fixture(scope="module")
def three_groups():
    """a and b are more frequent in x. c and d have the same support everywhere, and are correlated only in y."""
    rng = np.random.default_rng(1)
    groups = rng.choice(list("xyz"), 900, p=[0.5, 0.3, 0.2])
    supports = np.where(groups[:, None] == "x", [0.6, 0.4, 0.5, 0.5, 0.3, 1], [0.2, 0.3, 0.5, 0.5, 0.3, 1])
    onehot = rng.random((900, 6)) < supports
    onehot[groups == "y", 3] = onehot[groups == "y", 2]
    return [frozenset(np.array(list("abcdef"))[row].tolist()) for row in onehot], groups.tolist()


@pytest.mark.parametrize("min_difference", [0, Fraction(1, 5)])
def test_contrast_sets_follow_their_definition(three_groups, min_difference):
    rows, groups = three_groups
    results = run_contrast(load_grouped_baskets(rows, groups), min_difference=min_difference, max_length="any")
    row_by_itemset = {frozenset(row["items"]): row for row in list_rows(results)}
    partitions = [[row for row, group in zip(rows, groups, strict=True) if group == name] for name in "xyz"]
    sizes = [len(partition) for partition in partitions]
    assert frozenset("cd") in row_by_itemset
    assert frozenset("c") not in row_by_itemset
    for itemset in oracle.iter_subsets("abcde"):
        counts = [oracle.count_baskets(partition, itemset) for partition in partitions]
        supports = list(map(Fraction, counts, sizes, strict=True))
        is_large = max(supports) - min(supports) >= min_difference
        p_value = max(compute_p_value(counts, sizes), compute_p_value(counts, sizes, lambda_="log-likelihood"))
        if row := row_by_itemset.pop(itemset, None):
            assert [row[f"count_{name}"] for name in "xyz"] == counts
            assert [row[f"support_{name}"] for name in "xyz"] == list(map(float, supports))
            assert row["p_value"] == pytest.approx(compute_p_value(counts, sizes), rel=1e-9)
            assert is_large and p_value <= 0.05 / 2 ** len(itemset)
        else:
            assert not is_large or p_value > 0.05 / 2 ** len(itemset) / 20  # no level has more than 20 candidates
    assert not row_by_itemset  # f is in every basket, so every itemset with it is redundant


def test_g_statistic_bound_covers_every_superset():
    sizes = np.array([12, 7, 3])
    for counts in product([0, 1, 5, 12], [1, 2, 7], [0, 3]):
        superset_counts = np.array(list(product(*(range(count + 1) for count in counts))))
        assert (
            compute_g_statistics(superset_counts, sizes).max()
            <= bound_g_statistics(np.array([counts]), sizes)[0] + 1e-9
        )


@pytest.mark.parametrize("fractions", [[0.5, 0.5], [0.97, 0.03], [0.6, 0.2, 0.1, 0.05, 0.04, 0.01]])
def test_shuffled_groups_rarely_give_a_false_positive(fractions, monkeypatch):
    rng = np.random.default_rng(2)
    onehot = rng.random((1000, 30)) < 0.5 / np.arange(1, 31) * rng.lognormal(size=(1000, 1))
    rows = [{"all", *map(str, np.flatnonzero(row))} for row in onehot]
    groups = pl.Series(rng.choice(len(fractions), 1000, p=fractions)).cast(pl.String)
    baskets = load_grouped_baskets(rows, groups)
    false_positive_count = 0
    for seed in range(60):
        monkeypatch.setattr(type(baskets.source), "read_basket_values", lambda *_, seed=seed: groups.shuffle(seed))
        false_positive_count += len(run_contrast(baskets)) > 0
    assert false_positive_count <= 3


@given(
    st.lists(st.tuples(st.frozensets(st.sampled_from("abcde"), min_size=1), st.sampled_from("xyz")), max_size=14),
    st.sampled_from([(1, 0, 0), (Fraction(1, 10), Fraction(-7, 10), Fraction(1, 3)), (2, 4, 8)]),
    st.integers(1, 3),
    st.integers(1, 4),
)
def test_treatments_equal_exhaustive_search(labelled_rows, weights, min_count, max_length):
    labelled_rows = [*labelled_rows, *(({"a"}, name) for name in "xyz")]
    rows, groups = zip(*labelled_rows, strict=True)
    weights = dict(zip("xyz", weights, strict=True))

    def compute_mean(itemset):
        selected_weights = [weights[group] for row, group in labelled_rows if set(itemset) <= row]
        return Fraction(sum(selected_weights), len(selected_weights))

    expected = []
    for itemset, count in oracle.find_frequent(rows, min_count, max_length).items():
        subset_means = [compute_mean(subset) for size in range(len(itemset)) for subset in combinations(itemset, size)]
        if not min(subset_means) <= compute_mean(itemset) <= max(subset_means):
            expected.append((-compute_mean(itemset), -count, len(itemset), sorted(itemset)))
    baskets = load_grouped_baskets(rows, groups)
    results = run_contrast(baskets, class_weight=weights, min_count=min_count, max_length=max_length)
    assert [(row["items"], row["count"], row["mean_weight"]) for row in list_rows(results)] == [
        (items, -negated_count, float(-negated_mean)) for negated_mean, negated_count, _, items in sorted(expected)
    ]


def test_treatments_of_the_weather_table(sample_directory):
    baskets = load_source(sample_directory / "weather.csv", ReadOptions(), Job())
    treatments = run_contrast(baskets, "Play", class_weight=["yes=1"])
    assert [(row["items"], row["mean_weight"]) for row in list_rows(treatments)] == [
        (["Humidity=Dry", "Wind=Calm"], 1),
        (["Humidity=Dry"], 2 / 3),
        (["Wind=Calm"], 2 / 3),
        (["Temperature=Cold"], 1 / 4),
        (["Humidity=Raining"], 0),
    ]
    assert list(treatments.group_measures) == ["share_No", "share_Yes"]
    assert treatments.class_priors == (0.6, 0.4)
    assert list_rows(treatments)[0]["share_Yes"] == 1
    assert "100% are where Play is Yes, against 40.0% of all" in treatments.describe_first_row(Job())
    contrast_sets = run_contrast(baskets, "Play")
    assert not len(contrast_sets)
    assert "--class-weight" in contrast_sets.notes[0]


@pytest.mark.parametrize(
    ("name", "by", "item", "counts"),
    [
        ("tables/mushrooms.csv", "type", "odor=n", (3408, 120)),
        ("tables/titanic_train.csv", "Survived", "Sex=female", (81, 233)),
        ("tables/titanic_train.csv", "survived = 1", "Sex=female", (81, 233)),
        ("retail/online_retail.parquet", "Country = 'United Kingdom'", "POSTAGE", (56, 1074)),
    ],
)
def test_known_contrasts_in_public_data_match_a_recount(get_public_data, name, by, item, counts):
    baskets = load_source(get_public_data(name), ReadOptions(), Job())
    results = run_contrast(baskets, by, max_length=2)
    rows, group_names = list_rows(results), results.grouping.names
    assert list_rows(results.filter_rows(pl.col("size") == 1))[0]["items"] in ([item], ["Sex=male"])
    item_row = next(row for row in rows if row["items"] == [item])
    assert tuple(item_row[f"count_{group}"] for group in group_names) == counts
    assert item_row["p_value"] == pytest.approx(compute_p_value(counts, results.grouping.sizes), rel=1e-6)
    assert not any(name.startswith(("type=", "Survived=")) for row in rows for name in row["items"])
    basket_ids = recount_rule(baskets, (results.to_entries()[0][0], ()), Job()).basket_ids_by_cell["both"]
    values = baskets.source.read_basket_values(by, Job()).gather(basket_ids)
    assert [(values == group).sum() for group in group_names] == [rows[0][f"count_{group}"] for group in group_names]


def test_baskets_without_a_group_count_only_in_the_total():
    results = run_contrast(
        load_grouped_baskets([{"a"}] * 30 + [{"b"}] * 30 + [{"a"}], ["x"] * 30 + ["y"] * 30 + [None])
    )
    assert results.grouping.sizes.tolist() == [30, 30]
    assert list(results.group_measures) == ["support_x", "support_y"]
    assert "1 basket" in results.notes[0]
    assert list_rows(results, "count")[0] | {"p_value": 0} == {
        "items": ["a"], "count_x": 30, "support_x": 1, "count_y": 0, "support_y": 0, "p_value": 0, "count": 31
    }  # fmt: skip
    expected = "Where group is x, 100% of baskets contain a (30 of 30). Where it is y, 0% do (0 of 30)."
    assert results.describe_first_row(Job()) == expected


def test_small_group_does_not_set_the_difference():
    results = run_contrast(
        load_grouped_baskets([{"a"}] * 50 + [{"b"}] * 150 + [{"a"}], ["x"] * 100 + ["y"] * 100 + ["z"])
    )
    assert results.frame["difference"].to_list() == [0.5, 0.5]
    assert "1 group of under 30" in results.notes[0]
    assert list_rows(results, "count")[1]["count_z"] == 1


def test_reduced_automatic_length_gets_a_note(three_groups, monkeypatch):
    monkeypatch.setattr(algorithms, "_MAX_AUTO_CELLS", 1)
    baskets = load_grouped_baskets(*three_groups)
    results = run_contrast(baskets)
    assert results.thresholds.max_length == 1
    assert "--max-length 2" in results.notes[0]
    assert run_contrast(baskets, max_length=2).frame["size"].max() == 2


def test_only_the_final_result_is_complete(three_groups):
    partial_results = []
    results = run_contrast(load_grouped_baskets(*three_groups), job=Job(on_partial=partial_results.append))
    assert results.is_complete
    assert [partial.is_complete for partial in partial_results] == [False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": None}, "--by store"),
        ({"by": "gruop"}, "Try group"),
        ({"by": "basket >= 0"}, "no groups to compare"),
        ({"by": "basket"}, "900 values"),
        ({"class_weight": ["xx=1"]}, 'Try "x"'),
        ({"class_weight": ["x"]}, "Yes=1"),
        ({"class_weight": ["x=0"]}, "same weight"),
    ],
)
def test_invalid_options_suggest_a_correction(three_groups, options, message):
    with pytest.raises(InputError, match=message):
        run_contrast(load_grouped_baskets(*three_groups), **options)
