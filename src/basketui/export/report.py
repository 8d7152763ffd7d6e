"""The HTML report: one self-contained file with no scripts.

Plots are computed here as coordinates from 0 to 1. The template draws them, and so escapes every label.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader

from basketui.arrays import Int64Array
from basketui.errors import InputError
from basketui.export import tables
from basketui.export.tables import Annotations, ExportDescription, join_item_lists
from basketui.formatting import format_count, format_percent, format_quantity, format_ratio
from basketui.job import Job
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import Measure, Results

MAX_REPORT_ROWS = 100_000
MAX_TABLE_CELLS = 2_000_000
_LEADING_CARD_COUNT = 20
_MAX_CARDS = 300
_MAX_TOP_BARS = 12
_MAX_SCATTER_POINTS = 2_000
_SCATTER_MARGIN = 1.15
_HISTOGRAM_BIN_COUNT = 30
_MEASURES_OMITTED_BY_DEFAULT = ("leverage", "conviction")
_CARD_MEASURES = ("count", "confidence", "lift", "adjusted_lift", "extra_baskets")


class Card(NamedTuple):
    itemsets: list[list[str]]
    sentence: str
    figures: list[tuple[str, str]]  # each formatted value, with its label
    warning: str | None
    row: dict[str, object]


class Bar(NamedTuple):
    label: str
    value: str
    length: float


class ScatterPlot(NamedTuple):
    points: list[tuple[float, float, float]]  # support on a log scale, confidence, and lift on a log scale
    ticks: list[tuple[float, str]]
    lift_range: tuple[str, str]
    row_count: int


def write_report(
    results: Results,
    description: ExportDescription,
    annotations: Annotations,
    metadata: Mapping[str, object],
    path: Path,
    job: Job,
) -> None:
    """Write cards for the first rows and for those that are kept, flagged or noted, then plots, then every row."""
    if len(results) > MAX_REPORT_ROWS:
        raise InputError(
            f"A report is limited to {MAX_REPORT_ROWS:,} rows, and there are {len(results):,}. "
            "Filter them, add --limit, or try .csv."
        )
    extra_measures = tables.list_measures_to_display(results, description.settings, description.explanatory_measures)
    results = results.prepare_measures([*results.output_fields, *extra_measures], job)
    sort_measure = results.resolve_measure(description.sort_measure or results.default_sort)
    requested = [sort_measure.name, *tables.resolve_measure_options(results, description.settings)]
    omitted = [name for name in _MEASURES_OMITTED_BY_DEFAULT if name not in requested]
    table = tables.build_table(results, extra_measures, annotations, job).drop(omitted, strict=False)
    measures = {name: results.measures[name] for name in table.columns if name in results.measures}
    _render_template(
        path,
        job,
        title=description.title or f"{results.kind.capitalize()}s",
        metadata=metadata,
        tiles=_build_tiles(results, description),
        load_report=results.baskets.source.report,
        cards=list(_iter_cards(results, table, job)),
        measures=measures,
        sort_measure=sort_measure,
        top_bars=_build_top_bars(table.head(_MAX_TOP_BARS), sort_measure),
        scatter=_build_scatter_plot(table),
        size_bars=_build_size_histogram(results.baskets.sizes),
        headings=[(tables.get_column_heading(results, column.name), column.dtype.is_numeric()) for column in table],
        rows=_iter_formatted_rows(pl.DataFrame([join_item_lists(column) for column in table]), measures),
    )


def write_html_table(chunks: Iterable[pl.DataFrame], metadata: Mapping[str, object], path: Path, job: Job) -> None:
    """Write any table in the report's style."""
    frames = []
    cell_count = 0
    for chunk in chunks:
        frames.append(chunk)
        cell_count += chunk.height * chunk.width
        if cell_count > MAX_TABLE_CELLS:
            raise InputError(f"The table exceeds the HTML limit of {MAX_TABLE_CELLS:,} cells. Try .csv or .parquet.")
    table = pl.concat(frames)
    headings = [(name, dtype.is_numeric()) for name, dtype in table.schema.items()]
    rows = _iter_formatted_rows(table, {})
    _render_template(path, job, title=metadata["content"], metadata=metadata, headings=headings, rows=rows)


def _render_template(path: Path, job: Job, **context: object) -> None:
    loader = PackageLoader("basketui.export")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    with path.open("w", encoding="utf-8", errors="replace") as file:
        for fragment in environment.get_template("report.html").generate(context):
            job.raise_if_cancelled()
            file.write(fragment)


def _iter_formatted_rows(table: pl.DataFrame, measures: Mapping[str, Measure[Results]]) -> Iterator[list[str]]:
    # An enum keeps the value that it has in every other output format, and not its screen label.
    formatters = [
        measures[name].format_value if name in measures and dtype != pl.Enum else str
        for name, dtype in table.schema.items()
    ]
    for row in table.iter_rows():
        yield ["" if value is None else formatter(value) for formatter, value in zip(formatters, row, strict=True)]


