"""Locates the table in a grid of cells: below title rows, with or without a header, and above a totals row."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from basketui.data.inference import column_profile as profile
from basketui.data.inference.column_profile import CLOCK, DATE, NUMBER, ColumnProfile, has_digit
from basketui.data.inference.keywords import get_numbered_stem, has_only_keywords, score_keywords
from basketui.data.table import find_column, make_column_names
from basketui.formatting import format_quantity
from basketui.options.reading import ReadOptions

type _Row = Sequence[str | None]

MAX_HEAD_ROWS = 300
_MIN_BODY_ROWS = 20
_MAX_BODY_CELLS = 20_000
_MAX_TITLE_ROWS = 20
_MAX_TITLE_CELLS = 4
_MIN_EVEN_ROWS = 5
_UNBROKEN_ROWS = 10  # below a title and a blank row
_SERIES_NAME_COUNT = 4
_MAX_RECURRING_NAME_RATIO = 0.25
_MIN_ZERO_RATIO = 0.25  # in a one-hot column of counts
_MIN_DIGIT_RATIO = 0.9  # in a column of numbers, times or codes
_MIN_EVEN_ROW_RATIO = 0.9
_MIN_TWO_COLUMN_ROWS = 6
_MIN_POOLED_OVERLAP = 0.5
_MAX_NOVELTY_PROBABILITY = 0.05

_REMARK = re.compile(r"sep=|```|# |// |[a-z ]{3,30}:( |$)")
_HORIZONTAL_RULE = re.compile(r":?---[-+:= ]*")
_TOTAL_LABEL = re.compile(
    r"\W*(grand |overall )?(totals?|totale|totaal|sum|summe|gesamt\w*|total g[eé]n[eé]ral|итого|合计|合計)\W*"
)


@dataclass(frozen=True)
class TableShape:
    columns: list[str]
    skipped_row_count: int
    title_count: int  # the skipped rows that are not blank
    has_header: bool
    has_rule: bool  # whether a row of dashes is under the header, as in Markdown and database shells

    @property
    def first_data_row(self) -> int:
        return self.skipped_row_count + self.has_header + self.has_rule

    @property
    def reader_options(self) -> dict[str, object]:
        return {"header": "yes" if self.has_header else "no", "skip_rows": self.skipped_row_count or None}

    def describe_skipped_rows(self, has_totals: bool) -> tuple[str, ...]:
        notes = (f"{format_quantity(self.title_count, 'title row')} skipped.",) if self.title_count else ()
        return (*notes, "Totals row skipped.") if has_totals else notes


def infer_table_shape(rows: Sequence[_Row], options: ReadOptions, source_name: str) -> TableShape:
    """Infer the shape from the first `MAX_HEAD_ROWS` rows."""
    start = _count_title_rows(rows, options) if options.skip_rows is None else options.skip_rows
    start = next((index for index in range(start, len(rows)) if _get_filled_cells(rows[index])), len(rows))
    title_count = sum(bool(_get_filled_cells(row)) for row in rows[:start])
    rows = rows[start:]
    second_row = "".join(_get_filled_cells(rows[1])) if len(rows) > 2 else ""
    has_rule = options.header != "no" and bool(_HORIZONTAL_RULE.fullmatch(second_row))
    has_header = bool(rows) and (options.header == "yes" if options.header else has_rule or _has_header(rows, options))
    width = max((number for row in rows for number, cell in enumerate(row, 1) if cell and cell.strip()), default=0)
    header = rows[0][:width] if has_header else [None] * width
    return TableShape(make_column_names(header, source_name), start, title_count, has_header, has_rule)


def is_totals_row(row: _Row) -> bool:
    """Whether `row` is a word such as Total, and numbers."""
    words = [cell for cell in _get_filled_cells(row) if not NUMBER.fullmatch(cell)]
    return len(words) == 1 and len(row) > 1 and bool(_TOTAL_LABEL.fullmatch(words[0]))


def _get_filled_cells(row: _Row) -> list[str]:
    return [cell.strip().lower() for cell in row if cell and not cell.isspace()]


def _count_title_rows(rows: Sequence[_Row], options: ReadOptions) -> int:
    """Titles are rows that do not recur, above a wider header, a blank row, or a wider table of even rows."""
    filled_rows = [_get_filled_cells(row) for row in rows]
    for start in range(1, min(_MAX_TITLE_ROWS, len(rows) - 1)):
        titles = list(filter(None, filled_rows[:start]))
        body = list(filter(None, filled_rows[start:]))
        if not titles or not filled_rows[start] or len(body) < 2:
            continue
        if all(_REMARK.match(row[0]) for row in titles) and not any(_REMARK.match(row[0]) for row in body[:-1]):
            return start
        title_width = max(map(len, titles))
        if title_width > _MAX_TITLE_CELLS or not {cell for row in body for cell in row}.isdisjoint(titles[-1]):
            break
        if title_width > 1 and all(map(has_only_keywords, titles[-1])):
            break
        is_narrower = title_width < len(body[0])
        follows_blank_row = not filled_rows[start - 1]
        if (is_narrower or (follows_blank_row and _are_keywords(body[0]))) and _has_header(rows[start:], options):
            return start
        is_prose = title_width == 1 and all(" " in row[0] for row in titles)
        is_set_apart = follows_blank_row and all(filled_rows[start : start + min(len(body), _UNBROKEN_ROWS)])
        is_even = is_narrower and len(body) >= _MIN_EVEN_ROWS and len(set(map(len, body))) == 1
        if is_prose and (is_set_apart or (is_even and any(map(NUMBER.fullmatch, body[0])))):
            return start
    return 0


def _are_keywords(cells: Sequence[str]) -> bool:
    """Whether half the cells are column keywords. A lone keyword such as "date" may be a product."""
    keywords = list(filter(has_only_keywords, cells))
    if len(keywords) < max(len(cells) / 2, 1):
        return False
    return len(keywords) > 1 or any(score_keywords(keywords[0], category) for category in ("basket", "item", "id"))


def _has_header(rows: Sequence[_Row], options: ReadOptions) -> bool:
    """Whether the first row names the columns. The tests run from the most to the least decisive."""
    names = _get_filled_cells(rows[0])
    if any(find_column(column, names) for column in options.get_assigned_columns() if not column.isdecimal()):
        return True
    body = list(filter(_get_filled_cells, rows[1 : max(_MIN_BODY_ROWS, _MAX_BODY_CELLS // len(rows[0]))]))
    if not body:
        return _are_keywords(names) and not all(map(get_numbered_stem, names))
    columns = [ColumnProfile.from_cells("", cells) for cells in zip_longest(*body)]
    first_row = zip(map(profile.normalize_cell, rows[0]), columns, strict=False)
    named_columns = [(name, column) for name, column in first_row if name and column.values]
    body_values = {value for column in columns for value in column.value_counts}

    onehot_names = [name for name, column in named_columns if _is_onehot_column(column)]
    is_matrix = len(named_columns) > 1 and len(onehot_names) > len(named_columns) / 2
    if _is_numbered_series(names[-_SERIES_NAME_COUNT:]):
        body_stems = {get_numbered_stem(value) for column in columns[1:] for value in column.value_counts}
        if is_matrix or get_numbered_stem(names[-1]) not in body_stems:
            return True
    if is_matrix and {"0", "false", "no", "?"} & body_values:
        novel_names = [name for name in onehot_names if name not in body_values and name not in profile.BOOLEAN_WORDS]
        return len(novel_names) > len(onehot_names) / 2

    body_cells = [cell for row in body[:_MIN_BODY_ROWS] for cell in _get_filled_cells(row)]
    if _are_keywords(names) and not _are_keywords(body_cells):
        return not body_values.issuperset(names) or (len(names) > 1 and rows[0] in body)
    if len(named_columns) > 2 and all(set(column.value_counts) == {name} for name, column in named_columns):
        # A one-hot table whose true value is the item's own name.
        has_gaps = any(column.fill_ratio < 1 for column in columns) and not profile.are_rows_padded(columns)
        return len(names) == len(columns) and has_gaps
    if sum(name in body_values for name, _ in named_columns) > _MAX_RECURRING_NAME_RATIO * len(named_columns):
        return False
    if typed_names := [name for name, column in named_columns if _is_typed_column(column)]:
        return sum(map(_is_plain_word, typed_names)) > len(typed_names) / 2
    is_even = sum(len(row) == len(rows[0]) for row in body) >= _MIN_EVEN_ROW_RATIO * len(body)
    return is_matrix or (is_even and _is_first_row_novel(named_columns, columns))


def _is_numbered_series(names: list[str]) -> bool:
    """Whether the names count up, as V1, V2, V3 and 0, 1, 2 do. Of three or more, the first may differ."""
    stems = set(map(get_numbered_stem, names[1:] if len(names) > 2 else names))
    if len(names) < 2 or len(stems) > 1 or None in stems:
        return False
    numbered_names = [name for name in names if get_numbered_stem(name) in stems]
    numbers = [int(re.sub(r"\D", "", name)[-9:] or 0) for name in numbered_names]
    return all(after == before + 1 for before, after in pairwise(numbers)) and (len(numbers) > 2 or stems != {""})


def _is_onehot_column(column: ColumnProfile) -> bool:
    return column.is_boolean or (column.is_number and column.value_counts["0"] > _MIN_ZERO_RATIO * len(column.values))


def _is_typed_column(column: ColumnProfile) -> bool:
    digit_count = sum(count for value, count in column.value_counts.items() if has_digit(value))
    has_type = column.is_number or column.is_time or column.is_code
    return has_type and len(column.values) > 1 and digit_count > _MIN_DIGIT_RATIO * len(column.values)


def _is_plain_word(cell: str) -> bool:
    has_type = NUMBER.fullmatch(cell) or DATE.fullmatch(cell) or CLOCK.fullmatch(cell)
    return not has_type and ((has_only_keywords(cell) and " " in cell) or not has_digit(cell))


def _is_first_row_novel(named_columns: list[tuple[str, ColumnProfile]], columns: list[ColumnProfile]) -> bool:
    """Whether the first row of an even table is too unlike the other rows to be one of them."""
    if len(named_columns) < 2 or (len(named_columns) == 2 and len(columns[0].cells) < _MIN_TWO_COLUMN_ROWS):
        return False
    if any(name in column.value_counts for name, column in named_columns):
        return False
    pools = [column for _, column in named_columns]
    if profile.measure_value_overlap(columns) > _MIN_POOLED_OVERLAP:
        pools = [ColumnProfile("", [value for column in columns for value in column.values])] * len(pools)
    # Smoothed Good-Turing estimate: the probability of a new value is the fraction of values that were seen once.
    probabilities = ((list(pool.value_counts.values()).count(1) + 0.5) / (len(pool.values) + 1) for pool in pools)
    return math.prod(probabilities) < _MAX_NOVELTY_PROBABILITY
