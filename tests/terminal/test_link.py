"""The application on a slow or odd link, from Python, and among other processes."""

import os
import re
import signal
import subprocess
import sys
import termios
import time

import psutil
import pytest

import basketui
from tests.terminal.conftest import BASKETUI
from tests.terminal.pseudo_terminal import ENTER, ESCAPE

PYTHON = (sys.executable, "-c")


def open_shop(start_terminal, shop, **options):
    terminal = start_terminal(*shop, **options)
    terminal.wait_for(" 1 of 870 ")
    return terminal


def count_marked_rules(shop, mark):
    return len(basketui.find_rules(shop[0], min_count=2, max_length=2, marked=mark, algorithm="apriori"))


def test_a_cursor_move_is_small_and_idling_is_silent(start_terminal, shop):
    terminal = open_shop(start_terminal, shop)
    terminal.wait_for("of the .* baskets")
    terminal.wait_for_silence()
    for row in range(2, 32):  # it scrolls twice
        before = len(terminal.received)
        terminal.press_keys("j", f" {row} of 870 ")
        assert len(terminal.received) - before <= 2000
    terminal.press_keys("/", "Filter")
    terminal.wait_for_silence(0.5)
    before = terminal.written_byte_count
    terminal.wait_for_silence(1.1)  # a text cursor would have blinked twice
    assert terminal.written_byte_count == before


def test_a_held_key_on_a_slow_link_builds_no_backlog_and_leaves_no_reply_behind(start_terminal, shop):
    terminal = start_terminal(
        *BASKETUI, *shop, program=("sh", "-c", '"$@"; echo ended; read line; echo "read <$line>"', "sh")
    )
    terminal.wait_for(" 1 of 870 ")
    terminal.wait_for_silence()
    terminal.bytes_per_second = 5000
    before = terminal.written_byte_count
    backlog = 0
    for _ in range(45):
        terminal.send_keys(" ")
        time.sleep(1 / 30)  # the rate at which a held key repeats
        terminal.wait_for_silence(0)
        backlog = max(backlog, terminal.written_byte_count - len(terminal.received))
    assert terminal.written_byte_count - before > 3000 and backlog < 7000
    terminal.press_keys("G", " 870 of 870 ")
    terminal.press_keys("gq", "ended")
    terminal.press_keys(f"typed{ENTER}", "read <typed>")


def test_a_terminal_that_ignores_queries(start_terminal, shop):
    terminal = open_shop(start_terminal, shop, replies_to_queries=False)
    for _ in range(3):
        terminal.press_keys("G", " 870 of 870 ")
        terminal.press_keys("g", " 1 of 870 ")
    terminal.press_keys("?", "Help")
    terminal.press_keys(ESCAPE, " 1 of 870 ")
    terminal.press_keys("\x1b[<65;20;25M", " 4 of 870 ")  # the wheel
    terminal.press_keys("\x1b[<0;20;22M\x1b[<0;20;22m", " 1 of 870 ")  # a click on the first row
    terminal.screen.reset()
    terminal.press_keys("\x0c", " 1 of 870 ")
    termios.tcflow(terminal.slave_fd, termios.TCOOFF)  # Now it accepts no output either.
    terminal.send_keys("j")
    terminal.process.terminate()
    assert terminal.wait_for_exit() == 128 + signal.SIGTERM
    assert termios.tcgetattr(terminal.slave_fd)[3] & termios.ECHO


def test_without_a_terminal_it_says_so(shop):
    result = subprocess.run([*BASKETUI, *shop], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "") and "ssh -t" in result.stderr


def test_from_python_twice_and_then_an_exit_in_mid_mining(start_terminal, dense_baskets):
    """Each message starts a new line: pyte has no alternate screen, so it could wrap where the last frame ended."""
    script = """if True:
        import gc, signal, sys, basketui
        def get_state():
            return [*map(signal.getsignal, signal.valid_signals())], gc.get_threshold()
        baskets, before = basketui.load(sys.argv[1]), get_state()
        basketui.explore([["tea", "milk"], ["tea", "milk"], ["jam"]], min_count=1, algorithm="apriori")
        input(f"\\nunchanged: {get_state() == before}")
        basketui.explore(baskets, min_support=0.01, algorithm="apriori", memory="2GB")
        print("\\nreturned")
    """
    terminal = start_terminal(script, dense_baskets, program=PYTHON)
    terminal.wait_for("(tea|milk) +→ (tea|milk)")
    terminal.press_keys("q", "unchanged: True")
    terminal.press_keys(ENTER, "esc stop")
    terminal.press_keys("q", "returned")
    assert terminal.wait_for_exit() == 0
    assert terminal.received.endswith(b"returned\r\n")


def test_two_instances_keep_each_others_marks(start_terminal, shop):
    first, second = start_terminal(*shop), start_terminal(*shop)
    for terminal in (first, second):
        terminal.wait_for(" 1 of 870 ")
    first.send_keys("a" * 10)
    second.send_keys("j" * 20 + "x" * 10)
    first.wait_for("10 kept")
    second.wait_for("10 rejected")
    first.send_keys("aq")  # a mark that is still on its way is waited for
    second.send_keys("q")
    assert (first.wait_for_exit(), second.wait_for_exit()) == (0, 0)
    assert (count_marked_rules(shop, "keep"), count_marked_rules(shop, "reject")) == (11, 10)


@pytest.mark.parametrize("home", ["unwritable", "full"])
def test_a_mark_that_cannot_be_saved_is_not_shown(start_terminal, shop, home):
    # Nobody can make a directory beneath a file, whereas root could write to a read-only directory.
    directories = dict.fromkeys(("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"), shop[0] / "home")
    terminal = open_shop(start_terminal, shop, environment=directories if home == "unwritable" else {})
    if home == "full":
        if not hasattr(psutil, "RLIMIT_FSIZE"):
            pytest.skip("needs Linux, to limit the size of another process's files")
        terminal.wait_for("marks: default")
        psutil.Process(terminal.process.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    terminal.press_keys("j", " 2 of 870 ")
    terminal.press_keys("a", "(?i)(not|cannot) (be )?saved?")
    assert not re.search("✓|kept", terminal.text)
    terminal.press_keys(ENTER, "recounted from the source lines ✓")
    terminal.send_keys("qq")
    assert terminal.wait_for_exit() == 0
    assert count_marked_rules(shop, "keep") == 0


@pytest.mark.parametrize("change", [os.remove, lambda path: path.write_text("basket,item\n1,other\n")])
def test_a_source_that_vanishes_or_changes_while_open(start_terminal, shop, change):
    terminal = open_shop(start_terminal, shop)
    change(shop[0])
    terminal.press_keys("a", "1 kept")
    terminal.press_keys(ENTER, r"(?s)the file has changed since it was read.*Receipt.*product \d")
    assert "other" not in terminal.text
    terminal.press_keys("q1R", "1 basket|no file|not exist")
    terminal.send_keys("q")
    assert terminal.wait_for_exit() == 0
