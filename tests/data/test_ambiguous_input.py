"""Files that resemble another layout. Each is read correctly, raises `AmbiguousError`, or gives a warning."""

import bz2
import json
import lzma
import os
import random
from pathlib import Path

import polars as pl
import pytest

from basketui.data import source, table
from basketui.data.loader import load_source
from basketui.errors import AmbiguousError, InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions
from tests.data.sample_files import FILE_WRITERS, list_basket_names, load_with_options
from tests.data.test_inference import ITEM_NAMES, SHOP_LINES, TEXTBOOK_BASKETS, assert_baskets_match_lines

TEXTBOOK_LINES = pl.DataFrame(
    [(n, item) for n, row in enumerate(TEXTBOOK_BASKETS) for item in row], ["order", "item"], orient="row"
)


def load_with_choice(load_text, text, choice):
    with pytest.raises(AmbiguousError) as raised:
        load_text(text)
    return load_text(text, **raised.value.choices[choice])


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(("first", "second"), [("order", "code"), ("code", "order")])
def test_two_unnamed_codes_sorted_by_item_are_ambiguous(load_text, header, first, second):
    text = SHOP_LINES.sort("code").select(a=first, b=second).write_csv(include_header=header)
    column_names = ["a", "b"] if header else ["column 1", "column 2"]
    basket = column_names[[first, second].index("order")]
    assert_baskets_match_lines(load_with_choice(load_text, text, f"basket is {basket}"), SHOP_LINES, "code")


def test_one_item_may_fill_all_the_first_rows(load_text):
    text = "".join(f"{order},{item}\n" for item in (7, 9) for order in range(2500))
    assert list_basket_names(load_with_choice(load_text, text, "basket is column 1")) == [["7", "9"]] * 2500


@pytest.mark.parametrize("extra_columns", [[], ["quantity"]])
def test_shuffled_lines_of_small_numbers_are_not_read_as_wide(load_text, extra_columns):
    lines = SHOP_LINES.with_columns(pl.col("order", "code").rank("dense")).sample(fraction=1, shuffle=True, seed=1)
    text = lines.select("order", "code", *extra_columns).write_csv(include_header=False)
    assert_baskets_match_lines(load_with_choice(load_text, text, "basket is column 1"), lines, "code")


def test_interleaved_ids_that_restart_daily_get_a_composite_key(load_text):
    lines = SHOP_LINES.with_columns(receipt=pl.col("order").rank("dense").over("day")).sort("code")
    assert_baskets_match_lines(load_text(lines.select("day", "receipt", item="name").write_csv()))


def test_id_shared_by_a_few_stores_is_ambiguous(load_text):
    lines = SHOP_LINES.with_columns(receipt=pl.col("order").rank("dense").over("store")).sort("receipt", "code")
    text = lines.select("store", "receipt", item="name").write_csv()
    assert_baskets_match_lines(load_with_choice(load_text, text, "basket is receipt and store"))
    assert len(load_with_choice(load_text, text, "basket is receipt")) == lines["receipt"].n_unique()


