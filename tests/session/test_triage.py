import csv

import pytest

from basketui.commands.frequent_patterns import FINDINGS_VIEW, ITEMSETS_VIEW
from basketui.errors import InputError
from basketui.job import Job
from basketui.session import triage
from basketui.session.exports import create_onehot_exporter, create_row_exporter
from basketui.store.database import StoreDatabase, StoreError
from tests.session.helpers import get_cursor_text, list_rows, move_cursor_to, parse_entry


@pytest.fixture
def session(open_session, ten_baskets):
    return open_session(ten_baskets, min_count=3, max_length=2)


def mark_row(session, text, mark="keep"):
    session.triage.mark_entry(session.snapshot.dataset.baskets, parse_entry(session, text), mark)


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_mark_and_a_note_are_shown_once_they_are_saved(scheduler, session):
    entry = parse_entry(session, "tea → milk")
    mark_row(session, "tea → milk")
    session.triage.set_note(session.snapshot.dataset.baskets, entry, "bundle")
    assert not session.snapshot.triage.marks and session.snapshot.saving.is_busy
    scheduler.run_until_idle()
    saved = session.snapshot.triage
    assert (saved.collection_name, saved.marks, saved.mark_counts) == ("default", {entry: "keep"}, {"keep": 1})
    assert saved.annotations[entry].note == "bundle"


