"""The registry of file formats. A format is identified by a file's content, not by its name.

To add a format, write a module with a `Reader`, and add an entry to `BINARY_FORMATS` or `TEXT_FORMATS`.
"""

import io
import os
import re
from collections.abc import Callable, Sequence
from compression import gzip, zlib
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from basketui.data.readers import arff, columnar, delimited, excel, json, memory, spmf
from basketui.data.table import (
    CHUNK_BYTES,
    SourceFile,
    SourceTable,
    check_utf8,
    find_files,
    join_chunks,
    make_empty_source_error,
    make_encoding_error,
    translate_read_errors,
)
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions

type Reader = Callable[[SourceFile, ReadOptions, Job], SourceTable]


class BinaryFormat(NamedTuple):
    """A format that starts with magic bytes. One with neither reader is refused by name."""

    name: str
    magic: bytes | tuple[bytes, ...]
    suffixes: tuple[str, ...] = ()  # a file with such a suffix and without the magic bytes is reported as damaged
    read_file: Reader | None = None
    read_dataset: Callable[[Sequence[SourceFile]], SourceTable] | None = None  # reads many files in one scan


BINARY_FORMATS = (
    BinaryFormat("Parquet", b"PAR1", (".parquet", ".pq"), read_dataset=partial(columnar.read_dataset, "parquet")),
    BinaryFormat("Arrow", b"ARROW1", (".feather", ".arrow"), read_dataset=partial(columnar.read_dataset, "arrow")),
    BinaryFormat("Arrow stream", b"\xff\xff\xff\xff", read_file=columnar.read_arrow_stream),
    BinaryFormat("Excel", (b"PK\x03\x04", b"\xd0\xcf\x11"), (".xlsx",), read_file=excel.read_excel),
    BinaryFormat("bzip2", b"BZh9"),
    BinaryFormat("xz", b"\xfd7zXZ"),
    BinaryFormat("Zstandard", b"\x28\xb5\x2f\xfd"),
    BinaryFormat("SQLite", b"SQLite f"),
)
# The first signature that is in a file's head selects its reader, and text with none is delimited.
TEXT_FORMATS: tuple[tuple[re.Pattern[bytes], Reader], ...] = (
    (spmf.UTILITY_SIGNATURE, spmf.refuse_utility_file),
    (json.JSON_SIGNATURE, json.read_json),
    (arff.ARFF_SIGNATURE, arff.read_arff),
)
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_MAGIC_BYTES = 16
_MAX_NUL_FRACTION = 0.2
_NEEDS_REWRITING = re.compile(rb"^\xef\xbb\xbf|\r[^\n]")  # a byte-order mark, or a lone carriage return


def open_table(source: object, options: ReadOptions, job: Job) -> SourceTable:
    """Open a path, a directory, a glob, "-" or an object in memory as one table."""
    job.report_progress("Opening")
    if isinstance(source, SourceTable):
        return source
    if not isinstance(source, str | os.PathLike):
        with translate_read_errors("The table"):
            return memory.read_object(source)
    path = Path(str(source))
    name = path.name or str(source)
    with translate_read_errors(name):
        files = find_files(str(source))
        if len(files) == 1 and not path.is_dir():
            name = files[0].name
        decompressed = [_decompress_file(file, job) for file in files]
        formats = [_find_binary_format(file) for file in decompressed]
        if len(set(formats)) == 1 and formats[0] and formats[0].read_dataset:
            table = replace(formats[0].read_dataset(decompressed), name=name)
        else:
            tables = [_read_file(*pair, options, job) for pair in zip(decompressed, formats, strict=True)]
            table = _concatenate_tables(name, tables) if len(tables) > 1 else tables[0]
    file_notes = [f"{len(files):,} files read."] if len(files) > 1 else []
    return replace(table, files=tuple(files), notes=(*file_notes, *table.notes))


