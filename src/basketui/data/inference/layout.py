"""Infers the layout of a table, by scoring each layout from 0 (impossible) to 1 (certain)."""

from dataclasses import replace
from itertools import islice, pairwise

from basketui.data.inference import column_profile, roles, row_layouts
from basketui.data.inference.column_profile import ColumnProfile, TableSample, are_rows_padded, measure_value_overlap
from basketui.data.inference.keywords import split_words
from basketui.data.inference.roles import KeyConfidence
from basketui.errors import AmbiguousError, InputError
from basketui.formatting import join_words
from basketui.options.reading import ReadOptions
from basketui.options.roles import LINE_ROLE_NAMES


class _Score:
    """The score for each kind of evidence. Layouts compete on this one scale."""

    ONEHOT_TRUE_VALUE_GIVEN = 1.0
    LIST_NAMED_BRACKETED = 0.97
    ONEHOT_ALL_EXPLAINED = 0.96
    LIST_JOINED = 0.95
    LIST_SPACED = 0.94
    WIDE_ITEM_COLUMNS = 0.93
    LIST_REORDERED = 0.91
    LONG_NAMED_ITEM = 0.9
    LIST_UNNAMED_BRACKETED = 0.85
    LONG_UNNAMED_ITEM = 0.85  # multiplied by the confidence in the basket key
    WIDE_FIMI = 0.8
    ONEHOT_MOSTLY_EXPLAINED = 0.8
    WIDE_RAGGED = 0.75
    LONG_ITEM_WITHOUT_KEY = 0.7
    LONG_UNIQUE_KEY = 0.7
    LIST_UNEVEN = 0.65
    LONG_EVENT_LOG = 0.65
    LONG_WEAK_KEY = 0.6
    WIDE_SHARED_VALUES = 0.6
    TABLE_WITH_HEADER = 0.55
    LONG_RECEIPTS_WITHOUT_ITEM = 0.55  # ties with an attribute table, so that the user is asked
    LONG_WEAK_UNIQUE_KEY = 0.5
    LONG_NARROW = 0.5
    TABLE_WITHOUT_HEADER = 0.47
    WIDE_WITHOUT_HEADER = 0.45
    TABLE_NARROW = 0.42
    ONEHOT_SINGLE_ITEM = 0.4
    LONG_KEY_WITHOUT_ITEM = 0.35
    WIDE_SINGLE_COLUMN = 0.3


_TIE_MARGIN = 0.005
_MAX_NARROW_COLUMNS = 3
_MAX_HEADERLESS_RECORD_COLUMNS = 4
_MIN_PADDED_OVERLAP = 0.2  # for columns to contain the same items, by `measure_value_overlap`
_MIN_NUMBERED_OVERLAP = 0.3
_MIN_OVERLAP = 0.5

# Long layout
_MIN_DISTINCT_LINE_RATIO = 0.6
_MAX_DISTINCT_ITEM_RATIO = 0.97
_MAX_RECURRING_ITEM_RATIO = 0.9
_MIN_ITEM_ROWS = 9
_MAX_ITEM_ON_CUSTOMER_DEPENDENCY = 0.6
_MIN_DESCRIPTIVE_DEPENDENCY = 0.85
_MIN_PAIR_ROWS = 50
_MAX_RATING_VALUES = 10
_MIN_TYPED_FILL_RATIO = 0.9
_MIN_LAST_COLUMN_FILL_RATIO = 0.8

# Other layouts
_MIN_DISTINCT_CELL_RATIO = 0.8
_MIN_KEYED_RECURRENCE = 0.2
_MIN_RECURRENCE = 0.6
_MIN_REORDERED_RECURRENCE = 0.9
_MAX_SPLIT_VALUES = 50
_MIN_ZERO_RATIO = 0.2
_MAX_SPARSE_FILL_RATIO = 0.8
_MIN_ITEMS_PER_UNEXPLAINED_COLUMN = 4
_MIN_ATTRIBUTE_FILL_RATIO = 0.5
_MIN_ATTRIBUTE_ROWS = 10
_MAX_ATTRIBUTE_ROWS = 100
_PLURAL_WORDS = frozenset("items products goods articles skus basket produits productos itemset".split())


