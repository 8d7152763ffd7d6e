"""The entry points of mining: choosing an algorithm, verifying its result, and reporting one that does not fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from basketui.arrays import split_range
from basketui.data.baskets import Baskets
from basketui.errors import OverBudgetError
from basketui.jit.loader import compile_in_background, is_jit_available, load_cached_kernels, run_with_fallback
from basketui.job import Job
from basketui.mining.apriori import is_slow_for_apriori, run_apriori
from basketui.mining.basket_index import BasketIndex, get_basket_index
from basketui.mining.depth_first import list_kernel_modules, run_depth_first, search_records, select_algorithms
from basketui.mining.itemsets import ITEMSET_BYTES, Itemsets
from basketui.mining.lattice import LCM_KERNEL_MODULES, MAX_MIN_COUNT, ClosedItemsetMiner, Lattice
from basketui.mining.thresholds import SizeProbe, build_budget_error, find_fitting_thresholds, resolve_thresholds
from basketui.mining.trie import MinedTrie, count_records_by_size
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.types import UNLIMITED_LENGTH

type SizeCost = Callable[[int], int]
"""The bytes that a caller derives from one itemset of a given size, such as its rules."""

_SMALLER_KINDS = frozendict(frequent=("closed", "maximal"), closed=("maximal",), maximal=())
_COMPARISON_BATCH_SIZE = 1 << 20


class ClusterBaskets(Baskets, ABC):
    """Baskets that are mined on a cluster. The `cluster` package implements this."""

    @abstractmethod
    def mine_on_workers(self, algorithm: str, min_count: int, max_length: int, job: Job) -> MinedTrie:
        """Return the frequent itemsets, exactly as one machine would."""


def mine_frequent_itemsets(
    baskets: Baskets, thresholds: Thresholds, options: MinerOptions, job: Job, derived_bytes: SizeCost | None = None
) -> Lattice:
    """Mine all frequent itemsets. If they do not fit, the suggested thresholds allow for `derived_bytes` too."""
    min_count, max_length = _resolve_limits(baskets, thresholds, job)
    lattice = None
    with suppress(MemoryError):  # Trial runs come after it, since its traceback keeps the abandoned itemsets in memory.
        lattice = mine_lattice(baskets, options.algorithm, min_count, max_length, job)
    if lattice is None:
        probe = partial(_measure_frequent_bytes, baskets, derived_bytes)
        raise _explain_overflow("frequent", probe, baskets, min_count, max_length, job)
    if not options.verify:
        return lattice
    verifier = _select_verifier(lattice.algorithm)
    reference = mine_lattice(baskets, verifier, min_count, max_length, job.with_partial_callback(None))
    return _verify_itemsets(lattice, reference, job)


def mine_itemsets(baskets: Baskets, thresholds: Thresholds, kind: str, options: MinerOptions, job: Job) -> Itemsets:
    """Mine the itemsets of one `kind`: "frequent", "closed" or "maximal"."""
    if kind == "frequent":
        return mine_frequent_itemsets(baskets, thresholds, options, job)
    min_count, max_length = _resolve_limits(baskets, thresholds, job)
    miner = ClosedItemsetMiner(kind, baskets, min_count, max_length)

    def filter_frequent(algorithm: str) -> Itemsets:
        return miner.filter_frequent(partial(_mine_trie, baskets, algorithm), job)

    def measure_bytes(trial_count: int, trial_length: int, trial_job: Job) -> float:
        return len(ClosedItemsetMiner(kind, baskets, trial_count, trial_length).mine_fastest(trial_job)) * ITEMSET_BYTES

    can_use_lcm = options.algorithm != "apriori" and not isinstance(baskets, ClusterBaskets)
    itemsets = None
    with suppress(MemoryError):
        itemsets = miner.mine_fastest(job) if can_use_lcm else filter_frequent(options.algorithm)
    if itemsets is None:
        raise _explain_overflow(kind, measure_bytes, baskets, min_count, max_length, job)
    if not options.verify:
        return itemsets
    return _verify_itemsets(itemsets, filter_frequent(_select_verifier(itemsets.algorithm)), job)


def mine_lattice(baskets: Baskets, algorithm: str, min_count: int, max_length: int, job: Job) -> Lattice:
    """Mine all frequent itemsets, with no verification and no suggested thresholds. Partial results are lattices."""
    build_lattice = partial(Lattice.from_trie, baskets, min_count=min_count, max_length=max_length)

    def publish_lattice(mined: MinedTrie) -> None:
        job.publish_partial(lambda: replace(build_lattice(mined), is_complete=False))

    mining_job = job.with_partial_callback(publish_lattice) if job.on_partial else job
    return build_lattice(_mine_trie(baskets, algorithm, min_count, max_length, mining_job))


def run_algorithm(index: BasketIndex, algorithm: str, min_count: int, max_length: int, job: Job) -> MinedTrie:
    """Run "apriori", "eclat", "fpgrowth" or "auto" in this process."""
    task = (index, min_count, max_length)
    if algorithm == "apriori":
        return run_apriori(*task, job)
    if algorithm != "auto":
        return run_depth_first([algorithm], *task, job)

    def publish_pairs() -> None:
        job.publish_partial(lambda: run_apriori(index, min_count, min(max_length, 2), job))

    algorithms = select_algorithms(index, min_count)
    run_compiled = partial(run_depth_first, algorithms, *task)
    run_fallback = partial(run_apriori, *task)
    is_slow = partial(is_slow_for_apriori, *task, job)
    return run_with_fallback(list_kernel_modules(algorithms), run_compiled, run_fallback, job, is_slow, publish_pairs)


def compile_mining_kernels() -> None:
    """Start compiling the kernels that most runs need, if they are not cached. It returns at once."""
    compile_in_background(*list_kernel_modules(["eclat"]), *LCM_KERNEL_MODULES)


def _mine_trie(baskets: Baskets, algorithm: str, min_count: int, max_length: int, job: Job) -> MinedTrie:
    if isinstance(baskets, ClusterBaskets):
        return baskets.mine_on_workers(algorithm, min_count, max_length, job)
    return run_algorithm(get_basket_index(baskets), algorithm, min_count, max_length, job)


def _resolve_limits(baskets: Baskets, thresholds: Thresholds, job: Job) -> tuple[int, int]:
    """Return the minimum count and the maximum length."""
    resolved = resolve_thresholds(baskets, thresholds, job)
    return min(resolved.min_count or 1, MAX_MIN_COUNT), resolved.max_length or UNLIMITED_LENGTH


def _select_verifier(algorithm: str) -> str:
    """Return an algorithm that shares no search code with `algorithm`."""
    if algorithm == "lcm" and not is_jit_available():
        return "apriori"
    return "fpgrowth" if algorithm in ("eclat", "lcm") else "eclat"


def _verify_itemsets[Result: Itemsets](result: Result, reference: Itemsets, job: Job) -> Result:
    """Return `result` marked as verified, or raise RuntimeError if any row differs from `reference`."""

    def has_equal_items(rows: slice) -> bool:
        job.report_progress("Comparing the two results", rows.start / max(len(result), 1))
        actual, expected = (side.itemsets.take(side.itemset_ids[rows]).items for side in (result, reference))
        return np.array_equal(actual, expected)

    has_equal_counts = result.frame.drop("id").equals(reference.frame.drop("id"))
    if not has_equal_counts or not all(map(has_equal_items, split_range(0, len(result), _COMPARISON_BATCH_SIZE))):
        row_counts = f"{len(result):,} and {len(reference):,}"
        raise RuntimeError(f"{result.algorithm} and {reference.algorithm} disagree, with {row_counts} itemsets.")
    return replace(result, verified_by=reference.algorithm)


def _measure_frequent_bytes(
    baskets: Baskets, derived_bytes: SizeCost | None, min_count: int, max_length: int, job: Job
) -> float:
    """Return the bytes that the frequent itemsets would take. The kernel's records are counted, with no trie built."""
    index = get_basket_index(baskets)
    if not baskets.on_cluster and load_cached_kernels(*list_kernel_modules(["eclat"])):
        _, record_batches = search_records(["eclat"], index, min_count, max_length, job)
        level_sizes = count_records_by_size(record_batches, job).sum(axis=0)
    else:
        level_sizes = np.diff(run_apriori(index, min_count, max_length, job).trie.level_starts)
    return sum(
        float(level_size) * max(ITEMSET_BYTES, derived_bytes(size) if derived_bytes else 0)
        for size, level_size in enumerate(level_sizes[1:], 1)
    )


def _explain_overflow(
    kind: str, probe: SizeProbe, baskets: Baskets, min_count: int, max_length: int, job: Job
) -> OverBudgetError:
    suggestions = list(find_fitting_thresholds(probe, baskets, min_count, max_length, job))
    suggestions += [(f"{smaller_kind} itemsets", {"kind": smaller_kind}) for smaller_kind in _SMALLER_KINDS[kind]]
    return build_budget_error("itemsets" if kind == "frequent" else f"{kind} itemsets", min_count, suggestions, job)
