"""Formatting of numbers, words and user-supplied text for display."""

import math
import re
from collections.abc import Iterable, Sequence
lazy from difflib import get_close_matches

# Control characters, line separators, lone surrogates, and bidirectional formatting characters.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MIN_WORD_SIMILARITY = 0.75
_SECONDS_BY_UNIT = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


def escape_control_characters(text: object) -> str:
    r"""Return `text` as one line that is safe to write to a terminal.

    >>> escape_control_characters("tea\x1b[2J\n")
    'tea\\x1b[2J\\n'
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    """Join `words` as in a sentence: "tea, jam and oil"."""
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def find_close_matches(query: str, names: Iterable[str], limit: int = 3) -> list[str]:
    """Return up to `limit` of the `names` that contain `query`, or else that are similar to it. Case is ignored.

    >>> find_close_matches("mlik", ["Muesli", "Whole milk"], 1)
    ['Whole milk']
    """
    original_names = {name.casefold(): name for name in names}
    query = query.casefold()
    matches = sorted((name for name in original_names if query in name), key=len)
    if not matches:
        # `query` may be a misspelling of one word in a longer name.
        words = {word for name in original_names for word in name.split()}
        closest_word = set(get_close_matches(query, words, n=1, cutoff=_MIN_WORD_SIMILARITY))
        matches = sorted((name for name in original_names if closest_word.intersection(name.split())), key=len)
        matches += get_close_matches(query, original_names, n=limit)
    return [original_names[name] for name in dict.fromkeys(matches)][:limit]


def format_quantity(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`: "1 rule", "1,200 rules"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_count(value: float) -> str:
    return f"{value:,.0f}"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. No other value is rounded to 0% or 100%."""
    percent = fraction * 100
    if percent in (0, 100):
        return f"{percent:.0f}%"
    if abs(percent) < 10:
        return f"{percent:.{max(2, _count_decimals_for_two_digits(percent))}f}%"
    if percent < 100:
        percent = min(percent, 99.9)
    return f"{percent:.1f}%"


def format_ratio(value: float) -> str:
    """Format a lift or a similar measure with about three significant digits."""
    magnitude = abs(value)
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if 0 < magnitude < 0.1:
        return f"{value:.{_count_decimals_for_two_digits(value)}f}"
    if magnitude >= 1000:
        return f"{value:,.0f}"
    return f"{value:.1f}" if magnitude >= 100 else f"{value:.2f}"


def _count_decimals_for_two_digits(value: float) -> int:
    """Return the number of decimal places that show two significant digits of a non-zero `value`."""
    return 1 - math.floor(math.log10(abs(value)))


def format_p_value(p_value: float) -> str:
    if p_value < 1e-300:
        return "<1e-300"
    return f"{p_value:.3f}" if p_value >= 0.001 else f"{p_value:.0e}"


def format_yes_no(value: bool) -> str:
    return "yes" if value else "no"


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in the decimal units that `--memory` accepts."""
    if byte_count < 1e6:
        return f"{math.ceil(byte_count / 1e3)} kB"
    if byte_count < 999.5e6:
        return f"{byte_count / 1e6:.3g} MB"
    return f"{byte_count / 1e9:.1f} GB"


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that gives a value of at least 1."""
    for unit, unit_seconds in _SECONDS_BY_UNIT:
        if seconds >= unit_seconds:
            amount = f"{seconds / unit_seconds:,.1f}".removesuffix(".0")
            return f"{amount} {unit}"
    return f"{seconds * 1000:.0f} ms"
