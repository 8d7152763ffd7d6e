"""Mining sequential patterns and sequential rules from loaded sequences, and their result rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, IntArray, split_range
from basketui.formatting import format_count, format_percent, format_quantity, format_ratio, format_yes_no, join_words
from basketui.job import Job
from basketui.mining.counting import find_kth_largest
from basketui.mining.itemsets import SIZE_MEASURE, build_itemset_frame, get_item_dtype
from basketui.mining.thresholds import (
    AUTO_MAX_LENGTH,
    AUTO_PAIR_COUNT,
    build_budget_error,
    find_fitting_thresholds,
    get_auto_count_floor,
    suggest_min_count,
)
from basketui.options.groups import SECONDS_PER_UNIT, SequenceOptions, Thresholds
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import Entry, Measure, MinedResults, Results, Side, define_column_measure, index_measures
from basketui.rules.measures import COUNT_BASED_MEASURES, RULE_OUTPUT_FIELDS
from basketui.rules.rules import meets_confidence_and_lift
from basketui.sequences.algorithms import run_algorithm, select_ready_algorithm
from basketui.sequences.counting import PATTERN_BYTES, iter_id_lists
from basketui.sequences.database import SequenceDatabase, VisitSequences
from basketui.sequences.pattern_tree import PatternTree, decode_patterns, drop_item, encode_patterns, flatten_steps
from basketui.sorting import argsort_descending

_VISIT_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "basket": 0}
_SAMPLED_ITEMS = 256
_BATCH_CODES = 1 << 20


def mine_sequences(
    sequences: VisitSequences, thresholds: Thresholds, options: SequenceOptions, kind: str, job: Job
) -> SequentialPatterns:
    """Return the patterns of this `kind`: frequent, closed or maximal."""
    database = sequences.build_database(options)
    min_count = thresholds.resolve_min_count(len(sequences))
    is_auto_count = min_count is None
    max_length = thresholds.max_length or (AUTO_MAX_LENGTH if is_auto_count else UNLIMITED_LENGTH)
    if min_count is None:
        min_count = _choose_auto_count(database, len(sequences), job)
    notes = []
    for gap in filter(None, (options.min_gap, options.max_gap)):
        if sequences.has_dates and not gap.unit:
            notes.append(f"The gap {gap} has no unit, so it counts visits. For days, write {gap}d.")
        elif gap.unit and gap.amount * SECONDS_PER_UNIT[gap.unit] < _VISIT_SECONDS[options.visit]:
            notes.append(f"The gap {gap} is shorter than a visit, which is one {options.visit}. Try --visit basket.")
    try:
        tree, algorithm, levels = run_algorithm(options.algorithm, database, min_count, max_length, job, is_auto_count)
        verifier = select_ready_algorithm(excluded=algorithm) if options.verify else None
        if verifier and not run_algorithm(verifier, database, min_count, max_length, job).tree.is_equal(tree):
            raise RuntimeError(f"{algorithm} and {verifier} found different patterns.")
        if len(tree) == 1:
            max_support = f"{database.sequence_counts.max(initial=0):,}/{len(sequences):,}"
            notes.append(f"No pattern is frequent: the most frequent item is in {max_support} {sequences.noun}s.")
        patterns = SequentialPatterns(sequences.baskets, pl.DataFrame(), sequences, options, tree, notes, kind)
        patterns = replace(patterns, algorithm=algorithm, verified_by=verifier, levels=levels)
        return replace(patterns, min_count=min_count, max_length=max_length).rebuild_rows(job)
    except MemoryError:
        pass  # The advice is computed outside the handler, whose traceback keeps the abandoned patterns in memory.

    def measure_bytes(count: int, length: int, job: Job) -> float:
        mined_length = length if kind == "frequent" else _get_closure_length(database, length)
        return len(run_algorithm(select_ready_algorithm(), database, count, mined_length, job).tree) * PATTERN_BYTES

    suggestions = []
    for label, values in find_fitting_thresholds(measure_bytes, sequences.baskets, min_count, max_length, job):
        if not isinstance(count := values.get("min_count"), int):
            suggestions.append((label, values))
        elif count <= database.sequence_counts.max():  # the label must give the support in sequences, not baskets
            suggestions.append(suggest_min_count(count, len(sequences)))
    raise build_budget_error("patterns", min_count, suggestions, job)


def _choose_auto_count(database: SequenceDatabase, sequence_count: int, job: Job) -> int:
    """Return the count of the `AUTO_PAIR_COUNT`-th most frequent pattern of two items.

    The pairs of the most frequent items give a lower bound, below which no other item needs to be read.
    """
    min_count = get_auto_count_floor(sequence_count)
    items_by_count = np.argsort(-database.sequence_counts, kind="stable")
    for item_count in (_SAMPLED_ITEMS, database.item_count):
        tree = run_algorithm("auto", database.select_items(items_by_count[:item_count]), min_count, 2, job).tree
        min_count = find_kth_largest(tree.counts[tree.sizes == 2], AUTO_PAIR_COUNT, default=min_count)
        if (database.sequence_counts >= min_count).sum() <= item_count:
            break
    return min_count


@dataclass(frozen=True, eq=False)
class SequenceResults(Results):
    """The base of patterns and sequential rules. The `id` column of `frame` is each row's node in `tree`."""

    sequences: VisitSequences
    options: SequenceOptions
    tree: PatternTree
    notes: Sequence[str] = ()

    @property
    def total_count(self) -> int:
        return len(self.sequences)

    @property
    def nodes(self) -> Int64Array:
        return self.frame["id"].to_numpy().astype(np.int64)

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        plural = f"{self.sequences.noun}s"
        reorder_help = "The last step repeats an earlier item."
        return index_measures(
            replace(super().measures["count"], title=plural.title(), help=f"The number of {plural} with the pattern."),
            replace(super().measures["support"], help=f"The fraction of {plural} with the pattern."),
            SIZE_MEASURE,
            define_column_measure("steps", "Steps", "The number of steps.", format_count),
            define_column_measure("reorder", "Reorder", reorder_help, format_yes_no, type(self)._add_reorder_column),
        )

    def to_entries(self) -> list[Entry]:
        return decode_patterns(self.get_patterns())

    def contains_any(self, item_mask: BoolArray, side: Side = "any") -> BoolArray:
        return np.asarray(np.append(item_mask, False)[self.get_patterns(side) >> 1].any(axis=1))

    def find_rows(self, entries: Sequence[Entry]) -> Int64Array:
        row_by_node = np.full(len(self.tree) + 1, -1)
        row_by_node[self.nodes] = np.arange(len(self))
        return row_by_node[self.tree.find_nodes(encode_patterns(entries))]

    def get_patterns(self, side: Side = "any") -> IntArray:
        """Return the codes of each row: all of them, those before the last step ("if"), or the last step ("then")."""
        if side == "any":
            return self.tree.get_patterns(self.nodes)
        antecedents = self.tree.antecedent_nodes[self.nodes]
        if side == "if":
            return self.tree.get_patterns(antecedents)
        return self.tree.get_patterns(self.nodes, skipped_sizes=self.tree.sizes[antecedents])

    def _build_names(self, side: Side) -> pl.Series:
        """Return `side` of each row as a list of steps, or "then" as its only step. A step is a list of item names."""
        steps, step_counts = flatten_steps(self.get_patterns(side), get_item_dtype(self.baskets))
        names = steps.take_name_lists(np.arange(len(steps)), self.baskets)
        if side == "then":
            return names
        rows = pl.Series("row", np.repeat(np.arange(len(self)), step_counts)).set_sorted()
        return names.to_frame("step").group_by(rows, maintain_order=True).agg("step")["step"]

    def _describe_first_steps(self) -> tuple[list[str], str]:
        """Return a phrase for each step of the first row, and the verb that agrees with its count."""
        phrases = [
            join_words(self.baskets.get_item_names(step)) + (" together" if len(step) > 1 else "")
            for step in self.take_rows(slice(1)).to_entries()[0]
        ]
        if self.sequences.noun == "customer":
            return phrases, "had"
        return phrases, "has" if self.frame["count"][0] == 1 else "have"

    def _add_reorder_column(self, job: Job) -> Self:
        return self.with_columns(reorder=compute_reorder_mask(self))


