import random
import subprocess
import sys
from contextlib import suppress
from dataclasses import FrozenInstanceError, fields

import pytest

from basketui.commands.frequent_patterns import (
    FINDINGS_VIEW,
    ITEMSETS_VIEW,
    RULES_VIEW,
    SEQUENCE_RULES_VIEW,
    SEQUENCES_VIEW,
)
from basketui.commands.pipeline import run_query
from basketui.commands.targeted_queries import TOP_VIEW
from basketui.errors import BasketuiError
from basketui.job import Job
from tests.session.helpers import list_entries

IMPORT_SCRIPT = """
import sys
from basketui.options.settings import Settings
from basketui.session.session import Session

session = Session(Settings("baskets.csv"), call_soon=print, on_change=lambda: None, on_crash=print)
session.set_visible_content(overview=True, preview=False, lattice=True)
snapshot = session.snapshot
assert not snapshot.is_stale and not snapshot.suggested_settings and snapshot.support_total == 1
print(sorted({"polars", "numpy", "pyarrow", "scipy", "numba", "textual"} & sys.modules.keys()))
"""


def test_a_session_imports_no_heavy_library_before_it_starts():
    process = subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], capture_output=True, text=True, check=True)
    assert process.stdout == "[]\n"


def list_changed_parts(before, after):
    return [field.name for field in fields(before) if getattr(before, field.name) is not getattr(after, field.name)]


def test_reading_a_snapshot_has_no_side_effects(scheduler, open_session, ten_baskets):
    changes = []
    session = open_session(ten_baskets, wait=False, min_count=3, on_change=lambda: changes.append(None))
    while session.workers.is_busy:
        scheduler.run_step()
        snapshot, counts_before = session.snapshot, (len(changes), scheduler.job_count)
        for part in (snapshot, snapshot.query, snapshot.rows, snapshot.lattice):
            for name in dir(part):
                getattr(part, name)
        assert (len(changes), scheduler.job_count) == counts_before
        assert not list_changed_parts(snapshot, session.snapshot)


def test_a_cursor_move_replaces_only_its_own_part_and_leaves_old_snapshots_alone(scheduler, open_session, ten_baskets):
    session = open_session(ten_baskets, min_count=3)
    before = session.snapshot
    session.rows.move_cursor(1)
    scheduler.run_until_idle()
    assert list_changed_parts(before, session.snapshot) == ["rows"] and before.rows.cursor == 0
    before = session.snapshot
    session.lattice.move_cursor(1)
    scheduler.run_until_idle()
    assert list_changed_parts(before, session.snapshot) == ["lattice"] and before.lattice.position.index == 0


def test_a_snapshot_cannot_be_modified(open_session, ten_baskets):
    snapshot = open_session(ten_baskets, min_count=3).snapshot
    parts = (snapshot.dataset, snapshot.summary, snapshot.query, snapshot.rows, snapshot.lattice, snapshot.triage)
    for part in (snapshot, *parts, snapshot.rows.listing, snapshot.lattice.view):
        with pytest.raises(FrozenInstanceError):
            setattr(part, fields(part)[0].name, None)
    for mapping in (snapshot.rows.page, snapshot.triage.marks, snapshot.lattice.view.nodes):
        with pytest.raises(TypeError):
            mapping[0] = None


def generate_visits_csv(generator):
    """Baskets of 12 customers, in which b tends to come with a, and d with c."""
    lines = ["basket,customer,date,item"]
    for basket in range(120):
        items = set(generator.sample("acefgh", 2))
        items |= {partner for item, partner in ("ab", "cd") if item in items and generator.random() < 0.9}
        lines += [f"{basket},{basket % 12},2024-03-{basket // 12 + 1:02},{item}" for item in sorted(items)]
    return "\n".join(lines)


def send_random_intent(session, generator):
    def mark_cursor_row():
        rows = session.snapshot.rows
        if rows.cursor_entry:
            session.triage.mark_entry(rows.listing.results.baskets, rows.cursor_entry, choose(["keep", "reject", None]))

    choose = generator.choice
    views = [FINDINGS_VIEW, RULES_VIEW, ITEMSETS_VIEW, TOP_VIEW, SEQUENCE_RULES_VIEW, SEQUENCES_VIEW]
    intents = [
        lambda: session.switch_view(choose(views), add_to_history=choose([False, True]), max_length=choose([2, 3])),
        lambda: session.step_threshold(choose(["support", "confidence", "lift", "then side"]), choose([-1, 1])),
        lambda: session.update_options(min_count=choose([2, 5, 9, 20])),
        lambda: session.update_options(filter=choose([None, "a", "-c", "count>6"])),
        lambda: session.update_options(sort=choose([None, "count", "support"]), reverse=choose([False, True])),
        lambda: session.update_options(marked=choose([None, None, "none", "keep"])),
        lambda: session.reload(without=choose([[], ["a"], ["e"]])),
        lambda: session.rows.move_cursor(generator.randrange(30)),
        lambda: session.lattice.change_level(choose([-1, 1])),
        lambda: session.lattice.move_cursor(generator.randrange(5)),
        lambda: session.set_visible_content(overview=True, preview=False, lattice=choose([False, True])),
        mark_cursor_row,
        session.triage.undo_marks,
        session.toggle_holdout,
        session.show_row_in_lattice,
        session.go_back,
    ]
    with suppress(BasketuiError):
        choose(intents)()


@pytest.mark.parametrize("seed", [*range(5), 16])
def test_random_intents_end_with_the_rows_of_the_command_pipeline(scheduler, open_session, write_file, seed):
    generator = random.Random(seed)
    changes = []
    source = write_file(generate_visits_csv(generator))
    session = open_session(source, min_count=5, max_length=3, on_change=lambda: changes.append(None))
    for _ in range(8):
        for _ in range(8):
            before, change_count = session.snapshot, len(changes)
            send_random_intent(session, generator)
            for _ in range(generator.choice([0, 0, 1, 2, 5, 20])):  # results arrive between any two intents
                scheduler.run_step()
            assert session.snapshot == before or len(changes) > change_count
        scheduler.run_until_idle()
        snapshot = session.snapshot
        assert not session.workers.is_busy and not snapshot.is_settling
        if snapshot.query.error or snapshot.rows.error:
            continue
        listing = snapshot.require_complete_listing()
        expected = run_query(listing.command, snapshot.dataset.baskets, listing.command_settings, Job(), True)
        entries = list_entries(session)
        assert entries == expected.rows.to_entries()
        assert snapshot.triage.annotations == expected.annotations
        assert snapshot.rows.cursor_entry == (entries[snapshot.rows.cursor] if entries else None)
