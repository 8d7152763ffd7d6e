"""Mining contrast sets by STUCCO (Bay and Pazzani, 2001), and treatments that move a mean class weight, as in TAR3."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Float64Array, Int64Array
from basketui.contrast_sets.groups import MIN_GROUP_SIZE, GroupedItemsets, GroupedLevel, Grouping, merge_levels
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.formatting import find_close_matches, format_percent, format_quantity, format_ratio, join_words
from basketui.job import Job
from basketui.mining.apriori import AprioriLevel, join_step, prune_step
from basketui.mining.lattice import Lattice
from basketui.mining.miner import mine_frequent_itemsets
from basketui.mining.thresholds import AUTO_MAX_LENGTH, resolve_thresholds
from basketui.options.groups import MinerOptions, parse_class_weight
from basketui.options.settings import Settings
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import Measure, define_column_measure, divide_exactly
from basketui.sorting import sort_rows
from basketui.statistics import distributions
from basketui.statistics.multiple_testing import SIGNIFICANCE_LEVEL

_MAX_AUTO_CELLS = 20_000_000  # with no length given, a level is searched only if candidates × groups is at most this
_BATCH_CELLS = 1 << 21
_ITEMSET_BYTES = 100
_CLASS_COUNT_BYTES = 24
_MAX_LISTED_CLASSES = 8


@dataclass(frozen=True, eq=False)
class ContrastSets(GroupedItemsets):
    kind: ClassVar[str] = "contrast set"
    default_sort: ClassVar[str] = "difference"

    def describe_first_row(self, job: Job) -> str:
        item_names, counts = self._get_first_row()
        names, sizes = self.grouping.names, self.grouping.sizes
        supports = self.grouping.compute_supports(np.array([counts]))[0]
        high, low = supports.argmax(), supports.argmin()
        return (
            f"Where {self.grouping.expression} is {names[high]}, {format_percent(supports[high])} of baskets contain "
            f"{item_names} ({counts[high]:,} of {sizes[high]:,}). "
            f"Where it is {names[low]}, {format_percent(supports[low])} do ({counts[low]:,} of {sizes[low]:,})."
        )

    def _define_overall_measures(self) -> list[Measure]:
        help_text = "The difference, minus the largest difference of any subset."
        improvement = define_column_measure("improvement", "Improves", help_text, format_percent)
        return [*super()._define_overall_measures(), improvement]


def mine_contrast_sets(baskets: Baskets, settings: Settings, job: Job) -> ContrastSets:
    """Return the itemsets whose support difference is large and significant, at a family-wise error rate of 5%."""
    grouping = Grouping.from_expression(baskets, settings.contrast.by, job)
    min_count = settings.thresholds.resolve_min_count(len(baskets))
    is_automatic = min_count is None and settings.thresholds.max_length is None
    max_length = settings.thresholds.max_length or (AUTO_MAX_LENGTH if is_automatic else UNLIMITED_LENGTH)
    notes = grouping.list_notes()
    if small_count := len(grouping.names) - grouping.compared_count:
        small_groups = format_quantity(small_count, "group")
        notes.append(f"Differences leave out {small_groups} of under {MIN_GROUP_SIZE} baskets.")
    search = _StuccoSearch(grouping, float(settings.contrast.min_difference), min_count or 1, job)
    frontier = search.count_first_level()
    levels = [search.select_contrast_sets(frontier)]

    def build_results(is_complete: bool = False) -> ContrastSets:
        results = ContrastSets(baskets, *merge_levels(grouping, levels), grouping=grouping, is_complete=is_complete)
        return results.take_rows(sort_rows(results, None, False, job))

    while len(levels) < max_length:
        sibling_counts = np.bincount(frontier.frame[f"without_{len(levels) - 1}"].to_numpy())
        if not (candidate_count := int((sibling_counts * (sibling_counts - 1) // 2).sum())):
            break
        if is_automatic and candidate_count * len(grouping.names) > _MAX_AUTO_CELLS:
            max_length = len(levels)
            notes.append(
                f"Itemsets of more than {format_quantity(max_length, 'item')} were not searched, as they have "
                f"{candidate_count:,} candidates. Raise --min-difference, or give --max-length {max_length + 1}."
            )
            break
        job.publish_partial(build_results)
        frontier = search.count_next_level(frontier)
        levels.append(search.select_contrast_sets(frontier))
    results = build_results(is_complete=True)
    if not len(results):
        notes.append(search.explain_empty_result())
    thresholds = replace(settings.thresholds, max_length=max_length)
    return replace(results, min_count=min_count or 1, max_length=max_length, thresholds=thresholds, notes=tuple(notes))


class _Frontier(NamedTuple):
    """Counted itemsets of one size. `frame` and `item_ids` are those of an `AprioriLevel`."""

    frame: pl.DataFrame
    item_ids: Int64Array
    counts: Int64Array
    group_counts: Int64Array
    max_subset_differences: Float64Array

    def filter_rows(self, keep: BoolArray) -> _Frontier:
        arrays = (self.item_ids[keep], self.counts[keep], self.group_counts[keep], self.max_subset_differences[keep])
        return _Frontier(self.frame.filter(keep), *arrays)


@dataclass
class _StuccoSearch:
    grouping: Grouping
    min_difference: float
    min_count: int
    job: Job
    critical_value: float = 0.0  # of the chi-square statistic; it never falls from one level to the next
    retained_bytes: int = 0
    max_item_difference: float = 0.0

    def count_first_level(self) -> _Frontier:
        items = np.flatnonzero(self.grouping.eligible_items)
        frame = pl.DataFrame({"item": items, "without_0": np.zeros_like(items)}).cast(pl.UInt32)
        counts, group_counts = self.grouping.count_itemsets(items[:, None], self.job)
        self.max_item_difference = self.grouping.compute_differences(group_counts).max(initial=0)
        self._raise_critical_value(1, len(items))
        return self._prune_frontier(_Frontier(frame, items[:, None], counts, group_counts, np.zeros(len(items))))

    def count_next_level(self, parents: _Frontier) -> _Frontier:
        size = parents.item_ids.shape[1] + 1
        differences = self.grouping.compute_differences(parents.group_counts)
        differences = np.maximum(differences, parents.max_subset_differences)
        grouped_counts = parents.group_counts.sum(axis=1)
        candidate_count = 0
        batches = []
        for candidates in self._iter_candidates(AprioriLevel(parents.frame, parents.item_ids)):
            subsets = candidates.select(f"without_{index}" for index in range(size)).to_numpy()
            item_ids = np.column_stack([parents.item_ids[subsets[:, -1]], candidates["item"].to_numpy()])
            counts, group_counts = self.grouping.count_itemsets(item_ids, self.job)
            candidate_count += len(item_ids)
            self._raise_critical_value(size, candidate_count)
            batch = _Frontier(candidates, item_ids, counts, group_counts, differences[subsets].max(axis=1))
            # An itemset with the same baskets as a subset is redundant, and so are its supersets.
            is_generator = group_counts.sum(axis=1) < grouped_counts[subsets].min(axis=1)
            batch = self._prune_frontier(batch.filter_rows(is_generator))
            batches.append(batch)
            self.retained_bytes += 3 * (batch.group_counts.nbytes + 2 * batch.item_ids.nbytes)
            description = "The contrast sets (try a higher --min-difference, or a lower --max-length)"
            self.job.check_memory(self.retained_bytes, description)
        frames, *columns = zip(*batches, strict=True)
        return _Frontier(pl.concat(frames), *map(np.concatenate, columns))

    def select_contrast_sets(self, frontier: _Frontier) -> GroupedLevel:
        """Return the itemsets whose difference is large, and significant by both Pearson's test and the G-test."""
        large = frontier.filter_rows(self.grouping.compute_differences(frontier.group_counts) >= self.min_difference)
        pearson_statistics = distributions.compute_pearson_statistics(large.group_counts, self.grouping.sizes)
        g_statistics = distributions.compute_g_statistics(large.group_counts, self.grouping.sizes)
        selected = large.filter_rows(np.minimum(pearson_statistics, g_statistics) >= self.critical_value)
        improvements = self.grouping.compute_differences(selected.group_counts) - selected.max_subset_differences
        return GroupedLevel(selected.item_ids, selected.counts, selected.group_counts, improvements)

    def explain_empty_result(self) -> str:
        if self.max_item_difference < self.min_difference:
            difference = format_percent(self.max_item_difference)
            return f"No item's support differs by more than {difference}. Try a lower --min-difference."
        return (
            f"Among {format_quantity(int(self.grouping.sizes.sum()), 'basket')}, no difference is significant. "
            f'To rank itemsets with no test, try --class-weight "{self.grouping.names[-1]}=1".'
        )

    def _iter_candidates(self, level: AprioriLevel) -> Iterator[pl.DataFrame]:
        """Yield the candidates of the next level in one or more batches, which may be empty."""
        for joined in join_step(level, self.job):
            self.job.report_progress(f"Joining itemsets of {level.item_ids.shape[1] + 1} items")
            candidates = prune_step(joined, level, self.job)
            yield from list(candidates.iter_slices(_BATCH_CELLS // len(self.grouping.names))) or [candidates]

    def _raise_critical_value(self, size: int, candidate_count: int) -> None:
        """Apply the Bonferroni correction: each size divides half of the previous error rate among its candidates."""
        level = SIGNIFICANCE_LEVEL / 2**size / max(candidate_count, 1)
        self.critical_value = max(self.critical_value, distributions.compute_critical_value(level, self.grouping.sizes))

    def _prune_frontier(self, frontier: _Frontier) -> _Frontier:
        """Keep the itemsets whose supersets could still reach the minimum count, difference and significance."""
        max_supports = self.grouping.compute_supports(frontier.group_counts).max(axis=1)
        can_differ = (max_supports >= self.min_difference) & (max_supports > 0)
        frontier = frontier.filter_rows(can_differ & (frontier.counts >= self.min_count))
        bounds = distributions.bound_g_statistics(frontier.group_counts, self.grouping.sizes)
        return frontier.filter_rows(bounds >= self.critical_value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Treatments(GroupedItemsets):
    weights: tuple[Fraction, ...]  # by group

    kind: ClassVar[str] = "treatment"
    default_sort: ClassVar[str] = "mean_weight"

    @property
    def baseline(self) -> float:
        """The mean weight of all baskets."""
        sizes = self.grouping.sizes.tolist()
        return float(sum(weight * size for weight, size in zip(self.weights, sizes, strict=True)) / sum(sizes))

    @property
    def class_priors(self) -> tuple[float, ...]:
        """The fraction of all baskets in each class."""
        return tuple((self.grouping.sizes / self.grouping.sizes.sum()).tolist())

    @property
    def group_measures(self) -> Sequence[str]:
        return [f"share_{name}" for name in self.grouping.names]

    @property
    def output_fields(self) -> Sequence[str]:
        return (*super().output_fields, "count", *self.group_measures, "mean_weight", "change")

    @property
    def _grouped_count(self) -> pl.Expr:
        return pl.sum_horizontal(f"in_{group_id}" for group_id in range(len(self.weights)))

    def describe_first_row(self, job: Job) -> str:
        item_names, counts = self._get_first_row()
        grouping = self.grouping
        mean = self.take_rows(slice(1)).compute_measures(["mean_weight"], job).item()
        best = max(range(len(counts)), key=lambda group_id: (self.weights[group_id], counts[group_id]))
        return (
            f"Of the {format_quantity(sum(counts), 'basket')} with {item_names}, "
            f"{format_percent(counts[best] / sum(counts))} are where {grouping.expression} is {grouping.names[best]}, "
            f"against {format_percent(self.class_priors[best])} of all. Their mean weight is "
            f"{format_ratio(mean)}, {'up' if mean > self.baseline else 'down'} from {format_ratio(self.baseline)}."
        )

    def _define_group_measures(self, group_id: int) -> list[Measure]:
        name = self.grouping.names[group_id]
        fraction = divide_exactly(pl.col(f"in_{group_id}"), self._grouped_count)
        help_text = f"Of the baskets that contain every item, the fraction in the class {name}."
        class_share = Measure(f"share_{name}", f"Share {name}", help_text, lambda _: fraction, format_percent)
        return [*super()._define_group_measures(group_id), class_share]

    def _define_overall_measures(self) -> list[Measure]:
        numerators, denominator = _scale_to_integers(self.weights)
        terms = (pl.col(f"in_{group_id}") * weight for group_id, weight in enumerate(numerators) if weight)
        mean = divide_exactly(pl.sum_horizontal(terms), self._grouped_count * denominator)
        mean_help = "The mean class weight of the baskets that contain every item."
        change_help = "The mean class weight, minus that of all baskets."
        improvement_help = "How much further the itemset moves the mean weight than any subset."
        return [
            *super()._define_overall_measures(),
            Measure("mean_weight", "Weight", mean_help, lambda _: mean, format_ratio),
            Measure("change", "Change", change_help, lambda _: mean - self.baseline, format_ratio),
            define_column_measure("improvement", "Improves", improvement_help, format_ratio),
        ]


def mine_treatments(baskets: Baskets, settings: Settings, job: Job) -> Treatments:
    """Return each frequent itemset whose mean weight is above, or below, those of all its subsets. Highest first."""
    grouping = Grouping.from_expression(baskets, settings.contrast.by, job)
    weights = _resolve_class_weights(settings.contrast.class_weight, grouping)
    thresholds = resolve_thresholds(baskets, settings.thresholds, job)
    lattice = mine_frequent_itemsets(baskets, thresholds, MinerOptions(), job.with_partial_callback(None))
    frame, itemsets = merge_levels(grouping, _find_treatments(lattice, grouping, weights, job))
    results = Treatments(baskets, frame, itemsets, grouping=grouping, thresholds=thresholds, weights=weights)
    notes = grouping.list_notes()
    if not len(results):
        notes.append(f"No itemset in {lattice.min_count:,} or more baskets moves the mean. Try a lower --min-count.")
    results = replace(results, min_count=lattice.min_count, max_length=lattice.max_length, notes=tuple(notes))
    return results.take_rows(sort_rows(results, None, False, job))


def _find_treatments(lattice: Lattice, grouping: Grouping, weights: Sequence[Fraction], job: Job) -> list[GroupedLevel]:
    byte_count = len(lattice) * (_ITEMSET_BYTES + _CLASS_COUNT_BYTES * len(weights))
    job.check_memory(byte_count, f"The class counts of {len(lattice):,} itemsets")
    trie = lattice.itemsets
    numerators, denominator = _scale_to_integers(weights)
    is_eligible = ~trie.contains_any(~grouping.eligible_items)
    # By trie node, the extreme mean weights of the itemset and its subsets, the empty set included.
    max_means, min_means = np.full((2, len(trie)), grouping.sizes @ numerators / (grouping.sizes.sum() * denominator))
    no_items = np.zeros((0, 1), np.int64)
    levels = [GroupedLevel(no_items, *grouping.count_itemsets(no_items, job), np.zeros(0))]
    for size in range(1, trie.max_size + 1):
        rows = np.flatnonzero(is_eligible[trie.get_level_nodes(size)])
        item_ids = trie.get_level(size, trie.items)[rows]
        subsets = trie.get_level(size, trie.get_subset_nodes(job))[rows]
        counts, group_counts = grouping.count_itemsets(item_ids, job)
        grouped_counts = group_counts.sum(axis=1)
        means = group_counts @ numerators / (np.maximum(grouped_counts, 1) * denominator)
        subset_max, subset_min = max_means[subsets].max(axis=1), min_means[subsets].min(axis=1)
        max_means[trie.level_starts[size] + rows] = np.maximum(subset_max, means)
        min_means[trie.level_starts[size] + rows] = np.minimum(subset_min, means)
        improvements = np.maximum(means - subset_max, subset_min - means)
        keep = (improvements > 0) & (grouped_counts >= lattice.min_count)
        levels.append(GroupedLevel(item_ids[keep], counts[keep], group_counts[keep], improvements[keep]))
    return levels


def _resolve_class_weights(assignments: Sequence[str], grouping: Grouping) -> tuple[Fraction, ...]:
    """Return the weight of each group from `CLASS=WEIGHT` assignments. The default is 0."""
    weights = dict.fromkeys(grouping.names, Fraction(0))
    for value, weight in map(parse_class_weight, assignments):
        matches = [name for name in weights if name == value]
        matches = matches or [name for name in weights if name.strip().casefold() == value.casefold()]
        if len(matches) != 1:
            names = find_close_matches(value, weights) or grouping.names[:_MAX_LISTED_CLASSES]
            choices = join_words([f'"{name}"' for name in names], "or")
            raise InputError(f'{grouping.expression} has no value "{value}". Try {choices}.')
        weights[matches[0]] = weight
    if len(set(weights.values())) == 1:
        raise InputError("Every class has the same weight, so the mean is constant. Raise one --class-weight.")
    return tuple(weights.values())


def _scale_to_integers(weights: Sequence[Fraction]) -> tuple[list[float], float]:
    """Return numerators and a common denominator, so that a mean is one division of integers and equal means tie."""
    denominator = math.lcm(*(weight.denominator for weight in weights))
    return [float(weight * denominator) for weight in weights], float(denominator)
