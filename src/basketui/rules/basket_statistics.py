"""Statistics of the baskets that contain each rule: their customers, their dates and their sizes."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from basketui.arrays import Int64Array, IntArray, compute_offsets
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.rules.rule_counts import RuleCounts

# The fractions of a rule's baskets from which a warning is given.
TOP_TWO_WARNING_FRACTION = 1 / 2
ONE_WEEK_WARNING_FRACTION = 2 / 3
ANONYMOUS_WARNING_FRACTION = 0.9
# A basket is huge if its size exceeds both this number and this multiple of the median.
HUGE_BASKET_MIN_SIZE = 20
HUGE_BASKET_MEDIAN_MULTIPLE = 8

# A key packs a group index above a 32-bit value, so that one sort orders the values within each group.
# This takes less than half the time of a polars `group_by`.
_VALUE_BITS = 32
_VALUE_MASK = (1 << _VALUE_BITS) - 1


@dataclass(frozen=True)
class BasketAttributes:
    """One value per basket. In `customers` and `days`, 0 means unknown, and None that the role is absent."""

    sizes: IntArray
    customers: IntArray | None
    days: IntArray | None

    @cached_property
    def huge_size_threshold(self) -> float:
        return max(HUGE_BASKET_MIN_SIZE, HUGE_BASKET_MEDIAN_MULTIPLE * float(np.median(self.sizes)))

    @cached_property
    def overall_statistics(self) -> dict[str, float | None]:
        return self.summarize_baskets(np.arange(len(self.sizes))).row(0, named=True)

    def summarize_baskets(self, basket_ids: IntArray) -> pl.DataFrame:
        return self.summarize_groups(1, np.zeros_like(basket_ids), basket_ids)

    def summarize_groups(self, group_count: int, groups: IntArray, basket_ids: IntArray) -> pl.DataFrame:
        """Return a row of statistics for each group of baskets. Basket `basket_ids[i]` is in group `groups[i]`."""
        basket_counts = np.bincount(groups, minlength=group_count)
        group_keys = groups.astype(np.int64) << _VALUE_BITS

        def sort_known_keys(values: IntArray) -> Int64Array:
            keys = np.sort(group_keys | values[basket_ids])
            return keys[keys & _VALUE_MASK > 0]

        def to_fractions(counts: IntArray) -> pl.Series:
            return pl.Series(counts / np.where(basket_counts, basket_counts, np.nan), nan_to_null=True)

        columns = {"median_basket_size": _compute_medians(np.sort(group_keys | self.sizes[basket_ids]), basket_counts)}
        columns["customers"] = pl.repeat(None, group_count, dtype=pl.UInt32, eager=True)
        for name in ("top_two_share", "anonymous_share", "week_share"):
            columns[name] = pl.repeat(None, group_count, dtype=pl.Float64, eager=True)
        if self.customers is not None:
            keys = sort_known_keys(self.customers)
            customer_counts, top_two_counts = _count_customers(keys, group_count)
            columns["customers"] = pl.Series(customer_counts, dtype=pl.UInt32)
            columns["top_two_share"] = to_fractions(top_two_counts)
            known_counts = np.bincount(keys >> _VALUE_BITS, minlength=group_count)
            columns["anonymous_share"] = to_fractions(basket_counts - known_counts)
        if self.days is not None:
            columns["week_share"] = to_fractions(_count_busiest_week(sort_known_keys(self.days), group_count))
        return pl.DataFrame(columns)

    def build_warning_conditions(self) -> dict[str, pl.Expr]:
        """Return each warning's label and its condition over the columns of `summarize_groups`."""
        has_few_customers = self._is_unusually_high("top_two_share", TOP_TWO_WARNING_FRACTION)
        return {
            "1 customer": has_few_customers & (pl.col("customers") == 1),
            "2 customers": has_few_customers & (pl.col("customers") == 2),
            "few customers": has_few_customers & (pl.col("customers") > 2),
            "anonymous": self._is_unusually_high("anonymous_share", ANONYMOUS_WARNING_FRACTION),
            "one week": self._is_unusually_high("week_share", ONE_WEEK_WARNING_FRACTION),
            "huge baskets": pl.col("median_basket_size") > self.huge_size_threshold,
        }

    def _is_unusually_high(self, column: str, threshold: float) -> pl.Expr:
        """Test that `column` reaches `threshold`, while its value for all baskets is under half of that."""
        overall = self.overall_statistics[column]
        return (pl.col(column) >= threshold) & (overall is not None and overall < threshold / 2)


