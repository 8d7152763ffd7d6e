"""The default command, and the tables of commands and views from which `--help` and the view menu are built."""

from basketui.commands import frequent_patterns, info, targeted_queries
from basketui.commands.base import Command
from basketui.options.groups import APPLICATION_THRESHOLDS


class ExploreCommand(Command):
    name = "explore"
    summary = "Open the interactive application (the default command)."
    details = "The options set its initial state. Each can be changed inside the application."
    examples = ("basketui receipts.parquet", "basketui receipts.parquet --level category --min-support 2%")
    option_groups = frequent_patterns.FINDINGS_COMMAND.option_groups
    unused_options = frozenset({"limit"})
    default_thresholds = APPLICATION_THRESHOLDS


EXPLORE_COMMAND = ExploreCommand()

_COMMANDS_IN_HELP_ORDER = (
    EXPLORE_COMMAND,
    info.INFO_COMMAND,
    frequent_patterns.ITEMSETS_COMMAND,
    frequent_patterns.RULES_COMMAND,
    frequent_patterns.FINDINGS_COMMAND,
    targeted_queries.CHECK_COMMAND,
    frequent_patterns.SWEEP_COMMAND,
    targeted_queries.TOP_COMMAND,
    targeted_queries.CONTRAST_COMMAND,
    frequent_patterns.SEQUENCES_COMMAND,
    targeted_queries.RECOMMEND_COMMAND,
)
_VIEWS_IN_MENU_ORDER = (
    frequent_patterns.FINDINGS_VIEW,
    frequent_patterns.RULES_VIEW,
    frequent_patterns.ITEMSETS_VIEW,
    frequent_patterns.SEQUENCE_RULES_VIEW,
    frequent_patterns.SEQUENCES_VIEW,
    targeted_queries.TOP_VIEW,
    targeted_queries.CONTRAST_VIEW,
    targeted_queries.OUTCOME_VIEW,
    targeted_queries.RECOMMEND_VIEW,
)

COMMANDS = frozendict({command.name: command for command in _COMMANDS_IN_HELP_ORDER})
VIEWS = frozendict({view.title: view for view in _VIEWS_IN_MENU_ORDER})
