"""A Textual driver for a terminal behind a link that may be slow or may drop."""

import asyncio
import codecs
import os
import re
import select
import signal
import termios
import time
import tty
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, pairwise, repeat
from operator import itemgetter
from typing import Any

from rich.cells import split_graphemes
from rich.color import ColorSystem
from rich.segment import Segment
from rich.style import Style
from textual import constants, events
from textual._compositor import ChopsUpdate, LayoutUpdate
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.driver import Driver
from textual.message import Message

# Alternate screen, mouse buttons in SGR encoding, bracketed paste, hidden cursor, no line wrapping.
_ENTER_APPLICATION_MODE = "\x1b[?1049h\x1b[?1000h\x1b[?1006h\x1b[?2004h\x1b[?25l\x1b[?7l"
_LEAVE_APPLICATION_MODE = "\x1b[?7h\x1b[?25h\x1b[?2004l\x1b[?1006l\x1b[?1000l\x1b[?1049l"
_FRAME_TEMPLATE = "\x1b[?2026h{}\x1b[?2026l\x1b[6n"  # A synchronized update, and a cursor position query.
_DEVICE_ATTRIBUTES_QUERY = "\x1b[c"
_DEVICE_ATTRIBUTES_REPLY = re.compile(rb"\x1b\[\?[\d;]*c")
_MAX_UNACKNOWLEDGED_BYTES = 3000
_REPLY_TIMEOUT_SECONDS = 3.0
_SILENT_TERMINAL_TIMEOUT_SECONDS = 0.5
_RETRY_SECONDS = 0.1
type Cell = tuple[str, str]  # A grapheme and its SGR escape code. The right half of a wide grapheme is "".

_RESET_STYLE = "\x1b[m"
_CLEAR_SCREEN = "\x1b[m\x1b[2J"
_CLEAR_LINE = "\x1b[K"
_BLANK_CELL = (" ", _RESET_STYLE)
_SINGLE_WIDTH_TEXT = re.compile("[ -~\xa0-\xac\xae-\u02ff\u2010-\u2027\u2190-\u22ff\u2500-\u25fc\u2800-\u28ff★✓✗]*")
"""Matches text in which every terminal gives each character one cell."""
_MAX_GAP_IN_RUN = 8  # Rewriting this many unchanged cells costs about as many bytes as moving the cursor past them.


def get_output_descriptor() -> int:
    """Return the file descriptor of standard error or, if that is redirected, of standard output."""
    return 2 if os.isatty(2) else 1


