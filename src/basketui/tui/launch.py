"""Runs the application as a process: terminal checks, signals, crashes and the exit code."""

import asyncio
import atexit
import codecs
import gc
import locale
import os
import selectors
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from basketui.errors import InputError
from basketui.job import Job
from basketui.options.settings import Settings
lazy from basketui.crash_log import log_crash
lazy from basketui.data.baskets import Baskets
lazy from basketui.data.loader import load_source

# Textual reads its environment variables on import, so these must load after `_configure_process`.
lazy from basketui.tui.app import BasketuiApp
lazy from basketui.tui.driver.terminal import get_output_descriptor

_EXIT_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED_SIGNALS = (signal.SIGHUP, signal.SIGTERM)  # These are meant for a calling Python program as well.
_GC_THRESHOLD = 50_000
_POLARS_CPU_WARNING = "Missing required CPU features"


def run_application(
    settings: Settings, baskets: Baskets | None = None, ascii_only: bool = False, then_exit: bool = False
) -> int:
    """Show `baskets`, or else `settings.source`, until the user quits. Return the exit code.

    With `then_exit`, end the process instead, without waiting for cancelled jobs to stop.
    """
    with _configure_process():
        _require_terminal()
        if settings.source == "-" and baskets is None:
            baskets = load_source("-", settings.reading, Job())
        app = BasketuiApp(settings, baskets, ascii_only or not _is_utf8_locale())
        # On macOS, only select() can wait on a terminal.
        asyncio.run(_run_until_signal(app), loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector()))
    if isinstance(app.crash_error, RuntimeWarning) and _POLARS_CPU_WARNING in str(app.crash_error):
        raise InputError("This processor is too old for the usual build of polars. Try: pip install 'polars[rtcompat]'")
    if app.crash_error:
        with suppress(OSError):
            print(log_crash(app.crash_error), file=sys.stderr, flush=True)
    exit_code = app.return_code or 0
    if then_exit:
        atexit._run_exitfuncs()
        os._exit(exit_code)
    if exit_code - 128 in _FORWARDED_SIGNALS:
        signal.raise_signal(exit_code - 128)
    return exit_code


def _is_utf8_locale() -> bool:
    """The C and POSIX locales count as UTF-8: over SSH they usually mean only that LANG was not passed on."""
    return locale.setlocale(locale.LC_CTYPE) in ("C", "POSIX") or codecs.lookup(locale.getencoding()).name == "utf-8"


def _require_terminal() -> None:
    if not os.isatty(get_output_descriptor()) or os.environ.get("TERM") == "dumb":
        raise InputError("The application needs a terminal. Over SSH, use ssh -t. In a script, try basketui rules.")
    if threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop():
        raise InputError("The application needs the main thread to itself. In a notebook, try find_rules.")


@contextmanager
def _configure_process() -> Iterator[None]:
    """Tune the interpreter and Textual. On exit, restore the GC thresholds and signal handlers for a Python caller."""
    handlers = {number: signal.getsignal(number) for number in (*_EXIT_SIGNALS, signal.SIGTSTP, signal.SIGWINCH)}
    gc_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)  # Imports allocate many objects and no garbage.
    os.environ.setdefault("ESCDELAY", "50")
    os.environ.setdefault("TEXTUAL_FPS", "1000")  # The driver's flow control sets the frame rate, not a timer.
    # As a warning it would be hidden behind the screen, and the next AVX2 instruction would kill the process.
    warnings.filterwarnings("error", _POLARS_CPU_WARNING)
    _defer_unused_textual_imports()
    try:
        yield
    finally:
        gc.set_threshold(*gc_thresholds)
        for number, handler in handlers.items():
            if handler is not None and handler is not signal.getsignal(number):
                signal.signal(number, handler)


def _defer_unused_textual_imports() -> None:
    """Load `textual.types` with lazy imports. Its re-exports would load several widgets that are never used."""
    import_module("textual")
    previous_mode = sys.get_lazy_imports()
    sys.set_lazy_imports("all")
    import_module("textual.types")
    sys.set_lazy_imports(previous_mode)


async def _run_until_signal(app: BasketuiApp) -> None:
    for number in _EXIT_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)
    await app.run_async()
