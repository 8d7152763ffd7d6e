"""Option declarations and value types. The command line, the Python API and the application all parse values here."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import date
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from typing import Any, Self

from basketui.errors import InputError
from basketui.formatting import join_words

type OptionValue = bool | str | list[str]  # The JSON form of a value: True for a flag, a list if it is repeatable.

UNLIMITED_LENGTH = 2**31 - 1  # The parsed value of `any` for a maximum length.
# A decimal with a point or a comma, or a ratio of integers. The digit limits keep `Fraction` from using unbounded time.
_NUMBER_PATTERN = re.compile(r"(\d{1,30}([.,]\d{0,30})?|[.,]\d{1,30})(e[-+]?\d{1,2})?|\d{1,30}/0*[1-9]\d{0,30}")
_UNIT_EXPONENTS = frozendict({"": 0, "k": 1, "m": 2, "g": 3, "t": 4})


@dataclass(frozen=True)
class ValueType:
    """How the values of an option are parsed and formatted."""

    metavar: str
    expected: str  # The valid values, as a phrase that follows "expected" in an error message.
    parse: Callable[[Any], object]  # Takes text or a Python value. Raises ValueError or TypeError if it is invalid.
    format_value: Callable[[Any], str] = str
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Option:
    """The declaration of one option. Its name is that of its field in an `OptionGroup`."""

    value_type: ValueType
    help: str
    default: object
    is_repeatable: bool

    def parse_value(self, name: str, value: Any) -> object:
        """Parse `value` for the option called `name`. None gives the default, and a repeatable option a tuple."""
        if value is None:
            return self.default
        has_elements = self.is_repeatable and isinstance(value, Iterable) and not isinstance(value, str)
        parsed_elements = []
        for element in value if has_elements else [value]:
            try:
                parsed_elements.append(self.value_type.parse(element))
            except (ValueError, TypeError) as error:
                message = f'Invalid value "{element}" for {format_flag(name)}: expected {self.value_type.expected}.'
                raise InputError(message) from error
        return tuple(parsed_elements) if self.is_repeatable else parsed_elements[0]

    def serialize_value(self, value: Any) -> OptionValue:
        """Convert a parsed `value` to the JSON form that `parse_value` accepts."""
        if self.value_type is FLAG_TYPE:
            return bool(value)
        if self.is_repeatable:
            return [self.value_type.format_value(element) for element in value]
        return self.value_type.format_value(value)


def define_option(value_type: ValueType, help: str, default: object = None, *, is_repeatable: bool = False) -> Any:
    """Declare a field of an `OptionGroup`. A repeatable option defaults to an empty tuple, and a flag to False."""
    if is_repeatable:
        default = ()
    elif value_type is FLAG_TYPE:
        default = False
    return field(default=default, metadata={"option": Option(value_type, help, default, is_repeatable)})


@dataclass(frozen=True)
class OptionGroup:
    """Base class for a frozen dataclass of related options, each declared with `define_option`."""

    @classmethod
    def get_options(cls) -> dict[str, Option]:
        return {option_field.name: option_field.metadata["option"] for option_field in fields(cls)}

    def get_values(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.get_options()}

    def get_non_defaults(self) -> dict[str, OptionValue]:
        """Return the options that differ from their default, as JSON values that `with_options` accepts."""
        options = self.get_options()
        changed = {name: value for name, value in self.get_values().items() if value != options[name].default}
        return {name: options[name].serialize_value(value) for name, value in changed.items()}

    def with_options(self, **values: object) -> Self:
        """Return a copy with `values` parsed and set. None resets an option to its default."""
        options = self.get_options()
        return replace(self, **{name: options[name].parse_value(name, value) for name, value in values.items()})

    def with_known_options(self, values: Mapping[str, object]) -> Self:
        """Apply the `values` that belong to this group. If there are none, return this same object."""
        known_values = {name: values[name] for name in self.get_options() if name in values}
        return self.with_options(**known_values) if known_values else self


def format_flag(name: str) -> str:
    """Return the command-line spelling of an option name: `-k`, `--min-support`, or `--if` for `if_`."""
    return f"-{name}" if len(name) == 1 else f"--{name.rstrip('_').replace('_', '-')}"


def list_arguments(values: Mapping[str, OptionValue]) -> list[str]:
    """Return the command-line arguments that set the options in `values`."""
    arguments = []
    for name, value in values.items():
        for element in value if isinstance(value, list) else [value]:
            arguments += [format_flag(name), element] if isinstance(element, str) else [format_flag(name)]
    return arguments


def parse_fraction(value: object) -> Fraction:
    """Parse a non-negative number or a percentage exactly. A float is read as its shortest decimal: 0.07 is 7/100."""
    text = str(value).strip().lower()
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER_PATTERN.fullmatch(digits):
        raise ValueError(text)
    number = Fraction(digits.replace(",", "."))
    return number / 100 if text.endswith("%") else number


def format_fraction(value: Fraction) -> str:
    """Format `value` as a decimal if that is exact, and otherwise as a ratio such as 1/3."""
    decimal = Decimal(value.numerator) / value.denominator
    return f"{decimal:f}" if Fraction(decimal) == value else str(value)


def define_number_type(metavar: str, expected: str, is_valid: Callable[[Fraction], bool]) -> ValueType:
    def parse_number(value: object) -> Fraction:
        if not is_valid(number := parse_fraction(value)):
            raise ValueError(value)
        return number

    return ValueType(metavar, expected, parse_number, format_fraction)


def define_choice_type(*choices: str) -> ValueType:
    def parse_choice(value: object) -> str:
        if (choice := str(value).lower()) not in choices:
            raise ValueError(value)
        return choice

    return ValueType("|".join(choices), join_words(choices, "or"), parse_choice, choices=choices)


def define_text_type(metavar: str) -> ValueType:
    return ValueType(metavar, "text", _parse_text)


def _parse_text(value: Any) -> str:
    """Accept text, a path, a number or a date. `str()` would also accept a polars expression, as its printed form."""
    return str(value) if isinstance(value, Number | date) else os.fsdecode(value)


def _parse_flag(value: object) -> bool:
    if value not in (False, True):
        raise ValueError(value)
    return bool(value)


def _parse_count(value: object) -> int:
    text = str(value).strip()
    has_thousands_separators = re.fullmatch(r"\d{1,3}(,\d{3})+", text)
    count = parse_fraction(text.replace(",", "") if has_thousands_separators else text)
    if count < 1 or count.denominator != 1 or text.endswith("%"):
        raise ValueError(value)
    return int(count)


def _parse_length(value: object) -> int:
    return UNLIMITED_LENGTH if str(value).strip().lower() == "any" else min(_parse_count(value), UNLIMITED_LENGTH)


def _format_length(length: int) -> str:
    return "any" if length == UNLIMITED_LENGTH else str(length)


def _parse_byte_size(value: object) -> int:
    match = re.fullmatch(r"(?P<number>.+?) ?(?P<unit>[kmgt]?)(?P<binary>i?)b?", str(value).strip().lower())
    if not match:
        raise ValueError(value)
    base = 1024 if match["binary"] else 1000
    return _parse_count(int(parse_fraction(match["number"]) * base ** _UNIT_EXPONENTS[match["unit"]]))


FLAG_TYPE = ValueType("", "True or False", _parse_flag)
COLUMN_TYPE = define_text_type("COL")
COLUMN_OR_SQL_TYPE = define_text_type("COL|SQL")
FILE_TYPE = define_text_type("FILE")
ITEM_TYPE = define_text_type("ITEM")
COUNT_TYPE = ValueType("N", "an integer of 1 or more", _parse_count)
LENGTH_TYPE = ValueType("K|any", "an integer of 1 or more, or any", _parse_length, _format_length)
BYTE_SIZE_TYPE = ValueType("SIZE", "a size such as 500MB or 4GB", _parse_byte_size)
FRACTION_TYPE = define_number_type("FRACTION", "a fraction from 0 to 1, such as 0.5 or 50%", lambda value: value <= 1)
RATIO_TYPE = ValueType("X", "a number of 0 or more, such as 1.5", parse_fraction, format_fraction)
