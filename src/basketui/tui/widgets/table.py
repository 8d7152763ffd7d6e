"""The virtual table, which formats only its visible rows, and the other widgets that display lines of spans."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rich.segment import Segment
from textual import events, getters
from textual.color import TRANSPARENT
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.style import Style
from textual.widget import Widget
from textual.widgets import Static

from basketui.tui.theme import ACCENT, BOLD, CURSOR, MUTED, STRONG, TextStyle, ThemedApp
from basketui.tui.widgets.text import Line, Span, apply_style, fit_height, fit_line, measure_line, wrap_text

type Cell = str | Line | Callable[[int], Line]  # A function receives the column's width.
type CreateLayout = Callable[[int], TableLayout]  # It chooses the columns for the table's width.
type GetRow = Callable[[int], Sequence[Cell]]

POINTER_WIDTH = 2
COLUMN_GAP = 2
_MAX_MEASURED_ROWS = 2000
_MIN_SHRUNK_COLUMN_WIDTH = 18


class RedrawRequested(Message, bubble=False):
    """Posted to a screen whose content may be out of date. Consecutive requests are merged."""

    def can_replace(self, message: Message) -> bool:
        return isinstance(message, RedrawRequested)


def convert_to_content(app: ThemedApp, line: Line) -> Content:
    """Convert `line` for a stock widget or a border. Unlike a `str`, `Content` is not parsed as markup."""
    return Content.assemble(*[(span.text, Style.from_rich_style(app.resolve_style(span.style))) for span in line])


class TextLabel(Static):
    """Paragraphs that Textual wraps. It is hidden while it is empty."""

    app = getters.app(ThemedApp)
    _paragraphs: list[Line] | None = None

    def show_paragraphs(self, paragraphs: list[Line]) -> None:
        if paragraphs != self._paragraphs:
            self._paragraphs = paragraphs
            self.display = bool(paragraphs)
            content = Content("\n").join(convert_to_content(self.app, line) for line in paragraphs)
            width, height = self.outer_size
            self.update(content, layout=not width or content.get_height({}, width) != height)


class LineView(Widget):
    """A Line API widget without border or padding, for content whose layout depends on the widget's size."""

    ALLOW_SELECT = False
    app = getters.app(ThemedApp)

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._draw_lines: Callable[[int, int], list[Line]] = lambda width, height: []
        self._lines: list[Line] = []
        self._strips: defaultdict[int, Strip] = defaultdict(partial(Strip, []))
        self._drawn_size = Size()

    def show_lines(self, draw_lines: Callable[[int, int], list[Line]]) -> None:
        """Display the result of `draw_lines(width, height)`, which is called again whenever the size changes."""
        self._draw_lines = draw_lines
        if self._drawn_size and (changed_regions := self._update_strips()):
            self.refresh(*changed_regions)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypass Textual's border and padding renderer, which would double the cost of a frame."""
        if self.outer_size != self._drawn_size:  # The Resize event arrives only after the frame with the new layout.
            self._drawn_size = self.outer_size
            self._lines = []
            self._update_strips()
        strips = [self._strips[y].crop(*crop.column_span) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, TRANSPARENT) for strip in strips]
        return strips

    def _update_strips(self) -> list[Region]:
        """Draw the lines, convert those that changed, and return their regions."""
        width, height = self._drawn_size
        old_lines = self._lines
        self._lines = fit_height(self._draw_lines(width, height), height)
        changed_ys = [y for y in range(height) if not old_lines or self._lines[y] != old_lines[y]]
        resolve_style = self.app.resolve_style
        for y in changed_ys:
            segments = [Segment(text, resolve_style(style)) for text, style in fit_line(self._lines[y], width)]
            self._strips[y] = Strip(segments, width)
        return [Region(0, y, width, 1) for y in changed_ys]


class Column(NamedTuple):
    title: str
    width: int = 0
    align_right: bool = False
    stretch: float = 0  # The column's weight when spare width is distributed.


def measure_columns(titles: Sequence[str], rows: Sequence[Sequence[str | Line]], max_width: int = 40) -> list[Column]:
    """Return columns as wide as their content. Those that contain only numbers are right-aligned."""
    columns = []
    for index, title in enumerate(titles):
        cells = [_convert_to_line(row[index], 0) for row in rows[:_MAX_MEASURED_ROWS]]
        text = "".join(span.text for cell in cells for span in cell)
        width = max(map(measure_line, [[Span(title)], *cells]))
        is_numeric = bool(text) and not text.strip("0123456789.,%-∞")
        columns.append(Column(title, min(width, max_width), align_right=is_numeric))
    return columns


