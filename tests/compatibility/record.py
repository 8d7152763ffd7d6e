"""Write expected.json: the interface of commit 652d1e7, and its result for every case in cases.py.

From the project root, with an interpreter that has that commit and pandas installed, and with the public data files:

    git worktree add ../release 652d1e7
    python -m venv ../release-venv && ../release-venv/bin/pip install ../release pandas
    ../release-venv/bin/python -m tests.compatibility.record

Run it again after adding a case. It refuses the working tree's code, which would be compared with itself.
"""

import inspect
import json
import logging
import re
import shlex
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import basketui
from tests.compatibility.cases import CASES, EXEMPT_OPTIONS, NEUTRAL_OPTIONS
from tests.compatibility.inputs import ROOT, write_inputs
from tests.compatibility.runner import RECORDING, run_case, run_command


def read_commands():
    """For each command, each option's metavar. That of a flag is empty."""
    commands = {}
    for command in re.findall(r"^  (\w+)  ", run_command(["--help"])[1].partition("Commands:")[2], re.M):
        matches = re.findall(r"^  (?:(-\w), )?(--?[a-z][\w-]*)(?: (\S+))?", run_command([command, "--help"])[1], re.M)
        commands[command] = {name: metavar for *names, metavar in matches for name in names if name}
    return commands


def read_python_names():
    names = {}
    for name in basketui.__all__:
        names[name] = {}
        if inspect.isfunction(function := getattr(basketui, name)):
            parameters = inspect.signature(function).parameters.values()
            names[name] = {
                "positional": [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD],
                "keyword_only": [each.name for each in parameters if each.kind is each.KEYWORD_ONLY],
                "options": re.findall(r"^    (\w+)", function.__doc__.partition("Keyword arguments:")[2], re.M),
            }
    return names


def find_ineffective_options(recording, input_directory):
    """The options whose removal changes the result of no case."""
    options = {name: metavar for each in recording["options"].values() for name, metavar in each.items()}
    remaining = options.keys() - EXEMPT_OPTIONS.keys() - NEUTRAL_OPTIONS
    for group in ("reading", "commands", "errors", "store"):
        for case in CASES[group]:
            words = shlex.split(case)
            for option in remaining & set(words) if " < " not in case else ():
                index = words.index(option)
                shorter_case = shlex.join(words[:index] + words[index + 1 + bool(options[option]) :])
                if run_case(group, shorter_case, input_directory) != recording[group][case]:
                    remaining.remove(option)
    return sorted(remaining)


def format_recording(recording):
    """JSON with one line for each case."""
    sections = []
    for name, entries in recording.items():
        lines = [json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items()]
        sections.append(f'"{name}": {{\n ' + ",\n ".join(lines) + "\n}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


def main():
    if Path(basketui.__file__).is_relative_to(ROOT / "src"):
        sys.exit("basketui was imported from the working tree. Use an interpreter with commit 652d1e7 installed.")
    logging.getLogger("basketui").setLevel(logging.ERROR)
    recording = {"options": read_commands(), "names": read_python_names()}
    with TemporaryDirectory() as name:
        write_inputs(directory := Path(name))
        for group, cases in CASES.items():
            recording[group] = {case: run_case(group, case, directory) for case in cases}
        RECORDING.write_text(format_recording(recording), "utf-8")
        if options := find_ineffective_options(recording, directory):
            sys.exit(f"No case's result depends on {', '.join(options)}. Add a case to cases.py.")


if __name__ == "__main__":
    main()
