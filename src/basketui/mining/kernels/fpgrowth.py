"""FP-Growth (Han, Pei and Yin, 2000): baskets with a common prefix share a path, and each item gets a conditional tree.

A tree of `width` items (columns) lies in an int64 array as `width` records, a header table of `width + 1` positions,
the root, and the other nodes. It is built column by column, so the nodes of a column are contiguous, from its header
to the next, and need no node links.
"""

from basketui.arrays import Int64Array, UInt8Array
from basketui.jit.intrinsics import is_cancelled
from basketui.jit.kernel import inline_kernel, kernel
from basketui.mining.kernels.search import (
    PADDING,
    SPAN_BITS,
    SPAN_LENGTH_MASK,
    STOPPED,
    WORKSPACE_FULL,
    RankedBaskets,
    Workspace,
    get_count,
    get_item,
    get_size,
    pack_record,
    write_perfect_extensions,
)

# The fields of a node, and their number. The root's column is -1.
PARENT, COLUMN, COUNT, LAST_CHILD, NODE_SIZE = range(5)


@kernel
def build_tree(baskets: RankedBaskets, tree: Int64Array, path_ends: Int64Array, cancel_flag: UInt8Array) -> int:
    """Build the FP-tree of all baskets. Return its length, or WORKSPACE_FULL.

    `path_ends` is scratch for each basket's last node, indexed by half of the basket's start in `baskets.lines`.
    """
    width = len(baskets.span_offsets) - 2
    root = 2 * width + 1
    tree[root + COLUMN], tree[root + LAST_CHILD] = -1, 0
    end = root + NODE_SIZE
    for column in range(width):
        spans = baskets.spans[baskets.span_offsets[column + 1] : baskets.span_offsets[column + 2]]
        tree[column] = pack_record(len(spans), 1, column + 1)
        tree[width + column] = end
        for span in spans:
            if end + NODE_SIZE > len(tree):
                return WORKSPACE_FULL
            basket = span >> (SPAN_BITS + 1)
            is_first_item = (span & SPAN_LENGTH_MASK) == 1
            parent = root if is_first_item else path_ends[basket]
            path_ends[basket], end = _add_to_child(tree, parent, column, 1, tree[width + column], end)
        if is_cancelled(cancel_flag):
            break
    tree[2 * width] = end
    return end


@kernel
def search_fpgrowth(
    tree: Int64Array, width: int, workspace: Workspace, root_start: int, root_stop: int, min_count: int, max_length: int
) -> int:
    """Write the records of a range of roots. Return their number, STOPPED or WORKSPACE_FULL."""
    stack, records, flag = workspace.stack, workspace.records, workspace.cancel_flag
    start, stop = root_start - 1, root_stop - 1
    return _extend_itemset(tree, stack, records, flag, 0, width, start, stop, 0, 0, 0, min_count, max_length)


@inline_kernel
def _add_to_child(tree: Int64Array, parent: int, column: int, count: int, header: int, end: int) -> tuple[int, int]:
    """Add `count` to the parent's child in the column that starts at `header`. Return the child and the new `end`."""
    child = tree[parent + LAST_CHILD]
    if child < header:
        tree[parent + LAST_CHILD] = child = end
        tree[end + PARENT], tree[end + COLUMN], tree[end + COUNT], tree[end + LAST_CHILD] = parent, column, 0, 0
        end += NODE_SIZE
    tree[child + COUNT] += count
    return child, end


