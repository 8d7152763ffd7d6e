"""Cleaning, categories, scope, and the per-basket values read from the source."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from basketui.errors import InputError
from basketui.job import Job
from tests.data.sample_files import list_basket_names, load_with_options

SHOP_CSV = """receipt,customer,date,store,sku,description,qty,price
1,C1,13/01/2024,North,A1,Green tea,1,"2,50"
1,C1,13/01/2024,North,B2,Jam,2,"3,00"
1,C1,13/01/2024,North,P9,Postage,1,"10,00"
2,,02/02/2024,South,a1 ,Green tea,1,"2,50"
2,,02/02/2024,South,B3,Jam,1,"4,00"
2,,02/02/2024,South,B2,Jam,-1,"3,00"
3,C1,01/03/2024,North,A1,damaged?,12,"2,50"
3,C1,01/03/2024,North,NA,,1,"0,00"
4,C2,05/03/2024,South,P9,Postage,1,"10,00"
5,C2,06/03/2024,South,B2,Jam,0,"3,00"
"""
PRODUCTS_CSV = "sku,kind,department\nA1,Other,Drinks\nA2,Coffee,Drinks\nB2,Jam,Food\nB3,Other,Food\nB4,Jam,Food\n"


def test_cleaning_is_applied_and_reported(load_text):
    baskets = load_text(SHOP_CSV)
    assert list_basket_names(baskets) == [
        ["Green tea", "Jam (B2)", "Postage"],
        ["Green tea", "Jam (B3)"],
        ["Green tea"],
        ["Postage"],
    ]
    assert baskets.item_keys == ["A1", "B2", "B3", "P9"]
    report = baskets.source.report
    assert (report.line_count, report.dropped) == (10, {"quantity of zero or less": 2, "no item": 1})
    assert "1 spelling merged (case, spaces)." in report.notes
    assert {"basket", "item", "label", "customer", "time", "quantity"} <= baskets.source.inferred_options


def test_cleaning_can_be_disabled(load_text):
    baskets = load_text(SHOP_CSV, item="sku", keep_returns=True, keep_missing=True, exact_names=True)
    assert list_basket_names(baskets) == [["A1", "B2", "P9"], ["B2", "B3", "a1 "], ["A1", "NA"], ["P9"], ["B2"]]


def test_opaque_ids_are_case_sensitive_and_unicode_is_normalized():
    assert len(load_with_options([["a0B5e01XyZa", "a0B5e01XyZA"]]).item_names) == 2
    assert len(load_with_options(pl.DataFrame({"order": ["aB3x", "Ab3X", "kQz9"], "item": "tea"}))) == 3
    assert len(load_with_options([["WholeMilk", "iPhone"], ["wholemilk", "RyeBread"]]).item_names) == 3
    assert load_with_options([["caf\u00e9"], ["cafe\u0301", "Café"], ["na", "none"]]).item_names == [
        "café",
        "na",
        "none",
    ]


def test_receipt_includes_dropped_lines_with_reasons(load_text):
    receipt = load_text(SHOP_CSV).source.read_receipt(1, Job())
    assert receipt.lines.row(0) == ("2", None, "02/02/2024", "South", "a1 ", "Green tea", "1", "2,50")
    assert receipt[1:] == (["line 5", "line 6", "line 7"], [(0,), (2,), ()], [None, None, "quantity of zero or less"])


def test_source_values_follow_filtered_baskets(load_text):
    baskets = load_text(SHOP_CSV)
    assert baskets.source.read_customers(Job()).to_list() == ["C1", None, "C1", "C2"]
    subset = baskets.filter_baskets(np.array([False, True, False, True])).source
    assert subset.read_customers(Job()).to_list() == [None, "C2"]
    assert subset.read_times(Job()).to_list() == [datetime(2024, 2, 2), datetime(2024, 3, 5)]
    assert subset.read_basket_values("Store", Job()).to_list() == ["South", "South"]
    assert subset.read_basket_values("date >= '2024-03-01'", Job()).to_list() == ["false", "true"]
    assert subset.read_basket_items([0, 3], Job()).rows() == [(0, 0), (1, 3)]
    assert subset.get_basket_labels([1]) == ["4"]
    assert pl.concat(subset.read_basket_rows([0, 1], Job()))["receipt"].to_list() == ["2", "2", "2", "4"]


def test_column_that_varies_within_a_basket_is_rejected(load_text):
    with pytest.raises(InputError, match='sku varies within a basket: 1 has "A1" and "B2"'):
        load_text(SHOP_CSV).source.read_basket_values("sku", Job())
    with pytest.raises(InputError, match=r'no column "stor".*Try store'):
        load_text(SHOP_CSV).source.read_basket_values("stor", Job())


@pytest.mark.parametrize(
    ("where", "labels"),
    [
        ("store = 'South'", ["2", "4"]),
        ("qty > 2", ["3"]),
        ("PRICE > 3.5 AND receipt <> '1'", ["2", "4"]),
        ("date >= '2024-02-01' AND date < '2024-03-02'", ["2", "3"]),
        ("receipt IN (1, 3)", ["1", "3"]),
        ("description LIKE 'J%'", ["1", "2"]),
        ("customer IS NULL", ["2"]),
        ("department = 'Food'", ["1", "2"]),
    ],
)
def test_where_compares_text_columns_by_their_parsed_type(load_text, write_file, where, labels):
    baskets = load_text(SHOP_CSV, where=where, items=write_file(PRODUCTS_CSV, "products.csv"))
    assert baskets.source.get_basket_labels(range(len(baskets))) == labels


def test_without_keeps_baskets_and_max_basket_size_drops_them(load_text):
    for key_or_name in ("P9", "postage"):
        assert list_basket_names(load_text(SHOP_CSV, without=key_or_name))[::3] == [["Green tea", "Jam (B2)"], []]
    capped = load_text(SHOP_CSV, max_basket_size=2)
    assert list_basket_names(capped) == [["Green tea", "Jam (B3)"], ["Green tea"], ["Postage"]]
    assert (capped.item_keys, capped.item_counts.tolist()) == (["A1", "B3", "P9"], [2, 1, 1])
    assert capped.source.read_basket_items([1], Job()).rows() == [(0, 1)]


def test_level_of_a_product_table_keeps_every_basket(load_text, write_file):
    products = write_file(PRODUCTS_CSV, "products.csv")
    by_kind = load_text(SHOP_CSV, items=products, level="kind")
    assert list_basket_names(by_kind) == [["Jam", "Other"], ["Other"], ["Other"], []]
    assert by_kind.source.levels[:2] == ["kind", "department"]
    notes = " ".join(by_kind.source.report.notes)
    assert "No match in products.csv: 2 lines" in notes
    assert "Under more than one department: Other" in notes
    by_product = load_with_options(by_kind, items=products)
    assert by_product.get_item_names(by_kind.find_category_items(by_kind.find_item_id("Other"), by_product)) == [
        "Green tea",
        "Jam (B3)",
    ]
    assert load_text(SHOP_CSV, items=products, level="kind", keep_apart=True).item_names == [
        "Jam",
        "Other (Drinks)",
        "Other (Food)",
    ]


def test_source_level_matches_product_table_level(load_text, write_file):
    lines = pl.read_csv(SHOP_CSV.encode()).with_columns(pl.col("sku").str.strip_chars().str.to_uppercase())
    joined = lines.join(pl.read_csv(PRODUCTS_CSV.encode()), on="sku", how="left", maintain_order="left")
    by_category = load_with_options(
        joined.rename({"kind": "category"}), level="category", keep_apart=True, without="Jam (B2)"
    )
    assert list_basket_names(by_category) == [
        ["Other (Drinks)"],
        ["Other (Drinks)", "Other (Food)"],
        ["Other (Drinks)"],
        [],
    ]


def test_product_table_names_the_codes(load_text, write_file):
    products = write_file("id;product_name;aisle\n7;Tea;Hot\n8;Jam;Sweet\n9;Honey;Sweet\n", "products.csv")
    assert list_basket_names(load_text("7 8\n7 10\n", "shop.dat", items=products)) == [["Jam", "Tea"], ["10", "Tea"]]


def test_attribute_table_bins_numbers_and_excludes_ids():
    frame = pl.DataFrame({"id": range(40), "age": range(20, 60), "class": [1, 2] * 20, "pet": ["NA", "?"] * 20})
    baskets = load_with_options(frame.with_columns(note=pl.format("free text {}", "id")))
    assert baskets.item_names == [
        "age=20..29",
        "age=30..39",
        "age=40..49",
        "age=50..59",
        "class=1",
        "class=2",
        "pet=NA",
    ]
    assert baskets.item_counts.tolist() == [10, 10, 10, 10, 20, 20, 20]
    assert baskets.source.find_column_items("class") == [4, 5]
    assert "Excluded as ids or free text: id and note." in baskets.source.report.notes
