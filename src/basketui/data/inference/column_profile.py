"""Statistics of each column in the first rows: the evidence from which headers, layouts and roles are inferred."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import compress, groupby, islice, pairwise
from typing import Self

import polars as pl

from basketui.data.datetimes import MONTH_NAME
from basketui.data.inference.keywords import EXACT_MATCH, KeywordCategory, score_keywords
from basketui.data.table import SURPLUS_CELL, SourceTable
from basketui.data.values import MISSING_VALUES, UNIT_SEPARATOR, cast_to_text

NUMBER = re.compile(r"[-+−(]?[$€£¥]? ?[-−]?(\d[\d.,' \xa0\u202f]*|[.,]\d+)(e[-+]?\d+)? ?[$€£%]?[-)]?")
DATE = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{4}}([-/.])\d\d?\3\d\d?|\d\d?([-/.])\d\d?\4(\d{{4}}|\d\d)|\d{{4}}年\d\d?月\d\d?日"
    rf"|\d\d?(st|nd|rd|th|\.)?[- /]?{MONTH_NAME}[- /,]*\d{{2,4}}|{MONTH_NAME} \d\d?(st|nd|rd|th)?,? \d{{4}})([ t,].*)?"
)
CLOCK = re.compile(r"(1899-12-3[01] )?\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)?")
QUOTED_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
TRUE_WORDS = frozenset(("1", "true", "t", "yes", "y", "x", "✓", "✔", "wahr", "vrai", "verdadero"))
FALSE_WORDS = frozenset(("0", "false", "f", "no", "n", "?", "na", "falsch", "faux", "falso"))
BOOLEAN_WORDS = TRUE_WORDS | FALSE_WORDS
MAX_COMPARED_ROWS = 200

_BLANK_VALUES = frozenset(("", *MISSING_VALUES))
_INTEGER = re.compile(r"[-+−]?(\d{1,30}|[1-9]\d{0,2}([,. '\xa0\u202f]\d{3}){1,5})|\d{1,30}-|\(\d{1,30}\)")
_INTEGER_AS_FLOAT = re.compile(r"-?\d{1,30}[.,]00?|\d([.,]\d{1,30})?[eE][-+]\d\d?")
# 20240131, a spreadsheet's day number, or Unix time. These are dates only if the column name agrees.
_DATE_NUMBER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d|[34]\d{4}([.,]\d+)?|1\d{9}(\d{3})?")
_MAX_MATCHED_VALUES = 60

# The fraction of its cells that must match for a column to have a type.
_MIN_TIME_RATIO = 0.7
_MIN_DATE_NUMBER_RATIO = 0.9
_MIN_NUMBER_RATIO = 0.95
_MIN_CODE_RATIO = 0.8


def normalize_cell(cell: str | None) -> str | None:
    """Return a cell as inference compares it: None if blank, in lower case, and with 12 for 12.0."""
    text = unicodedata.normalize("NFKC", cell or "").strip()
    if text in _BLANK_VALUES:
        return None
    if text[-1].isdigit() and _INTEGER_AS_FLOAT.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        if number == int(number):
            return str(int(number))
    return text.lower()


def has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _parse_integer(text: str) -> int:
    if text.isdecimal():
        return int(text)
    magnitude = int(re.sub(r"\D", "", text))
    return -magnitude if set(text) & set("-−(") else magnitude


@dataclass(eq=False)
class ColumnProfile:
    name: str
    cells: Sequence[str | None]  # one per row, after `normalize_cell`
    dtype: pl.DataType | None = None

    @classmethod
    def from_cells(cls, name: str, cells: Sequence[str | None], dtype: pl.DataType | None = None) -> Self:
        normalized = {cell: normalize_cell(cell) for cell in set(cells)}
        return cls(name, [normalized[cell] for cell in cells], dtype)

    @cached_property
    def values(self) -> list[str]:
        return [cell for cell in self.cells if cell is not None]

    @cached_property
    def value_counts(self) -> Counter[str]:
        return Counter(self.values)

    @property
    def distinct_count(self) -> int:
        return len(self.value_counts)

    @property
    def fill_ratio(self) -> float:
        return len(self.values) / max(len(self.cells), 1)

    @cached_property
    def run_count(self) -> int:
        return sum(1 for _ in groupby(self.values))

    @property
    def is_unique(self) -> bool:
        return 0 < self.distinct_count == len(self.values)

    def get_match_ratio(self, predicate: Callable[[str], object]) -> float:
        """Estimate the fraction of the cells that satisfy `predicate`, from the first distinct values."""
        counts = dict(islice(self.value_counts.items(), _MAX_MATCHED_VALUES))
        return sum(count for value, count in counts.items() if predicate(value)) / max(sum(counts.values()), 1)

    def score_name(self, category: KeywordCategory) -> int:
        return score_keywords(self.name, category)

    def has_keyword(self, *categories: KeywordCategory) -> bool:
        return any(map(self.score_name, categories))

    def has_exact_keyword(self, *categories: KeywordCategory) -> bool:
        return EXACT_MATCH in map(self.score_name, categories)

    @cached_property
    def is_date(self) -> bool:
        is_numeric = self.has_keyword("time") and self.get_match_ratio(_DATE_NUMBER.fullmatch) > _MIN_DATE_NUMBER_RATIO
        return not self.is_clock and (is_numeric or self.get_match_ratio(DATE.fullmatch) > _MIN_TIME_RATIO)

    @cached_property
    def is_clock(self) -> bool:
        return self.get_match_ratio(CLOCK.fullmatch) > _MIN_TIME_RATIO

    @property
    def is_time(self) -> bool:
        return self.is_date or self.is_clock

    @cached_property
    def is_number(self) -> bool:
        ratio = self.get_match_ratio(lambda value: value == "?" or NUMBER.fullmatch(value))
        return ratio >= _MIN_NUMBER_RATIO and not self.is_date

    @cached_property
    def is_integer(self) -> bool:
        return self.is_number and self.get_match_ratio(_INTEGER.fullmatch) >= _MIN_NUMBER_RATIO

    @cached_property
    def integers(self) -> list[int]:
        parsed = {value: _parse_integer(value) for value in filter(_INTEGER.fullmatch, self.value_counts)}
        return [parsed[value] for value in self.values if value in parsed]

    @property
    def is_decimal(self) -> bool:
        """Whether the values are fractional numbers, such as prices, which identify nothing."""
        return self.is_number and not self.is_integer

    @cached_property
    def is_code(self) -> bool:
        """Whether the values are integers, or single words with a digit in them."""
        ratio = self.get_match_ratio(lambda value: " " not in value and has_digit(value))
        return (self.is_integer or ratio > _MIN_CODE_RATIO) and not self.is_decimal and not self.is_time

    @property
    def is_text(self) -> bool:
        return bool(self.values) and not (self.is_code or self.is_number or self.is_time or self.is_list)

    @property
    def is_list(self) -> bool:
        return isinstance(self.dtype, pl.List | pl.Array)

    @property
    def is_boolean(self) -> bool:
        return BOOLEAN_WORDS.issuperset(self.value_counts)

    @cached_property
    def is_serial(self) -> bool:
        """Whether the values are ids that increase: 1, 2, 3 or T100, T200, T300."""
        values = list(islice(self.value_counts, MAX_COMPARED_ROWS))
        if not self.is_code or len(values) < 2 or len({re.sub(r"\d+", "", value) for value in values}) > 1:
            return False
        numbers = [int(re.sub(r"\D", "", value)[-18:] or 0) for value in values]
        return all(before < after for before, after in pairwise(numbers))

    def get_value_pairs(self, other: ColumnProfile) -> set[tuple[str | None, str | None]]:
        pairs = set(zip(self.cells, other.cells, strict=True))
        return pairs if self.fill_ratio == other.fill_ratio == 1 else {pair for pair in pairs if None not in pair}

    def measure_dependency(self, dependent: ColumnProfile) -> float:
        """Return 1 if each value here determines the value of `dependent`, and less the more values it occurs with."""
        pairs = self.get_value_pairs(dependent)
        return len({value for value, _ in pairs}) / max(len(pairs), 1)


@dataclass(eq=False)
class TableSample:
    """The profiles of a table's first rows, without the blank rows."""

    table: SourceTable
    columns: list[ColumnProfile]

    @classmethod
    def from_table(cls, table: SourceTable) -> Self:
        heads = (table.head[name] for name in table.columns)
        columns = [ColumnProfile.from_cells(head.name, cast_to_text(head).to_list(), head.dtype) for head in heads]
        if all(None in column.cells for column in columns):
            is_filled = list(map(any, zip(*(column.cells for column in columns), strict=True)))
            columns = [replace(column, cells=list(compress(column.cells, is_filled))) for column in columns]
        return cls(table, columns)

    def __getitem__(self, name: str) -> ColumnProfile:
        return self.columns[self.table.columns.index(name)]

    @cached_property
    def filled_columns(self) -> list[ColumnProfile]:
        return [column for column in self.columns if column.values]

    @property
    def row_count(self) -> int:
        return len(self.columns[0].cells)

    @property
    def has_surplus_cells(self) -> bool:
        """Whether some line has more cells than there are columns."""
        return SURPLUS_CELL in self.table.head and bool((self.table.head[SURPLUS_CELL].str.strip_chars() != "").any())

    def combine_columns(self, names: Sequence[str]) -> ColumnProfile:
        """Return the profile of a composite key. It has no name, unless it is a single column."""
        if len(names) == 1:
            return self[names[0]]
        rows = zip(*(self[name].cells for name in names), strict=True)
        return ColumnProfile("", [None if None in row else UNIT_SEPARATOR.join(row) for row in rows])


def get_rows(columns: Iterable[ColumnProfile], max_count: int = MAX_COMPARED_ROWS) -> list[tuple[str | None, ...]]:
    return list(zip(*(column.cells[:max_count] for column in columns), strict=True))


def are_rows_padded(columns: Sequence[ColumnProfile]) -> bool:
    """Whether rows have blank cells, and only at their ends."""
    fill_masks = [list(map(bool, row)) for row in get_rows(columns)]
    return not all(map(all, fill_masks)) and all(mask == sorted(mask, reverse=True) for mask in fill_masks)


def measure_value_overlap(columns: Sequence[ColumnProfile]) -> float:
    """Return the fraction of cells whose value is in another column too. That is true of items, not of attributes."""
    column_counts = Counter(value for column in columns for value in column.value_counts)
    counts = (count for column in columns for value, count in column.value_counts.items() if column_counts[value] > 1)
    return sum(counts) / max(sum(len(column.values) for column in columns), 1)


def measure_recurrence(groups: Iterable[Iterable[str]]) -> float:
    """Return the fraction of the members of `groups` that are in more than one group."""
    group_counts = Counter(member.strip() for group in groups for member in set(group))
    return sum(count for count in group_counts.values() if count > 1) / group_counts.total()
