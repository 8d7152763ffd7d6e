"""Overrides of Textual's private methods, for output, crash handling and partial repaints of borders."""

import os
from contextlib import suppress
from typing import Any
lazy import subprocess

from textual.app import App
from textual.content import Content
from textual.css.types import AlignHorizontal
from textual.geometry import Region
from textual.screen import Screen
from textual.widget import Widget

from basketui.tui.driver.terminal import FlowControlDriver


class TerminalApp(App[None], inherit_bindings=False):
    """An app that displays through `FlowControlDriver`, and prints no traceback when it crashes."""

    def __init__(self) -> None:
        super().__init__(FlowControlDriver, ansi_color=True)
        self.crash_error: BaseException | None = None
        self._disable_tooltips = self._disable_notifications = True  # Each adds an unused widget to every screen.

    def exit_with_crash(self, error: BaseException) -> None:
        """Exit with code 1. `error` need not be an `Exception`: a polars panic is not."""
        self.crash_error = self.crash_error or error
        wrapper = RuntimeError("Internal error outside a message handler")
        wrapper.__cause__ = error
        self._handle_exception(wrapper)

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        if "TMUX" in os.environ:  # By default, tmux drops the OSC 52 sequence that Textual sends.
            with suppress(OSError, subprocess.TimeoutExpired):
                command = ["tmux", "load-buffer", "-w", "-"]
                subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)

    def action_suspend_process(self) -> None:
        if isinstance(self._driver, FlowControlDriver):
            self._driver.suspend_process_group()

    def action_repaint_screen(self) -> None:
        if isinstance(self._driver, FlowControlDriver):
            self._driver.repaint_screen()

    def _display(self, screen: Screen[Any], renderable: object) -> None:
        if isinstance(self._driver, FlowControlDriver) and not self._batch_count:
            self._driver.display_update(renderable)
        for background_screen in self._background_screens:
            # Textual leaves this set beneath a dialog, so that every later message would repaint both screens.
            background_screen._repaint_required = False

    def _fatal_error(self) -> None:
        """Exit without Textual's traceback, whose local variables could show customer data."""
        self.crash_error = self.crash_error or self._exception
        self._close_messages_no_wait()


def set_border_label(widget: Widget, label: Content, align: AlignHorizontal, *, is_title: bool) -> None:
    """Set `border_title` or `border_subtitle` and repaint that edge only. Textual's setters repaint the widget."""
    width, height = widget.outer_size
    if is_title:
        widget._border_title = label
        widget.styles.border_title_align = align
    else:
        widget._border_subtitle = label
        widget.styles.border_subtitle_align = align
    edge = Region(0, 0 if is_title else height - 1, width, 1)
    widget.refresh(edge.translate(-widget.content_offset))