@dataclass(frozen=True, eq=False)
class SequentialPatterns(SequenceResults, MinedResults):
    """As mined, rows are ordered by descending count, then by size, then by item names."""

    pattern_kind: str = "frequent"  # which nodes of `tree` are rows: frequent, closed or maximal
    _flags_by_node: dict[str, BoolArray] = field(default_factory=dict, repr=False)  # a cache, shared with row subsets

    kind: ClassVar[str] = "sequence"

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        add_flags = type(self)._add_flag_columns
        return index_measures(
            *super().measures.values(),
            define_column_measure("closed", "Closed", "No superpattern has the same count.", format_yes_no, add_flags),
            define_column_measure("maximal", "Maximal", "No superpattern is frequent.", format_yes_no, add_flags),
        )

    def build_name_columns(self) -> dict[str, pl.Series]:
        return {"sequence": self._build_names("any")}

    def describe_first_row(self, job: Job) -> str:
        steps, verb = self._describe_first_steps()
        count = self.frame["count"][0]
        total = format_quantity(self.total_count, self.sequences.noun)
        return f"{count:,} of the {total} {verb} {', then '.join(steps)}: {format_percent(count / self.total_count)}."

    def rebuild_rows(self, job: Job) -> SequentialPatterns:
        """Return the result with a row for each pattern of `tree` that is of `pattern_kind`."""
        tree = self.tree
        nodes = argsort_descending(tree.counts[1:].astype(np.uint32)) + 1
        frame = build_itemset_frame(nodes, tree.sizes[nodes], tree.counts[nodes])
        patterns = replace(self, frame=frame, _flags_by_node={})
        patterns = patterns.with_columns(steps=tree.step_counts[nodes].astype(np.uint32))
        if self.pattern_kind == "frequent":
            return patterns
        return patterns._add_flag_columns(job).filter_rows(pl.col(self.pattern_kind))

    def tighten_thresholds(self, min_count: int, max_length: int, job: Job) -> SequentialPatterns:
        """Return what mining with these thresholds would give. Looser thresholds are ignored."""
        min_count = max(min_count, self.min_count)
        max_length = min(max_length, self.max_length)
        if (min_count, max_length) == (self.min_count, self.max_length):
            return self
        levels = self.levels[:max_length] if min_count == self.min_count else ()
        tree = self.tree.filter_by_thresholds(min_count, max_length)
        return replace(self, tree=tree, min_count=min_count, max_length=max_length, levels=levels).rebuild_rows(job)

    def _add_flag_columns(self, job: Job) -> Self:
        if not self._flags_by_node:
            self._flags_by_node.update(_compute_node_flags(self, job))
        return self.with_columns(**{name: flags[self.nodes] for name, flags in self._flags_by_node.items()})


