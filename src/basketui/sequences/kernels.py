"""The PrefixSpan kernel. All arrays are flat and contiguous; pattern_tree.py defines extension codes.

A projection (a pseudo-projected database) is a slice of the arena with the positions at which a pattern can end.
A function that runs out of workspace returns `~row_count`, which is negative, in place of `row_count`.
Indices are cast to unsigned in the inner loops, which avoids numba's test for a negative index.
"""

from typing import NamedTuple

import numpy as np

from basketui.arrays import Int32Array, Int64Array, UInt8Array, UInt16Array
from basketui.jit.intrinsics import is_cancelled
from basketui.jit.kernel import inline_kernel, kernel

PARENT, CODE, COUNT, SIZE = range(4)
ROW_WIDTH = 4
FRAME_WIDTH = 3
_MAX_TABLE_SUFFIX = 4096  # also bounds the recursion depth of `_extend_with_table`
_ABSENT = 1 << 14
_ONE_IN_EACH_CELL = 0x0001_0001_0001_0001


class SearchInput(NamedTuple):
    """The arrays of a `SequenceDatabase`, with the same names, and the thresholds."""

    items: Int32Array
    visit_ids: Int32Array
    visit_offsets: Int64Array
    sequence_ids: Int32Array
    window_starts: Int32Array
    window_stops: Int32Array
    min_count: int
    max_length: int
    is_simple: bool  # one item per visit and no gaps, so only the first match in each sequence matters
    cancel_flag: UInt8Array


class Workspace(NamedTuple):
    """The output and scratch arrays of one thread. The last four are indexed by code, and zero between projections."""

    rows: Int32Array  # (capacity × ROW_WIDTH,) the PARENT row, CODE, COUNT and SIZE of each pattern
    stack: Int64Array  # (capacity × FRAME_WIDTH,) patterns to extend: the row, and the start and stop of its projection
    arena: Int32Array
    table: UInt16Array  # the next-occurrence table, row-major
    table_words: Int64Array  # the same memory, four cells per word
    codes: Int32Array  # the distinct codes of the current projection
    counts: Int32Array  # the number of sequences with the code
    stamps: Int32Array  # 1 + the last sequence with the code
    occurrences: Int32Array  # the number of positions with the code
    slots: Int64Array  # the arena index for the code's next position, or 1 + its column in `table`


@kernel
def mine_prefixes(
    data: SearchInput,
    projected: SearchInput,
    prune_items: bool,
    workspace: Workspace,
    first_items: Int64Array,
    positions_by_item: Int64Array,
    item_offsets: Int64Array,
) -> int:
    """Write the patterns that start with one of the frequent `first_items` to `workspace.rows`. Return their number.

    With `prune_items`, `projected` has private arrays for `_copy_frequent_items` to overwrite. Otherwise it is `data`.
    """
    row_count = 0
    for item in first_items:
        if len(workspace.rows) < ROW_WIDTH * (row_count + 1):
            return ~row_count
        projection_size = count = 0
        previous_sequence = -1
        for position in positions_by_item[item_offsets[item] : item_offsets[item + 1]]:
            is_first = data.sequence_ids[data.visit_ids[position]] != previous_sequence
            previous_sequence = data.sequence_ids[data.visit_ids[position]]
            workspace.arena[projection_size] = position
            count += is_first
            projection_size += is_first or not data.is_simple
        row_count = _append_row(workspace, row_count, -1, 2 * item, count, 1)
        if prune_items:
            _copy_frequent_items(data, projected, workspace, workspace.arena[:projection_size])
        if data.max_length > 1 and not is_cancelled(data.cancel_flag):
            row_count = _extend_last_pattern(projected, workspace, row_count, projection_size)
        if row_count < 0:
            break
    return row_count


@inline_kernel
def _append_row(workspace: Workspace, row_count: int, parent: int, code: int, count: int, size: int) -> int:
    workspace.rows[ROW_WIDTH * row_count + PARENT] = parent
    workspace.rows[ROW_WIDTH * row_count + CODE] = code
    workspace.rows[ROW_WIDTH * row_count + COUNT] = count
    workspace.rows[ROW_WIDTH * row_count + SIZE] = size
    return row_count + 1


