"""Matching one pattern with masks over the visits: its recount, its timelines and its neighbors. No miner uses this."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, IntArray, compute_offsets
from basketui.job import Job
from basketui.options.groups import SequenceOptions
from basketui.results import Entry
from basketui.sequences.database import SequenceDatabase, VisitSequences, mark_run_starts, read_ordered_items
from basketui.sequences.pattern_tree import decode_patterns, drop_item, encode_patterns


@dataclass(frozen=True)
class PatternRecount:
    frame: pl.DataFrame  # each supporting `sequence`, its `label`, its `visits`, and its `wait` for the last step
    antecedent_count: int | None
    consequent_count: int | None
    antecedent_only_ids: IntArray  # the sequences that contain the earlier steps but not the whole pattern

    @property
    def count(self) -> int:
        return self.frame.height


class TimelineVisit(NamedTuple):
    time: str
    item_ids: tuple[int, ...]
    basket_ids: tuple[int, ...]
    step_index: int | None  # the step of the pattern that the visit matches

    @property
    def is_matched(self) -> bool:
        return self.step_index is not None


@dataclass(frozen=True)
class PatternNeighbors:
    """The patterns that differ from `pattern` by one item, frequent or not."""

    pattern: Entry
    subpatterns: list[tuple[Entry, int]]
    superpatterns: pl.DataFrame  # `count` of an `item` that `joins` the step at index `step`, or else precedes it

    def get_superpattern(self, row: int) -> Entry:
        item, index, joins_step, _ = self.superpatterns.row(row)
        if joins_step:
            return (*self.pattern[:index], tuple(sorted((item, *self.pattern[index]))), *self.pattern[index + 1 :])
        return (*self.pattern[:index], (item,), *self.pattern[index:])


def recount_pattern(sequences: VisitSequences, pattern: Entry, options: SequenceOptions, job: Job) -> PatternRecount:
    """Count `pattern` from the items in the source lines, so that the result checks the miner's."""
    database = sequences.build_database(options)
    if sequences.visit_by_basket is None:
        lines = read_ordered_items(sequences.baskets, job).with_row_index("visit")
    else:
        lines = sequences.baskets.source.read_basket_items(sorted({item for step in pattern for item in step}), job)
        visits = sequences.visit_by_basket[lines["basket"].to_numpy()]
        lines = lines.with_columns(visit=visits).filter(visits >= 0)
    steps = _match_steps(database, pattern, lambda item: lines.filter(item=item)["visit"].to_numpy())
    matches = _find_earliest_matches(database, steps)
    sequence_ids = database.sequence_ids[matches[0]]
    frame = pl.DataFrame({"sequence": sequence_ids, "label": sequences.labels.gather(sequence_ids)})
    frame = frame.with_columns(visits=np.diff(sequences.sequence_offsets)[sequence_ids])
    if len(pattern) == 1:
        return PatternRecount(frame.with_columns(wait=pl.lit(None, pl.Float64)), None, None, sequence_ids[:0])
    waits = (sequences.times[matches[-1]] - sequences.times[matches[-2]]) / sequences.ticks_per_unit
    antecedent_ids = _find_sequence_ids(database, steps[:-1])
    consequent_count = len(_find_sequence_ids(database, steps[-1:]))
    antecedent_only_ids = np.setdiff1d(antecedent_ids, sequence_ids)
    return PatternRecount(frame.with_columns(wait=waits), len(antecedent_ids), consequent_count, antecedent_only_ids)


def build_timeline(
    sequences: VisitSequences, sequence_id: int, pattern: Entry, options: SequenceOptions
) -> list[TimelineVisit]:
    """Return the visits of one sequence, marking the earliest match of the longest prefix of `pattern` in it."""
    sequence = sequences.take_sequence(sequence_id)
    database = sequence.build_database(options)
    steps = _match_steps(database, pattern, database.find_visits)
    prefix_length = sum(bool(visits.any()) for visits in _match_forward(database, steps))
    matched_visits = _find_earliest_matches(database, steps[:prefix_length])[:, 0].tolist() if prefix_length else []
    basket_ids = [[sequence_id] if sequence.visit_by_basket is None else [] for _ in sequence.times]
    if sequence.visit_by_basket is not None:
        for basket_id in np.flatnonzero(sequence.visit_by_basket >= 0).tolist():
            basket_ids[sequence.visit_by_basket[basket_id]].append(basket_id)
    item_ids = [tuple(sequence.items[start:stop].tolist()) for start, stop in pairwise(sequence.visit_offsets)]
    step_ids = [matched_visits.index(visit) if visit in matched_visits else None for visit in range(len(item_ids))]
    return list(map(TimelineVisit, sequence.format_times(), item_ids, map(tuple, basket_ids), step_ids, strict=True))