def infer_layout(sample: TableSample, options: ReadOptions) -> str:
    """Return the name of the layout with the highest score, or raise `AmbiguousError` on a tie."""
    has_line_roles = bool(options.get_assigned_columns(LINE_ROLE_NAMES))
    candidates = ["long", "list"] if options.item else ["long"] if has_line_roles else list(_LAYOUTS)
    scores = {name: score(sample, options) for name, (_, score) in _LAYOUTS.items() if name in candidates}
    top_score = max(scores.values())
    if not top_score and (sample.has_surplus_cells or has_line_roles):
        return "long"  # loading it reports what is wrong
    tied = {_LAYOUTS[name][0]: name for name, score in scores.items() if score >= top_score - _TIE_MARGIN}
    if len(tied) > 1:
        flags = [f"--layout {name} ({description})" for description, name in tied.items()]
        choices = {description: {"layout": name} for description, name in tied.items()}
        message = f"The layout of {sample.table.name} is ambiguous. Give {join_words(flags, 'or')}."
        raise AmbiguousError(message, choices, option="layout")
    return max(scores, key=lambda name: scores[name])


def _score_long(sample: TableSample, options: ReadOptions) -> float:
    if len(sample.filled_columns) < 2:
        return 0
    if not (options.item or any(options.basket)) and (sample.has_surplus_cells or not _has_fixed_columns(sample)):
        return 0
    options = roles.infer_customer_and_time(sample.filled_columns, options)
    confidence = KeyConfidence.NAMED
    if not any(options.basket):
        key, confidence = roles.infer_basket_key(sample, options)
        if not key:
            return _Score.LONG_ITEM_WITHOUT_KEY if options.item else 0
        options = replace(options, basket=key)
    basket = sample.combine_columns(options.basket)
    item = sample[options.item] if options.item else roles.infer_item_and_label(sample, options, basket)[0]
    if item is None:
        return 0
    is_key_plausible = confidence >= KeyConfidence.PLAUSIBLE
    is_named_as_label = item.has_exact_keyword("label") and is_key_plausible and not item.is_unique
    if options.item or item.has_keyword("item") or is_named_as_label:
        if basket.is_unique:
            return _Score.LONG_UNIQUE_KEY if is_key_plausible else _Score.LONG_WEAK_UNIQUE_KEY
        return _Score.LONG_NAMED_ITEM if confidence >= KeyConfidence.SCATTERED_CUSTOMER else _Score.LONG_WEAK_KEY
    if _is_event_log(sample, options, item):
        return _Score.LONG_EVENT_LOG
    return _Score.LONG_NARROW if _is_pair_list(sample) else _score_long_values(sample, basket, item, confidence)


def _score_long_values(sample: TableSample, basket: ColumnProfile, item: ColumnProfile, confidence: float) -> float:
    """Without a keyword for the item, the values must show baskets of several items, and items that recur."""
    is_key_named = confidence == KeyConfidence.NAMED
    is_narrow = len(sample.filled_columns) <= _MAX_NARROW_COLUMNS
    has_distinct_lines = len(item.get_value_pairs(basket)) > _MIN_DISTINCT_LINE_RATIO * len(item.values)
    has_several_items = has_distinct_lines and (not basket.is_unique or roles.needs_forward_fill(basket))
    are_items_unique = item.distinct_count > _MAX_DISTINCT_ITEM_RATIO * len(item.values) > _MIN_ITEM_ROWS
    has_large_baskets = is_key_named and basket.distinct_count <= sample.row_count / 2
    if has_several_items and (has_large_baskets or not are_items_unique) and not _is_survey(sample, basket, item):
        min_score = _Score.LONG_NARROW if is_narrow and confidence >= KeyConfidence.SCATTERED_CODE else 0
        return max(confidence * _Score.LONG_UNNAMED_ITEM, min_score)
    if not is_key_named:
        return 0
    are_receipts = roles.measure_clustering(basket) == 1 and not is_narrow
    return _Score.LONG_RECEIPTS_WITHOUT_ITEM if are_receipts else _Score.LONG_KEY_WITHOUT_ITEM


