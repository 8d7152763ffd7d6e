"""Choosing thresholds: the automatic ones, and those to suggest when a result exceeds the memory budget.

The automatic thresholds give a few thousand itemsets on any data, in about the time that loading it takes.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial

from basketui.data.baskets import Baskets
from basketui.errors import CancelledError, OverBudgetError
from basketui.formatting import format_bytes, format_percent, format_quantity, join_words
from basketui.job import Job
from basketui.mining.basket_index import get_basket_index
from basketui.options.groups import Thresholds
from basketui.options.settings import format_arguments
from basketui.options.types import UNLIMITED_LENGTH

AUTO_PAIR_COUNT = 5_000  # the automatic minimum count is the one that this many pairs reach
AUTO_MAX_LENGTH = 3
_AUTO_COUNT_FLOOR = 10

type SuggestedSettings = tuple[str, Mapping[str, object]]  # a description, and the options to apply
type SizeProbe = Callable[[int, int, Job], float]
"""Mines with a minimum count and a maximum length, and returns the result's bytes or raises MemoryError."""

_CANCEL_POLL_SECONDS = 0.01
_COUNT_SEARCH_SECONDS = 2.5
_LENGTH_SEARCH_SECONDS = 1.0
_MAX_TRIAL_GROWTH = 20  # each trial aims at a result at most this many times as large as the previous one
_BUDGET_OVERSHOOT = 1.05
_MIN_COUNT_RATIO = 0.75
_MIN_GROWTH_EXPONENT = 0.1


def resolve_thresholds(baskets: Baskets, thresholds: Thresholds, job: Job) -> Thresholds:
    """Return `thresholds` with `min_count` and `max_length` set. Only an automatic count adds a length limit."""
    min_count = thresholds.resolve_min_count(len(baskets))
    default_length = UNLIMITED_LENGTH
    if min_count is None:
        floor = get_auto_count_floor(len(baskets))
        min_count = get_basket_index(baskets).find_top_pairs(AUTO_PAIR_COUNT, floor, job).min_count
        default_length = AUTO_MAX_LENGTH
    max_length = thresholds.max_length or default_length
    return replace(thresholds, min_support=None, min_count=min_count, max_length=max_length)


def get_auto_count_floor(basket_count: int) -> int:
    """Return the lowest automatic count: 10, or 5% of under 200 baskets, but 1 only if there is a single basket."""
    return min(_AUTO_COUNT_FLOOR, max(basket_count // 20, 2 if basket_count > 1 else 1))


@contextmanager
def cancel_when(should_cancel: Callable[[], bool], job: Job) -> Iterator[Job]:
    """Yield a copy of `job` that is cancelled with it, or once `should_cancel()`. The latter just ends the block."""
    child_job = replace(job, cancel_flag=job.cancel_flag.copy())
    finished = threading.Event()

    def poll_condition() -> None:
        while not finished.wait(_CANCEL_POLL_SECONDS):
            if job.cancel_flag[0] or should_cancel():
                child_job.cancel()

    thread = threading.Thread(target=poll_condition, daemon=True)
    thread.start()
    try:
        with suppress(CancelledError):
            yield child_job
    finally:
        finished.set()
        thread.join()
    job.raise_if_cancelled()


def limit_time(seconds: float, job: Job) -> AbstractContextManager[Job]:
    """Provide a job without callbacks, cancelled with `job` or after `seconds`. A timeout just ends the block."""
    deadline = time.monotonic() + seconds
    silent_job = Job(job.memory_budget, job.thread_count, cancel_flag=job.cancel_flag)
    return cancel_when(lambda: time.monotonic() > deadline, silent_job)


def suggest_min_count(min_count: int, total_count: int) -> SuggestedSettings:
    return f"support {format_percent(min_count / total_count)} = {min_count:,}", {"min_count": min_count}


def suggest_max_length(max_length: int) -> SuggestedSettings:
    return f"at most {format_quantity(max_length, 'item')}", {"max_length": max_length}


def build_budget_error(noun: str, min_count: int, suggestions: list[SuggestedSettings], job: Job) -> OverBudgetError:
    """Return the error for a result that does not fit. `noun` is the plural name of its rows."""
    thresholds = [format_arguments(options) for _, options in suggestions if "kind" not in options]
    kinds = [format_arguments(options) for _, options in suggestions if "kind" in options]
    message = (
        f"The {noun} that reach a count of {min_count:,} would not fit in the memory budget of "
        f"{format_bytes(job.memory_budget)}. Try {join_words([*thresholds, 'more --memory'], 'or')}."
    )
    if kinds:
        message += f" Or list fewer, with basketui itemsets {join_words(kinds, 'or')}."
    return OverBudgetError(message, suggestions)


def find_fitting_thresholds(
    probe: SizeProbe, baskets: Baskets, min_count: int, max_length: int, job: Job
) -> Iterator[SuggestedSettings]:
    """Suggest the lowest count and the greatest length that trial runs of a few seconds have shown to fit."""

    def measure_bytes(trial_count: int, trial_length: int, trial_job: Job) -> float:
        try:
            return probe(trial_count, trial_length, trial_job)
        except MemoryError:
            return math.inf

    job.report_progress("Looking for thresholds that fit")
    fitting_counts: list[int] = []
    max_count = int(baskets.item_counts.max(initial=0))
    with limit_time(_COUNT_SEARCH_SECONDS, job) as trial_job:
        measure_count = partial(measure_bytes, trial_length=max_length, trial_job=trial_job)
        fitting_counts.extend(_search_fitting_counts(measure_count, min_count, max_count, job.memory_budget))
    if fitting_counts:
        yield suggest_min_count(fitting_counts[-1], len(baskets))
    length = 0
    with limit_time(_LENGTH_SEARCH_SECONDS, job) as trial_job:
        while length + 1 < max_length and measure_bytes(min_count, length + 1, trial_job) <= job.memory_budget:
            length += 1
    if length > 1:  # single items make no rule and no pattern
        yield suggest_max_length(length)


def _search_fitting_counts(
    measure_bytes: Callable[[int], float], failed_count: int, max_count: int, budget: int
) -> Iterator[int]:
    """Yield ever lower counts that fit. Trials descend from `max_count`, where they are cheap, and then bisect."""
    trials: list[tuple[int, float]] = []
    has_failed = False
    count = max_count
    fitting_count = max_count + 1
    while failed_count < count < fitting_count:
        size = measure_bytes(count)
        if size <= budget:
            trials.append((count, size))
            fitting_count = count
            yield count
        else:
            failed_count = count
            has_failed = True
        next_count = (failed_count + fitting_count) // 2 if has_failed else _extrapolate_count(trials, budget)
        count = max(failed_count + 1, next_count)


def _extrapolate_count(trials: list[tuple[int, float]], budget: int) -> int:
    """Return the next count to try, by fitting a power law to the last two (count, bytes) `trials`."""
    count, size = trials[-1]
    previous_count, previous_size = trials[max(len(trials) - 2, 0)]
    ratio = _MIN_COUNT_RATIO
    if size > previous_size > 0:
        exponent = math.log(size / previous_size) / math.log(previous_count / count)
        if exponent > _MIN_GROWTH_EXPONENT:
            growth = min(_MAX_TRIAL_GROWTH, _BUDGET_OVERSHOOT * budget / size)
            ratio = max(ratio, growth ** (-1 / exponent))
    return min(int(count * ratio), count - 1)
