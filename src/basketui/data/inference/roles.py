"""Infers which column is the basket, the item, the customer and so on. A role that is given is never inferred.

A score is a sum of evidence, on the scale of `score_keywords` (0 to 3). A dependency is a value of
`ColumnProfile.measure_dependency` (0 to 1).
"""

from dataclasses import replace
from enum import Enum
from itertools import pairwise

from basketui.data.inference.column_profile import CLOCK, MAX_COMPARED_ROWS, ColumnProfile, TableSample, has_digit
from basketui.data.inference.keywords import KeywordCategory
from basketui.data.table import format_columns
from basketui.errors import AmbiguousError
from basketui.formatting import join_words
from basketui.options.reading import ReadOptions
from basketui.options.roles import LINE_ROLE_NAMES

# Columns named in these categories are not basket keys, whatever their values.
_OTHER_ROLES: tuple[KeywordCategory, ...] = ("item", "customer", "store", "level", "measure", "quantity", "time")
_TIE_MARGIN = 0.15
_MIN_REFINEMENT_DEPENDENCY = 0.9
_MAX_OFFERED_COLUMNS = 12

# Customer and time
_TEXT_CUSTOMER_PENALTY = 2.5  # so that only an exact keyword selects a column that is not a code
_DATE_KEYWORD_WEIGHT = 1 / 9
_MIN_CLOCK_RATIO = 0.2
_MIN_CUSTOMERS_PER_BASKET = 0.25
_MIN_CONSTANT_DEPENDENCY = 0.98

# Basket
_CLUSTERING_WEIGHT = 2
_SINGLE_DAY_BONUS = 2.4
_REPEAT_BONUS = 2
_CODE_BONUS = 0.5
_MIN_KEY_FILL_RATIO = 0.9
_MAX_REPEATING_DISTINCT_RATIO = 0.95
_MIN_DAY_DEPENDENCY = 0.9
_MIN_ADJACENT_RATIO = 0.15
_MIN_ADJACENCY_OVER_CHANCE = 2
_MIN_CONTIGUOUS_RATIO = 0.6
_PARTIAL_CLUSTERING = 0.6
_MAX_SERIAL_SPAN_RATIO = 1.5

# Item and label
_LABEL_KEYWORD_PENALTY = 1.5
_MIN_ITEM_SCORE = 0.1
_MIN_ROW_NUMBER_ROWS = 5
_MIN_AMOUNT_ROWS = 50
_UNKNOWN_VARIETY = 0.5  # the most that a column can get where each basket has one line
_FULL_VARIETY_DISTINCT_COUNT = 10
_MIN_POSITION_RATIO = 0.9
_MIN_CODE_FILL_RATIO = 0.98  # relative to the label's
_MIN_DISTINCT_RATIO = 0.8  # of a label to its code, and of a code to its label
_MIN_LABEL_DEPENDENCY = 0.8
_MIN_NAMED_LABEL_DISTINCT_RATIO = 0.3
_MIN_NAMED_LABEL_DEPENDENCY = 0.6
_MIN_CODE_DEPENDENCY = 0.85
_MIN_NAMED_CODE_DEPENDENCY = 0.5
_MIN_ROUND_PRICE_RATIO = 0.6

# Quantity and levels
_MAX_USUAL_QUANTITY = 50
_MIN_USUAL_QUANTITY_RATIO = 0.8
_MIN_ONES_TO_MODE_RATIO = 0.8
_MIN_ONES_RATIO = 0.1
_MIN_DIGIT_RATIO = 0.5
_MAX_CATEGORIES_PER_ITEM = 0.8
_MIN_LEVEL_DEPENDENCY = 0.97
_MIN_NAMED_LEVEL_DEPENDENCY = 0.7


class KeyConfidence(float, Enum):
    """The confidence in a basket key, by the evidence for it."""

    NAMED = 1.0
    CLUSTERED_CODE = 0.8
    CLUSTERED_CUSTOMER = 0.7
    PLAUSIBLE = 0.6  # clustered text or times, or a customer and a date
    SCATTERED_CUSTOMER = 0.5
    SCATTERED_CODE = 0.4
    UNIQUE_CODE = 0.1
    NONE = 0.0


def _select_best_name(scores: dict[str, float]) -> str | None:
    return max((name for name in scores if scores[name] > 0), key=lambda name: scores[name], default=None)