def _is_event_log(sample: TableSample, options: ReadOptions, item: ColumnProfile) -> bool:
    """Whether rows are timed events of recurring customers, whose other columns describe the customer or the item."""
    if not options.customer or sample[options.customer].is_unique or not any(options.time):
        return False
    if len(roles.get_unassigned_columns(sample, options)) <= 2:
        return True
    customer = sample[options.customer]
    varies_per_customer = customer.measure_dependency(item) < _MAX_ITEM_ON_CUSTOMER_DEPENDENCY
    return item.is_text and varies_per_customer and not _is_survey(sample, customer, item)


def _is_pair_list(sample: TableSample) -> bool:
    """Whether each of many rows has two codes, and perhaps a rating or a count. Baskets would differ in size."""
    columns = sample.filled_columns
    if sample.row_count <= _MIN_PAIR_ROWS or not all(column.is_code and column.fill_ratio == 1 for column in columns):
        return False
    if len(columns) <= 2:
        return len(columns) == 2
    has_ratings = columns[2].distinct_count <= _MAX_RATING_VALUES < columns[1].distinct_count
    return has_ratings and len(columns) <= _MAX_HEADERLESS_RECORD_COLUMNS and not sample.table.has_header


def _is_survey(sample: TableSample, basket: ColumnProfile, item: ColumnProfile) -> bool:
    """Whether several text columns describe neither the basket nor the item, as in an attribute table."""
    do_items_recur = item.distinct_count < _MAX_RECURRING_ITEM_RATIO * len(item.values)

    def is_independent(column: ColumnProfile) -> bool:
        describes_item = do_items_recur and item.measure_dependency(column) > _MIN_DESCRIPTIVE_DEPENDENCY
        return not describes_item and basket.measure_dependency(column) < _MIN_DESCRIPTIVE_DEPENDENCY

    return sum(is_independent(column) for column in sample.filled_columns if column.is_text and column is not item) > 1


def _has_fixed_columns(sample: TableSample) -> bool:
    """Whether each column has a meaning of its own, which is not so where a line is a basket."""
    columns = sample.filled_columns
    if sample.table.has_header:
        return True
    if any(column.is_time or column.is_decimal for column in columns if column.fill_ratio > _MIN_TYPED_FILL_RATIO):
        return True
    overlap = measure_value_overlap(columns)
    is_last_sparse = columns[-1].fill_ratio < _MIN_LAST_COLUMN_FILL_RATIO
    if are_rows_padded(columns) and (overlap > _MIN_PADDED_OVERLAP or is_last_sparse):
        return False
    if all(column.is_integer for column in columns):
        adjacent_columns = (zip(left.integers, right.integers, strict=False) for left, right in pairwise(columns))
        if overlap and all(left < right for cells in adjacent_columns for left, right in cells):
            return False  # each row is a sorted list of items
        has_runs = any(column.run_count == column.distinct_count > 1 and not column.is_unique for column in columns)
        return has_runs or _is_pair_list(sample)
    if overlap > _MIN_OVERLAP or all(column.is_text for column in columns):
        return len(columns) == 2 and not overlap and 2 < columns[0].run_count == columns[0].distinct_count
    return True


def _score_wide(sample: TableSample, options: ReadOptions) -> float:
    columns = sample.filled_columns
    if not sample.table.has_header:
        is_fimi = sample.table.format == "dat" and len(columns) > _MAX_HEADERLESS_RECORD_COLUMNS
        return _Score.WIDE_FIMI if is_fimi else _Score.WIDE_WITHOUT_HEADER
    if sample.has_surplus_cells and columns:
        return _Score.WIDE_RAGGED if _is_ragged_listing(sample) else 0
    metadata = row_layouts.find_wide_metadata(sample, options)
    slots = [column for column in columns if column not in metadata]
    if len(slots) < 2:
        return _Score.WIDE_SINGLE_COLUMN
    if any(slot.is_time or slot.is_decimal for slot in slots):
        return 0
    if all(set(slot.value_counts) == {slot.name.lower()} for slot in slots):
        return _Score.WIDE_ITEM_COLUMNS
    overlap = measure_value_overlap(slots)
    is_padded = are_rows_padded(slots)
    if row_layouts.find_numbered_columns(sample):
        is_named = slots[0].has_keyword("item")
        if is_named and slots[0].is_text and not slots[0].is_boolean:
            return _Score.WIDE_ITEM_COLUMNS
        if (is_named or is_padded or overlap > _MIN_NUMBERED_OVERLAP) and _are_cells_distinct_in_rows(slots):
            return _Score.WIDE_ITEM_COLUMNS
    if all(slot.fill_ratio == 1 for slot in slots) or any(slot.is_number or slot.is_boolean for slot in slots):
        return 0
    min_overlap = _MIN_PADDED_OVERLAP if is_padded else _MIN_OVERLAP
    return _Score.WIDE_SHARED_VALUES if overlap > min_overlap and _are_cells_distinct_in_rows(slots) else 0