@inline_kernel
def _extend_last_pattern(data: SearchInput, workspace: Workspace, row_count: int, projection_size: int) -> int:
    """Append, depth first, every extension of the last row, whose projection is `arena[:projection_size]`."""
    stack, arena = workspace.stack, workspace.arena
    stack[0], stack[1], stack[2] = row_count - 1, 0, projection_size
    top = FRAME_WIDTH
    while top and row_count >= 0 and not is_cancelled(data.cancel_flag):
        top -= FRAME_WIDTH
        parent, start, stop = stack[top], stack[top + 1], stack[top + 2]
        projection = arena[start:stop]
        size = workspace.rows[ROW_WIDTH * parent + SIZE] + 1
        codes = workspace.codes[: _select_frequent_codes(data, workspace, projection)]
        if len(arena) < stop + len(codes) or len(workspace.rows) < ROW_WIDTH * (row_count + len(codes)):
            return ~row_count
        can_extend = size < data.max_length and len(codes) > 0
        width = _build_table(data, workspace, projection, codes) if can_extend and data.is_simple else 0
        if width:
            columns, scratch = arena[stop : stop + len(codes)], arena[stop + len(codes) :]
            for column in range(len(codes)):
                columns[column] = column
            row_count = _extend_with_table(data, workspace, width, row_count, parent, projection, columns, scratch)
        else:
            for code in codes[::-1]:  # leaves the earliest code on top, which reaches long patterns soonest
                if can_extend:
                    workspace.slots[code] = start = stop
                    stop += workspace.counts[code] if data.is_simple else workspace.occurrences[code]
                    stack[top], stack[top + 1], stack[top + 2] = row_count, start, stop
                    top += FRAME_WIDTH
                row_count = _append_row(workspace, row_count, parent, code, workspace.counts[code], size)
            if stop > len(arena):
                return ~row_count
            if can_extend:
                _scan_projection(data, workspace, projection, can_extend)
        _reset_codes(workspace, codes)
    return row_count


@inline_kernel
def _scan_projection(data: SearchInput, workspace: Workspace, projection: Int32Array, write_projections: bool) -> int:
    """Scan the itemset extensions (the rest of each visit) and the sequence extensions (the window after it).

    Count the codes and return how many are distinct, or write the projection of each code that has a slot.
    """
    code_count = scanned_stop = 0
    for entry in projection:
        visit = data.visit_ids[entry]
        stamp = data.sequence_ids[visit] + 1
        start, stop = entry + 1, data.visit_offsets[visit + 1]
        for itemset_bit in range(1, -1, -1):
            for position in range(start, stop):
                code = np.uint32(2 * data.items[np.uint32(position)] + itemset_bit)
                is_first = workspace.stamps[code] != stamp
                if not write_projections:
                    if workspace.counts[code] == 0:
                        workspace.codes[code_count] = code
                        code_count += 1
                    workspace.counts[code] += is_first
                    workspace.occurrences[code] += 1
                    workspace.stamps[code] = stamp
                elif workspace.slots[code] and (is_first or not data.is_simple):
                    workspace.arena[workspace.slots[code]] = position
                    workspace.slots[code] += 1
                    workspace.stamps[code] = stamp
            start = max(scanned_stop, data.visit_offsets[data.window_starts[visit]])
            stop = data.visit_offsets[data.window_stops[visit]]
        scanned_stop = stop
    return code_count


@inline_kernel
def _select_frequent_codes(data: SearchInput, workspace: Workspace, projection: Int32Array) -> int:
    """Put the frequent codes first in `workspace.codes` and return their number. `_reset_codes` clears the counts."""
    frequent_count = 0
    for code in workspace.codes[: _scan_projection(data, workspace, projection, False)]:
        workspace.stamps[code] = 0
        if workspace.counts[code] >= data.min_count:
            workspace.codes[frequent_count] = code
            frequent_count += 1
        else:
            workspace.counts[code] = workspace.occurrences[code] = 0
    return frequent_count


@inline_kernel
def _reset_codes(workspace: Workspace, codes: Int32Array) -> None:
    for code in codes:
        workspace.counts[code] = workspace.stamps[code] = workspace.occurrences[code] = workspace.slots[code] = 0