def _select_finest_column(scores: dict[ColumnProfile, float]) -> tuple[ColumnProfile | None, list[str]]:
    """Of the top-scoring columns, return the one with the most values, and the names of those it does not determine."""
    top_score = round(max(scores.values(), default=0), 1)
    if top_score <= 0:
        return None, []
    tied = [column for column, score in scores.items() if round(score, 1) >= top_score - _TIE_MARGIN]
    finest, *others = sorted(tied, key=lambda column: -column.distinct_count)
    return finest, [other.name for other in others if finest.measure_dependency(other) < _MIN_REFINEMENT_DEPENDENCY]


def make_role_error(sample: TableSample, role_name: str, candidates: list[str], message: str = "") -> AmbiguousError:
    """Ask which of `candidates` has the role. The default `message` reports a tie between them."""
    tie = f"In {sample.table.name} the {role_name} could be {join_words(candidates, 'or')}. Choose with --{role_name}."
    return AmbiguousError(message or tie, {f"{role_name} is {name}": {role_name: name} for name in candidates})


def _make_unknown_role_error(sample: TableSample, role_name: str, options: ReadOptions) -> AmbiguousError:
    names = [column.name for column in get_unassigned_columns(sample, options)][:_MAX_OFFERED_COLUMNS]
    problem = f"No column of {sample.table.name} looks like the {role_name}."
    hint = f"Its columns are: {format_columns(sample.table.columns)}. Name one with --{role_name}."
    return make_role_error(sample, role_name, names, f"{problem} {hint}")


def get_unassigned_columns(sample: TableSample, options: ReadOptions) -> list[ColumnProfile]:
    assigned = options.get_assigned_columns()
    return [column for column in sample.filled_columns if column.name not in assigned and not column.is_list]


def infer_long_roles(sample: TableSample, options: ReadOptions) -> ReadOptions:
    """Infer every role of the long layout, or raise `AmbiguousError`."""
    is_any_key_given = options.item or any(options.basket)
    options = infer_customer_and_time(sample.filled_columns, options)
    if not any(options.basket):
        options = replace(options, basket=infer_basket_key(sample, options, raise_on_tie=True)[0])
        if not options.basket:
            raise _make_unknown_role_error(sample, "basket", options)
    basket = sample.combine_columns(options.basket)
    if not options.item:
        item, label = infer_item_and_label(sample, options, basket, raise_on_tie=True)
        if item is None and not options.label:
            raise _make_unknown_role_error(sample, "item", options)
        label_name = label.name if label and options.label is None else options.label
        options = replace(options, item=item.name if item else options.label, label=label_name)
    item = sample[options.item or ""]
    if not is_any_key_given and _may_be_swapped(sample, options, basket, item):
        raise make_role_error(sample, "basket", sorted([basket.name, item.name], key=sample.table.columns.index))
    if options.quantity is None:
        options = replace(options, quantity=_infer_quantity(sample, options, basket))
    if options.customer is None and not any(sample[key].has_keyword("basket") for key in options.basket):
        options = replace(options, customer=_infer_unnamed_customer(sample, options, basket))
    return options


def infer_customer_and_time(columns: list[ColumnProfile], options: ReadOptions) -> ReadOptions:
    """Infer from `columns` the two roles that any layout can have."""
    line_columns = options.get_assigned_columns(LINE_ROLE_NAMES)
    columns = [column for column in columns if column.name not in line_columns]
    if options.customer is None:
        scores = {
            column.name: column.score_name("customer") - (0 if column.is_code else _TEXT_CUSTOMER_PENALTY)
            for column in columns
            if not (column.is_time or column.is_boolean or column.is_decimal)
        }
        options = replace(options, customer=_select_best_name(scores))
    return options if options.time else replace(options, time=_infer_time_columns(columns))


def _infer_time_columns(columns: list[ColumnProfile]) -> tuple[str, ...]:
    def score_date(column: ColumnProfile) -> float:
        keyword_score = column.score_name("time") + column.score_name("basket")
        return _DATE_KEYWORD_WEIGHT * keyword_score + round(column.fill_ratio, 1)

    date = max((column for column in columns if column.is_date), key=score_date, default=None)
    if date is None:
        numbers = (column for column in columns if column.is_number and not column.is_boolean)
        return next(((column.name,) for column in numbers if column.has_exact_keyword("time")), ())
    if date.get_match_ratio(lambda value: (clock := CLOCK.search(value)) and clock[0].strip("0: ")) > _MIN_CLOCK_RATIO:
        return (date.name,)  # it has a time of day other than 00:00
    return next(((date.name, column.name) for column in columns if column.is_clock), (date.name,))