def test_shipping_date_does_not_split_an_order(load_text):
    frame = SHOP_LINES.select("order", item="name", ship_date=pl.format("2024-03-1{}", pl.col("position") // 3))
    assert_baskets_match_lines(load_text(frame.write_csv()))


def test_ids_that_restart_without_a_scope_column_give_a_warning(load_text):
    text = SHOP_LINES.select(receipt=pl.col("order") % 50, item="name").write_csv()
    assert "recur" in load_text(text).source.report.warnings[0]


def test_receipts_with_no_items_are_not_mined_as_attributes(load_text):
    with pytest.raises(AmbiguousError):
        load_text(SHOP_LINES.select("order", "quantity", "price", "town").write_csv())


def test_user_item_rows_with_user_attributes_are_long(load_text):
    frame = SHOP_LINES.select(user="order", artist="name", plan="paid", country="town")
    assert_baskets_match_lines(load_text(frame.write_csv()))


def test_event_log_with_attributes_is_long_and_suggests_a_basket_key(load_text):
    second = pl.format("2024-01-01 10:00:0{}", pl.col("position").clip(0, 4))
    frame = SHOP_LINES.select(user_id="order", timestamp=second, page="name", device="paid", country="town")
    baskets = load_text(frame.write_csv())
    assert baskets.item_names == sorted(ITEM_NAMES)
    assert "--basket user_id" in baskets.source.report.warnings[0]


def test_double_colon_separator(load_text):
    rng = random.Random(1)
    rows = SHOP_LINES.select("order", "code").rows()
    text = "".join(f"{user}::{film}::{rng.randint(1, 5)}::{rng.randrange(9 * 10**8, 10**9)}\n" for user, film in rows)
    assert_baskets_match_lines(load_text(text, "ratings.dat"), SHOP_LINES, "code")


def _format_rows(template, separator):
    return "".join(template.format(number, separator.join(items)) for number, items in enumerate(TEXTBOOK_BASKETS, 1))


@pytest.mark.parametrize(
    "text",
    [
        "| TID | Items |\n|:----|-------|\n" + _format_rows("| T{} | {} |\n", ", "),
        "order,items\n" + _format_rows("{},{}\n", "、"),
        "order,items\n" + _format_rows('{},"2 x {}"\n', ", 1 x "),
        "order,items\n" + _format_rows("{},{} x1\n", " x12; "),
        "id,items\n" + _format_rows("{},{}\n", ";").replace("\n", "\n  \n", 1),
        "id,item1,item2,item3\n1,bread,milk,-\n2,bread,beer,eggs\n3,milk,beer,cola\n4,milk,n/a,#N/A\n",
        "bread,milk,beer,eggs,cola\n1,1,0E-01,0,0\n1.0E+00,0,１,1,0\n0,1,1,0,1\n0,1,0,0,0\n",
        "id,items\n" + _format_rows('{},"c(""{}"")"\n', '"", ""'),
        "id,items\n" + _format_rows("{},\"{{'{}': 2}}\"\n", "': 1, '"),
        "id,items\n" + _format_rows("{},\"[{{'n': 1, 'Name': '{}'}}]\"\n", "'}, {'n': 2, 'Name': '"),
        _format_rows('{{"id": {}, "lines": [{{"product": {{"name": "{}"}}}}]}}\n', '"}}, {"product": {"name": "'),
        *(TEXTBOOK_LINES.to_pandas().to_json(orient=orient) for orient in ("columns", "index", "split", "records")),
        "\n" + TEXTBOOK_LINES.write_ndjson().replace("\n", "\n\n"),
        json.dumps({"transactions": TEXTBOOK_BASKETS}),
        json.dumps(
            {"count": 4, "orders": [{"id": n, "items": row} for n, row in enumerate(TEXTBOOK_BASKETS)]}, indent=1
        ),
        json.dumps({f"T{n}": row for n, row in enumerate(TEXTBOOK_BASKETS)}, indent=1),
        "".join(
            json.dumps({"order": {"id": n}, "product": {"name": item}}) + "\n"
            for n, row in enumerate(TEXTBOOK_BASKETS)
            for item in row
        ),
    ],
)
def test_textbook_example_in_nested_and_uncommon_formats(load_text, text):
    assert list_basket_names(load_text(text)) == TEXTBOOK_BASKETS


def test_size_in_a_name_is_not_a_quantity(load_text):
    assert load_text("order,items\n1,2 x 4 plank|nails\n2,nails|glue\n").item_names == ["2 x 4 plank", "glue", "nails"]


def test_late_json_lines_key_is_kept(load_text):
    text = '{"tea":1}\n{"jam":1,"oil":1}\n' * 1500 + '{"tea":1,"rye":1}\n'
    assert list_basket_names(load_text(text))[-1] == ["rye", "tea"]


def _make_survey(heading="age", format_cell=str):
    return f"sex,town,plan,{heading}\n" + "".join(
        f"{'mf'[n % 2]},{'ABC'[n % 3]},{'pq'[n % 5 > 1]},{format_cell(20 + n * 7 % 31)}\n" for n in range(60)
    )


@pytest.mark.parametrize("heading", ["paid", "citric acid", "turkey", "number of visits"])
def test_column_name_that_only_resembles_an_id_is_an_attribute(load_text, heading):
    names = [name for name in load_text(_make_survey(heading)).item_names if name.startswith(heading)]
    expected = [name for name in load_text(_make_survey()).item_names if name.startswith("age")]
    assert [name.replace(heading, "age") for name in names] == expected


def test_full_width_digits_are_binned_like_any_others(load_text):
    full_width = str.maketrans("0123456789", "０１２３４５６７８９")
    baskets = load_text(_make_survey(format_cell=lambda number: str(number).translate(full_width)))
    assert list_basket_names(baskets) == list_basket_names(load_text(_make_survey()))


def test_missing_number_is_in_no_bin(load_text):
    assert list_basket_names(load_text(_make_survey() + "m,A,p,NA\n"))[-1] == ["plan=p", "sex=m", "town=A"]


def test_header_is_detected_despite_a_short_row(load_text):
    text = "".join(line.rpartition(",")[0] + "\n" for line in _make_survey().splitlines())
    assert list_basket_names(load_text(text + "m,A\n"))[-1] == ["sex=m", "town=A"]


@pytest.fixture
def disable_caching(monkeypatch):
    """Treat every file as too large to snapshot or cache."""
    monkeypatch.setattr(table, "MAX_SNAPSHOT_BYTES", 0)
    monkeypatch.setattr(source, "_MAX_CACHED_LINES", 0)


def test_any_byte_of_a_large_file_changes_its_fingerprint(write_file, disable_caching):
    rows = b"order,item\n" + (b"1," + b"t" * 997 + b"\n") * 40_000
    edited = rows[:100_100] + b"u" + rows[100_101:]
    fingerprint = load_with_options(write_file(rows)).source.fingerprint
    assert load_with_options(write_file(edited)).source.fingerprint != fingerprint


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs the list of mapped files")
@pytest.mark.parametrize("file_format", ["csv", "parquet", "arrow", "jsonl"])
def test_file_truncated_during_a_load_raises_input_error(tmp_path, disable_caching, monkeypatch, file_format):
    path = tmp_path / f"año 2024.{file_format}"
    FILE_WRITERS[file_format](pl.select(order=pl.int_range(900_000) // 3, item=pl.int_range(900_000) % 7), path)

    def truncate_file(job, description, fraction=None):
        if description == "Reading" and fraction:
            assert str(path) not in Path("/proc/self/maps").read_text()  # which would end the process
            os.truncate(path, 100)

    monkeypatch.setattr(Job, "report_progress", truncate_file)
    with pytest.raises(InputError, match="has changed"):
        load_source(path, ReadOptions(), Job())


@pytest.mark.parametrize("dtype", [pl.Int32, pl.String, pl.Float64])
def test_large_source_is_recounted_from_the_lines_of_the_items(disable_caching, dtype):
    baskets = load_with_options(
        SHOP_LINES.select("order", item=pl.col("code").cast(dtype), quantity=pl.col("position") - 1)
    )
    expected = [
        (number, item) for number in range(len(baskets)) for item in baskets.get_basket_items(number) if item in (2, 5)
    ]
    assert baskets.source.read_basket_items([2, 5], Job()).rows() == expected != []
    assert baskets.source.read_basket_items([], Job()).is_empty()


def test_increasing_numbers_above_every_item_are_basket_ids(load_text):
    assert list_basket_names(load_text("100 1 3 4\n200 2 3 5\n300 1 2 3 5\n400 2 5\n")) == [
        ["1", "3", "4"],
        ["2", "3", "5"],
        ["1", "2", "3", "5"],
        ["2", "5"],
    ]


def test_spmf_utility_file_is_refused(load_text):
    with pytest.raises(InputError, match="first colon"):
        load_text("3 5 1:14:1 3 10\n3 5:6:3 3\n")


@pytest.mark.parametrize(("compress", "name"), [(bz2.compress, "bzip2"), (lzma.compress, "xz")])
def test_unsupported_compression_is_refused_by_name(tmp_path, compress, name):
    (tmp_path / "sales.csv").write_bytes(compress(b"tea,jam\n"))
    with pytest.raises(InputError, match=name):
        load_source(tmp_path / "sales.csv", ReadOptions(), Job())
