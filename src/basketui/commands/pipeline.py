"""The stages from a source to result rows: load, mine, evaluate, filter, and sort.

The command line and the Python API call `run_query`. The application calls each stage, and caches between them.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from basketui.commands.base import Command, MiningCommand, MiningResult, TableCommand
from basketui.commands.frequent_patterns import count_rules
from basketui.data.baskets import Baskets
from basketui.data.loader import load_source
from basketui.errors import InputError
from basketui.formatting import format_percent, format_quantity, join_words
from basketui.job import Job
from basketui.options.groups import MinerOptions, SelectionOptions
from basketui.options.reading import ReadOptions
from basketui.options.roles import ROLE_NAMES
from basketui.options.settings import Settings, format_arguments
from basketui.options.types import UNLIMITED_LENGTH
from basketui.store.store import Store
lazy from basketui.cluster.loader import attach_cluster, load_on_cluster
lazy from basketui.export import tables
lazy from basketui.export.files import get_output_format
lazy from basketui.export.writers import export_frame, export_results
lazy from basketui.results import Entry, Results
lazy from basketui.rules.filters import SelectedRows, parse_filter, select_rows
lazy from basketui.rules.rules import Rules
lazy from basketui.sorting import sort_rows
lazy from basketui.store.store import Annotation
lazy from basketui.validation.holdout import validate_on_holdout


@dataclass(frozen=True)
class QueryResult:
    """The complete result of a command."""

    command: Command
    baskets: Baskets
    settings: Settings  # They reproduce `rows`: an automatic minimum support and the collection are filled in.
    rows: Results | pl.DataFrame  # Sorted and limited from a `MiningCommand`, or a frame from a `TableCommand`.
    notes: Sequence[str] = ()
    hidden_counts: Sequence[tuple[int, str]] = ()  # The number of rows that each stage dropped, with the reason.
    annotations: Mapping[Entry, Annotation] = frozendict()

    @property
    def summary(self) -> str:
        default_noun = self.rows.kind if isinstance(self.rows, Results) else "row"
        shown = format_quantity(len(self.rows), self.command.row_noun or default_noun)
        hidden = "; ".join(f"{count:,} {reason}" for count, reason in self.hidden_counts)
        return f"{shown}. Not shown: {hidden}." if hidden else f"{shown}."

    def to_frame(self, job: Job) -> pl.DataFrame:
        if isinstance(self.rows, pl.DataFrame):
            return self.rows
        measure_names = tables.list_requested_measures(self.rows, self.settings)
        return tables.build_table(self.rows, measure_names, self.annotations, job)

    def iter_chunks(self, output_format: str, job: Job) -> Iterable[pl.DataFrame]:
        """Return the rows of `to_frame` for `output_format`, in chunks that fit the memory budget."""
        if isinstance(self.rows, pl.DataFrame):
            return [self.rows if output_format == "jsonl" else tables.flatten_table(self.rows)]
        measure_names = tables.list_requested_measures(self.rows, self.settings)
        # Computed now, so that progress is still shown and an error precedes any output.
        rows = self.rows.prepare_measures([*self.rows.output_fields, *measure_names], job)
        return tables.iter_table_chunks(rows, measure_names, self.annotations, job)

    def write_file(self, path: Path, job: Job) -> None:
        """Export the rows in the format of the suffix of `path`, replacing any existing file."""
        if isinstance(self.rows, pl.DataFrame):
            (frame,) = self.iter_chunks(get_output_format(path), job)
            description = self.command.describe_export(self.baskets, self.settings)
            export_frame(frame, self.baskets, description, path, job, overwrite=True)
        else:
            description = self.command.describe_export(self.rows.baskets, self.settings, [*self.notes, self.summary])
            export_results(self.rows, description, self.annotations, path, job, overwrite=True)


class _StoredMarks(NamedTuple):
    collection_name: str | None = None
    annotations: Mapping[Entry, Annotation] = frozendict()

    def list_requested_entries(self, selection: SelectionOptions) -> list[Entry]:
        """Return the rows that have the mark that `--marked` asks for."""
        return [entry for entry, (mark, _) in self.annotations.items() if mark and selection.marked in ("any", mark)]


def load_baskets(
    source: object, read_options: ReadOptions, job: Job, store: Store | None = None, cluster: str | None = None
) -> tuple[Baskets, list[str]]:
    """Load `source`, with the roles confirmed for it in `store` unless a layout or any role is given.

    Returns the baskets, and a note if confirmed roles were used. `cluster` is the value of `--cluster`.
    """
    is_path = isinstance(source, str | os.PathLike) and source != "-"

    def load_with(options: ReadOptions) -> Baskets:
        if cluster and is_path:
            return load_on_cluster(source, options, cluster, job)
        return apply_cluster_option(load_source(source, options, job), cluster)

    given_options = read_options.get_non_defaults()
    has_given_roles = bool(given_options.keys() & {"layout", *ROLE_NAMES})
    roles = (store or Store()).load_roles(str(source)) if is_path and not has_given_roles else None
    if roles:
        with suppress(InputError):  # The path may now be a different file, without these columns.
            baskets = load_with(read_options.with_options(**roles.options | given_options))
            if baskets.source.columns == roles.columns:
                note = f"Using the roles that were confirmed for this file: {format_arguments(roles.options)}"
                return baskets, [note]
    return load_with(read_options), []


def apply_cluster_option(baskets: Baskets, cluster: str | None) -> Baskets:
    return attach_cluster(baskets, cluster) if cluster else baskets


def evaluate_rows(command: MiningCommand, mined: MiningResult, settings: Settings, job: Job) -> SelectedRows:
    """Run the slow steps, which no filter or mark affects: the command's pruning, then hold-out validation."""
    pruned = command.prune_rows(mined.results, settings, job)
    if mined.split and isinstance(pruned.results, Rules):
        return replace(pruned, results=validate_on_holdout(pruned.results, mined.split, job))
    return pruned