class _AttributeCache:
    """A slot for `Baskets.get_derived`, whose factory cannot take the job that reading the attributes needs."""

    def __init__(self, baskets: Baskets) -> None:
        self.attributes: BasketAttributes | None = None


def get_basket_attributes(baskets: Baskets, job: Job) -> BasketAttributes:
    """Return the attributes of `baskets`, which are read from the source on the first call."""
    cache = baskets.get_derived(_AttributeCache)
    if cache.attributes is None:
        customers = read_customer_codes(baskets, job)
        days = None
        times = read_times_if_valid(baskets, job)
        if times is not None and times.dtype.is_temporal():
            dates = times.dt.date().to_physical()
            days = (dates - (dates.min() or 0) + 1).fill_null(0).to_numpy()
        cache.attributes = BasketAttributes(baskets.sizes, customers, days)
    return cache.attributes


def read_customer_codes(baskets: Baskets, job: Job) -> IntArray | None:
    """Return each basket's customer as a number from 1, or 0 if anonymous. Return None with no customer column."""
    customers = baskets.source.read_customers(job)
    return None if customers is None else customers.rank("dense").fill_null(0).to_numpy()


def read_times_if_valid(baskets: Baskets, job: Job) -> pl.Series | None:
    """Return each basket's time, or None if there is no time column or its dates are ambiguous or invalid."""
    with suppress(InputError):
        return baskets.source.read_times(job)
    return None


def add_basket_statistics(rules: RuleCounts, job: Job) -> RuleCounts:
    """Add the columns of `BasketAttributes.summarize_groups`, and `warning`."""
    attributes = get_basket_attributes(rules.baskets, job)
    set_ids, first_rows, set_indices = np.unique(rules.get_column("itemset"), return_index=True, return_inverse=True)
    counts = rules.get_column("count")[first_rows]
    summaries = [attributes.summarize_groups(0, set_ids[:0], set_ids[:0])]  # supplies the schema if there are no rules
    completed_count = 0
    batches = get_basket_index(rules.baskets).iter_basket_ids(rules.sets.take(set_ids), counts, job)
    for set_count, groups, basket_ids in batches:
        job.report_progress("Summarizing each rule's baskets", completed_count / len(set_ids))
        summaries.append(attributes.summarize_groups(set_count, groups, basket_ids))
        completed_count += set_count
    labels = [pl.when(applies).then(pl.lit(label)) for label, applies in attributes.build_warning_conditions().items()]
    summary = pl.concat(summaries).with_columns(warning=pl.concat_str(labels, separator=", ", ignore_nulls=True))
    return rules.with_columns(**summary[set_indices].to_dict())


def _compute_medians(sorted_keys: Int64Array, group_sizes: IntArray) -> pl.Series:
    values = np.append(sorted_keys & _VALUE_MASK, 0)  # the padding keeps an empty last group in bounds
    starts = compute_offsets(group_sizes)[:-1]
    medians = (values[starts + (group_sizes - 1) // 2] + values[starts + group_sizes // 2]) / 2
    return pl.Series(np.where(group_sizes, medians, np.nan), nan_to_null=True)


def _count_customers(sorted_keys: Int64Array, group_count: int) -> tuple[IntArray, IntArray]:
    """Return each group's number of distinct customers, and the number of baskets of its top two."""
    run_starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    run_lengths = np.diff(run_starts, append=len(sorted_keys))
    run_keys = np.sort(sorted_keys[run_starts] & ~_VALUE_MASK | run_lengths)
    customer_counts = np.bincount(run_keys >> _VALUE_BITS, minlength=group_count)
    basket_counts = np.append(run_keys & _VALUE_MASK, [0, 0])  # padded, so that indices −1 and −2 are in bounds
    ends = np.cumsum(customer_counts)
    largest = np.where(customer_counts > 0, basket_counts[ends - 1], 0)
    second_largest = np.where(customer_counts > 1, basket_counts[ends - 2], 0)
    return customer_counts, largest + second_largest


def _count_busiest_week(sorted_keys: Int64Array, group_count: int) -> Int64Array:
    """Return each group's largest number of baskets within seven consecutive days."""
    window_counts = sorted_keys.searchsorted(sorted_keys + 7) - np.arange(len(sorted_keys))
    max_counts = np.zeros(group_count, dtype=np.int64)
    np.maximum.at(max_counts, sorted_keys >> _VALUE_BITS, window_counts)
    return max_counts
