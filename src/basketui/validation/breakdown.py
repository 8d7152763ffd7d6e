"""A rule's counts, confidence and lift within each group of baskets: by calendar period, or by a column."""

import calendar
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.options.roles import LINE_ROLE_NAMES
from basketui.results import Entry
from basketui.rules.basket_statistics import read_times_if_valid
from basketui.rules.measures import COUNT_BASED_MEASURES
from basketui.rules.rule_counts import COUNT_COLUMNS


class _CalendarUnit(NamedTuple):
    extract_periods: Callable[[pl.Series], pl.Series]
    format_period: Callable[[Any], str]


_CALENDAR_UNITS = frozendict(
    hour=_CalendarUnit(lambda times: times.dt.hour(), "{:02}:00".format),
    weekday=_CalendarUnit(lambda times: times.dt.weekday(), lambda day: calendar.day_name[day - 1]),
    month=_CalendarUnit(lambda times: times.dt.date().dt.month_start(), "{:%Y-%m}".format),
)


def list_breakdown_choices(baskets: Baskets, job: Job) -> list[str]:
    """Return the calendar units, then the columns that are constant within a basket and form several groups."""
    source, options = baskets.source, baskets.source.read_options
    choices = []
    times = read_times_if_valid(baskets, job)
    if times is not None and times.dtype.is_temporal():
        choices += [unit for unit in _CALENDAR_UNITS if unit != "hour" or times.dt.hour().n_unique() > 1]
    if options.layout in ("baskets", "spmf"):
        return choices
    excluded = options.get_assigned_columns([*LINE_ROLE_NAMES, "time"])
    excluded.update(choices, _list_numeric_line_columns(baskets, job))
    for column in source.columns:
        job.raise_if_cancelled()
        if column in excluded or (options.layout == "onehot" and source.find_column_items(column)):
            continue
        with suppress(InputError):  # the column varies within a basket
            if 1 < source.read_basket_values(column, job).n_unique() < len(baskets):
                choices.append(column)
    return choices


def _list_numeric_line_columns(baskets: Baskets, job: Job) -> list[str]:
    """Return the numeric columns that vary within the largest basket. They are the slowest to rule out by reading."""
    if baskets.source.read_options.layout != "long" or baskets.on_cluster or not len(baskets):
        return []
    receipt = baskets.source.read_receipt(int(baskets.sizes.argmax()), job)
    lines = receipt.lines.filter(pl.Series([not reason for reason in receipt.drop_reasons], dtype=pl.Boolean))
    numeric_columns = (column.cast(pl.Float64, strict=False).drop_nans().drop_nulls() for column in lines)
    return [column.name for column in numeric_columns if column.n_unique() > 1]


def break_down_rule(baskets: Baskets, rule: Entry, by: str, job: Job) -> pl.DataFrame:
    """Return a row for each group of `by`, with lift relative to that group's baskets.

    Periods are in calendar order, and other groups in descending order of size. `rule` can also be an itemset.
    """
    unit = None if by in baskets.source.columns else _CALENDAR_UNITS.get(by)
    if unit:
        times = baskets.source.read_times(job)
        if times is None or not times.dtype.is_temporal():
            raise InputError(f"A breakdown by {by} needs a column of dates. Name it with --time.")
        groups = unit.extract_periods(times)
    else:
        groups = baskets.source.read_basket_values(by, job)
    has_antecedent = get_basket_index(baskets).find_basket_mask(rule[0])
    has_consequent = get_basket_index(baskets).find_basket_mask(rule[1] if len(rule) > 1 else ())
    masks = dict(zip(COUNT_COLUMNS, (has_antecedent & has_consequent, has_antecedent, has_consequent), strict=True))
    table = pl.DataFrame({"group": groups, **masks}).group_by("group").agg(pl.len().alias("baskets"), pl.sum(*masks))
    table = table.sort("group", nulls_last=True)
    if unit:
        table = table.with_columns(pl.col("group").map_elements(unit.format_period, pl.String))
    else:
        table = table.sort("baskets", descending=True, maintain_order=True)
    group_size: Any = pl.col("baskets")  # these two expressions accept a column in place of the total
    measures = {name: COUNT_BASED_MEASURES[name].build_expression(group_size) for name in ("confidence", "lift")}
    return table.with_columns(pl.col("group").fill_null("(none)"), **measures).drop("consequent_count")
