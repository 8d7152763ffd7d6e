"""Groups a stream of encoded lines by basket and packs them, in little more memory than the result takes."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from basketui.arrays import BoolArray, Int64Array, IntArray, UInt32Array, compute_offsets
from basketui.data import values
from basketui.data.values import DROPPED_CODE, FIRST_VALUE_CODE, MISSING_VALUES, UNIT_SEPARATOR, ValueEncoder
from basketui.job import Job

BLOCK_SIZE = 1 << 17  # the number of lines that are processed at a time, to stay in the CPU cache
_MAX_SORT_BLOCKS = 128  # per sort, so that threads share the work and a cancel is noticed soon
_MIN_PARALLEL_COUNT_BLOCKS = 16
_MAX_ITEM_BITS_IN_UINT32 = 22
_GROWTH_FACTOR = 33 / 32
_MIN_SCATTERED_RUN_RATIO = 0.9  # runs per row
_KEY_SAMPLE_SIZE = 100
_MISSING_KEY_PART = rf"(^|{UNIT_SEPARATOR})({'|'.join(MISSING_VALUES)}|)({UNIT_SEPARATOR}|$)"
_PROGRESS_DESCRIPTION = "Building baskets"


@dataclass
class GroupedLines:
    """Basket `b` has the lines `codes[offsets[b]:offsets[b + 1]]`, before any cleaning."""

    codes: UInt32Array
    offsets: Int64Array
    keys: pl.DataFrame  # each `key` as the source spells it, with its `basket`
    row_offsets: Int64Array | None  # the source rows of each basket, if every basket is contiguous in the source
    missing_key_count: int = 0  # the number of lines whose basket key is blank or NA


@dataclass
class PackedBaskets:
    item_ids: UInt32Array
    sizes: Int64Array  # the size of every basket, counted or not
    is_counted: BoolArray  # False for a basket whose lines were all dropped
    repeat_counts: Int64Array  # for each item, the number of lines that repeat it within a basket


class _GrowingArray[Element: np.integer]:
    """An array that is resized in place, so that it is never in memory twice."""

    def __init__(self, initial: NDArray[Element]) -> None:
        self._array = initial
        self.size = len(initial)

    def extend(self, elements: IntArray | list[int]) -> None:
        start = self.size
        self.size += len(elements)
        if self.size > len(self._array):
            self._array.resize(max(self.size, int(start * _GROWTH_FACTOR)), refcheck=False)
        self._array[start : self.size] = elements

    def to_array(self) -> NDArray[Element]:
        self._array.resize(self.size, refcheck=False)
        return self._array


class LineGrouper:
    """Collects lines. A run of rows with one key is stored once, so a source in basket order costs 4 bytes a line."""

    def __init__(self, basket_columns: list[str]) -> None:
        self._missing_keys = (*MISSING_VALUES, *basket_columns)  # concatenated files repeat their header
        self._codes = _GrowingArray(np.empty(0, np.uint32))
        self._keys = _GrowingArray(np.empty(0, np.int64))  # one per run, or one per line once baskets are scattered
        self._run_first_lines = _GrowingArray(np.empty(0, np.int64))
        self._run_first_rows = _GrowingArray(np.empty(0, np.int64))  # empty if each row is one line
        self._is_scattered = False
        self._text_keys: list[pl.Series] = []  # encoded only if that proves necessary
        self._key_encoder: ValueEncoder | None = None
        self._last_key: object = None
        self._row_count = 0

    @property
    def line_count(self) -> int:
        return self._codes.size

    def add_rows(self, keys: pl.Series, sizes: Int64Array | None, codes: UInt32Array) -> None:
        """Add rows with these basket `keys` and `sizes` lines each (one if None). `codes` has one entry per line."""
        if keys.has_nulls():  # such lines are dropped, and must not split a run
            keys = keys.fill_null(strategy="forward").fill_null(strategy="backward")
        stored_keys: pl.Series | IntArray = keys
        if values.has_int64_values(keys):  # numpy need not queue behind the polars threads that are reading
            stored_keys = (keys.fill_null(0) if keys.has_nulls() else keys).to_numpy()
        if not self._is_scattered:
            starts = self._find_run_starts(stored_keys)
            has_short_runs = sizes is None and len(starts) > _MIN_SCATTERED_RUN_RATIO * len(keys)
            if has_short_runs and keys.gather(starts[: BLOCK_SIZE // 2]).is_duplicated().any():
                self._store_key_per_line()
            else:
                stored_keys = stored_keys[starts]
                line_starts = starts if sizes is None else compute_offsets(sizes)[starts]
                self._run_first_lines.extend(self.line_count + line_starts)
                self._run_first_rows.extend([] if sizes is None else self._row_count + starts)
        if isinstance(stored_keys, np.ndarray):
            self._keys.extend(stored_keys)
        else:
            self._text_keys.append(values.cast_to_text(stored_keys))
            if self._is_scattered:
                self._encode_text_keys()
        self._codes.extend(codes)
        self._row_count += len(keys)

    def _find_run_starts(self, keys: pl.Series | IntArray) -> Int64Array:
        """Return the rows at which a run starts. The first row may continue the last run of the previous batch."""
        is_start = np.empty(len(keys), bool)
        is_start[0] = not self._row_count or self._last_key != keys[0]
        self._last_key = keys[-1]
        if isinstance(keys, np.ndarray):
            np.not_equal(keys[1:], keys[:-1], out=is_start[1:])
        else:
            is_start[1:] = keys[1:].ne_missing(keys[:-1]).to_numpy()
        return np.flatnonzero(is_start)

    def _encode_text_keys(self) -> None:
        while self._text_keys:
            self._key_encoder = self._key_encoder or ValueEncoder()
            self._keys.extend(self._key_encoder.encode_values(self._text_keys.pop(0)))

    def _expand_to_lines[Element: np.generic](self, per_key: NDArray[Element]) -> NDArray[Element]:
        if self._is_scattered:
            return per_key
        return np.repeat(per_key, np.diff(self._run_first_lines.to_array(), append=self.line_count))

    def _store_key_per_line(self) -> None:
        self._encode_text_keys()
        self._keys = _GrowingArray(self._expand_to_lines(self._keys.to_array()))
        self._is_scattered = True

    def group_lines(self, job: Job) -> GroupedLines:
        """Return the baskets in source order, or in key order if their lines are scattered."""
        job.report_progress(_PROGRESS_DESCRIPTION)
        if self._text_keys and self._are_text_keys_distinct(job):
            return self._group_by_runs(pl.concat(self._text_keys, rechunk=True))
        self._encode_text_keys()
        if self._key_encoder is None:
            return self._group_by_integer_keys(job)
        spellings, missing_key_count = self._unify_keys(self._key_encoder)
        grouped = self._group_by_integer_keys(job)
        keys = spellings.join(grouped.keys.rename({"key": "code"}), on="code", maintain_order="left")
        keys = keys.sort("basket", maintain_order=True).select(key="value", basket="basket")
        return replace(grouped, keys=keys, missing_key_count=missing_key_count)

    def _group_by_integer_keys(self, job: Job) -> GroupedLines:
        job.report_progress(_PROGRESS_DESCRIPTION)
        if not self._is_scattered and _are_distinct(self._keys.to_array()):
            return self._group_by_runs(pl.Series(self._keys.to_array()))
        self._store_key_per_line()
        return _group_by_sorting(self._keys.to_array(), self._codes.to_array(), job)

    def _group_by_runs(self, keys: pl.Series) -> GroupedLines:
        self._run_first_lines.extend([self.line_count])
        self._run_first_rows.extend([self._row_count])
        offsets = self._run_first_lines.to_array()
        row_offsets = self._run_first_rows.to_array() if self._run_first_rows.size == len(offsets) else offsets
        return GroupedLines(self._codes.to_array(), offsets, _number_keys(keys), row_offsets)

    def _are_text_keys_distinct(self, job: Job) -> bool:
        """Whether each run is a basket. Distinct integers or hashes prove it, for far less than encoding the text."""
        if not any(keys[:_KEY_SAMPLE_SIZE].cast(pl.Int64, strict=False).has_nulls() for keys in self._text_keys):
            integers = pl.concat(keys.cast(pl.Int64, strict=False) for keys in self._text_keys)
            if not integers.has_nulls() and _are_distinct(integers.to_numpy()):
                return True
        fold_case = values.choose_case_folding(self._text_keys[0])

        def hash_keys(keys: pl.Series) -> IntArray | None:
            keys = values.normalize_text(keys)
            return None if self._is_missing(keys).any() else fold_case(keys).hash().to_numpy()

        hashes = [batch for batch in job.map(hash_keys, self._text_keys) if batch is not None]
        return len(hashes) == len(self._text_keys) and _are_distinct(np.concatenate(hashes))

    def _is_missing(self, keys: pl.Series) -> pl.Series:
        if keys.head(_KEY_SAMPLE_SIZE).str.contains(UNIT_SEPARATOR, literal=True).any():  # a composite key
            return keys.str.contains(_MISSING_KEY_PART).fill_null(True)
        return keys.is_in(["", *self._missing_keys]).fill_null(True)

    def _unify_keys(self, encoder: ValueEncoder) -> tuple[pl.DataFrame, int]:
        """Give all spellings of a key one code. Returns the codes, and the count of lines dropped for a missing key."""
        spellings = encoder.to_frame().cast({"code": pl.Int64})
        names = values.unify_spellings(spellings["value"], missing=self._missing_keys)
        names = names.set(self._is_missing(names), None)
        if names.equals(spellings["value"]):
            return spellings, 0
        shared_code = pl.when(pl.col("name").is_not_null()).then(pl.col("code").min().over("name")).otherwise(0)
        spellings = spellings.with_columns(name=names).select("value", code=shared_code)
        new_codes = np.append(np.zeros(FIRST_VALUE_CODE, np.int64), spellings["code"].to_numpy())
        keys = self._keys.to_array()
        new_codes.take(keys, out=keys, mode="wrap")
        has_no_key = self._expand_to_lines(keys == 0)
        codes = self._codes.to_array()
        dropped_count = int(np.count_nonzero(codes[has_no_key] != DROPPED_CODE))
        codes[has_no_key] = DROPPED_CODE
        return spellings, dropped_count


def _number_keys(keys: pl.Series) -> pl.DataFrame:
    return keys.to_frame("key").with_row_index("basket").select("key", "basket")


def _are_distinct(integers: IntArray) -> bool:
    if (integers[1:] > integers[:-1]).all():
        return True
    ordered = np.sort(integers)
    return bool((ordered[1:] != ordered[:-1]).all())


def _group_by_sorting(keys: Int64Array, codes: UInt32Array, job: Job) -> GroupedLines:
    """Group lines by sorting one int64 word per line: its key, then its code. Both arrays are overwritten."""
    code_bits = int(codes.max()).bit_length()
    min_key = int(keys.min())
    distinct_keys = None
    if (int(keys.max()) - min_key).bit_length() + code_bits > 63:  # too wide, so use each key's rank
        distinct_keys = pl.Series(keys).unique().sort().to_numpy()
        min_key = 0
    words = keys

    def pack_block(start: int) -> None:
        block = words[start : start + BLOCK_SIZE]
        if distinct_keys is not None:
            block[:] = np.searchsorted(distinct_keys, block)
        block -= min_key
        block <<= code_bits
        block |= codes[start : start + BLOCK_SIZE]

    def split_at_median(part: Int64Array) -> list[Int64Array]:
        part.partition(len(part) // 2)
        return np.split(part, [len(part) // 2])

    def unpack_block(start: int) -> Int64Array:
        """Write the codes back, and return the lines at which a basket starts."""
        stop = start + BLOCK_SIZE
        codes[start:stop] = words[start:stop] & ((1 << code_bits) - 1)
        block_keys = words[max(start - 1, 0) : stop] >> code_bits
        return max(start, 1) + np.flatnonzero(block_keys[1:] != block_keys[:-1])

    block_starts = range(0, len(words), BLOCK_SIZE)
    job.map(pack_block, block_starts)
    parts = [words]
    while len(parts[0]) > _MAX_SORT_BLOCKS * BLOCK_SIZE:
        job.report_progress(_PROGRESS_DESCRIPTION)
        parts = [half for halves in job.map(split_at_median, parts) for half in halves]
    job.map(np.ndarray.sort, parts)
    offsets = np.concatenate([[0], *job.map(unpack_block, block_starts), [len(words)]])
    basket_keys = (words[offsets[:-1]] >> code_bits) + min_key
    if distinct_keys is not None:
        basket_keys = distinct_keys[basket_keys]
    return GroupedLines(codes, offsets, _number_keys(pl.Series(basket_keys)), None)


def count_codes(codes: UInt32Array, code_count: int, job: Job) -> Int64Array:
    """Do what `np.bincount` does, in blocks, so that it is cancellable and makes no int64 copy of `codes`."""

    def count_part(part: UInt32Array) -> Int64Array:
        counts = np.zeros(code_count, np.int64)
        step = max(2 * BLOCK_SIZE, code_count)
        for start in range(0, len(part), step):
            job.raise_if_cancelled()
            counts += np.bincount(part[start : start + step], minlength=code_count)
        return counts

    if len(codes) < _MIN_PARALLEL_COUNT_BLOCKS * BLOCK_SIZE:
        return count_part(codes)
    return np.asarray(sum(job.map(count_part, np.array_split(codes, job.thread_count))))


def renumber_items(item_counts: Int64Array) -> UInt32Array:
    """Return the new id of each item, such that items of count 0 take no id."""
    return np.cumsum(item_counts > 0, dtype=np.uint32) - 1


def pack_baskets(grouped: GroupedLines, item_id_by_code: UInt32Array, item_count: int, job: Job) -> PackedBaskets:
    """Replace the codes, in place, by item ids that ascend and are distinct within each basket.

    In `item_id_by_code`, the id `item_count` marks a line that makes its basket count but adds no item to it, and
    `item_count + 1` marks a dropped line.
    """
    codes = grouped.codes
    offsets = grouped.offsets
    basket_count = len(offsets) - 1
    item_bits = (item_count + 1).bit_length()
    word_type = np.uint32 if item_bits <= _MAX_ITEM_BITS_IN_UINT32 else np.uint64
    # A block has about BLOCK_SIZE lines, and no more baskets than the remaining bits of a word can number.
    line_bounds = np.searchsorted(offsets, np.arange(0, len(codes), BLOCK_SIZE))
    word_bounds = np.arange(0, basket_count, 1 << (np.iinfo(word_type).bits - item_bits))
    block_bounds = np.unique(np.concatenate([line_bounds, word_bounds, [basket_count]]))
    sizes = np.empty(0, np.int64)
    sizes.resize(basket_count, refcheck=False)  # a new array would ask for huge pages, which are slow in a VM
    np.subtract(offsets[1:], offsets[:-1], out=sizes)
    is_counted = sizes > 0

    def pack_block(bounds: tuple[int, int]) -> tuple[UInt32Array, UInt32Array]:
        """Pack a range of baskets at the start of its lines. Returns the kept and the repeated item ids."""
        start, stop = bounds
        job.report_progress(_PROGRESS_DESCRIPTION, start / basket_count)
        lines = codes[offsets[start] : offsets[stop]]
        basket_indices: IntArray = np.arange(stop - start, dtype=word_type)
        words = np.repeat(basket_indices << item_bits, sizes[start:stop])
        words |= item_id_by_code.take(lines, mode="wrap")
        words.sort()
        item_ids = words & ((1 << item_bits) - 1)
        is_removed = item_ids >= item_count
        if is_removed.any():  # ids ascend, so a basket's first line tells whether any of its lines counts
            has_lines = is_counted[start:stop].copy()
            first_lines = offsets[start:stop][has_lines] - offsets[start]
            is_counted[start:stop][has_lines] = item_ids[first_lines] <= item_count
        is_removed[1:] |= words[1:] == words[:-1]
        removed = np.flatnonzero(is_removed)
        if len(removed):
            sizes[start:stop] -= np.bincount((words[removed] >> item_bits).astype(np.intp), minlength=stop - start)
        kept_ids = lines[: len(lines) - len(removed)]
        kept_ids[:] = item_ids[~is_removed] if len(removed) else item_ids
        removed_ids = item_ids[removed]
        return kept_ids, removed_ids[removed_ids < item_count].astype(np.uint32)

    line_count = 0
    repeats = [np.empty(0, np.uint32)]
    for kept_ids, repeated_ids in job.map(pack_block, pairwise(block_bounds)):
        codes[line_count : line_count + len(kept_ids)] = kept_ids  # no copy where it is in place already
        line_count += len(kept_ids)
        repeats.append(repeated_ids)
    return PackedBaskets(codes[:line_count], sizes, is_counted, count_codes(np.concatenate(repeats), item_count, job))
