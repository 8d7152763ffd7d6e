"""Loading on a cluster: workers read chunks of rows, the client cleans the names, and workers shuffle the lines.

Chunks ignore file boundaries, and a basket may have lines in any of them.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, Int64Array, UInt32Array, compute_offsets
from basketui.cluster.client import ClusterClient, Future
from basketui.cluster.partitions import DistributedBasketIndex, Partition, PartitionedLines, run_son
from basketui.data.backend import LocalBackend, ScannedLines
from basketui.data.baskets import Baskets
from basketui.data.grouping import GroupedLines, LineGrouper, PackedBaskets, pack_baskets
from basketui.data.lines import LineReader, LoadReport
from basketui.data.loader import load_source
from basketui.data.values import FIRST_VALUE_CODE, ValueEncoder, has_int64_values
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.basket_index import BasketIndex, get_basket_index
from basketui.mining.miner import ClusterBaskets
from basketui.mining.trie import MinedTrie
from basketui.options.reading import ReadOptions

type _Chunk = tuple[GroupedLines, _ChunkSummary]
type _Lookups = tuple[pl.DataFrame, pl.Series, UInt32Array]  # all basket keys, all values, and the item of each code

_CHUNK_ROWS = 1 << 23
_PARTITION_LINES = 1 << 25
_PACKING_BYTES_PER_LINE = 16


def load_on_cluster(source: object, read_options: ReadOptions, address: str, job: Job) -> Baskets:
    """Return what `load_source` would, with the lines left on the workers."""
    baskets = load_source(source, read_options, job, _ClusterBackend(address))
    return _DistributedBaskets(baskets.offsets, baskets.item_ids, baskets.items, baskets.source)


def attach_cluster(baskets: Baskets, address: str) -> Baskets:
    """Return in-memory `baskets` as ones that are mined on the cluster at `address`."""
    if baskets.on_cluster:
        return baskets
    return _AttachedBaskets(baskets.offsets, baskets.item_ids, baskets.items, baskets.source, address)


@dataclass(frozen=True, eq=False, repr=False)
class _AttachedBaskets(ClusterBaskets):
    """Baskets in this process, which are sent to the workers for mining only."""

    address: str

    def mine_on_workers(self, algorithm: str, min_count: int, max_length: int, job: Job) -> MinedTrie:
        client = ClusterClient.connect_shared(self.address, job)
        lines = PartitionedLines.from_index(client, get_basket_index(self), job)
        return run_son(DistributedBasketIndex(lines, self.item_counts), algorithm, min_count, max_length, job)


class _DistributedBaskets(ClusterBaskets):
    """Baskets whose `item_ids` are `PartitionedLines`, and whose index is a `DistributedBasketIndex`."""

    on_cluster = True

    def get_derived[T](self, factory: Callable[[Baskets], T]) -> T:
        if factory == BasketIndex.from_baskets:
            factory = cast(Callable[[Baskets], T], _build_distributed_index)
        return super().get_derived(factory)

    def mine_on_workers(self, algorithm: str, min_count: int, max_length: int, job: Job) -> MinedTrie:
        return run_son(self.get_derived(_build_distributed_index), algorithm, min_count, max_length, job)

    def filter_baskets(self, keep: BoolArray) -> Baskets:
        lines = cast(PartitionedLines, self.item_ids).filter_baskets(keep, Job())
        items = self.items.with_columns(count=lines.count_items(Job()).astype(np.uint32))
        return _DistributedBaskets(lines.offsets, cast(UInt32Array, lines), items, self.source.filter_baskets(keep))


def _build_distributed_index(baskets: Baskets) -> DistributedBasketIndex:
    return DistributedBasketIndex(cast(PartitionedLines, baskets.item_ids), baskets.item_counts)


class _ChunkSummary(NamedTuple):
    """What the client needs of a chunk of rows. Its codes are the chunk's own."""

    keys: pl.DataFrame  # each basket `key`, with its first `row` unless the baskets are scattered
    values: pl.Series
    line_counts: Int64Array
    label_counts: pl.DataFrame | None
    keyed_row_count: int
    report: LoadReport


