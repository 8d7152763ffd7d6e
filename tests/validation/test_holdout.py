from datetime import datetime

import polars as pl
import pytest
from scipy import stats

from basketui.commands.frequent_patterns import RULES_COMMAND
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.groups import FindingOptions, HoldoutOptions
from basketui.options.settings import Settings
from basketui.rules.filters import parse_filter, select_rows
from basketui.rules.findings import fold_families, select_findings
from basketui.sorting import sort_rows
from basketui.validation import holdout
from tests import oracle
from tests.rules import reference
from tests.rules.helpers import (
    copy_without_lattice,
    generate_baskets,
    list_named_rules,
    load_baskets,
    load_cached,
    make_rule,
    measure_by_rule,
    mine_rules,
    shuffle_baskets,
)


def split_by_option(baskets, text, **options):
    return holdout.split_baskets(baskets, HoldoutOptions(text, **options), Job())


def load_with_columns(basket_lists, **columns):
    frame = pl.DataFrame(
        {"basket": range(len(basket_lists)), "item": [sorted(basket) for basket in basket_lists], **columns}
    )
    roles = {"time": "", "customer": ""} | {name: name for name in frame.columns}
    return load_baskets(frame.explode("item"), **roles)


def test_verdicts_equal_their_definition():
    basket_lists = generate_baskets(3, 500) + [basket - {"d"} for basket in generate_baskets(4, 500)]
    split = split_by_option(load_with_columns(basket_lists, time=range(1000)), "50%")
    rules = mine_rules(split.training_baskets, min_count=8, min_confidence=0.6, max_length=3)
    test_lists = basket_lists[500:]
    validated = holdout.validate_on_holdout(rules, split, Job())
    names = ["holds", "later_count", "later_confidence"]
    assert (
        holdout.validate_on_holdout(copy_without_lattice(rules), split, Job())
        .compute_measures(names, Job())
        .equals(validated.compute_measures(names, Job()))
    )
    counts = {(x, y): oracle.count_baskets(test_lists, x | y) for x, y in list_named_rules(rules)}
    p_values = {
        rule: stats.poisson.sf(n - 1, float(reference.compute_expected_count(test_lists, *rule)))
        for rule, n in counts.items()
    }
    expected = set()
    for rank, rule in enumerate(sorted(p_values, key=p_values.get)):
        if p_values[rule] > 0.05 / (len(p_values) - rank):
            break
        if (
            reference.compute_confidence(test_lists, *rule)
            >= reference.compute_confidence(basket_lists[:500], *rule) * 3 / 4
        ):
            expected.add(rule)
    verdicts = measure_by_rule(validated, "holds")
    assert {rule for rule, verdict in verdicts.items() if verdict == "holds"} == expected >= {make_rule("a", "b")}
    assert verdicts[make_rule("c", "d")] == "fails"
    for options in ({"holds": True}, {"filter": "holds=holds"}):
        assert (
            set(
                list_named_rules(
                    select_rows(validated, RULES_COMMAND.update_settings(Settings(), **options), {}, Job()).results
                )
            )
            == expected
        )
    with pytest.raises(InputError, match='"inconclusive" or "holds"'):
        parse_filter("holds=yes").match_rows(validated, Job())
    assert measure_by_rule(validated, "later_count") == counts


def test_too_few_test_baskets_are_inconclusive():
    split = split_by_option(load_with_columns([{"a", "b"}] * 20 + [{"c"}] * 58 + [{"a"}] * 2, time=range(80)), "40")
    validated = holdout.validate_on_holdout(mine_rules(split.training_baskets, min_count=5), split, Job())
    assert measure_by_rule(validated, "holds") == {make_rule("a", "b"): "too few", make_rule("b", "a"): "too few"}
    assert validated.measures["holds"].format_value("too few") == "inconclusive"
    for text in ('holds="too few"', "holds=few", "holds=inconclusive", "holds!=fails"):
        assert parse_filter(text).match_rows(validated, Job()).all()


