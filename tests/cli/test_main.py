"""The command line, run in this process."""

import io
import json
import os
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import basketui
from basketui.cli.main import PROGRAM_EXAMPLES, main
from basketui.commands.registry import COMMANDS, EXPLORE_COMMAND
from basketui.options.settings import Settings
from basketui.options.types import format_flag
from basketui.store.store import Store

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
RULE_FIELDS = (
    "antecedent consequent count antecedent_count consequent_count support confidence lift leverage conviction"
).split()


@pytest.fixture
def run_cli(sample_directory, tmp_path, monkeypatch, capfd):
    """Run a command line in a directory that contains the samples."""
    for name in ("receipts.parquet", "ten_baskets.csv", "weather.csv"):
        shutil.copy(sample_directory / name, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run_command_line(command_line):
        exit_code = main(shlex.split(command_line.removeprefix("basketui")))
        stdout, stderr = capfd.readouterr()
        return SimpleNamespace(
            exit_code=exit_code, stdout=stdout, stderr=stderr, read_csv=lambda: pl.read_csv(io.StringIO(stdout))
        )

    return run_command_line


@pytest.fixture
def application_calls(monkeypatch):
    """Replace the application with a function that records its settings and keyword arguments."""
    calls = []

    def record_call(settings, **options):
        calls.append((settings, options))
        return 0

    monkeypatch.setattr("basketui.cli.main.run_application", record_call)
    return calls


def list_documented_command_lines():
    names = ("../README.md", "commands.md", "marks-and-export.md", "walkthrough.md")
    pages = [(DOCS_DIRECTORY / name).read_text() for name in names]
    blocks = [block for page in pages for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)]
    lines = [line.partition(" #")[0].strip() for block in blocks for line in block.splitlines()]
    help_examples = [example for command in COMMANDS.values() for example in command.examples]
    return sorted({*PROGRAM_EXAMPLES, *help_examples, *(line for line in lines if line.startswith("basketui"))})


@pytest.mark.parametrize("line", list_documented_command_lines())
def test_examples_in_help_and_docs_produce_output(run_cli, application_calls, line):
    result = run_cli(line)
    assert result.exit_code == 0, result.stderr
    if " -o " in line:
        assert Path(line.split()[-1]).stat().st_size
    else:
        assert application_calls or len(result.stdout.splitlines()) > 1 or json.loads(result.stdout)


def test_docs_mention_only_existing_options():
    known_flags = {format_flag(name) for command in COMMANDS.values() for name in command.options}
    known_flags |= {"--ascii", "--demo", "--help", "--format", "--quiet"}
    dask_flags = {"--nthreads"}
    pages = {DOCS_DIRECTORY.parent / "README.md", *DOCS_DIRECTORY.glob("*.md")} - {DOCS_DIRECTORY / "performance.md"}
    for page in pages:
        mentioned_flags = set(re.findall(r"(?<![-|])--[a-z][a-z-]+", page.read_text()))
        assert mentioned_flags <= known_flags | dask_flags, page


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_help_lists_every_option_and_an_example(run_cli, command):
    help_page = run_cli(f"{command.name} --help").stdout
    assert all(f"{format_flag(name)} " in help_page.replace("\n", " ") for name in command.options)
    assert command.examples[0] in help_page
    assert command.name in run_cli("--help").stdout


def test_version_option(run_cli):
    assert run_cli("--version").stdout == f"basketui {basketui.__version__}\n"


