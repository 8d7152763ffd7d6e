"""Inspecting one itemset: its neighbors in the lattice, and the steps by which each algorithm counts it.

Both are counted on demand, so they are available after any miner, and for infrequent itemsets too.
"""

from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from basketui.arrays import IntArray
from basketui.data.baskets import Baskets
from basketui.job import Job
from basketui.mining.basket_index import BasketIndex, get_basket_index
from basketui.mining.counting import ItemRanking
from basketui.mining.itemsets import ItemIds

_MAX_SMALL_SUBSETS = 128  # the smallest subsets to test for frequency; after them, only those that lack a single item
_ITEM_LIST = pl.List(pl.UInt32)
MAX_LISTED = 40  # the maximum number of basket ids listed for a TID-set, and of paths listed for a pattern base


class Neighbors(NamedTuple):
    subsets: list[tuple[ItemIds, int]]  # The itemsets with one item fewer, and their counts. A single item has none.
    supersets: pl.DataFrame
    """Each added `item`, by descending `count`. `pruned_by` is an infrequent subset for which Apriori prunes it."""


def find_neighbors(baskets: Baskets, itemset: ItemIds, min_count: int, job: Job) -> Neighbors:
    """Count the itemsets that differ from `itemset` by one item."""
    index = get_basket_index(baskets)
    counts = index.count_extensions(itemset)
    added_items = np.delete(np.arange(len(counts), dtype=np.uint32), itemset)
    added_items = added_items[np.argsort(-counts[added_items], kind="stable")]
    pruned_by = _find_infrequent_subsets(index, itemset, added_items, min_count, job)
    supersets = {"item": added_items, "count": counts[added_items].astype(np.uint32), "pruned_by": pruned_by}
    return Neighbors(_count_subsets(index, itemset), pl.DataFrame(supersets))


def _count_subsets(index: BasketIndex, itemset: ItemIds) -> list[tuple[ItemIds, int]]:
    subsets = combinations(itemset, len(itemset) - 1) if len(itemset) > 1 else ()
    return [(subset, index.count_itemset(subset)) for subset in subsets]


def _find_infrequent_subsets(
    index: BasketIndex, itemset: ItemIds, added_items: IntArray, min_count: int, job: Job
) -> pl.Series:
    """For each added item, return a smallest infrequent proper subset of `itemset` plus that item, or null."""
    if not itemset:
        return pl.Series([None] * len(added_items), dtype=_ITEM_LIST)
    by_size = chain.from_iterable(combinations(itemset, size) for size in range(len(itemset)))
    subsets = list(dict.fromkeys([*islice(by_size, _MAX_SMALL_SUBSETS), *combinations(itemset, len(itemset) - 1)]))
    is_frequent_item = index.item_counts[added_items] >= min_count
    counts = index.count_extension_table(subsets, np.concatenate([itemset, added_items[is_frequent_item]]), job)
    infrequent_within, infrequent_with_added = np.hsplit(counts < min_count, [len(itemset)])

    # The index of the first subset that is infrequent with each added item: the empty one for an infrequent item.
    no_subset = len(subsets)
    causes = np.zeros(len(added_items), dtype=np.int64)
    has_cause = infrequent_with_added.any(axis=0)
    causes[is_frequent_item] = np.where(has_cause, infrequent_with_added.argmax(axis=0), no_subset)

    default_subset = None
    if infrequent_within.any():  # `itemset` is infrequent itself, so one of its own subsets may be the smallest
        row, column = divmod(int(infrequent_within.argmax()), len(itemset))
        default_subset = sorted({*subsets[row], itemset[column]})
        causes[causes >= row] = no_subset
    chunks = [pl.Series([default_subset], dtype=_ITEM_LIST)]
    positions = np.zeros(len(added_items), dtype=np.uint32)
    for cause in np.flatnonzero(np.bincount(causes, minlength=no_subset)[:no_subset]):
        rows = np.flatnonzero(causes == cause)
        item_ids = np.empty((len(rows), len(subsets[cause]) + 1), dtype=np.uint32)
        item_ids[:, :-1] = subsets[cause]
        item_ids[:, -1] = added_items[rows]
        positions[rows] = sum(map(len, chunks)) + np.arange(len(rows))
        chunks.append(pl.Series(np.sort(item_ids, axis=1)).cast(_ITEM_LIST))
    return pl.concat(chunks, rechunk=True).gather(positions)


