"""The option groups that are fields of `Settings`. Field names are public: options, keywords and keys in the store."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from fractions import Fraction
from typing import NamedTuple, Self, override

from basketui.errors import InputError
from basketui.options import types
from basketui.options.types import COUNT_TYPE, FLAG_TYPE, OptionGroup, ValueType, define_option, parse_fraction

RULE_THRESHOLD_NAMES = frozenset({"min_confidence", "min_lift", "max_consequent"})  # Not for itemsets or patterns.
SECONDS_PER_UNIT = frozendict(s=1, min=60, h=3_600, d=86_400, w=604_800)
_UNIT_PATTERNS = frozendict(s="s|secs?|seconds?", min="m|mins?|minutes?", h="h|hours?", d="d|days?", w="w|weeks?")
_VERIFY_HELP = "Mine again with a second algorithm, and check that the results are equal."


class Gap(NamedTuple):
    """A distance between two steps of a sequence. `unit` is a key of `SECONDS_PER_UNIT`, or empty for positions."""

    amount: Fraction
    unit: str = ""

    def __str__(self) -> str:
        return types.format_fraction(self.amount) + self.unit


def _parse_gap(value: object) -> Gap:
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():f}s" if value % timedelta(days=1) else f"{value.days}d"
    text = str(value).strip()
    if "%" in text or text.endswith("M"):  # A capital M could mean months, which have no fixed length.
        raise ValueError(value)
    for unit, pattern in _UNIT_PATTERNS.items():
        if match := re.fullmatch(rf"(.*\d) ?({pattern})", text.lower()):
            return Gap(parse_fraction(match[1]), unit)
    return Gap(parse_fraction(text))


def parse_class_weight(text: str) -> tuple[str, Fraction]:
    """Split `VALUE=W` into the class value and its signed weight. The value may contain `=`, as `<=50K` does."""
    class_value, separator, weight = (part.strip() for part in text.rpartition("="))
    if not separator:
        raise ValueError(text)
    if weight.startswith("-"):
        return class_value, -parse_fraction(weight.removeprefix("-"))
    return class_value, parse_fraction(weight.removeprefix("+"))


def _validate_class_weight(value: object) -> str:
    parse_class_weight(str(value))
    return str(value)


def _parse_seed(value: object) -> object:
    return 0 if str(value) == "0" else COUNT_TYPE.parse(value)


_SUPPORT_TYPE = types.define_number_type(
    "FRACTION",
    "a fraction above 0 and up to 1, such as 0.01 or 1% (for a number of baskets, use --min-count)",
    lambda support: 0 < support <= 1,
)
_GAP_TYPE = ValueType("GAP", "a duration such as 30d, 2h, 15min, 45s or 4w, or a number of positions", _parse_gap)
_CLASS_WEIGHT_TYPE = ValueType("VALUE=W", "a class and its weight, such as Yes=1 or No=-0.5", _validate_class_weight)
_SEED_TYPE = ValueType("N", "an integer of 0 or more", _parse_seed)
_KIND_TYPE = types.define_choice_type("frequent", "closed", "maximal")
_ALGORITHM_TYPE = types.define_choice_type("auto", "apriori", "eclat", "fpgrowth")
_SEQUENCE_ALGORITHM_TYPE = types.define_choice_type("auto", "prefixspan", "spade", "gsp", "freespan")
_MARK_TYPE = types.define_choice_type("keep", "reject", "flag", "any", "none")
_VISIT_TYPE = types.define_choice_type("day", "hour", "minute", "basket")
_RANKING_TYPE = types.define_choice_type("leverage", "lift")
_HOLDOUT_TYPE = types.define_text_type("25%|DATE")
_MEASURES_TYPE = types.define_text_type("NAME,NAME")


@dataclass(frozen=True)
class Thresholds(OptionGroup):
    """Mining thresholds. All are inclusive and exact."""

    min_support: Fraction | None = define_option(_SUPPORT_TYPE, "Minimum support: 0.01 or 1%.")
    min_count: int | None = define_option(COUNT_TYPE, "Minimum support as a number of baskets (transactions).")
    min_confidence: Fraction = define_option(types.FRACTION_TYPE, "Minimum confidence: 0.5 or 50%.", Fraction(0))
    min_lift: Fraction = define_option(types.RATIO_TYPE, "Minimum lift.", Fraction(0))
    max_length: int | None = define_option(types.LENGTH_TYPE, "Maximum number of items in an itemset or rule.")
    max_consequent: int = define_option(types.LENGTH_TYPE, "Maximum items in a consequent (default: 1).", 1)

    def __post_init__(self) -> None:
        if self.min_support is not None and self.min_count is not None:
            raise InputError("--min-support and --min-count both set the minimum support. Give one of them.")

    @property
    def is_automatic(self) -> bool:
        return self.min_support is None and self.min_count is None

    @override
    def with_options(self, **values: object) -> Self:
        """Setting `min_support` or `min_count` clears the other."""
        sets_support = values.get("min_support") is not None or values.get("min_count") is not None
        thresholds = replace(self, min_support=None, min_count=None) if sets_support else self
        return OptionGroup.with_options(thresholds, **values)

    def resolve_min_count(self, total_count: int) -> int | None:
        """Return the minimum support as a count out of `total_count` baskets, or None if it is automatic."""
        return self.min_count if self.min_support is None else max(1, math.ceil(self.min_support * total_count))


APPLICATION_THRESHOLDS = Thresholds(min_lift=Fraction(1))
"""The application's defaults. `Settings` keeps this same object until a threshold is given, so `is` detects that."""


