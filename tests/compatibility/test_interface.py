"""The commands, options, Python names, exit codes and environment variables of commit 652d1e7 still exist."""

import inspect
import io
import logging
import pydoc
import re
import shlex
import signal
import subprocess
import sys
from itertools import pairwise

import pytest

import basketui
from tests.compatibility.cases import COMMAND_LINES, EXEMPT_OPTIONS, PYTHON_CASES
from tests.compatibility.inputs import BASKETS
from tests.compatibility.runner import SCRIPT_COMMAND, isolate_user_directories, run_command


@pytest.fixture(autouse=True)
def isolated_directories(input_directory):
    with isolate_user_directories(input_directory) as home:
        yield home


def parse_choices(metavar):
    return metavar.split("|") if re.fullmatch(r"[a-z]+(\|[a-z]+)+", metavar) else []


def test_every_command_option_and_choice_has_a_case(recording):
    cases = [shlex.split(case) for case in COMMAND_LINES]
    covered = {item for words in cases for item in [*words, *pairwise(words)]}
    required = set()
    for options in recording["options"].values():
        for option in options.keys() - EXEMPT_OPTIONS.keys():
            required |= {option, *((option, choice) for choice in parse_choices(options[option]))}
    assert required - covered == set()
    assert {words[0] for words in cases} == recording["options"].keys()


def test_every_python_function_has_a_case(recording):
    functions = {name for name, parameters in recording["names"].items() if parameters}
    assert functions - set(re.findall(r"(\w+)\(", " ".join(PYTHON_CASES))) == {"explore"}  # see test_store.py


def test_every_command_accepts_and_lists_its_options(recording):
    """An unknown option is an error even before --help, so this needs no valid combination of options."""
    assert run_command(["rules", "--unknown", "--help"])[0] == 2
    for command, options in recording["options"].items():
        arguments = [command]
        for option, metavar in options.items():
            arguments += [option, (parse_choices(metavar) or ["1"])[0]] if metavar else [option]
        exit_code, stdout, stderr = run_command(arguments)
        assert exit_code == 0, f"{command}: {stderr}"
        assert options.keys() - set(re.findall(r"--?[a-z][\w-]*", stdout)) == set(), command


def test_program_options(recording):
    exit_code, stdout, _ = run_command(["--version"])
    assert (exit_code, stdout) == (0, f"basketui {basketui.__version__}\n")
    for option in ("-h", "--help"):
        assert recording["options"].keys() <= set(run_command([option])[1].split())


def test_python_names_keep_their_parameters(recording):
    assert recording["names"].keys() <= set(basketui.__all__)
    for name, expected in recording["names"].items():
        function = getattr(basketui, name)
        if expected:
            parameters = list(inspect.signature(function).parameters)
            assert parameters[: len(expected["positional"])] == expected["positional"], name
            assert set(expected["keyword_only"]) <= set(parameters), name
            assert set(expected["options"]) <= set(re.findall(r"\w+", pydoc.plain(pydoc.render_doc(function)))), name


def test_python_functions_accept_every_keyword(recording):
    """None selects an option's default."""
    required = {"check": {"if_": "tea", "then": "jam"}, "contrast": {"by": "store"}, "recommend": {"have": "tea"}}
    for name, expected in recording["names"].items():
        if expected and name != "explore":
            source = {"contrast": "shop.csv", "find_sequences": "spmf.txt"}.get(name, "long.csv")
            getattr(basketui, name)(source, **dict.fromkeys(expected["options"]) | required.get(name, {}))


def test_ways_out_holds_options_that_fit():
    with pytest.raises(basketui.OverBudgetError) as caught:
        basketui.find_itemsets("dense.dat", min_count=1, memory="1MB")
    assert caught.value.ways_out
    for description, options in caught.value.ways_out:
        assert isinstance(description, str)
        assert basketui.find_itemsets("dense.dat", **{"min_count": 1, "memory": "1MB", **options}).height


def test_ambiguous_error_choices_holds_reading_options():
    with pytest.raises(basketui.AmbiguousError) as caught:
        basketui.load("workbook.xlsx")
    assert [options["sheet"] for options in caught.value.choices.values()] == ["Lines", "Matrix"]


def test_notes_go_to_the_basketui_logger(caplog):
    with caplog.at_level(logging.INFO, "basketui"):
        basketui.find_rules(BASKETS, min_count=1)
        assert {record.levelname for record in caplog.records} == {"INFO"}
        basketui.find_rules(BASKETS)
        assert {record.levelname for record in caplog.records} == {"INFO", "WARNING"}


@pytest.mark.parametrize(("options", "has_notes"), [([], True), (["--quiet"], False), (["-q"], False)])
def test_quiet_suppresses_notes(options, has_notes):
    assert bool(run_command(["rules", "ten_baskets.csv", *options])[2]) == has_notes


def test_column_names_are_completed(monkeypatch):
    monkeypatch.setenv("_BASKETUI_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "basketui rules shop.csv --item product_")
    monkeypatch.setenv("COMP_CWORD", "4")
    assert run_command([])[1].split() == ["plain,product_code", "plain,product_name"]


def test_internal_error_exits_1_and_logs_under_xdg_state_home(isolated_directories, monkeypatch):
    class FailingStream(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            raise ZeroDivisionError

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(FailingStream())))
    exit_code, _, stderr = run_command(["info", "-"])
    (log_path,) = (isolated_directories / "STATE" / "basketui" / "log").iterdir()
    assert exit_code == 1
    assert str(log_path) in stderr


@pytest.mark.parametrize(("signal_number", "expected"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_signal_exit_code(signal_number, expected):
    with subprocess.Popen([*SCRIPT_COMMAND, "info", "-"], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"tea,jam\n" * 200_000)  # Exceeds the pipe buffer, so it returns once the command reads.
        process.stdin.flush()
        process.send_signal(signal_number)
        assert process.wait(30) == expected


def test_closed_pipe_exits_0():
    with subprocess.Popen([*SCRIPT_COMMAND, "rules", "ten_baskets.csv", "-q"], stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(30) == 0