class _ClusterBackend:
    """The `LoadBackend` that runs on the workers. Each step keeps the state that the next one needs."""

    def __init__(self, address: str) -> None:
        self._address = address

    def scan_lines(self, reader: LineReader, encoder: ValueEncoder, report: LoadReport, job: Job) -> ScannedLines:
        table = reader.plan.table
        if table.format != "parquet" or not all(file.path for file in table.files):
            raise InputError(f"--cluster reads Parquet files, and {table.name} is not that. Convert it first.")
        self._client = client = ClusterClient.connect_shared(self._address, job)
        worker_count = client.wait_for_workers(job)
        chunk_count = max(worker_count, math.ceil(table.height / _CHUNK_ROWS))
        boundaries = np.unique(np.linspace(0, table.height, chunk_count + 1).astype(np.int64)).tolist()
        self._chunks = [client.submit_task(_scan_chunk, reader, *bounds, job=job) for bounds in pairwise(boundaries)]
        summaries = [client.submit_task(lambda chunk, _: chunk[1], chunk, job=job) for chunk in self._chunks]

        keys = _BasketKeys()
        line_counts = np.zeros(0, dtype=np.int64)
        label_counts = None
        dropped_counts = Counter[str]()
        keyed_row_count = 0
        for summary in client.iter_results(summaries, "Reading", job):
            codes = np.append(np.arange(FIRST_VALUE_CODE, dtype=np.uint32), encoder.encode_values(summary.values))
            line_counts = np.pad(line_counts, (0, encoder.value_count + FIRST_VALUE_CODE - len(line_counts)))
            line_counts[codes] += summary.line_counts
            if summary.label_counts is not None:
                labels = summary.label_counts.with_columns(code=codes[summary.label_counts["code"]])
                merged = labels if label_counts is None else pl.concat([label_counts, labels])
                label_counts = merged.group_by("code", "label").sum()
            keys.add_chunk(summary.keys)
            dropped_counts.update(summary.report.dropped)
            report.line_count += summary.report.line_count
            keyed_row_count += summary.keyed_row_count
        for reason, count in dropped_counts.items():
            report.record_dropped(count, reason)
        self._values = encoder.values
        self._max_partition_count = max(worker_count, math.ceil(line_counts.sum() / _PARTITION_LINES))
        return ScannedLines(keys.number_baskets(reader, job), line_counts, label_counts, keyed_row_count)

    def pack_lines(
        self, grouped: GroupedLines, item_id_by_code: UInt32Array, item_count: int, job: Job
    ) -> PackedBaskets:
        client = self._client
        basket_count = len(grouped.offsets) - 1
        partition_count = min(self._max_partition_count, basket_count)
        lookups = (grouped.keys, self._values, item_id_by_code)
        shared_lookups = client.submit_task(lambda _: lookups, job=job)
        splits = [
            client.submit_task(_split_chunk, chunk, shared_lookups, item_count, partition_count, job=job)
            for chunk in self._chunks
        ]
        partitions: list[Future] = []
        summaries: list[Future] = []
        for index in range(partition_count):
            pieces = [client.submit_task(lambda parts, part, _: parts[part], split, index, job=job) for split in splits]
            size = len(range(index, basket_count, partition_count))
            packed = client.submit_task(_pack_partition, pieces, size, item_count, job=job)
            partitions.append(client.submit_task(_index_partition, packed, item_count, job=job))
            summaries.append(client.submit_task(lambda packed, _: replace(packed, item_ids=None), packed, job=job))
        del self._chunks, splits, shared_lookups, pieces  # lets the workers free them; Dask can recompute them

        sizes = np.zeros(basket_count, np.int64)
        is_counted = np.zeros(basket_count, np.bool_)
        repeat_counts = np.zeros(item_count, np.int64)
        for index, summary in enumerate(client.iter_results(summaries, "Building baskets", job)):
            sizes[index::partition_count] = summary.sizes
            is_counted[index::partition_count] = summary.is_counted
            repeat_counts += summary.repeat_counts
        lines = PartitionedLines.from_partitions(client, partitions, compute_offsets(sizes))
        return PackedBaskets(cast(UInt32Array, lines.filter_baskets(is_counted, job)), sizes, is_counted, repeat_counts)

    def filter_baskets(
        self, packed: PackedBaskets, keep: BoolArray, item_count: int, job: Job
    ) -> tuple[UInt32Array, Int64Array]:
        lines = cast(PartitionedLines, packed.item_ids).filter_baskets(keep[packed.is_counted], job)
        counts = lines.count_items(job)
        partitions = lines.submit_tasks(lambda part, job: part.drop_unused_items(counts, job), job=job)
        return cast(UInt32Array, replace(lines, partitions=partitions)), counts


