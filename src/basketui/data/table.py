"""The files of a source, and the table that is scanned from them on demand and never loaded whole."""

import codecs
import glob
import hashlib
import io
import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

import polars as pl

from basketui.data.values import cast_frame_to_text
from basketui.errors import InputError
from basketui.formatting import find_close_matches, join_words
from basketui.job import Job

MAX_SNAPSHOT_BYTES = 64 << 20  # a file up to this size is kept in memory, so its receipts outlive any change to it
HEAD_BYTES = 1 << 16
CHUNK_BYTES = 1 << 20
_FINGERPRINT_LENGTH = 32
_MARKER_PREFIXES = ("_SUCCESS", "_metadata", "_common_metadata", "~$")

# Internal columns. They cannot collide with a header, whose names are stripped of spaces.
ROW_INDEX = " row"
CELL_LIST = " cells"  # all the cells of a line, where lines differ in length
SURPLUS_CELL = " surplus"  # the cell after the last column of a text table, which must be empty
SOURCE_ROW = " line"  # the index of the original row, where a layout has split it into several

POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
MAX_SAMPLE_ROWS = 2_000
_MIN_SAMPLE_ROWS = 50
_SAMPLE_CELLS = 40_000
_BATCH_ROWS = 1 << 18
_BATCH_CELLS = 1 << 23
_MAX_UNSTREAMED_BATCHES = 3  # streaming has a fixed cost
_MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class SourceFile:
    name: str
    content: bytes | Path  # either can be scanned more than once
    path: Path | None = None  # None for a pipe
    version: tuple[int, ...] = ()  # the inode, size and modification time when the file was opened

    @classmethod
    def from_path(cls, path: Path, name: str, take_snapshot: bool = False) -> Self:
        return cls(name, path.read_bytes() if take_snapshot else path.absolute(), path.absolute(), _get_version(path))

    @property
    def has_changed(self) -> bool:
        return self.path is not None and _get_version(self.path) != self.version

    def raise_if_changed(self) -> None:
        """Raise `InputError` if the file has changed and there is no snapshot of it."""
        if isinstance(self.content, Path) and self.has_changed:
            event = "changed" if _get_version(self.content) else "been removed"
            raise InputError(f"{self.name} has {event} since it was opened. Open it again.")

    def open_stream(self) -> io.BufferedReader | io.BytesIO:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    def get_size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def read_head(self, byte_count: int = HEAD_BYTES) -> bytes:
        with self.open_stream() as stream:
            return stream.read(byte_count)

    def read_tail(self, byte_count: int = HEAD_BYTES) -> bytes:
        with self.open_stream() as stream:
            stream.seek(max(self.get_size() - byte_count, 0))
            return stream.read(byte_count)

    def read_chunks(self) -> Iterator[bytes]:
        with self.open_stream() as stream:
            yield from iter(lambda: stream.read(CHUNK_BYTES), b"")

    def get_unmapped_source(self) -> bytes | str:
        """Return what to scan as Arrow or JSON. polars memory-maps a path, and crashes if the file is truncated."""
        if isinstance(self.content, bytes):
            return self.content
        # Escape as little as possible: for JSON, polars turns a URI with escapes back into a path.
        return re.sub(r"[][%*?]", lambda match: quote(match[0]), unquote(self.content.as_uri()))


