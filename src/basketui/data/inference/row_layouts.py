"""For the layouts with one basket per row: tells the item columns from the metadata columns that describe a basket."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from basketui.data.inference.column_profile import ColumnProfile, TableSample, measure_recurrence, normalize_cell
from basketui.data.inference.keywords import get_numbered_stem, score_keywords, split_words
from basketui.data.inference.roles import infer_customer_and_time
from basketui.options.reading import ReadOptions
from basketui.options.roles import LINE_ROLE_NAMES, NO_COLUMN

MAX_DISCRETE_NUMBERS = 10
"""A column with at most this many distinct numbers, such as a class or a rating, is not binned."""
_MAX_CATEGORY_COUNT = 20
_ID_SUFFIXES = frozenset(("id", "code", "key", "zip", "zipcode", "postcode"))
_MIN_CONCLUSIVE_ROWS = 8
_MAX_COUNTED_ROWS = 100
_MAX_STEM_COLUMNS = 5
_MAX_STEM_VALUES = 50
_MAX_DENSE_COUNT = 20  # in a one-hot column without zeros or blanks
_LIST_SEPARATORS = ("|", ";", "\t", ",", "，", "、", " + ", "/", " ")  # in order of preference
_MAX_SPLIT_VALUES = 200
_MIN_SEPARATOR_RATIO = 0.2
_MIN_BRACKETED_RATIO = 0.9
_PRINTED_LIST = re.compile(r"(\w*\(|c(?=\())?[\[{(].*[\]})],?$", re.DOTALL)


def is_row_id(column: ColumnProfile) -> bool:
    """Whether `column` differs in every row, and counts up or is named as an id."""
    if column.is_time or column.is_decimal or column.is_list or not column.is_unique or column.fill_ratio < 1:
        return False
    is_named = column.has_exact_keyword("basket", "id") or column.name.lower() in ("index", "unnamed: 0")
    return is_named or (column.is_serial and column.distinct_count > 2)


def infer_row_roles(metadata: list[ColumnProfile], options: ReadOptions, infer_id: bool = True) -> ReadOptions:
    """Infer the customer, the time and the basket id from the `metadata` columns, and clear the per-line roles."""
    options = infer_customer_and_time(metadata, options)
    if infer_id and not options.basket:
        ids = [column for column in metadata if column.name != options.customer or column.has_keyword("basket")]
        if best := max(filter(is_row_id, ids), key=lambda column: column.score_name("basket"), default=None):
            options = replace(options, basket=(best.name,))
    return options.with_options(**dict.fromkeys(LINE_ROLE_NAMES))


def find_numbered_columns(sample: TableSample) -> list[str]:
    """Return the columns of the longest series such as Item 1, Item 2, Item 3."""
    stems = {name: get_numbered_stem(name) for name in sample.table.columns}
    counts = Counter(stem for stem in stems.values() if stem is not None)
    longest = max(counts, key=lambda stem: (counts[stem], score_keywords(stem, "item")), default="")
    return [name for name, stem in stems.items() if stem == longest] if counts[longest] > 1 else []


def find_wide_metadata(sample: TableSample, options: ReadOptions) -> list[ColumnProfile]:
    """Return the columns without items: those outside a numbered series, or else the leading ids, times and counts."""
    columns = sample.filled_columns
    assigned_names = options.get_assigned_columns()
    assigned = [column for column in columns if column.name in assigned_names]
    has_header = sample.table.has_header
    numbered = find_numbered_columns(sample) if has_header else []
    if numbered and get_numbered_stem(numbered[0]) not in ("column", "unnamed:"):
        return [column for column in columns if column.name not in numbered or column in assigned]
    if options.basket == (NO_COLUMN,):
        return assigned
    leading = []
    for index, column in enumerate(columns[:-1]):
        rest = columns[index + 1 :]
        is_named = has_header and column.has_exact_keyword("basket", "customer", "store", "time")
        is_described = column in assigned or is_named or column.is_time
        if not (is_described or _is_item_count(column, rest) or _is_leading_id(column, rest, sample)):
            break
        leading.append(column)
    return list(dict.fromkeys(leading + assigned))


def _is_item_count(column: ColumnProfile, rest: list[ColumnProfile]) -> bool:
    """Whether `column` is the number of filled cells in the `rest` of each row."""
    if not column.is_integer or (len(column.cells) < _MIN_CONCLUSIVE_ROWS and rest[0].is_number):
        return False
    rows = zip(column.cells[:_MAX_COUNTED_ROWS], *(other.cells for other in rest), strict=False)
    return all(count == str(sum(map(bool, cells))) for count, *cells in rows)


def _is_leading_id(column: ColumnProfile, rest: list[ColumnProfile], sample: TableSample) -> bool:
    """Whether `column` is the basket id: a code in every row, unlike the items in the `rest` of the row."""
    if sample.table.has_header and is_row_id(column):
        return True
    if not column.is_code or column.fill_ratio < 1 or len(column.cells) < 2:
        return False
    items = (item for other in rest[:_MAX_STEM_COLUMNS] for item in islice(other.value_counts, _MAX_STEM_VALUES))
    id_stems = set(map(get_numbered_stem, islice(column.value_counts, _MAX_STEM_VALUES)))
    if id_stems.isdisjoint(map(get_numbered_stem, items)):
        return column.distinct_count > len(column.values) / 2 or column.is_integer
    ids = column.integers
    max_item = max((item for other in rest for item in other.integers), default=0)
    if len(ids) > 2 and ids == sorted(set(ids)) and ids[0] > max_item > 0:
        return True  # 100, 200, 300 before the items 1 to 5
    is_consecutive = len(ids) >= _MIN_CONCLUSIVE_ROWS and ids == list(range(ids[0], ids[0] + len(ids)))
    if not is_consecutive or sample.table.format == "dat":
        return False
    return not all(other.is_serial and other.is_unique for other in rest)


def split_onehot_columns(sample: TableSample, options: ReadOptions) -> tuple[list[ColumnProfile], list[ColumnProfile]]:
    """Return the item columns and the other columns of a one-hot table."""
    assigned_names = options.get_assigned_columns()
    true_value = normalize_cell(options.true_value)

    def is_item_column(column: ColumnProfile) -> bool:
        if column.name in assigned_names or column.is_list:
            return False
        if true_value:
            is_all_false = column.distinct_count <= 1 and not is_onehot_metadata(column, sample)
            return true_value in column.value_counts or is_all_false
        if column.is_boolean:
            return True
        is_sparse = "0" in column.value_counts or column.fill_ratio < 1
        has_small_counts = column.is_integer and max(column.integers, default=0) < _MAX_DENSE_COUNT
        is_key = column in sample.filled_columns[:1] and column.is_unique and not is_sparse and sample.row_count > 2
        if not column.is_number or not (is_sparse or has_small_counts) or is_key:
            return False
        return not column.has_exact_keyword("measure", "quantity") and not is_onehot_metadata(column, sample)

    item_columns = dict.fromkeys(filter(is_item_column, sample.columns))
    return list(item_columns), [column for column in sample.filled_columns if column not in item_columns]


def is_onehot_metadata(column: ColumnProfile, sample: TableSample) -> bool:
    """Whether `column` identifies the basket, its customer, its store or its time."""
    if column.is_time or (column in sample.filled_columns[:1] and column.is_unique and not column.is_number):
        return True
    is_named = column.has_exact_keyword("basket", "customer", "store", "id", "time")
    return not column.is_boolean and (is_named or (column in sample.filled_columns[:2] and is_row_id(column)))


def find_attribute_metadata(sample: TableSample, options: ReadOptions) -> list[ColumnProfile]:
    """Return the columns of an attribute table that have a role, or of which nearly every value would be an item."""
    assigned_names = options.get_assigned_columns()

    def is_metadata(column: ColumnProfile) -> bool:
        if column.name in assigned_names or column.is_list or column.is_time:
            return True
        is_first = column is sample.filled_columns[0]
        if is_row_id(column) and (is_first or column.has_keyword("id") or not column.is_number):
            return True
        if not column.is_number:
            return column.distinct_count > max(len(column.values) / 2, _MAX_CATEGORY_COUNT)
        # PassengerId and zip_code are ids, and "citric acid", "paid" and "number of children" are not.
        has_id_suffix = not _ID_SUFFIXES.isdisjoint(split_words(column.name)[-1:])
        return column.is_integer and column.distinct_count > MAX_DISCRETE_NUMBERS and has_id_suffix

    return list(filter(is_metadata, sample.filled_columns))


def is_printed_list(column: ColumnProfile) -> bool:
    """Whether the cells are lists, sets or mappings as Python, JSON or R prints them."""
    return column.get_match_ratio(_PRINTED_LIST.match) > _MIN_BRACKETED_RATIO


def infer_list_separator(column: ColumnProfile) -> tuple[str | None, float]:
    """Return the separator between the items in a cell, and the fraction of items that recur across cells."""
    values = list(islice(column.value_counts, _MAX_SPLIT_VALUES))
    comma_count = sum("," in value for value in values)
    for separator in _LIST_SEPARATORS:
        count = sum(separator in value for value in values)
        if count / max(len(values), 1) > _MIN_SEPARATOR_RATIO and count >= comma_count / 2:
            return separator, measure_recurrence(value.split(separator) for value in values)
    return None, 0
