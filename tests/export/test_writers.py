import csv
import json
import re
import shlex
import stat
import subprocess
import sys
import zipfile
from dataclasses import replace
from html.parser import HTMLParser

import fastexcel
import polars as pl
import pyarrow.parquet
import pytest

import basketui
from basketui.cli.main import main
from basketui.commands.info import INFO_COMMAND
from basketui.commands.pipeline import run_query
from basketui.commands.registry import COMMANDS
from basketui.errors import CancelledError, InputError
from basketui.export import report, writers
from basketui.export.files import OUTPUT_FORMATS, OutputExistsError
from basketui.export.writers import export_basket_lines, export_onehot_matrix, export_results
from basketui.job import Job
from basketui.options.groups import FindingOptions, Thresholds
from basketui.options.settings import Settings
from basketui.rules.findings import fold_families, select_findings
from basketui.rules.generation import generate_rules
from basketui.store.store import Store
from tests import oracle
from tests.rules.helpers import load_cached

BASKET_LISTS = [["tea", "jam"], ["tea", "jam", "oil"], ["tea"], ["oil", "rice"], ["jam", "tea", "rice"]]
SPECIAL_NAMES = [
    "=1+1",
    "@SUM(A1)",
    "+ham",
    "-5",
    "<script>alert(1)</script>",
    'a "b", c',
    "^x$",
    "http://localhost/",
    "<r></is><f>1</f></r>",
]


def run_command(data=BASKET_LISTS, name="rules", **options):
    settings = COMMANDS[name].update_settings(Settings(), min_count=1, **options)
    return run_query(COMMANDS[name], basketui.load(data), settings, Job())


def describe_source(baskets):
    return INFO_COMMAND.describe_export(baskets, Settings())


def export_query(result, path, job=None, overwrite=False):
    description = result.command.describe_export(result.baskets, result.settings)
    export_results(result.rows, description, result.annotations, path, job or Job(), overwrite)
    return path


def read_table(path):
    if path.suffix == ".xlsx":
        return fastexcel.read_excel(path).load_sheet(0).to_polars()
    return {".csv": pl.read_csv, ".parquet": pl.read_parquet, ".jsonl": pl.read_ndjson}[path.suffix](path)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("extension", ["csv", "parquet", "jsonl", "xlsx"])
def test_every_rule_is_written_in_small_chunks(tmp_path, extension):
    data = [list("abcdefg"), list("abc"), list("cdeg")]
    table = read_table(export_query(run_command(data), tmp_path / f"rules.{extension}", Job(memory=1)))
    parse_side = (lambda cell: cell.split(" + ")) if extension in ("csv", "xlsx") else list
    rows = {
        (frozenset(parse_side(a)), frozenset(parse_side(c))): tuple(counts) for a, c, *counts in table[:, :5].rows()
    }
    assert rows == oracle.find_rules(data, 1)
    assert table.height == len(rows) > 400
    assert table["lift"].is_sorted(descending=True)


@pytest.mark.parametrize("extension", OUTPUT_FORMATS)
def test_empty_results_write_a_valid_file(tmp_path, extension):
    path = export_query(run_command([["tea"], ["jam"]]), tmp_path / f"none.{extension}")
    if extension in ("jsonl", "html"):
        assert path.read_text() == "" or "0 rules" in ParsedPage(path).text
    else:
        assert read_table(path).columns[:3] == ["antecedent", "consequent", "count"]


def test_infinite_conviction_is_null_in_json(tmp_path):
    rows = [json.loads(line) for line in export_query(run_command(), tmp_path / "r.jsonl").read_text().splitlines()]
    assert {row["conviction"] for row in rows if row["confidence"] == 1} == {None}


def test_the_recorded_command_reproduces_the_file(tmp_path, sample_directory):
    first, second = tmp_path / "first.parquet", tmp_path / "second.parquet"
    basketui.find_rules(sample_directory / "receipts.parquet", filter="then:'pasta sauce' lift>2", output=first)
    metadata = json.loads(pyarrow.parquet.read_metadata(first).metadata[b"basketui"])
    assert metadata["fingerprint"] == basketui.load(sample_directory / "receipts.parquet").source.fingerprint
    assert {"min_count", "max_length", "basket", "item", "filter"} <= metadata["settings"].keys()
    assert main([*shlex.split(metadata["command"])[1:], "-o", str(second)]) == 0
    assert read_table(first).equals(read_table(second))
    assert metadata["rows"] == read_table(first).height > 0


def test_excel_has_a_metadata_sheet(tmp_path):
    about = dict(
        pl.read_excel(export_query(run_command(), tmp_path / "r.xlsx"), sheet_name="About", has_header=False).rows()
    )
    assert "--min-count 1" in about["command"]
    assert about["fingerprint"] == basketui.load(BASKET_LISTS).source.fingerprint


