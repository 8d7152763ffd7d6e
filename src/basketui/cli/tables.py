"""`--format table`: tables that fit the terminal's width. Names are wrapped, and never truncated or parsed as markup.

rich renders the small tables and every heading. The rows of itemsets, rules and patterns are padded here and streamed,
because `rich.table.Table` keeps all its rows in memory and takes about 20 times as long for each.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, Literal

import numpy as np
import polars as pl
from rich.box import Box
from rich.cells import cell_len, chop_cells
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from basketui.commands.base import TableCommand, TerminalLayout
from basketui.commands.pipeline import QueryResult
from basketui.data.baskets import Baskets
from basketui.export import tables
from basketui.formatting import escape_control_characters, format_count
from basketui.job import Job
from basketui.results import Results

_COLUMN_GAP = "  "
_WRAP_INDENT = "  "
_UNLIMITED_WIDTH = 1_000_000
_PAGE_ROW_COUNT = 5_000
_MIN_TEXT_WIDTH = 12
_MIN_NUMBER_WIDTH = 9
_MIN_COLUMN_COUNT = 3
_TOP_ITEM_COUNT = 5
_MINOR_COLUMN_PATTERN = re.compile(
    "conviction|leverage|consequent_count|antecedent_count|count_.*|later_.*|family_size|support"
)


@dataclass
class _Column:
    title: str
    format_value: Callable[[Any], str] = str
    is_text: bool = True  # Text is aligned left and wrapped. Numbers are aligned right, and only their title wraps.
    width: int = 0  # 0 lets rich choose.
    min_width: int = _MIN_TEXT_WIDTH

    def format_cell(self, value: object) -> str:
        return "" if value is None else escape_control_characters(self.format_value(value))


def render_result(result: QueryResult, job: Job) -> Iterable[str]:
    """Compute the measures of `result`, and return its lines in the command's `terminal_layout`."""
    command = result.command
    if command.terminal_layout is TerminalLayout.LOAD_REPORT:
        return _render_load_report(result.baskets)
    if isinstance(result.rows, pl.DataFrame):
        assert isinstance(command, TableCommand)
        formats = command.column_formats
        columns = [_Column(*formats[name], False) if name in formats else _Column(name) for name in result.rows.columns]
        return _render_table(columns, result.rows.rows())
    extra_measures = tables.list_measures_to_display(result.rows, result.settings, command.explanatory_measures)
    results = result.rows.prepare_measures([*result.rows.output_fields, *extra_measures], job)
    if command.terminal_layout is TerminalLayout.RULE_DETAILS:
        return _render_rule_details(results, extra_measures, job)
    chunks = tables.iter_table_chunks(results, extra_measures, result.annotations, job, _PAGE_ROW_COUNT)
    pages = (pl.DataFrame([tables.join_item_lists(column) for column in chunk]) for chunk in chunks)
    return _stream_results(results, pages, tables.resolve_measure_options(results, result.settings))


def _render_load_report(baskets: Baskets) -> list[str]:
    source = baskets.source
    rows = [("source", f"{source.name} ({source.format})")]
    for name, value in source.read_options.get_non_defaults().items():
        text = " + ".join(value) if isinstance(value, list) else value
        text = "yes" if text is True else str(text)
        rows.append((name, f"{text} (inferred)" if text and name in source.inferred_options else text))
    sizes = baskets.sizes
    top_items = baskets.items.sort("count", descending=True, maintain_order=True).head(_TOP_ITEM_COUNT)
    rows += [
        ("levels", ", ".join(source.levels)),
        ("lines", format_count(source.report.line_count)),
        ("baskets", f"{len(baskets):,}, of {sizes.min():,} to {sizes.max():,} items (median {np.median(sizes):,g})"),
        ("items", format_count(baskets.items.height)),
        ("top items", ", ".join(f"{name} ({count:,})" for name, count in top_items.select("name", "count").rows())),
        *(("note", note) for note in source.report.notes),
        *(("warning", warning) for warning in source.report.warnings),
    ]
    return _render_table([_Column(""), _Column("")], [(label, text) for label, text in rows if text])