def compute_reorder_mask(results: Results) -> BoolArray:
    """Return whether the last step of each pattern or sequential rule repeats an earlier item."""
    assert isinstance(results, SequenceResults)
    earlier_items = results.get_patterns("if") >> 1
    is_reorder = np.zeros(len(results), dtype=np.bool_)
    for items in results.get_patterns("then").T >> 1:
        is_reorder |= (earlier_items == items[:, None]).any(axis=1) & (items >= 0)
    return is_reorder


@dataclass(frozen=True, eq=False)
class SequenceRules(SequenceResults):
    """The antecedent is the earlier steps of a pattern, and the consequent is its last step."""

    kind: ClassVar[str] = "sequence rule"
    default_sort: ClassVar[str] = "lift"

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        # The other rule measures need a 2 × 2 table, which has no cell for both sides in the wrong order.
        basket_measures = [COUNT_BASED_MEASURES[name] for name in RULE_OUTPUT_FIELDS]
        noun = self.sequences.noun
        rule_measures = [replace(measure, help=measure.help.replace("basket", noun)) for measure in basket_measures]
        time_help = "The median time to the last step from the step before it, in days where there are dates."
        format_time, add_time = self.sequences.format_duration, SequenceRules._add_median_time_column
        time = define_column_measure("median_time", "After", time_help, format_time, add_time, smaller_is_better=True)
        warning_help = "Whether the last step has an item that was introduced late, and so follows most others."
        warning = define_column_measure("warning", "Warning", warning_help, str, SequenceRules._add_warning_column)
        return index_measures(*rule_measures, *super().measures.values(), time, warning)

    @property
    def output_fields(self) -> Sequence[str]:
        return (*RULE_OUTPUT_FIELDS, "median_time")

    def build_name_columns(self) -> dict[str, pl.Series]:
        return {"antecedent": self._build_names("if"), "consequent": self._build_names("then")}

    def describe_first_row(self, job: Job) -> str:
        steps, verb = self._describe_first_steps()
        names = ["count", "antecedent_count", "confidence", "lift", "median_time"]
        count, antecedent_count, confidence, lift, wait = self.take_rows(slice(1)).compute_measures(names, job).row(0)
        antecedent = ", then ".join(steps[:-1]) + ("," if len(steps) > 2 else "")
        noun = self.sequences.noun
        return (
            f"{count:,} of the {format_quantity(antecedent_count, noun)} with {antecedent} {verb} {steps[-1]} later: "
            f"{format_percent(confidence)}, or {format_ratio(lift)} times its rate among all {noun}s. "
            f"The median wait is {self.sequences.format_duration(wait)}."
        )

    def _add_warning_column(self, job: Job) -> Self:
        has_new_item = pl.Series(self.contains_any(self.sequences.new_items, "then"))
        return self.with_columns(warning=has_new_item.replace_strict({True: "new item"}, default=""))

    def _add_median_time_column(self, job: Job) -> Self:
        """Add `median_time`, over the earliest match in each sequence."""
        tree, nodes = PatternTree.from_patterns(self.get_patterns())
        database = self.sequences.build_database(self.options).select_items(tree.codes[1:] >> 1)
        times = self.sequences.times
        medians = np.zeros(len(tree))
        finished_count = 0
        for batch, id_lists in iter_id_lists(database, tree, job):
            job.report_progress("Computing median times", finished_count / len(tree))
            is_earliest = database.mark_first_matches(id_lists.pattern_ids, id_lists.visits)
            waits = times[id_lists.visits[is_earliest]] - times[id_lists.previous_visits[is_earliest]]
            frame = pl.DataFrame({"id": id_lists.pattern_ids[is_earliest], "wait": waits}).group_by("id").median()
            medians[batch.start + frame["id"].to_numpy()] = frame["wait"].to_numpy()
            finished_count += len(id_lists.counts)
        return self.with_columns(median_time=medians[nodes] / self.sequences.ticks_per_unit)


