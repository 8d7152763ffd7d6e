import json
import sqlite3
from contextlib import closing

import pytest

import basketui
from basketui.commands.frequent_patterns import FINDINGS_VIEW, RULES_VIEW, SEQUENCE_RULES_VIEW
from basketui.commands.targeted_queries import TOP_VIEW
from basketui.errors import InputError
from basketui.options.reading import ReadOptions
from basketui.session.dataset_loader import build_role_options
from tests.session.helpers import get_cursor_text, list_rows, move_cursor_to

SALES = "order,code,kind,qty\n1,a,x,1\n1,b,y,1\n2,a,x,1\n2,b,y,-1\n3,c,x,2\n3,b,y,1\n3,a,x,1\n"


def test_a_source_with_no_options_opens_on_findings(open_session, receipts):
    snapshot = open_session(receipts).snapshot
    assert snapshot.query.view is FINDINGS_VIEW and snapshot.rows.listing.row_count == 27
    assert snapshot.query.settings.thresholds.is_automatic and snapshot.query.thresholds.min_count
    assert not snapshot.is_stale and not snapshot.is_settling


def test_given_thresholds_open_on_rules(open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=5)
    assert session.snapshot.query.view is RULES_VIEW
    assert sorted(list_rows(session)) == ["bread → butter", "butter → bread"]


def test_a_source_with_no_findings_falls_back_to_rules(open_session, ten_baskets):
    snapshot = open_session(ten_baskets).snapshot
    assert snapshot.rows.listing.view is RULES_VIEW and "No rule stands out" in snapshot.notice.text


def test_a_sequence_file_opens_on_sequential_rules(open_session, three_sequences):
    session = open_session(three_sequences, min_count=2)
    query = session.snapshot.query
    assert query.view is SEQUENCE_RULES_VIEW and query.settings.sequences.no_reorders


def test_with_no_source_nothing_starts_and_the_options_apply_to_the_first_file(scheduler, open_session, ten_baskets):
    session = open_session(None, wait=False, min_count=5)
    assert scheduler.job_count == 0
    with pytest.raises(InputError, match="No baskets"):
        session.snapshot.dataset.require_baskets()
    session.update_options(min_confidence=1)
    session.open_source(str(ten_baskets))
    scheduler.run_until_idle()
    assert list_rows(session) == ["butter → bread"]


def test_a_failed_load_can_be_retried_with_other_read_options(scheduler, open_session, write_file):
    session = open_session(write_file(SALES), item="sku", basket="order", min_count=1)
    assert session.snapshot.dataset.baskets is None and "sku" in str(session.snapshot.dataset.error)
    session.reload(item="code")
    assert session.snapshot.dataset.error is None and session.snapshot.loading.is_busy
    scheduler.run_until_idle()
    assert len(session.snapshot.dataset.baskets) == 3 and session.snapshot.query.thresholds.min_count == 1


def test_a_failed_load_keeps_the_open_baskets_and_their_rows(scheduler, open_session, ten_baskets, tmp_path):
    session = open_session(ten_baskets, min_count=5)
    before = session.snapshot
    session.open_source(str(tmp_path / "missing.csv"))
    scheduler.run_until_idle()
    assert session.snapshot.dataset.error and session.snapshot.rows is before.rows
    assert session.go_back()
    assert session.snapshot.dataset == before.dataset


def test_stopping_the_first_load_drops_its_result(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, wait=False)
    scheduler.run_jobs()
    assert session.go_back()
    scheduler.run_until_idle()
    assert session.snapshot.dataset.baskets is None and "stopped" in str(session.snapshot.dataset.error)
    session.reload()
    scheduler.run_until_idle()
    assert len(session.snapshot.dataset.baskets) == 10


