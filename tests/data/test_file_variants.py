"""Variants of a file give the same baskets as the clean file, or an error that names the cause."""

import gzip
import hashlib
import random
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from basketui.data import table
from basketui.data.loader import load_source, preview_source
from basketui.errors import AmbiguousError, BasketuiError, CancelledError, InputError, OverBudgetError
from basketui.job import Job
from basketui.options.reading import ReadOptions
from tests.data.sample_files import LAYOUT_FORMAT_PAIRS, list_basket_names, load_with_options, write_sample_file

CLEAN_CSV = "order,item,qty\n11,tea,1\n11,jam,2\n12,tea,1\n12,oil,-1\n13,oil,1\n13,tea,3\n"
EXPECTED_BASKETS = [["jam", "tea"], ["tea"], ["oil", "tea"]]

FILE_VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace("1\n", "1,0\n"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "title rows": lambda text: "Sales, by day\nPrinted 2024-01-31\n\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "totals": lambda text: text + "Total,6,7\n\n",
    "trailing separators": lambda text: text.replace("\n", ",,\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "case": lambda text: text.replace("order,item", "ORDER,Item").replace("13,tea", "13,TEA"),
    "full width": lambda text: text.replace("13,tea", "13,ｔｅａ"),
    "12.0": lambda text: text.replace("13,oil", "13.0,oil"),
    "all quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.split()),
    "header again": lambda text: text.replace("13,oil", "order,item,qty\n13,oil"),
    "negative in brackets": lambda text: text.replace("-1", "(1)"),
    "no basket": lambda text: text + "NULL,tea,1\n,jam,1\nNULL,oil,1\n",
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("snapshot_bytes", [1 << 20, 10])
def test_file_variant_gives_the_same_baskets(load_text, monkeypatch, variant, snapshot_bytes):
    monkeypatch.setattr(table, "MAX_SNAPSHOT_BYTES", snapshot_bytes)
    content = FILE_VARIANTS[variant](CLEAN_CSV)
    baskets = load_text(content, "sales[2024].csv")
    assert list_basket_names(baskets) == EXPECTED_BASKETS
    if isinstance(content, str):
        line = int(baskets.source.read_receipt(0, Job()).locations[-1].removeprefix("line "))
        assert "jam" in content.splitlines()[line - 1]


def test_stray_quotes_and_line_breaks_join_no_lines(load_text):
    baskets = load_text('order,item\n1,7" frame\n1,tea\n2,9" plate\n2,"two\nlines"\n3,"a ""b"", c"\n')
    assert list_basket_names(baskets) == [['7" frame', "tea"], ['9" plate', "two lines"], ['a "b", c']]
    assert baskets.source.read_receipt(2, Job()).locations == ["line 7"]


def test_late_long_basket_is_read_whole(load_text):
    assert list_basket_names(load_text("tea,jam\n" * 3000 + 'a,b,"c,d",e\n'))[-1] == ["a", "b", "c,d", "e"]


def test_column_name_is_never_a_pattern():
    assert list_basket_names(
        load_with_options(pl.DataFrame({"^x$": [1, 1], "*": ["a", "b"]}), basket="^x$", item="*")
    ) == [["a", "b"]]


def test_workbook_with_titles_and_several_sheets(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "shop.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        for name in ("May", "June"):
            sheet = book.add_worksheet(name)
            sheet.write(1, 1, "Sales report")
            for row, cells in enumerate([["Invoice", "Code"], [1, 22], [1, 71], [2, 22], [2, name + "5A"]], 3):
                sheet.write_row(row, 1, cells)
    with pytest.raises(AmbiguousError, match=r"May and June.*--sheet"):
        load_with_options(path)
    assert preview_source(path, ReadOptions()).height == 4
    baskets = load_with_options(path, sheet="june")
    assert list_basket_names(baskets) == [["22", "71"], ["22", "June5A"]]
    assert baskets.source.read_receipt(1, Job()).locations == ["row 7", "row 8"]


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-25 14:05", "2024-03-25T14:05:00Z", "2024-03-25T14:05:00.000+02:00", "25/03/2024 14:05",
        "3/25/24 2:05 PM", "25.03.2024 14:05:00", "2024/3/25 14:05", '"Mar 25, 2024 2:05 pm"', "25-Mar-24 14:05",
        '"Monday, 25th March 2024 14:05"', "45376.586805556", "1711375500", "2024年3月25日 14:05",
    ],
)  # fmt: skip
def test_common_date_formats_are_parsed(load_text, spelling):
    baskets = load_text(f"order,item,date\n1,tea,{spelling}\n1,jam,{spelling}\n2,tea,\n")
    assert baskets.source.read_times(Job()).to_list() == [datetime(2024, 3, 25, 14, 5), None]


def test_ambiguous_date_order_fails_only_when_times_are_read(load_text):
    text = "order,item,date,time\n1,tea,03/04/2024,09:30\n1,jam,03/04/2024,09:31\n2,tea,05/04/2024,17:00\n"
    with pytest.raises(AmbiguousError, match=r"03/04/2024.*--date-order"):
        load_text(text).source.read_times(Job())
    assert load_text(text, date_order="dmy").source.read_times(Job())[0] == datetime(2024, 4, 3, 9, 30)
    assert load_text(text, date_order="mdy").source.read_times(Job())[0] == datetime(2024, 3, 4, 9, 30)


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("", "a.csv", {}, "a.csv is empty"),
        ("\n \n", "a.csv", {}, "a.csv is empty"),
        ("order,item\n", "a.csv", {}, "has no rows"),
        ("PAR1 and no more", "a.parquet", {}, "a.parquet cannot be read"),
        (CLEAN_CSV, "a.parquet", {}, "is not Parquet"),
        (b"PK\x03\x04 and no more", "a.xlsx", {}, "as a workbook"),
        (gzip.compress(CLEAN_CSV.encode())[:-12], "a.csv.gz", {}, "cannot be read"),
        (CLEAN_CSV.encode("utf-16"), "a.csv", {}, "not UTF-8.*--encoding"),
        (CLEAN_CSV.encode("utf-16-le"), "a.csv", {}, "not UTF-8.*--encoding"),
        (CLEAN_CSV.replace("\n", "\r\n").encode("utf-16-be"), "a.csv", {}, "not UTF-8.*--encoding"),
        (CLEAN_CSV.encode("utf-16-le"), "a.csv", {"encoding": "cp1252"}, "not CP1252.*--encoding"),
        (CLEAN_CSV.encode() + b"14,\x81,1\n", "a.csv", {"encoding": "cp1252"}, "not CP1252.*--encoding"),
        (CLEAN_CSV.encode() * 2000 + b"14,caf\xe9,1\n", "a.csv", {}, "not UTF-8.*--encoding"),
        (CLEAN_CSV, "a.csv", {"encoding": "nope"}, "Unknown --encoding"),
        (CLEAN_CSV, "a.csv", {"item": "itme"}, 'no column "itme". Its columns are: order, item, qty. Try --item item'),
        (CLEAN_CSV + '14,"tea,1\n15,jam,1\n', "a.csv", {}, "line 8 opens a quote"),
        (CLEAN_CSV + "14,jam,1\n" * 3000 + "15,tea, green,1\n", "a.csv", {}, "line 3008 has more than"),
        (CLEAN_CSV + "14,tea, green,1\n", "a.csv", {}, "line 8 has more than"),
        ('{"items": ["tea"]}\n{"items": [\n', "a.jsonl", {}, "line 2 is not valid JSON"),
        (CLEAN_CSV, "a.csv", {"where": "qty >"}, "Invalid SQL expression"),
        (CLEAN_CSV, "a.csv", {"where": "qty > 9"}, "No baskets are left.*--where"),
        (CLEAN_CSV, "a.csv", {"where": "colour = 1"}, 'no column "colour"'),
        (CLEAN_CSV, "a.csv", {"without": "tee"}, 'no item "tee".*Try "tea"'),
        ("a,b\n" + "1,0\n" * 3000 + "1,maybe\n", "a.csv", {}, 'contains "maybe"'),
        (CLEAN_CSV + "14," + "x" * 20_000 + ",1\n", "a.csv", {}, "limit is 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_input_raises_input_error(load_text, content, name, options, message):
    with pytest.raises(InputError, match=message):
        load_text(content, name, **options)


def test_utf16_without_a_byte_order_mark_is_read_with_its_encoding(load_text):
    assert list_basket_names(load_text(CLEAN_CSV.encode("utf-16-le"), encoding="utf-16-le")) == EXPECTED_BASKETS


def test_one_stray_nul_byte_does_not_refuse_the_file(load_text):
    baskets = load_text(b"order_id,product,note\n1,tea,\0\n1,jam,\n2,tea,\n", basket="order_id", item="product")
    assert list_basket_names(baskets) == [["jam", "tea"], ["tea"]]


def test_missing_file_error_suggests_a_similar_name(write_file):
    with pytest.raises(InputError, match=r"no file .*shap.csv. Try .*shop.csv"):
        load_with_options(write_file(CLEAN_CSV).with_name("shap.csv"))


@pytest.mark.parametrize("name", ["LINE_LIMIT", "BASKET_LIMIT", "ITEM_LIMIT", "COLUMN_LIMIT", "BASKET_SIZE_LIMIT"])
def test_input_past_a_limit_is_refused(load_text, monkeypatch, name):
    limit = vars(table)[name]
    monkeypatch.setitem(vars(limit), "maximum", 1)
    with pytest.raises(InputError, match=f"{limit.noun}, and the limit is 1"):
        load_text(CLEAN_CSV)


def test_loading_respects_the_memory_budget(write_file):
    with pytest.raises(OverBudgetError):
        load_source(write_file(CLEAN_CSV), ReadOptions(), Job(memory=10))


def test_loading_reports_progress_and_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(table, "_BATCH_ROWS", 10)
    fractions = []

    def record_progress(progress):
        if progress.description == "Reading":
            fractions.append(progress.fraction)
        if progress.fraction == 0.5:
            job.cancel()

    job = Job(on_progress=record_progress)
    with pytest.raises(CancelledError):
        load_source([["tea", "jam"]] * 100, ReadOptions(), job)
    assert fractions == [0, 0.1, 0.2, 0.3, 0.4, 0.5]


@pytest.mark.parametrize("event", ["changed", "been removed"])
def test_changed_source_is_read_from_its_snapshot_or_raises(write_file, monkeypatch, event):
    small = load_with_options(path := write_file(CLEAN_CSV))
    monkeypatch.setattr(table, "MAX_SNAPSHOT_BYTES", 10)
    large = load_with_options(path)
    if event == "been removed":
        path.unlink()
    else:
        path.write_text("order,item,qty\n1,rye,1\n")
    assert small.source.read_receipt(0, Job()).lines["item"].to_list() == ["tea", "jam"]
    for read_source in (
        lambda: large.source.read_receipt(0, Job()),
        lambda: large.source.read_basket_items([0], Job()),
    ):
        with pytest.raises(InputError, match=f"shop.csv has {event} since it was opened"):
            read_source()


def assert_loads_or_refuses(source, **options):
    """Assert that the baskets match their recount, or that the source is refused with a message."""
    try:
        baskets = load_with_options(source, **options)
        pairs = baskets.source.read_basket_items(range(len(baskets.item_names)), Job())
        assert pairs["item"].to_list() == baskets.item_ids.tolist()
        receipt = baskets.source.read_receipt(len(baskets) - 1, Job())
        assert sorted(set().union(*receipt.item_ids)) == baskets.get_basket_items(len(baskets) - 1)
        assert len(baskets.source.get_basket_labels([0])) == 1
        for values in (baskets.source.read_customers(Job()), baskets.source.read_times(Job())):
            assert values is None or len(values) == len(baskets)
    except BasketuiError as error:
        assert str(error).endswith(".")


TEXT_FRAGMENTS = [
    *",,,,;\t| \"'[]{}\r\0\x1f\ufeff", "\n", "\n", "\n", "tea", "Jam", "0", "1", "2", "-1", "1.5", "NA", "?", "²", "é",
    "order", "item", "date", "qty", "Total", "2024-01-31", "31/12/99", "9:30", "true", "9" * 25, "@data\n", '{"a":',
    "@attribute a {0,1}\n",
]  # fmt: skip
LAYOUT_OPTIONS = st.sampled_from(
    [{}, {}, {}, *({"layout": name} for name in ("long", "baskets", "list", "onehot", "table"))]
)


@settings(max_examples=120)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=40), LAYOUT_OPTIONS)
def test_random_text_never_crashes_a_reader(tmp_path_factory, fragments, options):
    path = tmp_path_factory.getbasetemp() / "fuzz.txt"
    path.write_text("".join(fragments), newline="")
    assert_loads_or_refuses(path, **options)


