"""The one sort of result rows, for the command line, Python and the application.

numpy sorts plain 64-bit integers with vector instructions, many times faster than any argsort. So each value is
converted to an integer key, whose low bits are replaced by its row number.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from basketui.arrays import Float64Array, Int64Array, UInt32Array, UInt64Array, concatenate_ranges
from basketui.job import Job
from basketui.results import Results

_BATCH_SIZE = 1 << 16
_MAX_UNINTERRUPTED_SORT = 1 << 23


def sort_rows(results: Results, sort: str | None, reverse: bool, job: Job) -> UInt32Array:
    """Return the row indices from best to worst, or in `reverse`, with missing values last.

    Ties are broken by descending count, then by row.
    """
    job.report_progress("Sorting")
    counts = results.frame["count"]
    if not counts.is_sorted(descending=True):
        by_count = argsort_descending(counts.to_numpy(), job)
        return by_count.take(argsort_descending(compute_sort_keys(results, sort, reverse, job).take(by_count), job))
    if results.resolve_measure(sort or results.default_sort).name in ("count", "support") and not reverse:
        return np.arange(len(results), dtype=np.uint32)
    return argsort_descending(compute_sort_keys(results, sort, reverse, job), job)


def compute_sort_keys(results: Results, sort: str | None, reverse: bool, job: Job) -> Float64Array:
    """Return a number for each row: highest for the row that sorts first, and NaN where the measure is missing."""
    measure = results.resolve_measure(sort or results.default_sort)
    values = results.compute_measures([measure.name], job).to_series()
    if values.dtype in (pl.String, pl.Enum, pl.Categorical):
        values = values.rank("dense")
    keys: Float64Array = values.cast(pl.Float64).to_numpy()
    if reverse == measure.smaller_is_better:
        return keys
    return np.negative(keys, out=keys if keys.flags.writeable else None)  # an array that polars shares is read-only


def argsort_descending(values: NDArray[np.number], job: Job | None = None) -> UInt32Array:
    """Return the indices from the highest value to the lowest, with NaN last. The sort is stable."""
    job = job or Job()
    row_mask = np.uint64((1 << len(values).bit_length()) - 1)
    packed = np.empty(len(values), np.uint64)
    low_bits = np.empty(len(values), np.uint32)
    batch_starts = range(0, len(values), _BATCH_SIZE)

    def pack_batch(start: int) -> None:
        batch = slice(start, start + _BATCH_SIZE)
        keys = _to_descending_keys(values[batch])
        np.bitwise_and(keys, row_mask, out=low_bits[batch], casting="unsafe")
        keys &= ~row_mask
        np.bitwise_or(keys, np.arange(start, start + len(keys), dtype=np.uint64), out=packed[batch])

    job.map(pack_batch, batch_starts, use_calling_thread=True)
    _sort_in_parallel(packed, job)
    rows = np.empty(len(values), np.uint32)

    def unpack_batch(start: int) -> UInt64Array:
        """Extract the rows, and return the high bits of the runs in which the replaced low bits are out of order."""
        keys = packed[start : start + _BATCH_SIZE + 1]
        batch_rows = (keys & row_mask).view(np.int64)
        rows[start : start + _BATCH_SIZE] = batch_rows[:_BATCH_SIZE]
        low, high = low_bits.take(batch_rows), keys & ~row_mask
        return np.unique(high[1:][(high[1:] == high[:-1]) & (low[1:] < low[:-1])])

    runs_by_batch = job.map(unpack_batch, batch_starts, use_calling_thread=True)
    unsorted_runs = np.unique(np.concatenate([packed[:0], *runs_by_batch]))
    run_starts = packed.searchsorted(unsorted_runs)
    positions = concatenate_ranges(run_starts, packed.searchsorted(unsorted_runs | row_mask, "right") - run_starts)
    exact_keys = (packed[positions] & ~row_mask) | low_bits[rows[positions]]
    rows[positions] = rows[positions][np.argsort(exact_keys, kind="stable")]
    return rows


def _to_descending_keys(values: NDArray[np.number]) -> UInt64Array:
    """Map `values` to uint64 keys for a descending sort, NaN last."""
    bits: Int64Array = np.subtract(0.0, values, dtype=np.float64).view(np.int64)  # unlike negation, never gives -0.0
    is_missing = np.isnan(values)
    bits ^= (bits >> 63) | np.int64(-(1 << 63))  # flips all bits of a negative float, and the sign of any other
    bits[is_missing] = -1
    return bits.view(np.uint64)


def _sort_in_parallel(keys: UInt64Array, job: Job) -> None:
    """Sort in place. A long array is first partitioned until each thread has a part and none delays cancellation."""

    def split_at_median(part: UInt64Array) -> list[UInt64Array]:
        part.partition(len(part) // 2)
        return np.array_split(part, [len(part) // 2])

    parts = [keys]
    while len(parts[0]) > (_BATCH_SIZE if len(parts) < job.thread_count else _MAX_UNINTERRUPTED_SORT):
        parts = [half for halves in job.map(split_at_median, parts, use_calling_thread=True) for half in halves]
    job.map(np.ndarray.sort, parts, use_calling_thread=True)
