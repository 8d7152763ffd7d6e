"""The bytes that the application sends to the terminal for each action, on the bundled sample at 120×40."""

import statistics
import sys

from benchmarks.application import RULE_ROW, start_application
from benchmarks.harness import print_table
from tests.terminal.pseudo_terminal import ENTER, ESCAPE

MAX_CURSOR_MOVE_BYTES = 2000
ACTIONS = [
    ("Findings to all rules", ["f"], None),
    ("Cursor move, with its detail text", "j" * 40, MAX_CURSOR_MOVE_BYTES),
    ("Page", " " * 5, None),
    ("Mark", "ax*", None),
    ("Raise support", "++", None),
    ("Open and close the filter", ["/", ESCAPE], None),
    ("Drill down", [ENTER], None),
    ("Cursor move among baskets, with its receipt", "j" * 20, None),
    ("Back", [ESCAPE], None),
    ("Change pane", "123", None),
    ("Cursor move in the lattice, with its neighbours", "j" * 20, None),
    ("Lattice step", "lhhl", None),
    ("Help", ["?"], None),
    ("Idle", [""] * 10, 0),
]
"""Each action's name, its keys, and the maximum bytes for one key."""


def main():
    max_bytes = {action: limit for action, _, limit in ACTIONS}
    rows = (_format_row(action, sizes, max_bytes.get(action)) for action, sizes in measure_bytes())
    print_table("Bytes sent", ("Action", "Median", "Maximum", "Target"), rows)


def measure_bytes(python=sys.executable):
    """Yield each action's name, and the bytes that each of its keys caused."""
    with start_application("--demo", python=python) as terminal:
        terminal.wait_for(RULE_ROW)
        terminal.wait_until_idle()
        yield "Start, up to the first findings", [terminal.written_byte_count]
        for action, keys, _ in ACTIONS:
            sizes = []
            for key in keys:
                previous_total = terminal.written_byte_count
                terminal.send_keys(key)
                terminal.wait_until_idle()
                sizes.append(terminal.written_byte_count - previous_total)
            yield action, sizes


def _format_row(action, sizes, max_bytes):
    verdict = "" if max_bytes is None else f"≤ {max_bytes:,}: {'met' if max(sizes) <= max_bytes else 'MISSED'}"
    return action, f"{statistics.median(sizes):,.0f}", f"{max(sizes):,}", verdict