def add_pointer(line: Line, width: int, is_selected: bool, is_focused: bool, pointer: str = "▶") -> Line:
    """Indent a row. The selected row gets `pointer`, so that the cursor is visible without colour."""
    if not is_selected:
        return [Span(" " * POINTER_WIDTH), *line]
    return apply_style(fit_line([Span(f"{pointer} ", STRONG), *line], width), CURSOR if is_focused else BOLD)


class TableLayout:
    """Columns with their final widths in a table of `width` cells."""

    def __init__(self, columns: Sequence[Column], width: int, gap: int = COLUMN_GAP) -> None:
        self._columns = columns
        self._separator = Span(" " * gap)
        spare_width = max(width - POINTER_WIDTH + gap - sum(column.width + gap for column in columns), 0)
        total_stretch = sum(column.stretch for column in columns) or 1
        self._widths = [column.width + int(spare_width * column.stretch / total_stretch) for column in columns]
        titles = [column.title for column in columns]
        header = apply_style([Span(" " * POINTER_WIDTH), *self.format_row(titles)], BOLD + MUTED)
        self.header_lines = [header] if any(titles) else []

    def format_row(self, cells: Sequence[Cell]) -> Line:
        line: Line = []
        for cell, column, width in zip(cells, self._columns, self._widths, strict=False):
            line += fit_line(_convert_to_line(cell, width), width, column.align_right)
            line.append(self._separator)
        return line[:-1]


def draw_table(
    columns: Sequence[Column], rows: Sequence[Sequence[Cell]], width: int, cursor_index: int | None = None
) -> list[Line]:
    """Draw a short table that does not scroll."""
    layout = TableLayout(columns, width)
    lines = [add_pointer(layout.format_row(row), width, index == cursor_index, True) for index, row in enumerate(rows)]
    return layout.header_lines + lines


