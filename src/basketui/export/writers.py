"""Chunked writers for results, source lines and the one-hot matrix. The file's extension selects the format."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
lazy from pyarrow.parquet import ParquetWriter
lazy from xlsxwriter import Workbook
lazy from xlsxwriter.exceptions import FileCreateError

from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.export import tables
from basketui.export.files import get_output_format, resolve_output_path, write_atomically
from basketui.export.tables import Annotations, ExportDescription, join_item_lists
from basketui.formatting import format_quantity
from basketui.job import Job
from basketui.results import Results
from basketui.version import __version__
lazy from basketui.export.report import write_html_table, write_report

MAX_ONEHOT_CELLS = 2_000_000_000
MAX_EXCEL_ROWS = 1_048_575
MAX_EXCEL_COLUMNS = 16_384
MAX_EXCEL_CELL_LENGTH = 32_767
_MAX_ONEHOT_CHUNK_CELLS = 20_000_000
_MAX_ENCODER_THREADS = 4
_FORMULA_PATTERN = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER_PATTERN = r"^[+-][0-9.,]+$"


def export_results(
    results: Results,
    description: ExportDescription,
    annotations: Annotations,
    path: Path,
    job: Job,
    overwrite: bool = False,
) -> None:
    if not results.is_complete:
        raise InputError("These results are incomplete, since mining has not finished. Let it finish, then export.")
    output = _OutputFile(path, results.baskets, description, overwrite, rows=len(results), notes=[*description.notes])
    if output.format == "html":
        with write_atomically(output.path) as temporary_path:
            write_report(results, description, annotations, output.build_metadata(), temporary_path, job)
        return
    if output.format == "xlsx":
        _check_sheet_size(len(results))
    extra_measures = tables.list_requested_measures(results, description.settings)
    output.write_chunks(tables.iter_table_chunks(results, extra_measures, annotations, job), job)


def export_frame(
    frame: pl.DataFrame, baskets: Baskets, description: ExportDescription, path: Path, job: Job, overwrite: bool
) -> None:
    """Write a small table that is not a `Results`, such as a sweep."""
    _OutputFile(path, baskets, description, overwrite, content=description.title).write_chunks([frame], job)


def export_basket_lines(
    baskets: Baskets, basket_ids: Sequence[int], description: ExportDescription, path: Path, job: Job, overwrite: bool
) -> None:
    """Write every column of the source lines of the given baskets."""
    content = f"Source lines of {format_quantity(len(basket_ids), 'basket')}"
    output = _OutputFile(path, baskets, description, overwrite, content=content)
    output.write_chunks(baskets.source.read_basket_rows(basket_ids, job), job)


def export_onehot_matrix(
    baskets: Baskets, description: ExportDescription, path: Path, job: Job, overwrite: bool
) -> None:
    """Write a row for each basket, with a column of 0 and 1 for each item."""
    output = _OutputFile(path, baskets, description, overwrite, content="One-hot matrix")
    if len(baskets) * baskets.items.height > MAX_ONEHOT_CELLS:
        raise InputError(
            f"A matrix of {len(baskets):,} baskets by {baskets.items.height:,} items exceeds the limit of "
            f"{MAX_ONEHOT_CELLS:,} cells. Choose a coarser level, or fewer baskets."
        )
    if output.format == "xlsx":
        _check_sheet_size(len(baskets), baskets.items.height + 1)
    output.write_chunks(_iter_onehot_chunks(baskets, job), job)


class _OutputFile:
    """A validated output path. `fields` are added to the metadata of the run."""

    def __init__(
        self, path: Path, baskets: Baskets, description: ExportDescription, overwrite: bool, **fields: object
    ) -> None:
        source = baskets.source
        settings = replace(description.settings, source=source.location, reading=source.read_options)
        self.path = resolve_output_path(path, settings, overwrite, source.file_paths)
        self.format = get_output_format(self.path)
        self._baskets, self._description, self._fields = baskets, description, fields

    def build_metadata(self) -> dict[str, object]:
        """Describe the run. The fingerprint reads every source file, so CSV and JSONL exports skip this."""
        return {
            "source": self._baskets.source.name,
            "fingerprint": self._baskets.source.fingerprint,
            "baskets": len(self._baskets),
            "command": self._description.command_line,
            "settings": dict(self._description.options),
            "version": __version__,
            "written": datetime.now().astimezone().isoformat(timespec="seconds"),
            **self._fields,
        }

    def write_chunks(self, chunks: Iterable[pl.DataFrame], job: Job) -> None:
        with write_atomically(self.path) as temporary_path:
            match self.format:
                case "parquet":
                    _write_parquet(chunks, temporary_path, self.build_metadata())
                case "xlsx":
                    _write_xlsx(chunks, temporary_path, self.build_metadata(), job)
                case "html":
                    write_html_table(chunks, self.build_metadata(), temporary_path, job)
                case _:
                    with temporary_path.open("wb") as file:
                        file.writelines(encode_chunks(chunks, self.format, job))
            job.raise_if_cancelled()


def _iter_onehot_chunks(baskets: Baskets, job: Job) -> Iterator[pl.DataFrame]:
    item_count = baskets.items.height
    label_column = "basket"
    while label_column in baskets.item_names:
        label_column += "_id"
    chunk_cells = min(_MAX_ONEHOT_CHUNK_CELLS, job.memory_budget // 8)
    chunk_rows = max(1, chunk_cells // max(item_count, 100))
    for start in range(0, len(baskets), chunk_rows):
        job.report_progress("Writing", start / len(baskets))
        stop = min(start + chunk_rows, len(baskets))
        matrix = np.zeros((stop - start, item_count), dtype=np.uint8, order="F")
        rows = np.repeat(np.arange(stop - start), baskets.sizes[start:stop])
        matrix[rows, baskets.item_ids[baskets.offsets[start] : baskets.offsets[stop]]] = 1
        labels = pl.Series(label_column, baskets.source.get_basket_labels(range(start, stop)), pl.String)
        yield pl.from_numpy(matrix, baskets.item_names, orient="row").insert_column(0, labels)


def encode_chunks(chunks: Iterable[pl.DataFrame], output_format: str, job: Job) -> Iterator[memoryview]:
    """Yield each chunk as "csv" or "jsonl" bytes. Threads encode the next chunks while the caller writes one."""

    def encode_chunk(chunk: pl.DataFrame, index: int) -> memoryview:
        buffer = io.BytesIO()
        if output_format == "jsonl":
            chunk.write_ndjson(buffer)
            return buffer.getbuffer()
        if index == 0:
            header = _escape_formulas(pl.Series(chunk.columns)).to_list()
            pl.DataFrame([header], orient="row").write_csv(buffer, include_header=False)
        columns = [_escape_formulas(join_item_lists(column)) for column in chunk]
        pl.DataFrame(columns).write_csv(buffer, include_header=False)
        return buffer.getbuffer()

    thread_count = min(job.thread_count, _MAX_ENCODER_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(encode_chunk, chunks, count(), buffersize=thread_count)


def _escape_formulas(column: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each text that a spreadsheet would evaluate as a formula."""
    if column.dtype != pl.String or not (is_formula := column.str.contains(_FORMULA_PATTERN)).any():
        return column
    return ("'" + column).zip_with(is_formula & ~column.str.contains(_SIGNED_NUMBER_PATTERN), column).alias(column.name)


