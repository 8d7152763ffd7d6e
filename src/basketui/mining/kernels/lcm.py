"""Closed and maximal itemsets, found directly as in LCM (Uno, Kiyomi and Arimura, 2004).

A step adds one item, and with it every item that all the remaining baskets contain (the closure). If one of those is
rarer than the added item, the closed itemset belongs to another branch, and this one ends. So bit tables keep the
rarer items too, after the columns that may still be added.

An itemset is written as the record `count << COUNT_SHIFT | size`, with its item ids in `Workspace.closed_items`.
"""

import numpy as np

from basketui.arrays import Int64Array, UInt8Array, UInt32Array
from basketui.jit.intrinsics import count_set_bits, is_cancelled
from basketui.jit.kernel import inline_kernel, kernel
from basketui.mining.kernels.search import (
    COUNT_SHIFT,
    PADDING,
    STOPPED,
    WORKSPACE_FULL,
    RankedBaskets,
    Workspace,
    build_root_table,
    fill_child_table,
    get_count,
    get_item,
    list_frequent_columns,
    list_masks,
    resolve_column_items,
)

# The fields of the `state` array: three inputs, and the lengths of the two outputs.
MIN_COUNT, MAX_LENGTH, ONLY_MAXIMAL, RECORD_COUNT, ITEM_COUNT = range(5)


@kernel
def search_lcm(
    baskets: RankedBaskets, ranked_items: UInt32Array, workspace: Workspace,
    root_start: int, root_stop: int, state: Int64Array,
) -> int:  # fmt: skip
    """Write the itemsets of a range of roots. Return their number, STOPPED or WORKSPACE_FULL."""
    stack, records, items, flag = workspace.stack, workspace.records, workspace.closed_items, workspace.cancel_flag
    state[RECORD_COUNT] = state[ITEM_COUNT] = 0
    for root in range(root_start, root_stop):
        width, row_count = build_root_table(baskets, workspace, root, state[MIN_COUNT], True)
        if width == WORKSPACE_FULL:
            return WORKSPACE_FULL
        column = 0
        while get_item(stack[column]) != root:
            column += 1
        masks = width * (row_count + 1)
        status = _add_item(stack, records, items, ranked_items, state, flag, 0, width, row_count, column, masks, 0)
        if status:
            return status
    return int(state[RECORD_COUNT])


@inline_kernel
def _add_item(
    stack: Int64Array, records: Int64Array, items: UInt32Array, ranked_items: UInt32Array,
    state: Int64Array, cancel_flag: UInt8Array,
    table: int, width: int, row_count: int, column: int, masks: int, size: int,
) -> int:  # fmt: skip
    """Add a column's item to the itemset `stack[masks - size : masks]`, and recurse. Return 0 or an error status."""
    if masks + (width + 4) * (row_count + 6) + size + PADDING > len(stack):
        return WORKSPACE_FULL
    if is_cancelled(cancel_flag):
        return STOPPED
    count = get_count(stack[table + column])
    min_count = state[MIN_COUNT]
    child_rows = list_masks(stack, table, width, row_count, column, masks)
    child = masks + 2 * child_rows
    closure = list_frequent_columns(stack, masks, child_rows, 0, width, min_count, child)

    # Partition the frequent columns, without branching, into the child's columns and the closure.
    child_width = addable_count = closure_size = 0
    for record in stack[child:closure]:
        is_in_closure = get_count(record) == count or get_item(record) == column
        is_more_frequent = get_item(record) < column
        if is_in_closure and get_item(record) > column:
            return 0
        stack[child + child_width] = stack[closure + closure_size] = record
        child_width += not is_in_closure
        addable_count += is_more_frequent and not is_in_closure
        closure_size += is_more_frequent and is_in_closure
    if size + 1 + closure_size > state[MAX_LENGTH]:
        return 0

    itemset = stack[child + (child_width * (child_rows + 1) if addable_count else 0) + 2 * width :]
    for index in range(size):
        itemset[index] = stack[masks - size + index]
    size = _insert_sorted(itemset, size, ranked_items[get_item(stack[table + column]) - 1])
    for record in stack[closure : closure + closure_size]:
        size = _insert_sorted(itemset, size, ranked_items[get_item(stack[table + get_item(record)]) - 1])
    status = 0 if state[ONLY_MAXIMAL] and child_width else _write_itemset(records, items, state, itemset, size, count)
    if status or not addable_count or size == state[MAX_LENGTH]:
        return status

    fill_child_table(stack, masks, child_rows, child, child_width)
    resolve_column_items(stack, child, child_width, table, 0)
    top = child + child_width * (child_rows + 1) + 2 * width + size
    masks = top + addable_count
    count = 0
    if state[ONLY_MAXIMAL]:
        count = _intersect_columns(stack, child, child_width, child_rows, addable_count, masks)
    if count >= min_count:
        # The itemset stays frequent with all the addable items, so no subset of them gives a maximal one.
        output = masks + 2 * child_rows
        output_end = list_frequent_columns(stack, masks, child_rows, addable_count, child_width, min_count, output)
        if output_end > output or size + addable_count > state[MAX_LENGTH]:
            return 0
        for record in stack[child : child + addable_count]:
            size = _insert_sorted(itemset, size, ranked_items[get_item(record) - 1])
        return _write_itemset(records, items, state, itemset, size, count)
    for added in range(addable_count):
        status = _add_item(
            stack, records, items, ranked_items, state, cancel_flag, child, child_width, child_rows, added, top, size
        )
        if status:
            break
    return status


@inline_kernel
def _insert_sorted(itemset: Int64Array, size: int, item: np.uint32) -> int:
    """Insert `item` into the ascending `itemset[:size]`, without branching. Return the new size."""
    largest = np.int64(item)
    for index in range(size):
        itemset[index], largest = min(itemset[index], largest), max(itemset[index], largest)
    itemset[size] = largest
    return size + 1


@inline_kernel
def _write_itemset(
    records: Int64Array, items: UInt32Array, state: Int64Array, itemset: Int64Array, size: int, count: int
) -> int:
    """Append an itemset to the output. Return 0 or an error status."""
    if state[RECORD_COUNT] == len(records):
        return STOPPED
    if state[ITEM_COUNT] + size > len(items):
        return WORKSPACE_FULL
    records[state[RECORD_COUNT]] = count << COUNT_SHIFT | size
    target = items[state[ITEM_COUNT] :]
    for index in range(size):
        target[index] = itemset[index]
    state[RECORD_COUNT] += 1
    state[ITEM_COUNT] += size
    return 0


@inline_kernel
def _intersect_columns(stack: Int64Array, table: int, width: int, row_count: int, column_count: int, masks: int) -> int:
    """Write the intersection of the first `column_count` columns as one mask for each row. Return its count."""
    count = 0
    for row in range(row_count):
        position = table + width * (row + 1)
        word = stack[position]
        for other_word in stack[position + 1 : position + column_count]:
            word &= other_word
        stack[masks + 2 * row], stack[masks + 2 * row + 1] = position, word
        count += count_set_bits(word)
    return count
