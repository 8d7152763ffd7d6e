"""Apriori (Agrawal and Srikant, 1994): level by level, join the frequent itemsets, prune by downward closure, count.

A level is a frame with a row for each frequent itemset of k items, sorted by the items' ranks, rarest item first.
`item` is an itemset's last item, and `without_j` is the row, one level down, of the itemset without its j-th item.
An itemset is thus identified by two integers, its prefix and its last item, and every join is on one 64-bit key.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import Int64Array, IntArray, split_by_cost
from basketui.job import Job
from basketui.mining.basket_index import BasketIndex
from basketui.mining.counting import ItemRanking
from basketui.mining.thresholds import AUTO_MAX_LENGTH
from basketui.mining.trie import ItemsetTrie, Level, MinedTrie
from basketui.results import LevelCounts

_MAX_JOIN_ROWS = 1 << 21
_MIN_JOIN_ROWS = 1000
_BYTES_PER_ITEMSET = 48
_BYTES_PER_ITEM = 16
# The size of later levels is estimated only from levels, and groups of itemsets with one prefix, that are this large.
_LARGE_LEVEL_SIZE = 5_000
_LARGE_GROUP_SIZE = 12
_MAX_ESTIMATED_LEVELS = 64
# Apriori's approximate cost, for comparison with the compiler's.
_COMPILE_SECONDS = 4.0
_SECONDS_PER_LINE = 1e-7
_SECONDS_PER_ITEMSET = 3e-6
_SECONDS_PER_CANDIDATE = 3e-7
_SECONDS_PER_OCCURRENCE = 1e-9
_SAMPLED_MIN_COUNT = 64
_SAMPLED_ITEMSETS = 128


class AprioriLevel(NamedTuple):
    frame: pl.DataFrame
    item_ids: IntArray  # the (itemsets, size) item ids, rarest first

    @property
    def prefix(self) -> pl.Expr:
        return pl.col(f"without_{self.item_ids.shape[1] - 1}")

    def get_group_sizes(self) -> IntArray:
        """Return the length of each run of itemsets with the same prefix."""
        return self.frame.select(self.prefix.rle().struct.field("len")).to_series().to_numpy()


def run_apriori(index: BasketIndex, min_count: int, max_length: int, job: Job) -> MinedTrie:
    """Mine all frequent itemsets, and publish a partial result after each level."""
    levels: list[Level] = []
    level_counts: list[LevelCounts] = []

    def build_result() -> MinedTrie:
        return MinedTrie(ItemsetTrie.from_levels(index, levels, job), "apriori", tuple(level_counts))

    for level, candidate_counts in _iter_levels(index, min(min_count, len(index) + 1), max_length, job):
        levels.append(level)
        level_counts.append(candidate_counts)
        if candidate_counts.frequent and len(levels) < max_length:
            job.publish_partial(build_result)
    return build_result()


def _iter_levels(index: BasketIndex, min_count: int, max_length: int, job: Job) -> Iterator[tuple[Level, LevelCounts]]:
    ranking = ItemRanking.from_mask(index, index.item_counts >= min_count)
    item_count = len(index.item_counts)
    yield (ranking.ids[:, None], index.item_counts[ranking.ids]), LevelCounts(item_count, 0, item_count, len(ranking))
    if max_length == 1 or len(ranking) < 2:
        return

    # Every pair of frequent items is a candidate, so they are counted without being listed.
    pairs = (index.get_cached_pairs(min_count) or index.count_pairs(min_count, None, job)).frame
    item_ids = pairs.select("first", "second").to_numpy(order="c")
    first, second = ranking.ranks[item_ids].astype(np.uint32).T
    frame = pl.DataFrame({"item": second, "without_0": second, "without_1": first, "count": pairs["count"]})
    level = AprioriLevel(frame, item_ids)
    joined = counted = math.comb(len(ranking), 2)
    used_bytes = 0
    while joined:
        item_ids = np.sort(level.item_ids, axis=1)
        yield (item_ids, level.frame["count"].to_numpy()), LevelCounts(joined, joined - counted, counted, len(item_ids))
        if item_ids.shape[1] == max_length:
            return
        used_bytes += _estimate_bytes(*item_ids.shape)
        joined = _count_textbook_join(item_ids)
        level, counted = _mine_next_level(index, level, min_count, max_length, used_bytes, job)


def _mine_next_level(
    index: BasketIndex, level: AprioriLevel, min_count: int, max_length: int, used_bytes: int, job: Job
) -> tuple[AprioriLevel, int]:
    """Return the frequent itemsets with one more item, and the number of candidates that were counted."""
    size = level.item_ids.shape[1] + 1
    batches = []
    candidate_count = 0
    for joined in join_step(level, job):
        job.report_progress(f"Joining itemsets of {size} items")
        candidates = prune_step(joined, level, job)
        candidate_count += candidates.height
        left, right = (candidates[f"without_{position}"].to_numpy() for position in (size - 1, size - 2))
        item_ids = np.column_stack([level.item_ids.take(left, axis=0), level.item_ids[:, -1][right]])
        job.raise_if_cancelled()
        used_items = ItemRanking.from_occurrences(index, item_ids)
        description = f"Counting itemsets of {size} items"
        counts = index.count_ranked_itemsets(used_items.ids, used_items.ranks.take(item_ids), None, description, job)
        is_frequent = counts[:, 0] >= min_count
        frequent = candidates.with_columns(count=counts[:, 0].astype(np.uint32)).filter(is_frequent)
        batch = AprioriLevel(frequent, item_ids.compress(is_frequent, axis=0))
        batches.append(batch)
        used_bytes += _estimate_bytes(frequent.height, size)
        if frequent.height > _LARGE_LEVEL_SIZE and size < max_length:
            used_bytes += _estimate_later_levels(batch, level.frame["count"], min_count, max_length)
        job.check_memory(used_bytes, f"The itemsets that reach a count of {min_count:,}")
    frames, item_id_batches = zip(*batches, strict=True)
    return AprioriLevel(pl.concat(frames), np.concatenate(item_id_batches)), candidate_count


def join_step(level: AprioriLevel, job: Job) -> Iterator[pl.DataFrame]:
    """Join each itemset with each later one that has the same prefix, in one or more frames of bounded size."""
    size = level.item_ids.shape[1]
    max_rows = min(_MAX_JOIN_ROWS, job.memory_budget // _estimate_bytes(4, size + 1) + _MIN_JOIN_ROWS)
    group_sizes = level.get_group_sizes()
    group_ends = np.repeat(np.cumsum(group_sizes, dtype=np.uint32), group_sizes)
    itemsets = pl.DataFrame({"end": group_ends}).with_row_index("row")
    left, right = f"without_{size}", f"without_{size - 1}"
    for batch in split_by_cost((itemsets["end"] - itemsets["row"]).to_numpy(), max_rows) or [slice(0)]:
        yield (
            itemsets[batch]
            .filter(pl.col("row") + 1 < pl.col("end"))
            .select(pl.col("row").alias(left), pl.int_ranges(pl.col("row") + 1, "end", dtype=pl.UInt32).alias(right))
            .explode(right)
            .with_columns(item=pl.lit(level.frame["item"]).gather(right))
        )


def prune_step(candidates: pl.DataFrame, level: AprioriLevel, job: Job) -> pl.DataFrame:
    """Keep the candidates whose other subsets are frequent too: each join drops those that lack one."""
    size = level.item_ids.shape[1]
    frequent_keys = level.frame.select(key=_pack_key(level.prefix))
    for position in range(size - 1):
        job.raise_if_cancelled()
        prefix = pl.lit(level.frame[f"without_{position}"]).gather(f"without_{size}")
        candidates = (
            candidates.with_columns(key=_pack_key(prefix))
            .join(frequent_keys.with_row_index(f"without_{position}"), on="key", maintain_order="left")
            .drop("key")
        )
    return candidates


def _pack_key(prefix: pl.Expr) -> pl.Expr:
    return prefix.cast(pl.UInt64) * (1 << 32) + pl.col("item")


def _count_textbook_join(item_ids: IntArray) -> int:
    """Return the size of the join with items in name order, as done by hand. Pruning leaves the same candidates."""
    group_sizes = pl.DataFrame(item_ids[:, :-1], orient="row").group_by(pl.all()).len()["len"].cast(pl.Int64)
    return int((group_sizes * (group_sizes - 1) // 2).sum())


def _estimate_bytes(itemset_count: int, size: int) -> int:
    return itemset_count * (_BYTES_PER_ITEMSET + _BYTES_PER_ITEM * size)


def _estimate_later_levels(level: AprioriLevel, prefix_counts: pl.Series, min_count: int, max_length: int) -> int:
    """Return a lower bound on the bytes of the later levels, so that an oversized result is refused early.

    Adding an item to a prefix loses some baskets. If the losses of several items add up to no more than the prefix's
    margin over `min_count`, then it stays frequent with any combination of them.
    """
    group_sizes = level.get_group_sizes()
    prefix_count = pl.lit(prefix_counts.cast(pl.Int64)).gather(level.prefix)
    combinable = (
        level.frame.filter(np.repeat(group_sizes >= _LARGE_GROUP_SIZE, group_sizes))
        .select(prefix=level.prefix, loss=prefix_count - pl.col("count"), margin=prefix_count - min_count)
        .sort("prefix", "loss")
        .filter(pl.col("loss").cum_sum().over("prefix") <= pl.col("margin"))
    )
    prefix_size = level.item_ids.shape[1] - 1
    return sum(
        _estimate_bytes(group_count * math.comb(item_count, added), prefix_size + added)
        for item_count, group_count in combinable["prefix"].unique_counts().value_counts(name="groups").iter_rows()
        for added in range(2, min(item_count, max_length - prefix_size, _MAX_ESTIMATED_LEVELS) + 1)
    )


def is_slow_for_apriori(index: BasketIndex, min_count: int, max_length: int, job: Job) -> bool:
    """Return whether Apriori would probably take longer than the compiler. With automatic thresholds, it never does."""
    if max_length <= AUTO_MAX_LENGTH and index.get_cached_pairs(min_count):
        return False
    seconds = len(index.item_ids) * _SECONDS_PER_LINE
    for itemset_count, candidate_count in estimate_level_sizes(index, min_count, max_length, job):
        seconds += itemset_count * _SECONDS_PER_ITEMSET + candidate_count * _SECONDS_PER_CANDIDATE
        seconds += max(itemset_count, candidate_count) * min_count * _SECONDS_PER_OCCURRENCE
        if seconds > _COMPILE_SECONDS:
            return True
    return False


def estimate_level_sizes(
    index: BasketIndex, min_count: int, max_length: int, job: Job
) -> Iterator[tuple[float, float]]:
    """Estimate each level's number of frequent itemsets, and of the candidates that `join_step` makes from them.

    Each frequent itemset of k items extends exactly k frequent itemsets. So the mean number of frequent extensions in a
    uniform sample of one level gives the size of the next level, and a uniform choice among them gives its sample.
    """
    ranks = ItemRanking.from_mask(index, index.item_counts > 0).ranks
    random = np.random.default_rng(0)
    fraction = min(1, _SAMPLED_MIN_COUNT / min_count)
    basket_ids = np.flatnonzero((random.random(len(index)) < fraction) & (np.diff(index.offsets) > 0))
    sample: list[tuple[list[int], Int64Array]] = [([], basket_ids)]
    level_size = 1.0
    for size in range(1, max_length + 1):
        extensions = []
        joined = 0
        for items, basket_ids in sample:
            job.raise_if_cancelled()
            counts = index.count_items(basket_ids)
            counts[items] = 0
            extensions.append(np.flatnonzero(counts >= min_count * fraction))
            if 1 < size < max_length:  # the extensions that have `items` as their prefix are joined in pairs
                joined += math.comb(np.count_nonzero(ranks[extensions[-1]] > ranks[items].max()), 2)
        parents = np.repeat(np.arange(len(sample)), [len(items) for items in extensions])
        if not len(parents):
            return
        candidate_count = level_size * joined / len(sample)
        level_size *= len(parents) / len(sample) / size
        yield level_size, candidate_count
        chosen = random.choice(len(parents), min(len(parents), _SAMPLED_ITEMSETS), replace=False)
        sample = [
            ([*sample[parent][0], item], index.filter_basket_ids(sample[parent][1], item))
            for parent, item in zip(parents[chosen], np.concatenate(extensions)[chosen], strict=True)
        ]
