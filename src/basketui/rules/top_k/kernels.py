"""Kernels that count the one-item extensions of itemsets. All arrays are flat and contiguous.

The cover of an itemset is the bitset of the baskets that contain it: basket `b` is bit `b & 63` of word `b >> 6`.
"""

from typing import NamedTuple

import numpy as np

from basketui.arrays import Int64Array, UInt8Array, UInt32Array, UInt64Array
from basketui.jit.intrinsics import count_set_bits, count_trailing_zeros, is_cancelled
from basketui.jit.kernel import inline_kernel, kernel

_WORDS_PER_LOOKUP = 6  # a vectorized sequential loop intersects this many words in the time of one random lookup


class VerticalIndex(NamedTuple):
    """The baskets in horizontal (CSR) and vertical layout. Dense items have a bitset, and sparse items a tid-list."""

    basket_offsets: Int64Array  # (baskets + 1,)
    basket_items: UInt32Array  # ascending within each basket
    item_counts: Int64Array  # (items,)
    item_starts: Int64Array  # (items,) the offset in `bitsets` of a dense item, or in `tid_lists` of a sparse one
    tid_lists: UInt32Array  # `item_counts[item]` ascending basket ids for each sparse item
    bitsets: UInt64Array  # `word_count` words for each dense item
    word_count: int
    min_dense_count: int
    basket_scan_cost: int  # the mean cost of reading one basket, in lookups
    cancel_flag: UInt8Array


class CountingTask(NamedTuple):
    """The input, output and scratch arrays of one call. A kernel returns the number of results that it wrote.

    The result arrays and `nonzero_words` need one spare element, because they are written without branching.
    """

    prefix_items: Int64Array  # prefix `p` is `prefix_items[prefix_offsets[p]:prefix_offsets[p + 1]]`
    prefix_offsets: Int64Array
    min_counts: Int64Array  # (prefixes,) extensions with a lower count are not written
    result_prefixes: Int64Array
    result_extensions: Int64Array
    result_counts: Int64Array
    cover: UInt64Array  # (word_count,) initially zero
    nonzero_words: UInt32Array  # indices into `cover`
    counts_by_item: UInt32Array  # (items,) initially zero


@kernel
def fill_vertical_index(index: VerticalIndex, cursors: Int64Array) -> int:
    """Fill `index.tid_lists` and the zeroed `index.bitsets`. `cursors` is a copy of `index.item_starts`."""
    for basket in range(len(index.basket_offsets) - 1):
        if basket & 1023 == 0 and is_cancelled(index.cancel_flag):
            break
        for item in index.basket_items[index.basket_offsets[basket] : index.basket_offsets[basket + 1]]:
            if index.item_counts[item] >= index.min_dense_count:
                index.bitsets[cursors[item] + (basket >> 6)] |= _make_bit(basket)
            else:
                index.tid_lists[cursors[item]] = basket
                cursors[item] += 1
    return 0


@kernel
def count_candidates(
    index: VerticalIndex, task: CountingTask, starts: Int64Array, stops: Int64Array, candidates: UInt32Array
) -> int:
    """Count prefix `p` with each item of `candidates[starts[p]:stops[p]]`. Results index `candidates`."""
    cover, counts, word_count = task.cover, task.counts_by_item, index.word_count
    result_count = 0
    for prefix in range(len(starts)):
        items = candidates[starts[prefix] : stops[prefix]]
        if len(items) == 0 or is_cancelled(index.cancel_flag):
            continue
        nonzero_words = task.nonzero_words[: _build_cover(index, task, prefix)]
        is_sequential = len(nonzero_words) * _WORDS_PER_LOOKUP > word_count
        bitset_cost = word_count // _WORDS_PER_LOOKUP + 4 if is_sequential else len(nonzero_words)
        # The cost of one intersection for each item, minus the cost of scanning the covered baskets.
        scan_saving = 0
        for item in items:
            counts[item] = 0
            scan_saving += bitset_cost if index.item_counts[item] >= index.min_dense_count else index.item_counts[item]
        for word in nonzero_words:
            scan_saving -= count_set_bits(cover[word]) * index.basket_scan_cost
            if scan_saving <= 0:
                break
        if scan_saving > 0:
            _scan_covered_baskets(index, task, nonzero_words)
        else:
            for item in items:
                counts[item] = _count_covered(index, cover, nonzero_words, is_sequential, item)
        min_count = task.min_counts[prefix]
        for offset, item in enumerate(items):
            if counts[item] >= min_count:
                _write_result(task, result_count, prefix, starts[prefix] + offset, counts[item])
                result_count += 1
        for word in nonzero_words:
            cover[word] = 0
    return result_count