def filter_rows(
    command: MiningCommand, evaluated: SelectedRows, settings: Settings, marks: Mapping[Entry, str], job: Job
) -> SelectedRows:
    """Run the fast steps: the user's filters, then the command's reduction, such as to one finding per family."""
    selected = select_rows(evaluated.results, settings, marks, job)
    selected = replace(selected, hidden_counts=[*evaluated.hidden_counts, *selected.hidden_counts])
    return command.reduce_rows(selected, settings, job)


def sort_and_limit(command: Command, results: Results, settings: Settings, job: Job) -> Results:
    """Apply `--sort`, `--reverse` and `--limit`."""
    row_indices = sort_rows(results, command.get_sort_measure(settings), settings.selection.reverse, job)
    return results.take_rows(row_indices[: settings.selection.limit])


def run_query(
    command: Command, baskets: Baskets, settings: Settings, job: Job, include_marks: bool = False
) -> QueryResult:
    """Run every stage after loading. `include_marks` reads the stored marks even if no option refers to them."""
    if isinstance(command, TableCommand):
        return QueryResult(command, baskets, settings, command.compute_table(baskets, settings, job))
    assert isinstance(command, MiningCommand)
    _validate_selection(command, baskets, settings, job)
    mined, stored = _mine_with_marks(command, baskets, settings, job, include_marks)
    notes = [*_describe_automatic_support(mined, settings), *mined.notes, *_describe_marks(mined, stored, settings)]

    settings = command.resolve_settings(settings, mined)
    if stored.annotations:
        settings = settings.with_group(replace(settings.selection, collection=stored.collection_name))
    marks = {entry: mark for entry, (mark, _) in stored.annotations.items() if mark}
    selected = filter_rows(command, evaluate_rows(command, mined, settings, job), settings, marks, job)
    shown = selected.replace_results(sort_and_limit(command, selected.results, settings, job), "past the limit")
    return QueryResult(command, baskets, settings, shown.results, notes, shown.hidden_counts, stored.annotations)