def test_rules_mined_on_the_test_baskets_are_rejected():
    baskets = load_baskets(generate_baskets(0))
    with pytest.raises(ValueError, match="training_baskets"):
        holdout.validate_on_holdout(mine_rules(baskets, min_count=50), split_by_option(baskets, "25%"), Job())


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(("text", "test_count"), [("25%", 4), ("0.5", 6), ("2024-05", 4), ("2024-05-01 00:01", 2)])
def test_a_time_split_keeps_equal_times_together(text, test_count, zone):
    times = pl.Series([datetime(2024, 1 + index // 2, 1) for index in range(12)]).dt.replace_time_zone(zone)
    split = split_by_option(load_with_columns([{"a"}] * 12, time=times), text)
    assert len(split.test_baskets) == test_count
    assert split.training_baskets.source.read_times(Job()).max() < split.test_baskets.source.read_times(Job()).min()


def test_a_seeded_split_keeps_customers_whole():
    baskets = load_with_columns(
        [{"a"}] * 400, customer=[f"c{index % 50}" if index % 8 else None for index in range(400)]
    )

    def list_customers(subset):
        return set(subset.source.read_customers(Job()).drop_nulls())

    split = split_by_option(baskets, "25%")
    assert (
        not list_customers(split.training_baskets) & list_customers(split.test_baskets)
        and 100 <= len(split.test_baskets) < 108
    )
    assert (
        list_customers(split_by_option(baskets, "25%").test_baskets)
        == list_customers(split.test_baskets)
        != list_customers(split_by_option(baskets, "25%", seed=2).test_baskets)
    )


@pytest.mark.parametrize(
    ("text", "has_times", "message"),
    [
        ("100%", True, "under 100%"),
        ("0", True, "above 0%"),
        ("soon", True, "such as 2024-09-01"),
        ("2030-01-01", True, "no baskets to test on. The baskets run from 2024-01-01"),
        ("2020-01-01", True, "no baskets to mine on"),
        ("2024-01-02", False, "no time column"),
    ],
)
def test_an_invalid_split_is_rejected(text, has_times, message):
    columns = {"time": [datetime(2024, 1, day) for day in (1, 2, 3)]} if has_times else {}
    with pytest.raises(InputError, match=message):
        split_by_option(load_with_columns([{"a"}] * 3, **columns), text)


def test_the_planted_fading_rule_fails(sample_directory):
    split = split_by_option(load_cached(sample_directory / "receipts.parquet"), "25%")
    validated = holdout.validate_on_holdout(
        select_findings(mine_rules(split.training_baskets), FindingOptions(), Job()).results, split, Job()
    )
    verdicts = {x | y: verdict for (x, y), verdict in measure_by_rule(validated, "holds").items()}
    assert verdicts[frozenset({"Strawberries", "Double cream"})] == "fails"
    assert verdicts[frozenset({"Gin", "Tonic water"})] == "holds"


def test_the_top_findings_of_online_retail_hold_from_september(get_public_data):
    split = split_by_option(load_cached(get_public_data("retail/online_retail.parquet")), "2011-09-01")
    folded = fold_families(
        holdout.validate_on_holdout(
            select_findings(mine_rules(split.training_baskets), FindingOptions(), Job()).results, split, Job()
        )
    )
    assert (folded.frame["holds"].gather(sort_rows(folded, None, False, Job())[:10]) == "holds").sum() >= 9


@pytest.mark.parametrize("name", ["online_retail.parquet", "groceries.csv"])
def test_almost_no_shuffled_rule_holds(get_public_data, name):
    split = split_by_option(shuffle_baskets(load_cached(get_public_data(f"retail/{name}"))), "25%")
    verdicts = holdout.validate_on_holdout(mine_rules(split.training_baskets), split, Job()).frame["holds"]
    assert len(verdicts) > 5000 and (verdicts == "holds").mean() < 0.001
