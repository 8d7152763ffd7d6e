"""Converts cells to text, numbers and integer codes, and merges the spellings of one name."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from basketui.arrays import Int64Array, UInt32Array

MISSING_VALUES = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "NONE", "-")
UNIT_SEPARATOR = "\x1f"  # joins the cells of a composite value, and of text that has been rewritten without quotes

NULL_CODE = 0
EMPTY_BASKET_CODE = 1  # stands in for the lines of a basket that the source states to be empty
DROPPED_CODE = 2
FIRST_VALUE_CODE = 3
_MAX_LOOKUP_SIZE = 1 << 24

_NEEDS_NORMALIZING = r"[^ -~\x1f]|^ | $|  |[.,]00?$| \x1f|\x1f "
_UPPERCASE_ID = r"^[0-9A-Z#_/-]+$"
_WORD_START = r"^([A-Za-z][a-z]{2}|[A-Z]{2,}[-_]|[a-z][A-Z][a-z]{2})"
_INNER_CAPITAL = "^[!-~]+[A-Z][!-~]*$"
_RANDOM_ID = r"^[!-~]*([0-9][!-~]*[A-Z]|[A-Za-z][A-Z][!-~]*[0-9]|[a-z][A-Z][!-~]*[a-z][A-Z])[!-~]*$"
_MIN_RANDOM_ID_BYTES = 6
_CASE_SAMPLE_SIZE = 1000
_PROVES_DECIMAL_COMMA = r"^-?(0,\d+|[\d.]*,(\d{1,2}|\d{4,})|\d+\.\d{3},\d+)$"
_PROVES_DECIMAL_POINT = r"^-?(0\.\d+|[\d,]*\.(\d{1,2}|\d{4,})|\d+(,\d{3}){2,})$"


def cast_to_text(cells: pl.Series) -> pl.Series:
    """Cast a column of any type to text. A whole number has no decimal point, whatever its type."""
    dtype = cells.dtype
    if dtype == pl.String:
        return cells
    if dtype.is_float() or dtype.is_decimal():
        return (cells.fill_nan(None) if dtype.is_float() else cells).cast(pl.String).str.replace(r"\.0+$", "")
    if dtype == pl.Datetime:
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    if isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
        return cells.cast(pl.List(pl.String)).list.join(", ")
    if dtype.is_nested() or dtype in (pl.Object, pl.Duration):
        return pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    return cells.cast(pl.String)


def cast_frame_to_text(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([cast_to_text(column) for column in frame])


def has_int64_values(values: pl.Series) -> bool:
    return values.dtype.is_integer() and values.dtype not in (pl.UInt64, pl.Int128, pl.UInt128)


def cast_to_key(values: pl.Series) -> pl.Series:
    """Cast to one of the two types in which values are encoded and joined: Int64 or String."""
    return values.cast(pl.Int64) if has_int64_values(values) else cast_to_text(values)


def join_columns(columns: Iterable[pl.Series], separator: str = UNIT_SEPARATOR, skip_nulls: bool = False) -> pl.Series:
    frame = pl.DataFrame([cast_to_text(column).alias(str(index)) for index, column in enumerate(columns)])
    return frame.select(pl.concat_str(pl.all(), separator=separator, ignore_nulls=skip_nulls)).to_series()


def normalize_text(names: pl.Series) -> pl.Series:
    """Return `names` with single inner spaces, in Unicode NFC, and with 12 for 12.0."""
    indices = names.str.contains(_NEEDS_NORMALIZING).arg_true()
    if indices.is_empty():
        return names
    normalized = (
        names.gather(indices)
        .str.replace_all("[\x00\u200b\ufeff]", "")
        .str.normalize("NFC")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars(" ")
        .str.replace_all(r" ?\x1f ?", UNIT_SEPARATOR)
        .str.replace_all(r"(^|\x1f)(-?\d+)[.,]00?(\x1f|$)", "${1}${2}${3}")
    )
    return names.clone().scatter(indices, normalized)


def fold_case(names: pl.Series) -> pl.Series:
    """Convert to lower case, and full-width letters and ligatures to plain ones."""
    has_non_ascii = (names.str.len_bytes() != names.str.len_chars()).any()
    return (names.str.normalize("NFKC") if has_non_ascii else names).str.to_lowercase()


def choose_case_folding(names: pl.Series) -> Callable[[pl.Series], pl.Series]:
    """Return `fold_case`, or the identity if most `names` are case-sensitive ids such as a0B5e01XyZa."""
    sample = names.head(_CASE_SAMPLE_SIZE).drop_nulls()
    is_random = sample.str.contains(_RANDOM_ID) & (sample.str.len_bytes() >= _MIN_RANDOM_ID_BYTES)
    has_irregular_case = sample.str.contains(_INNER_CAPITAL) & ~sample.str.contains(_WORD_START)
    is_case_sensitive = (is_random | has_irregular_case) & sample.str.contains("[a-z]")
    return pl.Series.clone if is_case_sensitive.sum() > len(sample) / 2 else fold_case


def unify_spellings(
    spellings: pl.Series, weights: pl.Series | int = 1, missing: Iterable[str] = MISSING_VALUES
) -> pl.Series:
    """Map each spelling to the most common spelling of the same name, or to null if it is blank or missing."""
    are_uppercase_ids = spellings.str.contains(_UPPERCASE_ID).all()
    names = spellings if are_uppercase_ids else normalize_text(spellings)
    names = names.set(names.is_in(["", *missing]).fill_null(False), None)
    if are_uppercase_ids:
        return names
    folded = choose_case_folding(names)(names)
    if folded.n_unique() == names.n_unique():
        return names
    frame = pl.DataFrame({"folded": folded, "name": names}).with_columns(weight=weights)
    most_common = select_most_common(frame, "folded", "name")
    return frame.select("folded").join(most_common, on="folded", how="left", maintain_order="left")["name"]


def select_most_common(frame: pl.DataFrame, group_column: str, value_column: str) -> pl.DataFrame:
    """Return each group with its value of the greatest total `weight`. Ties go to the first in sort order."""
    totals = frame.drop_nulls(value_column).group_by(group_column, value_column).agg(pl.col("weight").sum())
    ranked = totals.sort("weight", value_column, descending=[True, False])
    return ranked.unique(group_column, keep="first").select(group_column, value_column)


def parse_numbers(cells: pl.Series, has_decimal_comma: bool = False) -> pl.Series:
    """Parse 1,234.5 or 1.234,5, currency signs, and negatives written (3) or 3-, to Float64 or null.

    `has_decimal_comma` decides how to read 1,234 and 1.234 where no other cell does.
    """
    numbers = cells.cast(pl.Float64, strict=False)
    if cells.dtype != pl.String or (numbers.null_count() == cells.null_count() and not has_decimal_comma):
        return numbers
    digits = (
        cells.str.normalize("NFKC")
        .str.replace_all(r"[\s\p{Sc}%'’]", "")
        .str.replace("−", "-")
        .str.replace(r"^\((.*)\)$|^(.*)-$", "-$1$2")
    )
    if digits.str.contains(_PROVES_DECIMAL_COMMA).any():
        has_decimal_comma = True
    elif digits.str.contains(_PROVES_DECIMAL_POINT).any():
        has_decimal_comma = False
    if has_decimal_comma:
        digits = digits.str.replace_all(r"\.(\d{3})\b", "$1").str.replace(",", ".")
    return digits.str.replace_all(r",(\d{3})\b", "$1").cast(pl.Float64, strict=False)


class ValueEncoder:
    """Dictionary-encodes a column that arrives in batches. Codes count up from `FIRST_VALUE_CODE`."""

    def __init__(self) -> None:
        # polars forgets the categories as soon as no series has their type, so an empty series keeps them.
        self._texts = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        self._integers = pl.Series(dtype=pl.Int64)
        self._code_by_integer = np.zeros(0, np.uint32)
        self._has_integers = False
        self.value_count = 0

    @property
    def values(self) -> pl.Series:
        """The distinct values, in the order of their codes."""
        if self._has_integers:
            return self._integers
        return pl.int_range(self.value_count, dtype=pl.UInt32, eager=True).cat.to(self._texts.dtype).cast(pl.String)

    def to_frame(self) -> pl.DataFrame:
        return self.values.to_frame("value").with_row_index("code", FIRST_VALUE_CODE)

    def encode_values(self, values: pl.Series) -> UInt32Array:
        self._has_integers = has_int64_values(values)
        if not self._has_integers:
            text_codes = cast_to_text(values).cast(self._texts.dtype).to_physical() + FIRST_VALUE_CODE
            codes = text_codes.fill_null(NULL_CODE).to_numpy(writable=True)
            self.value_count = max(self.value_count, int(codes.max(initial=0)) + 1 - FIRST_VALUE_CODE)
            return codes
        if not values.has_nulls():
            return self._encode_integers(values.to_numpy())
        codes = np.full(len(values), NULL_CODE, np.uint32)
        codes[values.is_not_null().to_numpy()] = self._encode_integers(values.drop_nulls().to_numpy())
        return codes

    def _encode_integers(self, values: Int64Array) -> UInt32Array:
        codes = self._look_up_codes(values)
        if not codes.all():
            unknown = np.flatnonzero(codes == 0)
            new_values = pl.Series(values[unknown]).cast(pl.Int64).unique(maintain_order=True)
            small_indices = new_values.is_between(0, _MAX_LOOKUP_SIZE, "left").arg_true().to_numpy()
            small_values = new_values.to_numpy()[small_indices]
            self._grow_lookup(int(small_values.max(initial=0)))
            self._code_by_integer[small_values] = small_indices + self.value_count + FIRST_VALUE_CODE
            self._integers = pl.concat([self._integers, new_values], rechunk=True)
            self.value_count = len(self._integers)
            codes[unknown] = self._look_up_codes(values[unknown])
        return codes

    def _grow_lookup(self, max_value: int) -> None:
        self._code_by_integer.resize(max(max_value + 1, len(self._code_by_integer)), refcheck=False)

    def _look_up_codes(self, values: Int64Array) -> UInt32Array:
        """Return the codes assigned so far, and 0 for a new value. Indexing is several times as fast as hashing."""
        if not self.value_count or not len(values):
            return np.zeros(len(values), np.uint32)
        upper_bound = int(np.bitwise_or.reduce(values))  # negative if any value is, so one pass bounds both ends
        if 0 <= upper_bound < _MAX_LOOKUP_SIZE:
            self._grow_lookup(upper_bound)
            return self._code_by_integer.take(values, mode="wrap")
        frame = pl.DataFrame({"value": values}).cast(pl.Int64)
        codes = frame.join(self.to_frame(), on="value", how="left", maintain_order="left")["code"]
        return codes.fill_null(0).to_numpy(writable=True)