def measure_clustering(column: ColumnProfile) -> float:
    """Return 1 if equal values are adjacent, as the lines of a receipt are, less if they tend to be, and else 0."""
    row_count = len(column.values)
    adjacent_count = row_count - column.run_count
    if column.distinct_count < 2 or not adjacent_count:
        return 0
    chance_ratio = sum((count / row_count) ** 2 for count in column.value_counts.values())
    min_ratio = max(_MIN_ADJACENT_RATIO, _MIN_ADJACENCY_OVER_CHANCE * chance_ratio)
    if column.run_count > column.distinct_count and adjacent_count / row_count <= min_ratio:
        return 0
    return 1 if adjacent_count > _MIN_CONTIGUOUS_RATIO * (row_count - column.distinct_count) else _PARTIAL_CLUSTERING


def needs_forward_fill(key: ColumnProfile) -> bool:
    """Whether `key` is written only on the first line of each basket."""
    if key.fill_ratio >= _MIN_KEY_FILL_RATIO or key.cells[0] is None or not key.is_unique or key.distinct_count < 2:
        return False
    ascending = sorted(key.values, key=lambda value: (len(value), value))
    return bool(key.name) and not key.has_keyword("customer") and key.values in (ascending, ascending[::-1])


def infer_basket_key(
    sample: TableSample, options: ReadOptions, raise_on_tie: bool = False
) -> tuple[tuple[str, ...], KeyConfidence]:
    """Return the columns that identify a basket, and the confidence in them."""
    columns = get_unassigned_columns(sample, options)
    codes = [column for column in columns if column.is_code and not column.is_boolean]
    codes = [column for column in codes if not column.has_keyword(*_OTHER_ROLES)]
    times = sample[options.time[0]] if any(options.time) else None
    days = None
    if times and times.is_date:
        day_by_time = {time: CLOCK.split(time)[0] for time in times.value_counts}
        days = ColumnProfile(times.name, [cell and day_by_time[cell] for cell in times.cells])

    def score_key(column: ColumnProfile) -> float:
        is_named = column.has_exact_keyword("basket") or (column.has_keyword("basket") and column.is_code)
        is_plausible = column in codes or is_named or (len(columns) == 2 and not codes)
        return _score_basket_key(column, days if column in codes else None) if is_plausible else 0

    def select_key(scores: dict[ColumnProfile, float]) -> ColumnProfile | None:
        key, tied_names = _select_finest_column(scores)
        if key and tied_names and raise_on_tie:
            raise make_role_error(sample, "basket", [key.name, *tied_names])
        return key

    def add_day(key: ColumnProfile) -> tuple[str, ...]:
        """An unnamed code that recurs on other days is a customer, or a number that restarts."""
        return (key.name, days.name) if days and key.measure_dependency(days) < _MIN_DAY_DEPENDENCY else (key.name,)

    if key := select_key({column: score_key(column) for column in columns}):
        if key.has_keyword("basket"):
            return (key.name,), KeyConfidence.NAMED
        return add_day(key), KeyConfidence.CLUSTERED_CODE if key.is_code else KeyConfidence.PLAUSIBLE
    if options.customer and times:
        return (options.customer, times.name), KeyConfidence.PLAUSIBLE
    if options.customer and measure_clustering(sample[options.customer]) == 1:
        return (options.customer,), KeyConfidence.CLUSTERED_CUSTOMER
    if options.customer:
        return (options.customer,), KeyConfidence.SCATTERED_CUSTOMER
    repeating_codes = [code for code in codes if not code.is_unique and not _is_quantity(code)]
    if key := select_key(dict.fromkeys(repeating_codes or codes, 1)):
        return add_day(key), KeyConfidence.UNIQUE_CODE if key.is_unique else KeyConfidence.SCATTERED_CODE
    if times and measure_clustering(sample.combine_columns(options.time)):
        return options.time, KeyConfidence.PLAUSIBLE
    return (), KeyConfidence.NONE


def _score_basket_key(column: ColumnProfile, days: ColumnProfile | None) -> float:
    keyword_score = column.score_name("basket")
    if column.is_time or column.is_decimal or (not keyword_score and column.has_keyword("item")):
        return 0
    score = keyword_score + _CLUSTERING_WEIGHT * measure_clustering(column)
    repeats = column.distinct_count < _MAX_REPEATING_DISTINCT_RATIO * len(column.values)
    if repeats and days and days.distinct_count > 2 and column.measure_dependency(days) > _MIN_CONSTANT_DEPENDENCY:
        score += _SINGLE_DAY_BONUS
    if not score:
        return 0
    is_filled = column.fill_ratio > _MIN_KEY_FILL_RATIO
    return score + is_filled + _REPEAT_BONUS * (not column.is_unique) + _CODE_BONUS * column.is_code


