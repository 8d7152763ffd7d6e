"""The application's latency, on the real process in a pseudo-terminal: from its start, or from a key, to the frame."""

import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial

import psutil
lazy import fim

from benchmarks.application import RULE_ROW, start_application
from benchmarks.harness import (
    call_in_subprocess,
    find_public_file,
    format_seconds,
    format_verdict,
    is_selected,
    print_table,
    time_command,
    time_function,
)
from tests.terminal.pseudo_terminal import ENTER, ESCAPE
lazy import basketui

ONLINE_RETAIL = find_public_file("retail/online_retail.parquet")
JOURNEY = find_public_file("retail/journey_transactions.parquet")
SHORT_LIST_MIN_COUNT = 260
"""Online Retail has about 1,000 rules at this count."""
LONG_LIST_MIN_COUNT = 49
"""Online Retail has over 5M rules and over 1M itemsets at this count."""
MOVEMENT_KEYS = {"Cursor key": "j", "Page": " "}
START_TARGETS = {
    "First frame": ("textual.app", 1.5),
    "First rules": ("textual.app, polars", 3),
    "First rules, first run": ("textual.app, polars", 5),
}
"""For each milestone, the modules whose import time is the reference, and the maximum ratio to it."""
START_REPEATS = 7
HEADER = ("Work", "Time", "Beside", "Ratio")


def main():
    if not (ONLINE_RETAIL and JOURNEY):
        print("\nThe interface suite needs Online Retail and the Complete Journey. See --data.")
        return
    prepare_timing()
    if is_selected("start"):
        print_table("Start, on Online Retail", HEADER, _compare_start_with_imports())
    if is_selected("keys"):
        print_table("From key to frame at 120×40 (medians)", HEADER, _compare_key_latencies())


def prepare_timing(python=sys.executable):
    """Fill the kernel cache, and keep the terminal emulator from delaying the thread that reads the clock."""
    sys.setswitchinterval(0.0002)
    time_command([python, "-m", "basketui", "rules", ONLINE_RETAIL, "--algorithm=eclat", "--limit=1"], max_runs=1)


def time_start(python=sys.executable):
    """Return the seconds from the start of the process to each of `START_TARGETS`."""
    durations = {}
    with start_application(ONLINE_RETAIL, python=python) as terminal:
        durations["First frame"] = terminal.wait_for("quit") - terminal.start_time
        durations["First rules"] = terminal.wait_for(RULE_ROW) - terminal.start_time
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty_cache,
        start_application(ONLINE_RETAIL, python=python, XDG_CACHE_HOME=empty_cache) as terminal,
    ):
        durations["First rules, first run"] = terminal.wait_for(RULE_ROW) - terminal.start_time
        terminal.wait_until_idle()
        for compiler in psutil.Process(terminal.process.pid).children():  # it would outlive this run, and slow the next
            compiler.kill()
    return durations


def time_keys(python=sys.executable):
    """Return the median seconds from a key to its frame, for each action."""
    durations = {}
    with start_application(ONLINE_RETAIL, f"--min-count={SHORT_LIST_MIN_COUNT}", python=python) as terminal:
        _wait_for_list(terminal)
        for action, key in MOVEMENT_KEYS.items():
            durations[f"{action}, 1,000 rules"] = _time_movement(terminal, key)
    with start_application(ONLINE_RETAIL, f"--min-count={LONG_LIST_MIN_COUNT}", python=python) as terminal:
        _wait_for_list(terminal)
        for action, key in MOVEMENT_KEYS.items():
            durations[f"{action}, 5.7M rules"] = _time_movement(terminal, key)
        durations |= _time_list_changes(terminal)
        durations["Lattice step, over 1M itemsets"] = _time_lattice_steps(terminal)
        for action, key in MOVEMENT_KEYS.items():
            durations[f"{action}, during mining"] = _time_movement(terminal, key, during_mining=True)
    with start_application(JOURNEY, python=python) as terminal:
        _wait_for_list(terminal)
        durations["Drill-down, 1.5M lines"], durations["Drill-down, with a receipt"] = _time_drill_downs(terminal)
    return durations


def time_pyfim():
    """Return the seconds that PyFIM takes to mine the long list of rules."""
    baskets = basketui.load(ONLINE_RETAIL)
    transactions = list(map(baskets.get_basket_items, range(len(baskets))))
    options = {"supp": -LONG_LIST_MIN_COUNT, "conf": 0, "zmin": 2, "mode": "o", "report": "acl"}
    return time_function(lambda: len(fim.fpgrowth(transactions, "r", **options)), max_runs=1).seconds


def _compare_start_with_imports():
    samples = defaultdict(list)
    for _ in range(START_REPEATS):
        for modules in {modules for modules, _ in START_TARGETS.values()}:
            samples[modules].append(time_command([sys.executable, "-c", f"import {modules}"], max_runs=1))
        for milestone, seconds in time_start().items():
            samples[milestone].append(seconds)
    for milestone, (modules, max_ratio) in START_TARGETS.items():
        yield _format_row(milestone, min(samples[milestone]), f"import {modules}", min(samples[modules]), max_ratio)


