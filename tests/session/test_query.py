from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import basketui
from basketui.commands.frequent_patterns import (
    FINDINGS_VIEW,
    ITEMSETS_VIEW,
    RULES_COMMAND,
    RULES_VIEW,
    SEQUENCE_RULES_VIEW,
    SEQUENCES_VIEW,
)
from basketui.commands.targeted_queries import TOP_VIEW
from basketui.errors import InputError, OverBudgetError
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.session import result_cache
from basketui.session.result_cache import ResultCache
from tests import oracle
from tests.session.helpers import get_cursor_text, list_rows, move_cursor_to

threshold_options = st.fixed_dictionaries(
    {
        "min_count": st.integers(1, 4),
        "min_confidence": st.sampled_from([0, Fraction(1, 2), 1]),
        "min_lift": st.sampled_from([0, 1]),
        "max_length": st.sampled_from([None, 2, 3]),
        "max_consequent": st.integers(1, 2),
    }
)


@given(oracle.small_baskets, st.lists(threshold_options, min_size=2, max_size=5))
def test_cached_results_equal_brute_force(item_sets, steps):
    baskets = basketui.load([sorted(basket) for basket in item_sets])
    cache = ResultCache(baskets)
    for options in steps:
        run = cache.run_view(RULES_VIEW, RULES_COMMAND.update_settings(Settings(), **options), Job())
        entries = run.result.results.to_entries()
        rules = {tuple(frozenset(baskets.get_item_names(side)) for side in entry) for entry in entries}
        assert rules == set(oracle.find_rules(item_sets, **options))
        assert len(run.lattice) == len(oracle.find_frequent(item_sets, options["min_count"], options["max_length"]))


def test_only_a_lower_support_starts_the_miner(scheduler, open_session, ten_baskets, mining_calls):
    session = open_session(ten_baskets, min_count=2)
    for options in ({"min_count": 4}, {"min_count": 2}, {"min_lift": 0}, {"max_length": 2}, {"filter": "tea"}):
        session.update_options(**options)
        scheduler.run_until_idle()
    session.switch_view(FINDINGS_VIEW)
    scheduler.run_until_idle()
    assert len(mining_calls) == 1
    session.update_options(min_count=1)
    scheduler.run_until_idle()
    assert len(mining_calls) == 2


def test_both_sequence_views_share_their_patterns(scheduler, open_session, three_sequences, monkeypatch):
    session = open_session(three_sequences, min_count=1)
    monkeypatch.setattr(result_cache, "mine_patterns", None)
    session.switch_view(SEQUENCES_VIEW, min_count=2)
    scheduler.run_until_idle()
    assert sorted(list_rows(session)) == ["1", "1 → 2", "2"]


def test_rows_are_stale_while_mining_and_can_still_be_filtered(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3, max_length=2)
    session.update_options(min_count=1)
    assert session.snapshot.is_stale and session.snapshot.is_settling and len(list_rows(session)) == 6
    session.update_options(filter="tea")
    with scheduler.pause_worker(session._query.worker):
        scheduler.run_until_idle()
    assert sorted(list_rows(session)) == ["milk → tea", "tea → milk"] and session.snapshot.is_stale
    scheduler.run_until_idle()
    assert not session.snapshot.is_stale and session.snapshot.rows.listing.settings.thresholds.min_count == 1


def test_a_late_result_is_dropped(scheduler, open_session, ten_baskets):
    shown_counts = set()
    session = open_session(ten_baskets, min_count=3)
    session.update_options(min_count=1)
    scheduler.run_jobs()
    session.update_options(min_count=5)
    while session.workers.is_busy:
        scheduler.run_step()
        shown_counts.add(session.snapshot.query.run.result.thresholds.min_count)
    assert shown_counts == {3, 5} and len(list_rows(session)) == 2