@kernel
def count_cooccurring_items(index: VerticalIndex, task: CountingTask, seen_items: UInt32Array) -> int:
    """Count each prefix with every item of its baskets. Results are item ids. `seen_items` is (items + 1,) scratch."""
    cover, counts = task.cover, task.counts_by_item
    result_count = 0
    for prefix in range(len(task.min_counts)):
        seen_count = 0
        for word in task.nonzero_words[: _build_cover(index, task, prefix)]:
            while cover[word] and not is_cancelled(index.cancel_flag):
                basket = word * 64 + count_trailing_zeros(cover[word])
                cover[word] ^= _make_bit(basket)
                for item in index.basket_items[index.basket_offsets[basket] : index.basket_offsets[basket + 1]]:
                    seen_items[seen_count] = item
                    seen_count += counts[item] == 0
                    counts[item] += 1
        for item in seen_items[:seen_count]:
            _write_result(task, result_count, prefix, item, counts[item])
            result_count += counts[item] >= task.min_counts[prefix]
            counts[item] = 0
    return result_count


@inline_kernel
def _write_result(task: CountingTask, row: int, prefix: int, extension: int, count: int) -> None:
    task.result_prefixes[row] = prefix
    task.result_extensions[row] = extension
    task.result_counts[row] = count


@inline_kernel
def _make_bit(basket: int) -> np.uint64:
    return np.uint64(1) << np.uint64(basket & 63)


@inline_kernel
def _build_cover(index: VerticalIndex, task: CountingTask, prefix: int) -> int:
    """Fill `task.cover` and `task.nonzero_words` for a prefix, rarest item first. Return the nonzero word count."""
    cover, nonzero_words = task.cover, task.nonzero_words
    items = task.prefix_items[task.prefix_offsets[prefix] : task.prefix_offsets[prefix + 1]]
    rarest_item = items[0]
    for item in items:
        if index.item_counts[item] < index.item_counts[rarest_item]:
            rarest_item = item
    nonzero_count = 0
    if index.item_counts[rarest_item] >= index.min_dense_count:
        cover[:] = ~np.uint64(0)
        for item in items:
            bitset = index.bitsets[index.item_starts[item] :]
            for word in range(len(cover)):
                cover[word] &= bitset[word]
        for word in range(len(cover)):
            nonzero_words[np.uint64(nonzero_count)] = word
            nonzero_count += cover[word] != 0
        return nonzero_count
    for basket in index.tid_lists[index.item_starts[rarest_item] :][: index.item_counts[rarest_item]]:
        nonzero_words[nonzero_count] = basket >> 6
        nonzero_count += cover[basket >> 6] == 0
        cover[basket >> 6] |= _make_bit(basket)
    for item in items:
        if item != rarest_item:
            previous_words = nonzero_words[:nonzero_count]
            nonzero_count = 0
            for word in previous_words:
                if index.item_counts[item] >= index.min_dense_count:
                    cover[word] &= index.bitsets[index.item_starts[item] + word]
                else:
                    cover[word] = _filter_word(index.basket_offsets[word * 64 :], index.basket_items, cover[word], item)
                nonzero_words[nonzero_count] = word
                nonzero_count += cover[word] != 0
    return nonzero_count


@inline_kernel
def _filter_word(offsets: Int64Array, basket_items: UInt32Array, basket_bits: np.uint64, item: int) -> np.uint64:
    """Return the `basket_bits` whose baskets contain `item`, by a branchless binary search in each basket."""
    matching_bits = np.uint64(0)
    while basket_bits:
        basket = count_trailing_zeros(basket_bits)
        basket_bits ^= _make_bit(basket)
        position = offsets[basket]
        length = offsets[basket + 1] - position
        while length > 1:
            position += (length >> 1) * (basket_items[position + (length >> 1)] <= item)
            length -= length >> 1
        if basket_items[position] == item:
            matching_bits |= _make_bit(basket)
    return matching_bits


@inline_kernel
def _count_covered(index: VerticalIndex, cover: UInt64Array, words: UInt32Array, read_all: bool, item: int) -> int:
    """Count the baskets of `item` in `cover`. A bitset is read whole if `read_all`, or else at these `words`."""
    start = index.item_starts[item]
    count = 0
    if index.item_counts[item] < index.min_dense_count:
        for basket in index.tid_lists[start : start + index.item_counts[item]]:
            count += (cover[basket >> 6] & _make_bit(basket)) != 0
    elif read_all:
        for word in range(len(cover)):
            count += count_set_bits(cover[word] & index.bitsets[start + word])
    else:
        for word in words:
            count += count_set_bits(cover[word] & index.bitsets[start + word])
    return count


@inline_kernel
def _scan_covered_baskets(index: VerticalIndex, task: CountingTask, nonzero_words: UInt32Array) -> None:
    """Increment `task.counts_by_item` for each item of each basket in `task.cover`."""
    for word in nonzero_words:
        basket_bits = task.cover[word]
        while basket_bits:
            basket = word * 64 + count_trailing_zeros(basket_bits)
            basket_bits &= basket_bits - np.uint64(1)
            for position in range(index.basket_offsets[basket], index.basket_offsets[basket + 1]):
                task.counts_by_item[index.basket_items[np.uint64(position)]] += 1