@pytest.mark.parametrize(("layout", "file_format"), [pair for pair in LAYOUT_FORMAT_PAIRS[::3] if pair[1] != "hive"])
def test_corrupted_file_never_crashes_a_reader(tmp_path, layout, file_format):
    lines = pl.DataFrame({"order_id": [1, 1, 2, 3, 3, 3], "product": ["tea", "jam", "tea", "oil", "jam", "tea"]})
    path = write_sample_file(lines, layout, file_format, tmp_path)
    content = path.read_bytes()
    rng = random.Random(1)
    for _ in range(4):
        offset = rng.randrange(len(content))
        inserted = rng.choice(TEXT_FRAGMENTS).encode()
        deleted_count = rng.choice([1, 5, len(content)])
        path.write_bytes(content[:offset] + inserted + content[offset + deleted_count :])
        assert_loads_or_refuses(path)


def test_json_keeps_a_late_value_of_another_type(load_text):
    text = '{"order": 1, "item": 22}\n' * 3000 + '{"order": 2, "item": "85123A"}\n{"order": 2.0, "item": 7.5}\n'
    assert list_basket_names(load_text(text, "shop.jsonl")) == [["22"], ["7.5", "85123A"]]
    assert list_basket_names(
        load_text('{"order": 1, "item": "tea", "qty": NaN}\n{"order": 1, "item": "jam", "qty": 1}\n')
    ) == [["jam", "tea"]]


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [("25-Mar-99", datetime(1999, 3, 25)), ("25/03/99", datetime(1999, 3, 25)), ("Mar-05-2024", datetime(2024, 3, 5))],
)
def test_month_name_dates_agree_with_numeric_dates(load_text, spelling, expected):
    baskets = load_text(f"order,item,date\n1,tea,{spelling}\n1,jam,{spelling}\n", time="date", date_order="dmy")
    assert baskets.source.read_times(Job()).to_list() == [expected]


