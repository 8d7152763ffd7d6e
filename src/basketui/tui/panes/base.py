"""The base classes of panes, and the formatting of rows and marks that several panes share."""

import re
from collections.abc import Sequence

from rich.cells import cached_cell_len, cell_len
from textual import events, getters
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from basketui.formatting import escape_control_characters
from basketui.session.snapshot import SessionSnapshot
from basketui.tui.driver.textual_hooks import set_border_label
from basketui.tui.keymap import create_bindings
from basketui.tui.theme import ACCENT, BOLD, CURSOR, ERROR, MUTED, PLAIN, STRONG, SUCCESS, WARNING, TextStyle, ThemedApp
from basketui.tui.widgets.table import RedrawRequested, VirtualTable, convert_to_content
from basketui.tui.widgets.text import Line, Span, fit_line, measure_line, truncate_text
lazy from basketui.data.baskets import Baskets
lazy from basketui.results import Entry
lazy from basketui.store.store import Annotation

_MIN_NAME_WIDTH = 6
_WHEEL_ROWS = 3
_BORDER_LABEL_MARGIN = 6  # The cells of an edge that Textual keeps free of the label.
MARK_SYMBOLS = frozendict(keep=Span("✓", SUCCESS), reject=Span("✗", ERROR), flag=Span("★", WARNING))
MARK_ADJECTIVES = frozendict(keep="kept", reject="rejected", flag="flagged")


def format_annotation(annotation: Annotation | None) -> Line:
    """Return two cells: the symbol of the mark, and "n" if there is a note."""
    symbol, style = MARK_SYMBOLS[annotation.mark] if annotation and annotation.mark else Span(" ", BOLD)
    return [Span(symbol, style + BOLD), Span("n" if annotation and annotation.note else " ", style)]


def format_entry(baskets: Baskets, entry: Entry) -> str:
    """Return an itemset, a rule or a sequence as "a + b → c"."""
    return " → ".join(" + ".join(baskets.get_item_names(items)) for items in entry if items)


def format_item_option(baskets: Baskets, item: int) -> str:
    """Return how an option refers to `item`: by name, unless the name contains its key or is another item's key."""
    name = baskets.item_names[item]
    key = baskets.item_keys[item]
    return key if key in name or name in baskets.item_keys else name


