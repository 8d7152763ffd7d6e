"""Creates the `LayoutPlan` of each layout, which extracts the items from the rows of a table."""

import ast
import re
import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from basketui.arrays import IntArray
from basketui.data.inference import column_profile as profile
from basketui.data.inference import row_layouts
from basketui.data.inference.column_profile import QUOTED_STRING, ColumnProfile, TableSample, normalize_cell
from basketui.data.inference.keywords import score_keywords
from basketui.data.inference.layout import infer_list_column
from basketui.data.inference.roles import infer_long_roles, needs_forward_fill
from basketui.data.lines import LayoutPlan, LoadReport, RowItems, abbreviate_names
from basketui.data.readers.spmf import parse_elements, parse_item_names
from basketui.data.table import CELL_LIST
from basketui.data.values import (
    FIRST_VALUE_CODE,
    MISSING_VALUES,
    NULL_CODE,
    ValueEncoder,
    cast_to_text,
    has_int64_values,
    normalize_text,
    parse_numbers,
)
from basketui.errors import InputError
from basketui.job import Job
from basketui.options.reading import ReadOptions
from basketui.options.roles import ROLE_NAMES

_MIN_BRACKET_RATIO = 0.9
_SPLIT_COLUMN = " split"
_MAPPING_KEY = r"""["']([^"']+)["']\s*:"""
_MULTIPLIER = r"^\s*\d+ ?[x×] +| +[x×] ?\d+\s*$"
_MIN_MULTIPLIER_RATIO = 0.9
_TRANSPOSED_WARNING = "Rows look like items, and columns like baskets. If so, transpose the table."
_BIN_COUNT = 4
_MIN_NUMBERS_PER_WORD = 10  # distinct values of each kind, in a column that is binned


def _plan_long(sample: TableSample, options: ReadOptions, job: Job) -> LayoutPlan:
    """One item per row, with a column that identifies its basket."""
    options = infer_long_roles(sample, options)
    item_column = options.item or ""
    table = sample.table
    notes = []
    key = sample.combine_columns(options.basket)
    if needs_forward_fill(key) and sample[item_column].fill_ratio > key.fill_ratio:
        cells = pl.col(key.name).replace("", None) if table.schema[key.name] == pl.String else pl.col(key.name)
        table = replace(table, frame=table.frame.with_columns(cells.forward_fill()))
        notes.append(f"A blank {key.name} continues the basket above.")
    return LayoutPlan(table, options, [item_column], lambda batch: RowItems(batch[item_column]), notes=notes)


def _plan_wide(sample: TableSample, options: ReadOptions, job: Job) -> LayoutPlan:
    """One basket per row and one item per cell. Rows may be ragged or padded."""
    table = sample.table
    metadata = row_layouts.find_wide_metadata(sample, options)
    options = row_layouts.infer_row_roles(metadata, options)
    metadata_indices = [table.columns.index(column.name) for column in metadata]
    id_columns = [column.name for column in metadata[:1]]
    item_columns = [name for index, name in enumerate(table.columns) if index not in metadata_indices]

    def extract_from_cell_lists(batch: pl.DataFrame) -> RowItems:
        cells = RowItems.from_lists(batch[CELL_LIST])
        if metadata_indices and cells.sizes is not None:
            is_item = np.ones(len(cells.values), bool)
            row_starts = np.cumsum(cells.sizes) - cells.sizes
            for index in metadata_indices:
                is_item[row_starts[cells.sizes > index] + index] = False
            cells = cells.filter_values(is_item)
        return cells.drop_padding(batch, id_columns)

    def extract_from_columns(batch: pl.DataFrame) -> RowItems:
        filled_rows = {name: batch[name].is_not_null().arg_true() for name in item_columns}
        values = [cast_to_text(batch[name].gather(rows)) for name, rows in filled_rows.items()]
        cells = RowItems.from_columns(values, [rows.to_numpy() for rows in filled_rows.values()], batch.height)
        return cells.drop_padding(batch, id_columns)

    notes = _describe_unused_columns(metadata, options)
    if table.scan_ragged:
        table = replace(table, frame=table.scan_ragged(job))
        plan = LayoutPlan(table, options, [CELL_LIST, *id_columns], extract_from_cell_lists, notes=notes)
    else:
        plan = LayoutPlan(table, options, [*item_columns, *id_columns], extract_from_columns, notes=notes)
    first_items = next((column for column in sample.filled_columns if column not in metadata), None)
    if first_items and first_items.get_match_ratio(lambda value: value[0] in "[{(") > _MIN_BRACKET_RATIO:
        # Each row is a printed list without quotes around it, which was split at its commas.
        return replace(plan, spell_values=lambda values, *_: cast_to_text(values).str.strip_chars("[]{}()'\" "))
    return plan


