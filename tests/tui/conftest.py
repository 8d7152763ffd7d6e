import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.keys import _character_to_key

from basketui.commands.registry import EXPLORE_COMMAND
from basketui.tui.app import BasketuiApp

TIMEOUT_SECONDS = 60


class AppDriver:
    """Sends keys to a headless application, and reads its screen as text."""

    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    @property
    def snapshot(self):
        return self.app.session.snapshot

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def unwrapped_text(self):
        """The screen on one line, without side borders or padding."""
        return " ".join(self.text.replace("│", " ").replace("┃", " ").split())

    @property
    def selected_row(self):
        """The row under the cursor of the focused pane."""
        x, y, width, height = self.app.focused.content_region
        rows = (strip.crop(x, x + width).text for strip in self.app.screen._compositor.render_strips()[y : y + height])
        return " ".join(next(row for row in rows if "▶" in row).split())

    @property
    def is_busy(self):
        screen = self.app.screen
        is_frame_pending = screen._layout_required or screen._dirty_widgets
        has_messages = any(node.message_queue_size for node in (self.app, *screen.walk_children()))
        return is_frame_pending or has_messages or self.app.has_pending_messages() or self.app.session.workers.is_busy

    async def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert self.app.crash_error is None
            assert time.monotonic() < deadline, self.text
            await asyncio.sleep(0.005)

    async def wait_until_idle(self):
        while True:
            await self.wait_until(lambda: not self.is_busy)
            await self.pilot.pause(0)
            if not self.is_busy:
                return

    async def press_keys(self, *keys):
        """Press each key after the jobs of the previous one have ended."""
        for key in keys:
            await self.send_keys(key)
            await self.wait_until_idle()

    async def type_text(self, text):
        """Send all characters at once, as they arrive over a slow link."""
        await self.send_keys(*text)
        await self.wait_until_idle()

    async def submit_text(self, text):
        await self.send_keys(*text, "enter")
        await self.wait_until_idle()

    async def send_keys(self, *keys):
        """Return as soon as the keys are handled, without waiting for the jobs that they start."""
        for key in keys:
            self.app.post_message(events.Key(_character_to_key(key), key) if len(key) == 1 else events.Key(key, None))
        handled = asyncio.Event()
        self.app.call_later(handled.set)
        await self.wait_until(lambda: handled.is_set() and not self.app.has_pending_messages())


@pytest.fixture
def open_app(tmp_path, monkeypatch, request):
    """An async context manager that runs the application, on the compiled kernels unless the test has `backend`."""
    if "backend" not in request.fixturenames:
        request.getfixturevalue("compiled_backend")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TMUX", raising=False)  # Copying must not touch the developer's tmux buffer.

    @asynccontextmanager
    async def run_app(source, size=(120, 40), baskets=None, wait_until_idle=True, **options):
        app = BasketuiApp(EXPLORE_COMMAND.create_settings(source and str(source), options), baskets)
        async with app.run_test(size=size) as pilot:
            ui = AppDriver(app, pilot)
            await ui.wait_until(lambda: app._dom_ready)
            await ui.send_keys()  # The Ready event, which starts the session, is handled before this returns.
            if wait_until_idle:
                await ui.wait_until_idle()
            yield ui

    return run_app