class VirtualTable(LineView):
    """Rows with a cursor. A `set_` method replaces the content, and `redraw_rows` displays it."""

    def __init__(self) -> None:
        super().__init__()
        self.row_count = 0
        self.cursor_index = 0
        self.top_index = 0
        self.first_column_index = 0  # The horizontal scroll position, after `set_wide_rows`.
        self.page_size = 1
        self.is_dimmed = False
        self.shows_cursor = True
        self.scroll_hint: Line = []  # Says that columns or lines are out of view.
        self._header_height = 0
        self._row_height = 1
        self._is_text = False
        self._layout: tuple[object, TableLayout] | None = None
        self._cache_key: object = None
        self._row_cache: dict[int, Line] = {}
        self._draw_content: Callable[[int, int, bool], list[Line]] = lambda width, height, is_focused: []

    def set_rows(
        self, columns: Sequence[Column] | CreateLayout, row_count: int, get_row: GetRow, cache_key: object = None
    ) -> None:
        """Set the rows, unless they were last set with an equal `cache_key`, which keeps their formatted lines."""
        if cache_key is None or cache_key != self._cache_key:
            create_layout = columns if callable(columns) else partial(TableLayout, columns)
            self.set_drawing(partial(self._draw_rows, create_layout, get_row), row_count)
            self._cache_key = cache_key

    def set_wide_rows(self, columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> None:
        """Set columns that may be wider than the table, and scroll horizontally."""
        create_layout = partial(self._lay_out_visible_columns, columns)
        self.set_rows(create_layout, len(rows), lambda index: rows[index][self.first_column_index :], (columns, rows))

    def set_text(self, wrap_lines: Callable[[int], list[Line]]) -> None:
        """Set lines that depend on the width and cannot be selected. The cursor is the first visible line."""
        self.set_drawing(partial(self._draw_text, wrap_lines), self.row_count)
        self._is_text = True

    def set_message(self, text: object, style: TextStyle = MUTED) -> None:
        """Show `text`, or nothing for None, in place of rows that are not available."""
        self.set_drawing(lambda width, height, is_focused: wrap_text(str(text or ""), width, style), 0)

    def set_drawing(self, draw_content: Callable[[int, int, bool], list[Line]], row_count: int) -> None:
        """Set rows that `draw_content(width, height, is_focused)` draws in a layout of its own."""
        self._draw_content = draw_content
        self.row_count = row_count
        self._is_text = False
        self._layout = self._cache_key = None
        self.scroll_hint = []

    def redraw_rows(self, is_focused: bool) -> None:
        self.move_cursor(self.cursor_index)
        self.show_lines(lambda width, height: self._draw_content(width, height, is_focused))

    def on_resize(self) -> None:
        self.screen.post_message(RedrawRequested())  # The labels in the pane's border depend on the size.

    def move_cursor(self, index: int) -> None:
        """While there are no rows, the index has no upper limit, so that keys typed ahead of a fetch still count."""
        self.cursor_index = max(0, min(index, self.row_count - 1) if self.row_count else index)

    def scroll_to_cursor(self, height: int, header_height: int, row_height: int = 1) -> range:
        """Return the indices of the visible rows. It scrolls by half a page, so most moves repaint only two rows."""
        self._header_height = header_height
        self._row_height = row_height
        self.page_size = max((height - header_height) // row_height, 1)
        if not self.top_index <= self.cursor_index < self.top_index + self.page_size:
            self.top_index = self.cursor_index - self.page_size // 2
        self.top_index = max(0, min(self.top_index, self.row_count - self.page_size))
        return range(self.top_index, min(self.top_index + self.page_size, self.row_count))

    def find_clicked_row(self, event: events.Click) -> int | None:
        offset = (event.screen_y - self.region.y - self._header_height) // self._row_height
        is_on_row = event.widget is self and not self._is_text and 0 <= offset < self.page_size
        return self.top_index + offset if is_on_row else None

    def describe_position(self) -> Line:
        is_scrollable = self.display and self._drawn_size and self.row_count > self.page_size and not self._is_text
        return [Span(f"{self.cursor_index + 1:,} of {self.row_count:,}", MUTED)] if is_scrollable else []

    def _draw_rows(
        self, create_layout: CreateLayout, get_row: GetRow, width: int, height: int, is_focused: bool
    ) -> list[Line]:
        if self._layout is None or self._layout[0] != (width, self.first_column_index):
            layout = create_layout(width)  # It may clamp `first_column_index`.
            self._layout = (width, self.first_column_index), layout
            self._row_cache = {}
        layout = self._layout[1]
        self._row_cache = {
            index: self._row_cache.get(index) or layout.format_row(get_row(index))
            for index in self.scroll_to_cursor(height, len(layout.header_lines))
        }
        lines = layout.header_lines.copy()
        for index, row in self._row_cache.items():
            lines.append(add_pointer(row, width, self.shows_cursor and index == self.cursor_index, is_focused))
        return [apply_style(line, MUTED) for line in lines] if self.is_dimmed else lines

    def _draw_text(self, wrap_lines: Callable[[int], list[Line]], width: int, height: int, _: bool) -> list[Line]:
        lines = wrap_lines(width)
        self.row_count = max(len(lines) - height, 0) + 1
        self.page_size = height
        self.move_cursor(self.cursor_index)
        self.scroll_hint = [Span("↓ more", MUTED)] if self.cursor_index < self.row_count - 1 else []
        return lines[self.cursor_index :]

    def _lay_out_visible_columns(self, columns: Sequence[Column], width: int) -> TableLayout:
        widths = [column.width + COLUMN_GAP for column in columns]
        max_index = next((index for index in range(len(widths)) if sum(widths[index:]) <= width), len(widths) - 1)
        self.first_column_index = max(min(self.first_column_index, max_index), 0)
        visible = list(columns[self.first_column_index :])
        overflow = sum(widths[self.first_column_index :]) - width
        widest = max(visible, key=lambda column: column.width, default=Column(""))
        if 0 < overflow <= widest.width - _MIN_SHRUNK_COLUMN_WIDTH:  # Truncating one column beats hiding another.
            visible[visible.index(widest)] = widest._replace(width=widest.width - overflow)
            overflow = 0
        position = Span(f"from column {self.first_column_index + 1} of {len(columns)}", MUTED)
        self.scroll_hint = [position] if self.first_column_index > 0 or overflow > 0 else []
        return TableLayout(visible, width)


def _convert_to_line(cell: Cell, width: int) -> Line:
    if isinstance(cell, str):
        return [Span(cell)]
    return cell if isinstance(cell, list) else cell(width)


def draw_bar(fraction: float, width: int) -> Line:
    """Draw a horizontal bar in steps of half a cell. Only a `fraction` of 0 is blank."""
    half_cells = max(round(min(fraction, 1) * width * 2), 1) if fraction > 0 and width > 0 else 0
    return [Span(("━" * (half_cells // 2) + "╸" * (half_cells % 2)).ljust(width), ACCENT)]


def draw_column_chart(values: Sequence[float], height: int, column_width: int = 1) -> list[Line]:
    """Draw one column for each value, in steps of an eighth of a cell. Only a value of 0 is blank."""
    max_value = max(values, default=0)
    column_eighths = [max(round(value / max_value * height * 8), 1) if value > 0 else 0 for value in values]
    lines = []
    for row in reversed(range(height)):
        glyphs = [" ▁▂▃▄▅▆▇█"[min(max(eighths - 8 * row, 0), 8)] for eighths in column_eighths]
        lines.append([Span("".join(glyph * column_width for glyph in glyphs), ACCENT)])
    return lines
