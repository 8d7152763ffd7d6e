"""Which files share marks."""

import random
import sqlite3
from contextlib import closing

import pytest

import basketui
from basketui.store import database
from basketui.store.store import Store

FOOD = ["tea", "jam", "oil", "rice", "salt", "milk", "eggs", "bread", "beans", "flour"]
TOOLS = ["saw", "nail", "glue", "tape", "file", "rope", "drill", "brush", "screw", "clamp"]


def generate_lines(seed, names=FOOD, count=200):
    """Receipt lines with the codes 1 to 10. With no names, the codes are all there is."""
    rng = random.Random(seed)
    baskets = [rng.sample(range(10), rng.randint(2, 4)) for _ in range(count)]
    return [
        f"{seed * 1000 + index},{item + 1},{names[item] if names else item + 1},{'ab'[item % 2]}"
        for index, basket in enumerate(baskets)
        for item in basket
    ]


def write_and_load(path, rows=None, **options):
    if rows:
        path.write_text("\n".join(["order,code,name,aisle", *rows]))
    return basketui.load(path, basket="order", item="code", label="name", **options)


def mark_first_item(baskets):
    Store.open_default().open_collection(baskets).set_marks(
        baskets, "itemset", [((baskets.find_item_id("1"),),)], "keep"
    )


def list_marked_keys(baskets):
    marks = Store.open_default().open_collection(baskets).read_annotations(baskets, "itemset")
    return [baskets.item_keys[entry[0][0]] for entry in marks]


@pytest.mark.parametrize(
    ("names", "new_lines", "keeps_marks"),
    [
        pytest.param(FOOD, generate_lines(1) + generate_lines(2), True, id="lines added"),
        pytest.param(FOOD, generate_lines(2), True, id="another week of the same shop"),
        pytest.param(None, generate_lines(1, None) + generate_lines(2, None, 900), True, id="bare codes, lines added"),
        pytest.param(
            None, generate_lines(1, None)[200:] + generate_lines(2, None), True, id="bare codes, a rolling window"
        ),
        pytest.param(FOOD, generate_lines(2, TOOLS), False, id="the same codes for other goods"),
        pytest.param(None, generate_lines(2, None), False, id="bare codes, other baskets"),
    ],
)
def test_new_content_at_the_same_path(tmp_path, names, new_lines, keeps_marks):
    mark_first_item(write_and_load(tmp_path / "sales.csv", generate_lines(1, names)))
    assert list_marked_keys(write_and_load(tmp_path / "sales.csv", new_lines)) == (["1"] if keeps_marks else [])


def test_a_refreshed_file_keeps_its_marks_if_the_store_was_locked_when_it_was_opened(tmp_path, monkeypatch):
    mark_first_item(write_and_load(tmp_path / "sales.csv", generate_lines(1)))
    baskets = write_and_load(tmp_path / "sales.csv", generate_lines(1) + generate_lines(2))
    monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 0)
    with closing(sqlite3.connect(database.get_default_store_path())) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        collection = Store().open_collection(baskets)
    collection.set_marks(baskets, "itemset", [((baskets.find_item_id("2"),),)], "keep")
    assert sorted(list_marked_keys(baskets)) == ["1", "2"]


def test_marks_return_with_the_original_content(tmp_path):
    path = tmp_path / "sales.csv"
    mark_first_item(write_and_load(path, generate_lines(1)))
    assert list_marked_keys(write_and_load(path, generate_lines(2, TOOLS))) == []
    assert list_marked_keys(write_and_load(path, generate_lines(1))) == ["1"]


@pytest.mark.parametrize("added", [[], generate_lines(2)])
def test_a_moved_file_keeps_its_marks(tmp_path, added):
    mark_first_item(write_and_load(tmp_path / "sales.csv", generate_lines(1)))
    (tmp_path / "sales.csv").unlink()
    assert list_marked_keys(write_and_load(tmp_path / "archive.csv", generate_lines(1) + added)) == ["1"]


@pytest.mark.parametrize("deleted", [False, True])
def test_new_baskets_at_a_new_path_have_no_marks(tmp_path, deleted):
    mark_first_item(write_and_load(tmp_path / "week1.csv", generate_lines(1)))
    if deleted:
        (tmp_path / "week1.csv").unlink()
    assert list_marked_keys(write_and_load(tmp_path / "week2.csv", generate_lines(2))) == []


def test_a_refreshed_file_is_recognized_at_another_level(tmp_path):
    path = tmp_path / "sales.csv"
    mark_first_item(write_and_load(path, generate_lines(1)))
    aisles = write_and_load(path, generate_lines(2), level="aisle")
    assert [collection.annotation_count for collection in Store().list_collections(aisles)] == [1]
    assert list_marked_keys(write_and_load(path)) == ["1"]


def test_a_change_of_the_most_frequent_spelling_keeps_the_mark(tmp_path):
    path = tmp_path / "list.csv"
    path.write_text("tea,jam\ntea,oil\n")
    before = basketui.load(path, layout="baskets")
    Store.open_default().open_collection(before).set_marks(
        before, "itemset", [((before.find_item_id("tea"),),)], "keep"
    )
    path.write_text("tea,jam\ntea,oil\nTEA,jam\nTEA,oil\nTEA\n")
    assert list_marked_keys(basketui.load(path, layout="baskets")) == ["TEA"]


def test_tables_in_memory_are_recognized_by_content():
    mark_first_item(basketui.load([[1, 2], [1, 3]]))
    assert (list_marked_keys(basketui.load([[1, 2], [1, 3]])), list_marked_keys(basketui.load([[1, 2], [2, 3]]))) == (
        ["1"],
        [],
    )
