"""The data structures that the depth-first kernels share: records, ranked baskets and bit tables.

An item is identified by its node in the trie: 1 for the most frequent, 2 for the next, and so on. A search starts from
one item, its root, and adds only more frequent items, in ascending order, so it finds itemsets in the trie's order.

A record is an int64 with a count (32 bits), a size (6 bits) and an item (26 bits). As output, it stands for the last
preceding itemset of the next smaller size plus that item.

A bit table of `width` items lies on the stack as `width` records, followed by rows of `width` words. Each row covers 64
baskets, and each column is one item's TID-set. So an intersection processes eight items in one instruction, and skips
the rows in which an item has no baskets. Parameters named `table`, `masks` and `output` are positions in the stack.
"""

from typing import NamedTuple

import numpy as np

from basketui.arrays import Int64Array, UInt8Array, UInt32Array
from basketui.jit.intrinsics import (
    BLOCK_SIZE,
    LANE_COUNT,
    copy_block,
    count_intersections,
    count_trailing_zeros,
    prefetch_element,
)
from basketui.jit.kernel import inline_kernel

STOPPED = -1  # returned when the records array is full, or the job is cancelled
WORKSPACE_FULL = -2  # returned when another array of the workspace is too small

COUNT_SHIFT = 32
ITEM_BITS = 26
SIZE_LIMIT = 64
SPAN_BITS = 24
SPAN_LENGTH_MASK = (1 << SPAN_BITS) - 1
PADDING = 64  # arrays that are read or written a vector at a time have this many extra elements
_PREFETCH_DISTANCE = 24


class RankedBaskets(NamedTuple):
    """The frequent items of each basket, and the baskets of each item."""

    lines: UInt32Array  # for each basket, a 0 and then its items, ascending
    span_offsets: Int64Array  # the spans of item i are `spans[span_offsets[i]:span_offsets[i + 1]]`
    spans: Int64Array  # `start << SPAN_BITS | length`: the part of `lines` for one basket that contains the item
    has_full_spans: bool  # Whether a span covers the whole basket. Otherwise it ends before the item.


class Workspace(NamedTuple):
    """One thread's arrays."""

    records: Int64Array
    stack: Int64Array  # the tables or trees of the itemsets on the path from the root
    closed_items: UInt32Array  # the concatenated item ids of the closed itemsets
    lines: UInt32Array  # the concatenated spans of the root
    item_counts: UInt32Array  # a counter for each item, all zero between roots
    item_words: Int64Array  # a word for each item, in which one row of a bit table is assembled
    frequent_bits: Int64Array  # a bit for each item, all zero between roots
    cancel_flag: UInt8Array


@inline_kernel
def pack_record(count: int, size: int, item: int) -> np.int64:
    return np.int64(count) << COUNT_SHIFT | size << ITEM_BITS | np.int64(item)


@inline_kernel
def get_count(record: int) -> int:
    return record >> COUNT_SHIFT & 0xFFFFFFFF


@inline_kernel
def get_size(record: int) -> int:
    return record >> ITEM_BITS & (SIZE_LIMIT - 1)


@inline_kernel
def get_item(record: int) -> int:
    return record & ((1 << ITEM_BITS) - 1)


@inline_kernel
def write_perfect_extensions(records: Int64Array, siblings_start: int, end: int, max_length: int) -> int:
    """Write the supersets of the last record, whose item is in every basket of its parent. Return the new `end`.

    Such an item changes no count, so they are the parent's earlier supersets, from `siblings_start`, plus the item.
    """
    siblings = records[siblings_start : end - 1]
    if end + len(siblings) > len(records):
        return STOPPED
    for record in siblings:
        records[end] = record + (1 << ITEM_BITS)
        end += get_size(record) < max_length
    return end


