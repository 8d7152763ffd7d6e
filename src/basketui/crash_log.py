"""The log of an internal error. It contains none of the user's data, so it is safe to attach to a bug report."""

import os
import platform
import time
import traceback
from collections.abc import Iterator

from platformdirs import user_log_path

from basketui.version import __version__


def log_crash(error: BaseException) -> str:
    """Write the log for `error`, and return a one-line message for the user."""
    headline = f"basketui stopped on an internal error ({type(error).__name__})"
    path = user_log_path("basketui") / f"crash-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    versions = f"basketui {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text("\n".join([versions, *_iter_traceback_lines(error), ""]), encoding="utf-8", errors="replace")
    except OSError as write_error:
        frames = traceback.extract_tb(error.__traceback__)
        location = f" in {frames[-1].name}, line {frames[-1].lineno}" if frames else ""
        return f"{headline}{location}. No log could be written: {write_error.strerror}."
    return f"{headline}. Please report it with this log, which contains none of your data: {path}"


def _iter_traceback_lines(error: BaseException | None) -> Iterator[str]:
    """Yield the type and frames of `error` and its causes. Messages and variables are omitted: they may quote data."""
    visited_ids = set()
    while error and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield f"\n{type(error).__module__}.{type(error).__qualname__}"
        for frame in traceback.extract_tb(error.__traceback__):
            yield f"  {frame.filename}:{frame.lineno} in {frame.name}"
        error = error.__cause__ or error.__context__
