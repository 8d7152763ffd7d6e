"""The thresholds as sliders: how each is formatted, stepped and parsed."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from basketui.commands.base import View
from basketui.commands.frequent_patterns import SEQUENCES_VIEW
from basketui.formatting import format_percent, format_quantity
from basketui.options.groups import Thresholds
from basketui.options.types import UNLIMITED_LENGTH, format_fraction, parse_fraction

type _Number = Fraction | int

_LINEAR_STOPS = [Fraction(percent, 100) for percent in range(0, 101, 5)]
_LOGARITHMIC_STOPS = [Fraction(digits, 10**power) for power in range(12, 1, -1) for digits in (10, 15, 20, 30, 50, 70)]
_LINEAR_SUPPORT_START = Fraction(35, 100)
_SUPPORT_STOPS = [stop for stop in _LOGARITHMIC_STOPS if stop < _LINEAR_SUPPORT_START]
_SUPPORT_STOPS += [stop for stop in _LINEAR_STOPS if stop >= _LINEAR_SUPPORT_START]
_LIFT_STOPS = [Fraction(tenths, 10) for tenths in (0, 5, 10, 11, 12, 15, 20, 30, 50, 100, 200, 500, 1000)]
_MIN_COUNT_AS_FRACTION = 10  # a step to a smaller count sets `min_count`, not `min_support`
_MAX_EXACT_PERCENT_LENGTH = 6


@dataclass(frozen=True)
class ThresholdControl:
    """In every method, `total` is the number of baskets or sequences."""

    option: str
    stops: Sequence[_Number]
    format_number: Callable[[_Number], str]

    @property
    def help(self) -> str:
        return _HELP[self.option]

    def format_value(self, thresholds: Thresholds, total: int) -> str:
        return self.format_number(self._get_value(thresholds))

    def get_slider_position(self, thresholds: Thresholds, total: int) -> float:
        """Return a position from 0 to 1."""
        return max(bisect_right(self.stops, self._get_value(thresholds)) - 1, 0) / (len(self.stops) - 1)

    def get_step_options(self, thresholds: Thresholds, total: int, direction: int) -> dict[str, object]:
        """Return the options for the next stop in `direction` (+1 or -1). They are empty at the end of the scale."""
        value = self._get_value(thresholds)
        next_stops = [stop for stop in self.stops[::direction] if (stop - value) * direction > 0]
        return {self.option: next_stops[0]} if next_stops else {}

    def parse_input(self, text: str) -> dict[str, object]:
        """Return the options that `text` sets. A confidence such as 60 is a percentage."""
        is_percentage = self.option == "min_confidence" and text.strip().isdigit() and text.strip("0 ") not in ("", "1")
        return {self.option: f"{text}%" if is_percentage else text}

    def _get_value(self, thresholds: Thresholds) -> _Number:
        value = thresholds.get_values()[self.option]
        return value if isinstance(value, Fraction | int) else UNLIMITED_LENGTH


class _SupportControl(ThresholdControl):
    """Sets `min_support` or `min_count`, on a logarithmic scale."""

    def format_value(self, thresholds: Thresholds, total: int) -> str:
        count, support = thresholds.resolve_min_count(total), thresholds.min_support
        if count is None:
            return "none"
        return f"{self.format_number(support) if support else format_percent(count / total)} = {count:,}"

    def get_slider_position(self, thresholds: Thresholds, total: int) -> float:
        return min(math.log(thresholds.resolve_min_count(total) or 1) / math.log(max(total, 2)), 1)

    def get_step_options(self, thresholds: Thresholds, total: int, direction: int) -> dict[str, object]:
        current_count = thresholds.resolve_min_count(total) or 1
        for support in self.stops[::direction]:
            count = math.ceil(support * total)
            if (count - current_count) * direction > 0:
                return {"min_support": support} if count >= _MIN_COUNT_AS_FRACTION else {"min_count": count}
        return {}

    def parse_input(self, text: str) -> dict[str, object]:
        """Read a whole number of 1 or more as a count. A comma separates thousands, except in "0,5"."""
        number = text if text.strip().startswith("0,") else text.replace(",", "")
        try:
            is_count = "%" not in text and "." not in text and parse_fraction(number) >= 1
        except ValueError:
            is_count = False
        return {"min_count" if is_count else "min_support": text}


def _format_exact_percent(fraction: _Number) -> str:
    text = format_fraction(Fraction(fraction) * 100)
    is_short_decimal = len(text) <= _MAX_EXACT_PERCENT_LENGTH and "/" not in text
    return f"{text}%" if is_short_decimal else format_percent(float(fraction))


def _format_length(length: _Number) -> str:
    return "any" if length == UNLIMITED_LENGTH else f"≤ {format_quantity(int(length), 'item')}"


_HELP = frozendict(
    min_support="Minimum support of an itemset. Type a fraction of the baskets (1% or 0.01) or a count (100).",
    min_confidence="Minimum confidence, 0 to 100%: of the baskets with a rule's If side, those with its Then side.",
    min_lift="Minimum lift: confidence divided by the Then side's support. Below 1, the sides avoid each other.",
    max_length="Maximum number of items in an itemset or a rule: a number, or any.",
    max_consequent="Maximum number of items in a rule's Then side (consequent): a number, or any.",
)
THRESHOLD_CONTROLS: Mapping[str, ThresholdControl] = {
    "support": _SupportControl("min_support", _SUPPORT_STOPS, _format_exact_percent),
    "confidence": ThresholdControl("min_confidence", _LINEAR_STOPS, _format_exact_percent),
    "lift": ThresholdControl("min_lift", _LIFT_STOPS, lambda lift: f"{float(lift):.4g}"),
    "length": ThresholdControl("max_length", [*range(1, 9), UNLIMITED_LENGTH], _format_length),
    "then side": ThresholdControl("max_consequent", [1, 2, 3, UNLIMITED_LENGTH], _format_length),
}


def list_threshold_names(view: View) -> list[str]:
    """Return the keys of `THRESHOLD_CONTROLS` that apply to `view`."""
    if view is SEQUENCES_VIEW:  # its command also takes the thresholds of rules, but this view lists patterns
        return ["support", "length"]
    return [name for name, control in THRESHOLD_CONTROLS.items() if control.option in view.command.options]
