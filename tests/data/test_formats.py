"""Every file format and layout gives the same baskets, and maps them back to the right source rows."""

import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from basketui.data import grouping, table
from basketui.job import Job
from tests.data.sample_files import (
    FILE_WRITERS,
    LAYOUT_FORMAT_PAIRS,
    list_basket_names,
    load_with_options,
    write_sample_file,
)

ITEM_NAMES = ["tea", "jam", "oil", "rye", "café", "007", "7", "85123A", "豆腐"]
RANDOM_BASKETS = st.lists(st.lists(st.sampled_from(ITEM_NAMES), min_size=1, max_size=6), max_size=12)
FIRST_BASKETS = [["tea", "jam"], ["tea", "oil", "jam"], ["oil", "tea"], ["jam"], ["jam", "oil"]]


def make_lines(baskets):
    rows = [(100 + number, item) for number, basket in enumerate(baskets) for item in basket]
    return pl.DataFrame(rows, ["order_id", "product"], orient="row")


def assert_baskets_match(baskets, expected):
    """Assert that the items, the counts, the recount and the receipts all match `expected`."""
    expected = [sorted(set(basket)) for basket in expected]
    assert list_basket_names(baskets) == expected
    assert baskets.item_counts.tolist() == [sum(name in basket for basket in expected) for name in baskets.item_names]
    pairs = baskets.source.read_basket_items(range(len(baskets.item_names)), Job())
    expected_pairs = [(basket_id, name) for basket_id, names in enumerate(expected) for name in names]
    assert [(basket_id, baskets.item_names[item_id]) for basket_id, item_id in pairs.rows()] == expected_pairs
    for basket_id in {0, len(expected) // 2, len(expected) - 1}:
        receipt = baskets.source.read_receipt(basket_id, Job())
        assert baskets.get_item_names(sorted(set().union(*receipt.item_ids))) == expected[basket_id]


@pytest.mark.parametrize(("layout", "file_format"), LAYOUT_FORMAT_PAIRS)
@settings(max_examples=2)
@given(extra_baskets=RANDOM_BASKETS.filter(len))
def test_every_layout_and_format_gives_the_same_baskets(tmp_path_factory, layout, file_format, extra_baskets):
    path = write_sample_file(
        make_lines(FIRST_BASKETS + extra_baskets), layout, file_format, tmp_path_factory.mktemp("form")
    )
    baskets = load_with_options(path)
    assert_baskets_match(baskets, FIRST_BASKETS + extra_baskets)
    receipt = baskets.source.read_receipt(1, Job())
    rows = [3, 4, 5] if layout == "long" else [2]
    if layout != "ragged":
        assert receipt.lines["order_id"].to_list() == ["101"] * len(rows)
        assert baskets.source.get_basket_labels([1]) == ["101"]
    if layout != "ragged" and file_format in ("csv", "tsv", "csv.gz", "xlsx", "arff"):
        rows = [row + (len(baskets.source.columns) + 2 if file_format == "arff" else 1) for row in rows]
    if file_format != "hive":
        assert [int(location.split()[-1]) for location in receipt.locations] == rows


@given(RANDOM_BASKETS.filter(len), st.randoms(), st.sampled_from([0, 10**12, 2**62, "text"]), st.booleans())
def test_result_is_independent_of_batch_size_and_line_order(baskets, random, scale, shuffle):
    rows = make_lines(baskets).rows()
    if shuffle:
        random.shuffle(rows)
    make_key = (lambda n: f"R{n}") if scale == "text" else (lambda n: n + scale * (n % 2))
    frame = pl.DataFrame([(make_key(order), item) for order, item in rows], ["order", "item"], orient="row")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "_BATCH_ROWS", 3)
        patch.setattr(grouping, "BLOCK_SIZE", 4)
        loaded = load_with_options(frame, basket="order", item="item")
        by_label = {str(make_key(100 + number)): basket for number, basket in enumerate(baskets)}
        labels = loaded.source.get_basket_labels(range(len(loaded)))
        assert sorted(labels) == sorted(by_label)
        assert_baskets_match(loaded, [by_label[label] for label in labels])


@pytest.mark.parametrize(
    "convert_lines",
    [
        lambda lines: lines,
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        pl.DataFrame.to_arrow,
        pl.DataFrame.to_dicts,
        lambda lines: lines.to_dict(as_series=False),
        lambda lines: lines.cast({"product": pl.Categorical, "order_id": pl.Float64}),
        lambda lines: lines.to_pandas().astype(object).set_index("order_id"),
        lambda lines: lines.to_pandas().groupby("order_id")["product"].apply(list),
        lambda lines: pd.crosstab(lines["order_id"].to_pandas(), lines["product"].to_pandas()),
        lambda lines: pd.DataFrame([[*basket, None, None][:3] for basket in FIRST_BASKETS]),
        lambda lines: FIRST_BASKETS,
        lambda lines: map(set, FIRST_BASKETS),
        lambda lines: dict(enumerate(FIRST_BASKETS)),
    ],
)
def test_tables_and_lists_in_memory(convert_lines):
    assert_baskets_match(load_with_options(convert_lines(make_lines(FIRST_BASKETS))), FIRST_BASKETS)


def test_standard_input_can_be_loaded_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(make_lines(FIRST_BASKETS).write_csv().encode())))
    assert_baskets_match(load_with_options("-"), FIRST_BASKETS)
    assert_baskets_match(load_with_options("-", item="product"), FIRST_BASKETS)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_basket_may_span_the_files_of_a_glob(tmp_path, file_format):
    lines = make_lines(FIRST_BASKETS)
    write_frame = FILE_WRITERS[file_format]
    write_frame(lines[:3], tmp_path / f"a.{file_format}")
    write_frame(lines[3:].select("product", "order_id"), tmp_path / f"b.{file_format}")
    for source in (tmp_path / f"*.{file_format}", tmp_path):
        baskets = load_with_options(source)
        assert_baskets_match(baskets, FIRST_BASKETS)
    first_location = {"csv": "b.csv, line 2", "parquet": "b.parquet, row 1"}[file_format]
    assert baskets.source.read_receipt(1, Job()).locations[1] == first_location


def test_explicit_empty_baskets_count_and_blank_lines_do_not(load_text):
    assert list_basket_names(load_with_options([["tea"], [], None, ["NA"]])) == [["tea"], []]
    assert list_basket_names(load_text("tea,jam\n1,0\n\n0,0\n,\n0,1\n")) == [["tea"], [], ["jam"]]
    assert list_basket_names(load_text("items\n\"['tea', 'jam']\"\n[]\n\n['tea']\n")) == [["jam", "tea"], [], ["tea"]]
    assert list_basket_names(load_text("tea,jam\n\n,,\ntea\n")) == [["jam", "tea"], ["tea"]]


def test_binary_matrix_is_onehot():
    assert list_basket_names(load_with_options(np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]]))) == [
        ["0", "2"],
        [],
        ["1", "2"],
    ]
