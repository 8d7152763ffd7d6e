"""Loading sequences of timed visits, and the database that the miners read, in which gap constraints are windows."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int32Array, Int64Array, IntArray, compute_offsets, concatenate_ranges
from basketui.data.baskets import Baskets
from basketui.data.loader import load_source
from basketui.errors import InputError
from basketui.formatting import format_duration, format_quantity
from basketui.job import Job
from basketui.options.groups import SECONDS_PER_UNIT, Gap, SequenceOptions
from basketui.options.settings import Settings
from basketui.options.types import format_fraction

_MICROSECONDS_PER_DAY = SECONDS_PER_UNIT["d"] * 10**6
_MIN_REMOVED_FRACTION = 0.05  # removing fewer positions does not repay the copy
_VISIT_INTERVALS = {"day": "1d", "hour": "1h", "minute": "1m"}
_VISIT_PHRASES = {"day": "on one day", "hour": "in one hour", "minute": "in one minute", "basket": "at one time"}
_LINE_BYTES = 48
_MAX_LINES = 2**31 - 2  # positions are int32
_MAX_TIME = 2**62  # differences must fit an int64
_MAX_SCALED_TIME = 2**48  # another decimal digit must stay exact in a float64
_MAX_TICKS_PER_UNIT = 10**15


@dataclass(frozen=True, eq=False)
class SequenceDatabase:
    """Visits are numbered through all sequences, in time order within each. A position is an index of `items`.

    After a step at visit `v`, the next step can be at the visits from `window_starts[v]` up to `window_stops[v]`.
    Both bounds are non-decreasing in `v`.
    """

    items: Int32Array  # ascending within each visit
    visit_offsets: Int64Array  # (visits + 1,) into `items`
    sequence_ids: Int32Array  # by visit
    window_starts: Int32Array
    window_stops: Int32Array
    item_count: int
    has_max_gap: bool  # then a pattern can be frequent although it is not without a middle step

    @property
    def visit_count(self) -> int:
        return len(self.sequence_ids)

    @cached_property
    def visit_ids(self) -> Int32Array:
        """The visit of each position."""
        return np.repeat(np.arange(self.visit_count, dtype=np.int32), np.diff(self.visit_offsets))

    @cached_property
    def positions_by_item(self) -> Int64Array:
        return np.argsort(self.items.astype(np.min_scalar_type(self.item_count)), kind="stable")

    @cached_property
    def item_offsets(self) -> Int64Array:
        """Where each item starts in `positions_by_item`."""
        return compute_offsets(np.bincount(self.items, minlength=self.item_count))

    @cached_property
    def sequence_counts(self) -> Int64Array:
        """The number of sequences that contain each item."""
        items = self.items[self.positions_by_item]
        is_first = self.mark_first_matches(items, self.visit_ids[self.positions_by_item])
        return np.bincount(items[is_first], minlength=self.item_count)

    def mark_first_matches(self, pattern_ids: IntArray, visits: IntArray) -> BoolArray:
        """Mark the first entry of each pattern in each sequence. Entries are grouped by pattern, then by sequence."""
        return mark_run_starts(pattern_ids) | mark_run_starts(self.sequence_ids[visits])

    def find_visits(self, item: int) -> IntArray:
        return np.asarray(self.visit_ids[self.items == item])

    def filter_positions(self, keep: BoolArray) -> SequenceDatabase:
        """Return the database with only these positions. Emptied visits remain, so the windows stay valid."""
        if keep.all():
            return self
        return replace(self, items=self.items[keep], visit_offsets=compute_offsets(keep)[self.visit_offsets])

    def filter_visits(self, keep: BoolArray) -> SequenceDatabase:
        return self.filter_positions(keep[self.visit_ids])

    def select_items(self, items: IntArray) -> SequenceDatabase:
        return self.filter_positions(np.bincount(items, minlength=self.item_count).astype(np.bool_)[self.items])

    def drop_infrequent_items(self, min_count: int) -> SequenceDatabase:
        """Return the database without the items below `min_count`, or unchanged if they have few positions."""
        is_frequent = self.sequence_counts >= min_count
        if np.diff(self.item_offsets)[~is_frequent].sum() <= _MIN_REMOVED_FRACTION * len(self.items):
            return self
        return self.filter_positions(is_frequent[self.items])

    def get_disjoint_windows(self, visits: IntArray, continues_run: BoolArray) -> tuple[IntArray, IntArray]:
        """Return the window bounds of `visits`, trimmed not to overlap the previous one where `continues_run`."""
        starts, stops = self.window_starts[visits], self.window_stops[visits]
        starts[1:] = np.maximum(starts[1:], stops[:-1] * continues_run[1:])
        return starts, stops


@dataclass(frozen=True, eq=False, repr=False)
class VisitSequences:
    """The loaded sequences. Each is a run of visits at increasing times, and each visit is a set of items."""

    baskets: Baskets
    labels: pl.Series  # by sequence
    sequence_offsets: Int64Array  # (sequences + 1,) into the visits
    visit_offsets: Int64Array  # (visits + 1,) into `items`
    items: Int32Array  # ascending within each visit
    times: Int64Array  # by visit, in ticks
    visit_by_basket: IntArray | None = None  # -1 for none. None where a basket is a sequence of one-line visits.
    time_kind: Literal["date", "number", "position"] = "position"
    ticks_per_unit: int = 1  # the unit of dates is the day
    noun: str = "sequence"
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.sequence_offsets) - 1

    @property
    def has_dates(self) -> bool:
        return self.time_kind == "date"

    @cached_property
    def sequence_ids(self) -> Int32Array:
        """The sequence of each visit."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.sequence_offsets))

    @cached_property
    def new_items(self) -> BoolArray:
        """The items that first occur after the median visit. Only dates are comparable between sequences."""
        is_new = np.full(self.baskets.items.height, self.has_dates)
        if self.has_dates:
            is_new[self.items[np.repeat(self.times <= np.median(self.times), np.diff(self.visit_offsets))]] = False
        return is_new

    def take_sequence(self, sequence_id: int) -> VisitSequences:
        start, stop = self.sequence_offsets[sequence_id : sequence_id + 2]
        visits = self.visit_by_basket
        return replace(
            self,
            labels=self.labels[sequence_id : sequence_id + 1],
            sequence_offsets=np.array([0, stop - start]),
            visit_offsets=self.visit_offsets[start : stop + 1] - self.visit_offsets[start],
            items=self.items[self.visit_offsets[start] : self.visit_offsets[stop]],
            times=self.times[start:stop],
            visit_by_basket=None if visits is None else np.where(visits < stop, visits - start, -1),
        )

    def format_duration(self, units: float) -> str:
        """Format a duration given in days, in the units of the time column, or in positions."""
        if self.has_dates:
            return format_duration(units * SECONDS_PER_UNIT["d"])
        unit_name = "position" if self.time_kind == "position" else "time unit"
        return f"{units:,.10g} {unit_name}{'' if units == 1 else 's'}"

    def format_times(self) -> list[str]:
        if not self.has_dates:
            return [format_fraction(Fraction(time, self.ticks_per_unit)) for time in self.times.tolist()]
        time_format = "%Y-%m-%d"
        if (self.times % _MICROSECONDS_PER_DAY).any():
            time_format += " %H:%M:%S" if (self.times % (60 * 10**6)).any() else " %H:%M"
        return pl.Series(self.times).cast(pl.Datetime("us")).dt.to_string(time_format).to_list()

    def build_database(self, options: SequenceOptions) -> SequenceDatabase:
        """Apply the gaps of `options`. Both are inclusive, and apply between each step and the next."""
        min_gap, max_gap = options.min_gap, options.max_gap
        sequence_stops = self.sequence_offsets[1:].astype(np.int32)[self.sequence_ids]
        starts = np.arange(1, len(self.times) + 1, dtype=np.int32)
        stops = sequence_stops
        if min_gap:
            distance = math.ceil(self._convert_gap(min_gap))
            starts = np.maximum(starts, self._find_visits_after(min_gap, distance, sequence_stops))
        if max_gap:
            distance = math.floor(self._convert_gap(max_gap)) + 1
            stops = np.maximum(starts, self._find_visits_after(max_gap, distance, sequence_stops))
        if min_gap and max_gap:
            is_comparable = bool(min_gap.unit) == bool(max_gap.unit)
            if is_comparable and self._convert_gap(min_gap) > self._convert_gap(max_gap):
                raise InputError(f"--min-gap {min_gap} is more than --max-gap {max_gap}. Lower it, or omit one.")
        arrays = (self.items, self.visit_offsets, self.sequence_ids, starts, stops)
        return SequenceDatabase(*arrays, item_count=self.baskets.items.height, has_max_gap=bool(max_gap))

    def _convert_gap(self, gap: Gap) -> Fraction:
        """Return `gap` in ticks. With dates, a gap without a unit is a number of visits."""
        if not gap.unit:
            return gap.amount if self.has_dates else gap.amount * self.ticks_per_unit
        if not self.has_dates:
            units = "positions" if self.time_kind == "position" else "the time column's units"
            source_name = self.baskets.source.name
            raise InputError(f"The gap {gap} needs dates, and {source_name} has none. Give a number of {units}.")
        return gap.amount * SECONDS_PER_UNIT[gap.unit] * 10**6

    def _find_visits_after(self, gap: Gap, distance: int, sequence_stops: Int32Array) -> Int32Array:
        """Return, for each visit, the first in its sequence at least `distance` later, or the sequence's stop."""
        counts_visits = self.has_dates and not gap.unit
        times = np.arange(len(self.times)) if counts_visits else self.times - self.times.min(initial=0)
        distinct_times = np.sort(times)
        distinct_times = distinct_times[mark_run_starts(distinct_times)]
        distance = min(distance, int(distinct_times.max(initial=0)) + 1)  # so that it fits an int64
        # Times become ranks, so that one search over (sequence, rank) keys serves every sequence.
        sequence_keys = self.sequence_ids.astype(np.int64) << 32
        target_keys = sequence_keys | np.searchsorted(distinct_times - distance, times)
        visits = np.searchsorted(sequence_keys | np.searchsorted(distinct_times, times), target_keys)
        return np.minimum(visits, sequence_stops).astype(np.int32)


