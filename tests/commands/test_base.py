"""The contract of `Command` and `View`, including a command that declares its own option group."""

import json
import shlex
from dataclasses import dataclass, replace

import polars as pl
import pytest

from basketui.cli.main import main
from basketui.commands.frequent_patterns import FINDINGS_COMMAND, ITEMSETS_COMMAND, RULES_COMMAND, ItemsetsCommand
from basketui.commands.registry import COMMANDS, VIEWS
from basketui.commands.targeted_queries import TOP_COMMAND
from basketui.errors import InputError
from basketui.options.settings import CommandOptionGroup, Settings
from basketui.options.types import COUNT_TYPE, define_option


@dataclass(frozen=True)
class BundleOptions(CommandOptionGroup):
    storage_key = "bundles"
    size: int = define_option(COUNT_TYPE, "Number of items in a bundle.", 2)


class BundlesCommand(ItemsetsCommand):
    name = "bundles"
    option_groups = (BundleOptions, *ItemsetsCommand.option_groups)
    row_noun = "bundle"

    def mine_rows(self, baskets, settings, job):
        mined = super().mine_rows(baskets, settings, job)
        return replace(
            mined, results=mined.results.filter_rows(pl.col("size") == settings.get_group(BundleOptions).size)
        )


BUNDLES_COMMAND = BundlesCommand()


def test_registered_command_is_available_on_the_command_line(sample_directory, monkeypatch, capfd):
    monkeypatch.setattr("basketui.cli.main.COMMANDS", COMMANDS | {"bundles": BUNDLES_COMMAND})
    assert main(["bundles", "--help"]) == 0
    assert "Number of items in a bundle." in capfd.readouterr().out

    source = str(sample_directory / "ten_baskets.csv")
    assert main(["bundles", source, "--size", "3", "--min-count", "1", "--format", "jsonl"]) == 0
    stdout, stderr = capfd.readouterr()
    assert {len(json.loads(line)["items"]) for line in stdout.splitlines()} == {3}
    assert stderr.endswith(" bundles.\n")


def test_command_option_group_is_stored_and_restored():
    settings = BUNDLES_COMMAND.create_settings("shop.csv", {"size": 3, "min_count": 5})
    stored_groups = json.loads(json.dumps(settings.to_dict()))
    assert stored_groups["bundles"] == {"size": "3"}
    assert Settings.from_dict("shop.csv", stored_groups) == settings
    assert BUNDLES_COMMAND.format_command_line(settings) == "basketui bundles shop.csv --size 3 --min-count 5"
    assert BUNDLES_COMMAND.update_settings(settings, size=None, min_count=None) == Settings("shop.csv")


def test_from_dict_ignores_unknown_options():
    settings = Settings.from_dict(None, {"thresholds": {"min_count": "4", "min_revenue": "9"}})
    assert settings == RULES_COMMAND.create_settings(None, {"min_count": 4})


def test_unused_option_is_rejected_for_a_new_run_and_omitted_from_the_command_line():
    with pytest.raises(InputError, match='itemsets has no option "min_lift"'):
        ITEMSETS_COMMAND.create_settings(None, {"min_lift": 2})
    shared_settings = ITEMSETS_COMMAND.update_settings(Settings("-a.csv"), min_lift=2, kind="closed")
    assert shlex.split(ITEMSETS_COMMAND.format_command_line(shared_settings))[2:] == ["./-a.csv", "--kind", "closed"]


def test_mining_key_depends_only_on_options_that_affect_mining():
    def get_key(command, **options):
        return command.get_mining_key(command.update_settings(Settings(), **options))

    assert get_key(RULES_COMMAND) == get_key(FINDINGS_COMMAND, filter="milk", sort="count", holds=True, unfolded=True)
    assert get_key(RULES_COMMAND) != get_key(RULES_COMMAND, min_count=2)
    assert get_key(RULES_COMMAND) != get_key(ITEMSETS_COMMAND)
    assert get_key(TOP_COMMAND) == get_key(TOP_COMMAND, sort="count") != get_key(TOP_COMMAND, filter="milk")
    assert get_key(BUNDLES_COMMAND) != get_key(BUNDLES_COMMAND, size=3)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_view_opens_with_valid_settings_of_a_registered_command(view):
    assert view.command in COMMANDS.values()
    settings = view.create_settings()
    assert view.command.update_settings(settings, **view.fixed_options) == settings