def find_pattern_neighbors(
    sequences: VisitSequences, pattern: Entry, options: SequenceOptions, job: Job
) -> PatternNeighbors:
    database = sequences.build_database(options)

    def count_pattern(entry: Entry) -> int:
        job.raise_if_cancelled()
        return len(_find_sequence_ids(database, _match_steps(database, entry, database.find_visits)))

    codes = encode_patterns([pattern])
    shorter_entries = dict.fromkeys(decode_patterns(drop_item(codes, column))[0] for column in range(codes.shape[1]))
    subpatterns = [(entry, count_pattern(entry)) for entry in shorter_entries if entry]
    return PatternNeighbors(pattern, subpatterns, _count_superpatterns(database, pattern, job))


def _count_superpatterns(database: SequenceDatabase, pattern: Entry, job: Job) -> pl.DataFrame:
    def count_items(visits: BoolArray, excluded_items: tuple[int, ...], index: int, joins_step: bool) -> pl.DataFrame:
        job.raise_if_cancelled()
        counts = pl.DataFrame({"count": database.filter_visits(visits).sequence_counts})
        frame = counts.select(item=pl.row_index(), step=index, joins=joins_step, count="count")
        return frame.filter(pl.col("count") > 0, ~pl.col("item").is_in(excluded_items))

    steps = _match_steps(database, pattern, database.find_visits)
    forward, backward = _match_forward(database, steps), _match_backward(database, steps)
    frames = [count_items(forward[index] & backward[index], step, index, True) for index, step in enumerate(pattern)]
    all_visits = np.ones(database.visit_count, dtype=np.bool_)
    after_prefix = [all_visits, *(_find_successors(database, visits) for visits in forward)]
    before_suffix = [*(_find_predecessors(database, visits) for visits in backward), all_visits]
    for index, previous_step in enumerate(((), *pattern)):
        # Repeating a one-item step gives the same pattern as inserting the item before that step.
        duplicates = previous_step if len(previous_step) == 1 else ()
        frames.append(count_items(after_prefix[index] & before_suffix[index], duplicates, index, False))
    return pl.concat(frames).sort("count", "step", "joins", "item", descending=[True, True, False, False])


def _match_steps(database: SequenceDatabase, pattern: Entry, find_visits: Callable[[int], IntArray]) -> list[BoolArray]:
    """Return, for each step, the visits that contain all of its items."""
    masks = np.ones((len(pattern), database.visit_count), dtype=np.bool_)
    for mask, step in zip(masks, pattern, strict=True):
        for item in step:
            mask &= np.bincount(find_visits(item), minlength=database.visit_count) > 0
    return list(masks)


def _find_successors(database: SequenceDatabase, visits: BoolArray) -> BoolArray:
    """Return the visits that are in the window of one of `visits`."""
    start_counts = np.bincount(database.window_starts[visits], minlength=len(visits) + 1)
    stop_counts = np.bincount(database.window_stops[visits], minlength=len(visits) + 1)
    return np.cumsum(start_counts - stop_counts)[:-1] > 0


def _find_predecessors(database: SequenceDatabase, visits: BoolArray) -> BoolArray:
    """Return the visits that have one of `visits` in their window."""
    prefix_sums = compute_offsets(visits)
    return prefix_sums[database.window_stops] > prefix_sums[database.window_starts]


def _match_forward(database: SequenceDatabase, steps: list[BoolArray]) -> list[BoolArray]:
    """Return, for each step, the visits that match it after the earlier steps."""
    return list(accumulate(steps, lambda previous, step: step & _find_successors(database, previous)))


def _match_backward(database: SequenceDatabase, steps: list[BoolArray]) -> list[BoolArray]:
    """Return, for each step, the visits that match it before the later steps."""
    return list(accumulate(steps[::-1], lambda following, step: step & _find_predecessors(database, following)))[::-1]


def _find_first_visits(database: SequenceDatabase, visits: BoolArray) -> IntArray:
    """Return the first of `visits` in each sequence that has one."""
    visit_ids = np.flatnonzero(visits)
    return visit_ids[mark_run_starts(database.sequence_ids[visit_ids])]


def _find_sequence_ids(database: SequenceDatabase, steps: list[BoolArray]) -> IntArray:
    return database.sequence_ids[_find_first_visits(database, _match_forward(database, steps)[-1])]


def _find_earliest_matches(database: SequenceDatabase, steps: list[BoolArray]) -> IntArray:
    """Return the earliest visit of each step in any match, of shape (steps, supporting sequences).

    These visits are a match themselves, because taking the earlier of two matches at each step keeps every gap.
    """
    masks = zip(_match_forward(database, steps), _match_backward(database, steps), strict=True)
    return np.stack([_find_first_visits(database, forward & backward) for forward, backward in masks])
