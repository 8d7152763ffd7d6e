"""The base classes of screens: a header and a footer around the panes, and the actions on a selected row."""

from collections.abc import Iterator
from contextlib import contextmanager

from textual import events, on
from textual.app import ComposeResult
from textual.dom import DOMNode
from textual.screen import Screen
from textual.widget import Widget

from basketui.errors import BasketuiError
from basketui.formatting import escape_control_characters
from basketui.session.session import Session
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.keymap import create_bindings, list_active_keys
from basketui.tui.panes.base import Pane, format_entry, format_key_hint
from basketui.tui.theme import ACCENT, BOLD, ERROR, MUTED, STRONG, SUCCESS
from basketui.tui.widgets.table import LineView, RedrawRequested
from basketui.tui.widgets.text import Line, Span, justify_line, measure_line, wrap_text
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry
lazy from basketui.tui.dialogs.rows import open_exclusion_menu, open_note_prompt

_MIN_WIDE_WIDTH = 100
_MIN_TALL_HEIGHT = 30
_MAX_NOTICE_LINES = 3


class SessionScreen(Screen[None], inherit_bindings=False):
    """A header, the `body` widgets, and a footer that shows key hints or the session's notice."""

    BINDINGS = create_bindings("Every screen")
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (_MIN_WIDE_WIDTH, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (_MIN_TALL_HEIGHT, "-tall")]  # noqa: RUF012
    BLANK = True  # The widgets cover the whole screen.

    def __init__(self, session: Session, *body: Widget) -> None:
        super().__init__()
        self.session = session
        self.worker_group = session.create_worker_group()  # The background jobs that end with this screen.
        self._body = body
        self._header = LineView("header")
        self._footer = LineView("footer")
        self.subheader: Line | None = None
        self._key_hints: list[Line] | None = None

    def compose(self) -> ComposeResult:
        # Textual sets the breakpoint classes only after the first frame, which would then have the wrong layout.
        width, height = self.app.size
        self.add_class("-wide" if width >= _MIN_WIDE_WIDTH else "-narrow", update=False)
        self.add_class("-tall" if height >= _MIN_TALL_HEIGHT else "-short", update=False)
        yield from (self._header, *self._body, self._footer)

    def redraw_body(self, snapshot: SessionSnapshot) -> None:
        raise NotImplementedError

    def is_settling(self, node: DOMNode) -> bool:
        """Return whether a short job is about to change what the keys bound on `node` act on."""
        return False

    def describe_status(self, snapshot: SessionSnapshot) -> Line:
        return []

    def get_outer_hints(self, snapshot: SessionSnapshot) -> tuple[Line, Line]:
        """Return the first and the last key hints of the footer, which are shown at any width."""
        return format_key_hint("esc", "back"), format_key_hint("?", "help")

    def open_screen(self, screen: Screen[None]) -> None:
        """Push `screen` after the current action, which may still have to close its dialog."""
        self.app.screen_stack[0].call_later(self.app.push_screen, screen)

    @contextmanager
    def report_errors(self) -> Iterator[None]:
        """Show a `BasketuiError` as a notice. Message handlers need this, and the app does it for actions."""
        try:
            yield
        except BasketuiError as error:
            self.session.show_error(error)

    def on_mount(self) -> None:
        # The first redraw depends on the focus, which Textual's AUTO_FOCUS would set only afterwards.
        last_pane = next(pane for pane in self.walk_children(Pane, reverse=True) if pane.can_focus)
        last_pane.has_focus = True
        self.set_focus(last_pane, scroll_visible=False)
        self.bindings_updated_signal.subscribe(self, self._discard_key_hints, immediate=True)
        self.on_redraw_requested()

    def on_unmount(self) -> None:
        self.worker_group.close()

    def on_screen_resume(self, event: events.ScreenResume) -> None:
        event.refresh_styles = False  # The styles are up to date, and applying them again is slow.
        self.refresh_bindings()
        self.request_redraw()

    @on(events.Resize)
    @on(events.DescendantFocus)
    def request_redraw(self) -> None:
        self.post_message(RedrawRequested())

    def on_redraw_requested(self) -> None:
        snapshot = self.session.snapshot
        self.redraw_body(snapshot)
        title = [Span(" basketui  ", STRONG)]
        if (baskets := snapshot.dataset.baskets) is not None:
            level = snapshot.query.settings.reading.level
            title += [Span(f"{level} ", ACCENT), Span("in ", MUTED)] if level else []
            title.append(Span(baskets.source.name, BOLD))
        status = self.describe_status(snapshot)
        if snapshot.progress:
            description, fraction = snapshot.progress
            status = [Span(f"{description}…" if fraction is None else f"{description}… {fraction:.0%}", ACCENT)]
        self._header.styles.height = 1 if self.subheader is None else 2
        status.append(Span(" "))
        self._header.show_lines(lambda width, height: [justify_line(title, status, width), self.subheader or []])
        footer_lines = [[Span(" "), *line] for line in self._draw_footer(snapshot, self.app.size.width - 1)]
        self._footer.styles.height = len(footer_lines)
        self._footer.show_lines(lambda width, height: footer_lines)

    def _draw_footer(self, snapshot: SessionSnapshot, width: int) -> list[Line]:
        """Textual's `Footer` is not used because it mounts a widget for each key on every change of focus."""
        if notice := snapshot.notice:
            return wrap_text(notice.text, width - 1, ERROR if notice.is_error else SUCCESS, _MAX_NOTICE_LINES)
        if self._key_hints is None:
            labels_by_hint: dict[str, str] = {}
            for _, key in list_active_keys(self):
                label = next((label for label in key.labels if label in "←→"), key.labels[0])
                labels_by_hint[key.hint] = labels_by_hint.get(key.hint, "") + label
            self._key_hints = [format_key_hint(labels, hint) for hint, labels in labels_by_hint.items() if hint]
        line, last_hints = self.get_outer_hints(snapshot)
        available_width = width + 2 - measure_line(line + last_hints)  # Each hint ends with two spaces.
        for key_hint in self._key_hints:
            if (hint_width := measure_line(key_hint)) <= available_width:
                line += key_hint
                available_width -= hint_width
        return [[*line, *last_hints[:-1], Span(last_hints[-1].text.rstrip())]]

    def _discard_key_hints(self, screen: Screen[object]) -> None:
        if self.is_active:  # Under a dialog, Textual would ask the dialog which "screen." actions apply.
            self._key_hints = None

    def action_go_back(self) -> None:
        self.dismiss()

    def action_close_screen(self) -> None:
        self.dismiss()


