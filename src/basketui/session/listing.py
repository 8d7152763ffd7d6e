"""Mined rows after filtering and sorting, with pages of plain Python values for display."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import IntArray
from basketui.commands.base import MiningCommand, View
from basketui.commands.frequent_patterns import FINDINGS_COMMAND, RULES_COMMAND, RulesCommand, count_rules
from basketui.commands.pipeline import evaluate_rows, filter_rows
from basketui.export.tables import resolve_measure_options
from basketui.job import Job
from basketui.options.groups import Thresholds
from basketui.options.settings import Settings
from basketui.results import Entry, Measure, Results
from basketui.rules.filters import SelectedRows
from basketui.session.result_cache import MiningRun
from basketui.sorting import compute_sort_keys, sort_rows

_MAX_ROWS_WITHOUT_WINDOW = 200_000  # in a longer list, a window around the cursor is sorted and published first
_KEY_SAMPLE_SIZE = 2_000


class Row(NamedTuple):
    entry: Entry
    values: Mapping[str, Any]
    family_size: int | None  # of the family that this row heads, or 0 for a member listed below its head


@dataclass(frozen=True, eq=False)
class Listing:
    view: View
    settings: Settings
    run: MiningRun
    marks: Mapping[Entry, str]
    command: MiningCommand
    command_settings: Settings  # with these settings, `command` lists the same rows outside the application
    unfiltered: Results  # the rows before the user's filters, with their hold-out verdicts
    selected: SelectedRows  # the rows that `command` lists
    results: Results  # the selected rows, and the members of expanded families
    sort_measure: Measure[Any]
    requested_measures: Sequence[str]  # the measures that the options name
    row_indices: IntArray
    """The index in `results` of each position from `first_position` on. Only a window until `is_sorted`."""
    first_position: int = 0
    followed_position: int | None = None  # where the row that the cursor follows is, if it is listed

    @property
    def row_count(self) -> int:
        return len(self.results)

    @property
    def is_sorted(self) -> bool:
        return len(self.row_indices) == self.row_count

    @property
    def group_measures(self) -> Sequence[str]:
        return self.results.group_measures

    def format_command_line(self) -> str:
        return self.command.format_command_line(self.command_settings)

    def get_rows(self, start: int, stop: int) -> Results:
        """Return the rows at the positions from `start` up to `stop`."""
        offset = self.first_position
        return self.results.take_rows(self.row_indices[max(start - offset, 0) : max(stop - offset, 0)])

    def build_page(
        self, start: int, stop: int, columns: Sequence[str], job: Job, skip_slow_measures: bool = False
    ) -> Mapping[int, Row]:
        """Return rows by position. If a measure needs a pass over the baskets, the others are published first."""
        rows = self.get_rows(start, stop)
        entries = rows.to_entries()
        family_sizes = rows.frame["family_size"].to_list() if "family_size" in rows.frame else [None] * len(rows)

        def build_rows(measure_names: Sequence[str]) -> Mapping[int, Row]:
            values = rows.compute_measures(measure_names, job).to_dicts()
            page_rows = map(Row, entries, values, family_sizes, strict=False)
            return frozendict(enumerate(page_rows, max(start, self.first_position)))

        measures = rows.measures
        names = [name for name in dict.fromkeys(["count", *columns, "warning"]) if name in measures]
        prepared_names = [name for name in names if rows.is_measure_prepared(name)]
        if skip_slow_measures or names == prepared_names or not entries:
            return build_rows(prepared_names)
        job.publish_partial(lambda: build_rows(prepared_names))
        return build_rows(names)

    def list_family(self, position: int) -> list[Entry]:
        """Return the listed rows of the family at `position`, its head first."""
        family_ids = self.results.frame["family"].to_numpy()[self.row_indices]
        is_member = family_ids == family_ids[position - self.first_position]
        return self.results.take_rows(self.row_indices[is_member]).to_entries()

    def count_family_marks(self, entry: Entry, marks: Mapping[Entry, str]) -> Mapping[str, int]:
        indices = self.unfiltered.find_rows([entry, *marks])
        family_ids = self.unfiltered.frame["family"].to_numpy()[indices]
        is_member = (family_ids == family_ids[0]) & (indices >= 0)
        return frozendict(Counter(compress(marks.values(), is_member[1:])))

    def unfold_families(self, entries: Sequence[Entry] | None, job: Job) -> Results:
        """Return the selected rows with those folded into them: the families of `entries`, or all for None."""
        settings = FINDINGS_COMMAND.update_settings(self.command_settings, unfolded=True)
        rows = filter_rows(self.command, SelectedRows(self.unfiltered, []), settings, self.marks, job).results
        if entries is None:
            return rows
        indices = rows.find_rows(entries)
        family_ids = rows.take_rows(indices[indices >= 0]).frame["family"].to_list()
        return rows.filter_rows(pl.col("family").is_in(family_ids))

    def order_rows(self, followed_entry: Entry | None, expanded_families: Sequence[Entry], job: Job) -> Listing:
        """Return this listing in order. For a long list, one with only a sorted window is published first."""
        results, sort_name, reverse = self.results, self.sort_measure.name, self.settings.selection.reverse
        row_indices = None
        if expanded_families and "family_size" in results.frame:
            members = self.unfold_families(expanded_families, job)
            results, row_indices = _insert_family_members(results, members, sort_name, reverse, job)
        followed_index = -1 if followed_entry is None else int(results.find_rows([followed_entry])[0])

        def apply_order(row_indices: IntArray, first_position: int = 0) -> Listing:
            offsets = np.flatnonzero(row_indices == followed_index).tolist() if followed_index >= 0 else []
            listing = replace(self, results=results, row_indices=row_indices, first_position=first_position)
            return replace(listing, followed_position=first_position + offsets[0]) if offsets else listing

        if row_indices is not None:
            return apply_order(row_indices)
        if len(results) > _MAX_ROWS_WITHOUT_WINDOW:
            job.publish_partial(lambda: apply_order(*_sort_window(results, sort_name, reverse, followed_index, job)))
        return apply_order(sort_rows(results, sort_name, reverse, job))


def build_listing(view: View, settings: Settings, run: MiningRun, marks: Mapping[Entry, str], job: Job) -> Listing:
    """Run the pipeline's stages between mining and sorting. The listing has no positions until `order_rows`."""
    command = view.command
    evaluated = run.get_evaluated_rows(command, settings, job)
    command_settings = command.resolve_settings(settings, run.result)
    if isinstance(command, RulesCommand) and settings.selection.marked not in (None, "none"):
        # Marked rules are listed whatever the thresholds have become since, and none is folded or pruned away.
        entries = [entry for entry, mark in marks.items() if settings.selection.marked in ("any", mark)]
        no_pruning = {"unfolded": True, "holds": None, "non_redundant": None, "significant": None}
        command_settings = FINDINGS_COMMAND.update_settings(command_settings, **no_pruning)
        if (evaluated.results.find_rows(entries) < 0).any():
            command = RULES_COMMAND
            command_settings = replace(command_settings, thresholds=Thresholds())
            counted = count_rules(run.baskets, entries, command_settings, job)
            evaluated = evaluate_rows(command, counted, command_settings, job)
    selected = filter_rows(command, evaluated, command_settings, marks, job)
    rows = selected.results
    sort_measure = rows.resolve_measure(view.command.get_sort_measure(settings) or rows.default_sort)
    return Listing(
        view,
        settings,
        run,
        marks,
        command,
        command_settings,
        unfiltered=evaluated.results,
        selected=selected,
        results=rows.prepare_measures([sort_measure.name], job),
        sort_measure=sort_measure,
        requested_measures=resolve_measure_options(rows, settings),
        row_indices=np.empty(0, dtype=np.int64),
    )