def _decompress_file(file: SourceFile, job: Job) -> SourceFile:
    if file.read_head(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
        return file
    try:
        with file.open_stream() as compressed, gzip.open(compressed) as stream:
            return replace(file, content=join_chunks(iter(lambda: stream.read(CHUNK_BYTES), b""), job))
    except zlib.error as error:
        raise OSError(error) from error


def _find_binary_format(file: SourceFile) -> BinaryFormat | None:
    """Return the format of `file`, or None if it is text."""
    if not (head := file.read_head(_MAX_MAGIC_BYTES)):
        raise make_empty_source_error(file.name)
    for format in BINARY_FORMATS:
        if head.startswith(format.magic):
            return format
    for format in BINARY_FORMATS:
        if Path(file.name).suffix.lower() in format.suffixes:
            raise InputError(f"{file.name} is damaged, or is not {format.name}. If it is text, rename it to *.csv.")
    return None


def _read_file(file: SourceFile, binary_format: BinaryFormat | None, options: ReadOptions, job: Job) -> SourceTable:
    if binary_format:
        if binary_format.read_file:
            return binary_format.read_file(file, options, job)
        if binary_format.read_dataset:
            return binary_format.read_dataset([file])
        hint = "Decompress or export it, or pipe its table to basketui -."
        raise InputError(f"{file.name} is in the {binary_format.name} format, which is not supported. {hint}")
    file = _decode_file(file, options.encoding, job)
    head = file.read_head()
    read_text = next((reader for signature, reader in TEXT_FORMATS if signature.search(head)), delimited.read_delimited)
    if spmf.is_sequence_file(file, options):
        read_text = spmf.read_sequence_file
    with translate_read_errors(file.name, [file]):
        return replace(read_text(file, options, job), text_files=(file,))


def _decode_file(file: SourceFile, encoding: str | None, job: Job) -> SourceFile:
    """Return the file as UTF-8, without a byte-order mark or lone carriage returns. Most files need no copy."""
    needs_rewriting = encoding or _NEEDS_REWRITING.search(file.read_head())
    encoding = encoding or "utf-8"
    try:
        if needs_rewriting:
            with io.TextIOWrapper(file.open_stream(), encoding) as text:
                chunks = chain([text.read(1).removeprefix("\ufeff")], iter(lambda: text.read(CHUNK_BYTES), ""))
                file = replace(file, content=join_chunks(map(str.encode, chunks), job))
        head = file.read_head()
        check_utf8([head])
    except LookupError as error:
        raise InputError(f'Unknown --encoding "{encoding}". Try cp1252, utf-16 or gbk.', option="encoding") from error
    except UnicodeError as error:
        raise make_encoding_error(file.name, encoding) from error
    if head.count(0) > _MAX_NUL_FRACTION * len(head):  # ASCII in UTF-16 without a byte-order mark is valid UTF-8
        raise make_encoding_error(file.name, encoding)
    if not head.strip():
        raise make_empty_source_error(file.name)
    return file


def _concatenate_tables(name: str, tables: list[SourceTable]) -> SourceTable:
    """Concatenate the tables of several files, matching their columns by name."""
    first = tables[0]
    for table in tables:
        if table.has_header != first.has_header or (first.has_header and set(table.columns) != set(first.columns)):
            raise InputError(f"{table.name} does not have the columns of {first.name}. Narrow the pattern.")
    ragged_scanners = [table.scan_ragged for table in tables if table.scan_ragged]

    def scan_ragged(job: Job) -> pl.LazyFrame:
        return pl.concat([scan(job) for scan in ragged_scanners], how="diagonal")

    return replace(
        first,
        name=name,
        frame=pl.concat([table.frame for table in tables], how="diagonal_relaxed"),
        columns=max((table.columns for table in tables), key=len),
        height=sum(table.height for table in tables),
        parts=tuple(tables),
        text_files=tuple(file for table in tables for file in table.text_files),
        scan_ragged=scan_ragged if len(ragged_scanners) == len(tables) else None,
        reader_options=dict(set.intersection(*(set(table.reader_options.items()) for table in tables))),
    )
