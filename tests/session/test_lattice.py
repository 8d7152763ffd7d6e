import pytest

from basketui.commands.targeted_queries import TOP_VIEW
from basketui.errors import InputError
from tests.session.helpers import format_entry, move_cursor_to, parse_entry


@pytest.fixture
def session(open_session, ten_baskets):
    return open_session(ten_baskets, min_count=3)


@pytest.fixture
def go_to(scheduler):
    def go_to_entry(session, text):
        session.lattice.go_to_entry(parse_entry(session, text))
        scheduler.run_until_idle()
        return session.snapshot.lattice.cursor_node

    return go_to_entry


def get_node_text(session):
    return format_entry(session.snapshot.dataset.baskets, session.snapshot.lattice.cursor_node.entry)


def count_by_text(session, nodes):
    return {format_entry(session.snapshot.dataset.baskets, node.entry): node.count for node in nodes}


def test_the_lattice_opens_on_the_most_frequent_pair_with_its_neighbors(session):
    view = session.snapshot.lattice.view
    assert get_node_text(session) == "bread + butter" and view.level_counts == (0, 5, 5, 1)
    assert count_by_text(session, view.subsets) == {"bread": 7, "butter": 5}
    assert count_by_text(session, view.supersets)["bread + butter + milk"] == 3
    assert (view.frequent_superset_count, view.superset_count) == (1, 4)


def test_the_column_is_published_before_its_neighbors_are_counted(scheduler, session):
    session.lattice.go_to_entry(parse_entry(session, "milk + tea"))
    assert session.snapshot.lattice.is_settling
    scheduler.run_until(lambda: not session.snapshot.lattice.is_settling)
    assert get_node_text(session) == "milk + tea" and not session.snapshot.lattice.view.subsets
    scheduler.run_until_idle()
    assert session.snapshot.lattice.view.subsets


def test_a_move_within_a_column_is_immediate_and_clamped(session):
    session.lattice.move_cursor(99)
    lattice = session.snapshot.lattice
    assert lattice.position.index == 4 and lattice.cursor_node.count == 3 and not lattice.is_settling


def test_going_to_the_same_entry_twice_finds_it_again(session, go_to):
    assert go_to(session, "tea") == go_to(session, "tea") is not None


def test_reversing_a_level_change_returns_to_the_previous_itemset(scheduler, session, go_to):
    go_to(session, "butter")
    for direction, expected in ((1, "bread + butter"), (-1, "butter"), (-1, "butter")):
        session.lattice.change_level(direction)
        scheduler.run_until_idle()
        assert get_node_text(session) == expected
    session.lattice.show_whole_level()
    scheduler.run_until_idle()
    assert get_node_text(session) == "butter" and session.snapshot.lattice.view.node_count == 6


def test_closed_and_maximal_itemsets_are_flagged(session, go_to):
    flags = [go_to(session, text).flag for text in ("butter", "bread + butter", "bread + butter + milk")]
    assert flags == ["", "closed", "maximal"]


def test_the_kind_cycles_only_once_the_flags_are_known(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, wait=False, min_count=3)
    scheduler.run_until(lambda: session.snapshot.rows.listing)
    with pytest.raises(InputError, match="not known yet"):
        session.lattice.cycle_kind()
    node_counts = []
    for _ in range(3):
        scheduler.run_until_idle()
        node_counts.append(session.snapshot.lattice.view.node_count)
        session.lattice.cycle_kind()
    assert node_counts == [5, 4, 2] and session.snapshot.lattice.position.kind == "frequent"


def test_a_pruned_itemset_names_its_infrequent_subset(session, go_to):
    assert (go_to(session, "bread + eggs").pruned_by,) == parse_entry(session, "eggs")


def test_the_cursor_follows_its_itemset_to_the_border_when_support_rises(scheduler, session, go_to):
    go_to(session, "bread + milk")
    session.update_options(min_count=5)
    scheduler.run_until_idle()
    assert get_node_text(session) == "bread + milk" and session.snapshot.lattice.position.anchor


def test_a_hidden_lattice_counts_nothing_until_it_is_shown(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, wait=False, min_count=3)
    session.set_visible_content(overview=False, preview=False, lattice=False)
    scheduler.run_until_idle()
    assert session.snapshot.lattice.view is None
    session.set_visible_content(overview=False, preview=False, lattice=True)
    scheduler.run_until_idle()
    assert get_node_text(session) == "bread + butter"


def test_a_rule_is_shown_as_its_itemset_even_from_a_view_without_a_lattice(scheduler, session):
    session.switch_view(TOP_VIEW, non_redundant=False, significant=False)
    scheduler.run_until_idle()
    move_cursor_to(session, "tea → milk")
    session.show_row_in_lattice()
    scheduler.run_until_idle()
    assert get_node_text(session) == "milk + tea"


def test_sequential_patterns_have_neighbors(scheduler, open_session, three_sequences, go_to):
    session = open_session(three_sequences, min_count=2)
    assert go_to(session, "1 → 2").count == 2
    view = session.snapshot.lattice.view
    assert count_by_text(session, view.subsets) == {"1": 3, "2": 3}
    assert count_by_text(session, view.supersets)["1 → 3 → 2"] == 1
    assert go_to(session, "2 → 1").count == 1


def test_flags_that_need_too_many_patterns_are_given_up_once_and_silently(scheduler, open_session, write_file):
    """Under a maximum gap, the flags depend on patterns of every length: here there are 7 ** 30."""
    session = open_session(write_file(("1 2 3 -1 " * 30 + "-2\n") * 2, "visits.txt"), min_count=2, max_length=2)
    assert "closed" in session.snapshot.lattice.results.frame
    session.update_options(max_gap=1)
    scheduler.run_until_idle()
    snapshot = session.snapshot
    assert snapshot.rows.listing.settings.sequences.max_gap and "closed" not in snapshot.lattice.results.frame
    assert not snapshot.notice or not snapshot.notice.is_error
    session.update_options(reverse=True)
    with scheduler.pause_worker(session.lattice._flag_worker):
        scheduler.run_until_idle()
    assert not session.workers.is_busy
