"""End-to-end tests of edge cases that other association rule miners have handled incorrectly."""

import json

import pytest

import basketui
from basketui.cli.main import main
from basketui.commands.frequent_patterns import ITEMSETS_COMMAND
from basketui.errors import InputError, OverBudgetError
from basketui.export.writers import export_results
from basketui.job import Job
from basketui.mining.miner import mine_frequent_itemsets
from basketui.options.groups import MinerOptions, Thresholds
from basketui.options.settings import Settings

ALGORITHMS = ["auto", "apriori", "eclat", "fpgrowth"]


@pytest.fixture
def run_cli(tmp_path, capfd):
    """Run a command on `lines`, each of which is one basket, and return its exit code, rows and standard error."""

    def run_command(command, lines, *options):
        (tmp_path / "baskets.csv").write_text("\n".join(lines) + "\n")
        exit_code = main([command, str(tmp_path / "baskets.csv"), "--format", "jsonl", *options])
        stdout, stderr = capfd.readouterr()
        return exit_code, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_command


def get_itemset_counts(rows):
    return {" ".join(row["items"]): row["count"] for row in rows}


def index_rules(rows):
    return {f"{' '.join(row['antecedent'])} > {' '.join(row['consequent'])}": row for row in rows}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_seven_percent_of_a_hundred_is_seven(run_cli, algorithm):
    _, rows, _ = run_cli("itemsets", ["tea,jam"] * 7 + ["oil"] * 93, "--min-support", "0.07", "--algorithm", algorithm)
    assert get_itemset_counts(rows) == {"oil": 93, "jam": 7, "tea": 7, "jam tea": 7}
    assert rows[-1]["support"] == 0.07


def test_confidence_is_inclusive(run_cli):
    _, rows, _ = run_cli("rules", ["tea,jam"] * 3 + ["tea", "oil"], "--min-count", "1", "--min-confidence", "0.75")
    assert index_rules(rows)["tea > jam"]["confidence"] == 0.75


@pytest.mark.parametrize("support", ["0", "1.5", "abc", "-1", "nan", ""])
def test_invalid_support_prints_one_line_with_the_accepted_forms(run_cli, support):
    exit_code, rows, stderr = run_cli("itemsets", ["tea", "oil"], "--min-support", support)
    assert (exit_code, rows, stderr.count("\n")) == (2, [], 1)
    assert "0.01 or 1%" in stderr


def test_percentage_fraction_and_count_give_the_same_itemsets(run_cli):
    lines = ["tea,jam"] * 10 + ["oil,rice"] * 9 + ["salt"] * 181
    thresholds = [("--min-support", "5%"), ("--min-support", "0.05"), ("--min-count", "10")]
    assert [get_itemset_counts(run_cli("itemsets", lines, *threshold)[1]) for threshold in thresholds] == [
        {"salt": 181, "jam": 10, "tea": 10, "jam tea": 10}
    ] * 3


@pytest.mark.parametrize(("command", "kind"), [("itemsets", []), ("itemsets", ["--kind", "closed"]), ("rules", [])])
def test_empty_result_exits_0_with_an_explanation(run_cli, command, kind):
    exit_code, rows, stderr = run_cli(command, ["tea", "jam", "oil"], "--min-support", "0.5", *kind)
    assert (exit_code, rows) == (0, [])
    assert "1/3" in stderr


def test_mining_maximal_itemsets_does_not_change_rule_counts():
    baskets = basketui.load([["tea", "jam"], ["tea", "jam"], ["tea"]])
    assert basketui.find_itemsets(baskets, min_count=1, kind="maximal")["items"].to_list() == [["jam", "tea"]]
    rule = index_rules(basketui.find_rules(baskets, min_count=1).to_dicts())["tea > jam"]
    assert (rule["count"], rule["antecedent_count"]) == (2, 3)


def test_many_rare_items_need_no_dense_matrix(run_cli):
    lines = [f"milk,item {number}" for number in range(100_000)]
    _, rows, _ = run_cli("itemsets", lines, "--layout", "baskets", "--min-support", "1%", "--memory", "100MB")
    assert get_itemset_counts(rows) == {"milk": 100_000}


def test_result_over_budget_is_refused_with_suggested_settings(run_cli, tmp_path):
    lines = [",".join(f"item{number}" for number in range(30))]
    exit_code, rows, stderr = run_cli("itemsets", lines, "--min-count", "1", "--memory", "4GB")
    assert (exit_code, rows) == (3, [])
    assert "--kind maximal" in stderr
    _, rows, _ = run_cli("itemsets", lines, "--min-count", "1", "--kind", "maximal")
    assert [len(row["items"]) for row in rows] == [30]
    with pytest.raises(OverBudgetError):
        basketui.find_rules([range(40)] * 2, min_count=2, memory="4GB", output=tmp_path / "rules.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["baskets.csv"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_there_is_no_implicit_maximum_length(algorithm):
    assert basketui.find_itemsets([list("abcdefghijk")] * 2, min_support=1, algorithm=algorithm).height == 2047


def test_partial_result_cannot_be_flagged_or_exported(tmp_path):
    partials = []
    thresholds = Thresholds(min_count=1)
    mine_frequent_itemsets(
        basketui.load([list("abcd")]), thresholds, MinerOptions("apriori"), Job(on_partial=partials.append)
    )
    partial_result = next(result for result in partials if result.frame["size"].max() == 2)
    assert not partial_result.is_complete
    with pytest.raises(InputError):
        partial_result.with_flags(Job())
    with pytest.raises(InputError, match="incomplete"):
        export_results(
            partial_result,
            ITEMSETS_COMMAND.describe_export(partial_result.baskets, Settings()),
            {},
            tmp_path / "sets.csv",
            Job(),
        )


def test_rule_is_redundant_only_if_a_subrule_is_as_confident(run_cli):
    lines = ["tea,jam,oil"] * 2 + ["tea,jam"] + ["oil"] * 2
    all_rules = index_rules(run_cli("rules", lines, "--min-count", "1", "--measures", "redundant")[1])
    assert (all_rules["oil tea > jam"]["redundant"], all_rules["tea > jam"]["redundant"]) == (True, False)
    non_redundant = index_rules(run_cli("rules", lines, "--min-count", "1", "--non-redundant")[1])
    assert non_redundant.keys() == {rule for rule, row in all_rules.items() if not row["redundant"]}


def test_empty_cells_are_not_items(run_cli):
    assert get_itemset_counts(run_cli("itemsets", ["tea,jam,", "tea,,"], "--min-count", "1")[1]) == {
        "tea": 2,
        "jam": 1,
        "jam tea": 1,
    }


def test_repeated_item_counts_once_per_basket(run_cli):
    assert get_itemset_counts(run_cli("itemsets", ["tea,tea,jam", "tea"], "--min-count", "1")[1]) == {
        "tea": 2,
        "jam": 1,
        "jam tea": 1,
    }


@pytest.mark.parametrize("algorithm", ["auto", "spade", "gsp"])
def test_max_gap_considers_later_occurrences(run_cli, algorithm):
    _, rows, _ = run_cli(
        "sequences", ["tea,oil,tea,jam"], "--min-count", "1", "--max-gap", "1", "--algorithm", algorithm
    )
    counts = {" ".join(step[0] for step in row["sequence"]): row["count"] for row in rows}
    assert counts["tea jam"] == 1
    assert "oil jam" not in counts