def _describe_unused_columns(metadata: list[ColumnProfile], options: ReadOptions) -> list[str]:
    names = [column.name for column in metadata if not options.find_column_roles(column.name)]
    return [f"Not read as items: {abbreviate_names(names)}."] if names else []


def _plan_lists(sample: TableSample, options: ReadOptions, job: Job) -> LayoutPlan:
    """A basket in one cell: a list value, joined text or a printed list."""
    column = infer_list_column(sample, options)
    metadata = [other for other in sample.filled_columns if other is not column]
    options = replace(row_layouts.infer_row_roles(metadata, options), item=column.name)
    name = column.name
    if column.is_list:
        return LayoutPlan(sample.table, options, [name], lambda batch: _flatten_list_values(batch[name]))
    id_columns = options.get_role_columns("basket")
    separator = row_layouts.infer_list_separator(column)[0] or ","
    is_printed = row_layouts.is_printed_list(column)
    text = pl.col(name).cast(pl.String)
    parts = _parse_printed_lists(text, column, separator) if is_printed else text.str.split(separator)
    # Splitting is part of the scan, so that polars runs it on its threads.
    table = replace(sample.table, frame=sample.table.frame.with_columns(parts.alias(_SPLIT_COLUMN)))

    def extract_items(batch: pl.DataFrame) -> RowItems:
        items = RowItems.from_lists(batch[_SPLIT_COLUMN])
        return items if is_printed else items.drop_padding(batch, id_columns)

    spell_values = _unquote_values if is_printed else _strip_multipliers
    return LayoutPlan(table, options, [_SPLIT_COLUMN, *id_columns], extract_items, spell_values)


def _plan_sequences(sample: TableSample, options: ReadOptions, job: Job) -> LayoutPlan:
    """Each element of a sequence is a basket, and its sequence is the customer."""
    table = sample.table
    item_names = {}
    if not table.has_sequences:
        raise InputError(f"{table.name} is not a text file, so it cannot be read with --layout spmf.", option="layout")
    if table.format == "spmf":  # nested Python lists already have one row per element
        job.report_progress("Reading sequences")
        lines = table.collect_query(table.frame.select(pl.col("line").str.strip_chars())).to_series()
        elements = parse_elements(lines, table)
        table = replace(table, frame=elements.lazy(), columns=["sequence", "time", "items"], height=elements.height)
        item_names = parse_item_names(lines)
    return LayoutPlan(
        table,
        options.with_options(**dict.fromkeys(ROLE_NAMES) | {"customer": "sequence", "time": "time"}),
        ["items"],
        lambda batch: RowItems.from_lists(batch["items"]),
        lambda values, *_: cast_to_text(values).replace(item_names),
    )


def _flatten_list_values(lists: pl.Series) -> RowItems:
    items = RowItems.from_lists(lists.arr.to_list() if lists.dtype == pl.Array else lists)
    while items.values.dtype == pl.Struct:
        items = items._replace(values=items.values.struct.field(_choose_item_field(items.values.struct.fields)))
    return items