def mark_run_starts(values: IntArray) -> BoolArray:
    """Return true at the first element of each run of equal `values`."""
    is_start = np.ones(len(values), dtype=np.bool_)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def expand_ranges(starts: IntArray, stops: IntArray) -> tuple[IntArray, IntArray]:
    """Return the concatenated elements of the ranges, and the index of the range of each element."""
    return concatenate_ranges(starts, stops - starts), np.repeat(np.arange(len(starts)), stops - starts)


def load_sequences(source: object, settings: Settings, job: Job) -> VisitSequences:
    """Load sequences from `Baskets`, or from any source that `load_source` accepts."""
    baskets = source if isinstance(source, Baskets) else load_source(source, settings.reading, job)
    if settings.sequences.visit != "day":
        baskets = _reload_by_exact_time(baskets, job)
    job.report_progress("Ordering the visits")
    line_count = len(np.asarray(baskets.item_ids))  # raises for baskets on a cluster
    if line_count > _MAX_LINES:
        raise InputError(f"Sequences are limited to {_MAX_LINES:,} lines. Select a subset with --where.")
    job.check_memory(line_count * _LINE_BYTES, f"The sequences of {baskets.source.name}")
    options = baskets.source.read_options
    customers = baskets.source.read_customers(job)
    is_line_per_sequence = customers is None or (not any(options.time) and customers.drop_nulls().is_unique().all())
    if options.layout in ("baskets", "list") and is_line_per_sequence:
        return _build_line_sequences(baskets, customers, job)
    if customers is None:
        name, columns = baskets.source.name, ", ".join(baskets.source.columns[:30])
        raise InputError(f"{name} has no customer column. Give --customer and --time. Its columns are: {columns}.")
    return _build_customer_sequences(baskets, customers, settings.sequences.visit, job)


