"""Row selection: the filter language (`if:bread then:milk -coffee lift>2`), marks and the pruning options."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt, ne
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from basketui.arrays import BoolArray
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.formatting import escape_control_characters, find_close_matches, format_count, format_percent, join_words
from basketui.job import Job
from basketui.options.settings import Settings
from basketui.options.types import parse_fraction
from basketui.results import Entry, Measure, Results, Side
from basketui.rules.rules import Rules

type HiddenCounts = list[tuple[int, str]]  # numbers of hidden rows, each with its reason, such as (12, "redundant")

_OPERATORS = frozendict({">=": ge, "<=": le, "!=": ne, "==": eq, "=": eq, ">": gt, "<": lt})
_BOOLEANS = frozendict({"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False})
_MAX_SUGGESTION_CANDIDATES = 5000

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_TERM_PREFIX = re.compile(r"\s*(?P<negation>-?)(?:(?P<side>if|then):)?", re.IGNORECASE)
# An = after a space is a comparison only if a space follows it too: `tea =jam` is two names.
_COMPARISON = re.compile(
    rf"(?P<measure>[^\W\d]\w*)(?P<operator>\s*(?:[<>!=]=|[<>])\s*|\s+=\s+|=)(?P<value>{_QUOTED}|[^\s|]*)(?!\S)"
)
_NAME = re.compile(rf"""(?P<exact>=?+)(?P<text>{_QUOTED}|[^\s|"'][^\s|]*)""", re.DOTALL)
_ESCAPE = re.compile(r"""\\(["'\\]|x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|[nrt])""")
_THOUSANDS_SEPARATED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class NamePattern(NamedTuple):
    text: str
    is_exact: bool = False

    def match_items(self, baskets: Baskets) -> BoolArray:
        """Return a mask over item ids. An exact pattern that matches nothing raises `InputError`."""
        keys = baskets.items["key"]
        folded_names = baskets.get_derived(_fold_item_names)
        if not self.is_exact:
            is_in_name = folded_names.str.contains(_fold_text(self.text), literal=True)
            return (is_in_name | (keys.str.to_lowercase() == self.text.lower())).to_numpy()
        for mask in (baskets.items["name"] == self.text, keys == self.text, folded_names == _fold_text(self.text)):
            if mask.any():
                return mask.to_numpy()
        return np.asarray(np.arange(len(keys)) == baskets.find_item_id(self.text))


@dataclass(frozen=True)
class ItemTerm:
    is_negated: bool
    side: Side
    patterns: tuple[NamePattern, ...]  # an item on `side` must match one of them

    def match_items(self, baskets: Baskets) -> BoolArray:
        return np.asarray(np.logical_or.reduce([pattern.match_items(baskets) for pattern in self.patterns]))

    def match_rows(self, results: Results, job: Job) -> BoolArray:
        job.raise_if_cancelled()
        mask = results.contains_any(self.match_items(results.baskets), self.side)
        return ~mask if self.is_negated else mask


@dataclass(frozen=True)
class ComparisonTerm:
    is_negated: bool
    measure_name: str
    operator: str
    value: str
    text: str  # the term as typed, without its negation

    def resolve_ambiguity(self, baskets: Baskets) -> ComparisonTerm | ItemTerm:
        """Return an item term if the text names items, as `Play=No` does in an attribute table."""
        attribute_prefix = f"{self.measure_name}="
        prefix = attribute_prefix if self.text.startswith(attribute_prefix) else self.text
        if baskets.get_derived(_fold_item_names).str.contains(rf"\b{pl.escape_regex(_fold_text(prefix))}").any():
            return ItemTerm(self.is_negated, "any", (NamePattern(self.measure_name + self.operator + self.value),))
        return self

    def match_rows(self, results: Results, job: Job) -> BoolArray:
        job.raise_if_cancelled()
        measure = results.resolve_measure(self.measure_name)
        if not self.value:
            raise InputError(f"{self.text.strip()} needs a value, as in lift>2, conf>=50% or redundant=no.")
        # The dtype comes from zero rows, so that an invalid value is rejected before a slow measure is computed.
        dtype = results.take_rows(slice(0)).compute_measures([measure.name], job).dtypes[0]
        condition = self._build_condition(measure, measure.build_expression(results.total_count), dtype)
        frame = results.prepare_measures([measure.name], job).frame
        return frame.lazy().select(condition.fill_null(False) != self.is_negated).collect().to_series().to_numpy()

    def match_values(self, measure: Measure, values: NDArray[np.number]) -> BoolArray:
        """Return whether each of these values of a numeric `measure` passes."""
        return np.asarray(_OPERATORS[self.operator](values, self.parse_number(measure)) != self.is_negated)

    def parse_number(self, measure: Measure) -> float:
        """Return `value` as the nearest float. Measures are correctly rounded too, so equal fractions compare equal."""
        number = _parse_float(self.value)
        if math.isnan(number):
            raise InputError(f'{measure.name} needs a number, such as 2, 0.5 or 50%, not "{self.value}".')
        if measure.format_value is format_percent and number > 1:
            raise InputError(f'{measure.name} is a fraction, such as 0.5 or 50%, and cannot be "{self.value}".')
        if measure.format_value is format_count and self.value.endswith("%"):
            raise InputError(f'{measure.name} is a count, and cannot be "{self.value}". For a fraction, use support.')
        return number

    def _build_condition(self, measure: Measure, column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        compare: Callable[..., pl.Expr] = _OPERATORS[self.operator]
        if dtype.is_numeric():
            return compare(column, self.parse_number(measure))
        if self.operator not in ("=", "==", "!="):
            raise InputError(f"{measure.name} is not a number. Compare it with = or !=.")
        value = self.value.lower()
        if dtype == pl.Boolean:
            if value not in _BOOLEANS:
                raise InputError(f'{measure.name} is yes or no, not "{self.value}".')
            return compare(column, _BOOLEANS[value])
        if isinstance(dtype, pl.Enum):
            labels = {category: measure.format_value(category) for category in dtype.categories}
            matches = [category for category in labels if value in category]
            matches = matches or [category for category, label in labels.items() if value in label]
            if not matches:
                choices = join_words([f'"{label}"' for label in labels.values()], "or")
                raise InputError(f'{measure.name} is {choices}, not "{self.value}".')
            return compare(column.is_in(matches), True)
        texts = column.cast(pl.String).str.to_lowercase()
        return compare(texts == "" if value == "none" else texts.str.contains(value, literal=True), True)


@dataclass(frozen=True)
class RowFilter:
    terms: tuple[ItemTerm | ComparisonTerm, ...]  # a row must pass all of them

    def match_rows(self, results: Results, job: Job) -> BoolArray:
        cache = results.filter_mask_cache
        masks = {}
        slow_terms = []
        for term in self._resolve_terms(results.baskets):
            if isinstance(term, ComparisonTerm) and results.resolve_measure(term.measure_name).add_columns:
                slow_terms.append(term)
            else:
                cached_mask = cache.get(term)
                masks[term] = term.match_rows(results, job) if cached_mask is None else cached_mask
        cache.clear()  # only now, so that a half-typed or cancelled term keeps the other terms' masks
        cache.update(masks.items())
        mask = np.ones(len(results), dtype=np.bool_)
        for term_mask in masks.values():
            mask &= term_mask
        # Measures that need more than counts are computed only for the remaining rows.
        for term in slow_terms:
            mask[mask] = term.match_rows(results.filter_rows(mask), job)
        return mask

    def list_required_items(self, baskets: Baskets) -> list[tuple[Side, BoolArray]]:
        """Return masks over item ids. A passing row has an item of each mask on its side."""
        return [(term.side, term.match_items(baskets)) for term in self._list_item_terms(baskets, is_negated=False)]

    def list_forbidden_items(self, baskets: Baskets) -> list[tuple[Side, BoolArray]]:
        """Return masks over item ids. A passing row has no item of any mask on its side."""
        return [(term.side, term.match_items(baskets)) for term in self._list_item_terms(baskets, is_negated=True)]

    def list_comparisons(self, baskets: Baskets) -> list[ComparisonTerm]:
        return [term for term in self._resolve_terms(baskets) if isinstance(term, ComparisonTerm)]

    def describe_unmatched_term(self, baskets: Baskets) -> str:
        """Return a hint about the first required name that matches no item, or "" if there is none."""
        for term in self._list_item_terms(baskets, is_negated=False):
            if not term.match_items(baskets).any():
                text = term.patterns[0].text
                suggestions = find_close_matches(text, baskets.item_names[:_MAX_SUGGESTION_CANDIDATES], 1)
                return f'no item has "{text}" in its name' + (f'; try "{suggestions[0]}"' if suggestions else "")
        return ""

    def _resolve_terms(self, baskets: Baskets) -> list[ItemTerm | ComparisonTerm]:
        return [term.resolve_ambiguity(baskets) if isinstance(term, ComparisonTerm) else term for term in self.terms]

    def _list_item_terms(self, baskets: Baskets, is_negated: bool) -> list[ItemTerm]:
        terms = self._resolve_terms(baskets)
        return [term for term in terms if isinstance(term, ItemTerm) and term.is_negated == is_negated]


def parse_filter(text: str) -> RowFilter:
    """Parse a filter. Item names and measures are resolved later, against the rows that it is applied to."""
    text = text.strip()
    if re.search("[\ud800-\udfff]", text):
        raise InputError("The filter contains bytes that are not valid text.")
    terms: list[ItemTerm | ComparisonTerm] = []
    position = 0
    while position < len(text):
        prefix = cast(re.Match[str], _TERM_PREFIX.match(text, position))  # the pattern can match the empty string
        is_negated = bool(prefix["negation"])
        side = cast(Side, (prefix["side"] or "any").lower())
        if side == "any" and (match := _COMPARISON.match(text, prefix.end())):
            value = _unquote_text(match["value"])
            terms.append(ComparisonTerm(is_negated, match["measure"], match["operator"].strip(), value, match[0]))
            position = match.end()
        else:
            patterns, position = _parse_name_patterns(text, prefix.end())
            terms.append(ItemTerm(is_negated, side, patterns))
    return RowFilter(tuple(terms))


def format_exact_term(side: Side, names: Sequence[str]) -> str:
    """Return the term that matches any of exactly these items, whatever characters their names contain."""
    escaped_names = (escape_control_characters(name.replace("\\", "\\\\").replace('"', '\\"')) for name in names)
    patterns = (f"={name}" if re.fullmatch(r"[\w/.-]+", name) else f'="{name}"' for name in escaped_names)
    return ("" if side == "any" else f"{side}:") + "|".join(patterns)


def _parse_name_patterns(text: str, position: int) -> tuple[tuple[NamePattern, ...], int]:
    """Parse the |-separated names that start at `position`. Return them and the position after them."""
    patterns = []
    while match := _NAME.match(text, position):
        patterns.append(NamePattern(_unquote_text(match["text"]), bool(match["exact"])))
        position = match.end()
        if position == len(text) or text[position].isspace():
            return tuple(patterns), position
        if text[position] != "|":
            raise InputError(f"Put a space after {match[0]}.")
        position += 1
    remainder = text[position:].removeprefix("=")
    if remainder.startswith(('"', "'")):
        raise InputError(f"The quote in {remainder} is not closed.")
    if remainder.startswith("|"):
        raise InputError("| goes between two items, with no spaces, as in milk|cream.")
    prefix = text.removesuffix(remainder).split()[-1]
    raise InputError(f"{prefix} needs an item directly after it, as in {prefix}milk.")


def _parse_float(text: str) -> float:
    """Parse a decimal, a percentage or a fraction. Return NaN if `text` is none of these."""
    text = text.replace("∞", "inf").replace("−", "-")
    if _THOUSANDS_SEPARATED.fullmatch(text):
        text = text.replace(",", "")
    try:
        if not re.search("[%/,]", text):
            return float(text)
        magnitude = float(parse_fraction(text.removeprefix("-")))
    except ValueError:
        return math.nan
    return -magnitude if text.startswith("-") else magnitude


def _unquote_text(text: str) -> str:
    if not re.fullmatch(_QUOTED, text, re.DOTALL):
        return text
    return _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), text[1:-1])


