"""The commands that mine every frequent pattern: `itemsets`, `rules`, `findings`, `sweep` and `sequences`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, override

lazy import polars as pl

from basketui.commands.base import COMMON_OPTION_GROUPS, MiningCommand, MiningResult, TableCommand, View
from basketui.errors import InputError
from basketui.formatting import format_count, format_duration, format_percent
from basketui.options import groups
from basketui.options.reading import ReadOptions
from basketui.options.settings import Settings, format_arguments
from basketui.options.types import UNLIMITED_LENGTH, OptionGroup
lazy from basketui.data.baskets import Baskets
lazy from basketui.job import Job
lazy from basketui.mining.basket_index import get_basket_index
lazy from basketui.mining.miner import mine_frequent_itemsets, mine_itemsets
lazy from basketui.mining.thresholds import resolve_thresholds
lazy from basketui.results import Entry, MinedResults, Results
lazy from basketui.rules.diagnostics import explain_no_itemsets, explain_no_rules, sweep_supports
lazy from basketui.rules.filters import SelectedRows
lazy from basketui.rules.findings import fold_families, select_findings
lazy from basketui.rules.generation import generate_rules, make_rule_memory_estimator
lazy from basketui.rules.rules import Rules
lazy from basketui.sequences.database import load_sequences
lazy from basketui.sequences.patterns import (
    SequentialPatterns,
    compute_reorder_mask,
    generate_sequence_rules,
    mine_sequences,
)
lazy from basketui.validation.holdout import HoldoutSplit, split_baskets

_RULE_OPTION_GROUPS = (*COMMON_OPTION_GROUPS, groups.MinerOptions, groups.PruningOptions, groups.HoldoutOptions)


class ItemsetsCommand(MiningCommand):
    name = "itemsets"
    summary = "List frequent, closed or maximal itemsets."
    details = "Itemsets are sorted by support."
    examples = (
        "basketui itemsets receipts.parquet --min-support 2%",
        "basketui itemsets receipts.parquet --min-count 100 --kind maximal -o sets.parquet",
    )
    option_groups = (*COMMON_OPTION_GROUPS, groups.ItemsetOptions, groups.MinerOptions)
    unused_options = groups.RULE_THRESHOLD_NAMES
    has_lattice = True

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        thresholds = resolve_thresholds(baskets, settings.thresholds, job)
        itemsets = mine_itemsets(baskets, thresholds, settings.itemsets.kind, settings.miner, job)
        mined = MiningResult(itemsets, thresholds, _describe_verification(itemsets), lattice=itemsets)
        min_count = thresholds.min_count or 1
        if min_count > baskets.item_counts.max(initial=0):
            return mined.with_advice(explain_no_itemsets(baskets, min_count))
        return mined


class RulesCommand(MiningCommand):
    name = "rules"
    summary = "List every association rule that passes the thresholds."
    details = "Rules are sorted by lift. Thresholds are inclusive and exact. The default minimum support is automatic."
    examples: ClassVar[Sequence[str]] = (
        "basketui rules receipts.parquet --min-support 1% --min-confidence 50%",
        "basketui rules receipts.parquet --filter 'then:milk lift>2' --non-redundant --limit 20",
        "basketui rules receipts.parquet --marked keep -o kept.xlsx",
    )
    option_groups: ClassVar[Sequence[type[OptionGroup]]] = _RULE_OPTION_GROUPS
    has_lattice = True
    counts_marked_rules = True

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        return build_rules_result(*_mine_rules(baskets, settings, job), job)

    @override
    def mine_dry_run(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        """Omit the advice on an empty result, which would count every pair of items."""
        rules, thresholds, split = _mine_rules(baskets, settings, job)
        return MiningResult(rules, thresholds, split=split)


class FindingsCommand(RulesCommand):
    name = "findings"
    summary = "List the most interesting rules, one per family."
    details = "A finding occurs more often than basket sizes and more general rules predict. Sorted by extra baskets."
    examples = (
        "basketui findings receipts.parquet",
        "basketui findings receipts.parquet --holdout 25% --holds -o report.html",
    )
    option_groups = (*_RULE_OPTION_GROUPS, groups.FindingOptions)
    unused_options = frozenset({"max_consequent"})
    report_title = "Findings"
    row_noun = "finding"
    explanatory_measures = ("adjusted_lift", "extra_baskets", "family_size")
    counts_marked_rules = False

    @override
    def prune_rows(self, results: Results, settings: Settings, job: Job) -> SelectedRows:
        assert isinstance(results, Rules)
        return select_findings(results, settings.findings, job)

    @override
    def reduce_rows(self, selected: SelectedRows, settings: Settings, job: Job) -> SelectedRows:
        if settings.findings.unfolded or not isinstance(selected.results, Rules):
            return selected
        return selected.replace_results(fold_families(selected.results), "folded into a family")


class SweepCommand(TableCommand):
    name = "sweep"
    summary = "Count itemsets and rules over a range of minimum supports."
    details = "The minimum support is lowered until it reaches the one given, or else until mining is too expensive."
    examples = ("basketui sweep receipts.parquet --min-support 0.5% --min-confidence 50%",)
    option_groups = (ReadOptions, groups.Thresholds, groups.MinerOptions, groups.ResourceOptions)
    report_title = "Sweep"
    column_formats = frozendict(
        min_count=("Count", format_count),
        support=("Support", format_percent),
        itemsets=("Itemsets", format_count),
        rules=("Rules", format_count),
        seconds=("Time", format_duration),
    )

    @override
    def compute_table(self, baskets: Baskets, settings: Settings, job: Job) -> pl.DataFrame:
        return sweep_supports(baskets, settings.thresholds, settings.miner, job)


class SequencesCommand(MiningCommand):
    name = "sequences"
    summary = "Mine sequential patterns and rules: what customers buy next."
    details = "It needs customer and time columns, an SPMF file, or one sequence per line. Support counts sequences."
    examples = (
        "basketui sequences receipts.parquet --min-support 20% --max-length 2",
        "basketui sequences receipts.parquet --rules --max-gap 30d --no-reorders --limit 20",
    )
    option_groups = (*COMMON_OPTION_GROUPS, groups.ItemsetOptions, groups.SequenceOptions)
    has_lattice = True

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        thresholds = settings.thresholds.get_non_defaults()
        rule_thresholds = {name: value for name, value in thresholds.items() if name in groups.RULE_THRESHOLD_NAMES}
        if rule_thresholds and not settings.sequences.rules:
            raise InputError(f"{format_arguments(rule_thresholds)} applies to sequential rules. Add --rules.")
        return build_sequences_result(mine_patterns(baskets, settings, job), settings, job)

    @override
    def reduce_rows(self, selected: SelectedRows, settings: Settings, job: Job) -> SelectedRows:
        if not settings.sequences.no_reorders:
            return selected
        return selected.filter_rows(~compute_reorder_mask(selected.results), "reorders")

    @override
    def resolve_settings(self, settings: Settings, mined: MiningResult) -> Settings:
        """For patterns, also reset the rule thresholds, which the two views share and `mine_rows` would reject."""
        settings = super().resolve_settings(settings, mined)
        if isinstance(mined.results, SequentialPatterns):
            return self.update_settings(settings, **dict.fromkeys(groups.RULE_THRESHOLD_NAMES))
        return settings


ITEMSETS_COMMAND = ItemsetsCommand()
RULES_COMMAND = RulesCommand()
FINDINGS_COMMAND = FindingsCommand()
SWEEP_COMMAND = SweepCommand()
SEQUENCES_COMMAND = SequencesCommand()

RULES_VIEW = View(
    title="Rules",
    command=RULES_COMMAND,
    row_noun="rule",
    help="Every rule that passes the thresholds",
    default_columns=("count", "confidence", "lift", "support"),
    threshold_group="baskets",
    initial_options=groups.APPLICATION_THRESHOLDS.get_non_defaults(),
)
FINDINGS_VIEW = View(
    title="Findings",
    command=FINDINGS_COMMAND,
    row_noun="finding",
    help="The most interesting rules, one per family",
    default_columns=("count", "confidence", "adjusted_lift", "extra_baskets", "lift"),
    threshold_group=RULES_VIEW.threshold_group,
    initial_options=RULES_VIEW.initial_options,
)
ITEMSETS_VIEW = View(
    title="Itemsets",
    command=ITEMSETS_COMMAND,
    row_noun="itemset",
    help="Frequent, closed or maximal itemsets",
    default_columns=("count", "support", "size"),
    threshold_group=RULES_VIEW.threshold_group,
    initial_options=RULES_VIEW.initial_options,
)
SEQUENCE_RULES_VIEW = View(
    title="What next",
    command=SEQUENCES_COMMAND,
    row_noun="sequence rule",
    help="Sequential rules: what customers buy on a later visit",
    default_columns=("count", "confidence", "lift", "median_time"),
    threshold_group="sequences",
    fixed_options={"rules": True},
    initial_options={"no_reorders": True, "min_lift": 1},
)
SEQUENCES_VIEW = View(
    title="Sequences",
    command=SEQUENCES_COMMAND,
    row_noun="sequence",
    help="Sequential patterns",
    default_columns=("count", "support", "steps"),
    threshold_group=SEQUENCE_RULES_VIEW.threshold_group,
    fixed_options={"rules": False},
    initial_options=SEQUENCE_RULES_VIEW.initial_options,
)


def build_rules_result(
    rules: Rules, thresholds: groups.Thresholds, split: HoldoutSplit | None, job: Job
) -> MiningResult:
    """Add the notes to `rules` that were generated from a lattice, and advice on `thresholds` if there are no rules."""
    assert rules.lattice is not None
    notes = [split.description] if split else []
    mined = MiningResult(rules, thresholds, notes + _describe_verification(rules.lattice), split, lattice=rules.lattice)
    return mined if len(rules) else mined.with_advice(explain_no_rules(rules.baskets, thresholds, rules.lattice, job))


def count_rules(baskets: Baskets, entries: Sequence[Entry], settings: Settings, job: Job) -> MiningResult:
    """Count the rules in `entries` without mining. Only the thresholds that the user has given apply."""
    training_baskets, split = _split_training_baskets(baskets, settings, job)
    entries = sorted(entries)
    itemsets = []
    for antecedent, consequent in entries:
        itemsets += [tuple(sorted(antecedent + consequent)), antecedent, consequent]
    counts = get_basket_index(training_baskets).count_itemsets(pl.Series(itemsets, dtype=pl.List(pl.UInt32)), job)
    rules = Rules.from_entries(training_baskets, entries, counts.reshape(-1, 3).tolist())
    thresholds = settings.thresholds
    if "max_consequent" not in thresholds.get_non_defaults():
        thresholds = replace(thresholds, max_consequent=UNLIMITED_LENGTH)
    notes = [split.description] if split else []
    return MiningResult(rules.filter_by_thresholds(thresholds), settings.thresholds, notes, split)


def mine_patterns(baskets: Baskets, settings: Settings, job: Job) -> SequentialPatterns:
    sequences = load_sequences(baskets, settings, job)
    return mine_sequences(sequences, settings.thresholds, settings.sequences, settings.itemsets.kind, job)


def build_sequences_result(patterns: SequentialPatterns, settings: Settings, job: Job) -> MiningResult:
    """Return `patterns`, or with `--rules` their sequential rules, with the distinct notes of every step."""
    results = generate_sequence_rules(patterns, settings.thresholds, job) if settings.sequences.rules else patterns
    thresholds = settings.thresholds.with_options(min_count=patterns.min_count, max_length=patterns.max_length)
    notes = [*patterns.sequences.notes, *patterns.notes, *results.notes, *_describe_verification(patterns)]
    return MiningResult(results, thresholds, list(dict.fromkeys(notes)), lattice=patterns)


def _describe_verification(lattice: MinedResults) -> list[str]:
    return [f"Verified: {lattice.algorithm} and {lattice.verified_by} agree."] if lattice.verified_by else []


def _mine_rules(baskets: Baskets, settings: Settings, job: Job) -> tuple[Rules, groups.Thresholds, HoldoutSplit | None]:
    training_baskets, split = _split_training_baskets(baskets, settings, job)
    thresholds = resolve_thresholds(training_baskets, settings.thresholds, job)
    memory_estimator = make_rule_memory_estimator(thresholds)
    lattice = mine_frequent_itemsets(training_baskets, thresholds, settings.miner, job, memory_estimator)
    return generate_rules(lattice, thresholds, job), thresholds, split


def _split_training_baskets(baskets: Baskets, settings: Settings, job: Job) -> tuple[Baskets, HoldoutSplit | None]:
    """Return the baskets to mine, and the split if `--holdout` is given."""
    split = split_baskets(baskets, settings.holdout, job) if settings.holdout.holdout else None
    return split.training_baskets if split else baskets, split
