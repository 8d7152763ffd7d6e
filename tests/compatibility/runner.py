"""Run a case through a public entry point, and reduce its result to a summary that can be compared as JSON."""

import csv
import hashlib
import html
import io
import json
import os
import re
import shlex
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from datetime import date, timedelta
from fractions import Fraction
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import fastexcel
import numpy as np
import polars as pl
lazy import pandas

import basketui
from tests.compatibility.inputs import BASKETS, PUBLIC_DATA_DIRECTORY, RECORDS, restore_store

RECORDING = Path(__file__).with_name("expected.json")
STORE_KEYS = Path(__file__).with_name("store_keys.json")

# Fields whose values are message text, timings or the version. Only their names are compared.
VOLATILE_FIELDS = {"seconds", "notes", "warnings", "report.notes", "report.warnings", "written", "version"}
FLOAT_PATTERN = re.compile(r"-?\d+(\.\d+(e[-+]?\d+)?|e[-+]?\d+)")
ERROR_TYPES = ("AmbiguousError", "InputError", "OverBudgetError", "BasketuiError")

# The console script as a subprocess. SIGINT is reset because a shell's background job inherits it as ignored.
SCRIPT_COMMAND = [
    sys.executable,
    "-c",
    "import signal, sys; from importlib.metadata import entry_points;"
    "signal.signal(signal.SIGINT, signal.default_int_handler);"
    "sys.exit(entry_points(group='console_scripts')['basketui'].load()())",
]


@cache
def load_entry_point():
    (entry_point,) = entry_points(group="console_scripts", name="basketui")
    return entry_point.load()