@inline_kernel
def _copy_frequent_items(data: SearchInput, target: SearchInput, workspace: Workspace, projection: Int32Array) -> None:
    """Copy the suffixes of a first item to `target` without locally infrequent items, and repoint `projection`."""
    codes = workspace.codes[: _select_frequent_codes(data, workspace, projection)]
    counts = workspace.counts
    first_item = data.items[projection[0]]
    copied_count = entry = 0
    while entry < len(projection):
        start = projection[entry]
        for visit in range(data.visit_ids[start], data.window_stops[data.visit_ids[start]]):
            target.visit_offsets[visit] = copied_count
            for position in range(max(start, data.visit_offsets[visit]), data.visit_offsets[visit + 1]):
                item = data.items[np.uint32(position)]
                if item == first_item:
                    projection[entry] = copied_count
                    entry += 1
                if item == first_item or counts[np.uint32(2 * item)] | counts[np.uint32(2 * item + 1)]:
                    target.items[copied_count] = item
                    target.visit_ids[copied_count] = visit
                    copied_count += 1
            target.visit_offsets[visit + 1] = copied_count
    _reset_codes(workspace, codes)


@inline_kernel
def _build_table(data: SearchInput, workspace: Workspace, projection: Int32Array, codes: Int32Array) -> int:
    """Build the next-occurrence table of a simple projection, and replace its positions by table rows.

    There is a row per position with a frequent item, and a column per code. A cell is the distance in rows to the
    code's next occurrence, or at least `_ABSENT`. Return the cells per row, or 0 if the table does not fit.
    """
    words = workspace.table_words
    row_words = (len(codes) + 3) // 4
    row = len(projection)
    for code in codes:
        row += workspace.occurrences[code]
    if row * row_words > len(words):
        return 0
    for position in projection:
        if data.visit_offsets[data.window_stops[data.visit_ids[position]]] - position > _MAX_TABLE_SUFFIX:
            return 0
    for column in range(len(codes)):
        workspace.slots[codes[column]] = column + 1
    for entry in range(len(projection) - 1, -1, -1):
        row -= 1
        for word in range(row * row_words, (row + 1) * row_words):
            words[word] = _ABSENT * _ONE_IN_EACH_CELL
        suffix_stop = data.visit_offsets[data.window_stops[data.visit_ids[projection[entry]]]]
        for position in range(suffix_stop - 1, projection[entry], -1):
            slot = workspace.slots[np.uint32(2 * data.items[np.uint32(position)])]
            if slot:
                row -= 1
                for word in range(row * row_words, (row + 1) * row_words):
                    words[np.uint32(word)] = words[np.uint32(word + row_words)] + _ONE_IN_EACH_CELL
                workspace.table[np.uint32(4 * row * row_words + slot - 1)] = 1
        projection[entry] = row
    return 4 * row_words


@inline_kernel
def _extend_with_table(
    data: SearchInput,
    workspace: Workspace,
    width: int,
    row_count: int,
    parent: int,
    ends: Int32Array,
    columns: Int32Array,
    free: Int32Array,
) -> int:
    """Recursively append the extensions, by `columns`, of the pattern `parent`, which `ends` at these table rows.

    `free` is the unused arena. It receives the frequent columns, then the table rows at which each child ends.
    """
    size = workspace.rows[ROW_WIDTH * parent + SIZE] + 1
    first_child = row_count
    top = len(columns)
    for column in columns:
        if len(free) < top + len(ends) or len(workspace.rows) < ROW_WIDTH * (row_count + 1):
            return ~row_count
        stop = top
        allowed_misses = len(ends) - data.min_count
        for end in ends:
            distance = workspace.table[np.uint32(end * width + column)]
            free[np.uint64(stop)] = end + distance
            stop += distance < _ABSENT
            allowed_misses -= distance >= _ABSENT
            if allowed_misses < 0:
                break
        if allowed_misses >= 0:
            free[row_count - first_child] = column
            row_count = _append_row(workspace, row_count, parent, workspace.codes[column], stop - top, size)
            top = stop
    if size < data.max_length and not is_cancelled(data.cancel_flag):
        frequent = free[: row_count - first_child]
        start = len(columns)
        for child in range(first_child, row_count):
            stop = start + workspace.rows[ROW_WIDTH * child + COUNT]
            child_ends = free[start:stop]
            row_count = _extend_with_table(data, workspace, width, row_count, child, child_ends, frequent, free[top:])
            if row_count < 0:
                break
            start = stop
    return row_count