def _validate_selection(command: MiningCommand, baskets: Baskets, settings: Settings, job: Job) -> None:
    """Run the stages on an empty result, so that an invalid filter or measure name is reported before mining."""
    selection = settings.selection
    comparisons = parse_filter(selection.filter or "").list_comparisons(baskets)
    if not (comparisons or selection.sort or selection.measures or settings.holdout.holds):
        return
    silent_job = replace(job, on_progress=None, on_partial=None)
    unreachable = settings.thresholds.with_options(min_count=len(baskets) + 1, max_length=1)
    dry_run_settings = replace(settings, thresholds=unreachable, miner=MinerOptions())
    if mined := command.mine_dry_run(baskets, dry_run_settings, silent_job):
        evaluated = evaluate_rows(command, mined, settings, silent_job)
        tables.resolve_measure_options(filter_rows(command, evaluated, settings, {}, silent_job).results, settings)


def _mine_with_marks(
    command: MiningCommand, baskets: Baskets, settings: Settings, job: Job, include_marks: bool
) -> tuple[MiningResult, _StoredMarks]:
    selection = settings.selection
    requests_marked_rows = selection.marked not in (None, "none")
    if command.counts_marked_rules and requests_marked_rows and settings.thresholds.is_automatic:
        # The user did not choose the automatic minimum support, so it must not exclude a marked rule.
        stored = _load_marks(baskets, Rules.kind, selection)
        return count_rules(baskets, stored.list_requested_entries(selection), settings, job), stored
    mined = command.mine_rows(baskets, settings, job)
    if include_marks or selection.marked or selection.collection:
        return mined, _load_marks(baskets, mined.results.kind, selection)
    return mined, _StoredMarks()


def _load_marks(baskets: Baskets, kind: str, selection: SelectionOptions) -> _StoredMarks:
    store = Store()
    if selection.marked or selection.collection:
        with store.database.read_transaction():  # Raises for a corrupt store, which would otherwise look empty.
            pass
    # Identifying the data set is skipped if the store has no collection at all.
    names = [collection.name for collection in store.list_collections(baskets)] if store.list_collections() else []
    if selection.collection and selection.collection not in names:
        suggestion = f"Try {join_words(names, 'or')}." if names else "It has none: marks are made in the application."
        raise InputError(f'This data set has no collection "{selection.collection}". {suggestion}')
    if not names:
        return _StoredMarks()
    collection = store.open_collection(baskets, selection.collection or names[0])
    return _StoredMarks(collection.name, collection.read_annotations(baskets, kind))


def _describe_automatic_support(mined: MiningResult, settings: Settings) -> list[str]:
    min_count = mined.thresholds.min_count
    if not settings.thresholds.is_automatic or min_count is None:
        return []
    arguments = f"--min-count {min_count}"
    if settings.thresholds.max_length is None and mined.thresholds.max_length not in (None, UNLIMITED_LENGTH):
        arguments += f" --max-length {mined.thresholds.max_length}"
    support = format_percent(min_count / mined.results.total_count)
    return [f"No minimum support was given, so automatic thresholds are used: {arguments} (support {support})."]


def _describe_marks(mined: MiningResult, stored: _StoredMarks, settings: Settings) -> list[str]:
    """Return notes on why `--marked` lists fewer rows than expected, or what limits their validity."""
    kind = mined.results.kind
    if settings.selection.marked and not stored.annotations:
        if stored.collection_name:
            return [f'The collection "{stored.collection_name}" has no marked {kind} with these input options.']
        return [f"No {kind} of this data set has a mark yet. Marks are made in the application."]
    entries = stored.list_requested_entries(settings.selection)
    notes = []
    if entries and mined.split:
        notes.append("A rule marked without --holdout was chosen with the test baskets, so its validation is biased.")
    if entries and (missing_count := int((mined.results.find_rows(entries) < 0).sum())):
        notes.append(f"These thresholds exclude {format_quantity(missing_count, f'marked {kind}')}.")
    return notes