def _choose_item_field(fields: list[str]) -> str:
    return max(fields, key=lambda field: (score_keywords(field, "item"), score_keywords(field, "label")))


def _parse_printed_lists(cells: pl.Expr, column: ColumnProfile, separator: str) -> pl.Expr:
    """Extract the items of a list, set or R vector, the keys of a mapping, or one field of a list of records."""
    text = cells.str.strip_chars().replace("", None)
    longest_cell = max(column.value_counts, key=len)
    if re.match(r"\[\s*\{\s*" + _MAPPING_KEY, longest_cell):
        field = _choose_item_field(re.findall(_MAPPING_KEY, longest_cell))
        key = rf"""(?i)["']{pl.escape_regex(field)}["']\s*:\s*"""
        return text.str.extract_all(rf"{key}(?:{QUOTED_STRING}|[^,}}]+)").list.eval(pl.element().str.replace(key, ""))
    if re.match(r"\{\s*" + _MAPPING_KEY, longest_cell):
        return text.str.extract_all(rf"(?:{QUOTED_STRING})\s*:").list.eval(pl.element().str.strip_chars_end(": "))
    elements = text.str.replace(r"^(?:\w+\([\[{]|\w*\(|[\[{])", "").str.replace(r"(?:[\]}]\)|[\]})]),?$", "")
    if separator in (",", "/") or column.get_match_ratio(lambda value: "'" in value or '"' in value):
        return elements.str.extract_all(rf"{QUOTED_STRING}|[^,\s\]}})][^,]*")
    return elements.str.extract_all(f"[^{re.escape(separator[0])}]+")


def _strip_multipliers(values: pl.Series, line_counts: pl.Series, report: LoadReport) -> pl.Series:
    """Strip the counts from "2 x tea, 1 x jam". If only a few items have one, as "2 x 4 plank" does, it stays."""
    if int(line_counts.filter(values.str.contains(_MULTIPLIER)).sum()) < _MIN_MULTIPLIER_RATIO * int(line_counts.sum()):
        return values
    report.notes.append('Quantities such as "2 x" removed from the names.')
    return values.str.replace(_MULTIPLIER, "")


def _unquote_values(values: pl.Series, line_counts: pl.Series, report: LoadReport) -> pl.Series:
    names = values.str.strip_chars().str.replace(r"""^(?:'(.*)'|"(.*)")$""", "$1$2")
    escaped = values.str.contains(r"""^['"].*\\""").arg_true()
    return names.scatter(escaped, list(map(_parse_string_literal, values.gather(escaped)))) if len(escaped) else names


def _parse_string_literal(literal: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes that only JSON has
            text = str(ast.literal_eval(literal)).replace("\\/", "/")
        return text.encode("utf-16", "surrogatepass").decode("utf-16")  # joins JSON's surrogate pairs
    except SyntaxError, ValueError:
        return literal[1:-1]


def _plan_onehot(sample: TableSample, options: ReadOptions, job: Job) -> LayoutPlan:
    """One basket per row and one column per item. A cell is a boolean, a count or a word."""
    table = sample.table
    item_columns, metadata = row_layouts.split_onehot_columns(sample, options)
    if not any(column.values for column in item_columns):
        expected = f'"{options.true_value}"' if options.true_value else "booleans or counts"
        message = f"No column of {table.name} contains {expected}. Give the value for true with --true-value."
        raise InputError(message, option="true_value")
    options = row_layouts.infer_row_roles(metadata, options)
    true_value = normalize_cell(options.true_value)
    names = pl.Series([column.name for column in item_columns])
    columns = [column.name for column in item_columns + metadata[:1]]
    false_values = {
        column.name: _find_false_value(column, table.head[column.name], true_value) for column in item_columns
    }
    may_have_blank_rows = table.row_noun == "line" or table.format == "excel"
    has_any_cell = pl.any_horizontal(pl.col(columns).is_not_null())

    def extract_items(batch: pl.DataFrame) -> RowItems:
        """An item's value is the index of its column in `names`."""
        rows = [_find_true_rows(batch[name], true_value, false_values[name], table.name) for name in false_values]
        indices = pl.Series(np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows))))
        items = RowItems.from_columns([indices], rows, batch.height)
        is_empty = np.asarray(items.sizes == 0)
        if may_have_blank_rows and is_empty.any():
            is_empty[is_empty] = batch.filter(is_empty).select(has_any_cell).to_series().to_numpy()
        return items._replace(is_empty_basket=is_empty)

    return LayoutPlan(
        table,
        options,
        columns,
        extract_items,
        lambda indices, *_: names.gather(indices),
        missing_values=(),
        notes=_describe_unused_columns(metadata, options),
        warnings=[_TRANSPOSED_WARNING] if metadata and _is_transposed(item_columns, metadata[0]) else [],
    )


