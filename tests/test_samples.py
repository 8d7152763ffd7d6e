"""The bundled samples match their README."""

from pathlib import Path

import polars as pl
import pytest

import basketui
from sample_data import generate
from sample_data.planted import PLANTED

SAMPLE_DIRECTORY = Path(generate.__file__).parent
RECEIPTS_PATH = SAMPLE_DIRECTORY / "receipts.parquet"


@pytest.fixture(scope="module")
def lines():
    return pl.read_parquet(RECEIPTS_PATH)


def find_receipts_with(lines, *names):
    """Return one line of each receipt that contains all of `names`."""
    purchases = lines.filter(pl.col("quantity") > 0, pl.col("product_name").is_in(names))
    return purchases.filter(pl.len().over("receipt_id") == len(names)).unique("receipt_id")


def compute_confidence(lines, rule):
    count = len(find_receipts_with(lines, *rule.antecedent, rule.consequent))
    return count / len(find_receipts_with(lines, *rule.antecedent))


def get_planted_rules(kind):
    return [rule for rule in PLANTED if rule.kind == kind]


def test_demo_loads_with_no_options():
    description = basketui.info(RECEIPTS_PATH)
    roles = description["roles"]
    assert (description["baskets"], description["items"]) == (20_000, 270)
    assert (roles["basket"], roles["customer"], roles["time"]) == (["receipt_id"], "customer_id", ["time"])
    assert "Spaghetti" in basketui.load(RECEIPTS_PATH).item_names
    assert RECEIPTS_PATH.stat().st_size < 1_000_000


def test_default_arguments_generate_the_bundled_file(lines):
    assert generate.receipts().equals(lines)


def test_plain_rules_and_triples_have_their_planted_confidence(lines):
    for rule in get_planted_rules("plain") + get_planted_rules("triple"):
        assert compute_confidence(lines, rule) == pytest.approx(rule.probability, abs=0.15), rule


def test_two_customer_rule_is_concentrated(lines):
    (rule,) = get_planted_rules("two customers")
    customers = find_receipts_with(lines, *rule.antecedent, rule.consequent)["customer_id"]
    assert customers.value_counts(sort=True)["count"].head(2).sum() > 0.9 * len(customers) > 20


@pytest.mark.parametrize(
    ("kind", "scope"), [("fades", pl.col("time").dt.month() < 10), ("one store", pl.col("store") == "Station")]
)
def test_scoped_rule_is_weak_outside_its_scope(lines, kind, scope):
    (rule,) = get_planted_rules(kind)
    assert compute_confidence(lines.filter(scope), rule) > 4 * compute_confidence(lines.filter(~scope), rule)


def test_next_visit_rules_have_their_planted_confidence(lines):
    visits = lines.drop_nulls().group_by("customer_id", "receipt_id").agg(items="product_name").sort("receipt_id")
    visits = visits.with_columns(next_items=pl.col("items").shift(-1).over("customer_id")).drop_nulls()
    for rule in get_planted_rules("next visit"):
        next_items = visits.filter(pl.col("items").list.contains(rule.antecedent[0]))["next_items"]
        assert next_items.list.contains(rule.consequent).mean() == pytest.approx(rule.probability, abs=0.15), rule


def test_planted_next_visits_are_the_top_sequential_rules():
    rules = basketui.find_sequences(RECEIPTS_PATH, rules=True, no_reorders=True, limit=4)
    expected = [
        ([list(rule.antecedent)], [rule.consequent])
        for rule in get_planted_rules("next visit")
        if rule.consequent not in rule.antecedent
    ]
    assert sorted(rules.select("antecedent", "consequent").rows()) == sorted(expected)


def test_generator_is_seeded_and_writes_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(generate, "BASKETS_PER_CHUNK", 400)
    path = tmp_path / "receipts.parquet"
    frame = generate.receipts(1000, 2000, seed=5, size=10)
    assert generate.write(path, 1000, 2000, seed=5, size=10) == len(frame) == pytest.approx(10_000, rel=0.1)
    assert pl.read_parquet(path).equals(frame)
    assert not generate.receipts(1000, 2000, seed=6, size=10).equals(frame)
    assert frame["receipt_id"].n_unique() == 1000
    assert frame["time"].is_sorted()
    assert generate.build_catalogue(2000)["product_name"].n_unique() == 2000


def test_ten_baskets_have_the_documented_counts():
    baskets = pl.read_csv(SAMPLE_DIRECTORY / "ten_baskets.csv").group_by("basket").agg("item")["item"].to_list()
    itemsets = ({"bread", "butter"}, {"bread"}, {"butter"})
    assert len(baskets) == 10
    assert [sum(itemset.issubset(basket) for basket in baskets) for itemset in itemsets] == [5, 7, 5]