def read_ordered_items(baskets: Baskets, job: Job) -> pl.DataFrame:
    """Return each `basket` with each `item` in source order, repeats included."""
    return baskets.source.read_line_items(job).sort("basket", maintain_order=True)


def _reload_by_exact_time(baskets: Baskets, job: Job) -> Baskets:
    """Reload baskets that were inferred to be a customer's day, because they hide the order within the day."""
    source, options = baskets.source, baskets.source.read_options
    basket_columns = (options.customer or "", *filter(None, options.time))
    is_inferred_from_customer = "basket" in source.inferred_options and options.customer in options.basket
    if not is_inferred_from_customer or set(basket_columns) <= set(options.basket):
        return baskets
    location = source.location or source.table.frame.select(source.columns)
    return load_source(location, replace(options, basket=basket_columns), job)


def _build_line_sequences(baskets: Baskets, customers: pl.Series | None, job: Job) -> VisitSequences:
    lines = read_ordered_items(baskets, job)
    sequence_offsets = compute_offsets(np.bincount(lines["basket"].to_numpy(), minlength=len(baskets)))
    labels = pl.Series(baskets.source.get_basket_labels(range(len(baskets)))) if customers is None else customers
    visits = (np.arange(lines.height + 1), lines["item"].to_numpy().astype(np.int32))
    notes = ["Each line is one sequence: its items are steps in the order written, and repeats count."]
    return VisitSequences(baskets, labels, sequence_offsets, *visits, _compute_ordinals(sequence_offsets), notes=notes)