def test_a_mark_that_cannot_be_saved_is_not_shown(scheduler, session, monkeypatch):
    def fail_write(_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(StoreDatabase, "write_transaction", fail_write)
    mark_row(session, "tea → milk")
    scheduler.run_until_idle()
    assert session.snapshot.notice == ("The disk is full.", True) and not session.snapshot.triage.marks


def test_closing_writes_pending_marks_and_does_not_mine(open_session, session, ten_baskets, mining_calls):
    mark_row(session, "tea → milk")
    session.update_options(min_count=1)
    session.close()
    assert not mining_calls and not session.workers.is_busy
    assert open_session(ten_baskets).snapshot.triage.mark_counts == {"keep": 1}


def test_undo_and_redo_move_the_cursor_to_the_edited_row(scheduler, session):
    mark_row(session, "milk → tea", "reject")
    session.triage.undo_marks()
    scheduler.run_until_idle()
    assert not session.snapshot.triage.marks and get_cursor_text(session) == "milk → tea"
    assert session.snapshot.notice.text.startswith("Undone")
    for expected_notice in ("Redone", "There is nothing to redo"):
        session.triage.undo_marks(redo=True)
        scheduler.run_until_idle()
        assert session.snapshot.notice.text.startswith(expected_notice)
    assert session.snapshot.triage.mark_counts == {"reject": 1}


def test_marking_an_unmarked_row_puts_the_next_one_under_the_cursor(scheduler, session):
    session.update_options(marked="none")
    scheduler.run_until_idle()
    rows = list_rows(session)
    move_cursor_to(session, rows[2])
    mark_row(session, rows[2])
    scheduler.run_until_idle()
    assert rows[2] not in list_rows(session) and get_cursor_text(session) == rows[3]


def test_marked_rules_are_listed_whatever_the_thresholds_are(scheduler, session):
    mark_row(session, "tea → milk")
    session.update_options(min_count=5, marked="keep")
    scheduler.run_until_idle()
    assert list_rows(session) == ["tea → milk"]
    assert "--min-" not in session.snapshot.rows.listing.format_command_line()


def test_a_mark_applies_to_the_listed_kind_of_row_while_another_view_is_mined(scheduler, session):
    session.switch_view(ITEMSETS_VIEW)
    scheduler.run_until(lambda: session.snapshot.query.run.view is ITEMSETS_VIEW)
    mark_row(session, "tea → milk")
    scheduler.run_until_idle()
    saved = session.snapshot.triage
    assert (saved.marks, saved.other_mark_count) == ({}, 1)


def test_a_row_of_reloaded_baskets_cannot_be_marked(scheduler, session):
    old_baskets, entry = session.snapshot.dataset.baskets, session.snapshot.rows.cursor_entry
    session.reload(without=["bread"])
    scheduler.run_until_idle()
    with pytest.raises(InputError, match="reloaded"):
        session.triage.mark_entry(old_baskets, entry, "keep")


def test_a_family_is_marked_with_its_folded_members(scheduler, open_session, receipts):
    session = open_session(receipts, filter="yogurt")
    head = session.snapshot.rows.cursor_row
    session.triage.mark_listed_rows("reject", family_of=head.entry)
    scheduler.run_until_idle()
    assert head.family_size > 1 and session.snapshot.triage.mark_counts == {"reject": head.family_size}
    assert session.snapshot.rows.family_mark_counts == {"reject": head.family_size}


def test_marks_on_itemsets_are_not_counted_in_a_family_of_findings(scheduler, open_session, receipts):
    session = open_session(receipts, filter="yogurt")
    session.switch_view(ITEMSETS_VIEW)
    scheduler.run_until_idle()
    mark_row(session, "Spaghetti")
    session.switch_view(FINDINGS_VIEW, filter="yogurt")
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor_row.family_size > 1
    session.switch_view(ITEMSETS_VIEW)
    scheduler.run_until(lambda: session.snapshot.listing.is_busy)
    with scheduler.pause_worker(session.rows.worker):  # the itemsets' marks arrive while the findings are listed
        scheduler.run_until_idle()
    assert session.snapshot.triage.marks and not session.snapshot.rows.family_mark_counts


def test_marking_too_many_rows_is_refused(scheduler, session, monkeypatch):
    monkeypatch.setattr(triage, "MAX_MARKS_PER_EDIT", 5)
    session.triage.mark_listed_rows("keep")
    scheduler.run_until_idle()
    assert "At most 5 rows" in session.snapshot.notice.text and not session.snapshot.triage.marks


def test_collections_are_separate_until_marks_are_imported(scheduler, session):
    mark_row(session, "tea → milk")
    session.update_options(collection="spring")
    scheduler.run_until_idle()
    assert session.snapshot.triage.collection_name == "spring" and not session.snapshot.triage.marks
    (source,) = session.get_store().list_collections()
    session.triage.import_marks(source)
    scheduler.run_until_idle()
    assert session.snapshot.triage.mark_counts == {"keep": 1} and "1 mark" in session.snapshot.notice.text


def test_the_list_is_exported_in_order_with_its_columns(session, tmp_path):
    session.rows.toggle_column("jaccard")
    message = create_row_exporter(session.snapshot, kept_only=False)(tmp_path / "rules.csv", Job(), False)
    rows = read_csv(tmp_path / "rules.csv")
    assert [f"{row['antecedent']} → {row['consequent']}" for row in rows] == list_rows(session)
    assert "jaccard" in rows[0] and message.startswith("6 rules to ")


def test_kept_rules_are_exported_whatever_the_thresholds_and_the_filter_are(scheduler, session, tmp_path):
    mark_row(session, "tea → milk")
    session.update_options(min_count=5, filter="butter")
    scheduler.run_until_idle()
    create_row_exporter(session.snapshot, kept_only=True)(tmp_path / "kept.csv", Job(), False)
    (row,) = read_csv(tmp_path / "kept.csv")
    assert (row["antecedent"], row["consequent"], row["count"], row["mark"]) == ("tea", "milk", "3", "keep")


def test_an_export_reports_kept_itemsets_below_the_thresholds(scheduler, session, tmp_path):
    session.switch_view(ITEMSETS_VIEW)
    scheduler.run_until_idle()
    mark_row(session, "milk + tea")
    mark_row(session, "bread")
    session.update_options(min_count=5)
    scheduler.run_until_idle()
    message = create_row_exporter(session.snapshot, kept_only=True)(tmp_path / "kept.csv", Job(), False)
    assert message.startswith("1 itemset to ") and "1 more are kept" in message


@pytest.mark.parametrize("options", [{"min_count": 1}, {"filter": "tea"}])
def test_stale_rows_cannot_be_exported(session, options):
    session.update_options(**options)
    with pytest.raises(InputError, match="out of date"):
        create_row_exporter(session.snapshot, kept_only=False)


def test_the_onehot_matrix_has_a_row_for_each_basket(session, tmp_path):
    create_onehot_exporter(session.snapshot)(tmp_path / "onehot.csv", Job(), False)
    assert len(read_csv(tmp_path / "onehot.csv")) == 10


def test_edits_from_an_open_dialog_apply_to_its_rows_after_another_view_is_listed(scheduler, session):
    listing, entry = session.snapshot.rows.listing, parse_entry(session, "tea → milk")
    session.switch_view(ITEMSETS_VIEW)
    scheduler.run_until_idle()
    session.triage.mark_listed_rows("flag", listing=listing)
    session.triage.mark_entry(listing.run.baskets, entry, "keep", kind="rule")
    session.triage.set_note(listing.run.baskets, entry, "bundle", kind="rule")
    scheduler.run_until_idle()
    assert not session.snapshot.triage.annotations
    session.switch_view(listing.view)
    scheduler.run_until_idle()
    assert session.snapshot.triage.mark_counts == {"keep": 1, "flag": listing.row_count - 1}
    assert session.snapshot.triage.annotations[entry] == ("keep", "bundle")


def test_a_listing_of_reloaded_baskets_cannot_be_marked(scheduler, session):
    listing = session.snapshot.rows.listing
    session.reload(without=["bread"])
    scheduler.run_until_idle()
    with pytest.raises(InputError, match="reloaded"):
        session.triage.mark_listed_rows("keep", listing=listing)
