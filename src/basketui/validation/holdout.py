"""Hold-out validation: mine on one part of the baskets, and test the rules on the other."""

import math
import re
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from basketui.arrays import BoolArray, IntArray
from basketui.data.baskets import Baskets
from basketui.errors import InputError
from basketui.formatting import format_quantity
from basketui.job import Job
from basketui.options.groups import HoldoutOptions
from basketui.options.types import parse_fraction
from basketui.rules.basket_statistics import read_customer_codes
from basketui.rules.rules import Rules
from basketui.rules.subrules import compute_expected_counts, iter_subrule_batches
from basketui.statistics.distributions import compute_poisson_tail
from basketui.statistics.multiple_testing import apply_holm_correction

VERDICT_DTYPE = pl.Enum(["fails", "too few", "holds"])
MIN_CONFIDENCE_RETENTION = 0.75  # the fraction of its training confidence that a rule must keep in order to hold
MIN_PREDICTED_COUNT = 5  # a rule is inconclusive if its training confidence predicts fewer test baskets than this
MIN_INCONCLUSIVE_ADJUSTED_LIFT = 1.5  # so is one that keeps its confidence and reaches this, but is not significant


@dataclass(frozen=True)
class HoldoutSplit:
    training_baskets: Baskets
    test_baskets: Baskets
    description: str


def split_baskets(baskets: Baskets, options: HoldoutOptions, job: Job) -> HoldoutSplit:
    """Hold out the latest baskets, or with no time column a seeded sample of customers or baskets."""
    text = (options.holdout or "25%").strip()
    fraction = _parse_test_fraction(text)
    times = baskets.source.read_times(job)
    if times is not None and times.count():
        known_times = times.drop_nulls().sort()
        start = known_times[-math.ceil(fraction * len(known_times))] if fraction else _parse_time(text, times)
        is_test = (times >= start).fill_null(False).to_numpy()
        start_text = f"{start:%Y-%m-%d %H:%M}" if isinstance(start, datetime) else f"time {start:.15g}"
        selection = f"from {start_text.removesuffix(' 00:00')} on"
    elif fraction:
        customers = read_customer_codes(baskets, job)
        is_test = _sample_test_baskets(len(baskets), customers, fraction, options.seed)
        selection = f"{'' if customers is None else 'of customers '}drawn with seed {options.seed}"
    else:
        raise InputError(f'--holdout cannot be "{text}" with no time column. Give a fraction such as 25%, or --time.')
    test_count = int(is_test.sum())
    if test_count in (0, len(baskets)):
        time_range = "" if times is None else f" The baskets run from {times.min()!s} to {times.max()!s}."
        raise InputError(f"--holdout {text} leaves no baskets to {'mine' if test_count else 'test'} on.{time_range}")
    training_quantity = format_quantity(len(baskets) - test_count, "basket")
    description = f"Mined on {training_quantity}, and tested on the {test_count:,} {selection}."
    return HoldoutSplit(baskets.filter_baskets(~is_test), baskets.filter_baskets(is_test), description)


def validate_on_holdout(rules: Rules, split: HoldoutSplit, job: Job) -> Rules:
    """Add `holds`, `later_count` and `later_confidence`. Holm's correction is over all of `rules`."""
    if rules.baskets is not split.training_baskets:
        raise ValueError("rules must have been mined on split.training_baskets.")
    batches = []
    for training_subrules in iter_subrule_batches(rules, "Validating on the held-out baskets", job):
        subrules = training_subrules.count_in(split.test_baskets, job)
        count = subrules.parents.get_column("count").astype(np.float64)
        antecedent_count = subrules.parents.get_column("antecedent_count").astype(np.float64)
        expected, _ = compute_expected_counts(subrules, job)
        batches.append((count, antecedent_count, expected, compute_poisson_tail(count, expected)))
    count, antecedent_count, expected, p_values = map(np.concatenate, zip(*batches, strict=True))
    training_count = rules.get_column("count")
    training_antecedent_count = rules.get_column("antecedent_count").astype(np.float64)
    keeps_confidence = count * training_antecedent_count >= MIN_CONFIDENCE_RETENTION * training_count * antecedent_count
    is_inconclusive = antecedent_count * training_count < MIN_PREDICTED_COUNT * training_antecedent_count
    is_inconclusive |= keeps_confidence & (count >= MIN_INCONCLUSIVE_ADJUSTED_LIFT * expected)
    verdict_codes = np.select([keeps_confidence & apply_holm_correction(p_values), is_inconclusive], [2, 1], default=0)
    return rules.with_columns(
        holds=pl.Series(VERDICT_DTYPE.categories, dtype=VERDICT_DTYPE).gather(verdict_codes),
        later_count=count.astype(np.uint32),
        later_confidence=pl.Series(count / np.where(antecedent_count, antecedent_count, np.nan), nan_to_null=True),
    )


def _parse_test_fraction(text: str) -> Fraction | None:
    """Return the fraction in `text`, or None if `text` may be a time."""
    try:
        fraction = parse_fraction(text)
    except ValueError:
        return None
    if 0 < fraction < 1:
        return fraction
    if text.endswith("%") or not fraction:
        raise InputError(f'--holdout cannot be "{text}". Give a fraction above 0% and under 100%, or a date.')
    return None


def _parse_time(text: str, times: pl.Series) -> datetime | float:
    """Parse `text` as a value of `times`. A date with no time zone is in the zone of the data."""
    try:
        if not isinstance(times.dtype, pl.Datetime):
            return float(parse_fraction(text))
        time = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
    except ValueError:
        example = "a date such as 2024-09-01" if times.dtype.is_temporal() else "a value of the time column"
        raise InputError(f'--holdout cannot be "{text}". Give a fraction such as 25%, or {example}.') from None
    zone = ZoneInfo(times.dtype.time_zone) if times.dtype.time_zone else None
    return time.astimezone(zone) if zone and time.tzinfo else time.replace(tzinfo=zone)


def _sample_test_baskets(basket_count: int, customers: IntArray | None, fraction: Fraction, seed: int) -> BoolArray:
    """Draw whole customers until they have `fraction` of the baskets. An anonymous basket is a unit of its own."""
    units = np.arange(basket_count)
    if customers is not None:
        units = np.where(customers, basket_count + customers.astype(np.int64), units)
    unit_sizes = np.bincount(units)
    shuffled_units = np.random.default_rng(seed).permutation(np.flatnonzero(unit_sizes))
    unit_count = np.cumsum(unit_sizes[shuffled_units]).searchsorted(math.ceil(fraction * basket_count)) + 1
    return np.isin(units, shuffled_units[: min(unit_count, len(shuffled_units) - 1)])
