"""Mine once, then filter: a miner runs only for thresholds that are looser than those of the cached result."""

import time
from dataclasses import dataclass, field, replace

from basketui.commands.base import MiningCommand, MiningResult, View
from basketui.commands.frequent_patterns import (
    RulesCommand,
    SequencesCommand,
    build_rules_result,
    build_sequences_result,
    mine_patterns,
)
from basketui.commands.pipeline import evaluate_rows
from basketui.data.baskets import Baskets
from basketui.job import Job
from basketui.mining.thresholds import resolve_thresholds
from basketui.options.groups import Thresholds
from basketui.options.settings import Settings
from basketui.options.types import UNLIMITED_LENGTH
from basketui.results import MinedResults, Results
from basketui.rules.filters import SelectedRows
from basketui.rules.generation import generate_rules
from basketui.rules.rules import Rules
lazy from basketui.sequences.patterns import SequentialPatterns


@dataclass(frozen=True, eq=False)
class MiningRun:
    """The rows that a view mined, before any filter, with the inputs that gave them."""

    baskets: Baskets
    view: View
    settings: Settings
    result: MiningResult
    seconds: float
    is_complete: bool
    _evaluated_by_key: dict[object, SelectedRows] = field(default_factory=dict, init=False)

    def get_evaluated_rows(self, command: MiningCommand, settings: Settings, job: Job) -> SelectedRows:
        """Return `evaluate_rows`, which is too slow to repeat on each keystroke. The last result is cached."""
        key = (command, settings.findings)
        evaluated = self._evaluated_by_key.get(key) or evaluate_rows(command, self.result, settings, job)
        self._evaluated_by_key.clear()
        self._evaluated_by_key[key] = evaluated
        return evaluated

    @property
    def lattice(self) -> MinedResults | None:
        return self.result.lattice


class ResultCache:
    """The least restrictive rules and patterns mined from one `Baskets`. Only the mining thread uses it."""

    def __init__(self, baskets: Baskets) -> None:
        self.baskets = baskets
        self._rules_by_key: dict[object, MiningResult] = {}
        self._patterns_by_key: dict[object, SequentialPatterns] = {}

    def run_view(self, view: View, settings: Settings, job: Job) -> MiningRun:
        """Mine the rows of `view`, or derive them from the cache. Partial results are published as `MiningRun`s."""
        started_at = time.perf_counter()

        def build_run(result: MiningResult, is_complete: bool) -> MiningRun:
            return MiningRun(self.baskets, view, settings, result, time.perf_counter() - started_at, is_complete)

        def publish_rows(rows: Results) -> None:
            lattice = rows if view.command.has_lattice and isinstance(rows, MinedResults) else None
            if lattice is not None or rows.kind == view.row_noun:
                job.publish_partial(lambda: build_run(MiningResult(rows, settings.thresholds, lattice=lattice), False))

        mining_job = job.with_partial_callback(publish_rows)
        match view.command:
            case RulesCommand() as command:
                result = self._get_rules(command, settings, mining_job)
            case SequencesCommand():
                result = build_sequences_result(self._get_patterns(settings, mining_job), settings, mining_job)
            case command:
                result = command.mine_rows(self.baskets, settings, mining_job)
        return build_run(result, True)

    def _get_rules(self, command: RulesCommand, settings: Settings, job: Job) -> MiningResult:
        key = (settings.miner, replace(settings.holdout, holds=False))
        if cached := self._rules_by_key.get(key):
            rules = cached.results
            assert isinstance(rules, Rules) and rules.lattice is not None
            thresholds = resolve_thresholds(rules.baskets, settings.thresholds, job)
            if _is_at_least_as_strict(thresholds, cached.thresholds):
                return build_rules_result(rules.filter_by_thresholds(thresholds), thresholds, cached.split, job)
            lattice = rules.lattice
            min_count = thresholds.min_count or 1
            max_length = thresholds.max_length or UNLIMITED_LENGTH
            if min_count >= lattice.min_count and max_length <= lattice.max_length:
                rules = generate_rules(lattice.filter_by_thresholds(min_count, max_length), thresholds, job)
                result = build_rules_result(rules, thresholds, cached.split, job)
                self._rules_by_key = {key: replace(result, results=replace(rules, lattice=lattice))}
                return result
        result = command.mine_rows(self.baskets, settings, job)
        self._rules_by_key = {key: result}  # one entry only, because a result can fill the memory budget
        return result

    def _get_patterns(self, settings: Settings, job: Job) -> SequentialPatterns:
        key = (replace(settings.sequences, rules=False, no_reorders=False), settings.itemsets)
        cached = self._patterns_by_key.get(key)
        if cached is not None and settings.itemsets.kind == "frequent":
            min_count = settings.thresholds.resolve_min_count(cached.total_count) or 0
            max_length = settings.thresholds.max_length or UNLIMITED_LENGTH
            if min_count >= cached.min_count and max_length <= cached.max_length:
                return cached.tighten_thresholds(min_count, max_length, job)
        patterns = mine_patterns(self.baskets, settings, job)
        self._patterns_by_key = {key: patterns}
        return patterns


def _is_at_least_as_strict(requested: Thresholds, mined: Thresholds) -> bool:
    """Whether every rule that passes `requested` also passes `mined`. Both must be resolved."""
    return (
        (requested.min_count or 1) >= (mined.min_count or 1)
        and requested.min_confidence >= mined.min_confidence
        and requested.min_lift >= mined.min_lift
        and (requested.max_length or UNLIMITED_LENGTH) <= (mined.max_length or UNLIMITED_LENGTH)
        and requested.max_consequent <= mined.max_consequent
    )
