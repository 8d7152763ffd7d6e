import csv
import shutil

import pytest

from basketui.commands.registry import VIEWS
from basketui.store.database import StoreDatabase, StoreError


async def test_marks_advance_undo_and_survive_a_move_of_the_file(open_app, ten_baskets, tmp_path):
    shutil.copy(ten_baskets, tmp_path / "here.csv")
    async with open_app(tmp_path / "here.csv", min_count=3, max_length=2) as ui:
        first_row = ui.selected_row.removeprefix("▶ ")
        await ui.submit_text("nworth a bundle")
        await ui.type_text("ax*")
        assert "1 kept 1 rejected 1 flagged" in ui.text and ui.snapshot.rows.cursor == 3
        await ui.press_keys("u", "u", "U")
        assert "default: 1 kept 1 rejected ━┓" in ui.text and "✗" in ui.selected_row
    (tmp_path / "here.csv").rename(tmp_path / "there.csv")
    async with open_app(tmp_path / "there.csv") as ui:
        assert "% = 3" in ui.text and "≤ 2 items" in ui.text
        await ui.submit_text("mshow kept")
        assert ui.selected_row == f"▶ ✓n {first_row}" and "note: worth a bundle" in ui.text
        assert "1 rule " in ui.text


async def test_marking_unmarked_rows_works_through_the_list(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=3, max_length=2, marked="none") as ui:
        await ui.type_text("aaxxa")
        assert "3 kept 2 rejected" in ui.text and "1 rule " in ui.text


@pytest.mark.parametrize("keys", [["n", *"hi", "enter"], ["enter", "a"]], ids=["note prompt", "drill-down"])
async def test_an_edit_applies_to_its_row_when_another_view_arrives_meanwhile(open_app, receipts, keys):
    async with open_app(receipts) as ui:
        entry = ui.snapshot.rows.cursor_entry
        await ui.press_keys(keys[0])
        ui.app.session.switch_view(VIEWS["What next"])
        await ui.wait_until_idle()
        await ui.press_keys(*keys[1:])
        assert not ui.snapshot.triage.annotations
        await ui.press_keys("w")
        assert list(ui.snapshot.triage.annotations) == [entry]


async def test_a_whole_family_is_marked_at_once(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("/yogurt")
        family_size = ui.snapshot.rows.cursor_row.family_size
        await ui.submit_text("Areject this family")
        assert family_size > 1 and f"{family_size} rejected" in ui.text


async def test_kept_rules_are_exported_whatever_the_thresholds_became(open_app, ten_baskets, tmp_path):
    async with open_app(ten_baskets, min_count=3) as ui:
        await ui.submit_text("/if:tea")
        await ui.press_keys("a", "+", "+", "e", "enter")
        await ui.submit_text("kept.csv")
    (row,) = csv.DictReader((tmp_path / "kept.csv").read_text().splitlines())
    assert [row[name] for name in ("antecedent", "consequent", "count", "consequent_count", "mark")] == [
        *("tea", "milk", "3", "7", "keep")
    ]


async def test_marks_go_to_another_file_only_on_request(open_app, ten_baskets, write_file):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.press_keys("a", "o")
        await ui.submit_text(str(write_file("bread,butter\n" * 4 + "oil\n", "next.csv")))
        assert "next.csv" in ui.text and "kept" not in ui.text
        await ui.submit_text("mcarry")
        await ui.press_keys("enter")
        assert "1 kept" in ui.text


async def test_collections_keep_their_marks_apart(open_app, ten_baskets):
    async with open_app(ten_baskets, min_count=5) as ui:
        await ui.submit_text("amcollection")
        await ui.submit_text("spring")
        assert "marks: spring" in ui.text and "kept" not in ui.text


@pytest.mark.parametrize("key", ["a", "x"])
async def test_a_mark_that_is_not_saved_is_not_shown(open_app, ten_baskets, monkeypatch, key):
    def raise_disk_full(_):
        raise StoreError("The disk is full.")

    async with open_app(ten_baskets, min_count=5) as ui:
        monkeypatch.setattr(StoreDatabase, "write_transaction", raise_disk_full)
        await ui.press_keys(key)
        assert "The disk is full." in ui.text and not {"✓", "✗"} & set(ui.text)


async def test_the_walkthrough_ends_in_a_report_of_ten_rules_that_hold(open_app, receipts, tmp_path, backend):
    async with open_app(receipts) as ui:
        assert "27 findings · 21,696 rules" in ui.text
        await ui.submit_text("/saffron")
        await ui.press_keys("enter", "w")
        assert "Two customers have 100% of its 47 baskets" in ui.unwrapped_text
        await ui.press_keys("x", "escape", "t")
        await ui.submit_text("Hholds")
        await ui.press_keys("escape", "g", *"a" * 10)
        await ui.submit_text("ereport")
        await ui.press_keys("enter")
        assert "Wrote 10 rules to receipts-kept.html" in ui.text
    report = (tmp_path / "receipts-kept.html").read_text()
    assert "Pasta sauce" in report and "Strawberries" not in report and "Saffron" not in report


async def test_kept_rules_are_shown_whatever_is_folded_or_below_the_thresholds(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.submit_text("/yogurt")
        await ui.press_keys("l", "j", "a", "a", "h")
        assert "family: 2 kept" in ui.text
        await ui.press_keys("escape", "G", "a")
        await ui.submit_text("Nthe rarest")
        await ui.submit_text("mshow kept")
        assert "3 findings" in ui.text
        await ui.press_keys(*"+" * 9, "Y")
        assert ui.snapshot.rows.listing.row_count == 3 and "--min-" not in ui.app.clipboard


async def test_an_export_says_that_marks_at_another_level_are_not_in_it(open_app, receipts):
    async with open_app(receipts) as ui:
        await ui.press_keys("a", "a", "L", "a", "e")
        assert "1 kept rule" in ui.text and "Not included: 2 marks" in ui.text
