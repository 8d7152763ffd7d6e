"""Starts the real application in a pseudo-terminal, with an empty store."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from tests.terminal.pseudo_terminal import PseudoTerminal

RULE_ROW = r"▶.*→"
"""Matches the screen once the cursor is on a rule."""


@contextmanager
def start_application(
    *arguments: object, python: str = sys.executable, **environment: object
) -> Iterator[PseudoTerminal]:
    with tempfile.TemporaryDirectory() as directory:
        environment |= {"XDG_DATA_HOME": directory, "XDG_STATE_HOME": directory}
        with PseudoTerminal([python, "-m", "basketui", *arguments], environment=environment) as terminal:
            yield terminal