def test_invalid_day_is_not_read_as_a_year(load_text):
    baskets = load_text("order,item,date\n1,tea,31/02/24\n1,jam,31/02/24\n")
    with pytest.raises(InputError, match='"31/02/24" in column date is not a date'):
        baskets.source.read_times(Job())


def test_encoding_applies_to_the_source_and_the_product_table(load_text, write_file):
    products = write_file("id,name\n7,café\n8,thé\n".encode("utf-16"), "products.csv")
    baskets = load_text("order,item\n1,7\n1,8\n".encode("utf-16"), encoding="utf-16", items=products)
    assert baskets.item_names == ["café", "thé"]


@pytest.mark.parametrize("content", ["order,item\n1,tea\n", '{"order": 1, "item": "tea"}\n'])
def test_invalid_utf8_after_the_first_rows_names_the_encoding_option(load_text, content):
    content = content.encode()
    last_line = content.splitlines(keepends=True)[-1]
    with pytest.raises(InputError, match="is not UTF-8") as raised:
        load_text(content + last_line * 20_000 + last_line.replace(b"tea", b"th\xe9"))
    assert raised.value.option == "encoding"


@pytest.mark.parametrize("snapshot_bytes", [1 << 20, 10])
def test_fingerprint_is_the_sha256_of_the_concatenated_files(write_file, monkeypatch, snapshot_bytes):
    """Users' stores are keyed by the fingerprint, so its value must never change."""
    monkeypatch.setattr(table, "MAX_SNAPSHOT_BYTES", snapshot_bytes)
    path = write_file(CLEAN_CSV, "a.csv")
    write_file(CLEAN_CSV, "b.csv")
    for source, content in ((path, CLEAN_CSV), (path.parent, CLEAN_CSV * 2)):
        assert load_with_options(source).source.fingerprint == hashlib.sha256(content.encode()).hexdigest()[:32]
