"""Running a command: its result on standard output or in a file, and its notes and progress on standard error."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from threading import Lock
lazy from concurrent.futures import ThreadPoolExecutor, wait

import click
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from basketui.commands.base import Command, TerminalLayout
from basketui.commands.info import list_load_notes
from basketui.errors import InputError
from basketui.formatting import escape_control_characters
from basketui.job import Job, Progress
from basketui.options.groups import ResourceOptions
from basketui.options.settings import Settings
lazy from basketui.cli.tables import render_result
lazy from basketui.commands.pipeline import QueryResult, load_baskets, run_query
lazy from basketui.export.files import delete_temporary_files, get_output_format, resolve_output_path
lazy from basketui.export.writers import encode_chunks
lazy from basketui.results import Results

SIGNAL_EXIT_CODE_BASE = 128  # The exit code after a signal is this plus the signal number.
_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROGRESS_DELAY_SECONDS = 0.4
_POLL_INTERVAL_SECONDS = 0.05
_CANCEL_TIMEOUT_SECONDS = 0.2


def _supports_escape_codes() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def print_message(message: str, *, bold: bool | None = None, dim: bool | None = None) -> None:
    """Print `message` as one line on standard error. A closed stream is ignored."""
    line = escape_control_characters(message)
    if (bold or dim) and _supports_escape_codes() and not os.environ.get("NO_COLOR"):
        line = click.style(line, bold=bold, dim=dim)
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)


class StderrReporter:
    """Prints notes from the worker thread, and the progress of its `job` from the main thread."""

    def __init__(self, resources: ResourceOptions, is_quiet: bool) -> None:
        self.job = Job(resources.memory, resources.threads, self._set_progress)
        self._is_quiet = is_quiet
        self._shows_progress = not is_quiet and _supports_escape_codes()
        self._progress = Progress("Starting")
        self._display: Live | None = None
        self._lock = Lock()

    def print_notes(self, notes: Sequence[str], warnings: Sequence[str] = ()) -> None:
        with self._lock:
            self._erase_progress()
            if not self._is_quiet:
                for note in notes:
                    print_message(note, dim=True)
            for warning in warnings:
                print_message(f"Warning: {warning}", bold=True)

    def _set_progress(self, progress: Progress) -> None:
        self._progress = progress

    def draw_progress(self, elapsed_seconds: float) -> None:
        description, fraction = self._progress
        percent = "" if fraction is None else f" {fraction:.0%}"
        with self._lock, suppress(OSError):
            if not self._shows_progress:
                return
            if not self._display:
                console = Console(stderr=True)
                self._display = Live(
                    console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
                )
                self._display.start()
                console.show_cursor()  # Otherwise Ctrl+Z would leave the shell without a cursor.
            line = Text(f"{escape_control_characters(description)}{percent} ({elapsed_seconds:.0f} s)", no_wrap=True)
            self._display.update(line, refresh=line != self._display.get_renderable())

    def stop_progress(self) -> None:
        """Erase the progress line permanently, to leave the terminal to the results or to a pager."""
        with self._lock:
            self._erase_progress()
            self._shows_progress = False

    def _erase_progress(self) -> None:
        if self._display:
            with suppress(OSError):
                self._display.stop()
        self._display = None


def run_interruptibly(task: Callable[[], None], reporter: StderrReporter) -> None:
    """Run `task` in a worker thread while showing its progress. A termination signal ends the process.

    In the main thread, a long call into polars or a kernel would delay the signal handler until it returned.
    """
    start_time = time.monotonic()
    received_signals: list[int] = []
    with ExitStack() as stack:
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # An ignored signal, as under nohup, stays ignored.
                previous_handler = signal.signal(number, lambda number, _frame: received_signals.append(number))
                stack.callback(signal.signal, number, previous_handler)
        future = stack.enter_context(ThreadPoolExecutor(max_workers=1)).submit(task)
        while not future.done() and not received_signals:
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds > _PROGRESS_DELAY_SECONDS:
                reporter.draw_progress(elapsed_seconds)
            wait([future], _POLL_INTERVAL_SECONDS)
        reporter.stop_progress()
        if received_signals:
            reporter.job.cancel()
            wait([future], _CANCEL_TIMEOUT_SECONDS)
            delete_temporary_files()
            os._exit(SIGNAL_EXIT_CODE_BASE + received_signals[0])  # A normal exit would wait for the worker.
    future.result()


def run_command(
    command: Command, settings: Settings, output_format: str | None, output: str | None, reporter: StderrReporter
) -> None:
    """Load the source, run `command`, and print its result, or export it to `output` unless that is None or "-"."""
    job = reporter.job
    output_path = None if output is None or output == "-" else resolve_output_path(output, settings)
    if output_path and output_format not in (None, get_output_format(output_path)):
        raise InputError(f"--format {output_format} conflicts with the extension of {output_path.name}.")

    baskets, notes = load_baskets(settings.source, settings.reading, job, cluster=settings.miner.cluster)
    reporter.print_notes(notes)
    if command.terminal_layout is not TerminalLayout.LOAD_REPORT:
        reporter.print_notes(list_load_notes(baskets), baskets.source.report.warnings)

    result = run_query(command, baskets, settings, job, include_marks=output_path is not None)
    reporter.print_notes(result.notes)
    if output_path:
        result.write_file(output_path, job)
        reporter.print_notes([f"Wrote {output_path}: {result.summary}"])
        return
    encoded_parts = _encode_result(result, output_format or ("table" if sys.stdout.isatty() else "csv"), job)
    reporter.stop_progress()
    _write_stdout(encoded_parts)
    if command.terminal_layout is TerminalLayout.TABLE and isinstance(result.rows, Results):
        reporter.print_notes([result.summary])


def _encode_result(result: QueryResult, output_format: str, job: Job) -> Iterable[bytes | memoryview]:
    """Compute the measures of `result`, and return an iterator that encodes its rows as they are written."""
    if output_format == "table":
        lines = render_result(result, job)
    else:
        encoded_chunks = encode_chunks(result.iter_chunks(output_format, job), output_format, job)
        if not sys.stdout.isatty():
            return encoded_chunks
        raw_lines = (line.decode() for chunk in encoded_chunks for line in bytes(chunk).splitlines())
        lines = map(escape_control_characters, raw_lines)
    return (f"{line}\n".encode(sys.stdout.encoding, "replace") for line in lines)


def _write_stdout(parts: Iterable[bytes | memoryview]) -> None:
    try:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.flush()
    except OSError as error:
        # Python flushes standard output again at exit, which would fail with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` may close the pipe early.
            raise InputError(f"Cannot write the results: {error.strerror or error}.") from error