def test_marks_and_notes_are_columns_if_present(tmp_path):
    baskets, path = basketui.load(BASKET_LISTS), tmp_path / "r.csv"
    basketui.find_rules(baskets, min_count=1, output=path)
    assert "mark" not in read_table(path).columns
    collection = Store.open_default().open_collection(baskets)
    rule = ((baskets.find_item_id("jam"),), (baskets.find_item_id("tea"),))
    collection.set_marks(baskets, "rule", [rule], "keep")
    collection.set_note(baskets, "rule", rule, "=breakfast")
    basketui.find_rules(baskets, min_count=1, output=path)
    assert read_table(path).drop_nulls("mark")["antecedent", "consequent", "mark", "note"].rows() == [
        ("jam", "tea", "keep", "'=breakfast")
    ]
    assert basketui.find_rules(baskets, min_count=1, marked="keep", output=tmp_path / "r.html").height == 1
    assert "=breakfast" in ParsedPage(tmp_path / "r.html").text


def test_names_never_become_formulas(tmp_path):
    itemsets = run_command([SPECIAL_NAMES], "itemsets", max_length=1)
    with export_query(itemsets, tmp_path / "s.csv").open(newline="") as file:
        cells = {row["items"] for row in csv.DictReader(file)}
    assert cells == {"'=1+1", "'@SUM(A1)", "'+ham", *SPECIAL_NAMES[3:]}
    assert set(read_table(export_query(itemsets, tmp_path / "s.xlsx"))["items"]) == set(SPECIAL_NAMES)
    assert not re.search(rb"<f>|<hyperlink", zipfile.ZipFile(tmp_path / "s.xlsx").read("xl/worksheets/sheet1.xml"))
    export_onehot_matrix(
        itemsets.baskets, describe_source(itemsets.baskets), tmp_path / "m.csv", Job(), overwrite=False
    )
    assert set(next(csv.reader((tmp_path / "m.csv").read_text().splitlines()))) == {"basket", *cells}


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    result = run_command([SPECIAL_NAMES, SPECIAL_NAMES[:5], ["tea"]], max_length=2, filter="-</title><img")
    page = ParsedPage(export_query(result, tmp_path / "r.html"))
    assert not {"script", "img", "link", "a"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("tr") == len(result.rows) + 1
    assert page.tags.count("circle") == len(result.rows)
    assert all(text in page.text for text in [*SPECIAL_NAMES, "Co-occurrence is not cause", "2 of the 2 baskets with"])


@pytest.mark.parametrize(
    ("function", "options", "text"),
    [
        ("find_itemsets", {"min_support": "10%"}, "baskets contain"),
        ("findings", {"holdout": "25%"}, "Findings"),
        ("contrast", {"by": "store"}, "Contrast sets"),
        ("find_sequences", {"min_support": "10%", "max_length": 2, "rules": True}, "Sequence rules"),
        ("check", {"if_": "Spaghetti", "then": "Pasta sauce"}, "One rule"),
    ],
)
def test_every_kind_of_result_has_a_report(tmp_path, sample_directory, function, options, text):
    table = getattr(basketui, function)(sample_directory / "receipts.parquet", output=tmp_path / "r.html", **options)
    page = ParsedPage(tmp_path / "r.html")
    assert text in page.text
    assert page.tags.count("tr") == table.height + 1 > 1


@pytest.mark.parametrize("extension", ["csv", "parquet", "jsonl", "xlsx"])
def test_onehot_matrix_equals_the_baskets(tmp_path, extension):
    data = [*BASKET_LISTS, [], ["basket", "^x$"]]
    baskets = basketui.load(data)
    export_onehot_matrix(
        baskets, describe_source(baskets), tmp_path / f"m.{extension}", Job(memory=2000), overwrite=False
    )
    table = read_table(tmp_path / f"m.{extension}")
    assert table.columns[0] == "basket_id"
    assert [{name for name, value in row.items() if value == 1} - {"basket_id"} for row in table.to_dicts()] == [
        *map(set, data)
    ]


def test_basket_export_has_the_source_lines(tmp_path):
    (tmp_path / "s.csv").write_text("order,item,till\nA,tea,x\nB,oil,y\nA,jam,x\nC,tea,z\n")
    baskets = basketui.load(tmp_path / "s.csv", basket="order", item="item", label="")
    basket_ids = [baskets.source.get_basket_labels(range(3)).index(label) for label in "AC"]
    export_basket_lines(baskets, basket_ids, describe_source(baskets), tmp_path / "b.csv", Job(), overwrite=False)
    assert sorted(read_table(tmp_path / "b.csv")["order", "item", "till"].rows()) == [
        ("A", "jam", "x"),
        ("A", "tea", "x"),
        ("C", "tea", "z"),
    ]
    export_basket_lines(baskets, basket_ids, describe_source(baskets), tmp_path / "b.html", Job(), overwrite=False)
    assert ParsedPage(tmp_path / "b.html").tags.count("tr") == 4


def test_inputs_are_never_replaced_or_added_to(tmp_path):
    (directory := tmp_path / "data").mkdir()
    source, products = directory / "lines.csv", tmp_path / "products.csv"
    source.write_text(lines := "order,item\n1,tea\n1,jam\n2,tea\n")
    products.write_text("item,aisle\ntea,drinks\njam,spreads\n")
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for data, output in [
        (source, source),
        (source, products),
        (source, tmp_path / "link.csv"),
        (source, tmp_path / "hard.csv"),
        (directory, directory / "rules.csv"),
        (directory, directory / "rules.parquet"),
        (directory / "*.csv", directory / "rules.csv"),
        (tmp_path / "data/**/*.csv", directory / "rules.csv"),
    ]:
        with pytest.raises(InputError, match="would change the data"):
            basketui.find_rules(basketui.load(data, items=products), output=output)
    assert (source.read_text(), list(directory.iterdir())) == (lines, [source])


def test_replacing_needs_overwrite_and_keeps_permissions(tmp_path):
    (path := tmp_path / "r.csv").touch(mode=0o600)
    with pytest.raises(OutputExistsError):
        export_query(run_command(), path)
    assert read_table(export_query(run_command(), path, overwrite=True)).height
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("extension", OUTPUT_FORMATS)
def test_a_cancelled_export_leaves_the_old_file_and_no_other(tmp_path, extension):
    (path := tmp_path / f"r.{extension}").write_text("old")
    job = Job(memory=1, on_progress=lambda progress: (progress.fraction or extension == "html") and job.cancel())
    with pytest.raises(CancelledError):
        export_query(run_command([list("abcdefg")]), path, job, overwrite=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_exceeded_limits_and_invalid_paths_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "MAX_EXCEL_ROWS", 3)
    monkeypatch.setattr(report, "MAX_REPORT_ROWS", 3)
    for name, text in [
        ("r.xlsx", "Excel sheet"),
        ("r.html", "report is limited"),
        ("r.txt", ".csv"),
        ("a/r.csv", "directory"),
    ]:
        with pytest.raises(InputError, match=text):
            export_query(run_command(), tmp_path / name)
    baskets = basketui.load(BASKET_LISTS)
    frame = pl.DataFrame({"note": ["x" * 40_000]})
    with pytest.raises(InputError, match="Excel cell"):
        writers.export_frame(frame, baskets, describe_source(baskets), tmp_path / "r.xlsx", Job(), overwrite=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("itemsets", {}),
        ("rules", {}),
        ("findings", {}),
        ("top", {"k": 3, "max_length": 2}),
        ("recommend", {"have": "Gin"}),
        ("contrast", {"by": "store"}),
        ("contrast", {"by": "store", "class_weight": "Online=1"}),
        ("sequences", {"max_length": 2}),
        ("sequences", {"max_length": 2, "rules": True}),
    ],
)
def test_incomplete_results_of_every_kind_are_rejected(tmp_path, sample_directory, name, options):
    settings = COMMANDS[name].update_settings(Settings(), min_support="2%", **options)
    result = run_query(COMMANDS[name], load_cached(sample_directory / "receipts.parquet"), settings, Job())
    assert export_query(result, tmp_path / "complete.csv").exists()
    incomplete = replace(result.rows, is_complete=False).take_rows(slice(5)).prepare_measures(["support"], Job())
    with pytest.raises(InputError, match="incomplete"):
        export_query(replace(result, rows=incomplete), tmp_path / "incomplete.csv")
    assert not (tmp_path / "incomplete.csv").exists()


def test_rules_and_findings_of_an_incomplete_lattice_are_incomplete():
    lattice = replace(run_command().rows.lattice, is_complete=False)
    rules = generate_rules(lattice, Thresholds(), Job()).filter_by_thresholds(Thresholds(min_count=2))
    assert not rules.is_complete
    assert not fold_families(select_findings(rules, FindingOptions(), Job()).results).is_complete


def test_a_temporary_file_is_deleted_when_the_process_exits_during_an_export(tmp_path):
    script = (
        "import atexit, os, pathlib, sys; from basketui.export.files import write_atomically\n"
        "with write_atomically(pathlib.Path(sys.argv[1])): atexit._run_exitfuncs(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "rules.csv"], check=True)
    assert not list(tmp_path.iterdir())
