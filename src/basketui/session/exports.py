"""Jobs that take what is on screen: exporting it, and verifying it with a second algorithm."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from basketui.commands.frequent_patterns import ITEMSETS_COMMAND
from basketui.commands.info import INFO_COMMAND
from basketui.formatting import format_quantity
from basketui.job import Job
from basketui.options.groups import RULE_THRESHOLD_NAMES
from basketui.session.query_state import is_rules_view
from basketui.session.snapshot import SessionSnapshot
lazy from basketui.commands.pipeline import sort_and_limit
lazy from basketui.export.writers import export_onehot_matrix, export_results
lazy from basketui.session.listing import Listing, build_listing

type Exporter = Callable[[Path, Job, bool], str]
"""Takes a path, a job, and whether to overwrite an existing file. Returns a description of what it wrote."""


def create_row_exporter(snapshot: SessionSnapshot, *, kept_only: bool) -> Exporter:
    """Return an exporter of the listed rows, or of the kept rows whatever the filter is."""
    shown, triage = snapshot.require_complete_listing(), snapshot.triage

    def export_rows(path: Path, job: Job, overwrite: bool) -> str:
        listing = shown
        if kept_only:
            options = {"filter": None, "marked": "keep", "sort": None, "reverse": None}
            settings = shown.view.command.update_settings(shown.settings, **options)
            listing = build_listing(shown.view, settings, shown.run, triage.marks, job)
        rows, command = listing.selected.results, listing.command
        measures = [name for name in snapshot.rows.columns if name in rows.measures and name not in rows.output_fields]
        collection = triage.collection_name if triage.annotations else None
        settings = command.update_settings(listing.command_settings, measures=measures, collection=collection)
        rows = sort_and_limit(command, rows, settings, job)
        description = command.describe_export(rows.baskets, settings, listing.run.result.notes)
        export_results(rows, description, triage.annotations, path, job, overwrite)
        message = f"{format_quantity(len(rows), rows.kind)} to {path}."
        if kept_only and (missing_count := triage.mark_counts.get("keep", 0) - len(rows)):
            message += f" {missing_count:,} more are kept, but are not in this view at these thresholds."
        return message

    return export_rows


def create_onehot_exporter(snapshot: SessionSnapshot) -> Exporter:
    baskets = snapshot.dataset.require_baskets()

    def export_matrix(path: Path, job: Job, overwrite: bool) -> str:
        description = INFO_COMMAND.describe_export(baskets, snapshot.query.settings)
        export_onehot_matrix(baskets, description, path, job, overwrite)
        return f"{format_quantity(len(baskets), 'basket')} to {path}."

    return export_matrix


def verify_lattice(listing: Listing, job: Job) -> str:
    """Mine the lattice behind `listing` with two algorithms, and describe their agreement."""
    command, baskets = listing.view.command, listing.run.baskets
    settings = replace(listing.settings, thresholds=listing.run.result.thresholds)
    settings = command.update_settings(settings, verify=True, **dict.fromkeys(RULE_THRESHOLD_NAMES))
    if is_rules_view(listing.view):
        command, baskets = ITEMSETS_COMMAND, listing.results.baskets  # without the hold-out baskets
        settings = command.update_settings(settings, kind=None)
    mined = command.mine_rows(baskets, settings, job)
    return f"{mined.notes[-1]} Each found the same {format_quantity(len(mined.results), mined.results.kind)}."