def generate_sequence_rules(patterns: SequentialPatterns, thresholds: Thresholds, job: Job) -> SequenceRules:
    """Return the rule of each pattern of two or more steps that passes `thresholds`."""
    job.report_progress("Generating rules")
    tree = patterns.tree
    candidates = patterns.filter_rows(pl.col("steps") > 1)
    antecedents = tree.antecedent_nodes[candidates.nodes]
    consequents = tree.find_nodes(candidates.get_patterns("then"))
    n, a, c = (tree.counts[nodes].astype(np.uint32) for nodes in (candidates.nodes, antecedents, consequents))
    is_strong = meets_confidence_and_lift(n, a, c, patterns.total_count, thresholds)
    is_short = tree.sizes[candidates.nodes] - tree.sizes[antecedents] <= thresholds.max_consequent
    notes = list(patterns.notes)
    if long_count := int((is_strong & ~is_short).sum()):
        omitted = format_quantity(long_count, "rule")
        notes.append(f"{omitted} with more items in the last step left out: see --max-consequent any.")
    elif len(patterns) and not len(candidates):
        notes.append("No frequent pattern has two steps. Try a lower support or a wider gap.")
    elif len(candidates) and not is_strong.any():
        rejected = format_quantity(len(candidates), "rule")
        notes.append(f"None of the {rejected} reaches that confidence and lift. Try lower ones.")
    frame = candidates.frame.with_columns(antecedent_count=a, consequent_count=c).filter(is_strong & is_short)
    return SequenceRules(patterns.baskets, frame, patterns.sequences, patterns.options, tree, notes)