def _render_rule_details(rule: Results, extra_measures: Sequence[str], job: Job) -> list[str]:
    """Render one rule as a sentence, as its 2×2 contingency table, and as each measure with its calculation."""
    values = rule.compute_measures([*rule.output_fields, *extra_measures], job).row(0, named=True)
    count = values.pop("count")
    antecedent_count = values.pop("antecedent_count")
    consequent_count = values.pop("consequent_count")
    total = rule.total_count
    antecedent, consequent = (" + ".join(rule.baskets.get_item_names(side)) for side in rule.to_entries()[0])

    count_columns = [_Column(title, format_count, is_text=False) for title in (f"with {consequent}", "without", "all")]
    neither_count = total - antecedent_count - consequent_count + count
    count_rows = [
        (f"with {antecedent}", count, antecedent_count - count, antecedent_count),
        ("without", consequent_count - count, neither_count, total - antecedent_count),
        ("all", consequent_count, total - consequent_count, total),
    ]

    variables = {"n": count, "a": antecedent_count, "c": consequent_count, "N": total}
    formatted_variables = {letter: format_count(value) for letter, value in variables.items()}
    measure_rows = []
    for name, value in values.items():
        measure = rule.measures[name]
        formatted_value = None if value is None else measure.format_value(value)
        measure_rows.append((name, formatted_value, measure.formula.format_map(formatted_variables)))

    return [
        *_render_lines(Text(escape_control_characters(rule.describe_first_row(job)))),
        "",
        *_render_table([_Column(""), *count_columns], count_rows),
        "",
        *_render_table([_Column("Measure"), _Column("Value", is_text=False), _Column("Calculation")], measure_rows),
    ]


def _render_table(columns: Sequence[_Column], rows: Iterable[Sequence[object]]) -> list[str]:
    line = "─" if sys.stdout.encoding.lower().startswith("utf") else "-"
    underlined_heading = Box(f"    \n    \n {line}{line} \n    \n    \n    \n    \n    ", ascii=True)
    # The right padding and the box's blank divider add up to `_COLUMN_GAP`.
    table = Table(box=underlined_heading, padding=(0, 1, 0, 0), pad_edge=False, show_edge=False, border_style="dim")
    table.show_header = any(column.title for column in columns)
    for column in columns:
        title = Text(escape_control_characters(column.title))
        justify: JustifyMethod = "left" if column.is_text else "right"
        table.add_column(title, justify=justify, overflow="fold", width=column.width or None)
    for row in rows:
        table.add_row(*(Text(column.format_cell(value)) for column, value in zip(columns, row, strict=True)))
    return _render_lines(table)


def _render_lines(renderable: RenderableType) -> list[str]:
    color_system: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"
    # rich ignores `width` on a dumb terminal unless `height` is also given.
    console = Console(width=_get_terminal_width(), height=1, color_system=color_system)
    with console.capture() as capture:
        console.print(renderable)
    return [line.rstrip() for line in capture.get().splitlines()]


def _get_terminal_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED_WIDTH


def _stream_results(results: Results, pages: Iterator[pl.DataFrame], requested_names: Sequence[str]) -> Iterator[str]:
    """Yield the lines of a table of any length. The first of `pages` determines the column widths."""
    if not len(results):
        return
    first_page = next(pages)
    columns_by_name = {series.name: _create_result_column(results, series) for series in first_page}
    _drop_minor_columns(columns_by_name, requested_names)
    columns = list(columns_by_name.values())
    _shrink_columns(columns)
    rows = (row for page in chain([first_page], pages) for row in page[list(columns_by_name)].iter_rows())
    if _exceeds_terminal_width(columns):
        yield from _format_records(columns, rows)
    else:
        yield from _render_table(columns, [])
        yield from _format_rows(columns, rows)