def _is_ragged_listing(sample: TableSample) -> bool:
    """Whether the surplus cells of each line are more items, under a header such as "TID,Items"."""
    first = sample.filled_columns[0]
    last = sample.filled_columns[-1]
    if first is last or row_layouts.find_numbered_columns(sample) or (first.is_unique and last.has_keyword("item")):
        return True
    return len(sample.filled_columns) == 2 and not last.is_number and (first.is_unique or not first.is_code)


def _are_cells_distinct_in_rows(columns: list[ColumnProfile]) -> bool:
    rows = [list(filter(None, row)) for row in column_profile.get_rows(columns)]
    return sum(len(set(row)) for row in rows) >= _MIN_DISTINCT_CELL_RATIO * sum(map(len, rows))


def _score_lists(sample: TableSample, options: ReadOptions) -> float:
    return 0 if sample.has_surplus_cells else max(_score_list_columns(sample, options).values(), default=0)


def infer_list_column(sample: TableSample, options: ReadOptions) -> ColumnProfile:
    """Return the column whose cells are lists of items, or raise `AmbiguousError` on a tie."""
    scores = _score_list_columns(sample, options)
    if not scores:
        raise InputError(f"{sample.table.name} has no column of items. Name one with --item.", option="item")
    top_rank = max((score, column.is_text) for column, score in scores.items())
    tied = [column for column, score in scores.items() if (score, column.is_text) == top_rank]
    if len(tied) > 1:
        raise roles.make_role_error(sample, "item", [column.name for column in tied])
    return tied[0]


def _score_list_columns(sample: TableSample, options: ReadOptions) -> dict[ColumnProfile, float]:
    assigned = options.get_assigned_columns()
    columns = [column for column in sample.columns if column.name not in assigned and (column.values or column.is_list)]
    candidates = [sample[options.item]] if options.item else columns
    return {column: _score_list_column(column, sample) for column in candidates}


def _score_list_column(column: ColumnProfile, sample: TableSample) -> float:
    column_count = len(sample.filled_columns)
    is_named = column.has_keyword("item") or column.has_exact_keyword("basket")
    if column.is_list or row_layouts.is_printed_list(column):
        if is_named or column_count == 1:
            return _Score.LIST_NAMED_BRACKETED
        if column.is_list or column.get_match_ratio(lambda value: "," in value):
            return _Score.LIST_UNNAMED_BRACKETED
    if not sample.table.has_header and column_count > _MAX_HEADERLESS_RECORD_COLUMNS:
        return 0
    if column.is_time or (not is_named and column_count != 1 and column.is_number):
        return 0
    separator, recurrence = row_layouts.infer_list_separator(column)
    if not separator:
        return 0
    is_plural = not _PLURAL_WORDS.isdisjoint(split_words(column.name)) or "list" in column.name.lower()
    has_key = _has_row_key(sample, column)
    if separator in (" ", "/"):  # these occur within names too
        parts = (part for value in islice(column.value_counts, _MAX_SPLIT_VALUES) for part in value.split(separator))
        are_items = is_plural or all(len(part) == 1 or part[-1:].isdigit() for part in parts)
        is_keyed = has_key or column_count == 1
        return _Score.LIST_SPACED if is_keyed and are_items and recurrence > _MIN_RECURRENCE else 0
    if column_count == 1 or (has_key and (is_plural or (column_count == 2 and recurrence > _MIN_KEYED_RECURRENCE))):
        return _Score.LIST_JOINED
    if recurrence < _MIN_RECURRENCE or len({value.count(separator) for value in column.value_counts}) == 1:
        return 0
    if is_plural or (has_key and is_named):
        return _Score.LIST_JOINED
    is_reordered = is_named and recurrence > _MIN_REORDERED_RECURRENCE and _do_parts_reorder(column, separator)
    return _Score.LIST_REORDERED if is_reordered else _Score.LIST_UNEVEN


