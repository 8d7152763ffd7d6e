"""The commands that search directly for what is asked: `check`, `top`, `contrast` and `recommend`."""

from typing import override

from basketui.commands.base import COMMON_OPTION_GROUPS, MiningCommand, MiningResult, TerminalLayout, View
from basketui.errors import InputError
from basketui.options import groups
from basketui.options.reading import ReadOptions
from basketui.options.settings import Settings
lazy from basketui.contrast_sets.algorithms import mine_contrast_sets, mine_treatments
lazy from basketui.data.baskets import Baskets
lazy from basketui.job import Job
lazy from basketui.rules.filters import SelectedRows
lazy from basketui.rules.recommend import generate_candidate_rules, select_suggestions
lazy from basketui.rules.rules import Rules
lazy from basketui.rules.top_k.search import search_top_k_rules
lazy from basketui.validation.recount import recount_rule, resolve_rule_items


class CheckCommand(MiningCommand):
    name = "check"
    summary = "Count one rule, whatever its support."
    details = "The counts are taken from the source lines, independently of the miners. Give an item by key or by name."
    examples = ("basketui check receipts.parquet --if Spaghetti --then 'Pasta sauce'",)
    option_groups = (groups.CheckOptions, ReadOptions, groups.SelectionOptions, groups.ResourceOptions)
    unused_options = groups.SelectionOptions.get_options().keys() - {"measures"}
    terminal_layout = TerminalLayout.RULE_DETAILS
    report_title = "One rule"

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        entry = resolve_rule_items(baskets, settings.check.if_, settings.check.then)
        return MiningResult(recount_rule(baskets, entry, job).rules, settings.thresholds)

    @override
    def mine_dry_run(self, baskets: Baskets, settings: Settings, job: Job) -> None:
        """Skip the dry run, which would cost as much as the recount itself."""


class TopCommand(MiningCommand):
    name = "top"
    summary = "Find the top-k rules, with no minimum support."
    details = "Rare rules can have a high lift by chance, so add --non-redundant and --significant to --by lift."
    examples = (
        "basketui top receipts.parquet -k 20 --by leverage",
        "basketui top receipts.parquet -k 10 --by lift --significant --filter then:milk",
    )
    option_groups = (groups.TopKOptions, *COMMON_OPTION_GROUPS, groups.PruningOptions)
    unused_options = frozenset({"limit"})
    report_title = "Best rules"
    mining_groups = (groups.TopKOptions, groups.SelectionOptions, groups.PruningOptions)

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        rules = search_top_k_rules(baskets, settings, job)
        note = f"The search is complete: fewer than {settings.top.k:,} rules occur and pass the options."
        return MiningResult(rules, settings.thresholds, [note] if len(rules) < settings.top.k else [])

    @override
    def get_sort_measure(self, settings: Settings) -> str:
        return settings.selection.sort or settings.top.by


class ContrastCommand(MiningCommand):
    name = "contrast"
    summary = "Find contrast sets: itemsets that differ between groups."
    details = "With --class-weight, find treatments: the itemsets that most raise the mean class weight of a basket."
    examples = (
        "basketui contrast receipts.parquet --by store --min-difference 2%",
        "basketui contrast weather.csv --by Play --class-weight Yes=1 --class-weight No=0",
    )
    option_groups = (groups.ContrastOptions, *COMMON_OPTION_GROUPS)
    unused_options = groups.RULE_THRESHOLD_NAMES

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        options = settings.contrast
        if options.class_weight and "min_difference" in options.get_non_defaults():
            raise InputError("--min-difference applies to contrast sets. For treatments, try --filter 'change>0.1'.")
        mine_grouped_itemsets = mine_treatments if options.class_weight else mine_contrast_sets
        itemsets = mine_grouped_itemsets(baskets, settings, job)
        return MiningResult(itemsets, itemsets.thresholds, itemsets.notes)


class RecommendCommand(MiningCommand):
    name = "recommend"
    summary = "Recommend items for a basket."
    details = "Each item is suggested once, with its best rule. A rule shows correlation: test it before acting on it."
    examples = ("basketui recommend receipts.parquet --have Spaghetti --limit 5",)
    option_groups = (groups.RecommendOptions, *COMMON_OPTION_GROUPS, groups.PruningOptions)
    unused_options = frozenset({"max_consequent"})
    report_title = "Suggestions"
    row_noun = "suggestion"

    @override
    def mine_rows(self, baskets: Baskets, settings: Settings, job: Job) -> MiningResult:
        candidates = generate_candidate_rules(baskets, _resolve_basket_items(baskets, settings), settings, job)
        return MiningResult(candidates.rules, candidates.thresholds, candidates.notes)

    @override
    def reduce_rows(self, selected: SelectedRows, settings: Settings, job: Job) -> SelectedRows:
        rules = selected.results
        assert isinstance(rules, Rules)
        item_ids = _resolve_basket_items(rules.baskets, settings)
        suggestions = select_suggestions(rules, item_ids, job, settings.selection.sort)
        return selected.replace_results(suggestions, "repeating a suggestion")

    @override
    def get_sort_measure(self, settings: Settings) -> str:
        return settings.selection.sort or "confidence"


def _resolve_basket_items(baskets: Baskets, settings: Settings) -> list[int]:
    """Return the ids of the items given with `--have`."""
    if not settings.recommend.have:
        raise InputError("recommend requires the items in the basket. Try --have bread --have butter.")
    return [baskets.find_item_id(name) for name in settings.recommend.have]


CHECK_COMMAND = CheckCommand()
TOP_COMMAND = TopCommand()
CONTRAST_COMMAND = ContrastCommand()
RECOMMEND_COMMAND = RecommendCommand()

TOP_VIEW = View(
    title="Best rules",
    command=TOP_COMMAND,
    row_noun="rule",
    help="The top-k rules, with no minimum support",
    default_columns=("count", "confidence", "lift", "leverage"),
    threshold_group="top",
    initial_options={"non_redundant": True, "significant": True},
)
CONTRAST_VIEW = View(
    title="Contrast",
    command=CONTRAST_COMMAND,
    row_noun="contrast set",
    help="Itemsets whose support differs between groups",
    default_columns=("difference", "p_value"),
    threshold_group="contrast",
    fixed_options={"class_weight": None},
)
OUTCOME_VIEW = View(
    title="Outcome",
    command=CONTRAST_COMMAND,
    row_noun="treatment",
    help="Itemsets that predict an outcome, by class weights",
    default_columns=("count", "mean_weight", "change"),
    threshold_group="outcome",
)
RECOMMEND_VIEW = View(
    title="Suggestions",
    command=RECOMMEND_COMMAND,
    row_noun="suggestion",
    help="Items to recommend for a basket",
    default_columns=("count", "confidence", "lift"),
    threshold_group="recommend",
    initial_options={"min_lift": 1},
)
