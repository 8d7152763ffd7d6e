"""Parses dates and times in their common spellings."""

import polars as pl

from basketui.data.table import SourceTable
from basketui.data.values import MISSING_VALUES, cast_to_text, join_columns, parse_numbers
from basketui.errors import AmbiguousError, InputError

MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATETIME_FIELDS = (
    r"^-?(?<first>\d{1,4}|[a-z]{3})[-/.年 ]+(?<middle>\d\d?|[a-z]{3})[-/.月, ]+(?<last>\d{1,4})[日.]?"
    r"(?:(?:[t ,]+|\s+at\s+)(?<hour>\d\d?)[:.](?<minute>\d\d)(?:[:.](?<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?<meridiem>[ap])?.*)?$"
)
_COMPACT_DATE = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(t|\s|$)"
_TIME_OF_DAY = r"^(1899\S+ )?\d\d?:"  # a spreadsheet stores a time of day on its day 0, in 1899
_FORMATS_BY_ORDER = frozendict(dmy=("%d-%m-%y", "%d-%m-%Y"), mdy=("%m-%d-%y", "%m-%d-%Y"), ymd=("%y-%m-%d", "%d-%m-%Y"))
_UNAMBIGUOUS_FORMATS = ("%d-%b-%y", "%d-%b-%Y", "%b-%d-%y", "%b-%d-%Y", "%Y-%b-%d", "%Y-%m-%d")
_MIN_YEAR = 100  # %Y would otherwise read the invalid 31-02-24 as a day of the year 31
_SPREADSHEET_DAY_RANGE = (30_000, 50_000)  # 1982 to 2036
_SPREADSHEET_UNIX_EPOCH = 25_569
_UNIX_MICROSECOND_RANGE = (6e14, 2.5e15)  # 1989 to 2049
_SECONDS_PER_DAY = 86_400
_DATETIME = pl.Datetime("us")


def parse_column_times(cells: pl.Series, table: SourceTable, date_order: str | None) -> pl.Series:
    """Parse some cells of the column `cells.name`. If their date order is ambiguous, the whole column decides it."""
    try:
        return _parse_times(cells, date_order)
    except AmbiguousError:
        if cells.name not in table.columns:
            raise
        column = table.collect_query(table.frame.select(pl.col(cells.name).unique(maintain_order=True))).to_series()
        return _parse_times(cells, _infer_date_order(cast_to_text(column)))


def _parse_times(cells: pl.Series, date_order: str | None) -> pl.Series:
    """Return datetimes, or numbers if the cells are plain numbers. A time zone is dropped, to keep the local hour."""
    if cells.dtype == pl.Datetime:
        return cells.dt.replace_time_zone(None).cast(_DATETIME)
    if cells.dtype == pl.Date:
        return cells.cast(_DATETIME)
    text = cast_to_text(cells)
    distinct = text.drop_nulls().unique(maintain_order=True)
    cleaned = distinct.str.strip_chars()
    cleaned = cleaned.set(cleaned.is_in(["", "?", "NaT", *MISSING_VALUES]), None)
    cleaned = cleaned.str.to_lowercase().str.replace(_COMPACT_DATE, "$1-$2-$3$4")
    numbers = parse_numbers(cleaned)
    if numbers.null_count() == cleaned.null_count() and not cleaned.str.contains(r"\..*\.").any():
        times = _convert_numeric_times(numbers, cells.name)
    else:
        times = _parse_dates(cleaned.alias(cells.name), date_order)
        if len(invalid := distinct.filter(times.is_null() & cleaned.is_not_null())):
            raise InputError(f'"{invalid[0]}" in column {cells.name} is not a date. Fix it, or give another --time.')
    return text.replace_strict(distinct, times, default=None, return_dtype=times.dtype)


