"""Array type aliases, and numpy helpers for ragged arrays, batches and bitsets.

A ragged array is a flat array plus `offsets`: its row `r` is `values[offsets[r]:offsets[r + 1]]`.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type Float64Array = NDArray[np.float64]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type UInt8Array = NDArray[np.uint8]
type UInt16Array = NDArray[np.uint16]
type UInt32Array = NDArray[np.uint32]
type UInt64Array = NDArray[np.uint64]
type IntArray = NDArray[np.integer]  # an array of any integer dtype


def compute_offsets(sizes: IntArray | BoolArray) -> Int64Array:
    """Return the start of each row of a ragged array with these row `sizes`, followed by the total size."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def concatenate_ranges(starts: IntArray, sizes: IntArray) -> Int64Array:
    """Concatenate `range(start, start + size)` for each start and size."""
    offsets = compute_offsets(sizes)
    indices: Int64Array = np.repeat(starts - offsets[:-1], sizes)
    indices += np.arange(offsets[-1])
    return indices


def split_range(start: int, stop: int, max_size: int) -> list[slice]:
    """Split `range(start, stop)` into equal slices of at most `max_size`. An empty range gives one empty slice."""
    length = stop - start
    slice_count = max(1, (length + max_size - 1) // max_size)
    boundaries = (start + length * index // slice_count for index in range(slice_count + 1))
    return [slice(*bounds) for bounds in pairwise(boundaries)]


def split_by_cost(costs: NDArray[np.number], max_cost: float) -> list[slice]:
    """Split `costs` into consecutive slices that each sum to at most `max_cost`, excluding their last element."""
    slice_indices = (np.cumsum(costs) - costs) // max_cost
    starts = np.flatnonzero(np.diff(slice_indices, prepend=-1)).tolist()
    return [slice(*bounds) for bounds in pairwise([*starts, len(costs)])]


def count_words[Count: (int, IntArray)](bit_count: Count) -> Count:
    """Return the number of 64-bit words that `bit_count` bits need."""
    return (bit_count + 63) // 64


def build_bit_table(shape: tuple[int, int], rows: IntArray, bit_indices: IntArray) -> UInt64Array:
    """Return a (rows, words) table with bit `bit_indices[i]` set in row `rows[i]`. No bit may be listed twice."""
    table = np.zeros(shape, dtype=np.uint64)
    word_indices = rows.astype(np.int64) * shape[1] + (bit_indices >> 6)
    # For distinct bits, addition equals OR, and numpy has a fast path only for `add.at`.
    np.add.at(table.reshape(-1), word_indices, np.uint64(1) << (bit_indices & 63).astype(np.uint64))
    return table


def find_set_bits(words: UInt64Array) -> Int64Array:
    """Return the ascending indices of the set bits in the flattened `words`."""
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(np.bool_))