class RowActionScreen(SessionScreen):
    """A screen with the actions of the "Marks" and "The selected row" key scopes."""

    row_kind: str | None = None  # The kind to save marks under, if the listed kind may change beneath this screen.

    def require_selected_row(self) -> tuple[Baskets, Entry]:
        """Return the row that the actions apply to, or raise `InputError`."""
        raise NotImplementedError

    def action_mark_row(self, mark: str | None) -> None:
        baskets, entry = self.require_selected_row()
        self.session.triage.mark_entry(baskets, entry, mark, self.row_kind)
        rows = self.session.snapshot.rows
        if rows.cursor_entry == entry:
            self.session.rows.move_cursor(rows.cursor + 1 if mark else rows.cursor)

    def action_edit_note(self) -> None:
        open_note_prompt(self, *self.require_selected_row(), self.row_kind)

    def action_undo_marks(self, redo: bool) -> None:
        self.session.triage.undo_marks(redo=redo)

    def action_copy_row(self) -> None:
        self.copy_text(escape_control_characters(format_entry(*self.require_selected_row())))

    def action_exclude_item(self) -> None:
        open_exclusion_menu(self, *self.require_selected_row(), on_excluded=self._return_to_main_screen)

    def copy_text(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.session.notify_user(f"Copied: {text}")

    def _return_to_main_screen(self) -> None:
        while len(self.app.screen_stack) > 1:
            self.app.pop_screen()
