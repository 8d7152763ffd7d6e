"""Reads delimited text: CSV, TSV, and the space-separated FIMI format."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path

import polars as pl

from basketui.data import table
from basketui.data.inference.column_profile import measure_recurrence
from basketui.data.inference.header import MAX_HEAD_ROWS, TableShape, infer_table_shape, is_totals_row
from basketui.data.readers.spmf import COMMENT_PREFIXES
from basketui.data.table import CELL_LIST, SURPLUS_CELL, SourceFile, SourceTable
from basketui.data.values import UNIT_SEPARATOR
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions

_SAMPLE_BYTES = 4 * table.HEAD_BYTES
_SEPARATORS = "\t;|,"  # in order of preference
_MIN_BRACKETED_LINE_RATIO = 0.7
_MIN_EVEN_LINE_RATIO = 0.7
_MIN_SEPARATOR_SCORE = 0.1
_MIN_WORD_RECURRENCE = 0.6
_BRACKETED_LINE = re.compile(r"\s*(\[.*\]|\{.*\}|\(.*\)),?\s*")
_DOUBLE_COLON_LINE = re.compile(r"\w+::")  # the blank columns between the colons are ignored later
_NUMBERED_LINE = re.compile(r"\w*\d: ")

csv.field_size_limit(1 << 30)


def read_delimited(file: SourceFile, options: ReadOptions, job: Job) -> SourceTable:
    lines = _read_first_lines(file)
    separator = options.separator or _infer_separator(lines, file.name)
    shape = infer_table_shape(_split_lines(lines, separator), options, file.name)
    has_footer = _has_footer(file, separator, shape, len(lines))
    has_quotes = separator != UNIT_SEPARATOR and _contains_quotes(file, job)

    def remove_quotes(job: Job) -> SourceFile:
        with io.TextIOWrapper(file.open_stream(), "utf-8") as text:
            return rewrite_file(file, _unquote_lines(text, separator, file.name), job)

    def drop_footer(frame: pl.LazyFrame) -> pl.LazyFrame:
        if not has_footer:
            return frame
        is_filled = pl.col("line").str.strip_chars(f" {separator}") != ""
        last_line = pl.scan_lines(file.content, glob=False).with_row_index().filter(is_filled).select("index").max()
        return frame.head(last_line.collect().item() - shape.first_data_row)

    def scan_ragged(job: Job) -> pl.LazyFrame:
        if has_quotes:
            return drop_footer(_scan_cell_lists(remove_quotes(job), UNIT_SEPARATOR, shape))
        return drop_footer(_scan_cell_lists(file, separator, shape))

    if separator == " " and not has_quotes:
        surplus_cell = pl.col(CELL_LIST).list.get(len(shape.columns), null_on_oob=True)
        frame = scan_ragged(job).with_columns(surplus_cell.alias(SURPLUS_CELL))
    elif has_quotes and not _has_standard_quoting(file, separator):
        frame = drop_footer(scan_cells(remove_quotes(job), UNIT_SEPARATOR, shape.first_data_row, shape.columns))
    else:
        frame = drop_footer(scan_cells(file, separator, shape.first_data_row, shape.columns, has_quotes))
    return SourceTable(
        name=file.name,
        format={" ": "dat", "\t": "tsv"}.get(separator, "csv"),
        frame=frame,
        columns=shape.columns,
        height=estimate_line_count(file),
        row_noun="line",
        first_row_number=shape.first_data_row + 1,
        scan_ragged=scan_ragged,
        reader_options={"separator": separator, **shape.reader_options},
        notes=shape.describe_skipped_rows(has_footer),
    )


def _read_first_lines(file: SourceFile) -> list[str]:
    head = file.read_head(_SAMPLE_BYTES)
    lines = head.decode(errors="ignore").replace("\r", "").split("\n")
    if len(head) == _SAMPLE_BYTES and len(lines) > 1:
        lines.pop()  # it may be incomplete
    return lines[:MAX_HEAD_ROWS]


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    rows = [line.split(UNIT_SEPARATOR) for line in _unquote_lines(lines, separator)]
    if separator != " ":
        return rows
    comment_count = next((index for index, line in enumerate(lines) if not line.startswith(COMMENT_PREFIXES)), 0)
    return [[] if index < comment_count else list(filter(None, row)) for index, row in enumerate(rows)]


def _has_footer(file: SourceFile, separator: str, shape: TableShape, sampled_line_count: int) -> bool:
    """Whether the last line is a totals row, or closes a Markdown code block."""
    last_line = file.read_tail().decode(errors="ignore").rstrip(f"\r\n {separator}").rpartition("\n")[2]
    if last_line == "```":
        return True
    if sampled_line_count <= shape.first_data_row + 2 or not (shape.has_header or any(map(str.isdigit, last_line))):
        return False
    cells = next(_unquote_lines([last_line], separator)).split(UNIT_SEPARATOR)
    return is_totals_row([*cells, ""])  # trailing blank cells were stripped above


def scan_cells(file: SourceFile, separator: str, start: int, columns: list[str], quoted: bool = False) -> pl.LazyFrame:
    """Scan every cell as text, so that 007 stays 007, and one row per line, so that rows have line numbers."""
    return pl.scan_csv(
        file.content,
        has_header=False,
        separator=separator,
        quote_char='"' if quoted else None,
        skip_lines=start,
        schema=dict.fromkeys([*columns, SURPLUS_CELL], pl.String),
        extra_columns="ignore",
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )


def estimate_line_count(file: SourceFile) -> int:
    head = file.read_head(_SAMPLE_BYTES)
    return file.get_size() * (head.count(b"\n") + 1) // max(len(head), 1)


def rewrite_file(file: SourceFile, lines: Iterable[str], job: Job) -> SourceFile:
    """Return a copy of `file` in memory, with `lines` as its content."""
    chunks = ("\n".join([*batch, ""]).encode() for batch in batched(lines, 10_000, strict=False))
    return replace(file, content=table.join_chunks(chunks, job))


def _scan_cell_lists(file: SourceFile, separator: str, shape: TableShape) -> pl.LazyFrame:
    line = pl.col("line").str.strip_chars_end(separator)  # padding can be most of the cells
    if separator == " ":
        line = line.str.strip_chars()
        if re.search(rb"\S  +\S|\t", file.read_head()):
            line = line.str.replace_all(r"\s+", " ")
    lines = pl.scan_lines(file.content, glob=False).slice(shape.first_data_row)
    return lines.select(line.str.split(separator).alias(CELL_LIST)).with_columns(table.unpack_cell_list(shape.columns))


def _contains_quotes(file: SourceFile, job: Job) -> bool:
    for chunk in file.read_chunks():
        job.raise_if_cancelled()
        if b'"' in chunk:
            return True
    return False


def _make_record_pattern(separator: str) -> str:
    """Return a regular expression for a record that is quoted as RFC 4180 specifies."""
    escaped = f"\\x{ord(separator):02x}"
    cell = f'(?:"[^"]*(?:""[^"]*)*"|[^"{escaped}]*)'
    return f"^{cell}(?:{escaped}{cell})*$"


def _has_standard_quoting(file: SourceFile, separator: str) -> bool:
    """Whether polars can parse the quotes. A stray quote, as in 7" FRAME, would make it join lines."""
    quoted_lines = pl.scan_lines(file.content, glob=False).filter(pl.col("line").str.contains('"', literal=True))
    are_all_standard = quoted_lines.select(pl.col("line").str.contains(_make_record_pattern(separator)).all())
    return separator != " " and bool(are_all_standard.collect().item())