def run_command(arguments):
    """Call the console script in this process. Return its exit code, standard output and standard error."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(stdout), redirect_stderr(stderr), patch.object(sys, "argv", ["basketui", *arguments]):
        try:
            exit_code = load_entry_point()()
        except SystemExit as error:
            exit_code = error.code
    return exit_code or 0, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode()


def normalize_value(value):
    """Round floats to 9 significant digits and remove the values of `VOLATILE_FIELDS`, recursively."""
    match value:
        case float():
            return float(f"{value:.9g}") + 0.0 if np.isfinite(value) else str(value)
        case dict():
            return {key: None if key in VOLATILE_FIELDS else normalize_value(item) for key, item in value.items()}
        case list() | tuple():
            return [normalize_value(item) for item in value]
    return value


def summarize_rows(columns, rows):
    rows = [list(normalize_value(dict(zip(columns, row, strict=True))).values()) for row in rows]
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
    return {"columns": " ".join(columns), "row_count": len(rows), "digest": digest, "first_row": rows[:1]}


def format_dtype(dtype):
    if isinstance(dtype, pl.List):
        return f"List({format_dtype(dtype.inner)})"
    return dtype.base_type().__name__


def summarize_frame(frame):
    return summarize_rows(frame.columns, frame.rows()) | {"dtypes": " ".join(map(format_dtype, frame.dtypes))}


def summarize_text(text, output_format):
    if output_format == "table" or not text:
        return {"has_output": bool(text)}
    if output_format == "jsonl":
        records = [json.loads(line) for line in text.splitlines()]
        return summarize_rows(list(records[0]), [record.values() for record in records])
    columns, *rows = csv.reader(io.StringIO(text))
    return summarize_rows(columns, [[float(x) if FLOAT_PATTERN.fullmatch(x) else x for x in row] for row in rows])


def summarize_file(path):
    match path.suffix:
        case ".parquet":
            summary = summarize_frame(pl.read_parquet(path))
            metadata = json.loads(pl.read_parquet_metadata(path)["basketui"])
        case ".xlsx":
            workbook = fastexcel.read_excel(path)
            summary = summarize_frame(workbook.load_sheet(0).to_polars()) | {"sheets": workbook.sheet_names}
            metadata = dict(workbook.load_sheet("About", header_row=None, dtypes="string").to_polars().rows())
            metadata["settings"] = json.loads(metadata["settings"])
        case ".html":
            text = path.read_text("utf-8")
            rows = [re.findall(r"<td\b[^>]*>(.*?)</td>", row, re.S) for row in re.findall(r"<tr\b.*?</tr>", text, re.S)]
            rows = [[html.unescape(cell).strip() for cell in row] for row in rows if row]
            summary = summarize_rows([str(index) for index in range(len(rows[0]))], rows)
            metadata = json.loads(html.unescape(re.search(r"""name="basketui" content=(['"])(.*?)\1""", text)[2]))
        case _:
            return summarize_text(path.read_text("utf-8"), path.suffix[1:])
    # The order of the options in the command has no effect on the result.
    metadata["command"] = " ".join(sorted(re.split(r" (?=--?[a-z])", metadata["command"])))
    return summary | {"metadata": normalize_value(metadata)}


@contextmanager
def isolate_user_directories(input_directory, has_store=False):
    """Use empty XDG directories, and `input_directory` as the working directory. The kernel cache is shared."""
    with TemporaryDirectory() as home, chdir(input_directory):
        variables = {f"XDG_{kind}_HOME": f"{home}/{kind}" for kind in ("DATA", "STATE", "CONFIG")}
        with patch.dict(os.environ, variables):
            if has_store:
                restore_store(Path(variables["XDG_DATA_HOME"]), input_directory)
            yield Path(home)


def run_command_case(case):
    """`case` is a command line without the program name. It may end in `< FILE`."""
    command, _, stdin_name = case.partition(" < ")
    arguments = [word.replace("$PUBLIC", str(PUBLIC_DATA_DIRECTORY)) for word in shlex.split(command)]
    with Path(stdin_name or os.devnull).open() as stdin, patch.object(sys, "stdin", stdin):
        exit_code, stdout, stderr = run_command(arguments)
    if exit_code:
        return {"exit_code": exit_code, "has_output": bool(stdout), "has_message": bool(stderr)}
    output_format = arguments[arguments.index("--format") + 1] if "--format" in arguments else "csv"
    return {"exit_code": 0} | summarize_text(stdout, "table" if arguments[0] == "completion" else output_format)


def run_python_case(case):
    """`case` is an expression over the public names of basketui and the names below."""
    namespace = {name: getattr(basketui, name) for name in basketui.__all__}
    namespace |= {"BASKETS": BASKETS, "RECORDS": RECORDS, "pl": pl, "np": np, "Path": Path}
    namespace |= {"Fraction": Fraction, "date": date, "timedelta": timedelta}
    if "pd." in case:
        namespace["pd"] = pandas
    try:
        result = eval(case, namespace)
    except basketui.BasketuiError as error:
        types = [*(getattr(basketui, name) for name in ERROR_TYPES), ValueError, MemoryError]
        return {"raises": [each.__name__ for each in types if isinstance(error, each)]}
    return summarize_frame(result) if isinstance(result, pl.DataFrame) else {"value": normalize_value(result)}


def run_case(group, case, input_directory):
    """Run one case of `cases.CASES[group]`. A file that it writes must be named `output.*`."""
    with isolate_user_directories(input_directory, has_store=group == "store"):
        summary = run_python_case(case) if group == "python" else run_command_case(case)
        for path in input_directory.glob("output.*"):
            try:
                summary["file"] = summarize_file(path)
            finally:
                path.unlink()
    if group == "public":
        summary.pop("first_row", None)
    return summary


def list_stored_keys(connection):
    """Every distinct JSON key in a store as a dotted path, and every stored view, mark, mark level and row kind."""

    def iterate_paths(prefix, value):
        yield prefix
        for key, item in value.items() if isinstance(value, dict) else ():
            yield from iterate_paths(f"{prefix}.{key}", item)

    def select_values(column, table):
        query = f"SELECT DISTINCT {column} FROM {table} WHERE {column} NOT NULL ORDER BY 1"
        return [value for (value,) in connection.execute(query)]

    columns = {"settings": "files", "state": "files", "roles ->> 0": "files", "profile": "datasets"}
    keys = {
        f"{table}.{column.split()[0]}": sorted(
            {path[1:] for text in select_values(column, table) for path in iterate_paths("", json.loads(text))} - {""}
        )
        for column, table in columns.items()
    }
    keys["files.state.view"] = select_values("state ->> 'view'", "files")
    return keys | {f"marks.{column}": select_values(column, "marks") for column in ("kind", "level", "mark")}