def _build_tiles(results: Results, description: ExportDescription) -> list[list[str]]:
    """Return each headline figure with its label."""
    thresholds = description.settings.thresholds
    tiles = [
        format_quantity(len(results), description.row_noun or results.kind),
        format_quantity(len(results.baskets), "basket"),
        format_quantity(results.baskets.items.height, "item"),
    ]
    if min_count := thresholds.resolve_min_count(results.total_count):
        min_support = format_percent(min_count / results.total_count)
        tiles.append(f"{min_support} minimum support, a count of {format_count(min_count)}")
    if thresholds.min_confidence:
        tiles.append(f"{format_percent(float(thresholds.min_confidence))} minimum confidence")
    if thresholds.max_length not in (None, UNLIMITED_LENGTH):
        tiles.append(f"{thresholds.max_length} items at most")
    return [tile.split(" ", 1) for tile in tiles]


def _iter_cards(results: Results, table: pl.DataFrame, job: Job) -> Iterator[Card]:
    has_card = pl.col("row_index") < _LEADING_CARD_COUNT
    if "mark" in table.columns:
        has_card |= pl.col("mark").is_in(["keep", "flag"]) | pl.col("note").is_not_null()
    card_table = table.with_row_index("row_index").filter(has_card).head(_MAX_CARDS)
    card_results = results.take_rows(card_table["row_index"].to_numpy())
    labels = {name: name.replace("_", " ") for name in _CARD_MEASURES if name in table.columns}
    if "lift" not in labels:
        support_columns = [name for name in table.columns if name.startswith("support")]
        labels |= {name: tables.get_column_heading(results, name) for name in support_columns}
    warnings: list[str | None] = [None] * len(card_results)
    if "warning" in results.measures:
        with suppress(InputError):  # a deleted source or an ambiguous date must not prevent the report
            warnings = card_results.compute_measures(["warning"], job).to_series().to_list()
    for index, row in enumerate(card_table.iter_rows(named=True)):
        result = card_results.take_rows(slice(index, index + 1))
        names = [name for name in labels if row[name] is not None]
        figures = [(results.measures[name].format_value(row[name]), labels[name]) for name in names]
        itemsets = [results.baskets.get_item_names(itemset) for itemset in result.to_entries()[0]]
        yield Card(itemsets, result.describe_first_row(job), figures, warnings[index], row)


def _build_top_bars(table: pl.DataFrame, measure: Measure[Results]) -> list[Bar]:
    """Return a bar for each row, or no bars unless `measure` has two or more values, all positive and finite."""
    values = table[measure.name].to_list()
    is_numeric = table[measure.name].dtype.is_numeric()
    if len(values) < 2 or not is_numeric or not all(value and 0 < value < math.inf for value in values):
        return []
    name_columns = [join_item_lists(column) for column in table if column.dtype == pl.List]
    return [
        Bar(tables.STEP_SEPARATOR.join(names), measure.format_value(value), value / max(values))
        for value, *names in zip(values, *name_columns, strict=True)
    ]


def _build_scatter_plot(table: pl.DataFrame) -> ScatterPlot | None:
    """Plot rules by support, confidence and lift. A long table is sampled at even intervals."""
    if "lift" not in table.columns or table.height < 2:
        return None
    sample = table.select("support", "confidence", "lift").filter(pl.col("support") > 0)
    sample = sample.gather_every(math.ceil(table.height / _MAX_SCATTER_POINTS)).sort("lift")
    if sample.height < 2:
        return None
    support, confidence, lift = sample.to_numpy().T
    axis_min = support.min() / _SCATTER_MARGIN
    axis_max = support.max() * _SCATTER_MARGIN
    x = np.log(support / axis_min) / math.log(axis_max / axis_min)
    color = np.log(lift / lift[0]) / max(math.log(lift[-1] / lift[0]), 1e-9)
    points = list(zip(x.tolist(), confidence.tolist(), color.tolist(), strict=True))
    ticks = _build_log_ticks(axis_min, axis_max) or [(x[0], format_percent(support[0]))]
    return ScatterPlot(points, ticks, (format_ratio(lift[0]), format_ratio(lift[-1])), table.height)


def _build_log_ticks(axis_min: float, axis_max: float) -> list[tuple[float, str]]:
    """Return the position and label of round percentages, fewer per decade on a wider axis."""
    ratio = axis_max / axis_min
    mantissas = [1, 1.5, 2, 3, 5, 7]
    if ratio > 8:
        mantissas = [1] if ratio > 300 else [1, 2, 5]
    ticks = [mantissa * 10.0**exponent for exponent in range(-9, 1) for mantissa in mantissas]
    return [(math.log(tick / axis_min, ratio), f"{tick * 100:g}%") for tick in ticks if axis_min <= tick <= axis_max]


def _build_size_histogram(basket_sizes: Int64Array) -> list[Bar]:
    """Count baskets in bins of equal width. The last bin takes the largest sizes, and bin 0 the empty baskets."""
    bin_width = max(1, math.ceil(np.quantile(basket_sizes, 0.95) / _HISTOGRAM_BIN_COUNT))
    bins = np.minimum((basket_sizes + bin_width - 1) // bin_width, _HISTOGRAM_BIN_COUNT + 1)
    counts = np.bincount(bins).tolist()
    bars = []
    for index, count in enumerate(counts):
        label = "more" if index > _HISTOGRAM_BIN_COUNT else str(index * bin_width)
        bars.append(Bar(label, format_quantity(count, "basket"), count / max(counts)))
    return bars if counts[0] else bars[1:]
