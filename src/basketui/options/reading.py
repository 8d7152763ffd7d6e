"""The options that control how a source is read into baskets."""

from dataclasses import dataclass

from basketui.options import types
from basketui.options.roles import RoleOptions
from basketui.options.types import COLUMN_TYPE, COUNT_TYPE, FLAG_TYPE, ValueType, define_option, define_text_type

_MAX_SKIPPED_ROWS = 99
_NAMED_SEPARATORS = frozendict({"tab": "\t", "\\t": "\t", "space": " ", "none": "\x1f"})


def _parse_separator(value: object) -> str:
    character = _NAMED_SEPARATORS.get(str(value).lower(), str(value))
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise ValueError(value)
    return character


def _format_separator(character: str) -> str:
    return next((name for name, separator in _NAMED_SEPARATORS.items() if separator == character), character)


def _parse_row_count(value: object) -> int:
    row_count = int(str(value))
    if not 0 <= row_count <= _MAX_SKIPPED_ROWS:
        raise ValueError(value)
    return row_count


_SEPARATOR_TYPE = ValueType("C", "one character, or tab, space or none", _parse_separator, _format_separator)
_ROW_COUNT_TYPE = ValueType("N", f"an integer from 0 to {_MAX_SKIPPED_ROWS}", _parse_row_count)
_YES_NO_TYPE = types.define_choice_type("yes", "no")
_DATE_ORDER_TYPE = types.define_choice_type("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ReadOptions(RoleOptions):
    items: str | None = define_option(types.FILE_TYPE, "A product table to join to the items.")
    level: str | None = define_option(COLUMN_TYPE, "Mine this category column of the product table or the source.")
    keep_apart: bool = define_option(FLAG_TYPE, "Distinguish categories of one name under different parents.")
    where: str | None = define_option(define_text_type("SQL"), "Read only the lines that match this SQL condition.")
    separator: str | None = define_option(_SEPARATOR_TYPE, "The delimiter between cells.")
    header: str | None = define_option(_YES_NO_TYPE, "Whether the first row names the columns.")
    skip_rows: int | None = define_option(_ROW_COUNT_TYPE, "The number of title rows above the table.")
    date_order: str | None = define_option(_DATE_ORDER_TYPE, "How to read a date such as 03/04/24.")
    encoding: str | None = define_option(define_text_type("E"), "The text encoding (default: UTF-8).")
    sheet: str | None = define_option(define_text_type("S"), "The sheet of an Excel workbook.")
    keep_returns: bool = define_option(FLAG_TYPE, "Keep lines with a quantity of zero or less.")
    keep_missing: bool = define_option(FLAG_TYPE, "Keep items spelled NA, NULL, None and the like.")
    exact_names: bool = define_option(FLAG_TYPE, "Do not merge names that differ in spaces, case or Unicode form.")
    without: tuple[str, ...] = define_option(types.ITEM_TYPE, "Exclude this item. Repeatable.", is_repeatable=True)
    max_basket_size: int | None = define_option(COUNT_TYPE, "Exclude baskets with more items than this.")
    true_value: str | None = define_option(define_text_type("WORD"), "The cell value for true in a one-hot table.")
