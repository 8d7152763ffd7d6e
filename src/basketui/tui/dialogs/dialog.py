"""The dialog: a text input and a list of choices that follows the text. It leaves the panes above it visible."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import ModalScreen, Screen
from textual.widgets import Input, Static

from basketui.errors import BasketuiError
from basketui.formatting import escape_control_characters
from basketui.session.session import Session
from basketui.tui.keymap import create_bindings
from basketui.tui.panes.base import Pane, format_key_hint
from basketui.tui.theme import ERROR, MUTED, STRONG
from basketui.tui.widgets.table import Cell, Column, TextLabel
from basketui.tui.widgets.text import Span, measure_line

_MAX_VISIBLE_CHOICES = 14
_MAX_MEASURED_CHOICES = 200
_MAX_VALUE_WIDTH = 24
_NON_TEXT_WIDTH = 10  # The cells of a row that the border, the padding, the pointer and the gaps take.


class DialogHost(Protocol):
    """What a dialog needs from the screen that opens it."""

    session: Session

    def open_screen(self, screen: Screen[None]) -> None: ...


class Choice(NamedTuple):
    label: str
    on_select: Callable[[], object] | None = None
    detail: str = ""
    value: str = ""  # Short text between the label and the detail, such as a key or an option's current value.
    keeps_dialog_open: bool = False
    completion: str | None = None  # What Tab puts in the input. So does Enter, if there is no `on_select`.


def filter_choices(choices: Sequence[Choice], text: str) -> list[Choice]:
    """Return the choices that contain every word of `text`. Those whose label starts with it come first."""
    text = text.strip().casefold()
    words = text.split()
    matches = [choice for choice in choices if all(w in f"{choice.label} {choice.detail}".casefold() for w in words)]
    matches.sort(key=lambda choice: (not choice.label.casefold().startswith(text), text not in choice.label.casefold()))
    return matches


class DialogPane(Pane, can_focus=False):
    @property
    def is_active(self) -> bool:
        return True


class Dialog(ModalScreen[None], inherit_bindings=False):
    """Enter selects the choice under the cursor or, if there are no choices, passes the text to `on_submit`.

    If either raises a `BasketuiError`, the dialog stays open and shows it.

    Args:
        get_choices: Returns the choices for the text typed so far.
        on_change: Receives the text after each edit. Its errors are ignored, since the text may be incomplete.
        help: The text above the choices, or a function that returns it on each redraw.
        select_text: Select the initial `text`, so that typing replaces it.
    """

    BINDINGS = create_bindings("Prompts and menus", "Always", priority=True)

    def __init__(
        self,
        title: str,
        *,
        text: str = "",
        get_choices: Callable[[str], Sequence[Choice]] = lambda text: (),
        on_submit: Callable[[str], object] | None = None,
        on_change: Callable[[str], object] = lambda text: None,
        on_cancel: Callable[[], object] = lambda: None,
        help: str | Callable[[], str] = "",
        error: str = "",
        initial_index: int = 0,
        select_text: bool = False,
    ) -> None:
        super().__init__()
        self._title = title
        self._text = escape_control_characters(text)
        self._get_choices = get_choices
        self._submit_callback = on_submit
        self._change_callback = on_change
        self._cancel_callback = on_cancel
        self._help = help
        self._error = error
        self._label = TextLabel(id="help")
        self._input = Input(self._text, compact=True, select_on_focus=select_text)
        self._input.set_reactive(Input.cursor_blink, False)
        prompt = Horizontal(Static(">"), self._input, id="prompt")
        self._pane = DialogPane(above=[self._label], below=[prompt])
        self._table = self._pane.table
        self._update_choices(initial_index)

    def compose(self) -> ComposeResult:
        yield self._pane

    def on_mount(self) -> None:
        self.on_redraw_requested()

    def on_input_changed(self) -> None:
        if self._input.value != self._text:
            self._text = self._input.value
            self._error = ""
            self._update_choices(cursor_index=0)
            with suppress(BasketuiError):
                self._change_callback(self._text)
            self.on_redraw_requested()

    def on_redraw_requested(self) -> None:
        help_text = self._help if isinstance(self._help, str) else self._help()
        if self._text and not self._choices and not self._submit_callback:
            help_text = "Nothing matches."
        message = Span(self._error, ERROR) if self._error else Span(help_text, MUTED)
        self._label.show_paragraphs([[message]] if message.text else [])
        self._table.styles.height = min(len(self._choices), _MAX_VISIBLE_CHOICES)
        hints = format_key_hint("↑↓", "choose") if self._choices else []
        hints += [*format_key_hint("enter", "ok"), Span("esc", STRONG), Span(" close")]
        detail = self._choices[self._table.cursor_index].detail if self._choices else ""
        truncated_detail = [Span(detail, MUTED)] if len(detail) > max(self._detail_width, 0) else []
        self._pane.redraw_pane(self._title, top_right=hints, bottom_left=truncated_detail)

    def _update_choices(self, cursor_index: int) -> None:
        self._choices = choices = self._get_choices(self._text)
        measured = choices[:_MAX_MEASURED_CHOICES]
        width = self.app.size.width
        label_width = min(max((measure_line([Span(choice.label)]) for choice in measured), default=0), width * 2 // 3)
        value_width = min(max((len(choice.value) for choice in measured), default=0), _MAX_VALUE_WIDTH)
        self._detail_width = width - label_width - value_width - _NON_TEXT_WIDTH

        def get_row(index: int) -> list[Cell]:
            choice = choices[index]
            return [choice.label, [Span(choice.value, STRONG)], [Span(choice.detail, MUTED)]]

        columns = [Column("", label_width), Column("", value_width), Column("", stretch=1)]
        self._table.set_rows(columns, len(choices), get_row)
        self._table.move_cursor(cursor_index)

    def action_move_by_choices(self, choice_count: int) -> None:
        self._pane.action_move_by_rows(choice_count)

    def action_complete_text(self) -> None:
        completion = self._choices[self._table.cursor_index].completion if self._choices else None
        if completion is None:
            self.action_move_by_choices(1)
        else:
            self._input.replace(escape_control_characters(completion), 0, len(self._input.value))

    def action_submit_dialog(self) -> None:
        choice = self._choices[self._table.cursor_index] if self._choices else None
        try:
            if choice and choice.on_select:
                choice.on_select()
            elif self._submit_callback and not choice:
                self._submit_callback(self._text)
            else:
                self.action_complete_text()
                return
        except BasketuiError as error:
            self._error = str(error)
            return
        if choice and choice.keeps_dialog_open:
            self._error = ""
            self._update_choices(self._table.cursor_index)
        elif self.is_active:  # The callback may have closed every screen.
            self.dismiss()

    def action_cancel_dialog(self) -> None:
        self._cancel_callback()
        self.dismiss()


def create_menu(title: str, choices: Sequence[Choice], help: str = "", initial_index: int = 0) -> Dialog:
    """Return a dialog with fixed choices, which typing narrows."""
    return Dialog(title, get_choices=partial(filter_choices, choices), help=help, initial_index=initial_index)