def test_explore_is_the_default_command(run_cli, application_calls, sample_directory):
    for line in ["", "ten_baskets.csv --min-count 2 --ascii", "--min-count 2 ten_baskets.csv", "--demo"]:
        assert run_cli(line).exit_code == 0
    expected = EXPLORE_COMMAND.update_settings(Settings("ten_baskets.csv"), min_count=2, min_lift=1)
    assert [settings for settings, _ in application_calls[1:3]] == [expected, expected]
    assert [settings.source for settings, _ in application_calls[::3]] == [
        None,
        str(sample_directory / "receipts.parquet"),
    ]
    assert [options["ascii_only"] for _, options in application_calls] == [False, True, False, False]


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ("rulez ten_baskets.csv", "Try basketui rules"),
        ("ten_basket.csv", "ten_baskets.csv"),
        ("rules ten_basket.csv", "ten_baskets.csv"),
        ("rules", "needs a SOURCE"),
        ("rules weather.csv ten_baskets.csv", "one SOURCE"),
        ("--min-count 2 rules ten_baskets.csv", "command comes before"),
        ("rules ten_baskets.csv --min-suport 1%", "--min-support"),
        ("rules ten_baskets.csv --min-support 1% --min-count 2", "one of them"),
        ("itemsets ten_baskets.csv --min-confidence 0.5", "--min-confidence"),
        ("sequences ten_baskets.csv --min-confidence 0.5", "Add --rules"),
        ("rules ten_baskets.csv --holds", "--holdout"),
        ("rules ten_baskets.csv --sort lfit", "lift"),
        ("rules ten_baskets.csv --measures jacard", "jaccard"),
        ("rules ten_baskets.csv --collection spring", "no collection"),
        ("rules receipts.parquet --item sku", "product_code"),
        ("check ten_baskets.csv --if bred --then butter", '"bread"'),
        ("check ten_baskets.csv --if bread", "--then"),
        ("recommend ten_baskets.csv", "--have"),
        ("contrast weather.csv", "--by"),
        ("contrast weather.csv --by Play --class-weight No=1 --class-weight Yes=x", 'Invalid value "Yes=x"'),
        ("contrast weather.csv --by Play --class-weight No=1 --min-difference 5%", "applies to contrast sets"),
        ("check receipts.parquet --if mlik --then Onions", 'milk"'),
        ("rules ten_baskets.csv -o rules.txt", ".parquet"),
        ("rules ten_baskets.csv -o ten_baskets.csv", "would change the data"),
        ("rules ten_baskets.csv -o rules.csv --format jsonl", "conflicts with"),
        ("rules 'a\x1b[2J\nb.csv'", r"a\x1b[2J\nb.csv"),
    ],
)
def test_invalid_input_prints_one_error_line(run_cli, application_calls, line, expected_text):
    result = run_cli(line)
    assert (result.exit_code, result.stdout, application_calls) == (2, "", [])
    assert result.stderr.count("basketui: ") == 1
    assert expected_text in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "line",
    [
        "rules ten_baskets.csv",
        "findings receipts.parquet",
        "top ten_baskets.csv -k 3",
        "check ten_baskets.csv --if bread --then butter",
        "recommend ten_baskets.csv --have bread",
        "rules ten_baskets.csv --min-count 100",
    ],
)
def test_rule_commands_have_the_same_fields(run_cli, line):
    assert run_cli(line).read_csv().columns == RULE_FIELDS
    assert run_cli(f"{line} --measures jaccard,lift --measures zhang").read_csv().columns[10:] == ["jaccard", "zhang"]


@pytest.mark.parametrize("command", ["rules", "findings", "itemsets", "sequences", "contrast --by store"])
@pytest.mark.parametrize("misspelled_option", ["--sort cuont", "--measures support,cuont", "--filter cuont>2"])
def test_unknown_measure_is_rejected_before_mining(run_cli, command, misspelled_option):
    """Mining would exceed the memory budget and exit with code 3."""
    line = f"{command} receipts.parquet --min-count 1 --memory 20MB"
    result = run_cli(f"{line} {misspelled_option}")
    assert result.exit_code == 2
    assert "Try count" in result.stderr


def test_top_reports_fewer_than_k_rules(run_cli):
    assert "fewer than 100 rules" in run_cli("top ten_baskets.csv --significant").stderr
    assert "fewer than" not in run_cli("top ten_baskets.csv -k 3").stderr


def test_each_seed_gives_a_different_split(run_cli):
    outputs = {run_cli(f"rules ten_baskets.csv --holdout 50% --seed {seed}").stdout for seed in range(3)}
    assert len(outputs) == 3
    assert all(outputs)


def test_check_matches_a_manual_count(run_cli):
    row = json.loads(run_cli("check ten_baskets.csv --if bread --then butter --format jsonl").stdout)
    assert (row["antecedent"], row["count"], row["confidence"], row["lift"]) == (["bread"], 5, 5 / 7, 10 / 7)
    assert re.search(
        r"with bread +5 +2 +7", run_cli("check ten_baskets.csv --if bread --then butter --format table").stdout
    )


def test_notes_go_to_stderr_unless_quiet(run_cli):
    result = run_cli("rules receipts.parquet --filter 'lift>5' --limit 3")
    assert result.read_csv().height == 3
    for expected_text in (
        "--basket receipt_id",
        "lines dropped",
        "automatic thresholds",
        "--max-length 3",
        "filtered out",
        "limit",
    ):
        assert expected_text in result.stderr
    assert "\x1b" not in result.stderr
    assert "automatic" not in run_cli("rules ten_baskets.csv --min-count 2").stderr
    assert run_cli("rules ten_baskets.csv -q").stderr == ""