def _get_version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def check_utf8(chunks: Iterable[bytes]) -> None:
    """Raise `UnicodeDecodeError` unless `chunks` are UTF-8. The last character may be incomplete."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for chunk in chunks:
        decoder.decode(chunk)


def join_chunks(chunks: Iterable[bytes], job: Job) -> bytes:
    """Join decompressed or rewritten text within the memory budget. No temporary file leaves a copy on disk."""
    buffer = io.BytesIO()
    for chunk in chunks:
        job.report_progress("Reading text")
        buffer.write(chunk)
        if buffer.tell() > MAX_SNAPSHOT_BYTES:
            job.check_memory(buffer.tell(), "The text, which must be decompressed or rewritten first,")
    return buffer.getvalue()


@cache
def _read_pipe(pipe: io.BufferedIOBase | Path) -> bytes:
    """Cached for the process, because a pipe can be read only once and every change of options reloads it."""
    with pipe.open("rb") if isinstance(pipe, Path) else nullcontext(pipe) as stream:
        return join_chunks(iter(lambda: stream.read(CHUNK_BYTES), b""), Job())


def find_files(source: str) -> list[SourceFile]:
    """Return the files of a path, a directory, a glob or "-" for standard input, sorted by name."""
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Nothing is piped to standard input. Give a file, or pipe one in.")
        return [SourceFile("standard input", _read_pipe(sys.stdin.buffer))]
    if not source:
        raise InputError("The source is blank. Give a file, a directory, or - for standard input.")
    path = Path(source).expanduser()
    if path.is_fifo():
        return [SourceFile(path.name, _read_pipe(path))]
    if path.is_file():
        return [SourceFile.from_path(path, path.name, path.stat().st_size <= MAX_SNAPSHOT_BYTES)]
    if path.is_dir():
        paths = sorted(_list_data_files(path))
        paths = [child for child in paths if child.suffix == ".parquet"] or paths
        files = [SourceFile.from_path(child, str(child.relative_to(path))) for child in paths]
    else:
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207
        paths = sorted({child for match in matches for child in _list_data_files(Path(match))})
        files = [SourceFile.from_path(child, str(child)) for child in paths]
    if not files:
        raise InputError(_describe_missing_source(path, source))
    return files


def _list_data_files(path: Path) -> Iterator[Path]:
    """Yield the files at or under `path`, without the markers and checksums that writers leave beside them."""
    if path.name.startswith(_MARKER_PREFIXES):
        return
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in path.iterdir():
            if not child.name.startswith((".", "_")) or "=" in child.name:
                yield from _list_data_files(child)


def _describe_missing_source(path: Path, source: str) -> str:
    if path.exists():
        return f"{source} contains no files." if path.is_dir() else f"{source} is not a file or a directory."
    if "://" in source:
        return f"{source} is a URL, and only local files are read. Download it first."
    siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
    suggestions = [str(path.parent / name) for name in find_close_matches(path.name, siblings)]
    hint = f"Try {join_words(suggestions, 'or')}." if suggestions else "Check the path."
    return f"There is no file {source}. {hint}"


@dataclass(frozen=True)
class Limit:
    """An input size that is far above real use, and past which a source is refused at once."""

    noun: str
    maximum: int
    hint: str = "Check --item and --basket."
    option: str | None = None

    def check_count(self, count: int, source_name: str) -> None:
        if count > self.maximum:
            message = f"{source_name} has {count:,} {self.noun}, and the limit is {self.maximum:,}. {self.hint}"
            raise InputError(message, option=self.option)


LINE_LIMIT = Limit("lines", 4_000_000_000, "Open a part of it.")
COLUMN_LIMIT = Limit("columns", 100_000, "Check --separator, or write it with one item per line.", "separator")
BASKET_LIMIT = Limit("baskets", 1_000_000_000)
ITEM_LIMIT = Limit("items", 10_000_000)
BASKET_SIZE_LIMIT = Limit("items in one basket", 1_000_000, "Check --basket, or --max-basket-size.", "max_basket_size")
NAME_LENGTH_LIMIT = Limit("characters in an item's name", 10_000, "Check --separator and --item.", "separator")


@dataclass(frozen=True, eq=False)
class SourceTable:
    name: str
    format: str
    frame: pl.LazyFrame
    columns: list[str]
    height: int  # The number of rows. For text it is an estimate.
    row_noun: str = "row"
    first_row_number: int = 1  # as an editor or a spreadsheet numbers it
    parts: tuple[SourceTable, ...] = ()  # the table of each file, for locating a row among several files
    files: tuple[SourceFile, ...] = ()
    text_files: tuple[SourceFile, ...] = ()  # the decompressed and decoded text that `frame` scans
    scan_ragged: Callable[[Job], pl.LazyFrame] | None = None
    """For delimited text: scans the same rows with a `CELL_LIST` column, however long they are."""
    reader_options: Mapping[str, object] = frozendict()
    """The values of `ReadOptions` fields that the reader used, given or inferred."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_frame(cls, name: str, format: str, frame: pl.LazyFrame) -> Self:
        """Wrap a frame that has its own column names and types. Structs are flattened to `outer.inner` columns."""
        while structs := [column for column, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
            frame = frame.unnest(structs, separator=".")
        header = frame.collect_schema().names()
        columns = make_column_names(header, name)
        if columns != header:
            frame = frame.select(pl.nth(index).alias(column) for index, column in enumerate(columns))
        return cls(name, format, frame, columns, frame.select(pl.len()).collect().item())

    @property
    def has_header(self) -> bool:
        return self.reader_options.get("header") != "no"

    @property
    def has_decimal_comma(self) -> bool:
        """Whether cells are separated by semicolons, as in the locales that write 1,5."""
        return self.reader_options.get("separator") == ";"

    @property
    def has_sequences(self) -> bool:
        return self.reader_options.get("layout") == "spmf"

    @cached_property
    def schema(self) -> pl.Schema:
        return self.frame.collect_schema()

    @cached_property
    def head(self) -> pl.DataFrame:
        """The first rows, on which all inference is based."""
        row_count = min(MAX_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(self.columns), _MIN_SAMPLE_ROWS))
        return self.collect_query(self.frame.head(row_count))

    @cached_property
    def fingerprint(self) -> str:
        """The truncated SHA-256 of the concatenated files, or of the rows in memory. Users' stores are keyed by it."""
        digest = hashlib.sha256()
        with self._guard_reads():
            if not self.files:
                digest.update(self.frame.collect().hash_rows().to_numpy().tobytes())
            for file in self.files:
                for chunk in [file.content] if isinstance(file.content, bytes) else file.read_chunks():
                    digest.update(chunk)
        return digest.hexdigest()[:_FINGERPRINT_LENGTH]

    @contextmanager
    def _guard_reads(self) -> Iterator[None]:
        """Translate read errors. A change to a file, before or during the read, takes precedence as the cause."""
        try:
            for file in self.files:
                file.raise_if_changed()
            with translate_read_errors(self.name, self.text_files):
                yield
        finally:
            for file in self.files:
                file.raise_if_changed()

    def resolve_column(self, reference: str, option: str) -> str:
        if column := find_column_or_number(reference, self.columns):
            return column
        raise make_missing_column_error(self.name, reference, self.columns, option)

    def collect_query(self, query: pl.LazyFrame) -> pl.DataFrame:
        with self._guard_reads():
            return query.collect()

    def iter_batches(self, columns: Iterable[str], job: Job, description: str) -> Iterator[tuple[int, pl.DataFrame]]:
        """Yield the index of each batch's first row, and the batch. Progress is reported under `description`."""
        selected = list(dict.fromkeys(columns))
        if SURPLUS_CELL in self.schema:
            selected.append(SURPLUS_CELL)
        width = len(self.columns) if CELL_LIST in selected else len(selected)
        batch_rows = min(_BATCH_ROWS, _BATCH_CELLS // width)
        is_small = self.height <= _MAX_UNSTREAMED_BATCHES * batch_rows
        first_row = 0
        job.report_progress(description, 0)
        with self._guard_reads():
            query = self.frame.select(selected)
            for batch in [query.collect()] if is_small else query.collect_batches(chunk_size=batch_rows):
                if SURPLUS_CELL in selected:
                    self._check_surplus_cells(batch[SURPLUS_CELL], first_row)
                yield first_row, batch
                first_row += batch.height
                LINE_LIMIT.check_count(first_row, self.name)
                job.report_progress(description, min(first_row / max(self.height, 1), 1))

    def _check_surplus_cells(self, cells: pl.Series, first_row: int) -> None:
        if cells.null_count() < len(cells) and len(long_rows := (cells.str.strip_chars() != "").arg_true()):
            location = self.format_location(first_row + long_rows[0])
            raise InputError(
                f"{self.name}, {location} has more than the table's {len(self.columns)} cells. "
                "Put quotes around a cell that contains the separator, or give --layout baskets.",
                option="layout",
            )

    @cached_property
    def _part_offsets(self) -> list[int]:
        heights = (self.collect_query(part.frame.select(pl.len())).item() for part in self.parts[:-1])
        return [0, *accumulate(heights)]

    @cached_property
    def _source_rows(self) -> pl.Series:
        return self.collect_query(self.frame.select(SOURCE_ROW)).to_series()

    def format_location(self, row_index: int) -> str:
        """Return the position of a row as an editor or a spreadsheet numbers it, such as "b.csv, line 2"."""
        if SOURCE_ROW in self.schema:
            row_index = self._source_rows[row_index]
        if len(self.parts) < 2:
            return f"{self.row_noun} {row_index + self.first_row_number}"
        part_index = bisect_right(self._part_offsets, row_index) - 1
        part = self.parts[part_index]
        return f"{part.name}, {self.row_noun} {row_index - self._part_offsets[part_index] + part.first_row_number}"

    def format_rows(self, rows: pl.DataFrame, width: int | None = None) -> pl.DataFrame:
        """Return `rows` as text. A `CELL_LIST` becomes `width` columns, by default as many as its longest row has."""
        if CELL_LIST not in rows:
            return cast_frame_to_text(rows.select(self.columns))
        width = width or max(rows[CELL_LIST].list.len().to_list(), default=0)
        return rows.select(unpack_cell_list(pad_column_names(self.columns, width)[:width]))


@contextmanager
def translate_read_errors(source_name: str, text_files: Iterable[SourceFile] = ()) -> Iterator[None]:
    """Turn a library's error about a file into an `InputError`."""
    try:
        try:
            yield
        except POLARS_ERRORS:
            for file in text_files:  # polars has no error class for invalid UTF-8
                check_utf8(file.read_chunks())
            raise
    except UnicodeError as error:
        raise make_encoding_error(source_name, "utf-8") from error
    except (*POLARS_ERRORS, OSError, EOFError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else summarize_error(error)
        raise InputError(f"{source_name} cannot be read: {cause}. Check that it is complete and readable.") from error


def make_encoding_error(source_name: str, encoding: str) -> InputError:
    hint = "Give its encoding, such as --encoding cp1252, utf-16 or gbk."
    return InputError(f"{source_name} is not {encoding.upper()} text. {hint}", option="encoding")


def summarize_error(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the column called `name`, ignoring case and spacing if there is no exact match."""
    if name in columns:
        return name
    words = name.casefold().split()
    return next((column for column in columns if column.casefold().split() == words), None)


def find_column_or_number(reference: str, columns: Sequence[str]) -> str | None:
    """Like `find_column`, but also accept a position that counts from 1."""
    by_number = (column for number, column in enumerate(columns, 1) if str(number) == reference.lstrip("0"))
    return find_column(reference, columns) or next(by_number, None)


def format_columns(columns: Sequence[str]) -> str:
    hidden_count = len(columns) - _MAX_LISTED_COLUMNS
    return ", ".join(columns[:_MAX_LISTED_COLUMNS]) + (f" and {hidden_count:,} more" if hidden_count > 0 else "")


def make_missing_column_error(source_name: str, name: str, columns: Sequence[str], option: str = "") -> InputError:
    message = f'{source_name} has no column "{name}". Its columns are: {format_columns(columns)}.'
    if suggestions := [f'"{match}"' if " " in match else match for match in find_close_matches(name, columns, 2)]:
        flag = f"--{option} " if option else ""
        message += f" Try {flag}{join_words(suggestions, 'or')}."
    return InputError(message, option=option or None)


def make_column_names(header: Iterable[object], source_name: str) -> list[str]:
    """Return names that are distinct, never blank, and not interpreted by polars as patterns."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(str(cell or "").split()) or f"column {number}"
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            name += " "
        while name in names:
            name += f" ({number})"
        names[name] = None
    COLUMN_LIMIT.check_count(len(names), source_name)
    if not names:
        raise make_empty_source_error(source_name)
    return list(names)


def pad_column_names(columns: Sequence[str], width: int) -> list[str]:
    return [*columns, *(f"column {index + 1}" for index in range(len(columns), width))]


def unpack_cell_list(names: Sequence[str]) -> list[pl.Expr]:
    return [pl.col(CELL_LIST).list.get(index, null_on_oob=True).alias(name) for index, name in enumerate(names)]


def make_empty_source_error(source_name: str) -> InputError:
    return InputError(f"{source_name} is empty. Give a table of baskets.")