def _unquote_lines(lines: Iterable[str], separator: str, file_name: str | None = None) -> Iterator[str]:
    """Yield each record with `UNIT_SEPARATOR` between its cells.

    Blank lines follow a record that spans lines, to keep the line numbers. Given `file_name`, an unclosed quote
    raises `InputError`.
    """
    lines = iter(lines)
    record_lines: list[str] = []

    def consume_lines(first_line: str) -> Iterator[str]:
        for line in chain([first_line], lines):
            record_lines.append(line.rstrip("\n") + "\n")
            yield record_lines[-1]
        record_lines.append("")  # the text ended inside a cell

    line_number = 0
    for line in lines:
        line_number += 1
        if '"' not in line or separator == UNIT_SEPARATOR:
            yield line.rstrip("\n").replace(separator, UNIT_SEPARATOR)
            continue
        record_lines.clear()
        cells = next(csv.reader(consume_lines(line), delimiter=separator, skipinitialspace=True), [])
        extra_lines = record_lines[1:]
        if file_name and extra_lines and not re.match(_make_record_pattern(separator), "".join(record_lines).rstrip()):
            raise InputError(f"{file_name}, line {line_number} opens a quote that is not closed. Close or remove it.")
        yield UNIT_SEPARATOR.join(cells).replace("\n", " ")
        yield from ("" for _ in extra_lines)
        line_number += len(extra_lines)


def _infer_separator(lines: list[str], file_name: str) -> str:
    """Return the character that splits most lines into equally many cells, or failing that splits the most lines."""
    lines = [line for line in lines if line.strip()]
    if lines and (declaration := re.fullmatch(r'"?sep=(.)"?', lines[0])):
        return declaration[1]
    if sum(bool(_BRACKETED_LINE.fullmatch(line)) for line in lines) > _MIN_BRACKETED_LINE_RATIO * len(lines):
        return UNIT_SEPARATOR
    are_numbered = all(_NUMBERED_LINE.match(line) and line.count(":") == 1 for line in lines)
    if are_numbered or all(map(_DOUBLE_COLON_LINE.match, lines)):
        return ":"
    lines = [re.sub(r'"[^"]*"', '""', line).strip(" ") for line in lines]

    def score_separator(separator: str) -> float:
        lines_by_count = Counter(line.count(separator) for line in lines if separator in line)
        even_ratio = max(lines_by_count.values(), default=0) / len(lines)
        split_ratio = lines_by_count.total() / len(lines)
        return round(even_ratio + split_ratio if even_ratio > _MIN_EVEN_LINE_RATIO else split_ratio, 2)

    separator = max(_SEPARATORS, key=score_separator)
    if score_separator(separator) < _MIN_SEPARATOR_SCORE and _is_space_separated(lines, file_name):
        return " "
    return separator if any(separator in line for line in lines) else ","


def _is_space_separated(lines: list[str], file_name: str) -> bool:
    """Whether lines without another separator are baskets of words, and not one name each."""
    if ".dat" in Path(file_name).suffixes:
        return True
    spaced_count = sum(" " in line for line in lines)
    words = {word for line in lines if not line.startswith(COMMENT_PREFIXES) for word in line.split()}
    if all(word.lstrip("-").isdigit() for word in words):
        return spaced_count > 0
    recurrence = measure_recurrence(line.split() for line in set(lines))
    return '"' not in "".join(lines) and spaced_count >= len(lines) / 2 and recurrence > _MIN_WORD_RECURRENCE