def _get_closure_length(database: SequenceDatabase, max_length: int) -> int:
    """Return the length to mine in order to decide which patterns of `max_length` items are closed or maximal."""
    return UNLIMITED_LENGTH if database.has_max_gap else min(max_length + 1, UNLIMITED_LENGTH)


def _compute_node_flags(mined: SequentialPatterns, job: Job) -> dict[str, BoolArray]:
    """Return whether each node of the tree is "closed" and "maximal". Patterns beyond `max_length` count too."""
    database = mined.sequences.build_database(mined.options)
    full_tree = tree = mined.tree
    if len(tree.levels) == mined.max_length:
        closure_length = _get_closure_length(database, mined.max_length)
        full_tree = run_algorithm("auto", database, mined.min_count, closure_length, job).tree
    is_closed, is_maximal = np.ones((2, len(full_tree)), dtype=np.bool_)

    def clear_flags(subpatterns: IntArray, superpatterns: IntArray) -> None:
        is_proper = (subpatterns >= 0) & (subpatterns != superpatterns)
        is_maximal[subpatterns[is_proper]] = False
        is_closed[subpatterns[is_proper & (full_tree.counts[subpatterns] == full_tree.counts[superpatterns])]] = False

    for size, level in enumerate(full_tree.levels[1:], 2):
        for batch in split_range(level.start, level.stop, _BATCH_CODES // size**2 + 1):
            job.report_progress("Finding closed patterns", batch.start / len(full_tree))
            nodes = np.arange(batch.start, batch.stop)
            patterns = full_tree.get_patterns(nodes)
            for column in range(size):
                clear_flags(full_tree.find_nodes(drop_item(patterns, column)), nodes)
    if database.has_max_gap:
        # The patterns between two can be infrequent, or differ in count from both. So treat each pattern that is
        # still closed as a sequence, and match all patterns against those.
        nodes = np.flatnonzero(is_closed)[1:]
        steps, step_counts = flatten_steps(full_tree.get_patterns(nodes))
        sequence_ids = np.repeat(np.arange(len(nodes), dtype=np.int32), step_counts)
        starts = np.arange(1, len(sequence_ids) + 1, dtype=np.int32)
        stops = np.cumsum(step_counts, dtype=np.int32)[sequence_ids]
        arrays = (steps.items.view(np.int32), steps.offsets, sequence_ids, starts, stops)
        closed_database = SequenceDatabase(*arrays, database.item_count, has_max_gap=False)
        for batch, id_lists in iter_id_lists(closed_database, tree, job):
            clear_flags(id_lists.pattern_ids + batch.start, nodes[sequence_ids[id_lists.visits]])
    return {"closed": is_closed[: len(tree)], "maximal": is_maximal[: len(tree)]}
