import os
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import basketui
from basketui.store.database import FORMAT_VERSION, StoreDatabase, StoreError, get_default_store_path
from basketui.store.store import MAX_MARKS_PER_EDIT, Annotation, Store

JAM_TEA = ((0,), (2,))
OIL_TEA = ((1,), (2,))


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "shop.csv"
    path.write_text("tea,jam\ntea,jam,oil\ntea\noil,tea\n")
    return path


@pytest.fixture
def baskets(source):
    return basketui.load(source, layout="baskets")


def read_stored_marks(baskets, name=None):
    return Store.open_default().open_collection(baskets, name).read_annotations(baskets, "rule")


def test_marks_and_notes_are_independent_and_survive_a_restart(baskets):
    collection = Store.open_default().open_collection(baskets)
    collection.set_marks(baskets, "rule", [JAM_TEA, OIL_TEA], "keep")
    collection.set_note(baskets, "rule", JAM_TEA, "it's 'breakfast'; --")
    collection.set_marks(baskets, "rule", [JAM_TEA, OIL_TEA], None)
    assert read_stored_marks(baskets) == {JAM_TEA: Annotation(None, "it's 'breakfast'; --")}
    assert collection.read_annotations(baskets, "itemset") == {}
    collection.set_note(baskets, "rule", JAM_TEA, "")
    assert Store().list_collections(baskets)[0].annotation_count == 0


def test_undo_and_redo_revert_whole_edits(baskets):
    collection = Store.open_default().open_collection(baskets)
    collection.set_marks(baskets, "rule", [JAM_TEA], "keep")
    collection.set_marks(baskets, "rule", [JAM_TEA, OIL_TEA], "reject")
    assert collection.undo() == ("reject 2 rules", "rule", [JAM_TEA, OIL_TEA])
    assert read_stored_marks(baskets) == {JAM_TEA: Annotation("keep")}
    assert collection.undo().description == "keep 1 rule"
    assert (collection.undo(), read_stored_marks(baskets)) == (None, {})
    collection.redo()
    collection.redo()
    assert read_stored_marks(baskets) == {JAM_TEA: Annotation("reject"), OIL_TEA: Annotation("reject")}
    collection.undo()
    collection.set_marks(baskets, "rule", [OIL_TEA], "flag")
    assert collection.redo() is None


def test_collections_are_separate_and_the_latest_is_the_default(baskets):
    store = Store.open_default()
    store.open_collection(baskets).set_marks(baskets, "rule", [JAM_TEA], "keep")
    store.open_collection(baskets, "spring").set_marks(baskets, "rule", [OIL_TEA], "flag")
    assert [(collection.name, collection.annotation_count) for collection in store.list_collections(baskets)] == [
        ("spring", 1),
        ("default", 1),
    ]
    assert read_stored_marks(baskets) == {OIL_TEA: Annotation("flag")}
    assert read_stored_marks(baskets, "default") == {JAM_TEA: Annotation("keep")}


def test_marks_survive_changed_ids_and_absent_items(source, baskets):
    Store.open_default().open_collection(baskets).set_marks(baskets, "rule", [JAM_TEA, OIL_TEA], "keep")
    without_jam = basketui.load(source, layout="baskets", without="jam")
    assert [[without_jam.get_item_names(side) for side in entry] for entry in read_stored_marks(without_jam)] == [
        [["oil"], ["tea"]]
    ]
    assert len(read_stored_marks(baskets)) == 2


def test_levels_with_the_same_names_keep_their_own_marks(tmp_path):
    path = tmp_path / "lines.csv"
    path.write_text("order,product,aisle\n1,jam,tea\n1,oil,oil\n1,tea,jam\n2,tea,jam\n2,jam,tea\n")
    products = basketui.load(path, basket="order", item="product", label="")
    aisles = basketui.load(path, basket="order", item="product", label="", level="aisle")
    collection = Store.open_default().open_collection(products)
    collection.set_marks(products, "rule", [JAM_TEA], "keep")
    collection.set_marks(aisles, "rule", [OIL_TEA], "flag")
    assert (read_stored_marks(products), read_stored_marks(aisles)) == (
        {JAM_TEA: Annotation("keep")},
        {OIL_TEA: Annotation("flag")},
    )


def test_carrying_fills_gaps_only_and_can_be_undone(baskets):
    store = Store.open_default()
    old = store.open_collection(baskets)
    old.set_marks(baskets, "rule", [JAM_TEA, OIL_TEA], "keep")
    old.set_note(baskets, "rule", OIL_TEA, "check")
    week = basketui.load([["apple", "tea"], ["jam", "oil"]])
    new = store.open_collection(week)
    new.set_marks(week, "rule", [((2,), (3,))], "reject")
    assert new.carry_from(store.list_collections(baskets)[0]) == 2
    assert read_stored_marks(week) == {((1,), (3,)): Annotation("keep"), ((2,), (3,)): Annotation("reject", "check")}
    new.undo()
    assert read_stored_marks(week) == {((2,), (3,)): Annotation("reject")}