def abbreviate_name(name: str, width: int, nearby_names: Sequence[str]) -> str:
    """Shorten `name` to `width` cells, first by eliding the words that it shares with `nearby_names`."""
    if cell_len(name) <= width:
        return name
    words = name.split(" ")
    shared_words = {word for other in nearby_names if other != name for word in other.split(" ")}
    if not shared_words.issuperset(words):
        for index in reversed(range(len(words))):
            if words[index] in shared_words:
                words[index] = "…"
                name = re.sub(r"( ?… ?)+", "…", " ".join(words))
                if cell_len(name) <= width:
                    return name
    # Variants of a product often differ only in the last word, so keep it if it leaves room for the start.
    last_word = name.rpartition(" ")[2]
    if name.count(" ") > 1 and not last_word.startswith("(") and cell_len(last_word) <= min(width - 5, width * 3 // 5):
        return truncate_text(name, width - cell_len(last_word)) + last_word
    return truncate_text(name, width)


def format_item_names(
    steps: Sequence[Sequence[str]], width: int, style: TextStyle = PLAIN, nearby_names: Sequence[str] = ()
) -> Line:
    """Format itemsets as "a, b → c". The longest names are abbreviated first, so that every item stays visible."""
    names = [escape_control_characters(name) for step in steps for name in step]
    separators = [", " if index else " → " for step in steps for index in range(len(step))]
    widths = [cached_cell_len(name) for name in names]
    available_width = width - sum(map(len, separators[1:]))
    for rank, index in enumerate(sorted(range(len(names)), key=widths.__getitem__)):
        widths[index] = min(widths[index], max(available_width // (len(names) - rank), _MIN_NAME_WIDTH))
        available_width -= widths[index]
    line: Line = []
    for separator, name, name_width in zip(separators, names, widths, strict=True):
        if line:
            line.append(Span(separator, MUTED))
        line.append(Span(abbreviate_name(name, name_width, nearby_names or names), style))
    return line


def format_tabs(titles: Sequence[str], selected_title: str) -> Line:
    return [Span(f" {title} ", BOLD + CURSOR if title == selected_title else MUTED) for title in titles]


def format_key_hint(key: str, description: str) -> Line:
    return [Span(key, STRONG), Span(f" {description}  ")]


class PaneMessage[Value](Message, bubble=False):
    """A message that a pane posts directly to its screen, so that it arrives before the redraw after the key."""

    def __init__(self, value: Value) -> None:
        super().__init__()
        self.value = value


class Pane(Widget, can_focus=True):
    """A bordered container around a `table`, with the keys that move its cursor."""

    BINDINGS = create_bindings("Any list")
    app = getters.app(ThemedApp)

    class CursorMoved(PaneMessage[tuple[Widget, int]]):
        """The value is the pane and the index of the row that the user moved its cursor to."""

    def __init__(self, *, above: Sequence[Widget] = (), below: Sequence[Widget] = (), id: str | None = None) -> None:
        self.table = VirtualTable()
        super().__init__(*above, self.table, *below, id=id)
        self._border_labels: dict[bool, Line] = {}
        self._border_inputs: object = None  # What `_border_strips` were rendered from.
        self._border_strips: list[Strip] = []

    @property
    def is_active(self) -> bool:
        """Like `has_focus`, but true without waiting for the Focus event."""
        return self.screen.focused is self

    def redraw_pane(
        self, title: str, top_left: Line | None = None, top_right: Line | None = None, bottom_left: Line | None = None
    ) -> None:
        """Display the table's content, and the labels in the corners of the border."""
        self.table.redraw_rows(self.is_active)
        title_spans = [Span(title, STRONG if self.is_active else BOLD)] if title else []
        self._set_edge(title_spans + (top_left or []), top_right or [], is_title=True)
        self._set_edge(bottom_left or self.table.scroll_hint, self.table.describe_position(), is_title=False)

    def _set_edge(self, left: Line, right: Line, *, is_title: bool) -> None:
        """Textual has one label for each edge, so join `left` and `right` with a piece of border."""
        width = self.outer_size.width - _BORDER_LABEL_MARGIN
        label = left or right
        if left and right and width > 0:
            right_width = min(measure_line(right), max(width - 3 - measure_line(left), width // 4))
            left_width = min(measure_line(left), width - 3 - right_width)
            glyph, style = ("━", ACCENT) if self.is_active else ("─", MUTED)
            filler = Span(f" {glyph * (width - 2 - left_width - right_width)} ", style)
            label = [*fit_line(left, left_width), filler, *fit_line(right, right_width)]
        if label != self._border_labels.get(is_title, []):
            self._border_labels[is_title] = label
            set_border_label(self, convert_to_content(self.app, label), "left" if left else "right", is_title=is_title)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Render one line of the side borders and repeat it: the children cover everything between them."""
        last_y = self.outer_size.height - 1
        inputs = crop.column_span, self.outer_size, self.styles.border_top, self._border_labels.copy()
        if inputs != self._border_inputs:
            self._border_inputs = inputs
            self._border_strips = super().render_lines(Region(crop.x, 0, crop.width, 2))
            self._border_strips += super().render_lines(Region(crop.x, last_y, crop.width, 1))
        top, sides, bottom = self._border_strips
        return [{0: top, last_y: bottom}.get(y, sides) for y in crop.line_range]

    def move_cursor(self, index: int) -> None:
        self.table.move_cursor(index)
        self.screen.post_message(self.CursorMoved((self, self.table.cursor_index)))
        self.screen.post_message(RedrawRequested())

    def action_move_by_rows(self, row_count: int) -> None:
        self.move_cursor(self.table.cursor_index + row_count)

    def action_move_by_pages(self, page_count: int) -> None:
        self.table.top_index += page_count * self.table.page_size
        self.action_move_by_rows(page_count * self.table.page_size)

    def action_move_to_first(self) -> None:
        self.move_cursor(0)

    def action_move_to_last(self) -> None:
        self.move_cursor(self.table.row_count - 1)

    def on_click(self, event: events.Click) -> None:
        if (index := self.table.find_clicked_row(event)) is not None:
            self.move_cursor(index)

    def on_mouse_scroll_down(self) -> None:
        self.action_move_by_rows(_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move_by_rows(-_WHEEL_ROWS)


class SnapshotPane(Pane):
    """A pane of the main screen, whose content is a function of the session's snapshot."""

    snapshot: SessionSnapshot
    _drawn_inputs: object = None

    def show_snapshot(self, snapshot: SessionSnapshot) -> None:
        """Redraw the pane, unless it is hidden, or nothing that it depends on has changed."""
        self.snapshot = snapshot
        table = self.table
        inputs = self.get_inputs(), self.is_active, self.outer_size, table.outer_size, table.cursor_index
        if self.display and inputs != self._drawn_inputs:
            self._drawn_inputs = inputs
            self.redraw_content()

    def get_inputs(self) -> object:
        """Return the parts of the snapshot, and any state of its own, that the pane displays."""
        return self.snapshot

    def redraw_content(self) -> None:
        raise NotImplementedError


class WideTablePane(Pane):
    """A table that scrolls horizontally."""

    BINDINGS = create_bindings("Wide tables")

    def action_scroll_columns(self, column_count: int) -> None:
        self.table.first_column_index += column_count