def _may_be_swapped(sample: TableSample, options: ReadOptions, basket: ColumnProfile, item: ColumnProfile) -> bool:
    """Whether `basket` may be the item column. Equal values are adjacent in a file that is sorted by item, too."""
    is_named = basket.has_keyword("basket") or basket.name == options.customer or item.has_keyword("item")
    if is_named or options.label or any(options.time) or not basket.name or basket.is_code != item.is_code:
        return False
    if sample.columns.index(item) < sample.columns.index(basket) or basket.distinct_count == 1:
        return True
    return item.distinct_count > basket.distinct_count and _is_dense_range(item) and not _is_dense_range(basket)


def _is_dense_range(column: ColumnProfile) -> bool:
    """Whether few integers are missing between the minimum and the maximum, as with receipt numbers."""
    max_span = _MAX_SERIAL_SPAN_RATIO * column.distinct_count
    return column.is_integer and max(column.integers) - min(column.integers) < max_span


def infer_item_and_label(
    sample: TableSample, options: ReadOptions, basket: ColumnProfile, raise_on_tie: bool = False
) -> tuple[ColumnProfile | None, ColumnProfile | None]:
    """Return the column that identifies an item, and the one that describes it."""
    columns = [column for column in get_unassigned_columns(sample, options) if not column.is_time]
    scores = {column: _score_item(column, basket) for column in columns}
    item, _ = _select_finest_column(scores)
    if item is None:
        return None, None
    others = [column for column in columns if column is not item and scores[column] > _MIN_ITEM_SCORE]
    if item.is_text:
        codes = [column for column in others if _is_code_of(column, item)]
        partner = max(codes, key=lambda column: column.score_name("item"), default=None)
    else:
        labels = [column for column in others if _is_label_of(column, item)]
        partner = max(labels, key=lambda column: column.distinct_count + column.score_name("label"), default=None)
    _, tied_names = _select_finest_column({column: scores[column] for column in columns if column is not partner})
    if tied_names and raise_on_tie:
        raise make_role_error(sample, "item", [item.name, *tied_names])
    code, label = (partner, item) if item.is_text else (item, partner)
    if label and (code is None or code.fill_ratio < _MIN_CODE_FILL_RATIO * label.fill_ratio):
        return label, None  # the lines with a label and no code would be lost
    return code, label


def _score_item(column: ColumnProfile, basket: ColumnProfile) -> float:
    score: float = column.score_name("item")
    if not score and column.has_keyword("label"):
        score = column.score_name("label") - _LABEL_KEYWORD_PENALTY
    if not score and (column.is_decimal or column.has_keyword("customer", "store", "measure", "quantity")):
        return 0
    is_row_number = column.is_unique and column.is_serial and len(column.cells) > _MIN_ROW_NUMBER_ROWS
    evidence = {  # the weight of each kind, and its strength from 0 to 1
        "varies within a basket": (4, _measure_variety(column, basket)),
        "text": (0.5, column.is_text),
        "filled": (1, column.fill_ratio),
        "row or line number": (-4, is_row_number or _is_line_position(column, basket)),
        "boolean": (-2, column.is_boolean),
        "quantity": (-1, _is_quantity(column)),
        "amount or Unix time": (-0.5, column.is_unique and column.is_number and len(column.cells) > _MIN_AMOUNT_ROWS),
        "category": (-1, column.has_keyword("level")),
    }
    for weight, strength in evidence.values():
        score += weight * strength
    return max(score, _MIN_ITEM_SCORE)


def _measure_variety(column: ColumnProfile, basket: ColumnProfile) -> float:
    """Return 1 if the lines of each basket all differ in `column`, and 0 if they never do."""
    pairs = column.get_value_pairs(basket)
    basket_count = len({key for _, key in pairs})
    line_count = min(len(column.values), len(basket.values))
    if line_count <= basket_count:
        return _UNKNOWN_VARIETY * min(column.distinct_count / _FULL_VARIETY_DISTINCT_COUNT, 1)
    return (len(pairs) - basket_count) / (line_count - basket_count)


def _is_line_position(column: ColumnProfile, basket: ColumnProfile) -> bool:
    """Whether `column` numbers the lines within each basket."""
    if not column.is_integer or len(column.integers) != len(basket.cells):
        return False
    lines = zip(basket.cells[:MAX_COMPARED_ROWS], column.integers, strict=False)
    matches = [
        next_position == (position + 1 if next_key == key else column.integers[0])
        for (key, position), (next_key, next_position) in pairwise(lines)
    ]
    return sum(matches) >= _MIN_POSITION_RATIO * len(matches)


