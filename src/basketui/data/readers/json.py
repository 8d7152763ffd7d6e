"""Reads JSON Lines, or one JSON document that contains a table."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl

from basketui.data.readers.memory import read_object
from basketui.data.table import MAX_SAMPLE_ROWS, SourceFile, SourceTable
from basketui.errors import InputError

JSON_SIGNATURE = re.compile(rb'\A((.*\n){0,3}\s*\{\s*"[^"\n]*"\s*:|\s*\[\s*[\[{])')


def read_json(file: SourceFile, *_: object) -> SourceTable:
    with file.open_stream() as stream:
        first_lines = list(islice(filter(None, map(bytes.strip, stream)), 2))
        stream.seek(0)
        if len(first_lines) < 2 or first_lines[0].startswith(b"[") or not first_lines[0].endswith(b"}"):
            rows = _extract_rows(_parse_json(stream.read(), file.name, 1))
            return replace(read_object(rows), name=file.name, format="json", row_noun="record")
        with suppress(pl.exceptions.PolarsError):  # the json module accepts NaN, and locates an invalid line
            return replace(SourceTable.from_frame(file.name, "jsonl", _scan_records(file)), row_noun="record")
        rows = [_parse_json(line.rstrip(), file.name, number) for number, line in enumerate(stream, 1) if line.strip()]
    return replace(read_object(rows), name=file.name, format="jsonl", row_noun="record")


def _parse_json(text: bytes, file_name: str, first_line_number: int) -> object:
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except UnicodeError:  # a ValueError too, which the caller reports as a wrong encoding
        raise
    except (ValueError, RecursionError) as error:
        line_number = first_line_number + (error.lineno - 1 if isinstance(error, json.JSONDecodeError) else 0)
        raise InputError(f"{file_name}, line {line_number} is not valid JSON. Fix it or remove it.") from error


def _scan_records(file: SourceFile) -> pl.LazyFrame:
    scan = partial(pl.scan_ndjson, file.get_unmapped_source())
    schema = scan(infer_schema_length=MAX_SAMPLE_ROWS).collect_schema()
    if schema != scan(infer_schema_length=1).collect_schema():  # records differ, so a later one may add a key
        schema = scan(infer_schema_length=None).collect_schema()
    frame = scan(schema={name: _replace_leaves_with_text(dtype) for name, dtype in schema.items()})
    return frame.collect().lazy() if isinstance(file.content, bytes) else frame


def _replace_leaves_with_text(dtype: object) -> pl.DataType:
    """Leaves are read as text, because a column of numbers may contain 85123A further down."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _replace_leaves_with_text(field.dtype) for field in dtype.fields})
    return pl.List(_replace_leaves_with_text(dtype.inner)) if isinstance(dtype, pl.List) else pl.String()


def _extract_rows(document: object) -> object:
    """Return the rows of a document such as {"count": 2, "orders": [...]}, or of a table that pandas wrote."""
    if not isinstance(document, dict):
        return document
    members = list(document.values())
    if all(isinstance(member, dict) for member in members):
        row_keys = members[0].keys()
        if all(key.isdecimal() for key in row_keys) and all(member.keys() == row_keys for member in members):
            return [{column: cells[key] for column, cells in document.items()} for key in row_keys]
        return members
    lists = [member for member in members if isinstance(member, list)]
    tables = [rows for rows in lists if rows and all(isinstance(row, list | dict) for row in rows)]
    if len(tables) != 1:
        return document if len(lists) == len(members) > 1 else [document]
    if isinstance(columns := document.get("columns"), list) and columns is not tables[0]:
        return [dict(zip(map(str, columns), row, strict=False)) for row in tables[0]]
    return tables[0]