def _fold_series(texts: pl.Series) -> pl.Series:
    """Remove case and accents, which are hard to type over a remote connection."""
    return texts.str.normalize("NFKD").str.replace_all("[\u0300-\u036f]", "").str.to_lowercase()


def _fold_text(text: str) -> str:
    return str(_fold_series(pl.Series([text])).item())


def _fold_item_names(baskets: Baskets) -> pl.Series:
    return _fold_series(baskets.items["name"])


@dataclass(frozen=True)
class SelectedRows:
    results: Results
    hidden_counts: HiddenCounts

    def filter_rows(self, mask: BoolArray, reason: str) -> SelectedRows:
        return self if mask.all() else self.replace_results(self.results.filter_rows(mask), reason)

    def replace_results(self, remaining: Results, reason: str) -> SelectedRows:
        """Return the selection of `remaining`, with the rows that it lacks counted under `reason`."""
        hidden_count = len(self.results) - len(remaining)
        hidden_counts = [*self.hidden_counts, (hidden_count, reason)] if hidden_count else self.hidden_counts
        return SelectedRows(remaining, hidden_counts)


def select_rows(results: Results, settings: Settings, marks: Mapping[Entry, str], job: Job) -> SelectedRows:
    """Apply `--filter`, `--marked` and, to rules, `--holds` and the pruning options. The row order is kept."""
    selected = SelectedRows(results, [])
    if settings.selection.filter:
        row_filter = parse_filter(settings.selection.filter)
        hint = row_filter.describe_unmatched_term(results.baskets)
        reason = f"filtered out ({hint})" if hint else "filtered out"
        selected = selected.filter_rows(row_filter.match_rows(results, job), reason)
    if marked := settings.selection.marked:
        reason = {"any": "not marked", "none": "already marked"}.get(marked, f"not marked {marked}")
        selected = selected.filter_rows(_match_marks(selected.results, marks, marked), reason)
    if not isinstance(results, Rules):
        return selected
    if settings.holdout.holds and "holds" not in results.measures:
        raise InputError("--holds needs held-out baskets. Add --holdout 25%, or --holdout with a date.")
    for is_enabled, measure_name, required_value, reason in (
        (settings.holdout.holds, "holds", "holds", "not shown to hold"),
        (settings.pruning.non_redundant, "redundant", False, "redundant"),
        (settings.pruning.significant, "significant", True, "not significant by Fisher's test"),
    ):
        if is_enabled:
            values = selected.results.compute_measures([measure_name], job).to_series()
            selected = selected.filter_rows(values.eq_missing(required_value).to_numpy(), reason)
    return selected


def _match_marks(results: Results, marks: Mapping[Entry, str], marked: str) -> BoolArray:
    """Return the rows that pass `--marked`, whose value is a mark, "any" or "none"."""
    rows = results.find_rows([entry for entry, mark in marks.items() if mark and marked in (mark, "any", "none")])
    mask = np.zeros(len(results), dtype=np.bool_)
    mask[rows[rows >= 0]] = True
    return ~mask if marked == "none" else mask