def _create_result_column(results: Results, values: pl.Series) -> _Column:
    """Create the column for `values`, wide enough for its title and every value."""
    measure = results.measures.get(values.name)
    is_text = measure is None or values.dtype == pl.String
    column = _Column(tables.get_column_heading(results, values.name), measure.format_value if measure else str, is_text)
    title = escape_control_characters(column.title)
    cells = [column.format_cell(value) for value in values]
    if values.name == "count" and len(results) > len(values):  # A later page may have a larger count.
        cells.append(format_count(results.total_count))
    column.width = max(1, cell_len(title), *map(cell_len, cells))
    if not is_text:
        column.min_width = max(_MIN_NUMBER_WIDTH, *map(cell_len, [*title.split(), *cells]))
    return column


def _exceeds_terminal_width(columns: Iterable[_Column]) -> bool:
    table_width = sum(column.width + len(_COLUMN_GAP) for column in columns) - len(_COLUMN_GAP)
    return table_width > _get_terminal_width()


def _drop_minor_columns(columns: dict[str, _Column], requested_names: Sequence[str]) -> None:
    """Delete minor `columns` from the right until the table fits, except those that an option requests."""
    # A treatment's class proportions (share_*) are more informative than its support in each class.
    redundant_names = {f"support_{name.removeprefix('share_')}" for name in columns if name.startswith("share_")}
    for name in reversed(list(columns)):
        if len(columns) <= _MIN_COLUMN_COUNT or not _exceeds_terminal_width(columns.values()):
            return
        is_minor = name in redundant_names or _MINOR_COLUMN_PATTERN.fullmatch(name)
        if is_minor and name not in requested_names:
            del columns[name]


def _shrink_columns(columns: Sequence[_Column]) -> None:
    """Narrow the widest column until the table fits, if possible. Titles of numbers are wrapped before names."""
    while _exceeds_terminal_width(columns):
        shrinkable = [column for column in columns if column.width > column.min_width]
        if not shrinkable:
            return
        max(shrinkable, key=lambda column: (not column.is_text, column.width)).width -= 1


def _format_rows(columns: Sequence[_Column], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    is_terminal = sys.stdout.isatty()
    for row in rows:
        cell_lines = []
        for column, value in zip(columns, row, strict=True):
            cell = column.format_cell(value)
            cell_lines.append(_wrap_cell(cell, column.width) if is_terminal and column.is_text else [cell])
        for parts in zip_longest(*cell_lines, fillvalue=""):
            yield _COLUMN_GAP.join(map(_pad_cell, columns, parts, strict=True)).rstrip()


def _pad_cell(column: _Column, text: str) -> str:
    padding = " " * (column.width - cell_len(text))
    return text + padding if column.is_text else padding + text


def _format_records(columns: Sequence[_Column], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield each row as a block of "title: value" lines, for a terminal that is too narrow for a table."""
    width = _get_terminal_width()
    for row in rows:
        for column, value in zip(columns, row, strict=True):
            line = f"{escape_control_characters(column.title)}: {column.format_cell(value)}"
            yield from _wrap_cell(line.strip(": "), width)
        yield ""


def _wrap_cell(text: str, width: int) -> list[str]:
    """Wrap `text` with a hanging indent: between items if possible, then between words, then within a word."""
    if cell_len(text) <= width:
        return [text]
    indented_width = max(width - len(_WRAP_INDENT), 2)  # A character can be two cells wide.
    pieces = []
    for item in re.split(r"(?= [+→] )", text):
        for word in [item] if cell_len(item) <= indented_width else re.split(r"(?= )", item):
            pieces += chop_cells(word, indented_width)
    lines = [""]
    for piece in pieces:
        if cell_len(lines[-1] + piece) <= width:
            lines[-1] += piece
        else:
            lines.append(_WRAP_INDENT + piece.lstrip())
    return lines