def test_two_instances_lose_nothing_and_never_undo_each_other(baskets):
    entries = [((a,), (b,)) for a in range(3) for b in range(3) if a != b]
    instances = [Store().open_collection(baskets) for _ in entries]
    with ThreadPoolExecutor(len(entries)) as pool:
        list(
            pool.map(
                lambda collection, entry: collection.set_marks(baskets, "rule", [entry], "keep"), instances, entries
            )
        )
    assert read_stored_marks(baskets) == dict.fromkeys(entries, Annotation("keep"))
    instances[1].set_marks(baskets, "rule", [entries[0]], "flag")
    instances[0].undo()
    assert read_stored_marks(baskets)[entries[0]] == Annotation("flag")


def test_a_killed_process_loses_no_mark(source, baskets):
    script = (
        "import os, sys, basketui; from basketui.store.store import Store;"
        "b = basketui.load(sys.argv[1], layout='baskets');"
        "Store.open_default().open_collection(b).set_marks(b, 'rule', [((0,), (2,))], 'keep');"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, source]).returncode == -signal.SIGKILL
    assert read_stored_marks(baskets) == {JAM_TEA: Annotation("keep")}


def test_the_store_is_private_versioned_and_one_file(baskets):
    Store.open_default().open_collection(baskets).set_marks(baskets, "rule", [JAM_TEA], "keep")
    path = get_default_store_path()
    assert [stat.S_IMODE(file.stat().st_mode) for file in (path, path.parent)] == [0o600, 0o700]
    assert list(path.parent.iterdir()) == [path]
    query = "SELECT * FROM pragma_user_version, pragma_journal_mode"
    assert sqlite3.connect(path).execute(query).fetchone() == (FORMAT_VERSION, "delete")


def overwrite_with_text(path):
    path.write_bytes(b"not a database, but somebody's notes " * 50)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:6000])


def corrupt_last_page(path):
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)


def set_newer_version(path):
    sqlite3.connect(path).execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")


def set_foreign_application_id(path):
    sqlite3.connect(path).execute("PRAGMA application_id = 7")


@pytest.mark.parametrize(
    "modify_store",
    [overwrite_with_text, truncate_file, corrupt_last_page, set_newer_version, set_foreign_application_id],
)
def test_a_damaged_or_newer_store_is_never_written(modify_store, baskets):
    Store.open_default().open_collection(baskets).set_marks(baskets, "rule", [JAM_TEA], "keep")
    modify_store(get_default_store_path())
    before = get_default_store_path().read_bytes()
    store = Store.open_default()
    assert ("newer" if modify_store is set_newer_version else "damaged") in store.write_error
    collection = store.open_collection(baskets)
    with pytest.raises(StoreError):
        collection.set_marks(baskets, "rule", [OIL_TEA], "keep")
    assert (collection.read_annotations(baskets, "rule"), collection.undo(), store.list_recent_sources()) == (
        {},
        None,
        [],
    )
    with pytest.raises(StoreError):
        basketui.find_rules(baskets, min_count=1, marked="keep")
    assert get_default_store_path().read_bytes() == before


def test_an_unwritable_data_directory_is_reported(baskets, source, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", os.fspath(source / "below a file"))
    store = Store.open_default()
    assert "Cannot save to" in store.write_error
    with pytest.raises(StoreError):
        store.open_collection(baskets).set_marks(baskets, "rule", [JAM_TEA], "keep")
    assert basketui.find_rules(source, min_count=1).height


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = 1"])
def test_a_full_or_read_only_store_changes_nothing(pragma, baskets, monkeypatch):
    collection = Store.open_default().open_collection(baskets)
    collection.set_marks(baskets, "rule", [JAM_TEA], "keep")
    connect = StoreDatabase._open_connection
    monkeypatch.setattr(
        StoreDatabase, "_open_connection", lambda self: connect(self).execute(f"PRAGMA {pragma}").connection
    )
    with pytest.raises(StoreError, match="Cannot save to"):
        collection.set_note(baskets, "rule", JAM_TEA, "long " * 5000)
    assert read_stored_marks(baskets) == {JAM_TEA: Annotation("keep")}
    monkeypatch.setattr(StoreDatabase, "_open_connection", connect)
    assert collection.undo().description == "keep 1 rule"


def test_too_many_marks_in_one_edit_are_rejected(baskets):
    with pytest.raises(StoreError, match="At most"):
        Store.open_default().open_collection(baskets).set_marks(
            baskets, "rule", [JAM_TEA] * (MAX_MARKS_PER_EDIT + 1), "keep"
        )