def _has_row_key(sample: TableSample, list_column: ColumnProfile) -> bool:
    """Whether another column is a unique basket id, and none is a basket id that repeats."""
    columns = sample.filled_columns
    keys = [key for key in columns if key is not list_column and (key.has_keyword("basket") or key is columns[0])]
    has_repeating_key = any(key.has_exact_keyword("basket") and not key.is_unique for key in keys)
    return not has_repeating_key and any(key.is_unique and key.is_code for key in keys)


def _do_parts_reorder(column: ColumnProfile, separator: str) -> bool:
    """Whether parts come first in some cells and later in others, as the parts of "Milk, whole" do not."""
    cells = [[part.strip() for part in value.split(separator)] for value in column.value_counts]
    first_parts = {parts[0] for parts in cells}
    later_parts = {part for parts in cells for part in parts[1:]}
    return len(first_parts & later_parts) > len(first_parts) / 2


def _score_onehot(sample: TableSample, options: ReadOptions) -> float:
    if options.true_value:
        return _Score.ONEHOT_TRUE_VALUE_GIVEN
    items, others = row_layouts.split_onehot_columns(sample, options)
    items = [column for column in items if column.values]
    if not items or sample.has_surplus_cells:
        return 0
    cell_count = len(items) * sample.row_count
    filled_count = sum(len(column.values) for column in items)
    zero_count = sum(column.value_counts["0"] + column.value_counts["false"] for column in items)
    are_boolean = all(column.is_boolean for column in items)
    is_full_matrix = are_boolean and zero_count and len(items) > 2 and filled_count == cell_count
    if not sample.table.has_header and not is_full_matrix:
        return 0
    has_few_zeros = not are_boolean and zero_count < _MIN_ZERO_RATIO * cell_count
    if has_few_zeros and (filled_count > _MAX_SPARSE_FILL_RATIO * cell_count or are_rows_padded(items)):
        return 0
    unexplained_count = sum(not row_layouts.is_onehot_metadata(column, sample) for column in others)
    if not unexplained_count:
        return _Score.ONEHOT_ALL_EXPLAINED if len(items) > 1 else _Score.ONEHOT_SINGLE_ITEM
    return _Score.ONEHOT_MOSTLY_EXPLAINED if len(items) >= _MIN_ITEMS_PER_UNEXPLAINED_COLUMN * unexplained_count else 0


def _score_attributes(sample: TableSample, options: ReadOptions) -> float:
    columns = sample.filled_columns
    if len(columns) < 2 or sample.has_surplus_cells:
        return 0
    if sample.table.has_header:
        return _Score.TABLE_NARROW if len(columns) <= _MAX_NARROW_COLUMNS else _Score.TABLE_WITH_HEADER
    is_sparse = any(column.fill_ratio < _MIN_ATTRIBUTE_FILL_RATIO for column in columns)
    if len(columns) == 2 or is_sparse or sample.row_count < _MIN_ATTRIBUTE_ROWS:
        return 0
    rows = column_profile.get_rows(columns, _MAX_ATTRIBUTE_ROWS)
    do_rows_repeat_values = sum(len(set(row)) < len(row) - row.count(None) for row in rows) > len(rows) / 2
    has_mixed_types = any(column.is_number for column in columns[1:]) and any(column.is_text for column in columns)
    return _Score.TABLE_WITHOUT_HEADER if do_rows_repeat_values or has_mixed_types else 0


# The description and the scoring function of each layout. The spmf layout is chosen by the file's reader instead.
_LAYOUTS = frozendict(
    long=("one item per row", _score_long),
    baskets=("one basket per row", _score_wide),
    list=("a list in one cell", _score_lists),
    onehot=("one column per item", _score_onehot),
    table=("attribute table", _score_attributes),
)