def _write_parquet(chunks: Iterable[pl.DataFrame], path: Path, metadata: dict[str, object]) -> None:
    chunks = iter(chunks)
    first_chunk = next(chunks)
    # Only text is dictionary-encoded: trying it on the measures would take three times as long as all the rest.
    text_columns = [name for name, dtype in first_chunk.schema.items() if not dtype.is_numeric()]
    dictionary_columns = [name + ".list.element" * depth for name in text_columns for depth in range(3)]
    # Without the Arrow schema, readers get item names as plain strings.
    schema = first_chunk.to_arrow().schema
    with ParquetWriter(path, schema, use_dictionary=dictionary_columns, store_schema=False) as writer:
        for chunk in chain([first_chunk], chunks):
            writer.write_table(chunk.to_arrow())
        writer.add_key_value_metadata({"basketui": json.dumps(metadata)})


def _check_sheet_size(row_count: int, column_count: int = 1) -> None:
    for size, limit, noun in ((row_count, MAX_EXCEL_ROWS, "rows"), (column_count, MAX_EXCEL_COLUMNS, "columns")):
        if size > limit:
            raise InputError(f"The table exceeds an Excel sheet's limit of {limit:,} {noun}. Try .csv or .parquet.")


def _write_xlsx(chunks: Iterable[pl.DataFrame], path: Path, metadata: dict[str, object], job: Job) -> None:
    """Write the rows to the sheet Results, and `metadata` to the sheet About."""
    with TemporaryDirectory() as temporary_directory:
        workbook = Workbook(path, {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True})
        bold = workbook.add_format({"bold": True})
        sheet = workbook.add_worksheet("Results")
        row_count = 0
        for chunk in chunks:
            _check_sheet_size(row_count + chunk.height, chunk.width)
            frame = pl.DataFrame([join_item_lists(column) for column in chunk])
            if not row_count:
                for index, column in enumerate(frame):
                    texts = list(column.head(200).drop_nulls()) if column.dtype == pl.String else []
                    sheet.set_column(index, index, min(max(8, len(column.name), *map(len, texts)) + 3, 60))
                _write_sheet_row(sheet, 0, frame.columns, bold)
            for row in frame.iter_rows():
                job.raise_if_cancelled()
                row_count += 1
                _write_sheet_row(sheet, row_count, row)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row_count, frame.width - 1)

        about_sheet = workbook.add_worksheet("About")
        about_sheet.set_column(0, 0, 16, bold)
        for index, (name, value) in enumerate(metadata.items()):
            if isinstance(value, dict | list):
                value = json.dumps(value)
            elif isinstance(value, str):  # a path can contain bytes that are not UTF-8
                value = value.encode(errors="replace").decode()
            _write_sheet_row(about_sheet, index, [name, value])
        try:
            workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError that it wraps


def _write_sheet_row(sheet: Any, row_index: int, values: Iterable[object], style: object = None) -> None:
    """Write each cell by its type, since `sheet.write` would turn some text into formulas and links."""
    for column_index, value in enumerate(values):
        if isinstance(value, bool):
            sheet.write_boolean(row_index, column_index, value)
        elif isinstance(value, int | float) and math.isfinite(value):
            sheet.write_number(row_index, column_index, value)
        elif value is not None and sheet.write_string(row_index, column_index, str(value), style) != 0:
            limit = f"{MAX_EXCEL_CELL_LENGTH:,} characters"
            raise InputError(f"A value in row {row_index:,} exceeds an Excel cell's limit of {limit}. Try .csv.")