def test_the_cursor_stays_on_its_rule_when_a_reload_changes_the_item_ids(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    move_cursor_to(session, "milk → tea")
    old_entry = session.snapshot.rows.cursor_entry
    session.reload(without=["bread"])
    scheduler.run_until_idle()
    assert get_cursor_text(session) == "milk → tea" and session.snapshot.rows.cursor_entry != old_entry


def test_baskets_in_memory_can_be_reloaded(scheduler, open_session):
    baskets = basketui.load([["tea", "jam", "fee"], ["tea", "jam", "fee"], ["oil"]])
    session = open_session(None, baskets=baskets, min_count=2)
    session.reload(without=["fee"])
    scheduler.run_until_idle()
    assert sorted(list_rows(session)) == ["jam → tea", "tea → jam"]


def test_another_level_resets_the_support_and_the_filter(scheduler, open_session, receipts):
    session = open_session(receipts, min_count=300, filter="spaghetti")
    session.reload(level="category")
    scheduler.run_until_idle()
    settings = session.snapshot.query.settings
    assert settings.reading.level == "category" and settings.thresholds.is_automatic and not settings.selection.filter


def test_descending_to_products_can_be_undone(scheduler, open_session, receipts):
    session = open_session(receipts, level="category")
    category_rule = get_cursor_text(session)
    session.descend_to_products(session.snapshot.rows.cursor_entry, "below pasta")
    scheduler.run_until_idle()
    query = session.snapshot.query
    assert query.view is RULES_VIEW and get_cursor_text(session) == "Spaghetti → Pasta sauce"
    assert query.filter_labels == {query.settings.selection.filter: "below pasta"}
    assert session.go_back()
    scheduler.run_until_idle()
    assert session.snapshot.query.view is FINDINGS_VIEW and get_cursor_text(session) == category_rule


def test_confirmed_roles_outlive_a_reset(scheduler, open_session, write_file):
    session = open_session(write_file(SALES), basket="order", item="code", min_count=1)
    session.reload(confirm_roles=True, item="kind")
    scheduler.run_until_idle()
    assert "remembered" in session.snapshot.notice.text
    session.reset_settings()
    scheduler.run_until_idle()
    assert session.snapshot.query.settings.thresholds.is_automatic
    assert sorted(session.snapshot.dataset.baskets.item_names) == ["x", "y"]


def test_the_view_settings_and_columns_are_restored(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3, max_length=2)
    session.update_options(sort="count")
    scheduler.run_until_idle()
    session.rows.toggle_column("jaccard")
    session.close()
    snapshot = open_session(ten_baskets).snapshot
    assert snapshot.query.settings == session.snapshot.query.settings and snapshot.query.view is RULES_VIEW
    assert "jaccard" in snapshot.rows.columns and "as you left them" in snapshot.notice.text


def test_the_stored_state_keeps_its_json_format(open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    session.rows.toggle_column("support")
    session.close()
    with closing(sqlite3.connect(session.get_store().database.path)) as connection:
        ((state,),) = connection.execute("SELECT state FROM files")
    assert json.loads(state) == {"view": "Rules", "columns": {"Rules": ["count", "confidence", "lift"]}}


def test_a_given_option_restores_only_the_read_options(open_session, ten_baskets):
    open_session(ten_baskets, min_count=3, sort="count", without=["tea"]).close()
    settings = open_session(ten_baskets, min_lift=1).snapshot.query.settings
    assert settings.reading.without == ("tea",) and settings.thresholds.is_automatic and not settings.selection.sort


def test_saved_settings_that_no_longer_fit_the_file_are_ignored(open_session, write_file):
    open_session(write_file(SALES), basket="order", item="code", min_count=1).close()
    snapshot = open_session(write_file("tea,jam\ntea,jam\noil\n")).snapshot
    assert snapshot.dataset.error is None and "tea" in snapshot.dataset.baskets.item_names


def test_a_targeted_search_is_not_restored(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    session.switch_view(TOP_VIEW)
    scheduler.run_until_idle()
    session.close()
    query = open_session(ten_baskets).snapshot.query
    assert query.view is FINDINGS_VIEW and query.thresholds.min_count == 3


def test_a_jump_is_not_restored(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    session.update_options(sort="count")
    scheduler.run_until_idle()
    session.switch_view(RULES_VIEW, add_to_history=True, filter="tea")
    scheduler.run_until_idle()
    session.close()
    selection = open_session(ten_baskets).snapshot.query.settings.selection
    assert (selection.sort, selection.filter) == ("count", None)


def test_the_overview_and_the_preview_are_computed_only_while_visible(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    assert session.snapshot.summary.overview is None and session.snapshot.summary.preview is None
    session.set_visible_content(overview=True, preview=True, lattice=True)
    assert session.snapshot.summary.is_preview_pending
    scheduler.run_until_idle()
    summary = session.snapshot.summary
    assert summary.overview.size_histogram == (("1", 0), ("2", 5), ("3", 3), ("4", 2))
    assert (summary.overview.median_size, summary.overview.max_item_count) == (2.5, 7)
    assert list(summary.preview.column_names) == ["basket", "item"] and not summary.is_preview_pending


def test_likely_fees_are_found_after_the_first_rows(scheduler, open_session, receipts):
    session = open_session(receipts, wait=False)
    scheduler.run_until(lambda: session.snapshot.rows.listing)
    assert not session.snapshot.summary.likely_fees
    scheduler.run_until_idle()
    assert "Delivery fee" in session.snapshot.dataset.baskets.get_item_names(session.snapshot.summary.likely_fees)


@pytest.mark.parametrize(
    ("column", "role", "append", "expected"),
    [
        ("store", "basket", True, {"basket": ["order", "store"], "item": "code", "customer": "user"}),
        ("store", "basket", False, {"basket": ["store"], "item": "code", "customer": "user"}),
        ("user", "item", False, {"basket": ["order"], "item": "user", "customer": ""}),
        ("code", None, False, {"basket": ["order"], "item": None, "customer": "user"}),
    ],
)
def test_a_column_gets_exactly_one_role(column, role, append, expected):
    read_options = ReadOptions().with_options(basket="order", item="code", customer="user")
    options = build_role_options(read_options, column, role, append=append)
    assert {name: options[name] for name in expected} == expected
