"""The table of rule measures. Columns, sorting, filters, export, help and the drill-down are derived from it.

For a rule X → Y, n, a and c count the baskets that contain both sides, X and Y, among N baskets. Each count-based
measure is one division of exact products, so equal fractions give equal floats. A measure that is 0/0 is null.

To add a measure, add its entry here. If counts are not enough, give it an `add_columns` function, which can read
`rules.baskets` and its source lines.
"""

from math import inf

import polars as pl

from basketui.formatting import format_count, format_p_value, format_percent, format_ratio, format_yes_no
from basketui.results import (
    COUNT_MEASURE,
    SUPPORT_MEASURE,
    Measure,
    Results,
    define_column_measure,
    divide_exactly,
    index_measures,
)
from basketui.rules.basket_statistics import add_basket_statistics
from basketui.rules.rule_counts import COUNT_COLUMNS, RuleCounts
from basketui.rules.subrules import add_expected_counts, add_fisher_p, add_p_values, add_redundancy, add_significance

RULE_OUTPUT_FIELDS = (*COUNT_COLUMNS, "support", "confidence", "lift", "leverage", "conviction")

n, a, c = (pl.col(name).cast(pl.Float64) for name in COUNT_COLUMNS)  # floats, since products of uint32 overflow


def _divide_or_null(numerator: pl.Expr, denominator: pl.Expr | int) -> pl.Expr:
    return divide_exactly(numerator, denominator).fill_nan(None)


def _format_expected_count(value: float) -> str:
    return f"{value:,.1f}" if abs(value) < 100 else f"{value:,.0f}"


def _define_side_count(side: str, title: str) -> Measure[Results]:
    name, help_text = f"{side}_count", f"The number of baskets that contain the {side}."
    return Measure(name, title, help_text, lambda _: pl.col(name), format_count, heading=f"With {title.lower()}")


# fmt: off
COUNT_BASED_MEASURES: dict[str, Measure[Results]] = index_measures(
    COUNT_MEASURE,
    _define_side_count("antecedent", "If"),
    _define_side_count("consequent", "Then"),
    SUPPORT_MEASURE,
    Measure("confidence", "Conf", "The fraction of the antecedent's baskets that also contain the consequent.",
        lambda _: _divide_or_null(n, a),
        format_percent, "{n} / {a}"),
    Measure("lift", "Lift", "Confidence divided by the consequent's support. It is 1 for independent sides.",
        lambda total: _divide_or_null(n * total, a * c),
        format_ratio, "({n} / {a}) / ({c} / {N})"),
    Measure("leverage", "Leverage", "Support minus the support that independent sides would have.",
        lambda total: _divide_or_null(n * total - a * c, total * total),
        format_ratio, "{n} / {N} − ({a} / {N}) × ({c} / {N})"),
    Measure("conviction", "Conviction", "How many times more often the rule would fail if its sides were independent.",
        lambda total: pl.when(n < a).then(divide_exactly(a * (total - c), (a - n) * total)).when(a > 0).then(inf),
        format_ratio, "(1 − {c} / {N}) / (1 − {n} / {a})"),
    Measure("jaccard", "Jaccard", "Of the baskets that contain either side, the fraction that contain both.",
        lambda _: _divide_or_null(n, a + c - n),
        format_ratio, "{n} / ({a} + {c} − {n})"),
    Measure("cosine", "Cosine", "The geometric mean of the confidences in both directions.",
        lambda _: _divide_or_null(n * n, a * c).sqrt(),
        format_ratio, "{n} / √({a} × {c})"),
    Measure("kulczynski", "Kulczynski", "The arithmetic mean of the confidences in both directions.",
        lambda _: _divide_or_null(n * (a + c), 2 * a * c),
        format_ratio, "({n} / {a} + {n} / {c}) / 2"),
    Measure("zhang", "Zhang", "From −1 (never together) through 0 (independent) to 1 (the consequent never alone).",
        lambda total: _divide_or_null(n * total - a * c, pl.max_horizontal(n * (total - a), a * (c - n))),
        format_ratio, "({n} × {N} − {a} × {c}) / max({n} × ({N} − {a}), {a} × ({c} − {n}))"),
    Measure("certainty", "Certainty", "Confidence minus the consequent's support, relative to its largest value.",
        lambda total: _divide_or_null(n * total - a * c, a * (total - c)),
        format_ratio, "({n} / {a} − {c} / {N}) / (1 − {c} / {N})"),
    Measure("odds_ratio", "Odds", "The odds of the consequent with the antecedent, divided by its odds without.",
        lambda total: _divide_or_null(n * (total - a - c + n), (a - n) * (c - n)),
        format_ratio, "{n} × ({N} − {a} − {c} + {n}) / (({a} − {n}) × ({c} − {n}))"),
)

RULE_MEASURES: dict[str, Measure[RuleCounts]] = index_measures(
    *COUNT_BASED_MEASURES.values(),
    define_column_measure("fisher_p", "Fisher", "The one-sided Fisher p-value of the rule's 2×2 table, uncorrected.",
        format_p_value, add_fisher_p, smaller_is_better=True),
    define_column_measure("length", "Items", "The number of items on both sides.",
        format_count, lambda rules, _: rules.with_columns(length=rules.get_sizes("itemset"))),
    define_column_measure("redundant", "Redundant", "Whether a subset of the antecedent is at least as confident.",
        format_yes_no, add_redundancy, smaller_is_better=True),
    define_column_measure("p_value", "P", "The largest Fisher p-value of an antecedent item's effect, uncorrected.",
        format_p_value, add_p_values, smaller_is_better=True),
    define_column_measure("significant", "Significant", "Whether each antecedent item adds confidence (Bonferroni).",
        format_yes_no, add_significance),
    define_column_measure("expected", "Expected", "The count that basket sizes and sub-rules predict.",
        _format_expected_count, add_expected_counts),
    define_column_measure("adjusted_lift", "Adj lift", "The count divided by the expected count.",
        format_ratio, add_expected_counts),
    Measure("extra_baskets", "Extra", "The count minus the expected count.",
        lambda _: n - pl.col("expected"), _format_expected_count, add_columns=add_expected_counts),
    define_column_measure("customers", "Customers", "The number of known customers in the rule's baskets.",
        format_count, add_basket_statistics),
    define_column_measure("top_two_share", "Top two", "The fraction of the rule's baskets from its top two customers.",
        format_percent, add_basket_statistics, smaller_is_better=True),
    define_column_measure("anonymous_share", "Anonymous", "The fraction of the rule's baskets with no known customer.",
        format_percent, add_basket_statistics, smaller_is_better=True),
    define_column_measure("median_basket_size", "Size", "The median number of items in the rule's baskets.",
        "{:g}".format, add_basket_statistics),
    define_column_measure("warning", "Warning", "Whether the rule depends on few customers, one week or huge baskets.",
        str, add_basket_statistics),
)

# These exist only once findings or hold-out validation have added their column.
OPTIONAL_RULE_MEASURES: dict[str, Measure[RuleCounts]] = index_measures(
    define_column_measure("family", "Family", "The rank of the rule's family: its set of item groups.",
        format_count, smaller_is_better=True),
    define_column_measure("family_size", "Rules", "The number of findings in the family.", format_count),
    define_column_measure("holds", "Holds", "The hold-out verdict: holds, inconclusive (too few baskets) or fails.",
        lambda verdict: "inconclusive" if verdict == "too few" else verdict),
    define_column_measure("later_count", "Later", "The count in the held-out baskets.", format_count),
    define_column_measure("later_confidence", "Later conf", "The confidence in the held-out baskets.", format_percent),
)
# fmt: on