def _sort_window(results: Results, sort_name: str, reverse: bool, row_index: int, job: Job) -> tuple[IntArray, int]:
    """Sort only the rows whose keys are near that of `row_index`, or the first rows if it is -1.

    Returns their indices in list order, and the position of the first. The bounds come from a sample of the keys.
    """
    keys = compute_sort_keys(results, sort_name, reverse, job)
    sample = np.unique(keys[:: len(keys) // _KEY_SAMPLE_SIZE])
    sample = sample[~np.isnan(sample)]
    if not len(sample) or (row_index >= 0 and np.isnan(keys[row_index])):
        return sort_rows(results, sort_name, reverse, job), 0
    rank = int(np.searchsorted(sample, keys[row_index])) if row_index >= 0 else len(sample)
    max_key = sample[rank + 1] if rank + 1 < len(sample) else np.inf
    min_key = sample[rank - 2] if rank >= 2 else -np.inf
    is_before = keys > max_key
    window = np.flatnonzero((keys >= min_key) & ~is_before)
    return window[sort_rows(results.take_rows(window), sort_name, reverse, job)], int(np.count_nonzero(is_before))


def _insert_family_members(
    heads: Results, members: Results, sort_name: str, reverse: bool, job: Job
) -> tuple[Results, IntArray]:
    """Return `heads` and `members` as one result, with the order that puts each family's members below its head."""
    members = members.prepare_measures([sort_name], job)
    members = replace(members, frame=members.frame.join(heads.frame, ["antecedent", "consequent"], "anti"))
    frames = [rows.take_rows(sort_rows(rows, sort_name, reverse, job)).frame for rows in (heads, members)]
    frame = pl.concat(frames, how="diagonal").with_columns(pl.col("family_size").fill_null(0))
    head_index = pl.col("index").min().over("family")
    order = frame.with_row_index().select(pl.col("index").sort_by(head_index, "index"))
    return replace(heads, frame=frame), order.to_series().to_numpy()