def _is_quantity(column: ColumnProfile) -> bool:
    """Whether the values are small positive integers, of which 1 is about the most common."""
    numbers = column.integers if column.is_integer else []
    if sum(1 <= number <= _MAX_USUAL_QUANTITY for number in numbers) <= _MIN_USUAL_QUANTITY_RATIO * len(numbers):
        return False
    mode_count = max(column.value_counts.values())
    ones_count = column.value_counts["1"]
    return ones_count >= _MIN_ONES_TO_MODE_RATIO * mode_count and ones_count / len(numbers) >= _MIN_ONES_RATIO


def _is_label_of(label: ColumnProfile, code: ColumnProfile) -> bool:
    is_named = label.has_keyword("label", "item")
    if label.has_keyword("level") or not (label.is_text or (is_named and not label.is_number)):
        return False
    min_ratio = _MIN_NAMED_LABEL_DISTINCT_RATIO if is_named else _MIN_DISTINCT_RATIO
    min_dependency = _MIN_NAMED_LABEL_DEPENDENCY if is_named else _MIN_LABEL_DEPENDENCY
    return label.distinct_count >= min_ratio * code.distinct_count and code.measure_dependency(label) > min_dependency


def _is_code_of(code: ColumnProfile, label: ColumnProfile) -> bool:
    if not code.is_code or code.measure_dependency(label) < _MIN_LABEL_DEPENDENCY:
        return False
    dependency = label.measure_dependency(code)
    if code.has_keyword("item", "id"):
        has_enough_values = code.distinct_count >= _MIN_DISTINCT_RATIO * label.distinct_count
        return has_enough_values and (dependency > _MIN_NAMED_CODE_DEPENDENCY or not code.is_unique)
    # An integer price follows the label too, but it is round, and varies in length.
    usual_length = len(code.value_counts.most_common(1)[0][0])
    round_ratio = code.get_match_ratio(lambda value: value[-1] in "059" or len(value) != usual_length)
    is_price = code.is_integer and round_ratio > _MIN_ROUND_PRICE_RATIO
    return not is_price and not _is_quantity(code) and dependency > _MIN_CODE_DEPENDENCY


def _infer_quantity(sample: TableSample, options: ReadOptions, basket: ColumnProfile) -> str | None:
    """Infer the quantity from its name, or from its values where the header is not understood."""
    columns = get_unassigned_columns(sample, options)
    columns = [column for column in columns if column.get_match_ratio(has_digit) > _MIN_DIGIT_RATIO]
    name = _select_best_name({column.name: column.score_name("quantity") for column in columns if not column.is_time})
    if name or any(sample[key].has_keyword("basket") for key in options.basket):
        return name
    for column in columns:
        is_candidate = _is_quantity(column) and not (column.is_boolean or column.has_keyword(*_OTHER_ROLES, "id"))
        if is_candidate and _measure_variety(column, basket) > 0 and not _is_line_position(column, basket):
            return column.name
    return None


def _infer_unnamed_customer(sample: TableSample, options: ReadOptions, basket: ColumnProfile) -> str | None:
    """Find a code that is constant within each basket and recurs across baskets."""
    min_count = max(_MIN_CUSTOMERS_PER_BASKET * basket.distinct_count, 2)
    for column in get_unassigned_columns(sample, options):
        is_candidate = column.is_code and not column.has_keyword(*_OTHER_ROLES)
        has_customer_count = min_count <= column.distinct_count < basket.distinct_count
        if is_candidate and has_customer_count and basket.measure_dependency(column) > _MIN_CONSTANT_DEPENDENCY:
            return column.name
    is_code_and_day = len(options.basket) == 2 and options.basket[1] in options.time
    return options.basket[0] if is_code_and_day and not sample[options.basket[0]].is_serial else None


def find_level_columns(sample: TableSample, options: ReadOptions) -> list[str]:
    """Return the columns that group the items into categories, finest first."""
    item = sample[options.item or ""]

    def is_category(column: ColumnProfile) -> bool:
        if column.has_keyword("level"):
            return item.measure_dependency(column) > _MIN_NAMED_LEVEL_DEPENDENCY
        is_coarser = 1 < column.distinct_count < _MAX_CATEGORIES_PER_ITEM * item.distinct_count and not item.is_unique
        is_candidate = is_coarser and column.is_text and not column.is_boolean
        return is_candidate and item.measure_dependency(column) > _MIN_LEVEL_DEPENDENCY

    categories = filter(is_category, get_unassigned_columns(sample, options))
    return [column.name for column in sorted(categories, key=lambda column: -column.distinct_count)]