def test_thresholds_suggested_for_an_empty_result_give_rules(run_cli):
    result = run_cli("rules receipts.parquet --min-support 3% --min-confidence 99%")
    assert (result.exit_code, result.read_csv().height) == (0, 0)
    advice = re.search(r"Try (.*)\.", result.stderr)[1]
    assert run_cli(f"rules receipts.parquet --min-support 3% {advice}").read_csv().height


def test_sort_reverse_and_limit(run_cli):
    all_values = run_cli("rules ten_baskets.csv --min-count 1 --sort jaccard").read_csv()["jaccard"]
    assert all_values.is_sorted(descending=True)
    lowest_values = run_cli("rules ten_baskets.csv --min-count 1 --sort jaccard --reverse --limit 3").read_csv()[
        "jaccard"
    ]
    assert lowest_values.to_list() == all_values.sort().head(3).to_list()


def test_marked_lists_marked_rules_and_reports_excluded_ones(run_cli):
    baskets = basketui.load("ten_baskets.csv")
    rule = ((baskets.find_item_id("bread"),), (baskets.find_item_id("butter"),))
    assert "has a mark yet" in run_cli("rules ten_baskets.csv --marked keep").stderr
    Store.open_default().open_collection(baskets).set_marks(baskets, "rule", [rule], "keep")
    kept_rules = run_cli("rules ten_baskets.csv --marked keep").read_csv()
    assert kept_rules["antecedent", "consequent", "mark"].rows() == [("bread", "butter", "keep")]
    assert "exclude 1 marked rule" in run_cli("rules ten_baskets.csv --marked keep --min-count 6").stderr
    assert run_cli("rules ten_baskets.csv").read_csv().columns == RULE_FIELDS


def test_marked_rules_below_the_automatic_support_are_listed(run_cli):
    baskets = basketui.load("receipts.parquet")
    rare_rules = basketui.find_rules(baskets, min_count=8, max_length=4, max_consequent=2, sort="length", limit=3)[
        :, :10
    ]
    entries = [tuple(tuple(map(baskets.find_item_id, side)) for side in row[:2]) for row in rare_rules.rows()]
    Store.open_default().open_collection(baskets).set_marks(baskets, "rule", entries, "keep")
    assert sorted(basketui.find_rules(baskets, marked="keep")[:, :10].rows()) == sorted(rare_rules.rows())
    validated = run_cli("rules receipts.parquet --marked keep --holdout 25% --measures redundant")
    assert validated.read_csv().height == 3
    assert "its validation is biased" in validated.stderr
    assert "with these input options" in run_cli("rules receipts.parquet --marked keep --level category").stderr


@pytest.mark.parametrize("command", ["info", "sweep"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx", "html"])
def test_info_and_sweep_export_every_format(run_cli, command, suffix):
    assert run_cli(f"{command} ten_baskets.csv -o out.{suffix}").exit_code == 0
    assert Path(f"out.{suffix}").stat().st_size


def test_internal_error_exits_1_with_a_log_that_contains_no_data(run_cli, monkeypatch):
    def raise_key_error(baskets):
        item_name = baskets.item_names[0]
        raise KeyError(item_name)

    monkeypatch.setattr("basketui.cli.output.list_load_notes", raise_key_error)
    result = run_cli("rules ten_baskets.csv")
    log = Path(result.stderr.split()[-1]).read_text()
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "KeyError" in log and "in raise_key_error" in log
    assert basketui.load("ten_baskets.csv").item_names[0] not in log + result.stderr

    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(Path("weather.csv").absolute()))
    result = run_cli("rules ten_baskets.csv")
    assert result.exit_code == 1
    assert "No log could be written" in result.stderr


@pytest.mark.parametrize(
    ("command_line", "expected_completion"),
    [
        ("basketui ru", "plain,rules"),
        ("basketui ten", "file,ten"),
        ("basketui --dem", "plain,--demo"),
        ("basketui weather.csv --min-c", "plain,--min-count"),
        ("basketui itemsets weather.csv --kind c", "plain,closed"),
        ("basketui contrast weather.csv --by P", "plain,Play"),
    ],
)
def test_shell_completion(run_cli, monkeypatch, capfd, command_line, expected_completion):
    assert "_BASKETUI_COMPLETE" in run_cli("completion zsh").stdout
    for name, value in [
        ("_BASKETUI_COMPLETE", "bash_complete"),
        ("COMP_WORDS", command_line),
        ("COMP_CWORD", command_line.count(" ")),
    ]:
        monkeypatch.setenv(name, str(value))
    with pytest.raises(SystemExit):
        main([])
    assert expected_completion in capfd.readouterr().out.splitlines()