def _find_false_value(column: ColumnProfile, raw_cells: pl.Series, true_value: str | None) -> str | None:
    """Return the usual spelling of false in a text column. One comparison with it rules out most of the cells."""
    false_value = next((value for value, _ in column.value_counts.most_common(2) if value in profile.FALSE_WORDS), None)
    if raw_cells.dtype != pl.String or false_value in (None, true_value):
        return None
    return next((cell for cell in raw_cells if normalize_cell(cell) == false_value), None)


def _find_true_rows(cells: pl.Series, true_value: str | None, false_value: str | None, source_name: str) -> IntArray:
    if true_value is None and cells.dtype == pl.Boolean:
        return np.flatnonzero((cells.fill_null(False) if cells.has_nulls() else cells).to_numpy())
    if true_value is None and cells.dtype.is_numeric():
        return np.flatnonzero((cells if has_int64_values(cells) else cells.cast(pl.Float64)).to_numpy() > 0)
    rows = (cells.is_not_null() if false_value is None else cells != false_value).arg_true()
    candidates = cast_to_text(cells.gather(rows))
    spellings = candidates[:1] if len(candidates) and (candidates == candidates[0]).all() else candidates.unique()
    true_spellings = [cell for cell in spellings if _is_true(normalize_cell(cell), true_value, cells.name, source_name)]
    if len(true_spellings) < len(spellings):
        rows = rows.filter(candidates.is_in(true_spellings).fill_null(False))
    return rows.to_numpy()


def _is_true(cell: str | None, true_value: str | None, column_name: str, source_name: str) -> bool:
    if true_value:
        return cell == true_value
    if cell is None or cell in profile.BOOLEAN_WORDS:
        return cell in profile.TRUE_WORDS
    if not profile.NUMBER.fullmatch(cell):
        raise InputError(
            f'Column "{column_name}" of {source_name} contains "{cell}", which is neither true nor false. '
            "Give the value for true with --true-value, or try --layout table.",
            option="true_value",
        )
    return (parse_numbers(pl.Series([cell]))[0] or 0) > 0


def _is_transposed(item_columns: list[ColumnProfile], row_labels: ColumnProfile) -> bool:
    if not row_labels.is_unique:
        return False
    header = ColumnProfile.from_cells("", [column.name for column in item_columns])
    has_basket_header = header.is_code or all(column.has_keyword("basket") for column in item_columns)
    are_labels_products = row_labels.is_text and not row_labels.has_keyword("customer")
    return row_labels.has_keyword("item") or (are_labels_products and has_basket_header)