@inline_kernel
def build_root_table(
    baskets: RankedBaskets, workspace: Workspace, root: int, min_count: int, needs_rows: bool
) -> tuple[int, int]:
    """Build, at position 0, the bit table of the items that are frequent together with `root`.

    Returns its width, or WORKSPACE_FULL, and its number of rows.
    """
    spans = baskets.spans[baskets.span_offsets[root] : baskets.span_offsets[root + 1]]
    stack = workspace.stack
    capacity = len(stack) - len(spans) // 64 - 2
    if len(workspace.item_counts) + PADDING > capacity:
        return WORKSPACE_FULL, 0

    # With the baskets copied end to end, the loops over their items have no branch to mispredict.
    row_offsets = stack[capacity:]
    row_offsets[0] = end = basket_count = 0
    for index in range(len(spans)):
        prefetch_element(baskets.lines, spans[min(index + _PREFETCH_DISTANCE, len(spans) - 1)] >> SPAN_BITS)
        start = spans[index] >> SPAN_BITS
        length = spans[index] & SPAN_LENGTH_MASK
        copy_block(workspace.lines, end, baskets.lines, start)
        for copied in range(BLOCK_SIZE, length, BLOCK_SIZE):
            copy_block(workspace.lines, end + copied, baskets.lines, start + copied)
        end += length * (length > 1)
        row_offsets[(basket_count >> 6) + 1] = end
        basket_count += length > 1
    item_limit = len(workspace.item_counts) if baskets.has_full_spans else root
    width = _list_frequent_items(workspace, workspace.lines[:end], item_limit, min_count)
    if width < 2 or not needs_rows:
        return width, 0

    row_count = (basket_count + 63) >> 6
    if (row_count + 1) * width + PADDING > capacity:
        return WORKSPACE_FULL, 0
    for record in stack[:width]:
        workspace.item_words[get_item(record)] = 0
    for row in range(row_count):
        bit = -1
        for item in workspace.lines[row_offsets[row] : row_offsets[row + 1]]:
            bit += item == 0
            workspace.item_words[item] |= np.int64(1) << bit
        words = stack[width * (row + 1) :]
        for column in range(width):
            column_item = get_item(stack[column])
            words[column], workspace.item_words[column_item] = workspace.item_words[column_item], 0
    return width, row_count


@inline_kernel
def _list_frequent_items(workspace: Workspace, lines: UInt32Array, item_limit: int, min_count: int) -> int:
    """Write a record at the bottom of the stack for each frequent item of `lines`. Return their number.

    All items are below `item_limit`. Where `lines` is short, it is scanned in place of that whole range.
    """
    counts, stack, frequent_bits = workspace.item_counts, workspace.stack, workspace.frequent_bits
    for item in lines:
        counts[item] += 1
    counts[0] = width = 0
    if item_limit < 2 * len(lines):
        for candidate in range(1, item_limit):
            stack[width] = candidate
            width += counts[candidate] >= min_count
    else:
        for item in lines:
            if counts[item] >= min_count:
                frequent_bits[item >> 6] |= np.int64(1) << (item & 63)
        for word in range((item_limit + 63) >> 6):
            while frequent_bits[word]:
                stack[width] = word * 64 + count_trailing_zeros(frequent_bits[word])
                frequent_bits[word] ^= np.int64(1) << (stack[width] & 63)
                width += 1
    for column in range(width):
        stack[column] = pack_record(counts[stack[column]], 2, stack[column])
    if item_limit < 16 * len(lines):
        counts[:item_limit] = 0
    else:
        for item in lines:
            counts[item] = 0
    return width


@inline_kernel
def list_masks(stack: Int64Array, table: int, width: int, row_count: int, column: int, output: int) -> int:
    """Write a column's nonzero words as (row position, word) pairs, its masks. Return their number."""
    end = output
    for row in range(table + width, table + width * (row_count + 1), width):
        word = stack[row + column]
        stack[end], stack[end + 1] = row, word
        end += 2 * (word != 0)
    return (end - output) >> 1


@inline_kernel
def list_frequent_columns(
    stack: Int64Array, masks: int, mask_count: int, start: int, stop: int, min_count: int, output: int
) -> int:
    """Intersect the masks with the columns from `start` to `stop`.

    For each frequent intersection, write a record whose item is the column. Return the end of those records.
    """
    for first_column in range(start, stop, LANE_COUNT):
        counts = output + LANE_COUNT
        frequent_lanes = count_intersections(stack, masks, mask_count, first_column, min_count, counts)
        frequent_lanes &= (1 << min(stop - first_column, LANE_COUNT)) - 1
        while frequent_lanes:
            lane = count_trailing_zeros(frequent_lanes)
            frequent_lanes &= frequent_lanes - 1
            stack[output] = pack_record(stack[counts + lane], 0, first_column + lane)
            output += 1
    return output


@inline_kernel
def fill_child_table(stack: Int64Array, masks: int, mask_count: int, table: int, width: int) -> None:
    """Fill a new table, whose records came from `list_frequent_columns`, with one row for each mask."""
    for column in range(width):
        parent_column = get_item(stack[table + column])
        position = table + column
        for mask in range(masks, masks + 2 * mask_count, 2):
            position += width
            stack[position] = stack[stack[mask] + parent_column] & stack[mask + 1]


@inline_kernel
def resolve_column_items(stack: Int64Array, table: int, width: int, parent_table: int, size: int) -> None:
    """In the records of a new table, replace each column of `parent_table` by its item, and set the `size`."""
    for position in range(table, table + width):
        record = stack[position]
        stack[position] = pack_record(get_count(record), size, get_item(stack[parent_table + get_item(record)]))