class _BasketKeys:
    """The distinct basket keys of all chunks."""

    def __init__(self) -> None:
        self._frames: list[pl.DataFrame] = []
        self._run_count = 0
        self._last_key = None

    def add_chunk(self, keys: pl.DataFrame) -> None:
        if keys.height:
            continues_run = keys["key"][0] == self._last_key
            self._run_count += keys.height - 1 if continues_run else keys.height
            self._last_key = keys["key"][-1]
        self._frames.append(keys)
        if sum(frame.height for frame in self._frames) > 2 * self._frames[0].height:
            self._merge_frames()

    def _merge_frames(self) -> pl.DataFrame:
        self._frames = [pl.concat(self._frames).unique("key", keep="first", maintain_order=True)]
        return self._frames[0]

    def number_baskets(self, reader: LineReader, job: Job) -> GroupedLines:
        """Clean the keys and number the baskets, as one machine would."""
        table = reader.plan.table
        keys, first_rows = self._merge_frames()
        if keys.is_empty():
            raise InputError(f"No line of {table.name} has a basket id. Check --basket.")
        is_contiguous = len(keys) == self._run_count and not first_rows.has_nulls()
        if not is_contiguous and has_int64_values(keys):
            keys = keys.sort()
        grouper = LineGrouper(reader.basket_columns)
        grouper.add_rows(keys, None, np.zeros(len(keys), np.uint32))
        grouped = grouper.group_lines(job)
        if not is_contiguous or grouped.row_offsets is None:
            return replace(grouped, row_offsets=None)
        return replace(grouped, row_offsets=np.append(first_rows, table.height)[grouped.row_offsets])


# The remaining functions run on the workers.


def _scan_chunk(reader: LineReader, start: int, stop: int, job: Job) -> _Chunk:
    table = reader.plan.table
    chunk_reader = reader.with_table(replace(table, frame=table.frame.slice(start, stop - start), height=stop - start))
    encoder, report = ValueEncoder(), LoadReport()
    grouped, line_counts, label_counts, keyed_row_count = LocalBackend().scan_lines(chunk_reader, encoder, report, job)
    if not reader.basket_columns:  # each row is a basket, whose key is its row number
        grouped.keys = grouped.keys.with_columns(pl.col("key") + start)
    rows = None if grouped.row_offsets is None else pl.Series(start + grouped.row_offsets[grouped.keys["basket"]])
    keys = grouped.keys.select("key", row=pl.lit(rows, dtype=pl.Int64))
    return grouped, _ChunkSummary(keys, encoder.values, line_counts, label_counts, keyed_row_count, report)


def _split_chunk(chunk: _Chunk, lookups: _Lookups, item_count: int, partition_count: int, job: Job) -> list[Int64Array]:
    """Return the chunk's lines for each partition, each as `basket id in the partition << 32 | item id`."""
    grouped, summary = chunk
    keys, values, item_id_by_code = lookups
    all_codes = values.to_frame("value").with_row_index("code", FIRST_VALUE_CODE)
    codes = summary.values.to_frame("value").join(all_codes, on="value", maintain_order="left")["code"].to_numpy()
    item_ids = item_id_by_code[np.append(np.arange(FIRST_VALUE_CODE), codes)][grouped.codes]
    id_pairs = grouped.keys.join(keys, on="key", suffix="_global")
    basket_ids = np.zeros(len(grouped.offsets) - 1, dtype=np.int64)
    basket_ids[id_pairs["basket"]] = id_pairs["basket_global"]
    if (basket_ids[id_pairs["basket"]] != id_pairs["basket_global"].to_numpy()).any():
        raise InputError("Some basket ids differ only in letter case, and the workers cannot agree on them.")
    job.raise_if_cancelled()
    sizes = np.diff(grouped.offsets)
    lines = np.repeat(basket_ids // partition_count << 32, sizes) | item_ids
    partitions = np.repeat((basket_ids % partition_count).astype(np.min_scalar_type(partition_count)), sizes)
    partitions[item_ids > item_count] = partition_count  # dropped lines go to no partition
    ends = np.cumsum(np.bincount(partitions, minlength=partition_count))
    return np.split(lines[np.argsort(partitions, kind="stable")], ends)[:partition_count]


def _pack_partition(pieces: list[Int64Array], basket_count: int, item_count: int, job: Job) -> PackedBaskets:
    """Pack one partition's lines from all chunks into baskets."""
    job.check_memory(_PACKING_BYTES_PER_LINE * sum(map(len, pieces)), "One worker's partition of the baskets")
    lines = np.concatenate(pieces)
    lines.sort()
    offsets = np.searchsorted(lines, np.arange(basket_count + 1) << 32)
    grouped = GroupedLines(lines.astype(np.uint32), offsets, pl.DataFrame(), None, 0)
    return pack_baskets(grouped, np.arange(item_count + 2, dtype=np.uint32), item_count, job)


def _index_partition(packed: PackedBaskets, item_count: int, job: Job) -> Partition:
    return Partition.from_sizes(packed.sizes, packed.item_ids, item_count, job)
