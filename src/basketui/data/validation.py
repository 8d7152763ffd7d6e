"""Checks loaded baskets for common mistakes: ids that restart, rounded ids, and implausible basket sizes."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from basketui.data.baskets import Baskets
from basketui.data.inference.column_profile import TableSample
from basketui.data.source import Source
from basketui.data.table import ROW_INDEX
from basketui.data.values import cast_to_text
from basketui.errors import AmbiguousError
from basketui.formatting import join_words

_MAX_CHECKED_IDS = 300
_MAX_CHECKED_ROWS = 500_000
_MAX_ROW_GAP = 3  # blank rows may separate the lines of a receipt
_MIN_SPLIT_BASKET_RATIO = 0.1  # of the baskets that have several stores or days
_MIN_RUNS_PER_RESTARTED_ID = 1.3
_MIN_SCOPE_COVERAGE = 0.9  # of the stores or days, in which one id must occur
_MIN_SCOPE_COUNT = 5
_MIN_RUNS_PER_RECURRING_ID = 1.5
_MAX_RUNS_PER_ROW = 0.6  # above this, the lines are shuffled
_MIN_SINGLE_BASKET_LINES = 20
_MAX_SUSPECT_MEAN_SIZE = 2
_MIN_SINGLE_ITEM_RATIO = 0.7
_SHIPPING_NAME = re.compile("ship|deliver|dispatch|fulfil", re.IGNORECASE)
_ROUNDED_ID = r"^\d[.,]\d{1,5}E\+[1-9]\d$"


def format_basket_flags(columns: Sequence[str]) -> str:
    return " ".join(f'--basket "{name}"' if " " in name else f"--basket {name}" for name in columns)


def find_restart_scope(sample: TableSample, source: Source) -> tuple[str, ...]:
    """Return the store or date columns for each value of which the basket ids restart.

    Raises `AmbiguousError` if the basket key is inferred, and the uses of one id may be parts of one order instead.
    """
    options = source.read_options
    if options.layout != "long" or options.customer in options.basket:
        return ()
    stores = [column.name for column in sample.filled_columns if column.has_exact_keyword("store")]
    dates = [name for name in options.time[:1] if name and (sample[name].is_date or sample[name].has_keyword("time"))]
    candidates = [name for name in stores if name != options.item] + dates
    candidates = [name for name in candidates if name not in options.basket and not _SHIPPING_NAME.search(name)]
    if not candidates:
        return ()
    rows = _read_rows_of_first_ids(source, candidates)
    keys = source.reader.read_keys(rows)
    is_run_start = keys.ne_missing(keys.shift()) | (rows[ROW_INDEX].diff() > _MAX_ROW_GAP)
    # The leading spaces keep these two names apart from those of the source's columns.
    lines = pl.DataFrame({" key": keys, " run": is_run_start.fill_null(True).cum_sum()})
    lines = lines.with_columns(_truncate_to_day(rows[name]) for name in candidates)
    scope: list[str] = []
    for name in candidates:
        is_split = lines.drop_nulls(name).group_by(" key", *scope).agg(pl.col(name).n_unique() > 1)[name]
        if is_split.sum() > _MIN_SPLIT_BASKET_RATIO * len(is_split):
            scope.append(name)
    receipts = lines.unique([" key", *scope])
    if not scope or receipts.height == lines.height:  # the composite key would leave one line per basket
        return ()
    # It is certain if ids recur after others, each time in one run and at one exact time, or if one id is ubiquitous.
    exact_lines = lines.with_columns(rows[name] for name in scope)
    are_receipts_contiguous = receipts.height == exact_lines.n_unique([" run", *scope])
    do_ids_recur = lines[" run"].n_unique() >= _MIN_RUNS_PER_RESTARTED_ID * lines[" key"].n_unique()
    max_scopes_per_id = int(receipts[" key"].unique_counts().to_numpy().max())
    has_ubiquitous_id = max_scopes_per_id >= max(_MIN_SCOPE_COVERAGE * lines.n_unique(scope), _MIN_SCOPE_COUNT)
    is_certain = (are_receipts_contiguous and do_ids_recur) or has_ubiquitous_id
    if is_certain or "basket" not in source.inferred_options:
        return tuple(scope)
    composite_key = (*options.basket, *scope)
    raise AmbiguousError(
        f"In {source.name} one {join_words(options.basket)} has lines of more than one {join_words(scope)}. "
        f"If its numbers restart, give {format_basket_flags(composite_key)}. "
        f"If not, give {format_basket_flags(options.basket)}.",
        {f"basket is {join_words(key)}": {"basket": key} for key in (composite_key, options.basket)},
    )


def _read_rows_of_first_ids(source: Source, extra_columns: list[str]) -> pl.DataFrame:
    reader = source.reader
    table = source.table
    id_column = reader.basket_columns[0]
    first_ids = table.head[id_column].drop_nulls().unique(maintain_order=True).head(_MAX_CHECKED_IDS)
    # The other uses of an id may be anywhere, unless every basket is known to be contiguous.
    frame = table.frame if source.index.row_ranges is None else table.head.lazy()
    frame = frame.with_row_index(ROW_INDEX).filter(pl.col(id_column).is_in(first_ids.implode()))
    where_columns = reader.where.columns if reader.where else []
    columns = dict.fromkeys([ROW_INDEX, *reader.basket_columns, *extra_columns, *where_columns])
    rows = table.collect_query(frame.select(*columns).head(_MAX_CHECKED_ROWS))
    return rows.filter(reader.where.evaluate_batch(rows)) if reader.where else rows


def _truncate_to_day(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Datetime:
        return cells.dt.date()
    return cast_to_text(cells).str.strip_chars().str.to_lowercase().str.replace(r"[ t]\d\d?:\d\d.*", "")


def find_warnings(sample: TableSample, baskets: Baskets) -> Iterator[str]:
    for ids in map(cast_to_text, (baskets.items["key"], baskets.source.index.keys["key"].head(_MAX_CHECKED_IDS))):
        if len(rounded := ids.filter(ids.str.contains(_ROUNDED_ID))):
            yield f"Ids such as {rounded[0]} were rounded by a spreadsheet, and may have merged. Export them as text."
    options = baskets.source.read_options
    columns = baskets.source.reader.basket_columns
    if options.layout == "long" and len(columns) == 1 and not any(options.time) and options.customer not in columns:
        key = sample[columns[0]]  # contiguous receipts whose ids recur, where no time column explains it
        if _MIN_RUNS_PER_RECURRING_ID * key.distinct_count <= key.run_count <= _MAX_RUNS_PER_ROW * len(key.values):
            yield f"Values of {key.name} recur further down, and are merged. If they restart, add a second --basket."
    if warning := _check_basket_sizes(sample, baskets):
        yield warning


def _check_basket_sizes(sample: TableSample, baskets: Baskets) -> str | None:
    options = baskets.source.read_options
    if len(baskets) == 1 and options.layout == "long" and baskets.source.report.line_count > _MIN_SINGLE_BASKET_LINES:
        return "All lines are in one basket. Check --basket."
    mean_size = baskets.offsets[-1] / len(baskets)
    if len(baskets) < 2 or options.level or options.layout == "spmf" or mean_size > _MAX_SUSPECT_MEAN_SIZE:
        return None
    visit_columns = [name for name in (options.customer, *options.time[:1]) if name]
    if options.layout != "long":
        hint = "Check --separator and --layout."
    elif not options.customer:
        hint = "Check --basket."
    elif baskets.source.reader.basket_columns == visit_columns and len(visit_columns) > 1:
        hint = f"Try {format_basket_flags([options.customer])}, or basketui sequences."
        if _MIN_SINGLE_ITEM_RATIO < np.mean(baskets.sizes == 1) < 1:  # an event log, where few events share a second
            return f"Most baskets of one {join_words(visit_columns)} have one item. {hint}"
    else:
        are_visits_unique = sample.combine_columns(visit_columns).is_unique
        hint = f"Try {format_basket_flags([options.customer] if are_visits_unique else visit_columns)}."
    return f"Every basket has one item, so there can be no rules. {hint}" if baskets.sizes.max() == 1 else None
