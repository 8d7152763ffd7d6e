"""A store written by commit 652d1e7 (see record_store.py) keeps its marks, notes, collections and settings."""

import json
import os
import pty
import select
import shutil
import sqlite3
import subprocess
import sys
import termios
import time
from contextlib import closing

import polars as pl
import pytest

import basketui
from basketui.store.store import Store
from tests.compatibility.inputs import restore_store
from tests.compatibility.runner import (
    SCRIPT_COMMAND,
    STORE_KEYS,
    isolate_user_directories,
    list_stored_keys,
    run_command,
)

UNICODE_NOTE = 'Café "bundle" – it\'s 20% off; 日本語 🛒 \\ end'

# For each kind of row: a function and options that list every marked row of that kind.
QUERIES = {
    "rule": ("find_rules", {"min_count": 100, "max_length": 3}),
    "itemset": ("find_itemsets", {"min_count": 100, "max_length": 2}),
    "sequence": ("find_sequences", {"min_count": 100, "max_length": 2}),
    "sequence rule": ("find_sequences", {"min_count": 100, "max_length": 2, "rules": True}),
    "contrast set": ("contrast", {"by": "store", "max_length": 1}),
    "treatment": ("contrast", {"by": "store", "class_weight": "Online=1", "min_support": "5%", "max_length": 1}),
}


def recall_settings(source):
    """The remembered options by group, and the application state. This is the only use of internal names."""
    settings, state = Store().load_settings(source)
    return settings.to_dict(), state


@pytest.fixture
def store_path(input_directory):
    with isolate_user_directories(input_directory) as home:
        yield restore_store(home / "DATA", input_directory)


def query_store(store_path, query, *parameters):
    with closing(sqlite3.connect(store_path, timeout=30)) as connection:
        return connection.execute(query, parameters).fetchall()


def read_stored_settings(store_path, source):
    query = "SELECT settings, state FROM files WHERE CAST(path AS TEXT) LIKE ?"
    ((settings, state),) = query_store(store_path, query, f"%/{source}")
    return flatten_settings(json.loads(settings)), json.loads(state)


def flatten_settings(groups):
    """Omits `verify`: the release stores it for sequences, although it is documented as never remembered."""
    return {(group, key): value for group in groups for key, value in groups[group].items() if key != "verify"}


def get_marks(frame):
    """The rows of a result as (entry, mark, note), with each entry in the store's JSON form."""
    marks = set()
    for row in frame.iter_rows(named=True):
        parts = row.get("sequence") or [row[name] for name in ("items", "antecedent", "consequent") if name in row]
        steps = [step for part in parts for step in (part if isinstance(part[0], list) else [part])]
        entry = json.dumps([sorted(item.lower() for item in step) for step in steps])
        marks.add((entry, row["mark"], row.get("note") or ""))
    return marks


@pytest.mark.parametrize(("collection", "kind"), [*(("default", kind) for kind in QUERIES), ("Été '25", "rule")])
def test_marks_and_notes_are_restored(store_path, collection, kind):
    query = """SELECT entry, mark, note FROM marks JOIN collections ON collection = id
        WHERE (name, kind, level) = (?, ?, 'item:product_code')"""
    expected = set(query_store(store_path, query, collection, kind))
    function, options = QUERIES[kind]
    frame = getattr(basketui, function)("receipts.parquet", item="product_code", collection=collection, **options)
    assert expected
    assert get_marks(frame.filter(pl.col("mark").is_not_null() | (pl.col("note") != ""))) == expected


def test_marks_of_a_category_level_and_of_another_data_set_are_restored(store_path):
    rules = basketui.find_rules("receipts.parquet", level="department", marked="keep")
    assert rules["mark", "note"].rows() == [("keep", "category level")]
    assert get_marks(basketui.find_rules("ten_baskets.csv", marked="any")) == {
        ('[["bread", "milk"], ["jam"]]', "keep", "another data set")
    }


def test_marks_follow_a_copied_file(store_path, tmp_path):
    path = shutil.copy("receipts.parquet", tmp_path / "copy.parquet")
    exit_code, stdout, _ = run_command(["rules", str(path), "--marked", "keep", "--format", "jsonl"])
    assert exit_code == 0
    assert UNICODE_NOTE in [json.loads(line)["note"] for line in stdout.splitlines()]


def test_marks_follow_a_refreshed_file(tmp_path, sample_directory):
    """The fingerprint differs, so the data set is identified by the hashes in `datasets.profile`."""
    pl.read_parquet(sample_directory / "receipts.parquet").head(100_000).write_parquet(tmp_path / "receipts.parquet")
    with isolate_user_directories(tmp_path, has_store=True):
        assert UNICODE_NOTE in basketui.find_rules("receipts.parquet", marked="keep")["note"].to_list()


@pytest.mark.parametrize("source", ["receipts.parquet", "export.csv", "workbook.xlsx", "ten_baskets.csv", "spmf.txt"])
def test_every_stored_setting_is_recalled(store_path, source):
    """The store ignores unknown keys, so a renamed option field would otherwise lose its value with no error."""
    expected = read_stored_settings(store_path, source)
    groups, state = recall_settings(source)
    assert (flatten_settings(groups), state) == expected


def test_store_holds_every_listed_key(store_path):
    with closing(sqlite3.connect(store_path)) as connection:
        assert list_stored_keys(connection) == json.loads(STORE_KEYS.read_text())


@pytest.mark.parametrize(
    ("source", "command"),
    [
        ("receipts.parquet", [*SCRIPT_COMMAND, "receipts.parquet", "--ascii"]),
        ("export.csv", [sys.executable, "-c", "import basketui; basketui.explore('export.csv', ascii=True)"]),
    ],
)
def test_application_restores_and_saves_the_same_settings(store_path, source, command):
    """The application saves its settings once it has listed rows, so the row must be rewritten with equal values."""
    expected = read_stored_settings(store_path, source)
    query = "SELECT max(opened) FROM files"
    opened_before = query_store(store_path, query)
    primary, secondary = pty.openpty()
    termios.tcsetwinsize(secondary, (30, 100))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), secondary)
    output, deadline, has_sent_quit = b"", time.monotonic() + 120, False
    process = subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, start_new_session=True, **streams)
    try:
        while process.poll() is None:
            assert time.monotonic() < deadline, output[-2000:]
            if select.select([primary], [], [], 0.02)[0]:
                output += os.read(primary, 65536)
            if not has_sent_quit and query_store(store_path, query) != opened_before:
                os.write(primary, b"q")
                has_sent_quit = True
    finally:
        process.kill()
        process.wait()
        os.close(primary)
        os.close(secondary)
    assert (process.returncode, has_sent_quit) == (0, True), output[-2000:]
    assert output.isascii()
    assert read_stored_settings(store_path, source) == expected
