import pytest

import basketui
from basketui.commands.frequent_patterns import FINDINGS_VIEW, ITEMSETS_VIEW, RULES_COMMAND, RULES_VIEW
from basketui.commands.targeted_queries import CONTRAST_VIEW
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.session import listing as listing_module
from basketui.session.listing import build_listing
from basketui.session.result_cache import ResultCache
from tests.session.helpers import get_cursor_text, list_entries, move_cursor_to


@pytest.fixture
def small_sort_window(monkeypatch):
    monkeypatch.setattr(listing_module, "_MAX_ROWS_WITHOUT_WINDOW", 100)
    monkeypatch.setattr(listing_module, "_KEY_SAMPLE_SIZE", 50)


@pytest.mark.parametrize("sort", ["lift", "confidence", "conviction", "count", "length"])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_first_window_of_a_long_list_is_part_of_its_full_order(receipts, small_sort_window, sort, reverse):
    settings = RULES_COMMAND.update_settings(Settings(), min_count=60, sort=sort, reverse=reverse)
    run = ResultCache(basketui.load(receipts)).run_view(RULES_VIEW, settings, Job())
    unsorted = build_listing(RULES_VIEW, settings, run, {}, Job())
    for entry in (None, *run.result.results.take_rows(slice(0, None, 1500)).to_entries()):
        windows = []
        listing = unsorted.order_rows(entry, (), Job(on_partial=windows.append))
        (window,) = windows
        assert window.followed_position == listing.followed_position and (entry or window.first_position == 0)
        expected = listing.row_indices[window.first_position :][: len(window.row_indices)]
        assert len(expected) and window.row_indices.tolist() == expected.tolist()


def test_the_first_page_is_shown_before_a_long_sort_ends(scheduler, open_session, receipts, small_sort_window):
    session = open_session(receipts, wait=False, min_count=60)
    scheduler.run_until(lambda: session.snapshot.rows.listing)
    assert not session.snapshot.rows.listing.is_sorted and session.snapshot.rows.cursor_row
    session.rows.move_cursor(3)
    entry = session.snapshot.rows.cursor_entry
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor == 3 and list_entries(session)[3] == entry


def test_a_distant_page_is_fetched_in_the_background(scheduler, open_session, receipts):
    session = open_session(receipts, min_count=60)
    session.rows.move_cursor(10**9)
    rows = session.snapshot.rows
    assert rows.cursor == rows.listing.row_count - 1 and rows.cursor_row is None and session.snapshot.is_settling
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor_entry == list_entries(session)[-1] and not session.snapshot.is_settling
    assert len(session.snapshot.rows.page) <= 150


def test_a_small_move_keeps_the_page_and_updates_the_sentence(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    page = session.snapshot.rows.page
    move_cursor_to(session, "tea → milk")
    assert not session.snapshot.is_settling
    scheduler.run_until_idle()
    assert session.snapshot.rows.page is page and "3 baskets with tea" in session.snapshot.rows.sentence


def test_the_page_covers_a_tall_window(scheduler, open_session, receipts):
    session = open_session(receipts, min_count=60)
    session.rows.set_page_height(180)
    session.rows.move_cursor(1000)
    scheduler.run_until_idle()
    assert set(range(820, 1180)) <= session.snapshot.rows.page.keys()


def test_slow_measures_follow_the_rows(scheduler, open_session, receipts):
    session = open_session(receipts, wait=False, min_count=200, measures="adjusted_lift")
    scheduler.run_until(lambda: session.snapshot.rows.listing)
    assert "adjusted_lift" not in session.snapshot.rows.cursor_row.values
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor_row.values["adjusted_lift"] > 0


def test_a_moved_cursor_follows_its_row(scheduler, open_session, receipts):
    session = open_session(receipts, min_count=200)
    move_cursor_to(session, "Spaghetti → Pasta sauce")
    for options in ({"sort": "count"}, {"reverse": True}, {"min_count": 400}, {"min_count": 100}, {"filter": "sauce"}):
        session.update_options(**options)
        scheduler.run_until_idle()
        assert get_cursor_text(session) == "Spaghetti → Pasta sauce", options
    session.switch_view(FINDINGS_VIEW)
    scheduler.run_until_idle()
    assert get_cursor_text(session) == "Spaghetti → Pasta sauce"


def test_a_cursor_at_the_top_stays_there(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    session.rows.move_cursor(2)
    session.rows.move_cursor_to_top()
    session.update_options(reverse=True)
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor == 0


def test_a_cursor_whose_row_is_filtered_out_goes_to_the_top(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    move_cursor_to(session, "milk → tea")
    session.update_options(filter="-tea")
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor == 0


def test_a_filter_that_cannot_be_applied_keeps_the_old_rows(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    listing = session.snapshot.rows.listing
    session.update_options(filter="nonsense>2")
    scheduler.run_until_idle()
    assert session.snapshot.rows.listing is listing and "nonsense" in str(session.snapshot.rows.error)
    session.update_options(filter=None)
    scheduler.run_until_idle()
    assert session.snapshot.rows.error is None


def test_columns_are_toggled_but_the_sort_measure_stays(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=5)
    for name in ("jaccard", "support", "lift"):
        session.rows.toggle_column(name)
    scheduler.run_until_idle()
    assert session.snapshot.rows.columns == ("count", "confidence", "jaccard", "lift")
    assert session.snapshot.rows.cursor_row.values["jaccard"] == pytest.approx(5 / 7)


def test_a_contrast_has_a_column_for_each_group(scheduler, open_session, receipts):
    session = open_session(receipts)
    session.switch_view(CONTRAST_VIEW, by="store")
    scheduler.run_until_idle()
    assert "support_Online" in session.snapshot.rows.columns


def test_a_family_is_expanded_below_its_head_and_collapsed(scheduler, open_session, receipts):
    session = open_session(receipts, filter="yogurt")
    session.switch_view(FINDINGS_VIEW)
    scheduler.run_until_idle()
    heads, head = list_entries(session), session.snapshot.rows.cursor_row
    session.expand_family()
    scheduler.run_until_idle()
    assert len(list_entries(session)) == len(heads) + head.family_size - 1
    session.rows.move_cursor(1)
    assert session.snapshot.rows.cursor_row.family_size == 0
    session.collapse_family()
    scheduler.run_until_idle()
    assert list_entries(session) == heads and session.snapshot.rows.cursor_entry == head.entry


def test_a_cursor_that_is_moved_during_a_view_change_does_not_follow_its_row(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    session.switch_view(ITEMSETS_VIEW)
    scheduler.run_until_idle()
    session.switch_view(RULES_VIEW)
    session.rows.move_cursor(2)
    scheduler.run_until_idle()
    assert session.snapshot.rows.listing.view is RULES_VIEW and session.snapshot.rows.cursor == 0


def test_a_rollback_completes_an_interrupted_sort(scheduler, open_session, receipts, small_sort_window):
    session = open_session(receipts, wait=False, min_count=60)
    scheduler.run_until(lambda: session.snapshot.rows.listing)
    session.update_options(min_count=50)
    session.go_back()
    scheduler.run_until_idle()
    assert session.snapshot.query.error and session.snapshot.rows.listing.is_sorted