def _convert_numeric_times(numbers: pl.Series, column_name: str) -> pl.Series:
    """Convert spreadsheet day numbers and Unix times to datetimes. Other numbers stay numbers."""
    if "dat" in column_name.lower() and numbers.is_between(*_SPREADSHEET_DAY_RANGE).all():
        seconds = ((numbers - _SPREADSHEET_UNIX_EPOCH) * _SECONDS_PER_DAY).round()
        return (seconds * 1e6).cast(pl.Int64).cast(_DATETIME)
    for microseconds_per_unit in (1e6, 1e3):
        microseconds = numbers * microseconds_per_unit
        if microseconds.is_between(*_UNIX_MICROSECOND_RANGE).all():
            return microseconds.cast(pl.Int64).cast(_DATETIME)
    return numbers.cast(pl.Int64, strict=False) if (numbers == numbers.round()).all() else numbers


def _parse_dates(text: pl.Series, date_order: str | None) -> pl.Series:
    """Parse lower-case dates with an optional time of day. An invalid date becomes null."""
    if text.str.contains("[a-z]{3}").any():
        text = (
            text.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", "")
            .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
            .str.replace(MONTH_NAME, "-$1-")
        )
    formats = (*_FORMATS_BY_ORDER[date_order or _infer_date_order(text)], *_UNAMBIGUOUS_FORMATS)
    fields = text.str.extract_groups(_DATETIME_FIELDS).struct.unnest()
    fields = fields.with_columns(date=pl.concat_str("first", "middle", "last", separator="-"))
    date = pl.coalesce(pl.col("date").str.to_datetime(format, strict=False, time_unit="us") for format in formats)
    date = pl.when(date.dt.year() >= _MIN_YEAR).then(date)
    hour = pl.col("hour").cast(pl.Int32, strict=False)
    meridiem = pl.col("meridiem")
    hour = pl.when(meridiem == "p").then(hour % 12 + 12).when(meridiem == "a").then(hour % 12).otherwise(hour)
    minute = pl.col("minute").cast(pl.Int32, strict=False)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64, strict=False)
    seconds = hour.fill_null(0) * 3600 + minute.fill_null(0) * 60 + second.fill_null(0)
    return fields.select(date + pl.duration(microseconds=(seconds * 1e6).round().cast(pl.Int64))).to_series()


def _infer_date_order(dates: pl.Series) -> str:
    """Return "dmy" or "mdy", as a day above 12 proves. With dots, the day is always first."""
    fields = dates.str.extract_groups(r"^\s*(?<first>[0-9]{1,2})[-/. ]+(?<second>[0-9]{1,2})[-/. ]").struct.unnest()
    fields = fields.cast(pl.Int32).with_columns(date=dates).drop_nulls()
    if fields.is_empty() or (fields["first"] > 12).any() or fields["date"].str.contains(r"^\d+\.").all():
        return "dmy"
    ambiguous = fields.filter(pl.col("first") != pl.col("second"))
    if (fields["second"] > 12).any() or ambiguous.is_empty():
        return "mdy"
    raise AmbiguousError(
        f'Dates such as "{ambiguous["date"][0]}" in column {dates.name} could have the day or the month first. '
        "Give --date-order dmy or --date-order mdy.",
        {"day first": {"date_order": "dmy"}, "month first": {"date_order": "mdy"}},
        option="date_order",
    )


def join_time_columns(columns: list[pl.Series]) -> pl.Series:
    """Join a date and a time of day, in either order. Year, month and day may be separate columns too."""
    if len(columns) == 1:
        return columns[0]
    dates: list[pl.Series] = []
    clocks: list[pl.Series] = []
    for column in columns:
        text = cast_to_text(column).str.strip_chars()
        if text.str.contains(_TIME_OF_DAY).any():
            clocks.append(text.str.extract(r"(\d\d?:\d\d.*)"))
        else:
            dates.append(text.str.replace(r"[ T]00:00:00.*", ""))
    if len(dates) == 2 and not clocks:  # the time of day is a number, such as 930 or 1415
        clocks.append(dates.pop().str.zfill(4).str.replace(r"^(\d?\d)(\d\d)(\d\d)?$", "$1:$2"))
    parts = [*dates, *clocks]
    return join_columns(parts, " ", skip_nulls=True).set(parts[0].is_null(), None)