@dataclass(frozen=True)
class ItemsetOptions(OptionGroup):
    kind: str = define_option(_KIND_TYPE, "Kind of pattern to list (default: frequent).", "frequent")


@dataclass(frozen=True)
class MinerOptions(OptionGroup):
    algorithm: str = define_option(_ALGORITHM_TYPE, "Mining algorithm (default: auto).", "auto")
    verify: bool = define_option(FLAG_TYPE, _VERIFY_HELP)
    cluster: str | None = define_option(types.define_text_type("ADDRESS"), "Dask cluster to mine on, or local.")


@dataclass(frozen=True)
class ResourceOptions(OptionGroup):
    memory: int | None = define_option(types.BYTE_SIZE_TYPE, "Memory budget (default: half of the available memory).")
    threads: int | None = define_option(COUNT_TYPE, "Number of mining threads (default: one per core).")


@dataclass(frozen=True)
class SelectionOptions(OptionGroup):
    filter: str | None = define_option(types.define_text_type("TEXT"), "Row filter, such as 'then:milk lift>2'.")
    marked: str | None = define_option(_MARK_TYPE, "Keep the rows with this mark.")
    collection: str | None = define_option(types.define_text_type("NAME"), "Mark collection (default: the last used).")
    sort: str | None = define_option(types.define_text_type("MEASURE"), "Measure to sort by, best first.")
    reverse: bool = define_option(FLAG_TYPE, "Reverse the sort order.")
    limit: int | None = define_option(COUNT_TYPE, "Maximum number of rows.")
    measures: tuple[str, ...] = define_option(_MEASURES_TYPE, "Additional measures to show.", is_repeatable=True)


@dataclass(frozen=True)
class PruningOptions(OptionGroup):
    non_redundant: bool = define_option(FLAG_TYPE, "Drop a rule if a more general rule is at least as confident.")
    significant: bool = define_option(FLAG_TYPE, "Keep statistically significant rules (Fisher test, Bonferroni).")


@dataclass(frozen=True)
class HoldoutOptions(OptionGroup):
    holdout: str | None = define_option(_HOLDOUT_TYPE, "Hold out the latest baskets, and validate the rules on them.")
    holds: bool = define_option(FLAG_TYPE, "Keep only the rules that pass hold-out validation.")
    seed: int = define_option(_SEED_TYPE, "Seed of the random split, used without a time column (default: 1).", 1)


@dataclass(frozen=True)
class FindingOptions(OptionGroup):
    min_adjusted_lift: Fraction = define_option(
        types.RATIO_TYPE, "Minimum adjusted lift (default: 1.5).", Fraction(3, 2)
    )
    keep_chance: bool = define_option(FLAG_TYPE, "Keep the rules that are not statistically significant.")
    all_directions: bool = define_option(FLAG_TYPE, "Keep every rule of an itemset, not only the most confident.")
    unfolded: bool = define_option(FLAG_TYPE, "List every finding, not one per family.")
    complements: bool = define_option(FLAG_TYPE, "Keep only the rules between different item groups.")


@dataclass(frozen=True)
class CheckOptions(OptionGroup):
    if_: tuple[str, ...] = define_option(types.ITEM_TYPE, "Antecedent item. Repeatable.", is_repeatable=True)
    then: tuple[str, ...] = define_option(types.ITEM_TYPE, "Consequent item. Repeatable.", is_repeatable=True)


@dataclass(frozen=True)
class TopKOptions(OptionGroup):
    k: int = define_option(COUNT_TYPE, "Number of rules (default: 100).", 100)
    by: str = define_option(_RANKING_TYPE, "Measure to rank by (default: leverage).", "leverage")


@dataclass(frozen=True)
class ContrastOptions(OptionGroup):
    by: str | None = define_option(types.COLUMN_OR_SQL_TYPE, "Column or SQL expression to group the baskets by.")
    min_difference: Fraction = define_option(
        types.FRACTION_TYPE, "Minimum difference in support between groups (default: 1%).", Fraction(1, 100)
    )
    class_weight: tuple[str, ...] = define_option(
        _CLASS_WEIGHT_TYPE, "Weight of a group; other groups have weight 0. Repeatable.", is_repeatable=True
    )

    @override
    def with_options(self, **values: object) -> Self:
        """`class_weight` may also be a mapping from class value to weight."""
        if isinstance(weights := values.get("class_weight"), Mapping):
            values["class_weight"] = [f"{class_value}={weight}" for class_value, weight in weights.items()]
        return super().with_options(**values)


@dataclass(frozen=True)
class RecommendOptions(OptionGroup):
    have: tuple[str, ...] = define_option(types.ITEM_TYPE, "Item in the basket. Repeatable.", is_repeatable=True)


@dataclass(frozen=True)
class SequenceOptions(OptionGroup):
    visit: str = define_option(_VISIT_TYPE, "Merge a customer's baskets within this period (default: day).", "day")
    min_gap: Gap | None = define_option(_GAP_TYPE, "Minimum gap between steps: 30d, 2h, or a number of positions.")
    max_gap: Gap | None = define_option(_GAP_TYPE, "Maximum gap between steps: 30d, 2h, or a number of positions.")
    rules: bool = define_option(FLAG_TYPE, "List sequential rules instead of patterns.")
    no_reorders: bool = define_option(FLAG_TYPE, "Hide the patterns whose last step repeats an earlier item.")
    algorithm: str = define_option(_SEQUENCE_ALGORITHM_TYPE, "Mining algorithm (default: auto).", "auto")
    verify: bool = define_option(FLAG_TYPE, _VERIFY_HELP)
