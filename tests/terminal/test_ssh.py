"""However the application ends in mid-mining, the marks are kept, no process stays and the shell works."""

import os
import re
import shlex
import signal
from pathlib import Path

import psutil
import pytest

import basketui
from tests.terminal.conftest import is_alive, wait_until

CRASHING_SCRIPT = """
import sys
from basketui.cli.main import main
from basketui.tui.screens.main import MainScreen

def fail(screen):
    raise KeyError(screen.session.snapshot.dataset.baskets.item_names[0])

MainScreen.action_toggle_zoom = fail
MainScreen.action_verify_results = lambda screen: screen.session.task_worker.submit(lambda job: fail(screen), print)
sys.exit(main())
"""


def start_mining(shell, dense_baskets, program="-m basketui"):
    """Mark a rule, and lower the minimum support. Return the application's process and any children."""
    options = "--min-support 20% --algorithm apriori --memory 2GB"
    shell.enter_line(f"modes=$(stty -g); python {program} {shlex.quote(str(dense_baskets))} {options}")
    shell.wait_for("▶.*secret.*→")
    shell.send_keys("a")
    shell.wait_for("1 kept")
    shell.send_keys("2", "Enter", "1%", "Enter")
    shell.wait_for("esc stop")
    assert shell.format_status("#{alternate_on} #{cursor_flag}") == "1 0"
    return shell.process.children(recursive=True)


def assert_shell_works(shell, code):
    """A stray reply from the terminal would spoil the line that is typed here."""
    shell.wait_for(r"^ready> *\n*\Z")
    shell.enter_line('echo "code $?, $([ "$modes" = "$(stty -g)" ] && echo same) modes"')
    shell.wait_for(f"^code {code}, same modes")
    assert shell.format_status("#{alternate_on} #{cursor_flag} #{mouse_any_flag} #{wrap_flag}") == "0 1 0 1"
    assert not re.search(r"\d+R|Traceback|Fatal|\?\d;", shell.text)


def assert_nothing_lost_or_left(dense_baskets, processes):
    wait_until(lambda: not any(map(is_alive, processes)), lambda: [process.cmdline() for process in processes])
    assert len(basketui.find_rules(dense_baskets, min_support=0.2, marked="keep", algorithm="apriori")) == 1


@pytest.mark.parametrize(("ending", "code"), [("q", 0), ("C-c", 130), (signal.SIGTERM, 143)])
def test_ending_in_mid_mining(shell, dense_baskets, ending, code):
    processes = start_mining(shell, dense_baskets)
    if isinstance(ending, str):
        shell.send_keys(ending)
    else:
        processes[0].send_signal(ending)
    assert_shell_works(shell, code)
    assert_nothing_lost_or_left(dense_baskets, processes)


def test_a_dropped_connection(shell, dense_baskets):
    processes = start_mining(shell, dense_baskets)
    pane = psutil.Process(int(shell.format_status("#{pane_pid}")))
    next(process for process in [pane, *pane.children()] if process.name() == "ssh").kill()
    assert_nothing_lost_or_left(dense_baskets, processes)


def test_suspending_and_then_a_kill_straight_after_a_mark(shell, dense_baskets):
    processes = start_mining(shell, dense_baskets)
    shell.send_keys("C-z")
    assert_shell_works(shell, 128 + signal.SIGTSTP)
    assert processes[0].status() == psutil.STATUS_STOPPED

    shell.enter_line("bg; echo went $((1 + 1))")
    shell.wait_for("went 2")
    shell.run_command("resize-window", "-x", 130, "-y", 42)
    assert processes[0].status() != psutil.STATUS_STOPPED
    assert shell.format_status("#{alternate_on}") == "0"

    shell.enter_line("fg")
    shell.wait_for("^╭─ 4 Rules.*1 kept.*╮$")
    shell.wait_for("^╰.{128}╯$")
    shell.send_keys("4", "x")
    shell.wait_for("1 rejected")
    processes[0].kill()
    assert_nothing_lost_or_left(dense_baskets, processes)
    assert len(basketui.find_rules(dense_baskets, min_support=0.2, marked="reject", algorithm="apriori")) == 1


@pytest.mark.parametrize("key", ["z", "V"], ids=["in the interface", "in a job"])
def test_a_crash(shell, dense_baskets, tmp_path, key):
    (script := tmp_path / "crashing.py").write_text(CRASHING_SCRIPT)
    processes = start_mining(shell, dense_baskets, shlex.quote(str(script)))
    shell.send_keys(key)
    assert_shell_works(shell, 1)
    (log,) = Path(os.environ["XDG_STATE_HOME"]).rglob("crash-*.log")
    assert str(log) in shell.text
    assert "KeyError" in log.read_text() and " in fail" in log.read_text()
    assert "secret" not in log.read_text() + shell.text
    assert_nothing_lost_or_left(dense_baskets, processes)


def test_piped_data_resizing_and_suspending_a_pipeline(shell, shop):
    path, *options = shop
    shell.enter_line(f"modes=$(stty -g); cat {path} | python -m basketui - {' '.join(options)} > /dev/null")
    shell.wait_for("^┗.* 1 of 870 ━┛$")
    for width, height in [(80, 24), (5, 2), (1, 1), (33, 9), (150, 50)]:
        shell.run_command("resize-window", "-x", width, "-y", height)
        shell.send_keys("j")
        if width > 30:
            shell.wait_for(f"^┗.{{{width - 2}}}┛$")
    shell.wait_for(" 6 of 870 ")
    shell.send_keys("C-z")
    assert_shell_works(shell, "1[24]8")  # bash gives 128 for a pipeline whose first command has ended
    shell.enter_line("fg")
    shell.wait_for(" 6 of 870 ")
    shell.send_keys("Enter")
    shell.wait_for("recounted from the source lines ✓")
    shell.send_keys("q", "q")
    assert_shell_works(shell, 0)


def test_suspending_is_ignored_where_no_shell_could_resume(shell, shop):
    shell.enter_line(f"exec python -m basketui {' '.join(map(str, shop))}")
    shell.wait_for(" 1 of 870 ")
    shell.send_keys("C-z")
    wait_until(lambda: shell.send_keys("G") or " 870 of 870 " in shell.text, lambda: shell.text)
