"""Reads Excel workbooks. Cells are read as text, because an inferred type would turn a late 85123A into null."""

import polars as pl
lazy import fastexcel

from basketui.data import table
from basketui.data.inference.header import MAX_HEAD_ROWS, infer_table_shape, is_totals_row
from basketui.data.table import SourceFile, SourceTable, find_column_or_number
from basketui.errors import AmbiguousError, InputError
from basketui.formatting import join_words
from basketui.options.reading import ReadOptions

_MIN_CANDIDATE_SHEET_RATIO = 0.25  # of the cells of the largest sheet


def read_excel(file: SourceFile, options: ReadOptions, *_: object) -> SourceTable:
    try:
        workbook = fastexcel.read_excel(file.content)
        names = workbook.sheet_names
        if options.sheet:
            if not (name := find_column_or_number(options.sheet, names)):
                message = f'{file.name} has no sheet "{options.sheet}". Its sheets are: {", ".join(names)}.'
                raise InputError(message, option="sheet")
            names = [name]
        sheets = {name: workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in names}
        sheet_name = _choose_sheet({name: sheet.height * sheet.width for name, sheet in sheets.items()}, file.name)
        grid = sheets[sheet_name].to_polars()
    except fastexcel.FastExcelError as error:
        cause = table.summarize_error(error)
        raise InputError(f"{file.name} cannot be read as a workbook: {cause}. Save it again, or unzip it.") from error
    grid = grid.with_columns(pl.all().str.replace(r" 00:00:00$|^1899-12-3[01] ", ""))  # a bare date or time of day
    shape = infer_table_shape(grid.head(MAX_HEAD_ROWS).rows(), options, file.name)
    last_row = grid.select(pl.any_horizontal(pl.all().is_not_null()).arg_true().max()).item()
    has_totals = last_row > shape.first_data_row + 1 and is_totals_row(grid.row(last_row))
    body = grid[shape.first_data_row : last_row if has_totals else last_row + 1]
    body.columns = table.pad_column_names(shape.columns, grid.width)
    sheet_notes = [f'Sheet "{sheet_name}" was read, of {len(sheets)}.'] if len(sheets) > 1 else []
    return SourceTable(
        name=file.name,
        format="excel",
        frame=body.lazy(),
        columns=body.columns,
        height=body.height,
        first_row_number=shape.first_data_row + 1,
        reader_options={"sheet": sheet_name, **shape.reader_options},
        notes=(*sheet_notes, *shape.describe_skipped_rows(has_totals)),
    )


def _choose_sheet(cell_counts: dict[str, int], file_name: str) -> str:
    """Return the largest sheet, or raise `AmbiguousError` if another is of comparable size."""
    if not any(cell_counts.values()):
        raise table.make_empty_source_error(file_name)
    min_count = _MIN_CANDIDATE_SHEET_RATIO * max(cell_counts.values())
    candidates = [name for name, count in cell_counts.items() if count > min_count]
    if len(candidates) > 1:
        raise AmbiguousError(
            f"{file_name} has data in the sheets {join_words(candidates)}. Choose one with --sheet.",
            {f"sheet {name}": {"sheet": name} for name in candidates},
            option="sheet",
        )
    return candidates[0]