class FlowControlDriver(Driver):
    """Sends frames no faster than the terminal receives them, so that a held key builds no backlog.

    SSH would buffer megabytes of outdated frames. Each frame therefore ends with a query, and output pauses while too
    many bytes await a reply. Keys are still handled, and the next frame shows their combined effect.
    The driver runs on the event loop and never blocks in application mode.
    """

    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        self._output_fd = get_output_descriptor()
        self._input_fd = 0 if os.isatty(0) else self._output_fd  # Standard input may be a pipe of data.
        self._saved_attributes: list[Any] | None = None  # The termios state to restore, in application mode.
        self._output_buffer = bytearray()
        self._unacknowledged_sizes: deque[int] = deque()
        self._has_terminal_replied = False
        self._timers: dict[Callable[[], object], asyncio.TimerHandle] = {}
        self._parser = XTermParser()
        self._decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        self._frame_buffer = FrameBuffer(0, 0)

    def start_application_mode(self) -> None:
        self._update_size()
        with suppress(OSError):  # It is not the controlling terminal.
            if os.tcgetpgrp(self._output_fd) != os.getpgrp():  # A background job keeps mining, with no output.
                self._restart_timer(_RETRY_SECONDS, self.start_application_mode)
                return
        try:
            self._saved_attributes = termios.tcgetattr(self._input_fd)
            tty.setraw(self._input_fd, termios.TCSANOW)
        except termios.error:
            self._handle_hangup()
            return
        self._loop.add_reader(self._input_fd, self._read_input)
        self._loop.add_signal_handler(signal.SIGWINCH, self._update_size)
        self._loop.add_signal_handler(signal.SIGTSTP, self.suspend_process_group)
        self.write(_ENTER_APPLICATION_MODE)
        self.repaint_screen()

    def stop_application_mode(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        if self._saved_attributes is None:
            return
        self.write(_LEAVE_APPLICATION_MODE + _DEVICE_ATTRIBUTES_QUERY)
        with suppress(OSError, termios.error):  # The link has dropped.
            self._discard_pending_replies()
            termios.tcsetattr(self._input_fd, termios.TCSANOW, self._saved_attributes)
        self._saved_attributes = None
        self._unacknowledged_sizes.clear()
        self._loop.remove_reader(self._input_fd)
        self._loop.remove_writer(self._output_fd)
        self._loop.remove_signal_handler(signal.SIGTSTP)

    def disable_input(self) -> None:
        """Do nothing: `stop_application_mode` stops reading."""

    def write(self, data: str) -> None:
        if self._saved_attributes is not None:
            self._output_buffer += data.encode(errors="replace")
            self._flush_output()

    def send_message(self, message: Message) -> None:
        if isinstance(message, events.CursorPosition):
            self._has_terminal_replied = True
            self._acknowledge_frame()
        else:
            self._app.post_message(message)

    def suspend_process_group(self) -> None:
        """Stop the whole pipeline, as Ctrl+Z does. The kernel ignores the signal if no shell could resume it."""
        self.stop_application_mode()
        os.killpg(0, signal.SIGTSTP)
        self.start_application_mode()

    def display_update(self, update: object) -> None:
        """Copy a full or partial update from Textual's compositor into the frame buffer, and send a frame."""
        if isinstance(update, LayoutUpdate):
            for y, strips in enumerate(update.strips):
                self._frame_buffer.write_segments(0, y, [segment for strip in strips for segment in strip])
        elif isinstance(update, ChopsUpdate):
            for y, start, stop in update.spans:
                for end, (x, strip) in zip(update.chop_ends[y], update.chops[y].items(), strict=False):
                    if strip is not None and x < stop and end > start:
                        self._frame_buffer.write_segments(x, y, strip)
        self._send_frame()

    def repaint_screen(self) -> None:
        self._frame_buffer.sent_frame.clear()
        self._send_frame()

    def _send_frame(self) -> None:
        if self._saved_attributes is None or self._output_buffer:
            return
        if self._has_terminal_replied and sum(self._unacknowledged_sizes) > _MAX_UNACKNOWLEDGED_BYTES:
            self._restart_timer(_REPLY_TIMEOUT_SECONDS, self._acknowledge_frame)  # A lost reply must not stop output.
        elif changes := self._frame_buffer.encode_changes():
            self._unacknowledged_sizes.append(len(changes.encode(errors="replace")))
            self.write(_FRAME_TEMPLATE.format(changes))

    def _acknowledge_frame(self) -> None:
        if self._unacknowledged_sizes:
            self._unacknowledged_sizes.popleft()
        self._send_frame()

    def _flush_output(self) -> None:
        os.set_blocking(self._output_fd, False)  # Only for this write, because the shell shares the flag.
        try:
            del self._output_buffer[: os.write(self._output_fd, self._output_buffer)]
        except BlockingIOError:
            pass
        except OSError:
            self._output_buffer.clear()
        os.set_blocking(self._output_fd, True)
        if self._output_buffer:
            self._loop.add_writer(self._output_fd, self._flush_output)
        elif self._loop.remove_writer(self._output_fd):
            self._loop.call_soon(self._send_frame)

    def _read_input(self) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(self._input_fd, 65536)
        if not data:
            self._handle_hangup()
        elif text := self._decoder.decode(data):
            for message in self._parser.feed(text):
                self.process_message(message)
            self._restart_timer(constants.ESCAPE_DELAY, self._flush_escape_key)

    def _flush_escape_key(self) -> None:
        """Report a pending ESC byte as the Esc key, since no escape sequence followed it."""
        for message in self._parser.tick():
            self.process_message(message)

    def _handle_hangup(self) -> None:
        """Exit as for SIGHUP, which may never arrive under sudo or nohup."""
        self._loop.remove_reader(self._input_fd)
        self._app.exit(return_code=128 + signal.SIGHUP)

    def _update_size(self) -> None:
        width = height = 0
        with suppress(OSError):
            width, height = os.get_terminal_size(self._output_fd)
        size = (width or 80, height or 24)
        if size != self._size:
            self._size = size
            self._frame_buffer = FrameBuffer(*size)
            self.send_message(events.Resize.from_dimensions(size, None))
            # Textual skips a resize that is undone at once, which would leave the new frame buffer blank.
            self._restart_timer(_RETRY_SECONDS, self._app.refresh)

    def _discard_pending_replies(self) -> None:
        """Read up to the reply to the last query. Replies that arrived after exit would be typed into the shell."""
        timeout = _REPLY_TIMEOUT_SECONDS if self._has_terminal_replied else _SILENT_TERMINAL_TIMEOUT_SECONDS
        deadline = time.monotonic() + timeout
        received = b""
        while not _DEVICE_ATTRIBUTES_REPLY.search(received) and (remaining := deadline - time.monotonic()) > 0:
            output_fds = [self._output_fd] if self._output_buffer else []
            readable, writable, _ = select.select([self._input_fd], output_fds, [], remaining)
            if writable:
                self._flush_output()
            if readable:
                data = os.read(self._input_fd, 65536)
                if not data:
                    return
                received += data

    def _restart_timer(self, seconds: float, callback: Callable[[], object]) -> None:
        """Call `callback` after `seconds`, in place of any call of it that is already scheduled."""
        if timer := self._timers.get(callback):
            timer.cancel()
        self._timers[callback] = self._loop.call_later(seconds, callback)


class FrameBuffer:
    """A double buffer of terminal cells, which encodes only the cells that changed since the last frame."""

    def __init__(self, width: int, height: int) -> None:
        self._width = width
        self._next_frame = [[_BLANK_CELL] * width for _ in range(height)]
        self.sent_frame: list[list[Cell]] = []  # While it is empty, the next frame is sent in full.

    def write_segments(self, x: int, y: int, segments: Iterable[Segment]) -> None:
        """Put `segments` in the next frame at column `x` of line `y`, clipped to the frame."""
        cells: list[Cell] = []
        for text, style, _ in segments:
            graphemes = text if _SINGLE_WIDTH_TEXT.fullmatch(text) else _split_into_cells(text)
            cells += zip(graphemes, repeat(_encode_style(style)))
        if y < len(self._next_frame) and x < self._width:
            self._next_frame[y][x : x + len(cells)] = cells[: self._width - x]

    def encode_changes(self) -> str:
        """Return the text and escape codes that turn the frame last sent into the next frame."""
        output = []
        if not self.sent_frame:
            output.append(_CLEAR_SCREEN)
            self.sent_frame = [[_BLANK_CELL] * self._width] * len(self._next_frame)
        current_style = _RESET_STYLE
        for y, (old_line, new_line) in enumerate(zip(self.sent_frame, self._next_frame, strict=True)):
            if old_line == new_line:
                continue
            for x, run in _find_changed_runs(old_line, new_line):
                output.append(f"\x1b[{y + 1};{x + 1}H")
                for style, cells in groupby(run, itemgetter(1)):
                    if style != current_style:
                        output.append(style)
                        current_style = style
                    output += [grapheme for grapheme, _ in cells]
            self.sent_frame[y] = new_line.copy()
        if current_style != _RESET_STYLE:
            output.append(_RESET_STYLE)
        return "".join(output)


def _find_changed_runs(old_line: list[Cell], new_line: list[Cell]) -> Iterator[tuple[int, list[Cell]]]:
    """Yield the start column and the cells of each run that must be written. The lines must differ."""
    if any(len(grapheme) != 1 for grapheme, _ in {*old_line, *new_line}):
        # Terminals disagree on the width of emoji, so clear the line and reposition the cursor after each one.
        yield 0, [(_CLEAR_LINE, _RESET_STYLE)]
        boundaries = [x for x in range(1, len(new_line)) if _follows_ambiguous_width(new_line, x)]
        for start, end in pairwise([0, *boundaries, len(new_line)]):
            yield start, new_line[start:end]
        return
    changed_columns = [x for x, cell in enumerate(new_line) if cell != old_line[x]]
    start = changed_columns[0]
    for column, next_column in pairwise(changed_columns):
        if next_column - column > _MAX_GAP_IN_RUN:
            yield start, new_line[start : column + 1]
            start = next_column
    yield start, new_line[start : changed_columns[-1] + 1]


def _follows_ambiguous_width(line: list[Cell], x: int) -> bool:
    """Return whether a grapheme starts at `x` after one that has several code points or is outside the BMP."""
    previous = line[x - 1][0] or line[x - 2][0]
    return bool(line[x][0]) and (len(previous) != 1 or previous > "\uffff")


def _split_into_cells(text: str) -> Iterator[str]:
    for start, end, width in split_graphemes(text)[0]:
        if width:
            yield text[start:end]
            yield from repeat("", width - 1)


@lru_cache(1024)
def _encode_style(style: Style | None) -> str:
    """Return the SGR escape code for `style` in the 16 standard colours, which every terminal supports."""
    prefix = (style or Style()).render(" ", color_system=ColorSystem.STANDARD).partition(" ")[0]
    parameters = [number for number in re.findall(r"\d+", prefix) if number not in ("39", "49")]  # Default colours.
    # Send bright black as faint: CSS cannot make a border faint, and some palettes use bright black as the background.
    parameters = ["2" if number == "90" else number for number in parameters]
    return f"\x1b[0;{';'.join(parameters)}m" if parameters else _RESET_STYLE