def test_stopping_the_miner_restores_the_last_result(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    before = session.snapshot
    session.update_options(min_count=1)
    assert session.go_back()
    scheduler.run_until_idle()
    snapshot = session.snapshot
    assert "Stopped" in str(snapshot.query.error) and snapshot.query.settings == before.query.settings
    assert snapshot.rows.listing is before.rows.listing and not snapshot.is_stale
    assert session.go_back() and session.snapshot.query.error is None
    assert not session.go_back()


def test_stopping_a_view_change_restores_the_view_that_the_rows_belong_to(scheduler, open_session, three_sequences):
    session = open_session(three_sequences, min_count=2)
    session.switch_view(SEQUENCES_VIEW, min_count=1)
    session.update_options(reverse=True)
    with scheduler.pause_worker(session._query.worker):
        scheduler.run_until_idle()
    assert session.go_back()
    assert session.snapshot.query.view is SEQUENCE_RULES_VIEW and not session.snapshot.is_stale


def test_partial_levels_are_shown_while_mining(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, wait=False, min_count=3, algorithm="apriori")
    scheduler.run_until(lambda: session.snapshot.lattice.results is not None)
    snapshot = session.snapshot
    assert not snapshot.lattice.results.is_complete and snapshot.mining.is_busy and snapshot.rows.listing is None
    session.go_back()
    scheduler.run_until_idle()
    assert not session.snapshot.lattice.results.is_complete
    with pytest.raises(InputError, match="incomplete"):
        session.snapshot.require_complete_listing()


def test_a_query_over_the_memory_budget_is_rolled_back_and_suggests_settings(scheduler, open_session, write_file):
    long_basket = ",".join(f"item {number}" for number in range(40))
    session = open_session(write_file(f"{long_basket}\n" * 2 + "tea,jam\n" * 3), min_count=3, memory="200MB")
    session.update_options(min_count=2)
    scheduler.run_until_idle()
    snapshot = session.snapshot
    assert isinstance(snapshot.query.error, OverBudgetError) and snapshot.query.thresholds.min_count == 3
    assert len(list_rows(session)) == 2
    (options,) = (options for _, options in snapshot.suggested_settings if options.get("kind") == "maximal")
    session.apply_suggested_settings(options)
    scheduler.run_until_idle()
    query = session.snapshot.query
    assert (query.view, query.thresholds.min_count, query.error) == (ITEMSETS_VIEW, 2, None)
    assert len(list_rows(session)) == 2


def test_an_empty_result_suggests_a_threshold(scheduler, open_session, write_file):
    session = open_session(write_file("tea,jam\n" * 3 + "tea\njam\noil\n"), min_count=2, min_confidence=0.9)
    ((description, options),) = session.snapshot.suggested_settings
    assert "75%" in description
    session.apply_suggested_settings(options)
    assert not session.snapshot.suggested_settings
    scheduler.run_until_idle()
    assert len(list_rows(session)) == 2


def test_a_view_that_fails_leaves_the_previous_one(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=5)
    session.switch_view(SEQUENCE_RULES_VIEW)
    scheduler.run_until_idle()
    query = session.snapshot.query
    assert query.view is RULES_VIEW and "customer" in str(query.error) and len(list_rows(session)) == 2


@pytest.mark.parametrize("options", [{"min_confidence": 2}, {"filter": "'tea"}, {"k": 3}])
def test_an_invalid_option_changes_nothing(open_session, ten_baskets, options):
    session = open_session(ten_baskets, min_count=5)
    before = session.snapshot
    with pytest.raises(InputError):
        session.update_options(**options)
    assert session.snapshot == before


def test_setting_a_support_keeps_the_automatic_maximum_length(open_session, receipts):
    session = open_session(receipts)
    automatic = session.snapshot.query.thresholds
    session.step_threshold("support", 1)
    thresholds = session.snapshot.query.settings.thresholds
    assert thresholds.max_length == automatic.max_length == 3
    assert thresholds.resolve_min_count(20_000) > automatic.min_count


def test_a_threshold_is_not_stepped_before_the_automatic_support_is_known(open_session, receipts):
    session = open_session(receipts, wait=False)
    session.step_threshold("support", 1)
    assert session.snapshot.query.thresholds.is_automatic


def test_a_threshold_that_the_view_lacks_cannot_be_stepped(open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    session.switch_view(ITEMSETS_VIEW)
    with pytest.raises(InputError, match="Itemsets has no lift threshold"):
        session.step_threshold("lift", 1)


def test_views_share_thresholds_by_group_and_keep_their_own_selection(open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3, filter="tea", sort="count")
    findings, itemsets, top = map(session.get_view_settings, (FINDINGS_VIEW, ITEMSETS_VIEW, TOP_VIEW))
    assert (findings.thresholds.min_count, findings.selection.filter, findings.selection.sort) == (3, "tea", None)
    assert (itemsets.thresholds.min_count, itemsets.selection.filter) == (3, None)
    assert top.thresholds.is_automatic and top.pruning.non_redundant and top.source == str(ten_baskets)
    rules = session.snapshot.query.settings
    session.switch_view(TOP_VIEW, min_count=1)
    assert session.snapshot.query.last_rules_view is RULES_VIEW
    session.switch_view(RULES_VIEW)
    assert session.snapshot.query.settings == rules and session.get_view_settings(TOP_VIEW).thresholds.min_count == 1


def test_going_back_returns_to_a_bookmark_and_then_clears_the_filter(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3, filter="milk")
    move_cursor_to(session, "tea → milk")
    session.switch_view(ITEMSETS_VIEW, add_to_history=True)
    scheduler.run_until_idle()
    assert session.snapshot.rows.cursor == 0
    assert session.go_back()
    scheduler.run_until_idle()
    assert get_cursor_text(session) == "tea → milk" and session.snapshot.query.settings.selection.filter == "milk"
    assert session.go_back()
    scheduler.run_until_idle()
    assert session.snapshot.query.settings.selection.filter is None and not session.go_back()


def test_going_back_stops_a_task_before_anything_else(scheduler, open_session, ten_baskets):
    session, results = open_session(ten_baskets, min_count=3, filter="milk"), []
    session.task_worker.submit(lambda _: "done", results.append)
    assert session.go_back()
    scheduler.run_until_idle()
    assert not results and session.snapshot.notice.text == "Stopped."
    assert session.snapshot.query.settings.selection.filter == "milk"


def test_holdout_validation_is_toggled_for_rules_only(scheduler, open_session, receipts):
    session = open_session(receipts)
    session.toggle_holdout()
    scheduler.run_until_idle()
    assert "holds" in session.snapshot.rows.columns
    session.toggle_holdout()
    scheduler.run_until_idle()
    assert "holds" not in session.snapshot.rows.columns
    session.switch_view(ITEMSETS_VIEW)
    with pytest.raises(InputError, match="findings and rules"):
        session.toggle_holdout()


@pytest.mark.parametrize("view", [RULES_VIEW, ITEMSETS_VIEW], ids=lambda view: view.title)
def test_itemsets_are_verified_by_a_second_algorithm(scheduler, open_session, ten_baskets, view):
    session = open_session(ten_baskets, min_count=3)
    session.switch_view(view)
    scheduler.run_until_idle()
    session.verify_results()
    scheduler.run_until_idle()
    assert "agree" in session.snapshot.notice.text and "11 itemsets" in session.snapshot.notice.text


def test_sequential_patterns_are_verified_and_a_search_is_not(scheduler, open_session, three_sequences):
    session = open_session(three_sequences, min_count=2)
    session.verify_results()
    scheduler.run_until_idle()
    assert "agree" in session.snapshot.notice.text
    session.switch_view(TOP_VIEW)
    scheduler.run_until_idle()
    with pytest.raises(InputError, match="one algorithm"):
        session.verify_results()
