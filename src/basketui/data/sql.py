"""Evaluates a user's SQL expression over columns that may all be text."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations, islice
from typing import NamedTuple

import polars as pl

from basketui.data.datetimes import parse_column_times
from basketui.data.inference.column_profile import ColumnProfile
from basketui.data.product_table import ProductTable
from basketui.data.table import POLARS_ERRORS, SourceTable, find_column, make_missing_column_error, summarize_error
from basketui.data.values import cast_to_text, parse_numbers
from basketui.errors import InputError
from basketui.options.reading import ReadOptions

type _Converter = Callable[[pl.Series], pl.Series]

# What can follow a column name in an expression.
_STRING_COMPARISON = r"""["`]?\s*(=|<>|!=|(not\s+)?in\s*\()\s*'"""
_STRING_OPERATOR = r"""["`]?\s*((not\s+)?i?like|is\s+(not\s+)?null|~|\|\||(as\s+|::)(text|varchar|char|string))"""
_DATE_COMPARISON = _STRING_COMPARISON + r"\d{4}-\d\d-\d\d"
_MAX_TYPING_ATTEMPTS = 64


class _Input(NamedTuple):
    """How the values of one name in an expression are derived from a source column."""

    column: str
    fetch_cells: _Converter
    parse_cells: _Converter = pl.Series.clone

    def read_values(self, batch: pl.DataFrame) -> pl.Series:
        return self.parse_cells(self.fetch_cells(batch[self.column]))


@dataclass(frozen=True)
class SqlExpression:
    text: str
    inputs: Mapping[str, _Input]

    @property
    def columns(self) -> list[str]:
        return [source.column for source in self.inputs.values()]

    def evaluate_batch(self, batch: pl.DataFrame) -> pl.Series:
        try:
            return self.run_query(batch)
        except POLARS_ERRORS as error:
            raise _make_sql_error(self.text, error) from error

    def run_query(self, batch: pl.DataFrame) -> pl.Series:
        inputs = (source.read_values(batch).alias(name) for name, source in self.inputs.items())
        frame = pl.DataFrame([pl.int_range(batch.height, eager=True).alias(" row"), *inputs])
        return frame.sql(f'SELECT " row", ({self.text}\n) AS " value" FROM self')[" value"]


def _make_sql_error(text: str, error: BaseException) -> InputError:
    example = "\"Unit Price\" > 2 AND Country = 'France'"
    return InputError(f"Invalid SQL expression {text!r}: {summarize_error(error)}. Write SQL such as {example}.")


def parse_sql(text: str, table: SourceTable, options: ReadOptions, product_table: ProductTable | None) -> SqlExpression:
    """Parse `text`. Text columns are read as numbers, dates or booleans, unless it treats them as strings."""
    try:
        names = pl.sql_expr(text).meta.root_names()
    except POLARS_ERRORS as error:
        raise _make_sql_error(text, error) from error
    raw_inputs = {name: _find_input(name, table, options, product_table) for name in names}
    parsed_inputs = {
        name: source._replace(parse_cells=parser)
        for name, source in raw_inputs.items()
        if (parser := _choose_parser(name, source.read_values(table.head), text, table, options))
    }
    # Leave ever more columns as text, until the expression type-checks on the first rows.
    subsets = (subset for size in range(len(parsed_inputs) + 1) for subset in combinations(parsed_inputs, size))
    errors = []
    for unparsed in islice(subsets, _MAX_TYPING_ATTEMPTS):
        expression = SqlExpression(text, raw_inputs | parsed_inputs | {name: raw_inputs[name] for name in unparsed})
        try:
            expression.run_query(table.head)
        except POLARS_ERRORS as error:
            errors.append(error)
        else:
            return expression
    raise _make_sql_error(text, errors[0])


def _choose_parser(name: str, head: pl.Series, sql: str, table: SourceTable, options: ReadOptions) -> _Converter | None:
    """Return the parser for the column `name`, whose first cells are `head`, or None to leave it as it is."""
    if head.dtype != pl.String:
        return None
    profile = ColumnProfile.from_cells(name, head.to_list())
    is_used_as_string = re.search(f"(?i){re.escape(name)}({_STRING_COMPARISON}|{_STRING_OPERATOR})", sql)
    if profile.is_date and (not is_used_as_string or re.search(f"(?i){re.escape(name)}{_DATE_COMPARISON}", sql)):
        return lambda cells: parse_column_times(cells, table, options.date_order)
    if is_used_as_string:
        return None
    if profile.values and set(profile.value_counts) <= {"true", "false"}:
        return lambda cells: cells.str.to_lowercase() == "true"
    if profile.is_text or profile.is_time:
        return None
    return lambda cells: parse_numbers(cells, table.has_decimal_comma)


def _find_input(name: str, table: SourceTable, options: ReadOptions, product_table: ProductTable | None) -> _Input:
    if column := find_column(name, table.columns):
        return _Input(column, _strip_text)
    if product_table and options.layout == "long" and (column := find_column(name, product_table.columns)):
        return _Input(options.item or "", lambda items: product_table.look_up(cast_to_text(items), column))
    raise make_missing_column_error(table.name, name, table.columns)


def _strip_text(cells: pl.Series) -> pl.Series:
    return cast_to_text(cells).str.strip_chars() if cells.dtype in (pl.String, pl.Categorical, pl.Enum) else cells