def _compare_key_latencies():
    durations = time_keys()
    pyfim_seconds = call_in_subprocess(time_pyfim)
    for action in MOVEMENT_KEYS:
        idle_seconds = durations[f"{action}, 1,000 rules"]
        for name in (f"{action}, 5.7M rules", f"{action}, during mining"):
            yield _format_row(name, durations[name], "idle at 1,000 rules", idle_seconds, 1.5)
    for action in ("Raise support", "Raise confidence", "Sort", "Filter"):
        seconds = durations[name := f"{action}, 5.7M rules"]
        verdict = format_verdict(pyfim_seconds / seconds, at_least=100) if pyfim_seconds else ""
        reference = format_seconds(pyfim_seconds) if pyfim_seconds else "no answer"
        yield name, format_seconds(seconds), f"PyFIM, {reference}", verdict
    for name in ("Lattice step, over 1M itemsets", "Drill-down, 1.5M lines", "Drill-down, with a receipt"):
        yield _format_row(name, durations[name], "an idle cursor key", durations["Cursor key, 1,000 rules"], 5)


def _format_row(name, seconds, reference_name, reference_seconds, max_ratio):
    reference = f"{reference_name}, {format_seconds(reference_seconds)}"
    return name, format_seconds(seconds), reference, format_verdict(seconds / reference_seconds, at_most=max_ratio)


def _wait_for_list(terminal):
    """Wait for the first rules, and for the background work that follows them."""
    terminal.wait_for(RULE_ROW)
    terminal.wait_until_idle()


def _read_position(terminal):
    """Return the "3 of 1,059" in the bottom border of the rules pane."""
    match = re.search(r"([\d,]+ of [\d,]+) ━?┛", terminal.get_line(-2))
    return match[1] if match else ""


def _has_moved(terminal, previous_position):
    """Return whether the list or its cursor has changed, and no visible row is still a placeholder."""
    return _read_position(terminal) != previous_position and not re.search("┃[ ▶]+… +┃", terminal.text)


def _time_movement(terminal, key, during_mining=False):
    durations = []
    while len(durations) < 30:
        if during_mining and "stale" not in terminal.text:
            terminal.wait_until_idle()
            terminal.press_keys("-", "stale")
        seconds = terminal.press_keys(key, partial(_has_moved, terminal, _read_position(terminal)))
        if not during_mining or "stale" in terminal.text:
            durations.append(seconds)
        terminal.wait_for_silence(0.03)
    if during_mining:
        terminal.send_keys(ESCAPE)
    return statistics.median(durations)


def _time_list_changes(terminal):
    """Time each change from the whole list, which is restored after each."""
    row_count = _read_position(terminal).partition(" of ")[2]
    samples = defaultdict(list)
    terminal.send_keys("g")
    for word, measure in [("bag", "confidence"), ("red", "leverage"), ("heart", "conviction")]:
        for action, setup_keys, timed_key, expected_pattern, restore_keys in [
            ("Raise support", "", "+", None, f"2{ENTER}{LONG_LIST_MIN_COUNT}{ENTER}4"),
            ("Raise confidence", "]" * 9, "]", None, "[" * 10),
            ("Sort", f"s{measure}", ENTER, f"by {measure} ▼", ""),
            ("Filter", "/", f"\x1b[200~{word}\x1b[201~", f"▼  / {word}", ESCAPE),
        ]:
            terminal.send_keys(setup_keys)
            terminal.wait_until_idle()
            condition = expected_pattern or partial(_has_moved, terminal, _read_position(terminal))
            samples[f"{action}, 5.7M rules"].append(terminal.press_keys(timed_key, condition))
            terminal.wait_until_idle()
            terminal.send_keys(restore_keys)
            terminal.wait_for(lambda: row_count in _read_position(terminal))
            terminal.wait_until_idle()
    return {name: statistics.median(durations) for name, durations in samples.items()}


def _time_lattice_steps(terminal):
    """Time each step up or down the lattice, to the last frame that it causes."""
    durations = []
    for key in "3" + "jlllhjlhhh" * 2 + "4":
        start = time.perf_counter()
        terminal.send_keys(key)
        seconds = terminal.wait_until_idle() - start
        if seconds > 0 and key in "hl":
            durations.append(seconds)
    return statistics.median(durations)


def _time_drill_downs(terminal):
    """Return the median seconds to the recount, and to the first receipt, each time for another rule."""
    samples = []
    for _ in range(9):
        start = time.perf_counter()
        terminal.send_keys(ENTER)
        samples.append([terminal.wait_for(pattern) - start for pattern in ("source lines ✓", r"Receipt \d")])
        terminal.wait_until_idle()
        terminal.send_keys("qj")
        terminal.wait_until_idle()
    return map(statistics.median, zip(*samples, strict=True))