@inline_kernel
def _extend_itemset(
    tree: Int64Array, stack: Int64Array, records: Int64Array, cancel_flag: UInt8Array,
    base: int, width: int, column_start: int, column_stop: int, count: int,
    top: int, end: int, min_count: int, max_length: int,
) -> int:  # fmt: skip
    """Write the supersets of the itemset with this `count` and the tree at `tree[base:]`. Return the new `end`.

    Records go to `records[end:]`, and conditional trees to `stack[top:]`.
    """
    siblings_start = end
    for column in range(column_start, column_stop):
        if end == len(records) or is_cancelled(cancel_flag):
            return STOPPED
        records[end] = record = tree[base + column]
        end += 1
        if column == 0 or get_size(record) == max_length:
            continue
        if get_count(record) == count:
            end = write_perfect_extensions(records, siblings_start, end, max_length)
        else:
            child_width, child_end = _build_conditional_tree(
                tree, stack, base, width, column, top, min_count, max_length
            )
            if child_end == WORKSPACE_FULL:
                return WORKSPACE_FULL
            if child_width:
                end = _extend_itemset(
                    stack, stack, records, cancel_flag, top, child_width, 0, child_width,
                    get_count(record), child_end, end, min_count, max_length,
                )  # fmt: skip
        if end < 0:
            break
    return end


@inline_kernel
def _build_conditional_tree(
    tree: Int64Array, stack: Int64Array, base: int, width: int, column: int, top: int, min_count: int, max_length: int
) -> tuple[int, int]:
    """Build, at `stack[top:]`, the tree of the paths above one column's nodes.

    Returns its width, and its end or WORKSPACE_FULL.
    """
    nodes_start, nodes_end = tree[base + width + column], tree[base + width + column + 1]
    size = get_size(tree[base + column]) + 1
    path_count = (nodes_end - nodes_start) // NODE_SIZE
    # Scratch lies at the far end of the stack: a count and a number of paths for each column, and each path's end.
    scratch = len(stack) - 2 * column - path_count
    if top + 2 * column + PADDING > scratch:
        return 0, WORKSPACE_FULL
    counts, path_offsets, path_ends = stack[scratch:], stack[scratch + column :], stack[scratch + 2 * column :]
    counts[: 2 * column] = 0
    for leaf in range(nodes_start, nodes_end, NODE_SIZE):
        node, count = tree[leaf + PARENT], tree[leaf + COUNT]
        while tree[node + COLUMN] >= 0:
            ancestor_column = tree[node + COLUMN]
            counts[ancestor_column] += count
            path_offsets[ancestor_column] += 1
            node = tree[node + PARENT]
    child_width = step_count = 0
    for ancestor_column in range(column):
        if counts[ancestor_column] >= min_count:
            item = get_item(tree[base + ancestor_column])
            stack[top + child_width] = pack_record(counts[ancestor_column], size, item)
            child_width += 1
            path_offsets[ancestor_column], step_count = step_count, step_count + path_offsets[ancestor_column]
    if child_width < 2 or size == max_length:
        return child_width, top + child_width

    # List the paths through each frequent column, and then extend them all by one column at a time.
    root = top + 2 * child_width + 1
    if root + NODE_SIZE * (step_count + 1) + step_count > scratch:
        return 0, WORKSPACE_FULL
    paths_by_column = stack[scratch - step_count :]
    for path in range(path_count):
        node = tree[nodes_start + path * NODE_SIZE + PARENT]
        path_ends[path] = root
        while tree[node + COLUMN] >= 0:
            ancestor_column = tree[node + COLUMN]
            if counts[ancestor_column] >= min_count:
                paths_by_column[path_offsets[ancestor_column]] = path
                path_offsets[ancestor_column] += 1
            node = tree[node + PARENT]
    stack[root + COLUMN], stack[root + LAST_CHILD] = -1, 0
    end = root + NODE_SIZE
    child_column = step = 0
    for ancestor_column in range(column):
        if counts[ancestor_column] >= min_count:
            stack[top + child_width + child_column] = header = end
            for path in paths_by_column[step : path_offsets[ancestor_column]]:
                count = tree[nodes_start + path * NODE_SIZE + COUNT]
                path_ends[path], end = _add_to_child(stack, path_ends[path], child_column, count, header, end)
            child_column += 1
            step = path_offsets[ancestor_column]
    stack[top + 2 * child_width] = end
    return child_width, end
