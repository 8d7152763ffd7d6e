"""Runs a command in a pseudo-terminal, with a terminal emulator at the far end of a link of any speed."""

import os
import queue
import re
import signal
import subprocess
import termios
import threading
import time
from contextlib import suppress

import psutil
import pyte

ENTER = "\r"
ESCAPE = "\x1b"

_REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?6c"}
"""The reply to the cursor position query, and to the device attributes query."""
_QUERY_PATTERN = re.compile(b"|".join(map(re.escape, _REPLIES)))
_FRAME_START = b"\x1b[?2026h"
_FRAME_END = b"\x1b[?2026l"
_EXIT_TIMEOUT_SECONDS = 5


class PseudoTerminal:
    """Like SSH, it accepts all output at once, and delivers it at `bytes_per_second`.

    Timestamps are `time.perf_counter` values from when the bytes arrived, so they exclude the emulator's own time.

    Args:
        environment: Variables to set, or to unset with None.
        timeout: The seconds after which `wait_for` raises `TimeoutError`.
        replies_to_queries: False imitates a terminal that ignores queries.
    """

    def __init__(self, command, size=(120, 40), environment=None, timeout=60, replies_to_queries=True):
        self.bytes_per_second = None
        self.written_byte_count = 0
        """The number of bytes that the command has written, of which `received` have arrived."""
        self.received = bytearray()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self._timeout = timeout
        self._replies_to_queries = replies_to_queries
        self._written_chunks = queue.Queue()
        self._arrived_chunks = queue.Queue()
        self._master_fd, self.slave_fd = os.openpty()
        termios.tcsetwinsize(self._master_fd, size[::-1])
        variables = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8", "TMUX": None, "NO_COLOR": None}
        variables |= environment or {}
        self.start_time = self._last_arrival_time = time.perf_counter()
        self.process = subprocess.Popen(
            list(map(str, command)),
            env={name: str(value) for name, value in variables.items() if value is not None},
            preexec_fn=lambda: os.login_tty(self.slave_fd),
        )
        self._threads = [threading.Thread(target=run, daemon=True) for run in (self._read_output, self._deliver_output)]
        for thread in self._threads:
            thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.bytes_per_second = None
        os.close(self.slave_fd)
        for thread in self._threads:
            thread.join(_EXIT_TIMEOUT_SECONDS)
        os.close(self._master_fd)

    @property
    def text(self):
        return "\n".join(map(self.get_line, range(self.screen.lines)))

    def get_line(self, y):
        """Return line `y` of the screen. A negative `y` counts from the bottom."""
        row = self.screen.buffer[y % self.screen.lines]
        return "".join([row[x].data for x in range(self.screen.columns)])

    def send_keys(self, keys):
        os.write(self._master_fd, keys.encode() if isinstance(keys, str) else keys)

    def wait_for(self, expected):
        """Return the timestamp of the first whole frame for which `expected`, a regex or a predicate, is true."""
        deadline = time.monotonic() + self._timeout
        is_met = (lambda: re.search(expected, self.text)) if isinstance(expected, str) else expected
        while self.received.rfind(_FRAME_START) > self.received.rfind(_FRAME_END) or not is_met():
            if time.monotonic() > deadline:
                raise TimeoutError(f"Timed out waiting for {expected!r}. The screen:\n{self.text}")
            if not self._display_next_chunk(0.05) and self.process.poll() is not None:
                deadline = min(deadline, time.monotonic() + _EXIT_TIMEOUT_SECONDS)
        return self._last_arrival_time

    def press_keys(self, keys, expected):
        """Send `keys`, and return the seconds until the frame that `wait_for(expected)` finds."""
        start_time = time.perf_counter()
        self.send_keys(keys)
        return self.wait_for(expected) - start_time

    def wait_for_silence(self, seconds=0.25):
        """Display output until none has arrived for `seconds`."""
        while self._display_next_chunk(seconds):
            pass

    def wait_until_idle(self):
        """Wait until the command neither writes nor uses CPU time. Return the timestamp of its last frame."""
        process = psutil.Process(self.process.pid)
        previous_activity = None
        while (activity := (self.written_byte_count, process.cpu_times()[:2])) != previous_activity:
            previous_activity = activity
            self.wait_for_silence(0.15)
        return self._last_arrival_time

    def wait_for_exit(self):
        """Return the exit code, once all output has arrived."""
        self.wait_for(lambda: self.process.poll() is not None and len(self.received) == self.written_byte_count)
        return self.process.returncode

    def _display_next_chunk(self, timeout):
        try:
            self._last_arrival_time, data = self._arrived_chunks.get(timeout=timeout)
        except queue.Empty:
            return False
        self.received += data
        self._stream.feed(data)
        return True

    def _read_output(self):
        with suppress(OSError):  # The slave side has closed.
            while data := os.read(self._master_fd, 65536):
                self.written_byte_count += len(data)
                self._written_chunks.put(data)
        self._written_chunks.put(b"")

    def _deliver_output(self):
        partial_query = b""
        while data := self._written_chunks.get():
            if bytes_per_second := self.bytes_per_second:
                time.sleep(len(data) / bytes_per_second)
            self._arrived_chunks.put((time.perf_counter(), data))
            if self._replies_to_queries:
                for query in _QUERY_PATTERN.findall(partial_query + data):
                    with suppress(OSError):
                        self.send_keys(_REPLIES[query])
            partial_query = _QUERY_PATTERN.split(partial_query + data)[-1][-3:]
