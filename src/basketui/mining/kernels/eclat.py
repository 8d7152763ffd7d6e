"""ECLAT (Zaki, 2000): the count of an itemset is the size of the intersection of its items' TID-sets."""

from basketui.arrays import Int64Array, UInt8Array
from basketui.jit.intrinsics import is_cancelled
from basketui.jit.kernel import inline_kernel, kernel
from basketui.mining.kernels.search import (
    PADDING,
    STOPPED,
    WORKSPACE_FULL,
    RankedBaskets,
    Workspace,
    build_root_table,
    fill_child_table,
    get_count,
    get_size,
    list_frequent_columns,
    list_masks,
    pack_record,
    resolve_column_items,
    write_perfect_extensions,
)


@kernel
def search_eclat(
    baskets: RankedBaskets, workspace: Workspace, root_start: int, root_stop: int, min_count: int, max_length: int
) -> int:
    """Write the records of a range of roots. Return their number, STOPPED or WORKSPACE_FULL."""
    stack, records, cancel_flag = workspace.stack, workspace.records, workspace.cancel_flag
    end = 0
    for root in range(root_start, root_stop):
        count = baskets.span_offsets[root + 1] - baskets.span_offsets[root]
        width = row_count = 0
        if max_length > 1:
            width, row_count = build_root_table(baskets, workspace, root, min_count, max_length > 2)
        if width == WORKSPACE_FULL:
            return WORKSPACE_FULL
        if end == len(records) or is_cancelled(cancel_flag):
            return STOPPED
        records[end] = pack_record(count, 1, root)
        end = _extend_itemset(stack, records, cancel_flag, 0, width, row_count, count, end + 1, min_count, max_length)
        if end < 0:
            break
    return end


@inline_kernel
def _extend_itemset(
    stack: Int64Array, records: Int64Array, cancel_flag: UInt8Array,
    table: int, width: int, row_count: int, count: int,
    end: int, min_count: int, max_length: int,
) -> int:  # fmt: skip
    """Write the supersets of the itemset with this `table` and `count` at `records[end:]`. Return the new `end`."""
    siblings_start = end
    masks = table + width * (row_count + 1)
    if masks + (width + 2) * (row_count + 1) + PADDING > len(stack):
        return WORKSPACE_FULL
    for column in range(width):
        if end + 2 > len(records) or is_cancelled(cancel_flag):
            return STOPPED
        records[end] = record = stack[table + column]
        end += 1
        if column == 0 or get_size(record) == max_length:
            continue
        if get_count(record) == count:
            end = write_perfect_extensions(records, siblings_start, end, max_length)
        else:
            child_rows = list_masks(stack, table, width, row_count, column, masks)
            child = masks + 2 * child_rows
            child_width = list_frequent_columns(stack, masks, child_rows, 0, column, min_count, child) - child
            if child_width < 2 or get_size(record) + 1 == max_length:
                child_rows = 0  # the child's columns will not be intersected
            else:
                fill_child_table(stack, masks, child_rows, child, child_width)
            resolve_column_items(stack, child, child_width, table, get_size(record) + 1)
            if child_width < 2:
                records[end] = stack[child]
                end += child_width
            else:
                child_count = get_count(record)
                end = _extend_itemset(
                    stack, records, cancel_flag, child, child_width, child_rows, child_count, end, min_count, max_length
                )
        if end < 0:
            break
    return end
