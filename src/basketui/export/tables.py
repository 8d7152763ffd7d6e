"""Results as output tables: the choice of columns, and chunks that fit the memory budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from basketui.job import Job
from basketui.options.settings import Settings
from basketui.results import Entry, Results

type Annotations = Mapping[Entry, tuple[str | None, str]]  # the mark and the note of each annotated row

ITEM_SEPARATOR = " + "
STEP_SEPARATOR = " → "
_BYTES_PER_ROW = 4_000
_MIN_CHUNK_ROWS = 100
_MAX_CHUNK_ROWS = 65_536
_NAME_COLUMN_HEADINGS = frozendict(antecedent="If", consequent="Then")
_HOLDOUT_MEASURES = ("holds", "later_count", "later_confidence")


@dataclass(frozen=True)
class ExportDescription:
    settings: Settings  # those of the run that is exported
    command_line: str  # the shell command that reproduces the run, with every inferred option spelled out
    options: Mapping[str, object]  # the options of `command_line`, as JSON values
    title: str = ""  # The heading of an HTML file. The default is the plural of `Results.kind`.
    row_noun: str = ""  # the default is `Results.kind`
    sort_measure: str | None = None  # the default is `Results.default_sort`
    explanatory_measures: Sequence[str] = ()  # see `list_measures_to_display`
    notes: Sequence[str] = ()


def resolve_measure_options(results: Results, settings: Settings) -> list[str]:
    """Return the full names of the measures in `--measures` and `--sort`."""
    names = []
    for value in settings.selection.measures:
        if value in results.measures:  # the name of a group's measure can contain a comma
            names.append(value)
        else:
            names += [name for name in value.split(",") if name.strip()]
    if settings.selection.sort:
        names.append(settings.selection.sort)
    return [results.resolve_measure(name).name for name in names]


def list_requested_measures(results: Results, settings: Settings) -> list[str]:
    """Return the measures that the options add to `results.output_fields`."""
    names = resolve_measure_options(results, settings)
    if settings.holdout.holdout:
        names += _HOLDOUT_MEASURES
    return _select_extra_measures(results, names)


def list_measures_to_display(results: Results, settings: Settings, explanatory_measures: Sequence[str]) -> list[str]:
    """Return the extra measures of human-readable output: those that explain the order, then the requested ones."""
    names = [*explanatory_measures, results.default_sort, *list_requested_measures(results, settings)]
    return _select_extra_measures(results, names)


def _select_extra_measures(results: Results, names: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name in results.measures and name not in results.output_fields]


def get_column_heading(results: Results, column: str) -> str:
    if measure := results.measures.get(column):
        return measure.heading or measure.title
    return _NAME_COLUMN_HEADINGS.get(column, column.title())


def iter_table_chunks(
    results: Results, extra_measures: Sequence[str], annotations: Annotations, job: Job, chunk_rows: int | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the output table in one or more chunks. It has `mark` and `note` columns if any row is annotated."""
    results = results.prepare_measures([*results.output_fields, *extra_measures], job)
    annotation_columns = _build_annotation_columns(results, annotations)
    chunk_rows = chunk_rows or max(_MIN_CHUNK_ROWS, min(_MAX_CHUNK_ROWS, job.memory_budget // _BYTES_PER_ROW))
    row_count = max(len(results), 1)
    for start in range(0, row_count, chunk_rows):
        job.report_progress("Writing", start / row_count)
        table = results.take_rows(slice(start, start + chunk_rows)).to_table(extra_measures, job)
        yield table.hstack([column.slice(start, chunk_rows) for column in annotation_columns])


def build_table(results: Results, extra_measures: Sequence[str], annotations: Annotations, job: Job) -> pl.DataFrame:
    return results.to_table(extra_measures, job).hstack(_build_annotation_columns(results, annotations))


def _build_annotation_columns(results: Results, annotations: Annotations) -> list[pl.Series]:
    if not annotations:
        return []
    rows = results.find_rows(list(annotations))
    present = np.flatnonzero(rows >= 0)
    if not len(present):
        return []
    values = [(mark, note or None) for mark, note in annotations.values()]
    frame = pl.DataFrame(values, {"mark": pl.String, "note": pl.String}, orient="row")
    annotation_indices = pl.repeat(None, len(results), dtype=pl.UInt32, eager=True).scatter(rows[present], present)
    return [column.gather(annotation_indices) for column in frame]


def join_item_lists(column: pl.Series) -> pl.Series:
    """Convert a column of itemsets, or of sequences of itemsets, to text. Return any other column unchanged."""
    if not isinstance(column.dtype, pl.List):
        return column
    if isinstance(column.dtype.inner, pl.List):
        return column.list.eval(_join_names(pl.element())).list.join(STEP_SEPARATOR)
    if column.list.len().eq(1).all():  # a fast path for consequents, most of which have one item
        return column.list.first().cast(pl.String)
    return column.to_frame("items").select(_join_names(pl.col("items"))).to_series().alias(column.name)


def _join_names(names: pl.Expr) -> pl.Expr:
    return names.list.eval(pl.element().cast(pl.String)).list.join(ITEM_SEPARATOR)


def flatten_table(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with each struct field as a column of its own, and with lists as text."""
    columns = []
    for column in frame:
        if isinstance(column.dtype, pl.Struct):
            columns += [field.alias(f"{column.name}.{field.name}") for field in flatten_table(column.struct.unnest())]
        elif column.dtype == pl.List:
            columns.append(column.cast(pl.List(pl.String)).list.join("; "))
        else:
            columns.append(column)
    return pl.DataFrame(columns)
