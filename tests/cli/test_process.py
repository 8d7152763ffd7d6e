"""The command line as a subprocess: terminals, pipes and signals."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import takewhile

import pytest
from rich.cells import cell_len

BASKETUI_COMMAND = [sys.executable, "-m", "basketui"]
UNUSUAL_NAMES = ["\x1b]0;title\x07", "a\x9b2Jb", "日本茶 " * 9 + "🍵", "long name " * 9]


def run_in_terminal(*arguments, width=80):
    """Run basketui with standard output on a terminal of `width` columns. Return its lines, without styles."""
    primary, secondary = pty.openpty()
    environment = os.environ | {"COLUMNS": str(width), "TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(
        [*BASKETUI_COMMAND, *arguments], stdout=secondary, stderr=subprocess.DEVNULL, env=environment
    ):
        os.close(secondary)
        output = b""
        with suppress(OSError):
            while chunk := os.read(primary, 65536):
                output += chunk
    os.close(primary)
    return re.sub(r"\x1b\[[0-9;]*m", "", output.decode()).split("\r\n")


@pytest.fixture
def unusual_names_path(tmp_path):
    path = tmp_path / "unusual_names.jsonl"
    path.write_text(json.dumps({"items": UNUSUAL_NAMES}) + "\n")
    return path


@pytest.fixture
def large_basket_path(tmp_path):
    """One basket of 17 items, which has 131,071 itemsets."""
    path = tmp_path / "large_basket.csv"
    path.write_text(",".join(f"item{number}" for number in range(17)) + "\n")
    return path


@pytest.mark.parametrize("width", [30, 80])
def test_table_fits_the_terminal_and_escapes_control_characters(unusual_names_path, width):
    lines = run_in_terminal("rules", unusual_names_path, "--min-count", "1", "--max-length", "2", width=width)
    assert max(map(cell_len, lines)) <= width
    assert all(line.isprintable() for line in lines)
    assert "".join(lines).count("🍵") == 6
    if width == 80:
        assert len({cell_len(line) for line in lines if line.endswith(("1.00", "Lift"))}) == 1


def test_long_titles_wrap_so_that_groups_stay_side_by_side(sample_directory):
    lines = run_in_terminal(
        "contrast", sample_directory / "receipts.parquet", "--by", "store", "--max-length", "1", "--limit", "1"
    )
    assert max(map(cell_len, lines)) <= 80
    heading_lines = takewhile(lambda line: "─" not in line, lines)
    assert " ".join(heading_lines).count("Support") == 4
    assert lines[-2].count("%") == 5


def test_csv_on_a_terminal_escapes_control_characters(unusual_names_path):
    lines = run_in_terminal("itemsets", unusual_names_path, "--min-count", "1", "--format", "csv")
    assert all(line.isprintable() for line in lines)
    assert r"\x1b]0;title\x07,1,1.0" in lines


def test_stdin_source_and_closed_stdout_exit_0(large_basket_path):
    command = [*BASKETUI_COMMAND, "itemsets", "-", "--min-count", "1", "--max-length", "6", "-q"]
    with large_basket_path.open() as source:
        process = subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdout.readline() == b"items,count,support\n"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_no_partial_file(large_basket_path, tmp_path, signal_number):
    command = [*BASKETUI_COMMAND, "itemsets", large_basket_path, "--min-count", "1", "-q", "-o", tmp_path / "sets.xlsx"]
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL)
    )
    while process.poll() is None and len(list(tmp_path.iterdir())) == 1:
        time.sleep(0.005)
    process.send_signal(signal_number)
    assert (process.stderr.read(), process.wait()) == (b"", 128 + signal_number)
    assert list(tmp_path.iterdir()) == [large_basket_path]


@pytest.mark.parametrize("arguments", [["info"], ["check", "--if", "[bold]a[/]", "--then", ":tea:"], ["rules"]])
def test_names_are_not_parsed_as_markup(tmp_path, arguments):
    path = tmp_path / "markup.jsonl"
    path.write_text(json.dumps({"items": ["[bold]a[/]", ":tea:"]}) + "\n")
    minimum_support = ["--min-count", "1"] if arguments == ["rules"] else []
    output = "\n".join(run_in_terminal(*arguments, path, *minimum_support, width=120))
    assert "[bold]a[/]" in output
    assert ":tea:" in output


@pytest.mark.parametrize("width", [30, 80])
def test_rule_details_wrap_names_without_truncating_them(unusual_names_path, width):
    lines = run_in_terminal(
        "check", unusual_names_path, "--if", UNUSUAL_NAMES[2], "--then", UNUSUAL_NAMES[1], width=width
    )
    assert max(map(cell_len, lines)) <= width
    assert all(line.isprintable() and "…" not in line for line in lines)
    assert "".join(lines).count("🍵") == 2


@pytest.mark.parametrize(
    ("statement", "unused_modules"),
    [
        ("import basketui", {"polars", "numpy", "click"}),
        ("main(['--help']); main(['rules', '--help'])", {"polars", "numpy", "rich", "textual"}),
        ("main(['rules', '--demo', '-q', '--limit', '1'])", {"rich", "textual", "distributed", "basketui.sequences"}),
    ],
)
def test_startup_does_not_import_unused_modules(statement, unused_modules):
    setup = "from basketui.cli.main import main; " if "main(" in statement else ""
    script = f"{setup}{statement}; import sys; print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert unused_modules.isdisjoint(output.splitlines()[-1].split())
