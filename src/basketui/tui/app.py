"""The application. It owns the session, and runs keys strictly in order."""

import asyncio
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from textual import events
from textual.binding import ActiveBinding
from textual.widgets import Input

from basketui.errors import BasketuiError
from basketui.formatting import escape_control_characters
from basketui.options.settings import Settings
from basketui.session.session import Session
from basketui.tui.keymap import IMMEDIATE_ACTIONS, create_bindings, list_active_keys
from basketui.tui.screens.base import SessionScreen
from basketui.tui.screens.main import MainScreen
from basketui.tui.theme import ThemedApp
from basketui.tui.widgets.table import RedrawRequested
lazy from basketui.data.baskets import Baskets
lazy from basketui.tui.dialogs.dialog import Choice, create_menu
lazy from basketui.tui.screens.explanations import create_help_screen

_POLL_SECONDS = 0.002
_SETTLE_TIMEOUT_SECONDS = 0.5
_JOB_TIMEOUT_SECONDS = 2
_MESSAGE_TIMEOUT_SECONDS = 10


class BasketuiApp(ThemedApp):
    BINDINGS = create_bindings("Always", priority=True)
    ENABLE_COMMAND_PALETTE = False  # Textual's palette searches asynchronously, so typed-ahead keys would overtake it.

    def __init__(self, settings: Settings, baskets: Baskets | None = None, ascii_only: bool = False) -> None:
        super().__init__(ascii_only)
        self.session = Session(
            settings, call_soon=self._call_soon, on_change=self._request_redraw, on_crash=self.exit_with_crash
        )
        self.main_screen = MainScreen(self.session)
        self._initial_baskets = baskets
        self._pending_keys: deque[events.Key] = deque()

    def get_default_screen(self) -> MainScreen:
        return self.main_screen

    def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self._callback_context = copy_context()

    def on_ready(self) -> None:
        """Start loading only now, so that no heavy import delays the first frame."""
        self.session.start(self._initial_baskets)
        if self._initial_baskets is None and not self.session.snapshot.query.settings.source:
            self.main_screen.action_open_file()

    def on_unmount(self) -> None:
        self.session.close()

    async def on_event(self, event: events.Event) -> None:
        """Handle each key completely before the next one.

        Textual forwards keys to the focused widget without waiting. Keys that arrive together over a slow link would
        then reach a widget that an earlier key is about to replace.
        """
        if isinstance(event, events.Key):
            if event.key.startswith("alt+") and event.character:
                # No binding uses Alt, so these are Esc and the next key, delivered together.
                self._pending_keys.append(events.Key("escape", None))
                event = events.Key(event.key.removeprefix("alt+"), event.character)
            self._pending_keys.append(event)
            while self._pending_keys:
                await self._handle_key(self._pending_keys.popleft())
        elif isinstance(event, events.Paste):
            await self._wait_for_messages()
            if isinstance(self.focused, Input):
                self.focused.post_message(events.Paste(escape_control_characters(" ".join(event.text.splitlines()))))
        elif not isinstance(event, events.AppBlur):  # Textual would take the focus from the pane.
            await super().on_event(event)

    async def _handle_key(self, event: events.Key) -> None:
        await self._wait_for_messages()
        self.session.clear_notice()
        if active_binding := self.screen.active_bindings.get(event.key):
            await self._run_binding(active_binding)
        elif event.is_printable and isinstance(self.focused, Input):
            self.focused.post_message(event)
        self._request_redraw()

    async def _run_binding(self, active_binding: ActiveBinding) -> None:
        screen = self.screen
        if isinstance(screen, SessionScreen) and active_binding.binding.id not in IMMEDIATE_ACTIONS:
            # A key that is typed ahead refers to the row that the keys before it lead to.
            await _wait_while(partial(screen.is_settling, active_binding.node), _SETTLE_TIMEOUT_SECONDS)
            await self._wait_for_messages()
        try:
            await self.run_action(active_binding.binding.action, active_binding.node)
        except BasketuiError as error:
            self.session.show_error(error)
        # If a job is fetching the choices of a dialog, the next keys are meant for that dialog.
        await _wait_while(lambda: self.session.snapshot.prompt.is_busy, _JOB_TIMEOUT_SECONDS)

    def has_pending_messages(self) -> bool:
        """Return whether a screen is still mounting, or a message to a screen or the focused widget is queued."""
        focus_chain = self.focused.ancestors_with_self if self.focused else []
        nodes = [node for node in (*self.screen_stack, *focus_chain) if node is not self]
        return not self.screen.is_mounted or any(node.message_queue_size for node in nodes)

    async def _wait_for_messages(self) -> None:
        await _wait_while(self.has_pending_messages, _MESSAGE_TIMEOUT_SECONDS, poll_seconds=0)

    def _request_redraw(self) -> None:
        for screen in reversed(self.screen_stack):
            screen.post_message(RedrawRequested())
            if not screen.is_modal:
                break

    def _call_soon(self, callback: Callable[[], object]) -> None:
        """Run `callback` on the event loop. It bypasses the message queue, where a key may be waiting for it."""

        def run_callback() -> None:
            try:
                callback()
            except Exception as error:
                self.exit_with_crash(error)

        with suppress(RuntimeError):  # The loop has closed.
            self._event_loop.call_soon_threadsafe(run_callback, context=self._callback_context)

    def action_open_palette(self) -> None:
        key_names = {active.binding.id: name for name, active in self.screen.active_bindings.items()}
        choices = []
        for scope, key in list_active_keys(self.screen):
            press_key = partial(self._pending_keys.append, events.Key(key_names[key.action], None))
            choices.append(Choice(key.help, press_key, detail=scope, value=key.labels[0]))
        self.push_screen(create_menu("Actions", choices))

    def action_open_help(self) -> None:
        self.push_screen(create_help_screen(self.session, self.screen))

    def action_interrupt_process(self) -> None:
        self.exit(return_code=128 + signal.SIGINT)

    async def action_save_and_suspend(self) -> None:
        # A suspended write would keep the store locked.
        await _wait_while(lambda: self.session.snapshot.saving.is_busy, _JOB_TIMEOUT_SECONDS)
        self.action_suspend_process()


async def _wait_while(condition: Callable[[], bool], timeout: float, poll_seconds: float = _POLL_SECONDS) -> None:
    deadline = time.monotonic() + timeout
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(poll_seconds)
