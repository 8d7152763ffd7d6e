"""Reads Weka's ARFF files, dense or sparse."""

import io
import re
from collections.abc import Iterator

from basketui.data.inference.column_profile import QUOTED_STRING
from basketui.data.readers.delimited import estimate_line_count, rewrite_file, scan_cells
from basketui.data.table import SourceFile, SourceTable, make_column_names
from basketui.data.values import UNIT_SEPARATOR
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions

ARFF_SIGNATURE = re.compile(rb"^\s*@(relation|attribute)\s", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(rf"\s*@attribute\s+(?P<name>{QUOTED_STRING}|[^\s{{]+)\s*(?P<type>.*)", re.IGNORECASE)
_CELL = re.compile(rf"(?:^|,)\s*({QUOTED_STRING}|[^,]*)")
_SPARSE_CELL = re.compile(rf"(\d{{1,9}})\s+({QUOTED_STRING}|[^,}}]*)")


def read_arff(file: SourceFile, options: ReadOptions, job: Job) -> SourceTable:
    attributes = []
    first_data_line = 1
    with io.TextIOWrapper(file.open_stream(), "utf-8") as lines:
        for line in lines:
            first_data_line += 1
            if line.strip().lower().startswith("@data"):
                break
            if attribute := _ATTRIBUTE.match(line):
                attributes.append(attribute)
        columns = make_column_names((_unquote_cell(attribute["name"]) for attribute in attributes), file.name)
        defaults = [_get_sparse_default(attribute["type"]) for attribute in attributes]
        data = rewrite_file(file, _convert_data_lines(lines, defaults, file.name, first_data_line), job)
    frame = scan_cells(data, UNIT_SEPARATOR, 0, columns)
    return SourceTable(file.name, "arff", frame, columns, estimate_line_count(data), "line", first_data_line)


def _unquote_cell(cell: str) -> str:
    cell = cell.strip()
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if re.fullmatch(QUOTED_STRING, cell) else cell


def _get_sparse_default(attribute_type: str) -> str:
    """Return the value of an attribute that a sparse row omits: the first of several nominal values, or else 0."""
    nominal_values = _CELL.findall(attribute_type[1:].rpartition("}")[0]) if attribute_type.startswith("{") else []
    return _unquote_cell(nominal_values[0]) if len(nominal_values) > 1 else "0"


def _convert_data_lines(lines: Iterator[str], defaults: list[str], file_name: str, first_number: int) -> Iterator[str]:
    """Yield each line as dense, unquoted cells. A comment becomes a blank line, to keep the line numbers."""
    for number, line in enumerate(map(str.strip, lines), first_number):
        if line.startswith("%"):
            yield ""
        elif line.startswith("{"):
            cells = defaults.copy()
            for index, value in _SPARSE_CELL.findall(line):
                if int(index) >= len(cells):
                    raise InputError(f"{file_name}, line {number} names attribute {index}, which is not declared.")
                cells[int(index)] = _unquote_cell(value)
            yield UNIT_SEPARATOR.join(cells)
        elif "'" in line or '"' in line:
            yield UNIT_SEPARATOR.join(map(_unquote_cell, _CELL.findall(line)))
        else:
            yield line.replace(",", UNIT_SEPARATOR)
