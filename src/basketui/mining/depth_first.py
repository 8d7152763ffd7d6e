"""Running the depth-first kernels: ranking the baskets, distributing roots to threads, and sizing workspaces."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, takewhile

import numpy as np

from basketui.arrays import Int64Array, UInt32Array, compute_offsets, split_range
from basketui.errors import InputError
from basketui.jit.loader import load_kernels
from basketui.job import Job
from basketui.mining.basket_index import BasketIndex
from basketui.mining.itemsets import ITEMSET_BYTES
from basketui.mining.kernels import eclat, fpgrowth, transforms
from basketui.mining.kernels.search import PADDING, SPAN_LENGTH_MASK, WORKSPACE_FULL, RankedBaskets, Workspace
from basketui.mining.trie import ItemsetTrie, MinedTrie, build_item_nodes, rank_frequent_items

type RootSearch[Output] = Callable[[Workspace, slice], tuple[int, Output]]
"""Searches a range of roots. Returns the number of records or an error status, and the output."""

_SEARCH_MODULES = frozendict(eclat=eclat.__name__, fpgrowth=fpgrowth.__name__)
_MIN_LINES_PER_THREAD = 1 << 16
_LINES_PER_BATCH = 1 << 19
_CACHE_LINE_SPANS = 16
_ROOT_RANGES_PER_THREAD = 16
_INITIAL_WORKSPACE_SIZE = 1 << 22
_FIRST_PARTIAL_SECONDS = 0.2
_PARTIAL_BACKOFF = 3
_FPGROWTH_MIN_DENSITY = 0.2
_FPGROWTH_MIN_COUNT = 1_500
_FPGROWTH_MIN_LINES_PER_NODE = 7  # an FP-tree that compresses the baskets less than this is slower than ECLAT


def select_algorithms(index: BasketIndex, min_count: int) -> tuple[str, ...]:
    """Return the algorithms to try, in order.

    ECLAT's cost for an itemset grows with its count. FP-Growth's does not, but it is faster only on dense baskets.
    """
    counts = index.item_counts[index.item_counts >= min_count]
    is_dense = len(counts) and counts.mean() >= _FPGROWTH_MIN_DENSITY * len(index)
    return ("fpgrowth", "eclat") if is_dense and min_count >= _FPGROWTH_MIN_COUNT else ("eclat",)


def list_kernel_modules(algorithms: Sequence[str]) -> list[str]:
    return [transforms.__name__, *(_SEARCH_MODULES[algorithm] for algorithm in algorithms)]


def run_depth_first(
    algorithms: Sequence[str], index: BasketIndex, min_count: int, max_length: int, job: Job
) -> MinedTrie:
    """Mine all frequent itemsets, and publish those of the most frequent items as partial results."""
    algorithm, record_batches = search_records(algorithms, index, min_count, max_length, job)
    ranked_items = rank_frequent_items(index, min_count)
    return MinedTrie(ItemsetTrie.from_records(index, record_batches, ranked_items, job), algorithm)


def search_records(
    algorithms: Sequence[str], index: BasketIndex, min_count: int, max_length: int, job: Job
) -> tuple[str, list[Int64Array]]:
    """Return the first of `algorithms` that suits the baskets, and its records for each range of roots."""
    load_kernels(list_kernel_modules(algorithms), job)
    ranked_items = rank_frequent_items(index, min_count)
    baskets = rank_baskets(index, ranked_items, job)
    algorithm = "eclat"
    run_kernel = partial(eclat.search_eclat, baskets)
    if algorithms[0] == "fpgrowth":
        job.report_progress("Building the FP-tree")
        max_nodes = len(baskets.spans) // (_FPGROWTH_MIN_LINES_PER_NODE if "eclat" in algorithms else 1) + 1
        tree = np.empty(2 * len(ranked_items) + 1 + fpgrowth.NODE_SIZE * max_nodes, np.int64)
        path_ends = np.empty(len(baskets.lines) // 2, np.int64)
        if fpgrowth.build_tree(baskets, tree, path_ends, np.frombuffer(job.cancel_flag, np.uint8)) != WORKSPACE_FULL:
            algorithm = "fpgrowth"
            run_kernel = partial(fpgrowth.search_fpgrowth, tree, len(ranked_items))
        del tree, path_ends

    def search_range(workspace: Workspace, roots: slice) -> tuple[int, Int64Array]:
        record_count = run_kernel(workspace, roots.start, roots.stop, min_count, max_length)
        return record_count, workspace.records[:record_count]

    def publish_trie(batches: list[Int64Array]) -> None:
        job.publish_partial(lambda: MinedTrie(ItemsetTrie.from_records(index, batches, ranked_items, job), algorithm))

    return algorithm, search_roots(baskets, search_range, job, publish_trie if job.on_partial else None)


def rank_baskets(
    index: BasketIndex, ranked_items: UInt32Array, job: Job, has_full_spans: bool = False
) -> RankedBaskets:
    """Convert the baskets to the form that the kernels read, in parallel batches."""
    if len(ranked_items) >= SPAN_LENGTH_MASK:
        raise InputError(f"{len(ranked_items):,} items are frequent, which is too many to mine. Try a higher support.")
    job.report_progress("Ranking the items")
    offsets, item_ids = index.offsets, index.item_ids
    item_nodes = build_item_nodes(index, ranked_items)
    thread_count = min(len(item_ids) // _MIN_LINES_PER_THREAD, job.thread_count)
    batch_count = max(thread_count, len(item_ids) // (_LINES_PER_BATCH + 16 * len(ranked_items)), 1)
    batches = split_range(0, len(index), len(index) // batch_count + 1)
    span_counts = np.zeros((len(batches), len(ranked_items) + 1), np.int64)

    def count_batch(batch: int) -> None:
        lines = slice(offsets[batches[batch].start], offsets[batches[batch].stop])
        transforms.count_item_nodes(item_ids[lines], item_nodes, span_counts[batch])

    job.map(count_batch, range(len(batches)), use_calling_thread=True)
    line_offsets = compute_offsets(span_counts[:, 1:].sum(axis=1))
    span_counts[:, 0] = _CACHE_LINE_SPANS  # avoids false sharing of the span that infrequent items overwrite
    span_offsets = compute_offsets(span_counts.sum(axis=0))
    span_starts = span_offsets[:-1] + np.cumsum(span_counts, axis=0) - span_counts
    lines = np.empty(line_offsets[-1] + len(index) + PADDING, np.uint32)
    baskets = RankedBaskets(lines, span_offsets, np.empty(span_offsets[-1], np.int64), has_full_spans)

    def fill_batch(batch: int) -> None:
        start, stop = batches[batch].start, batches[batch].stop
        first_line = start + line_offsets[batch]
        scratch = (span_starts[batch].copy(), np.empty(stop - start, np.int64))
        transforms.fill_ranked_baskets(
            offsets[start : stop + 1], item_ids, item_nodes, baskets, first_line, span_starts[batch], *scratch
        )

    job.map(fill_batch, range(len(batches)), use_calling_thread=True)
    return baskets


def search_roots[Output](
    baskets: RankedBaskets, search: RootSearch[Output], job: Job, on_partial: Callable[[list[Output]], None] | None
) -> list[Output]:
    """Return the output of each range of roots. At growing intervals, `on_partial` gets the leading outputs."""
    node_count = len(baskets.span_offsets) - 1
    root_ranges = split_range(1, node_count, 1 + node_count // (_ROOT_RANGES_PER_THREAD * job.thread_count))
    max_records = job.memory_budget // ITEMSET_BYTES + 2
    workspaces: dict[int, Workspace] = {}
    outputs: dict[int, Output] = {}
    lock = threading.Lock()
    total_records = 0
    start_time = time.monotonic()
    next_partial_seconds = _FIRST_PARTIAL_SECONDS

    def search_with_retries(roots: slice) -> tuple[int, Output]:
        """Search in this thread's workspace, enlarging whichever array overflows."""
        workspace = workspaces.pop(threading.get_ident(), None)
        workspace = workspace or _allocate_workspace(baskets, _INITIAL_WORKSPACE_SIZE, max_records, job)
        while True:
            status, output = search(workspace, roots)
            if status >= 0:
                workspaces[threading.get_ident()] = workspace._replace(records=workspace.records[status:])
                return status, output
            del output
            job.raise_if_cancelled()
            if status == WORKSPACE_FULL:
                job.check_memory(4 * workspace.stack.nbytes, "The search")
                larger = _allocate_workspace(baskets, 4 * len(workspace.stack), max_records, job)
                workspace = larger._replace(records=workspace.records)
            else:
                min_records = total_records + len(workspace.records)
                job.check_memory(min_records * ITEMSET_BYTES, "The itemsets")
                workspace = workspace._replace(records=np.empty(min(16 * min_records, max_records), np.int64))

    def run_task(task: int) -> None:
        nonlocal total_records, next_partial_seconds
        job.report_progress("Mining", len(outputs) / len(root_ranges))
        record_count, output = search_with_retries(root_ranges[task])
        with lock:
            outputs[task] = output
            total_records += record_count
            job.check_memory(total_records * ITEMSET_BYTES, "The itemsets")
            elapsed_seconds = time.monotonic() - start_time
            if on_partial and 0 in outputs and elapsed_seconds > next_partial_seconds:
                next_partial_seconds = _PARTIAL_BACKOFF * elapsed_seconds
                on_partial([outputs[leading] for leading in takewhile(outputs.__contains__, count())])

    # The rarest roots have the most supersets. Starting with them balances the threads, but gives no partial result.
    tasks = range(len(root_ranges))
    job.map(run_task, tasks if on_partial else reversed(tasks))
    return [outputs[task] for task in tasks]


def _allocate_workspace(baskets: RankedBaskets, stack_size: int, max_records: int, job: Job) -> Workspace:
    """Allocate generously, because pages that are never touched cost nothing."""
    node_count = len(baskets.span_offsets) - 1
    return Workspace(
        records=np.empty(min(_INITIAL_WORKSPACE_SIZE, max_records), np.int64),
        stack=np.empty(stack_size, np.int64),
        closed_items=np.empty(2 * stack_size, np.uint32),
        lines=np.empty(len(baskets.lines), np.uint32),
        item_counts=np.zeros(node_count, np.uint32),
        item_words=np.empty(node_count, np.int64),
        frequent_bits=np.zeros(node_count // 64 + 1, np.int64),
        cancel_flag=np.frombuffer(job.cancel_flag, np.uint8),
    )