class TidSet(NamedTuple):
    """The baskets that contain all `items`."""

    items: ItemIds
    basket_count: int
    first_basket_ids: list[int]


class PrefixPath(NamedTuple):
    """A path from the root of the FP-tree down to the suffix item."""

    items: ItemIds
    basket_count: int
    contains_itemset: bool  # whether the path has all the other items of the itemset, and so contributes to its count


@dataclass(frozen=True)
class CountExplanation:
    count: int
    subsets: list[tuple[ItemIds, int]]  # Apriori counts the itemset only if all of these are frequent
    tid_sets: list[TidSet]  # ECLAT starts from one for each item, rarest first
    intersections: list[TidSet]  # the intersection of the first two TID-sets, then of the first three, and so on
    suffix_item: int
    """FP-Growth starts from the rarest item, and collects the paths above it: its conditional pattern base."""
    paths: list[PrefixPath]  # the paths that contain the itemset and then the others, each by descending basket count
    path_count: int
    matching_path_count: int


def explain_count(baskets: Baskets, itemset: ItemIds, min_count: int, job: Job) -> CountExplanation:
    """Explain the count of a non-empty `itemset`, frequent or not."""
    index = get_basket_index(baskets)
    is_in_tree = index.item_counts >= min_count
    is_in_tree[list(itemset)] = True
    ranking = ItemRanking.from_mask(index, is_in_tree)
    rarest_first = tuple(sorted(itemset, key=lambda item: ranking.ranks[item]))

    def find_tid_set(items: ItemIds) -> TidSet:
        job.raise_if_cancelled()
        basket_ids = index.find_basket_ids(items)
        return TidSet(items, len(basket_ids), basket_ids[:MAX_LISTED].tolist())

    pattern_base = _build_pattern_base(index, ranking, rarest_first)
    listed_paths = pattern_base.head(MAX_LISTED).rows()
    return CountExplanation(
        count=index.count_itemset(itemset),
        subsets=_count_subsets(index, itemset),
        tid_sets=[find_tid_set((item,)) for item in rarest_first],
        intersections=[find_tid_set(rarest_first[:size]) for size in range(2, len(itemset) + 1)],
        suffix_item=rarest_first[0],
        paths=[PrefixPath(tuple(ranking.ids[ranks].tolist()), *fields) for ranks, *fields in listed_paths],
        path_count=pattern_base.height,
        matching_path_count=int(pattern_base["matches"].sum()),
    )


def _build_pattern_base(index: BasketIndex, ranking: ItemRanking, rarest_first: ItemIds) -> pl.DataFrame:
    """Return each distinct `path` of ranks above the rarest item, its basket count, and whether it `matches`."""
    suffix_rank, *other_ranks = ranking.ranks[list(rarest_first)].tolist()
    basket_ids = index.find_basket_ids(rarest_first[:1])
    ranks = ranking.ranks[index.get_items(basket_ids)]
    rank = pl.col("rank")
    return (
        pl.DataFrame({"basket": np.repeat(basket_ids, index.get_sizes(basket_ids)), "rank": ranks})
        .filter(rank >= suffix_rank)
        .group_by("basket")
        .agg(
            path=rank.filter(rank > suffix_rank).sort(descending=True),
            matches=rank.is_in(other_ranks).sum() == len(other_ranks),
        )
        .group_by("path")
        .agg(pl.len(), pl.first("matches"), pl.min("basket"))
        .sort("matches", "len", "basket", descending=[True, True, False])
        .drop("basket")
    )