def _build_customer_sequences(baskets: Baskets, customers: pl.Series, visit_unit: str, job: Job) -> VisitSequences:
    notes = _describe_excluded_baskets(baskets, customers.is_null(), "customer", job)
    times = baskets.source.read_times(job)
    if times is None:
        first_lines = baskets.source.read_line_items(job).with_row_index("line").unique("basket", keep="first")
        line_numbers = pl.zeros(len(baskets), pl.Int64, eager=True).scatter(first_lines["basket"], first_lines["line"])
        sequences = _group_into_visits(baskets, customers, line_numbers)
        sequences = replace(sequences, times=_compute_ordinals(sequences.sequence_offsets))
        visit_rule = "There is no time column, so each basket is a visit, in the order of the source."
    else:
        times = times.fill_nan(None) if times.dtype.is_float() else times
        notes += _describe_excluded_baskets(baskets, customers.is_not_null() & times.is_null(), "time", job)
        has_dates = times.dtype.is_temporal()
        ticks, ticks_per_unit = _convert_to_ticks(times, visit_unit)
        sequences = _group_into_visits(baskets, customers, ticks)
        sequences = replace(sequences, time_kind="date" if has_dates else "number", ticks_per_unit=ticks_per_unit)
        visit_rule = f"A customer's baskets {_VISIT_PHRASES[visit_unit if has_dates else 'basket']} are one visit."
    if baskets.source.read_options.layout == "spmf":
        has_no_times = (sequences.times == _compute_ordinals(sequences.sequence_offsets)).all()
        return replace(sequences, time_kind="position" if has_no_times else "number")
    totals = f"{format_quantity(len(sequences), 'customer')} made {format_quantity(len(sequences.times), 'visit')}."
    return replace(sequences, noun="customer", notes=[f"{totals} {visit_rule}", *notes])


def _group_into_visits(baskets: Baskets, customers: pl.Series, ticks: pl.Series) -> VisitSequences:
    """Merge a customer's baskets with equal `ticks` into one visit. Customers are ordered by their first basket."""
    ordered = (
        pl.DataFrame({"customer": customers, "time": ticks})
        .with_row_index("basket")
        .drop_nulls()
        .with_columns(first_basket=pl.col("basket").min().over("customer"))
        .sort("first_basket", "time")
    )
    if ordered.is_empty():
        raise InputError(f"No basket of {baskets.source.name} has a customer and a time. Check --customer and --time.")
    starts_sequence = mark_run_starts(ordered["first_basket"].to_numpy())
    starts_visit = starts_sequence | mark_run_starts(ordered["time"].to_numpy())
    visit_count = int(starts_visit.sum())
    visit_by_basket = np.full(len(baskets), -1)
    visit_by_basket[ordered["basket"].to_numpy()] = np.cumsum(starts_visit) - 1
    # Sorting (visit, item) keys merges the baskets of each visit.
    keys = np.repeat(visit_by_basket << 32, baskets.sizes)
    keys += baskets.item_ids
    keys.sort()
    keys = keys[mark_run_starts(keys) & (keys >= 0)]
    labels = ordered["customer"].filter(starts_sequence)
    sequence_offsets = np.append(np.flatnonzero(starts_sequence[starts_visit]), visit_count)
    visits = (compute_offsets(np.bincount(keys >> 32, minlength=visit_count)), keys.astype(np.int32))
    times = ordered["time"].to_numpy()[starts_visit]
    return VisitSequences(baskets, labels, sequence_offsets, *visits, times, visit_by_basket)


def _describe_excluded_baskets(baskets: Baskets, is_excluded: pl.Series, missing_role: str, job: Job) -> list[str]:
    if not is_excluded.any():
        return []
    line_count = int(is_excluded.gather(baskets.source.read_line_items(job)["basket"]).sum())
    amount = f"{format_quantity(line_count, 'line')} in {format_quantity(int(is_excluded.sum()), 'basket')}"
    return [f"Left out of the sequences, for having no {missing_role}: {amount}."]


def _convert_to_ticks(times: pl.Series, visit_unit: str) -> tuple[pl.Series, int]:
    """Return `times` as integers, so that gaps are exact, and the number of ticks per unit."""
    if times.dtype.is_temporal():
        if visit_unit in _VISIT_INTERVALS:
            times = times.dt.truncate(_VISIT_INTERVALS[visit_unit])
        return times.dt.epoch("us"), _MICROSECONDS_PER_DAY
    max_time = times.abs().max() or 0
    if not isinstance(max_time, int | float) or max_time >= _MAX_TIME:
        raise InputError(f"A time of {max_time!s} is too large to compute gaps. Check --time.")
    scale = 1
    if not times.dtype.is_integer():
        values = times.drop_nulls().to_numpy()
        while max_time * scale < _MAX_SCALED_TIME and scale < _MAX_TICKS_PER_UNIT:
            if (np.rint(values * scale) / scale == values).all():
                break
            scale *= 10
        times = (times * scale).round()
    return times.cast(pl.Int64), scale


def _compute_ordinals(sequence_offsets: Int64Array) -> Int64Array:
    """Return the 1-based index of each visit in its sequence."""
    return np.arange(1, sequence_offsets[-1] + 1) - np.repeat(sequence_offsets[:-1], np.diff(sequence_offsets))
