"""The lattice of all frequent itemsets as result rows, and the search for its closed and maximal itemsets."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from basketui.arrays import Int64Array, compute_offsets
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.formatting import format_yes_no
from basketui.jit.kernel import ItemIdArray
from basketui.jit.loader import is_jit_available, load_cached_kernels, load_kernels, run_with_fallback
from basketui.job import Job
from basketui.mining.apriori import is_slow_for_apriori, run_apriori
from basketui.mining.basket_index import get_basket_index
from basketui.mining.depth_first import rank_baskets, run_depth_first, search_roots, select_algorithms
from basketui.mining.itemsets import ItemsetArray, Itemsets, build_itemset_frame, get_item_dtype
from basketui.mining.kernels import lcm, transforms
from basketui.mining.kernels.search import COUNT_SHIFT, Workspace
from basketui.mining.thresholds import limit_time
from basketui.mining.trie import ItemsetTrie, MinedTrie, rank_frequent_items
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import Entry, Measure, define_column_measure, index_measures
from basketui.sorting import argsort_descending

LCM_KERNEL_MODULES = (transforms.__name__, lcm.__name__)

_MAX_LCM_TABLE_BITS = 1 << 30
_FPGROWTH_MIN_COUNT = 5_000
_LCM_TRIAL_SECONDS = 0.03
_MAX_INTERPRETED_LINES = 5_000
_INTERPRETED_TRIAL_SECONDS = 0.25
MAX_MIN_COUNT = 1 << 32  # no count reaches this, so larger thresholds are clamped to it and fit in a kernel's integers


class ClosedItemsetMiner:
    """Mines the itemsets of one `kind`, "closed" or "maximal". Every method gives the same rows in the same order."""

    def __init__(self, kind: str, baskets: Baskets, min_count: int, max_length: int) -> None:
        self._kind = kind
        self._baskets = baskets
        self._index = get_basket_index(baskets)
        self._min_count = min_count
        self._max_length = max_length
        self._superset_length = min(max_length + 1, UNLIMITED_LENGTH)

    def mine_fastest(self, job: Job) -> Itemsets:
        """Mine by the method that is expected to finish first."""
        if self._baskets.on_cluster:
            return self.filter_frequent(partial(run_apriori, self._index), job)
        if len(self._index.item_ids) <= _MAX_INTERPRETED_LINES and not load_cached_kernels(*LCM_KERNEL_MODULES):
            # A few long baskets have too many subsets for Apriori, but LCM handles them even as plain Python.
            with limit_time(_INTERPRETED_TRIAL_SECONDS, job) as trial_job:
                return self._run_lcm(trial_job)
        should_wait = partial(is_slow_for_apriori, self._index, self._min_count, self._superset_length, job)
        return run_with_fallback(LCM_KERNEL_MODULES, self._mine_compiled, self._mine_fallback, job, should_wait)

    def filter_frequent(self, mine_frequent: Callable[[int, int, Job], MinedTrie], job: Job) -> Itemsets:
        """Filter the result of `mine_frequent(min_count, max_length, job)`, mined to one item past the length limit."""
        trie, algorithm, _ = mine_frequent(self._min_count, self._superset_length, job.with_partial_callback(None))
        is_selected = trie.compute_flags(self._min_count, self._max_length, job)[self._kind]
        frame = trie.build_frame()
        frame = frame.filter(is_selected.take(frame["id"].to_numpy()), pl.col("size") <= self._max_length)
        return self._build_itemsets(frame, trie, algorithm)

    def _mine_compiled(self, job: Job) -> Itemsets:
        index, counts = self._index, self._index.item_counts
        # LCM's tables have a bit for each frequent item in each basket of a root: too many for large, sparse data.
        if int(counts.max(initial=0)) * np.count_nonzero(counts >= self._min_count) > _MAX_LCM_TABLE_BITS:
            with suppress(MemoryError):
                return self.filter_frequent(partial(run_depth_first, ["eclat"], index), job)
        load_kernels(LCM_KERNEL_MODULES, job)
        algorithms = select_algorithms(index, self._min_count)
        if self._min_count >= _FPGROWTH_MIN_COUNT and "fpgrowth" in algorithms:
            # LCM's cost for an itemset grows with its count. Unless it finishes at once, an FP-tree is far faster.
            with limit_time(_LCM_TRIAL_SECONDS, job) as trial_job:
                return self._run_lcm(trial_job)
            with suppress(MemoryError):
                return self.filter_frequent(partial(run_depth_first, algorithms, index), job)
        return self._run_lcm(job)

    def _mine_fallback(self, job: Job) -> Itemsets:
        try:
            return self.filter_frequent(partial(run_apriori, self._index), job)
        except MemoryError:
            if not is_jit_available():
                raise
        return self._mine_compiled(job)  # The frequent itemsets do not fit, and only LCM can do without them.

    def _run_lcm(self, job: Job) -> Itemsets:
        ranked_items = rank_frequent_items(self._index, self._min_count)
        baskets = rank_baskets(self._index, ranked_items, job, has_full_spans=True)

        def search_range(workspace: Workspace, roots: slice) -> tuple[int, tuple[Int64Array, ItemIdArray]]:
            state = np.array([self._min_count, self._max_length, self._kind == "maximal", 0, 0], np.int64)
            record_count = lcm.search_lcm(baskets, ranked_items, workspace, roots.start, roots.stop, state)
            items = workspace.closed_items[: state[lcm.ITEM_COUNT]].astype(get_item_dtype(self._index))
            return record_count, (workspace.records[:record_count], items)

        records, items = map(np.concatenate, zip(*search_roots(baskets, search_range, job, None), strict=True))
        sizes = records.astype(np.uint32)
        counts = records >> COUNT_SHIFT & 0xFFFFFFFF
        order = argsort_descending(counts * (int(sizes.max(initial=0)) + 1) - sizes)  # by count, then smallest first
        frame = build_itemset_frame(order, sizes.take(order), counts.take(order))
        return self._build_itemsets(frame, ItemsetArray(compute_offsets(sizes), items), "lcm")

    def _build_itemsets(self, frame: pl.DataFrame, itemsets: ItemsetArray, algorithm: str) -> Itemsets:
        return Itemsets(
            self._baskets, frame, itemsets, min_count=self._min_count, max_length=self._max_length, algorithm=algorithm
        )


@dataclass(frozen=True, eq=False)
class Lattice(Itemsets):
    """As mined, rows are sorted by descending count, then by size. An `id` is a trie node, not a row number."""

    itemsets: ItemsetTrie
    _mined_length: int = UNLIMITED_LENGTH
    _flags_by_thresholds: dict[tuple[int, int], pl.DataFrame] = field(default_factory=dict, repr=False)

    @staticmethod
    def from_trie(baskets: Baskets, mined: MinedTrie, min_count: int, max_length: int) -> Lattice:
        lattice = Lattice(baskets, mined.trie.build_frame(), mined.trie, _mined_length=max_length, levels=mined.levels)
        return replace(lattice, min_count=min_count, max_length=max_length, algorithm=mined.algorithm)

    @property
    def measures(self) -> Mapping[str, Measure[Self]]:
        return {**super().measures, **_FLAG_MEASURES}

    def filter_by_thresholds(self, min_count: int, max_length: int) -> Lattice:
        """Return what mining again with tighter thresholds would give. Looser ones change nothing."""
        min_count = min(max(min_count, self.min_count), MAX_MIN_COUNT)
        max_length = min(max_length, self.max_length)
        if (min_count, max_length) == (self.min_count, self.max_length):
            return self
        frame = self.frame.drop(_FLAG_MEASURES, strict=False)
        frame = frame.filter(pl.col("count") >= min_count, pl.col("size") <= max_length)
        levels = self.levels[:max_length] if min_count == self.min_count else ()
        return replace(self, frame=frame, min_count=min_count, max_length=max_length, levels=levels)

    def find_rows(self, entries: Sequence[Entry]) -> Int64Array:
        row_by_node = np.full(len(self.itemsets), -1)
        row_by_node[self.itemset_ids] = np.arange(len(self))
        itemsets = ItemsetArray.from_lists(self.baskets, [entry[0] for entry in entries])
        return row_by_node[self.itemsets.find_nodes(itemsets)]

    def with_flags(self, job: Job) -> Lattice:
        """Return these rows with the columns `closed` and `maximal`."""
        if not self.is_complete:
            raise InputError("Mining has not finished, so it is not yet known which itemsets are closed or maximal.")
        thresholds = (self.min_count, self.max_length)
        if thresholds not in self._flags_by_thresholds:
            self._flags_by_thresholds[thresholds] = self._compute_node_flags(job)
        return replace(self, frame=self.frame.with_columns(self._flags_by_thresholds[thresholds][self.itemset_ids]))

    def _compute_node_flags(self, job: Job) -> pl.DataFrame:
        trie = self.itemsets
        flags = trie.compute_flags(self.min_count, self.max_length, job)
        if trie.max_size == self.max_length == self._mined_length:
            # The supersets of the longest itemsets were never counted, so their flags need another search.
            for kind, is_flagged in flags.items():
                flagged = ClosedItemsetMiner(kind, self.baskets, self.min_count, self.max_length).mine_fastest(job)
                is_flagged[trie.get_level_nodes(trie.max_size)] = False
                is_flagged[trie.find_nodes(flagged.itemsets.take(flagged.itemset_ids))] = True
        return pl.DataFrame(flags)


_FLAG_MEASURES = index_measures(
    define_column_measure("closed", "Closed", "No superset has the same count.", format_yes_no, Lattice.with_flags),
    define_column_measure("maximal", "Maximal", "No superset is frequent.", format_yes_no, Lattice.with_flags),
)