def _plan_attributes(sample: TableSample, options: ReadOptions, job: Job) -> LayoutPlan:
    """Each row is a basket of column=value items, with numbers binned."""
    table = sample.table
    metadata = row_layouts.find_attribute_metadata(sample, options)
    encoders = {column.name: ValueEncoder() for column in sample.columns if column not in metadata}
    if not (column_count := len(encoders)):
        raise InputError(f"{table.name} has only ids and free text. Name its columns with --basket and --item.")
    options = row_layouts.infer_row_roles(metadata, options, infer_id=False)

    def extract_items(batch: pl.DataFrame) -> RowItems:
        """An item's value is `index of the cell among its column's values * column_count + index of the column`."""
        codes = np.column_stack([encoder.encode_values(batch[name]) for name, encoder in encoders.items()])
        values = (codes.astype(np.int64) - FIRST_VALUE_CODE) * column_count + np.arange(column_count)
        items = RowItems(pl.Series(values.ravel()), np.full(batch.height, column_count))
        return items.filter_values(codes.ravel() != NULL_CODE)

    def spell_values(values: pl.Series, line_counts: pl.Series, report: LoadReport) -> pl.Series:
        spellings = pl.Series([None] * len(values), dtype=pl.String)
        column_indices = values % column_count
        binned_columns = []
        for column_index, (column, encoder) in enumerate(encoders.items()):
            indices = (column_indices == column_index).arg_true()
            if indices.is_empty():
                continue
            cells = normalize_text(cast_to_text(encoder.values.gather(values.gather(indices) // column_count)))
            cells = cells.set(cells.is_in([""] if options.keep_missing else ["", "?"]), None)
            if (bins := _bin_numbers(cells, line_counts.gather(indices), table.has_decimal_comma)) is not None:
                binned_columns.append(column)
                cells = bins if options.keep_missing else bins.set(bins.is_in(MISSING_VALUES), None)
            spellings.scatter(indices, f"{column}=" + cells)
        if binned_columns:
            report.notes.append(f"Numbers binned: {abbreviate_names(binned_columns, limit=12)}.")
        return spellings

    excluded = abbreviate_names([column.name for column in metadata], limit=12)
    notes = [f"Excluded as ids or free text: {excluded}."] if metadata else []
    return LayoutPlan(table, options, list(encoders), extract_items, spell_values, missing_values=(), notes=notes)


def _bin_numbers(cells: pl.Series, line_counts: pl.Series, has_decimal_comma: bool) -> pl.Series | None:
    """Replace each number by its equal-frequency bin, such as "20..28". Returns None if it is not binned."""
    numbers = parse_numbers(cells, has_decimal_comma).fill_nan(None)
    word_count = (numbers.is_null() & cells.is_not_null() & ~cells.is_in(MISSING_VALUES)).sum()
    histogram = pl.DataFrame({"number": numbers, "count": line_counts}).drop_nulls()
    histogram = histogram.group_by("number").sum().sort("number")
    if histogram.height <= row_layouts.MAX_DISCRETE_NUMBERS or histogram.height < _MIN_NUMBERS_PER_WORD * word_count:
        return None
    distinct = histogram["number"].to_numpy()
    counts = histogram["count"].to_numpy()
    cumulative = np.cumsum(counts)
    bin_starts = [0]
    for remaining_bins in range(_BIN_COUNT, 1, -1):  # after a value that fills a bin, such as 0, the rest is re-divided
        binned_count = cumulative[bin_starts[-1]] - counts[bin_starts[-1]]
        start = int(np.searchsorted(cumulative, binned_count + (cumulative[-1] - binned_count) / remaining_bins)) + 1
        if start < len(distinct):
            bin_starts.append(start)
    text = cast_to_text(histogram["number"])
    bounds = ((text[start], text[stop - 1]) for start, stop in pairwise([*bin_starts, len(distinct)]))
    labels = pl.Series([low if low == high else f"{low}..{high}" for low, high in bounds])
    bin_indices = np.searchsorted(distinct[bin_starts], numbers.fill_null(distinct[0]).to_numpy(), "right") - 1
    return labels.gather(bin_indices).zip_with(numbers.is_not_null(), cells)


LAYOUT_PLANNERS = frozendict(
    long=_plan_long,
    baskets=_plan_wide,
    list=_plan_lists,
    onehot=_plan_onehot,
    table=_plan_attributes,
    spmf=_plan_sequences,
)
