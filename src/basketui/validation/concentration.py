"""How concentrated one rule's baskets are by customer and time, and which items are probably fees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from basketui.arrays import BoolArray
from basketui.data.baskets import Baskets
from basketui.formatting import format_percent, format_quantity
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.results import Entry
from basketui.rules.basket_statistics import get_basket_attributes, read_times_if_valid

MAX_PERIODS = 60  # the limit on the length of `counts_by_period`, unless the data spans more years than this
MIN_FEE_CONCENTRATION = 0.9
"""The fraction of an item's baskets that must be huge, or anonymous, for it to be a likely fee."""

# Rare products also occur only in large orders, so a fee must be among the most frequent items of such baskets.
_MIN_FEE_COUNT = 10
_MIN_FEE_RELATIVE_COUNT = 0.75
_FEE_NAME_PATTERN = r"(?i)\b(postage|carriage|shipping|delivery|freight|fees?|(sur)?charges?)$"
_DAYS_PER_PERIOD = frozendict({"1h": 1 / 24, "1d": 1, "1w": 7, "1mo": 31, "1q": 92, "1y": 366})


@dataclass(frozen=True)
class RuleConcentration:
    """A value is None if the data has no customer column, or the rule has no baskets."""

    customer_count: int | None
    top_two_share: float | None
    anonymous_share: float | None
    median_basket_size: float | None
    counts_by_period: pl.DataFrame
    """The start of each `period`, the rule's `count` in it, and its number of `baskets`. Empty with no time column."""
    warnings: list[str]


def measure_concentration(baskets: Baskets, rule: Entry, job: Job) -> RuleConcentration:
    attributes = get_basket_attributes(baskets, job)
    contains_rule = get_basket_index(baskets).find_basket_mask([item for side in rule for item in side])
    basket_ids = np.flatnonzero(contains_rule)
    summary = attributes.summarize_baskets(basket_ids)
    statistics = summary.row(0, named=True)
    conditions = summary.select(**attributes.build_warning_conditions()).row(0, named=True)
    labels = [label for label, applies in conditions.items() if applies]
    return RuleConcentration(
        statistics["customers"],
        statistics["top_two_share"],
        statistics["anonymous_share"],
        statistics["median_basket_size"],
        _count_by_period(baskets, contains_rule, job),
        [_explain_warning(label, statistics, attributes.overall_statistics, len(basket_ids)) for label in labels],
    )


def find_likely_fees(baskets: Baskets, job: Job) -> dict[int, str]:
    """Return the id of each item that is probably a fee, with the reason, in descending order of count."""
    if baskets.source.read_options.layout == "table":
        return {}
    attributes = get_basket_attributes(baskets, job)
    counts = baskets.item_counts
    has_fee_name = baskets.items["name"].str.contains(_FEE_NAME_PATTERN).to_numpy() & (counts > 0)
    reasons = dict.fromkeys(np.flatnonzero(has_fee_name).tolist(), "it is named like a charge")
    unusual_baskets = {"huge": baskets.sizes > attributes.huge_size_threshold}
    if attributes.customers is not None:
        unusual_baskets["anonymous"] = attributes.customers == 0
    for label, mask in unusual_baskets.items():
        if not 0 < mask.mean() < MIN_FEE_CONCENTRATION / 2:
            continue
        job.raise_if_cancelled()
        unusual_counts = get_basket_index(baskets).count_items(np.flatnonzero(mask))
        is_frequent = unusual_counts >= max(_MIN_FEE_COUNT, _MIN_FEE_RELATIVE_COUNT * unusual_counts.max())
        for item in np.flatnonzero((unusual_counts >= MIN_FEE_CONCENTRATION * counts) & is_frequent).tolist():
            percentage = format_percent(unusual_counts[item] / counts[item])
            reasons[item] = f"{percentage} of its baskets are {label}, against {format_percent(mask.mean())} of all"
    return {item: reasons[item] for item in sorted(reasons, key=lambda item: (-int(counts[item]), item))}


def _explain_warning(label: str, statistics: Mapping[str, Any], overall: Mapping[str, Any], basket_count: int) -> str:
    quantity = format_quantity(basket_count, "basket")
    match label:
        case "huge baskets":
            size, overall_size = statistics["median_basket_size"], overall["median_basket_size"]
            return f"Its median basket has {size:g} items, against {overall_size:g} for all baskets."
        case "one week":
            return f"One week has {format_percent(statistics['week_share'])} of its {quantity}."
        case "anonymous":
            return f"No customer is known for {format_percent(statistics['anonymous_share'])} of its {quantity}."
    subject = "One customer has" if statistics["customers"] == 1 else "Two customers have"
    return f"{subject} {format_percent(statistics['top_two_share'])} of its {quantity}."


def _count_by_period(baskets: Baskets, contains_rule: BoolArray, job: Job) -> pl.DataFrame:
    times = read_times_if_valid(baskets, job)
    if times is None or not times.count():
        return pl.DataFrame(schema={"period": pl.Datetime, "count": pl.UInt32, "baskets": pl.UInt32})
    first_time, last_time = times.drop_nulls().sort()[[0, -1]]
    if times.dtype.is_temporal():
        day_count = (last_time - first_time).total_seconds() / 86_400
        period = next((period for period, days in _DAYS_PER_PERIOD.items() if day_count < days * MAX_PERIODS), "1y")
        periods = times.dt.replace_time_zone(None).dt.truncate(period)
    else:
        width = (last_time - first_time) / MAX_PERIODS or 1
        if (times == times.round()).all():
            width = math.ceil(width)
        periods = (times - first_time) // width * width + first_time
    frame = pl.DataFrame({"period": periods, "count": contains_rule}).drop_nulls()
    return frame.group_by("period").agg(pl.sum("count"), baskets=pl.len()).sort("period")
